"""The replies that a test has scripted, and the socket at which the fake engine asks for them."""

import json
import socketserver
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from tokenq_schemas.chat import text_of
from tokenq_schemas.replies import Reply
from tokenq_schemas.requests import (
    EmbeddingRequest,
    GenerationRequest,
    Request,
    RerankRequest,
    parse_request,
)

When = str | Callable[[Any], object] | None
"""Text that one of a job's texts, or a chat's last message, must hold; or a test of its request."""


@dataclass
class _Rule:
    kind: type
    when: When
    times: int | None
    reply: Callable[[Request], Reply]

    def matches(self, request: Request) -> bool:
        if self.times == 0 or not isinstance(request, self.kind):
            return False
        if isinstance(self.when, str):
            return any(self.when in text for text in _texts(request))
        return self.when is None or bool(self.when(request))


@dataclass(frozen=True)
class _Seen:
    at: float
    request: Request
    reply: Reply | None


class Script:
    """Each job takes the oldest rule that matches it and is not used up.

    A rule serves `times` jobs, or with None any number. `delay` is in seconds, before the answer.
    """

    def __init__(self) -> None:
        self._rules: list[_Rule] = []
        self._seen: dict[str | None, _Seen] = {}
        self._errors: list[BaseException] = []

    def reply(
        self,
        content: object = None,
        *,
        reasoning: str = "",
        tool_calls: Sequence[tuple[str, Mapping[str, Any] | str]] = (),
        delay: float = 0,
        token_delay: float = 0,
        when: When = None,
        times: int | None = 1,
    ) -> None:
        """Answer a completion or a chat.

        `content` is text, or data such as a dict or a pydantic object, or a function that makes
        either from the request. Data becomes JSON, or the arguments of a call that the request
        forces. `tool_calls` are names and arguments.
        """
        calls = [(name, _as_json(arguments)) for name, arguments in tool_calls]
        rest = Reply(reasoning=reasoning, tool_calls=calls, delay=delay, token_delay=token_delay)

        def saying(said: object) -> Reply:
            name = "text" if isinstance(said, str) else "data"
            return rest.model_copy(update={name: to_jsonable_python(said)})

        if callable(content):
            self._add(GenerationRequest, when, times, lambda request: saying(content(request)))
        else:
            self._add(GenerationRequest, when, times, saying(content))

    def embed(
        self,
        vectors: Sequence[Sequence[float]],
        *,
        delay: float = 0,
        when: When = None,
        times: int | None = 1,
    ) -> None:
        """Answer an embedding job, with a vector for each input."""
        reply = Reply(vectors=[list(map(float, vector)) for vector in vectors], delay=delay)
        self._add(EmbeddingRequest, when, times, reply)

    def rerank(
        self, scores: Sequence[float], *, delay: float = 0, when: When = None, times: int | None = 1
    ) -> None:
        """Answer a rerank job, with a score for each document."""
        self._add(RerankRequest, when, times, Reply(scores=list(scores), delay=delay))

    def fail(
        self,
        message: str = "the script fails this job",
        *,
        after: str = "",
        delay: float = 0,
        when: When = None,
        times: int | None = 1,
    ) -> None:
        """Fail a job with `engine_error`, once it has written the text `after`."""
        self._add(object, when, times, Reply(text=after, failure=message, delay=delay))

    def refuse(
        self, message: str = "the script refuses it", *, when: When = None, times: int | None = 1
    ) -> None:
        """Fail a job with `invalid_request`."""
        self._add(object, when, times, Reply(refusal=message))

    @property
    def unused(self) -> int:
        """How many more jobs the rules wait for, leaving out those with no limit."""
        return sum(rule.times or 0 for rule in self._rules)

    def clear(self) -> None:
        """Forgets the rules and the jobs. Raises what a function in a rule has raised."""
        errors, self._errors = self._errors, []
        self._rules, self._seen = [], {}
        if errors:
            raise errors[0]

    @contextmanager
    def serving(self) -> Iterator[Path]:
        """Gives the path for a fake worker's `--script`. Only this user can reach it."""
        answer = self._answer

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                with suppress(ConnectionError):  # the engine hangs up when a job is cancelled
                    if (question := self.rfile.readline()).endswith(b"\n"):
                        self.wfile.write(to_json(answer(parse_request(json.loads(question)))))

        with (
            tempfile.TemporaryDirectory(prefix="tokenq-") as folder,  # as the path must be short
            socketserver.UnixStreamServer(path := f"{folder}/script", Handler) as server,
        ):
            threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
            try:
                yield Path(path)
            finally:
                server.shutdown()

    def _add(
        self, kind: type, when: When, times: int | None, reply: Reply | Callable[[Request], Reply]
    ) -> None:
        if times is not None and times < 1:
            raise ValueError("times is 1 or more, or None for any number")
        self._rules.append(_Rule(kind, when, times, reply if callable(reply) else lambda _: reply))

    def _answer(self, request: Request) -> Reply | None:
        """A job that comes again, as after preemption, gets the same reply."""
        if (seen := self._seen.get(request.job_id)) and seen.request == request:
            return seen.reply
        try:
            rule = next((rule for rule in self._rules if rule.matches(request)), None)
            if rule and rule.times:
                rule.times -= 1
            reply = rule.reply(request) if rule else None
        except BaseException as error:  # which pytest.fail raises
            self._errors.append(error)
            reply = Reply(text="", failure=f"the script raised {error!r}")
        self._seen[request.job_id] = _Seen(time.time(), request, reply)
        return reply


def _as_json(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else to_json(arguments).decode()


def _texts(request: Request) -> list[str]:
    if request.kind == "rerank":
        return [request.query, *request.documents]
    if not (isinstance(request, GenerationRequest) and request.messages):
        return [prompt for prompt in request.prompts if isinstance(prompt, str)]
    return [text_of(request.messages[-1])]
