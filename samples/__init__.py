"""Generated profiles in the vendors' formats, for the demo, the tests and the benchmarks."""
