"""What the stack shows while it starts, and once it has."""

import time
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from tokenq.terminal import one_line

_SECONDS_BETWEEN_LINES = 10


class Progress:
    """On stderr: a spinner on a terminal, and elsewhere a line now and then."""

    def __init__(self) -> None:
        self._console = Console(stderr=True)
        self._live = Live(console=self._console, transient=True, auto_refresh=False)
        self._spinner = Spinner("dots")
        self._doing = ""
        self._began = self._printed = 0.0

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._live.stop()

    def show(self, doing: str, detail: str) -> None:
        now, is_new = time.monotonic(), doing != self._doing
        if is_new:
            self._doing, self._began = doing, now
        headline = one_line(f"{doing} ({now - self._began:.0f} s)")
        if self._console.is_interactive:
            self._spinner.text = Text(headline)
            below = Text(f"  {one_line(detail)}", "dim", no_wrap=True, overflow="ellipsis")
            self._live.update(Group(self._spinner, below), refresh=True)
        elif is_new or now - self._printed >= _SECONDS_BETWEEN_LINES:
            self._printed = now
            line = one_line(doing) if is_new else f"{headline}  {one_line(detail):.120}"
            self._console.out(line, highlight=False)


def print_summary(summary: dict[str, str]) -> None:
    console = Console(soft_wrap=True)
    for name in ("Model", "Gateway", "Flower", "Redis", "Archive", "Logs"):
        console.print(Text.assemble((f"  {name:<9}", "bold"), one_line(summary[name])))
