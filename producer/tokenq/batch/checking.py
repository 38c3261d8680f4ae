"""Turns a row into the request that it stands for, or says what is wrong with it."""

from pydantic import ValidationError

from tokenq.batch import openai
from tokenq.batch.formats.cells import whole
from tokenq.batch.formats.objects import AS_DATA
from tokenq.batch.options import JOB_ONLY, Options
from tokenq.batch.rendering import Layout
from tokenq.batch.rows import Row
from tokenq_schemas.errors import InvalidRequest, describe
from tokenq_schemas.requests import REQUESTS, Request, kind_in, parse_request
from tokenq_schemas.settings import Settings
from tokenq_store.redis.submission import RowMaker

_OFTEN_DATA = [(name,) for name in ("input", "metadata", "outputs", "priority", "seed", "tools")]


class Checker:
    def __init__(self, options: Options, layout: Layout) -> None:
        self._layout, self._count = layout, 0
        self._make_row = RowMaker(Settings.model_construct())
        self._defaults = {kind: options.defaults_for(model) for kind, model in REQUESTS.items()}

    def request_of(self, row: Row) -> Request | None:
        """Sets the row's `request`, or else its `problem`. For each row of a file, in turn."""
        self._count += 1
        self._layout.keep(row, self._count)
        try:
            return None if row.problem else self._accept(row)
        except ValidationError as error:
            row.problem = describe(error)
            if self._layout.shape == "objects" and error.errors()[0]["loc"][:1] in _OFTEN_DATA:
                row.problem += f"; {AS_DATA}"
        except InvalidRequest as error:
            row.problem = str(error)
        return None

    def _parse(self, row: Row) -> Request:
        if self._layout.shape == "openai":
            return openai.request_of(row, self._defaults)
        given = {name: v for name, value in row.fields.items() if (v := whole(value)) is not None}
        return parse_request(self._defaults[kind_in(given)] | given)

    def _accept(self, row: Row) -> Request:
        request = self._parse(row)
        for name in JOB_ONLY:
            if getattr(request, name):
                raise InvalidRequest(f"{name}: not for a row of a batch, which has a custom_id")
        for at, message in enumerate(getattr(request, "messages", None) or ()):
            # A gap in a table becomes null, and the model would answer an empty message.
            if message.get("content") is None and message["role"] != "assistant":
                raise InvalidRequest(f"messages.{at}.content: is null or missing")
        self._layout.check_fits(request)
        row.request = self._make_row(request).request
        return request
