from mtbench.reports.terminal import print_evidence as print_evidence  # TEMPORARY
