"use strict";
const byId = (id) => document.getElementById(id);
const element = (tag, text, className = "") => Object.assign(document.createElement(tag), { textContent: text, className });
// Each sign has a CSS class and a label, which are read from the legend.
const legend = new Map(
  [...byId("legend").children].map(({ children: [sign, label] }) => [
    sign.textContent,
    { className: sign.className, label: label.textContent },
  ]),
);
let selected = null;

// "3:a,b 9:c" means that column 3 has the changes a and b, and column 9 has c.
function changesOf(row) {
  const pairs = row.dataset.changes.split(" ").filter(Boolean).map((pair) => pair.split(":"));
  return new Map(pairs.map(([column, ids]) => [Number(column), ids.split(",")]));
}

// "7*3 0 2" means failure 7 three times, no failure, and then failure 2.
function failureAt(row, column) {
  for (const run of row.dataset.failures.split(" ")) {
    const [number, length = 1] = run.split("*").map(Number);
    if ((column -= length) < 0) return number;
  }
}

// A year of 500 repros is too many elements to lay out, so a row stays text until it is in view.
function draw(row) {
  if (row.classList.contains("drawn")) return;
  const changes = changesOf(row);
  const cell = (sign, column) => element("b", sign, legend.get(sign).className + (changes.has(column) ? " changed" : ""));
  row.replaceChildren(...[...row.textContent].map(cell));
  row.classList.add("drawn");
}

function undraw(row) {
  if (!row.classList.contains("drawn") || row.contains(selected)) return;
  row.replaceChildren(row.textContent);
  row.classList.remove("drawn");
}

function selectCell(row, column) {
  draw(row);
  const cell = row.children[column];
  if (!cell) return;
  selected?.classList.remove("selected");
  (selected = cell).classList.add("selected");
  const name = row.previousElementSibling.firstChild.textContent;
  const build = row.closest("table").querySelector(".days").children[column].title;
  const parts = [element("h3", `${name} \u00b7 ${build} \u00b7 ${legend.get(cell.textContent).label}`)];
  for (const id of changesOf(row).get(column) ?? []) {
    const link = Object.assign(element("a", "See the bisection."), { href: `#${id}` });
    const badge = byId(id).querySelector("em")?.textContent ?? "";
    const description = byId(id).firstChild.textContent.slice(badge.length);
    parts.push(element("p", `${description} `));
    parts.at(-1).append(link);
  }
  const number = failureAt(row, column);
  if (number) {
    const failure = byId(`f${number}`);
    const output = byId(`f${failure.dataset.output}`)?.querySelector("pre");
    parts.push(...[...failure.children, ...(output ? [output] : [])].map((part) => part.cloneNode(true)));
  } else if (!"+.".includes(cell.textContent)) {
    parts.push(element("p", "This run's message is only in the state's records.", "dim"));
  }
  byId("panel-content").replaceChildren(...parts);
  byId("panel").hidden = false;
}

function closePanel() {
  selected?.classList.remove("selected");
  selected = null;
  byId("panel").hidden = true;
}

function openChange() {
  const change = byId(location.hash.slice(1));
  if (change?.tagName !== "DETAILS") return;
  closePanel();
  change.open = true;
  change.scrollIntoView();
}

const observer = new IntersectionObserver(
  (entries) => entries.forEach(({ target, isIntersecting }) => (isIntersecting ? draw : undraw)(target)),
  { rootMargin: "100px" },
);
for (const row of document.querySelectorAll("[data-failures]")) {
  row.tabIndex = 0;
  observer.observe(row);
}
for (const box of document.querySelectorAll(".scroll")) {
  box.style.setProperty("--names", `${box.querySelector("th").offsetWidth + 4}px`);
  box.style.scrollPadding = `48px ${box.querySelector(".now").offsetWidth + 4}px 0 var(--names)`;
  box.scrollLeft = box.scrollWidth;
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("td b")) selectCell(target.parentNode, [...target.parentNode.children].indexOf(target));
  else if (target.id === "close") closePanel();
  else if (target.closest("a")?.hash === location.hash) openChange();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") return closePanel();
  let row = event.target.closest?.("[data-failures]");
  const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0], Enter: [0, 0] }[event.key];
  if (!row || !step) return;
  event.preventDefault();
  const column = row.contains(selected) ? [...row.children].indexOf(selected) + step[1] : row.textContent.length - 1;
  const rows = [...row.closest("tbody").querySelectorAll("tr:not([hidden]) [data-failures]")];
  row = rows[rows.indexOf(row) + step[0]] ?? row;
  row.focus({ preventScroll: true });
  selectCell(row, column);
  selected?.scrollIntoView({ block: "nearest", inline: "nearest" });
});

byId("filter").hidden = false;
byId("filter").addEventListener("input", ({ target }) => {
  const query = target.value.toLowerCase();
  for (const row of document.querySelectorAll("tbody tr")) {
    row.hidden = !`${row.firstChild.textContent} ${row.lastChild.textContent}`.toLowerCase().includes(query);
  }
});
addEventListener("hashchange", openChange);
openChange();
