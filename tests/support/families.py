"""The model families whose parsers are tested, with no model: a tokenizer and a way of writing.

vLLM is imported on first use, so that collecting the tests stays quick.
"""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib.resources import files
from pathlib import Path

from harness.models import CHAT_MODEL

Call = tuple[str, dict]
"""A tool's name and its arguments."""


@dataclass(frozen=True)
class Family:
    tool_parser: str
    load: Callable
    write_calls: Callable[[list[Call]], str]
    reasoning_parser: str | None = None
    write_reasoning: Callable[[str], str] | None = None
    """Set if the family reasons. It comes first in an output."""
    write_text: Callable[[str], str] = str
    template_variables: dict = field(default_factory=dict)

    @property
    def tokenizer(self):
        return self.load()

    @property
    def harmony(self):
        return self.tool_parser == "openai"

    def parser_class(self):
        from vllm.parser import ParserManager

        return ParserManager.get_parser(
            self.tool_parser, self.reasoning_parser, enable_auto_tools=True, is_harmony=self.harmony
        )

    def encode(self, output):
        """The tokens with which a model writes this, each marker being one. No EOS is added."""
        tokenizer = self.tokenizer
        if self.tool_parser != "mistral":
            return tokenizer.encode(output, add_special_tokens=False)
        for marker in _MISTRAL_MARKERS:  # Mistral's tokenizers take a marker for plain text
            before, found, after = output.partition(marker)
            if found:
                return [*self.encode(before), tokenizer.get_vocab()[marker], *self.encode(after)]
        return tokenizer.encode(output, add_special_tokens=False)


_MISTRAL_MARKERS = ("[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]")
_json = partial(json.dumps, ensure_ascii=False)


@cache
def _with_markers(*markers, special=False):
    from transformers import AutoTokenizer
    from vllm.tokenizers.hf import get_cached_tokenizer

    tokenizer = AutoTokenizer.from_pretrained(CHAT_MODEL)
    tokenizer.add_tokens(list(markers), special_tokens=special)
    return get_cached_tokenizer(tokenizer)


@cache
def _harmony():
    """gpt-oss's own ids, from the vocabulary inside Harmony. Rare words are spelled in bytes."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast
    from transformers.convert_slow_tokenizer import bytes_to_unicode
    from vllm.entrypoints.openai.parser.harmony_utils import get_encoding
    from vllm.tokenizers.hf import get_cached_tokenizer

    encoding, letters = get_encoding(), bytes_to_unicode()
    first, last = encoding.encode("<|startoftext|><|call|>", allowed_special="all")
    spelled = (encoding._inner.decode_bytes([token]) for token in range(first))
    words = {"".join(letters[byte] for byte in word): at for at, word in enumerate(spelled)}
    inner = Tokenizer(models.BPE(words, [], ignore_merges=True))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens([encoding.decode([token]) for token in range(first, last + 1)])
    return get_cached_tokenizer(
        PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<|return|>")
    )


@cache
def _tekken(version):
    from vllm.tokenizers.mistral import MistralTokenizer

    with tempfile.TemporaryDirectory() as folder:
        write_tekken(version, folder)
        return MistralTokenizer.from_pretrained(folder)


def write_tekken(version, folder):
    """The Tekken file that mistral-common ships, cut to its commonest words. Returns its size."""
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    data = json.loads((files("mistral_common") / "data/tekken_240718.json").read_bytes())
    data["vocab"] = data["vocab"][:16_000]
    size = len(data["vocab"]) + data["config"]["default_num_special_tokens"]
    data["config"] |= {"version": f"v{version}", "default_vocab_size": size}
    names = [token["token_str"] for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
    names += ["[ARGS]", "[CALL_ID]"] * (version >= 11) + ["[THINK]", "[/THINK]"] * (version >= 13)
    data["special_tokens"] = [
        {"rank": rank, "token_str": name, "is_control": True} for rank, name in enumerate(names)
    ]
    Path(folder, "tekken.json").write_text(json.dumps(data))
    return size


def _llama3(calls):
    return "; ".join(_json({"name": name, "parameters": values}) for name, values in calls)


def _llama4(calls):
    def write(name, values):
        return f"{name}({', '.join(f'{key}={value!r}' for key, value in values.items())})"

    return f"[{', '.join(write(*call) for call in calls)}]"


def _hermes(calls):
    bodies = (_json({"name": name, "arguments": values}) for name, values in calls)
    return "\n".join(f"<tool_call>\n{body}\n</tool_call>" for body in bodies)


def _bare(value):
    return value if isinstance(value, str) else _json(value)


def _qwen3_xml(calls):
    def write(name, values):
        body = "".join(f"<parameter={key}>\n{_bare(values[key])}\n</parameter>\n" for key in values)
        return f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>"

    return "\n".join(write(*call) for call in calls)


def _wide(text):
    """DeepSeek's markers have bars and blanks of their own, which look like plain ones."""
    return text.replace("|", "\N{FULLWIDTH VERTICAL LINE}").replace("_", "\u2581")


