"""API keys. A key's token is shown once, and only its hash is stored."""

import hashlib
import secrets
import time
from dataclasses import asdict, dataclass, replace
from typing import Literal

from sqlalchemy import Connection, func, select

from factorline.errors import InputError, NotFoundError
from factorline_service.db.database import Database
from factorline_service.db.tables import MAX_KEY_NAME_CHARACTERS, api_keys, map_row
from factorline_service.errors import ConflictError
from factorline_service.storage.removal_log import RemovalLog

KeyScope = Literal["predict", "feedback", "metrics", "admin"]

TOKEN_PREFIX = "fl_"
MAX_KEYS = 1_000
MAX_DAYS = 36_500
MAX_RATE_LIMIT = 1_000_000_000
GRACE_HOURS = 24.0
SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 24 * SECONDS_PER_HOUR


@dataclass(frozen=True)
class ApiKey:
    id: str
    """Identifies the key in listings and logs. It is not a secret."""
    digest: str
    name: str
    scope: KeyScope
    rate_limit: int | None
    """Requests per minute, overriding the server's limit."""
    created_at: float
    expires_at: float | None
    lifetime: float | None
    """The validity in seconds at issue, which a successor inherits. A rotation changes only `expires_at`."""


def hash_token(token: bytes) -> str:
    """Return the stored digest. A token has 256 random bits, so a fast unsalted hash is as safe as a slow one."""
    return hashlib.sha256(token).hexdigest()


class ApiKeyRepository:
    def __init__(self, database: Database, removal_log: RemovalLog) -> None:
        self._database = database
        self._removal_log = removal_log

    def list_keys(self) -> list[ApiKey]:
        with self._database.connect_reader() as connection:
            rows = connection.execute(select(api_keys).order_by(api_keys.c.created_at))
            return [ApiKey(**map_row(api_keys, row)) for row in rows]

    def create_key(
        self, name: str, scope: KeyScope, expires_in_days: float | None = None, rate_limit: int | None = None
    ) -> tuple[ApiKey, str]:
        """Return the new key and its token."""
        if not (name.strip() and name.isprintable() and len(name) <= MAX_KEY_NAME_CHARACTERS):
            raise InputError(f"A key's name is 1 to {MAX_KEY_NAME_CHARACTERS} printable characters.")
        if expires_in_days is not None and not 0 < expires_in_days <= MAX_DAYS:
            raise InputError(f"A key lasts more than 0 and at most {MAX_DAYS:,} days, not {expires_in_days}.")
        if rate_limit is not None and not 1 <= rate_limit <= MAX_RATE_LIMIT:
            raise InputError(f"A key's rate limit is 1 to {MAX_RATE_LIMIT:,} requests a minute, not {rate_limit}.")
        lifetime = None if expires_in_days is None else expires_in_days * SECONDS_PER_DAY
        with self._database.begin_write() as connection:
            return _insert_key(connection, name, scope, lifetime, rate_limit)

    def rotate_key(self, key_id: str, grace_hours: float = GRACE_HOURS) -> tuple[ApiKey, str]:
        """Return a successor with the same name, scope, rate limit and lifetime. Both are valid for `grace_hours`."""
        if not 0 <= grace_hours <= MAX_DAYS * 24:
            raise InputError(f"The grace period is 0 to {MAX_DAYS * 24:,} hours, not {grace_hours}.")
        with self._database.begin_write() as connection:
            key = _get_key(connection, key_id)
            grace_end = time.time() + grace_hours * SECONDS_PER_HOUR
            expires_at = min(grace_end, key.expires_at or grace_end)
            connection.execute(api_keys.update().where(api_keys.c.id == key_id).values(expires_at=expires_at))
            successor = _insert_key(connection, key.name, key.scope, key.lifetime, key.rate_limit)
        self._removal_log.append_removal("key_expiry", key_id, expires_at=expires_at)
        return successor

    def revoke_key(self, key_id: str) -> ApiKey:
        with self._database.begin_write() as connection:
            key = _get_key(connection, key_id)
            connection.execute(api_keys.delete().where(api_keys.c.id == key_id))
        self._removal_log.append_removal("key_revocation", key_id)
        return replace(key, expires_at=time.time())


def _get_key(connection: Connection, key_id: str) -> ApiKey:
    row = connection.execute(select(api_keys).where(api_keys.c.id == key_id)).first() if key_id.isalnum() else None
    if row is None:  # The message omits `key_id`, which may be a token.
        raise NotFoundError("There is no key with this id. Use an `id` from the list of keys, not a token.")
    return ApiKey(**map_row(api_keys, row))


def _insert_key(
    connection: Connection, name: str, scope: KeyScope, lifetime: float | None, rate_limit: int | None
) -> tuple[ApiKey, str]:
    if connection.execute(select(func.count()).select_from(api_keys)).scalar_one() >= MAX_KEYS:
        raise ConflictError(f"The home has {MAX_KEYS:,} keys, which is the limit. Revoke those that have expired.")
    key_id = secrets.token_hex(6)
    token = f"{TOKEN_PREFIX}{key_id}_{secrets.token_urlsafe(32)}"
    created_at = time.time()
    expires_at = None if lifetime is None else created_at + lifetime
    key = ApiKey(key_id, hash_token(token.encode()), name, scope, rate_limit, created_at, expires_at, lifetime)
    connection.execute(api_keys.insert().values(asdict(key)))
    return key, token
