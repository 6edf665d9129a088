"""MkDocs' hooks, which make a site of pages that are written to be read in the repository.

A file or a folder that a page links to joins the site, though it is outside docs/. A mark
`<!-- site: NAME -->` becomes text from conf/ and the docstrings. Nothing here imports `lfr`.
"""

import posixpath
import re
from pathlib import Path
from typing import Any

import griffe
import yaml
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
TOP_PAGES = {
    "index.md": "README.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
}
#: The path in a Markdown link or image, unless it is a URL.
LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")
MARK = re.compile(r"<!-- site: (\w+) -->")
#: A browser would download these, so they are shown in a page.
LANGUAGES = {".py": "python", ".yaml": "yaml", ".csv": "text"}
GROUPS = ("dataset", "backbone", "attack", "defense", "problem", "protocol")
#: The classes that a plug-in extends, is given or returns.
FOR_PLUG_INS = (
    "lfr.defenses.Defense",
    "lfr.training.Task",
    "lfr.training.Step",
    "lfr.defenses.Edges",
    "lfr.core.graph.Graph",
    "lfr.core.graph.Flips",
    "lfr.models.Backbone",
    "lfr.models.PyGBackbone",
    "lfr.attacks.GlobalAttack",
    "lfr.attacks.TargetedAttack",
    "lfr.attacks.AttackContext",
    "lfr.threats.certificate.Certificate",
)


def _fenced(path: Path) -> str:
    return f"```{LANGUAGES[path.suffix]}\n{path.read_text('utf-8')}```\n"


def _package() -> Any:
    return griffe.load("lfr", search_paths=[ROOT], allow_inspection=False)


def _choice(path: Path, package: Any) -> str:
    """A choice's YAML file, below the docstrings of its class and of that one's module."""
    target = yaml.safe_load(path.read_bytes()).get("_target_")
    parts = [f"### {path.parent.name}={path.stem}"]
    if target and path.parent.name in ("backbone", "attack", "defense"):
        method = package[target.removeprefix("lfr.")]
        method = method.final_target if method.is_alias else method
        parts += [item.docstring.value for item in (method.module, method) if item.docstring]
    return "\n\n".join([*parts, _fenced(path)])


def keys() -> str:
    package = _package()
    parts = ["## The command", _fenced(ROOT / "conf/config.yaml")]
    for group in GROUPS:
        parts.append(f"## {group}")
        parts += [_choice(path, package) for path in sorted(ROOT.glob(f"conf/{group}/*.yaml"))]
    return "\n\n".join(parts)


def python() -> str:
    api = _package()["api"]
    functions_first = sorted(map(str, api.exports), key=str.istitle)
    parts = ["## lfr.api", api.docstring.value]
    parts += [f"::: lfr.api.{name}" for name in functions_first]
    parts += ["## Plug-ins", *(f"::: {name}" for name in FOR_PLUG_INS)]
    return "\n\n".join(parts)


def _site_path(path: Path) -> str:
    """Where a file or a folder of the repository is in the site."""
    name = path.relative_to(ROOT).as_posix().removeprefix("docs/")
    if name == "README.md":
        return "index.md"
    if path.is_dir():
        return f"{name}/index.md"
    return f"{name}.md" if path.suffix in LANGUAGES else name


def _content(path: Path) -> str | bytes:
    """What the site shows for a linked file or folder."""
    title = f"# {path.relative_to(ROOT).as_posix()}\n\n"
    if path.is_dir():
        sources = sorted(file for file in path.rglob("*") if file.suffix in LANGUAGES)
        return title + "\n".join(f"## {f.relative_to(path)}\n\n{_fenced(f)}" for f in sources)
    if path.suffix in LANGUAGES:
        return title + _fenced(path)
    return title + path.read_text("utf-8") if path.suffix == ".md" else path.read_bytes()


def _source(uri: str) -> Path:
    return ROOT / TOP_PAGES.get(uri, f"docs/{uri}")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for uri, name in TOP_PAGES.items():
        files.append(File.generated(config, uri, abs_src_path=str(ROOT / name)))
    for page in list(files.documentation_pages()):
        for link in LINK.findall(page.content_string):
            path = (_source(page.src_uri).parent / link).resolve()
            # MkDocs reports a link to what does not exist.
            if path.exists() and _site_path(path) not in files.src_uris:
                files.append(File.generated(config, _site_path(path), content=_content(path)))
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    uri = page.file.src_uri

    def in_site(link: re.Match[str]) -> str:
        path = (_source(uri).parent / link[0]).resolve()
        return posixpath.relpath(_site_path(path), posixpath.dirname(uri) or ".")

    makers = {"keys": keys, "python": python}
    return MARK.sub(lambda mark: makers[mark[1]](), LINK.sub(in_site, markdown))
