"""The words that a negation consists of, in English, German, French, Spanish, Dutch and Russian."""

LINK = 1
"""May stand between a negation and the name that it negates, as in `no prior knowledge of SQL`."""
ALTERNATIVE = 2
"""Extends a negation to the next name."""
REQUIREMENT = 3
"""After `NOT`, negates the name before it, as in `SQL is not required`."""
NO = 4
NOT = 5
MIN_NEGATION = NO

_WORDS_BY_ROLE = {
    LINK: """
        a an any are aren be do does doesn don experience for have in is isn know knowledge longer need needs of
        previous prior require requires skills the to use using with
        erfahrung erfahrungen ist kenntnisse mit sind vorkenntnisse
        besoin connaissance connaissances d de en est expérience n
        conocimientos es experiencia
        ervaring kennis met van
        знания опыта
    """,
    ALTERNATIVE: "or oder ou o или",
    REQUIREMENT: """
        essential expected mandatory must necessary needed required requirement
        benötigt erforderlich nötig notwendig vorausgesetzt
        nécessaire obligatoire requis requise
        necesario necesaria
        nodig vereist
        нужен нужна нужно обязателен обязательно требуется
    """,
    NO: "no without neither nor kein keine keinen keinerlei ohne aucun aucune sans sin ni geen zonder без",
    NOT: "not never nicht pas niet не",
}
WORD_ROLES = {word: role for role, words in _WORDS_BY_ROLE.items() for word in words.split()}
CONTRACTION_SUFFIXES = ("n't", "n’t")
