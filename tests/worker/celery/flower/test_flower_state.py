import time

from tokenq_worker.celery.flower.state import JobsState


def send(state, kind, host, **fields):
    now = time.time()
    stamps = {"timestamp": now, "local_received": now, "clock": 0}
    state.event({"type": kind, "hostname": host, **stamps, **fields})


def test_the_recovery_of_its_job_does_not_bring_a_dead_worker_back():
    state = JobsState()
    send(state, "worker-heartbeat", "live@test", freq=60)
    send(state, "task-retried", "dead@test", uuid="job")
    send(state, "task-started", "live@test", uuid="job")
    assert {name: worker.alive for name, worker in state.workers.items()} == {
        "live@test": True,
        "dead@test": False,
    }
    assert state.state_of("job") == "STARTED"
