"""A report's sentences, for every form of it."""

from collections import defaultdict
from typing import NamedTuple

from mtbench.reports.document import Quote, Tone
from mtbench.reports.text import dollars
from mtbench.reports.view import MEASURES, View
from mtbench.statistics.types import Gap, Lead, ModelSummary, Report, Spending, drift_on
from mtbench.words import counted, natural_sort_key, some_of
from mtbench_backends.calls import Usage

# With this many candidates, the report warns that the best one's score is partly luck.
MANY_CANDIDATES = 5
ITEMS_NAMED = 20
REVERSALS_NAMED = 5


class Headline(NamedTuple):
    claim: str
    detail: str
    tone: Tone = ""  # With none, it only repeats a table.


def title_of(view: View) -> str:
    group = view.group
    kind = {"single": "Scores", "pairwise": "Pairwise", "answers": "Answers"}[group.mode]
    kind += f" against {group.baseline}" if group.baseline else ""
    kind += " on held-out questions" if group.held_out else ""
    kind += f", judged by {group.judge}" if group.judge else ", with no judge"
    return f"{view.benchmark.title}: {kind}" if view.benchmark.baseline else kind


def protocol_of(view: View) -> str:
    group = view.group
    parts = [f"{part.capitalize()}: {name}." for part, name in group.names.items() if name]
    repeats = {"samples": "answers for each turn", "judge_samples": "verdicts for each answer"}
    max_tokens = group.protocol.get("max_tokens")
    settings = [f"answers of up to {max_tokens} tokens"] if max_tokens else []
    settings += [
        f"{count} {what}"
        for part, what in repeats.items()
        if (count := group.protocol.get(part, "1")) != "1"
    ]
    parts += [f"Settings: {', '.join(settings)}."] if settings else []
    if group.official:
        parts.insert(0, f"The official {view.benchmark.title} protocol.")
    elif group.departures:
        named = [f"{part}: {name}" for part, name in group.names.items()]
        others = "; ".join(way for way in group.departures if way not in named)
        unofficial = f"Not the official {view.benchmark.title} protocol"
        parts.insert(0, f"{unofficial}: {others}." if others else f"{unofficial}.")
    return " ".join(parts)


def headline_of(view: View) -> Headline:
    """Which model is best, and whether that is beyond noise."""
    group = view.group
    headline = _ranking_headline(view)
    reasons: dict[str, list[str]] = defaultdict(list)
    for label, why in group.unranked.items():
        reasons[why].append(label)
    more = [f"Not ranked ({why}): {some_of(labels)}." for why, labels in reasons.items()]
    if group.lead and len(group.labels) >= MANY_CANDIDATES and not group.held_out:
        more.append(f"The best of {len(group.labels)} tends to score a little too high.")
    headline = headline._replace(detail=" ".join([headline.detail, *more]).strip())
    if out_of_tokens := [model.label for model in view.models if model.out_of_room]:
        advice = "Raise --max-thinking-tokens or --max-tokens."
        claim = f"Most answers of {some_of(out_of_tokens)} are empty for lack of room"
        return Headline(claim, f"{advice} {headline.claim}. {headline.detail}".strip(), "warn")
    if failed := [model.label for model in view.models if model.failed]:
        claim, detail = f"The last run of {some_of(failed)} failed", "Its figures are earlier ones."
        rest = f" {headline.claim}. {headline.detail}" if group.ranking else ""
        return Headline(claim, detail + rest, "warn")
    return headline


def _ranking_headline(view: View) -> Headline:
    group = view.group
    if group.lead:
        return _lead_headline(view, group.lead)
    best = next((model for model in view.models if view.ranks.get(model.label) == 1), None)
    if best and (found := view.measure.of(best)):
        if any(model.state == "dropped" for model in view.models):
            claim = f"{best.label} is the only one that is judged far enough to rank"
            return Headline(claim, "--best stopped judging the others as they fell behind.", "good")
        claim = f"{best.label}: {view.measure.title.lower()} {view.measure.show(found.value)}"
        if best.same_as:
            return Headline(claim, f"It has the same weights as {some_of(best.same_as)}.", "strong")
        detail = "No other model is ranked under this protocol, so there is no lead to measure."
        return Headline(claim, detail)
    if group.mode == "answers":
        return Headline("No scores yet", "No judge has graded these answers.")
    if any(model.state == "dropped" for model in view.models):
        detail = "`mtbench report DIR --history LABEL` lists what the gate decided."
        return Headline("Judging stopped once the result was clear", detail)
    return Headline("No ranking", "")


