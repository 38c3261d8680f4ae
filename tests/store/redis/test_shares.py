"""Fair shares and bounded waits where estimates are wrong, workers are full or keys are gone."""

from collections import Counter
from contextlib import closing

import pytest

from harness.played import PlayedFleet
from harness.processes import wait_until
from tokenq_store.redis.claims import Allowance, Room

ONE = Room(most_jobs=1)
FULL = Room(allowed={"interactive": Allowance(), "normal": Allowance(0), "batch": Allowance(0)})
DOCUMENT = "s" * 2000


@pytest.fixture
def fleet(stack):
    with closing(PlayedFleet(stack.client)) as fleet:
        fleet.join("w")
        fleet.claim("w")
        yield fleet


def backlog(fleet, tenants, each=200):
    requests = ({"prompt": f"{n:200}", "tenant": t} for n in range(each) for t in tenants)
    fleet.client.submit_many(requests)


def start(fleet, count, worker="w"):
    claims = [claim for _ in range(count) for claim in fleet.claim(worker, ONE).claims]
    fleet.end(claims)
    return claims


def is_even(claims):
    counts = Counter(claim.tenant for claim in claims)
    return abs(counts["a"] - counts["b"]) <= 5


@pytest.mark.parametrize(("before", "after"), [("ab", ""), ("a", "b")])
def test_a_refused_prompt_leaves_neither_debt_nor_credit(fleet, before, after):
    fleet.client.submit(prompt="x" * 800_000, tenant="a")
    backlog(fleet, before)
    [refused, _] = start(fleet, 2)
    fleet.claimers["w"].charges["normal"]["a"] -= refused.tokens
    start(fleet, 3)
    backlog(fleet, after)
    assert is_even(start(fleet, 100))


def test_shares_outlast_their_key(fleet, stack):
    backlog(fleet, "ab", 200)
    start(fleet, 2)
    fleet.claimers["w"].charges["normal"].update(a=10**6, b=10**6)
    start(fleet, 20)
    fleet.store.redis.delete(f"{stack.prefix}:served:normal:m")
    assert is_even(start(fleet, 100))


def test_a_job_does_not_wait_for_its_cache_while_a_flood_runs_elsewhere(fleet):
    fleet.join("other")
    fleet.claim("other", FULL)
    fleet.client.submit(prompt=DOCUMENT, tenant="b")
    start(fleet, 1)
    fleet.claim("w", FULL)
    backlog(fleet, "a", 5000)
    start(fleet, 30, "other")
    job = fleet.client.submit(prompt=f"{DOCUMENT}?", tenant="b")
    assert start(fleet, 1, "other")[0].tenant == "a"
    wait_until(lambda: start(fleet, 1, "other")[0].job_id == job.id, timeout=4)


def test_routed_siblings_overtake_at_most_128_times(fleet):
    fleet.join("other")
    fleet.claim("other", FULL)
    fleet.client.submit(prompt=DOCUMENT)
    start(fleet, 1)
    oldest, started = fleet.client.submit(prompt="another"), []
    for number in range(129):
        fleet.client.submit(prompt=f"{DOCUMENT}{number}")
        started += start(fleet, 1)
    assert started[-1].job_id == oldest.id


def test_a_suspect_displaces_nothing_more_urgent(fleet):
    fleet.client.submit(prompt="a", priority="batch")
    for _ in range(3):
        fleet.end(fleet.claim("w").claims, "engine_died")
    assert fleet.claim("w", Room(holds={"normal": True})).claims == []
    assert [claim.alone for claim in fleet.claim("w", Room(holds={"batch": True})).claims] == [1]


def test_a_job_in_no_line_starts_though_a_stale_entry_makes_up_the_count(fleet, stack):
    redis, queue = fleet.store.redis, "normal:m"
    job = fleet.client.submit(prompt="a")
    redis.delete(f"{stack.prefix}:line:{queue}\n\n")
    wait_until(lambda: [claim.job_id for claim in start(fleet, 1)] == [job.id])
