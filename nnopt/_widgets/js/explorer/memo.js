// Compute a thing again only when what it is made from has changed.

// Gives `remembered(name, sources, make)`. Sources are compared by identity, so see `text`.
export function memo() {
  const held = new Map();
  return (name, sources, make) => {
    const before = held.get(name);
    if (!before?.sources.every((source, i) => source === sources[i])) {
      held.set(name, { sources, value: make() });
    }
    return held.get(name).value;
  };
}

export function text(...values) {
  return JSON.stringify(values);
}
