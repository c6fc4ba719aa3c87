import pytest

from tests.browser.lab import Lab, chromium


@pytest.fixture(scope="session")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def lab(browser, tmp_path_factory):
    """JupyterLab. `lab.open(path)` gives a `Notebook`, which the caller closes."""
    server = Lab(tmp_path_factory.mktemp("lab"), browser)
    yield server
    server.close()


@pytest.fixture(scope="session")
def _shared_notebook(lab):
    opened = lab.open()
    yield opened
    opened.close()


@pytest.fixture
def notebook(_shared_notebook):
    """An empty notebook with nnopt imported. The test fails if the page logs an error."""
    _shared_notebook.ask("0", first="import numpy as np, nnopt")
    _shared_notebook.errors.clear()
    _shared_notebook.page.evaluate("localStorage.removeItem('nnopt.scenes')")
    yield _shared_notebook
    _shared_notebook.delay(0)
    errors = list(_shared_notebook.errors)
    _shared_notebook.clear()
    assert errors == [], "\n".join(errors)
