"""Files of other tools and of people. `tool.py` is a tool's contract, and `tools.py` lists them."""
