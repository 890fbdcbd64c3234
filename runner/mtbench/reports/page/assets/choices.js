// Choosing the models and questions that an address asks for, and setting the controls to match.

const form = document.querySelector(".controls");

/** How much better the model did on an item than the other, or null if that is unknown. */
function leadOf({ mine, theirs }, by) {
  if (by === "games") return mean(mine.winners.map((winner) => POINTS[winner]));
  if (by === "ratings") return mine.score === null || theirs?.score == null ? null : mine.score - theirs.score;
  const failed = (side) => side.tags.includes("failed a check");
  return mine.answer && theirs?.answer ? failed(theirs) - failed(mine) : null;
}

function fill(name, options, wanted) {
  const select = form.elements[name];
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  select.value = wanted ?? "";
  if (select.selectedIndex < 0) select.selectedIndex = 0;
  select.parentElement.hidden = options.length < 2 && name !== "model";
  return select.value;
}

/** Labels outlive a rebuilt report, as places in a list would not. */
function numberOf(label, set) {
  const exact = models.findIndex((model) => model.label === label && model.set === set);
  return exact < 0 ? models.findIndex((model) => model.label === label) : exact;
}

function choosePair(address) {
  const named = models.map((model, number) => [number, model.title]);
  const wanted = numberOf(address.get("model"), address.get("set") ?? "");
  const chosen = +fill("model", named.filter(([number]) => models[number].games), wanted);
  const model = models[chosen];
  // Scores under different protocols must not be set against each other.
  const comparable = (other) => model.group !== null && other.group === model.group;
  const played = (number) => model.games.filter((game) => game.opponent === number);
  const peers = named.filter(([at]) => at !== chosen && (comparable(models[at]) || played(at).length));
  const onlyOpponent = (address.get("by") === "games" || !model.ratings) && model.games.length === 1 ? model.games[0].opponent : "";
  const vs = fill("vs", [["", "No other model"], ...peers], address.has("vs") ? numberOf(address.get("vs"), model.set) : onlyOpponent);
  const other = vs ? models[vs] : undefined;
  const games = other ? played(+vs) : model.games;
  const kinds = [];
  if (model.ratings && (!other || comparable(other))) kinds.push(["ratings", "Scores"]);
  if (games.length) kinds.push(["games", "Pairwise"]);
  const unknown = wanted === chosen ? "" : address.get("model");
  return { model, other, games, unknown, by: fill("by", kinds, address.get("by")) };
}

function chooseRows(rows, { other, by }, address) {
  const every = (values, text = String) => [...new Set(values)].map((value) => [value, text(value)]);
  const items = rows.flatMap((row) => row.items);
  const categories = every(rows.map((row) => row.question.category));
  const category = fill("category", [["", "All"], ...categories], address.get("category"));
  const turn = +fill("turn", [["", "All"], ...every(items.map((item) => item.turn))], address.get("turn"));
  const tags = [...items.flatMap((item) => item.mine.tags), address.get("show")].filter(Boolean).sort();
  const show = fill("show", [["", "Everything"], ...every(tags)], address.get("show"));
  const orders = [];
  if (by === "games") orders.push(["drops", "Losses first"], ["gains", "Wins first"]);
  else if (other) orders.push(["drops", "Largest drops first"], ["gains", "Largest gains first"]);
  if (by === "ratings") orders.push(["lowest", "Lowest scores first"]);
  const order = fill("order", [...orders, ["asked", "As asked"]], address.get("order"));
  const search = address.get("search") ?? "";
  if (form.elements.search.value !== search) form.elements.search.value = search;

  const [chosen, words] = [[], search.trim()];
  for (const row of rows) {
    const counted = row.items.filter((item) => !turn || item.turn === turn);
    const wanted = counted.filter((item) => !show || item.mine.tags.includes(show));
    const fits = wanted.length && (!category || row.question.category === category) && mentions(row, words);
    if (!fits && row.question.id !== address.get("question")) continue;
    const known = (of) => mean(counted.map(of).filter(Number.isFinite));
    const [lead, score] = [known((item) => leadOf(item, by)), known((item) => item.mine.score)];
    // Two lost games come before one that is lost and one that has no verdict.
    const weight = by === "games" ? counted.flatMap((item) => item.mine.winners).length : 1;
    const place = { drops: lead && lead * weight, gains: lead && -lead * weight, lowest: score, asked: 0 }[order];
    chosen.push({ ...row, counted, wanted: wanted.length ? wanted : row.items, show, words, lead, place: place ?? Number.MAX_VALUE });
  }
  return chosen.sort((a, b) => a.place - b.place);
}

function mentions({ question, items }, words) {
  if (!words) return true;
  const sides = items.flatMap((item) => [item.mine, item.theirs]).filter(Boolean);
  const texts = [
    [question.id, question.category, question.system, question.rubric, question.turns, question.references],
    [...question.before, ...question.after].map(([, text]) => text),
    question.checks.map((check) => JSON.stringify(check)),
    sides.map(({ answer }) => [answer?.text, answer?.thinking, answer?.error]),
    sides.flatMap((side) => side.verdicts).map((verdict) => [verdict.error, verdict.reasons.map((order) => order.texts)]),
  ];
  return texts.flat(Infinity).some((text) => text?.toLowerCase().includes(words.toLowerCase()));
}
