"""A view as one HTML file, which needs no kernel and no network."""

import base64
import html
from collections.abc import Mapping
from typing import Any

from nnopt._widgets.assets import script, style_sheet
from nnopt._widgets.packing import pack

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:;
    script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
body {{ margin: 0; padding: 16px; background: #ffffff; }}
@media (prefers-color-scheme: dark) {{ body {{ background: #15181c; }} }}
.nnopt {{ margin: auto; }}
.nnopt h1 {{ margin: 0 0 10px; font-size: 17px; font-weight: 600; overflow-wrap: anywhere; }}
.nnopt > p {{ margin: 8px 0 0; color: var(--nnopt-muted); }}
{style}</style>
<main class="nnopt">
<h1>{title}</h1>
<div class="nnopt-explorer"><div class="nnopt-stage"></div></div>
{paragraphs}
<noscript>This page needs JavaScript.</noscript>
</main>
<script type="module">
{script}$offline.mountOffline(document.querySelector(".nnopt-stage"), $explorer.build, "{data}");
</script>
</html>
"""


def html_page(title: str, paragraphs: list[str], parts: Mapping[str, Any]) -> str:
    """The explorer's page. Labels travel inside the encoded data, where they can't be markup."""
    packed = {name: part if isinstance(part, bytes) else pack(part) for name, part in parts.items()}
    return _PAGE.format(
        title=html.escape(title),
        paragraphs="".join(f"<p>{html.escape(text)}</p>" for text in paragraphs),
        style=style_sheet(),
        script=script("offline", "explorer"),
        data=base64.b64encode(pack({"revision": 0, "parts": packed})).decode(),
    )
