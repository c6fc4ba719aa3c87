"""Run a notebook in a kernel of this Python."""

import re
import tempfile

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient


def executed(notebook):
    """`notebook`, a dict, with new outputs. An error in a cell is raised."""
    notebook = nbformat.v4.to_notebook_json(notebook)
    # With no folders to search, "python3" can only be the kernel of this Python.
    manager = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    with tempfile.TemporaryDirectory() as scratch:
        client = NotebookClient(
            notebook,
            km=manager,
            timeout=300,
            record_timing=False,
            store_widget_state=False,
            coalesce_streams=True,
        )
        return client.execute(cwd=scratch, cleanup_kc=True)


def texts(notebook, tag=None):
    """The plain text of every output, or of those of the cells with that tag."""
    return [
        "".join(output.get("text") or output.get("data", {}).get("text/plain", ""))
        for cell in notebook["cells"]
        if tag is None or tag in cell["metadata"].get("tags", ())
        for output in cell.get("outputs", ())
    ]


def view_cells(notebook):
    """The cells that show a widget."""
    start = re.compile(r"^(nnopt\.explore|course\.live)", re.MULTILINE)
    code = (cell for cell in notebook["cells"] if cell["cell_type"] == "code")
    return [cell for cell in code if start.search("".join(cell["source"]))]
