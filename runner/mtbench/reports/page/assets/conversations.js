// The conversations view. The address holds all its state, so links and the back button work:
// #model=LABEL&vs=LABEL&question=81. conversations.py writes the blocks that this reads, and
// prose.js stands before it in the same script.

const PAGE = 100; // Questions listed at a time.
const OUTCOMES = { model: "won", tie: "tied", opponent: "lost" };
const OTHER_SIDE = { model: "opponent", tie: "tie", opponent: "model" };
const POINTS = { model: 1, tie: 0, opponent: -1 };

const byId = (id) => document.getElementById(id);
const form = document.querySelector(".controls");
const mean = (values) => (values.length ? values.reduce((a, b) => a + b) / values.length : null);
const figure = (value) => String(+value.toFixed(2));
const keyOf = (question, turn, sample) => `${turn} ${sample} ${question}`;

// Reading the data

const opened = new Map();

/** A large page is usable before its end has been read, so a block may be yet to come. */
async function textOf(number) {
  const block = () => byId(`block-${number}`);
  while (document.readyState === "loading" && !block()?.nextElementSibling) {
    await new Promise((resolve) => setTimeout(resolve, 10));
  }
  return block().textContent;
}

async function unpack(number) {
  const text = atob(await textOf(number));
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}

function load(number, shape = (rows) => rows) {
  if (!opened.has(number)) opened.set(number, unpack(number).then(shape));
  return opened.get(number);
}

const loadItems = (number) =>
  load(number, (rows) => Map.groupBy(rows, (row) => keyOf(row.question, row.turn, row.sample)));

const models = await load("models");

const tagsOf = (verdict) => [...verdict.tags, verdict.state === "scored" ? OUTCOMES[verdict.winner] : "no verdict"];

/** A model's answers and its verdicts under `gradings`, as a function of the item. */
async function sideOf(model, gradings) {
  const answers = await loadItems(model.answers);
  const verdicts = await Promise.all(gradings.map((grading) => loadItems(grading.block)));
  return (question, turn, sample) => {
    const key = keyOf(question, turn, sample);
    // A side with too few samples plays its first, as `sample_in_game` in folder/rows.py has it.
    const answer = (answers.get(key) ?? answers.get(keyOf(question, turn, sample < model.samples ? sample : 0)))?.[0];
    const judged = gradings.flatMap((grading, at) =>
      (verdicts[at].get(key) ?? [{ state: "missing", tags: [], reasons: [] }]).map((verdict) => ({
        ...verdict,
        grading,
        winner: grading.flipped ? OTHER_SIDE[verdict.winner] : verdict.winner,
        share: grading.flipped && verdict.share != null ? 1 - verdict.share : verdict.share,
      })),
    );
    const tags = [
      ...(answer?.state === "answered" ? answer.tags : ["no answer"]),
      ...judged.flatMap(tagsOf),
    ];
    const score = mean(judged.map((verdict) => verdict.score).filter(Number.isFinite));
    const winners = judged.map((verdict) => verdict.winner).filter(Boolean);
    return { model, answer, verdicts: judged, tags: tags.filter(Boolean), score, winners };
  };
}

/** Each question with its items, which hold what the model did (`mine`), and the other (`theirs`). */
async function rowsOf({ model, other, games, by }) {
  const ratings = (of) => (by === "ratings" && of.ratings ? [of.ratings] : []);
  const mine = await sideOf(model, by === "games" ? games : ratings(model));
  const theirs = other && (await sideOf(other, ratings(other)));
  return (await load(model.questions)).map((question) => {
    const items = [];
    for (let sample = 0; sample < model.samples; sample++) {
      for (let turn = 1; turn <= question.turns.length; turn++) {
        items.push({ turn, sample, mine: mine(question.id, turn, sample), theirs: theirs?.(question.id, turn, sample) });
      }
    }
    return { question, items };
  });
}

// Choosing what to show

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

// Drawing

