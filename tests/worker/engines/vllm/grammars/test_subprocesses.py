"""Schemas that would take the worker down, or its time, take a child process instead."""

import asyncio
import json
import os
import time

import psutil
import pytest

from harness.processes import is_running
from tokenq_schemas import limits
from tokenq_schemas.errors import InvalidRequest
from tokenq_worker.engines.subprocesses import Subprocesses
from tokenq_worker.engines.vllm.constraints import BUDGET
from tokenq_worker.engines.vllm.grammars.building import Constraint, build

pytestmark = pytest.mark.slow
CHAIN = {"$ref": "#/$defs/0", "$defs": {f"{n}": {"$ref": f"#/$defs/{n + 1}"} for n in range(2000)}}
CHAIN["$defs"]["2000"] = {}


def constraint(schema):
    return Constraint("field", "json", json.dumps(schema), (("field", json.dumps(schema)),))


def deepest():
    schema = {"const": 1}
    for _ in range(limits.MAX_DEPTH):
        schema = {"type": "array", "items": schema}
    return schema


@pytest.mark.parametrize(
    ("work", "argument"),
    [
        (build, constraint(CHAIN)),
        (build, constraint({"type": "array", "minItems": 10**9})),
        (bytearray, 2**31),
        (sum, range(10**12)),
    ],
    ids=["stack", "items", "memory", "time"],
)
async def test_what_has_no_bound_is_refused_and_the_next_schema_compiles(work, argument):
    subprocesses = Subprocesses(BUDGET)
    with pytest.raises(InvalidRequest, match="field: is too complex"):
        await subprocesses.run("field", work, argument)
    assert "%json" in await subprocesses.run("field", build, constraint(deepest()))


async def test_cancelling_kills_the_process():
    subprocesses = Subprocesses(BUDGET)
    child = psutil.Process(await subprocesses.run("field", os.getpid))
    task = asyncio.create_task(subprocesses.run("field", time.sleep, 100))
    other = await subprocesses.run("field", os.getpid)  # by now, both have their process
    task.cancel()
    await asyncio.wait([task])
    assert is_running(child) == (other == child.pid)
    assert {process.pid for process in psutil.Process().children()} & {child.pid, other} == {other}
