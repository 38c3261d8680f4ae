"""Gives vLLM a chat's images as pixels, so that it never sees a URL of the job's."""

import base64
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from typing import Any

from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.utils.mistral import is_mistral_tokenizer

from tokenq_schemas.errors import InvalidRequest, context_overflow
from tokenq_schemas.requests import GenerationRequest
from tokenq_worker.engines.images import LARGE_JOBS, SMALL_JOBS, no_vision, take
from tokenq_worker.engines.vllm import refusals
from tokenq_worker.engines.vllm.backend import Backend
from tokenq_worker.engines.vllm.streams import off_loop

ImageParts = Mapping[str, dict[str, Any]]
"""vLLM's part for each image's data."""

THREADS = ThreadPoolExecutor(SMALL_JOBS + LARGE_JOBS, thread_name_prefix="tokenq-images")
"""Of their own, as these jobs wait in line for vLLM's one thread that processes images."""

_FEW_IMAGES = 4


@asynccontextmanager
async def image_parts(backend: Backend, request: GenerationRequest) -> AsyncIterator[ImageParts]:
    """Only a few jobs are inside at once, which bounds the memory that pixels take."""
    images = request.images
    if not backend.has_vision:
        raise no_vision(next(iter(images)))
    parts: dict[str, dict[str, Any]] = {}
    async with backend.images.unpacked(images) as files:
        tokens = 0
        for (field, data), file in zip(images.items(), files, strict=True):
            if data not in parts:
                # Its key in the caches of the processor and the encoder, which take no salt.
                key = sha256(file.digest + (request.cache_salt or "").encode()).hexdigest()
                make = partial(_part, backend, await backend.images.decode(file))
                parts[data] = await off_loop(make, THREADS) | {"uuid": key}
            # A processor may blow each up to 50 MB, and vLLM checks the length only after all.
            if len(images) > _FEW_IMAGES:
                tokens += await _count_tokens(backend, field, parts[data])
                if tokens > (context := backend.info.context):
                    raise context_overflow(field, context, f"{tokens} tokens of images up to here")
        yield parts


@contextmanager
def keeping_images(request: GenerationRequest) -> Iterator[None]:
    """vLLM has no refusal of its own for an image whose placeholder is not in the prompt."""
    try:
        yield
    except (AssertionError, RuntimeError) as error:
        if not re.search("prompt (replacement|placeholder)", str(error)):
            raise
        if request.truncate_prompt_tokens:
            raise InvalidRequest("truncate_prompt_tokens: would cut off an image") from None
        raise InvalidRequest(
            "messages: the model's template has no place for an image; put it in a user's message"
        ) from None


def _part(backend: Backend, decoded: Path) -> dict[str, Any]:
    image = take(decoded)
    if not is_mistral_tokenizer(backend.tokenizer):
        return {"type": "image_pil", "image_pil": image}
    file = BytesIO()  # that tokenizer reads the messages itself, and knows only OpenAI's parts
    image.save(file, "BMP")
    url = f"data:image/bmp;base64,{base64.b64encode(file.getbuffer()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


async def _count_tokens(backend: Backend, field: str, part: dict[str, Any]) -> int:
    """The processor's cache keeps the work for the whole chat."""
    chat = ChatCompletionRequest(
        messages=[{"role": "user", "content": ""}], max_completion_tokens=1
    )
    chat.messages = [{"role": "user", "content": [dict(part)]}]
    with refusals.blaming(field):
        _, (item,) = await backend.renderer.render_chat(chat, skip_mm_cache=True)
    return sum(span.length for spans in item["mm_placeholders"].values() for span in spans)
