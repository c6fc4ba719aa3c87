// Draw theory over a picture: curves, points and straight lines, each with its label.

import { STALE, tone } from "../host/theme.js";
import { write } from "./axes.js";
import { contains, stroke, trace } from "./lines.js";
import { drawMarker } from "./markers.js";

// Beside its anchor, inside the bounds, and clear of the labels already `taken`.
function placeLabel(context, text, [x, y], bounds, style, taken) {
  const width = context.measureText(text).width;
  const left = Math.max(x + 8 + width > bounds[2] - 2 ? x - 8 - width : x + 8, bounds[0] + 3);
  const isFree = (middle) =>
    middle >= bounds[1] + 6 &&
    middle <= bounds[3] - 6 &&
    !taken.some(([from, to, at]) => left < to && left + width > from && Math.abs(at - middle) < 12);
  const middle = [-9, 10, -22, 23, -35, 36].map((shift) => y + shift).find(isFree) ?? y;
  taken.push([left, left + width, middle]);
  write(context, text, left, middle, style);
}

// `place` is how far along a curve its label goes.
function drawNote(context, theme, note, x, y, bounds, place) {
  const color = tone(theme, note.color);
  context.globalAlpha = note.stale ? STALE : 1;
  if (note.kind === "point") {
    const at = [x(note.x[0]), y(note.y[0])];
    if (!contains(bounds, ...at)) return null;
    drawMarker(context, "o", ...at, 4, color, theme.paper);
    drawMarker(context, "o", ...at, 0.8, theme.paper, theme.paper);
    return at;
  }
  // A line that spans the picture has only one of its coordinates.
  const xAt = (i) => (note.x ? x(note.x[note.y ? i : 0]) : bounds[2 * i]);
  const yAt = (i) => (note.y ? y(note.y[note.x ? i : 0]) : bounds[3 - 2 * i]);
  const last = note.x && note.y ? note.x.length - 1 : 1;
  trace(context, xAt, yAt, 0, last, bounds);
  stroke(context, color, 1.4, note.dashed ? [4, 2.5] : []);
  const seen = [];
  for (let i = 0; i <= last; i++) if (contains(bounds, xAt(i), yAt(i))) seen.push(i);
  const anchor = seen[Math.floor(seen.length * (seen.length > 2 ? place : 0.6))];
  return seen.length ? [xAt(anchor), yAt(anchor)] : null;
}

// Each note is { kind: "curve" | "point", x, y, label, color, dashed, stale }.
export function drawNotes(context, theme, notes, x, y) {
  const bounds = [x.from, y.to, x.to, y.from];
  const anchors = notes.map((note, i) =>
    drawNote(context, theme, note, x, y, bounds, [0.3, 0.7, 0.5][i % 3]),
  );
  const taken = [];
  // A point's label must be beside it, so points choose first.
  const isCurve = ([, note]) => note.kind !== "point";
  [...notes.entries()]
    .sort((a, b) => isCurve(a) - isCurve(b))
    .forEach(([i, note]) => {
      const style = { color: tone(theme, note.color), halo: theme.paper };
      context.globalAlpha = note.stale ? STALE : 1;
      if (note.label && anchors[i])
        placeLabel(context, note.label, anchors[i], bounds, style, taken);
    });
  context.globalAlpha = 1;
}
