"""Decides what to publish of a chat's message while it is being written.

vLLM parses an output in two ways. The parse of the whole is the better one, but comes last. The
streaming parse swallows text and garbles arguments, and what is published cannot be taken back. So
only those of its pieces go out that the whole parse can be expected to continue, and at the end
the whole parse adds the rest.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from tokenq_worker.engines.vllm.brackets import Brackets

_NOT_AN_OBJECT = re.compile(r'\{\s*[^\s"]')
_PYTHON_CALL = re.compile(r"\[\s*\w+\(")


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call, or a piece of one."""

    index: int
    id: str = ""
    name: str = ""
    arguments: str = ""


@dataclass(slots=True)
class Parsed:
    """A message, or a piece of one."""

    reasoning: str = ""
    text: str = ""
    calls: list[Call] = field(default_factory=list)


class _Passage:
    """The reasoning or the text. It goes out for as long as it is one stretch of the output."""

    def __init__(self, *, hold_blanks: bool) -> None:
        self.sent = self.held = ""
        self.end = 0
        """Where in the output the sent part ends."""
        self._hold_blanks = hold_blanks

    @property
    def told(self) -> str:
        return self.sent + self.held

    def add(self, piece: str, output: str) -> str:
        self.held += piece
        if not piece or not (self.sent or piece.strip()):
            return ""
        start = self.end if self.sent else output.rfind(self.held)
        if start < 0 or not output.startswith(self.held, start):
            return ""
        new = self.held.rstrip() if self._hold_blanks else self.held
        self.sent, self.held, self.end = self.sent + new, self.held[len(new) :], start + len(new)
        return new

    def rest_of(self, whole: str) -> str | None:
        """What follows the sent part, if `whole` starts with it. Blanks around it may differ."""
        if whole.startswith(self.sent):
            return whole[len(self.sent) :]
        words, whole = self.sent.strip(), whole.lstrip()
        return whole[len(words) :] if whole.startswith(words) else None


class _OpenCall:
    """A call as the streaming parser has told it so far."""

    def __init__(self) -> None:
        self.id = self.name = self.arguments = ""
        self.sent = 0
        """How much of the arguments."""
        self.end = 0
        """How long the output was when the arguments last grew."""
        self.brackets = Brackets()

    def add(self, piece: Call, end: int) -> None:
        self.id, self.name = self.id or piece.id, self.name or piece.name
        new = piece.arguments if self.arguments else piece.arguments.lstrip()
        if new := self.brackets.take(new):
            self.arguments, self.end = self.arguments + new, end

    def is_sound(self, tools: Collection[str]) -> bool:
        # If the arguments come first, a parser may take one of them for the name.
        mistaken = not self.sent and f'"{self.name}"' in self.arguments
        return self.name in tools and self.arguments.startswith("{") and not mistaken

    def complete(self, whole: str, output: str) -> None:
        """Add the arguments that are missing, from the whole parse or else as the model wrote."""
        if self.brackets.closed:
            return
        if whole.lstrip().startswith(self.arguments):
            self.arguments = whole.lstrip()
        elif (start := output.rfind(self.arguments, 0, self.end)) >= 0:
            self.arguments += self.brackets.take(output[start + len(self.arguments) :])
            self.end = start + len(self.arguments)

    def send(self, index: int) -> Call:
        new, first = self.arguments[self.sent :], not self.sent
        self.sent = len(self.arguments)
        return Call(index, self.id, self.name, new) if first else Call(index, arguments=new)


