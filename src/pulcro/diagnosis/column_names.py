"""The English words that show what a column holds."""

import re


def make_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ID_WORDS = make_word_set("id ids identifier uuid guid uid pid sid cid mrn ssn isbn sku vin pk key")
# These words end an identifier's name ("order_no") but start a count's ("no_of_rooms").
NUMBERING_WORDS = make_word_set("no nr num number # code ref reference serial index idx")
NAME_WORDS = make_word_set("name names surname fullname username filename email title")
PERSON_WORDS = make_word_set("""
    subject subj patient participant person individual respondent customer cust client user
    employee student speaker author player driver donor visitor
""")
# These may also name a size or a category: a household of 4, session 2, a mobile device.
ENTITY_WORDS = PERSON_WORDS | make_word_set("""
    member animal household account device session recording record file ticket
""")
# Alone and in the singular, these name no quantity, unlike "school" (years) or "hospital" (stays).
ORGANIZATION_WORDS = make_word_set("""
    agent agency company firm store shop outlet branch vendor supplier dealer seller merchant broker
    department dept
""")
PRODUCT_WORDS = make_word_set("""
    product item article part sku catalog catalogue model set car vehicle app title book song track
    album film movie game wine beer recipe dish course listing
""")
BIRTH_WORDS = make_word_set("birth birthday birthdate born dob")
TIME_WORDS = make_word_set("""
    date datetime time timestamp ts epoch year yr quarter month week day hour minute second period
""")
MEASURE_WORDS = TIME_WORDS | make_word_set("""
    years months weeks days hours minutes seconds age rank ranking position price cost amount
    income salary revenue sales balance total sum cumulative count score rating area size length
    width height depth weight mass volume distance mileage speed temperature temp pressure dose
    wavelength frequency population quantity qty duration percent value min max mean avg average
""")
_CONCATENATED_ID = re.compile(
    rf"({'|'.join(sorted(ENTITY_WORDS))}|row|order|item|case|emp)(id|no|key)"
)


def split_words(name: str) -> list[str]:
    """Split a column name into lowercase words.

    >>> split_words("customerID"), split_words("Case #"), split_words("userid"), split_words("paid")
    (['customer', 'id'], ['case', '#'], ['user', 'id'], ['paid'])
    """
    tokens = [
        token.lower() for token in re.findall(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*|#", name)
    ]
    matches = [(token, _CONCATENATED_ID.fullmatch(token)) for token in tokens]
    return [word for token, match in matches for word in (match.groups() if match else [token])]


def is_id_name(name: str) -> bool:
    """Return whether `name` is typical of an identifier column.

    >>> [is_id_name(name) for name in ("PID", "order_no", "no_of_rooms", "price_index")]
    [True, True, False, False]
    """
    name_words = split_words(name)
    if not name_words or name_words[-1] in MEASURE_WORDS:
        return False
    if name_words[-1] == "index":
        return set(name_words[:-1]) <= ENTITY_WORDS | {"row"}
    if name_words[-1] in NUMBERING_WORDS:
        is_count = len(name_words) > 1 and re.search(r"[^su]s$", name_words[-2])  # "calls_number"
        return MEASURE_WORDS.isdisjoint(name_words) and not is_count
    return name_words[-1] in ID_WORDS or name_words[0] == "id"
