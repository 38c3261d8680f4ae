"""The process of a detached batch. It inherits the lock, and reads its settings from stdin."""

import sys

from pydantic_core import from_json

from tokenq.batch.control import Batch
from tokenq.client import Client

if __name__ == "__main__":
    Batch(sys.argv[1], Client(**from_json(sys.stdin.read())))._drive()
