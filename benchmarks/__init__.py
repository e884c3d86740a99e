"""Benchmarks. Each module in `cases` is one case: its `run_case()` returns a `Result`."""
