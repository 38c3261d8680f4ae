import re
import time
from datetime import UTC, date, datetime, timedelta

import pytest
import typer

from harness.processes import wait_until
from harness.stack import Stack
from tests.support.command import run
from tokenq.cli.times import unix_time

TENANT = "key0123456789abcdef"
ODD = "[/red]:smile:\x1b[2J"


@pytest.fixture(scope="module")
def fleet(redis_server, tmp_path_factory):
    """With seven jobs, of which the first five are in the archive alone."""
    with Stack(redis_server.url, tmp_path_factory.mktemp("listing")) as stack:
        stack.archiver()
        client = stack.new_client(log_ttl=0.05)
        for model in ("m", ODD):
            client.register_model(model)
        stack.ids = [f"{TENANT}.0", *map(str, range(1, 7))]
        for number, job_id in enumerate(stack.ids):
            job = client.submit(prompt="a", job_id=job_id, model=ODD if number in (1, 6) else "m")
            if number < 5:
                job.cancel() if number % 2 else job.stop()
        records = [f"{stack.prefix}:job:{job_id}" for job_id in stack.ids[:5]]
        wait_until(lambda: not redis_server.redis.exists(*records))
        yield stack


def listed(fleet, *flags):
    ran = run(fleet, "jobs", "--json", *flags)
    assert ran.code == 0, ran
    return [fleet.ids.index(job["job_id"]) for job in ran.values]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], [6, 5, 4, 3, 2, 1, 0]),
        (["--status", "queued"], [6, 5]),
        (["--status", "stopped", "--since", "1h"], [4, 2, 0]),
        (["--model", ODD], [6, 1]),
        (["--tenant", TENANT], [0]),
        (["--until", "1 hour ago"], []),
        (["--limit", 2, "--all"], [6, 5, 4, 3, 2, 1, 0]),
    ],
)
def test_filters(fleet, flags, expected):
    assert listed(fleet, *flags) == expected


def test_a_time_is_the_start_of_one_list_and_the_end_of_the_other(fleet):
    moment = fleet.client.job("3").info().created_at
    assert listed(fleet, "--since", moment) == [6, 5, 4, 3]
    assert listed(fleet, "--until", datetime.fromtimestamp(moment, UTC)) == [2, 1, 0]


def test_the_note_gives_the_next_page(fleet):
    pages, flags = [], ["--limit", 3]
    while flags:
        ran = run(fleet, "jobs", *flags)
        pages.append([line.split()[0] for line in ran.out.splitlines()[1:]])
        flags = ran.err and ["--limit", 3, *re.search(r"--cursor \S+", ran.err)[0].split()]
    assert pages == [["6", "5", "4"], ["3", "2", "1"], [fleet.ids[0]]]


def test_names_are_neither_markup_nor_escapes(fleet):
    assert run(fleet, "jobs").out.count("[/red]:smile:\\x1b[2J") == 2


def test_a_narrow_terminal_has_a_line_for_each_job(stack, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    stack.client.register_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    job = stack.client.submit(prompt="a")
    _, line = run(stack, "jobs", "--status", "queued", terminal=True).out.splitlines()
    assert job.id in line


def test_an_empty_list_says_so(fleet):
    run(fleet, "jobs", "--status", "failed").refused(0, "no such jobs")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--status", "done"], "completed"),
        (["--since", "soon"], "2 days ago"),
        (["--cursor", "x"], "cursor"),
        (["--tenant", "a b"], "tenant"),
        (["--limit", 0], "--limit"),
    ],
)
def test_bad_input_is_named(fleet, flags, words):
    run(fleet, "jobs", *flags).refused(2, words)


def test_with_no_archiver_only_live_jobs_are_listed(stack):
    stack.client.register_model("m")
    job = stack.client.submit(prompt="a")
    [info] = run(stack, "jobs", "--status", "queued", "--json").values
    assert info["job_id"] == job.id
    run(stack, "jobs").refused(5, "tokenq archiver")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("now", 0), ("90m", 5400), ("1h30m", 5400), ("1.5 Hours", 5400), ("2 days ago", 172800)],
)
def test_a_span_counts_back_from_now(text, seconds):
    before = time.time()
    assert before - seconds <= unix_time(text) <= time.time() - seconds


def test_dates_and_clock_times_are_local_unless_they_have_a_zone():
    today = datetime.combine(date.today(), datetime.min.time())
    expected = {
        "today": today,
        "Yesterday": today - timedelta(1),
        "yesterday 9:05": today - timedelta(1) + timedelta(hours=9, minutes=5),
        "14:30": today.replace(hour=14, minute=30),
        "2027-01-31": datetime(2027, 1, 31),
        "20270131": datetime(2027, 1, 31),
        "2027-01-31 14:30": datetime(2027, 1, 31, 14, 30),
        "2027-01-31T14:30Z": datetime(2027, 1, 31, 14, 30, tzinfo=UTC),
        "2027-01-31T14:30:00+02:00": datetime(2027, 1, 31, 12, 30, tzinfo=UTC),
        "1798882200": datetime(2027, 1, 2, 9, 30, tzinfo=UTC),
    }
    assert {t: unix_time(t) for t in expected} == {t: m.timestamp() for t, m in expected.items()}


@pytest.mark.parametrize(
    "text", ["", "5", "2027", "3 months", "25:00", "2027-02-30", "1798882200000", "nan", "-1h"]
)
def test_what_is_no_time_is_refused(text):
    with pytest.raises(typer.BadParameter, match="is not a time"):
        unix_time(text)
