"""List the public names, arguments, flags and JSON keys.

After adding to them, run `python -m tests.support.surface` to write the list again.
"""

import argparse
import contextlib
import dataclasses
import importlib.util
import inspect
import io
import json
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import detmap
from detmap import cli, cocoapi, metrics, protocols
from detmap.formats import READERS
from detmap.geometry import GEOMETRIES
from tests.conftest import ROOT

PINNED = ROOT / "tests" / "contract" / "public_surface.txt"
GT, A, B = (ROOT / "fixtures" / "sample" / f"{name}.json" for name in ("gt", "dt", "dt_b"))
PICTURE = ROOT / "fixtures" / "sample" / "images" / "scene_01.jpg"
THRESHOLDS, FEATURES = (
    ROOT / "fixtures" / name for name in ("thresholds-v1.json", "features-v1.npz")
)

# Other modules of ours use these. They are left out of the list, and so are free to change.
INTERNAL = {
    "AtThreshold": {"overlap", "sections", "source", "to_dict", "warnings", "best_f_of_b"},
    "Change": {"of", "to_dict"},
    "Interval": {"around"},
    "UnitCount": {"counted", "describe"},
    "Resampling": {"describe"},
    "Counts": {"rates", "total"},
    "Example": {"detection_row", "object_row"},
    "Goal": {
        *("f_name", "has_target", "describe_limits", "is_assured", "limits"),
        *("limits_false_positives", "without_margin"),
    },
    "Point": {"to_dict"},
    "Protocol": {"cap_of", "headline", "main_cap", "operating_threshold", "threshold_index"},
    "Thresholds": {"describe_nearest", "source", "sweep"},
}
# Besides the exported tuples. Any other may gain a field.
UNPACKED = {"Curve", "Interval"}
# Results, which only the package makes. They are exported for annotations and isinstance.
MADE_BY_USERS = {
    "DetmapWarning",
    "Evaluator",
    "InputError",
    "InputWarning",
    "Protocol",
    "PROTOCOLS",
}
RETURNED_ONLY = {name for name in detmap.__all__ if name[0].isupper()} - MADE_BY_USERS
EXPORTED = {
    getattr(module, name): f"{module.__name__}.{name}"
    for module in (detmap, metrics, cocoapi)
    for name in module.__all__
    if inspect.isclass(getattr(module, name)) and name not in RETURNED_ONLY - {"Result"}
}


def is_ours(value):
    return getattr(value, "__module__", "").startswith("detmap")


def is_public(kind, name):
    return not name.startswith("_") and name not in INTERNAL.get(kind.__name__, ())


