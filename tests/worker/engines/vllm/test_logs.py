import logging

import pytest

from tokenq_worker.engines.vllm import logs
from tokenq_worker.engines.vllm.reaper import MARK

PROMPT = "zebra"


@pytest.fixture
def logger():
    logger = logging.Logger("vllm.test")
    logger.addHandler(logs.DiscreetHandler())
    return logger


def crash(logger):
    try:
        raise KeyError(PROMPT)
    except KeyError:
        logger.exception("Dumping %s", PROMPT)


def test_records_keep_only_what_stands_in_the_source(logger, caplog):
    crash(logger)
    logger.error(f"put together with {PROMPT}")
    logger.error(ValueError(PROMPT))
    assert len(caplog.records) == 3
    assert PROMPT not in caplog.text
    assert all(part in caplog.text for part in ("Dumping %s", "in crash", "KeyError"))


def test_errors_while_loading_are_told_in_full(logger, caplog, tmp_path, monkeypatch):
    monkeypatch.setenv(MARK, str(tmp_path))
    (tmp_path / logs.LOADING).touch()
    crash(logger)
    assert f"Dumping {PROMPT}" in caplog.text
    assert (tmp_path / logs.LOADING).read_text() == f"'{PROMPT}'\n"
