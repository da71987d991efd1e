"""The parts of what a row asks: its options, messages and golds."""
