// Sorts tables and switches views. Every page can be read without it.
"use strict";

/**
 * A number, or for a cell that has none, its text.
 * @param {HTMLTableCellElement} cell
 * @returns {number | string}
 */
function sortKey(cell) {
  const text = (cell.textContent ?? "").trim();
  const number = Number.parseFloat(cell.dataset.sort ?? text);
  return cell.classList.contains("number") && !Number.isNaN(number) ? number : text;
}

/**
 * Words, such as "miss", come after every number.
 * @param {number | string} a
 * @param {number | string} b
 * @returns {number}
 */
function compare(a, b) {
  if (typeof a === "number" && typeof b === "number") return a - b;
  if (typeof a === "string" && typeof b === "string") {
    return a.localeCompare(b, "en", { numeric: true });
  }
  return typeof a === "number" ? -1 : 1;
}

/**
 * @param {HTMLTableElement} table
 * @param {HTMLTableCellElement} heading
 */
function sortBy(table, heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of table.querySelectorAll("th")) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const body = table.tBodies[0];
  const rows = [...body.rows].map((row) => ({ row, key: sortKey(row.cells[heading.cellIndex]) }));
  rows.sort((a, b) => sign * compare(a.key, b.key));
  for (const { row } of rows) body.append(row);
}

for (const table of document.querySelectorAll("table")) {
  if (!table.classList.contains("sortable") || table.tBodies[0].rows.length < 2) continue;
  for (const heading of table.tHead?.querySelectorAll("th") ?? []) {
    const button = document.createElement("button");
    button.type = "button";
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => sortBy(table, heading));
  }
}

// Each child of a `.views` is one view, named by its `data-view`; the last is shown first.
// Views of the same name switch together, so that the whole page speaks of one thing.
/** @param {string} name */
function show(name) {
  for (const it of document.querySelectorAll("[data-view]")) {
    if (!(it instanceof HTMLElement)) continue;
    if (it instanceof HTMLButtonElement) it.ariaPressed = String(it.dataset.view === name);
    else it.hidden = it.dataset.view !== name;
  }
}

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
