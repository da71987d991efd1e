"""Drafts: how they are guessed, and how many a step checks. Nothing here imports an engine."""
