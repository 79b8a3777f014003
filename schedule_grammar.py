"""Turn a typed time phrase into an instant, or say why that cannot be done.

    now    +3h    in half an hour    tomorrow 9am    next monday at 4    15 june 18:00 london time
    2026-06-15T09:00Z    last friday of the month    a week on friday    any slot this week
    an hour later    push it back a day    same time monday    a week after #9

Sentences about the whole queue are read with the same tokens and forms:

    push everything back a week    away from 12 to 22 jan    tuesdays and thursdays at 7

No word of these is ever skipped, and a phrase with two likely readings is a question, not a guess. A message of the
chat may have other words too: read_message() says whether it is a request, and how sure that is.
docs/phrases.md is the manual. The sections of this file, in the order that a phrase meets them:

    Interface      parse(), what it returns and what it raises
    Vocabulary     every word, as tables
    Tokens         text -> words, each with a kind and a meaning
    Forms          runs of tokens -> Parts, one small function per form
    Days           Parts -> the dates that it may mean
    Times of day   Parts -> the clock times that it may mean
    Instants       dates and clock times -> UTC; clock changes are settled here
    Moves          Parts -> UTC, counted from the article's planned time, or from another article's
    Zones          which zone a phrase is read in
    Slots          Parts -> SlotWindow
    Timetables     read_slot() and slot_times(): the slots of a week, and when they fall
    Queue words    the words that only sentences about the whole queue have, as tables
    Sentences      such a sentence -> its one reading, or a question
    Shifts         parse_shift()
    Spans          parse_span()
    Rhythms        parse_rhythm()

And those for the chat:

    Patterns       the notation of a verb's `says` and of the tables below it, and what counts as politeness
    Messages       read_message(), what it takes and what it returns
    Names          words of a title -> articles; articles_named()
    Orders         a line that has only articles, a verb, a time and politeness
    Wishes         an order or a time among other words
    Questions      a question -> the view that answers it
    Answers        yes, no, and the words that pick a choice

To add a phrase, edit what is named below, add an example to the manual, and run `python dev/fuzz_grammar.py 60`.
A spelling or a form that is defined twice raises an error.

    A spelling, filler word, city or abbreviation   MEANINGS, FILLER, PLACES or ABBREVIATIONS
    A part of the day; a verb that moves            MEANINGS, with PERIOD_HOURS or VERB_SIGNS
    A new order of known words                      a pattern in a @form(...), or in PIECES for a rhythm
    A word for the whole queue                      QUEUE_WORDS, PARAPHRASES, RANGES_AND_LISTS or TWO_WAYS
    Other words for a verb                          its `says`, where the verb is declared
    Words that may stand around an order            POLITE, OPENINGS or ORDERS
"""

from __future__ import annotations

import re
from calendar import monthrange
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from difflib import get_close_matches
from enum import StrEnum
from functools import cache, lru_cache, partial
from heapq import merge
from itertools import chain, combinations, groupby, islice, pairwise, product, starmap, takewhile
from typing import Any, Literal, NamedTuple, TypeVar
from unicodedata import normalize
from zoneinfo import ZoneInfo, available_timezones

MAX_LENGTH = 200
MAX_YEARS_AHEAD = 2
RECENT_PAST = timedelta(days=30)  # "2 june", typed on 10 June, is a slip and not next year's
NIGHT_ENDS = time(5)  # until then, "tomorrow" may be the date that has just begun
MAX_TYPOS = 2  # with more unknown words than this, no corrected reading is offered

# ======================================================================================================================
# Interface
# ======================================================================================================================


class Reason(StrEnum):
    """A reason says why a phrase was refused."""

    EMPTY = "empty"
    TOO_LONG = "too_long"
    UNRECOGNIZED = "unrecognized"
    INVALID = "invalid"
    CONFLICT = "conflict"
    PAST = "past"
    TOO_FAR = "too_far"
    AMBIGUOUS = "ambiguous"
    NONEXISTENT = "nonexistent"
    UNKNOWN_ZONE = "unknown_zone"
    RECURRING = "recurring"


class ScheduleError(ValueError):
    """This is raised for a refused phrase.

    The message is fit to show its author; `choices` are the UTC times it could have meant.
    For a shift, a span or a rhythm, `rewordings` has instead a phrase for each reading, which means only that one.
    """

    def __init__(
        self, reason: Reason, message: str, choices: Sequence[datetime] = (), rewordings: Iterable[str] = ()
    ) -> None:
        """Keep the reason and what the phrase could have meant."""
        super().__init__(message)
        self.reason = reason
        self.choices = tuple(choices)
        self.rewordings = tuple(rewordings)


@dataclass(frozen=True)
class SlotWindow:
    """A window asks for the first free slot in [start, end), both UTC. With no end, any later slot will do."""

    start: datetime
    end: datetime | None


def parse(
    text: str,
    now: datetime,
    zone: ZoneInfo,
    *,
    default_time: time = time(9),
    day_first: bool | None = None,
    planned: datetime | None = None,
    conversational: bool = False,
    others: Mapping[int, datetime | None] | None = None,
) -> datetime | SlotWindow:
    """Return the UTC time, never before `now`, or the window that `text` means to an author in `zone`.

    `default_time` goes with a day that has no time, and `day_first` settles dates like 3/4. `planned` is the article's
    own time, if it has one still ahead. `conversational` says that a person typed the phrase and can be asked.
    `others` has the times of other articles by number, for "a week after #9". Any other text raises ScheduleError.
    """
    if planned and planned.tzinfo is None:
        raise ValueError("planned must be an aware datetime")
    if len(text) > MAX_LENGTH:
        raise refusal(Reason.TOO_LONG, f"That is over {MAX_LENGTH} characters. Send only the time.")
    setting = Setting(text, now, zone, default_time, day_first, conversational, others=others)
    if planned and planned >= setting.now:
        setting.planned = planned.astimezone(UTC)
    phrase = Phrase(tokenize(split_words(text)))
    if not TROUBLE_KINDS.isdisjoint(phrase.kinds):
        phrase = Phrase(join_places(phrase.tokens, text))
        refuse_strange_words(phrase.tokens, setting)
    return interpret(phrase, setting)


def interpret(phrase: Phrase, setting: Setting) -> datetime | SlotWindow:
    """Return what a phrase of known words means."""
    if not phrase.tokens:
        raise refusal(Reason.EMPTY, "I see no day or time in that.")
    try:
        if setting.conversational and len(phrase.tokens) == 1:
            question_lone_word(phrase, setting)
        read_forms(phrase)
        if phrase.wants_slot:
            return slot_window(phrase, setting)
        readings = readings_of(phrase, setting)
    except OverflowError:
        raise too_far(setting) from None
    except ScheduleError:
        readings = other_readings(phrase, setting)
        if not readings:
            raise
    else:
        if phrase.has_other_reading:
            readings += other_readings(phrase, setting)
    at = choose(readings, setting)
    if setting.planned:
        question_wrong_way(at, phrase, setting)
    return at


def question_lone_word(phrase: Phrase, setting: Setting) -> None:
    """Raise for a message that is only "18" or "second", which may not be about a time at all."""
    token = phrase.tokens[0]
    if token.kind == "ordinal" and not token.words[0].isdigit() and {"the", "on"}.isdisjoint(split_words(setting.text)):
        raise unclear(f"I can't tell what {setting.quoted} means.", f"the {token.words}")
    if token.kind == "number":
        readings = []
        for cue in ("at", "the"):  # an hour, or a day of the month
            readings += readings_if_any([Token(cue, "", cue), token], setting)
        if readings:
            choose(in_doubt(readings), setting)


def other_readings(phrase: Phrase, setting: Setting) -> Instants:
    """Read a phrase such as "9h30" or "friday 13" the other way. If that makes no sense, it drops out."""
    if not phrase.has_other_reading or "slot" in phrase.kinds:
        return []
    return readings_if_any(phrase.tokens, setting, takes_other_reading=True)


def readings_if_any(tokens: Tokens, setting: Setting, takes_other_reading: bool = False) -> Instants:
    """Return what `tokens` may mean, or nothing if they make no sense."""
    with suppress(ScheduleError, OverflowError):
        return readings_of(read_phrase(tokens, takes_other_reading), setting)
    return []


@dataclass
class Setting:
    """A setting holds everything but the words that decides what a phrase means."""

    text: str
    now: datetime
    zone: tzinfo
    default_time: time
    day_first: bool | None
    conversational: bool = False
    planned: datetime | None = None
    others: Mapping[int, datetime | None] | None = None

    def __post_init__(self) -> None:
        """Work out the local time and date, and keep `now` in UTC."""
        if self.now.tzinfo is None:
            raise ValueError("now must be an aware datetime")
        self.local_now = self.now.astimezone(self.zone)
        self.today = self.local_now.date()
        self.now = self.now.astimezone(UTC)

    @property
    def local_plan(self) -> datetime:
        """Return the time that "same time" and "later" refer to: the article's own, or else now."""
        return (self.planned or self.now).astimezone(self.zone)

    @property
    def is_about_plan(self) -> bool:
        """Say whether a person is answering an article that has a time, and may take that time for granted."""
        return self.conversational and self.planned is not None

    @property
    def usual_time(self) -> time:
        """Return the time of day for a day that has none."""
        return self.local_plan.time() if self.is_about_plan else self.default_time

    @property
    def quoted(self) -> str:
        """Return the whole phrase in quotes."""
        return quote(self.text)

    def at_planned_time(self) -> Setting:
        """Return the setting for the same words, had they been typed when the article is due."""
        assert self.planned
        return replace(self, now=self.planned, default_time=self.usual_time, planned=None, conversational=False)


def quote(text: str) -> str:
    """Return `text` in quotes, on one line."""
    return f"“{' '.join(text.split())}”"


def refusal(
    reason: Reason, problem: str, example: str = "tomorrow 9am", choices: Sequence[datetime] = ()
) -> ScheduleError:
    """Return an error that states the problem and gives an example that works."""
    return ScheduleError(reason, f"{problem} Try: {example}", choices)


unclear = partial(refusal, Reason.UNRECOGNIZED)
conflict = partial(refusal, Reason.CONFLICT)


def passed(setting: Setting) -> ScheduleError:
    """Return the error for a time that has passed."""
    return refusal(Reason.PAST, f"{setting.quoted} has passed.", "now, or tomorrow 9am")


def too_far(setting: Setting) -> ScheduleError:
    """Return the error for a time that is too far ahead."""
    return refusal(Reason.TOO_FAR, f"{setting.quoted} is over {MAX_YEARS_AHEAD} years away.", "in 6 months")


def disagreement(what: str, setting: Setting) -> ScheduleError:
    """Return the error for a phrase whose days, times or other parts disagree."""
    return conflict(f"The {what} in {setting.quoted} disagree. Give one.")


def lacking(what: str, setting: Setting, example: str = "tomorrow 9am") -> ScheduleError:
    """Return the error for a phrase that needs something more."""
    return unclear(f"{setting.quoted} needs {what}.", example)


# ======================================================================================================================
# Vocabulary
#
# Spellings are separated by spaces; an underscore joins the words of one spelling. The longest spelling wins.
# ======================================================================================================================

FILLER = """
    please pls plz thanks thank_you thank_u thx ty cheers ok okay alright cool yes yeah yep sure hi hey 🙏 👍 🙂 😊
    kindly many_thanks thanks_a_lot thanks_so_much much_appreciated mate btw hello
    um hmm ah oh oops sorry well so on_second_thought on_second_thoughts i_meant i_mean
    actually just maybe may_be perhaps probably ideally preferably then instead rather better like say possible
    if_possible if_you_can if_we_can if_that's_ok is_fine is_good fine great sounds_good works
    i i'd i'll we'd we'll you it's can could would will shall should be want wanna gotta need prefer think try use
    can_u could_u can_we could_we shall_we should_we we_can we_could we_should
    we_want we_want_to we_need we_need_to we_have_to
    like_to want_to need_to needs_to have_to let's lets let_us do go go_ahead go_ahead_and go_with how_about what_about
    make_it make_that make_this have_it let_it get_it give_it date the_date new_date new_time
    publish published publishing publication post posted posting schedule scheduled reschedule send sending release
    ship put put_up set queue run the_post the_article the_release the_publication the_piece my_post my_article
    goes go_live goes_live goes_out out push_to push_it_to move_to move_it_to change_to change_it_to
    it it_up it_live this_one this_article this_post this_for this_on article for
    around about approx approximately roughly circa abt ish or_so or_thereabouts
    sharp exactly precisely on_the_dot promptly right during over_the
    there's theres there_is you_have is that's you_can you_like you_want
    local local_time my_time our_time
"""

# Words that matter only for their place in a form, by their kind.
MARKERS = {
    "at": "at @",
    "the": "the on",
    "of": "of",
    "dash": "- /",
    "minus": "−",
    "plus": "+ plus",
    "in": "in",
    "and": "and &",
    "but": "but",
    "as": "as",
    "to": "to over_to",
    "past": "past",
    "t": "t",
    "time": "time timezone time_zone tz",
    "oclock": "o'clock oclock o_clock o'_clock",
    "now": """now asap a_s_a_p right_away straight_away straightaway immediately at_once instantly rn this_instant
        as_soon_as_possible as_soon_as_you_can this_minute""",
    "same_day": """same_day same_date that_day that_same_day keep_the_day keep_the_date keep_the_same_day
        same_day_as_before same_day_as_planned same_date_as_before same_date_as_planned""",
    "same": "same that that_same",
    "wait": "wait leave_it leave_this leave_that hold_it hold_this keep_it save_it",
    "next_day": "next_day following_day",
    "ago": "ago",
    "hence": "hence",
    "onward": "onward onwards or_later or_after",
    "within": "within within_the_next in_the_next over_the_next in_the_coming",
    "weekend": "weekend wknd wkend week_end",
    "slot": """slot slots whenever when_ever whenevs sometime some_time anytime any_time any any_day at_some_point free
        available open opening earliest soonest spot convenient timeslot when_free when_there's when_there_is
        when_you_can when_possible""",
    "negation": """not no don't dont never except cannot can't cant won't wont isn't nope without unless neither nor
        instead_of nah""",
    "recurring": """every each everyday daily nightly hourly weekly biweekly fortnightly monthly quarterly yearly
        annually recurring repeat repeating once_a twice weekdays weekends mornings afternoons evenings nights mondays
        tuesdays wednesdays thursdays fridays saturdays sundays""",
    "holiday": "christmas xmas easter halloween thanksgiving new_year new_year's new_years",
}

# Words that carry a meaning, by their kind and that meaning. A day is counted from today, and an amount can only count
# a unit. The kind "weekdays" is that of "two mondays from now". For verbs and ways, see VERB_SIGNS.
MEANINGS = {
    "day": {
        "-2": "day_before_yesterday",
        "-1": "yesterday yday",
        "0": "today tdy tday 2day to_day",
        "1": "tomorrow tmrw tmr tmw tmrow tmro tomo tomoz tomm 2_moro 2_morrow 2_mrw to_morrow",
        "2": "overmorrow next_but_one_day",
    },
    "weekday": {
        "0": "monday mon",
        "1": "tuesday tue tues",
        "2": "wednesday wed weds",
        "3": "thursday thu thur thurs",
        "4": "friday fri",
        "5": "saturday sat",
        "6": "sunday sun",
    },
    "month": {
        "1": "january jan",
        "2": "february feb",
        "3": "march mar",
        "4": "april apr",
        "5": "may",
        "6": "june jun",
        "7": "july jul",
        "8": "august aug",
        "9": "september sep sept",
        "10": "october oct",
        "11": "november nov",
        "12": "december dec",
    },
    "which": {
        "this": "this current",
        "coming": "coming upcoming this_coming this_upcoming",
        "next": "next nxt following this_next",
        "after_next": "next_but_one",
        "last": "last final previous this_past",
    },
    "unit": {
        "second": "s sec secs seconds",
        "minute": "m min mins minute minutes mn",
        "hour": "h hr hrs hour hours",
        "day": "d day days",
        "week": "w wk wks week weeks",
        "fortnight": "fortnight fortnights",
        "month": "mo mos mth mths month months of_the_month",
        "year": "y yr yrs year years",
    },
    "a": {"1": "a an another a_further an_additional"},
    "amount": {
        "0.25": "quarter_of_an a_quarter_of_an quarter_an 1/4_of_an",
        "0.5": "1/2_an 1/2_a 1/2_of_an half_an half_a a_half_an half_of_an",
        "0.75": "3/4_of_an three_quarters_of_an 3_quarters_of_an",
        "1.5": "1_1/2",
        "2.5": "2_1/2",
        "2": "couple a_couple",
        "12": "a_dozen",
        "100": "a_hundred one_hundred",
    },
    "fraction": {
        "0.25": "quarter a_quarter",
        "0.5": "half a_half",
    },
    "extra": {
        "0.25": "and_a_quarter",
        "0.5": "and_a_half and_half &_a_half",
    },
    "ordinal": {
        "20": "twentieth",
        "30": "thirtieth",
        "31": "thirty_first",
    },
    "hundred": {"00": "hundred hundred_hours"},
    "meridiem": {
        "am": "am a_m",
        "pm": "pm p p_m",
    },
    "period": {
        "morning": "morning morn in_the_am first_thing",
        "noon": "noon midday mid_day noontime high_noon",
        "lunchtime": "lunchtime lunch",
        "afternoon": "afternoon arvo in_the_pm",
        "end of day": "end_of_day end_of_the_day eod cob close_of_business end_of_business close_of_play",
        "evening": "evening eve",
        "night": "night nite nighttime",
        "midnight": "midnight midnite mid_night",
    },
    "tonight": {"night": "tonight tonite 2_nite 2_night tn to_night"},
    "edge": {
        "start": "start beginning",
        "early": "early",
        "middle": "mid middle",
        "late": "late",
        "end": "end",
    },
    "from_end": {"2": "penultimate next_to_last last_but_one"},
    "end_of": {
        "week": "eow",
        "month": "eom month_end",
        "year": "eoy year_end",
    },
    "same_time": {
        "plan": """same_time same_hour keep_the_time keep_time keep_the_same_time same_time_as_before
            same_time_as_planned same_time_as_scheduled""",
        "now": "this_time",
    },
    "weekdays": {
        "0": "mondays_from_now mondays_from_today",
        "1": "tuesdays_from_now tuesdays_from_today",
        "2": "wednesdays_from_now wednesdays_from_today",
        "3": "thursdays_from_now thursdays_from_today",
        "4": "fridays_from_now fridays_from_today",
        "5": "saturdays_from_now saturdays_from_today",
        "6": "sundays_from_now sundays_from_today",
    },
    "verb": {
        "postpone": """postpone postpone_that postponed delay delay_that delayed defer snooze add pushback hold_off
            put_off put_it_off put_this_off put_that_off put_this_one_off put_the_post_off put_the_article_off""",
        "push": "push push_that pushed",
        "bring": "bring bring_that pull",
        "move": "move move_that moved shift bump change change_day change_the_day switch move_up push_up push_it_up",
    },
    "way": {
        "later": "later later_on later_than_planned later_than_scheduled later_than_that later_than_before",
        "earlier": """earlier sooner prepone earlier_than_planned earlier_than_scheduled earlier_than_that
            earlier_than_before""",
        "back": "back backward backwards further_back",
        "forward": "forward forwards fwd",
        "ahead": "ahead",
    },
    "link": {
        "after": "after later_than straight_after directly_after immediately_after follow follows to_follow",
        "from": "from starting starting_from as_of on_or_after between no_earlier_than not_before",
        "before": "before prior_to ahead_of earlier_than",
        "by": "by until till til through up_to on_or_before no_later_than",
    },
}

CARDINALS = [
    "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve",
    "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen",
]  # fmt: skip
ORDINALS = [
    "zeroth", "first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth", "eleventh",
    "twelfth", "thirteenth", "fourteenth", "fifteenth", "sixteenth", "seventeenth", "eighteenth", "nineteenth",
]  # fmt: skip
TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]

MINUTE = 60
HOUR = 3600
DAY = 86400


class Duration(NamedTuple):
    """A duration is a length of time. Months and days go by the calendar, seconds by a stopwatch."""

    months: float = 0
    days: float = 0
    seconds: float = 0


UNITS = {
    "second": Duration(seconds=1),
    "minute": Duration(seconds=MINUTE),
    "hour": Duration(seconds=HOUR),
    "day": Duration(days=1),
    "week": Duration(days=7),
    "fortnight": Duration(days=14),
    "month": Duration(months=1),
    "year": Duration(months=12),
}


class Period(NamedTuple):
    """A period is a part of the day. Hours from 24 on are the small hours after that day."""

    hour: int  # what it means by itself
    clock_hours: range  # the hours that a time said with it may have
    slot_hours: range


PERIODS = {
    "morning": Period(9, range(0, 12), range(5, 12)),
    "noon": Period(12, range(12, 13), range(12, 13)),
    "lunchtime": Period(12, range(11, 15), range(12, 14)),
    "afternoon": Period(15, range(12, 19), range(12, 18)),
    "end of day": Period(17, range(15, 24), range(17, 24)),
    "evening": Period(18, range(15, 25), range(18, 24)),
    "night": Period(20, range(17, 30), range(20, 24)),
    "midnight": Period(24, range(24, 25), range(24, 25)),
}

LATER = (1,)
EARLIER = (-1,)
EITHER_WAY = (-1, 1)

WAY_SIGNS = {"later": LATER, "earlier": EARLIER, "minus": EARLIER}

# {(verb, way): which way the article moves}. "postpone" is always later, and any other pair may mean either.
VERB_SIGNS = {
    ("push", ""): LATER,
    ("push", "back"): LATER,
    ("bring", "forward"): EARLIER,
}

# The hours to pick from, for an edge and a period.
VAGUE_HOURS: dict[tuple[str, str], list[float]] = {
    ("early", ""): [6, 7, 8],
    ("late", ""): [18, 20, 22],
    ("end", ""): [17],
    ("early", "morning"): [6, 7, 8],
    ("middle", "morning"): [10, 10.5],
    ("late", "morning"): [10, 11],
    ("early", "afternoon"): [13, 14],
    ("middle", "afternoon"): [14, 15],
    ("late", "afternoon"): [16, 17],
    ("early", "evening"): [17, 18, 19],
    ("late", "evening"): [20, 21, 22],
    ("early", "night"): [19, 20],
    ("late", "night"): [22, 23],
}

# The days to pick from, for an edge of a stretch. They count from its start, or if negative from its end.
EDGE_DAYS = {
    ("start", "week"): [0],
    ("start", "weekend"): [0],
    ("start", "month"): [0],
    ("start", "year"): [0],
    ("early", "week"): [0, 1],
    ("early", "month"): [0, 4, 9],
    ("middle", "week"): [2],
    ("middle", "month"): [14],
    ("late", "week"): [3, 4],
    ("late", "month"): [19, 24, -1],
    ("end", "week"): [4, 6],
    ("end", "weekend"): [-1],
    ("end", "month"): [-1],
    ("end", "year"): [-1],
}

ZONE_AREAS = [
    "Africa", "America", "Antarctica", "Arctic", "Asia", "Atlantic", "Australia", "Europe", "Indian", "Pacific", "US",
    "Canada", "Etc",
]  # fmt: skip

# Any other city that has a zone of its own is known with "time" after it.
PLACES = {
    "UTC": "utc z zulu",
    "America/New_York": "et eastern us_eastern east_coast new_york ny nyc boston miami",
    "America/Chicago": "ct central us_central chicago dallas houston austin",
    "America/Denver": "mt mountain denver",
    "America/Los_Angeles": "pt pacific us_pacific west_coast los_angeles la san_francisco sf seattle california",
    "America/Toronto": "toronto",
    "America/Anchorage": "alaska",
    "Pacific/Honolulu": "hawaii",
    "Europe/London": "london uk british england",
    "Europe/Dublin": "dublin ireland irish",
    "Europe/Berlin": "berlin germany german munich frankfurt central_european central_europe",
    "Europe/Paris": "paris france french",
    "Europe/Madrid": "madrid spain barcelona",
    "Europe/Rome": "rome italy milan",
    "Europe/Amsterdam": "amsterdam netherlands",
    "Asia/Kolkata": "india indian delhi new_delhi mumbai bangalore bengaluru kolkata",
    "Asia/Dubai": "dubai uae",
    "Asia/Singapore": "singapore",
    "Asia/Shanghai": "china beijing shanghai",
    "Asia/Hong_Kong": "hong_kong",
    "Asia/Tokyo": "tokyo japan",
    "Asia/Seoul": "seoul korea",
    "Australia/Sydney": "sydney aet",
    "Australia/Melbourne": "melbourne",
    "Pacific/Auckland": "auckland new_zealand nz nzt",
}

# Each region that uses an abbreviation, the main one first, with its hours from UTC.
ABBREVIATIONS: dict[str, dict[str, float]] = {
    "gmt": {"UTC": 0},
    "bst": {"Europe/London": 1},
    "wet": {"Europe/Lisbon": 0},
    "west": {"Europe/Lisbon": 1},
    "cet": {"Europe/Berlin": 1},
    "cest": {"Europe/Berlin": 2},
    "eet": {"Europe/Athens": 2},
    "eest": {"Europe/Athens": 3},
    "msk": {"Europe/Moscow": 3},
    "wat": {"Africa/Lagos": 1},
    "sast": {"Africa/Johannesburg": 2},
    "cat": {"Africa/Maputo": 2},
    "idt": {"Asia/Jerusalem": 3},
    "eat": {"Africa/Nairobi": 3},
    "pkt": {"Asia/Karachi": 5},
    "ist": {"Asia/Kolkata": 5.5, "Asia/Jerusalem": 2, "Europe/Dublin": 1},
    "wib": {"Asia/Jakarta": 7},
    "sgt": {"Asia/Singapore": 8},
    "hkt": {"Asia/Hong_Kong": 8},
    "jst": {"Asia/Tokyo": 9},
    "kst": {"Asia/Seoul": 9},
    "awst": {"Australia/Perth": 8},
    "acst": {"Australia/Adelaide": 9.5},
    "acdt": {"Australia/Adelaide": 10.5},
    "aest": {"Australia/Sydney": 10},
    "aedt": {"Australia/Sydney": 11},
    "nzst": {"Pacific/Auckland": 12},
    "nzdt": {"Pacific/Auckland": 13},
    "brt": {"America/Sao_Paulo": -3},
    "nst": {"America/St_Johns": -3.5},
    "ndt": {"America/St_Johns": -2.5},
    "ast": {"America/Halifax": -4, "Asia/Riyadh": 3},
    "adt": {"America/Halifax": -3},
    "est": {"America/New_York": -5},
    "edt": {"America/New_York": -4},
    "cst": {"America/Chicago": -6, "Asia/Shanghai": 8},
    "cdt": {"America/Chicago": -5},
    "mst": {"America/Denver": -7},
    "mdt": {"America/Denver": -6},
    "pst": {"America/Los_Angeles": -8},
    "pdt": {"America/Los_Angeles": -7},
    "akst": {"America/Anchorage": -9},
    "akdt": {"America/Anchorage": -8},
    "hst": {"Pacific/Honolulu": -10},
}

ABBREVIATIONS_IN_CAPITALS = {"cat", "eat", "wat", "west", "wet"}  # in lower case these are ordinary words

ABBREVIATIONS_IN_FULL = {
    "gmt": "greenwich_mean",
    "bst": "british_summer",
    "cest": "central_european_summer",
    "est": "eastern_standard",
    "edt": "eastern_daylight",
    "cst": "central_standard",
    "cdt": "central_daylight",
    "mst": "mountain_standard",
    "mdt": "mountain_daylight",
    "pst": "pacific_standard",
    "pdt": "pacific_daylight",
}

# ======================================================================================================================
# Tokens
# ======================================================================================================================


@dataclass(slots=True)
class Token:
    """A token is one or more words, with their kind and their meaning."""

    kind: str
    meaning: str
    words: str  # as typed


Tokens = list[Token]


class Row(NamedTuple):
    """A row of the vocabulary has all spellings of one meaning."""

    kind: str
    meaning: str
    spellings: str


Trie = dict[str, Any]  # {item: the trie of what may follow it}; the key "" holds the entry that ends there

# What counts as one word. The first that fits is taken. Spaces and any other punctuation only part words.
WORD_SHAPES = [
    r"[^\W\d_]+(?:/[a-z][\w/+-]*|'[a-z]+)?",  # friday, europe/berlin, let's
    r"(?<!\+)(?<!in )2day\b",  # 2day, but not "+2day" or "in 2day"
    r"[0-9]+(?::[0-9]+)+(?:\.[0-9]+)?",  # 9:30, 21:15:30.5
    r"[0-9]+(?:\.[0-9]+)+\.?",  # 9.30, 15.6.
    r"[0-9]+(?:[-/][0-9]+){1,2}(?![0-9:])",  # 6/15, 2026-06-15
    r"[0-9]+(?:st|nd|rd|th|h[0-9]{2})(?![a-hj-z])",  # 15th, 9h30, 9h30ish, but not 1h30m
    r"[0-9]+",  # 930
    r"(?<=[ a-z])'[0-9]{2}\b",  # '27
    r"(?<= )\.[0-9]+",  # .5
    r"[-/](?= ?[0-9])",  # the dash of oct-2
    r"#[0-9]{1,9}(?![0-9])",  # #9
    r"""[^-/\s,.;:!?'"()\[\]~*_]""",  # + and @, and anything else that must not be skipped
]
WORD = re.compile(f" *({'|'.join(WORD_SHAPES)})")
MINUS_SIGN = re.compile(r" -(?=[0-9])")  # "9am -05:00", but not "9 - 5" or "9-5"
# The "no" of "no, make it friday" turns down the old time. That of "no post friday" or "friday, no" is a negation.
OPENING_NO = re.compile(r"^ (?:no|nah|nope)[-\s,.;:!]+(?=(?:let'?s|make (?:it|that)|i meant?|actually|sorry)\b)")
# The 9 of "a week after article 9" is no hour.
ARTICLE_IN_WORDS = re.compile(r"\b(after|before|than|as|from) +(?:the |my )?(?:article|post) +(?=[0-9]+\b(?![-/:]))")

# "The week after next" is read as "the next but one week". "The day after next friday" is left alone.
AFTER_NEXT = re.compile(r"(\w+) after next\b(?! +(?:week|wk|year|mon|tue|wed|thu|fri|sat|sun))")

PHONE_PUNCTUATION = str.maketrans(
    dict.fromkeys("‘’ʼ`´", "'")
    | dict.fromkeys("‐‑‒–—―−", "-")
    | dict.fromkeys("“”„«»…•·，。\u00a0\u202f\u2009", " ")
    | dict.fromkeys("\u200b\u200e\u200f\u2060\ufeff\ufe0f", "")
    | {"½": " 1/2", "¼": " 1/4", "¾": " 3/4", "：": ":", "＋": "+"}
)

DIGITS = re.compile("[0-9]+")  # the 9 and the 30 of 9:30

# The kind of a figure by its shape, with N for each number.
FIGURES = {
    "N:N": "clock",
    "N:N:N": "clock",
    "N:N:N.N": "clock",
    "NhN": "h_clock",
    ".N": "dotted",
    "N.N": "dotted",
    "N.N.": "dotted",
    "N.N.N": "dotted",
    "N.N.N.": "dotted",
    "N.N.N.N": "dotted",
    "N/N": "date",
    "N/N/N": "date",
    "N-N": "date",
    "N-N-N": "date",
    "'N": "year",
    "#N": "article",
}

# "at 9", "the 9" and "ten of 9" say what the 9 is. Before anything but a bare figure these words are filler.
CUE_KINDS = {"at", "the", "of"}
BARE_FIGURE_KINDS = {"number", "digits", "dotted", "h_clock"}
AMOUNT_KINDS = {"number", "digits", "dotted", "h_clock", "a", "amount", "fraction"}
TROUBLE_KINDS = {"unknown", "unknown_place", "negation", "recurring", "holiday"}


def number_spellings() -> Iterator[Row]:
    """Yield the rows for the numbers up to 99, in words and in digits, the ordinals up to 29, and years in words."""
    for value, (cardinal, ordinal) in enumerate(zip(CARDINALS, ORDINALS, strict=True)):
        yield Row("number", str(value), cardinal)
        yield Row("ordinal", str(value), ordinal)
        if 0 < value < 10:
            yield Row("number", f"0{value}", f"0{value} oh_{cardinal} o_{cardinal} zero_{cardinal}")
            yield Row("ordinal", f"2{value}", f"twenty_{ordinal}")
            yield Row("digits", f"202{value}", f"twenty_twenty_{cardinal}")
        for tens, word in enumerate(TENS, 2):
            if value < 10:
                yield Row("number", f"{tens}{value}", f"{word}_{cardinal}".removesuffix("_zero"))
    for digits in ["00", *map(str, range(100))]:
        yield Row("number", digits, digits)


