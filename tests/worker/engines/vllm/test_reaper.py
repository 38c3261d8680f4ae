import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from harness.processes import is_running, wait_until

IDLE = [sys.executable, "-c", "import time; time.sleep(60)"]
OWNER = f"""
import subprocess, time
from tokenq_worker.engines.vllm.reaper import Reaper

reaper = Reaper()
with reaper.adopting():
    adopted = subprocess.Popen({IDLE}, start_new_session=True)
    print(adopted.pid, reaper.scratch, flush=True)
    time.sleep(60)
"""


@pytest.mark.slow
def test_an_owner_killed_while_loading_leaves_nothing_and_spares_others():
    with (
        subprocess.Popen(IDLE) as bystander,
        subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE, text=True) as owner,
    ):
        try:
            pid, scratch = owner.stdout.readline().split()
            family = psutil.Process(owner.pid).children(recursive=True)
            assert int(pid) in [process.pid for process in family]
            owner.kill()
            wait_until(lambda: not any(map(is_running, family)), timeout=10)
            assert not Path(scratch).exists()
            assert bystander.poll() is None
        finally:
            owner.kill()
            bystander.kill()
