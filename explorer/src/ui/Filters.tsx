/** The bar of filters, which apply to every count, chart and picture below it. */

import type { ComponentChildren } from "preact";
import { useEffect, useMemo, useState } from "preact/hooks";
import { update } from "../model/history";
import { DEFAULTS } from "../model/state";
import { entryAt, quotable, scoreRange, sweepOf } from "../model/thresholds";
import { ALL, listedClasses, parseNumber, withConfidence } from "../model/view";
import { useView } from "./context";
import { IconButton, Link } from "./controls";

const SLIDER_STEPS = 200;
const FILTERS = ["class", "outcome", "size", "slice", "confidenceA", "confidenceB"] as const;

interface SelectProps {
  name: "class" | "outcome" | "size" | "slice";
  value: string;
  children: ComponentChildren;
}

const showFirstCrops = () => document.getElementById("pictures")?.scrollTo({ top: 0 });

function Select({ name, value, children }: SelectProps) {
  return (
    <label class={value === DEFAULTS[name] ? "field" : "field is-set"}>
      <span>{name[0].toUpperCase() + name.slice(1)}</span>
      <select
        name={name}
        value={value}
        onChange={(event) => update({ [name]: event.currentTarget.value }, "push", showFirstCrops)}
      >
        {children}
      </select>
    </label>
  );
}

const options = (names: string[]) => names.map((name) => <option value={name}>{name}</option>);

/** What is typed in the field and not yet in force, or null. */
interface Draft {
  draft: string | null;
  setDraft: (text: string | null) => void;
}

function Confidence({ draft, setDraft }: Draft) {
  const { data, scope, side, sides } = useView();
  const { model, confidence } = side;
  const [low, high] = scoreRange(model);
  const shown = confidence === -Infinity ? "any" : String(confidence);
  useEffect(() => setDraft(null), [shown]);

  function slide(input: HTMLInputElement, how: "push" | "preview") {
    const share = input.valueAsNumber / SLIDER_STEPS;
    update(withConfidence(model, Number((low * (1 - share) + high * share).toPrecision(4))), how);
  }

  function enter(text: string) {
    const number = parseNumber(text);
    if (!Number.isNaN(number)) update(withConfidence(model, number));
    else if (text.trim() === "" || text.trim() === "any") update(withConfidence(model, "any"));
    else return;
    setDraft(null);
  }

  /** To the next score at which the counts change, so that no real answer is skipped. */
  function step(entries: number) {
    const sweep = sweepOf(data, model, scope);
    const at = entryAt(sweep, confidence) + entries;
    if (at in sweep.score) update(withConfidence(model, quotable(sweep, at)), "replace");
  }

  return (
    <div class={confidence === model.best ? "field confidence" : "field confidence is-set"}>
      <label for="confidence">Confidence{sides.length > 1 && ` of ${model.letter}`}</label>
      <div>
        <input
          type="range"
          aria-label="Confidence slider"
          aria-valuetext={shown}
          max={SLIDER_STEPS}
          value={Math.max(0, SLIDER_STEPS * ((confidence - low) / (high - low)))}
          onInput={(event) => slide(event.currentTarget, "preview")}
          onChange={(event) => slide(event.currentTarget, "push")}
          // A drag that ends where it began changes nothing for the browser, but has left a preview.
          onPointerUp={() => update({})}
          onBlur={() => update({})}
        />
        <IconButton icon="minus" label="Next lower score" onClick={() => step(1)} />
        <input
          id="confidence"
          inputMode="decimal"
          autoComplete="off"
          value={draft ?? shown}
          aria-invalid={Boolean(draft) && Number.isNaN(parseNumber(draft ?? "")) && draft !== "any"}
          onInput={(event) => setDraft(event.currentTarget.value)}
          onChange={(event) => enter(event.currentTarget.value)}
        />
        <IconButton icon="plus" label="Next higher score" onClick={() => step(-1)} />
      </div>
    </div>
  );
}

export function Filters() {
  const { data, state, scope, sides, outcomes, outcomeKey, outcome } = useView();
  const classes = useMemo(
    () =>
      options(
        listedClasses(data)
          .map((label) => data.classes[label])
          .sort(new Intl.Collator().compare),
      ),
    [data],
  );
  const groups = [...new Set([...outcomes.values()].map((each) => each.group))].filter(Boolean);
  const [draft, setDraft] = useState<string | null>(null);

  function reset() {
    setDraft(null);
    update(Object.fromEntries(FILTERS.map((key) => [key, DEFAULTS[key]])));
  }

  const isFiltered = draft !== null || FILTERS.some((key) => state[key] !== DEFAULTS[key]);
  return (
    <section class="filters" aria-label="Filters">
      {sides.length > 1 && (
        <div class="field model">
          <span>Model</span>
          <div class="switch">
            {sides.map(({ model }) => (
              <Link
                to={{ model: model.letter }}
                label={`Model ${model.letter}: ${model.name}`}
                stays
              >
                {model.letter}
              </Link>
            ))}
          </div>
        </div>
      )}
      <Select name="class" value={scope.label === ALL ? "" : state.class}>
        <option value="">All classes</option>
        {classes}
      </Select>
      <Select name="outcome" value={outcomeKey}>
        {!outcome.group && <option value={outcomeKey}>{outcome.name}</option>}
        {groups.map((group) => (
          <optgroup label={group}>
            {[...outcomes].map(
              ([key, each]) => each.group === group && <option value={key}>{each.name}</option>,
            )}
          </optgroup>
        ))}
      </Select>
      {data.sizes.length > 0 && (
        <Select name="size" value={scope.size === ALL ? "" : state.size}>
          <option value="">All sizes</option>
          {options(data.sizes.map((size) => size.name))}
        </Select>
      )}
      {data.slices.length > 0 && (
        <Select name="slice" value={scope.slice === ALL ? "" : state.slice}>
          <option value="">All images</option>
          {options(data.slices.map((slice) => slice.name))}
        </Select>
      )}
      <Confidence draft={draft} setDraft={setDraft} />
      <button type="button" class="reset" aria-disabled={!isFiltered} onClick={reset}>
        Reset
      </button>
    </section>
  );
}
