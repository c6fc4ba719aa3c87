// Hand things from the kernel to the user's own machine, which on Binder or Colab is another one.

import { element } from "./dom.js";

export function acceptHandovers(host) {
  host.onMessage("download", ({ name }, [data]) => {
    const href = URL.createObjectURL(new Blob([data]));
    element("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60000);
  });
  // Where the browser refuses, the text is on screen to be selected.
  host.onMessage("copy", ({ text }) => navigator.clipboard?.writeText(text).catch(() => {}));
}
