"""Push-style reading, for `job.stream_to(streamer)`."""

from collections.abc import Callable
from enum import Enum
from typing import Protocol, Self

from tokenq.following import TextCursor
from tokenq_schemas.events import Done, Event, State


class StreamingStatus(Enum):
    RUNNING = 0
    """Go on."""
    STOP = 1
    """End the job and keep its output."""
    CANCEL = 2
    """End the job and discard its output."""


class Token(int):
    """A token id, with the text that became complete with it. -1 carries text of no token."""

    text: str

    def __new__(cls, token_id: int, text: str = "") -> Self:
        token = super().__new__(cls, token_id)
        token.text = text
        return token

    @property
    def id(self) -> int:
        return int(self)


class Streamer(Protocol):
    def write(self, tokens: Token | list[Token], /) -> StreamingStatus | None:
        """Take a token, or several that came together. None means RUNNING."""

    def end(self) -> None:
        """Called once, however the stream ended."""


class TextStreamer:
    """Calls back with each piece of text, in whole characters. The callback may return a status."""

    def __init__(self, callback: Callable[[str], object]) -> None:
        self._callback = callback

    def write(self, tokens: Token | list[Token], /) -> StreamingStatus:
        text = tokens.text if isinstance(tokens, Token) else "".join(t.text for t in tokens)
        status = self._callback(text) if text else None
        return status if isinstance(status, StreamingStatus) else StreamingStatus.RUNNING

    def end(self) -> None:
        pass


class Feeder:
    """Turns one choice's events into writes."""

    def __init__(self, streamer: Streamer, index: int) -> None:
        self._streamer = streamer
        self._cursor = TextCursor(index)
        self._text = ""

    def feed(self, event: Event) -> State | None:
        """Returns the state in which the streamer wants the job ended, if it does."""
        status = None
        for delta in self._cursor.deltas(event):
            if delta.prompt_token_ids:
                self._text += "" if delta.token_ids else delta.text
                status = self._streamer.write(self._tokens(delta.prompt_token_ids))
                if status in _ENDINGS or not delta.token_ids:
                    break
            self._text += delta.text
            if delta.token_ids:
                tokens = self._tokens(delta.token_ids)
                status = self._streamer.write(tokens if len(tokens) > 1 else tokens[0])
        if isinstance(event, Done) and self._text:
            self._streamer.write(self._tokens([-1])[0])
        return _ENDINGS.get(status)

    def _tokens(self, ids: list[int]) -> list[Token]:
        text, self._text = self._text, ""
        return [*map(Token, ids[:-1]), Token(ids[-1], text)]


_ENDINGS: dict[StreamingStatus | None, State] = {
    StreamingStatus.STOP: State.STOPPED,
    StreamingStatus.CANCEL: State.CANCELLED,
}
