// The explorer's big picture: the plane with its overlays, or the 3-D view.

import { drawArrows } from "./arrows.js";
import { write } from "./axes.js";
import { drawCells } from "./cells.js";
import { drawCloud } from "./cloud.js";
import { element, setText } from "./dom.js";
import { drawMarker } from "./markers.js";
import { drawNotes } from "./notes.js";
import { Plane } from "./plane.js";
import { Relief } from "./relief.js";
import { Tabs } from "./tabs.js";
import { tone } from "./theme.js";

const NO_WEBGL = "3-D needs WebGL 2, which this browser does not offer. This is the 2-D view.";

export class Picture {
  #caption = element(".caption", { role: "status" });
  #held = null; // the start under the pointer, until the kernel has caught up with it
  #asked = "null";
  #timer = 0;
  #inviting; // until the start has been moved once

  constructor(host, choice) {
    Object.assign(this, { host, choice });
    const movable = host.live && host.parts.layout.movable;
    this.#inviting = movable;
    this.plane = new Plane(host, "Paths over the contours of the surface", {
      under: (...given) => this.#drawBasins(...given),
      still: (...given) => this.#drawMarks(...given),
      over: (...given) => this.#drawMoving(...given),
      pick: movable ? (x, y) => this.#pick(x, y) : undefined,
      moved: (window) => this.#askForDetail(window),
    });
    this.relief = new Relief(host);
    this.tabs = new Tabs("View", (view) => choice.choose({ view }));
    this.el = element(".picture", {}, this.plane.el, this.relief.el, this.tabs.el, this.#caption);
    host.onClose(() => clearTimeout(this.#timer));
    host.onMessage("done", () => {
      if (!this.#held || host.isWaitingFor("start")) return;
      this.#held = null;
      this.plane.pane.redraw("paths");
    });
  }

  update(changed) {
    const { ground, detail, scene, layout } = this.host.parts;
    const { view, runs, selected } = this.choice;
    const solid = view === "3d" && this.relief.isPossible();
    this.tabs.set(layout.views, view === "3d" && !solid ? "2d" : view);
    this.plane.el.hidden = solid;
    this.relief.el.hidden = !solid;
    if (changed.has("ground")) this.plane.setGround(ground);
    if (changed.has("detail")) this.plane.setDetail(detail ?? null);
    if (changed.has("basins") || changed.has("view")) this.plane.pane.redraw("ground");
    const shown = view === "basins" || view === "cloud" ? runs.filter((r) => r === selected) : runs;
    const tracks = shown.map((run) => ({ ...run, selected: run === selected }));
    if (view === "basins") tracks.forEach((track) => (track.color = null));
    this.plane.setTracks(view === "cloud" ? [] : tracks);
    this.relief.set({ ground, tracks, start: scene.start, minima: scene.minima });
    setText(this.#caption, this.#describe(view, solid));
  }

  #describe(view, solid) {
    if (view === "3d") return solid ? "Height is the loss, on a log-like scale." : NO_WEBGL;
    if (view === "2d") return "";
    if (!this.choice.selected) return "Switch an optimizer on to see this view.";
    return this.host.parts[view]?.caption ?? "Computing…";
  }

  #pick(x, y) {
    this.#held = [x, y];
    this.#inviting = false;
    this.plane.pane.redraw("paths");
    this.host.request("start", { x, y });
  }

  #askForDetail(window) {
    const { extent } = this.plane.ground;
    const beyond = window.some(([low, high], i) => low < extent[i][0] || high > extent[i][1]);
    const wanted = this.plane.zoomed || beyond ? window : null;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => {
      if (JSON.stringify(wanted) === this.#asked) return;
      this.#asked = JSON.stringify(wanted);
      this.host.request("window", { window: wanted, zoomed: this.plane.zoomed });
    }, 60);
  }

  #drawBasins(context, x, y) {
    const { basins } = this.host.parts;
    if (this.choice.view !== "basins" || !basins) return;
    context.globalAlpha = 0.62;
    const [[x0, x1], [y0, y1]] = basins.extent;
    drawCells(context, this.host.theme, basins, [x(x0), y(y1), x(x1), y(y0)]);
    context.globalAlpha = 1;
  }

  #drawMarks(context, x, y) {
    const { theme, parts } = this.host;
    const { view, isInspecting } = this.choice;
    if (this.#inviting && view === "2d" && !isInspecting) this.#invite(context, x, y);
    const ends = view === "basins" && parts.basins?.ends;
    for (const [px, py, color, share = 1] of ends || parts.scene.minima) {
      const edge = color ? theme.ink : theme.paper;
      const size = ends?.length > 12 ? 3 : (parts.scene.minima.length > 12 ? 5.5 : 7.5) * share;
      drawMarker(context, "*", x(px), y(py), size, color ?? theme.ink, edge);
    }
  }

  #drawMoving(context, x, y) {
    const { theme, parts, clock } = this.host;
    const { view, selected, inspected, isInspecting } = this.choice;
    if (view === "cloud" && parts.cloud && selected) {
      drawCloud(context, tone(theme, selected.color), parts.cloud, clock, x, y);
    }
    drawNotes(context, theme, this.choice.notesOn("surface"), x, y);
    const [px, py] = this.#held ?? parts.scene.start;
    drawMarker(context, "o", x(px), y(py), 4.5, theme.paper, theme.ink);
    if (isInspecting && inspected) drawArrows(context, theme, inspected, clock.index, x, y);
  }

  // On the side that the paths lead away from.
  #invite(context, x, y) {
    const { theme, parts } = this.host;
    const [px, py] = parts.scene.start;
    const ahead = this.choice.selected?.path.subarray(2, 4) ?? [px, py];
    const [left, top] = [x(px), y(py)];
    const side = ahead[0] >= px ? -1 : 1;
    const style = { color: theme.ink, halo: theme.paper, align: side < 0 ? "right" : "left" };
    if (side < 0 ? left > 115 : left < x.to - 95) {
      write(context, "drag the start", left + 10 * side, top, style);
    } else {
      const middle = Math.max(62, Math.min(left, x.to - 44));
      const height = top + (ahead[1] >= py ? 15 : -15);
      write(context, "drag the start", middle, height, { ...style, align: "center" });
    }
  }
}
