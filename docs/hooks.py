"""MkDocs hooks for the parts of the site that are made from the README and from the code."""

import contextlib
import io
import itertools
import re
from pathlib import Path
from unittest import mock

import griffe
from mkdocs.structure.files import File

import detmap
from detmap import keywords, metrics
from detmap.cli import COMMANDS, main

ROOT = Path(__file__).parent.parent
ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md"}
UNBUILT = "\n    options: {merge_init_into_class: false}"  # users never call these constructors


class GroupedParameters(griffe.Extension):
    """Keep `a, b` as one entry. Griffe splits it, and gives each name the first one's default."""

    def on_object(self, *, obj, **_):
        for section in obj.docstring.parsed if obj.docstring else ():
            if isinstance(section, griffe.DocstringSectionParameters):
                groups = itertools.groupby(section.value, lambda each: each.description)
                section.value = [_joined(list(group)) for _, group in groups]


def _joined(group):
    if len(group) == 1:
        return group[0]
    names = ", ".join(each.name for each in group)
    return griffe.DocstringParameter(names, description=group[0].description)


def on_files(files, config):
    for source, page in ROOT_PAGES.items():
        text = (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown, **_):
    for source, page in ROOT_PAGES.items():
        markdown = markdown.replace(f"](../{source}", f"]({page}")
    # The site has no copy of the repository's other files, so links to them become text.
    markdown = re.sub(r"\[([^\]]+)\]\(\.\./[^)]+\)", r"\1", markdown)
    if "<!-- other classes -->" in markdown:
        rest = [name for name in detmap.__all__ if f"::: detmap.{name}\n" not in markdown]
        markdown = markdown.replace("<!-- other classes -->", _entries("detmap", rest, UNBUILT))
        markdown = markdown.replace("<!-- metrics -->", _entries("detmap.metrics", metrics.__all__))
        markdown = markdown.replace("<!-- shared options -->", _shared_options())
    if "<!-- help -->" in markdown:
        markdown = markdown.replace("<!-- help -->", _commands())
    return markdown


def on_page_content(html, page, **_):
    if page.file.src_uri != "api.md":
        return html
    return re.sub(r"docs/(\w+)\.md", r'<a href="\1.html">\g<0></a>', html)


def _entries(module, names, options=""):
    return "\n".join(f"::: {module}.{name}{options}" for name in names if not name.isupper())


def _shared_options():
    rows = ["| Keyword | Meaning | Listed in |", "|---|---|---|"]
    groups = (keywords.SelectionKeywords, keywords.ScoringKeywords, keywords.Keywords)
    for name, option in keywords.OPTIONS.items():
        group = next(each for each in groups if name in each.__annotations__)
        choices = f": {', '.join(option.choices)}" if option.choices else ""
        rows.append(f"| `{name}` | {option.help}{choices} | `{group.__name__}` |")
    return "\n".join(rows)


def _commands():
    sections = [f"## detmap {name}\n\n```text\n{_help(name)}```" for name in COMMANDS]
    names = re.findall(r"^ {4}([a-z-]+)", _help("metrics"), re.M)
    sections += [f"### {name}\n\n```text\n{_help('metrics', name)}```" for name in names]
    return "\n\n".join(sections)


def _help(*words):
    with (
        mock.patch.dict("os.environ", COLUMNS="88", NO_COLOR="1"),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.suppress(SystemExit),
    ):
        main([*words, "--help"])
    return printed.getvalue()
