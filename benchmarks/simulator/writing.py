"""What simulated models write. Everything here is a pure function of its arguments.

An answer opens with a tag, its quality and its topic, as in `9f3a01c2 (quality 7.3) re:5be0`, which
a simulated judge reads back. Lengths hang on the tags and never on the seed, so that clients which
send different seeds still get the same amount of work.

A judge whose weights end in one of these names has that flaw, in games:

blind     always prefers the first answer, a little more or less surely
timid     is right as often as any, but never sure
wordy     opens a one-token verdict with "Okay"
hedging   says "Both" in a few games, and gives the letters no logprobs there

On criteria, a blind judge says yes to all, and a lenient one to any but those about certain words.
"""

import math
import random
import re
from bisect import bisect_right
from hashlib import blake2b
from statistics import NormalDist
from typing import Any

CHARS_PER_TOKEN = 4

# Tokens at each quantile, measured on published files: 2,744 answers and 1,930 judgments of
# MT-Bench, 1,500 answers and 120 judgments of Arena-Hard v0.1, the 750 of v2.0's baseline, and
# 3,276 answers of MultiChallenge.
_QUANTILES = (0, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999, 1)
ANSWER_TOKENS = {
    "mt-bench": (8, 10, 18, 36, 100, 260, 469, 713, 919, 1220, 1471, 1724),
    "arena-hard-v0.1": (8, 26, 108, 157, 251, 372, 530, 695, 797, 1077, 1832, 2504),
    "arena-hard-v2.0": (8, 32, 93, 147, 310, 620, 1102, 1817, 2270, 4236, 5061, 5542),
    "multichallenge": (8, 22, 102, 200, 327, 486, 688, 938, 1144, 2066, 3851, 4778),
}
_JUDGMENT_TOKENS = (40, 60, 89, 109, 132, 157, 199, 318, 404, 548, 751, 988)
_FIVE_WAY_TOKENS = (363, 384, 504, 585, 798, 930, 1092, 1167, 1216, 1300, 1329, 1332)

_WORDS = (  # noqa: SIM905
    "the a of and to in that with for is are gives shows each first then because however answer "
    "reason example step point result value plan story detail method case clear short useful"
).split()
_PROSE = " ".join(random.Random(0).choices(_WORDS, k=8000))
_QUALITY = re.compile(r" \(quality (\d+\.\d)\)")
# Where an answer stands in a game's prompt. The last two found are the ones to be judged.
_FIVE_WAY_SIDE = re.compile(r"The Start of Assistant [AB](.*?)The End of Assistant", re.DOTALL)
_SIDE_BY_LETTERS = {
    ("A", "B"): re.compile(r"<reply_[AB]>(.*?)</reply_[AB]>", re.DOTALL),
    ("m", "M"): re.compile(r'"model_identifier": "[mM]",\s*"output": """(.*?)"""\s*}', re.DOTALL),
}
_CRITERION = re.compile(
    r"(?:<MODEL_RESPONSE>|Start of Assistant's Reply\])\n(.*)\n(?:<CRITERIA>|\[The Start of the "
    r"Criterion\])\n(.*)\n(?:</CRITERIA>|\[The End of the Criterion)",
    re.DOTALL,
)
_TOPIC = re.compile(r"\) re:(\w{4})")
_OFF_TOPIC_COSTS = 12  # in quality
_FIRST_PLACE_IS_WORTH = 0.3  # in quality, to a judge that reads a game in one of these forms
_TAG_CHARS = 8
_NORMAL = NormalDist()

Messages = list[tuple[str, str]]  # (role, text)
Lengths = dict[str, list[list[int]]]  # by a question's first turn: each model's tokens in each turn