_CALLS, _CALL, _SEPARATOR, _CALL_END, _CALLS_END = _DEEPSEEK_MARKERS = [
    _wide(f"<|tool_{part}|>")
    for part in ("calls_begin", "call_begin", "sep", "call_end", "calls_end")
]
_DSML = _wide("|DSML|")


def _deepseek_v3(calls):
    bodies = (
        f"function{_SEPARATOR}{name}\n```json\n{_json(values)}\n```" for name, values in calls
    )
    return _CALLS + "\n".join(_CALL + body + _CALL_END for body in bodies) + _CALLS_END


def _deepseek_v31(calls):
    bodies = (name + _SEPARATOR + _json(values) for name, values in calls)
    return _CALLS + "".join(_CALL + body + _CALL_END for body in bodies) + _CALLS_END


def _deepseek_v32(calls):
    lines = [f"<{_DSML}function_calls>"]
    for name, values in calls:
        lines.append(f'<{_DSML}invoke name="{name}">')
        for key, value in values.items():
            opening = f'<{_DSML}parameter name="{key}" string="{_json(isinstance(value, str))}">'
            lines.append(f"{opening}{_bare(value)}</{_DSML}parameter>")
        lines.append(f"</{_DSML}invoke>")
    return "\n".join([*lines, f"</{_DSML}function_calls>"])


def _harmony_calls(calls):
    return "<|end|><|start|>assistant".join(
        f"<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>{_json(values)}"
        for name, values in calls
    )


def _mistral_list(calls):
    return "[TOOL_CALLS]" + _json([{"name": name, "arguments": values} for name, values in calls])


def _mistral_named(calls):
    return "".join(f"[TOOL_CALLS]{name}[ARGS]{_json(values)}" for name, values in calls)


_qwen = partial(_with_markers, "<tool_call>", "</tool_call>", "<think>", "</think>")
_deepseek = partial(_with_markers, *_DEEPSEEK_MARKERS, _DSML, "<think>", "</think>")
_QWEN3 = Family("hermes", _qwen, _hermes, "qwen3", "<think>\n{}\n</think>\n\n".format)
_DEEPSEEK = Family(
    "deepseek_v31",
    _deepseek,
    _deepseek_v31,
    "deepseek_v3",
    "{}</think>".format,
    template_variables={"thinking": True},
)

FAMILIES = {
    "llama3": Family(
        "llama3_json", partial(_with_markers, "<|python_tag|>", special=True), _llama3
    ),
    "llama4": Family(
        "llama4_pythonic", partial(_with_markers, "<|python_start|>", "<|python_end|>"), _llama4
    ),
    "hermes": Family("hermes", _qwen, _hermes),
    "qwen3": _QWEN3,
    "qwen3_coder": Family("qwen3_coder", _qwen, _qwen3_xml),
    "qwen3_xml": replace(_QWEN3, tool_parser="qwen3_xml", write_calls=_qwen3_xml),
    "deepseek_r1": Family(
        "deepseek_v3", _deepseek, _deepseek_v3, "deepseek_r1", "{}</think>".format
    ),
    "deepseek_v31": _DEEPSEEK,
    "deepseek_v32": replace(_DEEPSEEK, tool_parser="deepseek_v32", write_calls=_deepseek_v32),
    "gpt_oss": Family(
        "openai",
        _harmony,
        _harmony_calls,
        "openai_gptoss",
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant".format,
        "<|channel|>final<|message|>{}".format,
    ),
    "mistral_v3": Family("mistral", partial(_tekken, 3), _mistral_list),
    "mistral_v11": Family("mistral", partial(_tekken, 11), _mistral_named),
    "mistral_v13": Family(
        "mistral", partial(_tekken, 13), _mistral_named, "mistral", "[THINK]{}[/THINK]".format
    ),
}
