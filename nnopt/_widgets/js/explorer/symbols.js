// The value of every symbol in one step's equations.

import { placesOf, rowWidth } from "../compute/lanes.js";
import { surfaceNumbers } from "./plans.js";
import { iterateOf, moveAt, pairAt, slotAt } from "./stepdata.js";

// As programs/explaining.py lays it out, for the step that arrived at `row`.
export function explained({ workshop, scene }, { run, branch, born }, row, step) {
  const { before, slots, gradient, lr } = run.workings;
  const s = new Float64Array(rowWidth(branch));
  s.set(pairAt(before, row));
  for (const slot of slots) {
    const values = slotAt(slot, "before", row);
    placesOf(branch, slot.name)?.forEach((place, i) => (s[place] = values[i % values.length]));
  }
  const p = branch.p.with(branch.floats.indexOf("lr"), lr[row]);
  const [f, k] = [[0, ...pairAt(gradient, row)], surfaceNumbers(scene)];
  const rest = workshop
    .code(branch.code)
    .explain(s, f, p, Math.max(step - born, 1), 1, k)
    .map(Number);
  const symbols = branch.symbols.map(({ width }) => rest.splice(0, width));
  return { symbols, stretch: branch.ellipse ? rest.splice(0, 4) : null, looked: rest };
}

// Each step of the point that the rule moves, and the gradient there. For a rule with a solution,
// that is not the point which the run reports.
export function movesOf(race, leg) {
  const [{ run, branch }, iterate] = [leg, iterateOf(leg.run)];
  const { before, gradient } = run.workings;
  if (!iterate) return { after: run.path, before, gradient };
  const slopes = gradient.slice();
  const place = branch?.symbols.findIndex(({ name, latex }) => name === "g" && !latex) ?? -1;
  const rows = place < 0 ? 0 : run.loss.length;
  for (let row = 0; row < rows; row++) {
    slopes.set(explained(race, leg, row, race.host.clock.steps[row]).symbols[place], 2 * row);
  }
  return { after: iterate.values, before: iterate.before, gradient: slopes };
}

// For the step that arrived at `row`, each { name, text, latex, scalar, values }: the given
// numbers first, and then the equations in their order.
export function linesAt(race, leg, row, step) {
  const { run, branch } = leg;
  const [{ slots, lr }, { after, gradient }] = [run.workings, run.moves];
  const ifStepped = (values) => (row ? values : values.map(() => NaN));
  const [slope, move] = [ifStepped(pairAt(gradient, row)), moveAt(run, row)];
  // What was recorded is the truth, also where a box has had the last word.
  const recorded = new Map(slots.map((slot) => [slot.name, slotAt(slot, "values", row)]));
  recorded.set("x", pairAt(after, row));
  const computed = branch && explained(race, leg, row, step).symbols;
  const lines = (branch?.symbols ?? []).map((symbol, i) => {
    const { name, text, latex } = symbol;
    if (latex) return { ...symbol, values: recorded.get(name) ?? ifStepped(computed[i]) };
    if (name === "g") return { name: "gradient", text: `gradient ${text}`, values: slope };
    const values = /^(p_|lr$)/.test(name) ? computed[i] : ifStepped(computed[i]);
    return { ...symbol, name: `given ${name}`, values };
  });
  if (!branch) {
    lines.push({ name: "given lr", text: "η", scalar: true, values: [lr[row]] });
    lines.push({ name: "gradient", text: "gradient g", values: slope });
    for (const [name, values] of recorded) {
      const scalar = values.length === 1;
      lines.push({ name, text: name === "x" ? "position" : name, scalar, values });
    }
  }
  const isGiven = (line) => Boolean(line.scalar) && !line.latex;
  const effective = move.map((dx, axis) => (slope[axis] ? -dx / slope[axis] : NaN));
  return [
    ...lines.filter(isGiven),
    ...lines.filter((line) => !isGiven(line)),
    { name: "update", text: "update, Δx", values: move },
    { name: "effective", text: "effective rate, −Δx / g", values: effective },
  ];
}
