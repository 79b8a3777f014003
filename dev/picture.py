"""Draw docs/conversation.svg from what the bot really sends to the fake Telegram server.

python dev/picture.py
"""

import copy
import os
import tempfile
import textwrap
from contextlib import closing
from html import escape
from pathlib import Path
from typing import NamedTuple

from support.fake_telegram import Sent
from support.harness import ROOT, Remote, World, article_text, tune, write

WIDTH, LINE, MARGIN = 560, 20, 16
PHOTO_WIDTH, PHOTO_HEIGHT = 110, 76
AUTHOR_COLOUR = "#d9fdd3"
SITE = "git@example.com:blog.git"
PHOTOS = {"hinge.jpg": "#b9d7ea", "latch.jpg": "#f3d9a4", "gate.jpg": "#d8c7e8"}  # the colour of each one's sky


class Album(NamedTuple):
    skies: list[str]


Talk = list[Sent | Album | str]


def jpeg(name: str) -> bytes:
    """Return a JPEG that holds only a comment."""
    return b"\xff\xd8\xff\xfe" + (len(name) + 2).to_bytes(2) + name.encode() + b"\xff\xd9"


def open_world(folder: Path) -> World:
    """Set up a Hugo blog. Its address is an alias, so that the picture shows no scratch path."""
    old_post = article_text("Boots", "![](boots.jpg)", "date: 2026-05-20\n")
    files = {"content/posts/boots/index.md": old_post, "content/posts/boots/boots.jpg": jpeg("boots.jpg")}
    remote = Remote(folder, files | {"hugo.toml": 'title = "A blog"\n'})
    world = World(folder, None, timezone="Europe/Berlin")
    os.environ["GIT_CONFIG_GLOBAL"] = str(write(folder / "gitconfig", f'[url "{remote.path}"]\ninsteadOf = {SITE}\n'))
    world.restart(site=SITE)
    world.look()
    return world


def converse(world: World) -> Talk:
    """Hold the conversation, and return the author's messages and the bot's as they first appeared."""
    body = "\n\n".join(["word " * 840, *(f"![]({name})" for name in PHOTOS)])
    text = article_text("Mending a garden gate", body, "description: One afternoon, one rusty hinge.\n")
    card = world.upload("garden-gate.md", text)
    talk: Talk = ["📎 garden-gate.md", copy.copy(card)]
    world.chat.album([jpeg(name) for name in PHOTOS], card)
    talk += [Album(list(PHOTOS.values())), copy.copy(world.read_chat())]
    for phrase in ("tomorrow at nine", "an hour later"):
        talk += [phrase, copy.copy(world.say(phrase, card))]
    world.at(world.row(1).planned_publish_at).sweep()
    return [*talk, world.chat.having("Published “")[-1]]


def box(x: float, y: float, width: float, lines: list[str], colour: str, centred: bool = False) -> str:
    shape = f'<rect x="{x:.0f}" y="{y}" width="{width:.0f}" height="{len(lines) * LINE + 12}" rx="9" fill="{colour}"/>'
    place = f'x="{x + width / 2:.0f}" text-anchor="middle"' if centred else f'x="{x + 12:.0f}"'
    return shape + "".join(f'<text {place} y="{y + (n + 1) * LINE}">{escape(it)}</text>' for n, it in enumerate(lines))


def photo(x: float, y: float, sky: str) -> str:
    """Draw a stand-in for a photo: a sky, a sun and two hills."""
    return (
        f'<g transform="translate({x:.0f} {y})"><rect width="{PHOTO_WIDTH}" height="{PHOTO_HEIGHT}" fill="{sky}"/>'
        '<circle cx="84" cy="20" r="9" fill="#fff"/>'
        '<path d="M0 76V60L32 30L62 58L80 44L110 66V76Z" fill="#6a9a5b"/></g>'
    )


def draw(talk: Talk) -> str:
    parts, y, bubble = [], MARGIN, WIDTH - 80
    for message in talk:
        if isinstance(message, Album):
            step = PHOTO_WIDTH + 3
            left = WIDTH - MARGIN - step * len(message.skies) + 3
            parts += [photo(left + n * step, y, sky) for n, sky in enumerate(message.skies)]
            y += PHOTO_HEIGHT + 12
            continue
        if isinstance(message, str):
            width = 8 * len(message) + 24
            parts.append(box(WIDTH - MARGIN - width, y, width, [message], AUTHOR_COLOUR, centred=True))
            y += LINE + 24
            continue
        lines = [part for line in message.text.split("\n") for part in textwrap.wrap(line, 60)]
        parts.append(box(MARGIN, y, bubble, lines, "#fff"))
        y += len(lines) * LINE + 15
        for row in message.rows:
            step = (bubble + 3) / len(row)
            for n, button in enumerate(row):
                parts.append(box(MARGIN + n * step, y, step - 3, [button["text"]], "#c3d4e4", centred=True))
            y += LINE + 15
        y += 9
    frame = (
        f'xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 4}" font-family="sans-serif" font-size="14"'
    )
    return "\n".join([f"<svg {frame}>", '<rect width="100%" height="100%" fill="#e3ebf3"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tune(message_seconds=0), closing(open_world(Path(scratch))) as world:
        picture = draw(converse(world))
    assert scratch not in picture
    write(ROOT / "docs/conversation.svg", picture)