def all_spellings() -> Iterator[Row]:
    """Yield every row of the vocabulary."""
    yield Row("filler", "", FILLER)
    yield from (Row(kind, "", spellings) for kind, spellings in MARKERS.items())
    for kind, meanings in MEANINGS.items():
        yield from (Row(kind, meaning, spellings) for meaning, spellings in meanings.items())
    for unit, spellings in MEANINGS["unit"].items():  # 10 more minutes, an extra day
        yield Row("unit", unit, " ".join(f"more_{word} extra_{word}" for word in spellings.split()))
    yield from number_spellings()
    yield from (Row("zone", name, spellings) for name, spellings in (PLACES | ABBREVIATIONS_IN_FULL).items())
    yield from (Row("zone", name, name) for name in ABBREVIATIONS.keys() - ABBREVIATIONS_IN_CAPITALS)


def spellings_of(*kinds: str) -> list[str]:
    """Return the spellings of these kinds that are one word each."""
    return [word for word, trie in VOCABULARY.items() if "" in trie and trie[""].kind in kinds]


def add_to_trie(trie: Trie, items: Sequence[str], entry: object) -> None:
    """Add a spelling or a form, refusing one that is there already: the second would silently replace the first."""
    for item in items:
        trie = trie.setdefault(item, {})
    if "" in trie:
        raise ValueError(f"“{' '.join(items)}” is defined twice. Remove one.")
    trie[""] = entry


def longest_match(trie: Trie, items: Sequence[str], start: int) -> tuple[Any, int]:
    """Return the entry for the longest run of `items` from `start`, and where it ends; None if there is no such run."""
    entry = None
    end = start + 1
    while start < len(items) and items[start] in trie:
        trie = trie[items[start]]
        start += 1
        if "" in trie:
            entry = trie[""]
            end = start
    return entry, end


def build_vocabulary(rows: Iterable[Row]) -> Trie:
    """Return a trie with a token for each spelling in `rows`."""
    trie: Trie = {}
    for kind, meaning, spellings in rows:
        for spelling in spellings.split():
            add_to_trie(trie, spelling.split("_"), Token(kind, meaning, spelling.replace("_", " ")))
    return trie


VOCABULARY = build_vocabulary(all_spellings())
PLAIN_WORDS = {word for word in VOCABULARY if word.isalpha() or word.isdigit()}  # these need no pattern to part them


def split_words(text: str) -> list[str]:
    """Return the words, figures and symbols of `text`, in lower case."""
    if not text.isascii():
        text = text.translate(PHONE_PUNCTUATION)
    text = " " + text.lower().strip(" '")
    if text.startswith(" n"):
        text = OPENING_NO.sub(" ", text)
    if "article" in text or "post" in text:
        text = ARTICLE_IN_WORDS.sub(r"\1 #", text)
    if "after next" in text:
        text = AFTER_NEXT.sub(r"next but one \1", text)
    if " -" in text:
        text = MINUS_SIGN.sub(" −", text)
    words = text.split()
    return words if PLAIN_WORDS.issuperset(words) else WORD.findall(text)


def tokenize(words: list[str], vocabulary: Trie = VOCABULARY) -> Tokens:
    """Return the tokens of `words`, less their filler. A word that is not in the vocabulary has the kind "unknown"."""
    tokens: Tokens = []
    cue = None
    position = 0
    while position < len(words):
        token, end = longest_match(vocabulary, words, position)
        token = token or unlisted_token(words[position], vocabulary)
        position = end
        if token.kind in CUE_KINDS:
            cue = token
        elif token.kind != "filler":
            if cue and token.kind in BARE_FIGURE_KINDS:
                tokens.append(cue)
            cue = None
            tokens.append(token)
    return tokens


def unlisted_token(word: str, vocabulary: Trie) -> Token:
    """Return the token for a longer figure, for "noonish" or "friday's", or for an unknown word."""
    if word.isascii() and word.isdigit():
        return Token("digits", word, word)
    if word[0].isalpha():
        stem = word.removesuffix("ish").removesuffix("'s")
        if len(stem) > 1 and "" in vocabulary.get(stem, {}):
            token: Token = vocabulary[stem][""]
            return token
        return Token("unknown", word, word)
    shape = DIGITS.sub("N", word)
    if shape in ("Nst", "Nnd", "Nrd", "Nth"):
        return Token("ordinal", word[:-2], word)
    return Token(FIGURES.get(shape, "unknown"), word, word)


def join_places(tokens: Tokens, text: str) -> Tokens:
    """Turn unknown words that name a zone, as in "Europe/Oslo" or "buenos aires time", into zone tokens."""
    joined: Tokens = []
    run: Tokens = []
    for token in [*tokens, Token("end", "", "")]:
        if token.kind == "unknown":
            run.append(token)
            continue
        words = " ".join(each.words for each in run)
        is_place_time = bool(run) and token.kind == "time" and f"at {words}" not in text.lower()
        if words in ABBREVIATIONS_IN_CAPITALS and words.upper() in text:
            joined.append(Token("zone", words, words))
        elif is_zone_path(words) or is_place_time:
            name = zone_names().get(words.replace(" ", "_").rstrip("-/"))
            joined.append(Token("zone", name, words) if name else Token("unknown_place", words, words))
        else:
            joined += run
        joined.append(token)
        run = []
    return joined[:-1]


def is_zone_path(words: str) -> bool:
    """Say whether `words` are shaped like "Europe/Oslo", and not like "mon/tue"."""
    area, slash, _ = words.partition("/")
    return bool(slash) and area.isalpha() and (area not in VOCABULARY or area in map(str.lower, ZONE_AREAS))


def refuse_strange_words(tokens: Tokens, setting: Setting) -> None:
    """Raise for the word that most needs the author's attention, if there is one."""
    first = {token.kind: token.words for token in reversed(tokens)}
    if "negation" in first:
        raise unclear(f"I can't work with “{first['negation']}”. Say when it should go out.")
    if "recurring" in first:
        raise refusal(Reason.RECURRING, f"“{first['recurring']}” repeats, and an article goes out once.", "monday 9am")
    if "holiday" in first:
        problem = f"I don't know holidays such as “{first['holiday']}”. Give the date."
        raise unclear(problem, "25 december")
    unknown = [token.words for token in tokens if token.kind == "unknown"]
    problem = f"I don't understand “{' '.join(unknown)}”."
    if 0 < len(unknown) <= MAX_TYPOS:
        offer_mended(unknown, problem, setting)
    places = [token.words for token in tokens if token.kind == "unknown_place"]
    places += [word for word in unknown if is_abbreviation(word, setting.text)]
    if places:
        raise refusal(Reason.UNKNOWN_ZONE, f"I don't know the time zone “{places[0]}”.", "9am Europe/London")
    if unknown:
        raise unclear(problem)


def is_abbreviation(word: str, text: str) -> bool:
    """Say whether `word` was typed the way that zones such as "NPT" are."""
    return 3 <= len(word) <= 5 and word.endswith("t") and word.upper() in text and not text.isupper()


MENDED_WORDS = spellings_of("day", "tonight", "weekday", "month", "unit")


def mended(word: str) -> str:
    """Return the day, month or unit that an unknown `word` is a near miss of, or else `word`."""
    alike = [known for known in MENDED_WORDS if known[0] == word[0] and len(known) > 3]
    return [*get_close_matches(word, alike, n=1, cutoff=0.8), word][0]


def offer_mended(unknown: list[str], problem: str, setting: Setting) -> None:
    """Raise with the phrase that mending the `unknown` words gives, if that means something."""
    text = " ".join(mended(word) if word in unknown else word for word in split_words(setting.text))
    phrase = Phrase(join_places(tokenize(split_words(text)), setting.text))
    if not TROUBLE_KINDS.isdisjoint(phrase.kinds):
        return
    try:
        result = interpret(phrase, setting)
        times: Sequence[datetime] = [result] if isinstance(result, datetime) else []
    except ScheduleError as error:
        times = error.choices
        if not times:
            return
    raise ScheduleError(Reason.UNRECOGNIZED, f"{problem} Did you mean: {text}", times)


# ======================================================================================================================
# Forms
#
# A form is a run of token kinds: "a|b" is either kind, and "a?" may be left out. At each point the longest form wins.
# Its function gets the meanings of those tokens that have one, and notes what they say. No form knows today's date.
# A function that finds its run is really two forms keeps the first with phrase.take().
# ======================================================================================================================


@dataclass(slots=True)
class Clock:
    """A clock holds a time of day as it was said."""

    hour: int
    past_hour: float  # in seconds
    is_24_hour: bool = True  # if not, the hour may be am or pm


class Weekday(NamedTuple):
    """This holds a weekday as it was said, such as "next friday"."""

    which: str  # "next" in "next friday"
    number: int  # Monday is 0
    weeks_on: int = 0  # "two mondays from now" is one week on from the first


class NthWeekday(NamedTuple):
    """This picks a weekday by its place in a month, such as the first Monday."""

    nth: int  # the first in its month is 1, the last -1
    number: int


class Figures(NamedTuple):
    """Figures are a date in digits, before it is known which of them is the day."""

    separator: str
    numbers: Sequence[str]


class Stretch(NamedTuple):
    """A stretch is a week, a weekend, a month or a year, counted from today."""

    which: str  # "next" in "next week"; empty in "end of the month"
    unit: str


class Parts:
    """The parts hold what a phrase, or one bound of a slot window, says about the day and the time."""

    days_ahead: int | None = None  # tomorrow: 1
    weekday: Weekday | None = None
    figures: Figures | None = None
    day_of_month: int | None = None
    nth_weekday: NthWeekday | None = None
    from_end: int | None = None  # the last day of a month: 1; the second last: 2
    month: int | None = None
    year: int | None = None
    stretch: Stretch | None = None
    same_day = False  # the planned one
    is_next_month = False  # "next june", which is never the June that we are in
    article: int | None = None  # the one that "a week after #9" counts from
    may_follow_plan = False  # "the following week" may follow today, or the planned day

    verb = ""  # push (it back)
    way = ""  # (push it) back, later
    has_target = False  # whether "to" follows the verb, so that a time is given and not an amount

    edge = ""  # end (of the month), early (evening)
    duration: Duration | None = None
    from_today = False  # "in 2 weeks on friday" counts from today, "2 weeks on friday" from Friday
    from_now = False  # "in 2 hours" and "2 hours from now" say so; "+2h" may count from the planned time
    direction = 0  # 1 or -1 once the duration is tied to a day or time: 3 days after, 2 hours before

    now = False
    same_time = ""  # as what: "plan" or "now"
    clock: Clock | None = None
    period = ""

    def __init__(self, link: str = "") -> None:
        """Begin with nothing said."""
        self.link = link  # for a bound: after, from, before or by
        self.sources: dict[str, slice] = {}  # field: the tokens that set it

    @property
    def day_fields(self) -> set[str]:
        """Return the names of the fields about the day that have been set."""
        return DAY_FIELDS.intersection(self.sources)

    @property
    def names_day(self) -> bool:
        """Say whether a day, or a stretch of days, has been named."""
        return not DAY_FIELDS.isdisjoint(self.sources)

    @property
    def names_time(self) -> bool:
        """Say whether a time or a part of the day has been named."""
        return bool(self.clock or self.period or self.edge)

    @property
    def says_move(self) -> bool:
        """Say whether the words so far call for an amount to move the article by."""
        return bool(self.verb or self.way) and not self.has_target

    @property
    def names_date(self) -> bool:
        """Say whether a date of the calendar has been named, such as "6/15" or "the 15th"."""
        return bool(self.figures or self.nth_weekday) or self.day_of_month is not None

    def borrow(self, names: set[str], other: Parts) -> None:
        """Take these fields from other parts, which have them."""
        for name in names:
            setattr(self, name, getattr(other, name))
            self.sources[name] = other.sources[name]


class Phrase:
    """This holds a phrase as it is being read: its tokens, the form at hand, and all that the forms have noted."""

    start = end = 0  # the tokens of the form at hand
    before = ""  # the kind of the token before them
    wants_slot = False
    has_other_reading = False

    def __init__(self, tokens: Tokens, takes_other_reading: bool = False) -> None:
        """Begin before the first token."""
        self.tokens = tokens
        self.kinds = [token.kind for token in tokens]
        self.main = self.parts = Parts()
        self.bounds: list[Parts] = []
        self.zones: list[str] = []
        self.takes_other_reading = takes_other_reading

    def note(self, field: str, value: object) -> None:
        """Set a field of the parts, refusing a second value for it."""
        parts = self.parts
        if field in parts.sources and getattr(parts, field) != value:
            problem = f"{self.quote(parts.sources[field])} and {self.quoted} disagree. Give one day and one time."
            raise conflict(problem)
        parts.sources[field] = slice(self.start, self.end)
        setattr(parts, field, value)

    def take(self, count: int) -> None:
        """End the form at hand after `count` tokens. The rest are left to the next form."""
        self.end = self.start + count

    def open_bound(self, link: str) -> None:
        """Begin a new bound of a slot window. The forms that follow note their parts in it."""
        self.parts = Parts(link)
        self.bounds.append(self.parts)

    def other_reading(self) -> bool:
        """Mark the phrase to be read a second time, and say whether this is that time."""
        self.has_other_reading = True
        return self.takes_other_reading

    def has(self, kinds: set[str]) -> bool:
        """Say whether a token of one of these kinds stands outside the form at hand."""
        return not kinds.isdisjoint(self.kinds[: self.start] + self.kinds[self.end :])

    def kind(self, offset: int) -> str:
        """Return the kind of a token, counted from the start of the form at hand."""
        return self.kinds[self.start + offset]

    @property
    def after(self) -> str:
        """Return the kind of the token after the form at hand, or "" at the end."""
        return self.kinds[self.end] if self.end < len(self.kinds) else ""

    @property
    def last_word(self) -> str:
        """Return the words of the last token of the form at hand."""
        return self.tokens[self.end - 1].words

    @property
    def quoted(self) -> str:
        """Return the words of the form at hand in quotes."""
        return self.quote(slice(self.start, self.end))

    def quote(self, run: slice) -> str:
        """Return the words of a run of tokens in quotes."""
        return f"“{' '.join(token.words for token in self.tokens[run])}”"

    def misplaced(self, example: str = "tomorrow 9am") -> ScheduleError:
        """Return the error for a form that makes no sense in its place."""
        return unclear(f"I can't tell what {self.quoted} means here.", example)

    def invalid_time(self) -> ScheduleError:
        """Return the error for a form that is no time of day."""
        return refusal(Reason.INVALID, f"{self.quoted} is not a time of day.", "9:30am or 21:30")


STRETCH_FIELDS = {"month", "year", "stretch"}
DAY_FIELDS = STRETCH_FIELDS | {
    "days_ahead",
    "weekday",
    "figures",
    "day_of_month",
    "nth_weekday",
    "from_end",
    "same_day",
}
DAY_KINDS = {
    "day",
    "weekday",
    "month",
    "date",
    "ordinal",
    "tonight",
    "weekend",
    "which",
    "end_of",
    "same_day",
    "next_day",
}
TIME_KINDS = {"clock", "h_clock", "meridiem", "period", "oclock", "at"}

Form = Callable[..., None]
FORMS: Trie = {}


def runs_of(pattern: str) -> list[list[str]]:
    """Return every run of items that a pattern such as "a|b c?" allows."""
    choices = [item.replace("?", "|").split("|") for item in pattern.split()]
    return [list(filter(None, run)) for run in product(*choices)]


def form(*patterns: str) -> Callable[[Form], Form]:
    """Make a function the reader of these runs of kinds. A run that another form has already is refused."""

    def register(function: Form) -> Form:
        """Add `function` to FORMS under each of its runs."""
        for pattern in patterns:
            for kinds in runs_of(pattern):
                add_to_trie(FORMS, kinds, function)
        return function

    return register


def read_phrase(tokens: Tokens, takes_other_reading: bool = False) -> Phrase:
    """Return the phrase of `tokens`, with its forms read."""
    phrase = Phrase(tokens, takes_other_reading)
    read_forms(phrase)
    return phrase


def read_forms(phrase: Phrase) -> None:
    """Run the function of each form in `phrase`, from left to right."""
    tokens = phrase.tokens
    kinds = phrase.kinds
    while phrase.end < len(kinds):
        phrase.start = start = phrase.end
        function, phrase.end = longest_match(FORMS, kinds, start)
        if function is None:
            raise phrase.misplaced()
        if phrase.end == start + 1 and tokens[start].meaning:  # the commonest form, which needs no list
            function(phrase, tokens[start].meaning)
        else:
            meanings = []
            for token in tokens[start : phrase.end]:
                if token.meaning:
                    meanings.append(token.meaning)
            function(phrase, *meanings)
        phrase.before = kinds[phrase.end - 1]
    if "way" in kinds:
        for parts in (phrase.main, *phrase.bounds):
            finish_way(parts, phrase)


@form("at", "dash", "time", "oclock", "t")
def separator(phrase: Phrase) -> None:
    """These only keep the numbers around them apart."""


@form("in", "plus", "minus", "the", "of")
def lead_in(phrase: Phrase) -> None:
    """The form that follows gives these their meaning, so one must follow. "ten of nine" has none."""
    if not phrase.after or (phrase.kind(0) == "of" and phrase.before == "number"):
        raise phrase.misplaced()


# --- Clock times ------------------------------------------------------------------------------------------------------


def note_clock(phrase: Phrase, hour: str, minute: str = "0", second: str = "", meridiem: str = "") -> None:
    """Note a time of day, or raise if there is no such time."""
    hours = int(hour)
    minutes = int(minute)
    seconds = float(second) if second else 0
    past_hour = minutes * MINUTE + seconds
    if minutes > 59 or seconds >= 60 or hours * HOUR + past_hour > DAY:
        raise phrase.invalid_time()
    if meridiem:
        if hours > 12 or (hours == 0 and (meridiem == "pm" or hour == "0")):
            raise phrase.invalid_time()
        phrase.note("clock", Clock(hour_of_day(hours, meridiem), past_hour))
    else:
        phrase.note("clock", Clock(hours, past_hour, is_24_hour=hours > 12 or hour[0] == "0"))


def hour_of_day(hour: int, meridiem: str) -> int:
    """Return the hour on the 24-hour clock for one with am or pm."""
    return hour % 12 + (12 if meridiem == "pm" else 0)


@form("number|digits|dotted|clock oclock? meridiem", "number oclock", "clock")
def clock(phrase: Phrase, figure: str, meridiem: str = "") -> None:
    """Read a clock time: 9pm, 9:30, 21:15:30, 9.30pm, 340pm, 9 o'clock."""
    if phrase.before == "in":  # in 1:30
        raise phrase.misplaced("in 1h30m")
    if len(figure) <= 2 and figure.isdigit():
        return note_clock(phrase, figure, meridiem=meridiem)
    if figure.isdigit():
        figure = f"{figure[:-2]}:{figure[-2:]}"
    elif ":" not in figure:
        figure = figure.rstrip(".").replace(".", ":")
    hour, minute, *second = figure.split(":")
    if len(hour) not in (1, 2) or len(minute) != 2 or len(second) > 1:
        raise phrase.invalid_time()
    note_clock(phrase, hour, minute, "".join(second), meridiem)


@form("number|digits|dotted|clock a")
def clock_with_a(phrase: Phrase, figure: str, _a: str) -> None:
    """Read a time with "a" for am: 9a, 9:30a; but not "at 9 a week from friday"."""
    if phrase.after == "unit":
        phrase.take(1)
        clock(phrase, figure)
    elif phrase.last_word == "a":
        clock(phrase, figure, "am")
    else:
        raise phrase.misplaced()


@form("number number meridiem?", "number hundred")
def spoken_clock(phrase: Phrase, hour: str, minute: str, meridiem: str = "") -> None:
    """Read a time as it is spoken: nine thirty, 9 30 pm, nine oh five, fourteen hundred."""
    if phrase.before in ("in", "plus"):
        raise phrase.misplaced("in 1h30m")
    if len(minute) != 2 or (meridiem and int(hour) > 12) or phrase.after == "unit":  # sat 20 6pm
        phrase.take(1)
        bare_number(phrase, hour)
    else:
        note_clock(phrase, hour, minute, meridiem=meridiem)


@form("number|fraction past|to|link number|period meridiem?", "number unit past|to number|period meridiem?")
def minutes_from_hour(phrase: Phrase, count: str, *rest: str) -> None:
    """Read minutes from an hour.

    Examples: half past nine, ten to 5pm, quarter after six, 3 minutes to noon; but "9 to 5" and "2 to 3pm" are ranges.
    """
    joint = phrase.kind(1)
    is_usual = count in ("5", "10", "15", "20", "25", "0.25")
    if joint == "unit":
        if rest[0] != "minute":
            raise phrase.misplaced("quarter to ten")
        joint = phrase.kind(2)
        is_usual = True
        rest = rest[1:]
    elif joint == "link":
        joint = {"after": "past", "before": "to", "by": "to"}.get(rest[0], "")
        rest = rest[1:]
    minutes = int(count) if count.isdigit() else round(float(count) * 60)
    if phrase.parts.link == "from" and joint == "to" and count.isdigit():  # any slot from 10 to 12
        phrase.take(1)
        note_clock(phrase, count)
    elif joint == "past":
        note_near_hour(phrase, minutes, *rest)
    elif joint == "to" and is_usual:
        note_near_hour(phrase, -minutes, *rest)
    else:
        raise phrase.misplaced("quarter to ten")


@form("fraction number meridiem?")
def half_hour(phrase: Phrase, fraction: str, hour: str, meridiem: str = "") -> None:
    """Read the British half hour: half nine, which is 9:30."""
    if fraction != "0.5":
        raise phrase.misplaced("quarter past nine")
    note_near_hour(phrase, 30, hour, meridiem)


def note_near_hour(phrase: Phrase, minutes: int, hour: str, meridiem: str = "") -> None:
    """Note a time so many minutes past `hour`, or before it if they are negative."""
    is_named = hour in ("noon", "midnight")
    if abs(minutes) > 59 or not (is_named or (hour.isdigit() and int(hour) > 0)):
        raise phrase.invalid_time()
    if is_named:
        hours, minutes = divmod(PERIODS[hour].hour * 60 + minutes, 60)
        phrase.note("clock", Clock(hours, minutes * MINUTE))
    elif minutes >= 0:
        note_clock(phrase, hour, str(minutes), meridiem=meridiem)
    else:
        # 7 is a morning hour but 6:45 is an afternoon time, so "quarter to 7" may be either.
        is_24_hour = hour[0] == "0" or int(hour) > 12 or (hour == "7" and not meridiem and phrase.other_reading())
        if hour == "12" and meridiem and phrase.other_reading():  # "ten to 12pm" may be ten to noon, or 11:50pm
            meridiem = "am" if meridiem == "pm" else "pm"
        earlier = f"{int(hour) - 1:03}" if is_24_hour else str(int(hour) - 1 or 12)
        note_clock(phrase, earlier, str(60 + minutes), meridiem=meridiem)


@form("h_clock meridiem?")
def h_clock(phrase: Phrase, figure: str, meridiem: str = "") -> None:
    """Read hours and minutes joined by an h.

    Examples: 9h30, which is a clock time after a day or "at", a duration after "in", and either when alone.
    """
    hour, minute = figure.split("h")
    could_be_clock = int(hour) < 24 and not marked_as_duration(phrase)
    if int(minute) > 59 and could_be_clock:
        raise phrase.invalid_time()
    if meridiem:
        note_clock(phrase, hour, minute, meridiem=meridiem)
    elif marked_as_clock(phrase) or (could_be_clock and phrase.other_reading()):
        note_clock(phrase, "0" + hour, minute)
    else:
        add_duration(phrase, int(hour) * 60 + int(minute), "minute")


@form("clock unit")
def clock_with_hours(phrase: Phrase, figure: str, unit: str) -> None:
    """Read hours and minutes that say so: 14:00 hrs, in 1:30 hours."""
    if unit != "hour" or figure.count(":") > 1 or figure[-3] != ":":
        raise phrase.misplaced()
    if len(figure) == 5 and not marked_as_duration(phrase):
        note_clock(phrase, "0" + figure[:2], figure[3:])
    else:
        h_clock(phrase, figure.replace(":", "h"))


@form("number")
def bare_number(phrase: Phrase, number: str) -> None:
    """Read a number as an hour, a day or a year: at 9, tomorrow 14, mon 13, 15 next month, 2 oct 27."""
    parts = phrase.parts
    before = phrase.before
    if before in ("in", "plus") or (before == "minus" and phrase.start == 1):
        raise phrase.misplaced(f"in {number} minutes")
    if before == "at":
        note_clock(phrase, number)
    elif parts.month and parts.day_of_month is not None and int(number) >= 24:
        phrase.note("year", 2000 + int(number))
    elif parts.day_of_month is None and not parts.duration and is_day_number(phrase, number):
        phrase.note("day_of_month", int(number))
    else:
        note_clock(phrase, number)


def is_day_number(phrase: Phrase, number: str) -> bool:
    """Say whether a bare number is a day of the month, as in "15 next month" and perhaps "mon 13"."""
    if "month" in [token.words for token in phrase.tokens] and not phrase.has({"edge", "ordinal", "weekday"}):
        return not phrase.parts.from_end
    is_plain_hour = int(number) <= 12 and not phrase.has({"clock", "meridiem", "at"})
    return phrase.before == "weekday" and not is_plain_hour and phrase.other_reading()


@form("digits")
def bare_digits(phrase: Phrase, digits: str) -> None:
    """Read a longer number as a time, a year or a date: 930, 0900, 2026, 20260615, T090000."""
    if len(digits) == 8:
        phrase.note("figures", Figures("/", [digits[:4], digits[4:6], digits[6:]]))
    elif len(digits) == 6 and phrase.before == "t":
        note_clock(phrase, digits[:2], digits[2:4], digits[4:])
    elif len(digits) == 4 and is_year(phrase, digits):
        phrase.note("year", int(digits))
    elif len(digits) > 4 or phrase.before in ("in", "plus"):
        raise phrase.misplaced()
    else:
        clock(phrase, digits)


def is_year(phrase: Phrase, digits: str) -> bool:
    """Say whether four digits are a year. Beside a date 2027 and 1999 are, while 1930 and 2100 are clock times."""
    parts = phrase.parts
    number = int(digits)
    if phrase.before in ("at", "t") or parts.year is not None or (parts.figures and len(parts.figures.numbers) > 2):
        return False
    if parts.figures or phrase.has({"month", "edge", "slot"}):
        return 2000 < number < 2100 or (number > 1900 and number % 100 > 59) or number > 2400
    return 2020 < number < 2100 and number % 5 != 0  # "friday 2030" is a time, but nobody picks 20:27


@form("dotted")
def dotted(phrase: Phrase, figure: str) -> None:
    """Read figures with dots.

    Examples: 9.30 is a clock time; 15.06.2026 and 15.6. are dates; 15.06 depends on the rest of the phrase.
    """
    numbers = figure.rstrip(".").split(".")
    if not numbers[0] or len(numbers) > 3 or phrase.before in ("in", "plus"):
        raise phrase.misplaced("in 1.5 hours")
    if len(numbers) == 3 or is_dotted_date(phrase, figure, *numbers):
        phrase.note("figures", Figures(".", numbers))
    else:
        clock(phrase, figure)


def is_dotted_date(phrase: Phrase, figure: str, day: str, month: str) -> bool:
    """Say whether 15.06 is a date: yes beside a time, no beside a day, and alone perhaps, unless it is a round time."""
    if phrase.before == "at" or phrase.parts.figures or not 1 <= int(month) <= 12 or int(day) == 0:
        return False
    has_dotted_date = any(each.kind == "dotted" and each.words.count(".") > figure.count(".") for each in phrase.tokens)
    if has_dotted_date or phrase.has(DAY_KINDS - {"weekday"}):
        return False
    if len(month) == 1 or int(day) > 23 or phrase.before == "the" or phrase.has(TIME_KINDS - {"period"} | {"dotted"}):
        return True
    if figure.endswith(".") and not phrase.has({"weekday"}):
        return True
    return (figure.endswith(".") or int(month) % 5 != 0) and phrase.other_reading()


@form("period")
def period(phrase: Phrase, name: str) -> None:
    """Read a part of the day: morning, noon, end of day."""
    if name in ("noon", "midnight") and phrase.parts.period:  # tonight at midnight
        phrase.note("clock", Clock(PERIODS[name].hour, 0))
    else:
        phrase.note("period", name)


@form("which period")
def period_of_today(phrase: Phrase, which: str, name: str) -> None:
    """Read a part of today or of yesterday: this evening, last night."""
    if which not in ("this", "last"):
        raise phrase.misplaced("tomorrow morning")
    phrase.note("days_ahead", 0 if which == "this" else -1)
    period(phrase, name)


@form("same period")
def period_of_planned_day(phrase: Phrase, name: str) -> None:
    """Read a part of the planned day: that evening, the same morning."""
    same_day(phrase)
    period(phrase, name)


@form("tonight")
def tonight(phrase: Phrase, name: str) -> None:
    """Read the night of today: tonight."""
    phrase.note("days_ahead", 0)
    if phrase.parts.period not in ("midnight", "evening"):
        phrase.note("period", name)


@form("meridiem")
def half_of_day(phrase: Phrase, meridiem: str) -> None:
    """Read am or pm after a day: tomorrow am, friday pm."""
    if phrase.before not in ("day", "weekday"):
        raise phrase.misplaced()
    clock = phrase.parts.clock
    if clock and not clock.is_24_hour:
        phrase.parts.clock = Clock(hour_of_day(clock.hour, meridiem), clock.past_hour)
    else:
        phrase.note("period", "morning" if meridiem == "am" else "afternoon")


@form("now")
def right_now(phrase: Phrase) -> None:
    """Read a word for at once: now, asap."""
    phrase.note("now", True)


@form("same_time")
def same_time(phrase: Phrase, as_what: str) -> None:
    """Read a time of day that is kept: same time tomorrow, this time next week."""
    phrase.note("same_time", as_what)


# --- Durations --------------------------------------------------------------------------------------------------------


def add_duration(phrase: Phrase, count: float, unit: str) -> None:
    """Add so many units to the phrase's duration, or raise if they are a second delay."""
    parts = phrase.parts
    before = phrase.before
    one = UNITS[unit]
    if count * one.months % 1 or (one.days > 1 and count * one.days % 1):
        raise phrase.misplaced("in 10 days")
    if not parts.duration:
        begin_duration(phrase)
        parts.duration = Duration()
    elif before not in ("unit", "and", "extra", "plus") or parts.direction or f"{unit}s" in parts.sources:
        raise conflict(f"{phrase.quoted} is a second delay. Give one.", "in 2 hours 30 minutes")
    parts.sources[f"{unit}s"] = slice(phrase.start, phrase.end)
    whole_days, part_day = divmod(count * one.days, 1)
    months, days, seconds = parts.duration
    parts.duration = Duration(
        months + count * one.months, days + whole_days, seconds + count * one.seconds + part_day * DAY
    )


def begin_duration(phrase: Phrase) -> None:
    """Note what a duration counts from, as far as the words before it tell."""
    parts = phrase.parts
    before = phrase.before
    if before == "minus" and phrase.start == 1:  # -3h
        phrase.note("way", "minus")
    elif before == "dash" and phrase.start == 1:
        raise counts_back(phrase)
    elif before == "minus" or (before == "dash" and not parts.says_move):
        raise phrase.misplaced("in 3 hours")
    if parts.names_day:
        adds_to_day = before == "plus" or phrase.kind(0) == "unit"  # friday + 2d, friday week
        if adds_to_day and phrase.after != "link":
            parts.direction = 1
        elif not marked_as_duration(phrase):  # tomorrow for a week
            raise phrase.misplaced("a week from tomorrow")
    parts.from_now = before == "in" or (before == "a" and phrase.start > 1 and phrase.kind(-2) == "in")  # in another 2h
    parts.from_today = parts.from_now or before == "plus"


def counts_back(phrase: Phrase) -> ScheduleError:
    """Return the error for a duration that counts back from now."""
    return refusal(Reason.PAST, f"{phrase.quote(slice(phrase.end))} has passed.", "in 2 hours")


def marked_as_duration(phrase: Phrase) -> bool:
    """Say whether the words around the form at hand make it a duration, as "in" and "later" do."""
    if phrase.parts.says_move and not phrase.parts.duration and phrase.before in ("verb", "way", "link", "which"):
        return True
    return phrase.before in ("in", "plus", "minus", "within") or phrase.after in ("link", "way", "ago", "hence")


def marked_as_clock(phrase: Phrase) -> bool:
    """Say whether the words around the form at hand make it a clock time, as "at" and a day do."""
    return not marked_as_duration(phrase) and (
        phrase.before == "at" or phrase.has(DAY_KINDS | {"period", "zone", "dotted"})
    )


@form("number|digits|dotted|a|amount|fraction unit extra?")
def duration(phrase: Phrase, count: str, unit: str, extra: str = "0") -> None:
    """Read a duration.

    Examples: 3h, 90 min, 1.5 hours, a couple of days, an hour and a half; but "at 9h" and "1400 hrs" are clock times.
    """
    if count.count(".") > 1:
        raise phrase.misplaced("in 1.5 hours")
    if phrase.tokens[phrase.start].words == "another" and unit == "day" and not marked_as_duration(phrase):
        raise phrase.misplaced("friday")  # "another day" may be any day
    if extra != "0":
        add_duration(phrase, float(count) + float(extra), unit)
    elif phrase.last_word == "of the month" and phrase.kind(0) == "number":  # 15 of the month
        phrase.note("day_of_month", int(count))
    elif unit == "hour" and is_hour_of_day(phrase, count):
        hour, minute = count.split(".") if "." in count else (count[:2], count[2:])
        note_clock(phrase, "0" + hour, minute or "0")
    else:
        add_duration(phrase, float(count), unit)


