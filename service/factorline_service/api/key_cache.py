"""One worker's in-memory copy of the API keys, so that authentication costs a hash and no query."""

import asyncio
import base64
import binascii
import time
from dataclasses import replace
from functools import lru_cache

from factorline_service.api.access import GRANTED_SCOPES, Caller
from factorline_service.api.config import ServerConfig
from factorline_service.db.api_keys import MAX_KEYS, TOKEN_PREFIX, ApiKeyRepository, hash_token


class ApiKeyCache:
    def __init__(self, keys: ApiKeyRepository, config: ServerConfig, admin_token: str) -> None:
        self._keys = keys
        self._rate_limit = config.rate_limit
        anonymous_scopes = GRANTED_SCOPES["predict"] if config.public else frozenset()
        self.anonymous_caller = Caller(None, anonymous_scopes, is_trusted=False, rate_limit=config.rate_limit)
        admin = Caller("admin-token", GRANTED_SCOPES["admin"], is_trusted=True, rate_limit=config.rate_limit)
        self._admin_by_hash = {hash_token(admin_token.encode()): admin}
        self._callers_by_hash = self._admin_by_hash
        self._refresh_lock = asyncio.Lock()
        self._refresh_time = 0.0

    def find_caller(self, token: bytes) -> Caller | None:
        """Return the caller of an unexpired `token`. Hashes are compared, so timing reveals nothing about a token."""
        caller = self._callers_by_hash.get(hash_token(token))
        return None if caller and caller.expires_at and caller.expires_at <= time.time() else caller

    async def refresh_and_find_caller(self, token: bytes) -> Caller | None:
        """Like `find_caller`, and also finds a key that another worker has just created."""
        if not token.startswith(TOKEN_PREFIX.encode()):
            return None
        await self.refresh_keys()
        return self.find_caller(token)

    async def refresh_keys(self) -> None:
        """Reload the keys as of the time of the call. Concurrent calls share one query."""
        call_time = time.monotonic()
        async with self._refresh_lock:
            if self._refresh_time > call_time:
                return
            self._refresh_time = time.monotonic()
            self._callers_by_hash = self._admin_by_hash | {
                key.digest: Caller(
                    key=key.id,
                    scopes=GRANTED_SCOPES[key.scope] | self.anonymous_caller.scopes,
                    is_trusted=key.scope == "admin",
                    rate_limit=key.rate_limit or self._rate_limit,
                    expires_at=key.expires_at,
                )
                for key in await asyncio.to_thread(self._keys.list_keys)
            }


@lru_cache(maxsize=MAX_KEYS)
def add_local_access(caller: Caller) -> Caller:
    """Return `caller` with the access that every program on the server's machine has."""
    return replace(
        caller, scopes=caller.scopes | GRANTED_SCOPES["predict"] | GRANTED_SCOPES["metrics"], is_trusted=True
    )


def extract_token(authorization: bytes, path: str) -> bytes:
    """Return the bearer token, or under `/annif` the Basic password or else user: Annif's client sends only that."""
    scheme, _, token = authorization.partition(b" ")
    scheme = scheme.lower()
    if scheme == b"bearer":
        return token.strip()
    if scheme != b"basic" or not path.startswith("/annif/"):
        return b""
    try:
        user, _, password = base64.b64decode(token).partition(b":")
    except binascii.Error:
        return b""
    return password or user
