"""Splits a chat's output into content, reasoning and tool calls, with vLLM's parsers."""

from collections.abc import Callable

from vllm.parser import Parser
from vllm.v1.engine import EngineCoreRequest

from tokenq_schemas.folding import Fields, fold
from tokenq_worker.engine.backend import Backend
from tokenq_worker.engine.rendering import Chat
from tokenq_worker.protocol import Step


class MessageParser:
    """For one choice."""

    def __init__(self, parser: Parser, chat: Chat, prompt: list[int]) -> None:
        self._parser = parser
        self._chat = chat
        self._prompt = prompt
        self._called = False
        self._content: list[str] = []
        self._reasoning: list[str] = []
        self._calls: list[Fields] = []

    def feed(self, text: str, tokens: list[int], finished: bool) -> None:
        message = self._parser.parse_delta(
            text, tokens, self._chat, prompt_token_ids=self._prompt, finished=finished
        )
        if message is None:
            return
        self._content.append(message.content or "")
        self._reasoning.append(message.reasoning or "")
        for call in message.tool_calls or ():
            if self._chat.parallel_tool_calls or call.index == 0:
                self._called = True
                piece = call.model_dump(exclude_none=True) | {"type": "function"}
                piece.setdefault("function", {}).setdefault("arguments", "")
                self._calls.append({"index": 0, "tool_calls": [piece]})

    def drain_into(self, step: Step) -> None:
        """Put in the step what was fed since the last one."""
        step.text = "".join(self._content)
        calls = fold(self._calls)[0]["tool_calls"] if self._calls else None  # one piece for each
        found = {"reasoning": "".join(self._reasoning), "tool_calls": calls}
        step.extras = {name: value for name, value in found.items() if value} or None
        self._content, self._reasoning, self._calls = [], [], []
        # As in OpenAI's API, a call that the request named ends with "stop".
        named = not isinstance(self._chat.tool_choice, str | None)
        if step.finish_reason == "stop" and self._called and not named:
            step.finish_reason = "tool_calls"


def parser_factory(
    backend: Backend, chat: Chat, core: EngineCoreRequest
) -> Callable[[], MessageParser] | None:
    """None if there is nothing to parse. Also tells `core` when its grammar starts to apply."""
    renderer = backend.renderer
    kind = renderer.parser
    if kind is None or not (chat.tools or kind.reasoning_parser_cls or renderer.use_harmony):
        return None
    variables = renderer.effective_chat_template_kwargs(chat)

    def new() -> Parser:
        return kind(
            backend.tokenizer,
            chat.tools,
            chat_template_kwargs=variables,
            model_config=backend.model_config,
        )

    parser = new()
    core.reasoning_ended = chat.resolve_reasoning_ended(parser, core.prompt_token_ids)
    if parser.reasoning_parser is not None:
        core.reasoning_parser_kwargs = {"chat_template_kwargs": variables}
    return lambda: MessageParser(new(), chat, core.prompt_token_ids)
