import csv
import json
import signal
import subprocess
import sys

import pytest

from harness.processes import wait_until
from tokenq.batch import Batch, BatchConflict
from tokenq_worker.engines.fake import expected_text

pytestmark = pytest.mark.slow


def test_exit_codes_tell_bad_rows_from_failed_ones(desk):
    bad = desk.command(desk.write("bad.jsonl", [{"prompt": "a"}, "null", "{"]), "--check")
    source = desk.write("in.csv", "q\nfine\n!invalid\n")
    flags = "--template", "Q: {q}", "--max-tokens", 3, "--stop", "zzz", "--set", "top_k=4"
    failing = desk.command(source, "-o", desk.out, *flags)
    assert bad.wait() == 2
    assert "line 2: not a JSON object" in bad.log
    assert "line 3: broken JSON" in bad.log
    assert failing.wait() == 1
    assert "finished: 2 of 2 rows done, 1 failed" in failing.log
    assert desk.texts() == [expected_text("Q: fine", 3), None]
    assert desk.lines()[0]["input"] == {"q": "fine"}


def test_the_same_command_goes_on_after_ctrl_c_and_after_a_kill(desk):
    before, (source, prompts) = desk.completed(), desk.prompts(400)
    for signum, code in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        size = desk.out.stat().st_size if desk.out.exists() else 0
        run = desk.command(source, "-o", desk.out, max_queued=10)
        run.wait_for(lambda size=size: desk.out.exists() and desk.out.stat().st_size > size)
        run.signal(signum)
        assert run.wait() == code, run.log
    assert desk.command(source, "-o", desk.out).wait() == 0
    assert desk.texts() == [expected_text(prompt) for prompt in prompts]
    assert desk.completed() - before == 400


def test_a_detached_batch_beyond_the_queue_bound_waits_for_a_worker_and_finishes(idle):
    source, prompts = idle.prompts(100)
    start = idle.command(source, "-o", idle.out, "--detach", max_queued=20, worker_patience=0.01)
    assert start.wait() == 0, start.log
    source.unlink()
    wait_until(lambda: "no worker" in (idle.batch.status().note or ""))
    assert idle.waiting() == 10
    waiting = idle.command("-o", idle.out, "--wait", "--json")
    idle.stack.worker()
    assert waiting.wait() == 0
    assert json.loads(waiting.log.splitlines()[-1])["succeeded"] == 100
    assert idle.texts() == [expected_text(prompt) for prompt in prompts]


def test_cancel_writes_what_is_done_and_a_new_run_does_the_rest(desk):
    rows = [{"prompt": "quick"}, {"prompt": "slow", "max_tokens": 10**6}, {"prompt": "quick"}]
    before, source = desk.completed(), desk.write("in.jsonl", rows)
    assert desk.batch.start(source).state == "running"
    wait_until(lambda: desk.batch.status().done == 2)
    with pytest.raises(BatchConflict, match="another process"):
        desk.batch.run(source, overwrite=True)
    with pytest.raises(BatchConflict, match="cancel it there"):
        Batch(desk.out, type(desk.stack.client)(desk.stack.url, prefix="other")).cancel()

    cancel = desk.command("-o", desk.out, "--cancel")
    assert (cancel.wait(), cancel.log) == (0, "cancelled: 2 of 3 rows done\n")
    assert desk.texts() == [expected_text("quick"), None, expected_text("quick")]
    assert desk.lines()[1]["error"]["code"] == "batch_cancelled"
    assert not desk.jobs_in_redis()

    def stop_slow_row(status):
        for key in desk.jobs_in_redis():
            desk.stack.client.job(key.rsplit(":")[-1]).stop()

    assert desk.batch.run(source, on_progress=stop_slow_row).done == 3
    assert [(line["error"] or {}).get("code") for line in desk.lines()] == [None, "stopped", None]
    assert desk.completed() - before == 2


def test_a_batch_needs_none_of_the_extras(desk):
    program = """
import sys
sys.modules.update(dict.fromkeys(["fastapi", "starlette", "celery", "vllm"]))
from tokenq.batch import Batch
Batch(sys.argv[2]).run(sys.argv[1])
"""
    row = {"custom_id": "a", "url": "/v1/completions", "body": {"prompt": "a"}}
    argv = [sys.executable, "-c", program, desk.write("in.jsonl", [row]), desk.out]
    subprocess.run(argv, env=desk.stack.env(), check=True)
    assert desk.lines()[0]["response"]["body"]["choices"][0]["text"] == expected_text("a")


def test_each_format_on_real_vllm(real_stack, desk_on):
    desk, client = desk_on(real_stack), real_stack.client
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = "The capital of France is"
    body = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions"}
    runs = {
        "own.jsonl": ([{"prompt": prompt}, {"prompt": "word " * 5000}], {}),
        "openai.jsonl": ([body | {"body": {"messages": chat}}], {}),
        "lines.txt": ([chat[0]["content"]], {"chat": True}),
        "table.csv": (["Country;N", "France;1"], {"template": "The capital of {country} is"}),
    }
    for name, (rows, options) in runs.items():
        out = desk.folder / f"out-{name}"
        Batch(out, client).run(desk.write(name, rows), max_tokens=12, temperature=0, **options)

    fitting, too_long = desk.lines(desk.folder / "out-own.jsonl")
    assert "Paris" in fitting["text"]
    assert too_long["error"]["code"] == "invalid_request"
    [answer] = desk.lines(desk.folder / "out-openai.jsonl")
    assert "Paris" in answer["response"]["body"]["choices"][0]["message"]["content"]
    assert "Paris" in desk.lines(desk.folder / "out-lines.txt")[0]["text"]
    with (desk.folder / "out-table.csv").open(newline="") as file:
        [row] = csv.DictReader(file)
    assert (row["Country"], row["output"]) == ("France", fitting["text"])
