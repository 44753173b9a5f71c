"""Label files in the formats of SKOS, Annif and ESCO."""

import csv
import io
from dataclasses import replace

import pytest
from rdflib import Graph

from factorline.errors import InputError
from factorline.io.examples import read_examples
from factorline.io.label_file import read_catalog
from factorline.schema.label_entry import LabelEntry
from factorline.settings import ReaderOptions

TURTLE = """# A thesaurus
@prefix skos: <http://www.w3.org/2004/02/skos/core#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix : <http://example.org/> .
:scheme a skos:ConceptScheme ; skos:prefLabel "Animals"@de .
:1 a skos:Concept ; skos:prefLabel "cats"@en, "kissat"@fi ; skos:altLabel "felines, small"@en-GB, "mirrit"@fi ;
   skos:hiddenLabel "kats"@en ; skos:definition "They purr."@en ; skos:notation "636.8" .
:2 a skos:Concept ; skos:prefLabel "cats"@en ; owl:deprecated true .
:3 a skos:Concept ; skos:prefLabel "ääliöt"@fi .
"""
ENGLISH = [
    LabelEntry(
        "http://example.org/1",
        "cats",
        ("felines, small", "kats"),
        "They purr.",
        "636.8",
        False,
        {"fi": ("kissat", "mirrit")},
    ),
    LabelEntry("http://example.org/2", "cats", hidden=True),
    LabelEntry("http://example.org/3", "ääliöt", translations={"fi": ("ääliöt",)}),
]


def read_in_one_language(path, language):
    return [replace(entry, translations={}) for entry in read_catalog(path, ReaderOptions(language=language))]


@pytest.mark.parametrize("syntax", ["turtle", "nt", "xml", "pretty-xml"])
def test_skos_in_every_syntax(save, syntax):
    path = save(Graph().parse(data=TURTLE).serialize(format=syntax))
    assert read_catalog(path, ReaderOptions(language="EN")) == ENGLISH
    assert read_catalog(path, ReaderOptions(language="fi"))[0].synonyms == ("mirrit",)


def test_a_name_means_the_live_concept(save):
    assert read_examples([save("text,labels\nt,Cats\n")], ReaderOptions(), ENGLISH).labels == [["http://example.org/1"]]


def test_rdf_xml_reads_no_other_file(save):
    secret = save("secret", "secret.txt")
    content = f"""<?xml version="1.0" encoding="ISO-8859-1"?>
    <!DOCTYPE rdf:RDF [<!ENTITY base "http://example.org/"> <!ENTITY file SYSTEM "{secret.as_uri()}">]>
    <rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns="http://www.w3.org/2004/02/skos/core#">
    <Concept rdf:about="&base;1"><prefLabel>café&file;</prefLabel></Concept><Concept rdf:about="#2"/></rdf:RDF>"""
    entries = read_catalog(save(content.encode("latin-1")), ReaderOptions())
    assert entries == [LabelEntry("http://example.org/1", "café"), LabelEntry("#2", "#2")]


@pytest.mark.parametrize(
    "content",
    [
        '<http://example.org/1>\t"wild" cats\t636.8\r\nhttp://example.org/2\tdogs\r\n',
        'uri,notation,label_fi,label_en\n<http://example.org/1>,636.8,kissat,"""wild"" cats"\nhttp://example.org/2,,dogs,',
    ],
)
def test_annif_vocabularies(save, content):
    assert read_in_one_language(save(content), "en") == [
        LabelEntry("http://example.org/1", '"wild" cats', notation="636.8"),
        LabelEntry("http://example.org/2", "dogs"),
    ]


def test_esco_as_published(save):
    header = "conceptType conceptUri skillType reuseLevel preferredLabel altLabels hiddenLabels status modifiedDate"
    rows = [
        [*header.split(), "scopeNote", "definition", "inScheme", "description"],
        ["Skill", "u:1", "skill", "", "bake", "old", "", "released", "2020", "", "", "s:1,\ns:2", "Old."],
        [
            "Skill",
            "u:1",
            "skill",
            "",
            "bake",
            "mix, knead\nuse; ovens",
            "ba, ke",
            "released",
            "2024",
            "",
            "",
            "",
            "New.",
        ],
        ["Skill", "u:2", "knowledge", "", "telex", "a | b", "", "obsolete", "2020", "", "Gone.", "", ""],
    ]
    csv.writer(out := io.StringIO()).writerows(rows)
    assert read_catalog(save(out.getvalue()), ReaderOptions()) == [
        LabelEntry("u:1", "bake", ("mix, knead", "use; ovens", "ba, ke"), "New."),
        LabelEntry("u:2", "telex", ("a", "b"), "Gone.", hidden=True),
    ]


