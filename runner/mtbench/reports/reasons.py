from mtbench.reports.comparison import with_reasons as with_reasons  # TEMPORARY
