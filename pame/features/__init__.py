"""Clips and images -> frames -> a store of visual features."""
