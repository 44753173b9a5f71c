"""These tests fetch all-MiniLM-L6-v2 from Hugging Face, once. Its tokenizer also detects English."""

import random

import pandas as pd
import pytest

NOUNS_BY_CATEGORY = {
    "fruit": "apple pear banana cherry mango peach plum grape melon lemon apricot papaya kiwi lime",
    "animal": "dog cat horse cow sheep goat tiger lion wolf rabbit zebra otter badger camel",
    "vehicle": "car bus truck van train tram bicycle scooter taxi tractor lorry motorcycle jeep wagon",
    "instrument": "piano violin guitar flute drum trumpet harp cello banjo oboe clarinet tuba saxophone trombone",
}
UNSEEN_NOUNS = {category: words.split()[-3:] for category, words in NOUNS_BY_CATEGORY.items()}


@pytest.fixture(scope="session")
def documents():
    """Each text has one noun, whose category is its label. The nouns are rare, so only a pretrained encoder helps."""
    generator = random.Random(0)
    prefixes = ["I saw a", "She has a", "Look at the", "We talked about the", "There was a", "He drew a", "My new"]
    rows = [
        {"text": f"{prefix} {word}", "labels": f"k{index}"}
        for index, words in enumerate(NOUNS_BY_CATEGORY.values())
        for word in words.split()[:-3]
        for prefix in generator.sample(prefixes, 2)
    ]
    return pd.DataFrame(rows)


@pytest.fixture(scope="session")
def unseen_labels():
    """The expected label of texts whose noun is not in `documents`."""
    return {f"Here is the {word}": f"k{index}" for index, words in enumerate(UNSEEN_NOUNS.values()) for word in words}
