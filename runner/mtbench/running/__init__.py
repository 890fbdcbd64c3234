"""A run: settings into models, then the two loops. Start at `loops.py`."""
