import json
import random
import re
from datetime import UTC, datetime, time, timedelta
from email.utils import format_datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzz_grammar import check_promises, random_case
from schedule_grammar import Reason, ScheduleError, SlotWindow, form, parse

ROOT = Path(__file__).parent
LONDON = ZoneInfo("Europe/London")
NOW = datetime(2026, 6, 10, 14, 20, tzinfo=LONDON)  # a Wednesday
PLANNED = datetime(2026, 6, 19, 18, tzinfo=LONDON)  # the Friday of the week after
ODD_ZONES = [
    ZoneInfo(name)
    for name in ("Australia/Lord_Howe", "America/Santiago", "Europe/Dublin", "Pacific/Chatham", "Africa/Casablanca")
]

CASES = [
    json.loads(line)
    for path in sorted((ROOT / "dev/phrases").glob("*.jsonl"))
    for line in path.read_text(encoding="utf-8").splitlines()
]
MANUAL_ROWS = [  # rows that start with example phrases
    line.strip("| ").split(" | ")
    for line in (ROOT / "docs/phrases.md").read_text("utf-8").splitlines()
    if line.startswith("| `")
]
MANUAL = [(phrase, row[1]) for row in MANUAL_ROWS if len(row) == 2 for phrase in row[0].strip("`").split("`, `")]
MANUAL_MOVES = [
    (phrase, *row[1:]) for row in MANUAL_ROWS if len(row) == 3 for phrase in row[0].strip("`").split("`, `")
]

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
        result = parse(text, now, LONDON, **options)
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


@pytest.mark.parametrize(("text", "in_chat", "on_command_line"), MANUAL_MOVES)
def test_move_in_the_manual(text, in_chat, on_command_line):
    assert outcome(text, planned=PLANNED, conversational=True) == in_chat
    assert outcome(text, planned=PLANNED) == (in_chat if on_command_line == "the same" else on_command_line)


def test_a_planned_time_changes_only_moves_on_the_command_line():
    changed = [text for text, expected in MANUAL if outcome(text, planned=PLANNED) != expected]
    assert changed == ["90 min later"]


def test_manual_shows_every_reason():
    assert {result.partition(":")[0] for _, result in MANUAL} >= set(Reason) - {Reason.TOO_LONG}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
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


# Properties


@seeded
@given(st.text(max_size=210))
def test_any_text_gives_a_future_time_or_a_refusal(text):
    check_promises(text, NOW, LONDON)


@pytest.mark.parametrize("seed", range(4))
def test_any_jumble_of_known_words_gives_a_future_time_or_a_refusal(seed):
    rng = random.Random(seed)
    for _ in range(5000):
        check_promises(*random_case(rng))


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
