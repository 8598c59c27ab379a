// Which replicas held the same parameters, sample by sample.

function drawDriftChart({ group, moments, momentsInAll, replicas, parameters, leftOut }) {
  const gap = () => el("td.quiet", "\u22ef");
  const line = (name, cellOf) =>
    el(
      "tr",
      el("th", { scope: "row" }, name),
      moments.map((moment, at) => [moment.followsGap && gap(), cellOf(moment, at)]),
    );
  const unsampled = () => el("td.quiet", { title: "not sampled" }, "\u00b7");
  const agreed = (title) => el("td.same", { title, "aria-label": title }, "=");
  const steps = line("Steps taken", ({ steps: count, isFinal }) =>
    el("th", { scope: "col" }, String(count), isFinal && el("small", "end")),
  );
  const ranks = replicas.map(({ name, isCulprit, values }) =>
    line([name, culpritTag(isCulprit)], ({ differing }, at) => {
      if (values[at] < 0) return unsampled();
      if (differing === 0) return agreed("all replicas agree");
      const letter = values[at] < 26 ? String.fromCharCode(65 + values[at]) : String(values[at]);
      return el("td.value", { is: { odd: values[at] > 0, blamed: isCulprit } }, letter);
    }),
  );
  const totals = line("Parameters that differ", ({ differing, compared }) =>
    el(
      "td.total",
      { title: `${differing} of ${compared}` },
      el("div", el("i", { style: { height: `${(100 * differing) / compared}%` } })),
      String(differing),
    ),
  );
  const names = parameters.map(({ name, values }) =>
    line(el("code", { title: name }, name), (_, at) => {
      if (values[at] < 0) return unsampled();
      if (values[at] === 1) return agreed("the same on all replicas");
      const title = `${values[at]} different values`;
      return el("td.value.odd", { title, "aria-label": title }, "\u2260");
    }),
  );
  const shown = moments.length < momentsInAll ? `${moments.length} of ` : "";
  const caption = `On ${group}: ${shown}${countOf(momentsInAll, "sample")}.`;
  return el(
    "div.card.scrolls",
    el(
      "table.drift",
      el("caption", caption, leftOut && ` Not shown: ${leftOut}.`),
      el("thead", steps),
      el("tbody", ranks),
      parameters.length ? el("tbody", totals, names) : null,
    ),
  );
}

function drawDrift({ charts, agreeing, differing }) {
  if (charts.length === 0) return null;
  const sets = countOf(agreeing + differing, "set");
  const many = agreeing + differing > 1;
  const summary = differing
    ? `${many ? `Of ${sets} of replicas, ${differing} came to differ. ` : ""}` +
      "Within a column, ranks with one letter hold the same parameters."
    : `The replicas agreed in every sample that was read${many ? `, in all ${sets}` : ""}.`;
  return section("drift", "Drift by step", summary, charts.map(drawDriftChart));
}
