// The verdict and the findings.

function drawSite(site) {
  const source = sourceLine(site.source);
  return el(
    "figure.site",
    { is: { primary: site.isPrimary } },
    el("figcaption", el("b", fileAndLine(site)), el("span", site.ranks)),
    source && el("div.source", el("span.line", String(site.line)), source),
    site.label ? el("p.label", site.label) : null,
    site.step ? el("p.via", "step ", el("code", site.step)) : null,
    site.via ? el("p.via", "via ", el("code", site.via)) : null,
  );
}

function drawFacts({ columns, facts }) {
  if (facts.length === 0) return null;
  const isOdd = (column) => column > 0 && facts.some((each) => each[column] !== facts[0][column]);
  const odd = columns.map((_, column) => isOdd(column));
  const cell = (text, at) => el("td", { is: { odd: odd[at] } }, text);
  const row = (cells) => el("tr", cells.map(cell));
  const head = el("thead", el("tr", columns.map((name) => el("th", name))));
  const body = el("tbody", someOf(facts, 6, "row", row, wholeRow));
  return el("div.scrolls", el("table.facts", head, body));
}

function drawHelp({ text, line, before, after }) {
  const change = (sort, sign, source) =>
    el(`div.source.${sort}`, el("span.line", `${line} ${sign}`), el("code", source.trim()));
  const diff = after && el("div.diff", change("old", "-", before), change("new", "+", after));
  return el("li", prose(text), diff);
}

function drawCommands(data, finding) {
  const schedule = finding.schedule && ` --schedule ${finding.schedule}`;
  return el(
    "div.actions",
    data.trace && el("code.command", `ranktape replay ${data.trace}${schedule}`),
    el(
      "details",
      el("summary", `About ${finding.code}`),
      el("pre", data.explanations[finding.code]),
    ),
  );
}

function drawFindingBody(data, finding) {
  const notes = [...finding.notes];
  if (finding.schedule) {
    notes.push(`timing decides this, and schedule ${finding.schedule} makes it happen`);
  }
  const list = (title, items) => (items.length ? [el("h3", title), el("ul", items)] : null);
  return el(
    "div.columns",
    el("div.seen", drawFacts(finding), someOf(finding.sites, 3, "place", drawSite)),
    el(
      "div.advice",
      list("Why", notes.map((note) => el("li", note))),
      list("What to do", finding.help.map(drawHelp)),
      drawCommands(data, finding),
    ),
  );
}

// `reveal` shows it among the calls; null if it begins at none.
function drawFinding(data, index, reveal) {
  const finding = data.findings[index];
  const isError = finding.severity === "error";
  const tags = el(
    "div.tags",
    el("span.tag.solid", { is: { bad: isError, warn: !isError } }, finding.severity),
    el("code", finding.code),
    el("span.tag", finding.schedule ? "possible: this run escaped it" : "observed"),
    finding.culprits
      ? el("span.tag.bad", `culprit: ${finding.culprits}`)
      : el("span.tag", "no rank is blamed"),
    reveal && button("Show in the calls", reveal),
  );
  return el(
    "article.card.finding",
    { is: { bad: isError, warn: !isError } },
    tags,
    el(index === 0 && data.verdict === "faulty" ? "h1" : "h2", finding.message),
    finding.context && el("p.context", finding.context),
    drawFindingBody(data, finding),
  );
}

function drawRemarks(title, remarks) {
  if (remarks.length === 0) return null;
  const item = (content) => el("li", content);
  const items = someOf(remarks, 5, "remark", (text) => item(prose(text)), item);
  return [el("h3", title), el("ul", items)];
}

function drawVerdict(data) {
  const isClean = data.verdict === "clean";
  const calls = countOf(data.calls, "call");
  return el(
    "article.card.finding",
    { is: { good: isClean, warn: !isClean } },
    el("h1", isClean ? `No divergence in ${calls}` : `Inconclusive: no error shown in ${calls}`),
    drawRemarks("What this evidence cannot settle", data.unknowns),
    drawRemarks("Notices", data.notices),
  );
}

function drawFindings(data, revealerOf) {
  const draw = (index) => drawFinding(data, index, revealerOf(index));
  const isFaulty = data.verdict === "faulty";
  const remarks = isFaulty && [
    drawRemarks("What this evidence cannot settle", data.unknowns),
    drawRemarks("Notices", data.notices),
  ].filter(Boolean);
  return el(
    "section",
    { id: "findings", "data-title": "Findings" },
    isFaulty ? null : drawVerdict(data),
    someOf([...data.findings.keys()], 2, "finding", draw),
    remarks.length ? el("div.card.remarks", remarks) : null,
  );
}
