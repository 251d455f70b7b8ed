// Draws the JSON of explain or diff. The model's names reach the page only as text nodes and attribute values.
"use strict";

const report = JSON.parse(document.getElementById("report").textContent);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children.flat());
  return node;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const section = (title, ...children) => html("section", {}, html("h2", {}, title), ...children);
const faint = (...children) => html("p", { class: "faint" }, ...children);
const link = (text, onclick) => html("button", { onclick }, text);

const rounded = (value) => String(Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3)));
const inMs = (value) => `${rounded(value)} ms`;
const percent = (ms) => (report.ms > 0 ? (100 * ms) / report.ms : 0);
const distance = (step) => (step.limit_ms > 0 ? step.ms / step.limit_ms : Infinity);
const grade = (step) => (distance(step) <= 1.5 ? "near" : distance(step) <= 2.5 ? "middling" : "far");
const describe = (step) => `${step.name}\n${inMs(step.ms)}, limit ${inMs(step.limit_ms)}\n${step.kernel}`;

const figures = (pairs) =>
  html("div", { class: "figures" }, pairs.map(([label, value]) => html("div", {}, html("b", {}, value), faint(label))));

// Columns are [title, value of a row, optional text for a number]. Returns the element and a way to narrow it.
function table(rows, columns, sortedBy) {
  let descending = true;
  let chosen = rows;
  const textOf = (row, [, value, format]) => (format ? format(value(row)) : value(row));
  const alignment = (column) => ({ class: column[2] ? "number" : "" });
  const body = html("tbody", {});
  const count = html("span", { class: "faint" });
  const search = html("input", { type: "search", placeholder: "Search", "aria-label": "Search", oninput: () => draw() });
  const heads = columns.map((column, index) =>
    html("th", alignment(column), link(column[0], () => {
      descending = index === sortedBy ? !descending : Boolean(column[2]);
      sortedBy = index;
      draw();
    })));

  function draw() {
    const words = search.value.toLowerCase().split(/\s+/);
    const value = columns[sortedBy][1];
    const shown = chosen.filter((row) => {
      const text = [...columns.map((column) => textOf(row, column)), ...(row.nodes ?? [])].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    });
    shown.sort((a, b) => (descending ? -1 : 1) * ((value(a) > value(b)) - (value(a) < value(b))));
    body.replaceChildren(...shown.map((row) =>
      html("tr", { title: (row.nodes ?? []).join("\n") },
        columns.map((column) => html("td", alignment(column), textOf(row, column))))));
    heads.forEach((head, index) =>
      head.setAttribute("aria-sort", index !== sortedBy ? "none" : descending ? "descending" : "ascending"));
    count.replaceChildren(`${shown.length} of ${rows.length} `, chosen === rows ? "" : link("show all", () => show(rows)));
  }

  function show(some) {
    chosen = some;
    search.value = "";
    draw();
    element.scrollIntoView({ block: "nearest" });
  }

  const element = html("div", {}, search, count,
    html("div", { class: "scroll" }, html("table", {}, html("thead", {}, html("tr", {}, heads)), body)));
  draw();
  return { element, show };
}

function moduleTree(steps) {
  const root = { name: "model", ms: 0, children: new Map() };
  for (const step of steps.filter((each) => each.ms > 0)) {
    let node = root;
    for (const name of step.module.split("/").filter(Boolean)) {
      if (!node.children.has(name)) node.children.set(name, { name, ms: 0, children: new Map(), parent: node });
      node = node.children.get(name);
    }
    node.children.set(step, { name: step.op, ms: step.ms, step });
    for (; node; node = node.parent) node.ms += step.ms;
  }
  return root;
}

// Halves the time across the longer side until each item has a rectangle.
function divide(items, [x, y, width, height], place) {
  if (items.length <= 1) return items.forEach((item) => place(item, [x, y, width, height]));
  const total = items.reduce((sum, item) => sum + item.ms, 0);
  let cut = 1;
  let first = items[0].ms;
  while (cut < items.length - 1 && first + items[cut].ms / 2 < total / 2) first += items[cut++].ms;
  const [across, down] = width > height ? [(width * first) / total, 0] : [0, (height * first) / total];
  divide(items.slice(0, cut), [x, y, across || width, down || height], place);
  divide(items.slice(cut), [x + across, y + down, width - across, height - down], place);
}

