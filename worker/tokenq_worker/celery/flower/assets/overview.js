// The overview's charts. The view that is chosen is kept in the address.
import { Chart, element } from "./chart.js";
import { ask, every } from "./live.js";

const digits = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });
const percent = (share) => `${Math.round(100 * share)}%`;
const bytes = (size) => (size < 1e9 ? `${digits(size / 1e6)} MB` : `${digits(size / 1e9)} GB`);

function seconds(time) {
  if (time < 1) return `${Math.round(1000 * time)} ms`;
  if (time < 600) return `${digits(time)} s`;
  return time < 7200 ? `${digits(time / 60)} min` : `${digits(time / 3600)} h`;
}

const chart = (title, note, format, leastTop) => new Chart({ title, note, format, leastTop });
const work = {
  tokens: chart("Tokens a second", "generated", digits, 10),
  first_token: chart("Time to first token", "95th percentile, from submit", seconds, 0.1),
  depth: chart("Queue depth", "waiting jobs", digits, 10),
  oldest: chart("Oldest wait", "of a waiting job", seconds, 1),
  cache: chart("Cache hit rate", "of prompt tokens", percent, 1),
  recoveries: chart("Recoveries", "jobs requeued in this period", digits, 4),
};
const memory = chart("Redis's memory", "", bytes, 1e6);
const lag = chart("Archive's lag", "", seconds, 1);

const view = document.getElementById("view");
const box = document.getElementById("charts");
const NAMES = new Map([["", "no tenant"], ["#others", "all others"]]);
const query = () => new URLSearchParams(new FormData(view)).toString();

function draw({ times, names, work: figures, storage }) {
  const keys = names.map((name, at) => ({
    name: NAMES.get(name) ?? name,
    colour: name === "#others" ? "rest" : `c${at}`,
  }));
  const legend = keys.map(({ name, colour }) => element("li", `key ${colour}`, element("span", "", name)));
  document.getElementById("legend").replaceChildren(...legend);
  for (const [name, { lines, total }] of Object.entries(figures)) {
    const latest = name === "recoveries" ? total.reduce((sum, one) => sum + one, 0) : total.at(-1);
    work[name].draw(times, lines.map((values, at) => ({ ...keys[at], values })), latest);
  }
  const limit = storage.limit.at(-1);
  memory.note.textContent = limit ? `of ${bytes(limit)}` : limit === 0 ? "with no limit" : "in use";
  memory.draw(times, [{ name: "in use", colour: "plain", values: storage.memory }], storage.memory.at(-1));
  lag.note.textContent = storage.lag.some((value) => value !== null) ? "of ended jobs" : "there is no archive";
  lag.draw(times, [{ name: "lag", colour: "plain", values: storage.lag }], storage.lag.at(-1));
}

async function refresh() {
  const asked = query();
  // live.js says what is wrong.
  const answer = await ask(`${box.dataset.source}?${asked}`).catch(() => null);
  const figures = answer?.ok && (await answer.json().catch(() => null));
  if (figures && asked === query()) draw(figures);
}

for (const [name, value] of new URLSearchParams(location.hash.slice(1))) {
  if (view.elements[name]) view.elements[name].value = value;
}
view.onchange = () => {
  location.hash = query();
  refresh();
};
box.append(...[...Object.values(work), memory, lag].map((one) => one.root));
refresh();
every(5, refresh);
