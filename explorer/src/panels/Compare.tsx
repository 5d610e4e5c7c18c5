import { useState } from "preact/hooks";
import { confidenceText, signed, whole } from "../model/format";
import { countsByClass } from "../model/lists";
import { CHANGES } from "../model/outcomes";
import { ALL, apOf, classEntry, isWhole, listedClasses } from "../model/view";
import { useView } from "../ui/context";
import { bounds, CountCell, Link, Section, Table } from "../ui/controls";
import { type Column, SortHead, sortedBy } from "../ui/sorting";

const ROWS_AT_ONCE = 50;

export function Compare() {
  const view = useView();
  const { data, state, scope, sides, outcomes } = view;
  const [limit, setLimit] = useState(ROWS_AT_ONCE);
  const counts = CHANGES.map((outcomeKey) =>
    countsByClass({ ...view, outcomeKey, scope: { ...scope, label: ALL } }),
  );
  const change = (label: number) => {
    const [a, b] = sides.map(({ model }) => apOf(data, model, { ...scope, label }));
    return b - a;
  };
  const columns: Column<number>[] = [
    { key: "name", name: "Class", value: (label) => data.classes[label] },
    { key: "change", name: "AP, B − A", value: change },
    ...CHANGES.map((key, at) => ({
      key,
      name: outcomes.get(key)?.name,
      value: (label: number) => counts[at][label],
      isCount: true,
    })),
  ];
  const occurring = listedClasses(data).filter(
    (label) => !Number.isNaN(change(label)) || counts.some((each) => each[label]),
  );
  const listed = sortedBy(sortedBy(occurring, columns, "gained"), columns, state.sortChanges);
  const difference = isWhole(scope) ? data.difference : null;

  const row = (label: number) => {
    const [name, entry] = [data.classes[label] ?? "", classEntry(data, label)];
    return (
      <tr key={label} class={label === scope.label ? "is-chosen" : undefined}>
        <th scope="row">
          <Link to={{ class: name }}>{label === ALL ? <b>All classes</b> : <bdi>{name}</bdi>}</Link>
        </th>
        <td class="explained">
          {["better", "worse"].includes(difference?.verdict[entry] ?? "") && (
            <span class={`verdict-${difference?.verdict[entry]}`}>
              {difference?.verdict[entry]}{" "}
            </span>
          )}
          <b>{signed(change(label))}</b>
          {difference && (
            <small>{bounds(difference.low[entry], difference.high[entry], signed)}</small>
          )}
        </td>
        {CHANGES.map((outcome, at) => (
          <CountCell count={counts[at][entry]} to={{ class: name, outcome }} />
        ))}
      </tr>
    );
  };

  return (
    <Section
      title="What changed from A to B"
      note={`A is at ${confidenceText(sides[0].confidence)} and B at ${confidenceText(sides[1].confidence)}.`}
    >
      <div class="choices" id="changes">
        {CHANGES.map((outcome, at) => (
          <Link to={{ outcome }}>
            <strong>{whole(counts[at][classEntry(data, scope.label)])}</strong>
            <b>{outcomes.get(outcome)?.name}</b>
            <small>{outcomes.get(outcome)?.meaning}</small>
          </Link>
        ))}
      </div>
      <Table label="Changes by class" id="change-table" class="tall">
        <SortHead field="sortChanges" columns={columns} />
        <tbody>{[ALL, ...listed.slice(0, limit)].map(row)}</tbody>
      </Table>
      <p class="note">
        {difference &&
          `Each difference has its paired ${data.level} interval, where a class is in enough images. `}
        {listed.length > limit && (
          <button type="button" onClick={() => setLimit(limit + 4 * ROWS_AT_ONCE)}>
            Show more
          </button>
        )}
      </p>
    </Section>
  );
}
