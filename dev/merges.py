"""Merge two writers' edits of made-up articles, and count the results that are silently wrong.

dev/merges.py [CASES [SEED]] prints the figures, and the first few wrong cases. It fails if there is one. Then it gives
the same cases to `git merge-file`, for comparison.

An article is a tree whose paragraphs, sentences and words have identities, and an edit names those that it changes. So
the judge knows what both writers meant without comparing any texts. It ignores only what a reader cannot see: where a
paragraph is wrapped, and the numbers in the source of a list.
"""

import random
import re
import subprocess
import sys
import tempfile
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from support.harness import as_merged

COMMON = re.findall(r"\S+", "the the the a a and and of to in it is was we not that on for with at")
RARE = re.findall(
    r"\S+",
    """dawn rain river bridge walked left safe unsafe drink water lock heron boots map village bread morning evening
    cold warm slowly never always found lost path hill north south train ticket coffee friend letter window garden
    stone field wind quiet early late small wide old new carried watched waited crossed climbed opened closed sadly
    nearly market harbour boat rope lamp kitchen table winter summer road mile church tower sheep gate mud can't über
    10:30 11:30 10:45 $4.50 $5.50 $4.95 10.5 40 60 2,000 km 1999 **very** *quite* `code` [here](/there/)""",
)
UNSPACED = {
    "Chinese": re.findall(
        r"\S+",
        "我们 北京 南京 北海 今天 明天 下雨 很 不 的 了 在 去 看 朋友 火车 早上 安全 喝水 山上 河边 三个 小时 、",
    ),
    "Japanese": re.findall(
        r"\S+", "私 は が を に の 東京 京都 今日 明日 雨 電車 友達 行く 見た ない とても 朝 コーヒー 安全 です 川 、"
    ),
}
FOODS = ["flour", "sugar", "milk", "rice", "water", "oats", "cream", "stock"]
PROSE = ("paragraph", "wrapped", "Chinese", "Japanese")
KINDS = [*PROSE, *["paragraph"] * 5, "wrapped", "heading", "numbered", "recipe", "bullets", "table", "code"]
FAR = 5  # edits are far apart with this many untouched words between them
SOFT = "\0"  # stands for a space or the end of a line, in a wrapped paragraph


@dataclass(eq=False)
class Node:
    """An article, one of its blocks, a sentence or line of a block, or a word. Each is equal only to itself."""

    kind: str
    parts: Sequence["Node"] = ()
    text: str = ""
    starts_line: bool = False


# An edit says what becomes of a node, or of the gap before one of its parts. Its keys are ("fate", node), with "gone",
# "moved" or a word's new text; ("gap", node, index), with the node that goes there; ("split", node) and ("wrap", node).
Changes = dict[tuple, Any]


class Edit(NamedTuple):
    """One edit, with the block that it is in and, if it changes one word, that word's position in the block."""

    changes: Changes
    block: object
    position: int | None = None


# == Articles ==========================================================================================================


def new_word(rng: random.Random, kind: str) -> str:
    """Return a word that suits this kind of block."""
    return rng.choice(
        UNSPACED.get(kind)
        or (COMMON if rng.random() < 0.4 and kind != "keys" else RARE[:60] if kind == "keys" else RARE)
    )


def new_line(rng: random.Random, kind: str) -> Node:
    """Return a sentence, an item, a row or a line of code."""
    if kind == "recipe":
        words = ["Add", rng.choice("223"), "cups", "of", rng.choice(FOODS)]
    elif kind == "table":
        words = [rng.choice(RARE), str(rng.randrange(12)), rng.choice(["yes", "no"])]
    elif kind == "code":
        words = rng.choice([["}"], ["return", "total"], [rng.choice(FOODS), "=", str(rng.randrange(4))]])
    else:
        words = [new_word(rng, kind) for _ in range(rng.randint(3, 12 if kind in PROSE else 5))]
        if rng.random() < 0.15:
            at = rng.randrange(len(words))
            words.insert(at, words[at])
    return Node(kind, [Node("word", text=word) for word in words])


