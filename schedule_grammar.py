"""Turn a typed time phrase into an instant, or say why that cannot be done.

    now    +3h    in half an hour    tomorrow 9am    next monday at 4    15 june 18:00 london time
    2026-06-15T09:00Z    last friday of the month    a week on friday    any slot this week
    an hour later    push it back a day    same time monday    a week after #9

Sentences about the whole queue are read with the same tokens and forms:

    push everything back a week    away from 12 to 22 jan    tuesdays and thursdays at 7

No word of these is ever skipped, and a phrase with two likely readings is a question, not a guess. A message of the
chat may have other words too: read_message() says whether it is a request, and how sure that is.
docs/phrases.md is the manual. The sections of this file, in the order that a phrase meets them:

    Interface           parse(), what it returns and what it raises
    Vocabulary          every word, as tables
    Tokens              text -> words, each with a kind and a meaning
    Forms               runs of tokens -> Parts, one small function per form
    Days                Parts -> the dates that it may mean
    Times of day        Parts -> the clock times that it may mean
    Instants            dates and clock times -> UTC; clock changes are settled here
    Moves               Parts -> UTC, counted from the article's planned time, or from another article's
    Zones               which zone a phrase is read in
    Slots               Parts -> SlotWindow
    Timetables          read_slot() and slot_times(): the slots of a week, and when they fall
    Queue words         the words that only sentences about the whole queue have, as tables
    Sentences           such a sentence -> its one reading, or a question
    Shifts              parse_shift()
    Spans               parse_span()
    Rhythms             parse_rhythm()

And those for the chat. The first says how a message is read, and the next six hold what is looked up on the way:

    Messages            read_message(), what it takes and what it returns
    Words               text -> words, each with a key; and what a mention is
    Patterns            the notation of a verb's `says` and of the tables of phrases
    Politeness          the words that may stand around any request
    Weights             the verbs' example sentences -> how much some words are like each verb's
    Slips               an unknown word -> the usual one that was meant
    Titles              the catalogue of articles; articles_named()

    Names               words of a title, a number or "it" -> mentions of articles
    Places              "thursday's post", "the held ones" -> mentions of articles
    Times in a message  words of time -> mentions of times
    Texts               the words around X and Y -> mentions of new text

    Layouts             a clause and some of its mentions -> the keys that are weighed
    What a verb takes   a layout's times and texts -> the words that its verb is called with
    Clauses             a run of words -> its best readings, as a request or as a remark
    Drafts              a message -> its best rows of clauses
    Readings            a draft -> lines, each with its verb, its article and its words

    Deciding            readings -> an intent: sure, likely, a question, or none
    Answers             yes, no, and the words that pick a choice
    Remarks             the example sentences that ask for nothing

To add a phrase, edit what is named below, add an example to the manual, and run `python dev/fuzz_grammar.py 60`.
A spelling or a form that is defined twice raises an error.

    A spelling, filler word, city or abbreviation   MEANINGS, FILLER, PLACES or ABBREVIATIONS
    A part of the day; a verb that moves            MEANINGS, with PERIOD_HOURS or VERB_SIGNS
    A new order of known words                      a pattern in a @form(...), or in PIECES for a rhythm
    A word for the whole queue                      QUEUE_WORDS or PARAPHRASES
    A request that is missed or misread             a sentence in the `examples` of its verb, in dvlaw.py
    A remark that gets a proposal                   a sentence in REMARKS
    A wording that should need no yes               a pattern in the `says` of its verb
    Words that may stand around any request         OPENINGS or CLOSINGS
"""

from __future__ import annotations

import re
from bisect import bisect_left
from calendar import monthrange
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from difflib import get_close_matches
from enum import StrEnum
from functools import cache, cached_property, lru_cache, partial
from heapq import merge
from itertools import (
    chain,
    combinations,
    dropwhile,
    groupby,
    islice,
    pairwise,
    product,
    starmap,
    takewhile,
    zip_longest,
)
from math import inf, log
from string import ascii_lowercase
from typing import Any, Literal, NamedTuple, TypeVar
from unicodedata import normalize
from zoneinfo import ZoneInfo, available_timezones

MAX_LENGTH = 200
MAX_YEARS_AHEAD = 2
RECENT_PAST = timedelta(days=30)  # "2 june", typed on 10 June, is a slip and not next year's
NIGHT_ENDS = time(5)  # until then, "tomorrow" may be the date that has just begun
MAX_TYPOS = 2  # with more unknown words than this, no corrected reading is offered

# The limits of the reader of messages. Past MAX_WORDS, MAX_LINES or MAX_EFFORT, a message is refused as too long.
MAX_WORDS = 150  # free text after a colon is one word, and so is any text there of over MAX_LENGTH characters...
LONG_SIDE = 60  # ...or, beside an arrow, of over so many
MAX_LINES = 20
MAX_EFFORT = 3000  # in steps, each of which is about the work of weighing one layout
SMALL_STEP, TINY_STEP = 0.3, 0.04  # what lesser work counts for
MAX_READINGS = 8
MOST_PICKS = 6  # of the articles that one name may stand for
MOST_OLD_POSTS = 20  # of the posts that have one word
MOST_TIME_TRIES = 12  # for one run of words
MOST_LAYOUTS = 8  # for one clause...
MOST_TEXTS = 6  # ...and the ways in which it may hold one verb's text...
MOST_TEXT_LAYOUTS = 2  # ...and the layouts for each of those
MOST_VERBS = 6  # for one layout
MOST_CLAUSES = 4  # of the readings of one clause...
MOST_CLAUSE_TRIES = 16  # ...for which so many are tried
MOST_DRAFTS = 8
MOST_PIECES = 3  # a clause goes on over at most so many places at which it could be cut...
MANY_CUTS = 14  # ...and in a message with more than these, over none
FEW_WORDS = 3
NEGATION_REACH = 3  # in words, as are the next three
LONGEST_PHRASE = 8
LONGEST_NAME = 16
LONGEST_TIME = 16
LONGEST_ABBREVIATION = 4  # in letters, as "CEST" has
SHORTEST_SLIP, LONGEST_SLIP = 4, 12  # in letters: no other word is taken for a misspelling...
USUAL_COUNT = 4  # ...and only of a word that a pattern has, or so many examples
NEAR_HOURS = 2  # "7" is 19:00 for an article that is due within so many hours of that
EARLY_HOURS = range(4, 9)  # straight after one of these was set, "am" or "pm" may mean the other half of the day
AT_ONCE = timedelta(minutes=10)  # "in 5 minutes" is as plain an order as "now"

# Its thresholds. Scores are on the scale of the weights, where 1 more is about 2.7 times as likely.
RIVAL_MARGIN = 2.0  # a reading is sure only if it is this far ahead of any other
TIE_MARGIN = 0.3  # if it is less far ahead than this, a yes picks none
READING_MARGIN = 6.0  # a reading that is further behind the best is not offered...
PICK_MARGIN = 2.5  # ...nor an article that fits a name so much worse...
LAYOUT_MARGIN = 8.0  # ...nor a layout that explains so much less
OFFER_MARGIN = 2.0  # a request this far behind a remark is still offered as a button...
TIMED_OFFER_MARGIN = 3.0  # ...or this far, if the message has a firm time...
OFFER_MARGIN_PER_WORD = 0.4  # ...and further still if it has a name, or is a reply with a firm time
CLEAR_FIT = 3.0  # a request whose words weigh so much for its verb is clear, even beside a long remark
LEAST_NAME_WORTH = 2.0  # a message is not about an article whose name is worth less

# How the weights are worked out from the example sentences.
VERB_TRUST = 0.85  # how much of a request's words come from its verb's examples, and not from anywhere
REMARK_TRUST = 0.35
PAIR_DOUBT = 3.0  # the higher, the less the order of words counts
CUE_RATIO = 3.0  # a word points to a verb if it is so much likelier in that verb's sentences than in all
RAREST_COUNT = 0.5  # how often a word that no example has is taken to occur
MOST_NEGATED_WEIGHT = 3.0  # of a word after a negation

# What a name is worth, and what speaks against it.
NUMBER_WORTH = 6.0  # #3
BARE_NUMBER_WORTH = 2.5
PRONOUN_WORTH = 2.5
TELLING_WORTH = 4.0  # a word of a title that nothing else has a use for...
COMMON_WORTH = 3.5  # ...any other beside its neighbour in the title, or in a frame...
UNANCHORED_WORTH = 2.0  # ...or if the name has no telling word, and no frame...
SMALL_WORTH = 2.0  # ...a small one beside its neighbour...
STRAY_WORTH = 0.3  # ...and any other by itself
WHOLE_TITLE_WORTH = 2.5
FRAMED_WORTH = 1.0  # a name is set off, as in "the rain post"...
FRAME_WORTH = 2.0  # ...and each word of that frame
PLACE_WORTH = 2.5  # each word of "the held one"
LEFT_OUT_WORTH = 2.0  # the "except" of "except lakes", or the "not" of "not friday"
SLIP_COST = 0.7  # a word of a title is misspelled
OUT_COST = 1.8  # the article is out or a mere idea, which still leaves it a rival...
OLD_POST_COST = 1.4  # ...and was never in the queue
REPLY_COST = 3.5  # one word names another article than the one replied to
EVERYTHING_COST = 2.0  # "everything" is a list of articles, and not a word of a verb for the whole queue
UNKNOWN_NAME_COST = 1.0  # a word that no title has is meant as a name
BARE_DAY_COST = 1.5  # "friday" stands for Friday's article
OTHER_SUBJECT_COST = 1.0  # "it" is not the article that was last spoken of

# What a time or new text is worth, and what speaks against it.
TIME_WORTH = 2.5  # each word of a time...
STRONG_TIME_WORTH = 1.5  # ...and a time that could hardly be anything else...
FIRM_TIME_WORTH = 1.0  # ...and one with a weekday, a date or a clock time, to a verb that takes a time
WEAK_TIME_WORTH = 1.5  # a bare number as a time
REFUSED_TIME_SHARE = 0.6  # of its worth, if a time has passed or does not exist
KEY_WORTH = 3.0
SET_OFF_WORTH = 3.0  # new text is set off...
QUOTED_WORTH = 3.0  # ...and each word of it in quotes...
SET_OFF_WORD_WORTH = 1.0  # ...or after a colon
CAPITAL_WORTH = 1.0  # each of its first few capitals, if it is not set off
COVERED_TIME_SHARE = 0.6  # of the worth of a time inside new text. A name there keeps all of its worth
TEXT_COST = 3.0  # new text is not set off...
TEXT_WORD_COST = 0.5  # ...and each word of it...
TEXT_BREAK_COST = 2.0  # ...and each comma in it...
VAGUE_TEXT_COST = 1.5  # ...and each word after the first few, if no exact pattern holds it

# What a clause gains and loses.
EXACT_WORTH = 3.0  # it fits an exact pattern
COMMAND_WORTH = 20.0
ASKED_WORTH = 2.0  # a question looks like one
POLITE_WORTH = 1.5  # each word of politeness
STRANGE_WORD_COST = 0.5  # each word of a request that no example has
BREAK_COST = 1.0  # it goes on over a comma
QUEUE_IN_REPLY_COST = 2.0  # a reply to an article is about the whole queue
CROWD_COST = 4.0  # three articles or more get the same time

# What a whole message gains and loses.
CLAUSE_COST = 0.5  # each clause after the first...
RUN_ON_COST = 1.0  # ...more if no sign or "and" is before it, but it opens as clauses do...
UNMARKED_COST = 2.0  # ...or only the pattern of an order shows where it is...
SPLIT_COST = 4.0  # ...and if it begins inside a name, a time or new text
SECOND_REQUEST_COST = 4.0  # there is another request...
VAGUE_REQUEST_COST = 1.0  # ...and either of the two fits no exact pattern...
REPEAT_COST = 3.0  # ...or the second overrules the first...
MIXED_COST = 2.0  # ...or just one is a question
REMARK_WORD_WORTH = 0.3  # each word of a remark, if nothing is asked for or the request beside it is clear
REMARK_NAME_COST = 3.0  # each name after the first, if nothing is asked for
ASIDE_COST = 0.1  # each word of a remark beside a request...
STRANGE_ASIDE_COST = 1.5  # ...more if no example has it, and the request is not clear...
ASIDE_MENTION_COST = 1.0  # ...and each name or time in it...
BARE_ASIDE_COST = 2.0  # ...and more if that is all of it
BARE_TIME_COST = 2.0  # a time is all of the request beside a remark: "today, we went out"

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


def is_day_alone(text: str) -> bool:
    """Say whether a phrase names a day and no time of day, as "friday" does and "in 2 days" does not."""
    with suppress(ScheduleError, OverflowError):
        phrase = read_phrase(tokenize(split_words(text[:MAX_LENGTH])))
        parts = phrase.main
        has_time = parts.names_time or parts.same_time or parts.now or parts.duration or parts.article
        return parts.names_day and not (has_time or phrase.wants_slot or phrase.zones)
    return False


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
    "same_day": """same_day same_days same_date that_day that_same_day keep_the_day keep_the_date keep_the_same_day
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
        available open opening earliest soonest spot room space gap gaps convenient timeslot when_free when_there's
        when_there_is when_you_can when_possible""",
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
        "postpone": """postpone postpone_that postponed delay delay_that delayed defer snooze slips add pushback
            hold_off put_off put_it_off put_this_off put_that_off put_this_one_off put_the_post_off
            put_the_article_off""",
        "push": "push push_that pushed put_back put_it_back set_it_back knock_it_back",
        "bring": "bring bring_that pull",
        "move": """move move_that moved shift bump nudge shove slide change change_day change_the_day switch move_up
            push_up push_it_up""",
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


@form("same_day which unit")
def same_day_in_stretch(phrase: Phrase, which: str, unit: str) -> None:
    """Read a move that keeps the weekday: same day next week."""
    if (which, unit) != ("next", "week"):
        phrase.take(1)
        return same_day(phrase)
    note_move(phrase, "later")
    add_duration(phrase, 1, unit)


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
        "consecutive|successive", "back to back", "in a row",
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
    "slot": ["few gaps|slots"],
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
    "with? the? first one|post|part": ["starting"],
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
    "days": ["weekday|days|weekdays", "weekday|days to|through weekday|days", "which number|amount days"],  # tue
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
    first, last = piece.tokens[0].meaning, piece.tokens[-1].meaning or "56"
    if len(piece.tokens) == 1 or piece.tokens[0].kind == "which":  # the next three thursdays
        return set(map(int, last))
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
# Messages
#
# A message of the chat is read in three steps, and its text is never changed:
#
#   1. Find the mentions. It is split into words once. A mention is a run of them that could be an article, a time or
#      new text. Mentions may overlap: "friday" is a day, and a word of "Black Friday".
#   2. Weigh the readings. It is cut into clauses in each likely way. A clause keeps some of its mentions, and is a
#      request for one verb or else a remark. It scores by what its mentions explain, and by how much the rest is like
#      that verb's example sentences.
#   3. Decide. The best reading is sure if it fits exact patterns, leaves no word unused, and has no rival.
#
# `python dev/readings.py MESSAGE` prints all three steps. Most misses are mended by one more example sentence: beside
# the verb that was meant, or in REMARKS. Give it the message's own words: "missed" teaches nothing about "miss", nor
# "lost" about "haven't lost". Write WHEN for its time, and X for new text, with the neighbours that those have.
# ======================================================================================================================


class Wording(NamedTuple):
    """A wording is all that the reader knows of a verb.

    `takes` says what follows the verb, in brackets if that may be left out: WHEN, SHIFT, SPAN, RHYTHM and DAYS are
    kinds of time, ID is another article, KEY:VALUE a key with its text, LIST some words with commas between them, and
    TEXT all the rest of the message after a colon. Anything else is some words.
    """

    name: str
    says: tuple[str, ...] = ()  # its exact patterns: see the section Patterns
    takes: str = ""
    of_article: bool = True
    examples: str = ""  # plain sentences that ask for it, with the placeholders that patterns have
    may_wait: bool = False  # it may also take a time, which its line then has in `when`
    only_shows: bool = False  # it answers a question, and changes nothing
    stops: bool = False  # it keeps something from going out


class Title(NamedTuple):
    """A title stands for an article, or with a negative id a post of the site that is no article."""

    id: int
    title: str
    slug: str
    state: str
    at: datetime | None = None  # the time that it is planned for, or went out at
    about: str = ""  # other words that hint at it, such as its tags and its first sentence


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
    focus: Literal["reply", "sure", "new", "likely"] = "likely"  # how certain that is. A "new" one has a rival
    choices: Sequence[Choice] = ()
    others: Sequence[int] = ()  # the articles that were spoken of before the subject, the latest first
    has_just_timed: bool = False  # the bot's last message confirmed a time for the subject
    day_first: bool | None = None
    moved_from: datetime | None = None  # the time that the subject had before it was last given one
    last_said: str = ""  # the author's message before this one, if it is recent: "there" may be a day in it


class Line(NamedTuple):
    """A line is one thing that the author asks for."""

    verb: str
    article_id: int = 0
    words: str = ""  # what the verb takes. New text is exactly as it was typed
    typed: str = ""  # the part of the message that it was read from
    is_plain: bool = False  # it is a plain order to publish at once or in minutes, and its article has no rival
    when: str = ""  # the time for a verb that may wait


class Reading(NamedTuple):
    """A reading is one way to understand a whole message."""

    lines: Sequence[Line]
    unused: Sequence[str] = ()  # each run of words that plays no part in it, as typed
    score: float = 0
    is_exact: bool = False  # all of it fits exact patterns, and nothing in it is a guess
    is_partial: bool = False  # it has no use for an article that the message names, or for most of its words


class Intent(NamedTuple):
    """An intent says what a message is.

    A message of the kind "none" has a topic: "thanks", "greeting", "remark", "command" for one that does not exist,
    "too long", or "unclear" if it seems to ask for something. An unclear one may have readings, too weak to propose.
    """

    kind: Literal["sure", "likely", "question", "answer", "yes", "no", "none"]
    readings: Sequence[Reading] = ()  # the best first
    choice: int = 0  # the one that an answer picks
    topic: str = ""
    articles: Sequence[int] = ()  # all that it may be about, the likeliest first
    when: str = ""  # the likeliest time in it, as a phrase
    is_named: bool = False  # it surely names an article, with more than an "it"
    may_stop: bool = False  # it may be a wish to stop something or to put it off
    instead: Line | None = None  # what to offer beside a sure request: "today 7pm", where "7pm" has kept its day


POST = "post"  # the verb that takes a typed post
POST_OPENING = re.compile(r"(?i)(?:new )?post ?[:：]|/post(?:@\w+)?\s")  # what stands before its text
HEADING_AND_MORE = re.compile(r"#{1,6} +\S.*\n\s*\S")  # "# Herons", and a further line. "#3" is an article
NUMBER_ALONE = re.compile(r"# +\d+ *\n")  # a "#3" into which a phone has put a space


def typed_post(text: str) -> str:
    """Return the text of the post that a message is, or "" if it is none. Nothing in a post is an order."""
    if opening := POST_OPENING.match(text):
        return text[opening.end() :].strip()
    return text if HEADING_AND_MORE.match(text) and not NUMBER_ALONE.match(text) else ""


def read_message(text: str, talk: Talk) -> Intent:
    """Return what a message is: a sure request, a likely one, a question, an answer, or none of these."""
    if post := typed_post(text):
        return Intent("sure", [Reading([Line(POST, words=post)], is_exact=True)])
    try:
        message = Message(text, talk)
        mentions = find_mentions(message)
        if answer := read_answer(message):
            return with_findings(answer, message, mentions, [])
        drafts = weigh(message, mentions)
        return with_findings(decide(message, mentions, drafts), message, mentions, drafts)
    except TooLong:
        return refused_as_too_long(text, talk)


def find_mentions(message: Message) -> list[Mention]:
    """Return each run of words that could be an article, a time or a key. New text is found clause by clause."""
    names = find_names(message)
    kinds = time_kinds(message)
    times = find_times(message, kinds, names)
    names = [doubted_if_time(message, name, times) for name in names]
    names += find_places(message, times, names)
    mentions = [*names, *times, *find_counted_times(message, kinds, names), *find_keys(message, names)]
    return [*mentions, *find_left_out(message, mentions)]


def refused_as_too_long(text: str, talk: Talk) -> Intent:
    """Return the intent for a message that is not read. Its first few words still say what it may be about."""
    intent = Intent("none", topic="too long")
    with suppress(TooLong):
        opening = Message(" ".join(text[:MAX_LENGTH].split()[:LONGEST_PHRASE]), talk)
        return with_findings(intent, opening, find_mentions(opening), [])
    return intent


# ======================================================================================================================
# Words
#
# A message is split into words once. Each keeps its place in the text, and gets a key by which it is compared.
# ======================================================================================================================

# What counts as one word of a message. The first that fits is taken.
MESSAGE_SHAPES = [
    r"^/\w+(?:@\w+)?",  # /hold, /hold@bot
    r"[#＃][0-9]+",  # #3
    r"[-–—=]+>",  # ->
    r"[-+]?\d[^\W_]*(?:[-:./]\d[^\W_]*)*",  # 9, 9:30pm, 15.6, 2026-06-15, +3h
    r"[aApP]\.[mM]\b\.?",  # p.m.
    r"['’ʼ][sS]\b",  # the 's of "friday's" and "it's"
    r"(?:[uU]n-)?[^\W_]+(?:['’ʼ](?:t|m|d|ll|re|ve|clock)\b)?",  # rain, don't, un-schedule
    r"\.+|\S|\n",  # any other sign, or a line break
]
MESSAGE_WORD = re.compile("|".join(MESSAGE_SHAPES), re.MULTILINE)
LIST_MARK = re.compile(r"^ *(\d)[.)] ", re.MULTILINE)  # the 1 of a line such as "1. hold the rain post"
ACCENTS = re.compile("[\u0300-\u036f'’ʼ]")  # what "café" and "don't" lose when they are compared

PAUSE = ","  # the key of each sign that parts clauses
QUOTE = '"'
ARROW = "->"
DOUBLE_QUOTES = '"“”«»'
# The key of each sign that means something. Other signs, such as most emoji, are no words.
SIGN_KEYS = (
    dict.fromkeys(",;.!…()-–—、。，！", PAUSE)
    | dict.fromkeys("\"'“”‘’„«»「」`", QUOTE)
    | dict.fromkeys("👍👌✅", "ok")
    | dict.fromkeys("👎❌🚫", "no")
    | dict.fromkeys("🛑✋", "stop")
    | {"🙏": "thanks", "?": "?", "？": "?", ":": ":", "：": ":", "→": ARROW, "&": "and", "\n": "\n"}
    | {"+": "+", "@": "at", "/": "/", "*": "*"}
)
SHORT_FORMS = {
    "s": "is", "u": "you", "ur": "your", "r": "are", "n": "and", "w": "with", "em": "them", "rn": "now",
    "pls": "please", "plz": "please", "okay": "ok", "thx": "thanks", "thanx": "thanks", "sry": "sorry", "soz": "sorry",
    "wat": "what", "wot": "what", "wats": "whats", "wen": "when", "whn": "when", "till": "until", "til": "until",
    "cos": "because", "coz": "because", "cuz": "because", "bc": "because", "tho": "though", "abt": "about",
    "cannot": "cant", "shd": "should", "pt": "part", "mv": "move", "sched": "schedule", "resched": "reschedule",
    "unsched": "unschedule", "shud": "should",
}  # fmt: skip

# The roles of mentions. They are also the placeholders of patterns and of example sentences.
ARTICLE, WHEN, NOW, RHYTHM, KEY, OLD_TEXT, NEW_TEXT, FREE_TEXT = "it", "WHEN", "NOW", "RHYTHM", "KEY", "X", "Y", "TEXT"
TIME_ROLES = {WHEN, NOW, RHYTHM}
TEXT_ROLES = {OLD_TEXT, NEW_TEXT, FREE_TEXT}
PLACEHOLDERS = {KEY, *TIME_ROLES, *TEXT_ROLES}
LONG_TEXT = "LONG"  # the key of a long text that is kept as one word. That of a verb's free text is FREE_TEXT

Keys = Sequence[str]
Run = tuple[int, int]  # the place of a word, and the place after the last word that goes with it


class TooLong(Exception):
    """This is raised for a message that is past the limits of the reader."""


class Word(NamedTuple):
    """A word of a message, or a sign, with its place in the text."""

    typed: str
    key: str  # the form in which it is compared
    start: int
    end: int
    is_mended: bool = False  # it is taken for a slip, and its key is that of the word that was meant


class Pick(NamedTuple):
    """A pick is one thing that a name may stand for: an article, or several in their order."""

    ids: tuple[int, ...]
    cost: float = 0  # how much less likely it is than the best


NO_ARTICLE = Pick((0,))  # that of "tuesday's post", if none is on Tuesday


class Mention(NamedTuple):
    """A mention is a run of a message's words, from `start` up to `end`, that could have a role in a request."""

    role: str
    start: int
    end: int
    worth: float  # what a reading gains by giving the words this role
    words: str = ""  # a time as a phrase, or text as typed
    picks: Sequence[Pick] = ()  # the articles that a name may stand for, the likeliest first. "it" has none
    is_guess: bool = False  # a reading that has it is never sure
    is_firm: bool = False  # it is a number or a whole title, a time such as "friday" or "at 9", or text that is set off
    is_left_out: bool = False  # it is what the author does not want: "except lakes", "not friday"
    needs_order: bool = False  # it is a name only beside a verb that changes something: the day of "cancel friday"
    is_everything: bool = False  # it is all that is scheduled, for which there may be a verb of the whole queue
    is_relative: bool = False  # it counts from the article before, as "the day after that" does

    @property
    def run(self) -> Run:
        """Return its start and its end."""
        return self.start, self.end

    @property
    def is_pronoun(self) -> bool:
        """Say whether it is an "it" or the like, which stands for an article without naming one."""
        return self.role == ARTICLE and not self.picks

    def overlaps(self, other: Mention) -> bool:
        """Say whether two mentions have a word in common."""
        return self.start < other.end and other.start < self.end

    def is_within(self, start: int, end: int) -> bool:
        """Say whether all of its words are in a run."""
        return start <= self.start and self.end <= end


@lru_cache(maxsize=20_000)
def key_of(typed: str) -> str:
    """Return the form in which a word is compared: "Don't" is "dont", and ";" is ",". Most emoji have none."""
    if len(typed) == 1 and not typed.isalnum():
        return SIGN_KEYS.get(typed, "")
    if typed[-1] == ">":
        return ARROW
    if typed[0] == ".":
        return PAUSE
    key = ACCENTS.sub("", normalize("NFKD", typed).casefold()).lstrip("-").replace("un-", "un")
    return key if typed == "s" else SHORT_FORMS.get(key, key)


def keys_of(text: str) -> list[str]:
    """Return the keys of a text's words, without its signs."""
    return [key for key in map(key_of, MESSAGE_WORD.findall(text)) if key[-1:].isalnum()]


def words_in(text: str) -> Iterator[Word]:
    """Yield the words of a text. The hyphen of "write-up", the dot of "Node.js" and a list's numbers are none."""
    list_marks = [mark.start(1) for mark in LIST_MARK.finditer(text)]
    is_list = len(list_marks) > 1 and text[list_marks[0]] == "1"
    has_bare_arrow = text.count(">") == 1 and "<" not in text and text[0] != ">"  # teh>the
    for found in MESSAGE_WORD.finditer(text):
        start, end = found.span()
        key = ARROW if found[0] == ">" and has_bare_arrow else key_of(found[0])
        joins_words = found[0] in "-." and text[start - 1 : start].isalnum() and text[end : end + 1].isalnum()
        is_emphasis = key == "*" and text.count("*") > 1  # one alone marks a correction
        if key and not (joins_words or is_emphasis or (is_list and start in list_marks)):
            yield Word(found[0], key, start, end)


