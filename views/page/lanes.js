// The lanes. Only the cells in sight are elements, and the view scrolls sideways by itself, since
// no browser lays out a million columns.

const ROW_HEIGHT = 64;
const ROWS_IN_SIGHT = 6.5;
const COLUMN_WIDTHS = [12, 84, 146]; // at least, by zoom
const KEYS = [
  ["\u2190 \u2191 \u2192 \u2193", "move"],
  ["PgUp PgDn Home End", "jump"],
  ["f", "first divergence"],
  ["n p", "next, previous difference"],
  ["+ -", "zoom"],
  ["r", "go to a rank"],
  ["/", "find a call"],
];

class LanesView {
  constructor(data, job) {
    this.data = data;
    this.job = job;
    this.grid = new Grid(job.grid);
    this.zoom = COLUMN_WIDTHS.length - 1;
    this.left = this.grid.first; // the column at the left edge, with its fraction
    this.overview = new Overview(this.grid, (column) => this.centreOn(column));
    this.ruler = el("div.track");
    this.rows = el("div.rows", { style: { height: px(this.grid.lanes.length * ROW_HEIGHT) } });
    this.details = el("div.details", { "aria-live": "polite" });
    this.table = el("div.lanes", this.rows, {
      role: "grid",
      tabindex: 0,
      "aria-label": "Calls by rank",
      "aria-rowcount": this.grid.lanes.length,
      "aria-colcount": this.grid.columns,
      "aria-activedescendant": "chosen",
      style: { maxHeight: px(ROWS_IN_SIGHT * ROW_HEIGHT) },
      onscroll: () => this.draw(),
      onclick: (event) => this.click(event),
    });
    this.table.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    const card = el(
      "div.card.flush",
      { onkeydown: (event) => this.press(event) },
      this.drawToolbar(),
      el("div.ruler", el("div.name"), this.ruler),
      this.table,
      el("div.ruler.tall", el("div.name", "The whole run"), this.overview.node),
      this.details,
      el("p.keys", KEYS.map(([keys, what]) => el("span", el("kbd", keys), what))),
    );
    this.node = section("calls", "Calls", this.summary(), card);
    new ResizeObserver(() => this.node.isConnected && this.repaint()).observe(this.ruler);
  }

  // Once it is in the document, and has a size.
  start() {
    this.measure();
    this.goToFocus();
    this.overview.paint();
  }

  repaint() {
    this.measure();
    this.overview.paint();
    this.scrollTo(this.left);
  }

  summary() {
    const { lanes, first, last, columns } = this.grid;
    const folded = `${countOf(this.job.ranks, "rank")} in ${countOf(lanes.length, "lane")}`;
    let text = `${folded}. Ranks that did the same share a lane, and paired calls a column.`;
    if (this.grid.kinds.some(({ sort }) => sort === "gap")) {
      text += " Hatched cells stand for calls that are not shown.";
    }
    if (last - first + 1 === columns) return text;
    const kept = `${numeral(first + 1)} to ${numeral(last + 1)} of ${numeral(columns)}`;
    return `${text} To stay small, this page holds columns ${kept}; ranktape show has the rest.`;
  }

  drawToolbar() {
    this.answer = el("span.quiet", { role: "status" });
    const field = (properties, act) => {
      const onkeydown = (event) => {
        event.stopPropagation();
        if (event.key === "Enter") act(event.target.value.trim());
        if (event.key === "Escape") this.table.focus();
      };
      return el("input", { type: "text", onkeydown }, properties);
    };
    this.rankField = field({ inputmode: "numeric", size: 5 }, (text) => this.findRank(text));
    const hint = { size: 24, placeholder: "#1204, barrier, train.py:61" };
    this.callField = field(hint, (text) => this.findCall(text));
    const hasMarks = this.grid.marks.length > 0;
    return el(
      "div.toolbar",
      button(hasMarks ? "First divergence" : "End of the run", () => this.goToFocus()),
      hasMarks && button("Previous difference", () => this.goToMark(-1)),
      hasMarks && button("Next difference", () => this.goToMark(1)),
      el("label", "Rank", this.rankField),
      el("label", "Find", this.callField),
      this.answer,
      el("span.spring"),
      button("\u2212", () => this.zoomBy(-1), { "aria-label": "Zoom out" }),
      button("+", () => this.zoomBy(1), { "aria-label": "Zoom in" }),
    );
  }

  // ---- Moving ----

