// The conversations view. The address holds all its state, so links and the back button work:
// #model=LABEL&vs=LABEL&question=81. __init__.py joins the files that this needs into one script.

const PAGE = 100; // Questions listed at a time.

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
