"""Publish a post with two images to small Eleventy, Astro, Hexo and Pelican sites, and have each generator build it.

    python dev/generators.py [--keep DIR] [--by-hand] [GENERATOR...]

It installs the generators from npm and PyPI, uses DVLAW only through its command line, prints a line for each
generator, and exits 1 on a fault. It needs git, npm and Node 20 or later.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import struct
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

DVLAW = Path(__file__).resolve().parent.parent / "dvlaw.py"
ADDRESS = "https://example.com"
ENV = {
    "ASTRO_TELEMETRY_DISABLED": "1",
    "DVLAW_TOKEN": "",
    "GIT_AUTHOR_EMAIL": "author@example.com",
    "GIT_AUTHOR_NAME": "Author",
    "GIT_COMMITTER_EMAIL": "author@example.com",
    "GIT_COMMITTER_NAME": "Author",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "NO_COLOR": "1",
    "TZ": "UTC",
}
Files = dict[str, str | bytes]


class Fault(Exception):
    """A generator failed its check. The message is printed in place of "ok"."""


# The posts


@dataclass(frozen=True)
class Image:
    name: str
    width: int  # no two have the same, so an image is known even after the generator converts it

    @property
    def png(self) -> bytes:
        def chunk(kind: bytes, data: bytes) -> bytes:
            return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

        header = struct.pack(">IIBBBBB", self.width, 16, 8, 0, 0, 0, 0)  # 16 rows of 8-bit grey
        rows = (b"\0" + bytes(range(self.width))) * 16
        return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@dataclass(frozen=True)
class Post:
    title: str
    day: date
    images: tuple[Image, ...] = ()

    @property
    def slug(self) -> str:
        return self.title.lower().replace(" ", "-")

    @property
    def words(self) -> str:
        return f"What I saw on the way to {self.title}."

    def body(self, link_prefix: str) -> str:
        return f"\n{self.words}\n" + "".join(f"\n![A view]({link_prefix}{image.name})\n" for image in self.images)

    def image_files(self, folder: str) -> Files:
        return {folder + image.name: image.png for image in self.images}


EARLIER = [
    Post("Mill Pond", date(2025, 1, 12), (Image("pond.png", 21), Image("heron.png", 22))),
    Post("North Ridge", date(2025, 2, 9)),
    Post("Old Quarry", date(2025, 3, 16), (Image("quarry.png", 23),)),
    Post("Salt Marsh", date(2025, 4, 20)),
    Post("Beech Wood", date(2025, 5, 18), (Image("beeches.png", 24), Image("stile.png", 25))),
]
NEW = Post("Rain Gate", date(2024, 11, 3), (Image("gate.png", 31), Image("boots.png", 32)))  # the day it was begun


# The sites: each one's fixed files, a post as its author commits it, and a draft with its images beside it

ELEVENTY_FILES: Files = {
    "package.json": '{"private": true, "type": "module"}\n',
    "eleventy.config.js": """export default function (config) {
  config.addPassthroughCopy("src/img");
  return { dir: { input: "src" } };
}
""",
    "src/_includes/post.njk": """<!doctype html><title>{{ title }}</title>
<time datetime="{{ page.date.toISOString() }}"></time>{{ content | safe }}
""",
    "src/index.njk": '{% for it in collections.posts %}<a href="{{ it.url }}">{{ it.data.title }}</a>{% endfor %}',
    "src/posts/posts.json": '{"tags": "posts"}\n',
}


def eleventy_post(post: Post) -> Files:
    text = f"---\ntitle: {post.title}\ndate: {post.day}\nlayout: post.njk\n---\n{post.body('/img/')}"
    return {f"src/posts/{post.slug}.md": text} | post.image_files("src/img/")


def plain_draft(post: Post) -> str:
    return f"---\ntitle: {post.title}\ndate: {post.day}\n---\n{post.body('')}"


ASTRO_FILES: Files = {
    "package.json": '{"private": true, "type": "module"}\n',
    "astro.config.mjs": f"""import {{ defineConfig }} from "astro/config";

// The usual cache is in node_modules, which runs share.
export default defineConfig({{ site: "{ADDRESS}", cacheDir: ".astro/cache" }});
""",
    "src/content.config.ts": """import { glob } from "astro/loaders";
