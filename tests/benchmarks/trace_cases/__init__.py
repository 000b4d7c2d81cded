"""The cases of `tests.benchmarks.traces`, by entry point."""
