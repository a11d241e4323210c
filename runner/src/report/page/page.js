// Draws the report. Only the rows in view exist, and all text from a run is set as text.

/**
 * @typedef {{ kind: string, ns?: number, node?: string, conn?: number, point?: string, text?: string, name?: string,
 *   fault?: number, do?: string, violation?: string, fields?: Record<string, string | number>,
 *   counts?: Record<string, number> }} Line
 * @typedef {{ number: number, source: string, line: Line, text?: string }} Row
 * @typedef {{ reasons: string[], file: string, first_line: number, lines: string[], at: number }} Excerpt
 * @typedef {{ name: string, stuck?: { name: string, thread: number, stack: string[] }[], owed?: string[] }} NodeResult
 * @typedef {{ scenario?: string, description?: string, verdict?: string, reasons?: string[], notes?: string[],
 *   nodes?: NodeResult[], excerpts?: Excerpt[] }} Result
 */

const LINE_HEIGHT = 18;
/** Below a row's text, for its arrow. */
const ROW_GAP = 4;
/** A label's border and padding. */
const LABEL_MARGIN = 16;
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

function laneWidth() {
  return (byId("view").clientWidth - TIME_WIDTH) / (lanes.titles.length + 0.1);
}

/** @param {number} lane */
function place(lane) {
  return TIME_WIDTH + laneWidth() * (lane + 0.2);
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
    fault: [line.do === "pass" ? "mark" : "bad", `fault ${line.fault}: ${line.do} on ${line.point}`],
    action: ["bad", `fault ${line.fault}: ${line.do}, after its delay`],
    violation: ["bad", `${line.violation}: ${line.text}`],
    release: ["mark", `fault ${line.fault} releases ${line.point}`],
    end: ["mark", `fault ${line.fault}: ${line.do} ends`],
    mark: ["mark", `mark ${line.name}`],
    start: ["mark", "the scripts start"],
    timer: ["mark", `timer ${line.text}`],
    kernel: ["", `kernel: ${line.text}`],
    script: ["", `> ${line.text}`],
    fold: ["quiet", `${counts.reduce((sum, entry) => sum + entry[1], 0)} folded: ${counts.map((entry) => entry.reverse().join(" ")).join(", ")}`],
  };
  return Object.hasOwn(all, line.kind) ? all[line.kind] : ["quiet", line.text ?? line.kind];
}

const ruler = /** @type {CanvasRenderingContext2D} */ (document.createElement("canvas").getContext("2d"));
ruler.font = getComputedStyle(byId("view")).font;
const LETTER_WIDTH = ruler.measureText("0".repeat(100)).width / 100;

/** @param {Row} row */
function textOf(row) {
  row.text ??= (row.line.kind === "message" ? label(row.line) : remark(row.line)[1]).replace(/\s/g, " ");
  return row.text;
}

/** @param {string} text */
function widthOf(text) {
  // Measuring is slow, and the font has one width for all of ASCII.
  return /[^ -~]/.test(text) ? ruler.measureText(text).width : text.length * LETTER_WIDTH;
}

/** @type {Row[]} */
let shown = [];
/** Where each of those begins, and where the last ends. */
let tops = [0];
/** @type {Row | undefined} */
let chosen;

/** A label that is wider than the page gets more lines. */
function layRows() {
  const room = byId("view").clientWidth - TIME_WIDTH - LABEL_MARGIN;
  // A line may end short by a wide letter.
  const sureRoom = Math.max(LETTER_WIDTH, room - 2 * LETTER_WIDTH);
  tops = [0];
  for (const row of shown) {
    const width = widthOf(textOf(row));
    const lines = width <= room ? 1 : Math.ceil(width / sureRoom);
    tops.push(tops[tops.length - 1] + lines * LINE_HEIGHT + ROW_GAP);
  }
  byId("rows").style.height = `${tops[shown.length]}px`;
  byId("lanes").replaceChildren();
  for (const [lane, title] of lanes.titles.entries()) {
    const width = Math.min(laneWidth(), 2 * place(lane));
    Object.assign(add(byId("lanes"), "span", "lane", title).style, { width: `${width}px`, marginLeft: `${place(lane) - width / 2}px` });
  }
}

