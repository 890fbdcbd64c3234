"""FastChat's answer and judgment files, into a run folder and out of it."""
