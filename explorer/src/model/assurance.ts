/** How likely precision and recall are to meet their targets on new images, as in tuning.py. */

import { rowsIn } from "./counting";
import type { Data, Model } from "./data";
import { Status } from "./outcomes";
import type { Scope } from "./view";

const PRECISION_VARIANCES = 2.5;
const RECALL_VARIANCES = 2;
const LEAST_FREEDOM = 0.01;
/** The normal deviates at which one target is met 95% of the time, and two are together. */
const LEADS_NEEDED = [1.6448536269514722, 1.9545083272139914];

/** Sums over the independent units, for a rate of `part / whole`. */
interface RateSums {
  part: number;
  whole: number;
  partSquared: number;
  product: number;
  wholeSquared: number;
}

/** How far the rate is above the target, in standard errors of the change to a new set. */
function leadOver(sums: RateSums, target: number, variances: number): number {
  const { part, whole, partSquared, product, wholeSquared } = sums;
  const rate = part / whole;
  const spread = variances * Math.max(target * (1 - target), rate * (1 - rate));
  const clustered = partSquared - 2 * rate * product + rate ** 2 * wholeSquared;
  const prior = Math.sqrt(wholeSquared / whole);
  const inflation = Math.max((clustered + prior) / (whole * rate * (1 - rate) + 1), 1);
  const error = Math.sqrt((inflation * spread) / whole);
  if (error === 0) return rate > target ? Infinity : 0;
  const freedom = Math.max(whole ** 2 / wholeSquared - 1, LEAST_FREEDOM);
  const t = ((rate - target) / error) * Math.sqrt(freedom / (freedom + 1));
  const size = Math.sqrt(freedom * Math.log1p(t ** 2 / freedom));
  return (Math.sign(t) * size * (8 * freedom + 1)) / (8 * freedom + 3);
}

/** For each entry of the scope's sweep, 1 if it assures the targets. A target of NaN is not set. */
export function assuredEntries(
  data: Data,
  model: Model,
  scope: Scope,
  [minPrecision, minRecall]: number[],
): Uint8Array {
  const { unit: unitOf } = data.images;
  const [tpIn, keptIn, objectsIn] = [0, 1, 2].map(() => new Int32Array(unitOf.length));
  const precision = { part: 0, whole: 0, partSquared: 0, product: 0, wholeSquared: 0 };
  const recall = { ...precision };
  for (const row of rowsIn(data, data.objects, scope)) {
    if (model.objectStatus[row] === Status.uncounted) continue;
    recall.whole++;
    recall.wholeSquared += 2 * objectsIn[unitOf[data.objects.image[row]]]++ + 1;
  }
  const targets = [
    { sums: precision, target: minPrecision, variances: PRECISION_VARIANCES },
    { sums: recall, target: minRecall, variances: RECALL_VARIANCES },
  ].filter(({ target }) => !Number.isNaN(target));
  const needed = LEADS_NEEDED[targets.length - 1];

  const { score, curveBits, image } = model.detections;
  const shift = 2 * data.curveIous.indexOf(data.iou);
  const rows = rowsIn(data, model.detections, scope).filter((row) => (curveBits[row] >> shift) & 1);
  const isAssured = new Uint8Array(rows.length);
  let [entry, tpBefore] = [0, 0];
  rows.forEach((row, at) => {
    const unit = unitOf[image[row]];
    precision.whole++;
    precision.product += tpIn[unit];
    precision.wholeSquared += 2 * keptIn[unit]++ + 1;
    if ((curveBits[row] >> shift) & 2) {
      recall.part = ++precision.part;
      precision.product += keptIn[unit];
      recall.product += objectsIn[unit];
      precision.partSquared += 2 * tpIn[unit]++ + 1;
      recall.partSquared = precision.partSquared;
    }
    if (score[rows[at + 1]] === score[row]) return;
    // Lowering a confidence helps only when it finds an object.
    const isCandidate = precision.part > tpBefore;
    isAssured[entry++] = Number(
      isCandidate &&
        targets.every(({ sums, target, variances }) => leadOver(sums, target, variances) >= needed),
    );
    tpBefore = precision.part;
  });
  return isAssured;
}