function prose(text) {
  const [drawn, plain] = [drawText(text), make("div.written", text)];
  drawn.dir = plain.dir = "auto";
  return [drawn, plain];
}

const name = (model) => make("bdi", model.title);
const aside = (title, ...content) => make("details.aside", make("summary", title), content);

function chip(sides) {
  const score = mean(sides.map((side) => side.score).filter(Number.isFinite));
  const winners = sides.flatMap((side) => side.winners);
  const heat = (share) => `span.chip.heat-${Math.round(8 * Math.min(Math.max(share, 0), 1))}`;
  if (score !== null) {
    const [low, high] = sides[0].verdicts[0].grading.scale;
    return make(heat((score - low) / (high - low)), figure(score));
  }
  if (!winners.length) {
    const checks = sides.flatMap((side) => Object.values(side.answer?.checks ?? {}));
    if (!checks.length || sides[0].verdicts.length) return make("span.chip", "–");
    return checks.every(Boolean) ? make(heat(1), "pass") : make(heat(0), "fail");
  }
  const tally = Object.keys(OUTCOMES).map((who) => winners.filter((winner) => winner === who).length);
  const text = winners.length > 1 ? tally.join("–") : OUTCOMES[winners[0]];
  return make(heat((1 + mean(winners.map((winner) => POINTS[winner]))) / 2), text);
}

function drawAnswer(side, showChip) {
  const { model, answer } = side;
  const badges = (answer?.tags ?? []).filter((tag) => tag !== "failed a check");
  const absent = answer ? `No answer (${answer.state}): ${answer.error}` : "No answer is stored.";
  return make(
    "div.reply",
    make("h4", name(model), badges.map((tag) => make("span.badge", tag)), showChip && chip([side])),
    answer?.thinking && aside("Thinking, which the judge did not see", make("div.thinking", answer.thinking)),
    answer?.text != null ? prose(answer.text) : make("p.absent", absent),
  );
}

function drawVerdict(verdict, model) {
  const { grading, state } = verdict;
  const opponent = models[grading.opponent];
  const share = verdict.share != null && ` (${Math.round(100 * verdict.share)}% of the game)`;
  const result = opponent
    ? [name(model), ` ${OUTCOMES[verdict.winner]} against `, name(opponent), share]
    : `gave ${verdict.score}`;
  const failure = verdict.error || (state === "missing" ? "Not judged." : "The judge gave no verdict.");
  const orders = verdict.reasons.map(({ swapped, texts }) => {
    const players = swapped === grading.flipped ? [model, opponent] : [opponent, model];
    const key = opponent && make("p.hint", "A is ", name(players[0]), ", and B is ", name(players[1]));
    return texts.length > 0 && make("div", key, texts.map(prose));
  });
  return make(
    "div.verdict",
    make(
      "h5",
      make("span", "Judge ", make("bdi", grading.judge), opponent ? ": " : " ",
        state === "scored" ? result : ["gave no verdict", opponent && [" against ", name(opponent)]]),
      verdict.tags.map((tag) => make("span.badge", tag)),
    ),
    state !== "scored" && make("p.absent", failure),
    make("div.orders", orders),
  );
}

const judged = (side) => side.verdicts.length > 0 || Object.keys(side.answer?.checks ?? {}).length > 0;

function column(side, by) {
  const verdicts = by === "ratings" && side.verdicts.map((verdict) => drawVerdict(verdict, side.model));
  return make("div.side", drawAnswer(side, judged(side)), make("div", verdicts));
}

/** Its content is made when it is first opened. */
function onOpening(details, words, content) {
  const draw = async () => {
    details.append(...(await content()));
    markHits(details, words);
  };
  details.addEventListener("toggle", draw, { once: true });
  return details;
}

