"""Challenges: public benchmarks whose rules a `Protocol`'s fields cannot state.

Each is one object, in a module with its reader and its scorer. The rest of the package asks
`challenge_of` for that object, and never tests a challenge's name.
"""

import functools
import importlib

from detmap.challenges.base import GENERAL, Challenge
from detmap.protocols import Protocol

# For each value of `Protocol.benchmark`, the module here whose `CHALLENGE` serves it.
CHALLENGES = {
    "kitti": "kitti",
    "kitti-r11": "kitti",
    "nuscenes": "nuscenes",
    "crowdhuman": "crowdhuman",
    "crowdhuman-head": "crowdhuman",
    "visdrone": "visdrone",
    "widerface": "widerface",
    "widerface-python": "widerface",
    "citypersons": "citypersons",
    "crowdpose": "crowdpose",
    "wholebody": "wholebody",
}


def challenge_of(protocol: Protocol) -> Challenge:
    """Give the object that has the protocol's rules. For most protocols, that is `GENERAL`."""
    return GENERAL if protocol.benchmark is None else _load(CHALLENGES[protocol.benchmark])


@functools.cache
def _load(module: str) -> Challenge:
    return importlib.import_module(f"{__name__}.{module}").CHALLENGE


def supports(protocol: Protocol, feature: str) -> bool:
    """Tell whether an analysis, an entry point or an option has a meaning under the protocol."""
    return feature not in challenge_of(protocol).refusals


def require_support(protocol: Protocol, feature: str, called: str | None = None) -> None:
    """Refuse a feature by name. `called` is what the caller asked for, if it needs the feature."""
    challenge_of(protocol).require_support(protocol, feature, called)


def compared_figure(protocol: Protocol) -> str:
    """Name the figure that intervals, verdicts, rankings and a gate's bare limit are of."""
    return challenge_of(protocol).loss or "mAP"
