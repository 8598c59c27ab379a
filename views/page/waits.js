// The wait-for graph. Waiters stand left of those whom they wait for.

const BOX = { width: 264, height: 98, gutter: 116, spacing: 22, margin: 34, channel: 24 };

// Each node's layer is its distance from a cause: one that waits for nobody, or a node of a cycle.
function layOutWaits({ nodes, edges }) {
  const depths = new Map();
  const spread = (causes) => {
    for (const cause of causes) depths.set(cause, 0);
    for (const node of causes) {
      for (const { from, to } of edges) {
        if (to !== node || depths.has(from)) continue;
        depths.set(from, depths.get(node) + 1);
        causes.push(from);
      }
    }
  };
  const all = [...nodes.keys()];
  spread(all.filter((node) => !edges.some(({ from }) => from === node)));
  const deadlocked = edges.filter((edge) => edge.isDeadlocked).map((edge) => edge.from);
  for (const node of [...deadlocked, ...all]) if (!depths.has(node)) spread([node]);

  const deepest = Math.max(...depths.values());
  const layers = Array.from({ length: deepest + 1 }, () => []);
  for (const [node, depth] of depths) layers[deepest - depth].push(node);
  const pitch = BOX.height + BOX.spacing;
  const height = pitch * Math.max(...layers.map((layer) => layer.length)) - BOX.spacing;
  const boxes = [];
  for (const [layer, members] of layers.entries()) {
    const top = (height + BOX.spacing - pitch * members.length) / 2;
    for (const [row, node] of members.entries()) {
      const x = BOX.margin + layer * (BOX.width + BOX.gutter);
      boxes[node] = { layer, x, y: top + row * pitch };
    }
  }
  const width = 2 * BOX.margin + layers.length * (BOX.width + BOX.gutter) - BOX.gutter;
  return { boxes, width, height };
}

// An edge to the next layer is a curve. Any other goes round below the boxes, at `channel`.
function routeEdge(from, to, channel) {
  const [x1, y1] = [from.x + BOX.width, from.y + BOX.height / 2];
  const [x2, y2] = [to.x, to.y + BOX.height / 2];
  if (channel === null) {
    const x = (x1 + x2) / 2;
    return { d: `M${x1} ${y1}C${x} ${y1} ${x} ${y2} ${x2 - 2} ${y2}`, x, y: (y1 + y2) / 2 - 7 };
  }
  const [out, back] = [y1 + 24, y2 + 24];
  const d =
    `M${x1} ${out}h14q10 0 10 10V${channel - 10}q0 10 -10 10H${x2 - 18}q-10 0 -10 -10` +
    `V${back + 10}q0 -10 10 -10H${x2 - 2}`;
  return { d, x: (x1 + x2) / 2, y: channel - 6 };
}

function drawWaitNode(graph, index, box, revealRank) {
  const node = graph.nodes[index];
  const awaited = graph.edges.filter(({ from }) => from === index).map((edge) => edge.awaited);
  const waits = awaited.length ? `waits for ${awaited.join(" and ") || "an unknown rank"}` : "";
  const facts = [node.name, node.state, node.place, node.location, waits];
  const title = facts.filter(Boolean).join("; ");
  // The call's number stands beside its name, where a long group's name cannot push it out.
  const [, place, number = ""] = node.place.match(/^(.*?)(?:, collective( #\d+))?$/s);
  return button(
    [
      el("span", el("b", node.name), culpritTag(node.isCulprit)),
      el("code", node.state + number),
      el("span.quiet", place),
      el("code.quiet", node.location),
    ],
    () => node.rank >= 0 && revealRank(node.rank, node.column),
    {
      title,
      "aria-label": title,
      is: { node: true, blamed: node.isCulprit, waiting: node.isWaiting },
      style: { left: px(box.x), top: px(box.y), width: px(BOX.width), height: px(BOX.height) },
    },
  );
}

function drawWaits(graph, revealRank) {
  if (graph.nodes.length === 0) return null;
  const layout = layOutWaits(graph);
  const { boxes, width } = layout;
  let { height } = layout;
  const edges = graph.edges.map((edge) => {
    const [from, to] = [boxes[edge.from], boxes[edge.to]];
    const channel = to.layer === from.layer + 1 ? null : (height += BOX.channel);
    const { d, x, y } = routeEdge(from, to, channel);
    const isPart = edge.awaited && edge.awaited !== graph.nodes[edge.to].name;
    let label = isPart && edge.awaited.length < 18 ? `for ${edge.awaited}` : "waits for";
    if (edge.from === edge.to && graph.nodes[edge.to].size > 1) label = "wait for each other";
    const marker = `url(#${edge.isDeadlocked ? "cycle" : "wait"}-head)`;
    return svg(
      "g.edge",
      { is: { cycle: edge.isDeadlocked } },
      svg("path", { d, "marker-end": marker }),
      graph.edges.length <= 12 ? svg("text", { x, y }, label) : null,
    );
  });
  const heads = ["wait", "cycle"].map((sort) => {
    const size = { markerWidth: 10, markerHeight: 10, markerUnits: "userSpaceOnUse" };
    const place = { id: `${sort}-head`, refX: 8, refY: 5, orient: "auto" };
    return svg(`marker.${sort}`, size, place, svg("path", { d: "M0 0L10 5L0 10z" }));
  });
  height += 2;
  const picture = el(
    "div.graph",
    { style: { width: px(width), height: px(height) } },
    svg("svg", { width, height, "aria-hidden": true }, svg("defs", heads), edges),
    boxes.map((box, index) => drawWaitNode(graph, index, box, revealRank)),
  );
  const summary = [
    graph.schedule
      ? `Under schedule ${graph.schedule}; this run escaped it.`
      : "Where the evidence ends.",
    graph.edges.some((edge) => edge.isDeadlocked) && "Red arrows are the deadlock.",
    graph.leftOut && `Not drawn: ${graph.leftOut}.`,
  ];
  const card = el("div.card.scrolls.causes-right", picture);
  return section("waits", "Who waits for whom", summary.filter(Boolean).join(" "), card);
}
