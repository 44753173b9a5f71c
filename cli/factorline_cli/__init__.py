"""The `factorline` command."""
