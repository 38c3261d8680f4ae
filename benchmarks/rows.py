"""A row of the table, and the file that keeps the rows."""

import math
from pathlib import Path
from statistics import median

from pydantic import BaseModel, TypeAdapter


class Row(BaseModel):
    label: str
    unit: str
    """A rate, ending in `/s`, is better when higher. Anything else is a cost."""
    ours: list[float]
    """A figure for each repeat."""
    peer_name: str = ""
    peer: list[float] = []
    target: float | None = None
    """The least ratio. With no peer, the worst figure that will do."""
    charted: bool = True

    @property
    def is_rate(self) -> bool:
        return self.unit.endswith("/s")

    @property
    def ratios(self) -> list[float]:
        """How many times better tokenq did, in each repeat."""
        pairs = zip(self.ours, self.peer, strict=True)
        return [ours / peer if self.is_rate else peer / ours for ours, peer in pairs]

    @property
    def met(self) -> bool | None:
        if self.target is None:
            return None
        if self.peer:
            return median(self.ratios) >= self.target
        return min(self.ours) >= self.target if self.is_rate else max(self.ours) <= self.target

    def cells(self) -> dict[str, str]:
        samples, suffix = (self.ratios, "x") if self.peer else (self.ours, "")
        low, high = (figure(end(samples)) + suffix for end in (min, max))
        bound = "at least" if self.peer or self.is_rate else "at most"
        return {
            "Measure": self.label,
            "Against": self.peer_name,
            "Ratio": f"{figure(median(samples))}x" if self.peer else "",
            "Spread": f"{low} to {high} ({len(samples)})" if len(samples) > 1 else "one run",
            "tokenq": f"{figure(median(self.ours))} {self.unit}",
            "Peer": f"{figure(median(self.peer))} {self.unit}" if self.peer else "",
            "Target": "" if self.target is None else f"{bound} {round(self.target, 3):,g}{suffix}",
            "Result": {None: "", True: "met", False: "**missed**"}[self.met],
        }


def figure(value: float) -> str:
    """Three significant digits, or a whole number."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{max(decimals, 0)}f}"


class Run(BaseModel):
    """What one named benchmark measured."""

    setting: str
    """Hardware and versions."""
    seed: int
    rows: list[Row]


_RUNS = TypeAdapter(dict[str, Run])


def load(path: Path) -> dict[str, Run]:
    return _RUNS.validate_json(path.read_bytes()) if path.exists() else {}


def save(path: Path, name: str, run: Run) -> None:
    """Replaces this benchmark's older rows and keeps the others'."""
    runs = load(path) | {name: run}
    path.write_bytes(_RUNS.dump_json(runs, indent=1, exclude_defaults=True) + b"\n")
