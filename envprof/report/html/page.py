"""The frame of a page: escaping, styles, scripts, and a policy that lets nothing else load or run.

A page's template extends `base.html` and may import `table.html`. The policy forbids `style` attributes.
"""

from __future__ import annotations

import base64
import contextlib
import functools
import hashlib
import pickle
from collections.abc import Sequence
from pathlib import Path

import jinja2
import platformdirs
from jinja2.bccache import Bucket
from markupsafe import Markup

from envprof import units
from envprof.messages import printable
from envprof.report.html.table import table_view
from envprof.version import __version__

_FOLDER = Path(__file__).parent


def render_page(template: str, *, assets: Sequence[str] = (), **context: object) -> str:
    """`assets` name the page's own .css and .js files in `static`."""
    names = ("page.css", "page.js", *assets)
    style, script = (
        "".join((_FOLDER / "static" / name).read_text("utf-8") for name in names if name.endswith(suffix))
        for suffix in (".css", ".js")
    )
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    frame = {"style": Markup(style), "script": Markup(script), "policy": policy}
    return _environment().get_template(template).render(**frame, **context)


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _visible(value: object) -> object:
    """Escaping leaves control characters, such as those that reverse the text after them."""
    return printable(value) if type(value) is str else value


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Compiling takes longer than rendering, and every job's exit would pay for it. The cache is optional."""

    def __init__(self) -> None:
        folder = platformdirs.user_cache_path("envprof") / f"templates-{__version__}-{jinja2.__version__}"
        super().__init__(str(folder))

    def load_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
            super().load_bytecode(bucket)

    def dump_bytecode(self, bucket: Bucket) -> None:
        with contextlib.suppress(OSError):
            Path(self.directory).mkdir(mode=0o700, parents=True, exist_ok=True)
            super().dump_bytecode(bucket)


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        optimized=False,
        bytecode_cache=_CompiledTemplates(),
    )
    environment.globals.update(units=units, table_view=table_view)
    return environment
