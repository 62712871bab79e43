"""Dialogue -> tokens -> trees -> Batch."""
