import { useState } from "preact/hooks";
import { count } from "../model/counting";
import { counted, figure, searchable, signed, whole } from "../model/format";
import { update } from "../model/history";
import { countsByClass } from "../model/lists";
import { CORRECT, FALSE, MISSED, OBJECTS } from "../model/outcomes";
import { DEFAULTS, type Patch } from "../model/state";
import { ALL, apOf, classEntry, isWhole, listedClasses, type View } from "../model/view";
import { useView } from "../ui/context";
import { Badge, bounds, CountCell, Link, Table, Whisker } from "../ui/controls";
import { type Column, SortHead, sortedBy } from "../ui/sorting";
import { PrecisionRecall } from "./PrecisionRecall";

const ROWS_AT_ONCE = 50;
const NO_FIT = 3;

interface Figures extends Column<number> {
  value: (label: number) => number;
  /** For a count: the outcome that it leads to. */
  to?: Patch;
}

function columnsOf(view: View): Figures[] {
  const { data, scope, side, sides, outcomeKey, outcome, state } = view;
  const everyClass = { ...scope, label: ALL };
  const [total, byClass] = [count(data, side, everyClass), count(data, side, everyClass, "label")];
  const counts = (key: string, name: string, mask: number): Figures => ({
    key,
    name,
    to: { outcome: key },
    value: (label) => (label === ALL ? total.of(mask) : byClass.of(mask, label)),
  });
  const columns = [
    counts("objects", "Objects", OBJECTS),
    counts("fp", "False", FALSE),
    counts("fn", "Missed", MISSED),
  ];
  const isListed = ["errors", "objects", "fp", "fn", "tp", "cell", "confused"].includes(outcomeKey);
  if (!isListed && outcome.mask && outcomeKey !== "bin") {
    columns.splice(1, 0, { ...counts(outcomeKey, outcome.name, outcome.mask), key: "chosen" });
  } else if (!isListed) {
    const chosen = countsByClass({ ...view, scope: everyClass });
    const to = { outcome: outcomeKey, detail: state.detail };
    columns.splice(1, 0, {
      key: "chosen",
      name: outcome.name,
      to,
      value: (label) => chosen[classEntry(data, label)],
    });
  } else if (sides.length === 1 || outcomeKey === "tp") {
    columns.splice(1, 0, counts("tp", "Correct", CORRECT));
  }
  const aps = sides.map(({ model }) => ({
    key: model === side.model ? "ap" : "other",
    name: sides.length > 1 ? `AP ${model.letter}` : "AP",
    value: (label: number) => apOf(data, model, { ...scope, label }),
  }));
  if (sides.length === 1) return [...columns, ...aps];
  const change = (label: number) => aps[1].value(label) - aps[0].value(label);
  return [...columns, ...aps, { key: "change", name: "B − A", value: change }];
}

/** How well a name fits a search: 0 for the name itself, then its start, a part, and no fit. */
function distance(name: string, search: string): number {
  const text = searchable(name);
  return [text === search, text.startsWith(search), text.includes(search), true].indexOf(true);
}

function IntervalCell({ label }: { label: number }) {
  const { data, scope, side } = useView();
  const [entry, { low, high }] = [classEntry(data, label), side.model];
  const ap = apOf(data, side.model, { ...scope, label });
  return (
    <td class="interval">
      <small>
        {low[entry] >= 0 || Number.isNaN(ap) ? bounds(low[entry], high[entry]) : "too few images"}
      </small>
      <Whisker value={ap} low={low[entry]} high={high[entry]} />
    </td>
  );
}

export function Classes() {
  const view = useView();
  const { data, state, scope, side, sides } = view;
  const [limit, setLimit] = useState(ROWS_AT_ONCE);
  const columns = columnsOf(view);
  const [search, fewest] = [searchable(state.search), Number(state.minObjects) || 0];
  const distances = data.classes.map((name) => (search ? distance(name, search) : 0));
  const found = listedClasses(data).filter((label) => distances[label] < NO_FIT);
  const objects = columns[0].value;
  // Unless more are asked for, a class without objects is shown for its false detections.
  const hasFalse = (label: number) =>
    columns.some((each) => each.key === "fp" && each.value(label));
  const isShown = (label: number) =>
    objects(label) >= fewest || (fewest <= 1 && (Boolean(search) || hasFalse(label)));
  const sortable: Column<number>[] = [
    { key: "name", name: "Class", value: (label) => data.classes[label] },
    ...columns.map((each) => ({ ...each, isCount: Boolean(each.to) })),
  ];
  const byObjects = found.filter(isShown).sort((a, b) => objects(b) - objects(a));
  const listed = sortedBy(byObjects, sortable, state.sort).sort(
    (a, b) => distances[a] - distances[b],
  );
  const shown = listed.slice(0, limit);
  if (scope.label !== ALL && !shown.includes(scope.label)) shown.unshift(scope.label);
  const hasIntervals = sides.length === 1 && isWhole(scope) && side.model.low.some(Number.isFinite);

  const row = (label: number) => {
    const name = data.classes[label] ?? "";
    return (
      <tr key={label} class={label === scope.label ? "is-chosen" : undefined}>
        <th scope="row">
          <Link to={{ class: name }}>{label === ALL ? <b>All classes</b> : <bdi>{name}</bdi>}</Link>
        </th>
        {columns.map(({ key, to, value }) =>
          to ? (
            <CountCell count={value(label)} to={{ ...to, class: name }} />
          ) : (
            <td class={key === "ap" ? "strong" : undefined}>
              {(key === "change" ? signed : figure)(value(label))}
            </td>
          ),
        )}
        {hasIntervals && <IntervalCell label={label} />}
      </tr>
    );
  };

  return (
    <>
      <div class="section">
        <div class="tools">
          <input
            type="search"
            id="class-search"
            placeholder="Find a class"
            aria-label="Find a class"
            value={state.search}
            onInput={(event) => update({ search: event.currentTarget.value }, "replace")}
          />
          <label>
            Min. objects
            <input
              type="number"
              id="min-objects"
              min={0}
              value={state.minObjects}
              onInput={(event) => update({ minObjects: event.currentTarget.value }, "replace")}
            />
          </label>
        </div>
        <Table label="Classes" id="class-table" class="tall">
          <SortHead field="sort" columns={sortable}>
            {hasIntervals && (
              <th scope="col" class="interval">
                {data.level} interval
              </th>
            )}
          </SortHead>
          <tbody>{[ALL, ...shown].map(row)}</tbody>
        </Table>
        <p class="note" id="class-count">
          {sides.length > 1 && (
            <>
              Counts are of <Badge model={side.model} />
            </>
          )}
          {listed.length > limit && `The first ${whole(limit)} of `}
          {counted(listed.length, "class")}
          {found.length > listed.length && (
            <>
              , and {whole(found.length - listed.length)} with{" "}
              {state.minObjects === DEFAULTS.minObjects ? "no" : "too few"} objects{" "}
              <Link to={{ minObjects: "0" }} stays>
                (show)
              </Link>
            </>
          )}
          .{" "}
          {listed.length > limit && (
            <button type="button" onClick={() => setLimit(limit + 4 * ROWS_AT_ONCE)}>
              Show more
            </button>
          )}
        </p>
      </div>
      <PrecisionRecall />
    </>
  );
}
