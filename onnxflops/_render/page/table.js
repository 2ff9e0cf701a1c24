const PAGE = 200;
const text = (title, key, kind = "name") => ({ title, key, kind, show: (row) => row[key] });
const figure = (title, key, show = exact) => ({ title, key, kind: "number", show: (row) => (row[key] ? show(row[key]) : "") });
const work = (title, key) => ({ ...figure(title, key), show: (row) => (row[key] || row.partial ? atLeast(row) + exact(row[key]) : "") });
const SHARE = figure("Share", "share", (share) => percent(share, 1));
const breakable = (shape) => make("span", {}, ...shape.split(/(?<=×)/).flatMap((size) => [size, make("wbr")]));
const SHAPE = { ...text("Output", "shape", "short"), show: (row) => breakable(row.shape) };
const OF_NODES = ["flops", "macs"]; // the other measures are a layer's
const ORDER = { ...figure("#", "order"), kind: "number order" };
const IN_ORDER = { key: "order", sign: 1 };
const COLUMNS = {
  nodes: [
    ORDER, text("Layer", "layer"), text("Node", "name", "name quiet"), text("Op", "op", "short"), SHAPE,
    work("MACs", "macs"), work("FLOPs", "flops"), SHARE, text("Formula", "formula", "name quiet"),
  ],
  layers: [
    ORDER, text("Layer", "title"), work("MACs", "macs"), work("FLOPs", "flops"), SHARE, figure("Parameters", "params"),
    figure("Weight bytes", "weights"), figure("Read", "read"), figure("Written", "written"), figure("Live", "live"),
    figure("FLOP/B", "intensity"),
  ],
};
const withFused = ({ name, fused_layers: fused }) =>
  make("div", {}, name, make("div", { class: "quiet" }, fused.length ? `fused with ${fused.join(", ")}` : ""));
const TIME_COLUMNS = [
  ORDER, { ...text("Layer", "name"), show: withFused }, figure("FLOPs", "flops", rounded),
  figure("ms", "median_seconds", milliseconds), figure("Spread", "spread_seconds", milliseconds), { ...SHARE, title: "Time" },
  figure("GFLOP/s", "flops_per_second", (rate) => (rate / 1e9).toFixed(1)), text("Bound", "bound", "short"),
];

// Sorts all rows by the state's entry `sorting`, and puts only the first `limit` into the document.
function drawTable(table, columns, rows, state, sorting, limit = Infinity) {
  const { key, sign } = state[sorting];
  const heading = (column) => {
    const sorted = column.key === key;
    const first = column.kind === "number" ? -1 : 1;
    const click = () => update({ [sorting]: { key: column.key, sign: sorted ? -sign : first } });
    const button = make("button", { type: "button", "data-key": `${sorting} ${state.model} ${column.key}`, click }, column.title);
    return make("th", { class: column.kind, scope: "col", "aria-sort": !sorted ? "none" : sign > 0 ? "ascending" : "descending" }, button);
  };
  const cells = (row) => make("tr", {}, ...columns.map((column) => make("td", { class: column.kind, "data-heading": column.title }, column.show(row))));
  const shown = rows.toSorted((a, b) => sign * order(a[key], b[key])).slice(0, limit);
  table.tHead.replaceChildren(make("tr", {}, ...columns.map(heading)));
  table.tBodies[0].replaceChildren(...shown.map(cells));
}

function drawRows(model, state) {
  const all = model[state.rows];
  const selected = all.filter((row) => liesIn(row, state.selection));
  const words = state.search.toLowerCase().replace(/(?<=\d),(?=\d{3})/g, "").split(/\s+/).filter(Boolean);
  const found = selected.filter((row) => words.every((word) => row.text.includes(word)));
  // A search hides nothing. A folded batch norm has a box, and only nodes that cost nothing.
  const listed = state.free || words.length || !found.some((row) => row.matters) ? found : found.filter((row) => row.matters);
  const measure = state.rows === "layers" || OF_NODES.includes(state.measure) ? state.measure : "flops";
  const whole = Number(wholeOf(model, measure)) || 1;
  const rows = listed.map((row) => ({ ...row, share: Number(row[measure]) / whole }));
  const columns = COLUMNS[state.rows].map((column) => (column === SHARE ? { ...SHARE, title: `Share of ${measureName(measure)}` } : column));
  drawTable(byId("table"), columns, rows, state, "sort", state.limit);
  const where = state.selection.levels.length ? `, in ${nameOf(model, state.selection)}` : "";
  const hidden = found.length > rows.length ? `; ${exact(found.length - rows.length)} that cost nothing are hidden` : "";
  byId("shown").textContent = `${exact(rows.length)} of ${exact(all.length)} rows${where}${hidden}`;
  byId("more").hidden = rows.length <= state.limit;
}

function drawTimes({ profile, section }, state) {
  if (!profile) return;
  const rows = profile.layers.map((layer, at) => ({ ...layer, order: at + 1, share: layer.median_seconds / profile.whole_seconds }));
  drawTable(section.querySelector(".times"), TIME_COLUMNS, rows, state, "timeSort");
}
