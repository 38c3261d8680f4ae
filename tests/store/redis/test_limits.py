"""A tenant's limits. With the fake engine, a prompt has a token for each four bytes."""

import pickle
import time

import pytest

from harness.stack import MODEL
from tests.support.usage import counted, summed
from tokenq import BudgetSpent, LimitReached, NotAllowed, RedisFull, UnknownModel

HUNDRED = {"prompt": "a" * 39, "max_tokens": 90, "tenant": "ann"}


@pytest.fixture
def client(connect, stack):
    stack.client.register_model(MODEL, ["adapter"])
    return connect(stack)


def fill(client, request=HUNDRED, kind=LimitReached):
    with pytest.raises(kind) as refusal:
        client.submit_many([request] * 2000)
    return refusal.value


def generate(hands, buffer, count, prompt=10):
    """Returns whether the job goes on."""
    buffer.progress.prompts["0"] = prompt, 0
    buffer.note_progress()
    buffer.add({"index": 0, "text": "a", "token_ids": [1] * count})
    return not hands.write_once(buffer)


def test_models_and_priority(client):
    client.add_tenant("ann", key=False, models=["adapter"], max_priority="normal")
    client.submit(HUNDRED, model="adapter", priority="batch")
    client.submit(HUNDRED, model="adapter")
    for limit, fields in {
        "models": {"model": MODEL},
        "max_priority": {"model": "adapter", "priority": "interactive"},
    }.items():
        with pytest.raises(NotAllowed, match=limit) as refusal:
            client.submit(HUNDRED, **fields)
        assert pickle.loads(pickle.dumps(refusal.value)).limit == limit
    with pytest.raises(UnknownModel, match=r"one of adapter$"):
        client.submit(HUNDRED, model="typo")
    client.set_tenant("ann", models=None)
    assert client.submit(HUNDRED).info().tenant == "ann"


def test_queued_jobs_count_over_models_and_priorities(client):
    client.add_tenant("ann", key=False, max_queued=5)
    first = client.submit(HUNDRED, priority="batch", idempotency_key="k")
    refusal = fill(client)
    assert (refusal.limit, len(refusal.accepted), refusal.retry_after) == ("max_queued", 4, 5)
    assert client.submit(HUNDRED, priority="batch", idempotency_key="k").id == first.id
    client.submit(HUNDRED, tenant="bob")
    first.cancel()
    assert len(fill(client).accepted) == 1


def test_tokens_a_minute_give_back_what_was_not_used(client):
    client.add_tenant("ann", key=False, tokens_per_minute=250)
    refusal = fill(client)
    assert (refusal.limit, len(refusal.accepted)) == ("tokens_per_minute", 3)
    client.job(refusal.accepted[0].id).cancel()
    client.rotate_key("ann")
    assert len(fill(client).accepted) == 1


def test_a_cancelled_job_gives_back_no_more_than_it_took(client):
    client.add_tenant("ann", key=False, tokens_per_minute=250)
    client.submit_many([HUNDRED] * 2)
    client.submit(HUNDRED, max_tokens=2**31 - 1, n=1024).cancel()
    assert len(fill(client).accepted) == 1


def test_tokens_a_minute_charge_what_was_used_beyond_the_estimate(stack, hands):
    stack.client.add_tenant("ann", key=False, tokens_per_minute=600)
    job = stack.client.submit(HUNDRED)
    generate(hands, *hands.start(), 90, prompt=810)
    job.stop()
    assert 20 < fill(stack.client).retry_after <= 30


@pytest.mark.parametrize("limit", ["tokens_per_day", "tokens_per_month"])
def test_a_burst_passes_a_budget_by_one_job_at_most(stack, limit):
    client = stack.client
    client.register_model(MODEL)
    client.add_tenant("ann", key=False, **{limit: 1050})
    held = fill(client)
    assert (type(held), held.limit, len(held.accepted)) == (LimitReached, limit, 11)
    stack.worker()
    assert sum(result.usage.total_tokens for result in client.results(held.accepted)) == 1100
    spent = fill(client, kind=BudgetSpent)
    ends = time.gmtime(time.time() + spent.retry_after + 1)
    assert (spent.limit, spent.accepted, ends.tm_hour, ends.tm_min) == (limit, [], 0, 0)
    assert limit == "tokens_per_day" or ends.tm_mday == 1
    client.set_tenant("ann", **{limit: 2000})
    assert client.submit(HUNDRED).result().usage.total_tokens == 100


def test_a_budget_counts_what_was_used_before_it_was_set(stack, hands):
    job = stack.client.submit(HUNDRED)
    generate(hands, *hands.start(), 90)
    job.delete()
    stack.client.add_tenant("ann", key=False, tokens_per_month=100)
    assert fill(stack.client, kind=BudgetSpent).accepted == []


