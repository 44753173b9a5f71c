"""The `Limit` type. The server under test has the label model `topics` and the recommender `shop`."""

from collections.abc import Callable
from typing import NamedTuple

import httpx


class Limit(NamedTuple):
    name: str
    maximum: int
    """As the docs state it, and never imported from the code that it checks."""
    attempt: Callable[[httpx.Client, int], httpx.Response]
    status: int = 422
    expected_text: str = ""
    """Text that the error response must contain; by default the maximum."""
    step: int = 1
    is_large: bool = False

    def check_at_limit(self, client: httpx.Client) -> str | None:
        response = self.attempt(client, self.maximum)
        if response.is_success and b'"error":' not in response.content:
            return None
        return f"{self.maximum:,} got {response.status_code}: {response.text[-300:]}"

    def check_past_limit(self, client: httpx.Client) -> str | None:
        response = self.attempt(client, self.maximum + self.step)
        if response.status_code == self.status and (self.expected_text or str(self.maximum)) in response.text.replace(
            ",", ""
        ):
            return None
        return f"{self.maximum + self.step:,} got {response.status_code}: {response.text[-300:]}"


def generate_text(characters: int) -> str:
    """Return a text whose words rarely repeat, which is the expensive case."""
    return " ".join(f"w{index:x}" for index in range(characters // 5 + 5000))[: characters - 1] + "w"
