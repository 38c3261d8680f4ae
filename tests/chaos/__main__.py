"""`python -m tests.chaos`: many jobs through many faults, and a check of the promise."""

import argparse
import sys
import tempfile
import time
from pathlib import Path
from shutil import rmtree

from tests.chaos.run import run_chaos


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="fixes the jobs and order of faults")
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--faults", type=int, default=130)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--unfenced", action="store_true", help="break the workers, to see it fail")
    parser.add_argument("--tamper", action="store_true", help="spoil the archive, to see it fail")
    folder, began = Path(tempfile.mkdtemp(prefix="tokenq-chaos-")), time.monotonic()
    verdict = run_chaos(folder, say=print, **vars(parser.parse_args()))
    print(verdict.describe())
    print(f"took {time.monotonic() - began:.0f} s")
    if verdict.problems:
        sys.exit(f"FAILED; the logs are in {folder}")
    rmtree(folder)


if __name__ == "__main__":
    main()