/**
 * Writes a row's text from `wanted` on, or as far to the left of that as it needs.
 * @param {HTMLElement} element
 * @param {string} className
 * @param {string} text
 * @param {number} wanted
 */
function write(element, className, text, wanted) {
  const lastPlace = byId("view").clientWidth - widthOf(text) - LABEL_MARGIN;
  add(element, "span", className, text).style.left = `${Math.max(TIME_WIDTH, Math.min(wanted, lastPlace))}px`;
}

/** @param {number} index */
function draw(index) {
  const row = shown[index];
  const { number, source, line } = row;
  const element = add(byId("rows"), "div", row === chosen ? "row chosen" : "row");
  Object.assign(element.style, { top: `${tops[index]}px`, height: `${tops[index + 1] - tops[index]}px` });
  element.onclick = () => byId("detail").replaceChildren(`Event ${number}: ${source.replaceAll("\\u003c", "<")}`);
  add(element, "span", "time", line.ns === undefined ? "" : (line.ns / 1e9).toFixed(6));
  const { driver, card } = lanes.ofNode.get(line.node) ?? lanes.rest;
  if (line.kind !== "message") {
    const lane = line.node === undefined ? lanes.wire : /^(kernel|script)$/.test(line.kind) ? driver : card;
    element.className += ` ${remark(line)[0]}`;
    write(element, "label note", textOf(row), place(lane));
    return;
  }
  const ends = [isOnWire(line) ? lanes.wire : driver, card];
  const [from, to] = /^(rx|command|doorbell)/.test(line.point ?? "") ? ends : ends.reverse();
  const [left, right] = [place(Math.min(from, to)), place(Math.max(from, to))];
  element.className += !isOnWire(line) ? " host" : /mpa|fpdu/.test(line.point ?? "") ? " stream" : " wire";
  write(element, "label", textOf(row), left);
  Object.assign(add(element, "span", "arrow").style, { left: `${left}px`, width: `${right - left}px` });
  add(element, "span", to < from ? "tip left" : "tip").style.left = `${to < from ? left : right - 8}px`;
}

function paint() {
  const top = byId("view").scrollTop;
  byId("rows").replaceChildren();
  for (const lane of lanes.titles.keys()) {
    add(byId("rows"), "div", "lifeline").style.left = `${place(lane)}px`;
  }
  const first = tops.findIndex((each) => each > top) - 1;
  for (let index = Math.max(0, first); index < shown.length && tops[index] < top + innerHeight; index++) {
    draw(index);
  }
}

/**
 * Puts a row in the middle, or else the next one that is shown.
 * @param {Row | undefined} row
 */
function scrollToRow(row) {
  const index = row === undefined ? 0 : shown.findIndex((each) => each.number >= row.number);
  byId("view").scrollTop = tops[index < 0 ? shown.length : index] - byId("view").clientHeight / 2;
  paint();
}

/** The row in the middle, unless the view is at the top. */
function rowInView() {
  const { scrollTop, clientHeight } = byId("view");
  return scrollTop === 0 ? chosen : shown[tops.findIndex((each) => each >= scrollTop + clientHeight / 2)];
}

/** @param {Line} line */
function isHidden(line) {
  const point = line.kind === "message" ? (line.point ?? "") : "";
  if (/^(doorbell|irq|event\.sge-egr-update)$/.test(point)) {
    return !byId("signals").checked;
  }
  const isPlain = /\.(frame|eth-tx-pkt|rx-pkt)$/.test(point);
  return (isPlain && !byId("frames").checked) || (point !== "" && !isOnWire(line) && !byId("commands").checked);
}

