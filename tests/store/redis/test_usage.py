"""Usage equals the sum of the results' own, however their jobs end."""

from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.stack import MODEL
from tests.support.usage import counted, summed
from tokenq_store.redis import scripts, writes

STEPS = st.lists(st.sampled_from(["token", "token", "write", "reset", "discard", "move"]))
ENDINGS = st.sampled_from(["complete", "fail", "stop", "cancel", "delete"])


def token(index=0):
    return {"index": index, "text": "a", "token_ids": [1]}


def test_any_story_of_a_job_is_counted_as_its_result_says(stack, hands):
    results = []

    @settings(max_examples=60)
    @given(STEPS, ENDINGS, st.sampled_from([None, "ann"]), st.booleans())
    def check(steps, ending, tenant, streaming):
        job = stack.client.submit(prompt="a", tenant=tenant)
        [buffer] = hands.start()
        buffer.progress.prompts["0"], buffer.on_delta = (7, 3), bool if streaming else None
        buffer.note_progress()
        for step in steps:
            if step == "token":
                buffer.add(token())
            elif step == "reset":
                buffer.reset(0)
            elif step == "discard":
                buffer.progress.discarded_tokens += 2
                buffer.note_progress()
            elif step == "write":
                hands.write(buffer)
            else:
                buffer.hand_back("shutdown")
                hands.write(buffer)
                [buffer] = hands.start()
                log = hands.store.redis.xrange(f"{stack.prefix}:log:{job.id}")
                buffer.add_earlier([entry["event"] for _, entry in log])
        if ending == "complete":
            buffer.complete()
        elif ending == "fail":
            buffer.fail("engine_error", "")
        else:
            job.stop() if ending == "stop" else job.cancel()
        buffer.collect(write := writes.Write())
        for _ in range(2):  # as after a lost answer
            hands.store.run(writes.write(write))
        results.extend(stack.client.results([job]))
        if ending == "delete":
            job.delete()
        assert counted(stack.client) == summed(results)

    check()
    assert sum(result.usage.completion_tokens for result in results) > 50


def test_filters(stack, connect):
    client, today = connect(stack), datetime.now(UTC).date()
    client.register_model(MODEL, ["an adapter"])
    for tenant, model in [("ann", MODEL), ("ann", "an adapter"), ("annie", MODEL), (None, MODEL)]:
        client.submit(prompt="a", tenant=tenant, model=model).cancel()

    def found(**filters):
        return [(row.tenant, row.model) for row in client.usage(**filters)]

    assert found(tenant="ann") == [("ann", "an adapter"), ("ann", MODEL)]
    assert found(model=MODEL) == [(None, MODEL), ("ann", MODEL), ("annie", MODEL)]
    assert len(found(since=today, until=str(today + timedelta(2)))) == 4
    assert found(until=today) == found(since=datetime.now(UTC) + timedelta(2)) == []
    with pytest.raises(ValueError, match="since"):
        client.usage(since="soon")


def test_erasing_reaches_a_model_that_was_forgotten(stack, hands):
    job = stack.client.submit(prompt="a", tenant="ann")
    hands.start()
    job.cancel()
    stack.client.forget_model(MODEL)
    stack.client.erase_tenant("ann")
    assert not hands.store.redis.keys(f"{stack.prefix}:served:*")


def test_the_scripts_know_the_calendar(redis_server):
    days = range(0, 60_000, 3)
    source = scripts._read("include/usage").split("local this_periods")[0]
    loop = "local all = {} for d = 0, 59999, 3 do all[#all + 1] = first_of_month(d) end return all"
    found = redis_server.redis.eval(f"local now, SECOND = 0, 1 {source} {loop}", 0)
    epoch = date(1970, 1, 1)
    assert found == [((epoch + timedelta(day)).replace(day=1) - epoch).days for day in days]
