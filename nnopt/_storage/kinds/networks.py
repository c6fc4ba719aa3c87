"""Networks, histories, recorders, loss planes and loss lines as plain data."""

import dataclasses
import datetime
import re
from array import array
from typing import Any

import numpy as np

from nnopt._base import checks, nest
from nnopt._base.checks import Array
from nnopt._base.errors import FormatError, InputTypeError
from nnopt._experiments.landscape.line import LossLine
from nnopt._experiments.landscape.plane import LossPlane, PlanePath
from nnopt._experiments.recording.history import History
from nnopt._experiments.recording.models import Carried
from nnopt._experiments.recording.recorder import Recorder
from nnopt._problems.layout import Layout
from nnopt._problems.networks.mlp import MLP
from nnopt._problems.networks.objective import checked_layers, params_of
from nnopt._storage.values import Codec, require_shape

_DATES: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date}
_FLOATS = ("bfloat16", "float16", "float32", "float64")


def fields_of(thing: Any) -> dict[str, Any]:
    """Those of a dataclass that are public."""
    names = (field.name for field in dataclasses.fields(thing))
    return {name: getattr(thing, name) for name in names if not name.startswith("_")}


def _label_data(label: Any) -> Any:
    if isinstance(label, tuple):
        return tuple(map(_label_data, label))
    if isinstance(label, bytes):
        return {"bytes": label.hex()}
    for name, kind in _DATES.items():
        if isinstance(label, kind):
            return {name: label.isoformat()}
    plain = label.item() if isinstance(label, np.generic) else label
    if type(plain) not in (str, int, float, bool):
        raise InputTypeError(
            f"A label of type {type(label).__name__} can't be saved without pickle. "
            "Use text, numbers, dates or tuples of them."
        )
    return plain


def _label_from(data: Any) -> Any:
    if isinstance(data, dict):
        ((name, text),) = data.items()
        return bytes.fromhex(text) if name == "bytes" else _DATES[name].fromisoformat(text)
    return tuple(map(_label_from, data)) if isinstance(data, tuple) else data


def _classes_data(classes: Array) -> dict[str, Any]:
    values = classes.astype(np.int64) if classes.dtype.kind in "mM" else classes
    dtype = "object" if classes.dtype.kind == "T" else classes.dtype.str
    return {"dtype": dtype, "labels": [_label_data(label) for label in values.tolist()]}


def _classes_from(data: dict[str, Any]) -> Array:
    labels, dtype = [_label_from(label) for label in data["labels"]], np.dtype(data["dtype"])
    if dtype.kind in "USV":  # as wide as the labels need, whatever the file says
        return np.array(labels)
    return np.fromiter(labels, dtype, len(labels))


def _kind_data(net: MLP) -> dict[str, Any]:
    return {
        "sizes": list(net.sizes),
        "activation": net.activation,
        "loss": net.loss_name,
        "dtype": net.dtype.name,
        "classes": None if net.classes is None else _classes_data(net.classes),
        "columns": net._columns,
        "flat_targets": net._flat_targets,
    }


def _kind_from(data: dict[str, Any]) -> MLP:
    """A network without parameters."""
    net = MLP([1, 1], activation=data["activation"], loss=data["loss"], dtype=data["dtype"])
    net.sizes = tuple(checks.whole("A layer's size", size, 1) for size in data["sizes"])
    net.classes = data["classes"] and _classes_from(data["classes"])
    require_shape("network", (max(net.sizes[-1], 2),), net.classes)
    net._columns, net._flat_targets = data["columns"], data["flat_targets"]
    return net._with({})


def _network_from(data: dict[str, Any], _: Any) -> MLP:
    net = _kind_from(data)
    return net._with(params_of(checked_layers(data["params"], net.sizes)))


def layout_from(data: dict[str, Any]) -> Layout:
    layout = Layout(**data)
    for dtype in layout.dtypes:
        checks.choice("dtype", dtype, _FLOATS)
    named = {leaf for _, leaf in nest.flatten(layout.skeleton)} - {None}
    whole = len(layout.names) == len(layout.shapes) == len(layout.dtypes)
    known = re.fullmatch(r"(torch:)?[a-z]+(:[0-9]+)?", layout.home)
    if not (whole and known and named == {*layout.names, *layout.fixed}):
        raise FormatError("The layout of the recorded parameters is damaged.")
    return layout


