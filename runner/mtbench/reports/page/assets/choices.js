// Choosing the models and questions that an address asks for, and setting the controls to match.

const form = document.querySelector(".controls");

/** How much better the model did on an item than the other, or null if that is unknown. */
function leadOf({ mine, theirs }, by) {
  if (by === "games") return mean(mine.winners.map((winner) => POINTS[winner]));
  if (by === "ratings") return mine.score === null || theirs?.score == null ? null : mine.score - theirs.score;
  const failed = (side) => side.tags.includes("failed a check");
  return mine.answer && theirs?.answer ? failed(theirs) - failed(mine) : null;
}

const quoted = (text) => ["“", make("bdi", text), "”"];
const noSuch = (noun, value, instead) =>
  [`There is no ${noun} `, quoted(value), " here.", instead && [" Showing ", quoted(instead), " instead."]];

/** Give a control its options, and select `wanted`, or else the first. */
function fill(name, options, wanted) {
  const select = form.elements[name];
  select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  select.value = wanted ?? "";
  if (select.selectedIndex < 0) select.selectedIndex = 0;
  select.parentElement.hidden = options.length < 2 && name !== "model";
  return select.value;
}

/** Fill a control from the address. `ignored` maps each part that cannot be followed to its notice. */
function choose(name, noun, options, { address, ignored }) {
  const wanted = address.get(name);
  const chosen = fill(name, options, wanted);
  if (wanted && wanted !== chosen) ignored.set(name, noSuch(noun, wanted, options[0]?.[1]));
  return chosen;
}

/** Labels outlive a rebuilt report, as places in a list would not. */
function numberOf(options, label, set) {
  const numbers = options.map(([number]) => number).filter((number) => models[number].label === label);
  return numbers.find((number) => models[number].set === set) ?? numbers[0];
}

function choosePair(request) {
  const { address, ignored } = request;
  const [label, set, beside] = ["model", "set", "vs"].map((key) => address.get(key) ?? "");
  const named = models.map((model, number) => [number, model.title]);
  const results = named.filter(([number]) => models[number].games);
  const chosen = +fill("model", results, numberOf(results, label, set));
  const model = models[chosen];
  if (!label) ignored.set("model", ["The address names no model. Showing ", quoted(model.title), "."]);
  else if (label !== model.label) ignored.set("model", noSuch("model", label, model.title));
  if (set && set !== model.set) ignored.set("set", noSuch("set", set, model.title));

  // Scores under different protocols must not be set against each other.
  const comparable = (other) => model.group !== null && other.group === model.group;
  const played = (number) => model.games.filter((game) => game.opponent === number);
  const peers = named.filter(([at]) => at !== chosen && (comparable(models[at]) || played(at).length));
  const onlyOpponent = (address.get("by") === "games" || !model.ratings) && model.games.length === 1 ? model.games[0].opponent : "";
  const wanted = address.get("vs") === "" ? "" : numberOf(peers, beside, model.set);
  const vs = fill("vs", [["", "No other model"], ...peers], wanted ?? onlyOpponent);
  const other = vs ? models[vs] : undefined;
  if (beside && wanted === undefined) ignored.set("vs", noSuch("comparable model", beside, other?.title));

  const games = other ? played(+vs) : model.games;
  const kinds = [];
  if (model.ratings && (!other || comparable(other))) kinds.push(["ratings", "Scores"]);
  if (games.length) kinds.push(["games", "Pairwise"]);
  return { model, other, games, by: choose("by", "kind of verdict", kinds, request) };
}

/** The rows that match, in order; the row of the address's question; and notices about the two. */
function chooseRows(rows, { other, by }, request) {
  const { address, ignored } = request;
  const every = (values) => [...new Set(values)].map((value) => [value, value]);
  const items = rows.flatMap((row) => row.items);
  const categories = every(rows.map((row) => row.question.category));
  const category = choose("category", "category", [["", "All"], ...categories], request);
  const turn = +choose("turn", "turn", [["", "All"], ...every(items.map((item) => item.turn))], request);
  // A mark that nothing has stays chosen, since "no losses" is an answer.
  const tags = items.flatMap((item) => item.mine.tags);
  const marks = every([...tags, address.get("show")].filter(Boolean).sort());
  const show = fill("show", [["", "Everything"], ...marks], address.get("show"));
  const orders = [];
  if (by === "games") orders.push(["drops", "Losses first"], ["gains", "Wins first"]);
  else if (other) orders.push(["drops", "Largest drops first"], ["gains", "Largest gains first"]);
  if (by === "ratings") orders.push(["lowest", "Lowest scores first"]);
  const order = choose("order", "order", [...orders, ["asked", "As asked"]], request);
  const typed = address.get("search") ?? "";
  if (form.elements.search.value !== typed) form.elements.search.value = typed;

  const [matches, search, id] = [[], searchFor(typed), address.get("question")];
  let asked;
  for (const row of rows) {
    const counted = row.items.filter((item) => !turn || item.turn === turn);
    const wanted = counted.filter((item) => !show || item.mine.tags.includes(show));
    const fits = wanted.length && (!category || row.question.category === category) && (!search || search.finds(rowTexts(row)));
    if (!fits && row.question.id !== id) continue;
    const known = (of) => mean(counted.map(of).filter(Number.isFinite));
    const [lead, score] = [known((item) => leadOf(item, by)), known((item) => item.mine.score)];
    // Two lost games come before one that is lost and one that has no verdict.
    const weight = by === "games" ? counted.flatMap((item) => item.mine.winners).length : 1;
    const place = { drops: lead && lead * weight, gains: lead && -lead * weight, lowest: score, asked: 0 }[order];
    const chosen = { ...row, counted, wanted: wanted.length ? wanted : row.items, show, search, lead };
    chosen.place = search?.isId(row.question.id) ? -Infinity : (place ?? Number.MAX_VALUE);
    if (fits) matches.push(chosen);
    if (row.question.id === id) asked = chosen;
  }
  if (id && !asked) ignored.set("question", noSuch("question", id));
  const notices = [
    show && !tags.includes(show) && ["No answer or verdict here is marked ", quoted(show), "."],
    asked && !matches.includes(asked) && ["Question ", quoted(id), " does not match these filters."],
  ];
  return { matches: matches.sort((a, b) => a.place - b.place), asked, notices: notices.filter(Boolean) };
}