def is_hour_of_day(phrase: Phrase, count: str) -> bool:
    """Say whether so many hours are a clock time: "1400 hours", "17.30h", "tomorrow 9h", and perhaps "18h"."""
    if marked_as_duration(phrase) or phrase.before == "unit" or phrase.after == "number":
        return False
    if len(count) == 4 and count.isdigit():
        return True
    hour, _, minute = count.partition(".")
    if phrase.last_word not in ("h", "hr", "hrs") or len(hour) not in (1, 2) or len(minute) not in (0, 2):
        return False
    if len(count) == 5 or (len(hour) == 2 and hour[0] == "0") or marked_as_clock(phrase):
        return phrase.kind(0) in ("number", "dotted")
    return phrase.last_word == "h" and len(phrase.kinds) == 2 and 12 < int(hour) < 24 and phrase.other_reading()


@form("a number|digits|dotted unit")
def article_before_duration(phrase: Phrase, *_meanings: str) -> None:
    """Pass over the article before a duration: another 10 minutes, a 2 hour delay."""
    phrase.take(1)


@form("number|a extra unit")
def mixed_duration(phrase: Phrase, count: str, extra: str, unit: str) -> None:
    """Read a duration with a fraction: two and a half hours."""
    add_duration(phrase, int(count) + float(extra), unit)


@form("number? date a? unit")
def fraction_duration(phrase: Phrase, *meanings: str) -> None:
    """Read a duration with a fraction in figures: 1/2 hour, 3 1/2 days."""
    whole, figure = meanings[:2] if phrase.kind(0) == "number" else ("0", meanings[0])
    fraction = {"1/2": 0.5, "1/4": 0.25, "3/4": 0.75}.get(figure)
    if fraction is None:
        raise phrase.misplaced("in 2 hours")
    add_duration(phrase, int(whole) + fraction, meanings[-1])


@form("h_clock unit")
def h_duration(phrase: Phrase, figure: str, unit: str) -> None:
    """Read hours and minutes with one unit after both: 1h30 min."""
    hours, minutes = figure.split("h")
    if unit != "minute":
        raise phrase.misplaced("in 1h30m")
    add_duration(phrase, int(hours) * 60 + int(minutes), unit)


@form("number|a unit number")
def duration_with_minutes(phrase: Phrase, count: str, unit: str, minutes: str) -> None:
    """Read hours with bare minutes: in 1 hour 30, 9h 30; but not "1 hour 30 minutes" or "in 2 days 9am"."""
    if unit != "hour" or phrase.after in ("unit", "meridiem", "month", "extra"):
        phrase.take(2)
        duration(phrase, count, unit)
    elif phrase.tokens[phrase.start + 1].words == "h":
        h_clock(phrase, f"{count}h{minutes}")
    else:
        add_duration(phrase, int(count) * 60 + int(minutes), "minute")


@form("in|plus number|a ordinal")
def one_second(phrase: Phrase, count: str, ordinal: str) -> None:
    """Read "in a second". The word is otherwise an ordinal."""
    if phrase.last_word != "second":
        raise phrase.misplaced()
    add_duration(phrase, int(count), "second")
    phrase.parts.from_now = phrase.kind(0) == "in"  # which is part of this form, so `begin_duration` has not seen it


@form("unit")
def bare_unit(phrase: Phrase, unit: str) -> None:
    """Read a unit with no number: the day after friday, friday week, end of the month."""
    if (phrase.before, unit) in (("edge", "week"), ("edge", "month"), ("edge", "year"), ("ordinal", "month")):
        phrase.note("stretch", Stretch("", unit))
    elif phrase.after in ("link", "way") or (phrase.before in ("weekday", "day") and unit in ("week", "fortnight")):
        add_duration(phrase, 1, unit)
    elif phrase.before == "in" and unit in ("week", "month") and phrase.has({"slot", "edge"}):  # late in the week
        phrase.note("stretch", Stretch("this", unit))
    else:
        raise phrase.misplaced(f"in 2 {unit}s")


@form("hence")
def hence(phrase: Phrase) -> None:
    """Read a word that counts a duration from now: 2 days hence."""
    if not phrase.parts.duration:
        raise phrase.misplaced()
    phrase.parts.from_now = True


@form("ago")
def ago(phrase: Phrase) -> None:
    """Refuse a time that counts back: 2 days ago."""
    raise counts_back(phrase)


@form("link")
def link(phrase: Phrase, name: str) -> None:
    """Read what a duration counts from.

    Examples: 3 days after tuesday, 2 hours from now; else a bound, as in "any slot before friday".
    """
    parts = phrase.parts
    if parts.says_move and name == "by" and phrase.after:
        return move_by_or_until(phrase)
    follows_amount = parts.duration and phrase.before in ("unit", "extra", "h_clock", "number")
    if not follows_amount or parts.direction or name == "by":
        phrase.open_bound(name)
    elif not phrase.after:
        if name == "from":
            raise phrase.misplaced("2 days after friday")
        note_move(phrase, "earlier" if name == "before" else "later")  # the day before
    elif phrase.after != "now":
        parts.direction = -1 if name == "before" else 1
    elif name == "before":
        raise counts_back(phrase)
    else:
        parts.from_today = parts.from_now = True


@form("and", "to")
def joiner(phrase: Phrase) -> None:
    """Read a word that joins two parts: 2 hours and 5 minutes, between monday and friday, move it to friday."""
    parts = phrase.parts
    if phrase.kind(0) == "and":
        is_in_place = phrase.before in ("", "unit", "way", "same_time", "same_day")
    else:
        is_in_place = phrase.start == 0 or phrase.kinds[: phrase.start] == ["time"]
    if parts.link == "from":
        phrase.open_bound("by")
    elif phrase.kind(0) == "to" and parts.says_move and phrase.after:
        note_target(phrase)
    elif not phrase.after or not is_in_place:
        raise phrase.misplaced()


@form("but")
def but(phrase: Phrase) -> None:
    """Pass over a "but" that joins.

    Examples: same time but on friday; but not "any day but friday" or "next week but one", which leave something out.
    """
    is_but_one = phrase.after == "number" and phrase.tokens[phrase.end].words == "one"
    follows_stretch = phrase.before in ("unit", "weekend") and phrase.parts.stretch
    if not phrase.after or is_but_one or follows_stretch or phrase.has({"slot"}):
        raise phrase.misplaced()


# --- Moves ------------------------------------------------------------------------------------------------------------


@form("verb")
def verb(phrase: Phrase, name: str) -> None:
    """Read a verb that moves: postpone, push, bring, move."""
    phrase.note("verb", name)


@form("wait link")
def wait_until(phrase: Phrase, _link: str) -> None:
    """Read a delay until a time: leave it till monday; but not "wait 2 hours", which does not say from when."""
    if phrase.last_word not in ("until", "till", "til"):
        raise phrase.misplaced("wait until monday")
    verb(phrase, "postpone")
    note_target(phrase)


@form("way")
def way(phrase: Phrase, name: str) -> None:
    """Read the direction of a move.

    Examples: 30 min later, earlier by a day, push it back; "any slot later today" is just today.
    """
    if name == "later" and phrase.has({"slot"}) and phrase.after in ("day", "which", "tonight"):
        return
    if phrase.before == "number" and not phrase.parts.duration and not phrase.has(DAY_KINDS | {"at"}):  # 10 later
        raise phrase.misplaced("10 minutes later")
    phrase.note("way", name)
    if phrase.parts.duration:  # postpone it to a day later
        phrase.parts.has_target = False


def note_move(phrase: Phrase, way: str) -> None:
    """Note a way that makes sense only for an article that has a time: "the day after", "an hour early"."""
    phrase.parts.verb = phrase.parts.verb or "move"
    phrase.note("way", way)


def move_by_or_until(phrase: Phrase) -> None:
    """Read the link in "delay by 30 min" or "delay until friday"."""
    if phrase.last_word in ("until", "till", "til", "up to"):
        note_target(phrase)
    elif phrase.last_word != "by" or phrase.after not in AMOUNT_KINDS | {"date"} or not phrase.has({"unit", "h_clock"}):
        phrase.open_bound("by")


def note_target(phrase: Phrase) -> None:
    """Note that a time follows. In "postpone a day to friday" it only confirms the amount."""
    phrase.parts.has_target = not phrase.parts.duration


def finish_way(parts: Parts, phrase: Phrase) -> None:
    """Settle what "later" or "earlier" means, now that the rest of the phrase is known."""
    if parts.verb == "postpone" and parts.way == "earlier":
        raise conflict(f"{phrase.quote(slice(None))} says both later and earlier. Give one.")
    if parts.way == "later" and parts.says_move and not (parts.duration or parts.clock):  # later today, later this week
        if parts.edge:
            raise phrase.misplaced()
        parts.edge = "late"


# --- Dates ------------------------------------------------------------------------------------------------------------


@form("day")
def relative_day(phrase: Phrase, days: str) -> None:
    """Read a day that is counted from today: today, tomorrow."""
    phrase.note("days_ahead", int(days))


@form("same_day")
def same_day(phrase: Phrase) -> None:
    """Read the planned day: same day, that day."""
    phrase.note("same_day", True)


@form("next_day")
def next_day(phrase: Phrase) -> None:
    """Read the day after today, or after the planned day: the next day."""
    phrase.note("days_ahead", 1)
    phrase.parts.may_follow_plan = True


@form("weekday")
def weekday(phrase: Phrase, number: str) -> None:
    """Read a weekday: friday."""
    phrase.note("weekday", Weekday("", int(number)))


@form("number|amount weekdays")
def counted_weekday(phrase: Phrase, count: str, number: str) -> None:
    """Read a weekday with a count: two mondays from now."""
    if not count.isdigit() or int(count) == 0:
        raise phrase.misplaced("two mondays from now")
    phrase.note("weekday", Weekday("coming", int(number), weeks_on=int(count) - 1))


@form("which weekday")
def which_weekday(phrase: Phrase, which: str, number: str) -> None:
    """Read a weekday with a word that picks one: next friday."""
    phrase.note("weekday", Weekday(which, int(number)))
    note_following(phrase)


def note_following(phrase: Phrase) -> None:
    """Note that a form with "following" may count from the planned day."""
    if phrase.tokens[phrase.start].words == "following":
        phrase.parts.may_follow_plan = True


@form("ordinal|which weekday in? which? month|unit", "ordinal weekday")
def nth_weekday(phrase: Phrase, nth: str, number: str, *month: str) -> None:
    """Read a weekday by its place in a month.

    Examples: first monday of march, last friday of next month; but not "13th friday" or "next friday june 19".
    """
    is_nth = nth == "last" or (nth.isdigit() and 1 <= int(nth) <= 5)
    if not month:
        is_nth = is_nth and not phrase.other_reading()  # "2nd tuesday" may also be Tuesday the 2nd
    if is_nth and (not month or month[-1] == "month" or month[-1].isdigit()):
        phrase.note("nth_weekday", NthWeekday(-1 if nth == "last" else int(nth), int(number)))
        if month:
            note_month(phrase, *month)
        return
    phrase.take(2)
    if nth.isdigit():
        phrase.note("day_of_month", int(nth))
        weekday(phrase, number)
    else:
        which_weekday(phrase, nth, number)


@form("ordinal|which unit in? which? month|unit")
def nth_day(phrase: Phrase, nth: str, unit: str, *month: str) -> None:
    """Read a day by its place in a month: last day of june, first day of next month."""
    if unit != "day" and not nth.isdigit():  # next week june 19
        phrase.take(2)
        return stretch(phrase, nth, unit)
    if unit == "day" and nth == "last":
        phrase.note("from_end", 1)
    elif unit == "day" and nth.isdigit():
        phrase.note("day_of_month", int(nth))
    else:
        raise phrase.misplaced("first monday of june")
    note_month(phrase, *month)


@form("ordinal to? which weekday|unit in? which? month|unit")
def nth_last(phrase: Phrase, nth: str, which: str, *rest: str) -> None:
    """Read a day that is counted from a month's end.

    Examples: second last day of june, 3rd to last friday of the month; but not "the 15th next monday of june".
    """
    if which == "last":
        nth_from_end(phrase, nth, *rest)
    else:
        phrase.take(1)
        day_of_month(phrase, nth)


@form("from_end weekday|unit in? which? month|unit")
def nth_from_end(phrase: Phrase, nth: str, name: str, *month: str) -> None:
    """Read a word for the last but one: penultimate day of june."""
    if name.isdigit() and 1 <= int(nth) <= 5:
        phrase.note("nth_weekday", NthWeekday(-int(nth), int(name)))
    elif name == "day" and 1 <= int(nth) <= 28:
        phrase.note("from_end", int(nth))
    else:
        raise phrase.misplaced("second last day of june")
    note_month(phrase, *month)


def note_month(phrase: Phrase, *meanings: str) -> None:
    """Note "march", "next march", "the month" or "next month"."""
    which, name = meanings if len(meanings) == 2 else ("", meanings[0])
    if name.isdigit():
        phrase.note("month", int(name))
        if which == "last":
            phrase.note("stretch", Stretch("last", "year"))
        elif which == "next":
            phrase.note("is_next_month", True)
    elif name == "month":
        phrase.note("stretch", Stretch(which, name))
    else:
        raise phrase.misplaced("last day of the month")


@form("which? month")
def month(phrase: Phrase, *meanings: str) -> None:
    """Read a month: june, next june."""
    if meanings[0] in ("this", "coming") and phrase.after in ("number", "ordinal"):  # this june 20
        phrase.take(1)
    else:
        note_month(phrase, *meanings)


@form("which")
def stray_which(phrase: Phrase, which: str) -> None:
    """Pass over the "this" of "publish this tomorrow", and the "coming" of "friday coming"."""
    if which != "this" and (which, phrase.before) != ("coming", "weekday"):
        raise phrase.misplaced("this friday")


@form("ordinal", "the number")
def day_of_month(phrase: Phrase, day: str) -> None:
    """Read a day of the month: the 15th, on the 15."""
    if phrase.kind(0) == "the" and phrase.after in ("meridiem", "oclock"):  # on 9pm
        phrase.take(1)
    else:
        phrase.note("day_of_month", int(day))


@form("the? number month", "ordinal month")
def day_then_month(phrase: Phrase, day: str, month: str) -> None:
    """Read a day before its month.

    Examples: 15 june, 15th of june; but "at 9 june 15" and "9 june 15th" start with a time, as "9 june 15" may.
    """
    if phrase.kind(0) == "number" and day_follows(phrase, day):
        phrase.take(1)
        note_clock(phrase, day)
    else:
        month_then_day(phrase, month, day)


def day_follows(phrase: Phrase, hour: str) -> bool:
    """Say whether a month's day comes after it, so that the number before it is an hour."""
    if phrase.after == "ordinal" or (phrase.before == "at" and phrase.after in ("number", "the")):
        return True
    is_last = phrase.after == "number" and phrase.end + 1 == len(phrase.tokens)
    return is_last and int(hour) <= 12 < int(phrase.tokens[-1].meaning) < 24 and phrase.other_reading()


@form("month the|dash? number", "month ordinal")
def month_then_day(phrase: Phrase, month: str, day: str) -> None:
    """Read a month before its day: june 15, Oct-2, march the 3rd."""
    phrase.note("month", int(month))
    phrase.note("day_of_month", int(day))


@form("number|ordinal month dash number")
def dashed_date(phrase: Phrase, day: str, month: str, year: str) -> None:
    """Read a date with dashes: 2-Oct-26; but "2 Oct - 9am" ends with a time."""
    month_then_day(phrase, month, day)
    if int(year) >= 20 and phrase.after not in ("meridiem", "oclock", "unit"):
        phrase.note("year", 2000 + int(year))
    else:
        phrase.take(2)


@form("month dash? date")
def month_then_figures(phrase: Phrase, month: str, figure: str) -> None:
    """Read a month before its day and year: Oct-2-2026."""
    day, year, *rest = figure.replace("/", "-").split("-")
    if rest or len(year) != 4:
        raise phrase.misplaced("oct 2 2027")
    month_then_day(phrase, month, day)
    phrase.note("year", int(year))


@form("number number month")
def hour_then_date(phrase: Phrase, hour: str, number: str, _month: str) -> None:
    """Read an hour before a date: "9 15 june" is 9:00 on the 15th, and "9 15 june 20" is 9:15 on the 20th."""
    if phrase.after in ("number", "ordinal", "the"):
        phrase.take(2)
        spoken_clock(phrase, hour, number)
    else:
        phrase.take(1)
        note_clock(phrase, hour)


@form("date")
def numeric_date(phrase: Phrase, figure: str) -> None:
    """Read a date in digits: 2026-06-15, 6/15, 15/6/26, 4-22."""
    if phrase.before == "in" or phrase.after == "meridiem":
        raise phrase.misplaced()
    phrase.note("figures", Figures("/", figure.replace("-", "/").split("/")))


@form("year", "of digits")
def year(phrase: Phrase, figure: str) -> None:
    """Read a year: '27, june of 2027."""
    phrase.note("year", 2000 + int(figure[1:]) if figure[0] == "'" else int(figure))


@form("which unit|weekend", "weekend")
def stretch(phrase: Phrase, which: str = "this", unit: str = "weekend") -> None:
    """Read a week, a weekend, a month or a year: next week, this month, the weekend."""
    if unit not in ("week", "weekend", "month", "year"):
        raise phrase.misplaced("next week")
    if which == "coming":
        which = "this" if unit == "weekend" else "next"
    phrase.note("stretch", Stretch(which, unit))
    note_following(phrase)


@form("edge month?")
def edge(phrase: Phrase, name: str, month: str = "") -> None:
    """Read the start, the middle or the end of something: end of next month, early evening, end of june."""
    if month and phrase.before == "ordinal":  # the 20th, end of june
        raise phrase.misplaced("20 june")
    follows_amount = phrase.before == "unit" and phrase.parts.duration and not phrase.parts.from_today
    if name in ("early", "late") and follows_amount and not month and phrase.after != "period":  # a day early
        return note_move(phrase, "earlier" if name == "early" else "later")
    phrase.note("edge", name)
    if month:
        note_month(phrase, month)


@form("end_of")
def end_of(phrase: Phrase, unit: str) -> None:
    """Read a short word for the end of a stretch: eom."""
    phrase.note("edge", "end")
    phrase.note("stretch", Stretch("", unit))


# --- Other articles ---------------------------------------------------------------------------------------------------


@form("article")
def other_article(phrase: Phrase, number: str) -> None:
    """Read the article that a time counts from: a week after #9; and "after #9" alone, which asks for a slot."""
    parts = phrase.parts
    if phrase.before not in ("link", "and") or not (parts.link or parts.direction):
        raise phrase.misplaced("tomorrow 9am, or next slot")
    phrase.note("article", int(number[1:]))
    if parts.link:
        phrase.wants_slot = phrase.main.has_target = True


@form("article plus")
def article_plus(phrase: Phrase, number: str) -> None:
    """Read a sum with an article: #9 + 3 days."""
    if phrase.start or phrase.kinds[phrase.end + 1 : phrase.end + 2] != ["unit"]:
        phrase.take(1)
        return other_article(phrase, number)
    phrase.note("article", int(number[1:]))
    phrase.note("direction", 1)


@form("same_day|same_time as article")
def same_as_article(phrase: Phrase, *meanings: str) -> None:
    """Read another article's day or time: same day as #9 at 18:00, friday at the same time as #9."""
    phrase.note("article", int(meanings[-1][1:]))
    if phrase.kind(0) == "same_day":
        same_day(phrase)
    else:
        same_time(phrase, "plan")


@form("weekday|period link article")
def nearest_to_article(phrase: Phrase, name: str, side: str, number: str) -> None:
    """Read the day or the part of a day nearest to an article.

    Examples: the tuesday after #9, the evening before #9; but "any slot tuesday after #9" has a bound.
    """
    if phrase.kind(0) == "weekday":
        weekday(phrase, name)
    else:
        period(phrase, name)
    if phrase.has({"slot"}) or side not in ("after", "before"):
        return phrase.take(1)
    if phrase.parts.duration or phrase.parts.link:
        raise phrase.misplaced("friday 9am")
    phrase.note("article", int(number[1:]))
    phrase.note("direction", 1 if side == "after" else -1)


# --- Zones and slots --------------------------------------------------------------------------------------------------


@form("zone")
def named_zone(phrase: Phrase, name: str) -> None:
    """Read a zone: london time, CET."""
    phrase.zones.append(name)


@form("zone plus|minus|dash number|digits|clock|dotted")
def zone_with_offset(phrase: Phrase, name: str, figure: str) -> None:
    """Read a zone with an offset: UTC+2, GMT-05:00."""
    if name in ("UTC", "gmt") and phrase.after != "meridiem":
        note_offset(phrase, figure)
    else:
        phrase.take(1)
        named_zone(phrase, name)


@form("plus|minus|dash number|digits|clock")
def signed_figure(phrase: Phrase, figure: str) -> None:
    """Read a figure with a sign: +02:00 and "9am -0500" have offsets, but +2h, 9:00-10:00 and "friday -9:00" do not."""
    parts = phrase.parts
    if phrase.after in ("unit", "meridiem", "extra", "month", "ordinal"):
        is_offset = False
    elif phrase.kind(0) == "plus":
        is_offset = len(figure) >= 4 or bool(parts.clock or parts.period)
    elif phrase.kind(0) == "minus":
        is_offset = len(figure) >= 4 and bool(parts.clock or parts.period)
    else:
        is_offset = phrase.before in ("clock", "digits") and bool(parts.clock) and has_year_first(parts)
    if is_offset:
        note_offset(phrase, figure)
    else:
        phrase.take(1)


def note_offset(phrase: Phrase, figure: str) -> None:
    """Note the zone for an offset such as 2, 0530 or 5:30, or raise if there is none."""
    if figure.isdigit():
        hours, minutes = (figure, "00") if len(figure) <= 2 else (figure[:-2], figure[-2:])
    else:
        hours, _, minutes = figure.rstrip(".").replace(".", ":").partition(":")
        minutes = {"5": "30", "75": "45"}.get(minutes, minutes)  # UTC+5.5
    if not hours or len(minutes) != 2 or int(hours) > 14 or int(minutes) > 59:
        raise refusal(Reason.UNKNOWN_ZONE, f"No time zone has the offset {phrase.quoted}.", "9am UTC+2")
    sign = "+" if phrase.kinds[phrase.end - 2] == "plus" else "-"
    phrase.zones.append(f"{sign}{int(hours) * 60 + int(minutes)}")


@form("which|ordinal|a? slot")
def slot(phrase: Phrase, which: str = "next") -> None:
    """Read a request for a slot: next slot, first free slot, whenever."""
    if which not in ("next", "coming", "1"):
        raise phrase.misplaced("next slot")
    phrase.wants_slot = True


@form("within number|a|amount? unit")
def within(phrase: Phrase, *meanings: str) -> None:
    """Read a slot's deadline: any slot in the next 3 days, within the hour."""
    phrase.open_bound("by")
    add_duration(phrase, float(meanings[0]) if len(meanings) == 2 else 1, meanings[-1])


@form("onward")
def onward(phrase: Phrase) -> None:
    """Read a word that makes a start of the day before it: any slot from monday onwards, any slot friday or later."""
    if phrase.parts is phrase.main:
        phrase.main = Parts()
        phrase.parts.link = "from"
        phrase.bounds.append(phrase.parts)
    elif phrase.parts.link in ("before", "by"):
        raise phrase.misplaced("any slot from friday onwards")


# ======================================================================================================================
# Days
# ======================================================================================================================

ONE_SECOND = timedelta(seconds=1)
ONE_DAY = timedelta(days=1)
WEEK = timedelta(days=7)
SATURDAY = 5
SUNDAY = 6
LEAP_CYCLE_MONTHS = 8 * 12 + 1  # the longest wait for a 29 February


Dates = list[date]


class DayRange(NamedTuple):
    """This is a run of whole days."""

    first: date
    last: date  # included


def days_of(parts: Parts, setting: Setting) -> Dates:
    """Return the dates that `parts` may name, before any duration is added."""
    if parts.names_date:
        days = agreeing_with_today(calendar_dates(parts, setting), parts, setting)
    elif parts.stretch or parts.month or parts.year is not None:
        days = agreeing_with_today(days_in_stretch(parts, setting), parts, setting)
    elif parts.days_ahead is not None:
        days = days_from_today(parts.days_ahead, setting)
    elif parts.same_day:
        days = [planned_day(setting)]
    else:
        return weekday_dates(parts, setting)
    if parts.same_day:
        days = [day for day in days if day == planned_day(setting)]
    if parts.weekday:
        days = [day for day in days if fits_weekday(day, parts, setting)]
    if not days:
        raise disagreement("days", setting)
    return days


def agreeing_with_today(days: Dates, parts: Parts, setting: Setting) -> Dates:
    """Return those of `days` that fit the "tomorrow" of "tomorrow, 11 june", if there is such a word."""
    if parts.days_ahead is None:
        return days
    return [day for day in days if day in days_from_today(parts.days_ahead, setting)]


def days_from_today(days_ahead: int, setting: Setting) -> Dates:
    """Return the dates that "tomorrow" or the like may mean. In the small hours there are two."""
    day = setting.today + ONE_DAY * days_ahead
    if days_ahead > 0 and setting.conversational and setting.local_now.time() < NIGHT_ENDS:
        return [day - ONE_DAY, day]  # the author may not have been to bed yet
    return [day]


def planned_day(setting: Setting) -> date:
    """Return the local date of the article's time, or raise if it has none."""
    if not setting.planned:
        raise unclear(f"There is no day for {setting.quoted} to keep.")
    return setting.local_plan.date()


def fits_weekday(day: date, parts: Parts, setting: Setting) -> bool:
    """Say whether `day`, which other words name, can be called "friday", "this friday" or "next friday"."""
    assert parts.weekday
    which, number, _ = parts.weekday
    if not which:
        return day.weekday() == number
    days = weekday_dates(parts, setting)
    return day in days or (which == "next" and day == days[0] + WEEK)


def weekday_dates(parts: Parts, setting: Setting) -> Dates:
    """Return the dates that "friday", "this friday" or "next friday" may mean."""
    assert parts.weekday
    today = setting.today
    which, weekday, weeks_on = parts.weekday
    ahead = (weekday - today.weekday() - 1) % 7 + 1
    first = today + ONE_DAY * ahead + WEEK * weeks_on
    if which == "after_next":
        first += WEEK
    if which == "last":
        return [first - WEEK * (2 if ahead == 7 else 1)]
    if which in ("next", "after_next") and (ahead == 1 or weekday > today.weekday()):
        return [first, first + WEEK]
    if ahead == 7 and which == "this":
        return [today]
    has_time = parts.clock or parts.period or (parts.same_time == "plan" and setting.planned)
    if ahead == 7 and not which and has_time and not parts.duration:
        return [today, first]
    return [first]


def calendar_dates(parts: Parts, setting: Setting) -> Dates:
    """Return the dates for "15 june", "the 20th of next month", "first monday of march" or "6/15"."""
    today = setting.today
    year, month = year_and_month(parts, today)
    if parts.from_end:
        raise disagreement("days", setting)
    if parts.figures:
        if parts.day_of_month is not None or parts.month or parts.nth_weekday:
            raise disagreement("days", setting)
        days = numeric_dates(parts.figures, year, setting)
    elif year is not None and month is None:
        raise lacking("a month", setting, "15 june 2027")
    else:
        days = next_date(today, year, month, parts.day_of_month, parts.nth_weekday)
    if not days:
        raise no_such_date(setting)
    if parts.year is not None and days[0].year != parts.year:  # 2026-06-15 2027
        raise disagreement("years", setting)
    if parts.stretch and parts.stretch.which:
        stretches = stretches_of(parts.stretch, today)
        return [day for day in days if any(first <= day <= last for first, last in stretches)]
    return days


def year_and_month(parts: Parts, today: date) -> tuple[int | None, int | None]:
    """Return the year and the month of a date, whether they are named or are "next year" and "this month"."""
    if parts.is_next_month and parts.month == today.month and parts.year is None:
        return today.year + 1, parts.month
    if not parts.stretch or not parts.stretch.which or parts.stretch.unit not in ("month", "year"):
        return parts.year, parts.month
    first = stretches_of(parts.stretch, today)[0].first
    if parts.stretch.unit == "year":
        return parts.year or first.year, parts.month
    return parts.year or first.year, parts.month or first.month


def no_such_date(setting: Setting) -> ScheduleError:
    """Return the error for a date that the calendar does not have."""
    return refusal(Reason.INVALID, f"There is no such date as {setting.quoted}.", "15 june")


def has_year_first(parts: Parts) -> bool:
    """Say whether `parts` has a date such as 2026-06-15."""
    return parts.figures is not None and len(parts.figures.numbers[0]) == 4


def numeric_dates(figures: Figures, year: int | None, setting: Setting) -> Dates:
    """Return each date that figures such as 7/8 may mean."""
    first, second, *rest = figures.numbers
    today = setting.today
    if len(first) == 4 and rest:
        return next_date(today, int(first), int(second), int(rest[0]))
    if len(first) > 2 or len(second) > 2 or (rest and len(rest[0]) not in (2, 4)):
        return []
    if rest:
        year = int(rest[0]) + (2000 if len(rest[0]) == 2 else 0)
    day_first = next_date(today, year, int(second), int(first))
    if figures.separator == "." or (day_first and setting.day_first):
        return day_first
    month_first = next_date(today, year, int(first), int(second))
    return month_first if month_first and setting.day_first is False else day_first + month_first


