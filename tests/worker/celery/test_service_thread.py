import os

from anyio import to_process

from tokenq_worker.celery.service_thread import ServiceThread


class Idle:
    async def run(self, background, on_registered):
        return True


def test_a_subprocess_outlives_the_task_that_started_it():
    thread = ServiceThread(Idle(), [])
    thread.start()
    first, second = (thread.submit(to_process.run_sync(os.getpid)).result() for _ in range(2))
    os.kill(second, 9)
    assert first == second
