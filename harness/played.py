"""Workers whose part the caller plays, one script call at a time."""

from tokenq_schemas.fleet import WorkerReport
from tokenq_store.redis import outputs, workers, writes
from tokenq_store.redis.claims import Claimer, Room
from tokenq_store.redis.connection import Store
from tokenq_worker.jobs.event_buffer import EventBuffer


class PlayedFleet:
    def __init__(self, client, model="m", max_crashes=5):
        self.client, self.model, self.claimers = client, model, {}
        self.store = Store(client.settings, lease=3600, max_crashes=max_crashes)
        client.register_model(model)

    def join(self, name, offers=None):
        """Makes a worker known. It gets jobs routed to it from its first claim on."""
        about = {"pid": 0, "started_at": 0, "jobs": 0, "slots": 0, "tokens_per_second": 0}
        report = WorkerReport(name=name, phase="ready", **about)
        self.store.run(workers.heartbeat(self.model, report, offers or workers.Offers(), ()))
        self.claimers[name] = Claimer(self.model, name)

    def claim(self, name, room=None):
        self.store.redis.delete(self.store.keys.wake(name))
        return self.store.run(self.claimers[name].claim(room or Room()))

    def start(self, name="played", **room):
        """An event buffer for each job of one claim, by a worker that need not have joined."""
        claims = self.store.run(Claimer(self.model, name).claim(Room(**room))).claims
        return [EventBuffer(claim, bool) for claim in claims]

    def write_once(self, *buffers):
        """Returns the writes that Redis refused."""
        write = writes.Write()
        for buffer in buffers:
            buffer.collect(write)
        return self.store.run(writes.write(write))

    def write(self, *buffers):
        while buffers:
            assert self.write_once(*buffers) == {}
            buffers = [buffer for buffer in buffers if not buffer.all_collected]

    def end(self, claims, hand_back=None):
        """Completes them with no output, or hands them back for the given reason."""
        buffers = [EventBuffer(claim, bool) for claim in claims]
        for buffer in buffers:
            buffer.hand_back(hand_back) if hand_back else buffer.complete()
        self.write(*buffers)

    def drain(self, delta, prompt_tokens=32):
        """Completes every waiting job with this output."""
        while buffers := self.start():
            for buffer in buffers:
                buffer.progress.prompts["0"] = prompt_tokens, 0
                buffer.note_progress()
                buffer.add(dict(delta))
                buffer.complete()
            self.write(*buffers)

    def fold(self):
        """How many outputs there were to fold."""
        return len(list(iter(lambda: self.store.run(outputs.fold_next()), False)))

    def close(self):
        self.store.close()
