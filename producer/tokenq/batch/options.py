"""How to turn a file's rows into requests."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError, model_validator

from tokenq.batch.errors import BadFile
from tokenq_schemas.errors import describe
from tokenq_schemas.fields import STRICT
from tokenq_schemas.requests import EmbeddingRequest, GenerationRequest, Request
from tokenq_schemas.structured import Schema

Format = Literal["jsonl", "csv", "text", "parquet", "excel"]
FORMATS: dict[str, Format] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
    ".txt": "text",
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm"), "excel"),
}
GZIP = (".gz", ".gzip")
OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
_NOT_FOR: dict[Format, tuple[str, ...]] = {
    "jsonl": ("delimiter", "quotes", "sheet"),
    "text": ("delimiter", "quotes", "sheet", "column", "template"),
    "csv": ("sheet",),
    "parquet": ("delimiter", "quotes", "sheet"),
    "excel": ("delimiter", "quotes"),
}
REQUEST_FIELDS = frozenset(
    {*GenerationRequest.model_fields, *EmbeddingRequest.model_fields} - {"kind"}
)
CONTENT = ("prompt", "messages", "input")
# The batch names its jobs itself, and removes each from Redis as soon as it has the result.
JOB_ONLY = ("job_id", "idempotency_key", "webhook")


def suffix_of(path: Path) -> str:
    """The extension that gives the format, which is the one before any `.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in GZIP else path).suffix.lower()


class Options(BaseModel):
    """Any other name is a request field, and a default for the rows that do not set it."""

    model_config = {**STRICT, "extra": "allow"}

    format: Format | None = None
    """Default: by the file's extension."""
    encoding: str = "utf-8"
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    """Default: the one of comma, semicolon, tab and bar that splits the header."""
    quotes: Literal["csv", "literal"] | None = None
    """Whether quotes enclose cells, or are plain text. Default: `csv`, unless that is in doubt."""
    sheet: str | None = None
    """Default: the one that has the prompt's column."""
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
    answer_schema: Schema | None = Field(default=None, alias="schema")
    """A JSON schema or a pydantic class for each answer. Each of its fields gets a column."""
    override_model: bool = False
    """Run each row on the default model, whichever the row names."""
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
        constrained = {"response_format", "structured_outputs"} & (self.model_extra or {}).keys()
        if self.answer_schema is not None and (self.embed or constrained):
            raise ValueError("schema does not go with embed, response_format or structured_outputs")
        for name in self.defaults:
            if name in CONTENT or name in JOB_ONLY:
                raise ValueError(f"{name} cannot be a default for all rows")
            if name not in REQUEST_FIELDS:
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
        if self.answer_schema is not None:
            given["structured_outputs"] = {"json": self.answer_schema}
        return {"priority": "batch", "stream": False} | given

    def defaults_for(self, kind: type[Request]) -> dict[str, Any]:
        """Without `model`, which the ledger holds once for all rows."""
        names = kind.model_fields.keys() - {"model"}
        return {name: value for name, value in self.defaults.items() if name in names}

    def format_of(self, source: Path) -> Format:
        suffix = suffix_of(source)
        format = self.format or FORMATS.get(suffix)
        if format is None and suffix in OTHER_WORKBOOKS:
            raise BadFile(f"cannot read {suffix} files: save {source} as .xlsx or .csv")
        if format is None:
            raise BadFile(
                f"cannot tell from its name what {source} holds: name it .jsonl, .json, .csv, .txt,"
                " .parquet or .xlsx, or give --format jsonl, csv, text, parquet or excel"
            )
        if not self.format and format == "text" and any(map(self._has, _NOT_FOR["text"])):
            format = "csv"
        self.refuse(_NOT_FOR[format], source, format)
        return format

    def refuse(self, names: tuple[str, ...], source: Path, format: str) -> None:
        for name in filter(self._has, names):
            raise BadFile(f"--{name} does not apply to {source}, which is read as {format}")

    def _has(self, name: str) -> bool:
        return bool(getattr(self, name))

    def fields_for(self, prompt: Any) -> dict[str, Any]:
        """For text, a chat's messages, or anything else that a request takes as its prompt."""
        if self.embed:
            return {"input": prompt}
        if type(prompt) is list and type(prompt[0]) is dict:
            messages = prompt
        elif self.chat or self.system is not None:
            messages = [{"role": "user", "content": prompt}]
        else:
            return {"prompt": prompt}
        if self.system is None or messages[0].get("role") in ("system", "developer"):
            return {"messages": messages}
        return {"messages": [{"role": "system", "content": self.system}, *messages]}
