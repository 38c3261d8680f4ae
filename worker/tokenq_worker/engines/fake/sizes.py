"""Counts a job's prompts for the fake engine, and refuses those that outgrow its context."""

from collections.abc import Iterator, Sequence

from tokenq_schemas.chat import text_of
from tokenq_schemas.errors import context_overflow
from tokenq_schemas.prefixes import stand_in
from tokenq_schemas.requests import GenerationRequest, Prompt, Request
from tokenq_worker.engines.protocol import Step


def whole_prompts(request: Request) -> list[Prompt]:
    if isinstance(request, GenerationRequest) and request.messages:
        images = map(stand_in, request.images.values())
        return ["\n".join([*map(text_of, request.messages), *images])]
    return request.prompts


def counted(tokens: Sequence[Sequence[int]]) -> Iterator[Step]:
    for index, ids in enumerate(tokens):
        yield Step(index, "", [], "stop", extras={"num_input_tokens": len(ids)})


def check_context(request: Request, tokens: Sequence[Sequence[int]], context: int) -> None:
    if not isinstance(request, GenerationRequest) or request.count_only:
        return
    size = max(map(len, tokens))
    output = 1 if request.clamp_max_tokens else request.max_tokens or 1
    if size + output > context and request.truncate_prompt_tokens is None:
        field = "messages" if request.messages else "prompt"
        raise context_overflow(field, context, f"{size} tokens plus {output} of output")
