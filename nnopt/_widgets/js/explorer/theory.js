// A lesson's theory for the scene on screen, from the code that programs/lessons.py traced.

import { followed } from "../compute/arrays.js";
import { filled } from "../host/format.js";
import { text } from "./memo.js";
import { controlNumber, entrantOf, protocolOf, racing } from "./scene.js";

// Undefined if the page does not have it.
function inputOf({ host, scene, runs }, [kind, which, ...more]) {
  if (kind === "slider") return [controlNumber(scene, which, host.parts)];
  if (kind === "param") return [scene.surface.values[scene.surface.params.indexOf(which)]];
  const entrant = entrantOf(scene, which);
  if (kind === "setting") return [entrant.settings[more[0]]];
  if (kind === "noise") return [protocolOf(scene, entrant).noise];
  if (kind === "start") return protocolOf(scene, entrant).start.slice(0, more[0]);
  const run = runs.find(({ key }) => key === which);
  if (!run || run.stale || run.late) return undefined;
  const [size, slot] = more;
  let rows = run[kind] ?? run.workings?.slots.find(({ name }) => name === slot)?.values;
  // The page's points are pairs, also on a curve.
  const isPadded = scene.surface.names.length === 1 && rows?.length === 2 * size;
  if (isPadded) rows = rows.filter((_, i) => i % 2 === 0);
  return rows?.length === size && run.loss.length === run.total + 1 ? rows : undefined;
}

// The same for all scenes that the trace holds for.
function outline(scene, fixed) {
  const labels = fixed.includes("labels");
  const entrants = racing(scene).map(({ key, label }) => [key, labels && label]);
  return text(entrants, fixed.includes("steps") && scene.steps);
}

export function readsState({ theory }) {
  return Boolean(theory?.sources.some(([kind]) => kind === "state"));
}

// In the form of the kernel's `notes`, or null if only Python can say.
export function recomputed(race) {
  const { theory, scene: known } = race.host.parts;
  if (!theory || outline(race.scene, theory.fixed) !== outline(known, theory.fixed)) return null;
  const inputs = theory.sources.map((source) => inputOf(race, source));
  const paths = theory.paths.filter(({ read }) => read.every((i) => inputs[i]?.[0] !== undefined));
  const found = followed(paths, race.workshop.code, inputs);
  if (!found) return null;
  const numbers = (place) => place && Float64Array.from(found.values[place[0]]);
  const words = (template) => filled(template, found.values);
  const series = (line) => ({ ...line, y: numbers(line.y), x: numbers(line.y).map((_, i) => i) });
  const mark = ([place, label]) => [numbers([place])[0], words(label)];
  return {
    lines: found.lines.map((line) => ({
      ...line,
      x: numbers(line.x),
      y: numbers(line.y),
      label: words(line.label),
    })),
    panels: found.panels.map((panel) => ({ ...panel, series: panel.series.map(series) })),
    marks: found.marks.map(([slider, own]) => [slider, own.map(mark)]),
    texts: found.texts.map(words),
  };
}
