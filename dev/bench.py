"""Measure DVLAW beside its peers in one run, and print the table in docs/speed.md. Linux only; about ten minutes.

python3 -m venv .venv-bench && .venv-bench/bin/pip install ".[bench]" && .venv-bench/bin/python dev/bench.py [ROW...]
"""

from __future__ import annotations

import asyncio
import gc
import math
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from statistics import median

from fake_telegram import TOKEN, FakeTelegram, Sent
from harness import CLEAN_ENV, ROOT, Home, Remote, article_text, dvlaw, git, wait_until, write

Row = tuple[str, float, float, str, str]  # what, ours, theirs, unit, target
INSTALLED = str(Path(sys.executable).with_name("dvlaw"))
NO_LIMITS = {"max_per_day": 0, "max_per_week": 0, "capacity": 1000}
SLOW_SSH = '#!/bin/sh\necho >> "$0.log"\nsleep 0.1\nfor last; do :; done\nexec sh -c "$last"\n'


def percentile(samples: list[float], share: float) -> float:
    return sorted(samples)[math.ceil(len(samples) * share) - 1]


def timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1000


def alternate(rounds: int, *trials: Callable[[], float]) -> list[list[float]]:
    """Take turns, so that whatever else the machine does falls on each alike."""
    return [list(samples) for samples in zip(*[[trial() for trial in trials] for _ in range(rounds)], strict=True)]


def megabytes(process: subprocess.Popen) -> float:
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


class Rig(ExitStack):
    """Makes homes, sites and peers, and takes them down again."""

    def folder(self) -> Path:
        return Path(self.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))

    def big_site(self) -> Remote:
        names = [f"posts/old-{n}.md" if n < 2000 else f"pages/{n % 60}/{n}.md" for n in range(5000)]
        return Remote(self.folder(), {name: article_text(name, name * 100) for name in names})

    def home(self, remote: Remote | None = None, history: int = 0, chat: bool = False, **settings: object) -> Home:
        home = Home(self.folder(), remote, self.chat() if chat else None, **NO_LIMITS | settings)
        home.command = [INSTALLED]
        self.callback(home.close)
        home.desk = dvlaw.Desk(dvlaw.load_settings(home.path), dvlaw.Queue(home.path / "queue.db"))
        home.desk.queue.on_change = partial(dvlaw.wake_daemon, home.path)
        asyncio.run(dvlaw.look_at_site(home.desk))
        with home.desk.queue.transaction():
            for n in range(history):
                article, at = home.desk.queue.create(), datetime.now(UTC) - timedelta(hours=n + 1)
                names = dict.fromkeys(("title", "slug", "name", "source", "gist", "path", "commit_id"), f"old-{n}")
                article = home.desk.queue.move(article, "land", published_at=at, planned_publish_at=at, **names)
                home.desk.queue.set_text(article, b"Some words. " * 100)
                home.desk.queue.tell("published", article, late="", where="")
                home.desk.queue.see_message(10**6 + n, article.id, True)
                home.desk.queue.mark_drawn(article)
            home.desk.queue.set_facts(sent_event=history, logged_event=history, chat=[int(TOKEN[:6]), 1001])
        return home

    def chat(self) -> FakeTelegram:
        self.callback((chat := FakeTelegram()).close)
        return chat

    def peer(self, *arguments: object, **env: str) -> subprocess.Popen:
        command = [sys.executable, ROOT / "dev/bench_peers.py", *map(str, arguments)]
        peer = subprocess.Popen(command, env=os.environ | env, stdin=-1, stdout=-1, stderr=-3, text=True, bufsize=1)
        self.callback(peer.kill)
        if arguments[0] == "scheduler":
            peer.stdout.readline()
        return peer

    def bare_bot(self) -> tuple[subprocess.Popen, FakeTelegram, Sent]:
        chat = self.chat()
        chat.say("hello")
        return self.peer("bot", chat.url, TOKEN), chat, chat.wait_for("Done")


def schedule_at(home: Home, due: float) -> None:
    article = dvlaw.add_file(home.desk, str(home.source(f"post-{time.time_ns()}")), "")
    with home.desk.queue.transaction():
        home.desk.queue.move(article, "schedule", planned_publish_at=datetime.fromtimestamp(due, UTC))


