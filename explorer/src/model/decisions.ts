/** A reviewer's decisions on the audit's findings. */

import type { Data, Model } from "./data";
import { recall, remember } from "./storage";

export const DECISIONS = [
  { value: "accepted", name: "Label is wrong", key: "y" },
  { value: "rejected", name: "Label is right", key: "n" },
  { value: "unsure", name: "Unsure", key: "u" },
];

export class Decisions {
  private values: Record<string, string> = {};
  private storageKey: string;

  constructor(
    private data: Data,
    private onChange: () => void,
  ) {
    this.storageKey = `decisions:${data.id}`;
    this.load();
  }

  private load(): void {
    Object.assign(this.values, JSON.parse(recall(this.storageKey) ?? "{}"));
  }

  of(model: Model, row: number) {
    return DECISIONS.find((each) => each.value === this.values[model.letter + row]);
  }

  set(model: Model, row: number, value: string): void {
    this.load(); // another tab may have added some
    this.values[model.letter + row] = value;
    remember(this.storageKey, JSON.stringify(this.values));
    this.onChange();
  }

  /** Every finding, with an empty decision where none was made. */
  download(model: Model): void {
    const lines = model.findings.map(
      (each, row) => `${each.csv},${this.of(model, row)?.value ?? ""}`,
    );
    const text = [`${this.data.findingHeader},decision`, ...lines, ""].join("\r\n");
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
    link.download = "label-decisions.csv";
    link.click();
  }
}
