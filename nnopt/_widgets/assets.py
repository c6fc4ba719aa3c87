"""Join the JavaScript modules into the single module that anywidget loads."""

import functools
import re
from importlib import resources

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./(\w+)\.js";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async )?(?:function\*?|class|const) (\w+))", re.MULTILINE)


def _read(folder: str, file: str) -> str:
    return resources.files("nnopt._widgets").joinpath(folder, file).read_text(encoding="utf-8")


@functools.cache
def script(*entries: str) -> str:
    """The modules `entries` and all that they import. Module `a` becomes the object `$a`.

    A module imports with `import { x } from "./a.js";` and exports named declarations.
    """
    modules: dict[str, str] = {}

    def add(name: str) -> None:
        if name in modules:
            return
        source = _read("js", f"{name}.js")
        for _, needed in _IMPORT.findall(source):
            add(needed)
        names = ", ".join(_EXPORT.findall(source))
        body = _EXPORT.sub("", _IMPORT.sub(r"const \1 = $\2;", source))
        modules[name] = f"const ${name} = (() => {{\n{body}return {{ {names} }};\n}})();\n"

    for entry in entries:
        add(entry)
    return "".join(modules.values())


def widget_module(entry: str) -> str:
    """The anywidget module for the view that `entry`.js builds with its `build(host)`."""
    render = f"(context) => $host.mount(context, ${entry}.build)"
    return f"{script('host', entry)}export default {{ render: {render} }};\n"


@functools.cache
def style_sheet() -> str:
    """Every style sheet. All their rules are confined to nnopt's own classes."""
    files = resources.files("nnopt._widgets").joinpath("css").iterdir()
    return "".join(_read("css", name) for name in sorted(file.name for file in files))