/** Chooses the rows to show, and stays at the same place in the trace. */
function filter() {
  const [anchor, wanted] = [rowInView(), byId("search").value.toLowerCase()];
  shown = rows
    .slice(byId("set-up").checked ? 0 : start)
    .filter(({ line, source }) => (wanted ? source.toLowerCase().includes(wanted) : !isHidden(line)));
  byId("count").textContent = rows.length ? `${shown.length} of ${rows.length} rows` : "This run has no trace.";
  layRows();
  scrollToRow(anchor);
}

/** @param {Row} row */
function isMishap({ line }) {
  return line.kind === "violation" || (line.kind === "fault" && line.do !== "pass");
}

/**
 * Whether it is a violation or a kernel's report that has failed the run.
 * @param {Row} row
 */
function isQuoted({ line }) {
  const text = (line.text ?? "").trim();
  const quotes = (/** @type {string} */ reason) => reason.includes(line.kind === "kernel" ? `reports: ${text}` : text);
  return /^(kernel|violation)$/.test(line.kind) && text !== "" && (result.reasons ?? []).some(quotes);
}

/**
 * Whether a connection goes wrong there by itself.
 * @param {Row} row
 */
function isTrouble({ line }) {
  return line.point === "tx.rst" || line.fields?.opcode === "terminate" || (line.kind === "timer" && line.text !== "rto");
}

/** The row that tells most of why the run went as it did. */
function findCause() {
  const mishaps = rows.filter(isMishap);
  // Scenarios often hold a message only to put things in order.
  const fault = mishaps.find(({ line }) => line.do !== "hold") ?? mishaps[0];
  if (result.verdict === "pass") {
    return fault;
  }
  return rows.find(isQuoted) ?? fault ?? rows.slice(start).find(isTrouble) ?? rows.filter(({ line }) => line.kind === "script").pop();
}

/** A `pass` fault counts only where there is no other. */
function nextFault() {
  const faults = shown.filter(shown.some(isMishap) ? isMishap : ({ line }) => line.kind === "fault");
  chosen = faults.find((row) => row.number > (chosen?.number ?? 0)) ?? faults[0];
  scrollToRow(chosen);
}

/** @param {Excerpt} excerpt */
function showExcerpt({ reasons, file, first_line, lines, at }) {
  const element = add(byId("summary"), "div", "excerpt");
  add(element, "p", "bad", reasons.join("\n"));
  add(element, "p", "quiet", lines.length ? `${file}, lines ${first_line} to ${first_line + lines.length - 1}` : `${file} is empty`);
  if (lines.length) {
    const text = add(element, "pre", "");
    const spans = lines.map((line) => add(text, "span", "", `${line}\n`));
    text.scrollTop = spans[at].offsetTop - text.offsetTop - text.clientHeight / 2;
  }
}

function summarise() {
  const summary = byId("summary");
  const excerpts = result.excerpts ?? [];
  document.title = `${result.scenario}: ${result.verdict ?? "no verdict"}`;
  add(summary, "h1", result.verdict ?? "", document.title);
  add(summary, "p", "", result.description);
  add(summary, "p", "bad", result.reasons?.filter((reason) => !excerpts.some((each) => each.reasons.includes(reason))).join("\n"));
  excerpts.forEach(showExcerpt);
  add(summary, "p", "mark", result.notes?.join("\n"));
  for (const node of result.nodes?.filter((each) => each.stuck?.length) ?? []) {
    add(summary, "p", "mark", node.owed?.map((owed) => `The card: ${owed}`).join("\n"));
    for (const task of node.stuck ?? []) {
      add(summary, "pre", "", [`${node.name}: task ${task.name} (${task.thread}) is stuck:`, ...task.stack].join("\n    "));
    }
  }
}

summarise();
chosen = findCause();
byId("set-up").checked = chosen !== undefined && rows.indexOf(chosen) < start;
byId("commands").checked = location.hash !== "#no-commands";
filter();
for (const id of ["set-up", "commands", "frames", "signals", "search"]) {
  byId(id).oninput = filter;
}
byId("commands").onchange = () => location.replace(byId("commands").checked ? "#" : "#no-commands");
byId("next-fault").onclick = nextFault;
byId("view").onscroll = paint;
addEventListener("resize", filter);
