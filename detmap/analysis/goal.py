"""What a confidence threshold is chosen for."""

from dataclasses import dataclass, replace

from detmap.utils import InputError, finite_number

BETA_RANGE = (1e-6, 1e6)
USUAL_ASSURANCE = 0.95
NO_MARGIN = 0.5  # a threshold that just fits these images is met about so often
LIMITS = {
    "min_precision": "precision at least {:g}",
    "min_recall": "recall at least {:g}",
    "max_fppi": "at most {:g} false positives per image",
}


@dataclass(frozen=True)
class Goal:
    """What a threshold is chosen for. With only `beta`, that is the best F-beta."""

    beta: float = 1.0
    min_precision: float | None = None
    min_recall: float | None = None
    break_even: bool = False
    score: float | None = None  # a given confidence, so that nothing is chosen
    assurance: float | None = None  # how often the limits must be met on new images
    max_fppi: float | None = None

    def __post_init__(self) -> None:
        if not BETA_RANGE[0] <= finite_number(self.beta, "beta") <= BETA_RANGE[1]:
            raise InputError(f"beta must be a positive number, such as 0.5 or 2; got {self.beta}")
        for name, target in (("precision", self.min_precision), ("recall", self.min_recall)):
            if target is not None and not 0 <= finite_number(target, f"the minimum {name}") <= 1:
                raise InputError(f"the minimum {name} must be from 0 to 1, as in 0.9; got {target}")
        if self.max_fppi is not None and finite_number(self.max_fppi, "--max-fppi") < 0:
            raise InputError(f"--max-fppi must be 0 or more, as in 0.1; got {self.max_fppi}")
        if self.score is not None:
            finite_number(self.score, "the confidence")
        if self.assurance is not None:
            if not NO_MARGIN <= finite_number(self.assurance, "--assurance") < 1:
                raise InputError(
                    f"--assurance must be from 0.5 to below 1, as in 0.95; got {self.assurance}"
                )
            if not self.has_target:
                raise InputError(
                    "--assurance needs a minimum precision or recall, or --max-fppi, to be sure of"
                )
        elif self.has_target:
            object.__setattr__(self, "assurance", USUAL_ASSURANCE)
        if self.has_target + bool(self.break_even) + (self.score is not None) > 1:
            raise InputError(
                "choose one goal: a confidence, break-even, or limits on precision, recall and "
                "false positives"
            )

    @property
    def limits(self) -> dict[str, float]:
        """Those that are set, by their fields' names."""
        return {name: value for name in LIMITS if (value := getattr(self, name)) is not None}

    @property
    def has_target(self) -> bool:
        return bool(self.limits)

    @property
    def limits_false_positives(self) -> bool:
        return self.min_precision is not None or self.max_fppi is not None

    @property
    def is_assured(self) -> bool:
        return self.assurance is not None and self.assurance > NO_MARGIN

    def without_margin(self) -> "Goal":
        return replace(self, assurance=NO_MARGIN)

    @property
    def f_name(self) -> str:
        return f"F{self.beta:g}"

    def describe_limits(self) -> str:
        return " and ".join(LIMITS[name].format(value) for name, value in self.limits.items())

    def __str__(self) -> str:
        if self.score is not None:
            return f"confidence {self.score:g}"
        if self.break_even:
            return "break-even, where precision meets recall"
        best = self.f_name
        if self.limits_false_positives != (self.min_recall is not None):
            best = "recall" if self.min_recall is None else "precision"
        limits = f" with {self.describe_limits()}" if self.has_target else ""
        sure = f", at assurance {self.assurance:g}" if self.is_assured else ""
        return f"the best {best}{limits}{sure}"
