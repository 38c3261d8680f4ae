"""`vllm run-batch`, timed without loading the model. It runs in a process of its own.

These are the command's own two steps, loading and running, with a warm-up between them.
"""

import asyncio
import io
import tempfile
import time
from contextlib import redirect_stderr
from pathlib import Path

from tokenq_worker.engine import default_flags


def run_batch(model, flags, warm_up, lines):
    """Takes the bytes of two input files. Returns those of the output, and the seconds."""
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "in.jsonl"), Path(folder, "out.jsonl")
        return asyncio.run(_run(model, flags, *files, warm_up, lines))


async def _run(model, flags, source, target, warm_up, lines):
    from vllm.entrypoints.launchers import run_batch as command
    from vllm.entrypoints.launchers.api_server.entry import build_async_engine_client
    from vllm.usage.usage_lib import UsageContext
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    argv = ["-i", str(source), "-o", str(target), "--model", model, "--disable-log-stats"]
    parser = command.make_arg_parser(FlexibleArgumentParser())
    args = parser.parse_args([*argv, *default_flags(flags), *flags])
    usage = UsageContext.OPENAI_BATCH_RUNNER
    async with build_async_engine_client(args, usage_context=usage) as engine:

        async def seconds(content):
            source.write_bytes(content)
            began = time.perf_counter()
            with redirect_stderr(io.StringIO()):  # its progress bar
                await command.run_batch(engine, args)
            return time.perf_counter() - began

        await seconds(warm_up)
        setting_up = await seconds(b"")
        running = await seconds(lines)
    return target.read_bytes(), running - setting_up
