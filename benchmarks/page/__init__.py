"""The report page: its timings, and the README's picture."""
