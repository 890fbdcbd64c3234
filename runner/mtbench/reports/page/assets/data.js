// Reading the blocks that conversations.py writes.

const OUTCOMES = { model: "won", tie: "tied", opponent: "lost" };
const OTHER_SIDE = { model: "opponent", tie: "tie", opponent: "model" };
const POINTS = { model: 1, tie: 0, opponent: -1 };

const NOT_JUDGED = { state: "missing", tags: [], reasons: [], criteria: [] };

const isGraded = (verdict) => verdict.state !== "ungraded"; // A turn may have no criteria.
const byId = (id) => document.getElementById(id);
const mean = (values) => (values.length ? values.reduce((a, b) => a + b) / values.length : null);
const keyOf = (question, turn, sample) => `${turn} ${sample} ${question}`;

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

function tagsOf(verdict) {
  const missed = verdict.criteria.filter(({ met }) => met === false);
  return [
    ...verdict.tags,
    verdict.state === "scored" ? OUTCOMES[verdict.winner] : "no verdict",
    missed.length > 0 && "missed a criterion",
    ...missed.map(({ text }) => `missed: ${text}`),
  ];
}

/** A model's answers, as a function of the item. */
async function answersOf(model) {
  const answers = await loadItems(model.answers);
  // A side with too few samples plays its first, as `sample_in_game` in folder/rows.py has it.
  return (question, turn, sample) =>
    (answers.get(keyOf(question, turn, sample)) ?? answers.get(keyOf(question, turn, sample < model.samples ? sample : 0)))?.[0];
}

/** A model's answers and its verdicts under `gradings`, as a function of the item. */
async function sideOf(model, gradings, withOpponents = false) {
  const answerTo = await answersOf(model);
  const verdicts = await Promise.all(gradings.map((grading) => loadItems(grading.block)));
  const opponents = withOpponents ? await Promise.all(gradings.map((grading) => answersOf(models[grading.opponent]))) : [];
  return (question, turn, sample) => {
    const answer = answerTo(question, turn, sample);
    const judged = gradings.flatMap((grading, at) =>
      (verdicts[at].get(keyOf(question, turn, sample)) ?? [NOT_JUDGED]).filter(isGraded).map((verdict) => ({
        ...verdict,
        grading,
        winner: grading.flipped ? OTHER_SIDE[verdict.winner] : verdict.winner,
        share: grading.flipped && verdict.share != null ? 1 - verdict.share : verdict.share,
        opponentAnswer: opponents[at]?.(question, turn, sample),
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
async function rowsOf({ model, other, games, by }, searching) {
  const ratings = (of) => (by === "ratings" && of.ratings ? [of.ratings] : []);
  // Only a search needs all the opponents' answers at once. Otherwise a game loads its own.
  const mine = await (by === "games" ? sideOf(model, games, searching && !other) : sideOf(model, ratings(model)));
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
