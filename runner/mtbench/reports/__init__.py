"""Numbers in; text, files and pages out.

Each kind of output is described once, in the blocks of `document.py`. `terminal.py`, `markdown.py`
and `page/` only draw them.
"""
