"""Running a batch again never redoes a row, mixes results or destroys a file."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.processes import wait_until
from tokenq import NoWorker
from tokenq.batch import Batch, BatchConflict, jobs, window
from tokenq_worker.engines.fake import expected_text


class Crash(BaseException):
    pass


@pytest.fixture(autouse=True)
def small_window(monkeypatch):
    monkeypatch.setattr(window, "WINDOW_ROWS", 10)


def crash(desk, source, error=Crash, **options):
    """Stop a run once its output has a few lines."""

    def watch(status):
        if desk.out.read_bytes().count(b"\n") >= 5:
            raise error

    with pytest.raises(error):
        desk.batch.run(source, on_progress=watch, **options)


def answers(prompts):
    return [expected_text(prompt) for prompt in prompts]


@pytest.mark.parametrize("error", [Crash, KeyboardInterrupt])
@pytest.mark.parametrize("overwrite", [False, True])
def test_the_same_run_goes_on_and_does_each_row_once(desk, error, overwrite):
    before, (source, prompts) = desk.completed(), desk.prompts(40)
    crash(desk, source, error, overwrite=overwrite)
    assert desk.batch.status().state == "interrupted"
    assert desk.batch.run(source, overwrite=overwrite).succeeded == 40
    assert desk.texts() == answers(prompts)
    assert desk.completed() - before == 40
    assert not desk.jobs_in_redis()


def test_a_crash_between_saving_and_removing_leaves_nothing_in_redis(desk, monkeypatch):
    before, (source, prompts) = desk.completed(), desk.prompts(15)

    def remove(self):
        if self._ledger.manifest.unremoved:
            raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(jobs.Jobs, "remove_recorded", remove)
        with pytest.raises(Crash):
            desk.batch.run(source)
    desk.batch.run(source)
    assert (desk.texts(), desk.completed() - before) == (answers(prompts), 15)
    assert not desk.jobs_in_redis()


@pytest.mark.parametrize("damage", ["half a line", "removed"])
def test_lost_output_is_written_again_without_running_again(desk, damage):
    before, (source, prompts) = desk.completed(), desk.prompts(40)
    crash(desk, source)
    if damage == "removed":
        desk.out.unlink()
    else:
        desk.out.write_bytes(desk.out.read_bytes()[:-30])
    desk.batch.run(source)
    assert (desk.texts(), desk.completed() - before) == (answers(prompts), 40)


def test_an_output_that_is_moved_away_during_the_run_is_written_again(desk):
    source, prompts = desk.prompts(30)
    desk.batch.run(source, on_progress=lambda status: desk.out.rename(desk.folder / "moved"))
    assert desk.texts() == answers(prompts)


def test_results_that_expired_meanwhile_are_run_again(desk):
    source, prompts = desk.prompts(20)
    forgetful = Batch(desk.out, desk.stack.new_client(result_ttl=0.001))

    def at_once(status):
        raise Crash

    with pytest.raises(Crash):
        forgetful.run(source, on_progress=at_once)
    wait_until(lambda: not desk.jobs_in_redis())
    assert desk.batch.run(source).succeeded == 20
    assert desk.texts() == answers(prompts)


def test_a_finished_batch_is_left_alone_and_keeps_no_copy_of_its_rows(desk):
    source, _ = desk.prompts(3, "confidential")
    status = desk.batch.run(source)
    written, before = desk.out.read_bytes(), desk.completed()
    assert desk.batch.run(source) == desk.batch.cancel() == status
    assert (desk.out.read_bytes(), desk.completed()) == (written, before)
    assert not any(b"confidential" in f.read_bytes() for f in desk.folder.glob("*.tokenq/*"))

    desk.batch.run(source, overwrite=True)
    desk.out.unlink()
    desk.batch.run(source)
    assert (desk.out.read_bytes(), desk.completed()) == (written, before + 6)


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize("change", ["input", "flags", "output"])
def test_a_change_is_refused_until_told_to_overwrite(desk, change, finished):
    source, prompts = desk.prompts(25)
    desk.batch.run(source) if finished else crash(desk, source)
    options = {"seed": 1} if change == "flags" else {}
    if change == "input":
        source, prompts = desk.prompts(25, "edited")
    if change == "output":
        desk.out.write_bytes(desk.out.read_bytes() + b"a note\n")
    written = desk.out.read_bytes()
    with pytest.raises(BatchConflict, match="--overwrite"):
        desk.batch.run(source, **options)
    assert desk.out.read_bytes() == written
    desk.batch.run(source, overwrite=True, **options)
    assert desk.texts() == answers(prompts)
    assert not desk.jobs_in_redis()


def test_a_file_that_was_only_saved_again_is_the_same_batch(desk):
    source, prompts = desk.prompts(25)
    crash(desk, source)
    source.write_bytes(source.read_bytes().replace(b"\n", b"\r\n"))
    desk.batch.run(source, model="scripted")
    assert desk.texts() == answers(prompts)


def test_other_files_are_never_overwritten_unasked(desk):
    source, _ = desk.prompts(1)
    desk.out.write_text("mine")
    with pytest.raises(BatchConflict, match="already exists"):
        desk.batch.run(source)
    with pytest.raises(BatchConflict, match="is the input"):
        Batch(source, desk.stack.client).run(source, overwrite=True)
    with pytest.raises(BatchConflict, match="plain file"):
        Batch(desk.folder, desk.stack.client).run(source)
    assert (desk.out.read_text(), source.read_text()) == ("mine", "prompt 0\n")


def test_failed_rows_run_again_only_when_asked(idle):
    source = idle.write("in.jsonl", [{"prompt": prompt} for prompt in "abc"])

    def cancel_one(status):
        for key in idle.jobs_in_redis():
            if key.endswith("-2"):
                idle.stack.client.job(key.rsplit(":")[-1]).cancel()
                idle.stack.worker()

    assert idle.batch.run(source, on_progress=_once(cancel_one)).failed == 1
    assert idle.batch.run(source).failed == 1
    assert idle.lines()[1]["error"]["code"] == "cancelled"
    assert idle.batch.run(source, retry_failed=True).failed == 0
    assert (idle.texts(), idle.completed()) == (answers("abc"), 3)


def _once(action):
    actions = [action]
    return lambda status: actions and actions.pop()(status)


def test_ctrl_c_takes_waiting_rows_out_of_the_queue(idle):
    def interrupt(status):
        assert idle.waiting() == 10
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        idle.batch.run(idle.prompts(20)[0], on_progress=interrupt)
    assert (idle.waiting(), idle.jobs_in_redis()) == (0, [])


def test_with_no_worker_the_rows_stay_queued(idle):
    batch = Batch(idle.out, idle.stack.new_client(worker_patience=0.01))
    with pytest.raises(NoWorker, match="tokenq worker --model scripted"):
        batch.run(idle.prompts(3)[0])
    assert idle.waiting() == 3
    assert "no worker" in batch.status().note
    [job] = {idle.stack.client.job(key.rsplit(":")[-1]) for key in idle.jobs_in_redis()[:1]}
    assert job.info().priority == "batch"


def test_rows_whose_adapter_no_worker_has_say_so(idle):
    idle.stack.client.register_model("scripted", ["adapter"])
    idle.stack.worker(lease=1)
    batch = Batch(idle.out, idle.stack.new_client(worker_patience=0.01))
    with pytest.raises(NoWorker, match="has its adapter"):
        batch.run(idle.prompts(3)[0], model="adapter")


def test_two_files_with_the_same_ids_do_not_mix(desk):
    def run(name):
        rows = [{"custom_id": str(n), "prompt": f"{name}{n}"} for n in range(30)]
        out = desk.folder / f"{name}.out"
        Batch(out, desk.stack.client).run(desk.write(f"{name}.jsonl", rows))
        return [line["text"] for line in desk.lines(out)]

    with ThreadPoolExecutor() as pool:
        both = list(pool.map(run, "ab"))
    assert both == [answers(f"{name}{n}" for n in range(30)) for name in "ab"]


def test_a_missing_output_does_not_discard_the_results_of_another_unfinished_batch(desk):
    source, _ = desk.prompts(40)
    crash(desk, source)
    desk.out.unlink()
    with pytest.raises(BatchConflict, match="other rows, flags or model"):
        desk.batch.run(source, max_tokens=3)
