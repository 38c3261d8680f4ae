"""`tokenq submit`: turns its flags into requests, and queues them."""

import json
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer
from typer import Option

from tokenq.cli import inputs
from tokenq.cli.common import AsJson, RedisUrl, connect
from tokenq.cli.jobs import for_each
from tokenq.cli.output import print_result, print_stream
from tokenq.cli.waiting import note_missing_workers
from tokenq.client import Client, Job
from tokenq.terminal import note, write
from tokenq_schemas.errors import InvalidRequest, TokenqError
from tokenq_schemas.images import ImagePart, image_part
from tokenq_schemas.requests import GenerationRequest, Priority

Fields = dict[str, Any]


def _field(name: str, metavar: str | None, flag: str = "") -> Any:
    """The flag for a request field, with the field's own description."""
    described = GenerationRequest.model_fields[name].description
    return Option(flag or f"--{name.replace('_', '-')}", metavar=metavar, help=described)


def submit(
    context: typer.Context,
    text: Annotated[
        str | None, typer.Argument(metavar="TEXT", help="Default: standard input.")
    ] = None,
    chat: Annotated[bool, Option("--chat", help="The text is a user's chat message.")] = False,
    system: Annotated[
        str | None, Option(metavar="TEXT", help="A system message. Implies --chat.")
    ] = None,
    message: Annotated[
        list[str] | None,
        Option(metavar="ROLE=TEXT", help="A message before the text. Repeat it. Implies --chat."),
    ] = None,
    embed: Annotated[bool, Option("--embed", help="Embed the text.")] = False,
    rerank: Annotated[
        str | None,
        Option(metavar="QUERY", help="Rank the lines of the text by how well they answer this."),
    ] = None,
    image: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="An image to go before the text. Repeat it. Implies --chat."),
    ] = None,
    token_ids: Annotated[
        str | None, Option(metavar="1,2,3", help="Token ids in place of the text.")
    ] = None,
    lines: Annotated[bool, Option("--lines", help="A job for each line of the text.")] = False,
    request: Annotated[
        str | None,
        Option(
            metavar="FILE", help="Requests as JSON or JSON Lines; - is stdin. Flags win over them."
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        Option("--set", metavar="FIELD=VALUE", help="Any request field: JSON, @FILE or text."),
    ] = None,
    model: Annotated[str | None, _field("model", "NAME")] = None,
    max_tokens: Annotated[int | None, _field("max_tokens", "N")] = None,
    temperature: Annotated[float | None, _field("temperature", "X")] = None,
    top_p: Annotated[float | None, _field("top_p", "X")] = None,
    top_k: Annotated[int | None, _field("top_k", "N")] = None,
    seed: Annotated[int | None, _field("seed", "N")] = None,
    n: Annotated[int | None, _field("n", "N", "-n")] = None,
    stop: Annotated[list[str] | None, _field("stop", "TEXT")] = None,
    ignore_eos: Annotated[bool | None, _field("ignore_eos", None)] = None,
    echo: Annotated[bool | None, _field("echo", None)] = None,
    logprobs: Annotated[int | None, _field("logprobs", "N")] = None,
    outputs: Annotated[list[str] | None, _field("outputs", "NAME", "--output")] = None,
    formatter: Annotated[str | None, _field("formatter", "NAME")] = None,
    schema: Annotated[
        str | None, Option(metavar="FILE", help="Answer with JSON that fits this JSON schema.")
    ] = None,
    regex: Annotated[str | None, Option(metavar="TEXT", help="Answer with a match.")] = None,
    choice: Annotated[
        list[str] | None, Option(metavar="TEXT", help="Answer with one of these. Repeat it.")
    ] = None,
    priority: Annotated[Priority | None, _field("priority", "interactive|normal|batch")] = None,
    tenant: Annotated[str | None, _field("tenant", "NAME")] = None,
    timeout: Annotated[float | None, _field("timeout", "SECONDS")] = None,
    idempotency_key: Annotated[str | None, _field("idempotency_key", "KEY")] = None,
    job_id: Annotated[str | None, _field("job_id", "ID")] = None,
    wait: Annotated[bool, Option("--wait", help="Print the result, not the id.")] = False,
    streamed: Annotated[
        bool, Option("--stream", help="Print the output as it is generated, not the id.")
    ] = False,
    as_json: AsJson = False,
    redis_url: RedisUrl = None,
) -> None:
    """Queue a completion, a chat, or texts to embed or rerank, and print the id of each job."""
    fields: Fields = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in context.params.items()
        if name in GenerationRequest.model_fields and value not in (None, (), [])
    }
    constraints = {"json": schema and inputs.read_json(schema), "regex": regex, "choice": choice}
    if constraints := {kind: value for kind, value in constraints.items() if value is not None}:
        fields["structured_outputs"] = constraints
    fields.update(map(inputs.assignment, assignments or ()))

    if wait:
        _refuse_with("--wait", {"--stream": streamed})
    opening = [] if system is None else [{"role": "system", "content": system}]
    opening += map(inputs.message, message or ())
    chat = chat or bool(opening or image)
    text_flags = {"a chat": chat, "--embed": embed, "--lines": lines, "TEXT": text is not None}
    text_flags["--rerank"] = rerank is not None

    subjects: list[Fields]
    documents: list[str] = []
    if request is not None or fields.keys() & {"prompt", "messages", "input", "documents"}:
        whole = "--request" if request is not None else "a prompt given with --set"
        _refuse_with(whole, text_flags | {"--token-ids": token_ids is not None})
        subjects = [{}] if request is None else inputs.read_requests(request)
    elif token_ids is not None:
        _refuse_with("--token-ids", text_flags | {"--embed": False})
        subjects = [{"input" if embed else "prompt": inputs.token_ids(token_ids)}]
    elif rerank is not None:
        _refuse_with("--rerank", {"a chat": chat, "--embed": embed})
        documents = _texts(text, lines=True)
        subjects = [{"kind": "rerank", "query": rerank, "documents": documents}]
    elif chat:
        _refuse_with("a chat", {"--embed": embed})
        images = [image_part(inputs.read_bytes(source)) for source in image or ()]
        complete = message and text is None and not (lines or images)
        endings = [[]] if complete else [[_from_user(one, images)] for one in _texts(text, lines)]
        subjects = [{"messages": opening + ending} for ending in endings]
    else:
        subjects = [{"input" if embed else "prompt": one} for one in _texts(text, lines)]

    with connect(redis_url) as client:
        jobs = _queue(client, [subject | fields for subject in subjects], as_json)
        if wait or streamed:
            _follow(client, jobs, streamed, as_json, documents)
        else:
            _print_ids(jobs, as_json)


