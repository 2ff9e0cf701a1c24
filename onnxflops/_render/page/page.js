// The page is a function of one state. Handlers only call `update`, which draws the views that read what changed.
const SECTIONS = document.querySelectorAll("[data-model]");
const MODELS = JSON.parse(byId("data").textContent).map((model, index) => ({ ...readModel(model), section: SECTIONS[index] }));
const DEFAULTS = {
  theme: "", width: 0, model: 0, measure: "flops", zoom: EVERYTHING, selection: EVERYTHING,
  rows: "nodes", search: "", free: false, sort: IN_ORDER, limit: PAGE, timeSort: IN_ORDER,
};

// Each view is called with the chosen model and the state, and is listed with the entries that it reads.
const VIEWS = [
  [drawControls, "model", "measure", "rows", "search", "free"],
  [drawFamilies],
  [drawCumulative, "width"],
  [drawContexts, "width"],
  [drawRoofline, "model", "width"],
  [drawTimes, "model", "timeSort"],
  [drawTrail, "model", "zoom"],
  [drawTreemap, "model", "measure", "zoom", "selection", "width"],
  [drawSelection, "model", "measure", "selection"],
  [drawRows, "model", "selection", "rows", "search", "free", "sort", "limit"],
];

let state = null;

function update(changes) {
  const before = state;
  state = usable({ ...DEFAULTS, ...before, ...changes });
  const changed = (key) => JSON.stringify(state[key]) !== JSON.stringify(before[key]);
  document.documentElement.style.colorScheme = state.theme;
  keepingFocus(() => {
    for (const [draw, ...keys] of MODELS.length ? VIEWS : []) if (!before || keys.some(changed)) draw(MODELS[state.model], state);
  });
  history.replaceState(state, ""); // for Back and Reload
}

// A choice may not fit another model, other rows, or a file that was written anew before a reload.
function usable(wanted) {
  if (!MODELS.length) return wanted;
  const index = wanted.model < MODELS.length ? wanted.model : 0;
  const existing = (place) => (branchAt(MODELS[index], place) ? place : EVERYTHING);
  return {
    ...wanted,
    model: index,
    measure: measuresOf(MODELS[index]).includes(wanted.measure) ? wanted.measure : DEFAULTS.measure,
    zoom: existing(wanted.zoom),
    selection: existing(wanted.selection),
    sort: COLUMNS[wanted.rows].some((column) => column.key === wanted.sort.key) ? wanted.sort : IN_ORDER,
  };
}

function drawControls(model, { model: index, measure, rows, search, free }) {
  for (const other of MODELS) other.section.hidden = other !== model;
  for (const option of byId("measure").options) option.hidden = option.disabled = !measuresOf(model).includes(option.value);
  for (const [id, value] of Object.entries({ model: index, measure, rows, search })) byId(id).value = value;
  byId("free").checked = free;
}

const on = (id, event, changes) => byId(id).addEventListener(event, ({ target }) => update(changes(target)));
const isDark = () => (state.theme ? state.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches);
const pageWidth = () => document.body.clientWidth;

on("theme", "click", () => ({ theme: isDark() ? "light" : "dark" }));
if (MODELS.length) {
  byId("measure").append(...Object.entries(MEASURES).map(([value, { title }]) => make("option", { value }, title)));
  on("model", "input", ({ value }) => ({ model: Number(value), limit: PAGE }));
  on("measure", "input", ({ value }) => ({ measure: value }));
  on("rows", "input", ({ value }) => ({ rows: value, limit: PAGE }));
  on("search", "input", ({ value }) => ({ search: value, limit: PAGE }));
  on("free", "input", ({ checked }) => ({ free: checked }));
  on("more", "click", () => ({ limit: state.limit + 5 * PAGE }));
  on("everything", "click", () => ({ zoom: EVERYTHING, selection: EVERYTHING }));
}
update({ ...history.state, width: pageWidth() });
new ResizeObserver(() => pageWidth() !== state.width && requestAnimationFrame(() => update({ width: pageWidth() }))).observe(document.body);
