/** Counts at every distinct score, and the confidence that `detmap thresholds` would choose. */

import { recent } from "./cache";
import { leading, rowsIn } from "./counting";
import type { Data, Model } from "./data";
import { Status } from "./outcomes";
import type { Scope } from "./view";

const FEWEST_DIGITS = 4;
const FLOAT_DIGITS = 17;
export const SCORE_BINS = 10;

/** Entry `i` counts what a confidence of `score[i]` keeps. Scores fall. */
export interface Sweep {
  score: Float64Array;
  tp: Int32Array;
  kept: Int32Array;
  objects: number;
}

const recentSweeps = recent<Sweep>(12);

/** `curve` is an index into `curveIous`. */
export function sweepOf(
  data: Data,
  model: Model,
  scope: Scope,
  curve = data.curveIous.indexOf(data.iou),
): Sweep {
  return recentSweeps([model.letter, scope, curve], () => accumulate(data, model, scope, curve));
}

function accumulate(data: Data, model: Model, scope: Scope, curve: number): Sweep {
  const { score: scores, curveBits } = model.detections;
  const rows = rowsIn(data, model.detections, scope);
  const score = new Float64Array(rows.length);
  const tp = new Int32Array(rows.length);
  const kept = new Int32Array(rows.length);
  let length = 0;
  let tpSoFar = 0;
  let keptSoFar = 0;
  for (let at = 0; at < rows.length; at++) {
    const row = rows[at];
    const bits = curveBits[row] >> (2 * curve);
    if (!(bits & 1)) continue;
    if (length === 0 || score[length - 1] !== scores[row]) score[length++] = scores[row];
    tpSoFar += (bits >> 1) & 1;
    tp[length - 1] = tpSoFar;
    kept[length - 1] = ++keptSoFar;
  }
  let objects = 0;
  for (const row of rowsIn(data, data.objects, scope)) {
    if (model.objectStatus[row] !== Status.uncounted) objects++;
  }
  return { score: score.subarray(0, length), tp, kept, objects };
}

export const precisionAt = (sweep: Sweep, at: number) => sweep.tp[at] / sweep.kept[at];
export const recallAt = (sweep: Sweep, at: number) => sweep.tp[at] / sweep.objects;
export const f1At = (sweep: Sweep, at: number) =>
  (2 * sweep.tp[at]) / (sweep.kept[at] + sweep.objects);

/** The entry in force at a confidence, or -1 if it keeps nothing. */
export const entryAt = ({ score }: Sweep, confidence: number) =>
  leading(score.length, (at) => score[at] >= confidence) - 1;

/** The best entry for the targets, as tuning.py has it, or -1. A target of NaN is not set. */
export function choose(
  sweep: Sweep,
  minPrecision: number,
  minRecall: number,
  isAllowed?: Uint8Array,
): number {
  const onlyOne = Number.isNaN(minPrecision) !== Number.isNaN(minRecall);
  const merit = !onlyOne ? f1At : Number.isNaN(minRecall) ? recallAt : precisionAt;
  let [best, bestMerit] = [-1, -Infinity];
  for (let at = 0; at < sweep.score.length; at++) {
    if (!sweep.tp[at] || precisionAt(sweep, at) < minPrecision || recallAt(sweep, at) < minRecall)
      continue;
    if (isAllowed && !isAllowed[at]) continue;
    if (merit(sweep, at) > bestMerit) [best, bestMerit] = [at, merit(sweep, at)];
  }
  return best;
}

/** An entry's score rounded down to a few digits, or to as many as keep the same detections. */
export function quotable({ score }: Sweep, at: number): number {
  const exact = score[at];
  const nextLower = score[at + 1] ?? -Infinity;
  for (let digits = FEWEST_DIGITS; digits < FLOAT_DIGITS; digits++) {
    const [mantissa, exponent] = exact.toExponential(digits - 1).split("e");
    const decimal = (less: bigint) =>
      Number(`${BigInt(mantissa.replace(".", "")) - less}e${Number(exponent) - digits + 1}`);
    const rounded = decimal(0n) <= exact ? decimal(0n) : decimal(1n);
    if (rounded > nextLower) return rounded;
  }
  return exact;
}

/** The span of the sliders and the charts: 0 to 1, widened to hold every score. */
export function scoreRange({ detections: { score } }: Model): [number, number] {
  return [Math.min(score.at(-1) ?? 0, 0), Math.max(score[0] ?? 1, 1)];
}

/** The scores from `low` and below `high` that make one bin of the calibration chart. */
export function binBounds(bin: number): { low: number; high: number } {
  return {
    low: bin / SCORE_BINS,
    high: bin === SCORE_BINS - 1 ? Infinity : (bin + 1) / SCORE_BINS,
  };
}
