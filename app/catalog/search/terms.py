"""From names and prose to the terms that are compared."""

import re
import unicodedata

_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"([{_UNSPACED}]+)|([^\W\d_{_UNSPACED}]+|\d+)")
_UMLAUTS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue"})


def words(text: str) -> list[str]:
    """Scripts that put no space between words give each character, and each pair of neighbours."""
    found: list[str] = []
    text = _HUMP.sub(" ", unicodedata.normalize("NFKC", text)).casefold().translate(_UMLAUTS)
    for run, word in _WORD.findall(text):
        found += [word] if word else [*run, *(run[start : start + 2] for start in range(len(run) - 1))]
    return found
