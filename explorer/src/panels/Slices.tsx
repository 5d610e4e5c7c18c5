import type { ComponentChildren } from "preact";
import { count } from "../model/counting";
import { counted, figure } from "../model/format";
import { CORRECT, FALSE, MISSED, OBJECTS } from "../model/outcomes";
import type { Patch } from "../model/state";
import { ALL, apOf, type Scope, type View } from "../model/view";
import { useView } from "../ui/context";
import { Badge, Bar, CountCell, Link, Section, Table } from "../ui/controls";
import { type Column, SortHead, sortedBy } from "../ui/sorting";

interface Group {
  name: string;
  note: string;
  scope: Scope;
  to: Patch;
  count: (mask: number) => number;
}

function sizeGroups({ data, side, scope }: View): Group[] {
  return [{ name: "", sides: "" }, ...data.sizes].map(({ name, sides }, place) => {
    const own = { ...scope, size: place - 1 };
    const counts = count(data, side, own);
    return {
      name: name || "All sizes",
      note: sides,
      scope: own,
      to: { size: name },
      count: (mask) => counts.of(mask),
    };
  });
}

function sliceGroups({ data, side, scope }: View): Group[] {
  const byImage = count(data, side, { ...scope, slice: ALL }, "image");
  const everything = { name: "", images: Int32Array.from(data.images.names.keys()) };
  return [everything, ...data.slices].map(({ name, images }, place) => ({
    name: name || "All images",
    note: counted(images.length, "image"),
    scope: { ...scope, slice: place - 1 },
    to: { slice: name },
    count: (mask) => images.reduce((sum, image) => sum + byImage.of(mask, image), 0),
  }));
}

function GroupTable({ id, name, groups }: { id: string; name: string; groups: Group[] }) {
  const { data, state, scope, side, sides, outcomeKey, outcome } = useView();
  const isOwnColumn =
    outcome.mask && !["errors", "objects", "fp", "fn", "bin"].includes(outcomeKey);
  const columns: [string, ComponentChildren, number][] = [
    ["objects", "Objects", OBJECTS],
    isOwnColumn ? [outcomeKey, outcome.name, outcome.mask] : ["tp", "Correct", CORRECT],
    ["fp", "False", FALSE],
    ["fn", "Missed", MISSED],
  ];
  const sortable: Column<Group>[] = [
    { key: "name", name, value: (group) => group.name },
    ...columns.map(([key, name, mask]) => ({
      key,
      name,
      value: (group: Group) => group.count(mask),
      isCount: true,
    })),
    {
      key: "ap",
      name: scope.label === ALL ? "mAP" : "AP",
      value: (group) => apOf(data, side.model, group.scope),
    },
  ];
  const [everything, ...parts] = groups;
  return (
    <Table label={`${name}s`} id={id} class="tall">
      <SortHead field="sortSlices" columns={sortable} />
      <tbody>
        {[everything, ...sortedBy(parts, sortable, state.sortSlices)].map((group) => (
          <tr
            class={
              group.scope.size === scope.size && group.scope.slice === scope.slice
                ? "is-chosen"
                : undefined
            }
          >
            <th scope="row" class="explained">
              <Link to={group.to}>
                <bdi>{group.name}</bdi>
              </Link>
              <small>{group.note}</small>
            </th>
            {columns.map(([key, , mask]) => (
              <CountCell count={group.count(mask)} to={{ ...group.to, outcome: key }} />
            ))}
            <td>
              {sides.map(({ model }) => (
                <div class="measure">
                  <Badge model={model} />
                  <Bar model={model} share={apOf(data, model, group.scope)} />
                  {figure(apOf(data, model, group.scope))}
                </div>
              ))}
            </td>
          </tr>
        ))}
      </tbody>
    </Table>
  );
}

export function Slices() {
  const view = useView();
  const { sizes, slices } = view.data;
  const badge = <Badge model={view.side.model} />;
  return (
    <>
      {sizes.length > 0 && (
        <Section
          title={<>{badge}By size</>}
          note="A correct detection has the size of its object, and a false one its own."
        >
          <GroupTable id="size-table" name="Size" groups={sizeGroups(view)} />
        </Section>
      )}
      <Section
        title={<>{badge}By image attribute</>}
        note={
          slices.length
            ? "Each slice is scored as if there were no other images."
            : "Write the report with --by or --tags to compare groups of images, such as day and night."
        }
      >
        {slices.length > 0 && (
          <GroupTable id="slice-table" name="Slice" groups={sliceGroups(view)} />
        )}
      </Section>
    </>
  );
}
