"""Convert optimizers and schedules to and from plain data, as in files and `state_dict()`."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.codec import Codec, MissingCode
from nnopt._base.errors import Error, FormatError, InputTypeError
from nnopt._base.nest import flatten, path_text
from nnopt._engine import schedules, settings
from nnopt._engine.constructors import has_own_init
from nnopt._engine.conventions import is_built_in
from nnopt._engine.defaults import keep_in_copies
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.partition import Partition
from nnopt._engine.program import Program
from nnopt._engine.rules import RULES
from nnopt._engine.rules.wrapping import Wrapper
from nnopt._engine.state import ITERATE, WHOLE, LeafState, OptimizerState
from nnopt._engine.tracing import custom_attributes


def _lacks_code(opt: Optimizer) -> bool:
    """Return whether `opt` was loaded without the code of its class."""
    return isinstance(type(opt).update, MissingCode)


def _partition_data(opt: Partition) -> dict[str, Any]:
    attributes = {key: _data_attributes(part) for key, part in opt._active_parts.items()}
    return {
        "parts": {key: optimizer_data(part) for key, part in opt._original_parts.items()},
        "keys": dict(opt._key_at),
        "title": opt._title,
        "needs_all_keys": opt._needs_all_keys,
        "attributes": attributes if opt.steps else {},
    }


def _partition_from(
    data: Mapping[str, Any], given: Mapping[str, Any], code: Mapping[str, Any]
) -> Partition:
    parts = {key: optimizer_from(part, code) for key, part in data["parts"].items()}
    opt = Partition(parts, **given)
    opt._title, opt._needs_all_keys = str(data["title"]), bool(data["needs_all_keys"])
    opt._key_at = {path: checks.choice("key", key, parts) for path, key in data["keys"].items()}
    for key, attributes in data["attributes"].items():
        vars(opt._stepping_parts()[key]).update(attributes)
    return opt


def _data_attributes(opt: Optimizer) -> dict[str, Any]:
    """Return the data that a user's rule keeps in attributes of its own."""
    return {name: value for name, value in custom_attributes(opt).items() if not callable(value)}


def code_of(opt: Optimizer) -> dict[str, Optimizer]:
    """Return the optimizers, by name, that supply the code when `opt` loads its state."""
    return {member.name: member for member in opt._members()}


def optimizer_data(opt: Optimizer) -> dict[str, Any]:
    """Return everything about an optimizer except its code. The arrays are not copied."""
    memory = opt._memory
    extra: dict[str, Any] = {"solution": opt._solution} if opt._solution else {}
    extra |= getattr(opt, "_saved_wrapper", {})
    if isinstance(opt, Wrapper):
        kind = "wrapper" if is_built_in(opt._wrapper) else "own_wrapper"
        extra |= {kind: opt._wrapper.__name__, "base": optimizer_data(opt._base)}
    if isinstance(opt, Partition):
        extra = {"partition": _partition_data(opt)}
    return extra | {
        "optimizer": opt.name,
        "built_in": is_built_in(type(opt)),
        "settings": opt.settings,
        "given": list(opt._given),
        "slots": list(opt._slots),
        "steps": memory.steps,
        "epochs": memory.epochs,
        "layout": memory.outline,
        "leaves": {
            path: {"shape": leaf.shape, "dtype": leaf.dtype.name, "t": leaf.t, "slots": leaf.slots}
            for path, leaf in memory.leaves.items()
        },
        "attributes": _data_attributes(opt) if memory.steps else {},
        "arguments": opt._init_arguments if has_own_init(type(opt)) or _lacks_code(opt) else None,
    }


def memory_from(data: Mapping[str, Any], strict: bool) -> OptimizerState:
    """Check and return the saved step count, epoch count and state.

    With `strict`, every array in the state must have the shape of its parameter.
    """
    paths = {path for path, _ in flatten(data["layout"])}
    leaves = {}
    for path, leaf in data["leaves"].items():
        shape, dtype = tuple(leaf["shape"]), checks.float_dtype(leaf["dtype"])
        for name, slot in leaf["slots"].items():
            fits = isinstance(slot, float) or (
                slot.dtype == dtype and (slot.shape == shape or not strict)
            )
            is_declared = name.removesuffix(WHOLE) in (*data["slots"], ITERATE)
            if not (fits and is_declared and path in paths):
                raise FormatError(
                    f"The saved state variable {name!r} does not fit {path_text(path)}, {shape}."
                )
        leaves[path] = LeafState(shape, dtype, checks.whole("t", leaf["t"]), dict(leaf["slots"]))
    steps = checks.whole("steps", data["steps"])
    epochs = checks.whole("epochs", data["epochs"])
    return OptimizerState(steps, epochs, leaves, data["layout"])


