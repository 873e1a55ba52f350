"use strict";
const find = (selector) => document.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const { curves, totals } = JSON.parse(find("#data").textContent);
const number = (value) => value.toLocaleString("en");
const rows = all("#classes tbody tr");
const headings = all("#classes thead th");
const names = new Map(rows.map((row) => [row.dataset.class, row.cells[0].textContent]));
const figures = all("figure");
const dialog = find("dialog");
const controls = Object.fromEntries(all("select, input").map((control) => [control.name, control]));
const byName = (a, b) => a.localeCompare(b, undefined, { numeric: true });
const objectsColumn = headings.findIndex((heading) => heading.textContent === "Objects");
const figureIn = (row, column) => parseFloat(row.cells[column].textContent.replaceAll(",", ""));

for (const [key, name] of [...names].sort((a, b) => byName(a[1], b[1]))) {
  controls.class.add(new Option(name, key));
  if (key in curves) controls.curve.add(new Option(name, key));
}

// All that a reader chooses is in the address, and both controls and content are drawn from there.
// So they agree after Back, Forward and reloading, and an address can be passed on.
const read = (control) => (control.type === "checkbox" ? (control.checked ? "on" : "") : control.value);
const defaults = {
  ...Object.fromEntries(Object.entries(controls).map(([name, control]) => [name, read(control)])),
  ...{ point: "", sort: String(objectsColumn), order: "descending", more: "", open: "" },
};
let state = {};

function change(changes, { step = false } = {}) {
  const chosen = Object.entries({ ...state, ...changes }).filter(([key, value]) => value !== defaults[key]);
  const address = `#${new URLSearchParams(chosen)}`;
  if (step) history.pushState({ opened: Boolean(changes.open) }, "", address);
  else history.replaceState(history.state, "", address);
  show();
}

function show() {
  const before = state;
  state = { ...defaults, ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) };
  const changed = (...keys) => keys.some((key) => state[key] !== before[key]);
  const pair = /^pair-(\d+)-(\d+)$/.exec(state.what);
  Object.assign(find("#pair"), {
    hidden: !pair,
    value: pair ? state.what : "pair",
    text: pair ? `${names.get(pair[1])}, predicted as ${names.get(pair[2])}` : "",
  });
  controls.class.disabled = Boolean(pair);
  for (const [name, control] of Object.entries(controls)) {
    if (control.type === "checkbox") control.checked = Boolean(state[name]);
    else if (name !== "point" && control.value !== state[name]) control.value = state[name];
    if (control.selectedIndex === -1) control.value = state[name] = defaults[name];
  }
  if (changed("sort", "order")) sortClasses();
  if (changed("filter", "least")) filterClasses();
  if (changed("curve")) showCurves();
  showReading(state.point === "" ? curves[state.curve].best ?? 50 : Number(state.point));
  if (changed("what", "class", "more")) showExamples();
  if (changed("hit", "alarm", "miss", "ignored", "names")) showShapes();
  if (changed("open")) showEnlarged(before.open);
}

function go(section, changes = {}) {
  change(changes, { step: true });
  find(`#${section}`).focus({ preventScroll: true });
  find(`#${section}`).scrollIntoView();
}

// Undefined figures come last either way.
function sortClasses() {
  const column = headings[state.sort] ? Number(state.sort) : objectsColumn;
  const sign = state.order === "ascending" ? 1 : -1;
  for (const heading of headings) heading.ariaSort = heading === headings[column] ? state.order : null;
  const keyed = rows.map((row) => [column ? figureIn(row, column) : names.get(row.dataset.class), row]);
  keyed.sort(([x], [y]) => (column ? isNaN(x) - isNaN(y) || sign * (x - y) || 0 : sign * byName(x, y)));
  for (const [, row] of keyed) row.parentNode.append(row);
}

function filterClasses() {
  const few = new Set(rows.filter((row) => figureIn(row, objectsColumn) < state.least).map((row) => row.dataset.class));
  const wanted = state.filter.toLowerCase();
  for (const row of rows) {
    row.hidden = few.has(row.dataset.class) || !names.get(row.dataset.class).toLowerCase().includes(wanted);
  }
  for (const row of all("#pairs tbody tr")) row.hidden = few.has(row.dataset.class);
  const shown = rows.filter((row) => !row.hidden).length;
  find("#classes-shown").textContent = `${number(shown)} of ${number(rows.length)} shown`;
}

