from mtbench.reports.text import save as save  # TEMPORARY
