// The value of every symbol in one step's equations.

import { placesOf, rowWidth } from "../compute/lanes.js";
import { moveAt, pairAt, slotAt } from "./stepdata.js";

// The value of each symbol along x and y, in the step that arrived at `row`.
function explained(code, { run, branch, born }, row, step) {
  const { before, slots, gradient, lr } = run.workings;
  const s = new Float64Array(rowWidth(branch));
  s.set(pairAt(before, row));
  for (const slot of slots) {
    const values = slotAt(slot, "before", row);
    placesOf(branch, slot.name)?.forEach((place, axis) => (s[place] = values[axis]));
  }
  const p = branch.p.with(branch.floats.indexOf("lr"), lr[row]);
  const values = code(branch.code).explain(s, [0, ...pairAt(gradient, row)], p, step - born, 1);
  return branch.symbols.map((_, i) => pairAt(values, i).map(Number));
}

// For the step that arrived at `row`, each { name, text, latex, scalar, values }: the given
// numbers first, and then the equations in their order.
export function linesAt(code, leg, row, step) {
  const { run, branch } = leg;
  const { gradient, slots, lr } = run.workings;
  const ifStepped = (values) => (row ? values : [NaN, NaN]);
  const [slope, move] = [ifStepped(pairAt(gradient, row)), moveAt(run, row)];
  // What was recorded is the truth, also where a box has had the last word.
  const recorded = new Map(slots.map((slot) => [slot.name, slotAt(slot, "values", row)]));
  recorded.set("x", pairAt(run.path, row));
  const computed = branch && explained(code, leg, row, step);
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
      const scalar = slots.find((slot) => slot.name === name)?.scalar;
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
