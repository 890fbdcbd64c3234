// Finding words in the conversations, and marking them. A text has a hit if it holds the words as
// it was written or as it is drawn. Case does not count, and any white space matches any other.

const LONGEST_SEARCH = 500; // In characters. A browser refuses a pattern that is far longer.
const SEARCHED = ".prose, .written, .thinking, .absent, .gist, .id bdi, .criterion bdi";
const BLOCKS = "p, h6, pre, th, td, .prose > small"; // A reader sees a space between two of these.
const ANY_MARK = /[\s`~*|:-]/; // All that drawing may leave out of a text.
const INLINE_MARK = /[`*]/;

const escaped = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");

/** Matches the words with Markdown's marks among them, so it fits every text whose drawn form has them. */
function looseSource(words) {
  return words.replace(/[^]/g, (character, at) => {
    const next = character === " " ? String.raw`[\s|]` : escaped(character);
    const marks = at > 0 && (ANY_MARK.test(words[at - 1]) ? ANY_MARK : INLINE_MARK);
    // A gap stops at the next character, so that a long run of marks can match in only one way.
    return marks ? `(?:(?!${next})${marks.source})*${next}` : next;
  });
}

/** An element's text as a reader sees it, and where each of its text nodes starts in that. */
function readText(element) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const nodes = [];
  let [text, lastBlock] = ["", null];
  while (walker.nextNode()) {
    const node = walker.currentNode;
    const block = node.parentElement.closest(BLOCKS);
    if (block !== lastBlock) text += "\n";
    nodes.push({ node, start: text.length });
    [text, lastBlock] = [text + node.data, block];
  }
  return { text, nodes };
}

/** What to search for, or null if nothing was typed. */
function searchFor(typed) {
  const words = typed.trim().replace(/\s+/g, " ").slice(0, LONGEST_SEARCH).trim();
  if (!words) return null;
  const exact = new RegExp(escaped(words).replaceAll(" ", String.raw`\s+`), "i");
  const loose = new RegExp(looseSource(words), "i");
  // Drawing is slow, so it only confirms the few texts that the loose pattern lets through.
  const hasHit = (text) => text && loose.test(text) && (exact.test(text) || exact.test(readText(drawText(text)).text));
  return { exact, loose, finds: (texts) => texts.flat(Infinity).some(hasHit), isId: (id) => id.toLowerCase() === words.toLowerCase() };
}

// These list what questions.js draws, so that every hit can be shown.

const checkText = (check) => (Object.keys(check ?? {}).length ? JSON.stringify(check, null, 2) : "");
const answerTexts = (answer) => [answer?.text, answer?.thinking, answer?.error];
const verdictTexts = (verdict) => [
  verdict.error,
  verdict.criteria.map(({ text }) => text),
  verdict.reasons.map((order) => order.texts),
  answerTexts(verdict.opponentAnswer),
];

function itemTexts(question, { turn, mine, theirs }) {
  return [
    turn === 1 ? [question.system, question.rubric] : [],
    [question.turns[turn - 1], question.references[turn - 1], checkText(question.checks[turn - 1])],
    [...question.before, ...question.after].map(([, text]) => text),
    [mine, theirs].map((side) => (side ? [answerTexts(side.answer), side.verdicts.map(verdictTexts)] : [])),
  ];
}

const rowTexts = ({ question, items }) => [question.id, question.category, items.map((item) => itemTexts(question, item))];

/** A hit that crosses elements gets a mark in each. */
function mark(element, pattern) {
  const { text, nodes } = readText(element);
  const hits = [...text.matchAll(new RegExp(pattern, "gi"))].map((hit) => [hit.index, hit.index + hit[0].length]);
  for (const { node, start } of nodes) {
    const own = hits.filter(([from, to]) => from < start + node.length && to > start);
    if (!own.length) continue;
    const cuts = [0, ...own.flat().map((at) => Math.max(at - start, 0))];
    const parts = cuts.map((cut, at) => node.data.slice(cut, cuts[at + 1]));
    node.replaceWith(make("span", parts.map((part, at) => (at % 2 ? make("mark", part) : part))));
  }
}

/** Mark the hits in what has just been drawn, and uncover them. */
function markHits(root, search) {
  if (!search) return;
  const isMarked = (element) => element.querySelector("mark") !== null;
  for (const element of root.querySelectorAll(SEARCHED)) {
    if (isMarked(element)) continue;
    mark(element, search.exact);
    // In a text that is shown as written, a hit may have Markdown's marks inside it.
    if (!isMarked(element) && !element.matches(".prose") && search.finds([element.textContent])) mark(element, search.loose);
    if (isMarked(element)) element.closest("details.aside")?.setAttribute("open", "");
  }
  for (const table of root.querySelectorAll("table:has(mark)")) {
    const [hit, box] = [table.querySelector("mark"), table].map((each) => each.getBoundingClientRect());
    if (hit.left < box.left || hit.right > box.right) table.scrollLeft += hit.left - box.left;
  }
}
