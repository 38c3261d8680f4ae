"""No tenant's work is saved by another's, so the time taken tells nothing of others' requests."""

import json
from secrets import token_hex

import pytest
from vllm.sampling_params import SamplingParams, StructuredOutputsParams

from harness.processes import wait_until
from tests.support.usage import counted, summed
from tokenq import BudgetSpent, JobNotFound, LimitReached
from tokenq_schemas.requests import GenerationRequest, salt_of
from tokenq_worker.engines.vllm.constraints import Constraints
from tokenq_worker.engines.vllm.grammars import validation
from tokenq_worker.engines.vllm.grammars.building import Constraint, build

SCHEMA = {"type": "object", "properties": {"v": {"type": "boolean"}}, "required": ["v"]}
TENANTS = ["ann", "ann", "bob", None, "bob"]
IS_NEW = [True, False, True, True, False]


def request_of(tenant):
    """As a worker hands it to the engine."""
    request = GenerationRequest(prompt="a", tenant=tenant, structured_outputs={"json": SCHEMA})
    return request.model_copy(update={"cache_salt": salt_of(request)})


async def test_a_grammar_is_built_for_each_tenant():
    constraints, built = Constraints(any_whitespace=False), []
    for tenant in TENANTS:
        before = constraints.steps
        params = SamplingParams(structured_outputs=StructuredOutputsParams(json=SCHEMA))
        await constraints.prepare("job", request_of(tenant), [params])
        built.append(constraints.steps > before)
    assert built == IS_NEW


def test_a_schema_is_checked_for_each_tenant():
    schema, compiled = json.dumps(SCHEMA | {"title": token_hex()}), []
    for tenant in TENANTS:
        before, salt = validation._validator.cache_info().misses, request_of(tenant).cache_salt
        build(Constraint("field", "json", schema, (("field", schema),), salt=salt))
        validation.check_answer("field", schema, '{"v": true}', salt)
        compiled.append(validation._validator.cache_info().misses - before)
    assert compiled == IS_NEW


def test_the_engine_shares_no_prefix_and_usage_adds_up(real_stack):
    client, run = real_stack.client, token_hex(4)
    ask = {"prompt": "A long system prompt. " * 60, "structured_outputs": {"json": SCHEMA}}
    names = [f"{tenant}-{run}" for tenant in TENANTS]
    results = [client.submit(ask, tenant=name, max_tokens=20).result() for name in names]
    assert [result.usage.cached_tokens == 0 for result in results] == IS_NEW

    for fields in ({"n": 2, "best_of": 3, "temperature": 1}, {"n": 2, "use_beam_search": True}):
        results.append(client.submit(prompt="a", tenant=names[0], max_tokens=4, **fields).result())
    for ending in ("stop", "cancel"):
        job = client.submit(prompt="a", tenant=names[0], max_tokens=900, ignore_eos=True)
        next(job.stream_text())
        getattr(job, ending)()
        results += client.results([job])
        job.delete()
    for name in names:
        assert counted(client, tenant=name) == summed(r for r in results if r.tenant == name)


def test_all_that_a_budget_lets_in_runs_and_erasing_stops_the_engine(real_stack, redis_server):
    client, name = real_stack.client, f"ann-{token_hex(4)}"
    chat = {"messages": [{"role": "user", "content": "Hi"}], "ignore_eos": True, "tenant": name}
    client.add_tenant(name, key=False, tokens_per_day=150)
    with pytest.raises(LimitReached) as refusal:
        client.submit_many([chat | {"max_tokens": 4}] * 100)
    results = list(client.results(refusal.value.accepted))
    assert {result.usage.completion_tokens for result in results} == {4}
    assert counted(client, tenant=name) == summed(results)
    with pytest.raises(BudgetSpent):  # the chat template's tokens count too
        client.submit(chat)

    client.set_tenant(name, tokens_per_day=None)
    next((job := client.submit(chat)).stream_text())
    assert client.erase_tenant(name)
    wait_until(lambda: real_stack.shared_worker.report().jobs == 0)
    client.submit(prompt="a", max_tokens=1).result()  # by when it has reported on the job it lost
    with pytest.raises(JobNotFound):
        job.info()
    assert client.usage(tenant=name) == []
    assert (
        redis_server.redis.zscore(f"{real_stack.prefix}:served:normal:{results[0].model}", name)
        is None
    )