/** With no one opponent chosen, each game brings its own opponent's answer. */
function drawGames({ question, show, words }, { turn, sample, mine }) {
  const fitting = mine.verdicts.filter((verdict) => tagsOf(verdict).includes(show));
  return (fitting.length ? fitting : mine.verdicts).map((verdict, at) => {
    const opponent = models[verdict.grading.opponent];
    const title = make("summary", OUTCOMES[verdict.winner] ?? "no verdict", " against ", name(opponent));
    const game = onOpening(make("details.game", title), words, async () => {
      const theirs = (await sideOf(opponent, []))(question.id, turn, sample);
      const ours = { ...mine, winners: [verdict.winner].filter(Boolean) };
      return [make("div.sides", column(ours), column(theirs)), make("div.games", drawVerdict(verdict, mine.model))];
    });
    game.open = at === 0;
    return game;
  });
}

/** The parts of a logged conversation around its last user message, each a title and its text. */
function drawContext(title, parts) {
  return parts.length > 0 && aside(title, parts.map(([who, text]) => [make("p.hint", who), make("div.thinking", text)]));
}

function drawItem(row, item, { model, by }) {
  const [{ question }, { turn, sample, mine, theirs }] = [row, item];
  const [reference, check] = [question.references[turn - 1], question.checks[turn - 1]];
  return make(
    "section.turn",
    make(
      "div.asked",
      make("h3", `Turn ${turn}`, model.samples > 1 && ` · sample ${sample + 1}`),
      turn === 1 && question.system && aside("System prompt", make("div.thinking", question.system)),
      drawContext("Before this message", question.before),
      prose(question.turns[turn - 1]),
      drawContext("Tool calls and results after it", question.after),
      reference && aside("Reference answer", prose(reference)),
      turn === 1 && question.rubric && aside("Rubric", make("div.thinking", question.rubric)),
      Object.keys(check ?? {}).length > 0 && aside("Check", make("div.thinking", JSON.stringify(check, null, 2))),
    ),
    by === "games" && !theirs
      ? drawGames(row, item)
      : make("div.sides", column(mine, by), theirs && column(theirs, by)),
    by === "games" && theirs && make("div.games", mine.verdicts.map((verdict) => drawVerdict(verdict, model))),
  );
}

function drawRow(chosen, pair) {
  const { question, items, counted, wanted, words, lead } = chosen;
  const turns = [...Map.groupBy(counted, (item) => item.turn)].map(([turn, same]) => {
    const versus = pair.other && pair.by !== "games" && [" vs ", chip(same.map((item) => item.theirs))];
    return make("span.pair", `Turn ${turn} `, chip(same.map((item) => item.mine)), versus);
  });
  const signed = lead ? (lead > 0 ? "+" : "−") + figure(Math.abs(lead)) : lead === 0 ? "0" : "–";
  const row = make(
    "details.question",
    make(
      "summary",
      make("span.id", make("bdi", question.id), make("small", make("bdi", question.category))),
      make("span.gist", question.turns[0].slice(0, 300)),
      make("span.turns", turns),
      pair.other && pair.by === "ratings" && make(`span.lead.${lead < 0 ? "bad" : lead > 0 ? "good" : "even"}`, signed),
    ),
  );
  markHits(row, words);
  row.dataset.question = question.id;
  row.addEventListener("toggle", () => keepInAddress(row));
  // What the filters ask for comes first, and the rest of the conversation waits behind a click.
  const draw = (some) => some.map((item) => drawItem(chosen, item, pair));
  const rest = items.filter((item) => !wanted.includes(item));
  const more = onOpening(aside("The rest of the conversation"), words, () => draw(rest));
  return onOpening(row, words, () => [...draw(wanted), ...(rest.length ? [more] : [])]);
}

// Following the address

const hashOf = (address) => `#${address}`.replaceAll("%2F", "/"); // Labels are often paths.

function keepInAddress(row) {
  const address = new URLSearchParams(location.hash.slice(1));
  if (!row.isConnected || !address.has("model")) return;
  if (row.open) address.set("question", row.dataset.question);
  else if (address.get("question") === row.dataset.question) address.delete("question");
  history.replaceState(null, "", hashOf(address));
  byId("to-conversations").href = location.hash;
}

