"""The home with its records and jobs, and the HTTP service. Nothing here imports torch."""
