"use strict";
const find = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const rows = all("#classes tbody tr");

// A cell sorts by its data-value if it has one, else by its text. Undefined figures come last either way.
for (const [column, heading] of all("#classes thead th").entries()) {
  heading.addEventListener("click", () => {
    const current = heading.getAttribute("aria-sort");
    const rising = current ? current === "descending" : column === 0;
    for (const other of all("#classes [aria-sort]")) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
    const sign = rising ? 1 : -1;
    const order = (a, b) => {
      if (column === 0) return sign * a.textContent.localeCompare(b.textContent, undefined, { numeric: true });
      const [x, y] = [a, b].map((cell) => parseFloat(cell.dataset.value));
      return isNaN(x) - isNaN(y) || sign * (x - y) || 0;
    };
    find("#classes tbody").append(...rows.sort((a, b) => order(a.cells[column], b.cells[column])));
  });
}

find("#filter").addEventListener("input", ({ target }) => {
  const wanted = target.value.toLowerCase();
  for (const row of rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
});

// Curves hold thousandths at evenly spaced recalls. The plot's own units run from 0 to its width and height.
const curves = JSON.parse(find("#curve-data").textContent);
const [choice, plot, marker] = ["#curves select", "#plot", "#curves circle"].map(find);
const [width, height] = ["width", "height"].map((side) => plot.getAttribute(side));
const place = (values, i) => [(width * i) / (values.length - 1), height * (1 - values[i] / 1000)];

function showCurves() {
  for (const line of all("#curves polyline")) {
    const values = curves[choice.value][line.dataset.series];
    line.setAttribute("points", values.map((_, i) => place(values, i)).join(" "));
  }
  for (const row of rows) row.classList.toggle("chosen", row.dataset.curve === choice.value);
  showReading(0.5);
}

function showReading(recall) {
  const { loose, scores } = curves[choice.value];
  const i = Math.round(Math.min(Math.max(recall, 0), 1) * (loose.length - 1));
  const [x, y] = place(loose, i);
  marker.setAttribute("cx", x);
  marker.setAttribute("cy", y);
  const keeping = scores && loose[i] ? `, keeping scores from ${scores[i]}` : "";
  const percent = Math.round((100 * i) / (loose.length - 1));
  find("#reading").textContent = `At recall ${percent}%, precision is ${(loose[i] / 10).toFixed(1)}%${keeping}.`;
}

choice.addEventListener("change", showCurves);
plot.addEventListener("pointermove", ({ clientX }) => {
  const { left, width } = plot.getBoundingClientRect();
  showReading((clientX - left) / width);
});
for (const row of rows) {
  row.addEventListener("click", () => {
    if (!(row.dataset.curve in curves)) return;
    choice.value = choice.value === row.dataset.curve ? "all" : row.dataset.curve;
    showCurves();
    find("#curves").scrollIntoView({ block: "nearest", behavior: "smooth" });
  });
}
showCurves();

for (const figure of all("figure")) {
  figure.querySelector("svg").addEventListener("click", () => {
    figure.classList.toggle("open");
    figure.scrollIntoView({ block: "nearest" });
  });
}
