"""What the other layers may know of a problem, beyond what its users do. x is a flat vector."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from nnopt._base.checks import Array
from nnopt._problems.batches import Batches
from nnopt._problems.forms import Form
from nnopt._problems.layout import Layout
from nnopt._problems.losses import Loss
from nnopt._problems.problem import Problem
from nnopt._problems.surfaces.surface import Surface

P = TypeVar("P", bound=Problem)
T = TypeVar("T")


class ProblemSpec(NamedTuple):
    """What a problem was made from. Each but `source` may be None."""

    source: Any  # a formula, a function or a ready-made `Source`
    grad: Any
    draw: Any  # the start, as a function of the seed
    data: Any
    validation: Any


def made_from(problem: Problem) -> ProblemSpec:
    return ProblemSpec(
        problem._source, problem._grad, problem._draw, problem._data, problem._validation
    )


def layout_of(problem: Problem) -> Layout:
    return problem._layout


def batches_of(problem: Problem) -> Batches:
    return problem._batches


def variables_of(problem: Problem) -> tuple[str, ...]:
    """What axes and tables call each variable."""
    return problem._variables


def is_seeded(problem: Problem) -> bool:
    """Whether the seed matters, even with no noise."""
    return problem._draw is not None or problem._batches.per_epoch > 1


def start_of(problem: Problem, seed: int = 0) -> Array:
    return problem._start_for(seed)


def as_vector(problem: Problem, point: Any, what: str = "start") -> Array:
    """A user's point, flat and finite."""
    return problem._vector(point, what)


def as_tree(problem: Problem, x: Array) -> Any:
    """A copy that is laid out like the start."""
    return problem._tree(x)


def loss_of(problem: Problem) -> Loss:
    return problem._loss()


def scores_at(problem: Problem, x: Array) -> dict[str, float]:
    """The loss on all the data, and the problem's other measures."""
    return problem._scores(x)


def fused_form(problem: Problem) -> Form | None:
    """What a generated loop can step on."""
    return problem._fused_form()


def frozen(problem: P) -> P:
    """A copy that later edits of its function's globals leave alone."""
    return problem._frozen()


def remembered(problem: Problem, what: Any, work: Callable[[], T]) -> T:
    """`work()`, done again only if the problem's function has come to give other values."""
    found: T = problem._remembered(what, work)
    return found


def catalog_key(surface: Surface) -> str:
    """Empty unless it is built in."""
    return surface._key


def known_rates(surface: Surface) -> Mapping[str, float]:
    """First rates by optimizer, where the catalog lists them."""
    return surface._rates


def is_bounded(surface: Surface) -> bool:
    """Whether the edge of its domain counts, and is no mere frame."""
    return surface._bounded


def reframed(surface: Surface, domain: Any, bounded: bool = False) -> Surface:
    """With another domain, by default one that has no minima on its edge."""
    return surface._framed(domain, bounded)
