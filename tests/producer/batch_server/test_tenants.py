"""A tenant's limits, share and erasing, for its batches on the server and its local ones."""

from secrets import token_hex

import pytest

from harness.processes import wait_until
from tests.producer.batch_server.conftest import Site, populate
from tests.support.batches import check_output, line, lines, rows, run, start, until
from tokenq import BudgetSpent
from tokenq.batch import Batch
from tokenq.batch_server.service import USUAL_RUNNERS
from tokenq_schemas.ids import namespace_of

pytestmark = pytest.mark.slow
PROMPTS = [f"row {number}" for number in range(60)]


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("live"), None) as site:
        yield from populate(site)


@pytest.fixture
def name():
    return f"team-{token_hex(4)}"


def api_of(live, name, **limits):
    return live.front.openai(live.client.add_tenant(name, **limits))


@pytest.mark.parametrize("limits", [{"max_queued": 3}, {"tokens_per_minute": 1100}])
def test_a_limit_that_passes_slows_a_batch_and_its_usage_is_the_tenants(live, name, limits):
    api = api_of(live, name, **limits)
    batch = run(api, lines(PROMPTS))
    check_output(api, batch, PROMPTS)
    [usage] = live.client.usage(tenant=name)
    assert (usage.jobs, usage.completion_tokens) == (60, batch.usage.output_tokens)


def test_a_spent_budget_is_waited_out_on_the_server(live, name):
    api = api_of(live, name, tokens_per_day=300)
    batch = until(api, start(api, lines(PROMPTS)), lambda b: "budget" in (b.progress["note"] or ""))
    assert 0 < batch.request_counts.completed < 60
    live.client.set_tenant(name, tokens_per_day=None)
    check_output(api, until(api, batch), PROMPTS)


def test_a_spent_budget_stops_a_local_batch_which_can_go_on(live, name, tmp_path):
    live.client.add_tenant(name, tokens_per_day=300)
    (source := tmp_path / "in.txt").write_text("\n".join(PROMPTS))
    batch = Batch(tmp_path / "out.jsonl", live.client)
    options = {"tenant": name, "model": "scripted", "max_tokens": 16}
    with pytest.raises(BudgetSpent):
        batch.run(source, **options)
    live.client.set_tenant(name, tokens_per_day=None)
    assert batch.run(source, **options).succeeded == 60


def test_a_row_that_waits_while_the_budget_runs_out_does_not_fail(live, name):
    api, model = api_of(live, name, tokens_per_day=1000), f"late-{name}"
    live.client.register_model(model)
    batch = start(api, lines("a", model=model))
    wait_until(lambda: live.redis.keys(f"tokenq:job:{namespace_of(name)}*"))
    live.client.set_tenant(name, tokens_per_day=500)
    live.client.submit(prompt="a", model="scripted", max_tokens=600, tenant=name).result()
    worker = live.worker(model=model)
    check_output(api, until(api, batch), "a")
    worker.kill()


def test_a_row_that_the_tenant_may_not_run_fails_alone(live, name):
    api = api_of(live, name, models=["scripted"], max_priority="normal")
    kinds = [{}, {"model": "idle"}, {"priority": "interactive"}] * 20
    batch = run(api, "".join(line(n, prompt="a", **kind) for n, kind in enumerate(kinds)))
    assert [row["custom_id"] for row in rows(api, batch.output_file_id)] == [
        str(number) for number in range(0, 60, 3)
    ]
    assert {row["error"]["code"] for row in rows(api, batch.error_file_id)} == {"not_allowed"}


def test_a_tenants_batch_goes_on_after_a_wipe_and_waits_if_it_is_removed(sqlite_site, name):
    site = sqlite_site
    site.archiver()
    api = site.gateway().openai(site.client.add_tenant(name, max_queued=5))
    batch = start(api, lines(PROMPTS))
    wait_until(site.jobs_in_redis)
    site.wipe()
    wait_until(lambda: len(site.jobs_in_redis()) == 5)
    site.client.remove_tenant(name)
    site.worker()
    wait_until(lambda: b"has been removed" in site.sql("SELECT record FROM batches")[0][0])
    api.api_key = site.client.add_tenant(name)
    check_output(api, until(api, batch), PROMPTS)


def test_a_tenant_with_many_batches_does_not_keep_another_waiting(live, name):
    flood, other = api_of(live, name), live.front.openai("bob")
    file = flood.files.create(file=lines("a", model="idle").encode(), purpose="batch")
    request = {"input_file_id": file.id, "endpoint": "/v1/completions", "completion_window": "24h"}
    made = [flood.batches.create(**request) for _ in range(USUAL_RUNNERS + 2)]
    check_output(other, run(other, lines("a")), "a")
    assert flood.batches.retrieve(made[-1].id).status == "validating"
    assert live.client.erase_tenant(name)


def test_erasing_a_tenant_removes_its_files_batches_and_rows(live, name):
    api, other = api_of(live, name), live.front.openai("bob")
    kept = run(other, lines("a"))
    run(api, lines(["private words"], echo=True), metadata={"m": "private note"})
    running = line("waits", prompt="private too", model="idle") + line("ends", prompt="private")
    until(api, start(api, running), lambda batch: batch.request_counts.completed)
    assert live.client.erase_tenant(name)
    wait_until(lambda: not (live.holds("private") or live.jobs_in_redis()))
    assert live.sql(f"SELECT id FROM files WHERE tenant = '{name}'") == []
    check_output(other, kept, "a")
