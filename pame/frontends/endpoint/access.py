"""Who may use the endpoint: whoever has its key or, if it has none, programs on this machine."""

import hmac
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import urlsplit

from pame.frontends.endpoint.errors import ApiError

SET_A_KEY = "Start `pame serve` with a key in PAME_API_KEY or --api-key."
OFF = f"The endpoint is off, as other machines can reach it and it has no API key. {SET_A_KEY}"


@dataclass(frozen=True)
class Access:
    key: str | None = field(repr=False)
    on_loopback: bool

    @property
    def is_off(self) -> bool:
        return not (self.key or self.on_loopback)

    def check(self, headers: Mapping[str, str]) -> None:
        if self.is_off:
            raise ApiError(OFF, 403, "endpoint_off")
        if self.key:
            _check_key(headers.get("authorization", ""), self.key)
        else:
            _check_local(headers.get("host", ""), headers.get("origin"))


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _check_key(authorization: str, key: str) -> None:
    scheme, _, given = authorization.partition(" ")
    if not (scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), key.encode())):
        message = "The API key is missing or wrong. Send the server's as `Authorization: Bearer KEY`."
        raise ApiError(message, 401, "invalid_api_key", headers={"WWW-Authenticate": "Bearer"})


def _check_local(host: str, origin: str | None) -> None:
    """Any site that is open in a browser can post to loopback, or point its own name there."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        name = ""
    if not is_loopback(name):
        message = f"Without an API key, the endpoint answers only as localhost or its address. {SET_A_KEY}"
        raise ApiError(message, 403, "foreign_host")
    if origin not in (None, f"http://{host}"):
        raise ApiError("A web page of another origin may not use this endpoint.", 403, "foreign_origin")
