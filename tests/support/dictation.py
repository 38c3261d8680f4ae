"""Feeds dictated tokens to a family's parsers, as a choice does with those of an engine.

vLLM is imported on first use, so that collecting the tests stays quick.
"""

from dataclasses import dataclass
from types import SimpleNamespace

from tokenq_schemas.folding import fold
from tokenq_worker.engines.protocol import Step

_PROPERTIES = {
    "city": {"type": "string"},
    "name": {"type": "string"},
    "days": {"type": "integer"},
    "hours": {"type": "array"},
    "options": {"type": "object"},
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "parameters": {"type": "object", "properties": properties}},
    }
    for name, properties in (("weather", _PROPERTIES), ("now", {}))
]


@dataclass
class Message:
    reasoning: str
    text: str
    calls: list[tuple[str, str]]

    @classmethod
    def of(cls, deltas):
        (whole,) = fold(deltas)
        functions = (call["function"] for call in whole.get("tool_calls", ()))
        calls = [(function["name"], function["arguments"]) for function in functions]
        return cls(whole.get("reasoning", ""), whole["text"], calls)


class Dictation:
    """A chat in which the model writes `output`, and ends it unless it is `cut` at that token."""

    def __init__(self, family, output, *, cut=None, stop=None, prompt="Hi\n", **fields):
        from vllm import SamplingParams
        from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

        from tokenq_worker.engines.vllm.parsing import parser_factory

        self._family, self._tokenizer, self._kind = family, family.tokenizer, family.parser_class()
        self.tokens = [*family.encode(output), self._tokenizer.eos_token_id][:cut]
        messages = [{"role": "user", "content": prompt}]
        self.chat = ChatCompletionRequest(messages=messages, **{"tools": TOOLS} | fields)
        self.chat = self._vllm_parser().adjust_request(self.chat)
        params = SamplingParams(stop=stop, skip_special_tokens=self.chat.skip_special_tokens)
        self._core = SimpleNamespace(
            request_id="",
            prompt_token_ids=family.encode(prompt),
            prompt_embeds=None,
            sampling_params=params,
        )
        renderer = SimpleNamespace(
            parser=self._kind,
            use_harmony=family.harmony,
            effective_chat_template_kwargs=lambda _: family.template_variables,
        )
        backend = SimpleNamespace(renderer=renderer, tokenizer=self._tokenizer, model_config=None)
        self._new_parser = {
            stream: parser_factory(backend, self.chat, self._core, stream)
            for stream in (True, False)
        }

    def _vllm_parser(self):
        variables = self._family.template_variables
        return self._kind(self._tokenizer, self.chat.tools, chat_template_kwargs=variables)

    def _detokenized(self):
        from vllm.v1.engine.detokenizer import IncrementalDetokenizer

        detokenizer = IncrementalDetokenizer.from_new_request(self._tokenizer, self._core)
        for count, token in enumerate(self.tokens, 1):
            ended = token == self._tokenizer.eos_token_id
            stopped = detokenizer.update([token], ended) or ended
            finish = "stop" if stopped else "length" if count == len(self.tokens) else None
            text = detokenizer.get_next_output_text(bool(finish), True)
            yield text, token, finish, len(detokenizer.output_text)
            if finish:
                return

    def deltas(self, stream, replayed=0):
        """What tokenq publishes: one delta for the replayed tokens, then one for each token."""
        parser, deltas = self._new_parser[stream](), []
        for count, (text, token, finish, decoded) in enumerate(self._detokenized(), 1):
            parser.feed(text, [token], bool(finish), decoded)
            if finish or count >= replayed:
                parser.drain_into(step := Step(0, "", [], finish))
                delta = {"index": 0, "text": step.text, "finish_reason": step.finish_reason}
                deltas.append(delta | (step.extras or {}))
        return deltas

    def published(self, stream):
        return Message.of(self.deltas(stream))

    def whole(self):
        """vLLM's parse of the whole text."""
        texts, tokens, *_ = zip(*self._detokenized(), strict=True)
        reasoning, text, calls = self._vllm_parser().parse(
            "".join(texts), self.chat, enable_auto_tools=True, model_output_token_ids=tokens
        )
        return Message(reasoning or "", text or "", [(c.name, c.arguments) for c in calls or ()])
