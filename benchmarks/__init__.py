"""pysbx beside its peers. Run it with `python -m benchmarks`; docs/benchmarks.md has the method."""
