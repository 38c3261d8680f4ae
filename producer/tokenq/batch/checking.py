"""Turns a row into the request that it stands for, or says what is wrong with it."""

from typing import Any

from pydantic import ValidationError

from tokenq.batch import openai
from tokenq.batch.options import JOB_ONLY, Options
from tokenq.batch.rendering import Layout
from tokenq.batch.rows import Row
from tokenq_schemas.errors import InvalidRequest, describe
from tokenq_schemas.requests import (
    EmbeddingRequest,
    GenerationRequest,
    Kind,
    Request,
    parse_request,
)
from tokenq_schemas.settings import Settings
from tokenq_store.redis.submission import RowMaker


class Checker:
    def __init__(self, options: Options, layout: Layout) -> None:
        self._layout = layout
        self._make_row = RowMaker(Settings.model_construct())
        self._defaults: dict[Kind, dict[str, Any]] = {
            "generate": options.defaults_for(GenerationRequest),
            "embed": options.defaults_for(EmbeddingRequest),
        }

    def request_of(self, row: Row) -> Request | None:
        """Sets the row's `request`, or else its `problem`."""
        try:
            return None if row.problem else self._accept(row)
        except ValidationError as error:
            row.problem = describe(error)
        except InvalidRequest as error:
            row.problem = str(error)
        return None

    def _parse(self, row: Row) -> Request:
        if self._layout.shape == "openai":
            return openai.request_of(row, self._defaults)
        # A data frame with gaps is exported with null in each, and 5.0 for the 5s between them.
        given = {
            name: int(value) if type(value) is float and value.is_integer() else value
            for name, value in row.fields.items()
            if value is not None
        }
        return parse_request(self._defaults["embed" if "input" in given else "generate"] | given)

    def _accept(self, row: Row) -> Request:
        request = self._parse(row)
        for name in JOB_ONLY:
            if getattr(request, name):
                raise InvalidRequest(f"{name}: not for a row of a batch, which has a custom_id")
        self._layout.check_fits(request)
        row.request = self._make_row(request).request
        return request
