"""Reads the operator's flags with vLLM's own parser."""

from argparse import Namespace
from collections.abc import Sequence
from typing import NoReturn

from vllm.entrypoints.cli.serve import make_arg_parser, validate_parsed_serve_args
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager
from vllm.utils.argparse_utils import FlexibleArgumentParser

from tokenq_worker.engines.protocol import BadEngineFlags
from tokenq_worker.engines.vllm.defaults import default_flags
from tokenq_worker.engines.vllm.lora import check_spare_slot, target_modules

_REFUSED = {
    "enable_log_requests": "it would log prompts",
    "skip_tokenizer_init": "jobs need the tokenizer",
    "worker_extension_cls": "tokenq has its own, and would never call yours",
    "headless": "a worker runs its own engine",
}


def parse_flags(model: str, flags: Sequence[str]) -> Namespace:
    parser = make_arg_parser(FlexibleArgumentParser(add_help=False))
    parser.error = _refuse
    flags = list(flags)
    if "--config" in flags[:-1]:  # read here, so that the file too wins over the defaults
        at = flags.index("--config")
        flags = parser.load_config_file(flags[at + 1]) + flags[:at] + flags[at + 2 :]
    args: Namespace = parser.parse_args([*default_flags(flags), *flags])
    if args.model_tag:
        _refuse(f"unrecognized arguments: {args.model_tag}")
    args.model = model
    for name, reason in _REFUSED.items():
        if getattr(args, name):
            _refuse(f"--{name.replace('_', '-')} is not supported: {reason}")
    validate_parsed_serve_args(args)
    if adapters := [adapter.path for adapter in args.lora_modules or ()]:
        check_spare_slot(args.max_loras, len(adapters))
        args.lora_target_modules = args.lora_target_modules or target_modules(adapters)
    _load_parsers(args)
    return args


def _load_parsers(args: Namespace) -> None:
    """A misspelt name should not have to wait for the model to load."""
    if args.tool_parser_plugin:
        ToolParserManager.import_tool_parser(args.tool_parser_plugin)
    if args.reasoning_parser_plugin:
        ReasoningParserManager.import_reasoning_parser(args.reasoning_parser_plugin)
    for flag, name, known in (
        ("--tool-call-parser", args.tool_call_parser, ToolParserManager.list_registered()),
        ("--reasoning-parser", args.reasoning_parser, ReasoningParserManager.list_registered()),
    ):
        if name and name not in known:
            _refuse(f"{flag} {name} is not one of {', '.join(known)}")


def _refuse(message: str) -> NoReturn:
    raise BadEngineFlags(f"bad engine flags: {' '.join(message.split())}")
