"""Job ids, and what can be told from one.

An id that tokenq generates ends in a checksum. So Redis can tell that such a job may be in the
archive, and keeps nothing for it; any other id takes a few bytes there. See archive.lua.
"""

import re
from hashlib import sha1, sha256
from secrets import token_hex

_RANDOM, _CHECK = 26, 6  # hex digits
_TENANT = re.compile(r"(key[0-9a-f]{16})\.")


class NewJobId(str):
    """Made just now, so no job has had it, and a submit need not ask the archive."""

    __slots__ = ()


def new_job_id(prefix: str = "") -> NewJobId:
    random = token_hex(_RANDOM // 2)
    return NewJobId(prefix + random + _checksum(random))


def is_generated(job_id: str) -> bool:
    return job_id[-_CHECK:] == _checksum(job_id[-_RANDOM - _CHECK : -_CHECK])


def server_row_id(tenant: str | None, token: str, number: int) -> str:
    """`token` is 16 hex digits. Such a job is not archived, as its batch stores the result."""
    return f"{namespace_of(tenant)}serverbatch-{token}-{number}"


def tenant_of(job_id: str) -> str | None:
    """The tenant of a job whose record names none: that of a key in TOKENQ_API_KEYS, if any."""
    match = _TENANT.match(job_id)
    return match[1] if match else None


def is_configured(tenant: str) -> bool:
    """Whether this is the name that a key in TOKENQ_API_KEYS has."""
    return tenant_of(f"{tenant}.") == tenant


def namespace_of(tenant: str | None) -> str:
    """What a gateway puts before the tenant's job ids, so that no two tenants share one."""
    if tenant is None:
        return ""
    if is_configured(tenant):
        return f"{tenant}."
    return f"ten{sha256(tenant.encode()).hexdigest()[:16]}."


def _checksum(random: str) -> str:
    return sha1(random.encode(), usedforsecurity=False).hexdigest()[:_CHECK]
