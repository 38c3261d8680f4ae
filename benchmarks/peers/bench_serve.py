"""`vllm bench serve`, called in a process that stays, as importing it takes longer than a run."""

import io
from contextlib import redirect_stdout


def bench_serve(*arguments):
    """Takes the command's arguments and returns the figures that it would save."""
    from vllm.benchmarks.serve import add_cli_args, main
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = FlexibleArgumentParser()
    add_cli_args(parser)
    with redirect_stdout(io.StringIO()):
        result = main(
            parser.parse_args([*map(str, arguments), "--disable-tqdm", "--save-detailed"])
        )
    if result["failed"]:
        raise RuntimeError(f"requests failed: {set(filter(None, result['errors']))}")
    return {name: value for name, value in result.items() if isinstance(value, int | float)}
