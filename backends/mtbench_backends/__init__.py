"""Model calls: sending them, limiting them, remembering them and serving checkpoints.

Nothing here knows about questions, judges or scores. `calls.py` and `model/contract.py` are
the whole contract.
"""
