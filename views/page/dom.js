// Makes elements. Strings only ever become text nodes, and the page's policy forbids parsing any.

// el("td.odd", {title: "why", onclick}, "text", child, [more], null)
function el(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, parts);
}

function svg(selector, ...parts) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, parts);
}

function fill(node, classes, parts) {
  node.classList.add(...classes);
  for (const part of parts.flat(Infinity)) {
    if (part instanceof Node || typeof part === "string") node.append(part);
    else if (part) setProperties(node, part);
  }
  return node;
}

// `is` maps classes to whether the node has them.
function setProperties(node, { is = {}, style = {}, ...attributes }) {
  for (const [name, has] of Object.entries(is)) node.classList.toggle(name, Boolean(has));
  Object.assign(node.style, style);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else node.setAttribute(name, value);
  }
}

const px = (length) => `${length}px`;
const clamp = (value, low, high) => Math.max(low, Math.min(value, high));
const numeral = (number) => number.toLocaleString("en-US");
const countOf = (count, noun) => `${numeral(count)} ${noun}${count === 1 ? "" : "s"}`;
const fileAndLine = ({ file, line }) => (line ? `${file}:${line}` : file);
const culpritTag = (isCulprit) => (isCulprit ? el("span.tag.bad", "culprit") : null);
const button = (label, onclick, more) => el("button", { type: "button", onclick }, more, label);

function section(id, title, summary, ...content) {
  const heading = el("div.heading", el("h2", title), el("p", summary));
  return el("section", { id, "data-title": title }, heading, content);
}

// The checker's sentences quote code in backticks.
function prose(text) {
  return text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? el("code", part) : part));
}

function sourceLine([before, marked, after]) {
  return before || marked ? el("code", before, el("mark", marked), after) : null;
}

// The first `most` items, and a button that stands for the rest.
function someOf(items, most, noun, draw, wrap = (node) => node) {
  if (items.length <= most + 1) return items.map(draw);
  const rest = items.slice(most);
  const more = wrap(
    button(`Show ${countOf(rest.length, `more ${noun}`)}`, () => {
      const nodes = someOf(rest, 200, noun, draw, wrap);
      more.replaceWith(...nodes);
      focusOn(nodes[0]);
    }),
  );
  return [...items.slice(0, most).map(draw), more];
}

const wholeRow = (node) => el("tr.more", el("td", { colspan: 99 }, node));

// Keeps the keyboard's place when the button that had it is gone.
function focusOn(node) {
  node.tabIndex = -1;
  node.focus({ preventScroll: true });
}
