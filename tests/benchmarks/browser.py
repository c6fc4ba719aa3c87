"""The explorer in a real JupyterLab, beside ipywidgets.interact with matplotlib."""

import statistics
import tempfile
import time

import numpy as np

from tests.benchmarks.harness import show, target
from tests.browser.lab import Lab, chromium
from tests.browser.view import show as show_explorer

NOISES = [0.0, *(float(f"{d}e{p}") for p in range(-3, 2) for d in (1, 2, 3, 5, 7)), 100.0]

# The same scene the usual way. The contour grid is computed once, outside the callback.
INTERACT = """
import ipywidgets, matplotlib.pyplot as plt
surface = nnopt.surfaces.rosenbrock
X, Y = np.meshgrid(*(np.linspace(*ends, 150) for ends in surface.domain))
Z = np.log1p(surface(X, Y))

def draw(noise):
    global race
    race = nnopt.compare(surface, noise=noise)
    figure, (left, right) = plt.subplots(1, 2, figsize=(9.3, 4.2))
    left.contourf(X, Y, Z, 14, cmap="Blues")
    left.contour(X, Y, Z, 14, colors="grey", linewidths=0.5)
    for run in race:
        left.plot(*run.path.T)
        right.semilogy(run.loss, label=run.label)
    left.set(xlim=surface.domain[0], ylim=surface.domain[1], aspect="equal")
    right.legend(loc="lower left")
    plt.show()

ipywidgets.interact(draw, noise=ipywidgets.SelectionSlider(options={stops}));
"""

# Moves a slider after each `rest` milliseconds. Gives the seconds, and the frames, until its
# picture is painted: with `runs`, that is a new map of basins.
LATENCY = """async (root, [selector, places, rest, runs]) => {
  const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const slider = root.querySelector(selector);
  const context = root.querySelector(`[data-layer=${runs ? "ground" : "paths"}]`)?.getContext("2d");
  const results = () => [...root.querySelectorAll(".nnopt-result")].map((it) => it.textContent);
  let drawn = 0;
  if (context) context.clearRect = (...box) => {
    drawn++;
    CanvasRenderingContext2D.prototype.clearRect.apply(context, box);
  };
  const picture = () =>
    (runs ? drawn : context ? String(results()) : root.querySelector("img")?.src);
  const found = [];
  for (const place of places) {
    await new Promise((resolve) => setTimeout(resolve, rest));
    const [before, begun] = [picture(), performance.now()];
    if (context) Object.assign(slider, { value: place }).dispatchEvent(new Event("input"));
    else slider.closest(".noUi-target").noUiSlider.set(place);
    let frames = 0;
    for (; !picture() || picture() === before; frames++) {
      if (frames > 600) throw new Error(`No new picture for ${selector} at ${place}: ${before}`);
      await painted();
    }
    await root.querySelector("img")?.decode();
    found.push([(performance.now() - begun) / 1000, frames]);
  }
  delete context?.clearRect;
  return found;
}"""

# With the button held, a move in every frame for three seconds. Gives the pictures a second in
# which the final losses were new, and the longest wait for a frame, in seconds.
DRAG = """async (root, selector) => {
  const node = root.querySelector(selector);
  const box = node.getBoundingClientRect();
  const results = () => [...root.querySelectorAll(".nnopt-result")].map((it) => it.textContent);
  const begun = performance.now();
  let [races, longest, shown, last] = [0, 0, String(results()), begun];
  for (let move = 0; last < begun + 3000; move++) {
    const [across, down] = [0.5 + 0.2 * Math.cos(move / 9), 0.55 + 0.2 * Math.sin(move / 9)];
    const at = { clientX: box.x + across * box.width, clientY: box.y + down * box.height };
    if (node.matches("input")) {
      node.value = Math.round(0.4 * node.max) + Math.abs((move % 20) - 10);
      node.dispatchEvent(new Event("input"));
    } else node.dispatchEvent(new PointerEvent("pointermove", { ...at, pointerId: 1 }));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    races += shown !== (shown = String(results()));
    longest = Math.max(longest, -last + (last = performance.now()));
  }
  return [(1000 * races) / (last - begun), longest / 1000];
}"""

# Frames a second in which the cursor moved and the paths were drawn again.
PLAYBACK = """async (root) => {
  const context = root.querySelector("[data-layer=paths]").getContext("2d");
  let frames = 0;
  context.clearRect = (...box) => {
    frames++;
    CanvasRenderingContext2D.prototype.clearRect.apply(context, box);
  };
  const toggle = root.querySelector(".nnopt-play");
  toggle.click();
  const begun = performance.now();
  await new Promise((resolve) => setTimeout(resolve, 7000));
  const rate = (1000 * frames) / (performance.now() - begun);
  toggle.click();
  delete context.clearRect;
  return rate;
}"""

NOISE = 'input[aria-label="Noise"]'
RATE = 'input[aria-label="Learning rate of Adam"]'
PLACES = [5 + place % 16 for place in range(0, 63, 3)]


def _latency(root, selector, places=PLACES, rest=200, runs=False):
    """The median seconds, and the most frames."""
    root.locator(selector).wait_for()
    seconds, frames = zip(*root.evaluate(LATENCY, [selector, places, rest, runs])[1:], strict=True)
    return statistics.median(seconds), max(frames)


def _explorer(notebook, arguments, first=""):
    notebook.clear()
    return show_explorer(notebook, arguments, first)


def _drag(view, selector=".nnopt-plane"):
    view.root.locator(selector).hover()
    view.page.mouse.down()
    found = view.root.evaluate(DRAG, selector)
    view.page.mouse.up()
    return found


