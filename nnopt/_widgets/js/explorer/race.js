// What is on screen: the kernel's scene with the pending edits, and a run for each entrant.
// A run is the kernel's own wherever that still holds, and is computed here where it does not.

import { joined } from "../compute/lanes.js";
import { finish, keptSteps, MOST_ROWS, oneRun } from "../compute/runs.js";
import { Workshop } from "../compute/workshop.js";
import { indexAt } from "../host/clock.js";
import { Maps } from "./maps.js";
import { text } from "./memo.js";
import { branchOf, planOf, recipe, surfaceNumbers } from "./plans.js";
import { calmRows, isLost, lossAxis } from "./scales.js";
import { entrantOf, lineage, predict, racing, styleAt } from "./scene.js";
import { Surface } from "./surface.js";
import { movesOf } from "./symbols.js";
import { readsState, recomputed } from "./theory.js";

const GAP = 250; // milliseconds between reports of a drag that the page can follow by itself
const QUICK = 30_000; // steps that fit into a frame

function essence(scene) {
  return text(
    surfaceNumbers(scene),
    scene.controls,
    racing(scene).map(({ key }) => [key, recipe(scene, key)]),
  );
}

// What is the same for any number of variables.
export class Standing {
  runs = []; // of the entrants that are on

  constructor(host) {
    this.host = host;
  }

  get openPanels() {
    const { stacked, panels } = this.host.parts.layout;
    return panels.map(([key]) => key).filter((key) => stacked || key === this.scene.panel);
  }

  // Whether no run can be computed any more.
  get isFrozen() {
    return Boolean(this.isProjected) && this.host.link.isLost;
  }

  get chosen() {
    return entrantOf(this.scene, this.scene.selected);
  }

  get selected() {
    return this.runs.find(({ key }) => key === this.scene.selected);
  }

  notesOn(target) {
    return this.isTheoryStale ? [] : this.notes.lines.filter(({ on }) => on === target);
  }

  // An ancestor that is on screen draws the steps that the two share.
  firstOwnStep(entrant, { forkedAt }) {
    let [shared, first] = [forkedAt ?? 0, 0];
    for (const elder of lineage(this.scene, entrant).slice(0, -1).reverse()) {
      if (elder.on && elder.listed) first = Math.max(first, shared);
      shared = Math.min(shared, elder.parent === null ? shared : elder.at);
    }
    return first;
  }

  // Take in the edits that the kernel has yet to confirm.
  predict() {
    const { parts, link } = this.host;
    const edits = link.pending.map(({ edit }) => edit);
    const { scene, unknown, refused } = predict(parts, edits, this.workshop?.code);
    Object.assign(this, { scene, refused, notes: parts.notes });
    this.isTheoryStale = unknown || essence(scene) !== essence(parts.scene);
    return { scene, unknown, edits };
  }
}

export class Race extends Standing {
  inspected = []; // the selected run's legs, each with its gradients and state
  #made = new Map(); // by key, the last run that was computed here
  #last = new Map(); // by key, the last run that was shown
  #total = -1;

  constructor(host) {
    super(host);
    this.workshop = new Workshop(host);
    this.surface = new Surface(host, this.workshop);
    this.maps = new Maps(host, this);
  }

  get isInspecting() {
    return this.openPanels.includes("step");
  }

  // The leg that took the step to the cursor.
  get legAtCursor() {
    return this.inspected.findLast(({ from }, i) => !i || from < this.host.clock.step);
  }

  planOf(entrant) {
    return planOf(this.host.parts, this.workshop.code, this.scene, entrant);
  }

  get isWorking() {
    return this.workshop.isBusy;
  }