class Message:
    """A message holds its words, and all that is looked up to read them. Quotation marks are kept apart."""

    def __init__(self, text: str, talk: Talk) -> None:
        """Split `text` into words. Raise TooLong if it has too many, or too many lines."""
        self.text = text
        self.talk = talk
        self.lexicon = lexicon_of(talk.verbs)
        self.catalogue = catalogue_of(tuple(talk.titles))
        self.effort = 0.0
        self.words: list[Word] = []
        self.marks: list[Word] = []
        for word in words_in(text):
            if not self.words or word.start >= self.words[-1].end:
                self.add(word)
                self.words += filter(None, [self.whole_text_after(word)])
            if len(self.words) > MAX_WORDS:
                raise TooLong
        while self.words and self.words[-1].key in (PAUSE, "\n"):
            self.words.pop()
        self.keys = [word.key for word in self.words]
        if self.keys.count("\n") >= MAX_LINES:
            raise TooLong

    def add(self, word: Word) -> None:
        """Keep a word or a quotation mark. A line that breaks off at a comma or a colon goes on in the next."""
        last = self.words[-1].typed if self.words else "\n"
        if word.key == QUOTE:
            self.marks.append(word)
        elif (meant := word_meant_by(self.lexicon, word.key)) and not self.catalogue.knows(word.key):
            self.words.append(word._replace(key=meant, is_mended=True))
        elif word.key != "\n" or last not in "\n,，:：":
            self.words.append(word)

    def whole_text_after(self, word: Word) -> Word | None:
        """Return the text after a word as one word, if nothing in it is to be read: it is free text, or very long."""
        line = list(takewhile(lambda key: key != "\n", (each.key for each in reversed(self.words))))[::-1]
        is_command = bool(line) and line[0][0] == "/"
        if not (is_command or word.key in (":", ARROW)) or not (rest := self.text[word.end :].strip()):
            return None
        start = self.text.index(rest[0], word.end)
        is_in_quotation = sum(mark.typed in DOUBLE_QUOTES for mark in self.marks) % 2 == 1
        if opens_free_text(self.lexicon, line, rest) and not is_in_quotation:
            return Word(rest, FREE_TEXT, start, start + len(rest))
        stretch, arrow, _ = rest.partition("\n")[0].partition(ARROW)
        stretch = stretch.rstrip()
        is_long = len(stretch) > (LONG_SIDE if arrow or word.key == ARROW else MAX_LENGTH) and len(line) > 1
        return Word(stretch, LONG_TEXT, start, start + len(stretch)) if is_long else None

    def spend(self, steps: float = 1) -> None:
        """Count some work on this message. Raise TooLong once it has taken so much that the chat would be held up."""
        self.effort += steps
        if self.effort > MAX_EFFORT:
            raise TooLong

    def key(self, place: int) -> str:
        """Return the key of the word at a place, or "" before the first word and after the last."""
        return self.keys[place] if 0 <= place < len(self.keys) else ""

    def typed(self, start: int, end: int) -> str:
        """Return a run of words as they were typed, with all that stands between them."""
        words = self.words[max(start, 0) : end]
        return self.text[words[0].start : words[-1].end] if words else ""

    def spelled(self, start: int, end: int) -> str:
        """Return a run of words in lower case, as they were typed but for their slips."""
        text = self.typed(start, end).lower()
        for word in self.words[start:end]:
            text = text.replace(word.typed.lower(), word.key) if word.is_mended else text
        return text

    def is_quoted(self, start: int, end: int) -> bool:
        """Say whether a run of words has a quotation mark on each side, and so is set off."""
        if not self.marks:
            return False
        after_previous = self.words[start - 1].end if start else 0
        following = (word.start for word in self.words[end:] if word.key not in (PAUSE, "?"))
        before_next = next(following, len(self.text))
        opens = any(after_previous <= mark.start < self.words[start].start for mark in self.marks)
        return opens and any(self.words[end - 1].end <= mark.start < before_next for mark in self.marks)

    def has_mark_inside(self, start: int, end: int) -> bool:
        """Say whether a quotation mark stands between two words of a run."""
        return any(self.words[start].end <= mark.start < self.words[end - 1].start for mark in self.marks)

    @cached_property
    def quotations(self) -> list[Run]:
        """Return each run of words between two double quotation marks."""
        starts = [word.start for word in self.words]
        places = [bisect_left(starts, mark.start) for mark in self.marks if mark.typed in DOUBLE_QUOTES]
        runs = zip(places[::2], places[1::2], strict=False)
        return [(start, end) for start, end in runs if start < end and self.is_quoted(start, end)]


def opens_free_text(lexicon: Lexicon, line: list[str], rest: str) -> bool:
    """Say whether `rest` is all one verb's text: it follows that verb and its line's first colon, or its command."""
    if not line or ":" in line[:-1]:
        return False
    verbs = [verb for verb in lexicon.verbs.values() if kind_taken(verb) == FREE_TEXT and verb.name != POST]
    for verb in verbs:
        if line[0].partition("@")[0] == f"/{verb.name}":
            has_number = verb.of_article and len(line) == 1 and rest[0] in "#0123456789"
            return not (has_number or rest[0] == ":")
    if line[-1] != ":" or len(line) < 2 or line[-2] in USUAL_KEYS | {"tag"}:
        return False
    words = line[polite_bounds(*line)[0] : -1]
    return bool(words) and any(leads_to_free_text(lexicon, verb, words) for verb in verbs)


def leads_to_free_text(lexicon: Lexicon, verb: Wording, words: list[str]) -> bool:
    """Say whether the words before a colon are like those before a verb's text: they begin and end as those do."""
    pairs = lexicon.counts[verb.name].pairs
    own = {word for word in words if {(START, word), (word, FREE_TEXT)} <= pairs.keys() and word not in NO_CUES}
    if verb.of_article and own.intersection([words[0], words[-1]]):  # its article may stand before or after "add"
        return True
    begins_alike = (START, words[0]) in pairs and (bool(own) or verb.name in lexicon.cues(words[0]))
    return begins_alike and (words[-1], FREE_TEXT) in pairs


# ======================================================================================================================
# Patterns
#
# A pattern is words in order, and a verb's patterns are the wordings that are surely an order for it:
#
#     a|b    either word                 it      one or more articles: "it", "this one", "#3", "the lakes post"
#     a_b    two words as one choice     WHEN    a time, with its "on", "at" or "in"; NOW is one for at once
#     a?     a word that may be missing  RHYTHM  times that repeat: "tuesdays and thursdays", "one a day"
#     :      the text that follows is    X, Y    any text, which is taken as typed; the verb gets two as "X -> Y"
#            set off                     TEXT    all the rest of the message;  KEY  a key of the front matter
#
# "= title:X" after a pattern gives the verb other words. Politeness around a pattern is passed over.
# ======================================================================================================================

Step = dict[str, list[list[str]]]  # the choices at one place of a pattern, by their first key. "" is for none


@cache
def step_of_pattern(item: str) -> Step:
    """Return the step for one item of a pattern, such as "a|b_c?"."""
    step: Step = {"": []} if item.endswith("?") else {}
    for choice in item.removesuffix("?").split("|"):
        keys = example_keys(choice.replace("_", " "))
        step.setdefault(keys[0], []).append(keys)
    return step


def example_keys(text: str) -> list[str]:
    """Return the keys of some words of a pattern or an example. A placeholder is its own key."""
    return [word if word in PLACEHOLDERS else key_of(word) for word in MESSAGE_WORD.findall(text) if word != "-"]


class Pattern:
    """A pattern finds its words among the keys of a message."""

    def __init__(self, source: str) -> None:
        """Take a pattern apart into its steps."""
        self.steps = [step_of_pattern(item) for item in source.split()]
        self.keys = {key for step in self.steps for choices in step.values() for choice in choices for key in choice}

    def first_keys(self) -> Iterator[str]:
        """Yield each key that it can begin with."""
        for step in self.steps:
            yield from filter(None, step)
            if "" not in step:
                return

    def ends(self, keys: list[str], start: int = 0) -> set[int]:
        """Return each place up to which `keys` fit it, from `start` on."""
        places = {start}
        for step in self.steps:
            reached = set(places) if "" in step else set()
            for place in places - {len(keys)}:
                choices = step.get(keys[place], ())
                reached.update(place + len(each) for each in choices if keys[place : place + len(each)] == each)
            if not reached:
                return reached
            places = reached
        return places


class Phrases:
    """Phrases are patterns that serve one purpose. They are taken apart when they are first needed."""

    def __init__(self, sources: Sequence[str]) -> None:
        """Keep the patterns as they are written."""
        self.sources = sources

    @cached_property
    def by_first_key(self) -> dict[str, list[Pattern]]:
        """Return the patterns that can begin with each key."""
        patterns = defaultdict(list)
        for pattern in map(Pattern, self.sources):
            for key in set(pattern.first_keys()):
                patterns[key].append(pattern)
        return dict(patterns)

    @cached_property
    def keys(self) -> set[str]:
        """Return the keys of all words that the phrases have."""
        return {key for patterns in self.by_first_key.values() for pattern in patterns for key in pattern.keys}

    def end_from(self, keys: list[str], start: int) -> int:
        """Return where the longest phrase that begins at `start` ends, or `start` if none begins there."""
        patterns = self.by_first_key.get(keys[start], ()) if 0 <= start < len(keys) else ()
        return max((end for pattern in patterns for end in pattern.ends(keys, start)), default=start)

    def start_before(self, keys: list[str], end: int) -> int:
        """Return where the longest phrase that stops at `end` begins, or `end` if none stops there."""
        for start in range(max(end - LONGEST_PHRASE, 0), end):
            if any(end in pattern.ends(keys, start) for pattern in self.by_first_key.get(keys[start], ())):
                return start
        return end

    def runs_in(self, keys: list[str]) -> Iterator[tuple[int, int]]:
        """Yield the start and the end of each phrase in `keys`, from left to right."""
        start = 0
        while start < len(keys):
            end = self.end_from(keys, start)
            if end > start:
                yield start, end
            start = max(end, start + 1)

    def are_in(self, keys: list[str]) -> bool:
        """Say whether one of the phrases stands anywhere in `keys`."""
        return any(self.runs_in(keys))

    def fit(self, keys: list[str]) -> bool:
        """Say whether all of `keys` are one of the phrases."""
        return bool(keys) and self.end_from(keys, 0) == len(keys)

    def taken_from(self, keys: list[str]) -> list[str]:
        """Return the keys that belong to none of the phrases."""
        covered = {place for start, end in self.runs_in(keys) for place in range(start, end)}
        return [key for place, key in enumerate(keys) if place not in covered]


# ======================================================================================================================
# Politeness
#
# These words may stand around any request, and change nothing. A phrase that ends in "," needs a pause after it.
# ======================================================================================================================

SOFT_WORDS = {"please", "kindly", "just", "actually", "also", "though"}  # these may stand anywhere
# Before these, "no" only turns down what was said last: "no make it friday". In "no posts friday" it does more.
AFTER_NO = {ARTICLE, WHEN, "not", "i", "lets", "let", "make", "move", "put", "do", "keep", "hold", "undo", "push", "go"}
THANKS = Phrases([
    "many? thanks a_lot|so_much|very_much|again|a_million?", "thank you so_much|very_much?", "ty|ta|cheers|tia",
    "much appreciated",
])  # fmt: skip
GREETINGS = Phrases([
    "hi|hello|hey|hiya|yo there|bot|again?", "good morning|afternoon|evening|night", "bye|goodbye|goodnight|gm",
    "night night",
])  # fmt: skip
COURTESIES = Phrases([
    "can|could|would|will you", "please", "would you mind", "would you be so_kind_as|good_enough|kind_enough to",
    "do me a favour|favor and?",
])  # fmt: skip
# These leave a doubt, so a request that has one is never sure.
HEDGES = Phrases(["i think|reckon|guess|suppose", "maybe|perhaps|probably|possibly", "might as well"])
OPENINGS = Phrases([
    *GREETINGS.sources, *COURTESIES.sources, *HEDGES.sources, *(f"{thanks} ,|and|now" for thanks in THANKS.sources),
    # Noises and links
    ",|:", "ok|alright|yes|yeah|yep|sure|fine|cool", "um|umm|er|erm|eh|hm|hmm|hmmm|mm|mmm|ah|aha|oh|ooh",
    "oops|whoops|ugh|argh|gah|yikes|omg|lol|haha|yolo", "btw|anyway|ngl|lowkey|like|honestly|basically|obviously",
    "bro|dude|mate|dear", "dear bot", "comma|period", "and|but|then|so|plus|now", "and to", "go ahead and?",
    "go on ,|then|and", "morning|afternoon|evening ,", "well|right|there|done ,", "in fact", "in that case",
    "one more thing", "while you're at it", "do? you know what",
    # Second thoughts
    "no|nope|nah|wait ,", "correction ,|:", "no|oh|ok|actually|hmm wait|sorry|no", "no i meant|mean", "or rather",
    "wait|ugh|oops|argh|hmm|ah|actually no", "wait? it is not what i wanted|meant|said ,", "hang|hold on ,",
    "never mind ,?", "nevermind|nvm", "scratch|scrap|forget it|that ,", "on second|reflection thought|thoughts?",
    "second thoughts", "change of plan|plans|heart", "i|i've? changed my mind", "wrong day|date|time|one|post|article",
    "it|that was wrong|a_mistake ,", "i? meant to_say? ,",
    # Apologies
    "sorry", "my bad|mistake", "forgive|pardon|excuse me", "i do? beg your pardon", "i'm|i_am afraid",
    "i'm|i_am sorry to bother_you|trouble_you|be_a_nuisance",
    # Praise
    "looks|sounds|all|reads? good|great|fine|perfect|lovely|nice|brilliant|excellent|awesome to_me|now? ,",
    "it looks|reads|is good|great|fine|well|ready|done|finished|good_to_go|ready_to_go NOW|now? ,",
    "i'm? happy with it|that NOW|now? ,", "i? love|like it ,", "good to go ,", "i? can't wait ,",
    # Wishes
    "can|could|shall we", "let's|lets|let_us", "i|we? want|need to", "i? want|need you to", "i? wanna|gotta",
    "i'd|we'd|i_would|i_should like|love to", "i'd like you to", "you can|may|could|might", "if you could|would",
    "i'd|i_would|i_should be grateful|obliged if_you_could|if_you_would|for", "may i ask", "better|best",
    "i'd|i_had better",
])  # fmt: skip
CLOSINGS = Phrases([
    *THANKS.sources, *HEDGES.sources, ",", "please and", "with thanks", "would|will|can|could you", "for me",
    "ok|k|yeah|oh|lol|lmao|haha|tbh|whatever|obviously|obvs|nicely|comma|period", "x|xx|mate|love|dear",
    "instead|then|too|rather|again", "as well", "after all", "or something|smth", "than it is|was NOW|now?",
    "than planned", "while you're|you_are at|about it", "sorry", "my bad|mistake", "if i may",
    "if possible|poss|that's_ok|thats_ok", "if you can|could|would|please|don't_mind",
    "if it|that is no|not_too_much trouble|bother",
])  # fmt: skip


@lru_cache(maxsize=2000)
def polite_bounds(*clause: str) -> Run:
    """Return where the politeness before a clause's keys ends, and where that after them begins."""
    keys = list(clause)
    start, end = 0, len(keys)
    while start < end:
        following = keys[start + 1 :]
        is_mere_no = keys[start] in ("nope", "nah") or (keys[start] == "no" and AFTER_NO.intersection(following[:1]))
        turns_down = bool(is_mere_no) and following not in ([], [ARTICLE])
        is_soft = turns_down or keys[start] in SOFT_WORDS or keys[start] == "\n"
        further = max(OPENINGS.end_from(keys, start), start + is_soft)
        if further == start:
            break
        start = further
    while end > start:
        is_soft = keys[end - 1] in SOFT_WORDS or keys[end - 1] in ("?", "\n")
        nearer = end - 1 if is_soft else CLOSINGS.start_before(keys, end)
        if not start <= nearer < end:
            break
        end = nearer
    return start, end


# ======================================================================================================================
# Weights
#
# Each verb's examples and patterns are counted, word by word and pair by pair. A word then weighs for a verb by how
# much likelier it is there, after the word before it, than in all sentences together. No weight is stored;
# the constants of the formulas are at the top of the file.
# ======================================================================================================================

START, END = "^", "$"  # what stands before the first word of a clause, and after its last
NEGATIONS = {
    "not", "never", "dont", "doesnt", "didnt", "isnt", "cant", "wont", "shouldnt", "mustnt", "havent", "wouldnt",
}  # fmt: skip
ONE_WORD_PRONOUNS = {"its", "this", "that", "them", "those", "these", "both"}
NO_CUES = {START, END, ARTICLE, "a", "an", "the", "to", "for", "of", "and", "i", "my", "do", "with", "in", "be"}
SENTENCE_END = re.compile(r"[.?!]\s")  # as in "Hold it. Is it out?"
REMARK = Wording("(remark)")  # what a clause is if it asks for nothing...
RETREAT = Wording("(retreat)")  # ...and if it says so, which casts doubt on any request beside it
ASIDES = (REMARK, RETREAT)


def kind_taken(verb: Wording) -> str:
    """Return what a verb takes, whether or not it may be left out."""
    return verb.takes.strip("[]")


def needs_words(verb: Wording) -> bool:
    """Say whether a verb takes something that may not be left out."""
    return bool(verb.takes) and kind_taken(verb) == verb.takes


def patterns_of(verb: Wording) -> list[str]:
    """Return a verb's patterns: its own, and those that its name makes."""
    name = f"{verb.name} it?" if verb.of_article else verb.name
    kind = kind_taken(verb)
    patterns = list(verb.says)
    if not needs_words(verb):
        patterns.append(name)
    if kind == "ID":
        patterns.append(f"{name} it?")
    elif kind == FREE_TEXT:
        patterns.append(f"{name} : TEXT")
    elif kind in TIME_READERS:
        patterns += [] if verb.says else [f"{name} WHEN|NOW|RHYTHM"]
    elif needs_words(verb) and not any(":" in pattern.split() for pattern in verb.says):
        patterns.append(f"{name} : X" if verb.says or verb.examples else f"{name} X")
    return patterns


class VerbPattern(NamedTuple):
    """This holds one exact pattern of a verb."""

    pattern: Pattern
    name: str  # the verb's
    gives: str  # the words after its "=", if any


def verb_pattern(verb: Wording, source: str) -> VerbPattern:
    """Return a verb's pattern with what any may have: its article first, and text that is set off.

    A verb that may wait is matched without its time, wherever that stands.
    """
    words, _, gives = source.partition(" = ")
    items = ["it|in_it|for_it|on_it?"] if verb.of_article else []
    for item in words.split():
        if item in TEXT_ROLES and items[-1:] != [":"]:
            items.append(":?")
        if not (verb.may_wait and TIME_ROLES.issuperset(item.rstrip("?").split("|"))):
            items.append(item)
    return VerbPattern(Pattern(" ".join(items)), verb.name, gives)


def sentences_in(examples: str) -> Iterator[list[str]]:
    """Yield the keys of each example, with "it" for each "this" or "them", as a message has. "them all" stays."""
    for sentence in SENTENCE_END.split(examples.replace("\n", " ") + " "):
        if keys := example_keys(sentence):
            yield keys if "all" in keys else [ARTICLE if key in ONE_WORD_PRONOUNS else key for key in keys]


def samples_of(source: str) -> Iterator[list[str]]:
    """Yield a few sentences that fit a pattern, so that each choice is in one, and what may be missing often is."""
    steps = []
    for step in Pattern(source.partition(" = ")[0]).steps:
        choices = list(chain(*step.values()))
        gaps = len(choices) // 2 + 1 if "" in step else 0
        steps.append(choices + [[]] * gaps)
    for number in range(max(map(len, steps))):
        yield [key for shift, choices in enumerate(steps) for key in choices[(number + shift) % len(choices)]]


def without_times(keys: Keys) -> list[str]:
    """Return the keys of a clause, less those that stand for a time."""
    return [key for key in keys if key not in (WHEN, NOW)]


def features_of(keys: Iterable[str]) -> list[str]:
    """Return what is counted of a clause. "hold" just after "don't" is another feature than "hold"."""
    features = [START]
    negated = 0  # how many more words the last negation reaches
    for key in keys:
        if key not in (PAUSE, ":", QUOTE):
            features.append(f"not {key}" if negated > 0 and key not in TEXT_ROLES else key)
        negated = 0 if key == PAUSE else negated - 1
        if key in NEGATIONS:
            negated = NEGATION_REACH
    return [*features, END]


class TextBorder(NamedTuple):
    """This holds the keys that may stand before a text in a verb's sentences, and those that may stand after it.

    The example "Write about X WHEN" lets a text begin after "about", and end before a time.
    """

    before: set[str]
    after: set[str]


class Counts:
    """The counts say how often one verb's sentences have each feature, and each pair of neighbours."""

    def __init__(self, verb: Wording, examples: str, patterns: Iterable[str]) -> None:
        """Count the features of these examples, and of samples of these patterns."""
        self.verb = verb
        self.sentences = [*sentences_in(examples), *chain.from_iterable(map(samples_of, patterns))]
        if verb.may_wait:
            self.sentences = list(map(without_times, self.sentences))
        features = list(chain.from_iterable(map(features_of, self.sentences)))
        self.total = len(features) or 1
        self.features = Counter(features)
        self.pairs = Counter(pairwise(features))
        self.followers = Counter(first for first, _ in self.pairs)  # how many different ones each feature has
        self.trust = REMARK_TRUST if verb is REMARK else VERB_TRUST

    def chance(self, before: str, feature: str, overall_share: float) -> float:
        """Return how likely a feature is after another in this verb's sentences.

        The count of the pair is smoothed towards the feature's chance by itself (after Witten and Bell), and that
        towards its share of all verbs' sentences.
        """
        chance_alone = self.trust * self.features.get(feature, 0) / self.total + (1 - self.trust) * overall_share
        smoothing = PAIR_DOUBT * self.followers.get(before, 1)
        pair_count = self.pairs.get((before, feature), 0)
        return (pair_count + smoothing * chance_alone) / (self.features.get(before, 0) + smoothing)

    def has(self, key: str) -> bool:
        """Say whether one of the sentences has this word."""
        return key in self.features or f"not {key}" in self.features

    @cached_property
    def text_borders(self) -> dict[Keys, list[TextBorder]]:
        """Return what stands around each text in the sentences that have any, by the roles of their texts in order."""
        by_roles: dict[Keys, list[TextBorder]] = {}
        for sentence in (each for each in self.sentences if not TEXT_ROLES.isdisjoint(each)):
            keys = [START, *(key for key in sentence if key not in (PAUSE, ":")), END]
            places = [place for place, key in enumerate(keys) if key in TEXT_ROLES]
            roles = tuple(keys[place] for place in places)
            borders = by_roles.setdefault(roles, [TextBorder(set(), set()) for _ in places])
            for place, border in zip(places, borders, strict=True):
                border.before.add(keys[place - 1])
                border.after.add(keys[place + 1])
        return by_roles


class Fit(NamedTuple):
    """A fit says how much the words of a clause are like those of one verb."""

    verb: Wording
    score: float
    is_exact: bool = False
    gives: str = ""  # the words after the "=" of the pattern that they fit


class Lexicon:
    """The lexicon holds what the verbs' declarations teach. It is made for the first message, and not before."""

    def __init__(self, verbs: Sequence[Wording]) -> None:
        """Count the sentences of each verb and of the remarks, and take the patterns apart."""
        self.verbs = {verb.name: verb for verb in verbs}
        self.counts = {verb.name: Counts(verb, verb.examples, patterns_of(verb)) for verb in verbs}
        self.counts |= {REMARK.name: Counts(REMARK, REMARKS, ()), RETREAT.name: Counts(RETREAT, RETREATS, ())}
        self.remarks = {tuple(sentence) for aside in ASIDES for sentence in self.counts[aside.name].sentences}
        self.features = Counter[str]()
        for counts in self.counts.values():
            self.features.update(counts.features)
        self.total = self.features.total()
        self.patterns: dict[str, list[VerbPattern]] = {}  # by each of their keys
        for own in (verb_pattern(verb, source) for verb in verbs for source in patterns_of(verb)):
            for key in own.pattern.keys:
                self.patterns.setdefault(key, []).append(own)
        self.weight = lru_cache(maxsize=100_000)(self.weight_of)
        self.cues = cache(self.cues_of)
        self.fits = lru_cache(maxsize=2000)(self.fits_of)

    @cached_property
    def orders(self) -> Phrases:
        """Return the patterns of all verbs, each up to its first text."""
        patterns = (source.partition(" = ")[0].split() for verb in self.verbs.values() for source in verb.says)
        openings = (takewhile(lambda item: item not in (*TEXT_ROLES, ":"), items) for items in patterns)
        by_name = [f"{verb.name} it" for verb in self.verbs.values() if verb.of_article]
        return Phrases([*map(" ".join, openings), *by_name])

    def weight_of(self, name: str, before: str, feature: str) -> float:
        """Return how much a feature after another weighs for the verb of this name, or for one kind of remark."""
        usual = (self.features.get(feature, 0) + RAREST_COUNT) / self.total
        most = MOST_NEGATED_WEIGHT if feature.startswith("not ") else inf  # the negation has weighed already
        return min(log(self.counts[name].chance(before, feature, usual) / usual), most)

    def cues_of(self, feature: str) -> set[str]:
        """Return the names of the verbs in whose sentences a feature is far likelier than in all."""
        if feature in NO_CUES:
            return set()
        least = CUE_RATIO * self.features.get(feature, 0) / self.total
        return {name for name, counts in self.counts.items() if counts.features.get(feature, 0) / counts.total > least}

    def cued(self, keys: Keys) -> set[str]:
        """Return the names of the verbs that some word of a clause points to."""
        return set[str]().union(*(self.cues(feature) for feature in features_of(keys) if feature in self.features))

    def exact_verbs(self, keys: list[str]) -> dict[str, str]:
        """Return the names of the verbs that have a pattern for all of a clause, each with the words that it gives."""
        used = set(keys)
        exact: dict[str, str] = {}
        for pattern, name, gives in min((self.patterns.get(key, []) for key in used), key=len, default=[]):
            if name not in exact and used <= pattern.keys and len(keys) in pattern.ends(keys):
                exact[name] = gives
        return exact

    def fits_of(self, keys: tuple[str, ...]) -> list[Fit]:
        """Return how well a clause fits each kind of remark and each verb that it points to, the best first.

        If it fits an exact pattern, no other verb comes close for the same words.
        """
        fits = list(self.fits_for_keys(list(keys)))
        timeless = without_times(keys)
        if len(timeless) < len(keys) and any(verb.may_wait for verb in self.verbs.values()):
            fits = [fit for fit in fits if not fit.verb.may_wait]
            fits += [fit for fit in self.fits_for_keys(timeless) if fit.verb.may_wait]
        most = max((fit.score - EXACT_WORTH for fit in fits if fit.is_exact), default=inf)
        for place, fit in enumerate(fits):
            if fit.score > most and not fit.is_exact and fit.verb not in ASIDES:
                fits[place] = fit._replace(score=most)
        return sorted(fits, key=lambda fit: -fit.score)

    def fits_for_keys(self, keys: list[str]) -> Iterator[Fit]:
        """Yield how well some keys fit each kind of remark, and each verb that a pattern or a word points to.

        No other verb is scored at all.
        """
        pairs = list(pairwise(feature if feature in self.features else "" for feature in features_of(keys)))
        exact = self.exact_verbs(keys)
        cued = self.cued(keys)
        strange = sum(key not in self.features for key in keys if key != ":")
        for name, verb in self.verbs.items():
            if name in exact:
                yield Fit(verb, max(self.score(name, pairs), 0) + EXACT_WORTH, True, exact[name])
            elif (name in cued or (verb.takes == WHEN and WHEN in keys)) and self.may_fit_loosely(verb, keys):
                yield Fit(verb, self.score(name, pairs) - STRANGE_WORD_COST * strange)
        for aside in ASIDES:
            is_example = not exact and len(keys) > 1 and keys in self.counts[aside.name].sentences
            yield Fit(aside, self.score(aside.name, pairs) + EXACT_WORTH * is_example)

    def score(self, name: str, pairs: Iterable[tuple[str, str]]) -> float:
        """Return the sum of a clause's weights for one verb. A verb with more sentences starts with more."""
        share = (len(self.counts[name].sentences) or 1) / self.features[START]
        return log(share) + sum(self.weight(name, before, feature) for before, feature in pairs)

    def may_fit_loosely(self, verb: Wording, keys: Keys) -> bool:
        """Say whether keys that fit no pattern may ask for a verb. One with no examples needs a name of its own."""
        is_own_name = 2 * self.counts[verb.name].features[verb.name] > self.features[verb.name]
        return bool(verb.examples) or (verb.name in keys and is_own_name)


