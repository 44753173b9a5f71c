"""The `FACTORLINE_*` environment variables that connect a process to its deployment."""

from pydantic import Field, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


class ServiceSettings(BaseSettings):
    """Each field is read from `FACTORLINE_` and its name in upper case. A blank variable counts as unset.

    The URLs may contain passwords, so no field appears in the `repr`, and each is validated by the code that opens
    it, whose error names the variable without its value.
    """

    model_config = SettingsConfigDict(env_prefix="FACTORLINE_", frozen=True)

    database_url: str | None = Field(default=None, repr=False)
    """PostgreSQL. By default the records are in SQLite, in the home directory."""
    storage: str | None = Field(default=None, repr=False)
    """A bucket or a shared volume. By default the files are in the home directory."""
    redis_url: str | None = Field(default=None, repr=False)
    """Without Redis, each server runs its own jobs."""
    admin_token: str | None = Field(default=None, repr=False)
    """By default the server generates one into the home directory."""

    @field_validator("*")
    @classmethod
    def _strip_whitespace(cls, value: str | None) -> str | None:
        return (value or "").strip() or None
