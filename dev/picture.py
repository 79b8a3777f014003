"""Draw docs/conversation.svg from what the bot really sends to the fake Telegram server.

python dev/picture.py
"""

import copy
import os
import tempfile
import textwrap
from html import escape
from pathlib import Path

from fake_telegram import Sent
from harness import ROOT, World, article_text, dvlaw, git, write

WIDTH, LINE, MARGIN = 560, 20, 16


def converse(folder: Path) -> list[Sent | str]:
    """The bot's messages as they first appeared, and the author's as plain text."""
    dvlaw.MESSAGE_SECONDS = 0
    git(folder, "init", "--bare", "--initial-branch=main", "blog.git")
    # The site's address is an alias, so that the picture shows no scratch path.
    alias = f'[url "{folder}/blog.git"]\ninsteadOf = git@example.com:blog.git\n'
    world = World(folder, None, timezone="Europe/Berlin")
    os.environ["GIT_CONFIG_GLOBAL"] = str(write(folder / "gitconfig", alias))
    world.restart(site="git@example.com:blog.git")
    world.look()
    card = world.card(world.add("garden-gate", article_text("Mending a garden gate", "word " * 840)))
    talk: list[Sent | str] = [copy.copy(card)]
    for phrase in ("next friday", "tomorrow at nine"):
        talk += [phrase, world.say(phrase, card)]
    world.at("2026-06-16T07:00Z").sweep()
    world.close()
    return [*talk, world.chat.messages[-1]]


def box(x: float, y: float, width: float, lines: list[str], colour: str, centred: bool = False) -> str:
    shape = f'<rect x="{x:.0f}" y="{y}" width="{width:.0f}" height="{len(lines) * LINE + 12}" rx="9" fill="{colour}"/>'
    place = f'x="{x + width / 2:.0f}" text-anchor="middle"' if centred else f'x="{x + 12:.0f}"'
    return shape + "".join(f'<text {place} y="{y + (n + 1) * LINE}">{escape(it)}</text>' for n, it in enumerate(lines))


def draw(talk: list[Sent | str]) -> str:
    parts, y, bubble = [], MARGIN, WIDTH - 80
    for message in talk:
        if isinstance(message, str):
            width = 8 * len(message) + 24
            parts.append(box(WIDTH - MARGIN - width, y, width, [message], "#d9fdd3", centred=True))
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
    with tempfile.TemporaryDirectory() as scratch:
        write(ROOT / "docs/conversation.svg", draw(converse(Path(scratch))))
