/** Numbers as the terminal prints them. */

const COUNT = new Intl.NumberFormat("en-US");
const SHORT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 2 });

export const whole = (count: number) => COUNT.format(count);
export const short = (count: number) => (count < 1000 ? String(count) : SHORT.format(count));

export function counted(count: number, noun: string): string {
  return `${whole(count)} ${noun}${count === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;
}

/** Three decimals, and a dash for undefined. */
export function figure(value: number): string {
  if (!Number.isFinite(value)) return "–";
  // Only odd sixteenths lie exactly halfway. Python rounds those to even, and `toFixed` does not.
  const isTie = Math.abs(value * 16) % 2 === 1;
  return (isTie ? Math.round(value * 500) / 500 : value).toFixed(3).replace("-", "−");
}

export const signed = (value: number) => (value >= 0 ? "+" : "") + figure(value);

export const scoreText = (score: number) =>
  Math.abs(score) < 1000 ? figure(score) : score.toPrecision(3);

export const confidenceText = (confidence: number) =>
  confidence === -Infinity ? "any confidence" : `confidence ${confidence}`;

/** For search: no case, accents or separators, so that "traffic light" finds `traffic_light`. */
export const searchable = (text: string) =>
  text
    .normalize("NFKD")
    .toLowerCase()
    .replace(/[\p{Mn}\s_.-]/gu, "");
