"""A model of vLLM's scheduler and prefix cache, with the timings of a small model on a CPU."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import count

from tokenq_worker.engines.protocol import EngineInfo

BLOCK = 128
STEP_SECONDS, SECONDS_PER_SEQUENCE, PREFILL_RATE = 0.05, 0.003, 1400


@dataclass(eq=False)
class Sequence:
    tokens: list
    wanted: int
    salt: str
    rank: int = 0
    on_token: object = None
    """Called with the sequence after each of its tokens."""
    generated: int = 0
    computed: int = 0
    cached: int | None = None
    blocks: list = field(default_factory=list)

    def block_names(self):
        """Of its whole blocks."""
        name = self.salt
        for start in range(0, len(self.tokens) - BLOCK + 1, BLOCK):
            yield (name := hash((name, *self.tokens[start : start + BLOCK])))


class Engine:
    def __init__(self, clock, cache=6144, slots=32):
        self.info = EngineInfo(
            "generate", cache, slots, 2048, cache, block_tokens=BLOCK, prefill_rate=PREFILL_RATE
        )
        self.finished = 0
        self._clock = clock
        self._waiting, self._running, self._is_stepping = [], [], False
        self._users, self._unnamed = Counter(), count()
        self._free = dict.fromkeys(next(self._unnamed) for _ in range(cache // BLOCK))
        """Blocks that no sequence holds, the next to be evicted first."""

    def add(self, sequence):
        self._waiting.append(sequence)
        self._waiting.sort(key=lambda waiting: waiting.rank)
        if not self._is_stepping:
            self._is_stepping = True
            self._clock.later(0.002, self._begin_step)

    def _begin_step(self):
        work, budget = {}, self.info.step_tokens
        for sequence in list(self._running):
            while sequence in self._running and not self._grow(sequence):
                self._waiting.insert(0, evicted := self._running.pop())
                self._release(evicted)
            if sequence in self._running and budget:
                work[sequence] = min(len(sequence.tokens) - sequence.computed, budget)
                budget -= work[sequence]
        while self._waiting and budget and len(self._running) < self.info.slots:
            if not self._start(sequence := self._waiting[0]):
                break
            self._running.append(self._waiting.pop(0))
            work[sequence] = min(len(sequence.tokens) - sequence.computed, budget)
            budget -= work[sequence]
        self._is_stepping = bool(work)
        if work:
            prefill = (sum(work.values()) - len(work)) / PREFILL_RATE
            seconds = STEP_SECONDS + SECONDS_PER_SEQUENCE * len(work) + prefill
            self._clock.later(seconds, lambda: self._end_step(work))

    def _end_step(self, work):
        for sequence, tokens in work.items():
            sequence.computed += tokens
            if sequence.computed == len(sequence.tokens):
                sequence.tokens.append(len(sequence.tokens))
                sequence.generated += 1
                if sequence.generated == sequence.wanted:
                    self._running.remove(sequence)
                    self._release(sequence)
                    self.finished += 1
                sequence.on_token(sequence)
        self._begin_step()

    def _start(self, sequence):
        hits = []
        for name in sequence.block_names():
            if not (self._users[name] or name in self._free):
                break
            hits.append(name)
        hits = hits[: (len(sequence.tokens) - 1) // BLOCK]
        needed = -(-len(sequence.tokens) // BLOCK) - sum(name not in self._free for name in hits)
        if needed > len(self._free):
            return False
        for name in hits:
            self._free.pop(name, None)
            self._users[name] += 1
        sequence.blocks, sequence.computed = hits, len(hits) * BLOCK
        if sequence.cached is None:
            sequence.cached = sequence.computed
        self._grow(sequence)
        return True

    def _grow(self, sequence):
        while len(sequence.blocks) * BLOCK < len(sequence.tokens):
            if not self._free:
                return False
            del self._free[next(iter(self._free))]
            names = list(sequence.block_names())[len(sequence.blocks) :]
            is_new = names and not (self._users[names[0]] or names[0] in self._free)
            sequence.blocks.append(names[0] if is_new else next(self._unnamed))
            self._users[sequence.blocks[-1]] += 1
        return True

    def _release(self, sequence):
        for name in reversed(sequence.blocks):
            self._users[name] -= 1
            if not self._users[name]:
                del self._users[name]
                self._free[name] = None
        sequence.blocks = []