  update(changed) {
    const { parts, link } = this.host;
    if ([...changed].some((name) => name.startsWith("code:") && !parts[name]))
      this.workshop.prune();
    const { scene, unknown, edits } = this.predict();
    this.surface.update(scene);

    const looksInside = this.openPanels.some((key) => key === "step" || key === "state");
    const line = looksInside && this.chosen ? lineage(scene, this.chosen) : [];
    const inside = this.isTheoryStale && readsState(parts) ? [...racing(scene), ...line] : line;
    const found = this.#gather(new Set([...racing(scene), ...line]), inside);
    // Until the worker or the kernel has the runs for other steps, the old steps stay.
    const all = [...found.values()];
    // With no kernel, an edit that the page can follow for no run would only spoil the picture.
    if (link.isLost && all.length && all.every(({ stale }) => stale) && link.retract()) {
      link.edit(["refuse", "Only Python can compute these runs, so they stay as they are."]);
      return this.update(changed);
    }
    const total = (all.find(({ stale, late }) => !stale && !late) ?? all[0])?.total ?? scene.steps;
    if (total !== this.#total) this.host.clock.setSteps(keptSteps((this.#total = total)));
    const shown = (entrant) => this.#shown(entrant, found) ?? [];
    this.runs = racing(scene).flatMap(shown);
    this.inspected = this.#legs(line.flatMap(shown), line.length);
    const notes = this.isTheoryStale && !unknown && recomputed(this);
    if (notes) Object.assign(this, { notes, isTheoryStale: false });
    this.lossAxis = lossAxis(this.runs, this.surface.minima[0]?.[2]);
    this.maps.update();
    this.isBehind = all.some(({ stale }) => stale) || this.surface.stale || this.maps.isBehind;
    // A program may observe any of a lesson's sliders.
    const observed = parts.observed.scene || edits.some(([verb]) => verb === "slider");
    const awaited =
      (this.isTheoryStale && parts.notes.annotated) || (observed && scene !== parts.scene);
    if (unknown || this.isBehind) link.hurry();
    else if (awaited) link.hurry(GAP);
  }

  // By key: the run, its entrant, the race's `total` steps, and whether it is `stale` or `late`.
  #gather(entrants, inside) {
    const { parts } = this.host;
    const [{ scene }, known] = [this, parts.scene];
    const [found, wanted] = [new Map(), []];
    for (const entrant of entrants) {
      const { key } = entrant;
      const theirs = parts[`run:${key}`] ?? parts[`~run:${key}`];
      const holds = theirs && recipe(scene, key) === recipe(known, key);
      const enough = holds && (theirs.workings || !inside.includes(entrant));
      const plan = enough ? null : this.planOf(entrant);
      const signature = plan && text(plan, scene.steps);
      if (plan && this.#made.get(key)?.signature === signature) found.set(key, this.#made.get(key));
      else if (plan) wanted.push({ entrant, plan, signature });
      else if (theirs) {
        found.set(key, {
          ...theirs,
          entrant: entrantOf(known, key),
          total: known.steps,
          stale: !holds,
        });
      } else if (this.#last.has(key)) found.set(key, { ...this.#last.get(key), stale: true });
    }
    const total = scene.steps;
    const keep = (run, { entrant, signature }) => {
      const made = { ...run, entrant, total, signature };
      this.#made.set(entrant.key, made);
      this.#last.set(entrant.key, made);
    };
    const work = wanted.flatMap(({ plan }) => plan.lineage).reduce((sum, it) => sum + it.steps, 0);
    if (work > QUICK) {
      const job = { plans: wanted.map(({ plan }) => plan), total };
      const deliver = (runs) => runs.forEach((run, i) => keep(run, wanted[i]));
      this.workshop.want("race", text(job), [() => ({ kind: "someRuns", job })], deliver);
    } else {
      this.workshop.drop("race");
      for (const one of wanted) keep(finish(oneRun(this.workshop.code, one.plan, total)), one);
    }
    for (const { key } of wanted.map(({ entrant }) => entrant)) {
      if (this.#last.has(key)) found.set(key, { ...this.#last.get(key), late: work > QUICK });
    }
    for (const key of this.#made.keys()) if (!entrantOf(scene, key)) this.#made.delete(key);
    this.#last = new Map(found);
    return found;
  }

  #shown(entrant, found) {
    const [{ scene }, { steps }] = [this, this.host.clock];
    let run = found.get(entrant.key);
    if (!run || (run.total !== this.#total && Math.max(run.total, this.#total) > MOST_ROWS)) return;
    if (run.loss.length > steps.length) {
      const [path, loss] = [
        run.path.subarray(0, 2 * steps.length),
        run.loss.subarray(0, steps.length),
      ];
      run = { ...run, path, loss };
    }
    const calm = calmRows(run);
    return {
      ...run,
      ...styleAt(scene, entrant.place),
      key: entrant.key,
      label: entrant.label,
      rate: entrant.settings.lr,
      from: indexAt(steps, this.firstOwnStep(entrant, run)),
      fork: indexAt(steps, run.forkedAt ?? 0),
      forksAt: entrant.parent !== null && entrant.at >= run.total ? entrant.at : null,
      calmRows: calm,
      lostAt: isLost(run, this.surface.domain) ? steps[Math.min(calm, steps.length) - 1] : null,
    };
  }

  #legs(runs, count) {
    if (runs.length < count || !runs.every(({ workings }) => workings)) return [];
    const { parts } = this.host;
    const legs = runs.reduce((legs, run) => {
      const { kind, reset, rule } = run.entrant;
      const branch = parts[`rule:${rule}`] && branchOf(parts, this.workshop.code, run.entrant);
      const remark = parts[`rule:${rule}`]?.remark;
      return joined(legs, { run, kind, reset, branch, remark }, run.forkedAt ?? -1);
    }, []);
    return legs.map((leg) => ({ ...leg, run: { ...leg.run, moves: movesOf(this, leg) } }));
  }
}
