/** Tables that sort by a column. The address has its key, such as "ap", or "-ap" for highest first. */

import type { ComponentChildren } from "preact";
import { update } from "../model/history";
import { usePage } from "./context";

export interface Column<Row> {
  key: string;
  name: ComponentChildren;
  value: (row: Row) => number | string;
  /** A count sorts highest first, until it is asked otherwise. */
  isCount?: boolean;
}

type SortField = "sort" | "sortChanges" | "sortSlices";

const { compare } = new Intl.Collator(undefined, { numeric: true });

/** Equal rows keep their order, and undefined figures come last either way. */
export function sortedBy<Row>(rows: Row[], columns: Column<Row>[], sort: string): Row[] {
  const sign = sort.startsWith("-") ? -1 : 1;
  const column = columns.find((each) => each.key === sort.replace(/^-/, ""));
  if (!column) return rows;
  const last = (value: number) => (Number.isNaN(value) ? Number.MAX_VALUE : sign * value);
  return rows
    .map((row) => ({ row, value: column.value(row) }))
    .sort(({ value: a }, { value: b }) =>
      typeof a === "string" ? sign * compare(a, b as string) : last(a) - last(b as number),
    )
    .map(({ row }) => row);
}

interface SortHeadProps<Row> {
  field: SortField;
  columns: Column<Row>[];
  /** Headings of further columns, which do not sort. */
  children?: ComponentChildren;
}

export function SortHead<Row>({ field, columns, children }: SortHeadProps<Row>) {
  const sort = usePage().state[field];
  const heading = ({ key, name, isCount }: Column<Row>) => {
    const direction = sort === key ? "ascending" : sort === `-${key}` ? "descending" : undefined;
    const descends = direction ? direction === "ascending" : isCount;
    function choose({ currentTarget }: { currentTarget: HTMLElement }) {
      currentTarget.closest(".scroller")?.scrollTo({ top: 0 });
      update({ [field]: (descends ? "-" : "") + key }, "replace");
    }
    return (
      <th scope="col" aria-sort={direction}>
        <button type="button" onClick={choose}>
          {name}
        </button>
      </th>
    );
  };
  return (
    <thead>
      <tr>
        {columns.map(heading)}
        {children}
      </tr>
    </thead>
  );
}
