"""Ranks, how they are launched, the Trainer that joins them, and SLURM."""
