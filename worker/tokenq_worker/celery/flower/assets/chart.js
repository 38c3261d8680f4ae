// A line chart that stretches to its box. Text only ever goes in through `textContent`.
const WIDTH = 1000;
const HEIGHT = 100;

export function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

const clock = (time, parts = "short") =>
  new Date(time * 1000).toLocaleTimeString([], { timeStyle: parts, hourCycle: "h23" });

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((times) => times * unit >= value * 0.9999);
}

// A gap stays a gap, and a lone point is a dot.
function path(values, top) {
  const point = (value, at) => `${(at * WIDTH) / (values.length - 1)},${HEIGHT * (1 - value / top)}`;
  return values
    .map((value, at) => {
      if (value === null) return "";
      return (values[at - 1] ?? null) === null ? `M${point(value, at)}h0` : `L${point(value, at)}`;
    })
    .join("");
}

export class Chart {
  // `leastTop` keeps noise from filling the chart.
  constructor({ title, note, format, leastTop }) {
    Object.assign(this, { format, leastTop });
    this.latest = element("strong", "");
    this.note = element("small", "", note);
    this.scale = element("div", "scale");
    this.axis = element("div", "axis");
    this.readout = element("div", "readout");
    this.cursor = element("div", "cursor");
    this.svg = shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" });
    this.plot = element("div", "plot", this.svg, this.scale, this.cursor, this.readout);
    const caption = element("figcaption", "", element("span", "", title, this.note), this.latest);
    this.root = element("figure", "panel", caption, this.plot, this.axis);
    this.plot.onpointermove = this.plot.onpointerdown = (event) => this.read(event);
  }

  // Each line has a `name`, a `colour` and `values`.
  draw(times, lines, latest) {
    Object.assign(this, { times, lines });
    const top = roundUp(Math.max(this.leastTop, ...lines.flatMap((line) => line.values)));
    const labels = (texts) => texts.map((text) => element("span", "", text));
    this.latest.textContent = latest === null ? "-" : this.format(latest);
    this.scale.replaceChildren(...labels([top, top / 2].map(this.format)));
    this.axis.replaceChildren(...labels([0, times.length >> 1, -1].map((at) => clock(times.at(at)))));
    this.svg.replaceChildren(
      ...lines.map((line) => shape("path", { d: path(line.values, top), class: line.colour })),
    );
  }

  read({ clientX }) {
    if (!this.times) return;
    const box = this.plot.getBoundingClientRect();
    const share = Math.min(Math.max((clientX - box.left) / box.width, 0), 1);
    const at = Math.round(share * (this.times.length - 1));
    const rows = this.lines
      .filter((line) => line.values[at] !== null)
      .sort((one, other) => other.values[at] - one.values[at])
      .map(({ name, colour, values }) =>
        element("div", `key ${colour}`, element("span", "", name), element("b", "", this.format(values[at]))),
      );
    this.readout.replaceChildren(element("small", "", clock(this.times[at], "medium")), ...rows);
    this.readout.classList.toggle("left", share > 0.5);
    this.cursor.style.left = `${(100 * at) / (this.times.length - 1)}%`;
  }
}
