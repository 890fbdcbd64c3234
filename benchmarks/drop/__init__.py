"""A candidate that is five points worse than its baseline, before a judge with real noise."""
