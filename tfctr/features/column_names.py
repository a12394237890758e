"""What a column's name says about its values."""

from __future__ import annotations

import re

ID, AMOUNT, TIME = "id", "amount", "time"

_HINTS = {
    ID: """id ids uid uuid guid key code zip zipcode postcode postal type kind category cat cate class group
        segment level gender sex occupation version pos position slot status flag hash ip sku asin isbn
        weekday dow month""",
    AMOUNT: """count counts cnt total sum avg mean median min max std rate ratio score price cost bid amount
        value revenue spend budget income age duration length len size distance days hours minutes seconds
        secs ms clicks views visits impressions purchases orders quantity qty freq frequency ctr cvr cpc cpm
        weight height width lat lon lng latitude longitude pct percent year followers fans friends likes votes
        comments reviews plays downloads cents dwell""",
    TIME: "time timestamp stamp ts date datetime dt ds day hour epoch at created updated",
}
_HINT_OF = {word: hint for hint, words in _HINTS.items() for word in words.split()}
_THINGS = re.compile(
    "user|customer|member|visitor|account|item|product|movie|song|video|article|ad|adgroup|creative|campaign|"
    "advertiser|publisher|site|app|domain|device|model|brand|shop|store|seller|author|channel|placement|"
    "country|region|state|city|os|browser|language|genre|tag"
)
_EVENTS = re.compile(
    "(row|record|line|sample|instance|event|log|req|request|imp|impression|auction|search|query|q|session|"
    "trace|transaction|pv)_?(id|uuid|key|no|num|number)|id|idx|index|row|uuid|guid|index_level_0"
)
_REQUESTS = re.compile(
    "(.+_)?(req|request|imp|impression|auction|session|trace|transaction|txn|search|srch|pv|page_?view|slate|"
    "bid|visit|serp|correlation)_?(id|uuid|guid|key)"
)
_LISTS = re.compile("list|seq|sequence|hist|history|ids|tags|genres|categories|items|keywords|interests")
_HISTORIES = re.compile(
    "seq|sequence|hist|history|recent|last|past|prev|previous|viewed|clicked|watched|bought"
)
_PEOPLE = re.compile("u|user|customer|member|visitor|account|device")
_REQUEST_WORDS = re.compile(
    f"({_PEOPLE.pattern}|session|query|site|app|page|publisher|placement|country|region|city|zip|os|browser|ip|"
    "language|gender|age|occupation|hour|day|weekday|date|time|timestamp|history)(id)?"
)
_CANDIDATE_WORDS = re.compile("item|product|movie|song|video|article|ad|creative|campaign|advertiser|seller")
_PREPOSITIONS = ("per", "by", "in", "on", "to", "last", "since")
_UNITS = ("ms", "secs", "seconds")
_WORDS_ENDING_IN_ID = (
    "paid",
    "valid",
    "grid",
    "android",
    "hybrid",
    "mid",
    "rapid",
    "liquid",
    "solid",
    "acid",
)


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def hint_in(name: str) -> str | None:
    """ID, AMOUNT, TIME or None. The last telling word decides: `user_age` is an amount, `age_group` an id."""
    words = _words(name)
    # What is counted comes before these: `clicks_per_user`, `visits_last_month`.
    cut = next((i for i, word in enumerate(words) if word in _PREPOSITIONS), 0)
    if cut and words[-1] != "id" and hint_in("_".join(words[:cut])) == AMOUNT:
        return AMOUNT
    if len(words) > 1 and words[0] in ("n", "nb", "num", "number"):
        return AMOUNT
    if words and _THINGS.fullmatch(words[-1]):
        # `time_on_site` and `count_user` may be amounts, and `price_model` an id, so their values decide.
        return None if cut or AMOUNT in map(_HINT_OF.get, words) else ID
    # `category_num` and `group_members` may be counts, so their values decide.
    may_count = bool(words) and words[-1] not in _HINT_OF and words[-1].endswith(("num", "number", "s"))
    for word in reversed(words):
        if word in _HINT_OF:
            return None if may_count and _HINT_OF[word] == ID and word != "id" else _HINT_OF[word]
        if word.endswith("id") and not word.endswith(("bid", *_WORDS_ENDING_IN_ID)):
            return ID
    return None


def names_a_row(name: str) -> bool:
    """Whether the name is that of a row, a request or another event that never comes again."""
    return bool(_EVENTS.fullmatch("_".join(_words(name))))


def may_name_a_row(name: str) -> bool:
    """As `names_a_row`, but also without the word "id": `query`, `session`."""
    return names_a_row(name) or names_a_row(f"{name} id")


def names_a_request(name: str) -> bool:
    """Whether the name is that of an event whose id may be on several rows, and then never again."""
    return bool(_REQUESTS.fullmatch("_".join(_words(name))))


def names_a_version(name: str) -> bool:
    named = re.search("(?<!con)version|(^|_)(ver|sdk|build)$", "_".join(_words(name)))
    return bool(named) and hint_in(name) != TIME


def names_a_list(name: str) -> bool:
    """Such as `tags` and `hist_item`, but not `hist_rating`."""
    words = [word for word in _words(name) if word.isalpha()]
    return any(map(_LISTS.fullmatch, words if hint_in(name) == ID else words[-1:]))


def names_a_time_in_units(name: str) -> bool:
    """Such as `event_time_ms`. It may be a length of time, too."""
    *first, last = _words(name) or [""]
    return last in _UNITS and hint_in("_".join(first)) == TIME


def names_a_thing(name: str) -> bool:
    """Whether the name is that of a user, an item or another thing that does come again."""
    return any(_THINGS.fullmatch(word.removesuffix("id")) for word in _words(name))


def names_a_history(name: str) -> bool:
    return any(map(_HISTORIES.fullmatch, _words(name)))


def names_a_person(name: str) -> bool:
    return any(_PEOPLE.fullmatch(word.removesuffix("id")) for word in _words(name))


def name_one_thing(first: str, second: str) -> bool:
    """Such as `hist_cate_ids` and `category`."""
    own, other = (
        {word.removesuffix("s").removesuffix("id")[:3] for word in _words(name)} for name in (first, second)
    )
    return any(len(start) > 1 and start.isalpha() and start != "use" for start in own & other)


def describes_the_request(name: str) -> bool:
    """Whether the column is likely to be about the user or the context, which all candidates share."""
    words = _words(name)
    return any(map(_REQUEST_WORDS.fullmatch, words)) and not any(map(_CANDIDATE_WORDS.fullmatch, words))
