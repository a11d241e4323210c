// Draws the report. Only the rows in view exist, and all text from a run is set as text.

/**
 * @typedef {{ kind: string, ns?: number, node?: string, conn?: number, point?: string, text?: string, name?: string,
 *   fault?: number, do?: string, violation?: string, fields?: Record<string, string | number>,
 *   counts?: Record<string, number> }} Line
 * @typedef {{ number: number, source: string, line: Line }} Row
 * @typedef {{ name: string, stuck?: { name: string, thread: number, stack: string[] }[], owed?: string[] }} NodeResult
 * @typedef {{ scenario?: string, description?: string, verdict?: string, reasons?: string[], notes?: string[],
 *   nodes?: NodeResult[] }} Result
 */

const ROW_HEIGHT = 22;
const TIME_WIDTH = 100;
/** Further nodes share one lane. */
const MAX_NODES = 6;
const WIRE = "wire";
const OTHERS = "other nodes";

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLInputElement} */ (document.getElementById(id));
}

/**
 * @param {HTMLElement} parent
 * @param {string} tag
 * @param {string} className
 * @param {string} [text]
 */
function add(parent, tag, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

/**
 * @param {string} text
 * @returns {Row[]} none for a line that a crash has cut short
 */
function parseRow(text) {
  const source = text.slice(text.indexOf(" ") + 1);
  try {
    return [{ number: parseInt(text, 10), source, line: JSON.parse(source) }];
  } catch {
    return [];
  }
}

const [head, ...texts] = (byId("data").textContent ?? "").split("\n");
/** @type {Result} */
const result = JSON.parse(head);
const rows = texts.flatMap(parseRow);
const start = Math.max(0, rows.findIndex((row) => row.line.kind === "start"));

/** @param {Line} line */
function isOnWire(line) {
  return /^[rt]x\./.test(line.point ?? "");
}

/** The lanes from left to right, and each node's two. The first node's driver is outermost. */
function layLanes() {
  /** @type {Map<string, boolean>} */
  const hasDriver = new Map((result.nodes ?? []).map((node) => [node.name, false]));
  for (const { line } of rows) {
    if (line.node !== undefined) {
      const inHost = line.kind === "kernel" || (line.kind === "message" && !isOnWire(line));
      hasDriver.set(line.node, inHost || (hasDriver.get(line.node) ?? false));
    }
  }
  /** @type {string[]} */
  const titles = [];
  /** @type {Map<string | undefined, { driver: number, card: number }>} */
  const ofNode = new Map();
  for (const [name, split] of [...hasDriver].slice(0, MAX_NODES)) {
    const first = titles.length;
    const own = split ? [`${name}: card`, `${name}: driver`] : [name];
    titles.push(...(first === 0 ? [...own.reverse(), WIRE] : own));
    const last = first + own.length - 1;
    ofNode.set(name, first === 0 ? { driver: first, card: last } : { driver: last, card: first });
  }
  const wire = titles.lastIndexOf(WIRE, 2);
  if (hasDriver.size > MAX_NODES) {
    titles.push(OTHERS);
  }
  return { titles, ofNode, wire, rest: { driver: titles.length - 1, card: titles.length - 1 } };
}

const lanes = layLanes();

/** @param {number} lane */
function place(lane) {
  return `calc(${TIME_WIDTH}px + (100% - ${TIME_WIDTH}px) * ${(lane + 0.2) / (lanes.titles.length + 0.1)})`;
}

/** @param {Line} line */
function label(line) {
  const fields = Object.entries(line.fields ?? {}).filter(([key, value]) => value !== 0 && !/^(ethertype|key|cookie)$/.test(key));
  const name = (line.point ?? "").replace(/^[a-z]+\./, "");
  return [name, ...fields.map(([key, value]) => (key === "opcode" ? value : `${key}=${value}`))].join(" ");
}

/**
 * @param {Line} line
 * @returns {[string, string]} the class and the text of a row that is no message
 */
function remark(line) {
  const counts = Object.entries(line.counts ?? {});
  /** @type {Record<string, [string, string]>} */
  const all = {
    fault: ["bad", `fault ${line.fault}: ${line.do} on ${line.point}`],
    action: ["bad", `fault ${line.fault}: ${line.do}, after its delay`],
    violation: ["bad", `${line.violation}: ${line.text}`],
    release: ["mark", `fault ${line.fault} releases ${line.point}`],
    mark: ["mark", `mark ${line.name}`],
    start: ["mark", "the scripts start"],
    timer: ["mark", `timer ${line.text}`],
    kernel: ["", `kernel: ${line.text}`],
    script: ["", `> ${line.text}`],
    fold: ["quiet", `${counts.reduce((sum, entry) => sum + entry[1], 0)} folded: ${counts.map((entry) => entry.reverse().join(" ")).join(", ")}`],
  };
  return Object.hasOwn(all, line.kind) ? all[line.kind] : ["quiet", line.text ?? line.kind];
}

/**
 * @param {Row} row
 * @param {number} index
 */
function draw({ number, source, line }, index) {
  const element = add(byId("rows"), "div", "row");
  element.style.top = `${index * ROW_HEIGHT}px`;
  element.onclick = () => byId("detail").replaceChildren(`Event ${number}: ${source.replaceAll("\\u003c", "<")}`);
  add(element, "span", "time", line.ns === undefined ? "" : (line.ns / 1e9).toFixed(6));
  const { driver, card } = lanes.ofNode.get(line.node) ?? lanes.rest;
  if (line.kind !== "message") {
    const [kind, text] = remark(line);
    const lane = line.node === undefined ? lanes.wire : /^(kernel|script)$/.test(line.kind) ? driver : card;
    element.className += ` ${kind}`;
    Object.assign(add(element, "span", "note", text).style, { left: place(lane), maxWidth: `calc(98% - ${place(lane)})` });
    return;
  }
  const ends = [isOnWire(line) ? lanes.wire : driver, card];
  const [from, to] = /^(rx|command|doorbell)/.test(line.point ?? "") ? ends : ends.reverse();
  const [left, right] = [place(Math.min(from, to)), place(Math.max(from, to))];
  element.className += !isOnWire(line) ? " host" : /mpa|fpdu/.test(line.point ?? "") ? " stream" : " wire";
  Object.assign(add(element, "span", "arrow", label(line)).style, { left, width: `calc(${right} - ${left})` });
  add(element, "span", to < from ? "tip left" : "tip").style.left = to < from ? left : `calc(${right} - 8px)`;
}

/** @type {Row[]} */
let shown = [];

function paint() {
  const first = Math.floor(byId("view").scrollTop / ROW_HEIGHT);
  byId("rows").replaceChildren();
  for (const lane of lanes.titles.keys()) {
    add(byId("rows"), "div", "lifeline").style.left = place(lane);
  }
  for (const [index, row] of shown.slice(first, first + Math.ceil(innerHeight / ROW_HEIGHT)).entries()) {
    draw(row, first + index);
  }
}

function filter() {
  const [frames, signals, wanted] = [byId("frames").checked, byId("signals").checked, byId("search").value.toLowerCase()];
  shown = rows.slice(byId("set-up").checked ? 0 : start).filter(({ line, source }) => {
    const point = line.kind === "message" ? (line.point ?? "") : "";
    const hidden = (!frames && /\.(frame|eth-tx-pkt|rx-pkt)$/.test(point)) || (!signals && /^(doorbell|irq|event\.sge-egr-update)$/.test(point));
    return wanted ? source.toLowerCase().includes(wanted) : !hidden;
  });
  byId("rows").style.height = `${shown.length * ROW_HEIGHT}px`;
  byId("count").textContent = rows.length ? `${shown.length} of ${rows.length} rows` : "This run has no trace.";
  paint();
}

let lastFault = -1;

function nextFault() {
  const faults = shown.flatMap(({ line }, index) => (/^(fault|violation)$/.test(line.kind) ? [index] : []));
  lastFault = faults.find((index) => index > lastFault) ?? faults[0] ?? 0;
  byId("view").scrollTop = lastFault * ROW_HEIGHT - byId("view").clientHeight / 2;
  paint();
}

function summarise() {
  const summary = byId("summary");
  document.title = `${result.scenario}: ${result.verdict ?? "no verdict"}`;
  add(summary, "h1", result.verdict ?? "", document.title);
  add(summary, "p", "", result.description);
  add(summary, "p", "bad", result.reasons?.join("\n"));
  add(summary, "p", "mark", result.notes?.join("\n"));
  for (const node of result.nodes?.filter((each) => each.stuck?.length) ?? []) {
    add(summary, "p", "mark", node.owed?.map((owed) => `The card: ${owed}`).join("\n"));
    for (const task of node.stuck ?? []) {
      add(summary, "pre", "", [`${node.name}: task ${task.name} (${task.thread}) is stuck:`, ...task.stack].join("\n    "));
    }
  }
  for (const [lane, title] of lanes.titles.entries()) {
    add(byId("lanes"), "span", "lane", title).style.left = place(lane);
  }
}

summarise();
filter();
nextFault();
for (const id of ["set-up", "frames", "signals", "search"]) {
  byId(id).oninput = filter;
}
byId("next-fault").onclick = nextFault;
byId("view").onscroll = paint;
addEventListener("resize", paint);
