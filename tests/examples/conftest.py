import sys
from contextlib import suppress

import httpx
import pytest

from harness.processes import ROOT, Process


@pytest.fixture
def run_flask(stack):
    """Starts an example as its README says, and returns its address."""

    def run(example, port, **variables):
        url = f"http://127.0.0.1:{port}"
        command = [sys.executable, "-m", "flask", "--app", ROOT / "examples" / example, "run"]
        env = stack.env() | {"NO_PROXY": "127.0.0.1"} | variables
        server = stack.own(Process([*command, "--port", port], stack.folder / "flask.log", env))

        def answers():
            with suppress(httpx.TransportError):
                return httpx.get(url, trust_env=False, verify=False)

        server.wait_for(answers)
        return url

    return run
