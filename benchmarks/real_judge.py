"""A judge's agreement with people, for one-token verdicts against explained ones.

It plays the first-turn games of LMSYS's human study that have the most votes, so that few calls
meet many votes. Run it again with the same --out to resume.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import mtbench

# A few at a time, so that a request for a missing verdict finds its prompt in the prefix cache.
MODES = {"one-token": {}, "pairwise": {"judge_max_tokens": 320, "judge_concurrency": 8}}


def rows(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def write(path: Path, lines: list[dict]) -> Path:
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def chosen_games(data: Path, wanted: int) -> dict[tuple, list[dict]]:
    games = defaultdict(list)
    for vote in rows(data / "human/human.jsonl"):
        if vote["turn"] == 1 and vote["judge"].startswith("expert") and vote["winner"] != "tie":
            games[vote["question_id"], *sorted([vote["model_a"], vote["model_b"]])].append(vote)
    chosen: dict[tuple, list[dict]] = {}
    for game in sorted(games, key=lambda game: (-len(games[game]), game)):
        if sum(map(len, chosen.values())) < wanted:
            chosen[game] = games[game]
    return chosen


def prepare(data: Path, out: Path, games: dict[tuple, list[dict]]) -> list[Path]:
    """Each game becomes a question of its own, which two files answer."""

    def first_turns(path: Path) -> dict[int, str]:
        return {row["question_id"]: row["choices"][0]["turns"][0] for row in rows(path)}

    asked = {row["question_id"]: row for row in rows(data / "mt_bench/question.jsonl")}
    references = first_turns(data / "mt_bench/reference_answer/gpt-4.jsonl")
    answers = {path.stem: first_turns(path) for path in data.glob("judged/lmsys/model_answer/*")}
    questions, sides, votes = [], {"first": [], "second": []}, []
    for (question, *models), cast in games.items():
        id = " ".join(map(str, [question, *models]))
        row = {"id": id, "category": "all", "turns": asked[question]["turns"][:1]}
        questions.append(row | {"references": [references.get(question, "")]})
        for side, model in zip(sides, models, strict=True):
            turns = [answers[model][question]]
            sides[side].append({"question_id": id, "choices": [{"turns": turns}]})
        for vote in cast:
            winner = "model_a" if vote[vote["winner"]] == models[0] else "model_b"
            game = {"question_id": id, "model_a": "first", "model_b": "second"}
            votes.append(game | {"winner": winner, "judge": vote["judge"]})
    files = {"questions": questions, **sides, "votes": votes}
    return [write(out / f"{name}.jsonl", lines) for name, lines in files.items()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_judge", description=__doc__)
    parser.add_argument("judge", help="As for --judge.")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--votes", type=int, default=200)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    games = chosen_games(options.data, options.votes)
    questions, first, second, votes = prepare(options.data, options.out, games)
    print(f"{sum(map(len, games.values()))} votes, none a tie, on {len(games)} games", flush=True)
    for mode, settings in MODES.items():
        folder = options.out / mode
        report = mtbench.run(
            [first],
            baseline=second,
            mode=mode,
            questions=questions,
            judge=options.judge,
            out=folder,
            data_dir=options.data,
            timeout=36_000,
            **settings,
        )
        model, (cost,) = report.models["first"], report.judges.values()
        print(
            f"{mode}: {model.games} games decided, {model.order_flips} changed with the order; "
            f"{cost.input_tokens} tokens in, {cost.output_tokens} out"
        )
        for tally in mtbench.agreement(folder, votes).tallies:
            if tally.between == "judge" and tally.interval:
                ties = "a tie counts as wrong" if tally.with_ties else "without the judge's ties"
                low, high = tally.interval
                share = f"{tally.share:.0%} ({low:.0%} to {high:.0%})"
                print(f"  {ties}: {tally.agreeing} of {tally.compared}, {share}", flush=True)


if __name__ == "__main__":
    main()
