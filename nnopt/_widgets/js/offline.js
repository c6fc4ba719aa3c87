// Run a view in an exported file, where there is no kernel.

import { mount } from "./host.js";

const nothing = () => {};

export function mountOffline(el, build, base64) {
  const first = Uint8Array.from(atob(base64), (sign) => sign.charCodeAt(0));
  const model = { offline: true, get: () => first, on: nothing, off: nothing, send: nothing };
  mount({ model, el }, build);
}
