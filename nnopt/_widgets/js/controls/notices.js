// What a view says: the kernel's news and errors, and one line on what it can't do without one.

import { button, element, fill, iconButton, setText } from "../host/dom.js";

const CLOSE = "M4 3l4 4 4-4 1 1-4 4 4 4-1 1-4-4-4 4-1-1 4-4-4-4z";

// A pending edit has outdated the kernel's last word. `busy(edit)` may say what it is doing.
export function currentMessage(host, busy = () => "") {
  const { edits, isLost } = host.link;
  const last = edits.at(-1);
  if (!last) return host.parts.message;
  if (last[0] === "refuse") return { text: last[1], error: true };
  return { text: (!isLost && edits.map(busy).find(Boolean)) || "", error: false };
}

// `show({ text, error, actions })`, where each action is [name, callback].
export function messageBox(host, dismiss = () => host.edit(["dismiss"], { once: true })) {
  const el = element(".message");
  const show = ({ text, error, actions = [] }) =>
    fill(el, [text, error, actions], () => {
      if (!text) return [];
      const kind = error ? ".error" : actions.length ? ".offer" : ".news";
      const words = element("span", { role: error ? "alert" : "status" }, text);
      const close = error || actions.length ? [iconButton("Dismiss", CLOSE, dismiss)] : [];
      return [element(kind, {}, words, ...actions.map((action) => button(...action)), ...close)];
    });
  return { el, show };
}

function listed(items) {
  return items.length > 1 ? `${items.slice(0, -1).join(", ")} and ${items.at(-1)}` : items[0];
}

// The first line in `home`. Gives a function that takes a list of what only a kernel can do.
export function kernelLine(host, home = host.el) {
  const el = element(".kernel", { role: "status" });
  home.prepend(el);
  return (needs) => {
    const what = needs.length ? listed(needs) : "";
    const text = {
      live: "",
      silent: `The kernel is busy or gone. ${what ? `Waiting for it: ${what}.` : "The view goes on here."}`,
      gone: `No kernel: the view goes on here. Run its cell again${what && ` for ${what}`}.`,
      offline: what && `Run this view in a notebook for ${what}.`,
    }[host.link.state];
    if (!host.link.holding) setText(el, text); // or the view would shift under the pointer
  };
}
