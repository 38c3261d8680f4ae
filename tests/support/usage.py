"""Usage as tokenq counts it and as results give it, in one form."""

from collections import Counter

from tokenq_schemas.usage import COUNTED


def counted(client, **filters):
    totals = Counter()
    for row in client.usage(**filters):
        totals.update({(row.tenant, row.model, name): getattr(row, name) for name in COUNTED})
    return totals


def summed(results):
    totals = Counter()
    for result in results:
        used = result.usage.model_dump() | {"jobs": 1}
        totals.update({(result.tenant, result.model, name): used[name] for name in COUNTED})
    return totals
