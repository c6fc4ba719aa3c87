// Stock ipywidgets have no accessible names. fields.py puts one in a class; this applies it.

const PREFIX = "nnopt-name-";

function apply(root) {
  for (const control of root.querySelectorAll(`[class*="${PREFIX}"]`)) {
    const hex = [...control.classList].find((name) => name.startsWith(PREFIX));
    const bytes = hex.slice(PREFIX.length).match(/../g) ?? [];
    const name = new TextDecoder().decode(Uint8Array.from(bytes, (pair) => parseInt(pair, 16)));
    if (control.title !== name) control.title = name;
    const parts = "input, select, textarea, button, [role=slider], .ui-slider-handle";
    for (const part of control.matches("button") ? [control] : control.querySelectorAll(parts)) {
      part.setAttribute("aria-label", name);
    }
    for (const readout of control.querySelectorAll(".widget-readout")) {
      if (control.matches('[class*="nnopt-dial-"]')) readout.contentEditable = "true";
      readout.setAttribute("role", "textbox");
      readout.setAttribute("aria-label", `Type a value: ${name}`);
    }
    if (control.matches(".widget-toggle-button")) {
      control.setAttribute("aria-pressed", control.matches(".mod-active"));
    }
  }
}

// Returns a function that stops it.
export function nameControls(root) {
  let timer = 0;
  const observer = new MutationObserver((changes) => {
    if (timer || changes.every(({ target }) => target.closest(".nnopt-stage"))) return;
    timer = setTimeout(() => {
      timer = 0;
      apply(root);
    }, 150);
  });
  observer.observe(root, { childList: true, subtree: true, attributeFilter: ["class"] });
  apply(root);
  return () => {
    observer.disconnect();
    clearTimeout(timer);
  };
}
