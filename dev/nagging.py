"""Put every post of some blogs through DVLAW, each against its site less itself, and count what it would ask or change.

    python dev/nagging.py [-v] CLONE...

Each post is taken for a draft that stands where it does, and its day for today. Nothing is built, run or written.
A post is changed if markdown-it-py renders other words from it, its date and a doubled title apart.
"""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from markdown_it import MarkdownIt

import harness
from harness import dvlaw

SETTINGS = dvlaw.Settings(Path("/nowhere"), timezone=ZoneInfo("UTC"))
NOT_SEEN = re.compile(r"(?s)\{% (?:end)?raw %\}|(?<=\{[<%{])/\*|\*/(?=[>%}]\})|<!--.*?-->")
TARGET = re.compile(r"(?<=\]\()[^)\n]*")


def read_site(clone: str) -> tuple[dvlaw.Site, dict[str, bytes]]:
    listing = subprocess.check_output(["git", "-C", clone, "ls-tree", "-rz", "HEAD"]).decode(errors="replace")
    blobs = {path: blob for blob, path in re.findall(r"\w+ \w+ (\w+)\t([^\0]*)\0", listing)}
    wanted = [path for path in blobs if dvlaw.worth_reading(path, "", dvlaw.Site())]
    feed = "".join(f"{blobs[path]}\n" for path in wanted).encode()
    batch, texts, at = subprocess.check_output(["git", "-C", clone, "cat-file", "--batch"], input=feed), {}, 0
    for path in wanted:
        start = batch.index(b"\n", at) + 1
        size = batch[at:start].split()[-1]
        if size.isdigit():
            texts[path] = batch[start : start + int(size)]
        at = start + int(size) + 1 if size.isdigit() else start
    survey = dvlaw.Survey(clone, "tip", "main", {path: blob[:16] for path, blob in blobs.items()}, texts, {})
    return dvlaw.surveyed(dvlaw.Site(), "origin", survey), texts


def words_seen(document: dvlaw.Document) -> list[str]:
    heading = document.heading
    body = document.text[heading.end :] if heading and heading.leads and heading.words == document.title else None
    html = MarkdownIt().render(TARGET.sub("", NOT_SEEN.sub("", document.body if body is None else body)))
    return re.sub(r"<[^<>]*>", " ", html).split()


def outcome(site: dvlaw.Site, path: str, data: bytes) -> tuple[str, str]:
    page = site.pages[path]
    without = replace(site, pages=site.pages | {path: page._replace(draft_flags=["draft", "published", "status"])})
    name, ending = dvlaw.name_and_ending(path)
    article = harness.blank_article()._replace(came_by="site", source=path, name=name, ending=ending, slug=page.slug)
    try:
        document = dvlaw.read_document(data)
        article = article._replace(title=dvlaw.title_of(document, name))
        tomorrow = datetime.now(UTC) + timedelta(days=1)
        post = dvlaw.make_post(document, dvlaw.fitting(article, document, without, SETTINGS, tomorrow))
    except dvlaw.Question as question:
        return "asked", str(question)
    except dvlaw.Refused as refusal:
        return "refused", str(refusal)
    result = dvlaw.read_document(post.text)
    if words_seen(dvlaw.with_header(document, result.header)) != words_seen(result) and document.title:
        return "changed", " ".join(post.notes)
    if post.doubts:
        return "asked", post.doubts[0].cause
    has_escapes = any(post.text.count(sign) > data.count(sign) for sign in (b"{% raw", b"/*"))
    return "escaped" if has_escapes else "as it was", ""


def outcomes(clone: str) -> Iterator[tuple[str, str, str]]:
    site, texts = read_site(clone)
    for path in site.posts:
        yield path, *outcome(site, path, texts[path])


def main() -> None:
    total, clones = Counter[str](), [it for it in sys.argv[1:] if it != "-v"]
    for clone in clones:
        for path, kind, why in outcomes(clone):
            total[kind] += 1
            if "-v" in sys.argv and kind != "as it was":
                print(kind, clone, path, dvlaw.one_line(why), sep="\t", flush=True)
    print(f"{total.total():,} posts of {len(clones)} blogs:", ", ".join(f"{n:,} {it}" for it, n in total.most_common()))


if __name__ == "__main__":
    main()
