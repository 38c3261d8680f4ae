"""Sends the same requests to tokenq and to an OpenAI-compatible server, and reads the answers."""

import asyncio
from contextlib import aclosing
from functools import cached_property

import aiohttp
from pydantic_core import from_json


class Driver:
    """Requests are streamed only if they say so. The methods return how many tokens came."""

    async def send(self, request):
        if not request.get("stream"):
            return await self._whole(request)
        return sum([tokens async for tokens in self.stream(request)])

    async def send_all(self, requests):
        """All at once, each as if from its own caller."""
        return sum(await asyncio.gather(*map(self.send, requests)))

    async def first_token(self, request):
        """Returns when it has come, and abandons the rest."""
        async with aclosing(self.stream(request)) as chunks:
            await anext(chunks)


class Queue(Driver):
    def __init__(self, client):
        self.client = client

    async def stream(self, request):
        job = await self.client.submit(request | {"stream": True})
        async with aclosing(job.stream()) as events:
            async for event in events:
                if event.type == "delta":
                    yield len(event.token_ids)
                elif event.type == "done" and event.status != "completed":
                    await job.result()  # for its error

    async def _whole(self, request):
        job = await self.client.submit({"stream": False} | request)
        return (await job.result()).usage.completion_tokens

    async def send_batch(self, requests):
        jobs = await self.client.submit_many({"stream": False} | request for request in requests)
        return await self._collect(jobs)

    async def send_singly(self, requests):
        """With a `submit` each, one after the other."""
        jobs = [await self.client.submit({"stream": False} | request) for request in requests]
        return await self._collect(jobs)

    async def _collect(self, jobs):
        return sum([result.usage.completion_tokens async for result in self.client.results(jobs)])


class Http(Driver):
    def __init__(self, url, model, pid):
        self.url, self.model, self.pid = url, model, pid

    @cached_property
    def _session(self):
        # Idle connections are dropped sooner than uvicorn would.
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
        return aiohttp.ClientSession(self.url, connector=connector, timeout=_PATIENCE)

    async def stream(self, request):
        """Yields 0 for each chunk, as chunks do not tell their tokens, and then the total."""
        options = {"stream": True, "stream_options": {"include_usage": True}}
        async with aclosing(self.events(request | options)) as chunks:
            async for chunk in chunks:
                yield 0 if chunk["choices"] else chunk["usage"]["completion_tokens"]

    async def events(self, request, path=None):
        async with await self._post(request, path) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    event = from_json(line[6:])
                    if "error" in event:
                        raise RuntimeError(f"{self.url}: {event}")
                    yield event

    async def answer(self, request, path=None):
        async with await self._post(request, path) as response:
            return from_json(await response.read())

    async def _whole(self, request):
        return (await self.answer(request))["usage"].get("completion_tokens") or 0

    async def _post(self, request, path):
        """Without a path, the request's fields choose among OpenAI's first three."""
        usual = "chat/completions" if "messages" in request else "completions"
        path = path or ("embeddings" if "input" in request else usual)
        response = await self._session.post(f"/v1/{path}", json={"model": self.model} | request)
        if not response.ok:
            raise RuntimeError(f"{self.url}: {response.status} {await response.text()}")
        return response

    async def close(self):
        await self._session.close()


_PATIENCE = aiohttp.ClientTimeout(total=600)
