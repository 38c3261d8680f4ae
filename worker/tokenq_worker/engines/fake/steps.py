"""Turns the fake engine's outputs into steps."""

from collections.abc import Iterator

from tokenq_schemas.chat import replace_images
from tokenq_schemas.output import pack_vector
from tokenq_schemas.prefixes import stand_in
from tokenq_schemas.replies import Reply
from tokenq_schemas.requests import (
    EmbeddingRequest,
    GenerationRequest,
    Prompt,
    Request,
    RerankRequest,
)
from tokenq_worker.engines.fake.outputs import Output, expected_score, expected_vector
from tokenq_worker.engines.protocol import PromptInfo, Step

LOGPROB = -0.5


def prompts_of(request: Request) -> list[Prompt]:
    if isinstance(request, GenerationRequest) and request.messages:
        (last,) = replace_images(request.messages[-1:], stand_in)
        return [str(last.get("content") or "")]
    return request.prompts


def prompt_ids(prompt: Prompt) -> list[int]:
    return list(prompt.encode()[::4]) if isinstance(prompt, str) else prompt


def generated(
    request: GenerationRequest, prompt: Prompt, ids: list[int], index: int, output: Output
) -> Iterator[Step]:
    info: PromptInfo | None = PromptInfo(index // request.n, ids, 0, str(prompt))
    top = request.alternatives
    scored = top is not None or "cumulative_logprob" in (request.outputs or ())
    offset, last = 0, len(output.ids) - 1
    if request.echo:
        extras = {"prompt_token_ids": ids}
        yield Step(index, str(prompt), [], prompt=info, extras=extras)
        info = None
    if not output.ids:
        yield Step(index, "", [], output.finish_reason, output.stop_reason, info)
    for position, token in enumerate(output.ids):
        step = Step(index, output.texts[position], [token], None, None, info)
        info = None
        if position == last:
            step.finish_reason, step.stop_reason = output.finish_reason, output.stop_reason
        if output.extras:
            step.extras = output.extras.get(position)
        if scored:
            step.cumulative_logprob = LOGPROB * (position + 1)
        if top is not None:
            entry = {"id": token, "text": step.text, "logprob": LOGPROB, "rank": 1}
            step.logprobs = [entry | {"offset": offset, "top": [entry] * top}]
            offset += len(step.text)
        yield step


def embedded(request: EmbeddingRequest, reply: Reply) -> Iterator[Step]:
    prompts = request.prompts
    vectors = reply.vectors or [expected_vector(p, request.dimensions or 8) for p in prompts]
    if len(vectors) != len(prompts):
        raise ValueError(f"the script has {len(vectors)} vectors for {len(prompts)} inputs")
    for index, prompt in enumerate(prompts):
        extras = {"embedding": pack_vector(vectors[index])}
        info = PromptInfo(index, prompt_ids(prompt), 0)
        yield Step(index, "", [], "stop", prompt=info, extras=extras)


def reranked(request: RerankRequest, reply: Reply) -> Iterator[Step]:
    query, documents = request.query, request.documents
    scores = reply.scores or [expected_score(query, document) for document in documents]
    if len(scores) != len(documents):
        raise ValueError(f"the script has {len(scores)} scores for {len(documents)} documents")
    for index, document in enumerate(documents):
        info = PromptInfo(index, prompt_ids(query + document), 0)
        yield Step(index, "", [], "stop", prompt=info, extras={"score": scores[index]})
