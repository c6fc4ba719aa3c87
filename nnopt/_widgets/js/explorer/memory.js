// The browser remembers each view's last scene, and offers it when the view's cell is run again.
// Each view writes only its own entry, so a scene that is on offer outlives any new edit.

const STORE = "nnopt.scenes";
const MOST = 40;
const MOST_OFFERS = 3;

// A browser may refuse storage, as it does to sandboxed frames. Then nothing is remembered.
function stored(change) {
  try {
    const scenes = JSON.parse(localStorage.getItem(STORE) ?? "{}");
    if (change) localStorage.setItem(STORE, JSON.stringify(change(scenes)));
    return scenes;
  } catch {
    return {};
  }
}

function newestFirst(scenes) {
  return Object.entries(scenes).sort(([, a], [, b]) => b.at - a.at);
}

function forget(entries) {
  const isKept = ([key]) => !entries.some(([other]) => other === key);
  stored((scenes) => Object.fromEntries(Object.entries(scenes).filter(isKept)));
}

function timeOf({ at }) {
  return new Date(at).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });
}

export function remember(host, race) {
  const { link } = host;
  const name = host.parts.memory?.name;
  const own = `${name}:${host.parts.id}`;
  let earlier = newestFirst(stored()).filter(
    ([key]) => name && key.startsWith(name) && key !== own,
  );
  // The oldest stays on offer, since the later ones may be no more than a stray click.
  forget(earlier.splice(MOST_OFFERS - 1, earlier.length - MOST_OFFERS));
  const isEdited = () => Boolean(host.parts.memory?.file) || link.edits.length > 0;
  const isRestoring = () => link.edits.some(([verb]) => verb === "restore");
  const isOffered = () => earlier.length > 0 && link.greeted && !link.isLost && !isRestoring();

  const keep = () => {
    if (!name || !isEdited()) return;
    // A view that a saved notebook brings back may be older than what is remembered.
    const at = link.isLost ? link.editedAt : (link.editedAt = Date.now());
    const { file, sliders } = host.parts.memory;
    const place = { view: race.scene.view, panel: race.scene.panel, step: host.clock.step };
    stored((scenes) => {
      if (!(scenes[own]?.at > at)) scenes[own] = { file, sliders, edits: link.edits, place, at };
      return Object.fromEntries(newestFirst(scenes).slice(0, MOST));
    });
  };
  host.onKeep(keep);

  const withdraw = () => {
    forget(earlier);
    earlier = [];
    host.schedule(host.refresh);
  };
  // Only once the kernel has the scene, so that a failed attempt loses nothing.
  host.onMessage("restored", withdraw);

  const action = ([, scene]) => [
    earlier.length > 1 ? `Restore ${timeOf(scene)}` : "Restore it",
    () => host.edit(["restore", scene], { once: true }),
  ];
  return {
    isEdited,
    withdraw,
    offer: () =>
      isOffered() ? { text: "You edited this scene before.", actions: earlier.map(action) } : {},
  };
}
