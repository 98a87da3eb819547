"""The pages for a browser, and the OpenAPI document.

They need no key, and load nothing from elsewhere. Only a caller who may read sees any item's id in them.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from client.service.access import Keys
from client.service.openapi import document

_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def page_routes(keys: Keys, example_items: Callable[[], list[str]]) -> list[Route]:
    """The routes of the two pages, of their scripts and styles, and of the OpenAPI document.

    For a caller whom the `keys` let read, the document's examples ask about the `example_items`.
    """
    files_by_path = _files_by_path()
    # Files are served from memory. One sent from the disk would stay open for as long as a caller left it unread.
    read = cache(Path.read_bytes)

    async def give_file(request: Request) -> Response:
        file = files_by_path[request.scope["path"]]
        return Response(read(file), headers=_HEADERS, media_type=_MEDIA_TYPES[file.suffix])

    def give_openapi(request: Request) -> Response:  # Starlette runs it in a thread.
        try:
            keys.check("read", request.headers.get("authorization", "").encode("latin-1"))
            items = example_items()
        except HTTPException:  # The caller may not read, or the service has only Triton.
            items = []
        body = _encoded_document(tuple(items))
        return Response(body, headers={"Cache-Control": "no-store"}, media_type="application/json")

    file_routes = [Route(path, give_file) for path in files_by_path]
    return [Route("/openapi.json", give_openapi), *file_routes]


@lru_cache(maxsize=2)  # One has the real items in its examples, and the other has made-up ones.
def _encoded_document(example_items: tuple[str, ...]) -> bytes:
    return msgspec.json.encode(document(example_items))


def _files_by_path() -> dict[str, Path]:
    pages = Path(__file__).with_name("page")
    shared_with_reports = Path(str(files("retrieval.support"))) / "page"
    swagger = Path(str(files("swagger_ui"))) / "static"
    assets = [*pages.iterdir(), *shared_with_reports.iterdir()]
    assets += [swagger / "swagger-ui-bundle.js", swagger / "swagger-ui.css"]
    static = {f"/static/{file.name}": file for file in assets if file.suffix in (".js", ".css")}
    return {"/": pages / "try.html", "/docs": pages / "docs.html", **static}
