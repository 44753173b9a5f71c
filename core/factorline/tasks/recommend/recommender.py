"""A trained `recommend` model, with the same verbs as the routes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from factorline.arrays import EMPTY_INDICES, IntArray
from factorline.artifacts.directory import VersionDirectory
from factorline.artifacts.manifest import Manifest
from factorline.errors import NotFoundError
from factorline.io.table import ArrowFrame
from factorline.retrieval.candidates import CandidateList
from factorline.retrieval.index import VectorIndex
from factorline.tasks.model import Model, validate_top
from factorline.tasks.recommend.attribute_view import AttributeView
from factorline.tasks.recommend.audience import rank_users
from factorline.tasks.recommend.catalog_editor import CatalogEditor
from factorline.tasks.recommend.entities import EntityStore, IgnoredInputs, parse_id, resolve_id
from factorline.tasks.recommend.explain import explain_item
from factorline.tasks.recommend.file_predictor import RecommendFilePredictor, iterate_pair_rows
from factorline.tasks.recommend.filters import FilterIndex
from factorline.tasks.recommend.pairs import predict_pair_ratings, score_pairs
from factorline.tasks.recommend.query import UserQuery
from factorline.tasks.recommend.ranking_rules import RankingRules, UserRanker
from factorline.tasks.recommend.ratings import SCORE_DECIMALS, RatingModel
from factorline.tasks.recommend.recent_events import RecentEvents
from factorline.tasks.recommend.retriever import QUERY_BATCH_SIZE, ItemQueries, create_item_pipeline
from factorline.tasks.recommend.rows import RowReader
from factorline.tasks.recommend.scorer import ItemScorer
from factorline.tasks.recommend.similar import find_similar_items

Row = Mapping[str, Any]
History = Iterable[str | Sequence[str]]
"""Item ids, oldest first. A nested list is one step without an order, such as a basket."""
UserRequest = tuple[str | None, History | None, Row | None]
"""Whom to recommend for: a user's id, a history and attributes."""


