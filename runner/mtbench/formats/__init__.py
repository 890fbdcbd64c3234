"""Files of other tools and of people. `tool.py` is the contract for another tool's files."""
