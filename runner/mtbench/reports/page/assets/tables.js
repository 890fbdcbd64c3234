// Sorting, filtering and arrow keys for the overview's tables.

const naturally = new Intl.Collator(undefined, { numeric: true }).compare;
const controlOf = (cell) => cell?.querySelector("a, button");
const nameOf = (row) => row.querySelector(".name > :first-child")?.textContent;

function sortBy(table, heading) {
  const rows = [...table.tBodies[0].rows];
  const cellOf = (row) => row.cells[heading.cellIndex];
  const byName = heading.matches(".name, .words, .heading");
  const smallFirst = byName || cellOf(rows[0]).matches(".rank");
  const ascending = heading.ariaSort ? heading.ariaSort === "descending" : smallFirst;
  const sign = ascending ? 1 : -1;
  rows.sort((one, other) => {
    if (byName) return sign * naturally(...[one, other].map((row) => cellOf(row).firstChild.textContent));
    const [a, b] = [one, other].map((row) => cellOf(row).dataset.sort);
    return a && b ? sign * (a - b) : !a - !b; // An empty cell goes last either way.
  });
  for (const cell of heading.parentElement.cells) cell.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");
  for (const row of rows) table.tBodies[0].append(row);
}

function move(table, event) {
  const step = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
  if (!step[event.key] || event.altKey || event.metaKey) return;
  const [down, across] = step[event.key];
  const rows = [...table.rows].filter((row) => !row.hidden);
  let cell = event.target.closest("th, td");
  let [row, column] = [rows.indexOf(cell.parentElement), cell.cellIndex];
  do cell = rows[(row += down)]?.cells[(column += across)];
  while (cell && !controlOf(cell));
  controlOf(cell)?.focus();
  event.preventDefault();
}

for (const table of document.querySelectorAll("table.numbers")) {
  // Tab stops once in each table, which may hold thousands of links.
  [...table.querySelectorAll("a, button")].slice(1).forEach((control) => (control.tabIndex = -1));
  table.addEventListener("keydown", (event) => move(table, event));
  table.tHead.addEventListener("click", (event) => sortBy(table, event.target.closest("th")));
}

for (const input of document.querySelectorAll("input.filter")) {
  input.hidden = false;
  input.addEventListener("input", () => {
    const wanted = input.value.trim().toLowerCase();
    for (const row of input.closest(".group").querySelectorAll("tbody tr")) {
      row.hidden = nameOf(row)?.toLowerCase().includes(wanted) === false;
    }
  });
}