def new_block(rng: random.Random, kind: str) -> Node:
    """Return a paragraph, a heading, a list, a table or some code."""
    size = 1 if kind == "heading" else rng.randint(1, 4) if kind in PROSE else rng.randint(2, 6)
    block = Node(kind, [new_line(rng, kind) for _ in range(size)])
    if kind == "wrapped":
        column = 0
        for word in (word for line in block.parts for word in line.parts):
            word.starts_line = column + len(word.text) > 60
            column = len(word.text) + 1 + (0 if word.starts_line else column)
    return block


def new_article(rng: random.Random) -> Node:
    """Return front matter and a few blocks."""
    keys = [Node(key, [Node("word", text=new_word(rng, "keys")) for _ in range(3)]) for key in ("title", "summary")]
    return Node("article", [Node("keys", keys), *(new_block(rng, rng.choice(KINDS)) for _ in range(rng.randint(3, 8)))])


def parts_of(node: Node, changes: Changes) -> Iterator[Node]:
    """Yield the parts that a node has after these changes."""
    for index, part in enumerate([*node.parts, None]):
        if added := changes.get(("gap", node, index)):
            yield added
        if part and changes.get(("fate", part)) not in ("gone", "moved"):
            yield part


def line_text(line: Node, changes: Changes, soft: str) -> str:
    """Return a sentence or a line. In a wrapped paragraph, each word has its white space in front of it."""
    nodes = list(parts_of(line, changes))
    words = [changes.get(("fate", word), word.text) for word in nodes]
    if not words:
        return ""
    if line.kind in UNSPACED:
        return "".join(words) + "。"
    if line.kind == "table":
        return f"| {' | '.join(words)} |"
    if line.kind not in PROSE:
        return " ".join(words)
    words[0] = words[0][0].upper() + words[0][1:]
    spaces = [soft if soft and line.kind == "wrapped" else "\n" if word.starts_line else " " for word in nodes]
    return "".join(space + word for space, word in zip(spaces, words, strict=True)) + "."


def block_text(block: Node, changes: Changes, soft: str) -> str:
    """Return the Markdown of a block."""
    lines = {line: text for line in parts_of(block, changes) if (text := line_text(line, changes, soft))}
    if block.kind in PROSE:
        whole = "".join("\f" * (("split", line) in changes) + text for line, text in lines.items())
        paragraphs = [text.lstrip(f" \n{SOFT}") for text in whole.split("\f") if text]
        if ("wrap", block) in changes and not soft:
            paragraphs = [textwrap.fill(text, 60) for text in paragraphs]
        return "\n\n".join(paragraphs)
    if block.kind == "keys":
        return "\n".join(["---", *(f"{line.kind}: {text}" for line, text in lines.items()), "---"])
    if block.kind == "table":
        return "\n".join(["| Place | Days | Open |", "| --- | --- | --- |", *lines.values()])
    if block.kind == "code":
        return "\n".join(["```", *lines.values(), "```"])
    mark = {"heading": "##", "bullets": "-"}.get(block.kind)
    return "\n".join(f"{mark or f'{number}.'} {text}" for number, text in enumerate(lines.values(), 1))


def text_of(article: Node, changes: Changes, soft: str = "") -> str:
    """Return the Markdown of an article after these changes."""
    return "\n\n".join(filter(None, (block_text(block, changes, soft) for block in parts_of(article, changes)))) + "\n"


# == Edits =============================================================================================================


def moving(parent: Node, part: Node, gap: int) -> Changes:
    """Return the changes that move a part to another gap of its parent."""
    return {("fate", part): "moved", ("gap", parent, gap): part}


