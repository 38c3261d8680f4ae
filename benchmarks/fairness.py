"""Tenants that share a fleet, and what the number of workers costs Redis."""

import time
from functools import partial

from benchmarks import loads
from harness.played import PlayedFleet
from harness.stack import MODEL
from tokenq_store.redis.claims import Room

ENGINES = []
_WEIGHTS = {"a": 1, "b": 2, "c": 4}


def run(bench):
    beside_a_flood(bench)
    by_weight(bench)
    redis_cost(bench)


def beside_a_flood(bench):
    site, count = bench.site(), bench.size(100_000, 2000)
    site.stack.worker("--slots", "8", "--step", "0.01")
    site.client.submit_many(
        loads.exactly(8 + n % 40, prompt="a", tenant="flood") for n in range(count)
    )

    def milliseconds(_):
        jobs = (site.client.submit(prompt="b", max_tokens=1, tenant="other") for _ in range(20))
        return max(job.result().timings.first_token for job in jobs) * 1e3

    [waits] = bench.measure(milliseconds)
    bench.add(f"Longest first token of 20 beside {count:,} of another tenant", "ms", waits)
    site.close()


def by_weight(bench):
    def error(random):
        """How far the tenant that is furthest from its weight's share is, in percent."""
        with bench.site() as site:
            client = site.client
            client.register_model(MODEL)
            for (name, weight), size in zip(_WEIGHTS.items(), (8, 400, 60), strict=True):
                client.add_tenant(name, weight=weight)
                client.submit_many(loads.completions(random, 3000, size, 4000 // size, tenant=name))
            site.stack.worker("--slots", "16", "--step", "0.001")
            time.sleep(bench.size(10, 2))
            used = {r.tenant: r.prompt_tokens + r.completion_tokens for r in client.usage()}
        total = sum(used.values()) / sum(_WEIGHTS.values())
        return max(abs(used[name] / weight / total - 1) for name, weight in _WEIGHTS.items()) * 100

    [errors] = bench.measure(error, long=True)
    bench.add("Tokens of three busy tenants: furthest from its weight", "%", errors, target=10)


class Simulated(PlayedFleet):
    """Each worker takes jobs one by one when it is woken, and ends them at once."""

    def __init__(self, site, count):
        super().__init__(site.client)
        site.callback(self.close)
        self._wake_lists = {self.store.keys.wake(f"w{n}"): f"w{n}" for n in range(count)}
        for name in 2 * [*self._wake_lists.values()]:
            self.join(name)
            self.claim(name)

    def serve_woken(self):
        lists = self._wake_lists
        while woken := self.store.redis.lmpop(len(lists), *lists, direction="LEFT"):
            look_again = 0
            while look_again == 0:
                outcome = self.claim(lists[woken[0]], Room(most_jobs=1))
                self.end(outcome.claims)
                look_again = outcome.look_again


def redis_cost(bench):
    def in_scripts(site):
        return site.server.redis.info("commandstats")["cmdstat_evalsha"]["usec"]

    def cost(workers, random):
        """Redis's time in scripts for each job, where each is routed, claimed and ended alone."""
        with bench.site("--auto-aof-rewrite-percentage", "0") as site:
            fleet, count = Simulated(site, workers), bench.size(5000, 200)
            documents, before = [loads.text(random, 256) for _ in range(500)], in_scripts(site)
            for _ in range(count):
                prompt = f"{random.choice(documents)} {loads.text(random, 8)}"
                site.client.submit(loads.exactly(1, prompt=prompt))
                fleet.serve_woken()
            assert site.client.models()[0].counts["completed"] == count
            return (in_scripts(site) - before) / count

    many, two, one = bench.measure(*(partial(cost, count) for count in (200, 2, 1)), long=True)
    for name, few in ("2 workers", two), ("1 worker", one):
        bench.add("Redis CPU per job, 200 workers", "µs", many, name, few, target=0.8)
