const PLOT = { left: 62, right: 548, top: 10, bottom: 226 };
const across = (fraction) => PLOT.left + fraction * (PLOT.right - PLOT.left);
const up = (fraction) => PLOT.bottom - fraction * (PLOT.bottom - PLOT.top);
const modelLegend = (models) => (models.length > 1 ? legend(models.map((m, i) => [m.name, seriesColor(i)])) : "");

// Ticks are [fraction of the axis, label].
function plot(label, xTitle, xTicks, yTicks) {
  const svg = make("svg", { viewBox: "0 0 570 264", role: "img", "aria-label": label });
  for (const [at, text] of yTicks) {
    svg.append(make("line", { class: "grid", x1: PLOT.left, x2: PLOT.right, y1: up(at), y2: up(at) }));
    svg.append(make("text", { x: PLOT.left - 6, y: up(at) + 4, "text-anchor": "end" }, text));
  }
  for (const [at, text] of xTicks) svg.append(make("text", { x: across(at), y: PLOT.bottom + 16, "text-anchor": "middle" }, text));
  svg.append(make("text", { x: across(0.5), y: PLOT.bottom + 33, "text-anchor": "middle" }, xTitle));
  return svg;
}

function line(points, color) {
  const path = points.map(([x, y]) => `${across(x).toFixed(1)},${up(y).toFixed(1)}`).join(" ");
  return make("polyline", { points: path, fill: "none", stroke: color, "stroke-width": 2 });
}

function drawFamilies(target, models) {
  const sum = (family) => total(models, (model) => model.families[family] ?? 0);
  const families = [...new Set(models.flatMap((model) => Object.keys(model.families)))].sort((a, b) => sum(b) - sum(a));
  const most = largest(models.flatMap((model) => Object.values(model.families)));
  for (const family of families) {
    const bars = models.map((model, index) => {
      const flops = model.families[family] ?? 0;
      const color = models.length > 1 ? seriesColor(index) : familyColor(family);
      const bar = make("i", { style: `width:calc((100% - 120px) * ${flops / most});background:${color}` });
      return make("div", { class: "track", title: model.name }, bar, rounded(flops), make("span", { class: "quiet" }, percent(flops, model.flops)));
    });
    target.append(make("div", { class: "family" }, family, make("div", {}, ...bars)));
  }
  target.append(modelLegend(models));
}

function drawCumulative(target, models) {
  const most = largest(models.map((model) => model.flops)) || 1;
  const quarters = [0, 0.25, 0.5, 0.75, 1];
  const ticks = (label) => quarters.map((at) => [at, label(at)]);
  const svg = plot("Cumulative FLOPs", "working nodes, in order", ticks((at) => `${at * 100}%`), ticks((at) => rounded(at * most)));
  models.forEach((model, index) => {
    const nodes = model.nodes.filter((node) => node.flops);
    let sum = 0;
    const points = nodes.map((node, at) => [(at + 1) / nodes.length, (sum += Number(node.flops)) / most]);
    svg.append(line([[0, 0], ...points], seriesColor(index)));
    const stride = Math.ceil(nodes.length / 300);
    points.forEach(([x, y], at) => {
      if (at % stride) return;
      const tip = make("title", {}, `${nodes[at].layer}: ${rounded(y * most)} FLOPs so far`);
      svg.append(make("circle", { cx: across(x), cy: up(y), r: 5, fill: "transparent" }, tip));
    });
  });
  target.append(svg, modelLegend(models));
}

function logAxis(values) {
  const logs = values.map(Math.log10);
  const low = Math.floor(Math.min(...logs));
  const span = Math.max(1, Math.ceil(Math.max(...logs)) - low);
  const ticks = Array.from({ length: span + 1 }, (_, step) => [step / span, rounded(10 ** (low + step))]);
  return { ticks, low: 10 ** low, high: 10 ** (low + span), at: (value) => (Math.log10(value) - low) / span };
}

function drawRoofline(target, profile) {
  const peak = profile.peak_flops_per_second;
  const bandwidth = profile.bytes_per_second;
  const layers = profile.layers.filter((layer) => layer.flops_per_second && layer.bytes_moved);
  const intensity = (layer) => layer.flops / layer.bytes_moved;
  const x = logAxis([peak / bandwidth, ...layers.map(intensity)]);
  const y = logAxis([peak, x.low * bandwidth, ...layers.map((layer) => layer.flops_per_second)]);
  const svg = plot("Roofline", "FLOPs per byte (across) against FLOP/s (up)", x.ticks, y.ticks);
  const roof = [[x.low, x.low * bandwidth], [peak / bandwidth, peak], [x.high, peak]];
  svg.append(line(roof.map(([a, b]) => [x.at(a), y.at(b)]), "var(--text)"));
  const whole = total(layers, (layer) => layer.median_seconds);
  const color = { compute: seriesColor(0), memory: seriesColor(1) };
  for (const layer of layers) {
    const place = { cx: across(x.at(intensity(layer))), cy: up(y.at(layer.flops_per_second)) };
    const look = { r: 2.5 + 12 * Math.sqrt(layer.median_seconds / whole), fill: color[layer.bound], opacity: 0.7 };
    svg.append(make("circle", { ...place, ...look }, make("title", {}, `${layer.name}: ${rounded(layer.flops_per_second)}FLOP/s`)));
  }
  target.append(svg, legend(Object.entries(color).map(([bound, fill]) => [`bound by ${bound}`, fill])));
}
