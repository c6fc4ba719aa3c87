// The page's end of the link to the kernel (stage.py): parts come in, and edits go out.

import { fromBase64, toBase64, unpack } from "./unpack.js";

const PATIENCE = 4000; // milliseconds without an answer, after which the kernel counts as silent
const REST = 250; // milliseconds of a still pointer, after which a drag is reported
const SPARE = "~"; // begins the name of a part that the page could also compute

const target = (edit) => JSON.stringify(edit.slice(0, -1));

export class Link {
  parts = {};
  pending = []; // the edits that the kernel has yet to confirm: { edit, number, sent, aside }
  state; // "live", "silent", "gone", or in an exported file "offline"
  greeted = false; // whether a kernel has ever answered
  editedAt = 0;
  variants = []; // in an exported file, what `setup` gives for each of its { values }
  holding = false; // whether a pointer is down
  #name = Math.random().toString(36).slice(2);
  #count = 0;
  #revision = null;
  #answeredAt = 0;
  #raw = {};
  #timers = {};
  #own = {}; // the parts that an exported file opens with

  // `on.parts(changed)` hears of new parts, `on.change()` of edits and of the state, and
  // `on.message(message, buffers)` of all else.
  constructor(model, on) {
    Object.assign(this, { model, on, state: model ? "live" : "offline" });
  }

  get isLost() {
    return this.state === "gone" || this.state === "offline";
  }

  // The pending edits that change what is shown, and are worth keeping.
  get edits() {
    return this.pending.filter(({ aside }) => !aside).map(({ edit }) => edit);
  }

  // `kept` is what `keep` gave, or what stage.py wrote.
  open({ parts = {}, edits = [], shown = [], variants = [], editedAt = 0, gone = false }) {
    if (gone) this.lose();
    for (const edit of this.isLost ? [...edits, ...shown] : [])
      this.pending.push({ edit, number: ++this.#count, sent: true, aside: shown.includes(edit) });
    Object.assign(this, { editedAt, variants });
    this.#own = parts;
    const names = Object.keys(parts);
    if (names.length) this.#take(names, names, Object.values(parts).map(fromBase64));
    this.#send({ kind: "hello" });
  }

  keep() {
    const needed = Object.entries(this.#raw).filter(([name]) => !name.startsWith(SPARE));
    const parts = needed.map(([name, raw]) => [name, (raw.text ??= toBase64(raw.bytes))]);
    const { edits, editedAt, isLost: gone } = this;
    const shown = this.pending.map(({ edit }) => edit).filter(([verb]) => verb === "show");
    return { parts: Object.fromEntries(parts), edits, shown, editedAt, gone };
  }

  // An edit is a verb and its arguments. It replaces one before it that differs only in its last
  // argument, unless it counts `once` each time. An `urgent` one does not wait for a drag to end.
  // One that is `aside` leaves the scene as it is.
  edit(edit, { once = false, urgent = false, aside = false } = {}) {
    const last = this.pending.findLast((one) => (aside ? one.edit[0] === edit[0] : !one.aside));
    if (last && !last.sent && !once && target(last.edit) === target(edit)) last.edit = edit;
    else this.pending.push({ edit, number: ++this.#count, aside });
    if (!aside) this.editedAt = Date.now();
    if (edit[0] === "slider") this.#vary(edit);
    this.#after("rest", REST, () => this.#flush());
    if (urgent || !this.holding) this.#flush();
    this.on.change();
  }

  // Take back the last edit, if it is new. Gives whether it was.
  retract() {
    const last = this.pending.at(-1);
    if (!last || last.sent || last.aside || last.edit[0] === "refuse") return false;
    return Boolean(this.pending.pop());
  }

  // Report a drag that is still going on, but no sooner than `gap` milliseconds after an answer.
  hurry(gap = 0) {
    if (performance.now() >= this.#answeredAt + gap) this.#flush();
  }

  // While a pointer is down, the page's own numbers will do.
  hold(holding) {
    this.holding = holding;
    if (!holding) this.#flush();
  }

  lose() {
    if (this.isLost) return;
    this.state = "gone";
    this.close();
    this.on.change();
  }

  close() {
    for (const timer of Object.values(this.#timers)) clearTimeout(timer);
  }

  receive(message, buffers) {
    if (message.kind !== "parts") {
      if (message.page === this.#name) this.on.message(message, buffers);
      return;
    }
    const { names, all, base, revision, heard } = message;
    // A change is no use to a page that has missed the one before.
    if (base !== null && base !== this.#revision) {
      if (this.#revision !== null || this.state === "silent") this.#send({ kind: "hello" });
      this.#revision = null;
      return;
    }
    Object.assign(this, { state: "live", greeted: true });
    [this.#revision, this.#answeredAt] = [revision, performance.now()];
    this.pending = this.pending.filter(({ number }) => !(number <= heard[this.#name]));
    if (!this.pending[0]?.sent) clearTimeout(this.#timers.answer);
    // Only once it is painted, so that the kernel never runs ahead of a slow page.
    requestAnimationFrame(() => setTimeout(() => this.#send({ kind: "seen", revision })));
    this.#take(names, all, buffers);
    if (!this.holding) this.#flush();
  }

  // Take the stored answer that is nearest to the edit, as if a kernel had sent it.
  #vary(edit) {
    const [, name, value] = edit;
    const now = ([other]) =>
      this.edits.findLast((it) => it[0] === "slider" && it[1] === other)?.[2] ??
      this.parts.sliders.find((about) => about.name === other).value;
    const gap = ({ values }) =>
      Object.entries(values).reduce((sum, it) => sum + Math.abs(it[1] - now(it)), 0);
    if (!Object.hasOwn(this.variants[0]?.values ?? {}, name)) return;
    const nearest = this.variants.reduce((best, one) => (gap(one) < gap(best) ? one : best));
    if (nearest.values[name] !== value) edit[2] = nearest.values[name];
    const parts = { ...this.#own, ...nearest.parts };
    this.#take(Object.keys(parts), Object.keys(parts), Object.values(parts).map(fromBase64));
  }

  // Back to the scene that an exported file opens with.
  reset() {
    this.pending = [];
    if (this.variants.length) this.open({ parts: this.#own, variants: this.variants });
  }

  #after(name, delay, action) {
    clearTimeout(this.#timers[name]);
    this.#timers[name] = setTimeout(action, delay);
  }

  #send(message) {
    if (this.isLost) return;
    try {
      this.model.send(message);
    } catch {
      this.lose(); // JupyterLab throws once the kernel has been shut down
    }
  }

  // One message is in flight at a time. It is repeated ever more rarely, in case it was lost.
  #flush(wait = PATIENCE) {
    if (this.isLost || !this.pending.length || (this.pending[0].sent && wait === PATIENCE)) return;
    for (const one of this.pending) one.sent = true;
    this.#after("answer", wait, () => {
      if (this.pending.some(({ edit }) => edit[0] !== "cursor")) this.state = "silent";
      this.on.change();
      this.#flush(Math.min(2 * wait, 15 * PATIENCE));
    });
    const edits = this.pending.map(({ number, edit }) => [number, edit]);
    this.#send({ kind: "edits", page: this.#name, edits });
  }

  #take(names, all, buffers) {
    const changed = new Set(Object.keys(this.parts).filter((name) => !all.includes(name)));
    this.parts = { ...this.parts };
    for (const name of changed) {
      delete this.parts[name];
      delete this.#raw[name];
    }
    names.forEach((name, i) => {
      this.parts[name] = unpack(buffers[i]);
      this.#raw[name] = { bytes: buffers[i] };
      changed.add(name);
    });
    this.on.parts(changed);
  }
}
