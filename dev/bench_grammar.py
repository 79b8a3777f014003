"""Time the grammar beside three libraries on the phrases in dev/phrases/, then on its worst inputs and messages.

pip install dateparser parsedatetime timefhuman
python dev/bench_grammar.py

timefhuman remembers phrases that it has seen, so each library is timed twice. "New" is the first time that a process
meets a phrase, as in real use; "repeated" is that phrase again straight away. Each figure is the median over phrases
of the best of several fresh processes. Replies to an article that has a time are listed apart, since the other
libraries cannot be told that time and so have less to do.

Messages are read beside made-up titles, in a process that has read one before. The first read after a start, and the
first after a title changes, are listed apart. `--messages` times only these, and needs no other library.
"""

import contextlib
import json
import multiprocessing
import random
import statistics
import sys
import time
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from zoneinfo import ZoneInfo

sys.path.insert(0, str(Path(__file__).parent.parent))

import schedule_grammar
from dvlaw import wordings

PROCESSES = 5
REPEATS = 3
WARM_UP = ["nov 23 at 4:17pm", "in 17 minutes", "thursday 4:17", "4:17pm oslo time", "fridya 4:17", "gibberish"]
HARD_PIECES = [
    *["9", "9 ", "1.", "1:", "1-", "1/", "1h ", "a", "a ", "a/", "x ", "é", "at ", "the ", "please ", "utc ", "ist "],
    *["tomorow ", "9h30 ", "friday ", "29 feb ", "after 5 ", "slot after friday ", "x time ", "est cst ist ast gmt "],
]

MESSAGES = [
    *["friday 9am", "hold the rain post", "swap rain and sourdough", "sourdogh on friday", "what's on next week?"],
    *["yes please", "thanks, that's all for today", "call it “A wet walk”", "push everything back a week"],
    *["rain on friday, sourdough on saturday", "I think friday at 5pm would be good for this one", "fix: teh -> the"],
    *["I'm away from 12 to 22 jan", "made another loaf on sunday and it was even better", "is the rain post live?"],
    "title: Rain\ntags: walking, weather\ntomorrow 9am",
]
HARD_MESSAGES = [
    *["the rain ", "#1 friday, ", "yes ", "a ", "please move it to friday 9am\n", "change a to ", "1 ", "mon tue "],
    *["swap rain and walk\n", "from 1 to 5 may, ", "my first notes on python ", "a week after rain ", "hold it "],
    *["tag it ", '"a" ', "every monday and ", "fix x to y in the rain post, ", "tomorow qzxvw "],
]
TITLE_WORDS = "the a of in my first notes on week now Monday May how to garden bread walk python winter books part 2"


def ours(text, now, zone, **options):
    return partial(schedule_grammar.parse, text, now, zone, **options)


def with_dateparser(text, now, zone, **_options):
    import dateparser

    settings = {"RELATIVE_BASE": now.replace(tzinfo=None), "TIMEZONE": zone.key, "PREFER_DATES_FROM": "future"}
    return partial(dateparser.parse, text, languages=["en"], settings=settings)


@cache
def calendar():
    import parsedatetime

    return parsedatetime.Calendar(version=parsedatetime.VERSION_CONTEXT_STYLE)


def with_parsedatetime(text, now, zone, **_options):
    return partial(calendar().parseDT, text, now)


def with_timefhuman(text, now, zone, **_options):
    from timefhuman import tfhConfig, timefhuman

    return partial(timefhuman, text, config=tfhConfig(now=now))


LIBRARIES = {
    "schedule_grammar": ours,
    "dateparser": with_dateparser,
    "parsedatetime": with_parsedatetime,
    "timefhuman": with_timefhuman,
}


def load_cases():
    """Return the arguments for each distinct phrase. Only the grammar has a use for `planned` and `conversational`."""
    cases = {}
    for path in sorted((Path(__file__).parent / "phrases").glob("*.jsonl")):
        for case in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
            zone = ZoneInfo(case["zone"])
            arguments = {
                "text": case["text"],
                "now": datetime.fromisoformat(case["now"]).astimezone(zone),
                "zone": zone,
                "planned": case.get("planned") and datetime.fromisoformat(case["planned"]),
                "conversational": case.get("conversational", False),
            }
            if case["text"] not in cases or not arguments["planned"]:
                cases[case["text"]] = arguments
    return list(cases.values())


def microseconds(call):
    with contextlib.suppress(Exception):  # a refusal takes time too
        start = time.perf_counter()
        call()
    return (time.perf_counter() - start) * 1e6


