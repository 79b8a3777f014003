"""Try DVLAW on a real blog: take out its newest posts, hand them in as drafts, and compare with what the author did.

    python dev/replay.py [-v] [--posts N] CLONE...

Each post gets a new home, and a scratch copy of the clone's HEAD without that post and the later ones. Nothing is
written to the clone or its remote, and nothing of the site's is built or run. DVLAW is known only by its command line:
$DVLAW may name another command than this checkout's dvlaw.py.

right: as the author did it.  asked: the same, after a question: the folder, a near twin, or whether to go anyway.
odd: the site shows it, but it is placed, named or dated otherwise.  refused: DVLAW said no, for whatever cause.
wrong: DVLAW said "Published", but the site would not show it, would lack a file of it, would not build, or would
show other words or another title than the author's.

The share of questions is also given for the blogs that have one section, where few should be needed.
"""

import argparse
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from posixpath import basename, dirname, join, normpath, relpath, splitext
from typing import Any, NamedTuple
from urllib.parse import unquote

import yaml

SCORES = ("right", "asked", "odd", "refused", "wrong")
BIG = 50_000  # bytes. A bigger file that is no page, like one that the clone lacks, gets a short stand-in
PAGE = (".md", ".markdown", ".mdx", ".qmd")
GENERATORS = {  # name: (a file that gives it away, what a post's path has in it, the folder that it serves at "/")
    "Pelican": (r"pelicanconf\.py", "content/", "content/"),
    "Quarto": (r"_quarto\.ya?ml", "", ""),
    "Docusaurus": (r"docusaurus\.config\.\w+", "blog/", "static/"),
    "MkDocs": (r"mkdocs\.ya?ml", "", "docs/"),
    "Astro or Gatsby": (r"(astro\.|gatsby-)config\.\w+", "", "(public|static)/"),
    "Eleventy": (r"\.?eleventy(\.config)?\.\w+", "", ""),
    "Next.js": (r"next(\.config|-env\.d)\.\w+", "", "public/"),
    "Hexo": (r"scaffolds/post\.md|_config\.yml(?=(?s:.*)\nsource/_posts/)", "_posts/", "source/"),
    "Hugo or Zola": (r"(hugo|zola|config)\.toml|hugo\.ya?ml|(config/_default|archetypes)/.*", "content/", "static/"),
    "Jekyll": (r"_config\.ya?ml", "_posts/", ""),
    "other": ("(?!)", "", "(public|static)/"),
}
NO_POST = r"""(?ix) (^|/)(\.[^/]*|themes?|node_modules|vendor|_?drafts?|archetypes|scaffolds|_?templates|_site)/
    | (^|/)(_index|about|readme|changelog|license|404)(/index)?(\.[\w-]+)?\.\w+$"""
