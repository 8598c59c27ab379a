// The whole run in one strip, which is also the lanes' scroll bar.

class Overview {
  static LANES_MAX = 8;

  // `centreOn` takes a column.
  constructor(grid, centreOn) {
    this.grid = grid;
    this.canvas = el("canvas");
    this.thumb = el("div.thumb");
    const follow = (event) => {
      const { left, width } = this.canvas.getBoundingClientRect();
      centreOn(grid.first + ((event.clientX - left) / width) * this.span);
    };
    const onpointerdown = (event) => {
      this.node.setPointerCapture(event.pointerId);
      follow(event);
    };
    const onpointermove = (event) => event.buttons && follow(event);
    const properties = { onpointerdown, onpointermove, "aria-hidden": true };
    this.node = el("div.overview", properties, this.canvas, this.thumb);
  }

  get span() {
    return this.grid.last - this.grid.first + 1;
  }

  show(left, count) {
    const share = Math.min(count / this.span, 1);
    const start = (left - this.grid.first) / this.span;
    this.thumb.style.width = `max(8px, ${100 * share}%)`;
    this.thumb.style.left = `min(${100 * Math.min(start, 1 - share)}%, 100% - 8px)`;
  }

  paint() {
    const { canvas, grid } = this;
    const width = (canvas.width = Math.ceil(canvas.clientWidth * devicePixelRatio));
    const height = (canvas.height = Math.ceil(canvas.clientHeight * devicePixelRatio));
    const context = canvas.getContext("2d");
    const probe = this.node.appendChild(el("span"));
    const colours = {};
    const use = (name) => {
      probe.style.color = `var(--${name})`;
      context.fillStyle = colours[name] ??= getComputedStyle(probe).color;
    };
    const stride = width / this.span;
    const xOf = (column) => Math.floor((column - grid.first) * stride);
    const lanes = grid.lanes.slice(0, Overview.LANES_MAX);
    const thickness = height / lanes.length;
    context.globalAlpha = 0.4;
    for (const [row, lane] of lanes.entries()) {
      for (let at = 0; at < lane.columns.length; ) {
        const x = xOf(lane.columns[at]);
        use(hueOf(grid.forms[grid.kinds[lane.kinds[at]].form]));
        const length = Math.max(1, xOf(lane.columns[at] + 1) - x - (stride > 4 ? 1 : 0));
        context.fillRect(x, Math.round(row * thickness), length, Math.round(thickness) - 1);
        at = Math.max(at + 1, Grid.seek(lane, grid.first + (x + 1) / stride));
      }
    }
    context.globalAlpha = 1;
    const tick = (column, top) => {
      const x = Math.min(xOf(column), width - 3);
      context.fillRect(x, top, Math.max(3, stride - 1), height);
    };
    use("warn");
    for (const { column } of grid.marks) tick(column, 0.8 * height);
    use("bad");
    if (grid.marks.length) tick(grid.focus.column, 0);
    probe.remove();
  }
}
