"""The gate that all tasks share: data checks, comparisons on validation rows, and the reference set."""