def _recorder_data(recorder: Recorder) -> dict[str, Any]:
    count = len(recorder)
    return {
        "label": recorder.label,
        "memory": recorder.memory,
        "max_snapshots": recorder.max_snapshots,
        "layout": recorder._layout and fields_of(recorder._layout),
        "steps": recorder.steps,
        "loss": recorder.loss,
        "metrics": recorder.metrics,
        "sizes": {name: np.reshape(rows, (count, -1)) for name, rows in recorder._sizes.items()},
        "snapshot_records": list(recorder._kept),
        "snapshots": list(recorder._kept.values()),
        "stride": recorder._stride,
    }


def _recorder_from(data: dict[str, Any], _: Any) -> Recorder:
    recorder = Recorder(**{name: data[name] for name in ("label", "memory", "max_snapshots")})
    if data["layout"] is None:
        return recorder
    layout, count = layout_from(data["layout"]), len(data["steps"])
    require_shape("recorder", (count,), data["loss"], *data["metrics"].values())
    require_shape("recorder", (count, len(layout.names)), *data["sizes"].values())
    require_shape("recorder", (layout.size,), *data["snapshots"])
    numbers = data["snapshot_records"]
    if numbers != sorted(set(numbers)) or (numbers[0], numbers[-1]) != (0, count - 1):
        raise FormatError("The recorder's snapshots do not fit its steps.")
    recorder._layout, recorder._stride = layout, checks.whole("stride", data["stride"], 1)
    recorder._steps, recorder._loss = array("q", data["steps"]), array("d", data["loss"])
    recorder._metrics = {name: array("d", values) for name, values in data["metrics"].items()}
    recorder._sizes = {name: array("d", rows.ravel()) for name, rows in data["sizes"].items()}
    recorder._kept = dict(zip(numbers, data["snapshots"], strict=True))
    return recorder


def _history_data(history: History) -> dict[str, Any]:
    own = {"position": history._position, "marks": history._marks}
    return fields_of(history) | {"network": _kind_data(history._blank)} | own


def _history_from(data: dict[str, Any], _: Any) -> History:
    blank, position = (
        _kind_from(data.pop("network")),
        checks.whole("position", data.pop("position")),
    )
    marks = dict(data.pop("marks", {}))
    history = History(**data, _blank=blank, _position=position, _marks=marks)
    scores = history.accuracy, history.validation_loss, history.validation_accuracy
    require_shape("history", (len(history.loss),), history.epoch_steps, *scores)
    require_shape("history", (len(history.lr),), history.batch_loss)
    checked_layers(history.recorder.snapshots[0], blank.sizes)
    return history


def _plane_data(plane: LossPlane) -> dict[str, Any]:
    paths = {label: fields_of(path) for label, path in plane.paths.items()}
    own = {"paths": paths, "layout": fields_of(plane._layout), "basis": plane._basis}
    return fields_of(plane) | own | {"carried": plane._carried._asdict()}


def _plane_from(data: dict[str, Any], _: Any) -> LossPlane:
    layout, basis = layout_from(data.pop("layout")), data.pop("basis")
    paths = {label: PlanePath(**path) for label, path in data.pop("paths").items()}
    carried = Carried(**data.pop("carried", {"values": {}, "dtypes": {}, "tied": {}}))
    plane = LossPlane(**data, paths=paths, _layout=layout, _basis=basis, _carried=carried)
    for dtype in carried.dtypes.values():
        checks.choice("dtype", dtype, _FLOATS)
    checks.choice("method", plane.method, ("pca", "random", "given"))
    require_shape("loss plane", (3, layout.size), basis)
    require_shape("loss plane", (len(plane.y), len(plane.x)), plane.loss)
    for path in paths.values():
        columns = path.loss, path.plane_loss, path.distance, path.fitted
        require_shape("loss plane", (len(path.steps),), *columns)
        require_shape("loss plane", (len(path.steps), 2), path.points)
    return plane


def _line_from(data: dict[str, Any], _: Any) -> LossLine:
    require_shape("loss line", (len(data["t"]),), data["loss"])
    return LossLine(**data)


CODECS = [
    Codec("network", MLP, lambda net: _kind_data(net) | {"params": net.params}, _network_from),
    Codec("recorder", Recorder, _recorder_data, _recorder_from),
    Codec("history", History, _history_data, _history_from),
    Codec("loss-plane", LossPlane, _plane_data, _plane_from),
    Codec("loss-line", LossLine, fields_of, _line_from),
]
