"""Scenes that pass through the browser: as a file, or as the page's memory of its last edit."""

import base64
import hashlib
import io
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from nnopt._base import nest
from nnopt._base.errors import Error, FormatError, MissingCodeError
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.schedules import Function, Sequence
from nnopt._problems.problem import Problem
from nnopt._problems.ready_made import Source
from nnopt._widgets.explorer.scene.runner import Runner
from nnopt._widgets.explorer.scene.saving import read_scene, write_scene
from nnopt._widgets.explorer.scene.scene import Scene


def fingerprint(scene: Scene, *more: object) -> str:
    """The same for views that open alike, in any kernel."""
    entrants = [(entrant.label, entrant.optimizer.name) for entrant in scene.listed]
    text = repr((scene.name, entrants, scene.protocol(), more))
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def snapshot(scene: Scene, page: Mapping[str, Any]) -> str | None:
    """The scene's file as a short text, or None if it holds something that no file can."""
    try:
        write_scene(file := io.BytesIO(), scene, page)
    except Error:
        return None
    return base64.b64encode(zlib.compress(file.getvalue())).decode()


def from_snapshot(text: str) -> bytes:
    """The file again."""
    return zlib.decompress(base64.b64decode(text))


def _functions(schedule: object) -> Iterator[Callable[..., object]]:
    if isinstance(schedule, Function):
        yield schedule.function
    elif isinstance(schedule, Sequence):
        for part in schedule.schedules:
            yield from _functions(part)


def reopened(
    name: str, content: bytes, known: Iterable[Problem | Optimizer], runner: Runner
) -> tuple[Scene, dict[str, Any]]:
    """The `known` problems and optimizers supply the code that a file can only name."""
    code: list[object] = []
    for one in known:
        if isinstance(one, Optimizer):
            code += [
                one if type(one).__name__ != one.name else type(one),
                *_functions(one.schedule),
            ]
        else:
            source, grad, draw = one._source, one._grad, one._draw
            parts = [v for _, v in nest.flatten(vars(source))] if isinstance(source, Source) else ()
            code += filter(callable, (source, grad, draw, *parts))
    file = io.BytesIO(content)
    file.name = name
    try:
        scene, page = read_scene(file, code)
        runner(scene)
    except MissingCodeError as error:
        raise MissingCodeError(
            f"{name} needs your own {error.name!r}, which a file holds only by name. Define it, "
            "and pass it to nnopt.explore or view.add; then open the file again."
        ) from error
    except FormatError as error:
        cause = str(error).partition(". ")[0].removesuffix(".")
        raise FormatError(f"{cause}. Open a file that Save scene wrote.") from error
    return scene, page
