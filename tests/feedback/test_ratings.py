from types import SimpleNamespace

import pytest

from factorline.errors import InputError
from factorline_service.feedback.ingestion import validate_feedback
from factorline_service.feedback.online_model import load_online_model


def test_a_rating_far_off_the_scale_is_refused(shop_records):
    model = load_online_model(shop_records, "shop")
    model.settings |= {"target": "stars"}
    model.ratings = SimpleNamespace(min_rating=1.0, max_rating=5.0)
    event = {"user_id": "u7", "item_id": "7"}
    assert len(validate_feedback(model, [event, event | {"stars": 0}, event | {"stars": 10}]).examples) == 3
    with pytest.raises(InputError, match="'stars' is 20250, far from the 1 to 5"):
        validate_feedback(model, [event | {"stars": 20250}])