function timeMap(steps, show) {
  const HEADER = 16;
  const map = html("div", { class: "map" });
  const trail = faint();
  let top = moduleTree(steps);

  function drawChildren(parent, box, labelled, path = "") {
    divide([...parent.children.values()].sort((a, b) => b.ms - a.ms), box, (node, [x, y, width, height]) => {
      const style = `left:${x}px;top:${y}px;width:${width}px;height:${height}px`;
      const roomy = width > 44 && height > (node.step ? HEADER : 3 * HEADER);
      if (node.step) {
        const attributes = { class: `tile ${grade(node.step)}`, style, title: describe(node.step) };
        map.append(html("div", { ...attributes, onclick: () => show([node.step]) }, roomy ? node.name : ""));
      } else if (roomy && labelled < 2 && node.children.size > 1) {
        const label = `${path}${node.name} ${percent(node.ms).toFixed(0)}%`;
        map.append(html("div", { class: "tile module", style, title: label, onclick: () => draw(node) }, label));
        drawChildren(node, [x, y + HEADER, width, height - HEADER], labelled + 1);
      } else {
        drawChildren(node, [x, y, width, height], labelled, `${path}${node.name}/`);
      }
    });
  }

  function draw(node) {
    top = node;
    map.replaceChildren();
    trail.replaceChildren(" (click a module to open it)");
    for (let at = top; at; at = at.parent) trail.prepend(at.parent ? " / " : "", link(at.name, draw.bind(null, at)));
    drawChildren(top, [0, 0, map.clientWidth, map.clientHeight], 0);
  }

  new ResizeObserver(() => draw(top)).observe(map);
  const key = [["near", "within 1.5\u00d7"], ["middling", "within 2.5\u00d7"], ["far", "further"]];
  return [trail, map, faint("Area is time. Colour is the distance from the limit:",
    key.flatMap(([name, text]) => [html("span", { class: `swatch ${name}` }), text]))];
}

function roofline(steps, limits, show) {
  const [WIDTH, HEIGHT, LEFT, BOTTOM, MARGIN] = [460, 350, 52, 36, 12];
  const points = steps
    .filter((step) => step.flops > 0 && step.bytes > 0 && step.ms > 0)
    .map((step) => ({ step, intensity: step.flops / step.bytes, rate: step.flops / step.ms / 1e9 }));
  const [peak, slope] = [limits.flops_per_s / 1e12, limits.bytes_per_s / 1e12];
  if (points.length === 0 || !(peak > 0 && slope > 0)) return faint("No step does arithmetic.");

  function axis(values, from, to) {
    const low = Math.floor(Math.log10(Math.min(...values)));
    const high = Math.floor(Math.log10(Math.max(...values))) + 1;
    const ticks = Array.from({ length: high - low + 1 }, (_, index) => 10 ** (low + index));
    return { ticks, at: (value) => from + ((to - from) * (Math.log10(value) - low)) / (high - low) };
  }
  const x = axis([...points.map((point) => point.intensity), peak / slope], LEFT, WIDTH - 2 * MARGIN);
  const y = axis([...points.map((point) => point.rate), peak], HEIGHT - BOTTOM, MARGIN);
  const roof = [Math.max(x.ticks[0], y.ticks[0] / slope), peak / slope, x.ticks.at(-1)]
    .map((intensity) => `${x.at(intensity)},${y.at(Math.min(peak, slope * intensity))}`);
  const label = (across, down, anchor, text) => svg("text", { x: across, y: down, "text-anchor": anchor }, text);
  return svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Roofline plot" },
    x.ticks.flatMap((tick) => [svg("line", { x1: x.at(tick), x2: x.at(tick), y1: MARGIN, y2: HEIGHT - BOTTOM }),
      label(x.at(tick), HEIGHT - BOTTOM + 14, "middle", rounded(tick))]),
    y.ticks.flatMap((tick) => [svg("line", { y1: y.at(tick), y2: y.at(tick), x1: LEFT, x2: WIDTH - 2 * MARGIN }),
      label(LEFT - 6, y.at(tick) + 4, "end", tick < 0.001 ? tick.toExponential(0) : rounded(tick))]),
    label(WIDTH / 2, HEIGHT - 4, "middle", "FLOPs per byte"),
    label(LEFT + 6, MARGIN + 14, "start", "TFLOP/s"),
    svg("polyline", { points: roof.join(" ") }),
    points.map(({ step, intensity, rate }) =>
      svg("circle", { class: grade(step), cx: x.at(intensity), cy: y.at(rate), r: 2 + 2 * Math.sqrt(step.percent),
        onclick: () => show([step]) }, svg("title", {}, describe(step)))));
}

