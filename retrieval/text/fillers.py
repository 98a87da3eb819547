"""Words that say little about an item. Each is in lower case."""

# ruff: noqa: RUF001


def _listed(text: str) -> frozenset[str]:
    return frozenset(text.split())


COMMONEST = _listed("""
    an and are as at be but by do for from has he her his how if in into is it its ll me my no not of on or our re so
    that the this to up us ve was we what who why with you your
""")
"""The commonest words of English. A model does not learn from them."""

# After English come German, French, Spanish, Italian, Portuguese, Dutch, Russian, Hindi and Arabic.
FILLERS = COMMONEST | _listed("""
    about after all any before can could did does don get had have just more most now off only out over per says she
    should some than their them then there these they too under very via vs were when where which will without would
    asst asstd assorted assortment design designs style shape shaped type colour colours color colors coloured colored
    misc miscellaneous other others unknown general default various item items product products part vol volume edition
    ii iii iv vi vii viii ix
    der die das den dem des ein eine und oder mit für von im am zu zum zur auf aus
    le la les un une du de et ou en au aux pour avec sur dans
    el los las una del con para por sin
    il lo gli di da della dei
    dos em com um uma
    het een van voor met
    во на со для из по от не
    का की के में और से को पर है
    في من على مع
""")
"""Words that say nothing of an item, in several languages. No heading begins or ends with one."""

AMOUNTS = _listed("""
    set sets pack packs packet packets pk pc pcs piece pieces pair pairs lot dozen count ct bulk multipack size
    oz fl lb lbs kg mg ml cl cm mm inch inches ft gram grams ounce ounces litre liter gallon xs xl xxl
""")
"""Words that say how much there is. A heading has none, except that it may end with `set`, as `tea set` does."""

WEAK = _listed("""
    one two three four five six seven eight nine ten twelve first last new old best good great
    big small medium large mini giant little long short tall round square single double
    black white red blue green yellow pink purple orange brown grey gray silver gold ivory cream clear dark
    wood wooden metal steel zinc plastic cotton leather glass ceramic enamel acrylic
    holder cover case cases kit stand box tube tin
""")
"""Words that may be part of a heading, as in `green tea`, but that say too little by themselves."""
