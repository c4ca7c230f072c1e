for (const heading of document.querySelectorAll("th")) {
  heading.tabIndex = 0;
  heading.addEventListener("keydown", (event) => event.key === "Enter" && heading.click());
  heading.addEventListener("click", () => {
    const body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.children) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";

    const text = (row) => row.cells[heading.cellIndex].dataset.value ?? row.cells[heading.cellIndex].textContent.trim();
    const number = (row) => parseFloat(text(row).replace("−", "-"));
    // The first column holds names, and the others numbers. Empty cells come last either way.
    const order = (a, b) => (heading.cellIndex ? number(a) - number(b) : text(a).localeCompare(text(b), "en", { numeric: true }));
    body.append(...[...body.rows].sort((a, b) => !text(a) - !text(b) || sign * order(a, b)));
  });
}
