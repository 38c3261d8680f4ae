"""Keeps API keys apart without storing anything.

Each key yields a namespace. Whatever the core shares between callers (job ids, idempotency keys,
the engine's prefix cache) is put under it on the way in, and job ids lose it on the way out.
"""

import hashlib
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeVar

import jwt

from tokenq.gateway.errors import ApiError, invalid
from tokenq_schemas.ids import new_job_id
from tokenq_schemas.requests import JobFields

R = TypeVar("R", bound=JobFields)

MAX_JOB_ID = 180
"""Characters: what a namespace leaves of a job id."""


@dataclass(frozen=True)
class Tenant:
    namespace: str
    secret: bytes = field(repr=False)

    @classmethod
    def of(cls, key: str) -> "Tenant":
        # Stretched, because tokens and namespaces are seen by people who must not guess the key.
        derived = hashlib.scrypt(key.encode(), salt=b"tokenq", n=2**12, r=8, p=1, dklen=40)
        return cls(f"key{derived[:8].hex()}.", derived[8:])

    @property
    def name(self) -> str | None:
        """As a list of jobs is filtered by it. None where the gateway has no keys."""
        return self.namespace.rstrip(".") or None

    def inner_id(self, job_id: str) -> str:
        """Takes either form, as webhooks and Flower show the inner one."""
        return self.namespace + self.outer_id(job_id)

    def outer_id(self, job_id: str) -> str:
        return job_id.removeprefix(self.namespace)

    def own(self, request: R) -> R:
        """The request as the core gets it."""
        if not self.namespace:
            return request
        if len(request.job_id or "") > MAX_JOB_ID:
            raise invalid(f"job_id: the limit is {MAX_JOB_ID} characters")
        job_id, key = request.job_id, request.idempotency_key
        return request.model_copy(
            update={
                "job_id": self.inner_id(job_id) if job_id else new_job_id(self.namespace),
                "idempotency_key": key and self._private(key),
                "cache_salt": self._private(request.cache_salt or ""),
            }
        )

    def token(self, job_id: str, lifetime: int) -> tuple[str, int]:
        """A token for reading one job, and the Unix time at which it expires."""
        claims = {"sub": self.outer_id(job_id), "exp": (expires := int(time.time()) + lifetime)}
        return jwt.encode(claims, self.secret, "HS256", {"kid": self.namespace}), expires

    def _private(self, name: str) -> str:
        return hashlib.blake2b(name.encode(), key=self.secret, digest_size=20).hexdigest()


_ANYONE = Tenant("", bytes(32))
"""The caller of a gateway with no keys. Its tokens grant nothing that is not already open."""


class Keyring:
    def __init__(self, keys: Iterable[str]) -> None:
        self._by_key = {_digest(key): Tenant.of(key) for key in keys}
        self._by_namespace = {t.namespace: t for t in self._by_key.values() or [_ANYONE]}

    def holder(self, key: str | None) -> Tenant:
        if not self._by_key:
            return _ANYONE
        if tenant := self._by_key.get(_digest(key or "")):
            return tenant
        message = "the API key is wrong" if key else "send an API key: `Authorization: Bearer KEY`"
        raise ApiError(401, "invalid_api_key", message)

    def issuer(self, token: str, job_id: str) -> Tenant:
        """The tenant that made this token for this job."""
        try:
            tenant = self._by_namespace[jwt.get_unverified_header(token)["kid"]]
            subject = tenant.outer_id(job_id)
            jwt.decode(
                token, tenant.secret, ["HS256"], {"require": ["exp", "sub"]}, subject=subject
            )
        except jwt.ExpiredSignatureError:
            raise ApiError(401, "token_expired", "the token has expired: get a new one") from None
        except (jwt.InvalidTokenError, KeyError):
            raise ApiError(401, "invalid_token", "the token is not one for this job") from None
        return tenant


def _digest(key: str) -> bytes:
    """Keys are looked up by their hash, so that the time taken says nothing about them."""
    return hashlib.sha256(key.encode()).digest()
