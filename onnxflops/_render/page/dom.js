// Names from a model reach the page only as text nodes and attribute values, never as markup.
const byId = (id) => document.getElementById(id);
const SVG_TAGS = new Set(["svg", "line", "polyline", "circle", "text", "title"]);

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
const percent = (part, whole) => (part ? `${((100 * Number(part)) / Number(whole)).toFixed(1)}%` : "");
const total = (items, of) => items.reduce((sum, item) => sum + Number(of(item)), 0);
const largest = (numbers) => numbers.reduce((most, number) => Math.max(most, number), 0);

function rounded(number) {
  const step = Math.min(6, Math.max(0, Math.floor(Math.log10(Number(number) || 1) / 3)));
  return `${Number((Number(number) / 1000 ** step).toPrecision(4))} ${" KMGTPE"[step]}`.trim();
}

function legend(entries) {
  const keys = entries.map(([name, color]) => make("span", {}, make("i", { style: `background:${color}` }), name));
  return make("div", { class: "legend" }, ...keys);
}