def next_date(
    today: date, year: int | None, month: int | None, day: int | None, nth_weekday: NthWeekday | None = None
) -> Dates:
    """Return the next date with these fields, as a list of one, or of none if the calendar has no such date."""
    if (month is not None and not 1 <= month <= 12) or (day is not None and not 1 <= day <= 31):
        return []
    if year is not None and month:
        found = date_in_month(year, month, day, nth_weekday)
        return [found] if found else []
    earliest = today - RECENT_PAST if month else today
    start = earliest.year * 12 + (month or earliest.month) - 1
    for index in range(start, start + LEAP_CYCLE_MONTHS, 12 if month else 1):
        found = date_in_month(index // 12, index % 12 + 1, day, nth_weekday)
        if found and found >= earliest:
            return [found]
    return []


def date_in_month(year: int, month: int, day: int | None, nth_weekday: NthWeekday | None = None) -> date | None:
    """Return the date with this day or weekday in a month, or None if it has none."""
    try:
        if not nth_weekday:
            return date(year, month, day or 1)
        nth, weekday = nth_weekday
        first = date(year, month, 1)
        matches = range((weekday - first.weekday()) % 7 + 1, last_of_month(first).day + 1, 7)
        found = first.replace(day=matches[nth - 1 if nth > 0 else nth])
    except (ValueError, IndexError, OverflowError):
        return None
    return found if day in (None, found.day) else None


def add_months(day: date, months: int) -> date:
    """Return the same day of a later or earlier month, or that month's last if it is too short."""
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    if not 1 <= year < 9999:
        raise OverflowError
    return date(year, month + 1, min(day.day, monthrange(year, month + 1)[1]))


def last_of_month(day: date) -> date:
    """Return the last day of the month that `day` is in."""
    return day.replace(day=monthrange(day.year, day.month)[1])


def stretches_of(stretch: Stretch, today: date) -> list[DayRange]:
    """Return each week, weekend, month or year that may be meant."""
    which, unit = stretch
    step = {"last": -1, "next": 1, "after_next": 2}.get(which, 0)
    if unit == "month":
        first = add_months(today.replace(day=1), step)
        return [DayRange(first, last_of_month(first))]
    if unit == "year":
        return [DayRange(date(today.year + step, 1, 1), date(today.year + step, 12, 31))]
    monday = today + WEEK * step - ONE_DAY * today.weekday()
    sunday = monday + ONE_DAY * SUNDAY
    if unit == "week":
        return [DayRange(monday, sunday)]
    weekend = DayRange(sunday - ONE_DAY, sunday)
    if step > 0 and today.weekday() < SATURDAY:  # as unsure as "next saturday"
        return [DayRange(weekend.first - WEEK, sunday - WEEK), weekend]
    return [weekend]


def named_stretches(parts: Parts, setting: Setting) -> list[DayRange]:
    """Return the stretches for "next week", "june" or "2027"."""
    today = setting.today
    if parts.stretch and not parts.month and parts.year is None:
        return stretches_of(parts.stretch, today)
    if parts.stretch and (parts.stretch.unit != "year" or not parts.stretch.which or parts.year is not None):
        raise disagreement("dates", setting)
    year, _ = year_and_month(parts, today)
    if year is None:
        assert parts.month
        year = today.year if parts.month >= today.month else today.year + 1
    first = date_in_month(year, parts.month or 1, 1)
    if not first:
        raise no_such_date(setting)
    return [DayRange(first, last_of_month(first) if parts.month else date(year, 12, 31))]


def stretch_unit(parts: Parts) -> str:
    """Return "week", "weekend", "month" or "year" for the stretch that `parts` names."""
    if parts.month:
        return "month"
    return parts.stretch.unit if parts.stretch else "year"


def days_in_stretch(parts: Parts, setting: Setting) -> Dates:
    """Return the dates for "next week", "end of june", or all that "friday next week" picks its Friday from."""
    unit = stretch_unit(parts)
    stretches = named_stretches(parts, setting)
    today = setting.today
    first, last = stretches[0]
    offsets: Sequence[int] = ()
    if parts.from_end:
        offsets = [-parts.from_end]
    elif parts.edge and not is_edge_of_day(parts):
        offsets = EDGE_DAYS.get((parts.edge, unit), ())
    elif parts.weekday or parts.days_ahead is not None:
        offsets = range((last - first).days + 1) if unit in ("week", "weekend") else ()
    elif parts.same_time and unit == "week":
        offsets = [same_time_as(parts, setting).weekday()]
    elif parts.same_time and unit != "weekend":
        day = same_time_as(parts, setting).date()
        months = (first.year - day.year) * 12 + (first.month - day.month if unit == "month" else 0)
        return [add_months(day, months)]
    elif unit == "weekend":
        offsets = (1, 7) if last == today else (0,)  # on a Sunday: today, or next Saturday
    elif last < today or (first > today and parts.stretch and unit == parts.stretch.unit != "year"):
        offsets = (0,)
    if not offsets:
        raise lacking("a day", setting, "friday or 15 june, or any slot this week")
    return [day_in(stretch, offset) for stretch in stretches for offset in offsets]


def day_in(stretch: DayRange, offset: int) -> date:
    """Return a day of `stretch`, counted as a list's items are: 0 is its first and -1 its last."""
    if offset < 0:
        return stretch.last + ONE_DAY * (offset + 1)
    return stretch.first + ONE_DAY * offset


def is_edge_of_day(parts: Parts) -> bool:
    """Say whether "early" or "late" is about the time, as in "early tomorrow", and not the day, as in "early june"."""
    if parts.weekday or parts.names_date or parts.from_end:
        return True
    return not (parts.stretch or parts.month or parts.year) or (bool(parts.period) and parts.edge in ("early", "late"))


# ======================================================================================================================
# Times of day
# ======================================================================================================================


def times_of(parts: Parts, setting: Setting) -> list[float]:
    """Return the times that `parts` may name, in seconds from midnight. 24 hours or more is the night after.

    An hour with no am or pm gets its usual reading: 7 to 11 in the morning, 12 to 6 in the afternoon.
    """
    edge = parts.edge if parts.edge and is_edge_of_day(parts) else ""
    if edge:
        vague = VAGUE_HOURS.get((edge, parts.period))
        if not vague or (edge == "end" and parts.stretch):
            raise unclear(f"I can't tell what time {setting.quoted} means.")
        if not parts.clock and not parts.same_time:
            return [hour * HOUR for hour in vague]
    if parts.same_time:
        if parts.clock or parts.period or edge:
            raise disagreement("times", setting)
        return same_times(parts, setting)
    if not parts.clock:
        return [PERIODS[parts.period].hour * HOUR if parts.period else seconds_of(setting.usual_time)]
    period = "end of day" if edge == "end" else parts.period
    if period:
        return [time_in_period(parts.clock, PERIODS[period], setting)]
    seconds = parts.clock.hour * HOUR + parts.clock.past_hour
    if not is_loose(parts):
        return [seconds]
    usual = seconds + 12 * HOUR if parts.clock.hour <= 6 else seconds
    if edge == "early" and usual >= 13 * HOUR:  # early tomorrow, at 6
        return [usual - 12 * HOUR, usual]
    if edge == "late" and usual < 16 * HOUR:
        return [usual, usual + 12 * HOUR]
    return [usual]


def time_in_period(clock: Clock, period: Period, setting: Setting) -> float:
    """Return the reading of `clock` that fits: "8 in the evening" is 20:00, and "1 at night" 25:00."""
    am = clock.hour % 12
    hours = (clock.hour, clock.hour + 24) if clock.is_24_hour else (am + 12, am, am + 24)
    for hour in hours:
        if hour in period.clock_hours:
            return hour * HOUR + clock.past_hour
    raise disagreement("times", setting)


def same_time_as(parts: Parts, setting: Setting) -> datetime:
    """Return the local time that "same time" or "this time" refers to."""
    return setting.local_plan if parts.same_time == "plan" else setting.local_now


def same_times(parts: Parts, setting: Setting) -> list[float]:
    """Return the time of day to keep. With no planned time, a person's "same time" may be this time or the usual."""
    kept = {seconds_of(same_time_as(parts, setting))}
    if parts.same_time == "plan" and setting.conversational and not setting.planned:
        kept.add(seconds_of(setting.default_time))
    return sorted(kept)


def is_loose(parts: Parts) -> bool:
    """Say whether nothing in `parts` settles am or pm."""
    return parts.clock is not None and not parts.clock.is_24_hour and not parts.period and not has_year_first(parts)


def seconds_of(clock: time | datetime) -> float:
    """Return the seconds from midnight that a clock shows."""
    return clock.hour * HOUR + clock.minute * MINUTE + clock.second + clock.microsecond / 1e6


# ======================================================================================================================
# Instants
# ======================================================================================================================

MIDNIGHT = time(0)


@dataclass(slots=True)
class Instant:
    """An instant is one reading of a phrase."""

    at: datetime  # UTC
    doubt: Reason | None = None  # why its author must confirm it, even if it is the only one


Instants = list[Instant]


def settle(day: date, seconds: float, zone: tzinfo) -> Instants:
    """Return the instants at which clocks in `zone` show this time. Only this function knows about clock changes.

    A repeated time gives both instants. A skipped time gives the one as far past the gap, marked as nonexistent.
    """
    local = datetime.combine(day, MIDNIGHT, zone) + ONE_SECOND * seconds
    first = local.astimezone(UTC)
    if zone.utcoffset(local - ONE_DAY) == zone.utcoffset(local + ONE_DAY):  # the clocks do not change near it
        return [Instant(first)]
    second = local.replace(fold=1).astimezone(UTC)
    if first < second:
        return [Instant(first), Instant(second)]
    return [Instant(first, None if first == second else Reason.NONEXISTENT)]


def in_doubt(readings: Instants) -> Instants:
    """Return readings that are a question even when only one of them is left."""
    return [Instant(each.at, each.doubt or Reason.AMBIGUOUS) for each in readings]


def has_passed(readings: Instants, setting: Setting) -> bool:
    """Say whether the last of `readings` is before now."""
    return readings[-1].at < setting.now


def readings_in_zone(parts: Parts, setting: Setting) -> Instants:
    """Return every instant that `parts` may mean, past ones included."""
    if parts.article is not None:
        return readings_from_article(parts, setting)
    if parts.says_move and is_move(parts, setting):
        return moved_readings(parts, setting)
    readings = readings_from_now(parts, setting)
    if setting.planned and may_count_from_plan(parts, setting):
        readings += readings_from_now(parts, setting.at_planned_time())
    return readings


def readings_from_now(parts: Parts, setting: Setting) -> Instants:
    """Return the instants that `parts` may mean if it is no move and counts from no article."""
    if parts.duration:
        return readings_with_duration(parts, setting)
    if parts.now:
        if (
            parts.names_time
            or parts.same_time == "plan"
            or (parts.names_day and days_of(parts, setting) != [setting.today])
        ):
            raise disagreement("times", setting)
        return [Instant(setting.now)]
    if parts.names_day:
        days = days_of(parts, setting)
        if parts.period == "night" and parts.clock:
            days += night_in_progress(parts, setting)
        return readings_on(days, parts, setting)
    if parts.clock or parts.period:
        return readings_without_day(parts, setting)
    raise lacking("a day or a time", setting)


def night_in_progress(parts: Parts, setting: Setting) -> Dates:
    """Return yesterday if "tonight at 1" or "friday night at 1" may be about the night that began then."""
    if parts.names_date or parts.stretch:
        return []
    yesterday = setting.today - ONE_DAY
    if parts.weekday:
        is_named = parts.weekday.which in ("", "this") and parts.weekday.number == yesterday.weekday()
    else:
        is_named = parts.days_ahead == 0
    return [yesterday] if is_named else []


def readings_on(days: Dates, parts: Parts, setting: Setting) -> Instants:
    """Return the instants for the time of day in `parts` on each of `days`."""
    times = times_of(parts, setting)
    if len(times) > 1:  # "early evening" is a question even when one of its times is left
        found = [reading for day in days for seconds in times for reading in settle(day, seconds, setting.zone)]
        return in_doubt(found)
    seconds = times[0]
    readings: Instants = []
    for day in days:
        found = settle(day, seconds, setting.zone)
        has_gone = day == setting.today and has_passed(found, setting)
        if has_gone and seconds < 12 * HOUR and is_loose(parts) and parts.year is None:  # today at 8
            found = settle(day, seconds + 12 * HOUR, setting.zone)
        readings += found
    return readings


def readings_without_day(parts: Parts, setting: Setting) -> Instants:
    """Return the next occurrence of a time of day and, in a chat, that time on the planned day."""
    readings = next_occurrence(parts, setting)
    if setting.is_about_plan:
        readings += readings_on([planned_day(setting)], parts, setting)
    return readings


def next_occurrence(parts: Parts, setting: Setting) -> Instants:
    """Return the readings of a time with no day, counted from now."""
    today = setting.today
    usual = times_of(parts, setting)[0]
    if usual > DAY:  # "1 at night", typed at 00:30
        last_night = readings_on([today - ONE_DAY], parts, setting)
        if not has_passed(last_night, setting):
            return last_night
    readings = readings_on([today], parts, setting)
    if has_passed(readings, setting) or (is_loose(parts) and has_passed(settle(today, usual, setting.zone), setting)):
        readings += readings_on([today + ONE_DAY], parts, setting)
    return readings


def readings_with_duration(parts: Parts, setting: Setting) -> Instants:
    """Return the readings of "+3h", "in 2 days at 8pm" or "a week on friday"."""
    assert parts.duration
    sign = parts.direction or 1
    months, days, seconds = parts.duration
    names_time = parts.names_time
    if seconds and (names_time or parts.same_time) and not parts.direction:
        raise disagreement("times", setting)
    if parts.now and (parts.direction or (parts.names_day and not parts.from_today)):  # now, 3 days after friday
        raise disagreement("times", setting)
    if not (parts.names_day or names_time):
        if not (months or days):
            return [Instant(setting.now + ONE_SECOND * (sign * seconds))]
        day = add_days(setting.today, parts.duration, sign)
        starts = [start for kept in same_times(parts, setting) for start in settle(day, kept, setting.zone)]
    elif seconds and not parts.direction:
        return elapsed_on_day(parts, setting)
    elif seconds and not names_time:
        raise lacking("a time to count from", setting, "2 hours after noon")
    elif months or days or parts.names_day:
        starts = readings_on(shifted_days(parts, setting), parts, setting)
    else:
        starts = readings_without_day(parts, setting)
    return after_elapsed(starts, sign * seconds)


def elapsed_on_day(parts: Parts, setting: Setting) -> Instants:
    """Return the reading of "today in 2 hours", where the day only confirms the duration."""
    assert parts.duration
    at = setting.now + ONE_SECOND * parts.duration.seconds
    day = at.astimezone(setting.zone).date()
    if parts.duration.months or parts.duration.days or day not in days_of(parts, setting):
        raise disagreement("times", setting)
    return [Instant(at)]


def after_elapsed(starts: Instants, seconds: float) -> Instants:
    """Return each of `starts` so many seconds later."""
    if not seconds:
        return starts
    return [Instant(start.at + ONE_SECOND * seconds, start.doubt) for start in starts]


def add_days(day: date, duration: Duration, sign: int) -> date:
    """Return `day` moved by the months and days of `duration`, forward or back by `sign`."""
    if duration.months:
        day = add_months(day, sign * int(duration.months))
    return day + ONE_DAY * (sign * int(duration.days))


def shifted_days(parts: Parts, setting: Setting) -> Dates:
    """Return the dates for a duration with a day: counted from that day if the two are tied, else agreeing with it."""
    assert parts.duration
    months, days, _ = parts.duration
    sign = parts.direction or 1
    landing = add_days(setting.today, parts.duration, sign)
    if not parts.names_day:
        return [landing]
    named = days_of(parts, setting)
    is_weeks = not months and days % 7 == 0
    if parts.direction or (is_weeks and not parts.from_today):  # 3 days after tuesday, a week on friday
        return [add_days(day, parts.duration, sign) for day in named]
    if parts.weekday and parts.day_fields == {"weekday"}:
        in_that_week = landing + ONE_DAY * (parts.weekday.number - landing.weekday())
        if is_weeks:  # "monday in 2 weeks", typed on a Friday, may be before those weeks are up, or after
            return [in_that_week] if in_that_week >= landing else [in_that_week, in_that_week + WEEK]
        named = [in_that_week]
    if landing not in named:
        raise disagreement("days", setting)
    return [landing]


def readings_of(phrase: Phrase, setting: Setting) -> Instants:
    """Return every instant that a phrase may mean, in its own zone if it names one."""
    parts = phrase.main
    if phrase.bounds:
        parts = phrase.bounds[0]
        is_delay = parts.link == "after" and parts.duration and not parts.names_day  # after 2 hours
        if not is_delay or len(phrase.bounds) > 1 or phrase.main.sources:
            problem = f"{setting.quoted} is a stretch of time. Give one time, or ask for a slot."
            side = "after" if parts.link in ("after", "from") else "before"
            raise unclear(problem, f"friday 9am, or any slot {side} friday")
    if not phrase.zones:
        return readings_in_zone(parts, setting)
    first, *others = (readings_in_named_zone(parts, name, setting) for name in dict.fromkeys(phrase.zones))
    agreed = [reading for reading in first if all(reading in other for other in others)]
    if not agreed:
        raise disagreement("time zones", setting)
    return agreed


def choose(readings: Instants, setting: Setting) -> datetime:
    """Return the one reading that is neither past nor too far off, or raise."""
    if len(readings) == 1 and not readings[0].doubt:  # as most phrases have
        at = readings[0].at
        if at >= setting.now and not is_too_far(at, setting.now):
            return at
    ahead: dict[datetime, Reason | None] = {}
    for reading in readings:
        if reading.at >= setting.now and not is_too_far(reading.at, setting.now):
            ahead[reading.at] = reading.doubt
    if not ahead:
        raise passed(setting) if all(each.at < setting.now for each in readings) else too_far(setting)
    if len(ahead) > 1:
        raise question(Reason.AMBIGUOUS, f"{setting.quoted} could mean more than one time.", sorted(ahead), setting)
    at, doubt = ahead.popitem()
    if doubt is None:
        return at
    if doubt == Reason.NONEXISTENT:
        raise question(doubt, f"The clocks go forward and skip {setting.quoted}.", [at], setting)
    raise question(doubt, f"I'm not sure what time {setting.quoted} means.", [at], setting)


def question(reason: Reason, problem: str, choices: list[datetime], setting: Setting) -> ScheduleError:
    """Return an error that offers `choices`, each with a phrase for it."""
    return refusal(reason, problem, " or ".join(spell(at, setting.zone) for at in choices), choices)


def is_too_far(at: datetime, now: datetime) -> bool:
    """Say whether `at` is more than MAX_YEARS_AHEAD after `now`."""
    if at.year != now.year + MAX_YEARS_AHEAD:
        return at.year > now.year + MAX_YEARS_AHEAD
    return (at.month, at.day, at.time()) > (now.month, now.day, now.time())


def spell(at: datetime, zone: tzinfo) -> str:
    """Write `at` as a phrase that means it and nothing else."""
    local = at.astimezone(zone)
    is_repeated = len(settle(local.date(), seconds_of(local), zone)) > 1
    return local.strftime("%a %d %b %Y %H:%M %z" if is_repeated else "%a %d %b %Y %H:%M")


# ======================================================================================================================
# Moves
# ======================================================================================================================


def is_move(parts: Parts, setting: Setting) -> bool:
    """Say whether a verb or "later" in `parts` counts from the planned time. Raise if it cannot count from anything."""
    is_later_alone = parts.way == "later" and not parts.verb
    if not parts.duration:
        if is_later_alone and (parts.names_day or parts.clock or parts.period):  # later today
            return False
        raise lacking("an amount", setting, "tomorrow 9am" if not setting.planned else "an hour later")
    if parts.way == "ahead" and not parts.verb:  # like "+2h"
        return False
    if parts.way == "minus" and not setting.is_about_plan:
        raise passed(setting)
    if setting.planned:
        return True
    if is_later_alone:
        return False
    if parts.way == "back" and not parts.verb:  # like "2 days ago"
        raise passed(setting)
    raise unclear(f"There is no time for {setting.quoted} to move. Say when it should go out.")


def signs_of(parts: Parts) -> tuple[int, ...]:
    """Return the ways in which the verb and the way may move the article."""
    if parts.verb == "postpone":
        return LATER
    if parts.way in WAY_SIGNS:
        return WAY_SIGNS[parts.way]
    if parts.says_move and not parts.way and parts.from_today:  # move it +1d
        return LATER
    return VERB_SIGNS.get((parts.verb, parts.way), EITHER_WAY)


def moved_readings(parts: Parts, setting: Setting) -> Instants:
    """Return the readings of "an hour later", "a day earlier at 7am" or "move it back a week"."""
    if parts.from_now or parts.now or parts.direction or parts.same_time == "now":
        problem = f"{setting.quoted} counts from the article's time and from another. Give one."
        raise conflict(problem, "an hour later, or in an hour")
    readings = []
    for sign in signs_of(parts):
        readings += moved_by(sign, parts, setting)
    if parts.names_day:  # a day later, on friday
        readings = [reading for reading in readings if is_on_named_day(reading.at, parts, setting)]
    if not readings:
        raise disagreement("parts", setting)
    return readings


def moved_by(sign: int, parts: Parts, setting: Setting) -> Instants:
    """Return the planned time moved by the duration in `parts`, later or earlier by `sign`."""
    assert parts.duration and setting.planned
    months, days, seconds = parts.duration
    if not seconds and parts.names_time:
        return readings_on([add_days(planned_day(setting), parts.duration, sign)], parts, setting)
    if months or days:
        plan = setting.local_plan
        starts = settle(add_days(plan.date(), parts.duration, sign), seconds_of(plan), setting.zone)
    else:
        starts = [Instant(setting.planned)]
    readings = after_elapsed(starts, sign * seconds)
    if parts.names_time or parts.same_time:  # "an hour later, at 7pm" only confirms the amount
        named = readings_on(list(dates_of(readings, setting.zone)), parts, setting)
        return [reading for reading in readings if reading in named]
    return readings


def is_on_named_day(at: datetime, parts: Parts, setting: Setting) -> bool:
    """Say whether `at` falls on the day that `parts` names."""
    day = at.astimezone(setting.zone).date()
    if parts.weekday and not parts.weekday.which and parts.day_fields == {"weekday"}:
        return day.weekday() == parts.weekday.number
    return day in days_of(parts, setting)


def may_count_from_plan(parts: Parts, setting: Setting) -> bool:
    """Say whether "+1d", "the following week" or "same time next week" has a second reading, from the planned time."""
    if parts.same_time == "plan" and parts.stretch and parts.stretch.which == "next":
        return not (parts.weekday or parts.names_date or parts.month) and parts.stretch.unit != "weekend"
    if not setting.conversational:
        return False
    is_bare_duration = parts.duration and not (parts.from_now or parts.now or parts.direction or parts.names_day)
    return bool(is_bare_duration) or parts.may_follow_plan


def question_wrong_way(at: datetime, phrase: Phrase, setting: Setting) -> None:
    """Raise if `at` is on the wrong side of the planned time, as "postpone to monday" may be."""
    assert setting.planned
    parts = phrase.main
    if parts.way == "later" and parts.days_ahead == 0 and not parts.verb:  # "later today" is later than now
        return
    signs = signs_of(parts)
    if signs == EARLIER and at > setting.planned:
        problem = f"{setting.quoted} says earlier, but is after the time that the article has."
        raise question(Reason.AMBIGUOUS, problem, [at], setting)
    if signs == LATER and at < setting.planned:
        from_plan = readings_if_any(phrase.tokens, setting.at_planned_time())
        later = {each.at for each in from_plan if each.at > setting.planned and not is_too_far(each.at, setting.now)}
        problem = f"{setting.quoted} says later, but is before the time that the article has."
        raise question(Reason.AMBIGUOUS, problem, [at, *sorted(later)], setting)


def time_of_article(parts: Parts, setting: Setting) -> datetime:
    """Return the UTC time of the article that `parts` counts from, or raise if it has none."""
    assert parts.article is not None
    try:
        at = ({} if setting.others is None else setting.others)[parts.article]
    except KeyError:
        raise unclear(f"There is no article #{parts.article}.") from None
    if at is None:
        raise unclear(f"#{parts.article} has no time to count from.")
    return at.astimezone(UTC)


def readings_from_article(parts: Parts, setting: Setting) -> Instants:
    """Return the readings of "a week after #9" or "same day as #9 at 7pm", with #9's time in place of the plan."""
    at = time_of_article(parts, setting)
    local = at.astimezone(setting.zone)
    setting = replace(setting, planned=at, default_time=local.time(), conversational=False)
    if not parts.direction and (parts.names_day or parts.duration or parts.names_time):
        return readings_from_now(parts, setting)
    if parts.now or parts.from_now or parts.same_time == "now":
        raise disagreement("times", setting)
    if not parts.direction:  # same time as #9
        return [Instant(at)]
    if parts.duration:
        readings = moved_by(parts.direction, parts, setting)
    else:  # the tuesday after #9, the evening before #9
        days = [local.date() + ONE_DAY * parts.direction * count for count in range(8)]
        named = [day for day in days[1:] if day.weekday() == parts.weekday.number] if parts.weekday else days[:2]
        readings = [each for each in readings_on(named, parts, setting) if each.at != at]
        readings = [each for each in readings if (each.at > at) == (parts.direction > 0)]
    readings = [each for each in readings if not parts.names_day or is_on_named_day(each.at, parts, setting)]
    if not readings:
        raise disagreement("parts", setting)
    return readings


def moved_window(parts: Parts, setting: Setting) -> SlotWindow:
    """Return the stretch in which "postpone it to the next slot" or "bring it forward to any slot" may look."""
    signs = signs_of(parts)
    if setting.planned and signs == LATER:
        return SlotWindow(setting.planned + timedelta(minutes=1), None)  # its own slot is not a later one
    if setting.planned and signs == EARLIER:
        return SlotWindow(setting.now, setting.planned)
    return SlotWindow(setting.now, None)


# ======================================================================================================================
# Zones
# ======================================================================================================================


@cache
def zone_names() -> dict[str, str]:
    """Return the names of all zones, by lower-case name and by city: "europe/oslo" and "oslo"."""
    names = sorted(name for name in available_timezones() if name.partition("/")[0] in ZONE_AREAS)
    cities = {name.rpartition("/")[2].lower(): name for name in names}
    return cities | {name.lower(): name for name in names}


def fixed_zone(name: str) -> tzinfo:
    """Return the zone for a name such as "Europe/Oslo", or for "+120" minutes."""
    return timezone(timedelta(minutes=int(name))) if name[0] in "+-" else ZoneInfo(name)


def dates_of(readings: Instants, zone: tzinfo) -> set[date]:
    """Return the local dates of `readings`."""
    return {reading.at.astimezone(zone).date() for reading in readings}


def readings_in_named_zone(parts: Parts, name: str, setting: Setting) -> Instants:
    """Return the instants that `parts` may mean in a zone. An abbreviation may stand for several."""
    if name not in ABBREVIATIONS:
        return readings_in_zone(parts, replace(setting, zone=fixed_zone(name)))
    home = setting.zone
    at_home = readings_in_zone(parts, setting)
    matching = [reading for reading in at_home if reading.at.astimezone(home).tzname() == name.upper()]
    if dates_of(matching, home) == dates_of(at_home, home):
        return matching
    regions = ABBREVIATIONS[name]
    offsets = [timedelta(hours=hours) for hours in regions.values()]
    readings: Instants = []
    for offset in offsets:
        readings += readings_in_zone(parts, replace(setting, zone=timezone(offset)))
    # "EST" in July may be meant to the letter, or be a habit for New York's time.
    local = ZoneInfo(next(iter(regions)))
    if any(each.at.astimezone(local).utcoffset() != offsets[0] for each in readings):
        readings += readings_in_zone(parts, replace(setting, zone=local))
    if name == "gmt" and any(each.at.astimezone(home).tzname() == "BST" for each in readings):
        readings += at_home
    return readings


# ======================================================================================================================
# Slots
# ======================================================================================================================


def slot_window(phrase: Phrase, setting: Setting) -> SlotWindow:
    """Return the window in which a phrase asks for a slot, or raise if it is empty."""
    if phrase.zones[1:] or ABBREVIATIONS.keys() & phrase.zones:
        raise lacking("one zone, named by its city", setting, "any slot friday london time")
    if phrase.zones:
        setting = replace(setting, zone=fixed_zone(phrase.zones[0]))
    main = phrase.main
    if main.clock or main.same_time or main.article is not None:
        raise conflict(f"{setting.quoted} asks for a slot and gives a time.", "any slot after 3pm")
    if any(parts.says_move and is_move(parts, setting) for parts in (main, *phrase.bounds)):
        raise conflict(f"{setting.quoted} asks for a slot and for a move.", "any slot next week")
    allowed = moved_window(main, setting)
    starts = [allowed.start]
    ends = [allowed.end] if allowed.end else []
    if main.names_day or main.period or main.duration or main.edge:
        start, end = extent(main, setting)
        starts.append(start)
        ends.append(end)
    share_day(phrase)
    for bound in phrase.bounds:
        start, end = extent(bound, setting)
        limit = end if bound.link in ("after", "by") else start
        if bound.link in ("after", "from"):
            starts.append(limit)
        else:
            ends.append(limit)
    start = max(starts)
    last = min(ends, default=None)
    if last and last <= setting.now:
        raise passed(setting)
    if last and last <= start:
        raise conflict(f"{setting.quoted} ends before it starts.", "any slot next week")
    if is_too_far(start, setting.now):
        raise too_far(setting)
    return SlotWindow(start, last)


def share_day(phrase: Phrase) -> None:
    """Give a bound that is only a time the day named elsewhere: "tomorrow after 3pm", "between 2 and 5 on friday"."""
    dated = next((parts for parts in (phrase.main, *phrase.bounds) if parts.names_day), None)
    for bound in phrase.bounds:
        if dated and not bound.names_day and (bound.clock or bound.period):
            bound.borrow(dated.day_fields, dated)


class Extent(NamedTuple):
    """An extent is the time in [start, end), both UTC."""

    start: datetime
    end: datetime


def extent(parts: Parts, setting: Setting) -> Extent:
    """Return the start and end of the day, stretch or part of a day that `parts` names; a time is its own end."""
    if parts.article is not None:
        if len(parts.sources) > 1:
            raise conflict(f"{setting.quoted} asks for a slot and gives a time.", "any slot after 3pm")
        at = time_of_article(parts, setting)
        return Extent(at, at + ONE_SECOND)
    is_delay = parts.duration and not parts.names_day
    if (is_instant(parts) or is_delay) and parts.link:
        readings = readings_from_now(parts, replace(setting, planned=None))
        at = readings[0].at if len(readings) == 1 else choose(readings, setting)
        return Extent(at, at)
    if parts.now or (parts.edge and (is_edge_of_day(parts) or not parts.link)):  # but "by the end of june" is exact
        raise unclear(f"{setting.quoted} is too vague for a slot.", "any slot next week")
    ahead = day_ranges(parts, setting)
    if len(ahead) > 1:
        default = seconds_of(setting.usual_time)
        choose(in_doubt([settle(days.first, default, setting.zone)[0] for days in ahead]), setting)
    found = hours_in(ahead[0], parts, setting)
    if found.end <= setting.now and not (parts.names_day or parts.duration):  # "any slot in the morning", after noon
        return hours_in(DayRange(setting.today + ONE_DAY, setting.today + ONE_DAY), parts, setting)
    return found


def is_instant(parts: Parts) -> bool:
    """Say whether `parts` names a point in time, such as "noon" or "in 2 hours", and not a stretch."""
    is_elapsed = parts.duration and parts.duration.seconds
    return any(
        [parts.clock, parts.now, parts.same_time, is_elapsed, parts.period in ("noon", "midnight", "end of day")]
    )


def hours_in(days: DayRange, parts: Parts, setting: Setting) -> Extent:
    """Return all of `days`, or the part of one day that `parts` names."""
    hours = PERIODS[parts.period].slot_hours if parts.period else range(24)
    if parts.period and days.first != days.last:
        raise unclear(f"{setting.quoted} is more than one stretch.", "any slot friday morning")
    return Extent(start_of(days.first, hours.start, setting), start_of(days.last, hours.stop, setting))


def start_of(day: date, hour: int, setting: Setting) -> datetime:
    """Return the UTC time at which an hour of a local day begins."""
    return settle(day, hour * HOUR, setting.zone)[0].at


def day_ranges(parts: Parts, setting: Setting) -> list[DayRange]:
    """Return each run of days that `parts` may cover. Those that are over drop out, unless all are."""
    if parts.duration and parts.duration.seconds:
        raise lacking("a time to count from", setting, "any slot after friday 11am")
    if parts.duration:
        options = [DayRange(day, day) for day in shifted_days(parts, setting)]
    elif not parts.names_day and not parts.period:
        raise lacking("a day", setting, "any slot after friday")
    elif not parts.names_day:
        options = [DayRange(setting.today, setting.today)]
    elif parts.edge or not parts.day_fields <= STRETCH_FIELDS:
        options = [DayRange(day, day) for day in days_of(parts, setting)]
    else:
        options = named_stretches(parts, setting)
    return sorted({option for option in options if option.last >= setting.today}) or options[:1]


# ======================================================================================================================
# Timetables
# ======================================================================================================================

Slot = tuple[int, time]  # a weekday, with Monday as 0, and a local time

WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
SLOT_CLOCK = re.compile(r"(\d?\d):(\d\d)(?::00)?")  # 7:30, 07:30:00


def read_clock(value: object) -> time:
    """Return the time for a setting such as "09:00". Anything else raises ValueError."""
    match = SLOT_CLOCK.fullmatch(str(value).strip())
    if not match:
        raise ValueError(f"{value!r} is not a time like 09:00")
    return time(int(match[1]), int(match[2]))


def read_slot(text: str) -> set[Slot]:
    """Return the slots for a setting such as "mon-fri 09:00". Anything else raises ValueError or TypeError."""
    days, clock = str.lower(text).replace("daily", "mon-sun").replace("–", "-").rsplit(maxsplit=1)
    slots: set[Slot] = set()
    for part in days.split(","):
        ends = [read_weekday(name.strip()) for name in part.split("-", 1)]
        slots |= {(number, read_clock(clock)) for number in weekday_range(ends[0], ends[-1])}
    return slots


def read_weekday(name: str) -> int:
    """Return the number of a weekday from three or more of its first letters, or raise ValueError."""
    for number, full_name in enumerate(WEEKDAYS):
        if len(name) >= 3 and full_name.startswith(name):
            return number
    raise ValueError(f"{name!r} is not a weekday")


def weekday_range(first: int, last: int) -> list[int]:
    """Return the weekdays from `first` to `last`, going past Sunday if need be."""
    return [(first + step) % 7 for step in range((last - first) % 7 + 1)]


def slot_times(
    slots: Collection[Slot], zone: tzinfo, start: datetime, on_day: Callable[[date], bool] = bool
) -> Iterator[datetime]:
    """Yield the UTC times of `slots` for two years from `start`, each later than the last; `on_day` may pick the days.

    A time that a clock change skips moves past the gap, and one that it repeats is taken the first time.
    """
    start = start.astimezone(UTC)
    eve = start.astimezone(zone).date() - ONE_DAY  # a skipped 23:30 falls on the day after

    def times_of_slot(weekday: int, clock: time) -> Iterator[datetime]:
        """Yield the times of one slot, week by week."""
        for count in range((weekday - eve.weekday()) % 7, MAX_YEARS_AHEAD * 367, 7):
            day = eve + ONE_DAY * count
            if on_day(day):
                yield settle(day, seconds_of(clock), zone)[0].at

    for at, _ in groupby(merge(*starmap(times_of_slot, slots))):
        if at >= start and not is_too_far(at, start):
            yield at


# ======================================================================================================================
# Queue words
#
# Spellings are patterns, as forms are: "no more? posts|articles". They are laid over the vocabulary above, and win
# where both have a spelling.
# ======================================================================================================================

THEM = "everything|them|things|it_all|them_all|all_of_them|the_lot|the_queue|the_whole_queue|all_posts|all_the_posts"
POSTS = "posts|articles|pieces|entries|items|ones"
TRIP = "holiday|holidays|hols|vacation|vacay|break|trip|hiatus|sabbatical|honeymoon"
PUBLISHING = "publishing|posting|publication|publications"
I_AM = "i'm|im|i_am|we're|we_are"
DONT = "don't|dont|do_not|won't|wont|will_not|can't|cant|let's_not|lets_not"

# Words that matter only for their place, by their kind.
QUEUE_MARKERS = {
    "filler": [
        "i'm", "im", "i am", "i've", "ive", "we", "we're", "we are", "are", "u", "me", "my", "our", "your",
        "that|which are", "that is", "have", "i've got", "has|needs|ought|going|need|want|like|have|time|able to",
        "to be", "going", "gonna", "taking", "take", "having", "getting", "get", "make", "keep", "keeping", "give",
        "got", "also", "too", "again", "as well", "only", "still", "really", "simply", "quickly", "entirely",
        "completely", "both", "anyway", "because", "cos", "cuz", "coz", "bc", "as", "while", "whilst", "heads up",
        "fyi", "hiya", "yo", "bot", "dvlaw", "lol", "haha", "ugh", "oof", "ta", "whoops", "argh", "no wait", "wait no",
        "oh no|wait", "hang on", "change of plan|plans", "never mind", "nevermind", "my bad|mistake", "that was wrong",
        "that's|thats wrong", "thanx", "running? behind schedule?", "running late", "busy", "swamped", "sick", "ill",
        "currently", "already", "existing", "new", "more", "further", "future", "pending", "remaining", "queued",
        "planned", "waiting", "left", "upcoming", "whole", "entire", "full", "the? blog", "the? site", "website",
        "content", "live", "into", "onto", "with", "over", "empty", "at a time", "in? order",
        "in that|this|the_same order", "oldest first", "one by one", "across the board", "one after another|the_other",
        "usual", "normal", "regular", "regularly", "evenly", "as usual|normal", "but on|only", "from now on",
        "going forward", "and|but? keep|keeping the|their? same? times|order", "same times", "for now",
        "that|it was a mistake|an_accident", "by mistake|accident", "first and? then", "for the moment|time_being", "🏖",
        "🌴", "✈", "☀", "😎", "😅", "😬", "🙈", "😀", "😁", "😄", "😉", "👌", "❤", "🎉",
    ],
    "all": [
        "everything", "every thing", "anything", "all", "it all", "all of it", "them", "em", "they", "these", "those",
        "things", "stuff", "lot", "the rest", "rest of", "queue", "pipeline", "lineup", "calendar", "series", "batch",
        "dates", "to them|everything|all", "the|my|our whole|entire|full? schedule|plan", "whole|entire thing",
        "to? every|each single|scheduled? post|article", "every|each one", "each of them", "any more? posts|articles",
        "what's|whats left",
    ],
    "posts": [f"{POSTS}"],
    "unscheduled": [
        "drafts", "draft", "ready", "unscheduled", "finished", "backlog", "else", "others", "other ones|posts|articles",
        "whatever is? ready", "whatever's ready",
    ],
    "it": ["it", "it's", "this|that|the|my post|article|piece|one", "it up|live", "this|that for|on"],
    "limit": [
        "except for?", "excluding", "aside from", "other than", "besides", "bar", "but not?", "save for", "without",
        "not|never on", "skipping", "avoid", "avoiding", "leave|leaving out", "some of?", "half of", "most",
    ],
    "unknown": [
        "all set|good|done|right", "that's|thats all|everything", "is it|there|this|that|the|my|everything|anything",
        "are we|you|they|there|the|my|all", "will it|they|the|my|everything|anything", "do i|we", "should i", "am i",
    ],
    "publish": [
        "publish", "published", "publishing", "post", "posted", "posting", "release", "send", "drop", "put",
        "go|goes|come out|live", "appear",
    ],
    "plan": [
        "schedule", "plan", "queue|line up", "spread", "space", "spaced", "stagger", "drip feed?", "distribute",
        "assign", "arrange",
    ],
    "fill": [
        "fill up|in?", "refill", "autofill", "auto fill", "top up", f"queue {THEM}|all|the_rest up?",
        f"line|set {THEM} up", f"slot {THEM}|the_rest in", f"lay {THEM} out",
        f"give {THEM}|the_rest a_date|dates|a_day|days|a_time|times",
    ],
    "pause": [
        "a? pause", "pausing", "hit|press pause", "halt", "freeze", "suspend",
        f"stop|hold|hold_off|hold_off_on|cease|quit {PUBLISHING}",
        f"stop|hold|hold_off_on|hold_off_with|hold_back {THEM}|all|posts|the_posts|my_posts",
        f"put|keep {THEM} on hold", f"turn|switch {PUBLISHING}|{THEM} off", f"turn|switch off {PUBLISHING}|{THEM}",
        "take|taking a break", "go quiet|dark",
    ],
    "away": [
        "away", "am away|off", "off", "gone", f"{I_AM}|i'll_be out", f"{I_AM}|i'll_be? out of the? office|town|country",
        "ooo", "afk", "offline", "off the? grid", "abroad", "travelling", "traveling", "camping", "skiing", "hiking",
        "unavailable", "a conference", "not|won't_be around|here|available|home", f"a|my? {TRIP}",
        "on annual|parental|sick? leave", "annual leave", "closed", "a work|business trip", "some? time off",
        "the day off", "paused", "on hold", "stop", "skip", "block out|off?", "blackout", "quiet", "silent",
        "radio? silence", "nothing else|at_all?", f"no|zero more|new|blog? {POSTS}|{PUBLISHING}|content",
        f"not {PUBLISHING}", f"{DONT} be? publish|post|send|release|put_out|schedule|{PUBLISHING}",
        f"{DONT} want|let|put anything|any_posts", "on business|tour", "in the? hospital",
        "at a wedding|funeral|retreat",
    ],
    "resume": [
        "resume|resuming|unpause|un_pause|unfreeze|restart|continue|carry_on from|starting?", "keep going",
        "get going again", f"start|begin {PUBLISHING}|{THEM}|up? again from?", f"pick {THEM}|it? back? up again?",
        "back again|now|online", f"{I_AM}|am|i_got|i_came back|home early?",
        f"back to normal|work|business|{PUBLISHING}", f"{I_AM}? back from my|our|the? {TRIP}",
        "back in business|action|town", f"end|stop|cancel|lift|remove|clear the|my? pause|{TRIP}",
        f"pause|{TRIP} is over|done", f"take {THEM}|it off pause", "pause's|holiday's|vacation's|break's over",
        f"turn|switch {PUBLISHING}|{THEM}|it? back on",
    ],
    "minus": ["minus"],
    "endless": [
        "indefinitely", "for a bit|while", "until|till|til further notice",
        "until|till|til i resume|say|tell_you so|otherwise?", "until|till|til i'm|im|i_am|i_get back",
    ],
    "through": ["through", "thru", "up? to|until|till and including"],
    "inclusive": ["both_days|both_dates? inclusive|incl|included"],
    "returning": ["be|come|coming|get|getting back|home", "return", "returning"],
    "within": ["for|during the next|coming"],
    "every": ["every", "each", "per"],
    "other": ["other", "alternate", "alternating"],
    "times": ["times", "x"],
    "apart": ["apart", "in between", "between each one|post?", "between them|posts"],
    "slot": ["gaps", "few gaps|slots"],
}  # fmt: skip

# Words that carry a meaning, by their kind and that meaning. The meaning of "days" is their numbers.
QUEUE_MEANINGS = {
    ("verb", "postpone"): ["slip", "slips", "postponing", "delaying"],
    ("verb", "push"): ["shove", "kick", "knock", "pushing"],
    ("verb", "move"): [
        "reschedule", "slide", "nudge", "shunt", "roll", "advance", "moves", "moving", "shifted", "shifting", "bumped",
        "offset",
    ],
    ("way", "up"): ["up"],
    ("way", "later"): ["later than now|it_is|it_is_now|they_are|they_are_now", "down the road|line", "along", "on by"],
    ("way", "earlier"): ["earlier than now|it_is|it_is_now|they_are|they_are_now"],
    ("link", "from"): [
        "start|starts|begin|begins|beginning|commencing from?", "effective", "since", "leaving", "as from",
    ],
    ("link", "by"): ["up until|till", "untill", "ending", "ends"],
    ("edge", "start"): ["start|beginning of"],
    ("count", "1"): ["once", "one|1|a new? post|article|piece", "a single post|article"],
    ("count", "2"): ["twice"],
    ("count", "3"): ["thrice"],
    ("days", "0"): ["mondays"],
    ("days", "1"): ["tuesdays"],
    ("days", "2"): ["wednesdays"],
    ("days", "3"): ["thursdays"],
    ("days", "4"): ["fridays"],
    ("days", "5"): ["saturdays"],
    ("days", "6"): ["sundays"],
    ("days", "01234"): ["weekday", "weekdays", "week days", "workday", "workdays", "work|working|business day|days"],
    ("days", "56"): ["weekends"],
    ("days", "024"): ["mwf", "m/w/f"],
}  # fmt: skip

# Words that stand for others, each with the wordings that it may mean.
PARAPHRASES = {
    "daily|everyday|day_by_day|consecutive_days|successive_days": ["every day"],
    "nightly|nights": ["every night"],
    "mornings": ["every morning"],
    "afternoons": ["every afternoon"],
    "evenings": ["every evening"],
    "weekly|consecutive_weeks|successive_weeks": ["every week"],
    "fortnightly": ["every 2 weeks"],
    "monthly": ["every month"],
    "quarterly": ["every 3 months"],
    "biweekly|bi_weekly": ["every 2 weeks", "twice a week"],
    "bimonthly|bi_monthly": ["every 2 months", "twice a month"],
    "every|each weekend": ["weekends"],
    "apart from": ["except", "apart starting"],
    "m f": ["weekdays"],
    "no|not|skip weekends": ["except weekends"],
    "last_day|end of every|each month": ["31st every month"],
    "monthly on the last day of_the_month?": ["31st every month"],
    "start|beginning|first_day of every|each month": ["1st every month"],
    "from monday|mon to|through|thru|until|till friday|fri": ["starting monday until friday", "weekdays"],
    f"space|spread {THEM} out? by": ["everything every"],
    f"hold {THEM} back": ["push everything back"],
    f"put|set {THEM}|the_dates|the_times back": ["push everything back"],
    f"put {THEM} off": ["postpone everything"],
    "the? rest|remainder of today|the_day|this_day": ["today"],
    "the? rest|remainder of the|this week": ["this week"],
    "the? rest|remainder of the|this month": ["this month"],
    "the? rest|remainder of the|this year": ["this year"],
    "all week": ["this week"],
    "all month": ["this month"],
    "for the day": ["today"],
    "for the week": ["this week", "a week"],
    "for the month": ["this month", "a month"],
    "this week and next week?": ["this week to next week"],
    "the week of|commencing|beginning": ["7 days from monday"],
    "first|1st week of|in": ["7 days from 1st"],
}


def queue_spellings() -> Iterator[Row]:
    """Yield the rows of the tables above, then what they leave of the vocabulary."""
    rows = [(kind, "", patterns) for kind, patterns in QUEUE_MARKERS.items()]
    rows += [(kind, meaning, patterns) for (kind, meaning), patterns in QUEUE_MEANINGS.items()]
    rows += [("paraphrase", pattern, [pattern]) for pattern in PARAPHRASES]
    taken = {"once_a"}
    for kind, meaning, patterns in rows:
        spellings = {"_".join(run) for pattern in patterns for run in runs_of(pattern)}
        taken |= spellings
        yield Row(kind, meaning, " ".join(spellings))
    for kind, meaning, listed in all_spellings():
        yield Row(kind, meaning, " ".join(spelling for spelling in listed.split() if spelling not in taken))


@cache
def queue_vocabulary() -> Trie:
    """Return the vocabulary for sentences about the queue. It is built when it is first needed."""
    return build_vocabulary(queue_spellings())


# ======================================================================================================================
# Sentences
# ======================================================================================================================


class Joint(NamedTuple):
    """A joint is a sign that stands for a word between certain others. Each side is a pattern of kinds."""

    signs: str
    before: str
    after: str
    word: str


JOINTS = [
    Joint("-", "weekday|days|day|number|ordinal|clock|meridiem|period|month", "weekday|days|day", "to"),  # mon-fri
    Joint("-", "month number|ordinal?", "month", "to"),  # jan 12-feb 3
    Joint("-", "number|ordinal", "ordinal", "to"),  # 12th-22nd
    Joint("-", "number|ordinal", "number month", "to"),  # 12-22 jan
    Joint("-", "month number|ordinal", "number", "to"),  # jan 12-22
    Joint("-", "date", "date", "to"),  # 12/1-22/1
    Joint("/+", "weekday|days", "weekday|days", "and"),  # tue/thu
    Joint("/", "number|times|count|posts|publish", "unit", "per"),  # 2/week
]
SIGN = re.compile(r"(-|\+|/(?![0-9]))")  # the signs of "mon-fri", "tue+thu" and "2/week", but not that of "12/1"
INTERJECTIONS = re.compile(r"^\W*(?:(?:no|nope|nah|wait)[,.!]+ *)+")  # the "no," of "no, pause next week"
MAX_DOUBTS = 2  # a sentence with more words of two meanings than this is refused

# Kinds that say what a sentence is about, and nothing about when.
SUBJECT_KINDS = {"all", "posts", "it", "publish", "plan"}
BACK_KINDS = {"resume", "returning", "way"}  # back on monday

NO_TOKEN = Token("", "", "")

Meaning = TypeVar("Meaning", "Shift", "Span", "Rhythm")


def queue_tokens(text: str) -> Tokens:
    """Return the tokens of some words about the queue."""
    return tokenize(split_words(text), queue_vocabulary())


def sentence_tokens(text: str) -> Tokens:
    """Return the tokens of a sentence about the queue, with a word for each sign that makes a range or a list."""
    pieces = SIGN.split(INTERJECTIONS.sub("", text.translate(PHONE_PUNCTUATION).lower()))
    for place in range(1, len(pieces), 2):
        before, sign, after = pieces[place - 1 : place + 2]
        pieces[place] = word_for_sign(sign, queue_tokens(before), queue_tokens(after))
    return join_places(queue_tokens("".join(pieces)), text)


def word_for_sign(sign: str, before: Tokens, after: Tokens) -> str:
    """Return the word that a sign stands for between these tokens, with a space on each side, or else the sign."""
    if before and before[-1].words in TENS:  # twenty-first
        return sign
    for joint in JOINTS:
        fits_before = any(kinds_in(before[-len(run) :]) == run for run in runs_of(joint.before))
        fits_after = any(kinds_in(after[: len(run)]) == run for run in runs_of(joint.after))
        if sign in joint.signs and fits_before and fits_after:
            return f" {joint.word} "
    return sign


def kinds_in(tokens: Iterable[Token]) -> list[str]:
    """Return the kind of each token."""
    return [token.kind for token in tokens]


def spell_tokens(tokens: Iterable[Token]) -> str:
    """Return the words of `tokens` as one text."""
    return " ".join(token.words for token in tokens)


def wordings_of(tokens: Tokens) -> Iterator[Tokens]:
    """Yield `tokens` with their paraphrases written out, in each way that they can be."""
    choices = [
        map(queue_tokens, PARAPHRASES[token.meaning]) if token.kind == "paraphrase" else [[token]] for token in tokens
    ]
    for runs in product(*choices):
        yield list(chain(*runs))


def read_sentence(text: str, read: Callable[[Tokens], list[Meaning]], example: str) -> Meaning:
    """Return the one meaning that `read` finds in the tokens of `text`. If it finds several, ask."""
    if len(text) > MAX_LENGTH:
        raise refusal(Reason.TOO_LONG, f"That is over {MAX_LENGTH} characters.", example)
    try:
        meanings = meanings_of(sentence_tokens(text), read)
    except ScheduleError as error:
        problem = str(error).rpartition(" Try: ")[0]  # its example may be of one article's time
        raise refusal(error.reason, problem, example) from None
    rewordings = list(dict.fromkeys(map(str, meanings)))
    if len(rewordings) > 1:
        message = f"{quote(text)} could mean more than one thing. Try: {' or '.join(rewordings)}"
        raise ScheduleError(Reason.AMBIGUOUS, message, rewordings=rewordings)
    return meanings[0]


def meanings_of(tokens: Tokens, read: Callable[[Tokens], list[Meaning]]) -> list[Meaning]:
    """Return what `read` finds in each wording of `tokens`. Raise for a word that is not known."""

    def read_if_known(wording: Tokens) -> list[Meaning]:
        """Return the meanings of one wording, or raise if it picks articles or has a strange word."""
        refuse_part_of_queue(wording)
        strange = spell_tokens(token for token in wording if token.kind in TROUBLE_KINDS)
        if strange:
            raise unclear(f"I don't understand “{strange}” here.")
        return read(wording)

    if sum(len(PARAPHRASES[token.meaning]) > 1 for token in tokens if token.kind == "paraphrase") > MAX_DOUBTS:
        raise unclear("That could mean too many things.")
    return any_meanings(wordings_of(tokens), read_if_known)


def any_meanings(wordings: Iterable[Tokens], read: Callable[[Tokens], list[Meaning]]) -> list[Meaning]:
    """Return what any of `wordings` may mean. One that makes no sense drops out, unless all do."""
    meanings: list[Meaning] = []
    errors = []
    for wording in wordings:
        try:
            meanings += read(wording)
        except ScheduleError as error:
            errors.append(error)
        except OverflowError:
            errors.append(refusal(Reason.TOO_FAR, f"That is over {MAX_YEARS_AHEAD} years away."))
    if not meanings:
        raise errors[0]
    return list(dict.fromkeys(meanings))


def part_of_queue(words: str) -> ScheduleError:
    """Return the error for words that leave some of the queue out."""
    problem = f"I can't pick articles or days with “{words}”. This is for the whole queue; move single articles after."
    return unclear(problem)


def refuse_part_of_queue(tokens: Tokens) -> None:
    """Raise for "except #3", "after #5" or "the next 3 posts". "except fridays" and "3 posts a week" pick none."""
    kinds = ["", *(token.kind for token in tokens), "", ""]
    for index in range(len(tokens)):
        before, kind, after, then = kinds[index : index + 4]
        is_exception = kind == "limit" and after not in ("weekday", "days", "weekend")
        is_range = kind in ("link", "to", "through", "negation", "dash", "minus") and after == "article"
        is_number = kind in ("number", "amount", "ordinal", "which") and after in ("posts", "unscheduled")
        if is_exception or is_range or (is_number and before != "all" and then not in ("a", "every")):
            raise part_of_queue(spell_tokens(tokens[index : index + 2]))


def refuse_picking(tokens: Tokens) -> None:
    """Raise for what only a rhythm may have: "#3", "the drafts" or "except fridays"."""
    for token in tokens:
        if token.kind in ("article", "unscheduled", "limit"):
            raise part_of_queue(token.words)


def without(kinds: set[str], tokens: Tokens) -> Tokens:
    """Return `tokens` less those of these kinds, the 14 of "all 14 posts", and an "and" or "to" that leads nowhere."""
    kept = []
    around = [NO_TOKEN, *tokens, NO_TOKEN]
    for before, token, after in zip(around, tokens, around[2:], strict=False):
        is_total = token.kind == "number" and before.words == "all" and after.kind in ("posts", "all", "way", "days")
        is_loose_end = token.kind == "and" and (before.kind in kinds or after.kind in kinds | BACK_KINDS)
        is_infinitive = token.kind == "to" and after.kind in kinds | {"verb"}  # I want them to go out
        if token.kind not in kinds and not (is_total or is_loose_end or is_infinitive):
            kept.append(token)
    return kept


# ======================================================================================================================
# Shifts
# ======================================================================================================================

SLIDING_VERBS = {"slide", "bump", "shunt", "roll", "nudge", "shift"}  # with these, "back" and "out" are later
DAYS_IN_YEAR = 365.5  # so that both 24 months and 731 days are two years


@dataclass(frozen=True)
class Shift:
    """A shift says how far every article moves. The fields are negative for earlier."""

    months: int = 0
    days: int = 0
    seconds: int = 0

    def moved(self, at: datetime, zone: ZoneInfo) -> datetime:
        """Return `at` moved, in UTC. Months and days keep its local time, or go past the gap if that is skipped."""
        try:
            start = at.astimezone(UTC)
            if self.months or self.days:
                local = at.astimezone(zone)
                day = add_months(local.date(), self.months) + ONE_DAY * self.days
                start = settle(day, seconds_of(local), zone)[0].at
            return start + ONE_SECOND * self.seconds
        except OverflowError:  # off the calendar
            return (datetime.max if at.year > 5000 else datetime.min).replace(tzinfo=UTC)

    def __str__(self) -> str:
        """Return a phrase that means this shift, such as "1 week later"."""
        days = abs(self.days)
        seconds = abs(self.seconds)
        counts = {"month": abs(self.months)}
        counts |= {"day": days} if days % 7 else {"week": days // 7}
        counts |= {"hour": seconds // HOUR, "minute": seconds % HOUR // MINUTE, "sec": seconds % MINUTE}
        amounts = [f"{count} {unit}{'s' if count > 1 else ''}" for unit, count in counts.items() if count]
        return " ".join([*amounts, "earlier" if min(self.months, self.days, self.seconds) < 0 else "later"])


def parse_shift(text: str) -> Shift:
    """Return the shift for "2 days later" or "push everything back a week". Any other text raises ScheduleError."""
    return read_sentence(text, partial(shifts_of, says_out="out" in split_words(text)), "2 days later")


def shifts_of(tokens: Tokens, says_out: bool) -> list[Shift]:
    """Return the shift in each direction that `tokens` may mean. They lack the "out" of "slide them out a day"."""
    refuse_picking(tokens)
    tokens = without(SUBJECT_KINDS | {"away"}, tokens)
    lead_in = list(takewhile(lambda token: token.meaning in ("move", "by"), tokens))
    if [token.kind for token in tokens[len(lead_in) :][:1]] in (["plus"], ["minus"]):  # shift all by -1d
        tokens = tokens[len(lead_in) :]
    phrase = Phrase(tokens)
    parts = phrase.main
    parts.verb = "push"  # unless another is given
    read_forms(phrase)
    if not parts.duration:
        raise unclear("Say by how much everything should move.")
    says_when = parts.names_day or parts.names_time or parts.now or parts.from_now or parts.direction
    if says_when or parts.same_time == "now" or phrase.bounds or phrase.zones or phrase.wants_slot:
        raise unclear("A shift moves the whole queue by one amount, and takes no day or time.")
    months, days, seconds = int(parts.duration.months), int(parts.duration.days), round(parts.duration.seconds)
    if not (months or days or seconds):
        raise refusal(Reason.INVALID, "That would move nothing.")
    if months / 12 + (days + seconds / DAY) / DAYS_IN_YEAR > MAX_YEARS_AHEAD:
        raise refusal(Reason.TOO_FAR, f"That is over {MAX_YEARS_AHEAD} years.")
    if (says_out or parts.way == "back") and any(token.words in SLIDING_VERBS for token in tokens):
        parts.way = "later"
    return [Shift(sign * months, sign * days, sign * seconds) for sign in reversed(signs_of(parts))]


# ======================================================================================================================
# Spans
#
# A span is cut into clauses, and each is read as a phrase: "next week", "from friday", "until 22 jan", "for 10 days".
# ======================================================================================================================

DURATION_FORMS = (duration, mixed_duration, fraction_duration, duration_with_minutes, h_duration, within)
END_KINDS = {"to", "through", "and", "resume", "returning"}
FROM_TODAY_KINDS = {"day", "tonight", "which", "now", "in", "within", "same_time"}  # an end with one ignores the start


@dataclass(frozen=True)
class Span:
    """A span is the time in [start, end), both UTC. With no end, it goes on."""

    start: datetime
    end: datetime | None
    wording: str = field(default="", compare=False)

    def __str__(self) -> str:
        """Return a phrase that means this span and no other."""
        return self.wording


@dataclass
class Clauses:
    """The clauses are the tokens of a span. `start` and `end` each begin with the word that opened them."""

    main: Tokens
    start: Tokens
    end: Tokens
    length: Tokens


class Limits(NamedTuple):
    """The limits are a span as it was said: it may lack a start, or have begun."""

    start: datetime | None
    end: datetime | None


def parse_span(
    text: str,
    now: datetime,
    zone: ZoneInfo,
    *,
    default_time: time = time(9),
    day_first: bool | None = None,
    conversational: bool = False,
) -> Span:
    """Return the span for "next week", "from 12 jan to 22 jan" or "". Any other text raises ScheduleError.

    A last day is included. With no start, though, "until monday" ends at the time that `parse` gives for "monday".
    So does "until 20 jan", unless a person can be asked whether that day is included.
    """
    setting = Setting(text, now, zone, default_time, day_first, conversational)

    def spans_of(tokens: Tokens) -> list[Span]:
        """Return each span that the sentence may mean."""
        refuse_picking(tokens)
        tokens = without(SUBJECT_KINDS | {"pause", "away", "endless"}, tokens)
        return [span_within(limits, setting) for limits in limits_of(tokens, setting)]

    return read_sentence(text, spans_of, "from 12 jan to 22 jan, or next week")


def span_within(limits: Limits, setting: Setting) -> Span:
    """Return what is still ahead of these limits, with a phrase that means it."""
    start, end = max(limits.start or setting.now, setting.now), limits.end
    words = []
    if start > setting.now:
        words.append(f"from {spell_limit(start, setting.zone)}")
    if end and end.astimezone(setting.zone).time() == MIDNIGHT:
        words.append(f"{'to' if words else 'through'} {spell_day(end - ONE_SECOND, setting.zone)}")
    elif end:
        words.append(f"until {spell(end, setting.zone)}")
    return Span(start, end, " ".join(words) or "from now")


def spell_day(at: datetime, zone: tzinfo) -> str:
    """Return the local date of `at`, such as "3 Feb 2027"."""
    return at.astimezone(zone).strftime("%d %b %Y").lstrip("0")


def spell_limit(at: datetime, zone: tzinfo) -> str:
    """Return the local date of `at`, with its time unless the day begins then."""
    return spell_day(at, zone) if at == settle(at.astimezone(zone).date(), 0, zone)[0].at else spell(at, zone)


def limits_of(tokens: Tokens, setting: Setting, includes_last_day: bool = False) -> list[Limits]:
    """Return each start and end that `tokens` may mean, if it is not over, back to front or too far off."""
    includes_last_day |= any(token.kind == "inclusive" for token in tokens)
    clauses = cut_span(without({"inclusive"}, tokens), setting)
    found = limits_as_said(clauses, setting, includes_last_day)
    ordered = [(start, end) for start, end in found if not (start and end and end <= start)]
    if not ordered:
        raise conflict(f"{setting.quoted} ends before it starts.")
    ahead = [Limits(start, end) for start, end in ordered if not end or end > setting.now]
    if not ahead:
        raise passed(setting)
    near = [limits for limits in ahead if not any(at and is_too_far(at, setting.now) for at in limits)]
    if not near:
        raise too_far(setting)
    return near


def cut_span(tokens: Tokens, setting: Setting) -> Clauses:
    """Return the tokens of a span by clause, or raise if it has two starts or two ends."""
    clauses = Clauses([], [], [], [])
    clause = clauses.main
    index = 0
    while index < len(tokens):
        length_end = index if clause is clauses.end else end_of_length(tokens, index)
        if length_end > index:
            clauses.length += tokens[index:length_end]
            clause, index = clauses.main, length_end
            continue
        side = side_opened(tokens[index:], clause)
        if side and (clause is not clauses.end or tokens[index].meaning == "from"):  # all after "until" is the end
            clause = clauses.start if side == "start" else clauses.end
            if clause:
                raise disagreement("dates", setting)
        if tokens[index].kind != "onward" or not clause or clause is clauses.end:
            clause.append(tokens[index])
        elif not clauses.start:  # friday onwards
            clauses.main, clauses.start = [], queue_tokens("from") + clause
        index += 1
    return clauses


def end_of_length(tokens: Tokens, index: int) -> int:
    """Return where a length such as "10 days" or "the next 2 weeks" that begins at `index` ends; else `index`."""
    kinds = [token.kind for token in tokens]
    if index and kinds[index - 1] in ("link", "in", "plus", "the", "at"):  # from 2 days after friday, in a week
        return index
    if kinds == ["h_clock"]:  # for 1h30
        return 1
    is_lead_in = kinds[index] in ("a", "and") or tokens[index].meaning in ("next", "coming")  # a 2 week break
    has_lead_in = is_lead_in and not AMOUNT_KINDS.isdisjoint(kinds[index + 1 : index + 2])
    function, end = longest_match(FORMS, kinds, index + has_lead_in)
    if function not in DURATION_FORMS or tokens[end - 1].words == "of the month":
        return index
    if end < len(kinds) and tokens[end].meaning in ("after", "before"):  # 2 days after friday
        return index
    if end < len(kinds) and function is duration_with_minutes:  # the 30 of 1h30m has a unit of its own
        return end - 1
    return end


def side_opened(rest: Tokens, clause: Tokens) -> str:
    """Return "start" or "end" if the first of `rest` opens that side of a span, and is not a part of `clause`."""
    token, following = [*rest, NO_TOKEN][:2]
    second_last, last = ["", "", *(each.kind for each in clause)][-2:]
    if last == "fraction":  # quarter to ten
        return ""
    if token.kind == "link":
        is_counted = last in ("unit", "extra") and second_last != "which" and token.meaning != "by"  # the day after
        is_after_next = (token.meaning, following.words) == ("after", "next") and last in ("weekday", "weekend")
        if is_counted or is_after_next or last == "link":
            return ""
        return "start" if token.meaning in ("from", "after") else "end"
    if token.kind in ("dash", "minus"):
        is_in_date = last == "month" and second_last not in ("number", "ordinal")  # jan-12
        is_range = clause and following.kind != "digits" and not any(each.kind in ("to", "through") for each in rest)
        return "end" if is_range and not is_in_date else ""
    return "end" if token.kind in END_KINDS or token.meaning == "back" else ""


def limits_as_said(clauses: Clauses, setting: Setting, includes_last_day: bool) -> list[Limits]:
    """Return each reading of a span, even one that has passed."""
    main, start, end, length = clauses.main, clauses.start, clauses.end, clauses.length
    if end and length:
        raise disagreement("end and the length", setting)
    if len(start) == 1 or len(end) == 1:
        raise lacking("a day or a time", setting)
    if end and not (main or start):
        return [Limits(None, at) for at in ends_of(end, setting, includes_last_day)]
    if not (main or start):
        return [Limits(None, at) for at in ends_after(length, setting)] if length else [Limits(None, None)]
    if end:
        return limits_between(clauses, setting)
    found = []
    for first in extents_of(read_phrase(main + start[1:]), setting):
        begins = first.end if start and start[0].meaning == "after" else first.start
        is_in_hours = any(token.meaning in ("hour", "minute") for token in length)
        if (length and not start and is_many_days(first)) or (is_in_hours and first.start != first.end):
            raise lacking("a start", setting)  # a week in february, 2 hours tomorrow
        if length:
            found += [Limits(begins, at) for at in ends_after(length, replace(setting, now=begins))]
        elif main and start:  # tomorrow from 3pm
            found += [Limits(begins, whole.end) for whole in extents_of(read_phrase(main), setting)]
        else:
            is_open = start or first.start == first.end or read_phrase(main).main.from_today  # in 2 weeks
            found.append(Limits(begins, None if is_open else first.end))
    return found


def limits_between(clauses: Clauses, setting: Setting) -> list[Limits]:
    """Return the readings of a span with both sides. The start may leave words to the end, as in "12 to 22 jan"."""
    start, end = clauses.main + clauses.start[1:], clauses.end
    if [token.kind for token in start] == ["number"] == [token.kind for token in end[1:]]:
        raise lacking("a month, or am and pm", setting)
    if read_phrase(as_day(end[1:])).main.day_of_month is not None and not read_phrase(as_day(start)).main.names_time:
        start, end = as_day(start), [end[0], *as_day(end[1:])]
    alone, sharing, last = read_phrase(start), read_phrase(start), read_phrase(end[1:]).main
    sharing.main.borrow(left_to_end(alone.main, last), last)
    found: list[Limits] = []
    for phrase in (sharing, alone) if sharing.main.day_fields != alone.main.day_fields else (alone,):
        for first in extents_of(phrase, setting):
            begins = first.end if clauses.start and clauses.start[0].meaning == "after" else first.start
            ends = ends_of(end, setting, True) if phrase is sharing else ends_from(begins, end, setting)
            if end[0].kind == "and" and not clauses.start:
                ends = [at for at in ends if at - first.end <= ONE_DAY + ONE_SECOND * HOUR]  # "friday and saturday"
            found += [Limits(begins, at) for at in ends if phrase is alone or at > begins]
        if found and (alone.main.day_of_month is not None or alone.main.clock):
            break
    if not found:
        raise unclear(f"{setting.quoted} is more than one stretch. Give one.")
    return found


def as_day(tokens: Tokens) -> Tokens:
    """Make a day of the month of the bare number in "12" or "mon 12"."""
    if [token.kind for token in tokens] in (["number"], ["weekday", "number"]):
        return [*tokens[:-1], replace(tokens[-1], kind="ordinal")]
    return tokens


def left_to_end(first: Parts, last: Parts) -> set[str]:
    """Return the fields that the start of "12 to 22 jan", "mon to wed next week" or "2pm to 5pm friday" may share."""
    if first.day_of_month is not None and last.day_of_month is not None and not first.stretch:
        return (last.day_fields & ({"year"} if first.month else STRETCH_FIELDS)) - first.day_fields
    if first.weekday and not first.weekday.which and first.day_fields == {"weekday"} and last.weekday:
        return last.day_fields & {"stretch"}
    return last.day_fields if first.clock and last.clock and not first.names_day else set()


def ends_from(start: datetime, clause: Tokens, setting: Setting) -> list[datetime]:
    """Return the ends that `clause` may mean as of `start`. Words such as "tomorrow" still count from today."""
    kinds = [token.kind for token in clause]
    if not FROM_TODAY_KINDS.isdisjoint(kinds):
        ends = ends_of(clause, setting, True)
        is_next_weekday = kinds[1:] == ["which", "weekday"]
        if not is_next_weekday or is_many_days(Extent(start, max(ends))):  # else "from monday to next monday"
            return ends
    return ends_of(clause, replace(setting, now=start, conversational=False), True)


def ends_of(clause: Tokens, setting: Setting, includes_last_day: bool) -> list[datetime]:
    """Return the times at which "until friday", "through june" or "back on the 22nd" may end a span."""
    opener, *tokens = clause
    if tokens[0].meaning == "after" and len(tokens) > 1 and not end_of_length(tokens[1:], 0):  # until after friday
        return [extent.end for extent in extents_of(read_phrase(tokens[1:]), setting)]
    phrase = read_phrase(tokens)
    parts = phrase.main
    is_exact = not includes_last_day and opener.kind != "through" and opener.meaning != "before"
    if opener.kind not in BACK_KINDS and opener.meaning != "before" and not (parts.clock or parts.period):
        if parts.edge == "end":  # the end of friday, or of the month, is when its last day is over
            days = read_phrase(without({"edge"}, tokens)) if is_edge_of_day(parts) else phrase
            return [extent.end for extent in extents_of(days, setting)]
        if is_exact and setting.conversational and (parts.names_date or parts.from_end) and not phrase.zones:
            return instants_of(phrase, setting) + [extent.end for extent in extents_of(phrase, setting)]  # until 20 jan
    if parts.period or (is_exact and (parts.edge or parts.day_fields != {"month"})):
        return instants_of(phrase, setting)
    ends = []
    for extent in extents_of(phrase, setting):
        is_weekend = parts.stretch is not None and parts.stretch.unit == "weekend"
        is_unsure = opener.kind == "link" and is_many_days(extent) and not is_weekend  # until february
        if opener.meaning == "before" or is_exact:
            ends.append(extent.start)
        elif is_unsure or opener.kind in BACK_KINDS:  # on that day, or after it
            ends += [extent.start, extent.end]
        else:
            ends.append(extent.end)
    return ends


def ends_after(length: Tokens, setting: Setting) -> list[datetime]:
    """Return the times at which a length such as "10 days" is over, counted from now."""
    amounts = [token for token in length if token.kind not in ("which", "within")]
    article = queue_tokens("a") if amounts[0].kind == "unit" else []  # for the next week
    phrase = read_phrase([*queue_tokens("in"), *article, *amounts])
    return [reading.at for reading in readings_of(phrase, setting)]


def extents_of(phrase: Phrase, setting: Setting) -> list[Extent]:
    """Return each stretch that `phrase` may name. A time is its own end."""
    parts = phrase.main
    is_point = parts.period in ("noon", "midnight", "end of day") or (parts.edge and is_edge_of_day(parts))
    if is_point or parts.clock or parts.now or parts.same_time or (parts.duration and parts.duration.seconds):
        return [Extent(at, at) for at in instants_of(phrase, setting)]
    if phrase.zones or phrase.bounds or phrase.wants_slot or parts.says_move:
        raise unclear(f"I can't tell which days {setting.quoted} means.")
    hours = PERIODS[parts.period].slot_hours if parts.period else range(24)
    ranges = day_ranges(parts, setting)
    if parts.period and ranges[0].first != ranges[0].last:
        raise unclear(f"{setting.quoted} is more than one stretch. Give one.")
    return [
        Extent(start_of(first, hours.start, setting), start_of(last, hours.stop, setting)) for first, last in ranges
    ]


def instants_of(phrase: Phrase, setting: Setting) -> list[datetime]:
    """Return the times that `parse` would give or offer for `phrase`, or else the one that has passed."""
    if phrase.wants_slot:
        raise lacking("a day or a time", setting)
    try:
        return [choose(all_readings(phrase, setting), setting)]
    except ScheduleError as error:
        if error.reason == Reason.PAST:
            return [readings_of(phrase, setting)[-1].at]
        if not error.choices:
            raise
        return list(error.choices)


def all_readings(phrase: Phrase, setting: Setting) -> Instants:
    """Return what a phrase may mean, read in both ways if it has two. Raise if neither makes sense."""
    others = other_readings(phrase, setting)
    try:
        return readings_of(phrase, setting) + others
    except ScheduleError:
        if not others:
            raise
        return others


def is_many_days(extent: Extent) -> bool:
    """Say whether a stretch is longer than one day, which may have 25 hours."""
    return extent.end - extent.start > ONE_DAY * 1.5


# ======================================================================================================================
# Rhythms
#
# A rhythm is cut into pieces, each a run of token kinds as a form is. What fits no piece belongs to its span.
# ======================================================================================================================

CLOCK_RUNS = [
    "number|digits|dotted|clock|h_clock oclock? meridiem?",
    "number number meridiem?",
    "number|fraction past|to number meridiem?",
    "fraction number meridiem?",
]

PIECES = {  # role: patterns
    "article": ["article"],  # #4
    "count": ["count a?", "number times a?", "number a"],  # twice a, 3 times
    "step": ["every other|number|ordinal|amount? unit", "other unit", "number|a|amount unit apart"],  # every other day
    "every": ["every other?", "other"],
    "days": ["weekday|days|weekdays", "weekday|days to|through weekday|days"],  # tue, mon to fri
    "dates": ["ordinal", "ordinal unit", "ordinal|which weekday unit", "ordinal weekday"],  # 15th, first monday
    "time": ["in? edge? period", *(f"period? at? {run} in? period?" for run in CLOCK_RUNS)],
    "except": ["limit"],
    "and": [
        "and",
        "dash",
        "plus",
        "in|within? which|ordinal|a|every? slot",
        "in? which number|amount slot",
        "within number slot",
    ],
    "span": [
        "the? number|ordinal month digits?",
        "month the|dash? number|ordinal digits?",
        "month the? number|ordinal to|dash|and number|ordinal",
        "the? number|ordinal to|dash number|ordinal month",
        "ordinal to|dash ordinal",
        "month digits",
        "weekday ordinal month?",
        "which weekday|unit|weekend",
        "edge|within unit",
        "ordinal|which weekday|unit month",
        "ordinal weekday? which unit",
        "within number|amount unit",
        "number|a|amount unit",
    ],
}

FOLLOWERS = {"count": ("step", "every", "days"), "every": ("days", "dates"), "except": ("days",)}  # role: next roles
NUMBERS_OF_SPAN = [["number", "unit"], ["number", "month"], ["number", "to"]]

# What to offer for "twice a week". {(how often, in what): rhythms}
SPREADS = {
    (2, "day"): ("every day at 09:00 and 18:00", "every day at 08:00 and 20:00"),
    (3, "day"): ("every day at 09:00 13:00 18:00", "every day at 08:00 12:00 16:00"),
    (2, "week"): ("mondays and thursdays", "tuesdays and thursdays", "tuesdays and fridays"),
    (3, "week"): ("mon wed and fri", "tue thu and sat"),
    (4, "week"): ("mon to thu", "mon tue thu and fri"),
    (5, "week"): ("weekdays",),
    (6, "week"): ("mon to sat", "sun to fri"),
    (7, "week"): ("every day",),
    (2, "month"): ("1st and 15th every month", "every 2 weeks"),
}

MonthDay = int | NthWeekday


class Piece(NamedTuple):
    """A piece is a run of a rhythm's tokens, with its role in PIECES."""

    role: str
    tokens: Tokens


Pieces = list[Piece]
NO_PIECE = Piece("", [NO_TOKEN])


@dataclass(frozen=True)
class Cycle:
    """A cycle picks every `count`th day, week or month, counted from the one that `anchor` is in."""

    count: int
    unit: str
    anchor: date
    month_days: frozenset[MonthDay]

    def covers(self, day: date) -> bool:
        """Say whether `day` is one of the cycle's days."""
        days = (day - self.anchor).days
        if self.unit != "month":
            return (days if self.unit == "day" else (days + self.anchor.weekday()) // 7) % self.count == 0
        months = (day.year - self.anchor.year) * 12 + day.month - self.anchor.month
        return months % self.count == 0 and any(is_month_day(day, each) for each in self.month_days)


def is_month_day(day: date, wanted: MonthDay) -> bool:
    """Say whether `day` is the wanted one of its month. A short month's last day stands for the 31st."""
    if isinstance(wanted, NthWeekday):
        return day == date_in_month(day.year, day.month, None, wanted)
    return day.day == min(wanted, last_of_month(day).day)


@dataclass(frozen=True)
class Rhythm:
    """A rhythm has the times at which a run of articles goes out, and the articles, if any were named."""

    articles: tuple[int, ...]
    slots: frozenset[Slot]
    cycle: Cycle
    span: Span
    zone: tzinfo
    now: datetime
    words: str = field(compare=False)  # all but its articles and its span

    def times(self) -> Iterator[datetime]:
        """Yield its UTC times, each later than the last, up to its end or two years from when it was read."""
        times = slot_times(self.slots, self.zone, self.span.start, self.cycle.covers)
        return takewhile(lambda at: not (self.span.end and at >= self.span.end) and not is_too_far(at, self.now), times)

    def __str__(self) -> str:
        """Return a phrase that means this rhythm and no other."""
        articles = "".join(f"#{number} " for number in self.articles)
        if not self.words:
            return f"{articles}{self.span}"
        end = f" to {spell_day(max(self.times()), self.zone)}" if self.span.end else ""
        return f"{articles}{self.words} from {spell_day(next(self.times()), self.zone)}{end}"


def parse_rhythm(
    text: str,
    now: datetime,
    zone: ZoneInfo,
    *,
    slots: Collection[Slot],
    default_time: time = time(9),
    day_first: bool | None = None,
) -> Rhythm:
    """Return the rhythm for "tuesdays and thursdays", "weekly at 7:30 from 12 jan" or "#4 #2 #7".

    `slots` give the days and the times that the text does not. Any other text raises ScheduleError.
    """
    setting = Setting(text, now, zone, default_time, day_first)

    def read(tokens: Tokens) -> list[Rhythm]:
        """Return each rhythm that the sentence may mean."""
        tokens = without(SUBJECT_KINDS | {"fill", "unscheduled"}, tokens)
        return rhythms_of(cut_rhythm(tokens), frozenset(slots), setting)

    return read_sentence(text, read, "tuesdays and thursdays, or weekly at 7:30 from 12 jan")


@cache
def piece_roles() -> Trie:
    """Return a trie with the role of each run of kinds. It is built when it is first needed."""
    trie: Trie = {}
    for role, patterns in PIECES.items():
        for kinds in (kinds for pattern in patterns for kinds in runs_of(pattern)):
            add_to_trie(trie, kinds, role)
    return trie


def cut_rhythm(tokens: Tokens) -> Pieces:
    """Return the pieces of a rhythm, each as long as it can be."""
    kinds = [token.kind for token in tokens]
    pieces: Pieces = []
    start = 0
    while start < len(tokens):
        role, end = longest_match(piece_roles(), kinds, start)
        is_last_number_alone = kinds[start:end] in (["number"], ["at", "number"])
        if role == "time" and not is_last_number_alone and kinds[end - 1 : end + 1] in NUMBERS_OF_SPAN:
            end -= 1  # at 7 for 10 days
        piece = Piece(role or "span", tokens[start:end])
        pieces.append(piece._replace(role=role_after(pieces, piece, kinds[end:])))
        start = end
    if "link" in kinds and not any(piece.role in ("count", "step", "every", "days", "dates") for piece in pieces):
        for index, (before, piece) in enumerate(pairwise(pieces), 1):  # from friday 18:00
            if piece.role == "time" and before.role == "span" and piece.tokens[0].kind != "at":
                pieces[index] = piece._replace(role="span")
    return pieces


def role_after(earlier: Pieces, piece: Piece, rest: list[str]) -> str:
    """Return the role of `piece` in its place: "monday" is a day of the rhythm, but not in "from monday"."""
    before = earlier[-1] if earlier else NO_PIECE
    first, kinds = piece.tokens[0], [token.kind for token in piece.tokens]
    has_time = any(each.role == "time" for each in earlier)
    if before.role == "span":
        is_awaited = before.tokens[-1].kind in ("link", "to", "through", "and", "dash", "the")
        said = [token.words for token in tokens_of(earlier, "span")]
        is_between = first.kind == "and" and "between" in said and "and" not in said
        is_range = first.kind == "dash" and ("month" in rest[:2] or rest[:1] == ["ordinal"])
        if is_awaited or is_between or is_range or (piece.role == "time" and has_time):  # daily at 9 until friday 6pm
            return "span"
    if kinds == ["unit"] and (before.role in ("count", "dates") or first.words == "of the month"):
        return "step"  # twice a week
    if kinds == ["same_time"] and first.meaning == "plan" and before.role != "span":  # weekly, at the same time
        return "and"
    if kinds == ["weekend"] and before.role == "except":
        return "days"
    if kinds == ["which", "weekday"] and first.meaning == "last":
        return "dates"
    if kinds == ["number"]:  # "tuesdays 7" has a time, and "one on tuesdays" a count
        is_after_days = before.role in ("days", "step", "dates") or (before.role == "and" and has_time)
        return "time" if is_after_days and first.words != "one" and rest[:1] != ["every"] else "count"
    return piece.role


def tokens_of(pieces: Iterable[Piece], *roles: str) -> Tokens:
    """Return the tokens of the pieces that have one of `roles`, or of all."""
    return [token for piece in pieces if not roles or piece.role in roles for token in piece.tokens]


def rhythms_of(pieces: Pieces, slots: frozenset[Slot], setting: Setting) -> list[Rhythm]:
    """Return each rhythm that `pieces` may mean."""
    for index in range(len(pieces)):
        if wordings := clearer_wordings(pieces, index, setting):
            return any_meanings(wordings, lambda tokens: rhythms_of(cut_rhythm(tokens), slots, setting))
    refuse_loose_pieces(pieces, setting)
    spans = limits_of(tokens_of(pieces, "span"), setting, includes_last_day=True)
    rhythms = [rhythm_within(limits, pieces, slots, setting) for limits in spans]
    check_counts(pieces, rhythms[0])
    found = [rhythm for rhythm in rhythms if next(rhythm.times(), None) or not (rhythm.words or slots)]
    if not found:
        raise conflict(f"No slot falls in {setting.quoted}. Say on which days and at what time.")
    return found


def rhythm_within(limits: Limits, pieces: Pieces, slots: frozenset[Slot], setting: Setting) -> Rhythm:
    """Return the rhythm that `pieces` mean in one reading of their span."""
    zone, span = setting.zone, span_within(limits, setting)
    count, unit = step_of(pieces, setting)
    is_one_day = limits.start and limits.end and not is_many_days(Extent(limits.start, limits.end))
    if unit and is_one_day and "link" not in [token.kind for token in tokens_of(pieces)]:  # weekly, 12 jan
        raise lacking("“from” before its first day", setting)
    anchor = (limits.start or next(slot_times(slots, zone, span.start), span.start)).astimezone(zone).date()
    own_slots = slots_of(pieces, unit, anchor, slots, setting)
    month_days = frozenset(month_day(piece, setting) for piece in pieces if piece.role == "dates")
    cycle = Cycle(1, unit or "day", anchor, month_days or frozenset([anchor.day]))
    if not (limits.start and unit == "day"):  # "every other friday" counts from the first Friday ahead
        anchor = next(slot_times(own_slots, zone, span.start, cycle.covers), span.start).astimezone(zone).date()
    own = [piece for piece in pieces if piece.role not in ("span", "article")]
    words = spell_tokens(tokens_of(own)) if any(piece.role != "and" for piece in own) else ""
    cycle = replace(cycle, count=count, anchor=anchor)
    return Rhythm(articles_of(pieces, setting), own_slots, cycle, span, zone, setting.now, words)


def clearer_wordings(pieces: Pieces, index: int, setting: Setting) -> list[Tokens]:
    """Return `pieces` with each thing that the one at `index` may mean in its place; nothing if it is clear."""
    role, tokens = pieces[index]
    said = spell_tokens(tokens)
    roles = [piece.role for piece in pieces]
    kinds = [token.kind for piece in pieces if piece.role not in ("time", "article") for token in piece.tokens]
    rest = pieces[index + 1 :]
    texts: Sequence[str] = ()
    if role == "days" and kinds == ["weekday"]:  # friday
        texts = (f"every {said}", f"coming {said}")
    elif role == "dates" and roles[index - 1 : index] == ["every"] and "step" not in roles:
        if len(tokens) == 2 and tokens[0].meaning in ("2", "3", "4") and roles.count("dates") == 1:
            texts = (f"{tokens[0].meaning} weeks {tokens[1].words}", f"month {said}")  # every second tuesday
    elif role == "count" and roles[index + 1 : index + 2] == ["step"] and {"days", "dates"}.isdisjoint(roles):
        count, unit = step_of(pieces, setting)
        if count == 1 and not (unit == "day" and "time" in roles):  # twice a week
            texts, rest = SPREADS.get((int(tokens[0].meaning), unit), ()), rest[1:]
    elif role == "time" and len(times := times_of_piece(tokens, setting)) > 1:  # early morning
        texts = [f"at {slot_at(0, seconds)[1]:%H:%M}" for seconds in times]
    if role == "dates" and len(tokens) == 1 and roles[index + 1 : index + 3] == ["and", "dates"]:
        texts = [f"{said} {each.words}" for each in rest[1].tokens if each.kind == "weekday"]  # first and third monday
    return [tokens_of(pieces[:index]) + queue_tokens(text) + tokens_of(rest) for text in texts]


def refuse_loose_pieces(pieces: Pieces, setting: Setting) -> None:
    """Raise for a piece that means nothing without the one that should follow it."""
    for piece, following in pairwise([*pieces, NO_PIECE]):
        is_every_morning = piece.role == "every" and following.role == "time" and following.tokens[0].kind == "period"
        if piece.role in FOLLOWERS and following.role not in FOLLOWERS[piece.role] and not is_every_morning:
            raise lacking(f"days after “{piece.tokens[-1].words}”", setting)


def articles_of(pieces: Pieces, setting: Setting) -> tuple[int, ...]:
    """Return the numbers of a rhythm's articles, or raise unless they stand in one list, each once."""
    numbers = tuple(int(piece.tokens[0].meaning[1:]) for piece in pieces if piece.role == "article")
    runs = [role for role, _ in groupby(piece.role for piece in pieces if piece.role != "and")]
    if runs.count("article") > 1 or len(set(numbers)) < len(numbers):
        raise conflict(f"{setting.quoted} needs its articles in one list, each once.")
    return numbers


def step_of(pieces: Pieces, setting: Setting) -> tuple[int, str]:
    """Return how many days, weeks or months apart the times are. The unit is empty if nothing says so."""
    roles = {piece.role for piece in pieces}
    steps = {step_in(piece, following, setting) for piece, following in pairwise([*pieces, NO_PIECE])} - {None}
    if not steps and any(role == "dates" and (len(tokens) > 1 or "every" in roles) for role, tokens in pieces):
        steps.add((1, "month"))
    if len(steps) > 1:
        raise disagreement("rhythms", setting)
    count, unit = (steps.pop() if steps else None) or (1, "")
    if unit not in ("", "day", "week", "month") or count < 1 or count % 1:
        raise unclear("A rhythm counts in whole days, weeks or months.")
    if ("days" if unit == "month" else "dates") in roles:
        raise lacking("one kind of day: of the week, or of each month", setting)
    return int(count), unit


def step_in(piece: Piece, following: Piece, setting: Setting) -> tuple[float, str] | None:
    """Return the step in "every 3 days" or "every other friday". "every friday" and "every morning" have none."""
    is_other = any(token.kind == "other" for token in piece.tokens)
    if piece.role == "step":
        *counts, unit = (token.meaning for token in piece.tokens if token.meaning)
        count = 2 if is_other else float(counts[0]) if counts else 1
        return (count * 2, "week") if unit == "fortnight" else (count, unit)
    if is_other and (following.role != "days" or len(following.tokens[0].meaning) > 1):  # every other weekday
        raise lacking("a day of the week after “other”", setting)
    return (2, "week") if is_other else None


def month_day(piece: Piece, setting: Setting) -> MonthDay:
    """Return the day of each month that "15th", "first monday" or "last friday of the month" means."""
    nth = piece.tokens[0]
    weekdays = [int(token.meaning) for token in piece.tokens if token.kind == "weekday"]
    units = {token.meaning for token in piece.tokens if token.kind == "unit"}
    number = int(nth.meaning) if nth.kind == "ordinal" else -1 if nth.meaning == "last" else 0
    if number == 0 or number > (5 if weekdays else 31) or units - {"month"}:
        raise no_such_date(setting)
    return NthWeekday(number, weekdays[0]) if weekdays else number


def times_of_piece(tokens: Tokens, setting: Setting) -> list[float]:
    """Return the times of day that a piece may name, in seconds from midnight."""
    said = [Token("at", "", "at"), *tokens]
    return sorted({seconds for other in (False, True) for seconds in times_of(read_phrase(said, other).main, setting)})


def weekdays_of(piece: Piece) -> set[int]:
    """Return the numbers of the days in "fridays", "weekends" or "mon to thu"."""
    first, last = piece.tokens[0].meaning or "56", piece.tokens[-1].meaning
    if len(piece.tokens) == 1:
        return set(map(int, first))
    return set(weekday_range(int(first[0]), int(last[-1])))


def slots_of(pieces: Pieces, unit: str, anchor: date, slots: frozenset[Slot], setting: Setting) -> frozenset[Slot]:
    """Return the weekdays and times of a rhythm. `slots` and `anchor` supply what it does not say."""
    groups, left_out = day_groups(pieces, setting)
    if not groups and not unit:
        return frozenset(slot for slot in slots if slot[0] not in left_out)
    if unit == "week":
        usual_days = {anchor.weekday()}
    elif unit or tokens_of(pieces, "every") or not slots:
        usual_days = set(range(7))
    else:
        usual_days = {day for day, _ in slots}
    found: set[Slot] = set()
    for group in groups or [[]]:
        days = {day for piece in group if piece.role == "days" for day in weekdays_of(piece)} or usual_days
        times = [times_of_piece(piece.tokens, setting)[0] for piece in group if piece.role == "time"]
        if unit in ("week", "month") and days is usual_days and max(times, default=0) >= DAY:  # which day's end?
            raise lacking("a time before midnight", setting)
        for day in days - left_out:
            found |= {slot_at(day, seconds) for seconds in times} or {(day, usual_clock(day, slots, setting))}
    return frozenset(found)


def day_groups(pieces: Pieces, setting: Setting) -> tuple[list[Pieces], set[int]]:
    """Return each run of days together with the run of times beside it, and the weekdays that follow "except"."""
    said: Pieces = []
    left_out: set[int] = set()
    is_leaving_out = False
    for piece in pieces:
        if is_leaving_out and piece.role == "time" and tokens_of(said, "time"):  # at 9, except fridays at 6
            raise disagreement("times", setting)
        is_leaving_out = piece.role == "except" or (is_leaving_out and piece.role in ("days", "and"))
        if piece.role == "days" and is_leaving_out:
            left_out |= weekdays_of(piece)
        elif piece.role in ("days", "time"):
            said.append(piece)
    runs = [list(run) for _, run in groupby(said, lambda piece: piece.role)]
    if len(runs) > 1 and len(runs) % 2 and runs[-1][0].role == "time":
        raise disagreement("times", setting)
    return [list(chain(*runs[index : index + 2])) for index in range(0, len(runs), 2)], left_out


def slot_at(weekday: int, seconds: float) -> Slot:
    """Return the slot for so many seconds into a weekday. Friday's midnight is the start of Saturday."""
    return (weekday + int(seconds // DAY)) % 7, (datetime.min + ONE_SECOND * seconds).time()


def usual_clock(weekday: int, slots: frozenset[Slot], setting: Setting) -> time:
    """Return that day's first slot, else the time that all slots share, else the default time."""
    clocks = {clock for _, clock in slots}
    own = [clock for day, clock in slots if day == weekday]
    return min(own, default=clocks.pop() if len(clocks) == 1 else setting.default_time)


def check_counts(pieces: Pieces, rhythm: Rhythm) -> None:
    """Raise unless the "twice" of "twice a week, on monday and friday" fits the rest."""
    weekdays = [day for day, _ in rhythm.slots]
    in_a_day = max(map(weekdays.count, weekdays), default=0)
    in_unit = {"day": in_a_day, "week": len(weekdays), "month": len(rhythm.cycle.month_days) * in_a_day}
    for piece, following in pairwise(pieces):
        unit = rhythm.cycle.unit if following.role == "step" else "day"
        if piece.role == "count" and int(piece.tokens[0].meaning) != in_unit[unit]:
            problem = f"I can't fit “{spell_tokens(piece.tokens)}” to the rest. Name the days and the times."
            raise conflict(problem)


# ======================================================================================================================
# Patterns
#
# A verb's `says`, and the tables from here on, are patterns with ", " between them. A pattern is words in order:
#
#     a|b    either word                      it      one or more articles: "it", "this one", "#3", "the lakes post"
#     a_b    two words as one choice          WHEN    a time
#     a?     a word that may be left out      DAY     a weekday, today or tomorrow
#     .      a comma or a stop, or the end    X, Y    any text, which is taken as it was typed
#     ...    any words. In a verb's pattern, the reader of /shift, /pause or /fill must read the whole line
#
# "= title:X" after a verb's pattern gives its words, which are otherwise X or WHEN. "~" before one makes it a proposal,
# unless its only text is in quotes or has a capital. Politeness around a verb's pattern is passed over.
# ======================================================================================================================

def set_of(words: str) -> set[str]:
    """Return the words of a text that lists them."""
    return set(words.split())


@cache
def table(rows: str) -> dict[str, str]:
    """Return the rows of a table, each written as "name: value". A line that is indented further goes on with a row."""
    entries = re.findall(r"(?m)^    (\S.*?)(?<![?]):(?: |$)(.*(?:\n     .*)*)", rows)
    if len(dict(entries)) < len(entries):
        raise ValueError(f"A row is defined twice in the table that begins with “{entries[0][0]}”. Join the two.")
    return dict(entries)


def reworded(rows: str, text: str) -> str:
    """Return `text` after each row of a table has replaced a regular expression with its value. "\\040" is a space."""
    for expression, replacement in table(rows).items():
        text = re.sub(expression, replacement, text)
    return text


DAY_NAME = f"(?:{'|'.join(spellings_of('weekday'))}|today|tomorrow)"
MONTH_NAME = f"(?:{'|'.join(spellings_of('month'))})"

NAME = r"#-?\d{1,9}(?!\d)(?:⟦[^⟧]*⟧)?"  # #3, or as the section Names marks it: #3⟦the lakes post⟧
NAMES = rf"(?:both )?{NAME}(?:(?:[ ,&]|and|then)+{NAME})*"  # #3, #4 and #5
# The "teh" of "change teh to the", but not the "it" of "change it to friday".
TEXT = rf"(?!(?:it|this|that|the (?:date|time|day)|{DAY_NAME}) (?:to|should)\b)(?=\S)(?:{NAME}|[^⟦⟧])+?"
STRETCH_NAME = r"(?:week|weekend|month|year|morning|afternoon|evening|coming|time)\b"  # after "this", which is no "it"
PLACEHOLDERS = table(rf"""
    it: {NAMES}|\b(?:(?:this|that|the|my) (?:one|post|article|piece)|it|this(?! {STRETCH_NAME})|that)(?![\w'’])
    WHEN: (?P<WHEN>.+)
    X: (?P<X>{TEXT})
    Y: (?P<Y>{TEXT})
    DAY: \b(?:{DAY_NAME})\b
    .: (?<=, )|[.!] *|$
    ...: .*?
    ->: ->|→|=>
    /: /
    -: -
""")

POLITE = """please|pls|plz|kindly|thx|ty|ta|cheers|mate|ok|okay|instead|then|actually|sorry|lol|too|though,
    many? thanks a_lot|so_much|again?, thank you|u so_much|very_much?, if possible|you_can|that's_ok, for me,
    after all, as well"""
OPENINGS = f"""{POLITE}, alright|yes|yeah|yep|sure|hi|hey|hello|um|hm|hmm|ah|oh|oops|whoops|ugh|btw|and|also|but|just,
    go ahead and?, no|nope|nah|wait|so|well|right ., no|oh wait|sorry|actually|i_meant|make_it|make_that,
    wait no|actually, ugh|oops|argh|hmm|ah no,
    hang|hold on ., never mind ., on second thought|thoughts, change of plan|plans, correction .,
    i? changed my mind, my bad|mistake, wrong one|post|article|day|date|time, that was wrong|a_mistake,
    wait|no? that's|that_is? not what i wanted|meant|said ., i? meant to_say?,
    i mean|said, that's|it's? too early|late|soon ., good morning|afternoon|evening,
    there's|found|fix? a|the? small|little? typo .?, or rather, wait|better make_it|make_that, no no,
    looks|sounds|all? good|great|fine|perfect|lovely|nice|cool ., can|could|would|will you|u, can|could|shall we,
    let's, let us, i|we? want|need to, i'd|we'd|i_would like to, you can"""

# Each row of a table of rewordings is a regular expression, and what to read in its place.
# These drop marks, emoji and quotes, and leave ", " at each break: "Friday's good! 👍" is "friday is good, ok".
PLAIN = rf"""
    ⟦[^⟧]*⟧:
    \n: ,
    [‘’ʼ]: '
    ^(?:morning|afternoon|evening)! *(?=[\w#]): hi,
    \bis this (?=\w+ or\b): is it\040
    \b({DAY_NAME})'s (?=good|fine|better|best): \1 is\040
    (?<=\d)ish\b:
    (^|[.!,] |^ok |^and )now,? (?=(?:(?:do|move|put|schedule|push) )?#\d+:? \w|(?:hold|park|swap|drop) #): \1
    (\d)⁄(\d): \040\1/\2
    [👍👌✅]: \040ok\040
    [👎❌🚫]: \040no\040
    🙏: \040thanks\040
    [^\w -~−–—、。→]|["*()~\[\]]|(?<!\w)'(?!\d)|'(?!\w): \040
    [,;!?—、。]|:(?!\d)|(?<!\d\.\d)(?<!\d\.\d\d)\.(?!\w)|\.\.+| [-–] (?!\d|{DAY_NAME}\b|{MONTH_NAME}\b): ,\040
    \s*,[\s,]*: ,\040
    \s+: \040
    ^[ ,]+|[ ,]+$:
"""


@cache
def compiled(patterns: str, frame: str = "{}") -> re.Pattern[str]:
    """Return a regular expression for any of `patterns`, the longest first, in its place in `frame`."""
    longest_first = sorted(map(str.split, re.split(r",\s", patterns)), key=len, reverse=True)
    choices = "|".join("".join(map(expression_of, items)) for items in longest_first)
    return re.compile(frame.replace("{}", f"(?:{choices})"), re.IGNORECASE)


def expression_of(item: str) -> str:
    """Return the regular expression for one item of a pattern, such as "a|b?", and for the gap after it."""
    choices = []
    for word in item.removesuffix("?").split("|"):
        spelled = re.escape(word).replace("_", " ").replace("'", "['’]?")
        choices.append(PLACEHOLDERS.get(word, rf"(?<![\w'’]){spelled}(?![\w'’])"))
    return f"(?:(?:{'|'.join(choices)})[ ,:，：]*){'?' * item.endswith('?')}"


def fits(patterns: str, text: str) -> bool:
    """Say whether all of `text` is one of `patterns`."""
    return bool(compiled(patterns).fullmatch(text))


def mentions(patterns: str, text: str) -> bool:
    """Say whether one of `patterns` stands anywhere in `text`."""
    return bool(compiled(patterns).search(text))


def first_fit(rows: str, text: str) -> str:
    """Return the name of the first row of a table whose patterns fit `text`, or else ""."""
    return next((name for name, patterns in table(rows).items() if fits(patterns, text)), "")


def less(patterns: str, text: str, frame: str = "{}") -> str:
    """Return `text` without what fits `patterns`."""
    return compiled(patterns, frame).sub("", text).strip(" ,")


def trimmed(text: str) -> str:
    """Return `text` without the politeness before and after it."""
    return less(POLITE, less(OPENINGS, text, "^{}++"), "{}++$")


def plain(text: str) -> str:
    """Return `text` in lower case, without quotes and emoji, and with a comma for each break."""
    return reworded(PLAIN, normalize("NFKC", text).lower())


# ======================================================================================================================
# Messages
#
# A message is an answer to the open question, or else lines. A line is tried as a command, a key, a question and an
# order, in that order. Only then is a wish looked for among words that are not known.
# ======================================================================================================================

MAX_READINGS = 5
MAX_LINES = 40


class Line(NamedTuple):
    """A line is one thing that the author asks for."""

    verb: str
    article_id: int = 0
    words: str = ""
    typed: str = ""  # the part of the message that it was read from
    is_plain: bool = False  # it is a plain order to publish at once, or in minutes
    is_guess: bool = False  # it makes its request only likely
    when: str = ""


class Title(NamedTuple):
    """A title stands for an article, or with a negative id a post of the site that is no article."""

    id: int
    title: str
    slug: str
    state: str
    at: datetime | None = None  # the time that it is planned for, or went out at


class Wording(NamedTuple):
    """A wording is a verb's declaration. `says` has patterns of other words for it than its name."""

    name: str
    says: str
    takes: str
    of_article: bool


class Choice(NamedTuple):
    """A choice is a button of the open question."""

    label: str
    is_yes: bool = False


class Talk(NamedTuple):
    """The talk holds everything but its words that decides what a message means."""

    now: datetime
    zone: ZoneInfo
    verbs: tuple[Wording, ...]
    titles: Sequence[Title] = ()
    subject: int = 0  # the article that the talk is about
    focus: Literal["reply", "sure", "likely"] = "likely"  # how certain that is
    choices: Sequence[Choice] = ()
    has_just_acted: bool = False  # the bot's last message confirmed a change...
    has_just_timed: bool = False  # ...which gave the subject a time
    day_first: bool | None = None
    moved_from: datetime | None = None  # the time that the subject had before it was last given one


class Intent(NamedTuple):
    """An intent says what a message is. `requests` has the lines of each reading, the likeliest first."""

    kind: Literal["sure", "likely", "answer", "yes", "no", "question", "none"]
    requests: Sequence[Sequence[Line]] = ()
    choice: int = 0  # the one that an answer picks
    topic: str = ""  # of a message that asks for nothing: a row of TOPICS
    named: int = 0  # the article that such a message names, if it tries to ask for something. The talk is then about it


Request = list[Line]

TOPICS = """
    command: / ...
    edit: ... typo|typos|spelling|misspelled|paragraph|sentence|wording|reword|rewrite|heading|intro|rename ...,
        ... change|fix|edit|replace|add|remove|correct|update ... text|title|word|line|link|photo|image|tag|tags ...
    time: ... publish|schedule|reschedule|postpone|delay|move|push|earlier|sooner|pause|go_out|go_live ...,
        in a? few ..., a_bit|a_little? later
    thanks: ... thanks|thank|thx|ty|ta|cheers ...
    greeting: hi|hello|hey|hiya|bye|goodbye|goodnight ..., good? morning|afternoon|evening|night . ...
"""
# A line with this is no order, however it is worded: "friday?", "or:", "first!", "let's call this “plan B”",
# "add it to the queue".
DOUBTFUL = r"""(?ix) \?[^\w"”]*$ | :$ | ^first! | ^let['’]?s\ (?:call|name)\ th(?:is|at)\ (?!one|post|article)
    | \b(?:add|put|pop|stick)\ .*\ (?:to|in|into|on)\ the\ (?:queue|schedule)\b"""
# The order in "call it Rain and publish it on friday" is probably no part of the title, so it gets a line of its own.
EDIT_THEN_ORDER = rf"""(?imx) ^([^:"“\n]{{,60}}\b(?:change|replace|call|rename|retitle|tag)
    \ (?!it\ to|the\ (?:time|date|day))[^"“\n]{{1,140}}?)
    (?:,?\ and\ then|,?\ and|,?\ then|,) \ ((?:publish|post|schedule)\ (?:it|this|on|for|{DAY_NAME})\b.*)"""

PLACE_NAME = f"(?:{'|'.join(spellings_of('zone'))})"
# A line that reads as a time may yet name an article: "paris on friday", but not "9am paris" or "paris time".
NAMES_ONE = rf"(?i)#|^/|(?<![ap]m )(?<!\d )\b{PLACE_NAME}\b(?!(?: \w+)? time)"
COMMAND = rf"/(?P<verb>\w+)(?:@\w+)?\s*(?P<words>(?P<name>{NAMES})?[ ,:]*(?P<rest>.*))"  # /hold@bot 3
# "title: Rain", "#3 tags: a, b"
KEY_LINE = rf"(?i)(?:please )?(?P<name>{NAME})?[ ,:：]*(?P<key>[^\W\d][\w.-]*) ?[:：](?!//)\s*(?P<value>.*)"
USUAL_KEYS = """title|subtitle|slug|tag|tags|category|categories|description|summary|excerpt|author|authors|series,
    keywords|image|cover|lang|language|layout|weight|toc"""
NO_KEYS = """note|nb|ps|btw|fyi|edit|update|reminder|question|sorry|ok|thanks|correction|actually|re|also|todo,
    typo|retitle|spelling"""

# An article with no time of its own counts from the one before, for which #0 stands.
FROM_ARTICLE_BEFORE = r"""
    \b(?:the )?(?:next(?= day)|following) (\w+): the \1 after
    \b(?:after|later)(?=$|,| at ): after #0
    \b(?:before|earlier)(?=$|,| at ): before #0
    \bsame day(?! as): same day as #0
    \bsame time(?!.*#): same time as #0
"""
# Straight after "friday at 7" was taken for 07:00, these say that 19:00 was meant.
OTHER_HALF = "no? in? the? evening|pm|p.m|at_night not_am|not_morning|not_the_morning?"
OLD_SLOT = r"0 days after #(\d+)"  # BEFORE_ORDERS words "in its old slot" so
TIME_OF_DAY = set_of(
    "at clock h_clock meridiem period oclock number dotted digits fraction past to in zone time edge the verb"
)


def read_message(text: str, talk: Talk) -> Intent:
    """Return what a message is: a sure request, a likely one, an answer, a question, or none of these."""
    said = plain(text)[:MAX_LENGTH]
    if not re.search(rf"{DOUBTFUL}|^\s*/", text) and (answer := read_answer(said, talk)):
        return answer
    at = title_of(talk.subject, talk).at
    if at and talk.has_just_timed and fits(OTHER_HALF, trimmed(said)) and 4 <= at.astimezone(talk.zone).hour < 9:
        text = f"{at.astimezone(talk.zone):%I:%M} pm"
    readings = islice(product(*read_lines(text, talk)), MAX_READINGS)
    requests = [with_articles(chain(*reading), talk) for reading in readings]
    guesses = [line for line in chain(*requests) if line.is_guess]
    views = [line for line in guesses if line.verb in ("about", "agenda", "status", "help")]
    if views:
        return Intent("question", [list(dict.fromkeys(views))])
    if not any(requests):
        topic = first_fit(TOPICS, said)
        is_attempt = topic in ("time", "edit") and talk.focus != "reply"
        named = numbers_in(next(iter(with_names(text, talk)))) if is_attempt else []
        return Intent("none", topic=topic, named=max([0, *named[:1]]))
    return Intent("likely" if guesses else "sure", requests)


def read_lines(text: str, talk: Talk) -> list[list[Request]]:
    """Return each line's readings. A key that breaks off at a colon or a comma goes on in a line that is no order.

    A line that is not understood is given as a time, so that the whole request is refused with its words. If it could
    pass for a time, as "one sec" could, it has no readings.
    """
    parts: list[list[Request]] = []
    unfinished = ""
    strange = 0
    text = re.sub(EDIT_THEN_ORDER, r"\1\n\2?", text)
    lines = [line.strip() for line in text.splitlines() if trimmed(plain(line))]
    for typed in lines if len(lines) <= MAX_LINES else []:
        readings = read_line(typed, talk)
        if unfinished and all(line.is_guess or line.verb == "open" for line in chain(*readings)):
            typed = f"{unfinished} {typed}"
            readings = read_line(typed, talk)
            parts.pop()
        is_key = readings and readings[0][0].verb == "key"
        unfinished = typed if is_key and typed[-1] in ":,：，" else ""
        if not readings and not is_time(typed, talk):
            readings = [[Line("schedule", 0, typed, typed, is_guess=True)]]
            strange += 1
        parts.append(readings)
    return parts if strange < len(parts) else []


def read_line(typed: str, talk: Talk) -> list[Request]:
    """Return the readings of a line. In "2 tuesday" the 2 may be an article or an hour, unless a time is expected."""
    readings = [read_marked(marked, talk) for marked in with_names(typed, talk)]
    as_time = timed_lines(plain(typed)[:MAX_LENGTH])
    if as_time and is_time(as_time[0].words, talk) and not re.search(f"{NAMES_ONE}|{BY_PLACE}", typed):
        named = [request for request in readings if request and request[0].article_id and request[0].verb == "schedule"]
        may_be_number = re.match(r"(?:\w+ )?\d", typed) and talk.focus != "reply" and not talk.has_just_timed
        readings = named if may_be_number else []
        readings.append(read_marked(typed, talk))
    requests = dict.fromkeys(map(tuple, filter(None, readings)))
    return [[as_read_from(typed, line) for line in request] for request in requests]


def as_read_from(typed: str, line: Line) -> Line:
    """Return `line` with what was typed for it, with commas between its tags, and marked if it is a plain order."""
    if re.match("tag |key (?:tags|categories|keywords):", f"{line.verb} {line.words}"):
        between_tags = r"\s*[，、]\s*|,? and " if line.verb == "tag" else r"\s*[，、]\s*"
        line = line._replace(words=re.sub(between_tags, ", ", line.words))
    is_plain = line.verb in ("schedule", "go", "prove") and re.fullmatch(AT_ONCE, line.words)
    return line._replace(typed=typed, is_plain=bool(is_plain))


def read_marked(marked: str, talk: Talk) -> Request:
    """Read a line whose names are marked. Where it names no article, its lines have 0."""
    if command := re.fullmatch(COMMAND, marked):
        return read_command(command, talk)
    said = plain(marked)
    lines = read_key(marked, talk)
    if lines or len(said) > MAX_LENGTH:
        return lines
    if fits(ASKING, trimmed(said)) and not fits(NOT_ASKING, trimmed(said)):
        return read_question(said, talk)
    lines = read_orders(said, talk) or read_edit(less(OPENINGS, marked, "^{}++"), talk)
    is_guess = re.search(DOUBTFUL, as_typed(marked)) or any(f"#{line.article_id}⟦?" in marked for line in lines)
    only_shows = all(line.verb in ("open", "queue", "status", "help") for line in lines)
    if is_guess and only_shows and (lines or not mentions(WISH, said)):
        return read_question(said, talk) or read_wish(marked, talk)
    if not lines:
        return read_wish(marked, talk)
    leans_on_guess = re.search(BY_PLACE, said) or re.search(r"(?:after|before|as|and|with) #\d+⟦\?", marked)
    return guessed(lines) if is_guess or leans_on_guess else lines


def guessed(lines: Request) -> Request:
    """Return `lines`, each marked as a guess."""
    return [line._replace(is_guess=True) for line in lines]


def read_command(command: re.Match[str], talk: Talk) -> Request:
    """Read "/hold sourdough" or "/pause until monday". In a reply, the 3 of "/swap 3" is one of the verb's words."""
    for name, _, takes, of_article in talk.verbs:
        if name == command["verb"].lower():
            is_replied_to = talk.focus == "reply" and takes and not (command["rest"] and "⟦#" in command[0])
            numbers = numbers_in(command["name"] or "") if of_article and not is_replied_to else []
            words = command["rest" if numbers else "words"]
            if takes == "ID":
                return swap_lines(name, numbers_in(command[0])) or [Line(name)]
            is_counted = takes == "WHEN" and mentions("after|before|as it", words)
            return [Line(name, number, plain(words) if is_counted else as_typed(words)) for number in numbers or [0]]
    return []


def read_key(marked: str, talk: Talk) -> Request:
    """Read "title: Rain", "#3 fix: teh -> the" or "date: friday". "Verdict: it rained." may be a remark."""
    found = re.fullmatch(KEY_LINE, marked)
    if not found or fits(NO_KEYS, found["key"]):
        return []
    number = [*numbers_in(found["name"] or ""), 0][0]
    key = found["key"].lower()
    value = as_typed(found["value"])
    if re.fullmatch("(?:pub|publish)?[-_]?date(?:time)?|when", key):
        return [Line("schedule", number, value)]
    if any(verb.name == key and verb.takes in ("WORDS", "FOLDER") for verb in talk.verbs):
        return [Line(key, number, value)]
    is_guess = not (value and key == found["key"]) and not fits(USUAL_KEYS, key)
    return [] if is_time(plain(marked), talk) else [Line("key", number, f"{key}:{value}", is_guess=is_guess)]


def with_articles(lines: Iterable[Line], talk: Talk) -> Request:
    """Give each line that needs an article and names none that of the line before, or else the subject."""
    needs_one = {verb.name for verb in talk.verbs if verb.of_article or (verb.name, talk.focus) == ("undo", "reply")}
    before = talk.subject
    request: Request = []
    for line in lines:
        is_bare_now = re.fullmatch(NOW, line.words) and not re.search(PLAINLY_PUBLISHES, line.typed)
        is_guess = line.is_guess or bool(is_bare_now and talk.focus != "reply")
        if re.fullmatch(OLD_SLOT, line.words):
            is_guess |= not (talk.has_just_timed and "#0" in line.words)
        if line.verb in needs_one and not line.article_id:
            line = line._replace(article_id=before)
            is_guess |= bool(before) and talk.focus == "likely" and not request and line.typed[0] != "/"
        if line.verb == "schedule":
            if request and request[-1][:2] == line[:2]:  # a second time, as in "wednesday lunchtime, say 1pm"
                if TIME_OF_DAY.issuperset(kinds_of(line.words)):
                    line = line._replace(words=f"same day as #0 {line.words}")
                is_guess = True
            line = line._replace(words=in_context(line, before, talk).replace("#0", f"#{before}"))
        before = line.article_id or before
        request.append(line._replace(is_guess=is_guess))
    return list(dict.fromkeys(request))


def title_of(article_id: int, talk: Talk) -> Title:
    """Return the title of an article, or an empty one if there is no such article."""
    return next((title for title in talk.titles if title.id == article_id), Title(0, "", "", ""))


def in_context(line: Line, before: int, talk: Talk) -> str:
    """Return the phrase for "actually 8pm" after a time was set, "and part 2 the day after" or "in its old slot"."""
    if slot := re.fullmatch(OLD_SLOT, line.words):
        owner = int(slot[1]) or before
        at = talk.moved_from if talk.has_just_timed and owner == talk.subject else title_of(owner, talk).at
        return f"{at.astimezone(talk.zone):%Y-%m-%d %H:%M}" if at else line.typed
    is_time_of_day = TIME_OF_DAY.issuperset(kinds_of(line.words))
    if talk.has_just_timed and line.article_id == talk.subject and is_time_of_day:
        return f"same day {line.words}"
    if title_of(line.article_id, talk).state not in ("scheduled", "") and before not in (0, line.article_id):
        return reworded(FROM_ARTICLE_BEFORE, line.words)
    return line.words


# ======================================================================================================================
# Names
#
# A name is a run of words of one title or slug. It needs a telling word, which is one that the chat has no other use
# for. Other words belong to it only where the title has them too, so "market saturday" has a time in it.
# Articles can also be named by their place in the queue, as in "thursday's post", which is always a guess.
# A name is marked in its line as #3⟦the lakes post⟧, or if it is a guess as #3⟦?laks⟧.
# ======================================================================================================================

NAME_WORD = re.compile(r"[#＃]\d{1,9}(?!\d)|[^\W_]+(?:['’./:][^\W_]+)*")
# The "the post about" of "the post about the lakes".
BEFORE_NAME = re.compile(
    r"""(?ix) (?:\b(?:both|all)\ )? (?:\b(?:the|my|that|our)\ )?
    (?: (?<=the\ ) (?:two|three)\ )?  # the two allotment posts
    (?: (?:^|(?<=the\ )) (?P<nth>first|second|third|1st|2nd|3rd|other)\ )?  # the second allotment post
    (?P<mark> (?: \b(?:one|post|article|piece|text|story|draft|thing)\ (?:about|called|on(?=\ the))\ (?:the\ |my\ )?
    | \b(?:article|number)\  )? ["'“‘]? ) $"""
)
# The "post" of "the lakes post", but not the "one" of "lakes one day later".
AFTER_NAME = re.compile(
    r"""(?ix) ["'”’]? (?P<mark> \ (?:blog\ )? (?:one|post|article|piece|draft|story|entry|thing|serie|write-?up)
    (?P<plural>s)? \b (?!\ (?:hour|day|week|month))
    (?!\ a\ (?:day|week|month)(?:$|,|\ from|\ start|\ on|\ at|\ next)) )? (?:['’]s)?"""
)
# The 2 of "part 2" or "hold 2" counts nothing, and is no part of a date or a time.
LONE_NUMBER = re.compile(
    rf"(?i)\d{{1,9}}\b(?![:./]\d| *(?:[-+]|[ap]\.?m\b|o.?clock|h\b|hour|hr|min|sec|day|week|month|year|free|slot|in the"
    rf" [mae]|{MONTH_NAME}\b))|(?:(?<=part )one|two|three|four|five)\b(?! (?:hour|day|week|month))"
)
SECOND_OF_SERIES = r"(?i)\b(?!hold|swap|move|post|drop)([a-z]{4,}) \d+(?:, \d+)*(?:,| and| &) \d+$"  # part 1 and 2
SURE_NUMBER = r"(?:[#＃]|^/\S+ +)\d{1,9}$"  # #3, /hold 3
# "at 9", "the 9", "friday 9"
NUMBER_OF_TIME = rf"(?i)(?:[-+@]|\b(?:at|the|in|on|by|to|for|it|that|past|half|next|{DAY_NAME}|{MONTH_NAME}),?) *\d+$"
# Any word is telling in "the park post", or in quotes.
SET_OFF = re.compile(
    rf"""(?ix) (?<=["“])\w+\ \w | (?<=the\ ) (?!(?:second|third|other|same|old|wrong|{DAY_NAME})\ one)
    (?!(?:first|last|next|new|blog|whole)\ ) [^\W\d]+\ (?:one|post|article)\b"""
)
# A command's name is none, nor is the place in "9am london" or "london time".
NO_NAME = re.compile(rf"(?i)(?<=[/@])|(?:(?<=[ap]m )|(?<=\d )|(?=\w+(?: \w+)? time\b)){PLACE_NAME}\b")
DATE_NAME = rf"""(?: (?:this\ |next\ )?{DAY_NAME}(?:\ (?:the\ )?\d\d?(?:st|nd|rd|th))? | tonight
    | (?:this|next)\ (?:week|weekend|month|morning|evening) | {MONTH_NAME}\ \d\d?(?:st|nd|rd|th)?
    | \d\d?(?:st|nd|rd|th)?\ (?:of\ )?{MONTH_NAME} | \d\d?(?:st|nd|rd|th) )"""
STOPS = r"(?:(?<=hold\ )|(?<=park\ )|(?<=cancel\ )|(?<=unschedule\ )|(?<=clear\ )|(?<=swap\ ))"
MOVES_ON = r"(?=\ (?:to|back|forward|by|should|needs|can|with|(?:a|one|two|three|\d+)\ (?:day|week))\b)"
# These name articles by their place in the queue. In their order, they are for:
#     thursday's post, but not "thursday's full" or "make it thursday's post"    the friday one    the one on the 12th
#     the post on the 12th to…, but not "publish the post on the 12th"    everything next week back…    cancel thursday
#     unschedule everything    the held one    delay the next post
BY_PLACE = rf"""(?ix: \b(?:
    (?<!make\ it\ )(?<!make\ this\ )(?<!\bis\ )(?<!\bas\ )(?<!\bbe\ )(?<!\bfor\ ) {DATE_NAME}
        (?: ['’]?s\ (?:remaining\ |scheduled\ )?(?:posts|articles)\b
        | ['’]?s(?=\ (?:blog\ )?(?:post|article|piece|one)s?\b) | ['’]s(?:{MOVES_ON}|(?=\ and\ )) )
    | (?<=the\ ) (?![123](?:st|nd|rd)\ [op]) {DATE_NAME} (?=\ (?:post|article|piece|one)s?\b(?!\ (?:hour|day|week)))
    | (?<=the\ ) (?: ones?\ (?:on|for) | (?:one|post|article)s?\ (?:that['’]?s\ |that\ is\ )?
        (?:scheduled|planned|due|going\ out)(?:\ on|\ for)? ) \ (?:the\ )?{DATE_NAME}\b
    | (?: (?<=the\ )(?:post|article)s? | everything ) \ (?:on\ |for\ )?(?:the\ )?{DATE_NAME} {MOVES_ON}
        (?!\ to\ \w+\ (?:next\ )?week)
    | {STOPS} (?:the\ (?:post|article)s?\ (?:on|for)\ (?:the\ )?)? {DATE_NAME} (?:['’]s)? (?=$|,|\ with\ )
    | (?:(?<=cancel\ )|(?<=unschedule\ )|(?<=clear\ ))
        (?:everything|them\ all|all\ of\ them|all(?:\ the|\ my)?(?:\ scheduled)?(?:\ posts|\ articles|\ dates)?
        | the\ (?:whole\ |entire\ )?(?:queue|schedule|calendar)) (?=$|[,.!?]|\ please)
    | (?<=the\ ) (?:held|parked) (?=\ (?:post|article|one)s?\b)
    | (?:(?<=hold\ the\ )|(?<=delay\ the\ )|(?<=push\ the\ )|(?<=move\ the\ )|(?<=postpone\ the\ )
        |(?<=cancel\ the\ )) next (?=\ (?:post|article|one)\b)
))"""
SHORT_LINE = r"[^ :：]+(?: [^ :：]+){,3}"  # in a longer one, almost any word is in the title of some old post
SMALL_WORDS = """about all also any are been but did does from get going got had has have her here his how into its more
    much new not off old other our over she some still than their them there these they those very was were with yet
    your fix folder"""
Index = defaultdict[str, set[int]]  # the ids of the titles that have an entry
INDEX = Index(set)
INDEXED: set[Title] = set()


def key_of(word: str) -> str:
    """Return the form in which a word is compared: "Birds" is "bird", "café" is "cafe", and "two" is "2"."""
    key = re.sub(r"['’]s$|[\u0300-\u036f'’]|(?<=\d)(?:st|nd|rd|th)$|(?<=\w{3})s$", "", normalize("NFKD", word.lower()))
    token = VOCABULARY.get(key, {}).get("", NO_TOKEN)
    if token.kind in ("weekday", "month"):
        return key[:3]
    return str(token.meaning) if token.kind == "number" else re.sub("^pt$", "part", key)


def keys_of(text: str) -> list[str]:
    """Return the words of `text` in the form in which they are compared."""
    return list(map(key_of, NAME_WORD.findall(text)))


def near_misses(key: str) -> list[str]:
    """Return a longer word with each letter but the first left out, and whole. Words that share one are alike."""
    return [f"~{key[:place]}{key[place + 1 :]}" for place in range(1, len(key) + 1) if len(key) > 4]


@lru_cache(maxsize=20_000)
def entries_of(title: Title) -> set[str]:
    """Return all that a title is found by: its words, those that are neighbours, the whole of it, and its number."""
    keys = keys_of(title.title)
    pairs = [*pairwise([*keys, "$"]), *product("^", keys[:2])]  # "^" stands before a title, and "$" after it
    entries = {*keys, *keys_of(title.slug), *map(" ".join, pairs), f"={keys}", f"#{title.id}"}
    if title.state in ("published", "draft"):
        return entries | {"=old"}
    return entries.union(*map(near_misses, keys))


@lru_cache(maxsize=1)
def index_of(titles: tuple[Title, ...]) -> Index:
    """Return the index of `titles`. Only those that have come or gone since the last call are looked at."""
    for title in INDEXED.symmetric_difference(titles):
        INDEXED.symmetric_difference_update([title])
        for entry in entries_of(title):
            INDEX[entry] ^= {title.id}
    return INDEX


@cache
def common_keys(verbs: tuple[Wording, ...]) -> set[str]:
    """Return the words that the chat has a use for. The names of places are not among them."""
    words = [row.spellings for row in all_spellings() if row.kind != "zone"]
    words += [f"{verb.name} {verb.says}" for verb in verbs]
    return set(keys_of(f"{' '.join(words)} {SMALL_WORDS} {OPENINGS} {ORDERS} {YES} {ASKING} {VIEWS} {USUAL_KEYS}"))


def articles_named(words: str, titles: Sequence[Title]) -> list[Title]:
    """Return those of `titles` that all of `words` fit. An exact title or slug wins alone."""
    keys = keys_of(words)
    found = [title for title in titles if keys and entries_of(title).issuperset(keys)]
    return [title for title in found if words.lower() in (title.title.lower(), title.slug.lower())] or found


class Name(NamedTuple):
    """A name holds the articles that some words fit, the likeliest first."""

    numbers: list[int]
    length: int = 1  # in words
    is_bare: bool = False  # it is one word, and so may be just a word
    is_old: bool = False  # no article that is waiting fits it
    is_guess: bool = False  # it is misspelled, or is a place in the queue
    is_group: bool = False  # it stands for all of its articles, and not for one of them


def with_names(typed: str, talk: Talk) -> Iterable[str]:
    """Return `typed` with its names marked, in each way that they can be meant."""
    words = list(NAME_WORD.finditer(typed, 0, MAX_LENGTH))
    pieces = []
    done = 0
    for place, word in enumerate(words):
        if word.start() < done or NO_NAME.match(typed, word.start()):
            continue
        name = name_at(words[place:], talk)
        before = BEFORE_NAME.search(typed, done, word.start())
        after = AFTER_NAME.match(typed, words[place + name.length - 1].end())
        assert before and after
        is_bare = name.is_bare and not (before["mark"] or after["mark"]) and typed[0] != "/"
        if not name.numbers or (is_bare and name.is_old and not re.fullmatch(SHORT_LINE, typed)):
            continue
        opens_reply = talk.focus == "reply" and not before.start()  # rain tomorrow
        is_guess = name.is_guess or (is_bare and (name.is_old or opens_reply))
        said = f"⟦{'?' * is_guess}{typed[before.start() : after.end()]}⟧"
        nth = "".join(token.meaning for token in tokenize(split_words(before["nth"] or "")))
        numbered = index_of(tuple(talk.titles))[nth].intersection(name.numbers)
        choices = [f"#{number}" for number in numbered or name.numbers]
        if name.is_group or ((after["plural"] or " parts" in said) and not name.is_old):  # the allotment posts
            choices = [" ".join(f"#{number}" for number in sorted(name.numbers))]
        pieces += [[typed[done : before.start()]], [choice + said for choice in choices]]
        done = after.end()
    return map("".join, islice(product(*pieces, [typed[done:]]), MAX_READINGS))


def name_at(words: list[re.Match[str]], talk: Talk) -> Name:
    """Return the name that begins with the first of `words`. It has no numbers if there is none."""
    index = index_of(tuple(talk.titles))
    first = words[0]
    line = first.string
    is_number = index[f"#{first[0]}"] and LONE_NUMBER.match(line, first.start())
    so_far = line[: first.end()]
    series = re.search(SECOND_OF_SERIES, so_far)
    if series and (parts := index[key_of(series[1])] & index[first[0]] - index["=old"]):
        return Name(sorted(parts))
    if re.search(SURE_NUMBER, so_far) or (is_number and not re.search(NUMBER_OF_TIME, so_far)):
        return Name([int(first[0].lstrip("#＃"))])
    found, keys = longest_name(words, index, talk)
    if not found and (place := re.compile(BY_PLACE).match(line, first.start())):
        return name_by_place(plain(place[0]), talk)
    key = key_of(first[0])
    if not found and key not in common_keys(talk.verbs) and line.count(" ") < 9:
        found = found.union(*(index[entry] for entry in near_misses(key)))
    waiting = found - index["=old"]
    whole = found & index[f"={keys}"]
    if not (waiting or whole) and key in common_keys(talk.verbs) and not SET_OFF.match(line, first.start()):
        return Name([])  # some old post has "to" or "the" before almost any word
    numbers = list(whole & waiting or waiting or whole or found)
    numbers.sort(key=lambda number: (number != talk.subject, number < 0, abs(number)))
    return Name(numbers, len(keys) or 1, len(keys) < 2, not waiting, not keys)


def name_by_place(said: str, talk: Talk) -> Name:
    """Return the articles that "thursday's", "held", "next" or "everything" picks.

    Those that are waiting come before posts that are out. If none is on the coming Friday, "friday's" is a later one.
    """
    dated = sorted((title.at, title.id, title.state) for title in talk.titles if title.at)
    numbers = [number for _, number, state in dated if state == "scheduled"]
    day = re.sub(rf"'s|(?<=day)s|(?<=week)s|(?<=row)s|^.*\b(?:on|for|this|next) (?={DAY_NAME})|ones? ", "", said)
    if days := days_asked(day, talk):
        start, end = map(datetime.fromisoformat, days.split("/"))
        within = [number for at, number, _ in dated if start <= at < end]
        later = [number for at, number, _ in dated if at > end and day[:3] == f"{at.astimezone(talk.zone):%a}".lower()]
        numbers = [number for number in within if number in numbers] or within or later
    elif fits("held|parked", said):
        numbers = [title.id for title in talk.titles if title.state == "held"]
    elif said == "next":
        numbers = numbers[:1]
    elif talk.focus == "reply":  # there "clear the schedule" is about one article
        numbers = []
    is_group = mentions("everything|all|week|ones|posts|articles|queue|schedule|calendar", said)
    return Name(numbers, len(keys_of(said)), is_guess=True, is_group=is_group)


def longest_name(words: list[re.Match[str]], index: Index, talk: Talk) -> tuple[set[int], list[str]]:
    """Return the articles that fit the longest name at the start of `words`, and its words."""
    keys = ["^"]
    found = best = set[int]()
    length = 0
    for word in words:
        key = key_of(word[0])
        is_common = key in common_keys(talk.verbs) and not SET_OFF.match(word.string, word.start())
        stands_alone = not is_common or (best and LONE_NUMBER.match(word.string, word.start()))
        titles = index[key if stands_alone and (best or not found) else f"{keys[-1]} {key}"]
        found = found & titles if found else titles
        if not found:
            break
        keys.append(key)
        ends_title = found & index[f"{key} $"] and (best or len(keys) > 3)
        if (stands_alone and (best or not word[0][0].isdigit())) or ends_title:
            best = found
            length = len(keys)
    return best, keys[1:length]


def numbers_in(text: str) -> list[int]:
    """Return the numbers of the articles that a marked text names."""
    return list(map(int, re.findall(r"#(-?\d{1,9})(?:⟦[^⟧]*⟧)?", text)))


def as_typed(marked: str) -> str:
    """Return a marked text with the words of each name in place of its number."""
    return re.sub(r"(?:#-?\d+ )*#-?\d+⟦\??([^⟧]*)⟧", r"\1", marked)


# ======================================================================================================================
# Orders
#
# An order has nothing but articles, a verb, a time and politeness. Most of FILLER may not stand in one.
# ======================================================================================================================

ORDERS = """publish|post|schedule|reschedule|release|ship|send|queue|put|set|do|make|book|pencil|stick it? out|up|live?,
    pop|chuck|bung|slot|run|plan it out|up?, lock it? in, make|put|get it? online|public,
    aim|shoot for,
    pencil|slot it in, line it? up, go live|with|for, get it out|up|live, have|let it go out|live|up?, save|keep it for,
    give it, it can|could|should|must|needs_to|has_to|to? go|goes|come out|live|up?, can|could it go out|live|up?,
    it should|can|must|needs_to|to be published|posted|scheduled?, needs to be?, how|what about, try,
    i'd|we'd|i_would like|prefer, rather, just, both, respectively, this|that one,
    the|this|that|my post|article, works|is|would_be|will_be|sounds|suits
        better|best|fine|good|great|lovely|perfect|ideal|nice ., works ."""
LIKEWISE = "do? the? same thing? for|with|to it, ditto|likewise for? it"  # after a hold, this holds another
TIME_FILLER = """for|around|about|approx|approximately|roughly|ish|sharp|exactly|right|during, or so, on the dot,
    over the, local|my|our time, new? date, as possible|you_can, than scheduled,
    when|whenever there's|there_is|you_can|you_have|possible"""
FILLER_WORDS = set_of(FILLER)
# These reword an order for parse(): "put it off", "hold it until monday", "saturday, not friday", "one more day".
BEFORE_ORDERS = r"""
    ^it,? (?:->|→): it to
    ^(?:i|we) (?:want|need) (?=it\b|this\b|that\b):
    \b(delay|postpone) (?:publishing|posting|publication)\b: \1
    \bput (?:it |this |that |the post )?off\b: postpone
    \bput (?:it |this |that )?back\b: push back
    \b(?:leave|hold|keep|save|park) (?:it |this |that |off )?(?=(?:until|till|til)\b): wait\040
    \b(after|before) (?:it|that)(?=$|,| at ): \1 #0
    \b(?:nudge|shove|slide)\b: move
    \bpush (?:it |this |that )?out\b(?! now): push
    (?<=\w),? (?:not|instead of|rather than) (?:on |the |at )?[\w:]+$:
    ^(?:no |nope |nah |)not (?:on |the |at )?[\w:]+, (?:but |):
    \b((?:move|change|switch|push|reschedule)(?: it| this)?) from (?:the )?[\w:]+ to\b: \1 to
    \b(?:into|to|in) the next (?:\w+ )?(?:free |available |open |empty )?(?:slot|gap|spot)s?\b: next slot
    ^(?:when|where|whenever|wherever) (?:the|my) (?:next|first) (?:free |)(?:gap|slot|spot|space) is$: next slot
    ^(?:(?:the|my) |)(?:next|first) (?:free |available |empty |open |)(?:gap|space)$: next slot
    ^same (?:for|with) it,? (?:but |and |)(?=at |in the |\d): same day as #0\040
    \b(?:in |into |to |takes? |)(?:(?:its|that) (?:old )?|the old |the freed )(?:slot|spot|place)$: 0 days after #0
    \b(?:in|into|to|takes?|gets?) (#\d+) (?:old |)(?:slot|spot|place)$: 0 days after \1
    ^(?:add|put|pop|stick) (?:it|this|that) (?:to|in|into|on) the (?:queue|schedule)(?:,? in order)?$: next slot
    ^(?:give it )?(one|two|three|\d+|an) (?:more|extra) ((?:day|week)s?)$: \1 \2 later
    \b(?:to |on |)(?:the |)same day next week$: a week later
    ^(?:give it )?another (week|hour)$: 1 \1 later
    ^(?:say|make (?:it|that)|to|scratch that,) :
"""
# These drop the "it" that is left, and all of "one a day from monday", which is a rhythm.
AFTER_ORDERS = r"""
    \b(?:it|(?:this|that)(?= (?:for|on|to|at|in|back|forward|by|until)\b))(?![\w']):
    ,? and$:
    \s+: \040
    ^[ ,]+|[ ,]+$:
    ^(?:one|two|three|[123]) a (?:day|week|month)\b.*:
"""
# These have only words of times and of politeness, and yet ask for nothing.
REMARKS = """just? one|a|1|two sec|secs|second|minute|min|moment|tick, ... for now, thanks|thank_you|cheers for ...,
    good? morning|afternoon|evening|night, the? first|second|third|last|next one, any|free|open|available|spot|sometime,
    one|first|second|sun|eve|nite|lunch|twice|always|each|every|am|pm|earliest|soonest|opening|convenient,
    once a ..., then one|two|three,
    ... ago|yesterday ..., last night|week|month|year, ... now|today|tonight works|is|ok|okay|then|now ...,
    ... now it ..., ok|okay|but|and|just|so|well|sorry|oh|also|hi now|today, try ... now,
    it? one|two|three|1|2|3 a day|week|month ..., ... first|second|third it ..."""
# "#9 now", "publish it now"
PLAINLY_PUBLISHES = r"(?i)[#＃/]\w|\b(?:publish|post|release|ship|send|live|out|do|schedule|put|make|anyway)\b"
# "now", "for right now", "as soon as you can"
NOW = r"(?:(?:for|move to|to) )?(?:right )?(?:now|asap|away|straight ?away|immediately|rn|at once|as soon as .*)"
# "now", "in 5 minutes", "+3m", "2 minutes from now"
AT_ONCE = rf"{NOW}|(?:in |\+).*(?:\d|[\d ](?:m|mins?|minutes?|s|secs?|seconds?))|.* from now"
# The #3 of "#3 a week after #9", and not the #9.
SUBJECTS = rf"(?<!after )(?<!before )(?<!than )(?<!\bas )(?<!follow )(?<!ahead of ){NAMES}(?! ?\+ ?\d+ \w)"
SINGLE_DAY = rf"\b(?:{DAY_NAME}|\d+(?:st|nd|rd|th))\b"
# With one of these kinds in it, a phrase that parse() refuses is still meant as a time.
STRONG_KINDS = """day|weekday|date|tonight|weekend|clock|meridiem|holiday|recurring, number|ordinal month,
    month number|ordinal"""

LEAD_IN = rf"(?i)^(?:[^#]*?({NAME}))?.*?"  # it keeps the first article that it names
IN_QUOTES = r"""(?<!\w)["'“‘]([^"“”]+?)["'”’](?!\w)"""
FEW_WORDS = r"""["'“‘]?([^\s,"“”]+(?: [^\s,"“”]+){,3}?)["'”’]?"""
CLAUSE_END = r"(?: please)?(?:[,;!?].*|\.(?: .*)?| [-–—] .*)?$"
SHOULD_BE = r"(?:but |and |when |)(?:it |that |which |)(?:should (?:be|say|read)|it['’]?s|right is|(?:I )?meant)"
EDIT_VERB = r"(?:change|replace|correct|call (?:it|this)|rename|retitle|tag (?:it|this)|add (?:the|a) tag) "
# What follows the new words, and is probably none of them: "change teh to the in the first line", "…, I got it wrong".
ASIDE = (
    r"""(?:(?:[,.;!]| [-–—]) (?:[Ii]|it['’]?s|that['’]?s|sorry|my (?:bad|mistake)|because|thanks(?=!))\b[^"”]*"""
    r"| (?:[Ii] think|everywhere|throughout|instead|in the (?:\w+ )?(?:line|sentence|paragraph|text))[.!]?)$"
)
# These find an edit in prose, and leave it in words that a verb's pattern has. In their order, they are for:
#     s/teh/the/    use “Rain” as the title    I think the title should be Rain    I wrote teh instead of the
#     it says teh but should be the    teh is spelt wrong, it's the    a typo, “teh” for “the”
#     oops, change teh to the    the flour is wrong: 500 g should be 450 g
# The last row drops an aside, and all of "…, change teh to that", whose new words are somewhere else.
EDIT_IN_PROSE = rf"""
    ^({NAME} )?s/([^/]+)/([^/]+)/?g?$: \1fix \2 -> \3
    {LEAD_IN}{IN_QUOTES} (?:as|for|is|would be) (?:the |its |a |)(?:new |better |)title\b.*: \1 title it \2
    {LEAD_IN}\b(?:(?:better |new |re)title:|title (?:\w+ld )?be|should be called)[ ]: \1 title it\040
    {LEAD_IN}(?:^(?=["'“‘])|\b(?:wrote|typed|says) ){FEW_WORDS} instead of {FEW_WORDS}{CLAUSE_END}: \1 fix \2 -> \3
    {LEAD_IN}\b(?:says|wrote|typed|word|fix) {FEW_WORDS}[,?]? {SHOULD_BE} {FEW_WORDS}{CLAUSE_END}: \1 fix \2 -> \3
    {LEAD_IN}(\S+) is (?:(?:spel\w+ )?wrong|misspel\w+|a typo)\W+{SHOULD_BE} {FEW_WORDS}{CLAUSE_END}: \1 fix \2 -> \3
    {LEAD_IN}\b(?:typo|spel\w+|fix|correct)\b[^"“]*{IN_QUOTES}(?:(?! not )[^"“]){{,30}}?{IN_QUOTES}.*: \1 fix \2 -> \3
    {LEAD_IN}(?:[,.;:!?]| [-–—]| so) (?:(?:can|could) you |please |just |let's |)(?={EDIT_VERB}): \1\040
    {LEAD_IN}\b(?:typo|mistake|wrong|spelling)\b[^,.:]*(?:[,.:]| [-–—]) (?=.+ (?:should|->|→|not) ): \1\040
    ^ +|{ASIDE}|.* (?:to|with) (?:that|this|it)\W*$:
"""

QUOTED = r"""^["'“‘「]([^"”]*)["'”’」]$"""
# With these words, a sentence is not meant for all of the queue, or is not meant to stop it.
NOT_ALL = """except, but not, apart from, not|leave|keep|without it, keep posting|publishing|going|them_going|the_posts,
    still, carry on, don't pause|stop, as normal|usual|planned|scheduled"""


def kinds_of(phrase: str) -> list[str]:
    """Return the kind of each token of `phrase`."""
    return [token.kind for token in tokenize(split_words(phrase))]


def is_time(phrase: str, talk: Talk) -> bool:
    """Say whether `phrase` is a time for some article, or raises a question that has times as its choices."""
    later = talk.now + 50 * WEEK
    try:
        parse(phrase, talk.now, talk.zone, planned=later, conversational=True, others=defaultdict(lambda: later))
    except ScheduleError as error:
        return bool(error.choices)
    return True


def time_phrase(said: str) -> str:
    """Return the time in "could you post it on friday, please". It is "" if there are words that no order has."""
    phrase = reworded(BEFORE_ORDERS, trimmed(said))
    phrase = reworded(AFTER_ORDERS, less(f"{ORDERS}, {POLITE}", phrase, "(?<!the )(?<!my ){}"))  # not "the queue"
    return phrase if FILLER_WORDS.isdisjoint(split_words(less(TIME_FILLER, phrase))) else ""


def timed_lines(said: str) -> Request:
    """Return a line for each article that `said` may give a time: "#6, #7 and #9 on tue, wed and thu next week"."""
    numbers = subjects_in(said)
    phrase = time_phrase(re.sub(SUBJECTS, "it", said, count=1))
    if not phrase or fits(REMARKS, said) or fits(REMARKS, trimmed(said)):
        return []
    phrases = [phrase] * len(numbers)
    days = re.findall(SINGLE_DAY, phrase)
    if len(days) == len(numbers) > 1:
        phrases = [re.sub(f"{SINGLE_DAY}.*{SINGLE_DAY}", day, phrase) for day in days]
    return [Line("schedule", *each) for each in zip(numbers, phrases, strict=True)]


def subjects_in(said: str) -> list[int]:
    """Return the first articles in `said` that no time counts from, or else [0]."""
    found = re.search(SUBJECTS, said)
    return numbers_in(found[0]) if found else [0]


def read_orders(said: str, talk: Talk) -> Request:
    """Read one order, or several in a row: "#9 on friday, #6 on saturday"."""
    lines = read_order(said, talk)
    if lines or "#" not in said:
        return lines
    for joint in reversed(list(re.finditer(r", | (?=and |then |#)", said))):
        first = read_order(said[: joint.start()], talk)
        if first and first[0].verb not in ("open", "fill") and (first[0].article_id or "#" not in said[joint.end()]):
            rest = read_orders(said[joint.end() :], talk)
            return first + rest if rest and rest[0].verb != "open" else []
    return []


def read_order(said: str, talk: Talk) -> Request:
    """Read a time, or else a verb, or else words of a time that parse() will refuse with advice."""
    core = trimmed(said)
    if re.fullmatch(f"(?:open )?{NAME}", core):
        return [Line("open", numbers_in(core)[0])]
    if fits(LIKEWISE, core) and talk.has_just_acted and title_of(talk.subject, talk).state == "held":
        return [Line("hold", number) for number in numbers_in(core)]
    timed = timed_lines(said)
    if timed and all(is_time(line.words, talk) for line in timed):
        return timed
    lines = verb_lines("hold" if (core, talk.focus) == ("pause", "reply") else core, talk, has_text=False)
    kinds = " ".join(kinds_of(timed[0].words)) if timed else ""
    is_refused_time = mentions(STRONG_KINDS, kinds) and not mentions("unknown|negation|article|verb", kinds)
    is_for_subject = talk.focus == "reply" and all(line.verb == "fill" for line in lines)  # every monday
    return timed if is_refused_time and (is_for_subject or not lines) else lines


def read_edit(text: str, talk: Talk) -> Request:
    """Read a verb that takes free text. If it is not sure as it stands, look for it among the prose around it."""
    lines = verb_lines(text, talk, has_text=True)
    if lines and not lines[0].is_guess and not re.search(ASIDE, text):
        return lines
    return guessed(verb_lines(reworded(EDIT_IN_PROSE, text), talk, has_text=True) or lines)


@cache
def patterns_of(verb: Wording, has_text: bool) -> list[tuple[re.Pattern[str], str, bool]]:
    """Return the ways to say a verb, with or without free text: an expression, its words, whether it is a guess."""
    says = re.split(r",\s+", verb.says)
    name = f"{verb.name} it?" if verb.of_article else verb.name
    if verb.takes[:1] in "[":
        says.append(name)
    if verb.takes and not verb.says and not fits("schedule|start|published|folder", verb.name):
        says.append(f"{name} X")
    frame = rf"(?:(?:in )?{NAMES}[ ,:]*)?" * verb.of_article + r"{}(?:(?:please|pls|thanks)?[ .?]*)"
    patterns = []
    for pattern in filter(None, says):
        words, _, template = pattern.strip("~ \n").partition(" = ")
        if ("X" in words.split()) == has_text:
            patterns.append((compiled(words, frame), template, "~" in pattern))
    return patterns


def verb_lines(text: str, talk: Talk, has_text: bool) -> Request:
    """Read an order by the verbs' patterns. Of those that fit, the one that leaves the least text free is meant."""
    fitting = [
        (found, verb, template, is_guess)
        for verb in talk.verbs
        for expression, template, is_guess in patterns_of(verb, has_text)
        if (found := expression.fullmatch(text))
    ]
    fitting.sort(key=lambda fit: (len("".join(fit[0].groups(""))), ".*?" in fit[0].re.pattern))
    return next(filter(None, (lines_for(*fit, talk) for fit in fitting)), [])


def lines_for(found: re.Match[str], verb: Wording, template: str, is_guess: bool, talk: Talk) -> Request:
    """Return the lines for a verb whose pattern fits."""
    text = found.string
    if ".*?" in found.re.pattern:
        is_read = is_about_queue(verb.name, text, talk) and not (verb.name == "pause" and mentions(NOT_ALL, text))
        return [Line(verb.name, 0, text, is_guess=is_guess)] if is_read else []
    texts = {letter: as_typed(words) for letter, words in found.groupdict("").items()}
    spans = found.regs[1:] or [(0, 0)]
    numbers = numbers_in(text[: spans[0][0]] + text[spans[-1][1] :])
    if verb.takes == "ID":
        return swap_lines(verb.name, numbers)
    is_long = "Y" in texts and text.count(" ") > 9  # a sentence of prose may have "should be" in it
    if (is_long and is_guess) or (texts.get("WHEN") and not is_time(time_phrase(texts["WHEN"]), talk)):
        return []
    words = re.sub("X|Y|WHEN", lambda letter: re.sub(QUOTED, r"\1", texts[letter[0]]), template or "".join(texts))
    may_be_text = texts and talk.focus == "reply" and numbers not in ([], [talk.subject])  # tag rain garden
    is_set_off = verb.of_article and list(texts) == ["X"] and re.match("[A-Z\"'“‘「]", texts["X"])
    is_guess = bool(is_long or may_be_text or (is_guess and not is_set_off))
    return [Line(verb.name, number, words, is_guess=is_guess) for number in numbers or [0]]


def swap_lines(verb: str, numbers: list[int]) -> Request:
    """Return the line for a verb that takes another article. That is the last one named."""
    return [Line(verb, [0, *numbers][-2], f"#{numbers[-1]}")] if len(numbers) in (1, 2) else []


def is_about_queue(verb: str, text: str, talk: Talk) -> bool:
    """Say whether the reader of a verb for the whole queue can read `text`, or has a question about it."""
    try:
        if verb == "shift":
            parse_shift(text)
        elif verb == "pause":
            parse_span(text, talk.now, talk.zone)
        else:
            parse_rhythm(text, talk.now, talk.zone, slots=read_slot("daily 09:00"))
    except ScheduleError as error:
        if not error.rewordings:
            return False
    return not any(token.kind == "it" or (token.kind, verb) == ("now", "fill") for token in queue_tokens(text))


# ======================================================================================================================
# Wishes
# ======================================================================================================================

WISH = """publish|schedule|reschedule|postpone|delay|instead|please|pls|prefer|ideally|suits|aim|rather, how|what about,
    ship|post|move|push|put|send|do|make|save|bump|want|like|have|get|leave|keep|bring|shift|pencil|set|need|change it,
    go|goes|going|come|be out|live|up, would|will|might|should|could be good|better|best|fine|great|nice|ideal|perfect,
    works|is better|best|fine|good, can|could|shall|should we|you|it, for this|that one, be published|posted,
    let's do|go|say|try|aim, no good, maybe|perhaps|do|move|change|make_it|say DAY,
    can|should|could go, i'd love, would you mind, sched, so DAY,
    i|we want|need for|on, pop|stick|chuck|book|slot|run|queue|release|try it"""
NO_WISH = """nothing|anything|everything|posts|them_all|pause|away|swap, don't|do_not|never publish|post, maybe not,
    i'll decide|look|check|read|think|see, was|were|did|wrote|made|went_to|took|been|ago,
    yesterday|saw|came|spent|started|used|since|found"""
# One of these, anywhere in a sentence that names an article, makes its verb likely. The first row that fits is used.
KEY_WORDS = """
    none: ... don't|do_not|never|not|won't|didn't want_to|need_to? hold|park|drop|delete|remove|cancel|swap|take ...,
        ... was|were|did|took|ago|yesterday|instead ..., ... until|till|til|to the|next|this? DAY|week ...,
        ... drop it on ..., ... make|do|try it? DAY ..., ... down|offline|unpublish it? in|on|at|next|after|DAY ...,
        ... photo|photos|image|picture|paragraph|sentence|line|word|tag|tags|link ... from|in|of ...
    swap: ... swap|swapped|swapping|switch|switched|trade|exchange|flip|other_way_round|other_way_around ...
    unpublish: ... unpublish|unpublished|retract|offline ..., ... take|taken|come|pull|pulled it? down ...,
        ... off|from the|my site|blog|website ...
    cancel: ... unschedule|unscheduled|unhold|cancel|cancelled|clear|off_hold|back_to_ready ...,
        ... off|from|out_of the schedule|calendar ..., ... remove|lose|drop the|its date|time ...
    hold: ... hold|holding|held|park|parked|shelve|shelved|pause|freeze|on_ice|back_burner ..., ... stop it ...,
        ... not|isn't|aren't quite? ready|finished|done ..., ... needs|need more|some? work|edits|editing|a_rewrite ...,
        ... don't|not|shouldn't|can't|mustn't ... publish|post|out|live ...
    drop: ... delete|deleted|drop|scrap|bin|trash|ditch|discard|remove|kill|get_rid|forget_about ...,
        ... don't want|need it any_more|anymore ...
"""
REMARKING = """can't|talk|went|already|need|will|remind|it's|i'm,
    not|don't|good|happy|thanks|see|back|now|today|had|got|said|first|second|last"""
# A sentence that names no article needs one of these too.
KEY_WORDS_ON_IT = "hold|park|shelve|pause|delete|scrap|bin|ditch|cancel|unschedule|unpublish it, take it down|offline"
# These drop words of time that name no wish: "not friday", "thursday is full", "this one", "a bit early".
TURNED_DOWN = rf"""
    \b(?:not|instead of|rather than|from(?! now)|every|since) (?:on |the |at )?(?:\d[\w:]*|{DAY_NAME})\b:
    \b{DAY_NAME}(?:'s|,? is| was| won't| doesn't| looks)\b(?! (?:good|fine|better|best|ok|great|perfect)):
    \bchange \w+ to\b:
    (?<!publish )(?<!post )(?<!\bit )(?<!out )(?<!live )(?<!from )\b(?:right )?(?:now|immediately)\b:
    \b(?:first|second)\b(?! (?:thing|free|slot|of|{DAY_NAME})):
    (?<!\bat )\bone\b(?! (?:hour|day|week|month|pm|o.?clock)):
    \bthis\b(?! (?:week|month|morning|afternoon|evening|coming|time|{DAY_NAME})):
    \b(?:a bit|a little|too) \w+:
    \bsay (?=\d): at\040
    \bpt \d:
    \bmake (?:it|that) (?=\d\d?$): at\040
    ^(?:publish|ship|post|send)(?: it| this)? *$: now
"""
WISHED_KINDS = f"""{STRONG_KINDS}, now|period|article|ordinal, at number, which unit|slot, unit way|link,
    in|verb|way|plus a|number|amount unit"""
MOST_STRANGE_WORDS = 8  # among more words that are not known, a time is no wish


def read_wish(marked: str, talk: Talk) -> Request:
    """Read an order or a time among words that are not known. In a reply, one word of a title names nothing."""
    said = plain(marked)
    if talk.focus == "reply":
        said = plain(re.sub(r"#-?\d+⟦\??(?:the )?(\w+)⟧", r"\1", marked))
    numbers = subjects_in(said)
    if mentions(NOT_ALL, said) and mentions("everything|all|them|posts|away|holiday|vacation|off", said):
        return []
    clauses = re.split(r", | (?:so|because|but|as|since|and|while|until(?= i)|till(?= i)) ", said)
    for clause in clauses:
        lines = verb_lines(trimmed(clause), talk, has_text=False)
        if lines and fits("hold|cancel|drop|unpublish|swap|undo|resume|shift|pause", lines[0].verb):
            return guessed([line._replace(article_id=line.article_id or numbers[0]) for line in lines])
    is_named = numbers[0] > 0
    verb = first_fit(KEY_WORDS, said) if is_named or mentions(KEY_WORDS_ON_IT, said) else ""
    if verb not in ("", "none"):
        return guessed(swap_lines(verb, numbers_in(said)) if verb == "swap" else [Line(verb, each) for each in numbers])
    if re.search(BY_PLACE, said):  # it names a place in the queue that no article has
        return []
    for part in [said, *clauses] if is_named or mentions(WISH, said) else [said]:
        if phrase := wished_time(part, is_named, talk):
            return guessed([Line("schedule", number, phrase) for number in numbers])
    return []


def wished_time(said: str, is_named: bool, talk: Talk) -> str:
    """Return the time that a sentence or a clause seems to ask for, or "" if it seems to be a remark."""
    strange = kinds_of(said).count("unknown")
    if strange > MOST_STRANGE_WORDS or mentions(NO_WISH, said) or fits(REMARKS, said):
        return ""
    is_short = strange < 4 and said.count(" ") < 7 and re.search(SINGLE_DAY, said) and not mentions(REMARKING, said)
    if not (is_short or is_named or mentions(WISH, said)):
        return ""
    for phrase in phrases_in(reworded(TURNED_DOWN, re.sub(SUBJECTS, "", trimmed(said)))):
        if mentions(WISHED_KINDS, " ".join(kinds_of(phrase))) and is_time(phrase, talk):
            return phrase
    return ""


def phrases_in(said: str) -> list[str]:
    """Return each run of the words that the grammar knows in `said`: the longest first, and then the last."""
    tokens = [token for token in tokenize(split_words(said)) if token.kind not in TROUBLE_KINDS][-12:]
    runs = [tokens[start:end] for start, end in combinations(range(len(tokens) + 1), 2)]
    return list(map(spell_tokens, sorted(runs, key=len)))[::-1]


# ======================================================================================================================
# Questions
# ======================================================================================================================

ASKING = """wat|wats|wot|wen|whn ...,
    what|what's|when|when's|which|where|where's|why|who|how|how's|is|isn't|are|am|was|were|did|didn't|does ...,
    has|would|anything|any|show|list|tell_me|check ..., do|have|will|should i|we|you|there|anything ..., will it ...,
    can|may i see the|my schedule|queue|agenda|calendar, got anything ...,
    link|url to|for|of ..., remind me when|what ..., free slots, drafts|ready|held,
    ... forgot|forget|know|wonder|wondering|remember when|what|if|whether|which ..."""
NOT_ASKING = """how|what about ..., what a ..., will do ..., when possible|free|you_can|there's|there_is ...,
    any free|open? slot|time|day ..., should we ..., would like|prefer|you ...,
    ... preview ...,
    how does|will|would it look, would|is ... be? better|possible|instead ..."""
VIEWS = """
    help: ... help|commands ..., how do|can i ..., how does this|it work, what can you|i ..., who are you
    status: ... zone|timezone|settings|bot|alive|working|running|default|broken ..., what time is it ..., are you ...,
        is everything|all ok|okay|fine|alright, what ... usual|normal|regular ... time|times|slots ...
    paused: ... pause|paused|pauses ...
    free: ... free|slots|gap|gaps|room|space|available|empty ..., ... open day|days ...,
        ... next|earliest|first|a|any slot ...
    order: what|what's|which ... after|before|follows it, ... last|final ... schedule|scheduled|queue|planned ...
    about: ... it|it's ..., ... status
    held: ... held|hold|parked ...
    drafts: ... drafts ...
    ready: ... ready|unscheduled|undated|backlog ..., ... no|without|need|needs|needing a? date|dates|time|slot ...,
        ... need|needs scheduling ...,
        ... not|don't|haven't|isn't|aren't|hasn't ... date|time|slot|scheduled ..., ... left|waiting|still to|for ...,
        ... waiting
    out: ... published|posted|went|gone|last|latest ..., ... did ... out|publish|post|live ..., what's live|out
    next: ... next ...
    queue: ... queue|queued|schedule|scheduled|planned|coming|upcoming|lined|agenda|calendar|posts|articles|going ...,
        ... plan|everything|list|week|left|many ...
"""
NO_DAYS = "first free|empty|open|available|slot|gap, next ... days|weeks"  # these sound like one day, and are not
THIS_STRETCH = rf"\bthis (?=week|month|year|morning|afternoon|evening|coming|{DAY_NAME}\b)"


def read_question(said: str, talk: Talk) -> Request:
    """Return the lines that show the answer to a question."""
    view = first_fit(VIEWS, re.sub(THIS_STRETCH, "", trimmed(said)))
    numbers = numbers_in(said)
    days = days_asked(less(NO_DAYS, said), talk) if fits("free|out|next|queue?", view) else ""
    is_about_subject = view == "about" or (not view and not days and (talk.focus == "reply" or mentions("when", said)))
    if not numbers and is_about_subject and talk.subject:
        numbers = [talk.subject]
    if numbers and view not in ("help", "order"):
        return guessed([Line("about", number) for number in numbers])
    if view in ("help", "status"):
        return guessed([Line(view)])
    return guessed([Line("agenda", 0, days or less("queue|about|order", view))]) if view or days else []


def days_asked(said: str, talk: Talk) -> str:
    """Return the start and the end of the day, week or month that a question names, or "" if it names none."""
    setting = Setting(said, talk.now, talk.zone, MIDNIGHT, talk.day_first)
    for phrase in phrases_in(re.sub(rf"(\b(?:did|went)\b.*) on (?={DAY_NAME}$)", r"\1 last ", said)):
        with suppress(ScheduleError, OverflowError):
            ranges = day_ranges(read_phrase(tokenize(split_words(phrase))).main, setting)
            start = start_of(ranges[0].first, 0, setting)
            return f"{start.isoformat()}/{start_of(ranges[-1].last, 24, setting).isoformat()}"
    return ""


# ======================================================================================================================
# Answers
# ======================================================================================================================

YES = """yes|yess|yesss|y|yeah|yea|yep|yup|ya|aye|ok|okay|k|kk|okey|alright|fine|confirm|confirmed|agreed|lgtm|proceed,
    absolutely|definitely|certainly|exactly|indeed|perfect|great|good|approve|approved|accept|apply, of course,
    i'm|i_am? sure thing?, go ahead|on|for_it?, do it|that|so, please do, that's it|the_one, why not, make it so,
    sounds|looks|all|that's|that_is|yes_is|it's|it_is good|great|fine|right|correct|perfect|ok to|by? me?,
    that works for_me?, works for me, no problem"""
NO = """no|n|nope|nah|naw|negative|nevermind|nvm|back|wrong, no way|need, don't|do_not do? it|bother?, never mind,
    leave|keep it|them|things alone|be|as_is|as_it_is|as_they_are|as_it_was|where_it_is, leave it|them, forget it,
    not now|yet|that|really, neither|none of_them|of_those?, i'd? rather not, better not, cancel that,
    that's wrong|not_right|not_what_i_meant, i? changed my mind, go back, that was wrong|a_mistake"""
NO_TO_QUESTION = """cancel|stop|undo|abort|scratch|skip it?, keep it up|live?, leave it up|live, wait, hold|hang on,
    don't|do_not ... it|them"""
# Beside a yes may stand the words of its button, and these: "yes, swap them", "yes, delete it".
ECHOES = """it|them|both|all|one|the|and|now|i|let's|to|by_me|so|do|is|go|ahead|on|that|this|with_me|for_me,
    that's what i want|meant, all|both of them,
    publish|schedule|move|swap|shift|push|change|fix|update|fill|post|pause|resume"""
REMOVES = "delete remove bin get rid of unpublish take off from site for"
AROUND_CHOICE = f"""{POLITE}, yes|yeah|the|it|them|option|choice|number|in|on|of|a|use|pick|for|do, i meant|mean|want,
    let's? go with, take the, one ."""
BY_TIME = "earlier|earliest|sooner|this_week|this|later|latest|next_week|week_after"  # these pick only among times
POSITIONS = """
    0: first|1st|1|former|top|earlier|earliest|sooner|this_week|this
    1: second|2nd|2
    2: third|3rd|3
    3: fourth|4th|4
    4: fifth|5th|5
    -1: last|latter|bottom|later|latest|next_week|week_after
"""
# "at 9 pm" and "9 evening" are read as "9pm", and "this evening" as "today evening".
CLOCKS_JOINED = r"""
    (?:at )?(\d+(?::\d\d)?) ?([ap])\.?m\b: \1\2m
    (?:at )?(\d+(?::\d\d)?) morning: \1am
    (?:at )?(\d+(?::\d\d)?) (?:afternoon|evening|at night): \1pm
    \bat (?=\d+:|n):
    \bthis (?=morning|afternoon|evening): today\040
"""
HOUR_WORDS = ["am morning"] * 12 + ["pm afternoon"] * 5 + ["pm evening night"] * 7


def read_answer(said: str, talk: Talk) -> Intent | None:
    """Return the choice that a message picks, or a yes or a no that picks none."""
    said = said.replace("#", "＃")  # so that no pattern's "it" takes a number: "yes, drop #3" is about another article
    noes = f"{NO_TO_QUESTION}, {NO}" if talk.choices else NO
    if mentions(noes, said) and not trimmed(less(noes, said)) and not mentions("yes|yeah", said):
        return Intent("no")
    yeses = f"{YES}, correct|right" if talk.choices else YES
    if mentions(yeses, said):
        rest = less(POLITE, less(yeses, said))
        for number, choice in enumerate(talk.choices):
            echoes = keys_of(choice.label.replace("🗑", REMOVES))
            if choice.is_yes and set(keys_of(less(ECHOES, rest))).issubset(echoes):
                return Intent("answer", choice=number)
        if not rest and not mentions("thanks|thank", said):
            return Intent("yes")
    picked = choices_picked(less(AROUND_CHOICE, said), talk)
    return Intent("answer", choice=picked[0]) if len(picked) == 1 else None


def choices_picked(said: str, talk: Talk) -> Sequence[int]:
    """Return the choices that `said` fits best, by their place or by their words. Times stand in their order."""
    numbers = range(len(talk.choices))
    labels = " ".join(choice.label for choice in talk.choices)
    position = first_fit(POSITIONS, said)
    can_be_meant = re.match(r"\w{3} \d", labels) or not fits(BY_TIME, said)
    if position and int(position) < len(numbers) and can_be_meant and f"#{said} " not in labels:
        return numbers[int(position) :][:1]
    keys = set(keys_of(re.sub(r"^(?=\d+$)", "#", reworded(CLOCKS_JOINED, said))))
    known = [set(keys_of(words_for(choice.label, talk))) for choice in talk.choices]
    picked = [number for number in numbers if keys and keys <= known[number]]
    fewest = min((len(known[number]) for number in picked), default=0)
    return [number for number in picked if len(known[number]) == fewest or ":" in labels]


def words_for(label: str, talk: Talk) -> str:
    """Return the words by which a choice may be picked. A time also has such as "9pm", "evening" and "tomorrow"."""
    words = label.replace("/", " ")
    if found := re.search(r"(\d+ \w{3})\b.* ([01]\d|2[0-3]):(\d\d)", label):
        day, hour, minute = found.groups()
        half = HOUR_WORDS[int(hour)]
        clock = f"{int(hour) % 12 or 12}:{minute}"
        words += f" {half} {clock} {clock}{half[:2]} {clock.removesuffix(':00')}{half[:2]}"
        for days, names in enumerate(["today tonight", "tomorrow tmrw"]):
            if f"{talk.now.astimezone(talk.zone) + ONE_DAY * days:%d %b}".lstrip("0") == day:
                words += f" {names}"
    return words
