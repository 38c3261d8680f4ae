"""Whatever happens to waiting jobs, each starts once and the scheduler's keys are left empty."""

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness.played import PlayedFleet
from harness.stack import Stack
from tokenq_schemas.requests import PRIORITIES
from tokenq_store.redis import workers
from tokenq_store.redis.claims import Room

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
    st.tuples(st.just("take"), st.sampled_from(list(OFFERS))),
    st.tuples(st.just("cancel"), st.integers(0, 99)),
    st.tuples(st.just("let_go"), st.sampled_from(["shutdown", "engine_died"])),
)


class Fleet(PlayedFleet):
    def __init__(self, stack):
        super().__init__(stack.client, max_crashes=3)
        self.jobs, self.held = [], []
        self.client.register_model("m", ["x"])
        for name, offers in OFFERS.items():
            self.join(name, offers)
            self.take(name)

    def submit(self, requests):
        self.jobs += self.client.submit_many(requests)

    def take(self, name):
        for claim in self.claim(name, Room(most_jobs=2)).claims:
            assert claim.model == "m" or name != "plain"
            assert "formatter" not in claim.request or name == "all"
            assert claim.job_id not in [held.job_id for held in self.held]
            self.held.append(claim)

    def cancel(self, number):
        if self.jobs:
            (job := self.jobs[number % len(self.jobs)]).cancel()
            self.held = [claim for claim in self.held if claim.job_id != job.id]

    def let_go(self, reason):
        self.end(self.held, reason)
        self.held = []


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(actions=st.lists(ACTIONS, max_size=20))
def test_every_job_ends_and_leaves_nothing(redis_server, tmp_path, actions):
    with Stack(redis_server.url, tmp_path) as stack:
        fleet = Fleet(stack)
        for name, argument in actions:
            getattr(fleet, name)(argument)
        for _ in range(2 * len(fleet.jobs) + 2):
            for name in OFFERS:
                fleet.take(name)
            fleet.let_go(None)
        assert all(job.status().ended for job in fleet.jobs)
        kinds = {key.split(":")[1] for key in redis_server.redis.keys(f"{stack.prefix}:*")}
        lists = {"waiting", "line", "backlog", "depths", "pools", "prefixes", "routed", "overtakes"}
        assert kinds & lists == set()
        fleet.close()