def _refuse_with(given: str, others: dict[str, bool]) -> None:
    for name, also_given in others.items():
        if also_given:
            raise InvalidRequest(f"{given} does not go with {name}")


def _from_user(text: str, images: list[ImagePart]) -> Fields:
    content = [*images, {"type": "text", "text": text}] if images else text
    return {"role": "user", "content": content}


def _texts(text: str | None, lines: bool) -> list[str]:
    if text is None and sys.stdin.isatty():
        raise InvalidRequest("give the text as an argument or on standard input, or see --help")
    if text is None or text == inputs.STDIN:
        text = inputs.read_text(inputs.STDIN).removesuffix("\n")
    return [line for line in text.split("\n") if line.strip()] if lines else [text]


def _queue(client: Client, requests: list[Fields], as_json: bool) -> list[Job]:
    if not requests:
        raise InvalidRequest("the input is empty, so there is nothing to submit")
    try:
        jobs = client.submit_many(requests) if requests[1:] else [client.submit(requests[0])]
    except TokenqError as error:
        if error.accepted:
            _print_ids(error.accepted, as_json)
            error.add_note(f"the first {len(error.accepted)} were queued; their ids are printed")
        raise
    one_for_each_model = {r.get("model"): job for r, job in zip(requests, jobs, strict=True)}
    note_missing_workers(client, one_for_each_model.values())
    return jobs


def _follow(
    client: Client, jobs: list[Job], streamed: bool, as_json: bool, documents: list[str]
) -> None:
    reached = 0

    def read(position: int) -> None:
        nonlocal reached
        reached, job = position, jobs[position]
        if streamed:
            print_stream(job, 0, None, as_json)
        else:
            [result] = client.results([job])
            print_result(result, as_json, documents)

    try:
        for_each(range(len(jobs)), read)
    except (KeyboardInterrupt, TokenqError):  # the ids have not been printed anywhere else
        note(f"not cancelled: {' '.join(job.id for job in jobs[reached:])}")
        raise


def _print_ids(jobs: Sequence[Job], as_json: bool) -> None:
    write("".join(f"{json.dumps({'job_id': job.id}) if as_json else job.id}\n" for job in jobs))
