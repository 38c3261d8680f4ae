"""Pairs a query with each document, as `vllm serve` does for a cross-encoder."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from vllm import PoolingParams
from vllm.entrypoints.pooling.scoring.utils import compress_token_type_ids
from vllm.inputs import EngineInput, tokens_input

from tokenq_schemas.errors import InvalidRequest, context_overflow
from tokenq_schemas.requests import RerankRequest
from tokenq_worker.engines.vllm import refusals
from tokenq_worker.engines.vllm.backend import Backend
from tokenq_worker.engines.vllm.rendering import Rendered
from tokenq_worker.engines.vllm.tokenizing import shortened, tokenizing

_Pairs = Iterator[tuple[EngineInput, PoolingParams]]

_GROUP = 32
_KEEP_START = {"truncate_prompt_tokens": -1, "truncation_side": "right"}


def render_pairs(
    backend: Backend, request: RerankRequest
) -> Iterator[tuple[Rendered, PoolingParams]]:
    """The parameters say where in its pair the document starts."""
    rules = _cutting(request, request.max_tokens_per_doc)
    query = _query(backend, request)
    documents = (shortened(backend, rules, document) for document in request.documents)
    render = _together if _is_plain(backend, request) else _one_by_one
    pairs = render(backend, request, query, documents)
    for document, (prompt, params) in zip(request.documents, pairs, strict=True):
        refusals.check_prompt(backend, request, prompt["prompt_token_ids"], document)
        yield Rendered(prompt), params


def _is_plain(backend: Backend, request: RerankRequest) -> bool:
    """Whether vLLM would only hand each pair to the tokenizer."""
    model = backend.cross_encoder
    has_template = model.chat_template or model.supports_score_template or not model.use_sep_token
    cuts = request.max_tokens_per_query or request.max_tokens_per_doc or request.truncation_side
    return not (has_template or cuts) and all(request.documents)


def _together(backend: Backend, request: RerankRequest, query: str, texts: Iterator[str]) -> _Pairs:
    """In a fraction of the time."""
    options = tokenizing(backend, request, special=True).get_encode_kwargs()
    while group := list(islice(texts, _GROUP)):
        encoded = backend.tokenizer([query] * len(group), group, **options)
        for at, ids in enumerate(encoded["input_ids"]):
            params = PoolingParams(task="classify", use_activation=request.use_activation)
            if types := encoded.get("token_type_ids"):
                start = compress_token_type_ids(types[at])
                params.extra_kwargs = {"compressed_token_type_ids": start}
            yield tokens_input(ids), params


def _one_by_one(
    backend: Backend, request: RerankRequest, query: str, texts: Iterator[str]
) -> _Pairs:
    variables = {} if request.instruction is None else {"instruction": request.instruction}
    shared: dict[str, Any] = {
        "data_1": query,
        "chat_template": backend.cross_encoder.chat_template,
        "prompt_extras": {"chat_template_kwargs": variables | (request.chat_template_kwargs or {})},
        "max_tokens_per_query": request.max_tokens_per_query,
        "max_tokens_per_doc": request.max_tokens_per_doc,
        "tok_params": tokenizing(backend, request, special=True),
        "params": PoolingParams(task="classify", use_activation=request.use_activation),
        "lora_requests": None,
        "priorities": 0,
    }
    for text in texts:
        pair = backend.cross_encoder.render(shared | {"data_2": text})
        yield pair["prompts"], pair["params"]


def _cutting(request: RerankRequest, most_tokens: int) -> RerankRequest:
    """The request by whose rules a text that is far over the context is cut or refused."""
    return request.model_copy(update=_KEEP_START) if most_tokens else request


def _query(backend: Backend, request: RerankRequest) -> str:
    """It is tokenized again for each document, so it must be short."""
    context, tokenizer = backend.info.context, backend.tokenizer
    most_characters = context * tokenizer.max_chars_per_token
    query, cut_to = request.query, request.max_tokens_per_query
    if cut_to or request.truncate_prompt_tokens:
        from_left = request.truncation_side == "left" and not cut_to
        query = query[-most_characters:] if from_left else query[:most_characters]
    elif len(query) > most_characters:
        raise context_overflow("query", context, f"{len(query)} characters")
    if request.truncate_prompt_tokens and not request.max_tokens_per_doc:
        return query  # the tokenizer cuts whichever of the two is longer
    count = len(tokenizer.encode(query, add_special_tokens=False))
    count = min(count, cut_to or count) + tokenizer.num_special_tokens_to_add(pair=True)
    room = min(max(request.truncate_prompt_tokens or 0, 0) or context, context)
    if count >= room:
        raise InvalidRequest(
            f"query: its {count} tokens leave none of {room} for a document; shorten it, or set"
            " max_tokens_per_query"
        )
    return query
