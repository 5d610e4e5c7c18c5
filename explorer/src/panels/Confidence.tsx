import { useState } from "preact/hooks";
import { count, ratesOf } from "../model/counting";
import { counted, figure } from "../model/format";
import { CORRECT, FALSE, MISSED } from "../model/outcomes";
import { update } from "../model/state";
import {
  binBounds,
  choose,
  entryAt,
  f1At,
  precisionAt,
  quotable,
  recallAt,
  SCORE_BINS,
  type Sweep,
  scoreRange,
  sweepOf,
} from "../model/thresholds";
import { parseNumber, type Side, type View, withConfidence } from "../model/view";
import { Chart, type Line, trace } from "../ui/Chart";
import { useView } from "../ui/context";
import { Badge, CountCell, Head, Section, Table } from "../ui/controls";
import { explainEntry } from "./PrecisionRecall";

const RATES = [
  { name: "F1", rate: f1At, style: "" },
  { name: "Precision", rate: precisionAt, style: "dashed" },
  { name: "Recall", rate: recallAt, style: "dotted" },
];

function whyUnreached(sweep: Sweep): string {
  const peak = choose(sweep, Number.NaN, 0);
  if (peak < 0) return "no detection is correct";
  const recall = figure(recallAt(sweep, sweep.score.length - 1));
  return `precision peaks at ${figure(precisionAt(sweep, peak))} and recall at ${recall}`;
}

function Targets() {
  const { data, scope, sides } = useView();
  const [problem, setProblem] = useState({ text: "", scope: "" });

  function find(event: SubmitEvent) {
    event.preventDefault();
    const form = new FormData(event.currentTarget as HTMLFormElement);
    const texts = ["precision", "recall"].map((name) => String(form.get(name)).trim());
    const [precision, recall] = texts.map(parseNumber);
    const problems: string[] = [];
    if ([precision, recall].some((target, at) => texts[at] && !(target >= 0 && target <= 1))) {
      problems.push("A target must be from 0 to 1, such as 0.9.");
    } else {
      const patches = sides.map(({ model }) => {
        const sweep = sweepOf(data, model, scope);
        const at = choose(sweep, precision, recall);
        if (at >= 0) return withConfidence(model, quotable(sweep, at));
        problems.push(
          `No confidence meets that${sides.length > 1 ? ` for ${model.letter}` : ""}: ${whyUnreached(sweep)}.`,
        );
        return {};
      });
      update(Object.assign({}, ...patches));
    }
    setProblem({ text: problems.join(" "), scope: JSON.stringify(scope) });
  }

  return (
    <form class="targets" onSubmit={find}>
      <label class="field">
        <span>Precision at least</span>
        <input name="precision" inputMode="decimal" placeholder="any" autoComplete="off" />
      </label>
      <label class="field">
        <span>Recall at least</span>
        <input name="recall" inputMode="decimal" placeholder="any" autoComplete="off" />
      </label>
      <button type="submit" class="primary">
        Find the confidence
      </button>
      <output>{problem.scope === JSON.stringify(scope) && problem.text}</output>
    </form>
  );
}

function CountsRow({ side }: { side: Side }) {
  const { data, scope } = useView();
  const counts = count(data, side, scope);
  const model = side.model.letter;
  return (
    <tr>
      <th scope="row">
        <Badge model={side.model} />
        {side.confidence === -Infinity ? "any" : side.confidence}
      </th>
      {Object.values(ratesOf(counts)).map((rate) => (
        <td>{figure(rate)}</td>
      ))}
      <CountCell count={counts.of(CORRECT)} to={{ model, outcome: "tp" }} />
      <CountCell count={counts.of(FALSE)} to={{ model, outcome: "fp" }} />
      <CountCell count={counts.of(MISSED)} to={{ model, outcome: "fn" }} />
    </tr>
  );
}

function rateLines({ data, scope, side: { model, confidence } }: View): Line[] {
  const sweep = sweepOf(data, model, scope);
  const [low, high] = scoreRange(model);
  const share = (score: number) => (score / 2 - low / 2) / (high / 2 - low / 2); // halves cannot overflow
  const now = entryAt(sweep, confidence);
  return RATES.map(({ name, rate, style }) => ({
    name,
    class: `model-${model.letter} ${style}`,
    points: trace(
      sweep,
      (at) => share(sweep.score[at]),
      (at) => rate(sweep, at),
    ),
    mark: Number.isFinite(rate(sweep, now))
      ? { at: now, x: share(Math.max(confidence, low)), y: rate(sweep, now) }
      : undefined,
    explain: (at) => explainEntry(model, sweep, at),
  }));
}

function calibrationLine({ data, scope }: View, { model }: Side): Line {
  const sweep = sweepOf(data, model, scope);
  const bins = Array.from({ length: SCORE_BINS }, (_, bin) => {
    const { low, high } = binBounds(bin);
    const [before, last] = [entryAt(sweep, high), entryAt(sweep, low)];
    const within = (running: Int32Array) => (running[last] ?? 0) - (running[before] ?? 0);
    let total = 0;
    for (let at = before + 1; at <= last; at++)
      total += sweep.score[at] * (sweep.kept[at] - (at ? sweep.kept[at - 1] : 0));
    const detections = within(sweep.kept);
    return { at: bin, detections, x: total / detections, y: within(sweep.tp) / detections };
  });
  const points = bins.filter((bin) => bin.detections);
  const gap = points.reduce((sum, bin) => sum + bin.detections * Math.abs(bin.x - bin.y), 0);
  const error = figure(gap / sweep.kept[sweep.score.length - 1]);
  return {
    name:
      data.models.length > 1
        ? `${model.letter}, expected error ${error}`
        : `Expected error ${error}`,
    class: `model-${model.letter}`,
    points,
    hasDots: true,
    explain: (bin) => ({
      text: `${counted(bins[bin].detections, "detection")}\nConfidence ${figure(bins[bin].x)}\nPrecision ${figure(bins[bin].y)}`,
      to: { model: model.letter, outcome: "bin", detail: String(bin) },
    }),
  };
}

export function Confidence() {
  const view = useView();
  const { data, scope, side, sides } = view;
  const areFractions = sides.every(({ model }) => scoreRange(model).join() === "0,1");
  return (
    <>
      <Section
        title={
          <>
            The confidence for <bdi>{data.classes[scope.label] ?? "all classes"}</bdi>
          </>
        }
        note="Give one target for the best value of the other, or none for the best F1."
      >
        <Targets />
        <Table label="Counts at the confidence" id="counts-table">
          <Head names={["Confidence", "Precision", "Recall", "F1", "Correct", "False", "Missed"]} />
          <tbody>
            {sides.map((each) => (
              <CountsRow side={each} />
            ))}
          </tbody>
        </Table>
      </Section>
      <Section
        title={
          <>
            <Badge model={side.model} />
            Rates against confidence
          </>
        }
      >
        <Chart
          id="rates"
          lines={rateLines(view)}
          xLabel="Confidence"
          yLabel="Rate"
          xRange={scoreRange(side.model)}
        />
      </Section>
      <Section
        title="Calibration"
        note={
          areFractions
            ? "Points below the diagonal are overconfident. Choose one to see its detections."
            : "Undefined, since some scores lie outside 0 to 1."
        }
      >
        {areFractions && (
          <Chart
            id="calibration"
            lines={sides.map((each) => calibrationLine(view, each))}
            xLabel="Confidence"
            yLabel="Precision"
            hasDiagonal
          />
        )}
      </Section>
    </>
  );
}