class Recommender(Model):
    task: Literal["recommend"] = "recommend"
    file_predictor_class = RecommendFilePredictor

    def __init__(self, version: VersionDirectory, manifest: Manifest) -> None:
        super().__init__(version, manifest)
        self.scorer = ItemScorer.load(version)
        self.size = self.scorer.index.size
        self.requires_worker_thread = bool(self.scorer.text_embeddings)
        self.directory = EntityStore(version, self.scorer, self.settings["max_history"])
        self.pipeline = create_item_pipeline(self.scorer, self.directory.overlay)
        self.ratings = None
        if "rating" in self.report:
            user_count = len(self.directory.user_ids)
            self.ratings = RatingModel.load(version, self.report["rating"], self.scorer.content, user_count)
        self._filter_index = version.read_component("filters", FilterIndex)
        self._user_index = VectorIndex.load(version, "users", "cpu")
        self._row_reader = RowReader(self.settings, self.directory)
        self._editor = CatalogEditor(self.directory)
        self.recommend()  # Sorts the items by popularity now, and not during the first request.

    def edited(self, edits: Iterable[Row], lenient: bool = False) -> Self:
        """Return this model with items added, changed or hidden. An entry replaces any earlier edit of its id.

        `lenient` skips fields that are invalid for this version, which an edit made for another version may have.
        """
        overlay = self._editor.apply_edits(self.directory.overlay, edits, lenient)
        return self._replace_entities(self.directory.apply_overlay(overlay))

    def attach_events(self, events: RecentEvents, is_deleted: Callable[[str], bool] | None = None) -> Self:
        """Return this model with `events`, present and future, in its histories, and without deleted users."""
        return self._replace_entities(self.directory.attach_events(events, is_deleted))

    def has_item(self, item_id: str) -> bool:
        return item_id in self.directory.items

    def resolve_ids(self, user_id: str, item_id: str) -> tuple[str, str]:
        """Return `user_id` and `item_id` as this model spells them."""
        return resolve_id(user_id, self.directory.users), resolve_id(item_id, self.directory.items)

    def entries(self, ids: Iterable[str] | None = None) -> Iterator[dict[str, Any]]:
        """Yield the catalogue's entries, or those of `ids` that exist. A version stores only the name of an item."""
        entities = self.directory
        schema = entities.entry_schema
        for item_id in entities.item_ids if ids is None else filter(self.has_item, ids):
            edit = entities.overlay.entries.get(item_id, {})
            name = edit.get(schema.name_column) or entities.names.get_name(entities.items[item_id]) or item_id
            yield edit | {
                "id": item_id,
                "name": str(name),
                "description": str(edit.get(schema.description_column, "")),
                "hidden": bool(edit.get("hidden")),
            }

    def recommend(
        self,
        user: str | None = None,
        history: History | None = None,
        top: int = 10,
        only: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        filter: Row | None = None,
        include_seen: bool = False,
        attributes: Row | None = None,
        new_items: Sequence[Row] | None = None,
        explain: bool = False,
        boost: Sequence[Row] | None = None,
        max_per: Mapping[str, int] | None = None,
    ) -> dict[str, Any]:
        """Return the `top` best items for a known `user`, a `history`, a new user's `attributes`, or any mix of them.

        `history` is oldest first, and a nested list in it is one step without an order, such as a basket.
        `only`, `exclude` and `filter` restrict the items, and `new_items` adds rows that the catalogue lacks. Each
        `{filter, weight}` of `boost` adds its weight to the matching items' scores. `max_per` gives, by column, the
        most items that may share a value.
        """
        request = (user, history, attributes)
        options = (top, only, exclude, filter, include_seen, new_items, explain, boost, max_per)
        return self.recommend_each([request], *options)[0]

    def recommend_each(
        self,
        requests: Sequence[UserRequest],
        top: int = 10,
        only: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        filter: Row | None = None,
        include_seen: bool = False,
        new_items: Sequence[Row] | None = None,
        explain: bool = False,
        boost: Sequence[Row] | None = None,
        max_per: Mapping[str, int] | None = None,
    ) -> list[dict[str, Any]]:
        """Return the response of `recommend` for each of `requests`. They share the options and the search."""
        validate_top(top)
        entities = self.directory
        ignored_options = IgnoredInputs()
        excluded: IntArray = EMPTY_INDICES
        if exclude is not None:
            exclude = exclude if isinstance(exclude, str) else list(exclude)
            excluded = entities.get_item_indices(exclude, "exclude", ignored_options)
        if only is not None and not isinstance(only, str):
            only = list(only)
        allowed = self._find_allowed_items(only, filter, ignored_options)
        new_rows = {}
        if new_items:
            new_rows = self._row_reader.read_new_items(
                new_items, only, exclude, filter, self._build_attribute_view(), ignored_options
            )
        request_items = [entities.encode_item(row, ignored_options) for row in new_rows.values()]
        rules = None
        if boost or max_per:
            rules = self._build_rules(allowed, list(new_rows.values()), boost, max_per, ignored_options)

        responses = []
        for start in range(0, len(requests), QUERY_BATCH_SIZE):
            batch = requests[start : start + QUERY_BATCH_SIZE]
            users = []
            excluded_lists = []
            ignored_lists = []
            for request in batch:
                ignored = IgnoredInputs()
                profile, seen_items = entities.build_profile(*request, ignored)
                ignored.add_messages(ignored_options)
                user_excluded = EMPTY_INDICES if include_seen else seen_items
                users.append(UserQuery(self.scorer, profile))
                excluded_lists.append(np.union1d(user_excluded, excluded) if exclude else user_excluded)
                ignored_lists.append(ignored.to_list())
            queries = ItemQueries(users, excluded_lists, allowed, request_items)
            candidates = self._rank_with_rules(queries, rules, top) if rules else self.pipeline.rank(queries, top)
            for row, request in enumerate(batch):
                source = "personal" if users[row].user_profile else "popular"
                items = self._format_items(queries, candidates, row, request[0], list(new_rows), explain)
                responses.append({"source": source, "items": items, "ignored": ignored_lists[row]})
        return responses

    def score(self, rows: Iterable[Row] | ArrowFrame) -> dict[str, Any]:
        """Return a score for each of `rows`: a user, a `history` or user columns; and an item's id or item columns."""
        ignored = IgnoredInputs()
        rows = iterate_pair_rows(rows, self.settings)
        pairs = [self._row_reader.read_pair(row, row_number, ignored) for row_number, row in enumerate(rows, 1)]
        if self.ratings:
            scores = predict_pair_ratings(self.ratings, self.directory, pairs, ignored)
        else:
            scores = score_pairs(self.pipeline, self.directory, pairs, ignored)
        return {"scores": [round(score, SCORE_DECIMALS) for score in scores.tolist()], "ignored": ignored.to_list()}

    def similar(
        self, id: str, top: int = 10, exclude: Iterable[str] | None = None, filter: Row | None = None
    ) -> dict[str, Any]:
        """Return the `top` items that suit the same users as item `id`, scored by the cosine of their vectors.

        `exclude` and `filter` restrict the items as in `recommend`. With either, `ignored` names unknown values.
        """
        validate_top(top)
        entities = self.directory
        ignored = IgnoredInputs()
        excluded = EMPTY_INDICES if exclude is None else entities.get_item_indices(exclude, "exclude", ignored)
        allowed = self._find_allowed_items(None, filter, ignored)
        query_item = self._get_item_index(id)
        items, cosines = find_similar_items(self.scorer, entities.overlay, query_item, top, excluded, allowed)
        results = [
            {"id": entities.item_ids[item], "score": round(cosine, SCORE_DECIMALS)}
            for item, cosine in zip(items.tolist(), cosines.tolist(), strict=True)
        ]
        if exclude is None and filter is None:
            return {"items": results}
        return {"items": results, "ignored": ignored.to_list()}

    def audience(self, item: str | Row, top: int = 10) -> dict[str, Any]:
        """Return the `top` best users for `item`, an id or a row, among those who have not seen it."""
        validate_top(top)
        entities = self.directory
        ignored = IgnoredInputs()
        row = item if isinstance(item, Mapping) else {"item_id": entities.item_ids[self._get_item_index(item)]}
        item_index, content = self._row_reader.read_item(row, ignored)
        ranking = rank_users(self.pipeline, entities, self._user_index, item_index, content, top)
        results = [{"id": entities.user_ids[user], "score": round(score, SCORE_DECIMALS)} for user, score in ranking]
        if self.ratings:
            users = [user for user, _ in ranking]
            self.ratings.add_ratings(results, users, [item_index] * len(users), [content] * len(users))
        return {"users": results, "ignored": ignored.to_list()}

    def _find_allowed_items(
        self, only: Iterable[str] | None, conditions: Row | None, ignored: IgnoredInputs
    ) -> IntArray | None:
        """Return the sorted items that are in `only` and meet `conditions`, or None if neither is given."""
        entities = self.directory
        allowed = None if only is None else np.unique(entities.get_item_indices(only, "only", ignored))
        if not conditions:
            return allowed
        attributes = self._build_attribute_view()
        matching = attributes.find_matching_items(conditions)
        ignored.add_messages(attributes.list_unmatched_values(conditions))
        return matching if allowed is None else np.intersect1d(allowed, matching, assume_unique=True)

    def _build_attribute_view(self) -> AttributeView:
        overlay = self.directory.overlay
        layers = [overlay.segment.edited_columns] if overlay.segment else []
        return AttributeView(self._filter_index, self.directory.item_attributes.schema, overlay.size, layers)

    def _build_rules(
        self,
        allowed: IntArray | None,
        new_rows: list[dict[str, Any]],
        boost: Sequence[Row] | None,
        max_per: Mapping[str, int] | None,
        ignored: IgnoredInputs,
    ) -> RankingRules:
        """Return the rules for the `allowed` items of the catalogue and for the request's `new_rows`."""
        attributes = self._build_attribute_view()
        if new_rows:
            if allowed is not None:
                allowed = np.append(allowed, attributes.item_count + np.arange(len(new_rows)))
            attributes = attributes.append_rows(new_rows)
        return RankingRules.from_request(attributes, allowed, boost, max_per, ignored)

    def _rank_with_rules(self, queries: ItemQueries, rules: RankingRules, top: int) -> CandidateList:
        rankers = (UserRanker(self.pipeline, queries, row) for row in range(len(queries.users)))
        return CandidateList.from_rows([rules.rank_items(ranker, top) for ranker in rankers])

    def _format_items(
        self,
        queries: ItemQueries,
        candidates: CandidateList,
        row: int,
        user_id: str | None,
        request_item_ids: list[str],
        explain: bool,
    ) -> list[dict[str, Any]]:
        """Return the response's `items` for one `row` of `queries` and `candidates`."""
        entities = self.directory
        item_ids = entities.item_ids
        catalog_size = len(item_ids)
        items, scores = candidates.get_row(row)
        results: list[dict[str, Any]] = [
            {
                "id": item_ids[item] if item < catalog_size else request_item_ids[item - catalog_size],
                "score": round(score, SCORE_DECIMALS),
            }
            for item, score in zip(items, scores, strict=True)
        ]
        if not self.ratings and not explain:
            return results
        contents = [queries.get_content(item, entities.overlay) for item in items]
        if self.ratings:
            self.ratings.add_ratings(results, [entities.get_user_index(user_id)] * len(items), items, contents)
        if explain:
            attributes = entities.item_attributes
            for result, item, content in zip(results, items, contents, strict=True):
                result["evidence"] = explain_item(queries.users[row], item, content, item_ids, attributes)
        return results

    def _replace_entities(self, entities: EntityStore) -> Self:
        model = copy(self)
        model.directory = entities
        model.pipeline = replace(self.pipeline, overlay=entities.overlay)
        model._row_reader = RowReader(self.settings, entities)
        return model

    def _get_item_index(self, id: str) -> int:
        item_id = resolve_id(parse_id(id, "The item"), self.directory.items)
        index = self.directory.items.get(item_id)
        if index is None:
            raise NotFoundError(f"There is no item with the id {item_id[:200]!r}.")
        return index
