"""Turns saved rows into the table and the chart of the docs."""

import platform
import re
import subprocess
from importlib import metadata
from pathlib import Path
from statistics import median

import psutil

from benchmarks.rows import figure
from harness.redis_server import SERVER

BEGIN, END = "<!-- results -->", "<!-- end of results -->"
CHART = "images/benchmarks.png"
_MET, _MISSED, _NO_TARGET = "#2a7ab0", "#d1603d", "#9aa5ad"


def setting():
    """This machine and the versions on it, in a sentence."""
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    redis = re.search(r"v=(\S+)", subprocess.check_output([SERVER, "--version"], text=True))[1]
    names = [*sorted(set(metadata.packages_distributions()["vllm"])), "torch", "celery", "redis"]
    return (
        f"{psutil.cpu_count()} cores of {cpu[1] if cpu else platform.machine()},"
        f" {psutil.virtual_memory().total / 2**30:.0f} GiB; Redis server {redis},"
        f" Python {platform.python_version()}, "
        + ", ".join(f"{name} {metadata.version(name)}" for name in names)
    )


def write(runs, page):
    """Rewrites what is between the page's markers, and the chart beside it."""
    before, begin, rest = page.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not (begin and end):
        raise ValueError(f"{page} needs the lines {BEGIN} and {END}")
    parts = [_table(runs), *_settings(runs)]
    if rows := [row for run in runs.values() for row in run.rows if row.peer and row.charted]:
        _chart(rows, page.parent / CHART)
        parts.insert(0, f"![The ratios of the table, as bars]({CHART})")
    page.write_text("\n\n".join([before + BEGIN, *parts, END + after]))


def _table(runs):
    lines = []
    for name, run in runs.items():
        for row in run.rows:
            cells = {"Benchmark": f"`{name}`"} | row.cells()
            lines = lines or [cells.keys(), ["---"] * len(cells)]
            lines.append(cells.values())
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _settings(runs):
    names = {}
    for name, run in runs.items():
        names.setdefault(f"{run.setting}; seed {run.seed}", []).append(f"`{name}`")
    return [f"{', '.join(group)}: {text}." for text, group in names.items()]


def _chart(rows, path):
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    chart = Figure(figsize=(12, 1.3 + 0.27 * len(rows)), layout="constrained")
    axes = chart.subplots()
    for place, row in enumerate(rows):
        ratio, low, high = median(row.ratios), min(row.ratios), max(row.ratios)
        colour = {True: _MET, False: _MISSED, None: _NO_TARGET}[row.met]
        axes.barh(place, ratio - 1, left=1, height=0.66, color=colour)
        axes.plot([low, high], [place, place], color="black", linewidth=1)
        axes.plot(row.target or [], [place] if row.target else [], "k|", markersize=11)
        axes.text(max(high, row.target or 1, 1) * 1.06, place, f"{figure(ratio)}x", va="center")
    axes.set_yticks(range(len(rows)), [f"{row.label}, vs {row.peer_name}" for row in rows], size=9)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="grey", linewidth=0.6)
    axes.set_xlim(axes.get_xlim()[0] / 1.1, axes.get_xlim()[1] * 1.6)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlabel("Times better than the peer (line: spread; tick: target)")
    axes.spines[["top", "right"]].set_visible(False)
    keys = {"target met": _MET, "target missed": _MISSED, "no target": _NO_TARGET}
    handles = [Patch(color=colour, label=label) for label, colour in keys.items()]
    chart.legend(handles=handles, loc="outside upper right", ncols=3, frameon=False)
    path.parent.mkdir(exist_ok=True)
    chart.savefig(path, dpi=110)
