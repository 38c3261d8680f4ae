"""Times as people type them."""

import re
import time
from contextlib import suppress
from datetime import date, datetime, timedelta
from datetime import time as time_of_day

import typer

EXAMPLES = "90m, 2 days ago, yesterday, 14:30, 2027-01-31, 2027-01-31T14:30Z or Unix time"

_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_SPAN = rf"({_NUMBER}) ?([a-z]+) ?"
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}
_DAYS_BACK = {"today": 0, "yesterday": 1}


def unix_time(text: str) -> float:
    """A date or time with no zone is local."""
    words = " ".join(text.lower().split())
    with suppress(KeyError, ValueError, OverflowError, OSError):
        if words == "now":
            return time.time()
        # Shorter numbers are more likely a year, a date or a span that lacks its unit.
        if re.fullmatch(r"0|[0-9]{9,10}(\.[0-9]+)?", words):
            return float(words)
        if re.fullmatch(rf"(?:{_SPAN})+", spans := words.removesuffix(" ago")):
            return time.time() - sum(float(n) * _UNITS[u] for n, u in re.findall(_SPAN, spans))
        return _moment(words).timestamp()
    raise typer.BadParameter(f"{text!r:.60} is not a time such as {EXAMPLES}")


def _moment(words: str) -> datetime:
    if match := re.fullmatch(r"(today|yesterday)? ?([0-9]{1,2}(:.*))?", words):
        day, clock, minutes = match.groups()
        if day or clock:
            at = f"{int(clock.partition(':')[0]):02}{minutes}" if clock else "00:00"
            on = date.today() - timedelta(_DAYS_BACK[day or "today"])
            return datetime.combine(on, time_of_day.fromisoformat(at.upper()))
    if re.fullmatch("[0-9]{9,}", words):  # milliseconds could pass for a date and an hour
        raise ValueError(words)
    return datetime.fromisoformat(words.upper())
