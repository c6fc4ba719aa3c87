"""`nnopt bench`: a rule beside tuned baselines on the suite, and a report."""

import contextlib
from typing import Any, NamedTuple

from nnopt._base.atomic import as_file, as_path, file_errors
from nnopt._base.errors import InputError
from nnopt._cli import outputs
from nnopt._cli.compare import pair

BASELINES = ("momentum", "adamw", "schedulefreeadamw", "muon")
_RATES = (1e-7, 10.0)


class _Effort(NamedTuple):
    steps: int
    rates: int
    tuning_seeds: int
    seeds: int


_USUAL, _THOROUGH = _Effort(300, 17, 1, 5), _Effort(1000, 25, 3, 10)
_EPILOG = f"""\
A rule is FILE.py:NAME, a name from `nnopt list`, or a name in another library, and
may end in settings. Each is tuned at {_USUAL.rates} learning rates, constant and with warm-up
and cosine decay, on one seed, and reported on {_USUAL.seeds} others. On networks, the
baselines decay no biases or norms, and Muon takes only the hidden matrices.

examples:
  nnopt bench my_rule.py:MyRule -o report.html
  nnopt bench my_rule.py:MyRule:beta=0.8 --against adam lion --files figures
  nnopt bench my_rule.py:MyRule --problems mine.py:problem transformer --thorough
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
    more = "{} steps, {} learning rates, {} seeds to tune on and {} to report on"
    add("--thorough", action="store_true", help=more.format(*_THOROUGH))
    add("--steps", type=float, metavar="N", help=f"{_USUAL.steps} by default")
    add("--seeds", type=int, metavar="N", help=f"to report on, {_USUAL.seeds} by default")
    add("--tuning-seeds", type=int, metavar="N", help=f"{_USUAL.tuning_seeds} by default")
    add("--rates", type=pair, default=_RATES, metavar="LOW,HIGH", help="1e-7 to 10 by default")
    add("--budget", type=int, metavar="N", help="trials for each, two for a learning rate")
    add("--metric", metavar="NAME", help="to tune for; by default the validation loss, or the loss")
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
    from nnopt._engine.tracing import is_ours
    from nnopt._experiments.baselines import as_in_papers, is_network, with_unit_rate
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
    effort = _THOROUGH if arguments.thorough else _USUAL

    def option(name: str, usual: int) -> Any:
        return usual if getattr(arguments, name) is None else getattr(arguments, name)

    steps, (low, high) = checked_steps(option("steps", effort.steps)), arguments.rates
    budget = checks.whole("--budget", option("budget", 2 * effort.rates), 4)
    if not 0 < low < high or budget % 2:
        raise InputError("--rates must rise from above 0, and --budget must be even.")
    own = [optimizer_from(text) for text in arguments.rules]
    others = [optimizer_from(text) for text in arguments.against or BASELINES]
    others = [opt for opt in others if repr(opt) not in map(repr, own)]
    problems = [problem_from(text.strip(), None) for text in arguments.problems or ()] or suite()
    if any(map(is_network, problems)):
        own = [as_in_papers(opt) if is_ours(opt) else opt for opt in own]
        others = [as_in_papers(opt) for opt in others]
    field = [with_unit_rate(opt) for opt in (*own, *others)]
    schedules = [None, Cosine(1, warmup=0.05, per="run")]
    is_random = any(problem._is_seeded for problem in problems)
    is_random |= any(opt._takes_rng for opt in field)
    with _executor(arguments.jobs) as executor:
        result = tournament(
            problems,
            field,
            starts=1,
            rotations=0,
            steps=steps,
            seeds=option("seeds", effort.seeds) if is_random else None,
            tuning_seeds=option("tuning_seeds", effort.tuning_seeds),
            over={"lr": np.geomspace(low, high, budget // 2), "schedule": schedules},
            metric=arguments.metric,
            executor=executor,
            checkpoint=arguments.checkpoint,
        )
    outputs.write(result, names, result.labels[: len(own)], arguments.files)
    written = ", ".join([*names, *([f"the folder {arguments.files}"] if arguments.files else [])])
    print(outputs.table_text(result.table("profile")), f"Written: {written}", sep="\n\n")
