"""SGLang's cache-aware router, which uv fetches into an environment of its own."""

from contextlib import contextmanager, suppress

import httpx

from harness.processes import Process, free_port

VERSION = "1.13.0"


@contextmanager
def smg(urls, folder):
    """Gives the router's URL and process id, once it reaches all its servers."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    argv = [
        *("uv", "tool", "run", "--from", f"smg=={VERSION}", "smg", "launch"),
        *("--policy", "cache_aware", "--backend", "vllm", "--disable-tokenizer-autoload"),
        *("--host", "127.0.0.1", "--port", port, "--log-level", "warn"),
        *("--prometheus-host", "127.0.0.1", "--prometheus-port", free_port()),
        *("--worker-urls", *urls),
    ]

    def is_ready():
        with suppress(httpx.TransportError):
            answer = httpx.get(f"{url}/readiness", trust_env=False)
            return answer.is_success and answer.json()["healthy_workers"] == len(urls)

    process = Process(argv, folder / "smg.log")
    try:
        process.wait_for(is_ready, timeout=300)
        yield url, process.pid
    finally:
        process.kill()
