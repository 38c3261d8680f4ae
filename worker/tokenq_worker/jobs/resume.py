"""Joins a new attempt to what earlier ones published.

The engine always yields a choice from its start. This drops what readers already have, and
notices when the new attempt says something else.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from tokenq_schemas.folding import TEXTS, Fields
from tokenq_worker.engines.protocol import Diverged, Sent

_SENT_ONCE = ("prompt_token_ids", "prompt_logprobs", "embedding", "score")


class _Prefix:
    """A string or list that was published, and how much of it the new attempt has repeated."""

    def __init__(self, sent: Sequence[Any], *, compare: bool = True) -> None:
        self._sent = sent
        self._compare = compare
        self._seen = 0

    @property
    def passed(self) -> bool:
        return self._seen == len(self._sent)

    def skip(self, new: Sequence[Any]) -> Sequence[Any]:
        expected = self._sent[self._seen : self._seen + len(new)]
        if self._compare and new[: len(expected)] != expected:
            raise Diverged
        self._seen += len(expected)
        return new[len(expected) :]


class _SentChoice:
    def __init__(self, sent: Fields) -> None:
        self._once = [name for name in _SENT_ONCE if name in sent]
        self._fields = {name: _Prefix(sent.get(name, "")) for name in TEXTS}
        self._fields["token_ids"] = _Prefix(sent["token_ids"])
        # Logprobs differ in their last digits from one batch to the next.
        self._fields["logprobs"] = _Prefix(sent.get("logprobs", []), compare=False)
        calls = {call["index"]: call["function"] for call in sent.get("tool_calls", ())}
        self._names = {index: _Prefix(call.get("name", "")) for index, call in calls.items()}
        self._arguments = {index: _Prefix(call["arguments"]) for index, call in calls.items()}

    @property
    def passed(self) -> bool:
        groups = self._fields, self._names, self._arguments
        return all(part.passed for group in groups for part in group.values())

    def trim(self, delta: Fields) -> Fields:
        new = {name: value for name, value in delta.items() if name not in self._once}
        for name, prefix in self._fields.items():
            if name in new:
                new[name] = prefix.skip(new[name])
        if pieces := [p for call in new.pop("tool_calls", ()) if (p := self._trim_call(call))]:
            new["tool_calls"] = pieces
        return new

    def _trim_call(self, call: Fields) -> Fields | None:
        index, function = call["index"], call["function"]
        if index not in self._arguments:
            return call
        rest = {"arguments": self._arguments[index].skip(function.get("arguments") or "")}
        if name := self._names[index].skip(function.get("name") or ""):
            if name != function["name"]:
                raise Diverged  # a name comes whole
            rest["name"] = name
        # The call keeps the id under which readers first saw it.
        return {"index": index, "function": rest} if any(rest.values()) else None


class Resumption:
    def __init__(self, sent: Mapping[int, Sent]) -> None:
        self._finished = {index for index, choice in sent.items() if choice.finished}
        self._choices = {
            index: _SentChoice(choice.delta)
            for index, choice in sent.items()
            if not choice.finished
        }

    def trim(self, delta: Fields, last: bool) -> Fields | None:
        """The part of a delta that is new, if any. Raises Diverged."""
        if delta["index"] in self._finished:
            return None
        choice = self._choices.get(delta["index"])
        if choice is None:
            return delta
        new = choice.trim(delta)
        if last and not choice.passed:
            raise Diverged
        return new if last or has_content(new) else None


def has_content(delta: Fields) -> bool:
    return any(value for name, value in delta.items() if name not in ("index", "reasoning_tokens"))
