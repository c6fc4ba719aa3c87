// Menus, checkboxes, and the labels beside controls.

import { element, fill } from "../host/dom.js";

export function field(label, ...controls) {
  return element(".field", {}, element("span.label", {}, label), ...controls);
}

// `take(key)` hears of a choice. Each option is [key, title].
export function menu(name, take) {
  let keys = [];
  const onchange = () => take(keys[el.selectedIndex]);
  const el = element("select", { "aria-label": name, autocomplete: "off", onchange });
  const set = (options, chosen) => {
    keys = options.map(([key]) => key);
    // Options with the same third entry stand together, under it.
    fill(el, options, () =>
      [...new Set(options.map(([, , group]) => group))].flatMap((label) => {
        const own = options.filter(([, , group]) => group === label);
        const items = own.map(([, title]) => element("option", {}, title));
        return label ? element("optgroup", { label }, ...items) : items;
      }),
    );
    if (el.selectedIndex !== keys.indexOf(chosen)) el.selectedIndex = keys.indexOf(chosen);
  };
  return { el, set };
}

export function checkbox(name, take = () => {}) {
  const onchange = () => take(el.checked);
  const el = element("input", { type: "checkbox", "aria-label": name, onchange });
  return el;
}

// A click on its text counts too.
export function labelled(text, box) {
  return element("label.field", {}, element("span.label", {}, text), box);
}
