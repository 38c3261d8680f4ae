"""What is stored of a tenant and its keys."""

from hashlib import sha256
from math import inf
from secrets import token_hex
from typing import Self

from pydantic import Field

from tokenq_schemas.errors import InvalidRequest
from tokenq_schemas.tenants import KeyInfo, TenantInfo, TenantSettings

KEY_START = "tq-"
CONFIGURED = "configured"
"""The id of a key in TOKENQ_API_KEYS."""
MAX_TOKEN_LIFETIME = 86400
MAX_KEYS = 100

Ends = dict[str, float]
"""The Unix time at which keys end, by a mark that names no tenant. It never moves back up."""
REVOKED = 0.0


def digest_of(key: str) -> str:
    """Keys are random and long, so stretching would add nothing."""
    return sha256(key.encode()).hexdigest()


def new_key() -> str:
    return f"{KEY_START}{token_hex(4)}-{token_hex(24)}"


class StoredKey(KeyInfo):
    digest: str | None = None
    """None for a key in TOKENQ_API_KEYS, which only gateways know."""


class TenantRecord(TenantSettings):
    secret: str = Field(default_factory=lambda: token_hex(32), repr=False)
    """Signs its read tokens, together with the digest of the key that asks for one."""
    keys: list[StoredKey] = Field(default_factory=list)
    """Also those that a rotation has lately ended, whose tokens work until they are revoked."""
    removed: bool = False
    """The record of a key in TOKENQ_API_KEYS has to stay, or the key would work again."""

    def working_keys(self, now: float) -> list[StoredKey]:
        return [key for key in self.keys if key.expires_at is None or key.expires_at > now]

    def signing_keys(self, now: float) -> list[StoredKey]:
        return self.working_keys(now - MAX_TOKEN_LIFETIME)

    def info(self, now: float) -> TenantInfo:
        keys = [key.model_dump() for key in self.working_keys(now)]
        return TenantInfo.model_validate(self.model_dump() | {"keys": keys})

    def add_key(self, key: str, now: float) -> None:
        if len(working := self.working_keys(now)) >= MAX_KEYS:
            raise InvalidRequest(f"a tenant has at most {MAX_KEYS} keys: revoke some")
        ended = [old for old in self.signing_keys(now) if old not in working]
        self.keys = ended[-MAX_KEYS:] + working
        self.keys.append(StoredKey(id=key.split("-")[1], created_at=now, digest=digest_of(key)))

    def ends(self) -> Ends:
        return {self._mark(key): key.expires_at or inf for key in self.keys}

    def ended_in(self, later: "TenantRecord | None") -> Ends:
        """Those of its keys that end sooner in a later record, or with none."""
        ends = later.ends() if later else {}
        pairs = ((mark, end, ends.get(mark, REVOKED)) for mark, end in self.ends().items())
        return {mark: sooner for mark, end, sooner in pairs if sooner < end}

    def heeding(self, ends: Ends) -> Self:
        """Itself, or a copy in which no key lasts longer than in `ends`."""
        keys = []
        for key in self.keys:
            if (end := ends.get(self._mark(key), inf)) >= (key.expires_at or inf):
                keys.append(key)
            elif end != REVOKED:
                keys.append(key.model_copy(update={"expires_at": end}))
        return self if keys == self.keys else self.model_copy(update={"keys": keys})

    def _mark(self, key: StoredKey) -> str:
        return (key.digest or digest_of(self.name))[:32]
