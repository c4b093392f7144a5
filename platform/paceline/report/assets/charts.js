// Charts on a canvas. A plotting library would add megabytes to every study, and to MLflow.
const COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#8C96A3", "#56B4E9", "#7B5BD6"];
const LEFT = 58, RIGHT = 12, TOP = 8, BOTTOM = 22;
const groups = {};
const show = (value) => value.toLocaleString("en", value < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
const colourOf = (series, index) => COLOURS[(series.colour ?? index) % COLOURS.length];

function element(tag, parent, text) {
  const made = parent.appendChild(document.createElement(tag));
  if (text !== undefined) made.textContent = text;
  return made;
}

function ticks(low, high, most, least = 0) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const gap = Math.max(least, [1, 2, 5, 10].find((size) => (high - low) / (size * power) <= most) * power);
  const found = [];
  for (let at = Math.ceil(low / gap); at * gap <= high; at++) found.push(at * gap || 0);
  return found;
}

function logTicks(low, high) {
  const found = [], sizes = high / low > 300 ? [1] : high / low > 4 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++)
    found.push(...sizes.map((size) => size * 10 ** power).filter((value) => value >= low && value <= high));
  return found;
}

// One point for each column of pixels: the mean, and the extremes, so that no spike is hidden.
function columns(series, [from, to], count) {
  const found = [];
  series.x.forEach((x, at) => {
    const y = series.y[at];
    if (y === null || (series.x[at + 1] ?? x) < from || (series.x[at - 1] ?? x) > to) return;
    const key = Math.floor(((x - from) / (to - from)) * count);
    if (found.at(-1)?.key !== key) found.push({ key, x, y: 0, count: 0, low: Infinity, high: 0 });
    const last = found.at(-1);
    last.y += (y - last.y) / ++last.count;
    last.low = Math.min(last.low, series.low?.[at] ?? y);
    last.high = Math.max(last.high, series.high?.[at] ?? y);
  });
  return found;
}

function draw(chart) {
  const { canvas, group } = chart, width = canvas.clientWidth, height = chart.height, scale = devicePixelRatio;
  canvas.width = width * scale;
  canvas.height = height * scale;
  const pen = canvas.getContext("2d"), style = getComputedStyle(canvas), [from, to] = group.view;
  pen.scale(scale, scale);
  const count = chart.dots ? 1e9 : (width - LEFT - RIGHT) / (chart.stacked ? 6 : 2);
  const lines = chart.series.map((series) => columns(series, group.view, count));
  lines.forEach((line, index) => line.forEach((point, at) => {
    point.base = chart.stacked && index ? lines[index - 1][at].top : 0;
    point.top = point.base + point.y;
  }));
  const points = lines.flat();
  const top = 1.08 * points.reduce((most, p) => Math.max(most, chart.band ? p.high : p.top), 1e-9);
  const floor = chart.log ? 0.85 * points.reduce((least, p) => Math.min(least, (chart.band ? p.low : p.y) || least), top / 1.5) : 0;
  const across = (x) => LEFT + ((x - from) / (to - from)) * (width - LEFT - RIGHT);
  const up = (y) => height - BOTTOM - (chart.log ? Math.log(Math.max(y, floor) / floor) / Math.log(top / floor) : y / top) * (height - TOP - BOTTOM);

  pen.font = "11px system-ui, sans-serif";
  const label = (text, x, y, align, colour = "--soft") => {
    pen.textAlign = align;
    pen.fillStyle = style.getPropertyValue(colour);
    pen.fillText(text, x, y);
  };
  for (const y of chart.log ? logTicks(floor, top) : ticks(0, top, height / 40)) {
    pen.fillStyle = style.getPropertyValue("--rule");
    pen.fillRect(LEFT, Math.round(up(y)), width - LEFT - RIGHT, 1);
    label(show(y), LEFT - 8, up(y) + 4, "right");
  }
  for (const x of ticks(from, to, width / 110, 1)) label(show(x), across(x), height - 6, "center");
  label(chart.axis, 0, height - 6, "left");
  pen.beginPath();
  pen.rect(LEFT, 0, width - LEFT - RIGHT, height - BOTTOM + 1);
  pen.clip();

  lines.forEach((line, index) => {
    const trace = (some, key) => some.forEach((point) => pen.lineTo(across(point.x), up(point[key])));
    pen.strokeStyle = pen.fillStyle = colourOf(chart.series[index], index);
    if (chart.stacked) {
      pen.beginPath();
      trace(line, "top");
      trace([...line].reverse(), "base");
      return pen.fill();
    }
    pen.globalAlpha = 0.35;
    if (chart.band) line.forEach((p) => pen.fillRect(across(p.x) - 1, up(p.high), 2, up(p.low) - up(p.high)));
    pen.globalAlpha = 1;
    pen.lineWidth = 1.5;
    pen.lineJoin = "round";
    pen.beginPath();
    if (!chart.dots) return trace(line, "y"), pen.stroke();
    line.forEach((p) => (pen.moveTo(across(p.x), up(p.y)), pen.arc(across(p.x), up(p.y), 4, 0, 7)));
    pen.fill();
  });
  if (chart.onset != null) {
    const x = across(chart.onset), late = x > width - 130;
    label(chart.band ? `onset: step ${show(chart.onset)}` : "", x + (late ? -6 : 6), TOP + 10, late ? "right" : "left", "--bad");
    pen.fillRect(x - 0.5, 0, 1, height);
  }
  pen.fillStyle = "#8888";
  if (group.pointer != null) pen.fillRect(across(group.pointer), 0, 1, height);
  pen.fillStyle = "#8883";
  if (group.anchor != null) pen.fillRect(across(group.anchor), 0, across(group.pointer) - across(group.anchor), height);

  canvas.dataset.view = group.view.map(Math.round).join(" ");
  lines.forEach((line, index) => {
    const distance = (point) => Math.abs(point.x - group.pointer);
    const near = group.pointer != null && line.length && line.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    const most = near && chart.band && near.high > near.y ? `, at most ${show(near.high)}` : "";
    const place = near && (chart.dots || index === lines.length - 1) ? ` at ${chart.axis} ${show(near.x)}` : "";
    chart.values[index].textContent = near ? ` ${show(near.y)}${most}${place}` : "";
  });
}

