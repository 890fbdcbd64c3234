from mtbench.questions.columns import sheet_rows as sheet_rows  # TEMPORARY
