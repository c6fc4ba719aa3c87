"""Small helpers for laying out stock ipywidgets the same way under versions 7 and 8."""

import base64
import html
from collections.abc import Iterator
from typing import Any

import ipywidgets

BORROWED = "nnopt-borrowed"  # the class of a widget that belongs to the user


def text_html(text: str) -> str:
    """`text` as HTML that shows it literally, dollar signs included."""
    return f'<span class="tex2jax_ignore mathjax_ignore">{html.escape(text)}</span>'


def named(widget: Any, name: str) -> Any:
    """Give a control the name that screen readers say, which `names.js` reads from a class."""
    for old in widget._dom_classes:
        if old.startswith("nnopt-name-"):
            widget.remove_class(old)
    return widget.add_class(f"nnopt-name-{name.encode(errors='replace').hex()}")


def box(kind: str, *children: Any) -> Any:
    """A box that the style sheet lays out as `nnopt-<kind>`."""
    return ipywidgets.Box(children).add_class(f"nnopt-{kind}")


def field(label: str, control: Any, name: str | None = None) -> Any:
    """A control behind its label. A description would be HTML under ipywidgets 7."""
    caption = ipywidgets.HTML(text_html(label)).add_class("nnopt-label")
    return box("field", caption, control if name == "" else named(control, name or label))


def with_still(widget: Any, text: str, picture: bytes) -> dict[str, Any]:
    """A widget's output, with a text and a PNG for readers who have no kernel."""
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    return {
        "text/plain": text,
        "image/png": base64.b64encode(picture).decode(),
        "application/vnd.jupyter.widget-view+json": view,
    }


def descendants(widget: Any) -> Iterator[Any]:
    """All the widgets inside one."""
    for child in getattr(widget, "children", ()):
        yield child
        yield from descendants(child)


def close_all(*widgets: Any) -> None:
    """Close widgets with all that they hold, which ipywidgets would otherwise keep for ever."""
    for widget in widgets:
        if isinstance(widget, ipywidgets.Widget) and BORROWED not in getattr(
            widget, "_dom_classes", ()
        ):
            parts = [getattr(widget, name, None) for name in ("layout", "style")]
            widget.close()
            close_all(*parts, *getattr(widget, "children", ()))
