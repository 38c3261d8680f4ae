"""Splits a chat's output into content, reasoning and tool calls, with vLLM's parsers."""

import re
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

import regex  # type: ignore[import-untyped]
import structlog
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.parser import Parser
from vllm.renderers.chat_utils import make_tool_call_id
from vllm.tool_parsers.llama_tool_parser import Llama3JsonToolParser
from vllm.v1.engine import EngineCoreRequest

from tokenq_schemas.folding import Fields, fold
from tokenq_worker.engines.protocol import Step
from tokenq_worker.engines.vllm.draft import Call, Draft, Parsed

if TYPE_CHECKING:
    from tokenq_worker.engines.vllm.backend import Backend

log = structlog.get_logger()

# Each new parser compiles a pattern for every special token. Mistral has 1,000, twice what the
# cache holds, so making one would stop the event loop for 45 ms in place of 5.
regex.compile.__globals__["_MAXCACHE"] = 4096

_UNFINISHED = re.compile(r"""([\d.+\-'\\]|\d[eE]|"{2}|\\u\w{0,4})\Z""")
"""The end of a text that may be part of a number, an escape or a triple quote."""


class _Streaming:
    """One of vLLM's parsers, given an output piece by piece until it fails."""

    def __init__(self, parser: Parser, chat: ChatCompletionRequest, prompt: list[int]) -> None:
        self._parser, self._chat, self._prompt = parser, chat, prompt
        # These write out the values that they have read so far, so "1." would go out as "1.0".
        self._rewrites = bool(re.search("Llama3Json|Pythonic", type(parser.tool_parser).__name__))
        self._in_call = self._failed = False
        self._text = ""
        self._tokens: list[int] = []

    def parse(self, text: str, tokens: list[int]) -> Parsed:
        if self._failed:
            return Parsed()
        text, tokens = self._text + text, self._tokens + tokens
        if self._rewrites and self._in_call and _UNFINISHED.search(text[-6:]):
            self._text, self._tokens = text, tokens
            return Parsed()
        self._text, self._tokens = "", []
        try:
            # Told of the end, a parser makes up the rest of arguments that were cut off.
            message = self._parser.parse_delta(
                text, tokens, self._chat, prompt_token_ids=self._prompt, finished=False
            )
        except Exception as error:
            log.warning("streaming parser failed", error=type(error).__name__)
            self._failed = True
            return Parsed()
        self._in_call = message is None or bool(message.tool_calls)
        if message is None:
            return Parsed()
        calls = [
            Call(call.index, call.id or "", call.function.name or "", call.function.arguments or "")
            for call in message.tool_calls or ()
            if call.function
        ]
        return Parsed(message.reasoning or "", message.content or "", calls)


