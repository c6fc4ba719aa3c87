// A stock SelectionSlider lets its readout be edited, and then ignores it. This passes it on.

const DIAL = "nnopt-dial-";

// Returns a function that stops it.
export function acceptTyping(root, host) {
  let before = "";
  const dialOf = (target) =>
    target.matches(".widget-readout") && target.closest(`[class*="${DIAL}"]`);
  const listeners = {
    focusin({ target }) {
      if (!dialOf(target)) return;
      before = target.textContent;
      // After the click has placed its caret.
      setTimeout(() => target.matches(":focus") && getSelection().selectAllChildren(target));
    },
    keydown(event) {
      if (!dialOf(event.target)) return;
      event.stopPropagation(); // or the notebook would take the keys for its shortcuts
      if (event.key === "Escape") event.target.textContent = before;
      if (event.key !== "Enter" && event.key !== "Escape") return;
      event.preventDefault();
      event.target.blur();
    },
    focusout({ target }) {
      const slider = dialOf(target);
      if (!slider) return;
      getSelection().removeAllRanges();
      const text = target.textContent;
      // The kernel's answer brings the new number; a refused one leaves the old.
      target.textContent = before;
      const dial = [...slider.classList].find((name) => name.startsWith(DIAL));
      if (text.trim() && text !== before) host.request("typed", { dial, text });
    },
  };
  const stop = new AbortController();
  for (const [kind, listener] of Object.entries(listeners)) {
    root.addEventListener(kind, listener, { signal: stop.signal });
  }
  return () => stop.abort();
}
