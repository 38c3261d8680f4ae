import pytest

from tokenq import JobFailed, StreamingStatus, StreamReset, TextStreamer
from tokenq.streamers import Feeder
from tokenq_schemas.events import EVENT
from tokenq_worker.engines.fake import expected_ids, expected_text, prompt_ids


class Recorder:
    def __init__(self, answer=StreamingStatus.RUNNING, after=3):
        self.writes, self.ends, self._answer, self._after = [], 0, answer, after

    def write(self, tokens):
        self.writes.append(tokens)
        return self._answer if len(self.writes) >= self._after else StreamingStatus.RUNNING

    def end(self):
        self.ends += 1

    @property
    def tokens(self):
        return [t for write in self.writes for t in (write if isinstance(write, list) else [write])]


def test_an_echoed_prompt_comes_first_as_one_list(client):
    prompt, streamer = "a prompt of some length", Recorder()
    result = client.submit(prompt=prompt, echo=True).stream_to(streamer)
    assert streamer.writes[0] == prompt_ids(prompt)
    assert "".join(token.text for token in streamer.writes[0]) == prompt
    assert streamer.tokens == prompt_ids(prompt) + expected_ids(prompt)
    assert "".join(token.text for token in streamer.tokens) == result.text
    assert streamer.ends == 1


@pytest.mark.parametrize(
    ("answer", "state"), [(StreamingStatus.STOP, "stopped"), (StreamingStatus.CANCEL, "cancelled")]
)
def test_a_streamer_ends_its_job(client, answer, state):
    streamer = Recorder(answer)
    result = client.submit(prompt="a", max_tokens=10**5).stream_to(streamer)
    assert (result.status, len(streamer.writes), streamer.ends) == (state, 3, 1)
    assert bool(result.choices) == (state == "stopped")


def test_end_is_called_when_the_job_fails(client):
    streamer = Recorder()
    with pytest.raises(JobFailed):
        client.submit(prompt="!fail:2").stream_to(streamer)
    assert (len(streamer.tokens), streamer.ends) == (2, 1)


def test_a_text_streamer_follows_one_choice(client):
    pieces = []
    client.submit(prompt="a", n=2).stream_to(TextStreamer(pieces.append), index=1)
    assert "".join(pieces) == expected_text("a", index=1)


def test_text_is_never_joined_across_a_reset():
    def event(**fields):
        return EVENT.validate_python({"job_id": "j", "seq": 1, "index": 0, **fields})

    feeder = Feeder(Recorder(), 0)
    feeder.feed(event(type="delta", text="a", token_ids=[1]))
    feeder.feed(event(type="reset", index=1))
    with pytest.raises(StreamReset):
        feeder.feed(event(type="reset"))
