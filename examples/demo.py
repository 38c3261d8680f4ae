"""Start the whole stack, stream several jobs at once, and fetch a result from another process.

Run it with `make demo`. Any arguments go to the worker. It leaves nothing behind.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rich.console import Group
from rich.live import Live
from rich.panel import Panel
from rich.text import Text

from tokenq import AsyncClient, Delta, Reset, TokenqError
from tokenq.dev import DevStack, print_summary
from tokenq.terminal import harmless

QUESTIONS = [
    "Why is the sky blue? Answer in one sentence.",
    "What is the capital of France?",
    "Give me one tip for writing clear code.",
    "Write a two-line poem about the sea.",
]


async def ask_all(redis_url: str) -> list[str]:
    """Streams the answers side by side, and returns the ids of their jobs."""
    answers = dict.fromkeys(QUESTIONS, "")

    async def ask(client: AsyncClient, question: str) -> tuple[str, int]:
        job = await client.submit(
            messages=[{"role": "user", "content": question}], max_tokens=60, temperature=0
        )
        async for event in job.stream():
            if isinstance(event, Delta):
                answers[question] += event.text
            elif isinstance(event, Reset):
                answers[question] = ""
        return job.id, (await job.result()).usage.completion_tokens

    def draw() -> Group:
        return Group(
            *(Panel(Text(harmless(a)), title=q, title_align="left") for q, a in answers.items())
        )

    began = time.monotonic()
    async with AsyncClient(redis_url, prefix="tokenq") as client:
        with Live(get_renderable=draw, refresh_per_second=10):
            jobs = await asyncio.gather(*(ask(client, question) for question in QUESTIONS))
    tokens = sum(count for _, count in jobs)
    print(f"\n{len(jobs)} jobs streamed {tokens} tokens in {time.monotonic() - began:.1f} s.")
    return [job_id for job_id, _ in jobs]


def fetch_elsewhere(redis_url: str, job_id: str) -> None:
    print(f"\nAny process can fetch a result later:\n$ tokenq result {job_id}", flush=True)
    env = os.environ | {"TOKENQ_REDIS_URL": redis_url, "TOKENQ_PREFIX": "tokenq"}
    subprocess.run([sys.executable, "-m", "tokenq", "result", job_id], env=env, check=True)


def main() -> None:
    with (
        tempfile.TemporaryDirectory(prefix="tokenq-demo-") as folder,
        DevStack(Path(folder), worker_flags=sys.argv[1:]) as stack,
    ):
        print_summary(stack.summary)
        print()
        job_ids = asyncio.run(ask_all(stack.redis_url))
        fetch_elsewhere(stack.redis_url, job_ids[0])
    print("\nThe demo has stopped all that it started. `tokenq dev` keeps the same stack running.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
    except TokenqError as error:
        sys.exit(f"demo: {error}")
