"""Reads a batch's input, and writes its output, with no queue between them."""

import pytest
from pydantic_core import from_json, to_json

from tokenq.batch import BadFile, Options, check_file, readers
from tokenq.batch.checking import Checker
from tokenq.batch.rendering import layout_for
from tokenq.batch.rows import Row
from tokenq_schemas.results import Result


def fields_in(path, **options):
    with readers.read(path, Options(**options)) as contents:
        return [row.problem or row.fields for row in contents.rows]


def prompts_in(path, **options):
    return [row if isinstance(row, str) else row["prompt"] for row in fields_in(path, **options)]


def problems_in(path, **options):
    with pytest.raises(BadFile) as refusal:
        check_file(path, **options)
    return dict(refusal.value.problems)


def result_of(text, finish_reason="stop", **choice):
    return Result(
        job_id="job",
        status="completed",
        model="model",
        priority="batch",
        attempts=1,
        created_at=1000,
        timings={"queue": 0, "first_token": 1, "total": 2},
        metadata=None,
        error=None,
        formatted=None,
        choices=[
            {"index": 0, "text": text, "token_ids": [1], "finish_reason": finish_reason, **choice}
        ],
        usage={"prompt_tokens": 2, "completion_tokens": 1, "total_tokens": 3, "cached_tokens": 0},
    )


def convert(source, name, answers=(), **options):
    """The output, beside the source, if the rows had these texts or outcomes. By default, `ok`."""
    output, options, stored = source.with_name(name), Options(**options), []
    with readers.read(source, options) as contents:
        layout = layout_for(contents, output, options)
        checker = Checker(options, layout)
        for row in contents.rows:
            assert checker.request_of(row), row.problem
            stored.append((to_json([row.line, row.custom_id, row.kept]), row.request))
    layout, answers = type(layout).model_validate_json(layout.model_dump_json()), iter(answers)
    lines = [layout.header()]
    for head, request in stored:
        line, custom_id, kept = from_json(head)
        row, answer = Row(line, {}, custom_id, kept, request=request), next(answers, "ok")
        outcome = result_of(answer) if isinstance(answer, str) else answer
        lines.append(layout.render(row, layout.settle(row, outcome)))
    if layout.packing:
        layout.pack(lines, output)
    else:
        output.write_bytes(b"".join(lines))
    return output
