"""Time each feature through each interface, on a usual input and on one ten times as large. Run by dev/bench.py.

At scale 1 the site has 500 posts in 2,500 files, an article 1,500 words, a zip 5 photos, a film 2 MB, and a plan or a
backup 30 articles.
"""

import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmark.bench_inputs import archive, new_name, prose, words
from benchmark.bench_rig import UNPACED, Rig, Row, add, alternate, card_of, new_file, response, timed
from support.harness import Home, Remote, article_text, write

SCALES = (10, 1)
WORDS, PHOTOS, PLANNED = 1500, 5, 30


def scaling(what: str, trial: Callable[[int], float], rounds: int = 3) -> Row:
    large, usual = alternate(rounds, *(partial(trial, scale) for scale in SCALES))
    return Row(f"{what}: ten times the input", median(large), median(usual), 10)


def sites(rig: Rig) -> dict[int, Remote]:
    return {scale: rig.site(500 * scale, 2500 * scale) for scale in SCALES}


# Each way in takes a file, and returns once the author has been told where in the site it will go.


def by_command(home: Home, name: str, data: bytes) -> None:
    assert add(home, write(home.folder / "writing" / name, data))["path"].startswith("content/posts/")


def by_chat(home: Home, name: str, data: bytes) -> None:
    home.chat.upload(name, data)
    card_of(home.chat, name.partition(".")[0], "content/posts/")


def by_inbox(home: Home, name: str, data: bytes) -> None:
    write(home.folder / name, data).rename(home.path / "inbox" / name)
    card_of(home.chat, name.partition(".")[0], "content/posts/")


WAYS_IN = {"command line": by_command, "chat": by_chat, "inbox": by_inbox}


def markdown(scale: int) -> tuple[str, bytes]:
    name = new_name()
    return f"{name}.md", article_text(name, prose(WORDS * scale)).encode()


def zipped(scale: int) -> tuple[str, bytes]:
    name = new_name()
    return f"{name}.zip", archive(name, WORDS * scale, PHOTOS * scale)


def first_look(rig: Rig) -> Iterator[Row]:
    remotes = sites(rig)

    def first_article(way: str, scale: int) -> float:
        home = rig.home(remotes[scale], chat=way != "command line")
        (home.path / "inbox").mkdir()
        if home.chat:
            home.start(UNPACED, wait=False)
        took = timed(WAYS_IN[way], home, *markdown(1))
        home.close()
        return took

    for way in WAYS_IN:
        yield scaling(f"First look at a site, {way}", partial(first_article, way), rounds=1)


