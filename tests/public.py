"""What many tests need, reached only through the public interface."""

import nnopt

RULES = {
    name: cls
    for name in nnopt.__all__
    if name[0].isupper()
    and isinstance(cls := getattr(nnopt, name), type)
    and issubclass(cls, nnopt.Optimizer)
    and cls.__name__ not in ("Optimizer", "Partition", "Wrapper")
}


def from_copied_code(surface):
    """The surface again, as the explorer's "Copy code" writes it."""
    view, names = nnopt.explore(surface, [nnopt.SGD()], steps=1, panels=["loss"]), {}
    exec(view.code(), names)
    view.close()
    return names["race"].problem
