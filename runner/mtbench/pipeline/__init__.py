"""Which call follows which. Start at `run.py`, which joins `answering.py` and `judging.py`."""
