"""Writes a grammar in llguidance's dialect of Lark.

Its lexer is greedy and never goes back, so free text and the marker that ends it are one lazy
lexeme, and optional whitespace belongs to the lexeme that follows it.
"""

import json
import re
from collections.abc import Iterable, Sequence

from llguidance import regex_to_lark

from tokenq_worker.engines.vllm.grammars.schemas import Schema
from tokenq_worker.engines.vllm.grammars.steering import steering_schema

_ANY = "/(?s:.*)/"
_NOTHING = '""'


class Lark:
    """Each method returns an expression that can stand in a rule."""

    def __init__(self, json_options: Schema) -> None:
        self._json_options = json_options
        self._names: dict[tuple[str, str, str], str] = {}

    def finish(self, start: str) -> str:
        # Forcing would hold the model to the tokenizer's own way of splitting fixed text.
        lines = ['%llguidance {"no_forcing": true}', f"start: {start}"]
        lines += [f"{name}{options}: {body}" for (_, body, options), name in self._names.items()]
        return "\n".join(lines)

    def rule(self, body: str) -> str:
        return self._define("rule", body or _NOTHING)

    def terminal(self, body: str) -> str:
        return self._define("TERMINAL", body)

    def one_of(self, options: Iterable[str]) -> str:
        return self.rule(" | ".join(option or _NOTHING for option in dict.fromkeys(options)))

    def literal(self, *choices: str) -> str:
        """Any one of these texts."""
        texts = " | ".join(json.dumps(text) for text in dict.fromkeys(choices) if text)
        terminal = texts and self.terminal(texts)
        return self.rule(f"{terminal}?") if texts and "" in choices else terminal

    def regex(self, pattern: str) -> str:
        return self.terminal(f"/{regex_to_lark(pattern, 'dw')}/")  # \d and \w are ASCII

    def json(self, schema: Schema) -> str:
        return self.rule(self.inline_json(schema))

    def inline_json(self, schema: Schema) -> str:
        options = {"lenient": True, **self._json_options}
        # llguidance takes \u for control characters only, so "\u00e9" would be bent into one.
        if not re.search(r"\\u00[01]", json.dumps(schema)):
            options["json_allowed_escapes"] = 'nrbtf"\\'
        return "%json " + json.dumps(steering_schema(schema) | {"x-guidance": options})

    def text(self, without: Sequence[str] = ()) -> str:
        """A terminal for any text that holds none of `without`."""
        if not without:
            return self.terminal(_ANY)
        return self.terminal(f"{_ANY} & ~({_ANY} {self.literal(*without)} {_ANY})")

    def until(self, text: str, ends: Sequence[str]) -> str:
        """The terminal `text` and the first of `ends` that comes. An empty end is the output's."""
        markers = self.literal(*filter(None, ends))
        closed = [self._define("rule", f"{text} {markers}", "[lazy]")] if markers else []
        return self.one_of([*closed, text] if "" in ends else closed)

    def _define(self, kind: str, body: str, options: str = "") -> str:
        return self._names.setdefault((kind, body, options), f"{kind}_{len(self._names)}")
