const TITLE_HEIGHT = 17;

function layerTree(model, measure) {
  const branch = (name, path) => ({ name, path, value: 0, children: new Map() });
  const root = branch(model.name, "");
  for (const layer of model.layers) {
    const value = Number(layer[measure]);
    if (!value) continue;
    let node = root;
    root.value += value;
    for (const part of layer.levels) {
      if (!node.children.has(part)) node.children.set(part, branch(part, node === root ? part : node.path + model.separator + part));
      node = node.children.get(part);
      node.value += value;
    }
    node.layer = layer;
  }
  return root;
}

// A group's children, and a box for the cost of the group's own nodes. A chain of only children is one box.
function contents(group) {
  const items = [...group.children.values()].map((item) => {
    while (item.children.size === 1 && !item.layer) {
      const [only] = item.children.values();
      item = { ...only, name: item.name + only.path.slice(item.path.length) };
    }
    return item;
  });
  const own = group.value - total(items, (item) => item.value);
  if (group.layer && own > 0) items.push({ ...group, name: "(itself)", value: own, children: new Map() });
  return items;
}

// Halves the list by weight and cuts the longer side, which keeps the boxes in the network's order.
function* tile(items, x, y, width, height) {
  if (items.length === 1) yield [items[0], x, y, width, height];
  if (items.length < 2) return;
  const whole = total(items, (item) => item.value);
  let count = 1;
  let first = items[0].value;
  while (count < items.length - 1 && first + items[count].value / 2 < whole / 2) first += items[count++].value;
  const [dx, dy] = width > height ? [(width * first) / whole, 0] : [0, (height * first) / whole];
  yield* tile(items.slice(0, count), x, y, dx || width, dy || height);
  yield* tile(items.slice(count), x + dx, y + dy, width - dx, height - dy);
}

function drawTreemap(target, trail, model, measure, pick) {
  const root = layerTree(model, measure);
  const families = new Set();

  function place(groups, ...area) {
    for (const [item, x, y, width, height] of tile(contents(groups.at(-1)), ...area)) {
      const isGroup = item.children.size > 0;
      const opens = isGroup && width > 50 && height > 45;
      const family = dominantFamily(item);
      const figure = `${rounded(item.value)} · ${percent(item.value, root.value)}`;
      const fill = opens ? "" : `background:${familyColor(family)}`;
      if (!opens) families.add(FAMILY_COLORS.includes(family) ? family : "other");
      const box = {
        class: opens ? "box group" : "box",
        style: `left:${x}px;top:${y}px;width:${width}px;height:${height}px;${fill};${width < 30 ? "padding:0" : ""}`,
        title: `${item.path}\n${figure}`,
        click: () => (isGroup ? show([...groups, item]) : pick(item.path)),
      };
      const label = opens ? `${item.name}  ${figure}` : height > 32 ? `${item.name}\n${figure}` : item.name;
      target.append(make("div", box, width > 30 && height > 16 ? label : ""));
      if (opens) place([...groups, item], x + 2, y + TITLE_HEIGHT, width - 4, height - TITLE_HEIGHT - 2);
    }
  }

  function show(groups) {
    target.replaceChildren();
    families.clear();
    const steps = groups.map((group, index) => make("button", { type: "button", click: () => show(groups.slice(0, index + 1)) }, group.name));
    trail.replaceChildren(...steps.flatMap((step) => ["›", step]));
    place(groups, 0, 0, target.clientWidth, target.clientHeight - 22);
    const key = legend([...families].map((family) => [family, familyColor(family)]));
    key.style.cssText = "position:absolute;bottom:-2px";
    target.append(key);
  }

  show([root]);
}

function dominantFamily(item) {
  while (item.children.size) item = [...item.children.values()].reduce((a, b) => (b.value > a.value ? b : a));
  return item.layer.family;
}
