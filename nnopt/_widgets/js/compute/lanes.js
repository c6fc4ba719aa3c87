// Runs side by side, stepped by the functions that programs/printing.py wrote.
//
// A plan is { measure, k, dtype, start, noise, seed, lineage }. The lineage lists a fork's
// ancestors and then itself, each as { code, p, arrays, widths, scalars, slots, factor, kind, at,
// reset, steps }. `code(name)` gives the printed functions of that name.

import { normals } from "./noise.js";

// The legs of a run that leaves `legs` at step `from` for `member`, as `Run.fork` joins them.
export function joined(legs, member, from) {
  if (!legs.length || from < 0) return [{ ...member, from: 0, born: 0 }];
  const before = legs.filter((leg) => leg.from <= from);
  const past = before.at(-1);
  const goesOn = !member.reset && member.kind === past.kind;
  return [...before, { ...member, from, born: goesOn ? past.born : from, carries: goesOn && from }];
}

export function forkStep(legs, member) {
  return Math.min(member.at, legs.at(-1)?.steps ?? 0);
}

const after = (widths) => widths.reduce((sum, width) => sum + width, 2);

// Where a slot's values are in a lane's row.
export function placesOf({ arrays, widths, scalars }, name) {
  const [array, scalar] = [arrays.indexOf(name), scalars.indexOf(name)];
  if (array < 0) return scalar < 0 ? null : [after(widths) + scalar];
  return Array.from({ length: widths[array] }, (_, i) => after(widths.slice(0, array)) + i);
}

export function rowWidth({ widths, scalars }) {
  return after(widths) + scalars.length;
}

// A schedule's factor after n steps: 1, a table, or printed code.
function scheduled(code, { factor, fitted }) {
  if (typeof factor === "string") return (n) => code(factor).factor(n, fitted)[0];
  return Array.isArray(factor) ? (n) => factor[n] : () => 1;
}

export class Lanes {
  width = 2;
  leg = null;
  #next = 0;
  #pair = new Float64Array(2);

  // `starts` holds x and y for each lane. `keys` are those of one seed, or of one for each lane.
  // `swept`, if given, holds a row of the last leg's settings for each lane.
  constructor(code, plan, legs, starts, keys, swept) {
    Object.assign(this, { code, plan, legs, keys, swept, n: starts.length / 2 });
    this.round = plan.dtype === "float32" ? Math.fround : (value) => value;
    this.s = Float64Array.from(starts, this.round);
    this.f = new Float64Array(3 * this.n);
    this.k = Float64Array.from(plan.k);
    this.surface = code(plan.measure).measure;
  }

  // Fills `f` with the loss and gradient at step `k`, once any fork there has taken over.
  measure(k) {
    while (this.#next < this.legs.length && this.legs[this.#next].from === k) this.#enter();
    this.surface(this.n, this.s, this.width, this.f, this.k, 0);
  }

  addNoise(k) {
    const { f, keys, round } = this;
    const size = this.plan.noise;
    if (!size) return;
    const pair = this.#pair;
    for (let i = 0; i < this.n; i++) {
      if (2 * i < keys.length) normals(keys, i, k, pair);
      f[3 * i + 1] = round(f[3 * i + 1] + round(size * pair[0]));
      f[3 * i + 2] = round(f[3 * i + 2] + round(size * pair[1]));
    }
  }

  // Returns the schedule's factor.
  step(k) {
    const age = k - this.leg.born;
    const factor = this.factor(age);
    this.rule(this.n, this.s, this.f, this.p, this.stride, age + 1, factor, this.k);
    return factor;
  }

  #enter() {
    const { n, s: old, width: oldWidth, leg: past } = this;
    const leg = this.legs[this.#next++];
    const own = this.#next === this.legs.length && this.swept;
    const { init, step } = this.code(leg.code);
    const width = rowWidth(leg);
    const s = new Float64Array(n * width);
    const copy = (to, from) => {
      for (let i = 0; i < n; i++) s[width * i + to] = old[oldWidth * i + from];
    };
    Object.assign(this, { leg, s, width, rule: step, factor: scheduled(this.code, leg) });
    Object.assign(this, { p: own || Float64Array.from(leg.p), stride: own ? leg.p.length : 0 });
    for (const axis of [0, 1]) copy(axis, axis);
    init(n, s, this.f, this.p, this.stride);
    for (const name of leg.carries ? leg.slots : []) {
      const from = placesOf(past, name);
      if (from) placesOf(leg, name).forEach((to, i) => copy(to, from[i % from.length]));
    }
  }
}
