"""One chaos run: each round submits its share of the jobs and strikes while they run."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from harness.postgres import PostgresServer
from harness.redis_server import RedisServer
from harness.stack import MODEL, Stack
from tests.chaos import archive, checker, endpoint
from tests.chaos.batches import Batches
from tests.chaos.fleet import FAULTS, Fleet
from tests.chaos.readers import PATIENCE, RawSubscriber, Readers
from tests.chaos.services import Services
from tests.chaos.workload import BRIEF_LOG, LONG_LOG, TENANTS, plan
from tokenq_schemas.events import State

_MOST_WAITING = 300


def run_chaos(
    folder, seed, jobs, faults, workers=3, unfenced=False, tamper=False, kinds=FAULTS, say=None
):
    rng = random.Random(seed)
    planned = [plan(number, rng) for number in range(jobs)]
    schedule = [fault for _ in range(faults) for fault in rng.sample(kinds, len(kinds))][:faults]
    engine = "tests.chaos.unfenced:load" if unfenced else ""
    with (
        RedisServer(folder / "redis") as server,
        PostgresServer(folder) as postgres,
        Stack(server.url, folder) as stack,
        closing(RawSubscriber(stack)) as subscriber,
        ExitStack() as owned,
    ):
        client = stack.new_client(call_patience=PATIENCE, log_ttl=LONG_LOG)
        brief = stack.new_client(call_patience=PATIENCE, log_ttl=BRIEF_LOG)
        for one in (client, brief):
            one.register_model(MODEL)
        for name, options in TENANTS.items():
            client.add_tenant(name, key=False, **options)
        tenants = client.tenants()
        services = Services(stack, postgres)
        fleet = Fleet(stack, server, services, workers, engine, rng)
        batches = owned.enter_context(closing(Batches(services.gateway_url)))
        fleet.wait_for(lambda: services.are_up() and fleet.ready(), 120)
        fleet.wait_for(batches.keep_one_running, 120)

        def unfinished(submitted):
            counts = client.models()[0].counts
            return submitted + batches.jobs - sum(counts.get(state, 0) for state in State)

        def submit(share):
            client.submit_many(job.request for job in share if job.reader != "late")
            brief.submit_many(job.request for job in share if job.reader == "late")

        with (
            closing(Readers(stack, services.gateway_url)) as readers,
            ThreadPoolExecutor(1) as submitter,
        ):
            for number, fault in enumerate(schedule):
                first, last = number * jobs // faults, (number + 1) * jobs // faults
                fleet.wait_for(lambda n=first: fleet.ready() and unfinished(n) < _MOST_WAITING, 60)
                share = planned[first:last]
                # After Redis restarts, a submit may need an archiver that has yet to be revived.
                submitting = submitter.submit(submit, share)
                fleet.wait_for(submitting.done, PATIENCE)
                submitting.result()
                for job in share:
                    readers.follow(job)
                batches.keep_one_running()
                fleet.strike(fault)
                if say:
                    say(f"fault {number + 1} of {faults}: {fault}, {unfinished(last)} jobs to go")
                fleet.wait_for(lambda: False, rng.uniform(0.1, 0.8))
            fleet.wait_for(batches.have_ended, PATIENCE)
            fleet.wait_for(lambda: unfinished(jobs) <= 0 and readers.finished(), PATIENCE)
        fleet.wait_for(lambda: services.are_up() and _is_settled(stack, server.redis), PATIENCE)

        verdict = checker.Verdict()
        verdict.figures.update({"jobs": jobs, "faults": faults})
        verdict.figures.update({f"faults: {kind}": fleet.faults[kind] for kind in kinds})
        verdict.note("leaked processes", fleet.shut_down())
        verdict.note("leaked keys", checker.leaked_keys(server.redis, stack.prefix))
        subscriber.close()
        checker.check_jobs(verdict, stack, server.redis, planned, subscriber.heard)
        batches.check(verdict)
        checker.check_webhooks(verdict, planned, endpoint.arrived(services.journal))
        checker.check_usage(verdict, client, planned, "before a wipe")
        if tamper:
            verdict.tampered = archive.tamper(services.database_url, planned)
        archive.check_rows(verdict, services.database_url, planned)
        server.redis.flushall()
        archive.check_answers(verdict, client, planned)
        checker.check_usage(verdict, client, planned, "after a wipe")
        verdict.note("tenants lost", [one.name for one in tenants if one not in client.tenants()])
        services.shut_down()
        verdict.note("unexpected exits", fleet.surprises + services.surprises)
        return verdict


def _is_settled(stack, admin):
    """Whether the archive has caught up, and no webhook is due."""
    status = stack.client.archive()
    due = admin.exists(f"{stack.prefix}:outbox:webhook:app@{MODEL}")
    return not (status.waiting or status.deletes or due)
