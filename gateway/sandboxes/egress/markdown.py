"""Converts HTML to Markdown. Run as a program: `markdown.py URL CHARSET MAX_BYTES < page`.

Parsing a large page takes seconds of pure Python. In a thread that would slow every other call and
could not be stopped; a process can be killed at the time limit.
"""

import os
import resource
import signal
import sys
from contextlib import suppress
from urllib.parse import urljoin

from bs4 import BeautifulSoup
from markdownify import MarkdownConverter

_DROPPED_TAGS = ("script", "style", "template", "svg", "iframe")
_MAX_MEMORY_BYTES = 1024**3
# A fallback in case the gateway has died. Otherwise it kills this process much sooner.
_MAX_SECONDS = 600


def to_markdown(html: bytes, url: str, charset: str | None) -> str:
    page = BeautifulSoup(html, "html.parser", from_encoding=charset)
    for tag in page.find_all(_DROPPED_TAGS):
        tag.extract()
    for name, attribute in (("a", "href"), ("img", "src")):
        for tag in page.find_all(name):
            link = str(tag.attrs.pop(attribute, ""))
            if link and not link.startswith(("data:", "javascript:")):
                with suppress(ValueError):
                    tag[attribute] = urljoin(url, link)
    converter = MarkdownConverter(
        heading_style="ATX", bullets="-", escape_underscores=False, escape_asterisks=False
    )
    try:
        return converter.convert_soup(page).strip()
    except RecursionError:
        # Pages that never close their tags nest thousands deep.
        return page.get_text("\n", strip=True)


if __name__ == "__main__":
    signal.alarm(_MAX_SECONDS)
    os.nice(5)  # Calls come first.
    with suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    url, charset, max_bytes = sys.argv[1:]
    markdown = to_markdown(sys.stdin.buffer.read(), url, charset or None)
    sys.stdout.buffer.write(markdown.encode(errors="replace")[: int(max_bytes)])
