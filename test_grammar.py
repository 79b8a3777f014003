import json
import random
import re
import subprocess
import sys
from datetime import UTC, datetime, time, timedelta
from email.utils import format_datetime
from itertools import chain, islice, pairwise
from pathlib import Path
from time import process_time
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import schedule_grammar
from bench_grammar import HARD_MESSAGES, made_up_titles
from dvlaw import wordings
from fuzz_grammar import check_message, check_promises, check_sentence, random_case, random_message, random_sentence
from schedule_grammar import (
    MAX_LINES,
    MAX_WORDS,
    TIE_MARGIN,
    Choice,
    Line,
    Phrases,
    Reason,
    ScheduleError,
    Shift,
    SlotWindow,
    Span,
    Talk,
    Title,
    Wording,
    articles_named,
    form,
    lexicon_of,
    parse,
    parse_rhythm,
    parse_shift,
    parse_span,
    read_clock,
    read_message,
    read_slot,
    slot_times,
    word_meant_by,
)

ROOT = Path(__file__).parent
LONDON = ZoneInfo("Europe/London")
NOW = datetime(2026, 6, 10, 14, 20, tzinfo=LONDON)  # a Wednesday
PLANNED = datetime(2026, 6, 19, 18, tzinfo=LONDON)  # the Friday of the week after
JANUARY = datetime(2027, 1, 6, 14, 20, tzinfo=LONDON)  # a Wednesday
SLOTS = read_slot("mon-fri 09:00")
OTHERS = {1: NOW - timedelta(days=7), 3: None, 9: datetime(2026, 6, 18, 18, 30, tzinfo=LONDON)}
ODD_ZONES = [
    ZoneInfo(name)
    for name in ("Australia/Lord_Howe", "America/Santiago", "Europe/Dublin", "Pacific/Chatham", "Africa/Casablanca")
]

CASES = [
    json.loads(line)
    for path in sorted((ROOT / "dev/phrases").glob("*.jsonl"))
    for line in path.read_text(encoding="utf-8").splitlines()
]


def manual_examples(heading):
    """Return each phrase in the table under a heading of the manual, with the other cells of its row."""
    section = (ROOT / "docs/phrases.md").read_text("utf-8").split(f"## {heading}\n")[1].split("\n## ")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| `")]
    return [(phrase, *row[1:]) for row in rows for phrase in row[0].strip("`").split("`, `")]


def labelled_sentences(name):
    expected = None
    for line in (ROOT / "dev/phrases" / name).read_text("utf-8").splitlines():
        if line.startswith("= "):
            expected = line[2:]
        elif line and not line.startswith("//"):
            yield line, expected


MANUAL = manual_examples("One article")
SENTENCES = list(labelled_sentences("queue.txt"))

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def arguments(case):
    return case["text"], datetime.fromisoformat(case["now"]), ZoneInfo(case["zone"])


def options_of(case):
    planned = case.get("planned") and datetime.fromisoformat(case["planned"])
    return {"planned": planned, "conversational": case.get("conversational", False)}


def instants(stamps):
    return [stamp and datetime.fromisoformat(stamp) for stamp in stamps]


def refused(text, now=NOW, zone=LONDON, **options):
    with pytest.raises(ScheduleError) as caught:
        parse(text, now, zone, **options)
    return caught.value


def outcome(text, now=NOW, **options):
    """Describe what a phrase means in London, the way that the manual does."""

    def show(at):
        return at.astimezone(LONDON).strftime("%a %d %b %H:%M")

    try:
        result = parse(text, now, LONDON, **{"others": OTHERS} | options)
    except ScheduleError as error:
        return f"{error.reason}: {', '.join(map(show, error.choices))}".removesuffix(": ")
    if isinstance(result, SlotWindow):
        return f"slot from {show(result.start)}" + (f" to {show(result.end)}" if result.end else "")
    return show(result)


# Examples


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["text"][:40])
def test_labelled_phrase(case):
    if "at" in case:
        assert parse(*arguments(case), **options_of(case)) == datetime.fromisoformat(case["at"])
    elif "window" in case:
        assert parse(*arguments(case), **options_of(case)) == SlotWindow(*instants(case["window"]))
    else:
        error = refused(*arguments(case), **options_of(case))
        assert error.reason == case["reason"]
        if "choices" in case:
            assert list(error.choices) == sorted(instants(case["choices"]))


@pytest.mark.parametrize(("text", "expected"), MANUAL)
def test_example_in_the_manual(text, expected):
    assert outcome(text) == expected


@pytest.mark.parametrize(("text", "in_chat", "on_command_line"), manual_examples("Moving an article"))
def test_move_in_the_manual(text, in_chat, on_command_line):
    assert outcome(text, planned=PLANNED, conversational=True) == in_chat
    assert outcome(text, planned=PLANNED) == (in_chat if on_command_line == "the same" else on_command_line)


def test_a_planned_time_changes_only_moves_on_the_command_line():
    changed = [text for text, expected in MANUAL if outcome(text, planned=PLANNED) != expected]
    assert changed == ["90 min later"]


def test_manual_names_every_reason():
    assert set(re.findall(r"\w+", (ROOT / "docs/phrases.md").read_text("utf-8"))) >= set(Reason)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("asap", "Wed 10 Jun 14:20"),
        ("end of day", "Wed 10 Jun 17:00"),
        ("today at 8", "Wed 10 Jun 20:00"),
        ("a week on friday", "Fri 19 Jun 09:00"),
        ("whenever", "slot from Wed 10 Jun 14:20"),
        ("same day as #9 at 21:30", "Thu 18 Jun 21:30"),
        ("an hour and a half from now", "Wed 10 Jun 15:50"),
        ("in 2 months at 8pm", "Mon 10 Aug 20:00"),
        ("this time next week", "Wed 17 Jun 14:20"),
        ("sat 13th", "Sat 13 Jun 09:00"),
        ("Jun-15", "Mon 15 Jun 09:00"),
        ("third monday of july", "Mon 20 Jul 09:00"),
        ("tomorrow 9:30", "Thu 11 Jun 09:30"),
        ("tomorrow 0930", "Thu 11 Jun 09:30"),
        ("9.30am", "Thu 11 Jun 09:30"),
        ("tomorrow 9h30", "Thu 11 Jun 09:30"),
        ("half past nine tomorrow", "Thu 11 Jun 09:30"),
        ("5p", "Wed 10 Jun 17:00"),
        ("friday noon", "Fri 12 Jun 12:00"),
        ("friday lunchtime", "Fri 12 Jun 12:00"),
        ("friday afternoon", "Fri 12 Jun 15:00"),
        ("friday evening", "Fri 12 Jun 18:00"),
        ("friday 24:00", "Sat 13 Jun 00:00"),
        ("late tonight", "ambiguous: Wed 10 Jun 22:00, Wed 10 Jun 23:00"),
        ("tomorrow 15:00 berlin time", "Thu 11 Jun 14:00"),
        ("tomorrow 3pm Europe/Oslo", "Thu 11 Jun 14:00"),
        ("tomorrow 9am UTC+2", "Thu 11 Jun 08:00"),
        ("tomorrow 9am CEST", "Thu 11 Jun 08:00"),
        ("Thu, 11 Jun 2026 09:00:00 +0200", "Thu 11 Jun 08:00"),
        ("any slot this week", "slot from Wed 10 Jun 14:20 to Mon 15 Jun 00:00"),
        ("any slot by sunday", "slot from Wed 10 Jun 14:20 to Mon 15 Jun 00:00"),
        ("any slot tomorrow after 3pm", "slot from Thu 11 Jun 15:00 to Fri 12 Jun 00:00"),
        ("13pm", "invalid"),
        ("an hour ago", "past"),
        ("9am narnia time", "unknown_zone"),
        ("in .5 hours", "Wed 10 Jun 14:50"),
        ("in 1½ hours", "Wed 10 Jun 15:50"),
        ("in 3/4 of an hour", "Wed 10 Jun 15:05"),
        ("17.30h", "Wed 10 Jun 17:30"),
        ("1400 hours", "Thu 11 Jun 14:00"),
        ("2day 5pm", "Wed 10 Jun 17:00"),
        ("in 2day", "Fri 12 Jun 14:20"),
        ("2 hours before midnight", "Wed 10 Jun 22:00"),
        ("publish this tomorrow", "Thu 11 Jun 09:00"),
        ("at 9 june 15", "Mon 15 Jun 09:00"),
        ("on the 15 at 10", "Mon 15 Jun 10:00"),
        ("sat 20 6pm", "Sat 20 Jun 18:00"),
        ("15 of the month", "Mon 15 Jun 09:00"),
        ("9.10 15.06.2026", "Mon 15 Jun 09:10"),
        ("15.06 14:00", "Mon 15 Jun 14:00"),
        ("2-oct-26", "Fri 02 Oct 09:00"),
        ("june 15 1930", "Mon 15 Jun 19:30"),
        ("20260615T090000Z", "Mon 15 Jun 10:00"),
        ("Mon Jun 15 2026 09:00:00 GMT+0200 (CEST)", "Mon 15 Jun 08:00"),
        ("9am buenos aires time", "Thu 11 Jun 13:00"),
        ("9am CAT", "Thu 11 Jun 08:00"),
        ("end of june 5pm", "Tue 30 Jun 17:00"),
        ("friday week", "Fri 19 Jun 09:00"),
        ("friday in 2 weeks", "Fri 26 Jun 09:00"),
        ("friday, 2 days from now", "Fri 12 Jun 09:00"),
        ("the week after next", "Mon 22 Jun 09:00"),
        ("day after next monday", "Tue 16 Jun 09:00"),
        ("next slot after next week", "slot from Mon 22 Jun 00:00"),
        ("any slot in the next 3 days", "slot from Wed 10 Jun 14:20 to Sat 13 Jun 14:20"),
        ("any slot tomorrow from 10 to 12", "slot from Thu 11 Jun 10:00 to Thu 11 Jun 12:00"),
        ("any slot from friday", "slot from Fri 12 Jun 00:00"),
        ("friday after next", "ambiguous: Fri 19 Jun 09:00, Fri 26 Jun 09:00"),
        ("tomorrow 14:00 hrs", "Thu 11 Jun 14:00"),
        ("sometime later today", "slot from Wed 10 Jun 14:20 to Thu 11 Jun 00:00"),
        ("sometime friday afternoon", "slot from Fri 12 Jun 12:00 to Fri 12 Jun 18:00"),
        ("2 days hence", "Fri 12 Jun 14:20"),
        ("quarter after six", "Wed 10 Jun 18:15"),
        ("3 minutes to midnight", "Wed 10 Jun 23:57"),
        ("today in 2 hours", "Wed 10 Jun 16:20"),
        ("in 1/2 hour", "Wed 10 Jun 14:50"),
        ("1h30 min", "Wed 10 Jun 15:50"),
        ("in 1:30 hours", "Wed 10 Jun 15:50"),
        ("9h30 pm", "Wed 10 Jun 21:30"),
        ("Oct-2-2026", "Fri 02 Oct 09:00"),
        ("9 15 june", "Mon 15 Jun 09:00"),
        ("friday coming", "Fri 12 Jun 09:00"),
        ("june 15 twenty twenty seven", "Tue 15 Jun 09:00"),
        ("tomorrow 9am UTC+5.5", "Thu 11 Jun 04:30"),
        ("any slot friday or later", "slot from Fri 12 Jun 00:00"),
    ],
)
def test_less_common_form(text, expected):
    assert outcome(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("next friday", "ambiguous: Fri 12 Jun 09:00, Fri 19 Jun 09:00"),
        ("7/8", "ambiguous: Wed 08 Jul 09:00, Fri 07 Aug 09:00"),
        ("friday 15 june", "conflict"),
        ("15.06", "ambiguous: Wed 10 Jun 15:06, Mon 15 Jun 09:00"),
        ("18h", "ambiguous: Wed 10 Jun 18:00, Thu 11 Jun 08:20"),
        ("mon 15", "ambiguous: Mon 15 Jun 09:00, Mon 15 Jun 15:00"),
        ("tomorrow quarter to 7", "ambiguous: Thu 11 Jun 06:45, Thu 11 Jun 18:45"),
        ("end of the week", "ambiguous: Fri 12 Jun 09:00, Sun 14 Jun 09:00"),
        ("any slot next friday", "ambiguous: Fri 12 Jun 09:00, Fri 19 Jun 09:00"),
        ("tomorrow 9:00-10:00", "conflict"),
        ("tuesday 2 days from now", "conflict"),
        ("2 hours from now at 5pm", "conflict"),
        ("in 2 hours 3 hours", "conflict"),
        ("9am UTC tokyo time", "conflict"),
        ("any slot after friday before tomorrow", "conflict"),
        ("2 hours ago at 5pm", "past"),
        ("-3h", "past"),
        ("Wed, 10 Jun 2026 10:45:00 +0100", "past"),
        ("9 to 5", "unrecognized"),
        ("ten of nine", "unrecognized"),
        ("in 5", "unrecognized"),
        ("2027", "unrecognized"),
        ("15th 2027", "unrecognized"),
        ("the 2nd week", "unrecognized"),
        ("tomorrow for a week", "unrecognized"),
        ("mon/tue", "unrecognized"),
        ("9am UTC+25", "unknown_zone"),
    ],
)
def test_phrase_that_invites_a_guess_gets_none(text, expected):
    assert outcome(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2nd to last friday of the month", "Fri 19 Jun 09:00"),
        ("penultimate day of next month", "Thu 30 Jul 09:00"),
        ("last day of june 20th", "conflict"),
        ("the 20th end of june", "unrecognized"),
        ("this friday 19 june", "conflict"),
        ("next friday 19 june", "Fri 19 Jun 09:00"),
        ("last friday next week", "conflict"),
        ("end of next june", "Wed 30 Jun 09:00"),
        ("early tomorrow at 6", "ambiguous: Thu 11 Jun 06:00, Thu 11 Jun 18:00"),
        ("late friday at 9", "ambiguous: Fri 12 Jun 09:00, Fri 12 Jun 21:00"),
        ("end of friday at 7", "Fri 12 Jun 19:00"),
        ("tomorrow ten to 12pm", "ambiguous: Thu 11 Jun 11:50, Thu 11 Jun 23:50"),
        ("5pm instead of friday", "unrecognized"),
        ("any day but friday", "unrecognized"),
        ("next week but one", "unrecognized"),
        ("2026-06-20 '27", "conflict"),
        ("end of year june", "conflict"),
        ("eow tomorrow", "conflict"),
        ("3 days after friday now", "conflict"),
        ("same time in 2 hours", "conflict"),
        ("tomorrow 9h and a half", "unrecognized"),
        ("10 later", "unrecognized"),
        ("at 7 later today", "Wed 10 Jun 19:00"),
        ("another day", "unrecognized"),
        ("publish the post 9 tomorrow", "Thu 11 Jun 09:00"),
        ("any slot 2 hours after friday", "unrecognized"),
        ("any slot before friday onwards", "unrecognized"),
        ("any slot before this time friday", "slot from Wed 10 Jun 14:20 to Fri 12 Jun 14:20"),
    ],
)
def test_no_word_is_taken_and_then_dropped(text, expected):
    assert outcome(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("put it off for 7 days", "Fri 26 Jun 18:00"),
        ("2d sooner", "Wed 17 Jun 18:00"),
        ("this time monday", "Mon 15 Jun 14:20"),
        ("same day at 10am", "Fri 19 Jun 10:00"),
        ("that evening at 7", "Fri 19 Jun 19:00"),
        ("today 16:20", "Wed 10 Jun 16:20"),
        ("move it to monday", "Mon 15 Jun 18:00"),
        ("postpone to 22 june", "Mon 22 Jun 18:00"),
        ("leave it till 22 june", "Mon 22 Jun 18:00"),
        ("1 day", "ambiguous: Thu 11 Jun 14:20, Sat 20 Jun 18:00"),
        ("a day early", "Thu 18 Jun 18:00"),
        ("the day after", "Sat 20 Jun 18:00"),
        ("-1d", "Thu 18 Jun 18:00"),
        ("move it +1d", "Sat 20 Jun 18:00"),
        ("move it by 2 hours", "ambiguous: Fri 19 Jun 16:00, Fri 19 Jun 20:00"),
        ("2 hours ahead", "ambiguous: Wed 10 Jun 16:20, Fri 19 Jun 20:00"),
        ("the next day", "ambiguous: Thu 11 Jun 18:00, Sat 20 Jun 18:00"),
        ("the following monday", "ambiguous: Mon 15 Jun 18:00, Mon 22 Jun 18:00"),
        ("same time next week", "ambiguous: Fri 19 Jun 18:00, Fri 26 Jun 18:00"),
        ("same time in 2 days", "Fri 12 Jun 18:00"),
        ("an hour later, at 7pm", "Fri 19 Jun 19:00"),
        ("an hour later, at 9pm", "conflict"),
        ("a day later on friday", "conflict"),
        ("in 2 hours later", "conflict"),
        ("later today at 5", "Wed 10 Jun 17:00"),
        ("bring it forward to 25 june", "ambiguous: Thu 25 Jun 18:00"),
        ("postpone to the next slot", "slot from Fri 19 Jun 18:01"),
        ("bring it forward to any slot", "slot from Wed 10 Jun 14:20 to Fri 19 Jun 18:00"),
        ("any slot 2 days later", "conflict"),
        ("any slot after 3pm", "slot from Wed 10 Jun 15:00"),
        ("the same morning at 8", "Fri 19 Jun 08:00"),
        ("that night at 1", "Sat 20 Jun 01:00"),
        ("monday that evening", "conflict"),
        ("that monday", "unrecognized"),
        ("same day as before, 7am", "Fri 19 Jun 07:00"),
        ("an hour earlier than before", "Fri 19 Jun 17:00"),
        ("wait until monday", "ambiguous: Mon 15 Jun 18:00, Mon 22 Jun 18:00"),
        ("wait 2 hours", "unrecognized"),
        ("keep it before monday", "unrecognized"),
        ("No, make it monday", "Mon 15 Jun 18:00"),
        ("no post monday", "unrecognized"),
        ("monday? no, sorry", "unrecognized"),
        ("nah, let's not do monday", "unrecognized"),
    ],
)
def test_less_common_reply(text, expected):
    assert outcome(text, planned=PLANNED, conversational=True) == expected