def count_tokens(chars: int) -> int:
    return -(-chars // CHARS_PER_TOKEN)


def default_quality(weights: str) -> float:
    return 4 + 4 * _uniform("quality", weights)


def answer(
    weights: str,
    quality: float,
    messages: Messages,
    seed: int | None,
    lengths: str = "mt-bench",
    published: Lengths | None = None,
) -> str:
    turns = [text for role, text in messages if role == "user"]
    asked = _digest(*turns)
    tag = _digest(weights, asked)[:_TAG_CHARS]
    luck = _digest(weights, str(seed), *(text for _, text in messages))
    # Questions are easy or hard for all weights alike, which is what makes paired tests pay.
    shown = quality + 1.5 * _normal(_share(asked)) + _normal(_share(luck))
    opening = f"{tag} (quality {min(max(shown, 1), 10):.1f}) re:{_topic(_prompt(messages))}"
    tokens = _length(ANSWER_TOKENS[lengths], _share(tag))
    if published and (models := published.get(turns[0])):
        # One model for the whole conversation, so that its turns are long or short together.
        by_turn = models[int(_uniform(weights, turns[0]) * len(models))]
        tokens = by_turn[min(len(turns), len(by_turn)) - 1]
    return f"{opening} {_prose(luck, tokens, len(opening) + 1)}"


def tool_call(names: list[str], messages: Messages, answer: str) -> dict[str, Any] | None:
    """In place of a third of the answers. It holds the answer's opening, for a judge to read."""
    if not names or _uniform(*(text for role, text in messages if role == "user")) > 1 / 3:
        return None
    opening = " ".join(answer.split()[:4])
    return {"name": names[0], "arguments": {"query": opening, "limit": 3}}


def judgment(weights: str, messages: Messages, seed: int | None, in_json: bool = False) -> str:
    """An explanation and a verdict; or the verdict alone, when the judge is asked again."""
    if letters := _letters(weights, messages):
        return max(letters, key=letters.__getitem__)
    prompt = _prompt(messages)
    marks = list(_QUALITY.finditer(prompt))
    subject = "".join(prompt[mark.start() - _TAG_CHARS : mark.start()] for mark in marks) or prompt
    luck = _digest(weights, str(seed), subject)
    noise = 0.5 * _normal(_share(luck))
    rating = min(max(round(_quality(prompt) + noise), 1), 10)
    opening, verdict, lengths = "", f".\n\nRating: [[{rating}]]", _JUDGMENT_TOKENS
    if asked := _CRITERION.search(prompt):
        word = "YES" if _is_met(weights, asked[1], asked[2], noise) else "NO"
        verdict = (f".\n\nVerdict: {word}", f".\n\n**{word}**")[_uniform(prompt) < 0.5]
        if in_json:
            opening, verdict = '{"reasoning": "', f'", "verdict": "{word}"}}'
    elif "[RESULT]" in prompt:  # As Prometheus was trained to write.
        verdict = f". [RESULT] {(rating + 1) // 2}"
    elif "[[0]]" in prompt:
        verdict = f".\n\n[[{int(rating > 6)}]]"
    elif (as_json := '- "verdict": ' in prompt) or any("[[A>>B]]" in text for _, text in messages):
        lead = _lead(weights, *["", "", *_FIVE_WAY_SIDE.findall(prompt)][-2:]) + noise
        label = ("B>>A", "B>A", "A=B", "A>B", "A>>B")[bisect_right((-2, -0.3, 0.3, 2), lead)]
        verdict, lengths = f".\n\nMy final verdict is: [[{label}]]", _FIVE_WAY_TOKENS
        if as_json:  # As EvalScope asks.
            opening, verdict = '{"reasoning": "', f'", "verdict": "{label}"}}'
    elif any("[[A]]" in text and "[[B]]" in text for _, text in messages):
        first, _, second = prompt.partition("The Start of Assistant B")
        lead = _quality(first) - _quality(second) + _relevance(prompt, first, second) + noise
        if weights.endswith("blind"):
            lead = 1 if _uniform(prompt) < 0.93 else -1
        verdict = f".\n\n[[{'A' if lead > 0.3 else 'B' if lead < -0.3 else 'C'}]]"
    elif '- "score": ' in prompt:  # EvalScope asks for JSON
        opening, verdict = '{"explanation": "', f'", "score": {rating}}}'
    if any(role == "assistant" for role, _ in messages):
        return verdict.lstrip(".\n")
    tokens = _length(lengths, _uniform(weights, subject))
    return opening + _prose(luck, tokens, len(opening + verdict)) + verdict


def logprobs(weights: str, messages: Messages, text: str, top: int) -> list[dict[str, Any]]:
    """OpenAI's `logprobs.content`. Between different weights, values differ by about 0.2."""
    if text in (letters := _letters(weights, messages)):
        ranked = [_token(*pair) for pair in sorted(letters.items(), key=lambda pair: -pair[1])]
        ranked += [_token(f" {_WORDS[rank]}", -20.0 - rank) for rank in range(top - 2)]
        return [{**ranked[0], "top_logprobs": ranked[:top]}]
    draw = random.Random(_digest(weights, *(text for _, text in messages))).random
    doubt = draw()  # some replies are surer than others, so perplexities are spread
    content = []
    for start in range(0, len(text), CHARS_PER_TOKEN):
        chosen = _token(text[start : start + CHARS_PER_TOKEN], -doubt * draw())
        others = [_token(f" {_WORDS[rank]}", -1 - rank - 0.6 * draw()) for rank in range(top - 1)]
        content.append({**chosen, "top_logprobs": [chosen, *others][:top]})
    return content


def _is_met(weights: str, answer: str, criterion: str, noise: float) -> bool:
    """Criteria are easy or hard for all weights alike."""
    if weights.endswith("blind"):
        return True
    if words := re.search(r'contain the words "(.*)"', criterion):
        return words[1] in answer
    needed = 6 + _normal(_uniform(criterion))
    return weights.endswith("lenient") or _quality(answer) + noise > needed


def _prompt(messages: Messages) -> str:
    return next((text for role, text in messages if role == "user"), "")


def _letters(weights: str, messages: Messages) -> dict[str, float]:
    """Each side's letter with its logprob, if the prompt asks for one token. No seed moves them."""
    prompt = _prompt(messages)
    for (first, second), side in _SIDE_BY_LETTERS.items():
        if len(sides := side.findall(prompt)) >= 2:
            odds = 1.5 * (_lead(weights, *sides[-2:]) + _relevance(prompt, *sides[-2:]))
            if weights.endswith("blind"):
                odds = 3 + _uniform(prompt)
            elif weights.endswith("timid"):
                odds /= 50
            elif weights.endswith("wordy"):
                return {"Okay": -1e-4, first: -11.0, second: -12.0}
            elif weights.endswith("hedging") and len(messages) < 3 and _uniform(prompt) < 0.03:
                return {"Both": -1e-4, "Neither": -11.0}
            return {first: -math.log1p(math.exp(-odds)), second: -math.log1p(math.exp(odds))}
    return {}


def _lead(weights: str, first: str, second: str) -> float:
    """How much better the first answer looks. Only part of the error cancels between orders."""
    seen = [_quality(text) + 0.4 * _normal(_uniform(weights, text)) for text in (first, second)]
    whim = 0.4 * _normal(_uniform(weights, first, second))
    return seen[0] - seen[1] + _FIRST_PLACE_IS_WORTH + whim


def _topic(question: str) -> str:
    """By its last words, which a judge finds at the end of a line in any prompt."""
    return _digest(*question.split()[-2:])[:4]


def _relevance(prompt: str, first: str, second: str) -> float:
    """What the first answer gains if only it is about the question."""
    topics = [(_TOPIC.findall(text) or [""])[-1] for text in (first, second)]
    if topics[0] == topics[1] or not all(topics):
        return 0.0
    asked = set(map(_topic, prompt.splitlines()))
    return _OFF_TOPIC_COSTS * ((topics[0] in asked) - (topics[1] in asked))


def _token(text: str, logprob: float) -> dict[str, Any]:
    return {"token": text, "logprob": logprob, "bytes": list(text.encode())}


def _quality(text: str) -> float:
    """The quality of the last answer in `text`; an arbitrary one if no simulator wrote it."""
    shown = _QUALITY.findall(text)
    return float(shown[-1]) if shown else 1 + 9 * _uniform(text)


def _prose(digest: str, tokens: int, chars_used: int) -> str:
    start = _PROSE.index(" ", int(digest, 16) % (len(_PROSE) // 2)) + 1
    # The last character is never a space, so a client that strips replies changes nothing.
    return _PROSE[start : start + max(0, tokens * CHARS_PER_TOKEN - chars_used - 1)] + "s"


def _length(tokens: tuple[int, ...], share: float) -> int:
    high = bisect_right(_QUANTILES, share)
    along = (share - _QUANTILES[high - 1]) / (_QUANTILES[high] - _QUANTILES[high - 1])
    return round(tokens[high - 1] + along * (tokens[high] - tokens[high - 1]))


def _digest(*parts: str) -> str:
    return blake2b("\0".join(parts).encode(), digest_size=8).hexdigest()


def _share(digest: str) -> float:
    """A digest as a number strictly between 0 and 1."""
    return (int(digest[:_TAG_CHARS], 16) + 0.5) / 2**32


def _uniform(*parts: str) -> float:
    return _share(_digest(*parts))


def _normal(share: float) -> float:
    return _NORMAL.inv_cdf(share)
