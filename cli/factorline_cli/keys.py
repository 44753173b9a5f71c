"""`factorline keys`. Running servers follow these changes within a second."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from factorline_cli import options
from factorline_cli.display import format_time, print_table
from factorline_cli.lookup import open_home

if TYPE_CHECKING:
    from factorline_service.db.api_keys import ApiKey

app = Typer(help="Issue, list, rotate and revoke API keys.", no_args_is_help=True, rich_markup_mode=None)

KeyId = Annotated[str, Argument(metavar="ID", help="As `factorline keys list` shows it.")]


@app.command("create")
def create_api_key(
    name: Annotated[str, Argument(help="Who uses the key.")],
    scope: Annotated[
        Literal["predict", "feedback", "metrics", "admin"],
        Option(help="feedback includes predict, and admin includes all."),
    ] = "predict",
    expires_in_days: Annotated[float | None, Option(help="By default it never expires.")] = None,
    rate_limit: Annotated[int | None, Option(help="Requests a minute; by default the server's limit.")] = None,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Issue a key and print its token, which is never shown again."""
    _print_token(*open_home(home).keys.create_key(name, scope, expires_in_days, rate_limit))


@app.command("list")
def list_keys(home: options.HomeDirectory = options.DEFAULT_HOME) -> None:
    """List the keys, oldest first."""
    rows = [
        (key.id, key.scope, format_time(key.created_at), format_time(key.expires_at), key.rate_limit, key.name)
        for key in open_home(home).keys.list_keys()
    ]
    print_table(("id", "scope", "created (UTC)", "expires (UTC)", "rate limit", "name"), rows)


@app.command("rotate")
def rotate_api_key(
    id: KeyId,
    grace_hours: Annotated[float, Option(help="How long the old key still works.")] = 24,
    home: options.HomeDirectory = options.DEFAULT_HOME,
) -> None:
    """Issue a successor to a key and print its token. Both work during the grace period."""
    _print_token(*open_home(home).keys.rotate_key(id, grace_hours))


@app.command("revoke")
def revoke_api_key(id: KeyId, home: options.HomeDirectory = options.DEFAULT_HOME) -> None:
    """Revoke a key."""
    key = open_home(home).keys.revoke_key(id)
    print(f"Revoked the key {key.id} of {key.name}.")


def _print_token(key: "ApiKey", token: str) -> None:
    """Only the token goes to standard output, so that a script can capture it."""
    expiry = f", until {format_time(key.expires_at)} UTC" if key.expires_at else ""
    print(f"Issued the {key.scope} key {key.id} to {key.name}{expiry}. Its token is not shown again:", file=sys.stderr)
    print(token)
