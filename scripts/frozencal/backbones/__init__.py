"""Frozen networks: loading, encoding, and training the same-domain CNNs."""
