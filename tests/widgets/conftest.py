import pytest

import nnopt


@pytest.fixture
def explore():
    """`nnopt.explore`, with short runs, closing its views afterwards."""
    views = []

    def make(*arguments, **keywords):
        if len(arguments) < 4 and not (arguments and isinstance(arguments[0], nnopt.Race)):
            keywords.setdefault("steps", 40)
        views.append(nnopt.explore(*arguments, **keywords))
        return views[-1]

    yield make
    for view in views:
        view.close()
