// One step of one optimizer: its equations beside their numbers.

import { element, icon, setText } from "./dom.js";
import { count, number } from "./format.js";
import { swatch } from "./legend.js";
import { effectiveRates, pairAt } from "./stepdata.js";

// The outline that equations.py made of a formula.
function formula({ shape, box, text }) {
  if (!shape) return element("span.formula", { title: text }, text);
  const svg = icon(shape);
  svg.setAttribute("viewBox", box.join(" "));
  Object.assign(svg.style, { width: `${box[2]}px`, aspectRatio: `${box[2]} / ${box[3]}` });
  return element("span.formula", { role: "img", "aria-label": text, title: text }, svg);
}

export class Inspector {
  el = element(".inspector", { tabindex: 0, role: "group", "aria-label": "Step inspector" });
  #fills = [];

  constructor(host) {
    this.host = host;
    host.clock.on(() => this.el.hidden || host.schedule(this.#fill));
  }

  set(run, equations) {
    this.#fills = [];
    if (!run) return this.el.replaceChildren();
    const { clock } = this.host;
    const live = (tag, text, attributes = {}) => {
      const cell = element(tag, attributes);
      this.#fills.push(() => setText(cell, text(clock.index)));
      return cell;
    };
    const line = (name, title, { values, scalar }) => {
      const cells = scalar
        ? [live("td", (row) => number(values[row], 4), { colspan: 2 })]
        : [0, 1].map((axis) => live("td", (row) => number(pairAt(values, row)[axis], 4)));
      const head = element("th", { scope: "row" }, title);
      return element("tr", { "data-name": name }, head, ...cells);
    };

    // A line with numbers has a row of its own. Those between them share one.
    const slots = new Map(run.slots.map((slot) => [slot.name, slot]));
    slots.set("x", { values: run.path });
    const rule = [];
    let shared = null;
    for (const equation of equations ?? []) {
      const { name } = equation;
      if (slots.has(name)) {
        rule.push(line(name, formula(equation), slots.get(name)));
        slots.delete(name);
        shared = null;
      } else {
        if (!shared) {
          shared = element(".between");
          rule.push(element("tr", {}, element("td", { colspan: 3 }, shared)));
        }
        shared.append(formula(equation));
      }
    }
    for (const [name, slot] of slots) rule.push(line(name, name === "x" ? "position" : name, slot));

    const heading = (row) => {
      if (run.divergedAt !== null && clock.step >= run.divergedAt)
        return `diverged at step ${count(run.divergedAt)}`;
      return row ? `step ${count(clock.step)}, η = ${number(run.lr[row])}` : "the start";
    };
    const title = [swatch(this.host, run), `${run.label}: `, live("span", heading)];
    const heads = [title, ["along x"], ["along y"]].map((it) => element("th", {}, ...it));
    const body = [
      line("gradient", "gradient, g", { values: run.gradient }),
      ...rule,
      line("update", "update, Δx", { values: run.move }),
      line("effective", "effective rate, −Δx / g", { values: effectiveRates(run) }),
    ];
    const head = element("thead", {}, element("tr", {}, ...heads));
    this.el.replaceChildren(element("table", {}, head, element("tbody", {}, ...body)));
    if (run.remark) this.el.append(element("p", {}, run.remark));
    this.#fill();
  }

  #fill = () => {
    for (const fill of this.#fills) fill();
  };
}
