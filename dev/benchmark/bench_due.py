"""Measure how soon a due article is on the site: alone, with a build, and beside trouble. Run by dev/bench.py."""

import json
import math
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from statistics import median

from benchmark.bench_inputs import SHAPES, hard_article, new_name, prose, table_article
from benchmark.bench_rig import UNPACED, Line, Rig, Row, add, alternate, card_of, due_of, new_file, response, timed
from support.harness import Home, Remote, article_text, git, prelude_for, wait_until, write

# == Due time to commit ================================================================================================


def until_commit(remote: Remote, due: float) -> float:
    """Return the milliseconds from `due` until the remote's branch moves."""
    ref = remote.path / "refs/heads/main"
    before = ref.read_bytes()
    time.sleep(due - time.time())
    wait_until(lambda: ref.read_bytes() != before, every=0.0005)
    late = time.time() - due
    time.sleep(0.2)  # for the publisher to finish, before the other side's turn
    return late * 1000


def publish_soon(home: Home) -> float:
    return until_commit(home.remote, due_of(add(home, new_file(home), "--at", "+2s")))


def against_apscheduler(rig: Rig, where: str, line: Line | None) -> Row:
    home, theirs = rig.home(rig.site(1000, 5000)), rig.site(1000, 5000, checked_out=True)
    if line:
        line.connect(home)
        git(theirs.clone, "remote", "set-url", "origin", line.url_of(theirs))
    add(home, new_file(home))
    home.start()
    peer = rig.peer("scheduler", rig.folder() / "jobs.db", theirs.clone, **line.env if line else {})
    peer.stdout.readline()

    def usual_way() -> float:
        print(due := time.time() + 0.3, file=peer.stdin)
        return until_commit(theirs, due)

    ours, usual = alternate(9, partial(publish_soon, home), usual_way)
    home.close()
    return Row(f"Due time to commit, {where}", median(ours), median(usual), 0.5)


def punctuality(rig: Rig) -> Iterator[Row]:
    yield against_apscheduler(rig, "local remote", None)
    yield against_apscheduler(rig, "100 ms a connection", Line(rig.folder(), 0.1))


def proof(rig: Rig) -> Iterator[Row]:
    proving = rig.home(rig.site(1000, 1000, checked_out=True), chat=True, build=["hugo"])
    plain, proved = rig.home(rig.site(1000, 1000), chat=True), []
    for home in (proving, plain):
        add(home, new_file(home))
        home.start(UNPACED)

    def until_verdict() -> float:
        proved.append(article := add(proving, new_file(proving)))
        proving.chat.say("in 2 days at 9am", card_of(proving.chat, article["title"]))
        return timed(card_of, proving.chat, article["title"], "It builds")

    def hugo_alone() -> float:
        return timed(partial(subprocess.run, ["hugo"], cwd=proving.remote.clone, check=True, capture_output=True))

    def publish_proved() -> float:
        moved = proving.cli("schedule", proved.pop()["id"], "+2s", "--json")
        return until_commit(proving.remote, due_of(json.loads(moved.stdout)))

    ours, hugo = alternate(7, until_verdict, hugo_alone)
    yield Row("Scheduling to verdict, 1,000 posts, against Hugo alone", median(ours), median(hugo), 1.5)
    built, unbuilt = alternate(7, publish_proved, partial(publish_soon, plain))
    yield Row("Due time to commit with a verdict, against no `build`", median(built), median(unbuilt), 1.2)


# == Beside trouble ====================================================================================================


def note_landings(remote: Remote) -> Callable[[], dict[str, float]]:
    """Returns a function that gives the time at which the remote took each post, by its path."""
    log = write(remote.path / "landings", "")
    path = "$(git log -1 --format='%(trailers:key=DVLAW-Path,valueonly)' $new)"
    remote.hook("post-receive", f'read old new ref; echo $(date +%s.%N) {path} >> "{log}"')

    def landings() -> dict[str, float]:
        lines = [line.split() for line in log.read_text().splitlines()]
        return {line[1]: float(line[0]) for line in lines if len(line) == 2}

    return landings


