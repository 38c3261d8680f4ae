from hypothesis import given
from hypothesis import strategies as st

from harness.images import about
from tokenq_schemas.images import IMAGE_TOKENS
from tokenq_schemas.prefixes import BYTES_PER_TOKEN, prefix_hashes, prompt_bytes, shared_tokens
from tokenq_schemas.requests import parse_request


@given(st.binary(min_size=1, max_size=20), st.integers(0, 3000), st.binary(max_size=600))
def test_a_longer_prompt_extends_the_description(unit, repeats, tail):
    start = unit * repeats
    assert prefix_hashes(start + tail, "m").startswith(prefix_hashes(start, "m"))


def test_the_description_of_a_huge_prompt_is_short():
    assert len(prefix_hashes(b"x" * 8_000_000, "m")) < 1000


def test_the_key_order_of_a_message_does_not_matter():
    one = parse_request({"messages": [{"role": "user", "content": "Hi"}]})
    other = parse_request({"messages": [{"content": "Hi", "role": "user"}]})
    assert prompt_bytes(one) == prompt_bytes(other)


def test_an_image_counts_as_its_tokens_and_is_shared_only_whole():
    def prompt(data, text):
        return prompt_bytes(parse_request({"messages": about(data, text=text)}))

    photo, retouched = "A" * 10**6, "A" * 10**6 + "B"
    assert len(prompt(photo, "?")) == len(prompt("AAAA", "?"))
    assert 0 < len(prompt(photo, "?")) / BYTES_PER_TOKEN - IMAGE_TOKENS < 32
    first, second, other = (
        prefix_hashes(prompt(*chat), "m")
        for chat in ((photo, "Who?"), (photo, "Why?"), (retouched, "Who?"))
    )
    assert (shared_tokens(first, second), shared_tokens(first, other)) == (IMAGE_TOKENS, 0)
