/** What this browser remembers. A browser may refuse, and then it lasts until the page closes. */

export function recall(key: string): string | null {
  try {
    return localStorage.getItem(`detmap:${key}`);
  } catch {
    return null;
  }
}

export function remember(key: string, value: string): void {
  try {
    localStorage.setItem(`detmap:${key}`, value);
  } catch {
    // The page's own copy is still right.
  }
}

/** Calls back when another tab writes, and on a return by Back, which hears of no writes. */
export function onChangeElsewhere(callback: () => void): void {
  addEventListener("storage", callback);
  addEventListener("pageshow", callback);
}