NO_BLOG = (
    r"(?i)_?(pages?|projects?|portfolio|works?|talks|speaking|tags|categories|series|authors?|docs|static|te?mp\b.*)"
)
BLOG = r"(?i)_?(posts?|blogs?|articles?|entry|entries|essays|writings?)"
LANGUAGE = r"(?<=[/.])(?:ar|cs|de|en|es|fa|fr|id|it|ja|ko|nl|pl|pt|ru|sv|tr|uk|vi|zh)(?:-\w\w)?(?=/|\.\w+$)"
DATE_KEY = r"(pub|publish(ed)?)?[-_]?date(time)?|(date[-_]?)?published([-_]?(at|on))?"
DATE_FORMS = ("%Y %m %d", "%b %d %Y", "%B %d %Y", "%d %b %Y", "%d %B %Y", "%d %m %Y", "%m %d %Y")
DATED = {  # how a path may hold a date: its pattern. The % fields must be the post's own, or any number would do
    r"(?:19|20)\d\d([-_./])\d\d?([-_./])\d\d?(?!\d)": r"{year}\1{month}\2{day}",
    r"20\d\d(/?)[01]\d[0-3]\d(?!\d)": r"{year}\1{month}{day}",
    r"%y[01]\d[0-3]\d(?!\d)": "{yy}{month}{day}",
    r"%Y([-_/]?)%m(?!\d)": r"{year}\1{month}",
    r"(?:19|20)\d\d/[01]?\d/": "{year}/{month}/",
    r"(?:19|20)\d\d/": "{year}/",
}
DATE_PREFIX = r"(?<=/)(\d{4}-\d\d?-\d\d?(T[\d:]+Z?)?|\d{6}|\d{8})[-_]+"
TIME_STAMP = r"(?:\d[-_.:T]?){10,}Z?"  # a whole name like 2026-07-30-1534, or a Unix time
ESCAPES = r"\{% (?:end)?raw %\}|(?<=\{[<%{])/\*|\*/(?=[>%}]\})"  # which keep braces in code as they were typed
HEADER = r"(?s)\ufeff?\s*(---|\+\+\+)[ \t\r]*\n(.*?\n|)\1"
TARGET = r"""(?<=\]\()[^)\n]*|(?<=src=["'])[^"'\n]*|(?<=\]: )\S+"""
SOUND_TARGET = r"""<[^>]*>|\{.*|[^\s(]*(\s+["'].*)?"""
CODE = r"(?ms)^[ \t>]*(```|~~~).*?^[ \t>]*\1|`[^`\n]+`|<!--.*?-->|\{% *highlight.*?endhighlight|^\[//\]:.*?$"
LINK = r"""(?m)(?:\]\( *<?|!\[\[|src=["']|^ *\w+ *[:=] *["']?)([^"'<>|\]\n]+?\.\w+)(?=[)>"'\]|#? \r]|$)"""
ENV = {key: value for key, value in os.environ.items() if not key.startswith(("GIT_", "DVLAW_"))}
ROOT = str(Path(__file__).resolve().parent.parent)
DVLAW = shlex.split(os.environ.get("DVLAW", "")) or [sys.executable, "-m", "dvlaw"]  # as a module, it is compiled once


def git(repo: Path, *arguments: str, feed: bytes = b"") -> bytes:
    env = ENV | {"GIT_NO_LAZY_FETCH": "1"}  # or a partial clone would be filled from its remote
    return subprocess.run(["git", "-C", repo, *arguments], input=feed, env=env, capture_output=True, check=True).stdout


def read_files(repo: Path) -> dict[str, str]:
    listing = os.fsdecode(git(repo, "ls-tree", "-rzl", "--full-tree", "HEAD"))
    rows = re.findall(r"100\d+ blob (\w+) +(\w+)\t([^\0\n]+)\0", listing)
    whole = {path: blob for blob, size, path in rows if size.isdigit() and (int(size) <= BIG or path.endswith(PAGE))}
    stream = io.BytesIO(git(repo, "cat-file", "--batch", feed="\n".join(whole.values()).encode()))
    contents = {path: os.fsdecode(stream.read(int(stream.readline().split()[2]) + 1)[:-1]) for path in whole}
    return {path: contents.get(path, blob) for blob, _, path in rows}


def make_site(clone: Path, files: dict[str, str], site: Path) -> None:
    """Make a bare repository of these files. Each is committed at its real time, with those that were added then."""
    git(site.parent, "init", "--bare", "--initial-branch=main", site.name)
    log = git(clone, "log", "-z", "--reverse", "--no-renames", "--diff-filter=A", "--name-only", "--format=%x01%at")
    entries = (re.split("\0\n?", entry) for entry in os.fsdecode(log).split("\1")[1:])
    added, commits = {path: int(seconds) for seconds, *paths in entries for path in paths}, defaultdict(list)
    for path, text in files.items():
        commits[added.get(path, 1)].append(f"M 644 inline {path}\ndata {len(os.fsencode(text))}\n{text}\n")
    top = "commit refs/heads/main\ncommitter A <a@localhost> {} +0000\ndata 3\nAdd\n"
    git(site, "fast-import", feed=os.fsencode("".join(top.format(at) + "".join(commits[at]) for at in sorted(commits))))