import { defineCollection, z } from "astro:content";

const blog = defineCollection({
  loader: glob({ base: "./src/content/blog", pattern: "**/*.md" }),
  schema: ({ image }) =>
    z.object({
      title: z.string(),
      description: z.string().max(160),
      pubDate: z.coerce.date(),
      heroImage: image().optional(),
    }),
});

export const collections = { blog };
""",
    "src/pages/blog/[...id].astro": """---
import { Image } from "astro:assets";
import { getCollection, render } from "astro:content";

export async function getStaticPaths() {
  return (await getCollection("blog")).map((post) => ({ params: { id: post.id }, props: { post } }));
}

const { title, pubDate, heroImage } = Astro.props.post.data;
const { Content } = await render(Astro.props.post);
---

<html>
  <head><title>{title}</title></head>
  <body>
    <time datetime={pubDate.toISOString()}></time>
    {heroImage && <Image src={heroImage} alt="" />}
    <Content />
  </body>
</html>
""",
}


def astro_text(post: Post, link_prefix: str = "./") -> str:
    """Return an Astro post whose first image is the hero, with the others in the text."""
    hero = f"heroImage: '{link_prefix}{post.images[0].name}'\n" if post.images else ""
    body = replace(post, images=post.images[1:]).body(link_prefix)
    return f"---\ntitle: '{post.title}'\ndescription: 'A walk.'\npubDate: '{post.day:%b %d %Y}'\n{hero}---\n{body}"


def astro_post(post: Post) -> Files:
    return {f"src/content/blog/{post.slug}.md": astro_text(post, "../../assets/")} | post.image_files("src/assets/")


HEXO_PACKAGES = {"hexo": "7", "hexo-renderer-ejs": "2", "hexo-renderer-marked": "7"}
HEXO_FILES: Files = {
    "package.json": json.dumps({"private": True, "hexo": {"version": "7"}, "dependencies": HEXO_PACKAGES}),
    "_config.yml": f"title: Walks\nurl: {ADDRESS}\npermalink: :year/:month/:day/:title/\ntheme: plain\n",
    "scaffolds/post.md": "---\ntitle: {{ title }}\ndate: {{ date }}\ntags:\n---\n",
    "themes/plain/layout/post.ejs": """<!doctype html><title><%= page.title %></title>
<time datetime="<%= date_xml(page.date) %>"></time><%- page.content %>
""",
}


def hexo_post(post: Post) -> Files:
    text = f"---\ntitle: {post.title}\ndate: {post.day} 09:30:00\n---\n{post.body('/images/')}"
    return {f"source/_posts/{post.slug}.md": text} | post.image_files("source/images/")


PELICAN_FILES: Files = {
    "pelicanconf.py": f"""SITENAME = "Walks"
SITEURL = "{ADDRESS}"
AUTHOR = "Author"
PATH = "content"
STATIC_PATHS = ["images"]
THEME = "simple"
TIMEZONE = "UTC"
""",
}


def pelican_post(post: Post) -> Files:
    text = f"Title: {post.title}\nDate: {post.day} 09:30\nCategory: Walks\n{post.body('{static}/images/')}"
    return {f"content/{post.slug}.md": text} | post.image_files("content/images/")


def pelican_draft(post: Post) -> str:
    return f"Title: {post.title}\nDate: {post.day} 09:30\nCategory: Walks\nStatus: draft\n{post.body('')}"


@dataclass(frozen=True)
class Generator:
    name: str  # also its command
    installer: str  # npm or pip
    packages: dict[str, str]  # with major versions; the generator is the first
    build: list[str]
    output: str
    files: Files
    post: Callable[[Post], Files]
    draft: Callable[[Post], str]


GENERATORS = [
    Generator("eleventy", "npm", {"@11ty/eleventy": "3"}, [], "_site", ELEVENTY_FILES, eleventy_post, plain_draft),
    Generator("astro", "npm", {"astro": "5"}, ["build"], "dist", ASTRO_FILES, astro_post, astro_text),
    Generator("hexo", "npm", HEXO_PACKAGES, ["generate", "--bail"], "public", HEXO_FILES, hexo_post, plain_draft),
    Generator(
        "pelican", "pip", {"pelican": "4", "markdown": "3"}, [], "output", PELICAN_FILES, pelican_post, pelican_draft
    ),
]


# Installing, publishing and building


def run(folder: Path, *command: object, code: int = 0, **env: str) -> str:
    """Run a command and return all that it printed. Raise Fault on an unexpected exit code."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words,
            cwd=folder,
            env=os.environ | ENV | env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Fault(error) from error
    if done.returncode != code:
        raise Fault(f"`{' '.join(words)}` exited {done.returncode}:\n{done.stdout[-1500:]}")
    return done.stdout


