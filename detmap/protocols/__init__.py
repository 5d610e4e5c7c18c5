"""The rules of each benchmark, as data. Nothing downstream knows a protocol by its name."""

from detmap.protocols.benchmarks import require_support as require_support
from detmap.protocols.benchmarks import supports as supports
from detmap.protocols.presets import COCO as COCO
from detmap.protocols.presets import COCO_KEYPOINTS as COCO_KEYPOINTS
from detmap.protocols.presets import GENERAL_PRESETS as GENERAL_PRESETS
from detmap.protocols.presets import LVIS as LVIS
from detmap.protocols.presets import PROTOCOLS
from detmap.protocols.resolution import resolve_protocol as resolve_protocol
from detmap.protocols.rules import ANY_SIZE as ANY_SIZE
from detmap.protocols.rules import ORDINARY as ORDINARY
from detmap.protocols.rules import ROLES as ROLES
from detmap.protocols.rules import MetricSpec, Protocol, Role, SizeRange

__all__ = ["PROTOCOLS", "Figure", "MetricSpec", "Protocol", "Role", "SizeRange"]

Figure = MetricSpec  # its name in 0.1.0
