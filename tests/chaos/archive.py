"""Holds the archive of a chaos run against the results."""

from collections import Counter

import psycopg

from tokenq_schemas.errors import JobNotFound, TokenqError


def check_rows(verdict, database_url, jobs):
    """With no tokenq in between."""
    with psycopg.connect(database_url) as database:
        rows = database.execute("SELECT id, status, request IS NOT NULL FROM jobs").fetchall()
    verdict.figures["rows in the archive"] = len(rows)
    kept = {job.id: job.status for job in jobs if not job.deleted}
    for job_id, status, has_request in rows:
        if job_id not in kept:
            verdict.note("deleted jobs left", [f"{job_id} has a row"])
        elif status != kept.pop(job_id) or has_request:
            verdict.note("wrong in the archive", [f"{job_id}: its row is {status, has_request}"])
    verdict.note("missing from the archive", [f"{job_id} has no row" for job_id in kept])


def check_answers(verdict, client, jobs):
    """For a Redis that has been wiped, so that only the archive can answer."""
    listed = Counter(info.job_id for info in client.jobs())
    for job in jobs:
        if (times := listed[job.id]) != (not job.deleted):
            verdict.note("wrong in the archive", [f"{job.id} is listed {times} times"])
        try:
            [result] = client.results([client.job(job.id)], timeout=60)
        except JobNotFound:
            if not job.deleted:
                verdict.note("missing from the archive", [f"{job.id} is not found"])
        except TokenqError as error:
            verdict.note("wrong in the archive", [f"{job.id}: {error}"])
        else:
            verdict.figures["results read back after a wipe"] += 1
            if job.deleted:
                verdict.note("deleted jobs left", [f"{job.id} can be read"])
            elif result != job.result:
                verdict.note("wrong in the archive", [f"{job.id} has another result"])


def tamper(database_url, jobs):
    """Spoils the archive in each way that a check is for. Returns the id of each way's job."""
    whole = [job.id for job in jobs if job.status == "completed" and not job.deleted]
    gone = next(job.id for job in jobs if job.deleted)
    changes = {
        "lost": f"UPDATE jobs SET id = '{gone}'",  # which also brings a deleted job back
        "status": "UPDATE jobs SET status = 'failed'",
        "text": _replacing("output", '"text":"', '"text":"x'),
        "usage": _replacing("record", r'"prompts\":{\"0\":[', r'"prompts\":{\"0\":[1'),
    }
    victims = dict(zip(changes, whole, strict=False))
    with psycopg.connect(database_url) as database:
        for way, change in changes.items():
            database.execute(f"{change} WHERE id = %s", [victims[way]])
        database.execute("UPDATE usage SET jobs = jobs + 1 WHERE tenant = 'ann'")
    return victims | {"undeleted": gone}


def _replacing(column, old, new):
    text = f"replace(convert_from({column}, 'UTF8'), '{old}', '{new}')"
    return f"UPDATE jobs SET {column} = convert_to({text}, 'UTF8')"
