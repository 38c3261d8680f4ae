"""Makes ca8b82a_batches.json: that commit's folders of half-run files that now read otherwise.

It runs on that commit's code: see old_code.py.
"""

import json
from contextlib import suppress
from pathlib import Path

from old_code import HERE, Interrupted, ledger_of, redis_in_empty_folder, stack_on

from tokenq.batch import Batch, driver

ROWS = """\
{"prompt": "a", "topic": "bad then, and good now"}
{"prompt": "b"}
{"prompt": "c", "max_token": 3}
{"prompt": "d"}
{"messages": [{"role": "system", "content": null}, {"role": "user", "content": "e"}]}
{"prompt": "f", "topic": "the same, and not run yet"}
{broken
{"prompt": "g"}
"""
FILES = {
    "keys.jsonl": ROWS,
    "keys.csv": ROWS,
    "plain.jsonl.gz": '{"prompt": "b"}\n{"prompt": "d"}\n{"prompt": "g"}\n',
    "list.jsonl": '[\n{"prompt": "b"}\n,{"prompt": "d"},\n{"prompt": "g"}\n]\n',
}


def interrupt(status):
    if status.succeeded:
        raise Interrupted


def half_run(stack, output, rows):
    Path("in.jsonl").write_text(rows)
    with suppress(Interrupted):
        batch = Batch(output, stack.client)
        batch.run("in.jsonl", max_tokens=3, allow_bad_rows=True, on_progress=interrupt)
    dump = "\n".join(ledger_of(output))
    return {"input": rows, "output": Path(output).read_bytes().decode(), "ledger": dump}


def main():
    driver.WINDOW_ROWS = 1
    with redis_in_empty_folder() as server, stack_on(server) as stack:
        stack.worker("--step=0.05")
        data = {name: half_run(stack, name, rows) for name, rows in FILES.items()}
    (HERE / "ca8b82a_batches.json").write_text(json.dumps(data, indent=1) + "\n")


if __name__ == "__main__":
    main()
