"""Where thinking ends and the answer begins, in text that no server has parsed.

The forms are those of vLLM 0.36's reasoning parsers, and a few older ones.
"""

import re
from itertools import islice
from typing import NamedTuple


class Markers(NamedTuple):
    """A form's markers as a chat template spells them, and vLLM's parser for them."""

    opening: str
    closing: str
    parser: str = ""
    # Such a parser takes a reply without markers for thinking. It would empty every answer of a
    # model that was tuned not to think, so it is only for a prompt that has opened the thinking.
    begins_inside: bool = False


class _Form(NamedTuple):
    """Regular expressions for what opens one form of thinking in a reply, and what ends it."""

    opening: str
    closing: str
    in_templates: tuple[Markers, ...] = ()


_THINK = r"(?:(?:seed:|mm:|ifm\|)?think(?:ing|_fast|_faster|:\w+)?|thought)"
_UNMISTAKABLE = (
    _Form(  # Qwen, DeepSeek, GLM and most others
        rf"<{_THINK}>",
        rf"</{_THINK}>",
        (
            Markers("<think>", "</think>", "deepseek_r1", begins_inside=True),
            Markers("<seed:think>", "</seed:think>", "seed_oss", begins_inside=True),
        ),
    ),
    _Form(  # Gemma
        r"<\|channel>(?:thought\n)?",
        r"<channel\|>",
        (Markers("<|channel>", "<channel|>", "gemma4"),),
    ),
    _Form(  # gpt-oss
        r"(?:<\|start\|>assistant)?<\|channel\|>(?:analysis|commentary)",
        r"<\|channel\|>final ?(?:<\|constrain\|>\w+)?<\|message\|>",
        (Markers("<|channel|>", "<|channel|>final<|message|>", "openai_gptoss"),),
    ),
    _Form(r"\[THINK\]", r"\[/THINK\]", (Markers("[THINK]", "[/THINK]"),)),  # Magistral
    _Form(  # Command
        r"<\|START_THINKING\|>",
        r"<\|END_THINKING\|>",
        (Markers("<|START_THINKING|>", "<|END_THINKING|>"),),
    ),
    _Form(r"◁think▷", r"◁/think▷"),  # Kimi's two
    _Form(r"<\|open\|> ?think ?<\|sep\|>", r"<\|(?:close\|> ?think|open\|> ?response) ?<\|sep\|>"),
    _Form(r"<\|plamo:begin_think:plamo\|>", r"<\|plamo:end_think:plamo\|>"),
    _Form(r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),
    _Form(r"<ctrl1>", r"<ctrl2>"),  # Ergo
    _Form(r"(?:<\|message_model\|>)?<\|content_thinking\|>", r"<\|content_text\|>"),  # Inkling
)
_FORMS = (
    *_UNMISTAKABLE,
    # These may have lost their special tokens, so their ends are plain words.
    _Form(r"analysis(?=[A-Z]|(?s:.*?)assistantfinal)", r"assistantfinal"),  # gpt-oss
    _Form(r"(?:<\|start\|>assistant\s*)?to=self", r"to=user(?:<\|message\|>)?"),  # Muse
    _Form(r"Here(?:'s| is) my thought process:", r"Here(?:'s| is) my response:"),  # Granite
)
# A chat template is taken to use the first of these that it mentions.
TEMPLATE_MARKERS = tuple(markers for form in _FORMS for markers in form.in_templates)

_OPENING = re.compile(r"\s*(?:" + "|".join(f"({form.opening})" for form in _FORMS) + ")")
_CLOSING = re.compile("|".join(form.closing for form in _UNMISTAKABLE))
# An answer may begin as the last forms do: with a common sentence, or with a line of code.
_COMMON_WORDS = re.compile(r"\s*(?:Here|analysis\w*(?: ?=|[(\[]|\.\w)|to=self(?![\w\s<]))")
_MARKER = "|".join(f"({form.opening})|{form.closing}" for form in _UNMISTAKABLE)
# What some forms put around the answer.
_BEFORE_ANSWER = (
    r"\s*(?:<answer>\n|<response>|<\|START_(?:RESPONSE|TEXT)\|>|<\|open\|>response<\|sep\|>"
    r"|<\|begin_of_solution\|>)?\s*"
)
_AFTER_ANSWER = (
    r"(?:\n</answer>|\n?</response>|<\|END_(?:RESPONSE|TEXT)\|>|<\|close\|>\w+<\|sep\|>|<turn\|>"
    r"|<\|(?:return|end|eot|end_message|content_model_end_sampling|end_of_solution)\|>)+\s*\Z"
)
# What stands before a marker that Markdown sets apart: as code, a quotation or an item of a list.
_SET_APART = re.compile(r"\s{2,}|\t|\s*(?:>\s*|(?:[-*+]|\d+[.)])\s+)")
_BRACKETS = [*zip("([“‘「（", ")]”’」）", strict=True), ("<code>", "</code>")]
_LONGEST_ENDING = 100
_MOST_QUOTED = 50  # Markers in one text.


