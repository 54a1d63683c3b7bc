// Decides what the words in the filter box match.
//
// A word is first taken as a whole key: a GPU, workload, dtype or size. So "scan 32" is the workload scan at size 32,
// and finds neither int32, nor ops.scan, nor a knob named scan_algorithm. A word that is no key anywhere on the page
// matches a part of a key, and failing that the start of any other word, such as one in the cause of a failure.

/** The lowercase words of a text. "2,048" is the one word "2048", and "128 × 16" and "128x16" are "128×16". */
function wordsOf(text) {
  const plain = text
    .toLowerCase()
    .replace(/(?<=\b\d{1,3}(,\d{3})*),(?=\d{3}\b)/g, "")
    .replace(/(?<=(?<![\w.])\d+|\dx\d+)\s*[×x*]\s*(?=\d)/g, "×");
  return plain.split(/[\s,;:()]+/).map(word => word.replace(/[.×]$/, "")).filter(Boolean);
}

/** Some words and their parts, so that "long" finds "ops.long_sort". A number is never a part. */
function withParts(words) {
  const parts = words.flatMap(word => [...word.split(/[.=]/), ...word.split(/[._=]/)]);
  return new Set([...words, ...parts.filter(part => /^\D/.test(part))]);
}

/** A row or a study, as the filter sees it. */
function searchable(element, keyText, otherText) {
  // The number in "width=1000" is a key by itself, as a size is.
  const keys = wordsOf(keyText).flatMap(word => [word, ...(word.match(/(?<==)[-\d.]+$/) ?? [])]);
  return { element, keys: new Set(keys), parts: withParts(keys), others: withParts(wordsOf(otherText)) };
}

/** The ways in which an item may match a word, from the strictest. */
function readingsOf(word) {
  // A block's shape is among the knobs, and a call's is in its size.
  if (/^\d+(×\d+)+$/.test(word)) return [item => item.keys.has(word) || item.others.has(word)];
  // "width=100" is not the start of "width=1000".
  const isNumber = /(^|=)[\d.]+$/.test(word);
  const isAmong = terms => terms.has(word) || (!isNumber && [...terms].some(term => term.startsWith(word)));
  const asKeys = [item => item.keys.has(word), item => item.parts.has(word), item => isAmong(item.parts)];
  return [...asKeys, item => item.others.has(word), item => isAmong(item.others)];
}

/**
 * `matches` tells whether one of `everything` matches all the words of the query.
 * If no item has them all as whole keys, parts of keys count too, and `isLoose` is set.
 */
function matcherFor(query, everything) {
  const matcher = skipped => {
    const tests = wordsOf(query).map(readingsOf).map(readings => {
      const allowed = readings.length > 1 ? readings.slice(skipped) : readings;
      return allowed.find(reading => everything.some(reading)) ?? (() => false);
    });
    return item => tests.every(test => test(item));
  };
  const strict = matcher(0);
  const isLoose = !everything.some(strict);
  return { matches: isLoose ? matcher(1) : strict, isLoose };
}
