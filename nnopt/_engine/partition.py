"""Use different optimizers, or different hyperparameters, for different tensors."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, Self

from nnopt._base import nest
from nnopt._base.aliases import Tree
from nnopt._base.errors import InputError, InputTypeError
from nnopt._base.escaping import markdown_text
from nnopt._engine import joint, settings, stepping
from nnopt._engine.compiling import change_settings
from nnopt._engine.leaves import Group, Leaf
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.program import Execution
from nnopt._engine.roles import assigned, roles_in_module, roles_of
from nnopt._engine.schedules import product
from nnopt._engine.values import UserLoss

# These hyperparameters apply to the whole gradient, so a part can't have its own value.
_SHARED = ("clip_norm", "rescale_grad", "check_finite")
PARTITION_SETTINGS = ("lr", "schedule", *_SHARED)  # a Partition does not pass these to its parts


def _checked_parts(parts: object) -> dict[str, Optimizer]:
    """Check the argument `parts`, and return an unstepped copy of each optimizer."""
    example = 'Partition({"matrix": nnopt.Muon(0.02), "*": nnopt.AdamW(3e-3)})'
    if not (isinstance(parts, Mapping) and parts and all(isinstance(key, str) for key in parts)):
        raise InputTypeError(f"Pass a dict of optimizers, as in {example}, not {parts!r:.60}.")
    for key, part in parts.items():
        if not isinstance(part, Optimizer) or isinstance(part, Partition):
            raise InputTypeError(
                f"The part {key!r} must be one optimizer, as in {example}, not {part!r:.60}."
            )
        if part._takes_f:
            raise InputError(
                f"{part.name} chooses a step for all the parameters by evaluating the loss, so it "
                "can't be a part of a Partition."
            )
        for name in _SHARED:
            if getattr(part, name) != Partition._fields[name].default:
                raise InputError(
                    f"{name} applies to all the tensors together. Pass it to the Partition, and "
                    f"not to its part {key!r}."
                )
    if len({part._replaces_gradient for part in parts.values()}) > 1:
        raise InputError("SAM perturbs all the tensors together. Write SAM(Partition(...)).")
    return {key: part.replace() for key, part in parts.items()}


class Partition(Optimizer):
    """An optimizer that uses different optimizers, or hyperparameters, for different tensors.

    It plays the role of PyTorch's parameter groups. It has all the methods of `Optimizer`, so you
    can step it, save it, compare it and tune it. `to_torch` makes one parameter group for each
    part.

    Parameters
    ----------
    parts : dict of str to Optimizer
        An optimizer for each key. A key is a pattern of names, such as `"*.bias"`, or one of the
        roles in the Notes. Each tensor goes to the first key that matches it.
    lr : float, default 1
        A factor on the learning rate of every part.
    **settings
        Other hyperparameters. A name such as `"matrix.lr"` sets a hyperparameter of one part. A
        plain name, such as `weight_decay`, sets it in every part that was given no value of its
        own. A `schedule` multiplies the parts' schedules. `clip_norm`, `rescale_grad` and
        `check_finite` apply to all the tensors together, so a part can't set them.

    Notes
    -----
    The roles are:

    - "embedding": the weights of `torch.nn.Embedding`, and matrices whose name contains a word such
      as emb, embedding, pos, wte or wpe. In a plain tree, only the name counts.
    - "output": the matrix of a layer named head, lm_head, classifier, output or readout. If there
      is no such layer, it is the last matrix.
    - "matrix": any other tensor with two or more axes.
    - "vector": all the rest, such as biases and the scales of normalization layers.

    A tensor that matches no key is an error, and so is a key that gets no tensor, except `"*"`.

    The parts are separate optimizers, so a joint rule such as Prodigy sees only the tensors of its
    own part. A rule that evaluates the loss, such as LBFGS, can't be a part. To use SAM, write
    `SAM(Partition(...))`.

    Examples
    --------
    >>> opt = nnopt.Partition({"matrix": nnopt.Muon(0.02), "*": nnopt.AdamW(3e-3)})
    >>> opt.assign(nnopt.MLP([2, 8, 2]))
    {'layer1.weight': 'matrix', 'layer1.bias': '*', 'layer2.weight': '*', 'layer2.bias': '*'}
    >>> opt.replace(**{"matrix.momentum": 0.9}).parts["matrix"]
    Muon(lr=0.02, momentum=0.9)
    """

    lr = 1.0
    _has_rule, _has_parts = False, True

    _original_parts: dict[str, Optimizer]  # the parts as the user passed them
    _title: str = ""  # a name to show in place of the parts' names
    _needs_all_keys: bool = True  # whether a key that gets no tensor is an error
    _key_at: dict[nest.Path, str]  # the key of each parameter that has been seen
    _active_parts: dict[
        str, Optimizer
    ]  # the parts that take the steps, with their kernels and attributes
    _active_given: dict[str, Any]  # the `_given` from which `_active_parts` was last updated

    def __new__(cls, /, parts: object = None, *_: object, **__: object) -> Self:
        if cls.__module__ != __name__:
            raise InputTypeError("Partition can't be subclassed. Write a function that builds one.")
        kinds = tuple((key, type(part)) for key, part in _checked_parts(parts).items())
        return super().__new__(_class_for(kinds))  # type: ignore[return-value, arg-type]

    def __init__(
        self, /, parts: Mapping[str, Optimizer] | None = None, lr: float | None = None, **given: Any
    ) -> None:
        self._original_parts = original = _checked_parts(parts)
        self._key_at, self._active_parts = {}, {}
        from_parts = {
            f"{key}.{name}": value
            for key, part in original.items()
            for name, value in part._given.items()
            if name not in _SHARED
        }
        given = from_parts | given
        if lr is not None:
            given["lr"] = lr
        self._resolve_settings(settings.checked(self.name, given, self._fields))

    def _resolve_settings(self, given: dict[str, Any]) -> None:
        """Compute the value of every hyperparameter from those that were `given`."""
        parts = {key: self._configured_part(key, given) for key in self._original_parts}
        values = {name: field.default for name, field in Partition._fields.items()}
        for key, part in reversed(parts.items()):
            for name, value in part.settings.items():
                if name not in _SHARED:
                    values[f"{key}.{name}"] = value
                decays = name == "weight_decay" and (settings.is_traced(value) or value)
                if name not in values or decays:
                    values[name] = value
        for name in given.keys() & self._fields.keys() - {*PARTITION_SETTINGS}:
            owners = [key for key, part in parts.items() if name in part._fields]
            if owners and all(f"{key}.{name}" in given for key in owners):
                raise InputError(
                    f"{name} would change nothing, since each part has a value of its own. Name "
                    f"the part, as in '{owners[0]}.{name}'."
                )
        vars(self).update(values | {"lr": 1.0} | given, _given=given)

    def _configured_part(self, key: str, given: Mapping[str, Any]) -> Optimizer:
        """Return a copy of one part, with the hyperparameters in `given` that apply to it."""
        part, changes = self._original_parts[key], {}
        for name in part._fields:
            if f"{key}.{name}" in given:
                changes[name] = given[f"{key}.{name}"]
            elif name in given and name not in PARTITION_SETTINGS:
                changes[name] = given[name]
        return part.replace(**changes)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in self._fields:
            super().__setattr__(name, value)
            return
        if name.rpartition(".")[2] in (*settings.STATE_SWITCHES, "convention"):
            raise InputError(
                f"{name} can't change on this optimizer, because it defines what the state "
                f"means. Make a new one with opt.replace(**{{{name!r}: ...}})."
            )
        self._resolve_settings(self._given | {name: self._fields[name].check(value)})

    @property
    def parts(self) -> dict[str, Optimizer]:
        """An unstepped copy of each part, by key, without the Partition's factor `lr`."""
        return {key: self._configured_part(key, self._given) for key in self._original_parts}

    def _scaled_parts(self) -> dict[str, Optimizer]:
        """Return the parts with the Partition's `lr`, schedule and clipping applied."""
        shared = {name: getattr(self, name) for name in _SHARED}
        return {
            key: part.replace(
                lr=self.lr * part.lr, schedule=product(self.schedule, part.schedule), **shared
            )
            for key, part in self.parts.items()
        }

    def _sets_in_part(self, names: Collection[str], key: str, name: str) -> bool:
        """Return whether the Partition's hyperparameters `names` set `name` in the part `key`."""
        is_inherited = name not in PARTITION_SETTINGS and f"{key}.{name}" not in self._given
        return f"{key}.{name}" in names or (is_inherited and name in names)

    def _swept_for_part(self, key: str, values: Mapping[str, Any]) -> dict[str, Any]:
        """Convert swept values of the Partition's hyperparameters to those of a scaled part."""
        part, swept = self._configured_part(key, self._given), {}
        for name in part._floats:
            if self._sets_in_part(values, key, name):
                swept[name] = values.get(f"{key}.{name}", values.get(name))
        if "lr" in swept or "lr" in values:
            swept["lr"] = values.get("lr", self.lr) * swept.get("lr", part.lr)
        return swept

    def _members(self) -> list[Optimizer]:
        return list(self.parts.values())

    def _with_parts(self, parts: Mapping[str, Optimizer], given: Mapping[str, Any]) -> Self:
        partition = type(self)(parts, **given)
        partition._title, partition._needs_all_keys = self._title, self._needs_all_keys
        return partition

    def replace(self, **changes: Any) -> Self:
        """Return a new Partition with some hyperparameters changed, and with no state.

        Parameters
        ----------
        **changes
            New values, by name. To change one part, write `**{"matrix.lr": 0.01}`.

        Returns
        -------
        Partition
            A Partition that has taken no step.
        """
        changes = settings.checked(self.name, changes, self._fields)
        return self._with_parts(self._original_parts, self._given | changes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Partition, (self._original_parts,), vars(self)

    @property
    def name(self) -> str:
        """The name that tables and legends show, such as "Muon + AdamW"."""
        return self._title or " + ".join(
            dict.fromkeys(p.name for p in self._original_parts.values())
        )

    def _keys_for(self, roles: Mapping[str, str]) -> dict[str, str]:
        return assigned(self._original_parts, roles, self._needs_all_keys)

    def assign(self, params: Tree) -> dict[str, str]:
        """Show which part each tensor goes to.

        Parameters
        ----------
        params : tree, MLP or torch.nn.Module
            The parameters, or a model that has them.

        Returns
        -------
        dict of str to str
            The key of the part, for the name of each tensor.
        """
        if hasattr(params, "named_parameters"):
            return self._keys_for(roles_in_module(params))
        leaves = nest.flatten(getattr(params, "params", params))
        shapes = {nest.dotted(path): x.shape for path, x in leaves if hasattr(x, "shape")}
        return self._keys_for(roles_of(shapes))

    def _solution_at(self, path: nest.Path) -> str:
        return self._original_parts[self._key_at[path]]._solution

    def _stepping_parts(self) -> dict[str, Optimizer]:
        """Return the parts that take the steps, updated with the current hyperparameters."""
        if not self._active_parts:
            self._active_parts = self._scaled_parts()
        elif self._active_given is not self._given:
            for key, part in self._scaled_parts().items():
                old = self._active_parts[key].settings
                new = {n: v for n, v in part.settings.items() if v is not old[n] and v != old[n]}
                change_settings(self._active_parts[key], new)
        self._active_given = self._given
        return self._active_parts

    def _assign_leaves(self, params: Tree) -> None:
        """Choose a part for each new parameter. Known parameters keep their parts."""
        leaves = {path: x for path, x in nest.flatten(params) if hasattr(x, "shape")}
        roles = roles_of({nest.dotted(path): x.shape for path, x in leaves.items()})
        keys = assigned(
            self._original_parts, roles, self._needs_all_keys and not self._memory.leaves
        )
        known = self._key_at if self._memory.leaves else {}
        self._key_at = {path: keys[nest.dotted(path)] for path in leaves} | known

    def _groups(self, params: Tree, leaves: list[Leaf], f: UserLoss | None) -> list[Group]:
        """Return each part with its parameters for this step."""
        memory, parts = self._memory, self._stepping_parts()
        if any(leaf.path not in memory.leaves for leaf in leaves):
            self._assign_leaves(params)
        if self._replaces_gradient and leaves:
            leaves = joint.in_order(self, leaves)
            objective = joint.objective(self, f, params, leaves)
            leaves = stepping.with_wrapper_gradients(perturbing_part(parts), leaves, objective)
        groups = []
        for key, part in parts.items():
            if not part._has_rule:
                raise InputTypeError(
                    f"The part {key!r} is stepped by another library, so this Partition works only "
                    "in run, compare, sweep, tune and tournament."
                )
            # The Partition holds the state of all its parts, and shares it with them here.
            states = {
                path: state for path, state in memory.leaves.items() if self._key_at[path] == key
            }
            vars(part._memory).update(leaves=states, steps=memory.steps, epochs=memory.epochs)
            if part_leaves := [leaf for leaf in leaves if self._key_at[leaf.path] == key]:
                groups.append(
                    (part, joint.in_order(part, part_leaves) if part._joint else part_leaves)
                )
        return groups

    def step(self, params: Tree, grads: Tree, *, f: UserLoss | None = None) -> None:
        """Take one step in place, in which each part updates its own tensors.

        `Optimizer.step` describes the checks and guarantees.

        Parameters
        ----------
        params : tree
            Nested dicts, lists and tuples of arrays. The keys are matched against dotted paths,
            such as "layer1.weight".
        grads : tree
            The gradients, with the same structure. A parameter whose gradient is None is skipped.
        f : callable, optional
            The loss, for `SAM(Partition(...))`. `f(params)` must return the loss on this batch, and
            `f.grad(params)` its gradient.
        """
        with self._memory.lock:
            leaves, outline, tensors = stepping.begin(self, params, grads)
            groups = self._groups(params, leaves, f)
            stepping.step_groups(self, groups, None, True, outline, tensors)

    def _wrapped(self, wrap: Callable[[Optimizer], Optimizer]) -> "Partition":
        """Return a Partition with a wrapper, such as Lookahead, around each part."""
        parts = {key: wrap(part) for key, part in self.parts.items()}
        partition = Partition(parts, **self._whole_settings())
        if self._title:
            wrapper_name = next(iter(parts.values())).name.partition("(")[0]
            partition._title = f"{wrapper_name}({self._title})"
        partition._needs_all_keys = self._needs_all_keys
        return partition

    def _whole_settings(self) -> dict[str, Any]:
        return {name: v for name, v in self._given.items() if name in PARTITION_SETTINGS}

    @property
    def execution(self) -> Execution:
        """How `step` runs. The path is "fused" if all parts are, and the reason covers each."""
        by_key = {key: part.execution for key, part in self.parts.items()}
        is_fused = all(execution.path == "fused" for execution in by_key.values())
        reasons = [f"for {key!r}, {execution.reason}" for key, execution in by_key.items()]
        return Execution("fused" if is_fused else "array", "; ".join(reasons))

    def __repr__(self) -> str:
        shown = [repr(self.parts), *(f"{n}={v!r}" for n, v in self._whole_settings().items())]
        return f"Partition({', '.join(shown)})"

    def _repr_markdown_(self) -> str:
        sections = [markdown_text(repr(self))]
        for key, part in self.parts.items():
            sections += [markdown_text(f"For {key!r}:"), part._repr_markdown_()]
        return "\n\n".join(sections)


Partition.__signature__ = settings.signature_with_settings({"parts": settings.REQUIRED, "lr": 1.0})  # type: ignore[attr-defined]


def perturbing_part(parts: Mapping[str, Optimizer]) -> Optimizer:
    """Return the part that computes the gradient, if all are inside a wrapper such as SAM."""
    first, *others = parts.values()
    if not first._replaces_gradient:
        return first
    for name in getattr(first, "_own", ()):
        if any(getattr(other, name, None) != getattr(first, name) for other in others):
            raise InputError(f"{first.name} perturbs all the tensors together, with one {name}.")
    return first


@functools.cache
def _class_for(kinds: tuple[tuple[str, type[Optimizer]], ...]) -> type[Partition]:
    """Build a subclass with the hyperparameters and state variables of all the parts."""
    cls: Any = type("Partition", (Partition,), {"__module__": __name__})
    fields = dict(Partition._fields)
    for key, kind in kinds:
        for name, field in kind._fields.items():
            fields.setdefault(name, field)
            if name not in _SHARED:
                fields[f"{key}.{name}"] = field._replace(name=f"{key}.{name}")
    settings.assign(cls, fields)
    for name in _SHARED:  # batched runs must have the same values of these
        cls._floats.pop(name, None)
    members = [kind for _, kind in kinds]
    cls._slots = tuple(dict.fromkeys(slot for kind in members for slot in kind._slots))
    cls._solution = next((kind._solution for kind in members if kind._solution), "")
    cls._replaces_gradient = cls._needs_f = members[0]._replaces_gradient
    cls._takes_rng = any(kind._takes_rng for kind in members)
    cls._finds_lr = all(kind._finds_lr for kind in members)
    subclass: type[Partition] = cls
    return subclass
