// The scene as programs/model.py describes it, and what each edit will make of it.
// This predicts scene/scene.py, and never changes what it is given.

import { followed } from "../compute/arrays.js";
import { checked, number } from "../host/format.js";

export const LIMITS = {
  steps: { low: 1, high: 1e7, whole: true },
  noise: { low: 0 },
  seed: { low: 0, whole: true },
};

export function entrantOf(scene, key) {
  return scene.entrants.find((entrant) => entrant.key === key);
}

export function listed(scene) {
  return scene.entrants.filter((entrant) => entrant.listed);
}

export function racing(scene) {
  return listed(scene).filter((entrant) => entrant.on);
}

// The entrant that it was first forked from, and so on down to itself.
export function lineage(scene, entrant) {
  const line = [entrant];
  while (line[0].parent !== null) line.unshift(entrantOf(scene, line[0].parent));
  return line;
}

export function protocolOf({ start, steps, noise, seed, box, dtype }, entrant) {
  return { start, steps, noise, seed, box, dtype, ...entrant.own };
}

export function styleAt({ colors, markers }, place) {
  return { color: colors[place % colors.length], marker: markers[place % markers.length] };
}

export function turned([x, y], degrees) {
  const [cos, sin] = [Math.cos((degrees * Math.PI) / 180), Math.sin((degrees * Math.PI) / 180)];
  return [cos * x - sin * y, sin * x + cos * y];
}

// It keeps its size as the surface turns, or the picture would breathe.
export function domainOf({ surface: { domain }, rotation }) {
  if (!rotation) return domain;
  const middle = turned(
    [0, 1].map((axis) => (domain[axis][0] + domain[axis][1]) / 2),
    rotation,
  );
  return domain.map(([low, high], axis) => {
    const centre = Number(middle[axis].toFixed(12));
    return [centre - (high - low) / 2, centre + (high - low) / 2];
  });
}

// The domain, grown where it must be to hold a point.
export function frameAround(domain, point) {
  return domain.map(([low, high], axis) => {
    const value = point[axis];
    const margin = 0.05 * (Math.max(high, value) - Math.min(low, value));
    return [value < low ? value - margin : low, value > high ? value + margin : high];
  });
}

export function fieldLimits({ low, high, kind }) {
  return { low, below: high, whole: kind === "int" };
}

function unused(name, taken) {
  let own = name;
  for (let count = 2; taken.includes(own); count++) own = `${name} #${count}`;
  return own;
}

function named(name, check) {
  try {
    return check();
  } catch (error) {
    throw error instanceof RangeError ? new RangeError(`${name} ${error.message}`) : error;
  }
}

// With a selection that is still on.
function settled(scene) {
  const keys = racing(scene).map(({ key }) => key);
  return keys.includes(scene.selected) ? scene : { ...scene, selected: keys[0] ?? null };
}

function edited(scene, key, change) {
  const entrants = scene.entrants.map((one) =>
    one.key === key ? { ...one, ...change(one) } : one,
  );
  return settled({ ...scene, entrants });
}

function protocol(scene, name, value) {
  if (name in LIMITS) named(name, () => checked(value, LIMITS[name]));
  const entrants = scene.entrants.map((entrant) => {
    const { [name]: _, ...own } = entrant.own;
    return { ...entrant, own };
  });
  const framed = name === "start" ? value : scene.framed;
  return { ...scene, entrants, framed, [name]: name === "seed" ? String(value) : value };
}

// A label such as "SGD (lr=0.1)" follows the setting that it names.
function relabelled(scene, { key, label }, settings) {
  const follow = (whole, before, name) =>
    name in settings ? `${before}${name}=${Number(settings[name].toPrecision(4))}` : whole;
  const others = listed(scene).filter((one) => one.key !== key);
  const text = label.replace(/([( ])(\w+)=[-+.\de]+(?=[,)])/g, follow);
  return text === label
    ? label
    : unused(
        text,
        others.map((one) => one.label),
      );
}

