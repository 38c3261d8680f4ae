"""The server's batches in a chaos run: one after another, for as long as the faults go on."""

from contextlib import suppress

import openai

from tests.support.batches import ENDED, lines, rows, start
from tokenq_worker.engines.fake import expected_text

ALIAS = "rows"
"""The name under which they ask for the model, which keeps their usage apart from the jobs'."""
_TOKENS, _DISTINCT = 40, 50
_PROMPTS = [f"row {number % _DISTINCT}" for number in range(60)]
_OUTAGES = openai.APIConnectionError, openai.InternalServerError


class Batches:
    def __init__(self, gateway_url):
        self._api = openai.OpenAI(
            base_url=f"{gateway_url}/v1", api_key="unused", max_retries=0, timeout=10
        )
        self._known = []

    def close(self):
        self._api.close()

    @property
    def jobs(self):
        """That they take, unless a row is computed again."""
        return len(self._known) * _DISTINCT

    def have_ended(self):
        """A list also has one whose answer was lost."""
        with suppress(*_OUTAGES):
            self._known = list(self._api.batches.list(limit=100))
            return all(batch.status in ENDED for batch in self._known)
        return False

    def keep_one_running(self):
        if self.have_ended():
            with suppress(*_OUTAGES):
                text = lines(_PROMPTS, model=ALIAS, max_tokens=_TOKENS, seed=1)
                self._known.append(start(self._api, text))
        return self._known

    def check(self, verdict):
        expected = [(str(n), expected_text(p, _TOKENS)) for n, p in enumerate(_PROMPTS)]
        for batch in self._known:
            found = [
                (row["custom_id"], row["response"]["body"]["choices"][0]["text"])
                for row in (rows(self._api, batch.output_file_id) if batch.output_file_id else ())
            ]
            verdict.figures["batches"] += 1
            verdict.figures["rows in their outputs"] += len(found)
            summary = [batch.status, batch.error_file_id, batch.usage.output_tokens]
            if found != expected or summary != ["completed", None, _DISTINCT * _TOKENS]:
                verdict.note("wrong batches", [f"{batch.id}: {len(found)} rows, {summary}"])
