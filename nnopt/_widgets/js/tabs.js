// A row of buttons of which one is chosen.

import { element } from "./dom.js";

export class Tabs {
  #listed = "";

  constructor(name, choose) {
    this.choose = choose;
    this.el = element(".tabs", { role: "group", "aria-label": name });
  }

  // `options` is a list of [key, title]. A single option is no choice, and is not shown.
  set(options, chosen) {
    if (JSON.stringify(options) !== this.#listed) {
      this.#listed = JSON.stringify(options);
      const button = ([key, title]) =>
        element(
          "button",
          { type: "button", "data-key": key, onclick: () => this.choose(key) },
          title,
        );
      this.el.replaceChildren(...options.map(button));
      this.el.hidden = options.length < 2;
    }
    for (const button of this.el.children) button.ariaPressed = button.dataset.key === chosen;
  }
}
