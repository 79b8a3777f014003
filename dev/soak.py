"""Kill the daemon at random moments, against a flaky remote and a flaky Telegram, and count commits and notices.

python dev/soak.py [--articles 1000] [--kills 300] [--seed 1]
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import random
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path
from subprocess import CalledProcessError
from typing import NamedTuple

from fake_telegram import TOKEN, ApiError, FakeTelegram
from harness import Home, Remote, wait_until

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


class Report(NamedTuple):
    kills: int
    kills_mid_publish: int
    commits: int
    repeated_notices: int
    faults: list[str]


def run_daemon(env: dict[str, str], log: Path) -> None:
    import dvlaw

    os.environ.update(env)
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), 2)
    dvlaw.MESSAGE_SECONDS = 0  # at Telegram's pace, the notices alone would take a quarter of an hour
    dvlaw.LONGEST_RETRY = dvlaw.timedelta(seconds=2)
    sys.exit(dvlaw.main(["run"]))


def count_in(home: Home, state: str) -> int:
    with closing(sqlite3.connect(home.path / "queue.db")) as db:
        return db.execute("SELECT count(*) FROM article_queue WHERE state = ?", (state,)).fetchone()[0]


def soak(folder: Path, articles: int, kills: int, seed: int) -> Report:
    chance, remote, chat = random.Random(seed), Remote(folder), FakeTelegram()
    home = Home(folder, remote, chat, capacity=articles, max_per_day=0, max_per_week=0, sweep_seconds=0.2)
    remote.hook("pre-receive", BEFORE_LANDING.format(seed=seed))
    remote.hook("reference-transaction", AFTER_LANDING.format(seed=seed))
    chat_chance = random.Random(seed)

    def flake(method: str) -> None:
        if chat_chance.random() < 0.05:
            raise chat_chance.choice(TELEGRAM_FAULTS)

    chat.fault = flake
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["aiogram"])  # imported once, so that the kills fall in real work
    sources = [home.source(f"post-{number}") for number in range(articles)]
    mid_publish, faults = 0, []

    def start() -> multiprocessing.Process:
        seen = len(home.log.read_text())
        daemon = processes.Process(target=run_daemon, args=(home.env, home.log))
        daemon.start()
        wait_until(lambda: not daemon.is_alive() or "is running" in home.log.read_text()[seen:], 60, 0.005)
        return daemon

    home.log.touch()
    for kill in range(kills):
        if batch := sources[kill * articles // kills : (kill + 1) * articles // kills]:
            home.cli("add", *batch, "--at", "now")
        daemon = start()
        if chance.random() < 0.1:  # the author pushes too
            with suppress(CalledProcessError):
                remote.push({f"notes/{kill}.txt": "By the author."})
        time.sleep(chance.uniform(0, 0.5))
        faults += [f"the daemon stopped by itself before kill {kill}"] * (not daemon.is_alive())
        daemon.kill()
        daemon.join()
        mid_publish += count_in(home, "publishing") > 0

    def told() -> Counter[str]:
        return Counter(message.text.split("\n")[1].split(",")[0] for message in chat.having("✅ Published “"))

    daemon = start()
    try:
        wait_until(lambda: count_in(home, "published") == len(told()) == articles, 60 + articles, 0.2)
    except AssertionError:
        faults.append("it never finished")
    daemon.kill()
    daemon.join()
    chat.close()
    commits, notices = Counter(remote.published()), told()
    for path in (f"posts/{source.name}" for source in sources):
        if commits[path] != 1 or not notices[path]:
            faults.append(f"{path}: {commits[path]} commits, {notices[path]} notices")
    faults += ["the token is in the log"] * (TOKEN in home.log.read_text())
    return Report(kills, mid_publish, commits.total(), notices.total() - len(notices), faults + chat.refusals)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--articles", 1000), ("--kills", 300), ("--seed", 1)):
        parser.add_argument(name, type=int, default=default)
    with tempfile.TemporaryDirectory() as scratch:
        report = soak(Path(scratch), **vars(parser.parse_args()))
    print(report)
    sys.exit(bool(report.faults))
