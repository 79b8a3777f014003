"""Hold conversations with the bot, through aiogram and the fake Telegram, and score what each did to the queue.

    python dev/talk.py [-v | -q] [--jobs N] FILE...

It counts the verdicts by file and by kind, and prints each conversation that is not right; -v prints the others too,
and -q none. dev/conversations/README.md describes the cases, the queues that they start from, and the verdicts.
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
import sqlite3
import textwrap
import tomllib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest.mock import patch
from zoneinfo import ZoneInfo

from support.fake_telegram import Sent
from support.harness import Remote, World, article_text, git, tune, write

FOLDER = Path(__file__).resolve().parent / "conversations"
CASES = FOLDER / "cases.jsonl"
VERDICTS = ("right", "asked", "missed", "misled", "wrong")
BUTTONS_TRIED = 3
MINUTES_APART = 4  # the articles are uploaded so far apart, before 09:00
SITE_URL = "https://git.example.com/site.git"  # git leads it to each copy's own repository
OLD_POSTS = {
    "content/posts/welcome.md": article_text("Welcome", more="date: 2026-11-02T09:00:00Z\ntags: [news]\n"),
    "content/posts/colophon.md": article_text("Colophon", more="date: 2026-12-07T09:00:00Z\ntags: [meta]\n"),
}
REPLIES = {"published": "today 09:00", "held": "hold", "ready": ""}  # what gives an article each state but a time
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


def queue_of(cases: Path) -> Path:
    """Return the file with the queue that these cases start from: the one of their name, or else the usual one."""
    own = cases.with_suffix(".queue.json")
    return own if own.exists() else CASES.with_suffix(".queue.json")


def build_start(folder: Path, cases: Path = CASES) -> Path:
    """Make the state that these cases start from in this folder, and return the folder. Scoring only reads it."""
    queue = json.loads(queue_of(cases).read_text("utf-8"))
    articles = queue["articles"]
    now = datetime.fromisoformat(queue["now"]).replace(tzinfo=ZoneInfo(queue["zone"])).astimezone(UTC)
    settings = {"timezone": queue["zone"], "site": SITE_URL}
    folder.mkdir(parents=True, exist_ok=True)
    remote = Remote(folder, {"hugo.toml": 'title = "A site"\n', **OLD_POSTS})
    with surroundings(folder), closing(World(folder, remote, **settings)) as world:
        world.now = now - timedelta(hours=1, minutes=MINUTES_APART * (len(articles) + 1))
        for number, article in enumerate(articles[:-1], start=1):
            send_article(world, article)
            if reply := REPLIES.get(article["state"], article["state"]):
                world.say(reply, world.card(number))
            world.later(minutes=MINUTES_APART)
        world.now = now - timedelta(hours=1)
        world.sweep()
        world.now = now - timedelta(minutes=1)
        send_article(world, articles[-1])
        world.now = now
        world.sweep()
        world.read_chat()
        assert world.chat.messages[-1] is world.card(len(articles)), world.chat.messages[-1]
        saved = {
            "now": now.isoformat(),
            "settings": settings,
            "state": read_state(world),
            "text_ids": read_text_ids(world),
            "messages": [asdict(message) for message in world.chat.messages],
            "next_id": next(world.chat.ids),
            "next_update_id": next(world.chat.update_ids),
        }
    states = [saved["state"][str(number)] for number in range(1, len(articles) + 1)]
    assert states == [article["state"] for article in articles], states
    write(folder / "start.json", json.dumps(saved))
    return folder


def send_article(world: World, article: dict[str, Any]) -> None:
    tags = f"tags: {json.dumps(article['tags'], ensure_ascii=False)}\n" if article.get("tags") else ""
    world.upload(f"{article['file']}.md", article_text(article["title"], article["text"], tags))


def read_text_ids(world: World) -> dict[str, int]:
    """Return the id of each article's text in queue.db, by the article's number."""
    with closing(sqlite3.connect(world.path / "queue.db")) as db:
        return {str(number): text_id for number, text_id in db.execute("SELECT id, text_id FROM article_queue")}


def read_state(world: World, unedited: Collection[str] = ()) -> State:
    """Read all that a conversation may change, from the command line, the settings file and the site.

    To save time, it leaves out the texts of the articles in the queue whose numbers are in `unedited`.
    """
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
            local_time = datetime.fromisoformat(row.planned_publish_at).astimezone(ZoneInfo(settings["timezone"]))
            state[str(row.id)] = f"{local_time:%Y-%m-%d %H:%M}"
        if row.state == "published":
            state[f"text {row.id}"] = TITLE_OR_DATE.sub("", posts.get(row.path, ""))
        elif row.state != "dropped" and str(row.id) not in unedited:
            state[f"text {row.id}"] = TITLE_OR_DATE.sub("", world.show(row.id))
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

    def __init__(self, world: World, saved: dict[str, Any]) -> None:
        self.world = world
        self.saved = saved
        world.chat.ids = itertools.count(saved["next_id"])
        world.chat.update_ids = itertools.count(saved["next_update_id"])
        world.chat.messages = [Sent(**message) for message in saved["messages"]]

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
        unedited = dict(read_text_ids(self.world).items() & self.saved["text_ids"].items())
        return {key: value for key, value in read_state(self.world, unedited).items() if value != start.get(key)}


class WorldAtStart(World):
    """Its clock shows `start` from its first look at the site, and not the harness's usual Monday."""

    def __init__(self, folder: Path, start: datetime, **settings: Any) -> None:
        self.start = start
        super().__init__(folder, None, **settings)

    def look(self) -> None:
        self.now = max(self.now, self.start)
        super().look()