def test_a_night_that_has_begun_is_still_tonight():
    now = datetime(2026, 6, 10, 0, 30, tzinfo=LONDON)
    assert outcome("tonight at 1am", now) == "ambiguous: Wed 10 Jun 01:00, Thu 11 Jun 01:00"
    assert outcome("tuesday night at 1", now) == "ambiguous: Wed 10 Jun 01:00, Wed 17 Jun 01:00"
    assert outcome("tonight at 9", now) == "Wed 10 Jun 21:00"


def test_a_planned_time_that_has_passed_counts_as_none():
    gone = NOW - timedelta(days=1)
    assert outcome("an hour later", planned=gone) == "Wed 10 Jun 15:20"
    assert outcome("postpone a week", planned=gone) == "unrecognized"


@pytest.mark.parametrize("text", ["29.7.1.09", "5:930h", "930:2 hrs", "9" * 150 + " days", "0001-01-01", "9999-12-31"])
def test_odd_figures_are_refused(text):
    assert refused(text).choices == ()


def test_now_and_elapsed_time_are_exact():
    now = NOW.replace(second=7, microsecond=123456)
    assert parse("now", now, LONDON) == now
    assert parse("+30s", now, LONDON) == now + timedelta(seconds=30)
    assert parse("+1d", now, LONDON) == now + timedelta(days=1)


def test_default_time_goes_with_a_bare_day_only():
    assert outcome("friday", default_time=time(7, 45)) == "Fri 12 Jun 07:45"
    assert outcome("friday morning", default_time=time(7, 45)) == "Fri 12 Jun 09:00"


def test_day_first_settles_only_a_date_with_two_readings():
    assert outcome("7/8", day_first=True) == "Fri 07 Aug 09:00"
    assert outcome("7/8", day_first=False) == "Wed 08 Jul 09:00"
    assert outcome("6/15", day_first=True) == outcome("15/6", day_first=False) == "Mon 15 Jun 09:00"


def test_a_naive_time_is_a_programming_error():
    with pytest.raises(ValueError, match="aware"):
        parse("now", datetime(2026, 6, 10), LONDON)
    with pytest.raises(ValueError, match="aware"):
        parse("now", NOW, LONDON, planned=datetime(2026, 6, 19))


@pytest.mark.parametrize(
    ("text", "culprit"),
    [
        ("tomorrow after brunch", "“brunch”"),
        ("friday 9:75", "“9:75”"),
        ("tomorrow 9:00 17:00", "“9:00” and “17:00”"),
        ("9am narnia time", "“narnia”"),
        ("every friday", "“every”"),
        ("not friday", "“not”"),
    ],
)
def test_message_names_the_words_at_fault(text, culprit):
    assert culprit in str(refused(text))


@pytest.mark.parametrize("text", ["morgen um 8:30", "skip a week", "the day after the launchd one", "the test"])
def test_spelling_is_guessed_only_for_a_day_a_month_or_a_unit(text):
    assert "Did you mean" not in str(refused(text))


def test_a_form_that_another_has_is_refused():
    with pytest.raises(ValueError, match="“which weekday” is defined twice"):
        form("which weekday")(lambda phrase, which, number: None)
    assert outcome("this friday") == "Fri 12 Jun 09:00"


# Counting from another article


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2 days before #9", "Tue 16 Jun 18:30"),
        ("the day after #9 at 7pm", "Fri 19 Jun 19:00"),
        ("the tuesday after #9", "Tue 23 Jun 18:30"),
        ("the monday before #9 at 8", "Mon 15 Jun 08:00"),
        ("the morning after #9", "Fri 19 Jun 09:00"),
        ("friday, same time as #9", "Fri 12 Jun 18:30"),
        ("push it a week later than #9", "Thu 25 Jun 18:30"),
        ("2 weeks after #1", "Wed 17 Jun 14:20"),
        ("move it after #9", "slot from Thu 18 Jun 18:30"),
        ("after #1", "slot from Wed 10 Jun 14:20"),
        ("before #9", "slot from Wed 10 Jun 14:20 to Thu 18 Jun 18:30"),
        ("a day after #1", "past"),
        ("after #9 at 7pm", "conflict"),
        ("a week after #9 on friday", "conflict"),
        ("#9 + 3 days", "Sun 21 Jun 18:30"),
        ("#9 plus a week at 7pm", "Thu 25 Jun 19:00"),
        ("a week after article 9", "Thu 25 Jun 18:30"),
        ("the day before post 9 at 8am", "Wed 17 Jun 08:00"),
        ("same time as article 9", "Thu 18 Jun 18:30"),
        ("#9 + 3", "unrecognized"),
        ("#9", "unrecognized"),
        ("#9 tuesday", "unrecognized"),
        ("a wek after #9", "unrecognized: Thu 25 Jun 18:30"),
        ("a week aftr #9", "unrecognized"),
    ],
)
@pytest.mark.parametrize("planned", [None, PLANNED])
def test_time_counted_from_another_article(text, expected, planned):
    assert outcome(text, planned=planned, conversational=True) == expected


def test_the_slot_after_an_article_is_not_its_own():
    assert OTHERS[9] < parse("after #9", NOW, LONDON, others=OTHERS).start < OTHERS[9] + timedelta(minutes=1)


def test_an_article_with_no_time_to_count_from_is_named():
    assert "#3 has no time" in str(refused("after #3", others=OTHERS))
    assert "no article #77" in str(refused("a week after #77", others=OTHERS))
    assert "no article #9" in str(refused("after #9"))


def test_only_the_article_in_a_phrase_is_looked_up():
    asked = []

    class Lazy:
        def __getitem__(self, number):
            asked.append(number)
            return OTHERS[number]

    parse("tomorrow", NOW, LONDON, others=Lazy())
    parse("a week after #9", NOW, LONDON, others=Lazy())
    assert asked == [9]


