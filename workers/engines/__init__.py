"""The engines. Nothing outside this package knows which one runs."""
