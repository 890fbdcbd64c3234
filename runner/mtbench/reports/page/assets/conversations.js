// The conversations view. The address holds all its state, so links and the back button work:
// #model=3&vs=1&category=math. conversations.py writes the blocks that this reads.

const PAGE = 100; // Questions listed at a time.
const OUTCOMES = { model: "won", tie: "tied", opponent: "lost" };
const OTHER_SIDE = { model: "opponent", tie: "tie", opponent: "model" };
const POINTS = { model: 1, tie: 0, opponent: -1 };
const NO_VERDICT = {
  unparsed: "The judge's reply held no verdict.",
  truncated: "The judge's reply was cut off before its verdict.",
};

const byId = (id) => document.getElementById(id);
const form = document.querySelector(".controls");
const mean = (values) => (values.length ? values.reduce((a, b) => a + b) / values.length : null);
const figure = (value) => String(+value.toFixed(2));
const keyOf = (question, turn, sample) => `${turn} ${sample} ${question}`;

// Reading the data

const blocks = document.querySelectorAll('script[type="application/octet-stream"]');
const opened = new Map();

function load(number, shape = (rows) => rows) {
  if (!opened.has(number)) {
    const text = atob(blocks[number].textContent);
    const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
    const inflated = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
    opened.set(number, new Response(inflated).json().then(shape));
  }
  return opened.get(number);
}

const loadItems = (number) =>
  load(number, (rows) => Map.groupBy(rows, (row) => keyOf(row.question, row.turn, row.sample)));

const models = await load(blocks.length - 1);

