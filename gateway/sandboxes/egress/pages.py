"""Converts a fetched body to text for the model."""

import asyncio
import codecs
import re
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from gateway.core.fair_share import Slots
from gateway.sandboxes.egress.errors import Unreachable

_CONVERTER = Path(__file__).with_name("markdown.py")
# Each may take a core and hundreds of megabytes.
_converters = Slots(2)
_HTML_TYPES = ("text/html", "application/xhtml+xml")
_BINARY_TYPES = ("image/", "audio/", "video/", "font/", "application/pdf", "application/zip")
# The charsets that a server may choose. Some of Python's others are unsafe: punycode takes
# quadratic time on the event loop, and UTF-7 yields lone surrogates.
_WEB_CODECS = re.compile(
    r"ascii|utf-(8|16|32).*|iso8859-.*|cp\d+|koi8-.|mac-.*|tis-620"
    r"|gb.*|big5.*|euc_.*|shift_jis.*|iso2022_.*"
)


async def page_text(response: httpx.Response, body: bytes, max_chars: int, tenant: str) -> str:
    """The page as text. If it is cut, it is still longer than `max_chars`, so callers can tell."""
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    charset = _web_charset(response)
    if media_type in _HTML_TYPES:
        async with _converters.of(tenant):
            return await _markdown(body, str(response.url), charset or "", 4 * (max_chars + 1))
    text = body.decode(charset or "utf-8", errors="replace").removeprefix("\ufeff")
    if "\0" in text or (media_type.startswith(_BINARY_TYPES) and "+xml" not in media_type):
        raise Unreachable("it is not text; download it with curl in Bash instead")
    return text


def _web_charset(response: httpx.Response) -> str | None:
    if not response.charset_encoding:
        return None
    codec = codecs.lookup(response.encoding or "utf-8").name
    return codec if _WEB_CODECS.fullmatch(codec) else "utf-8"


async def _markdown(html: bytes, url: str, charset: str, max_bytes: int) -> str:
    pipe = asyncio.subprocess.PIPE
    # -P keeps this package's modules from shadowing the converter's imports.
    command = (sys.executable, "-P", str(_CONVERTER), url, charset, str(max_bytes))
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL
    )
    try:
        markdown, _ = await process.communicate(html or b" ")
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode:
        raise Unreachable("its HTML could not be turned into Markdown")
    return markdown.decode(errors="ignore")
