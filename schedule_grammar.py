"""Turn a typed time phrase into an instant, or say why that cannot be done.

    now    +3h    in half an hour    tomorrow 9am    next monday at 4    15 june 18:00 london time
    2026-06-15T09:00Z    last friday of the month    a week on friday    any slot this week
    an hour later    push it back a day    same time monday    a week after #9

Sentences about the whole queue are read with the same tokens and forms:

    push everything back a week    away from 12 to 22 jan    tuesdays and thursdays at 7

No word is ever skipped, and a phrase with two likely readings is a question, not a guess.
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
    Topics         about_queue(): which of these, if any, a line of chat is for

To add a phrase, edit what is named below, add an example to the manual, and run `python dev/fuzz_grammar.py 60`.
A spelling or a form that is defined twice raises an error.

    A spelling, filler word, city or abbreviation   MEANINGS, FILLER, PLACES or ABBREVIATIONS
    A part of the day; a verb that moves            MEANINGS, with PERIODS or VERB_SIGNS
    A new order of known words                      a pattern in a @form(...), or in PIECES for a rhythm
    A word for the whole queue                      QUEUE_MARKERS, QUEUE_MEANINGS or PARAPHRASES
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
from functools import cache, lru_cache
from itertools import chain, groupby, islice, pairwise, product, takewhile
from typing import Any, Literal, NamedTuple, TypeVar
from unicodedata import normalize
from zoneinfo import ZoneInfo, available_timezones

__all__ = ["Reason", "ScheduleError", "SlotWindow", "parse", "read_clock", "read_slot", "slot_times"]
__all__ += ["Rhythm", "Shift", "Span", "parse_rhythm", "parse_shift", "parse_span"]
__all__ += ["Choice", "Intent", "Line", "Talk", "Title", "Wording", "articles_named", "read_message"]

MAX_LENGTH = 200
MAX_YEARS_AHEAD = 2
RECENT_PAST = timedelta(days=30)  # "2 june", typed on 10 June, is a slip and not next year's
NIGHT_ENDS = time(5)  # until then, "tomorrow" may be the date that has just begun
MAX_TYPOS = 2  # with more unknown words than this, no corrected reading is offered
MAX_DOUBTS = 2  # a sentence with more words of two meanings than this is refused

# ======================================================================================================================
# Interface
# ======================================================================================================================


class Reason(StrEnum):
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
    """A refused phrase. The message is fit to show its author; `choices` are the UTC times it could have meant.

    For a shift, a span or a rhythm, `rewordings` has instead a phrase for each reading, which means only that one.
    """

    def __init__(
        self, reason: Reason, message: str, choices: Sequence[datetime] = (), rewordings: Iterable[str] = ()
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.choices = tuple(choices)
        self.rewordings = tuple(rewordings)


@dataclass(frozen=True)
class SlotWindow:
    """A request for the first free slot in [start, end), both UTC. With no end, any later slot will do."""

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
    if now.tzinfo is None or (planned and planned.tzinfo is None):
        raise ValueError("now and planned must be aware datetimes")
    if len(text) > MAX_LENGTH:
        raise refusal(Reason.TOO_LONG, f"That is over {MAX_LENGTH} characters. Send only the time.")
    setting = Setting(text, now, zone, default_time, day_first, None, conversational, others)
    planned = planned and planned.astimezone(UTC)
    if planned and planned >= setting.now:
        setting.planned = planned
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
        raise refusal(Reason.UNRECOGNIZED, f"I can't tell what {setting.quoted} means.", f"the {token.words}")
    if token.kind == "number":
        readings = []
        for cue in ("at", "the"):  # an hour, or a day of the month
            readings += readings_if_any(Phrase([Token(cue, "", cue), token]), setting)
        if readings:
            choose(in_doubt(readings), setting)


def other_readings(phrase: Phrase, setting: Setting) -> list[Reading]:
    """Read a phrase such as "9h30" or "friday 13" the other way. If that makes no sense, it drops out."""
    if not phrase.has_other_reading or "slot" in phrase.kinds:
        return []
    return readings_if_any(Phrase(phrase.tokens, takes_other_reading=True), setting)


def readings_if_any(phrase: Phrase, setting: Setting) -> list[Reading]:
    try:
        read_forms(phrase)
        return readings_of(phrase, setting)
    except (ScheduleError, OverflowError):
        return []


@dataclass
class Setting:
    """Everything but the words that decides what a phrase means."""

    text: str
    now: datetime
    zone: tzinfo
    default_time: time
    day_first: bool | None
    planned: datetime | None
    conversational: bool
    others: Mapping[int, datetime | None] | None = None

    def __post_init__(self) -> None:
        if self.now.tzinfo is None:
            raise ValueError("now must be an aware datetime")
        self.local_now = self.now.astimezone(self.zone)
        self.today = self.local_now.date()
        self.now = self.now.astimezone(UTC)

    @property
    def local_plan(self) -> datetime:
        """The time that "same time" and "later" refer to: the article's own, or else now."""
        return (self.planned or self.now).astimezone(self.zone)

    @property
    def is_about_plan(self) -> bool:
        """Whether a person is answering an article that has a time, and may take that time for granted."""
        return self.conversational and self.planned is not None

    @property
    def usual_time(self) -> time:
        """The time of day for a day that has none."""
        return self.local_plan.time() if self.is_about_plan else self.default_time

    @property
    def quoted(self) -> str:
        return quote(self.text)

    def moved_to(self, zone: tzinfo) -> Setting:
        return replace(self, zone=zone)

    def at_planned_time(self) -> Setting:
        """Return the setting for the same words, had they been typed when the article is due."""
        assert self.planned
        return replace(self, now=self.planned, default_time=self.usual_time, planned=None, conversational=False)


def quote(text: str) -> str:
    return f"“{' '.join(text.split())}”"


def refusal(
    reason: Reason, problem: str, example: str = "tomorrow 9am", choices: Sequence[datetime] = ()
) -> ScheduleError:
    return ScheduleError(reason, f"{problem} Try: {example}", choices)


def passed(setting: Setting) -> ScheduleError:
    return refusal(Reason.PAST, f"{setting.quoted} has passed.", "now, or tomorrow 9am")


def too_far(setting: Setting) -> ScheduleError:
    return refusal(Reason.TOO_FAR, f"{setting.quoted} is over {MAX_YEARS_AHEAD} years away.", "in 6 months")


def disagreement(what: str, setting: Setting) -> ScheduleError:
    return refusal(Reason.CONFLICT, f"The {what} in {setting.quoted} disagree. Give one.")


def lacking(what: str, setting: Setting, example: str = "tomorrow 9am") -> ScheduleError:
    return refusal(Reason.UNRECOGNIZED, f"{setting.quoted} needs {what}.", example)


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

# Words that matter only for their place in a form. {kind: spellings}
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
    "now": "now asap a_s_a_p right_away straight_away straightaway immediately at_once instantly rn this_instant"
    " as_soon_as_possible as_soon_as_you_can this_minute",
    "same_day": "same_day same_date that_day that_same_day keep_the_day keep_the_date keep_the_same_day"
    " same_day_as_before same_day_as_planned same_date_as_before same_date_as_planned",
    "same": "same that that_same",
    "wait": "wait leave_it leave_this leave_that hold_it hold_this keep_it save_it",
    "next_day": "next_day following_day",
    "ago": "ago",
    "hence": "hence",
    "onward": "onward onwards or_later or_after",
    "within": "within within_the_next in_the_next over_the_next in_the_coming",
    "weekend": "weekend wknd wkend week_end",
    "slot": "slot slots whenever when_ever whenevs sometime some_time anytime any_time any any_day at_some_point"
    " free available open opening earliest soonest spot convenient timeslot"
    " when_free when_there's when_there_is when_you_can when_possible",
    "negation": "not no don't dont never except cannot can't cant won't wont isn't nope without unless neither nor"
    " instead_of nah",
    "recurring": "every each everyday daily nightly hourly weekly biweekly fortnightly monthly quarterly yearly"
    " annually recurring repeat repeating once_a twice weekdays weekends mornings afternoons evenings nights"
    " mondays tuesdays wednesdays thursdays fridays saturdays sundays",
    "holiday": "christmas xmas easter halloween thanksgiving new_year new_year's new_years",
}

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

