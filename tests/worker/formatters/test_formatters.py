import json

import pytest

from harness.processes import ROOT
from tokenq import JobFailed
from tokenq_worker.engines.fake import expected_ids, expected_text

ENGINES = ["served", pytest.param("real_stack", marks=pytest.mark.engine)]


def formatted(client, **fields):
    """The result, having checked that its string is the join of the published ones."""
    job = client.submit(**{"prompt": 'Say "hi"\n', "max_tokens": 8, "temperature": 0} | fields)
    pieces = [event.formatted or "" for event in job.stream() if event.type == "delta"]
    assert "".join(pieces) == job.result().formatted
    return job.result()


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("fixture", ENGINES)
def test_the_built_in_shapes(request, fixture, stream):
    client = request.getfixturevalue(fixture).client
    result = formatted(client, formatter="json", stream=stream)
    assert json.loads(result.formatted) == {"generated_text": result.text}

    result = formatted(client, formatter="json", stream=stream, outputs=["logprobs"])
    choice, details = result.choices[0], json.loads(result.formatted)["details"]
    tokens = [{"id": e.id, "text": e.text, "log_prob": e.logprob} for e in choice.logprobs]
    assert (details["inputs"], details["tokens"]) == ('Say "hi"\n', tokens)
    assert (details["finish_reason"], details["generated_tokens"]) == ("length", 8)

    result = formatted(client, formatter="jsonlines", stream=stream)
    lines = [json.loads(line) for line in result.formatted.removesuffix("\n").split("\n")]
    assert [line["token"]["id"] for line in lines] == result.choices[0].token_ids
    assert [line.get("generated_text") for line in lines] == [None] * 7 + [result.text]

    events = formatted(client, formatter="sse", stream=stream).formatted.split("\n\n")
    assert [event[:15] for event in events] == ['data: {"token":'] * 8 + [""]


@pytest.mark.parametrize("fixture", ENGINES)
def test_json_is_whole_with_echo_and_with_no_tokens(request, fixture):
    client = request.getfixturevalue(fixture).client
    result = formatted(client, formatter="json", echo=True)
    assert 'Say "hi"\n' + json.loads(result.formatted)["generated_text"] == result.text
    result = formatted(client, formatter="json", max_tokens=0, echo=True)
    assert json.loads(result.formatted) == {"generated_text": ""}


def test_a_users_formatter_sees_every_choice(served):
    result = formatted(served.client, prompt="a", formatter="marks", n=2, max_tokens=2)
    (a, b), (c, d) = expected_ids("a", 2, 0), expected_ids("a", 2, 1)
    assert result.formatted == f"<0:^{a}><1:^{c}><0:{b}$><1:{d}$>."


@pytest.mark.parametrize(
    ("name", "code"),
    [("raises", "formatter_error"), ("not_text", "formatter_error"), ("nope", "invalid_request")],
)
def test_a_bad_formatter_fails_its_own_job_only(served, name, code):
    good, bad = served.client.submit_many([{"prompt": "a"}, {"prompt": "a", "formatter": name}])
    with pytest.raises(JobFailed) as caught:
        bad.result()
    assert caught.value.result.error.code == code
    assert (good.result().text, good.result().formatted) == (expected_text("a"), None)


@pytest.mark.slow
def test_an_adapter_has_a_default_from_an_entry_point(stack, tmp_path):
    plugin = tmp_path / "plugin-1.dist-info"
    plugin.mkdir()
    (plugin / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1\n")
    (plugin / "entry_points.txt").write_text("[tokenq.formatters]\nx = tests.support.formatters\n")
    installed, defaults = {"PYTHONPATH": f"{ROOT}:{tmp_path}"}, {"adapter": "marks"}
    stack.worker("--alias", "adapter", environment=installed, default_formatters=defaults)
    assert stack.client.submit(prompt="a", model="adapter").result().formatted.startswith("<0:^")
    assert stack.new_client(model="adapter").submit(prompt="a").result().formatted
    assert stack.client.submit(prompt="a").result().formatted is None
