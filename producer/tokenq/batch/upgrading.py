"""Goes on with a batch of format 1, some of whose rows were read otherwise then.

Its fingerprint covers the wording of each bad row's problem, and which rows are bad has changed.
"""

from collections.abc import Iterator

from tokenq.batch.ledger import Ledger
from tokenq.batch.rows import Row


def catch_up(earlier: Ledger, staged: Ledger) -> None:
    """If they are the same batch, give `earlier` the other's fingerprint and its mended rows."""
    then, now = earlier.manifest, staged.manifest
    if then.format != 1 or then.fingerprint == now.fingerprint or then.output_digest:
        return
    if then.model not in (None, now.model) or then.layout.mark != now.layout.mark:
        return
    if then.layout.shape in ("table", "text") and then.layout.columns != now.layout.columns:
        return
    if not all(_may_be_same(old, new) for _, old, _, new in _by_line(earlier, staged)):
        return
    with earlier.changing() as manifest:
        manifest.fingerprint, manifest.model = now.fingerprint, now.model
        for number, old, staged_number, new in _by_line(earlier, staged):
            if old and new and new.request and not old.request:
                query = "SELECT head, request FROM rows WHERE number = ?"
                [values] = staged.db.execute(query, (staged_number,)).fetchall()
                earlier.db.execute(
                    "UPDATE rows SET head = ?, request = ?, problem = NULL WHERE number = ?",
                    (*values, number),
                )


def _may_be_same(old: Row | None, new: Row | None) -> bool:
    """A bad row has no request, and may stand for anything, as a JSON list's bracket does."""
    if old is None or new is None:
        return bool(old and not old.request)
    return not (old.request and new.request) or (
        (old.custom_id, old.request) == (new.custom_id, new.request)
        and old.kept in (None, new.kept)
    )


def _by_line(earlier: Ledger, staged: Ledger) -> Iterator[tuple[int, Row | None, int, Row | None]]:
    """The number and the row that each has for a line."""
    first = second = 1
    while True:
        old = earlier.row(first) if first <= earlier.manifest.status.total else None
        new = staged.row(second) if second <= staged.manifest.status.total else None
        if old and new and old.line != new.line:
            old, new = (old, None) if old.line < new.line else (None, new)
        if not (old or new):
            return
        yield first, old, second, new
        first, second = first + bool(old), second + bool(new)