def response(chat: FakeTelegram, act: Callable[[], object], method: str, card: Sent | None = None) -> float:
    """Milliseconds from a user's act until the server has the bot's next call of this method (on this card)."""

    def answered() -> list[float]:
        calls = [(at, fields) for at, name, fields in chat.calls if name == method]
        return [at for at, fields in calls if not card or fields["message_id"] == str(card.id)]

    with chat.changed:
        chat.calls.clear()
        start = time.monotonic()
        act()
        took = chat.wait_until(answered)[0] - start
    time.sleep(0.005)  # for the bot to be polling again
    return took * 1000


def punctuality(rig: Rig) -> Iterator[Row]:
    for where in ("local remote", "100 ms a connection"):
        (ssh := write(rig.folder() / "ssh", SLOW_SSH)).chmod(0o755)
        env, host = {"GIT_SSH": str(ssh), "GIT_SSH_VARIANT": "ssh"}, "" if where == "local remote" else "loopback:"
        ours, theirs, log = rig.big_site(), rig.big_site(), write(Path(f"{ssh}.log"), "")
        os.environ.update(env)
        home = rig.home(ours, site=f"{host}{ours.path}")
        home.start()
        git(theirs.clone, "remote", "set-url", "origin", f"{host}{theirs.path}")
        peer, connections = rig.peer("scheduler", rig.folder() / "jobs.db", 0), {ours: [], theirs: []}

        def trial(remote: Remote, schedule: Callable[[float], object], log=log, connections=connections) -> float:
            ref, due = remote.path / "refs/heads/main", time.time() + 1
            before = ref.stat().st_ino
            schedule(due)
            time.sleep(due - time.time() - 0.02)
            log.write_text("")
            wait_until(lambda: ref.stat().st_ino != before, every=0.0003)
            late = time.time() - due
            connections[remote].append(len(log.read_text()))
            time.sleep(0.1)
            return late * 1000

        def schedule_theirs(due: float, peer=peer, clone=theirs.clone) -> None:
            print("publish", due, clone, file=peer.stdin)

        a, b = alternate(40, partial(trial, ours, partial(schedule_at, home)), partial(trial, theirs, schedule_theirs))
        target = "" if host else "0.5"
        yield f"Due time to commit, {where}, median", median(a), median(b), "ms", target
        yield f"Due time to commit, {where}, p95", percentile(a, 0.95), percentile(b, 0.95), "ms", target
        if host:
            yield "Connections from due time to commit", max(connections[ours]), max(connections[theirs]), "", "0.5"
        home.close()


def dispatch(rig: Rig) -> Iterator[Row]:
    """Until the publisher or the job is called. For DVLAW that is after preflight and a claim synced to disk."""
    home, ours, theirs = rig.home(history=100_000), rig.folder() / "ours", rig.folder() / "theirs"
    home.start(
        "sys.path.insert(0, 'dev'); from bench_peers import note_time\n"
        f"async def send(self, post, site): note_time('{ours}'); return site.revision\n"
        "dvlaw.GitPublisher.send = send"
    )
    peer = rig.peer("scheduler", rig.folder() / "jobs.db", 100_000)
    dues = [time.time() + 8 + 0.2 * n + random.random() / 100 for n in range(300)]
    for due in dues:
        schedule_at(home, due)
        print("note_time", due + 0.1, theirs, file=peer.stdin)
    time.sleep(dues[-1] + 1 - time.time())
    a = [(float(at) - due) * 1000 for at, due in zip(ours.read_text().split(), dues, strict=True)]
    b = [(float(at) - due - 0.1) * 1000 for at, due in zip(theirs.read_text().split(), dues, strict=True)]
    yield "Due time to dispatch, 100,000 rows, p99", percentile(a, 0.99), percentile(b, 0.99), "ms", "1"
    yield "Due time to dispatch, earliest", min(a), min(b), "ms", ""


def with_cards(rig: Rig, remote: Remote | None = None, history: int = 0) -> tuple[Home, FakeTelegram, Sent]:
    """A running daemon with ten scheduled articles and four ready ones."""
    home = rig.home(remote, history, chat=True)
    home.cli("add", *(home.source(f"planned-{n}") for n in range(10)), "--at", "next slot")
    home.cli("add", *(home.source(name) for name in ("a", "b", "c", "last")))
    home.start()
    return home, home.chat, home.chat.wait_for("Last\n")