def word_edit(rng: random.Random, block: Node) -> Edit:
    """Replace, insert or delete a word, or put a comma after it. A doubled word is often mended."""
    places = [(line, index) for line in block.parts for index in range(len(line.parts))]
    doubled = [(line, at) for line, at in places if at and line.parts[at].text == line.parts[at - 1].text]
    actions = ["replace", "replace", "insert", "delete", "comma"]
    action = "replace" if block.kind in ("keys", "table", "code", "recipe") else rng.choice(actions)
    line, index = rng.choice(doubled if doubled and action == "delete" else places)
    while action == "delete" and index and line.parts[index].text == line.parts[index - 1].text:
        index -= 1  # whichever of the two a writer deletes, it is the same fix
    word = line.parts[index]
    while (text := new_word(rng, block.kind)) == word.text:
        pass
    if action == "insert":
        changes = {("gap", line, index): Node("word", text=text)}
    else:
        comma = "，" if block.kind in UNSPACED else ","
        changes = {("fate", word): {"replace": text, "delete": "gone", "comma": word.text + comma}[action]}
    return Edit(changes, block, places.index((line, index)))


def unlike_block(rng: random.Random, article: Node) -> Node:
    """Return a block that is no copy of one of the article's, since no text would show which of the two is the old."""
    while outline(block := new_block(rng, rng.choice(KINDS))) in map(outline, article.parts):
        pass
    return block


def new_edit(rng: random.Random, article: Node, block: Node) -> Edit:
    """Return an edit of this block, or one that adds a block after it."""
    level = rng.choices(["word", "line", "block"], [65, 22, 13])[0]
    if level == "word" or block.kind == "keys" or (level, block.kind) == ("line", "heading"):
        return word_edit(rng, block)
    parent, part = (article, block) if level == "block" else (block, rng.choice(block.parts))
    index = parent.parts.index(part)
    gaps = [gap for gap in range(level == "block", len(parent.parts) + 1) if gap not in (index, index + 1)]
    action = rng.choice(["insert", "insert", "delete", "delete", "move", "split"])
    if action == "move" and gaps:
        return Edit(moving(parent, part, rng.choice(gaps)), block)
    if action == "split" and part.kind in PROSE and level == "line" and index:
        return Edit({("split", part): True}, block)
    if action == "delete" and len(parent.parts) > 1:
        return Edit({("fate", part): "gone"}, block)
    if level == "block":
        return Edit({("gap", article, index + 1): unlike_block(rng, article)}, index + 1)
    return Edit({("gap", block, index + rng.randrange(2)): new_line(rng, block.kind)}, block)


def inside(node: Node) -> set[Node]:
    """Return a node and all that it holds."""
    return {node}.union(*map(inside, node.parts))


def spoils(one: Changes, other: Changes) -> bool:
    """Return whether the first changes contradict the second, or take away what those build on."""
    for key, value in one.items():
        if key in other:
            if outline(other[key]) != outline(value):
                return True
            if value == "moved" and any(one[it] is key[1] and other.get(it) is not key[1] for it in one):
                return True  # it cannot be in both places
        elif value == "gone" and key[1].parts:
            lost = inside(key[1])
            if any(
                it[1] in lost and it[0] in ("fate", "gap") and it not in one and other[it] != "gone" for it in other
            ):
                return True
        elif key[0] == "gap" and value.kind == "word":  # “not safe” on one side, and “unsafe” on the other
            following = ("fate", key[1].parts[key[2]])
            if following in other and following not in one:
                return True
    return False


def outline(value: object) -> object:
    """Return what a value of a change says, without its identity."""
    return (value.text, [outline(part) for part in value.parts]) if isinstance(value, Node) else value


def conflict(one: Changes, other: Changes) -> bool:
    """Return whether no text can be what both writers meant."""
    return spoils(one, other) or spoils(other, one)


def changes_of(edits: Sequence[Edit]) -> Changes:
    """Return all that these edits change."""
    return {key: value for edit in edits for key, value in edit.changes.items()}


