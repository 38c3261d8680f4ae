"""Chats with images, on a model that sees. Each new image takes two cores about a second."""

import httpx
import pytest
import pytest_asyncio
from anyio import to_process
from PIL import ExifTags, Image

from harness.images import about, data_url, picture, saved
from harness.models import VISION_FLAGS, VISION_MODEL
from harness.vllm_serve import vllm_serve
from tests.support.cuts import check_every_cut, folded, run
from tokenq_schemas.errors import InvalidRequest
from tokenq_worker.engine import load

pytestmark = [pytest.mark.engine, pytest.mark.asyncio(loop_scope="module")]

EXIF = Image.Exif()
EXIF[ExifTags.Base.Orientation] = 6
PLAIN = data_url(saved(picture()))
PHOTO = data_url(saved(picture(1), "JPEG", exif=EXIF), "image/jpeg")
GREEDY = {"temperature": 0, "max_tokens": 6}
LATER = [{"role": "assistant", "content": "Boxes."}, *about(PHOTO, text="And in this one?")]
CHATS = {"one image": about(PLAIN), "a second turn": about(PLAIN) + LATER}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def first_user():
    """anyio kills its children when their first user ends, which must not be the warm-up."""
    await to_process.run_sync(int)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def loaded(first_user):
    from vllm import envs

    envs.disable_envs_cache()  # of an engine that this process had before
    with vllm_serve(VISION_MODEL, VISION_FLAGS, wait=False) as server:
        engine = await load(VISION_MODEL, VISION_FLAGS)
        server.wait()
        with httpx.Client(base_url=server.url, timeout=120, trust_env=False) as http:
            ask = GREEDY | {"logprobs": True, "return_token_ids": True}
            expected = {
                name: http.post("/v1/chat/completions", json=ask | {"messages": chat}).json()
                for name, chat in CHATS.items()
            }
    yield engine, expected
    await engine.close()


@pytest.fixture
def engine(loaded):
    return loaded[0]


@pytest.mark.parametrize("name", CHATS)
async def test_the_answer_is_that_of_vllm_serve(loaded, name):
    engine, expected = loaded[0], loaded[1][name]
    steps = await run(engine, GREEDY | {"messages": CHATS[name], "logprobs": True})
    (ours,), (theirs,) = folded(steps), expected["choices"]
    assert (ours["text"], ours["token_ids"]) == (theirs["message"]["content"], theirs["token_ids"])
    assert [entry["logprob"] for entry in ours["logprobs"]] == [
        pytest.approx(entry["logprob"], abs=1e-3) for entry in theirs["logprobs"]["content"]
    ]
    usage = expected["usage"]
    assert list(steps[0].prompt.token_ids) == expected["prompt_token_ids"]
    assert len(steps[0].prompt.token_ids) == usage["prompt_tokens"]
    assert len(ours["token_ids"]) == usage["completion_tokens"]
    (count,) = await run(engine, {"messages": CHATS[name], "count_only": True})
    assert count.extras["num_input_tokens"] == usage["prompt_tokens"]


async def test_it_goes_on_from_every_cut(engine):
    fields = {"temperature": 0.9, "seed": 3, "max_tokens": 4, "logprobs": 1, "ignore_eos": True}
    await check_every_cut(engine, messages=about(PLAIN), **fields)


async def test_caches_are_shared_by_the_same_image_and_salt_only(engine, monkeypatch):
    backend, keys, hits = engine._backend, [], []
    send = backend.run

    def spy(core):
        keys.append(core.mm_features[0].identifier)  # in the processor's and the encoder's cache
        return send(core)

    monkeypatch.setattr(backend, "run", spy)
    for url, salt in [(PLAIN, "ann"), (PLAIN, "ann"), (PLAIN, "bob"), (PHOTO, "ann")]:
        fields = {"messages": about(url, text="Look. " * 40), "max_tokens": 1, "cache_salt": salt}
        hits.append((await run(engine, fields))[0].prompt.cached_tokens > 0)
    assert hits == [False, True, False, False]
    assert [keys.index(key) for key in keys] == [0, 0, 2, 3]


async def test_an_image_works_after_a_job_with_it_was_refused(engine):
    chat = about(data_url(saved(picture(2))))
    with pytest.raises(InvalidRequest, match="max_tokens=1000"):
        await run(engine, {"messages": chat, "max_tokens": 1000})
    steps = await run(engine, {"messages": chat, "max_tokens": 2, "n": 2, "use_beam_search": True})
    assert [len(choice["token_ids"]) for choice in folded(steps)] == [2, 2]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"messages": about(PLAIN, PHOTO[:-200])}, r"messages\.0\.content\.1: the image cannot"),
        ({"messages": about(*[PLAIN] * 200)}, r"messages\.0\.content\.15: .* tokens of images"),
        ({"messages": about(PLAIN), "truncate_prompt_tokens": 20}, "truncate_prompt_tokens: "),
        ({"messages": about(PLAIN), "truncate_prompt_tokens": 2}, "truncate_prompt_tokens: "),
    ],
)
async def test_what_it_cannot_take_is_refused(engine, fields, message):
    with pytest.raises(InvalidRequest, match=message):
        await run(engine, fields)
    assert engine.alive()


async def test_the_placeholder_in_a_text_harms_nothing(engine):
    for chat in (about(text="An <image> tag"), about(PLAIN, text="An <image> tag")):
        assert (await run(engine, {"messages": chat, "max_tokens": 1}))[-1].finish_reason
