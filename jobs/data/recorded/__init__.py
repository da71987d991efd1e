"""Samples that a data set already holds."""
