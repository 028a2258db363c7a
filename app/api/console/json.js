// JSON that a person can trust: what is shown or sent back is what was there.

const UNSEEN = /[\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\x7f-\x9f]/gu;

/** Keeps the digits of an integer that a double would round, such as a long order id. */
export function parseJson(text) {
  if (!/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (_, value, context) =>
    !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? JSON.rawJSON(context.source) : value,
  );
}

/** Spells out the characters that are invisible, or that reorder their neighbours. */
export function showJson(value) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, null, 2).replace(UNSEEN, (found) => found.split("").map(escape).join(""));
}

/** A tool's result is text, and often JSON. */
export function showText(text) {
  try {
    return showJson(parseJson(text));
  } catch {
    return text;
  }
}
