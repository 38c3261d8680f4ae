import asyncio
from unittest.mock import Mock

import pytest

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


async def test_a_held_token_goes_though_none_follows():
    sent = asyncio.Queue()
    pacer, buffer = Pacer(0.01, sent.put_nowait), Mock(due=0, pending=["a token"])
    pacer.offer(buffer)
    pacer.offer(buffer)
    assert sent.qsize() == 1
    sent.get_nowait()
    assert await asyncio.wait_for(sent.get(), 10) is buffer
