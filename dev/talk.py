"""Hold conversations with the bot, through aiogram and the fake Telegram, and score what each did to the queue.

    python dev/talk.py [-v] FILE...

It counts the verdicts by kind, and prints each conversation that is not right; -v prints the others too.
dev/talk/README.md describes the cases, the state that they start from, and the verdicts.
"""

from __future__ import annotations

import argparse
import copy
import difflib
import itertools
import json
import os
import re
import shutil
import textwrap
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch
from zoneinfo import ZoneInfo

from fake_telegram import Sent
from support.harness import Remote, World, article_text, git, tune, write

CASES = Path(__file__).resolve().parent / "talk" / "cases.jsonl"
VERDICTS = ("right", "asked", "missed", "wrong")
BUTTONS_TRIED = 3
ZONE = ZoneInfo("Europe/London")
START = datetime.fromisoformat("2027-03-02T10:00Z")
SITE_URL = "https://git.example.com/site.git"  # git leads it to each copy's own repository
SETTINGS = {"timezone": ZONE.key, "site": SITE_URL}
OLD_POSTS = {
    "content/posts/welcome.md": article_text("Welcome", more="date: 2026-11-02T09:00:00Z\ntags: [news]\n"),
    "content/posts/colophon.md": article_text("Colophon", more="date: 2026-12-07T09:00:00Z\ntags: [meta]\n"),
}
ARTICLES = [  # each has a title, a text, and the reply that its card gets
    ("Walking in the rain", "It was teh wettest day of the year.", "4 march 09:00"),
    ("My first sourdough", "Use 500 g of flour.", "8 march 18:00"),
    ("Two days in the Lakes", "We stayed in Keswik.", "12 march 09:00"),
    ("A standing desk, one year on", "I bought an Ikea Skarsta.", "today 09:00"),
    ("Why I left launchd", "Its logs were hard to find.", "hold"),
    ("Saturday market", "The cheese stall had a long line.", ""),
    ("The allotment, part 1", "We cleared brambles and dug four beds.", ""),
    ("The allotment, part 2", "Slugs ate nearly every lettuce.", ""),
    ("Birds at the feeder", "A goldfinch came for the seeds.", ""),
]
NO_ANSWER = ("⚠", "❓")  # the bot opens a refusal, or a question of its own, with one of these
REPLY = re.compile(r"(?s)@(\d+) (.*)")  # @2 hold
TITLE_OR_DATE = re.compile(r"(?m)^(?:title|date): .*\n")

Case = dict[str, Any]
State = dict[str, Any]  # it has the keys of a case's `want`, and also "settings" and the paths of the old posts


class Turn(NamedTuple):
    """A message of the author's, with the bot's answers as they stood straight afterwards."""

    said: str
    answers: list[Sent]

    @property
    def buttons(self) -> list[str]:
        """Return the labels of the last answer's buttons."""
        return list(self.answers[-1].buttons) if self.answers else []

    def __str__(self) -> str:
        lines = [f"> {self.said}"]
        for answer in self.answers:
            lines.append(textwrap.indent(answer.text or answer.rich, "    "))
            if answer.buttons:
                lines.append("    " + " ".join(f"[{label}]" for label in answer.buttons))
        return "\n".join(lines)


class Score(NamedTuple):
    """A conversation's verdict, its turns, and all that then differed from the start."""

    verdict: str
    turns: list[Turn]
    changes: State

    def __str__(self) -> str:
        return "\n".join([*map(str, self.turns), f"changed: {json.dumps(self.changes, ensure_ascii=False)}"])


# == The starting state ================================================================================================


@contextmanager
def surroundings(folder: Path) -> Iterator[None]:
    """Git takes the repository in this folder for the site, and the bot does not pace its messages."""
    count = int(os.environ.get("GIT_CONFIG_COUNT", 0))
    git_settings = {
        "GIT_CONFIG_COUNT": str(count + 1),
        f"GIT_CONFIG_KEY_{count}": f"url.{folder.resolve()}/site.git.insteadOf",
        f"GIT_CONFIG_VALUE_{count}": SITE_URL,
    }
    with patch.dict(os.environ, git_settings), tune(message_seconds=0):
        yield


