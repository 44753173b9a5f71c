"""Check and time everything that runs on a GPU."""
