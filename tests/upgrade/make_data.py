"""Makes ca8b82a.json: what that commit leaves in Redis and in a batch folder when it is killed.

It runs on that commit's code: see old_code.py.
"""

import json
from contextlib import suppress
from pathlib import Path

from celery import Celery
from old_code import HERE, Interrupted, ledger_of, redis_in_empty_folder, stack_on
from tests.support.processes import free_port, wait_until
from tests.support.stack import MODEL

from tokenq.batch import Batch, driver


def fill(stack, redis):
    """Returns what the old code says of each job that has ended."""
    client, submit = stack.client, stack.client.submit
    worker = stack.worker(
        "--step=0.02",
        webhooks={"app": f"http://127.0.0.1:{free_port()}/"},  # which is down
        webhook_secret="whsec_" + "dG9rZW5x" * 5,
    )
    app = Celery(broker=stack.url, backend=stack.url)

    def send_task(task_id, tokens):
        request = {"prompt": task_id, "max_tokens": tokens}
        queue = f"tokenq:queue:{MODEL}"
        return app.send_task("tokenq.run", (), {"request": request}, task_id=task_id, queue=queue)

    def some_tokens(job):
        next(event for event in job.stream(appears_within=30) if event.seq == 4)
        return job

    ended = {
        "completed": submit(prompt="completed", max_tokens=4, n=2, logprobs=1, metadata={"é": 1}),
        "keyed": submit(prompt="keyed", max_tokens=4, idempotency_key="order-17"),
        "named": submit(prompt="named", max_tokens=4, job_id="my-job"),
        "for ever": stack.new_client(result_ttl="never").submit(prompt="for ever", max_tokens=2),
        "failed": submit(prompt="failed !fail:2", max_tokens=4),
        "retried": submit(prompt="retried !invalid", max_tokens=4),
        "webhook refused": submit(prompt="webhook", max_tokens=2, webhook="app"),
    }
    list(client.results(ended.values()))
    ended["its retry"] = ended["retried"].retry()
    ended["stopped"] = some_tokens(submit(prompt="stopped", max_tokens=1000))
    ended["stopped"].stop()
    ended["cancelled"] = some_tokens(submit(prompt="cancelled", max_tokens=1000))
    ended["cancelled"].cancel()
    send_task("task-reported", 2).get(30)
    wait_until(lambda: "webhook" in worker.log)

    def interrupt(status):
        if status.done >= 4 and redis.keys("tokenq:job:batch-*"):
            raise Interrupted

    driver.WINDOW_ROWS = 4
    Path("in.txt").write_text("".join(f"row {number}\n" for number in range(12)))
    with suppress(Interrupted):
        Batch("out.jsonl", client).run("in.txt", max_tokens=3, on_progress=interrupt)

    send_task("task-running", 40)
    send_task("task-unreported", 40)
    live = {"running": submit(prompt="running", max_tokens=40, webhook="app")}
    for job in (client.job("task-running"), client.job("task-unreported"), live["running"]):
        some_tokens(job)
    worker.kill()

    ended["task-unreported"] = client.job("task-unreported")
    ended["task-unreported"].stop()
    send_task("task-unread", 40)
    ended["expired"] = submit(prompt="expired", queue_timeout=0.01, webhook="app")
    wait_until(lambda: ended["expired"].status().ended)
    live["queued"] = submit(prompt="queued", max_tokens=4, idempotency_key="order-18", timeout=3600)
    assert [job.status() for job in live.values()] == list(live)
    assert redis.keys("tokenq:job:batch-*")

    def described(job):
        [result] = client.results([job])
        events = [json.loads(event.to_json()) for event in job.stream()]
        return {"id": job.id, "result": result.model_dump(mode="json"), "events": events}

    return {
        "ended": {name: described(job) for name, job in ended.items()},
        "live": {name: job.id for name, job in live.items()},
    }


def dump(redis):
    read = {
        "string": redis.get,
        "hash": redis.hgetall,
        "list": lambda key: redis.lrange(key, 0, -1),
        "set": lambda key: sorted(redis.smembers(key)),
        "zset": lambda key: dict(redis.zrange(key, 0, -1, withscores=True, score_cast_func=_score)),
        "stream": redis.xrange,
    }
    return {
        key: [kind := redis.type(key), redis.pttl(key), read[kind](key)]
        for key in sorted(redis.keys())
    }


def _score(text):
    return str(text) if "inf" in str(text) else int(float(text))


def main():
    with redis_in_empty_folder() as server:
        with stack_on(server) as stack:
            data = fill(stack, server.redis)
        seconds, microseconds = server.redis.time()
        data |= {"now": seconds * 10**6 + microseconds, "url": server.url}
        data |= {"redis": dump(server.redis), "ledger": ledger_of("out.jsonl")}
        data["files"] = {name: Path(name).read_text() for name in ("in.txt", "out.jsonl")}

    def lines(value):  # one for each key or job
        if not isinstance(value, dict):
            return json.dumps(value)
        items = (f"{json.dumps(name)}: {json.dumps(item)}" for name, item in value.items())
        return "{\n" + ",\n".join(items) + "\n}"

    parts = (f'"{name}": {lines(value)}' for name, value in data.items())
    (HERE / "ca8b82a.json").write_text("{\n" + ",\n".join(parts) + "\n}\n")


if __name__ == "__main__":
    main()
