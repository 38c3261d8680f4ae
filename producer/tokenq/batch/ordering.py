"""The order in which to submit rows. The queue can group only the rows that it holds at once."""

import mmap
import struct

from tokenq_schemas.prefixes import HASH_CHARS, prefix_hashes, prompt_bytes
from tokenq_schemas.requests import GenerationRequest, Request

_SLOTS = 2**22


class Ranker:
    """Ranks rows so that each follows the earliest rows with which it shares the most.

    Rows that share nothing keep their order, so that the output grows while the batch runs. A rank
    lists, for each chunk of the prompt, the first row that had that chunk. The table has a fixed
    size: a collision moves a group forward, and does not split it.
    """

    def __init__(self) -> None:
        # Mapped, so that a small file touches little of it, and all goes back to the system.
        self._first_rows = memoryview(mmap.mmap(-1, 4 * _SLOTS)).cast("I")

    def rank(self, number: int, request: Request | None) -> bytes:
        """For rows numbered from 1, in turn."""
        firsts, table = [], self._first_rows
        if isinstance(request, GenerationRequest):
            hashes = prefix_hashes(prompt_bytes(request), request.model, request.cache_salt)
            for start in range(0, len(hashes), HASH_CHARS):
                slot = int(hashes[start : start + HASH_CHARS], 16) % _SLOTS
                table[slot] = table[slot] or number
                firsts.append(table[slot])
        return struct.pack(f">{len(firsts) or 1}I", *(firsts or [number]))
