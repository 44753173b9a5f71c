"""`factorline serve`."""

from typing import Annotated

from typer import Option

from factorline_cli import options


def serve_models(
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on; 0 takes a free one.")] = 8000,
    workers: Annotated[int, Option(min=1, help="The number of server processes.")] = 1,
    public: Annotated[bool, Option("--public", help="Beyond loopback, answer predictions without a key.")] = False,
    allowed_hosts: Annotated[
        list[str] | None, Option("--allow-host", metavar="NAME", help="A reverse proxy's host name. Repeatable.")
    ] = None,
    allowed_origins: Annotated[
        list[str] | None,
        Option("--allow-origin", metavar="URL", help="An origin whose pages may call /annif/v1. Repeatable."),
    ] = None,
    max_upload_mb: Annotated[int, Option(min=1, help="The largest upload to retrain on.")] = 4000,
    allowed_pretrained: Annotated[
        list[str] | None,
        Option(
            "--allow-pretrained",
            metavar="NAME",
            help="An encoder that requests may name, in place of the built-in ones. Repeatable; '' allows none.",
        ),
    ] = None,
    rate_limit: Annotated[
        int | None, Option(min=1, help="Requests a minute from one key or address; by default 3,000,000.")
    ] = None,
    trusted_proxies: Annotated[
        list[str] | None,
        Option(
            "--trust-proxy",
            metavar="ADDRESS",
            help="Trust X-Forwarded-For from this proxy, whose callers need keys even on loopback. Repeatable.",
        ),
    ] = None,
    access_log: Annotated[bool, Option("--access-log", help="Log every request.")] = False,
    log_error_messages: Annotated[
        bool,
        Option(
            "--log-error-messages",
            envvar="FACTORLINE_LOG_ERROR_MESSAGES",
            help="Log the messages of unexpected errors, which may quote users' data.",
        ),
    ] = False,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Serve every model in the home over HTTP.

    The admin token is FACTORLINE_ADMIN_TOKEN, or else one that is generated into the home.
    """
    from factorline_service.api import server
    from factorline_service.api.config import BUILT_IN_ENCODERS, ServerConfig, parse_origin
    from factorline_service.limits import DEFAULT_RATE_LIMIT
    from factorline_service.settings import ServiceSettings

    config = ServerConfig(
        home=home,
        host=host,
        port=port,
        workers=workers,
        public=public,
        allowed_hosts=tuple(allowed_hosts or ()),
        allowed_origins=tuple(map(parse_origin, allowed_origins or ())),
        max_upload_mb=max_upload_mb,
        allowed_pretrained=tuple(filter(None, allowed_pretrained or BUILT_IN_ENCODERS)),
        rate_limit=rate_limit or DEFAULT_RATE_LIMIT,
        trusted_proxies=tuple(trusted_proxies or ()),
        access_log=access_log,
        log_error_messages=log_error_messages,
        admin_token=ServiceSettings().admin_token,
    )
    server.run_server(config)
