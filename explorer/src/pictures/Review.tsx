/** The viewer's question about one of the audit's findings. */

import { DECISIONS, UNDECIDED } from "../model/decisions";
import { figure, whole } from "../model/format";
import { findingRows, reviewFrom } from "../model/lists";
import { useView } from "../ui/context";
import { Link } from "../ui/controls";
import { Unstored } from "../ui/Unstored";

interface ReviewProps {
  row: number;
  isLast: boolean;
  decide: (value: string) => void;
}

export function Review({ row, isLast, decide }: ReviewProps) {
  const view = useView();
  const { data, state, side, decisions } = view;
  const { kind, suspicion, question } = side.model.findings[row];
  const decision = decisions.of(side.model, row);
  const queue = findingRows(view, state.detail);
  const pending = queue.filter((each) => !decisions.of(side.model, each));
  const rest = isLast && decision && reviewFrom(view, state.detail, pending);
  return (
    <div class="review">
      <p class="note">
        {data.findingKinds[kind].name}, suspicion {figure(suspicion)}
      </p>
      <h3>{question}</h3>
      <div class="decisions">
        {DECISIONS.map(({ value, answer, key }) => (
          <button
            type="button"
            aria-pressed={decision?.value === value}
            // A double click or a held Enter would also answer for the next finding, unseen.
            onClick={(event) => event.detail <= 1 && decide(value)}
            onKeyDown={(event) => event.key === "Enter" && event.repeat && event.preventDefault()}
          >
            {answer} <kbd>{key.toUpperCase()}</kbd>
          </button>
        ))}
        <button type="button" aria-disabled={!decision} onClick={() => decide(UNDECIDED)}>
          Clear the decision <kbd>Del</kbd>
        </button>
      </div>
      <p id="reviewed" aria-live="polite">
        {whole(queue.length - pending.length)} of {whole(queue.length)} reviewed.{" "}
        {rest && (
          <Link to={rest} stays>
            Go to the rest
          </Link>
        )}
        {pending.length === 0 && (
          <Link to={{ panel: "labels", open: "" }} stays>
            Finish
          </Link>
        )}
      </p>
      <p class="note">Labels are dashed, and the model's detection is solid.</p>
      <Unstored />
    </div>
  );
}