def articles(rig: Rig) -> Iterator[Row]:
    homes = {scale: rig.home(remote, chat=True, sweep_seconds=0.1) for scale, remote in sites(rig).items()}
    for home in homes.values():
        first = add(home, new_file(home))
        home.start(UNPACED)
        card_of(home.chat, first["title"])

    def arrival(way: str, make: Callable[[int], tuple[str, bytes]], scale: int) -> float:
        name, data = make(scale)
        took = timed(WAYS_IN[way], homes[scale], name, data)
        card_of(homes[scale].chat, name.partition(".")[0])  # so that the daemon is idle for the next
        return took

    for feature, make in {"An article in house style": markdown, "A zip": zipped}.items():
        for way in WAYS_IN:
            yield scaling(f"{feature}, {way}", partial(arrival, way, make))

    files = {scale: new_file(home, WORDS * scale) for scale, home in homes.items()}
    ids = {scale: add(home, files[scale])["id"] for scale, home in homes.items()}
    cards = {scale: card_of(home.chat, files[scale].stem) for scale, home in homes.items()}

    def preview_in_chat(scale: int) -> float:
        chat = homes[scale].chat
        return response(chat, lambda: chat.tap(cards[scale], "preview"), "sendRichMessage")

    yield scaling("A preview, command line", lambda scale: timed(homes[scale].cli, "show", ids[scale]))
    yield scaling("A preview, chat", preview_in_chat)

    texts = {scale: file.read_bytes() for scale, file in files.items()}

    def mended(scale: int) -> bytes:
        """Add a word to each heading of the text, and return the text."""
        texts[scale] = texts[scale].replace(b"## ", f"## {words(1)} ".encode())
        return texts[scale]

    def correct_by_command(scale: int) -> float:
        home = homes[scale]
        notices = len(home.chat.having("Corrected"))
        took = timed(home.cli, "update", ids[scale], write(home.folder / "mended.md", mended(scale)))
        home.chat.wait_until(lambda: len(home.chat.having("Corrected")) > notices)
        return took

    def correct_in_chat(scale: int) -> None:
        chat = homes[scale].chat
        seen = len(chat.messages)

        def newer(text: str) -> list:
            return [message for message in chat.messages[seen:] if text in message.text]

        texts[scale] += f"\n{words(20)}\n".encode()  # more words in the headings would overlap the command line's edits
        chat.upload("mended.md", texts[scale], cards[scale])
        chat.tap(chat.wait_until(lambda: newer("This would change"), 120)[0], "update the live post")
        chat.wait_until(lambda: newer("Corrected"), 120)

    for scale, home in homes.items():
        home.cli("schedule", ids[scale], "now")
        card_of(home.chat, files[scale].stem, "Published")
    yield scaling("A correction, command line", correct_by_command)
    yield scaling("A correction, chat", partial(timed, correct_in_chat))


def plan(rig: Rig) -> Iterator[Row]:
    remotes = sites(rig)
    homes = {scale: rig.home(remote, chat=True, slots=["daily 09:00"]) for scale, remote in remotes.items()}
    for home in homes.values():
        add(home, new_file(home), "--stage", "draft")  # takes the first look at the site

    def add_all(scale: int) -> float:
        return timed(add, homes[scale], *(new_file(homes[scale], WORDS) for _ in range(PLANNED * scale)))

    def fill_by_command(scale: int) -> float:
        queue = homes[scale].path / "queue.db"
        backup = queue.read_bytes()
        took = timed(homes[scale].cli, "fill")
        check_planned(scale)
        queue.write_bytes(backup)
        return took

    def fill_in_chat(scale: int) -> float:
        home, chat = homes[scale], homes[scale].chat
        home.start(UNPACED)
        chat.wait_for("articles arrived", seconds=120)
        took = response(chat, lambda: chat.say("/fill"), "sendMessage")
        proposal = chat.wait_for("I can schedule")
        took += response(chat, lambda: chat.tap(proposal, "schedule them"), "editMessageText", proposal)
        home.close()
        check_planned(scale)
        return took

    def check_planned(scale: int) -> None:
        assert [it["state"] for it in homes[scale].listed()].count("scheduled") == PLANNED * scale

    yield scaling("Adding 30 articles, command line", add_all, rounds=1)
    yield scaling("A plan of 30, command line", fill_by_command, rounds=1)
    yield scaling("A plan of 30, chat", fill_in_chat, rounds=1)
    yield scaling("A backup", lambda scale: timed(homes[scale].cli, "backup", homes[scale].folder / "backup.zip"))


