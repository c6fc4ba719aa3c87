// A rate for each run that can be trained again, and the plane's directions.

import { field, menu } from "../controls/fields.js";
import { rateStops, Slider } from "../controls/slider.js";
import { element, fill } from "../host/dom.js";

export function trainingControls(host) {
  const el = element(".training-controls");
  const directions = menu("Directions of the plane", (key) => host.edit(["plane", key]));
  let sliders = [];
  const update = () => {
    const { rates, plane, planes } = host.parts.controls;
    const labels = rates.map(([place]) => host.parts.runs.runs[place].label);
    fill(el, [labels, Boolean(plane)], () => {
      sliders = rates.map(
        ([place]) => new Slider(host, (rate) => host.edit(["rate", place, rate]), true),
      );
      const fields = sliders.map((slider, i) => field(`${labels[i]} η`, slider.el));
      return plane ? [...fields, field("plane", directions.el)] : fields;
    });
    const disabled = host.link.isLost;
    rates.forEach(([place, trained], i) => {
      const rate = host.pendingValue("rate", place) ?? trained;
      if (!sliders[i].reaches(rate, 10)) sliders[i].stops = rateStops(rate);
      Object.assign(sliders[i], {
        name: `Learning rate of ${labels[i]}`,
        limits: { low: 0 },
        disabled,
      });
      sliders[i].set(rate);
    });
    directions.set(planes, host.pendingValue("plane") ?? plane);
    directions.el.disabled = disabled;
  };
  return { el, update };
}
