"""Throw random phrases at the grammar and print those that break a promise.

python dev/fuzz_grammar.py [SECONDS [SEED]]
"""

import random
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

sys.path.insert(0, str(Path(__file__).parent.parent))

from schedule_grammar import Reason, ScheduleError, SlotWindow, all_spellings, parse, split_words

ZONES = ["UTC", "Europe/London", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe", "America/Santiago"]
SEPARATORS = [" "] * 12 + ["", "", ", ", "-", " -", "/", ".", ":", "'", "+"]
ODDITIES = ["é", "٣", "²", "½", "\0", "\n", "İ", "\ud800", "europe/oslo", "../..", "banana", "tomorow", "9" * 40]
SHAPES = ["N", "N", "N", "N:N", "N:N:N", "N.N", "N.N.", "N.N.N", "N/N", "N/N/N", "N-N-N", "NhN", "Nth", "'N", ".N"]
NUMBERS = ["0", "00", "1", "2", "5", "7", "09", "10", "12", "13", "24", "29", "30", "31", "930", "0001", "2027", "9999"]
POSTPONING = {"postpone", "postponed", "delay", "delayed", "defer", "snooze", "pushback"}
PLAN_MINUTES = [120, 2 * 1440, 40 * 1440, 700 * 1440]  # how far off an article's own time may be


def words_by_kind():
    kinds = {}
    for kind, _, spellings in all_spellings():
        kinds.setdefault(kind, []).extend(spellings.replace("_", "\t").split(" "))
    return [sorted(filter(str.strip, words)) for words in kinds.values()]


WORDS = words_by_kind()


def random_word(rng):
    roll = rng.random()
    if roll < 0.02:
        return rng.choice(ODDITIES)
    if roll < 0.35:
        return "".join(rng.choice(NUMBERS) if char == "N" else char for char in rng.choice(SHAPES))
    return rng.choice(rng.choice(WORDS))


def random_case(rng):
    text = "".join(random_word(rng) + rng.choice(SEPARATORS) for _ in range(rng.randint(1, 6)))
    now = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=rng.randrange(3 * 365 * 1440))
    planned = rng.choice([None, now + timedelta(minutes=rng.randrange(rng.choice(PLAN_MINUTES)))])
    return text, now, ZoneInfo(rng.choice(ZONES)), planned, rng.random() < 0.5


def check_promises(text, now, zone, planned=None, conversational=False):
    """Raise unless the phrase gives a future time, a sound window, or a refusal whose choices are future times.

    A phrase that postpones never gives a time before `planned`.
    """
    try:
        result = parse(text, now, zone, planned=planned, conversational=conversational)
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
        assert now <= at <= now + timedelta(days=731)


def main(seconds=60, seed=0):
    rng = random.Random(seed)
    deadline = time.monotonic() + seconds
    tried = failures = 0
    while time.monotonic() < deadline and failures < 20:
        case = random_case(rng)
        tried += 1
        try:
            check_promises(*case)
        except Exception as error:
            failures += 1
            print(ascii(case[0]), *case[1:], ascii(error))
    print(f"{tried} phrases, {failures} failures")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
