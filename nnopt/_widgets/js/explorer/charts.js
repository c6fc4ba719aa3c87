// What the explorer's charts show, in the form that `Chart.set` takes.

import { spansDecades } from "./scales.js";
import { column, effectiveRates } from "./stepdata.js";

export function lossChart({ runs, selected, lossAxis }, notes) {
  const { title, log, range, shift } = lossAxis;
  const above = (values) => (shift && values ? values.map((value) => value - shift) : values);
  const series = runs.map((run) => ({
    y: above(run.loss),
    color: run.color,
    marker: run.marker,
    // Without a graphics card, a line of one pixel is drawn twenty times faster than a wider one.
    width: run === selected ? 1.8 : runs.length > 3 ? 1 : 1.3,
    from: run.from,
    lost: run.lostAt !== null,
    stale: run.stale,
  }));
  series.sort((a, b) => a.width - b.width);
  return { title, log, range, series, notes: notes.map((note) => ({ ...note, y: above(note.y) })) };
}

export function stateCharts(run, names) {
  const until = run.lostAt === null ? null : Math.max(run.lostAt, 5);
  const chart = (title, values, { width = 2, log = spansDecades(values) } = {}) => {
    // What a runaway run reaches would flatten all that came before.
    const line = (all, look) => ({ all, y: all.slice(0, run.calmRows), color: run.color, ...look });
    const along = (label, axis) =>
      line(column(values, axis), axis ? { color: null, width: 0.9, label } : { label });
    const entry = (_, i) =>
      line(column(values, i, width), { label: "", ...(i % 3 ? { color: null, width: 0.9 } : {}) });
    const series = width === 2 ? names.map(along) : Array.from({ length: width }, entry);
    return { title, series, log, until, key: width <= 2, values: width <= 2, xName: "" };
  };
  return [
    chart("gradient", run.workings.gradient, { log: false }),
    ...run.workings.slots.map((slot) =>
      chart(slot.width > 2 ? `entries of ${slot.name}` : slot.name, slot.values, slot),
    ),
    chart("|effective rate|", effectiveRates(run).map(Math.abs), { log: true }),
  ];
}
