"""The real scripts and the workers' real admission, on modelled engines and a simulated clock."""

import heapq
from itertools import count
from typing import NamedTuple

from harness.played import PlayedFleet
from tests.worker.scheduling.simulation.engine import Engine, Sequence
from tokenq_schemas.requests import PRIORITIES
from tokenq_store.redis import writes
from tokenq_worker.engines.protocol import PromptInfo
from tokenq_worker.jobs.event_buffer import EventBuffer
from tokenq_worker.jobs.job import Job
from tokenq_worker.scheduling.admission import Admission
from tokenq_worker.scheduling.next_claim import NextClaim

CLOCK_KEY = "simulated-clock"
_LATENCY = 0.001


class Clock:
    def __init__(self):
        self.now = 0.0
        self._events, self._order = [], count()

    def later(self, seconds, action):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action))

    def step(self):
        self.now, _, action = heapq.heappop(self._events)
        action()


class Answer(NamedTuple):
    request: dict
    sent: float
    started: float
    ended: float
    cached: int
    output: list


class Fleet:
    """Callers are generators. They yield a request and are sent its answer, or yield a pause."""

    def __init__(self):
        self.clock, self.engines, self.answers = Clock(), [], []
        self._callers = 0

    def run(self, callers, until=3600):
        """Returns the seconds that they took."""
        began = self.clock.now
        for caller in callers:
            self._callers += 1
            self.clock.later(0, lambda caller=caller: self._resume(caller, None))
        while self._callers and self.clock.now < began + until:
            self.clock.step()
        return self.clock.now - began

    @property
    def hit_rate(self):
        prompts = sum(len(answer.request["prompt"]) for answer in self.answers)
        return sum(answer.cached for answer in self.answers) / prompts

    def _resume(self, caller, answer):
        try:
            request = caller.send(answer)
        except StopIteration:
            self._callers -= 1
            return
        if not isinstance(request, dict):
            self.clock.later(request, lambda: self._resume(caller, None))
            return
        sent, started = self.clock.now, []

        def on_token(sequence):
            started.append(self.clock.now)
            if sequence.generated == sequence.wanted:
                output = sequence.tokens[len(request["prompt"]) :]
                done = Answer(request, sent, started[0], started[-1], sequence.cached, output)
                self.answers.append(done)
                self.clock.later(5 * _LATENCY, lambda: self._resume(caller, done))

        tokens, tenant = list(request["prompt"]), request.get("tenant", "")
        self.send(request, Sequence(tokens, request["max_tokens"], tenant, on_token=on_token))


class Servers(Fleet):
    """The peer: engines that are given each request at once, by `choose` or else in turn."""

    def __init__(self, engines=1, choose=None, **sizes):
        super().__init__()
        self.engines = [Engine(self.clock, **sizes) for _ in range(engines)]
        turns = count()
        self._choose = choose or (lambda request: next(turns))

    def send(self, request, sequence):
        self.engines[self._choose(request) % len(self.engines)].add(sequence)


class Queue(Fleet):
    def __init__(self, stack, engines=1, **sizes):
        super().__init__()
        self.client, self.sequences, self.workers = stack.client, {}, []
        self.played = PlayedFleet(stack.client)
        self._store = self.played.store
        self._ticks = 0
        for _ in range(engines):
            self.add_worker(**sizes)
        self.run([iter(pause for pause in [1.5])])  # they have all seen each other

    def add_worker(self, **sizes):
        self.engines.append(Engine(self.clock, **sizes))
        self.workers.append(_Worker(self, f"w{len(self.workers)}", self.engines[-1]))

    def send(self, request, sequence):
        self.set_time()
        self.sequences[self.client.submit(request).id] = sequence
        self._deliver_wake_ups()

    def call(self, operation):
        self.set_time()
        reply = self._store.run(operation)
        self._deliver_wake_ups()
        return reply

    def set_time(self):
        self._ticks = max(self._ticks + 1, round((1.8e9 + self.clock.now) * 1e6))
        self._store.redis.set(CLOCK_KEY, self._ticks)

    def _deliver_wake_ups(self):
        for worker in self.workers:
            if self._store.redis.delete(self._store.keys.wake(worker.name)):
                worker.claim_soon()


class _Worker:
    def __init__(self, queue, name, engine):
        self.name, self._queue, self._engine, self._clock = name, queue, engine, queue.clock
        queue.set_time()
        queue.played.join(name)
        self._claimer = queue.played.claimers[name]
        self._admission = Admission(engine.info, self._claimer, self._review, lambda: self._now)
        self._next, self._is_due, self._timer = None, False, None
        self._claim()
        self._clock.later(1, self._tick)

    @property
    def _now(self):
        return self._clock.now

    def claim_soon(self):
        if not self._is_due:
            self._is_due = True
            self._clock.later(_LATENCY, self._claim)

    def _tick(self):
        self.claim_soon()
        self._clock.later(1, self._tick)

    def _review(self):
        if self._next and not self._is_due:
            self._timer = timer = object()
            if (wait := self._next.wait()) == 0:
                self.claim_soon()
            elif wait:
                self._clock.later(wait + 1e-6, lambda: self._timer is timer and self._review())

    def _claim(self):
        self._is_due, room = False, self._admission.room()
        outcome = self._queue.call(self._claimer.claim(room))
        for claim in outcome.claims:
            self._start(Job(claim, EventBuffer(claim, bool)))
        self._next = NextClaim(self._admission, outcome, room)
        self._review()

    def _start(self, job):
        self._admission.enter(job)
        sequence = self._queue.sequences.pop(job.claim.job_id)
        tell_caller, prompt = sequence.on_token, list(sequence.tokens)

        def on_token(sequence):
            if not job.started:
                job.own_tokens += len(prompt) - sequence.cached
                self._admission.mark_started(job, PromptInfo(0, prompt, sequence.cached))
            job.own_tokens, job.generated = job.own_tokens + 1, job.generated + 1
            if sequence.generated == sequence.wanted:
                job.buffer.complete()
                self._admission.leave(job)
                job.buffer.collect(write := writes.Write())
                assert self._queue.call(writes.write(write)) == {}
            tell_caller(sequence)

        sequence.rank = 2 * PRIORITIES.index(job.claim.priority) - job.ahead
        sequence.on_token = on_token
        self._engine.add(sequence)
