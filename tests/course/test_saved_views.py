"""What the server's hook leaves of a notebook's widgets when it is saved."""

from nnopt._cli.server import tidy_widgets

STATE, VIEW = (f"application/vnd.jupyter.widget-{kind}+json" for kind in ("state", "view"))


def saved(outputs, models):
    cells = [
        {"cell_type": "markdown"},
        {"outputs": [{"text": "a"}, *({"data": o} for o in outputs)]},
    ]
    metadata = {} if models is None else {"widgets": {STATE: {"state": models}}}
    tidy_widgets(model={"type": "notebook", "content": {"cells": cells, "metadata": metadata}})
    return metadata


def model(*referred, name="AnyModel"):
    return {"model_name": name, "state": {"of": [f"IPY_MODEL_{one}" for one in referred]}}


def test_only_what_is_shown_or_needed_for_that_is_kept():
    models = {"box": model("a", "b"), "a": model("box"), "b": model("gone"), "old": model("b")}
    models |= {"tie": model("a", "b", name="LinkModel"), "loose": model("old", name="LinkModel")}
    shown = {VIEW: {"model_id": "box"}, "image/png": "..."}
    assert list(saved([shown], models)["widgets"][STATE]["state"]) == ["a", "b", "box", "tie"]
    assert VIEW in shown


def test_a_still_stands_for_a_view_whose_state_is_lost():
    for models in (None, {"other": model()}):
        ours, theirs = {VIEW: {"model_id": "a"}, "image/png": "..."}, {VIEW: {"model_id": "b"}}
        assert saved([ours, theirs], models) == {}
        assert (list(ours), list(theirs)) == (["image/png"], [VIEW])


def test_other_files_are_left_alone():
    tidy_widgets(model=(file := {"type": "file", "content": "text"}), path="a.txt")
    assert file == {"type": "file", "content": "text"}
