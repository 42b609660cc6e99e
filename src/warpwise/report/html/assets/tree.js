// The calling tree as a table that folds.

const MOST_TREE_ROWS = 1500;
const opened = new Set();

function treeColumns() {
  const columns = [];
  if (root.device) columns.push(["Device", (node) => duration(node.device), (node) => node.device / root.device]);
  columns.push(["Host", (node) => (node.host ? duration(node.host) : ""), root.device ? null : (node) => node.host / root.host]);
  columns.push(["Calls", (node) => node.calls.toLocaleString("en")]);
  const share = (value, scale = 1) => (value == null ? "" : percent(value / scale));
  for (const [metric, label] of drawing.metrics) columns.push([label, (node) => share(node.usage?.[metric])]);
  if (root.counters) {
    columns.push(["ncu SM", (node) => share(node.counters?.sm_percent, 100)]);
    columns.push(["ncu DRAM", (node) => share(node.counters?.dram_percent, 100)]);
    columns.push(["Coverage", (node) => share(node.counters?.coverage)]);
  }
  return columns;
}

const TREE_COLUMNS = treeColumns();

function treeRow(node, depth, foldable) {
  const fold = element("button", { type: "button", className: "fold", disabled: !foldable });
  if (foldable) Object.assign(fold, { textContent: opened.has(node) ? "▾" : "▸", ariaExpanded: opened.has(node) });
  const name = element("td", { className: "name", title: node.name }, fold, swatch(node.colour), element("span", {}, node.label));
  name.style.paddingLeft = `${10 + depth * 12}px`;
  const row = element("tr", { node }, name);
  row.classList.toggle("selected", node === view.selected);
  row.classList.toggle("match", view.matches.has(node));
  for (const [, text, share] of TREE_COLUMNS) {
    const cell = element("td", { className: share ? "number bar" : "number" }, text(node));
    if (share) cell.style.setProperty("--share", Math.min(1, share(node) || 0));
    row.append(cell);
  }
  return row;
}

// While a search is on, `within` holds the matches and their callers. What a match calls can still be opened.
function drawTree(within) {
  const rows = [];
  const pending = [[root, 0, within]];
  while (pending.length && rows.length < MOST_TREE_ROWS) {
    const [node, depth, outer] = pending.pop();
    const filter = view.matches.has(node) ? null : outer;
    const children = shownChildren(node).filter((child) => !filter || filter.has(child));
    rows.push(treeRow(node, depth, children.length > 0));
    if (opened.has(node)) for (const child of children.reverse()) pending.push([child, depth + 1, filter]);
  }
  if (pending.length) rows.push(element("tr", {}, element("td", { className: "muted" }, "Fold a branch or narrow the search to see the rest.")));
  const headers = TREE_COLUMNS.map(([label]) => element("th", { className: "number" }, label));
  byId("tree").querySelector("thead").replaceChildren(element("tr", {}, element("th", {}, "Name"), ...headers));
  byId("tree").querySelector("tbody").replaceChildren(...rows);
}

// Opens the heaviest branches until the table is about a screen long.
function openHeaviest() {
  opened.clear();
  const frontier = [root];
  for (let rows = 1; frontier.length && rows < 30; ) {
    const node = frontier.sort(heavierFirst).shift();
    const children = shownChildren(node);
    if (rows > 12 && (children.length > 12 || node[view.measure] < root[view.measure] / 20)) continue;
    opened.add(node);
    rows += children.length;
    for (const child of children) frontier.push(child);
  }
}