def _without_code(
    name: str, slots: tuple[str, ...], kinds: tuple[tuple[str, str], ...], solution: str
) -> type[Optimizer]:
    """Build a placeholder for a user's class. Its `update` raises an error that asks for code."""
    cls: Any = type(name, (Optimizer,), {"fuse": False})
    cls.update, cls._slots, cls._solution = MissingCode(name), slots, solution
    rule_fields = {
        key: settings.Setting(key, None, kind) for key, kind in kinds if key not in cls._fields
    }
    settings.assign(cls, {"lr": cls._fields["lr"]} | rule_fields | cls._fields)
    placeholder: type[Optimizer] = cls
    return placeholder


_shared_without_code = functools.cache(_without_code)


def _placeholder_for(data: Mapping[str, Any]) -> Optimizer:
    """Build an optimizer that holds the saved hyperparameters, but can't take a step."""
    values = data["settings"]
    kinds = tuple((k, "float" if type(v) is float else "other") for k, v in values.items())
    description = data["optimizer"], tuple(data["slots"]), kinds, data.get("solution", "")
    cls: Any
    if "own_wrapper" in data:  # it may be saved again, and then be loaded with the wrapper's code
        cls = _without_code(*description)
        cls._saved_wrapper = {key: data[key] for key in ("own_wrapper", "base")}
    else:
        cls = _shared_without_code(*description)
    opt: Optimizer = cls()
    opt._given = {key: value for key, value in values.items() if key != "convention"}
    opt._init_arguments = data.get("arguments") or ((), {})
    return opt


def _unstepped_from(data: Mapping[str, Any], code: Mapping[str, Any]) -> Optimizer:
    """Build the optimizer that `data` describes, without its state."""
    name, values = data["optimizer"], data["settings"]
    given = {key: values[key] for key in data["given"]}
    if "partition" in data:
        return _partition_from(data["partition"], given, code)
    wrapper: Any = code.get(data.get("own_wrapper", ""))
    if "wrapper" in data:
        wrapper = RULES[data["wrapper"]]
    if wrapper and name not in code:
        return wrapper(optimizer_from(data["base"], code)).replace(**given)  # type: ignore[no-any-return]
    rule = RULES[name] if data["built_in"] and "base" not in data else code.get(name)
    if rule is None:
        return _placeholder_for(data)
    try:
        if not isinstance(rule, Optimizer):
            if has_own_init(rule):
                args, keywords = data.get("arguments") or ((), {})
                rule = rule(*args, **keywords)
            elif issubclass(rule, Wrapper):
                rule = rule(**given)
            else:  # the constructor refuses some mistakes in a class, but its files must still open
                rule = rule.__new__(rule)
        fresh: Optimizer = rule.replace(**given)
    except (Error, TypeError, AttributeError) as error:
        raise FormatError(
            f"The code supplied for {name!r} does not accept the file's hyperparameters: {error} "
            "Supply an nnopt optimizer or its class. For another library's optimizer, supply what "
            "nnopt.from_torch or nnopt.from_optax returns."
        ) from error
    return fresh


def optimizer_from(data: Mapping[str, Any], code: Mapping[str, Any]) -> Optimizer:
    """Rebuild an optimizer, with its state, from the result of `optimizer_data`."""
    opt = _unstepped_from(data, code)
    if set(opt._slots) != set(data["slots"]):
        raise FormatError(
            f"The saved {opt.name} has the state variables {data['slots']}, but this one has "
            f"{list(opt._slots)}."
        )
    # Defaults may have changed since the save, so all values are restored, not only the given ones.
    values = settings.checked(opt.name, data["settings"], opt._fields)
    attributes = {
        name: value
        for name, value in data["attributes"].items()
        if not callable(getattr(opt, name, None))
    }
    vars(opt).update(attributes | values)
    keep_in_copies(opt)
    program = opt._program() if data["built_in"] else None
    vars(opt).update(_memory=memory_from(data, strict=isinstance(program, Program)))
    return opt


def _schedule_data(schedule: schedules.Schedule) -> dict[str, Any]:
    name = type(schedule).__name__
    if schedules.SCHEDULES.get(name) is not type(schedule):
        raise InputTypeError(f"The schedule {name} can't be saved. Wrap it in schedules.Function.")
    fields = dataclasses.fields(schedule)
    return {"schedule": name} | {field.name: getattr(schedule, field.name) for field in fields}


def _schedule_from(data: dict[str, Any], _: object) -> schedules.Schedule:
    return schedules.SCHEDULES[data.pop("schedule")](**data)


def generator_from(state: dict[str, Any], _: object) -> np.random.Generator:
    """Rebuild a NumPy generator from the state of its bit generator."""
    known = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")
    bits = getattr(np.random, checks.choice("generator", state["bit_generator"], known))()
    bits.state = state
    return np.random.Generator(bits)


CODECS = [
    Codec("optimizer", Optimizer, optimizer_data, optimizer_from),
    Codec("schedule", schedules.Schedule, _schedule_data, _schedule_from),
    Codec("generator", np.random.Generator, lambda g: dict(g.bit_generator.state), generator_from),
]
