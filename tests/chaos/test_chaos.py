import pytest

from tests.chaos.fleet import FAULTS
from tests.chaos.run import run_chaos

pytestmark = pytest.mark.slow


def test_a_short_run_keeps_the_promise(tmp_path):
    verdict = run_chaos(tmp_path, seed=1, jobs=500, faults=len(FAULTS))
    assert not verdict.problems, verdict.describe()
    assert verdict.figures["hand-backs: lease_expired"]


def test_the_checker_fails_without_fencing(tmp_path):
    verdict = run_chaos(
        tmp_path, seed=1, jobs=150, faults=1, workers=2, kinds=["freeze_worker"], unfenced=True
    )
    assert any("do not add up" in found for found in verdict.problems["gaps or repeats"])
