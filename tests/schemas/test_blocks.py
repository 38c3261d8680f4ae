from hypothesis import given
from hypothesis import strategies as st

from tokenq_schemas.blocks import Blocks, blocks_of
from tokenq_schemas.folding import fold
from tokenq_schemas.output import ChoiceOutput

ARGUMENTS = ['{"a": "}"}', "{}", '{"cut": ']


def delta(text="", **extras):
    return {"index": 0, "text": text, "token_ids": [], **extras}


def call(index, arguments, name=None):
    return {"index": index, "id": name, "function": {"name": name, "arguments": arguments}}


def changes_of(deltas):
    blocks = Blocks()
    changes = [change for one in deltas for change in blocks.add(ChoiceOutput(**one))]
    return changes, changes + blocks.close(), blocks.all


def test_each_block_streams_as_it_comes_and_blanks_beside_calls_are_dropped():
    early, changes, _ = changes_of(
        [
            delta(reasoning="Hm"),
            delta("\n"),
            delta("Let me"),
            delta(" look", tool_calls=[call(0, "{", "f")]),
            delta("\n", tool_calls=[call(0, "}"), call(1, "{}", "g")]),
        ]
    )
    assert [(word, block.index, piece) for word, block, piece in changes] == [
        *[("start", 0, ""), ("grow", 0, "Hm"), ("stop", 0, "")],
        *[("start", 1, ""), ("grow", 1, "\nLet me"), ("grow", 1, " look"), ("stop", 1, "")],
        *[("start", 2, ""), ("grow", 2, "{"), ("grow", 2, "}"), ("stop", 2, "")],
        *[("start", 3, ""), ("grow", 3, "{}"), ("stop", 3, "")],
    ]
    assert early == changes[:-1]


def test_an_answer_of_blanks_alone_keeps_them():
    assert [block.text for block in blocks_of(ChoiceOutput(**delta(" \n")))] == [" \n"]


@given(st.lists(st.sampled_from(["text", " ", "reasoning", 0, 1, 2]), max_size=30))
def test_in_any_order_blocks_never_overlap_and_lose_nothing(order):
    deltas, sent = [], dict.fromkeys(range(3), 0)
    for what in order:
        if isinstance(what, str):
            deltas.append(delta(reasoning="r") if what == "reasoning" else delta(what))
        elif piece := ARGUMENTS[what][sent[what] : sent[what] + 3]:
            deltas.append(delta(tool_calls=[call(what, piece, None if sent[what] else f"f{what}")]))
            sent[what] += 3
    _, changes, blocks = changes_of(deltas)
    assert changes == [
        change
        for block in blocks
        for change in [
            ("start", block, ""),
            *[("grow", block, piece) for piece in block.pieces],
            ("stop", block, ""),
        ]
    ]

    [whole] = fold(deltas) or [delta()]
    text, reasoning = (
        "".join(block.text for block in blocks if block.kind == kind)
        for kind in ("text", "reasoning")
    )
    assert reasoning == whole.get("reasoning", "")
    if any(sent.values()):
        assert text.rstrip() == whole["text"].rstrip()
    else:
        assert text == whole["text"]
    assert sorted((block.call.id, block.text) for block in blocks if block.call) == [
        (f"f{index}", ARGUMENTS[index][:length]) for index, length in sent.items() if length
    ]
