"""Candidates against judges, through the gate's own rule. No model is called."""
