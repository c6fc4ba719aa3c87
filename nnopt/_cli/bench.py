"""`nnopt bench`: a rule beside tuned baselines on the suite, and a report."""

import contextlib
from typing import Any

from nnopt._base.atomic import as_file, as_path, file_errors
from nnopt._base.errors import InputError
from nnopt._cli import outputs
from nnopt._cli.compare import pair

BASELINES = ("momentum", "adam", "schedulefreeadamw")
_RATES, _RATE_COUNT = (1e-7, 10.0), 25
_EPILOG = f"""\
A rule is FILE.py:NAME, a name from `nnopt list`, or a name in another library, and
may end in settings. Each is tuned at {_RATE_COUNT} rates, constant and with cosine decay,
on three seeds, and reported on five others.

examples:
  nnopt bench my_rule.py:MyRule -o report.html
  nnopt bench my_rule.py:MyRule:beta=0.8 --against adam lion --files figures
  nnopt bench torch.optim.RAdam optax.lion --checkpoint trials.npz -o report.html -o result.npz
"""


def add_parser(commands: Any) -> Any:
    """Add this subcommand, and give its parser."""
    about = "tune a rule beside baselines on a suite of problems, and write a report"
    parser = commands.add_parser("bench", help=about, description=about, epilog=_EPILOG)
    add = parser.add_argument
    add("rules", nargs="+", metavar="rule", help="ours, PyTorch's or Optax's")
    add("--against", nargs="+", metavar="RULE", help=f"by default {' '.join(BASELINES)}")
    add("--problems", nargs="+", metavar="PROBLEM", help="as for compare; by default the suite")
    add("--steps", type=float, default=500, metavar="N", help="500 by default")
    add("--seeds", type=int, metavar="N", help="to report on, 5 by default")
    add("--rates", type=pair, default=_RATES, metavar="LOW,HIGH", help="1e-7 to 10 by default")
    add(
        "--budget",
        type=int,
        default=2 * _RATE_COUNT,
        metavar="N",
        help="trials for each, two for a rate",
    )
    add("--jobs", type=int, metavar="N", help="processes, for a rule that can't be traced")
    add("--checkpoint", metavar="FILE", help="keep finished trials there, and go on from them")
    add("--files", metavar="FOLDER", help="also write each figure and table there")
    outputs.add_option(parser, "report.html by default")
    return parser


def _executor(jobs: int | None) -> Any:
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    from nnopt._base import checks

    if jobs is None:
        return contextlib.nullcontext()
    return ProcessPoolExecutor(
        checks.whole("--jobs", jobs, 1), multiprocessing.get_context("spawn")
    )


def run(arguments: Any) -> None:
    """Tune, write the files, and print the ranking."""
    import numpy as np

    from nnopt._base import checks
    from nnopt._cli.entrants import optimizer_from
    from nnopt._cli.problems import problem_from
    from nnopt._engine.schedules import Cosine
    from nnopt._experiments.trial import checked_steps
    from nnopt._experiments.tuning.tournament import tournament
    from nnopt._problems.suite import suite

    names = arguments.output or ["report.html"]
    outputs.check(names)
    for name in names:
        if as_file(name).suffix.lower() in (".gif", ".mp4"):
            raise InputError(f"Can't write {name}: a tournament makes no film.")
    if arguments.files:  # before the work, which a mistake here would waste
        with file_errors("make the folder", arguments.files):
            as_path(arguments.files).mkdir(exist_ok=True)
    steps, (low, high) = checked_steps(arguments.steps), arguments.rates
    if not 0 < low < high or checks.whole("--budget", arguments.budget, 4) % 2:
        raise InputError("--rates must rise from above 0, and --budget must be even.")
    own = [optimizer_from(text, None) for text in arguments.rules]
    others = [optimizer_from(text, None) for text in arguments.against or BASELINES]
    others = [opt for opt in others if repr(opt) not in map(repr, own)]
    problems = [problem_from(text.strip(), None) for text in arguments.problems or ()] or suite()
    over = {
        "lr": np.geomspace(low, high, arguments.budget // 2),
        "schedule": [None, Cosine(max(steps, 1))],
    }
    is_random = any(problem._is_seeded for problem in problems)
    with _executor(arguments.jobs) as executor:
        result = tournament(
            problems,
            [*own, *others],
            starts=1,
            rotations=0,
            steps=steps,
            seeds=arguments.seeds if is_random else None,
            over=over,
            executor=executor,
            checkpoint=arguments.checkpoint,
        )
    for name in names:
        if as_file(name).suffix.lower() == ".html":
            result.report(name, about=result.labels[: len(own)], folder=arguments.files)
        else:
            outputs.write(result, [name])
    written = ", ".join([*names, *([f"the folder {arguments.files}"] if arguments.files else [])])
    print(outputs.table_text(result.table("profile")), f"Written: {written}", sep="\n\n")