/** A model's answers and its verdicts under `gradings`, as a function of the item. */
async function sideOf(model, gradings) {
  const answers = await loadItems(model.answers);
  const verdicts = await Promise.all(gradings.map((grading) => loadItems(grading.block)));
  return (key) => {
    const answer = answers.get(key)?.[0];
    const judged = gradings.flatMap((grading, at) =>
      (verdicts[at].get(key) ?? [{ state: "missing", tags: [], reasons: [] }]).map((verdict) => ({
        ...verdict,
        grading,
        winner: grading.flipped ? OTHER_SIDE[verdict.winner] : verdict.winner,
      })),
    );
    const tags = [
      ...(answer?.state === "answered" ? answer.tags : ["no answer"]),
      ...judged.flatMap((verdict) => verdict.tags),
      ...judged.map((verdict) => (verdict.state === "scored" ? OUTCOMES[verdict.winner] : "no verdict")),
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
        const key = keyOf(question.id, turn, sample);
        items.push({ turn, sample, mine: mine(key), theirs: theirs?.(key) });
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

function choosePair(address) {
  const named = models.map((model, number) => [number, model.label]);
  const chosen = +fill("model", named.filter(([number]) => models[number].games), address.get("model"));
  const model = models[chosen];
  // Scores under different protocols must not be set against each other.
  const comparable = (other) => model.group !== null && other.group === model.group;
  const played = (number) => model.games.filter((game) => game.opponent === number);
  const peers = named.filter(([at]) => at !== chosen && (comparable(models[at]) || played(at).length));
  const onlyOpponent = address.get("by") === "games" && model.games.length === 1 ? model.games[0].opponent : "";
  const vs = fill("vs", [["", "No other model"], ...peers], address.get("vs") ?? onlyOpponent);
  const other = vs ? models[vs] : undefined;
  const games = other ? played(+vs) : model.games;
  const kinds = [];
  if (model.ratings && (!other || comparable(other))) kinds.push(["ratings", "Scores"]);
  if (games.length) kinds.push(["games", "Pairwise"]);
  return { model, other, games, by: fill("by", kinds, address.get("by")) };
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

  const chosen = [];
  for (const row of rows) {
    const counted = row.items.filter((item) => !turn || item.turn === turn);
    if (category && row.question.category !== category) continue;
    if (address.has("question") && row.question.id !== address.get("question")) continue;
    if (!counted.some((item) => !show || item.mine.tags.includes(show))) continue;
    if (search && !mentions(row, search.trim().toLowerCase())) continue;
    const known = (of) => mean(counted.map(of).filter(Number.isFinite));
    const [lead, score] = [known((item) => leadOf(item, by)), known((item) => item.mine.score)];
    // Two lost games come before one that is lost and one that has no verdict.
    const weight = by === "games" ? counted.flatMap((item) => item.mine.winners).length : 1;
    const place = { drops: lead && lead * weight, gains: lead && -lead * weight, lowest: score, asked: 0 }[order];
    chosen.push({ ...row, counted, lead, place: place ?? Number.MAX_VALUE });
  }
  return chosen.sort((a, b) => a.place - b.place);
}

function mentions({ question, items }, words) {
  const sides = items.flatMap((item) => [item.mine, item.theirs]).filter(Boolean);
  const reasons = sides.flatMap((side) => side.verdicts).flatMap((verdict) => verdict.reasons.flat());
  const texts = [[question.id], ...question.turns, ...sides.map((side) => side.answer?.text), ...reasons];
  return texts.some((text) => text?.[0].toLowerCase().includes(words));
}

// Drawing. Strings become text nodes; only `prose` sets HTML, which markdown.py made safe.

function make(what, ...children) {
  const [tag, ...classes] = what.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

function prose([written, html]) {
  const [rendered, plain] = [make("div.prose"), make("div.written", written)];
  rendered.innerHTML = html;
  rendered.dir = plain.dir = "auto";
  return [rendered, plain];
}

const name = (model) => make("bdi", model.label);
const aside = (title, ...content) => make("details.aside", make("summary", title), content);

function chip(sides) {
  const score = mean(sides.map((side) => side.score).filter(Number.isFinite));
  const winners = sides.flatMap((side) => side.winners);
  const heat = (share) => `span.chip.heat-${Math.round(8 * Math.min(Math.max(share, 0), 1))}`;
  if (score !== null) return make(heat((score - 1) / 9), figure(score));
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
    answer?.text ? prose(answer.text) : make("p.absent", absent),
  );
}

function drawVerdict(verdict, model) {
  const { grading, state } = verdict;
  const opponent = models[grading.opponent];
  const result = opponent
    ? [name(model), ` ${OUTCOMES[verdict.winner]} against `, name(opponent)]
    : `gave ${verdict.score}`;
  const failure = NO_VERDICT[state] ?? (verdict.error || "Not judged yet.");
  const orders = verdict.reasons.map((texts, order) => {
    const players = !order === grading.flipped ? [opponent, model] : [model, opponent];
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

function drawItem(question, { turn, sample, mine, theirs }, { model, by }) {
  const verdicts = (side) => side.verdicts.map((verdict) => drawVerdict(verdict, side.model));
  const judged = (side) => side.verdicts.length > 0 || Object.keys(side.answer?.checks ?? {}).length > 0;
  const column = (side) =>
    make("div.side", drawAnswer(side, judged(side)), make("div", by === "ratings" && verdicts(side)));
  const [reference, check] = [question.references[turn - 1], question.checks[turn - 1]];
  return make(
    "section.turn",
    make(
      "div.asked",
      make("h3", `Turn ${turn}`, model.samples > 1 && ` · sample ${sample + 1}`),
      turn === 1 && question.system && aside("System prompt", make("div.thinking", question.system)),
      prose(question.turns[turn - 1]),
      reference?.[0] && aside("Reference answer", prose(reference)),
      turn === 1 && question.rubric && aside("Rubric", make("div.thinking", question.rubric)),
      Object.keys(check ?? {}).length > 0 && aside("Check", make("div.thinking", JSON.stringify(check, null, 2))),
    ),
    make("div.sides", column(mine), theirs && column(theirs)),
    by === "games" && make("div.games", verdicts(mine)),
  );
}

function drawRow({ question, items, counted, lead }, pair) {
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
      make("span.gist", question.turns[0][0].slice(0, 300)),
      make("span.turns", turns),
      pair.other && pair.by === "ratings" && make(`span.lead.${lead < 0 ? "bad" : lead > 0 ? "good" : "even"}`, signed),
    ),
  );
  const draw = () => row.append(...items.map((item) => drawItem(question, item, pair)));
  row.addEventListener("toggle", draw, { once: true });
  return row;
}

// Following the address

function showAll(address) {
  const kept = [...address].filter(([key]) => ["model", "vs", "by", "order"].includes(key));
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
  byId("questions").replaceChildren(
    ...doubts.map((model) => make("p.banner", name(model), " is in doubt, and gets no score: ", model.doubt)),
    rows.length ? "" : make("p.card.hint", "No conversation matches."),
  );
  byId("more").onclick = () => {
    byId("questions").append(...rows.splice(0, PAGE).map((row) => drawRow(row, pair)));
    byId("more").hidden = !rows.length;
  };
  byId("more").onclick();
  byId("questions").ariaBusy = "false";
  if (switched) {
    byId("questions").querySelector("details")?.setAttribute("open", "");
    scrollTo(0, 0);
    byId("status").focus({ preventScroll: true });
  }
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => {
  // Only what was chosen goes into the address, so that the rest keeps its best default.
  const address = new URLSearchParams(location.hash.slice(1));
  address.delete("question");
  address.set(target.name, target.value);
  location.replace(`#${address}`);
});
byId("plain").addEventListener("change", ({ target }) => {
  byId("questions").classList.toggle("plain", target.checked);
});
history.scrollRestoration = "manual";
addEventListener("hashchange", show);
await show();