@lru_cache(maxsize=4)
def lexicon_of(verbs: tuple[Wording, ...]) -> Lexicon:
    """Return the lexicon of these verbs."""
    return Lexicon(verbs)


# ======================================================================================================================
# Slips
#
# An unknown word that is one slip away from a usual one gets that one's key. A reading with such a word is never sure.
# ======================================================================================================================

TIME_WORDS = {
    "today", "tomorrow", "tonight", "morning", "afternoon", "evening", "weekend", "week", "month", "minutes", "january",
    "february", "august", "september", "october", "november", "december", *WEEKDAYS,
}  # fmt: skip
WITHOUT_VOWELS = str.maketrans("", "", "aeiou")


@lru_cache(maxsize=20_000)
def word_meant_by(lexicon: Lexicon, key: str) -> str:
    """Return the usual word that an unknown one is a slip for, as "hodl", "pubish" and "nxt" are; or else ""."""
    is_plain_word = key.isascii() and key.isalpha()
    if not is_plain_word or key in lexicon.features or key in table_words() or word_token(key).kind != "unknown":
        return ""
    usual = usual_words(lexicon)
    meant = usual.intersection(unslipped(key)) | TIME_WORDS.intersection([key.removesuffix("s")])  # tomorrows post
    if len(key) >= FEW_WORDS and key == key.translate(WITHOUT_VOWELS):
        meant |= {word for word in usual if word.translate(WITHOUT_VOWELS) == key}
    return "" if key in usual else max(sorted(meant), key=lambda word: lexicon.features[word], default="")


def unslipped(key: str) -> Iterator[str]:
    """Yield what a word would be without one slip: two letters swapped, or one left out or doubled."""
    for place in range(1, len(key) + 1) if SHORTEST_SLIP <= len(key) <= LONGEST_SLIP else ():
        start, end = key[:place], key[place:]
        yield start + end[1:2] + end[:1] + end[2:]
        yield from (start + letter + end for letter in ascii_lowercase)
        if end[:1] == start[-1]:
            yield start + end[1:]


@lru_cache(maxsize=4)
def usual_words(lexicon: Lexicon) -> set[str]:
    """Return the words that a slip may be meant for: those of orders, questions, times and politeness."""
    frequent = (key for key, count in lexicon.features.items() if count >= USUAL_COUNT)
    words = {*lexicon.patterns, *frequent, *TIME_WORDS, *OPENINGS.keys, *CLOSINGS.keys, *FRAME_NOUNS}
    return {word for word in words if word.isalpha() and word.islower() and len(word) >= SHORTEST_SLIP}


@cache
def table_words() -> set[str]:
    """Return the words of the reader's own tables, which are no slips. A test checks that no table is missing."""
    tables = [OPENINGS, CLOSINGS, YES, NO_TO_QUESTION, AROUND_CHOICE, AFTER_NAME, ABOUT_NAME, ANY_SLOT, STOP_WORDS]
    sets = [SOFT_WORDS, SMALL_WORDS, JOINERS, POSITIONS, OPENS_TIME, CLOSES_TIME]
    return set[str]().union(*sets, *(table.keys for table in tables))


# ======================================================================================================================
# Titles
#
# The catalogue finds articles by the stems of their titles' words, by their part in a series, and by their day.
# ======================================================================================================================

OUT_STATES = ("published", "draft", "idea")  # an article in any other state is waiting, and is named more easily
SMALL_WORDS = {
    "a", "an", "the", "of", "in", "on", "at", "to", "for", "from", "with", "by", "and", "or", "but", "is", "are", "was",
    "were", "be", "i", "im", "ive", "my", "me", "we", "our", "you", "your", "it", "its", "this", "that", "as", "so",
    "about", "do", "did", "have", "has", "had", "not", "what", "when", "why", "how", "if", "up", "out", "all", "can",
    "will", "they", "he", "she", "his", "her", "their", "there", "than", "then", "into", "been", "am", "no", "dont",
    "whats", "whens", "thats", "theres", "hows", "wheres",
}  # fmt: skip
ROMAN_NUMBERS = {"ii": "2", "iii": "3", "iv": "4"}
ENDING = re.compile(r"(?:ing|ed|es|s|e)$")  # what "baking", "baked" and "bakes" lose, so that they are one word
TO_SPACES = str.maketrans(dict.fromkeys('!"#$%&()*+,-./:;<=>?@[]_`{|}~“”‘–—', " ") | dict.fromkeys("'’"))


@lru_cache(maxsize=20_000)
def word_token(key: str) -> Token:
    """Return the token of one word of the vocabulary of times, or of a figure. Any other word is "unknown"."""
    if not key:
        return Token("unknown", "", "")
    return longest_match(VOCABULARY, [key], 0)[0] or unlisted_token(key, VOCABULARY)


@lru_cache(maxsize=20_000)
def stem_of(key: str) -> str:
    """Return the form in which a word is compared with those of titles: "birds" is "bird", and "second" is "2"."""
    token = word_token(key)
    if token.kind in ("number", "ordinal"):
        return token.meaning.lstrip("0") or "0"
    if token.kind in ("weekday", "month"):
        return f"{token.kind} {token.meaning}"
    stem = ENDING.sub("", key)
    return ROMAN_NUMBERS.get(key) or (stem if len(stem) > 2 and key not in SMALL_WORDS else key)


@lru_cache(maxsize=20_000)
def stems_of(text: str) -> tuple[str, ...]:
    """Return the stems of a text's words."""
    return tuple(map(stem_of, keys_of(text.replace("-", " "))))


@lru_cache(maxsize=20_000)
def near_misses(stem: str) -> frozenset[str]:
    """Return a word whole, and with each letter but the first left out. Words that share one of these are alike."""
    return frozenset(stem[:place] + stem[place + 1 :] for place in range(1, len(stem) + 1))


def articles_named(words: str, titles: Sequence[Title]) -> list[Title]:
    """Return those of `titles` that all of `words` fit. An exact title or slug wins alone."""
    stems = set(stems_of(words))
    found = [title for title in titles if stems and stems <= {*stems_of(title.title), *stems_of(title.slug)}]
    return [title for title in found if words.lower() in (title.title.lower(), title.slug.lower())] or found


def is_whole_title(stems: tuple[str, ...], title: Title) -> bool:
    """Say whether these stems are all of a title, with or without a "The" or an "A" that it begins with."""
    own = stems_of(title.title)
    return stems == own or (stems == own[1:] and own[0] in ("the", "a", "an"))


def parts_in(titles: Iterable[Title]) -> dict[int, int]:
    """Return the part of each title that is in a series. A series shares all words before a colon or a number."""
    series = defaultdict(list)
    for title in titles:
        opening = takewhile(lambda stem: stem != "part" and not stem.isdigit(), stems_of(title.title.split(":")[0]))
        series[tuple(opening)].append(title)
    parts = {}
    for opening_words, members in series.items():
        for place, title in enumerate(members if opening_words and len(members) > 1 else (), 1):
            numbers = [int(stem) for stem in stems_of(title.title) if stem.isdecimal() and len(stem) < 3]
            parts[title.id] = numbers[0] if numbers else place
    return parts


class Catalogue:
    """The catalogue holds all titles. Those that wait are indexed, and the many that are out are searched."""

    def __init__(self, titles: Sequence[Title]) -> None:
        """Index the articles that are waiting, and put all other titles into one text."""
        self.by_id = {title.id: title for title in titles}
        self.waiting = [title for title in titles if title.state not in OUT_STATES]
        self.out = [title for title in titles if title.state in OUT_STATES]
        self.parts = parts_in(self.waiting)
        self.index: dict[str, set[int]] = {}
        for title in self.waiting:
            for stem in self.stems(title):
                self.index.setdefault(stem, set()).add(title.id)
        lines = "\n".join([f" {title.title} {title.slug}" for title in self.out]).casefold()
        self.out_lines = (lines if lines.isascii() else ACCENTS.sub("", normalize("NFKD", lines))).translate(TO_SPACES)

    def title(self, article_id: int) -> Title:
        """Return the title of an article, or an empty one if there is no such article."""
        return self.by_id.get(article_id) or Title(article_id, "", "", "")

    def is_out(self, article_id: int) -> bool:
        """Say whether an article is no longer waiting."""
        return self.title(article_id).state in OUT_STATES

    def in_state(self, state: str) -> list[int]:
        """Return the waiting articles that are in this state."""
        return [title.id for title in self.waiting if title.state == state]

    def stems(self, title: Title) -> set[str]:
        """Return the stems that name a title: its own, its slug's, and "part 2" for the second of a series."""
        part = ("part", str(self.parts[title.id])) if title.id in self.parts else ()
        return {*stems_of(title.title), *stems_of(title.slug), *part}

    def has_word(self, article_id: int, key: str) -> bool:
        """Say whether an article's title has this very word, and not just one with its stem."""
        return key in keys_of(self.title(article_id).title)

    def knows(self, key: str) -> bool:
        """Say whether some title has a word like this one."""
        return stem_of(key) in self.index or any(self.out_with(key))

    def out_with(self, key: str) -> Iterator[Title]:
        """Yield the titles that are out and have a word that begins like this one."""
        opening = " " + (stem_of(key) if key.startswith(stem_of(key)) else key)
        line = done = 0
        while (found := self.out_lines.find(opening, done)) >= 0 and line < len(self.out):
            line += self.out_lines.count("\n", done, found)
            yield from self.out[line : line + 1]
            done = found + 1

    def alike(self, stem: str) -> str:
        """Return the word of a waiting title that `stem` is a slip for, or the start of; or else ""."""
        for known in self.index if len(stem) >= SHORTEST_SLIP else ():
            if known[0] == stem[0] and len(known) >= SHORTEST_SLIP:
                is_start = min(len(known), len(stem)) > SHORTEST_SLIP and known[: len(stem)] == stem[: len(known)]
                if is_start or (abs(len(known) - len(stem)) < 2 and near_misses(known) & near_misses(stem)):
                    return known
        return ""

    def are_in_one_series(self, first: int, second: int) -> bool:
        """Say whether two articles are parts of the same series."""
        openings = {stems_of(self.title(number).title)[:2] for number in (first, second)}
        return first in self.parts and second in self.parts and len(openings) == 1

    def other_part(self, article_id: int, stem: str) -> int:
        """Return the article that has this number in an article's series, or 0 if there is none."""
        others = (other for other, part in self.parts.items() if str(part) == stem)
        return next((other for other in others if self.are_in_one_series(article_id, other)), 0)

    def in_order(self, ids: Iterable[int]) -> tuple[int, ...]:
        """Return these articles in the order of their numbers, but with the parts of a series in theirs."""
        numbers = sorted(ids)
        parts = iter(sorted((number for number in numbers if number in self.parts), key=self.parts.__getitem__))
        return tuple(next(parts) if number in self.parts else number for number in numbers)

    @cached_property
    def dated(self) -> list[tuple[datetime, int]]:
        """Return the time and the id of each title that has a time, the earliest first."""
        return sorted((title.at, title.id) for title in self.by_id.values() if title.at)

    @cached_property
    def scheduled(self) -> list[int]:
        """Return the articles that are scheduled, the earliest first."""
        timed = sorted((title.at, title.id) for title in self.waiting if title.at and title.state == "scheduled")
        return [number for _, number in timed]

    def between(self, zone: ZoneInfo, first: date, last: date) -> list[int]:
        """Return the articles whose time is on one of these days, the earliest first."""
        bounds = (datetime.combine(day, MIDNIGHT, zone) for day in (first, last + ONE_DAY))
        start, end = (bisect_left(self.dated, (bound,)) for bound in bounds)
        return [number for _, number in self.dated[start:end]]


@lru_cache(maxsize=1)
def catalogue_of(titles: tuple[Title, ...]) -> Catalogue:
    """Return the catalogue of these titles."""
    return Catalogue(titles)


# ======================================================================================================================
# Names
#
# A name is a run of words of one title or slug. A telling word is one that no order or time has; it is a name by
# itself. Any other word needs its neighbour from the title, or a frame such as "the … post".
# ======================================================================================================================

LINKS = {"of", "the", "in", "on", "and", "a", "is", "my", "for", PAUSE, ":"}  # these may stand inside a name
BEFORE_NAME = Phrases(["the|my|that|this|our|your", "both|all of? the|my? two|three|four?", "the two|three|four"])
ABOUT_NAME = Phrases([
    "the|my|that|this? one|post|article|piece|text|story|draft|thing|ones|posts about|called|titled|named|re the|my?",
    "the|my|that one|post|article|piece|text|story on|of|with|where the|my?",
])  # fmt: skip
FRAME_NOUNS = {"one", "post", "article", "piece"}
PLURALS = {"ones", "posts", "articles", "pieces", "series", "parts", "things", "trilogy", "entries", "pair", "essays"}
AFTER_NAME = Phrases([
    "blog? one|post|article|piece|draft|story|entry|thing|thingy|essay|writeup|write_up", "is one|post|article",
    "rant|tutorial|roundup|interview|checklist|idea", "recipe|review|guide|list|story one|post|article?",
    *sorted(PLURALS),
])  # fmt: skip
NAMELY = {"the", "my", "of", "post", "article", "piece", "posts", "articles"}  # beside a name, these are part of it
DAY_NAME_KINDS = {"which", "unit", "weekday", "day", "period", "weekend"}  # words of a title such as "next week"
FIGURE_FIRST = re.compile(r"(\d+)[a-z]")  # the 200 of "200k"
BEFORE_NUMBER = Phrases(["number|numbers|no|num|nr|article|articles ,?"])
PRONOUNS = Phrases([
    "it|its|this|that|them|those|these|both", "this|that|these|those one|ones|two", "both of them",
    "the|this|that|my|those|these blog? post|article|piece|draft", "those|these posts|articles",
    "the whole|entire? series",
])  # fmt: skip
PLURAL_PRONOUNS = {"them", "those", "these", "both", "series"}
# Before a token of these kinds, "this" and "that" are part of a time.
AFTER_DETERMINER = {"this": ("weekday", "unit", "weekend", "period", "which", "time"), "that": ("unit", "period")}


class TitleWord(NamedTuple):
    """A word of a message, as it may be a word of some titles."""

    key: str
    stem: str
    ids: set[int]  # the titles that have it
    is_telling: bool
    is_mended: bool = False  # it is misspelled


def find_names(message: Message) -> list[Mention]:
    """Return each run of words that could name an article: by its title, by its number, by a hint, or as "it"."""
    names = find_titles(message)
    names += find_numbers(message, names)
    names += [*find_number_ranges(message, names), *find_other_parts(message, names)]
    names += find_hints(message, names)
    return [*(as_heard_in_reply(message, name) for name in names), *find_pronouns(message)]


def picks_of(ids: Iterable[int]) -> list[Pick]:
    """Return a pick for each of the first few of some articles, all equally likely."""
    return [Pick((number,)) for number in islice(ids, MOST_PICKS)]


def is_telling(message: Message, key: str) -> bool:
    """Say whether a word is one that orders, times and politeness have no use for."""
    if key in message.lexicon.patterns or key in SMALL_WORDS or key in PLURALS or key in ("part", "number"):
        return False
    if key in SOFT_WORDS or key in OPENINGS.by_first_key or key in CLOSINGS.by_first_key:
        return False
    if key[0].isdigit() and not key.isdecimal():
        return not is_time(key, message.talk)  # 50/30/20, but not 9am
    return key[0].isalnum() and word_token(key).kind in ("unknown", "zone", "holiday")


# --- By words of a title ----------------------------------------------------------------------------------------------


def find_titles(message: Message) -> list[Mention]:
    """Return the names that are made of words of titles. One inside another stays only if the rest has another use."""
    out = old_posts_in(message)
    words = [title_word(message, place, out) for place in range(len(message.keys))]
    names = [name for run, ids in title_runs(message, words) for name in names_for_run(message, words, run, ids)]

    def is_needless(name: Mention, longer: Mention) -> bool:
        """Say whether a longer name has only such words more as could be nothing else."""
        if not (longer.worth > name.worth and name.is_within(*longer.run)):
            return False
        more = words[longer.start : name.start] + words[name.end : longer.end]
        return all(word.is_telling or word.key in NAMELY for word in more)

    return [name for name in names if not any(is_needless(name, longer) for longer in names)]


def old_posts_in(message: Message) -> dict[int, set[str]]:
    """Return the stems of each title that is out and has a word of a message, if that word is telling or set off."""
    out = set[Title]()
    for place, key in enumerate(message.keys):
        is_set_off = message.key(place + 1) in AFTER_NAME.by_first_key or message.marks
        if is_telling(message, key) or (is_set_off and key.isalpha() and key not in SMALL_WORDS):
            out.update(islice(message.catalogue.out_with(key), MOST_OLD_POSTS))
    return {title.id: message.catalogue.stems(title) for title in out}


def title_word(message: Message, place: int, out: dict[int, set[str]]) -> TitleWord:
    """Return the word at a place with the titles that have it. `out` has the stems of some posts that are out."""
    catalogue = message.catalogue
    key = message.keys[place]
    stem = stem_of(key)
    ids = catalogue.index.get(stem, set()) | {number for number, stems in out.items() if stem in stems}
    if key == "one" and message.key(place - 1) != "part":  # that of "the allotment one" is no number
        ids = {number for number in ids if catalogue.has_word(number, key)}
    elif key.isalpha() and word_token(key).kind == "ordinal":  # "third" is a part of a series, and never "Three"
        ids = {number for number in ids if number in catalogue.parts or catalogue.has_word(number, key)}
    telling = is_telling(message, key) or is_in_compound(message, place, ids)
    if telling and not ids and (meant := title_stem_meant(message, place)):
        return TitleWord(key, meant, catalogue.index[meant], is_telling=True, is_mended=True)
    return TitleWord(key, stem, ids, telling)


def is_in_compound(message: Message, place: int, ids: Iterable[int]) -> bool:
    """Say whether a word is joined to another by a hyphen, just as in one of some titles: the "on" of "on-call"."""
    pairs = [message.typed(first, first + 2).lower() for first in (place - 1, place)]
    compounds = [pair for pair in pairs if "-" in pair[1:] and " " not in pair]
    return any(pair in message.catalogue.title(number).title.lower() for pair in compounds for number in ids)


def title_stem_meant(message: Message, place: int) -> str:
    """Return the stem of a waiting title that a word is half of, a slip for, or has as its figure; or else ""."""
    catalogue = message.catalogue
    key = message.keys[place]
    if figure := FIGURE_FIRST.match(key):
        return figure[1] if figure[1] in catalogue.index else ""
    for joined in (message.key(place - 1) + key, key + message.key(place + 1)):  # sour dough
        if stem_of(joined) in catalogue.index:
            return stem_of(joined)
    return "" if key in message.lexicon.features else catalogue.alike(stem_of(key))


def stems_in(words: Iterable[TitleWord]) -> tuple[str, ...]:
    """Return the stems of some words, without the signs among them."""
    return tuple(word.stem for word in words if word.key[0].isalnum())


def title_runs(message: Message, words: list[TitleWord]) -> Iterator[tuple[Run, set[int]]]:
    """Yield each run of words that some titles all have, with those titles. Only a whole title has a small edge."""
    for start, first in enumerate(words):
        ids = first.ids
        links = 0
        for end, word in enumerate(words[start : start + LONGEST_NAME] if ids else (), start + 1):
            if not ids & word.ids:
                links += 1
                if word.key not in LINKS or links > 2:
                    break
                continue
            named = ids & word.ids
            ids = ids if word.key in LINKS else named
            links = 0
            if any(edge.key in SMALL_WORDS and not edge.is_telling for edge in (first, word)):
                stems = stems_in(words[start:end])
                named = {number for number in named if is_whole_title(stems, message.catalogue.title(number))}
            if named:
                message.spend(1 + SMALL_STEP * (end - start))
                yield (start, end), named


class Frame(NamedTuple):
    """A frame holds the bounds of a name with the words around it, such as "the" and "post"."""

    start: int
    end: int
    sets_off: bool  # it shows that the words inside it are a name
    has_gap: bool = False  # it also holds a word that the title lacks, as "the loot drop post" may


def frame_end(message: Message, end: int) -> int:
    """Return where the frame after a name ends: that of "the rain post", or of "Nana's one"."""
    is_verb = message.typed(end, end + 1).lower() == "is"
    return end if is_verb else AFTER_NAME.end_from(message.keys, end)


def frames_around(message: Message, words: list[TitleWord], start: int, end: int) -> Iterator[Frame]:
    """Yield the frames of a run of words of a title: one with the words before it, and one with those after it too."""

    def is_gap(place: int) -> bool:
        """Say whether the word at a place is telling, and no title has it."""
        return 0 <= place < len(words) and words[place].is_telling and not words[place].ids

    about = ABOUT_NAME.start_before(message.keys, start)
    opens = min(about, BEFORE_NAME.start_before(message.keys, start))
    is_part = opens < start < end - 1 and words[end - 1].key == "part"  # the second part
    sets_off = about < start or is_part or message.is_quoted(start, end)
    yield Frame(opens, end, sets_off)
    closes = frame_end(message, end)
    if closes == end and is_gap(end) and frame_end(message, end + 1) > end + 1:
        closes = frame_end(message, end + 1)
    if closes > end:
        if opens == start and is_gap(start - 1) and message.key(start - 2) == "the":
            opens = start - 2
        sets_off = sets_off or opens < start or words[closes - 1].key != "one"
        yield Frame(opens, closes, sets_off, has_gap=any(map(is_gap, [*range(opens, start), *range(end, closes - 1)])))


def names_for_run(message: Message, words: list[TitleWord], run: Run, ids: set[int]) -> Iterator[Mention]:
    """Yield the names that a run of words of some titles makes, one for each of its frames."""
    start, end = run
    own = words[start:end]
    is_count = own[0].key in ("two", "three", "four") and message.key(frame_end(message, end) - 1) in PLURALS
    if is_count or message.keys[start:end] == ["one"]:  # the two allotment posts, this one
        return
    for frame in frames_around(message, words, start, end):
        ideas = {number for number in ids if message.catalogue.title(number).state == "idea"}
        meant = ideas if ideas and message.keys[frame.end - 1] == "idea" else ids
        worths = {number: name_worth(message, own, number, frame.sets_off) for number in likeliest(message, meant)}
        best = max(worths.values())
        if best <= 0:
            continue
        near = [number for number, worth in worths.items() if worth > max(best - PICK_MARGIN, 0)]
        picks = sorted((Pick((number,), best - worths[number]) for number in near), key=lambda pick: pick.cost)
        waiting = [number for number in ids if not message.catalogue.is_out(number)]
        if len(waiting) > 1 and is_plural(message, frame, run, ids):
            picks = [Pick(message.catalogue.in_order(waiting))]
        worth = best + FRAME_WORTH * (start - frame.start + frame.end - end) * (best > STRAY_WORTH)
        yield with_doubts(message, Mention(ARTICLE, frame.start, frame.end, worth, picks=picks), own, frame)


def is_plural(message: Message, frame: Frame, run: Run, ids: set[int]) -> bool:
    """Say whether a name is for several articles: "both allotment posts", "the rust series", "the Ozus"."""
    start, end = run
    keys = message.keys
    around = keys[frame.start : start] + keys[end : frame.end]
    if not PLURALS.isdisjoint(around) or "parts" in keys[start:end] or keys[frame.start] in ("both", "all"):
        return True
    has_ending = keys[end - 1].endswith("s") and keys[frame.start] == "the" and frame.end == end
    return has_ending and not any(message.catalogue.has_word(number, keys[end - 1]) for number in ids)


def with_doubts(message: Message, name: Mention, words: list[TitleWord], frame: Frame) -> Mention:
    """Return a name with how far it can be trusted. A slip, a lone common word or a mere figure makes it a guess."""
    article_id = name.picks[0].ids[0]
    is_whole = is_whole_title(stems_in(words), message.catalogue.title(article_id))
    is_lone = len(words) == 1 and not frame.sets_off
    is_weak = is_lone and (not words[0].is_telling or message.catalogue.is_out(article_id))
    is_figure = all(word.stem.isdigit() for word in words)
    is_guess = is_weak or is_figure or frame.has_gap or any(word.is_mended for word in words)
    is_day = all(word_token(word.key).kind in DAY_NAME_KINDS for word in words)
    if is_day and not (frame.sets_off or is_whole or is_lone):
        return name._replace(is_guess=True, needs_order=True)
    return name._replace(is_guess=is_guess, is_firm=is_whole and not is_guess)


def likeliest(message: Message, ids: Iterable[int]) -> list[int]:
    """Return the first few of some articles: the subject, then those that wait, then those that are out."""

    def rank(number: int) -> tuple[bool, bool, bool, int]:
        """Return what the articles are sorted by."""
        return number != message.talk.subject, message.catalogue.is_out(number), number < 0, abs(number)

    return sorted(ids, key=rank)[:MOST_PICKS]


def name_worth(message: Message, words: list[TitleWord], number: int, is_framed: bool) -> float:
    """Return what it is worth to take some words for the name of one article, or 0 if they cannot be that."""
    catalogue = message.catalogue
    title = catalogue.title(number)
    words = [word for word in words if word.key[0].isalnum()]
    stems = stems_in(words)
    neighbours = {*pairwise(stems_of(title.title)), *pairwise(stems_of(title.slug))}
    parts = [stem for before, stem in pairwise(stems) if before == "part" and stem.isdigit()]
    if parts and number in catalogue.parts and parts != [str(catalogue.parts[number])]:
        return 0
    has_anchor = is_framed or any(word.is_telling for word in words)
    worth = 0.0
    for place, word in enumerate(words):
        has_neighbour = stems[max(place - 1, 0) : place + 1] in neighbours or stems[place : place + 2] in neighbours
        is_part = word.stem.isdigit() or word.stem == "part"
        if word.is_telling and number in word.ids:
            worth += TELLING_WORTH - SLIP_COST * word.is_mended
        elif word.key in SMALL_WORDS:
            worth += SMALL_WORTH if has_neighbour else 0
        elif has_neighbour or (is_part and has_anchor) or is_framed or stems[0] == "part":
            worth += COMMON_WORTH if has_anchor or is_part else UNANCHORED_WORTH
        else:
            worth += STRAY_WORTH
    if is_whole_title(stems, title):
        worth += WHOLE_TITLE_WORTH * (has_anchor or len(stems) >= FEW_WORDS)
    elif len(set(stems)) < len(stems) and not words[0].is_mended and not neighbours.issuperset(pairwise(stems)):
        return 0  # as the second day of "saturday market saturday"
    if is_framed and "".join(stems).isdigit() and not catalogue.are_in_one_series(number, message.talk.subject):
        worth -= FRAME_WORTH  # "the second one" is likelier the queue's
    return worth + FRAMED_WORTH * is_framed - OUT_COST * catalogue.is_out(number) - OLD_POST_COST * (number < 0)


# --- By a number, a hint or a pronoun ---------------------------------------------------------------------------------


def find_numbers(message: Message, names: list[Mention]) -> list[Mention]:
    """Return the names that are numbers: "#3", "number 3", a bare "3", and the "2" of "part 1 and 2"."""
    found: list[Mention] = []
    for place, key in enumerate(message.keys):
        stem = stem_of(key)
        if key[0] == "#" and key[1:].isdecimal():
            picks = picks_of([int(key[1:10])])
            found.append(Mention(ARTICLE, place, place + 1, NUMBER_WORTH, picks=picks, is_firm=True))
        elif not stem.isdecimal():
            continue
        elif part := next_part(message, [*names, *found], place):
            found.append(Mention(ARTICLE, place, place + 1, TELLING_WORTH, picks=picks_of([part])))
        elif int(stem[:10]) in message.catalogue.by_id:
            name = Mention(ARTICLE, place, place + 1, BARE_NUMBER_WORTH, picks=picks_of([int(stem)]), is_firm=True)
            if (start := BEFORE_NUMBER.start_before(message.keys, place)) < place:
                found.append(name._replace(start=start, worth=NUMBER_WORTH + FRAME_WORTH))
            elif key == stem and not counts_time(message, place):
                found.append(name._replace(is_guess=place == 0))
    return found


