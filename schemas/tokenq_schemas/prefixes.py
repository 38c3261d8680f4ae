"""Describes a prompt so that prompts with a common start sort next to each other.

The description is a hash for each chunk of the prompt. Producers have no tokenizer, so chunks are
counted in bytes; they grow with the prompt, which keeps a long one's description short.
"""

from array import array
from bisect import bisect
from zlib import crc32

from pydantic_core import to_json

from tokenq_schemas.chat import replace_images
from tokenq_schemas.images import IMAGE_TOKENS
from tokenq_schemas.requests import GenerationRequest

BYTES_PER_TOKEN = 4
HASH_CHARS = 6
SMALLEST_CHUNK = 256
GROWTH = 16  # a chunk is this fraction of what precedes it, once that is more


def prompt_bytes(request: GenerationRequest) -> bytes:
    """The first prompt, in the order in which the model will read it."""
    if isinstance(request.prompt, str):
        return request.prompt.encode()
    if request.messages is not None:
        # The keys of a validated message are in a fixed order. Templates put tools first.
        # With its list left open, a chat is the start of its next turn.
        messages = replace_images(request.messages, stand_in)
        return to_json(request.tools or "") + to_json(messages)[:-1]
    prompt = request.prompts[0]
    return prompt.encode() if isinstance(prompt, str) else array("I", prompt).tobytes()


def stand_in(image: str) -> str:
    """As long as text of as many tokens, and unlike another image's from its start."""
    return f"{crc32(image.encode()):08x}" * (IMAGE_TOKENS * BYTES_PER_TOKEN // 8)


def prefix_hashes(prompt: bytes, model: str | None, salt: str | None = None) -> str:
    """A hash in hex for each whole chunk. Prompts for different models or salts share nothing."""
    hashes = []
    running = crc32(f"{model}\0{salt}".encode())
    start, end = 0, SMALLEST_CHUNK
    while end <= len(prompt):
        running = crc32(prompt[start:end], running)
        hashes.append(f"{running >> 8:06x}")
        start, end = end, end + max(SMALLEST_CHUNK, end // GROWTH)
    return "".join(hashes)


def shared_tokens(a: str, b: str) -> float:
    """About how many tokens the prompts with these hashes have in common at their start."""
    ends = range(HASH_CHARS, min(len(a), len(b)) + 1, HASH_CHARS)
    chunks = bisect(ends, False, key=lambda end: a[:end] != b[:end])
    growth = (1 + 1 / GROWTH) ** max(chunks - GROWTH, 0)
    return SMALLEST_CHUNK / BYTES_PER_TOKEN * min(chunks, GROWTH) * growth
