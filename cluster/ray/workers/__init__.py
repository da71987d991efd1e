"""The workers of one engine: starting them, calling them, and replacing those that fail."""