// The plot's own units run from 0 to its width and height.
const plot = find("#plot");
const [width, height] = ["width", "height"].map((side) => plot.getAttribute(side));
const place = ([recall, precision]) => [(width * recall) / 100, height * (1 - precision / 100)];
const points = () => curves[state.curve].points ?? curves.mean.lines.loose;

function mark(marker, point) {
  marker.style.visibility = point ? "" : "hidden";
  if (point) marker.setAttribute("transform", `translate(${place(point)})`);
}

function showCurves() {
  const { lines, best } = curves[state.curve];
  for (const line of all("#curves .line")) {
    const steps = lines[line.dataset.series].map(place);
    const path = steps.map(([x, y]) => `V${y}H${x}`).join("");
    line.setAttribute("d", `M0 ${steps[0]?.[1] ?? height}${path}V${height}`);
  }
  mark(find("#best-point"), points()[best]);
  controls.point.max = Math.max(points().length - 1, 0);
  for (const row of rows) row.classList.toggle("chosen", row.dataset.class === state.curve);
}

function showReading(index) {
  controls.point.value = index;
  const point = points()[controls.point.value];
  mark(find("#curves circle"), point);
  const [recall, precision, f1] = (point ?? []).slice(0, 3).map((value) => value.toFixed(1));
  const best = point === points()[curves[state.curve].best] ? ", the best" : "";
  let text = `Keeping scores from ${point?.[3]} gives precision ${precision}, recall ${recall} and F1 ${f1}${best}.`;
  if (!point) text = "No threshold gives a hit.";
  else if (!f1) text = `At recall ${recall} or more, the classes' best precisions average ${precision}, each at a threshold of its own.`;
  if (point && names.has(state.curve)) text = `${names.get(state.curve)}: ${text}`;
  find("#reading").textContent = controls.point.ariaValueText = text;
}

function pointAt({ clientX }) {
  const { left, width } = plot.getBoundingClientRect();
  const distances = points().map(([recall]) => Math.abs(recall - (100 * (clientX - left)) / width));
  showReading(distances.indexOf(Math.min(...distances)));
}

const FIRST_EXAMPLES = 20;
function showExamples() {
  const topic = `${state.what}|${state.class}`;
  let count = 0;
  for (const figure of all("#examples figure")) {
    const belongs = figure.dataset.topics.split(" ").includes(topic);
    count += belongs;
    figure.hidden = !belongs || (count > FIRST_EXAMPLES && !state.more);
  }
  const { text, dataset } = controls.what.selectedOptions[0];
  const total = totals[topic] ?? 0;
  const subject = text + (dataset.meaning ? ` (${dataset.meaning})` : "") + (state.class ? `, ${names.get(state.class)}` : "");
  const amount = count < total ? `${number(count)} of ${number(total)} are on this page, and the CSV has all` : number(total);
  find("#topic").textContent = `${subject}: ${total ? amount : "none"}.`;
  Object.assign(find("#more"), { hidden: count <= FIRST_EXAMPLES || Boolean(state.more), textContent: `Show all ${count}` });
}

function showShapes() {
  for (const shape of all("#worst figure :is(g, text)")) {
    const shown = state[shape.classList[0]] && (shape.tagName === "g" || state.names);
    shape.style.display = shown ? "" : "none";
  }
}

const neighbour = (step) => {
  const shown = all("figure:not([hidden])", figures[state.open].parentNode);
  return shown[shown.indexOf(figures[state.open]) + step];
};

function showEnlarged(before) {
  const figure = figures[state.open];
  if (!figure) {
    dialog.close();
    figures[before]?.querySelector("button").focus();
    return;
  }
  find("#enlarged").replaceChildren(figure.querySelector("svg").cloneNode(true));
  find("#caption").replaceChildren(...figure.querySelector("figcaption").cloneNode(true).childNodes);
  // Titles need a pointer that hovers, so the errors are listed too.
  const items = all("#enlarged g:is(.alarm, .miss):not([style*=none]) title").map((title) => {
    const button = Object.assign(document.createElement("button"), { textContent: title.textContent });
    button.addEventListener("click", () => {
      for (const shape of all("#enlarged g")) shape.classList.toggle("chosen", shape === title.parentNode);
      title.parentNode.scrollIntoView({ block: "nearest", inline: "nearest" });
    });
    const item = document.createElement("li");
    item.append(button);
    return item;
  });
  find("dialog ul").replaceChildren(...items);
  if (dialog.open) return;
  dialog.showModal();
  find("#close").focus();
}

