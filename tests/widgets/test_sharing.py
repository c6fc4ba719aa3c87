import io
import json
from datetime import datetime

import ipywidgets
import numpy as np
import pytest

import nnopt
from tests.widgets.page import Page, control, press

HOSTILE = "</script><b>'\"$x$\\\n{0}"


class Sign(nnopt.Optimizer):
    def update(self, x, g, t):
        return x - self.lr * np.sign(g)


def wave(x, y, k=1):
    return np.sin(k * x) + y**2


def plain(explore):
    return explore("beale", {HOSTILE: "adam", "other": nnopt.Momentum(1e-3, convention="keras")})


def elaborate(explore):
    bowl = nnopt.Surface("x^2 + k y^2", params={"k": 3})
    view = explore(bowl, ["sgd", "adam", "lion"], noise=0.3, seed=5, box=((-9, 9), (-9, 9)))
    view.rotation = 20
    control(view, "Settings").value = True
    control(view, "schedule").value = "warm-up, then cosine"
    view.fork("Adam", at=10, reset=True, beta1=0.5, label=HOSTILE)
    view.fork(HOSTILE, 20, "rmsprop")
    view.remove("Adam")
    control(view, "Show Lion").value = False
    return view


def own_code(explore):
    view = explore(nnopt.Surface(wave, params={"k": 2}), [Sign(0.1)], dtype="float32")
    view.rotation = 10
    return view


def assert_same(race, expected):
    assert race.labels == expected.labels
    for run, other in zip(race, expected, strict=True):
        np.testing.assert_array_equal(run.path, other.path, strict=True)


@pytest.mark.parametrize("scene", [plain, elaborate, own_code])
def test_the_code_reproduces_the_race_to_the_bit(explore, scene):
    view = scene(explore)
    names = (
        {"Sign": Sign, "surface": nnopt.Surface(wave, params={"k": 2})} if scene is own_code else {}
    )
    assert ("must define: Sign, surface" in view.code()) == bool(names)
    exec(view.code(), names)
    assert_same(names["race"], view.race)


@pytest.mark.parametrize("scene", [plain, elaborate, own_code])
def test_a_saved_scene_reopens_as_it_was(explore, scene, tmp_path):
    view = scene(explore)
    view.view, view.panel, view.step = "3d", "state", 17
    view.save(tmp_path / "scene.nnopt")
    again = nnopt.Explorer.load(tmp_path / "scene.nnopt", code=[Sign, wave])
    assert_same(again.race, view.race)
    assert (again.view, again.panel, again.step, again.selected) == (
        "3d",
        "state",
        17,
        view.selected,
    )
    assert control(again, "Surface").label == control(view, "Surface").label
    view.steps = again.steps = 60
    assert_same(again.race, view.race)
    again.close()


@pytest.mark.peer
def test_another_librarys_optimizer_races_forks_and_is_reproduced(explore):
    import torch

    view = explore(
        "ravine", [nnopt.from_torch(torch.optim.Adam, lr=0.1)], steps=12, panels=["step"]
    )
    page = Page(view)
    control(view, "Settings").value = True
    view.fork(at=5)
    assert view.error == ""
    assert {slot["name"] for slot in page.run(view.selected)["slots"]} >= {"exp_avg", "exp_avg_sq"}
    exec(view.code(), names := {})
    assert_same(names["race"], view.race)


def upload(view, content):
    picker = control(view, "Open scene")
    if ipywidgets.__version__.startswith("7"):
        picker.set_trait("value", {"a": {"metadata": {"name": "a"}, "content": content}})
    else:
        about = {"name": "a", "type": "", "size": len(content), "last_modified": datetime.now()}
        picker.value = (about | {"content": memoryview(content)},)


def test_the_drawer_downloads_a_scene_and_opens_it_again(explore):
    view = own_code(explore)
    page, race = Page(view), view.race
    control(view, "Share").value = True
    press(view, "Save scene")
    message, (content,) = page.told[-1]
    assert message == {"kind": "download", "name": "scene.nnopt"}
    for _ in range(2):
        view.lr = 0.5
        upload(view, content)
        assert_same(view.race, race)
    upload(view, content[:100])
    assert view.error
    assert_same(view.race, race)
    press(view, "Copy Python")
    assert page.told[-1][0]["text"] == control(view, "Python code").value == view.code()


@pytest.mark.parametrize(
    "damage",
    [
        lambda scene: scene.pop("protocol"),
        lambda scene: scene.update(version=99),
        lambda scene: scene["protocol"].update(steps=-1),
        lambda scene: scene["protocol"].update(entrants=1),
        lambda scene: scene["entrants"][0].update(parent=0),
        lambda scene: scene["entrants"][0].update(label=None),
        lambda scene: scene["entrants"][1].update(key=0),
    ],
)
def test_a_damaged_scene_is_refused(explore, damage):
    plain(explore).save(file := io.BytesIO())
    held = nnopt.load(io.BytesIO(file.getvalue()))
    damage(scene := json.loads(held["scene"]))
    nnopt.save(file := io.BytesIO(), held | {"scene": json.dumps(scene)})
    with pytest.raises(nnopt.Error, match="can't be read"):
        nnopt.Explorer.load(io.BytesIO(file.getvalue()))


def test_a_saved_race_is_no_scene_and_says_how_to_open_it(tmp_path):
    nnopt.save(tmp_path / "race.npz", nnopt.compare("ravine", steps=5))
    with pytest.raises(nnopt.Error, match=r"nnopt\.explore\(nnopt\.load"):
        nnopt.Explorer.load(tmp_path / "race.npz")


def test_the_exported_page_is_one_file_in_which_labels_are_text(explore, tmp_path):
    view = explore(nnopt.Surface("x^2 + y^2", name=HOSTILE), {HOSTILE: "adamw", "b": "sgd"})
    view.export_html(tmp_path / "race.html")
    page = (tmp_path / "race.html").read_text()
    assert page.count("</script>") == 1
    assert "<b>" not in page
    assert "://" not in page.replace("http://www.w3.org/2000/svg", "")
    with pytest.raises(FileNotFoundError, match="nowhere"):
        view.export_html(tmp_path / "nowhere" / "race.html")
