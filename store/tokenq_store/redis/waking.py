"""How an archiver hears that a client has a question. The subscription also shows that it is up."""

import time
from contextlib import suppress

from redis import RedisError

from tokenq_store.redis.connection import Store

_RECONNECT_PAUSE = 0.05


class Waker:
    def __init__(self, store: Store) -> None:
        self._channel = store.keys.archivers(store.address.db)
        self._pubsub = store.redis.pubsub()

    def wait(self, seconds: float) -> None:
        """May return for no reason, as it does while Redis is away."""
        try:
            if not self._pubsub.subscribed:
                self._pubsub.subscribe(self._channel)
            while self._pubsub.get_message(timeout=seconds):
                seconds = 0
        except RedisError:
            with suppress(RedisError):
                self._pubsub.reset()
            time.sleep(_RECONNECT_PAUSE)
