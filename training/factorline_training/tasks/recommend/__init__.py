"""The `recommend` task: a user's history and attributes on the query side, items on the candidate side."""
