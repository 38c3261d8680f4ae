"""The fleet's last hour in Redis."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.processes import wait_until
from harness.stack import MODEL
from tokenq_store.redis import batch_reports, stats
from tokenq_store.redis.keys import OTHERS, STATS_STEPS, STATS_TENANTS


def so_far(client, kind):
    """Each name's sums over all steps, the one that has begun included."""
    step = client.run(stats.add({})).step
    steps = client.run(stats.read(kind, STATS_STEPS, step)).values()
    names = {name for rows in steps for name in rows}
    return {name: stats.merge(rows.get(name, {}) for rows in steps) for name in names}


def test_a_step_keeps_the_heaviest_of_many_tenants_and_loses_no_token(stack, redis_server):
    run = stack.client.run
    step = run(stats.add({})).step
    for worker in range(10):
        rows = {f"t{worker}-{n}": {"tokens": 1} for n in range(1000)}
        run(stats.add({"tenant": rows | {f"heavy{worker}": {"tokens": 50}}}, step=step))
    rows = so_far(stack.client, "tenant")
    assert len(rows) == STATS_TENANTS + 1
    assert {f"heavy{worker}" for worker in range(10)} < rows.keys()
    assert stats.merge(rows.values())["tokens"] == 10_500
    keys = redis_server.redis.keys(f"{stack.prefix}:stats:*")
    assert all(0 < redis_server.redis.ttl(key) < 3700 for key in keys)


def test_a_call_that_is_repeated_counts_once(hands):
    call = next(stats.add({"model": {"m": {"tokens": 5}}}, step=hands.client.run(stats.add({}))[0]))
    for _ in range(2):
        hands.store.call(call)
    assert so_far(hands.client, "model")["m"]["tokens"] == 5


def test_a_queue_of_many_tenants_shows_the_one_that_fills_it(hands):
    client = hands.client
    client.submit_many({"prompt": "a", "tenant": f"t{n}"} for n in range(600))
    client.submit_many([{"prompt": "a", "tenant": "flood"}] * 100)
    rows = client.run(stats.queues(client.models()))
    assert rows["model"][MODEL]["depth"] == stats.merge(rows["tenant"].values())["depth"] == 700
    assert rows["tenant"]["flood"]["depth"] == 100
    assert rows["tenant"]["t0"]["oldest"] > rows["tenant"]["flood"]["oldest"] > 0
    assert len(rows["tenant"]) < 300


def test_an_erased_tenant_leaves_no_trace_even_if_a_worker_reports_late(hands, stack, redis_server):
    client, row = hands.client, {"tenant": {"ann-tenant": {"tokens": 7}}}
    counts = {"total": 1, "succeeded": 0, "failed": 0, "seconds_left": None}
    batch = batch_reports.BatchReport(name="b", tenant="ann-tenant", model=None, **counts)
    client.submit(prompt="a", tenant="ann-tenant")
    hands.join("w")
    hands.end(hands.claim("w").claims, hand_back="engine_died")
    client.run(stats.add(row, step=client.run(stats.add({})).step - 300))
    client.run(batch_reports.put("id", batch))
    assert so_far(client, "tenant")["ann-tenant"]["moved"] == 1
    assert client.run(batch_reports.running()) == [batch]

    client.erase_tenant("ann-tenant")
    client.run(stats.add(row))
    client.run(batch_reports.put("id", batch))
    assert so_far(client, "tenant")[OTHERS]["tokens"] == 14
    redis = redis_server.redis
    for key in redis.keys(f"{stack.prefix}:stats:*"):
        assert "ann-tenant" not in f"{key} {redis.type(key) == 'hash' and redis.hgetall(key)}"


@given(st.lists(st.floats(0.001, 10**5), min_size=1, max_size=19))
def test_a_percentile_of_first_tokens_is_within_a_tenth(times):
    row = stats.merge({stats.first_token_figure(seconds): 1} for seconds in times)
    assert stats.first_token_seconds(row, 0.95) == pytest.approx(max(times), rel=0.1)


def test_a_worker_records_exactly_what_its_jobs_used(stack):
    worker = stack.worker()
    prompts = [{"prompt": "shared " * 200, "max_tokens": 9, "tenant": "ann"}]
    results = [job.result() for _ in range(2) for job in stack.client.submit_many(prompts)]
    worker.stop(30)
    for kind, name in (("model", MODEL), ("tenant", "ann")):
        row = so_far(stack.client, kind)[name]
        assert row["tokens"] == 18
        assert row["prompt"] == sum(result.usage.prompt_tokens for result in results)
        assert sum(count for figure, count in row.items() if figure.isdigit()) == 2


def test_a_real_worker_records_its_cache_hits(real_stack):
    client, request = real_stack.client, {"prompt": "shared " * 300, "max_tokens": 4}
    usages = [client.submit(**request, tenant="cache-user").result().usage for _ in range(2)]
    expected = {
        "tokens": sum(usage.completion_tokens for usage in usages),
        "prompt": sum(usage.prompt_tokens for usage in usages),
        "cached": usages[1].cached_tokens,
    }
    assert expected["cached"] > 0
    wait_until(lambda: expected.items() <= so_far(client, "tenant").get("cache-user", {}).items())