function findingRow(finding, show) {
  const more = finding.nodes.length > 3 ? ` and ${finding.nodes.length - 3} more` : "";
  const steps = finding.steps.map((index) => report.steps[index]);
  return html("div", { class: "finding" },
    html("div", {}, html("b", {}, inMs(finding.ms)), html("span", { class: "faint" }, ` ${percent(finding.ms).toFixed(0)}%`),
      html("div", { class: "bar" }, html("div", { style: `width:${percent(finding.ms)}%` }))),
    html("div", {}, html("p", {}, html("b", {}, finding.text), " ", finding.remedy),
      faint(finding.nodes.slice(0, 3).join(", "), more, " ", steps.length ? link("show in the table", () => show(steps)) : "")));
}

function remedyRow(remedy) {
  const gain = remedy.before_ms - remedy.after_ms;
  const share = (100 * gain) / remedy.before_ms;
  const times = `${inMs(remedy.after_ms)} instead of ${inMs(remedy.before_ms)}`;
  if (!remedy.helps) {
    return html("div", { class: "finding" }, faint(remedy.problem ? "failed" : "no clear gain"),
      faint(`${remedy.change}. `, remedy.problem ?? `A call took ${times}.`));
  }
  return html("div", { class: "finding" },
    html("div", {}, html("b", {}, inMs(gain)), html("span", { class: "faint" }, ` ${share.toFixed(0)}%`),
      html("div", { class: "bar" }, html("div", { class: "near", style: `width:${share}%` }))),
    html("div", {}, html("p", {}, html("b", {}, `${remedy.change}.`),
      ` A call takes ${times}, and the outputs change by ${remedy.error?.toExponential(1) ?? "more than can be measured"}.`),
      html("code", {}, remedy.command)));
}

function sideBySide({ modules, unplaced_ms }, show) {
  const longest = Math.max(...modules.flatMap((module) => [module.ms, module.framework_ms]));
  const bar = (ms, kind) => html("div", { class: "timed" },
    html("span", { class: kind, style: `width:${(80 * ms) / longest}%` }), inMs(ms));
  const rows = modules.map((module) => html("div", { class: "pair" },
    module.steps.length ? link(module.name, () => show(module.steps.map((index) => report.steps[index]))) : html("span", {}, module.name),
    html("div", {}, bar(module.ms, module.ms > module.framework_ms ? "far" : "near"), bar(module.framework_ms, "theirs"))));
  const key = [["near", "Outpace"], ["far", "Outpace, where it is slower"], ["theirs", "the framework"]];
  return [faint(key.flatMap(([name, text]) => [html("span", { class: `swatch ${name}` }), text])), html("div", { class: "scroll" }, rows),
    unplaced_ms > 0 ? faint(`The framework spends another ${inMs(unplaced_ms)} in nodes of its own, which match no module.`) : ""];
}

