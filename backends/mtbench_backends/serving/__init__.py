"""Checkpoints on GPUs: finding them, starting engines for them, and sharing out the GPUs."""
