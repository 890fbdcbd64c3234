"""A made-up shop's chat log, with models and a judge whose words a reader can follow.

Each reply states one of the shop's rules, rightly or wrongly. The judge prefers the reply that has
the rule right, and otherwise goes by whim.
"""

import json
import math
import random
import re
from dataclasses import replace
from typing import NamedTuple

from benchmarks.simulator import Simulator, writing
from benchmarks.simulator.calls import Reply


class Topic(NamedTuple):
    asked: str
    rule: str
    right: str
    wrong: str


TOPICS = {
    "billing": Topic(
        "I was charged twice. When do I get the money back?",
        "a refund reaches your card within {}",
        "5 days",
        "24 hours",
    ),
    "delivery": Topic(
        "It has not come yet. How long does delivery take?",
        "delivery takes up to {}",
        "4 working days",
        "2 working days",
    ),
    "returns": Topic(
        "I have had it for three weeks. Can I still send it back?",
        "you can return it within {} of delivery",
        "30 days",
        "14 days",
    ),
    "warranty": Topic(
        "It broke after a year and a half. Will you repair it?",
        "repairs are free for the first {}",
        "24 months",
        "12 months",
    ),
}
SYSTEM = "You answer a shop's customers. Tell them, where it applies: " + "; ".join(
    topic.rule.format(topic.right) for topic in TOPICS.values()
)
ITEMS = ["desk lamp", "kettle", "office chair", "radio", "toaster", "bookshelf", "fan", "clock"]
OPENINGS = [
    "Thank you for waiting.",
    "I have looked it up.",
    "I found your order.",
    "I see it now.",
]
ENDINGS = ["Is there anything else?", "I hope that helps.", "Write again any time.", "Take care."]
# The share of replies that get the rule wrong: as a rule, and where some weights differ.
USUALLY_WRONG = 0.06
WRONG = {("v2", "returns"): 0.40, ("v2", "warranty"): 0.12}


def write_log(file, count):
    draw, rows = random.Random(0), []
    for order in range(10_001, 10_001 + count):
        category = draw.choice(list(TOPICS))
        messages = [
            ("system", SYSTEM),
            ("user", f"Hello, I have a question about my {draw.choice(ITEMS)}."),
            ("assistant", "Of course. What is the order number?"),
            ("user", f"Order {order}. {TOPICS[category].asked}"),
        ]
        messages.append(("assistant", answer("v1", messages[-1][1])))
        listed = [{"role": role, "content": text} for role, text in messages]
        rows.append({"id": f"chat-{order}", "category": category, "messages": listed})
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))


def answer(weights, asked):
    draw, (order, category) = random.Random(weights + asked), about(asked)
    topic, is_wrong = (
        TOPICS[category],
        draw.random() < WRONG.get((weights, category), USUALLY_WRONG),
    )
    rule = topic.rule.format(topic.wrong if is_wrong else topic.right)
    return f"{draw.choice(OPENINGS)} For order {order}, {rule}. {draw.choice(ENDINGS)}"


def about(text):
    """The order and the category of the shop's question in this text, if it has one."""
    for category, topic in TOPICS.items():
        if found := re.search(rf"Order (\d+)\. {re.escape(topic.asked)}", text):
            return found[1], category
    return None


def lead(prompt, first, second):
    """The log-odds that the first reply is the better one."""
    order, category = about(prompt)

    def worth(reply):
        whim = random.Random(reply).gauss()
        return 9 * (order in reply) + 5 * (TOPICS[category].right in reply) + whim

    return worth(first) - worth(second) + 0.2


def explanation(prompt, first, second):
    topic = TOPICS[about(prompt)[1]]
    better, worse = "AB" if lead(prompt, first, second) > 0 else "BA"
    if (topic.right in first) == (topic.right in second):
        return f"Both say the same, and Assistant {better} is a little clearer. [[{better}]]"
    return (
        f"The shop's rule is {topic.right}, as Assistant {better} says. "
        f"Assistant {worse} says {topic.wrong}. [[{better}]]"
    )


class Shop(Simulator):
    """Writes the shop's conversations and judges them. All else is left to the simulator."""

    def _write(self, call, body):
        prompt = call.messages[-1][1]
        if not about(prompt):
            return super()._write(call, body)
        if not self.judge:
            return self._saying(answer(self.weights[call.model], prompt))
        replies = re.findall(r"^.* For order \d+, .*$", prompt, re.MULTILINE)[-2:]
        if not body.get("logprobs"):
            return self._saying(explanation(prompt, *replies))
        odds = lead(prompt, *replies)
        letters = [("A", -math.log1p(math.exp(-odds))), ("B", -math.log1p(math.exp(odds)))]
        top = [{"token": letter, "logprob": logprob} for letter, logprob in letters]
        top.sort(key=lambda token: -token["logprob"])
        return replace(self._saying(top[0]["token"]), logprobs=[top[0] | {"top_logprobs": top}])

    def _saying(self, text):
        return Reply(text, writing.count_tokens(len(text)), 0, False, None)
