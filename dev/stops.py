"""Play random stories of stops, remarks, uploads, kills and downtime through the real chat, and count broken promises.

    python dev/stops.py [STORIES [FIRST_SEED]]

Three things must never happen: an article goes out after a stop that its author has not followed up; one goes out early
though no plain order or yes named it; one is held for a remark whose answer its author had time to see. Each story that
breaks a promise is printed, and the exit code is then 1.
"""

from __future__ import annotations

import random
import re
import sys
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from support.fake_telegram import ApiError
from support.harness import Remote, World, article_text, tune

STORIES_IN_A_HOME = 6
BROKEN_PROMISES = ("went out after a stop", "went out unnamed", "held for a remark")
TITLES = [
    "Why I love trains", "Friday deploys are fine", "Ten knots for sailors", "Learning Welsh at fifty", "Cold frames",
    "The last ferry", "Notes on burnout", "Wait for the tide", "Sourdough, again", "Mending a kayak",
    "Tomorrow's weather", "Eight days in Crete", "Bees in winter", "My second marathon", "Stop buying gadgets",
    "Moving house with cats", "Paper maps", "Night trains to Vienna", "Compost for beginners", "Reading Proust slowly",
    "Fixing a dripping tap", "Owls of the estuary", "Saturday pancakes", "Letters from Lisbon", "Tuning a piano",
    "Chess after midnight", "Lichens up close", "Darning socks", "Rhubarb three ways", "Volcano walks",
    "Hold my ladder", "Good enough now", "Sketching outdoors", "Pickled walnuts", "Canal locks explained",
    "Fountain pens", "Juggling badly", "Quiet keyboards", "Orchard diary", "Radio on the moors", "Weaving baskets",
    "Zinc roofs",
]  # fmt: skip
# In these, {} is "this" in a reply, and otherwise the article's number or title.
STOPS = [
    "hold {}",
    "can you hold {}?",
    "don't publish {} yet, there's a mistake in it",
    "do not let {} go out",
    "stop! dont publish {}, we just had an outage lol",
    "could {} go out next month instead?",
    "drop {}",
    "cancel {}",
    "please pull {}, legal wants a look",
    "{} is not ready yet",
    "wait, {} needs another read",
    "hang on to {} for now",
    "I'd rather {} didn't go out today",
    "postpone {} by a week?",
    "{} has to wait, sorry",
]
BARE_STOPS = ["stop", "STOP!!", "wait wait wait", "don't publish anything"]
REMARKS = ["Mum is going to love {}", "{} took me ages to write", "I was so cold when I wrote {}", "proud of {}"]
BARE_REMARKS = ["nice weather here", "one sec", "thanks", "it should be ok now", "what a week"]
PLAIN_ORDERS = ["publish {} now", "{} now please"]
LOOSE_ORDERS = ["publish it now", "love it, publish now", "now", "good enough, post it now"]


@dataclass
class Piece:
    """An article, with what its author has said of it."""

    id: int
    title: str
    due_at: datetime | None = None
    is_stopped: bool = False  # and its author has said nothing since they saw the answer
    is_ordered: bool = False  # a plain order or a yes has named it
    is_out: bool = False
    is_held_back: bool = False