def test_days_after_an_article_keep_its_clock_time_across_a_clock_change():
    others = {9: datetime(2026, 10, 24, 9, tzinfo=LONDON)}
    assert outcome("a day after #9", others=others) == "Sun 25 Oct 09:00"
    assert outcome("24 hours after #9", others=others) == "Sun 25 Oct 08:00"


@pytest.mark.parametrize(
    ("text", "in_chat", "on_command_line"),
    [
        ("thursday, same time", "ambiguous: Thu 11 Jun 09:00, Thu 11 Jun 14:20", "Thu 11 Jun 14:20"),
        ("same time in 2 days", "ambiguous: Fri 12 Jun 09:00, Fri 12 Jun 14:20", "Fri 12 Jun 14:20"),
        ("this time thursday", "Thu 11 Jun 14:20", "Thu 11 Jun 14:20"),
    ],
)
def test_same_time_as_nothing_is_a_question_in_the_chat(text, in_chat, on_command_line):
    assert (outcome(text, conversational=True), outcome(text)) == (in_chat, on_command_line)


# The whole queue


def read_for_queue(topic, words, now, zone=LONDON, slots=SLOTS):
    if topic == "shift":
        return parse_shift(words)
    if topic == "pause":
        return parse_span(words, now, zone, conversational=True)
    return parse_rhythm(words, now, zone, slots=slots)


QUEUE_VERBS = ("shift", "pause", "fill", "resume", "undo")


def queue_request(text, now=JANUARY):
    """Return the verb and the words of a message that is about the whole queue, or else "none"."""
    intent = read_message(text, Talk(now, LONDON, wordings()))
    line = intent.readings[0].lines[0] if intent.kind in ("sure", "likely") else Line("none")
    return (line.verb, line.words) if line.verb in QUEUE_VERBS else ("none", "")


def as_command(text, expected):
    """Return a labelled sentence as the words of the command that its label names."""
    return text if text.startswith("/") else f"/{expected.split()[0]} {text}"


def queue_outcome(text, now=JANUARY, slots=SLOTS):
    """Describe what a command or a line of chat means in London, the way that the manual does."""

    def show(at):
        return "now" if at == now else at.astimezone(LONDON).strftime("%d %b %H:%M")

    topic, words = text[1:].partition(" ")[::2] if text.startswith("/") else queue_request(text, now)
    if topic not in ("shift", "pause", "fill"):
        return topic
    try:
        result = read_for_queue(topic, words, now, slots=slots)
    except ScheduleError as error:
        return f"{topic} {error.reason}: {'; '.join(error.rewordings)}" if error.rewordings else f"{topic} refused"
    if topic == "pause":
        return f"pause {show(result.start)} " + (f"to {show(result.end)}" if result.end else "onwards")
    if topic == "fill":
        articles = "".join(f"#{number} " for number in result.articles)
        return f"fill {articles}{', '.join(map(show, islice(result.times(), 3)))}"
    return f"shift {result}"


@pytest.mark.parametrize(("text", "expected"), manual_examples("The whole queue"))
def test_queue_example_in_the_manual(text, expected):
    assert queue_outcome(text, NOW) == expected


PLANS = [(text, expected) for text, expected in SENTENCES if expected.startswith(("shift", "pause", "fill"))]


@pytest.mark.parametrize(("text", "expected"), PLANS)
def test_labelled_sentence_after_its_command(text, expected):
    assert queue_outcome(as_command(text, expected)) == expected


def test_nearly_every_labelled_sentence_needs_no_command_and_none_is_misread():
    wanted = [(text, expected) for text, expected in SENTENCES if not expected.endswith(("refused", "none"))]
    outcomes = [(text, expected, queue_outcome(text)) for text, expected in wanted]
    assert [text for text, expected, got in outcomes if got not in (expected, "none")] == []
    assert sum(got == expected for _, expected, got in outcomes) > 0.95 * len(wanted)


@pytest.mark.parametrize("text", [text for text, expected in SENTENCES if expected.endswith("refused")])
def test_a_sentence_that_its_reader_refuses_is_no_sure_plan(text):
    intent = read_message(text, Talk(JANUARY, LONDON, wordings()))
    assert intent.kind != "sure" or intent.readings[0].lines[0].verb not in QUEUE_VERBS


@pytest.mark.parametrize(("text", "expected"), list(labelled_sentences("commands.txt")))
def test_labelled_command(text, expected):
    """Each is about the queue, or counts from another article."""
    now = JANUARY.replace(minute=0)
    others = dict.fromkeys(range(30), datetime(2027, 1, 21, 18, 30, tzinfo=LONDON))
    if expected in ("resume", "undo"):
        assert queue_outcome(text, now) == expected
    elif expected.startswith(QUEUE_VERBS):
        assert queue_outcome(as_command(text, expected), now, read_slot("mon,wed,fri 09:00")) == expected
    else:
        assert outcome(text, now, conversational=True, others=others) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/shift back a week", "shift 1 week later"),
        ("/shift by an hour", "shift 1 hour later"),
        ("/shift forward a day", "shift ambiguous: 1 day later; 1 day earlier"),
        ("/shift 2 years", "shift 24 months later"),
        ("/shift 25 months", "shift refused"),
        ("/shift in 2 days", "shift refused"),
        ("/shift", "shift refused"),
        ("/pause", "pause now onwards"),
        ("/pause for 10 days from 12 jan", "pause 12 Jan 00:00 to 22 Jan 00:00"),
        ("/pause from friday to monday", "pause 08 Jan 00:00 to 12 Jan 00:00"),
        ("/pause from 2 to 9 jan", "pause now to 10 Jan 00:00"),
        ("/pause for the week", "pause ambiguous: through 10 Jan 2027; until Wed 13 Jan 2027 14:20"),
        ("/pause the second week of feb", "pause refused"),
        ("/pause until 20 jan", "pause ambiguous: until Wed 20 Jan 2027 09:00; through 20 Jan 2027"),
        ("/pause until 20 jan 8am", "pause now to 20 Jan 08:00"),
        ("/pause until the end of february", "pause now to 01 Mar 00:00"),
        ("/pause until the end of the week", "pause ambiguous: through 8 Jan 2027; through 10 Jan 2027"),
        ("/pause from monday until the end of friday", "pause 11 Jan 00:00 to 16 Jan 00:00"),
        ("/pause until now", "pause refused"),
        ("/pause until next slot", "pause refused"),
        ("/pause for 3 years", "pause refused"),
        ("/fill #4 #2 #7", "fill #4 #2 #7 07 Jan 09:00, 08 Jan 09:00, 11 Jan 09:00"),
        ("/fill until 8 jan", "fill 07 Jan 09:00, 08 Jan 09:00"),
        ("/fill from friday 18:00", "fill 11 Jan 09:00, 12 Jan 09:00, 13 Jan 09:00"),
        ("/fill daily at 7 for 2 days", "fill 07 Jan 07:00, 08 Jan 07:00"),
        ("/fill daily at 9 until friday 6pm", "fill 07 Jan 09:00, 08 Jan 09:00"),
        (
            "/fill twice a week from monday",
            "fill ambiguous: "
            "mondays and thursdays from 11 Jan 2027; tuesdays and thursdays from 12 Jan 2027; "
            "tuesdays and fridays from 12 Jan 2027",
        ),
        ("/fill monthly from 1 jan", "fill 01 Feb 09:00, 01 Mar 09:00, 01 Apr 09:00"),
        ("/fill weekly at 6pm from 6 jan", "fill 06 Jan 18:00, 13 Jan 18:00, 20 Jan 18:00"),
        ("/fill weekly from 12 jan to 12 jan", "fill 12 Jan 09:00"),
        ("/pause from the 12th to the end of february", "pause 12 Jan 00:00 to 01 Mar 00:00"),
        ("/pause in a week", "pause 13 Jan 00:00 onwards"),
        ("/fill four a week", "fill ambiguous: mon to thu from 7 Jan 2027; mon tue thu and fri from 7 Jan 2027"),
        ("/fill mwf", "fill 08 Jan 09:00, 11 Jan 09:00, 13 Jan 09:00"),
        ("/fill into the next three gaps", "fill 07 Jan 09:00, 08 Jan 09:00, 11 Jan 09:00"),
        ("/pause 2pm to 5pm friday", "pause 08 Jan 14:00 to 08 Jan 17:00"),
        ("/pause 12 to 22 jan 2028", "pause 12 Jan 00:00 to 23 Jan 00:00"),
        ("/fill monthly from 31 jan", "fill 31 Jan 09:00, 28 Feb 09:00, 31 Mar 09:00"),
        ("/fill friday", "fill ambiguous: every friday from 8 Jan 2027; from 8 Jan 2027 to 8 Jan 2027"),
        ("/fill this weekend", "fill refused"),
        ("/fill weekly 12 jan", "fill refused"),
        ("/fill every day except mon 18th", "fill refused"),
        ("/fill #4 #2 #4", "fill refused"),
        ("/fill 1", "fill refused"),
    ],
)
def test_words_after_a_command(text, expected):
    assert queue_outcome(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("should I push everything back a week?", "shift 1 week later"),
        ("should I post every tuesday", "none"),
        ("resume on 20 jan", "pause now to 20 Jan 09:00"),
        ("away on business next week", "pause 11 Jan 00:00 to 18 Jan 00:00"),
        ("in hospital 12th to 15th, hold all posts", "pause 12 Jan 00:00 to 16 Jan 00:00"),
        ("#2 first, then #6, then #1", "fill #2 #6 #1 07 Jan 09:00, 08 Jan 09:00, 11 Jan 09:00"),
        ("I'd like them to appear monthly, beginning 20 January", "fill 20 Jan 09:00, 20 Feb 09:00, 20 Mar 09:00"),
        ("that was a mistake, revert", "undo"),
    ],
)
def test_line_of_chat(text, expected):
    assert queue_outcome(text) == expected


@pytest.mark.parametrize(
    ("slots", "expected"),
    [
        (["tue 07:00", "sat 18:00"], "fill 07 Jan 09:00, 12 Jan 07:00, 14 Jan 09:00"),
        (["tue 07:00", "tue 18:00"], "fill 07 Jan 09:00, 12 Jan 07:00, 14 Jan 09:00"),
        (["sat,sun 18:00"], "fill 07 Jan 18:00, 12 Jan 18:00, 14 Jan 18:00"),
        ([], "fill 07 Jan 09:00, 12 Jan 09:00, 14 Jan 09:00"),
    ],
)
def test_a_day_with_no_time_takes_it_from_the_slots(slots, expected):
    assert queue_outcome("/fill tuesdays and thursdays", slots=set().union(*map(read_slot, slots))) == expected


def test_the_end_of_a_span_is_read_as_of_its_start():
    assert queue_outcome("/pause from 28 dec to 3 jan", NOW) == "pause 28 Dec 00:00 to 04 Jan 00:00"
    assert parse_span("from 28 dec to 3 jan", NOW, LONDON).end.year == 2027


def test_days_away_run_from_local_midnight_across_a_clock_change():
    assert parse_span("27-28 march", JANUARY, LONDON) == Span(*instants(["2027-03-27T00:00Z", "2027-03-28T23:00Z"]))


def test_until_ends_at_the_time_that_its_phrase_means():
    for case in (case for case in CASES if "at" in case and not case.get("planned")):
        text, now, zone = arguments(case)
        at = datetime.fromisoformat(case["at"])
        if at > now and not re.search("reschedule|change|but|nah", text, re.IGNORECASE):  # these speak of an article
            span = parse_span(f"until {text}", now, zone)
            midnight = datetime.combine(at.astimezone(zone).date() + timedelta(days=1), time(0), zone)
            names_an_end = re.search(r"\b(end|eo[wmy])\b", text, re.IGNORECASE)  # which takes in its whole day
            assert span == Span(now, at) or (names_an_end and span == Span(now, midnight)), text