def typing(rig: Rig) -> Iterator[Row]:
    """Time typed posts, changes with a time, and the reading of a request, beside 30 articles times the scale."""
    homes = {scale: rig.home(remote, chat=True) for scale, remote in sites(rig).items()}
    cards = {}
    for scale, home in homes.items():
        add(home, *(new_file(home, 100) for _ in range(PLANNED * scale)))
        home.start(UNPACED)
        home.chat.wait_for("articles arrived", seconds=120)
        live = add(home, new_file(home, WORDS * scale), "--at", "now", "--wait")
        home.chat.wait_for("Published", live["title"], seconds=120)
        cards[scale] = live["id"], card_of(home.chat, live["title"])

    def post(way: str, scale: int) -> float:
        home, name = homes[scale], new_name()
        text = f"# {name}\n\n{prose(25 * scale)}"
        if way == "chat":  # a longer text would wait a second for any further part
            return response(home.chat, lambda: home.chat.say(text), "sendMessage")
        took = timed(home.cli, "post", text)
        card_of(home.chat, name)
        return took

    def timed_change(way: str, scale: int) -> float:
        home, (article, card) = homes[scale], cards[scale]
        if way == "chat":
            return response(home.chat, lambda: home.chat.say(f"add on friday: {words(9)}", card), "sendMessage")
        return timed(home.cli, "append", article, words(9), "--at", "in 3 days")

    def request(scale: int) -> float:
        chat = homes[scale].chat
        return response(chat, lambda: chat.say("I think #7 could go out on friday at 5pm"), "sendMessage")

    for feature, trial in {"A typed post": post, "A correction with a time": timed_change}.items():
        for way in ("command line", "chat"):
            yield scaling(f"{feature}, {way}", partial(trial, way))
    yield scaling("A request that gets a proposal, chat", request)


def film(folder: Path, scale: int) -> bytes:
    """Return a film that has a position. It shows noise, so that it is as large as it is asked to be."""
    source = f"nullsrc=s=320x240:d={2 * scale},geq=random(1)*255:128:128"
    options = "-preset ultrafast -b:v 7M -maxrate 7M -bufsize 1M -metadata location=+48.8584+002.2945/ -y"
    subprocess.run(
        ["ffmpeg", "-v", "error", "-f", "lavfi", "-i", source, *options.split(), folder / "a.mp4"], check=True
    )
    return (folder / "a.mp4").read_bytes()


def texts_and_films(rig: Rig) -> Iterator[Row]:
    homes = {scale: rig.home(remote, chat=True) for scale, remote in sites(rig).items()}
    films = {scale: film(home.folder, scale) for scale, home in homes.items()}
    for home in homes.values():
        first = add(home, new_file(home))
        home.start(UNPACED)
        card_of(home.chat, first["title"])

    def merge(way: str, scale: int) -> float:
        """Time the merge of a title changed in the queue with a file that has a new word in each heading."""
        home, file = homes[scale], new_file(homes[scale], WORDS * scale)
        article = add(home, file)["id"]
        card, mended = card_of(home.chat, file.stem), file.read_bytes().replace(b"## ", b"## laptop ")
        home.cli("key", article, f"title: Phone {file.stem}")
        card_of(home.chat, f"Phone {file.stem}")
        if way == "chat":
            took = response(home.chat, lambda: home.chat.upload(file.name, mended, card), "sendMessage")
        else:
            took = timed(add, home, write(file, mended))
        assert all(word in home.cli("show", article).stdout for word in ("Phone", "## laptop"))
        return took

    def search(way: str, scale: int) -> float:
        home = homes[scale]
        if way == "chat":
            return response(home.chat, lambda: home.chat.say("/published old 4"), "sendMessage")
        return timed(home.cli, "published", "old 4")

    def clean(way: str, scale: int) -> float:
        home, name = homes[scale], new_name()
        text = article_text(name, f"{words(20)}\n\n[A film]({name}.mp4)")
        if way == "chat":
            home.chat.upload(f"{name}.md", text.encode())
            card = card_of(home.chat, name)
            return response(home.chat, lambda: home.chat.upload(f"{name}.mp4", films[scale], card), "sendMessage")
        write(home.folder / "writing" / f"{name}.mp4", films[scale])
        took = timed(add, home, home.source(name, text))
        card_of(home.chat, name)
        return took

    for feature, trial in {"A merge": merge, "A search of the site's posts": search, "Cleaning a film": clean}.items():
        for way in ("command line", "chat"):
            yield scaling(f"{feature}, {way}", partial(trial, way))
