import json

import jsonschema

from scripts.generate import ROOT, generated


def test_generated_files_are_current():
    stale = [path.name for path, content in generated().items() if path.read_text() != content]
    assert not stale, "run `.venv/bin/python scripts/generate.py`"


def test_what_redis_holds_fits_the_schemas(served, redis_server):
    def check(name, value):
        jsonschema.validate(value, json.loads((ROOT / f"schemas/json/{name}.json").read_text()))

    request = {"prompt": "!fail:2", "logprobs": 1, "outputs": ["finish_reason"], "echo": True}
    job = served.client.submit(request)
    [result] = served.client.results([job])
    check("request", request)
    check("result", json.loads(result.model_dump_json()))
    for _, entry in redis_server.redis.xrange(f"{served.prefix}:log:{job.id}"):
        check("event", json.loads(entry["event"]))