@pytest.mark.parametrize("length", ["a week", "10 days", "2 months", "36 hours", "1h30m", "half an hour", "2d and 3h"])
def test_for_ends_where_in_does(length):
    now = datetime(2027, 3, 27, 14, 20, 7, tzinfo=LONDON)
    assert parse_span(f"for {length}", now, LONDON) == Span(now, parse(f"in {length}", now, LONDON))


@pytest.mark.parametrize(
    ("verb", "text"),
    [("shift", "push everything except #3 back a week"), ("fill", "schedule everything after #5 weekly")],
)
def test_a_sentence_that_picks_articles_is_told_so(verb, text):
    with pytest.raises(ScheduleError, match="whole queue"):
        read_for_queue(verb, text, JANUARY)


def test_an_unknown_word_anywhere_in_a_sentence_gives_no_plan():
    for text, expected in PLANS:
        words = text.split()
        for position in range(len(words) + 1):
            spoiled = " ".join([*words[:position], "xqz", *words[position:]])
            assert queue_outcome(as_command(spoiled, expected)).endswith("refused"), spoiled


def test_a_reading_is_reworded_so_that_it_means_the_same_until_it_begins():
    def gist(result):
        return (result.articles, list(islice(result.times(), 8))) if hasattr(result, "times") else result

    for text, expected in SENTENCES:
        topic = expected.split()[0]
        if topic in ("none", "resume", "undo") or expected.endswith("refused"):
            continue
        try:
            rewordings = [str(read_for_queue(topic, text, JANUARY))]
        except ScheduleError as error:
            rewordings = error.rewordings
        else:
            assert gist(read_for_queue(topic, rewordings[0], JANUARY)) == gist(read_for_queue(topic, text, JANUARY))
        for rewording in rewordings:
            first = read_for_queue(topic, rewording, JANUARY)
            begins = next(first.times()) if topic == "fill" else getattr(first, "start", JANUARY)
            later = max(JANUARY, begins - timedelta(minutes=1))
            assert gist(read_for_queue(topic, rewording, later)) == gist(first), rewording


@pytest.mark.parametrize(
    ("text", "at", "expected"),
    [  # London's clocks go forward on 28 March 2027 at 01:00, and back on 31 October at 02:00.
        ("a week later", "2027-03-22T09:00Z", "2027-03-29T08:00Z"),
        ("a day earlier", "2027-10-31T09:00Z", "2027-10-30T08:00Z"),
        ("24 hours later", "2027-03-27T09:00Z", "2027-03-28T09:00Z"),
        ("a day later", "2027-03-27T01:30Z", "2027-03-28T01:30Z"),
        ("a day later", "2027-10-30T00:30Z", "2027-10-31T00:30Z"),
        ("a month later", "2027-01-31T09:00Z", "2027-02-28T09:00Z"),
    ],
)
def test_shift_across_a_clock_change(text, at, expected):
    moved = parse_shift(text).moved(datetime.fromisoformat(at), LONDON)
    assert (moved, moved.tzinfo) == (datetime.fromisoformat(expected), UTC)


def test_a_shift_off_the_calendar_does_not_raise():
    assert Shift(days=7).moved(datetime.max.replace(tzinfo=UTC), LONDON).year == 9999


@pytest.mark.parametrize(
    ("zone", "clocks", "start", "expected"),
    [
        ("Europe/London", "01:30 02:15", "2027-03-28T00:00Z", ["28 01:15", "28 01:30", "29 00:30"]),
        ("Europe/London", "01:30 02:30", "2027-03-28T00:00Z", ["28 01:30", "29 00:30", "29 01:30"]),
        ("Europe/London", "01:30", "2027-10-31T00:00Z", ["31 00:30", "01 01:30", "02 01:30"]),
        ("Europe/London", "01:30", "2027-10-31T00:45Z", ["01 01:30", "02 01:30", "03 01:30"]),
        ("America/Nuuk", "00:15 23:30", "2027-03-28T01:00Z", ["28 01:15", "28 01:30", "29 00:30"]),  # skips 23:00
    ],
)
def test_slots_across_a_clock_change(zone, clocks, start, expected):
    slots = set().union(*(read_slot(f"daily {clock}") for clock in clocks.split()))
    times = slot_times(slots, ZoneInfo(zone), datetime.fromisoformat(start))
    assert [f"{at:%d %H:%M}" for at in islice(times, 3)] == expected


@pytest.mark.parametrize("zone", [LONDON, *ODD_ZONES], ids=str)
def test_a_rhythm_runs_in_order_for_two_years(zone):
    times = list(parse_rhythm("daily at 00:30 01:30 02:15 02:30", JANUARY, zone, slots=SLOTS).times())
    assert all(earlier < later for earlier, later in pairwise(times))
    assert times[0] >= JANUARY
    assert JANUARY + timedelta(days=729) < times[-1] <= JANUARY.replace(year=2029)


def test_no_slots_give_no_times():
    assert list(slot_times(set(), LONDON, NOW)) == list(parse_rhythm("", NOW, LONDON, slots=set()).times()) == []


@pytest.mark.parametrize(
    ("text", "days", "clock"),
    [
        ("mon-fri 09:00", {0, 1, 2, 3, 4}, time(9)),
        ("Sat, Sunday 18:00", {5, 6}, time(18)),
        ("daily 7:30", set(range(7)), time(7, 30)),
        ("fri–mon 07:30:00", {4, 5, 6, 0}, time(7, 30)),
    ],
)
def test_slot_setting(text, days, clock):
    assert read_slot(text) == {(day, clock) for day in days}


@pytest.mark.parametrize("value", ["", "09:00", "mo 09:00", "mon 9", "mon 24:00", "mon- 09:00", "mon 9:00pm", 9, None])
def test_bad_slot_setting_is_refused(value):
    with pytest.raises((ValueError, TypeError)):
        read_slot(value)


def test_clock_setting_may_be_a_toml_time():
    assert read_clock(time(7, 30)) == read_clock(" 7:30") == time(7, 30)


# Messages

TUESDAY = datetime(2027, 3, 2, 10, tzinfo=LONDON)


def titles_of(names, state, first_id=1):
    step = -1 if first_id < 0 else 1
    slugs = ["-".join(re.findall(r"\w+", name.lower())) for name in names]
    return [Title(first_id + step * place, name, slugs[place], state) for place, name in enumerate(names)]


TITLES = [
    *titles_of(["Walking in the rain", "My first sourdough", "Two days in the Lakes"], "scheduled"),
    *titles_of(["A standing desk, one year on"], "published", 4),
    *titles_of(["Why I left launchd"], "held", 5),
    *titles_of(
        ["Saturday market", "The allotment, part 1", "The allotment, part 2", "Birds at the feeder"], "ready", 6
    ),
    *titles_of(["Using a lovely old camera", "Mood lighting", "Rain gauges"], "published", -1),
]
TIMELY_NAMES = """Monday | Blue Monday | Now | Now and then | First | First light | May | May Day in Oxford | Tomorrow
    | Next week | In a week | A week in Paris | London | Tokyo at night | Saturday market | Sunday morning | At noon
    | The last day of June | Christmas | 2027 | 10 things | One more time | Half an hour | Hold on | Push it | Later
    | The end of the month | Friday 13th | Same time next year | Please"""
TIMELY_TITLES = titles_of([name.strip() for name in TIMELY_NAMES.split("|")], "scheduled", 101)
PROPOSAL = [Choice("✅ move them", is_yes=True), Choice("✖️ leave it as it is")]
DROPPING = [Choice("🗑 yes, drop it", is_yes=True), Choice("✖️ leave it as it is")]
TWO_HOURS = [Choice("Tue 2 Mar 2027, 21:00 GMT"), Choice("Wed 3 Mar 2027, 09:00 GMT")]
TWO_DATES = [Choice("Mon 5 Apr 2027, 09:00 BST"), Choice("Tue 4 May 2027, 09:00 BST")]
TWO_ARTICLES = [Choice("#7 The allotment, part 1: Fri 5 Mar 09:00"), Choice("#2 Bread: Fri 5 Mar 09:00")]
FOLDERS = [Choice("📁 content/blog/{year}"), Choice("📁 content/notes"), Choice("📌 always content/blog/{year}")]
ODD_KEY = [Choice("✂️ leave it out"), Choice("⚡ go anyway, and publish it")]
FULL_DAY = [Choice("⚡ go anyway", is_yes=True), Choice("🪟 next free slot"), Choice("📥 hold")]


def talk_of(**fields):
    """Return the talk just after the card of #9 has come alone."""
    return Talk(TUESDAY, LONDON, wordings(), TITLES, subject=9, focus="sure")._replace(**fields)


def gist(text, **fields):
    """Describe what a message is: "sure: hold #3; schedule #9 friday | any reading that is as likely".

    One that asks for nothing has its topic in place of "sure", and the readings that are offered as buttons.
    """

    def show(line):
        return " ".join(filter(None, [line.verb, line.article_id and f"#{line.article_id}", line.words]))

    intent = read_message(text, talk_of(**fields))
    if intent.kind == "answer":
        return f"answer: {intent.choice}"
    rivals = [reading for reading in intent.readings if reading.score > intent.readings[0].score - TIE_MARGIN]
    details = " | ".join("; ".join(map(show, reading.lines)) for reading in rivals)
    return f"{intent.topic or intent.kind}: {details}".removesuffix(": ")


def rows(text):
    """Return the message and the outcome in each row of a table. "⏎" is a line break within a message.

    A row goes on in any lines that are indented further.
    """
    lines = text.strip().replace("\n        ", " ").splitlines()
    return [tuple(line.strip().replace("⏎", "\n").split("  =>  ")) for line in lines]


@pytest.mark.parametrize(("text", "expected"), manual_examples("Messages"))
def test_message_in_the_manual(text, expected):
    assert gist(text) == expected.replace("`", "").replace(" or ", " | ")


