import { cellName, cellTitle, confusionMatrix, OTHERS } from "../model/confusion";
import { confidenceText, short, whole } from "../model/format";
import { useView } from "../ui/context";
import { Badge, CountCell, Head, Link, Section, Table } from "../ui/controls";

const PAIRS_SHOWN = 12;
const WRITTEN_DOWNWARDS =
  /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{Emoji_Presentation}]/u;

const cellState = (actual: number, predicted: number) => ({
  outcome: "cell",
  detail: `${actual}_${predicted}`,
});

export function Confusion() {
  const view = useView();
  const { labels, columns, counts, pairs } = confusionMatrix(view);
  const name = (label: number) => cellName(view, label);

  function cell(row: number, column: number) {
    const [actual, predicted, count] = [labels[row], columns[column], counts[row][column]];
    if (!count) return <td />;
    const share = count / counts[row].reduce((sum, each) => sum + each);
    return (
      <td>
        <Link
          to={cellState(actual, predicted)}
          class={actual === predicted ? "right" : "wrong"}
          style={`--share: ${Math.sqrt(share)}`}
          label={`${whole(count)}: ${cellTitle(view, actual, predicted)}`}
        >
          {short(count)}
        </Link>
      </td>
    );
  }

  return (
    <>
      <Section
        title={
          <>
            <Badge model={view.side.model} />
            Confusion at {confidenceText(view.side.confidence)}
          </>
        }
        note={`A row for each actual class, and a column for each predicted one.${labels.includes(OTHERS) ? " The classes with the fewest errors are pooled: choose one to see its own." : ""}`}
      >
        <Table
          label="Confusion matrix"
          id="matrix"
          class={labels.length > 9 ? "matrix dense" : "matrix"}
        >
          <thead>
            <tr>
              <td />
              {columns.map((label) => (
                <th scope="col">
                  <bdi class={WRITTEN_DOWNWARDS.test(name(label)) ? "upright" : undefined}>
                    {name(label)}
                  </bdi>
                </th>
              ))}
            </tr>
          </thead>
          <tbody>
            {labels.map((label, row) => (
              <tr>
                <th scope="row">
                  <bdi>{name(label)}</bdi>
                </th>
                {columns.map((_, column) => cell(row, column))}
              </tr>
            ))}
          </tbody>
        </Table>
      </Section>
      <Section title="Most confused" note={pairs.length === 0 && "No class is taken for another."}>
        {pairs.length > 0 && (
          <Table label="Most confused pairs" id="pair-table">
            <Head names={["Pair", "Times"]} />
            <tbody>
              {pairs.slice(0, PAIRS_SHOWN).map(({ actual, predicted, count }) => (
                <tr>
                  <th scope="row">
                    <Link to={cellState(actual, predicted)}>
                      <bdi>{name(actual)}</bdi> <span class="zero">taken for</span>{" "}
                      <bdi>{name(predicted)}</bdi>
                    </Link>
                  </th>
                  <CountCell count={count} to={cellState(actual, predicted)} />
                </tr>
              ))}
            </tbody>
          </Table>
        )}
      </Section>
    </>
  );
}
