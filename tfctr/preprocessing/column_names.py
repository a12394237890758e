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
        weight height width lat lon lng latitude longitude pct percent year""",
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
    if len(words) > 1 and words[0] in ("n", "num", "number"):
        return AMOUNT
    if words and _THINGS.fullmatch(words[-1]):
        return ID
    for word in reversed(words):
        if word in _HINT_OF:
            return _HINT_OF[word]
        if word.endswith("id") and not word.endswith(("bid", *_WORDS_ENDING_IN_ID)):
            return ID
    return None


def names_a_row(name: str) -> bool:
    """Whether the name is that of a row, a request or another event that never comes again."""
    return bool(_EVENTS.fullmatch("_".join(_words(name))))


def names_a_thing(name: str) -> bool:
    """Whether the name is that of a user, an item or another thing that does come again."""
    return any(_THINGS.fullmatch(word.removesuffix("id")) for word in _words(name))
