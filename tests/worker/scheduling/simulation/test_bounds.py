"""What docs/scheduling.md promises, on a simulated clock, beside engines with no queue."""

from random import Random

import pytest

from tests.worker.scheduling.simulation.callers import (
    agents,
    at_once,
    once,
    questions,
    sharing,
    text,
)
from tests.worker.scheduling.simulation.fleet import Servers
from tokenq_worker.scheduling.conversations import MOST_SECONDS

seeds = pytest.mark.parametrize("seed", [11, 12])


def speed_up(queue, load, seed, choose=None, **sizes):
    return Servers(choose=choose, **sizes).run(load(Random(seed))) / queue(**sizes).run(
        load(Random(seed))
    )


def by_first_token(request):
    """A router that never moves a conversation or a document."""
    return request.get("metadata", {}).get("document", request["prompt"][0])


def wait_of(fleet, tokens):
    """Of the one job that asked for so many."""
    [answer] = [answer for answer in fleet.answers if answer.request["max_tokens"] == tokens]
    return answer.started - answer.sent


GAINS = {
    "agents": (lambda random: agents(random, 16), {}, 2.5),
    "few slots": (lambda random: agents(random, 16), {"slots": 4}, 2.5),
    "a large cache": (lambda random: agents(random, 60, start=600), {"cache": 16384}, 2.5),
    "tools that take time": (lambda random: agents(random, 16, pause=0.5), {}, 1.7),
    "a system prompt": (lambda random: agents(random, 24, system=2000, start=400), {}, 1.9),
    "a tenant each": (
        lambda random: [agents(random, 1, tenant=f"t{n}")[0] for n in range(16)],
        {},
        2.5,
    ),
    "three engines": (lambda random: agents(random, 48), {"engines": 3}, 2.5),
    "a backlog": (lambda random: at_once(questions(random, 12, 6, 384)), {"cache": 1536}, 2.2),
}
NO_LOSS = {
    "nothing shared": (lambda random: sharing(questions(random, 60, 1), 16), {}),
    "long answers": (lambda random: at_once(questions(random, 20, 1, max_tokens=96)), {}),
    "one caller with long prompts": (
        lambda random: sharing(questions(random, 12, 1, 5000), 1),
        {},
    ),
    "all fits": (lambda random: agents(random, 4), {}),
    "people who pause": (lambda random: agents(random, 20, turns=4, pause=10), {}),
    "agents that mostly write": (lambda random: agents(random, 12, 3, 400, tokens=256), {}),
    "one system prompt": (lambda random: sharing(questions(random, 1, 150), 24), {}),
}


@seeds
@pytest.mark.parametrize("name", GAINS)
def test_loads_that_outgrow_the_cache_gain(queue, name, seed):
    load, sizes, least = GAINS[name]
    assert speed_up(queue, load, seed, by_first_token, **sizes) >= least


@seeds
@pytest.mark.parametrize("name", NO_LOSS)
def test_other_loads_lose_nothing(queue, name, seed):
    load, sizes = NO_LOSS[name]
    assert speed_up(queue, load, seed, **sizes) >= 0.97


def test_agents_gain_as_much_straight_after_chats_that_pause(queue):
    fresh, used = queue(), queue()
    used.run(agents(Random(0), 12, turns=3, pause=10))
    assert fresh.run(agents(Random(1), 16)) / used.run(agents(Random(1), 16)) >= 0.97


@seeds
def test_documents_that_fit_two_caches_together_stay_where_they_are(queue, seed):
    fleet, router = queue(2, cache=3328), Servers(2, by_first_token, cache=3328)
    for side in fleet, router:
        side.run(sharing(questions(Random(seed), 8, 12), 3))
    assert fleet.hit_rate >= router.hit_rate - 0.02


def test_a_hot_prefix_spreads_over_all_workers(queue):
    fleet = queue(8)
    fleet.run(sharing(questions(Random(0), 1, 320, size=1000), 32))
    assert min(engine.finished for engine in fleet.engines) >= 30


def test_a_new_worker_gets_work_at_once(queue):
    fleet = queue(2, cache=32768)
    fleet.run(agents(Random(0), 16, turns=100, adds=5), until=15)
    fleet.add_worker(cache=32768)
    fleet.run([], until=5)
    assert fleet.engines[2].finished >= 4


@pytest.mark.parametrize("tokens", [8, 160], ids=["short turns", "long turns"])
def test_the_first_newcomer_waits_at_most_a_slice_and_a_turn(queue, tokens):
    fleet, random = queue(cache=16384), Random(0)
    endless = agents(random, 7, turns=10**3, start=2000, adds=1, tokens=tokens)
    fleet.run([*endless, once(text(random, 3000), 3, after=30)], until=30 + MOST_SECONDS + 30)
    turn = max(answer.ended - answer.started for answer in fleet.answers)
    assert 5 < wait_of(fleet, 3) <= MOST_SECONDS + turn + 5


@pytest.mark.parametrize("fields", [{"priority": "interactive"}, {"tenant": "other"}])
def test_an_interactive_job_or_another_tenants_is_not_held(queue, fields):
    fleet, random = queue(), Random(0)
    late = [once(text(random, 700), 3, 12, **fields), once(text(random, 700), 4, 12)]
    fleet.run([*agents(random, 16), *late])
    assert wait_of(fleet, 3) < 3 < 10 < wait_of(fleet, 4)


@seeds
def test_busy_tenants_share_by_weight_whatever_their_jobs_are_like(queue, redis_server, seed):
    fleet, random = queue(cache=32768, slots=8), Random(seed)
    loads = {"a": (1, 20, 60), "b": (2, 700, 4), "c": (4, 200, 20)}  # weight, prompt, output
    callers = []
    for name, (weight, size, tokens) in loads.items():
        redis_server.redis.hset(f"{fleet.client.settings.prefix}:tenant:{name}", "weight", weight)
        callers += sharing(questions(random, 600, 1, size, tenant=name, max_tokens=tokens), 30)
    fleet.run(callers, until=90)
    shares = dict.fromkeys(loads, 0)
    for request, *_ in fleet.answers:
        tokens = len(request["prompt"]) + request["max_tokens"]
        shares[request["tenant"]] += tokens / loads[request["tenant"]][0]
    assert max(shares.values()) <= 1.1 * min(shares.values())


@seeds
def test_tenants_keep_the_gain_of_their_backlogs(queue, seed):
    def load(tenants):
        random = Random(seed)
        return at_once([q for name in tenants for q in questions(random, 12, 6, 384, tenant=name)])

    alone, shared = (queue(cache=1536).run(load(names)) for names in ("aaaa", "abcd"))
    assert alone / shared >= 0.9
