"""Run the named benchmarks, or all, and rewrite the results in docs/benchmarks.md."""

import argparse
import os
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path

from benchmarks import report, rows
from benchmarks.bench import Bench
from harness.processes import ROOT

# Those that share engines are neighbours.
NAMES = [
    "backlog",
    "interactive",
    "batches",
    "agents",
    "fleet",
    "fairness",
    "streams",
    "gateway",
    "routes",
    "cpu",
    "features",
    "neighbours",
    "ceilings",
    "archive",
    "tenants",
    "large_batches",
]


def main():
    options = _parse()
    results, page = ROOT / "benchmarks/results.json", ROOT / "docs/benchmarks.md"
    folder = Path(tempfile.mkdtemp(prefix="tokenq-bench-"))
    if options.smoke:
        results, page = folder / results.name, Path(shutil.copy(page, folder))
    failed = [] if options.report else _measure(options, folder / "logs", results)
    runs = rows.load(results)
    if runs:
        report.write({name: runs[name] for name in NAMES if name in runs}, page)
        print(f"Wrote {page}")
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}. The logs are in {folder / 'logs'}")
    shutil.rmtree(folder / "logs" if options.smoke else folder, ignore_errors=True)


def _parse():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--smoke", action="store_true", help="tiny loads, reported elsewhere")
    parser.add_argument("--seed", type=int, default=0, help="of the loads (default: 0)")
    parser.add_argument("--repeats", type=int, help="of each comparison (default: 3; smoke: 1)")
    parser.add_argument("--report", action="store_true", help="only report the saved results")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no benchmark {', '.join(sorted(unknown))}: choose from {', '.join(NAMES)}")
    if options.repeats is None:
        options.repeats = 1 if options.smoke else 3
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    return options


def _measure(options, folder, results):
    """Returns the names of those that failed, whose older rows stay."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the engines are ended
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every start-up would compile its imports
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    names = [name for name in NAMES if name in options.names or not options.names]
    modules = [import_module(f"benchmarks.{name}") for name in names]
    failed = []
    with Bench(folder, options.seed, options.repeats, options.smoke) as bench:
        for position, (name, module) in enumerate(zip(names, modules, strict=True)):
            print(f"== {name}", flush=True)
            began = time.monotonic()
            try:
                with bench.one_benchmark() as measured:
                    module.run(bench)
                run = rows.Run(setting=report.setting(), seed=options.seed, rows=measured)
                rows.save(results, name, run)
            except Exception:
                traceback.print_exc()
                failed.append(name)
            bench.engines.keep_only({e for later in modules[position + 1 :] for e in later.ENGINES})
            print(f"== {name} took {time.monotonic() - began:.0f} s", flush=True)
    return failed


if __name__ == "__main__":
    main()