def counts_time(message: Message, place: int) -> bool:
    """Say whether the number at a place goes with the word after it: "2 days" and "2 july", but not "2 july 9"."""
    first, second = (word_token(message.key(place + ahead)).kind for ahead in (1, 2))
    return first in ("unit", "meridiem", "oclock") or (first == "month" and second not in ("number", "ordinal"))


def next_part(message: Message, names: list[Mention], place: int) -> int:
    """Return the article for the number at a place if it goes on a list of parts, as in "allotment 1 and 2"; else 0."""
    list_end = place - (message.key(place - 1) in ("and", PAUSE))
    for name in (each for each in names if each.end == list_end):
        first = name.picks[0].ids[0]
        ends_in_part = stem_of(message.keys[name.end - 1]) == str(message.catalogue.parts.get(first))
        if ends_in_part and (name.end - name.start > 1 or not (name.is_firm or name.is_guess)):
            return message.catalogue.other_part(first, stem_of(message.keys[place]))
    return 0


def find_number_ranges(message: Message, names: list[Mention]) -> Iterator[Mention]:
    """Yield the names that are ranges of numbers, as "6 through 9" and "#6 to #9" are."""
    numbers = {name.start: name for name in names if name.is_firm and message.keys[name.start].lstrip("#").isdecimal()}
    for first in numbers.values():
        links = ("through", "thru", "to") if message.keys[first.start][0] == "#" else ("through", "thru")
        if message.key(first.end) in links and (last := numbers.get(first.end + 1)):
            span = range(first.picks[0].ids[0], last.picks[0].ids[0] + 1)
            if ids := tuple(sorted(title.id for title in message.catalogue.waiting if title.id in span)):
                yield Mention(ARTICLE, first.start, last.end, 2 * NUMBER_WORTH, picks=[Pick(ids)], is_guess=True)


def find_other_parts(message: Message, names: list[Mention]) -> Iterator[Mention]:
    """Yield the names that have a word of one part of a series, and the number of another: "the lexer part 2"."""
    taken = {name.run for name in names}
    for name in names:
        if message.key(name.end) == "part" and (name.start, name.end + 2) not in taken:
            part = message.catalogue.other_part(name.picks[0].ids[0], stem_of(message.key(name.end + 1)))
            worth = name.worth + 2 * TELLING_WORTH
            if part:
                yield Mention(ARTICLE, name.start, name.end + 2, worth, picks=picks_of([part]), is_guess=True)


def find_hints(message: Message, names: list[Mention]) -> list[Mention]:
    """Return the names that have no word of a title, as "the bread one" has not. Each is a guess."""
    named = {place for name in names for place in range(*name.run)}
    places = (place for place, key in enumerate(message.keys) if len(key) >= FEW_WORDS and is_telling(message, key))
    return list(filter(None, (hint_at(message, place, bool(names)) for place in places if place not in named)))


def hint_at(message: Message, start: int, has_names: bool) -> Mention | None:
    """Return a name for the articles whose tags or first words have the word at a place, or else for any article.

    The second needs a frame, or an order before it and no other name in the message: "hold heron".
    """
    keys = message.keys
    end = start + 1 + (start + 1 < len(keys) and is_telling(message, keys[start + 1]))
    stems = set(map(stem_of, keys[start:end]))
    hinted = [title.id for title in message.catalogue.waiting if title.about and stems & set(stems_of(title.about))]
    about, opens = ABOUT_NAME.start_before(keys, start), BEFORE_NAME.start_before(keys, start)
    closes = frame_end(message, end)
    are_several = keys[closes - 1] in PLURALS
    picks = (
        [Pick(message.catalogue.in_order(hinted))] if hinted and are_several else picks_of(likeliest(message, hinted))
    )
    name = Mention(ARTICLE, opens, start + 1, 0, picks=picks or any_articles(message), is_guess=True)
    if (about < start or (opens < start and closes > end)) and (hinted or not are_several):
        return name._replace(start=min(about, opens), end=closes, worth=TELLING_WORTH + FRAMED_WORTH * bool(hinted))
    if message.talk.focus == "reply":
        return None
    if hinted:
        return name
    follows_order = message.key(opens - 1) in message.lexicon.patterns and message.key(opens - 1) not in SMALL_WORDS
    if follows_order and not (has_names or "it" in keys or keys[start] in message.lexicon.features):
        return name._replace(end=end, worth=-UNKNOWN_NAME_COST, needs_order=True)
    return None


def any_articles(message: Message) -> list[Pick]:
    """Return the articles that an unknown name may stand for: in turn, one that is scheduled and one that is not."""
    untimed = [title.id for title in reversed(message.catalogue.waiting) if title.state != "scheduled"]
    return picks_of(filter(None, chain(*zip_longest(message.catalogue.scheduled, untimed)))) or [NO_ARTICLE]


def doubted_if_time(message: Message, name: Mention, times: list[Mention]) -> Mention:
    """Return a name as a guess if it is made of a title's words, and all of them could be part of one time."""
    is_in_time = any(name.is_within(*when.run) and not when.is_guess for when in times)
    is_number = name.end - name.start == 1 and message.keys[name.start].lstrip("#").isdecimal()
    return name._replace(is_guess=True, is_firm=False) if name.picks and is_in_time and not is_number else name


def find_pronouns(message: Message) -> Iterator[Mention]:
    """Yield each "it", "this one" or "the post". The "this" of "this friday" is none."""
    for start, end in PRONOUNS.runs_in(message.keys):
        if word_token(message.key(end)).kind not in AFTER_DETERMINER.get(message.keys[end - 1], ()):
            yield Mention(ARTICLE, start, end, PRONOUN_WORTH + FRAME_WORTH * (end - start - 1))


def as_heard_in_reply(message: Message, name: Mention) -> Mention:
    """Return a name with the worth that it has in its talk. In a reply, "rain tomorrow" may be about the weather."""
    talk = message.talk
    expects_time = talk.has_just_timed and message.keys[name.start].isdecimal()
    if not (talk.focus == "reply" or expects_time) or is_marked_name(message, name):
        return name
    is_guess = name.is_guess or name.start == 0
    if name.picks[0].ids == (talk.subject,):
        return name._replace(is_guess=is_guess)
    return name._replace(worth=min(name.worth, TELLING_WORTH) - REPLY_COST, is_guess=is_guess)


def is_marked_name(message: Message, name: Mention) -> bool:
    """Say whether more shows that some words are a name than one telling word: a "#", a frame, or other words."""
    keys = message.keys[name.start : name.end]
    is_framed = len(keys) > 1 and (keys[-1] in AFTER_NAME.by_first_key or keys[0] == "part")
    if is_framed or keys[0][0] == "#" or message.is_quoted(*name.run):
        return True
    telling = sum(is_telling(message, key) for key in keys)
    return telling > 1 or (telling == 1 and name.is_firm and len(keys) >= FEW_WORDS)


# ======================================================================================================================
# Places
#
# Articles can also be named by their place in the queue: "thursday's post", "the held one", "everything next week".
# ======================================================================================================================

DAY_NOUNS = Phrases(["post|article|piece|one|posts|articles|ones"])  # the friday one
AFTER_DAY = Phrases(["is remaining|scheduled|blog? post|article|piece|one|posts|articles|ones|pieces?"])  # friday's
BEFORE_DAY = Phrases([
    "the|my|that one|post|article|piece|ones|posts|articles that's|that_is|that_are|i_have|i've_got? "
    "scheduled|planned|due|going_out|set|booked? for|from|of?",
])  # fmt: skip
# One of the first, any of the second, and then some days: "whatever is still due next week".
ALL_WORDS = {"everything", "anything", "whatever", "whatevers", "all", "what"}
BETWEEN_ALL_AND_DAYS = {
    "that", "thats", "which", "what", "is", "are", "the", "my", "posts", "articles", "still", "left", "due", "going",
    "out", "scheduled", "planned", "booked", "set", "in", "for", "from", "after", "before", "i", "have",
}  # fmt: skip
EVERYTHING = Phrases([
    "everything|them_all|it_all|all_of_them|the_lot|the_rest that's|that_is? scheduled|else?", "the others",
    "all the|my? two|three|four|five? scheduled|other? posts|articles|ones|dates?",
    "the|my whole|entire? queue|schedule|calendar", "the|my scheduled posts|articles|ones",
])  # fmt: skip
OFF_HOLD = Phrases(["off|from of? hold", "unhold|unpark"])  # beside these, "everything" is all that is on hold
BY_STATE = {
    "held": Phrases([
        "all? the|my? held|parked|paused one|post|article|ones|posts|articles",
        "both|all? of? the two|three? one|ones|posts|articles|pieces which|that? are|is? on hold",
        "everything|whatever that's|is? on_hold|held",
    ]),
    "ready": Phrases(["all? the|my? ready|unscheduled|undated one|post|article|ones|posts|articles"]),
}  # fmt: skip
BY_TURN = Phrases(["the|my next|first|second|third|fourth|last scheduled? one|post|article in_the_queue?"])
TURNS = {"next": 0, "first": 0, "second": 1, "third": 2, "fourth": 3, "last": -1}
PAST_WORDS = {"did", "went", "was", "published"}  # beside one, "the last post" is out, and "monday" has passed
THE_OTHER = Phrases(["the other one|post|article|part?"])
LEAVING_OUT = {
    ARTICLE: Phrases(["but|except|bar|excluding|not for|not?", "apart|aside from", "other than"]),
    WHEN: Phrases(["not", "instead of", "rather than"]),
}


def find_places(message: Message, times: list[Mention], names: list[Mention]) -> list[Mention]:
    """Return each run of words that could name articles by their place in the queue."""
    keys = message.keys
    catalogue = message.catalogue
    by_day = [name for when in times for name in names_by_day(message, when)]
    by_title = [name for name in names if name.picks and not name.is_guess]
    found = [name for name in by_day if name.picks != [NO_ARTICLE] or not any(map(name.overlaps, by_title))]
    for run in EVERYTHING.runs_in(keys) if message.talk.focus != "reply" else ():
        ids = catalogue.in_state("held") if OFF_HOLD.are_in(keys) else catalogue.scheduled
        for name in place_name(run, ids, is_group=True, is_guess=True):
            found.append(name._replace(worth=name.worth - EVERYTHING_COST, is_everything=True))
    for state, phrases in BY_STATE.items():
        for start, end in phrases.runs_in(keys):
            is_group = keys[start] != "the" or not PLURALS.isdisjoint(keys[start:end])
            found += place_name((start, end), catalogue.in_order(catalogue.in_state(state)), is_group)
    for start, end in BY_TURN.runs_in(keys):
        found += place_name((start, end), article_in_turn(message, keys[start + 1]), is_guess=keys[start + 1] != "next")
    for run in THE_OTHER.runs_in(keys):
        found += place_name(run, rivals_of_subject(message), is_guess=True)
    return found


def place_name(run: Run, ids: Sequence[int], is_group: bool = False, is_guess: bool = False) -> list[Mention]:
    """Return the name for all of these articles together, or for any one of them. With no article there is none."""
    start, end = run
    picks = [Pick(tuple(ids))] if is_group else picks_of(ids)
    is_guess = is_guess or picks == [NO_ARTICLE]
    return [Mention(ARTICLE, start, end, PLACE_WORTH * (end - start), picks=picks, is_guess=is_guess)] if ids else []


def article_in_turn(message: Message, turn: str) -> list[int]:
    """Return the article that is "next", "second" or "last" in the queue, if there is one."""
    if turn == "last" and not PAST_WORDS.isdisjoint(message.keys):
        return [number for _, number in message.catalogue.dated if message.catalogue.is_out(number)][-1:]
    return message.catalogue.scheduled[TURNS[turn] :][:1]


def rivals_of_subject(message: Message) -> list[int]:
    """Return what "the other one" may be: a title that shares words with the subject, or one spoken of before."""
    catalogue = message.catalogue
    subject = catalogue.title(message.talk.subject)
    stems = {stem_of(key) for key in keys_of(subject.title) if key not in SMALL_WORDS}
    said = set(stems_of(message.talk.last_said))
    shared = Counter(number for stem in sorted(stems & said or stems) for number in catalogue.index.get(stem, ()))
    rivals = [number for number, _ in shared.most_common() if number != subject.id]
    return rivals or [number for number in message.talk.others if number != subject.id]


def names_by_day(message: Message, when: Mention) -> Iterator[Mention]:
    """Yield the names that a time makes: "friday's post", "the one on the 12th", or the day in "cancel friday"."""
    keys = message.keys
    opens = min(BEFORE_DAY.start_before(keys, when.start), start_of_all(message, when.start))
    closes = day_frame_end(message, when)
    days = days_in(when.words.removesuffix("s") if closes > when.end else when.words, message.talk)
    if not days and opens < when.start:
        days = days_of_span(when.words, message.talk)
    if not days:
        return
    message.spend()
    is_stretch = days.last > days.first
    ids = articles_on(message, days)
    if closes > when.end:
        has_noun = keys[closes - 1] != "is"
        named = ids or ([0] if has_noun and not is_stretch else [])  # such words are about no other article
        for name in place_name((when.start, closes), named, keys[closes - 1] in PLURALS, is_guess=not has_noun):
            yield name._replace(worth=when.worth + PLACE_WORTH * (closes - when.end))
    if opens < when.start:
        yield from names_before_day(message, opens, when, days)
    elif message.talk.focus != "reply" and keys[when.start] not in ("on", "at", "in"):
        for name in (
            place_name(when.run, ids, is_stretch, is_guess=True) if is_stretch or is_day_alone(when.words) else ()
        ):
            yield name._replace(worth=when.worth - BARE_DAY_COST, needs_order=True)


def day_frame_end(message: Message, when: Mention) -> int:
    """Return where the words end that make a name of a day: those of "friday's post", or of "the friday one"."""
    is_verb = message.typed(when.end, when.end + 1) == "is"
    end = when.end if is_verb else AFTER_DAY.end_from(message.keys, when.end)
    if message.keys[when.start] == "the" or message.typed(*when.run).endswith("s"):  # fridays post
        return max(end, DAY_NOUNS.end_from(message.keys, when.end))
    return end


def start_of_all(message: Message, end: int) -> int:
    """Return where words such as "everything that is due" begin, if they stop at `end`; or else `end`."""
    between = list(takewhile(BETWEEN_ALL_AND_DAYS.__contains__, reversed(message.keys[:end])))
    heads = [place for place in range(end - len(between) - 1, end) if message.key(place) in ALL_WORDS]
    opens_question = heads and message.keys[heads[0]] == "what" and message.key(heads[0] - 1) in ("", "me", PAUSE)
    return heads[0] if heads and message.keys[heads[0] : end] != ["all"] and not opens_question else end


def names_before_day(message: Message, start: int, when: Mention, days: DayRange) -> Iterator[Mention]:
    """Yield the name for words such as "the one on friday" or "everything after friday", which begin at `start`."""
    head, link = message.keys[start], message.keys[when.start - 1]
    end = when.end
    is_all = head in ALL_WORDS
    side = link if is_all and (link in ("after", "before") or (link == "from" and days.first == days.last)) else ""
    end += side == "from" and message.key(end) in ("onwards", "onward", "on")
    ids = articles_on(message, days, side)
    may_be_verbs_time = link in ("post", "article")  # publish the post on friday
    if not (ids or side or may_be_verbs_time or head == "anything" or days.last > days.first):
        ids = [0]  # such words are about no other article
    is_group = is_all or not PLURALS.isdisjoint(message.keys[start : when.start])
    for name in place_name((start, end), ids, is_group, is_guess=may_be_verbs_time):
        worth = when.worth + PLACE_WORTH * (when.start - start - may_be_verbs_time)
        yield name._replace(worth=worth, needs_order=head in ("anything", "what"))


def articles_on(message: Message, days: DayRange, side: str = "") -> list[int]:
    """Return the articles on some days, or on one side of them: those that wait, or else the posts that are out.

    If none is on the coming Friday, "friday's" is on the one after.
    """
    today = message.talk.now.astimezone(message.talk.zone).date()
    between = partial(message.catalogue.between, message.talk.zone)
    if side == "before":
        ids = between(today, days.first - ONE_DAY)
    elif side:
        ids = between(days.first if side == "from" else days.last + ONE_DAY, today + MAX_YEARS_AHEAD * 53 * WEEK)
    elif days.last - days.first == WEEK:  # these are the two readings of "next friday"
        ids = between(days.first, days.first) + between(days.last, days.last)
    else:
        ids = between(days.first, days.last)
        if not ids and days.first == days.last > today + ONE_DAY:
            ids = between(days.first + WEEK, days.first + WEEK)
    return [number for number in ids if not message.catalogue.is_out(number)] or ids


def find_left_out(message: Message, mentions: list[Mention]) -> list[Mention]:
    """Return what the author does not want: "except lakes and rain", "not friday", or "from friday" before a "to"."""
    found: list[Mention] = []
    for mention in sorted(mentions, key=lambda each: each.start):
        if mention.is_pronoun or mention.role not in LEAVING_OUT:
            continue
        start = LEAVING_OUT[mention.role].start_before(message.keys, mention.start)
        before = message.key(start - 1)
        if mention.picks:
            start -= before in ("and", "or") and any(each.picks and each.end == start - 1 for each in found)
        else:
            start -= (before, message.key(mention.end)) == ("from", "to")
        if start < mention.start:
            found.append(mention._replace(start=start, worth=mention.worth + LEFT_OUT_WORTH, is_left_out=True))
    return found


# ======================================================================================================================
# Times in a message
#
# A run of words of time is a mention if the grammar above can read it: as one time, a span of days or a rhythm.
# ======================================================================================================================

# The kinds of token of which a time needs one. With a strong one it could hardly be anything else, and with a firm one
# it is such as orders have, and remarks seldom do.
STRONG_KINDS = {
    "day", "weekday", "weekdays", "date", "tonight", "weekend", "clock", "h_clock", "meridiem", "oclock", "dotted",
    "end_of", "same_time", "same_day", "next_day", "holiday", "recurring",
}  # fmt: skip
FIRM_KINDS = {"at", "weekday", "date", "tonight", "clock", "h_clock", "meridiem", "oclock", "same_time"}
CORE_KINDS = STRONG_KINDS | {"month", "ordinal", "number", "digits", "unit", "period", "now", "slot", "rhythm"}
WEAK_KINDS = {"number", "digits", "a", "the", "pause", "and"}  # a time of only these is a mere number
# These may stand in a time, but the first cannot begin one, and the second cannot end one.
NO_START_KINDS = {"and", "to", "of", "but", "as", "dash", "past", "time", "way", "zone", "pause", "filler"}
NO_END_KINDS = {"at", "the", "of", "in", "and", "to", "but", "as", "dash", "pause", "filler", "plus", "a", "which"}
NO_TIME_KINDS = {"unknown", "filler", "verb", "wait", "negation", "article"}
# Of the words for the queue, the first make a rhythm, and all may stand in a time.
RHYTHM_KINDS = {"every", "other", "times", "apart", "count", "days"}
QUEUE_TIME_KINDS = RHYTHM_KINDS | {"through", "inclusive", "limit"}
RANGE_KINDS = {"to", "and", "link", "dash", "minus", "date", "unit", "month", "unknown"}  # a span has one of these
COUNTED_KINDS = {"unit", "a", "oclock", "meridiem", "number", "rhythm", "recurring", "extra", "period"}  # after "one"
# A time that begins so has a bare hour first, and that may well be an article's number: "2 on friday".
BARE_HOURS = [["number", kind] for kind in ("the", "weekday", "day", "a", "and", "pause")]

# Words that the grammar passes over, and that may yet begin a time, end one, or stand inside one.
OPENS_TIME = {
    "around", "about", "approx", "approximately", "roughly", "right", "when", "later", "during", "over", "exactly",
    "like",
}  # fmt: skip
CLOSES_TIME = {"ish", "sharp", "exactly", "so", "dot", "next", "can", "possible"}
INSIDE_TIME = {"for", "like", "say", "there", "theres", "is", "local", "my", "or", "you", "have", "maybe"}
COUNTS_FROM = {"after", "before", "as", "than", "follow", "follows", "following", "behind"}  # a week after lakes
HALVES = {
    "am": "am", "a.m.": "am", "morning": "am", "pm": "pm", "p.m.": "pm", "afternoon": "pm", "evening": "pm",
    "night": "pm",
}  # fmt: skip
# These read as times, and alone they hardly ever are.
NO_TIMES = Phrases([
    "the|on_the|in_the? first|second|third|last|next|one one?",
    "may|mar|eve|lunch|am|pm|morning|afternoon|evening|night",
    "the|a? any|free|open|opening|spot|available|convenient|earliest|soonest|room|space|gap|gaps|empty|slot|slots",
    "one|a|1|two sec|secs|second|minute|min", "every|each|once|twice|other|times|per|apart|repeat", "one time",
    "the? day|days|week|weeks|month|months|year|years|hour|hours|minutes", "the sun",
])  # fmt: skip
ANY_SLOT = Phrases([
    "i? don't|do_not mind|care which|what|when day|one?", "it? doesn't|does_not matter which|what|when day?",
    "you pick|choose|decide the|a? day|time|date?", "wherever|whenever|where|when it fits in?", "up to you",
    "wherever you_like|you_can|there's_room|there's_space|there's_a_gap?", "whichever day", "your call|choice|pick",
    "whenever|wherever|where|whatever the next free? gap|slot is", "to|in|into|on the queue", "whenever suits|works",
])  # fmt: skip
THAT_DAY = Phrases(["there|then", "on|in|into|for? that day|slot|date|gap|spot"])
ITS_SLOT = Phrases(["is? old? slot|spot|place", "is? old time|day|date"])  # after a name, or "its"
OLD_SLOT = "its old slot"  # the phrase of such a time, until it is known whose slot that is


# --- Which words may be in a time -------------------------------------------------------------------------------------


def time_kinds(message: Message) -> list[str]:
    """Return the kind of token that each word is in a time, or "" for a word that no time has."""
    words = [
        key if key in (FREE_TEXT, LONG_TEXT) else message.spelled(place, place + 1).replace("’", "'")
        for place, key in enumerate(message.keys)
    ]
    kinds: list[str] = []
    while (place := len(kinds)) < len(words):
        token, end = longest_match(VOCABULARY, words, place)
        queue_token, queue_end = longest_match(queue_vocabulary(), words, place)
        if token and end - place > 1 and token.kind not in NO_TIME_KINDS and token.kind != "zone":
            kinds += [token.kind] * (end - place)
        elif queue_token and is_queue_time(queue_token) and (queue_end > end or not token or token.kind == "negation"):
            kinds += ["rhythm"] * (queue_end - place)
        else:
            kinds.append(time_kind_of(words[place]))
    for place in range(len(kinds)):
        kinds[place] = kind_among_neighbours(message, kinds, place)
    return kinds


def is_queue_time(token: Token) -> bool:
    """Say whether a token of the words for the queue is about times, as "every other" and "the rest of today" are."""
    if token.kind == "paraphrase":
        return "everything" not in PARAPHRASES[token.meaning][0]
    return token.kind in QUEUE_TIME_KINDS and token.words not in ("bar", "most", "but not", "without")


@lru_cache(maxsize=20_000)
def time_kind_of(word: str) -> str:
    """Return the kind of token that one word is in a time, or "" if no time has it."""
    key = key_of(word)
    if key in (PAUSE, "/"):
        return "" if word in "!;" else "pause"
    if key in OPENS_TIME | CLOSES_TIME | INSIDE_TIME and word_token(key).kind in NO_TIME_KINDS:
        return "filler"
    kinds = kinds_of(word) or [word_token(key).kind]
    if NO_TIME_KINDS.isdisjoint(kinds):
        return kinds[0] if len(kinds) == 1 else "clock"  # 9pm, +3h
    is_rhythm = key in ("consecutive", "successive") or not RHYTHM_KINDS.isdisjoint(kinds_in(sentence_tokens(word)))
    return "rhythm" if is_rhythm else ""  # 3x


def kind_among_neighbours(message: Message, kinds: list[str], place: int) -> str:
    """Return the kind of a word whose neighbours decide whether it is part of a time: "one", "so", or a place."""
    before, key, after = (message.key(place + step) for step in (-1, 0, 1))
    kind_before, kind, kind_after = ["", *kinds, ""][place : place + 3]
    if key == "one":  # that of "the held one on friday" is none
        follows_time = before == "it" or kind_before not in ("", "weekday", "day", "month", "period")
        is_count = follows_time or (kind_after in COUNTED_KINDS and after != "for")
        return kind if is_count and before not in ("the", "this", "that") else ""
    if key == "so" and before != "or":
        return ""
    follows_clock = kind_before in ("clock", "meridiem", "digits", "period", "zone", "pause")
    is_path = "/" in (before, after) or "_" in message.typed(place - 1, place + 1)
    is_place = "time" in message.keys[place + 1 : place + 3] and key not in SMALL_WORDS | {"usual", "normal"}
    if not kind and follows_clock and (is_path or is_place):
        return "zone"  # 9am oslo time, 9am Europe/Oslo
    if kind == "zone" and len(key) > LONGEST_ABBREVIATION and not (follows_clock or is_place):
        return ""  # japan on friday
    return kind


def can_open_time(message: Message, kinds: list[str], place: int) -> bool:
    """Say whether a time can begin with the word at a place. The "until" or "from" before one is the verb's."""
    key = message.keys[place]
    if key == "for" or (message.key(place - 1), key) in (("how", "about"), ("what", "about"), ("apart", "from")):
        return False
    if key == "the" and message.key(place + 1) in ("on", "at", "in", PAUSE):
        return False
    if kinds[place] == "unit" and place and kinds[place - 1] in ("number", "a", "amount"):
        return False
    if kinds[place] == "same":  # that evening
        return kinds[place + 1 : place + 2] == ["period"]
    if kinds[place] == "link":
        return key in (*COUNTS_FROM, "between") or message.key(place + 1) in COUNTS_FROM
    return kinds[place] not in NO_START_KINDS or key in OPENS_TIME


def can_close_time(message: Message, kinds: list[str], place: int) -> bool:
    """Say whether a time can end with the word at a place, as "the day after" can and "9pm after" cannot."""
    key = message.keys[place]
    if kinds[place] == "link":
        follows_days = kinds[place - 1] in ("unit", "weekday", "weekend", "period", "next_day")
        return follows_days and key in ("after", "before", "later", "earlier", "sooner")
    if key == "time" and message.key(place - 1) in ("in", "on", "some"):
        return False
    return kinds[place] not in NO_END_KINDS or key in CLOSES_TIME


# --- What the grammar makes of a phrase -------------------------------------------------------------------------------


def tokens_in(phrase: str) -> Tokens:
    """Return the tokens of a phrase."""
    return tokenize(split_words(phrase))


def kinds_of(phrase: str) -> list[str]:
    """Return the kinds of the tokens of a phrase."""
    return kinds_in(tokens_in(phrase))


def meaning_of(phrase: str, talk: Talk) -> object:
    """Return what parse() makes of a phrase for some article: a time, a window, several times, or why it is refused."""
    return meaning_at(phrase, talk.now, talk.zone)


@lru_cache(maxsize=2000)
def meaning_at(phrase: str, now: datetime, zone: ZoneInfo) -> object:
    """Return the meaning of a phrase for an article that is due in about a year, as is any that it counts from."""
    planned = now + 50 * WEEK
    others = defaultdict[int, datetime | None](lambda: planned)
    try:
        return parse(phrase, now, zone, planned=planned, conversational=True, others=others)
    except ScheduleError as error:
        return error.choices or error.reason


def is_time(phrase: str, talk: Talk) -> bool:
    """Say whether a phrase is a time for some article, or raises a question that has times as its choices."""
    return not isinstance(meaning_of(phrase, talk), Reason)


@lru_cache(maxsize=2000)
def reads_as(kind: str, phrase: str, now: datetime, zone: ZoneInfo) -> bool:
    """Say whether a phrase is a SHIFT, a SPAN or a RHYTHM, or raises a question about which one it is."""
    try:
        if kind == "SHIFT":
            parse_shift(phrase)
        elif kind == "SPAN":
            parse_span(phrase, now, zone)
        else:
            parse_rhythm(phrase, now, zone, slots=read_slot("daily 09:00"))
    except ScheduleError as error:
        return bool(error.rewordings)
    return True