def undoes(article: Node, edit: Edit, earlier: Sequence[Edit]) -> bool:
    """Return whether an edit takes back an earlier one, as deleting a doubled word does. No text shows those."""
    return any(text_of(article, changes_of([other, edit])) == text_of(article, {}) for other in earlier)


def new_histories(rng: random.Random, article: Node) -> list[list[Edit]]:
    """Return the edits of two writers. They often work on the same block, and often share an edit."""
    favourite = rng.choice(article.parts)
    focus = rng.choice([0, 0, 0.9])

    def extended(edits: list[Edit], size: int) -> list[Edit]:
        edits = list(edits)
        while len(edits) < size:
            edit = new_edit(rng, article, favourite if rng.random() < focus else rng.choice(article.parts))
            so_far = changes_of(edits)
            clashes = so_far.keys() & edit.changes.keys() or conflict(so_far, edit.changes)
            if not clashes and not undoes(article, edit, edits):
                if edit.block in article.parts and edit.block.kind == "wrapped" and rng.random() < 0.3:
                    edit.changes["wrap", edit.block] = True
                edits.append(edit)
        return edits

    shared = extended([], rng.choice([0, 0, 1]))
    return [extended(shared, rng.randint(1, 3)) for _ in range(2)]


# == The judge =========================================================================================================


def is_meant(text: str, article: Node, ours: Changes, theirs: Changes) -> bool:
    """Return whether a reader would see in this text just what both sets of changes meant."""
    if conflict(ours, theirs):
        return False
    got, meant = (re.sub(r"(?m)^\d\. ", "1. ", it) for it in (text, text_of(article, ours | theirs, SOFT)))
    return len(got) == len(meant) and all(a == b or (b == SOFT and a in " \n") for a, b in zip(got, meant, strict=True))


def twins_of(article: Node, edits: list[Edit], shared: list[Edit]) -> Iterator[Changes]:
    """Yield the histories that give the very same text: a swap is a move of either part, and equal lines are alike."""
    text = text_of(article, changes_of(edits))
    parents = {part: node for node in inside(article) for part in node.parts}
    yield changes_of(edits)
    for edit in edits:
        if edit in shared:
            continue
        rest = changes_of([other for other in edits if other is not edit])
        wraps = {key: True for key in edit.changes if key[0] == "wrap"}
        key, value = next(iter(edit.changes.items()))
        parent = key[1] if key[0] == "gap" else parents[key[1]]
        gaps = range(len(parent.parts) + 1)
        if value == "moved":
            twins = [moving(parent, part, gap) for part, gap in product(parent.parts, gaps)]
        elif key[0] == "gap":
            twins = [{("gap", parent, gap): value} for gap in gaps[: -1 if value.kind == "word" else None]]
        else:
            twins = [{(key[0], part): value} for part in parent.parts]
        for twin in [{}, *twins]:
            if text_of(article, changes := rest | twin | wraps) == text:
                yield changes


def distance_of(ours: list[Edit], theirs: list[Edit]) -> str:
    """Return "apart" for edits in different paragraphs, "far" for words far apart in one, or else another kind."""
    pairs = list(product((edit for edit in ours if edit not in theirs), (edit for edit in theirs if edit not in ours)))
    together = [(one, other) for one, other in pairs if one.block == other.block]
    if not pairs:
        return "contained"
    for one, other in together:
        if None in (one.position, other.position) or one.block.kind not in PROSE:
            return "near"
        if abs(one.position - other.position) <= FAR:
            return "near"
    shared_blocks = [edit.block for edit in ours if edit in theirs]
    if any(edit.block in shared_blocks for pair in pairs for edit in pair):  # both writers have changed that paragraph
        return "beside"
    return "far" if together else "apart"


class Case(NamedTuple):
    """Three texts, what came of merging them, and the judge's verdict: "right", "asked" or "wrong"."""

    base: str
    now: str
    new: str
    merged: str
    kind: str
    verdict: str


