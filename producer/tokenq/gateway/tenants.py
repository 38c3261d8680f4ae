"""Keeps callers apart. A tenant's job ids get its namespace on the way in and lose it going out."""

import hashlib
import time
from dataclasses import dataclass, field
from typing import Self

import jwt

from tokenq_schemas.ids import is_configured, namespace_of
from tokenq_schemas.tenants import R, own
from tokenq_store.redis.tenant_records import CONFIGURED, StoredKey, TenantRecord


@dataclass(frozen=True)
class Tenant:
    name: str | None
    """None where the gateway needs no key."""
    secret: bytes = field(repr=False)
    key_id: str = CONFIGURED
    """Of the key that the caller sent."""
    models: list[str] | None = None
    """The only ones that it may use."""
    key_digest: str = field(default="", repr=False)

    @classmethod
    def of(cls, key: str) -> Self:
        """For a key in TOKENQ_API_KEYS."""
        # Stretched, because tokens and names are seen by people who must not guess the key.
        derived = hashlib.scrypt(key.encode(), salt=b"tokenq", n=2**12, r=8, p=1, dklen=40)
        return cls(f"key{derived[:8].hex()}", derived[8:])

    @classmethod
    def registered(cls, record: TenantRecord, key: StoredKey) -> Self:
        secret = bytes.fromhex(record.secret)
        return cls(record.name, secret, key.id, record.models, key.digest or "")

    @property
    def signing_secret(self) -> bytes:
        """Whoever once had a key in TOKENQ_API_KEYS can work out `secret`."""
        return self.secret + self.key_digest.encode()

    @property
    def namespace(self) -> str:
        return namespace_of(self.name)

    def inner_id(self, job_id: str) -> str:
        """Takes either form, as webhooks and Flower show the inner one."""
        return self.namespace + self.outer_id(job_id)

    def outer_id(self, job_id: str) -> str:
        return job_id.removeprefix(self.namespace)

    def own(self, request: R) -> R:
        """The request as the core gets it."""
        request = own(request, self.name)
        if not (self.name and is_configured(self.name)):
            return request
        # In the form that its stored jobs have, so that a repeated submit finds them.
        key = request.idempotency_key
        return request.model_copy(
            update={
                "tenant": None,  # its id tells
                "idempotency_key": key and self._private(key),
                "cache_salt": self._private(request.cache_salt or ""),
            }
        )

    def token(self, job_id: str, lifetime: int) -> tuple[str, int]:
        """A token for reading one job, and the Unix time at which it expires."""
        expires = int(time.time()) + lifetime
        claims = {"sub": self.outer_id(job_id), "exp": expires, "key": self.key_id}
        signer = {"kid": f"{self.name}." if self.name else ""}
        return jwt.encode(claims, self.signing_secret, "HS256", signer), expires

    def _private(self, name: str) -> str:
        return hashlib.blake2b(name.encode(), key=self.secret, digest_size=20).hexdigest()


ANYONE = Tenant(None, bytes(32))
"""The caller of a gateway that needs no key. Its tokens grant nothing that is not already open."""
