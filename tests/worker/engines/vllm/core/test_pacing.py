from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from tokenq_worker.engines.vllm.core.pacing import CHEAP_SECONDS, Pace, Turns, sitting_out

STEP = 0.02
costs = st.floats(CHEAP_SECONDS, 0.025)


def simulate(paces, alone, steps=1500):
    """The turns of each sequence, the time of the costliest step's masks, and of the whole run."""
    now, worst, turns = 1000.0, 0, Counter()
    for _ in range(steps):
        served = set(paces) - set(sitting_out(paces, alone, lambda now=now: now))
        masks = sum(pace.cost for pace in served)
        turns.update(served)
        now, worst = now + STEP + masks, max(worst, masks)
    return turns, worst, now - 1000


@given(costs, st.integers(1, 32))
def test_a_costly_job_takes_a_tenth_of_the_time_and_all_its_sequences_move(cost, count):
    job = Turns()
    paces = [Pace(job, cost) for _ in range(count)]
    turns, _, seconds = simulate(paces, alone=False)
    assert turns.total() * cost <= 0.105 * seconds
    assert 0 < max(turns.values()) <= min(turns[pace] for pace in paces) + 1


@given(st.lists(costs, min_size=1, max_size=64), st.booleans())
def test_a_step_is_bounded_however_many_jobs_are_costly(each, alone):
    paces = [Pace(Turns(), cost) for cost in each]
    turns, worst, _ = simulate(paces, alone, steps=200)
    assert worst <= 0.05 + max(each)
    assert set(turns) == set(paces)


def test_a_job_does_not_wait_when_alone_or_within_its_share():
    for cost, alone in [(0.02, True), (0.002, False)]:
        turns, _, _ = simulate([Pace(Turns(), cost)], alone, steps=100)
        assert turns.total() == 100