function showAll(address) {
  const kept = [...address].filter(([key]) => ["model", "set", "vs", "by", "order"].includes(key));
  return Object.assign(make("a", "Show all"), { href: `#${new URLSearchParams(kept)}` });
}

let overviewScroll = 0;
let lastFocus = null;

async function show() {
  const hash = location.hash;
  const address = new URLSearchParams(hash.slice(1));
  const reading = address.has("model");
  const switched = byId("conversations").hidden === reading;
  if (switched && reading) [overviewScroll, lastFocus] = [scrollY, document.activeElement];
  byId("overview").hidden = reading;
  byId("conversations").hidden = !reading;
  byId("to-overview").ariaCurrent = reading ? null : "page";
  byId("to-conversations").ariaCurrent = reading ? "page" : null;
  if (!reading) {
    if (switched) {
      scrollTo(0, overviewScroll);
      lastFocus?.focus({ preventScroll: true });
    }
    return;
  }
  byId("to-conversations").href = hash;
  byId("questions").ariaBusy = "true";
  const pair = choosePair(address);
  const all = await rowsOf(pair);
  if (hash !== location.hash) return; // The reader moved on while this loaded.
  const rows = chooseRows(all, pair, address);

  const doubts = [pair.model, pair.other].filter((model) => model?.doubt);
  byId("status").replaceChildren(
    make("span", name(pair.model), pair.other && [make("small", " vs "), name(pair.other)]),
    make("small", ` ${rows.length} of ${all.length} questions `, rows.length < all.length && showAll(address)),
  );
  const asked = address.get("question");
  const place = rows.findIndex((row) => row.question.id === asked);
  byId("questions").replaceChildren(
    pair.unknown ? make("p.banner", "This report has no model ", make("bdi", pair.unknown), ".") : "",
    asked !== null && place < 0 ? make("p.banner", "There is no question ", make("bdi", asked), ".") : "",
    ...[pair.model, pair.other].filter((model) => model?.failed).map((model) =>
      make("p.banner", "The last run of ", name(model), " failed, so these are from an earlier one: ", model.failed)),
    ...doubts.map((model) => make("p.banner", name(model), " is in doubt, and gets no score: ", model.doubt)),
    rows.length ? "" : make("p.card.hint", "No conversation matches."),
  );
  if (place >= PAGE) rows.unshift(...rows.splice(place, 1));
  byId("more").onclick = () => {
    byId("questions").append(...rows.splice(0, PAGE).map((row) => drawRow(row, pair)));
    byId("more").hidden = !rows.length;
  };
  byId("more").onclick();
  byId("questions").ariaBusy = "false";
  const drawn = [...byId("questions").querySelectorAll("details.question")];
  const open = drawn.find((row) => row.dataset.question === asked);
  const filtered = ["turn", "show", "search"].some((key) => address.get(key));
  (open ?? (switched || filtered ? drawn[0] : null))?.setAttribute("open", "");
  if (switched) {
    scrollTo(0, 0);
    byId("status").focus({ preventScroll: true });
  }
  if (open && open !== drawn[0]) open.scrollIntoView();
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => {
  // Only what was chosen goes into the address, so that the rest keeps its best default.
  const address = new URLSearchParams(location.hash.slice(1));
  const model = ["model", "vs"].includes(target.name) && models[target.value];
  if (!["model", "vs", "by"].includes(target.name)) address.delete("question");
  address.set(target.name, model ? model.label : target.value);
  if (target.name === "model") model.set ? address.set("set", model.set) : address.delete("set");
  location.replace(hashOf(address));
});
byId("plain").addEventListener("change", ({ target }) => {
  byId("questions").classList.toggle("plain", target.checked);
});
history.scrollRestoration = "manual";
addEventListener("hashchange", show);
await show();
