"""Two ways to search. Each gives pairs of a source and a passage, the best first."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen

MOST_PASSAGES = 8
MOST_CHARACTERS = 2000


def search_folder(folder: Path, query: str) -> list[tuple[str, str]]:
    """Ranks the paragraphs of a folder's Markdown and text files. Any word of the query may match."""
    # Each word is quoted, so that nothing in a query is read as FTS5's own syntax.
    any_word = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query))
    if not any_word:
        return []
    with closing(sqlite3.connect(":memory:")) as index:
        index.execute("CREATE VIRTUAL TABLE passages USING fts5(source UNINDEXED, text, tokenize=porter)")
        for file in sorted(folder.rglob("*")):
            if file.suffix.lower() in (".md", ".markdown", ".txt") and file.is_file():
                rows = [(str(file.relative_to(folder)), text) for text in _paragraphs(file)]
                index.executemany("INSERT INTO passages VALUES (?, ?)", rows)
        ranked = "SELECT source, substr(text, 1, ?) FROM passages WHERE passages MATCH ? ORDER BY rank LIMIT ?"
        return index.execute(ranked, (MOST_CHARACTERS, any_word, MOST_PASSAGES)).fetchall()


def search_web(url: str, query: str) -> list[tuple[str, str]]:
    """Asks a server that has SearXNG's JSON API."""
    with urlopen(f"{url.rstrip('/')}/search?{urlencode({'q': query, 'format': 'json'})}", timeout=20) as response:
        results = json.load(response)["results"]
    return [(each["url"], each["content"][:MOST_CHARACTERS]) for each in results if each.get("content")][:MOST_PASSAGES]


def _paragraphs(file: Path) -> list[str]:
    without_headings = re.sub(r"(?m)^#+ .*", "", file.read_text(encoding="utf-8-sig", errors="replace"))
    return [text.strip() for text in re.split(r"\n\s*\n", without_headings) if text.strip()]
