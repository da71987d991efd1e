"""What a job is and what it leaves behind. Imports neither Ray nor an engine."""
