// Sorts tables, fits them to the screen and switches views. Every page can be read without it.
"use strict";

/**
 * Returns a cell's number, or its text if it has none.
 * @param {HTMLTableCellElement} cell
 * @returns {number | string}
 */
function sortKey(cell) {
  const text = (cell.textContent ?? "").trim();
  const number = Number.parseFloat(cell.dataset.sort ?? text);
  return cell.classList.contains("number") && !Number.isNaN(number) ? number : text;
}

/**
 * Orders keys with the best first. Words, such as "miss", are worse than every number.
 * @param {number | string} a
 * @param {number | string} b
 * @param {boolean} isHighestBest
 * @returns {number}
 */
function compare(a, b, isHighestBest) {
  if (typeof a === "number" && typeof b === "number") return isHighestBest ? b - a : a - b;
  if (typeof a === "string" && typeof b === "string") {
    return a.localeCompare(b, "en", { numeric: true });
  }
  return typeof a === "number" ? -1 : 1;
}

/**
 * @param {HTMLTableCellElement} heading
 * @param {"ascending" | "descending"} direction
 */
function sortBy(heading, direction) {
  const table = heading.closest("table");
  if (!table) return;
  for (const other of table.querySelectorAll("th")) other.ariaSort = null;
  heading.ariaSort = direction;
  const isHighestBest = heading.classList.contains("highest-first");
  const sign = (direction === "descending") === isHighestBest ? 1 : -1;
  const body = table.tBodies[0];
  const rows = [...body.rows].map((row) => ({ row, key: sortKey(row.cells[heading.cellIndex]) }));
  rows.sort((a, b) => sign * compare(a.key, b.key, isHighestBest));
  for (const { row } of rows) body.append(row);
}

/**
 * Puts the best rows first, or reverses that. The same table in the other views follows.
 * @param {HTMLTableCellElement} heading
 */
function toggleSort(heading) {
  const isDescending = heading.ariaSort
    ? heading.ariaSort === "ascending"
    : heading.classList.contains("highest-first");
  const twins = [...(heading.closest(".views")?.querySelectorAll("th") ?? [heading])].filter(
    (other) => other.closest("thead") && other.textContent === heading.textContent,
  );
  for (const twin of twins) sortBy(twin, isDescending ? "descending" : "ascending");
}

// A table that is wider than its box says so.
const widthWatcher = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    target.classList.toggle("overflows", target.scrollWidth > target.clientWidth);
  }
});
for (const box of document.querySelectorAll(".scroll")) widthWatcher.observe(box);

for (const table of document.querySelectorAll("table")) {
  if (!table.classList.contains("sortable")) continue;
  const { rows } = table.tBodies[0];
  // On a phone each row wraps, and so each cell needs its column's name beside it.
  table.classList.toggle("labelled", !table.classList.contains("matrix"));
  for (const heading of table.tHead?.querySelectorAll("th") ?? []) {
    for (const row of rows) row.cells[heading.cellIndex].dataset.label = heading.textContent ?? "";
    if (rows.length < 2) continue;
    const button = document.createElement("button");
    button.type = "button";
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => toggleSort(heading));
  }
}

/**
 * Shows every view of this name, so that the whole page speaks of one thing.
 * @param {string} name
 */
function show(name) {
  for (const element of document.querySelectorAll("[data-view]")) {
    if (!(element instanceof HTMLElement)) continue;
    const isChosen = element.dataset.view === name;
    if (element instanceof HTMLButtonElement) element.ariaPressed = String(isChosen);
    else element.hidden = !isChosen;
  }
}

// Each child of a `.views` is one view, named by its `data-view`. The last is shown first.
for (const views of document.querySelectorAll(".views")) {
  const names = [...views.children].map((view) => view.getAttribute("data-view") ?? "");
  if (names.length < 2) continue;
  const buttons = document.createElement("div");
  buttons.className = "switch";
  for (const name of names) {
    const button = document.createElement("button");
    button.type = "button";
    button.textContent = button.dataset.view = name;
    button.addEventListener("click", () => show(name));
    buttons.append(button);
  }
  views.before(buttons);
  views.classList.add("switched");
  show(names[names.length - 1]);
}
