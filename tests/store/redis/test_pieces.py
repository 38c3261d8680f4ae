"""A request with megabytes of images goes through Redis in bounded calls, and leaves nothing."""

import pytest

from harness.images import about
from harness.stack import MODEL
from tokenq import GenerationRequest
from tokenq_schemas.errors import JobConflict, RedisFull
from tokenq_store.redis import pieces, submission
from tokenq_store.redis.scripts import CALL_BYTES

pytestmark = pytest.mark.usefixtures("bounded")
CHAT = about("A" * 3 * CALL_BYTES, text="€😀" * (CALL_BYTES // 2))


def staged(redis, stack):
    return redis.keys(f"{stack.prefix}:staged:*")


def test_the_request_is_whole_until_its_job_ends(stack, hands, redis_server):
    redis, client = redis_server.redis, stack.client
    job = client.submit(messages=CHAT, idempotency_key="once")
    record = f"{stack.prefix}:job:{job.id}"
    assert job.request()["messages"] == CHAT
    assert client.submit(messages=CHAT, idempotency_key="once").id == job.id
    with pytest.raises(JobConflict):
        client.submit(messages=CHAT, idempotency_key="once", seed=1)
    assert (redis.ttl(record), staged(redis, stack)) == (-1, [])

    job.stop()
    assert job.request() is None
    assert redis.memory_usage(record, samples=0) < 4096


def test_pieces_that_redis_has_lost_are_sent_again(stack, hands, redis_server):
    client = stack.client
    row = submission.RowMaker(client.settings)(GenerationRequest(messages=CHAT))
    client.run(row.large.stage())
    [name] = staged(redis_server.redis, stack)
    assert 0 < redis_server.redis.ttl(name) < 60
    redis_server.redis.hdel(name, redis_server.redis.hrandfield(name))
    assert client.job(client.run(submission.submit(row))).request()["messages"] == CHAT


def test_a_full_redis_refuses_before_the_pieces_and_keeps_none(own_stack, own_redis):
    client = own_stack.client
    client.register_model(MODEL)
    own_redis.redis.config_set("maxmemory", "15mb")
    client.submit(messages=CHAT, max_tokens=1)  # it counts once, though it is there when booked
    own_redis.redis.config_resetstat()
    with pytest.raises(RedisFull, match="maxmemory"):
        client.submit(messages=CHAT, max_tokens=1)
    assert own_redis.redis.info("stats")["total_net_input_bytes"] < CALL_BYTES

    client.run(pieces.Pieces({"turns": b"a" * 30 * CALL_BYTES}).stage(unless_full=True))
    assert staged(own_redis.redis, own_stack) == []
