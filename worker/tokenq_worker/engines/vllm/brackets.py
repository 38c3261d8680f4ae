"""Finds where a JSON object or list ends, in text that comes piece by piece."""


class Brackets:
    """Follows one value from its opening bracket. It need not be valid."""

    def __init__(self) -> None:
        self.closed = False
        self._depth = 0
        self._in_string = self._escaped = False

    def take(self, text: str) -> str:
        """The part of the next piece that belongs to the value."""
        for at, letter in enumerate(text):
            if self.closed:
                return text[:at]
            if self._escaped:
                self._escaped = False
            elif letter == '"':
                self._in_string = not self._in_string
            elif self._in_string:
                self._escaped = letter == "\\"
            elif letter in "{[":
                self._depth += 1
            elif letter in "}]":
                self._depth -= 1
                self.closed = self._depth == 0
        return text
