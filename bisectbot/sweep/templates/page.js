"use strict";
const byId = (id) => document.getElementById(id);
const make = (tag, text, className = "") => Object.assign(document.createElement(tag), { textContent: text, className });
const meanings = new Map(
  [...byId("legend").children].map(({ children: [sign, word] }) => [sign.textContent, [sign.className, word.textContent]]),
);
let chosen = null;

function changesOf(row) {
  const pairs = row.dataset.changes.split(" ").filter(Boolean).map((pair) => pair.split(":"));
  return new Map(pairs.map(([column, ids]) => [Number(column), ids.split(",")]));
}

// "7*3 0 -2" is failure 7 three times, none, then one like failure 2.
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
  const cell = (sign, column) => make("b", sign, meanings.get(sign)[0] + (changes.has(column) ? " turn" : ""));
  row.replaceChildren(...[...row.textContent].map(cell));
  row.classList.add("drawn");
}

function undraw(row) {
  if (!row.classList.contains("drawn") || row.contains(chosen)) return;
  row.replaceChildren(row.textContent);
  row.classList.remove("drawn");
}

function show(row, column) {
  draw(row);
  const cell = row.children[column];
  if (!cell) return;
  chosen?.classList.remove("chosen");
  (chosen = cell).classList.add("chosen");
  const name = row.previousElementSibling.firstChild.textContent;
  const build = row.closest("table").querySelector(".days").children[column].title;
  const parts = [make("h3", `${name} \u00b7 ${build} \u00b7 ${meanings.get(cell.textContent)[1]}`)];
  for (const id of changesOf(row).get(column) ?? []) {
    const link = Object.assign(make("a", "See the bisection."), { href: `#${id}` });
    parts.push(make("p", `${byId(id).firstChild.textContent.slice(byId(id).querySelector("em")?.textContent.length)} `));
    parts.at(-1).append(link);
  }
  const number = failureAt(row, column);
  if (number < 0) parts.push(make("p", "As on a later night, but for numbers and paths:", "dim"));
  if (number) {
    const failure = byId(`f${Math.abs(number)}`);
    const output = byId(`f${failure.dataset.like}`)?.querySelector("pre");
    parts.push(...[...failure.children, ...(output ? [output] : [])].map((part) => part.cloneNode(true)));
  } else if (!"+.".includes(cell.textContent)) {
    parts.push(make("p", "This night's message is only in the state's records.", "dim"));
  }
  byId("shown").replaceChildren(...parts);
  byId("panel").hidden = false;
}

function close() {
  chosen?.classList.remove("chosen");
  chosen = null;
  byId("panel").hidden = true;
}

function openChange() {
  const change = byId(location.hash.slice(1));
  if (change?.tagName !== "DETAILS") return;
  close();
  change.open = true;
  change.scrollIntoView();
}

const watcher = new IntersectionObserver(
  (entries) => entries.forEach(({ target, isIntersecting }) => (isIntersecting ? draw : undraw)(target)),
  { rootMargin: "100px" },
);
for (const row of document.querySelectorAll("[data-failures]")) {
  row.tabIndex = 0;
  watcher.observe(row);
}
for (const box of document.querySelectorAll(".scroll")) {
  box.style.setProperty("--names", `${box.querySelector("th").offsetWidth + 4}px`);
  box.style.scrollPadding = "48px 160px 0 var(--names)";
  box.scrollLeft = box.scrollWidth;
}

document.addEventListener("click", ({ target }) => {
  if (target.matches("td b")) show(target.parentNode, [...target.parentNode.children].indexOf(target));
  else if (target.id === "close") close();
  else if (target.closest("a")?.hash === location.hash) openChange();
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") return close();
  let row = event.target.closest?.("[data-failures]");
  const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0], Enter: [0, 0] }[event.key];
  if (!row || !step) return;
  event.preventDefault();
  const column = row.contains(chosen) ? [...row.children].indexOf(chosen) + step[1] : row.textContent.length - 1;
  const rows = [...row.closest("tbody").querySelectorAll("tr:not([hidden]) [data-failures]")];
  row = rows[rows.indexOf(row) + step[0]] ?? row;
  row.focus({ preventScroll: true });
  show(row, column);
  chosen?.scrollIntoView({ block: "nearest", inline: "nearest" });
});

byId("filter").hidden = false;
byId("filter").addEventListener("input", ({ target }) => {
  const wanted = target.value.toLowerCase();
  for (const line of document.querySelectorAll("tbody tr")) {
    line.hidden = !`${line.firstChild.textContent} ${line.lastChild.textContent}`.toLowerCase().includes(wanted);
  }
});
addEventListener("hashchange", openChange);
openChange();
