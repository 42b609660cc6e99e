// The calling tree that the flame graph, the table and the timeline share, and its tooltip.

const drawing = JSON.parse(byId("drawing").textContent);

function duration(us) {
  const [value, unit] = us >= 999500 ? [us / 1e6, "s"] : us >= 999.5 ? [us / 1e3, "ms"] : [us, "µs"];
  return us ? `${value.toFixed(value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2)} ${unit}` : "0";
}

const percent = (fraction) => (fraction > 0 && fraction < 0.005 ? "<1%" : `${Math.round(fraction * 100)}%`);

function readNodes(columns) {
  const read = new Map();
  columns.id.forEach((id, row) => {
    const node = {
      id,
      ...columns.looks[columns.name[row]],
      calls: columns.calls[row],
      host: columns.host_us[row],
      device: columns.device_us[row],
      usage: columns.usage[row],
      counters: columns.counters[row],
      plumbing: Boolean(columns.plumbing[row]),
      parent: read.get(columns.parent[row]),
      children: [],
    };
    node.parent?.children.push(node);
    read.set(id, node);
  });
  return read;
}

const nodes = readNodes(drawing.tree);
const root = nodes.values().next().value;
const view = { measure: drawing.measure, library: false, focus: root, selected: null, matches: new Set() };

const isShown = (node) => view.library || !node.plumbing || node === view.selected;
const heavierFirst = (a, b) => b[view.measure] - a[view.measure] || b.host - a.host;

// The children of a hidden node take its place.
function shownChildren(node) {
  const shown = [];
  for (const pending = [...node.children]; pending.length; ) {
    const child = pending.pop();
    if (isShown(child)) shown.push(child);
    else for (const grandchild of child.children) pending.push(grandchild);
  }
  return shown.sort(heavierFirst);
}

function ancestors(node) {
  const found = [];
  for (let above = node.parent; above; above = above.parent) found.unshift(above);
  return found;
}

function describe(node) {
  const lines = [`${node.calls.toLocaleString("en")} × · host ${duration(node.host)}`];
  if (node.device) lines[0] += ` · device ${duration(node.device)} (${percent(node.device / root.device)})`;
  const usage = drawing.metrics.filter(([metric]) => node.usage?.[metric] != null);
  if (usage.length) lines.push(usage.map(([metric, label]) => `${label} ${percent(node.usage[metric])}`).join(" · "));
  if (node.counters) lines.push(`Counters cover ${percent(node.counters.coverage)}`);
  return lines;
}

function showTip(event, title, lines) {
  const tip = byId("tip");
  const heading = element("b", {}, title.length > 300 ? `${title.slice(0, 300)}…` : title);
  tip.replaceChildren(heading, ...lines.map((line) => element("p", {}, line)));
  tip.hidden = false;
  const above = event.clientY + tip.offsetHeight + 24 > innerHeight;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${above ? event.clientY - tip.offsetHeight - 10 : event.clientY + 16}px`;
}

function hideTip() {
  byId("tip").hidden = true;
}

function swatch(colour) {
  const made = element("i", { className: "swatch" });
  made.style.background = `var(--${colour})`;
  return made;
}