def time_library(name):
    """Return (new, repeated) times for each phrase. Setting a call up is not timed."""
    cases = load_cases()
    for text in WARM_UP * 20:
        microseconds(LIBRARIES[name](text, cases[0]["now"], cases[0]["zone"]))
    calls = [LIBRARIES[name](**case) for case in cases]
    return [(microseconds(call), min(microseconds(call) for _ in range(REPEATS))) for call in calls]


def time_hard_inputs():
    """Return (time, text) for each 200-character input, the first time that it is met."""
    case = load_cases()[0]
    texts = [(start + piece * 200)[:200] for piece in HARD_PIECES for start in ("", "tomorrow 9am ")]
    return [(microseconds(ours(text, case["now"], case["zone"])), text) for text in texts]


def made_up_titles(articles, posts):
    """Return the titles of a queue and of a site. Half of their words are common, and half are rare."""
    rng = random.Random(0)
    rare = ["".join(rng.choices("abcdefghilmnoprstu", k=rng.randint(4, 9))) for _ in range(posts)]
    names = ["Walking in the rain", "My first sourdough"]
    while len(names) < articles + posts:
        names.append(" ".join(rng.choice(rng.choice([TITLE_WORDS.split(), rare])) for _ in range(rng.randint(2, 8))))
    titles = []
    for number, name in enumerate(names, 1):
        slug = name.lower().replace(" ", "-")
        if number <= articles:
            titles.append(schedule_grammar.Title(number, name, slug, "scheduled"))
        else:
            titles.append(schedule_grammar.Title(-number, name, slug, "published"))
    return titles


def time_messages(articles, posts):
    """Return the milliseconds that reading takes, by what is measured."""
    case = load_cases()[0]
    titles = made_up_titles(articles, posts)

    def milliseconds(text):
        talk = schedule_grammar.Talk(case["now"], case["zone"], wordings(), list(titles), 1, "sure")
        start = time.perf_counter()
        schedule_grammar.read_message(text, talk)
        return (time.perf_counter() - start) * 1000

    figures = {"first after a start": milliseconds("made a loaf today")}
    for text in MESSAGES:  # each table is compiled when it is first needed
        milliseconds(text)
    times = [milliseconds(text) for text in MESSAGES]
    figures["median"] = statistics.median(times)
    figures["slowest"] = max(times)
    titles[0] = titles[0]._replace(state="held")
    figures["first after a change"] = milliseconds(MESSAGES[1])
    hard = [(piece * length)[:length] for piece in HARD_MESSAGES for length in (100, 200, 400, 600, 1000, 4096)]
    figures["slowest hard input"] = max(map(milliseconds, hard))
    return figures


def report_messages():
    for articles, posts in ((30, 500), (300, 5000)):
        runs = [in_fresh_process(time_messages, articles, posts) for _ in range(PROCESSES)]
        figures = ", ".join(f"{name} {min(run[name] for run in runs):.1f}" for name in runs[0])
        print(f"{len(MESSAGES)} messages beside {articles} articles and {posts} posts, ms: {figures}")


def in_fresh_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def report(title, runs, chosen):
    """Print each library's medians over the phrases whose positions are `chosen`."""
    print(f"{f'{len(chosen)} {title}, median µs':42} new  repeated")
    medians = {}
    for name, passes in runs.items():
        new, repeated = (statistics.median(min(run[n][i] for run in passes) for n in chosen) for i in (0, 1))
        print(f"  {name:35} {new:8.1f} {repeated:9.1f}")
        medians[name] = new
    ratio = medians.pop("schedule_grammar") / min(medians.values())
    print(f"  a new phrase takes {ratio:.2f}x the time of the fastest other library")


def main():
    report_messages()
    if "--messages" in sys.argv:
        return
    runs = {name: [] for name in LIBRARIES}
    for _ in range(PROCESSES):
        for name in LIBRARIES:
            runs[name].append(in_fresh_process(time_library, name))
    cases = load_cases()
    report("phrases", runs, [n for n, case in enumerate(cases) if not case["planned"]])
    report("replies to a planned time", runs, [n for n, case in enumerate(cases) if case["planned"]])
    hard = [in_fresh_process(time_hard_inputs) for _ in range(PROCESSES)]
    worst, text = max(min(attempts) for attempts in zip(*hard, strict=True))
    print(f"slowest of {len(hard[0])} 200-character inputs, loading included: {worst / 1000:.2f} ms, {text[:30]!r}")


if __name__ == "__main__":
    main()
