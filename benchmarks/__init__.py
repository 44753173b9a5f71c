"""Measure Factorline beside its peers, through its public interfaces only. See docs/benchmarks.md."""