  // Whole columns fill the track.
  measure() {
    const scrollBar = this.table.offsetWidth - this.table.clientWidth;
    const room = this.ruler.clientWidth - scrollBar;
    this.columnsInSight = Math.max(1, Math.floor(room / COLUMN_WIDTHS[this.zoom]));
    this.width = room / this.columnsInSight;
  }

  scrollTo(left) {
    const { first, last } = this.grid;
    this.left = clamp(left, first, last + 1 - this.columnsInSight);
    this.draw();
  }

  centreOn(column) {
    this.scrollTo(Math.round(column + 0.5 - this.columnsInSight / 2));
  }

  choose(lane, column, rank) {
    const { grid, table } = this;
    this.lane = clamp(lane, 0, grid.lanes.length - 1);
    this.column = clamp(column, grid.first, grid.last);
    const own = grid.lanes[this.lane];
    this.rank = rank ?? (grid.laneOf(this.rank) === this.lane ? this.rank : own.runs[0][0]);
    const top = this.lane * ROW_HEIGHT;
    table.scrollTop = clamp(table.scrollTop, top + ROW_HEIGHT - table.clientHeight, top);
    this.scrollTo(clamp(this.left, this.column + 1 - this.columnsInSight, this.column));
    const cell = grid.cellAt(own, this.column);
    this.details.replaceChildren(...drawDetails(this.data, grid, own, this.rank, cell));
  }

  goTo({ lane, column }, rank) {
    this.choose(lane, column, rank);
    this.centreOn(this.column);
  }

  goToFocus() {
    this.goTo(this.grid.focus);
  }

  goToMark(direction) {
    const { marks } = this.grid;
    const mark =
      direction > 0
        ? marks.find(({ column }) => column > this.column)
        : marks.findLast(({ column }) => column < this.column);
    this.answer.textContent = mark ? "" : `No ${direction > 0 ? "later" : "earlier"} difference`;
    if (mark) this.goTo(mark);
  }

  // To the lane's next cell, over any empty columns.
  stepBy(direction) {
    const lane = this.grid.lanes[this.lane];
    const at = direction > 0 ? Grid.seek(lane, this.column + 1) : Grid.seek(lane, this.column) - 1;
    this.choose(this.lane, lane.columns[at] ?? this.column);
  }

  zoomBy(change) {
    this.zoom = clamp(this.zoom + change, 0, COLUMN_WIDTHS.length - 1);
    this.measure();
    this.centreOn(this.column);
  }

  findRank(text) {
    const lane = /^\d+$/.test(text) ? this.grid.laneOf(Number(text)) : -1;
    this.answer.textContent = lane < 0 ? `The ranks are 0 to ${this.job.ranks - 1}` : "";
    if (lane < 0) return;
    this.choose(lane, this.column, Number(text));
    this.table.focus();
  }

  findCall(text) {
    const place = text && this.grid.find(text, this.lane, this.column);
    this.answer.textContent = place ? "" : "No call matches";
    if (!place) return;
    this.goTo(place);
    this.table.focus();
  }

  // For the other sections, which lie out of sight of this one.
  reveal(place, rank) {
    if (place) this.goTo(place, rank);
    this.node.scrollIntoView();
    this.table.focus({ preventScroll: true });
  }

  // With no column, where a finding begins on the rank, or else at its end.
  revealRank(rank, column) {
    const lane = this.grid.laneOf(rank);
    const { columns, kinds } = this.grid.lanes[lane];
    const marked = kinds.findIndex((number) => this.grid.kinds[number].finding >= 0);
    this.reveal({ lane, column: column ?? columns.at(marked) ?? this.column }, rank);
  }

  // ---- Input ----