def write(folder: Path, files: Files) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def program(generator: Generator, tools: Path) -> Path:
    return tools / ("node_modules/.bin" if generator.installer == "npm" else "bin") / generator.name


def install(generator: Generator, tools: Path) -> str:
    """Install the generator in `tools`, unless it is there. Returns its version."""
    tools.mkdir(parents=True, exist_ok=True)
    missing = not program(generator, tools).exists()
    if generator.installer == "npm":
        if missing:
            packages = [f"{name}@{major}" for name, major in generator.packages.items()]
            run(tools, "npm", "install", "--prefix", tools, "--no-audit", "--no-fund", "--ignore-scripts", *packages)
        manifest = tools / "node_modules" / next(iter(generator.packages)) / "package.json"
        return json.loads(manifest.read_bytes())["version"]
    if missing:
        run(tools, sys.executable, "-m", "venv", tools)
        run(tools, tools / "bin/pip", "install", *(f"{name}=={major}.*" for name, major in generator.packages.items()))
    return run(tools, program(generator, tools), "--version").strip()


def make_site(generator: Generator, posts: list[Post], work: Path) -> None:
    """Make `site.git`, a bare repository with these posts, and `home`, a DVLAW_HOME that publishes to it."""
    write(work / "author", generator.files | {".gitignore": f"node_modules\n.astro\ndb.json\n{generator.output}\n"})
    for post in posts:
        write(work / "author", generator.post(post))
    run(work / "author", "git", "init", "--initial-branch=main")
    run(work / "author", "git", "add", "--all")
    run(work / "author", "git", "commit", "--message", "Start the site")
    run(work, "git", "clone", "--bare", "author", "site.git")
    write(work, {"home/dvlaw.toml": f'site = {json.dumps(str(work / "site.git"))}\ntimezone = "UTC"\n'})


def dvlaw(work: Path, *arguments: object, code: int = 0) -> str:
    return run(work, sys.executable, DVLAW, *arguments, code=code, DVLAW_HOME=str(work / "home"))


def write_draft(text: str, work: Path) -> Path:
    write(work / "writing", {f"{NEW.slug}.md": text} | NEW.image_files(""))
    return work / "writing" / f"{NEW.slug}.md"


def build(generator: Generator, tools: Path, work: Path) -> Path:
    """Build a fresh clone, as a host would. Returns the output folder."""
    run(work, "git", "clone", "site.git", "host")
    if generator.installer == "npm":
        (work / "host/node_modules").symlink_to(tools / "node_modules")
    run(work / "host", program(generator, tools), *generator.build)
    return work / "host" / generator.output


# Reading what was built


class Page(HTMLParser):
    def __init__(self, output: Path, file: Path) -> None:
        super().__init__()
        self.address = f"{ADDRESS}/{file.relative_to(output).as_posix()}"
        self.title, self.text, self.in_title = "", "", False
        self.days: list[str] = []
        self.images: list[dict[str, str | None]] = []
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.in_title = tag == "title"
        if tag == "time":
            self.days.append((dict(attrs).get("datetime") or "")[:10])
        if tag == "img":
            self.images.append(dict(attrs))

    def handle_data(self, data: str) -> None:
        self.text += data
        if self.in_title:
            self.title += data


