// What code that `over_arrays` printed is run with. Every value is a flat list.

// A list of one stands for a number.
function each(operation, ...lists) {
  const length = Math.max(...lists.map((list) => list.length));
  return Array.from({ length }, (_, i) => operation(...lists.map((it) => it[i % it.length])));
}

// Each run is [first place, stride, count]. Place -1 stands for a zero.
function pick(runs, ...lists) {
  const pool = lists.flatMap((list) => [...list]);
  return runs.flatMap(([first, stride, length]) =>
    Array.from({ length }, (_, i) => pool[first + stride * i] ?? 0),
  );
}

function fold(operation, width, list) {
  const row = (_, i) => list.slice(width * i, width * (i + 1)).reduce((a, b) => operation(a, b));
  return Array.from({ length: list.length / width }, row);
}

// The first of the traced `paths` whose guards hold, with its outputs as `values`. Each path is
// { code, count }, and `code(name)` gives the printed functions of that name.
export function followed(paths, code, inputs) {
  for (const path of paths) {
    const values = code(path.code).evaluate(inputs, each, pick, fold);
    if (values.slice(path.count).every(([holds]) => holds)) return { ...path, values };
  }
  return null;
}