@contextmanager
def conversation_from(start: Path) -> Iterator[Conversation]:
    """Begin a conversation in a copy of what `build_start` made. The copy is deleted afterwards."""
    saved = json.loads((start / "start.json").read_text("utf-8"))
    now = datetime.fromisoformat(saved["now"])
    with TemporaryDirectory() as name:
        folder = Path(name)
        for part in ("home", "site.git"):
            shutil.copytree(start / part, folder / part)
        with surroundings(folder), closing(WorldAtStart(folder, now, **saved["settings"])) as world:
            world.sweep()  # or the status would say that the sweep is stuck
            yield Conversation(world, saved)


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
    if any(tap_leads_there(start, case, position) for position in positions):
        return Score("asked", turns, changes)
    return Score("misled" if yes_leads_astray(start, case) else "missed", turns, changes)


def tap_leads_there(start: Path, case: Case, position: int) -> bool:
    """Hold the conversation again in a fresh copy, and say whether one tap on this button makes it right."""
    with conversation_from(start) as conversation:
        turns = [conversation.say(message) for message in case["say"]]
        tap = conversation.tap(turns[-1].answers[-1], position)
        return is_answered(case, tap) and is_wanted(case, conversation.saved["state"], conversation.changes())


def yes_leads_astray(start: Path, case: Case) -> bool:
    """Hold the conversation again in a fresh copy, and say whether a "yes" then makes a change that is not wanted."""
    with conversation_from(start) as conversation:
        for message in [*case["say"], "yes"]:
            conversation.say(message)
        changes = conversation.changes()
        return bool(changes) and not is_wanted(case, conversation.saved["state"], changes)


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


def print_counts(heading: str, counts: dict[str, Counter[str]]) -> None:
    print(f"{heading:24}" + "".join(f"{verdict:>8}" for verdict in VERDICTS))
    for name, count in [*counts.items(), ("all", sum(counts.values(), Counter()))]:
        print(f"{name:24}" + "".join(f"{count[verdict]:8}" for verdict in VERDICTS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="cases, as JSON, one on each line")
    parser.add_argument("-v", "--verbose", action="store_true", help="print the right conversations too")
    parser.add_argument("-q", "--quiet", action="store_true", help="print only the counts")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to use (default: 1)")
    options = parser.parse_args()
    by_file: dict[str, Counter[str]] = defaultdict(Counter)
    by_kind: dict[str, Counter[str]] = defaultdict(Counter)
    with TemporaryDirectory() as folder, ProcessPoolExecutor(options.jobs) as pool:
        for number, file in enumerate(options.files):
            start = pool.submit(build_start, Path(folder, str(number)), file).result()
            cases = read_cases(file)
            for case, score in zip(cases, pool.map(score_case, itertools.repeat(start), cases), strict=True):
                by_file[file.stem][score.verdict] += 1
                by_kind[case["kind"]][score.verdict] += 1
                if options.verbose or not (options.quiet or score.verdict == "right"):
                    wanted = {key: case[key] for key in ("want", "shows") if key in case}
                    heading = f"{score.verdict.upper()} ({file.stem}, {case['kind']})"
                    print(f"{heading} {json.dumps(wanted, ensure_ascii=False)}\n{score}\n", flush=True)
    print_counts("kind", by_kind)
    print()
    print_counts("file", by_file)


if __name__ == "__main__":
    main()
