"""A real JupyterLab on loopback, driven through Chromium."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

PATIENCE = 90_000  # milliseconds; a kernel starts slowly on a busy machine

_SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/notebook-extension:tracker": {"windowingMode": "none"},
}


@contextlib.contextmanager
def chromium(*flags):
    """The system's Chromium, headless."""
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "The browser tests need chromium on the PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--enable-unsafe-swiftshader", *flags]
        )
        yield browser
        browser.close()


class Lab:
    """A server whose files and settings are all inside `folder`. `program` starts it."""

    def __init__(self, folder, browser, program=None):
        self.browser, self.root = browser, Path(folder, "notebooks")
        self.root.mkdir(parents=True, exist_ok=True)
        self.token = secrets.token_hex(16)
        homes = {
            name: str(Path(folder, name.lower()))
            for name in (
                *("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"),
                *("JUPYTERLAB_SETTINGS_DIR", "JUPYTERLAB_WORKSPACES_DIR"),
            )
        }
        for plugin, settings in _SETTINGS.items():
            file = Path(
                homes["JUPYTERLAB_SETTINGS_DIR"], f"{plugin.replace(':', '/')}.jupyterlab-settings"
            )
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(settings), "utf-8")
        self.folder, self.log = folder, Path(folder, "server.log")
        own = [
            sys.executable,
            "-m",
            "jupyterlab",
            "--allow-root",
            f"--ServerApp.root_dir={self.root}",
        ]
        self.command = [
            *(program or own),
            *(
                "--no-browser",
                "--ip=127.0.0.1",
            ),
            *("--expose-app-in-browser", "--LabApp.extension_manager=readonly"),
            "--LabApp.news_url=None",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        ]
        self.environment = os.environ | homes | {"JUPYTER_TOKEN": self.token}
        self.start()

    def start(self):
        """On a free port, so that after a restart the browser has nothing stored for it."""
        with self.log.open("w") as log:
            self.server = subprocess.Popen(
                [*self.command, "--port=0"],
                cwd=self.folder,
                env=self.environment,
                stdout=log,
                stderr=log,
            )
        try:
            self.url = self._address(Path(self.environment["JUPYTER_RUNTIME_DIR"]))
        except BaseException:
            self.close()
            raise

    def _address(self, runtime):
        deadline = time.monotonic() + PATIENCE / 1000
        while time.monotonic() < deadline and self.server.poll() is None:
            for file in runtime.glob("jpserver-*.json"):
                with contextlib.suppress(ValueError):
                    return f"http://127.0.0.1:{json.loads(file.read_text('utf-8'))['port']}"
            time.sleep(0.1)
        raise RuntimeError(f"JupyterLab did not start:\n{self.log.read_text('utf-8')}")

    def open(self, notebook=None, listen=True, **context):
        """A page on a copy of the notebook file, or on an empty notebook, with its kernel ready.

        To `listen` for the messages that it sends slows the page down.
        """
        name = f"{uuid.uuid4().hex[:8]}.ipynb"
        if notebook is None:
            kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
            empty = {"cells": [], "metadata": {"kernelspec": kernel}}
            (self.root / name).write_text(
                json.dumps(empty | {"nbformat": 4, "nbformat_minor": 5}), "utf-8"
            )
        else:
            shutil.copy(notebook, self.root / name)
        return self.visit(f"/lab/workspaces/{name[:8]}/tree/{name}", listen, **context)

    def visit(self, path, listen=True, **context):
        """The notebook that this address opens."""
        return Notebook(self, path, listen, {"viewport": {"width": 1366, "height": 768}} | context)

    def close(self):
        self.server.terminate()
        try:
            self.server.wait(20)
        except subprocess.TimeoutExpired:
            self.server.kill()


# Holds back what a socket sends and receives, each by half of `roundTrip`, and in order.
DELAY = """globalThis.roundTrip = 0;
globalThis.WebSocket = class extends WebSocket {
  #queues = [Promise.resolve(), Promise.resolve()];
  #later(way, action) {
    if (roundTrip === null) return;
    if (!roundTrip) return action();
    const due = new Promise((resolve) => setTimeout(resolve, roundTrip / 2));
    this.#queues[way] = this.#queues[way].then(() => due).then(action);
  }
  send(data) { this.#later(0, () => super.send(data)) }
  set onmessage(take) { super.onmessage = (event) => this.#later(1, () => take(event)) }
};"""
_PANEL = "const panel = jupyterapp.shell.currentWidget, book = panel.content;"


