"""What a model is, the cache in front of it, the rules on thinking, and the path of one call."""
