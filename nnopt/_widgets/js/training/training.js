// Networks as they train: the loss plane or the boundaries, two charts, and one cursor for all.

import { currentMessage, kernelLine, messageBox } from "../controls/notices.js";
import { playbar } from "../controls/playbar.js";
import { Tabs } from "../controls/tabs.js";
import { Chart } from "../draw/chart.js";
import { groundOf } from "../draw/ground.js";
import { markerShape } from "../draw/markers.js";
import { Plane } from "../draw/plane.js";
import { indexAt } from "../host/clock.js";
import { element, icon, setText } from "../host/dom.js";
import { number } from "../host/format.js";
import { tone } from "../host/theme.js";
import { Boundaries } from "./boundary.js";
import { trainingControls } from "./rates.js";

// One chart out of several, under a row of tabs. The choice is by name, so it outlasts new data.
function tabbedChart(host, name, changed = () => {}) {
  const chart = new Chart(host, name);
  let [charts, wanted] = [[], null];
  const show = () => {
    const named = (name) => charts.find(({ tab }) => tab === name);
    const shown = named(wanted) ?? host.parts.runs.open.map(named).find(Boolean) ?? charts[0];
    tabs.set(
      charts.map(({ tab }) => [tab, tab]),
      shown?.tab,
    );
    chart.set(shown);
    changed(shown);
  };
  const tabs = new Tabs(name, (tab) => {
    wanted = tab;
    show();
  });
  const set = (given) => {
    charts = given;
    show();
  };
  return { set, el: element(".training-chart", {}, tabs.el, chart.el) };
}

function keyItem(theme, { color, marker, dash, label }) {
  const line = dash?.length ? "M0 7h4v2H0zM6 7h4v2H6zM12 7h4v2h-4z" : "M0 7h16v2H0z";
  const mark = icon(marker ? markerShape(marker, 8, 8, 5) : line);
  mark.style.fill = tone(theme, color);
  return element("span.training-item", {}, mark, label);
}

export function build(host) {
  const { clock } = host;
  let [selected, picture] = [0, null];
  const plane = new Plane(host, "Loss plane");
  const boundaries = new Boundaries(host);
  const pictures = new Tabs("Picture", (key) => {
    picture = key;
    show();
  });
  const caption = element(".training-caption");
  const layerKey = element(".training-key");
  const curves = tabbedChart(host, "Curves");
  const layers = tabbedChart(host, "Sizes by layer", (shown) => {
    const named = shown?.series.filter(({ label }) => label) ?? [];
    layerKey.replaceChildren(...named.map((line) => keyItem(host.theme, line)));
  });
  layers.el.append(layerKey);
  const legend = element(".training-runs", { role: "group", "aria-label": "Runs" });
  const left = element(".training-picture", {}, pictures.el, plane.el, boundaries.el, caption);
  const charts = element(".training-charts", {}, curves.el, layers.el);
  host.el.append(legend, element(".training-body", {}, left, charts), playbar(host));
  const [controls, message, sayNeeds] = [
    trainingControls(host),
    messageBox(host),
    kernelLine(host),
  ];
  host.el.append(controls.el, message.el);
  const busy = ([verb, place, rate]) =>
    verb === "rate" && `Training ${host.parts.runs.runs[place].label} at η = ${number(rate)}…`;

  // The contours under a path are the plane's, so the run's own loss is always said beside them.
  function readOut() {
    const { plane: part, curves: all = [], runs } = host.parts;
    runs?.runs.forEach((_, i) => {
      const track = part?.tracks.find(({ run }) => run === i);
      const line = all[0]?.series.find(({ run }) => run === i);
      let text = "";
      if (track) {
        const row = indexAt(track.steps, clock.step);
        text = `loss ${number(track.loss[row])}`;
        if (!plane.el.hidden) text = `true ${text}, in plane ${number(track.planeLoss[row])}`;
      } else if (line) {
        text = `${all[0].tab} ${number(line.y[indexAt(line.x, clock.step)])}`;
      }
      setText(legend.children[i].lastChild, text);
    });
  }

  function listRuns() {
    const button = (run, i) => {
      const onclick = () => {
        selected = i;
        show();
      };
      const name = keyItem(host.theme, { ...run, label: run.title });
      const attributes = { type: "button", title: "Show its layers", onclick };
      return element("button", attributes, name, element("span.training-value"));
    };
    legend.replaceChildren(...host.parts.runs.runs.map(button));
  }

  function show() {
    const { parts, theme } = host;
    const { scene, plane: part } = parts;
    const options = [];
    picture ??= parts.runs.open.includes("loss plane") ? "plane" : "boundary";
    if (scene) options.push(["boundary", scene.classes.length ? "decision boundary" : "fit"]);
    if (part) options.push(["plane", "loss plane"]);
    const shown = (options.find(([key]) => key === picture) ?? options[0])?.[0];
    pictures.set(options, shown);
    left.hidden = !shown;
    plane.el.hidden = shown !== "plane";
    boundaries.el.hidden = shown !== "boundary";
    if (shown === "plane") caption.replaceChildren(part.caption);
    else caption.replaceChildren(...(scene?.classes ?? []).map((kind) => keyItem(theme, kind)));

    const tracks = part?.tracks ?? [];
    plane.setTracks(tracks.map((track) => ({ ...track, selected: track.run === selected })));
    const tiles = parts.runs.runs.map((run, i) => ({ run, film: parts[`film${i}`] }));
    boundaries.set(
      scene,
      tiles.filter(({ film }) => film),
    );
    curves.set(parts.curves);
    // Of two curves that were asked for, the second opens in the lower chart.
    const asked = parts.runs.open.flatMap((name) => parts.curves.filter(({ tab }) => tab === name));
    layers.set([...asked.slice(1, 2), ...parts[`layers${selected}`]]);
    [...legend.children].forEach((button, i) => (button.ariaPressed = i === selected));
    readOut();
  }

  host.onUpdate((changed) => {
    controls.update();
    message.show(currentMessage(host, busy));
    sayNeeds(controls.el.firstChild ? ["new training"] : []);
    if (!changed.size) return;
    if (changed.has("plane")) plane.setGround(host.parts.plane && groundOf(host.parts.plane.grid));
    listRuns();
    clock.setSteps(host.parts.runs.steps);
    show();
  });
  host.onTheme(() => {
    if (!host.parts.runs) return;
    listRuns();
    show();
  });
  clock.on(() => host.schedule(readOut));
}
