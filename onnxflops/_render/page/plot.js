// An axis has its ticks, as [fraction of the axis, label], and `at`, which gives a value's fraction.
function linearAxis(most, label) {
  return { ticks: [0, 0.25, 0.5, 0.75, 1].map((at) => [at, label(at * most)]), at: (value) => value / most };
}

function logAxis(values) {
  const logs = values.map(Math.log10);
  const low = Math.floor(Math.min(...logs));
  const span = Math.max(1, Math.ceil(Math.max(...logs)) - low);
  const ticks = Array.from({ length: span + 1 }, (_, step) => [step / span, rounded(10 ** (low + step))]);
  return { ticks, low: 10 ** low, high: 10 ** (low + span), at: (value) => (Math.log10(value) - low) / span };
}

// The colours repeat after eight series, so the dashes differ.
const seriesLook = (index) => ({ stroke: seriesColor(index), "stroke-dasharray": ["none", "7 3", "2 2", "9 3 2 3", "2 6"][Math.floor(index / 8)] });
const polyline = (points, look) => make("polyline", { points: points.join(" "), fill: "none", "stroke-width": 2, ...look });
const lineKey = (look) => make("svg", { width: 22, height: 10 }, polyline([[0, 5], [22, 5]], look));

// Draws at the target's own width, so that the labels keep their size on a phone.
// lines: { points: [[x, y]], look }. marks: { x, y, text, r, fill }, in the order that the arrow keys take.
function drawPlot(target, { label, caption, x, y, lines, marks, keys }) {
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
  for (const { points, look } of lines) svg.append(polyline(points.map((point) => pixel(...point)), look));
  const dots = marks.map(({ text, r = 4, fill = "transparent", ...place }, index) => {
    const [cx, cy] = pixel(place.x, place.y);
    const circle = make("circle", { cx, cy, r, fill, role: "img", "aria-label": text, "data-key": `${label} ${index}` });
    svg.append(circle);
    return { cx, cy, r, text, circle };
  });
  oneTabStop(svg, dots.map((dot) => dot.circle));
  target.replaceChildren(svg, readout(svg, dots), legend(keys));
}

// The text of the dots that the pointer or the keyboard is on.
function readout(svg, dots) {
  const lines = make("div", { class: "readout" });
  const show = (chosen) => {
    for (const circle of svg.querySelectorAll(".pointed")) circle.classList.remove("pointed");
    for (const dot of chosen) dot.circle.classList.add("pointed");
    lines.replaceChildren(...chosen.map((dot) => make("div", {}, dot.text)));
  };
  const point = (event) => {
    const frame = svg.getBoundingClientRect();
    show(dotsAt(dots, event.clientX - frame.left, event.clientY - frame.top));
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
