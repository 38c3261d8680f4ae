import csv

import pytest

from harness.stack import MODEL
from tests.support.command import run


def test_a_tenants_life(stack):
    limits = (
        "--tokens-per-day",
        "1.5M",
        "--max-queued",
        "1,000",
        "--models",
        "a, b",
        "--models",
        "c",
    )
    added = run(stack, "tenant", "add", "ann", "--weight", "2", *limits)
    assert (added.out.count("\n"), "cannot be shown again" in added.err) == (1, True)
    run(stack, "tenant", "add", "ann").refused(2, "exists")
    [new] = run(stack, "tenant", "rotate", "ann", "--overlap", "1 day", "--json").values
    [ann] = run(stack, "tenant", "set", "ann", "--max-queued", "none", "--json").values
    assert (ann["weight"], ann["tokens_per_day"], ann["max_queued"]) == (2, 1_500_000, None)
    assert ann["models"] == ["a", "b", "c"]
    old_id, new_id = (key.split("-")[1] for key in (added.out, new["key"]))
    assert f"{old_id} (for 24h), {new_id}" in run(stack, "tenant", "list").out
    run(stack, "tenant", "revoke", "ann", "--key", "").refused(3, "no such key")
    assert run(stack, "tenant", "revoke", "ann", "--key", old_id).code == 0
    [ann] = run(stack, "tenant", "list", "--json").values
    assert [sorted(key) for key in ann["keys"]] == [["created_at", "expires_at", "id"]]
    assert run(stack, "tenant", "remove", "ann").out == "ann is removed\n"
    run(stack, "tenant", "remove", "ann").refused(3, "no tenant")


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["tenant", "add", "a b"], "name"),
        (["tenant", "add", "key0123456789abcdef"], "TOKENQ_API_KEYS"),
        (["tenant", "add", "a", "--weight", "0"], "weight"),
        (["tenant", "add", "a", "--weight", "nan"], "weight"),
        (["tenant", "add", "a", "--max-queued", "1,5"], "max_queued"),
        (["tenant", "add", "a", "--tokens-per-day", "1.000"], "tokens_per_day"),
        (["tenant", "add", "a", "--tokens-per-day", "0"], "tokens_per_day"),
        (["tenant", "add", "a", "--max-priority", "high"], "max_priority"),
        (["tenant", "set", "a"], "give a weight"),
        (["tenant", "rotate", "a", "--overlap", "5"], "not a span"),
        (["tenant", "remove", "*", "--erase"], "name"),
        (["usage", "--since", "31/1/2027"], "not a day"),
        (["usage", "--csv", "--json"], "does not go"),
    ],
)
def test_bad_input(stack, arguments, says):
    run(stack, *arguments).refused(2, says)


def test_usage_and_erasing(stack):
    formula = '=HYPERLINK("a, b")'
    stack.client.register_model(MODEL, [formula])
    for tenant, model in [("ann", formula), ("bob", MODEL)]:
        job_id = run(stack, "submit", "a", "--tenant", tenant, "--model", model).out.strip()
        assert (
            run(stack, "jobs", "--status", "queued", "--tenant", tenant).out.split()[-1] == tenant
        )
        run(stack, "cancel", job_id)
    rows = list(
        csv.DictReader(run(stack, "usage", "--csv", "--since", "yesterday").out.splitlines())
    )
    assert [(row["tenant"], row["model"]) for row in rows] == [
        ("ann", f"'{formula}"),
        ("bob", MODEL),
    ]
    assert run(stack, "usage").out.splitlines()[-1].split() == ["Total", "2", "0", "0", "0"]
    assert run(stack, "tenant", "remove", "ann", "--erase").out == "ann is erased\n"
    assert [row["tenant"] for row in run(stack, "usage", "--json").values] == ["bob"]
