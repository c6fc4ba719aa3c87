"""A view as one HTML file, which needs no kernel and no network."""

import base64
import html
import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from nnopt._widgets.assets import style_sheet, view_script
from nnopt._widgets.stage import SPARE, packed

# For each set of values that `setup` may be given: those values, and the parts that follow.
Variants = Sequence[tuple[Mapping[str, Any], Mapping[str, Any]]]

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
body {{ margin: 0; padding: {padding}px; background: #ffffff; }}
@media (prefers-color-scheme: dark) {{ body {{ background: #15181c; }} }}
main {{ max-width: 1180px; margin: auto; color: #1f2933; font: 12px/1.35 system-ui, sans-serif; }}
h1 {{ margin: 0 6px 4px; font-size: 17px; font-weight: 600; overflow-wrap: anywhere; }}
main > p {{ margin: 4px 6px; opacity: 0.75; }}
@media (prefers-color-scheme: dark) {{ main {{ color: #e6eaee; }} }}
{style}</style>
<main>
{heading}<div id="view"></div>
{caption}<noscript>This page needs JavaScript.</noscript>
</main>
<script type="module">
{script}{call}
</script>
</html>
"""


def opening_call(
    name: str, parts: Mapping[str, Any], variants: Variants = (), *, bare: bool = False
) -> str:
    """The statement that shows a view in the element whose id is `name`.

    Labels travel inside the encoded data, where they can't be markup. A page's policy may allow no
    `eval`, so the printed code is part of the statement.
    """
    code: dict[str, str] = {}

    def data(given: Mapping[str, Any]) -> dict[str, str]:
        code.update({key[5:]: part for key, part in given.items() if key.startswith("code:")})
        needed = {key: part for key, part in given.items() if not key.startswith(("code:", SPARE))}
        return {key: base64.b64encode(part).decode() for key, part in packed(needed).items()}

    own, others = data(parts), []
    for values, its in variants:
        changed = {key: part for key, part in data(its).items() if part != own.get(key)}
        others.append({"values": values, "parts": changed})
    kept = json.dumps({"parts": own, "variants": others})
    encoded = base64.b64encode(zlib.compress(kept.encode(), 9)).decode()
    sources = ",\n".join(f"{key}: {source}" for key, source in code.items())
    options = json.dumps({"name": name, "bare": bare})
    return f'$host.openExported($explorer.build, WORKER, {options}, {{{sources}}},\n"{encoded}");'


def html_page(title: str, caption: str, call: str, bare: bool) -> str:
    """The page around an `opening_call`. A `bare` one shows nothing but the view."""
    title, caption = html.escape(title), html.escape(caption)
    return _PAGE.format(
        title=title,
        heading="" if bare or not title else f"<h1>{title}</h1>\n",
        caption=f"<p>{caption}</p>\n" if caption and not bare else "",
        padding=0 if bare else 16,
        style=style_sheet(),
        script=view_script("explorer"),
        call=call,
    )
