// From an entrant of a scene to the plan that compute/lanes.js carries out.

import { entrantOf, lineage, protocolOf } from "./scene.js";

// The numbers of the printed surface.
export function surfaceNumbers({ surface, rotation }) {
  const angle = (rotation * Math.PI) / 180;
  return [...surface.values, Math.cos(angle), Math.sin(angle)];
}

// All that decides an entrant's run, as text. The settings that are `free` are left out.
export function recipe(scene, key, free = []) {
  const entrant = entrantOf(scene, key);
  if (!entrant) return "";
  const members = lineage(scene, entrant).map((one) => {
    const kept = Object.entries(one.settings).filter(([name]) => !free.includes(name));
    return [kept, one.schedule, one.at, one.reset, protocolOf(scene, one)];
  });
  return JSON.stringify([surfaceNumbers(scene), scene.steps, members]);
}

// The printed program whose guards hold at the entrant's settings, with those as `p`.
export function branchOf(parts, code, entrant) {
  const { floats, branches } = parts[`rule:${entrant.rule}`];
  const p = floats?.map((name) => entrant.settings[name]);
  const branch = branches.find((one) => code(one.code).fits(p).every(Boolean));
  return branch && { ...branch, p, floats };
}

export function stepping({ code, arrays, widths, scalars, slots }) {
  return { code, arrays, widths, scalars, slots };
}

// Null if some part of it takes the kernel.
export function planOf(parts, code, scene, entrant) {
  const line = lineage(scene, entrant);
  const { start, noise, seed, dtype } = protocolOf(scene, line[0]);
  const members = line.map((one) => {
    const [branch, { steps }] = [branchOf(parts, code, one), protocolOf(scene, one)];
    const { kind, at, reset, factor } = one;
    if (!branch?.runs || !factor || (Array.isArray(factor) && factor.length < steps)) return null;
    const timing = { kind, at, reset, steps, factor, fitted: scene.steps };
    return { ...stepping(branch), ...timing, p: branch.p, rate: one.settings.lr };
  });
  if (!scene.surface.code || members.includes(null)) return null;
  const measure = scene.surface.code[dtype];
  return { measure, k: surfaceNumbers(scene), dtype, start, noise, seed, lineage: members };
}
