// The worker: it takes turns at its jobs, the urgent ones first.

import { manyRuns, someRuns } from "./runs.js";

const KINDS = { manyRuns, someRuns };
const SLICE = 8; // milliseconds of work between looks at the messages

// `makers` holds the printed functions by name, each of which is to be called once.
export function library(makers) {
  const made = new Map();
  return (name) => made.get(name) ?? made.set(name, makers[name]()).get(name);
}

// A message is { slot, id, kind, job, urgent }, and takes the place of the job in its slot.
export function serve(port, code) {
  const jobs = new Map();
  const { port1, port2 } = new MessageChannel(); // a timer would wait 4 ms each time
  let awake = false;
  const wake = () => {
    if (!awake && jobs.size) port2.postMessage(null);
    awake ||= jobs.size > 0;
  };
  port1.onmessage = () => {
    awake = false;
    for (const until = performance.now() + SLICE; jobs.size && performance.now() < until;) {
      const [slot, { id, work }] = [...jobs].find(([, { urgent }]) => urgent) ?? [...jobs][0];
      const { done, value } = work.next();
      if (!done) continue;
      jobs.delete(slot);
      port.postMessage({ slot, id, value });
    }
    wake();
  };
  port.onmessage = ({ data: { slot, id, kind, job, urgent } }) => {
    jobs.delete(slot);
    if (kind) jobs.set(slot, { id, urgent, work: KINDS[kind](code, job) });
    wake();
  };
}