class Split(NamedTuple):
    thinking: str  # With its markers.
    answer: str
    unopened: bool = False  # Only its end is marked, as where the chat template opened it.


def is_plain(text: str) -> bool:
    """True of most texts with no thinking, and far quicker to see than a marker."""
    tagged = "<" in text or "◁" in text or ("[" in text and "THINK]" in text)
    return not (tagged or text.lstrip().startswith(("analysis", "to=self", "Here")))


def split(
    text: str, *, cut_off: bool = False, unopened_end: int | None = None, expected: bool = False
) -> Split:
    """`cut_off` says that the token limit may have ended the text in the middle of its thinking.

    `unopened_end` is where thinking ends if the text opens none. Without it, `end_of_unopened`
    guesses that, by whether a marker is `expected`.
    """
    end, unopened = 0, False
    while opened := _OPENING.match(text, end):
        assert opened.lastindex
        if end and opened.lastindex > len(_UNMISTAKABLE):  # Words after thinking are the answer.
            break
        closed = re.compile(_FORMS[opened.lastindex - 1].closing).search(text, opened.end())
        if not closed:
            if not cut_off and _COMMON_WORDS.match(text, end):
                break
            return Split(text, "")
        # Cut short, "analysis" and the next word look like any text.
        end, unopened = closed.end(), closed[0] == "assistantfinal"
    if not end:
        end = end_of_unopened(text, expected=expected) if unopened_end is None else unopened_end
        if not end:
            return Split("", text)
        unopened = True
    before = re.compile(_BEFORE_ANSWER).match(text, end)
    assert before
    last_words = max(before.end(), len(text) - _LONGEST_ENDING)
    after = re.compile(_AFTER_ANSWER).search(text, last_words)
    if after and "</" in after[0] and "<" not in before[0]:  # The answer's own tag.
        after = None
    return Split(text[:end], text[before.end() : after and after.start()], unopened)


def is_blank(thinking: str) -> bool:
    """A model that was told not to think still writes an empty block."""
    return len(thinking) < _LONGEST_ENDING and not re.sub(_MARKER, "", thinking).strip()


def sounds_like_thinking(text: str) -> bool:
    """Only a reason to look closer. Nothing is cut from a text for it."""
    openings = r"(Okay|Alright|Hmm|First|So),|We (need|are)|The user|Let me|.{0,12}[Tt]hinking"
    return bool(re.match(openings, text.lstrip()))


def end_of_first_closing(text: str) -> int:
    """Or 0, if it has no closing marker."""
    found = None if is_plain(text) else _CLOSING.search(text)
    return found.end() if found else 0


def end_of_unopened(text: str, *, expected: bool = False) -> int:
    """Where the first closing marker ends that the text neither opened nor quotes, or 0.

    One that is not `expected` is also passed over where Markdown or punctuation sets it apart.
    """
    if not end_of_first_closing(text):
        return 0
    opened = 0
    for marker in islice(re.finditer(_MARKER, text), _MOST_QUOTED):
        before, after = text[: marker.start()], text[marker.end() :]
        if _is_code(before, after):
            continue
        if marker.lastindex:
            opened += 1
        elif opened:
            opened -= 1
        elif before.endswith(" ") and re.match(r" [a-z]|[.,]", after):  # In a sentence.
            continue
        elif expected or not _is_set_apart(before, after):
            return marker.end()
    return 0


def _is_code(before: str, after: str) -> bool:
    """Thinking often leaves a backtick open, so one must close after the marker too."""
    if before.count("```") % 2 and after.count("```") % 2:
        return True
    line, rest = before.rpartition("\n")[2], after.partition("\n")[0]
    return any(line.count(quote) % 2 and rest.count(quote) % 2 for quote in '`"') or (
        line.endswith("'") and rest.startswith("'")
    )


def _is_set_apart(before: str, after: str) -> bool:
    """A model closes its thinking at the margin, or straight after its last words."""
    line, rest = before.rpartition("\n")[2], after.partition("\n")[0]
    return bool(
        _SET_APART.fullmatch(line)
        or (before.count("~~~") % 2 and after.count("~~~") % 2)
        or (line.endswith(" ") and re.match(r" \||[:;?!)]", rest))  # A table or a sentence.
        or any(line.endswith(left) and rest.startswith(right) for left, right in _BRACKETS)
        or (line.count("**") % 2 and line.endswith("**") and rest.startswith("**"))
    )
