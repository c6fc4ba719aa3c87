"""The base class of all optimizers, both the built-in ones and those that users write."""

import copy
import functools
import inspect
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from nnopt._base import checks
from nnopt._base.aliases import PathOrFile, Tree
from nnopt._base.errors import InputError, InputTypeError, RuleError, UnknownNameError, suggestion
from nnopt._base.nest import Path
from nnopt._devices.cpu import CPU
from nnopt._devices.cuda_text import step_source
from nnopt._engine import constructors, conventions, defaults, settings, stepping
from nnopt._engine.compiling import current_program
from nnopt._engine.decay import DecayFromGraph, GuardedWeightDecay
from nnopt._engine.equations import Equation, equations, legend, markdown
from nnopt._engine.keyword_hints import unknown_setting
from nnopt._engine.program import Execution, Pass, Program
from nnopt._engine.schedules import Schedule
from nnopt._engine.settings import REQUIRED, NonNegative, Setting
from nnopt._engine.state import ITERATE, WHOLE, Derived, OptimizerState, Slots
from nnopt._engine.tracing import NoState
from nnopt._engine.values import LossFunction, UserLoss, Value
from nnopt._engine.whole_step import signature_of


def _is_collection(value: object) -> bool:
    """Return whether `value` looks like parameters, which PyTorch's optimizers take first."""
    return hasattr(value, "__iter__") and not np.isscalar(value) and getattr(value, "ndim", 1) > 0


def fitted_schedules(opt: "Optimizer", steps: int) -> dict[str, Schedule]:
    """Return the schedules that depend on the run's length, converted for a run of `steps`.

    The keys are the names of the hyperparameters that hold these schedules.
    """
    values = ((name, vars(opt).get(name)) for name in opt._fields)
    schedules = {name: value for name, value in values if isinstance(value, Schedule)}
    fitted = {name: schedule.for_run(steps) for name, schedule in schedules.items()}
    return {name: schedule for name, schedule in fitted.items() if schedule != schedules[name]}