// Only floats: any other setting changes the program, which takes the kernel.
function set(scene, key, settings, parts) {
  const { rule } = entrantOf(scene, key) ?? {};
  const fields = Object.keys(settings).map((name) =>
    parts[`fields:${rule}`]?.find((field) => field.name === name),
  );
  if (!fields.every((field) => field?.kind === "float")) return null;
  for (const field of fields) {
    named(field.name, () => checked(settings[field.name], fieldLimits(field)));
  }
  return edited(scene, key, (one) => ({
    settings: { ...one.settings, ...settings },
    label: relabelled(scene, one, settings),
  }));
}

function fork(scene, key, at, kind, reset) {
  const parent = entrantOf(scene, key);
  if (kind || !parent) return null;
  if (at >= scene.steps) {
    const [from, end] = [at, scene.steps].map((step) => step.toLocaleString("en-US"));
    throw new RangeError(
      `A fork at step ${from} has no future: the run ends at step ${end}. ` +
        "Move the cursor back, or raise the steps.",
    );
  }
  const rows = listed(scene);
  const isFree = (place) => !rows.some((one) => one.place === place);
  let place = scene.spare.find(isFree) ?? scene.spare.length;
  while (!isFree(place)) place++;
  const label = unused(
    `${parent.label} @${at}`,
    rows.map((one) => one.label),
  );
  const own = { key: scene.nextKey, label, place, parent: key, at, reset, on: true, listed: true };
  const entrants = [...scene.entrants, { ...parent, ...own }];
  return { ...scene, entrants, selected: own.key, nextKey: own.key + 1 };
}

// The entrants, and their setting, that a slider such as "lr" or "Adam.beta1" is about.
function aims(scene, name) {
  const dot = name.lastIndexOf(".");
  const [label, setting] = [name.slice(0, Math.max(dot, 0)), name.slice(dot + 1)];
  const fitting = listed(scene).filter((one) => !label || one.label === label);
  return [fitting.filter((one) => setting in one.settings), setting];
}

// What a lesson's slider shows, unless `setup` takes it or it is no slider of numbers.
export function sliderValue(scene, { name, kind, setup }) {
  const param = scene.surface.params.indexOf(name);
  if (setup || kind !== "slider") return undefined;
  if (param >= 0) return scene.surface.values[param];
  if (name === "start_x" || name === "start_y") return scene.start[Number(name === "start_y")];
  if (name === "rotation" || name in LIMITS) return Number(scene[name]);
  const [entrants, setting] = aims(scene, name);
  return (entrants.find(({ key }) => key === scene.selected) ?? entrants[0])?.settings[setting];
}

// The number that a lesson's control stands for in this scene.
export function controlNumber(scene, name, parts) {
  const about = parts.sliders.find((one) => one.name === name);
  const given = sliderValue(scene, about) ?? scene.controls?.[name] ?? about.value;
  return (about.labels ? about.numbers?.[given] : given) ?? undefined;
}

// Whether the page can follow a lesson's control by itself.
export function isPredicted(scene, { name, kind, setup, numbers }, parts) {
  if (setup && parts.stored) return true;
  if (!(kind === "slider" || numbers)) return false;
  if (!setup) return canWrite(scene, name, parts);
  const writes = ({ places }) => places.every(([it]) => canWrite(scene, it, parts));
  return Boolean(parts.setup?.paths.every(writes));
}

function canWrite(scene, name, parts) {
  const general = [...scene.surface.params, "rotation", "start_x", "start_y"];
  if (general.includes(name) || name in LIMITS) return true;
  const [entrants, setting] = aims(scene, name);
  const isFloat = (field) => field.name === setting && field.kind === "float";
  return entrants.length > 0 && entrants.every(({ rule }) => parts[`fields:${rule}`].some(isFloat));
}

