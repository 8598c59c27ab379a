// A job's lanes, unpacked, and the questions that the views ask of them. See views/lanes.hpp.

class Grid {
  constructor(packed) {
    Object.assign(this, packed);
    const marked = new Map(); // by column, a lane; its most telling
    for (const [index, lane] of this.lanes.entries()) {
      Grid.unpack(lane);
      lane.shared = new Map();
      lane.kinds.forEach((number, at) => {
        const { finding, disagrees } = this.kinds[number];
        const column = lane.columns[at];
        if ((finding >= 0 || disagrees) && !marked.has(column)) marked.set(column, index);
      });
    }
    this.marks = [...marked].map(([column, lane]) => ({ column, lane }));
    this.marks.sort((one, other) => one.column - other.column);
  }

  static unpack(lane) {
    const { cells } = lane;
    const size = cells.length / 4;
    lane.kinds = Uint32Array.from({ length: size }, (_, at) => cells[4 * at]);
    for (const [field, name] of ["columns", "numbers", "times"].entries()) {
      const sums = new Float64Array(size);
      for (let at = 0, sum = 0; at < size; at++) sums[at] = sum += cells[4 * at + field + 1];
      lane[name] = sums;
    }
    lane.cells = null;
  }

  // The index of the lane's first cell at or after the column, or its length.
  static seek(lane, column) {
    let low = 0;
    for (let high = lane.columns.length; low < high; ) {
      const middle = (low + high) >> 1;
      if (lane.columns[middle] < column) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  // Null where the lane has nothing in that column.
  cellAt(lane, column) {
    const at = Grid.seek(lane, column);
    return lane.columns[at] === column ? this.cell(lane, at) : null;
  }

  cell(lane, at) {
    const kind = this.kinds[lane.kinds[at]];
    return {
      ...kind,
      form: this.forms[kind.form],
      stack: this.stacks[kind.stack],
      column: lane.columns[at],
      number: lane.numbers[at],
      timeUs: lane.times[at] ? lane.times[at] - 1 : null,
    };
  }

  laneOf(rank) {
    return this.lanes.findIndex(({ runs }) => runs.some(([a, b]) => a <= rank && rank <= b));
  }

  // What `valueOf` says of all of the lane's ranks, or an ellipsis if that varies.
  static shared(lane, key, valueOf) {
    if (!lane.shared.has(key)) {
      const values = new Set(lane.members.map(valueOf));
      lane.shared.set(key, values.size === 1 ? [...values][0] : "\u2026");
    }
    return lane.shared.get(key);
  }

  peerOf(lane, { peer }) {
    return Grid.shared(lane, `peer ${peer}`, ({ peers }) => peers[peer]);
  }

  // "shard" or "pg 2"; nothing for the default group, or for the only one.
  groupOf(lane, { group }) {
    if (group < 0 || this.groups.length === 1) return "";
    return Grid.shared(lane, `group ${group}`, ({ groups }) => {
      const { label } = this.groups[groups[group]];
      const short = label.replace(/^the default.*/, "").replace(/^communicator/, "comm");
      return label.match(/\((.*)\)$/)?.[1] ?? short.replace(/^process group/, "pg");
    });
  }

  // A call of another form that this member's was paired with, and that disagrees.
  rivalOf(member, cell) {
    for (const lane of cell.disagrees ? this.lanes : []) {
      const other = this.cellAt(lane, cell.column);
      if (!other?.disagrees || other.form === cell.form || other.number !== cell.number) continue;
      const partner = lane.members.find(
        ({ rank, groups }) =>
          groups[other.group] === member.groups[cell.group] &&
          (cell.number > 0 || rank === member.peers[cell.peer]),
      );
      if (partner) return { lane, member: partner, cell: other };
    }
    return null;
  }

  // The next cell with that number ("#12"), or with that text in its name, label or stack: after
  // the column in this lane, then from the lane's start, then in the other lanes.
  find(text, from, column) {
    const number = /^#?\d+$/.test(text) ? Number(text.replace("#", "")) : null;
    const holds = (words) => words.toLowerCase().includes(text.toLowerCase());
    const frames = this.frames.map((frame) => holds(`${frame.function} ${fileAndLine(frame)}`));
    const stacks = this.stacks.map((stack) => stack.frames.some((frame) => frames[frame]));
    const forms = this.forms.map((form) => holds(`${form.name} ${form.label}`));
    const fits = this.kinds.map(({ sort, form, stack }) =>
      number === null ? forms[form] || stacks[stack] : sort === "call" && number > 0,
    );
    for (const index of [from, ...this.lanes.keys()]) {
      const lane = this.lanes[index];
      const start = index === from ? Grid.seek(lane, column + 1) : 0;
      for (let step = 0; step < lane.kinds.length; step++) {
        const at = (start + step) % lane.kinds.length;
        if (!fits[lane.kinds[at]] || (number !== null && lane.numbers[at] !== number)) continue;
        return { lane: index, column: lane.columns[at] };
      }
    }
    return null;
  }

  // The first cell at which the finding begins; null if that is outside the page's columns.
  beginningOf(finding) {
    for (const [index, lane] of this.lanes.entries()) {
      const at = lane.kinds.findIndex((number) => this.kinds[number].finding === finding);
      if (at >= 0) return { lane: index, column: lane.columns[at] };
    }
    return null;
  }
}

const HUES = {
  all_reduce: "reduce",
  reduce: "reduce",
  reduce_scatter: "scatter",
  scatter: "scatter",
  all_gather: "gather",
  gather: "gather",
  all_to_all: "exchange",
  broadcast: "broadcast",
  send: "message",
  recv: "message",
};

// The name of its colour in page.css.
const hueOf = (form) => HUES[form.function] ?? "plain";

const isOutward = (form) => ["send", "reduce", "gather"].includes(form.function);