class Optimizer:
    """The base class of all optimizers: an update rule with its hyperparameters and its state.

    Use a built-in subclass, such as `Adam`, or write your own as the Notes explain. Every optimizer
    has the hyperparameters below. Pass them as keywords, or assign them between steps, as in
    `opt.lr = 0.01`. Only `lr` may be positional. A notebook shows an optimizer as its equations and
    its hyperparameters.

    Each step applies `rescale_grad`, `clip_norm`, `clip_value` and `weight_decay`, in this order,
    and then the update rule.

    Parameters
    ----------
    lr : float, default 0.001
        The learning rate η, before the schedule scales it. As in Optax, it may also be a function
        of the step count. Polyak, Prodigy, Backtracking, Newton and LBFGS choose their own step,
        so their default is 1. Given to `run` or `compare` by name or class, they get a lower value
        only if 1 would overshoot.
    weight_decay : float, default 0
        The strength λ of the weight decay. AdamW, Lion, Muon and SOAP have another default.
    decay : {"coupled", "decoupled", "unscaled", "own"}, default "coupled"
        How the weight decay is applied. "coupled" adds λx to the gradient. "decoupled" multiplies x
        by 1 − ηλ, and "unscaled" by 1 − λ. "own" leaves it to the update rule.
    rescale_grad : float, default 1
        A factor on the gradient. With -1 the optimizer maximizes the loss.
    clip_value : float or None, default 0
        Each element of the gradient is clipped to ± this value. 0 or None turns it off.
    clip_norm : float or None, default 0
        The gradients of one step are scaled so that their total norm is at most this value. Unlike
        PyTorch, nnopt adds no 1e-6 to the norm. 0 or None turns it off.
    schedule : Schedule, optional
        A schedule from `nnopt.schedules`, which multiplies `lr`.
    convention : str, default "pytorch"
        The library whose arithmetic and defaults to use: "pytorch", "optax", "keras",
        "nncombinator", "tensor-tree" or "djl". It is an error if the library lacks the optimizer.
        Optimizers that only Optax has default to "optax". Where a library has no default for a
        hyperparameter, PyTorch's is used. To change the convention later, use `replace`. A subclass
        may set `convention` in its body, and its other defaults then override that library's.
    check_finite : bool, default True
        Whether a gradient with NaN or infinity raises `NonFiniteError`. The check reads the
        gradients once more, and on a GPU it makes the CPU wait.

    Attributes
    ----------
    fuse : bool or None
        A class attribute. With the default, None, nnopt traces a rule if that is known to be safe.
        False makes nnopt call `update` at every step. True is your promise that the rule has no
        side effects and that the values it reads never change. The rule is then traced whatever it
        reads.

    See Also
    --------
    Wrapper : The base class of optimizers that change the step of another optimizer.
    Partition : Use different optimizers for different tensors.

    Notes
    -----
    **Writing a rule.** Declare the hyperparameters in the body of a subclass, and write
    `update(self, x, g, ..., t)` in NumPy, for one array. `x` is the parameter, `g` is its gradient,
    and `t` counts its steps from 1. `self.lr` includes the schedule.

    - The arguments between `g` and `t` are state variables. Return the new `x`, and then the state
      variables in the same order. nnopt warns if two seem to be swapped, or if one is named `loss`.
    - A state variable starts at zero, unless `init` returns another value. It may have any shape.
      If it only ever holds a scalar it stays a scalar, and if it is unused it takes no memory.
    - A hyperparameter may be a float, a bool, an int or a `Literal` choice. `Range` limits its
      values. If the class has its own `__init__`, the arguments with defaults are hyperparameters.

    **Weight decay** is applied for you, unless the traced rule reads `self.weight_decay`. Then
    `decay` becomes "own". A rule that reads a nonzero `weight_decay` and can't be traced must set
    `decay` in its class: "own" if the rule applies it, or "coupled" or "decoupled" if nnopt should.
    Otherwise a step raises `RuleError`.

    **All parameters at once.** `update` is called once for each tensor, so a norm covers only that
    tensor. With `class Rule(nnopt.Optimizer, joint=True)`, `x` is all the parameters as one vector.
    The tensors must then have one dtype and one device, and the same tensors need a gradient at
    every step.

    **The loss.** `update(self, x, g, t, *, f)` receives the loss on this step's batch, and makes
    the rule joint. `f` includes this step's gradient noise, `rescale_grad` and coupled weight
    decay, but no clipping. Each call counts in `Run.evaluations`:

    - `f(x)` is the loss. It counts as 1, or as 0 at the step's own point.
    - `f.grad(x)` is the gradient, and `f.hvp(x, v)` is the Hessian times v. Each counts as 1.
    - `f.hessian(x)` is the Hessian, for up to 2,000 variables. It counts as 1 per variable.
    - `f.box` is None, or the run's bounds `(low, high)`, which broadcast against `x`.

    Second derivatives are exact for an `MLP` and for a traced loss of one or two variables. If a
    loss provides none, they are central differences of the gradient.

    **A separate solution.** With `class Rule(nnopt.Optimizer, solution="mean")`, the state variable
    `mean` is the optimizer's result. It starts at `x`. A run's `path` and `loss` follow it, and
    `run.state["iterate"]` holds `x`. A run's `box` limits both points. `train` leaves the solution
    in the network and keeps `x` in the optimizer. In your own loop, call `nnopt.solution`.

    **Random numbers.** `update(self, x, g, t, *, rng)` receives a NumPy `Generator`, and the class
    gains the hyperparameter `rng_seed`. The numbers depend only on that seed, the run's seed, the
    step and the tensor, so a saved optimizer resumes exactly. On a GPU, `rng` returns arrays on the
    GPU. In a run or in `train`, `np.random` and `random` also follow the run's seed, and your own
    random state does not change. A rule that draws random numbers runs as plain Python, and has no
    equations.

    **What can be traced.** To *trace* a rule, nnopt calls `update` on symbols and records the
    arithmetic. From that record it makes compiled kernels, the equations and the explorer's
    JavaScript. A traced rule may use:

    - arithmetic, comparisons, `np.where`, `np.maximum`, `np.minimum`, `np.clip`, `np.sign` and
      NumPy's elementary functions;
    - in-place updates such as `m *= beta`, and local lists and dicts;
    - an `if` on a hyperparameter, on `t` or on a sum. For `t` and sums both branches are computed,
      for up to eight paths through the rule;
    - sums, means, norms, dot products, maxima and `x.size`. These take extra passes over the data,
      and sums are accumulated in float64.

    Matrix products, reshaping, `np.outer`, state variables with their own shape, and `solve`,
    `inv`, `det`, `eigh` and `qr` up to 2 × 2 are traced for problems of one or two variables. So
    are calls of `f`, if their number is fixed, the loss is traced and the run has no `box`. Such a
    rule has equations and fast sweeps on surfaces, but `step` calls its `update`. A tree of two
    separate numbers counts as two variables only for a joint or elementwise rule.

    From outside itself, a traced rule may read numbers, strings, None and tuples of these. It may
    call NumPy (except `np.random`), `math`, pure builtins such as `min`, and your own functions
    that keep to this list. If a number that it reads changes between steps, the optimizer uses the
    new value and continues without a kernel. In `run`, `sweep`, `tune` and similar functions, which
    trace the rule at each call, it may also read arrays, lists and dicts of numbers.

    nnopt compares each trace with a second trace, and with a few steps on real numbers. Unless
    `fuse` is True, these calls go to a copy of the rule that can't change anything outside itself.

    **What runs as plain Python.** For any other rule, nnopt calls `update` at each step, on copies
    of the arrays. This is slower, and `execution` tells the reason. The causes are:

    - other objects, such as a widget, `os.environ`, a config object, another library, `getattr`,
      `isinstance` or `f.box`;
    - state outside the state variables, such as an assignment to `self`, a global or a closure;
    - side effects, such as printing, logging, files, clocks, random numbers, `import` or `try`;
    - other array operations, such as `np.median`, `np.linalg.svd`, assignment to elements, or a
      state variable that grows;
    - code that needs a plain number, such as `float(...)`, the `math` module on an array, or a loop
      that ends on a value;
    - exact integer arithmetic, such as `t & 1` or `t // 2` (but `t % 2` is traced);
    - two names for one array that is changed in place.

    If such a rule raises an error, the attributes that it assigned on `self` are restored. Changes
    that it made in place are not undone.

    **Where a kernel differs from Python.** A kernel always computes in the dtype of the parameters,
    while NumPy widens float32 in `np.sqrt(t) * g`. Where Python's numbers raise an error, as in
    `1 / (t - 1)`, a kernel produces infinity or NaN.

    Examples
    --------
    >>> class Signum(nnopt.Optimizer):
    ...     lr: float = 0.01
    ...     beta: float = 0.9
    ...
    ...     def update(self, x, g, m, t):  # m is a state variable
    ...         m = self.beta * m + (1 - self.beta) * g
    ...         return x - self.lr * np.sign(m), m
    >>> x, opt = np.array([1.0, -1.0]), Signum(lr=0.25)
    >>> opt.step(x, 2 * x)
    >>> x
    array([ 0.75, -0.75])
    >>> opt.execution.path
    'fused'
    """

    lr: NonNegative = 1e-3
    weight_decay: NonNegative = 0.0
    decay: Literal["coupled", "decoupled", "unscaled", "own"] = "coupled"
    rescale_grad: float = 1.0
    clip_value: NonNegative = 0.0
    clip_norm: NonNegative = 0.0
    schedule: Schedule | None = None
    convention: str = "pytorch"
    check_finite: bool = True

    fuse: ClassVar[bool | None] = None

    _fields: ClassVar[dict[str, Setting]] = {}  # the hyperparameters, by name
    _defaults: ClassVar[dict[str, Any]] = {}
    _user_defaults: ClassVar[frozenset[str]] = frozenset()  # the names that users' classes set
    _floats: ClassVar[dict[str, str]] = {}  # each float hyperparameter's name in traced graphs
    _slots: ClassVar[tuple[str, ...]] = ()  # the names of the state variables
    _joint: ClassVar[bool] = False  # whether x is all the parameters as one vector
    _takes_f: ClassVar[bool] = False
    _takes_rng: ClassVar[bool] = False
    _solution: ClassVar[str] = ""  # the state variable that holds the result, if x does not
    _has_rule: ClassVar[bool] = True  # False for a Partition and for another library's optimizer
    _has_parts: ClassVar[bool] = False  # whether this is a Partition
    _finds_lr: ClassVar[bool] = False  # whether lr=1 suits nearly every problem
    _inside: ClassVar["type[Optimizer] | None"] = None  # the class of a wrapper's base optimizer
    _replaces_gradient: ClassVar[bool] = False  # whether `_gradient` replaces g, as in SAM
    _needs_f: ClassVar[bool] = False  # whether `update` or `_gradient` evaluates the loss
    _given: dict[str, Any]  # the hyperparameters that the user passed or assigned
    _memory: OptimizerState
    _init_arguments: constructors.Arguments

    def update(self, *args: Any, **kwargs: Any) -> Any:
        """Compute one step for one array. A subclass overrides this method.

        Write it as `update(self, x, g, m, v, t)`, with your own state variables in place of `m` and
        `v`. `self.lr` includes the schedule. `Optimizer` describes what a rule may do.

        Parameters
        ----------
        *args : array or number
            The parameter `x`, its gradient `g`, each state variable, and the step `t`, which counts
            this array's steps from 1.
        **kwargs
            The loss `f` and the random generator `rng`. A rule receives them only if it declares
            them as keyword-only arguments.

        Returns
        -------
        array or tuple
            The new `x`, followed by the new state variables in the same order.
        """
        raise RuleError(f"{self.name} has no rule. Add a method update(self, x, g, t) to it.")

    def init(self, x: Value) -> Mapping[str, Value]:
        """Return the initial values of the state variables that should not start at zero.

        Parameters
        ----------
        x : array
            The parameter, before its first step. For a joint rule it is all the parameters as one
            vector.

        Returns
        -------
        dict
            A number or an array of any shape for each name. By default the dict is empty.
        """
        return {}

    def _gradient(self, x: Value, g: Value, f: LossFunction) -> Value:
        """Return the gradient to step with. A wrapper such as SAM takes it at another point."""
        return g

    def _members(self) -> "list[Optimizer]":
        """Return a list that holds this optimizer or, for a Partition, its parts."""
        return [self]

    def _solution_at(self, path: Path) -> str:
        """Return the name of the state variable with the solution for `path`, or ""."""
        return self._solution

    def _for_run(self, steps: int) -> Self:
        """Return this optimizer with schedules that count steps, not fractions of the run."""
        changes = fitted_schedules(self, steps)
        return self.replace(**changes) if changes else self

    @classmethod
    def _innermost(cls) -> "type[Optimizer]":
        """Return the class inside all the wrappers, or this class if it is no wrapper."""
        return cls._inside._innermost() if cls._inside else cls

    def __init_subclass__(cls, joint: bool | None = None, solution: str | None = None) -> None:
        if "_is_copy" in vars(cls):  # a copy for tracing, of a class that is already set up
            return
        inherited: dict[str, Setting] = {}
        for base in reversed(cls.__bases__):
            inherited |= getattr(base, "_fields", None) or settings.declared(base, inherited)
        if "update" in vars(cls) and "_slots" not in vars(cls):
            cls._slots, keywords = signature_of(cls)
            cls._takes_f, cls._takes_rng = "f" in keywords, "rng" in keywords
        cls._needs_f = cls._takes_f or cls._replaces_gradient
        if cls._takes_f:
            cls._joint = True
        elif joint is not None:
            cls._joint = checks.flag("joint", joint)
        if solution is not None:
            cls._solution = solution
        if cls._solution and (cls._solution not in cls._slots or ITERATE in cls._slots):
            raise RuleError(
                f"{cls.__name__}'s solution, {cls._solution!r}, must be a state variable of "
                f"update, and no state variable may then be named {ITERATE!r}. "
                + suggestion(str(cls._solution), cls._slots)
            )
        cls._fields = settings.declared(cls, inherited)
        if cls._takes_rng:
            cls._fields.setdefault("rng_seed", Setting("rng_seed", 0, "int", 0))
        if "__init__" in vars(cls):
            cls._fields |= constructors.argument_settings(cls, cls._fields)
        settings.assign(cls, settings.with_checked_defaults(cls, Optimizer))
        cls._user_defaults = defaults.set_by_user(cls)
        if "update" in vars(cls) and "decay" not in vars(cls) and not conventions.is_built_in(cls):
            cls.decay = DecayFromGraph()  # type: ignore[assignment]
        if isinstance(inspect.getattr_static(cls, "decay"), DecayFromGraph):
            cls.weight_decay = GuardedWeightDecay()  # type: ignore[assignment]
        shown = cls._defaults
        if not cls._inside:  # a wrapper's class does not know its base yet
            shown = defaults.defaults_under(cls, defaults.default_convention(cls))
        signature = None if constructors.has_own_init(cls) else settings.signature(shown)
        cls.__signature__ = signature  # type: ignore[attr-defined]

    def __new__(cls, /, *args: Any, **given: Any) -> Self:
        self = super().__new__(cls)
        vars(self).update(_init_arguments=(args, given), _memory=OptimizerState(), _given={})
        if constructors.has_own_init(cls):
            self._prepare_for_own_init()
        return self

    def _prepare_for_own_init(self) -> None:
        """Set the hyperparameters before a user's `__init__` runs, since it may never call ours."""
        values = defaults.first_settings(self).items()
        vars(self).update({name: value for name, value in values if value is not REQUIRED})

    def __init__(self, /, *lr: Any, **given: Any) -> None:
        if len(lr) > 1 or (lr and "lr" in given and np.isscalar(lr[0])):
            raise InputTypeError(f"{self.name} takes lr once, and all other arguments by keyword.")
        if lr and _is_collection(lr[0]):
            raise InputTypeError(unknown_setting(self.name, "params", self._fields))
        if lr:
            given["lr"] = lr[0]
        defaults.check_defaults_are_read(type(self))
        self._set_hyperparameters(settings.checked(self.name, given, self._fields) if given else {})

    def _set_hyperparameters(self, given: dict[str, Any]) -> None:
        """Set every hyperparameter, from the checked values in `given` and from the defaults."""
        vars(self)["_given"] = given | self._given  # `replace` has stored its values there already
        values = defaults.first_settings(self)
        if id(REQUIRED) in map(id, values.values()):  # by identity, because a value may be an array
            name = next(name for name in values if values[name] is REQUIRED)
            raise InputTypeError(f"{self.name} needs a value for {name}.")
        vars(self).update(values)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(self._memory, NoState):
            self._memory.refuse(f"it keeps state of its own in self.{name}")
        if name in self._fields:
            value = self._fields[name].check(value)
            defines_state = name in settings.STATE_SWITCHES and self._memory.leaves
            if (name == "convention" or defines_state) and value != getattr(self, name):
                raise InputError(
                    f"{name} can't change on this optimizer, because it defines what the state "
                    f"means. Make a new one with opt.replace({name}=...)."
                )
            self._given = self._given | {name: value}
        elif not name.startswith("_") and not hasattr(type(self), name):
            is_built_in = type(self).__module__.startswith("nnopt.")
            if is_built_in or (name == "betas" and "beta1" in self._fields):
                raise UnknownNameError(unknown_setting(self.name, name, self._fields))
        super().__setattr__(name, value)
        # A rule that keeps state on self is not traced again for each value.
        affects_program = name in self._fields or not isinstance(self._memory.derived.program, str)
        if (affects_program or name == "fuse") and name not in ("lr", "schedule", "_given"):
            self._memory.derived = Derived()

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name.startswith("_") or hasattr(type(self), name):
                raise AttributeError(name)
            raise UnknownNameError(unknown_setting(self.name, name, self._fields))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if not conventions.is_built_in(type(self)):
            defaults.keep_in_copies(self)

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # two optimizers must never share their state

    @property
    def name(self) -> str:
        """The name that tables and legends show, which is the name of the class."""
        return type(self).__name__

    @property
    def settings(self) -> dict[str, Any]:
        """A new dict with the value of every hyperparameter, by name.

        To change a hyperparameter, assign the attribute, as in `opt.lr = 0.01`.
        """
        return {name: getattr(self, name) for name in self._fields}

    def replace(self, **changes: Any) -> Self:
        """Return a new optimizer with some hyperparameters changed, and with no state.

        Parameters
        ----------
        **changes
            New values of hyperparameters, by name. With a new `convention`, the hyperparameters
            that you never set take the defaults of that convention.

        Returns
        -------
        Optimizer
            An optimizer of the same class that has taken no step.

        Examples
        --------
        >>> nnopt.Adam(0.1, beta1=0.8).replace(lr=0.5)
        Adam(lr=0.5, beta1=0.8)
        """
        cls, given = type(self), self._given
        if changes:
            given = given | settings.checked(self.name, changes, self._fields)
        arguments: constructors.Arguments = (), {}
        if constructors.has_own_init(cls):
            arguments = constructors.with_values(cls, self._init_arguments, given)
        args, keywords = arguments
        fresh = cls.__new__(cls, *args, **keywords)
        vars(fresh)["_given"] = given
        if constructors.has_own_init(cls):
            fresh._prepare_for_own_init()
            cls.__init__(fresh, *args, **keywords)
        else:
            fresh._set_hyperparameters({})
        # The given values override whatever a user's __init__ has assigned.
        vars(fresh).update(given, _given=fresh._given | given)
        return fresh

    def step(self, params: Tree, grads: Tree, *, f: UserLoss | None = None) -> None:
        """Take one step, which updates the parameters in place.

        Parameters
        ----------
        params : array or tree
            An array, or nested dicts, lists and tuples of arrays. They may be NumPy arrays, CuPy
            arrays or PyTorch tensors, in float32 or float64, with any shape and memory layout. One
            tree may mix dtypes and devices.
        grads : array or tree
            The gradients, with the same structure as `params`. They are never changed. A parameter
            whose gradient is None is skipped.
        f : callable, optional
            The loss, for optimizers that evaluate it, such as `SAM` and `LBFGS`. `f(params)` must
            return the loss on this batch, and `f.grad(params)` its gradient if the rule needs that.
            `f.hvp` and `f.hessian` are used if they exist. A `Problem` works, and so does
            `net.loss_fn(X, y)`.

        Raises
        ------
        NonFiniteError
            If a gradient holds NaN or infinity, and `check_finite` is True.
        ValueError or TypeError
            If the trees differ in structure, shape, dtype or device, or if parameters are integer,
            half-precision or read-only, or share memory. The message names the array.

        Notes
        -----
        A step that raises an error changes nothing. Ctrl-C never leaves half a step: an interrupt
        that arrives while the results are being written is raised afterwards. A user's rule that
        runs as plain Python may finish first, and a second Ctrl-C abandons its step.

        The state of each array is stored under its path in the tree, and is created at its first
        step. So a call may pass only some entries of a dict. Each array counts its own steps `t`,
        while `steps` and schedules count the calls of `step`.

        You may change the parameters between steps, for example to prune them. `nnopt.solution`
        explains the effect on an optimizer that keeps copies of them.

        PyTorch tensors are updated in their own memory, and autograd is told of the change.

        A fused step needs no temporary array for a C-contiguous parameter. Any other parameter is
        copied, updated and written back. The first step in each dtype compiles a kernel, which is
        cached on disk in the folder `NNOPT_CACHE_DIR`. Large arrays are split among `NNOPT_THREADS`
        threads. By default these environment variables are the user's cache folder and the number
        of cores. Steps are safe from several threads and after a fork, and another thread may
        assign hyperparameters, or save or copy the optimizer.

        Each array is updated on its own device, and its state follows it to another device. On a
        GPU, one kernel launch updates all the tensors with the same dtype and step count. The CPU
        waits for the GPU only for `check_finite` and for the sums in a rule, unless `clip_norm`
        covers several devices. A rule that can't be traced receives CuPy arrays. If the GPU's
        memory runs out, the step raises `MemoryError` and changes nothing. CPU and GPU agree up to
        rounding, but not bit for bit.

        Examples
        --------
        >>> params = {"w": np.ones(2), "b": np.zeros(1)}
        >>> nnopt.SGD(0.1).step(params, {"w": np.array([1.0, 2.0]), "b": None})
        >>> params
        {'w': array([0.9, 0.8]), 'b': array([0.])}
        """
        with self._memory.lock:
            stepping.step(self, params, grads, f)

    def next_epoch(self) -> None:
        """Add one to `epochs`, the counter that schedules with `per="epoch"` read."""
        with self._memory.lock:
            self._memory.epochs += 1

    @property
    def steps(self) -> int:
        """The number of calls of `step` so far."""
        return self._memory.steps

    @property
    def epochs(self) -> int:
        """The number of calls of `next_epoch` so far."""
        return self._memory.epochs

    @property
    def current_lr(self) -> float:
        """The learning rate of the next step, which is `lr` times the factor of the schedule."""
        return self._lr_after(self._memory.steps, self._memory.epochs)

    def _lr_after(self, steps: int, epochs: int) -> float:
        """Return the scheduled learning rate after that many steps and epochs."""
        if self.schedule is None:
            return self.lr
        return self.lr * self.schedule._factor(steps, epochs)

    @property
    def state(self) -> Mapping[str, Tree]:
        """The state variables by name, each with the same structure as the parameters.

        For example, `opt.state["m"]["weight"]` is Adam's first moment for `params["weight"]`. The
        arrays are not copies. A parameter that has taken no step has None. If a state variable of
        a joint rule is not shaped like x, it is stored under the first parameter.
        """
        memory = self._memory
        stored = {key.removesuffix(WHOLE) for leaf in memory.leaves.values() for key in leaf.slots}

        def parameter_tree(name: str) -> Tree:
            return memory.tree(lambda leaf: leaf.slots.get(name, leaf.slots.get(name + WHOLE)))

        trees = {name: parameter_tree(name) for name in self._slots if name in stored}
        if self._slots:
            return Slots(trees, "The first step creates the state.")
        return Slots(trees, f"{self.name} has no state.")

    def _program(self) -> Program | str:
        """Return the traced step, or the reason why the rule runs as plain Python."""
        return current_program(self, self._memory.derived)

    @property
    def execution(self) -> Execution:
        """How `step` runs, and why.

        `execution.path` is "fused" if a compiled kernel takes the step, or "array" if `update` is
        called on whole arrays. `execution.reason` explains this in words.
        """
        program = self._program()
        if isinstance(program, str):
            return Execution("array", program)
        if not program.passes:
            return Execution("fused", "its rule is elementwise arithmetic")
        scope = ", if every parameter is a vector" if program.for_vectors else ""
        return Execution("fused", f"its sums take {len(program.passes) + 1} passes in all{scope}")

    def equations(self) -> list[Equation]:
        """Return the equations of the update rule, with the current hyperparameters.

        They are derived from the code of `update`. A rule that depends on the shape of its
        parameter is shown for a 3 × 4 matrix.

        Returns
        -------
        list of Equation
            One `(name, latex, text)` for each line. It is empty if the rule can't be traced.

        Examples
        --------
        >>> [line.text for line in nnopt.Momentum().equations()]
        ['bₜ = μ·bₜ₋₁ + gₜ', 'xₜ = xₜ₋₁ − η·bₜ']
        """
        return equations(self)

    def kernel_source(self, device: str = "cpu", dtype: DTypeLike = "float32") -> str:
        """Return the source code of the kernels that nnopt makes from the update rule.

        Parameters
        ----------
        device : {"cpu", "cuda"}, default "cpu"
            "cpu" returns Python code for Numba. "cuda" returns CUDA C, and needs no GPU.
        dtype : {"float32", "float64"}, default "float32"
            The dtype in which the kernel computes.

        Returns
        -------
        str
            The code, with comments that explain its scalar arguments.

        Raises
        ------
        ValueError
            If the rule is not fused. The message says why.
        """
        program = self._program()
        dtype = checks.float_dtype(dtype)
        if isinstance(program, str):
            raise InputError(f"{self.name} has no kernel, because {program}.")
        is_cuda = checks.choice("device", device, ("cpu", "cuda")) == "cuda"
        has_sums_per_tensor = not (program.is_elementwise or self._joint)
        cuda_source = functools.partial(step_source, per_tensor=has_sums_per_tensor)
        source, comment = (cuda_source, "//") if is_cuda else (CPU._source, "#")
        passes = [*program.passes, Pass(program.host, program.kernel, ())]
        return "\n".join(legend(self, p, comment) + source(p.kernel, dtype) for p in passes)

    def state_dict(self, format: str = "nnopt") -> dict[str, Any]:
        """Return a copy of the hyperparameters, the step and epoch counts, and the state.

        Parameters
        ----------
        format : {"nnopt", "pytorch"}, default "nnopt"
            "nnopt" returns NumPy arrays. "pytorch" returns what the same optimizer of `torch.optim`
            can load. For a rule that PyTorch lacks, it returns the layout of `to_torch`.

        Returns
        -------
        dict
            The data for `load_state_dict`.

        Notes
        -----
        Use `format="pytorch"` in a checkpoint for `torch.save`, because `torch.load` rejects NumPy
        arrays by default. Clipping, rescaling and schedules are not part of PyTorch's optimizers,
        so they are not passed to them. Arithmetic that PyTorch's optimizer lacks raises an error.
        """
        from nnopt._storage import optimizers

        return optimizers.state_dict(self, format)

    def load_state_dict(
        self,
        state: Mapping[str, Any],
        params: Tree = None,
        *,
        format: str | None = None,
        steps: int | None = None,
    ) -> None:
        """Resume from a state dict of nnopt or of PyTorch.

        This replaces the hyperparameters, the schedule, the step and epoch counts, and the state.
        If loading fails, nothing changes.

        Parameters
        ----------
        state : dict
            What a `state_dict()` returned. A whole Lightning checkpoint also works.
        params : array or tree, optional
            The parameters, against which the state is checked.
        format : {"nnopt", "pytorch"}, optional
            The layout of `state`. By default it is detected.
        steps : int, optional
            The step count, for a PyTorch state that has none, as for SGD and Muon. It is needed if
            this optimizer has a schedule.

        Raises
        ------
        FormatError
            If the state is damaged, belongs to another optimizer or does not fit `params`.

        Notes
        -----
        If you passed a `convention` to this optimizer, it keeps that convention. The state is
        converted where that is exact, as for a momentum buffer at a constant learning rate.
        Otherwise loading raises an error.

        PyTorch's tensors are paired with `params` by name if both sides have names, ignoring the
        prefix `_orig_mod.` of a compiled model. Names that differ are an error. Without names, the
        tensors are paired by position. If parameter groups differ in a hyperparameter, load each
        with its own parameters into a separate optimizer, or all together into `to_torch`.
        If a PyTorch scheduler had changed the learning rate, a warning says that it will stay at
        that value. PyTorch stores no epoch count, so for a schedule that counts epochs, call
        `next_epoch` the right number of times first.
        """
        from nnopt._storage import optimizers

        optimizers.load_state_dict(self, state, params, format, steps)

    def save(self, path: PathOrFile, format: str = "npz") -> None:
        """Write the hyperparameters, the step and epoch counts, and the state to a file.

        Parameters
        ----------
        path : str, os.PathLike or binary file
            Where to write. No suffix is added.
        format : str, default "npz"
            "npz" is nnopt's own format. "nncombinator-text", "nncombinator-binary" and
            "tensor-tree" are the formats of those libraries, which hold only the state.

        See Also
        --------
        nnopt.save : Save an optimizer together with its parameters.

        Notes
        -----
        A loaded optimizer resumes bit for bit on the same kind of device. If saving to a path
        fails, an earlier file there stays intact. No other thread can take a step during the save.

        Your own classes and functions are saved only by name. Numbers, arrays and NumPy generators
        that a rule keeps on `self` are saved.
        """
        from nnopt._storage import optimizers

        optimizers.save_optimizer(self, path, format)

    def load(
        self,
        path: PathOrFile,
        params: Tree = None,
        format: str = "npz",
        *,
        steps: int | None = None,
    ) -> None:
        """Resume from a file.

        This replaces the hyperparameters, the schedule, the step and epoch counts, and the state.
        If loading fails, nothing changes. Loading runs no code from the file.

        Parameters
        ----------
        path : str, os.PathLike or binary file
            A file from `save`, or a checkpoint from `nnopt.save` that holds one optimizer.
        params : array or tree, optional
            The parameters, against which the state is checked. The formats of other libraries
            require them.
        format : str, default "npz"
            "npz", "nncombinator-text", "nncombinator-binary" or "tensor-tree".
        steps : int, optional
            The step count, for another library's file that has none. Only Adam's files have one. It
            is needed if this optimizer has a schedule.

        Raises
        ------
        FormatError
            If the file is damaged, belongs to another optimizer or does not fit `params`.

        Notes
        -----
        This optimizer supplies the code of its own class and schedule. nnopt checks the names, but
        can't tell whether that code has changed. A `convention` that you passed is kept, as in
        `load_state_dict`.

        The files of other libraries hold no names and no hyperparameters. So the optimizer keeps
        its hyperparameters and its epoch count, and arrays are paired in the order of
        `nnopt.tree.leaves`.

        Examples
        --------
        >>> opt, x = nnopt.Adam(0.1), np.ones(3)
        >>> opt.step(x, 2 * x)
        >>> opt.save("adam.npz")
        >>> resumed = nnopt.Adam()
        >>> resumed.load("adam.npz", x)
        >>> resumed.steps, resumed.lr
        (1, 0.1)
        """
        from nnopt._storage import optimizers

        optimizers.load_optimizer(self, path, params, format, steps)

    def __repr__(self) -> str:
        shown = {"lr": self.lr} | {n: self._given[n] for n in self._fields if n in self._given}
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in shown.items())})"

    def _repr_markdown_(self) -> str:
        return markdown(self)


# `__init_subclass__` does this for each subclass.
_SHARED_DEFAULTS = {name: field.default for name, field in settings.declared(Optimizer, {}).items()}
Optimizer.__signature__ = settings.signature(_SHARED_DEFAULTS)  # type: ignore[attr-defined]

OptimizerLike: TypeAlias = Optimizer | type[Optimizer] | str
"""An optimizer, its class, or the name of a built-in one."""
OptimizersLike: TypeAlias = OptimizerLike | Iterable[OptimizerLike] | Mapping[str, OptimizerLike]
"""One optimizer, a list of them, or a dict of them by label."""
