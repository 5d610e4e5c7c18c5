"""Protocols that references use and that have no preset."""

from detmap.protocols import PROTOCOLS, Role

OPEN_IMAGES_V2 = PROTOCOLS["openimages"].derive(
    "openimages-v2",
    verified_only=False,
    group_of=Role(counted=False, fallback=True, reusable=True, by_detection_area=True),
)
