// What the explorer's charts show, in the form that `Chart.set` takes.

import { spansDecades } from "./scales.js";
import { column, effectiveRates } from "./stepdata.js";

const ENTRIES = [
  {},
  { color: null, width: 0.9 },
  { color: null, width: 0.9, dash: [3, 3] },
  { dash: [2, 1.5] },
];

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
    // A matrix's entries go by their row and column.
    const entry = (_, i) => {
      const label = width === 4 ? `${names[i >> 1]}${names[i % 2]}` : width > 1 ? `${i + 1}:` : "";
      return line(column(values, i, width), { label, ...ENTRIES[i] });
    };
    const series = width === 2 ? names.map(along) : Array.from({ length: width }, entry);
    return { title, series, log, until, key: true, values: true, xName: "" };
  };
  return [
    chart("gradient", run.moves.gradient, { log: false }),
    ...run.workings.slots.map((slot) => chart(slot.name, slot.values, slot)),
    chart("|effective rate|", effectiveRates(run).map(Math.abs), { log: true }),
  ];
}
