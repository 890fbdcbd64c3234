// Drawing a question, with its answers and verdicts.

const figure = (value) => String(+value.toFixed(2));
const percent = (share) => `${Math.round(100 * share)}%`;

function prose(text) {
  const [drawn, plain] = [drawText(text), make("div.written", asWritten(text))];
  drawn.dir = plain.dir = "auto";
  return [drawn, plain];
}

const verbatim = (text) => make("div.thinking", asWritten(text));
const name = (model) => make("bdi", model.title);
const aside = (title, ...content) => make("details.aside", make("summary", title), content);

function chip(sides) {
  const score = mean(sides.map((side) => side.score).filter(Number.isFinite));
  const winners = sides.flatMap((side) => side.winners);
  const heat = (share) => `span.chip.heat-${Math.round(8 * Math.min(Math.max(share, 0), 1))}`;
  if (score !== null) {
    const { scale: [low, high], criteria } = sides[0].verdicts[0].grading;
    return make(heat((score - low) / (high - low)), criteria ? percent(score) : figure(score));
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
    answer?.thinking && aside("Thinking, which the judge did not see", verbatim(answer.thinking)),
    answer?.text != null ? prose(answer.text) : make("p.absent", absent),
  );
}

function drawCriteria({ criteria, reasons, state }) {
  return criteria.map(({ text, met }, at) => {
    const unknown = reasons[at]?.failed && make("span.badge", "no verdict");
    const result = state === "scored" ? make(`span.chip.heat-${met ? 8 : 0}`, met ? "met" : "not met") : unknown;
    const words = reasons[at]?.texts.map(prose) ?? (state === "scored" && make("p.hint", "An empty answer meets none."));
    return make("div", make("p.criterion", result, " ", make("bdi", text)), words);
  });
}

function drawVerdict(verdict, model) {
  const { grading, state, criteria } = verdict;
  const opponent = models[grading.opponent];
  const share = verdict.share != null && ` (judge's preference for it: ${Math.round(100 * verdict.share)}%)`;
  const result = opponent
    ? [name(model), ` ${OUTCOMES[verdict.winner]} against `, name(opponent), share]
    : grading.criteria
      ? `found ${criteria.filter(({ met }) => met).length} of ${criteria.length} criteria met`
      : `gave ${verdict.score}`;
  const failure = verdict.error || (state === "missing" ? "Not judged." : "The judge gave no verdict.");
  const orders = verdict.reasons.map(({ swapped, texts, failed }) => {
    const players = swapped === grading.flipped ? [model, opponent] : [opponent, model];
    const badge = failed && [" ", make("span.badge", "no verdict in this order")];
    const key = opponent && make("p.hint", "A is ", name(players[0]), ", and B is ", name(players[1]), badge);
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
    grading.criteria ? make("div.criteria", drawCriteria(verdict)) : make("div.orders", orders),
  );
}

const judged = (side) => side.verdicts.length > 0 || Object.keys(side.answer?.checks ?? {}).length > 0;

function column(side, by) {
  const verdicts = by === "ratings" && side.verdicts.map((verdict) => drawVerdict(verdict, side.model));
  return make("div.side", drawAnswer(side, judged(side)), make("div", verdicts));
}

/** Its content is made when it is first opened. */
function onOpening(details, search, content) {
  const draw = async () => {
    details.append(...(await content()));
    markHits(details, search);
  };
  details.addEventListener("toggle", draw, { once: true });
  return details;
}

/** With no one opponent chosen, each game brings its own opponent's answer. */
function drawGames({ question, show, search }, { turn, sample, mine }) {
  const fitting = mine.verdicts.filter((verdict) => tagsOf(verdict).includes(show));
  const hits = mine.verdicts.filter((verdict) => search?.finds(verdictTexts(verdict)));
  const first = fitting[0] ?? hits[0] ?? mine.verdicts[0];
  const shown = mine.verdicts.filter((verdict) => !fitting.length || fitting.includes(verdict) || hits.includes(verdict));
  return shown.map((verdict) => {
    const opponent = models[verdict.grading.opponent];
    const title = make("summary", OUTCOMES[verdict.winner] ?? "no verdict", " against ", name(opponent));
    const game = onOpening(make("details.game", title), search, async () => {
      const theirs = (await sideOf(opponent, []))(question.id, turn, sample);
      const ours = { ...mine, winners: [verdict.winner].filter(Boolean) };
      return [make("div.sides", column(ours), column(theirs)), make("div.games", drawVerdict(verdict, mine.model))];
    });
    game.open = verdict === first || hits.includes(verdict);
    return game;
  });
}

/** The parts of a logged conversation around its last user message, each a title and its text. */
function drawContext(title, parts) {
  return parts.length > 0 && aside(title, parts.map(([who, text]) => [make("p.hint", who), verbatim(text)]));
}

function drawItem(row, item, { model, by }) {
  const [{ question }, { turn, sample, mine, theirs }] = [row, item];
  const [reference, check] = [question.references[turn - 1], checkText(question.checks[turn - 1])];
  return make(
    "section.turn",
    make(
      "div.asked",
      make("h3", `Turn ${turn}`, model.samples > 1 && ` · sample ${sample + 1}`),
      turn === 1 && question.system && aside("System prompt", verbatim(question.system)),
      drawContext("Before this message", question.before),
      prose(question.turns[turn - 1]),
      drawContext("Tool calls and results after it", question.after),
      reference && aside("Reference answer", prose(reference)),
      turn === 1 && question.rubric && aside("Rubric", verbatim(question.rubric)),
      check && aside("Check", verbatim(check)),
    ),
    by === "games" && !theirs
      ? drawGames(row, item)
      : make("div.sides", column(mine, by), theirs && column(theirs, by)),
    by === "games" && theirs && make("div.games", mine.verdicts.map((verdict) => drawVerdict(verdict, model))),
  );
}

function drawRow(chosen, pair) {
  const { question, items, counted, wanted, search, lead } = chosen;
  const turns = [...Map.groupBy(counted, (item) => item.turn)].map(([turn, same]) => {
    const versus = pair.other && pair.by !== "games" && [" vs ", chip(same.map((item) => item.theirs))];
    return make("span.pair", `Turn ${turn} `, chip(same.map((item) => item.mine)), versus);
  });
  const size = pair.model.ratings?.criteria ? Math.round(100 * Math.abs(lead)) : figure(Math.abs(lead));
  const signed = lead ? (lead > 0 ? "+" : "−") + size : lead === 0 ? "0" : "–";
  const row = make(
    "details.question",
    make(
      "summary",
      make("span.id", make("bdi", question.id), make("small", make("bdi", question.category))),
      make("span.gist", asWritten(question.turns[0].slice(0, 300))),
      make("span.turns", turns),
      pair.other && pair.by === "ratings" && make(`span.lead.${lead < 0 ? "bad" : lead > 0 ? "good" : "even"}`, signed),
    ),
  );
  markHits(row, search);
  row.dataset.question = question.id;
  // What the filters ask for comes first, and the rest of the conversation waits behind a click.
  const draw = (some) => some.map((item) => drawItem(chosen, item, pair));
  const rest = items.filter((item) => !wanted.includes(item));
  const more = onOpening(aside("The rest of the conversation"), search, () => draw(rest));
  return onOpening(row, search, () => {
    if (search?.finds(rest.map((item) => itemTexts(question, item)))) more.open = true;
    return [...draw(wanted), ...(rest.length ? [more] : [])];
  });
}
