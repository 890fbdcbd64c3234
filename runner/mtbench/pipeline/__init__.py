"""Which call follows which. `run.py` joins the two loops, `answering.py` and `judging.py`."""
