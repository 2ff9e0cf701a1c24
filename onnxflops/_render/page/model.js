// The embedded data as the views read it. Nothing here changes after loading.
const countOf = (unit) => (value) => `${rounded(value)} ${unit}`;
const MEASURES = {
  flops: { title: "FLOPs", show: countOf("FLOPs"), needsShapes: true },
  macs: { title: "MACs", show: countOf("MACs"), needsShapes: true },
  params: { title: "Parameters", show: (value) => `${parameters(value)} parameters` },
  weights: { title: "Bytes of weights", show: (value) => `${rounded(value, "B")} of weights` },
  moved: { title: "Bytes read and written", show: (value) => `${rounded(value, "B")} moved`, needsShapes: true },
  seconds: { title: "Time", show: (value) => `${milliseconds(value)} ms` },
};
const measuresOf = (model) => Object.keys(MEASURES).filter((measure) => measure !== "seconds" || model.profile);
const measured = (item, measure) => (MEASURES[measure].needsShapes ? atLeast(item) : "") + MEASURES[measure].show(item[measure]);

function readModel(model) {
  const counts = (index, macs, work) => ({ order: index + 1, macs: BigInt(macs), flops: BigInt(work) });
  const nodes = model.nodes.map(([name, layer, op, family, shape, macs, work, formula, pass], index) => ({
    name, layer, op, family, shape, formula, pass, ...counts(index, macs, work), partial: formula.startsWith("uncounted"),
  }));
  const nodesOf = grouped(nodes, (node) => node.layer);
  const times = new Map(model.profile?.layers.map((layer) => [layer.name, layer.median_seconds]));
  const layers = model.layers.map(([name, levels, folded, macs, work, params, weights, read, written, live, intensity], index) => ({
    name, levels, folded, weights, read, written, live, intensity, ...counts(index, macs, work), params: BigInt(params),
    moved: read + written, seconds: times.get(name) ?? 0, nodes: nodesOf.get(name) ?? [],
  }));
  const forms = [];
  const form = (fold) => (forms[Number(fold)] ??= rowsAndTree(model, layers, fold));
  return { ...model, flops: total(Object.values(model.families), Number), nodes, form };
}

// With `fold`, like blocks are one, and so are a node's copies in them.
function rowsAndTree(model, all, fold) {
  const sum = (items, keys) => Object.fromEntries(keys.map((key) => [key, items.map((item) => item[key]).reduce((a, b) => a + b)]));
  const searchable = (texts) => [...new Set(texts)].join("\n").toLowerCase().replace(/(?<=\d),(?=\d{3})/g, "");
  const layers = [...grouped(all, (layer) => (fold ? JSON.stringify(layer.folded) : layer)).values()].map((like) => {
    const levels = fold ? like[0].folded : like[0].levels;
    const name = like.length > 1 ? levels.join(model.separator) : like[0].name;
    const row = { ...like[0], name, levels, like, ...sum(like, [...Object.keys(MEASURES), "read", "written"]) };
    row.nodes = like.flatMap((layer) => layer.nodes);
    row.partial = row.nodes.some((node) => node.partial);
    return { ...row, live: largest(like.map((layer) => layer.live)), matters: row.flops || row.params || row.partial, text: searchable([name, ...like.map((layer) => layer.name)]) };
  });
  const tree = layerTree(layers);
  tree.partial = model.partial;
  for (const layer of layers) layer.title = layer.name + (branchAt({ tree }, layer).children.size ? " (itself)" : "");
  const nodes = layers.flatMap((layer) =>
    (fold ? copiesAmong(layer.like) : layer.nodes.map((node) => [node])).map((copies) => {
      const row = { ...copies[0], layer: layer.title, levels: layer.levels, ...sum(copies, ["macs", "flops"]) };
      const texts = copies.flatMap((node) => [node.name, node.layer, node.op, node.family, node.shape, node.formula]);
      const name = row.name + (copies.length > 1 ? ` and ${exact(copies.length - 1)} more` : "");
      return { ...row, name, matters: row.flops || row.partial, text: searchable([layer.name, ...texts]) };
    }),
  );
  return { layers, nodes, tree };
}

// Copies are the nodes that have the same place among their layer's nodes of one op, in one pass.
function copiesAmong(layers) {
  const places = new Map();
  const kind = (node) => [node.op, node.pass === "decode" ? "forward" : node.pass, node.flops > 0, node.partial];
  for (const layer of layers) {
    for (const alike of grouped(layer.nodes, (node) => `${kind(node)} ${node.pass}`).values()) alike.forEach((node, at) => places.set(node, at));
  }
  return [...grouped(places.keys(), (node) => `${kind(node)} ${places.get(node)}`).values()];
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
    add((item.own ??= { ...branch(item.levels), alone: true, layers: [] }), layer);
    item.own.layers.push(layer);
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

const wholeOf = (model, measure) => (measure === "seconds" ? model.profile.whole_seconds : model.tree[measure]);
const shareOf = (model, item, measure) => percent(item[measure], wholeOf(model, measure)) || "0%";
const measureName = (measure) => MEASURES[measure].title.replace(/^[A-Z](?=[a-z])/, (first) => first.toLowerCase());
