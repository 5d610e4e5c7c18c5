/** A reviewer's decisions on the audit's findings. */

import type { Data, Model } from "./data";
import { onChangeElsewhere, recall, remember } from "./storage";

/** Each answers a finding's question, which always offers a fix. */
export const DECISIONS = [
  { value: "accepted", answer: "Yes, make this fix", name: "Fix accepted", key: "y" },
  { value: "rejected", answer: "No, change nothing", name: "Fix rejected", key: "n" },
  { value: "unsure", answer: "Unsure", name: "Unsure", key: "u" },
];
/** A cleared decision is stored too, so that another tab does not bring the old one back. */
export const UNDECIDED = "";

/** Each decision's value, by its model's letter and its finding's key. */
type Values = Map<string, string>;

function parse(text: string | null): Values {
  try {
    const entries = Object.entries(JSON.parse(text ?? "{}"));
    return new Map(entries.filter((each): each is [string, string] => typeof each[1] === "string"));
  } catch {
    return new Map(); // damaged text must not stop the page from opening
  }
}

const keyOf = (model: Model, row: number) => model.letter + model.findings[row].key;

export class Decisions {
  private values: Values = new Map();
  /** What the browser held when it was last read. */
  private stored: Values = new Map();
  /** What the last downloads held. */
  private downloaded: Values = new Map();
  private storageKey: string;

  constructor(
    private data: Data,
    private onChange: () => void,
  ) {
    this.storageKey = `decisions:${data.id}`;
    this.read();
    onChangeElsewhere(() => {
      this.read();
      onChange();
    });
    addEventListener("beforeunload", (event) => {
      if (data.models.some((model) => this.atRisk(model))) event.preventDefault();
    });
  }

  /** Take in what other tabs have changed, and keep what the browser has refused or dropped. */
  private read(): void {
    const stored = parse(recall(this.storageKey));
    for (const [key, value] of stored) {
      if (value !== this.stored.get(key)) this.values.set(key, value);
    }
    this.stored = stored;
  }

  of(model: Model, row: number) {
    const value = this.values.get(keyOf(model, row));
    return DECISIONS.find((each) => each.value === value);
  }

  set(model: Model, row: number, value: string): void {
    this.read();
    this.values.set(keyOf(model, row), value);
    remember(this.storageKey, JSON.stringify(Object.fromEntries(this.values)));
    this.read();
    this.onChange();
  }

  /** How many decisions would be lost with the page, being neither stored nor downloaded. */
  atRisk(model: Model): number {
    return [...this.values].filter(
      ([key, value]) =>
        key.startsWith(model.letter) &&
        value !== (this.stored.get(key) ?? UNDECIDED) &&
        value !== this.downloaded.get(key),
    ).length;
  }

  /** Every finding, with an empty decision where none was made. */
  download(model: Model): void {
    this.read();
    const lines = model.findings.map((each, row) => {
      const value = this.of(model, row)?.value ?? UNDECIDED;
      this.downloaded.set(keyOf(model, row), value);
      return `${each.csv},${value}`;
    });
    const text = [`${this.data.findingHeader},decision`, ...lines, ""].join("\r\n");
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    link.download = "label-decisions.csv";
    link.click();
    this.onChange();
  }
}
