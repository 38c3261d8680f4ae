"""The cells of a table. Each is a JSON value or `Typed`."""

from dataclasses import dataclass
from typing import Any, Literal

from pydantic_core import to_json


@dataclass(slots=True)
class Typed:
    """A cell of which JSON cannot say everything."""

    value: Any
    """As people read it, for prompts and for outputs of another format."""
    exact: Any
    """As its own format stores it."""
    kind: Literal["date", "datetime", "time", "decimal"] | None = None
    """What `value` spells. Dates and times are in ISO 8601."""
    number_format: str | None = None
    """In a workbook."""


def plain(cell: Any) -> Any:
    return cell.value if type(cell) is Typed else cell


def exact(cell: Any) -> Any:
    return cell.exact if type(cell) is Typed else cell


def text_of(cell: Any) -> str:
    value = plain(cell)
    if isinstance(value, str):
        return value
    return "" if value is None else to_json(value).decode()


def whole(value: Any) -> Any:
    """A data frame with gaps has NaN in each, and 5.0 for the 5s between them."""
    if type(value) is not float:
        return value
    return None if value != value else int(value) if value.is_integer() else value


def distinct(columns: list[str]) -> list[str]:
    """A name that is taken becomes name_2, name_3, ..."""
    names: dict[str, None] = {}
    counts: dict[str, int] = {}
    for column in columns:
        name = column
        while name in names:
            counts[column] = counts.get(column, 1) + 1
            name = f"{column}_{counts[column]}"
        names[name] = None
    return list(names)
