"""Store new outputs in the notebooks: python -m tests.course.refresh [00 07 ...]"""

import base64
import io
import json
import sys
import time

import nbformat
from PIL import Image

from nnopt.course._copies import originals, without_widgets
from tests.course.running import executed


def small(png):
    image, file = Image.open(io.BytesIO(base64.b64decode(png))), io.BytesIO()
    if image.mode == "P":
        return png
    image.convert("RGB").quantize().save(file, "png", optimize=True)
    return base64.b64encode(file.getvalue()).decode()


def refresh(path):
    notebook = without_widgets(executed(json.loads(path.read_text(encoding="utf-8"))))
    notebook.metadata = {
        "kernelspec": notebook.metadata.kernelspec,
        "language_info": {"name": "python"},
    }
    for cell in notebook.cells:
        for data in (output.get("data", {}) for output in cell.get("outputs", ())):
            if "image/png" in data:
                data["image/png"] = small(data["image/png"])
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in originals():
        if path.name.startswith(tuple(sys.argv[1:]) or ""):
            began = time.monotonic()
            refresh(path)
            print(
                f"{path.name}: {path.stat().st_size // 1000} kB, {time.monotonic() - began:.0f} s"
            )
