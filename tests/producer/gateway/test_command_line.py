"""The ids that a gateway with keys gives out work on the command line."""

import pytest

from tests.store.database.conftest import Fleet
from tests.support.command import run
from tokenq_schemas.ids import namespace_of, new_job_id


def test_a_keyed_gateways_job_id_finds_its_job(keyed, fleet):
    ann = keyed.client("ann-key")
    answer = ann.post("/v1/completions", json={"prompt": "a"})
    job_id = answer.headers["x-job-id"]
    [info] = run(fleet, "status", job_id, "--json").values
    assert (info["job_id"], info["status"]) == (f"{info['tenant']}.{job_id}", "completed")
    assert answer.json()["choices"][0]["text"] in run(fleet, "result", job_id).out
    assert run(fleet, "delete", job_id).out == "deleted\n"
    run(fleet, "status", job_id).refused(3, "no job")

    ann.post("/v1/jobs", json={"prompt": "a", "job_id": "chosen"}).raise_for_status()
    run(fleet, "delete", "chosen").refused(3, "no job")


@pytest.mark.slow
def test_also_once_it_is_archived(tmp_path):
    with Fleet(tmp_path, None) as fleet:
        fleet.archiver()
        for name in ("ann", "bob", "cy"):
            fleet.client.add_tenant(name, key=False)
        job_id = new_job_id()
        fleet.gone(fleet.ended(tenant="bob", job_id=namespace_of("bob") + job_id))
        [info] = run(fleet, "status", job_id, "--json").values
        assert (info["tenant"], info["status"]) == ("bob", "stopped")
