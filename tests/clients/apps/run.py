"""`run.py APP MODEL [--force]` runs in the clients' environment, and prints what each use gave.

With `--force` the first turn of a tool loop must call the tool, which a small model would not. With
`--overflow`, an app that has that function also asks what is too long for the model.
"""

import asyncio
import importlib
import inspect
import json
import os
import sys
import traceback
from urllib.parse import urlsplit

import shared

GATEWAY = urlsplit(os.environ["OPENAI_BASE_URL"])
elsewhere = []


def keep_to_the_gateway(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        place = arguments[1] if event == "socket.connect" else arguments
        if place[0] not in (GATEWAY.hostname, GATEWAY.hostname.encode()) or (
            int(place[1]) != GATEWAY.port
        ):
            elsewhere.append(repr(place))
            raise PermissionError("only the gateway may be reached")


def outcome(loop, use):
    try:
        value = use()
        return loop.run(value) if inspect.iscoroutine(value) else value
    except Exception:
        return {"error": traceback.format_exc()}


if __name__ == "__main__":
    sys.addaudithook(keep_to_the_gateway)
    name, shared.MODEL, *flags = sys.argv[1:]
    shared.FORCE = "--force" in flags
    app = importlib.import_module(name)
    with asyncio.Runner() as loop:
        more = ["overflow"] if "--overflow" in flags and hasattr(app, "overflow") else []
        report = {use: outcome(loop, getattr(app, use)) for use in (*shared.USES, *more)}
    print(json.dumps(report | {"called": shared.called, "elsewhere": elsewhere}))
