"""What the guardrails look for."""

import re

MINIMUM_WORDS = 200

# Patterns find numbers and addresses. To catch names as well, put a classifier in their place.
PERSONAL_DATA = {
    "email address": r"[\w.+-]@[\w-]+\.[^\W\d]{2}",
    "international phone number": r"(?<![\w+])\+\d(?:[ ().-]{0,2}\d){7,14}",
    "national phone number": r"\b\d{3}\)?[ .-]?\d{3}[ .-]?\d{4}\b|\b0\d(?:[ -]?\d){8,9}\b",
    "social security number": r"\b\d{3}[ -]\d{2}[ -]\d{4}\b",
    "IBAN": r"\b[A-Z]{2}\d{2}(?: ?[A-Z\d]{4}){3,7}",
    "card number": r"\b[3-6]\d{3}(?:[ -]?\d){11,12}\b",
}


def holds_personal_data(text: str) -> bool:
    text = " ".join(text.split())
    return any(re.search(pattern, text) for pattern in PERSONAL_DATA.values())


def is_too_short(text: str) -> bool:
    """Markdown's marks, such as # and -, are not words."""
    return sum(any(map(str.isalnum, word)) for word in text.split()) < MINIMUM_WORDS
