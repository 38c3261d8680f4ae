"""Gives a job its grammar before it runs, and checks its answers against its schemas after."""

import asyncio
import json
from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import aclosing, suppress
from functools import partial
from hashlib import sha256
from weakref import WeakValueDictionary

from cachetools import LRUCache
from vllm.parser import abstract_parser
from vllm.sampling_params import SamplingParams, StructuredOutputsParams

from tokenq_schemas import limits
from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.folding import fold
from tokenq_schemas.requests import GenerationRequest
from tokenq_worker.engines.protocol import Step
from tokenq_worker.engines.subprocesses import QUICK_PROCESSES, Budget, Subprocesses
from tokenq_worker.engines.vllm.core.arguments import JOB, MARKUP, with_arguments
from tokenq_worker.engines.vllm.forced_calls import loose_schemas
from tokenq_worker.engines.vllm.grammars.building import Constraint, build, compilable
from tokenq_worker.engines.vllm.grammars.validation import check_answer, check_schema
from tokenq_worker.engines.vllm.streams import off_loop

Holding = Callable[[Collection[str]], StructuredOutputsParams | None]
"""A job's `forced_calls.constraint_holding`."""

BUDGET = Budget(
    quick_seconds=0.25,
    seconds=limits.MAX_GRAMMAR_SECONDS,
    memory=limits.MAX_GRAMMAR_BYTES,
    complaint=f"is too complex: it takes over {limits.MAX_GRAMMAR_SECONDS} s or"
    f" {limits.MAX_GRAMMAR_BYTES} bytes to compile or check, or its $refs nest too deeply",
)
_CACHED_CHARS = 64 * 2**20
_ANY_OBJECT = '{"type": "object"}'
_FROM_PARSERS = ("structural_tag", "grammar")

# Where xgrammar could not follow a response format, vLLM would leave a chat unable to call tools.
abstract_parser._xgrammar_supports = lambda _: True


class Constraints:
    def __init__(self, any_whitespace: bool) -> None:
        self._any_whitespace = any_whitespace
        # Apart, so that answers do not wait behind schemas that turn out to be too complex.
        self._compiling, self._checking = Subprocesses(BUDGET), Subprocesses(BUDGET)
        self._outcomes: LRUCache[bytes, tuple[str, str]] = LRUCache(
            _CACHED_CHARS, lambda outcome: sum(map(len, outcome))
        )
        """A grammar, or else why there is none."""
        self._turns: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    @property
    def steps(self) -> int:
        """Rises while jobs that wait for a grammar are being served."""
        return self._compiling.finished

    async def warm_up(self) -> None:
        run, arguments = self._compiling.run, ("warm-up", _ANY_OBJECT)
        await asyncio.gather(*(run("", check_schema, *arguments) for _ in range(QUICK_PROCESSES)))

    async def prepare(
        self,
        job_id: str,
        request: GenerationRequest,
        sequences: list[SamplingParams],
        holding: Holding = lambda _: None,
    ) -> None:
        """Replace the constraint that vLLM's request layer worked out with its grammar."""
        schemas, salt = tuple(_schemas(request).values()), request.cache_salt
        if not (asked := sequences[0].structured_outputs):
            for field, schema in schemas:  # of strict tools whose parser has no grammar
                await self._compiling.run(field, check_schema, field, schema, salt)
            return None

        async def follow(asked: StructuredOutputsParams) -> None:
            field = grammar_field(request)
            constraint = Constraint(field, *as_text(asked), schemas, self._any_whitespace, salt)
            grammar = await self._once(build, constraint)
            for params in sequences:
                params.structured_outputs = StructuredOutputsParams(grammar=grammar)
                with_arguments(params, {JOB: job_id, MARKUP: constraint.kind in _FROM_PARSERS})

        if not (loose := loose_schemas(request)):
            return await follow(asked)
        with suppress(InvalidRequest):
            listed = Constraint("tools", "json", json.dumps(loose), (), salt=salt)
            names = json.loads(await self._once(compilable, listed))
            return await follow(await off_loop(partial(holding, names)) or asked)
        return await follow(await off_loop(partial(holding, ())) or asked)

    async def _once(self, work: Callable[[Constraint], str], constraint: Constraint) -> str:
        """Worked out once, however many jobs of a batch ask for it at the same time."""
        key = sha256(f"{work.__name__} {constraint}".encode()).digest()
        async with self._turns.setdefault(key, asyncio.Lock()):
            if (outcome := self._outcomes.get(key)) is None:
                try:
                    outcome = await self._compiling.run(constraint.field, work, constraint), ""
                except InvalidRequest as error:
                    outcome = "", str(error)
                with suppress(ValueError):  # it is larger than the cache
                    self._outcomes[key] = outcome
        grammar, refusal = outcome
        if refusal:
            raise InvalidRequest(refusal)
        return grammar

    def checked(
        self, request: GenerationRequest, echo: str, steps: AsyncGenerator[Step, None]
    ) -> AsyncGenerator[Step, None]:
        """The steps of one choice, the last only if what they add up to fits the job's schemas."""
        schemas = _schemas(request)
        return self._checked(schemas, request.cache_salt, echo, steps) if schemas else steps

    async def _checked(
        self,
        schemas: dict[str | None, tuple[str, str]],
        salt: str | None,
        echo: str,
        steps: AsyncGenerator[Step, None],
    ) -> AsyncGenerator[Step, None]:
        deltas = []
        async with aclosing(steps):
            async for step in steps:
                deltas.append({"index": 0, "text": step.text, **(step.extras or {})})
                if step.finish_reason not in (None, "length"):
                    (whole,) = fold(deltas)
                    calls = [call["function"] for call in whole.get("tool_calls", ())]
                    answers = [(call.get("name", ""), call["arguments"]) for call in calls]
                    for name, answer in answers or [(None, whole["text"].removeprefix(echo))]:
                        if name in schemas:
                            field, schema = schemas[name]
                            await self._checking.run(
                                field, check_answer, field, schema, answer, salt
                            )
                yield step


def grammar_field(request: GenerationRequest) -> str:
    if request.structured_outputs:
        return "structured_outputs"
    return "response_format" if request.response_format else "tools"


def _schemas(request: GenerationRequest) -> dict[str | None, tuple[str, str]]:
    """The field and the schema of each strict tool, by its name, and of the text, under None."""
    schemas: dict[str | None, tuple[str, str]] = {}
    for at, tool in enumerate(request.tools or ()):
        if (function := tool["function"]).get("strict") and request.tool_choice != "none":
            parameters = function.get("parameters")
            schema = json.dumps(parameters) if parameters else _ANY_OBJECT
            schemas[function["name"]] = f"tools.{at}.function.parameters", schema
    match request.structured_outputs or request.response_format:
        case {"json": wanted} | {"json_schema": {"schema": wanted}}:
            schemas[None] = grammar_field(request), json.dumps(wanted)
        case {"json_object": True} | {"type": "json_object"}:
            schemas[None] = grammar_field(request), _ANY_OBJECT
    return schemas


def as_text(asked: StructuredOutputsParams) -> tuple[str, str]:
    for kind in ("json", "regex", "choice", *_FROM_PARSERS):
        if (value := getattr(asked, kind)) is not None:
            return kind, value if isinstance(value, str) else json.dumps(value)
    return "json", _ANY_OBJECT