class Page:
    """A Markdown file: its front matter with the keys in lower case, its body, its dates, and whether it is a draft."""

    def __init__(self, text: str, generator: str) -> None:
        ends = {"Pelican": r"\r?\n", "Hexo": "---"}.get(generator)  # these need no opening fence
        match = re.match(HEADER, text) or (ends and re.match(rf"(?s)\ufeff?\s*()(\w+:.*?\n){ends}", text))
        fence, head, self.body = (*match.groups(), text[match.end() :]) if match else ("", "", text)
        front, self.sound = {key: value.strip() for key, value in re.findall(r"(?m)^(\w+) *[:=](.*)", head)}, False
        with suppress(ValueError, TypeError, yaml.YAMLError):
            if generator != "Pelican":
                front = dict((tomllib.loads if "+" in fence else yaml.safe_load)(head.replace("\t", " ")) or {})
            self.sound = True
        self.front = front = {str(key).lower(): value for key, value in front.items()}
        keys = [key for key in front if re.fullmatch(DATE_KEY, key) and date_of(front[key])]
        self.dates = {key: front[key] for key in keys or front if keys or key.startswith("created")}
        hidden = generator in ("Pelican", "other") and str(front.get("status")).lower() in ("draft", "hidden", "skip")
        self.draft = hidden or str(front.get("draft")).lower() == "true" or front.get("published") is False


read_page = lru_cache(10_000)(Page)  # the site is read anew after each post


class Blog:
    """A repository's files, and its posts, oldest first, each with its pattern, like _posts/{year}/{slug}.md."""

    def __init__(self, repo: Path) -> None:
        self.repo, self.files = repo, (files := read_files(repo))
        names = "\n".join(sorted(path for path in files if not path.startswith(("themes/", "node_modules/"))))
        marks = ((name, top + f"({row[0]})$") for top in ("(?m)^", "(?m)^.*/") for name, row in GENERATORS.items())
        self.generator = next((name for name, mark in marks if re.search(mark, names)), "other")
        paths = [path for path in files if path.endswith(PAGE) and not re.search(NO_POST, path)]
        self.pages, days = {path: read_page(files[path], self.generator) for path in paths}, {}
        for path, page in self.pages.items():
            day = date_of(*page.dates.values(), *re.findall(r"(?:19|20)\d\d[-/]\d\d?[-/]\d\d?", path))
            if day and day.date() <= datetime.now(UTC).date() and not page.draft and (page.front or "_posts/" in path):
                days[path] = day
        days = {path: day for path, day in days.items() if GENERATORS[self.generator][1] in path} or days
        bundled = len(set(map(dirname, days))) > 0.9 * len(days) > 5
        patterns = {path: pattern_of(path, days[path], bundled) for path in sorted(days, key=lambda it: (days[it], it))}
        sizes = Counter(map(section_of, patterns.values()))
        for section, size in list(sizes.items()):  # pages like "uses" or a project's have dates too, but are few
            loose = any(other != section and other.startswith(f"{section}/".lstrip("/")) for other in sizes)
            lone = size == 1 and not re.search(r"_posts|\{", section)
            is_main = section.endswith("src/pages") and size == max(sizes.values())
            other_kind = re.fullmatch(NO_BLOG, basename(section)) and not is_main
            if size <= 0.6 * len(days) and (lone or loose or other_kind):
                del sizes[section]
        self.posts = {path: pattern for path, pattern in patterns.items() if section_of(pattern) in sizes}

    def links(self, post: str) -> Iterator[tuple[str, str, str | None]]:
        """Yield each neighbour or local image that the post names: the link, the way it leads, and its file if any."""
        text = re.sub(r"""\{\{ *(?:['"]([^'"]+)['"][^}]*|site\.\w+ *)\}\}""", r"\1", re.sub(CODE, "", self.files[post]))
        text = re.sub(r"\|(filename|static|attach)\|", r"{\1}", text)  # Pelican's older spelling
        linked = re.findall(LINK, text := re.sub(r"""(https?:)?//[^\s"'<>]+""", " http:", text))
        beside = "bundle" if basename(post).startswith("index.") else "beside"
        for word in dict.fromkeys(linked + re.findall(r"""[^\s"'()<>=\[\],]+\.\w+""", text)):
            mark, link = re.match(r"(?s)(\{\w+\}|[@~]/|)(.*)", unquote(word)).groups()
            near = {normpath(join(dirname(post), link)): beside, normpath(join(splitext(post)[0], link)): "namesake"}
            near |= {dirname(post) + link: f"/ is its {beside}"} if beside == "bundle" and link[:1] == "/" else {}
            found = [(near[path], path) for path in near if path in self.files]
            if not found and re.fullmatch(r"(?i)[^:{]*\.(png|jpe?g|gif|webp|avif|svg)", link):
                tail = re.sub(r"^[./]*/", "", normpath(link))
                ends = [tail, *re.findall(r"^[^/]+/(.+/.+)", tail)]  # the first folder may be the site's own address
                pairs = [(path, end) for end in ends for path in self.files if f"/{path}".endswith(f"/{end}")]
                taken = set() if "/" in tail else set(map(dirname, self.pages)) - {""}  # another post's image.png
                pairs = [(path, end) for path, end in pairs if dirname(path) not in taken]
                found = [(f"{link.removesuffix(end)} is {path.removesuffix(end)}", path) for path, end in pairs]
                found = found or [("", None)] * (word in linked)
            yield from ((word, mark + way, path) for way, path in found)

    def whole(self, path: str) -> bytes:
        """Return the file's real bytes if the clone has them, or else its stand-in."""
        with suppress(subprocess.CalledProcessError):
            return git(self.repo, "cat-file", "blob", f"HEAD:{path}")
        return os.fsencode(self.files[path])

    def belongings(self, post: str) -> list[str]:
        """Return the files in the post's own folder (on Hexo, the one named after it), and linked ones beside it."""
        is_bundle = "{slug}/" in self.posts[post] or basename(post).startswith("index.")
        folder = dirname(post) if is_bundle else splitext(post)[0]
        near = {file for _, way, file in self.links(post) if way.endswith("beside") and file.startswith(dirname(post))}
        return [it for it in self.files if (it.startswith(folder + "/") or it in near) and not it.endswith(PAGE)]


