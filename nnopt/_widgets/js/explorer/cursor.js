// Keep the kernel's `step` and `playing` in touch with the clock, with no more traffic than needed.

export function shareCursor(host) {
  const { clock } = host;
  let known = ""; // what the kernel believes
  const report = () => {
    if (host.link.isLost) return;
    const cursor = { step: clock.step, playing: clock.playing };
    if (JSON.stringify(cursor) === known) return;
    known = JSON.stringify(cursor);
    host.edit(["cursor", cursor], { aside: true, urgent: true });
  };
  clock.on(() => host.parts.observed?.cursor && host.schedule(report));

  // Before a button or another cell can ask for it.
  const leaving = ({ target }) =>
    (host.el.contains(target) && !target.closest(".nnopt-below")) || report();
  for (const kind of ["pointerdown", "focusin"]) host.listen(document, kind, leaving);
  host.el.addEventListener("focusout", ({ relatedTarget }) => relatedTarget || report());
  host.listen(window, "beforeunload", report); // so that a reload finds it in the kernel

  let [obeyed, isGreeted] = [null, false];
  return () => {
    const { step, playing, serial, heard } = host.parts.cursor;
    const isNew = host.link.greeted && !isGreeted;
    isGreeted = host.link.greeted;
    if (isNew && heard !== null && !playing && clock.index === clock.last) {
      clock.seekStep(heard);
      obeyed = serial;
    }
    if (host.parts.observed.cursor) host.schedule(report); // it may have moved before the kernel began to watch
    if (serial === obeyed) return;
    obeyed = serial;
    if (step !== null) clock.seekStep(step);
    if (playing) clock.play();
    else clock.pause();
    if (step !== null) known = JSON.stringify({ step: clock.step, playing });
  };
}
