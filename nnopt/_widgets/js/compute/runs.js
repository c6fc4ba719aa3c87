// One run with its rows, or the ends of many. These are generators, which pause now and then so
// that newer work can take their place.

import { forkStep, joined, Lanes, placesOf } from "./lanes.js";
import { seedKeys } from "./noise.js";

const BETWEEN_PAUSES = 50_000; // steps
export const MOST_ROWS = 2000;

export function finish(work) {
  for (;;) {
    const { done, value } = work.next();
    if (done) return value;
  }
}

// As `kept_steps`: the early steps, then an even spread, and the last.
export function keptSteps(steps) {
  if (steps <= MOST_ROWS) return new Int32Array(steps + 1).map((_, i) => i);
  const early = MOST_ROWS / 4;
  const stride = Math.ceil((steps - early) / (MOST_ROWS - early)) | 1;
  const kept = [];
  for (let step = 0; step < steps; step += step < early ? 1 : stride) kept.push(step);
  return Int32Array.from([...kept, steps]);
}

function allFinite(values, from = 0, to = values.length) {
  for (let i = from; i < to; i++) if (!Number.isFinite(values[i])) return false;
  return true;
}

function* record(code, plan, legs, steps, shown) {
  const lanes = new Lanes(code, plan, legs, plan.start, seedKeys(BigInt(plan.seed), 1));
  const last = legs.at(-1);
  const blank = (width) => new Float64Array(width * shown.length).fill(NaN);
  const slots = last.slots.map((name) => {
    const width = placesOf(last, name).length;
    return { name, width, values: blank(width), before: blank(width) };
  });
  const workings = { gradient: blank(2), lr: blank(1), before: blank(2), slots };
  const run = { path: blank(2), loss: blank(1), divergedAt: null, workings };
  let [leg, places] = [null, []];
  const write = (row, path, which) => {
    const { s } = lanes;
    path[2 * row] = s[0];
    path[2 * row + 1] = s[1];
    for (let j = 0; j < places.length; j++) {
      if (!places[j]) continue;
      const [{ width, [which]: values }, from] = [slots[j], places[j]];
      for (let i = 0; i < width; i++) values[width * row + i] = s[from[i % from.length]];
    }
  };
  for (let k = 0, row = 0; ; k++) {
    lanes.measure(k);
    if (lanes.leg !== leg) {
      leg = lanes.leg;
      places = leg.kind === last.kind ? slots.map(({ name }) => placesOf(lanes.leg, name)) : [];
    }
    if (shown[row] === k) {
      write(row, run.path, "values");
      run.loss[row++] = lanes.f[0];
    }
    if (!allFinite(lanes.s) || !allFinite(lanes.f)) return { ...run, divergedAt: k };
    if (k === steps) return run;
    lanes.addNoise(k);
    // Row 0 has no step that arrived there, and borrows the first.
    const [from, to] = [k ? row : 0, shown[row] === k + 1 ? row : row - 1];
    for (let at = from; at <= to; at++) {
      write(at, workings.before, "before");
      workings.gradient[2 * at] = lanes.f[1];
      workings.gradient[2 * at + 1] = lanes.f[2];
    }
    const rate = leg.rate * lanes.step(k);
    for (let at = from; at <= to; at++) workings.lr[at] = rate;
    if (k % BETWEEN_PAUSES === BETWEEN_PAUSES - 1) yield;
  }
}

// The run as pictures/parts.py would send it, with rows for a race of `total` steps.
export function* oneRun(code, plan, total) {
  let legs = [];
  for (const member of plan.lineage) {
    let at = forkStep(legs, member);
    // A fork must leave its parent before that diverges.
    const parent = legs.length ? yield* record(code, plan, legs, at, []) : null;
    if (parent && parent.divergedAt !== null) at = parent.divergedAt - 1;
    legs = joined(legs, member, at);
  }
  const { steps, from } = legs.at(-1);
  const shown = keptSteps(total).filter((step) => step <= steps);
  const run = yield* record(code, plan, legs, steps, shown);
  return { ...run, forkedAt: legs.length > 1 ? from : null };
}

export function* someRuns(code, { plans, total }) {
  const runs = [];
  for (const plan of plans) runs.push(yield* oneRun(code, plan, total));
  return runs;
}

function stepBlock(lanes, chosen, { horizon, frames }, { ends, places, count }) {
  const { n, f } = lanes;
  const poison = new Float64Array(n); // 0 until a value is not finite, and NaN ever after
  for (let k = 0, frame = 0; k <= horizon; k++) {
    lanes.measure(k);
    const { s, width } = lanes;
    for (let i = 0; i < n; i++) if (!allFinite(f, 3 * i, 3 * i + 3)) poison[i] = NaN;
    for (let i = 0; frames[frame] === k && i < n; i++) {
      places[2 * (frame * count + chosen[i])] = s[width * i] + poison[i];
      places[2 * (frame * count + chosen[i]) + 1] = s[width * i + 1] + poison[i];
    }
    if (frames[frame] === k) frame++;
    if (k === horizon) break;
    lanes.addNoise(k);
    lanes.step(k);
  }
  const { s, width } = lanes;
  chosen.forEach((lane, i) => {
    const sound = poison[i] === 0 && allFinite(s, width * i, width * (i + 1));
    ends.set(sound ? [s[width * i], s[width * i + 1], f[3 * i]] : [NaN, NaN, NaN], 3 * lane);
  });
}

// `starts` holds x and y for each run, which has a seed of its own if `seeded`. `swept` lists
// [index, values] for the last member's settings, which may call for another of its `branches`.
// The `ends` are x, y and loss: NaN after divergence, and infinite where no branch fits.
export function* manyRuns(code, job) {
  const { plan, starts, horizon, seeded, swept = [], frames = [] } = job;
  const [count, self] = [starts.length / 2, plan.lineage.at(-1)];
  const settingsOf = (lane) => {
    const p = [...self.p];
    for (const [index, values] of swept) p[index] = values[lane];
    return p;
  };
  const places = new Float32Array(2 * count * frames.length);
  const found = { ends: new Float64Array(3 * count).fill(Infinity), places, count };
  const keys = seedKeys(BigInt(plan.seed), seeded ? count : 1);
  const size = Math.max(16, Math.min(Math.round((2 * BETWEEN_PAUSES) / horizon), 256));
  let waiting = Array.from({ length: count }, (_, lane) => lane);
  for (const branch of job.branches ?? [self]) {
    const fits = (lane) => !swept.length || code(branch.code).fits(settingsOf(lane)).every(Boolean);
    const own = waiting.filter(fits);
    waiting = own.length < waiting.length ? waiting.filter((lane) => !fits(lane)) : [];
    const lineage = [...plan.lineage.slice(0, -1), { ...self, ...branch }];
    const legs = lineage.reduce((past, one) => joined(past, one, forkStep(past, one)), []);
    for (let at = 0; at < own.length; at += size) {
      const chosen = own.slice(at, at + size);
      const pairs = (values) => chosen.flatMap((lane) => [values[2 * lane], values[2 * lane + 1]]);
      const rows = swept.length ? Float64Array.from(chosen.flatMap(settingsOf)) : null;
      const seeds = seeded ? Uint32Array.from(pairs(keys)) : keys;
      const lanes = new Lanes(code, plan, legs, pairs(starts), seeds, rows);
      stepBlock(lanes, chosen, { horizon, frames }, found);
      yield;
    }
  }
  return { ends: found.ends, places };
}
