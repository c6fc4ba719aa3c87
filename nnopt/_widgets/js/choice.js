// What the user has chosen to look at. The page switches at once, then tells the kernel.

export class Choice {
  #chosen = {};

  constructor(host, changed) {
    Object.assign(this, { host, changed });
  }

  // Take the kernel's word, unless it has yet to hear ours.
  follow() {
    if (!this.host.isWaitingFor("choose")) this.#chosen = { ...this.host.parts.choice };
  }

  choose(chosen) {
    Object.assign(this.#chosen, chosen);
    this.host.request("choose", { ...this.#chosen });
    this.host.attempt(this.changed);
  }

  get view() {
    return this.#chosen.view;
  }

  get panel() {
    return this.#chosen.panel;
  }

  get openPanels() {
    const { stacked, panels } = this.host.parts.layout;
    return panels.map(([key]) => key).filter((key) => stacked || key === this.panel);
  }

  get isInspecting() {
    return this.openPanels.includes("step");
  }

  get runs() {
    const { parts } = this.host;
    return parts.scene.keys.map((key) => parts[`run:${key}`]);
  }

  get selected() {
    return this.host.parts[`run:${this.#chosen.selected}`];
  }

  // The selected run with its gradients, state and moves, once the kernel has sent those.
  get inspected() {
    const workings = this.host.parts[`workings:${this.#chosen.selected}`];
    return workings && this.selected && { ...this.selected, ...workings };
  }

  notesOn(target) {
    return this.host.parts.notes.lines.filter(({ on }) => on === target);
  }
}
