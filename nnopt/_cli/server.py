"""A Jupyter server extension that keeps saved notebooks small, and free of dead widgets.

The settings in `jupyter/` switch it on, and have JupyterLab save the state of widgets.
"""

import json
import re
from typing import Any

_STATE = "application/vnd.jupyter.widget-state+json"
_VIEW = "application/vnd.jupyter.widget-view+json"


def _referred(model: Any) -> set[str]:
    return set(re.findall(r"IPY_MODEL_([\w-]+)", json.dumps(model)))


def _needed(models: dict[str, Any], shown: set[str]) -> set[str]:
    """Those that are shown, all that they refer to, and the links among them."""
    waiting, needed = list(shown), set()
    while waiting:
        if (name := waiting.pop()) in models and name not in needed:
            needed.add(name)
            waiting += _referred(models[name])
    links = (name for name, model in models.items() if model["model_name"].endswith("LinkModel"))
    return needed | {name for name in links if _referred(models[name]) <= needed}


def tidy_widgets(model: dict[str, Any], **_: Any) -> None:
    """Before a save: drop the state that no output shows, and let a still stand for lost state."""
    if model["type"] != "notebook":
        return
    notebook = model["content"]
    saved = notebook["metadata"].get("widgets", {}).get(_STATE, {})
    models, shown = saved.get("state", {}), set()
    for output in (output for cell in notebook["cells"] for output in cell.get("outputs", ())):
        data = output.get("data", {})
        if _VIEW in data and data[_VIEW]["model_id"] in models:
            shown.add(data[_VIEW]["model_id"])
        elif "image/png" in data:
            data.pop(_VIEW, None)  # it would show as "model not found", and hide the picture
    saved["state"] = {name: models[name] for name in sorted(_needed(models, shown))}
    if not saved["state"]:
        notebook["metadata"].pop("widgets", None)


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    server.contents_manager.register_pre_save_hook(tidy_widgets)
