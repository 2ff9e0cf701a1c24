const PAGE = 200;
const exact = (value) => (value ? value.toLocaleString("en-US") : "");
const text = (title, key, kind = "name") => ({ title, key, kind, show: (row) => row[key] });
const figure = (title, key) => ({ title, key, kind: "number", show: (row) => exact(row[key]) });
const SHARE = { title: "Share", key: "share", kind: "number", show: (row) => percent(row.share, 1) };
const ORDER = figure("#", "order");
const COLUMNS = {
  nodes: [
    ORDER, text("Layer", "layer"), text("Node", "name"), text("Op", "op", "short"), text("Output", "shape", "short"),
    figure("MACs", "macs"), figure("FLOPs", "flops"), SHARE, text("Formula", "formula"),
  ],
  layers: [
    ORDER, text("Layer", "name"), figure("MACs", "macs"), figure("FLOPs", "flops"), SHARE, figure("Parameters", "params"),
    figure("Weight bytes", "weights"), figure("Read", "read"), figure("Written", "written"), figure("Live", "live"),
    figure("FLOP/B", "intensity"),
  ],
};

// Sorts and searches all rows, and puts only a page of them into the document.
class RowTable {
  constructor() {
    this.sort = { key: "order", sign: 1 };
    for (const id of ["rows", "search", "free"]) byId(id).addEventListener("input", () => this.draw(PAGE));
    byId("more").addEventListener("click", () => this.draw(this.limit + 5 * PAGE));
  }

  show(model) {
    this.model = model;
    this.draw(PAGE);
  }

  search(query) {
    byId("search").value = query;
    this.draw(PAGE);
    byId("search").scrollIntoView({ behavior: "smooth" });
  }

  sortBy({ key, kind }) {
    const first = kind === "number" && key !== "order" ? -1 : 1;
    this.sort = { key, sign: this.sort.key === key ? -this.sort.sign : first };
    this.draw(PAGE);
  }

  draw(limit) {
    this.limit = limit;
    const columns = COLUMNS[byId("rows").value];
    if (!columns.some((column) => column.key === this.sort.key)) this.sort = { key: "order", sign: 1 };
    const { key, sign } = this.sort;
    const words = byId("search").value.toLowerCase().split(/\s+/);
    const all = this.model[byId("rows").value];
    const rows = all.filter((row) => (byId("free").checked || row.matters) && words.every((word) => row.text.includes(word)));
    rows.sort((a, b) => sign * ((a[key] > b[key]) - (a[key] < b[key])));
    const heading = (column) => {
      const order = column.key !== key ? "none" : sign > 0 ? "ascending" : "descending";
      const button = make("button", { type: "button", click: () => this.sortBy(column) }, column.title);
      return make("th", { class: column.kind, scope: "col", "aria-sort": order }, button);
    };
    const cells = (row) => make("tr", {}, ...columns.map((column) => make("td", { class: column.kind }, column.show(row))));
    byId("table").tHead.replaceChildren(make("tr", {}, ...columns.map(heading)));
    byId("table").tBodies[0].replaceChildren(...rows.slice(0, limit).map(cells));
    byId("shown").textContent = `${exact(rows.length) || 0} of ${exact(all.length) || 0} rows`;
    byId("more").hidden = rows.length <= limit;
  }
}