  press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const edit = (field) => {
      field.focus();
      field.select();
    };
    const page = this.columnsInSight;
    const { columns } = this.grid.lanes[this.lane];
    const action = {
      ArrowLeft: () => this.stepBy(-1),
      ArrowRight: () => this.stepBy(1),
      ArrowUp: () => this.choose(this.lane - 1, this.column),
      ArrowDown: () => this.choose(this.lane + 1, this.column),
      PageUp: () => this.choose(this.lane, this.column - page),
      PageDown: () => this.choose(this.lane, this.column + page),
      Home: () => this.choose(this.lane, columns.at(0) ?? this.column),
      End: () => this.choose(this.lane, columns.at(-1) ?? this.column),
      f: () => this.goToFocus(),
      n: () => this.goToMark(1),
      p: () => this.goToMark(-1),
      "+": () => this.zoomBy(1),
      "=": () => this.zoomBy(1),
      "-": () => this.zoomBy(-1),
      r: () => edit(this.rankField),
      "/": () => edit(this.callField),
    }[event.key];
    if (!action || (event.key.length > 1 && event.target !== this.table)) return;
    event.preventDefault();
    action();
  }

  click({ target }) {
    const row = target.closest(".lane");
    const column = target.closest(".cell")?.dataset.column ?? this.column;
    if (row) this.choose(Number(row.dataset.lane), Number(column));
  }

  wheel(event) {
    const { deltaX, deltaY } = event;
    if (!event.shiftKey && Math.abs(deltaX) <= Math.abs(deltaY)) return;
    event.preventDefault();
    this.scrollTo(this.left + (deltaX || deltaY) / this.width);
  }

  // ---- Drawing ----

  placeOf(column) {
    return { left: px(Math.round((column - this.left) * this.width)), width: px(this.width) };
  }

  linesOf(lane, cell) {
    const { form } = cell;
    let what = cell.sort === "call" ? "" : form.label;
    if (form.type) what = `${form.type}[${form.count || "*"}]`;
    const arrow = isOutward(form) ? "\u2192" : "\u2190";
    if (cell.peer >= 0) what += ` ${arrow}${this.grid.peerOf(lane, cell)}`;
    if (form.reduction && form.reduction !== "sum") what += ` ${form.reduction}`;
    return [form.name, what, (cell.sort === "call" && form.label) || cell.stack.location];
  }

  drawCell(index, column, cell) {
    const lane = this.grid.lanes[index];
    const isChosen = index === this.lane && column === this.column;
    const properties = {
      role: "gridcell",
      "aria-colindex": column + 1,
      "aria-selected": isChosen,
      "data-column": column,
      style: this.placeOf(column),
      ...(isChosen && { id: "chosen" }),
    };
    if (!cell) return el("div.cell.empty", properties, { "aria-label": "nothing" }, el("div"));
    const [name, what, where] = this.linesOf(lane, cell);
    const group = this.grid.groupOf(lane, cell);
    const title = [name, what, where, group].filter(Boolean).join(", ");
    const begins = cell.finding >= 0;
    const is = { begins, blamed: begins && lane.isCulprit, odd: cell.disagrees || cell.raised };
    const number = cell.number > 0 ? el("small", `#${cell.number}`) : null;
    const foot = el("p.quiet", el("span", where), group && el("small", group));
    return el(
      `div.cell.${cell.sort}.${hueOf(cell.form)}`,
      properties,
      { is, title, "aria-label": title },
      el("div", el("p", el("b", name), number), el("p", what), foot),
    );
  }

  drawLane(index) {
    const lane = this.grid.lanes[index];
    const cells = [];
    const end = this.left + this.columnsInSight + 1;
    for (let at = Grid.seek(lane, Math.floor(this.left)); lane.columns[at] < end; at++) {
      cells.push(this.drawCell(index, lane.columns[at], this.grid.cell(lane, at)));
    }
    if (index === this.lane && !this.grid.cellAt(lane, this.column)) {
      cells.push(this.drawCell(index, this.column, null));
    }
    const size = lane.size > 1 ? el("span.quiet", countOf(lane.size, "rank")) : null;
    const name = el("b", { title: lane.name }, lane.name);
    return el(
      "div.lane",
      { role: "row", "aria-rowindex": index + 1, "data-lane": index },
      { style: { top: px(index * ROW_HEIGHT), height: px(ROW_HEIGHT) } },
      el("div.name", { role: "rowheader" }, name, el("div", culpritTag(lane.isCulprit), size)),
      el("div.track", el("div.band", { style: this.placeOf(this.column) }), cells),
    );
  }

  draw() {
    const { grid, table } = this;
    const first = Math.floor(table.scrollTop / ROW_HEIGHT);
    const end = Math.min(grid.lanes.length, first + Math.ceil(ROWS_IN_SIGHT) + 1);
    const lanes = Array.from({ length: end - first }, (_, at) => this.drawLane(first + at));
    this.rows.replaceChildren(...lanes);
    table.dataset.zoom = this.zoom;
    const { left } = this.placeOf(grid.focus.column);
    const flag = el("span.flag", { style: { left } }, "first divergence");
    const isAtRight = grid.focus.column - this.left > this.columnsInSight / 2;
    flag.classList.toggle("flipped", isAtRight && this.zoom < COLUMN_WIDTHS.length - 1);
    this.ruler.replaceChildren(grid.marks.length ? flag : "");
    this.overview.show(this.left, this.columnsInSight);
  }
}
