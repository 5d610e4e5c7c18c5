"""Help that fits one screen, the nearest spelling of a slip, and the scripts of shell completion.

This loads only when one of them is asked for.
"""

import argparse
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from detmap.keywords import IouType, ProtocolName, TrackingProtocol, choices_of
from detmap.utils import did_you_mean, escape_controls

WIDTH, NAME_WIDTH = 80, 22
PATH_WORDS = ("FILE", "DIR", "FOLDER", "PATH", "GT")  # of options that take one
# What people know an option as from other tools, and what it may be here, the likeliest first.
OTHER_NAMES = {
    **dict.fromkeys(("--conf", "--score", "--threshold"), ("--confidence", "--min-score")),
    "--classes": ("--class", "--only-classes"),
    "--data": ("--names",),
    "--format": ("--to", "--dt-format"),
    "--task": ("--iou-type",),
    "--workers": ("--threads",),
}
OTHER_COMMANDS = {
    "val": ("eval",),
    "map": ("eval",),
    "score": ("eval",),
    "diff": ("compare", "agree"),
}


class Summary(NamedTuple):
    examples: tuple[str, ...]  # each follows the command's name
    flags: str  # the few options to show


SUMMARIES = {
    "eval": Summary(
        (
            "instances_val.json results.json",
            "data.yaml runs/detect/val/labels",
            "gt.json dt.json --fail-under AP=0.4",
        ),
        "--protocol --iou-type --names --ci --json",
    ),
    "check": Summary(
        ("data.yaml", "gt.json dt.json", "image_info_test-dev.json results.json"),
        "--iou-type --strict --json",
    ),
    "thresholds": Summary(
        ("gt.json dt.json", "gt.json dt.json --min-precision 0.9 -o thresholds.json"),
        "--min-precision --min-recall --max-fppi --output",
    ),
    "errors": Summary(
        ("gt.json dt.json", "gt.json dt.json --by lighting"), "--confidence --by --top"
    ),
    "matches": Summary(
        (
            "gt.json dt.json -o matches.csv",
            "gt.json dt.json --outcome fp --images images --crops crops",
        ),
        "--confidence --outcome --class --per-image --output --crops",
    ),
    "audit": Summary(
        ("gt.json dt.json -o findings.csv", "gt.json dt.json --images images --crops crops"),
        "--output --crops --coco --top",
    ),
    "compare": Summary(
        ("gt.json old.json new.json", "gt.json old.json new.json --fail-if-drop 0.01 --markdown"),
        "--fail-if-drop --changes --group-by",
    ),
    "rank": Summary(("gt.json epochs/*.json",), "--csv --plot --group-by"),
    "explain": Summary(
        ("gt.json dt.json", "gt.json dt.json --from coco --to voc07"), "--from --to"
    ),
    "report": Summary(
        ("data.yaml runs/detect/val/labels", "gt.json old.json new.json --images images"),
        "--output --images --link-images --by",
    ),
    "table": Summary(
        ("'sets/{set}/gt.json' 'runs/{model}/seed{seed}/{set}.json'",),
        "--figures --percent --latex --csv --markdown",
    ),
    "agree": Summary(
        (
            "labels_v1.json labels_v2.json",
            "fp32.json int8.json --confidence 0.25 --fail-under f1=0.98",
        ),
        "--confidence --iou --output --report --images",
    ),
    "track": Summary(
        ("MOT17/train tracks", "MOT17/train old new --fail-if-drop 0.01"),
        "--protocol --output --worst --plot",
    ),
    "convert": Summary(
        ("data.yaml --to coco -o gt.json", "labels --to coco --gt image_info.json -o results.zip"),
        "--to --output --gt --fixes",
    ),
    "metrics": Summary(("miou gt_maps predicted_maps", "classification labels.csv scores.csv"), ""),
}


def overview(purposes: Mapping[str, str]) -> str:
    commands = [f"  {name:<11} {purpose}" for name, purpose in purposes.items()]
    return "\n".join(
        [
            "detmap: exact, fast mAP for object detection, from the files you have.",
            "",
            "Give the labels and then the detections, in any usual format:",
            "  detmap eval data.yaml runs/detect/val/labels",
            "",
            *commands,
            "",
            "`detmap COMMAND -h` has examples, and `--help` has every option.\n",
        ]
    )