function follow(canvas, group) {
  const redraw = () => group.charts.forEach(draw);
  const at = (event) => {
    const part = (event.offsetX - LEFT) / (canvas.clientWidth - LEFT - RIGHT);
    return group.view[0] + Math.min(Math.max(part, 0), 1) * (group.view[1] - group.view[0]);
  };
  canvas.onpointerdown = (event) => ((group.anchor = group.pointer = at(event)), canvas.setPointerCapture(event.pointerId));
  canvas.onpointermove = (event) => ((group.pointer = at(event)), redraw());
  canvas.onpointerleave = canvas.onpointercancel = () => ((group.pointer = group.anchor = null), redraw());
  canvas.ondblclick = () => ((group.view = group.whole), redraw());
  canvas.onpointerup = () => {
    const chosen = [group.anchor ?? group.pointer, group.pointer].sort((a, b) => a - b);
    if (chosen[1] - chosen[0] > Math.max(3, (group.view[1] - group.view[0]) / 100)) group.view = chosen;
    group.anchor = null;
    redraw();
  };
}

for (const chart of CHARTS) {
  const box = element("div", document.getElementById(chart.group)), legend = element("div", box);
  box.className = "chart";
  legend.className = "legend";
  element("strong", legend, `${chart.title} (${chart.unit}${chart.log ? ", log scale" : ""})`);
  chart.values = chart.series.map((series, index) => {
    const entry = element("span", legend);
    element("i", entry).style.background = colourOf(series, index);
    element("span", entry, series.name);
    return element("span", entry);
  });
  chart.canvas = element("canvas", box);
  chart.canvas.style.height = `${chart.height}px`;
  chart.canvas.setAttribute("role", "img");
  chart.canvas.setAttribute("aria-label", chart.title);
  const xs = chart.series.flatMap((series) => [series.x[0] ?? 0, series.x.at(-1) ?? 1]), margin = chart.dots ? 0.5 : 0;
  const whole = [Math.min(...xs) - margin, Math.max(...xs, Math.min(...xs) + 1) + margin];
  chart.group = groups[chart.group] ??= { whole, view: whole, charts: [] };
  chart.group.charts.push(chart);
  follow(chart.canvas, chart.group);
}
new ResizeObserver(() => CHARTS.forEach(draw)).observe(document.body);
