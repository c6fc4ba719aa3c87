"""A rule as a torch.optim.Optimizer. Its settings and state live where PyTorch looks for them."""

import functools
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np
import torch

from nnopt._base import checks
from nnopt._base.errors import FormatError, InputError, InputTypeError
from nnopt._base.interrupts import Uninterrupted
from nnopt._devices.on_torch import wide_type
from nnopt._devices.views import hand_back
from nnopt._engine import fused_step, stepping
from nnopt._engine.compiling import change_settings
from nnopt._engine.leaves import Leaf
from nnopt._engine.optimizer import Optimizer
from nnopt._engine.partition import Partition
from nnopt._engine.program import Program
from nnopt._engine.state import ITERATE
from nnopt._interop import torch_eager
from nnopt._interop.torch_views import PART, Part, Prepared, Views, are_whole, first_entries
from nnopt._storage import pytorch_groups
from nnopt._storage.pytorch_groups import GLOBAL, group_of, settings_in

_KIND = attrgetter("dtype", "layout")


class TorchOptimizer(torch.optim.Optimizer):  # type: ignore[misc]
    """What `nnopt.to_torch` gives."""

    def __init__(self, params: Any, rule: Optimizer) -> None:
        self._begin(rule)
        defaults = group_of(rule)
        if isinstance(rule, Partition):  # each group has the settings of its own part
            defaults = {"lr": rule.lr}
        super().__init__(params, defaults)

    def _begin(self, rule: Optimizer) -> None:
        self._rule, self._keys = rule, pytorch_groups.slot_keys(rule)
        self.pytorch_twin = pytorch_groups.exact_twin(rule)  # whose names its state has, if any
        self._by_key = rule._scaled_parts() if isinstance(rule, Partition) else {}
        self._has_schedule = any(one.schedule for one in (rule, *self._by_key.values()))
        self._rules: list[Optimizer] = []  # one for each group
        self._seen: list[dict[str, Any]] = []  # the settings that those were last given
        self._views: dict[tuple[int, Program], Views] = {}

    def __getstate__(self) -> dict[str, Any]:
        return dict(super().__getstate__(), _rule=self._rule, _rules=self._rules)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_rule" in state:
            self._begin(state["_rule"])
            self._seen = [{} for _ in state["_rules"]]
        super().__setstate__(state)

    @property
    def name(self) -> str:
        """That of its rule."""
        return self._rule.name

    def _entered(self, group: Mapping[str, Any]) -> Optimizer:
        """The group's optimizer, before the group's own settings."""
        if not self._by_key:
            return self._rule
        return self._by_key[checks.choice(f"group's {PART!r}", group.get(PART), self._by_key)]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """As PyTorch's. A group may have any setting of the rule, but `clip_norm` is for all."""
        if isinstance(param_group, dict):
            if names := param_group.keys() & GLOBAL:
                raise InputError(
                    f"{min(names)} is for all the groups. Give it to the nnopt optimizer."
                )
            rule = self._entered(param_group)
            defaults = group_of(rule) if self._by_key else self.defaults
            if "betas" in defaults and param_group.keys() & {"beta1", "beta2"}:
                usual = zip(("beta1", "beta2"), defaults["betas"], strict=True)
                param_group["betas"] = tuple(param_group.pop(*pair) for pair in usual)
            param_group.update(defaults | param_group)
            if self._has_schedule and not self.param_groups:
                param_group.update({"steps": 0, "epochs": 0} | param_group)
            rule.replace(**settings_in(rule, param_group))
        super().add_param_group(param_group)

    def _rule_of(self, index: int) -> Optimizer:
        """With that group's settings as they are now."""
        while len(self._rules) <= index:
            entered = self._entered(self.param_groups[len(self._rules)])
            self._rules.append(entered.replace(schedule=None))
            self._seen.append({})
        rule, group, seen = self._rules[index], self.param_groups[index], self._seen[index]
        now = settings_in(rule, group)
        if schedule := self._entered(group).schedule:
            clocks = self.param_groups[0]
            now["lr"] *= schedule._factor(clocks["steps"], clocks["epochs"])
        if changes := {
            k: v for k, v in now.items() if k not in seen or (v is not seen[k] and v != seen[k])
        }:
            change_settings(rule, changes)
            seen.update(changes)
        return rule

    def _parts(self) -> list[Part]:
        parts = []
        for i, group in enumerate(self.param_groups):
            params, grads = group["params"], [p.grad for p in group["params"]]
            if any(g is None for g in grads):
                params = [p for p in params if p.grad is not None]
                grads = [p.grad for p in params]
            for dtype, layout in set(map(_KIND, grads)):
                if dtype.is_complex or layout is not torch.strided:
                    self._refuse(next(p for p in params if _KIND(p.grad) == (dtype, layout)))
            if params:
                parts.append(Part(self._rule_of(i), params, grads, group.get(PART)))
        return parts

    def _refuse(self, param: Any) -> NoReturn:
        what, hint = "has a sparse gradient", " For an embedding, leave out sparse=True."
        if param.is_complex():
            what, hint = "is complex", ""
        raise InputTypeError(
            f"The {self._name_of(param)} {what}, which nnopt's rules don't take.{hint}"
        )

    def _name_of(self, param: Any) -> str:
        for i, group in enumerate(self.param_groups):
            for j in (j for j, p in enumerate(group["params"]) if p is param):
                names = group.get("param_names")
                return f"parameter {names[j]!r}" if names else f"parameter {j} of group {i}"
        return "a parameter"

    def _gradient_name(self, leaf: Leaf) -> str:
        return f"The gradient of {self._name_of(leaf.path[0])}"

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """One step, whole or not at all. `closure` renews the gradients, and gives the loss."""
        rule, loss, f = self._rule, None, None
        if rule._solution and any(ITERATE in entry for entry in self.state.values()):
            raise InputError("The parameters hold the solution, since eval(). Call train() first.")
        if needs_f := rule._needs_f:
            f = torch_eager.Closure(rule, closure, self.param_groups)
        if closure:
            with torch.enable_grad():
                loss = closure()
        with torch.no_grad():
            if parts := self._parts():
                if needs_f:
                    assert f
                    parts = f.begin(parts, loss, self._gradient_name)
                self._take(parts, f)
        return loss

    def _fused(self, parts: list[Part], programs: list[Program]) -> Prepared:
        entries = [list(map(self.state.get, part.params)) for part in parts]
        fresh, groups = {}, []
        if not all(map(are_whole, entries, programs, [self._keys] * len(parts))):
            fresh = first_entries(parts, programs, self.state, self._keys)
            entries = [list(map((self.state | fresh).get, part.params)) for part in parts]
        for part, program, own in zip(parts, programs, entries, strict=True):
            views = self._views.setdefault((id(part.rule), program), Views())
            groups.append((part.rule, views.leaves(part, program, own, self._keys)))
            if part.rule._joint:
                self._share_one_clock(groups[-1][1], program, part.key)

        def compute(clip: Any) -> Callable[[], None]:
            batches = []
            for (rule, leaves), program in zip(groups, programs, strict=True):
                filled = [leaf for leaf in leaves if 0 not in leaf.state.shape]
                batches += fused_step.batches_of(rule, program, filled)
            return functools.partial(write, fused_step.launches(batches, clip))

        def write(launched: list[fused_step.Launched]) -> None:
            self.state.update(fresh)
            fused_step.write(launched)
            for (_, leaves), own in zip(groups, entries, strict=True):
                for leaf, entry in zip(leaves, own, strict=True):
                    leaf.gs, entry["step"] = None, leaf.state.t  # the gradient's memory may go
                    for name, value in leaf.state.slots.items():
                        entry[self._keys[name]] = value

        return groups, compute

    def _share_one_clock(self, leaves: list[Leaf], program: Program, key: str | None) -> None:
        """One vector has one step count, also if a parameter has missed steps or has come late."""
        own = [self.state.get(leaf.path[0]) for leaf in leaves]
        known = [*filter(None, own)] or [*filter(None, self._state_of(key).values())]
        if leader := max(known, key=lambda entry: entry["step"], default=None):
            for leaf in leaves:
                leaf.state.t = int(leader["step"])
                leaf.state.slots = {n: float(leader[self._keys[n]]) for n in program.scalars}

    def _prepared(self, parts: list[Part], f: Any) -> Prepared:
        """For groups that share a rule."""
        found = [stepping.program_for(part.rule, part.params) for part in parts]
        programs = [program for program in found if program]
        # A joint rule's sums run over all the groups, which must then take the same ones.
        sums = {tuple((one.names, one.kernel.totals) for one in p.passes) for p in programs}
        if len(programs) == len(parts) and (len(sums) == 1 or not parts[0].rule._joint):
            return self._fused(parts, programs)
        return torch_eager.prepare(parts, self._state_of(parts[0].key), self.state, self._keys, f)

    def _state_of(self, key: str | None) -> dict[Any, Any]:
        """That of the parameters in one part of a Partition, or else all of it."""
        groups = (group for group in self.param_groups if group.get(PART) == key)
        return {p: self.state[p] for group in groups for p in group["params"] if p in self.state}

    def _take(self, parts: list[Part], f: Any) -> None:
        keys = dict.fromkeys(part.key for part in parts)
        prepared = [self._prepared([p for p in parts if p.key == key], f) for key in keys]
        groups = [group for own, _ in prepared for group in own]
        clip = stepping.checked_clip(groups, self._gradient_name)
        writes = [compute(clip) for _, compute in prepared]
        with Uninterrupted():
            for write in writes:
                write()
            if self._has_schedule:
                self.param_groups[0]["steps"] += 1
            for part in parts:
                if torch.cuda.is_initialized():
                    hand_back(part.params, part.grads)
                else:  # all that is left of that, without a look at each tensor
                    torch.autograd.graph.increment_version(part.params)

    def next_epoch(self) -> None:
        """Advance the clock of an nnopt schedule that counts epochs."""
        if self._has_schedule:
            self.param_groups[0]["epochs"] += 1

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def eval(self) -> None:
        """Put the rule's solution, if it has one, into the parameters: to score or to keep them."""
        with Uninterrupted():
            for group in self.param_groups:
                name = self._entered(group)._solution
                for p in group["params"]:
                    entry = self.state.get(p, {})
                    if name in entry and ITERATE not in entry:
                        entry[ITERATE] = p.detach().clone()
                        p.copy_(entry[name])

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def train(self) -> None:
        """Undo `eval`."""
        with Uninterrupted():
            for p, entry in self.state.items() if self._rule._solution else ():
                if ITERATE in entry:
                    p.copy_(entry.pop(ITERATE))

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values, in PyTorch's own layout where it has this optimizer."""

        def export(_: Any, saved: dict[str, Any]) -> None:
            saved["state"] = {
                i: pytorch_groups.saved_entry(entry) for i, entry in saved["state"].items()
            }
            for i, group in enumerate(saved["param_groups"]):
                saved["param_groups"][i] = pytorch_groups.saved_group(self._rule_of(i), group)

        with self.register_state_dict_post_hook(export, prepend=True):  # before the user's hooks
            found: dict[str, Any] = super().state_dict()
        return found

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """From this optimizer's or PyTorch's. If both sides have names, those pair up."""
        entries: dict[Any, Any] = {}
        rules: list[Optimizer] = []

        def convert(_: Any, saved: Mapping[str, Any]) -> dict[str, Any]:
            saved = pytorch_groups.optimizer_in(saved)
            if len(saved["param_groups"]) != len(self.param_groups):
                counts = (
                    f"{len(saved['param_groups'])} parameter groups, and this has "
                    f"{len(self.param_groups)}"
                )
                raise FormatError(f"The saved optimizer has {counts}.")
            groups = []
            for theirs, ours in zip(saved["param_groups"], self.param_groups, strict=True):
                rule = self._entered(ours)
                group = pytorch_groups.loaded_group(rule, theirs, ours, saved["state"])
                groups.append(group | ({PART: ours[PART]} if self._by_key else {}))
                rules.append(rule.replace(**settings_in(rule, group), schedule=None))
                vars(rules[-1]).update(pytorch_groups.attributes_in(theirs))
                for index, p in zip(group["params"], ours["params"], strict=True):
                    if entry := saved["state"].get(index):
                        entries[p] = self._loaded(rules[-1], p, entry)
            return {"state": {}, "param_groups": groups}

        def install(_: Any) -> None:  # PyTorch would cast the state to the parameters' type
            self.state.update(entries)
            self._rules, self._seen, self._views = rules, [{} for _ in rules], {}

        with (
            self.register_load_state_dict_pre_hook(convert),
            self.register_load_state_dict_post_hook(install, prepend=True),
        ):
            super().load_state_dict(dict(state_dict))

    def _loaded(self, rule: Optimizer, p: Any, entry: Mapping[str, Any]) -> dict[str, Any]:
        program, found = rule._program(), {}
        arrays = (
            [self._keys[name] for name in program.arrays] if isinstance(program, Program) else []
        )
        for key, value in entry.items():
            value = torch.tensor(value) if isinstance(value, np.ndarray) else value  # nnopt.load's
            if torch.is_tensor(value) and key != "step":
                if key in arrays and value.shape != p.shape:
                    raise FormatError(
                        f"{self._name_of(p)} has the shape {tuple(p.shape)}, but its saved {key} "
                        f"has {tuple(value.shape)}."
                    )
                value = value.detach().to(p.device, wide_type(p), copy=True)
            found[key] = value
        # PyTorch's SGD counts no steps, and all that matters there is that the first is past.
        return {k: v for k, v in found.items() if v is not None} | {
            "step": int(entry.get("step", 1))
        }
