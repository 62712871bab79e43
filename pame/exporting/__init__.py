"""A trained generator as a plain transformers model, for any server to run."""
