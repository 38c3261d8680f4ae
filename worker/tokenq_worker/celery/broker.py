"""Celery's settings for reaching tokenq's Redis, shared by the worker and Flower."""

import ssl
from typing import Any
from urllib.parse import quote, urlsplit

from tokenq_store.redis.address import Address


def broker_config(address: Address) -> dict[str, Any]:
    options: dict[str, Any] = {
        "socket_timeout": 5,
        "socket_connect_timeout": 3,
        "socket_keepalive": True,
        "health_check_interval": 5,
    }
    if address.master:
        options |= {"master_name": address.master, "sentinel_kwargs": address.sentinel_options}
    tls = address.tls
    return {
        "broker_url": _broker_url(address),
        "broker_use_ssl": False if tls is None else {"ssl_cert_reqs": ssl.CERT_REQUIRED, **tls},
        "broker_transport_options": options,
        "broker_connection_max_retries": None,
        "broker_connection_retry_on_startup": True,
        "broker_channel_error_retry": True,
        "accept_content": ["json"],
    }


def _broker_url(address: Address) -> str:
    user, password = (quote(address.options.get(n, ""), safe="") for n in ("username", "password"))
    credentials = f"{user}:{password}@" if user or password else ""
    if address.master:
        places = (f"[{h}]:{port}" if ":" in h else f"{h}:{port}" for h, port in address.sentinels)
        return ";".join(f"sentinel://{credentials}{place}/{address.db}" for place in places)
    if path := address.options.get("path"):
        return f"redis+socket://{credentials}{path}?virtual_host={address.db}"
    parts = urlsplit(address.url)
    return f"{parts.scheme}://{credentials}{parts.netloc.rpartition('@')[2]}/{address.db}"
