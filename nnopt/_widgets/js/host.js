// What a view is built on: its data from the kernel, its clock, its theme, and its errors.

import { Clock } from "./clock.js";
import { element } from "./dom.js";
import { nameControls } from "./names.js";
import { defaultTheme, followTheme } from "./theme.js";
import { acceptTyping } from "./typing.js";
import { unpack } from "./unpack.js";

const PATIENCE = 5000; // milliseconds after which an unanswered request no longer holds others up

class Host {
  parts = {}; // by name, as the kernel's view gave them
  clock = new Clock();
  theme = defaultTheme();
  #revision = null;
  #handlers = { update: [], theme: [], close: [] };
  #messages = new Map();
  #requests = new Map();
  #jobs = new Set();
  #frame = 0;
  #alert = element(".error", { role: "alert", hidden: "" });

  constructor(model, el) {
    this.model = model;
    this.el = el;
    this.live = !model.offline; // false in an exported file
    el.classList.add("tex2jax_ignore", "mathjax_ignore");
    el.append(this.#alert);
  }

  // `listener(changed)` runs when parts arrive; `changed` is the set of their names.
  onUpdate(listener) {
    this.#handlers.update.push(listener);
  }

  onTheme(listener) {
    this.#handlers.theme.push(listener);
  }

  onClose(listener) {
    this.#handlers.close.push(listener);
  }

  onMessage(kind, listener) {
    this.#messages.set(kind, listener);
  }

  // Call the kernel's handler `kind`. One call is in flight, and only the newest one waits.
  request(kind, values = {}) {
    const flight = this.#requests.get(kind);
    if (flight && performance.now() < flight.since + PATIENCE) {
      flight.next = values;
    } else if (this.live) {
      this.#requests.set(kind, { since: performance.now() });
      this.model.send({ kind, values });
    }
  }

  isWaitingFor(kind) {
    return this.#requests.has(kind);
  }

  // Run `job` once before the next frame is painted, however often it is asked for.
  schedule(job) {
    this.#jobs.delete(job); // in the order last asked for: a cursor needs its chart's new scales
    this.#jobs.add(job);
    this.#frame ||= requestAnimationFrame(() => this.flush());
  }

  flush() {
    for (const job of this.#jobs) {
      this.#jobs.delete(job);
      this.attempt(job);
    }
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
  }

  // A fault would otherwise leave a blank cell and no word of why.
  attempt(job) {
    try {
      job();
    } catch (error) {
      this.#alert.textContent = `The view could not be drawn. ${error}`;
      this.#alert.hidden = false;
      console.error(error);
    }
  }

  start(build) {
    const receive = (message, buffers) => this.attempt(() => this.#receive(message, buffers));
    this.model.on("msg:custom", receive);
    this.onClose(() => this.model.off("msg:custom", receive));
    build(this);
    // The clock moves inside a frame already, so what it changed is drawn in that frame.
    this.clock.on(() => this.clock.playing && this.flush());
    this.#whenPlaced();
    const first = this.model.get("_first");
    if (first?.byteLength) {
      const { revision, parts } = unpack(first);
      const names = Object.keys(parts);
      this.#take({ names, all: names, revision }, Object.values(parts));
    }
    this.model.send({ kind: "hello", revision: this.#revision });
  }

  close() {
    this.clock.pause();
    this.#jobs.clear();
    for (const listener of this.#handlers.close) listener();
  }

  // The element joins the page only some time after it is rendered.
  #whenPlaced() {
    const observer = new ResizeObserver(() => {
      if (!this.el.isConnected) return;
      observer.disconnect();
      const root = this.el.closest(".nnopt") ?? this.el;
      const changed = (theme) => {
        this.theme = theme;
        for (const listener of this.#handlers.theme) listener();
      };
      this.onClose(followTheme(root, changed));
      this.onClose(nameControls(root));
      this.onClose(acceptTyping(root, this));
    });
    for (const child of this.el.children) observer.observe(child);
    this.onClose(() => observer.disconnect());
  }

  #receive(message, buffers) {
    if (message.kind === "parts") {
      // Only once it is painted, so that the kernel never runs ahead of a slow page.
      const confirm = () => this.model.send({ kind: "seen", revision: message.revision });
      requestAnimationFrame(() => setTimeout(confirm));
      this.#take(message, buffers);
    } else if (message.kind === "done") {
      const next = this.#requests.get(message.request)?.next;
      this.#requests.delete(message.request);
      if (next) this.request(message.request, next);
    }
    this.#messages.get(message.kind)?.(message, buffers);
  }

  #take({ names, all, revision }, buffers) {
    const fresh = Object.fromEntries(names.map((name, i) => [name, unpack(buffers[i])]));
    const parts = Object.fromEntries(all.map((name) => [name, fresh[name] ?? this.parts[name]]));
    // A second view of the model can get a change before it has the whole.
    if (all.some((name) => parts[name] === undefined)) return;
    const gone = Object.keys(this.parts).filter((name) => !(name in parts));
    this.parts = parts;
    this.#revision = revision;
    this.#alert.hidden = true;
    for (const listener of this.#handlers.update) listener(new Set([...names, ...gone]));
    this.schedule(this.#stamp);
  }

  // Says which picture is on screen, for those who drive the page from outside.
  #stamp = () => {
    this.el.dataset.revision = this.#revision;
  };
}

// anywidget's `render`, for the view that `build(host)` puts into `host.el`.
export function mount({ model, el }, build) {
  const host = new Host(model, el);
  host.attempt(() => host.start(build));
  return () => host.close();
}
