"""A view as one HTML file, which needs no kernel and no network."""

import base64
import html
import zlib
from collections.abc import Mapping
from typing import Any

from nnopt._widgets.assets import style_sheet, view_script
from nnopt._widgets.stage import kept_state, packed

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; worker-src blob:;
    script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
body {{ margin: 0; padding: 16px; background: #ffffff; }}
@media (prefers-color-scheme: dark) {{ body {{ background: #15181c; }} }}
main {{ max-width: 1180px; margin: auto; color: #1f2933; font: 12px/1.35 system-ui, sans-serif; }}
h1 {{ margin: 0 6px 4px; font-size: 17px; font-weight: 600; overflow-wrap: anywhere; }}
main > p {{ margin: 4px 6px; opacity: 0.75; }}
@media (prefers-color-scheme: dark) {{ main {{ color: #e6eaee; }} }}
{style}</style>
<main>
<h1>{title}</h1>
<div id="view"></div>
<p>{caption}</p>
<noscript>This page needs JavaScript.</noscript>
</main>
<script type="module">
{script}const [el, code] = [document.getElementById("view"), {{{code}}}];
const bytes = new Blob([$unpack.fromBase64("{kept}")]).stream();
const kept = await new Response(bytes.pipeThrough(new DecompressionStream("deflate"))).json();
$host.mount({{ el, code, kept, worker: WORKER }}, $explorer.build);
</script>
</html>
"""


def html_page(title: str, caption: str, parts: Mapping[str, Any]) -> str:
    """The explorer's page. Labels travel inside the encoded data, where they can't be markup.

    Its policy allows no `eval`, so the printed code is part of the script.
    """
    code = {name: part for name, part in parts.items() if name.startswith("code:")}
    data = {name: part for name, part in parts.items() if name not in code}
    return _PAGE.format(
        title=html.escape(title),
        caption=html.escape(caption),
        style=style_sheet(),
        script=view_script("explorer"),
        code=",\n".join(f"{name.removeprefix('code:')}: {source}" for name, source in code.items()),
        kept=base64.b64encode(zlib.compress(kept_state(packed(data)).encode())).decode(),
    )
