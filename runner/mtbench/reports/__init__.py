"""Numbers in; text, files and pages out."""
