"""Training jobs: taking an order, running it and publishing its version."""
