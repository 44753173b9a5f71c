"""Read the rows of a request: which fields identify the user and the item, and which describe them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from factorline.errors import InputError
from factorline.io.events import EVENT_COLUMN_NAMES
from factorline.schema.record import normalize_column_name
from factorline.schema.values import format_cell
from factorline.tasks.recommend.attribute_view import AttributeView
from factorline.tasks.recommend.cold_items import ItemContent
from factorline.tasks.recommend.entities import EntityStore, IgnoredInputs, parse_id, resolve_id
from factorline.tasks.recommend.segment import get_segment_content


class RequestPair(NamedTuple):
    user: str | None
    history: Any
    attributes: dict[str, Any]
    item: int
    """-1 for an item that is not in the catalogue."""
    content: ItemContent | None
    """None for an item that the index scores."""

    @property
    def query_key(self) -> Hashable:
        """Equal for pairs that can share a query."""
        return repr(self[:3]) if self.history is not None or self.attributes else self.user


class RowReader:
    def __init__(self, settings: Mapping[str, Any], entities: EntityStore) -> None:
        self._entities = entities
        self._id_keys_by_role = {}
        for role in ("user", "item"):
            default_name, *other_names = EVENT_COLUMN_NAMES[role]
            names = (default_name, settings[f"{role}_column"], *other_names)
            self._id_keys_by_role[role] = [normalize_column_name(name) for name in names if name]

    def read_pair(self, row: Mapping[str, Any], row_number: int, ignored: IgnoredInputs) -> RequestPair:
        if not isinstance(row, Mapping):
            raise InputError(f"Row {row_number} is not a mapping of columns to values.")
        entities = self._entities
        cells = dict(row)
        user_id = self._pop_id(cells, "user")
        history = cells.pop("history", None)
        item_id = self._pop_id(cells, "item", "id")
        is_known = item_id in entities.items  # Then a column that both tables have can only describe the user.
        user_keys = [
            key
            for key in cells
            if entities.user_attributes.schema.find_column(key)
            and (is_known or not entities.item_attributes.schema.find_column(key))
        ]
        attributes = {key: cells.pop(key) for key in user_keys}
        if item_id is None and not cells:
            raise InputError(f"Row {row_number} has no item: give `item_id`, or columns of the item table.")
        if is_known:
            unknown_keys = [key for key in cells if not entities.item_attributes.schema.find_column(key)]
            ignored.add_messages(f"column {str(key)[:80]!r}" for key in unknown_keys)
        return RequestPair(user_id, history, attributes, *self.read_item(cells | {"item_id": item_id}, ignored))

    def read_item(self, row: Mapping[str, Any], ignored: IgnoredInputs) -> tuple[int, ItemContent | None]:
        """Return the `item` and `content` of a `RequestPair`. The other cells of a known item's `row` are not used."""
        entities = self._entities
        cells = dict(row)
        item_id = self._pop_id(cells, "item", "id")
        if item_id is not None and item_id in entities.items:
            item = entities.items[item_id]
            if entities.overlay.is_hidden(item):
                ignored.add_messages([f"that item {item_id[:80]!r} is hidden"])
            return item, get_segment_content(entities.overlay, item)
        if not any(map(entities.item_attributes.schema.find_column, cells)):
            if item_id is None:
                raise InputError("An item needs `item_id`, or columns of the item table.")
            ignored.add_messages([f"item {item_id[:80]!r}"])
        return -1, entities.encode_item(cells, ignored)

    def read_new_items(
        self,
        rows: Sequence[Mapping[str, Any]],
        only: Iterable[str] | None,
        exclude: Iterable[str] | None,
        conditions: Mapping[str, Any] | None,
        attributes: AttributeView,
        ignored: IgnoredInputs,
    ) -> dict[str, dict[str, Any]]:
        """Return, by id, the cells of `rows` whose items the catalogue lacks and pass the request's restrictions."""
        entities = self._entities
        schema = entities.item_attributes.schema
        cells_by_id: dict[str, dict[str, Any]] = {}
        for row_number, row in enumerate(rows, 1):
            cells = dict(row)
            item_id = self._pop_id(cells, "item", "id")
            if item_id is None:
                raise InputError(f"New item {row_number} has no `item_id`.")
            ignored.pop(f"item {item_id[:80]!r}", None)  # `only` and `exclude` may name it.
            if item_id not in entities.items:
                cells_by_id[item_id] = {schema.find_column(key) or key: value for key, value in cells.items()}
        ids = list(cells_by_id)
        if conditions and ids:
            matching = attributes.append_rows(list(cells_by_id.values())).find_matching_items(conditions)
            ids = [ids[item - attributes.item_count] for item in matching[matching >= attributes.item_count].tolist()]
        allowed_ids = set(ids) if only is None else {format_cell(parse_id(id, "An id")) for id in only}
        allowed_ids -= {format_cell(parse_id(id, "An id")) for id in exclude or ()}
        return {id: cells_by_id[id] for id in ids if id in allowed_ids}

    def _pop_id(self, cells: dict[str, Any], role: str, *extra_keys: str) -> str | None:
        """Remove the id of `role` from `cells`, and return it. `extra_keys` are further names of the id column."""
        field = EVENT_COLUMN_NAMES[role][0]
        if field not in cells:
            fields_by_key = {normalize_column_name(str(name)): name for name in cells}
            id_keys = (*self._id_keys_by_role[role], *extra_keys)
            field = next((fields_by_key[key] for key in id_keys if key in fields_by_key), field)
        value = cells.pop(field, None)
        known_ids = self._entities.items if role == "item" else self._entities.users
        return None if value is None else resolve_id(parse_id(value, repr(field)), known_ids)
