"""Many runs as one table: models down, benchmarks across."""
