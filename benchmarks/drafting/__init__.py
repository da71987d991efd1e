"""The parts of the benchmarks of speculation."""