def shows(page: Page, image: Image, output: Path) -> bool:
    """Whether one of the page's images leads to a file in the output that is this image, or a conversion of it."""
    for tag in page.images:
        url = urljoin(page.address, tag.get("src"))
        file = output / unquote(urlsplit(url).path).lstrip("/")
        served = url.startswith(f"{ADDRESS}/") and file.is_file()
        if served and (file.read_bytes() == image.png or tag.get("width") == str(image.width)):
            return True
    return False


def find_post(post: Post, days: set[date], output: Path) -> str:
    """Returns the address of the post's page, which must have its title, its words, one of `days` and its images."""
    pages = [Page(output, file) for file in sorted(output.rglob("*.html"))]
    pages = [page for page in pages if post.title in page.title and post.words in page.text]
    if len(pages) != 1:
        raise Fault(f'{len(pages)} pages have the title and the words of "{post.title}"')
    page = pages[0]
    if not set(page.days) & {day.isoformat() for day in days}:
        raise Fault(f"{page.address} is dated {page.days}, not {max(days)}")
    for image in post.images:
        if not shows(page, image, output):
            raise Fault(f"{page.address} does not show {image.name}; it links {[it.get('src') for it in page.images]}")
    return page.address


def today() -> date:
    return datetime.now(UTC).date()


def try_generator(generator: Generator, tools: Path, work: Path, by_hand: bool) -> str:
    began = today()
    if by_hand:
        make_site(generator, [*EARLIER, replace(NEW, day=began)], work)
    else:
        make_site(generator, EARLIER, work)
        dvlaw(work, "add", write_draft(generator.draft(NEW), work), "--at", "now", "--wait")
    output = build(generator, tools, work)
    for post in EARLIER:
        find_post(post, {post.day}, output)
    return f"title, date and both images at {find_post(NEW, {began, today()}, output)}"


def try_schema_error(astro: Generator, tools: Path, work: Path) -> str:
    """With `build`, `dvlaw check` passes a good post, and stops one whose description is too long for the schema."""
    make_site(astro, EARLIER, work)
    script = f"ln -sfn {shlex.quote(str(tools / 'node_modules'))} node_modules && node_modules/.bin/astro build"
    with (work / "home/dvlaw.toml").open("a", encoding="utf-8") as settings:
        settings.write(f"build = {json.dumps(['sh', '-c', script])}\n")
    refs = run(work / "site.git", "git", "for-each-ref")

    def add_and_check(text: str, code: int) -> str:
        dvlaw(work, "add", write_draft(text, work))
        (article,) = json.loads(dvlaw(work, "list", "--json"))
        return dvlaw(work, "check", article["id"], code=code)

    add_and_check(astro.draft(NEW), code=0)
    said = add_and_check(astro.draft(NEW).replace("A walk.", "A walk." + " And on." * 20), code=1)
    for words in ("does not match collection schema", "at most 160"):
        if words not in said:
            raise Fault(f'`dvlaw check` does not quote Astro\'s "{words}":\n{said}')
    if run(work / "site.git", "git", "for-each-ref") != refs:
        raise Fault("`dvlaw check` changed the remote")
    return "`check` quotes a schema error"


def main() -> int:
    names = [generator.name for generator in GENERATORS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="GENERATOR", help=f"any of {', '.join(names)}; by default all")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="install the generators here, and reuse them")
    parser.add_argument("--by-hand", action="store_true", help="commit the post without DVLAW, to try the sites alone")
    options = parser.parse_args()
    if not set(options.names) <= set(names):
        parser.error(f"the generators are {', '.join(names)}")
    faults = 0
    for generator in GENERATORS:
        if generator.name not in (options.names or names):
            continue
        with tempfile.TemporaryDirectory(prefix="dvlaw-generators-") as scratch:
            work, version = Path(scratch).resolve(), "?"
            tools = (options.keep or work).resolve() / generator.name
            try:
                version = install(generator, tools)
                verdict = f"ok     {try_generator(generator, tools, work, options.by_hand)}"
                if generator.name == "astro" and not options.by_hand:
                    verdict += f"; {try_schema_error(generator, tools, work / 'schema')}"
            except Fault as fault:
                verdict = f"FAULT  {fault}".rstrip().replace("\n", "\n    ")
                faults += 1
        print(f"{generator.name:9}{version:8}{verdict}", flush=True)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
