const TITLE_HEIGHT = 17;
const FIRST_BOX = "#treemap [tabindex='0']";

// A group's children, and a box for the group's own layer. A chain of only children is one box.
function contents(group, measure) {
  const parts = (item) => [...item.children.values(), item.own].filter((part) => part?.[measure]);
  return parts(group).map((item) => {
    for (let inner = parts(item); inner.length === 1 && !inner[0].alone; inner = parts(item)) item = inner[0];
    return item;
  });
}

// Halves the list by weight and cuts the longer side, which keeps the boxes in the network's order.
function* tile(items, size, x, y, width, height) {
  if (items.length === 1) yield [items[0], x, y, width, height];
  if (items.length < 2) return;
  const whole = total(items, size);
  let count = 1;
  let first = size(items[0]);
  while (count < items.length - 1 && first + size(items[count]) / 2 < whole / 2) first += size(items[count++]);
  const [dx, dy] = width > height ? [(width * first) / whole, 0] : [0, (height * first) / whole];
  yield* tile(items.slice(0, count), size, x, y, dx || width, dy || height);
  yield* tile(items.slice(count), size, x + dx, y + dy, width - dx, height - dy);
}

// Each op family's share of a box, from the largest down. A layer's bytes, parameters and time go as its FLOPs do.
function familyShares(box, measure) {
  const work = measure === "macs" ? "macs" : "flops";
  const shares = new Map();
  const add = (family, amount) => shares.set(family, (shares.get(family) ?? 0) + amount / Number(box[measure]));
  const visit = (item) => {
    for (const inner of item.alone ? [] : contents(item, measure)) visit(inner);
    for (const layer of item.layers ?? []) {
      if (!layer[work]) add("other", Number(layer[measure]));
      for (const node of layer.nodes.filter((one) => layer[work] && one[work])) {
        add(FAMILY_COLORS.includes(node.family) ? node.family : "other", (Number(layer[measure]) * Number(node[work])) / Number(layer[work]));
      }
    }
  };
  visit(box);
  return [...shares].filter(([, share]) => share >= 0.005).sort((a, b) => b[1] - a[1]);
}

function stripes(shares) {
  let end = 0;
  return `linear-gradient(to right,${shares.map(([family, share]) => `${familyColor(family)} ${100 * end}% ${100 * (end += share)}%`)})`;
}

const RULER = Object.assign(document.createElement("canvas").getContext("2d"), { font: "11px system-ui, sans-serif" });
const fitsIn = (text, width) => text.split("\n").every((line) => RULER.measureText(line).width <= width - 11);

// The areas are true, so a group takes no room: it is an outline, with a tab that lies over its boxes.
function drawTreemap(model, { measure, zoom, selection }) {
  const map = make("div", { class: "boxes", role: "group", "aria-label": "Layers, sized by cost" });
  const pointed = make("div", { class: "readout" }, make("span", { class: "quiet" }, "Choose a box to list its rows, or a tab to zoom in. The arrow keys move among them."));
  const selected = branchAt(model, selection);
  const families = new Set();

  // Above `free`, the tabs of outer groups may lie.
  function place(group, free, ...area) {
    for (const [item, x, y, width, height] of tile(contents(group, measure), (part) => Number(part[measure]), ...area)) {
      const isGroup = contents(item, measure).some((part) => !part.alone);
      const top = x < free.right ? Math.max(y, free.top) : y;
      const room = y + height - top;
      const name = item.alone ? "(itself)" : item.levels.slice(group.levels.length).join(model.separator);
      const opens = isGroup && room > 60 && width > 80 && fitsIn(name, width);
      const figure = `${measured(item, measure)} · ${shareOf(model, item, measure)}`;
      const description = `${nameOf(model, item)}: ${figure}`;
      const describe = () => pointed.replaceChildren(description);
      const labels = opens ? [`${name}  ${figure}`, name] : room > 32 ? [`${name}\n${figure}`, `${name}\n${shareOf(model, item, measure)}`, name] : room > 16 ? [name] : [];
      const label = labels.find((text) => fitsIn(text, width)) ?? "";
      const frame = `left:${x}px;top:${y}px;width:${width}px;height:${height}px`;
      const shares = opens ? [] : familyShares(item, measure);
      const box = {
        type: "button",
        class: opens ? "box group" : "box",
        style: opens ? `left:${x}px;top:${top}px` : `${frame};background-image:${stripes(shares)}`,
        "aria-label": description,
        "aria-pressed": item === selected,
        "data-key": `box ${JSON.stringify(placeOf(item))}`,
        "data-heir": FIRST_BOX,
        pointerenter: describe,
        focus: describe,
        click: () => update({ selection: item === selected ? zoom : placeOf(item), zoom: isGroup ? placeOf(item) : zoom, search: "" }),
      };
      map.append(make("button", box, make("span", {}, label)));
      for (const [family] of shares) families.add(family);
      if (!opens) continue;
      map.append(make("div", { class: "outline", style: frame }));
      const right = Math.max(x + RULER.measureText(label).width + 11, top > y ? free.right : 0);
      place(item, { top: top + TITLE_HEIGHT, right }, x, y, width, height);
    }
  }

  byId("treemap").replaceChildren(map, pointed);
  place(branchAt(model, zoom), { top: 0, right: 0 }, 0, 0, map.clientWidth, map.clientHeight);
  oneTabStop(map, [...map.querySelectorAll("button")]);
  if (!map.children.length) map.append(make("p", { class: "quiet" }, `${nameOf(model, zoom)} has ${measured(branchAt(model, zoom), measure)}.`));
  map.after(legend([...families].map((family) => [family, swatch(familyColor(family))])));
}

function drawTrail(model, { zoom }) {
  const steps = [model.name, ...zoom.levels].flatMap((name, depth) => {
    const place = placeOf({ levels: zoom.levels.slice(0, depth) });
    const click = () => update({ zoom: place, selection: place });
    return ["›", make("button", { type: "button", "data-key": `trail ${depth}`, click }, name)];
  });
  byId("trail").replaceChildren(...steps);
}

function drawSelection(model, { selection, measure }) {
  const item = branchAt(model, selection);
  const figures = [`${atLeast(item)}${exact(item.macs)} MACs`, `${atLeast(item)}${exact(item.flops)} FLOPs`, `${exact(item.params)} parameters`];
  if (!["macs", "flops", "params"].includes(measure)) figures.push(measured(item, measure));
  const share = `${shareOf(model, item, measure)} by ${measureName(measure)}`;
  byId("selection").replaceChildren(make("span", { class: "strong" }, nameOf(model, selection)), `: ${[...figures, share].join(" · ")}`);
  byId("everything").hidden = !selection.levels.length;
}
