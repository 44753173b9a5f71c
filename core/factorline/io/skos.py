"""A SKOS vocabulary in Turtle, N-Triples or RDF/XML, as the rows of a label file.

The parser gets an open stream and a fixed syntax. These two syntaxes have no way to include anything: `owl:imports`
is a statement like any other, and Python's XML parser leaves external entities unread.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Self

import orjson
from rdflib import OWL, RDF, RDFS, SKOS, Graph, Literal, Namespace, URIRef

from factorline.errors import InputError
from factorline.io.corpora import format_list_cell
from factorline.io.language import choose_language, get_primary_language
from factorline.io.staging import StagedFile

COLUMNS = ["id", "name", "synonyms", "description", "notation", "hidden", "translations", "broader", "related"]

_NAME = SKOS.prefLabel
_ALTERNATIVE = SKOS.altLabel
_MISSPELLING = SKOS.hiddenLabel
_DESCRIPTIONS = (SKOS.definition, SKOS.scopeNote)
_NOTATION = SKOS.notation
_DEPRECATED = OWL.deprecated
_LABEL_PREDICATES = {_NAME, RDFS.label, _ALTERNATIVE, _MISSPELLING, *_DESCRIPTIONS, _NOTATION, _DEPRECATED}
_RELATIONS = {SKOS.broader, SKOS.narrower, SKOS.related}
_SKOS_XL = Namespace("http://www.w3.org/2008/05/skos-xl#")
_XL_LABEL_PREDICATES = {_SKOS_XL.prefLabel: _NAME, _SKOS_XL.altLabel: _ALTERNATIVE, _SKOS_XL.hiddenLabel: _MISSPELLING}
_XL_LITERAL_FORM = _SKOS_XL.literalForm
_IS_CONCEPT = (RDF.type, SKOS.Concept)
_BASE = "http://relative.invalid/"
"""Without a base, relative URIs would get the file's temporary path. It is taken off again."""

_Statements = dict[tuple[URIRef, str], list[str]]


class _ConceptGraph(Graph):
    """Keeps only the statements that describe a label, in a fraction of the memory that the graph would take."""

    def __init__(self) -> None:
        super().__init__()
        self.concepts: set[str] = set()
        self.statements: dict[str, _Statements] = defaultdict(lambda: defaultdict(list))
        self.broader: dict[str, set[str]] = defaultdict(set)
        self.related: dict[str, set[str]] = defaultdict(set)
        self._xl_labels: list[tuple[str, URIRef, str]] = []
        self._xl_literals: dict[str, Literal] = {}

    def add(self, triple: Any) -> Self:
        subject, predicate, value = triple
        if predicate in _LABEL_PREDICATES and isinstance(value, Literal):
            self.statements[str(subject)][predicate, (value.language or "").lower()].append(str(value))
        elif (predicate, value) == _IS_CONCEPT and isinstance(subject, URIRef):
            self.concepts.add(str(subject))
        elif predicate in _RELATIONS and isinstance(subject, URIRef) and isinstance(value, URIRef):
            self._add_relation(str(subject).removeprefix(_BASE), predicate, str(value).removeprefix(_BASE))
        elif predicate in _XL_LABEL_PREDICATES:
            self._xl_labels.append((str(subject), _XL_LABEL_PREDICATES[predicate], str(value)))
        elif predicate == _XL_LITERAL_FORM and isinstance(value, Literal):
            self._xl_literals[str(subject)] = value
        return self

    def _add_relation(self, source: str, predicate: URIRef, target: str) -> None:
        if predicate == SKOS.broader:
            self.broader[source].add(target)
        elif predicate == SKOS.narrower:
            self.broader[target].add(source)
        else:
            self.related[source].add(target)
            self.related[target].add(source)

    def resolve_xl_labels(self) -> None:
        """Add the plain SKOS label that each SKOS-XL label entails. Call it after parsing."""
        for concept, predicate, label in self._xl_labels:
            if label in self._xl_literals:
                self.add((concept, predicate, self._xl_literals[label]))


def read_skos_rows(file: StagedFile, language: str | None) -> Iterator[tuple[str, ...]]:
    graph = _parse_graph(file)
    if not graph.concepts:
        raise InputError(f"{file.name} is RDF, but nothing in it has the type skos:Concept.")
    name_tags = _get_language_tags(graph, _NAME)
    if language or not name_tags:  # Beside prefLabel, the languages of rdfs:label do not make `language` required.
        name_tags |= _get_language_tags(graph, RDFS.label)
    present = name_tags - {""}
    chosen = choose_language(file.name, present, language)
    used = sorted({tag for facts in graph.statements.values() for _, tag in facts} - {*chosen, ""})
    tags = [*chosen, *(tag for tag in used if not chosen or tag.partition("-")[0] == chosen[0].partition("-")[0]), ""]
    for uri in sorted(graph.concepts):
        label_id = uri.removeprefix(_BASE)
        facts = graph.statements[uri]
        relation_cells = (format_list_cell(sorted(ids.get(label_id, ()))) for ids in (graph.broader, graph.related))
        row = _build_row(label_id, facts, tags, [*tags, *sorted(present)])
        yield *row, _format_translations(facts, tags), *relation_cells


def _format_translations(facts: _Statements, excluded_tags: list[str]) -> str:
    """Return a JSON object with the names of a concept in each language but those of `excluded_tags`."""
    names_by_language: dict[str, list[str]] = defaultdict(list)
    for name_predicate in (_NAME, RDFS.label, _ALTERNATIVE, _MISSPELLING):
        for tag in sorted(tag for predicate, tag in facts if predicate == name_predicate and tag not in excluded_tags):
            names_by_language[get_primary_language(tag)] += sorted(facts[name_predicate, tag])
    return orjson.dumps(names_by_language).decode()


def _get_language_tags(graph: _ConceptGraph, predicate: URIRef) -> set[str]:
    return {
        tag for uri in graph.concepts for fact_predicate, tag in graph.statements[uri] if fact_predicate == predicate
    }


def _parse_graph(file: StagedFile) -> _ConceptGraph:
    logging.getLogger("rdflib.term").setLevel(logging.ERROR)  # It logs a traceback for each ill-formed date.
    graph = _ConceptGraph()
    try:
        with file.path.open("rb") as stream:
            graph.parse(stream, format="xml" if file.kind == "rdf-xml" else "turtle", publicID=_BASE)
    except Exception as error:  # rdflib has no common class for these.
        cause = " ".join(str(error).replace(f"{file.path}:", "at line ").replace(f" of <{_BASE}>", "").split())
        raise InputError(f"{file.name} is not valid RDF: {cause[:200]}") from None
    graph.resolve_xl_labels()
    return graph


def _build_row(uri: str, facts: _Statements, tags: list[str], all_tags: list[str]) -> tuple[str, ...]:
    def get_values(*predicates: URIRef, among: list[str] = tags) -> list[str]:
        return [value for one in predicates for tag in among for value in sorted(facts.get((one, tag), ()))]

    names = get_values(_NAME, RDFS.label) or get_values(_NAME, RDFS.label, among=all_tags)[:1] or [uri]
    name, *other_names = dict.fromkeys(names)
    synonyms = format_list_cell([*other_names, *get_values(_ALTERNATIVE, _MISSPELLING)])
    description = "\n".join(get_values(*_DESCRIPTIONS))
    notation = "".join(get_values(_NOTATION)[:1])
    return f"concept {uri}", uri, name, synonyms, description, notation, "".join(get_values(_DEPRECATED)[:1])
