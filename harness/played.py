"""Workers whose part the caller plays, one script call at a time."""

from tokenq_schemas.fleet import WorkerReport
from tokenq_store.redis import workers, writes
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

    def end(self, claims, hand_back=None):
        """Completes them with no output, or hands them back for the given reason."""
        write = writes.Write()
        for claim in claims:
            buffer = EventBuffer(claim, bool)
            buffer.hand_back(hand_back) if hand_back else buffer.complete()
            buffer.collect(write)
        assert not claims or self.store.run(writes.write(write)) == {}

    def close(self):
        self.store.close()
