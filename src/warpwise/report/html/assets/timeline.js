// The timeline: host threads, device streams and usage curves on one zoomable axis, in microseconds.

const GUTTER = 150;
const AXIS = 22;
const BOX_ROW = 17;
const CURVE_HEIGHT = 34;
const LANE_GAP = 8;
const LEGEND = {
  frame: "function",
  module: "module",
  operator: "operator",
  product: "product, convolution, attention",
  kernel: "other kernel",
  copy: "copy",
  communication: "communication",
};

// A canvas cannot read the page's variables, so an element resolves them.
function palette() {
  const probe = document.body.appendChild(element("i"));
  const colours = {};
  for (const name of [...Object.keys(LEGEND), "marker", "ink", "muted", "line", "card", "accent", "wash"]) {
    probe.style.color = `var(--${name})`;
    colours[name] = getComputedStyle(probe).color;
  }
  probe.remove();
  return colours;
}

class Timeline {
  constructor(canvas, { lanes, curves }, onPick) {
    Object.assign(this, { canvas, lanes, curves, colours: palette(), end: 1, height: AXIS + LANE_GAP, brush: null });
    for (const lane of lanes) {
      this.end = lane.start.reduce((end, start, box) => Math.max(end, start + lane.length[box]), this.end);
      this.stack(lane, (lane.row.reduce((a, b) => Math.max(a, b), 0) + 1) * BOX_ROW);
    }
    for (const curve of curves) this.stack(curve, CURVE_HEIGHT);
    this.listen(onPick);
    this.zoom(0, this.end);
  }

  stack(band, height) {
    Object.assign(band, { top: this.height, height });
    this.height += height + LANE_GAP;
  }

  x(time) {
    return GUTTER + (time - this.from) * this.scale;
  }

  time(x) {
    return this.from + (x - GUTTER) / this.scale;
  }

  zoom(from, to) {
    const length = Math.min(Math.max(to - from, 1), this.end);
    this.from = Math.min(Math.max(from, 0), this.end - length);
    this.to = this.from + length;
    Object.assign(this.canvas.dataset, { from: this.from, to: this.to });
    this.draw();
  }

  draw() {
    const { canvas, colours } = this;
    this.width = canvas.clientWidth;
    this.scale = (this.width - GUTTER - 14) / (this.to - this.from);
    Object.assign(canvas, { width: this.width * devicePixelRatio, height: this.height * devicePixelRatio });
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
    pen.textBaseline = "middle";
    pen.fillStyle = colours.muted;
    for (const band of [...this.lanes, ...this.curves]) pen.fillText(band.name, 14, band.top + 9, GUTTER - 20);
    pen.rect(GUTTER, 0, this.width - GUTTER - 14, this.height);
    pen.clip();
    this.drawAxis(pen);
    for (const lane of this.lanes) this.drawLane(pen, lane);
    for (const curve of this.curves) this.drawCurve(pen, curve);
    if (this.brush) {
      Object.assign(pen, { fillStyle: colours.accent, globalAlpha: 0.2 });
      pen.fillRect(this.brush.from, 0, this.brush.to - this.brush.from, this.height);
    }
  }

  drawAxis(pen) {
    const rough = 110 / this.scale;
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
    const [unit, name] = this.to >= 1e6 ? [1e6, "s"] : this.to >= 1e3 ? [1e3, "ms"] : [1, "µs"];
    const digits = Math.max(0, -Math.floor(Math.log10(step / unit)));
    for (let tick = Math.ceil(this.from / step) * step; tick <= this.to; tick += step) {
      pen.fillStyle = this.colours.line;
      pen.fillRect(this.x(tick), 4, 1, this.height);
      pen.fillStyle = this.colours.muted;
      pen.fillText(`${(tick / unit).toFixed(digits)} ${name}`, this.x(tick) + 5, 11);
    }
  }

