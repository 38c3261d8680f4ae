"""Joins events into one delta for each choice.

The writer merges a backlog with it, a worker learns what an earlier attempt sent, and a result is
the same fold over the whole job. It works on decoded JSON, because it runs for every token.
"""

from collections.abc import Iterable
from itertools import chain
from typing import Any

Fields = dict[str, Any]
"""An event as decoded JSON. One with no `type` is a delta."""

TEXTS = ("text", "reasoning")
LISTS = ("token_ids", "logprobs", "prompt_token_ids", "prompt_logprobs")


def fold(events: Iterable[Fields]) -> list[Fields]:
    """The deltas that no reset discarded, merged by choice, without `job_id`, `seq` and `type`."""
    choices: dict[int, list[Fields]] = {}
    formatted: list[str] = []
    for event in events:
        kind = event.get("type", "delta")
        if kind == "delta":
            choices.setdefault(event["index"], []).append(event)
            if "formatted" in event:
                formatted.append(event["formatted"])
        elif kind == "reset":
            choices.pop(event["index"], None)
            formatted.clear()  # a formatter sees all choices, and they are reset together
    merged = [_merge(choices[index]) for index in sorted(choices)]
    if formatted and merged:
        merged[-1]["formatted"] = "".join(formatted)
    return merged


def shrink(events: list[Fields]) -> list[Fields]:
    """Fewer events that fold to the same, whatever comes before and after them."""
    return [event for event in events if event.get("type") == "reset"] + fold(events)


def halve(delta: Fields) -> list[Fields]:
    """Two deltas that fold to this one, or itself if nothing in it can be cut."""
    first, second = {"index": delta["index"], "text": "", "token_ids": []}, dict(delta)
    for name in (*TEXTS, *LISTS, "formatted"):
        if cut := len(delta.get(name) or ()) // 2:
            first[name], second[name] = delta[name][:cut], delta[name][cut:]
    if second == delta:
        return [delta]
    for name in ("cumulative_logprob", "num_input_tokens"):
        if name in delta:
            first[name] = delta[name]
    if "num_output_tokens" in delta:
        for half in (first, second):
            half["num_output_tokens"] = len(half["token_ids"])
    return [first, second]


def _merge(deltas: list[Fields]) -> Fields:
    merged: Fields = {}
    for delta in deltas:
        merged.update(delta)  # the latest value stands, unless it is joined below
    for name in ("job_id", "seq", "type", "formatted"):
        merged.pop(name, None)
    if len(deltas) == 1:
        return merged
    for name in merged:
        parts = (delta[name] for delta in deltas if name in delta)
        if name in TEXTS:
            merged[name] = "".join(parts)
        elif name in LISTS:
            merged[name] = list(chain.from_iterable(parts))
        elif name == "num_output_tokens":
            merged[name] = sum(parts)
        elif name == "tool_calls":
            merged[name] = _merge_calls(chain.from_iterable(parts))
    return merged


def _merge_calls(pieces: Iterable[Fields]) -> list[Fields]:
    calls: dict[int, Fields] = {}
    arguments: dict[int, list[str]] = {}
    for piece in pieces:
        index, function = piece["index"], piece["function"]
        call = calls.setdefault(index, {"index": index, "type": "function", "function": {}})
        if piece.get("id"):
            call.setdefault("id", piece["id"])
        if function.get("name"):
            call["function"].setdefault("name", function["name"])
        arguments.setdefault(index, []).append(function.get("arguments") or "")
    for index, call in calls.items():
        call["function"]["arguments"] = "".join(arguments[index])
    return list(calls.values())
