"""Holds what happened in a chaos run against the promise."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from tests.chaos.batches import ALIAS
from tests.chaos.workload import LONG_LOG, UNSURE
from tests.support.streams import check_stream
from tests.support.usage import counted, summed
from tokenq_schemas.errors import JobNotFound
from tokenq_schemas.events import EVENT, State

KINDS = (
    "jobs lost", "jobs ended twice", "gaps or repeats", "wrong results",
    "missing from the archive", "wrong in the archive", "deleted jobs left", "wrong webhooks",
    "wrong batches", "wrong usage", "tenants lost", "leaked keys", "leaked processes",
    "unexpected exits",
)  # fmt: skip


@dataclass
class Verdict:
    problems: dict = field(default_factory=lambda: defaultdict(list))
    """What went wrong, by one of KINDS."""
    figures: Counter = field(default_factory=Counter)
    tampered: dict = field(default_factory=dict)
    """The jobs whose rows were spoilt on purpose."""

    def note(self, kind, details):
        for detail in details:
            self.problems[kind].append(detail)

    def describe(self):
        lines = [f"{count:>9,} {name}" for name, count in self.figures.items()] + [""]
        for kind in KINDS:
            found = self.problems.get(kind, [])
            lines += [f"{len(found):>9,} {kind}", *(f"{'':12}{one}" for one in found[:5])]
        return "\n".join(lines)


def check_jobs(verdict, stack, admin, jobs, heard):
    for job in jobs:
        for kind, detail in _job_problems(verdict.figures, stack, admin, job, heard[job.id]):
            verdict.note(kind, [f"{job.id} ({job.status}): {detail}"])
    # Redis counts each ending, also those that the raw subscriber was not there for.
    counts = stack.client.models()[0].counts
    rows = sum(row.jobs for row in stack.client.usage() if row.model == ALIAS)
    verdict.figures["jobs of batches"] = rows
    endings = sum(counts.get(state, 0) for state in State) - rows
    if endings > len(jobs):
        verdict.note("jobs ended twice", [f"{endings} endings for {len(jobs)} jobs"])
    for name, count in sorted(counts.items()):
        verdict.figures[f"jobs {name}" if name in list(State) else f"hand-backs: {name}"] = count


def _job_problems(figures, stack, admin, job, heard):
    if job.reader:
        figures[f"readers, {job.reader}"] += 1
        figures["streams resumed over SSE"] += job.resumes
    if job.read_error:
        yield "gaps or repeats", f"its reader met {job.read_error!r}"
    if job.deleted:
        figures["jobs deleted"] += 1
        if admin.exists(*(f"{stack.prefix}:{kind}:{job.id}" for kind in ("job", "log"))):
            yield "deleted jobs left", "it is in Redis"
    else:
        with suppress(JobNotFound):
            if (handle := stack.client.job(job.id)).status().ended:
                [job.result] = stack.client.results([handle])
    if not (result := job.result):
        yield "jobs lost", "it has no result"
        return
    if result.status != job.status or not _output_is_right(job, result):
        yield "wrong results", f"{result.status}, {result.usage}, {result.error}"

    figures["events heard by the raw subscriber"] += len(heard)
    if [kind for _, kind in heard].count("done") > 1:
        yield "jobs ended twice", "two `done` events on its channel"
    if (seqs := [seq for seq, _ in heard]) != sorted(set(seqs)):
        yield "gaps or repeats", "its channel repeated an event"
    if job.reader != "late":  # whose log has expired
        log = job.seen if job.deleted else _log(admin, f"{stack.prefix}:log:{job.id}")
        figures["events"] += len(log)
        yield from _log_problems(job, log)


def _log(admin, key):
    """Not through a client, which would stop at the first `done`."""
    return [EVENT.validate_json(entry["event"]) for _, entry in admin.xrange(key)]


def _log_problems(job, log):
    if any(event.type == "reset" for event in log):
        yield "gaps or repeats", "its text was taken back"
    if [event.type for event in log].count("done") > 1:
        yield "jobs ended twice", "two `done` events"
    try:
        check_stream(log, job.result)
    except (AssertionError, AttributeError, IndexError):
        yield "gaps or repeats", "its events do not add up to its result"
    if job.reader and job.seen != log:
        yield "gaps or repeats", "its reader saw other events"


def _output_is_right(job, result):
    texts, expected = [choice.text for choice in result.choices], job.expected_texts()
    if result.status != "completed":
        return not expected or all(expected[c.index].startswith(c.text) for c in result.choices)
    tokens = job.request["max_tokens"] * job.request["n"]
    return result.usage.completion_tokens == tokens and expected in (None, texts)


def check_webhooks(verdict, jobs, arrived):
    """One may come again, but under the same id."""
    for job in jobs:
        found = arrived[job.id]
        verdict.figures["webhooks"] += bool(found)
        verdict.figures["webhooks repeated"] += len(found[1:])
        expected = [f"job.{job.status}"] if "webhook" in job.request else []
        if [kind for _, kind in set(found)] != expected:
            verdict.note("wrong webhooks", [f"{job.id} ({job.status}): {found or 'none came'}"])


def check_usage(verdict, client, jobs, when):
    """It is the sum of the results' own."""
    found = Counter({name: count for name, count in counted(client).items() if name[1] != ALIAS})
    expected = summed(job.result for job in jobs if job.result)
    verdict.figures[f"tokens in the usage {when}"] = sum(
        count
        for (*_, kind), count in found.items()
        if kind in ("prompt_tokens", "completion_tokens")
    )
    unsure = (job.request for job in jobs if job.request["tenant"] == UNSURE)
    unreported = sum(request["max_tokens"] * request["n"] for request in unsure)
    for name in sorted(found.keys() | expected.keys(), key=str):
        slack = unreported if (name[0], name[2]) == (UNSURE, "completion_tokens") else 0
        if not 0 <= found[name] - expected[name] <= slack:
            verdict.note("wrong usage", [f"{name} {when}: {found[name]}, not {expected[name]}"])


def leaked_keys(admin, prefix):
    """Records that will outlast their logs, and all but a few keys that will never expire."""
    keys = list(admin.scan_iter(count=10_000))
    with admin.pipeline(transaction=False) as pipeline:
        for key in keys:
            pipeline.ttl(key)
        ttls = dict(zip(keys, pipeline.execute(), strict=True))
    kept = re.compile(
        rf"{prefix}:(models.*|aliases|counts:.*|overtakes.*|archive(:names|:archivers)?"
        r"|tenants|tenant:.*)"
    )
    erased = f"{prefix}:archive:erased"  # the archivers drop its entries after a minute
    if not admin.zcount(erased, 0, (admin.time()[0] - 120) * 10**6):
        ttls.pop(erased, None)
    return [
        key
        for key, ttl in ttls.items()
        if (ttl == -1 and not kept.fullmatch(key))
        or (ttl > LONG_LOG and key.startswith(f"{prefix}:job:"))
    ]
