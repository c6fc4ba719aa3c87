"""The explorer in a real JupyterLab, beside ipywidgets.interact with matplotlib."""

import statistics
import tempfile
import time

import numpy as np

from nnopt._widgets.explorer.controls.controls import _NOISE
from tests.benchmarks.harness import show, target
from tests.browser.lab import Lab, chromium
from tests.browser.view import show as show_explorer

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

# Moves a slider after each `rest` milliseconds, and gives the seconds until it is painted.
LATENCY = """async (root, [selector, places, rest]) => {
  const painted = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  const picture = () =>
    root.querySelector("[data-revision]")?.dataset.revision ?? root.querySelector("img")?.src;
  const times = [];
  for (const place of places) {
    await new Promise((resolve) => setTimeout(resolve, rest));
    const [before, begun] = [picture(), performance.now()];
    root.querySelector(selector).closest(".noUi-target").noUiSlider.set(place);
    while (!picture() || picture() === before) await painted();
    await root.querySelector("img")?.decode();
    times.push((performance.now() - begun) / 1000);
  }
  return times;
}"""

# Sixty moves in one second, none waiting for the kernel. Then the seconds to the last picture.
DRAG = """async (root, selector) => {
  const pause = (time) => new Promise((resolve) => setTimeout(resolve, time));
  const slider = root.querySelector(selector).closest(".noUi-target").noUiSlider;
  let drawn, ended;
  const observer = new MutationObserver(() => (drawn = performance.now()));
  observer.observe(root.querySelector("[data-revision]"), { attributeFilter: ["data-revision"] });
  for (let move = 0; move < 60; move++) {
    slider.set(1 + (move % 2 ? move % 20 : 20 - (move % 20) / 2));
    ended = performance.now();
    await pause(1000 / 60);
  }
  await pause(2000);
  observer.disconnect();
  return (drawn - ended) / 1000;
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

NOISE = '[role=slider][aria-label="Noise"]'
RATE = '[role=slider][aria-label="Learning rate of Adam"]'
PLACES = [5 + place % 16 for place in range(0, 63, 3)]


def _latency(root, selector, places=PLACES, rest=200):
    root.locator(selector).wait_for()
    return statistics.median(root.evaluate(LATENCY, [selector, places, rest])[1:])


def _explorer(notebook, arguments):
    notebook.clear()
    view = show_explorer(notebook, arguments)
    view.root.locator(NOISE).wait_for()
    return view.root


def _memory(notebook, session):
    """Megabytes in the page's heap and its buffers, and among the kernel's objects."""
    session.send("HeapProfiler.collectGarbage")
    heap = session.send("Runtime.getHeapUsage")
    kernel = notebook.ask("tracemalloc.get_traced_memory()[0]", first="gc.collect()")
    return np.array([heap["usedSize"] + heap.get("backingStorageSize", 0), kernel]) / 1e6


def _against_interact(notebook):
    root = _explorer(notebook, "'rosenbrock'")
    times = {"explorer, a rate (one run)": _latency(root, RATE)}
    root = _explorer(notebook, "'rosenbrock'")
    ours = times["explorer, the noise (all seven runs)"] = _latency(root, NOISE)
    losses = notebook.ask("[run.final_loss for run in view.race]")
    drag = statistics.median(root.evaluate(DRAG, NOISE) for _ in range(3))
    frames = _explorer(notebook, "'rosenbrock'").evaluate(PLAYBACK)

    notebook.clear()
    output = notebook.run(INTERACT.format(stops=list(_NOISE)))
    output.locator("img").wait_for()
    theirs = times["interact and matplotlib, the noise"] = _latency(output, "[role=slider]")
    assert notebook.ask("[run.final_loss for run in race]") == losses

    show("From a slider to the new picture: seven optimizers, 500 steps", times)
    target("times faster than interact", theirs / ours, at_least=6)
    target("seconds from a fast drag's end to its picture", drag, at_most=0.25)
    target("frames a second in 2-D playback", frames, at_least=55)


def _long_runs(notebook):
    root = _explorer(notebook, "'rosenbrock', steps=100_000")
    times = {"a rate (one run)": _latency(root, RATE, list(range(20, 32)))}
    times["the noise (all seven runs)"] = _latency(root, NOISE, PLACES[:8])
    show("From a slider to the new picture: seven optimizers, 100,000 steps", times)
    target("frames a second in 2-D playback", root.evaluate(PLAYBACK), at_least=55)


def _many_updates(notebook):
    root = _explorer(notebook, "'rosenbrock'")
    session = notebook.page.context.new_cdp_session(notebook.page)
    notebook.ask("0", first="import gc, tracemalloc; tracemalloc.start(1)")
    places = [20 + place % 50 for place in range(1000)]
    _latency(root, RATE, places[:200], rest=0)
    before = _memory(notebook, session)
    _latency(root, RATE, places, rest=0)
    page, kernel = _memory(notebook, session) - before
    show("Growth in memory over 1,000 updates", {})
    target("MB in the page", page, at_most=2)
    target("MB in the kernel", kernel, at_most=1)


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
                output.locator("[data-revision]").first.wait_for()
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
            for measure in (_against_interact, _long_runs, _many_updates):
                measure(notebook)
            assert notebook.errors == []
        finally:
            lab.close()
