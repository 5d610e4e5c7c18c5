"""Write the parts of the manual that are made from the code: `python -m tests.support.reference`.

They are kept in the repository, so that they can be read there, and a test holds them current.
"""

import argparse
import re
import textwrap

import griffe

import detmap
from detmap import keywords, metrics
from detmap.cli import COMMANDS, _parser
from detmap.cli.help import SUMMARIES, usage
from detmap.codes import SUBJECTS
from tests.conftest import ROOT

MARK = "<!-- The rest is made from the code, by python -m tests.support.reference. -->\n"
WIDTH = 100


def table(header, rows):
    first, *rest = (f"| {' | '.join(line)} |".replace("|  |", "| |") for line in (header, *rows))
    return "\n".join((first, "|---" * len(header) + "|", *rest))


def prose(text):
    """Keep as text what Markdown would take for a tag, an emphasis or the end of a cell."""
    parts = re.split(r"(`[^`]*`)", text)
    parts[::2] = [re.sub(r"[*|]", r"\\\g<0>", each).replace("<", "&lt;") for each in parts[::2]]
    return re.sub(r"docs/([\w-]+\.md)", r"[\1](\1)", "".join(parts))


def warning_codes():
    return [
        table((subject, ""), [(f"`{code}`", meaning) for code, meaning in codes.items()])
        for subject, codes in SUBJECTS.items()
    ]


# ---- Commands ------------------------------------------------------------------------------------


def subcommands(parser):
    return next((each.choices for each in parser._actions if isinstance(each.choices, dict)), {})


def argument_row(action):
    value = action.metavar or "" if action.nargs != 0 else ""
    name = " ".join(filter(None, (", ".join(action.option_strings), value))) or action.dest
    choices = ", ".join(f"`{each}`" for each in action.choices or ())
    return f"`{name}`", prose(action.help or "") + f". One of {choices}" * bool(choices)


def arguments(parser):
    return [
        action
        for action in parser._actions
        if action.help != argparse.SUPPRESS
        and not isinstance(action.choices, dict)
        and not {"-h", "--help"} & {*action.option_strings}
    ]


def command_section(parser, shared, examples=(), level=2):
    rows = [argument_row(each) for each in arguments(parser)]
    own = [row for row in rows if row not in shared]
    takes = {row[0].split()[0].strip("`") for row in rows}
    absent = [flag for row in shared if (flag := row[0].split()[0].strip("`")) not in takes]
    lines = [f"usage: {usage(parser)}", *(f"{parser.prog} {each}" for each in examples)]
    purpose = str(parser.description or "").removesuffix(".")
    parts = [
        f"{'#' * level} {parser.prog}",
        prose(" ".join(filter(None, (f"{purpose[:1].upper()}{purpose[1:]}.", parser.epilog)))),
        "```text\n{}\n```".format("\n".join(lines)),
        table(("Argument", "Meaning"), own) if own else "",
    ]
    if absent and "metrics" not in parser.prog:
        parts.append(f"Shared options that it lacks: `{'`, `'.join(absent)}`.")
    for child in subcommands(parser).values():
        parts += command_section(child, shared, level=level + 1)
    return parts


def commands():
    parsers = subcommands(_parser([], COMMANDS))
    groups = {
        group.title: [argument_row(each) for each in group._group_actions]
        for group in parsers["eval"]._action_groups
        if group.title in keywords.GROUPS
    }
    shared = [row for rows in groups.values() for row in rows]
    links = [(f"[`{name}`](#detmap-{name})", purpose) for name, (_, purpose) in COMMANDS.items()]
    parts = [table(("Command", "Answers"), links), "## Shared options"]
    parts.append("Every command takes these, but `metrics` takes only the first two.")
    parts += [table((title.capitalize(), ""), rows) for title, rows in groups.items()]
    for name, parser in parsers.items():
        parts += command_section(parser, shared, SUMMARIES[name].examples)
    return parts


# ---- Python --------------------------------------------------------------------------------------

FUNCTIONS = "evaluate check compare rank table agree explain track convert evaluate_on_cluster"
MAIN_CLASSES = "Result BaseResult Evaluator InputError InputWarning DetmapWarning"
PROTOCOLS = "Protocol protocols.Role protocols.SizeRange protocols.MetricSpec"
COMMON_BASES = ("Presentable", "BaseResult")  # whose members are listed once
DROP_INS = "cocoapi.install cocoapi.uninstall torch.MeanAveragePrecision torch.TrainerMetrics"


