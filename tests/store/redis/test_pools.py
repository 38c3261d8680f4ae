"""Whatever happens to waiting jobs, each starts once and the scheduler's keys are left empty."""

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness.stack import Stack
from tokenq_schemas.fleet import WorkerReport
from tokenq_schemas.requests import PRIORITIES
from tokenq_store.redis import workers, writes
from tokenq_store.redis.claims import Claimer, Room
from tokenq_store.redis.connection import Store
from tokenq_worker.jobs.event_buffer import EventBuffer

OFFERS = {
    "plain": workers.Offers(),
    "adapter": workers.Offers(["x"]),
    "all": workers.Offers(["x"], ["f"]),
}
REQUESTS = st.fixed_dictionaries(
    {"prompt": st.sampled_from(["a", "b" * 999, "b" * 2000, "c" * 999])},
    optional={
        "priority": st.sampled_from(PRIORITIES),
        "tenant": st.sampled_from(["s", "t"]),
        "model": st.just("x"),
        "formatter": st.just("f"),
    },
)
ACTIONS = st.one_of(
    st.tuples(st.just("submit"), st.lists(REQUESTS, min_size=1, max_size=4)),
    st.tuples(st.just("claim"), st.sampled_from(list(OFFERS))),
    st.tuples(st.just("cancel"), st.integers(0, 99)),
    st.tuples(st.just("hand_back"), st.sampled_from(["shutdown", "engine_died"])),
)


class Fleet:
    def __init__(self, stack):
        self.client, self.jobs, self.held = stack.client, [], []
        self.store = Store(stack.client.settings, lease=60, max_crashes=3)
        self.client.register_model("m", ["x"])
        self.claimers = {name: Claimer("m", name) for name in OFFERS}
        about = {"pid": 0, "started_at": 0, "jobs": 0, "slots": 0, "tokens_per_second": 0}
        for name, offers in OFFERS.items():
            report = WorkerReport(name=name, phase="ready", **about)
            self.store.run(workers.heartbeat("m", report, offers, ()))
            self.claim(name)

    def submit(self, requests):
        self.jobs += self.client.submit_many(requests)

    def claim(self, name):
        claims = self.store.run(self.claimers[name].claim(Room(most_jobs=2))).claims
        for claim in claims:
            assert claim.model == "m" or name != "plain"
            assert "formatter" not in claim.request or name == "all"
            assert claim.job_id not in [buffer.key[0] for buffer in self.held]
            self.held.append(EventBuffer(claim, bool))
        return claims

    def cancel(self, number):
        if self.jobs:
            self.jobs[number % len(self.jobs)].cancel()

    def hand_back(self, reason):
        self.end_held(lambda buffer: buffer.hand_back(reason))

    def end_held(self, end):
        write = writes.Write()
        while self.held:
            end(buffer := self.held.pop())
            buffer.collect(write)
        self.store.run(writes.write(write))


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(actions=st.lists(ACTIONS, max_size=20))
def test_every_job_ends_and_leaves_nothing(redis_server, tmp_path, actions):
    with Stack(redis_server.url, tmp_path) as stack:
        fleet = Fleet(stack)
        for name, argument in actions:
            getattr(fleet, name)(argument)
        for _ in range(2 * len(fleet.jobs) + 2):
            for name in OFFERS:
                fleet.claim(name)
            fleet.end_held(EventBuffer.complete)
        assert all(job.status().ended for job in fleet.jobs)
        kinds = {key.split(":")[1] for key in redis_server.redis.keys(f"{stack.prefix}:*")}
        lists = {"waiting", "line", "backlog", "depths", "pools", "prefixes", "routed", "overtakes"}
        assert kinds & lists == set()
        fleet.store.close()
