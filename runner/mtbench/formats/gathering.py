from mtbench.formats.reading import ImportOptions as ImportOptions  # TEMPORARY
