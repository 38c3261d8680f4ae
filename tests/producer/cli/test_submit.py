import json

import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st

from tests.support.command import run
from tokenq.cli import inputs
from tokenq_worker.engines.fake import expected_text, expected_vector

_SCALARS = st.none() | st.integers() | st.text('a=@-[{"é\n ')
USER = {"role": "user", "content": "hi"}
SYSTEM = {"role": "system", "content": "be brief"}


@pytest.fixture
def queued(stack):
    """Submits with no worker up, and gives the requests as Redis holds them."""
    stack.client.register_model("m")

    def queued(*arguments, stdin=None):
        ran = run(stack, "submit", *arguments, stdin=stdin)
        assert ran.code == 0, ran
        with redis.Redis.from_url(stack.url) as server:
            keys = (f"{stack.prefix}:job:{job_id}" for job_id in ran.out.split())
            return [json.loads(server.hget(key, "request")) for key in keys]

    return queued


@pytest.mark.parametrize(
    ("arguments", "fields"),
    [
        (["hi"], {"prompt": "hi"}),
        (["--token-ids", "[1, 2,3]"], {"prompt": [1, 2, 3]}),
        (["--token-ids", "1 2", "--embed"], {"input": [1, 2]}),
        (["--embed", "hi"], {"input": "hi"}),
        (["--rerank", "q", "a\n\nb"], {"kind": "rerank", "query": "q", "documents": ["a", "b"]}),
        (["--chat", "hi"], {"messages": [USER]}),
        (["--system", "be brief", "hi"], {"messages": [SYSTEM, USER]}),
        (["--message", "system=be brief", "--message", "user=hi"], {"messages": [SYSTEM, USER]}),
        (["--message", "user=hi", "hi"], {"messages": [USER, USER]}),
        (["--set", 'prompt=["a", "b"]'], {"prompt": ["a", "b"]}),
    ],
)
def test_each_way_to_give_the_text(queued, arguments, fields):
    assert queued(*arguments) == [fields]


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        ("--max-tokens 0 --temperature 0 --seed 0", {"max_tokens": 0, "temperature": 0, "seed": 0}),
        ("--top-p 0.5 --top-k 3 -n 2", {"top_p": 0.5, "top_k": 3, "n": 2}),
        ("--stop a --stop 5 --ignore-eos", {"stop": ["a", "5"], "ignore_eos": True}),
        ("--echo --logprobs 0 --formatter sse", {"echo": True, "logprobs": 0, "formatter": "sse"}),
        ("--output finish_reason", {"outputs": ["finish_reason"]}),
        ("--priority batch --timeout 60", {"priority": "batch", "timeout": 60}),
        ("--regex [0-9]+", {"structured_outputs": {"regex": "[0-9]+"}}),
        ("--choice a --choice b", {"structured_outputs": {"choice": ["a", "b"]}}),
        ("--set best-of=2 --set cache_salt=a=b", {"best_of": 2, "cache_salt": "a=b"}),
        ('--set stream=false --set stop="5"', {"stream": False, "stop": "5"}),
    ],
)
def test_flags_become_fields(queued, flags, fields):
    assert queued("hi", *flags.split()) == [{"prompt": "hi", **fields}]


def test_values_from_files(queued, tmp_path):
    path = tmp_path / "value.json"
    path.write_text('{"type": "integer"}')
    [request] = queued("hi", "--schema", path, "--set", f"metadata=@{path}")
    assert request["structured_outputs"] == {"json": {"type": "integer"}}
    assert queued("hi", "--schema", "-", stdin=path.read_text())[0].items() <= request.items()


@pytest.mark.parametrize("saved", ["a\né", "a\né\n", "\ufeffa\r\né\r\n"])
def test_standard_input_however_it_was_saved(queued, saved):
    assert queued(stdin=saved) == queued("-", stdin=saved) == [{"prompt": "a\né"}]
    assert queued("--lines", stdin=saved + "\n\n") == [{"prompt": "a"}, {"prompt": "é"}]


@pytest.mark.parametrize(
    "saved",
    [
        '{"prompt": "a", "seed": 1}\n{"prompt": "b"}',
        '\ufeff{"prompt": "a"}\r\n\r\n{"prompt": "b"}\r\n',
        json.dumps([{"prompt": "a"}, {"prompt": "b"}], indent=2),
    ],
)
def test_many_requests_with_flags_laid_over_them(queued, saved):
    requests = queued("--request", "-", "--seed", 7, stdin=saved)
    assert requests == [{"prompt": "a", "seed": 7}, {"prompt": "b", "seed": 7}]


@given(_SCALARS | st.lists(_SCALARS, max_size=3))
def test_any_json_value_can_be_set(value):
    assert inputs.assignment(f"field={json.dumps(value)}") == ("field", value)


