"""The embedded engine: a decoding loop over any Transformers causal model."""
