// Decides what the words in the filter box match.
//
// A word is first taken as a whole key: a GPU, workload, dtype or size. So "reduce 32" is the workload reduce at size
// 32, and finds neither int32 nor a knob named reduce_algorithm. A word that is no key anywhere on the page matches
// the start of a key, and failing that the start of any other word, such as one in the cause of a failure.

/** The lowercase words of a text. "2,048" is the one word "2048". */
function wordsOf(text) {
  const plain = text.toLowerCase().replace(/(?<=\b\d{1,3}(,\d{3})*),(?=\d{3}\b)/g, "");
  return plain.split(/[\s,;:()×]+/).map(word => word.replace(/\.$/, "")).filter(Boolean);
}

/** The words of a text and their parts, so that "sort" finds "ops.long_sort". A number is never a part. */
function termsOf(text) {
  const words = wordsOf(text);
  const parts = words.flatMap(word => [...word.split(/[.=]/), ...word.split(/[._=]/)]);
  return new Set([...words, ...parts.filter(part => /^\D/.test(part))]);
}

/** A row or a study, as the filter sees it. */
function searchable(element, keyText, otherText) {
  return { element, keys: termsOf(keyText), others: termsOf(otherText) };
}

/** A function that tells whether one of `everything` matches all the words of the query. */
function matcherFor(query, everything) {
  const tests = wordsOf(query).map(word => {
    const isNumber = /^[\d.]+$/.test(word);
    const isAmong = terms => terms.has(word) || (!isNumber && [...terms].some(term => term.startsWith(word)));
    const readings = [item => item.keys.has(word), item => isAmong(item.keys), item => isAmong(item.others)];
    return readings.find(reading => everything.some(reading)) ?? (() => false);
  });
  return item => tests.every(test => test(item));
}
