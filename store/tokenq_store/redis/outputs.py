"""Reads and stores the outputs of ended jobs, a bounded piece at a time. See output.lua."""

from secrets import token_hex

from pydantic_core import from_json, to_json

from tokenq_schemas.folding import Fields, shrink
from tokenq_store.redis.scripts import CALL_BYTES, Call, Operation


class Staged:
    """The parts of an output before its last, until a script gives them to a job."""

    def __init__(self, job_id: str) -> None:
        self.name, self.count = f"{job_id}:{token_hex(6)}", 0

    def add(self, text: str | bytes) -> Operation[None]:
        yield Call("stage", self.name, self.count, text)
        self.count += 1

    def all_but_last(self, output: str) -> Operation[str]:
        """Stages a whole output, and returns its last part."""
        *starts, last = range(0, len(output), CALL_BYTES // 2)  # a character may be four bytes
        for start in starts:
            yield from self.add(output[start : start + CALL_BYTES // 2])
        return output[last:]


def read(job_id: str, ended: str) -> Operation[str | None]:
    """The whole output as JSON, or None if the job that ended at that time is gone."""
    texts: list[str] = []
    place, position = "", 0
    while reply := (yield Call("read_output", job_id, ended, place, position)):
        if reply[0] != place:
            texts.clear()
        place, text, position = reply
        texts.append(text)
        if not position:
            return "".join(texts)
    return None


def fold_next() -> Operation[bool]:
    """Folds an output that is still one event for each step. Returns whether there was one."""
    if not (job := (yield Call("take_unfolded"))):
        return False
    staged, position = Staged(job[0]), 0
    held: list[Fields] = []
    while reply := (yield Call("read_output", *job, "", position)):
        place, text, following = reply
        if place == "parts" or (place == "record" and position):
            break  # another worker was first
        held = shrink(held + from_json(f"[{text.strip('[,]')}]"))
        folded = to_json(held)
        if staged.count:
            folded = b"," + folded[1:] if held else b"]"
        if not (position := following):
            yield Call("folded", *job, staged.name, staged.count, folded)
            break
        if len(folded) > CALL_BYTES // 2:
            yield from staged.add(folded[:-1])
            held = []
    return True
