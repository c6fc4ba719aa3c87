// The numbers of a run's steps. Row i holds the step that arrived at the clock's row i.

export function pairAt(values, row) {
  return [values[2 * row], values[2 * row + 1]];
}

export function column(values, axis) {
  return values.filter((_, i) => i % 2 === axis);
}

// The rate at which plain descent would have made the same move, along each axis.
export function effectiveRates({ move, gradient }) {
  return Float64Array.from(move, (value, i) => (gradient[i] ? -value / gradient[i] : NaN));
}
