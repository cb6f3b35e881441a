"use strict";
// Sorting, search and links into folds. Without scripts the tables are still there, in their first order.
for (const section of document.querySelectorAll("section.table")) {
  const body = section.querySelector("tbody");
  const rows = [...body.rows];
  const box = section.querySelector(".scroll");
  const headers = [...section.querySelectorAll("th")];
  const collator = new Intl.Collator(undefined, { numeric: true });

  for (const [column, header] of headers.entries()) {
    const numeric = header.classList.contains("number");
    const compare = numeric ? (a, b) => a - b : collator.compare;
    const value = (row) => (numeric ? row.cells[column].dataset.v : cellText(row.cells[column]));
    // Each press moves on by one order, and the third restores the first.
    const orders = numeric ? ["descending", "ascending", null] : ["ascending", "descending", null];
    header.addEventListener("click", () => {
      const order = orders[(orders.indexOf(header.getAttribute("aria-sort")) + 1) % orders.length];
      for (const each of headers) each.removeAttribute("aria-sort");
      let sorted = rows;
      if (order) {
        header.setAttribute("aria-sort", order);
        const sign = order === "ascending" ? 1 : -1;
        const known = rows.filter(value).sort((a, b) => sign * compare(value(a), value(b)));
        sorted = known.concat(rows.filter((row) => !value(row)));
      }
      body.replaceChildren();
      for (const row of sorted) body.append(row);
      box.scrollTop = 0;
    });
  }

  const search = section.querySelector("input");
  if (!search) continue;
  search.hidden = false;
  const filter = () => {
    const tests = searchTests(search.value);
    for (const row of rows) {
      const text = [...row.cells].map((cell) => cellText(cell).toLowerCase().replaceAll(", ", ",")).join("\n");
      row.hidden = !tests.every((test) => test(text));
    }
    box.scrollTop = 0;
    const matches = rows.filter((row) => !row.hidden).length;
    section.querySelector("[role=status]").textContent = tests.length
      ? `${matches} of ${rows.length} rows match.`
      : "";
  };
  search.addEventListener("input", filter);
  // After Back, the browser puts the text back without an event, by the time that the page is shown.
  addEventListener("pageshow", (event) =>
    setTimeout(() => {
      if (!search.value || event.persisted) return;
      unfold(search);
      filter();
    }),
  );
}

// A shortened cell holds its whole text too.
function cellText(cell) {
  return (cell.querySelector("details > span") ?? cell).textContent;
}

// One test for each word. Numbers that follow each other are a shape, which must match whole and in order.
function searchTests(query) {
  const joined = query.toLowerCase().replace(/,\s+/g, ",");
  const shaped = joined.replace(/(?<![^\s[])\d+(?:(?:\s*[x×]\s*|\s+)\d+)+(?![^\s\]])/g, (sizes) =>
    sizes.match(/\d+/g).join(","),
  );
  return shaped.split(/\s+/).filter(Boolean).map((word) => {
    if (!/^[[\]\d,]+$/.test(word) || /^\d+$/.test(word)) return (text) => text.includes(word);
    const before = /^\d/.test(word) ? "(?<!\\d)" : "";
    const after = /\d$/.test(word) ? "(?!\\d)" : "";
    const shape = new RegExp(before + word.replace(/[[\]]/g, "\\$&") + after);
    return (text) => shape.test(text);
  });
}

function unfold(element) {
  for (let fold = element; (fold = fold?.closest("details")); fold = fold.parentElement) fold.open = true;
}

// A link's target may be folded, or be a row that a search hides.
function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  unfold(target.matches("section.table") ? target.querySelector(".scroll") : target);
  target.hidden = false;
}
addEventListener("click", (event) => reveal(event.target.closest("a[href^='#']")?.hash ?? ""));
addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);