def _lead_headline(view: View, lead: Lead) -> Headline:
    measure, value = view.measure, lead.difference.value
    level = abs(value) < 1e-6
    detail = f"It is level with {lead.runner_up}"
    if not level:
        detail = f"It leads {lead.runner_up} by {measure.show(value)}{measure.unit}"
    if lead.difference.interval:
        detail += f" (95% interval {measure.between(lead.difference.interval, '+')})"
    if view.group.measure == "score" and 0 < value <= drift_on(view.group.scale):
        detail += ", which judging again could undo"
    sentences = [f"{detail}."]
    if lead.within_noise:
        sentences.append(f"These questions cannot tell it from {some_of(lead.within_noise, 4)}.")
    best = next(model for model in view.models if model.label == lead.best)
    if best.same_as:
        sentences.append(f"It has the same weights as {some_of(best.same_as)}.")
    if games := view.group.matrix.get(best.label, {}).get(view.group.baseline):
        record = f"won {games.wins}, tied {games.ties} and lost {games.losses}"
        sentences.append(f"Against {view.group.baseline}, it {record}.")
    if lead.beyond_noise:
        return Headline(f"{lead.best} is best, beyond noise", " ".join(sentences), "good")
    place = "shares first place" if level else "is ahead, but within noise"
    place = "is ahead of those that had room" if lead.unmeasured else place
    return Headline(f"No clear winner: {lead.best} {place}", " ".join(sentences), "warn")


def counts_of(view: View) -> str:
    group, models, sentences = view.group, view.models, []
    if group.mode != "answers" and (answered := sum(model.answered for model in models)):
        empty, truncated = sum(m.empty for m in models), sum(m.truncated for m in models)
        # Imported answers do not say whether they were truncated.
        known = f", {truncated} truncated" if truncated or any(m.cost.calls for m in models) else ""
        sentences.append(f"Of {counted(answered, 'answer')}: {empty} empty{known}.")
    if group.order_flip_rate is not None:
        sentences.append(
            f"The judge changed its mind with the order in {counted(group.order_flips, 'game')}: "
            f"{group.order_flip_rate:.0%} of those that it saw in both."
        )
    if group.asked_again:
        sentences.append(f"The judge was asked again for {counted(group.asked_again, 'verdict')}.")
    if group.conflicting:
        sentences.append(
            f"Several ratings stood in {counted(group.conflicting, 'verdict')}; the last was taken."
        )
    return " ".join(sentences)


def origins_of(models: list[ModelSummary]) -> list[Quote]:
    """Each system prompt and command once, with whose it is unless it is everyone's."""
    quotes = []
    for title, field in (("System prompt", "system"), ("Command", "command")):
        whose: dict[str, list[str]] = defaultdict(list)
        for model in models:
            whose[getattr(model.provenance, field)].append(model.label)
        quotes += [
            Quote(title if len(whose) == 1 else f"{title} of {some_of(labels)}", text)
            for text, labels in whose.items()
            if text
        ]
    return quotes


def reversals_of(report: Report) -> list[str]:
    if not report.by_judge:
        return []
    lines = []
    for each in report.reversals[:REVERSALS_NAMED]:
        (one, other), (first, second), measure = each.judges, each.labels, MEASURES[each.measure]
        leads = [measure.show(lead.value) + measure.unit for lead in each.leads]
        lines.append(
            f"{one} puts {first} ahead of {second} by {leads[0]}, and {other} puts {second} ahead "
            f"by {leads[1]}: {'beyond' if each.beyond_noise else 'within'} noise."
        )
    if (rest := len(report.reversals) - REVERSALS_NAMED) > 0:
        lines.append(f"They also differ on {counted(rest, 'other pair')}.")
    return lines or ["The judges' rankings do not differ on any two models that both ranked."]


def trouble_of(model: ModelSummary) -> str:
    """What is wrong with its whole result, if anything."""
    if model.failed:
        return f"its last run failed: {model.failed}"
    return f"no score, since its answers are in doubt: {model.doubt}" if model.doubt else ""


def causes_of(model: ModelSummary) -> list[str]:
    if trouble := trouble_of(model):
        return [trouble]
    alike: dict[tuple[str, str, bool], list[Gap]] = defaultdict(list)
    for gap in model.gaps:
        alike[gap.stage, gap.cause, bool(gap.opponent)].append(gap)
    return [_cause(gaps) for gaps in alike.values()]


def _cause(gaps: list[Gap]) -> str:
    first = gaps[0]
    count = counted(sum(gap.count for gap in gaps), "game" if first.opponent else "item")
    if first.opponent:
        count += f" against {first.opponent if len(gaps) == 1 else f'{len(gaps)} opponents'}"
    if first.state == "missing":
        return f"{count} {first.cause}"
    names = sorted(
        {f"{i.question}/{i.turn}" for gap in gaps for i in gap.items}, key=natural_sort_key
    )
    return (
        f"no {first.stage} for {count} (question/turn {some_of(names, ITEMS_NAMED)}): {first.cause}"
    )


def spending_of(spending: dict[str, Spending]) -> str:
    """This command's calls, and what the run folder saved it."""
    new, cached = [s.new for s in spending.values()], [s.cached for s in spending.values()]
    made, found = (sum(usage.calls for usage in usages) for usages in (new, cached))
    sentence = f"This command made {counted(made, 'call')}" + (f" ({_amount(new)})" if made else "")
    if found:
        sentence += f"; {found:,} came from the cache, which saved {_amount(cached)}"
    return f"{sentence}." if made or found else ""


def _amount(usages: list[Usage]) -> str:
    tokens = counted(sum(usage.input_tokens + usage.output_tokens for usage in usages), "token")
    known = sum(usage.dollars or 0.0 for usage in usages)
    if not known:
        return tokens
    unpriced = any(usage.dollars is None for usage in usages)
    return f"{tokens} and {dollars(known)}{' where the price is known' if unpriced else ''}"
