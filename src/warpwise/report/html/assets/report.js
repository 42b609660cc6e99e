// Ties the report's views together: whatever is picked in one shows in the others.

let within = null;

function redraw() {
  drawFlame();
  drawTree(within);
}

function search() {
  const wanted = byId("search").value.trim().toLowerCase();
  const holds = (node) => isShown(node) && `${node.label} ${node.name}`.toLowerCase().includes(wanted);
  view.matches = new Set(wanted ? [...nodes.values()].filter(holds) : []);
  within = wanted ? new Set(view.matches) : null;
  if (wanted) opened.clear();
  else openHeaviest();
  let time = 0;
  for (const match of view.matches) {
    const callers = ancestors(match);
    if (!callers.some((caller) => view.matches.has(caller))) time += match[view.measure];
    for (const caller of callers) {
      opened.add(caller);
      within.add(caller);
    }
  }
  const count = view.matches.size;
  const found = `${count.toLocaleString("en")} ${count === 1 ? "match" : "matches"}`;
  byId("matches").textContent = wanted ? `${found}, ${duration(time)} of ${view.measure} time` : "";
  redraw();
}

function select(node) {
  view.selected = node;
  // A node that takes none of the measured time has no width, so its nearest caller that does is in focus.
  view.focus = [...ancestors(node), node].findLast((each) => each[view.measure] > 0 && isShown(each)) ?? root;
  for (const each of [...ancestors(node), node]) opened.add(each);
  redraw();
  const [tree, row] = [byId("tree"), byId("tree").querySelector(".selected")];
  if (row) tree.scrollTop = row.offsetTop - tree.clientHeight / 3;
  return row;
}

function reveal(node) {
  byId("search").value = "";
  search();
  hideTip();
  select(node)?.scrollIntoView({ block: "center" });
}

byId("search").oninput = search;
byId("measure").onchange = (event) => {
  Object.assign(view, { measure: event.target.value, focus: root });
  search();
};
byId("library").onchange = (event) => {
  view.library = event.target.checked;
  search();
};

const flame = byId("flame");
flame.onclick = ({ target }) => target.node && select(target.node);
flame.onpointermove = (event) => {
  const { node } = event.target;
  if (node) showTip(event, node.name, describe(node));
  else hideTip();
};
flame.onpointerleave = hideTip;

byId("tree").onclick = (event) => {
  const node = event.target.closest("tr")?.node;
  if (!node) return;
  if (!opened.delete(node)) opened.add(node);
  drawTree(within);
};

for (const link of document.querySelectorAll("a[data-node]")) {
  link.onclick = (event) => {
    const node = nodes.get(Number(link.dataset.node));
    if (!node) return;
    event.preventDefault();
    event.stopPropagation();
    reveal(node);
  };
}

for (const link of document.querySelectorAll("a[data-kernel]")) {
  link.onclick = () => {
    const filter = Object.assign(byId("kernels").querySelector("input"), { value: link.dataset.kernel, hidden: false });
    filter.dispatchEvent(new Event("input"));
  };
}

if (drawing.timeline) {
  const timeline = new Timeline(byId("timeline"), drawing.timeline, reveal);
  byId("whole").onclick = () => timeline.zoom(0, timeline.end);
  const used = new Set([...nodes.values()].map((node) => node.colour));
  for (const [colour, label] of Object.entries(LEGEND)) {
    if (used.has(colour)) byId("legend").append(element("span", {}, swatch(colour), label), " ");
  }
}

addEventListener("resize", drawFlame);
search();
