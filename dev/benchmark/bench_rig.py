"""Provide the sites, homes, peers and stopwatches that dev/bench.py's groups share. All times are in milliseconds."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from benchmark.bench_inputs import hugo_site, new_name, prose
from support.fake_telegram import TOKEN, FakeTelegram, Sent
from support.harness import ROOT, Home, Remote, article_text, git, prelude_for, write

NO_LIMITS = {"max_per_day": 0, "max_per_week": 0, "capacity": 1000}
# Without the waits that DVLAW makes on purpose: Telegram's pace, and for a file to stop changing.
UNPACED = prelude_for(message_seconds=0, settle_seconds=0)


class Row(NamedTuple):
    what: str
    ours: float
    against: float | None = None
    target: float = 0  # the highest ratio; or with nothing to compare with, the highest figure
    unit: str = "ms"


def percentile(samples: list[float], share: float) -> float:
    return sorted(samples)[math.ceil(len(samples) * share) - 1]


def timed(call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    call(*arguments)
    return (time.perf_counter() - start) * 1000


def alternate(rounds: int, *trials: Callable[[], float]) -> list[list[float]]:
    """Run the trials in turn, so that other load on the machine affects each alike. Return each trial's samples."""
    return [list(samples) for samples in zip(*[[trial() for trial in trials] for _ in range(rounds)], strict=True)]


def new_file(home: Home, words: int = 500) -> Path:
    name = new_name()
    return home.source(name, article_text(name, prose(words)))


def add(home: Home, *arguments: object) -> dict:
    """Run `dvlaw add`, and return the first article that it reports."""
    return json.loads(home.cli("add", *arguments, "--json").stdout)[0]


def due_of(article: dict) -> float:
    return datetime.fromisoformat(article["planned_publish_at"]).timestamp()


def card_of(chat: FakeTelegram, title: str, *parts: str) -> Sent:
    return chat.wait_for(f"{title}\n#", *parts, seconds=120)


def response(chat: FakeTelegram, act: Callable[[], object], method: str, card: Sent | None = None) -> float:
    """Return the time from a user's act until the server has the bot's next call of this method (on this card)."""

    def answered() -> list[float]:
        calls = [(at, fields) for at, name, fields in chat.calls if name == method]
        return [at for at, fields in calls if not card or fields["message_id"] == str(card.id)]

    with chat.changed:
        chat.calls.clear()
        start = time.monotonic()
        act()
        took = chat.wait_until(answered, 120)[0] - start
    time.sleep(0.01)  # for the bot to be polling again
    return took * 1000


class Line:
    """A stand-in for ssh, which counts each connection, waits, and runs git's command on this machine."""

    def __init__(self, folder: Path, seconds: float) -> None:
        self.log = write(folder / "connections", "")
        script = f'#!/bin/sh\necho >> "{self.log}"\nsleep {seconds}\nfor last; do :; done\nexec sh -c "$last"\n'
        write(folder / "ssh", script).chmod(0o755)
        self.env = {"GIT_SSH": str(folder / "ssh"), "GIT_SSH_VARIANT": "ssh"}

    @property
    def connections(self) -> int:
        return self.log.stat().st_size

    def url_of(self, remote: Remote) -> str:
        return f"loopback:{remote.path}"

    def connect(self, home: Home) -> None:
        home.env |= self.env
        home.configure(site=self.url_of(home.remote))


class Rig(ExitStack):
    """Makes sites, homes and peers, and takes them down again."""

    def folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))

    def site(self, posts: int = 500, files: int = 2500, checked_out: bool = False) -> Remote:
        """Make a Hugo site, packed as a host would keep it."""
        remote = Remote(self.folder())
        stream = ["commit refs/heads/main\ncommitter Author <author@example.com> 1750000000 +0000\ndata 0\n"]
        stream.append("from refs/heads/main^0\n")
        for name, text in hugo_site(posts, files).items():
            stream.append(f"M 100644 inline {name}\ndata {len(text.encode())}\n{text}\n")
        subprocess.run(["git", "-C", remote.path, "fast-import", "--quiet"], input="".join(stream).encode(), check=True)
        if checked_out:
            git(remote.clone, "pull", "origin", "main")
        return remote

    def chat(self) -> FakeTelegram:
        chat = FakeTelegram()
        self.callback(chat.close)
        return chat

    def home(self, remote: Remote, chat: bool = False, **settings: object) -> Home:
        home = Home(self.folder(), remote, self.chat() if chat else None, **NO_LIMITS | settings)
        self.callback(home.close)
        return home

    def peer(self, *arguments: object, **env: str) -> subprocess.Popen:
        command = [sys.executable, ROOT / "dev/benchmark/bench_peers.py", *map(str, arguments)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        peer = self.enter_context(subprocess.Popen(command, env=os.environ | env, text=True, bufsize=1, **pipes))
        self.callback(peer.kill)
        return peer

    def bare_bot(self) -> tuple[subprocess.Popen, FakeTelegram, Sent]:
        """Start the bot that only answers, and return its process, its chat, and a message with a button."""
        chat = self.chat()
        chat.say("hello")
        return self.peer("bot", chat.url, TOKEN), chat, chat.wait_for("Done")
