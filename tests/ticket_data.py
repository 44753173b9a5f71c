"""Support tickets whose label is decided by the column `dept`. Their texts are noise."""

import random

TEAMS_BY_DEPARTMENT = {"sales": "team-1", "legal": "team-2", "finance": "team-3"}
_WORDS = [f"word{number}" for number in range(150)]


def generate_tickets(row_count, seed, teams_by_department=TEAMS_BY_DEPARTMENT):
    generator = random.Random(seed)
    rows = []
    for number in range(row_count):
        department = generator.choice(list(teams_by_department))
        text = " ".join(generator.choices(_WORDS, k=10))
        rows.append(
            {"id": f"{seed}-{number}", "text": text, "dept": department, "labels": teams_by_department[department]}
        )
    return rows


def compute_precision_at_1(results, rows):
    """`results` are those of a label request for `rows`, each of which has one label."""
    hits = [result["labels"][0]["id"] == row["labels"] for result, row in zip(results, rows, strict=True)]
    return sum(hits) / len(hits)
