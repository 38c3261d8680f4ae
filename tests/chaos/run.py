"""One chaos run: each round submits its share of the jobs and strikes while they run."""

import random
from contextlib import closing

from harness.redis_server import RedisServer
from harness.stack import FAKE, MODEL, Stack
from tests.chaos import checker
from tests.chaos.fleet import FAULTS, Fleet
from tests.chaos.workload import PATIENCE, RawSubscriber, Readers, plan
from tokenq_schemas.events import State

_MOST_WAITING = 300


def run_chaos(folder, seed, jobs, faults, workers=3, unfenced=False, kinds=FAULTS, say=None):
    rng = random.Random(seed)
    planned = [plan(number, rng) for number in range(jobs)]
    schedule = [fault for _ in range(faults) for fault in rng.sample(kinds, len(kinds))][:faults]
    engine = "tests.chaos.unfenced:load" if unfenced else FAKE
    with (
        RedisServer(folder / "redis") as server,
        Stack(server.url, folder) as stack,
        closing(RawSubscriber(stack)) as subscriber,
        closing(Readers(stack)) as readers,
    ):
        client = stack.new_client(call_patience=PATIENCE, log_ttl=86400)
        client.register_model(MODEL)

        def unfinished(submitted):
            counts = client.models()[0].counts
            return submitted - sum(counts.get(state, 0) for state in State)

        fleet = Fleet(stack, server, workers, engine, rng)
        for number, fault in enumerate(schedule):
            first, last = number * jobs // faults, (number + 1) * jobs // faults
            fleet.wait_for(lambda n=first: fleet.ready() and unfinished(n) < _MOST_WAITING, 60)
            client.submit_many(job.request for job in planned[first:last])
            for job in planned[first:last]:
                readers.follow(job)
            fleet.strike(fault)
            if say:
                say(f"fault {number + 1} of {faults}: {fault}, {unfinished(last)} jobs under way")
            fleet.wait_for(lambda: False, rng.uniform(0.1, 0.8))
        fleet.wait_for(lambda: unfinished(jobs) <= 0 and readers.finished(), PATIENCE)

        verdict = checker.Verdict()
        verdict.figures.update({"jobs": jobs, "faults": faults})
        verdict.figures.update({f"faults: {kind}": fleet.faults[kind] for kind in kinds})
        verdict.note("leaked processes", fleet.shut_down())
        verdict.note("unexpected exits", fleet.surprises)
        verdict.note("leaked keys", checker.leaked_keys(server.redis, stack.prefix))
        subscriber.close()
        checker.check_jobs(verdict, stack, server.redis, planned, subscriber.heard)
        return verdict
