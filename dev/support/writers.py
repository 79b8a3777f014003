"""Test that no edit is lost when three writers share articles: the phone, the laptop's file, and the site itself.

Each edit puts a word of its own in place of another. Articles go out, come down and go out again, the daemon is killed,
and backups are put back. A model says which words each article must have, and when a question is due.
The tests call `run`.
"""

import itertools
import random
import re
import time
from collections import Counter
from pathlib import Path

from support.fake_telegram import Sent
from support.harness import Remote, World, article_text, git, prelude_for, tune, write

NAMES, PLACES = ("gate", "soup", "bees"), 6


def text_of(name: str, words: list[str]) -> str:
    return article_text(name.capitalize(), " ".join(f"Place {it} holds {word} today." for it, word in enumerate(words)))


def words_in(text: str) -> list[str]:
    return re.findall(r"holds (\w+) today", text)


class Writers:
    def __init__(self, folder: Path, seed: int) -> None:
        self.chance, self.counts = random.Random(seed), Counter[str]()
        self.new_word = (f"word{number}" for number in itertools.count()).__next__
        self.world = World(folder, Remote(folder), max_per_day=0, max_per_week=0)
        self.channel = self.world.chat.add_channel("@news", -100)
        self.world.restart(channel="@news")
        self.truth = {name: [self.new_word() for _ in range(PLACES)] for name in NAMES}
        self.laptop = {name: list(words) for name, words in self.truth.items()}
        self.ids = {name: self.world.add(name, text_of(name, self.laptop[name])) for name in NAMES}
        self.cards = {name: self.world.card(article) for name, article in self.ids.items()}

    def is_out(self, name: str) -> bool:
        return f"posts/{name}.md" in self.world.remote.files()

    def sweep(self) -> None:
        """Sweep the queue. One time in four, a real daemon starts first and is killed at a random moment."""
        if self.chance.random() < 0.25:
            daemon = self.world.start(prelude_for(self.world.now, message_seconds=0, settle_seconds=0))
            time.sleep(self.chance.uniform(0, 0.35))
            daemon.kill()
            daemon.wait()
            time.sleep(0.1)  # its push may outlive it
            self.counts["kills"] += 1
            self.world.restart()
        for _ in range(2):
            self.world.later(minutes=1).sweep()

    def say(self, text: str, name: str) -> Sent:
        self.world.deliver()
        return self.world.say(text, self.cards[name])

    def phone(self, name: str) -> None:
        place, word = self.chance.randrange(PLACES), self.new_word()
        answer = self.say(f"fix: {self.truth[name][place]} -> {word}", name)
        if self.is_out(name):
            self.world.tap(answer, "✏️ update")
            self.sweep()
        self.truth[name][place] = word

    def file(self, name: str) -> None:
        world, place, word = self.world, self.chance.randrange(PLACES), self.new_word()
        overlaps, self.laptop[name][place] = self.laptop[name][place] != self.truth[name][place], word
        file = world.source(name, text_of(name, self.laptop[name]))
        done = world.cli(*(("update", self.ids[name]) if self.is_out(name) else ("add",)), file, code=int(overlaps))
        which = self.chance.choice(["new", "old"]) if overlaps else "new"
        if overlaps:
            assert word in done.stderr, done.stderr
            assert self.truth[name][place] in done.stderr, done.stderr
            world.cli("keep", self.ids[name], which)
            self.counts["overlaps asked about"] += 1
        if which == "new":
            self.truth[name][place] = word

    def site(self, name: str) -> None:
        remote, path, place, word = (
            self.world.remote,
            f"posts/{name}.md",
            self.chance.randrange(PLACES),
            self.new_word(),
        )
        if not self.is_out(name):
            return self.publish(name)
        text = re.sub(rf"\b{self.truth[name][place]}\b", word, remote.read(path))
        self.truth[name][place] = word
        if self.chance.random() < 0.7:
            return remote.push({path: text})
        git(remote.clone, "fetch")
        git(remote.clone, "reset", "--hard", "origin/main")
        write(remote.clone / path, text)
        git(remote.clone, "commit", "--all", "--amend", "--allow-empty", "--message", "In my own words")
        git(remote.clone, "push", "--force")
        self.counts["amends"] += 1

    def delete(self, name: str) -> None:
        if not self.is_out(name):
            return self.publish(name)
        text = self.world.remote.read(path := f"posts/{name}.md")
        self.world.remote.push({path: None})
        self.world.look()
        if self.chance.random() < 0.5:
            self.world.remote.push({path: text})
            self.world.look()

    def publish(self, name: str) -> None:
        """Publish the article, or take it down if it is already out."""
        if self.is_out(name):
            self.world.tap(self.say("take down", name), "yes")
        else:
            self.say("now", name)
        self.sweep()

    def restore(self, name: str) -> None:
        """Make a backup, change the article, and restore. Each change is in the site, so the queue can catch up."""
        self.world.cli("backup", backup := self.world.folder / "backup.zip")
        if not self.is_out(name):
            self.publish(name)
        for step in self.chance.sample([self.phone, self.site], self.chance.randint(0, 2)):
            step(name)
        if self.chance.random() < 0.3:
            self.publish(name)
        self.world.cli("restore", backup)

    def check(self) -> None:
        self.world.look()
        for name, article in self.ids.items():
            assert (self.world.state(article) == "published") == self.is_out(name), name
            text = self.world.remote.read(f"posts/{name}.md") if self.is_out(name) else self.world.show(article)
            assert words_in(text) == self.truth[name], name
        announced = [post.text.split()[0] for post in self.channel.posts]
        assert len(announced) == len(set(announced))
        assert len(self.world.rows()) == len(NAMES)


def run(folder: Path, seed: int, steps: int) -> Counter[str]:
    with tune(message_seconds=0, settle_seconds=0):
        writers = Writers(folder, seed)
        try:
            for _ in range(steps):
                kinds = ("phone", "file", "site", "delete", "publish", "restore")
                (kind,) = writers.chance.choices(kinds, (4, 4, 3, 1, 2, 1))
                getattr(writers, kind)(writers.chance.choice(NAMES))
                writers.counts[kind] += 1
                if writers.chance.random() < 0.5:  # else the next step comes before DVLAW has looked
                    writers.check()
            writers.check()
        finally:
            writers.world.close()
    return writers.counts