def finish(hands, buffer, count):
    assert generate(hands, buffer, count)
    buffer.complete()
    hands.write(buffer)


@pytest.mark.parametrize("budget", [1050, 150])
def test_accepted_jobs_run_in_any_order_and_under_a_lowered_budget(stack, hands, budget):
    client = stack.client
    client.add_tenant("ann", key=False, tokens_per_day=1050)
    jobs = client.submit_many([HUNDRED] * 10)
    jobs.append(client.submit(HUNDRED, max_tokens=2000, priority="interactive"))
    client.set_tenant("ann", tokens_per_day=budget)
    finish(hands, *hands.start(most_jobs=1), 2000)
    assert fill(client, kind=BudgetSpent).accepted == []
    for buffer in hands.start():
        finish(hands, buffer, 90)
    assert [job.info().status for job in jobs] == ["completed"] * 11


def test_jobs_that_outgrow_their_estimates_get_only_what_no_other_holds(stack, hands):
    client = stack.client
    client.add_tenant("ann", key=False, tokens_per_day=10_000)
    endless = {"prompt": "a" * 39, "tenant": "ann"}
    jobs = [client.submit(endless), client.submit(endless)]
    running = hands.start()
    jobs += fill(client, endless).accepted
    while running:
        running = [buffer for buffer in running if generate(hands, buffer, 10)]
    for buffer in hands.start():
        finish(hands, buffer, 1024)
    results = list(client.results(jobs))
    assert [one.error and one.error.code for one in results] == ["budget_spent"] * 2 + [None] * 3
    assert min(result.usage.completion_tokens for result in results[:2]) > 3000
    assert 0 <= sum(result.usage.total_tokens for result in results) - 10_000 <= 2 * (64 + 10)
    assert counted(client) == summed(results)
    client.set_tenant("ann", tokens_per_day=None)
    assert jobs[0].retry().info().tenant == "ann"


def test_candidates_that_are_not_published_outgrow_an_estimate_too(stack, hands):
    stack.client.add_tenant("ann", key=False, tokens_per_day=5000)
    job = stack.client.submit(prompt="a" * 39, best_of=2, tenant="ann")
    [buffer] = hands.start()
    buffer.progress.prompts["0"] = 10, 0
    for buffer.progress.discarded_tokens in range(0, 10_000, 20):
        buffer.note_progress()
        if hands.write_once(buffer):
            break
    assert job.status() == "failed"
    [result] = stack.client.results([job])
    assert result.error.code == "budget_spent"
    assert 0 <= result.usage.total_tokens - 5000 <= 64 + 20
    assert counted(stack.client) == summed([result])


def test_jobs_hold_their_tokens_through_days_of_waiting_unless_they_are_gone(stack, hands):
    client, redis, meter = stack.client, hands.store.redis, f"{stack.prefix}:meter:ann"
    client.add_tenant("ann", key=False, tokens_per_month=1050)
    assert len(fill(client).accepted) == 11
    redis.expire(meter, redis.ttl(meter) - 3 * 86400)  # as over a weekend with no worker
    assert fill(client).accepted == []
    redis.delete(*(f"{stack.prefix}:job:{buffer.key[0]}" for buffer in hands.start()))
    assert len(fill(client).accepted) == 11


def test_a_backlog_that_fills_a_budget_leaves_room_for_a_long_answer(stack, hands):
    client, endless = stack.client, {"prompt": "a" * 39, "tenant": "ann"}
    client.add_tenant("ann", key=False, tokens_per_day=50_000)
    fill(client, endless)
    [long] = hands.start(most_jobs=1)
    for _ in range(10):
        for short in hands.start(most_jobs=2):
            finish(hands, short, 100)
        fill(client, endless)
        assert generate(hands, long, 500)


@pytest.mark.parametrize("ended", [False, True])
def test_one_tenant_cannot_fill_redis(own_redis, own_stack, ended):
    client = own_stack.client
    client.register_model(MODEL)
    own_redis.redis.config_set("maxmemory", "16mb")
    large, jobs = HUNDRED | {"metadata": {"m": "m" * 15_000}}, []

    def flood():
        while True:
            jobs.append(client.submit(large))
            if ended:
                jobs[-1].cancel()

    with pytest.raises(LimitReached, match="kept for others") as refusal:
        flood()
    assert refusal.value.limit == "memory"
    assert len(fill(client, HUNDRED | {"tenant": "bob"}, (LimitReached, RedisFull)).accepted) > 10
    for job in jobs:
        job.delete()
    assert not own_redis.redis.exists(f"{own_stack.prefix}:bytes:ann")
