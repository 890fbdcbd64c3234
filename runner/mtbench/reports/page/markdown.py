"""Untrusted Markdown as HTML that holds no link, no image and no tag of the author's."""

import re

import pyromark

_render = pyromark.Markdown(options=pyromark.Options.ENABLE_TABLES).html

# The parser never sees these characters, so it cannot find a tag, a link or an image. They stay as
# the model wrote them, and so do `vector<int>`, "[[7]]" and LaTeX's backslashes.
_HIDDEN = (("<", "\x01", "&lt;"), ("[", "\x02", "["), ("\\", "\x03", "\\"))
# Markdown would show 2*3*4 as 234, with an italic 3.
_ARITHMETIC = re.compile(r"\*(?<=[A-Za-z0-9)]\*)(?:\*(?=\d)|(?=[A-Za-z0-9(]))")
# The page's policy allows no inline style.
_ALIGNED = re.compile(r'<(t[hd]) style="text-align: ')


def to_html(text: str) -> str:
    for character, stand_in, _ in _HIDDEN:
        text = text.replace(stand_in, "\N{REPLACEMENT CHARACTER}").replace(character, stand_in)
    text = text.replace("\x04", "\N{REPLACEMENT CHARACTER}")
    text = _ARITHMETIC.sub(lambda stars: "\x04" * len(stars[0]), text)
    html = _render(text).replace("\x04", "*")
    for _, stand_in, shown in _HIDDEN:
        html = html.replace(stand_in, shown)
    return _ALIGNED.sub(r'<\1 class="', html)
