"""Metrics, and the scoring of a model or a baseline."""
