// The explorer: the picture, the player and the panels, fed by the parts in explorer/pictures/parts.py.

import { Choice } from "./choice.js";
import { shareCursor } from "./cursor.js";
import { element } from "./dom.js";
import { acceptHandovers } from "./handover.js";
import { Panels } from "./panels.js";
import { Picture } from "./picture.js";
import { playbar } from "./playbar.js";

export function build(host) {
  const main = element(".main", {}, playbar(host));
  host.el.append(main);
  acceptHandovers(host);
  const obeyCursor = shareCursor(host);
  let picture, panels, viewBefore;

  const show = (changed = new Set()) => {
    if (!picture) return;
    if (choice.view !== viewBefore) changed.add("view");
    viewBefore = choice.view;
    picture.update(changed);
    panels.update();
  };
  const choice = new Choice(host, show);
  host.onTheme(show);
  host.onUpdate((changed) => {
    choice.follow();
    if (!picture) {
      picture = new Picture(host, choice);
      panels = new Panels(host, choice);
      main.prepend(picture.el);
      host.el.append(panels.el);
    }
    if (changed.has("steps")) host.clock.setSteps(host.parts.steps);
    show(changed);
    obeyCursor();
  });
}
