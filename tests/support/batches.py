"""Batches on a server, as a program written for OpenAI runs them."""

import json

from harness.processes import wait_until
from harness.stack import MODEL
from tokenq_worker.engines.fake import expected_text

COMPLETIONS = "/v1/completions"
ENDED = "completed", "failed", "expired", "cancelled"


def line(custom_id, url=COMPLETIONS, **body):
    row = {"custom_id": str(custom_id), "method": "POST", "url": url}
    return json.dumps(row | {"body": {"model": MODEL} | body}) + "\n"


def lines(prompts, **body):
    return "".join(line(number, prompt=prompt, **body) for number, prompt in enumerate(prompts))


def start(api, text, endpoint=COMPLETIONS, **fields):
    file = api.files.create(file=text.encode(), purpose="batch")
    fields = {"completion_window": "24h"} | fields
    return api.batches.create(input_file_id=file.id, endpoint=endpoint, **fields)


def until(api, batch, is_met=lambda batch: batch.status in ENDED):
    wait_until(lambda: is_met(api.batches.retrieve(batch.id)), timeout=90, what=batch.id)
    return api.batches.retrieve(batch.id)


def run(api, *arguments, **fields):
    return until(api, start(api, *arguments, **fields))


def rows(api, file_id):
    return [json.loads(text) for text in api.files.content(file_id).content.splitlines()]


def check_output(api, batch, prompts, tokens=16):
    """Each row is there once, in order, with its own answer."""
    assert (batch.status, batch.error_file_id) == ("completed", None)
    found = [
        (row["custom_id"], row["response"]["body"]["choices"][0]["text"])
        for row in rows(api, batch.output_file_id)
    ]
    assert found == [(str(n), expected_text(prompt, tokens)) for n, prompt in enumerate(prompts)]
    assert batch.request_counts.to_dict() == {
        "total": len(prompts),
        "completed": len(prompts),
        "failed": 0,
    }
