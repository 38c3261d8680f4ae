"""Comparisons of tokenq with its peers. docs/benchmarks.md has the method and the figures."""
