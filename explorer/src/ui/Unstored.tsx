import { counted } from "../model/format";
import { useView } from "./context";
import { Badge } from "./controls";

/** Tells of decisions that the browser has not stored, and offers the way to keep them. */
export function Unstored() {
  const { data, decisions } = useView();
  const models = data.models.filter((model) => decisions.atRisk(model));
  return (
    <>
      {models.map((model) => (
        <div class="unstored" role="alert">
          <p>
            <Badge model={model} />
            <b>{counted(decisions.atRisk(model), "decision")} will be lost with this page.</b> The
            browser's storage is full, blocked or cleared.
          </p>
          <button type="button" onClick={() => decisions.download(model)}>
            Download the decisions
          </button>
        </div>
      ))}
    </>
  );
}