function turn(step) {
  if (neighbour(step)) change({ open: String(figures.indexOf(neighbour(step))) });
}

function close() {
  if (history.state?.opened) history.back();
  else change({ open: "" });
}

async function save({ dataset }) {
  const packed = new Blob([Uint8Array.from(atob(dataset.sheet), (letter) => letter.charCodeAt(0))]);
  const unpacked = packed.stream().pipeThrough(new DecompressionStream("gzip"));
  const sheet = await new Response(unpacked, { headers: { "Content-Type": "text/csv" } }).blob();
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(sheet), download: "mistakes.csv" }).click();
}

const actions = {
  "[data-section]": ({ dataset }) => go(dataset.section),
  "[data-topic]": ({ dataset }) => {
    const [what, key] = dataset.topic.split("|");
    go("examples", { what, class: key, more: "" });
  },
  "#classes thead th": ({ cellIndex, ariaSort }) => {
    const rising = ariaSort ? ariaSort === "descending" : cellIndex === 0;
    change({ sort: String(cellIndex), order: rising ? "ascending" : "descending" });
  },
  "#classes tbody th button": (button) => go("curves", { curve: button.closest("tr").dataset.class, point: "" }),
  "button.picture": (button) => change({ open: String(figures.indexOf(button.parentNode)) }, { step: true }),
  "[data-step]": ({ dataset }) => turn(Number(dataset.step)),
  "#closer": (button) => (button.ariaPressed = String(button.ariaPressed !== "true")),
  "#close": close,
  "#save": save,
  "#more": () => {
    const last = all("#examples figure:not([hidden]) button").at(-1);
    change({ more: "on" });
    last.focus({ preventScroll: true });
  },
  "#plot": () => change({ point: controls.point.value }),
};
document.addEventListener("click", ({ target }) => {
  const selector = Object.keys(actions).find((selector) => target.closest(selector));
  if (selector) actions[selector](target.closest(selector));
});

// Dragging and pointing only show a reading, because browsers limit how often the address may change.
const resets = { curve: { point: "" }, what: { more: "" }, class: { more: "" } };
for (const [name, control] of Object.entries(controls)) {
  control.addEventListener(name === "point" ? "change" : "input", () => change({ [name]: read(control), ...resets[name] }));
}
controls.point.addEventListener("input", () => showReading(controls.point.value));
plot.addEventListener("pointerdown", pointAt);
plot.addEventListener("pointermove", pointAt);

dialog.addEventListener("cancel", (event) => {
  // Where a browser closes the dialog regardless, the address follows all the same.
  event.preventDefault();
  close();
});
dialog.addEventListener("keydown", ({ key, target }) => {
  if (target.id !== "enlarged" && /^Arrow(Left|Right)$/.test(key)) turn(key === "ArrowLeft" ? -1 : 1);
});

// The matrix is one stop for Tab. Arrows move between its cells that lead somewhere.
const cells = all("#matrix button");
const position = (cell) => [cell.closest("tr").rowIndex, cell.parentNode.cellIndex];
const downwards = cells.toSorted((a, b) => position(a)[1] - position(b)[1]);
const matrixNames = all("#matrix thead th").map((heading) => heading.textContent);
for (const cell of cells) {
  const [truth, said] = position(cell).map((index) => matrixNames[index - 1]);
  cell.tabIndex = -1;
  cell.title = cell.ariaLabel = `${truth}, predicted as ${said}: ${cell.textContent}`;
}
find("#matrix").addEventListener("keydown", (event) => {
  const moves = { ArrowLeft: [cells, -1], ArrowRight: [cells, 1], ArrowUp: [downwards, -1], ArrowDown: [downwards, 1] };
  if (!(event.key in moves) || event.altKey || !cells.length) return;
  const [order, step] = moves[event.key];
  order[order.indexOf(event.target) + step]?.focus();
  event.preventDefault();
});

addEventListener("popstate", show);
addEventListener("pageshow", show);
show();
