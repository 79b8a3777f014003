"""Kill the daemon at random moments, against a flaky remote and a flaky Telegram, and count commits and notices.

Every article is published and announced in a channel. From the chat, a third are corrected and a fifth taken down,
and half of those changes are given a time a few seconds ahead.

python dev/soak.py [--articles 1000] [--kills 300] [--seed 1]
"""

from __future__ import annotations

import argparse
import random
import re
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from subprocess import CalledProcessError
from typing import NamedTuple

from support import writers
from support.fake_telegram import TOKEN, ApiError, FakeTelegram, Sent
from support.harness import Home, Remote, article_text, git, prelude_for, wait_until, write

# Each push draws a number from the seed and its own count. Some are cut off before they land, and some after.
DRAW = 'echo >> pushes; n=$(echo {seed} $(wc -l < pushes) | cksum | cut -d" " -f1); '
BEFORE_LANDING = DRAW + "case $((n % 20)) in 0) kill -9 $PPID;; 1) sleep 0.3;; esac"
AFTER_LANDING = DRAW + "case $1$((n % 20)) in committed0) kill -9 $PPID;; esac"
TELEGRAM_FAULTS = (
    ApiError(500, "Internal Server Error: restart"),
    ApiError(502, html="<html>No gateway for {path}</html>"),
    ApiError(429, "Too Many Requests: retry after 1", retry_after=1),
    ConnectionError(),
)

PUBLISH, CORRECT, TAKE_DOWN = "Published", "Corrected", "Taken down"  # as each one's notice begins
CHANGES = {"A": PUBLISH, "M": CORRECT, "D": TAKE_DOWN}  # by what the commit does to the post's file
NOTICE = re.compile(rf"\S+ ({PUBLISH}|{CORRECT}|{TAKE_DOWN}):? “(Post-\d+)”")  # 🗑 Taken down: “Post-1”…
CONFIRMATIONS = ("✏️ update the live post", "🗑 yes, take it down")
MENDED = "This is the mended text."
SECONDS_AHEAD = 4  # of a change that has a time
MOST_ASKED = 30  # changes at a time, since DVLAW forgets a question once it has asked 200 more
PATIENCE_SECONDS = 5  # before asking again, since a tap can expire; it doubles each time...
LONGEST_PATIENCE_SECONDS = 40  # ...up to this


class Change(NamedTuple):
    kind: str
    path: str


class Report(NamedTuple):
    kills: int
    kills_mid_publish: int
    kills_mid_revision: int  # with a correction or a take-down confirmed, and not yet recorded
    commits: dict[str, int]
    timed_changes: int
    repeated_notices: int
    repeated_requests: int
    announcements: int
    faults: list[str]


class Author:
    """Asks in the chat for each post's changes, one after another, and asks again when no notice comes."""

    def __init__(self, chat: FakeTelegram, articles: int) -> None:
        self.chat = chat
        self.wanted: list[Change] = []
        for number in range(articles):
            kinds = [PUBLISH] + [CORRECT] * (number % 3 == 0) + [TAKE_DOWN] * (number % 5 == 0)
            self.wanted += [Change(kind, f"posts/post-{number}.md") for kind in kinds]
        self.ask_again_at: dict[Change, float] = {}
        self.times_asked: Counter[Change] = Counter()
        self.tapped: set[tuple[int, str]] = set()
        self.not_before: dict[Change, int] = {}  # the earliest time that each timed change has been given

    def notices(self) -> list[tuple[Change, Sent]]:
        matches = ((NOTICE.match(it.text), it) for it in self.chat.messages)
        return [(Change(found[1], f"posts/{found[2].lower()}.md"), it) for found, it in matches if found]

    def act(self) -> bool:
        """Take every step that is possible now. True once each change has had its notice."""
        told, next_for = dict(self.notices()), {}
        for change in self.wanted:
            if change not in told:
                next_for.setdefault(change.path, change)
        possible = [change for change in next_for.values() if Change(PUBLISH, change.path) in told]
        possible.sort(key=lambda change: change not in self.times_asked)
        for change in possible[:MOST_ASKED]:
            self.ask(change, told[Change(PUBLISH, change.path)])
        for message in self.chat.messages:
            for label, data in message.buttons.items():
                if label in CONFIRMATIONS and (message.id, data) not in self.tapped:
                    self.tapped.add((message.id, data))
                    self.chat.tap(message, data=data)
        return not next_for

    def ask(self, change: Change, notice: Sent) -> None:
        if time.monotonic() < self.ask_again_at.get(change, 0):
            return
        patience = min(PATIENCE_SECONDS * 2 ** self.times_asked[change], LONGEST_PATIENCE_SECONDS)
        self.ask_again_at[change] = time.monotonic() + patience
        self.times_asked[change] += 1
        title = Path(change.path).stem.capitalize()
        if int(title[-1]) % 2:
            self.not_before.setdefault(change, int(time.time()) + SECONDS_AHEAD)
            words = f"fix: All about -> {MENDED} On\n" if change.kind == CORRECT else "take it down "
            self.chat.say(f"{words}in {SECONDS_AHEAD} seconds", notice)
        elif change.kind == CORRECT:
            self.chat.upload("mended.md", article_text(title, f"All about {title}. {MENDED}").encode(), notice)
        else:
            self.chat.say("take down", notice)


