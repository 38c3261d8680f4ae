"""Checks on a job's events."""

from tokenq_schemas.folding import fold


def check_stream(events, result):
    """Every event once and in order, one `done`, and deltas that join into the stored output."""
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert [event.type for event in events].count("done") == 1
    assert [event.type for event in events[1:]].count("started") == 0
    assert events[-1].status == result.status
    assert events[-1].error == result.error
    if result.status != "cancelled":
        joined = fold(event.model_dump(exclude_unset=True) for event in events)
        assert [(c["text"], c["token_ids"]) for c in joined if c["token_ids"]] == [
            (choice.text, choice.token_ids) for choice in result.choices if choice.token_ids
        ]


def text_of(events, index=0):
    return "".join(e.text for e in events if e.type == "delta" and e.index == index)


def take_tokens(stream, count):
    """Reads from an open stream until it has given this many tokens."""
    events = []
    while sum(len(e.token_ids) for e in events if e.type == "delta") < count:
        events.append(next(stream))
    return events
