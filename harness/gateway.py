"""A gateway process on a stack, and a reader of its event streams."""

import json

import httpx

from harness.processes import free_port
from tokenq.dev import parts


class Gateway(parts.Gateway):
    """`settings` become its TOKENQ_* variables. It ends with the stack."""

    def __init__(self, stack, port=None, environment=None, **settings):
        port, self._clients = port or free_port(), []
        env = stack.env(**{"data_dir": stack.folder} | settings) | (environment or {})
        super().__init__(stack.client, port, stack.folder / f"gateway-{port}.log", env)
        stack.own(self)
        self.http = self.client()
        self.wait_until_ready()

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

    def anthropic(self, key="unused"):
        import anthropic

        options = {"api_key": key, "max_retries": 0, "_strict_response_validation": True}
        self._clients.append(anthropic.Anthropic(base_url=self.url, **options))
        return self._clients[-1]

    def kill(self):
        for client in self._clients:
            client.close()
        super().kill()


def data_of(response):
    """The data of each server-sent event, decoded. OpenAI's last one is the string `[DONE]`."""
    for line in response.iter_lines():
        if line.startswith("data: "):
            yield "[DONE]" if line == "data: [DONE]" else json.loads(line[6:])
