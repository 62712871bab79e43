"""Corpora: their readers, downloads and the LightningDataModule."""
