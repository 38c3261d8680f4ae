import signal

import pytest

from harness.processes import Process, free_port, wait_until
from tests.support.command import TOKENQ, run, run_program

pytestmark = pytest.mark.slow


def start(stack, folder, *flags, **settings):
    argv = [*TOKENQ, "archiver", "--data-dir", stack.folder / folder, *flags]
    return stack.own(Process(argv, stack.folder / f"{folder}.log", stack.env(**settings)))


def working(stack, archiver):
    archiver.wait_for(lambda: run(stack, "archiver", "--check").code == 0, 60)
    return archiver


def stop(archiver):
    archiver.signal(signal.SIGINT)
    assert archiver.wait() == 0


def storage(stack):
    return run(stack, "status", "--storage", "--json").values[0]["archive"]


def test_its_life_as_status_shows_it(stack, redis_server):
    client = stack.new_client(log_ttl=0.05)
    client.register_model("m")
    assert "results stay in Redis" in run(stack, "status").out
    run(stack, "archiver", "--check").refused(5, "no archiver is up")

    archiver = working(stack, start(stack, "first"))
    for name in ("kept", "deleted"):
        client.submit(prompt="a", job_id=name).stop()
    wait_until(lambda: not redis_server.redis.keys(f"{stack.prefix}:job:*"))
    assert run(stack, "delete", "deleted").out == "deleted\n"
    run(stack, "status", "deleted").refused(3, "deleted")
    shown = run(stack, "status").out
    assert "0 to store, 0 to delete; 2 stored" in shown
    assert f":{archiver.pid} is working" in shown
    run(stack, "archiver", "--forget").refused(1, "stop it first")

    stop(archiver)
    client.submit(prompt="a").stop()
    assert (storage(stack)["waiting"], storage(stack)["lag"] > 0) == (1, True)
    assert "No archiver is up" in run(stack, "status").out
    run(stack, "result", "kept", call_patience=0).refused(5, "no archiver is up")

    run_program(stack, "archiver", "--data-dir", stack.folder / "second").refused(9, "--replace")
    archiver = working(stack, start(stack, "second", "--replace"))
    wait_until(lambda: not storage(stack)["waiting"])
    stop(archiver)
    assert run(stack, "archiver", "--forget").code == 0
    assert storage(stack) is None


def test_a_database_that_is_down_is_named_without_its_password(stack):
    url = f"postgresql://tokenq:hunter2@127.0.0.1:{free_port()}/tokenq"
    archiver = start(stack, "data", database_url=url)
    archiver.wait_for(lambda: "cannot be used" in run(stack, "archiver", "--check").err, 60)
    shown = run(stack, "status").out
    assert "is not working: the database postgresql://127.0.0.1" in shown
    assert "hunter2" not in shown + archiver.log
    stop(archiver)


def test_bad_input_is_named(stack):
    run(stack, "archiver", "--replace", "--forget").refused(2, "only one of")
    run_program(stack, "archiver", database_url="mysql://a:hunter2@b/c").refused(1, "postgresql://")
