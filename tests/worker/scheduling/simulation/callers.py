"""Seeded loads. Each function gives callers for `Fleet.run`."""


def text(random, tokens):
    return random.choices(range(10_000), k=tokens)


def once(prompt, tokens=8, after=0, **fields):
    yield after
    yield {"prompt": prompt, "max_tokens": tokens} | fields


def agents(random, count, turns=8, start=800, adds=50, tokens=8, pause=0, system=0, **fields):
    """Each turn waits for the last, and adds its answer and something new to the context."""
    shared = text(random, system)

    def agent(context, additions, pauses):
        for addition, seconds in zip(additions, pauses, strict=True):
            answer = yield {"prompt": context, "max_tokens": tokens} | fields
            context = context + answer.output + addition
            yield seconds

    return [
        agent(
            shared + text(random, round(start * random.uniform(0.9, 1.1))),
            [text(random, adds) for _ in range(turns)],
            [pause * random.uniform(0.7, 1.3) for _ in range(turns - 1)] + [0],
        )
        for _ in range(count)
    ]


def questions(random, documents, each, size=640, **fields):
    """Shuffled requests. Each has its document's number as `metadata`."""
    requests = [
        {"prompt": document + text(random, 12), "max_tokens": 8, "metadata": {"document": number}}
        | fields
        for number, document in enumerate([text(random, size) for _ in range(documents)])
        for _ in range(each)
    ]
    random.shuffle(requests)
    return requests


def sharing(requests, callers):
    """They take the requests one by one."""
    left = iter(requests)
    return [(request for request in left) for _ in range(callers)]


def at_once(requests):
    return sharing(requests, len(requests))
