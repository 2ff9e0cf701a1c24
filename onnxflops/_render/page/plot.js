// An axis has its ticks, as [fraction of the axis, label], and `at`, which gives a value's fraction.
function linearAxis(most, label) {
  const power = 10 ** Math.floor(Math.log10(most / 5));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((size) => 6 * size >= most);
  const steps = Math.ceil(most / step - 1e-9);
  const ticks = Array.from({ length: steps + 1 }, (_, index) => [index / steps, label(Number((index * step).toPrecision(6)))]);
  return { ticks, high: steps * step, at: (value) => value / (steps * step) };
}

// The height of a line of [x, y] points at any x that it spans.
function heightAt(points, x) {
  const next = points.findIndex(([across]) => across >= x);
  if (next < 0 || (next === 0 && points[0][0] > x)) return undefined;
  const [[x0, y0], [x1, y1]] = [points[Math.max(next - 1, 0)], points[next]];
  return x1 === x0 ? y1 : y0 + ((y1 - y0) * (x - x0)) / (x1 - x0);
}

function logAxis(values) {
  const logs = values.map(Math.log10);
  const low = Math.floor(Math.min(...logs));
  const span = Math.max(1, Math.ceil(Math.max(...logs)) - low);
  const ticks = Array.from({ length: span + 1 }, (_, step) => [step / span, rounded(10 ** (low + step))]);
  return { ticks, low: 10 ** low, high: 10 ** (low + span), at: (value) => (Math.log10(value) - low) / span };
}

// Each later line has wider gaps, so that it does not hide an earlier one that runs the same way.
const DASHES = ["none", "9 5", "4 7", "2 9"];
const seriesLook = (index) => ({ stroke: seriesColor(index), "stroke-dasharray": DASHES[(index + Math.floor(index / 8)) % 4] });
const polyline = (points, look) => make("polyline", { points: points.join(" "), fill: "none", "stroke-width": 2, ...look });
const lineKey = (look) => make("svg", { width: 22, height: 10 }, polyline([[0, 5], [22, 5]], look));

// Draws at the target's own width, so that the labels keep their size on a phone.
// lines: { points: [[x, y]], look }. marks: { x, y, text, r, fill }, in the order that the arrow keys take.
// areas: { points, fill }. `probe` gives the texts for any x, in place of the marks' own under the pointer.
function drawPlot(target, { label, caption, x, y, lines, marks, keys, areas = [], probe }) {
  const [width, left, top, bottom] = [target.clientWidth, 58, 10, 226];
  const across = (fraction) => left + fraction * (width - 18 - left);
  const up = (fraction) => bottom - fraction * (bottom - top);
  const pixel = (a, b) => [across(x.at(a)), up(y.at(b))];
  const svg = make("svg", { class: "plot", width, height: 264, role: "group", "aria-label": label });
  for (const [at, text] of y.ticks) {
    svg.append(make("line", { class: "grid", x1: left, x2: across(1), y1: up(at), y2: up(at) }));
    svg.append(make("text", { x: left - 6, y: up(at) + 4, "text-anchor": "end" }, text));
  }
  for (const [at, text] of x.ticks) svg.append(make("text", { x: across(at), y: bottom + 16, "text-anchor": "middle" }, text));
  svg.append(make("text", { x: width / 2, y: bottom + 33, "text-anchor": "middle" }, caption));
  for (const { points, fill } of areas) svg.append(make("polygon", { points: points.map((point) => pixel(...point)).join(" "), ...fill }));
  for (const { points, look } of lines) svg.append(polyline(points.map((point) => pixel(...point)), look));
  const dots = marks.map(({ text, r = 4, fill = "transparent", ...place }, index) => {
    const [cx, cy] = pixel(place.x, place.y);
    const circle = make("circle", { cx, cy, r, fill, role: "img", "aria-label": text, "data-key": `${label} ${index}` });
    svg.append(circle);
    return { cx, cy, r, text, circle };
  });
  oneTabStop(svg, dots.map((dot) => dot.circle));
  const cursor = svg.appendChild(make("line", { class: "cursor", y1: top, y2: bottom, visibility: "hidden" }));
  const under = (a, b) => {
    if (!probe) return dotsAt(dots, a, b);
    const fraction = Math.min(Math.max((a - left) / (across(1) - left), 0), 1);
    for (const [name, value] of Object.entries({ x1: across(fraction), x2: across(fraction), visibility: "visible" })) cursor.setAttribute(name, value);
    return probe(fraction * x.high).map((text) => ({ text }));
  };
  target.replaceChildren(svg, readout(svg, dots, under), legend(keys));
}

// The text of the dots that the pointer or the keyboard is on.
function readout(svg, dots, under) {
  const lines = make("div", { class: "readout" });
  const show = (chosen) => {
    for (const circle of svg.querySelectorAll(".pointed")) circle.classList.remove("pointed");
    for (const dot of chosen) dot.circle?.classList.add("pointed");
    lines.replaceChildren(...chosen.map((dot) => make("div", {}, dot.text)));
  };
  const point = (event) => {
    const frame = svg.getBoundingClientRect();
    show(under(event.clientX - frame.left, event.clientY - frame.top));
  };
  svg.addEventListener("pointermove", point);
  svg.addEventListener("click", point);
  lines.append(make("span", { class: "quiet" }, dots.length ? "Point at the plot, or Tab to it and use the arrow keys." : ""));
  for (const dot of dots) dot.circle.addEventListener("focus", () => show([dot]));
  return lines;
}

// Dots overlap. The largest under the pointer comes first, and then the nearest, so that neither hides the other.
function dotsAt(dots, x, y) {
  const distance = (dot) => Math.hypot(dot.cx - x, dot.cy - y);
  const near = dots.filter((dot) => distance(dot) < dot.r + 20).sort((a, b) => distance(a) - distance(b));
  const under = near.filter((dot) => distance(dot) <= dot.r).sort((a, b) => b.r - a.r);
  return [...new Set([...under.slice(0, 1), ...near.slice(0, 1)])];
}
