"""How answers are graded. `mode.py` is the contract, and `modes.py` holds the modes."""