def build_start(folder: Path) -> Path:
    """Make the starting state in this folder, and return the folder. Scoring only reads it."""
    folder.mkdir(parents=True, exist_ok=True)
    remote = Remote(folder, {"hugo.toml": 'title = "A site"\n', **OLD_POSTS})
    with surroundings(folder), closing(World(folder, remote, **SETTINGS)) as world:
        world.now = START - timedelta(minutes=100)
        for number, (title, text, reply) in enumerate(ARTICLES[:-1], start=1):
            send_article(world, title, text)
            if reply:
                world.say(reply, world.card(number))
            world.later(minutes=4)
        world.now = START - timedelta(hours=1)
        world.sweep()
        world.now = START - timedelta(minutes=1)
        title, text, _ = ARTICLES[-1]
        send_article(world, title, text)
        world.now = START
        world.sweep()
        world.read_chat()
        assert world.chat.messages[-1] is world.card(len(ARTICLES)), world.chat.messages[-1]
        saved = {
            "state": read_state(world),
            "messages": [asdict(message) for message in world.chat.messages],
            "next_id": next(world.chat.ids),
            "next_update_id": next(world.chat.update_ids),
        }
    places = [saved["state"][str(number)] for number in range(1, len(ARTICLES) + 1)]
    assert places == ["2027-03-04 09:00", "2027-03-08 18:00", "2027-03-12 09:00", "published", "held", *["ready"] * 4]
    write(folder / "start.json", json.dumps(saved))
    return folder


def send_article(world: World, title: str, text: str) -> None:
    name = "-".join(re.findall(r"\w+", title.lower()))
    world.upload(f"{name}.md", article_text(title, text))


def read_state(world: World) -> State:
    """Read all that a conversation may change, from the command line, the settings file and the site."""
    settings = tomllib.loads((world.path / "dvlaw.toml").read_text("utf-8"))
    del settings["api_url"]
    state: State = {"paused": world.paused(), "settings": settings}
    posts = read_posts(world)
    state |= {path: posts.get(path) for path in OLD_POSTS}
    for row in world.rows():
        if row.path in OLD_POSTS:  # looking a post up gives it a number, which is no change
            continue
        state[str(row.id)] = row.state
        state[f"title {row.id}"] = row.title
        if row.state == "scheduled":
            local_time = datetime.fromisoformat(row.planned_publish_at).astimezone(ZONE)
            state[str(row.id)] = f"{local_time:%Y-%m-%d %H:%M}"
        if row.state != "dropped":
            text = posts.get(row.path, "") if row.state == "published" else world.show(row.id)
            state[f"text {row.id}"] = TITLE_OR_DATE.sub("", text)
    return state


def read_posts(world: World) -> dict[str, str]:
    """Return the text of each post in the site, by its path. One git process reads them all."""
    posts: dict[str, str] = defaultdict(str)
    found = git(world.folder / "site.git", "grep", "--null", "-e", "", "main", "--", "*.md")
    for path, line in re.findall(r"main:([^\0]*)\0(.*\n)", found):
        posts[path] += line
    return dict(posts)


class Conversation:
    """The author's side of the chat, in a copy of the starting state."""

    def __init__(self, world: World, start: Path) -> None:
        self.world = world
        self.saved = json.loads((start / "start.json").read_text("utf-8"))
        world.chat.ids = itertools.count(self.saved["next_id"])
        world.chat.update_ids = itertools.count(self.saved["next_update_id"])
        self.rewind_chat()

    def rewind_chat(self) -> None:
        """Put the clock, and the messages that the author sees, back to the start."""
        self.world.now = START
        self.world.chat.messages = [Sent(**message) for message in copy.deepcopy(self.saved["messages"])]

    def say(self, message: str) -> Turn:
        """Send a message. One that starts with `@2 ` goes, without that, as a reply to the card of #2."""
        if reply := REPLY.fullmatch(message):
            self.world.chat.say(reply[2], self.world.card(int(reply[1])))
        else:
            self.world.chat.say(message)
        return Turn(message, self.await_answers())

    def tap(self, answer: Sent, position: int) -> Turn:
        """Tap the button that this answer had at this position, counted from 0."""
        label, data = list(answer.buttons.items())[position]
        message = next(message for message in self.world.chat.messages if message.id == answer.id)
        self.world.chat.tap(message, data=data)
        return Turn(f"[{label}]", self.await_answers())

    def await_answers(self) -> list[Sent]:
        """Let the bot read and sweep. Its answers are its new messages, or failing those the ones that it edited."""
        before = {message.id: copy.copy(message) for message in self.world.chat.messages}
        self.world.read_chat()
        self.world.sweep()
        self.world.later(seconds=5)
        changed = [copy.copy(message) for message in self.world.chat.messages if message != before.get(message.id)]
        new = [message for message in changed if message.id not in before]
        return new or changed

    def changes(self) -> State:
        """Return all that differs from the start."""
        start = self.saved["state"]
        return {key: value for key, value in read_state(self.world).items() if value != start.get(key)}


