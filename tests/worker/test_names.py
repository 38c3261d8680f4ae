"""A name means one model, whether it is the model's own, a served name or an adapter's."""

import pytest

from tests.support.command import run
from tests.support.outages import complaints
from tokenq import InvalidRequest

pytestmark = pytest.mark.slow


def names(stack):
    return {model.name: model.aliases for model in stack.client.models()}


def refusal(worker):
    assert worker.wait(60) == 1
    assert '"ready"' not in worker.log
    [complaint] = complaints(worker)
    return complaint["event"]


def test_a_worker_whose_name_is_taken_refuses_to_start(stack):
    stack.worker("--alias", "chat", model="old")
    same_alias = stack.worker("--alias", "free", "--alias", "chat", model="new", wait=False)
    alias_is_a_model = stack.worker("--alias", "old", model="newer", wait=False)
    model_is_an_alias = stack.worker("--load", "600", model="chat", wait=False)
    assert "`tokenq register new --alias chat`" in refusal(same_alias)
    assert "newer cannot also be called old, which is a model" in refusal(alias_is_a_model)
    assert "chat is already a name of the model old" in refusal(model_is_an_alias)
    assert names(stack) == {"old": ["chat"]}
    stack.worker("--alias", "chat", model="old")


def test_a_name_moves_while_the_old_model_is_still_up(stack):
    old = stack.worker("--alias", "chat", "--slots", "1", model="old", lease=2)
    blocker = stack.client.submit(prompt="a", model="old", max_tokens=10**6)
    next(blocker.stream())
    earlier = stack.client.submit(prompt="a", model="chat")
    assert run(stack, "register", "new", "--alias", "chat").code == 0
    later = stack.client.submit_many([{"prompt": "a", "model": "chat"}] * 10)
    old.wait_for(lambda: "go to another model" in old.log)
    blocker.cancel()
    assert earlier.result(timeout=60).status == "completed"
    stack.worker("--alias", "chat", model="new")
    assert {result.status for result in stack.client.results(later, timeout=60)} == {"completed"}
    assert {m.name: m.counts["completed"] for m in stack.client.models()} == {"new": 10, "old": 1}
    assert names(stack) == {"new": ["chat"], "old": []}


def test_a_name_is_free_once_its_model_is_forgotten(connect, stack):
    client = connect(stack)
    client.register_model("old", aliases=["chat"])
    with pytest.raises(InvalidRequest, match="tokenq forget old"):
        client.register_model("chat")
    with pytest.raises(InvalidRequest, match="tokenq forget old"):
        client.register_model("new", aliases=["old"])
    client.forget_model("old")
    client.register_model("new", aliases=["old"])
    client.register_model("chat")
    assert names(stack) == {"chat": [], "new": ["old"]}
