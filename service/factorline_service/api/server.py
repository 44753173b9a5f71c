"""Listen on an address and run the workers."""

import logging
import socket
import sys
from contextlib import ExitStack, suppress
from functools import partial

import uvicorn
from uvicorn.supervisors import Multiprocess

from factorline.errors import InputError
from factorline_service import logs
from factorline_service.api.app import create_app
from factorline_service.api.config import ServerConfig
from factorline_service.api.connection import LimitedHttpProtocol
from factorline_service.api.request_metrics import enable_multiprocess_mode
from factorline_service.home import Home

KEEP_ALIVE_SECONDS = 75  # Longer than the usual 60 of a proxy, which must be the side that closes.
SHUTDOWN_SECONDS = 10
WORKER_HEALTH_CHECK_SECONDS = 120
"""Uvicorn kills a worker that does not answer a ping in this time, and a worker cannot answer during its imports."""
_LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # Browsers refuse to open the first of each pair.

log = logging.getLogger(__name__)


def run_server(config: ServerConfig) -> None:
    """Run until a signal stops the server."""
    with _create_listener(config.host, config.port) as listener, ExitStack() as stack:
        if config.workers > 1:
            stack.enter_context(enable_multiprocess_mode())
        uvicorn_config = uvicorn.Config(
            partial(create_app, config),
            factory=True,
            workers=config.workers,
            lifespan="on",
            http=LimitedHttpProtocol,
            ws="none",
            proxy_headers=bool(config.trusted_proxies),
            forwarded_allow_ips=list(config.trusted_proxies),
            server_header=False,
            access_log=False,
            log_config=logs.build_logging_config(config.log_error_messages),
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
            timeout_worker_healthcheck=WORKER_HEALTH_CHECK_SECONDS,
        )
        _print_startup_message(config, Home(config.home), listener.getsockname()[1])
        with suppress(KeyboardInterrupt):
            if config.workers > 1:
                Multiprocess(uvicorn_config, [listener]).run()
            else:
                uvicorn.Server(uvicorn_config).run([listener])


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}:{port}; try another --host or --port. {error.strerror}") from None
    # Connections inherit this. Headers and body are two writes, and the second must not wait for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # A client that stops reading must not keep its response in memory.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, KEEP_ALIVE_SECONDS * 1000)
    return listener


def _print_startup_message(config: ServerConfig, home: Home, port: int) -> None:
    if not config.admin_token:
        home.get_admin_token()  # If this fails, the user gets one error message instead of one from each worker.
    host = _LOOPBACK_BY_WILDCARD.get(config.host, config.host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    address_note = " and all other addresses" if config.host in _LOOPBACK_BY_WILDCARD else ""
    lines = [
        f"Listening on {url}{address_note} (the console; the API is at /docs)",
        f"Home: {home.root}",
        f"Models: {', '.join(home.models.get_active_numbers()) or 'none yet; add one with `factorline train`'}",
        f"Admin token: {'from FACTORLINE_ADMIN_TOKEN' if config.admin_token else f'in {home.token_file}'}",
    ]
    if not config.is_local and not config.public:
        lines.append("Predictions need a key on this address or behind a proxy. Use --public to open them to everyone.")
    if sys.stderr.isatty():
        print("\n".join(lines), file=sys.stderr, flush=True)
    else:
        for line in lines:
            log.info("%s", line)