class WorldAtStart(World):
    """Its clock shows START from its first look at the site, and not the harness's usual Monday."""

    def look(self) -> None:
        self.now = max(self.now, START)
        super().look()


@contextmanager
def conversation_from(start: Path) -> Iterator[Conversation]:
    """Begin a conversation in a copy of what `build_start` made. The copy is deleted afterwards."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("home", "site.git"):
            shutil.copytree(start / part, folder / part)
        with surroundings(folder), closing(WorldAtStart(folder, None, **SETTINGS)) as world:
            world.sweep()  # or the status would say that the sweep is stuck
            yield Conversation(world, start)


# == Scoring ===========================================================================================================


def score_case(start: Path, case: Case) -> Score:
    """Hold this case's conversation in a copy of `start`, and judge it."""
    with conversation_from(start) as conversation:
        turns = [conversation.say(message) for message in case["say"]]
        changes = conversation.changes()
        before = conversation.saved["state"]
    if is_wanted(case, before, changes) and is_answered(case, turns[-1]):
        return Score("right", turns, changes)
    if changes and not is_wanted(case, before, changes):
        return Score("wrong", turns, changes)
    positions = range(0 if changes else min(BUTTONS_TRIED, len(turns[-1].buttons)))
    is_a_tap_away = any(tap_leads_there(start, case, position) for position in positions)
    return Score("asked" if is_a_tap_away else "missed", turns, changes)


def tap_leads_there(start: Path, case: Case, position: int) -> bool:
    """Hold the conversation again in a fresh copy, and say whether one tap on this button makes it right."""
    with conversation_from(start) as conversation:
        turns = [conversation.say(message) for message in case["say"]]
        tap = conversation.tap(turns[-1].answers[-1], position)
        return is_answered(case, tap) and is_wanted(case, conversation.saved["state"], conversation.changes())


def is_answered(case: Case, turn: Turn) -> bool:
    """Say whether the answers name all that `shows` lists.

    Without it, a question needs more than a refusal or query.
    """
    texts = [answer.text or answer.rich for answer in turn.answers]
    if "shows" in case:
        return all(re.search(rf"(?<!\d){re.escape(words)}", "\n".join(texts)) for words in case["shows"])
    return case["kind"] != "question" or any(not text.startswith(NO_ANSWER) for text in texts)


def is_wanted(case: Case, before: State, changes: State) -> bool:
    return any(fulfils(want, before, changes) for want in case["want"])


def fulfils(want: State, before: State, changes: State) -> bool:
    """Say whether all that is wanted holds, and nothing else has changed."""
    if changes.keys() - want.keys():
        return False
    after = before | changes
    for key, wanted in want.items():
        if key.startswith("text "):
            if wanted not in after[key] or has_other_edits(before[key], after[key], wanted):
                return False
        elif after[key] != wanted:
            return False
    return True


def has_other_edits(old: str, new: str, wanted: str) -> bool:
    """Say whether a line was lost, or a stretch of lines was changed and does not hold the wanted words."""
    new_lines = new.splitlines()
    steps = difflib.SequenceMatcher(None, old.splitlines(), new_lines).get_opcodes()
    stretches = ["\n".join(new_lines[first:end]) for kind, _, _, first, end in steps if kind != "equal"]
    return any(wanted not in stretch for stretch in stretches)


# == The command =======================================================================================================


def read_cases(file: Path = CASES) -> list[Case]:
    return [json.loads(line) for line in file.read_text("utf-8").splitlines() if line.strip()]


def print_counts(counts: dict[str, Counter[str]]) -> None:
    print(f"{'kind':10}" + "".join(f"{verdict:>8}" for verdict in VERDICTS))
    for kind, count in [*counts.items(), ("all", sum(counts.values(), Counter()))]:
        print(f"{kind:10}" + "".join(f"{count[verdict]:8}" for verdict in VERDICTS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="cases, as JSON, one on each line")
    parser.add_argument("-v", "--verbose", action="store_true", help="print the right conversations too")
    options = parser.parse_args()
    cases = [case for file in options.files for case in read_cases(file)]
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    with TemporaryDirectory() as folder:
        start = build_start(Path(folder))
        for case in cases:
            score = score_case(start, case)
            counts[case["kind"]][score.verdict] += 1
            if options.verbose or score.verdict != "right":
                wanted = json.dumps({key: case[key] for key in ("want", "shows") if key in case}, ensure_ascii=False)
                print(f"{score.verdict.upper()} ({case['kind']}) {wanted}\n{score}\n", flush=True)
    print_counts(counts)


if __name__ == "__main__":
    main()
