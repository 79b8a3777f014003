import json
import random
import re
from datetime import UTC, datetime, time, timedelta
from email.utils import format_datetime
from itertools import islice, pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz_grammar import check_promises, check_sentence, random_case, random_sentence
from schedule_grammar import (
    Reason,
    ScheduleError,
    Shift,
    SlotWindow,
    Span,
    about_queue,
    form,
    parse,
    parse_rhythm,
    parse_shift,
    parse_span,
    read_clock,
    read_slot,
    slot_times,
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
        ("3 minutes to midnight", "Wed 10 Jun 23:57"),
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
        ("june 15 twenty twenty seven", "Tue 15 Jun 09:00"),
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
        ("any slot friday or later", "slot from Fri 12 Jun 00:00"),
        ("sometime later today", "slot from Wed 10 Jun 14:20 to Thu 11 Jun 00:00"),
        ("sometime friday afternoon", "slot from Fri 12 Jun 12:00 to Fri 12 Jun 18:00"),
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
        ("a week aftr #9", "unrecognized: Thu 25 Jun 18:30"),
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


def queue_outcome(text, now=JANUARY, slots=SLOTS):
    """Describe what a command or a line of chat means in London, the way that the manual does."""

    def show(at):
        return "now" if at == now else at.astimezone(LONDON).strftime("%d %b %H:%M")

    topic, words = text[1:].partition(" ")[::2] if text.startswith("/") else about_queue(text) or ("none", "")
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


@pytest.mark.parametrize(("text", "expected"), SENTENCES)
def test_labelled_sentence(text, expected):
    assert queue_outcome(text) == expected


def chat_outcome(text):
    """Describe a line of a blind round, which may be about the queue or count from another article."""
    now = JANUARY.replace(minute=0)
    others = dict.fromkeys(range(30), datetime(2027, 1, 21, 18, 30, tzinfo=LONDON))
    result = queue_outcome(text, now, read_slot("mon,wed,fri 09:00"))
    return outcome(text, now, conversational=True, others=others) if result == "none" else result


@pytest.mark.parametrize(("text", "expected"), [*labelled_sentences("blind1.txt"), *labelled_sentences("blind2.txt")])
def test_sentence_of_a_blind_round(text, expected):
    assert chat_outcome(text) == expected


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
        ("should I push everything back a week?", "none"),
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


@pytest.mark.parametrize("text", ["push everything except #3 back a week", "schedule everything after #5 weekly"])
def test_a_sentence_that_picks_articles_is_told_so(text):
    with pytest.raises(ScheduleError, match="whole queue"):
        read_for_queue(*about_queue(text), JANUARY)


def test_a_phrase_for_one_article_is_not_about_the_queue():
    assert [case["text"] for case in CASES if "reason" not in case and about_queue(case["text"])] == []


def test_an_unknown_word_anywhere_in_a_sentence_gives_no_plan():
    for text, _ in SENTENCES:
        words = text.split()
        for position in range(len(words) + 1):
            spoiled = " ".join([*words[:position], "xqz", *words[position:]])
            assert queue_outcome(spoiled).split()[-1] in ("none", "refused"), spoiled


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


# Properties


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
