"""What tenants cost: Redis's CPU time for a job, and the time of a submit and of a request."""

from contextlib import closing
from functools import partial
from itertools import cycle

from benchmarks import loads
from benchmarks.bench import Meter
from harness.gateway import Gateway
from harness.played import PlayedFleet
from harness.stack import MODEL

ENGINES = []
_OPTIONS = "--auto-aof-rewrite-percentage", "0", "--maxmemory", "4gb"
_LIMITS = {"max_queued": 10**6, "tokens_per_minute": 10**12, "tokens_per_month": 10**12}


def run(bench):
    many, jobs = bench.size(10_000, 100), bench.size(10_000, 500)
    sides = [_side(bench, *shape) for shape in ((1, {}), (many, {}), (1, _LIMITS), (many, _LIMITS))]
    one, all_, limited, all_limited = bench.measure(*(partial(_cpu, *s, jobs) for s in sides))
    for label, ours, peer in (("", all_, one), (" with limits", all_limited, limited)):
        label = f"Redis CPU per job, {many:,} tenants{label}"
        bench.add(label, "µs", ours, "1 tenant", peer, target=0.8)

    count = bench.size(1500, 100)
    submits = (sides[0][0], None), (sides[0][0], "t0"), (sides[2][0], "t0")
    nobody, *named = bench.measure(*(partial(_submit, *side, count) for side in submits))
    for label, ours in zip(("", " with limits"), named, strict=True):
        bench.add(f"One submit for a tenant{label}", "µs", ours, "no tenant", nobody)

    stack = _side(bench, 0, {})[0].stack
    gateway = Gateway(stack, require_keys=False)
    callers = gateway.client(stack.client.add_tenant("keyed")), gateway.http
    keyed, keyless = bench.measure(*(partial(_post, http, count // 3) for http in callers))
    bench.add("`POST /v1/jobs` with a stored key", "µs", keyed, "no key", keyless)


def _side(bench, tenants, limits):
    site, names = bench.site(*_OPTIONS), [f"t{number}" for number in range(tenants)]
    site.client.register_model(MODEL)
    for name in names:
        site.client.add_tenant(name, key=False, **limits)
    return site, names


def _cpu(site, names, count, random):
    """Each tenant in turn submits a job. They are claimed and completed here, as by a worker."""
    client, tenants = site.client, cycle(names)
    request = {"prompt": loads.text(random, 32), "max_tokens": 1}
    with closing(PlayedFleet(client, MODEL)) as played, Meter(site.redis_pid) as meter:
        for _ in range(count):
            client.submit(request, tenant=next(tenants))
        played.drain({"index": 0, "text": "a", "token_ids": [1]})
    return meter.cpu_us / count


def _submit(site, tenant, count, random):
    prompt = loads.text(random, 32)
    with Meter() as meter:
        for _ in range(count):
            site.client.submit(prompt=prompt, max_tokens=1, tenant=tenant)
    return meter.seconds / count * 1e6


def _post(http, count, random):
    body = {"prompt": loads.text(random, 32), "max_tokens": 1}
    with Meter() as meter:
        for _ in range(count):
            http.post("/v1/jobs", json=body).raise_for_status()
    return meter.seconds / count * 1e6