function slider(before, name, given, parts, code) {
  const about = parts.sliders.find((one) => one.name === name);
  if (!about || !isPredicted(before, about, parts)) return null;
  if (about.setup && parts.stored) return before; // the link has put the stored answer in place
  const scene = { ...before, controls: { ...before.controls, [name]: given } };
  if (!about.setup) return written(scene, name, about.numbers?.[given] ?? given, parts);
  const inputs = parts.setup.sources.map(([, it]) => [controlNumber(scene, it, parts)]);
  const found = followed(parts.setup.paths, code, inputs);
  if (!found) return null;
  // As in sliders.py, what the other sliders have set stays.
  const isMoved = (it) => !it.setup && (it.moved || it.name in scene.controls);
  const isKept = (it) =>
    !(it in LIMITS || /^(rotation|start_[xy])$/.test(it)) &&
    parts.sliders.some((one) => one.name === it && isMoved(one));
  const write = (now, [it, place]) =>
    isKept(it) ? now : written(now, it, Number(found.values[place][0]), parts);
  return found.places.reduce(write, scene);
}

function written(scene, name, value, parts) {
  const { surface, start } = scene;
  if (surface.params.includes(name)) {
    const values = surface.values.with(surface.params.indexOf(name), value);
    return { ...scene, surface: { ...surface, values } };
  }
  if (name === "rotation") {
    return protocol({ ...scene, rotation: value }, "start", turned(start, value - scene.rotation));
  }
  if (name === "start_x") return protocol(scene, "start", [value, start[1]]);
  if (name === "start_y") return protocol(scene, "start", [start[0], value]);
  if (name in LIMITS) return protocol(scene, name, value);
  const [entrants, setting] = aims(scene, name);
  return entrants.reduce((now, { key }) => set(now, key, { [setting]: value }, parts), scene);
}

const select = (scene, key) =>
  settled({ ...edited(scene, key, () => ({ on: true })), selected: key });
const unchanged = (scene) => scene;

// Each gets the scene, the edit's arguments, the parts and the printed code.
// Null means that only the kernel knows.
const EDITS = {
  start: (scene, point) => {
    const inBox = (u, axis) => Math.min(Math.max(u, scene.box[axis][0]), scene.box[axis][1]);
    return {
      ...protocol(scene, "start", scene.box ? point.map(inBox) : point),
      framed: scene.framed,
    };
  },
  protocol,
  set: (scene, key, _names, settings, parts) => set(scene, key, settings, parts),
  rate: (scene, key, lr, parts) => {
    const changed = set(scene, key, { lr }, parts);
    return changed && select(changed, key);
  },
  schedule: (scene, key, schedule) =>
    edited(scene, key, () => ({ schedule, factor: scene.schedules[schedule] })),
  switch: (scene, key, on) => edited(scene, key, () => ({ on })),
  select,
  remove: (scene, key) => edited(scene, key, () => ({ listed: false })),
  fork,
  slider,
  show: (scene, name, value) => ({ ...scene, [name]: value }),
  ...Object.fromEntries(
    ["cursor", "window", "refuse", "dismiss", "share", "plane"].map((verb) => [verb, unchanged]),
  ),
};

// The scene after the edits, whether some are `unknown` here, and why the last was `refused`.
export function predict(parts, edits, code) {
  let [scene, unknown, refused] = [parts.scene, false, ""];
  for (const [verb, ...given] of edits) {
    if (!["show", "cursor", "window"].includes(verb)) refused = "";
    try {
      const next = EDITS[verb]?.(scene, ...given, parts, code);
      [scene, unknown] = [next ?? scene, unknown || !next];
    } catch (error) {
      if (!(error instanceof RangeError)) throw error;
      refused = error.message;
    }
  }
  return { scene, unknown, refused };
}

export function paramsText({ surface: { params, values } }) {
  return params.map((name, i) => `${name} = ${number(values[i], 4)}`).join(", ");
}
