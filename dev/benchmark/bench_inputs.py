"""Make up articles, archives and sites for dev/bench.py. No two texts are alike, so none is held as a near-copy."""

import io
import itertools
import random
import zipfile
from datetime import date, timedelta

from support.harness import article_text

RANDOM = random.Random(1)
WORDS = ["".join(RANDOM.choices("aeioubcdfghlmnprst", k=RANDOM.randint(2, 9))) for _ in range(5000)]
NUMBERS = itertools.count(1)
HUGO = {
    "hugo.toml": 'baseURL = "https://example.com/"\ntitle = "A site"\n',
    ".gitignore": "public\nresources\n.hugo_build.lock\n",
    "layouts/_default/single.html": "<title>{{ .Title }}</title><h1>{{ .Title }}</h1>{{ .Content }}\n",
    "layouts/_default/list.html": '{{ range .Pages }}<a href="{{ .RelPermalink }}">{{ .Title }}</a>{{ end }}\n',
}
# What each hard article repeats. None has more links than an article may.
SHAPES = {
    "prose": lambda: f"{words(80)}.\n\n",
    "one line": lambda: f"{words(80)} ",
    "a word to a line": lambda: f"{RANDOM.choice('abcdefgh')}\n",
    "tiny paragraphs": lambda: f"{RANDOM.choice('abcdefgh')}\n\n",
    "code spans": lambda: f"`{RANDOM.choice('abcdefgh')}` ",
    "code blocks": lambda: f"```\n{RANDOM.choice('abcdefgh')}\n```\n",
    "open brackets": lambda: f"![{RANDOM.choice('abcdefgh')} [[",
    "open tags": lambda: f"<{RANDOM.choice('abcdefgh')} {{{{ ",
    "links": lambda: f"[{words(32)}](/{words(1)}/) ",
}


def new_name() -> str:
    return f"post-{next(NUMBERS)}-x"


def words(count: int) -> str:
    return " ".join(RANDOM.choices(WORDS, k=count))


def prose(count: int) -> str:
    """Return about this many words, with a heading, a link and some code to every hundred."""
    sections = (
        f"## {words(3)}\n\n{words(45)} [{words(2)}](https://example.com/{words(1)}).\n\n`{words(1)}` {words(49)}.\n"
        for _ in range(count // 100)
    )
    return "\n".join(sections)


def hard_article(title: str, shape: str) -> str:
    """Return an article that is slow to parse, just under the limit of 2 MiB."""
    text = io.StringIO()
    while text.tell() < 2 * 1024 * 1024 - 2000:
        text.write(SHAPES[shape]())
    return article_text(title, text.getvalue())


def archive(title: str, count: int, photos: int) -> bytes:
    """Return a zip of an article of `count` words, and its photos of 300 kB each."""
    links = "".join(f"\n![](images/{number}.png)\n" for number in range(photos))
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as zipped:
        zipped.writestr(f"{title}.md", article_text(title, prose(count) + links))
        for number in range(photos):
            zipped.writestr(f"images/{number}.png", b"\x89PNG\r\n\x1a\n" + RANDOM.randbytes(300_000))
    return data.getvalue()


def hugo_site(posts: int, files: int) -> dict[str, str]:
    """Return a Hugo site's files: posts of 500 words, one a day until 2025, and small static files as filler."""
    site = dict(HUGO)
    for number in range(posts):
        more = f"date: {date(2025, 1, 1) - timedelta(days=number)}T09:00:00Z\ntags: [{WORDS[number % 20]}]\n"
        site[f"content/posts/old-{number}.md"] = article_text(f"Old {number}", prose(500), more)
    for number in range(files - len(site)):
        site[f"static/files/{number % 100}/{number}.txt"] = words(30)
    return site


def table_article(title: str, rows: int, columns: int) -> str:
    """Return an article that has a typo in its first line, and then a table. Only its columns differ between calls."""
    cells = [["Day", "Km", "Rain"], ["---"] * 3]
    cells += [[f"{WORDS[row % len(WORDS)]}{row}", str(row % 90), str(row % 7)] for row in range(rows)]
    table = "".join(f"| {' | '.join(row[:columns])} |\n" for row in cells)
    return article_text(title, f"These are teh walks of the year.\n\n{table}")
