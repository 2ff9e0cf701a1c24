function readModel(model) {
  const flops = total(Object.values(model.families), Number);
  const counts = (index, macs, work) => ({ order: index + 1, macs: BigInt(macs), flops: BigInt(work), share: work / (flops || 1) });
  const nodes = model.nodes.map(([name, layer, op, family, shape, macs, work, formula], index) => ({
    name, layer, op, family, shape, formula, ...counts(index, macs, work),
    matters: work !== "0" || formula.startsWith("uncounted"),
    text: [name, layer, op, family, formula].join("\n").toLowerCase(),
  }));
  const heaviest = new Map();
  for (const node of nodes) if (node.flops >= (heaviest.get(node.layer)?.flops ?? 0)) heaviest.set(node.layer, node);
  const layers = model.layers.map(([name, levels, macs, work, params, weights, read, written, live, intensity], index) => ({
    name, levels, weights, read, written, live, intensity, ...counts(index, macs, work), params: BigInt(params),
    family: heaviest.get(name)?.family, matters: work !== "0" || params !== "0", text: name.toLowerCase(),
  }));
  return { ...model, flops, nodes, layers };
}

function start(models) {
  const table = new RowTable();
  const sections = [...document.querySelectorAll("[data-model]")];
  const chosen = () => models[byId("model").selectedIndex];
  const map = () => drawTreemap(byId("treemap"), byId("trail"), chosen(), byId("measure").value, (layer) => table.search(layer));
  const choose = () => {
    sections.forEach((section, index) => (section.hidden = models[index] !== chosen()));
    table.show(chosen());
    map();
  };
  drawFamilies(byId("families"), models);
  drawCumulative(byId("cumulative"), models);
  models.forEach((model, index) => model.profile && drawRoofline(sections[index].querySelector(".roofline"), model.profile));
  byId("model").addEventListener("input", choose);
  byId("measure").addEventListener("input", map);
  choose();
  new ResizeObserver(map).observe(byId("treemap"));
}

byId("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
});

const MODELS = JSON.parse(byId("data").textContent).map(readModel);
if (MODELS.length) start(MODELS);