def days_in(phrase: str, talk: Talk) -> DayRange | None:
    """Return the days that a phrase names, even if they have passed, or None if it names none."""
    setting = Setting(phrase, talk.now, talk.zone, MIDNIGHT, talk.day_first)
    with suppress(ScheduleError, OverflowError):
        parts = read_phrase(tokens_in(phrase)).main
        if parts.names_day and parts.article is None and parts.way in ("", "later"):
            ranges = day_ranges(parts, setting)
            days = DayRange(ranges[0].first, ranges[-1].last)
            return days if date.min.year < days.first.year and days.last.year < date.max.year else None
    return None


def days_of_span(phrase: str, talk: Talk) -> DayRange | None:
    """Return the days of a range, such as "between the 25th and the 31st", or None if the phrase is none."""
    with suppress(ScheduleError):
        span = parse_span(phrase, talk.now, talk.zone, day_first=talk.day_first)
        if span.end:
            last = span.end - timedelta(seconds=1)
            return DayRange(span.start.astimezone(talk.zone).date(), last.astimezone(talk.zone).date())
    return None


def single_days(phrase: str, talk: Talk) -> list[str]:
    """Return a phrase for each day of a list, such as "tue, wed and thu next week at 10", or else no phrase."""
    words = split_words(phrase)
    places = [place for place, word in enumerate(words) if word_token(word).kind in ("weekday", "ordinal", "day")]
    between = {word for first, last in pairwise(places) for word in words[first + 1 : last]}
    is_one_kind = len({word_token(words[place]).kind == "ordinal" for place in places}) == 1
    if len(places) < 2 or not is_one_kind or not between <= {"and", "&", "the", "on"}:
        return []
    phrases = [" ".join([*words[: places[0]], words[place], *words[places[-1] + 1 :]]) for place in places]
    return phrases if all(is_time(each, talk) for each in phrases) else []


@lru_cache(maxsize=1000)
def roles_of_time(phrase: str, now: datetime, zone: ZoneInfo) -> tuple[list[str], bool]:
    """Return the roles that a phrase can have as a time, and whether it is one that every reader refuses."""
    talk = Talk(now, zone, ())
    kinds = queue_kinds = kinds_of(phrase)
    if kinds[:3].count("number") > 2 or kinds[:3] in (["number", "number", "and"], ["number", "number", "a"]):
        return [], False  # these begin with a list of articles
    if "unknown" in kinds or "recurring" in kinds:
        queue_kinds = kinds_in(next(wordings_of(sentence_tokens(phrase))))
    if says_it_repeats(queue_kinds) and reads_as(RHYTHM, phrase, now, zone):
        return [RHYTHM], False
    meaning = meaning_of(phrase, talk)
    if not isinstance(meaning, Reason):
        return [NOW if meaning == now and "now" in kinds else WHEN], False
    is_range = (not RANGE_KINDS.isdisjoint(kinds) or "-" in phrase or "way" in kinds[1:-1]) and kinds[:1] != ["way"]
    is_span = (is_range and reads_as("SPAN", phrase, now, zone)) or single_days(phrase, talk)
    if queue_kinds.count("weekday") > 1 and reads_as(RHYTHM, phrase, now, zone):  # mon to fri, tue and thu
        return [WHEN, RHYTHM] if is_span else [RHYTHM], False
    if is_span or (meaning != Reason.CONFLICT and days_in(phrase, talk)):  # this week, yesterday
        return [WHEN], False
    slips = (Reason.INVALID, Reason.PAST, Reason.TOO_FAR, Reason.CONFLICT)
    is_meant = meaning in slips or "holiday" in kinds or (meaning == Reason.UNKNOWN_ZONE and "/" in phrase)
    return [WHEN] if is_meant and kinds.count("number") < 3 else [], True


def says_it_repeats(kinds: list[str]) -> bool:
    """Say whether tokens of these kinds have a word of rhythm, or a count as "one a day" and "two slots" have."""
    pairs = set(pairwise(kinds))
    is_counted = {("number", "a"), ("a", "unit")} <= pairs or ("number", "slot") in pairs
    return is_counted or not RHYTHM_KINDS.isdisjoint(kinds)


# --- Finding them -----------------------------------------------------------------------------------------------------


def find_times(message: Message, kinds: list[str], names: list[Mention]) -> list[Mention]:
    """Return each run of words that could be a time by itself, or that points at a day just spoken of."""
    times = times_among(message, kinds, names)
    for start, end in ANY_SLOT.runs_in(message.keys):
        times.append(Mention(WHEN, start, end, TIME_WORTH * (end - start), "any slot"))
    for start, end in THAT_DAY.runs_in(message.keys):
        earlier = [mention for mention in times if mention.end <= start and mention.role == WHEN]
        opens_clause = message.keys[start] == "then" and message.key(start - 1) in (PAUSE, "and")
        if opens_clause or any(mention.end == start for mention in earlier):  # thursday then
            continue
        if phrase := best_phrase(each for each in earlier if each.worth > TIME_WORTH) or day_spoken_of(message):
            times = [each for each in times if not each.is_within(start, end) or message.talk.has_just_timed]
            times.append(Mention(WHEN, start, end, PRONOUN_WORTH * (end - start), phrase, is_guess=bool(earlier)))
    quoted_titles = [name for name in names if name.is_firm and message.is_quoted(*name.run)]
    return [mention for mention in times if not any(map(mention.overlaps, quoted_titles))]


def best_phrase(times: Iterable[Mention]) -> str:
    """Return the phrase of the time that is worth most, or "" if there is none."""
    return max(times, key=lambda mention: (mention.worth, mention.start), default=Mention(WHEN, 0, 0, 0)).words


def day_spoken_of(message: Message) -> str:
    """Return the time in the author's message before this one, as the "friday" of "is friday free?"; or else ""."""
    with suppress(TooLong):
        earlier = Message(message.talk.last_said[:MAX_LENGTH], message.talk)
        earlier.effort = message.effort
        phrase = best_phrase(times_among(earlier, time_kinds(earlier), []))
        message.effort = earlier.effort
        return phrase.removesuffix(" free").removesuffix(" open")
    return ""


def times_among(message: Message, kinds: list[str], names: list[Mention]) -> list[Mention]:
    """Return the longest times in each run of words of time, and those on each side of a break or a name inside it."""
    edges = {edge for name in names for edge in name.run}
    edges |= {place for place, kind in enumerate(kinds) if kind in ("pause", "and", "to", "but", "filler", "link")}
    edges |= {place + 1 for place, kind in enumerate(kinds) if kind == "link"}
    edges |= {place for place, key in enumerate(message.keys) if key in ("back", "forward", "one")}
    tried: dict[Run, list[Mention]] = {}
    for run_start, run_end in runs_among(place for place, kind in enumerate(kinds) if kind):
        if not CORE_KINDS.isdisjoint(kinds[run_start:run_end]):
            bounds = [run_start, *sorted(edges.intersection(range(run_start + 1, run_end))), run_end]
            for start, end in combinations(bounds, 2):
                if end - start <= LONGEST_TIME or (start, end) in pairwise(bounds):
                    try_longest_times(message, kinds, (start, min(end, start + LONGEST_TIME)), tried)
    return sorted(chain(*tried.values()))


def runs_among(places: Iterable[int]) -> Iterator[Run]:
    """Yield the runs of neighbours among some places, which are in order."""
    for _, group in groupby(enumerate(places), lambda numbered: numbered[1] - numbered[0]):
        run = [place for _, place in group]
        yield run[0], run[-1] + 1


def try_longest_times(message: Message, kinds: list[str], within: Run, tried: dict[Run, list[Mention]]) -> None:
    """Look for the longest time within a run, and then on each side of that. `tried` gets the times of each try."""
    starts = [place for place in range(*within) if can_open_time(message, kinds, place)]
    ends = [place + 1 for place in range(*within) if can_close_time(message, kinds, place)]
    runs = sorted(
        ((start, end) for start, end in product(starts, ends) if start < end), key=lambda run: run[0] - run[1]
    )
    for start, end in islice((run for run in runs if can_be_one_time(message, *run)), MOST_TIME_TRIES):
        if (start, end) not in tried:
            message.spend(1 + SMALL_STEP * (end - start))
            tried[start, end] = time_mentions(message, kinds[start:end], start, end)
        if tried[start, end]:
            try_longest_times(message, kinds, (within[0], start), tried)
            try_longest_times(message, kinds, (end, within[1]), tried)
            return


def can_be_one_time(message: Message, start: int, end: int) -> bool:
    """Say whether a run of words can be one time. A quotation mark parts it, and so does the comma of "not 9, 10"."""
    is_corrected = message.key(start - 1) == "not" and PAUSE in message.keys[start:end]
    return not (is_corrected or message.has_mark_inside(start, end))


def time_mentions(message: Message, kinds: list[str], start: int, end: int) -> list[Mention]:
    """Return a mention for each role that a run of words of these kinds can have as a time."""
    talk = message.talk
    keys = message.keys[start:end]
    if talk.has_just_timed and (phrase := other_half(message, start, end)):
        return [Mention(WHEN, start, end, TIME_WORTH * len(keys) + STRONG_TIME_WORTH, phrase)]
    if CORE_KINDS.isdisjoint(kinds) or NO_TIMES.fit(keys):
        return []
    phrase = message.spelled(start, end)
    if "." in keys[-1] and message.text.startswith(".", message.words[end - 1].end):
        phrase += "."  # 2.11. is a date
    roles, is_refused = roles_of_time(phrase, talk.now, talk.zone)
    length = len(kinds) - kinds.count("pause") - (kinds[:2] in BARE_HOURS)
    has_figure = any(key[0].isdigit() for key in keys)
    is_history = meaning_of(phrase, talk) == Reason.PAST and STRONG_KINDS.isdisjoint(kinds) and "to" not in kinds
    if WEAK_KINDS.issuperset(kinds):
        is_guess = is_history or not (has_figure or (talk.has_just_timed and start > 0))  # make that eight
        worth = WEAK_TIME_WORTH * length
        return [] if is_refused else [Mention(role, start, end, worth, phrase, is_guess=is_guess) for role in roles]
    worth = (TIME_WORTH * length + STRONG_TIME_WORTH) * (REFUSED_TIME_SHARE if is_refused else 1)
    is_guess = is_refused if "pause" in kinds else is_history
    has_date = has_figure and ("ordinal" in kinds or "month" in kinds)
    is_firm = (has_date or "tomorrow" in keys or not FIRM_KINDS.isdisjoint(kinds)) and is_time(phrase, talk)
    return [Mention(role, start, end, worth, phrase, is_guess=is_guess, is_firm=is_firm) for role in roles]


def other_half(message: Message, start: int, end: int) -> str:
    """Return "07:00 pm" for an "evening" or a "pm" straight after 07:00 was set, and likewise for "am"; or else ""."""
    at = message.catalogue.title(message.talk.subject).at
    words = [key for key in message.keys[start:end] if key not in ("in", "the", "at")]
    half = HALVES.get(words[0], "") if len(words) == 1 and message.key(start - 1) not in ("good", "i") else ""
    if not (at and half) or any(key[0].isdigit() for key in message.keys):  # in the morning, 8am
        return ""
    local = at.astimezone(message.talk.zone)
    is_other_half = local.hour % 12 in EARLY_HOURS and (local.hour < 12) == (half == "pm")
    return f"{local:%I:%M} {half}" if is_other_half else ""


def find_counted_times(message: Message, kinds: list[str], names: list[Mention]) -> Iterator[Mention]:
    """Yield each time that goes by an article: "a week after the lakes one", "in its old slot"."""
    for anchor in names:
        is_day = kinds[anchor.start] and kinds[anchor.end - 1]  # the "friday" of "after friday" is no article
        is_itself = message.keys[anchor.start - 1 : anchor.end] == ["than", "it"]  # later than it is now
        is_cut_short = kinds[anchor.end : anchor.end + 1] == ["number"]  # the "part" of "after part 1"
        is_anchor = not (is_itself or is_cut_short or (is_day and anchor.is_guess))
        if is_anchor and message.key(anchor.start - 1) in COUNTS_FROM:
            yield from times_from_article(message, kinds, anchor, {name.end for name in names})
        if (end := ITS_SLOT.end_from(message.keys, anchor.end)) > anchor.end and not is_day:
            yield from slot_of_article(message, anchor, end)


def times_from_article(message: Message, kinds: list[str], anchor: Mention, name_ends: set[int]) -> Iterator[Mention]:
    """Yield the longest time that counts from an article, and each shorter one that begins where a name ends."""
    kinds = [*kinds[: anchor.start - 1], "link", *["anchor"] * (anchor.end - anchor.start), *kinds[anchor.end :]]
    before = takewhile(kinds.__getitem__, reversed(range(anchor.start)))
    after = takewhile(kinds.__getitem__, range(anchor.end - 1, len(kinds)))
    starts = [place for place in islice(before, LONGEST_TIME) if can_open_time(message, kinds, place)]
    ends = [place + 1 for place in islice(after, LONGEST_TIME) if can_close_time(message, kinds, place)]
    has_found = False
    for start in reversed(starts):
        if kinds[start : start + 2] not in BARE_HOURS and (start in name_ends or not has_found):
            times = (time_from_article(message, anchor, start, end) for end in reversed(ends))
            if found := next(filter(None, times), None):
                has_found = True
                yield found


def time_from_article(message: Message, anchor: Mention, start: int, end: int) -> Mention | None:
    """Return the time for a run of words with an article's name in it, which becomes its number; or else None."""
    message.spend()
    number = f"#{anchor.picks[0].ids[-1]}" if anchor.picks else ""
    before = message.spelled(start, anchor.start).replace("behind", "after").replace("following", "after")
    after = message.spelled(anchor.end, end)
    if not is_time(f"{before} {number or '#1'} {after}", message.talk):
        return None
    phrase = " ".join(filter(None, [before if number else before.removesuffix(" as"), number, after]))
    worth = anchor.worth + TIME_WORTH * (anchor.start - start + end - anchor.end) + STRONG_TIME_WORTH
    is_guess = anchor.is_guess or any(pick.cost < RIVAL_MARGIN for pick in anchor.picks[1:])
    return Mention(WHEN, start, end, worth, phrase, is_guess=is_guess, is_relative=not number)


def slot_of_article(message: Message, owner: Mention, end: int) -> Iterator[Mention]:
    """Yield the time for "in its old slot" or "in the lakes post's place": the one that the article has or has left."""
    start = owner.start - (message.key(owner.start - 1) in ("in", "into", "at"))
    worth = owner.worth + TIME_WORTH * (end - start) + STRONG_TIME_WORTH
    if owner.is_pronoun:
        yield Mention(WHEN, start, end, worth, OLD_SLOT, is_guess=not message.talk.has_just_timed, is_relative=True)
    elif phrase := slot_left_by(message, owner.picks[0].ids[0]):
        yield Mention(WHEN, start, end, worth, phrase, is_guess=True)


def slot_left_by(message: Message, article_id: int) -> str:
    """Return a phrase for the time that an article has, or had before it was just moved; or else ""."""
    talk = message.talk
    has_moved = talk.has_just_timed and article_id == talk.subject
    at = talk.moved_from if has_moved else message.catalogue.title(article_id).at
    return f"{at.astimezone(talk.zone):%Y-%m-%d %H:%M}" if at else ""


# ======================================================================================================================
# Texts
#
# New text, such as a title or the two sides of a fix, may be any words. So it is found by the words around it: those
# that stand around X and Y in a verb's examples and patterns.
# ======================================================================================================================

USUAL_KEYS = {
    "title", "subtitle", "slug", "tags", "category", "categories", "description", "summary", "excerpt", "author",
    "authors", "series", "keywords", "image", "cover", "lang", "language", "layout", "weight", "toc",
}  # fmt: skip
OTHER_WORDS_FOR_TITLE = {"name", "headline", "heading"}
NO_KEYS = {"note", "nb", "ps", "fyi", "edit", "update", "reminder", "question", "re", "todo", "self", "http", "https"}
KEY_BEFORE_COLON = re.compile(r"[^\W\d][\w.-]*$")  # the "cover_image" of "cover_image: a.jpg"
QUOTE_PAIRS = ['""', "''", "“”", "‘’", "„“", "«»", "「」", "”“", "””"]
CONTRASTS = Phrases(["not", "instead of", "rather than", "in place of"])

Texts = tuple[Mention, ...]


def find_keys(message: Message, names: list[Mention]) -> Iterator[Mention]:
    """Yield each key of the front matter: a usual one anywhere, or any other word before a line's first colon."""
    for place, key in enumerate(message.keys):
        has_colon = message.key(place + 1) == ":"
        if key in USUAL_KEYS:
            yield Mention(KEY, place, place + 1, KEY_WORTH + SET_OFF_WORTH * has_colon, key)
        elif key in OTHER_WORDS_FOR_TITLE:
            yield Mention(KEY, place, place + 1, KEY_WORTH * has_colon, "title")
        elif has_colon and (found := KEY_BEFORE_COLON.search(message.text[: message.words[place].end][-MAX_LENGTH:])):
            start = place + 1 - len(list(words_in(found[0])))
            opens_line = message.key(start - 1) in ("", "\n", "please") or any(name.end == start for name in names)
            is_free = start < place or (is_telling(message, key) and key not in NO_KEYS)
            is_name = any(name.start <= place < name.end for name in names if not name.is_guess)
            if opens_line and is_free and not is_name:
                yield Mention(KEY, start, place + 1, KEY_WORTH, found[0].lower(), is_guess=not found[0].islower())


def texts_in(message: Message, mentions: list[Mention], clause: Run, counts: Counts) -> list[Texts]:
    """Return the likeliest ways in which a clause may hold the text that a verb takes."""
    quoted = [run for run in message.quotations if clause[0] <= run[0] and run[1] <= clause[1]]
    ways: list[Texts] = []
    for roles, borders in counts.text_borders.items():
        choices = (texts_for(message, mentions, clause, counts.verb, *it) for it in zip(roles, borders, strict=True))
        ways += filter(is_in_order, product(*choices))
        if len(roles) == len(quoted) == 2:  # two quotations are the two sides, whatever stands around them
            ways.append(tuple(text_mention(message, role, *run) for role, run in zip(roles, quoted, strict=True)))
        if roles == (NEW_TEXT, OLD_TEXT):
            ways += contrasts_in(message, mentions, *clause)
    ways = sorted({way for way in ways if is_in_order(way) and not is_stray_correction(way, mentions)})
    message.spend(len(ways) * max(SMALL_STEP, TINY_STEP * (clause[1] - clause[0]) / FEW_WORDS))
    others = choices_of(mentions)[0] if ways else ()

    def promise(texts: Texts) -> float:
        """Return roughly what a layout with these texts explains: they, the mentions left, and the verb's own words."""
        kept = [*texts, *(other for other in others if not any(map(other.overlaps, texts)))]
        left = set(range(*clause)).difference(*(range(*each.run) for each in kept))
        known = sum(1 if counts.has(message.keys[place]) else -1 for place in left if message.keys[place] != PAUSE)
        return sum(each.worth for each in kept) + TIME_WORTH * known

    return sorted(ways, key=promise, reverse=True)[:MOST_TEXTS]


def is_in_order(texts: Texts) -> bool:
    """Say whether each text follows the one before, with a few words between them."""
    return all(0 < second.start - first.end <= LONGEST_PHRASE for first, second in pairwise(texts))


def is_stray_correction(texts: Texts, mentions: list[Mention]) -> bool:
    """Say whether new text with no old one is more than a word, or is a time. Only "*Keswick" can stand alone."""
    text = texts[0]
    is_timed = any(each.overlaps(text) for each in mentions if each.role in TIME_ROLES)
    return len(texts) == 1 and text.role == NEW_TEXT and (text.end - text.start > 1 or is_timed)


def texts_for(
    message: Message, mentions: list[Mention], clause: Run, verb: Wording, role: str, around: TextBorder
) -> list[Mention]:
    """Return each text that a clause may have in one role. One that begins as the verb's orders do is that order."""
    start, end = clause
    if FREE_TEXT in (role, message.keys[end - 1]):
        return [text_mention(message, role, end - 1, end)] if message.keys[end - 1] == role else []
    runs = text_runs(message, mentions, clause, around)
    message.spend(SMALL_STEP * len(runs))
    if runs and verb.name not in message.lexicon.cued(message.keys[start : runs[0][0]]):
        openers = {key for source in verb.says for key in step_of_pattern(source.split()[0])}
        runs = [(first, last) for first, last in runs if last - first == 1 or message.keys[first] not in openers]
    texts = [doubted_if_long(message, text_mention(message, role, *run), around) for run in runs]
    if verb.takes == "LIST":
        texts = [as_list(message, text) for text in texts]
    if verb.may_wait and END in around.after:
        texts += texts_before_time(message, mentions, texts)
    return [over_mentions(message, text, mentions) for text in texts]


def as_list(message: Message, text: Mention) -> Mention:
    """Return text without the doubt that its commas cast on it, if they part single words that are no politeness."""
    keys = message.keys[text.start : text.end]
    is_list = set(keys[1::2]) == {PAUSE} and all(is_telling(message, key) for key in keys[::2])
    worth = text.worth + (TEXT_BREAK_COST + POLITE_WORTH) * keys.count(PAUSE)
    return text._replace(worth=worth, is_guess=False) if is_list and not text.is_firm else text


def doubted_if_long(message: Message, text: Mention, around: TextBorder) -> Mention:
    """Return text as a guess if nothing sets it off and it may end sooner, as "the in the first line" may."""
    may_end_sooner = not around.after.isdisjoint(message.keys[text.start + 1 : text.end])
    is_loose = may_end_sooner and not (text.is_firm or text.words[:1].isupper())
    return text._replace(is_guess=True) if is_loose else text


def text_runs(message: Message, mentions: list[Mention], clause: Run, around: TextBorder) -> list[Run]:
    """Return each run of a clause that has a colon or one of some keys before it, and one of some others after it.

    After the verb's own colon, text begins at once, and any politeness at its end is part of it.
    """
    start, end = clause
    keys = message.keys
    opens, closes = (start + bound for bound in polite_bounds(*keys[start:end]))
    starts = {place + 1 for place in range(start, end) if keys[place] in around.before}
    starts |= {mention.end for mention in mentions if mention.role in around.before}
    if START in around.before:
        starts |= {opens, *(each.end for each in mentions if each.role == ARTICLE and each.start == opens)}
    colons = [place for place in range(start, end) if keys[place] == ":"]
    after_keys = {mention.end for mention in mentions if mention.role == KEY and KEY in around.before}
    if ARROW in around.before and ARROW in keys[start:end]:
        starts = {keys.index(ARROW, start) + 1}
    elif colons and (colons[0] in after_keys or message.key(colons[0] - 1) in around.before):
        starts = {colons[0]}
    else:
        starts.update(colons)
    ends = {place for place in range(start, end) if keys[place] in around.after}
    ends |= {mention.start for mention in mentions if mention.role in around.after}
    if END in around.after:
        ends |= {end} if colons and not message.quotations else {closes, end}
    if colons and ARROW in around.after and ARROW in keys[start:end]:
        ends = {keys.index(ARROW, start)}
    runs = sorted({without_signs(message, first, last) for first, last in product(starts, ends)})
    parts = [(first, last) for first, last in runs if first < last and (first > opens or last < closes)]
    return [run for run in parts if is_fit_for_text(message, *run)]


def without_signs(message: Message, start: int, end: int) -> Run:
    """Return a run without the signs that part it from its neighbours. Its brackets stay, and all before an arrow."""
    while start < end and message.keys[start] in (PAUSE, ":") and message.words[start].typed not in "(.!":
        start += 1
    if message.key(end) == ARROW:
        return start, end
    while start < end and message.keys[end - 1] in (PAUSE, ":", "?", "\n") and message.words[end - 1].typed != ")":
        end -= 1
    return start, end


def is_fit_for_text(message: Message, start: int, end: int) -> bool:
    """Say whether a run of words can be new text. It is more than an "it", and does not cut a quotation in two."""
    keys = message.keys[start:end]
    quotations = sum(start <= first < end for first, _ in message.quotations)
    if message.key(start - 1) == ":" or (message.is_quoted(start, end) and quotations < 2):
        return True
    if PRONOUNS.fit(keys) or ARROW in keys or (keys in (["the"], ["a"]) and message.key(end) in ("tag", *USUAL_KEYS)):
        return False
    first = message.words[start - 1].end if start else 0
    last = message.words[end].start if message.words[end:] else len(message.text)
    marks = sum(first <= mark.start < last for mark in message.marks if mark.typed in DOUBLE_QUOTES)
    return marks % 2 == 0 and quotations < 2


def text_mention(message: Message, role: str, start: int, end: int) -> Mention:
    """Return the mention for a run of words as new text. If it is not set off, a comma in it makes it a guess."""
    keys = message.keys[start:end]
    before = message.key(start - 1)
    has_arrow = ARROW in (before, message.key(end))
    text = message.words[start].typed if role == FREE_TEXT else typed_text(message, start, end)
    is_loose = before in ("this", "that")  # let's call this "plan B"
    if message.is_quoted(start, end) or before == ":" or (has_arrow and ":" in message.keys[:start]):
        word_worth = QUOTED_WORTH if message.is_quoted(start, end) else SET_OFF_WORD_WORTH
        return Mention(role, start, end, SET_OFF_WORTH + word_worth * len(keys), text, is_guess=is_loose, is_firm=True)
    capitals = [
        word.start for word in message.words[max(start, 1) : end] if word.typed[0].isupper() and word.key != "i"
    ]
    opens_with_capital = before != PAUSE and message.words[start].start in capitals
    breaks = sum(key in (PAUSE, "?") for key in keys)
    worth = CAPITAL_WORTH * min(len(capitals) + opens_with_capital, FEW_WORDS)
    cost = TEXT_COST + TEXT_WORD_COST * len(keys) + TEXT_BREAK_COST * breaks
    is_guess = is_loose or may_go_on(message, end) or (breaks > 0 and not has_arrow)
    return Mention(role, start, end, worth - cost, text, is_guess=is_guess)


def may_go_on(message: Message, end: int) -> bool:
    """Say whether the politeness after some text may be part of it, as in "call it Here we go again"."""
    after = message.keys[end + (message.key(end) == PAUSE) :]
    return CLOSINGS.fit(after) and not THANKS.fit(after) and after[0] != "please"


def typed_text(message: Message, start: int, end: int) -> str:
    """Return a run of words as new text on one line: with all the signs that were typed with it, but its quotes."""
    words = message.words
    is_quoted = message.is_quoted(start, end)
    is_set_off = message.key(start - 1) in (":", ARROW) or message.key(end) == ARROW
    following = words[end:]
    is_parted = message.key(end) == PAUSE and message.key(end + 1) not in ("", "\n")
    if is_quoted or (is_set_off and not is_parted):  # it keeps the "?" of "title: Why rain?"
        following = list(dropwhile(lambda word: word.key in (PAUSE, "?"), following))
    first = words[start - 1].end if start else 0
    text = message.text[first : following[0].start if following else None].strip().replace("\n", " ")
    if is_quoted:
        closing = max(place for place, sign in enumerate(text) if key_of(sign) == QUOTE)
        return text[1:closing] if text[0] + text[closing] in QUOTE_PAIRS else text
    return text if is_set_off else text.rstrip(".")


def over_mentions(message: Message, text: Mention, mentions: list[Mention]) -> Mention:
    """Return new text with the worth of the names and times that it has in it, as new titles often do.

    If it is not set off, "the rain post" is no part of it; and if it is nothing but a time, it is a guess.
    """
    inside = [each for each in mentions if each.is_within(*text.run)]
    if not text.is_firm:
        framed = [each for each in mentions if each.picks and message.keys[each.end - 1] in FRAME_NOUNS]
        inside = [each for each in inside if not any(map(each.overlaps, framed))]
    if not inside:
        return text
    message.spend(SMALL_STEP * len(inside))
    covered = sum(each.worth * (1 if each.picks else COVERED_TIME_SHARE) for each in choices_of(inside)[0])
    if text.is_firm:
        return text._replace(worth=max(text.worth, SET_OFF_WORTH + covered))
    is_time_alone = any(each.role in TIME_ROLES and each.worth > TIME_WORTH and each.run == text.run for each in inside)
    return text._replace(worth=text.worth + covered, is_guess=text.is_guess or is_time_alone)