def summary(name: str, parser: argparse.ArgumentParser) -> str:
    """Give a command's arguments, its examples and its commonest options."""
    examples, flags = SUMMARIES[name]
    by_flag = {flag: action for action in parser._actions for flag in action.option_strings}
    arguments = [action for action in parser._actions if not action.option_strings]
    entries = [
        (_word(action), action.help or ", ".join(action.choices or ())) for action in arguments
    ]
    options = [
        (f"{flag} {_value(by_flag[flag])}", by_flag[flag].help or "") for flag in flags.split()
    ]
    blocks = [
        [f"usage: {usage(parser)}", str(parser.description)],
        [f"  detmap {name} {example}" for example in examples],
        [_entry(*each) for each in (*entries, *options)],
        [f"`detmap {name} --help` has every option."],
    ]
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def usage(parser: argparse.ArgumentParser) -> str:
    """Give a command's form without its options, but for those that it needs."""
    words = [
        f"{action.option_strings[0]} {_value(action)}" if action.option_strings else _word(action)
        for action in parser._actions
        if action.required or not action.option_strings
    ]
    return " ".join([parser.prog, *words, "[options]"])


def usage_error(parser: argparse.ArgumentParser, message: str) -> str:
    """Give the lines for a wrong command line. A missing metric gets the list of them."""
    last = parser._actions[-1]
    if isinstance(last.choices, dict) and message.endswith(f"required: {last.metavar}"):
        message += f", one of {', '.join(last.choices)}"
    return f"usage: {usage(parser)}\n{parser.prog}: error: {escape_controls(message)}\n"


def _word(argument: argparse.Action) -> str:
    word = str(argument.metavar or argument.dest.upper())
    return {"?": f"[{word}]", "+": f"{word}..."}.get(str(argument.nargs), word)


def _value(option: argparse.Action) -> str:
    return "" if option.nargs == 0 else str(option.metavar or "|".join(option.choices or ["X"]))


def _entry(name: str, text: str) -> str:
    """Lay out a name beside its help, which is cut to two lines."""
    start = f"  {name}".ljust(NAME_WIDTH - 1) + " "
    indent = " " * NAME_WIDTH
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=start,
        subsequent_indent=indent,
        max_lines=2,
        placeholder=" ...",
        break_on_hyphens=False,
    )


def unknown_command(word: str, commands: Sequence[str]) -> str:
    hint = did_you_mean(word, commands, OTHER_COMMANDS)
    if not hint and any(mark in word for mark in "./\\"):
        hint = f" To score it, run `detmap eval {word} DETECTIONS`."
    return f"there is no command {word!r:.60}.{hint or ' Run `detmap` to list them.'}"


def unknown_arguments(words: Sequence[str], parser: argparse.ArgumentParser) -> str:
    flags = [flag for action in parser._actions for flag in action.option_strings]
    flag = next((word.partition("=")[0] for word in words if word.startswith("-")), None)
    if flag is None:
        return f"unrecognized arguments: {' '.join(words)}"
    hint = did_you_mean(f"--{flag.lstrip('-')}", flags, OTHER_NAMES)
    return f"there is no option {flag} here.{hint}"


def completion_script(parser: argparse.ArgumentParser, shell: str) -> str:
    """Write a script that has every command, option and choice, so that Tab starts no Python."""
    import shtab

    def mark(own: argparse.ArgumentParser) -> None:
        protocols = TrackingProtocol if own.prog.endswith("track") else ProtocolName
        values = {"protocol": protocols, "start": protocols, "end": protocols, "iou_type": IouType}
        action: Any
        for action in own._actions:
            if isinstance(action.choices, dict):
                for child in action.choices.values():
                    mark(child)
            elif action.dest in values:
                action.choices = choices_of(values[action.dest])
            elif not action.option_strings or action.metavar in PATH_WORDS:
                action.complete = shtab.FILE

    mark(parser)
    return shtab.complete(parser, shell)
