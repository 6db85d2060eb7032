"""How a link's files are named in addresses, headers and the index page. Names are any bytes."""

import re
from collections.abc import Sequence
from html import escape
from urllib.parse import quote

from gridrun.server.links.scope import Chosen
from gridrun.spec.units import count, format_size

ARCHIVE = "all"
FILES_A_PAGE = 1000

_LONGEST_NAME = 200
_STYLE = (
    ":root{color-scheme:light dark}body{font:16px system-ui,sans-serif;max-width:60em;"
    "margin:2em auto;padding:0 1em}td{padding:.15em 1em .15em 0;overflow-wrap:anywhere}"
    "td+td{text-align:right;white-space:nowrap}"
)


def file_address(token: str, number: int, file: Chosen) -> str:
    """Below /links/. Only the number counts; the name is for programs that save by address."""
    return f"{token}/{number}/{_plain(file.path)}"


def attachment(path: bytes) -> str:
    """The header Content-Disposition."""
    name = re.sub(r"[\\/]", "_", as_text(path.rpartition(b"/")[2]))[-_LONGEST_NAME:]
    return f"attachment; filename=\"{_plain(path)}\"; filename*=UTF-8''{quote(name, safe='')}"


def as_text(path: bytes) -> str:
    """On one line, and with nothing that hides or reorders text."""
    text = path.decode(errors="replace")
    return "".join(one if one.isprintable() else "\ufffd" for one in text)


def index_page(token: str, title: str, files: Sequence[Chosen], until: str, page: int) -> str:
    """Its links are relative, so that it works behind a proxy with a prefix."""
    start = (page - 1) * FILES_A_PAGE
    rows = "".join(
        f'<tr><td><a href="{file_address(token, number, one)}">{escape(as_text(one.shown))}</a>'
        f"<td>{format_size(one.size)}\n"
        for number, one in enumerate(files[start : start + FILES_A_PAGE], start + 1)
    )
    pages = range(1, -(-len(files) // FILES_A_PAGE) + 1)
    turns = " ".join(f"{n}" if n == page else f'<a href="?page={n}">{n}</a>' for n in pages)
    archive = f"{token}/{ARCHIVE}/{_plain(title.encode())}.tar"
    size = format_size(sum(one.size for one in files))
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">\n'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>\n<h1>{escape(title)}</h1>\n"
        f"<p>{count(len(files), 'file')}, {size}. This link ends on {escape(until)}.\n"
        f'<p><a href="{archive}">Download all as one archive</a>\n<table>\n{rows}</table>\n'
        + (f"<p>Pages: {turns}\n" if len(pages) > 1 else "")
    )


def _plain(path: bytes) -> str:
    """Safe in a URL, a header and a shell, and neither hidden nor like an option."""
    name = re.sub(rb"[^\w.=+-]", b"_", path.rpartition(b"/")[2])[-_LONGEST_NAME:]
    return re.sub(r"^[.-]", "_", name.decode())
