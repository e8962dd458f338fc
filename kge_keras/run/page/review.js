"use strict";
// Labels are only ever read from the page and written to a file, so they stay text.
const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const rows = all(".rows > li"), search = one("#search"), relation = one("#relation");
const store = `kge_keras ${document.body.dataset.run}`;
let decisions = {}, entity = null;

function stored(action) {
  try {
    action(localStorage);
  } catch {
    one("#unsaved").hidden = false;
  }
}

// Read before every change, since another tab may have decided too.
const recall = () => stored(storage => { decisions = JSON.parse(storage.getItem(store)) ?? decisions; });

function decide(row, decision) {
  recall();
  if (decision) decisions[row.dataset.labels] = decision;
  else delete decisions[row.dataset.labels];
  stored(storage => storage.setItem(store, JSON.stringify(decisions)));
  showDecisions();
}

function showDecisions() {
  for (const row of rows) {
    row.className = decisions[row.dataset.labels] ?? "";
    for (const button of all(".decide button", row)) {
      button.setAttribute("aria-pressed", button.value === row.className);
    }
  }
  const count = Object.keys(decisions).length;
  one("#download span").textContent = count;
  one("#download").disabled = one("#next").hidden = !count;
}

const plain = text => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const shown = () => all(".tab:not([hidden]) .rows > li:not([hidden])");

function filter() {
  const words = plain(search.value).split(/\s+/);
  for (const row of rows) {
    const labels = JSON.parse(row.dataset.labels);
    const text = plain(`${one(".label", row).textContent} ${labels.join(" ")}`);
    const matches = entity === null ? words.every(word => text.includes(word))
      : labels[0] === entity || labels[2] === entity;
    row.hidden = !matches || (relation.value !== "" && labels[1] !== relation.value);
  }
  for (const note of all(".nothing")) note.hidden = shown().length > 0;
}

function open(id) {
  for (const tab of all(".tab")) tab.hidden = tab.id !== id;
  for (const button of all("nav button")) button.setAttribute("aria-pressed", button.value === id);
  const names = new Map(all(`#${id} .rows > li`).map(
    row => [JSON.parse(row.dataset.labels)[1], one("i", row).textContent]));
  const options = [...names].sort((a, b) => a[1].localeCompare(b[1]));
  relation.replaceChildren(new Option("All relations", ""),
    ...options.map(([label, name]) => new Option(name, label)));
  search.disabled = relation.disabled = one("#keys").hidden = !names.size;
  history.replaceState(null, "", `#in-${id}`);
  filter();
}

function download() {
  const cell = text => /[\t\r\n"]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  const lines = Object.entries(decisions).map(([labels, decision]) => [...JSON.parse(labels), decision]);
  const text = [["head", "relation", "tail", "decision"], ...lines]
    .map(line => `${line.map(cell).join("\t")}\n`).join("");
  const href = URL.createObjectURL(new Blob([text], {type: "text/tab-separated-values"}));
  Object.assign(document.createElement("a"), {href, download: "decisions.tsv"}).click();
}

document.addEventListener("click", ({target}) => {
  const row = target.closest(".rows > li"), button = target.closest("button");
  if (button?.id === "download") download();
  else if (button?.closest("nav")) open(button.value);
  else if (button && row) decide(row, row.className === button.value ? null : button.value);
  else if (row && target.matches(".label > b")) {
    entity = JSON.parse(row.dataset.labels)[target === one("b", row) ? 0 : 2];
    search.value = target.textContent;
    filter();
  }
});

document.addEventListener("keydown", event => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target === relation) return;
  const list = shown(), row = event.target.closest(".rows > li"), key = event.key.toLowerCase();
  const move = step => (row ? list[list.indexOf(row) + step] : list[0])?.focus();
  if (event.target === search) {
    if (key !== "arrowdown" && key !== "enter") return;
    move(1);
  } else if (!list.length && key !== "/") return;
  else if (key === "/") search.focus();
  else if (key === "arrowdown" || key === "j") move(1);
  else if (key === "arrowup" || key === "k") move(-1);
  else if (row && (key === "a" || key === "r")) {
    decide(row, key === "a" ? "accept" : "reject");
    move(1);
  } else if (row && key === "u") decide(row, null);
  else if (event.target === row && key === "enter") one("details", row)?.toggleAttribute("open");
  else return;
  event.preventDefault();
});

search.addEventListener("input", () => { entity = null; filter(); });
relation.addEventListener("change", filter);
addEventListener("storage", () => { recall(); showDecisions(); });
document.body.classList.add("live");
recall();
showDecisions();
open(all(".tab").find(tab => location.hash === `#in-${tab.id}`)?.id ?? "facts");
