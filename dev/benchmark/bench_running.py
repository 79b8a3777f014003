"""Measure what DVLAW costs to run: answers, start-up, memory, CPU, disk and connections. Run by dev/bench.py."""

import ast
import itertools
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmark.bench_inputs import new_name, prose
from benchmark.bench_rig import UNPACED, Line, Rig, Row, add, alternate, card_of, new_file, percentile, response, timed
from support.fake_telegram import FakeTelegram, Sent
from support.harness import ROOT, Home, article_text, git, prelude_for, wait_until, write


def megabytes(process: subprocess.Popen) -> float:
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def cpu_seconds(process: subprocess.Popen) -> float:
    """Return the CPU time that a process and its finished children have used."""
    ticks = Path(f"/proc/{process.pid}/stat").read_text().split()[13:17]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def disk_megabytes(folder: Path) -> float:
    return sum(file.lstat().st_blocks for file in folder.rglob("*")) * 512 / 1e6


def with_queue(rig: Rig, chat: bool) -> Home:
    """Make a home with ten scheduled articles."""
    home = rig.home(rig.site(), chat=chat)
    add(home, *(new_file(home, 1500) for _ in range(10)), "--at", "next slot")
    return home


def tapper(chat: FakeTelegram, card: Sent, *labels: str) -> Callable[[], float]:
    order = itertools.cycle(labels)
    return lambda: response(chat, lambda: chat.tap(card, next(order)), "editMessageText", card)


def replier(chat: FakeTelegram, card: Sent) -> Callable[[], float]:
    days = itertools.cycle(range(30, 90))
    return lambda: response(chat, lambda: chat.say(f"in {next(days)} days at 9am", card), "sendMessage")


def taps(rig: Rig) -> Iterator[Row]:
    home, (_, bare, bare_card) = with_queue(rig, chat=True), rig.bare_bot()
    chat = home.chat
    home.start(UNPACED)
    chat.wait_until(lambda: len(chat.messages) == 10)
    card = card_of(chat, add(home, new_file(home, 1500))["title"])
    trials = {
        "Tap to edited card": (tapper(chat, card, "📅", "next slot", "📅", "cancel"), tapper(bare, bare_card, "tap")),
        "Reply to confirmation": (replier(chat, card), replier(bare, bare_card)),
    }
    for what, sides in trials.items():
        ours, theirs = alternate(200, *sides)
        yield Row(f"{what}, median", median(ours), median(theirs), 3)
        yield Row(f"{what}, p95", percentile(ours, 0.95), percentile(theirs, 0.95), 3)


def stdlib_imports() -> list[str]:
    """Return the modules of the standard library that dvlaw.py imports at its top."""
    modules = []
    for node in ast.parse((ROOT / "dvlaw.py").read_bytes()).body:
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules.append(node.module)
    return [module for module in modules if module.partition(".")[0] in sys.stdlib_module_names]


def listing(rig: Rig) -> Iterator[Row]:
    home = with_queue(rig, chat=False)
    bare = rig.home(home.remote)
    bare.command = [sys.executable, "-c", f"import {', '.join(stdlib_imports())}"]
    ours, python = alternate(20, partial(timed, home.cli, "list"), partial(timed, bare.cli))
    yield Row("`dvlaw list`, against Python with the same imports", median(ours), median(python))


def idle(rig: Rig) -> Iterator[Row]:
    home, (peer, _, _) = with_queue(rig, chat=True), rig.bare_bot()
    names = [new_name() for _ in range(20)]
    add(home, *(write(home.path / f"inbox/{name}.md", article_text(name, prose(1500))) for name in names))
    daemon = home.start()
    home.chat.wait_for("articles arrived")
    time.sleep(3)
    yield Row("Idle memory, against a bare aiogram bot", megabytes(daemon), megabytes(peer), unit="MB")
    home.close()
    daemon = home.start(prelude_for(look_every_seconds=30))  # so that a short wait takes in a look at the site
    time.sleep(5)
    before, seconds = cpu_seconds(daemon), 40
    time.sleep(seconds)
    yield Row("Idle CPU", (cpu_seconds(daemon) - before) / seconds * 100, target=0.3, unit="%")


def blobless(rig: Rig) -> Iterator[Row]:
    remote, line, checkout = rig.site(10_000, 50_000), Line(rig.folder(), 0), rig.folder() / "blobless"
    git(remote.path, "config", "uploadpack.allowFilter", "true")
    git(checkout.parent, "clone", "--filter=blob:none", "--sparse", f"file://{remote.path}", checkout)
    git(checkout, "remote", "set-url", "origin", line.url_of(remote))
    home = rig.home(remote, site=str(checkout))
    home.env |= line.env
    home.env.pop("GIT_NO_LAZY_FETCH", None)  # it would hide the connections that are being counted
    add(home, new_file(home), "--at", "now", "--wait")
    assert len(remote.published()) == 1
    yield Row("Connections to publish from a blobless checkout, 50,000 files", line.connections, target=5, unit="")


def idle_look(home: Home, line: Line) -> float:
    """Measure the CPU time of one look at an unchanged site, with one pass of the daemon's other loops."""
    home.configure(sweep_seconds=0.5)
    daemon = home.start(prelude_for(look_every_seconds=0))
    time.sleep(5)
    cpu, looks = cpu_seconds(daemon), line.connections
    time.sleep(15)
    cpu, looks = cpu_seconds(daemon) - cpu, line.connections - looks
    home.close()
    home.configure(sweep_seconds=None)
    return cpu / looks * 1000


def growth(rig: Rig) -> Iterator[Row]:
    home, line = rig.home(rig.site(10_000, 50_000)), Line(rig.folder(), 0)
    line.connect(home)
    add(home, new_file(home), "--stage", "draft")
    first_look, first_size = idle_look(home, line), disk_megabytes(home.path)
    daemon = home.start()
    for total in range(20, 1001, 20):
        add(home, *(new_file(home) for _ in range(20)), "--at", "now")
        wait_until(lambda total=total: len(home.remote.published()) == total, 300, every=0.5)
    daemon.terminate()
    daemon.wait()
    last_look, grown = idle_look(home, line), disk_megabytes(home.path) - first_size
    yield Row("Growth of the home over 1,000 publishes, 50,000 files", grown, target=25, unit="MB")
    yield Row("CPU for an idle look after them, against before", last_look, first_look, 1.2)
