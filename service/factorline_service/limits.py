"""How a server is set up, and the limits that it holds requests to."""

import ipaddress
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from factorline.encoders.pretrained import ENGLISH_MODEL, MULTILINGUAL_MODEL
from factorline.errors import InputError

MEGABYTE = 1_000_000
MAX_BODY_MB = 32
MAX_DOCUMENT_UPLOAD_MB = 100
MAX_HEAD_KB = 64
MAX_DOCUMENTS = 10_000
MAX_TEXT_CHARACTERS = 2_000_000
MAX_ID_CHARACTERS = 2_000
MAX_TOP = 100_000
MAX_LABELS_PER_REQUEST = 1_000_000
MAX_ROWS = 10_000
MAX_HISTORY = 100_000
MAX_LISTED_ITEMS = 1_000_000
MAX_EXPLAINED_ITEMS = 1_000
MAX_UPLOADED_FILES = 100
MAX_FIELDS = 1_000

DEFAULT_RATE_LIMIT = 3_000_000
"""Requests a minute from one key or address: several times what a worker can answer."""
MAX_INVALID_TOKENS = 120
BODY_TIMEOUT_SECONDS = 30
MIN_BYTES_PER_SECOND = 1_000

# What one worker holds at a time. Past these it sheds requests.
MAX_REQUESTS_IN_FLIGHT = 4_096
MAX_BODIES_MB = 512
MAX_WAITING_CALLS = 512
MAX_WAITING_MB = 256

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
    """By default the home's own."""
    allowed_pretrained: tuple[str, ...] = BUILT_IN_ENCODERS
    """The encoders that a request may name. Any other name could be a path or a download of the caller's choosing."""
    rate_limit: int = DEFAULT_RATE_LIMIT
    trusted_proxies: tuple[str, ...] = ()
    """Addresses or networks whose X-Forwarded-For is believed."""
    allowed_origins: tuple[str, ...] = ()
    """Origins whose pages may call the Annif routes, as `parse_origin` returns them."""
    log_error_messages: bool = False
    tally_folder: Path | None = None
    """Where several workers leave their counters for each other."""

    def __post_init__(self) -> None:
        """Uvicorn would take a bad proxy without a word, and a blank host name would match `Origin: null`."""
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
        """Only this machine's own programs call. A proxy brings other callers, even to loopback."""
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
