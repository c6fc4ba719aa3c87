// The arrows of one step: downhill, where the momentum points, and the step taken.

import { roundStep } from "./axes.js";
import { count } from "./format.js";
import { contains, stroke } from "./lines.js";
import { drawHead } from "./markers.js";
import { placeLabel } from "./notes.js";
import { pairAt } from "./stepdata.js";
import { tone } from "./theme.js";

export function drawArrows(context, theme, run, row, x, y) {
  const [here, move] = [pairAt(run.path, row), pairAt(run.move, row)];
  const from = [x(here[0] - (move[0] || 0)), y(here[1] - (move[1] || 0))];
  const bounds = [0, 0, x.to, y.from];
  if (!contains(bounds, ...from)) return;
  const arrows = [];
  const add = ([dx, dy], length, label, color, dash) => {
    if (Math.hypot(dx, dy) > 0)
      arrows.push({ angle: Math.atan2(-dy, dx), length, label, color, dash });
  };
  const against = (values, sign) => pairAt(values, row).map((value) => sign * value);
  add(against(run.gradient, -1), 66, "downhill", theme.ink, []);
  if (run.momentum) {
    const { values } = run.slots.find(({ name }) => name === run.momentum.slot);
    add(against(values, run.momentum.sign), 92, "momentum", theme.muted, [3, 2]);
  }
  // The other two show only a direction. This one is to scale, magnified when it is too short.
  const length = (Math.hypot(...move) * x.to) / (x.high - x.low);
  const factor = length < 20 ? roundStep(24 / length) : 1;
  if (factor <= 1e6) {
    const label = factor > 1 ? `step ×${count(factor)}` : "step";
    add(move, Math.min(length * factor, 2000), label, tone(theme, run.color), []);
  }

  // The longest lies lowest, so that arrows in line with each other all show.
  arrows.sort((a, b) => b.length - a.length);
  const tips = arrows.map(({ angle, length, color, dash, label }) => {
    const along = (reach) => [from[0] + reach * Math.cos(angle), from[1] + reach * Math.sin(angle)];
    const width = label.startsWith("step") ? 2.6 : 1.5;
    context.beginPath();
    context.moveTo(...from);
    context.lineTo(...along(length - 6));
    stroke(context, theme.paper, width + 2.5, [], 0.8);
    stroke(context, color, width, dash);
    drawHead(context, ...along(length), angle, 7 + width, color);
    return along(length);
  });
  const taken = [];
  arrows.forEach(({ label, color }, i) => {
    if (!contains(bounds, ...tips[i])) return;
    placeLabel(context, label, tips[i], bounds, { color, halo: theme.paper }, taken);
  });
}
