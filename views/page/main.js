// Puts the page together.

// The section that explains a finding best comes right after it.
function leadingSection(finding) {
  const code = finding?.code ?? "";
  if (code.startsWith("parameter-") || code === "model-changed") return "layouts";
  if (code === "replica-drift") return "drift";
  return ["deadlock", "rank-stalled", "rank-silent"].includes(code) ? "waits" : "calls";
}

function describeEvidence(data) {
  const ranks = `${numeral(data.ranksRecorded)} of ${countOf(data.ranks, "rank")}`;
  const parts = [`${data.source} of ${ranks}`, countOf(data.calls, "call")];
  if (data.isVirtual) parts.push("virtual GPUs");
  if (data.hasLoss) parts.push("some events lost");
  return parts.join(" \u00b7 ");
}

class Page {
  constructor(data) {
    this.data = data;
    this.views = new Map(); // by job; a view unpacks its job's data, once
    this.links = el("nav");
    this.job = el("div");
    this.picker = el(
      "select",
      { "aria-label": "Job", onchange: () => this.showJob(this.picker.selectedIndex) },
      data.jobs.map((_, index) => el("option", `job ${index + 1} of ${data.jobs.length}`)),
    );
    this.main = el("main", drawFindings(data, (index) => this.revealerOf(index)), this.job);
    document.body.append(this.drawHeader(), this.main, el("footer", `ranktape ${data.version}`));
    if (data.jobs.length) this.showJob(Math.max(this.jobOf(0), 0));
    this.darkness = matchMedia("(prefers-color-scheme: dark)");
    this.darkness.onchange = () => this.lanes?.repaint();
  }

  drawHeader() {
    const { data } = this;
    const colour = { clean: "good", faulty: "bad", inconclusive: "warn" }[data.verdict];
    return el(
      "header",
      el("b", "ranktape"),
      el(`span.tag.solid.${colour}`, { id: "verdict" }, data.verdict),
      el("span.about", el("code", data.title), el("span.quiet", describeEvidence(data))),
      this.links,
      data.jobs.length > 1 && this.picker,
      button("\u25d0", () => this.switchTheme(), { "aria-label": "Switch between light and dark" }),
    );
  }

  switchTheme() {
    const { dataset } = document.documentElement;
    const isDark = dataset.theme ? dataset.theme === "dark" : this.darkness.matches;
    dataset.theme = isDark ? "light" : "dark";
    this.lanes?.repaint();
  }

  jobOf(finding) {
    return this.data.jobs.findIndex(({ findings }) => findings.includes(finding));
  }

  revealerOf(finding) {
    if (this.jobOf(finding) < 0) return null;
    return () => {
      this.showJob(this.jobOf(finding));
      this.lanes.reveal(this.lanes.grid.beginningOf(finding));
    };
  }

  showJob(index) {
    const job = this.data.jobs[index];
    if (!this.views.has(job)) this.views.set(job, new LanesView(this.data, job));
    if (this.lanes === this.views.get(job)) return;
    this.lanes = this.views.get(job);
    this.picker.selectedIndex = index;
    const sections = [
      this.lanes.node,
      drawWaits(job.waits, (rank, column) => this.lanes.revealRank(rank, column)),
      drawLayouts(job.layouts),
      drawDrift(job.drift),
    ].filter(Boolean);
    const lead = leadingSection(this.data.findings[job.findings[0]]);
    sections.sort((one, other) => (other.id === lead) - (one.id === lead));
    this.job.replaceChildren(...sections);
    const link = ({ id, dataset }) => el("a", { href: `#${id}` }, dataset.title);
    this.links.replaceChildren(...[...this.main.querySelectorAll("section")].map(link));
    const graph = this.job.querySelector(".causes-right");
    if (graph) graph.scrollLeft = graph.scrollWidth;
    this.lanes.start();
  }
}

new Page(JSON.parse(document.getElementById("data").textContent));
document.getElementById("plain").remove();
