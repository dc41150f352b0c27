"use strict";

// A click on a heading sorts by that column; a second click reverses it. Gaps always come last.
function sortBy(heading) {
  const ascending = heading.getAttribute("aria-sort") !== "ascending";
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", ascending ? "ascending" : "descending");

  const numeric = heading.classList.contains("number");
  const words = new Intl.Collator("en", { numeric: true });
  const body = heading.closest("table").tBodies[0];
  const entries = [...body.rows].map((row) => {
    const text = row.cells[heading.cellIndex].textContent;
    const value = parseFloat(text.replaceAll(",", ""));
    return { row, text, value, gap: numeric ? Number.isNaN(value) : text === "" };
  });
  entries.sort((a, b) => {
    if (a.gap || b.gap) return a.gap - b.gap;
    const order = numeric ? a.value - b.value : words.compare(a.text, b.text);
    return ascending ? order : -order;
  });
  body.append(...entries.map((entry) => entry.row));
}

// A link to something folded away unfolds it.
function unfold(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}

document.addEventListener("click", (event) => {
  const heading = event.target.closest(".sortable th");
  if (heading) sortBy(heading);
  const link = event.target.closest("a");
  if (link) unfold(link.hash);
});
unfold(location.hash);
