// Sorts and searches a table of keys. Only the first rows that match are shown, since laying out
// many thousands takes seconds.
function enliven(list) {
  const body = list.querySelector("tbody");
  const search = list.querySelector("input");
  const headings = [...list.querySelectorAll("thead tr:last-child th")];
  const rows = [...body.rows];
  const textColumns = headings.filter(heading => "text" in heading.dataset).map(heading => heading.cellIndex);

  function show() {
    const wanted = search.value.toLowerCase();
    const matches = row => textColumns.some(column => row.cells[column].textContent.toLowerCase().includes(wanted));
    const shown = rows.filter(matches).slice(0, Number(list.dataset.mostShown));
    shown.forEach(row => row.hidden = false);
    body.replaceChildren(...shown);
  }

  function sortBy(column) {
    const sign = headings[column].ariaSort === "ascending" ? -1 : 1;
    const texts = new Map(rows.map(row => [row, row.cells[column].textContent]));
    const number = text => parseFloat(text.replaceAll(",", ""));
    const byText = new Intl.Collator(undefined, {numeric: true}).compare;
    const byNumber = (a, b) => isNaN(a) - isNaN(b) || sign * (a - b) || 0;
    const compare = (a, b) => textColumns.includes(column) ? sign * byText(a, b) : byNumber(number(a), number(b));
    rows.sort((a, b) => compare(texts.get(a), texts.get(b)));
    headings.forEach(heading => heading.ariaSort = null);
    headings[column].ariaSort = sign > 0 ? "ascending" : "descending";
    show();
  }

  search.addEventListener("input", show);
  headings.forEach((heading, column) => heading.addEventListener("click", () => sortBy(column)));
}

function openKey(hash) {
  document.getElementById(hash.slice(1))?.setAttribute("open", "");
}

document.querySelectorAll(".keys").forEach(enliven);
document.addEventListener("click", event => event.target.hash && openKey(event.target.hash));
openKey(location.hash);
