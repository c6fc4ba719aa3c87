// The numbers of a run's steps. Row i holds the step that arrived at the clock's row i.

const MOMENTA = ["m", "b", "momentum", "velocity", "buffer", "buf", "exp_avg", "momentum_buffer"];

export function pairAt(values, row) {
  return [values[2 * row], values[2 * row + 1]];
}

// `which` is "values", or "before" for the slot as the step found it.
export function slotAt(slot, which, row) {
  return slot.scalar ? [slot[which][row], slot[which][row]] : pairAt(slot[which], row);
}

export function moveAt({ path, workings }, row) {
  return [0, 1].map((axis) => (row ? path[2 * row + axis] - workings.before[2 * row + axis] : NaN));
}

export function column(values, axis) {
  return values.filter((_, i) => i % 2 === axis);
}

// The rate at which plain descent would have made the same move, along each axis.
export function effectiveRates({ path, workings: { before, gradient } }) {
  return Float64Array.from(path, (x, i) =>
    i > 1 && gradient[i] ? (before[i] - x) / gradient[i] : NaN,
  );
}

// The slot that remembers a direction, as a vector that points downhill.
export function momentumAt({ workings: { slots, gradient }, fork }, row) {
  const vectors = slots.filter(({ scalar }) => !scalar);
  const named = vectors.find(({ name }) => MOMENTA.includes(name));
  const slot = named ?? vectors.find(({ values }) => values.some((value) => value < 0));
  if (!slot) return null;
  const [[a, b], [gx, gy]] = [pairAt(slot.values, fork + 1), pairAt(gradient, fork + 1)];
  const against = a * gx + b * gy < 0 && !(fork && named);
  return pairAt(slot.values, row).map((value) => (against ? value : -value));
}