class MessageParser:
    """For one choice."""

    def __init__(
        self,
        new: Callable[[bool], Parser],
        chat: ChatCompletionRequest,
        prompt: list[int],
        stream: bool,
    ) -> None:
        """`new` makes one of vLLM's parsers, which looks for reasoning or does not."""
        self._chat, self._prompt = chat, prompt
        parser = new(True)
        self._streaming = _Streaming(parser, chat, prompt)
        self._whole = cache(new)  # some take long to make
        self._tools = {tool.function.name for tool in chat.tools or ()}
        if chat.tool_choice == "none":
            self._tools.clear()
        unmarked = isinstance(parser.tool_parser, Llama3JsonToolParser)
        self._draft = Draft(
            self._parse,
            self._tools,
            stream_calls=stream,
            unmarked_calls=unmarked and bool(self._tools),
        )
        self._waiting: deque[tuple[list[int], int]] = deque()
        """Tokens whose text has not all come, and where in the output it ends."""
        self._text = ""
        self._parsed = 0
        self._tokens: list[int] = []
        self._called = False
        self._pieces: list[Parsed] = []
        self._thought = 0
        """Tokens of reasoning."""
        self._unplaced: int | None = None
        """Within reasoning, the tokens that have given nothing yet, such as half a character."""

    def feed(
        self, text: str, tokens: list[int], finished: bool, decoded: int | None = None
    ) -> None:
        """`decoded` counts the characters so far, with those held back for a stop string.

        Parsers look at both a marker's id and its text, so a token waits for all of its text.
        """
        self._text += text
        self._waiting.append((tokens, len(self._text) if decoded is None else decoded))
        while self._waiting and (finished or self._waiting[0][1] <= len(self._text)):
            tokens, end = self._waiting.popleft()
            written, self._parsed = self._text[self._parsed : end], max(self._parsed, end)
            self._tokens += tokens
            piece = Parsed() if self._draft.plain else self._streaming.parse(written, tokens)
            self._count_reasoning(piece, len(tokens))
            self._pieces.append(self._draft.add(written, piece))
        if finished:
            self._pieces.append(self._draft.finish())

    def _count_reasoning(self, piece: Parsed, tokens: int) -> None:
        """vLLM's count is 0 with some parsers, and with others if the prompt opens the thought."""
        if piece.reasoning:
            self._thought, self._unplaced = self._thought + (self._unplaced or 0) + tokens, 0
        elif piece.text or piece.calls:
            self._unplaced = None
        elif self._unplaced is not None:
            self._unplaced += tokens

    def drain_into(self, step: Step) -> None:
        """Put in the step what was fed since the last one."""
        pieces, self._pieces = self._pieces, []
        step.text = "".join(piece.text for piece in pieces)
        calls = [
            _wire_form(call)
            for piece in pieces
            for call in piece.calls
            if self._chat.parallel_tool_calls is not False or call.index == 0
        ]
        if calls:
            self._called = True
            calls = fold({"index": 0, "tool_calls": [call]} for call in calls)[0]["tool_calls"]
        reasoning = "".join(piece.reasoning for piece in pieces)
        found = {
            "reasoning": reasoning,
            "reasoning_tokens": reasoning and self._thought,
            "tool_calls": calls,
        }
        step.extras = {name: value for name, value in found.items() if value} or None
        # As in OpenAI's API, a call that the request named ends with "stop".
        named = not isinstance(self._chat.tool_choice, str | None)
        if step.finish_reason == "stop" and self._called and not named:
            step.finish_reason = "tool_calls"

    def _parse(self, output: str, with_reasoning: bool) -> Parsed:
        parser = self._whole(with_reasoning)
        try:
            parser.set_prompt_token_ids(self._prompt)
            reasoning, text, found = parser.parse(
                output, self._chat, enable_auto_tools=True, model_output_token_ids=self._tokens
            )
        except Exception as error:
            log.warning("parser failed", error=type(error).__name__)
            return Parsed(text=output)
        calls = [
            Call(index, call.id or "", call.name, call.arguments)
            for index, call in enumerate(found if found and self._tools else ())
        ]
        return Parsed(reasoning or "", text or "", calls)


def _wire_form(call: Call) -> Fields:
    piece: Fields = {"index": call.index, "type": "function"}
    if call.name:
        function = {"name": call.name, "arguments": call.arguments}
        return piece | {"id": call.id or make_tool_call_id(), "function": function}
    return piece | {"function": {"arguments": call.arguments}}


def parser_factory(
    backend: "Backend", chat: ChatCompletionRequest, core: EngineCoreRequest, stream: bool = True
) -> Callable[[], MessageParser] | None:
    """None if there is nothing to parse. Also tells `core` when its grammar starts to apply."""
    renderer = backend.renderer
    kind = renderer.parser
    if kind is None or not (chat.tools or kind.reasoning_parser_cls or renderer.use_harmony):
        return None
    variables = renderer.effective_chat_template_kwargs(chat)

    def new(with_reasoning: bool) -> Parser:
        return (kind if with_reasoning else _without_reasoning(kind))(
            backend.tokenizer,
            chat.tools,
            chat_template_kwargs=variables,
            model_config=backend.model_config,
        )

    if getattr(backend.tokenizer, "is_tekken", False):
        # Its markers are kept either way. Otherwise a character of several tokens is garbled.
        core.sampling_params.skip_special_tokens = True
    parser = new(True)
    core.reasoning_ended = chat.resolve_reasoning_ended(parser, core.prompt_token_ids)
    if parser.reasoning_parser is not None:
        core.reasoning_parser_kwargs = {"chat_template_kwargs": variables}
    return lambda: MessageParser(new, chat, core.prompt_token_ids, stream)


@cache
def _without_reasoning(kind: type[Parser]) -> type[Parser]:
    return type(kind.__name__, (kind,), {"reasoning_parser_cls": None})
