import { useState } from "preact/hooks";
import { assuredEntries } from "../model/assurance";
import { count, ratesOf } from "../model/counting";
import { counted, figure } from "../model/format";
import { update } from "../model/history";
import { CORRECT, FALSE, MISSED } from "../model/outcomes";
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
import {
  ALL,
  classEntry,
  isWhole,
  parseNumber,
  type Side,
  type View,
  withConfidence,
} from "../model/view";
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

/** Each model at the confidence that assures the targets, and at the one that just fits them. */
function meetTargets({ data, scope, sides }: View, texts: string[]) {
  const targets = texts.map(parseNumber);
  const [precision, recall] = targets;
  const [answers, fitted, problems]: [Side[], Side[], string[]] = [[], [], []];
  if (targets.some((target, at) => texts[at].trim() && !(target >= 0 && target <= 1))) {
    return { answers, fitted, problems: ["A target must be from 0 to 1, such as 0.9."] };
  }
  const hasTarget = !targets.every(Number.isNaN);
  for (const { model } of sides) {
    const sweep = sweepOf(data, model, scope);
    const fits = choose(sweep, precision, recall);
    const assured = hasTarget
      ? choose(sweep, precision, recall, assuredEntries(data, model, scope, targets))
      : fits;
    const whose = sides.length > 1 ? ` for ${model.letter}` : "";
    const isPart = scope.label !== ALL || !isWhole(scope);
    const isChance = !hasTarget && isPart && sweep.objects < data.fewObjects;
    if (fits >= 0 && (hasTarget || isChance))
      fitted.push({ model, confidence: quotable(sweep, fits) });
    if (isChance) answers.push({ model, confidence: model.best });
    else if (assured >= 0) answers.push({ model, confidence: quotable(sweep, assured) });
    else if (fits < 0) problems.push(`No confidence meets that${whose}: ${whyUnreached(sweep)}.`);
    else
      problems.push(`No confidence assures that${whose}. Lower the target, or test on more data.`);
  }
  return { answers, fitted, problems };
}

/** The answer is worked out at every drawing, so it is never left over from other filters. */
function Targets() {
  const view = useView();
  const [targets, setTargets] = useState({ precision: "", recall: "" });
  const { answers, fitted, problems } = meetTargets(view, [targets.precision, targets.recall]);
  const objects = sweepOf(view.data, view.side.model, view.scope).objects;

  function apply(event: SubmitEvent) {
    event.preventDefault();
    const patches = answers.map(({ model, confidence }) => withConfidence(model, confidence));
    if (patches.length) update(Object.assign({}, ...patches));
  }

  const field = (name: keyof typeof targets, label: string) => (
    <label class="field">
      <span>{label} at least</span>
      <input
        name={name}
        value={targets[name]}
        inputMode="decimal"
        placeholder="any"
        autoComplete="off"
        onInput={(event) => setTargets({ ...targets, [name]: event.currentTarget.value })}
      />
    </label>
  );
  const isPlain = !(targets.precision.trim() || targets.recall.trim());
  return (
    <>
      <form class="targets" onSubmit={apply}>
        {field("precision", "Precision")}
        {field("recall", "Recall")}
        <button type="submit" class="primary" aria-disabled={!answers.length}>
          Use it in the filters
        </button>
        <output>{problems.join(" ")}</output>
      </form>
      {answers.length > 0 && fitted.length > 0 && (
        <p class="note">
          <b>To deploy.</b>{" "}
          {isPlain
            ? `A confidence chosen on ${counted(objects, "object")} is mostly chance, so this is the one for all classes and images.`
            : `This meets the target on 95% of new sets of ${view.data.units}.`}
        </p>
      )}
      {answers.length > 0 && (
        <CountsTable label="Counts at the targets" id="target-table" sides={answers} />
      )}
      {fitted.length > 0 && (
        <>
          <p class="note">
            <b>Just fits these images.</b> It has no margin for chance, so it may miss on new ones.
          </p>
          <CountsTable label="Counts that just fit" id="fitted-table" sides={fitted} />
        </>
      )}
      {isPlain && <HeldOut />}
    </>
  );
}

/** What the best F1's confidence gives on images that had no part in choosing it. */
function HeldOut() {
  const { data, scope, sides } = useView();
  if (!isWhole(scope))
    return <p class="note">These figures are optimistic: no images were held out to test them.</p>;
  const entry = classEntry(data, scope.label);
  const measured = sides.filter(({ model }) => model.heldOut.some((rate) => rate[entry] >= 0));
  if (measured.length === 0) return null;
  return (
    <>
      <p class="note">
        <b>Held out.</b> Expect these on new images, from the confidence that fits best. Each part
        of the images was scored at a confidence tuned on the others.
      </p>
      <Table label="Held-out figures" id="held-out-table">
        <Head names={["On", "Precision", "Recall", "F1"]} />
        <tbody>
          {measured.map(({ model }) => (
            <tr>
              <th scope="row">
                <Badge model={model} />
                new images
              </th>
              {model.heldOut.map((rate) => (
                <td>{figure(rate[entry])}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </Table>
    </>
  );
}

function CountsTable({ label, id, sides }: { label: string; id: string; sides: Side[] }) {
  return (
    <Table label={label} id={id}>
      <Head names={["Confidence", "Precision", "Recall", "F1", "Correct", "False", "Missed"]} />
      <tbody>
        {sides.map((side) => (
          <CountsRow side={side} />
        ))}
      </tbody>
    </Table>
  );
}

function CountsRow({ side }: { side: Side }) {
  const { data, scope, sides } = useView();
  const counts = count(data, side, scope);
  const { model, confidence } = side;
  const to = {
    model: model.letter,
    ...(sides.includes(side) ? {} : withConfidence(model, confidence)),
  };
  return (
    <tr>
      <th scope="row">
        <Badge model={model} />
        {confidence === -Infinity ? "any" : confidence}
      </th>
      {Object.values(ratesOf(counts)).map((rate) => (
        <td>{figure(rate)}</td>
      ))}
      <CountCell count={counts.of(CORRECT)} to={{ ...to, outcome: "tp" }} />
      <CountCell count={counts.of(FALSE)} to={{ ...to, outcome: "fp" }} />
      <CountCell count={counts.of(MISSED)} to={{ ...to, outcome: "fn" }} />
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
      </Section>
      <Section title="At the confidence in the filters">
        <CountsTable label="Counts at the confidence" id="counts-table" sides={sides} />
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
