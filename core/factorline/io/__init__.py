"""File readers and writers. `table` reads any table; `examples` and `events` assign roles to its columns."""
