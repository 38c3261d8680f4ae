"""Finds a caller's stored responses, and the input that a new one takes from them."""

from contextlib import suppress
from dataclasses import dataclass

from pydantic_core import from_json, to_json

from tokenq.gateway.caller import Caller
from tokenq.gateway.errors import ApiError, invalid
from tokenq_schemas import limits
from tokenq_schemas.errors import JobNotFound
from tokenq_schemas.openai.requests import Fields
from tokenq_schemas.openai.response_shape import ITEM_ID, RESPONSE_ID, ResponseShape, output_of
from tokenq_schemas.parsing import check_items
from tokenq_store.redis import archive, jobs
from tokenq_store.redis.records import RESULT_FIELDS, JobRecord
from tokenq_store.redis.turns import Turn, turns_of

_AT_ONCE = 256


@dataclass
class Stored:
    caller: Caller

    def inner_id(self, response_id: str) -> str:
        """Its job's, in the caller's namespace."""
        if not (match := RESPONSE_ID.fullmatch(response_id)):
            raise not_found(response_id)
        return self.caller.tenant.inner_id(match["job"])

    async def record(self, response_id: str, *names: str) -> JobRecord:
        fetch = jobs.fetch_many([self.inner_id(response_id)], (*names, "response"))
        [record] = await self.caller.gateway.client.run(fetch)
        if record and not record.fields["response"]:
            await self.need_archive("to store responses")
        if not (record and record.fields["response"]):
            raise not_found(response_id)
        return record

    async def need_archive(self, purpose: str) -> None:
        if not await self.caller.gateway.client.run(archive.backlog()):
            message = f"the fleet needs an archiver {purpose}, and has none: run `tokenq archiver`"
            problem = ApiError(503, "no_archive", message)
            problem.headers["x-should-retry"] = "false"
            raise problem

    async def whole(self, response_id: str) -> Fields:
        record = await self.record(response_id, *RESULT_FIELDS)
        return shape_of(record).whole(record.result(), self.outer_id(record.id))

    async def turns(self, response_id: str, *names: str) -> tuple[JobRecord, list[Turn]]:
        record = await self.record(response_id, *names, "turns")
        with suppress(JobNotFound):
            return record, await self.caller.gateway.client.run(turns_of(record))
        raise not_found(response_id)

    async def chain(self, previous_id: str | None, items: list[Fields]) -> list[Turn]:
        """The turns of a new response, whose own items are these."""
        items = await self._without_references(items)
        if previous_id is None:
            return [Turn(None, items)]
        try:
            record, turns = await self.turns(previous_id, *RESULT_FIELDS)
        except ApiError as error:
            if error.status != 404:
                raise
            code, param = "previous_response_not_found", "previous_response_id"
            raise ApiError(400, code, f"{param}: {error.message}", param) from None
        if not record.state.ended:
            raise invalid(f"previous_response_id: {previous_id} has not ended yet: wait for it")
        if len(turns) >= limits.MAX_MESSAGES:
            raise invalid(f"previous_response_id: a chain has at most {limits.MAX_MESSAGES} turns")
        return [*turns, Turn(None, self._output(record) + items)]

    def fields(self, shape: ResponseShape, turns: list[Turn]) -> dict[str, str | bytes]:
        """For the record of a new response's job."""
        if not shape.settings["store"]:  # it is deleted once answered, unless this gateway dies
            settings = self.caller.gateway.settings
            seconds = settings.log_ttl if settings.result_ttl == "never" else settings.result_ttl
            return {"result_ttl": str(min(seconds, settings.log_ttl))}
        chain = to_json(turns)
        if len(chain) > limits.MAX_BODY_BYTES:
            raise invalid(f"input: is over {limits.MAX_BODY_BYTES} bytes, with the earlier turns")
        check_items(chain)
        return {"response": to_json(shape.settings), "turns": chain}

    async def _without_references(self, items: list[Fields]) -> list[Fields]:
        named = {
            at: ITEM_ID.fullmatch(item["id"])
            for at, item in enumerate(items)
            if item["type"] == "item_reference"
        }
        if not named:
            return items
        if len(named) > limits.MAX_MESSAGES:
            raise invalid(f"input: has over {limits.MAX_MESSAGES} references")
        found = await self._outputs(list({match["job"]: 0 for match in named.values() if match}))
        kept, size = [], 0
        for at, item in enumerate(items):
            if at not in named:
                kept.append(item)
            elif output := found.get(item["id"]):
                kept.append(output)
                _check_referenced(size := size + len(to_json(output)))
            # Prose that a stream gave as several items is stored whole under the first one's id.
            elif not ((match := named[at]) and f"{match['prose']}_{match['job']}" in found):
                raise invalid(f"input.{at}.id: no stored response has this item in its output")
        return kept

    async def _outputs(self, job_ids: list[str]) -> dict[str, Fields]:
        ids = [self.caller.tenant.inner_id(job_id) for job_id in job_ids]
        found: dict[str, Fields] = {}
        size = 0
        while ids:
            fetch = jobs.fetch_some(ids[:_AT_ONCE], RESULT_FIELDS)
            records = await self.caller.gateway.client.run(fetch)
            outputs = [item for record in records if record for item in self._output(record)]
            _check_referenced(size := size + len(to_json(outputs)))
            found |= {item["id"]: item for item in outputs}
            del ids[: len(records)]
        return found

    def _output(self, record: JobRecord) -> list[Fields]:
        """As it goes back in: without logprobs."""
        result = record.result()
        for choice in result.choices:
            choice.logprobs = None
        return output_of(result, self.outer_id(record.id))

    def outer_id(self, job_id: str) -> str:
        return self.caller.tenant.outer_id(job_id)


def shape_of(record: JobRecord) -> ResponseShape:
    return ResponseShape(from_json(record.fields["response"]))


def not_found(response_id: str) -> ApiError:
    reasons = "the id is wrong, or it had store=false, expired or was deleted"
    return ApiError(404, "not_found", f"no response {response_id!r:.80}: {reasons}")


def _check_referenced(size: int) -> None:
    if size > limits.MAX_REQUEST_BYTES:
        raise invalid(f"input: refers to over {limits.MAX_REQUEST_BYTES} bytes of output")
