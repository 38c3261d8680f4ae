"""Times as people type them."""

import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from datetime import time as time_of_day

import typer

EXAMPLES = "90m, 2 days ago, yesterday, 14:30, 2027-01-31, 2027-01-31T14:30Z or Unix time"
DAY_EXAMPLES = "2027-01-31, 2027-01, today, yesterday or 7d"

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
        if (ago := _span(words.removesuffix(" ago"))) is not None:
            return time.time() - ago
        return _moment(words).timestamp()
    raise typer.BadParameter(f"{text!r:.60} is not a time such as {EXAMPLES}")


def seconds(text: str) -> float:
    with suppress(KeyError):
        if (span := 0 if text == "0" else _span(text.lower().strip())) is not None:
            return span
    raise typer.BadParameter(f"{text!r:.60} is not a span such as 30s, 90m or 2 days")


def utc_day(text: str) -> date:
    words, now = " ".join(text.lower().split()), datetime.now(UTC)
    with suppress(KeyError, ValueError, OverflowError):
        if words in _DAYS_BACK:
            return now.date() - timedelta(_DAYS_BACK[words])
        if (ago := _span(words.removesuffix(" ago"))) is not None:
            return (now - timedelta(seconds=ago)).date()
        return date.fromisoformat(f"{words}-01" if re.fullmatch(r".{4}-..", words) else words)
    raise typer.BadParameter(f"{text!r:.60} is not a day such as {DAY_EXAMPLES}")


def _span(words: str) -> float | None:
    if not re.fullmatch(rf"(?:{_SPAN})+", words):
        return None
    return sum(float(n) * _UNITS[unit] for n, unit in re.findall(_SPAN, words))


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
