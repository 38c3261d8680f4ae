import asyncio
from contextlib import closing
from unittest.mock import Mock

import pytest

from harness.played import PlayedFleet
from tests.support.usage import counted, summed
from tokenq import Delta
from tokenq_worker.engines.fake import expected_text
from tokenq_worker.jobs.pacing import Pacer


def deltas_of(job):
    return [event for event in job.stream(timeout=30) if isinstance(event, Delta)]


def test_the_first_token_goes_alone_and_quick_ones_after_it_together(stack):
    stack.worker("--step", "0.005")
    deltas = deltas_of(stack.client.submit(prompt="Hi", max_tokens=200))
    assert len(deltas[0].token_ids) == 1
    assert len(deltas) < 100
    assert "".join(delta.text for delta in deltas) == expected_text("Hi", 200)


@pytest.mark.parametrize(("step", "settings"), [(0.1, {}), (0.02, {"stream_interval": 0})])
def test_slow_tokens_are_not_merged(stack, step, settings):
    stack.worker("--step", step, **settings)
    assert len(deltas_of(stack.client.submit(prompt="Hi", max_tokens=8))) >= 7


@pytest.mark.parametrize(("ending", "sent"), [("hand back", 3), ("stop", 1), ("cancel", 1)])
async def test_held_tokens_move_with_their_job_and_usage_is_what_was_sent(stack, ending, sent):
    with closing(PlayedFleet(stack.client)) as fleet:
        job = stack.client.submit(prompt="Hi", tenant="ann")
        [buffer] = fleet.start()
        buffer.on_delta = Pacer(3600, fleet.write).offer
        for _ in range(3):
            buffer.add({"index": 0, "text": "a", "token_ids": [1]})
        if ending == "hand back":
            buffer.hand_back("preempted")
            fleet.write(buffer)
        job.cancel() if ending == "cancel" else job.stop()
        fleet.write_once(buffer)
    [result] = stack.client.results([job])
    assert "".join(delta.text for delta in deltas_of(job)) == "a" * sent
    assert result.usage.completion_tokens == sent
    assert counted(stack.client) == summed([result])


async def test_a_held_token_goes_though_none_follows():
    sent = asyncio.Queue()
    pacer, buffer = Pacer(0.01, sent.put_nowait), Mock(due=0, pending=["a token"])
    pacer.offer(buffer)
    pacer.offer(buffer)
    assert sent.qsize() == 1
    sent.get_nowait()
    assert await asyncio.wait_for(sent.get(), 10) is buffer