def date_of(*values: Any) -> datetime | None:
    for value, form in ((str(value), form) for value in values for form in DATE_FORMS):
        with suppress(ValueError):
            clock = " ".join(next(iter(re.findall(r"[ T]([0-2]?\d):(\d\d)", value)), "00"))
            return datetime.strptime(" ".join([*re.findall(r"\d+|[A-Za-z]{3,}", value)[:3], clock]), form + " %H %M")
    return None


def pattern_of(path: str, day: datetime, bundled: bool) -> str:
    for form, fields in DATED.items():
        path = re.sub(r"(?:^|(?<=/))" + day.strftime(form), fields, path)
    path, suffix = re.fullmatch(rf"(.*?)((?:\.{LANGUAGE})?\.\w+)", re.sub(r"(?<=\})T[\d:]+Z?", "{time}", path)).groups()
    parts = path.split("/")
    folder, name = ["", *parts][-2:]
    is_index = re.fullmatch(r"(\{\w+\}[-_]*)*index", name)
    own = folder if is_index or name == folder or (bundled and not folder.endswith("}")) else name
    slugged = re.sub(r"^((?:\{\w+\}[-_. ]*)*+).+", r"\1{slug}", own)
    return "/".join(parts[:-2] + [slugged if part == own else part for part in parts[-2:]]) + suffix


def folder_of(pattern: str) -> str:
    return re.sub(r"(^|/)[^/]*(\{slug\}.*|$)", "", pattern)


def section_of(pattern: str) -> str:
    """Return the top folder of the posts listed together, like content/posts for content/posts/go/{slug}.md."""
    parts, plain = folder_of(pattern).split("/"), rf"/(src|contents?|data|source|{LANGUAGE}|.*\..*)/"
    ends = [n for n, part in enumerate(parts, 1) if re.fullmatch(BLOG, part)]
    ends += [n for n, part in enumerate(parts, 1) if not re.fullmatch(plain, f"/{part}/")]
    return "/".join(parts[: ends[0] if ends else None])


def stamp_of(post: str) -> str:
    """Return the post's name, or its folder's, if that is only a time stamp, and otherwise ""."""
    names = (splitext(basename(post))[0], basename(dirname(post)))
    return next((name for name in names if re.fullmatch(TIME_STAMP, name)), "")


def title_of(page: Page) -> str:
    """Return the words of the page's title, from its front matter or else from the heading that opens it."""
    heading = re.match(r"\s*(?:#+ (.*)|(.*)\n==+)", page.body)
    title = page.front.get("title") or (heading and (heading[1] or heading[2])) or ""
    return " ".join(re.findall(r"[^\W_]+", str(title)))


