"""Checks a brief's quotations against the source files."""

import re
from pathlib import Path

SOURCES = Path(__file__).with_name("sources")
_CITED = re.compile(r'["“]([^"“”]*)["”]\s*\[([^\[\]]*)\]')
_MARK = re.compile(r'["“”„«»\[\]]')


def read_sources() -> dict[str, str]:
    return {file.name: file.read_text(encoding="utf-8-sig") for file in sorted(SOURCES.glob("*.txt"))}


def faults(brief: str, sources: dict[str, str]) -> list[str]:
    """None only if the brief quotes, and each quotation is written as `"words" [file]` and is in that file."""
    cited = _CITED.findall(brief)
    found = []
    for words, name in cited:
        if name not in sources:
            found.append(f"There is no source {name}.")
        elif not _says(sources[name], words):
            found.append(f'{name} does not say "{words}".')
    if _MARK.search(_CITED.sub("", brief)):
        found.append('Write each quotation as "words" [file], and use those marks for nothing else.')
    elif not cited:
        found.append("The brief quotes no source.")
    return found


def _says(source: str, words: str) -> bool:
    """Whole words, letter for letter. Only the space between them may differ."""
    pattern = r"\s+".join(map(re.escape, words.split()))
    return bool(re.search(r"\w", words) and re.search(rf"(?<!\w){pattern}(?!\w)", source))
