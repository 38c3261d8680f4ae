"""Equal rows are computed once, where their answer is deterministic."""

import pytest

from tokenq.batch import jobs, ledger
from tokenq_worker.engines.fake import expected_text


@pytest.mark.parametrize(
    ("fields", "computed"),
    [
        ({"temperature": 0}, 3),
        ({"seed": 0}, 3),
        ({"top_k": 1}, 3),
        ({"temperature": 1}, 12),
        ({"seed": -1}, 12),
        ({}, 12),
    ],
)
def test_only_deterministic_rows_are_reused(desk, fields, computed):
    before, prompts = desk.completed(), list("abc") * 4
    status = desk.batch.run(desk.write("in.txt", prompts), **fields)
    assert desk.texts() == [expected_text(prompt) for prompt in prompts]
    assert (desk.completed() - before, status.reused) == (computed, 12 - computed)
    assert (status.succeeded, status.completion_tokens) == (12, 16 * computed)


def test_a_copy_keeps_its_own_id_and_columns_and_any_other_field_tells_rows_apart(desk):
    rows = [{"custom_id": n, "prompt": "a", "topic": n, "metadata": {"m": 1}} for n in range(4)]
    rows[3]["max_tokens"] = 2
    assert desk.batch.run(desk.write("in.jsonl", rows), temperature=0).reused == 2
    assert [(r["custom_id"], r["input"]["topic"]) for r in desk.lines()] == [
        (n, n) for n in range(4)
    ]
    assert desk.texts()[2:] == [expected_text("a"), expected_text("a", 2)]


SIGNING = """
from tokenq_worker.formatters import output_formatter

@output_formatter
def sign(output):
    return output.input.parameters["metadata"]["name"] * output.finished
"""


def test_metadata_tells_rows_apart_where_a_workers_formatter_may_read_it(stack, desk_on):
    desk, marks = desk_on(stack), [{"name": name} for name in ("ann", "bob", "ann")]
    environment = {"PYTHONPATH": str(desk.write("signing.py", SIGNING).parent)}
    signing = {"formatters": ["signing"], "default_formatters": {"scripted": "sign"}}
    embedder = stack.worker("--embed", model="embedder", wait=False)
    stack.worker(environment=environment, **signing)
    source = desk.write("in.jsonl", [{"prompt": "a", "metadata": mark} for mark in marks])
    assert desk.batch.run(source, model="scripted", seed=1).reused == 1
    assert [line["formatted"] for line in desk.lines()] == ["ann", "bob", "ann"]
    embedder.wait_for_phase("ready")
    assert desk.batch.run(source, model="embedder", embed=True, overwrite=True).reused == 2
    assert [line["metadata"] for line in desk.lines()] == marks


def test_copies_fail_with_their_original_and_are_cancelled_with_it(desk):
    source = desk.write("in.txt", ["!invalid", "a", "!invalid"])
    assert desk.batch.run(source, seed=1).failed == 2
    assert desk.batch.run(source, seed=1, retry_failed=True).failed == 2

    def interrupt(status):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        desk.batch.run(
            desk.write("in.txt", ["a", "a"]),
            seed=1,
            max_tokens=10**6,
            overwrite=True,
            on_progress=interrupt,
        )
    desk.batch.cancel()
    assert [line["error"]["code"] for line in desk.lines()] == ["batch_cancelled"] * 2


def test_a_crash_among_the_copies_loses_none_and_computes_nothing_again(desk, monkeypatch):
    before, count = desk.completed(), 50
    monkeypatch.setattr(jobs, "_BYTES_PER_CHANGE", 2000)
    source, add = desk.write("in.txt", ["a"] * count), ledger.Ledger.add_results

    def add_once(self, results):
        if self.manifest.status.succeeded > 20:
            raise SystemExit
        add(self, results)

    with monkeypatch.context() as patch:
        patch.setattr(ledger.Ledger, "add_results", add_once)
        with pytest.raises(SystemExit):
            desk.batch.run(source, seed=1)
    assert desk.batch.run(source, seed=1).succeeded == count
    assert (desk.texts(), desk.completed() - before) == ([expected_text("a")] * count, 1)
