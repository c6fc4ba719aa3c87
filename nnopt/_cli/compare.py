"""`nnopt compare`: race optimizers on a surface or a problem."""

import argparse
import re
from typing import Any

from nnopt._base.errors import InputError
from nnopt._cli import outputs

_EPILOG = """\
An optimizer is a name, and perhaps settings: adam, adam:lr=0.1,beta1=0.8,
rmsprop:convention=keras, "sgd:schedule=Cosine(500)". In the name's place may
stand FILE.py:NAME, torch.optim.Adam or optax.lion. Without lr it gets a rate
that makes a good picture; for a fair ranking, add --tune.

examples:
  nnopt compare rosenbrock
  nnopt compare rosenbrock adam:lr=0.1 sgd --steps 500 -o race.png
  nnopt compare "x^2 + 10y^2" momentum adam --start -2 1 --tune -o race.svg
  nnopt compare "quadratic(100, 1e3)" momentum adam -o race.png
  nnopt compare mine.py:problem adam sgd --tune
  nnopt compare beale adam lion --noise 0.5 -o race.gif -o race.html
"""
_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"


def guarded(words: list[str]) -> list[str]:
    """The words, so that argparse takes a point as one value and -cos(x) for no option."""
    found: list[str] = []
    for word in words:
        texts = [*found[-1].split(","), word] if found else [""]
        numbers = all(re.fullmatch(_NUMBER, text.strip()) for text in texts)
        if numbers and found[-2:-1] in (["--start"], ["--rates"]):
            found[-1] += f",{word}"
        else:
            is_value = re.match(r"-[^-oh]", word) and found[-1:] not in (["-o"], ["--output"])
            found.append(f" {word}" if is_value else word)
    return found


def _point(text: str) -> Any:
    try:
        numbers = tuple(map(float, text.strip("()[] ").split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError(f"give numbers, not {text.strip()!r}") from None
    return numbers if numbers[1:] else numbers[0]


def pair(text: str) -> Any:
    """An argument of two numbers."""
    if not isinstance(both := _point(text), tuple) or len(both) != 2:
        raise argparse.ArgumentTypeError(f"give two numbers, not {text.strip()!r}")
    return both


def add_parser(commands: Any) -> Any:
    """Add this subcommand, and give its parser."""
    about = "race optimizers on a surface or a problem, and print the ranking"
    parser = commands.add_parser("compare", help=about, description=about, epilog=_EPILOG)
    add = parser.add_argument
    add(
        "surface",
        help="a name from `nnopt list`, a formula, or FILE.py:NAME",
    )
    add(
        "optimizers",
        nargs="*",
        default=[],
        metavar="optimizer",
        help="by default the classic seven",
    )
    add("--steps", type=float, default=500, metavar="N", help="500 by default")
    add("--start", type=_point, metavar="X,Y,...", help="by default the surface's own")
    add("--noise", type=float, default=0.0, metavar="SIZE", help="on the gradient")
    add("--seed", type=int, default=0, metavar="N", help="of the noise and the batches")
    add("--seeds", type=int, metavar="N", help="repeat it on so many, and show the spread")
    add("--dtype", choices=("float64", "float32"), default="float64")
    add("--tune", action="store_true", help="tune every rate, given or not, on an equal budget")
    add("--budget", type=int, metavar="N", help="trials for each, 61 by default")
    add("--rates", type=pair, metavar="LOW,HIGH", help="to tune in, 1e-6 to 10 by default")
    outputs.add_option(parser)
    return parser


def run(arguments: Any) -> None:
    """Race, print the table, and write the files."""
    from nnopt._cli.entrants import optimizer_from
    from nnopt._cli.problems import problem_from
    from nnopt._experiments.runs.race import Race, compare
    from nnopt._experiments.tuning.tune import tune

    outputs.check(arguments.output)
    if not arguments.tune and (arguments.budget is not None or arguments.rates):
        raise InputError("--budget and --rates go with --tune.")
    surface = problem_from(arguments.surface.strip(), arguments.start)
    steps = None if arguments.tune else arguments.steps
    field = [optimizer_from(text, surface, steps) for text in arguments.optimizers]
    common = surface, field or None, arguments.start, arguments.steps
    options = {name: getattr(arguments, name) for name in ("noise", "seed", "seeds", "dtype")}
    race: Race
    if arguments.tune:
        race = tune(*common, budget=arguments.budget, over={"lr": arguments.rates}, **options)
    else:
        race = compare(*common, **options)
    outputs.write(race, arguments.output)
    print(outputs.table_text(race.table()))
