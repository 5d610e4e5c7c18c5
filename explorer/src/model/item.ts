/** One thing that has a picture. It is a number, so that a list of 500,000 costs little. */

export const DETECTION = 0;
export const OBJECT = 1;
export const IMAGE = 2;
export const FINDING = 3;
const LETTERS = "doif";

export type Item = number;

export const item = (type: number, row: number): Item => row * 4 + type;
export const typeOf = (each: Item) => each & 3;
export const rowOf = (each: Item) => each >> 2;

/** How an item is written in the address, such as "d12". */
export const tokenOf = (each: Item) => LETTERS[typeOf(each)] + rowOf(each);

export function parseToken(token: string): Item | null {
  return /^[doif]\d{1,8}$/.test(token)
    ? item(LETTERS.indexOf(token[0]), Number(token.slice(1)))
    : null;
}
