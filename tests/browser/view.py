"""An explorer in the page, read the way a user reads it: by its pixels and its text."""

import contextlib
import io
import json

import numpy as np
from matplotlib.colors import to_rgb
from PIL import Image

BLUE, ORANGE, VERMILION = "#0072B2", "#E69F00", "#D55E00"  # SGD, Momentum and Adam


def show(notebook, arguments, first=""):
    """Run `view = nnopt.explore(arguments)` in a cell, and wait for its picture."""
    output = notebook.run(f"{first}\nview = nnopt.explore({arguments})\nview")
    return View(output.locator(".nnopt"))


def near(pixels, color, tolerance=24):
    """Which pixels have that colour."""
    return abs(pixels - 255 * np.array(to_rgb(color))).max(axis=-1) < tolerance


class View:
    def __init__(self, root):
        self.root, self.page = root, root.page
        self.stage, self.plane = root.locator(".nnopt-stage"), root.locator(".nnopt-plane")
        root.locator("[data-revision]").wait_for(state="attached")
        root.locator(".nnopt-picture").scroll_into_view_if_needed()

    def role(self, role, name):
        return self.root.get_by_role(role, name=name, exact=True)

    def press(self, name):
        self.role("button", name).click()

    def settle(self):
        """Wait until what was asked for has been painted."""
        self.page.evaluate(
            "new Promise((r) => requestAnimationFrame(() => requestAnimationFrame(r)))"
        )

    @contextlib.contextmanager
    def redrawn(self):
        """On leaving, wait for a new picture from the kernel."""
        before = self.stage.get_attribute("data-revision")
        yield
        self.root.locator(f'[data-revision]:not([data-revision="{before}"])').wait_for(
            state="attached"
        )

    def pixels(self, selector=".nnopt-picture"):
        self.settle()
        shot = self.root.locator(selector).screenshot(scale="css")
        return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB"), int)

    def window(self):
        return np.array(json.loads(self.plane.get_attribute("data-window")))

    def pixel_of(self, x, y):
        """Where a point of the surface is in the picture."""
        (left, right), (bottom, top) = self.window()
        box = self.plane.bounding_box()
        return (x - left) / (right - left) * box["width"], (top - y) / (top - bottom) * box[
            "height"
        ]

    def on_screen(self, x, y):
        box, (across, down) = self.plane.bounding_box(), self.pixel_of(x, y)
        return box["x"] + across, box["y"] + down

    def shows(self, color, x, y, reach=4):
        """Whether the picture has that colour at a point of the surface."""
        across, down = (round(pixel) for pixel in self.pixel_of(x, y))
        around = self.pixels()[
            max(down - reach, 0) : down + reach, max(across - reach, 0) : across + reach
        ]
        return bool(near(around, color).any())

    def drag(self, begin, end, steps=6):
        self.page.mouse.move(*begin)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=steps)
        self.page.mouse.up()

    def drag_slider(self, name, share, steps=6):
        """To a share of its length."""
        handle = self.role("slider", name)
        handle.scroll_into_view_if_needed()
        grip = handle.bounding_box()
        track = handle.locator("xpath=ancestor::*[contains(@class, 'noUi-base')]").bounding_box()
        middle = grip["y"] + grip["height"] / 2
        end = track["x"] + share * track["width"]
        end += 2 * ((share == 1) - (share == 0))  # an end lies between two pixels, so go past it
        self.drag((grip["x"] + grip["width"] / 2, middle), (end, middle), steps)

    def step(self):
        self.settle()
        return int(self.root.locator(".nnopt-counter").inner_text().split()[1].replace(",", ""))

    def numbers(self, name):
        """A row of the step inspector."""
        self.settle()
        cells = self.root.locator(f'.nnopt-inspector [data-name="{name}"] td').all_inner_texts()
        return [float(cell.replace("−", "-")) for cell in cells]

    def until(self, condition, tries=100):
        for _ in range(tries):
            if condition():
                return
            self.page.wait_for_timeout(100)
        raise AssertionError("The page never came to show it.")
