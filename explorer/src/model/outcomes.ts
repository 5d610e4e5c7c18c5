/** What can become of a detection or an object, and the groups of those that people ask for. */

import type { Data } from "./data";

/** The same numbers as `Status` in rows.py. */
export const Status = {
  cls: 0,
  loc: 1,
  both: 2,
  dupe: 3,
  bkg: 4,
  miss: 5,
  correct: 6,
  ignored: 7,
  nearlyFound: 8,
  found: 9,
  uncounted: 10,
  /** Found only by a detection below the confidence. */
  foundBelow: 11,
} as const;
export const STATUS_COUNT = 12;
export const ERROR_TYPES = ["cls", "loc", "both", "dupe", "bkg", "miss"] as const;

const bits = (...statuses: number[]) => statuses.reduce((mask, each) => mask | (1 << each), 0);
export const has = (mask: number, status: number) => ((mask >> status) & 1) === 1;

export const FALSE = bits(Status.cls, Status.loc, Status.both, Status.dupe, Status.bkg);
export const CORRECT = bits(Status.correct);
export const MISSED = bits(Status.miss, Status.nearlyFound, Status.foundBelow);
export const OBJECTS = MISSED | bits(Status.found);

export interface Outcome {
  name: string;
  meaning: string;
  group: string;
  /** The statuses that it selects. Zero where it has a list of its own. */
  mask: number;
}

export const CHANGES = ["lost", "gained", "fp-added", "fp-removed"] as const;
export type Change = (typeof CHANGES)[number];
export const isChange = (key: string): key is Change => CHANGES.some((each) => each === key);

export function listOutcomes(data: Data): Map<string, Outcome> {
  const outcomes = new Map<string, Outcome>();
  let group = "Outcomes";
  const add = (key: string, name: string, meaning: string, mask = 0) =>
    outcomes.set(key, { name, meaning, group, mask });

  add("errors", "All errors", "False detections and missed objects, in turn", FALSE | MISSED);
  add("fp", "False", "Detections that found no object, most confident first", FALSE);
  add("fn", "Missed", "Objects not found at this confidence, largest first", MISSED);
  add("tp", "Correct", "Detections that found an object, least overlap first", CORRECT);
  add("objects", "All objects", "The missed ones first", OBJECTS);
  add(
    "ignored",
    "Ignored",
    "What the protocol does not count",
    bits(Status.ignored, Status.uncounted),
  );

  if (data.hasErrorTypes) {
    group = "Types of error";
    for (const key of ERROR_TYPES) {
      add(key, data.errorTypes[key].name, data.errorTypes[key].meaning, bits(Status[key]));
    }
    add(
      "near",
      "Nearly found",
      "A detection has the wrong class or place",
      bits(Status.nearlyFound),
    );
    add(
      "low",
      "Low confidence",
      "Found below this confidence, and nothing above it comes near",
      bits(Status.foundBelow),
    );
  }

  if (data.models.length === 2) {
    group = "From A to B";
    add("lost", "Lost", "Objects that A finds and B misses");
    add("gained", "Gained", "Objects that B finds and A misses");
    add("fp-added", "False added", "False detections of B that A does not make");
    add("fp-removed", "False removed", "False detections of A that B does not make");
  }

  group = "Labels";
  if (data.hasErrorTypes)
    add("audit", "Suspect labels", "Labels that may be wrong, most suspect first");

  group = ""; // reached from a chart only
  add("confused", "Wrong class", "A chosen class is taken for another, or another for it");
  add("cell", "Confusion", "A cell of the confusion matrix");
  add(
    "bin",
    "Score range",
    "Detections with a score in this range, false ones first",
    FALSE | CORRECT,
  );
  return outcomes;
}
