// The conversations view. The address holds all its state, so links and the back button work:
// #model=LABEL&vs=LABEL&question=81. __init__.py joins the files that this needs into one script.

const PAGE = 100; // Questions listed at a time.
const PARTS = ["model", "set", "vs", "by", "order", "category", "turn", "show", "search", "question"];

const currentAddress = () => new URLSearchParams(location.hash.slice(1));
const hashOf = (address) => `#${address}`.replaceAll("%2F", "/"); // Labels are often paths.

let listed = null; // The hash that the list was drawn for.
let chosenByControl = null; // The hash that a control has just set.

function setModel(address, model) {
  address.set("model", model.label);
  if (model.set) address.set("set", model.set);
  else address.delete("set");
}

/** Change the address without drawing again. */
function rewrite(address) {
  if (hashOf(address) !== location.hash) history.replaceState(null, "", hashOf(address));
  listed = byId("to-conversations").href = location.hash;
}

function keepInAddress({ target: row }) {
  if (!row.matches(".question") || listed !== location.hash) return; // Its list is being replaced.
  const address = currentAddress();
  if (row.open) address.set("question", row.dataset.question);
  else if (address.get("question") === row.dataset.question) address.delete("question");
  rewrite(address);
}

function showAll(address) {
  const kept = [...address].filter(([key]) => ["model", "set", "vs", "by", "order"].includes(key));
  return Object.assign(make("a", "Show all"), { href: `#${new URLSearchParams(kept)}` });
}

/** List the questions, and open one. Gives the first notice, and the open row unless it is the first. */
function drawList(pair, total, { matches, asked, notices }, { address, ignored }) {
  byId("status").replaceChildren(
    make("span", name(pair.model), pair.other && [make("small", " vs "), name(pair.other)]),
    make("small", ` ${matches.length} of ${total} questions `, matches.length < total && showAll(address)),
  );
  const banner = (...words) => make("p.banner", words);
  const aboutAddress = [...ignored.values(), ...notices].map((words) => banner(words));
  const both = [pair.model, pair.other];
  byId("questions").replaceChildren(
    ...aboutAddress,
    ...both.filter((model) => model?.failed).map((model) =>
      banner("The last run of ", name(model), " failed, so these are from an earlier one: ", model.failed)),
    ...both.filter((model) => model?.doubt).map((model) => banner(name(model), " has no score, since its results could not be verified: ", model.doubt)),
    matches.length ? "" : make("p.card.hint", "No conversation matches."),
  );
  // The address's question moves up, to stand by the notices or to be on the first page.
  const movesUp = asked && (aboutAddress.length > 0 || matches.indexOf(asked) >= PAGE);
  const rows = movesUp ? [asked, ...matches.filter((row) => row !== asked)] : [...matches];
  const place = asked ? rows.indexOf(asked) : 0;
  byId("more").onclick = () => {
    byId("questions").append(...rows.splice(0, PAGE).map((row) => drawRow(row, pair)));
    byId("more").hidden = !rows.length;
  };
  byId("more").onclick();
  const row = byId("questions").querySelectorAll(".question")[place];
  if (row && !ignored.has("question")) row.open = true;
  return { notice: aboutAddress[0], laterRow: place > 0 ? row : undefined };
}

let overviewScroll = 0;
let lastFocus = null;

async function show() {
  const [hash, address] = [location.hash, currentAddress()];
  const byControl = hash === chosenByControl;
  listed = chosenByControl = null;
  const reading = hash.includes("="); // Any other is a place in the overview.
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
  byId("questions").ariaBusy = "true";
  const unknown = [...address.keys()].filter((key) => !PARTS.includes(key));
  const ignored = new Map(unknown.map((key) => [key, ["The address has an unknown part ", quoted(key), "."]]));
  const request = { address, ignored };
  const pair = choosePair(request);
  const all = await rowsOf(pair, Boolean(address.get("search")));
  if (hash !== location.hash) return; // The reader moved on while this loaded.
  const chosen = chooseRows(all, pair, request);
  if (byControl) {
    // Earlier choices that this one ruled out are no mistake, so they go without a notice.
    setModel(address, pair.model);
    for (const key of ignored.keys()) if (key !== "model" && key !== "set") address.delete(key);
    ignored.clear();
  }
  rewrite(address);
  const { notice, laterRow } = drawList(pair, all.length, chosen, request);
  byId("questions").ariaBusy = "false";
  if (byControl) return; // The reader is at the controls, and the page stays there.
  scrollTo(0, 0);
  if (switched) byId("status").focus({ preventScroll: true });
  notice?.scrollIntoView({ block: "nearest" });
  laterRow?.scrollIntoView();
}

form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("input", ({ target }) => {
  // Only what was chosen goes into the address, so that the rest keeps its best default.
  const address = currentAddress();
  address.delete("question");
  if (target.name === "model") setModel(address, models[target.value]);
  else address.set(target.name, target.name === "vs" ? (models[target.value]?.label ?? "") : target.value);
  location.replace(hashOf(address));
  chosenByControl = location.hash;
});
byId("questions").addEventListener("toggle", keepInAddress, { capture: true }); // It does not bubble.
byId("plain").addEventListener("change", ({ target }) => {
  byId("questions").classList.toggle("plain", target.checked);
});
history.scrollRestoration = "manual";
addEventListener("hashchange", show);
await show();
