"""The archiver: `python -m tokenq_store.database [--replace]`."""

import sys

from tokenq_schemas.errors import TokenqError
from tokenq_store.database.archiver import serve
from tokenq_store.database.settings import ArchiverSettings

try:
    serve(ArchiverSettings(), replace="--replace" in sys.argv)
except TokenqError as error:
    sys.exit(f"error: {error}")
