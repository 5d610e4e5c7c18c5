import type { Model } from "../model/data";
import { figure } from "../model/format";
import {
  entryAt,
  f1At,
  precisionAt,
  quotable,
  recallAt,
  type Sweep,
  sweepOf,
} from "../model/thresholds";
import { ALL, classEntry, isWhole, withConfidence } from "../model/view";
import { Chart, type Line, trace } from "../ui/Chart";
import { useView } from "../ui/context";
import { Section } from "../ui/controls";

const OTHER_STYLES = ["dashed", "dotted"];

/** What an entry of a sweep gives, and the state that shows its errors. */
export function explainEntry(model: Model, sweep: Sweep, at: number) {
  const confidence = quotable(sweep, at);
  const [precision, recall, f1] = [precisionAt, recallAt, f1At].map((rate) =>
    figure(rate(sweep, at)),
  );
  return {
    text: `Confidence ${confidence}\nPrecision ${precision}\nRecall ${recall}\nF1 ${f1}`,
    to: { model: model.letter, ...withConfidence(model, confidence) },
  };
}

export function PrecisionRecall() {
  const { data, scope, sides } = useView();
  // Sizes are those of the matches at the main overlap, so they do not hold at the others.
  const others = scope.size === ALL ? data.curveIous.filter((iou) => iou !== data.iou) : [];
  const lines = sides.flatMap(({ model, confidence }) =>
    [data.iou, ...others].map((iou, place): Line => {
      const curve = data.curveIous.indexOf(iou);
      const sweep = sweepOf(data, model, scope, curve);
      const ap = model.curveAp[curve][classEntry(data, scope.label)];
      const apText = `, ${scope.label === ALL ? "mAP" : "AP"} ${figure(ap)}`;
      const line = {
        name: `${sides.length > 1 ? `${model.letter} at ` : ""}${data.curveNames[curve]}${isWhole(scope) && ap >= 0 ? apText : ""}`,
        class: `model-${model.letter} ${OTHER_STYLES[place - 1] ?? ""}`,
        points: trace(
          sweep,
          (at) => recallAt(sweep, at),
          (at) => precisionAt(sweep, at),
        ),
      };
      if (iou !== data.iou) return line;
      const at = entryAt(sweep, confidence);
      const mark =
        at >= 0 && sweep.objects
          ? { at, x: recallAt(sweep, at), y: precisionAt(sweep, at) }
          : undefined;
      return { ...line, mark, explain: (entry) => explainEntry(model, sweep, entry) };
    }),
  );
  const hasCurve = lines.some((line) => line.points.length);
  return (
    <Section
      title={
        <>
          Precision and recall: <bdi>{data.classes[scope.label] ?? "all classes pooled"}</bdi>
        </>
      }
      note={
        hasCurve
          ? "Choose a point to set the confidence and see its errors."
          : "A curve needs both objects and detections."
      }
    >
      {hasCurve && <Chart id="precision-recall" lines={lines} xLabel="Recall" yLabel="Precision" />}
    </Section>
  );
}
