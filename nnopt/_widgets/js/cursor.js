// Keep the kernel's `step` and `playing` in touch with the clock, with no more traffic than needed.

export function shareCursor(host) {
  const { clock } = host;
  let known = ""; // what the kernel believes
  const report = () => {
    const cursor = { step: clock.step, playing: clock.playing };
    if (JSON.stringify(cursor) === known) return;
    known = JSON.stringify(cursor);
    host.request("cursor", cursor);
  };
  clock.on(() => host.parts.cursor?.watched && host.schedule(report));

  // Before a button or another cell can ask for it.
  const leaving = ({ target }) => host.el.contains(target) || report();
  for (const kind of ["pointerdown", "focusin"]) {
    document.addEventListener(kind, leaving, true);
    host.onClose(() => document.removeEventListener(kind, leaving, true));
  }
  host.el.addEventListener("focusout", ({ relatedTarget }) => relatedTarget || report());

  let obeyed = null;
  return () => {
    const { step, playing, serial, watched } = host.parts.cursor;
    if (watched) host.schedule(report); // it may have moved before the kernel began to watch
    if (serial === obeyed) return;
    obeyed = serial;
    if (step !== null) clock.seekStep(step);
    if (playing) clock.play();
    else clock.pause();
    if (step !== null) known = JSON.stringify({ step: clock.step, playing });
  };
}
