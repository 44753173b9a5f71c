"""The papers' experiments, and the data that they need beyond the fixed splits."""
