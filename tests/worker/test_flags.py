import pytest

from tokenq_worker.flags import BadFlags, read_flags
from tokenq_worker.settings import WorkerSettings


def read(*argv, others=None):
    return read_flags("tokenq worker", WorkerSettings, argv, others=others)


def test_a_flag_wins_over_its_variable_and_an_earlier_flag(monkeypatch):
    monkeypatch.setenv("TOKENQ_LEASE", "3")
    monkeypatch.setenv("TOKENQ_GRACE", "4")
    settings = read("--lease", "5", "--lease=6", "--result-ttl", "never")
    assert (settings.lease, settings.grace, settings.result_ttl) == (6, 4, "never")
    assert "log_ttl" not in settings.model_fields_set


@pytest.mark.parametrize("words", [["a", "b"], ["a,b"], ['["a", "b"]'], ['["a"]', "b"]])
def test_a_list_adds_up(words):
    assert read(*(f"--formatters={word}" for word in words)).formatters == ["a", "b"]


@pytest.mark.parametrize("words", [["a=x", "b=y=z"], ["a=x,b=y=z"], ['{"a": "x", "b": "y=z"}']])
def test_a_mapping_adds_up(words):
    settings = read(*(f"--default-formatters={word}" for word in words))
    assert settings.default_formatters == {"a": "x", "b": "y=z"}


def test_the_engines_flags_pass_through_in_order():
    engine = ["-tp", "2", "-cc.cudagraph_mode=NONE", "--seed", "-1", "--model-impl", "vllm", "-O3"]
    others = []
    assert read(*engine[:3], "--model", "m", *engine[3:], others=others).model == "m"
    assert others == engine


@pytest.mark.parametrize("argv", [["--unknown"], ["--lease"], ["--webhooks", "no-url"]])
def test_a_mistake_names_its_flag(argv):
    with pytest.raises(BadFlags, match=argv[0]):
        read(*argv)
