"""How answers are graded. `mode.py` is the contract, and `modes.py` lists the modes."""
