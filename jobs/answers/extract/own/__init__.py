"""The user's own pattern or function, in place of the built-in extraction."""
