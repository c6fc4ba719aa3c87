// The browser remembers each view's last scene, and offers it when the view's cell is run again.

const STORE = "nnopt.scenes";
const MOST = 40;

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

export function remember(host) {
  const { link } = host;
  const name = host.parts.memory?.name;
  let earlier = name && stored()[name];
  const isEdited = () => Boolean(host.parts.memory?.file) || link.edits.length > 0;
  const isOffered = () => earlier && link.greeted && !link.isLost && !isEdited();

  host.onKeep(() => {
    if (!isEdited()) return;
    // A view that a saved notebook brings back may be older than what is remembered.
    const at = link.isLost ? link.editedAt : (link.editedAt = Date.now());
    const { file, sliders } = host.parts.memory;
    stored((scenes) => {
      if (!(scenes[name]?.at > at)) scenes[name] = { file, sliders, edits: link.edits, at };
      const newest = Object.entries(scenes).sort(([, a], [, b]) => b.at - a.at);
      return Object.fromEntries(newest.slice(0, MOST));
    });
  });

  const restore = () => host.edit(["restore", earlier], { once: true });
  return {
    offer: () =>
      isOffered()
        ? { text: "You edited this scene before.", action: ["Restore it", restore] }
        : null,
    // Whether there was an offer to decline.
    decline() {
      if (!isOffered()) return false;
      earlier = null;
      stored((scenes) => ({ ...scenes, [name]: undefined }));
      host.schedule(host.refresh);
      return true;
    },
  };
}
