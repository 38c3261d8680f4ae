"""Writing text that others control, so that it stays text."""

import sys

_CONTROLS = {
    code: f"\\x{code:02x}" for code in [*range(0x20), *range(0x7F, 0xA0)] if chr(code) not in "\n\t"
}
_JSON_CONTROLS = {code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)}


def harmless(text: str) -> str:
    """With each control character but newline and tab spelt out."""
    return text.translate(_CONTROLS)


def one_line(text: str) -> str:
    return harmless(" ".join(text.split()))


def size(count: int) -> str:
    """Bytes, in the units of Redis's own settings."""
    return f"{count / 2**30:,.1f} GB" if count >= 2**30 else f"{count / 2**20:,.1f} MB"


def note(message: str) -> None:
    """A line for the person, beside the output."""
    print(f"tokenq: {one_line(message)}", file=sys.stderr, flush=True)


def write(text: str) -> None:
    """To stdout, at once. A file or a pipe gets the text exactly."""
    sys.stdout.write(harmless(text) if sys.stdout.isatty() else text)
    sys.stdout.flush()


def write_json(text: str) -> None:
    """One line of JSON, whose own escapes leave out the controls from DEL up."""
    write(text.translate(_JSON_CONTROLS) + "\n")
