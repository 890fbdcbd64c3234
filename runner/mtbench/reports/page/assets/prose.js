// Drawing a model's text. Markdown parsers swallow what code and maths need (the stars of x**n,
// LaTeX's underscores, a list's own numbers, indentation), so only unmistakable marks are read as
// marks here, and every other character stays as it was written. Strings only become text nodes.

function make(what, ...children) {
  const [tag, ...classes] = what.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const OPENS = String.raw`(?<=^|[\s("'“\u2e80-\uffef])`;
const CLOSES = String.raw`(?=$|[\s.,;:!?)"'”—\u2e80-\uffef])`;
const INLINE = new RegExp(
  "(?<!`)(?<ticks>`{1,3})(?<code>[^`\\n]{1,500})\\k<ticks>(?!`)" +
    String.raw`|${OPENS}\*\*(?![\s*])(?<strong>[^*\n]{1,500})(?<![\s(])\*\*${CLOSES}` +
    String.raw`|${OPENS}\*(?<em>\p{L}{2}[\p{L}\d ,.'’!?:-]{0,300})(?<! )\*${CLOSES}`,
  "gu",
);
const FENCE = /^ *(`{3,}|~{3,})([^`]*)$/;
const RULE = /^(?=.*\|)[ |:-]*$/; // The line under a table's headings.
const ITEM = /^( *(?:[-*+•]|\d{1,9}[.)]) +)(.*)$/s;
const HEADING = /^(#{1,6} )(.*)$/s;
const RTL_LETTERS = String.raw`\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc`;
const RTL = new RegExp(`[${RTL_LETTERS}]`);
const RUNS_LEFT_TO_RIGHT = new RegExp(
  "(?<fenced>^ *(?<fence>`{3,}|~{3,})[^`\\n]*\\n[^]*?(?:^[ \\t]*\\k<fence>.*\\n?|(?![^])))" +
    `|(?<line>^[^${RTL_LETTERS}\\n]+(?:\\n|(?![^])))` +
    "|`[^`\\n]{1,500}`",
  "gm",
);

/** Code runs left to right in any text, and has no say in the direction of the text around it. */
const code = (what, ...children) => Object.assign(make(what, children), { dir: "ltr" });
const codeBlock = (lines) => code("pre", make("code", lines.join("\n")));

/** Every character of a text, with its code kept in order among right-to-left words. */
function asWritten(text) {
  if (!RTL.test(text)) return text;
  const parts = [];
  let at = 0;
  for (const { 0: found, index, groups } of text.matchAll(RUNS_LEFT_TO_RIGHT)) {
    const { fenced, line } = groups;
    parts.push(text.slice(at, index), line ? make("span.ltr", found) : code(fenced ? "span.ltr" : "span", found));
    at = index + found.length;
  }
  return [...parts, text.slice(at)];
}

function inline(text) {
  const parts = [];
  let at = 0;
  for (const match of text.matchAll(INLINE)) {
    const { ticks, strong, em } = match.groups;
    const drawn = ticks ? code("code", match.groups.code) : strong ? make("strong", inline(strong)) : make("em", em);
    parts.push(text.slice(at, match.index), drawn);
    at = match.index + match[0].length;
  }
  return [...parts, text.slice(at)];
}

const cellsOf = (line) => line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);

/** A row with more cells than headings has a bar of its own, as in |x|, so it all stays text. */
function table(lines) {
  const [headings, rule, ...rows] = lines.map(cellsOf);
  if ([rule, ...rows].some((row) => row.length !== headings.length)) return codeBlock(lines);
  const sides = rule.map((cell) => (/:-+:/.test(cell) ? ".center" : /-:/.test(cell) ? ".right" : ""));
  const draw = (tag, row) => make("tr", row.map((cell, at) => make(tag + sides[at], inline(cell.trim()))));
  return make("table", draw("th", headings), rows.map((row) => draw("td", row)));
}

function drawText(text) {
  const lines = text.split(/\r?\n/);
  const blocks = [];
  let plain = [];
  const add = (block) => {
    if (plain.length) blocks.push(make(RTL.test(plain[0]) ? "p" : "p.ltr", inline(plain.join("\n") + "\n")));
    blocks.push(block);
    plain = [];
  };
  const until = (from, ends) => {
    while (from < lines.length && !ends(lines[from])) from++;
    return from;
  };
  for (let at = 0, found; at < lines.length; at++) {
    const line = lines[at];
    if ((found = FENCE.exec(line))) {
      const [, fence, language] = found;
      const closes = new RegExp(`^\\s*${fence}${fence[0]}*\\s*$`);
      const end = until(at + 1, (later) => closes.test(later));
      if (language.trim()) add(code("small.ltr", language));
      add(codeBlock(lines.slice(at + 1, end)));
      at = end;
    } else if (line.includes("|") && lines[at + 1]?.includes("-") && RULE.test(lines[at + 1])) {
      const end = until(at + 2, (later) => !later.includes("|"));
      add(table(lines.slice(at, end)));
      at = end - 1;
    } else if ((found = HEADING.exec(line))) {
      add(make("h6", make("small", found[1]), inline(found[2]))); // It may be a comment in code.
    } else if ((found = ITEM.exec(line))) {
      add(make("p.item", make("span", found[1]), make("span", inline(found[2]))));
    } else {
      // Lines with no right-to-left letter stand apart, since they may be code with no fence.
      if (plain.length && RTL.test(line) !== RTL.test(plain[0])) add(null);
      plain.push(line);
    }
  }
  add(null);
  return make("div.prose", blocks);
}