class Notebook:
    """One open notebook. `errors` collects the page's errors, and `sent` its widget messages."""

    def __init__(self, lab, path, listen, context):
        self.errors, self.sent = [], []
        script = context.pop("script", "")
        self.page = page = lab.browser.new_context(**context).new_page()
        page.add_init_script(DELAY + script)
        page.set_default_timeout(PATIENCE)
        if listen:
            page.on("websocket", lambda socket: socket.on("framesent", self._note_frame))
        page.goto(f"{lab.url}{path}?token={lab.token}")
        self._await_kernel()
        page.set_default_timeout(PATIENCE / 3)
        # What JupyterLab logs as it starts is not ours.
        page.on("pageerror", lambda error: self.errors.append(str(error)))
        page.on("console", lambda m: m.type == "error" and self.errors.append(m.text))

    def _await_kernel(self):
        self.page.wait_for_function(
            "globalThis.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
            "?.status === 'idle'",
            timeout=PATIENCE,
        )
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def reload(self):
        self.page.reload()
        self._await_kernel()

    def save(self):
        self.page.wait_for_timeout(600)  # as a person would; a view keeps its state at rest
        self.page.evaluate(f"async () => {{ {_PANEL} await panel.context.save() }}")

    def delay(self, milliseconds):
        """Give the kernel's socket that round trip. With None, it carries nothing."""
        self.page.evaluate("(time) => (globalThis.roundTrip = time)", milliseconds)

    def kill_kernel(self):
        """As when it runs out of memory. The server then starts another."""
        os.kill(self.ask("__import__('os').getpid()"), signal.SIGKILL)
        self.page.locator(".jp-Dialog button.jp-mod-accept").click()
        self._await_kernel()

    def rerun(self, index):
        self.page.evaluate(f"(index) => {{ {_PANEL} book.activeCellIndex = index }}", index)
        self.command("notebook:run-cell")

    def _note_frame(self, frame):
        frame = frame if isinstance(frame, bytes) else frame.encode()
        if b'"comm_msg"' in frame:
            self.sent.append(frame)

    def command(self, name, **arguments):
        self.page.evaluate(
            "async ([n, a]) => { await jupyterapp.commands.execute(n, a) }", [name, arguments]
        )

    def run(self, code):
        """Run `code` in a new last cell, and return the locator of its output."""
        count = self.page.evaluate(
            f"""async (source) => {{ {_PANEL}
              book.model.sharedModel.addCell({{ cell_type: "code", source }});
              book.activeCellIndex = book.widgets.length - 1;
              await jupyterapp.commands.execute("notebook:run-cell");
              return book.widgets.length;
            }}""",
            code,
        )
        assert not self.failures(), self.failures()
        return (
            self.page.locator(".jp-Notebook .jp-Cell")
            .nth(count - 1)
            .locator(".jp-OutputArea")
            .first
        )

    def run_all(self):
        self.command("notebook:run-all-cells")
        assert not self.failures(), self.failures()

    def failures(self):
        """The exceptions among the cells' outputs."""
        return self.page.evaluate(
            f"""() => {{ {_PANEL}
              return book.model.toJSON().cells.flatMap((cell) => cell.outputs ?? [])
                .filter((out) => out.output_type === "error")
                .map((out) => out.traceback.join("\\n"));
            }}"""
        )

    def ask(self, expression, first=""):
        """The value of a Python expression, through JSON, after the statements `first`."""
        wrapped = (
            f"__import__('json').dumps({expression}, default=lambda a: a.tolist()).encode().hex()"
        )
        reply = self.page.evaluate(
            f"""async ([code, value]) => {{ {_PANEL}
              const request = {{ code, silent: true, user_expressions: {{ value }} }};
              const {{ kernel }} = panel.sessionContext.session;
              return (await kernel.requestExecute(request).done).content;
            }}""",
            [first, wrapped],
        )
        assert reply["status"] == "ok", "\n".join(reply["traceback"])
        value = reply["user_expressions"]["value"]
        assert value["status"] == "ok", "\n".join(value["traceback"])
        return json.loads(bytes.fromhex(value["data"]["text/plain"].strip("'")))

    def clear(self):
        """Delete every cell."""
        self.page.evaluate(
            f"""() => {{ {_PANEL}
              book.model.sharedModel.deleteCellRange(0, book.widgets.length);
            }}"""
        )

    def close(self):
        self.page.evaluate(f"async () => {{ {_PANEL} await panel.sessionContext.shutdown() }}")
        self.page.context.close()