@pytest.mark.parametrize(
    ("text", "expected"),
    rows("""
    a day earlier pls  =>  sure: schedule #1 a day earlier
    Looks good, publish it now  =>  sure: schedule #1 now
    🚀 now  =>  sure: schedule #1 now
    Sunday would be better  =>  sure: schedule #1 sunday
    saturday instead of thursday  =>  sure: schedule #1 saturday
    move it from thursday to saturday  =>  sure: schedule #1 saturday
    hold until monday  =>  sure: schedule #1 wait until monday
    2 tuesday  =>  likely: schedule #2 tuesday | schedule #1 2 tuesday
    first monday of may  =>  sure: schedule #1 first monday of may
    31 feb  =>  sure: schedule #1 31 feb
    every monday  =>  unclear: fill every monday
    christmas  =>  sure: schedule #1 christmas
    tomorow 9am  =>  likely: schedule #1 tomorrow 9am
    pause  =>  sure: hold #1
    park it  =>  sure: hold #1
    Don't publish this yet  =>  sure: hold #1
    unschedule  =>  sure: cancel #1
    first  =>  likely: first #1
    swap #3  =>  sure: swap #1 #3
    go anyway friday  =>  sure: go #1 friday
    keep new  =>  sure: keep #1 new
    undo  =>  sure: undo
    /swap 3  =>  sure: swap #1 #3
    /schedule 9 friday  =>  sure: schedule #1 9 friday
    /fix rain -> snow  =>  sure: fix #1 rain -> snow
    folder: blog  =>  sure: folder #1 blog
    date: friday  =>  sure: schedule #1 friday
    mood: calm  =>  sure: key #1 mood:calm
    Title: Why rain?  =>  sure: key #1 title:Why rain?
    tags：a，b  =>  sure: key #1 tags:a，b
    title：雨，天  =>  sure: key #1 title:雨，天
    fix：雨，天 -> 雪，天  =>  sure: fix #1 雨，天 -> 雪，天
    title: Rain⏎tags: a,⏎b⏎friday  =>  sure: key #1 title:Rain; key #1 tags:a, b; schedule #1 friday
    Hi⏎friday please⏎thanks  =>  sure: schedule #1 friday
    call it Birds in Winter  =>  sure: key #1 title:Birds in Winter
    replace "teh" with "the"  =>  sure: fix #1 teh -> the
    change rain to snow please  =>  sure: fix #1 rain -> snow
    tag it walking and rain  =>  sure: tag #1 walking and rain
    friday?  =>  likely: schedule #1 friday
    friday⏎blah blah  =>  likely: schedule #1 friday
    title: Rain⏎one sec  =>  likely: key #1 title:Rain
    blah⏎blah blah  =>  remark
    Description: Damp.  =>  sure: key #1 description:Damp.
    take the date off this for now  =>  sure: cancel #1
    one more day  =>  sure: schedule #1 postpone one more day
    not friday, saturday  =>  sure: schedule #1 saturday
    pop that in the next free slot  =>  sure: schedule #1 the next free slot
    publish this evening  =>  sure: schedule #1 this evening
    should read 500 grams instead of 500 g  =>  likely: fix #1 500 g -> 500 grams
    is this morning or evening?  =>  question: about #1
    thursday's no good, do saturday  =>  likely: schedule #1 saturday
    friday, if the market is on  =>  likely: schedule #1 friday
    market tomorrow  =>  likely: schedule #6 tomorrow
    tag lakes walking  =>  sure: tag #3 walking
    change thursday to friday  =>  likely: schedule #1 friday
    delete this one, I don't like it anymore  =>  sure: drop #1
    call it a day  =>  remark
    small typo: teh should be the  =>  likely: fix #1 teh -> the
    publish it  =>  sure: publish #1
    is it out now?  =>  question: about #1
    is this ok for friday?  =>  question: about #1
    status?  =>  question: about #1
    fix the typo in the second paragraph  =>  question: edit #1
    in a few days  =>  question: prompt #1
    morgen um 8:30  =>  unclear: schedule #1 same day 8:30
    skip a week  =>  likely: pause skip a week
    prove it works  =>  likely: prove #1
    keep going  =>  remark
    Note: I wrote this on Friday  =>  unclear: schedule #1 on friday
    """),
)
def test_reply_to_a_card(text, expected):
    assert gist(text, subject=1, focus="reply") == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    rows("""
    #3  =>  question: open #3
    ＃3 friday  =>  sure: schedule #3 friday
    the lakes one  =>  question: open #3
    Saturday market on Saturday  =>  sure: schedule #6 on saturday
    market saturday  =>  sure: schedule #6 saturday
    move two days in the lakes two days later  =>  sure: schedule #3 move two days later
    allotment part two tomorrow  =>  sure: schedule #8 tomorrow
    Please post “Why I left launchd” on March 11  =>  sure: schedule #5 on march 11
    the one about the lakes should go out on the 19th  =>  sure: schedule #3 on the 19th
    market the day before lakes  =>  sure: schedule #6 the day before #3
    2 tuesday  =>  likely: schedule #2 tuesday
    hold 1, 2 and 3  =>  sure: hold #1; hold #2; hold #3
    move #2 #3 a day later  =>  sure: schedule #2 move a day later; schedule #3 move a day later
    hold both allotment posts  =>  sure: hold #7; hold #8
    market and birds on tue and thu next week  =>  sure: schedule #6 on tue next week; schedule #9 on thu next week
    part 1 wednesday, part 2 a week later  =>  sure: schedule #7 wednesday; schedule #8 a week after #7
    swap the rain one and lakes  =>  sure: swap #1 #3
    take down the standing desk article  =>  sure: unpublish #4
    take the camera post down  =>  sure: unpublish #-1
    hold rain  =>  sure: hold #1
    lakes title: The Lakes  =>  sure: key #3 title:The Lakes
    add the tag hiking to the lakes post  =>  sure: tag #3 hiking
    in the lakes post, change Keswik to Keswick  =>  sure: fix #3 Keswik -> Keswick
    /hold 3  =>  sure: hold #3
    /hold sourdough  =>  sure: hold #2
    /schedule 9 friday  =>  sure: schedule #9 friday
    /pause until monday  =>  sure: pause until monday
    /queue@bot  =>  question: queue
    pause  =>  sure: pause
    delay the queue by a week  =>  sure: shift delay the queue by a week
    #9 now  =>  sure: schedule #9 now
    birds now  =>  likely: schedule #9 now
    I'm back  =>  likely: resume
    got the flu, delay everything by a week  =>  likely: shift delay everything by a week
    when is the allotment going out  =>  question: about #7 | about #8
    lakes?  =>  question: open #3
    what's next  =>  question: next
    anything on hold?  =>  question: held
    which ones don't have a date yet?  =>  question: ready
    When's the next free slot?  =>  question: free
    are we paused?  =>  question: paused
    what was the last post  =>  question: published
    what's scheduled  =>  question: queue
    what time zone are you using  =>  question: status
    what can you do  =>  question: help
    is thursday free?  =>  question: agenda 2027-03-04T00:00:00+00:00/2027-03-05T00:00:00+00:00
    did anything go out on monday  =>  question: agenda 2027-03-01T00:00:00+00:00/2027-03-02T00:00:00+00:00
    what's on this month  =>  question: agenda 2027-03-01T00:00:00+00:00/2027-03-31T23:00:00+00:00
    Thanks! Now the sourdough one: Saturday at 11am  =>  sure: schedule #2 saturday at 11am
    second allotment post on the 18th  =>  sure: schedule #8 on the 18th
    hold the allotment one  =>  likely: hold #7 | hold #8
    hold allotment 1 and 2  =>  sure: hold #7; hold #8
    swap 1 and 2  =>  sure: swap #1 #2
    queue 9 then 6  =>  likely: fill #9 #6
    put the tag weather on the rain post  =>  sure: tag #1 weather
    line up 6, 7 and 8 one a day from monday  =>  sure: fill #6 #7 #8 line up one a day from monday
    no posts for the next 7 days  =>  likely: pause no posts for the next 7 days
    hold off on the lakes one until I add photos  =>  likely: hold #3
    the two allotment posts on consecutive days  =>  sure: fill #7 #8 on consecutive days
    where's my first empty slot  =>  question: free
    /nope  =>  command
    """),
)
def test_message_that_is_no_reply(text, expected):
    assert gist(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    rows("""
    actually 8pm  =>  sure: schedule #7 same day 8pm
    no wait, 8pm  =>  sure: schedule #7 same day 8pm
    make that 10  =>  sure: schedule #7 same day 10
    no wait, saturday  =>  sure: schedule #7 saturday
    no not friday, tomorrow  =>  sure: schedule #7 tomorrow
    and the second part on the 10th  =>  sure: schedule #8 on the 10th
    same for birds but at 5pm  =>  sure: schedule #9 same day as #7 at 5pm
    wait that's not what I wanted, undo  =>  sure: undo
    *16th  =>  sure: schedule #7 16th
    an hour later  =>  sure: schedule #7 an hour later
    and part 2 the day after  =>  sure: schedule #8 day after #7
    and birds the following tuesday  =>  sure: schedule #9 the tuesday after #7
    lakes a day later  =>  sure: schedule #3 a day later
    scratch that  =>  sure: undo
    oops, undo that  =>  sure: undo
    Actually put it back where it was  =>  sure: undo
    Oops wrong post 🤦 please revert  =>  sure: undo
    no  =>  no
    ok  =>  yes
    perfect, thanks  =>  thanks
    """),
)
def test_follow_up_to_a_time(text, expected):
    assert gist(text, subject=7, has_just_timed=True) == expected


DAY_AND_HOUR = {1: (4, 9), 2: (8, 18), 3: (12, 9), 4: (2, 9), 7: (5, 7)}  # in March


def dated_titles(*numbers):
    times = {number: datetime(2027, 3, *DAY_AND_HOUR[number], tzinfo=UTC) for number in numbers}
    return [title._replace(at=times.get(title.id)) for title in TITLES]


@pytest.mark.parametrize(
    ("text", "expected"),
    rows("""
    move thursday's post to friday  =>  sure: schedule #1 friday
    Thursday’s post at 6pm  =>  sure: schedule #1 same day at 6pm
    the one on the 12th, move it to the 19th  =>  sure: schedule #3 the 19th
    the 8 march post to 9am  =>  sure: schedule #2 same day 9am
    push monday's back a day  =>  likely: schedule #2 push back a day
    hold the friday one  =>  sure: hold #3
    hold next friday's post  =>  sure: hold #3
    cancel thursday  =>  likely: cancel #1
    take down today's post  =>  sure: unpublish #4
    swap thursday's and monday's posts  =>  likely: swap #1 #2
    birds the day after monday's post  =>  sure: schedule #9 the day after #2
    delay the next post by a day  =>  sure: schedule #1 delay by a day
    publish the held one on friday  =>  sure: schedule #5 on friday
    push this week's posts to the same day next week  =>  sure: schedule #1 the same day next week
    hold this week's posts  =>  sure: hold #1
    hold next week's post  =>  likely: hold #2 | hold #3
    delay next week's posts a day  =>  sure: schedule #2 delay a day; schedule #3 delay a day
    move everything next week back a day  =>  sure: schedule #2 push back a day; schedule #3 push back a day
    unschedule everything  =>  likely: cancel #1; cancel #2; cancel #3
    clear the schedule  =>  likely: cancel #1; cancel #2; cancel #3
    what's thursday's post called  =>  question: about #1
    move wednesday's post to friday  =>  likely: schedule friday
    hold tomorrow's post  =>  likely: hold
    publish the post on thursday  =>  sure: schedule #9 on thursday
    thursday's good  =>  sure: schedule #9 thursday
    the saturday post on friday  =>  sure: schedule #6 on friday
    hold everything next week  =>  likely: pause hold everything next week
    """),
)
def test_article_named_by_its_place_in_the_queue(text, expected):
    assert gist(text, titles=dated_titles(1, 2, 3, 4)) == expected


@pytest.mark.parametrize("text", ["the 9 march post to 9am", "move the post on friday to 6pm", "clear the schedule"])
def test_a_place_that_no_article_has_is_not_surely_the_subject(text):
    assert read_message(text, talk_of()).kind != "sure"


def test_clearing_the_schedule_in_a_reply_is_about_one_article():
    assert gist("clear the schedule", titles=dated_titles(1, 2), subject=2, focus="reply") == "likely: cancel #2"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("retitle #5 to Gatsby 5 Upgrade Notes", [("key", 5, "title:Gatsby 5 Upgrade Notes")]),
        ("rename the gatsby post to Once More", [("key", 5, "title:Once More")]),
        ("unpublish Using the Gatsby Head API", [("unpublish", -2, "")]),
    ],
)
def test_a_small_word_of_an_old_posts_title_does_not_take_a_name_from_a_waiting_article(text, expected):
    titles = [
        Title(5, "Upgrading Gatsby again", "upgrading", "scheduled"),
        Title(-1, "Updating to Gatsby v5", "gatsby-5", "published"),
        Title(-2, "Using the Gatsby Head API", "head", "published"),
    ]
    best = read_message(text, talk_of()._replace(titles=titles)).readings[0]
    assert [line[:3] for line in best.lines] == expected


def test_an_old_slot_is_the_time_that_an_article_has_left():
    moved = {"titles": dated_titles(1, 3), "subject": 1, "has_just_timed": True}
    was = datetime(2027, 6, 4, 8, tzinfo=UTC)
    assert gist("and put birds in its old slot", **moved, moved_from=was) == "sure: schedule #9 2027-06-04 09:00"
    assert gist("birds in its old slot", **moved) == "sure: schedule #9 its old slot"  # which is refused
    assert gist("put birds in the lakes post's slot", **moved) == "likely: schedule #9 2027-03-12 09:00"
    assert gist("lakes to the 19th and birds in its place", titles=dated_titles(3)) == (
        "likely: schedule #3 the 19th; schedule #9 2027-03-12 09:00"
    )