def texts_before_time(message: Message, mentions: list[Mention], texts: list[Mention]) -> list[Mention]:
    """Return each of some texts without the time that it ends in, if a comma or a quotation mark sets that off.

    After a comma the time may still be part of the text, so that is a guess.
    """
    shorter = []
    for text, when in product(texts, (mention for mention in mentions if mention.role == WHEN)):
        end = when.start - (message.key(when.start - 1) == PAUSE)
        if text.start < end and when.end == text.end:
            is_quoted = message.is_quoted(text.start, end)
            if is_quoted or end < when.start:
                cut = text_mention(message, text.role, text.start, end)
                shorter.append(cut._replace(worth=cut.worth + SET_OFF_WORTH, is_guess=not is_quoted))
    return shorter


def contrasts_in(message: Message, mentions: list[Mention], start: int, end: int) -> Iterator[Texts]:
    """Yield the new text and the old for "15 minutes, not 10", where the old one shares the new one's last word."""
    for first, last in CONTRASTS.runs_in(message.keys):
        new_end = first - (message.key(first - 1) == PAUSE)
        if start <= new_end - 2 and last < end and message.keys[new_end - 1].isalpha():
            new = text_mention(message, NEW_TEXT, new_end - 2, new_end)
            old = text_mention(message, OLD_TEXT, last, last + 1)
            shared = message.words[new_end - 1].typed
            old = old._replace(words=f"{old.words} {shared}", worth=old.worth + SET_OFF_WORD_WORTH, is_guess=True)
            yield over_mentions(message, new, mentions), over_mentions(message, old, mentions)


# ======================================================================================================================
# Layouts
#
# A layout gives some words of a clause to mentions, and leaves the others as they are.
# ======================================================================================================================

JOINS_ARTICLES = {"and", "then", PAUSE, "+", "plus"}
QUESTION_OPENINGS = Phrases([
    "what|when|where|how is|are|does|did|do|have|has|will|many|time|day", "whats|whens|which|whether",
    "what you|i|remains|goes",
])  # fmt: skip

Item = int | Mention  # a word that is left as it is, by its place, or a mention


class Layout(NamedTuple):
    """A layout is a clause as the weights and the patterns see it, without the politeness around it."""

    start: int
    end: int
    mentions: Sequence[Mention]
    items: Sequence[Item]
    keys: list[str]  # that of each word, and the role of each mention. A list of articles is one "it"
    worth: float = 0
    is_asked: bool = False  # it looks like a question, and has no "can you" that would make that mere politeness
    is_bare: bool = True  # nothing stands before it but "please"
    is_hedged: bool = False  # it has a "maybe", or a "no" that may be a "not"

    def of(self, *roles: str) -> list[Mention]:
        """Return its mentions in these roles, but not those that the author leaves out."""
        return [mention for mention in self.mentions if mention.role in roles and not mention.is_left_out]


def mentions_inside(message: Message, mentions: list[Mention], start: int, end: int) -> list[Mention]:
    """Return the mentions of a clause, less any stray word beside a real name, and any needless part of a time."""
    inside = [mention for mention in mentions if mention.is_within(start, end)]
    if any(each.picks and each.worth >= TELLING_WORTH and not each.needs_order for each in inside):
        inside = [each for each in inside if not each.picks or each.worth > STRAY_WORTH or each.is_firm]
    times = [each for each in inside if each.role in TIME_ROLES and not each.is_left_out]
    others = [each for each in inside if each.role not in TIME_ROLES or each.is_left_out]
    message.spend(TINY_STEP * len(times) * len(inside))

    def is_needless(part: Mention, whole: Mention) -> bool:
        """Say whether a time is part of a better one, and leaves no other mention any room by being shorter."""
        if not (whole.worth > part.worth and part.is_within(*whole.run)):
            return False
        is_one_side = message.key(part.start - 1) in ("to", PAUSE) or message.key(part.end) == "to"  # monday to friday
        return not (is_one_side or any(other.overlaps(whole) and not other.overlaps(part) for other in others))

    return others + [part for part in times if not any(is_needless(part, whole) for whole in times)]


def choices_of(mentions: Sequence[Mention], kept: Sequence[Mention] = ()) -> list[tuple[Mention, ...]]:
    """Return the sets of mentions that are worth most and do not overlap, each with all of `kept`.

    An "it" that overlaps nothing is in all of them, since it can be nothing else.
    """
    free = sorted((each for each in mentions if not any(map(each.overlaps, kept))), key=lambda each: each.end)
    pronouns = [each for each in free if each.is_pronoun and sum(map(each.overlaps, mentions)) == 1]
    best = [(0.0, (*kept, *pronouns))]
    best_up_to = {0: best}  # by the place at which their last mention ends, at the latest
    for mention in (each for each in free if each not in pronouns):
        earlier = best_up_to[max(end for end in best_up_to if end <= mention.start)]
        longer = [(worth + mention.worth, (*chosen, mention)) for worth, chosen in earlier]
        best = best_up_to[mention.end] = sorted(best + longer, key=lambda choice: -choice[0])[:MOST_LAYOUTS]
    return [chosen for worth, chosen in best if worth >= best[0][0] - LAYOUT_MARGIN]


def lay_out(message: Message, start: int, end: int, mentions: Sequence[Mention]) -> Layout:
    """Return the layout of a clause that keeps these mentions. A name alone keeps the "too" or "instead" after it."""
    message.spend(1 + TINY_STEP * (end - start))
    items: list[Item] = list(range(start, end))
    for mention in sorted(mentions, key=lambda each: -each.start):
        items[mention.start - start : mention.end - start] = [mention]
    keys = [key_of_item(message, item) for item in items]
    opens, closes = polite_bounds(*keys)
    if keys[opens:closes] == [ARTICLE] and keys[closes : closes + 1] in (["too"], ["instead"], ["as"]):
        closes = CLOSINGS.end_from(keys, closes)
    opening, closing = keys[:opens], keys[closes:]
    core = [items[place] for place in range(opens, closes) if keys[place] not in SOFT_WORDS]
    polite = sum(key[0].islower() and key != ARTICLE for key in opening + closing) + (closes - opens - len(core))
    shown, between = keys_for_items(message, core)
    kept = [item for item in items if isinstance(item, Mention) and (item.picks or item in core)]
    ends_in_text = bool(kept) and kept[-1].role in TEXT_ROLES and kept[-1].words.rstrip("!.").endswith("?")
    is_courteous = "you" in opening and COURTESIES.are_in(opening)
    may_deny = opening[-1:] == ["no"] and shown == [WHEN] and not message.talk.has_just_timed
    return Layout(
        start,
        end,
        kept,
        core,
        shown,
        worth=sum(mention.worth for mention in mentions) + POLITE_WORTH * polite + between,
        is_asked=("?" in keys and not (ends_in_text or is_courteous)) or QUESTION_OPENINGS.end_from(shown, 0) > 0,
        is_bare=set(opening) <= {"please", PAUSE},
        is_hedged=may_deny or HEDGES.are_in(opening + closing),
    )


def key_of_item(message: Message, item: Item) -> str:
    """Return the key of a word, or the role of a mention. One that the author leaves out stands as a "not"."""
    if isinstance(item, int):
        return message.keys[item]
    return "not" if item.is_left_out else item.role


def keys_for_items(message: Message, items: Sequence[Item]) -> tuple[list[str], float]:
    """Return the keys that the patterns and the weights see of some items, and what is gained or lost between them."""
    keys: list[str] = []
    worth = 0.0
    last: Mention | None = None
    for place, item in enumerate(items):
        if isinstance(item, Mention):
            own = keys_for_mention(item, keys, last)
            keys += own
            if item.role == WHEN and not (own or item.is_left_out):  # two times in a row count as one
                worth -= STRONG_TIME_WORTH
            if item.picks and last and last.is_pronoun and last == items[place - 1]:  # call it Rain again
                worth -= max(item.worth, 0) + BREAK_COST
            last = item
        elif joins_articles(message, items, place):
            worth += POLITE_WORTH
        elif message.keys[item] in (PAUSE, "?"):
            worth -= BREAK_COST
        elif message.keys[item] != ":":
            keys.append(message.keys[item])
    return keys, worth


def keys_for_mention(mention: Mention, keys: list[str], last: Mention | None) -> list[str]:
    """Return the keys that a mention adds to a clause's: its role, after a ":" if it is text that is set off.

    A time adds none to the time before it, nor a name to a list of names. `last` is the mention before it.
    """
    previous = keys[-1] if keys else ""
    if mention.role in TEXT_ROLES:
        has_capital = previous in (ARTICLE, KEY) and mention.words[:1].isupper()  # call it Herons
        return [":", mention.role] if mention.is_firm or has_capital else [mention.role]
    follows_name = last and last.picks and previous == ARTICLE and (last.end < mention.start or last.is_firm)
    if mention.is_left_out or previous == mention.role == WHEN or (mention.picks and follows_name):
        return []
    return [mention.role]


def joins_articles(message: Message, items: Sequence[Item], place: int) -> bool:
    """Say whether the item at a place is an "and" or a comma in a list of names."""

    def is_joint(item: Item) -> bool:
        """Say whether an item can stand between two names of a list."""
        return isinstance(item, int) and message.keys[item] in JOINS_ARTICLES

    if not is_joint(items[place]):
        return False
    sides = [next(dropwhile(is_joint, side), None) for side in (reversed(items[:place]), items[place:])]
    return all(isinstance(item, Mention) and item.picks for item in sides)


# ======================================================================================================================
# What a verb takes
#
# A layout's times and texts become the words that its verb is called with. Each kind of time has its own reader.
# ======================================================================================================================

MOVING_KINDS = {"verb", "way", "wait"}
TIME_OF_DAY_KINDS = {
    "at", "clock", "h_clock", "meridiem", "period", "oclock", "number", "dotted", "digits", "fraction", "past", "to",
    "in", "zone", "time", "edge", "the", "verb", "hundred",
}  # fmt: skip
TEMPLATE_PART = re.compile(r"\b(?:X|Y|KEY|TEXT)\b")  # the X of "= title:X"


class Taken(NamedTuple):
    """This holds the words that a verb takes from a clause."""

    words: str = ""
    is_whole: bool = True  # no time, and no word of moving, had to be left out


def words_taken(message: Message, layout: Layout, fit: Fit) -> Taken | None:
    """Return the words that a verb takes from a layout, or None if the layout has none that will do."""
    kind = kind_taken(fit.verb)
    texts = {mention.role: mention.words for mention in layout.of(KEY, *TEXT_ROLES)}
    if kind in TIME_READERS:
        taken = TIME_READERS[kind](message, layout)
        return taken if (taken and taken.words) or not needs_words(fit.verb) else None
    if fit.gives:
        return Taken(TEMPLATE_PART.sub(lambda part: texts.get(part[0], ""), fit.gives))
    if kind == "ID" or not (texts or needs_words(fit.verb)):
        return Taken()
    if NEW_TEXT in texts:
        return Taken(f"{texts.get(OLD_TEXT, '')} -> {texts[NEW_TEXT]}") if OLD_TEXT in texts or fit.is_exact else None
    text = texts.get(FREE_TEXT) or texts.get(OLD_TEXT)
    if text and kind == "KEY:VALUE":
        return Taken(f"{texts.get(KEY, 'title')}:{text}")
    return Taken(text) if text else None


def one_time(message: Message, layout: Layout) -> Taken | None:
    """Return the time of a clause as one phrase, or None if it has times that make none."""
    talk = message.talk
    times = layout.of(*TIME_ROLES)
    phrase = " ".join(dict.fromkeys(mention.words for mention in times))
    if phrase in ("", OLD_SLOT):
        return Taken(phrase)
    if any(message.key(each.start - 1) == "not" for each in times):
        return None
    if len(times) > 1 and message.key(times[-1].start - 1) == "to" and days_in(times[-1].words, talk):
        return Taken(times[-1].words, is_whole=False)  # back a week to tuesday
    if is_time(phrase, talk) or single_days(phrase, talk):
        return with_moving_words(message, layout, phrase)
    is_stretch = meaning_of(phrase, talk) == Reason.UNRECOGNIZED and days_in(phrase, talk)  # this week, in april
    if is_stretch and is_time(f"any slot {phrase}", talk):
        return Taken(f"any slot {phrase}", is_whole=False)
    if len(times) > 1:  # wednesday no wait thursday
        days = [each.words for each in times if each.is_firm or days_in(each.words, talk)]
        return Taken(days[-1], is_whole=False) if days and is_time(days[-1], talk) else None
    is_range = "to" in phrase.split() and reads_as("SPAN", phrase, talk.now, talk.zone)
    if is_range or (len(layout.keys) > FEW_WORDS and not message.lexicon.exact_verbs(layout.keys)):
        return None
    return with_moving_words(message, layout, phrase)  # parse() will say what is wrong with it


def with_moving_words(message: Message, layout: Layout, phrase: str) -> Taken:
    """Return a phrase with the words of moving that stand before it in its clause, as in "push back by a day"."""
    items = takewhile(lambda item: isinstance(item, int) or item not in layout.of(*TIME_ROLES), layout.items)
    before = [message.keys[item] if isinstance(item, int) else ARTICLE for item in items]
    moving = moving_in(tokenize(before))
    link = before[-1] if before[-1:] in (["to"], ["by"], ["until"]) else ""
    words = phrase.split()
    if not moving and "in" not in words and not {"another", "more", "extra"}.isdisjoint(words):  # one more day
        moving = tokenize(["postpone"])
    if not moving and link != "until":
        return Taken(phrase)
    lead = spell_tokens(moving) or "wait"
    for wording in (f"{lead} {link} {phrase}", f"{lead} {phrase}", f"{lead} to {phrase}"):
        if is_time(wording, message.talk) and (says_which_way(moving) or not wording.startswith(f"{lead} to ")):
            return Taken(" ".join(wording.split()))
    return Taken(phrase, is_whole=not (says_which_way(moving) and is_time(phrase, message.talk)))


def moving_in(tokens: Tokens) -> Tokens:
    """Return the words of moving among some tokens, such as "push" and "back"."""
    return [token for token in tokens if token.kind in MOVING_KINDS]


def says_which_way(moving: Tokens) -> bool:
    """Say whether some words of moving say which way, as "postpone" and "back" do, and "move" does not."""
    return any(token.kind != "verb" or token.meaning == "postpone" for token in moving)


def is_time_of_day(phrase: str) -> bool:
    """Say whether a phrase is a time of day, and nothing else."""
    kinds = kinds_of(phrase)
    return bool(kinds) and TIME_OF_DAY_KINDS.issuperset(kinds)


def queue_time(message: Message, layout: Layout, kind: str) -> Taken | None:
    """Return the words of a clause that the reader of a SHIFT, a SPAN or a RHYTHM can read, or None if none will do.

    That is all of the clause if it can be, and else its times with the words that lead to them.
    """
    times = layout.of(*TIME_ROLES)
    if not times and not any(word_token(key).kind in CORE_KINDS for key in layout.keys if key.isalnum()):
        return Taken()
    said = []
    for item in layout.items:
        if isinstance(item, int):
            said.append(message.spelled(item, item + 1))
        elif item.role != ARTICLE or (item.is_pronoun and (kind != RHYTHM or message.keys[item.start] == "them")):
            said.append(message.spelled(*item.run))
    if kind == RHYTHM and layout.of(ARTICLE):  # its articles are given by number, and the words that join them go
        said = [words for words in said if words not in JOINS_ARTICLES]
    known = [words for words in said if TROUBLE_KINDS.isdisjoint(kinds_in(queue_tokens(words)))]
    wordings = [" ".join(said), " ".join(known)]
    if times:
        first = times[0].start - (word_token(message.key(times[0].start - 1)).kind == "link")
        wordings += [message.spelled(first, times[-1].end), " ".join(mention.words for mention in times)]
    for wording in dict.fromkeys(wordings):
        message.spend(1 + SMALL_STEP * len(said))
        if reads_as(kind, wording, message.talk.now, message.talk.zone):
            return Taken(wording)
    return None if times else Taken()


def days_asked(message: Message, layout: Layout) -> Taken:
    """Return the start and the end of the days that a question names, as two ISO times with a slash between them."""
    talk = message.talk
    setting = Setting("", talk.now, talk.zone, MIDNIGHT, talk.day_first)
    for mention in layout.of(*TIME_ROLES):
        phrase = mention.words
        if kinds_of(phrase) == ["weekday"] and not PAST_WORDS.isdisjoint(message.keys[layout.start : mention.start]):
            phrase = f"last {phrase}"
        if days := days_in(phrase, talk) or days_of_span(phrase, talk):
            start, end = start_of(days.first, 0, setting), start_of(days.last, 24, setting)
            return Taken(f"{start.isoformat()}/{end.isoformat()}")
    return Taken()


# What reads the times of a clause, by what its verb takes.
TIME_READERS: dict[str, Callable[[Message, Layout], Taken | None]] = {
    WHEN: one_time,
    "SHIFT": partial(queue_time, kind="SHIFT"),
    "SPAN": partial(queue_time, kind="SPAN"),
    RHYTHM: partial(queue_time, kind=RHYTHM),
    "DAYS": days_asked,
}


# ======================================================================================================================
# Clauses
#
# Each layout of a run of words is weighed as a request for each verb that it points to, and as a remark.
# ======================================================================================================================


class Clause(NamedTuple):
    """A clause is one reading of a run of words: a request for a verb, or a remark."""

    fit: Fit
    layout: Layout
    score: float
    is_exact: bool = False  # it fits a pattern of its verb, and nothing speaks against that
    words: str = ""  # what its verb takes, unless that is an article
    when: str = ""

    @property
    def verb(self) -> Wording:
        """Return the verb that it asks for, or its kind of remark."""
        return self.fit.verb

    @property
    def names(self) -> list[Mention]:
        """Return its mentions that name articles, which "it" does not."""
        return [mention for mention in self.layout.mentions if mention.picks and not mention.is_left_out]

    @property
    def is_remark(self) -> bool:
        """Say whether it asks for nothing."""
        return self.fit.verb is REMARK or self.fit.verb is RETREAT

    @property
    def is_bare_name(self) -> bool:
        """Say whether it is nothing but articles, which the next clause may then be about."""
        return set(self.layout.keys) == {ARTICLE} and self.verb.only_shows

    @property
    def is_clear(self) -> bool:
        """Say whether it could hardly be part of a remark, as "move it to friday" could not, and "today" could."""
        is_firm = any(each.is_firm for each in self.layout.of(WHEN)) or bool(self.names and self.words)
        if self.is_exact and (is_firm or has_verb(self.layout.keys)):
            return True
        return self.score - self.layout.worth >= CLEAR_FIT and bool(self.names or self.verb.only_shows)


def has_verb(keys: Keys) -> bool:
    """Say whether some keys are more than articles, times and small words."""
    return any(key not in SMALL_WORDS and key not in TIME_ROLES for key in keys)


def weigh_clause(message: Message, mentions: list[Mention], start: int, end: int) -> list[Clause]:
    """Return the best few readings of a run of words as one clause, and last its best as a remark."""
    inside = mentions_inside(message, mentions, start, end)
    if is_command(message.keys[start]):
        return [read_command(message, inside, start, end)]
    weighed: list[Clause] = []
    for chosen in choices_of(inside):
        weighed += weigh_layout(message, lay_out(message, start, end, chosen))
    roles = [mention.role for mention in inside] + [NEW_TEXT] * (len(message.quotations) > 1)
    cued = message.lexicon.cued([*roles, *message.keys[start:end]])
    for counts in (counts for name, counts in message.lexicon.counts.items() if name in cued and counts.text_borders):
        for texts in texts_in(message, inside, (start, end), counts):
            for chosen in choices_of(inside, texts)[:MOST_TEXT_LAYOUTS]:
                weighed += weigh_layout(message, lay_out(message, start, end, chosen), only=counts.verb)
    weighed.sort(key=lambda clause: -clause.score)
    remark = next(clause for clause in weighed if clause.is_remark)
    least = remark.score - max(offer_margin(message, inside), READING_MARGIN * is_question(message))
    requests: list[Clause] = []
    for clause in islice((each for each in weighed if not each.is_remark), MOST_CLAUSE_TRIES):
        if clause.score <= least or len(requests) == MOST_CLAUSES:
            break
        if request := as_request(message, clause):
            requests.append(request)
            least = max(least, request.score - READING_MARGIN)
    return [*requests, remark]


def weigh_layout(message: Message, layout: Layout, only: Wording | None = None) -> Iterator[Clause]:
    """Yield a layout as a request for each of the verbs that fit it best and as a remark, or for just one verb.

    A pattern that two verbs have, as "pause" is, is an article's only if one is named or replied to.
    """
    keys = tuple(layout.keys)
    fits = message.lexicon.fits(keys)
    is_reply = message.talk.focus == "reply"
    has_article = is_reply or ARTICLE in keys
    has_own_verb = any(fit.is_exact and fit.verb.of_article == has_article for fit in fits)
    has_firm_time = any(each.is_firm for each in layout.of(WHEN))
    text_words = sum(max(text.end - text.start - FEW_WORDS, 0) for text in layout.of(*TEXT_ROLES))
    for place, fit in enumerate(fits):
        verb = fit.verb
        score = layout.worth + fit.score
        if (verb is REMARK or verb is RETREAT) and not only:
            yield Clause(fit, layout, score - ASKED_WORTH * layout.is_asked)
        elif verb is only or (not only and place < MOST_VERBS):
            is_exact = fit.is_exact and (verb.of_article == has_article or not has_own_verb)
            score += ASKED_WORTH * (layout.is_asked and verb.only_shows)
            score += FIRM_TIME_WORTH * (has_firm_time and verb.takes == WHEN)
            if verb.only_shows and not verb.of_article:  # a question about the whole queue has no use for a name
                score -= sum(name.worth for name in layout.of(ARTICLE) if name.picks)
            if not is_exact:
                score -= EXACT_WORTH * fit.is_exact + VAGUE_TEXT_COST * text_words
                score -= QUEUE_IN_REPLY_COST * (is_reply and not verb.of_article)
            yield Clause(fit, layout, score, is_exact and keys not in message.lexicon.remarks)


def as_request(message: Message, clause: Clause) -> Clause | None:
    """Return a clause with the words that its verb takes, or None if it cannot be a request for that verb."""
    verb, layout = clause.verb, clause.layout
    is_condition = layout.keys[:1] == ["if"] and not verb.only_shows
    if is_condition or not suits_articles(clause) or not (taken := words_taken(message, layout, clause.fit)):
        return None
    score = clause.score
    if kind_taken(verb) == WHEN:
        is_move = "unit" in kinds_of(taken.words) or TIME_OF_DAY_KINDS.issuperset(kinds_of(taken.words))
        is_stray_number = taken.words.isdecimal() and len(layout.keys) > FEW_WORDS
        if is_stray_number or (not is_move and any(name.is_everything for name in clause.names)):
            return None
        is_crowd = len(clause.names) > 2 and any(each.is_firm for each in layout.of(WHEN))
        score -= CROWD_COST * (is_crowd and not single_days(taken.words, message.talk))
    when = " ".join(mention.words for mention in layout.of(WHEN)) if verb.may_wait else ""
    return clause._replace(score=score, is_exact=clause.is_exact and taken.is_whole, words=taken.words, when=when)


def suits_articles(clause: Clause) -> bool:
    """Say whether a clause has as many articles as its verb can use: two for one that takes an ID, else one list."""
    verb, names = clause.verb, clause.names
    lists = clause.layout.keys.count(ARTICLE)
    named = sum(len(name.picks[0].ids) for name in names)
    if not all(can_stand(clause, name) for name in names):
        return False
    if kind_taken(verb) == "ID":
        return named in (1, 2) or (not named and lists > 0)
    if verb.only_shows:
        return True
    if not verb.of_article:
        if kind_taken(verb) == RHYTHM and names:
            return lists < 2 or not any(name.is_guess for name in names)
        return not any(mention.picks for mention in clause.layout.mentions)
    pronouns = [mention for mention in clause.layout.mentions if mention.is_pronoun]
    if any(pronoun.end == name.start for pronoun in pronouns for name in names):  # call it Rain again
        return False
    return len(names) < 2 or lists - len(pronouns) < 2


def can_stand(clause: Clause, name: Mention) -> bool:
    """Say whether a name can be one in its clause. A stray word of a title needs a verb, and no other name."""
    verb = clause.verb
    if name.is_everything:
        return verb.of_article and not verb.only_shows
    if name.needs_order:
        return not (verb.only_shows or TIME_ROLES.union([ARTICLE, "not"]).issuperset(clause.layout.keys))
    is_stray = 0 < name.worth <= STRAY_WORTH
    return not is_stray or (has_verb(clause.layout.keys) and len(clause.names) == 1)


def is_command(key: str) -> bool:
    """Say whether a word is a slash command."""
    return len(key) > 1 and key[0] == "/"


def read_command(message: Message, mentions: list[Mention], start: int, end: int) -> Clause:
    """Read a line such as "/hold sourdough" or "/pause until monday". All after its articles is the verb's words."""
    verb = message.lexicon.verbs.get(message.keys[start][1:].partition("@")[0], REMARK)
    names, place = names_after_command(message, mentions, verb, start + 1)
    place = min(place, end)
    words = message.text[message.words[place - 1].end :]
    words = words.strip().removeprefix(":") if kind_taken(verb) == FREE_TEXT else words.partition("\n")[0]
    counted = [each.words for each in mentions if each.role == WHEN and each.run == (place, end) and "#" in each.words]
    if verb.takes == WHEN and counted:  # a week after lakes
        words = counted[0]
    layout = Layout(start, end, names, names, [verb.name])
    return Clause(Fit(verb, 0), layout, COMMAND_WORTH, is_exact=True, words=words.strip())


def names_after_command(
    message: Message, mentions: list[Mention], verb: Wording, place: int
) -> tuple[list[Mention], int]:
    """Return the names that follow a command from a place on, and where its words begin.

    If its verb takes words, only a number with a "#" goes on with the list, or names another than the one replied to.
    """
    by_start = {each.start: each for each in sorted(mentions, key=lambda each: each.worth) if each.role == ARTICLE}
    takes_words = verb.takes not in ("", "ID")
    names: list[Mention] = []
    while verb.of_article and place in by_start:
        if takes_words and (names or message.talk.focus == "reply") and message.keys[place][0] != "#":
            break
        names.append(by_start[place]._replace(is_guess=False))
        place = by_start[place].end
        while message.key(place) in (*JOINS_ARTICLES, "with", ":"):
            place += 1
    return names, place


# ======================================================================================================================
# Drafts
#
# A draft is a whole message as a row of clauses. The best few are found from left to right.
# ======================================================================================================================

# A clause may begin at one of the first, and with no sign before it at one of the second.
JOINERS = {
    "and", "then", "but", "so", "because", "since", "as", "also", "plus", "+", "if", "while", "until", "although",
    "whereas",
}  # fmt: skip
NEW_SUBJECTS = Phrases(["i|i'm|i've|i'll|its|theres|thats", "it is"])


class Draft(NamedTuple):
    """A draft is one way to cut a message into clauses, with one reading of each."""

    clauses: tuple[Clause, ...]
    score: float
    is_guess: bool = False  # it is cut where nothing shows that a clause ends

    @property
    def requests(self) -> list[Clause]:
        """Return the clauses that ask for something."""
        return [clause for clause in self.clauses if not clause.is_remark]


def weigh(message: Message, mentions: list[Mention]) -> list[Draft]:
    """Return the best drafts of a message, and among them its best as nothing but remarks."""
    if not message.words:
        return [Draft((), 0)]
    costs = without_polite_cuts(message, mentions, cuts_in(message, mentions))
    unmarked = cuts_around_orders(message, mentions, list(costs)) - set(costs)
    slight = cuts_in_lists(mentions, costs) | unmarked
    costs |= dict.fromkeys(unmarked, UNMARKED_COST)
    cuts = sorted(costs)
    drafts = {0: [Draft((), 0)]}  # by the place up to which they go
    for end in cuts[1:]:
        longer = []
        for start in clause_starts(message, cuts, slight, end):
            for clause in weigh_clause(message, mentions, start, end):
                longer += [extended(message, draft, clause, costs[start]) for draft in drafts[start]]
        message.spend(TINY_STEP * sum(len(draft.clauses) for draft in longer))
        drafts[end] = best_drafts(longer)
    return best_drafts([draft._replace(score=draft.score - remark_cost(message, draft)) for draft in drafts[cuts[-1]]])


