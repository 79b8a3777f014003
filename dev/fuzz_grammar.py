"""Throw random phrases and messages at the grammar and print those that break a promise.

python dev/fuzz_grammar.py [SECONDS [SEED]]
"""

import random
import sys
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

sys.path.insert(0, str(Path(__file__).parent.parent))

from dvlaw import wordings
from schedule_grammar import (
    MAX_READINGS,
    Choice,
    Reason,
    ScheduleError,
    SlotWindow,
    Talk,
    Title,
    all_spellings,
    parse,
    parse_rhythm,
    parse_shift,
    parse_span,
    queue_spellings,
    read_message,
    read_slot,
    split_words,
)

ZONES = ["UTC", "Europe/London", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe", "America/Santiago"]
SEPARATORS = [" "] * 12 + ["", "", ", ", "-", " -", "/", ".", ":", "'", "+"]
ODDITIES = ["é", "٣", "²", "½", "\0", "\n", "İ", "\ud800", "europe/oslo", "../..", "banana", "tomorow", "9" * 40]
SHAPES = ["N", "N", "N", "N:N", "N:N:N", "N.N", "N.N.", "N.N.N", "N/N", "N/N/N", "N-N-N", "NhN", "Nth", "'N", ".N"]
SHAPES += ["#N", "N-N"]
NUMBERS = ["0", "00", "1", "2", "5", "7", "09", "10", "12", "13", "24", "29", "30", "31", "930", "0001", "2027", "9999"]
POSTPONING = {"postpone", "postponed", "delay", "delayed", "defer", "snooze", "pushback"}
PLAN_MINUTES = [120, 2 * 1440, 40 * 1440, 700 * 1440]  # how far off an article's own time may be
SLOTS = [set(), read_slot("mon-fri 09:00"), read_slot("daily 01:30") | read_slot("sat,sun 02:00")]
SENTENCES = [
    line.split()
    for line in (Path(__file__).parent / "phrases/queue.txt").read_text("utf-8").splitlines()
    if line and not line.startswith(("=", "//"))
]
TWO_YEARS = timedelta(days=731)
TITLES = [
    Title(1, "Walking in the rain", "walking-in-the-rain", "scheduled"),
    Title(2, "Saturday market", "saturday-market", "ready"),
    Title(3, "The allotment, part 1", "allotment-1", "ready"),
    Title(4, "The allotment, part 2", "allotment-2", "held"),
    Title(-1, "Now", "now", "published"),
]
CHOICES = [
    [],
    [],
    [Choice("✅ move them", True), Choice("✖️ leave it as it is")],
    [Choice("Mon 5 Apr 2027, 09:00 BST"), Choice("Tue 4 May 2027, 21:00 BST")],
]
MESSAGE_PIECES = [
    *["the rain post", "allotment", "Saturday market", "part 2", "alotment", "#3", "＃4", "#-1", "#" + "9" * 12, "it"],
    *["hold", "swap", "call it", "change", "to", "tag", "fix:", "title：", "->", "/hold", "/swap", "/schedule", "undo"],
    *[
        "yes",
        "no",
        "please",
        "what's",
        "?",
        "“",
        '"',
        "*",
        "'s",
        "there",
        "the second one",
        "and",
        "after",
        "everything",
    ],
]


def words_by_kind(rows):
    kinds = {}
    for kind, _, spellings in rows:
        kinds.setdefault(kind, []).extend(spellings.replace("_", "\t").split(" "))
    return [sorted(filter(str.strip, words)) for words in kinds.values() if any(words)]


WORDS = words_by_kind(all_spellings())
QUEUE_WORDS = words_by_kind(queue_spellings())


def random_word(rng, words=WORDS):
    roll = rng.random()
    if roll < 0.02:
        return rng.choice(ODDITIES)
    if roll < 0.35:
        return "".join(rng.choice(NUMBERS) if char == "N" else char for char in rng.choice(SHAPES))
    return rng.choice(rng.choice(words))


def random_case(rng):
    text = "".join(random_word(rng) + rng.choice(SEPARATORS) for _ in range(rng.randint(1, 6)))
    now = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=rng.randrange(3 * 365 * 1440))
    planned = rng.choice([None, now + timedelta(minutes=rng.randrange(rng.choice(PLAN_MINUTES)))])
    return text, now, ZoneInfo(rng.choice(ZONES)), planned, rng.random() < 0.5


