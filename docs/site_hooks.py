"""What MkDocs needs beside the pages in this folder: two pages from the repository's root, and the commands' help."""

import html
import subprocess
import sys
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

_ROOT = Path(__file__).parent.parent
_ROOT_PAGES = ("CHANGELOG.md", "CONTRIBUTING.md")
_MODULE_OF_COMMAND = {
    "retrieval-train": "training.cli",
    "retrieval-export": "export.to_onnx",
    "retrieval-client": "client.cli",
    "retrieval-server": "triton_repo.cli",
}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the root's pages to the site's `files`."""
    for name in _ROOT_PAGES:
        files.append(File.generated(config, name, abs_src_path=str(_ROOT / name)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Finish the `markdown` of a `page`. Links are written to work in the repository, where the root is a level up."""
    name = page.file.src_uri
    if name == "reference/commands.md":
        sections = [_reference(command, module) for command, module in _MODULE_OF_COMMAND.items()]
        return "\n".join([markdown, *sections])
    if name in _ROOT_PAGES:
        return markdown.replace("](docs/", "](")
    for root_page in _ROOT_PAGES:
        markdown = markdown.replace(f"](../{root_page}", f"]({root_page}")
    return markdown


def _reference(command: str, module: str) -> str:
    """Typer's account of a command and its flags, with each heading one level lower."""
    arguments = [sys.executable, "-m", "typer", module, "utils", "docs", "--name", command]
    markdown = subprocess.check_output(arguments, text=True, cwd=_ROOT)
    return "\n" + html.unescape(markdown).replace("\n#", "\n##").replace("#", "##", 1)
