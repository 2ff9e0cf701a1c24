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

function dominantFamily(item, measure) {
  while (!item.alone) item = contents(item, measure).reduce((a, b) => (b[measure] > a[measure] ? b : a));
  return FAMILY_COLORS.includes(item.family) ? item.family : "other";
}

function drawTreemap(model, { measure, zoom, selection }) {
  const map = make("div", { class: "boxes", role: "group", "aria-label": "Layers, sized by cost" });
  const pointed = make("div", { class: "readout" }, make("span", { class: "quiet" }, "Choose a box to list its rows. The arrow keys move among the boxes."));
  const selected = branchAt(model, selection);
  const families = new Set();

  function place(group, ...area) {
    for (const [item, x, y, width, height] of tile(contents(group, measure), (part) => Number(part[measure]), ...area)) {
      const isGroup = contents(item, measure).some((part) => !part.alone);
      const opens = isGroup && width > 50 && height > 45;
      const family = opens ? null : dominantFamily(item, measure);
      const name = item.alone ? "(itself)" : item.levels.slice(group.levels.length).join(model.separator);
      const figure = `${measured(item, measure)} · ${shareOf(model, item, measure)}`;
      const description = `${nameOf(model, item)}: ${figure}`;
      const describe = () => pointed.replaceChildren(description);
      const box = {
        type: "button",
        class: opens ? "box group" : "box",
        style: `left:${x}px;top:${y}px;width:${width}px;height:${height}px;${family ? `background:${familyColor(family)};` : ""}${width < 30 ? "padding:0" : ""}`,
        "aria-label": description,
        "aria-pressed": item === selected,
        "data-key": `box ${JSON.stringify(placeOf(item))}`,
        "data-heir": FIRST_BOX,
        pointerenter: describe,
        focus: describe,
        click: () => update({ selection: item === selected ? zoom : placeOf(item), zoom: isGroup ? placeOf(item) : zoom, search: "" }),
      };
      const label = opens ? `${name}  ${figure}` : height > 32 ? `${name}\n${figure}` : name;
      map.append(make("button", box, make("span", {}, width > 30 && height > 16 ? label : "")));
      if (opens) place(item, x + 2, y + TITLE_HEIGHT, width - 4, height - TITLE_HEIGHT - 2);
      else families.add(family);
    }
  }

  byId("treemap").replaceChildren(map, pointed);
  place(branchAt(model, zoom), 0, 0, map.clientWidth, map.clientHeight);
  oneTabStop(map, [...map.children]);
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
  const share = `${shareOf(model, item, measure)} by ${MEASURES[measure].title.replace(/^[A-Z](?=[a-z])/, (first) => first.toLowerCase())}`;
  byId("selection").replaceChildren(make("span", { class: "strong" }, nameOf(model, selection)), `: ${[...figures, share].join(" · ")}`);
  byId("everything").hidden = !selection.levels.length;
}
