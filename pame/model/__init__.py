"""The network, as plain modules, and its decoding and storage."""
