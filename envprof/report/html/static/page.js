"use strict";
// Sorting and search. Without scripts the tables are still there, in their first order.
for (const section of document.querySelectorAll("section.table")) {
  const body = section.querySelector("tbody");
  const rows = [...body.rows];
  const headers = [...section.querySelectorAll("th")];
  const collator = new Intl.Collator(undefined, { numeric: true });

  for (const [column, header] of headers.entries()) {
    const numeric = header.classList.contains("number");
    const compare = numeric ? (a, b) => a - b : collator.compare;
    const value = (row) => (numeric ? row.cells[column].dataset.v : row.cells[column].textContent);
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
    });
  }

  const search = section.querySelector("input");
  if (!search) continue;
  search.hidden = false;
  search.addEventListener("input", () => {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const row of rows) {
      const text = [...row.cells].map((cell) => cell.textContent.toLowerCase()).join(" ");
      row.hidden = !words.every((word) => text.includes(word));
    }
    const matches = rows.filter((row) => !row.hidden).length;
    section.querySelector("[role=status]").textContent = words.length
      ? `${matches} of ${rows.length} rows match.`
      : "";
  });
}
