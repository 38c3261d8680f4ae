"""`python -m tests.chaos.endpoint PORT FILE`: a webhook endpoint that can be killed.

It adds each webhook to the file before it answers.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

from tests.support.webhooks import Receiver


class _Journal:
    def __init__(self, path):
        self._file = Path(path).open("ab", buffering=0)  # noqa: SIM115

    def append(self, seen):
        line = [seen.payload["data"]["job_id"], seen.id, seen.payload["type"]]
        self._file.write(f"{json.dumps(line)}\n".encode())


class _Endpoint(Receiver):
    def __init__(self, port, path):
        self._port = int(port)
        super().__init__()
        self.requests = _Journal(path)

    def server_bind(self):
        self.server_address = "127.0.0.1", self._port
        super().server_bind()


def arrived(path):
    """The id and type of each webhook, by job."""
    found = defaultdict(list)
    for line in path.read_text().split("\n")[:-1]:
        job_id, *webhook = json.loads(line)
        found[job_id].append(tuple(webhook))
    return found


if __name__ == "__main__":
    _Endpoint(*sys.argv[1:]).serve_forever()