def check_promises(text, now, zone, planned=None, conversational=False):
    """Raise unless the phrase gives a future time, a sound window, or a refusal whose choices are future times.

    A phrase that postpones never gives a time before `planned`.
    """
    others = {0: None, 1: now - timedelta(days=3), 2: now + timedelta(hours=5), 5: now + timedelta(days=40)}
    try:
        result = parse(text, now, zone, planned=planned, conversational=conversational, others=others)
    except ScheduleError as error:
        assert "Try: " in str(error) or "Did you mean: " in str(error)
        assert error.choices or error.reason not in (Reason.AMBIGUOUS, Reason.NONEXISTENT)
        times = error.choices
    else:
        times = [result.start] if isinstance(result, SlotWindow) else [result]
        if isinstance(result, SlotWindow) and result.end:
            assert result.start < result.end
        if planned and not POSTPONING.isdisjoint(split_words(text)):
            assert times[0] >= planned
    for at in times:
        assert at.tzinfo is UTC
        assert now <= at <= now + TWO_YEARS


def random_sentence(rng):
    """Return a sentence about the queue with a few words dropped, added or taken from another, and its setting."""
    words = list(rng.choice(SENTENCES))
    for _ in range(rng.randint(0, 3)):
        start = rng.randrange(len(words) + 1)
        new = rng.choice([[], [random_word(rng, QUEUE_WORDS)], rng.choice(SENTENCES)[-rng.randint(1, 4) :]])
        words[start : start + rng.randint(0, 2)] = new
    _, now, zone, _, _ = random_case(rng)
    return " ".join(words), now, zone, rng.choice(SLOTS)


def check_sentence(text, now, zone, slots):
    """Raise unless each reader gives a sound result, or a refusal whose rewordings it reads without a question."""
    readers = {
        parse_shift: partial(check_shift, now=now, zone=zone),
        partial(parse_span, now=now, zone=zone, conversational=True): partial(check_span, now=now),
        partial(parse_rhythm, now=now, zone=zone, slots=slots): partial(check_rhythm, now=now),
    }
    for read, check in readers.items():
        try:
            result = read(text)
        except ScheduleError as error:
            assert "Try: " in str(error) or "Did you mean: " in str(error)
            assert error.rewordings or error.reason != Reason.AMBIGUOUS
            for rewording in error.rewordings:
                check(read(rewording))
        else:
            check(result)


def check_shift(shift, now, zone):
    assert parse_shift(str(shift)) == shift
    assert abs(shift.moved(now, zone) - now) <= TWO_YEARS + timedelta(days=2)


def check_span(span, now):
    assert span.start.tzinfo is UTC
    assert now <= span.start < (span.end or now + 2 * TWO_YEARS)


def check_rhythm(rhythm, now):
    times = list(islice(rhythm.times(), 12))
    assert all(at.tzinfo is UTC and now <= at <= now + TWO_YEARS for at in times)
    assert all(earlier < later for earlier, later in pairwise(times))


def random_message(rng):
    """Return a jumble of names, verbs and words of times, and the talk that it comes in."""
    pieces = [rng.choice([random_word(rng), rng.choice(MESSAGE_PIECES)]) for _ in range(rng.randint(1, 7))]
    text = "".join(piece + rng.choice(SEPARATORS) for piece in pieces)
    _, now, zone, _, has_just_timed = random_case(rng)
    focus = rng.choice(["reply", "sure", "likely"])
    talk = Talk(now, zone, wordings(), TITLES, rng.randrange(3), focus, rng.choice(CHOICES))
    return text, talk._replace(has_just_timed=has_just_timed, last_said=rng.choice(["", "is friday free?"]))


def check_message(text, talk):
    """Raise unless the message gives a sound intent: known verbs, readings in order, and no unused word if sure."""
    intent = read_message(text, talk)
    verbs = {verb.name: verb for verb in talk.verbs}
    assert bool(intent.readings) == (intent.kind in ("sure", "likely", "question")) or intent.topic == "unclear"
    assert len(intent.readings) <= MAX_READINGS
    assert [reading.score for reading in intent.readings] == sorted((it.score for it in intent.readings), reverse=True)
    for reading in intent.readings:
        assert reading.lines
        assert all(line.verb in verbs for line in reading.lines)
        assert intent.kind == "sure" or not any(line.is_plain for line in reading.lines)
        assert all(words in text for words in reading.unused)
    if intent.kind == "answer":
        assert 0 <= intent.choice < len(talk.choices)
    if intent.kind == "question":
        assert all(verbs[line.verb].only_shows for line in intent.readings[0].lines)
    if intent.kind == "sure":
        assert not intent.readings[0].unused


TRIALS = [(check_promises, random_case), (check_sentence, random_sentence), (check_message, random_message)]


def main(seconds=60, seed=0):
    rng = random.Random(seed)
    deadline = time.monotonic() + seconds
    tried = failures = 0
    while time.monotonic() < deadline and failures < 20:
        check, make_case = TRIALS[tried % len(TRIALS)]
        case = make_case(rng)
        tried += 1
        try:
            check(*case)
        except Exception as error:
            failures += 1
            shown = [part._replace(verbs=()) if isinstance(part, Talk) else part for part in case[1:]]
            print(ascii(case[0]), *shown, ascii(error))
    print(f"{tried} phrases, {failures} failures")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
