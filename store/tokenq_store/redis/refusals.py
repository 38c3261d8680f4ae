"""Why a job was not queued, as an error."""

import math
from typing import Any

from tokenq_schemas.errors import (
    BudgetSpent,
    JobConflict,
    LimitReached,
    NotAllowed,
    QueueFull,
    RedisFull,
    TokenqError,
    UnknownModel,
    wrong_kind,
)

_UNTIL_JOBS_END = 5
"""Seconds to wait where that depends on the tenant's own unfinished jobs."""


def error_of(refusal: list[Any]) -> TokenqError:
    match refusal:
        case ["conflict", job_id]:
            return JobConflict(
                f"job {job_id} already has this job_id or idempotency_key, for a different request"
                " or model"
            )
        case ["full", limit, used, active, result, never_fits]:
            error = RedisFull(
                f"Redis's maxmemory of {limit / 1e6:,.1f} MB has no room for a result of up to"
                f" {result / 1e6:,.3f} MB and its events, beside {used / 1e6:,.1f} MB in use and"
                f" {active} unfinished jobs: {'' if never_fits else 'retry later, '}lower"
                " max_tokens, or raise maxmemory"
            )
            error.never_fits = bool(never_fits)
            return error
        case ["unknown_model", name, models, aliases]:
            return _unknown_model(name, sorted(models + aliases))
        case ["wrong_kind", name, its_kind, asked]:
            return wrong_kind(name, its_kind, asked)
        case ["not_allowed", "models", models]:
            return NotAllowed(f"models: the tenant may use only {', '.join(models)}", "models")
        case ["not_allowed", "max_priority", highest]:
            message = f"max_priority: the tenant's highest priority is {highest}"
            return NotAllowed(message, "max_priority")
        case ["not_allowed", _]:
            return NotAllowed("tenant: it has been removed", "tenant")
        case ["limit" | "spent" as word, limit, amount, microseconds]:
            return _limit_reached(word == "spent", limit, amount, math.ceil(microseconds / 1e6))
        case _:
            _, model, priority, depth, oldest_age = refusal
            # The queue turns over in about the age of its oldest job. Wait for 1% of that.
            retry_after = min(max(round(oldest_age / 1e6 / 100), 1), 60)
            return QueueFull(
                f"{depth} {priority} jobs are waiting for {model}: retry in {retry_after} s, add"
                " workers, or raise TOKENQ_MAX_QUEUED",
                retry_after,
                model,
                priority,
            )


def _limit_reached(is_spent: bool, limit: str, amount: int, seconds: int) -> LimitReached:
    seconds = seconds or _UNTIL_JOBS_END
    if is_spent:
        finding = f"the tenant has used its budget of {amount:,} tokens"
    else:
        finding = {
            "max_queued": f"the tenant has {amount:,} jobs waiting",
            "tokens_per_minute": f"the tenant is at its limit of {amount:,} tokens a minute",
            "memory": f"the tenant's jobs take {amount / 1e6:,.1f} MB, and what is left of Redis"
            " is kept for others",
        }.get(limit, f"the tenant's unfinished jobs may use the rest of its {amount:,} tokens")
    kind = BudgetSpent if is_spent else LimitReached
    return kind(f"{limit}: {finding}: retry in {seconds} s", limit, seconds)


def _unknown_model(name: str, known: list[str]) -> UnknownModel:
    if not known:
        return UnknownModel(
            "no worker has registered a model in this Redis: start one with `tokenq dev` or"
            " `tokenq worker --model NAME`"
        )
    problem = f"unknown model {name!r}" if name else "there are several models"
    return UnknownModel(f"{problem}: set model or TOKENQ_MODEL to one of {', '.join(known)}")