def tapper(chat: FakeTelegram, card: Sent) -> Callable[[], float]:
    """Goes round: open the menu, take the next slot, open the menu, cancel."""
    labels = iter(["📅", "next slot", "📅", "cancel"] * 10**4)
    return lambda: response(chat, lambda: chat.tap(card, next(labels)), "editMessageText", card)


def replier(chat: FakeTelegram, card: Sent) -> Callable[[], float]:
    return lambda: response(chat, lambda: chat.say(f"in {random.randint(2, 99)} days at 9am", card), "sendMessage")


def taps(rig: Rig) -> Iterator[Row]:
    home, chat, card = with_cards(rig, remote := rig.big_site())
    _, bare, bare_card = rig.bare_bot()
    for when in ("", ", while a push hangs"):
        if when:
            remote.hook("pre-receive", "sleep 50")
            home.cli("add", home.source("stuck"), "--at", "now")
            chat.wait_for("Stuck", "Publishing now")
        a, b = alternate(
            200, tapper(chat, card), partial(response, bare, lambda: bare.tap(bare_card), "editMessageText")
        )
        yield f"Tap to edited card{when}, p95", percentile(a, 0.95), percentile(b, 0.95), "ms", "3"
        a, b = alternate(200, replier(chat, chat.wait_for("A\n#")), replier(bare, bare_card))
        yield f"Reply to confirmation{when}, p95", percentile(a, 0.95), percentile(b, 0.95), "ms", "3"


def run(home: Home, *arguments: object, before: str = "") -> float:
    if before:
        home.cli(*before.split(), code=None)
    words = [word() if callable(word) else word for word in arguments]
    return timed(lambda: home.cli(*words, code=None if words == ["status"] else 0))


def new_file(home: Home) -> Path:
    return home.source(f"new-{time.time_ns()}")


def flatness(rig: Rig) -> Iterator[Row]:
    def worst(what: str, trials: dict[str, Callable[[tuple], float]], rounds: int) -> Row:
        medians = {
            name: [median(samples) for samples in alternate(rounds, partial(trial, big), partial(trial, small))]
            for name, trial in trials.items()
        }
        name = max(medians, key=lambda name: medians[name][0] / medians[name][1])
        return f"100,000 rows against 100: worst of {len(trials)} {what} ({name})", *medians[name], "ms", "1.5"

    def say(text: str) -> Callable[[tuple], float]:
        return lambda it: response(it[1], lambda: it[1].say(text), "sendMessage")

    def command(line: str, before: str = "") -> Callable[[tuple], float]:
        def trial(it: tuple) -> float:
            newest = str(it[0].desk.queue.newest_id())
            words = [
                partial(new_file, it[0]) if word == "FILE" else word for word in line.replace("ID", newest).split()
            ]
            return run(it[0], *words, before=before.replace("ID", newest))

        return trial

    def drop(it: tuple) -> float:
        it[0].cli("add", new_file(it[0]))
        return command("drop ID")(it)

    big, small = with_cards(rig, history=100_000), with_cards(rig, history=100)
    yield worst("chat commands", {f"/{name}": say(f"/{name}") for name in dvlaw.COMMAND_MENU}, 40)
    big[0].close()
    small[0].close()
    lines = ["list", "list --json", "show ID", "when next slot", "status", "pause", "resume", "launchd"]
    commands = {line: command(line) for line in [*lines, "schedule ID next slot"]}
    commands |= {"hold": command("hold ID", "cancel ID"), "cancel": command("cancel ID", "hold ID")}
    commands |= {"fill": command("fill", "cancel ID"), "add": command("add FILE"), "drop": drop}
    yield worst("commands", commands, 7)
    loop, sweeps = rig.enter_context(asyncio.Runner()), {it: dvlaw.Sweep(it[0].desk) for it in (big[:1], small[:1])}
    yield worst("sweep", {"idle": lambda it: timed(lambda: loop.run(sweeps[it[:1]].once()))}, 200)


def startup(rig: Rig) -> Iterator[Row]:
    home = rig.home(rig.big_site(), history=100)
    home.cli("add", *(home.source(f"planned-{n}") for n in range(10)), "--at", "next slot")
    bare = rig.home()
    bare.command = [sys.executable, "-c", "import asyncio, sqlite3, zoneinfo, argparse"]
    for words in (["list"], ["add", partial(new_file, home)], ["when", "tomorrow at nine"]):
        a, b = alternate(30, partial(run, home, *words), partial(run, bare))
        yield f"`dvlaw {words[0]}` as a process, 5,000-file site", median(a), median(b), "ms", "1.5"


