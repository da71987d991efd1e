"""A code question: its tests, and the inputs that the vote may run."""