def test_evening_mends_only_an_early_hour_that_was_just_set():
    titles = dated_titles(1, 7)
    for text in ("evening", "no, pm", "I meant in the evening"):
        assert gist(text, titles=titles, subject=7, has_just_timed=True) == "sure: schedule #7 same day 07:00 pm"
    assert gist("good evening", titles=titles, subject=7, has_just_timed=True) == "greeting"
    assert gist("evening", titles=titles, subject=7) == "greeting"
    assert gist("evening", titles=titles, subject=1, has_just_timed=True) == "greeting"


@pytest.mark.parametrize(
    ("text", "expected"),
    rows("""
    I want to hold the sourdough post for a while  =>  sure: hold #2
    don't publish the rain post on thursday  =>  likely: hold #1
    I'd like to hold this for a bit as it needs photos  =>  likely: hold #9
    can you take lakes out of the schedule  =>  sure: cancel #3
    I don't want the market one any more  =>  likely: drop #6
    desk post needs to come down  =>  likely: unpublish #4
    rain and lakes are the wrong way, have them switched  =>  likely: swap #1 #3
    rain shouldn't go out thursday, make it saturday  =>  likely: schedule #1 saturday
    I was going to do monday, but please publish it on friday  =>  likely: schedule #9 on friday
    add both allotment parts to the queue  =>  likely: schedule #7 add to any slot; schedule #8 add to any slot
    allotment pt 2 friday  =>  sure: schedule #8 friday
    what comes after the sourdough post?  =>  question: next | queue
    s/teh/the/  =>  sure: fix #9 teh -> the
    I wrote "teh" instead of "the", can you fix it  =>  likely: fix #9 teh -> the
    the sourdough post says 500 g but it should be 450 g  =>  likely: fix #2 500 g -> 450 g
    Keswik is spelt wrong, it's Keswick  =>  likely: fix #9 Keswik -> Keswick
    the amount is off, change 500 g to 450 g  =>  likely: fix #9 500 g -> 450 g
    use "Wet Walks" for the title  =>  likely: key #9 title:Wet Walks
    change teh to the in the first line  =>  likely: fix #9 teh -> the
    change 500 g to 450 g, I got it wrong  =>  likely: fix #9 500 g -> 450 g
    call it "Rain, I think"  =>  sure: key #9 title:Rain, I think
    retitle: Wet Walks  =>  likely: key #9 title:Wet Walks
    call it Finches and publish it on friday  =>  sure: key #9 title:Finches; schedule #9 on friday
    call it "Write and post it"  =>  sure: key #9 title:Write and post it
    call it Finches, change of plan  =>  likely: key #9 title:Finches, change of plan
    """),
)
def test_request_among_prose(text, expected):
    assert gist(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    rows("""
    same with sourdough  =>  sure: likewise #2
    the lakes one too  =>  sure: likewise #3
    I meant #1  =>  sure: instead #1
    oops, market instead  =>  sure: instead #6
    no the other one  =>  likely: instead #8 | instead #2
    nah put them back  =>  sure: undo
    """),
)
def test_second_thoughts_name_the_article_and_leave_the_request_to_the_daemon(text, expected):
    assert gist(text, subject=7, has_just_timed=True) == expected


def test_a_request_that_leans_on_an_uncertain_subject_is_likely():
    assert gist("friday", focus="likely") == "likely: schedule #9 friday"
    assert gist("lakes on friday\nhold", focus="likely") == "sure: schedule #3 on friday; hold #3"
    assert gist("/hold", focus="likely") == "sure: hold #9"
    assert gist("friday", focus="likely", subject=0).startswith("likely: schedule #9 friday | schedule #8 friday")


REMARKS = """it's fine now | now it works | one sec | is it out now? | I think so | great post | it's Friday | first!
    | good morning | May | 2024 | one more time | ok now | looks good now | just now | thanks for today | not friday
    | I need to go now | I need 2 hours | give me 5 minutes | back in 10 minutes | see you tomorrow | happy friday!
    | the second one | last week | two years ago | hold on a second | don't drop it | do not hold this | rain tomorrow
    | I might drop this | I'll decide tomorrow | wrote this at 2am and it shows lol | Let's put that to the test.
    | let me read it first | what a week, and it's only tuesday | never publish on friday | done for today | or:
    | Then two. | Convenient! | Verdict: interested but mildly skeptical. | Let's call this "impl D"."""


@pytest.mark.parametrize("text", [text.strip() for text in REMARKS.split("|")])
def test_a_remark_is_never_sure(text):
    assert read_message(text, talk_of(subject=1, focus="reply")).kind != "sure"


@pytest.mark.parametrize(
    "text",
    [
        "I'm away next week, keep posting",
        "off on holiday from thursday to the 14th, the posts should still go out",
        "publish everything now",
        "don't delete the lakes post",
        "I loved the lakes trip",
        "the lakes post was on hold",
        "I need to delete some photos from my phone",
        "swap thursday and monday",
        "we stayed in Ambleside, change Keswik to that",
    ],
)
def test_a_sentence_that_would_be_misread_asks_for_nothing(text):
    assert read_message(text, talk_of()).kind == "none"


@pytest.mark.parametrize(
    ("text", "is_plain"),
    [
        *[(text, True) for text in ("now", "publish it now", "asap", "in 5 minutes", "+3m", "/schedule now")],
        *[(text, False) for text in ("10:05", "next slot", "an hour earlier", "2 mins", "in the morning")],
    ],
)
def test_only_a_plain_order_may_publish_at_once(text, is_plain):
    assert read_message(text, talk_of(focus="reply")).readings[0].lines[0].is_plain == is_plain


@pytest.mark.parametrize(
    ("choices", "choice", "texts"),
    [
        (
            PROPOSAL,
            0,
            "yes | y | ok 👍 | Sounds good | go for it | yes, swap them | That’s it, thanks | Correct | do it",
        ),
        (DROPPING, 0, "drop it | Yes, delete | yes, get rid of it | Confirm"),
        (TWO_HOURS, 0, "9pm | tonight | this evening | 21:00 | the earlier one | the former"),
        (
            TWO_HOURS,
            1,
            "In the morning | 9 am | tomorrow | wednesday | the later one | the second one | 2nd | option 2",
        ),
        (TWO_DATES, 0, "April | the 5th of april | monday"),
        (TWO_DATES, 1, "I meant May | the 4th | the last one"),
        (TWO_ARTICLES, 0, "part 1 | the allotment one | 7"),
        (TWO_ARTICLES, 1, "bread | 2"),
        (FOLDERS, 0, "blog"),
        (FOLDERS, 2, "always | always blog"),
        (ODD_KEY, 0, "leave it out | leave them out please"),
        (ODD_KEY, 1, "go anyway | publish it"),
        (FULL_DAY, 1, "next slot"),
        (FULL_DAY, 2, "hold"),
    ],
)
def test_words_pick_a_choice(choices, choice, texts):
    assert {text: gist(text, choices=choices) for text in texts.split(" | ")} == dict.fromkeys(
        texts.split(" | "), f"answer: {choice}"
    )


@pytest.mark.parametrize(
    ("choices", "texts"),
    [
        (PROPOSAL, "yes but friday | yes, the other one | thanks | ok I will think about it | not ok | is that right?"),
        (PROPOSAL, "ok? | ok hold it | hold lakes | earlier | this week | good morning | yes no | /hold | not sure"),
        (DROPPING, "drop lakes | yes, drop #3 | good weather | the site"),
        (TWO_HOURS, "yes | friday 9am | 10pm"),
        (TWO_DATES, "9am | at 5"),
        (TWO_ARTICLES, "friday | lakes"),
        (FOLDERS, "content notes blog"),
    ],
)
def test_other_words_pick_nothing(choices, texts):
    assert [text for text in texts.split(" | ") if gist(text, choices=choices).startswith("answer")] == []


@pytest.mark.parametrize(
    "text",
    ["no", "nah", "Actually don’t", "no thanks", "never mind", "leave it", "back", "Cancel", "no, don't move it"],
)
def test_no_in_its_usual_forms(text):
    assert gist(text, choices=PROPOSAL) == "no"


def test_a_new_verb_works_by_its_name_and_by_its_patterns():
    verbs = (*wordings(), Wording("snooze"), Wording("sign", ("credit it to X = by X",), "WORDS"))
    assert gist("snooze", verbs=verbs) == "sure: snooze #9"
    assert gist("snooze it", verbs=verbs) == "sure: snooze #9"
    assert gist("snooze sourdough", verbs=verbs) == "sure: snooze #2"
    assert gist("snooze 2 days", verbs=verbs) == "likely: schedule #9 snooze 2 days"
    assert gist("credit lakes to Ann", verbs=verbs) == "sure: sign #3 by Ann"


@pytest.mark.parametrize(
    ("words", "ids"),
    [
        ("allotment", [7, 8]),
        ("allotment 2", [8]),
        ("rain", [1, -3]),
        ("saturday-market", [6]),
        ("sourdogh", []),
        ("", []),
    ],
)
def test_articles_named_on_the_command_line(words, ids):
    assert [title.id for title in articles_named(words, TITLES)] == ids


def test_names_follow_a_title_that_changes():
    assert gist("hold heron", titles=titles_of(["Heron"], "ready")) == "sure: hold #1"
    assert gist("hold heron", titles=titles_of(["Egret", "Heron"], "ready")) == "sure: hold #2"
    assert gist("hold heron", titles=titles_of(["Egret"], "ready")) == "likely: hold #1"


def test_an_exact_title_wins_alone():
    titles = titles_of(["Rain", "Rain again"], "ready")
    assert articles_named("rain", titles) == titles[:1]
    assert gist("rain on friday", titles=titles) == "sure: schedule #1 on friday"


def test_a_title_of_everyday_words_can_be_named_as_a_post():
    assert gist("hold the monday post", titles=TIMELY_TITLES[:1]) == "sure: hold #101"


def test_a_place_in_a_title_is_no_zone():
    titles = titles_of(["A week in Paris"], "ready", 3)
    assert gist("move the paris post to friday", titles=titles, focus="reply") == "sure: schedule #3 friday"
    assert gist("friday 9am paris", titles=titles) == "sure: schedule #9 friday 9am paris"


# Titles that have days, numbers and verbs in them


def awkward(names, times):
    """Return these titles, of which some are scheduled for a day of March at 09:00, and the others ready."""
    titles = titles_of(names.split(" | "), "ready")
    for number, day in times.items():
        titles[number - 1] = titles[number - 1]._replace(state="scheduled", at=datetime(2027, 3, day, 9, tzinfo=UTC))
    return titles


AWKWARD = awkward(
    "The day after tomorrow | March 2027 notes | Breakfast ideas | 10 cargo tips | Why I love trains | Reading list"
    " | Rust in anger, part 1 | Rust in anger, part 2 | Three weeks in Japan | Database basics: joins"
    " | Database basics: indexes | Database basics: locks | Stop the clocks | Friday deploys are fine | Moving house"
    " | Hold the mayo",
    {5: 4, 13: 8, 14: 12, 15: 16},
)
OTHER_AWKWARD = awkward(
    "Next week never comes | April showers | Lunch for one | 7 knots to know | Things I like about ferries"
    " | Winter squash | Sourdough, part 2 | Sourdough, part 1 | Two days in Oslo | Chess openings: the Sicilian"
    " | Chess openings: the French | Drop the anchor | Cancel culture in 1850 | Twelve lodgers at Number 9",
    {5: 3, 6: 9, 12: 11},
)


