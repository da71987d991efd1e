"""Self-consistency at scale."""
