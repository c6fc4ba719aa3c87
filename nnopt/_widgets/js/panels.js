// The panels beside the picture. One is open, or just two are stacked where they fit.

import { Chart } from "./chart.js";
import { lossChart, stateCharts } from "./charts.js";
import { element } from "./dom.js";
import { Inspector } from "./inspector.js";
import { Legend, swatch } from "./legend.js";
import { Outcomes } from "./outcomes.js";
import { Tabs } from "./tabs.js";

function statePanel(host, choice) {
  const el = element(".state");
  const charts = [];
  const update = () => {
    const wanted = choice.inspected ? stateCharts(choice.inspected) : [];
    while (charts.length < wanted.length) {
      charts.push(new Chart(host, "State"));
      el.append(charts.at(-1).el);
    }
    charts.forEach((chart, i) => {
      chart.el.hidden = !wanted[i];
      chart.set(wanted[i]);
    });
    el.style.gridTemplateColumns = wanted.length > 2 ? "1fr 1fr" : "1fr";
  };
  return { el, update };
}

function makePanel(host, choice, key) {
  const showing = (view, data) => ({ el: view.el, update: () => view.set(...data()) });
  if (key === "state") return statePanel(host, choice);
  if (key === "ranking") return new Legend(host, choice, true);
  if (key === "step") {
    const equations = () => host.parts[`math:${choice.selected?.key}`];
    return showing(new Inspector(host), () => [choice.inspected, equations()]);
  }
  if (key === "map") {
    return showing(new Outcomes(host), () => {
      const { map, chosen } = host.parts;
      const notes = [...(map?.notes ?? []), ...choice.notesOn("map")];
      const waiting = choice.selected ? "Computing…" : "";
      return [{ map, chosen, notes, waiting }];
    });
  }
  return showing(new Chart(host, key), () => {
    const notes = choice.notesOn(key);
    if (key === "loss") return [lossChart(choice, host.parts.scene.lossAxis, notes)];
    const own = host.parts.notes.panels.find(({ title }) => title === key);
    return [own && { ...own, notes, key: true }];
  });
}

export class Panels {
  #made = new Map();
  #subject = element(".subject");

  constructor(host, choice) {
    Object.assign(this, { host, choice });
    this.legend = new Legend(host, choice, false);
    this.tabs = new Tabs("Panel", (panel) => choice.choose({ panel }));
    this.bar = element(".bar", {}, this.tabs.el, this.#subject);
    this.el = element(".panels", {}, this.legend.el, this.bar);
  }

  update() {
    const { layout } = this.host.parts;
    const { openPanels, panel, selected, runs } = this.choice;
    this.legend.el.hidden = !layout.legend;
    if (layout.legend) this.legend.update();
    this.tabs.set(layout.stacked ? [] : layout.panels, panel);
    const personal = !layout.stacked && panel === "state" && selected && runs.length > 1;
    this.#subject.replaceChildren(
      ...(personal ? [swatch(this.host, selected), selected.label] : []),
    );
    this.bar.hidden = this.tabs.el.hidden && !personal;
    this.el.dataset.open = openPanels.length;
    for (const key of openPanels) {
      if (this.#made.has(key)) continue;
      this.#made.set(key, makePanel(this.host, this.choice, key));
      this.el.appendChild(this.#made.get(key).el).dataset.panel = key;
    }
    for (const [key, made] of this.#made) {
      made.el.hidden = !openPanels.includes(key);
      if (!made.el.hidden) made.update();
    }
  }
}
