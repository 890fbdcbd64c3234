"""The sentences that every form of a report shares. They are not yet escaped for any of them."""

from collections import defaultdict

from mtbench.reports.text import dollars, number, span
from mtbench.statistics.types import JUDGE_DRIFT, Gap, Group, Lead, ModelSummary, Report
from mtbench.words import counted, natural, some_of
from mtbench_backends.calls import Usage

# From this many, the best one's luck is worth a warning.
MANY_CANDIDATES = 5
ITEMS_NAMED = 20


def title_of(group: Group) -> str:
    kind = {"single": "Scores", "pairwise": "Pairwise", "answers": "Answers"}[group.mode]
    kind += f" against {group.baseline}" if group.baseline else ""
    kind += " on held-out questions" if group.held_out else ""
    return f"{kind}, judged by {group.judge}" if group.judge else f"{kind}, with no judge"


def protocol_of(group: Group) -> str:
    parts = [f"{part.capitalize()}: {name}." for part, name in group.names.items() if name]
    repeats = {"samples": "answers for each turn", "judge_samples": "verdicts for each answer"}
    settings = [f"answers of up to {group.protocol['max_tokens']} tokens"]
    settings += [
        f"{count} {what}"
        for part, what in repeats.items()
        if (count := group.protocol.get(part, "1")) != "1"
    ]
    parts.append(f"Settings: {', '.join(settings)}.")
    if group.official:
        parts.insert(0, "The official MT-Bench protocol.")
    elif group.departures:
        named = [f"{part}: {name}" for part, name in group.names.items()]
        others = "; ".join(way for way in group.departures if way not in named)
        unofficial = "Not the official MT-Bench protocol"
        parts.insert(0, f"{unofficial}: {others}." if others else f"{unofficial}.")
    return " ".join(parts)


def lead_of(group: Group) -> str:
    """Which model is best, and whether that is beyond noise. Empty with no two to compare."""
    if not group.ranking or len(group.labels) < 2:
        return ""
    if lead := group.lead:
        sentences = [_lead(lead, group.measure)]
    else:
        sentences = [f"{group.ranking[0]} is the only one that is judged far enough to rank."]
    if group.lead and (unranked := [name for name in group.labels if name not in group.ranking]):
        sentences.append(f"Only partly judged, and not ranked: {some_of(unranked)}.")
    if best_had_luck(group):
        sentences.append(f"The best of {len(group.labels)} tends to score a little too high.")
    return " ".join(sentences)


def best_had_luck(group: Group) -> bool:
    """The best of many probably did, unless the questions played no part in choosing it."""
    return len(group.labels) >= MANY_CANDIDATES and not group.held_out


def _lead(lead: Lead, measure: str | None) -> str:
    form = {"rating": "+.0f", "checks": "+.1%"}.get(measure or "", "+.2f")
    gap = number(lead.difference.value, form) + (" Elo" if measure == "rating" else "")
    gap += f" over {lead.runner_up}"
    if lead.difference.interval:
        gap += f" (95% interval {span(lead.difference.interval, form)})"
    if lead.beyond_noise:
        return f"{lead.best} is best, beyond noise: {gap}."
    if abs(lead.difference.value) < 1e-6:
        return f"No clear winner: {lead.best} and {lead.runner_up} are level."
    close = lead.within_noise
    rivals = "" if close == [lead.runner_up] else f" Within noise of it: {some_of(close)}."
    if measure == "score" and 0 < lead.difference.value <= JUDGE_DRIFT:
        gap += ", which judging again could undo"
    return f"No clear winner: {lead.best} is first, by {gap}.{rivals}"


def gaps_of(model: ModelSummary) -> list[str]:
    """What is missing or failed, and why."""
    return [f"{model.label}: {line}" for line in causes_of(model)]


def causes_of(model: ModelSummary) -> list[str]:
    if model.doubt:
        return [f"no score, since its answers are in doubt: {model.doubt}"]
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
    names = sorted({f"{i.question}/{i.turn}" for gap in gaps for i in gap.items}, key=natural)
    return (
        f"no {first.stage} for {count} (question/turn {some_of(names, ITEMS_NAMED)}): {first.cause}"
    )


def spending_of(report: Report) -> str:
    """This command's calls, and what the run folder saved it."""
    new = [spending.new for spending in report.spending.values()]
    cached = [spending.cached for spending in report.spending.values()]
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
