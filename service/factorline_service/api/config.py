"""The options of `factorline serve`."""

import ipaddress
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from factorline.encoders.pretrained import ENGLISH_MODEL, MULTILINGUAL_MODEL
from factorline.errors import InputError
from factorline_service.limits import DEFAULT_RATE_LIMIT

BUILT_IN_ENCODERS = (ENGLISH_MODEL, MULTILINGUAL_MODEL)

_ORIGIN_PATTERN = re.compile(r"(https?)://([a-z0-9_.-]+|\[[0-9a-f:]+\])(?::([0-9]{1,5}))?/?")
_DEFAULT_PORTS = {"http": "80", "https": "443"}


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    home: Path
    host: str
    port: int
    workers: int
    public: bool
    """Anyone who can reach the address may ask for predictions."""
    allowed_hosts: tuple[str, ...]
    """Names by which a reverse proxy reaches this server."""
    max_upload_mb: int
    access_log: bool
    admin_token: str | None = field(repr=False)
    """By default the token file in the home."""
    allowed_pretrained: tuple[str, ...] = BUILT_IN_ENCODERS
    """The encoders that a request may name. Any other name could be a path or a download of the caller's choosing."""
    rate_limit: int = DEFAULT_RATE_LIMIT
    trusted_proxies: tuple[str, ...] = ()
    """Addresses or networks whose X-Forwarded-For header is trusted."""
    allowed_origins: tuple[str, ...] = ()
    """Origins whose pages may call the Annif routes, as `parse_origin` returns them."""
    log_error_messages: bool = False

    def __post_init__(self) -> None:
        """Uvicorn would silently accept an invalid proxy, and a blank host name would match `Origin: null`."""
        for proxy in self.trusted_proxies:
            try:
                ipaddress.ip_network(proxy)
            except ValueError as error:
                raise InputError(f"--trust-proxy takes an IP address, or a network as 10.0.0.0/24: {error}.") from None
        for host in self.allowed_hosts:
            if not parse_host_name(host) or "*" in host:
                raise InputError(f"--allow-host takes one name, such as labels.example.org, not {host!r}.")

    @property
    def is_local(self) -> bool:
        """Whether only programs on this machine can call. A proxy forwards other callers, even to loopback."""
        return is_loopback(self.host) and not self.trusted_proxies


def parse_host_name(address: str) -> str:
    """The name in a Host header or an origin, in lower case and without its port. Empty if there is none."""
    try:
        return urlsplit(address if "://" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""


def parse_origin(url: str) -> str:
    """Serialise `url` as a browser does in the Origin header: in lower case, without a default port or a slash."""
    match = _ORIGIN_PATTERN.fullmatch(url.lower())
    if not match:
        raise InputError(
            "--allow-origin takes one origin without a path or a wildcard, "
            f"such as https://catalog.example.org or http://localhost:3000, not {url!r}."
        )
    scheme, host, port = match.groups()
    if port in (None, _DEFAULT_PORTS[scheme]):
        return f"{scheme}://{host}"
    return f"{scheme}://{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
