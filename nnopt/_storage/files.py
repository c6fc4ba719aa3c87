"""The functions `nnopt.save` and `nnopt.load`."""

import contextlib
import sys
from typing import Any

import numpy as np

from nnopt._base import checks
from nnopt._base.aliases import PathOrFile, Tree
from nnopt._base.archive import damage_errors, name_of, read_archive
from nnopt._base.errors import FormatError, InputError
from nnopt._base.nest import Path, children, map_with_paths, path_text
from nnopt._devices.base import is_tensor
from nnopt._devices.choose import device_of
from nnopt._engine.optimizer import Optimizer
from nnopt._storage import tensor_tree
from nnopt._storage.code import supplied
from nnopt._storage.values import Encoder, decode

_FORMATS = ("npz", "tensor-tree")


def _check_format(format: str) -> str:
    if str(format).startswith("nncombinator"):
        raise InputError(f"{format!r} holds an optimizer's state: use opt.save and opt.load.")
    return checks.choice("format", format, _FORMATS)


def _optimizers_in(thing: object) -> list[Optimizer]:
    """Return the optimizers in a tree, sorted by id.

    All threads then lock them in the same order, so two saves never deadlock.
    """
    by_id = {}
    stack = [thing]
    while stack:
        part = stack.pop()
        if id(part) not in by_id:
            by_id[id(part)] = part
            stack += (child for _, child in children(part) or ())
    return sorted((part for part in by_id.values() if isinstance(part, Optimizer)), key=id)


def save(path: PathOrFile, thing: object, format: str = "npz", *, full: bool = False) -> None:
    """Save an optimizer, parameters, a problem or a result to a file.

    The file is an `.npz` archive without pickle. Training that resumes from it continues bit for
    bit as if it had never stopped, on the same kind of device.

    Parameters
    ----------
    path : str, path-like or binary file object
        Where to write. A path is used exactly as given: no extension is added.
    thing : object
        What to save: an optimizer, a tree of arrays, a problem with its data, a surface, a run, a
        race, a sweep, a tournament, a network, a history, a recorder, or a loss plane or line. It
        may also be nested dicts, lists and tuples of these and of numbers, text and None. A
        `Table` can't be saved.
    format : {"npz", "tensor-tree"}, default "npz"
        "tensor-tree" writes a tree of arrays as that library's text file, with every digit. For an
        optimizer's state in another library's format, use `Optimizer.save`.
    full : bool, default False
        Whether to keep every point, gradient and state variable of a large run. See the notes.

    Raises
    ------
    TypeError
        If a value can't be saved, such as a masked array or an array of Python objects.
    OSError
        If the file can't be written, is read-only, or has a name that ends in a slash.

    See Also
    --------
    load : Read the file.
    Optimizer.save : Save one optimizer, also in the formats of other libraries.

    Notes
    -----
    **Saving to a path is atomic.** The data is written to a temporary file and synced to the disk,
    and only then replaces the earlier file. So the earlier file is intact after an exception, a
    full disk or a killed process. A killed process may leave a hidden `.tmp` file beside it.

    **The saved state is consistent.** While an optimizer is saved, no other thread can step it. So
    the parameters that are saved with it belong to the same step.

    **Arrays** of CuPy and PyTorch are saved as NumPy arrays. A bfloat16 tensor is saved as float32,
    which loses nothing.

    **Python code is saved only by name.** That applies to your own optimizer classes, to functions
    used as a schedule, a loss or a start, and to PyTorch modules, Datasets and DataLoaders. Pass
    them to `load` with `code=`. Numbers, arrays and NumPy generators that an optimizer keeps on
    `self` are saved with it.

    **Large runs are thinned.** If a run has more than two variables, and its `path`, `grad` and
    `state` take more than 2 MB, the file keeps only what figures and tables need. That is every
    loss and score, the sizes of each layer, and 12 points of the path, or as many as fit in 1 MB if
    that is more. The first and the last point are among them, and `path_steps` says which steps
    they belong to. `grad` and `state` are empty. The loaded run can still be forked at any step,
    because it then repeats its earlier steps.

    Examples
    --------
    >>> params, opt = {"w": np.ones(3)}, nnopt.Adam(0.1)
    >>> opt.step(params, {"w": np.ones(3)})
    >>> nnopt.save("checkpoint.npz", {"params": params, "opt": opt, "note": "after one step"})
    >>> nnopt.load("checkpoint.npz")["opt"].steps
    1
    """
    name_of(path)  # checks the type of `path`, which shows swapped arguments early
    encoder = Encoder(checks.flag("full", full))
    if _check_format(format) == "tensor-tree":
        tensor_tree.save_parameters(path, thing)
        return
    with contextlib.ExitStack() as locks:
        for optimizer in _optimizers_in(thing):  # no thread may take a step during the save
            locks.enter_context(optimizer._memory.between_steps())
        encoder.write(path, encoder.encode(thing))