def as_draft(post: str, blog: Blog) -> str:
    if blog.generator == "Pelican":
        return re.sub(r"(?mi)^status:.*", "Status: draft", blog.files[post], count=1)
    if not (match := re.match(HEADER, blog.files[post])) or "published" in blog.pages[post].dates:
        return blog.files[post]
    (fence, front), unpublish = match.groups(), blog.generator in ("Jekyll", "Hexo")
    flag = "published: false" if unpublish else "draft = true" if "+" in fence else "draft: true"
    front = re.sub(rf"(?mi)^{flag.split()[0].rstrip(':')} *[:=].*\n", "", front)
    return f"{fence}\n{flag}\n{front}{fence}{blog.pages[post].body}"


def is_listed(path: str, blog: Blog, now: Blog) -> bool:
    """Whether the page is a post, in a section that has posts, and in a shape that the generator reads."""
    if not (pattern := now.posts.get(path)) or section_of(pattern) not in map(section_of, blog.posts.values()):
        return False
    if blog.generator in ("Next.js", "other"):  # the site's own code finds its posts, so only a shape in use is safe
        shape, *used = (re.sub(r"\{(?!slug)\w+\}[-_]*", "", it) for it in (pattern, *blog.posts.values()))
        return shape in used
    if blog.generator == "Hugo or Zola":  # a page inside another's bundle is only a file of that one
        folder = dirname(dirname(path) if "{slug}/" in pattern or basename(path).startswith("index.") else path)
        known = f"{folder}/_index.md" in now.files or folder in map(folder_of, blog.posts.values())  # Zola needs it
        return f"{folder}/index.md" not in now.files and (known or "base_url" not in blog.files.get("config.toml", ""))
    return blog.generator != "Jekyll" or bool(re.match(r"\d{4}-\d\d?-\d\d?-.", basename(path)))


def names_file(text: str, link: str, post: str) -> bool:
    """Whether a path from the post's folder stands in the text: bare, after a scheme, or as the end of its address."""
    folder = re.escape(re.sub(DATE_PREFIX, "", "/" + basename(dirname(post)))[1:])
    forms = rf"(?:(?<![\w./-])(?:\./)?|\b{folder}/){re.escape(link)}(?![\w/-]|\.\w)"
    imported = rf"""(?:from|import) +["']\./{re.escape(splitext(link)[0])}["']"""
    return bool(re.search(forms + f"|{imported}" * bool(re.search(r"\.[jt]sx?$", link)), unquote(text)))


def named_files(post: str, blog: Blog) -> list[str]:
    """Return the post's own files that it names, directly or through a page, style or script, as relative paths."""
    own, named = {relpath(file, dirname(post) or "."): file for file in blog.belongings(post)}, [basename(post)]
    for name in named:
        if name == named[0] or re.search(r"\.(html|css|[jt]sx?|astro|svelte|vue)$", name):
            text = blog.files[own.get(name, post)]
            named += [it for it in own if it not in named and names_file(text, relpath(it, dirname(name) or "."), post)]
    return named[1:]


def lacking(post: str, blog: Blog, path: str, now: Blog) -> Iterator[str]:
    """Yield each file of the author's post that the published one does not reach in a way known to work."""
    ways = {way for it in [*blog.posts, post][-50:] for _, way, _ in blog.links(it)}
    usual = rf"/ is {GENERATORS[blog.generator][2]}|\{{(static|attach)\}}.*"
    usual += "|bundle" * (blog.generator not in ("Jekyll", "Next.js"))
    usual += "|beside" * (blog.generator in ("Astro or Gatsby", "Docusaurus", "MkDocs", "Quarto"))
    reached = {file for _, way, file in now.links(path) if file and (way in ways or re.fullmatch(usual, way))}
    links = [(link, file) for link, _, file in blog.links(post) if file and not file.endswith(PAGE)]
    same = {link for link, file in links if blog.files[file] in map(now.files.get, reached)}
    altered = [basename(file) for file in reached if now.files[file] not in blog.files.values()]  # lost its GPS, say
    missed = {
        link for link, _ in links if link not in same and not any(Path(unquote(link)).stem in it for it in altered)
    }
    unfound = {link for link, _, file in blog.links(post) if not file}  # as it is in the author's own repository
    yield from missed | {link for link, _, file in now.links(path) if not file} - unfound
    arrived = {basename(file) for file in now.files.keys() - blog.files.keys()} | set(map(basename, reached))
    for link in named_files(post, blog):
        relinked = not names_file(now.files[path], link, post) and names_file(blog.files[post], link, post)
        moved = relinked and (blog.files[join(dirname(post), link)] in now.files.values() or basename(link) in arrived)
        is_beside = normpath(join(dirname(path), link)) in now.files
        if not is_beside and not moved and basename(link) not in map(basename, reached):
            yield link
    names = ((basename(file), it) for it in [*blog.posts][-50:] for file in blog.belongings(it))
    unnamed = Counter(name for name, it in names if name not in blog.files[it] and name[0] != ".")
    for file in set(blog.belongings(post)) - {file for _, file in links}:  # what a theme picks up by its name
        themed = blog.generator == "Hugo or Zola" and re.match("feature|cover|thumbnail", basename(file))
        is_usual = unnamed[basename(file)] > 2 and dirname(file) == dirname(post)
        if (themed or is_usual) and file.replace(dirname(post), dirname(path), 1) not in now.files:
            yield basename(file)