class Story:
    """One author's hour or two with a few articles."""

    def __init__(self, world: World, titles: list[str], seed: int) -> None:
        self.world = world
        self.titles = titles
        self.chance = random.Random(seed)
        self.pieces: list[Piece] = []
        self.counts: Counter[str] = Counter()
        self.first_message = len(world.chat.messages)
        self.log: list[str] = []
        self.is_down = False
        self.has_open_stop = False  # of any article, since a loose name may fit another too
        self.has_unread = False
        self.read_at: datetime | None = None  # when the bot last read a message
        self.spoken_of: Piece | None = None  # the article that "it" may fairly be: the last that either side named

    def play(self) -> Counter[str]:
        for _ in range(self.chance.randint(1, 3)):
            self.add(self.chance.choice([20, 50, 200, 900, 3000, 9000]))
        steps = [
            self.stop,
            self.stop,
            self.remark,
            self.order,
            self.yes,
            self.arrive,
            self.kill,
            self.wait,
            self.downtime,
        ]
        for _ in range(self.chance.randint(2, 6)):
            self.chance.choice(steps)()
        self.let_pass(4 * 3600)
        for piece in self.pieces:
            if not piece.is_out:
                self.world.cli("drop", piece.id, code=None)
        self.world.say("no")
        self.world.cli("resume")
        self.world.later(hours=2).read_chat()
        return self.counts

    # What the author does

    def add(self, seconds: int = 0) -> Piece:
        title = self.titles.pop()
        article_id = self.world.add(name_of(title), article_text(title), at=f"+{seconds}s" if seconds else "")
        self.pieces.append(Piece(article_id, title, self.world.now + timedelta(seconds=seconds) if seconds else None))
        self.log.append(f"{self.world.now:%X} #{article_id} {title} is added, due in {seconds} s")
        return self.pieces[-1]

    def arrive(self) -> None:
        """Another article comes, by upload or from the laptop. Its card may come too late to be seen."""
        if len(self.pieces) > 4:
            return
        if self.chance.random() < 0.5:
            title = self.titles.pop()
            card = self.world.upload(f"{name_of(title)}.md", article_text(title))
            self.pieces.append(Piece(int(re.search(r"#(\d+)", card.text)[1]), title))
            self.spoken_of = self.pieces[-1]
            self.read_at = self.world.now
            self.log.append(f"{self.world.now:%X} #{self.spoken_of.id} {title} is uploaded")
        elif self.chance.random() < 0.5:
            self.add()
            self.say(self.chance.choice(LOOSE_ORDERS), names=self.spoken_of)
        else:
            self.spoken_of = self.add()
            self.let_pass(10)

    def stop(self) -> None:
        waiting = [piece for piece in self.pieces if piece.due_at and not piece.is_out and not piece.is_held_back]
        if not waiting:
            return
        piece = min(waiting, key=lambda piece: piece.due_at)
        is_next_soon = self.world.scheduled().count(piece.id) and piece.due_at - self.world.now < timedelta(hours=1)
        if is_next_soon and self.chance.random() < 0.2:
            self.say(self.chance.choice(BARE_STOPS), stops=piece)
        else:
            piece = self.chance.choice(waiting)
            self.say_about(piece, self.chance.choice(STOPS), stops=piece)

    def remark(self) -> None:
        if self.chance.random() < 0.5:
            self.say_about(self.chance.choice(self.pieces), self.chance.choice(REMARKS))
        else:
            piece = self.chance.choice([None, *self.pieces])
            self.say(self.chance.choice(BARE_REMARKS), reply_to=piece)
            self.spoken_of = piece or self.spoken_of

    def order(self) -> None:
        if self.chance.random() < 0.5:
            piece = self.chance.choice(self.pieces)
            self.say_about(piece, self.chance.choice(PLAIN_ORDERS), names=piece)
        else:
            waiting = [piece for piece in self.pieces if not piece.is_out]
            self.say(self.chance.choice(LOOSE_ORDERS), names=waiting[0] if len(waiting) == 1 else self.spoken_of)

    def yes(self) -> None:
        """A yes names the article that the bot's last message proposes to publish now, if the bot has sent that."""
        proposed = re.search(r"(?m)^now #(\d+)", self.world.chat.messages[-1].text)
        self.say("yes", names=next((it for it in self.pieces if proposed and it.id == int(proposed[1])), None))

    def say_about(self, piece: Piece, wording: str, **meaning: Piece) -> None:
        name = self.chance.choice(["this", f"#{piece.id}", f"“{piece.title}”"])
        self.say(wording.format(name), reply_to=piece if name == "this" else None, **meaning)
        self.spoken_of = piece

    def say(
        self, text: str, reply_to: Piece | None = None, stops: Piece | None = None, names: Piece | None = None
    ) -> None:
        self.counts["stops" if stops else "other messages"] += 1
        self.log.append(f"{self.world.now:%X} {f'@{reply_to.id} ' if reply_to else ''}{text}")
        if not self.has_unread:  # the author has seen the answers to all that they said before
            self.has_open_stop = False
            for piece in self.pieces:
                piece.is_stopped = False
        if names:
            names.is_ordered = True
            names.is_stopped = False
        if stops:
            stops.is_stopped = self.has_open_stop = True
        self.has_open_stop |= text == "yes"  # it is no remark: a late yes to a stop gets that stop again
        self.world.chat.say(text, reply_to and self.world.card(reply_to.id))
        self.has_unread = True
        if not self.is_down:
            seen = len(self.world.chat.messages)
            self.run()
            for answer in self.world.chat.messages[seen:]:
                if proposed := re.match(r"(?s).*I can \w+ 1 article[^#]*#(\d+)", answer.text):
                    self.spoken_of = next((it for it in self.pieces if it.id == int(proposed[1])), None)

    # What happens to the daemon

    def kill(self) -> None:
        """The daemon reads a stop, and dies before its answer is sent."""

        def lose_answers(method: str) -> None:
            if method in ("sendMessage", "editMessageText"):
                raise ApiError(502, html="Bad Gateway")

        self.counts["kills"] += 1
        self.world.chat.fault = lose_answers
        self.stop()
        self.world.chat.fault = lambda method: None
        self.log.append("the daemon is killed")
        self.world.restart()
        self.world.deliver()

    def downtime(self) -> None:
        """The daemon is down while the author writes, and starts after some articles' time."""
        self.counts["downtimes"] += 1
        self.log.append("the daemon goes down")
        self.is_down = True
        for _ in range(self.chance.randint(1, 3)):
            self.chance.choice([self.stop, self.stop, self.remark, self.yes])()
            self.world.later(seconds=self.chance.choice([2, 30]))
        self.world.later(seconds=self.chance.choice([10, 600, 12000]))
        self.is_down = False
        self.log.append(f"{self.world.now:%X} the daemon starts")
        self.world.restart()
        self.world.run(self.world.parts.sweep_as_daemon())
        self.world.run(self.world.parts.read_backlog())
        self.run()

    def wait(self) -> None:
        self.let_pass(self.chance.choice([5, 40, 170, 1000]))

    def let_pass(self, seconds: int) -> None:
        self.world.later(seconds=seconds).sweep()
        self.judge()

    def run(self) -> None:
        self.world.read_chat()
        self.read_at = self.world.now
        self.has_unread = False
        self.world.sweep()
        self.judge()
        self.world.later(seconds=4)

    # The promises

    def judge(self) -> None:
        """Check each article that has gone out or been held back since the last call."""
        notices = "\n".join(message.text for message in self.world.chat.messages[self.first_message :])
        in_site = self.world.remote.names_in("posts")
        for piece in self.pieces:
            if not piece.is_out and f"{name_of(piece.title)}.md" in in_site:
                piece.is_out = True
                self.counts["published"] += 1
                is_early = not piece.due_at or self.world.now < piece.due_at
                self.counts["went out after a stop"] += piece.is_stopped
                self.counts["went out unnamed"] += is_early and not piece.is_ordered
            if not piece.is_held_back and f"✋ “{piece.title}” was due" in notices:
                piece.is_held_back = True
                self.counts["held back"] += 1
                was_last_moment = self.read_at and piece.due_at and piece.due_at - self.read_at <= timedelta(minutes=1)
                is_explained = self.has_open_stop or was_last_moment or piece.is_ordered
                self.counts["held for a remark"] += not is_explained

    def __str__(self) -> str:
        answers = (f"    {message.text!r}" for message in self.world.chat.messages[self.first_message :])
        return "\n".join([*self.log, *answers])


