"""A run's folder, its settings, saved models and the migration of their older formats."""
