"""Holds a call that a chat must make to its tool's schema, also if the tool is not strict.

vLLM does that for strict tools only. Marking a tool so before its chat is rendered would change the
prompt, so the parser is asked for the constraint a second time.
"""

from collections.abc import Collection
from copy import deepcopy
from typing import TYPE_CHECKING

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.sampling_params import StructuredOutputsParams

from tokenq_schemas.requests import GenerationRequest
from tokenq_worker.engines.vllm.grammars.schemas import Schema

if TYPE_CHECKING:
    from tokenq_worker.engines.vllm.backend import Backend

_OBJECT = {"type": "object"}


def loose_schemas(request: GenerationRequest) -> dict[str, Schema]:
    """By name, those of the tools that are not strict, if one of them may have to be called."""
    choice = request.tool_choice
    named = choice["function"]["name"] if isinstance(choice, dict) else None
    return {
        function["name"]: (function.get("parameters") or {}) | _OBJECT
        for tool in request.tools or ()
        if not (function := tool["function"]).get("strict")
        and (choice == "required" or function["name"] == named)
    }


def constraint_holding(
    backend: "Backend", request: GenerationRequest, names: Collection[str]
) -> StructuredOutputsParams | None:
    """The arguments of the loose tools that are not among `names` may be any object."""
    tools, loose = deepcopy(request.tools or []), deepcopy(loose_schemas(request))
    for tool in tools:
        if (name := tool["function"]["name"]) in loose:
            held = name in names
            tool["function"] |= {"strict": held, "parameters": loose[name] if held else {**_OBJECT}}
    chat = ChatCompletionRequest(
        messages=[],
        tools=tools,
        tool_choice=deepcopy(request.tool_choice),
        parallel_tool_calls=request.parallel_tool_calls,
        reasoning_effort=request.reasoning_effort,
        chat_template_kwargs=request.chat_template_kwargs,
    )
    parser = backend.renderer.parser(
        backend.tokenizer,
        chat.tools,
        chat_template_kwargs=backend.renderer.effective_chat_template_kwargs(chat),
        model_config=backend.model_config,
    )
    return parser.adjust_request(chat).structured_outputs
