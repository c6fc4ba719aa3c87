import pytest

import nnopt
from tests.widgets.node import Node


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


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    """A test that takes it is marked `peer`."""
    running = Node(tmp_path_factory.mktemp("node"))
    yield running
    running.close()
