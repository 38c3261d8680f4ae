import random
from itertools import groupby

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tokenq import GenerationRequest
from tokenq.batch import Batch, window
from tokenq.batch.ledger import Ledger
from tokenq.batch.ordering import Ranker
from tokenq_worker.engines.fake import expected_text


def in_order(prompts):
    ranker = Ranker()
    ranks = [ranker.rank(n, GenerationRequest(prompt=p)) for n, p in enumerate(prompts, 1)]
    return sorted(range(len(prompts)), key=ranks.__getitem__)


@settings(max_examples=30)
@given(st.lists(st.sampled_from("abcdefg"), min_size=1, max_size=40))
def test_documents_behind_one_system_prompt_are_grouped_by_first_mention(documents):
    prompts = [f"{'system ' * 200}{name * 1000} question {n}" for n, name in enumerate(documents)]
    runs = [name for name, _ in groupby(documents[n] for n in in_order(prompts))]
    assert runs == list(dict.fromkeys(documents))


def test_rows_that_share_nothing_keep_their_order():
    prompts = [f"{n} " * random.Random(n).randrange(1, 400) for n in range(100)]
    assert in_order(prompts) == list(range(100))


def test_rows_that_share_a_document_meet_in_a_window_smaller_than_the_file(idle, monkeypatch):
    monkeypatch.setattr(window, "WINDOW_ROWS", 4)
    source = idle.write("in.txt", [f"{name * 600} {n}" for n in range(4) for name in "abcde"])

    def look(status):
        assert {key.rsplit("-")[-1] for key in idle.jobs_in_redis()} == {"1", "6", "11", "16"}
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        idle.batch.run(source, on_progress=look)


def test_a_file_beyond_the_queue_bound_leaves_half_of_it_to_others(desk):
    source, prompts = desk.prompts(200)
    held, seen = [], []

    def look(status):
        held.append(len(desk.jobs_in_redis()))
        seen.append(status)

    Batch(desk.out, desk.stack.new_client(max_queued=60)).run(source, on_progress=look)
    assert max(held) == 30
    assert desk.texts() == [expected_text(prompt) for prompt in prompts]
    assert any(s.tokens_per_second and s.seconds_left for s in seen)


def test_a_slow_row_does_not_hold_up_the_window(desk, monkeypatch):
    monkeypatch.setattr(window, "WINDOW_ROWS", 5)
    rows = [{"prompt": "slow", "max_tokens": 10**6}] + [{"prompt": "quick"}] * 20

    def stop_it_last(status):
        if status.done == 20:
            [key] = desk.jobs_in_redis()
            desk.stack.client.job(key.rsplit(":")[-1]).stop()

    status = desk.batch.run(desk.write("in.jsonl", rows), on_progress=stop_it_last)
    assert (status.succeeded, desk.lines()[0]["error"]["code"]) == (20, "stopped")


@pytest.mark.parametrize("embed", [False, True])
def test_a_row_that_was_stopped_before_it_began_fails_with_its_copies(idle, embed):
    def stop(status):
        for key in idle.jobs_in_redis():
            idle.stack.client.job(key.rsplit(":")[-1]).stop()

    source, batch = (
        idle.write("in.txt", ["a", "a"]),
        Batch(idle.folder / "o.csv", idle.stack.client),
    )
    status = batch.run(source, embed=embed, seed=1, on_progress=stop)
    assert (status.succeeded, status.failed) == (0, 2)
    assert batch.output.read_text().count("stopped: job") == 2


def test_rows_that_were_submitted_as_another_took_over_are_removed(idle, monkeypatch):
    def check_held(self):
        if idle.jobs_in_redis():
            raise LookupError

    monkeypatch.setattr(Ledger, "check_held", check_held)
    with pytest.raises(LookupError):
        idle.batch.run(idle.prompts(3)[0])
    assert not idle.jobs_in_redis()


@pytest.mark.slow
def test_a_queue_that_others_have_filled_is_waited_for(idle):
    client = idle.stack.new_client(max_queued=4)
    client.submit_many([{"prompt": "other", "priority": "batch"}] * 4)
    workers = []

    def start_worker(status):
        if status.note and "jobs are waiting" in status.note and not workers:
            workers.append(idle.stack.worker())

    assert Batch(idle.out, client).run(idle.prompts(5)[0], on_progress=start_worker).succeeded == 5


@pytest.mark.slow
def test_a_batch_outlives_a_redis_that_lost_its_rows(own_redis, own_stack, desk_on):
    own_stack.client.register_model("scripted")
    desk, restarted = desk_on(own_stack), []
    source, prompts = desk.prompts(20)

    def restart(status):
        if not restarted:
            own_redis.redis.flushall()
            own_redis.kill()
            own_redis.start()
            restarted.append(own_stack.worker())

    desk.batch.run(source, on_progress=restart)
    assert desk.texts() == [expected_text(prompt) for prompt in prompts]


def test_a_row_that_redis_can_never_hold_fails_alone(own_redis, own_stack, desk_on):
    own_redis.redis.config_set("maxmemory", "100mb")
    own_stack.worker()
    desk = desk_on(own_stack)
    rows = [{"prompt": "a"}, {"prompt": "b", "max_tokens": 10**6}, {"prompt": "c"}]
    status = desk.batch.run(desk.write("in.jsonl", rows))
    assert (status.succeeded, status.failed) == (2, 1)
    assert "maxmemory" in desk.lines()[1]["error"]["message"]
