"""Seeded requests, in the fields that tokenq and `vllm serve` have in common."""

from secrets import token_hex

# Each is one token, with its space, and they average about as many bytes as tokens of English do.
_WORDS = """
    the of and to in is that for it as was with be by on not he this are or his from at which but
    have an had they you were their one all we can her has there been if more when will would who
    so no out up into time some could them see other than then now look only come its over think
    also back after use two how our work first well way even new want any these give day most us
""".split()  # noqa: SIM905


def text(random, tokens):
    return " ".join(random.choices(_WORDS, k=tokens))


def message(role, content):
    return {"role": role, "content": content}


def exactly(tokens, **fields):
    """A greedy request for this many output tokens."""
    return {"max_tokens": tokens, "ignore_eos": True, "temperature": 0} | fields


def completions(random, count, prompt_tokens, tokens, **fields):
    return [exactly(tokens, prompt=text(random, prompt_tokens), **fields) for _ in range(count)]


def salted(requests):
    """The same requests, sharing a cache with each other and with nothing that ran before."""
    salt = token_hex(8)
    return [request | {"cache_salt": salt} for request in requests]


def check_tokens(requests, tokens):
    """Returns `tokens`, the number that arrived, if it is what the `exactly` requests ask for."""
    wanted = sum(request["max_tokens"] for request in requests)
    if tokens != wanted:
        raise RuntimeError(f"{tokens} tokens arrived instead of {wanted}")
    return tokens
