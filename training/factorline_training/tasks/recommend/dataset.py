"""The user's log and side tables, numbered, with the pairs that are held out for validation."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from factorline.arrays import BoolArray, FloatArray, IntArray
from factorline.errors import InputError
from factorline.features.pipeline import FeaturePipeline
from factorline.io.events import EventLog, read_events
from factorline.io.side_table import SideTable, read_side_tables
from factorline.tasks.recommend.entries import ItemNames
from factorline.tasks.recommend.filters import FilterIndex, build_filter_index
from factorline_training.context import TrainingContext
from factorline_training.features.attributes import (
    describe_attribute_schema,
    fit_attribute_pipeline,
    infer_attribute_schema,
)
from factorline_training.tasks.recommend.catalog import apply_catalog_edits, collect_item_names, collect_item_texts
from factorline_training.tasks.recommend.event_weights import compute_event_weights
from factorline_training.tasks.recommend.events import InteractionEvents
from factorline_training.tasks.recommend.pairs import InteractionPairs, clean_event_days
from factorline_training.tasks.recommend.split import split_log


@dataclass(frozen=True)
class EntityTable:
    ids: list[str]
    attributes: FeaturePipeline
    features: csr_array


@dataclass(frozen=True)
class RecommendDataset:
    users: EntityTable
    items: EntityTable
    filters: FilterIndex
    pairs: InteractionPairs
    events: InteractionEvents
    held_out_mask: BoolArray
    held_out_event_mask: BoolArray
    validation_users: IntArray
    new_item_mask: BoolArray
    holds_out_latest: bool
    start_days: FloatArray
    has_clock: bool
    """These seven are the fields of a `LogSplit`."""
    feedback_user_mask: BoolArray
    """Users with any event from feedback."""
    ratings: tuple[IntArray, IntArray, FloatArray] | None
    names: ItemNames
    texts: list[str]
    """Each item's, if a pretrained encoder is to read them."""

    @property
    def has_times(self) -> bool:
        return bool(np.ptp(self.pairs.first_days) > 0)

    @property
    def training_events(self) -> InteractionEvents:
        return self.events.select_events(~self.held_out_event_mask)

    @cached_property
    def training_pairs(self) -> InteractionPairs:
        """The pairs as they were before the validation period."""
        return self.training_events.to_pairs()


def read_dataset(context: TrainingContext) -> RecommendDataset:
    settings, progress = context.settings, context.progress
    events = read_events(context.data, settings)
    for note in events.notes:
        progress.report_notice(note)
    users = _read_entity_table(context, events, "user")[0]
    items, table, entity_indices, edit_fingerprints = _read_entity_table(context, events, "item")
    filters = build_filter_index(items.attributes.schema, table.columns, entity_indices.tolist(), len(items.ids))

    weights = compute_event_weights(events, settings.event_weights, progress)
    is_used = np.isfinite(weights)
    days = clean_event_days(events.days, progress)
    shape = len(users.ids), len(items.ids)
    sorted_events = InteractionEvents.from_log(
        shape, events.users.codes[is_used], events.items.codes[is_used], weights[is_used], days[is_used]
    )
    pairs = sorted_events.to_pairs()
    if len(np.unique(pairs.items[pairs.strengths > 0])) < 2:
        raise InputError(
            f"The {len(weights):,} events have fewer than two items that anyone chose, so there is nothing to rank. "
            "Check --item-column and --event-weight."
        )
    rated = np.isfinite(events.targets)
    if settings.target and not rated.any():
        raise InputError(f"No row has a value in the target column {settings.target!r}. Check --target.")
    ratings = (events.users.codes[rated], events.items.codes[rated], events.targets[rated]) if settings.target else None
    names = collect_item_names(table, items.attributes.schema.columns, items.ids, edit_fingerprints)
    texts = (
        collect_item_texts(table, items.attributes.schema.columns, items.ids) if settings.preset == "accurate" else []
    )
    described = (np.diff(items.features.indptr) > 0) | np.array(list(map(bool, texts)) or False)
    split = split_log(sorted_events, pairs, users.ids, items.ids, described)
    feedback_user_mask = np.zeros(len(users.ids), dtype=bool)
    if context.job.feedback:  # It is the first file.
        feedback_user_mask[events.users.codes[: events.row_counts[0]]] = True
    return RecommendDataset(
        users=users,
        items=items,
        filters=filters,
        pairs=pairs,
        events=sorted_events,
        **vars(split),
        feedback_user_mask=feedback_user_mask,
        ratings=ratings,
        names=names,
        texts=texts,
    )


def _read_entity_table(
    context: TrainingContext, events: EventLog, role: str
) -> tuple[EntityTable, SideTable, IntArray, list[str]]:
    """Also the table with the catalogue's edits, each row's number among the ids, and the edits' fingerprints."""
    settings, progress = context.settings, context.progress
    logged = (events.users if role == "user" else events.items).values
    table = read_side_tables(context.list_table_sources(f"{role}s"), role, settings, events.id_columns[role])
    schema = infer_attribute_schema(table, settings)
    table, edit_fingerprints = apply_catalog_edits(table, schema.columns, context.job.edits if role == "item" else ())
    positions = {id: index for index, id in enumerate(logged)}
    positions |= {id: index for index, id in enumerate(sorted(set(table.ids) - positions.keys()), len(logged))}
    entity_indices = np.array([positions[id] for id in table.ids], dtype=np.int64)
    attributes, features = fit_attribute_pipeline(
        schema, table.columns, entity_indices, len(positions), settings.memory_mb * 256
    )
    if table.ids:
        if not (described := int(np.count_nonzero(entity_indices < len(logged)))):
            raise InputError(
                f"No id of the {role} table is in the log: it has {table.ids[0][:40]!r} and the like, "
                f"and the log has {logged[0][:40]!r}. Check --{role}-column."
            )
        for note in (*table.notes, describe_attribute_schema(role, schema)):
            progress.report_notice(note)
        progress.report_notice(
            f"It has {described:,} of the log's {len(logged):,} {role}s, and {len(entity_indices) - described:,} more."
        )
    return EntityTable(list(positions), attributes, features), table, entity_indices, edit_fingerprints
