"""The `label` task: documents on the query side, labels on the candidate side."""
