"""Work of each kind that Numba would compile. As a script, it prints the results without Numba."""

import json
import subprocess
import sys
import threading

import numpy as np

import nnopt


def as_in_a_browser():
    """From now on there is no Numba, and no thread or process can be started."""

    def refuse(*_, **__):
        raise RuntimeError("can't start new thread")

    def refuse_process(*_, **__):
        raise OSError("emscripten does not support processes.")

    sys.modules["numba"] = None
    threading.Thread.start = refuse
    subprocess.Popen._execute_child = refuse_process


def stepped(optimizer, dtype, size=1.0):
    x = {"w": np.linspace(1, 2, 600, dtype=dtype).reshape(20, 30), "b": np.ones(3, dtype)}
    for t in range(3):
        optimizer.step(x, {name: (size * (one - t)).astype(dtype) for name, one in x.items()})
    return np.concatenate(list(x.values()), None)


def results():
    points, classes = nnopt.datasets.moons(60)
    net, quiet = nnopt.MLP([2, 8, 2], seed=0), {"device": "cpu", "progress": False}
    starts = np.linspace([2, 1], [4, 3], 20_000)
    found = {
        "a step, exact": stepped(nnopt.AdamW(0.1), np.float32),
        "a step that overflows, exact": stepped(nnopt.Adam(0.1), np.float32, 1e30),
        "a clipped step": stepped(nnopt.Adam(0.1, clip_norm=1), np.float64),
        "a step with sums": stepped(nnopt.LAMB(0.1), np.float64),
        "a long run": nnopt.run("ravine", nnopt.SGD(1e-4), steps=20_000).final,
        "a large sweep": nnopt.sweep(
            "himmelblau", nnopt.Adam(0.01), starts, steps=200, noise=0.1, **quiet
        ).final[::4999],
        "training": nnopt.train(net, points, classes, nnopt.Adam(0.01), epochs=3, **quiet).loss,
        "equations, exact": len(nnopt.Adam().equations()),
    }
    return {name: np.asarray(values, float).tolist() for name, values in found.items()}


if __name__ == "__main__":
    as_in_a_browser()
    print(json.dumps(results()))
