"""How much of the cache some contexts take, counting what they share once."""

from bisect import bisect_left

from tokenq_schemas.prefixes import shared_tokens


class Footprint:
    def __init__(self) -> None:
        self.tokens = 0.0
        """Their real tokens, added up."""
        self.shared = 0.0
        """How many of those repeat, as producers estimate tokens."""
        self._prefixes: list[str] = []  # sorted, so that those which share most are neighbours

    @property
    def has_prefixes(self) -> bool:
        return bool(self._prefixes)

    def add(self, prefix: str, tokens: float) -> None:
        self.tokens += tokens
        if prefix:
            self.shared += self.closest(prefix)[0]
            self._prefixes.insert(bisect_left(self._prefixes, prefix), prefix)

    def remove(self, prefix: str, tokens: float) -> None:
        self.tokens -= tokens
        if prefix:
            del self._prefixes[bisect_left(self._prefixes, prefix)]
            self.shared -= self.closest(prefix)[0]

    def closest(self, prefix: str) -> tuple[float, str]:
        """The most tokens that one of them shares with a prompt, and its prefix."""
        at = bisect_left(self._prefixes, prefix)
        around = self._prefixes[max(at - 1, 0) : at + 1]
        return max(((shared_tokens(prefix, other), other) for other in around), default=(0, ""))
