// Names from a model reach the page only as text nodes and attribute values, never as markup.
const byId = (id) => document.getElementById(id);
const SVG_TAGS = new Set(["svg", "line", "polyline", "polygon", "circle", "text"]);

function make(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

const seriesColor = (index) => `var(--series-${index % 8})`;
const FAMILY_COLORS = ["convolution", "matmul", "attention", "recurrent", "normalization", "activation", "elementwise"];
const familyColor = (family) => seriesColor(FAMILY_COLORS.includes(family) ? FAMILY_COLORS.indexOf(family) : 7);
const total = (items, of) => items.reduce((sum, item) => sum + Number(of(item)), 0);
const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);
const exact = (number) => number.toLocaleString("en-US");
const milliseconds = (seconds) => (seconds * 1e3).toFixed(3);
const atLeast = (item) => (item.partial ? "≥ " : "");

function percent(part, whole) {
  const share = (100 * Number(part)) / Number(whole);
  return !part ? "" : share < 0.05 ? "<0.1%" : `${share.toFixed(1)}%`;
}

function rounded(number, unit = "") {
  const step = Math.min(6, Math.max(0, Math.floor(Math.log10(Number(number) || 1) / 3)));
  return `${Number((Number(number) / 1000 ** step).toPrecision(4))} ${" KMGTPE"[step].trim()}${unit}`.trim();
}

const parameters = (count) => rounded(count).replace("G", "B");
const naturally = new Intl.Collator("en", { numeric: true }).compare;
const order = (a, b) => (typeof a === "string" ? naturally(a, b) : (a > b) - (a < b));

function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

// Entries are [name, the element that shows its look].
const legend = (entries) => make("div", { class: "legend" }, ...entries.map(([name, key]) => make("span", {}, key, name)));
const swatch = (color) => make("i", { style: `background:${color}` });

// Many boxes or points are one stop for Tab, and the arrow keys move among them.
function oneTabStop(container, items) {
  let stop = items[0];
  for (const item of items) item.setAttribute("tabindex", item === stop ? 0 : -1);
  container.addEventListener("focusin", ({ target }) => {
    if (!items.includes(target)) return;
    stop.setAttribute("tabindex", -1);
    (stop = target).setAttribute("tabindex", 0);
  });
  container.addEventListener("keydown", (event) => {
    const at = items.indexOf(stop);
    const to = { ArrowRight: at + 1, ArrowDown: at + 1, ArrowLeft: at - 1, ArrowUp: at - 1, Home: 0, End: items.length - 1 }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return; // those are Back and Forward
    event.preventDefault();
    items[to]?.focus();
  });
}

// Drawing replaces elements. The focus goes to the new one with the same data-key, or else to the one that data-heir selects.
function keepingFocus(draw) {
  const focused = document.activeElement;
  draw();
  if (focused.isConnected && !focused.hidden) return;
  const { key, heir } = focused.dataset;
  const twin = key && document.querySelector(`[data-key="${CSS.escape(key)}"]`);
  (twin || (heir && document.querySelector(heir)))?.focus({ preventScroll: true });
}
