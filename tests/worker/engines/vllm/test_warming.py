import pytest

from harness.models import CHAT_MODEL, TINY_FLAGS

pytestmark = pytest.mark.engine


def test_no_job_waits_for_the_compiler(stack, tmp_path):
    cache = tmp_path / "compiled"
    stack.real_worker(CHAT_MODEL, *TINY_FLAGS, environment={"TORCHINDUCTOR_CACHE_DIR": str(cache)})
    compiled = set(cache.rglob("*"))
    assert [path for path in compiled if path.suffix == ".so"]
    for fields in [
        {"logprobs": 5},
        {"logprobs": 0, "n": 33, "top_p": 0.5},
        {"prompt": "a " * 300, "prompt_logprobs": 3},
        {"use_beam_search": True, "n": 2},
        {"structured_outputs": {"regex": "a+"}, "seed": 1, "formatter": "json"},
    ]:
        stack.client.submit({"prompt": "Hi", "max_tokens": 2} | fields).result(120)
    assert set(cache.rglob("*")) == compiled
