"""How to turn a file's rows into requests."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from tokenq.batch.errors import BadFile
from tokenq_schemas.errors import describe
from tokenq_schemas.fields import STRICT
from tokenq_schemas.requests import EmbeddingRequest, GenerationRequest, Request

Format = Literal["jsonl", "csv", "text"]
_FORMATS: dict[str, Format] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    ".txt": "text",
}
_NOT_FOR: dict[Format, tuple[str, ...]] = {
    "jsonl": ("delimiter", "column", "template", "chat", "system", "embed"),
    "text": ("delimiter", "column", "template"),
    "csv": (),
}
CONTENT = ("prompt", "messages", "input")
# The batch names its jobs itself, and removes each from Redis as soon as it has the result.
JOB_ONLY = ("job_id", "idempotency_key", "webhook")


class Options(BaseModel):
    """Any other name is a request field, and a default for the rows that do not set it."""

    model_config = {**STRICT, "extra": "allow"}

    format: Format | None = None
    """Default: by the file's extension."""
    encoding: str = "utf-8"
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    """Default: the one of comma, semicolon, tab and bar that splits the header."""
    column: str | None = None
    """The column that holds the prompt. Default: `prompt`."""
    template: str | None = None
    """A prompt with `{column}` for each cell that goes into it."""
    chat: bool = False
    """Send each prompt as a user's message."""
    system: str | None = None
    """A system message to go before it. Implies `chat`."""
    embed: bool = False
    """Embed each prompt."""
    allow_bad_rows: bool = False
    """Write bad rows as failed, instead of refusing the file."""
    spreadsheet: bool = False
    """Write CSV with a byte-order mark and the input's delimiter, as Excel expects."""

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.column is not None and self.template is not None:
            raise ValueError("give only one of column and template")
        if self.embed and (self.chat or self.system is not None):
            raise ValueError("embed does not go with chat or system")
        for name in self.defaults:
            if name in CONTENT or name in JOB_ONLY:
                raise ValueError(f"{name} cannot be a default for all rows")
            if name not in GenerationRequest.model_fields | EmbeddingRequest.model_fields:
                raise ValueError(f"{name}: unknown field")
        if not isinstance(self.defaults.get("model", ""), str):
            raise ValueError("model: must be a string")
        if self.delimiter in ('"', "\n", "\r"):
            raise ValueError("delimiter: cannot be a quote or a line break")
        try:
            GenerationRequest.model_validate({"prompt": "?"} | self.defaults_for(GenerationRequest))
        except ValidationError as error:
            if error.errors()[0]["loc"]:  # whether fields go together depends on the row
                raise ValueError(describe(error)) from None
        return self

    @property
    def defaults(self) -> dict[str, Any]:
        given = {name: v for name, v in (self.model_extra or {}).items() if v is not None}
        return {"priority": "batch", "stream": False} | given

    def defaults_for(self, kind: type[Request]) -> dict[str, Any]:
        """Without `model`, which the ledger holds once for all rows."""
        names = kind.model_fields.keys() - {"model"}
        return {name: value for name, value in self.defaults.items() if name in names}

    def format_of(self, source: Path) -> Format:
        format = self.format or _FORMATS.get(source.suffix.lower())
        if format is None:
            raise BadFile(
                f"cannot tell from its name what {source} holds: save it as .jsonl, .csv or .txt,"
                " or give --format jsonl, csv or text"
            )
        for name in _NOT_FOR[format]:
            if getattr(self, name):
                raise BadFile(f"--{name} does not apply to {source}, which is read as {format}")
        return format

    def fields_for(self, prompt: str) -> dict[str, Any]:
        if self.embed:
            return {"input": prompt}
        if not self.chat and self.system is None:
            return {"prompt": prompt}
        system = [] if self.system is None else [{"role": "system", "content": self.system}]
        return {"messages": [*system, {"role": "user", "content": prompt}]}
