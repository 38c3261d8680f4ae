"""A gateway process on a stack, and a reader of its event streams."""

import json
import sys
from contextlib import suppress

import httpx

from harness.processes import Process, free_port

COMMAND = [sys.executable, "-c", "from tokenq.cli import main; main()", "gateway"]


class Gateway(Process):
    """`settings` become its TOKENQ_* variables. It ends with the stack."""

    def __init__(self, stack, port=None, **settings):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        log = stack.folder / f"gateway-{self.port}.log"
        env = stack.env(**{"data_dir": stack.folder} | settings)
        super().__init__([*COMMAND, "--port", self.port], log, env)
        stack.own(self)
        self._clients = []
        self.http = self.client()
        self.wait_for(self._answers, timeout=60)

    def client(self, key=None):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        self._clients.append(
            httpx.Client(
                base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=False
            )
        )
        return self._clients[-1]

    def openai(self, key="unused"):
        import openai

        self._clients.append(openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0))
        return self._clients[-1]

    def kill(self):
        for client in self._clients:
            client.close()
        super().kill()

    def _answers(self):
        with suppress(httpx.TransportError):
            return self.http.get("/health")


def data_of(response):
    """The data of each server-sent event, decoded. OpenAI's last one is the string `[DONE]`."""
    for line in response.iter_lines():
        if line.startswith("data: "):
            yield "[DONE]" if line == "data: [DONE]" else json.loads(line[6:])