def _memory(notebook, session):
    """Megabytes in the page's heap and its buffers, and among the kernel's objects."""
    session.send("HeapProfiler.collectGarbage")
    heap = session.send("Runtime.getHeapUsage")
    kernel = notebook.ask("tracemalloc.get_traced_memory()[0]", first="gc.collect()")
    return np.array([heap["usedSize"] + heap.get("backingStorageSize", 0), kernel]) / 1e6


def _against_interact(notebook):
    rate, _ = _latency(_explorer(notebook, "'rosenbrock'").root, RATE)
    view = _explorer(notebook, "'rosenbrock'")
    ours, waited = _latency(view.root, NOISE)
    times = {"explorer, a rate (one run)": rate, "explorer, the noise (all seven runs)": ours}
    view.confirmed()
    losses = notebook.ask("[run.final_loss for run in view.race]")
    frames = _explorer(notebook, "'rosenbrock'").root.evaluate(PLAYBACK)

    notebook.clear()
    output = notebook.run(INTERACT.format(stops=NOISES))
    output.locator("img").wait_for()
    theirs = times["interact and matplotlib, the noise"] = _latency(output, "[role=slider]")[0]
    assert notebook.ask("[run.final_loss for run in race]") == losses

    show("From a slider to the new picture: seven optimizers, 500 steps", times)
    target("times faster than interact", theirs / ours, at_least=6)
    target("frames from the slider to its picture, at most", waited, at_most=2)
    target("frames a second in 2-D playback", frames, at_least=55)


def _basins(notebook):
    show("From a rate to the first, coarse Basins: seven optimizers, 500 steps", {})
    for name in ("rosenbrock", "rastrigin"):
        view = _explorer(notebook, repr(name))
        with view.redrawn():
            view.press("Select Adam")
            view.press("Basins")
        seconds, _ = _latency(view.root, RATE, list(range(40, 50)), rest=2500, runs=True)
        target(f"seconds on {name}", seconds, at_most=0.15)


def _long_runs(notebook):
    view = _explorer(notebook, "'rosenbrock', steps=100_000")
    places = list(range(22, 46, 2))  # nearer rates end at the same loss, to the digits shown
    times = {"a rate (one run)": _latency(view.root, RATE, places, 1000)[0]}
    times["the noise (all seven runs)"] = _latency(view.root, NOISE, PLACES[:8], 1000)[0]
    show("From a slider to the new picture: seven optimizers, 100,000 steps", times)
    view = _explorer(notebook, "'rosenbrock', steps=100_000")
    target("frames a second in 2-D playback", view.root.evaluate(PLAYBACK), at_least=55)
    races, longest = _drag(view)
    target("new races a second while the start is dragged", races)
    target("seconds of the longest frame meanwhile", longest, at_most=0.1)


def _many_updates(notebook):
    view = _explorer(notebook, "'rosenbrock'")
    session = notebook.page.context.new_cdp_session(notebook.page)
    notebook.ask("0", first="import gc, tracemalloc; tracemalloc.start(1)")
    places, sizes = [20 + 7 * place % 50 for place in range(1000)], []
    for some in (places[:400], places):
        _latency(view.root, RATE, some, rest=0)
        view.confirmed()
        sizes.append(_memory(notebook, session))
    notebook.ask("0", first="tracemalloc.stop()")
    show("Growth in memory over 1,000 updates", {})
    target("MB in the page", (sizes[1] - sizes[0])[0], at_most=2)
    target("MB in the kernel", (sizes[1] - sizes[0])[1], at_most=1)


def _drags(notebook):
    show("New races a second during a drag: seven optimizers, 500 steps", {})
    bowl = "nnopt.Surface('(1 - x)^2 + k(y - x^2)^2', params={'k': 50}), sliders={'k': (1, 100)}"
    turned = _drag(_explorer(notebook, bowl), 'input[aria-label="k"]')[0]
    target("a parameter of the surface", turned, at_least=30)
    view = _explorer(
        notebook, "'rosenbrock', annotate=lambda draw, race: draw.hline(race[0].loss[0])"
    )
    target("the start, with theory from the kernel", _drag(view)[0], at_least=30)
    view = _explorer(notebook, "'rosenbrock'")
    target("the start, on loopback", _drag(view)[0], at_least=30)
    notebook.delay(250)
    target("the start, with a round trip of 250 ms", _drag(view)[0], at_least=30)
    view.confirmed()
    notebook.delay(0)
    notebook.kill_kernel()
    view.has("[data-link=gone]")
    target("the start, with no kernel", _drag(view)[0], at_least=30)


def bench_first_picture():
    seconds = []
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        lab = Lab(folder, browser)
        try:
            for i in range(5):
                notebook = lab.open(listen=False)
                notebook.ask("0", first=f"import os; os.environ['NNOPT_CACHE_DIR'] = 'empty{i}'")
                start = time.perf_counter()
                output = notebook.run("import nnopt\nnnopt.explore()")
                output.locator(".nnopt[data-revision]").wait_for()
                seconds.append(time.perf_counter() - start)
                notebook.close()
        finally:
            lab.close()
    show("A fresh kernel with an empty cache, imports included", {})
    target("seconds to the explorer's first picture", statistics.median(seconds), at_most=3)


def bench_explorer():
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        lab = Lab(folder, browser)
        try:
            notebook = lab.open(listen=False)
            notebook.ask("0", first="import numpy as np, nnopt")
            for measure in (_against_interact, _basins, _long_runs, _many_updates, _drags):
                measure(notebook)
            assert notebook.errors == []
        finally:
            lab.close()