function explanation() {
  const own = report.report === "explain";
  const steps = table(report.steps, [
    ["ms", (step) => step.ms, rounded],
    ["Share", (step) => step.percent, (share) => `${share.toFixed(1)}%`],
    ["Excess ms", (step) => Math.max(step.ms - step.limit_ms, 0), rounded],
    ["To limit", distance, (times) => (Number.isFinite(times) ? `${times.toFixed(1)}\u00d7` : "avoidable")],
    ["Bound", (step) => step.bound],
    ["Node", (step) => step.name + (step.nodes.length > 1 ? ` +${step.nodes.length - 1}` : "")],
    [own ? "Kernel" : "Layer", (step) => step.kernel],
    own ? ["Type", (step) => step.precision] : ["Kind", (step) => step.kind],
    ["MFLOP", (step) => step.flops / 1e6, rounded],
    ["MB", (step) => step.bytes / 1e6, rounded],
  ], own ? 0 : 2);
  const shares = (rollups) => table(rollups, [
    ["Name", (row) => row.name], ["Steps", (row) => row.steps, String], ["ms", (row) => row.ms, rounded],
    ["Share", (row) => percent(row.ms), (share) => `${share.toFixed(1)}%`]], 2).element;
  const findings = report.findings.map((each) => findingRow(each, steps.show));
  const rest = findings.slice(4);
  const rewrites = Object.entries(report.rewrites ?? {}).map(([rule, count]) => `${rule} \u00d7${count}`);
  return [
    faint(`${report.model} on ${report.device}, ${report.precision}${report.generated_inputs ? ", with generated inputs" : ""}`),
    html("h1", {}, report.verdict),
    figures([
      ["a run", inMs(report.ms)],
      ...(own ? [["with copies", inMs(report.latency_ms.median)], ["steps one after another", inMs(report.serial_ms)]] : []),
      ...(report.against ? [[report.against.name, inMs(report.against.ms)]] : []),
      ...(report.unoptimized ? [[`unoptimized, in ${report.unoptimized.steps} steps`, inMs(report.unoptimized.ms)]] : []),
      ["compute limit", `${rounded(report.limits.flops_per_s / 1e12)} TFLOP/s`],
      ["memory limit", `${rounded(report.limits.bytes_per_s / 1e9)} GB/s`],
    ]),
    findings.length ? section("Findings", findings.slice(0, 4),
      rest.length ? html("details", {}, html("summary", {}, `${rest.length} more`), rest) : "") : "",
    report.remedies ? section("Remedies that were tried", report.remedies.length ? report.remedies.map(remedyRow) : "None applies.") : "",
    report.against ? section(`Beside ${report.against.name}`, sideBySide(report.against, steps.show)) : "",
    html("div", { class: "columns" }, section("Time by module", timeMap(report.steps, steps.show)),
      section("Roofline", roofline(report.steps, report.limits, steps.show))),
    section(own ? "Steps" : "Layers", steps.element),
    html("div", { class: "columns" }, section("Modules", shares(report.modules)), section("Operators", shares(report.ops))),
    rewrites.length ? section("What the optimizer did", rewrites.join(", ")) : "",
    report.unmapped.length ? section("Layers that match no node", report.unmapped.map((name) => html("p", {}, name))) : "",
  ];
}

function comparison() {
  const error = (value) => (value === null ? "infinite" : value.toExponential(1));
  const listing = (title, rows, columns, sortedBy) => (rows.length ? section(title, table(rows, columns, sortedBy).element) : "");
  return [
    ...["a", "b"].map((key) => faint(`${key.toUpperCase()}: ${report[key].model} on ${report[key].device}, ${report[key].precision}`)),
    html("h1", {}, report.verdict),
    figures([
      [`A, in ${report.a.steps} steps`, inMs(report.a.ms)],
      [`B, in ${report.b.steps} steps`, inMs(report.b.ms)],
      [`B / A with 95% confidence, over ${report.rounds} rounds`, `${report.ratio.low.toFixed(3)} to ${report.ratio.high.toFixed(3)}`],
    ]),
    report.interface_problem ? section("Outputs", report.interface_problem) : "",
    listing("Steps that changed", report.changes, [
      ["B \u2212 A, ms", (row) => row.b_ms - row.a_ms, rounded], ["A, ms", (row) => row.a_ms, rounded],
      ["B, ms", (row) => row.b_ms, rounded], ["Op", (row) => row.op], ["Module", (row) => row.module],
      ["Node", (row) => row.node]], 0),
    listing("Changed weights", report.changed_weights, [
      ["Relative change", (row) => row.relative_l2_change, error], ["Weight", (row) => row.name],
      ["Read by", (row) => row.nodes.join(", ")]], 0),
    listing("Outputs", report.outputs, [
      ["Relative L2 error", (row) => row.relative_l2_error, error], ["Output", (row) => row.name],
      ["Result", (row) => row.problem ?? "agrees"]], 0),
  ];
}

document.title = `${report.model ?? report.b.model} \u2013 Outpace`;
document.querySelector("main").append(...(report.report === "diff" ? comparison() : explanation()));
