"""Holds what happened in a chaos run against the promise."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.support.streams import check_stream
from tokenq_schemas.errors import JobNotFound
from tokenq_schemas.events import EVENT, State

KINDS = (
    "jobs lost", "jobs ended twice", "gaps or repeats", "wrong results",
    "leaked keys", "leaked processes", "unexpected exits",
)  # fmt: skip


@dataclass
class Verdict:
    problems: dict = field(default_factory=lambda: defaultdict(list))
    """What went wrong, by one of KINDS."""
    figures: Counter = field(default_factory=Counter)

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
    endings = sum(counts.get(state, 0) for state in State)
    if endings > len(jobs):
        verdict.note("jobs ended twice", [f"{endings} endings for {len(jobs)} jobs"])
    for name, count in sorted(counts.items()):
        verdict.figures[f"jobs {name}" if name in list(State) else f"hand-backs: {name}"] = count


def _job_problems(figures, stack, admin, job, heard):
    handle = stack.client.job(job.id)
    try:
        if not (state := handle.status()).ended:
            yield "jobs lost", f"still {state}"
            return
    except JobNotFound:
        yield "jobs lost", "Redis has no record of it"
        return
    [result] = stack.client.results([handle])
    # Not through a client, which would stop at the first `done`.
    entries = admin.xrange(f"{stack.prefix}:log:{job.id}")
    log = [EVENT.validate_json(entry["event"]) for _, entry in entries]
    figures["events"] += len(log)
    if any(event.type == "reset" for event in log):
        yield "gaps or repeats", "its text was taken back"
    figures["events heard by the raw subscriber"] += len(heard)

    if max([e.type for e in log].count("done"), [kind for _, kind in heard].count("done")) > 1:
        yield "jobs ended twice", "two `done` events"
    if (seqs := [seq for seq, _ in heard]) != sorted(set(seqs)):
        yield "gaps or repeats", "its channel repeated an event"
    try:
        check_stream(log, result)
    except (AssertionError, AttributeError, IndexError):
        yield "gaps or repeats", "its events do not add up to its result"
    if job.reader:
        figures[f"live readers, {job.reader}"] += 1
        if job.read_error or job.seen != log:
            yield "gaps or repeats", f"its reader saw other events ({job.read_error!r})"
    if result.status != job.status or not _output_is_right(job, result):
        yield "wrong results", f"{result.status}, {result.usage}, {result.error}"


def _output_is_right(job, result):
    texts, expected = [choice.text for choice in result.choices], job.expected_texts()
    if result.status != "completed":
        return not expected or all(expected[c.index].startswith(c.text) for c in result.choices)
    tokens = job.request["max_tokens"] * job.request["n"]
    return result.usage.completion_tokens == tokens and expected in (None, texts)


def leaked_keys(admin, prefix):
    """Those that will never expire, but for the few that describe a model."""
    keys = list(admin.scan_iter(count=10_000))
    with admin.pipeline(transaction=False) as pipeline:
        for key in keys:
            pipeline.ttl(key)
        lasting = [key for key, ttl in zip(keys, pipeline.execute(), strict=True) if ttl == -1]
    kept = tuple(f"{prefix}:{name}" for name in ("models", "counts:", "overtakes"))
    return [key for key in lasting if not key.startswith(kept)]
