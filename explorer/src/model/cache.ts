/** The results of the last few keys. The page has one set of data, so keys need not name it. */
export function recent<T>(capacity: number): (key: unknown[], compute: () => T) => T {
  const known = new Map<string, T>();
  return (parts, compute) => {
    const key = JSON.stringify(parts);
    const value = known.get(key) ?? compute();
    known.delete(key); // a map keeps its order, so its first key is the least recently used
    known.set(key, value);
    if (known.size > capacity) known.delete([...known.keys()][0]);
    return value;
  };
}
