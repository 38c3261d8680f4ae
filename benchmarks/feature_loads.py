"""A load for each generation feature, whose work grows with `scale`."""

from dataclasses import dataclass, field

from benchmarks.loads import exactly, message, text

ADAPTER = "adapter"
_LIST = {"type": "array", "items": {"type": "boolean"}, "minItems": 400}  # outlasts max_tokens
_SCHEMA = {"type": "object", "properties": {"flags": _LIST}, "required": ["flags"]}
_TOOL = {"type": "function", "function": {"name": "set_flags", "parameters": _SCHEMA}}


@dataclass(frozen=True)
class Feature:
    name: str
    grows: str
    """What is scaled: a key of SMALL."""
    fields: dict = field(default_factory=dict)
    ours: dict = field(default_factory=dict)
    theirs: dict = field(default_factory=dict)
    """With `ours`, the fields that differ: `vllm serve` gets the nearest thing that it has."""
    chat: bool = False

    def size(self, scale):
        return SMALL[self.grows] * scale

    def requests(self, random, scale, for_us):
        sizes = _FIXED | {self.grows: self.size(scale)}
        prompts = [text(random, sizes["prompt tokens"]) for _ in range(sizes["prompts"])]
        request = exactly(sizes["tokens"], prompt=prompts if prompts[1:] else prompts[0])
        if self.chat:
            del request["prompt"]
            roles = ["assistant", "user"] * (sizes["messages"] // 2)
            parts = ([{"type": "text", "text": text(random, 16)}] for _ in roles)
            request["messages"] = list(map(message, roles, parts))
        if self.grows in ("choices", "candidates"):
            name = "best_of" if for_us and self.grows == "candidates" else "n"
            request |= {name: self.size(scale), "temperature": 1}
        return [request | self.fields | (self.ours if for_us else self.theirs)] * sizes["requests"]


SMALL = {
    "tokens": 32, "prompt tokens": 64, "prompts": 4, "choices": 4, "candidates": 4, "messages": 4,
    "requests": 4,
}  # fmt: skip
_FIXED = {"tokens": 16, "prompt tokens": 16, "prompts": 1, "messages": 2, "requests": 1}
_STREAMED = {"stream": True}
_MAY_END = {"ignore_eos": False}
_OUTPUTS = ["finish_reason", "cumulative_logprob", "logprobs", "num_input_tokens"]
_CONTROLS = {
    "temperature": 1, "seed": 1, "top_p": 0.9, "presence_penalty": 0.5, "frequency_penalty": 0.5,
    "repetition_penalty": 1.1, "logit_bias": {"100": 1}, "min_tokens": 8,
}  # fmt: skip

FEATURES = [
    Feature("Completion", "tokens"),
    Feature("Streamed completion", "tokens", _STREAMED),
    Feature("Several prompts", "prompts"),
    Feature("`n`", "choices"),
    Feature("`best_of`", "candidates", theirs={"logprobs": 0}),
    Feature("Beam search", "tokens", {"use_beam_search": True, "n": 2}),
    Feature("Streamed logprobs", "tokens", _STREAMED | {"logprobs": 5}),
    Feature("Extra outputs", "tokens", _STREAMED, {"outputs": _OUTPUTS}, {"logprobs": 0}),
    Feature("`echo`", "prompt tokens", {"echo": True}),
    Feature("`prompt_logprobs`", "prompt tokens", {"prompt_logprobs": 5}),
    Feature("Scoring", "prompt tokens", {"max_tokens": 0, "echo": True, "logprobs": 1}),
    Feature("Stop strings and ids", "tokens", {"stop": ["@@@@", "~~~~"], "stop_token_ids": [3]}),
    Feature("Seed, penalties and bias", "tokens", _CONTROLS),
    Feature("Truncation", "prompt tokens", {"truncate_prompt_tokens": 32}),
    Feature("Chat", "messages", _STREAMED, chat=True),
    Feature("Tool parser", "tokens", _STREAMED | {"tools": [_TOOL]}, chat=True),
    Feature(
        "Named tool call",
        "tokens",
        _STREAMED
        | {
            "tools": [_TOOL],
            "tool_choice": {"type": "function", "function": {"name": "set_flags"}},
        },
        chat=True,
    ),
    Feature("JSON schema", "tokens", {"structured_outputs": {"json": _SCHEMA}}),
    Feature("JSON object", "requests", _MAY_END | {"response_format": {"type": "json_object"}}),
    Feature(
        "Regex",
        "tokens",
        {"structured_outputs": {"regex": "[a-z ]+"}} | {"logit_bias": {"0": -100, "2": -100}},
    ),
    Feature("Choice", "requests", _MAY_END | {"structured_outputs": {"choice": ["yes", "no"]}}),
    Feature("LoRA", "tokens", {"model": ADAPTER}),
    Feature("`sse` formatter", "tokens", _STREAMED, {"formatter": "sse"}),
]
