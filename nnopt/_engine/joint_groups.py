"""A joint rule over parameter groups whose settings differ: it still has one set of scalars."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from nnopt._base.errors import InputError
from nnopt._engine.program import Program, cut
from nnopt._expression.expr import Expr, apply
from nnopt._expression.graph import Graph

if TYPE_CHECKING:
    from nnopt._engine.optimizer import Optimizer


def _differing(rules: Sequence["Optimizer"], names: Sequence[str]) -> list[str]:
    first, *others = rules
    return [n for n in names if any(getattr(one, n) != getattr(first, n) for one in others)]


def check_alike(rules: Sequence["Optimizer"], names: Sequence[str]) -> None:
    """Refuse groups that differ in one of those settings."""
    if differing := _differing(rules, names):
        raise InputError(
            f"{rules[0].name} takes all the parameters as one vector, so its groups can't differ "
            f"in {' or '.join(differing)}."
        )


@functools.lru_cache(maxsize=64)
def _weighted(program: Program, inputs: frozenset[str]) -> Program:
    scalars = program.graph.call()[1 + len(program.arrays) :]
    for_scalars = {Graph.of([part]) for part in Graph.of(scalars).expressions() if part.op == "mul"}

    def build(op: str, *args: Expr) -> Expr:
        plain = apply(op, *args)
        for factor, total in (args, args[::-1]) if op == "mul" else ():
            is_weight = total.op == "sum" and inputs.intersection(Graph.of([factor]).inputs)
            if is_weight and Graph.of([plain]) in for_scalars:
                return apply("sum", factor * total.args[0])
        return plain

    return dataclasses.replace(program, graph=Graph.of(program.graph.call(build=build)))


def across_groups(rules: Sequence["Optimizer"], programs: list[Program]) -> list[Program]:
    """Where a scalar takes `lr * sum(...)`, each group's terms get that group's own `lr`.

    The same goes for any other setting in which the groups differ.
    """
    floats = rules[0]._floats
    inputs = frozenset(floats[name] for name in _differing(rules, [*floats]))
    return [_weighted(one, inputs) if inputs and one.scalars else one for one in programs]


def check_scalars(
    rules: Sequence["Optimizer"], programs: Sequence[Program], found: Sequence[Mapping[str, float]]
) -> None:
    """Refuse a step after which the groups would disagree about a scalar slot."""
    for name, value in found[0].items():
        if not all(np.array_equal(value, one[name], equal_nan=True) for one in found[1:]):
            hosts = (cut(p.graph)[0].select(range(-len(p.scalars), 0)) for p in programs)
            read = {key for graph in hosts for key in graph.inputs}
            check_alike(rules, [n for n, key in rules[0]._floats.items() if key in read])
            check_alike(rules, [*rules[0]._fields])  # it comes from `init`, or from a switch
