// One call's arguments and stack.

const COMPARED = ["Carries", "Root", "Elements", "Dtype", "Reduction", "Inputs", "Outputs"];

function argumentsOf(grid, lane, member, cell) {
  const { form, stack } = cell;
  const group = grid.groups[member?.groups[cell.group]];
  const isMessage = form.function === "send" || form.function === "recv";
  const peer = member?.peers[cell.peer];
  const seconds = cell.timeUs !== null && (cell.timeUs / 1e6).toFixed(6);
  // Ranks share a lane whatever their splits, which are those of its first.
  const isUneven = (form.sendCounts || form.receiveCounts) && cell.finding < 0 && !cell.disagrees;
  const sizes = (text) =>
    text && isUneven && lane.size > 1 ? `${text} on rank ${lane.members[0].rank}` : text;
  return [
    [cell.sort === "call" ? "Carries" : "Detail", form.label],
    ["Purpose", cell.sort === "call" && stack.purpose],
    ["Group", group?.label && group.label + (group.members && `: ${group.members}`)],
    [cell.sort === "step" ? "Step" : "Collective", cell.number > 0 && `#${cell.number}`],
    [isMessage ? "Peer" : "Root", peer !== undefined && `rank ${peer}`],
    ["Tag", form.tag !== 0 && String(form.tag)],
    ["Elements", form.count],
    ["Dtype", form.type],
    ["Reduction", form.reduction],
    ["Inputs", sizes(form.inputs.join("\n"))],
    ["Outputs", sizes(form.outputs.join("\n"))],
    ["Sends", sizes(form.sendCounts)],
    ["Receives", sizes(form.receiveCounts)],
    ["Device", member?.devices[cell.device]],
    ["Message", cell.sort === "end" && member?.lastWords],
    ["Time", seconds && `${seconds} s after the first call, on rank ${lane.members[0].rank}`],
    ["Process", member?.pid > 0 && `${member.pid}${member.host && ` on ${member.host}`}`],
  ].filter(([, value]) => value);
}

function drawArguments(grid, lane, member, cell) {
  const rival = grid.rivalOf(member, cell);
  const theirs = new Map(rival && argumentsOf(grid, rival.lane, rival.member, rival.cell));
  const row = ([name, value]) => {
    const other = COMPARED.includes(name) ? theirs.get(name) : null;
    if (!other || other === value) return [el("dt", name), el("dd", value)];
    const contrast = el("span.quiet", `rank ${rival.member.rank}: ${other}`);
    return [el("dt", name), el("dd", el("mark.odd", value), contrast)];
  };
  return el("dl", argumentsOf(grid, lane, member, cell).map(row));
}

function drawFrame(frame) {
  const place = fileAndLine(frame);
  const inPackage = place.replace(/.*\/(site|dist)-packages\//, "");
  return el(
    "li",
    { is: { own: frame.isUser } },
    el("div", el("b", frame.function), el("span", { title: place }, inPackage)),
    sourceLine(frame.source),
  );
}

// Runs of a library's frames fold, so that the user's own lines are in sight.
function drawStack(grid, stack) {
  const frames = stack.frames.map((index) => grid.frames[index]);
  if (frames.length === 0) return el("p.quiet", "No stack was recorded.");
  const runs = [];
  for (const frame of frames) {
    if (frame.isUser || !runs.length || runs.at(-1)[0].isUser) runs.push([]);
    runs.at(-1).push(frame);
  }
  const most = runs.length > 1 ? 1 : 8;
  const item = (node) => el("li", node);
  return el("ol.stack", runs.map((run) => someOf(run, most, "library frame", drawFrame, item)));
}

function drawDetails(data, grid, lane, rank, cell) {
  if (!cell) return [el("p.quiet", `Nothing of ${lane.name} falls in this column.`)];
  const member = lane.members.find((each) => each.rank === rank);
  const finding = data.findings[cell.finding];
  const title = el(
    "div.tags",
    el("h3", el("code", cell.form.name), ` on rank ${rank}`),
    lane.size > 1 ? el("span.tag", `alike on ${lane.name}`) : null,
    finding && el("span.tag", { is: { bad: lane.isCulprit } }, `${finding.code} begins here`),
    cell.disagrees && el("span.tag.warn", "the paired calls disagree"),
    cell.raised && el("span.tag.warn", "raised"),
  );
  return [
    el("div", title, drawArguments(grid, lane, member, cell)),
    el("div", el("h3", "Stack, innermost first"), drawStack(grid, cell.stack)),
  ];
}