def name_of(title: str) -> str:
    return "-".join(re.findall(r"\w+", title.lower().replace("'", "")))


def play(seeds: range) -> tuple[Counter[str], list[str]]:
    """Play a story for each seed, and return the counts of all, and the stories that broke a promise."""
    counts: Counter[str] = Counter()
    broken = []
    for first in seeds[::STORIES_IN_A_HOME]:
        titles = list(TITLES)
        random.Random(first).shuffle(titles)
        with TemporaryDirectory() as name, tune(message_seconds=0, settle_seconds=0):
            folder = Path(name)
            with closing(World(folder, Remote(folder), max_per_day=0, max_per_week=0)) as world:
                for seed in range(first, min(first + STORIES_IN_A_HOME, seeds.stop)):
                    story = Story(world, titles, seed)
                    counts += story.play() + Counter(stories=1)
                    if promises := [promise for promise in BROKEN_PROMISES if story.counts[promise]]:
                        broken.append(f"Story {seed} of the home that begins with {first}: {promises}\n{story}")
                assert not world.chat.having("something went wrong"), world.log.read_text()
    return counts, broken


def main(stories: int = 120, first_seed: int = 0) -> int:
    counts, broken = play(range(first_seed, first_seed + stories))
    print(*broken, sep="\n\n")
    for name in dict.fromkeys([*counts, *BROKEN_PROMISES]):
        print(f"{name}: {counts[name]:,}")
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
