from hypothesis import given
from hypothesis import strategies as st

from tokenq_schemas.folding import fold

pieces = st.fixed_dictionaries(
    {"index": st.integers(0, 1), "function": st.fixed_dictionaries({"arguments": st.text("ab")})}
)
deltas = st.fixed_dictionaries(
    {"index": st.integers(0, 2), "text": st.text("ab"), "token_ids": st.lists(st.integers(0, 9))},
    optional={
        "reasoning": st.text("ab"),
        "formatted": st.text("ab"),
        "num_output_tokens": st.integers(0, 9),
        "cumulative_logprob": st.integers(-9, 0),
        "tool_calls": st.lists(pieces, min_size=1, max_size=2),
    },
)


def settled(events):
    """Doubled first, so that the tool calls of a lone delta are merged too."""
    blanks = [{"index": index, "text": "", "token_ids": []} for index in range(3)]
    return fold([*events, *blanks])


@given(st.lists(deltas, max_size=8), st.data())
def test_merging_some_deltas_early_changes_nothing(events, data):
    cut = data.draw(st.integers(0, len(events)))
    assert settled(fold(events[:cut]) + fold(events[cut:])) == settled(events)


@given(st.lists(deltas, max_size=8))
def test_text_joins_in_order(events):
    for choice in fold(events):
        assert choice["text"] == "".join(e["text"] for e in events if e["index"] == choice["index"])


def test_a_reset_discards_its_choice_only():
    delta = {"type": "delta", "token_ids": [1]}
    events = [
        delta | {"index": 0, "text": "old"},
        delta | {"index": 1, "text": "kept"},
        {"type": "reset", "index": 0},
        delta | {"index": 0, "text": "new"},
    ]
    assert [choice["text"] for choice in fold(events)] == ["new", "kept"]
