"""The run folder: its rows, how they are written, and how they are read back."""