Merger = Callable[[str, str, str], tuple[str, bool]]


def as_git_merges(base: str, now: str, new: str) -> tuple[str, bool]:
    """Return what plain `git merge-file` makes of three texts, and whether it finds a conflict."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {"now": now, "base": base, "new": new}.items():
            Path(folder, name).write_bytes(text.encode())
        done = subprocess.run(["git", "merge-file", "-p", "now", "base", "new"], cwd=folder, capture_output=True)
    return done.stdout.decode(), done.returncode != 0


def judged(seed: int, number: int, merger: Merger = as_merged) -> Case:
    """Make, merge and judge one case. Any case can be made again from its seed and its number."""
    rng = random.Random(f"{seed} {number}")
    article = new_article(rng)
    ours, theirs = histories = new_histories(rng, article)
    changes = [changes_of(edits) for edits in histories]
    texts = [text_of(article, each) for each in ({}, *changes)]
    merged, is_asked = merger(*texts)
    kind = "conflict" if conflict(*changes) else distance_of(ours, theirs)
    if is_asked:
        return Case(*texts, merged, kind, "asked")
    shared = [edit for edit in ours if edit in theirs]
    is_right = (
        is_meant(merged, article, *changes)
        or (len(set(texts)) < 3 and merged == texts[2 if texts[0] == texts[1] else 1])  # only one edit can be seen
        or any(
            is_meant(merged, article, *twins) for twins in product(*(twins_of(article, it, shared) for it in histories))
        )
    )
    return Case(*texts, merged, kind, "right" if is_right else "wrong")


def run(seed: int, cases: int, wrong: list[Case] | None = None, merger: Merger = as_merged) -> Counter[str]:
    """Return counts by verdict ("wrong"), by kind ("apart") and by both ("apart asked"). Wrong cases go in `wrong`."""
    counts: Counter[str] = Counter()
    for number in range(cases):
        case = judged(seed, number, merger)
        counts.update([case.verdict, case.kind, f"{case.kind} {case.verdict}"])
        if case.verdict == "wrong" and wrong is not None:
            wrong.append(case)
    return counts


def shown(case: Case) -> str:
    """Return the four texts of a case, with a few signs in place of each block that all of them have."""
    texts = [text.rstrip("\n").split("\n\n") for text in case[:4]]
    common = set(texts[0]).intersection(*texts)
    return "\n".join(
        f"{name:>6}: " + " ¶ ".join(f"{block[:6]!r}…" if block in common else repr(block) for block in blocks)
        for name, blocks in zip(case._fields, texts, strict=False)
    )


def report(merger: str, counts: Counter[str]) -> None:
    """Print the figures of one merger."""
    print(f"{merger}: {counts['wrong']:,} silently wrong, {counts['asked']:,} asked")
    kinds = {
        "apart": "edits in different paragraphs (at most 2%)",
        "far": "edits far apart in one paragraph",
        "beside": "edits in the paragraph of an edit that both writers have",
        "near": "other edits of one paragraph, list or table",
        "contained": "edits of which one writer has all",
        "conflict": "edits that conflict",
    }
    for kind, name in kinds.items():
        print(f"    asked: {counts[f'{kind} asked'] / max(counts[kind], 1):.2%} of {counts[kind]:,} {name}", flush=True)


def main(cases: int = 100_000, seed: int = 1) -> None:
    """Print the figures, and fail if DVLAW is silently wrong in a case or asks too often."""
    wrong: list[Case] = []
    counts = run(seed, cases, wrong)
    for case in wrong[:5]:
        print(shown(case), end="\n\n")
    print(f"{cases:,} cases from seed {seed}")
    report("DVLAW", counts)
    report("git merge-file", run(seed, cases, merger=as_git_merges))
    sys.exit(bool(wrong) or counts["apart asked"] > 0.02 * counts["apart"])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
