"""The measures that stand beside mAP: segmentation, classification, generation and language.

Every function takes lists, NumPy arrays or tensors. docs/metrics.md has the formulas.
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
