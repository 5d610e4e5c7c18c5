import { DECISIONS } from "../model/decisions";
import { whole } from "../model/format";
import { findingRows, reviewFrom } from "../model/lists";
import { useView } from "../ui/context";
import { Badge, Bar, CountCell, Head, Link, Section, Table } from "../ui/controls";

export function Labels() {
  const view = useView();
  const { data, state, side, decisions, outcomeKey } = view;
  const { model } = side;
  const kind = outcomeKey === "audit" ? state.detail : "";
  const queue = findingRows(view, kind);
  const pending = queue.filter((row) => !decisions.of(model, row));
  const next = reviewFrom(view, kind, pending);
  const kinds = [
    ["", { name: "All findings", meaning: "" }] as const,
    ...Object.entries(data.findingKinds),
  ];
  const cut = model.findingCount > model.findings.length;
  return (
    <>
      <Section
        title={
          <>
            <Badge model={model} />
            Labels that may be wrong
          </>
        }
        note={`Ranked by how surprising each disagreement is for this detector, whatever the confidence. ${data.auditNote}${cut ? ` The page has the first ${whole(model.findings.length)} of ${whole(model.findingCount)}.` : ""}`}
      >
        <Table label="Findings" id="finding-table">
          <Head names={["Kind", "Findings", "Reviewed"]} />
          <tbody>
            {kinds.map(([key, { name, meaning }]) => {
              const rows = findingRows(view, key);
              const to = { outcome: "audit", detail: key };
              return (
                <tr class={outcomeKey === "audit" && key === kind ? "is-chosen" : undefined}>
                  <th scope="row" class="explained">
                    <Link to={to}>{name}</Link>
                    <small>{meaning}</small>
                  </th>
                  <CountCell count={rows.length} to={to} />
                  <td>{whole(rows.filter((row) => decisions.of(model, row)).length)}</td>
                </tr>
              );
            })}
          </tbody>
        </Table>
      </Section>
      <Section
        title="Review"
        note="Each finding offers a fix. Decisions stay in this browser until you download them. Your labels are not changed."
      >
        <div class="measure progress">
          <Bar model={model} share={1 - pending.length / queue.length} />
          {whole(queue.length - pending.length)} of {whole(queue.length)}
        </div>
        <div class="actions">
          {next && (
            <Link class="button primary" to={next} stays>
              {pending.length < queue.length ? "Continue the review" : "Start the review"}
            </Link>
          )}
          <button type="button" id="download" onClick={() => decisions.download(model)}>
            <Badge model={model} />
            Download the decisions (CSV)
          </button>
        </div>
        <p class="keys">
          {DECISIONS.map(({ key, answer }) => (
            <span>
              <kbd>{key.toUpperCase()}</kbd> {answer}
            </span>
          ))}
          <span>
            <kbd>Del</kbd> Clear
          </span>
          <span>
            <kbd>←</kbd> <kbd>→</kbd> Move
          </span>
        </p>
      </Section>
    </>
  );
}