# Words that carry a meaning. {kind: {meaning: spellings}}
MEANINGS = {
    "day": {  # days from today
        "-2": "day_before_yesterday",
        "-1": "yesterday yday",
        "0": "today tdy tday 2day to_day",
        "1": "tomorrow tmrw tmr tmw tmrow tmro tomo tomoz tomm 2_moro 2_morrow 2_mrw to_morrow",
        "2": "overmorrow",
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
    "amount": {  # numbers that can only count a unit
        "0.25": "quarter_of_an a_quarter_of_an quarter_an",
        "0.5": "half_an half_a a_half_an half_of_an",
        "0.75": "three_quarters_of_an 3_quarters_of_an",
        "2": "couple a_couple",
        "12": "a_dozen",
        "100": "a_hundred one_hundred",
    },
    "fraction": {"0.25": "quarter a_quarter", "0.5": "half a_half"},
    "extra": {"0.25": "and_a_quarter", "0.5": "and_a_half and_half &_a_half"},
    "hundred": {"00": "hundred hundred_hours"},
    "meridiem": {"am": "am a_m", "pm": "pm p p_m"},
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
    "end_of": {"week": "eow", "month": "eom month_end", "year": "eoy year_end"},
    "same_time": {
        "plan": "same_time same_hour keep_the_time keep_time keep_the_same_time"
        " same_time_as_before same_time_as_planned same_time_as_scheduled",
        "now": "this_time",
    },
    "weekdays": {  # two mondays from now
        str(number): f"{name}s_from_now {name}s_from_today" for number, name in enumerate(WEEKDAYS)
    },
    "verb": {  # see VERB_SIGNS
        "postpone": "postpone postpone_that postponed delay delay_that delayed defer snooze add pushback hold_off"
        " put_off put_it_off put_this_off put_that_off put_this_one_off put_the_post_off put_the_article_off",
        "push": "push push_that pushed",
        "bring": "bring bring_that pull",
        "move": "move move_that moved shift bump change change_day change_the_day switch move_up push_up push_it_up",
    },
    "way": {
        "later": "later later_on later_than_planned later_than_scheduled later_than_that later_than_before",
        "earlier": "earlier sooner prepone earlier_than_planned earlier_than_scheduled earlier_than_that"
        " earlier_than_before",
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

CARDINALS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen"""
ORDINALS = """zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth thirteenth
    fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth"""
TENS = {20: "twenty", 30: "thirty", 40: "forty", 50: "fifty", 60: "sixty", 70: "seventy", 80: "eighty", 90: "ninety"}

MINUTE, HOUR, DAY = 60, 3600, 86400


@dataclass(slots=True)
class Duration:
    """A length of time. Months and days go by the calendar, seconds by a stopwatch."""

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
    """A part of the day. Hours from 24 on are the small hours after that day."""

    hour: int  # what it means by itself
    clock_hours: range  # the hours that a time said with it may have
    slot_hours: range


PERIODS = {
    "morning": Period(9, range(12), range(5, 12)),
    "noon": Period(12, range(12, 13), range(12, 13)),
    "lunchtime": Period(12, range(11, 15), range(12, 14)),
    "afternoon": Period(15, range(12, 19), range(12, 18)),
    "end of day": Period(17, range(15, 24), range(17, 24)),
    "evening": Period(18, range(15, 25), range(18, 24)),
    "night": Period(20, range(17, 30), range(20, 24)),
    "midnight": Period(24, range(24, 25), range(24, 25)),
}

LATER, EARLIER, EITHER_WAY = (1,), (-1,), (-1, 1)

WAY_SIGNS = {"later": LATER, "earlier": EARLIER, "minus": EARLIER}

# {(verb, way): which way the article moves}. "postpone" is always later, and any other pair may mean either.
VERB_SIGNS = {
    ("push", ""): LATER,
    ("push", "back"): LATER,
    ("bring", "forward"): EARLIER,
}

VAGUE_HOURS: dict[tuple[str, str], tuple[float, ...]] = {  # (edge, period): the hours to pick from
    ("early", ""): (6, 7, 8),
    ("late", ""): (18, 20, 22),
    ("end", ""): (17,),
    ("early", "morning"): (6, 7, 8),
    ("middle", "morning"): (10, 10.5),
    ("late", "morning"): (10, 11),
    ("early", "afternoon"): (13, 14),
    ("middle", "afternoon"): (14, 15),
    ("late", "afternoon"): (16, 17),
    ("early", "evening"): (17, 18, 19),
    ("late", "evening"): (20, 21, 22),
    ("early", "night"): (19, 20),
    ("late", "night"): (22, 23),
}

EDGE_DAYS: dict[str, dict[str, tuple[int, ...]]] = {
    # edge: {stretch: the days to pick from, counted from its start, or from its end if negative}
    "start": {"week": (0,), "weekend": (0,), "month": (0,), "year": (0,)},
    "early": {"week": (0, 1), "month": (0, 4, 9)},
    "middle": {"week": (2,), "month": (14,)},
    "late": {"week": (3, 4), "month": (19, 24, -1)},
    "end": {"week": (4, 6), "weekend": (-1,), "month": (-1,), "year": (-1,)},
}

ZONE_AREAS = "Africa America Antarctica Arctic Asia Atlantic Australia Europe Indian Pacific US Canada Etc"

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

ABBREVIATIONS: dict[str, dict[str, float]] = {  # abbreviation: {region, the main one first: hours from UTC}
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
    kind: str
    meaning: str
    words: str  # as typed


class Row(NamedTuple):
    """A row of the vocabulary."""

    kind: str
    meaning: str
    spellings: str


class Correction(NamedTuple):
    """A phrase with its typos mended, and the times that it then means."""

    text: str
    times: Sequence[datetime]


Trie = dict[str, Any]  # {item: the trie of what may follow it}; the key "" holds the entry that ends there

# What counts as one word. Spaces and any other punctuation only part words.
LETTERS = r"[^\W\d_]+"  # friday
LETTERS_TAIL = r"(?:/[a-z][\w/+-]*|'[a-z]+)?"  # europe/berlin  let's
TODAY_SHORTHAND = r"(?<!\+)(?<!in )2day\b"  # 2day, but not "+2day" or "in 2day"
CLOCK_TAIL = r"(?::[0-9]+)+(?:\.[0-9]+)?"  # 9:30  21:15:30.5
DOTTED_TAIL = r"(?:\.[0-9]+)+\.?"  # 9.30  15.6.
DATE_TAIL = r"(?:[-/][0-9]+){1,2}(?![0-9:])"  # 6/15  2026-06-15
SUFFIX_TAIL = r"(?:st|nd|rd|th|h[0-9]{2})(?![a-hj-z])"  # 15th  9h30  9h30ish, but not 1h30m
FIGURE = f"[0-9]+(?:{CLOCK_TAIL}|{DOTTED_TAIL}|{DATE_TAIL}|{SUFFIX_TAIL})?"  # 930, or any of the four above
SHORT_YEAR = r"(?<=[ a-z])'[0-9]{2}\b"  # '27
DECIMAL = r"(?<= )\.[0-9]+"  # .5
DASH_BEFORE_FIGURE = r"[-/](?= ?[0-9])"  # oct-2
ARTICLE = r"#[0-9]{1,9}(?![0-9])"  # #9
SYMBOL = r"""[^-/\s,.;:!?'"()\[\]~*_]"""  # + and @, and anything else that must not be skipped
WORD_SHAPES = [TODAY_SHORTHAND, FIGURE, SHORT_YEAR, DECIMAL, DASH_BEFORE_FIGURE, ARTICLE, SYMBOL]
WORD = re.compile(f" *({LETTERS}{LETTERS_TAIL}|{'|'.join(WORD_SHAPES)})")
MINUS_SIGN = re.compile(r" -(?=[0-9])")  # "9am -05:00", but not "9 - 5" or "9-5"
# The "no" of "no, make it friday" turns down the old time. That of "no post friday" or "friday, no" is a negation.
OPENING_NO = re.compile(r"^ (?:no|nah|nope)[-\s,.;:!]+(?=(?:let'?s|make (?:it|that)|i meant?|actually|sorry)\b)")
# The 9 of "a week after article 9" is no hour.
ARTICLE_IN_WORDS = re.compile(r"\b(after|before|than|as|from) +(?:the |my )?(?:article|post) +(?=[0-9]+\b(?![-/:]))")

PHONE_PUNCTUATION = str.maketrans(
    dict.fromkeys("‘’ʼ`´", "'")
    | dict.fromkeys("‐‑‒–—―−", "-")
    | dict.fromkeys("“”„«»…•·，。\u00a0\u202f\u2009", " ")
    | dict.fromkeys("\u200b\u200e\u200f\u2060\ufeff\ufe0f", "")
    | {"½": " 1/2", "¼": " 1/4", "¾": " 3/4", "：": ":", "＋": "+"}
)

WITHOUT_DIGITS = str.maketrans("", "", "0123456789")
FIGURES = {  # what is left of a figure without its digits: its kind
    ":": "clock",
    "::": "clock",
    "::.": "clock",
    "h": "h_clock",
    ".": "dotted",
    "..": "dotted",
    "...": "dotted",
    "/": "date",
    "//": "date",
    "-": "date",
    "--": "date",
    "'": "year",
    "#": "article",
}

# "at 9", "the 9" and "ten of 9" say what the 9 is. Before anything but a bare figure these words are filler.
CUE_KINDS = {"at", "the", "of"}
BARE_FIGURE_KINDS = {"number", "digits", "dotted", "h_clock"}
AMOUNT_KINDS = {"number", "digits", "dotted", "h_clock", "a", "amount", "fraction"}
TROUBLE_KINDS = {"unknown", "unknown_place", "negation", "recurring", "holiday"}


def number_spellings() -> Iterator[Row]:
    """Yield the rows for the numbers up to 99, in words and in digits, and the ordinals up to 31."""
    cardinals, ordinals = CARDINALS.split(), ORDINALS.split()
    for value, (cardinal, ordinal) in enumerate(zip(cardinals, ordinals, strict=True)):
        yield Row("number", str(value), cardinal)
        yield Row("ordinal", str(value), ordinal)
    for ones in range(1, 10):
        yield Row("number", f"0{ones}", f"oh_{cardinals[ones]} o_{cardinals[ones]} zero_{cardinals[ones]}")
        yield Row("ordinal", str(20 + ones), f"twenty_{ordinals[ones]}")
        for tens, word in TENS.items():
            yield Row("number", str(tens + ones), f"{word}_{cardinals[ones]}")
        yield Row("digits", f"202{ones}", f"twenty_twenty_{cardinals[ones]}")
    for tens, word in TENS.items():
        yield Row("number", str(tens), word)
    for digits in [*map(str, range(100)), *(f"0{ones}" for ones in range(10))]:
        yield Row("number", digits, digits)
    yield Row("ordinal", "20", "twentieth")
    yield Row("ordinal", "30", "thirtieth")
    yield Row("ordinal", "31", "thirty_first")


def all_spellings() -> Iterator[Row]:
    """Yield every row of the vocabulary."""
    yield Row("filler", "", FILLER)
    yield from (Row(kind, "", spellings) for kind, spellings in MARKERS.items())
    for kind, table in MEANINGS.items():
        yield from (Row(kind, meaning, spellings) for meaning, spellings in table.items())
    for unit, spellings in MEANINGS["unit"].items():  # 10 more minutes, an extra day
        yield Row("unit", unit, " ".join(map("_".join, product(("more", "extra"), spellings.split()))))
    yield from number_spellings()
    yield from (Row("zone", name, spellings) for name, spellings in PLACES.items())
    yield from (Row("zone", name, name) for name in ABBREVIATIONS.keys() - ABBREVIATIONS_IN_CAPITALS)
    yield from (Row("zone", name, spellings) for name, spellings in ABBREVIATIONS_IN_FULL.items())


def add_to_trie(trie: Trie, items: Sequence[str], entry: object) -> None:
    """Add a spelling or a form, refusing one that is there already: the second would silently replace the first."""
    for item in items:
        trie = trie.setdefault(item, {})
    if "" in trie:
        raise ValueError(f"“{' '.join(items)}” is defined twice. Remove one.")
    trie[""] = entry


def longest_match(trie: Trie, items: Sequence[str], start: int) -> tuple[Any, int]:
    """Return the entry for the longest run of `items` from `start`, and where it ends; None if there is no such run."""
    entry, end = None, start + 1
    while start < len(items) and items[start] in trie:
        trie = trie[items[start]]
        start += 1
        if "" in trie:
            entry, end = trie[""], start
    return entry, end


def build_vocabulary(rows: Iterable[Row]) -> Trie:
    trie: Trie = {}
    for kind, meaning, spellings in rows:
        for spelling in spellings.split():
            add_to_trie(trie, spelling.split("_"), Token(kind, meaning, spelling.replace("_", " ")))
    return trie


VOCABULARY = build_vocabulary(all_spellings())
PLAIN_WORDS = {word for word in VOCABULARY if word.isalpha() or word.isdigit()}  # these need no pattern to part them


def split_words(text: str) -> list[str]:
    if not text.isascii():
        text = text.translate(PHONE_PUNCTUATION)
    text = " " + text.lower().strip(" '")
    if text.startswith(" n"):
        text = OPENING_NO.sub(" ", text)
    if "article" in text or "post" in text:
        text = ARTICLE_IN_WORDS.sub(r"\1 #", text)
    if " -" in text:
        text = MINUS_SIGN.sub(" −", text)
    words = text.split()
    return words if PLAIN_WORDS.issuperset(words) else WORD.findall(text)


def tokenize(words: list[str], vocabulary: Trie = VOCABULARY) -> list[Token]:
    """Return the tokens of `words`, less their filler. A word that is not in the vocabulary has the kind "unknown"."""
    tokens: list[Token] = []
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
        if len(stem) > 1 and is_known(stem, vocabulary):
            token: Token = vocabulary[stem][""]
            return token
        return Token("unknown", word, word)
    shape = word.translate(WITHOUT_DIGITS)
    if shape in ("st", "nd", "rd", "th"):
        return Token("ordinal", word[:-2], word)
    return Token(FIGURES.get(shape, "unknown") if word != "#" else "unknown", word, word)


def is_known(word: str, vocabulary: Trie) -> bool:
    """Say whether `word` is a spelling by itself."""
    return "" in vocabulary.get(word, {})


def join_places(tokens: list[Token], text: str) -> list[Token]:
    """Turn unknown words that name a zone, as in "Europe/Oslo" or "buenos aires time", into zone tokens."""
    joined: list[Token] = []
    run: list[Token] = []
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
    return bool(slash) and area.isalpha() and (area not in VOCABULARY or area in ZONE_AREAS.lower().split())


def refuse_strange_words(tokens: list[Token], setting: Setting) -> None:
    """Raise for the word that most needs the author's attention, if there is one."""
    first = {token.kind: token.words for token in reversed(tokens)}
    if "negation" in first:
        raise refusal(Reason.UNRECOGNIZED, f"I can't work with “{first['negation']}”. Say when it should go out.")
    if "recurring" in first:
        raise refusal(Reason.RECURRING, f"“{first['recurring']}” repeats, and an article goes out once.", "monday 9am")
    if "holiday" in first:
        problem = f"I don't know holidays such as “{first['holiday']}”. Give the date."
        raise refusal(Reason.UNRECOGNIZED, problem, "25 december")
    unknown = [token.words for token in tokens if token.kind == "unknown"]
    problem = f"I don't understand “{' '.join(unknown)}”."
    correction = correct_typos(tokens, setting)
    if correction:
        raise ScheduleError(Reason.UNRECOGNIZED, f"{problem} Did you mean: {correction.text}", correction.times)
    places = [token.words for token in tokens if token.kind == "unknown_place"]
    places += [word for word in unknown if is_abbreviation(word, setting.text)]
    if places:
        raise refusal(Reason.UNKNOWN_ZONE, f"I don't know the time zone “{places[0]}”.", "9am Europe/London")
    if unknown:
        raise refusal(Reason.UNRECOGNIZED, problem)


def is_abbreviation(word: str, text: str) -> bool:
    """Say whether `word` was typed the way that zones such as "NPT" are."""
    return 3 <= len(word) <= 5 and word.endswith("t") and word.upper() in text and not text.isupper()


def mend(words: list[str], tokens: list[Token], vocabulary: Trie) -> list[str]:
    """Return `words` with a known word for each unknown one of their `tokens`; nothing if one has no near miss."""
    unknown = [token.words for token in tokens if token.kind == "unknown"]
    if not 0 < len(unknown) <= MAX_TYPOS:
        return []
    for word in unknown:
        alike = [known for known in vocabulary if known[0] == word[0] and abs(len(known) - len(word)) <= 2]
        matches = get_close_matches(word, [known for known in alike if is_known(known, vocabulary)], n=1, cutoff=0.75)
        if not matches:
            return []
        words = [matches[0] if each == word else each for each in words]
    return words


def correct_typos(tokens: list[Token], setting: Setting) -> Correction | None:
    """Return the phrase with its typos mended, if it then means something."""
    text = " ".join(mend(split_words(setting.text), tokens, VOCABULARY))
    if not text:
        return None
    mended = Phrase(join_places(tokenize(split_words(text)), setting.text))
    if not TROUBLE_KINDS.isdisjoint(mended.kinds):
        return None
    try:
        result = interpret(mended, setting)
    except ScheduleError as error:
        return Correction(text, error.choices) if error.choices else None
    return Correction(text, [result] if isinstance(result, datetime) else [])


# ======================================================================================================================
# Forms
#
# A form is a run of token kinds: "a|b" is either kind, and "a?" may be left out. At each point the longest form wins.
# Its function gets the meanings of those tokens that have one, and notes what they say. No form knows today's date.
# A function that finds its run is really two forms keeps the first with phrase.take().
# ======================================================================================================================


@dataclass(slots=True)
class Clock:
    hour: int
    past_hour: float  # in seconds
    is_24_hour: bool = True  # if not, the hour may be am or pm


class Weekday(NamedTuple):
    which: str  # "next" in "next friday"
    number: int  # Monday is 0
    weeks_on: int = 0  # "two mondays from now" is one week on from the first


class NthWeekday(NamedTuple):
    nth: int  # the first in its month is 1, the last -1
    number: int


class Figures(NamedTuple):
    """A date in digits, before it is known which of them is the day."""

    separator: str
    numbers: Sequence[str]


class Stretch(NamedTuple):
    which: str  # "next" in "next week"; empty in "end of the month"
    unit: str


class Parts:
    """What a phrase, or one bound of a slot window, says about the day and the time."""

    def __init__(self, link: str = "") -> None:
        self.link = link  # for a bound: after, from, before or by
        self.sources: dict[str, slice] = {}  # field: the tokens that set it

        self.days_ahead: int | None = None  # tomorrow: 1
        self.weekday: Weekday | None = None
        self.figures: Figures | None = None
        self.day_of_month: int | None = None
        self.nth_weekday: NthWeekday | None = None
        self.from_end: int | None = None  # the last day of a month: 1; the second last: 2
        self.month: int | None = None
        self.year: int | None = None
        self.stretch: Stretch | None = None
        self.same_day = False  # the planned one
        self.is_next_month = False  # "next june", which is never the June that we are in
        self.article: int | None = None  # the one that "a week after #9" counts from
        self.may_follow_plan = False  # "the following week" may follow today, or the planned day

        self.verb = ""  # push (it back)
        self.way = ""  # (push it) back, later
        self.has_target = False  # whether "to" follows the verb, so that a time is given and not an amount

        self.edge = ""  # end (of the month), early (evening)
        self.duration: Duration | None = None
        self.from_today = False  # "in 2 weeks on friday" counts from today, "2 weeks on friday" from Friday
        self.from_now = False  # "in 2 hours" and "2 hours from now" say so; "+2h" may count from the planned time
        self.direction = 0  # 1 or -1 once the duration is tied to a day or time: 3 days after, 2 hours before

        self.now = False
        self.same_time = ""  # as what: "plan" or "now"
        self.clock: Clock | None = None
        self.period = ""

    @property
    def day_fields(self) -> set[str]:
        return DAY_FIELDS.intersection(self.sources)

    @property
    def names_day(self) -> bool:
        return not DAY_FIELDS.isdisjoint(self.sources)

    @property
    def names_time(self) -> bool:
        return bool(self.clock or self.period or self.edge)

    @property
    def says_move(self) -> bool:
        """Whether the words so far call for an amount to move the article by."""
        return bool(self.verb or self.way) and not self.has_target

    @property
    def names_date(self) -> bool:
        return bool(self.figures or self.nth_weekday) or self.day_of_month is not None

    def borrow(self, names: set[str], other: Parts) -> None:
        for name in names:
            setattr(self, name, getattr(other, name))
            self.sources[name] = other.sources[name]


class Phrase:
    """A phrase as it is being read: its tokens, the form at hand, and all that the forms have noted."""

    def __init__(self, tokens: list[Token], takes_other_reading: bool = False) -> None:
        self.tokens = tokens
        self.kinds = [token.kind for token in tokens]
        self.start = self.end = 0  # the tokens of the form at hand
        self.before = ""  # the kind of the token before them
        self.main = self.parts = Parts()
        self.bounds: list[Parts] = []
        self.zones: list[str] = []
        self.wants_slot = False
        self.has_other_reading = False
        self.takes_other_reading = takes_other_reading

    def note(self, field: str, value: object) -> None:
        """Set a field of the parts, refusing a second value for it."""
        parts = self.parts
        if field in parts.sources and getattr(parts, field) != value:
            problem = f"{self.quote(parts.sources[field])} and {self.quoted} disagree. Give one day and one time."
            raise refusal(Reason.CONFLICT, problem)
        parts.sources[field] = slice(self.start, self.end)
        setattr(parts, field, value)

    def take(self, count: int) -> None:
        """End the form at hand after `count` tokens. The rest are left to the next form."""
        self.end = self.start + count

    def open_bound(self, link: str) -> None:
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
        return self.kinds[self.end] if self.end < len(self.kinds) else ""

    @property
    def last_word(self) -> str:
        return self.tokens[self.end - 1].words

    @property
    def quoted(self) -> str:
        return self.quote(slice(self.start, self.end))

    def quote(self, run: slice) -> str:
        return f"“{' '.join(token.words for token in self.tokens[run])}”"

    def misplaced(self, example: str = "tomorrow 9am") -> ScheduleError:
        return refusal(Reason.UNRECOGNIZED, f"I can't tell what {self.quoted} means here.", example)

    def invalid_time(self) -> ScheduleError:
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
        for pattern in patterns:
            for kinds in runs_of(pattern):
                add_to_trie(FORMS, kinds, function)
        return function

    return register


def read_forms(phrase: Phrase) -> None:
    tokens, kinds = phrase.tokens, phrase.kinds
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
    hours, minutes, seconds = int(hour), int(minute), float(second) if second else 0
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
    return hour % 12 + (12 if meridiem == "pm" else 0)


@form("number|digits|dotted|clock oclock? meridiem", "number oclock", "clock")
def clock(phrase: Phrase, figure: str, meridiem: str = "") -> None:
    """9pm, 9:30, 21:15:30, 9.30pm, 340pm, 9 o'clock"""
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
    """9a, 9:30a; but not "at 9 a week from friday" """
    if phrase.after == "unit":
        phrase.take(1)
        clock(phrase, figure)
    elif phrase.last_word == "a":
        clock(phrase, figure, "am")
    else:
        raise phrase.misplaced()


@form("number number meridiem?", "number hundred")
def spoken_clock(phrase: Phrase, hour: str, minute: str, meridiem: str = "") -> None:
    """nine thirty, 9 30 pm, nine oh five, fourteen hundred"""
    if phrase.before in ("in", "plus"):
        raise phrase.misplaced("in 1h30m")
    if len(minute) != 2 or (meridiem and int(hour) > 12) or phrase.after == "unit":  # sat 20 6pm
        phrase.take(1)
        bare_number(phrase, hour)
    else:
        note_clock(phrase, hour, minute, meridiem=meridiem)


@form("number|fraction past|to|link number|period meridiem?", "number unit past|to number|period meridiem?")
def minutes_from_hour(phrase: Phrase, count: str, *rest: str) -> None:
    """half past nine, ten to 5pm, quarter after six, 3 minutes to noon"""
    joint = phrase.kind(1)
    is_usual = count in ("5", "10", "15", "20", "25", "0.25")  # "9 to 5" and "2 to 3pm" are ranges
    if joint == "unit":
        if rest[0] != "minute":
            raise phrase.misplaced("quarter to ten")
        joint, is_usual, rest = phrase.kind(2), True, rest[1:]
    elif joint == "link":
        joint, rest = {"after": "past", "before": "to", "by": "to"}.get(rest[0], ""), rest[1:]
    minutes = int(count) if count.isdigit() else round(float(count) * 60)
    if phrase.parts.link == "from" and joint == "to" and count.isdigit():  # any slot from 10 to 12
        phrase.take(1)
        note_clock(phrase, count)
    elif joint == "past" or (joint == "to" and is_usual):
        note_near_hour(phrase, minutes if joint == "past" else -minutes, *rest)
    else:
        raise phrase.misplaced("quarter to ten")


@form("fraction number meridiem?")
def half_hour(phrase: Phrase, fraction: str, hour: str, meridiem: str = "") -> None:
    """half nine, which is 9:30"""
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
    """9h30, which is a clock time after a day or "at", a duration after "in", and either when alone"""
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
    """14:00 hrs, in 1:30 hours"""
    if unit != "hour" or figure.count(":") > 1 or figure[-3] != ":":
        raise phrase.misplaced()
    if len(figure) == 5 and not marked_as_duration(phrase):
        note_clock(phrase, "0" + figure[:2], figure[3:])
    else:
        h_clock(phrase, figure.replace(":", "h"))


@form("number")
def bare_number(phrase: Phrase, number: str) -> None:
    """at 9, tomorrow 14, mon 13, 15 next month, 2 oct 27"""
    parts, before = phrase.parts, phrase.before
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
    if "month" in [token.words for token in phrase.tokens] and not phrase.has({"edge", "ordinal", "weekday"}):
        return not phrase.parts.from_end
    is_plain_hour = int(number) <= 12 and not phrase.has({"clock", "meridiem", "at"})
    return phrase.before == "weekday" and not is_plain_hour and phrase.other_reading()


@form("digits")
def bare_digits(phrase: Phrase, digits: str) -> None:
    """930, 0900, 2026, 20260615, T090000"""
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
    parts, number = phrase.parts, int(digits)
    if phrase.before in ("at", "t") or parts.year is not None or (parts.figures and len(parts.figures.numbers) > 2):
        return False
    if parts.figures or phrase.has({"month", "edge", "slot"}):
        return 2000 < number < 2100 or (number > 1900 and number % 100 > 59) or number > 2400
    return 2020 < number < 2100 and number % 5 != 0  # "friday 2030" is a time, but nobody picks 20:27


@form("dotted")
def dotted(phrase: Phrase, figure: str) -> None:
    """9.30 is a clock time; 15.06.2026 and 15.6. are dates; 15.06 depends on the rest of the phrase"""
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
    """morning, noon, end of day"""
    if name in ("noon", "midnight") and phrase.parts.period:  # tonight at midnight
        phrase.note("clock", Clock(PERIODS[name].hour, 0))
    else:
        phrase.note("period", name)


@form("which period")
def period_of_today(phrase: Phrase, which: str, name: str) -> None:
    """this evening, last night"""
    if which not in ("this", "last"):
        raise phrase.misplaced("tomorrow morning")
    phrase.note("days_ahead", 0 if which == "this" else -1)
    period(phrase, name)


@form("same period")
def period_of_planned_day(phrase: Phrase, name: str) -> None:
    """that evening, the same morning"""
    same_day(phrase)
    period(phrase, name)


@form("tonight")
def tonight(phrase: Phrase, name: str) -> None:
    phrase.note("days_ahead", 0)
    if phrase.parts.period not in ("midnight", "evening"):
        phrase.note("period", name)


@form("meridiem")
def half_of_day(phrase: Phrase, meridiem: str) -> None:
    """tomorrow am, friday pm"""
    if phrase.before not in ("day", "weekday"):
        raise phrase.misplaced()
    clock = phrase.parts.clock
    if clock and not clock.is_24_hour:
        phrase.parts.clock = Clock(hour_of_day(clock.hour, meridiem), clock.past_hour)
    else:
        phrase.note("period", "morning" if meridiem == "am" else "afternoon")


@form("now")
def right_now(phrase: Phrase) -> None:
    phrase.note("now", True)


@form("same_time")
def same_time(phrase: Phrase, as_what: str) -> None:
    """same time tomorrow, this time next week"""
    phrase.note("same_time", as_what)


# --- Durations --------------------------------------------------------------------------------------------------------


def add_duration(phrase: Phrase, count: float, unit: str) -> None:
    parts, before = phrase.parts, phrase.before
    one = UNITS[unit]
    if count * one.months % 1 or (one.days > 1 and count * one.days % 1):
        raise phrase.misplaced("in 10 days")
    if not parts.duration:
        begin_duration(phrase)
        parts.duration = Duration()
    elif before not in ("unit", "and", "extra", "plus") or parts.direction or f"{unit}s" in parts.sources:
        raise refusal(Reason.CONFLICT, f"{phrase.quoted} is a second delay. Give one.", "in 2 hours 30 minutes")
    parts.sources[f"{unit}s"] = slice(phrase.start, phrase.end)
    whole_days, part_day = divmod(count * one.days, 1)
    parts.duration.months += count * one.months
    parts.duration.days += whole_days
    parts.duration.seconds += count * one.seconds + part_day * DAY


def begin_duration(phrase: Phrase) -> None:
    """Note what a duration counts from, as far as the words before it tell."""
    parts, before = phrase.parts, phrase.before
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
    return refusal(Reason.PAST, f"{phrase.quote(slice(phrase.end))} has passed.", "in 2 hours")


def marked_as_duration(phrase: Phrase) -> bool:
    if phrase.parts.says_move and not phrase.parts.duration and phrase.before in ("verb", "way", "link", "which"):
        return True
    return phrase.before in ("in", "plus", "minus", "within") or phrase.after in ("link", "way", "ago", "hence")


def marked_as_clock(phrase: Phrase) -> bool:
    return not marked_as_duration(phrase) and (
        phrase.before == "at" or phrase.has(DAY_KINDS | {"period", "zone", "dotted"})
    )


@form("number|digits|dotted|a|amount|fraction unit extra?")
def duration(phrase: Phrase, count: str, unit: str, extra: str = "0") -> None:
    """3h, 90 min, 1.5 hours, a couple of days, an hour and a half; but "at 9h" and "1400 hrs" are clock times"""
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
    """another 10 minutes, a 2 hour delay"""
    phrase.take(1)


@form("number|a extra unit")
def mixed_duration(phrase: Phrase, count: str, extra: str, unit: str) -> None:
    """two and a half hours"""
    add_duration(phrase, int(count) + float(extra), unit)


@form("number? date a? unit")
def fraction_duration(phrase: Phrase, *meanings: str) -> None:
    """1/2 an hour, 1 1/2 hours"""
    has_whole = phrase.kind(0) == "number"
    whole, figure = meanings[:2] if has_whole else ("0", meanings[0])
    fraction = {"1/2": 0.5, "1/4": 0.25, "3/4": 0.75}.get(figure)
    if fraction is None:
        raise phrase.misplaced("in 2 hours")
    add_duration(phrase, int(whole) + fraction, meanings[-1])


@form("number|a unit number")
def duration_with_minutes(phrase: Phrase, count: str, unit: str, minutes: str) -> None:
    """in 1 hour 30, 9h 30; but not "1 hour 30 minutes" or "in 2 days 9am" """
    if unit != "hour" or phrase.after in ("unit", "meridiem", "month", "extra"):
        phrase.take(2)
        duration(phrase, count, unit)
    elif phrase.tokens[phrase.start + 1].words == "h":
        h_clock(phrase, f"{count}h{minutes}")
    else:
        add_duration(phrase, int(count) * 60 + int(minutes), "minute")


@form("h_clock unit")
def h_duration(phrase: Phrase, figure: str, unit: str) -> None:
    """1h30 min"""
    hours, minutes = figure.split("h")
    if unit != "minute":
        raise phrase.misplaced("in 1h30m")
    add_duration(phrase, int(hours) * 60 + int(minutes), unit)


@form("in|plus number|a ordinal")
def one_second(phrase: Phrase, count: str, ordinal: str) -> None:
    """in a second: the word is otherwise an ordinal"""
    if phrase.last_word != "second":
        raise phrase.misplaced()
    add_duration(phrase, int(count), "second")
    phrase.parts.from_now = phrase.kind(0) == "in"  # which is part of this form, so `begin_duration` has not seen it


@form("unit")
def bare_unit(phrase: Phrase, unit: str) -> None:
    """the day after friday, friday week, end of the month"""
    if (phrase.before, unit) in (("edge", "week"), ("edge", "month"), ("edge", "year"), ("ordinal", "month")):
        phrase.note("stretch", Stretch("", unit))
    elif phrase.after in ("link", "way") or (phrase.before in ("weekday", "day") and unit in ("week", "fortnight")):
        add_duration(phrase, 1, unit)
    elif phrase.before == "in" and unit in ("week", "month") and phrase.has({"slot", "edge"}):
        phrase.note("stretch", Stretch("this", unit))
    else:
        raise phrase.misplaced(f"in 2 {unit}s")


@form("hence")
def hence(phrase: Phrase) -> None:
    if not phrase.parts.duration:
        raise phrase.misplaced()
    phrase.parts.from_now = True


@form("ago")
def ago(phrase: Phrase) -> None:
    if not phrase.parts.duration:
        raise phrase.misplaced()
    raise counts_back(phrase)


@form("link")
def link(phrase: Phrase, name: str) -> None:
    """3 days after tuesday, 2 hours from now; else a bound, as in "any slot before friday" """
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
    """2 hours and 5 minutes, between monday and friday, move it to friday"""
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
    """same time but on friday; but not "any day but friday" or "next week but one", where it leaves something out"""
    is_but_one = phrase.after == "number" and phrase.tokens[phrase.end].words == "one"
    follows_stretch = phrase.before in ("unit", "weekend") and phrase.parts.stretch
    if not phrase.after or is_but_one or follows_stretch or phrase.has({"slot"}):
        raise phrase.misplaced()


# --- Moves ------------------------------------------------------------------------------------------------------------


@form("verb")
def verb(phrase: Phrase, name: str) -> None:
    """postpone, push, bring, move"""
    phrase.note("verb", name)


@form("wait link")
def wait_until(phrase: Phrase, _link: str) -> None:
    """leave it till monday; but not "wait 2 hours", which does not say from when"""
    if phrase.last_word not in ("until", "till", "til"):
        raise phrase.misplaced("wait until monday")
    verb(phrase, "postpone")
    note_target(phrase)


@form("way")
def way(phrase: Phrase, name: str) -> None:
    """30 min later, earlier by a day, push it back; "any slot later today" is just today"""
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
        raise refusal(Reason.CONFLICT, f"{phrase.quote(slice(None))} says both later and earlier. Give one.")
    if parts.way == "later" and parts.says_move and not (parts.duration or parts.clock):  # later today, later this week
        if parts.edge:
            raise phrase.misplaced()
        parts.edge = "late"


# --- Dates ------------------------------------------------------------------------------------------------------------


@form("day")
def relative_day(phrase: Phrase, days: str) -> None:
    """today, tomorrow"""
    phrase.note("days_ahead", int(days))


@form("same_day")
def same_day(phrase: Phrase) -> None:
    phrase.note("same_day", True)


@form("next_day")
def next_day(phrase: Phrase) -> None:
    phrase.note("days_ahead", 1)
    phrase.parts.may_follow_plan = True


@form("weekday")
def weekday(phrase: Phrase, number: str) -> None:
    phrase.note("weekday", Weekday("", int(number)))


@form("number|amount weekdays")
def counted_weekday(phrase: Phrase, count: str, number: str) -> None:
    """two mondays from now"""
    if not count.isdigit() or int(count) == 0:
        raise phrase.misplaced("two mondays from now")
    phrase.note("weekday", Weekday("coming", int(number), weeks_on=int(count) - 1))


@form("which weekday")
def which_weekday(phrase: Phrase, which: str, number: str) -> None:
    """next friday"""
    phrase.note("weekday", Weekday(which, int(number)))
    note_following(phrase)


def note_following(phrase: Phrase) -> None:
    if phrase.tokens[phrase.start].words == "following":
        phrase.parts.may_follow_plan = True


@form("ordinal|which weekday in? which? month|unit", "ordinal weekday")
def nth_weekday(phrase: Phrase, nth: str, number: str, *month: str) -> None:
    """first monday of march, last friday of next month; but not "13th friday" or "next friday june 19" """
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
    """last day of june, first day of next month"""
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
    """second last day of june, 3rd to last friday of the month; but not "the 15th next monday of june" """
    if which == "last":
        nth_from_end(phrase, nth, *rest)
    else:
        phrase.take(1)
        day_of_month(phrase, nth)


@form("from_end weekday|unit in? which? month|unit")
def nth_from_end(phrase: Phrase, nth: str, name: str, *month: str) -> None:
    """penultimate day of june"""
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
    """june, next june"""
    if meanings[0] in ("this", "coming") and phrase.after in ("number", "ordinal"):  # this june 20
        phrase.take(1)
    else:
        note_month(phrase, *meanings)


@form("which")
def stray_which(phrase: Phrase, which: str) -> None:
    """publish this tomorrow, friday coming"""
    if phrase.before == "weekday" and phrase.parts.weekday and not phrase.parts.weekday.which:
        phrase.parts.weekday = Weekday(which, phrase.parts.weekday.number)
    elif which != "this":
        raise phrase.misplaced("this friday")


@form("ordinal", "the number")
def day_of_month(phrase: Phrase, day: str) -> None:
    """the 15th, on the 15"""
    if phrase.kind(0) == "the" and phrase.after in ("meridiem", "oclock"):  # on 9pm
        phrase.take(1)
    else:
        phrase.note("day_of_month", int(day))


@form("the? number month", "ordinal month")
def day_then_month(phrase: Phrase, day: str, month: str) -> None:
    """15 june, 15th of june; but "at 9 june 15" and "9 june 15th" start with a time, as "9 june 15" may"""
    if phrase.kind(0) == "number" and day_follows(phrase, day):
        phrase.take(1)
        note_clock(phrase, day)
    else:
        month_then_day(phrase, month, day)


def day_follows(phrase: Phrase, hour: str) -> bool:
    if phrase.after == "ordinal" or (phrase.before == "at" and phrase.after in ("number", "the")):
        return True
    is_last = phrase.after == "number" and phrase.end + 1 == len(phrase.tokens)
    return is_last and int(hour) <= 12 < int(phrase.tokens[-1].meaning) < 24 and phrase.other_reading()


@form("month the|dash? number", "month ordinal")
def month_then_day(phrase: Phrase, month: str, day: str) -> None:
    """june 15, Oct-2, march the 3rd"""
    phrase.note("month", int(month))
    phrase.note("day_of_month", int(day))


@form("number|ordinal month dash number")
def dashed_date(phrase: Phrase, day: str, month: str, year: str) -> None:
    """2-Oct-26; but "2 Oct - 9am" ends with a time"""
    month_then_day(phrase, month, day)
    if int(year) >= 20 and phrase.after not in ("meridiem", "oclock", "unit"):
        phrase.note("year", 2000 + int(year))
    else:
        phrase.take(2)


@form("month dash? date")
def month_then_figures(phrase: Phrase, month: str, figure: str) -> None:
    """Oct-2-2026"""
    day, year, *rest = figure.replace("/", "-").split("-")
    if rest or len(year) != 4:
        raise phrase.misplaced("oct 2 2027")
    month_then_day(phrase, month, day)
    phrase.note("year", int(year))


@form("number number month")
def hour_then_date(phrase: Phrase, hour: str, number: str, _month: str) -> None:
    """9 15 june is 9:00 on the 15th, and 9 15 june 20 is 9:15 on the 20th"""
    if phrase.after in ("number", "ordinal", "the"):
        phrase.take(2)
        spoken_clock(phrase, hour, number)
    else:
        phrase.take(1)
        note_clock(phrase, hour)


@form("date")
def numeric_date(phrase: Phrase, figure: str) -> None:
    """2026-06-15, 6/15, 15/6/26, 4-22"""
    if phrase.before == "in" or phrase.after == "meridiem":
        raise phrase.misplaced()
    phrase.note("figures", Figures("/", figure.replace("-", "/").split("/")))


@form("year", "of digits")
def year(phrase: Phrase, figure: str) -> None:
    """'27, june of 2027"""
    phrase.note("year", 2000 + int(figure[1:]) if figure[0] == "'" else int(figure))


@form("which unit|weekend", "weekend")
def stretch(phrase: Phrase, which: str = "this", unit: str = "weekend") -> None:
    """next week, this month, the weekend"""
    if unit not in ("week", "weekend", "month", "year"):
        raise phrase.misplaced("next week")
    if which == "coming":
        which = "this" if unit == "weekend" else "next"
    phrase.note("stretch", Stretch(which, unit))
    note_following(phrase)


@form("unit|weekend|weekday link which")
def after_next(phrase: Phrase, *meanings: str) -> None:
    """the week after next, friday after next; but not "the day after next friday" """
    name = meanings[0] if len(meanings) == 3 else "weekend"
    if meanings[-2:] != ("after", "next") or phrase.after in ("unit", "weekend", "weekday"):
        phrase.take(1)
        form_of_first_token = FORMS[phrase.kind(0)][""]
        form_of_first_token(phrase, *meanings[:-2])
    elif name == "day":
        relative_day(phrase, "2")
    elif name.isdigit():
        which_weekday(phrase, "after next", name)
    else:
        stretch(phrase, "after next", name)


@form("edge month?")
def edge(phrase: Phrase, name: str, month: str = "") -> None:
    """end of next month, early evening, end of june"""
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
    """eom"""
    phrase.note("edge", "end")
    phrase.note("stretch", Stretch("", unit))


# --- Other articles ---------------------------------------------------------------------------------------------------


@form("article")
def other_article(phrase: Phrase, number: str) -> None:
    """a week after #9; and "after #9" alone, which asks for a slot"""
    parts = phrase.parts
    if phrase.before not in ("link", "and") or not (parts.link or parts.direction):
        raise phrase.misplaced("tomorrow 9am, or next slot")
    phrase.note("article", int(number[1:]))
    if parts.link:
        phrase.wants_slot = phrase.main.has_target = True


@form("article plus")
def article_plus(phrase: Phrase, number: str) -> None:
    """#9 + 3 days"""
    if phrase.start or phrase.kinds[phrase.end + 1 : phrase.end + 2] != ["unit"]:
        phrase.take(1)
        return other_article(phrase, number)
    phrase.note("article", int(number[1:]))
    phrase.note("direction", 1)


@form("same_day|same_time as article")
def same_as_article(phrase: Phrase, *meanings: str) -> None:
    """same day as #9 at 18:00, friday at the same time as #9"""
    phrase.note("article", int(meanings[-1][1:]))
    if phrase.kind(0) == "same_day":
        same_day(phrase)
    else:
        same_time(phrase, "plan")


@form("weekday|period link article")
def nearest_to_article(phrase: Phrase, name: str, side: str, number: str) -> None:
    """the tuesday after #9, the evening before #9; but "any slot tuesday after #9" has a bound"""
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
    phrase.zones.append(name)


@form("zone plus|minus|dash number|digits|clock|dotted")
def zone_with_offset(phrase: Phrase, name: str, figure: str) -> None:
    """UTC+2, GMT-05:00"""
    if name in ("UTC", "gmt") and phrase.after != "meridiem":
        note_offset(phrase, figure)
    else:
        phrase.take(1)
        named_zone(phrase, name)


@form("plus|minus|dash number|digits|clock")
def signed_figure(phrase: Phrase, figure: str) -> None:
    """+02:00 and "9am -0500" have offsets, but +2h, 9:00-10:00 and "friday -9:00" do not"""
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
    """next slot, first free slot, whenever"""
    if which not in ("next", "coming", "1"):
        raise phrase.misplaced("next slot")
    phrase.wants_slot = True


@form("within number|a|amount? unit")
def within(phrase: Phrase, *meanings: str) -> None:
    """any slot in the next 3 days, within the hour"""
    phrase.open_bound("by")
    add_duration(phrase, float(meanings[0]) if len(meanings) == 2 else 1, meanings[-1])


@form("onward")
def onward(phrase: Phrase) -> None:
    """any slot from monday onwards, any slot friday or later"""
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
SATURDAY, SUNDAY = 5, 6
LEAP_CYCLE_MONTHS = 8 * 12 + 1  # the longest wait for a 29 February


class DayRange(NamedTuple):
    first: date
    last: date  # included


def days_of(parts: Parts, setting: Setting) -> list[date]:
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


def agreeing_with_today(days: list[date], parts: Parts, setting: Setting) -> list[date]:
    """Return those of `days` that fit the "tomorrow" of "tomorrow, 11 june", if there is such a word."""
    if parts.days_ahead is None:
        return days
    return [day for day in days if day in days_from_today(parts.days_ahead, setting)]


def days_from_today(days_ahead: int, setting: Setting) -> list[date]:
    day = setting.today + ONE_DAY * days_ahead
    if days_ahead > 0 and setting.conversational and setting.local_now.time() < NIGHT_ENDS:
        return [day - ONE_DAY, day]  # the author may not have been to bed yet
    return [day]


def planned_day(setting: Setting) -> date:
    if not setting.planned:
        raise refusal(Reason.UNRECOGNIZED, f"There is no day for {setting.quoted} to keep.")
    return setting.local_plan.date()


def fits_weekday(day: date, parts: Parts, setting: Setting) -> bool:
    """Say whether `day`, which other words name, can be called "friday", "this friday" or "next friday"."""
    assert parts.weekday
    which, number, _ = parts.weekday
    if not which:
        return day.weekday() == number
    days = weekday_dates(parts, setting)
    return day in days or (which == "next" and day == days[0] + WEEK)


def weekday_dates(parts: Parts, setting: Setting) -> list[date]:
    assert parts.weekday
    today = setting.today
    which, weekday, weeks_on = parts.weekday
    ahead = (weekday - today.weekday() - 1) % 7 + 1
    first = today + ONE_DAY * ahead + WEEK * weeks_on
    if which == "after next":
        first += WEEK
    if which == "last":
        return [first - WEEK * (2 if ahead == 7 else 1)]
    if which in ("next", "after next") and (ahead == 1 or weekday > today.weekday()):
        return [first, first + WEEK]
    if ahead == 7 and which == "this":
        return [today]
    has_time = parts.clock or parts.period or (parts.same_time == "plan" and setting.planned)
    if ahead == 7 and not which and has_time and not parts.duration:
        return [today, first]
    return [first]


def calendar_dates(parts: Parts, setting: Setting) -> list[date]:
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
    return refusal(Reason.INVALID, f"There is no such date as {setting.quoted}.", "15 june")


def has_year_first(parts: Parts) -> bool:
    return parts.figures is not None and len(parts.figures.numbers[0]) == 4


def numeric_dates(figures: Figures, year: int | None, setting: Setting) -> list[date]:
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
) -> list[date]:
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
    return date(year, month + 1, min(day.day, days_in_month(year, month + 1)))


def days_in_month(year: int, month: int) -> int:
    return monthrange(year, month)[1]


def last_of_month(day: date) -> date:
    return day.replace(day=days_in_month(day.year, day.month))


def stretches_of(stretch: Stretch, today: date) -> list[DayRange]:
    """Return each week, weekend, month or year that may be meant."""
    which, unit = stretch
    step = {"last": -1, "next": 1, "after next": 2}.get(which, 0)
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
    if parts.month:
        return "month"
    return parts.stretch.unit if parts.stretch else "year"


def days_in_stretch(parts: Parts, setting: Setting) -> list[date]:
    """Return the dates for "next week", "end of june", or all that "friday next week" picks its Friday from."""
    unit, stretches = stretch_unit(parts), named_stretches(parts, setting)
    today = setting.today
    first, last = stretches[0]
    offsets: Sequence[int] = ()
    if parts.from_end:
        offsets = [-parts.from_end]
    elif parts.edge and not is_edge_of_day(parts):
        offsets = EDGE_DAYS[parts.edge].get(unit, ())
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
            raise refusal(Reason.UNRECOGNIZED, f"I can't tell what time {setting.quoted} means.")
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
    return clock.hour * HOUR + clock.minute * MINUTE + clock.second + clock.microsecond / 1e6


# ======================================================================================================================
# Instants
# ======================================================================================================================

MIDNIGHT = time(0)


@dataclass(slots=True)
class Reading:
    at: datetime  # UTC
    doubt: Reason | None = None  # why its author must confirm it, even if it is the only one


def settle(day: date, seconds: float, zone: tzinfo) -> list[Reading]:
    """Return the instants at which clocks in `zone` show this time. Only this function knows about clock changes.

    A repeated time gives both instants. A skipped time gives the one as far past the gap, marked as nonexistent.
    """
    local = datetime.combine(day, MIDNIGHT, zone) + ONE_SECOND * seconds
    first = local.astimezone(UTC)
    if zone.utcoffset(local - ONE_DAY) == zone.utcoffset(local + ONE_DAY):  # the clocks do not change near it
        return [Reading(first)]
    second = local.replace(fold=1).astimezone(UTC)
    if first < second:
        return [Reading(first), Reading(second)]
    return [Reading(first, None if first == second else Reason.NONEXISTENT)]


def in_doubt(readings: list[Reading]) -> list[Reading]:
    """Return readings that are a question even when only one of them is left."""
    return [Reading(each.at, each.doubt or Reason.AMBIGUOUS) for each in readings]


def has_passed(readings: list[Reading], setting: Setting) -> bool:
    return readings[-1].at < setting.now


def readings_in_zone(parts: Parts, setting: Setting) -> list[Reading]:
    """Return every instant that `parts` may mean, past ones included."""
    if parts.article is not None:
        return readings_from_article(parts, setting)
    if parts.says_move and is_move(parts, setting):
        return moved_readings(parts, setting)
    readings = readings_from_now(parts, setting)
    if setting.planned and may_count_from_plan(parts, setting):
        readings += readings_from_now(parts, setting.at_planned_time())
    return readings


def readings_from_now(parts: Parts, setting: Setting) -> list[Reading]:
    if parts.duration:
        return readings_with_duration(parts, setting)
    if parts.now:
        if (
            parts.names_time
            or parts.same_time == "plan"
            or (parts.names_day and days_of(parts, setting) != [setting.today])
        ):
            raise disagreement("times", setting)
        return [Reading(setting.now)]
    if parts.names_day:
        days = days_of(parts, setting)
        if parts.period == "night" and parts.clock:
            days += night_in_progress(parts, setting)
        return readings_on(days, parts, setting)
    if parts.clock or parts.period:
        return readings_without_day(parts, setting)
    raise lacking("a day or a time", setting)


def night_in_progress(parts: Parts, setting: Setting) -> list[date]:
    """Return yesterday if "tonight at 1" or "friday night at 1" may be about the night that began then."""
    if parts.names_date or parts.stretch:
        return []
    yesterday = setting.today - ONE_DAY
    if parts.weekday:
        is_named = parts.weekday.which in ("", "this") and parts.weekday.number == yesterday.weekday()
    else:
        is_named = parts.days_ahead == 0
    return [yesterday] if is_named else []


def readings_on(days: list[date], parts: Parts, setting: Setting) -> list[Reading]:
    times = times_of(parts, setting)
    if len(times) > 1:  # "early evening" is a question even when one of its times is left
        found = [reading for day in days for seconds in times for reading in settle(day, seconds, setting.zone)]
        return in_doubt(found)
    seconds = times[0]
    readings: list[Reading] = []
    for day in days:
        found = settle(day, seconds, setting.zone)
        has_gone = day == setting.today and has_passed(found, setting)
        if has_gone and seconds < 12 * HOUR and is_loose(parts) and parts.year is None:  # today at 8
            found = settle(day, seconds + 12 * HOUR, setting.zone)
        readings += found
    return readings


def readings_without_day(parts: Parts, setting: Setting) -> list[Reading]:
    readings = next_occurrence(parts, setting)
    if setting.is_about_plan:
        readings += readings_on([planned_day(setting)], parts, setting)
    return readings


def next_occurrence(parts: Parts, setting: Setting) -> list[Reading]:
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


def readings_with_duration(parts: Parts, setting: Setting) -> list[Reading]:
    """Return the readings of "+3h", "in 2 days at 8pm" or "a week on friday"."""
    assert parts.duration
    sign = parts.direction or 1
    months, days, seconds = parts.duration.months, parts.duration.days, parts.duration.seconds
    names_time = parts.names_time
    if seconds and (names_time or parts.same_time) and not parts.direction:
        raise disagreement("times", setting)
    if parts.now and (parts.direction or (parts.names_day and not parts.from_today)):  # now, 3 days after friday
        raise disagreement("times", setting)
    if not (parts.names_day or names_time):
        if not (months or days):
            return [Reading(setting.now + ONE_SECOND * (sign * seconds))]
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


def after_elapsed(starts: list[Reading], seconds: float) -> list[Reading]:
    if not seconds:
        return starts
    return [Reading(start.at + ONE_SECOND * seconds, start.doubt) for start in starts]


def elapsed_on_day(parts: Parts, setting: Setting) -> list[Reading]:
    """Return the reading of "today in 2 hours", where the day only confirms the duration."""
    assert parts.duration
    at = setting.now + ONE_SECOND * parts.duration.seconds
    day = at.astimezone(setting.zone).date()
    if parts.duration.months or parts.duration.days or day not in days_of(parts, setting):
        raise disagreement("times", setting)
    return [Reading(at)]


def add_days(day: date, duration: Duration, sign: int) -> date:
    if duration.months:
        day = add_months(day, sign * int(duration.months))
    return day + ONE_DAY * (sign * int(duration.days))


def shifted_days(parts: Parts, setting: Setting) -> list[date]:
    """Return the dates for a duration with a day: counted from that day if the two are tied, else agreeing with it."""
    assert parts.duration
    months, days = parts.duration.months, parts.duration.days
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


def readings_of(phrase: Phrase, setting: Setting) -> list[Reading]:
    parts = phrase.main
    if phrase.bounds:
        parts = phrase.bounds[0]
        is_delay = parts.link == "after" and parts.duration and not parts.names_day  # after 2 hours
        if not is_delay or len(phrase.bounds) > 1 or phrase.main.sources:
            problem = f"{setting.quoted} is a stretch of time. Give one time, or ask for a slot."
            side = "after" if parts.link in ("after", "from") else "before"
            raise refusal(Reason.UNRECOGNIZED, problem, f"friday 9am, or any slot {side} friday")
    if not phrase.zones:
        return readings_in_zone(parts, setting)
    first, *others = (readings_in_named_zone(parts, name, setting) for name in dict.fromkeys(phrase.zones))
    agreed = [reading for reading in first if all(reading in other for other in others)]
    if not agreed:
        raise disagreement("time zones", setting)
    return agreed


def choose(readings: list[Reading], setting: Setting) -> datetime:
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
    return refusal(reason, problem, " or ".join(spell(at, setting.zone) for at in choices), choices)


def is_too_far(at: datetime, now: datetime) -> bool:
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
    raise refusal(Reason.UNRECOGNIZED, f"There is no time for {setting.quoted} to move. Say when it should go out.")


def signs_of(parts: Parts) -> tuple[int, ...]:
    """Return the ways in which the verb and the way may move the article."""
    if parts.verb == "postpone":
        return LATER
    if parts.way in WAY_SIGNS:
        return WAY_SIGNS[parts.way]
    if parts.says_move and not parts.way and parts.from_today:  # move it +1d
        return LATER
    return VERB_SIGNS.get((parts.verb, parts.way), EITHER_WAY)


def moved_readings(parts: Parts, setting: Setting) -> list[Reading]:
    """Return the readings of "an hour later", "a day earlier at 7am" or "move it back a week"."""
    if parts.from_now or parts.now or parts.direction or parts.same_time == "now":
        problem = f"{setting.quoted} counts from the article's time and from another. Give one."
        raise refusal(Reason.CONFLICT, problem, "an hour later, or in an hour")
    readings = []
    for sign in signs_of(parts):
        readings += moved_by(sign, parts, setting)
    if parts.names_day:  # a day later, on friday
        readings = [reading for reading in readings if is_on_named_day(reading.at, parts, setting)]
    if not readings:
        raise disagreement("parts", setting)
    return readings


def moved_by(sign: int, parts: Parts, setting: Setting) -> list[Reading]:
    assert parts.duration and setting.planned
    months, days, seconds = parts.duration.months, parts.duration.days, parts.duration.seconds
    if not seconds and parts.names_time:
        return readings_on([add_days(planned_day(setting), parts.duration, sign)], parts, setting)
    if months or days:
        plan = setting.local_plan
        starts = settle(add_days(plan.date(), parts.duration, sign), seconds_of(plan), setting.zone)
    else:
        starts = [Reading(setting.planned)]
    readings = after_elapsed(starts, sign * seconds)
    if parts.names_time or parts.same_time:  # "an hour later, at 7pm" only confirms the amount
        named = readings_on(list(dates_of(readings, setting.zone)), parts, setting)
        return [reading for reading in readings if reading in named]
    return readings


def is_on_named_day(at: datetime, parts: Parts, setting: Setting) -> bool:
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
        from_plan = readings_if_any(Phrase(phrase.tokens), setting.at_planned_time())
        later = {each.at for each in from_plan if each.at > setting.planned and not is_too_far(each.at, setting.now)}
        problem = f"{setting.quoted} says later, but is before the time that the article has."
        raise question(Reason.AMBIGUOUS, problem, [at, *sorted(later)], setting)


def time_of_article(parts: Parts, setting: Setting) -> datetime:
    assert parts.article is not None
    try:
        at = ({} if setting.others is None else setting.others)[parts.article]
    except KeyError:
        raise refusal(Reason.UNRECOGNIZED, f"There is no article #{parts.article}.") from None
    if at is None:
        raise refusal(Reason.UNRECOGNIZED, f"#{parts.article} has no time to count from.")
    return at.astimezone(UTC)


def readings_from_article(parts: Parts, setting: Setting) -> list[Reading]:
    """Return the readings of "a week after #9" or "same day as #9 at 7pm", with #9's time in place of the plan."""
    at = time_of_article(parts, setting)
    local = at.astimezone(setting.zone)
    setting = replace(setting, planned=at, default_time=local.time(), conversational=False)
    if not parts.direction and (parts.names_day or parts.duration or parts.names_time):
        return readings_from_now(parts, setting)
    if parts.now or parts.from_now or parts.same_time == "now":
        raise disagreement("times", setting)
    if not parts.direction:  # same time as #9
        return [Reading(at)]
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
    areas = ZONE_AREAS.split()
    names = sorted(name for name in available_timezones() if name.partition("/")[0] in areas)
    cities = {name.rpartition("/")[2].lower(): name for name in names}
    return cities | {name.lower(): name for name in names}


def fixed_zone(name: str) -> tzinfo:
    """Return the zone for a name such as "Europe/Oslo", or for "+120" minutes."""
    return timezone(timedelta(minutes=int(name))) if name[0] in "+-" else ZoneInfo(name)


def dates_of(readings: list[Reading], zone: tzinfo) -> set[date]:
    return {reading.at.astimezone(zone).date() for reading in readings}


def readings_in_named_zone(parts: Parts, name: str, setting: Setting) -> list[Reading]:
    if name not in ABBREVIATIONS:
        return readings_in_zone(parts, setting.moved_to(fixed_zone(name)))
    home = setting.zone
    at_home = readings_in_zone(parts, setting)
    matching = [reading for reading in at_home if reading.at.astimezone(home).tzname() == name.upper()]
    if dates_of(matching, home) == dates_of(at_home, home):
        return matching
    regions = ABBREVIATIONS[name]
    readings: list[Reading] = []
    for hours in regions.values():
        readings += readings_in_zone(parts, setting.moved_to(timezone(timedelta(hours=hours))))
    # "EST" in July may be meant to the letter, or be a habit for New York's time.
    region, hours = next(iter(regions.items()))
    local = ZoneInfo(region)
    if any(each.at.astimezone(local).utcoffset() != timedelta(hours=hours) for each in readings):
        readings += readings_in_zone(parts, setting.moved_to(local))
    if name == "gmt" and any(each.at.astimezone(home).tzname() == "BST" for each in readings):
        readings += at_home
    return readings


# ======================================================================================================================
# Slots
# ======================================================================================================================


def slot_window(phrase: Phrase, setting: Setting) -> SlotWindow:
    if len(set(phrase.zones)) > 1:
        raise disagreement("time zones", setting)
    if phrase.zones:
        setting = setting.moved_to(slot_zone(phrase.zones[0], setting))
    main = phrase.main
    if main.clock or main.same_time or main.article is not None:
        raise refusal(Reason.CONFLICT, f"{setting.quoted} asks for a slot and gives a time.", "any slot after 3pm")
    if any(parts.says_move and is_move(parts, setting) for parts in (main, *phrase.bounds)):
        raise refusal(Reason.CONFLICT, f"{setting.quoted} asks for a slot and for a move.", "any slot next week")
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
    start, last = max(starts), min(ends, default=None)
    if last and last <= setting.now:
        raise passed(setting)
    if last and last <= start:
        raise refusal(Reason.CONFLICT, f"{setting.quoted} ends before it starts.", "any slot next week")
    if is_too_far(start, setting.now):
        raise too_far(setting)
    return SlotWindow(start, last)


def slot_zone(name: str, setting: Setting) -> tzinfo:
    if name not in ABBREVIATIONS:
        return fixed_zone(name)
    if setting.now.astimezone(setting.zone).tzname() == name.upper():
        return setting.zone
    raise refusal(Reason.UNRECOGNIZED, f"For a slot, name a city instead of “{name}”.", "any slot friday london time")


def share_day(phrase: Phrase) -> None:
    """Give a bound that is only a time the day named elsewhere: "tomorrow after 3pm", "between 2 and 5 on friday"."""
    dated = next((parts for parts in (phrase.main, *phrase.bounds) if parts.names_day), None)
    for bound in phrase.bounds:
        if dated and not bound.names_day and (bound.clock or bound.period):
            bound.borrow(dated.day_fields, dated)


class Extent(NamedTuple):
    start: datetime
    end: datetime


def extent(parts: Parts, setting: Setting) -> Extent:
    """Return the start and end of the day, stretch or part of a day that `parts` names; a time is its own end."""
    if parts.article is not None:
        if len(parts.sources) > 1:
            raise refusal(Reason.CONFLICT, f"{setting.quoted} asks for a slot and gives a time.", "any slot after 3pm")
        at = time_of_article(parts, setting)
        return Extent(at, at + ONE_SECOND)
    is_point = parts.period in ("noon", "midnight", "end of day") and parts.link
    is_delay = parts.duration and not parts.names_day and (parts.link or parts.duration.seconds)
    if parts.clock or parts.now or parts.same_time or is_point or is_delay:
        if not parts.link:
            raise lacking("a day", setting, "any slot in the next 3 hours")
        readings = readings_from_now(parts, replace(setting, planned=None))
        at = readings[0].at if len(readings) == 1 else choose(readings, setting)
        return Extent(at, at)
    first, last = days_covered(parts, setting)
    hours = PERIODS[parts.period].slot_hours if parts.period else range(24)
    if parts.period and first != last:
        raise refusal(Reason.UNRECOGNIZED, f"{setting.quoted} is more than one stretch.", "any slot friday morning")
    is_period_alone = parts.period and not parts.names_day and not parts.duration
    if is_period_alone and start_of(first, hours.stop, setting) <= setting.now:
        first = last = first + ONE_DAY
    return Extent(start_of(first, hours.start, setting), start_of(last, hours.stop, setting))


def start_of(day: date, hour: int, setting: Setting) -> datetime:
    return settle(day, hour * HOUR, setting.zone)[0].at


def days_covered(parts: Parts, setting: Setting) -> DayRange:
    """Return the first and the last day that `parts` covers, or ask which are meant."""
    if parts.edge and (is_edge_of_day(parts) or not parts.link):  # but "by the end of june" is exact
        raise refusal(Reason.UNRECOGNIZED, f"{setting.quoted} is too vague for a slot.", "any slot next week")
    ahead = day_ranges(parts, setting)
    if len(ahead) > 1:
        default = seconds_of(setting.usual_time)
        choose(in_doubt([settle(option.first, default, setting.zone)[0] for option in ahead]), setting)
    return ahead[0]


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

SLOT_CLOCK = re.compile(r"(\d?\d):(\d\d)(?::00)?")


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
    for number, full_name in enumerate(WEEKDAYS):
        if len(name) >= 3 and full_name.startswith(name):
            return number
    raise ValueError(f"{name!r} is not a weekday")


def weekday_range(first: int, last: int) -> list[int]:
    return [(first + step) % 7 for step in range((last - first) % 7 + 1)]


def slot_times(
    slots: Collection[Slot], zone: tzinfo, start: datetime, on_day: Callable[[date], bool] | None = None
) -> Iterator[datetime]:
    """Yield the UTC times of `slots` for two years from `start`, each later than the last; `on_day` may pick the days.

    A time that a clock change skips moves past the gap, and one that it repeats is taken the first time.
    """
    start = start.astimezone(UTC)
    day = start.astimezone(zone).date() - ONE_DAY  # a skipped 23:30 falls on the day after
    waiting: set[datetime] = set()
    while slots and not is_too_far(datetime.combine(day - ONE_DAY, MIDNIGHT, UTC), start):
        if not on_day or on_day(day):
            clocks = [clock for number, clock in slots if number == day.weekday()]
            waiting.update(settle(day, seconds_of(clock), zone)[0].at for clock in clocks)
        due = sorted(at for at in waiting if at.astimezone(zone).date() <= day)
        waiting.difference_update(due)
        yield from (at for at in due if at >= start and not is_too_far(at, start))
        day += ONE_DAY


# ======================================================================================================================
# Queue words
#
# Spellings are separated by commas, and are patterns as forms are: "no more? posts|articles". They are laid over the
# vocabulary above, and win where both have a spelling.
# ======================================================================================================================

THEM = "everything|them|things|it_all|them_all|all_of_them|the_lot|the_queue|the_whole_queue|all_posts|all_the_posts"
POSTS = "posts|articles|pieces|entries|items|ones"
TRIP = "holiday|holidays|hols|vacation|vacay|break|trip|hiatus|sabbatical|honeymoon"
PUBLISHING = "publishing|posting|publication|publications"
I_AM = "i'm|im|i_am|we're|we_are"
DONT = "don't|dont|do_not|won't|wont|will_not|can't|cant|let's_not|lets_not"

QUEUE_MARKERS = {
    "filler": """
        i'm, im, i am, i've, ive, we, we're, we are, are, u, me, my, our, your, that|which are, that is, have, i've got,
        has|needs|ought|going|need|want|like|have|time|able to, to be, going, gonna, taking, take, having, getting, get,
        make, keep, keeping, give, got, also, too, again, as well, only, still, really, simply, quickly, entirely,
        completely, both, anyway, because, cos, cuz, coz, bc, as, while, whilst, heads up, fyi, hiya, yo, bot, dvlaw,
        lol, haha, ugh, oof, ta, whoops, argh, no wait, wait no, oh no|wait, hang on, change of plan|plans, never mind,
        nevermind, my bad|mistake, that was wrong, that's|thats wrong, thanx, running? behind schedule?, running late,
        busy, swamped, sick, ill, currently, already, existing, new, more, further, future, pending, remaining, queued,
        planned, waiting, left, upcoming, whole, entire, full, blog, site, website, content, live, into, onto, with,
        over, empty, at a time, in? order, in that|this|the_same order, oldest first, one by one, across the board,
        one after another|the_other, usual, normal, regular, regularly, evenly, as usual|normal, but on|only,
        from now on, going forward, and|but? keep|keeping the|their? same? times|order, same times, for now,
        that|it was a mistake|an_accident, by mistake|accident, first and? then,
        for the moment|time_being, 🏖, 🌴, ✈, ☀, 😎, 😅, 😬, 🙈, 😀, 😁, 😄, 😉, 👌, ❤, 🎉
    """,
    # What the sentence is about
    "all": """
        everything, every thing, anything, all, it all, all of it, them, em, they, these, those, things, stuff, lot,
        the rest, rest of, queue, pipeline, lineup, calendar, series, batch, dates, to them|everything|all, gaps,
        the|my|our whole|entire|full? schedule|plan, whole|entire thing, to? every|each single|scheduled? post|article,
        every|each one, each of them, any more? posts|articles, what's|whats left
    """,
    "posts": POSTS.replace("|", ", "),
    "unscheduled": """
        drafts, draft, ready, unscheduled, finished, backlog, else, others, other ones|posts|articles,
        whatever is? ready, whatever's ready
    """,
    "it": "it, it's, this|that|the|my post|article|piece|one, it up|live, this|that for|on",
    "limit": """
        except for?, excluding, aside from, other than, besides, bar, but not?, save for, without, not|never on,
        skipping, avoid, avoiding, leave|leaving out, some of?, half of, most
    """,
    "chatter": """
        what, what's, whats, why, how, where, who, which, did, does, was, had, been, went, show, list, am i, do i|we,
        when is|are|do|does|will, is it|there|this|that|the|my|everything|anything|nothing, all set|good|done|right,
        are we|you|they|there|the|my|all, will it|they|the|my|everything|anything, that's|thats all|everything, should i
    """,
    # What it asks for
    "publish": """
        publish, published, publishing, post, posted, posting, release, send, drop, put, go|goes|come out|live, appear
    """,
    "plan": "schedule, plan, queue|line up, spread, space, spaced, stagger, drip feed?, distribute, assign, arrange",
    "fill": f"""
        fill up|in?, refill, autofill, auto fill, top up, queue {THEM}|all|the_rest up?, line|set {THEM} up,
        slot {THEM}|the_rest in, lay {THEM} out, give {THEM}|the_rest a_date|dates|a_day|days|a_time|times
    """,
    "pause": f"""
        pause, pausing, hit|press pause, halt, freeze, suspend, stop|hold|hold_off|hold_off_on|cease|quit {PUBLISHING},
        stop|hold|hold_off_on|hold_off_with|hold_back {THEM}|all|posts|the_posts|my_posts, put|keep {THEM} on hold,
        turn|switch {PUBLISHING}|{THEM} off, turn|switch off {PUBLISHING}|{THEM}, take|taking a break, go quiet|dark
    """,
    # These pause only with a time, or with "everything".
    "away": f"""
        away, am away|off, off, gone, {I_AM}|i'll_be out, {I_AM}|i'll_be? out of the? office|town|country, ooo, afk,
        offline, off the? grid, abroad, travelling, traveling, camping, skiing, hiking, unavailable, a conference,
        not|won't_be around|here|available|home, a|my? {TRIP}, on annual|parental|sick? leave, annual leave, closed,
        a work|business trip, some? time off, the day off, paused, on hold, stop, skip, block out|off?, blackout,
        quiet, silent, radio? silence, nothing else|at_all?, no|zero more|new|blog? {POSTS}|{PUBLISHING}|content,
        not {PUBLISHING}, {DONT} be? publish|post|send|release|put_out|schedule|{PUBLISHING},
        {DONT} want|let|put anything|any_posts, on business|tour, in the? hospital, at a wedding|funeral|retreat
    """,
    "resume": f"""
        resume|resuming|unpause|un_pause|unfreeze|restart|continue|carry_on from|starting?, keep going, get going again,
        start|begin {PUBLISHING}|{THEM}|up? again from?, pick {THEM}|it? back? up again?, back again|now|online,
        {I_AM}|am|i_got|i_came back|home early?, back to normal|work|business|{PUBLISHING},
        {I_AM}? back from my|our|the? {TRIP}, back in business|action|town,
        end|stop|cancel|lift|remove|clear the|my? pause|{TRIP}, pause|{TRIP} is over|done, take {THEM}|it off pause,
        pause's|holiday's|vacation's|break's over, turn|switch {PUBLISHING}|{THEM}|it? back on
    """,
    "undo": """
        no|nope|wait? undo|revert|reverse|roll_back|rollback that|this?, ctrl z, take that|it back, scratch that,
        undo|revert|reverse|cancel|roll_back the|that|my|this? last? change|changes|move|shift|plan|fill|action|step,
        undo|revert the? last one|thing?, undo what i|you just? did, roll|put|change|set|switch that|it back,
        go back to how|what|where it|they|things was|were before?,
        restore|revert_to|go_back_to the old|previous|original times|dates|schedule|plan
    """,
    "as_before": "to? how|where|as|like|the_way it|they|things was|were before?, as|like before",
    # Shifts
    "minus": "minus",
    # Spans
    "endless": """
        indefinitely, for a bit|while, until|till|til further notice, until|till|til i resume|say so?,
        until|till|til i'm|im|i_am|i_get back
    """,
    "through": "through, thru, up? to|until|till and including",
    "inclusive": "both_days|both_dates? inclusive|incl|included",
    "returning": "be|come|coming|get|getting back|home, return, returning",
    "within": "for|during the next|coming",
    # Rhythms
    "every": "every, each, per",
    "other": "other, alternate, alternating",
    "times": "times, x",
    "apart": "apart, in between, between each one|post?, between them|posts",
}

QUEUE_MEANINGS = {
    "verb": {
        "postpone": "slip, slips, postponing, delaying",
        "push": "shove, kick, knock, pushing",
        "move": "reschedule, slide, nudge, shunt, roll, advance, moves, moving, shifted, shifting, bumped, offset",
    },
    "way": {
        "up": "up",
        "later": "later than now|it_is|it_is_now|they_are|they_are_now, down the road|line",
        "earlier": "earlier than now|it_is|it_is_now|they_are|they_are_now",
    },
    "link": {
        "from": "start|starts|begin|begins|beginning|commencing from?, effective, since, leaving, as from",
        "by": "up until|till, untill, ending, ends",
    },
    "edge": {"start": "start|beginning of"},
    "count": {"1": "once, one|1|a new? post|article|piece, a single post|article", "2": "twice", "3": "thrice"},
    "days": {  # their numbers
        **{str(number): f"{name}s" for number, name in enumerate(WEEKDAYS)},
        "01234": "weekday, weekdays, week days, workday, workdays, work|working|business day|days",
        "56": "weekends",
        "024": "mwf, m/w/f",
    },
}

# Words that stand for others. Each wording is read, so those with several are questions unless only one makes sense.
PARAPHRASES: dict[str, tuple[str, ...]] = {
    "daily, everyday, day by day": ("every day",),
    "nightly, nights": ("every night",),
    "mornings": ("every morning",),
    "afternoons": ("every afternoon",),
    "evenings": ("every evening",),
    "weekly": ("every week",),
    "fortnightly": ("every 2 weeks",),
    "monthly": ("every month",),
    "quarterly": ("every 3 months",),
    "biweekly, bi weekly": ("every 2 weeks", "twice a week"),
    "bimonthly, bi monthly": ("every 2 months", "twice a month"),
    "every|each weekend": ("weekends",),
    "apart from": ("except", "apart starting"),
    "m f": ("weekdays",),
    "no|not|skip weekends": ("except weekends",),
    "last_day|end of every|each month, monthly on the last day of_the_month?": ("31st every month",),
    "start|beginning|first_day of every|each month": ("1st every month",),
    "from monday|mon to|through|thru|until|till friday|fri": ("starting monday until friday", "weekdays"),
    f"space|spread {THEM} out? by": ("everything every",),
    f"hold {THEM} back": ("push everything back",),
    f"put {THEM} off": ("postpone everything",),
    f"put|set|change|switch|roll {THEM}|the_dates|the_times back": ("undo everything", "push everything back"),
    "the? rest|remainder of the|this day, the? rest of today": ("today",),
    "the? rest|remainder of the|this week, all week": ("this week",),
    "the? rest|remainder of the|this month, all month": ("this month",),
    "the? rest|remainder of the|this year": ("this year",),
    "for the day": ("today",),
    "for the week": ("this week", "a week"),
    "for the month": ("this month", "a month"),
    "this week and next week?": ("this week to next week",),
    "the week of|commencing|beginning": ("7 days from monday",),
    "first|1st week of|in": ("7 days from 1st",),
}


def queue_spellings() -> Iterator[Row]:
    """Yield the rows of the tables above, then what they leave of the vocabulary."""
    rows = [Row(kind, "", patterns) for kind, patterns in QUEUE_MARKERS.items()]
    rows += [Row(kind, *entry) for kind, table in QUEUE_MEANINGS.items() for entry in table.items()]
    rows += [Row("paraphrase", "|".join(wordings), patterns) for patterns, wordings in PARAPHRASES.items()]
    taken: set[str] = set()
    for kind, meaning, patterns in rows:
        spellings = {"_".join(run) for pattern in patterns.split(",") for run in runs_of(pattern)}
        taken |= spellings
        yield Row(kind, meaning, " ".join(spellings))
    taken.add("once_a")
    for kind, meaning, listed in all_spellings():
        yield Row(kind, meaning, " ".join(spelling for spelling in listed.split() if spelling not in taken))


@cache
def queue_vocabulary() -> Trie:
    return build_vocabulary(queue_spellings())


# ======================================================================================================================
# Sentences
# ======================================================================================================================

DAY_NAME = "(?:{})".format("|".join(" ".join([*MEANINGS["weekday"].values(), "today tomorrow"]).split()))
MONTH_NAME = "(?:{})".format("|".join(" ".join(MEANINGS["month"].values()).split()))

# Punctuation that means nothing in one time, and much in a range or a list. {pattern: what to read in its place}
PUNCTUATION = {
    rf"\b({DAY_NAME}s?)\.? *- *(?={DAY_NAME}s?\b)": r"\1 to ",  # mon-fri
    rf"\b({MONTH_NAME})\.? *- *(?=(?:{DAY_NAME}|{MONTH_NAME})\b)": r"\1 to ",  # 12 jan - feb 3
    rf"\b({MONTH_NAME}\.? *\d\d?[a-z]{{,2}}) *- *(?={MONTH_NAME}\b)": r"\1 to ",  # jan 12-feb 3
    rf"(\d[a-z]{{,2}}|noon|night) *- *(?={DAY_NAME}\b)": r"\1 to ",  # fri 6pm - mon 8am
    rf"(?<![-/\d])(\d\d?)-(?=\d\d?(?:st|nd|rd|th| *(?:of )?{MONTH_NAME})\b)": r"\1 to ",  # 12-22 jan
    rf"\b({MONTH_NAME}\.? *\d\d?)-(?=\d\d?\b)": r"\1 to ",  # jan 12-22
    r"(\d/\d\d?)-(?=\d\d?/\d)": r"\1 to ",  # 12/1-22/1
    rf"\b({DAY_NAME}s?) *[/+] *(?={DAY_NAME}s?\b)": r"\1 and ",  # tue/thu
    r"/ *(?=(?:day|week|wk|month)\b)": " per ",  # 2/week
    r"^\W*(?:(?:no|nope|nah|wait)[,.!]+ *)+": "",  # no, undo that
}

# Kinds that say what a sentence is about, and nothing about when.
SUBJECT_KINDS = {"all", "posts", "it", "publish", "plan"}
BACK_KINDS = {"resume", "returning", "way"}  # back on monday

NO_TOKEN = Token("", "", "")

Meaning = TypeVar("Meaning", "Shift", "Span", "Rhythm")


def sentence_words(text: str) -> list[str]:
    text = text.translate(PHONE_PUNCTUATION).lower()
    if not set("-/+,.!").isdisjoint(text):
        for pattern, replacement in PUNCTUATION.items():
            text = re.sub(pattern, replacement, text)
    return split_words(text)


def queue_tokens(text: str) -> list[Token]:
    return tokenize(split_words(text), queue_vocabulary())


def spell_tokens(tokens: Iterable[Token]) -> str:
    return " ".join(token.words for token in tokens)


def wordings_of(tokens: list[Token]) -> Iterator[list[Token]]:
    """Yield `tokens` with their paraphrases written out, in each way that they can be."""
    choices = [map(queue_tokens, each.meaning.split("|")) if each.kind == "paraphrase" else [[each]] for each in tokens]
    for runs in product(*choices):
        yield [token for run in runs for token in run]


def read_sentence(text: str, read: Callable[[list[Token]], list[Meaning]], example: str) -> Meaning:
    """Return the one meaning that `read` finds in the tokens of `text`. With several, or with a typo, ask."""
    if len(text) > MAX_LENGTH:
        raise refusal(Reason.TOO_LONG, f"That is over {MAX_LENGTH} characters.", example)
    words = sentence_words(text)
    tokens = join_places(tokenize(words, queue_vocabulary()), text)
    try:
        meanings = meanings_of(tokens, read)
    except ScheduleError as error:
        problem = str(error).rpartition(" Try: ")[0]  # its example may be of one article's time
        rewordings = mended_wordings(words, tokens, read)
        advice = f"Did you mean: {' or '.join(rewordings)}" if rewordings else f"Try: {example}"
        raise ScheduleError(error.reason, f"{problem} {advice}", rewordings=rewordings) from None
    if len(meanings) > 1:
        rewordings = list(dict.fromkeys(map(str, meanings)))
        message = f"{quote(text)} could mean more than one thing. Try: {' or '.join(rewordings)}"
        raise ScheduleError(Reason.AMBIGUOUS, message, rewordings=rewordings)
    return meanings[0]


def mended_wordings(words: list[str], tokens: list[Token], read: Callable[[list[Token]], list[Meaning]]) -> list[str]:
    mended = mend(words, tokens, queue_vocabulary())
    try:
        return [str(each) for each in meanings_of(tokenize(mended, queue_vocabulary()), read)] if mended else []
    except ScheduleError:
        return []


def meanings_of(tokens: list[Token], read: Callable[[list[Token]], list[Meaning]]) -> list[Meaning]:
    def read_if_known(wording: list[Token]) -> list[Meaning]:
        refuse_part_of_queue(wording)
        strange = spell_tokens(token for token in wording if token.kind in TROUBLE_KINDS)
        if strange:
            raise refusal(Reason.UNRECOGNIZED, f"I don't understand “{strange}” here.")
        return read(wording)

    if sum("|" in token.meaning for token in tokens if token.kind == "paraphrase") > MAX_DOUBTS:
        raise refusal(Reason.UNRECOGNIZED, "That could mean too many things.")
    return any_meanings(wordings_of(tokens), read_if_known)


def any_meanings(wordings: Iterable[list[Token]], read: Callable[[list[Token]], list[Meaning]]) -> list[Meaning]:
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
    problem = f"I can't pick articles or days with “{words}”. This is for the whole queue; move single articles after."
    return refusal(Reason.UNRECOGNIZED, problem)


def refuse_part_of_queue(tokens: list[Token]) -> None:
    """Raise for "except #3", "after #5" or "the next 3 posts". "except fridays" and "3 posts a week" pick none."""
    kinds = ["", *(token.kind for token in tokens), "", ""]
    for index in range(len(tokens)):
        before, kind, after, then = kinds[index : index + 4]
        is_exception = kind == "limit" and after not in ("weekday", "days", "weekend")
        is_range = kind in ("link", "to", "through", "negation", "dash", "minus") and after == "article"
        is_number = kind in ("number", "amount", "ordinal", "which") and after in ("posts", "unscheduled")
        if is_exception or is_range or (is_number and before != "all" and then not in ("a", "every")):
            raise part_of_queue(spell_tokens(tokens[index : index + 2]))


def refuse_picking(tokens: list[Token]) -> None:
    """Raise for what only a rhythm may have: "#3", "the drafts" or "except fridays"."""
    for token in tokens:
        if token.kind in ("article", "unscheduled", "limit"):
            raise part_of_queue(token.words)


def without(kinds: set[str], tokens: list[Token]) -> list[Token]:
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


def read_phrase(tokens: list[Token], takes_other_reading: bool = False) -> Phrase:
    phrase = Phrase(tokens, takes_other_reading)
    read_forms(phrase)
    return phrase


# ======================================================================================================================
# Shifts
# ======================================================================================================================

DAYS_IN_YEAR = 365.5  # so that both 24 months and 731 days are two years


@dataclass(frozen=True)
class Shift:
    """How far every article moves. The fields are negative for earlier."""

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
        days, seconds = abs(self.days), abs(self.seconds)
        counts = {"month": abs(self.months), "week": 0 if days % 7 else days // 7, "day": days if days % 7 else 0}
        counts |= {"hour": seconds // HOUR, "minute": seconds % HOUR // MINUTE, "sec": seconds % MINUTE}
        amounts = [f"{count} {unit}{'s' if count > 1 else ''}" for unit, count in counts.items() if count]
        return " ".join([*amounts, "earlier" if min(self.months, self.days, self.seconds) < 0 else "later"])


def parse_shift(text: str) -> Shift:
    """Return the shift for "2 days later" or "push everything back a week". Any other text raises ScheduleError."""
    return read_sentence(text, shifts_of, "2 days later")


def shifts_of(tokens: list[Token]) -> list[Shift]:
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
        raise refusal(Reason.UNRECOGNIZED, "Say by how much everything should move.")
    says_when = parts.names_day or parts.names_time or parts.now or parts.from_now or parts.direction
    if says_when or parts.same_time == "now" or phrase.bounds or phrase.zones or phrase.wants_slot:
        raise refusal(Reason.UNRECOGNIZED, "A shift moves the whole queue by one amount, and takes no day or time.")
    months, days, seconds = int(parts.duration.months), int(parts.duration.days), round(parts.duration.seconds)
    if not (months or days or seconds):
        raise refusal(Reason.INVALID, "That would move nothing.")
    if months / 12 + (days + seconds / DAY) / DAYS_IN_YEAR > MAX_YEARS_AHEAD:
        raise refusal(Reason.TOO_FAR, f"That is over {MAX_YEARS_AHEAD} years.")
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
    """The time in [start, end), both UTC. With no end, it goes on."""

    start: datetime
    end: datetime | None
    wording: str = field(default="", compare=False)

    def __str__(self) -> str:
        return self.wording


@dataclass
class Clauses:
    """The tokens of a span. `start` and `end` each begin with the word that opened them."""

    main: list[Token]
    start: list[Token]
    end: list[Token]
    length: list[Token]


class Limits(NamedTuple):
    """A span as it was said: it may lack a start, or have begun."""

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
    setting = Setting(text, now, zone, default_time, day_first, None, conversational)

    def spans_of(tokens: list[Token]) -> list[Span]:
        refuse_picking(tokens)
        tokens = without(SUBJECT_KINDS | {"pause", "away", "endless"}, tokens)
        return [span_within(limits, setting) for limits in limits_of(tokens, setting)]

    return read_sentence(text, spans_of, "from 12 jan to 22 jan, or next week")


def span_within(limits: Limits, setting: Setting) -> Span:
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
    return at.astimezone(zone).strftime("%d %b %Y").lstrip("0")


def spell_limit(at: datetime, zone: tzinfo) -> str:
    return spell_day(at, zone) if at == settle(at.astimezone(zone).date(), 0, zone)[0].at else spell(at, zone)


def limits_of(tokens: list[Token], setting: Setting, includes_last_day: bool = False) -> list[Limits]:
    """Return each start and end that `tokens` may mean, if it is not over, back to front or too far off."""
    includes_last_day |= any(token.kind == "inclusive" for token in tokens)
    clauses = cut_span(without({"inclusive"}, tokens), setting)
    found = limits_as_said(clauses, setting, includes_last_day)
    ordered = [(start, end) for start, end in found if not (start and end and end <= start)]
    if not ordered:
        raise refusal(Reason.CONFLICT, f"{setting.quoted} ends before it starts.")
    ahead = [Limits(start, end) for start, end in ordered if not end or end > setting.now]
    if not ahead:
        raise passed(setting)
    near = [limits for limits in ahead if not any(at and is_too_far(at, setting.now) for at in limits)]
    if not near:
        raise too_far(setting)
    return near


def cut_span(tokens: list[Token], setting: Setting) -> Clauses:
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


def end_of_length(tokens: list[Token], index: int) -> int:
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


def side_opened(rest: list[Token], clause: list[Token]) -> str:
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
        if found and alone.main.day_of_month is not None:
            break
    if not found:
        raise refusal(Reason.UNRECOGNIZED, f"{setting.quoted} is more than one stretch. Give one.")
    return found


def as_day(tokens: list[Token]) -> list[Token]:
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


def ends_from(start: datetime, clause: list[Token], setting: Setting) -> list[datetime]:
    """Return the ends that `clause` may mean as of `start`. Words such as "tomorrow" still count from today."""
    kinds = [token.kind for token in clause]
    if not FROM_TODAY_KINDS.isdisjoint(kinds):
        ends = ends_of(clause, setting, True)
        is_next_weekday = kinds[1:] == ["which", "weekday"]
        if not is_next_weekday or is_many_days(Extent(start, max(ends))):  # else "from monday to next monday"
            return ends
    return ends_of(clause, replace(setting, now=start, conversational=False), True)


def ends_of(clause: list[Token], setting: Setting, includes_last_day: bool) -> list[datetime]:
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


def ends_after(length: list[Token], setting: Setting) -> list[datetime]:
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
        raise refusal(Reason.UNRECOGNIZED, f"I can't tell which days {setting.quoted} means.")
    hours = PERIODS[parts.period].slot_hours if parts.period else range(24)
    ranges = day_ranges(parts, setting)
    if parts.period and ranges[0].first != ranges[0].last:
        raise refusal(Reason.UNRECOGNIZED, f"{setting.quoted} is more than one stretch. Give one.")
    return [
        Extent(start_of(first, hours.start, setting), start_of(last, hours.stop, setting)) for first, last in ranges
    ]


def instants_of(phrase: Phrase, setting: Setting) -> list[datetime]:
    """Return the times that `parse` would give or offer for `phrase`, or else the one that has passed."""
    try:
        at = interpret(Phrase(phrase.tokens), setting)
    except ScheduleError as error:
        if error.reason == Reason.PAST:
            return [readings_of(phrase, setting)[-1].at]
        if not error.choices:
            raise
        return list(error.choices)
    if isinstance(at, SlotWindow):
        raise lacking("a day or a time", setting)
    return [at]


def is_many_days(extent: Extent) -> bool:
    return extent.end - extent.start > ONE_DAY * 1.5  # a day may have 25 hours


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
    "and": ["and", "dash", "plus", "in|within? which|ordinal|a|every? slot"],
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
    role: str
    tokens: list[Token]


NO_PIECE = Piece("", [NO_TOKEN])


@dataclass(frozen=True)
class Cycle:
    """Every `count`th day, week or month, counted from the one that `anchor` is in."""

    count: int
    unit: str
    anchor: date
    month_days: frozenset[MonthDay]

    def covers(self, day: date) -> bool:
        days = (day - self.anchor).days
        if self.unit != "month":
            return (days if self.unit == "day" else (days + self.anchor.weekday()) // 7) % self.count == 0
        months = (day.year - self.anchor.year) * 12 + day.month - self.anchor.month
        return months % self.count == 0 and any(is_month_day(day, each) for each in self.month_days)


def is_month_day(day: date, wanted: MonthDay) -> bool:
    if isinstance(wanted, NthWeekday):
        return day == date_in_month(day.year, day.month, None, wanted)
    return day.day == min(wanted, last_of_month(day).day)


@dataclass(frozen=True)
class Rhythm:
    """The times at which a run of articles goes out, and the articles, if any were named."""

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
    setting = Setting(text, now, zone, default_time, day_first, None, False)

    def read(tokens: list[Token]) -> list[Rhythm]:
        tokens = without(SUBJECT_KINDS | {"fill", "unscheduled"}, tokens)
        return rhythms_of(cut_rhythm(tokens), frozenset(slots), setting)

    return read_sentence(text, read, "tuesdays and thursdays, or weekly at 7:30 from 12 jan")


@cache
def piece_roles() -> Trie:
    trie: Trie = {}
    for role, patterns in PIECES.items():
        for kinds in (kinds for pattern in patterns for kinds in runs_of(pattern)):
            add_to_trie(trie, kinds, role)
    return trie


def cut_rhythm(tokens: list[Token]) -> list[Piece]:
    kinds = [token.kind for token in tokens]
    pieces: list[Piece] = []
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


def role_after(earlier: list[Piece], piece: Piece, rest: list[str]) -> str:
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


def tokens_of(pieces: Iterable[Piece], *roles: str) -> list[Token]:
    """Return the tokens of the pieces that have one of `roles`, or of all."""
    return [token for piece in pieces if not roles or piece.role in roles for token in piece.tokens]


def rhythms_of(pieces: list[Piece], slots: frozenset[Slot], setting: Setting) -> list[Rhythm]:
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
        raise refusal(Reason.CONFLICT, f"No slot falls in {setting.quoted}. Say on which days and at what time.")
    return found


def rhythm_within(limits: Limits, pieces: list[Piece], slots: frozenset[Slot], setting: Setting) -> Rhythm:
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


def clearer_wordings(pieces: list[Piece], index: int, setting: Setting) -> list[list[Token]]:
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


def refuse_loose_pieces(pieces: list[Piece], setting: Setting) -> None:
    """Raise for a piece that means nothing without the one that should follow it."""
    for piece, following in pairwise([*pieces, NO_PIECE]):
        is_every_morning = piece.role == "every" and following.role == "time" and following.tokens[0].kind == "period"
        if piece.role in FOLLOWERS and following.role not in FOLLOWERS[piece.role] and not is_every_morning:
            raise lacking(f"days after “{piece.tokens[-1].words}”", setting)


def articles_of(pieces: list[Piece], setting: Setting) -> tuple[int, ...]:
    numbers = tuple(int(piece.tokens[0].meaning[1:]) for piece in pieces if piece.role == "article")
    runs = [role for role, _ in groupby(piece.role for piece in pieces if piece.role != "and")]
    if runs.count("article") > 1 or len(set(numbers)) < len(numbers):
        raise refusal(Reason.CONFLICT, f"{setting.quoted} needs its articles in one list, each once.")
    return numbers


def step_of(pieces: list[Piece], setting: Setting) -> tuple[int, str]:
    """Return how many days, weeks or months apart the times are. The unit is empty if nothing says so."""
    roles = {piece.role for piece in pieces}
    steps = {step_in(piece, following, setting) for piece, following in pairwise([*pieces, NO_PIECE])} - {None}
    if not steps and any(role == "dates" and (len(tokens) > 1 or "every" in roles) for role, tokens in pieces):
        steps.add((1, "month"))
    if len(steps) > 1:
        raise disagreement("rhythms", setting)
    count, unit = (steps.pop() if steps else None) or (1, "")
    if unit not in ("", "day", "week", "month") or count < 1 or count % 1:
        raise refusal(Reason.UNRECOGNIZED, "A rhythm counts in whole days, weeks or months.")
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
    nth = piece.tokens[0]
    weekdays = [int(token.meaning) for token in piece.tokens if token.kind == "weekday"]
    units = {token.meaning for token in piece.tokens if token.kind == "unit"}
    number = int(nth.meaning) if nth.kind == "ordinal" else -1 if nth.meaning == "last" else 0
    if number == 0 or number > (5 if weekdays else 31) or units - {"month"}:
        raise no_such_date(setting)
    return NthWeekday(number, weekdays[0]) if weekdays else number


def times_of_piece(tokens: list[Token], setting: Setting) -> list[float]:
    """Return the times of day that a piece may name, in seconds from midnight."""
    said = [Token("at", "", "at"), *tokens]
    return sorted({seconds for other in (False, True) for seconds in times_of(read_phrase(said, other).main, setting)})


def weekdays_of(piece: Piece) -> set[int]:
    first, last = piece.tokens[0].meaning or "56", piece.tokens[-1].meaning
    if len(piece.tokens) == 1:
        return set(map(int, first))
    return set(weekday_range(int(first[0]), int(last[-1])))


def slots_of(pieces: list[Piece], unit: str, anchor: date, slots: frozenset[Slot], setting: Setting) -> frozenset[Slot]:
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


def day_groups(pieces: list[Piece], setting: Setting) -> tuple[list[list[Piece]], set[int]]:
    """Return each run of days together with the run of times beside it, and the weekdays that follow "except"."""
    said: list[Piece] = []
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
    """Friday's midnight is the start of Saturday."""
    return (weekday + int(seconds // DAY)) % 7, (datetime.min + ONE_SECOND * seconds).time()


def usual_clock(weekday: int, slots: frozenset[Slot], setting: Setting) -> time:
    """Return that day's first slot, else the time that all slots share, else the default time."""
    clocks = {clock for _, clock in slots}
    own = [clock for day, clock in slots if day == weekday]
    return min(own, default=clocks.pop() if len(clocks) == 1 else setting.default_time)


def check_counts(pieces: list[Piece], rhythm: Rhythm) -> None:
    """Raise unless the "twice" of "twice a week, on monday and friday" fits the rest."""
    weekdays = [day for day, _ in rhythm.slots]
    in_a_day = max(map(weekdays.count, weekdays), default=0)
    in_unit = {"day": in_a_day, "week": len(weekdays), "month": len(rhythm.cycle.month_days) * in_a_day}
    for piece, following in pairwise(pieces):
        unit = rhythm.cycle.unit if following.role == "step" else "day"
        if piece.role == "count" and int(piece.tokens[0].meaning) != in_unit[unit]:
            problem = f"I can't fit “{spell_tokens(piece.tokens)}” to the rest. Name the days and the times."
            raise refusal(Reason.CONFLICT, problem)


# ======================================================================================================================
# Messages
#
# A message is an answer to the open question, or else lines. A line is tried as a command, a key, a plain order, an
# order with free text and a question, in that order. Only then is a wish looked for among words that are not known.
# ======================================================================================================================

MAX_READINGS = 5
MAX_LINES = 40
MAX_SENTENCE = 300  # a longer line is read only as a command or a key


class Line(NamedTuple):
    """One thing that the author asks for."""

    verb: str
    article_id: int = 0
    words: str = ""
    typed: str = ""  # the part of the message that it was read from
    is_plain: bool = False  # it is a plain order to publish at once, or in minutes


class Title(NamedTuple):
    """An article, or with a negative id a post of the site that is no article."""

    id: int
    title: str
    slug: str
    state: str


class Wording(NamedTuple):
    """A verb's declaration. `says` has other words for it than its name, as the section Patterns describes."""

    name: str
    says: str
    takes: str
    of_article: bool


class Choice(NamedTuple):
    """A button of the open question."""

    label: str
    is_yes: bool = False


class Talk(NamedTuple):
    """Everything but its words that decides what a message means."""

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


class Intent(NamedTuple):
    """What a message is. `requests` has the lines of each reading, the likeliest first."""

    kind: Literal["sure", "likely", "answer", "yes", "no", "question", "none"]
    requests: Sequence[Sequence[Line]] = ()
    choice: int = 0  # of an answer
    topic: str = ""  # of none: thanks, greeting, edit, time or command


FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
TWINS = FULL_WIDTH | str.maketrans("‘’ʼ“”„«»「」、。\u3000\u00a0", '\'\'\'""""""",.  ')  # one for one, so places hold

COMMAND = re.compile(r"/(\w+)(?:@\w+)?\s*(.*)")  # /hold@bot 3
LABELLED = re.compile(r"(?:please )?([^\W\d][\w-]*) ?:(?!//)\s*(.*)", re.IGNORECASE)  # title: Rain

DATE_KEYS = "date, pubdate, pub_date, publishdate, publish_date, when, time"
USUAL_KEYS = """title, subtitle, slug, tag, tags, category, categories, description, summary, excerpt, author, authors,
    series, keywords, image, cover, lang, language, layout, weight, toc"""
NO_KEYS = """note, nb, ps, btw, fyi, edit, update, reminder, question, sorry, ok, thanks, correction, actually, typo, re,
    also, todo, idea, warning, tip, example"""

TOPICS = {  # of a message that asks for nothing: the first that fits
    "thanks": "... thanks|thank|thx|ty|ta|cheers|🙏 ...",
    "greeting": "hi|hello|hey|hiya|bye|goodbye|goodnight ..., good? morning|afternoon|evening|night . ...",
    "edit": """... typo|typos|spelling|misspelled|paragraph|sentence|wording|reword|rewrite|heading|intro|rename ...,
        ... change|fix|edit|replace|add|remove|correct|update ... text|title|word|line|link|photo|image|tag|tags ...""",
    "time": """... publish|schedule|reschedule|postpone|delay|move|push|later|earlier|sooner ..., in a? few|couple ...,
        ... go out|live ...""",
}


def read_message(text: str, talk: Talk) -> Intent:
    """Return what a message is: a sure request, a likely one, an answer, a question, or none of these."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if len(lines) > MAX_LINES:
        return Intent("none")
    said = plain(", ".join(lines))
    if len(said) <= MAX_SENTENCE and not text.startswith("/") and (answer := read_answer(said, talk)):
        return answer
    intents = read_lines([line for line in lines if trimmed(plain(line))], talk)
    understood = [intent for intent in intents if intent.requests]
    if not understood:
        return (
            intents[0] if intents and intents[0].topic else Intent("none", topic=first_fit(TOPICS, said[:MAX_SENTENCE]))
        )
    orders = [intent for intent in understood if intent.kind != "question"]
    if not orders:
        return understood[0]
    readings = islice(product(*(intent.requests for intent in orders)), MAX_READINGS)
    requests = [with_articles(chain(*reading), talk) for reading in readings]
    first = orders[0].requests[0][0]
    leans_on_guess = talk.focus == "likely" and requests[0][0].article_id != first.article_id
    is_sure = all(intent.kind == "sure" for intent in intents) and (first.typed[0] == "/" or not leans_on_guess)
    return Intent("sure" if is_sure else "likely", requests)


def read_lines(lines: list[str], talk: Talk) -> list[Intent]:
    """Read each line. A key's line that breaks off at a colon or a comma goes on in the next, if that says nothing."""
    intents: list[Intent] = []
    before = ""
    for typed in lines:
        intent = read_line(typed, talk)
        is_broken_off = before.translate(TWINS).endswith((":", ",")) and intents[-1].requests
        if is_broken_off and intents[-1].requests[0][0].verb == "key" and not is_order(intent):
            before = f"{before} {typed}"
            intents[-1] = read_line(before, talk)
        else:
            before = typed
            intents.append(intent)
    return intents


def is_order(intent: Intent) -> bool:
    return intent.kind == "sure" and intent.requests[0][0].verb != "open"


def read_line(typed: str, talk: Talk) -> Intent:
    """Read one line of a message. Where it names no article, its lines have 0."""
    text = typed.translate(TWINS)
    if command := COMMAND.fullmatch(text):
        return read_command(command[1].lower(), typed[command.start(2) :], typed, talk)
    names = find_names(text[:MAX_SENTENCE], talk)
    order = read_order(typed, names, talk) if len(text) <= MAX_SENTENCE else None
    intent = read_key(typed, names, talk, is_order=order is not None) or order
    if not intent and len(text) <= MAX_SENTENCE:
        intent = read_free_text(typed, names, talk) or read_question(text, names, talk) or read_wish(text, names, talk)
    if not intent:
        return Intent("none")
    requests = [[line._replace(typed=typed) for line in request] for request in intent.requests]
    return intent._replace(requests=requests)


def request_of(requests: Sequence[Sequence[Line]], is_sure: bool) -> Intent:
    return Intent("sure" if is_sure else "likely", requests)


def read_command(name: str, words: str, typed: str, talk: Talk) -> Intent:
    """Read "/hold 3", "/hold sourdough" or "/pause until monday". In a reply, "/swap 3" gives only the other article."""
    verb = next((verb for verb in talk.verbs if verb.name == name), None)
    if not verb:
        return Intent("none", topic="command")
    if not verb.of_article:
        return Intent("sure", [[Line(name, 0, words, typed)]])
    is_reply = talk.focus == "reply"
    text = words.translate(TWINS)
    if not (is_reply and verb.takes):
        text = re.sub(r"^(?=\d{1,9}(?: |$))", "#", text)
    names = find_names(text[:MAX_SENTENCE], talk)
    ids: Sequence[int] = [0]
    if (
        names
        and names[0].start == 0
        and (names[0].is_sure or not verb.takes)
        and (text[0] == "#" or not is_reply or not verb.takes)
    ):
        rest = text[names[0].end :].strip(" ,:")
        if rest or verb.takes != "ID":
            ids = names[0].ids
            words = words[len(words) - len(text[names[0].end :].lstrip(" ,:")) :]
    if verb.takes in ("ID", "WHEN") and not is_time(words, talk):
        words = numbered(words, find_names(words[:MAX_SENTENCE], talk))[0]
    return Intent("sure", [[Line(name, each, words, typed, is_plain_order(words))] for each in ids])


def read_key(typed: str, names: list[Name], talk: Talk, is_order: bool) -> Intent | None:
    """Read "title: Rain", "#3 fix: teh -> the" or "date: friday". A usual key wins over a title with that word."""
    text = typed.translate(TWINS)
    found = LABELLED.fullmatch(text)
    ids: Sequence[int] = [0]
    if names and not trimmed(plain(text[: names[0].start])):
        after_name = LABELLED.fullmatch(text, len(text) - len(text[names[0].end :].lstrip(" ,:")))
        if after_name and not (found and fits(USUAL_KEYS + ", fix", found[1])):
            found = after_name
            ids = names[0].ids
    if not found:
        return None
    key = found[1].lower()
    value = typed[found.start(2) :]
    if any(verb.name == key and verb.takes in ("WORDS", "FOLDER") for verb in talk.verbs):
        line = Line(key, 0, value)
    elif fits(DATE_KEYS, key.replace("_", " ")):
        line = Line("schedule", 0, value)
    elif fits(USUAL_KEYS, key) or not (is_order or fits(NO_KEYS, key) or is_known(key, VOCABULARY)):
        line = Line("key", 0, f"{key}:{found[2] if fits('tags|categories|keywords', key) else value}")
    else:
        return None
    is_sure = line.verb != "key" or found[1].islower() or fits(USUAL_KEYS, key)
    return request_of([[line._replace(article_id=each)] for each in ids], is_sure)


def with_articles(lines: Iterable[Line], talk: Talk) -> list[Line]:
    """Give each line that needs an article and names none that of the line before, or else the subject."""
    of_article = {verb.name for verb in talk.verbs if verb.of_article}
    before = talk.subject
    request: list[Line] = []
    for line in lines:
        if line.verb in of_article or (line.verb == "undo" and talk.focus == "reply"):
            line = line._replace(article_id=line.article_id or before)
        if line.verb == "schedule":
            line = line._replace(words=in_context(line, before, talk))
        before = line.article_id or before
        request.append(line)
    return request


FROM_ARTICLE_BEFORE = {  # for an article with no time of its own to count from. {pattern: what to read in its place}
    r"\b(?:the )?(?:next|following) day\b|\b(?:the )?following (week)\b": r"the \1 after",
    r"^the  after": "the day after",
    r"\b(?:after|later)(?: that)?(?=$|,| at )": "after #{}",
    r"\b(?:before|earlier)(?: that)?(?=$|,| at )": "before #{}",
    r"\b(same (?:day|time))(?!.*\bas\b)": r"\1 as #{}",
}


def in_context(line: Line, before: int, talk: Talk) -> str:
    """Return the phrase for "actually 8pm" after a time was set, or for "and part 2 the day after"."""
    phrase = line.words
    if line.article_id == before:
        kinds = kinds_of(phrase)
        is_time_of_day = kinds <= TIME_KINDS | {
            "number",
            "dotted",
            "digits",
            "fraction",
            "past",
            "to",
            "in",
            "zone",
            "time",
        }
        return f"same day {phrase}" if talk.has_just_timed and before == talk.subject and is_time_of_day else phrase
    if before and any(title.id == line.article_id and title.state != "scheduled" for title in talk.titles):
        for pattern, replacement in FROM_ARTICLE_BEFORE.items():
            phrase = re.sub(pattern, replacement.format(before), phrase)
    return phrase


# ======================================================================================================================
# Patterns
#
# A verb's `says`, and the tables from here on, are patterns with commas between them. A pattern is words in order:
#
#     a|b    either word                      it      an article or several: "it", "this one", "#3", "the lakes post"
#     a_b    two words as one choice          WHEN    a time
#     a?     a word that may be left out      X, Y    any text, which is taken as it was typed
#     .      a comma or a stop, or the end    ...     any words; /shift, /pause or /fill must then read the whole line
#
# "= title:X" after a verb's pattern gives its words, which are otherwise X or WHEN. "~" before one makes it a proposal,
# unless X alone is given, in quotes or with a capital. Politeness around a verb's pattern is passed over.
# ======================================================================================================================

NUMBERS = r"#[-#\d]+(?:(?:[ ,&]|and|then)+#[-#\d]+)*"  # #3, #4 and #5
PLACEHOLDERS = {
    "it": rf"(?:both )?{NUMBERS}|\b(?:(?:this|that|the|my) (?:one|post|article|piece)|it|this|that)(?![\w'])",
    "WHEN": r"(?P<WHEN>.+)",
    "X": r"(?P<X>\S.*?)",
    "Y": r"(?P<Y>\S.*?)",
    "...": r".*?",
    ".": r"(?<=, )|$",
}

POLITE = """please, pls, plz, kindly, many? thanks a_lot|so_much|again?, thank you|u so_much|very_much?, thx, ty, ta, cheers,
    mate, if possible, if you can, if that's ok|okay, instead, then, after all, actually, sorry, lol, too, as well, for me,
    👍, 👌, ✅"""
OPENINGS = f"""{POLITE}, ok, okay, alright, yes, yeah, yep, sure, hi, hey, hello, um, hm, hmm, ah, oh, oops, whoops, ugh, btw,
    and, also, but, just, go ahead and?, no|nope|nah|wait|so|well|right|now_then ., no|oh wait|sorry|actually, wait no|actually,
    hang|hold on ., never mind ., scratch that ., on second thought|thoughts, change of plan|plans, correction,
    i? changed my mind, my bad|mistake, wrong one|post|article|day|date|time, that was wrong|a_mistake, i? meant to_say?, i mean,
    good? morning|afternoon|evening ., looks|sounds|all? good|great|fine|perfect|lovely|nice|cool .,
    can|could|would|will you|u, can|could|shall we, let's, let us, i|we? want|need to, i'd|we'd|i_would like to, you can"""


@cache
def compiled(patterns: str, frame: str = "{}") -> re.Pattern[str]:
    """Return a regular expression for any of `patterns`, the longest first, in its place in `frame`."""
    longest_first = sorted(patterns.split(","), key=lambda pattern: -len(pattern.split()))
    choices = ("".join(map(expression_of, pattern.split())) for pattern in longest_first)
    return re.compile(frame.format(f"(?:{'|'.join(choices)})"), re.IGNORECASE)


def expression_of(item: str) -> str:
    choices = []
    for word in item.removesuffix("?").split("|"):
        spelled = re.escape(word).replace("_", " ").replace("'", "'?")
        choices.append(PLACEHOLDERS.get(word, rf"(?<![\w']){spelled}(?![\w'])"))
    return f"(?:(?:{'|'.join(choices)})[ ,]*){'?' if item.endswith('?') else ''}"


def fits(patterns: str, text: str) -> bool:
    """Say whether all of `text` is one of `patterns`."""
    return bool(compiled(patterns).fullmatch(text))


def mentions(patterns: str, text: str) -> bool:
    """Say whether one of `patterns` stands anywhere in `text`."""
    return bool(compiled(patterns).search(text))


def first_fit(table: Mapping[str, str], text: str) -> str:
    return next((name for name, patterns in table.items() if fits(patterns, text)), "")


def less(patterns: str, text: str, frame: str = "{}") -> str:
    """Return `text` without what fits `patterns`."""
    return compiled(patterns, frame).sub("", text).strip(" ,")


def trimmed(text: str) -> str:
    """Return `text` without the politeness before and after it."""
    return less(POLITE, less(OPENINGS, text, "^{}++"), "{}++$")


DECORATION = re.compile(r"""[^\w\x20-\x7e👍👌✅👎❌🚫🙏−–—…]|["*()~\[\]]|(?<!\w)'(?!\d)|'(?!\w)""")  # 🐦, and quotes
BREAK = re.compile(r" *(?:(?:[,;!?…—]|:(?!\d)|(?<!\d\.\d)(?<!\d\.\d\d)\.(?!\w)|(?<= )[-–] ) *)+")  # not that of 15.6.


def plain(text: str) -> str:
    """Return `text` in lower case, without quotes and emoji, and with a comma for each break."""
    words = DECORATION.sub(" ", text.translate(TWINS).replace("🙏", " thanks ").lower()).split()
    return BREAK.sub(", ", " ".join(words)).strip(" ,")


# ======================================================================================================================
# Names
#
# A name is a run of words of one title or slug. It needs a telling word, which is one that the chat has no other use
# for. Other words are part of it only where the title has them too, so "market saturday" has a time in it.
# ======================================================================================================================

NAME_WORD = re.compile(r"#\d{1,9}(?!\d)|[^\W_]+(?:['./:][^\W_]+)*")
BEFORE_NAME = re.compile(
    r"""(?:\b(?:the|my|that|our) )?(?:\b(?P<mark>one|post|article|piece|number|no\.?) (?:about |called |on (?=the))?(?:the |my )?)?"""
    r"""(?P<quote>["'])?$""",
    re.IGNORECASE,
)
AFTER_NAME = re.compile(
    r"""["']?(?: (?:blog )?(one|post|article|piece|draft)s?\b(?! (?:hour|day|week|month)))?(?:'s)?""", re.IGNORECASE
)
SMALL_WORDS = """a about all also am an and any are as at be been but by did do does for from get go going got had has have he her
    here his how i if in into is it its me more much my new no not of off old on one or other our out over she so some still
    than that the their them there these they this those to too up us very was we were what when where which who why will with
    would yet you your good great nice"""
IS_OUT = ("published", "draft")


class Name(NamedTuple):
    """The place in a line where articles are named, and the ones that fit."""

    start: int
    end: int
    ids: Sequence[int]
    is_sure: bool


def key_of(word: str) -> str:
    """Return the form in which a word is compared: "Birds" is "bird", "café" is "cafe", and "two" is "2"."""
    word = normalize("NFKD", word.casefold()).removesuffix("'s")
    word = re.sub("[\u0300-\u036f']|(?<=\\d)(?:st|nd|rd|th)$", "", word)
    token = VOCABULARY.get(word, {}).get("", NO_TOKEN)
    if token.kind == "number":
        return str(int(token.meaning))
    return word.removesuffix("s") if len(word) > 3 else word


def keys_of(text: str) -> list[str]:
    return [key_of(word) for word in NAME_WORD.findall(text.translate(TWINS))]


@lru_cache(maxsize=20_000)
def entries_of(title: Title) -> set[str]:
    """Return what a title is found by: its words, each two that are neighbours, and its first words and last word."""
    keys = keys_of(title.title)
    ends = [f"^{key}" for key in keys[:2]] + [f"{key}$" for key in keys[-1:]]
    return {*keys, *keys_of(title.slug), *map(" ".join, pairwise(keys)), *ends, f"#{title.id}", f"={' '.join(keys)}"}


@lru_cache(maxsize=2)
def index_of(titles: tuple[Title, ...]) -> Mapping[str, set[Title]]:
    index: dict[str, set[Title]] = {}
    for title in titles:
        for entry in entries_of(title):
            index.setdefault(entry, set()).add(title)
    return index


def articles_named(words: str, titles: Sequence[Title]) -> list[Title]:
    """Return those of `titles` that all of `words` fit. An exact title or slug wins alone."""
    keys = keys_of(words)
    found = [title for title in titles if keys and entries_of(title).issuperset(keys)]
    return [title for title in found if words.casefold() in (title.title.casefold(), title.slug.casefold())] or found


@cache
def common_keys(verbs: tuple[Wording, ...]) -> set[str]:
    """Return the words that the chat has a use for. The names of places are not among them."""
    words = [row.spellings for row in all_spellings() if row.kind != "zone"]
    words += [SMALL_WORDS, OPENINGS, ORDERS, YES, QUESTION, *VIEWS.values()]
    words += [f"{verb.name} {verb.says}" for verb in verbs]
    return set(keys_of(" ".join(words)))


def find_names(text: str, talk: Talk) -> list[Name]:
    """Return each place in `text` where an article is named, by its number or by words of its title."""
    words = list(NAME_WORD.finditer(text))
    names: list[Name] = []
    for position, word in enumerate(words):
        done = names[-1].end if names else 0
        if word.start() >= done and (name := name_at(words[position:], done, talk)):
            names.append(name)
    return names


NOT_AFTER_NUMBER = re.compile(
    rf"(?i) *(?:[-+]|[ap]\.?m\b|o.?clock|h\b|hour|hr|min|sec|day|week|month|year|free|slot|{MONTH_NAME}\b)"
)
NOT_BEFORE_NUMBER = re.compile(
    rf"(?i)(?:[-+@]|\b(?:at|the|in|on|by|to|for|it|past|half|next|{DAY_NAME}|{MONTH_NAME}),?) *$"
)
AS_ZONE = re.compile(r"(?i)(?:\d|\d ?[ap]\.?m\.?|noon|midnight),? $")


def name_at(words: list[re.Match[str]], done: int, talk: Talk) -> Name | None:
    """Return the name that begins with the first of `words`, with the "the" and the "post" around it."""
    index = index_of(tuple(talk.titles))
    first = words[0]
    text = first.string
    before = BEFORE_NAME.search(text, done, first.start())
    assert before
    is_number = first[0].isdecimal() and f"#{first[0]}" in index and not NOT_AFTER_NUMBER.match(text, first.end())
    if first[0][0] == "#" or (is_number and not NOT_BEFORE_NUMBER.search(text, 0, first.start())):
        return Name(
            before.start() if before["mark"] != "post" else first.start(),
            first.end(),
            [int(first[0].lstrip("#"))],
            True,
        )
    common = common_keys(talk.verbs)
    found, length = titles_at(words, index, common)
    is_exact = bool(found)
    key = key_of(first[0])
    if not found and key in common and before[0].lower() == "the ":  # the monday post
        found = index.get(key, set())
    elif not found and key not in common and len(key) > 4 and len(words) < 9:
        alike = {
            each
            for title in talk.titles
            if title.state not in IS_OUT
            for each in entries_of(title)
            if each[0] == key[0]
        }
        found = {title for each in get_close_matches(key, alike - common, 1, 0.8) for title in index[each]}
    after = AFTER_NAME.match(text, words[length - 1].end())
    assert after
    is_marked = bool(after[1] or before["quote"] or before["mark"]) or length > 1
    is_zone = is_known(key, VOCABULARY) and (
        AS_ZONE.search(text, 0, first.start()) or text.startswith(" time", first.end())
    )
    if (key in common and not is_exact and (not after[1] or fits("first|second|third|last|next|other|same", key))) or (
        is_zone and not is_marked
    ):
        return None
    exact = found & index.get(f"={' '.join(key_of(word[0]) for word in words[:length])}", set())
    waiting = {title for title in found if title.state not in IS_OUT}
    if not (waiting or is_marked or exact) and mentions(STRONG_WORDS, text):
        return None  # almost any word is in the title of some old post
    ids = sorted(
        {title.id for title in exact & waiting or waiting or exact or found},
        key=lambda each: (each != talk.subject, each < 0, abs(each)),
    )
    is_sure = is_exact and (is_marked or talk.focus != "reply" or ids == [talk.subject])
    start = before.end() - len(before["quote"] or "") if before[0].lower() in ("post ", 'post "') else before.start()
    return Name(start, after.end(), ids[:MAX_READINGS], is_sure) if ids else None


STRONG_WORDS = "today|tonight|tomorrow|now|week|am|pm|monday|tuesday|wednesday|thursday|friday|saturday|sunday"


def titles_at(words: list[re.Match[str]], index: Mapping[str, set[Title]], common: set[str]) -> tuple[set[Title], int]:
    """Return the titles that fit the longest name at the start of `words`, and how many words that has."""
    nothing: set[Title] = set()
    best = nothing, 1
    last = key_of(words[0][0])
    is_telling = False
    found = index.get(f"^{last}" if last in common else last, nothing)
    for length, word in enumerate(words, 1):
        key = key_of(word[0])
        is_part_number = word[0].isdecimal() and not NOT_AFTER_NUMBER.match(word.string, word.end())
        stands_alone = key not in common or (is_part_number and is_telling)
        if length > 1:
            found = found & index.get(key if stands_alone and is_telling else f"{last} {key}", nothing)
        if not found:
            break
        is_telling |= key not in common
        ending = found & index.get(f"{key}$", nothing)
        if stands_alone:
            best = found, length
        elif ending and (is_telling or length > 2) and (is_part_number or not word[0].isdecimal()):
            best = ending, length
        last = key
    return best


def numbered(text: str, names: Sequence[Name]) -> list[str]:
    """Return `text` with "#3" for each name, in each way that the names can be meant."""
    readings = []
    for ids in islice(product(*(name.ids for name in names)), MAX_READINGS):
        reading = text
        for name, number in reversed(list(zip(names, ids, strict=True))):
            reading = f"{reading[: name.start]}#{number}{reading[name.end :]}"
        readings.append(reading)
    return readings


def numbers_in(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"#(-?\d{1,9})", text)]


# ======================================================================================================================
# Orders
#
# An order has nothing but articles, a verb, a time and politeness. Most of FILLER may not stand in one.
# ======================================================================================================================

ORDERS = """publish|post|schedule|reschedule|release|ship|send|queue|put|set|do|make|slot|book|pencil|line it? out|up|live|in_for?,
    go live|with|for, get it out|up|live, have|let it go out|live|up?, save|keep it for, give it, it can|could|should|must|needs_to|has_to|to? go|goes|come out|live|up?,
    it should|can|must|needs_to|to be published|posted|scheduled?, needs to be, can|could it go out|live|up?, how|what about, let's say|try, try"""
ORDER_EXTRAS = f"""{POLITE}, i|we want|need, i'd|we'd|i_would like|prefer, rather, just, both, this|that one, the|this|that|my post|article,
    works|is|would_be|will_be|sounds|suits better|best|fine|good|great ., works ."""
TIME_FILLER = """for, around, about, approx, approximately, roughly, ish, or so, sharp, exactly, right, on the dot, over the, during,
    local|my|our? time, new? date, when|whenever there's|there_is|you_can|possible, as soon as possible|you_can, may, to"""
PUBLISH_WORDS = "publish|post|release|ship|send|live|out|do|schedule|put|make"
REMARKS = """just? one|a|1|two sec|secs|second|minute|min|moment|tick, ... for now, thanks|thank_you|cheers for ...,
    good? morning|afternoon|evening|night, the? first|second|third|last|next one, any|free|open|available|spot|sometime,
    one|first|second|sun|sat|eve|lunch|now_now|now_then, ... ago ..., ... yesterday ..., last night|week|month|year, twice, once a ..."""
REWORDINGS = {  # {pattern: what to read in its place}
    r"\bput (?:it |this |that )?off\b": "postpone",
    r"\bput (?:it |this |that )?back\b": "push back",
    r"\b(?:leave|hold|keep|save|park) (?:it |this |that |off )?(?=(?:until|till|til)\b)": "wait ",
    r"\b(after|before) it\b": r"\1 that",
    r"\b(?:bump|nudge|shove|slide|kick)\b": "move",
    r"\bpush (?:it |this |that )?out\b(?! now)": "push",
    r"(?:,|(?<=\w)) (?:not|instead of|rather than) (?:on |the |at )?[\w:]+$": "",  # saturday, not friday
    r"^not (?:on |the |at )?[\w:]+, (?:but )?": "",
    r"\b((?:move|change|switch|push|reschedule)(?: it| this)?) from (?:the )?[\w:]+ to\b": r"\1 to",
    r"\b(?:into|to|in) the next (?:\w+ )?(?:free |available |open )?slots?\b|\bslots\b": "next slot",
    r"\b(?:it|(?:this|that)(?= (?:for|on|to|at|in|back|forward|by|until)\b))(?![\w'])": "",
}
AT_ONCE = re.compile(
    r"(?:for )?(?:right )?(?:now|asap|away|straight ?away|immediately|at once|as soon as possible|(?:in |\+ ?)[\w. ]+|.* from now)"
)
STRONG_KINDS = DAY_KINDS - {"month", "ordinal", "which"} | {"clock", "meridiem", "holiday", "days", "recurring"}
COUNTED_FROM = re.compile(
    rf"(?<!after )(?<!before )(?<!than )(?<!\bas )(?<!follow )(?<!ahead of )(?:both )?{NUMBERS}(?! ?\+ ?\d+ \w)"
)


def kinds_of(phrase: str) -> set[str]:
    return {token.kind for token in tokenize(split_words(phrase))}


def fault_in(phrase: str, talk: Talk) -> ScheduleError | None:
    """Return why `phrase` is no time for any article. One that only raises a question has no fault."""
    later = talk.now + 50 * WEEK
    try:
        parse(phrase, talk.now, talk.zone, planned=later, conversational=True, others=defaultdict(lambda: later))
    except ScheduleError as error:
        return None if error.choices else error
    return None


def is_time(phrase: str, talk: Talk) -> bool:
    return not fault_in(phrase, talk)


def is_plain_order(phrase: str) -> bool:
    return bool(AT_ONCE.fullmatch(phrase.lower()))


def time_phrase(said: str) -> str:
    """Return the time in "could you post it on friday, please". It is "" if there are words that no order has."""
    phrase = trimmed(said)
    *rewordings, pronouns = REWORDINGS.items()
    for pattern, replacement in rewordings:
        phrase = re.sub(pattern, replacement, phrase)
    phrase = less(ORDER_EXTRAS, less(ORDERS, phrase, r"(?<!next )(?<!free )(?<!any )(?<!first )(?<!available ){}"))
    phrase = " ".join(re.sub(*pronouns, phrase).split())
    for word in split_words(less(TIME_FILLER, phrase)):
        if VOCABULARY.get(word, {}).get("", NO_TOKEN).kind == "filler":
            return ""
    return phrase


def read_order(typed: str, names: list[Name], talk: Talk) -> Intent | None:
    """Read a line that is an order and nothing else. In "2 tuesday" the 2 may be an article or an hour."""
    text = typed.translate(TWINS)
    if fits("first", text.rstrip("!")) and text.endswith("!"):
        return None
    orders = [order_in(plain(reading), talk) for reading in numbered(text, names)]
    found = [order for order in orders if order]
    phrase = time_phrase(plain(text)) if names and "#" not in text else ""
    if phrase and is_time(phrase, talk) and (as_time := order_in(plain(text), talk)):
        is_hour = talk.focus == "reply" or talk.has_just_timed
        found = [order for order in found if not is_hour and order.lines[0].verb != "open"] + [as_time]
        names = []
    if not found:
        return None
    requests = [order.lines for order in found]
    first = requests[0][0]
    is_bare_now = (
        "now" in kinds_of(first.words) and "unit" not in kinds_of(first.words) and not mentions(PUBLISH_WORDS, text)
    )
    is_doubtful = "?" in text[-3:] or (
        is_bare_now and first.verb == "schedule" and talk.focus != "reply" and "#" not in text
    )
    if first.verb == "open" and (is_doubtful or not all(name.is_sure for name in names)):
        return None
    return request_of(requests, found[0].is_sure and not is_doubtful and all(name.is_sure for name in names))


class Order(NamedTuple):
    lines: list[Line]
    is_sure: bool = True


def order_in(said: str, talk: Talk) -> Order | None:
    """Read one order, or several in a row: "#9 on friday, #6 on saturday"."""
    order = one_order(said, talk)
    if order or "#" not in said or len(said) > MAX_LENGTH:
        return order
    for joint in reversed(list(re.finditer(r", | (?=and |then |#)", said))):
        first = one_order(said[: joint.start()], talk)
        if first and first.lines[0].verb != "open":
            rest = order_in(said[joint.end() :], talk)
            if not rest or rest.lines[0].verb == "open":
                return None
            return Order(first.lines + rest.lines, first.is_sure and rest.is_sure)
    return None


def one_order(said: str, talk: Talk) -> Order | None:
    core = trimmed(said)
    if fits("open|show|show_me? it", core) and numbers_in(core):
        return (
            Order([Line("open", number) for number in numbers_in(core)[:1]])
            if len(numbers_in(core)) == 1
            else verb_order(f"fill {core}", talk)
        )
    if core == "pause" and talk.focus == "reply":
        core = "hold"
    lines = timed_lines(said, talk)
    if lines and all(is_time(line.words, talk) for line in lines):
        return Order(lines)
    is_for_one = lines and talk.focus == "reply" and not mentions("pause|stop|hold", core)
    order = None if is_for_one and "recurring" in kinds_of(core) else verb_order(core, talk)
    if order or not lines:
        return order
    kinds = kinds_of(lines[0].words)
    is_date = "month" in kinds and kinds & {"number", "ordinal"}
    is_refused_time = (kinds & STRONG_KINDS or is_date) and not kinds & {"unknown", "negation"}
    return Order(lines) if is_refused_time and len(numbers_in(said)) <= len(lines) else None


def timed_lines(said: str, talk: Talk) -> list[Line]:
    """Return a line for each article that `said` may give a time: "#6, #7 and #9 on tue, wed and thu next week"."""
    subjects = COUNTED_FROM.search(said)
    if subjects:
        said = f"{said[: subjects.start()]}it{said[subjects.end() :]}"
    numbers = numbers_in(subjects[0]) if subjects else [0]
    phrase = time_phrase(said)
    if not phrase or fits(REMARKS, trimmed(said)) or fits(REMARKS, said):
        return []
    phrases = [phrase] * len(numbers)
    days = list(re.finditer(rf"\b(?:{DAY_NAME}|\d+(?:st|nd|rd|th))\b", phrase))
    if len(days) == len(numbers) > 1:
        phrases = [
            phrase[: days[0].start()] + day[0] + phrase[days[-1].end() :].removesuffix("respectively") for day in days
        ]
    return [
        Line("schedule", number, each, "", is_plain_order(each)) for number, each in zip(numbers, phrases, strict=True)
    ]


class Pattern(NamedTuple):
    """One way to say a verb."""

    verb: Wording
    expression: re.Pattern[str]
    template: str
    is_sure: bool


@cache
def patterns_of(verbs: tuple[Wording, ...], has_text: bool) -> list[Pattern]:
    """Return the ways to say each verb, those with free text or those without. Its name is one of them."""
    patterns = []
    for verb in verbs:
        says = verb.says.split(",")
        name = f"{verb.name} it?" if verb.of_article else verb.name
        if verb.takes[:1] in ("", "["):
            says.insert(0, name)
        if verb.takes and not verb.says and verb.name not in ("schedule", "start", "published", "folder"):
            says.append(f"{name} X")
        for each in filter(str.strip, says):
            words, _, template = each.strip().removeprefix("~").partition(" = ")
            if ("X" in words.split()) == has_text:
                frame = f"(?:{NUMBERS}[ ,:]*)?{{}}" if verb.of_article else "{}"
                patterns.append(Pattern(verb, compiled(words, frame), template, "~" not in each))
    return sorted(patterns, key=lambda pattern: ".*?" in pattern.expression.pattern)


NOT_ALL = """except, but not, apart from, keep posting|publishing|going|them|the, still, as normal|usual|planned|scheduled,
    carry on, don't pause|stop"""


def verb_order(core: str, talk: Talk) -> Order | None:
    """Read an order by the verbs' own patterns."""
    for verb, expression, template, is_sure in patterns_of(talk.verbs, False):
        found = expression.fullmatch(core)
        if not found:
            continue
        if ".*?" in expression.pattern:
            if is_about_queue(verb.name, core, talk) and (is_sure or not mentions(NOT_ALL, core)):
                return Order([Line(verb.name, 0, core)], is_sure)
            continue
        when = found.groupdict().get("WHEN") or ""
        numbers = numbers_in(core.removesuffix(when)) or [0]
        if verb.takes == "ID":
            return (
                Order([Line(verb.name, [0, *numbers][-2], f"#{numbers[-1]}")], is_sure)
                if numbers[0] and len(numbers) < 3
                else None
            )
        if not when or is_time(time_phrase(when), talk):
            return Order(
                [Line(verb.name, number, template or when, "", is_plain_order(when)) for number in numbers], is_sure
            )
    return None


def is_about_queue(verb: str, core: str, talk: Talk) -> bool:
    """Say whether the reader of a verb for the whole queue can read `core`, or has a question about it."""
    kinds = {token.kind for token in queue_tokens(core)}
    try:
        if verb == "shift":
            parse_shift(core)
            return bool(kinds & {"all", "posts"})
        if verb == "pause":
            span = parse_span(core, talk.now, talk.zone, day_first=talk.day_first)
            is_timed = span.end or span.start > talk.now
            return "it" not in kinds and bool(
                "pause" in kinds or (kinds & {"away", "resume", "returning"} and (is_timed or "all" in kinds))
            )
        rhythm = parse_rhythm(core, talk.now, talk.zone, slots=read_slot("daily 09:00"), day_first=talk.day_first)
        return (
            "it" not in kinds
            and bool(rhythm.words or kinds & {"fill", "plan", "publish", "slot"})
            and "now" not in kinds
        )
    except ScheduleError as error:
        return (
            bool(error.rewordings)
            and "it" not in kinds
            and (verb != "pause" or bool(kinds & {"pause", "away", "resume", "returning"}))
        )


def read_free_text(typed: str, names: list[Name], talk: Talk) -> Intent | None:
    """Read an order such as "call it X" or "change X to Y", by the pattern that leaves the least text free."""
    text = typed.translate(TWINS)
    for name in names:
        text = text[: name.start] + "#" * (name.end - name.start) + text[name.end :]
    start = compiled(OPENINGS, "{}*+").match(re.sub("[!.]", ",", text))
    end = compiled("please, pls, thanks, thank you", r"(?:[ ,.?]+{})?[ .?]*$").search(text)
    assert start and end
    matches = [
        (found, pattern)
        for pattern in patterns_of(talk.verbs, True)
        if (found := pattern.expression.fullmatch(text, start.end(), end.start()))
    ]
    if not matches:
        return None
    found, pattern = min(matches, key=lambda match: len("".join(match[0].groupdict("").values())))
    texts = {letter: typed[slice(*found.span(letter))] for letter in found.groupdict()}
    if pattern.verb.name == "tag":
        texts["X"] = re.sub(r",? (?:and|&) ", ", ", texts["X"].translate(TWINS)).replace('"', "")
    if fits("it|the_date|the_time|the_day", texts["X"]) or (not pattern.is_sure and fits(QUESTION + " ...", text)):
        return None
    words = re.sub(
        "[XY]", lambda letter: re.sub(r"""^["'“‘「](.*)["'”’」]$""", r"\1", texts[letter[0]]), pattern.template or "X"
    )
    ids = next(
        (
            name.ids
            for name in names
            if not any(found.start(letter) <= name.start < found.end(letter) for letter in texts)
        ),
        [0],
    )
    requests = [[Line(pattern.verb.name, each, words)] for each in ids]
    if "Y" in texts and is_time(texts["Y"], talk) and kinds_of(texts["Y"]) & STRONG_KINDS:  # change friday to saturday
        return Intent("likely", [[Line("schedule", ids[0], texts["Y"])], *requests])
    is_set_off = (
        "Y" not in texts and pattern.verb.of_article and (texts["X"][0].isupper() or texts["X"][0] in "\"'“‘「")
    )
    return request_of(requests, (pattern.is_sure or is_set_off) and not text.endswith("?"))


# ======================================================================================================================
# Wishes
# ======================================================================================================================

WISH = """publish|schedule|reschedule|postpone|delay|instead|please|pls|prefer|ideally|suits|aim, how|what about, let's,
    post|move|push|put|send|do|make|save|bump|want|like|have|get|run|release|leave|keep|bring|shift|pencil|set|need it,
    go|goes|going|come|be out|live|up, would|will|might|should|could be good|better|best|fine|great|nice|ideal|perfect,
    works|is better|best|fine|good, can|could|shall|should we|you|it, for this|that one, be published|posted"""
PAST = """was|were|had|did|wrote|made|went|got|took|been|ago|yesterday|said|saw|came|spent|started|used|since|found,
    i'll|i_will decide|look|check|read|think|see|let|get_back|tell"""
MOST_STRANGE_WORDS = (
    2  # a time among more words than this needs a word of wishing, and among five times more it is no wish
)


def time_runs(said: str, talk: Talk) -> list[str]:
    """Return the longest runs of words in `said` that are times, apart from any that is turned down."""
    words = said.split()
    runs = []
    start = 0
    while start < len(words):
        end = start
        while end < min(len(words), start + 10) and not kinds_of(words[end]) & {"unknown", "negation"}:
            end += 1
        while end > start and not is_wished_time(" ".join(words[start:end]), talk):
            end -= 1
        if end > start and not fits("... not|from|of|than|every|since|last", " ".join(words[:start])):
            runs.append(" ".join(words[start:end]).strip(","))
        start = max(end, start + 1)
    return runs


def is_wished_time(phrase: str, talk: Talk) -> bool:
    kinds = kinds_of(phrase)
    is_date = "ordinal" in kinds and re.search(r"\d", phrase)
    is_move = "unit" in kinds and kinds & {"in", "way", "verb", "link", "plus"}
    is_strong = (
        kinds & (STRONG_KINDS | {"month", "now", "at", "period"})
        or {"which", "unit"} <= kinds
        or mentions("slot", phrase)
    )
    return bool(is_date or is_move or is_strong) and is_time(phrase, talk)


def read_wish(text: str, names: list[Name], talk: Talk) -> Intent | None:
    """Read a time or an order among words that are not known. It is never more than likely."""
    readings = [plain(reading) for reading in numbered(text, names)]
    requests = [request for said in readings for request in wishes_in(said, talk)]
    if talk.focus == "reply" and not all(name.is_sure for name in names):  # friday, if the rain stops
        requests = [[line._replace(article_id=0) for line in request] for request in requests[:1]] + requests
    return Intent("likely", requests) if requests else None


def wishes_in(said: str, talk: Talk) -> list[list[Line]]:
    subjects = COUNTED_FROM.search(said)
    numbers = numbers_in(subjects[0]) if subjects else [0]
    if mentions(NOT_ALL, said) and mentions("everything|all|them|posts|away|holiday|vacation|off", said):
        return []
    for clause in re.split(r", | (?:so|because|but|as|since|and) ", said):
        order = verb_order(trimmed(clause), talk)
        if order and order.lines[0].verb not in ("first", "go", "correct", "set", "start", "help", "published"):
            line = order.lines[0]
            is_of_article = any(verb.name == line.verb and verb.of_article for verb in talk.verbs)
            return [[each._replace(article_id=each.article_id or numbers[0] * is_of_article) for each in order.lines]]
    strange = [token for token in tokenize(split_words(said)) if token.kind == "unknown"]
    is_wish = mentions(WISH, said) and len(strange) <= 4 * MOST_STRANGE_WORDS
    is_short = (
        len(strange) <= MOST_STRANGE_WORDS
        and len(said.split()) < 8
        and not mentions(f"{PAST}, it's|i'm|not|no|don't|good|thanks|see", said)
    )
    if (
        not (is_wish or is_short)
        or mentions("everything|posts|them_all, don't|do_not|never publish|post", said)
        or fits(REMARKS, said)
    ):
        return []
    runs = time_runs(re.sub(r"'s\b", "", COUNTED_FROM.sub("it", said)), talk)
    if not is_wish:
        runs = [run for run in runs if "now" not in kinds_of(run)]
    if len(runs) > 1 and is_time(" ".join(runs), talk):
        runs = [" ".join(runs)]
    return [[Line("schedule", number, run) for number in numbers] for run in reversed(runs)]


# ======================================================================================================================
# Questions
# ======================================================================================================================

QUESTION = """what|what's|when|when's|which|where|where's|why|who|how|how's|is|isn't|are|am|was|were|did|didn't|does|has|have|will|would|anything|any|show|list|tell|remind|check|do_i|do_we|do_you"""
VIEWS = {  # the first that fits
    "help": "... help|commands ..., how do|can i ..., how does this|it work, what can you|i ..., who are you",
    "status": """... zone|timezone|settings|bot|alive|working|running|default|broken ..., what time is it ...,
        are you ..., is everything|all ok|okay|fine|alright""",
    "paused": "... pause|paused|pauses ...",
    "about": """... it|its|it's ..., ... this|that one|post|article|go|going|gone|still|scheduled|out|live|this|ok|on|for|due|set|been ...,
        ... this|that, status""",
    "held": "... held|hold|parked ...",
    "drafts": "... drafts ...",
    "ready": """... ready|unscheduled|undated|backlog ..., ... no|without|need|needs|needing a? date|dates|time|slot|scheduling ...,
        ... not|don't|haven't|isn't|aren't|hasn't ... date|time|slot|scheduled ..., ... left|waiting|still to|for ...""",
    "free": "... free|slot|slots|gap|gaps|room|space|available ...",
    "out": "... published|posted|went|gone|last|latest ..., ... did ... out|publish|post|live ..., what's live|out",
    "next": "... next ...",
    "queue": "... queue|queued|schedule|scheduled|planned|coming|upcoming|lined|agenda|calendar|posts|articles|going|plan|everything ...",
}


def read_question(text: str, names: list[Name], talk: Talk) -> Intent | None:
    """Return the view that answers a question."""
    said = trimmed(plain(numbered(text, names)[0]))
    is_asked = fits(f"{QUESTION} ..., free slots, drafts, ready, held, next", said) and not fits(
        "how|what about ..., what a ..., will do ...", said
    )
    is_proposal = mentions(WISH, plain(text)) and not is_asked
    if is_proposal or not (is_asked or "?" in text[-3:] or (names and fits("it", said))):
        return None
    view = first_fit(VIEWS, said)
    ids = [each for name in names if name.is_sure or not view or view == "about" for each in name.ids]
    if ids and view != "help":
        return Intent("question", [[Line("about", each) for each in dict.fromkeys(ids)]])
    if view == "about" and not talk.subject:
        view = "queue"
    days = days_asked(said, talk) if view in ("", "free", "out", "next", "queue") else ""
    if view in ("help", "status"):
        line = Line(view)
    elif view == "about" or (
        not view and not days and talk.subject and (talk.focus == "reply" or fits("when|what_time ...", said))
    ):
        line = Line("about", talk.subject)
    elif view or days:
        line = Line("agenda", 0, days or view.replace("queue", ""))
    else:
        return None
    return Intent("question", [[line]])


def days_asked(said: str, talk: Talk) -> str:
    """Return the start and the end of the day, week or month that a question names, or "" if it names none."""
    setting = Setting(said, talk.now, talk.zone, MIDNIGHT, talk.day_first, None, False)
    tokens = tokenize(split_words(said))
    for is_of_day, run in groupby(tokens, lambda token: token.kind in DAY_KINDS | {"unit", "number", "period", "link"}):
        day_tokens = list(run)
        for start in range(len(day_tokens) * is_of_day):
            with suppress(ScheduleError, OverflowError):
                parts = read_phrase(day_tokens[start:]).main
                if (
                    parts.weekday
                    and not parts.weekday.which
                    and mentions("did|went|was", said)
                    and len(parts.day_fields) == 1
                ):
                    parts.weekday = parts.weekday._replace(which="last")
                ranges = day_ranges(parts, setting)
                return f"{start_of(ranges[0].first, 0, setting).isoformat()}/{start_of(ranges[-1].last, 24, setting).isoformat()}"
    return ""


# ======================================================================================================================
# Answers
# ======================================================================================================================

YES = """yes|y|yeah|yea|yep|yup|ya|yah|aye|ok|okay|k|kk|okey|sure|alright|fine|confirm|confirmed|agreed|absolutely|definitely|certainly,
    exactly|indeed|perfect|great|good|approve|approved|accept|apply|proceed|lgtm|👍|👌|✅, of course, go ahead|on|for_it?, do it|that|so,
    please do, sounds|looks|all|that's|that_is|is|it's good|great|fine|right|correct|perfect|ok, that's it|the_one, that? works for_me?,
    why not, make it so, no problem"""
NO = """no|n|nope|nah|naw|negative|👎|❌, no way|need, don't|do_not do? it|bother?, never mind, nevermind, nvm, forget it|about_it,
    leave|keep it|them|things alone|be|as_is|as_it_is|as_they_are|as_it_was|where_it_is, leave it|them, back, not now|yet|that|really,
    neither|none of_them|of_those?, i'd? rather not, better not, cancel that, that's wrong|not_right, wrong, i? changed my mind"""
NO_TO_QUESTION = "cancel|stop|undo|abort|scratch|skip it?, keep it up|live?, leave it up|live, wait, hold|hang on"
ECHOES = """it, them, both, all, one, the, is, in, now, and, go, publish|schedule|move|swap|shift|push|change|fix|update|fill|post|pause|resume"""
PLACES_IN_LIST = {
    0: "first|1st|1|former|top",
    1: "second|2nd|2",
    2: "third|3rd|3",
    3: "fourth|4th|4",
    4: "fifth|5th|5",
    -1: "last|latter|bottom",
}
AROUND_CHOICE = f"{POLITE}, yes|yeah|ok|the|it|option|choice|number|in|on|of|a|use|pick|take_the|for, i meant|mean|want, go with, one ."
LABEL_TIME = re.compile(r"\w{3} \d+ \w{3}(?: \d{4})?,? \d\d:\d\d")  # Mon 5 Apr 2027, 09:00
PARTS_OF_DAY = {range(12): "morning", range(12, 18): "afternoon", range(17, 24): "evening night"}


def read_answer(said: str, talk: Talk) -> Intent | None:
    """Return the choice that a message picks, or a yes or a no that picks none."""
    agreed = next((number for number, choice in enumerate(talk.choices) if choice.is_yes), None)
    noes = f"{NO}, {NO_TO_QUESTION}" if talk.choices else NO
    if mentions(noes, said) and not trimmed(less(noes, said)) and not mentions("yes|yeah|problem", said):
        return Intent("no")
    yeses = f"{YES}, correct, right" if talk.choices else YES
    rest = less(POLITE, less(yeses, said))
    is_yes = mentions(yeses, said) and not fits(
        "good|great|perfect thanks|thank_you ...", said if agreed is None else ""
    )
    if is_yes and agreed is None and not rest:
        return Intent("yes")
    if (
        is_yes
        and agreed is not None
        and fits(f"please|actually|oh? {'...'}", said)
        and is_echo(rest, talk.choices[agreed], talk)
    ):
        return Intent("answer", choice=agreed)
    picked = choices_picked(less(AROUND_CHOICE, said), talk)
    return Intent("answer", choice=picked[0]) if len(picked) == 1 else None


def is_echo(rest: str, choice: Choice, talk: Talk) -> bool:
    """Say whether the words beside a yes only repeat what was asked: "yes, delete" for "yes, drop it"."""
    if set(keys_of(less(ECHOES, rest))) <= set(keys_of(choice.label)):
        return True
    order = verb_order(rest, talk)
    asked = verb_order(trimmed(plain(choice.label)), talk)
    return bool(order and asked and order.lines == asked.lines)


def choices_picked(said: str, talk: Talk) -> list[int]:
    """Return the choices that `said` fits best: by their place, by which is earlier, or by their words."""
    numbers = range(len(talk.choices))
    labels = [choice.label for choice in talk.choices]
    if said.isdecimal() and any(f"#{said} " in label for label in labels):
        said = f"#{said}"
    for place, words in PLACES_IN_LIST.items():
        if fits(words, said) and labels and place < len(labels):
            return [numbers[place]]
    times = {number: at for number, label in enumerate(labels) if (at := time_on(label, talk))}
    if len(times) > 1 and fits("earlier|earliest|sooner|later|latest|this_week|next_week", said):
        in_order = sorted(times, key=lambda number: times[number])
        return in_order[-1:] if said.startswith(("late", "next")) else in_order[:1]
    keys = set(
        keys_of(
            re.sub(
                r"(?:at )?(\d+(?::\d\d)?) ?([ap])\.?m\b|at (?=\d+:|n)",
                lambda found: f"{found[1]}{found[2]}m" if found[1] else "",
                said,
            )
        )
    )
    known = [
        set(keys_of(f"{label} {words_for(times.get(number), talk)}".replace("/", " ")))
        for number, label in enumerate(labels)
    ]
    picked = [number for number in numbers if keys and (keys <= known[number] or said == plain(labels[number]))]
    fewest = min((len(known[number]) for number in picked), default=0)
    return [number for number in picked if number in times or len(known[number]) == fewest]


def time_on(label: str, talk: Talk) -> datetime | None:
    """Return the local time that a button shows, if it shows one."""
    found = LABEL_TIME.search(label)
    with suppress(ScheduleError):
        at = parse(found[0] if found else "", talk.now, talk.zone)
        return at.astimezone(talk.zone) if isinstance(at, datetime) else None
    return None


def words_for(at: datetime | None, talk: Talk) -> str:
    """Return the words by which a person may pick a time: "april", "9pm", "evening", "tomorrow"."""
    if not at:
        return ""
    hour = at.hour % 12 or 12
    half = "am" if at.hour < 12 else "pm"
    day = {0: "today tonight this", 1: "tomorrow"}.get((at.date() - talk.now.astimezone(talk.zone).date()).days, "")
    part = " ".join(words for hours, words in PARTS_OF_DAY.items() if at.hour in hours)
    names = f"{MEANINGS['weekday'][str(at.weekday())]} {MEANINGS['month'][str(at.month)]}"
    return f"{names} {day} {part} {half} {hour}:{at:%M} {hour}:{at:%M}{half} {f'{hour}{half}' * (not at.minute)}"


# ======================================================================================================================
# Topics
# ======================================================================================================================

Topic = Literal["shift", "fill", "pause", "resume", "undo"]

WHEN_KINDS = DAY_KINDS | {"unit", "days", "clock", "meridiem", "period", "dotted", "holiday", "endless"}
LABEL = re.compile(r"\s*(\w+):")  # title: Every Tuesday
REQUEST = re.compile(r"\b(?:can|could|would|please|pls|plz|shall|let'?s|about|maybe|ok|okay)\b", re.IGNORECASE)


def about_queue(text: str) -> tuple[Topic, str] | None:
    """Return what a line of chat asks of the whole queue, and the text to read for it; None if it asks nothing.

    A line that picks articles, or has a word that is not known, may get a topic too. Its reader then refuses it.
    """
    if len(text) > MAX_LENGTH:
        return None
    words = sentence_words(text)
    tokens = tokenize(words, queue_vocabulary())
    if not tokens or (tokens[0].kind == "unknown" and LABEL.match(text)):
        return None
    topic = topic_of(tokens)
    kinds = {token.kind for token in tokens}
    may_have_typo = "time" not in kinds and not kinds.isdisjoint(WHEN_KINDS | {"paraphrase"})  # not "perth time"
    if not topic and may_have_typo:
        mended = tokenize(mend(words, tokens, queue_vocabulary()), queue_vocabulary())
        topic = topic_of(mended) if len(mended) >= len(tokens) else None  # else the typo was taken for filler
        if topic in ("resume", "undo"):  # which have no reader to ask about it
            return None
    is_question = text.rstrip().endswith("?") and not REQUEST.search(text)
    if not topic or (is_question and topic in ("pause", "resume", "undo")):
        return None
    return topic, "" if topic in ("resume", "undo") else text


def topic_of(tokens: list[Token]) -> Topic | None:
    tokens = next(wordings_of(tokens))
    kinds = [token.kind for token in tokens]

    def has(*wanted: str) -> bool:
        return any(kind in wanted for kind in kinds)

    def has_only(*allowed: str) -> bool:
        return all(kind in allowed or kind in SUBJECT_KINDS for kind in kinds)

    is_all, is_timed, is_plain = has("all", "posts", "unscheduled"), has(*WHEN_KINDS), not has("unknown")
    if has("undo") and has_only("undo", "as_before", "same", "now", "and"):
        return "undo"
    if is_all and has("as_before") and has_only("as_before", "verb", "way"):  # move them back to how they were
        return "undo"
    if has("chatter") or kinds.count("unknown") > (2 * MAX_TYPOS if is_all else MAX_TYPOS):
        return None
    if has("it", "article") and not is_all and not has("fill"):
        is_list = has_only("article", "and") and not has("publish")  # #4 #2 #7
        return "fill" if kinds.count("article") > 1 and (is_list or is_rhythm(tokens)) else None
    is_today = all(token.meaning == "0" for token in tokens if token.kind == "day")
    if has("resume") and has_only("resume", "now", "and", "dash", "day") and is_today:
        return "resume"
    if has("pause") and (is_plain or is_timed or is_all):
        return "pause"
    has_amount = has(*AMOUNT_KINDS, "unit")
    if has("away", "resume", "returning") and not (is_all and has("verb")) and (is_timed or (is_all and is_plain)):
        return "pause"
    is_move = has("way", "undo", "plus", "minus") or ("unit", "edge") in pairwise(kinds)  # a day early
    is_amount_alone = has("unit") and has_only(*AMOUNT_KINDS, "unit") and not has("publish", "plan")
    if (
        is_all
        and (has("verb") or ((is_move or is_amount_alone) and not is_rhythm(tokens)))
        and (is_plain or has_amount)
    ):
        return "shift"
    if has("fill") and (is_plain or is_timed or is_all):
        return "fill"
    if is_rhythm(tokens) and (is_plain or kinds[0] == "every" or has(*SUBJECT_KINDS)):
        return "fill"
    # "publish them all next week" is for the slots of that week, but "publish them all tomorrow" may not be.
    is_month = has("month") and not has("number", "ordinal")
    is_stretch = is_month or has("slot", "link", "to", "unit", "weekend", "limit")
    if is_all and has("plan") and (is_plain or is_timed):
        return "fill" if is_stretch or not has(*DAY_KINDS, "now") else None
    return "fill" if is_all and is_plain and is_stretch and has("publish", "link", "slot") and not has("now") else None


def is_rhythm(tokens: list[Token]) -> bool:
    """Say whether `tokens` repeat, as "weekly" and "tue and thu" do, and "#2 tue #3 thu" and "every time" do not."""
    tokens = without(SUBJECT_KINDS, tokens)
    kinds = [token.kind for token in tokens]
    if not {"every", "days", "apart", "other"}.isdisjoint(kinds):
        return not WHEN_KINDS.isdisjoint(kinds)
    if not {"slot", "verb", "way", "negation", "limit"}.isdisjoint(kinds):
        return False
    for index, token in enumerate(tokens):
        is_count = token.kind in ("count", "times") or (token.kind == "number" and int(token.meaning) <= 7)
        if is_count and kinds[index + 1 : index + 3] == ["a", "unit"] and kinds[index - 1 : index] != ["at"]:
            return True  # two a week, but not "at 2 a week from friday"
    return "article" not in kinds and len({token.meaning for token in tokens if token.kind == "weekday"}) > 1