def reading(body: str) -> tuple[list[str], int]:
    """Return a body's words without its links' targets, and the number of malformed targets."""
    body = re.sub(ESCAPES, "", body)
    return re.sub(TARGET, "", body).split(), sum(not re.fullmatch(SOUND_TARGET, it) for it in re.findall(TARGET, body))


def faults(post: str, blog: Blog, path: str, now: Blog, day: datetime) -> Iterator[tuple[str, str]]:
    """Yield each (score, reason) that stands against a published post."""
    old, new = blog.pages[post], Page(now.files[path], blog.generator)
    if not is_listed(path, blog, now):
        yield "wrong", "it is still a draft" if new.draft else "the site does not list it there"
    settings = "\n".join(text for name, text in blog.files.items() if name.startswith(("config", "hugo.")))
    default = re.findall(r"(?i)default_?(?:content)?language\W+([\w-]+)", settings)[:1]
    if (re.findall(LANGUAGE, post) or default) != (re.findall(LANGUAGE, path) or default) and "lang" not in new.front:
        yield "wrong", "it is under another language"
    is_retitled = "title" in old.front and str(old.front["title"]) != str(new.front.get("title"))
    if old.sound and (not new.sound or is_retitled):
        yield "wrong", "its front matter is damaged"
    elif old.sound and title_of(old) != title_of(new):
        yield "wrong", f"it has the title “{title_of(new)}”"
    strict = blog.generator in ("Astro or Gatsby", "MkDocs", "Next.js", "other")  # a date's type matters to these
    in_use = {(key, isinstance(value, str)) for it in blog.posts for key, value in blog.pages[it].dates.items()}
    for key in old.dates | new.dates:
        if key not in new.front or (strict and (key, isinstance(new.front[key], str)) not in in_use):
            yield "wrong", f"the site cannot read its {key}"
        elif date_of(new.front[key], day).date() != day.date():
            yield "odd", f"its {key} is not today"
    (old_words, old_flaws), (new_words, new_flaws) = reading(old.body), reading(new.body)
    untitled = reading(re.sub(r"\A\s*(#+ .*|.*\n==+)", "", old.body))[0]  # a doubled title may go
    if new_words not in (old_words, untitled) or new_flaws > old_flaws:
        yield "wrong", "its text is changed"
    yield from (("wrong", f"it lacks {link}") for link in sorted(set(map(normpath, lacking(post, blog, path, now)))))
    fields = {"year": day.year, "yy": f"{day:%y}", "month": f"0?{day.month}", "day": f"0?{day.day}"}
    fields |= {"time": r"T[\d:]+Z?", "slug": rf"(?!{day:%Y-%m-%d|%Y%m%d|%y%m%d})[^/]+"}
    way = re.sub(r"\\\{(\w+)\\\}", lambda it: str(fields.get(it[1])), re.escape(blog.posts[post]))
    translated = any(it != post and it.split(".")[0] == post.split(".")[0] and it in now.posts for it in blog.posts)
    if stamp := stamp_of(post):  # it has the same form, and the new time
        way = re.sub(r"\d", r"\\d", re.escape(post)) if stamp not in path else "(?!)"
    if not re.fullmatch(way, path) and not (translated and path == post):  # it may join its translation
        yield "odd", f"the author's way is {blog.posts[post]}"


