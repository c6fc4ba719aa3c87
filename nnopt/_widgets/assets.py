"""Join the JavaScript modules into the single module that anywidget loads."""

import functools
import json
import re
from importlib import resources
from typing import Any

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "[\w./]*/(\w+)\.js";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async )?(?:function\*?|class|const) (\w+))", re.MULTILINE)
_COMMENT = re.compile(r"^ *(?://.*\n)?", re.MULTILINE)  # a line of its own, or an indent


def _files(folder: str) -> dict[str, Any]:
    """Those in the folder and in its own folders, by their stems, which all differ."""
    top = resources.files("nnopt._widgets").joinpath(folder).iterdir()
    files = (file for one in top for file in (one.iterdir() if one.is_dir() else [one]))
    return {file.name.partition(".")[0]: file for file in files}


@functools.cache
def script(*entries: str) -> str:
    """The modules `entries` and all that they import. Module `a` becomes the object `$a`.

    A module imports with `import { x } from "./a.js";` and exports named declarations.
    """
    modules: dict[str, str] = {}
    files = _files("js")

    def add(name: str) -> None:
        if name in modules:
            return
        source = files[name].read_text(encoding="utf-8")
        for _, needed in _IMPORT.findall(source):
            add(needed)
        names = ", ".join(_EXPORT.findall(source))
        body = _COMMENT.sub("", _EXPORT.sub("", _IMPORT.sub(r"const \1 = $\2;", source)))
        modules[name] = f"const ${name} = (() => {{\n{body}return {{ {names} }};\n}})();\n"

    for entry in entries:
        add(entry)
    return "".join(modules.values())


def view_script(entry: str, *more: str) -> str:
    """The modules of the view that `entry`.js builds, any `more`, and its worker's as `WORKER`."""
    worker = script("jobs") if entry == "explorer" else ""
    return f"{script('host', entry, *more)}const WORKER = {json.dumps(worker)};\n"


def widget_module(entry: str) -> str:
    """The anywidget module for the view that `entry`.js builds with its `build(host)`."""
    render = f"(context) => $host.mount({{ ...context, worker: WORKER }}, ${entry}.build)"
    return f"{view_script(entry)}export default {{ render: {render} }};\n"


@functools.cache
def style_sheet() -> str:
    """Every style sheet. All their rules are confined to nnopt's own classes."""
    return "".join(file.read_text(encoding="utf-8") for _, file in sorted(_files("css").items()))