def cuts_in(message: Message, mentions: list[Mention]) -> dict[int, float]:
    """Return each place at which a clause may begin, with what it costs to cut there. The end is among them."""
    keys = message.keys
    name_starts = {mention.start for mention in mentions if mention.picks and not mention.is_guess}
    time_ends = {mention.end for mention in mentions if mention.role in TIME_ROLES}
    names_after_times = name_starts & time_ends  # rain friday lakes monday
    cuts = {0: 0.0}
    line_start = 0
    for place, (before, key) in enumerate(pairwise(keys), 1):
        if before == "\n":
            line_start = place
            cuts[place] = 0
        elif is_command(keys[line_start]) or key in (PAUSE, "?", "\n") or is_in_set_off_text(message, place):
            continue
        elif before in (PAUSE, "?", ":") or (key in JOINERS and before not in JOINERS):
            cuts[place] = 0
        elif place in names_after_times or (before not in JOINERS and NEW_SUBJECTS.end_from(keys, place) > place):
            cuts[place] = RUN_ON_COST
    cuts = {place: cost + SPLIT_COST * splits_mention(mentions, place) for place, cost in cuts.items()}
    return cuts | {len(keys): 0}


def is_in_set_off_text(message: Message, place: int) -> bool:
    """Say whether a cut at a place would be in a quotation, before free text, or between a colon and its arrow."""
    follows_sign = message.key(place - 1) in (PAUSE, "?", ":")
    if message.keys[place] == FREE_TEXT or any(
        start + follows_sign <= place < end for start, end in message.quotations
    ):
        return True
    before = takewhile(lambda key: key not in ("\n", ARROW), reversed(message.keys[: max(place - 1, 0)]))
    after = takewhile(lambda key: key not in ("\n", ":"), message.keys[place - 1 :])
    return ":" in before and ARROW in after


def splits_mention(mentions: list[Mention], place: int) -> bool:
    """Say whether a cut at a place is inside a mention that is no guess."""
    return any(each.start < place < each.end and not each.is_guess for each in mentions)


def without_polite_cuts(message: Message, mentions: list[Mention], cuts: dict[int, float]) -> dict[int, float]:
    """Return the cuts less those that would leave mere politeness as a clause. It stays with its neighbour."""
    kept = dict(cuts)
    begun = 0
    for start, end in pairwise(cuts):
        opens, closes = polite_bounds(*(ARTICLE if key in ("this", "that") else key for key in message.keys[begun:end]))
        has_mention = any(start <= each.start < end and (each.words or each.is_firm) for each in mentions)
        if opens < closes or (has_mention and start > 0):
            begun = end
        elif end < len(message.keys):
            del kept[end]
        elif begun:
            del kept[begun]
    return kept


def cuts_around_orders(message: Message, mentions: list[Mention], cuts: list[int]) -> set[int]:
    """Return the places at which an order begins or ends with no sign to show it: "they all have flu just hold it"."""
    if len(cuts) > MANY_CUTS or any(map(is_command, message.keys)):
        return set()
    worthy = [each for each in mentions if each.worth >= LEAST_NAME_WORTH and not each.is_everything]
    found = set[int]()
    for start, end in pairwise(cuts):
        layout = lay_out(message, start, end, choices_of(mentions_inside(message, worthy, start, end))[0])
        items = [item for item in layout.items if key_of_item(message, item)[0].isalnum()]
        keys = [key_of_item(message, item) for item in items]
        for first, last in message.lexicon.orders.runs_in(keys):
            has_firm_time = any(each.is_firm and each in items[first:last] for each in layout.of(WHEN))
            if has_firm_time or (last - first > 1 and has_verb(keys[first:last])):
                edges = [items[place] for place in (first, last) if 0 < place < len(items)]
                found.update(item if isinstance(item, int) else item.start for item in edges)
    return {place for place in found if not (splits_mention(mentions, place) or is_in_set_off_text(message, place))}


def cuts_in_lists(mentions: list[Mention], cuts: Iterable[int]) -> set[int]:
    """Return the cuts that are inside a mention, or between two names."""
    names = [mention for mention in mentions if mention.picks and not mention.is_guess]
    joints = {place for name in names for place in (name.start - 1, name.start)}
    joints &= {place for name in names for place in (name.end, name.end + 1)}
    return {cut for cut in cuts if cut in joints or any(each.start < cut < each.end for each in mentions)}


def clause_starts(message: Message, cuts: list[int], slight: set[int], end: int) -> list[int]:
    """Return where a clause that stops at `end` may begin: at one of the last few cuts, or where its whole line does.

    The cuts that are `slight` do not count among those few.
    """
    line_start = max(cut for cut in cuts if cut < end and message.key(cut - 1) in ("", "\n"))
    most_pieces = MOST_PIECES if len(cuts) <= MANY_CUTS else 1
    starts: list[int] = []
    for cut in reversed(cuts):
        if line_start <= cut < end and len(starts) < LONGEST_PHRASE and len(set(starts) - slight) < most_pieces:
            starts.append(cut)
    ends_line = end == len(message.words) or message.key(end - 1) == "\n"
    if ends_line and line_start not in starts:
        starts.append(line_start)
    return starts


def extended(message: Message, draft: Draft, clause: Clause, cut_cost: float) -> Draft:
    """Return a draft with one more clause, where it costs so much to cut."""
    is_unmarked = cut_cost >= UNMARKED_COST
    cost = cut_cost
    if draft.clauses:
        cost += CLAUSE_COST + text_cut_cost(message, draft.clauses[-1], clause, is_unmarked)
    if not clause.is_remark and (earlier := draft.requests):
        cost += second_request_cost(message, earlier[-1], clause)
    return Draft((*draft.clauses, clause), draft.score + clause.score - cost, draft.is_guess or is_unmarked)


def text_cut_cost(message: Message, first: Clause, second: Clause, is_unmarked: bool) -> float:
    """Return what it costs if a clause cuts the new text of the one before it short.

    After a colon, text goes on to the end of its line, unless a whole order follows there.
    """
    if not TEXT_ROLES.intersection(first.layout.keys[-1:]):
        return 0
    last = first.layout.of(*TEXT_ROLES)[-1]
    has_colon = ":" in message.keys[first.layout.start : last.start]
    if all(message.is_quoted(*text.run) for text in (first.layout.of(*TEXT_ROLES) if has_colon else [last])):
        return 0
    if not last.is_firm:
        return SPLIT_COST * (is_unmarked and last.end == second.layout.start)
    is_order = second.is_exact and has_verb(second.layout.keys) and not is_unmarked
    return 0 if is_order or message.key(second.layout.start - 1) == "\n" else inf


def second_request_cost(message: Message, first: Clause, second: Clause) -> float:
    """Return how much less likely a request is for following another. A bare name or number is part of a list."""
    has_bare_number = first.words.isdecimal() or second.words.isdecimal()
    if has_bare_number and message.key(second.layout.start - 1) != "\n":
        return inf
    if second.is_bare_name or (first.is_bare_name and second.names):
        return inf
    if second.verb is first.verb and not (second.names or (first.words and second.words)):  # it isn't ready, hold it
        return 0
    is_mixed = first.verb.only_shows != second.verb.only_shows and not first.is_bare_name
    return SECOND_REQUEST_COST + VAGUE_REQUEST_COST * (2 - first.is_exact - second.is_exact) + MIXED_COST * is_mixed


def remark_cost(message: Message, draft: Draft) -> float:
    """Return what a whole draft loses by its remarks. Beside a request, the less they are explained, the more."""
    remarks = [clause for clause in draft.clauses if clause.is_remark]
    requests = draft.requests
    keys = [key for clause in remarks for key in clause.layout.keys]
    if not requests:
        names = sum(len(clause.names) for clause in remarks)
        return REMARK_NAME_COST * max(names - 1, 0) - REMARK_WORD_WORTH * len(keys)
    if not remarks:
        return 0
    is_bare_now = all(NOW in each.layout.keys and each.is_exact and not each.is_clear for each in requests)
    if is_bare_now or all(each.is_bare_name for each in requests):  # right now, nobody reads it
        return inf
    if any(each.verb is RETREAT for each in remarks) and not any(each.is_exact or each.names for each in requests):
        return inf  # I'm away next week, keep posting
    mentions = sum(not mention.is_pronoun for clause in remarks for mention in clause.layout.mentions)
    cost = ASIDE_COST * len(keys) + ASIDE_MENTION_COST * mentions
    if "\n" in message.keys or any(each.is_clear for each in requests):
        cost -= REMARK_WORD_WORTH * len(keys)
    else:
        cost += STRANGE_ASIDE_COST * sum(key not in message.lexicon.features for key in keys)
    cost += BARE_ASIDE_COST * sum(each.layout.keys in ([ARTICLE], [WHEN], [RHYTHM]) for each in remarks)
    return cost + BARE_TIME_COST * all(each.layout.keys == [WHEN] or each.words.isdecimal() for each in requests)


def best_drafts(drafts: list[Draft]) -> list[Draft]:
    """Return the best few drafts that differ in their requests or in having a remark, and the best with no request."""
    best: dict[object, Draft] = {}
    for draft in sorted(drafts, key=lambda each: -each.score):
        requests = draft.requests
        if draft.score > -inf and (len(best) < MOST_DRAFTS or not requests):
            asked = [(each.verb.name, each.words, each.when) for each in requests]
            named = [(name.run, name.picks[0]) for each in requests for name in each.names]
            best.setdefault((*asked, *named, len(requests) < len(draft.clauses)), draft)
    return list(best.values())


# ======================================================================================================================
# Readings
#
# A draft becomes readings once each request has its articles, and each time is put into the talk so far.
# ======================================================================================================================

SAME_DAY = "same day "  # before a time of day, this keeps an article on its day


class Request(NamedTuple):
    """A request is a clause with the names that say which articles it is about."""

    clause: Clause
    names: Sequence[Mention]


def readings_for(message: Message, draft: Draft) -> Iterator[Reading]:
    """Yield a draft's readings: one for each way to pick the articles that its names may stand for."""
    requests = requests_of(message, draft)
    names = list({name.run: name for request in requests for name in request.names}.values())
    left_out = [each for clause in draft.clauses for each in clause.layout.mentions if each.is_left_out]
    spared = {number for mention in left_out for pick in mention.picks[:1] for number in pick.ids}
    unused = unused_words(message, draft, requests)
    is_exact = not (unused or draft.is_guess) and are_exact(message, requests)
    ways = sorted(islice(product(*(name.picks for name in names)), 4 * MOST_PICKS), key=cost_of)
    for picks in ways[:MOST_PICKS]:
        picked = {name.run: [n for n in pick.ids if n not in spared] for name, pick in zip(names, picks, strict=True)}
        if said := with_waits(message, lines_of(message, requests, picked)):
            lines = without_repeats(message, said, [request.clause for request in requests])
            kept_words = " ".join({line.words for line in lines})
            is_overruled = any(line.words.removeprefix(SAME_DAY) not in kept_words for line in said)
            is_whole = not is_overruled and {line.verb for line in lines} == {line.verb for line in said}
            score = draft.score - cost_of(picks) - REPEAT_COST * is_overruled
            yield Reading(lines, unused, score, is_exact and is_whole, is_partial(message, draft, lines, unused))


def is_partial(message: Message, draft: Draft, lines: list[Line], unused: list[str]) -> bool:
    """Say whether some lines leave out an article that a remark names, or most words with nothing to go by."""
    named = [name for clause in draft.clauses if clause.is_remark for name in clause.names if not name.is_guess]
    asked = {line.article_id for line in lines}
    if 0 not in asked and any(asked.isdisjoint(chain(*(pick.ids for pick in name.picks))) for name in named):
        return True
    if "everything" in keys_of(" ".join(unused)) and not named and not any(each.names for each in draft.requests):
        return True
    is_anchored = named or any(each.names or (each.is_exact and has_verb(each.layout.keys)) for each in draft.requests)
    opens_with_request = not draft.clauses[0].is_remark and message.talk.focus != "likely" and not draft.is_guess
    is_mostly_unused = 2 * len(keys_of(" ".join(unused))) > len(keys_of(message.text)) + FEW_WORDS
    return is_mostly_unused and not (is_anchored or (opens_with_request and draft.clauses[0].is_clear))


def cost_of(picks: Iterable[Pick]) -> float:
    """Return how much less likely some picks are together than the best ones."""
    return sum(pick.cost for pick in picks)


# --- Which articles a request is about --------------------------------------------------------------------------------


def requests_of(message: Message, draft: Draft) -> list[Request]:
    """Return a draft's requests. A question beside a change is dropped, unless it comes last and is exact."""
    changes = any(not clause.verb.only_shows for clause in draft.requests)
    requests = []
    for place, clause in enumerate(draft.clauses):
        is_last_order = clause.is_exact and clause is draft.requests[-1]
        if clause.is_remark or (changes and clause.verb.only_shows and not is_last_order):
            continue
        names = clause.names or (names_near(message, draft, place) if clause.verb.of_article else [])
        if kind_taken(clause.verb) == RHYTHM:
            names = [as_series(message, name) for name in names]
        if is_command(message.keys[clause.layout.start]) and not clause.names:  # it is for the subject, and no other
            names = [name._replace(picks=name.picks[:1]) for name in names]
        requests.append(Request(clause, names))
    return requests


def as_series(message: Message, name: Mention) -> Mention:
    """Return a name that fits several waiting articles equally as the name of them all."""
    tied = [pick.ids[0] for pick in name.picks if pick.cost < TIE_MARGIN and len(pick.ids) == 1]
    waiting = [number for number in tied if not message.catalogue.is_out(number)]
    if len(waiting) < 2 or name.is_guess:
        return name
    return name._replace(picks=[Pick(message.catalogue.in_order(waiting))], is_guess=True)


def names_near(message: Message, draft: Draft, place: int) -> list[Mention]:
    """Return the names for the clause at a place, which has none: those of a clause near it, or else the subject's."""
    clause, earlier = draft.clauses[place], draft.clauses[:place]
    if earlier and says_them(message, clause):
        asked = [name for other in earlier if not other.is_remark for name in other.names]
        if names := asked or [as_series(message, name)._replace(is_guess=True) for name in earlier[-1].names]:
            return names
    subject = subject_name(message)
    is_reply = message.talk.focus == "reply"
    later = [other for other in draft.clauses[place + 1 :] if other.verb in (clause.verb, *ASIDES) and not is_reply]
    for other in [*reversed(earlier), *later]:
        if other.names and not other.is_remark:
            return other.names
        if other.names and not is_reply and not other.names[0].is_guess:
            rival = subject.picks[0]._replace(cost=subject.picks[0].cost + OTHER_SUBJECT_COST)
            return [other.names[0]._replace(picks=[*other.names[0].picks, rival], is_guess=True)]
        if names := names_on_day(message, clause, other):
            return names
    return names_on_day(message, clause, clause) or [subject]


def says_them(message: Message, clause: Clause) -> bool:
    """Say whether a clause has a pronoun for several articles."""
    pronouns = [mention for mention in clause.layout.mentions if mention.is_pronoun]
    return any(PLURAL_PRONOUNS.intersection(message.keys[each.start : each.end]) for each in pronouns)


def names_on_day(message: Message, clause: Clause, other: Clause) -> list[Mention]:
    """Return the articles on a day that `other` speaks of, if "them" or "it" in `clause` is likelier to be those.

    That holds for "I'm away next week, move those posts", and for "is it still on for today" if the subject is not.
    """
    talk = message.talk
    is_plural = says_them(message, clause)
    if other is clause:
        has_spare_day = kind_taken(clause.verb) not in TIME_READERS and not clause.verb.may_wait
        is_likelier = has_spare_day and (talk.focus == "likely" or message.catalogue.is_out(talk.subject))
    else:
        is_likelier = is_plural
    for mention in other.layout.of(WHEN) if is_likelier and talk.focus != "reply" else ():
        if days := days_in(mention.words, talk):
            return place_name((0, 0), articles_on(message, days), is_group=is_plural, is_guess=True)
    return []


def subject_name(message: Message) -> Mention:
    """Return the name for the article that the talk is about. If that is only likely, so are the newest others."""
    talk = message.talk
    if talk.focus != "likely":
        return Mention(ARTICLE, 0, 0, 0, picks=picks_of([talk.subject]), is_firm=talk.focus != "new")
    ids = [talk.subject, *talk.others[:1]]
    for state in ("ready", "held", "scheduled"):
        ids += reversed(message.catalogue.in_state(state))
    nearest = islice(filter(None, dict.fromkeys(ids)), MOST_PICKS)
    picks = [Pick((number,), OTHER_SUBJECT_COST * (number != talk.subject)) for number in nearest]
    return Mention(ARTICLE, 0, 0, 0, picks=picks or [NO_ARTICLE], is_guess=bool(picks))


# --- How sure a request is --------------------------------------------------------------------------------------------


def are_exact(message: Message, requests: list[Request]) -> bool:
    """Say whether each of some requests is exact, or only says again what an exact one does."""
    exact = [request for request in requests if is_exact_request(message, request)]
    said = [(request.clause.verb, request.names, "") for request in exact]  # it isn't ready, so hold it
    return all(each in exact or (each.clause.verb, each.names, each.clause.words) in said for each in requests)


def is_exact_request(message: Message, request: Request) -> bool:
    """Say whether a request is a command, or else fits an exact pattern and has no guess, slip, hedge or question."""
    clause, names = request
    layout = clause.layout
    if is_command(message.keys[layout.start]):
        return True
    if not clause.is_exact or layout.is_hedged or (layout.is_asked and not clause.verb.only_shows):
        return False
    if any(mention.is_guess for mention in [*layout.mentions, *names]):
        return False
    if says_them(message, clause) and sum(len(name.picks[0].ids) for name in names) == 1:  # let's call them ducks
        return False
    own_words = set(range(layout.start, layout.end)).difference(*(range(*text.run) for text in layout.of(*TEXT_ROLES)))
    if any(message.words[place].is_mended for place in own_words):
        return False
    if any(is_the_weekday(message, when) for when in layout.of(WHEN)):
        return False  # "on the sunday" may be that of the article's own week
    is_bare_now = NOW in layout.keys and set(layout.keys) <= {NOW, ARTICLE}
    return not is_bare_now or (layout.is_bare and is_aimed(message, clause))


def is_the_weekday(message: Message, when: Mention) -> bool:
    """Say whether a time ends in a weekday that has "the" before it."""
    return message.key(when.end - 2) == "the" and word_token(message.keys[when.end - 1]).kind == "weekday"


def is_aimed(message: Message, clause: Clause) -> bool:
    """Say whether a clause is a reply to its article, or gives its number, so that a bare "now" is an order."""
    if clause.names:
        return all(message.keys[name.end - 1][0] == "#" for name in clause.names)
    return message.talk.focus == "reply"


def is_plain_order(message: Message, request: Request) -> bool:
    """Say whether a request is a plain order to publish at once or in minutes, for an article that has no rival."""
    kinds = set(kinds_of(request.clause.words))
    if kinds.isdisjoint({"now", "in", "plus"}) or not kinds.isdisjoint(STRONG_KINDS):
        return False
    at = meaning_of(request.clause.words, message.talk)
    if isinstance(at, tuple) and "plus" in kinds:  # "+3m" counts from now, or else from the article's time
        at = at[0]
    is_soon = isinstance(at, datetime) and at - message.talk.now <= AT_ONCE
    has_no_rival = all(name.is_firm and len(name.picks[0].ids) == 1 for name in request.names)
    return is_soon and has_no_rival and is_exact_request(message, request)


def unused_words(message: Message, draft: Draft, requests: list[Request]) -> list[str]:
    """Return each run of words that plays no part in a draft's requests, as typed."""
    asked = [request.clause for request in requests]
    named = {name.run for request in requests for name in request.names}
    unused = []
    for clause in draft.clauses:
        if clause in asked:
            spare = [item for item in clause.layout.items if is_spare(message, clause, item)]
        else:
            spare = [item for item in clause.layout.items if isinstance(item, int) or item.run not in named]
        places = chain.from_iterable([item] if isinstance(item, int) else range(*item.run) for item in spare)
        unused += [message.typed(*run).strip(" ,.;:!?") for run in runs_among(places)]
    return list(filter(None, unused))


def is_spare(message: Message, clause: Clause, item: Item) -> bool:
    """Say whether a request has no use for one of its items: a word that its verb never has, or a needless time."""
    verb = clause.verb
    if isinstance(item, int):
        key = message.keys[item]
        is_known = clause.is_exact or key in SMALL_WORDS or message.lexicon.counts[verb.name].has(key)
        return key[0].isalnum() and not is_known
    if item.is_left_out:
        return not clause.layout.of(item.role)
    if item.role == verb.takes == WHEN:
        return item.words not in clause.words
    return item.role in TIME_ROLES and not (kind_taken(verb) in TIME_READERS or verb.may_wait or clause.is_exact)


# --- The lines of a reading -------------------------------------------------------------------------------------------


def lines_of(message: Message, requests: list[Request], picked: dict[Run, list[int]]) -> list[Line]:
    """Return the lines of some requests for the articles picked for each name, or none if one cannot be done."""
    lines: list[Line] = []
    for request in requests:
        ids = list(dict.fromkeys(number for name in request.names for number in picked[name.run]))
        message.spend(TINY_STEP * (len(ids) + len(lines)))
        own = lines_for(message, request, ids, before=lines[-1].article_id if lines else message.talk.subject)
        if not own:
            return []
        lines += own
    return lines


def lines_for(message: Message, request: Request, ids: list[int], before: int) -> list[Line]:
    """Return the lines of a request for these articles, if any. `before` is the article spoken of just before it."""
    clause = request.clause
    verb = clause.verb
    kind = kind_taken(verb)
    typed = message.typed(clause.layout.start, clause.layout.end).strip(" ,;\n")
    line = Line(verb.name, 0, clause.words, typed, when=clause.when)
    days = single_days(clause.words, message.talk) if kind in (WHEN, RHYTHM) else []
    if kind == "ID" and ids:
        first, second = [before, *ids][-2:]
        return [line._replace(article_id=first, words=f"#{second}")] if second > 0 and len(ids) <= 2 else []
    if kind == RHYTHM and ids:  # if each of them has its own day, it is no rhythm
        words = " ".join([*(f"#{number}" for number in ids), clause.words])
        return [line._replace(words=words.strip())] if len(days) != len(ids) else []
    if not verb.of_article:
        return [line]
    if kind != WHEN or not clause.words:
        return [line._replace(article_id=number) for number in ids]
    if not days or is_time(clause.words, message.talk):
        days = [one_way(clause.words) if len(ids) > 1 else clause.words] * len(ids)
    line = line._replace(is_plain=is_plain_order(message, request))
    return [
        line._replace(article_id=number, words=in_context(message, clause, day, number, before * (number == ids[0])))
        for number, day in (zip(ids, days, strict=True) if len(days) == len(ids) else ())
    ]


def one_way(phrase: str) -> str:
    """Return "push back a day" for "move back a day", and likewise for forward. Several moves are proposed anyway."""
    tokens = tokens_in(phrase)
    way = next((token.meaning for token in tokens if token.meaning in ("back", "forward")), "")
    if not way and (phrase.startswith("+") or " by " in phrase) and not says_which_way(moving_in(tokens)):
        way = "back"  # they all have times, so "+2 days" does not count from now
    amount = spell_tokens(token for token in tokens if token.kind not in (*MOVING_KINDS, "plus"))
    return f"{'push' if way == 'back' else 'bring'} {way} {amount}" if way else phrase


def in_context(message: Message, clause: Clause, phrase: str, number: int, before: int) -> str:
    """Return a phrase for one article in its talk. `before` is the article that was spoken of just before it, or 0.

    A time of day alone keeps the article's day, and an article with no time counts from the one before.
    """
    talk = message.talk
    title = message.catalogue.title(number)
    has_time = title.state == "scheduled" or (talk.has_just_timed and number == talk.subject)
    if phrase == OLD_SLOT:
        return slot_left_by(message, before) or phrase
    if has_time and not is_command(message.keys[clause.layout.start]) and (kept := on_same_day(phrase, title, talk)):
        return kept
    is_relative = any(mention.is_relative for mention in clause.layout.of(WHEN))
    if before in (0, number) or (has_time and not is_relative) or "article" in kinds_of(phrase):
        return phrase
    if is_time_of_day(phrase) and "same" in clause.layout.keys:  # same for birds, but at 5pm
        return f"same day as #{before} {phrase}"
    return counted_from(tokens_in(phrase), before) or phrase


def on_same_day(phrase: str, title: Title, talk: Talk) -> str:
    """Return a phrase that keeps an article on its day, if this one is "7pm" or "push back to 7pm"; or else ""."""
    lead, _, clock = phrase.replace(" until ", " to ").partition(" to ")
    moving = tokens_in(lead)
    if is_time_of_day(clock) and MOVING_KINDS.issuperset(kinds_in(moving)) and says_which_way(moving):
        return f"{lead} to {SAME_DAY}{clock}".removeprefix("wait to ")
    return f"{SAME_DAY}{phrase}{nearer_half(phrase, title.at, talk)}" if is_time_of_day(phrase) else ""


def nearer_half(phrase: str, planned: datetime | None, talk: Talk) -> str:
    """Return " pm" if a bare "7" is close to an article's 18:00, or " am" if a "6" is close to its 07:00; else ""."""
    tokens = tokens_in(phrase)
    with suppress(ScheduleError):
        parts = read_phrase(tokens).main
        if planned and parts.clock and is_loose(parts) and tokens[-1].kind in ("number", "clock"):
            half = "pm" if parts.clock.hour % 12 > 6 else "am"  # the half that parse() would not take by itself
            if abs(hour_of_day(parts.clock.hour, half) - planned.astimezone(talk.zone).hour) <= NEAR_HOURS:
                return f" {half}"
    return ""


def counted_from(tokens: Tokens, article_id: int) -> str:
    """Return "the day after #3" for "the day after", and so on for other times that count from something; else ""."""
    words = [token.words for token in tokens]
    for place, token in enumerate(tokens):
        following = tokens[place + 1].kind if tokens[place + 1 :] else ""
        if token.kind in ("same_day", "same_time"):
            words[place] = f"{token.words} as #{article_id}"
        elif token.kind == "next_day":
            words[place] = f"the day after #{article_id}"
        elif token.words == "following" and following:
            words[place : place + 2] = [f"the {words[place + 1]} after #{article_id}"]
        elif token.meaning in ("after", "later", "before", "earlier") and following not in DAY_KINDS:
            words[place] = f"{'after' if token.meaning in ('after', 'later') else 'before'} #{article_id}"
        else:
            continue
        return " ".join(words)
    return ""


def with_waits(message: Message, lines: list[Line]) -> list[Line]:
    """Return the lines of a reading, where a time for a post that is out is that of the other request for it.

    So "on friday" on a line of its own delays a correction, and still schedules an article that waits.
    """
    verbs = message.lexicon.verbs
    waits = [line for line in lines if verbs[line.verb].may_wait and not line.when]
    for waiting, timed in product(waits, lines):
        is_out = message.catalogue.title(timed.article_id).state == "published"
        if is_out and verbs[timed.verb].takes == WHEN and timed.article_id == waiting.article_id:
            return [line._replace(when=timed.words) if line is waiting else line for line in lines if line is not timed]
    return lines


def without_repeats(message: Message, lines: list[Line], clauses: list[Clause]) -> list[Line]:
    """Return the lines of a reading, with those that say the same thing twice made one.

    Two times for one article are joined if they can be, and else the last counts. Beside a time or another stop,
    "it isn't ready" is a reason, and no hold.
    """
    verbs = message.lexicon.verbs
    reasons = {clause.verb.name for clause in clauses if clause.verb.stops and not clause.is_exact}
    orders = [line for line in lines if line.verb not in reasons]
    settled = {line.article_id for line in orders if verbs[line.verb].takes == WHEN or verbs[line.verb].stops}
    kept: dict[object, Line] = {}
    for line in (line for line in lines if line.verb not in reasons or line.article_id not in settled):
        kind = kind_taken(verbs[line.verb])
        gist = (line.verb, line.article_id, "" if kind in TIME_READERS else line.words)
        first = kept.setdefault(gist, line)
        both = f"{first.words} {line.words.removeprefix(SAME_DAY)}"
        if first is not line and kind == WHEN and is_time(both, message.talk):
            kept[gist] = line._replace(words=both, is_plain=False)
        elif line.words:
            kept[gist] = line
    return list(kept.values())


