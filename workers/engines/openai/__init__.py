"""An OpenAI-compatible server that is already running."""
