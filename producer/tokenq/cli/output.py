"""A job's output on stdout. As plain text, a stream and a result come out the same."""

import json
import sys
from collections.abc import Sequence

from tokenq.client import Job
from tokenq.following import usable
from tokenq.terminal import harmless, note, write, write_json
from tokenq_schemas.errors import StreamReset
from tokenq_schemas.events import Delta, Event, Reset
from tokenq_schemas.results import Choice, Result


def print_result(result: Result, as_json: bool, documents: Sequence[str] = ()) -> None:
    """Then raises if the job did not end well."""
    if as_json:
        write_json(result.model_dump_json())
    elif result.choices:
        usable(result)  # part of an output must not pass for the whole
        first = result.choices[0]
        _think(first.reasoning)
        write(first.text if result.formatted is None else result.formatted)
        _print_rest(result, documents)
    usable(result)


def print_stream(job: Job, after: int, timeout: float | None, as_json: bool) -> None:
    """Then raises if the job did not end well."""
    live = _LiveText(begun=after > 0)
    try:
        for event in job.stream(after, timeout):
            if as_json:
                write_json(_as_json(event))
            elif isinstance(event, Delta):
                live.add(event)
            elif isinstance(event, Reset):
                live.reset(event)
        result = job.result()
    except BaseException:
        live.break_off()
        raise
    if not as_json:
        _print_rest(result)


def _as_json(event: Event) -> str:
    if event.cursor == event.seq:
        return event.to_json()
    return f'{event.to_json()[:-1]},"cursor":{event.cursor}}}'


class _LiveText:
    """The text of the first choice, or what the job's formatter makes of all."""

    def __init__(self, begun: bool) -> None:
        self._begun = begun
        self._in_line = False

    def add(self, delta: Delta) -> None:
        if delta.formatted is not None:
            self._write(delta.formatted)
        elif delta.index == 0:
            _think(delta.reasoning)
            self._write(delta.text)

    def reset(self, event: Reset) -> None:
        if event.index or not self._begun:
            return
        changed = f"job {event.job_id} had to start again and its text changed"
        if not sys.stdout.isatty():
            raise StreamReset(f"{changed}: discard this output and use `tokenq result`, or --json")
        self.break_off()
        note(f"{changed}: what follows replaces the text above")
        self._begun = False

    def break_off(self) -> None:
        """So that a message, or the next job's text, starts on a line of its own."""
        if self._in_line:
            write("\n")
        self._in_line = False

    def _write(self, text: str) -> None:
        if text:
            write(text)
            self._begun, self._in_line = True, not text.endswith("\n")


def _print_rest(result: Result, documents: Sequence[str] = ()) -> None:
    """All that follows the first choice's text."""
    if result.formatted is not None:
        if sys.stdout.isatty() and not result.formatted.endswith("\n"):
            write("\n")
        return
    if ranking := result.ranking:
        rows = ([str(index), str(score), *documents[index : index + 1]] for index, score in ranking)
        write("".join("\t".join(row) + "\n" for row in rows))
        return
    for position, choice in enumerate(result.choices):
        if position and choice.embedding is None:
            write(f"--- choice {choice.index} ---\n")
            _think(choice.reasoning)
            write(choice.text)
        write("\n".join(_lines_after_text(choice)) + "\n")


def _lines_after_text(choice: Choice) -> list[str]:
    if choice.embedding is not None:
        return [json.dumps(choice.embedding)]
    calls = [f"{c.function.name}({c.function.arguments})" for c in choice.tool_calls or ()]
    return ["", *calls] if choice.text else calls


def _think(reasoning: str | None) -> None:
    if reasoning:
        print(harmless(reasoning), end="", file=sys.stderr, flush=True)
