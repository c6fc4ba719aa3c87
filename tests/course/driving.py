"""Run inside a notebook's kernel: move each control of each view to both its ends."""

import gc

import ipywidgets

from tests.widgets.page import Page, walk


def ends(control):
    if isinstance(control, ipywidgets.Checkbox):
        return "value", [not control.value]
    if isinstance(control, ipywidgets.SelectionSlider | ipywidgets.Dropdown):
        return "index", [0, len(control.options) - 1]
    if isinstance(control, ipywidgets.IntSlider):
        return "value", [control.min, control.max]
    return "value", []


def drive(view):
    page = Page(view) if hasattr(view, "_stage") else None

    def picture():
        return page.revision if page else view._image.value

    # The tour's first view has every control, and the explorer's own tests drive those.
    rates = [w for w in walk(view) if isinstance(w, ipywidgets.SelectionSlider)]
    controls = list(getattr(view, "sliders", {}).values()) or rates[:3]
    assert controls, view
    for control in controls:
        trait, values = ends(control)
        first, pictures = getattr(control, trait), [picture()]
        for value in values:
            setattr(control, trait, value)
            assert not view.error, (view, control, view.error)
            pictures.append(picture())
        assert len(set(pictures)) > 1, f"{control} of {view} changes nothing"
        if control is not controls[-1] and len(controls) > 2:
            setattr(control, trait, first)
    for name in ("view", "panel") if hasattr(view, "race") else ():
        for shown in getattr(view._layout, f"{name}s"):
            setattr(view, name, shown)
            assert not view.error, (view, shown, view.error)


def drive_all():
    boxes = [thing for thing in gc.get_objects() if issubclass(type(thing), ipywidgets.VBox)]
    views = [box for box in boxes if {"nnopt", "nnopt-figure"} & set(box._dom_classes)]
    for view in views:
        drive(view)
    print(f"drove {len(views)} views")
