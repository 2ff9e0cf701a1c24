// The page is a function of one state. Handlers only call `update`, which draws the views that read what changed.
const SECTIONS = document.querySelectorAll("[data-model]");
const MODELS = JSON.parse(byId("data").textContent).map((model, index) => ({ ...readModel(model), section: SECTIONS[index] }));
const DEFAULTS = {
  theme: "", width: 0, model: 0, measure: "flops", fold: true, zoom: EVERYTHING, selection: EVERYTHING,
  rows: "nodes", search: "", free: false, sort: IN_ORDER, limit: PAGE, timeSort: IN_ORDER,
};

// Each view is called with the chosen model and the state, and is listed with the entries that it reads.
const LISTED = ["model", "fold", "measure", "selection", "rows", "search", "free", "sort"];
const VIEWS = [
  [drawControls, "model", "fold", "measure", "rows", "search", "free"],
  [drawFamilies],
  [drawCumulative, "width"],
  [drawContexts, "width"],
  [drawSpeeds, "width"],
  [drawStep, "model", "width"],
  [drawRoofline, "model", "width"],
  [drawTimes, "model", "timeSort"],
  [drawTrail, "model", "fold", "zoom"],
  [drawTreemap, "model", "fold", "measure", "zoom", "selection", "width"],
  [drawSelection, "model", "fold", "measure", "selection"],
  [drawRows, ...LISTED, "limit"],
  // Other rows, or another order, are read from the top.
  [() => byId("listing").scrollTo(0, 0), ...LISTED],
  [({ section }) => section.querySelector(".tall")?.scrollTo(0, 0), "timeSort"],
];

let state = null;

// A zoom is a place of its own in the browser's history. Every other change stays in the present one.
function update(changes, { fromHistory = false } = {}) {
  const before = state;
  const wanted = usable({ ...DEFAULTS, ...before, ...changes });
  const changed = (key) => JSON.stringify(wanted[key]) !== JSON.stringify(before[key]);
  state = before && LISTED.some(changed) ? { ...wanted, limit: PAGE } : wanted;
  document.documentElement.style.colorScheme = state.theme;
  keepingFocus(() => {
    for (const [draw, ...keys] of MODELS.length ? VIEWS : []) if (!before || keys.some(changed)) draw(chosenModel(state), state);
  });
  history[before && !fromHistory && changed("zoom") ? "pushState" : "replaceState"](state, "");
}

const chosenModel = ({ model, fold }) => ({ ...MODELS[model], ...MODELS[model].form(fold) });

// A choice may not fit another model, other rows, or a file that was written anew before a reload.
function usable(wanted) {
  if (!MODELS.length) return wanted;
  const index = wanted.model < MODELS.length ? wanted.model : 0;
  const model = chosenModel({ ...wanted, model: index });
  const existing = (place) => (branchAt(model, place) ? place : EVERYTHING);
  return {
    ...wanted,
    model: index,
    measure: measuresOf(model).includes(wanted.measure) ? wanted.measure : DEFAULTS.measure,
    zoom: existing(wanted.zoom),
    selection: existing(wanted.selection),
    sort: COLUMNS[wanted.rows].some((column) => column.key === wanted.sort.key) ? wanted.sort : IN_ORDER,
  };
}

function drawControls(model, { model: index, fold, measure, rows, search, free }) {
  for (const other of MODELS) other.section.hidden = other.section !== model.section;
  for (const text of document.querySelectorAll("[data-rows]")) text.hidden = text.dataset.rows !== rows;
  for (const option of byId("measure").options) option.hidden = option.disabled = !measuresOf(model).includes(option.value);
  for (const [id, value] of Object.entries({ model: index, measure, rows, search })) byId(id).value = value;
  byId("free").checked = free;
  byId("fold").checked = fold;
}

const on = (id, event, changes) => byId(id).addEventListener(event, ({ target }) => update(changes(target)));
const isDark = () => (state.theme ? state.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches);
const pageWidth = () => document.body.clientWidth;

on("theme", "click", () => ({ theme: isDark() ? "light" : "dark" }));
if (MODELS.length) {
  byId("measure").append(...Object.entries(MEASURES).map(([value, { title }]) => make("option", { value }, title)));
  on("model", "input", ({ value }) => ({ model: Number(value) }));
  on("measure", "input", ({ value }) => ({ measure: value, rows: OF_NODES.includes(value) ? state.rows : "layers" }));
  on("fold", "input", ({ checked }) => ({ fold: checked }));
  on("rows", "input", ({ value }) => ({ rows: value }));
  on("search", "input", ({ value }) => ({ search: value }));
  on("free", "input", ({ checked }) => ({ free: checked }));
  on("more", "click", () => ({ limit: state.limit + 5 * PAGE }));
  on("everything", "click", () => ({ zoom: EVERYTHING, selection: EVERYTHING }));
}
update({ ...history.state, width: pageWidth() });
addEventListener("popstate", (event) => update({ ...event.state, theme: state.theme, width: state.width }, { fromHistory: true }));
new ResizeObserver(() => pageWidth() !== state.width && requestAnimationFrame(() => update({ width: pageWidth() }))).observe(document.body);
