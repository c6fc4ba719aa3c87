// The page's printed code, and the worker that runs it off the main thread.

import { library, serve } from "./jobs.js";

const PATIENCE = 300; // milliseconds for which a first stage may hold up a newer one

export class Workshop {
  #slots = new Map();
  #port = null;
  #known = new Set(); // the names of the code that the worker has
  #count = 0;
  #blocked = false;

  constructor(host) {
    this.host = host;
    this.#renew();
    host.onClose(() => this.#stop());
  }

  has(name) {
    return name in this.host.code || `code:${name}` in this.host.parts;
  }

  // Forget the code that the kernel no longer offers.
  prune() {
    if (this.host.model) this.#renew();
  }

  // Have the `stages` done in turn, the quickest first, unless `key` is what `slot` was last asked
  // for. Each is a function that gives { kind, job }; that goes to `deliver(value, given)`.
  want(slot, key, stages, deliver) {
    const now = this.#slots.get(slot);
    if (now?.key === key) return void (now.next = null);
    const order = { key, stages, deliver };
    // Otherwise a drag would cancel every picture before it was ready.
    const young = now?.stage === 0 && performance.now() < now.since + PATIENCE;
    if (young) now.next = order;
    else this.#begin(slot, order);
  }

  drop(slot) {
    if (this.#slots.delete(slot)) this.#port?.postMessage({ slot });
  }

  get isBusy() {
    return [...this.#slots.values()].some(({ stage, stages }) => stage < stages.length);
  }

  #renew() {
    const { host } = this;
    // An exported file has its code inline, since its policy allows none to be made from text.
    const maker = (_, name) =>
      host.code[name] ?? new Function(`return ${host.parts[`code:${name}`]}`)();
    this.code = library(new Proxy({}, { get: maker }));
  }

  #begin(slot, order) {
    this.#slots.set(slot, { ...order, stage: 0, since: performance.now() });
    this.#post(slot);
  }

  #post(slot) {
    const order = this.#slots.get(slot);
    if (order.stage >= order.stages.length) return;
    const { kind, job } = (order.given = order.stages[order.stage]());
    const plans = job.plans ?? [job.plan];
    const members = [...plans.flatMap(({ lineage }) => lineage), ...(job.branches ?? [])];
    const names = members.flatMap(({ code, factor }) => [code, factor]);
    names.push(...plans.map(({ measure }) => measure));
    const isKnown = (name) => typeof name !== "string" || this.#known.has(name);
    if (!this.#port || !(this.#blocked || names.every(isKnown))) {
      if (!names.every((name) => typeof name !== "string" || this.has(name)))
        return this.drop(slot);
      return this.#start();
    }
    order.id = ++this.#count;
    this.#port.postMessage({ slot, id: order.id, kind, job, urgent: !order.stage });
  }

  #receive = ({ data: { slot, id, value } }) => {
    const order = this.#slots.get(slot);
    if (order?.id !== id) return;
    const { given } = order;
    order.stage++;
    if (order.next) this.#begin(slot, order.next);
    else this.#post(slot);
    this.host.attempt(() => order.deliver(value, given));
    this.host.schedule(this.host.refresh);
  };

  // A worker gets its code as it starts, so new code takes a new worker.
  #start() {
    this.#stop();
    const { code, parts, worker } = this.host;
    const printed = Object.entries(parts).filter(([name]) => name.startsWith("code:"));
    const sources = [...Object.entries(code), ...printed.map(([n, text]) => [n.slice(5), text])];
    this.#known = new Set(sources.map(([name]) => name));
    const makers = sources.map(([name, source]) => `${name}: ${source}`).join(",\n");
    const script = `${worker}$jobs.serve(self, $jobs.library({${makers}}));`;
    if (this.#blocked) {
      const { port1, port2 } = new MessageChannel();
      serve(port2, (name) => this.code(name));
      this.#port = port1;
    } else {
      const address = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
      this.#port = new Worker(address);
      URL.revokeObjectURL(address);
      // A site's policy may forbid workers. The same jobs then run here, between frames.
      this.#port.onerror = () => {
        this.#blocked = true;
        this.#start();
      };
    }
    this.#port.onmessage = this.#receive;
    for (const slot of this.#slots.keys()) this.#post(slot);
  }

  #stop() {
    this.#port?.terminate?.();
    this.#port?.close?.();
    this.#port = null;
  }
}
