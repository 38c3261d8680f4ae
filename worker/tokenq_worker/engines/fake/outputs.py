"""What the fake engine says: numbered words, or a reply cut into tokens."""

import json
import random
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from tokenq_schemas.folding import Fields
from tokenq_schemas.replies import Reply
from tokenq_schemas.requests import GenerationRequest, Prompt
from tokenq_worker.engines.protocol import Sent

DEFAULT_TOKENS = 16
_WORDS = [f" w{token}" for token in range(1000)]
_WORDS[::50] = [f" é\n😀{token}" for token in range(0, 1000, 50)]
_TOKEN = re.compile(r"\s?\S{1,8}|\s")


@dataclass(slots=True)
class Output:
    """One choice."""

    ids: list[int]
    texts: list[str]
    finish_reason: str | None
    """None if it is to fail."""
    stop_reason: str | None = None
    extras: dict[int, Fields] = field(default_factory=dict)
    """By position: the reasoning and the pieces of calls."""


def expected_ids(prompt: object, count: int = DEFAULT_TOKENS, index: int = 0) -> list[int]:
    start = zlib.crc32(str(prompt).encode()) + index
    return [(start + 7 * position) % 1000 for position in range(count)]


def expected_text(prompt: object, count: int = DEFAULT_TOKENS, index: int = 0) -> str:
    """What `--fill` gives. For a chat, the prompt is the content of its last message."""
    return "".join(_WORDS[token] for token in expected_ids(prompt, count, index))


def expected_vector(prompt: object, dimensions: int = 8) -> list[float]:
    return [float(token) for token in expected_ids(prompt, dimensions)]


def expected_score(query: str, document: str) -> float:
    """The share of the query's words that the document has."""
    asked, found = (set(re.findall(r"\w+", text.lower())) for text in (query, document))
    return len(asked & found) / (len(asked) or 1)


def filled(request: GenerationRequest, prompt: Prompt, index: int, sent: Sent | None) -> Output:
    """Numbered words up to `max_tokens`. They depend on the prompt alone, unless it has a word:

    !random    goes on differently on every attempt
    !swapped   differs from its start on every attempt, as with another tokenizer
    """
    count = DEFAULT_TOKENS if request.max_tokens is None else request.max_tokens
    ids = expected_ids(prompt, count, index % request.n)
    if re.search("!random|!swapped", str(prompt)):
        kept = sent.delta["token_ids"] if sent and "!random" in str(prompt) else []
        ids = kept + random.choices(range(1000), k=count - len(kept))
    return Output(ids, [_WORDS[token] for token in ids], "length")


def spoken(request: GenerationRequest, reply: Reply, job_id: str) -> Output:
    """As a model would write it, so that `stop` and `max_tokens` cut it short."""
    text, stop = _until_stop(request, reply.text or "")
    calls = [] if stop else reply.tool_calls
    thoughts = enumerate(_TOKEN.findall(reply.reasoning), 1)
    tokens: list[tuple[str, Fields | None]] = [
        *(("", {"reasoning": piece, "reasoning_tokens": count}) for count, piece in thoughts),
        *((piece, None) for piece in _TOKEN.findall(text)),
        *(("", {"tool_calls": [piece]}) for piece in _pieces_of(calls, job_id)),
    ]
    # As in OpenAI's API, a call that the request named ends with "stop".
    finish = "tool_calls" if calls and not isinstance(request.tool_choice, dict) else "stop"
    if request.max_tokens is not None and len(tokens) > request.max_tokens:
        tokens, finish, stop = tokens[: request.max_tokens], "length", None
    return Output(
        [zlib.crc32(json.dumps(token).encode()) % 1000 for token in tokens],
        [piece for piece, _ in tokens],
        finish if reply.failure is None else None,
        stop,
        {position: extras for position, (_, extras) in enumerate(tokens) if extras},
    )


def _until_stop(request: GenerationRequest, text: str) -> tuple[str, str | None]:
    stops = [request.stop] if isinstance(request.stop, str) else request.stop or []
    found = re.search("|".join(map(re.escape, stops)), text) if stops else None
    if found is None:
        return text, None
    return text[: found.end() if request.include_stop_str_in_output else found.start()], found[0]


def _pieces_of(calls: list[tuple[str, str]], job_id: str) -> Iterator[Fields]:
    for index, (name, arguments) in enumerate(calls):
        call = {"index": index, "type": "function"}
        call_id = f"call_{zlib.crc32(job_id.encode()):08x}{index}"
        yield call | {"id": call_id, "function": {"name": name, "arguments": ""}}
        for piece in _TOKEN.findall(arguments):
            yield call | {"function": {"arguments": piece}}
