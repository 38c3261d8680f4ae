"""Writing text that others control, so that it stays text."""

import sys

_CONTROLS = {
    code: f"\\x{code:02x}" for code in [*range(0x20), *range(0x7F, 0xA0)] if chr(code) not in "\n\t"
}


def harmless(text: str) -> str:
    """With each control character but newline and tab spelt out."""
    return text.translate(_CONTROLS)


def one_line(text: str) -> str:
    return harmless(" ".join(text.split()))


def note(message: str) -> None:
    """A line for the person, beside the output."""
    print(f"tokenq: {one_line(message)}", file=sys.stderr, flush=True)