@pytest.mark.parametrize(
    ("text", "expected"),
    rows("""
    change 500 to 50 and push it back a day  =>  sure: fix #9 500 -> 50; schedule #9 push back a day
    replace salt with pepper and hold it  =>  sure: fix #9 salt -> pepper; hold #9
    call it Night trains and publish it on friday  =>  sure: key #9 title:Night trains; schedule #9 on friday
    the japan title should say Four weeks, not Three  =>  likely: fix #9 Three weeks -> Four weeks
    call it Slow travel, not Fast travel  =>  likely: key #9 title:Slow travel
    trains on the sunday rather than the saturday  =>  likely: schedule #5 on the sunday
    nah take the date off trains  =>  sure: cancel #5
    the trains post: friday  =>  sure: schedule #5 friday
    call it Here we go again  =>  likely: key #9 title:Here we go
    publish the second one  =>  likely: publish #13
    move the third one to friday  =>  likely: schedule #14 friday
    "The day after tomorrow" at 6pm  =>  sure: schedule #1 at 6pm
    the day after tomorrow at 6pm  =>  likely: schedule #1 at 6pm
    friday deploys are fine on monday  =>  sure: schedule #14 on monday
    march notes on the 15th  =>  sure: schedule #2 on the 15th
    tomorrow at breakfast  =>  unclear: schedule #3 tomorrow
    breakfast ideas tomorrow  =>  sure: schedule #3 tomorrow
    10 cargo tips on the 26th  =>  sure: schedule #4 on the 26th
    three weeks in japan in two weeks  =>  sure: schedule #9 in two weeks
    part 2 of the rust thing on the 17th  =>  sure: schedule #8 on the 17th
    push everything but trains back a week  =>  likely:
        schedule #13 push back a week; schedule #14 push back a week; schedule #15 push back a week
    move everything except the clocks one and the house one a day later  =>  likely:
        schedule #5 move a day later; schedule #14 move a day later
    hold all but the trains post  =>  likely: hold #13; hold #14; hold #15
    unschedule everything after monday  =>  sure: cancel #14; cancel #15
    park whatever's still going out next week  =>  sure: hold #13; hold #14
    reading list tomorrow and japan on friday  =>  sure: schedule #6 tomorrow; schedule #9 on friday
    japan friday, cargo monday, breakfast tuesday  =>  sure: schedule #9 friday; schedule #4 monday; schedule #3 tuesday
    1. japan on friday⏎2. hold trains  =>  sure: schedule #9 on friday; hold #5
    joins on monday then indexes the day after  =>  sure: schedule #10 on monday; schedule #11 day after #10
    japan thursday, cargo friday, both at 7am  =>  sure: schedule #9 thursday at 7am; schedule #4 friday at 7am
    hold trains and give its slot to japan  =>  likely: hold #5; schedule #9 2027-03-04 09:00
    rust posts on consecutive tuesdays starting the 9th  =>  sure: fill #7 #8 on consecutive tuesdays starting the 9th
    put the database series on the next three thursdays  =>  sure: fill #10 #11 #12 put on the next three thursdays
    whenever there's room  =>  sure: schedule #9 whenever there's room
    this week, don't mind which day  =>  sure: schedule #9 this week any slot
    can I see it  =>  question: preview #9
    whats the link  =>  question: about #9
    send me the file  =>  question: file #9
    anything I need to do?  =>  question: status
    I usually post tuesdays and thursdays at 8:30  =>  likely: slots i post tuesdays and thursdays at 8:30
    what have I got that isnt scheduled  =>  question: ready
    can you push the trains post to Friday?  =>  sure: schedule #5 friday
    could you hold the trains post?  =>  sure: hold #5
    could this go out on friday?  =>  likely: schedule #9 on friday
    stop the clocks on friday  =>  sure: schedule #13 on friday
    hold stop the clocks  =>  sure: hold #13
    hold hold the mayo  =>  sure: hold #16
    move moving house to the 20th  =>  sure: schedule #15 the 20th
    swap friday deploys with stop the clocks  =>  sure: swap #14 #13
    rename the mayo one to Hold the mustard  =>  sure: key #16 title:Hold the mustard
    hodl the trains post  =>  likely: hold #5
    japan wendesday 12:00  =>  likely: schedule #9 wednesday 12:00
    the kids are all ill just hold the trains post ok  =>  likely: hold #5
    I can't stop thinking about trains  =>  remark
    moving house is exhausting  =>  remark
    """),
)
def test_message_beside_awkward_titles(text, expected):
    assert gist(text, titles=AWKWARD) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    rows("""
    swap "flour" for "rye" and move it to friday  =>  likely: fix #9 flour -> rye; schedule #9 friday
    the oslo title should say Three days, not Two  =>  likely: fix #9 Two days -> Three days
    hold the second one  =>  likely: hold #6
    “Next week never comes” at 5pm  =>  sure: schedule #1 at 5pm
    april showers on the 20th  =>  sure: schedule #2 on the 20th
    tomorrow at lunch  =>  sure: schedule #9 tomorrow at lunch
    7 knots on the 12th  =>  likely: schedule #4 on the 12th
    part 1 of the sourdough thing on the 18th  =>  sure: schedule #8 on the 18th
    delay everything apart from the squash post by two days  =>  likely:
        schedule #5 delay by two days; schedule #12 delay by two days
    squash on monday and oslo on the 19th  =>  sure: schedule #6 on monday; schedule #9 on the 19th
    sourdough posts on consecutive mondays starting the 8th  =>  sure:
        fill #8 #7 on consecutive mondays starting the 8th
    put the chess series on the next two fridays  =>  sure: fill #10 #11 put on the next two fridays
    hold number 9  =>  sure: hold #9
    drop the anchor on the 15th  =>  sure: schedule #12 on the 15th
    cancel culture tomorrow  =>  sure: schedule #13 tomorrow
    would you move the ferries post to saturday?  =>  sure: schedule #5 saturday
    """),
)
def test_message_beside_other_awkward_titles(text, expected):
    assert gist(text, titles=OTHER_AWKWARD) == expected


def test_a_day_just_spoken_of_is_there():
    assert gist("put japan there", titles=AWKWARD, last_said="is friday free?") == "sure: schedule #9 friday"
    assert gist("oslo on that day", titles=OTHER_AWKWARD, last_said="anything on the 19th") == (
        "sure: schedule #9 on the 19th"
    )


def test_a_question_with_a_day_is_about_that_days_article_if_the_subject_is_out():
    titles = [*AWKWARD, Title(17, "Yesterday's post", "yesterday", "published", TUESDAY - timedelta(days=1))]
    assert gist("is it still on for thursday", titles=titles, subject=17) == "question: about #5"


def test_a_time_of_day_keeps_the_day_and_offers_today():
    intent = read_message("7pm", talk_of(titles=AWKWARD, subject=13, focus="reply"))
    assert (intent.kind, intent.readings[0].lines[0].words, intent.instead.words) == (
        "sure",
        "same day 7pm",
        "today 7pm",
    )


@pytest.mark.parametrize(
    ("text", "unused"),
    [
        ("hold the trains post, the photos are awful", ["the photos are awful"]),
        ("japan on friday and order me a pizza", ["order me a pizza"]),
        ("friday\nblah blah", ["blah blah"]),
    ],
)
def test_a_proposal_has_the_words_that_it_leaves_unused(text, unused):
    intent = read_message(text, talk_of(titles=AWKWARD))
    assert (intent.kind, intent.readings[0].unused) == ("likely", unused)


@pytest.mark.parametrize(
    "text", ["*Night* trains_and `boats` #2", "**Why** _it's_ [a](b) & c?", "Hold it until Friday, please", "雨，天 🙂"]
)
def test_new_text_is_exactly_as_typed(text):
    assert gist(f"title: {text}", titles=AWKWARD) == f"sure: key #9 title:{text}"
    assert gist(f"fix: {text} -> {text}!", titles=AWKWARD) == f"sure: fix #9 {text} -> {text}!"


@pytest.mark.parametrize(
    ("text", "fields", "is_plain"),
    [
        ("publish it now", {}, True),
        ("publish #5 now", {"focus": "likely"}, True),
        ("publish why I love trains now", {"focus": "likely"}, True),
        ("publish it now", {"focus": "likely"}, False),
        ("publish it now", {"focus": "new"}, False),
        ("publish trains now", {}, False),
        ("publish it now, before I change my mind", {}, False),
        ("pubish it now", {}, False),
        ("maybe publish it now", {}, False),
        ("it should be ok now", {"focus": "reply"}, False),
        ("publish the rust posts now", {}, False),
    ],
)
def test_an_order_is_plain_only_if_its_article_has_no_rival(text, fields, is_plain):
    intent = read_message(text, talk_of(titles=AWKWARD, **fields))
    assert any(line.is_plain for reading in intent.readings for line in reading.lines) == is_plain


@pytest.mark.parametrize(
    ("text", "titles"), [("love it, publish now", AWKWARD), ("I like it, publish now", OTHER_AWKWARD)]
)
def test_praise_names_no_article(text, titles):
    assert gist(text, titles=titles, subject=2) == "sure: schedule #2 now"


@pytest.mark.parametrize(
    ("text", "may_stop"),
    [
        *[(text, True) for text in ("stop", "wait!", "don't", "not yet", "hang on", "hodl it", "it isn't ready")],
        ("stop! dont publish the friday one, we just had an outage lol", True),
        *[(text, False) for text in ("thanks", "stop the clocks on friday", "I can't stop thinking about trains")],
    ],
)
def test_a_message_may_be_a_wish_to_stop(text, may_stop):
    assert read_message(text, talk_of(titles=AWKWARD)).may_stop == may_stop


def test_a_message_that_asks_for_nothing_still_has_its_articles_and_its_time():
    intent = read_message("my sister loved the rust posts on friday", talk_of(titles=AWKWARD))
    assert (intent.kind, intent.articles[:2], intent.when) == ("none", [7, 8], "on friday")


@pytest.mark.parametrize("text", ["thanks", "good morning", "nice one", "what a day", "lovely weather today", "lol"])
def test_small_talk_has_nothing_to_offer(text):
    intent = read_message(text, talk_of(titles=AWKWARD))
    assert (intent.kind, intent.readings, intent.topic != "unclear") == ("none", (), True)


def test_no_word_of_the_readers_tables_is_taken_for_a_slip():
    tables = [value.keys for value in vars(schedule_grammar).values() if isinstance(value, Phrases)]
    assert [word for word in chain(*tables) if word_meant_by(lexicon_of(wordings()), word)] == []


# Verbs that are known by their declarations alone

DECLARED = (
    *wordings(),
    Wording("share", examples="Tell everyone about it. Announce it to my followers. Spread the word about it."),
    Wording(
        "count", of_article=False, examples="How many readers have I got? What's my reader count?", only_shows=True
    ),
)


def declared_lines(text, **fields):
    """Return the kind of a reply to the card of a live post, and the verb, article, words and time of its lines."""
    intent = read_message(text, talk_of(verbs=DECLARED, **{"subject": 4, "focus": "reply"} | fields))
    return intent.kind, [(*line[:3], line.when) for line in intent.readings[0].lines]


@pytest.mark.parametrize(
    ("text", "kind", "lines"),
    [
        ("take it down", "sure", [("unpublish", 4, "", "")]),
        ("take it down on 15 april", "sure", [("unpublish", 4, "on 15 april", "")]),
        ("on friday at 5pm take it down", "sure", [("unpublish", 4, "on friday at 5pm", "")]),
        ("take it down on 31 feb", "sure", [("unpublish", 4, "on 31 feb", "")]),  # which is refused, and not dropped
        ("remind me on april 15 to take the desk post down", "likely", [("unpublish", 4, "on april 15", "")]),
        ("fix on friday: a -> b", "sure", [("fix", 4, "a -> b", "on friday")]),
        ("on friday, fix: a -> b", "sure", [("fix", 4, "a -> b", "on friday")]),
        ("fix: a -> b\non friday", "sure", [("fix", 4, "a -> b", "on friday")]),
        ('change "a" to "b" on friday', "sure", [("fix", 4, "a -> b", "on friday")]),
        ("fix: a -> b, on friday", "likely", [("fix", 4, "a -> b", "on friday")]),
        ("fix: on monday -> on friday", "sure", [("fix", 4, "on monday -> on friday", "")]),
        ("add on friday: We went back.", "sure", [("append", 4, "We went back.", "on friday")]),
    ],
)
def test_a_take_down_or_a_correction_takes_a_time(text, kind, lines):
    assert declared_lines(text) == (kind, lines)


def test_a_time_beside_a_verb_that_may_wait_still_schedules_an_article_that_is_not_out():
    assert declared_lines("fix: a -> b\non friday", subject=6) == (
        "sure",
        [("fix", 6, "a -> b", ""), ("schedule", 6, "on friday", "")],
    )
    assert declared_lines("publish now and take it down in a month", subject=6) == (
        "sure",
        [("schedule", 6, "now", ""), ("unpublish", 6, "in a month", "")],
    )