@pytest.mark.parametrize(
    ("content", "language", "message"),
    [
        (TURTLE, None, "'en', 'fi'. Choose one with --language"),
        (TURTLE, "sv", "no names in 'sv'"),
        ("uri,label_en,label_fi\nu:1,a,b\n", None, "--language"),
        (TURTLE + ":4 a ;; .", "en", "not valid RDF.*line 10"),
        ("<rdf:RDF xmlns:rdf='x'>\n<open>", "en", "not valid RDF"),
        ("<http://example.org/1> <http://example.org/p> <http://example.org/2> .", None, "skos:Concept"),
    ],
    ids=range(6),
)
def test_unusable_vocabularies_are_refused(save, tmp_path, content, language, message):
    with pytest.raises(InputError, match=message) as error:
        read_catalog(save(content), ReaderOptions(language=language))
    assert str(tmp_path) not in str(error.value)


@pytest.mark.parametrize(
    "content",
    [
        "<http://example.org/1>\n<http://example.org/2>\tdogs\n",
        "<http://example.org/1>\t\t\n<http://example.org/2>\tdogs\t\t\n",
        "uri,notation,label_en,label_fi\nhttp://example.org/1,,,\nhttp://example.org/2,,,dogs\n",
    ],
)
def test_an_annif_subject_without_a_name_is_deprecated(save, content):
    assert read_in_one_language(save(content), "en") == [
        LabelEntry("http://example.org/1", "http://example.org/1", hidden=True),
        LabelEntry("http://example.org/2", "dogs"),
    ]


def test_a_label_without_a_name_is_not_deprecated_in_other_label_files(save):
    assert read_catalog(save("id,name\nsql,\npy,Python\n"), ReaderOptions()) == [
        LabelEntry("sql", "sql"),
        LabelEntry("py", "Python"),
    ]


def test_an_annif_vocabulary_line_with_spaces_for_its_tab_is_refused(save):
    content = "<http://example.org/1>\tcats\n<http://example.org/2> dogs\n"
    with pytest.raises(InputError, match="line 2 has 0 tabs"):
        read_catalog(save(content), ReaderOptions())


@pytest.mark.parametrize(
    ("statements", "language", "expected_name", "expected_synonyms"),
    [
        ('rdfs:label "lichens"@en', None, "lichens", ()),
        ('rdfs:label "lichens"@en, "jäkälät"@fi', "fi", "jäkälät", ()),
        (
            'skos:prefLabel "lichens"@en; rdfs:label "lichens"@en, "lichen"@en, "jäkälät"@fi',
            None,
            "lichens",
            ("lichen",),
        ),
        ('skos:prefLabel "lichens"@en; rdfs:label "jäkälät"@fi', "fi", "jäkälät", ()),
    ],
)
def test_rdfs_label_is_a_name(save, statements, language, expected_name, expected_synonyms):
    content = (
        "@prefix skos: <http://www.w3.org/2004/02/skos/core#> .\n"
        "@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .\n"
        f"<http://example.org/1> a skos:Concept; {statements} .\n"
    )
    expected = [LabelEntry("http://example.org/1", expected_name, expected_synonyms)]
    assert read_in_one_language(save(content), language) == expected


def test_skos_xl_labels_are_names(save):
    content = """@prefix skos: <http://www.w3.org/2004/02/skos/core#> .
    @prefix xl: <http://www.w3.org/2008/05/skos-xl#> .
    @prefix : <http://example.org/> .
    :1 a skos:Concept; xl:prefLabel :en, :fi; xl:altLabel [xl:literalForm "felines"@en] .
    :2 a skos:Concept; skos:prefLabel "dogs"@en; xl:prefLabel [xl:literalForm "dogs"@en], :undefined .
    :en xl:literalForm "cats"@en .
    :fi xl:literalForm "kissat"@fi .
    """
    assert read_catalog(save(content), ReaderOptions(language="en")) == [
        LabelEntry("http://example.org/1", "cats", ("felines",), translations={"fi": ("kissat",)}),
        LabelEntry("http://example.org/2", "dogs"),
    ]