def worst_lateness(home: Home, trouble: Callable[[float], object] = lambda first_due: None) -> float:
    """Return the worst lateness of four articles due a second apart. `trouble` is called shortly before the first."""
    landings, first_due = note_landings(home.remote), math.ceil(time.time()) + 3
    articles = [add(home, new_file(home), "--at", as_phrase(first_due + number)) for number in range(4)]
    trouble(first_due)
    wait_until(lambda: all(it["path"] in landings() for it in articles), 200, every=0.2)
    home.close()
    return max(landings()[it["path"]] - due_of(it) for it in articles) * 1000


def as_phrase(due: float) -> str:
    return datetime.fromtimestamp(due, UTC).isoformat()


def running(rig: Rig, published: int = 0, **settings: object) -> Home:
    """Return the home of a running daemon with a chat, which has just published this many articles."""
    home = rig.home(rig.site(), chat=True, sweep_seconds=1, **settings)
    first = add(home, new_file(home))
    home.start()
    card_of(home.chat, first["title"])
    if published:
        add(home, *(new_file(home) for _ in range(published)), "--at", "now")
        wait_until(lambda: len(home.remote.published()) == published, 200, every=0.2)
    return home


def beside_mute_url(rig: Rig) -> float:
    mute = rig.enter_context(socket.create_server(("127.0.0.1", 0)))  # it listens, and never answers
    return worst_lateness(running(rig, 30, url=f"http://127.0.0.1:{mute.getsockname()[1]}/{{slug}}/"))


def beside_hung_hook(rig: Rig) -> float:
    while_the_daemon_lives = ["sh", "-c", "while kill -0 $PPID; do sleep 2; done"]
    return worst_lateness(running(rig, 30, after_publish=while_the_daemon_lives))


def beside_hung_source(rig: Rig) -> float:
    home = rig.home(rig.site(), chat=True, sweep_seconds=1)
    mount = home.folder.resolve() / "mount"
    add(home, write(mount / "out.md", article_text("Out")), "--at", "now", "--wait")
    add(home, write(mount / "far.md", article_text("Far")), "--at", "in 2 days at 9am")
    home.start(f"{prelude_for()}\n(hung := harness.hung_folder({str(mount)!r})).__enter__()")
    card_of(home.chat, "Far")
    return worst_lateness(home)


def beside_inbox_flood(rig: Rig) -> float:
    home = running(rig)

    def flood(first_due: float) -> None:
        time.sleep(max(0, first_due - 2.5 - time.time()))  # they are read once they have been still for two seconds
        for _ in range(150):
            name = new_name()
            write(home.path / f"inbox/{name}.md", article_text(name, prose(1500)))
            write(home.path / f"inbox/refused-{name}.md", b"\xff is not UTF-8")
        home.chat.wait_for("not taken in", seconds=120)

    return worst_lateness(home, flood)


def beside_telegram_away(rig: Rig) -> float:
    home, back = running(rig), threading.Event()
    rig.callback(back.set)

    def hang(first_due: float) -> None:
        home.chat.fault = lambda method: back.wait()
        home.chat.say("/queue")  # ends the poll that is open

    return worst_lateness(home, hang)


def beside_hard_arrival(rig: Rig, shape: str) -> float:
    home, text = running(rig), hard_article("Hard", shape).encode()

    def arrive(first_due: float) -> None:
        time.sleep(max(0, first_due - 0.2 - time.time()))
        home.chat.upload("hard.md", text)
        home.chat.upload("hard.md", text + b"\nAnd an edit.\n")
        card_of(home.chat, "Hard", "Text updated")

    return worst_lateness(home, arrive)


def beside_hard_publish(rig: Rig, shape: str) -> float:
    home = running(rig)
    hard = add(home, home.source("hard", hard_article("Hard", shape)))
    card_of(home.chat, "Hard")

    def come_due(first_due: float) -> None:
        time.sleep(max(0, first_due - 0.2 - time.time()))
        home.chat.say("now", card_of(home.chat, "Hard"))
        wait_until(lambda: hard["path"] in home.remote.published(), 200, every=0.5)

    return worst_lateness(home, come_due)


def lateness(rig: Rig) -> Iterator[Row]:
    troubles = {
        "a `url` that never answers": beside_mute_url,
        "a hung `after_publish`": beside_hung_hook,
        "a hung source": beside_hung_source,
        "300 inbox files": beside_inbox_flood,
        "Telegram not answering": beside_telegram_away,
    }
    for trouble, measure in troubles.items():
        yield Row(f"Worst lateness beside {trouble}", measure(rig), target=1000)