def arguments(function):
    """A signature without annotations, whose text differs between Pythons."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls")
    ]
    return str(inspect.Signature(parameters))


def members(kind):
    """What our own classes define, and nothing that they inherit from Python or torch."""
    for base in filter(is_ours, kind.__mro__):
        for name in vars(base):
            if is_public(kind, name):
                member = getattr(kind, name)
                yield f".{name}{arguments(member) if callable(member) else ''}"


def exported(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if name in (RETURNED_ONLY if module is detmap else detmap.__all__):
            yield path
        elif not callable(value):
            yield from (f"{path}[{key!r}]" for key in value)
        elif not inspect.isclass(value):
            yield path + arguments(value)
        else:
            yield from (path + member for member in members(value))
            if issubclass(value, Exception):
                yield from (
                    f"{path} is a {k.__base__.__name__}" for k in value.__mro__ if is_ours(k)
                )
            elif dataclasses.is_dataclass(value):
                yield from (f"{path}.{field.name}" for field in dataclasses.fields(value))
            else:
                yield path + arguments(value)


def returned(value):
    """The members of an object that a call gave, and of the objects that it holds."""
    kind, held = type(value), []
    if is_ours(kind) and kind is not detmap.Protocol:
        path = EXPORTED.get(kind, kind.__name__)
        own = getattr(value, "__dict__", ())
        yield from (f"{path}.{name}" for name in own if is_public(kind, name))
        yield from (path + member for member in members(kind))
        if kind.__name__ in UNPACKED:
            yield path + arguments(kind)
        held = [getattr(value, name) for name in dir(value) if is_public(kind, name)]
    elif isinstance(value, Mapping | list | tuple):
        held = list(value.values() if isinstance(value, Mapping) else value)
    for each in filter(lambda each: not callable(each), held):
        yield from returned(each)


def json_keys(value, path):
    if isinstance(value, list):
        for each in value:
            yield from json_keys(each, f"{path}[]")
    elif isinstance(value, dict):
        yield f"{path}: {', '.join(sorted(value))}"
        for key, each in value.items():
            yield from json_keys(each, f"{path}.{key}")


def results():
    result = detmap.evaluate(GT, A)
    analyses = ("thresholds", "errors", "confusion", "calibration", "miss_rate", "froc", "curve")
    with tempfile.TemporaryDirectory() as folder:
        report = result.report(Path(folder, "report.html"), resamples=2)
    return [
        result,
        report,
        *(getattr(result, name)() for name in analyses),
        result.errors().examples("cls"),
        result.slices("lighting"),
        result.intervals(resamples=2),
        detmap.check(GT),
        detmap.compare(GT, A, B, resamples=2, fail_if_drop=0.1),
        detmap.explain(GT, A),
        detmap.explain(GT, A, "voc07", "voc12"),
        metrics.ConfusionMatrix(),
        metrics.FeatureStatistics(),
        metrics.MetricWarning("", ""),
        metrics.Perplexity(),
        cocoapi.COCO(),
        cocoapi.COCOeval(iouType="bbox"),
        cocoapi.Params("keypoints"),
    ]


def torch_module():
    """`detmap.torch`, on a stand-in for torch, which may be absent and is slow to import."""
    spec = importlib.util.find_spec("detmap.torch")
    module = importlib.util.module_from_spec(spec)
    torch = SimpleNamespace(nn=SimpleNamespace(Module=object), float32=None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "torch", torch)
        patch.setitem(sys.modules, "torchmetrics", None)
        spec.loader.exec_module(module)
    return module


def command_line(parser, words):
    positionals = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, child in action.choices.items():
                yield from command_line(child, f"{words} {name}")
        elif not action.option_strings:
            positionals.append(f"[{action.metavar}]" if action.nargs == "?" else action.metavar)
        elif action.dest != "help":
            value = "" if action.nargs == 0 else f" {'|'.join(action.choices or ['VALUE'])}"
            default = f" = {action.default}" if value and action.default not in (None, []) else ""
            yield from (f"{words} {flag}{value}{default}" for flag in action.option_strings)
    if positionals:
        yield " ".join([words, *positionals])


# What these print is put together by the command, and is no result's `to_dict`.
DOCUMENTS = {
    "eval": [GT, A, "--verify", "--ci", "--resamples=2", "--thresholds", THRESHOLDS],
    "errors": [GT, A, "--by=lighting"],
    "metrics classification": ["{0}:labels", "{0}:probabilities"],
    "metrics fid": [FEATURES, FEATURES],
    "metrics inception-score": [FEATURES],
    "metrics kid": [FEATURES, FEATURES],
    "metrics mmd": [FEATURES, FEATURES],
    "metrics perplexity": ["{0}:logits", "{0}:labels"],
    "metrics psnr": [PICTURE, PICTURE],
    "metrics ssim": [PICTURE, PICTURE],
}


def printed_keys():
    with tempfile.TemporaryDirectory() as folder:
        arrays = Path(folder, "arrays.npz")
        np.savez(arrays, labels=[0, 1, 2], probabilities=np.eye(3), logits=np.eye(3))
        for command, words in DOCUMENTS.items():
            words = [str(word).replace("{0}", str(arrays)) for word in words]
            with contextlib.redirect_stdout(io.StringIO()) as out:
                assert cli.main([*command.split(), *words, "--json"]) == 0
            document = json.loads(out.getvalue())
            yield f"JSON of detmap {command}: {', '.join(sorted(document))}"
            # The rest of these two commands' members are pinned with their results.
            inner = document if command.startswith("metrics") else {"verify"} & document.keys()
            for key in inner:
                yield from json_keys(document[key], f"JSON of detmap {command}.{key}")


def surface():
    lines = {f"format {name}" for name in READERS} | {f"iou_type {name}" for name in GEOMETRIES}
    for result in results():
        lines.update(returned(result))
        if hasattr(result, "to_dict"):
            lines.update(json_keys(result.to_dict(), f"JSON of {type(result).__name__}"))
    for module in (detmap, protocols, metrics, cocoapi, torch_module()):
        lines.update(exported(module))
    for command in cli.COMMANDS:
        lines.update(command_line(cli._parser([command]), "$ detmap"))
    return sorted(lines.union(printed_keys()))


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