@pytest.mark.parametrize(
    "text",
    [
        "Update: there is a lint for this now.",
        "hold #3 until friday, it is *out* now.\n\n- publish it now\n/drop 2",
        '"All in quotes"',
        "🙂",
        "word " * 800 + "end",
    ],
    ids=lambda text: text[:20],
)
@pytest.mark.parametrize(
    ("opening", "verb", "article_id"),
    [
        *[(opening, "append", 4) for opening in ("add: ", "Add:\n", "add a line at the end: ", "/append ")],
        *[(opening, "append", 3) for opening in ("add a line at the end of the lakes post: ", "/append #3 ")],
        *[(opening, "idea", 0) for opening in ("idea: ", "/idea ", "/idea: ")],
    ],
)
def test_free_text_runs_to_the_end_and_has_no_orders(opening, verb, article_id, text):
    assert declared_lines(opening + text) == ("sure", [(verb, article_id, text, "")])


def test_only_a_verbs_own_colon_opens_free_text():
    assert declared_lines("title: An idea: rain") == ("sure", [("key", 4, "title:An idea: rain", "")])
    assert declared_lines("call it: Herons") == ("sure", [("key", 4, "title:Herons", "")])
    assert declared_lines("hold #3\nidea: a\nb") == ("sure", [("hold", 3, "", ""), ("idea", 0, "a\nb", "")])


def test_examples_alone_teach_a_verb_and_a_question():
    assert declared_lines("tell my followers about the lakes post") == ("likely", [("share", 3, "", "")])
    assert declared_lines("so what is the reader count?", focus="sure") == ("question", [("count", 0, "", "")])


# Limits


@pytest.mark.parametrize(
    "text", ["rain " * (MAX_WORDS + 1), "swap rain and lakes\n" * (MAX_LINES + 1), "from 1 to 5 may, " * 24]
)
def test_a_message_past_the_limits_is_refused(text):
    assert gist(text) == "too long"


def test_a_message_that_is_too_long_may_still_be_a_wish_to_stop():
    intent = read_message("stop, not the lakes post! " + "blah " * MAX_WORDS, talk_of())
    assert (intent.topic, intent.may_stop, intent.articles) == ("too long", True, [3])


def test_a_long_fix_or_key_is_not_too_long():
    passage = "It rained on friday, so we had to hold the walk until the next day. " * 25 + "The end."
    assert gist(f"fix: {passage} -> {passage}!") == f"sure: fix #9 {passage} -> {passage}!"
    assert gist(f"description: {passage}\nfriday") == f"sure: key #9 description:{passage}; schedule #9 friday"
    assert gist(f"/fix #3 {passage} -> dry") == f"sure: fix #3 {passage} -> dry"


@pytest.mark.parametrize("piece", HARD_MESSAGES)
def test_no_message_takes_long(piece):
    talk = talk_of(titles=made_up_titles(300, 5000))
    read_message("hold the rain post on friday", talk)
    for length in (100, 300, 600, 4096):
        start = process_time()
        read_message((piece * length)[:length], talk)
        assert process_time() - start < 1  # four times the aim, for a slow machine


def test_the_weights_are_not_worked_out_until_a_message_is_read():
    code = "import dvlaw, schedule_grammar as g; g.articles_named('a', []); print(g.lexicon_of.cache_info().misses)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True).stdout == "0\n"


def talk_for(case, **fields):
    _, now, zone = arguments(case)
    return Talk(now, zone, wordings(), subject=1, focus="reply")._replace(**fields)


TIMES = [case for case in CASES if "reason" not in case]


def test_a_plain_time_stays_sure_and_means_the_same():
    sure = 0
    for case in TIMES:
        text, now, zone = arguments(case)
        intent = read_message(text, talk_for(case))
        for reading in intent.readings[:1] if intent.kind == "sure" else ():
            options = options_of(case)
            assert parse(reading.lines[0].words, now, zone, **options) == parse(text, now, zone, **options), text
        sure += intent.kind == "sure"
    assert sure > 0.97 * len(TIMES)


@pytest.mark.parametrize(("focus", "share"), [("reply", 0.99), ("sure", 0.94)])
def test_titles_at_most_turn_a_plain_time_into_a_proposal(focus, share):
    assert len(TIMELY_TITLES) == 30
    unchanged = 0
    for case in TIMES:
        alone = read_message(case["text"], talk_for(case, focus=focus))
        beside = read_message(case["text"], talk_for(case, focus=focus, titles=TIMELY_TITLES))
        if beside.kind == "sure":
            assert [line[:2] for line in beside.readings[0].lines] == [("schedule", 1)], case["text"]
        unchanged += beside.kind == alone.kind
    assert unchanged > share * len(TIMES)


# Properties


@seeded
@given(st.text(max_size=4096))
def test_any_message_gives_a_sound_intent(text):
    check_message(text, talk_of(choices=PROPOSAL))


def test_any_jumble_of_names_and_verbs_gives_a_sound_intent():
    rng = random.Random(0)
    for _ in range(1500):
        check_message(*random_message(rng))


def test_an_unknown_word_or_a_question_mark_makes_no_time_sure():
    rng = random.Random(0)
    for case in rng.sample(TIMES, 400):
        words = case["text"].split()
        words.insert(rng.randint(0, len(words)), "banana")
        assert read_message(" ".join(words), talk_for(case)).kind != "sure", words
        if not re.search("(can|could|would|will) (you|u) ", case["text"], re.IGNORECASE):
            assert read_message(case["text"] + "?", talk_for(case)).kind != "sure", case["text"]


@seeded
@given(st.text(max_size=210))
def test_any_text_gives_a_future_time_or_a_refusal(text):
    check_promises(text, NOW, LONDON)
    check_sentence(text, NOW, LONDON, SLOTS)


@pytest.mark.parametrize("seed", range(4))
def test_any_jumble_of_known_words_gives_a_future_time_or_a_refusal(seed):
    rng = random.Random(seed)
    for _ in range(5000):
        check_promises(*random_case(rng))


def test_any_spoiled_sentence_gives_a_sound_plan_or_a_refusal():
    rng = random.Random(0)
    for _ in range(2000):
        check_sentence(*random_sentence(rng))


AMOUNTS = ["a minute", "90m", "an hour", "1h30", "24 hours", "a day", "1.5 days", "2 weeks", "a month", "0 days"]
TARGETS = ["now", "9am", "at 5", "midnight", "tomorrow", "monday", "the 15th", "next week", "3 may", "the next slot"]
TAILS = ["", "", "", "at 1am", "at 7", "at 23:30", "in the morning", "same time", "on friday", "at 9am tokyo time"]
LATER = ["{amount} later", "later by {amount}", "postpone {amount}", "delay by {amount}", "push it back {amount}"]
LATER += ["put it off {amount}", "move it {amount} later", "postpone to {target}", "push it back until {target}"]
LATER += ["leave it till {target}"]
EARLIER = ["{amount} earlier", "{amount} sooner", "earlier by {amount}", "bring it forward {amount}"]
EARLIER += ["move it {amount} earlier", "bring it forward to {target}", "move it earlier, to {target}"]


@pytest.mark.parametrize(("templates", "sign"), [(LATER, 1), (EARLIER, -1)], ids=["later", "earlier"])
def test_a_move_never_goes_the_other_way(templates, sign):
    rng = random.Random(sign)
    moved = 0
    for _ in range(10_000):
        move = rng.choice(templates).format(amount=rng.choice(AMOUNTS), target=rng.choice(TARGETS))
        text = f"{move} {rng.choice(TAILS)}"
        now = NOW.astimezone(UTC) + timedelta(minutes=rng.randrange(365 * 1440))
        planned = now + timedelta(minutes=rng.randrange(rng.choice([120, 3000, 90_000])))
        zone = rng.choice([LONDON, *ODD_ZONES])
        try:
            result = parse(text, now, zone, planned=planned, conversational=rng.random() < 0.5)
        except ScheduleError:
            continue
        if isinstance(result, SlotWindow):
            result = result.start if sign > 0 else result.end
        assert (result - planned) * sign >= timedelta(0), (text, now, planned, zone)
        moved += 1
    assert moved > 2500


def test_every_offered_choice_is_ahead_and_every_suggested_phrase_works():
    for case in (case for case in CASES if "reason" in case):
        text, now, zone = arguments(case)
        options = options_of(case)
        check_promises(text, now, zone, **options)
        error = refused(text, now, zone, **options)
        suggestions = re.split(",? or ", str(error).partition("Try: ")[2])
        if error.reason in (Reason.AMBIGUOUS, Reason.NONEXISTENT):
            assert tuple(parse(suggestion, now, zone, **options) for suggestion in suggestions) == error.choices
        elif not error.choices:
            assert all(parse(suggestion, NOW, LONDON) for suggestion in suggestions)


@pytest.mark.parametrize("word", ["banana", "cat", "xq", "unless", "Priya", "завтра", "#"])
def test_an_unknown_word_anywhere_in_a_good_phrase_gives_no_time(word):
    for case in (case for case in CASES if "reason" not in case):
        text, now, zone = arguments(case)
        words = text.split()
        for position in range(len(words) + 1):
            spoiled = " ".join([*words[:position], word, *words[position:]])
            reason = refused(spoiled, now, zone, **options_of(case)).reason
            assert reason in (Reason.UNRECOGNIZED, Reason.UNKNOWN_ZONE) or "mondays" in words  # these repeat


def instants_to_read_back(zone):
    """Return instants spread over 2027, and each quarter of an hour around its clock changes."""
    start = datetime(2027, 1, 1, tzinfo=UTC)
    hours = [start + timedelta(hours=n) for n in range(365 * 24)]
    changes = [
        at for at in hours if at.astimezone(zone).utcoffset() != (at - timedelta(hours=1)).astimezone(zone).utcoffset()
    ]
    rng = random.Random(zone.key)
    spread = [at + timedelta(minutes=rng.randrange(60)) for at in rng.sample(hours, 150)]
    return spread + [change + timedelta(minutes=15 * n) for change in changes for n in range(-12, 12)]


@pytest.mark.parametrize("zone", ODD_ZONES, ids=str)
def test_an_instant_with_its_offset_reads_back(zone):
    for at in instants_to_read_back(zone):
        local = at.astimezone(zone)
        stamps = [local.isoformat(), format_datetime(local), f"{at:%Y%m%dT%H%M%SZ}", f"{local:%d %B %Y %H:%M UTC%z}"]
        for text in [*stamps, f"+{(at - NOW) // timedelta(minutes=1)}m"]:
            assert parse(text, NOW, zone) == at, text


@pytest.mark.parametrize("zone", ODD_ZONES, ids=str)
@pytest.mark.parametrize(
    "layout", ["%Y-%m-%d %H:%M", "%Y/%m/%d %H%M", "%d.%m.%Y %Hh%M", "%A %d %B %Y, %I:%M %p", "%I.%M%p %b %d '%y"]
)
def test_a_local_time_reads_back_or_is_offered_if_it_repeats(zone, layout):
    for at in instants_to_read_back(zone):
        local = at.astimezone(zone)
        both = sorted({local.replace(fold=fold).astimezone(UTC) for fold in (0, 1)})
        for text, home in ((f"{local:{layout}}", zone), (f"{local:{layout}} {zone.key}", LONDON)):
            if len(both) == 1:
                assert parse(text, NOW, home) == at, text
            else:
                assert list(refused(text, NOW, home).choices) == both, text


@pytest.mark.parametrize("phrase", ["in a second", "in 1 second", "in one second"])
def test_in_a_second_counts_from_now_like_any_other_delay(phrase):
    now = datetime(2026, 6, 10, 13, 20, tzinfo=UTC)
    at = parse(phrase, now, ZoneInfo("UTC"), planned=now + timedelta(days=9), conversational=True)
    assert at == now + timedelta(seconds=1)
