"""The `FACTORLINE_*` environment variables."""

from factorline_service.settings import ServiceSettings


def test_values_are_stripped_and_a_blank_one_is_unset(monkeypatch):
    monkeypatch.setenv("FACTORLINE_ADMIN_TOKEN", " 007\n")
    monkeypatch.setenv("FACTORLINE_DATABASE_URL", "postgresql://me:hunter2@127.0.0.1/records")
    monkeypatch.setenv("FACTORLINE_STORAGE", "  ")
    monkeypatch.setenv("FACTORLINE_REDIS_URL", "")
    monkeypatch.setenv("FACTORLINE_UNRELATED", "1")
    settings = ServiceSettings()
    assert settings.model_dump() == {
        "admin_token": "007",
        "database_url": "postgresql://me:hunter2@127.0.0.1/records",
        "storage": None,
        "redis_url": None,
    }
    assert "hunter2" not in repr(settings)
    assert "007" not in repr(settings)
