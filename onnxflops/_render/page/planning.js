// The plots for planning: a decoder against its context and its batch, and the memory of a training step.
const LIMIT_LOOK = { stroke: "var(--text)", "stroke-dasharray": "2 4" };
const ownerOf = (model) => (MODELS.length > 1 ? `${model.label}, ` : "");
const wholeTicks = (count) => (Number.isInteger(count) ? rounded(count).replace(" ", "") : "");
const modelsWith = (key) => MODELS.map((model, index) => ({ model, look: seriesLook(index) })).filter(({ model }) => model[key].length);

// curves: { model, look, points, text(x, y) }. Each can be read at any whole x. `limits` maps names to heights.
function drawCurves(id, label, caption, curves, { limits = new Map(), areas = [], keys = [] }) {
  const heights = [...curves, ...areas].flatMap(({ points }) => points.map(([, y]) => y));
  const x = linearAxis(largest(curves.map(({ points }) => points.at(-1)[0])), wholeTicks);
  const reading = ({ model, points, text }, wanted) => {
    const at = Math.min(Math.max(Math.round(wanted), points[0][0]), points.at(-1)[0]);
    return ownerOf(model) + text(at, heightAt(points, at));
  };
  drawPlot(byId(id), {
    label, caption, x, areas,
    y: linearAxis(largest([...heights, ...limits.values()]) || 1, rounded),
    lines: [...curves, ...[...limits.values()].map((y) => ({ points: [[0, y], [x.high, y]], look: LIMIT_LOOK }))],
    marks: curves.flatMap((curve) => curve.points.map(([across, y]) => ({ x: across, y, r: 3, fill: curve.look.stroke, text: reading(curve, across) }))),
    probe: (across) => curves.map((curve) => reading(curve, across)),
    keys: [
      ...(MODELS.length > 1 ? curves.map(({ model, look }) => [boundedName(model), lineKey(look)]) : []),
      ...[...limits].map(([name, y]) => [`${name}: ${rounded(y, "B")}`, lineKey(LIMIT_LOOK)]),
      ...keys,
    ],
  });
}

function drawContexts() {
  const decoders = modelsWith("contexts");
  if (!decoders.length) return;
  const curves = (figure, unit) => decoders.map(({ model, look }) => ({
    model, look,
    points: model.contexts.map((context) => [context.tokens, context[figure]]),
    text: (tokens, y) => `${exact(tokens)} tokens: ${atLeast(model)}${rounded(y, unit)}`,
  }));
  const limits = new Map(decoders.map(({ model }) => model.capacity).filter(Boolean));
  drawCurves("context-memory", "Memory against context", "tokens in the context", curves("bytes", "B"), { limits });
  drawCurves("context-cost", "FLOPs of a step against context", "tokens in the context", curves("flops", "FLOPs"), {});
}

function drawSpeeds() {
  const served = modelsWith("speeds");
  const roughly = (rate) => exact(Number(rate.toPrecision(2)));
  const plot = (id, label, share) => {
    const line = (model, figure) => model.speeds.map((speed) => [speed.batch, speed[figure] * share(speed.batch)]);
    const curves = served.map(({ model, look }) => {
      const range = (batch) => ["low", "high"].map((figure) => roughly(heightAt(line(model, figure), batch))).join(" to ");
      return { model, look, points: line(model, "expected"), text: (batch, y) => `batch ${exact(batch)}: about ${roughly(y)} (${range(batch)})` };
    });
    const areas = served.map(({ model, look }) => ({
      points: [...line(model, "low"), ...line(model, "high").reverse()], fill: { fill: look.stroke, "fill-opacity": 0.15 },
    }));
    drawCurves(id, label, "requests at once", curves, { areas, keys: [["The band is the estimate's range.", ""]] });
  };
  if (!served.length) return;
  plot("speed-all", "Speed in all against batch", () => 1);
  plot("speed-one", "Speed of one request against batch", (batch) => 1 / batch);
}

function drawStep({ step, capacity, section }) {
  if (!step?.moments.length) return;
  const { parts, moments } = step;
  const last = Math.max(moments.length - 1, 1);
  const upTo = (count) => moments.map(({ sizes }, at) => [at, total(sizes.slice(0, count), Number)]);
  const held = upTo(parts.length);
  const used = parts.map((name, index) => ({ name, index })).filter(({ index }) => moments.some(({ sizes }) => sizes[index]));
  const text = (at) => {
    const { phase, layer, sizes } = moments[at];
    const shares = used.map(({ name, index }) => `${name} ${rounded(sizes[index], "B")}`);
    return `${[phase, layer].filter(Boolean).join(", ")}: ${rounded(held[at][1], "B")} (${shares.join(", ")})`;
  };
  const middle = (phase) => (moments.findIndex((one) => one.phase === phase) + moments.findLastIndex((one) => one.phase === phase)) / 2;
  const peak = largest(held.map(([, y]) => y));
  const limits = capacity && capacity[1] < 3 * peak ? [capacity] : []; // a far one would flatten the plot
  drawPlot(section.querySelector(".step-memory"), {
    label: "Memory over the step",
    caption: "allocations, in order",
    x: { ticks: [...new Set(moments.map(({ phase }) => phase))].map((phase) => [Math.min(middle(phase) / last, 0.96), phase]), high: last, at: (at) => at / last },
    y: linearAxis(largest([peak, ...limits.map(([, y]) => y)]) || 1, (size) => rounded(size, "B")),
    areas: used.map(({ index }) => ({ points: [...upTo(index), ...upTo(index + 1).reverse()], fill: { fill: seriesColor(index) } })),
    lines: limits.map(([, y]) => ({ points: [[0, y], [last, y]], look: LIMIT_LOOK })),
    marks: held.map(([x, y]) => ({ x, y, text: text(x), fill: y === peak ? "var(--text)" : "transparent" })),
    probe: (at) => [text(Math.min(Math.round(at), moments.length - 1))],
    keys: [...used.map(({ name, index }) => [name, swatch(seriesColor(index))]), ...limits.map(([name, y]) => [`${name}: ${rounded(y, "B")}`, lineKey(LIMIT_LOOK)])],
  });
}
