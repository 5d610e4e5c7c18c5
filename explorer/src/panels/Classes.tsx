import { useState } from "preact/hooks";
import { count } from "../model/counting";
import { counted, figure, searchable, signed, whole } from "../model/format";
import { countsByClass } from "../model/lists";
import { CORRECT, FALSE, MISSED, OBJECTS } from "../model/outcomes";
import { DEFAULTS, type Patch, update } from "../model/state";
import { ALL, apOf, classEntry, isWhole, listedClasses, type View } from "../model/view";
import { useView } from "../ui/context";
import { Badge, bounds, CountCell, Link, Table, Whisker } from "../ui/controls";
import { PrecisionRecall } from "./PrecisionRecall";

const ROWS_AT_ONCE = 50;

interface Column {
  key: string;
  name: string;
  value: (label: number) => number;
  /** For a count: the outcome that it leads to. */
  to?: Patch;
}

function columnsOf(view: View): Column[] {
  const { data, scope, side, sides, outcomeKey, outcome, state } = view;
  const everyClass = { ...scope, label: ALL };
  const [total, byClass] = [count(data, side, everyClass), count(data, side, everyClass, "label")];
  const counts = (key: string, name: string, mask: number): Column => ({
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
  const isListed = ["errors", "objects", "fp", "fn", "tp", "cell"].includes(outcomeKey);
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

/** "ap" is the lowest first and "-ap" the highest. Undefined figures come last either way. */
function sorted(labels: number[], names: string[], columns: Column[], sort: string): number[] {
  const sign = sort.startsWith("-") ? -1 : 1;
  const column = columns.find((each) => each.key === sort.replace("-", ""));
  const { compare } = new Intl.Collator(undefined, { numeric: true });
  if (!column) return labels.sort((a, b) => sign * compare(names[a], names[b]));
  const keys = names
    .map((_, label) => sign * column.value(label))
    .map((key) => (Number.isNaN(key) ? Number.MAX_VALUE : key));
  const objects = names.map((_, label) => columns[0].value(label));
  return labels.sort((a, b) => keys[a] - keys[b] || objects[b] - objects[a] || a - b);
}

function SortHeading({
  sortKey,
  name,
  isCount,
}: {
  sortKey: string;
  name: string;
  isCount?: boolean;
}) {
  const { sort } = useView().state;
  const direction =
    sort === sortKey ? "ascending" : sort === `-${sortKey}` ? "descending" : undefined;
  const descends = direction ? direction === "ascending" : isCount;
  return (
    <th scope="col" aria-sort={direction}>
      <button
        type="button"
        onClick={() => update({ sort: (descends ? "-" : "") + sortKey }, "replace")}
      >
        {name}
      </button>
    </th>
  );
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
  const found = listedClasses(data).filter(
    (label) => !search || searchable(data.classes[label]).includes(search),
  );
  const listed = sorted(
    found.filter((label) => columns[0].value(label) >= fewest),
    data.classes,
    columns,
    state.sort,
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
          <thead>
            <tr>
              <SortHeading sortKey="name" name="Class" />
              {columns.map(({ key, name, to }) => (
                <SortHeading sortKey={key} name={name} isCount={Boolean(to)} />
              ))}
              {hasIntervals && (
                <th scope="col" class="interval">
                  {data.level} interval
                </th>
              )}
            </tr>
          </thead>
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
