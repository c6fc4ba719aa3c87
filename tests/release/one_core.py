"""Run a notebook on one core, and print its texts, time and peak memory as JSON. For Linux."""

import json
import os
import sys
import time

import nbformat
from nbclient import NotebookClient

PEAK = "import resource; print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)"

if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    notebook, began = nbformat.read(sys.argv[1], 4), time.monotonic()
    notebook.cells.append(nbformat.v4.new_code_cell(PEAK))
    NotebookClient(notebook, timeout=600, store_widget_state=False).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    *texts, peak = [output.get("text") or output.data["text/plain"] for output in outputs]
    seconds = time.monotonic() - began
    print(json.dumps({"texts": texts, "seconds": seconds, "megabytes": float(peak)}))