  drawLane(pen, lane) {
    const drawnTo = [];
    lane.start.forEach((start, box) => {
      if (start > this.to || start + lane.length[box] < this.from) return;
      const row = lane.row[box];
      const left = Math.max(this.x(start), GUTTER);
      const width = Math.min(this.x(start + lane.length[box]), this.width) - left;
      if (width < 0.5 && left < drawnTo[row]) return;
      drawnTo[row] = left + Math.max(width, 0.5);
      const node = nodes.get(lane.node[box]);
      const top = lane.top + row * BOX_ROW;
      pen.fillStyle = this.colours[node?.colour ?? "marker"];
      pen.fillRect(left, top, width > 4 ? width - 1 : Math.max(width, 0.5), BOX_ROW - 1);
      if (node && width > 36) {
        const room = Math.floor((width - 8) / 6);
        pen.fillStyle = this.colours.ink;
        pen.fillText(node.label.length > room ? `${node.label.slice(0, room - 1)}…` : node.label, left + 4, top + 8.5, width - 8);
      }
    });
  }

  drawCurve(pen, curve) {
    const floor = curve.top + curve.height;
    const step = curve.time[1] - curve.time[0] || this.end;
    const [area, edge] = [new Path2D(), new Path2D()];
    curve.time.forEach((time, bin) => {
      if (curve.value[bin] === null || time > this.to || time + step < this.from) return;
      const [left, right] = [this.x(time), this.x(curve.time[bin + 1] ?? time + step)];
      const top = floor - Math.min(curve.value[bin], 1) * curve.height;
      area.rect(left, top, right - left, floor - top);
      if (curve.value[bin - 1] == null) edge.moveTo(left, top);
      edge.lineTo(left, top);
      edge.lineTo(right, top);
    });
    Object.assign(pen, { fillStyle: this.colours.wash, strokeStyle: this.colours.accent });
    pen.fill(area);
    pen.stroke(edge);
  }

  // What lies under the pointer: a title, some lines, and perhaps a node.
  find({ offsetX, offsetY }) {
    if (offsetX < GUTTER) return null;
    const [time, slack] = [this.time(offsetX), 1.5 / this.scale];
    const under = (band) => offsetY >= band.top && offsetY < band.top + band.height;
    const curve = this.curves.find(under);
    if (curve) {
      const value = curve.value[curve.time.findLastIndex((start) => start <= time)];
      return { title: curve.name, lines: [value == null ? "no sample" : percent(value)] };
    }
    const lane = this.lanes.find(under);
    const row = lane && Math.floor((offsetY - lane.top) / BOX_ROW);
    const hit = (start, box) => lane.row[box] === row && start - slack <= time && time <= start + lane.length[box] + slack;
    const box = lane ? lane.start.findIndex(hit) : -1;
    const node = nodes.get(lane?.node[box]);
    if (!node) return null;
    const lines = [`${duration(lane.length[box])}, from ${duration(lane.start[box])}`];
    if (lane.together > 1) lines.push(`The longest of ${lane.together} neighbours that share this box`);
    return { title: node.name, lines, node };
  }

  listen(onPick) {
    const { canvas } = this;
    canvas.onpointerdown = (event) => {
      this.brush = { from: event.offsetX, to: event.offsetX };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      const found = !this.brush && this.find(event);
      if (found) showTip(event, found.title, found.lines);
      else hideTip();
      if (!this.brush) return;
      this.brush.to = event.offsetX;
      this.draw();
    };
    canvas.onpointerup = (event) => {
      const { from, to } = this.brush ?? { from: 0, to: 0 };
      this.brush = null;
      if (Math.abs(to - from) > 4) return this.zoom(this.time(Math.min(from, to)), this.time(Math.max(from, to)));
      const node = this.find(event)?.node;
      if (node) onPick(node);
    };
    canvas.onpointercancel = () => (this.brush = null);
    canvas.onpointerleave = hideTip;
    canvas.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey && !event.shiftKey) return;
      event.preventDefault();
      const turn = event.deltaY || event.deltaX;
      if (event.shiftKey) return this.zoom(this.from + turn / this.scale, this.to + turn / this.scale);
      const [anchor, factor] = [this.time(event.offsetX), Math.exp(turn / 300)];
      this.zoom(anchor - (anchor - this.from) * factor, anchor + (this.to - anchor) * factor);
    };
    addEventListener("themechange", () => {
      this.colours = palette();
      this.draw();
    });
    addEventListener("resize", () => this.draw());
  }
}
