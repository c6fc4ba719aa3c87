// The numbers of a run's steps. Row i holds the step that arrived at the clock's row i.

const MOMENTA = ["m", "b", "momentum", "velocity", "buffer", "buf", "exp_avg", "momentum_buffer"];

export function pairAt(values, row) {
  return [values[2 * row], values[2 * row + 1]];
}

// `which` is "values", or "before" for the slot as the step found it.
export function slotAt({ width, ...slot }, which, row) {
  return [...slot[which].subarray(width * row, width * (row + 1))];
}

// For a rule with a solution, the slot of the other point, at which it takes the gradient.
export function iterateOf({ workings }) {
  return workings.slots.find(({ name }) => name === "iterate");
}

export function moveAt({ moves: { after, before } }, row) {
  return [0, 1].map((axis) => (row ? after[2 * row + axis] - before[2 * row + axis] : NaN));
}

export function column(values, axis, width = 2) {
  return values.filter((_, i) => i % width === axis);
}

// The rate at which plain descent would have made the same move, along each axis.
export function effectiveRates({ moves: { after, before, gradient } }) {
  return Float64Array.from(after, (x, i) =>
    i > 1 && gradient[i] ? (before[i] - x) / gradient[i] : NaN,
  );
}

// The slot that remembers a direction, as a vector that points downhill.
export function momentumAt({ workings: { slots, gradient, before }, fork }, row) {
  // One that begins at the start is a place.
  const isPlace = ({ values }) =>
    !fork && values[0] === before[0] && values[1] === before[1] && (values[0] || values[1]);
  const hasSolution = slots.some(({ name }) => name === "iterate");
  const vectors = slots.filter((slot) => slot.width === 2 && !isPlace(slot));
  const named = vectors.find(({ name }) => MOMENTA.includes(name));
  const slot =
    named ??
    (!hasSolution &&
      vectors.find(
        ({ name, values }) => !name.endsWith("_old") && values.some((value) => value < 0),
      ));
  if (!slot) return null;
  const [[a, b], [gx, gy]] = [pairAt(slot.values, fork + 1), pairAt(gradient, fork + 1)];
  const against = a * gx + b * gy < 0 && !(fork && named);
  return pairAt(slot.values, row).map((value) => (against ? value : -value));
}