@pytest.mark.parametrize(
    ("arguments", "stdin", "words"),
    [
        ([], None, "give the text"),
        ([], "", "prompt"),
        (["--lines"], "\n", "nothing to submit"),
        ([], "hi".encode("utf-16"), "is UTF-16"),
        ([], "é".encode("latin-1"), "is not UTF-8"),
        (["\udce9"], None, "prompt"),
        (["hi", "--set", "max_token=5"], None, "max_token: unknown field"),
        (["hi", "--set", "max_tokens=10.5"], None, "max_tokens"),
        (["hi", "--set", "temperature=NaN"], None, "temperature"),
        (["hi", "--set", 'stop=["a"'], None, "--set stop: broken JSON"),
        (["hi", "--set", "stop"], None, "FIELD=VALUE"),
        (["hi", "--message", "hello"], None, "ROLE=TEXT"),
        (["--token-ids", "1,x"], None, "integers"),
        (["--token-ids", "1", "hi"], None, "does not go with TEXT"),
        (["hi", "--set", "prompt=other"], None, "does not go with TEXT"),
        (["hi", "--chat", "--embed"], None, "does not go with --embed"),
        (["hi", "--wait", "--stream"], None, "does not go with --stream"),
        (["hi", "--model", "other"], None, "other"),
        (["--request", "no-such-file"], None, "cannot read no-such-file"),
        (["--request", "-"], '{"prompt": "a"}\n{"prompt": ]', "line 2"),
        (["--request", "-"], '{"prompt": "a"}\nnull', "request 1"),
        (["--request", "-"], '{"prompt": "a"}\n{"prompt": "b", "n": 0}', "request 1"),
        pytest.param(["--request", "-"], "[" * 100_000, "broken JSON", id="deep"),
    ],
)
def test_bad_input_is_one_line_and_queues_nothing(stack, arguments, stdin, words):
    stack.client.register_model("m")
    ran = run(stack, "submit", *arguments, stdin=stdin)
    ran.refused(2, words)
    assert (ran.out, stack.client.models()[0].queues["normal"].depth) == ("", 0)


def test_a_full_queue_still_prints_the_ids_that_were_accepted(stack):
    stack.client.register_model("m")
    ran = run(stack, "submit", "--lines", stdin="a\nb\nc", max_queued=2)
    ran.refused(5, "the first 2 were queued")
    assert [stack.client.job(job_id).status() for job_id in ran.out.split()] == ["queued"] * 2


def test_no_worker_is_said_at_once_and_the_job_stays(stack):
    stack.client.register_model("m")
    ran = run(stack, "submit", "hi", "--json", "--job-id", "mine")
    assert (ran.code, ran.values) == (0, [{"job_id": "mine"}])
    assert "`tokenq worker --model m`" in ran.err
    ran = run(stack, "submit", "hi", "--wait", "--job-id", "waits", worker_patience=0.05)
    assert ran.code == 4
    assert "not cancelled: waits" in ran.err
    assert stack.client.job("waits").status() == "queued"


@pytest.mark.parametrize("mode", ["--wait", "--stream"])
class TestOutput:
    def test_many_jobs_come_in_order(self, served, mode):
        ran = run(served, "submit", "--lines", mode, stdin="a\nb\n")
        assert (ran.code, ran.err) == (0, "")
        assert ran.out == f"{expected_text('a')}\n{expected_text('b')}\n"

    def test_choices_are_kept_apart(self, served, mode):
        first, second = (expected_text("a", index=index) for index in (0, 1))
        ran = run(served, "submit", "a", "-n", 2, mode)
        assert ran.out == f"{first}\n--- choice 1 ---\n{second}\n"

    def test_a_formatter_replaces_the_text(self, served, mode):
        ran = run(served, "submit", "a", "--formatter", "marks", "--job-id", f"marks{mode}", mode)
        assert ran.out == served.client.job(f"marks{mode}").result().formatted
        assert ran.out.startswith("<0:^")

    def test_a_failure_holds_up_no_other_job(self, served, mode):
        ran = run(served, "submit", "--lines", mode, stdin="!invalid\nb")
        ran.refused(1, "the script refuses it")
        assert ran.out == expected_text("b") + "\n"

    def test_part_of_an_output_is_not_joined_to_the_next(self, served, mode):
        ran = run(served, "submit", "--lines", mode, stdin="!fail:2\nb")
        assert ran.code == 1
        assert f"\n{ran.out}".endswith(f"\n{expected_text('b')}\n")

    def test_the_models_text_cannot_drive_a_terminal(self, served, mode):
        text = "\x1b]0;title\x07\x9b2J\r[red]\tok"
        arguments = ["submit", text, "--echo", "--max-tokens", 0, mode]
        shown = run(served, *arguments, terminal=True).out
        assert shown == "\\x1b]0;title\\x07\\x9b2J\\x0d[red]\tok\n"
        assert run(served, *arguments).out == text + "\n"
        as_json = run(served, *arguments, "--json", terminal=True)
        assert as_json.out.isascii()
        assert json.dumps(text) in json.dumps(as_json.values)


@pytest.mark.slow
def test_embeddings_are_a_vector_a_line(stack):
    stack.worker("--embed")
    for mode in ("--wait", "--stream"):
        ran = run(stack, "submit", "--set", 'input=["a", "b"]', mode)
        assert ran.values == [expected_vector("a"), expected_vector("b")]
