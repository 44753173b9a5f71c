"""Serve the `recommend` task."""
