"""The measures that stand beside mAP: segmentation, classification, generation and language.

Every function takes lists, NumPy arrays or tensors.

Under `--json`, each command prints `format_version` and `warnings`, and these keys:

- `panoptic` and `miou`: those of `PanopticQuality.compute` and `MeanIoU.compute`.
- `classification`: `samples`, `accuracy`, `matrix` and `beta`. `macro`, `micro`, `weighted` and
  each of `per_class` have `precision`, `recall`, `specificity`, `fpr` and `f`; a class also has
  `name`, `tp`, `fp`, `tn` and `fn`. Scores add `roc_auc`, `average_precision` and `break_even`,
  and `positive` if those are one class's.
- `inception-score`: `inception_score`, `std`, `mode_score`, `modified_inception_score`,
  `am_score` and `network`.
- `fid`, `mmd` and `kid`: the figure under the command's name, `network`, and for `kid` the
  subsets' `std`.
- `features`: `images`, `dimensions` and `network`.
- `psnr` and `ssim`: the mean under the command's name, `per_image`, and for `ssim` the
  `window`.
- `perplexity`: `perplexity`, which is a list for several distributions, and for a model also
  `loss` and `tokens`.
"""

from detmap.metrics._checks import MetricWarning
from detmap.metrics.classification import (
    PRCurve,
    ROCCurve,
    average_precision,
    break_even,
    encloses,
    f_beta,
    plot_curves,
    pr_curve,
    roc_auc,
    roc_curve,
)
from detmap.metrics.confusion import ConfusionMatrix
from detmap.metrics.distances import FeatureStatistics, fid, kid, mmd
from detmap.metrics.features import ImageFeatures, image_features
from detmap.metrics.generative import (
    Estimate,
    am_score,
    inception_score,
    mode_score,
    modified_inception_score,
)
from detmap.metrics.image import psnr, ssim
from detmap.metrics.language import Perplexity, model_perplexity, perplexity
from detmap.metrics.panoptic import PanopticQuality, panoptic_quality
from detmap.metrics.semantic import MeanIoU

__all__ = [
    "ConfusionMatrix",
    "Estimate",
    "FeatureStatistics",
    "ImageFeatures",
    "MeanIoU",
    "MetricWarning",
    "PRCurve",
    "PanopticQuality",
    "Perplexity",
    "ROCCurve",
    "am_score",
    "average_precision",
    "break_even",
    "encloses",
    "f_beta",
    "fid",
    "image_features",
    "inception_score",
    "kid",
    "mmd",
    "mode_score",
    "model_perplexity",
    "modified_inception_score",
    "panoptic_quality",
    "perplexity",
    "plot_curves",
    "pr_curve",
    "psnr",
    "roc_auc",
    "roc_curve",
    "ssim",
]