def _convert_like(path: Path, like: Any, loaded: Any) -> Any:
    """Check the shape of a loaded array, and give it the device and the array type of `like`."""
    if not hasattr(like, "shape"):
        return loaded
    if np.shape(loaded) != tuple(like.shape):
        raise FormatError(
            f"{path_text(path, 'like')} has shape {tuple(like.shape)}, but the file's array has "
            f"shape {np.shape(loaded)}."
        )
    if is_tensor(like):
        dtype = like.dtype if str(like.dtype) == "torch.bfloat16" else None
        return sys.modules["torch"].as_tensor(loaded, dtype=dtype, device=like.device)
    return device_of(like).put(loaded)


def load(path: PathOrFile, like: Tree = None, format: str = "npz", *, code: object = None) -> Any:
    """Load what `save` wrote.

    Loading never runs code from the file, and it either succeeds completely or raises an error.

    Parameters
    ----------
    path : str, path-like or binary file object
        The file to read.
    like : tree of arrays or tensors, optional
        A tree with the structure and the shapes that you expect. The loaded arrays are checked
        against it, and are converted to its devices and its kinds of array. By default, all arrays
        load as NumPy arrays, even if they were saved from CuPy or PyTorch.
    format : {"npz", "tensor-tree"}, default "npz"
        "tensor-tree" reads that library's parameter file. Such a file has no names, so its arrays
        fill `like` depth first. Without `like`, they are returned as a list.
    code : callable, list or dict, optional
        The Python code that the file stores only by name, such as your own optimizer classes and
        functions. Pass one object, a list of them, or a dict by name. The hyperparameters keep
        their saved values, even if you have since edited a default in the class.

    Returns
    -------
    object
        What was saved. Named tuples load as plain tuples.

    Raises
    ------
    FormatError
        If the file is damaged, has a newer format, or has other shapes than `like`.
    LimitError
        If the arrays would not fit in the free memory.
    OSError
        If the file can't be read.

    See Also
    --------
    save : Write the file.
    Optimizer.load : Load into an optimizer that you have, also from other libraries' formats.

    Notes
    -----
    **Missing code.** The numbers in a file always load, even without `code`. If you then do
    something that needs the code, such as a step of your own optimizer, a `MissingCodeError` says
    which code to supply. nnopt checks the names of the code, and an optimizer's hyperparameters and
    state variables, but it can't tell whether the code has changed.

    - All lambdas have the same name, so list those of a problem in the order loss, gradient, start.
    - For an optimizer from `from_torch` or `from_optax`, supply what that function returns.
    - For a problem on a PyTorch module, supply the module or the function that builds it, its loss
      and its metrics.
    - Supply a Dataset or DataLoader in a dict, under the name "data", "validation" or "test".

    **PyTorch models.** To restore a model from its saved `state_dict()`, write
    `model.load_state_dict(nnopt.load(path, like=model.state_dict()))`.

    **Older files** keep loading in later releases. A saved formula such as `x^2/2y`, which is
    rejected as ambiguous when you type it, means `x^2/2 * y`.

    **Text files** of tensor-tree may have any line ends, a byte order mark, UTF-16, tabs, extra
    spaces, blank lines, `#` comments and exponents. Too few or too many numbers, or a decimal
    comma, raises an error that names the line. If no space or line end follows the last number,
    you get a warning, because the file may have been cut inside that number.

    Examples
    --------
    >>> def harmonic(n):
    ...     return 1 / (1 + n)
    >>> nnopt.save("sgd.npz", nnopt.SGD(0.5, schedule=nnopt.schedules.Function(harmonic)))
    >>> opt = nnopt.load("sgd.npz", code=[harmonic])
    >>> opt.step(np.ones(2), np.ones(2))
    >>> opt.current_lr
    0.25
    """
    if _check_format(format) == "tensor-tree":
        thing = tensor_tree.load_parameters(path, like)
    else:
        code_by_name = supplied(code)
        content, arrays = read_archive(path)
        with damage_errors(name_of(path)):
            thing = decode(content, arrays, code_by_name, {})
    return thing if like is None else map_with_paths(_convert_like, like, thing)
