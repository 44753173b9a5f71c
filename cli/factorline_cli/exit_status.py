"""The exit statuses of the commands, other than 0 and those that Typer and signals produce."""

ERROR_STATUS = 1
REJECTED_STATUS = 3
"""A training produced a version that the gate did not activate."""
INCOMPLETE_STATUS = 4
"""A backup or a restore lacks files that were damaged in the home."""
