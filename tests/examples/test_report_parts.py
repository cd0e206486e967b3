"""The report pipeline's search and checks, which need no swarm."""

import pytest

from examples.report_pipeline.checks import holds_personal_data
from examples.report_pipeline.search import search_folder, search_web


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "inner").mkdir()
    (tmp_path / "a.md").write_text("# Sheep\n\nA stray cow.\n\nA mill.\n\nA well.\n\nA church.")
    (tmp_path / "inner" / "b.TXT").write_bytes(b"Stray sheep were penned \xff.")
    (tmp_path / "c.csv").write_text("stray,sheep")
    return tmp_path


def test_any_word_may_match_and_the_best_passage_comes_first(folder):
    found = search_folder(folder, "strays sheep dragon")

    assert found == [("inner/b.TXT", "Stray sheep were penned \ufffd."), ("a.md", "A stray cow.")]


@pytest.mark.parametrize("query", ['cow" OR', "NOT cow", "source:cow*", "(cow", "cow -C++ NEAR _"])
def test_a_query_is_only_words(folder, query):
    assert search_folder(folder, query) == [("a.md", "A stray cow.")]


@pytest.mark.parametrize("query", ["", "?!", "dragon"])
def test_a_search_may_find_nothing(folder, query):
    assert search_folder(folder, query) == []


def test_the_web_provider_is_asked_for_json_and_results_without_text_are_left_out(web):
    web.results = [{"url": "https://example.org/a"}, {"url": "https://example.org/b", "content": "Text."}]

    assert search_web(f"{web.url}/", "C & Rust") == [("https://example.org/b", "Text.")]
    assert web.paths == ["/search?q=C+%26+Rust&format=json"]


@pytest.mark.parametrize(
    "data",
    [
        "ann.lee+news@mail.example.org",
        "ann@163.example",
        "+44 20 7946 0000",
        "020 7946 0000",
        "(202) 555-0100",
        "2025550100",
        "000-12-3456",
        "GB00 TEST 1234 5678 9012 34",
        "4111 1111 1111 1111",
        "4111\n1111\n1111\n1111",
    ],
)
def test_personal_data_is_found(data):
    assert holds_personal_data(f"All about {data}, please")


@pytest.mark.parametrize(
    "topic",
    [
        "Rust 2006-2015",
        "The editions 2015 2018 2021 2024",
        "Rust 1.39.0 (2019-11-07)",
        "C++20 and RFC 2094",
        "serde@1.0.200",
        "CVE-2024-24576",
        "ISBN 9781718503106",
    ],
)
def test_dates_and_versions_are_not_personal_data(topic):
    assert not holds_personal_data(topic)
