"""`make comply`: llm-comply and the client libraries, against the gateway on real vLLM."""

import argparse
import sys
import tempfile

from harness.gateway import Gateway
from harness.models import CHAT_FLAGS, CHAT_MODEL, VISION_FLAGS, VISION_MODEL
from harness.redis_server import RedisServer
from harness.stack import Stack
from tests.clients.apps.shared import USES
from tests.clients.driving import APPS, FORMATS, NAME_NO_MODEL, run_app, run_llm_comply

FLAGS = {CHAT_MODEL: CHAT_FLAGS, VISION_MODEL: [*CHAT_FLAGS, *VISION_FLAGS]}


def outcomes(url, model, parts):
    """Names, and what went wrong if anything did."""
    for form in (part for part in parts if part in FORMATS):
        for name, result in run_llm_comply(form, url, model).items():
            yield (
                name,
                result["status"],
                "; ".join(result.get("errors") or result.get("warnings", ())),
            )
    for app in (part for part in parts if part in APPS):
        report = run_app(app, url, model, "--force")
        assert not report["elsewhere"], report["elsewhere"]
        for use in USES:
            value = report[use]
            is_error = isinstance(value, dict) and "error" in value
            works = value and not is_error and (use != "tools" or report["called"])
            detail = value["error"] if is_error else f"{value!r:.80}"
            yield f"{app} {use}", "passed" if works else "failed", detail


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the worker.")
    parser.add_argument("--model", default=CHAT_MODEL)
    parser.add_argument("--only", action="append", choices=[*FORMATS, *APPS])
    options, flags = parser.parse_known_args()
    is_blind = options.model == CHAT_MODEL
    failures = 0
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(folder) as server,
        Stack(server.url, folder) as stack,
    ):
        stack.archiver()
        stack.real_worker(options.model, *FLAGS.get(options.model, ()), *flags)
        parts = options.only or [*FORMATS, *APPS]
        for name, status, detail in outcomes(Gateway(stack).url, options.model, parts):
            if status == "failed" and name in NAME_NO_MODEL:
                status, detail = "differs", "`model` has a default"
            elif status == "failed" and is_blind and name.endswith("image-input"):
                status, detail = "beyond", "the model reads no images"
            failures += status == "failed"
            print(f"{status:<8} {name:<32} {detail}", flush=True)
    sys.exit(f"{failures} failed" if failures else 0)


if __name__ == "__main__":
    main()