def memory(rig: Rig) -> Iterator[Row]:
    (home, chat, card), (peer, _, _), quiet = with_cards(rig, rig.big_site()), rig.bare_bot(), rig.home(rig.big_site())
    daemon, no_token = home.daemons[0], quiet.start()
    time.sleep(5)
    yield "Idle memory", megabytes(daemon), megabytes(peer), "MB", f"{1 + 10 / megabytes(peer):.2f}"
    yield "Idle memory with no token, against the limit", megabytes(no_token), 40, "MB", "1"
    sizes, tap = [], tapper(chat, card)
    for actions in (5000, 10_000):  # its caches are full after about 4,000
        for _ in range(actions):
            tap()
        sizes.append(megabytes(daemon))
    yield "Memory after 10,000 more actions, against before them", sizes[1], sizes[0], "MB", "1.001"


def idle(rig: Rig) -> Iterator[Row]:
    home = rig.home(rig.big_site(), chat=True)
    for n in range(1000):
        write(home.path / f"inbox/post-{n}.md", article_text(f"Post {n}"))
    daemon = home.start("dvlaw.MESSAGE_SECONDS = 0")
    home.chat.wait_until(lambda: len(home.chat.messages) == 1000, 120)

    def cpu_seconds() -> float:  # its children's too
        return sum(map(int, Path(f"/proc/{daemon.pid}/stat").read_text().split()[13:17])) / os.sysconf("SC_CLK_TCK")

    time.sleep(5)
    before = cpu_seconds()
    time.sleep(125)  # long enough to take in a look at the site
    yield "Idle CPU with 1,000 inbox files, against the limit", (cpu_seconds() - before) / 1.25, 0.3, "%", "1"


def large_article(folder: Path, share: float) -> Path:
    name, words = f"large-{time.time_ns()}", ["gate", "`code`", "[a link](/b)", "café", "the", "\n\n## More\n\n"]
    for n in range(5):
        write(folder / f"{name}-{n}.jpg", os.urandom(int(dvlaw.MAX_IMAGE_BYTES * share / 5)))
    body = "".join(f"![]({name}-{n}.jpg)\n" for n in range(5)) + " ".join(random.choices(words, k=400_000))
    text = article_text(name, body).encode()[: int(dvlaw.MAX_ARTICLE_BYTES * share)].decode(errors="ignore")
    return write(folder / f"{name}.md", text)


def size(rig: Rig) -> Iterator[Row]:
    def publish(share: float) -> float:
        home = rig.home(Remote(rig.folder()))
        return run(home, "add", large_article(home.folder, share), "--at", "now", "--wait")

    a, b = alternate(3, partial(publish, 1), partial(publish, 0.1))
    yield "Add and publish 2 MiB with 50 MiB of images, against a tenth", median(a), median(b), "ms", "12"
    home, chat, card = with_cards(rig, Remote(rig.folder()))
    tap, file = tapper(chat, card), large_article(home.path / "inbox", 1)
    calm, busy = [tap() for _ in range(100)], []

    def publish_from_inbox() -> None:
        chat.wait_for(file.stem)
        home.cli("add", file, "--at", "now", "--wait")

    (worker := threading.Thread(target=publish_from_inbox)).start()
    while worker.is_alive():
        busy.append(tap())
    yield "Taps meanwhile, against taps before, p95", percentile(busy, 0.95), percentile(calm, 0.95), "ms", ""
    yield "Taps meanwhile, against taps before, slowest", max(busy), max(calm), "ms", ""


ROWS = (punctuality, dispatch, taps, flatness, startup, memory, idle, size)

if __name__ == "__main__":
    os.environ.update(CLEAN_ENV)
    gc.disable()  # a pause in this process would be charged to whichever side was being timed
    print("| What | DVLAW | Against | Ratio | Target |\n| --- | --- | --- | --- | --- |")
    for measure in (row for row in ROWS if row.__name__ in sys.argv[1:] or len(sys.argv) == 1):
        with Rig() as rig:
            for what, ours, theirs, unit, target in measure(rig):
                verdict = target and f"{target}: {'met' if ours / theirs <= float(target) else '**missed**'}"
                figures = " | ".join(f"{it:.{3 if it < 100 else 4}g} {unit}".strip() for it in (ours, theirs))
                print(f"| {what} | {figures} | {ours / theirs:.2f} | {verdict} |", flush=True)
