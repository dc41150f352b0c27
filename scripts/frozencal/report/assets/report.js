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
  heading.closest(".scroll").scrollTop = 0;
}

// A link unfolds its target and all that holds it. The browser scrolls, so that Back can return.
function unfold(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return null;
  for (let node = target; node; node = node.parentElement) {
    if (node instanceof HTMLDetailsElement) node.open = true;
  }
  const folds = [...target.querySelectorAll(":scope > details")];
  if (target.matches("section") && folds.length && !folds.some((fold) => fold.open)) {
    folds[0].open = true;
  }
  return target;
}

// On a narrow screen, a pressed figure takes its full width and scrolls sideways.
function toggleSize(button) {
  button.setAttribute("aria-pressed", button.getAttribute("aria-pressed") !== "true");
}

document.addEventListener("click", (event) => {
  const heading = event.target.closest(".sortable th");
  if (heading) sortBy(heading);
  const picture = event.target.closest(".picture button");
  if (picture) toggleSize(picture);
  const link = event.target.closest("a");
  if (link) unfold(link.hash);
});
addEventListener("hashchange", () => unfold(location.hash));
unfold(location.hash)?.scrollIntoView();
