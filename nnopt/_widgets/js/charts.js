// What the explorer's charts show, in the form that `Chart.set` takes.

import { column, effectiveRates } from "./stepdata.js";

export function lossChart({ runs, selected }, { title, log, range, shift }, notes) {
  const above = (values) => (shift && values ? values.map((value) => value - shift) : values);
  const series = runs.map((run) => ({
    y: above(run.loss),
    color: run.color,
    marker: run.marker,
    // Without a graphics card, a line of one pixel is drawn twenty times faster than a wider one.
    width: run === selected ? 1.8 : runs.length > 3 ? 1 : 1.3,
    from: run.from,
    lost: run.lostAt !== null,
  }));
  series.sort((a, b) => a.width - b.width);
  return { title, log, range, series, notes: notes.map((note) => ({ ...note, y: above(note.y) })) };
}

export function stateCharts(run) {
  const until = run.lostAt === null ? null : Math.max(run.lostAt, 5);
  const chart = (title, values, { scalar, log } = {}) => {
    // What a runaway run reaches would flatten all that came before.
    const kept = (y) => y.slice(0, run.calmRows);
    const series = scalar
      ? [{ y: kept(values), color: run.color }]
      : [
          { y: kept(column(values, 0)), color: run.color, label: "x" },
          { y: kept(column(values, 1)), color: null, width: 0.9, label: "y" },
        ];
    return { title, series, log, until, key: true, xName: "" };
  };
  return [
    chart("gradient", run.gradient),
    ...run.slots.map((slot) => chart(slot.name, slot.values, slot)),
    chart("|effective rate|", effectiveRates(run).map(Math.abs), { log: true }),
  ];
}
