"""What is published of a message, beside streaming parsers that fail in made-up ways."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tokenq_worker.engines.vllm.brackets import Brackets
from tokenq_worker.engines.vllm.draft import Call, Draft, Parsed

seeded = settings(max_examples=100, derandomize=True, deadline=None, database=None)
texts = st.text('ab {}[]"\\<\n', max_size=8)
values = st.recursive(
    texts | st.integers(),
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=5,
)
objects = st.dictionaries(texts, values, max_size=3)
sizes = st.integers(1, 5)


def split(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


def publish(parse, feeds, stream=True):
    """The pieces that go out as the output comes, and last the one that ends it."""
    draft = Draft(parse, {"f"}, stream_calls=stream, unmarked_calls=False)
    return [*(draft.add(*feed) for feed in feeds), draft.finish()]


def joined(pieces):
    arguments = "".join(call.arguments for piece in pieces for call in piece.calls)
    return "".join(p.reasoning for p in pieces), "".join(p.text for p in pieces), arguments


@seeded
@given(objects, texts, sizes)
def test_brackets_take_a_value_and_nothing_after_it(value, after, size):
    brackets, written = Brackets(), json.dumps(value)
    assert "".join(map(brackets.take, split(written + after, size))) == written
    assert brackets.closed


@seeded
@given(st.lists(st.tuples(texts, st.sampled_from([0, 1, 1, 2]))))
def test_text_is_whole_though_pieces_are_dropped_or_repeated(pieces):
    pieces = [("Hi", 1), *pieces]
    feeds = [(text, Parsed(text=text * times)) for text, times in pieces]
    published = publish(lambda output, _: Parsed(text=output), feeds)
    assert joined(published) == ("", "".join(text for text, _ in pieces), "")
    assert published[0].text == "Hi"


@seeded
@given(
    objects, sizes, st.integers(0, 30), st.sampled_from([(",", ":"), (", ", ": ")]), st.booleans()
)
def test_arguments_are_whole_though_the_parser_stops_or_overruns(value, size, stops, style, stream):
    whole = Parsed(calls=[Call(0, "id", "f", json.dumps(value))])
    parts = split(json.dumps(value, separators=style) + ', "more": {}}', size)
    feeds = [("<f>", Parsed(calls=[Call(0, "id", "f")]))]
    for at, part in enumerate(parts):
        feeds.append((part, Parsed(calls=[Call(0, arguments=part)] if at < stops else [])))
    published = publish(lambda *_: whole, feeds, stream)
    assert json.loads(joined(published)[2]) == value
    assert [call.name for piece in published for call in piece.calls if call.name] == ["f"]
    assert stream or published[-1] == whole


@seeded
@given(texts, texts, st.booleans(), st.booleans())
def test_no_word_is_lost_or_repeated_when_the_parsers_disagree(first, second, thinks, answers):
    first, second = f"x{first}", f"y{second}"

    def parse(output, with_reasoning):
        return Parsed(reasoning=output) if with_reasoning and not answers else Parsed(text=output)

    opening = Parsed(reasoning=first) if thinks else Parsed(text=first)
    reasoning, text, _ = joined(publish(parse, [(first, opening), (second, Parsed(text=second))]))
    assert (reasoning, text) == ((first, second) if thinks else ("", first + second))


def test_blank_arguments_become_an_empty_object():
    whole = Parsed(calls=[Call(0, "id", "f", "")])
    assert joined(publish(lambda *_: whole, [("<f>", whole)])) == ("", "", "{}")
