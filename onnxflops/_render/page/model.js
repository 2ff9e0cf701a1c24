// The embedded data as the views read it. Nothing here changes after loading.
const countOf = (unit) => (value) => `${rounded(value)} ${unit}`;
const MEASURES = {
  flops: { title: "FLOPs", show: countOf("FLOPs"), needsShapes: true },
  macs: { title: "MACs", show: countOf("MACs"), needsShapes: true },
  params: { title: "Parameters", show: countOf("parameters") },
  weights: { title: "Bytes of weights", show: (value) => `${rounded(value, "B")} of weights` },
  moved: { title: "Bytes read and written", show: (value) => `${rounded(value, "B")} moved`, needsShapes: true },
  seconds: { title: "Time", show: (value) => `${milliseconds(value)} ms` },
};
const measuresOf = (model) => Object.keys(MEASURES).filter((measure) => measure !== "seconds" || model.profile);
const measured = (item, measure) => (MEASURES[measure].needsShapes ? atLeast(item) : "") + MEASURES[measure].show(item[measure]);

function readModel(model) {
  const flops = total(Object.values(model.families), Number);
  const counts = (index, macs, work) => ({ order: index + 1, macs: BigInt(macs), flops: BigInt(work), share: work / (flops || 1) });
  const levelsOf = new Map(model.layers.map(([name, levels]) => [name, levels]));
  const nodes = model.nodes.map(([name, layer, op, family, shape, macs, work, formula], index) => ({
    name, layer, op, family, shape, formula, ...counts(index, macs, work),
    levels: levelsOf.get(layer) ?? layer.split(model.separator),
    matters: work !== "0" || formula.startsWith("uncounted"),
    text: [name, layer, op, family, formula].join("\n").toLowerCase(),
  }));
  const partial = new Set(nodes.filter((node) => node.formula.startsWith("uncounted")).map((node) => node.layer));
  const heaviest = new Map();
  for (const node of nodes) if (node.flops >= (heaviest.get(node.layer)?.flops ?? 0)) heaviest.set(node.layer, node);
  const times = new Map(model.profile?.layers.map((layer) => [layer.name, layer.median_seconds]));
  const layers = model.layers.map(([name, levels, macs, work, params, weights, read, written, live, intensity], index) => ({
    name, levels, weights, read, written, live, intensity, ...counts(index, macs, work), params: BigInt(params),
    moved: read + written, seconds: times.get(name) ?? 0, partial: partial.has(name), family: heaviest.get(name)?.family,
    matters: work !== "0" || params !== "0" || partial.has(name), text: name.toLowerCase(),
  }));
  const tree = layerTree(layers);
  tree.partial = model.partial;
  return { ...model, flops, nodes, layers, tree };
}

// A branch has the sums of all layers below it, and `own` those of the layer that has the branch's very name.
function layerTree(layers) {
  const branch = (levels) => ({ levels, children: new Map(), macs: 0n, flops: 0n, params: 0n, weights: 0, moved: 0, seconds: 0 });
  const add = (item, layer) => {
    for (const measure in MEASURES) item[measure] += layer[measure];
    item.partial ||= layer.partial;
  };
  const root = branch([]);
  for (const layer of layers) {
    let item = root;
    add(item, layer);
    for (const level of layer.levels) {
      if (!item.children.has(level)) item.children.set(level, branch([...item.levels, level]));
      add((item = item.children.get(level)), layer);
    }
    add((item.own ??= { ...branch(item.levels), alone: true, family: layer.family }), layer);
  }
  return root;
}

// A place names a branch in the state: { levels, alone }.
const EVERYTHING = { levels: [], alone: false };
const placeOf = ({ levels, alone = false }) => ({ levels, alone });
const liesIn = (row, { levels, alone }) => levels.every((level, at) => row.levels[at] === level) && (!alone || row.levels.length === levels.length);

function branchAt(model, { levels, alone }) {
  const item = levels.reduce((outer, level) => outer?.children.get(level), model.tree);
  return alone ? item?.own : item;
}

function nameOf(model, { levels, alone }) {
  return levels.length ? levels.join(model.separator) + (alone ? " (itself)" : "") : model.name;
}

function shareOf(model, item, measure) {
  const share = percent(item[measure], measure === "seconds" ? model.profile.whole_seconds : model.tree[measure]);
  return share || "0%";
}
