"""Try DVLAW on a real blog: take out its newest posts, hand them in as drafts, and compare with what the author did.

Each clone's HEAD is copied to a scratch site: nothing is written to the clone or its remote, and nothing of the site's
is built or run. $DVLAW may name another command than this checkout's dvlaw.py.

right: as the author did it.  asked: the same, after a question: the folder, or whether to go anyway.
odd: the site shows it, but it is placed, named or dated otherwise.  refused: DVLAW said no.
wrong: DVLAW said "Published", but the site would not show it, would lack a file of it, would not build, or would
show other words than the author's.  passed over: it links an image that the real site lacks, so it is no fair test.
"""

import argparse
import io
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from posixpath import basename, dirname, join, normpath, splitext
from typing import Any
from urllib.parse import unquote

import yaml

SCORES = ("right", "asked", "odd", "refused", "wrong")
BIG = 50_000  # bytes. A bigger file that is no page, like one that the clone lacks, gets a short stand-in
PAGE = (".md", ".markdown", ".mdx", ".qmd")
GENERATORS = {  # name: (a file that gives it away, what a post's path has in it, the folder that it serves at "/")
    "Pelican": (r"pelicanconf\.py", "content/", "content/"),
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
NO_BLOG = r"(?i)_?(pages?|projects?|portfolio|works?|talks|speaking|tags|categories|series|authors?|docs|static)"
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
HEADER = r"(?s)\ufeff?\s*(---|\+\+\+)[ \t\r]*\n(.*?\n|)\1"
TARGET = r"""(?<=\]\()[^)\n]*|(?<=src=["'])[^"'\n]*|(?<=\]: )\S+"""
SOUND_TARGET = r"""<[^>]*>|\{.*|[^\s(]*(\s+["'].*)?"""
CODE = r"(?ms)^[ \t>]*(```|~~~).*?^[ \t>]*\1|`[^`\n]+`|<!--.*?-->|\{% *highlight.*?endhighlight|^\[//\]:.*?$"
LINK = r"""(?m)(?:\]\( *<?|!\[\[|src=["']|^ *\w+ *[:=] *["']?)([^"'<>|\]\n]+?\.\w+)(?=[)>"'\]|#? \r]|$)"""
ENV = {key: value for key, value in os.environ.items() if not key.startswith(("GIT_", "DVLAW_"))}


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
    """A bare repository of these files, each added at the time and in the company that it really was."""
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


class Blog:
    """A repository's files, and its posts, oldest first, each with its pattern, like _posts/{year}/{slug}.md."""

    def __init__(self, repo: Path) -> None:
        self.files = files = read_files(repo)
        names = "\n".join(sorted(path for path in files if not path.startswith(("themes/", "node_modules/"))))
        marks = ((name, top + f"({row[0]})$") for top in ("(?m)^", "(?m)^.*/") for name, row in GENERATORS.items())
        self.generator = next((name for name, mark in marks if re.search(mark, names)), "other")
        paths = [path for path in files if path.endswith(PAGE) and not re.search(NO_POST, path)]
        self.pages, days = {path: Page(files[path], self.generator) for path in paths}, {}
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
            if size <= 0.6 * len(days) and (lone or loose or re.fullmatch(NO_BLOG, basename(section))):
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

    def belongings(self, post: str) -> list[str]:
        """The files of the post's own folder (on Hexo, the one named after it), and those beside it that it links."""
        folder = dirname(post) if "{slug}/" in self.posts[post] else splitext(post)[0]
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
    own = folder if name in ("index", folder) or (bundled and not folder.endswith("}")) else name
    slugged = re.sub(r"^((?:\{\w+\}[-_. ]*)*+).+", r"\1{slug}", own)
    return "/".join(parts[:-2] + [slugged if part == own else part for part in parts[-2:]]) + suffix


def folder_of(pattern: str) -> str:
    return re.sub(r"(^|/)[^/]*(\{slug\}.*|$)", "", pattern)


def section_of(pattern: str) -> str:
    """The top folder of the posts that the site lists together, like content/posts for content/posts/go/{slug}.md."""
    parts, plain = folder_of(pattern).split("/"), rf"/(src|contents?|data|source|{LANGUAGE}|.*\..*)/"
    ends = [n for n, part in enumerate(parts, 1) if re.fullmatch(BLOG, part)]
    ends += [n for n, part in enumerate(parts, 1) if not re.fullmatch(plain, f"/{part}/")]
    return "/".join(parts[: ends[0] if ends else None])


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


def lacking(post: str, blog: Blog, path: str, now: Blog) -> Iterator[str]:
    """Yield each file of the author's post that the published one does not reach in a way known to work."""
    ways = {way for it in [*blog.posts, post][-50:] for _, way, _ in blog.links(it)}
    usual = rf"/ is {GENERATORS[blog.generator][2]}|\{{(static|attach)\}}.*"
    usual += {"Jekyll": "", "Next.js": "", "Astro or Gatsby": "|bundle|beside"}.get(blog.generator, "|bundle")
    reached = {file for _, way, file in now.links(path) if file and (way in ways or re.fullmatch(usual, way))}
    links = [(link, file) for link, _, file in blog.links(post) if file and not file.endswith(PAGE)]
    same = {link for link, file in links if blog.files[file] in map(now.files.get, reached)}
    altered = [basename(file) for file in reached if now.files[file] not in blog.files.values()]  # lost its GPS, say
    missed = {link for link, _ in links if link not in same and not any(Path(link).stem in it for it in altered)}
    yield from sorted(missed | {link for link, _, file in now.links(path) if not file})
    names = ((basename(file), it) for it in [*blog.posts][-50:] for file in blog.belongings(it))
    unnamed = Counter(name for name, it in names if name not in blog.files[it] and name[0] != ".")
    for file in set(blog.belongings(post)) - {file for _, file in links}:  # what a theme picks up by its name
        themed = blog.generator == "Hugo or Zola" and re.match("feature|cover|thumbnail", basename(file))
        is_usual = unnamed[basename(file)] > 2 and dirname(file) == dirname(post)
        if (themed or is_usual) and file.replace(dirname(post), dirname(path), 1) not in now.files:
            yield basename(file)


def reading(body: str) -> tuple[list[str], int]:
    """Its words, without its links' targets; and how many targets are malformed."""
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
    strict = blog.generator in ("Astro or Gatsby", "Next.js", "other")  # a schema or the site's code reads the dates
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
    yield from (("wrong", f"it lacks {link}") for link in lacking(post, blog, path, now))
    fields = {"year": day.year, "yy": f"{day:%y}", "month": f"0?{day.month}", "day": f"0?{day.day}"}
    fields |= {"time": r"T[\d:]+Z?", "slug": rf"(?!{day:%Y-%m-%d|%Y%m%d|%y%m%d})[^/]+"}
    way = re.sub(r"\\\{(\w+)\\\}", lambda it: str(fields.get(it[1])), re.escape(blog.posts[post]))
    translated = any(it != post and it.split(".")[0] == post.split(".")[0] and it in now.posts for it in blog.posts)
    if not re.fullmatch(way, path) and not (translated and path == post):  # it may join its translation
        yield "odd", f"the author's way is {blog.posts[post]}"


def publish(draft: Path, folder: str, home: Path) -> tuple[dict[str, Any] | str, bool]:
    """Hand DVLAW the draft and answer its questions. Return the article or the refusal, and whether it asked."""
    command = shlex.split(os.environ.get("DVLAW", "")) or [sys.executable, Path(__file__).parent / "../dvlaw.py"]
    options = {"env": ENV | {"DVLAW_HOME": str(home)}, "input": "", "capture_output": True, "errors": "replace"}
    answers: list[str] = []
    while (added := subprocess.run([*command, "add", draft, "--at", "now", "--wait", *answers], **options)).returncode:
        if "--in" not in answers and (offered := re.findall(r"--in (?:'([^']+)'|(\S+))", added.stderr)):
            fitting = (it for it in map("".join, offered) if it.split("/{")[0].rstrip("/") == folder.split("/{")[0])
            answers += ["--in", next(fitting, folder or ".")]  # an author whose folder is not offered types it
        elif "--anyway" not in answers and "--anyway" in added.stderr:
            answers.append("--anyway")
        else:
            return " ".join((added.stderr or added.stdout).replace(f"{home.parent}/", "").split()), bool(answers)
    articles = json.loads(subprocess.run([*command, "list", "--all", "--json"], **options).stdout)
    return next(it for it in articles if str(it["id"]) == re.search(r"\d+", added.stdout)[0]), bool(answers)


def replay(clone: Path, count: int, work: Path) -> Iterator[tuple[str, bool, str]]:
    """Yield (score, whether DVLAW asked, what happened) for each of the newest posts. The oldest always stays."""
    blog, site, home, drafts = Blog(clone), work / "site", work / "home", {}
    files = dict(blog.files)
    for post in (post for post in [*blog.posts][:0:-1] if len(drafts) < count):
        if broken := [link for link, _, file in blog.links(post) if not file]:
            yield "passed over", False, f"{post}: the site lacks {broken[0]}"
            continue
        # A draft's name has no date, unless its links rely on it. Two that go out on one day cannot share a name.
        relied = any(way == "beside" and Path(post).stem in unquote(link) for link, way, _ in blog.links(post))
        dated = "{day}" in blog.posts[post] and not relied
        date = r"(?<=/)(\d{4}-\d\d?-\d\d?(T[\d:]+Z?)?|\d{6}|\d{8})[-_]+" if dated else "$^"
        prefix = f"part{len(drafts)}-" * (work / re.sub(date, "", f"desk/{post}")).exists()
        for path in (*blog.belongings(post), post):
            files.pop(path, None)
            drafts[post] = file = work / re.sub(date, prefix, f"desk/{path}")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(os.fsencode(as_draft(post, blog) if path == post else blog.files[path]))
    if not drafts:
        raise LookupError("it needs two Markdown posts with a date in front matter or path, and all their images")
    make_site(clone, files, site)
    home.mkdir()
    (home / "dvlaw.toml").write_text(f'site = "{site}"\ntimezone = "UTC"\nmax_per_day = 0\nmax_per_week = 0\n')
    for post, draft in reversed(drafts.items()):
        article, asked = publish(draft, folder_of(blog.posts[post]), home)
        if isinstance(article, str):
            yield "refused", asked, f"{post}: {article}"
            continue
        path, now, found = article["path"], Blog(site), [("wrong", "it is no new file of the site")]
        if path in now.files.keys() - files.keys():
            found = list(faults(post, blog, path, now, datetime.fromisoformat(article["published_at"])))
        files = now.files
        score = max((score for score, _ in found), key=SCORES.index, default="asked" if asked else "right")
        yield score, asked, "; ".join([f"{post} -> {path}", *(reason for _, reason in found)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clones", nargs="+", type=Path, metavar="CLONE", help="a git clone or bare repository")
    parser.add_argument("-v", action="store_true", help="print a line for each post, with the reason")
    parser.add_argument("--posts", type=int, default=3, metavar="N", help="how many posts of each blog (default: 3)")
    options, total, blogs, questions = parser.parse_intermixed_args(), Counter[str](), 0, 0
    if options.posts < 1:
        parser.error("--posts must be 1 or more")
    for clone in options.clones:
        try:
            with tempfile.TemporaryDirectory() as work:
                results = list(replay(clone, options.posts, Path(work)))
        except Exception as error:  # one strange repository must not stop the others
            print(f"{clone}: not replayed:", *(os.fsdecode(getattr(error, "stderr", "")) or str(error)).split())
            continue
        scores = [score for score, _, _ in results]
        stories = [f"\n    {score}: {story}" for score, _, story in results if options.v]
        print(f"{clone}: {', '.join(scores)}", *stories, sep="", flush=True)
        total, blogs, questions = total + Counter(scores), blogs + 1, questions + sum(it[1] for it in results)
    if posts := sum(total[score] for score in SCORES):
        counts = ", ".join(f"{total[score]} {score}" for score in (*SCORES, "passed over"))
        print(f"{posts} posts, from {blogs} of {len(options.clones)} blogs: {counts}")
        print(f"{(total['right'] + total['asked']) / posts:.1%} right or asked; {questions / posts:.1%} got a question")
    return int(blogs < len(options.clones))


if __name__ == "__main__":
    sys.exit(main())
