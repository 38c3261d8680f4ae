import re

import pytest

from tests.chaos.fleet import FAULTS
from tests.chaos.run import run_chaos

pytestmark = pytest.mark.slow


def test_a_short_run_keeps_the_promise(tmp_path):
    verdict = run_chaos(tmp_path, seed=1, jobs=500, faults=len(FAULTS))
    assert not verdict.problems, verdict.describe()
    for figure in ("hand-backs: lease_expired", "readers, sse", "jobs deleted", "webhooks"):
        assert verdict.figures[figure], figure
    assert verdict.figures["rows in their outputs"] == 60 * verdict.figures["batches"] > 0
    assert verdict.figures["rows in the archive"] == 500 - verdict.figures["jobs deleted"]


def test_the_checker_fails_on_a_wrong_archive(tmp_path):
    verdict = run_chaos(
        tmp_path, seed=1, jobs=100, faults=1, workers=1, kinds=["kill_archiver"], tamper=True
    )
    [wrong] = verdict.problems.pop("wrong usage")
    assert "'ann', 'scripted', 'jobs') after a wipe" in wrong
    blamed = {
        kind: {re.search(r"job-\d+", one)[0] for one in found}
        for kind, found in verdict.problems.items()
    }
    spoilt = verdict.tampered
    assert blamed == {
        "missing from the archive": {spoilt["lost"]},
        "deleted jobs left": {spoilt["undeleted"]},
        "wrong in the archive": set(spoilt.values()),
    }


def test_the_checker_fails_without_fencing(tmp_path):
    verdict = run_chaos(
        tmp_path, seed=1, jobs=150, faults=1, workers=2, kinds=["freeze_worker"], unfenced=True
    )
    assert any("do not add up" in found for found in verdict.problems["gaps or repeats"])