def hard_articles(rig: Rig) -> Iterator[Row]:
    site, times = rig.site(10, 20), {}
    for shape in SHAPES:
        home = rig.home(site)
        times[shape] = timed(add, home, home.source("hard", hard_article("Hard", shape)))
    slowest = max(times, key=times.get)
    yield Row(f"Adding the slowest 2 MiB article ({slowest}), against prose", times[slowest], times["prose"])
    yield Row("Worst lateness while it arrives and is edited", beside_hard_arrival(rig, slowest), target=1000)
    yield Row("Worst lateness while it is scheduled and published", beside_hard_publish(rig, slowest), target=1000)


def beside_new_column(rig: Rig, rows: int, way: str) -> float:
    """A table gets another column in the laptop's copy, which lacks a fix that was made from the phone."""
    home = running(rig)
    chat, file = home.chat, home.source("walks", table_article("Walks", rows, 2))
    wider = table_article("Walks", rows, 3).encode()
    article = add(home, file)
    card = card_of(chat, "Walks")
    chat.say("fix: teh -> the", card)
    wait_until(lambda: "are the walks" in home.cli("show", article["id"]).stdout, 120, every=0.2)
    if way == "a correction":
        home.cli("schedule", article["id"], "now")
        card = card_of(chat, "Walks", "Published")

    def add_column(first_due: float) -> None:
        stillness = 2 if way == "a saved file" else 0  # a file is read once it has been still for two seconds
        time.sleep(max(0, first_due - 0.2 - stillness - time.time()))
        if way == "a saved file":
            write(file, wider)
        else:
            chat.upload(file.name, wider, card)
        if way == "a correction":
            chat.tap(chat.wait_for("This would change", seconds=120), "update the live post")
            chat.wait_for("Corrected", seconds=120)
        else:
            card_of(chat, "Walks", "Text updated")

    return worst_lateness(home, add_column)


def beside_plan(rig: Rig, size: int) -> float:
    """The plan is proposed just before one article is due, and accepted just before a later one is."""
    home = rig.home(rig.site(), chat=True, sweep_seconds=1, slots=["daily 09:00"])
    add(home, *(new_file(home, 1500) for _ in range(size)))
    home.start(UNPACED)
    home.chat.wait_for("articles arrived", seconds=120)

    def fill(first_due: float) -> None:
        time.sleep(max(0, first_due - 0.2 - time.time()))
        home.chat.say("/fill")
        proposal = home.chat.wait_for("I can schedule", seconds=120)
        time.sleep((first_due - 0.2 - time.time()) % 1)
        response(home.chat, lambda: home.chat.tap(proposal, "schedule them"), "editMessageText", proposal)
        assert [it["state"] for it in home.listed()].count("scheduled") >= size

    return worst_lateness(home, fill)


def large_changes(rig: Rig) -> Iterator[Row]:
    for rows in (2000, 20_000):
        for way in ("a saved file", "an upload", "a correction"):
            late = beside_new_column(rig, rows, way)
            yield Row(f"Worst lateness while {way} adds a column to a table of {rows:,} rows", late, target=1000)
    yield Row("Worst lateness while a plan of 300 is proposed and accepted", beside_plan(rig, 300), target=1000)


def busy_site(rig: Rig) -> Iterator[Row]:
    home, done = rig.home(rig.site(checked_out=True)), threading.Event()
    Line(rig.folder(), 0.3).connect(home)
    add(home, new_file(home))
    home.start()
    landings = note_landings(home.remote)

    def push_every_second() -> None:
        clone = home.remote.clone
        while not done.wait(1 - time.time() % 1):
            git(clone, "pull", "--rebase")
            write(clone / "static/news.txt", new_name())
            git(clone, "add", "static/news.txt")
            git(clone, "commit", "--message", "News")
            subprocess.run(["git", "-C", clone, "push"], capture_output=True)  # it may lose a race too

    def until_landed() -> float:
        article = add(home, new_file(home), "--at", "+2s")
        return (wait_until(lambda: landings().get(article["path"]), 200, every=0.1) - due_of(article)) * 1000

    with ThreadPoolExecutor() as pool:
        others = pool.submit(push_every_second)
        try:
            worst = max(until_landed() for _ in range(4))
        finally:
            done.set()
    others.result()
    yield Row("Worst lateness on a site that others push to every second", worst, target=15_000)