def count_in(home: Home, state: str) -> int:
    """Count the articles in a state, or for "sending" the corrections and take-downs that are."""
    rows = "changes WHERE progress" if state == "sending" else "article_queue WHERE state"
    with closing(sqlite3.connect(home.path / "queue.db")) as db:
        return db.execute(f"SELECT count(*) FROM {rows} = ?", (state,)).fetchone()[0]


def changes_on(remote: Remote) -> Counter[Change]:
    """Count the commits that touch a post, each by what it does to the file and not by its message."""
    lines = git(remote.path, "log", "--format=", "--name-status", "--no-renames", "main", "--", "posts").splitlines()
    return Counter(Change(CHANGES[status], path) for status, path in map(str.split, filter(None, lines)))


def faults_in(remote: Remote, author: Author) -> list[str]:
    commits, notices = changes_on(remote), Counter(change for change, _ in author.notices())
    faults = [f"{change} was never asked for" for change in (commits + notices).keys() - set(author.wanted)]
    for change in author.wanted:
        if commits[change] != 1 or not notices[change]:
            faults.append(f"{change}: {commits[change]} commits, {notices[change]} notices")
    if len(remote.published()) != commits.total():
        faults.append("a commit changes no post, or several")
    for change, earliest in author.not_before.items():
        kinds = "M" if change.kind == CORRECT else "D"
        times = git(remote.path, "log", "--format=%ct", f"--diff-filter={kinds}", "main", "--", change.path).split()
        faults += [f"{change} came early" for at in times if int(at) < earliest]
    for path in remote.files():
        if Change(CORRECT, path) in commits and MENDED not in remote.read(path):
            faults.append(f"{path} lacks its correction")
    return faults


def soak(folder: Path, articles: int, kills: int, seed: int) -> Report:
    chance, remote, chat = random.Random(seed), Remote(folder), FakeTelegram()
    home = Home(folder, remote, chat, capacity=articles, max_per_day=0, max_per_week=0, sweep_seconds=0.2)
    channel, author = chat.add_channel("@news", -1001), Author(chat, articles)
    home.configure(channel="@news")
    remote.hook("pre-receive", BEFORE_LANDING.format(seed=seed))
    remote.hook("reference-transaction", AFTER_LANDING.format(seed=seed))
    chat_chance = random.Random(seed)

    def flake(method: str) -> None:
        if chat_chance.random() < 0.05:
            raise chat_chance.choice(TELEGRAM_FAULTS)

    chat.fault = flake
    home.forks = True  # so that the kills fall in real work, and not in loading aiogram
    # At Telegram's pace, the notices alone would take a quarter of an hour.
    prelude = prelude_for(message_seconds=0, longest_retry_seconds=2)
    sources = [home.source(f"post-{number}") for number in range(articles)]
    mid_publish, mid_revision, faults = 0, 0, []

    pushes = write(remote.path / "pushes", "")

    def let_run(seconds: float, until_a_push: bool = False) -> None:
        deadline, before = time.monotonic() + seconds, pushes.stat().st_size
        while (left := deadline - time.monotonic()) > 0 and not (until_a_push and pushes.stat().st_size > before):
            author.act()
            time.sleep(min(left, 0.05))

    for kill in range(kills):
        if batch := sources[kill * articles // kills : (kill + 1) * articles // kills]:
            home.cli("add", *batch, "--at", "now")
        daemon = home.start(prelude)
        if chance.random() < 0.1:  # the author pushes too
            with suppress(CalledProcessError):
                remote.push({f"notes/{kill}.txt": "By the author."})
        if chance.random() < 0.7:  # or on a slow machine every kill would fall before the work
            let_run(5, until_a_push=True)
        let_run(chance.uniform(0, 0.5))
        faults += [f"the daemon stopped by itself before kill {kill}"] * (daemon.poll() is not None)
        daemon.kill()
        daemon.wait()
        mid_publish += count_in(home, "publishing") > 0
        mid_revision += count_in(home, "sending") > 0

    daemon = home.start(prelude)
    try:
        wait_until(author.act, 120 + articles, 0.1)
    except AssertionError:
        faults.append("it never finished")
    daemon.kill()
    daemon.wait()
    chat.close()

    taken_down = sum(change.kind == TAKE_DOWN for change in author.wanted)
    if (count_in(home, "published"), count_in(home, "held")) != (articles - taken_down, taken_down):
        faults.append("the queue does not agree with the site")
    announced = Counter(post.text.split("\n")[0] for post in channel.posts)
    faults += [f"{title} was announced {times} times" for title, times in announced.items() if times > 1]
    faults += ["the token is in the log"] * (TOKEN in home.log.read_text())
    notices = [change for change, _ in author.notices()]
    return Report(
        kills=kills,
        kills_mid_publish=mid_publish,
        kills_mid_revision=mid_revision,
        commits=dict(Counter(change.kind for change in changes_on(remote).elements())),
        timed_changes=len(author.not_before),
        repeated_notices=len(notices) - len(set(notices)),
        repeated_requests=author.times_asked.total() - len(author.times_asked),
        announcements=len(announced),
        faults=faults + faults_in(remote, author) + chat.refusals,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--articles", 1000), ("--kills", 300), ("--seed", 1)):
        parser.add_argument(name, type=int, default=default)
    with tempfile.TemporaryDirectory() as scratch:
        report = soak(Path(scratch), **vars(options := parser.parse_args()))
    print(report)
    with tempfile.TemporaryDirectory() as scratch:
        print("Three writers:", dict(writers.run(Path(scratch), options.seed, steps=options.articles)))
    sys.exit(bool(report.faults))
