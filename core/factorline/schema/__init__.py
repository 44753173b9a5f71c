"""Column types, type inference and value parsers, shared by training files, side tables, requests and feedback."""