# ======================================================================================================================
# Deciding
#
# The best reading is done, proposed or only offered. Whatever is decided, a message has its articles, its time, and
# perhaps a wish to stop.
# ======================================================================================================================

STOP_WORDS = Phrases([
    "stop|wait|don't|abort|halt|hold|cancel|pause|postpone|delay|whoa|woah|nooo|noo", "do not", "not yet|now|ready",
    "hang on|fire", "too soon|early",
])  # fmt: skip


def decide(message: Message, mentions: list[Mention], drafts: list[Draft]) -> Intent:
    """Return what a message is, given its best drafts."""
    remark_draft = next((draft for draft in drafts if not draft.requests), Draft((), -inf))
    remark_score = remark_draft.score
    found = [reading for draft in drafts if draft.requests for reading in readings_for(message, draft)]
    readings = distinct_readings(message, found)
    if not readings or readings[0].score + RIVAL_MARGIN * readings[0].is_exact < remark_score:
        if readings and only_shows(message, readings[0]) and is_question(message):
            return Intent("question", readings[:1])  # an answer changes nothing, so even a weak one is given
        if any(clause.verb is RETREAT for clause in remark_draft.clauses) and not is_question(message):
            return Intent("none", topic="remark")
        near = [reading for reading in readings if reading.score > remark_score - offer_margin(message, mentions)]
        near = [reading for reading in near if not reading.is_partial or names_article(mentions)]
        topic = topic_of(message, mentions, near)
        return Intent("none", without_plain_orders(near) if topic == "unclear" else (), topic=topic)
    best = readings[0]
    readings = [reading for reading in readings if reading.score > best.score - READING_MARGIN]
    if only_shows(message, best):
        return Intent("question", without_plain_orders(readings))
    if best.is_partial:  # a yes to it would do half of what was meant, or something else
        return Intent("none", without_plain_orders(readings), topic="unclear")
    rival = max([remark_score, *(reading.score for reading in readings[1:] if not reading.unused)])
    if best.is_exact and best.score - rival >= RIVAL_MARGIN:
        return Intent("sure", [best], instead=for_today(message, best))
    readings[0] = best._replace(is_exact=best.is_exact and best.score - remark_score >= RIVAL_MARGIN)
    return Intent("likely", without_plain_orders(readings))


def distinct_readings(message: Message, readings: list[Reading]) -> list[Reading]:
    """Return the best few readings, of which no two ask for the same. An exact one stands for those close to it."""
    best: dict[object, Reading] = {}
    for reading in sorted(readings, key=lambda each: -each.score):
        gist = tuple(gist_of(message, line) for line in reading.lines)
        first = best.setdefault(gist, reading)
        if reading.is_exact and not first.is_exact and first.score - reading.score < RIVAL_MARGIN:
            best[gist] = reading._replace(score=first.score)
    return list(best.values())[:MAX_READINGS]


def gist_of(message: Message, line: Line) -> object:
    """Return what a line asks for, so that "friday" and "on friday" are the same."""
    is_timed = kind_taken(message.lexicon.verbs[line.verb]) == WHEN
    meaning = meaning_of(line.words, message.talk) if is_timed else line.words
    anchors = tuple(word for word in line.words.split() if word[0] == "#")
    return line.verb, line.article_id, meaning, anchors, line.when


def without_plain_orders(readings: list[Reading]) -> list[Reading]:
    """Return readings that are not sure, so that none of their lines is a plain order."""
    return [each._replace(lines=[line._replace(is_plain=False) for line in each.lines]) for each in readings]


def only_shows(message: Message, reading: Reading) -> bool:
    """Say whether a reading changes nothing."""
    return all(message.lexicon.verbs[line.verb].only_shows for line in reading.lines)


def is_question(message: Message) -> bool:
    """Say whether a message has a question mark, or begins as a question does."""
    opens, _ = polite_bounds(*message.keys)
    return "?" in message.keys or QUESTION_OPENINGS.end_from(message.keys, opens) > opens


def offer_margin(message: Message, mentions: list[Mention]) -> float:
    """Return how far behind a remark a request is still offered.

    That is further for a message that names an article, and for a reply with a firm time. The more words those have,
    the more of them may be new to the examples.
    """
    is_named = any(each.picks and each.worth >= TELLING_WORTH * (1 + each.is_guess) for each in mentions)
    is_timed = any(each.role == WHEN and each.is_firm for each in mentions)
    if is_named or (is_timed and message.talk.focus == "reply"):
        return TIMED_OFFER_MARGIN + OFFER_MARGIN_PER_WORD * len(message.keys)
    return TIMED_OFFER_MARGIN if is_timed else OFFER_MARGIN


def for_today(message: Message, reading: Reading) -> Line | None:
    """Return the line for today, if a reading is a time of day that has kept its article's day and could be today's."""
    talk = message.talk
    line, *more = reading.lines
    at = message.catalogue.title(line.article_id).at
    has_kept_day = line.words.startswith(SAME_DAY) and "same" not in message.keys
    if more or talk.has_just_timed or not (at and has_kept_day):
        return None
    today = line.words.replace(SAME_DAY, "today ", 1)
    is_another_day = at.astimezone(talk.zone).date() != talk.now.astimezone(talk.zone).date()
    return line._replace(words=today) if is_another_day and isinstance(meaning_of(today, talk), datetime) else None


def topic_of(message: Message, mentions: list[Mention], near: list[Reading]) -> str:
    """Return what kind of message one is that asks for nothing. `near` has the readings that came close."""
    keys = message.keys
    if is_command(message.key(0)):
        return "command"
    opens, closes = polite_bounds(*keys)
    if opens < closes and (near or may_be_order(message, mentions)):
        return "unclear"
    if THANKS.are_in(keys):
        return "thanks"
    is_greeting = GREETINGS.are_in(keys) or keys in (["morning"], ["afternoon"], ["evening"], ["night"])
    return "greeting" if is_greeting and closes - opens <= FEW_WORDS else "remark"


def may_be_order(message: Message, mentions: list[Mention]) -> bool:
    """Say whether a message that is like no request names an article, with a firm time or after an unknown verb."""
    opens, closes = polite_bounds(*message.keys)
    first = message.key(opens)
    has_strange_verb = first.isalpha() and first not in message.lexicon.features and closes - opens <= 2 * FEW_WORDS
    has_firm_time = any(each.role == WHEN and each.is_firm for each in mentions)
    return names_article(mentions) and (has_strange_verb or has_firm_time)


def names_article(mentions: list[Mention]) -> bool:
    """Say whether one of some mentions surely names an article."""
    return any(each.picks and each.worth >= TELLING_WORTH and not each.is_guess for each in mentions)


def with_findings(intent: Intent, message: Message, mentions: list[Mention], drafts: list[Draft]) -> Intent:
    """Return an intent with what holds for its message however that is read: its articles, its time, and any stop."""
    used = [mention for draft in drafts[:1] for clause in draft.clauses for mention in clause.layout.mentions]
    near = [reading for reading in intent.readings if reading.score > intent.readings[0].score - RIVAL_MARGIN]
    lines = [line for reading in near for line in reading.lines]
    asked = [line.article_id for line in lines]
    if intent.kind == "none":
        articles = articles_in(message, mentions) + asked
    else:
        others = [each for each in mentions if not any(map(each.overlaps, used))]
        articles = asked + articles_in(message, used) + articles_in(message, others)
    is_stop = any(message.lexicon.verbs[line.verb].stops for line in lines)
    explained = places_explained(intent, message, drafts)
    unexplained = {key for place, key in enumerate(message.keys) if place not in explained}
    may_be_denied = intent.kind == "likely" and not NEGATIONS.isdisjoint(unexplained)  # weights easily miss a "not"
    return intent._replace(
        articles=list(filter(None, dict.fromkeys(articles))),
        when=likeliest_time(message, mentions, used or mentions),
        is_named=names_article(mentions),
        may_stop=is_stop or may_be_denied or has_stop_word(message, explained),
    )


def articles_in(message: Message, mentions: list[Mention]) -> list[int]:
    """Return the articles that some mentions may stand for, the likeliest first. "it" stands for the subject."""
    articles: list[int] = []
    for name in sorted(mentions, key=lambda each: -each.worth):
        if name.role == ARTICLE and name.worth >= LEAST_NAME_WORTH:
            articles += [message.talk.subject] if name.is_pronoun else chain(*(pick.ids for pick in name.picks))
    return articles


def likeliest_time(message: Message, mentions: list[Mention], used: list[Mention]) -> str:
    """Return the longest time that is wanted, among the words that the best draft takes for times; or else ""."""
    taken = [each for each in used if each.role in (WHEN, NOW)]
    times = [each for each in mentions if each.role in (WHEN, NOW) and any(map(each.overlaps, taken))]
    wanted = [each for each in times if not each.is_left_out and message.key(each.start - 1) != "not"]
    return best_phrase(each for each in wanted if is_time(each.words, message.talk))


def places_explained(intent: Intent, message: Message, drafts: list[Draft]) -> set[int]:
    """Return the places of the words that surely have a use in the best draft.

    That is in an exact order, in a question that has no word to spare, or in a mention of several words.
    """
    explained = set[int]()
    for clause in drafts[0].clauses if drafts else ():
        layout = clause.layout
        is_asked = intent.kind == "question" and clause.verb.only_shows and layout.is_asked
        is_whole_question = is_asked and not any(is_spare(message, clause, item) for item in layout.items)
        if is_whole_question or (clause.is_exact and intent.kind != "none"):
            explained.update(range(layout.start, layout.end))
            explained -= {name.start for name in clause.names if name.is_guess}
        explained.update(*(range(*each.run) for each in layout.mentions if each.end - each.start > 1))
    return explained


def has_stop_word(message: Message, explained: set[int]) -> bool:
    """Say whether a word of stopping has no other use. In a longer message it must begin a clause, as an order does."""
    for start, _ in STOP_WORDS.runs_in(message.keys):
        before = list(takewhile(lambda key: key not in (PAUSE, "?", "\n", "but", "so"), reversed(message.keys[:start])))
        opens, closes = polite_bounds(*reversed(before))
        is_order = opens >= closes or (len(message.keys) <= 2 * FEW_WORDS and before[0] not in NEGATIONS)
        if is_order and start not in explained:
            return True
    return False


# ======================================================================================================================
# Answers
# ======================================================================================================================

YES = Phrases([
    "yes|yess|yesss|y|yeah|yea|yep|yup|ya|aye|ok|k|kk|okey|alright|fine|confirm|confirmed|agreed|lgtm|proceed",
    "absolutely|definitely|certainly|exactly|indeed|perfect|great|good|approve|approved|accept|apply", "of course",
    "i'm|i_am? sure thing?", "go ahead|on|for_it?", "do it|that|so", "please do", "that's|thats it|the_one", "why not",
    "make it so", "sounds|looks|all|that's|thats|yes_is|it's|its good|great|fine|right|correct|perfect|ok to_me|by_me?",
    "that works for_me?", "works for me", "no problem",
])  # fmt: skip
YES_TO_QUESTION = Phrases([*YES.sources, "correct|right"])
NO = Phrases([
    "no|noo|nooo|nope|nah|naw|negative|nevermind|nvm|back|wrong", "no way|need", "don't|do_not do? it|bother?",
    "never mind", "leave|keep it|them|things alone|be|as_is|as_it_is|as_they_are|as_it_was|where_it_is",
    "leave it|them", "forget it|that", "not now|yet|that|really", "neither|none of_them|of_those?", "i'd? rather not",
    "better not", "cancel that", "that's|thats wrong|not_right|not_what_i_meant", "i? changed my mind", "go back",
    "that was wrong|a_mistake",
])  # fmt: skip
NO_TO_QUESTION = Phrases([
    *NO.sources, "cancel|stop|undo|abort|scratch|skip it|that?", "keep it up|live?", "leave it up|live", "wait",
    "hold|hang on",
])  # fmt: skip
# Beside a yes may stand the words of its button, and these: "yes, swap them", "yes, delete it".
ECHOES = Phrases([
    "it|them|both|all|one|the|and|now|i|let's|lets|to|by_me|so|do|is|go|ahead|on|that|this|with_me|for_me|for|of",
    "that's what i want|meant", "publish|schedule|move|swap|shift|push|change|fix|update|fill|post|pause|resume",
])  # fmt: skip
REMOVALS = ["delete", "remove", "bin", "get", "rid", "unpublish", "take", "off", "from", "site"]  # a "🗑" says these
AROUND_CHOICE = Phrases([
    "yes|yeah|the|it|them|option|choice|number|in|on|at|of|a|use|pick|for|do|please|ok", "i meant|mean|want",
    "let's|lets? go with", "take the",
])  # fmt: skip
POSITIONS = {
    "first": 0, "1st": 0, "1": 0, "former": 0, "top": 0, "second": 1, "2nd": 1, "2": 1, "third": 2,
    "3rd": 2, "3": 2, "fourth": 3, "4th": 3, "4": 3, "fifth": 4, "5th": 4, "5": 4, "last": -1, "latter": -1,
    "bottom": -1,
}  # fmt: skip
POSITIONS_OF_TIMES = {
    "earlier": 0, "earliest": 0, "sooner": 0, "this week": 0, "this": 0, "later": -1, "latest": -1, "next week": -1,
    "week after": -1,
}  # fmt: skip
TIME_IN_LABEL = re.compile(r"(\d+ \w{3})\b.* (\d\d):(\d\d)")  # the "2 Mar", 21 and 00 of "Tue 2 Mar 2027, 21:00 GMT"


def read_answer(message: Message) -> Intent | None:
    """Return the choice that a message picks, or a yes or a no that picks none. Return None for anything else."""
    talk = message.talk
    keys = [key for key in message.keys if key not in (PAUSE, "\n")]
    if not keys or "?" in keys or keys[-1] == ":" or keys[0][0] == "/":
        return None
    if is_no(keys, talk):
        return Intent("no")
    yeses = YES_TO_QUESTION if talk.choices else YES
    if yeses.are_in(keys):
        rest = [key for key in CLOSINGS.taken_from(yeses.taken_from(keys)) if key not in SOFT_WORDS]
        for number, choice in enumerate(talk.choices):
            own = {*map(stem_of, keys_of(choice.label) + REMOVALS * ("🗑" in choice.label))}
            if choice.is_yes and own.issuperset(map(stem_of, ECHOES.taken_from(rest))):
                return Intent("answer", choice=number)
        if not rest and not THANKS.are_in(keys):
            return Intent("yes")
    picked = choices_picked(AROUND_CHOICE.taken_from(CLOSINGS.taken_from(keys)), talk)
    return Intent("answer", choice=picked[0]) if len(picked) == 1 else None


def is_no(keys: list[str], talk: Talk) -> bool:
    """Say whether a message is nothing but a no and politeness. To a question, "don't move it" is one too."""
    noes = NO_TO_QUESTION if talk.choices else NO
    rest = noes.taken_from(keys)
    if talk.choices and "dont" in keys and keys[-1] in ("it", "them"):
        rest = noes.taken_from(keys[: keys.index("dont")])
    opens, closes = polite_bounds(*rest)
    return noes.are_in(keys) and opens >= closes and not {"yes", "yeah", "now"}.intersection(rest)


def choices_picked(keys: list[str], talk: Talk) -> Sequence[int]:
    """Return the choices that some words fit best, by their place or by their labels. Times stand in their order."""
    numbers = range(len(talk.choices))
    keys = keys[:-1] if keys[1:] and keys[-1] == "one" else keys
    said = " ".join(keys)
    labels = [keys_of(choice.label) for choice in talk.choices]
    are_times = all(TIME_IN_LABEL.search(choice.label) and "#" not in choice.label for choice in talk.choices)
    position = (POSITIONS | POSITIONS_OF_TIMES if are_times else POSITIONS).get(said)
    if said == "other" and len(labels) == 2 and labels[1][0][0] == "#":
        position = 1
    if position is not None and position < len(numbers) and not any(f"#{said}" in label for label in labels):
        return numbers[position:][:1]
    wanted = {f"#{said}"} if said.isdecimal() else answer_stems(keys)
    known = [
        answer_stems(label) | time_words(choice.label, talk) for label, choice in zip(labels, talk.choices, strict=True)
    ]
    picked = [number for number in numbers if wanted and wanted <= known[number]]
    fewest = min((len(known[number]) for number in picked), default=0)
    has_times = any(":" in choice.label for choice in talk.choices)
    return [number for number in picked if len(known[number]) == fewest or has_times]


def answer_stems(keys: list[str]) -> set[str]:
    """Return the stems by which words are compared with a label. "9 pm" and "9 evening" are both "9pm"."""
    stems: list[str] = []
    for before, key in pairwise(["", *keys]):
        if key in HALVES and before.replace(":", "").isdecimal():
            stems[-1] = before + HALVES[key]
        elif key in HALVES and before == "this":
            stems[-1:] = [stem_of("today"), stem_of(key)]
        else:
            stems.append(stem_of(key))
    return set(stems)


def time_words(label: str, talk: Talk) -> set[str]:
    """Return more stems by which a choice with a time may be picked, such as "9pm", "evening" and "tomorrow"."""
    found = TIME_IN_LABEL.search(label)
    if not found:
        return set()
    day, hour, minute = found[1], int(found[2]), found[3]
    half = "am" if hour < 12 else "pm"
    clock = f"{hour % 12 or 12}:{minute}"
    words = [half, clock, clock + half, clock.removesuffix(":00") + half]
    words += ["morning"] if hour < 12 else ["afternoon"] if hour < 17 else ["evening", "night"]
    today = talk.now.astimezone(talk.zone)
    for ahead, names in enumerate([["today", "tonight"], ["tomorrow", "tmrw"]]):
        if f"{today + ONE_DAY * ahead:%d %b}".lstrip("0") == day:
            words += names
    return set(map(stem_of, words))


# ======================================================================================================================
# Remarks
#
# These sentences ask for nothing. They are weighed as a verb's examples are, and have the same placeholders. If a
# remark gets a proposal, add one like it here, without the politeness around it.
# ======================================================================================================================

REMARKS = """
    One sec. One moment. Hold on a second. Give me WHEN. Give me a minute. Back WHEN. I'll be right back. Brb.
    See you WHEN. Talk WHEN. Speak WHEN. Catch you later. Happy WHEN. Have a good WHEN. That's all for WHEN.
    That's it for WHEN. Done for WHEN. That's me done. All set for WHEN. All good. Got it. Noted. Makes sense.
    Fair enough. Nice one. Brilliant. Lovely. Amazing. Wow. Phew. Yay. Oh dear. Oh well. Interesting. Convenient.
    Good bot. Good job. You're a star. You are very helpful. This bot is so handy. Wrong chat.
    Ignore that, it was meant for my sister. That wasn't for you. Testing. What WHEN. What a week.
    What a mess that was. It's only WHEN. It's WHEN already. I can't believe it's WHEN. Where did WHEN go. Time flies.
    First. Me first. Morning. Afternoon. Evening. Night. Night night.
    Let's call it a day. Call it WHEN. Call it a night.
    Good to know. No worries. No rush. Never mind me. Thanks for WHEN. Thanks for everything.

    I'll decide WHEN. I'll look at it WHEN. I'll read it again WHEN. I'll have a think WHEN. I'll let you know WHEN.
    I'll sort it out WHEN. I'll deal with it later. I'll send the photos WHEN. I'll write another one WHEN.
    I'll finish the next one WHEN. I'll pick a date once I've slept on it. I'll upload a new version WHEN.
    I'll be on a train WHEN. I'll check with my editor first. Will look WHEN. Will do it myself. Let me think about it.
    Let me read it first. Let me check my diary. Let me sleep on it. Still thinking about it.
    Still working on the next one. No idea when. Not sure yet. Not sure about it. I'm not sure about the ending.
    Not sure WHEN is a good day for posts. I can't remember. I forget. I don't know. I don't know if anyone reads these.
    I wonder who reads it. Maybe one day. We'll see. I might drop it. I might write a follow up.
    I might do a third part at some point. I might move it later, we'll see. I may rewrite it some day.
    I'm thinking of starting a newsletter WHEN. I keep meaning to write about that. I should write more often.
    I should really post more. I should get to bed. One day I'll write a sequel to it.
    I'm planning a series on that for WHEN. I was going to do WHEN. I was thinking about it in the shower.
    I nearly deleted it. I almost cancelled the whole thing. I thought about holding it but no.
    I was tempted to swap them. I had planned it for WHEN originally.

    I love it. I like it a lot. I'm proud of it. I'm really pleased with it. I'm so glad it's finally out.
    I'm nervous about it. I hate writing titles. It is my favourite so far. It is the best thing I've written.
    It turned out well. It came out better than I expected. It reads well. It looks great on my phone. It looks good.
    It's fine NOW. It works NOW. NOW it works. It should be ok NOW. It should be fine. It should be good.
    It looks better NOW. It is ready NOW. It's much clearer NOW. NOW I see. NOW I get it. I feel better NOW.
    It took me WHEN to write. It took forever. It took ages to get right. It was hard to write. It was fun to write.
    I wrote it WHEN. I wrote it on the train. I wrote most of it WHEN and it shows. I finished it WHEN.
    I started it WHEN. I rewrote the intro three times. I spent WHEN on it. I fixed the photos. I added a picture.
    I've been working on it since WHEN. I've been sitting on it for months. I finally finished the draft.
    I published it too early last time. I posted one WHEN and nobody read it. Last time I published WHEN it flopped.
    I moved it twice already. I had it on hold for ages. It was on hold. It was a long time coming.
    It went out WHEN and people liked it. It got lots of comments WHEN. It is doing well. It is getting traffic.
    It got picked up by a newsletter. It made my mum cry. It will annoy some people. It is going to be popular.
    It is a bit long. It is quite personal. It is a true story. It has a good title. The title makes me laugh.
    The photos came out well. The ending is the best bit. The first paragraph took longest. Great post.
    Looking forward to it going out. Can't wait for it to go out. Can't wait for WHEN. Excited for WHEN.
    Hope people like it. I hope it does well. Fingers crossed for WHEN. Wish me luck. Funny how it turned out.
    My wife wants to read it WHEN. My brother read it WHEN. My editor liked it. A friend asked about it WHEN.
    Someone emailed me about it. A reader said it helped. People keep asking about it. Everyone loved it.
    Nobody reads anything WHEN. Nobody commented on it. She said she'd send me her notes WHEN. He told me to stop.
    They want a second part. My boss saw it. My neighbour thinks I should move. I was telling a friend about it.
    Readers seem to like RHYTHM. Traffic is always low WHEN. Posts do better RHYTHM apparently. I love RHYTHM.
    I go running RHYTHM. The market is RHYTHM. I used to post RHYTHM. WHEN is always quiet. WHEN was a good day.

    The schedule looks good. The queue looks healthy. That's WHEN sorted. Nice to be ahead for once. Not NOW.
    Everything is fine WHEN. Never publish WHEN is my rule. I was away WHEN. Don't worry about it. Don't mind me.

    I'm at work NOW. I'm on the bus. I'm in a meeting until WHEN. I'm busy WHEN. I'm tired. I'm exhausted WHEN.
    I'm running late. I'm behind on everything. I'm off to bed. Off to make dinner. Off for a walk NOW. Go NOW.
    Go to the shops. Have to run. I have a dentist appointment WHEN. I've got a deadline WHEN. I have a cold.
    I've got the flu. I have visitors WHEN. I have no time WHEN. I need a coffee. I need a holiday. I need WHEN.
    I need more time. I need to check something. I won't get much writing done WHEN. Busy day.
    The kids are off school WHEN. The plumber comes WHEN. The train was cancelled. My flight got delayed WHEN.
    The meeting was moved to WHEN. They pushed the launch back WHEN. The client changed the date again.
    The shop opens WHEN. The race is WHEN. The conference starts WHEN. It's my birthday WHEN. We move house WHEN.
    It is raining again. It's going to rain WHEN. It's freezing out. It is so hot WHEN. Lovely weather WHEN.
    The rain won't stop. The dog needs a walk. The cat is on my keyboard. My laptop died WHEN. The wifi is down.
    I dropped my phone. I can't stop eating biscuits. I had to push the car. We had such a good time.
    We went there WHEN. We're going back WHEN. I saw one WHEN. I made another WHEN and it was even better. Class WHEN.
    Gym WHEN. Dinner with friends WHEN. Big game WHEN. Off to the pub WHEN. Parcel arrives WHEN.
    Haircut WHEN, back after. Up since WHEN. Baby woke at WHEN. Alarm went off WHEN. Train at WHEN. Match starts WHEN.
    Just got home. Just been to the shops. Just finished a long run. Note to self, find a photo for it before WHEN.
    Remember to buy milk. Reminder to myself to call the bank WHEN. Must remember to reply to the comments.
    Write more WHEN. Find a better photo. Check the figures first. Add the photos. Reread it. Ask my editor.
    Finish the ending. Get some sleep. Think about it. Delete some emails.

    That's too early. That's too late. It's a bit early. WHEN is no good. WHEN doesn't work. WHEN is too soon.
    WHEN is too crowded. WHEN is full. WHEN is a bank holiday. It clashes with the newsletter. There's a clash.
    Something came up. Something's come up. The photos aren't back yet. I'm waiting for the photos.
    I haven't heard back from them. The client hasn't signed it off. My editor is slow. The embargo lifts WHEN.
    I want to reread it first. I want more time. I forgot about the weekend. I got it wrong. I got the day wrong.
    I mixed them up. It makes more sense that way. It fits better there. It's more topical. It's out of date.
    More people read WHEN. People are online then. That's when the newsletter goes out. It has been waiting for ages.
    Until I add the photos. Until I've reread it. Until I hear back. Until I say so. While I sort things out.
    Because it needs photos. Because of the news. Since I'm busy. As it is nearly done. If that works. If it's free.
    If the weather holds. In case anyone asks. For a while. For a bit. For the time being. I think. I guess. I reckon.

    This is how the program works. There are two ways to do that. We can see that the result is the same.
    You can use it to build the site. The problem is that it doesn't scale. It depends on what you need.
    In this post I explain why. Here is an example. For example, the first one returns a list. Then we run the tests.
    The next step is to change the settings. The value should be a number. This should be easy. That would be nice.
    The code is simpler NOW. We NOW have everything we need. Let's look at the details. Take a look at the output.
    Consider what happens when it fails. Imagine that you have a list of things. Note that this is not required.
    Make sure that it is installed. Try it and see. See the documentation for more. Put that to the test.
    Start with the basics. Move on to the next part. Keep that in mind. Hold that thought. Stop and think.
    Change is hard. Things change over time. Times have changed. A lot has happened since WHEN. WHEN I joined a team.
    WHEN we released a new version. WHEN I want to talk about something else. WHEN, most people use a phone.
    It has been WHEN since my last post. I will write more about this in a later post. More on that later.
    Why does this matter. What does that mean. How does that help. What could go wrong. Who would have thought.
    Is that a problem. Isn't that nice. What do you think. So what. How hard can it be. What if we did both.
    Each of them has its own rules. All of these are fine. Some of them were never used. Most of the time it works.
    They are not the same thing. We decided to wait. He said that it was too late. She has been there for years.
    Life is short. Nothing lasts forever. Every day is different. The rest is history. And so on.
"""

# These say that nothing is to be done. Beside one, "I'm away next week" is no request.
RETREATS = """
    It is fine as it is. Leave it. Leave it as it is. Leave it where it is. Leave it alone. Keep it as it is.
    Keep going. Keep it where it is. It can stay where it is. It stays. It stays as planned. No need to change.
    No need to move it. No need to do anything. No need to change anything. No need to pause. No change.
    No action needed. Nothing to do. Nothing to change. Don't change anything. Don't do anything. Don't move it.
    Don't touch it. Don't drop it. Don't delete it. Don't hold it. Don't cancel it. Don't pause. Don't take it down.
    Do not swap them. I don't want to move it. I don't need to pause anything. Keep posting. Keep posting as normal.
    Keep them coming. Keep publishing while I'm away. The posts should still go out. Everything can still go out.
    Leave the queue running. Carry on without me. Carry on as usual. The articles must continue as planned.
    Let the schedule run. Maybe not. Or not. Just kidding. Just saying. Just thinking out loud. Just so you know.
    Only a thought. I haven't decided yet. I haven't made my mind up. I can't decide. I'll get back to you.
    I'll tell you when I know.
"""
