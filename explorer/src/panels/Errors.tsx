import { confusedRows, count } from "../model/counting";
import { confidenceText, figure } from "../model/format";
import { ERROR_TYPES, MISSED, type Outcome } from "../model/outcomes";
import { ALL, classEntry, isWhole, withConfidence } from "../model/view";
import { useView } from "../ui/context";
import { Badge, Bar, CountCell, Head, Link, Section, Table } from "../ui/controls";

const WAYS_TO_MISS = ["miss", "near", "low"];

export function Errors() {
  const { data, scope, side, sides, outcomes, outcomeKey } = useView();
  const now = count(data, side, scope);
  // A class also loses AP when its objects get another's name, so those detections are counted too.
  const hasOthers = scope.label !== ALL || data.isListed.includes(0);
  const listOf = (key: string) => (key === "cls" && hasOthers ? "confused" : key);
  const errors = (key: string, confidence: number) =>
    listOf(key) === "confused"
      ? confusedRows(data, { ...side, confidence }, scope).length
      : count(data, { ...side, confidence }, scope).of(outcome(key).mask);
  const entry = classEntry(data, scope.label);
  const costs = sides.flatMap(({ model }) =>
    ERROR_TYPES.map((key) => model.costs[key][entry] || 0),
  );
  const outcome = (key: string) => outcomes.get(key) as Outcome;
  const heading = (key: string) => (
    <th scope="row" class="explained">
      <Link to={{ outcome: key }}>{outcome(key).name}</Link>
      <small>{outcome(key).meaning}</small>
    </th>
  );
  const chosen = (key: string) => (key === outcomeKey ? "is-chosen" : undefined);
  return (
    <>
      <Section
        title={
          <>
            <Badge model={side.model} />
            Types of error
          </>
        }
        note={
          isWhole(scope)
            ? `A cost is the AP at ${data.overlapName} ${data.iou} that fixing only that type would add, over all detections. Costs do not sum.`
            : "Costs are known for all sizes and images together, so only counts are shown."
        }
      >
        <Table label="Types of error" id="error-table">
          <Head names={["Type", "At this confidence", "At any", isWhole(scope) && "Cost"]} />
          <tbody>
            {ERROR_TYPES.map((key) => (
              <tr class={chosen(listOf(key))}>
                {heading(listOf(key))}
                <CountCell count={errors(key, side.confidence)} to={{ outcome: listOf(key) }} />
                <CountCell
                  count={errors(key, -Infinity)}
                  to={{ outcome: listOf(key), ...withConfidence(side.model, "any") }}
                />
                {isWhole(scope) && (
                  <td>
                    {sides.map(({ model }) => (
                      <div class="measure">
                        <Badge model={model} />
                        <Bar model={model} share={model.costs[key][entry] / Math.max(...costs)} />
                        {figure(model.costs[key][entry])}
                      </div>
                    ))}
                  </td>
                )}
              </tr>
            ))}
          </tbody>
        </Table>
      </Section>
      <Section title={`Why objects are missed at ${confidenceText(side.confidence)}`}>
        <Table label="Why objects are missed" id="missed-table">
          <Head names={["Cause", "Objects", "Share"]} />
          <tbody>
            {WAYS_TO_MISS.map((key) => {
              const share = now.of(outcome(key).mask) / now.of(MISSED);
              return (
                <tr class={chosen(key)}>
                  {heading(key)}
                  <CountCell count={now.of(outcome(key).mask)} to={{ outcome: key }} />
                  <td>
                    <div class="measure">
                      <Bar model={side.model} share={share} />
                      {figure(share)}
                    </div>
                  </td>
                </tr>
              );
            })}
          </tbody>
        </Table>
      </Section>
    </>
  );
}
