// The runs with their losses at the cursor: in their own order, or ranked.

import { element, icon, setText } from "./dom.js";
import { count, number } from "./format.js";
import { markerShape } from "./markers.js";
import { tone } from "./theme.js";

export function swatch(host, { marker, color }) {
  const svg = icon(markerShape(marker, 8, 8, 4.6));
  svg.style.fill = tone(host.theme, color);
  return element("span.swatch", {}, svg);
}

export class Legend {
  #rows = [];

  constructor(host, choice, ranked) {
    Object.assign(this, { host, choice, ranked });
    this.el = element(".legend", { role: "group", "aria-label": ranked ? "Ranking" : "Legend" });
    host.clock.on(() => this.el.hidden || host.schedule(this.#fill));
  }

  update() {
    const { runs, selected } = this.choice;
    const focused = this.#rows.find(({ row }) => row.matches(":focus"))?.run.key;
    this.#rows = runs.map((run) => {
      const [rank, loss] = [element("span.rank"), element("span.loss")];
      const onclick = () => this.choice.choose({ selected: run.key });
      const row = element(
        "button",
        { type: "button", "aria-pressed": run === selected && runs.length > 1, onclick },
        this.ranked ? rank : "",
        swatch(this.host, run),
        element("span.name", { title: run.code }, run.label),
        element("span.rate", {}, `η = ${number(run.rate)}`),
        loss,
      );
      return { run, row, rank, loss };
    });
    this.el.replaceChildren(...this.#rows.map(({ row }) => row));
    this.#rows.find(({ run }) => run.key === focused)?.row.focus();
    this.#fill();
  }

  #fill = () => {
    const { index, step } = this.host.clock;
    const hasDiverged = ({ divergedAt }) => divergedAt !== null && step >= divergedAt;
    const score = ({ run }) => (hasDiverged(run) ? Number.MAX_VALUE : run.loss[index]);
    const order = [...this.#rows].sort((a, b) => score(a) - score(b));
    order.forEach(({ run, row, rank, loss }, place) => {
      const failed = hasDiverged(run);
      const word = run.lostAt !== null && step >= run.lostAt ? "blew up to" : "loss";
      setText(
        loss,
        failed ? `diverged at step ${count(run.divergedAt)}` : `${word} ${number(run.loss[index])}`,
      );
      setText(rank, String(place + 1));
      if (this.ranked) row.style.order = place;
    });
  };
}
