"""Speculation in vLLM: its settings, our drafter and verifier there, and their trial."""
