"""What a model is, how its thinking is handled, and the cache in front of it."""
