import asyncio
from contextlib import aclosing

import pytest

from tokenq_worker.engines.vllm.streams import merged


async def numbers(name, count, closed, error=None):
    try:
        for number in range(count):
            await asyncio.sleep(0)
            yield name, number
        if error:
            raise error
    finally:
        closed.add(name)


async def test_every_item_arrives_once_and_in_its_order():
    items = [item async for item in merged([numbers(i, i % 7, set()) for i in range(100)])]
    assert sorted(items, key=lambda item: item[0]) == [
        (name, number) for name in range(100) for number in range(name % 7)
    ]
    assert [item async for item in merged([])] == []


async def test_an_error_in_one_ends_all():
    closed = set()
    streams = [numbers("endless", 10**9, closed), numbers("bad", 2, closed, KeyError())]
    with pytest.raises(KeyError):
        _ = [item async for item in merged(streams)]
    assert closed == {"endless", "bad"}


async def test_closing_ends_all():
    closed = set()
    async with aclosing(merged([numbers(i, 10**9, closed) for i in range(3)])) as items:
        await anext(items)
    assert closed == {0, 1, 2}
