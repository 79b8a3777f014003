"""Send the bot ordinary sentences from some blogs, as replies to a scheduled card, and count what it makes of them.

    python dev/remarks.py [-v] [--count N] [--seed N] CLONE...

None of the sentences was written as an order, so none should change anything, and few should get a proposal: an answer
with a button that would change something. Each is sent in a fresh copy of the state that dev/talk.py starts from, so
that no question stays open from one to the next. It lists the sentences that changed something; -v lists the proposals.
"""

from __future__ import annotations

import argparse
import itertools
import random
import re
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from markdown_it import MarkdownIt

from talk import Turn, build_start, conversation_from

CARD = 2  # it is six days ahead, so it can move either way
FEWEST_WORDS, MOST_WORDS = 2, 25
ENDINGS = (".md", ".markdown", ".mdx")
FRONT_MATTER = re.compile(r"(?s)(---|\+\+\+)\n.*?\n\1\n")
SENTENCE_BREAK = re.compile(r"(?<=[.!?])(?<!\b[A-Za-z]\.)(?<!Mr\.|Ms\.|Dr\.|St\.|vs\.)(?<!Mrs\.)\s+(?=[A-Z])")
PROSE = re.compile(r"[A-Z][A-Za-z0-9 ,.;:!?'’\"“”()%&$£–—…-]*[.!?]")  # it has no markup, code or address
TIME_WORD = re.compile(
    r"\b(?:(?:mon|tues|wednes|thurs|fri|satur|sun)days?|january|february|march|april|(?-i:May)|june|july|august"
    r"|september|october|november|december|now|today|tonight|tomorrow|yesterday|later|earlier|noon|midnight"
    r"|(?:minute|hour|day|week|weekend|fortnight|month|year|morning|afternoon|evening|night)s?)\b",
    re.IGNORECASE,
)
PARSER = MarkdownIt()


def read_posts(clone: Path) -> Iterator[str]:
    """Yield the body of each Markdown file that has front matter, which a README and the like lack."""
    for file in sorted(clone.rglob("*")):
        if file.suffix in ENDINGS and file.is_file() and "node_modules" not in file.parts:
            text = file.read_text("utf-8-sig", errors="replace")
            if header := FRONT_MATTER.match(text):
                yield text[header.end() :]


def paragraphs_of(post: str) -> Iterator[str]:
    """Yield the words of each paragraph outside lists and quotations. Code, HTML and images become a backtick."""
    tokens = PARSER.parse(post)
    for opening, inline in itertools.pairwise(tokens):
        if opening.type != "paragraph_open" or opening.level > 0:
            continue
        words = ""
        for part in inline.children or []:
            if part.type in ("code_inline", "html_inline", "image"):
                words += "`"
            elif part.type in ("softbreak", "hardbreak"):
                words += " "
            else:
                words += part.content
        yield " ".join(words.split())


def sentences_of(clone: Path) -> Iterator[str]:
    for post in read_posts(clone):
        for paragraph in paragraphs_of(post):
            for sentence in SENTENCE_BREAK.split(paragraph):
                if PROSE.fullmatch(sentence) and FEWEST_WORDS <= len(sentence.split()) <= MOST_WORDS:
                    yield sentence


def sample(clones: list[Path], count: int, seed: int) -> list[str]:
    """Draw this many different sentences, half of them with a word of time. Too few of those make a smaller sample."""
    sentences = sorted({sentence for clone in clones for sentence in sentences_of(clone)})
    random.Random(seed).shuffle(sentences)
    timely = [sentence for sentence in sentences if TIME_WORD.search(sentence)]
    others = [sentence for sentence in sentences if not TIME_WORD.search(sentence)]
    others = others[: min(count // 2, len(timely))]
    return timely[: count - len(others)] + others


def is_proposal(start: Path, turn: Turn, known: dict[tuple[str, str], bool]) -> bool:
    """Say whether a tap on any button of the answers changes something. `known` spares trying the same one twice."""
    for index, answer in enumerate(turn.answers):
        for position, data in enumerate(answer.buttons.values()):
            button = (answer.text, data)
            if button not in known:
                known[button] = tap_changes_something(start, turn.said, index, position)
            if known[button]:
                return True
    return False


def tap_changes_something(start: Path, message: str, answer_index: int, position: int) -> bool:
    with conversation_from(start) as conversation:
        turn = conversation.say(message)
        conversation.tap(turn.answers[answer_index], position)
        return bool(conversation.changes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clones", nargs="+", type=Path, metavar="CLONE", help="a checkout of an English blog")
    parser.add_argument("--count", type=int, default=2000, help="how many sentences to send (default: 2000)")
    parser.add_argument("--seed", type=int, default=1, help="which sample to draw (default: 1)")
    parser.add_argument("-v", "--verbose", action="store_true", help="list the proposals too")
    options = parser.parse_args()
    sentences = sample(options.clones, options.count, options.seed)
    if not sentences:
        parser.error("found no sentences to send")
    changed = proposed = 0
    known: dict[tuple[str, str], bool] = {}
    with TemporaryDirectory() as folder:
        start = build_start(Path(folder))
        for sentence in sentences:
            with conversation_from(start) as conversation:
                turn = conversation.say(f"@{CARD} {sentence}")
                changes = conversation.changes()
            if changes:
                changed += 1
                print(f"CHANGED {changes}\n{turn}\n", flush=True)
            elif is_proposal(start, turn, known):
                proposed += 1
                if options.verbose:
                    print(f"PROPOSED\n{turn}\n", flush=True)
    timely = sum(bool(TIME_WORD.search(sentence)) for sentence in sentences)
    print(f"{len(sentences)} sentences, {timely} with a word of time")
    print(f"{changed} changed something")
    print(f"{proposed} got a proposal ({proposed / len(sentences):.1%})")


if __name__ == "__main__":
    main()
