"""Scripts and workers compare prompts each in their own language."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenq_schemas.prefixes import prefix_hashes, shared_tokens
from tokenq_store.redis import scripts

BODY = "#!lua\n--include prefixes\nreturn tostring(shared_tokens(ARGV[2], ARGV[3]))"
sizes = st.integers(0, 3000) | st.integers(0, 300_000)


@pytest.fixture(scope="module")
def source():
    read = scripts._read
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scripts, "_read", lambda name: BODY if name == "compare" else read(name))
        return scripts.script("compare").source


@given(common=sizes, first=sizes, second=sizes)
def test_both_find_as_many_tokens_shared(redis_server, source, common, first, second):
    a, b = (prefix_hashes(b"." * common + own, "m") for own in (b"a" * first, b"b" * second))
    in_lua = float(redis_server.redis.eval(source, 0, "{}", a, b))
    assert in_lua == pytest.approx(shared_tokens(a, b))
