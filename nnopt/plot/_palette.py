"""The colours, dashes and markers that tell runs apart, in figures and widgets alike."""

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

# Okabe and Ito's six, then the four that colour-blind eyes find farthest from those.
COLORS = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#D55E00",
    "#8700F0",
    "#56B4E9",
    "#785A2D",
    "#96C369",
    "#9678FF",
)
# Dashes and markers carry the difference in greyscale. The three lengths share no factor,
# so no style comes twice.
DASHES: tuple[tuple[float, ...], ...] = (
    (),
    (5, 1.5),
    (1, 1.2),
    (5, 1.2, 1, 1.2),
    (9, 1.5),
    (2.5, 2.5),
    (3.5, 1, 1, 1, 1, 1),
)
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">")

INK = "#1F2933"
MUTED = "#667380"
RULE = "#E3E7EB"
CONTOUR = "#8E9CAB"
GROUND = ("#FFFFFF", "#D3DCE6")  # the valley floor and the heights

# They differ in lightness, so they stay apart in greyscale.
BASINS = ("#F6E27A", "#1F6FB2", "#9BCDEB", "#C8662F", "#4A2C6B", "#5DBE96")

# An optimizer is the same colour in every picture of a course. The classic seven share theirs
# with no other, until the spare ones run out.
_CLASSIC = ("SGD", "Momentum", "Adagrad", "RMSprop", "Adam", "AdamW", "Adadelta")
_OWN_PLACE = {name: place for place, name in enumerate(_CLASSIC)} | {
    **dict.fromkeys(("Nesterov", "AMSGrad", "Newton", "Shampoo", "Prodigy", "SAM"), 7),
    **dict.fromkeys(("Backtracking", "Muon", "Muon + AdamW", "Polyak"), 8),
    **dict.fromkeys(("LBFGS", "SOAP", "ScheduleFreeSGD", "ScheduleFreeAdamW"), 9),
}
SPARE = (7, 9, 8, *range(7))
_PURPLE, _VIOLET = 5, 9
_CLASSES = (9, 2, 3, 7, 6, 8, 5, 1, 0, 4)


class Style(NamedTuple):
    """How one run is drawn."""

    color: str
    dash: tuple[float, ...]
    marker: str

    def line(self) -> dict[str, Any]:
        """Keywords for `Axes.plot`."""
        return {"color": self.color, "linestyle": (0, self.dash) if self.dash else "-"}


def style_at(place: int) -> Style:
    """The style at one place of the palette."""
    return Style(
        COLORS[place % len(COLORS)], DASHES[place % len(DASHES)], MARKERS[place % len(MARKERS)]
    )


def class_style(index: int) -> Style:
    """The look of one class of data. The first two share no colour with SGD, Momentum or Adam."""
    place = _CLASSES[index] if index < len(_CLASSES) else index
    return style_at(place)._replace(marker=MARKERS[index % len(MARKERS)])


def places(names: Sequence[str], taken: Collection[int] = ()) -> list[int]:
    """A free place for each name of an optimizer: its own, if it has one and that is free."""
    own: dict[int, int] = {}
    # Two of the colours are purple. Once one is taken, the other is the last resort.
    has_purple = _PURPLE in taken or any(_OWN_PLACE.get(name) == _PURPLE for name in names)
    last = [_VIOLET] if has_purple else []
    for i, name in enumerate(names):
        if name in _OWN_PLACE and _OWN_PLACE[name] not in (*own.values(), *taken, *last):
            own[i] = _OWN_PLACE[name]
    spare = [place for place in SPARE if place not in last]
    order = itertools.chain(spare, last, itertools.count(len(SPARE)))
    free = (place for place in order if place not in (*own.values(), *taken))
    return [own[i] if i in own else next(free) for i in range(len(names))]


def styles(names: Sequence[str]) -> list[Style]:
    """A different style for each name of an optimizer."""
    return [style_at(place) for place in places(names)]


def star_size(loss: float, best: float) -> float:
    """A minimum's mark, as a share of the full size: smaller unless it ties with the best."""
    return 1.0 if loss <= best + 1e-9 * max(1, abs(best)) else 0.6


def places_for(labels: Iterable[str]) -> list[int]:
    """Adam keeps its colour under a label such as "Adam, lr 0.01"."""
    return places([label.partition(",")[0].partition(" ")[0] for label in labels])


def styles_for(labels: Iterable[str]) -> list[Style]:
    """The styles at those places."""
    return [style_at(place) for place in places_for(labels)]
