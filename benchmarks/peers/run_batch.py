"""`vllm run-batch`, timed without loading the model.

It opens its input once the model is loaded and closes its output when all is done. Both are named
pipes here, so those two moments can be seen.
"""

import os
from contextlib import suppress

from benchmarks.bench import Meter
from benchmarks.engines import START_SECONDS
from tests.support.processes import Process
from tests.support.vllm_serve import vllm_command, vllm_environment
from tokenq_worker.engine import default_flags


def run_batch(site, engine, lines):
    """Returns the output file's bytes and the seconds that it took."""
    source, target = site.folder / "in.pipe", site.folder / "out.pipe"
    for pipe in (source, target):
        pipe.unlink(missing_ok=True)
        os.mkfifo(pipe)
    argv = vllm_command("run-batch", "-i", source, "-o", target, "--model", engine.model)
    argv += [*default_flags(engine.flags), *engine.flags, "--disable-log-stats"]
    log = site.folder / "run-batch.log"
    process = site.stack.own(Process(argv, log, vllm_environment(site.folder)))

    def open_source():
        with suppress(OSError):  # until it has a reader
            return os.open(source, os.O_WRONLY | os.O_NONBLOCK)

    with os.fdopen(os.open(target, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        descriptor = process.wait_for(open_source, START_SECONDS)
        os.set_blocking(descriptor, True)
        with Meter() as meter:
            with os.fdopen(descriptor, "wb") as writer:
                writer.write(lines)
            output = process.wait_for(reader.read, START_SECONDS)
            os.set_blocking(reader.fileno(), True)
            output += reader.read()
    process.wait(60)
    return output, meter.seconds