class Draft:
    """For one choice. `add` and `finish` return what to publish."""

    def __init__(
        self,
        parse: Callable[[str, bool], Parsed],
        tools: Collection[str],
        *,
        stream_calls: bool,
        unmarked_calls: bool,
    ) -> None:
        """`parse` takes a whole output, and whether to look for reasoning in it.

        With `unmarked_calls`, it takes a JSON object in the midst of text for a call.
        """
        self._parse, self._tools = parse, tools
        self._stream_calls, self._unmarked_calls = stream_calls, unmarked_calls
        self._output = ""
        self._reasoning = _Passage(hold_blanks=False)
        self._text = _Passage(hold_blanks=True)  # those before a call may be dropped
        self._calls: dict[int, _OpenCall] = {}
        self._doubt: Brackets | None = None
        """The first bracket that may open a call, though no marker says so."""
        self._doubt_start = 0
        self._text_waits = False
        self.plain = False
        """The output has turned out to be text only, so the streaming parser is not needed."""

    def add(self, written: str, piece: Parsed) -> Parsed:
        """`piece` is what the streaming parser made of `written`."""
        self._output += written
        if self.plain:
            return Parsed(text=self._text.add(written, self._output))
        for call in piece.calls:
            self._calls.setdefault(call.index, _OpenCall()).add(call, len(self._output))
        reasoning = self._reasoning.add(piece.reasoning, self._output)
        text = self._text.add(self._sure_text(written, piece), self._output)
        calls = self._sound_calls() if piece.calls and self._stream_calls else []
        return Parsed(reasoning, text, _send(calls))

    def _sure_text(self, written: str, piece: Parsed) -> str:
        """The piece's text, unless it may be part of a call. What waited comes once it cannot."""
        if self._doubt is None:
            opens = written == self._output and written.startswith(("{", "[")) and not piece.text
            if opens or (self._unmarked_calls and "{" in piece.text):
                written = written if opens else written[written.find("{") :]
                self._doubt, self._doubt_start = Brackets(), len(self._output) - len(written)
        if self._doubt and not self._doubt.closed:
            if piece.reasoning or (piece.text and not self._unmarked_calls):
                self._doubt.closed = True  # the streaming parser has no doubt
            else:
                self._doubt.take(written)
                self._doubt.closed |= bool(_NOT_AN_OBJECT.match(self._output, self._doubt_start))
                return self._settle_doubt() if self._doubt.closed else ""
        text = "" if self._text_waits else piece.text
        self._text_waits |= bool(piece.calls)
        return text

    def _settle_doubt(self) -> str:
        if not _PYTHON_CALL.match(self._output):  # whose strings may hide brackets
            whole = self._parse(self._output, True)
            if not (whole.calls or self._sound_calls()):
                self.plain = whole.text == self._output
                return (self._text.rest_of(whole.text) or "").removeprefix(self._text.held)
        self._text_waits = True
        return ""

    def _sound_calls(self) -> list[_OpenCall]:
        """The first calls, as far as each can be trusted."""
        sound: list[_OpenCall] = []
        while (call := self._calls.get(len(sound))) and call.is_sound(self._tools):
            sound.append(call)
        return sound

    def finish(self) -> Parsed:
        whole = self._whole()
        # An output with a broken call is all text to some parsers. Others leave that call out.
        all_text = not whole.calls and whole.text.strip() != self._text.told.strip()
        streamed = self._sound_calls()
        agreed = len(streamed) <= len(whole.calls)
        if not self._stream_calls and (agreed or all_text):
            streamed = []
        for index, call in enumerate(streamed):
            call.complete(whole.calls[index].arguments if agreed else "", self._output)
        calls = _send(streamed) + [
            call if call.arguments.strip() else replace(call, arguments="{}")
            for call in whole.calls[len(streamed) :]
        ]

        reasoning, text = self._reasoning.rest_of(whole.reasoning), self._text.rest_of(whole.text)
        if reasoning is None or text is None:
            reasoning = self._reasoning.held
        if streamed and not whole.calls and (all_text or not streamed[-1].brackets.closed):
            text = self._text.held + self._output[streamed[-1].end :]
        elif text is None:
            text = self._text.held if whole.calls else self._output[self._text.end :]
        return Parsed(reasoning, text, calls)

    def _whole(self) -> Parsed:
        """The whole parse, but what went out as reasoning or as the answer stays just that."""
        whole = self._parse(self._output, True)
        thought = self._reasoning.sent
        if whole.reasoning and not thought and (self._text.sent or self._calls):
            return self._parse(self._output, False)  # only the streaming parser sees the prompt
        if thought and not whole.reasoning and thought in whole.text:
            rest = whole.text.partition(thought)[2]
            return Parsed(thought, rest[max(0, rest.find(self._text.sent)) :], whole.calls)
        return whole


def _send(calls: list[_OpenCall]) -> list[Call]:
    return [call.send(at) for at, call in enumerate(calls) if call.sent < len(call.arguments)]
