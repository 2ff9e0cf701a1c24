const MOST_MARKS = 300; // on one line
const boundedName = (model) => model.label + (model.partial ? " (≥: a lower bound)" : "");

function drawFamilies() {
  const sum = (family) => total(MODELS, (model) => model.families[family] ?? 0);
  const families = [...new Set(MODELS.flatMap((model) => Object.keys(model.families)))].sort((a, b) => sum(b) - sum(a));
  const most = largest(MODELS.flatMap((model) => Object.values(model.families)));
  const several = MODELS.length > 1;
  const rows = families.map((family) => {
    const bars = MODELS.map((model, index) => {
      const flops = model.families[family] ?? 0;
      if (!flops) return "";
      const bar = make("i", { style: `width:calc((100% - 150px) * ${flops / most});background:${several ? seriesColor(index) : familyColor(family)}` });
      const place = several ? make("span", { class: "quiet place" }, `#${model.place}`) : "";
      const share = make("span", { class: "quiet" }, percent(flops, model.flops));
      return make("div", { class: "track", title: model.name }, place, bar, atLeast(model) + rounded(flops), share);
    });
    return make("div", { class: "family" }, family, make("div", {}, ...bars));
  });
  const keys = several ? MODELS.map((model, index) => [boundedName(model), swatch(seriesColor(index))]) : [];
  byId("families").replaceChildren(...rows, legend(keys));
}

function drawCumulative() {
  const curves = MODELS.map((model) => {
    const nodes = model.nodes.filter((node) => node.flops);
    let sum = 0;
    const points = nodes.map((node, at) => [(at + 1) / nodes.length, (sum += Number(node.flops))]);
    const costliest = new Set(nodes.toSorted((a, b) => Number(b.flops - a.flops)).slice(0, MOST_MARKS)).add(nodes.at(-1));
    const owner = MODELS.length > 1 ? `${model.label}, ` : "";
    const mark = ([x, y], at) => ({ x, y, text: `${owner}${nodes[at].layer}: ${atLeast(model)}${rounded(y)} FLOPs so far` });
    return { points: [[0, 0], ...points], marks: points.flatMap((point, at) => (costliest.has(nodes[at]) ? [mark(point, at)] : [])) };
  });
  drawPlot(byId("cumulative"), {
    label: "Cumulative FLOPs",
    caption: "working nodes, in order",
    x: linearAxis(1, (share) => `${Math.round(share * 100)}%`),
    y: linearAxis(largest(MODELS.map((model) => model.flops)) || 1, rounded),
    lines: curves.map(({ points }, index) => ({ points, look: seriesLook(index) })),
    marks: curves.flatMap((curve) => curve.marks),
    keys: MODELS.length > 1 || MODELS[0].partial ? MODELS.map((model, index) => [boundedName(model), lineKey(seriesLook(index))]) : [],
  });
}

function drawRoofline({ profile, section }) {
  if (!profile) return;
  const { peak_flops_per_second: peak, bytes_per_second: bandwidth, whole_seconds: whole } = profile;
  const layers = profile.layers.filter((layer) => layer.flops_per_second && layer.bytes_moved);
  layers.sort((a, b) => b.median_seconds - a.median_seconds);
  const intensity = (layer) => layer.flops / layer.bytes_moved;
  const x = logAxis([peak / bandwidth, ...layers.map(intensity)]);
  const color = { compute: seriesColor(0), memory: seriesColor(1) };
  const drawn = total(layers, (layer) => layer.median_seconds);
  const mark = (layer) => ({
    x: intensity(layer),
    y: layer.flops_per_second,
    r: 2.5 + 12 * Math.sqrt(layer.median_seconds / drawn),
    fill: color[layer.bound],
    text: `${layer.name}: ${milliseconds(layer.median_seconds)} ms, ${percent(layer.median_seconds, whole)} of the time, ${rounded(layer.flops_per_second, "FLOP/s")}, bound by ${layer.bound}`,
  });
  drawPlot(section.querySelector(".roofline"), {
    label: "Roofline",
    caption: "FLOPs per byte (across) against FLOP/s (up)",
    x,
    y: logAxis([peak, x.low * bandwidth, ...layers.map((layer) => layer.flops_per_second)]),
    lines: [{ points: [[x.low, x.low * bandwidth], [peak / bandwidth, peak], [x.high, peak]], look: { stroke: "var(--text)" } }],
    marks: layers.map(mark),
    keys: [...Object.entries(color).map(([bound, fill]) => [`bound by ${bound}`, swatch(fill)]), ["a larger dot takes longer", ""]],
  });
  const above = layers.filter((layer) => layer.flops_per_second > Math.min(peak, intensity(layer) * bandwidth)).length;
  const why = profile.peak_flops_given || profile.bandwidth_given
    ? "The roof is that of the device that you gave, and the times are this machine's."
    : "The roof has the bandwidth of main memory. A layer whose data are in the processor's caches, or that is fused with its neighbour, runs faster.";
  if (above) section.querySelector(".roofline").append(make("p", { class: "remark quiet" }, `${above} of ${layers.length} dots lie above the roof. ${why}`));
}
