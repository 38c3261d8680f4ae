"""Agents whose contexts together outgrow the cache, and the loads on which holding cannot help."""

from functools import partial

from benchmarks.callers import REPORT_CACHED, add_rows, agents, questions
from benchmarks.engines import with_cache

ENGINE = with_cache(48, 2048, REPORT_CACHED)
ENGINES = [ENGINE]
SIXTEEN = partial(agents, count=16, turns=8, start=770, adds=38)


def run(bench):
    site, server = bench.engines.pair(ENGINE)
    gateway = site.gateway()

    def compare(label, load, target, long=True, **smoke):
        load = partial(load, **smoke if bench.smoke else {})
        figures = bench.measure(
            partial(load, gateway), partial(load, server), long=long, level=not long
        )
        add_rows(bench, label, "vllm serve", figures, target)

    few = {"count": 2, "turns": 2}
    unrelated = partial(questions, callers=16, documents=24, each=1, size=400)
    compare("Callers with nothing shared", unrelated, 0.97, long=False, documents=2)
    compare("4 agents that all fit", partial(SIXTEEN, count=4, turns=6), 0.97, long=False, **few)
    chats = partial(SIXTEEN, count=12, turns=3, pause=10)
    compare("12 chats that pause for 10 s", chats, 0.97, pause=1, **few)
    compare("16 agents of 8 turns", SIXTEEN, 2.5, **few)
    longer = partial(agents, count=7, turns=10, start=1300, adds=25)
    compare("7 agents of 10 turns, longer contexts", longer, 2.5, **few)
