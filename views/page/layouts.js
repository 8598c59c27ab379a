// The ranks' models, position by position, with what differs from the first side marked.

function drawLayoutRow(sides, position) {
  const usual = sides[0].entries[position];
  const cellsOf = (side) => {
    const entry = side.entries[position];
    if (!entry) return el("td.starts", { colspan: 2 }, el("mark.odd", "(none)"));
    const field = (at, lead = "") => {
      const isOdd = (other) => other.entries[position]?.[at] !== entry[at];
      const differs = side === sides[0] ? sides.some(isOdd) : usual?.[at] !== entry[at];
      const text = entry[at] && lead + entry[at];
      return text && [differs ? el("mark", { is: { odd: side !== sides[0] } }, text) : text, " "];
    };
    const form = [field(1), field(2), el("span.quiet", field(3, "strides "), field(4))];
    return [el("td.starts", field(0)), el("td", form)];
  };
  return el("tr", el("td.quiet", String(position)), sides.map(cellsOf));
}

function drawLayoutTable({ wrapper, sides, leftOut }) {
  const size = Math.max(...sides.map(({ entries }) => entries.length));
  const differs = Array.from({ length: size }, (_, at) => {
    const texts = sides.map(({ entries }) => JSON.stringify(entries[at]));
    return texts.some((text) => text !== texts[0]);
  });
  const runs = []; // of positions that are all near a difference, or all not
  for (let at = 0; at < size; at++) {
    const isNear = Boolean(differs[at - 1] || differs[at] || differs[at + 1]);
    if (runs.at(-1)?.isNear !== isNear) runs.push({ isNear, positions: [] });
    runs.at(-1).positions.push(at);
  }
  const row = (position) => drawLayoutRow(sides, position);
  const rows = runs.map(({ isNear, positions }) =>
    someOf(positions, isNear ? 12 : 0, isNear ? "row" : "equal row", row, wholeRow),
  );
  const title = (side) => el("th.starts", { colspan: 2 }, side.title, culpritTag(side.isCulprit));
  const count = `${numeral(differs.filter(Boolean).length)} of ${countOf(size, "position")}`;
  const caption = `${wrapper}: differences at ${count}.${leftOut && ` Not shown: ${leftOut}.`}`;
  const head = el("thead", el("tr", el("th", "#"), sides.map(title)));
  const table = el("table.layout", el("caption", caption), head, el("tbody", rows));
  return el("div.card.scrolls", table);
}

function drawLayouts(tables) {
  if (tables.length === 0) return null;
  const summary = "Parameters and then buffers, in the model's order.";
  return section("layouts", "Layout differences", summary, tables.map(drawLayoutTable));
}
