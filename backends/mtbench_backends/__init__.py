"""Model calls: sending them, limiting them, remembering them and serving checkpoints.

Nothing here knows about questions, judges or scores. `calls.py` is the whole contract.
"""