def docstring(text):
    """Turn NumPy's style into Markdown."""
    first, *rest = re.split(r"^(\w+)\n-{3,}\n", text, flags=re.M)
    parts = [prose(first.strip())]
    for title, body in zip(rest[::2], rest[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{body.strip()}\n```")
        elif title == "Notes":
            parts.append(prose(body.strip()))
        else:
            entries = re.findall(r"^(\S.*?)(?: : (.*))?$((?:\n .*)*)", body, re.M)
            parts += [f"{title}:", "\n".join(entry(*each) for each in entries)]
    return parts


def entry(names, kind, text):
    line = (
        f"- `{names}`{f' ({kind})' if kind else ''}{':' if text else ''} {' '.join(text.split())}"
    )
    return textwrap.fill(prose(line), WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def signature(name, function):
    words = []
    for each in function.parameters:
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(each.kind.value, "")
        if each.kind.value == "keyword-only" and not any(word[0] == "*" for word in words):
            words.append("*")
        if each.name not in ("self", "cls"):
            default = "" if stars or each.default is None else f"={each.default}"
            words.append(f"{stars}{each.name}{default}")
    return f"{name}({', '.join(words)})"


def member_parts(name, member):
    text = member.docstring.value
    return [f"**`{signature(name, member) if member.is_function else name}`**", *docstring(text)]


def object_section(package, path, is_constructed):
    found = package[path]
    parts = [f"### detmap.{path}"]
    function = (
        found if found.is_function else found.members.get("__init__") if is_constructed else None
    )
    if function:
        line = textwrap.fill(signature(found.name, function), WIDTH - 12, subsequent_indent="    ")
        parts.append(f"```text\n{line}\n```")
    parts += docstring(found.docstring.value) if found.docstring else []
    if found.is_class:
        for name, member in sorted(found.all_members.items()):
            is_common = member.is_alias and member.final_target.parent.name in {*COMMON_BASES} - {
                path
            }
            if not name.startswith("_") and member.docstring and not is_common:
                parts += member_parts(name, member)
    return parts


def shared_options():
    groups = (keywords.SelectionKeywords, keywords.ScoringKeywords, keywords.Keywords)
    rows = []
    for name, option in keywords.OPTIONS.items():
        group = next(each for each in groups if name in each.__annotations__)
        choices = f": {', '.join(option.choices)}" if option.choices else ""
        rows.append((f"`{name}`", prose(option.help + choices), f"`{group.__name__}`"))
    return table(("Keyword", "Meaning", "Listed in"), rows)


def api():
    package = griffe.load("detmap", search_paths=[ROOT])
    listed = f"{FUNCTIONS} {MAIN_CLASSES} {PROTOCOLS} PROTOCOLS".split()
    subjects = {
        "Functions": FUNCTIONS.split(),
        "Main classes": MAIN_CLASSES.split(),
        "What the analyses return": [name for name in detmap.__all__ if name not in listed],
        "Protocols": PROTOCOLS.split(),
        "Drop-ins": DROP_INS.split(),
        "Other metrics": [f"metrics.{name}" for name in metrics.__all__],
    }
    links = {
        title: ", ".join(f"[`{path}`](#detmap{path.replace('.', '').lower()})" for path in paths)
        for title, paths in subjects.items()
    }
    parts = [table(("Subject", "Names"), links.items()), "## Shared options", shared_options()]
    parts.append("## What every result has")
    for name, member in package["display.Presentable"].members.items():
        if not name.startswith("_") and member.docstring:
            parts += member_parts(name, member)
    for title, paths in subjects.items():
        parts.append(f"## {title}")
        for path in paths:
            is_returned = title == "What the analyses return" or path.endswith("Result")
            parts += object_section(package, path, not is_returned)
    return parts


PAGES = {"warnings.md": warning_codes, "commands.md": commands, "api.md": api}


def current(name):
    """Give a page's own introduction, and then what the code says today."""
    page = (ROOT / "docs" / name).read_text(encoding="utf-8")
    return (
        page[: page.index(MARK)] + MARK + "".join(f"\n{each}\n" for each in PAGES[name]() if each)
    )


if __name__ == "__main__":
    for name in PAGES:
        (ROOT / "docs" / name).write_text(current(name), encoding="utf-8")