class Answer(NamedTuple):
    """What came of handing a post in."""

    article: dict[str, Any]  # as `dvlaw add --json` gives it
    questions: dict[str, str]  # what was asked, by kind: folder, twin or doubt
    refusal: str


class Author:
    """A blog's author, with a scratch copy of the site, a desk for a draft, and a home for DVLAW."""

    def __init__(self, blog: Blog, work: Path) -> None:
        self.blog, self.work, self.site = blog, work, work / "site"
        make_site(blog.repo, blog.files, self.site)
        self.tip = git(self.site, "rev-parse", "main").decode().strip()

    def dvlaw(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        env = ENV | {"DVLAW_HOME": str(self.work / "home")} | ({} if "DVLAW" in os.environ else {"PYTHONPATH": ROOT})
        options = {"env": env, "cwd": None if "DVLAW" in os.environ else self.work, "input": "", "errors": "replace"}
        try:
            return subprocess.run([*DVLAW, *arguments], capture_output=True, timeout=120, **options)
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(arguments, 1, "", "It gave no answer in two minutes.")

    def take_out(self, posts: Iterable[str]) -> None:
        """Make the site whole but for these posts, and those of their files that no other page has or links."""
        blog, gone = self.blog, set(posts)
        own = {file for post in gone for file in blog.belongings(post)}
        for post in list(gone):
            others = [it for it in blog.pages if it not in gone and dirname(it) == dirname(post)]
            if not any(basename(it).split(".")[0] == basename(post).split(".")[0] for it in others):  # a translation
                texts = "\n".join(blog.files[it] for it in others)
                gone |= {it for it in blog.belongings(post) if relpath(it, dirname(post) or ".") not in texts}
        top = f"commit refs/heads/main\ncommitter A <a@localhost> now\ndata 3\nCut\nfrom {self.tip}\n"
        script = top + "".join(f"D {path}\n" for path in gone)
        for path in own - gone:  # the draft's copy must be the same file as the site's
            data = blog.whole(path)
            script += f"M 644 inline {path}\ndata {len(data)}\n{os.fsdecode(data)}\n"
        git(self.site, "fast-import", "--force", "--date-format=now", feed=os.fsencode(script))

    def write_draft(self, post: str) -> Path:
        """Write the post as a draft, with its files, under a name of its own that has no date unless links need one."""
        blog, own = self.blog, self.blog.belongings(post)
        name = basename(dirname(post) if "{slug}/" in blog.posts[post] else splitext(post)[0])
        relied = own and re.search(rf"{re.escape(name)}[/_][^\s)]*\.\w", unquote(blog.files[post]))
        date = DATE_PREFIX if "{day}" in blog.posts[post] and not relied else "$^"
        prefix = "new-" * any(it != post and re.sub(date, "", it) == re.sub(date, "", post) for it in blog.posts)
        for path in (*own, post):
            unstamped = path.replace(stamp_of(post), "Untitled") if stamp_of(post) and not relied else path
            file = self.work / re.sub(date, prefix, f"desk/{unstamped}")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(os.fsencode(as_draft(post, blog)) if path == post else blog.whole(path))
        return file

    def hand_in(self, post: str, *when: str) -> Answer:
        """Add the post as a draft in a new home, and answer each question as its author would."""
        for folder in ("home", "desk"):
            shutil.rmtree(self.work / folder, ignore_errors=True)
        (self.work / "home").mkdir()
        (self.work / "home/dvlaw.toml").write_text(f'site = "{self.site}"\ntimezone = "UTC"\n')
        add, questions = ["add", str(self.write_draft(post)), "--json", *when], {}
        while True:
            added = self.dvlaw(*add)
            article = json.loads(added.stdout)[0] if added.stdout.startswith("[") else {}
            if not added.returncode:
                return Answer(article, questions, "")
            said = (article.get("error") or added.stderr[-500:] or "It said nothing.").replace(f"{self.work}/", "")
            commands = [shlex.split(choice["command"])[1:] for choice in article.get("choices", ())]
            offered = [it[it.index("--in") + 1] for it in commands if "--in" in it]
            both = [it for it in commands if it[0] == "keep" and it[-1] == "both"]
            if offered and "folder" not in questions:
                own = folder_of(self.blog.posts[post])
                fitting = (it for it in offered if it.split("/{")[0].rstrip("/") == own.split("/{")[0])
                add += ["--in", next(fitting, own or ".")]  # an author whose folder is not offered types it
                questions["folder"] = said
            elif both and "twin" not in questions:
                self.dvlaw(*both[0])
                questions["twin"] = said
            elif "doubt" not in questions and ("--anyway" in said or any("--anyway" in it for it in commands)):
                add.append("--anyway")
                questions["doubt"] = said
            else:
                unfound = [link for link, _, file in self.blog.links(post) if not file]
                return Answer(article, questions, said + "".join(f" (The clone lacks {it}.)" for it in unfound[:1]))


@contextmanager
def author_of(clone: Path) -> Iterator[Author]:
    blog = Blog(clone)
    if len(blog.posts) < 2:
        raise LookupError("it needs two Markdown posts with a date in front matter or path")
    with tempfile.TemporaryDirectory() as work:
        yield Author(blog, Path(work))


def say_skipped(clone: Path, error: Exception) -> None:
    print(f"{clone}: not tried:", *(os.fsdecode(getattr(error, "stderr", "")) or repr(error)).split(), flush=True)


def replay(author: Author, count: int) -> Iterator[tuple[str, bool, str]]:
    """Yield (score, whether DVLAW asked, what happened) for each of the newest posts. The oldest always stays."""
    blog, posts = author.blog, [*author.blog.posts][1:][-count:]
    for number, post in enumerate(posts):
        author.take_out(posts[number:])
        before = git(author.site, "rev-parse", "main").decode().strip()
        article, questions, refusal = author.hand_in(post, "--at", "now", "--wait")
        asked = [f"asked “{question}”" for question in questions.values()]
        if refusal:
            yield "refused", bool(asked), "; ".join([f"{post}: {refusal}", *asked])
            continue
        path, found = article["path"], [("wrong", "it is no new file of the site")]
        added = git(author.site, "diff", "-z", "--name-only", "--no-renames", "--diff-filter=A", before, "main")
        if path in os.fsdecode(added).split("\0"):
            found = list(faults(post, blog, path, Blog(author.site), datetime.fromisoformat(article["published_at"])))
        score = max((score for score, _ in found), key=SCORES.index, default="asked" if asked else "right")
        yield score, bool(asked), "; ".join([f"{post} -> {path}", *(reason for _, reason in found), *asked])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clones", nargs="+", type=Path, metavar="CLONE", help="a git clone or bare repository")
    parser.add_argument("-v", action="store_true", help="print a line for each post, with the reason")
    parser.add_argument("--posts", type=int, default=3, metavar="N", help="how many posts of each blog (default: 3)")
    options, total, blogs, questions = parser.parse_intermixed_args(), Counter[str](), 0, 0
    with_one_section: list[bool] = []  # whether each post of such a blog got a question
    if options.posts < 1:
        parser.error("--posts must be 1 or more")
    for clone in options.clones:
        try:
            with author_of(clone) as author:
                results = list(replay(author, options.posts))
                sections = set(map(section_of, author.blog.posts.values()))
        except Exception as error:  # one strange repository must not stop the others
            say_skipped(clone, error)
            continue
        with_one_section += [asked for _, asked, _ in results if len(sections) == 1]
        scores = [score for score, _, _ in results]
        stories = [f"\n    {score}: {' '.join(story.split())}" for score, _, story in results if options.v]
        print(f"{clone}: {', '.join(scores)}", *stories, sep="", flush=True)
        total, blogs, questions = total + Counter(scores), blogs + 1, questions + sum(it[1] for it in results)
    if posts := total.total():
        counts = ", ".join(f"{total[score]} {score}" for score in SCORES)
        print(f"{posts} posts, from {blogs} of {len(options.clones)} blogs: {counts}")
        print(f"{(total['right'] + total['asked']) / posts:.1%} right or asked; {questions / posts:.1%} got a question")
        print(f"{sum(with_one_section)} of the {len(with_one_section)} posts of blogs with one section got a question")
    return int(blogs < len(options.clones))


if __name__ == "__main__":
    sys.exit(main())
