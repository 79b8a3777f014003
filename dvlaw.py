#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = ["aiogram>=3.22,<4"]
# ///
"""DVLAW commits each finished article to a static site's git repo on time, exactly once, and says so.

Each section uses only those above it, apart from `make_publisher`. Search for "# == " to jump between them.

    Settings      what the owner may tune, dvlaw.toml, and keeping secrets
    Words         how times, counts and other people's text are put into a sentence
    Model         an article, its moves, and what is asked of it or happens to it
    Documents     reading and rewriting a Markdown file (pure)
    Layout        a site's files -> its generator, and where its posts go (pure)
    Posts         a document + a view of the site + a time -> the files to commit (pure)
    Cadence       room in a day or week, and free slots (pure)
    Queue         all SQL
    Processes     child processes and file locks
    Publisher     what a publisher must do
    Git           the publisher that is used: look at the site, prepare a commit, send it
    Sources       reading articles and their images from disk
    Operations    preflight, choosing a time, and applying an action
    Intake        which article a source is, and storing it
    The site      looking at it, and following its drafts and landed posts
    Watcher       changed sources, the inbox and edited settings
    Follow-ups    after_publish and the live check
    Rehearsal     getting ready for what is nearly due
    Backlog       waiting for unread messages after a start or a suspend
    Sweep         settle, expire, dispatch, retry
    Views         cards, notices, the agenda and status, as text and buttons; they change nothing
    Conversation  what a message or a tap means
    Telegram      all aiogram: polling, answering, and delivering notices and cards
    Daemon        running the loops, signals and systemd
    First run     the questions, and the dvlaw.toml that they make
    Command line  a table of commands
"""

from __future__ import annotations

import argparse
import fcntl
import gc
import hashlib
import importlib.util
import io
import json
import logging
import math
import os
import posixpath
import re
import shlex
import signal
import socket
import sqlite3
import sys
import time as systime
import tomllib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cache, cached_property, lru_cache, partial
from itertools import filterfalse, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar
from urllib.parse import quote, unquote, urlsplit
from zoneinfo import ZoneInfo

from schedule_grammar import ScheduleError, SlotWindow, parse

if TYPE_CHECKING:  # aiogram takes seconds to import, so only the Telegram section does, once it is needed
    from aiogram.types import CallbackQuery, Message, Update
if TYPE_CHECKING or "asyncio" in sys.modules:
    import asyncio
else:  # loaded on first use: it would be a third of the time of a command like `dvlaw list`
    spec = importlib.util.find_spec("asyncio")
    spec.loader = importlib.util.LazyLoader(spec.loader)
    asyncio = sys.modules["asyncio"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(asyncio)

__version__ = "1.0.0"
log = logging.getLogger("dvlaw")
T = TypeVar("T")


# == Settings ==========================================================================================================


def machine_zone() -> ZoneInfo:
    link = os.readlink("/etc/localtime") if os.path.islink("/etc/localtime") else ""
    named = Path("/etc/timezone").read_text() if os.path.isfile("/etc/timezone") else ""
    for name in (os.environ.get("TZ", ""), link, named):
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(name.strip(":\n").rpartition("zoneinfo/")[2])
    return ZoneInfo("UTC")


@dataclass(frozen=True)
class Settings:
    """The defaults. Every field but `home` is a key of dvlaw.toml, and has a line in SETTING_READERS."""

    home: Path
    token: str = field(default="", repr=False)  # DVLAW_TOKEN wins; with neither, notices go to the log
    owner: int | None = None  # None: whoever opens the pairing link
    api_url: str = "https://api.telegram.org"
    timezone: ZoneInfo = field(default_factory=machine_zone)
    default_time: time = time(9)
    day_first: bool | None = None  # None: ask what 3/4 means
    site: str = field(default="", repr=False)  # "": the built-in site
    branch: str = ""  # "": the remote's default
    path: str = ""  # "": where the site's posts are
    image_path: str = ""  # "": where the site's posts keep theirs
    url: str = ""  # "": no live check
    after_publish: tuple[str, ...] = ()
    slots: tuple[str, ...] = ("mon-fri 09:00",)
    max_per_day: int = 3  # 0: no limit
    max_per_week: int = 10
    capacity: int = 30
    grace_hours: float = 48
    sweep_seconds: float = 5

    @property
    def site_name(self) -> str:
        return redact(self.site) or str(self.home / "site")

    @property
    def grace(self) -> timedelta:
        return max(timedelta(hours=self.grace_hours), timedelta(seconds=1))  # even "on time" is a moment late


def make_publisher(settings: Settings) -> Publisher:
    """Return another Publisher here to publish somewhere other than git."""
    return GitPublisher(settings)


MIB = 1024 * 1024
MAX_ARTICLE_BYTES = 2 * MIB
MAX_HEADER_SIZE = 64 * 1024  # bytes of front matter
MAX_IMAGE_BYTES = 50 * MIB  # all of one article's images together
STILL_NOW = timedelta(minutes=2)  # a typed time that has passed by less than this means now
PROMPT_LIFE = timedelta(days=1)
ON_TIME = timedelta(minutes=1)  # any later, and an article is dated afresh and yields to the day's schedules
HEAD_START = timedelta(milliseconds=30)  # the claim is stored this early, so that the push can start on the instant
REHEARSE_AHEAD = timedelta(minutes=5)
LOOK_EVERY = timedelta(minutes=2)  # how often the site is looked at...
LOOK_CLOSELY_EVERY = timedelta(seconds=15)  # ...and how often near a due time, or in doubt
TRUST_SITE_FOR = 2 * LOOK_EVERY  # with an older view of the site, nothing is scheduled or sent before a look
DOUBT_FOR = timedelta(minutes=10)  # how long a killed push is expected to be able to land
LONGEST_RETRY = timedelta(minutes=1)
TELL_RETRYING_AFTER = timedelta(minutes=2)
LIVE_WITHIN = timedelta(minutes=20)
HOOK_SECONDS = 300.0  # after_publish is stopped after this long
GIT_SILENCE_SECONDS = 30.0  # git is stopped after a whole such period with no progress
LONGEST_NAP = 30.0  # seconds; a sleeping machine stops the timers, so the wall clock is read at least this often
BACKLOG_SECONDS = 30.0  # the longest that overdue articles wait for unread messages
SETTLE_SECONDS = 2.0  # a file changed more recently than this is still being written
MESSAGE_SECONDS = 1.0  # Telegram's pace for one chat...
MESSAGE_BURST = 5  # ...after this many at once

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MARKDOWN = (".md", ".markdown", ".mdown", ".mkd")
IMAGES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".avif", ".svg", ".bmp", ".tif", ".tiff", ".ico", ".heic", ".jxl")
ARTICLES = (*MARKDOWN, ".mdx", ".qmd")
MEDIA = (*IMAGES, ".mp4", ".webm", ".mov", ".m4v", ".ogv", ".mp3", ".m4a", ".ogg", ".opus", ".wav", ".flac", ".pdf")
SETTING_FIELD = r"\{(slug|year|month|day)\}"  # in `path`, `image_path` and `url`
FOLDERS = r"((?!\.\.?/|(?i:\.git)/)[^/{}\\\x00-\x1f]+/)*"  # "content/posts/", and nothing that leaves the site
SECRETS: set[str] = set()  # every token and URL password that this process has seen


class BadSettings(Exception):
    """dvlaw.toml cannot be used. The message names the key and never repeats a secret."""


def keep_secret(token: str = "", url: str = "") -> None:
    """Have `redact` hide this token, and the password in this URL."""
    secrets = [token.partition(":")[2]]
    if login := re.match(r"(\w+)://([^:/@]*)(?::(.*))?@", url):
        secrets.append(login[3] or "")
        if login[1].startswith("http") and len(login[2]) >= 16:  # an access token in place of a user's name
            secrets.append(login[2])
    SECRETS.update(form for secret in secrets for form in (secret, unquote(secret)) if len(form) > 3)


def redact(text: str) -> str:
    for secret in sorted(SECRETS, key=len, reverse=True):
        text = text.replace(secret, "***")
    return re.sub(r"(?<=://)[^\s:/@]*:[^\s/]*@|(?:(?<=http://)|(?<=https://))[^\s/]+@", "***@", text)


def read_text(pattern: str, value: Any) -> str:
    if not re.fullmatch(pattern, text := str.strip(value)):
        raise ValueError
    return text


def read_number(kind: type, least: float, most: float, value: Any) -> Any:
    if type(value) not in (int, kind) or not least <= value <= most:
        raise ValueError
    return value


def read_list(check: Callable[[str], object], value: Any) -> tuple[str, ...]:
    for item in list.copy(value):
        check(item)
    return tuple(value)


def read_clock(value: Any) -> time:
    hour, minute = read_text(r"\d?\d:\d\d(:00)?", str(value)).split(":")[:2]
    return time(int(hour), int(minute))


def read_slot(text: str) -> set[tuple[int, time]]:
    """ "sat,sun 18:00" -> {(5, 18:00), (6, 18:00)}"""
    days, clock = str.lower(text).replace("daily", "mon-sun").replace("–", "-").rsplit(maxsplit=1)
    slots = set()
    for part in days.split(","):
        ends = [read_text(r"\w{3,}", name) for name in part.split("-", 1)]
        first, last = ([day.startswith(name) for day in WEEKDAYS].index(True) for name in (ends[0], ends[-1]))
        slots |= {((first + step) % 7, read_clock(clock)) for step in range((last - first) % 7 + 1)}
    return slots


def read_template(pattern: str, value: Any) -> str:
    text = str.strip(value)
    if text and ("{slug}" not in text or not re.fullmatch(pattern, re.sub(SETTING_FIELD, "x", text))):
        raise ValueError
    return text


def read_folder(value: Any) -> str:
    text = str.strip(value).rstrip("/")
    if value and not re.fullmatch(FOLDERS, re.sub(SETTING_FIELD, "x", text) + "/"):
        raise ValueError
    return text


read_count = partial(read_number, int, 0, 10**6)
SETTING_READERS: dict[str, tuple[Callable[[Any], Any], str]] = {  # key: (its reader, what it must be)
    "token": (partial(read_text, r"(\d+:[\w-]+)?"), 'the token from @BotFather, like "123456:ABC-def"'),
    "owner": (lambda value: int(read_text(r"[1-9]\d*", str(value))), "your Telegram user id, a number"),
    "api_url": (partial(read_text, r"https?://[^\s{}]+"), 'an address like "http://localhost:8081"'),
    "timezone": (lambda value: ZoneInfo(str.strip(value)), 'an IANA name like "Europe/Berlin"'),
    "default_time": (read_clock, 'a time on the 24-hour clock, like "09:00"'),
    "day_first": (lambda value: {"True": True, "False": False}[repr(value)], "true or false, without quotes"),
    "site": (partial(read_text, r"(?!-)[^\x00-\x1f]*"), "a git URL, or the path of a checkout or bare repository"),
    "branch": (partial(read_text, r"(?![-./]|.*\.\.)[^\s~^:?*\[\\]*"), 'a branch name like "main"'),
    "path": (
        partial(read_template, FOLDERS + r"[^/{}\\\x00-\x1f]+\.(md|markdown|mdx|qmd)"),
        'a Markdown path inside the site with {slug}, like "posts/{year}/{slug}.md" ({month} and {day} work too)',
    ),
    "image_path": (read_folder, 'a folder inside the site, like "static/images" or "static/images/{year}/{slug}"'),
    "url": (
        partial(read_template, r"https?://[^\s{}/@]+/[^\s{}]*"),
        'an address with {slug}, like "https://example.com/posts/{slug}/" ({year}, {month} and {day} work too)',
    ),
    "after_publish": (partial(read_list, str.strip), 'a command as a list, like ["make", "deploy"]'),
    "slots": (partial(read_list, read_slot), 'a list like ["mon-fri 09:00", "sat,sun 18:00", "daily 07:30"]'),
    "max_per_day": (read_count, "a whole number without quotes (0 is no limit)"),
    "max_per_week": (read_count, "a whole number without quotes (0 is no limit)"),
    "capacity": (partial(read_number, int, 1, 10**6), "a whole number from 1 up"),
    "grace_hours": (partial(read_number, float, 0, 10**5), "a number of hours, like 48"),
    "sweep_seconds": (partial(read_number, float, 0.001, 10**5), "a number of seconds above 0, like 5"),
}


def read_setting(key: str, value: Any) -> Any:
    if key not in SETTING_READERS:
        import difflib

        nearest = difflib.get_close_matches(key.lower(), SETTING_READERS, 1, 0)[0]
        raise BadSettings(f"there is no setting called {key!r}. Did you mean {nearest}?")
    reader, wanted = SETTING_READERS[key]
    try:
        return reader(value)
    except (ValueError, TypeError, KeyError, OSError):
        given = "" if key in ("token", "site", "url", "api_url") else f", not {value!r}"
        raise BadSettings(f"{key} must be {wanted}{given}.") from None


def is_url(site: str) -> bool:
    return re.match(r"[^/]+:", site) is not None  # git's own test


def load_settings(home: Path, *, required: bool = False) -> Settings:
    """The defaults, overridden by dvlaw.toml. With `required`, a file that sets nothing is taken for an accident."""
    file, values = home / "dvlaw.toml", {}
    try:
        if file.exists():
            values = {key: read_setting(key, raw) for key, raw in tomllib.loads(file.read_text("utf-8-sig")).items()}
    except UnicodeDecodeError:
        raise BadSettings(f"{file} is not valid UTF-8. Save it as UTF-8.") from None
    except (BadSettings, ValueError, OSError) as error:
        raise BadSettings(f"{file}: {error}") from None
    if required and not values:
        raise BadSettings(f'{file} is empty or gone. Put it back, or write site = "" in it to use the defaults.')
    keep_secret(values.get("token", ""), values.get("api_url", ""))
    if token := os.environ.get("DVLAW_TOKEN"):
        values["token"] = read_setting("token", token)
    if (site := values.get("site")) and not is_url(site):
        values["site"] = os.path.normpath(home / os.path.expanduser(site))
    keep_secret(values.get("token", ""), site or "")
    return Settings(home, **values)


# == Words =============================================================================================================


def one_line(text: str) -> str:
    """Without line breaks, terminal controls or undecodable bytes."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text.encode(errors="replace").decode()).split())


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def first_few(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"…and {len(lines) - most} more"]


def count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def say_span(span: timedelta) -> str:
    seconds = abs(span.total_seconds())
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 59.5 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h" if seconds < 60 * 3600 else f"{seconds / 86400:.0f} days"


def say_day(day: date) -> str:
    return f"{day:%a} {day.day} {day:%b %Y}"


def say_time(at: datetime, zone: ZoneInfo, now: datetime | None = None) -> str:
    """Like "Tue 15 Jun 2027, 09:00 CEST"; given `now`, with how far off it is."""
    local = at.astimezone(zone)
    text = f"{say_day(local)}, {local:%H:%M %Z}"
    if now is None:
        return text
    if abs(at - now) < timedelta(seconds=1):
        return f"{text} (now)"
    return f"{text} (in {say_span(at - now)})" if at > now else f"{text} ({say_span(at - now)} ago)"


def as_phrase(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


# == Model =============================================================================================================

STAGES = ("triage", "thesis", "draft", "voice_fixed")
FINISHED = STAGES[-1]

MOVES: dict[str, dict[str, str]] = {  # state: {move: next state}
    "ready": {"schedule": "scheduled", "hold": "held", "drop": "dropped"},
    "held": {"schedule": "scheduled", "cancel": "ready", "drop": "dropped"},
    "scheduled": {
        "schedule": "scheduled",
        "cancel": "ready",
        "hold": "held",
        "claim": "publishing",
        "expire": "expired",
        "drop": "dropped",
    },
    "publishing": {"retry": "scheduled", "fail": "failed"},
    "failed": {"schedule": "scheduled", "hold": "held", "drop": "dropped"},
    "expired": {"schedule": "scheduled", "drop": "dropped"},
    "published": {},
    "dropped": {},
}
WHY_NOT = {  # state: what to say of a move that it does not have
    "ready": "has no time, so there is nothing to cancel.",
    "held": "is already on hold.",
    "publishing": "is being published, and cannot be changed until the site has answered.",
    "failed": "failed, so it has no time to cancel. Reschedule, hold or drop it.",
    "expired": "has expired, and will not go out by itself. Reschedule or drop it.",
    "published": "is already published, and never goes out again.",
    "dropped": "was dropped. Add it again to bring it back.",
}
OPEN_STATES = tuple(state for state, moves in MOVES.items() if moves)
ACTIONS = (
    "schedule",
    "anyway",
    "hold",
    "cancel",
    "drop",
    "folder",
)  # the moves that the author makes; `anyway` schedules
QUEUED_STATES = ("scheduled", "publishing")  # these take up a place


class Article(NamedTuple):
    """One row of article_queue."""

    id: int
    uid: str  # random; its commit carries it as a trailer
    source: str  # a file's path, "upload:NAME" or "site:PATH"; "" once another article has taken it over
    name: str  # what the slug is made from when the front matter has none
    ending: str  # of its file's path, like ".md", ".fr.mdx" or "/index.md"
    folder: str  # the site's folder that its author has chosen
    planned_folder: str  # the one that it was to go to when it was scheduled
    digest: str  # of the text
    gist: str  # a digest of its title and words alone, by which it is known under another name
    images: dict[str, str]  # link: digest of the queue's copy
    title: str
    slug: str
    words: int
    stage: str
    source_fault: str  # why the source's latest text could not be taken in
    edited_at: datetime | None
    state: str
    reason: str  # why it is held, failed or waiting
    planned_publish_at: datetime | None  # the author's time; grace counts from it
    anyway: bool  # the author chose to pass the cadence
    retry_at: datetime | None
    attempts: int
    failing_since: datetime | None
    told: str  # the last warning given about this schedule, so that none is given twice
    published_at: datetime | None
    path: str  # where it was published
    commit_id: str
    version: str  # changes with the schedule; a button made for another version is out of date
    revision: int  # grows with every change, so that its cards are drawn again

    @property
    def due_at(self) -> datetime:
        due_at = self.retry_at or self.planned_publish_at
        assert due_at, "only a scheduled article is due"
        return due_at

    @property
    def site_path(self) -> str:
        """Where it stands, if it is a draft in the site."""
        return self.source.removeprefix("site:") if self.source.startswith("site:") else ""

    @property
    def quoted(self) -> str:
        return f"“{shorten(self.title, 80)}”"


class Action(NamedTuple):
    """What a tap, a reply or a command asks for."""

    verb: str
    article_id: int = 0
    argument: str = ""  # for `schedule` and `anyway`, a time phrase
    version: str = ""  # of the article when the button was made; "" for typed actions


class Button(NamedTuple):
    label: str
    verb: str
    argument: str = ""


class Event(NamedTuple):
    """Something that happened, kept until the author has been told. `kind` is a key of NOTICES."""

    id: int
    kind: str
    article_id: int
    version: str
    details: dict[str, str]


class Refused(Exception):
    """Nothing was changed. The message says why, and `choices` are the ways on."""

    def __init__(self, message: str, *choices: Button, by_site: bool = False) -> None:
        super().__init__(message)
        self.choices = choices
        self.by_site = by_site  # a fresh look at the site might give another answer


class Question(Refused):
    """There is no fault, but two readings are likely. The choices are its answers."""


class NewFile(NamedTuple):
    """A path in the site, and one of three places that its bytes come from."""

    path: str
    text: bytes = b""
    image: str = ""  # the digest of the queue's copy
    moved_from: str = ""  # a path in the site


class Change(NamedTuple):
    """All that one commit does."""

    id: str  # by which the site is asked whether it has landed
    subject: str
    at: datetime
    path: str  # of the post that it is about
    files: Sequence[NewFile]
    replaces: dict[str, str]  # path: digest, of each file that it overwrites or removes


HOLD = Button("📥 hold", "hold")
GO_ANYWAY = Button("⚡ go anyway", "anyway", "now")


@contextmanager
def refusing_on_error() -> Iterator[None]:
    """Around work on one article, so that a fault in DVLAW which its text brings out stops no other article."""
    try:
        yield
    except (Refused, sqlite3.Error):
        raise
    except Exception as error:
        log.exception("Could not work on an article")
        raise Refused(f"DVLAW stumbled over this article ({type(error).__name__}). The log has more.") from error


def next_state(article: Article, move: str) -> str:
    if move == "land":  # the remote has the last word, in any state
        return "published"
    if move not in MOVES[article.state]:
        raise Refused(f"{article.quoted} {WHY_NOT.get(article.state, f'is {article.state}.')}")
    return MOVES[article.state][move]


def utc_now() -> datetime:
    return datetime.now(UTC)


def day_of(at: datetime, zone: ZoneInfo) -> date:
    return at.astimezone(zone).date()


def monday_of(day: date) -> date:
    return day - timedelta(days=day.weekday())


def start_of(day: date, zone: ZoneInfo) -> datetime:
    return datetime.combine(day, time(0), zone).astimezone(UTC)


def digest_of(data: bytes) -> str:
    """The start of git's own id for these bytes, so that it compares with the site's files."""
    digest = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()[:16]


# == YAML ==============================================================================================================

# `*+` and `++` never give back what they have matched, which keeps the time linear on any input.
YAML_GAP = re.compile(r"(?:[ \t\r\n]++|#[^\n]*+)*+")  # spaces, line breaks and comments
YAML_LINE_END = re.compile(r" *+(?:#[^\n]*+)?\r?\n")  # "  # a comment"
YAML_FOLD = re.compile(r"[ \t\r]*+\n[ \t\r\n]*+(?!#)")  # between two lines of one value
YAML_DASH = re.compile(r"-(?=[ \t\r\n])")  # "- item"
YAML_COLON = re.compile(r"[ \t]*+:(?=[ \t\r\n])")  # "key: "
YAML_ANCHOR = re.compile(r"&([\w-]++)(?=\s)", re.ASCII)  # "&name"
YAML_ALIAS = re.compile(r"\*([\w-]++)(?=[\s,\]}])", re.ASCII)  # "*name"
YAML_TAG = re.compile(r"!(?:!str)?[ ]++(?=[^\s\[{*#])")  # "!!str", and the "!" that blog exporters write
YAML_QUOTED = re.compile(r""""(?:[^"\\]++|\\.)*+"|'(?:[^']++|'')*+'""", re.DOTALL)  # "a \"b\"" or 'it''s'
YAML_SIGN = re.compile(r"""["'\[\]{}@`%*&!,|>#]|[-?:]\s""", re.ASCII)  # what no unquoted value may start with
YAML_WORDS = re.compile(r"(?:[ \t]++(?!#)(?=[^\s:]|:\S)|[^\s:]++|:(?=\S))++", re.ASCII)  # up to ": " or " #"
YAML_ITEM = re.compile(r"(?:[ \t]++(?=[^\s:#,?\[\]{}])|[^\s:,?\[\]{}]++|:(?=[^\s,\[\]{}]))++", re.ASCII)  # in [a, b]
YAML_BLOCK = re.compile(r"[|>](?:[-+]?([1-9])[-+]?|[-+]?)(?=\s)")  # "|", ">-", "|2"
YAML_ESCAPE = re.compile(r"\\(\r?\n\s*|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)")  # \n, \u00e9
YAML_FORBIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]|\r(?!\n)")  # an ESC
YAML_DAY = re.compile(r"(\d{4}-\d\d-\d\d)(?:[Tt ](\d\d:\d\d:\d\d)\S*)?")  # what a builder takes for a date
YAML_ESCAPES = {char: char for char in '"\\/'} | dict.fromkeys("0abtnvfreN_LP \t", " ")  # one line is all that is read
MAX_DEPTH = 32  # of values inside values


class Value(NamedTuple):
    """A value in the front matter, and where it stands in the file."""

    start: int
    end: int
    content: str | list[Value] | dict[str, Value]  # text is on one line
    quote: str = ""  # the quotation mark around text

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else ""


class Entry(NamedTuple):
    """A top-level key of the front matter."""

    key: str
    start: int
    head_end: int  # just after its ":" or "="
    value: Value


class FrontMatter(NamedTuple):
    entries: Sequence[Entry] = ()
    texts: Sequence[tuple[str, Value]] = ()  # all text at any depth, each with its top-level key
    aliases: Sequence[tuple[Value, Value]] = ()  # each *alias, and the value that it stands for


def bad_line(text: str, offset: int, fault: str) -> Refused:
    line = text.count("\n", 0, offset) + 1
    return Refused(f"Line {line}: {fault}.")


class YamlReader:
    """Reads the YAML that front matter is written in, and refuses whatever would stop a site's build."""

    def __init__(self, text: str, start: int, end: int) -> None:
        self.text, self.at = text[:end], start
        self.depth, self.top_key = 0, ""
        self.anchors: dict[str, Value] = {}
        self.entries: list[Entry] = []
        self.texts: list[tuple[str, Value]] = []
        self.aliases: list[tuple[Value, Value]] = []

    def read(self) -> FrontMatter:
        if forbidden := YAML_FORBIDDEN.search(self.text, self.at):
            raise self.fault("it has a control character", forbidden.start())
        self.skip()
        if self.column() >= 0:
            self.mapping(0)
        return FrontMatter(self.entries, self.texts, self.aliases)

    # Moving through the text

    def fault(self, cause: str, at: int | None = None) -> Refused:
        return bad_line(self.text, self.at if at is None else at, f"invalid YAML: {cause}")

    def sees(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return pattern.match(self.text, self.at)

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := self.sees(pattern):
            self.at = found.end()
        return found

    def take_sign(self, sign: str) -> bool:
        found = self.text.startswith(sign, self.at)
        self.at += found
        return found

    def skip(self) -> bool:
        """Go to the next thing. True if that is on a later line."""
        before = self.at
        self.take(YAML_GAP)
        self.check_tabs(before)
        return "\n" in self.text[before : self.at]

    def check_tabs(self, start: int) -> None:
        """In what has been passed since `start`, apart from its comments."""
        for line in self.text[start : self.at].split("\n") if "\t" in self.text[start : self.at] else ():
            if "\t" in line.partition("#")[0] or ("\t" in line and line.lstrip(" ")[0] != "#"):
                raise self.fault("indented with a tab, or it has one outside quotes. Use spaces", start)
            start += len(line) + 1

    def column(self) -> int:
        """-1 at the end."""
        return self.at - self.text.rfind("\n", 0, self.at) - 1 if self.at < len(self.text) else -1

    @contextmanager
    def deeper(self) -> Iterator[None]:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise self.fault(f"values are nested over {MAX_DEPTH} deep")
        yield
        self.depth -= 1

    # Values on lines of their own

    def key_ahead(self) -> re.Match[str] | None:
        key = self.sees(YAML_QUOTED if self.sees(YAML_SIGN) else YAML_WORDS)
        fits = key and len(key[0]) < 1000 and "\n" not in key[0] and not key[0].startswith(("... ", "--- "))
        return key if key and fits and YAML_COLON.match(self.text, key.end()) else None

    def mapping(self, column: int) -> Value:
        start, pairs = self.at, dict[str, Value]()
        while self.column() >= column:
            if self.column() > column or not self.key_ahead():
                raise self.fault("this line is not “key: value”, or is not in line with the others")
            key = self.scalar(YAML_WORDS, indent=len(self.text))
            self.take(YAML_COLON)
            self.check_tabs(key.end)
            head_end, is_top = self.at, self.depth == 0
            if is_top:
                self.top_key = key.text
            value = self.nested(column, after_key=True)
            self.add_pair(pairs, key, value)
            if is_top:
                self.entries.append(Entry(key.text, key.start, head_end, value))
            self.skip()
        return Value(start, value.end, pairs)

    def add_pair(self, pairs: dict[str, Value], key: Value, value: Value) -> None:
        if key.text in pairs:
            raise duplicate_key(self.text, key.start, key.text)
        if key.text == "<<" and not isinstance(value.content, dict):
            raise self.fault("<< must be followed by the *name of a set of keys", key.start)
        pairs[key.text] = value

    def sequence(self, column: int) -> Value:
        start, items = self.at, []
        while self.column() == column and self.take(YAML_DASH):
            items.append(self.nested(column, after_key=False))
            self.skip()
        return Value(start, items[-1].end, items)

    def nested(self, indent: int, after_key: bool) -> Value:
        """What follows a "key:" or a "-" that stands in column `indent`."""
        start = end = self.at
        below, anchor = self.skip(), None
        if not below or self.column() > indent:
            anchor = self.take(YAML_ANCHOR)
        if anchor:
            end, below = self.at, self.skip()
        may_nest = below or not (after_key or anchor)
        is_list = may_nest and self.sees(YAML_DASH)
        with self.deeper():
            if below and self.column() < (indent if after_key and is_list else indent + 1):
                value = Value(start, end, "")
            elif is_list:
                value = self.sequence(self.column())
            elif may_nest and self.key_ahead():
                value = self.mapping(self.column())
            elif self.sees(YAML_BLOCK):
                value = self.block_text(indent)
            else:
                value = self.inline(YAML_WORDS, indent, anchored=bool(anchor))
                self.end_line(value)
        return self.remember(anchor, value)

    def remember(self, anchor: re.Match[str] | None, value: Value) -> Value:
        if anchor and anchor[1] in self.anchors:
            raise self.fault(f"&{anchor[1]} is defined twice", anchor.start())
        if anchor:
            self.anchors[anchor[1]] = value
        return value

    def end_line(self, value: Value) -> None:
        if self.sees(YAML_LINE_END):
            return
        self.skip()
        self.at = value.end
        if value.quote or not isinstance(value.content, str):
            raise self.fault(f"this value starts with {self.text[value.start]}, so put the whole of it in quotes")
        raise self.fault("an unquoted value contains a colon and a space. Put it in quotes")

    def block_text(self, indent: int) -> Value:
        start, header = self.at, self.take(YAML_BLOCK)
        if not header or header[0].count("-") + header[0].count("+") > 1 or not self.take(YAML_LINE_END):
            raise self.fault(f"this value starts with {self.text[start]}, so put the whole of it in quotes", start)
        blank_lines = self.sees(re.compile(r"[ \r\n]*"))
        widest = max(len(line.rstrip("\r")) for line in (blank_lines[0] if blank_lines else "").split("\n"))
        width = indent + int(header[1]) if header[1] else max(widest, indent + 1)
        lines = self.take(re.compile(rf"(?: {{{width}}}[^\n]*+\n| *+\r?\n)*+"))
        self.at -= 1  # on its last line break, so that what follows is seen to be on a later line
        end = start + len(self.text[start : self.at].rstrip())
        return Value(start, end, one_line(lines[0] if lines else ""), '"')

    # Values within a line

    def inline(self, words: re.Pattern[str], indent: int, anchored: bool) -> Value:
        if not anchored and (alias := self.take(YAML_ALIAS)):
            if alias[1] not in self.anchors:
                raise self.fault(f"there is no &{alias[1]} above. If this is text, put it in quotes")
            value = self.anchors[alias[1]]._replace(start=alias.start(), end=alias.end())
            self.aliases.append((value, self.anchors[alias[1]]))
            return value
        if self.text.startswith(("[", "{"), self.at):
            with self.deeper():
                return self.bracketed()
        self.take(YAML_TAG)
        value = self.scalar(words, indent)
        if not value.quote and value.text in ("=", "<<"):
            raise self.fault(f"put {value.text} in quotes")
        self.texts.append((self.top_key, value))
        return value

    def bracketed(self) -> Value:
        start, closer = self.at, "]" if self.text[self.at] == "[" else "}"
        self.at += 1
        items: list[Value] = []
        pairs: dict[str, Value] = {}
        self.skip()
        while not self.take_sign(closer):
            item, value = self.bracketed_item(start), None
            if "\n" not in self.text[item.start : self.at] and self.take_sign(":"):
                self.skip()
                is_empty = self.text.startswith((",", closer), self.at)
                value = Value(self.at, self.at, "") if is_empty else self.bracketed_item(start)
            if closer == "]" and not value:
                items.append(item)
            elif not isinstance(item.content, str):
                raise self.fault(f"this value starts with {self.text[start]}, so put the whole of it in quotes", start)
            elif closer == "]" and value:
                items.append(Value(item.start, value.end, {item.text: value}))
            else:
                self.add_pair(pairs, item, value or Value(self.at, self.at, ""))
            if not self.take_sign(",") and not self.text.startswith(closer, self.at):
                raise self.never_closed(start)
            self.skip()
        return Value(start, self.at, items if closer == "]" else pairs)

    def bracketed_item(self, opened_at: int) -> Value:
        if anchor := self.take(YAML_ANCHOR):
            self.skip()
        if self.at >= len(self.text) or self.text[self.at] in "?:":
            raise self.never_closed(opened_at)
        value = self.remember(anchor, self.inline(YAML_ITEM, indent=-1, anchored=bool(anchor)))
        self.skip()
        return value

    def never_closed(self, opened_at: int) -> Refused:
        cause = "this list is never closed. End it with its bracket, and put any item with # ? : [ or { in quotes"
        return self.fault(cause, opened_at)

    def scalar(self, words: re.Pattern[str], indent: int) -> Value:
        """Unquoted text goes on over the lines that are indented more than `indent`."""
        start = self.at
        if quoted := self.take(YAML_QUOTED):
            inside, mark = quoted[0][1:-1], quoted[0][0]
            inside = self.unescape(inside, start) if mark == '"' else inside.replace("''", "'")
            return Value(start, self.at, one_line(inside), mark)
        if self.sees(YAML_SIGN) or not self.take(words):
            raise self.fault(f"this value starts with {self.text[start]}, so put the whole of it in quotes")
        while fold := self.sees(YAML_FOLD):
            margin, more = fold[0].rpartition("\n")[2], words.match(self.text, fold.end())
            if not more or len(margin) <= indent or "\t" in margin:
                break
            self.at = more.end()
        self.check_tabs(start)
        text = one_line(self.text[start : self.at])
        if day := YAML_DAY.fullmatch(text):
            try:
                datetime.fromisoformat(f"{day[1]}T{day[2] or '00:00'}")
            except ValueError:
                raise self.fault(f"there is no such date as {text}", start) from None
        return Value(start, self.at, "" if text in ("~", "null", "Null", "NULL") else text)

    def unescape(self, text: str, at: int) -> str:
        def character(escape: re.Match[str]) -> str:
            code = escape[1]
            if code[0] in "\r\n":
                return ""
            with suppress(KeyError, ValueError, OverflowError):
                return chr(int(code[1:], 16)) if len(code) > 1 else YAML_ESCAPES[code]
            raise self.fault(f"\\{code} is not an escape. Write a backslash as \\\\", at)

        text = YAML_ESCAPE.sub(character, text)
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins an escaped pair


def duplicate_key(text: str, offset: int, key: str) -> Refused:
    return bad_line(text, offset, f"duplicate front-matter key: {shorten(key, 40)}. Keep one of them")


# == Front matter ======================================================================================================

Header = Literal["yaml", "toml", "pelican", ""]  # "": the file has none

FENCE = re.compile(r"(---|\+\+\+)[ \t]*\r?\n")  # the line that opens front matter
JSON_HEADER = re.compile(r'\{\s*"|---js')  # {"title": …
# A line of dashes alone, as a phone or a chat bot leaves it, and then a key: "—\ntitle: …"
MISPLACED_FENCE = re.compile(r"(?im)^\W{0,20}(---|\+\+\+|[—–])\W{0,20}\n(title|date|draft) *[:=]")
PELICAN_ENTRY = re.compile(
    r"([A-Za-z][\w-]*+):[ \t]*+([^\r\n]*+(?:\r?\n {4}[ \t]*+\S[^\r\n]*+)*+)\r?(?:\n|\Z)"
)  # "Tags: a"
TOML_KEY = re.compile(r"""[ \t]*+(["']?)([\w-]++)\1[ \t]*+=""")  # "title ="
TOML_PIECE = re.compile(
    r'''(?P<string> """(?:[^"\\]++|\\.|"(?!""))*+"{3,5}
                  | \'\'\'(?:[^']++|'(?!''))*+'{3,5}
                  | "(?:[^"\\\n]++|\\.)*+"
                  | '[^'\n]*+' )
      | (?P<comment> [ \t]?\#[^\n]*+ )
      | (?P<unclosed> ["'] )
      | [\[\]{}\n.=,]''',
    re.DOTALL | re.VERBOSE,
)


def check_toml(text: str, start: int, end: int) -> dict[str, Any]:
    dots = 0
    for piece in TOML_PIECE.finditer(text, start, end):
        if piece["unclosed"]:
            break
        if not piece["string"]:
            dots = dots + 1 if piece[0] == "." else 0
        if dots > MAX_DEPTH:  # tomllib's memory grows with the square of this
            raise bad_line(text, piece.start(), f"invalid TOML: keys are nested over {MAX_DEPTH} deep")
    try:
        return tomllib.loads("\n" * text.count("\n", 0, start) + text[start:end])  # so an error names the file's line
    except (ValueError, RecursionError) as error:
        raise Refused(f"The front matter is invalid TOML: {error}.") from None


def toml_value(value: object, start: int, end: int, mark: str) -> Value:
    if isinstance(value, list):
        return Value(start, end, [toml_value(item, start, end, "") for item in value])
    if isinstance(value, dict):
        return Value(start, end, {key: toml_value(item, start, end, "") for key, item in value.items()})
    return Value(start, end, one_line(str(value)), mark if isinstance(value, str) else "")


def read_toml(text: str, start: int, end: int) -> FrontMatter:
    """A key of a [table] is an entry too, like "taxonomies.tags"."""
    values, table = check_toml(text, start, end), ""
    entries: list[Entry] = []
    texts: list[tuple[str, Value]] = []
    depth, value_end, key = 0, 0, TOML_KEY.match(text, start)
    for piece in TOML_PIECE.finditer(text, start, end):
        depth += (piece[0] in "[{") - (piece[0] in "]}")
        if piece["string"] and key:
            texts.append((table or key[2], Value(piece.start(), piece.end(), piece[0][1:-1], piece[0][0])))
        if depth or not (piece["comment"] or piece[0] == "\n"):
            continue
        value_end = value_end or start + len(text[start : piece.start()].rstrip())
        if piece["comment"]:
            continue
        holder = values.get(table) if table else values
        if key and isinstance(holder, dict) and key[2] in holder:
            value_start = value_end - len(text[key.end() : value_end].lstrip())
            value = toml_value(holder[key[2]], value_start, value_end, text[value_start])
            entries.append(Entry(f"{table}.{key[2]}" if table else key[2], start, key.end(), value))
        elif text[start:value_end].lstrip().startswith("["):
            table = text[start:value_end].strip("[] \t")
        start, value_end, key = piece.end(), 0, TOML_KEY.match(text, piece.end(), end)
    return FrontMatter(entries, texts)


def read_pelican(text: str, start: int) -> tuple[FrontMatter, int]:
    """ "Key: value" lines with no fence, and where they end. Without a title among them, they are only prose."""
    entries, end = [], start
    while end - start <= MAX_HEADER_SIZE and (line := PELICAN_ENTRY.match(text, end)):
        value = Value(line.start(2), line.end(2), one_line(line[2]))
        entries.append(Entry(line[1], line.start(), line.end(1) + 1, value))
        end = line.end()
    if not any(entry.key.lower() == "title" for entry in entries):
        return FrontMatter(), start
    return FrontMatter(entries, [(entry.key, entry.value) for entry in entries]), end


def check_header_size(text: str, start: int, end: int) -> None:
    if len(text[start:end].encode()) > MAX_HEADER_SIZE:
        raise bad_line(text, start, f"the front matter is over the limit of {MAX_HEADER_SIZE // 1024} KiB")


def check_entries(text: str, entries: Iterable[Entry]) -> None:
    seen = set()
    for entry in entries:
        key, content = entry.key.lower(), entry.value.content
        if key in seen:
            raise duplicate_key(text, entry.start, entry.key)
        if key in ("title", "slug", "dvlaw_stage") and not isinstance(content, str):
            raise bad_line(text, entry.start, f"the {key} is not plain text. Put it in quotes")
        if key == "dvlaw_stage" and content and entry.value.text.lower() not in STAGES:
            raise bad_line(text, entry.start, f"dvlaw_stage must be one of {', '.join(STAGES)}")
        if key == "<<" and isinstance(content, dict) and content.keys() & {"draft", "published", "date"}:
            raise bad_line(text, entry.start, "a draft flag or date that comes through << cannot be set. Write it out")
        seen.add(key)


def read_header(text: str, start: int) -> tuple[Header, FrontMatter, int, int]:
    """The kind of header that stands at `start`, what it holds, where its entries start, and where the body does."""
    if JSON_HEADER.match(text, start):
        raise bad_line(text, start, "JSON front matter is not supported. Use YAML (---) or TOML (+++)")
    if fence := FENCE.match(text, start):
        closing = re.compile(rf"(?m)^{re.escape(fence[1])}[ \t]*\r?$").search(text, fence.end())
        if not closing:
            raise bad_line(text, start, f"the front matter is never closed. End it with a line of {fence[1]}")
        check_header_size(text, fence.end(), closing.start())
        if fence[1] == "+++":
            return "toml", read_toml(text, fence.end(), closing.start()), fence.end(), closing.end()
        return "yaml", YamlReader(text, fence.end(), closing.start()).read(), fence.end(), closing.end()
    front, end = read_pelican(text, start)
    if front.entries:
        check_header_size(text, start, end)
        return "pelican", front, start, end
    opening_lines = "\n".join(text[start : start + 2000].split("\n")[:7])
    if text[start] != "#" and MISPLACED_FENCE.search(opening_lines):
        raise bad_line(text, start, "the front matter must start the file, with a line of just --- or +++")
    return "", front, start, start


# == Marks =============================================================================================================

HIDDEN = "\0"  # stands in for each character of code. No article has one
CODE_FENCE = re.compile(r"[ \t>]*+(?:(?:[-*+]|\d++[.)])[ \t]++)*+(`{3,}+(?!.*`)|~{3,}+)")  # "```py", "- ```"
HOLDS_INDENTED_TEXT = re.compile(r"[-*+:]\s|\d++[.)]\s|\[\^|[<{]|!!!|\?\?\?|===")  # a list item, a footnote, a tag…
CODE_OPENER = re.compile(
    r"""\\[`$] | (?P<ticks>`++) | (?P<comment><!--) | (?P<maths>\$\$) | <(?P<element>pre|code|script|style)\b
      | \{(?:%|\{[<%])-?\ *(?P<tag>highlight|codeblock|mermaid)\b  # {% highlight %} and {{< highlight >}}""",
    re.VERBOSE,
)
PARAGRAPH_END = re.compile(r"\n[ \t\r]*+(?:\n|\0|[-*+] )|\Z")  # a blank line, a fence or a list item
INLINE_TARGET = re.compile(r"\]\(\s*+((?:[^\n()\0]++|\([^\n()]*+\))++)\)")  # ![alt](target "title")
DEFINED_TARGET = re.compile(r"(?m)^[ \t>]*+\[[^\]\n^][^\]\n]*+\]:[ \t]*+(\S[^\n]*+)")  # [label]: target
TAG = re.compile(r"(?m)<[a-zA-Z][^<>]*+>|\{\{[^{}]*+\}\}|\{%[^{}]*+\}|^import [^\n]++")  # <img …>, {{< figure … >}}
TAG_WORD = re.compile(
    r"""(?:(?P<name>[\w-]++)=)?
        (?: "(?P<double>(?:\{\{[^{}]*+\}\}|[^"])*+)" | '(?P<single>[^']*+)' | (?P<bare>[^\s"'<>=(){},]++) )""",
    re.VERBOSE,
)
MEDIA_TARGET = re.compile(  # "a b.png" in 'a b.png?v=2 "title"', and all of '{{ "/a.png" | relative_url }}'
    rf"""(?i)[^\n<>]{{1,500}}?(?:{"|".join(map(re.escape, MEDIA))})(?:["']?[^{{}}\n]{{0,80}}[}}%]\}}|(?=$|[\s?#>]))"""
)
TEMPLATE_BEFORE = re.compile(
    r"""[{|](?:attach|static|filename)[}|]|.*(?:\}\}|%\})(?=.)|\{.*?(?:["']|link )"""
)  # {{ x }}
TEMPLATE_AFTER = re.compile(r"""(?:["']| ?[|%])[^/]*\}$""")  # '" | relative_url }}'
WIKI_LINK = re.compile(r"(!|(?<![\w\]\\]))\[\[(?![\d\s,.-]++\]|(?i:_?toc_?)\])([^\[\]\n\0]++)\]\](?![(\[])")  # [[Note]]
NOTE_LINK = re.compile(r"(?<!!)\[([^\[\]\n]++)\]\(([^\s():{@#/][^\s():#]*\.md)(?:#[^\s()]*+)?\)")  # [words](Note.md)
CALLOUT = re.compile(r"(?m)^[ \t]*+>[ \t>]*+(\[!([\w-]++)\][-+]?[ \t]*+([^\r\n]*+))")  # > [!tip] Words
PRIVATE_SIGN = re.compile(r"%%")  # Obsidian's %%private note%%


class Mark(NamedTuple):
    """A stretch of a document that links to something, or that is written in a note-taking app's own way."""

    start: int
    end: int
    kind: Literal["link", "html", "tag", "key", "embed", "wiki", "note", "callout", "private"]
    target: str = ""  # as it is written
    words: str = ""  # what a reader sees of it; for a "key" the key, and for a "tag" the attribute

    @property
    def is_templated(self) -> bool:
        return bool(split_target(self.target)[0])

    @property
    def file(self) -> str:
        """The image, video, sound or PDF that it names, if that is not on another site."""
        link = split_target(self.target)[1]
        is_remote = re.match(r"(?!file:)[a-zA-Z][\w+.-]+:|//", link)  # "https:", but not "C:"
        if is_remote or not link.lower().endswith(MEDIA) or re.search(r"[{}\x00-\x1f]", link):
            return ""
        return posixpath.normpath(link.removeprefix("file://").replace("\\", "/"))


def split_target(target: str) -> tuple[str, str, str]:
    """The path in a link, between any template code: "{{ site.baseurl }}/a%20b.png" has "/a b.png"."""
    before = after = ""
    if found := TEMPLATE_BEFORE.match(target):
        before = found[0]
    if before and (found := TEMPLATE_AFTER.search(target, len(before))):
        after = found[0]
    return before, unquote(target[len(before) : len(target) - len(after)]).replace("&amp;", "&"), after


def hide_code_blocks(body: str) -> str:
    lines, fence = body.split("\n"), ""
    may_indent, in_container = True, False  # whether an indented line would be code
    for number, line in enumerate(lines):
        is_code, is_indented = bool(fence), line.startswith(("    ", "\t"))
        if fence:
            closer = line.strip(" \t\r>")
            if closer.startswith(fence) and not closer.strip(fence[0]):
                fence = ""
        elif not line.strip():
            may_indent = not in_container
        elif is_indented and may_indent:
            is_code = True
        else:
            if opener := CODE_FENCE.match(line):
                fence, is_code = opener[1], True
            if not is_indented and not line.startswith("  "):
                in_container = bool(HOLDS_INDENTED_TEXT.match(line.lstrip()))
            may_indent = False
        if is_code:
            lines[number] = HIDDEN * len(line)
    return "\n".join(lines)


def closer_of(opener: re.Match[str]) -> str:
    """The pattern that ends what a CODE_OPENER began."""
    if opener["ticks"]:
        return rf"(?<!`){opener[0]}(?!`)"
    if opener["tag"]:
        return rf"(?:end|/ ?){opener['tag']}[^}}]{{0,9}}\}}"
    if opener["element"]:
        return f"</{opener['element']}>"
    return "-->" if opener["comment"] else r"\$\$"


def hide_code(body: str) -> str:
    """The body with code, maths and HTML comments hidden, and all else where it was."""
    body, parts, done = hide_code_blocks(body), [], 0
    at = paragraph_end = 0
    never_closed: set[str] = set()
    while opener := CODE_OPENER.search(body, at):
        at = opener.end()
        if not opener.lastgroup or opener[0] in never_closed or len(opener["ticks"] or "") > 9:
            continue
        if opener["ticks"] and at > paragraph_end:
            paragraph_end = next(PARAGRAPH_END.finditer(body, at)).start()
        if closer := re.compile(closer_of(opener)).search(body, at, paragraph_end if opener["ticks"] else len(body)):
            parts += [body[done : opener.start()], HIDDEN * (closer.end() - opener.start())]
            done = at = closer.end()
        elif not opener["ticks"]:
            never_closed.add(opener[0])
    return "".join([*parts, body[done:]])


def find_targets(prose: str) -> Iterator[Mark]:
    for found in (*INLINE_TARGET.finditer(prose), *DEFINED_TARGET.finditer(prose)):
        if target := MEDIA_TARGET.match(prose, found.start(1) + found[1].startswith("<"), found.end(1)):
            yield Mark(target.start(), target.end(), "link", target[0])
    for tag in TAG.finditer(prose):
        for word in TAG_WORD.finditer(prose, tag.start(), tag.end()):
            name, group = word["name"] or "", word.lastgroup or 0
            kind: Literal["html", "tag"] = "html" if tag[0][0] == "<" and name in ("src", "href", "poster") else "tag"
            if name in ("alt", "title", "caption", "download") or "." not in word[group]:
                continue
            pieces = re.compile(r"[^\s,]+" if name == "srcset" else r".+").finditer(prose, *word.span(group))
            for target in filter(None, (MEDIA_TARGET.match(prose, *piece.span()) for piece in pieces)):
                yield Mark(target.start(), target.end(), kind, target[0], name)


def find_note_syntax(text: str, prose: str) -> Iterator[Mark]:
    signs = [sign.start() for sign in PRIVATE_SIGN.finditer(prose) if not prose[sign.start() - 1].isdigit()]
    if len(signs) % 2:  # "50%%" opens nothing, but "%%page 50%%" is closed
        signs = [sign.start() for sign in PRIVATE_SIGN.finditer(prose)]
    for start, end in zip(signs[::2], signs[1::2], strict=False):
        yield Mark(start, end + 2, "private")
    if len(signs) % 2 and (prose[signs[-1] - 1] in "\n\0" or prose[signs[-1] + 2 :][:1].isalpha()):
        yield Mark(signs[-1], len(prose), "private", "never closed")
    for found in WIKI_LINK.finditer(prose):
        target, _, words = found[2].replace("\\|", "|").partition("|")
        name, _, heading = target.strip().partition("#")
        is_media = name.lower().endswith(MEDIA)
        shown = words or ("" if is_media and found[1] else posixpath.basename(name) or heading)
        yield Mark(found.start(), found.end(), "embed" if found[1] else "wiki", name, shown)
    for found in NOTE_LINK.finditer(prose):
        yield Mark(found.start(), found.end(), "note", unquote(found[2]), text[found.start(1) : found.end(1)])
    for found in CALLOUT.finditer(prose):
        yield Mark(found.start(1), found.start(3), "callout", found[2], found[3])


def find_marks(text: str, prose: str, front: FrontMatter) -> list[Mark]:
    """In order, and none inside another. `prose` is `text` with its front matter and code hidden."""
    found = [*find_note_syntax(text, prose), *find_targets(prose)]
    for key, value in front.texts:
        is_sentence = key.lower() in ("title", "description", "summary")
        if value.text.lower().removesuffix("]]").endswith(MEDIA) and not is_sentence:
            found.append(Mark(value.start, value.end, "key", value.text.removeprefix("!").strip("[]"), key))
    marks: list[Mark] = []
    for mark in sorted(found, key=lambda mark: (mark.start, -mark.end)):
        if not marks or mark.start >= marks[-1].end:
            marks.append(mark)
    return marks


# == Documents =========================================================================================================

YES, NO = ("true", "yes", "on"), ("false", "no", "off")
HEADING = re.compile(r"(?m)^ {0,3}(#{1,6})[^\S\n]++(\S.*+)|^(\S.*+)\n={2,}+[ \t\r]*+$")  # "# Title", or over "==="
HEADING_TAIL = re.compile(r" #+$| \{#[\w-]+\}$")  # "Title ##", "Title {#anchor}"
LINKED_WORDS = re.compile(r"\[([^\[\]]*+)\]\([^()]*+\)")  # [words](target)
EMPHASIS = re.compile(r"(?<!\w)(\*{1,3}|_{1,3}|`)(?=\S)(.+?)\1(?!\w)")  # *words*, `words`
UNSPACED = re.compile("[\u3040-\u30ff\u4e00-\u9fff]")  # a Chinese or Japanese sign, which counts as a word
PLAIN_WORDS = re.compile(
    r"(?!(?i:true|false|yes|no|on|off|null|y|n)$)(?:[^\W\d_]|\.*/)[\w ./-]*(?<! )"
)  # safe with no quotes


class Edit(NamedTuple):
    start: int
    end: int
    text: str = ""


class Heading(NamedTuple):
    start: int
    end: int
    words: str
    leads: bool  # nothing comes before it


@dataclass(frozen=True)
class Document:
    """A Markdown file, be it an article or one of the site's own. Every offset is into `text`, which is all of it."""

    text: str
    header: Header
    front: FrontMatter
    start: int  # after any byte-order mark and blank lines
    entries_start: int
    body_start: int
    lines_added: int = 0  # by giving it a header; an error names the line in its author's file

    def entry(self, key: str) -> Entry | None:
        return self.entries.get(key.lower())

    def value(self, key: str) -> str:
        entry = self.entry(key)
        return entry.value.text if entry else ""

    def fault(self, at: Entry | Mark, cause: str) -> Refused:
        line = self.text.count("\n", 0, at.start) + 1 - self.lines_added
        return Refused(f"Line {max(line, 1)}: {cause}.")

    @cached_property
    def entries(self) -> dict[str, Entry]:
        return {entry.key.lower(): entry for entry in self.front.entries}

    @cached_property
    def body(self) -> str:
        return self.text[self.body_start :]

    @cached_property
    def newline(self) -> str:
        return "\r\n" if self.text[self.start :].partition("\n")[0].endswith("\r") else "\n"

    @cached_property
    def prose(self) -> str:
        """The text, with its header and its code hidden."""
        header = HIDDEN * (self.body_start - 1) + "\n" if self.body_start else ""
        return header + hide_code(self.body)

    @cached_property
    def marks(self) -> list[Mark]:
        return find_marks(self.text, self.prose, self.front)

    @cached_property
    def files(self) -> list[str]:
        """The local images and other media that it links, each once."""
        return list(dict.fromkeys(filter(None, (mark.file for mark in self.marks))))

    @cached_property
    def heading(self) -> Heading | None:
        """The first, unless that is only a section's."""
        found = HEADING.search(self.prose)
        if not found or any(mark.kind == "private" and mark.start < found.start() < mark.end for mark in self.marks):
            return None
        leads = not self.text[self.body_start : found.start()].strip()
        if not leads and found[1] not in ("#", None):
            return None
        start, end = found.span(2 if found[2] else 3)
        words = re.sub(r"%%.*?(%%|$)", "", self.text[start:end][:1000])
        words = EMPHASIS.sub(r"\2", LINKED_WORDS.sub(r"\1", HEADING_TAIL.sub("", one_line(words))))
        return Heading(found.start(), found.end(), words, leads)

    @cached_property
    def title(self) -> str:
        """From the front matter, else the heading, else ""."""
        return self.value("title") or (self.heading.words if self.heading else "")

    @cached_property
    def words(self) -> int:
        return len(self.body.split()) + (0 if self.body.isascii() else len(UNSPACED.findall(self.body)))

    @cached_property
    def gist(self) -> str:
        """A digest of its title and words alone, by which it is known under another name."""
        return digest_of(" ".join([self.title, *self.body.split()]).encode())

    @property
    def draft_flags(self) -> list[str]:
        flags = {"draft": YES, "published": NO, "status": ("draft",)}
        return [key for key, values in flags.items() if self.value(key).lower() in values]

    # Edits

    def spell(self, value: str | Sequence[str], mark: str = "") -> str:
        """Text or a list as this header writes it, in quotes if it needs them or `mark` asks for them."""
        if self.header == "pelican":
            return value if isinstance(value, str) else ", ".join(value)
        if not isinstance(value, str):
            return f"[{', '.join(self.spell(item, mark) for item in value)}]"
        if self.header == "yaml" and not mark and PLAIN_WORDS.fullmatch(value):
            return value
        return f"'{value}'" if mark == "'" and "'" not in value else json.dumps(value, ensure_ascii=False)

    def add(self, key: str, spelled: str) -> Edit:
        line = {"toml": f"{key} = {spelled}", "pelican": f"{key.capitalize()}: {spelled}"}
        text = line.get(self.header, f"{key}: {spelled}") + self.newline
        return Edit(self.entries_start, self.entries_start, text)

    def replace(self, entry: Entry, spelled: str) -> Edit:
        gap = self.text[entry.head_end : entry.value.start]
        keeps_gap = self.header == "toml" or (gap and not gap.strip(" \t"))
        return Edit(entry.head_end, entry.value.end, f"{gap if keeps_gap else ' '}{spelled}")

    def remove(self, entry: Entry) -> Edit:
        return Edit(entry.start, self.text.find("\n", entry.value.end) + 1 or len(self.text))

    def edited(self, edits: Iterable[Edit]) -> bytes:
        """The file with these edits, and no blank lines above its front matter. Every other byte stays."""
        edits = list(edits)
        edits += self.spelled_out_aliases(edits)
        parts, done = ["\ufeff" * self.text.startswith("\ufeff")], self.start
        for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
            if edit.start >= done:  # else it is inside one that was made
                parts += [self.text[done : edit.start], edit.text]
                done = edit.end
        return "".join([*parts, self.text[done:]]).encode()

    def spelled_out_aliases(self, edits: Sequence[Edit]) -> Iterator[Edit]:
        """An alias of a value that is edited keeps what it meant."""
        in_header = [edit for edit in edits if edit.start < self.body_start]
        for alias, meant in self.front.aliases:
            if any(edit.start <= meant.start and meant.end <= edit.end for edit in in_header):
                if not isinstance(meant.content, str):
                    raise bad_line(self.text, alias.start, "this *alias is of a list that has to change. Write it out")
                raw = self.text[meant.start : meant.end]
                is_simple = re.fullmatch(r"[\w .:+-]+", raw) and meant.text
                spelled = self.spell(meant.text, '"') if meant.quote or (meant.text and not is_simple) else meant.text
                if not any(edit.start <= alias.start < edit.end for edit in in_header):
                    yield Edit(alias.start, alias.end, spelled or "null")


def check_size(size: int) -> None:
    if size > MAX_ARTICLE_BYTES:
        raise Refused(f"The file is over the limit of {MAX_ARTICLE_BYTES // MIB} MiB for an article.")


def decode_article(data: bytes) -> str:
    check_size(len(data))
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Refused(f"Line {line}: not valid UTF-8. Save the file as UTF-8.") from None
    if HIDDEN in text:
        raise Refused("The file is not UTF-8 text: it has NUL bytes. Save it as UTF-8.")
    if "\r" in text and "\n" not in text.rstrip():
        raise Refused("The file has old Mac (CR) line endings. Save it with LF or CRLF.")
    if not text.lstrip("\ufeff").strip():
        raise Refused("The file is empty.")
    return text


@lru_cache(maxsize=64)
def read_document(data: bytes) -> Document:
    return read_markdown(decode_article(data))


@refusing_on_error()
def read_markdown(text: str) -> Document:
    """The one reader. Refuses what would break any site's build."""
    start = len(text) - len(text.lstrip("\ufeff").lstrip())
    header, front, entries_start, body_start = read_header(text, start)
    check_entries(text, front.entries)
    if not header:  # its first line may be indented code
        start = entries_start = body_start = max(text.rfind("\n", 0, start) + 1, int(text.startswith("\ufeff")))
    return Document(text, header, front, start, entries_start, body_start)


# == Names =============================================================================================================

DATE_PARTS = {
    "year": r"(?P<year>19\d\d|20\d\d)",
    "yy": r"(?P<yy>[0-4]\d)",
    "month": r"(?P<month>1[0-2]|0[1-9]|(?<=\d{4}-)[1-9](?=-))",
    "day": r"(?P<day>3[01]|[12]\d|0[1-9]|(?<=-)[1-9](?=-))",
}
DATED_NAMES = (  # the ways in which a name may start with a date
    *("{year}-{month}-{day}", "{year}_{month}_{day}", "{year}.{month}.{day}", "{year}{month}{day}"),
    *("{day}-{month}-{year}", "{yy}-{month}-{day}", "{yy}{month}{day}", "{year}-{month}", "{year}{month}"),
    "{month}-{day}",
)
FIELD = re.compile(r"\{(slug|year|yy|month|day|folder|post|name)\}")  # in a template of a path or an address
INNER_NAMES = ("index", "page", "+page", "readme", "post", "item", "article", "content", "main")  # NAME/index.md
LANGUAGE = re.compile(  # "rain.fr", "rain.pt-BR"; but not "node.js"
    r"(?<=.)\.(?:af|ar|az|be|bg|bn|bs|ca|cs|cy|da|de|el|en|eo|es|et|eu|fa|fi|fr|ga|gl|gu|he|hi|hr|hu|hy|id|is|it|ja|ka|kk"
    r"|km|kn|ko|ku|lt|lv|mk|mn|mr|ms|my|nb|ne|nl|nn|no|pa|pl|pt|ro|ru|si|sk|sl|sq|sr|sv|sw|ta|te|th|tl|tr|uk|ur|uz|vi|zh)"
    r"(?:[-_][A-Za-z]{2,4})?$"
)
NOTION_ID = re.compile(r" ?[0-9a-f]{32}$")  # "Rain Walk 0123456789abcdef0123456789abcdef"
NO_NAME = re.compile(
    r"(?i)(untitled|unbenannt|sans titre|sin título|未命名|無題|new note|text)([ _-]?\(?\d+\)?)?"
)  # "Untitled 2"
SLUG_PATH = re.compile(r"/?(?:[\w-]+/)+([\w-]+)/?")  # "/posts/rain"


class Place(NamedTuple):
    """The parts of a post's path: blog/{year}  /  {year}-{month}-{day}-  rain  /index  .fr  .md"""

    folder: str
    prefix: str
    name: str
    inner: str  # "" for a flat post; in a folder of its own, "/index" or the like, or "/{slug}" or "/{name}"
    language: str
    suffix: str

    @property
    def ending(self) -> str:
        return self.inner + self.language + self.suffix

    @property
    def template(self) -> str:
        name = self.prefix if self.prefix.endswith("}") else self.prefix + "{slug}"  # a date alone may be its name
        return posixpath.join(self.folder, name) + self.ending.replace("{name}", name)


def fill_in(template: str, day: date, **names: str) -> str:
    values = {"year": f"{day:%Y}", "yy": f"{day:%y}", "month": f"{day:%m}", "day": f"{day:%d}"} | names
    return FIELD.sub(lambda found: values.get(found[1], found[0]), template)


@cache
def date_pattern(form: str) -> re.Pattern[str]:
    return re.compile(form.replace(".", r"\.").format(**DATE_PARTS) + r"(?P<gap>[-_. ]+|$)")


def split_date(name: str, forms: Iterable[str] = DATED_NAMES) -> tuple[str, str]:
    """ "2024-05-01_rain" -> ("{year}-{month}-{day}_", "rain")"""
    for form in forms if name[:2].isdigit() else ():
        if found := date_pattern(form).match(name):
            return form + found["gap"], name[found.end() :]
    return "", name


def folder_template(folder: str) -> str:
    """ "blog/2024/05" -> "blog/{year}/{month}" """
    parts: list[str] = []
    for part in folder.split("/"):
        follows = {"{year}": ["{month}"], "{month}": ["{day}"]}.get(parts[-1] if parts else "", [])
        form, rest = split_date(part, [*DATED_NAMES, "{year}", *follows])
        parts.append(part if rest else form)
    return "/".join(parts)


def place_of(path: str, inner_names: Sequence[str] = INNER_NAMES) -> Place:
    folder, file = posixpath.split(path)
    stem, suffix = posixpath.splitext(file)
    language = "".join(LANGUAGE.findall(stem))
    stem, inner = stem.removesuffix(language), ""
    parent, own = posixpath.split(folder)
    inner_prefix, inner_name = split_date(stem, DATED_NAMES[:1])
    if own and inner_name.lower() in (["index"] if inner_prefix else inner_names):
        folder, stem, inner = parent, own, f"/{inner_prefix}{inner_name}"
    elif own and slugify(stem) in (slugify(own), slugify(split_date(own)[1])):
        folder, stem, inner = parent, own, "/{name}" if stem == own and split_date(own)[0] else "/{slug}"
    prefix, name = split_date(stem)
    if not name or folder_template(f"{folder}/{stem}").endswith("/{day}"):
        prefix, name = folder_template(f"{folder}/{stem}").rpartition("/")[2], stem
    return Place(folder_template(folder), prefix, name, inner, language, suffix.lower())


def own_folder(path: str) -> str:
    """The folder that the post stands in alone, or else the one that would be named after it."""
    place = place_of(path)
    return posixpath.dirname(path) if place.inner else path[: -len(place.ending)]


def name_and_ending(path: str) -> tuple[str, str]:
    """Of an article's own file: "trip/index.fr.md" -> ("trip", "/index.fr.md"). A date in front of the name goes."""
    is_routed = path.endswith(("/page.mdx", "/+page.md"))  # as Next.js and SvelteKit name every page
    place = place_of(path, INNER_NAMES if is_routed else ("index", "_index"))
    name = posixpath.basename(posixpath.dirname(path) if place.inner else path[: -len(place.ending) or None])
    name = "" if name.lower() in ("index", "_index") else re.sub(r"^\d{4}-\d\d-\d\d[-_ ]+(?=.)", "", name)
    return unicodedata.normalize("NFC", one_line(name)), place.ending.replace("/_index", "/index")


def split_ending(ending: str) -> Place:
    """ "/index.fr.md" has the shape "/index", the language ".fr" and the suffix ".md"."""
    inner, *language, suffix = ending.split(".")
    return Place("", "", "", inner, "".join(f".{code}" for code in language), f".{suffix}")


def fold(path: str) -> str:
    return unicodedata.normalize("NFC", path).lower()  # macOS takes two such twins for one file


def slugify(text: str) -> str:
    """Letters of any script with their marks, digits and hyphens: nothing that a path or a command would obey."""
    letters = fold(text[:500]).replace("'", "").replace("’", "")
    spaced = "".join(char if unicodedata.category(char)[0] in "LNM" else " " for char in letters)
    slug = "-".join(word for word in spaced.split() if any(map(str.isalnum, word)))
    return slug.encode()[:180].decode(errors="ignore").rstrip("-")


def title_of(document: Document, name: str) -> str:
    return document.title or one_line(re.sub(r"[-_]+", " ", NOTION_ID.sub("", name))) or "Untitled"


def slug_of(document: Document, name: str) -> str:
    slug = document.value("slug")
    if as_path := SLUG_PATH.fullmatch(slug):
        slug = as_path[1]
    is_named = not NOTION_ID.search(name) and not NO_NAME.fullmatch(name)
    return slugify(slug) or slugify(name if is_named else "") or slugify(title_of(document, name))


# == Generators ========================================================================================================


class Generator(NamedTuple):
    """What a site's posts cannot show: what hides a post, what is served, and what to do while there are none."""

    layout: str = "posts/{slug}.md"  # for a site with no dated post
    content: str = ""  # the folder below which such a site's posts are looked for
    served: tuple[str, ...] = ("static/", "public/", "")  # folders whose files are served from the site's root
    bundles: bool = False  # it serves images that stand beside NAME/index.md
    follows_links: bool = False  # it serves an image that is linked by its path from the post's file
    headers: tuple[Header, ...] = ("yaml",)
    markdown_only: bool = False  # it shows no .mdx or .qmd
    draft_flags: tuple[str, ...] = ("draft", "published", "status")  # those that hide a post, or may
    hidden_by: tuple[tuple[str, str], ...] = ()
    post_link: str = ""  # how one post links to another; "" for its address


JEKYLL_LAYOUT = "_posts/{year}-{month}-{day}-{slug}.md"
GENERATORS = {
    "Hugo": Generator(
        "content/posts/{slug}.md",
        "content/",
        served=("static/", "content/"),
        bundles=True,
        headers=("yaml", "toml"),
        markdown_only=True,
        hidden_by=(("headless", "true"),),
        post_link='{{{{< relref "/{in_content}" >}}}}',
    ),
    "Zola": Generator(
        "content/blog/{slug}.md",
        "content/",
        served=("static/", "content/"),
        bundles=True,
        headers=("yaml", "toml"),
        markdown_only=True,
        hidden_by=(("render", "false"),),
        post_link="@/{in_content}",
    ),
    "Jekyll": Generator(
        JEKYLL_LAYOUT, served=("",), markdown_only=True, draft_flags=("published",), post_link="{{% link {path} %}}"
    ),
    "Hexo": Generator(
        "source/_posts/{slug}.md",
        "source/_posts/",
        served=("source/",),
        markdown_only=True,
        draft_flags=("published",),
        post_link="{{% post_path {stem} %}}",
    ),
    "Pelican": Generator(
        "content/{slug}.md",
        "content/",
        served=("content/",),
        headers=("pelican", "yaml"),
        markdown_only=True,
        draft_flags=("status",),
        hidden_by=(("status", "hidden"), ("status", "skip")),
        post_link="{{filename}}{relative}",
    ),
    "Astro": Generator(
        "src/content/blog/{slug}.md", "src/", ("public/",), bundles=True, follows_links=True, headers=("yaml", "toml")
    ),
    "Eleventy": Generator(served=("public/", "src/", "content/", ""), hidden_by=(("permalink", "false"),)),
    "Docusaurus": Generator("blog/{slug}.md", "", ("static/",), True, True, post_link="{relative}"),
    "MkDocs": Generator("docs/blog/posts/{slug}.md", "", ("docs/",), False, True, post_link="{relative}"),
    "Quarto": Generator("posts/{slug}/index.md", "", ("",), True, True, post_link="{relative}"),
    "Gatsby": Generator(served=("static/",), bundles=True, follows_links=True),
    "Next.js": Generator(served=("public/",)),
    "": Generator(headers=("yaml", "toml", "pelican")),  # none that is known
}
SIGNS = (  # (a generator, a file that shows it, what that file must hold); the first match wins
    ("Hugo", r"(hugo|config/_default/\w+)\.(toml|ya?ml|json)", ""),
    ("Hugo", r"config\.(toml|ya?ml|json)", "baseurl"),
    ("Zola", r"zola\.toml", ""),
    ("Zola", r"config\.toml", "base_url"),
    ("Astro", r"astro\.config\.\w+", ""),
    ("Eleventy", r"(\.eleventy|eleventy\.config)\.[cm]?js", ""),
    ("Docusaurus", r"docusaurus\.config\.\w+", ""),
    ("Gatsby", r"gatsby-config\.\w+", ""),
    ("Next.js", r"next\.config\.\w+", ""),
    ("Pelican", r"pelicanconf\.py", ""),
    ("MkDocs", r"mkdocs\.ya?ml", ""),
    ("Quarto", r"_quarto\.ya?ml", ""),
    ("Next.js", r"package\.json", '"next"'),
    ("Eleventy", r"package\.json", '"@11ty/eleventy"'),
    ("Hexo", r"package\.json", '"hexo"'),
    ("Jekyll", r"Gemfile", "jekyll"),
    ("Hexo", r"scaffolds/post\.md|source/_posts/[^/]+", ""),
    ("Jekyll", r"_config\.(ya?ml|toml)", ""),
)
CONFIG_FILE = re.compile(  # the files whose text `find_setup` needs, like "site/hugo.toml"
    r"([^/]+/)?(config/_default/)?((_?config|hugo|zola)\.(toml|ya?ml|json)|package\.json|Gemfile"
    r"|(\.eleventy|eleventy\.config)\.[cm]?js|src/content[./]config\.\w+)"
)
BASE_SETTING = re.compile(r"""(?im)^"?base_?url"?\s*[:=][ \t]*["']?([^\s"'#]*)""")  # baseurl: /blog
ZONE_SETTING = re.compile(r"""(?im)^"?timezone"?\s*[:=][ \t]*["']?([\w/+-]+)""")  # timezone: Asia/Tokyo
SCHEMA_KEY = re.compile(r"(?m)^([ \t]+)(?!schema)(\w+): (z\..*)")  # "  title: z.string(),"
SCHEMA_OPTIONAL = re.compile(r"optional|default|nullish|catch|[({\[]\s*$")  # "z.string().optional()"


class Setup(NamedTuple):
    """What the site's settings files say."""

    generator: str = ""
    root: str = ""  # the folder that it works in
    base: str = ""  # where the site stands on its host, like "/blog"
    zone: str = "UTC"  # the builder's
    required: Sequence[str] = ()  # front-matter keys without which its build fails
    moves_images: bool = False  # a plugin serves images that stand beside a post
    hides_future: bool = True
    shows_md: bool = False  # even if all of its posts are .mdx or .qmd


def find_generator(files: Iterable[str], configs: dict[str, str]) -> tuple[str, str]:
    """The site's generator and the folder that it works in. The settings file nearest the top decides."""
    near_top = "\n".join(path for path in files if path.count("/") < 4)
    for folder in ("", r"(?!themes/|node_modules/|config/)[^/\n]+/"):
        for name, sign, holds in SIGNS:
            for found in re.finditer(f"(?m)^({folder})(?:{sign})$", near_top):
                if holds in configs.get(found[0], "").lower():
                    return name, found[1]
    return ("Jekyll" if "\n_posts/2" in f"\n{near_top}" else ""), ""


def find_required(configs: dict[str, str]) -> list[str]:
    """The keys that an Astro site's schema demands, where it has one collection and so no doubt which applies."""
    schema = "".join(text for path, text in configs.items() if "src/content" in path)
    keys = SCHEMA_KEY.findall(schema) if schema.count("defineCollection(") == 1 else []
    return [key for indent, key, rule in keys if indent == keys[0][0] and not SCHEMA_OPTIONAL.search(rule)]


def find_setup(files: Iterable[str], configs: dict[str, str]) -> Setup:
    name, root = find_generator(files, configs)
    own = [
        text for path, text in configs.items() if posixpath.dirname(path.removeprefix(root)) in ("", "config/_default")
    ]
    text = "\n".join(own)
    base, zone = BASE_SETTING.search(text), ZONE_SETTING.search(text)
    return Setup(
        generator=name,
        root=root,
        base=urlsplit(base[1]).path.rstrip("/") if base else "",
        zone=zone[1] if zone else "UTC",
        required=find_required(configs),
        moves_images="eleventyImageTransformPlugin" in text,
        hides_future=name != "Hexo" or "future: false" in text,
        shows_md=name in ("Astro", "Docusaurus", "Quarto") and not any("*.mdx" in it for it in configs.values()),
    )


# == The site ==========================================================================================================

MODELS = 5  # this many of the newest posts set the style...
RECENT = 40  # ...and for what few posts have, like images, this many
POSTS_FOLDER = re.compile(r"(?i)(^|/)(_?posts?|blogs?|articles|news|writing|essays|notes|journal)(/|$)")  # "en/notes"
BLOG_FOLDER = re.compile(r"(?i)(^|/)(_?posts?|blogs?|articles)(/|$)")  # those of them that leave no doubt
PAGES_FOLDER = re.compile(
    r"(?i)(^|/)(docs?|pages?|projects?|talks|events|authors?|content$|src$)(/|$)"
)  # "content/docs"

DATE_KEYS = ("date", "publishdate", "pubdate", "pubdatetime")  # as `plain_key` gives them
OTHER_DATE_KEYS = ("published", "publishedat", "publishedon", "publisheddate", "datepublished", "created", "createdat")
AGREED_KEYS = ("layout", "status")  # where the site's posts agree on one of these, a post without it gets it
WRITTEN_DATE = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[Tt ]+(\d\d?):(\d\d))?")  # "2024-05-01 9:30"
NOT_PAGES = re.compile(  # "themes/x/README.md"
    r"(?i)(^|/)(\.|(node_modules|themes?|vendor|_site|archetypes|scaffolds|_?templates|_?layouts|_includes)/)"
)
DRAFTS_FOLDER = re.compile(r"(^|/)_drafts/")  # Jekyll's and Hexo's


def plain_key(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "")


def read_date(text: str) -> str:
    """As "2024-05-01 09:30", which sorts; "" if it is no date."""
    if found := WRITTEN_DATE.match(text):
        return "{:04}-{:02}-{:02} {:02}:{:02}".format(*(int(part or 0) for part in found.groups()))
    words = " ".join(re.findall(r"[A-Za-z]{3,}|\d+", re.sub(r"(?i)^[a-z]+day\b|^[a-z]{3},", "", text))[:3])
    for form in ("%b %d %Y", "%B %d %Y", "%d %b %Y", "%d %B %Y") if words[-4:].isdigit() else ():
        with suppress(ValueError):
            return f"{datetime.strptime(words, form):%Y-%m-%d} 00:00"
    return ""


def date_value(entry: Entry) -> Value:
    content = entry.value.content
    return content.get("created", entry.value) if isinstance(content, dict) else entry.value  # MkDocs nests it


def date_in_path(path: str) -> str:
    for form in DATED_NAMES[:7]:
        for name in (path[start.end() :].replace("/", "-") for start in re.finditer(r"(?:^|/)(?=\d\d)", path)):
            if found := date_pattern(form).match(name):
                year = found.groupdict().get("year") or f"20{found['yy']}"
                return read_date(f"{year}-{found['month']}-{found['day']}")
    return ""


def address_of(document: Document) -> str:
    """The address that it claims for itself, like "posts/old"."""
    address = document.value("url") or document.value("permalink") or document.value("path")
    if re.search(r"[:{]", address) or address.lower() in YES + NO:  # another site's, or a template
        return ""
    return re.sub(r"(/index)?\.html$", "", address.lower()).strip("/")


class Page(NamedTuple):
    """What is kept of one of the site's Markdown files."""

    place: Place
    date: str = ""  # from `read_date`
    date_key: str = ""
    title: str = ""
    slug: str = ""
    address: str = ""
    gist: str = ""
    header: Header = ""
    draft_flags: Sequence[str] = ()
    keys: Mapping[str, str] = {}  # each key as it is spelled: "list", or the quotation mark around its value
    agreed: Mapping[str, str] = {}  # the values of its AGREED_KEYS
    links: Sequence[Sequence[str]] = ()  # (how it is linked, the target) for each image and the like
    syntax: Sequence[str] = ()  # the kind of each of its marks; "heading" if it opens with its title


def manner_of(mark: Mark) -> str:
    """Links of one manner are written alike: those in the text, those in template tags, and those of each key."""
    return {"key": f"{mark.words}:", "tag": "tag"}.get(mark.kind, "text")


def form_of(entry: Entry) -> str:
    value = date_value(entry)
    if isinstance(value.content, list):
        return "list"
    is_date_in_words = plain_key(entry.key) in DATE_KEYS and value.text and not value.text[:4].isdigit()
    return value.quote or ('"' if is_date_in_words else "")  # either way, the site reads it as text


def read_page(path: str, data: bytes) -> Page:
    place = place_of(path)
    try:
        document = read_markdown(decode_article(data))
    except Refused:  # its own generator may not mind
        return Page(place, date_in_path(path), slug=slugify(place.name))
    entries = {plain_key(entry.key): entry for entry in document.front.entries}
    dates = (
        (entries[key], read_date(date_value(entries[key]).text))
        for key in DATE_KEYS + OTHER_DATE_KEYS
        if key in entries
    )
    date_key, day = next(((entry.key, day) for entry, day in dates if day), ("", date_in_path(path)))
    syntax = {str(mark.kind) for mark in document.marks}
    if document.heading and document.heading.leads and document.heading.words == document.title:
        syntax.add("heading")
    links = {
        (manner_of(mark), mark.target)
        for mark in document.marks
        if split_target(mark.target)[1].lower().endswith(MEDIA)
    }
    return Page(
        place=place,
        date=day,
        date_key=date_key,
        title=document.title,
        slug=slug_of(document, place.name),
        address=address_of(document),
        gist=document.gist,
        header=document.header,
        draft_flags=document.draft_flags,
        keys={entry.key: form_of(entry) for entry in document.front.entries},
        agreed={key: document.value(key) for key in AGREED_KEYS if document.value(key)},
        links=sorted(links),
        syntax=sorted(syntax),
    )


def is_page(path: str) -> bool:
    return path.lower().endswith(ARTICLES) and not NOT_PAGES.search(path)


def commonest(items: Iterable[T]) -> list[T]:
    """Of two that are as common, the first."""
    return [item for item, _ in Counter(items).most_common()]


def newest(pages: Mapping[str, Page], number: int) -> dict[str, Page]:
    """Translations count as one post."""
    chosen: dict[str, Page] = {}
    posts = set()
    for path, page in pages.items():
        posts.add(own_folder(path))
        if len(posts) > number:
            break
        chosen[path] = page
    return chosen


def shared_tail(link: str, file: str) -> str:
    """ "/img/a.png" and "static/img/a.png" share "img/a.png"."""
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(link.split("/")[::-1], file.split("/")[::-1], strict=False))
    return "/".join([name for name, _ in shared][::-1])


@dataclass(frozen=True)
class Site:
    """What the site held when it was last looked at."""

    origin: str = ""  # a digest of the settings that led to it; "" until the first look
    name: str = ""
    revision: str = ""
    branch: str = ""
    setup: Setup = field(default_factory=Setup)
    files: dict[str, str] = field(default_factory=dict)  # path: digest
    pages: dict[str, Page] = field(default_factory=dict)
    styles: dict[str, Style] = field(default_factory=dict, init=False, compare=False)  # see `style_of`

    @cached_property
    def generator(self) -> Generator:
        generator = GENERATORS[self.setup.generator]
        return generator._replace(bundles=True) if self.setup.moves_images else generator

    @cached_property
    def folded(self) -> dict[str, str]:
        return dict(zip(fold("\0".join(self.files)).split("\0"), self.files, strict=False))

    @cached_property
    def by_name(self) -> dict[str, list[str]]:
        """The files, by the last part of their paths."""
        names = defaultdict(list)
        for path in self.files:
            names[path.rpartition("/")[2]].append(path)
        return dict(names)

    @cached_property
    def by_folder(self) -> dict[str, list[str]]:
        folders = defaultdict(list)
        for path in self.files:
            folders[path.rpartition("/")[0]].append(path)
        return dict(folders)

    @cached_property
    def shown(self) -> dict[str, Page]:
        """The pages that are no drafts, newest first."""
        pages = sorted(self.pages.items(), key=lambda item: (item[1].date, item[0]), reverse=True)
        return {path: page for path, page in pages if not self.is_draft(path) and not page.place.name.startswith("_")}

    @cached_property
    def by_word(self) -> dict[str, list[str]]:
        """The shown pages, by the slug of their name, their own slug, and the slug of their title."""
        words = defaultdict(list)
        for path, page in self.shown.items():
            for word in {slugify(page.place.name), page.slug, slugify(page.title)} - {""}:
                words[word].append(path)
        return dict(words)

    @cached_property
    def folders(self) -> list[str]:
        """Where the newest posts are, the commonest first. Folders that sound like a blog come before all others."""
        dated = {path: page for path, page in self.shown.items() if page.date and "/" in path}
        if self.setup.generator == "Jekyll":  # a dated page anywhere else is no post
            dated = {path: page for path, page in dated.items() if "_posts/" in path}
        folders = {page.place.folder for page in dated.values()}
        likely = set(filter(POSTS_FOLDER.search, folders)) or folders
        if not any(map(BLOG_FOLDER.search, folders)):  # "notes" may be only one topic among others
            likely |= set(filterfalse(PAGES_FOLDER.search, folders))
        posts = {path: page for path, page in dated.items() if page.place.folder in likely}
        return commonest(page.place.folder for page in newest(posts, MODELS).values())

    def is_draft(self, path: str) -> bool:
        return bool(self.pages[path].draft_flags or DRAFTS_FOLDER.search(path))

    def like(self, link: str) -> str:
        """The file whose path ends most like this link; "" if none has its name."""
        files = self.by_name.get(link.rpartition("/")[2], [])
        return max(files, key=lambda file: (len(shared_tail(link, file)), -len(file)), default="")

    def served_root(self, path: str) -> str | None:
        """The folder that the generator serves this path from."""
        theme = re.match(rf"{re.escape(self.setup.root)}themes/[^/]+/", path)
        roots = ((theme[0] if theme else self.setup.root) + folder for folder in self.generator.served)
        return next((root for root in roots if path.startswith(root) and not path.startswith("_", len(root))), None)


# == House style =======================================================================================================


class Habit(NamedTuple):
    """Where a post keeps an image and how it links it.

    {folder} is the folder that the post stands in, and {post} is its own, or the one that is named after it.
    """

    folder: str  # "static/images/{year}"
    root: str | None = None  # what the link leaves out of that: "static/". None for a path from the post's file
    before: str = ""  # what it has in its place: "/", or "{{ site.baseurl }}/"
    after: str = ""
    inner: str = ""  # the shape that the post must have for this, like "/index"


class Style(NamedTuple):
    """What the site's newest posts in one folder have in common."""

    place: Place
    inners: Sequence[str] = ("",)  # the shapes that they have, the commonest first
    has_bundles: bool = False  # some post has a folder of its own, if not one of those
    suffixes: Sequence[str] = ()
    header: Header = "yaml"
    date_key: str = "date"  # "": they have none
    has_title: bool = True
    keys: Sequence[str] = ()  # those that all of them have
    forms: Mapping[str, str] = {}  # a key in lower case: the form that they all give its value
    agreed: Mapping[str, str] = {}
    syntax: Collection[str] = ()
    habits: Mapping[str, Sequence[Habit]] = {}  # by `manner_of`, the commonest first
    companions: Collection[str] = ()  # by `companion_name`, the files that they keep without linking them


def default_place(site: Site) -> Place:
    """With no dated post: the way that most of the pages are named, in a folder that sounds like a blog if one does."""
    name, content, votes = site.setup.generator, site.setup.root + site.generator.content, Counter[Place]()
    for path, page in site.pages.items():
        place, is_listing = page.place._replace(name="", language="", suffix=".md"), page.place.name == "_index"
        in_section = f"{place.folder}/".startswith(content) and len(place.folder) > len(content)
        if in_section and "/_" not in f"/{place.folder}" and name != "Jekyll" and not DRAFTS_FOLDER.search(path):
            votes[place] += not is_listing
    fitting = [place for place in votes if name or POSTS_FOLDER.search(place.folder)]
    usual = template_place(site.setup.root + site.generator.layout)
    return max(fitting, key=lambda place: (bool(POSTS_FOLDER.search(place.folder)), votes[place]), default=usual)


def template_place(template: str) -> Place:
    """Of a template in GENERATORS."""
    return place_of(fill_in(template, date(2000, 1, 2), slug="x"))


def as_template(text: str, path: str, page: Page) -> str:
    """A folder that one post uses, as any post would."""
    own = own_folder(path)
    if f"{text}/".startswith(f"{own}/"):
        return "{post}" + text.removeprefix(own)
    names = {posixpath.basename(own): "{name}", page.place.name: "{slug}", page.slug: "{slug}"}
    return folder_template("/".join(part and names.get(part, part) for part in text.split("/")))


def habit_of(site: Site, path: str, target: str) -> Habit | None:
    """None for a link that leads to no file of the site's."""
    page, own = site.pages[path], own_folder(path)
    before, link, after = split_target(target)
    near = posixpath.normpath(posixpath.join(posixpath.dirname(path), link))
    if near in site.files:
        before += "./" if link.startswith("./") else ""
        if page.place.inner and near.startswith(f"{own}/"):
            return Habit("{post}", None, before, after, page.place.inner)
        return Habit(as_template(posixpath.dirname(near), path, page), None, before, after)
    file = posixpath.normpath(f"{own}/{link}")  # as Hexo keeps them
    if file not in site.files:
        file = site.like(link)
    tail = shared_tail(link, file)
    if not file or ("//" in link and "/" not in tail):  # on another host, a name alone may be chance
        return None
    parts = posixpath.dirname(file), file.removesuffix(tail), link.removesuffix(tail)
    folder, root, head = (as_template(part, path, page) for part in parts)
    return Habit(folder, root, before + head, after, page.place.inner if folder == "{post}" else "")


def with_slug_folders(habits: list[Habit]) -> list[Habit]:
    """Where posts each have a folder for their images, however it is named, a new post gets one too."""
    users = Counter(habit.folder for habit in habits)
    parents = Counter(posixpath.dirname(folder) for folder, number in users.items() if number == 1)
    generalised = []
    for habit in habits:
        parent = posixpath.dirname(habit.folder)
        is_own = users[habit.folder] == 1 and parents[parent] > 1 and "{" not in habit.folder.removeprefix(parent)
        fits = len(parent) > len(habit.root or "")
        generalised.append(habit._replace(folder=f"{parent}/{{slug}}") if is_own and fits else habit)
    return generalised


def learn_habits(site: Site, posts: Mapping[str, Page]) -> dict[str, list[Habit]]:
    """For each manner of link, from the newest posts that have one."""
    votes: dict[str, list[Habit]] = defaultdict(list)
    for path, page in posts.items():
        own = defaultdict(list)
        for manner, target in page.links[:50]:
            if habit := habit_of(site, path, target):
                own[manner].append(habit)
        for manner, habits in own.items():
            votes[manner].append(commonest(habits)[0])
        if len(votes.get("text", ())) == RECENT:
            break
    return {manner: commonest(with_slug_folders(habits)[:MODELS]) for manner, habits in votes.items()}


def companion_name(file: str, linked_stems: Collection[str]) -> str:
    """ "featured" for featured.png; "*.webp" for a.webp where a.jpg is linked."""
    stem, suffix = posixpath.splitext(file)
    return f"*{suffix}" if stem in linked_stems else file.partition(".")[0].lower()


def learn_companions(site: Site, posts: Mapping[str, Page]) -> set[str]:
    """Like "featured". A file that one post alone has left unlinked is only a leftover."""
    kept, bundles = Counter[str](), {own_folder(path): page for path, page in posts.items() if page.place.inner}
    for folder, page in bundles.items():
        linked = {posixpath.basename(split_target(target)[1]) for _, target in page.links}
        names = {posixpath.basename(file) for file in site.by_folder.get(folder, ()) if not is_page(file)}
        stems = {posixpath.splitext(name)[0] for name in linked}
        kept.update({companion_name(name, stems) for name in names - linked})
    is_usual = re.compile(r"feature|cover|thumbnail").match
    return {name for name, posts_with in kept.items() if name and (posts_with > 1 or is_usual(name))}


def learn_forms(posts: Collection[Page]) -> dict[str, str]:
    """From the newest posts that have each key."""
    forms = defaultdict(list)
    for page in posts:
        for key, form in page.keys.items():
            forms[key.lower()].append(form)
    return {key: commonest(seen[:MODELS])[0] for key, seen in forms.items() if len(set(map(bool, seen[:MODELS]))) == 1}


def learn_style(site: Site, folder: str) -> Style:
    pages = {path: page for path, page in site.shown.items() if page.place.folder == folder}
    dated = {path: page for path, page in pages.items() if page.date}
    posts = dated or {path: page for path, page in pages.items() if page.header}
    models, recent = list(newest(posts, MODELS).values()), newest(posts, RECENT)
    places = [page.place for page in models] if dated else [default_place(site)]
    others = [page.place for page in site.shown.values() if page.date and page.place.folder in site.folders]
    shapes = commonest(place.inner for place in (places if len(places) >= MODELS else places + others[:MODELS]))
    languages = {place.language for place in places}
    place = Place(
        folder=folder,
        prefix=commonest(place.prefix for place in places)[0],
        name="",
        inner=shapes[0],
        language=languages.pop() if len(languages) == 1 and len(places) >= MODELS else "",
        suffix=commonest(place.suffix for place in places)[0],
    )
    style = Style(
        place=place,
        inners=shapes,
        has_bundles=any(page.place.inner == "/index" for page in recent.values()),
        suffixes=commonest(page.place.suffix for page in recent.values()),
        header=site.generator.headers[0],
        syntax={kind for page in recent.values() for kind in page.syntax} - {"heading"},
        habits=learn_habits(site, posts) or learn_habits(site, site.shown),
        companions=learn_companions(site, recent),
    )
    models = [page for page in models if page.title or page.header]  # the others could not be read
    if not models:
        return style
    opens_with_title = commonest("heading" in page.syntax for page in models)[0]
    has_title = any("title" in map(str.lower, page.keys) for page in models)
    agreed = {
        key: value for key, value in models[0].agreed.items() if all(it.agreed.get(key) == value for it in models)
    }
    return style._replace(
        header=commonest(page.header or style.header for page in models)[0],
        date_key=commonest([page.date_key for page in models if page.date_key] or [""])[0],
        has_title=has_title or not opens_with_title,
        keys=[key for key in models[0].keys if len(models) >= MODELS and all(key in page.keys for page in models)],
        forms=learn_forms(recent.values()),
        agreed=agreed,
        syntax={*style.syntax, "heading"} if opens_with_title else style.syntax,
    )


def style_of(site: Site, folder: str | None = None) -> Style:
    """Of that folder; with none, of the one that most of the newest posts are in."""
    if folder is None:
        folder = site.folders[0] if site.folders else default_place(site).folder
    if folder not in site.styles:
        site.styles[folder] = learn_style(site, folder)
    return site.styles[folder]


def ask_folder(site: Site, preamble: str = "The site's newest posts are in different folders.") -> Refused:
    choices = (Button(f"📁 {folder}", "folder", folder) for folder in site.folders)
    return Question(f"{preamble} Which is this one for?", *choices)


def choose_folder(site: Site, answer: str) -> str:
    """The folder that an answer names, in full or by its digest."""
    for folder in {page.place.folder for page in site.pages.values()}:
        if folder == folder_template(posixpath.normpath(answer)) or digest_of(folder.encode()) == answer:
            return folder
    raise ask_folder(site, f"The site has no posts in {shorten(one_line(answer), 100)}.")


def has_post_at(site: Site, path: str, path_setting: str) -> bool:
    """Whether a page there would be one of the posts."""
    folders = [path_setting.partition("{")[0].rpartition("/")[0]] if path_setting else site.folders
    tops = (folder.partition("{")[0].rstrip("/") for folder in folders or [style_of(site).place.folder])
    among_posts = any(path.startswith(f"{top}/".lstrip("/")) for top in tops)
    return (among_posts or bool(DRAFTS_FOLDER.search(path))) and "/_index." not in path


def say_style(site: Site, settings: Settings, today: date) -> str:
    """What was learned, in a line."""
    style = style_of(site)
    example = fill_in(settings.path or style.place.template, today, slug="my-post")
    source = "the site's newest posts" if site.folders else "default, since the site has no dated post"
    parts = [f"Posts go to {example}, by {'the path setting' if settings.path else source}"]
    if len(site.folders) > 1 and not settings.path:
        parts.append(f"they are in {len(site.folders)} folders, so I ask which")
    habit = next(iter(style.habits.get("text", ())), None)
    if folder := settings.image_path or (habit and habit.folder):
        place = (
            "beside the post" if folder == "{post}" else f"in {fill_in(folder, today, slug='my-post', name='my-post')}"
        )
        parts.append(f"images go {place}")
    parts.append(f"the date goes in “{style.date_key}”" if style.date_key else "no date is added")
    return "; ".join(parts)


# == Placing a post ====================================================================================================

PAGE_ENDINGS = (*ARTICLES, ".html", *(f"/index{suffix}" for suffix in (*ARTICLES, ".html")), "/_index.md")


def folder_for(article: Article, site: Site, settings: Settings) -> str:
    """Asks where the site leaves it open."""
    if article.site_path and not DRAFTS_FOLDER.search(article.site_path):
        return place_of(article.site_path).folder
    if settings.path:
        return place_of(fill_in(settings.path, date(2000, 1, 2), slug="x")).folder
    if original := original_of(article, site):
        return site.pages[original].place.folder
    if article.folder and any(page.place.folder == article.folder for page in site.pages.values()):
        return article.folder
    if len(site.folders) > 1 and article.planned_folder in site.folders:  # there was no doubt when it was scheduled
        return article.planned_folder
    if len(site.folders) > 1:
        raise ask_folder(site)
    return style_of(site).place.folder


def original_of(article: Article, site: Site) -> str:
    """The path of the post of which this is a translation, if the site has it."""
    language = split_ending(article.ending).language
    for path in site.by_word.get(slugify(article.name) or article.slug, ()):
        place = site.pages[path].place
        if place.language != language and slugify(place.name) in (slugify(article.name), article.slug):
            return path
    return ""


def day_for(site: Site, style: Style, document: Document, at: datetime, zone: ZoneInfo) -> date:
    """The day in its path. Where that is its only date, the builder's own day must have reached it."""
    if style.date_key or any(plain_key(key) in DATE_KEYS for key in document.entries):
        return day_of(at, zone)
    with suppress(KeyError, ValueError, OSError):
        return min(day_of(at, zone), day_of(at, ZoneInfo(site.setup.zone)))
    return min(day_of(at, zone), at.astimezone(UTC).date())


def suffix_for(own: str, site: Site, style: Style) -> str:
    """Plain Markdown takes the site's suffix, and any other kind keeps its own."""
    if own not in MARKDOWN or own in style.suffixes:
        return own
    fallback = ".md" if site.setup.shows_md else style.place.suffix
    return next((suffix for suffix in style.suffixes if suffix in MARKDOWN), fallback)


def shape_for(own: str, style: Style) -> str:
    """Where the site's posts have several shapes, the article's own decides."""
    if own in style.inners or (own == "/index" and style.has_bundles):
        return own
    return next(filter(None, style.inners), "")


def post_path(article: Article, site: Site, style: Style, settings: Settings, day: date, inner: str = "") -> str:
    """`inner` is the shape that its images need, if they need one."""
    if article.path:
        return article.path
    if article.site_path and not DRAFTS_FOLDER.search(article.site_path):
        return article.site_path
    own, slug = split_ending(article.ending), article.slug
    suffix = suffix_for(own.suffix, site, style)
    if settings.path:
        path = fill_in(settings.path, day, slug=slug)
        stem, usual = posixpath.splitext(path)
        inner = "/index" if inner and not place_of(path).inner else ""
        return stem + inner + own.language + (usual if own.suffix in MARKDOWN else own.suffix)
    if original := original_of(article, site):
        theirs = site.pages[original].place
        stem = original[: -len(theirs.language + theirs.suffix)]
        return stem + ("/index" if inner and not theirs.inner else "") + own.language + suffix
    shape = shape_for(own.inner, style) or inner
    if style.place.prefix:
        slug = split_date(slug, DATED_NAMES[:7])[1] or slug
    if shape == f"/{slug}":  # its file is named as every post's is, which says nothing
        slug = slugify(article.title)
    place = style.place._replace(inner=shape, language=own.language or style.place.language, suffix=suffix)
    return fill_in(place.template, day, slug=slug)


def page_of(path: str) -> str:
    """What two files have in common if a generator would give them one address."""
    return fold(own_folder(path) + place_of(path).language)


def check_free(site: Site, path: str, *twins: str) -> None:
    parents = (str(parent) for parent in Path(path).parents)
    for other in (path, *twins, *parents):  # a parent among the files is a symlink or a submodule
        if taken := site.folded.get(fold(other)):
            way_on = "If that is another article, change this one's slug."
            if path.startswith(f"{taken}/"):
                way_on = "It is not a real folder, so set another path in dvlaw.toml."
            raise Refused(f"The path is taken: the site already has {taken}. {way_on}", by_site=True)


def check_address(document: Document, path: str, site: Site) -> None:
    """Refuse a post that claims another page's address."""
    address = address_of(document)
    for other, page in site.shown.items() if address else ():
        below_root = posixpath.join(posixpath.dirname(own_folder(other)), page.slug).removeprefix(site.setup.root)
        usual = (below_root, re.sub(r"^(content|src|source|docs)/", "", below_root))
        is_same = address == page.address if page.address else address in usual
        if is_same and other != path and page.place.language == place_of(path).language:
            cause = f"Its address is taken: the site's {other} is at /{address}/. Change or remove that line."
            raise Refused(cause, by_site=True)


def check_place(article: Article, path: str, site: Site, style: Style) -> None:
    """Refuse a post that would overwrite a file of the site's, or share a page's address."""
    if article.site_path and site.origin and article.site_path not in site.files:
        raise Refused(f"The site no longer has the draft {article.site_path}.", by_site=True)
    if path == article.site_path:
        return
    if article.slug in ("", "index"):
        raise Refused("No address can be made from this name. Add a line like “slug: my-post” to the front matter.")
    place, twins = place_of(path), []
    for ending in PAGE_ENDINGS:
        stem, suffix = posixpath.splitext(ending) if "/" in ending else ("", ending)
        twins.append(own_folder(path) + stem + place.language + suffix)
    for other in site.by_word.get(article.slug, ()) if "{" not in style.place.folder + style.place.prefix else ():
        page = site.pages[other]
        if (page.slug, page.place.folder, page.place.language) == (article.slug, place.folder, place.language):
            twins.append(other)
    check_free(site, path, *twins)
    section = posixpath.dirname(own_folder(path)) + "/_index.md"
    if site.setup.generator == "Zola" and "{" in place.folder and section not in site.files:  # a new year's folder
        for other in (it for it in site.by_name.get("_index.md", ()) if place_of(it).folder == place.folder):
            raise Refused(f"Zola would not list it until the site has {section}. Add one like {other}.", by_site=True)


# == Placing images ====================================================================================================


KNOWN_TEMPLATE = re.compile(r"url\b|\blink |^[{|](attach|static|filename)")  # "{{ site.baseurl }}/a.png"


def from_root(site: Site, folder: str) -> Habit | None:
    """Links to a folder that the generator serves from the site's root."""
    root, name = site.served_root(f"{folder}/"), site.setup.generator
    if root is None:
        return None
    if name == "Pelican":
        return Habit(folder, root, "{static}/")
    return Habit(folder, root, "{{ site.baseurl }}/" if name == "Jekyll" and site.setup.base else f"{site.setup.base}/")


def habit_in(site: Site, style: Style, folder: str) -> Habit:
    """For the `image_path` setting."""
    for habit in style.habits.get("text", ()):
        if habit.root is not None and f"{folder}/".startswith(habit.root or habit.folder.partition("/")[0] + "/"):
            return habit._replace(folder=folder)
    if served := from_root(site, folder):
        return served
    if site.generator.follows_links or not site.setup.generator:
        return Habit(folder)
    raise Refused(f"{site.setup.generator} would not serve images from {folder}. Set another image_path in dvlaw.toml.")


def text_habit(site: Site, style: Style, settings: Settings, shapes: tuple[str, str]) -> Habit | None:
    """Where a new post's images go, and how its text links them. None if there is nothing to go by.

    `shapes` are that of the article's own file, and that of the post as it would be with no images.
    """
    if settings.image_path:
        return habit_in(site, style, settings.image_path)
    habits, (own, in_bundle) = list(style.habits.get("text", ())), shapes
    if own and site.generator.bundles and not habits:
        return Habit("{post}", inner="/index")
    for habit in (habit for manner, others in style.habits.items() if manner != "text" for habit in others):
        if habit.root is None or habit.folder == "{post}":
            habits.append(habit)
        elif served := from_root(site, habit.folder):  # a theme may add to such a link what the text must spell out
            habits.append(served)
    beside = [habit for habit in habits if habit.folder == "{post}"]
    if beside and in_bundle:
        return beside[0]
    if habits:
        return habits[0]
    if site.generator.bundles or all(style.inners) or in_bundle:
        return Habit("{post}", inner="/index")
    is_plain = all(posixpath.splitext(path.lower())[1] in ("", *ARTICLES, *MEDIA) for path in site.files)  # no code
    if site.generator.follows_links or (not site.setup.generator and (is_plain or not site.folders)):
        return Habit("{folder}")
    return None


class Links:
    """Works out what each of a post's links to a file becomes, and which files go with it."""

    def __init__(self, article: Article, document: Document, site: Site, style: Style, path: str, day: date) -> None:
        self.article, self.document, self.site, self.style, self.path = article, document, site, style, path
        self.folder, own = posixpath.dirname(path), own_folder(path)
        names = {"folder": self.folder, "post": own, "name": posixpath.basename(own), "slug": article.slug}
        self.fill: Callable[[str], str] = lambda template: fill_in(template, day, **names)
        self.images: dict[str, str] = {}  # path in the site: digest of the queue's copy
        self.edits: list[Edit] = []
        self.notes: list[str] = []

    def place_all(self, habit: Habit | None, by_setting: bool) -> None:
        for mark in (mark for mark in self.document.marks if mark.file):
            digest = self.article.images.get(mark.file)
            if not digest or self.is_in_site(mark, digest):
                self.find_in_site(mark)
            elif habit:
                self.carry(mark, digest, self.habit_for(mark, habit, by_setting))
            else:
                raise Refused(
                    f"None of the site's posts has an image, so I cannot tell where {shorten(mark.file, 100)} would be "
                    'served. Set image_path in dvlaw.toml to the site\'s image folder, like "assets/images".',
                    by_site=True,
                )
        for name, digest in self.article.images.items() if place_of(self.path).inner else ():
            if name not in self.document.files and f"{self.folder}/{name}" not in self.site.files:
                self.store(f"{self.folder}/{name}", digest)

    def is_in_site(self, mark: Mark, digest: str) -> bool:
        if mark.file.startswith("/"):  # the site's own file comes before a namesake in the article's folder
            return mark.kind != "embed" and self.is_served(mark)
        return mark.file.startswith("../") and self.site.files.get(self.near(mark.file)) == digest

    def near(self, link: str, folder: str | None = None) -> str:
        return posixpath.normpath(posixpath.join(self.folder if folder is None else folder, link))

    def habit_for(self, mark: Mark, usual: Habit, by_setting: bool) -> Habit:
        if mark.kind != "key":
            return usual
        own = self.style.habits.get(manner_of(mark), ())
        fitting = [habit for habit in own if habit.folder == usual.folder]
        elsewhere = [habit for habit in own if habit.folder != "{post}" and not by_setting]
        if fitting or elsewhere:
            return (fitting or elsewhere)[0]
        before = re.sub(r"^\{.*[}\"']", "", usual.before)  # template code does not run in front matter
        return usual._replace(before=before, after="")

    # Files that go with the post

    def carry(self, mark: Mark, digest: str, habit: Habit) -> None:
        folder = self.fill(habit.folder)
        stays = mark.kind != "embed" and not re.match(r"\.\./|/|~|\w:", mark.file) and habit.root is None
        if stays and folder == self.folder:  # beside the post, as it was beside the article
            file = self.store(posixpath.join(folder, mark.file), digest)
            is_sound = mark.kind != "link" or " " not in mark.target or self.document.text[mark.start - 1] == "<"
            is_sound = is_sound and "[[" not in self.document.text[mark.start : mark.end]
            if file == self.near(mark.file) and is_sound and (habit.before in ("", "./") or mark.is_templated):
                return
        else:
            file = self.store(posixpath.join(folder, posixpath.basename(mark.file).lstrip("._")), digest)
        self.relink(mark, file, habit)

    def store(self, path: str, digest: str) -> str:
        """Where the image goes. The same image there is shared; beside another, it gets a longer name."""
        stem, suffix = posixpath.splitext(path)
        for name in (path, f"{stem}-{digest[:6]}{suffix}", f"{stem}-{digest}{suffix}"):
            if digest in (self.site.files.get(name), self.images.get(name)):
                return name
            if fold(name) not in self.site.folded and fold(name) not in map(fold, self.images):
                break
        check_free(self.site, name)
        self.images[name] = digest
        return name

    def relink(self, mark: Mark, file: str, habit: Habit) -> None:
        link = file.removeprefix(self.fill(habit.root)) if habit.root is not None else relative(file, self.folder)
        before = self.fill(habit.before).removesuffix("./" if link.startswith("../") else "")
        if mark.kind == "key":
            first = self.document.text[mark.start]
            target = self.document.spell(before + link, first if first in "\"'" else "")
        else:
            target = before + (link if mark.kind == "tag" else quote(link, safe="/@+,=")) + habit.after
        if mark.kind == "embed":
            if "embed" in self.style.syntax and posixpath.basename(file) == mark.file:
                return
            words = "" if re.fullmatch(r"[\dx]+", mark.words) else re.sub(r"\|[\dx]+$", "", mark.words)  # less its size
            is_image = mark.file.lower().endswith(IMAGES)
            target = f"![{words}]({target})" if is_image else f"[{words or posixpath.basename(file)}]({target})"
        self.edits.append(Edit(mark.start, mark.end, target))

    # Files that the site has

    def is_served(self, mark: Mark) -> bool:
        """For a link that is read as an address, and not as a path from the post's file."""
        link = re.sub(r"^(\.\./|[@~]/|@site/)*", "", mark.file.removeprefix(self.site.setup.base + "/")).lstrip("/")
        by_theme = mark.kind in ("key", "tag") or mark.is_templated
        habits = [habit for habits in self.style.habits.values() for habit in habits if habit.root is not None]
        for file in self.site.by_name.get(posixpath.basename(link), ()):
            tail = shared_tail(link, file)
            root = file[: -len(tail)]
            is_learned = any(habit.root == root or "{" in (habit.root or "") for habit in habits)
            is_usual = by_theme or not self.site.setup.generator or root == self.site.served_root(file)
            if is_learned or (tail == link and is_usual):
                return True
        return False

    def find_in_site(self, mark: Mark) -> None:
        files, own = self.site.files, own_folder(self.path)
        if mark.kind == "embed":
            found = self.site.like(mark.file)
            habit = found and (from_root(self.site, posixpath.dirname(found)) or Habit(""))
            return self.relink(mark, found, habit) if habit else self.missing(mark)
        homes = [self.folder, own, *([own_folder(self.article.site_path)] if self.article.site_path else [])]
        if any(self.near(mark.file, home) in files for home in homes):
            return
        if any(str(parent) in files for parent in Path(self.near(mark.file).lstrip("/")).parents):
            return  # it leads through a symlink or into a submodule, where we cannot see
        for other_shape in (posixpath.dirname(own), own):  # it was written for a flat post, or for a bundle
            if self.site.generator.follows_links and self.near(mark.file, other_shape) in files:
                return self.relink(mark, self.near(mark.file, other_shape), Habit(""))
        is_address = not mark.file.startswith(".") or not self.site.generator.follows_links
        is_bare = mark.kind in ("link", "html") and not re.match(r"[/@~]|\.\./", mark.file) and not mark.is_templated
        if is_bare or not is_address or not self.is_served(mark):
            self.missing(mark)

    def missing(self, mark: Mark) -> None:
        name = shorten(mark.file, 200)
        is_certain = mark.kind not in ("key", "tag") or mark.words == "src" or mark.target.startswith((".", "/"))
        is_computed = mark.is_templated and not KNOWN_TEMPLATE.search(mark.target)  # it may be on an image host
        if is_certain and mark.file.lower().endswith(IMAGES) and not is_computed:
            cause = f"the image is neither beside the article nor in the site: {name}"
            refusal = self.document.fault(mark, f"{cause}. Put it in either place, or remove the link")
            raise Refused(str(refusal), by_site=True)
        if is_certain:
            self.notes.append(f"{name} is neither beside the article nor in the site, so its link may lead nowhere.")


def relative(path: str, folder: str) -> str:
    return posixpath.relpath(f"/{path}", f"/{folder}")


# == Posts =============================================================================================================

MODIFIED_KEY = re.compile(r"(date|last)?(mod|modified|updated?)(date|datetime|at|on)?")  # "lastmod", "updatedDate"
TEMPLATE_TAGS = "It has template tags ({{ or {%). Unknown ones can break the site's build, even in a code fence."
OTHER_FILE = re.compile(r"\]\((?![/#]|\w+:)([^\s()]{1,100}\.(?:zip|gz|csv|docx?|xlsx?|pptx?|ipynb|py))\)")  # [a](a.zip)


class Post(NamedTuple):
    """An article as the site would have it."""

    path: str
    text: bytes
    images: dict[str, str]  # path in the site: digest of the queue's copy
    folder: str  # whose style it is in
    notes: list[str]  # what was changed or left out, and what its author might not expect


def check_document(document: Document, site: Site, style: Style, suffix: str, at: datetime) -> None:
    """Refuse a text that this site would hide or choke on, and that rewriting cannot mend."""
    generator, name = site.generator, site.setup.generator or "The site"
    understood = (
        "",
        "yaml",
        style.header,
        *(generator.headers if site.setup.generator or not site.folders else ("toml",)),
    )
    if document.header not in understood:
        kind = "TOML front matter" if document.header == "toml" else "a header with no fence"
        raise Refused(f"Line 1: {name} would print {kind} as text. Use YAML, between two lines of ---.")
    if generator.markdown_only and suffix not in (*MARKDOWN, *style.suffixes):
        raise Refused(f"{name} would not show a {suffix} file. Save it as Markdown, with .md.")
    for entry in filter(None, map(document.entry, ("expirydate", "unpublishdate"))):
        with suppress(ValueError):
            expiry = datetime.fromisoformat(re.sub(r" (?=[-+Z])", "", entry.value.text))
            if expiry.replace(tzinfo=expiry.tzinfo or UTC) <= at:
                raise document.fault(entry, f"the expiry date ({entry.key}) has passed, so Hugo would hide the post")
    for key, value in generator.hidden_by:
        if document.value(key).lower() == value:
            raise document.fault(document.entries[key], f"with {key} set to {value}, {name} hides the post")
    title = document.entry("title")
    if name == "Astro" and title and not title.value.quote and re.fullmatch(r"[\d.]+", title.value.text):
        raise document.fault(title, "Astro needs a title that is a number to be in quotes")
    for key in site.setup.required:
        given = document.entry(key)
        is_given = given and (given.value.content != "" or given.value.quote)
        if not is_given and plain_key(key) not in (*DATE_KEYS, "title") and key not in (style.date_key, *style.agreed):
            raise Refused(f"The site's build would fail without “{key}” in the front matter. Add it.", by_site=True)


def with_header(document: Document, header: Header) -> Document:
    """With a header if it had none, and with Pelican's own where the site has that."""
    if document.header and (header != "pelican" or document.header == header):
        return document
    lines, body = ["+++" if header == "toml" else "---"] * 2, document.body
    if header == "pelican":
        lines, body = [*pelican_lines(document), ""], body.lstrip("\r\n")
    text = "\ufeff" * document.text.startswith("\ufeff") + document.newline.join([*lines, body])
    return replace(read_markdown(text), lines_added=text.count("\n") - document.text.count("\n"))


def pelican_lines(document: Document) -> Iterator[str]:
    if not document.entry("title"):
        yield "Title:"
    for entry in document.front.entries:
        key, value = entry.key, entry.value
        if isinstance(value.content, dict) or not PELICAN_ENTRY.fullmatch(f"{key}:"):
            raise document.fault(entry, f"Pelican's header cannot hold {shorten(key, 40)}. Remove it")
        items = [item.text for item in value.content] if isinstance(value.content, list) else [value.text]
        if key.lower() != "draft":
            yield f"{key[0].upper()}{key[1:]}: {', '.join(items)}"


def stamp_for(site: Site, at: datetime, zone: ZoneInfo) -> str:
    """A minute early, since a builder whose clock is behind would hide the post; but never on the day before."""
    local = max(at - timedelta(minutes=1), start_of(day_of(at, zone), zone)).astimezone(zone)
    if not site.setup.hides_future:  # Hexo drops an offset, and shows the time that is left
        return f"{local:%Y-%m-%d %H:%M:%S}"
    return local.isoformat(timespec="seconds")


def date_edits(document: Document, site: Site, style: Style, stamp: str) -> Iterator[Edit]:
    def spelled(key: str, own_mark: str = "") -> str:
        mark = style.forms.get(key.lower(), own_mark if site.folders else "")
        return document.spell(stamp, mark) if mark in ("'", '"') else stamp

    for entry in document.front.entries:
        key, value = plain_key(entry.key), date_value(entry)
        is_published = key == "published" and re.search(r"\d{4}", value.text)
        is_stale = MODIFIED_KEY.fullmatch(key) and "" < read_date(value.text) < read_date(stamp)
        if value is not entry.value and key in DATE_KEYS:
            yield Edit(value.start, value.end, spelled(entry.key, value.quote))
        elif key in DATE_KEYS or is_published or is_stale or entry.key == style.date_key:
            yield document.replace(entry, spelled(entry.key, value.quote))
        elif MODIFIED_KEY.fullmatch(key) and value.content == "":
            yield document.remove(entry)
    wanted = [key for key in site.setup.required if plain_key(key) in DATE_KEYS]
    for key in dict.fromkeys(filter(None, [style.date_key, *wanted])):
        if not has_key(document, site, key):
            yield document.add(key, spelled(key))


def has_key(document: Document, site: Site, key: str) -> bool:
    entry = document.entry(key)
    minds_case = site.setup.generator not in ("Hugo", "Pelican", "") and document.header != "pelican"
    return entry is not None and (entry.key == key or not minds_case)


def flag_edits(document: Document, site: Site, style: Style) -> Iterator[Edit]:
    """No flag may be left that hides it."""
    for key, entry in document.entries.items():
        is_boolean = entry.value.text.lower() in YES + NO
        if key == "dvlaw_stage" or (key == "published" and is_boolean and site.setup.generator == "Hugo"):
            yield document.remove(entry)  # newer Hugo reads `published` as a date, and breaks on true and false alike
        elif key == "published" and is_boolean:
            yield document.replace(entry, "true")
        elif key == "draft":
            yield document.replace(entry, "false")
        elif key == "status" and key in document.draft_flags and (style.header == "pelican" or key in style.forms):
            yield document.replace(entry, document.spell(style.agreed.get(key, "published")))


def key_edits(document: Document, site: Site, style: Style, title: str) -> Iterator[Edit]:
    """The keys that it lacks, and those that the site would stumble over as they are."""
    wanted = {"title": title} if style.has_title else {}
    for key, text in (wanted | dict(style.agreed)).items():
        spelled = document.spell(text, '"' if key == "title" else "")
        if not has_key(document, site, key):
            yield document.add(key, spelled)
        elif document.entries[key].value.content == "":
            yield document.replace(document.entries[key], spelled)
    for key, entry in document.entries.items():
        value, is_needed = entry.value, entry.key in (*site.setup.required, *style.keys)
        if style.forms.get(key) == "list" and value.text and not value.text.lower().endswith(MEDIA):
            items = (
                value.text.split()
                if site.setup.generator == "Jekyll" and "," not in value.text
                else value.text.split(",")
            )
            yield document.replace(entry, document.spell([item.strip(" #") for item in items if item.strip(" #")]))
        elif site.setup.generator == "Astro" and value.content == "" and not (value.quote and is_needed):
            is_set_here = (
                key in ("title", "draft", *style.agreed) or plain_key(key) in DATE_KEYS or entry.key == style.date_key
            )
            if not is_set_here:  # its schema takes a key that is absent, but not one that is empty
                yield document.remove(entry)


def link_to_post(site: Site, settings: Settings, other: str, folder: str) -> str:
    page, root = site.pages[other], site.setup.root
    if site.generator.post_link:
        in_content = other.removeprefix(root + site.generator.content)
        near = quote(relative(other, folder))
        stem = posixpath.splitext(in_content)[0]
        link = site.generator.post_link.format(
            path=other.removeprefix(root), in_content=in_content, stem=stem, relative=near
        )
        if site.setup.generator == "Jekyll" and site.setup.base:  # only Jekyll 4 puts the base into {% link %}
            return f'{{{{ site.posts | where: "path", "{in_content}" | map: "url" | first | relative_url }}}}'
        return link
    if page.address:
        return f"{site.setup.base}/{quote(page.address)}/"
    if "{slug}" in settings.url and page.date:
        return urlsplit(fill_in(settings.url, date.fromisoformat(page.date[:10]), slug=quote(page.slug))).path
    return f"../{quote(page.slug)}/"  # posts stand side by side


def note_edits(
    document: Document, site: Site, style: Style, settings: Settings, path: str
) -> Iterator[tuple[Edit, str]]:
    """Turn what only a note-taking app understands into Markdown. Each edit comes with what to call it."""
    folder = posixpath.dirname(path)
    for mark in (mark for mark in document.marks if mark.kind not in style.syntax and not mark.file):
        if mark.kind == "private" and mark.target:
            raise document.fault(mark, "this %%private note%% is never closed. End it with %%, or put it in `code`")
        if mark.kind == "private":
            yield Edit(mark.start, mark.end), "%%private note%% left out"
        elif mark.kind == "callout":
            yield Edit(mark.start, mark.end, "" if mark.words else mark.target.capitalize()), "callout made a quotation"
        elif mark.kind in ("wiki", "embed", "note") and posixpath.normpath(f"{folder}/{mark.target}") not in site.files:
            name = NOTION_ID.sub("", posixpath.basename(mark.target).removesuffix(".md"))
            posts = [it for it in site.by_word.get(slugify(name), ()) if site.pages[it].header]
            if posts:
                link = link_to_post(site, settings, posts[0], folder)
                yield Edit(mark.start, mark.end, f"[{mark.words}]({link})"), "link to a note led to its post"
            else:
                yield Edit(mark.start, mark.end, mark.words), "link to a note that the site lacks made plain words"


def find_cautions(document: Document, site: Site, style: Style, suffix: str) -> Iterator[str]:
    if ("{{" in document.body or "{%" in document.body) and site.setup.generator != "Astro":
        yield TEMPLATE_TAGS
    title = document.entry("title")
    if (
        title
        and document.header == "yaml"
        and not title.value.quote
        and re.match(r" #\S", document.text[title.value.end :][:3])
    ):
        yield "The title stops at its #, which starts a comment. Put it in quotes to keep the rest."
    if left := OTHER_FILE.search(document.prose):
        yield f"{left[1]} will not go with it: only images, video, audio and PDF do."
    set_here = {"title", "draft", "published", style.date_key.lower(), *style.agreed}
    if lacking := [key for key in style.keys if key.lower() not in set_here and not document.entry(key)]:
        yield f"The site's newest posts all have {', '.join(lacking)}, and this one does not."
    if style.suffixes and suffix not in (*MARKDOWN, *style.suffixes):
        yield f"None of the site's posts is a {suffix} file, so check that it shows them."


@refusing_on_error()
def make_post(article: Article, text: bytes, site: Site, settings: Settings, at: datetime) -> Post:
    """What publishing at `at` would commit. Cards, preview, preflight, rehearsal and dispatch all come here."""
    folder = folder_for(article, site, settings)
    style, original = style_of(site, folder), read_document(text)
    day = day_for(site, style, original, at, settings.timezone)
    path = post_path(article, site, style, settings, day)
    shapes = split_ending(article.ending).inner, place_of(path).inner
    habit = text_habit(site, style, settings, shapes) if article.images else None
    if habit and habit.inner:
        path = post_path(article, site, style, settings, day, habit.inner)
    suffix = place_of(path).suffix
    if article.state != "published":  # else its own files would be in its way
        check_document(original, site, style, suffix, at)
        check_place(article, path, site, style)
        check_address(original, path, site)

    document = with_header(original, style.header)
    links = Links(article, document, site, style, path, day)
    links.place_all(habit, by_setting=bool(settings.image_path))
    cleaned = list(note_edits(document, site, style, settings, path))
    notes = [f"{number} × {what}." for what, number in Counter(what for _, what in cleaned).items()]
    edits = [
        *key_edits(document, site, style, article.title),
        *date_edits(document, site, style, stamp_for(site, at, settings.timezone)),
        *flag_edits(document, site, style),
        *links.edits,
        *(edit for edit, _ in cleaned),
    ]
    heading = document.heading
    if heading and heading.leads and heading.words == article.title and "heading" not in style.syntax:
        end = len(document.text) - len(document.text[heading.end :].lstrip("\r\n"))
        edits.append(Edit(heading.start, end))  # or the title would show twice
    notes += [*links.notes, *find_cautions(document, site, style, suffix)]
    return Post(path, document.edited(edits), links.images, folder, notes)


def publishing(article: Article, post: Post, site: Site, at: datetime) -> Change:
    """The change that publishes it. A draft in the site is replaced, or moved with its own folder of files."""
    files = [NewFile(post.path, text=post.text), *(NewFile(path, image=it) for path, it in post.images.items())]
    gone = [article.site_path] if article.site_path else []
    if article.site_path not in ("", post.path):
        old, new = own_folder(article.site_path) + "/", own_folder(post.path) + "/"
        moved = [path for path in site.files if path.startswith(old) and path != article.site_path]
        files += [NewFile(new + path.removeprefix(old), moved_from=path) for path in moved]
        gone += moved
    subject = f"Publish “{shorten(article.title, 200)}”"
    return Change(article.uid, subject, at, post.path, files, {path: site.files[path] for path in gone})


# == Cadence ===========================================================================================================


class Cadence:
    """The limits and slots of the settings, against the times that are taken."""

    def __init__(self, settings: Settings, taken: Iterable[datetime]) -> None:
        self.settings, self.zone = settings, settings.timezone
        self.total = 0
        self.minutes: set[datetime] = set()
        self.days: Counter[date] = Counter()
        self.weeks: Counter[date] = Counter()
        for at in taken:
            self.take(at)

    def take(self, at: datetime) -> None:
        day = day_of(at, self.zone)
        self.minutes.add(at.replace(second=0, microsecond=0))
        self.total += 1
        self.days[day] += 1
        self.weeks[monday_of(day)] += 1

    def no_room(self, at: datetime) -> str:
        """Names the day or week that is full at this time; "" if there is room."""
        day = day_of(at, self.zone)
        monday = monday_of(day)
        if 0 < self.settings.max_per_day <= self.days[day]:
            return f"{say_day(day)} is full (the limit is {self.settings.max_per_day} a day)"
        if 0 < self.settings.max_per_week <= self.weeks[monday]:
            return f"The week of {say_day(monday)} is full (the limit is {self.settings.max_per_week} a week)"
        return ""

    def days_from(self, start: datetime) -> Iterator[date]:
        """Enough days to get past everything that is taken, were each article to fill a week."""
        first, step = day_of(start, self.zone), 0
        while step < 7 * (self.total + 3):
            yield first + timedelta(days=step)
            step += 1

    def free_slots(self, start: datetime, end: datetime | None = None) -> Iterator[datetime]:
        slots = sorted(set().union(*map(read_slot, self.settings.slots)))
        for day in self.days_from(start):
            for clock in (clock for weekday, clock in slots if weekday == day.weekday()):
                at = datetime.combine(day, clock, self.zone).astimezone(UTC)
                if end and at >= end:
                    return
                if at >= start and at not in self.minutes and not self.no_room(at):
                    yield at

    def next_window(self, planned: datetime, now: datetime) -> datetime:
        """The first day after today with room, at the planned time of day."""
        clock, days = planned.astimezone(self.zone).time(), self.days_from(now)
        next(days)
        times = (datetime.combine(day, clock, self.zone).astimezone(UTC) for day in days)
        return next(at for at in times if not self.no_room(at))


# == Queue =============================================================================================================

# queue.db's format (PRAGMA user_version) is how many of these it has had. Never edit a released one: add another.
MIGRATIONS = [
    """
    CREATE TABLE article_queue (
        id INTEGER PRIMARY KEY,
        uid TEXT NOT NULL UNIQUE,
        source TEXT NOT NULL DEFAULT '',
        name TEXT NOT NULL DEFAULT '',
        digest TEXT NOT NULL DEFAULT '',
        gist TEXT NOT NULL DEFAULT '',
        images JSON_TEXT NOT NULL DEFAULT '{}',
        title TEXT NOT NULL DEFAULT '',
        slug TEXT NOT NULL DEFAULT '',
        words INTEGER NOT NULL DEFAULT 0,
        stage TEXT NOT NULL DEFAULT 'voice_fixed',
        source_fault TEXT NOT NULL DEFAULT '',
        edited_at UTC_TEXT,
        state TEXT NOT NULL DEFAULT 'ready',
        reason TEXT NOT NULL DEFAULT '',
        planned_publish_at UTC_TEXT,
        anyway INTEGER NOT NULL DEFAULT 0,
        retry_at UTC_TEXT,
        attempts INTEGER NOT NULL DEFAULT 0,
        failing_since UTC_TEXT,
        told TEXT NOT NULL DEFAULT '',
        claimed_at UTC_TEXT,
        published_at UTC_TEXT,
        path TEXT NOT NULL DEFAULT '',
        commit_id TEXT NOT NULL DEFAULT '',
        version TEXT NOT NULL DEFAULT (lower(hex(randomblob(3)))),
        revision INTEGER NOT NULL DEFAULT 0,
        drawn INTEGER NOT NULL DEFAULT 0  -- the revision that its cards show
    );
    CREATE INDEX by_state ON article_queue (state, coalesce(retry_at, planned_publish_at));
    CREATE INDEX by_published_at ON article_queue (published_at);
    CREATE INDEX by_source ON article_queue (source);
    CREATE INDEX by_name ON article_queue (name);
    CREATE INDEX by_gist ON article_queue (gist);
    CREATE INDEX by_title ON article_queue (title);
    CREATE INDEX undrawn ON article_queue (drawn = 0, id) WHERE drawn != revision;
    CREATE TABLE texts (article_id INTEGER PRIMARY KEY, text BLOB NOT NULL);
    CREATE TABLE events (id INTEGER PRIMARY KEY, kind TEXT, article_id INTEGER, version TEXT, details JSON_TEXT);
    CREATE TABLE follow_ups (article_id INTEGER, kind TEXT, since UTC_TEXT, PRIMARY KEY (article_id, kind));
    CREATE TABLE files_seen (path BLOB PRIMARY KEY, stamps JSON_TEXT, digest TEXT);
    CREATE TABLE messages (id INTEGER PRIMARY KEY, article_id INTEGER, is_card INTEGER);
    CREATE INDEX by_article ON messages (article_id);
    CREATE TABLE updates_seen (arrival INTEGER PRIMARY KEY, id INTEGER UNIQUE);
    CREATE TABLE facts (key TEXT PRIMARY KEY, value JSON_TEXT);
    """,
    """
    ALTER TABLE article_queue ADD COLUMN ending TEXT NOT NULL DEFAULT '.md';
    ALTER TABLE article_queue ADD COLUMN folder TEXT NOT NULL DEFAULT '';
    ALTER TABLE article_queue ADD COLUMN planned_folder TEXT NOT NULL DEFAULT '';
    CREATE TABLE site_files (path TEXT PRIMARY KEY, digest TEXT NOT NULL, page JSON_TEXT) WITHOUT ROWID;
    INSERT INTO site_files SELECT file.key, file.value, NULL
        FROM facts, json_each(facts.value, '$.files') AS file WHERE facts.key = 'site';
    -- With no revision, the next look reads the site's pages.
    UPDATE facts SET value = json_array(
        json_extract(value, '$.origin'), json_extract(value, '$.name'), '', json_extract(value, '$.branch'),
        json_array(json_extract(value, '$.generator'))
    ) WHERE key = 'site';
    UPDATE facts SET value = 0 WHERE key = 'looked_at';
    DELETE FROM facts WHERE key = 'site_seen';
    """,
]
DUE_AT = "coalesce(retry_at, planned_publish_at)"
NO_SETBACK = {"reason": "", "retry_at": None, "attempts": 0, "failing_since": None, "told": ""}


def state_in(states: Sequence[str]) -> str:
    return f"state IN ({', '.join('?' * len(states))})"


def disk_trouble(error: BaseException) -> bool:
    """Whether this is the disk or a busy database, which may pass, rather than a fault in the program."""
    passing = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN)
    return isinstance(error, OSError) or getattr(error, "sqlite_errorcode", 0) & 0xFF in passing


class Queue:
    """queue.db. Never `await` inside a transaction: every task shares the one connection."""

    def __init__(self, file: Path) -> None:
        sqlite3.register_adapter(datetime, lambda at: at.astimezone(UTC).isoformat(timespec="microseconds"))
        sqlite3.register_adapter(dict, json.dumps)
        sqlite3.register_converter("UTC_TEXT", lambda text: datetime.fromisoformat(text.decode()))
        sqlite3.register_converter("JSON_TEXT", json.loads)
        self.db = sqlite3.connect(file, timeout=10, isolation_level=None, detect_types=sqlite3.PARSE_DECLTYPES)
        self.on_change: Callable[[], object] = lambda: None  # called once a change to an article or event is stored
        self.changed = False
        self.migrate(file)

    def migrate(self, file: Path) -> None:
        found = self.db.execute("PRAGMA user_version").fetchone()[0]
        if found > len(MIGRATIONS):
            raise Refused(f"{file} is from a newer DVLAW (format {found}), and was left untouched. Upgrade DVLAW.")
        # A power cut must not undo a commit: a lost "published" would be a second publish.
        self.db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        for number, script in enumerate(MIGRATIONS[found:], found + 1):
            self.db.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number}; COMMIT")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. One inside another undoes only its own part."""
        inner = self.db.in_transaction
        self.db.execute("SAVEPOINT part" if inner else "BEGIN IMMEDIATE")
        try:
            yield
            self.db.execute("RELEASE part" if inner else "COMMIT")
        except BaseException:
            if self.db.in_transaction:  # on a full disk SQLite has rolled back by itself
                for undo in ("ROLLBACK TO part", "RELEASE part") if inner else ("ROLLBACK",):
                    self.db.execute(undo)
            raise
        if self.changed and not inner:
            self.changed = False
            self.on_change()

    # Articles

    def select(self, where: str, *values: object) -> list[Article]:
        sql = f"SELECT {', '.join(Article._fields)} FROM article_queue WHERE {where}"
        return list(map(Article._make, self.db.execute(sql, values)))

    def get(self, article_id: int | str) -> Article:
        found = self.select("id = ?", str(article_id).removeprefix("#"))
        if not found:
            raise Refused(f"There is no article {shorten(one_line(str(article_id)), 40)}.")
        return found[0]

    def everything(self) -> list[Article]:
        return self.select("1 ORDER BY id")

    def in_state(self, *states: str) -> list[Article]:
        return sorted(self.select(state_in(states), *states))

    def having(self, column: str, value: str) -> list[Article]:
        """Newest first."""
        return self.select(f"{column} = ? ORDER BY id DESC", value)

    def queued_as(self, slug: str) -> list[Article]:
        return self.select(f"{state_in(QUEUED_STATES)} AND slug = ?", *QUEUED_STATES, slug)

    def due(self, by: datetime, limit: int = -1) -> list[Article]:
        return self.select(f"state = 'scheduled' AND {DUE_AT} <= ? ORDER BY planned_publish_at, id LIMIT ?", by, limit)

    def first_due(self, by: datetime, but: set[int]) -> Article | None:
        return next((it for it in self.due(by, limit=len(but) + 1) if it.id not in but), None)

    def due_times(self, *, but: int = 0, limit: int = -1) -> list[datetime]:
        """When each scheduled article is to be tried, soonest first."""
        sql = f"SELECT {DUE_AT} FROM article_queue WHERE state = 'scheduled' AND id != ? ORDER BY 1 LIMIT ?"
        return [datetime.fromisoformat(at) for (at,) in self.db.execute(sql, (but, limit))]

    def published_times(self, since: datetime) -> list[datetime]:
        """With the time of each push whose outcome is unknown."""
        sql = """SELECT published_at FROM article_queue WHERE published_at >= :since
                 UNION ALL SELECT claimed_at FROM article_queue WHERE state = 'publishing' AND claimed_at >= :since"""
        return [at for (at,) in self.db.execute(sql, {"since": since})]

    def tally(self, *states: str) -> int:
        sql = f"SELECT count(*) FROM article_queue WHERE {state_in(states)}"
        return int(self.db.execute(sql, states).fetchone()[0])

    def newest_id(self) -> int:
        return int(self.db.execute("SELECT max(id) FROM article_queue").fetchone()[0] or 0)

    def open_article(self, source: str) -> Article | None:
        return next((it for it in self.having("source", source) if it.state in OPEN_STATES), None)

    def watched_sources(self) -> list[str]:
        """Of the open articles; and of the latest hundred, since a pipeline may use one's path again."""
        sql = f"SELECT source FROM article_queue WHERE {state_in(OPEN_STATES)}"
        sql += " UNION ALL SELECT source FROM article_queue WHERE id > ? - 100"
        return [source for (source,) in self.db.execute(sql, (*OPEN_STATES, self.newest_id()))]

    def text(self, article: Article) -> bytes:
        return bytes(self.db.execute("SELECT text FROM texts WHERE article_id = ?", (article.id,)).fetchone()[0])

    def create(self) -> Article:
        self.db.execute("INSERT INTO article_queue (uid) VALUES (?)", (os.urandom(16).hex(),))
        return self.get(self.newest_id())

    def set_text(self, article: Article, text: bytes) -> None:
        self.db.execute("REPLACE INTO texts VALUES (?, ?)", (article.id, text))

    def update(self, article: Article, **changes: object) -> Article:
        """Refuses if the row is no longer as it was read."""
        columns = "".join(f"{column} = :{column}, " for column in changes)
        sql = f"UPDATE article_queue SET {columns}revision = revision + 1 WHERE id = :id AND revision = :revision"
        if self.db.execute(sql, changes | {"id": article.id, "revision": article.revision}).rowcount != 1:
            raise Refused(f"{article.quoted} has just changed. Look at it again.")
        self.changed = True
        return self.get(article.id)

    def move(self, article: Article, move: str, **changes: object) -> Article:
        """The one place where a state changes."""
        state = next_state(article, move)
        if move not in ("claim", "retry"):  # every other move ends the schedule as it was
            changes = NO_SETBACK | {"version": os.urandom(3).hex()} | changes
        if state in ("ready", "held", "dropped"):
            changes |= {"planned_publish_at": None, "anyway": False}
        return self.update(article, state=state, **changes)

    # Events, and what is left to do after a publish

    def tell(self, kind: str, article: Article | None = None, **details: str) -> None:
        details = {key: redact(text) for key, text in details.items()} | {"title": article.quoted if article else ""}
        row = (kind, article.id if article else 0, article.version if article else "", details)
        self.db.execute("INSERT INTO events (kind, article_id, version, details) VALUES (?, ?, ?, ?)", row)
        self.changed = True

    def events_after(self, event_id: int, limit: int = -1) -> list[Event]:
        rows = self.db.execute("SELECT * FROM events WHERE id > ? ORDER BY id LIMIT ?", (event_id, limit))
        return list(map(Event._make, rows))

    def last_event_id(self) -> int:
        return int(self.db.execute("SELECT max(id) FROM events").fetchone()[0] or 0)

    def follow_ups(self) -> list[tuple[int, str, datetime]]:
        return self.db.execute("SELECT * FROM follow_ups").fetchall()

    def add_follow_up(self, article: Article, kind: str, since: datetime) -> None:
        self.db.execute("REPLACE INTO follow_ups VALUES (?, ?, ?)", (article.id, kind, since))

    def end_follow_up(self, article: Article, kind: str) -> bool:
        """True for the one caller that ended it."""
        sql = "DELETE FROM follow_ups WHERE article_id = ? AND kind = ?"
        return self.db.execute(sql, (article.id, kind)).rowcount == 1

    # What has been seen, on disk and in the chat

    def file_seen(self, path: str) -> list[tuple[str, Sequence[int]]]:
        """Its stamps and its images', as of when it was last read."""
        row = self.db.execute("SELECT stamps FROM files_seen WHERE path = ?", (os.fsencode(path),)).fetchone()
        return list(row[0]) if row else []

    def digest_seen(self, path: str) -> str | None:
        """Of the last text that was taken in from it."""
        row = self.db.execute("SELECT digest FROM files_seen WHERE path = ?", (os.fsencode(path),)).fetchone()
        return row[0] if row else None

    def see_file(self, stamps: Sequence[tuple[str, Sequence[int]]], digest: str | None = None) -> None:
        sql = """INSERT INTO files_seen VALUES (?, ?, ?) ON CONFLICT (path)
                 DO UPDATE SET stamps = excluded.stamps, digest = coalesce(excluded.digest, digest)"""
        if stamps:
            self.db.execute(sql, (os.fsencode(stamps[0][0]), json.dumps(stamps), digest))

    def see_update(self, update_id: int) -> bool:
        """False for a replay. A set of recent ids, since after a quiet week Telegram's next id may be lower."""
        added = self.db.execute("INSERT OR IGNORE INTO updates_seen (id) VALUES (?)", (update_id,)).rowcount
        self.db.execute("DELETE FROM updates_seen WHERE arrival < (SELECT max(arrival) FROM updates_seen) - 1000")
        return added == 1

    def see_message(self, message_id: int, article_id: int, is_card: bool) -> None:
        self.db.execute("REPLACE INTO messages VALUES (?, ?, ?)", (message_id, article_id, is_card))

    def message(self, message_id: int) -> tuple[int, bool]:
        """The article that one of the bot's messages is about (0 for none), and whether it is its card."""
        row = self.db.execute("SELECT article_id, is_card FROM messages WHERE id = ?", (message_id,)).fetchone()
        return row or (0, False)

    def cards(self, article: Article) -> list[int]:
        sql = "SELECT id FROM messages WHERE article_id = ? AND is_card ORDER BY id DESC LIMIT 3"
        return [message_id for (message_id,) in self.db.execute(sql, (article.id,))]

    def next_undrawn(self) -> Article | None:
        """Changed cards come before new ones."""
        return next(iter(self.select("drawn != revision ORDER BY drawn = 0, id LIMIT 1")), None)

    def mark_drawn(self, article: Article) -> None:
        self.db.execute("UPDATE article_queue SET drawn = ? WHERE id = ?", (article.revision, article.id))

    def redraw(self, *states: str) -> None:
        """For a change that shows on cards, though it is in no article's row."""
        has_card = "EXISTS (SELECT 1 FROM messages WHERE article_id = article_queue.id AND is_card)"
        sql = f"UPDATE article_queue SET revision = revision + 1 WHERE state = ? AND {has_card}"
        self.db.executemany(sql, [(state,) for state in states])
        self.changed = True

    def forget_chat(self) -> None:
        """Message ids mean nothing in another chat."""
        self.db.execute("DELETE FROM messages")
        self.db.execute("UPDATE article_queue SET drawn = revision WHERE state IN ('published', 'dropped')")

    # The view of the site

    def site_files(self) -> tuple[dict[str, str], dict[str, Page]]:
        files = dict(self.db.execute("SELECT path, digest FROM site_files"))
        rows = self.db.execute("SELECT path, page FROM site_files WHERE page IS NOT NULL")
        return files, {path: Page(Place(*page[0]), *page[1:]) for path, page in rows}

    def store_site_files(self, site: Site, known: Site) -> None:
        """Only what differs from `known`, which is what is stored if it has an origin."""
        if not known.origin:
            self.db.execute("DELETE FROM site_files")
        self.db.executemany("DELETE FROM site_files WHERE path = ?", [(it,) for it in known.files.keys() - site.files])
        changed = site.files.items() - known.files.items()
        changed |= {(path, site.files[path]) for path in site.pages.keys() - known.pages.keys()}
        rows = [
            (path, digest, json.dumps(site.pages[path]) if path in site.pages else None) for path, digest in changed
        ]
        self.db.executemany("REPLACE INTO site_files VALUES (?, ?, ?)", rows)

    # Single facts: paused, owner, the open prompt, the view of the site...

    def fact(self, key: str) -> Any:
        row = self.db.execute("SELECT value FROM facts WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def check_disk(self) -> None:
        """Raises on a full disk. Call it before sending what must then be recorded, or it would be sent for ever."""
        self.set_facts(disk_checked=systime.time())

    def set_facts(self, **facts: object) -> None:
        self.db.executemany("REPLACE INTO facts VALUES (?, ?)", [(key, json.dumps(it)) for key, it in facts.items()])


# == Processes =========================================================================================================

NOT_INHERITED = (
    *("DVLAW_TOKEN", "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"),
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"),  # set inside git hooks
)


class Exit(NamedTuple):
    code: int | None  # None: it ran out of time, and was stopped
    out: bytes
    errors: str


def child_environment(token: str) -> dict[str, str]:
    return {
        key: value for key, value in os.environ.items() if key not in NOT_INHERITED and (token or "\0") not in value
    }


async def run_child(
    command: Sequence[str], folder: Path, env: dict[str, str], seconds: float, feed: bytes = b"", patient: bool = False
) -> Exit:
    """Run a command with no terminal to prompt on. If `patient`, it gets more time for as long as it shows progress."""
    from tempfile import TemporaryFile

    # Files and not pipes: a helper that the command leaves running would hold a pipe open.
    with TemporaryFile() as stdin, TemporaryFile() as out, TemporaryFile() as errors:
        stdin.write(feed)
        stdin.seek(0)
        child = await asyncio.create_subprocess_exec(
            *command, cwd=folder, env=env, stdin=stdin, stdout=out, stderr=errors, start_new_session=True
        )
        try:
            heard = 0
            while not await finishes(child.wait(), seconds) and patient and errors.tell() > heard:
                heard = errors.tell()
        finally:
            code = child.returncode
            for ending in (signal.SIGTERM, signal.SIGKILL) if code is None else ():  # on TERM git removes its locks
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, ending)
                await finishes(child.wait(), 2)
        out.seek(0)
        errors.seek(0)
        return Exit(code, out.read(), errors.read().decode(errors="replace"))


async def finishes(work: Awaitable[object], seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await work
            return True
    return False


@contextmanager
def file_lock(file: Path, *, wait: bool = False) -> Iterator[bool]:
    """Yields whether this process has the lock. The kernel frees it however the process ends."""
    with file.open("a") as handle:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            held = False
        else:
            held = True
        yield held


# == Publisher =========================================================================================================


FaultKind = Literal[
    "passing",  # try again in a while
    "lasting",  # trying again will not help
    "unsure",  # the post may have landed all the same
    "moved",  # the site is no longer as it was last seen: look, and try again at once
]
KEEPS_CHANGING = "The site keeps changing."


class SiteFault(Exception):
    """The site could not be read or written. The message is the cause, in one sentence for the author."""

    def __init__(self, cause: str, kind: FaultKind = "passing") -> None:
        super().__init__(shorten(one_line(redact(cause)), 400))
        self.kind = kind


class Landing(NamedTuple):
    commit_id: str
    path: str
    at: datetime


class Survey(NamedTuple):
    """What one look at the site found."""

    name: str  # where posts go, for the notice
    revision: str  # anything that changes whenever the site does
    branch: str
    files: dict[str, str]  # path: digest_of its bytes
    texts: dict[str, bytes]  # of each path that `worth_reading` accepts
    landed: dict[str, Landing]  # the uid of each post of ours that has arrived since the last look


class Publisher(Protocol):
    """Where posts go. Each method raises SiteFault; an OSError counts as a passing one, any other as lasting."""

    async def look(self, known: Site) -> Survey | None:
        """None if the site is still as `known`."""

    async def rehearse(self, change: Change | None, site: Site) -> None:
        """Do all that can be done ahead of sending `change`. With None, only make sure that the site takes writes."""

    async def send(self, change: Change, site: Site) -> str:
        """Make the change, only if the site is still as `site`. Returns the new revision."""


def worth_reading(path: str, digest: str, known: Site) -> bool:
    if is_page(path):
        return path not in known.pages or known.files[path] != digest
    return CONFIG_FILE.fullmatch(path) is not None


def surveyed(known: Site, origin: str, survey: Survey) -> Site:
    pages = {path: page for path, page in known.pages.items() if path in survey.files}
    pages |= {path: read_page(path, text) for path, text in survey.texts.items() if is_page(path)}
    configs = {path: text.decode(errors="replace") for path, text in survey.texts.items() if not is_page(path)}
    setup = find_setup(survey.files, configs)
    return Site(origin, survey.name, survey.revision, survey.branch, setup, survey.files, pages)


def changed_by(site: Site, change: Change, revision: str) -> Site:
    """The site as it is once our own change has landed, without another look."""
    files = {path: digest for path, digest in site.files.items() if path not in change.replaces}
    pages = {path: page for path, page in site.pages.items() if path not in change.replaces}
    for file in change.files:
        files[file.path] = file.image or site.files.get(file.moved_from) or digest_of(file.text)
        if file.text:
            pages[file.path] = read_page(file.path, file.text)
    return replace(site, revision=revision, files=files, pages=pages)


async def ask(work: Awaitable[T], *, sending: bool = False) -> T:
    """Await a publisher's method. Whatever goes wrong in it, only a SiteFault comes out."""
    try:
        async with asyncio.timeout(3600):
            return await work
    except SiteFault:
        raise
    except Exception as error:
        passing = isinstance(error, OSError)
        log.warning("The publisher raised %r", error, exc_info=not passing)
        cause = f"The publisher stopped with: {str(error) or type(error).__name__}."
        raise SiteFault(cause, ("unsure" if sending else "passing") if passing else "lasting") from error


# == Git ===============================================================================================================

TRAILER = "DVLAW-Id"
NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "never"}
# Compressing images takes seconds, and they stay as big.
NO_SQUEEZING = ("-c", "core.bigFileThreshold=1m", "-c", "pack.compression=0")
NO_REPOSITORY = "There is no git repository at the site's address."
GIT_FAULTS: tuple[tuple[str, str, FaultKind], ...] = (  # (what git says, the cause, its kind); the first match wins
    (
        r"stale info|fetch first|non-fast-forward|but expected|incorrect old|reference already exists",
        KEEPS_CHANGING,
        "moved",
    ),
    (r"hook declined|protected branch|rule violations", "The site's repository rejected the push.{remote}", "lasting"),
    (r"'([^'\n]*\.lock)': File exists", "The lock file {0} is in the way. Delete it if no git is running.", "passing"),
    (r"No space left|quota exceeded|File too large", "A disk is full, here or where the site is.", "passing"),
    (r"Host key verification", "ssh does not trust the site's host. Connect to it once by hand.", "lasting"),
    (
        r"Authentication failed|could not read (User|Pass)|(Permission|Access) denied|denied to|: 40[13]\b|read only",
        "The site's repository refused the credentials. Check that git can push to it without asking anything.",
        "lasting",
    ),
    (r"not appear to be a git|not a git repo|repository.* not found", NO_REPOSITORY, "passing"),
    (r"checked out branch", "The site's branch is checked out there. Set site to that folder's path.", "lasting"),
    (r"would be overwritten", "A file in the site's folder is in the way of the post. Move or commit it.", "lasting"),
    (r"failed to sign|signing failed|Couldn't load public key", "git could not sign the commit.", "lasting"),
    (
        r"unpacker error|failed to update ref|failed to lock|unable to migrate",
        "The site could not store the push.",
        "passing",
    ),
    (r"remote rejected\] \((.*)\)", "The site's repository rejected the push: {0}.{remote}", "lasting"),
    (
        r"unable to (access|connect|look up)|Could not (resolve|read from)|Connection |hung up|disconnect|RPC failed",
        "The site's repository cannot be reached.",
        "passing",
    ),
    (
        r"\A(?![\s\S]*objects)[\s\S]*failed to push some refs",
        "The checkout's pre-push hook stopped the push.",
        "lasting",
    ),
)


def git_fault(verb: str, result: Exit, *, ever_reached: bool) -> SiteFault:
    said = re.sub(r"[^\n]*\r", "", result.errors) + result.out[-2000:].decode(errors="replace")
    log.warning("git %s failed (%s): %s", verb, "no answer" if result.code is None else result.code, said.strip())
    doubt: FaultKind = "unsure" if verb in ("push", "merge") else "passing"
    if result.code is None:
        return SiteFault("The site's repository did not answer in time.", doubt)
    for pattern, cause, kind in GIT_FAULTS:
        if found := re.search(pattern, said, re.IGNORECASE):
            if cause == NO_REPOSITORY and not ever_reached:  # a typing slip, and not an outage
                kind = "lasting"
            elif kind == "passing" and "objects" in result.errors and "rejected]" not in said:  # sent, with no verdict
                kind = doubt
            remote = " ".join(re.findall(r"(?m)^remote: (?!Resolving|Checking|error: hook declined)(.*)", said)[:3])
            return SiteFault(cause.format(*found.groups(), remote=remote and f" It said: {remote}"), kind)
    complaint = re.search(r"(?m)^(?:fatal|error): (.*)", said)
    return SiteFault(f"git {verb} failed: {complaint[1] if complaint else 'it gave no reason'}.", doubt)


class GitPublisher:
    """Builds each commit from git's plumbing, so no work tree, index or branch of the author's is touched."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.env = child_environment(settings.token) | NO_PROMPTS | {"LC_ALL": "C"}  # GIT_FAULTS is in English
        self.repo = settings.home  # where git works: the author's checkout, for its own config, or else a mirror
        self.url = ""  # the remote; "" for a checkout that has none, and so is itself the site
        self.located = self.ever_reached = False
        self.prepared: tuple[Change, str, str] | None = None  # a change, the tip that it was built on, and its commit

    async def run(self, *arguments: str, feed: bytes = b"", env: dict[str, str] | None = None) -> Exit:
        command = ("git", *NO_SQUEEZING, *arguments)
        try:
            return await run_child(command, self.repo, self.env | (env or {}), GIT_SILENCE_SECONDS, feed, patient=True)
        except FileNotFoundError as error:
            self.located = False
            raise SiteFault(
                f"{error.filename} was not found.", "lasting" if error.filename == "git" else "passing"
            ) from None

    async def git(self, *arguments: str, feed: bytes = b"", env: dict[str, str] | None = None) -> str:
        result = await self.run(*arguments, feed=feed, env=env)
        if result.code != 0:
            verb = next(word for word in arguments if word[0] != "-" and "=" not in word)
            raise git_fault(verb, result, ever_reached=self.ever_reached)
        return result.out.decode(errors="replace").strip()

    async def create(self, folder: Path) -> None:
        """An empty repository, made aside and moved into place so that a kill leaves no half of one."""
        from tempfile import TemporaryDirectory

        with TemporaryDirectory(dir=self.settings.home, prefix=".new-") as aside:
            await self.git("init", "--quiet", "--initial-branch=main", f"{aside}/repo")
            folder.mkdir(exist_ok=True)
            with suppress(OSError):  # another process was quicker
                os.rename(f"{aside}/repo/.git", folder / ".git")

    async def locate(self) -> None:
        home, site = self.settings.home, self.settings.site
        is_checkout = not site or (os.path.isabs(site) and os.path.exists(f"{site}/.git"))
        repo = Path(site or home / "site") if is_checkout else home / "mirror"
        if not (repo / ".git").exists():
            self.repo = home
            await self.create(repo)
        self.repo, url = repo, site
        if is_checkout:
            remotes = (await self.git("remote")).split()
            if len(remotes) > 1 and "origin" not in remotes:
                raise SiteFault("The checkout has several remotes and no origin. Set site to a URL.", "lasting")
            # By URL and not by name: moving origin/main would let the author's own --force-with-lease erase the post.
            name = "origin" if "origin" in remotes else "".join(remotes)
            url = name and await self.git("remote", "get-url", "--push", "--", name)
            keep_secret(url=url)
        self.url, self.located = url, True

    async def find_tip(self) -> tuple[str, str]:
        """The deploying branch and its commit, which is "" in an empty repository."""
        listing = await self.git("ls-remote", "--symref", "--", self.url or ".", "HEAD", "refs/heads/*")
        heads = {name: commit for commit, name in re.findall(r"(?m)^(\w+)\trefs/heads/(.+)", listing)}
        default = re.findall(r"(?m)^ref: refs/heads/(.+)\tHEAD$", listing)
        if (
            not heads
        ):  # ls-remote does not show which branch an empty repository waits for, but a local one can be asked
            folder = self.url.removeprefix("file://") or "."
            unborn = (await self.run("-C", folder, "symbolic-ref", "--short", "HEAD")).out.decode().strip()
            return self.settings.branch or unborn or "main", ""
        usual = [name for name in ("main", "master") if name in heads]
        # A checkout's HEAD is only where its author happens to be working.
        guesses = (default + usual if self.url else usual + default) + (list(heads) if len(heads) == 1 else [])
        branch = self.settings.branch or next(iter(guesses), "by default")
        if branch not in heads:
            raise SiteFault(f"The site has no branch {branch}. Set branch in dvlaw.toml.", "lasting")
        return branch, heads[branch]

    async def look(self, known: Site) -> Survey | None:
        self.ever_reached = bool(known.origin)
        await self.locate()
        branch, tip = await self.find_tip()
        name = redact(self.url) or str(self.repo)
        if not tip:
            return None if known.branch == branch and not known.revision else Survey(name, "", branch, {}, {}, {})
        if (await self.run("rev-list", "--quiet", "--objects", tip, "--not", "--all")).code != 0:
            await self.fetch(branch, tip)
        if (branch, tip) == (known.branch, known.revision):
            return None
        rows = re.findall(r"\w+ (\w+) (\w+)\t([^\0]*)\0", await self.git("ls-tree", "-r", "-z", tip))
        files = {path: blob[:16] for _, blob, path in rows}
        wanted = {path: blob for kind, blob, path in rows if kind == "blob" and worth_reading(path, blob[:16], known)}
        return Survey(name, tip, branch, files, await self.read(wanted), await self.find_landed(known.revision, tip))

    async def fetch(self, branch: str, tip: str) -> None:
        quietly = ("--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules", "--refmap=")
        await self.git("fetch", "--progress", *quietly, "--", self.url or ".", f"refs/heads/{branch}")
        # The one ref that is ours keeps the next fetch small. Nothing depends on it, so no stale lock can do harm.
        (self.repo / await self.git("rev-parse", "--git-path", "refs/dvlaw/tip.lock")).unlink(missing_ok=True)
        await self.run("update-ref", "refs/dvlaw/tip", tip)

    async def read(self, blobs: dict[str, str]) -> dict[str, bytes]:
        result = await self.run("cat-file", "--batch", feed="".join(f"{blob}\n" for blob in blobs.values()).encode())
        if result.code != 0:
            raise git_fault("cat-file", result, ever_reached=True)
        texts, position = {}, 0
        for path in blobs:  # each is "ID blob SIZE", a line break, the bytes, and another line break
            start = result.out.index(b"\n", position) + 1
            end = start + int(result.out[position:start].split()[2])
            texts[path], position = result.out[start:end], end + 1
        return texts

    async def find_landed(self, seen: str, tip: str) -> dict[str, Landing]:
        """By trailer and not by commit id, since a trailer survives a rebase."""
        options = ("--ignore-missing", "--no-show-signature", "--format=%H %at%n%B%x00", f"--grep={TRAILER}: ")
        commits = await self.git("log", *options, tip, *([f"^{seen}"] if seen else []), "--")
        landed = {}
        for commit in filter(str.strip, commits.split("\0")):
            commit_id, seconds = commit.split()[:2]
            for uid, path in re.findall(rf"(?m)^ *{TRAILER}: (\w+)\n *DVLAW-Path: (.*)", commit):
                landed[uid] = Landing(commit_id, path, datetime.fromtimestamp(int(seconds), UTC))
        return landed

    async def write_tree(self, change: Change, parent: str) -> str:
        """In a scratch work tree and index, so that the site's own .gitattributes and filters apply."""
        from tempfile import TemporaryDirectory

        def lay_out(tree: Path) -> None:
            tree.mkdir()
            for path, text, image, _ in written:
                file = tree / os.fsdecode(path.encode())  # git's paths are UTF-8, whatever the locale
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes((self.settings.home / "images" / image).read_bytes() if image else text)

        written = [file for file in change.files if not file.moved_from]
        with TemporaryDirectory(prefix="dvlaw-", ignore_cleanup_errors=True) as scratch:
            await asyncio.to_thread(lay_out, Path(scratch, "tree"))
            env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_WORK_TREE": f"{scratch}/tree"}
            off = ("sparseCheckout", "splitIndex", "fsmonitor", "safecrlf", "autocrlf")  # meant for the author's tree
            git = partial(self.git, *(word for key in off for word in ("-c", f"core.{key}=false")), env=env)
            paths = {*change.replaces, *(file.path for file in written)}  # one that is not laid out is removed
            await git("read-tree", parent or "--empty")
            await git("update-index", "--add", "--remove", "-z", "--stdin", feed="\0".join(paths).encode())
            for file in (file for file in change.files if file.moved_from):
                blob = await git("rev-parse", f"{parent}:{file.moved_from}")
                await git("update-index", "--add", "--cacheinfo", "100644", blob, file.path)
            return await git("write-tree")

    async def prepare(self, change: Change, parent: str) -> str:
        """The commit for this change on this tip. It is remembered by those two, so it cannot go stale."""
        if self.prepared and self.prepared[:2] == (change, parent):
            return self.prepared[2]
        if not self.located:
            await self.locate()
        tree, identity, signing = await asyncio.gather(
            self.write_tree(change, parent),
            self.run("var", "GIT_COMMITTER_IDENT"),
            self.run("config", "--bool", "commit.gpgSign"),
        )
        who = {"DATE": f"@{math.ceil(change.at.timestamp())} +0000"}
        if identity.code != 0:
            who |= {"NAME": "DVLAW", "EMAIL": "dvlaw@localhost"}
        env = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in who.items()}
        subject = re.sub(r"(?i)\[([^\]]*(skip|no ci)[^\]]*)\]", r"(\1)", change.subject)  # would stop a deploy
        message = f"{subject}\n\n{TRAILER}: {change.id}\nDVLAW-Path: {change.path}\n"
        options = ["-p", parent] if parent else []
        if signing.out.strip() == b"true":  # commit-tree does not read that setting itself
            options.append("-S")
        commit = await self.git("commit-tree", *options, tree, feed=message.encode(), env=env)

        changes = await self.git("diff-tree", "-r", "-z", "--root", "--no-commit-id", "--name-status", commit)
        added = {file.path for file in change.files}
        for status, path in re.findall(r"(\w)\0([^\0]*)\0", changes):
            if path not in (added if status == "A" else change.replaces):  # the last guard against overwriting
                raise SiteFault("The commit would change other files than the post's own.", "lasting")
        self.prepared = (change, parent, commit)
        return commit

    async def rehearse(self, change: Change | None, site: Site) -> None:
        if change:
            await self.prepare(change, site.revision)
        elif self.url:  # a dry run of deleting a ref that does not exist: it needs write access, and no commit
            await self.git("push", "--dry-run", "--no-verify", "--no-follow-tags", "--", self.url, ":refs/dvlaw/probe")

    async def send(self, change: Change, site: Site) -> str:
        self.ever_reached = True
        try:
            commit, ref = await self.prepare(change, site.revision), f"refs/heads/{site.branch}"
            if not self.url:
                await self.fast_forward(commit, ref, site.revision)
                return commit
            # The lease is the commit's own parent. With none, commits that the author removed would come back.
            options = ("--porcelain", "--progress", "--no-follow-tags", "--no-recurse-submodules")
            await self.git(
                "push", *options, f"--force-with-lease={ref}:{site.revision}", "--", self.url, f"{commit}:{ref}"
            )
            return commit
        finally:
            self.prepared = None

    async def fast_forward(self, commit: str, ref: str, parent: str) -> None:
        if await self.git("for-each-ref", "--format=%(objectname)", ref) != parent:
            raise SiteFault(KEEPS_CHANGING, "moved")
        if not self.settings.site:  # the built-in site is ours, and so is a lock that a killed git left in it
            for lock in (self.repo / ".git" / f"{name}.lock" for name in ("index", "HEAD", "ORIG_HEAD", ref)):
                if lock.exists() and systime.time() - lock.stat().st_mtime > 10:
                    lock.unlink()
        if (await self.run("symbolic-ref", "--quiet", "HEAD")).out.decode().strip() == ref:
            await self.git("merge", "--ff-only", "--no-autostash", "--no-overwrite-ignore", commit)
        else:
            await self.git("fetch", "--no-write-fetch-head", ".", f"{commit}:{ref}")


# == Sources ===========================================================================================================


NAMED_FILE = re.compile(r"""(?<![^\s"'()<>=])[^\s"'()<>=.]*+\.[^\s"'()<>=]{1,200}+""")  # data.csv in read("data.csv")


class Stamp(NamedTuple):
    """Changes whenever its file does. All zero for a file that is not there."""

    modified_ns: int = 0
    changed_ns: int = 0
    size: int = 0
    inode: int = 0


class Source(NamedTuple):
    """An article as it arrives, by any of the four ways in."""

    key: str  # becomes Article.source
    name: str
    ending: str
    text: bytes = b""
    images: tuple[tuple[str, str], ...] = ()  # (link, digest of the queue's copy)
    fault: str = ""  # why it cannot be read
    stamps: tuple[tuple[str, Stamp], ...] = ()  # of a file and then of each image that it links, before they were read

    @property
    def label(self) -> str:
        return shorten(one_line(re.split(r"/|^upload:|^site:", self.key)[-1]), 100)


def stamp_of(path: str | Path) -> Stamp:
    try:
        found = os.stat(path)
    except OSError:
        return Stamp()
    return Stamp(found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino)


def is_as_stamped(stamps: Sequence[tuple[str, Sequence[int]]]) -> bool:
    return bool(stamps) and all(stamp_of(path) == tuple(stamp) for path, stamp in stamps)


def is_settled(path: str) -> bool:
    return abs(systime.time() - stamp_of(path).changed_ns / 1e9) >= SETTLE_SECONDS


def list_articles(folder: str, *, deep: bool) -> Iterator[str]:
    """The Markdown files in a folder, less hidden ones and those that editors make for themselves."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith((".", "#", "~")):
                continue
            if deep and entry.is_dir(follow_symlinks=False):
                yield from list_articles(entry.path, deep=True)
            elif entry.name.lower().endswith(ARTICLES):
                yield entry.path


def check_markdown(name: str) -> None:
    if not name.lower().endswith(ARTICLES):
        raise Refused("This is not a Markdown file: its name must end in .md, .markdown, .mdx or .qmd.")


def keep_copy(data: bytes, home: Path) -> str:
    """Store an image under its digest, whole or not at all."""
    (copies := home / "images").mkdir(exist_ok=True)
    with open(unfinished := copies / f".{os.urandom(8).hex()}", "wb") as copy:
        copy.write(data)
        copy.flush()
        os.fsync(copy.fileno())
    return unfinished.replace(copies / digest_of(data)).name


class Surroundings:
    """Where an article's files may come from: its own folder, or its Obsidian vault."""

    def __init__(self, article: Path) -> None:
        self.article, self.folder = article, article.parent
        self.vault = next((folder for folder in article.parents if (folder / ".obsidian").is_dir()), None)

    def places(self, mark: Mark) -> list[Path]:
        """Where the file of a link may be, the likeliest first."""
        name, inside = posixpath.basename(mark.file), mark.file.lstrip("/")
        places = [self.folder / mark.file, self.folder / inside, self.folder / self.article.stem / inside]
        if self.vault:
            places.append(self.vault / inside)
        if re.match(r"/|~|\w:", mark.file) or mark.kind == "embed":  # a path on some disk, or a name alone
            places += [self.folder / folder / name for folder in ("", "attachments", "assets", "images")]
        return places

    def find(self, mark: Mark) -> Path | None:
        if found := next(filter(self.may_go, self.places(mark)), None):
            return found
        is_name = mark.kind in ("embed", "key") or "/" not in mark.file  # Obsidian finds a name anywhere in the vault
        namesakes = self.in_vault.get(fold(posixpath.basename(mark.file)), []) if is_name else []
        namesakes = [file for file in namesakes if fold(str(file)).endswith(fold(mark.file)) and self.may_go(file)]
        if len(namesakes) > 1:
            both = " and ".join(sorted(str(file.relative_to(self.vault or "")) for file in namesakes[:2]))
            raise Refused(f"The vault has {both}. Link the one that you mean by its folder.")
        return next(iter(namesakes), None)

    @cached_property
    def in_vault(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for folder, folders, names in os.walk(self.vault) if self.vault else ():
            folders[:] = [name for name in folders if not name.startswith(".")]
            for name in (name for name in names if name.lower().endswith(MEDIA)):
                files[fold(name)].append(Path(folder, name))
        return files

    def may_go(self, file: Path) -> bool:
        """Whether it really is an image or the like, and inside, however a link or a symlink is spelled."""
        real, top = Path(os.path.realpath(file)), self.vault or self.folder
        is_inside = real.is_relative_to(top) and ".git" not in map(str.lower, real.relative_to(top).parts)
        return is_inside and real.name.lower().endswith(MEDIA) and os.path.isfile(real)

    def companions(self, document: Document, usual: Collection[str], is_bundle: bool) -> dict[str, Path]:
        """The files beside it that it needs with no link: those that the site's posts keep, and those that it names."""
        if not (usual or is_bundle):
            return {}
        beside = [file for file in self.folder.iterdir() if file.is_file() and not file.name.startswith(".")]
        articles = {own_folder(file.name) for file in beside if file.name.lower().endswith(ARTICLES)}
        if not is_bundle and len(articles) > 1:  # they may be another article's
            return {}
        public = document.edited(Edit(mark.start, mark.end) for mark in document.marks if mark.kind == "private")
        named = {posixpath.normpath(word) for word in NAMED_FILE.findall(public.decode())} if is_bundle else set()
        beside += [self.folder / word for word in named if "/" in word and word[0] not in "./"]
        needed, stems = {}, {posixpath.splitext(link)[0] for link in document.files}
        for file in (file for file in beside if not file.name.lower().endswith(ARTICLES)):
            name = str(file.relative_to(self.folder))
            if companion_name(name, stems) in usual or (name in named and os.path.isfile(file)):
                needed[name] = file
        return needed


def keep_files(files: dict[str, Path], home: Path) -> tuple[tuple[str, str], ...]:
    if sum(file.stat().st_size for file in set(files.values())) > MAX_IMAGE_BYTES:
        raise Refused(f"Its images and other files are over the limit of {MAX_IMAGE_BYTES // MIB} MiB for one article.")
    digests = {file: keep_copy(file.read_bytes(), home) for file in set(files.values())}
    return tuple((link, digests[file]) for link, file in files.items())


def tidy_images(home: Path, articles: Iterable[Article]) -> None:
    """Delete the copies that none of these articles links. A young one may belong to an article on its way in."""
    linked = {digest for article in articles for digest in article.images.values()}
    for copy in (home / "images").glob("*"):
        if copy.name not in linked and systime.time() - stamp_of(copy).modified_ns / 1e9 > 86400:
            copy.unlink(missing_ok=True)


def read_file(path: str, home: Path, companions: Collection[str]) -> Source:
    """Safe in a thread. A file that cannot be used comes back with a `fault`."""
    key, real = path.encode(errors="replace").decode(), Path(os.path.realpath(path))
    source = Source(key, *name_and_ending(key.removeprefix(f"{home}/inbox/")), stamps=((path, stamp_of(path)),))
    try:
        if not real.is_file():
            raise Refused("This is not a regular file." if real.exists() else "There is no such file.")
        if key != path:
            raise Refused("Its path is not valid UTF-8. Rename it.")
        check_markdown(real.name)
        check_size(real.stat().st_size)
        source = source._replace(text=real.read_bytes())
        document, around = read_document(source.text), Surroundings(real)
        marks = {mark.file: mark for mark in document.marks if mark.file}
        found = {link: around.find(mark) for link, mark in marks.items()}
        files = around.companions(document, companions, is_bundle=source.ending.startswith("/"))
        files |= {link: file for link, file in found.items() if file}
        awaited = [place for link, mark in marks.items() if not found[link] for place in around.places(mark)]
        watched = dict.fromkeys(map(str, [*files.values(), *awaited]))
        source = source._replace(stamps=(*source.stamps, *((file, stamp_of(file)) for file in watched)))
        for name in (name for name, file in files.items() if not around.may_go(file) and name not in marks):
            raise Refused(
                f"It needs {one_line(name)}, which stands beside it, and only images, video, audio and PDF go with an "
                "article. Push its folder to the site as a draft, or move that file away if it is not needed."
            )
        return source._replace(images=keep_files({it: file for it, file in files.items() if around.may_go(file)}, home))
    except Refused as refusal:
        return source._replace(fault=str(refusal))
    except (OSError, ValueError) as error:
        return source._replace(fault=f"It or an image cannot be copied: {getattr(error, 'strerror', error)}.")


# == Operations ========================================================================================================


class Fill(NamedTuple):
    planned: list[tuple[Article, datetime]]
    passed_over: list[tuple[Article, str]]  # with the reason
    left: list[Article]  # no place or no slot for these

    @property
    def digest(self) -> str:
        return digest_of(repr([(article.id, at) for article, at in self.planned]).encode())


def hold_if_allowed(article: Article | None) -> list[Button]:
    return [HOLD] if article and "hold" in MOVES[article.state] else []


class Desk:
    """The settings, the queue, the clock and the view of the site; and on those, checking and applying an action."""

    def __init__(self, settings: Settings, queue: Queue, clock: Callable[[], datetime] = utc_now) -> None:
        self.queue, self.clock = queue, clock
        self.cached_site = Site()
        self.adopt(settings)

    def adopt(self, settings: Settings) -> None:
        self.settings, self.zone = settings, settings.timezone
        self.origin = digest_of(repr((settings.site_name, settings.branch, settings.path)).encode())
        self.publisher = make_publisher(settings)

    @property
    def site(self) -> Site:
        """As it was last seen, by any process."""
        origin, name, revision, branch, setup = self.queue.fact("site") or ("",) * 5
        if origin != self.origin:
            return Site()
        if (origin, revision, branch) != (self.cached_site.origin, self.cached_site.revision, self.cached_site.branch):
            self.cached_site = Site(origin, name, revision, branch, Setup(*setup), *self.queue.site_files())
        return self.cached_site

    def store_site(self, site: Site) -> None:
        self.queue.store_site_files(site, self.site)
        self.queue.set_facts(site=(site.origin, site.name, site.revision, site.branch, site.setup))
        self.cached_site = site

    def read_file(self, path: str) -> Callable[[], Source]:
        return partial(read_file, path, self.settings.home, style_of(self.site).companions)

    # Preflight

    def time_for(self, article: Article) -> datetime:
        """When it went out or is expected to, or else now."""
        now = self.clock()
        return article.published_at or (max(article.due_at, now) if article.state in QUEUED_STATES else now)

    def path_for(self, article: Article) -> str:
        with suppress(Refused):
            return article.path or self.preview(article).path
        day = day_of(self.time_for(article), self.zone)
        return post_path(article, self.site, style_of(self.site), self.settings, day)

    def preview(self, article: Article, at: datetime | None = None) -> Post:
        if article.source_fault:
            raise Refused(article.source_fault)
        return make_post(article, self.queue.text(article), self.site, self.settings, at or self.time_for(article))

    def preflight(self, article: Article, at: datetime | None = None) -> Post:
        next_state(article, "schedule")
        if article.stage != FINISHED:
            raise Refused(f"{article.quoted} is at the {article.stage} stage. It can be scheduled once it is finished.")
        return self.preview(article, at)

    def problem(self, article: Article) -> str:
        try:
            self.preflight(article)
        except Refused as refusal:
            return str(refusal)
        return ""

    def review(self, article: Article) -> Article:
        """Hold a scheduled article that no longer passes preflight, and say when it passes again."""
        if article.state == "scheduled" and (problem := self.problem(article)):
            return self.hold_back(article, problem, told="unfit")
        if article.told == "unfit" and not self.problem(article):
            article = self.queue.update(article, reason="", told="")
            self.queue.tell("mended", article)
        return article

    def hold_back(self, article: Article, cause: str, told: str = "") -> Article:
        planned = say_time(article.planned_publish_at or article.due_at, self.zone)
        article = self.queue.move(article, "hold", reason=cause, told=told)
        self.queue.tell("held", article, planned=planned, cause=cause)
        return article

    def check_capacity(self, article: Article) -> None:
        taken = self.queue.tally(*QUEUED_STATES)
        if article.state != "scheduled" and taken >= self.settings.capacity:
            now = self.clock()
            frees = say_time(max([now, *self.queue.due_times(limit=1)]), self.zone, now)
            message = f"The queue is full: {taken} of {self.settings.capacity} places are taken. One frees {frees}."
            raise Refused(message, *hold_if_allowed(article))

    def check_path(self, article: Article, at: datetime, planned: Iterable[tuple[Article, datetime]] = ()) -> Post:
        """Preflight, and that no other article is on its way to the same address."""
        post = self.preflight(article, at)
        path = post.path
        queued = [(other, self.time_for(other)) for other in self.queue.queued_as(article.slug)]
        for other, when in (*queued, *planned):
            rival = other.id != article.id and other.slug == article.slug
            if rival and page_of(self.preview(other, when).path) == page_of(path):
                raise Refused(f"The path is taken: {other.quoted} will go to {path}. Give this one another slug.")
        return post

    # Times

    def published_times(self) -> list[datetime]:
        """This week's, with those of pushes that may have landed."""
        return self.queue.published_times(since=start_of(monday_of(day_of(self.clock(), self.zone)), self.zone))

    def cadence(self, but: int = 0) -> Cadence:
        now = self.clock()
        return Cadence(self.settings, self.published_times() + [max(at, now) for at in self.queue.due_times(but=but)])

    def read_phrase(self, phrase: str, sent_at: datetime | None = None) -> datetime | SlotWindow:
        """What a phrase meant when it was sent, if that can still be done."""
        now, default_time, day_first = self.clock(), self.settings.default_time, self.settings.day_first
        try:
            when = parse(phrase, sent_at or now, self.zone, default_time=default_time, day_first=day_first)
        except ScheduleError as error:
            choices = (Button(say_time(at, self.zone), "schedule", as_phrase(at)) for at in error.choices)
            raise Refused(str(error), *choices) from None
        if isinstance(when, SlotWindow):
            return SlotWindow(max(when.start, now), when.end)
        if now - when >= STILL_NOW:
            raise Refused(f"That meant {say_time(when, self.zone, now)}, and reached me too late. Send a new time.")
        return max(when, now)

    def choose_time(self, article: Article | None, when: datetime | SlotWindow, anyway: bool = False) -> datetime:
        """The time to commit to. A full day, week or window is refused, with the ways on."""
        cadence = self.cadence(but=article.id if article else 0)
        if isinstance(when, datetime):
            if not anyway and (full := cadence.no_room(when)):
                raise self.ways_on(article, full, next(cadence.free_slots(when), None), anyway_at=when)
            return when
        if free := next(cadence.free_slots(when.start, when.end), None):
            return free
        first = next(Cadence(self.settings, taken=()).free_slots(when.start, when.end), None)
        if anyway and first:
            return first
        full = f"No slot is free before {say_time(when.end, self.zone)}" if when.end else "dvlaw.toml has no slots"
        raise self.ways_on(article, full, next(cadence.free_slots(when.start), None), anyway_at=first)

    def ways_on(self, article: Article | None, full: str, slot: datetime | None, anyway_at: datetime | None) -> Refused:
        choices, message = [], f"{full}."
        if slot:
            message += f" The next free slot is {say_time(slot, self.zone)}."
            choices.append(Button("🪟 next free slot", "schedule", as_phrase(slot)))
        if anyway_at:
            choices.append(
                GO_ANYWAY if anyway_at <= self.clock() else GO_ANYWAY._replace(argument=as_phrase(anyway_at))
            )
        return Refused(message, *choices, *hold_if_allowed(article))

    # Actions

    def act(self, action: Action, sent_at: datetime | None = None) -> Article:
        """Apply one of ACTIONS, or refuse and change nothing."""
        with self.queue.transaction():
            article, anyway = self.queue.get(action.article_id), action.verb == "anyway"
            if action.verb == "folder":
                next_state(article, "schedule")
                return self.review(self.queue.update(article, folder=choose_folder(self.site, action.argument)))
            if action.verb != "schedule" and not anyway:
                return self.queue.move(article, action.verb)
            next_state(article, "schedule")
            when = self.read_phrase(action.argument, sent_at)
            self.check_capacity(article)
            at = self.choose_time(article, when, anyway)
            folder = self.check_path(article, at).folder
            return self.queue.move(article, "schedule", planned_publish_at=at, anyway=anyway, planned_folder=folder)

    def plan_fill(self) -> Fill:
        """The next free slots for the ready articles, in order of arrival. Changes nothing."""
        cadence, fill = self.cadence(), Fill([], [], [])
        slots, places = cadence.free_slots(self.clock()), self.settings.capacity - self.queue.tally(*QUEUED_STATES)
        at = next(slots, None)
        for article in (it for it in self.queue.in_state("ready") if it.stage == FINISHED):
            if at is None or len(fill.planned) >= places:
                fill.left.append(article)
                continue
            try:
                self.check_path(article, at, fill.planned)
            except Refused as refusal:
                fill.passed_over.append((article, str(refusal)))
                continue
            fill.planned.append((article, at))
            cadence.take(at)
            at = next(slots, None)
        return fill

    def commit_fill(self, fill: Fill) -> None:
        with self.queue.transaction():
            for article, at in fill.planned:
                self.queue.move(article, "schedule", planned_publish_at=at)

    @property
    def paused(self) -> bool:
        return bool(self.queue.fact("paused"))

    def set_paused(self, paused: bool) -> None:
        with self.queue.transaction():
            self.queue.set_facts(paused=paused)
            self.queue.redraw("scheduled")


# == Intake ============================================================================================================


def is_mostly_other(desk: Desk, article: Article, document: Document) -> bool:
    old, new = (fold(it.body[:20_000]).split() for it in (read_document(desk.queue.text(article)), document))
    old_pairs, new_pairs = (set(zip(words, [*words[1:], ""], strict=False)) for words in (old, new))
    return len(old_pairs & new_pairs) * 2 <= max(len(new_pairs), 1)


def is_still_there(desk: Desk, article: Article) -> bool:
    """Whether its source is as it was. If so, the same text elsewhere is a copy; if not, a rename."""
    if article.site_path:
        return desk.site.files.get(article.site_path) == article.digest
    return any(stamp_of(path) == tuple(stamp) != Stamp() for path, stamp in desk.queue.file_seen(article.source)[:1])


def identify(desk: Desk, source: Source) -> Article | None:
    """The article that this source is: by its path, else by its text. None for a new one."""
    queue, document, is_draft = desk.queue, read_document(source.text), source.key.startswith("site:")
    title, slug = title_of(document, source.name), slug_of(document, source.name)
    at_path = queue.having("source", source.key)
    if not at_path and source.name and source.key.startswith("upload:"):
        at_path = [article for article in queue.having("name", source.name) if not article.site_path]
    for article in at_path[:1]:
        fixed = article.stage == FINISHED and not (is_draft and article.state in OPEN_STATES)
        if not (fixed and article.title != title and is_mostly_other(desk, article, document)):  # else, a reused path
            return article
    for article in queue.having("gist", document.gist):
        out_already = article.state == "published" and article.title == title
        if split_ending(article.ending).language != split_ending(source.ending).language:
            continue
        same_post = article.slug == slug and not (is_draft and article.site_path)
        if out_already or same_post or not is_still_there(desk, article):
            return article
    for article in queue.having("title", title) if source.stamps else ():  # renamed and edited in one go
        gone = article.state in OPEN_STATES and os.path.isabs(article.source) and not os.path.exists(article.source)
        if gone and not is_mostly_other(desk, article, document):
            return article
    return None


def start_article(desk: Desk, source: Source) -> Article:
    name = source.name
    for before in desk.queue.having("source", source.key)[:1]:
        if before.state == "dropped":
            name = before.name
        elif read_document(source.text).title and not before.site_path:
            name = ""  # a reused path's slug is taken, so the title makes one
    return move_source(desk, desk.queue.create(), source.key, name, source.ending)


def move_source(desk: Desk, article: Article, key: str, name: str, ending: str) -> Article:
    for other in desk.queue.having("source", key):
        desk.queue.update(other, source="", source_fault="")  # it keeps its copy and its time
    return desk.queue.update(article, source=key, name=name, ending=ending)


def has_moved(desk: Desk, article: Article, source: Source) -> bool:
    """Whether this is the article's source from now on, and not a copy of it."""
    if source.key == article.source or source.key.startswith("site:"):
        return source.key != article.source
    if source.key.startswith("upload:") and os.path.isabs(article.source):
        return False
    return not is_still_there(desk, article)


def revise(desk: Desk, article: Article, source: Source, stage: str) -> Article:
    """Store the source's text and images, and what follows from them."""
    document, digest = read_document(source.text), digest_of(source.text)
    if article.site_path and source.key != article.source:
        if document.gist != article.gist:
            raise Refused(f"{article.quoted} is a draft in the site. Edit {article.site_path} there, and push.")
        return article
    images = {} if article.site_path else article.images | dict(source.images)  # a deleted image keeps its copy
    changes = {
        "digest": digest,
        "gist": document.gist,
        "images": {link: image for link, image in images.items() if link in (*document.files, *dict(source.images))},
        "title": title_of(document, article.name),
        "slug": slug_of(document, article.name),
        "words": document.words,
        "stage": stage or document.value("dvlaw_stage").lower() or article.stage,
        "source_fault": "",
    }
    if all(getattr(article, column) == value for column, value in changes.items()):
        return article
    if digest != article.digest:
        desk.queue.set_text(article, source.text)
    edited = article.digest and (digest, changes["images"]) != (article.digest, article.images)
    return desk.queue.update(article, **changes, edited_at=desk.clock() if edited else article.edited_at)


def check_text(desk: Desk, article: Article) -> None:
    try:
        desk.preview(article)
    except Refused as refusal:
        if not isinstance(refusal, Question) and " is taken" not in str(refusal):
            raise


@refusing_on_error()
def take_in(desk: Desk, source: Source, *, stage: str = "", by_hand: bool = False, into: int = 0) -> Article:
    """Add an article, or update the one that it is (or `into`). Refuses a text that could never be published."""
    if source.fault:
        raise Refused(source.fault)
    queue, document = desk.queue, read_document(source.text)
    with queue.transaction():
        old = queue.get(into) if into else identify(desk, source)
        if old and old.state == "dropped" and not into and (by_hand or old.digest != digest_of(source.text)):
            old = None  # dropped is final, so it comes back as a new article
        if old and old.state not in OPEN_STATES and old.gist == document.gist:
            return old
        if old and old.state == "published":
            raise Refused(f"{old.quoted} {WHY_NOT['published']} Edit it in the site, or give a new one its own title.")
        if old and not (old.site_path and old.state == "publishing"):  # a draft's retry needs its latest text
            next_state(old, "schedule")

        article = old or start_article(desk, source)
        if not into and has_moved(desk, article, source):
            article = move_source(desk, article, source.key, source.name, source.ending)
        article = revise(desk, article, source, stage)
        if article.stage == FINISHED and not article.site_path and (by_hand or not old):
            check_text(desk, article)
        if old and old.stage != article.stage == FINISHED and not article.told and queue.cards(article):
            queue.tell("ready", article)
        return desk.review(article)


def follow(desk: Desk, source: Source) -> None:
    """Take in a watched source. Nobody is waiting for an answer, so a refusal becomes a notice."""
    queue, stage = desk.queue, ""
    with queue.transaction():
        known = queue.open_article(source.key)
        if known and known.state == "publishing" and not known.site_path:
            return  # left unseen, to be read again once the outcome is known
        digest = digest_of(source.text)
        if known and not source.fault and digest == queue.digest_seen(source.key):
            # Only touched, or an image changed: a text or a stage that came another way since then stands.
            source, stage = source._replace(text=queue.text(known)), known.stage
        try:
            take_in(desk, source, stage=stage)
        except Refused as refusal:
            queue.see_file(source.stamps)
            if known and source.fault:  # its last good text is kept, but must not go out in place of the edit
                desk.review(queue.update(known, source_fault=source.fault))
            elif known or source.fault or queue.fact("last_refusal") != [source.key, str(refusal)]:
                queue.set_facts(last_refusal=[source.key, str(refusal)])  # not at each save of a published file
                queue.tell("refused", file=source.label, cause=str(refusal))
        else:
            queue.see_file(source.stamps, digest)


# == The site ==========================================================================================================


def announce_site(desk: Desk) -> None:
    before, now = desk.queue.fact("site_setting"), [redact(desk.settings.site), desk.settings.branch]
    if before != now:
        with desk.queue.transaction():
            desk.queue.set_facts(site_setting=now, site_fault=None)
            if before:
                branch = f", on {desk.settings.branch}" if desk.settings.branch else ""
                desk.queue.tell("site_changed", site=desk.settings.site_name + branch)


def site_age(desk: Desk) -> timedelta:
    """How long ago the site was last seen. Ages, if it never was or the view of it is in doubt."""
    looked_at = desk.queue.fact("looked_at") if desk.site.origin else 0
    return timedelta(seconds=abs(desk.clock().timestamp() - looked_at))


def doubt_site(desk: Desk) -> None:
    """Have the site looked at again before the view of it is trusted."""
    desk.queue.set_facts(looked_at=0)


async def look_at_site(desk: Desk, unless_within: timedelta = timedelta(0)) -> SiteFault | None:
    """Look, and have the queue follow what has happened there. Returns what went wrong, if anything."""
    known, origin, queue = desk.site, desk.origin, desk.queue
    if site_age(desk) < unless_within:
        return None
    try:
        survey = await ask(desk.publisher.look(known))
    except SiteFault as fault:
        queue.set_facts(looked_at=0, site_fault=str(fault))
        return fault
    if survey:
        site = await asyncio.to_thread(surveyed, known, origin, survey)
    with queue.transaction():
        if desk.origin != origin or desk.site.revision != known.revision:  # another look, or a push, came between
            return SiteFault(KEEPS_CHANGING, "moved")
        queue.set_facts(looked_at=desk.clock().timestamp())
        if survey:
            desk.store_site(site)
            follow_site(desk, survey, known)
    return None


async def look_for_images(desk: Desk, source: Source) -> None:
    """An image that is not beside the article may have been pushed to the site a moment ago."""
    missing = not source.fault and read_document(source.text).files - dict(source.images).keys()
    if missing or not (desk.site.origin or desk.queue.fact("site_fault")):
        await finishes(look_at_site(desk), 10)


def follow_site(desk: Desk, survey: Survey, known: Site) -> None:
    queue, newest = desk.queue, desk.queue.newest_id()
    for uid, landing in survey.landed.items():
        for article in queue.having("uid", uid):
            record_landing(desk, article, landing)
    slugs = {article.slug for article in queue.in_state(*OPEN_STATES)}
    for path in filter(is_page, survey.texts):
        follow_post(desk, Source(f"site:{path}", *name_and_ending(path), survey.texts[path]), slugs)
    drafts = [article for article in queue.in_state(*OPEN_STATES) if article.site_path]
    for article in drafts:
        # Where it is the settings that changed, the draft is not deleted. Preflight holds it when its time nears.
        deleted = article.site_path in known.files and article.site_path not in survey.files
        if deleted and "drop" in MOVES[article.state]:
            queue.tell("vanished", queue.move(article, "drop", source="", gist=""))
    if not known.origin and (found := [article for article in drafts if article.id > newest]):
        for article in found:
            queue.mark_drawn(article)  # listed once, instead of a card each
        titles = first_few([f"• {shorten(article.title, 60)}" for article in found], 20)
        queue.tell("drafts", count=count(len(found), "draft"), titles="\n".join(titles))
    if style_of(desk.site).place != style_of(known).place:
        queue.redraw(*OPEN_STATES)


def follow_post(desk: Desk, source: Source, open_slugs: set[str]) -> None:
    """A Markdown file in the site is new or changed. It may be a draft, or an article that its author has published."""
    path, draft = source.key.removeprefix("site:"), desk.queue.open_article(source.key)
    flagged: object = re.search(rb"""(?mi)^["']?(draft\W+(true|yes|on)|published\W+(false|no|off))\b""", source.text)
    flagged, site = flagged or desk.site.is_draft(path), desk.site
    namesake = site.pages[path].slug in open_slugs
    if not draft and not ((flagged or namesake) and has_post_at(site, path, desk.settings.path) and path.isprintable()):
        return
    try:
        document = read_document(source.text)
    except Refused as refusal:
        if draft or flagged:
            follow(desk, source._replace(fault=str(refusal)))
        return
    if site.is_draft(path):
        is_hidden = DRAFTS_FOLDER.search(path) or set(document.draft_flags) & set(site.generator.draft_flags)
        if not is_hidden and not draft:
            desk.queue.tell("public", file=path, generator=site.setup.generator, flag=document.draft_flags[0])
        follow(desk, source)
        return
    for article in [draft] if draft else desk.queue.having("gist", document.gist):
        if article.state in OPEN_STATES and (draft or article.title == title_of(document, source.name)):
            landed = desk.queue.move(
                article, "land", published_at=desk.clock(), path=path, commit_id=desk.site.revision
            )
            desk.queue.tell("published_by_hand", landed)


def record_landing(desk: Desk, article: Article, landing: Landing) -> None:
    if article.state == "published":
        return
    at, path, commit_id = landing.at, landing.path, landing.commit_id
    late = at - (article.planned_publish_at or at)
    article = desk.queue.move(article, "land", published_at=at, path=path, commit_id=commit_id)
    commit = f", commit {commit_id[:7]} on {desk.site.branch}" if desk.site.branch else ""
    how_late = f", {say_span(late)} late" if late >= timedelta(seconds=5) else ""
    desk.queue.tell("published", article, late=how_late, where=f"{path}{commit} in {desk.site.name}")
    for kind, wanted in (("hook", desk.settings.after_publish), ("live", desk.settings.url)):
        if wanted:
            desk.queue.add_follow_up(article, kind, desk.clock())


# == Watcher ===========================================================================================================


class Watcher:
    """Notices what changes on disk: articles' sources, the inbox, and dvlaw.toml."""

    def __init__(self, desk: Desk) -> None:
        self.desk, self.queue, self.home = desk, desk.queue, desk.settings.home
        self.stamps: dict[str, Sequence[tuple[str, Sequence[int]]]] = {}  # spares an idle scan a query for each file
        self.settings_stamp = stamp_of(self.home / "dvlaw.toml")

    async def scan(self) -> float:
        """One look at every watched file. Returns the seconds until the next."""
        await self.reload_settings()
        paths = {*filter(os.path.isabs, self.queue.watched_sources()), *list_articles(f"{self.home}/inbox", deep=True)}
        changed = sorted((stamp_of(path), path) for path in paths if self.has_changed(path))  # in order of arrival
        settled = [await self.refresh(path) for _, path in changed]
        return min(self.desk.settings.sweep_seconds, LONGEST_NAP if all(settled) else SETTLE_SECONDS / 2)

    def has_changed(self, path: str) -> bool:
        if is_as_stamped(self.stamps.get(path, ())):
            return False
        self.stamps[path] = self.queue.file_seen(path)  # `dvlaw add` may have taken it in meanwhile
        return not is_as_stamped(self.stamps[path])

    async def refresh(self, path: str) -> bool:
        """Take in the file if it has changed. False while it is still being written."""
        if not os.path.isabs(path) or not self.has_changed(path):
            return True
        if not is_settled(path):
            return False
        if not stamp_of(path).size:
            return await self.lose(path)
        source = await asyncio.to_thread(self.desk.read_file(path))
        await look_for_images(self.desk, source)
        if settled := is_as_stamped(source.stamps) and all(is_settled(file) for file, _ in source.stamps):
            follow(self.desk, source)
        return settled

    async def lose(self, path: str) -> bool:
        """A file is gone, or emptied for what comes next. Unless it was renamed, the queue's copy stands."""
        stamp, known = stamp_of(path), self.queue.open_article(path.encode(errors="replace").decode())
        if known and self.stamps[path] and stamp == Stamp():
            before = Stamp(*self.stamps[path][0][1])
            for other in list_articles(os.path.dirname(path), deep=False):
                if before.inode == stamp_of(other).inode or before.size == stamp_of(other).size:
                    source = await asyncio.to_thread(self.desk.read_file(other))
                    if not source.fault and (found := identify(self.desk, source)) and found.id == known.id:
                        return await self.refresh(other)
        with self.queue.transaction():
            if known and (known := self.queue.get(known.id)).source_fault:
                self.desk.review(self.queue.update(known, source_fault=""))
            self.queue.see_file([(path, stamp)])
        return True

    async def reload_settings(self) -> None:
        while (stamp := stamp_of(self.home / "dvlaw.toml")) != self.settings_stamp:
            await asyncio.sleep(0.2)  # an editor may be half way through saving it
            if self.settings_stamp != stamp == stamp_of(self.home / "dvlaw.toml"):
                with self.queue.transaction():
                    self.apply_settings()
                self.settings_stamp = stamp

    def apply_settings(self) -> None:
        old = self.desk.settings
        try:
            new = load_settings(self.home, required=old != Settings(self.home, token=os.getenv("DVLAW_TOKEN", "")))
        except BadSettings as error:
            self.queue.tell("bad_settings", cause=str(error))
            self.queue.set_facts(settings_fault=redact(str(error)))
            return
        if (new.token, new.api_url) != (old.token, old.api_url):
            self.queue.tell("needs_restart")
        self.desk.adopt(replace(new, token=old.token, api_url=old.api_url))
        announce_site(self.desk)
        self.queue.set_facts(settings_fault="")
        self.queue.redraw("scheduled")


# == Follow-ups ========================================================================================================


HOOK_CUT_OFF = "DVLAW was stopped while it ran"


def words_of(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold()))


def why_not_live(url: str, title: str) -> str:
    """ "" once the page at `url` has the title's words. Blocks, so it runs in a thread."""
    from html import unescape
    from http.client import HTTPException
    from urllib.request import Request, urlopen

    request = Request(quote(url, safe="%/:?&=#@[]"), headers={"User-Agent": "DVLAW", "Cache-Control": "no-cache"})
    try:
        with urlopen(request, timeout=10) as response:
            page, arrived = response.read(8 * MIB).decode(errors="replace"), response.url
    except (OSError, HTTPException, ValueError) as error:
        cause = error if hasattr(error, "code") else getattr(error, "reason", error)
        return shorten(one_line(str(cause)), 200) or "no answer"
    if urlsplit(arrived).path.strip("/") == "" != urlsplit(url).path.strip("/"):
        return "it leads to the home page"  # which lists the title even when the address is wrong
    texts = (page, re.sub(r"<[^<>]*>", " ", page))
    spaced = " " if title.isascii() else ""  # some scripts put no spaces around words
    has_title = any(f"{spaced}{words_of(title)}{spaced}" in f" {words_of(unescape(text))} " for text in texts)
    return "" if has_title else "the page there does not have the title"


class FollowUps:
    """Each is a row, so it survives a restart, and a task, so it delays nothing."""

    def __init__(self, desk: Desk) -> None:
        self.desk, self.queue = desk, desk.queue
        self.tasks: dict[tuple[int, str], asyncio.Task[None]] = {}
        self.next_check: dict[int, datetime] = {}

    def start_due(self) -> None:
        for key in [key for key, task in self.tasks.items() if task.done()]:
            self.tasks.pop(key).result()  # what went wrong in one is the sweep's to handle
        now = self.desk.clock()
        for article_id, kind, since in self.queue.follow_ups():
            if (article_id, kind) in self.tasks:
                continue
            article = self.queue.get(article_id)
            if kind == "hook":
                self.tasks[article_id, kind] = asyncio.create_task(self.run_hook(article))
            elif kind == "live" and self.next_check.get(article_id, now) <= now:
                self.tasks[article_id, kind] = asyncio.create_task(self.check_live(article, since))
            elif kind == "hook_started" and (now - since).total_seconds() > HOOK_SECONDS + 10:  # so nobody runs it
                self.end(article, kind, "hook_failed", cause=HOOK_CUT_OFF)

    def end(self, article: Article, kind: str, notice: str = "", **details: str) -> None:
        with self.queue.transaction():
            if self.queue.end_follow_up(article, kind) and notice:
                self.queue.tell(notice, article, **details)

    def url_of(self, article: Article) -> str:
        day = day_of(self.desk.time_for(article), self.desk.zone)
        return fill_in(self.desk.settings.url, day, slug=quote(article.slug))

    async def run_hook(self, article: Article) -> None:
        settings = self.desk.settings
        with self.queue.transaction():  # recorded before it starts: at most once
            if not self.queue.end_follow_up(article, "hook") or not settings.after_publish:
                return
            self.queue.add_follow_up(article, "hook_started", self.desk.clock())
        env = child_environment(settings.token) | {
            "DVLAW_ID": str(article.id),
            "DVLAW_TITLE": shorten(article.title, 2000),
            "DVLAW_SLUG": article.slug,
            "DVLAW_PATH": article.path,
            "DVLAW_COMMIT": article.commit_id,
            "DVLAW_URL": self.url_of(article),
            "DVLAW_PUBLISHED_AT": as_phrase(self.desk.time_for(article)),
        }
        command = (os.path.expanduser(settings.after_publish[0]), *settings.after_publish[1:])
        cause = HOOK_CUT_OFF
        try:
            code, _, errors = await run_child(command, settings.home, env, HOOK_SECONDS)
            cause = {None: f"it was stopped after {HOOK_SECONDS:g} s", 0: ""}.get(code, f"it exited with {code}")
            if cause and errors.strip():
                log.warning("after_publish said: %s", errors[-4000:].strip())
                cause += f" ({shorten(one_line(redact(errors).strip().splitlines()[-1]), 200)})"
        except (OSError, ValueError) as error:
            cause = f"{command[0]} could not be started ({getattr(error, 'strerror', error)})"
        finally:
            self.end(article, "hook_started", cause and "hook_failed", cause=cause)

    async def check_live(self, article: Article, since: datetime) -> None:
        url = self.url_of(article)
        cause = url and await asyncio.to_thread(why_not_live, url, article.title)
        now = self.desk.clock()
        if cause and now - since < LIVE_WITHIN:
            self.next_check[article.id] = now + min(max((now - since) / 4, timedelta(seconds=1)), timedelta(seconds=30))
            return
        self.next_check.pop(article.id, None)
        self.end(
            article, "live", url and ("not_live" if cause else "live"), url=url, cause=cause, span=say_span(now - since)
        )


# == Rehearsal =========================================================================================================


class Rehearsal:
    """Keeps the view of the site fresh, and gets ready for what is nearly due. It runs beside the sweep, and yields."""

    def __init__(self, desk: Desk) -> None:
        self.desk, self.queue = desk, desk.queue
        self.task: asyncio.Task[None] | None = None
        self.checked: set[str] | None = None  # the version of each schedule that the last check of the site was for
        self.failed: tuple[str, datetime] | None = None  # which site that check failed on, and when
        self.doubt_until = desk.clock()

    def coming(self) -> list[Article]:
        now = self.desk.clock()
        soon = (it for it in self.queue.due(now + REHEARSE_AHEAD) if it.due_at > now and not it.attempts)
        return sorted(soon, key=lambda article: article.due_at)

    def start(self) -> None:
        self.task = asyncio.create_task(self.run())

    async def stop(self) -> None:
        """A slow look must not make a publish late."""
        task, self.task = self.task, None
        if task and task.cancel():
            await asyncio.wait([task])
        if task and not task.cancelled():
            task.result()  # what went wrong in it is the sweep's to handle

    async def run(self) -> None:
        versions = {article.version for article in self.coming()}
        is_new = self.checked is None or bool(versions - self.checked)
        try:
            if is_new or self.look_is_due(closely=bool(versions)):
                await self.check_site(versions, writes=is_new)
            if self.queue.fact("site_fault") == "":
                for article in self.coming()[:1]:  # the others will be built on this one
                    with suppress(Refused):
                        site, at = self.desk.site, self.desk.time_for(article)
                        change = publishing(article, self.desk.preflight(article), site, at)
                        await ask(self.desk.publisher.rehearse(change, site))
        except SiteFault as fault:
            if fault.kind != "moved":
                self.checked, self.failed = versions, (self.desk.origin, self.desk.clock())
                self.warn(fault)

    def look_is_due(self, closely: bool) -> bool:
        now = self.desk.clock()
        every = LOOK_CLOSELY_EVERY if closely or now < self.doubt_until else LOOK_EVERY
        if self.failed and self.failed[0] == self.desk.origin:
            return abs(now - self.failed[1]) >= every
        return site_age(self.desk) >= every or self.queue.fact("site_fault") is None

    async def check_site(self, versions: set[str], writes: bool) -> None:
        if fault := await look_at_site(self.desk):
            raise fault
        if writes or self.queue.fact("site_fault") != "":
            await ask(self.desk.publisher.rehearse(None, self.desk.site))
        with self.queue.transaction():
            self.queue.set_facts(site_fault="")
            for article in self.coming():
                self.desk.review(article)
        self.checked, self.failed = versions, None

    def warn(self, fault: SiteFault) -> None:
        with self.queue.transaction():
            self.queue.set_facts(site_fault=str(fault))
            for article in (it for it in self.coming() if not it.told):
                warned, planned = self.queue.update(article, told="at_risk"), say_time(article.due_at, self.desk.zone)
                self.queue.tell("at_risk", warned, planned=planned, cause=str(fault))


# == Backlog ===========================================================================================================


class Backlog:
    """After a start or a suspend, overdue articles wait until the chat has been read: it may have a `hold` for one."""

    def __init__(self, clock: Callable[[], datetime]) -> None:
        self.clock, self.awake_at = clock, clock()
        self.until: datetime | None = None  # what is due before this waits...
        self.exempt: Sequence[int] = ()  # ...apart from these
        self.give_up_at = math.inf  # monotonic
        self.poll_again: Callable[[], None] | None = None  # set by a daemon that reads the chat

    def expect(self) -> None:
        self.awake_at = self.clock()
        if self.poll_again:
            self.until = self.awake_at + timedelta(seconds=2)  # about as long as the asking takes
            self.give_up_at = systime.monotonic() + BACKLOG_SECONDS
            self.poll_again()

    def caught_up(self, until: datetime | None) -> None:
        """A poll has answered or failed. It counts if it began during this wait, and not before the suspend."""
        if until == self.until:
            self.until = None

    def notice_sleep(self) -> None:
        """Called every few seconds, so a longer gap on the wall clock was a suspend."""
        before, self.awake_at = self.awake_at, self.clock()
        if self.awake_at - before > timedelta(seconds=10):
            self.expect()

    def holds_up(self, article: Article) -> bool:
        self.notice_sleep()
        if self.until is None or article.id in self.exempt:
            return False
        return article.due_at < self.until and systime.monotonic() < self.give_up_at


# == Sweep =============================================================================================================

MOMENT = 0.2  # seconds until the sweep looks again at something that it has to wait for


class Sweep:
    """The one path by which anything is published."""

    def __init__(self, desk: Desk) -> None:
        self.desk, self.queue = desk, desk.queue
        self.watcher, self.follow_ups = Watcher(desk), FollowUps(desk)
        self.rehearsal, self.backlog = Rehearsal(desk), Backlog(desk.clock)
        self.publisher_lock = asyncio.Lock()
        self.stopping = False
        self.being_written: dict[int, datetime] = {}  # a due article whose source is not still, and since when

    async def step(self) -> float:
        """One turn of the loop. Returns the seconds to sleep."""
        await self.once(HEAD_START)
        if self.rehearsal.task and self.rehearsal.task.done():
            await self.rehearsal.stop()
        soon = self.desk.clock() + HEAD_START
        to_next = min(((at - soon).total_seconds() for at in self.queue.due_times(limit=1)), default=math.inf)
        nap = min(self.desk.settings.sweep_seconds, LONGEST_NAP)
        if self.rehearsal.task:
            nap = min(nap, MOMENT)  # it may have begun before the latest change
        elif not 0 <= to_next < MOMENT:  # that close to a publish, it would only have to be stopped again
            self.rehearsal.start()
        if to_next < -HEAD_START.total_seconds():  # overdue, so it is being made to wait
            return min(nap, MOMENT)
        return min(nap, max(to_next * 0.99, 0.001))  # the kernel lets a long sleep run a little over

    async def finish(self, seconds: float) -> None:
        await self.rehearsal.stop()
        await finishes(asyncio.gather(*self.follow_ups.tasks.values()), seconds)

    async def once(self, head_start: timedelta = timedelta(0)) -> None:
        """Settle what is unknown, send what is due, and start what follows."""
        if self.publisher_lock.locked():
            return
        async with self.publisher_lock:
            with file_lock(self.desk.settings.home / "sweep.lock") as held:
                if not held:
                    return
                os.utime(self.desk.settings.home / "sweep.lock")  # `status` reads this as the last sweep
                await self.watcher.reload_settings()
                await self.settle()
                waiting: set[int] = set()
                while not self.stopping and (due := self.queue.first_due(self.desk.clock() + head_start, waiting)):
                    if not await self.dispatch(due):
                        waiting.add(due.id)
                    self.follow_ups.start_due()
                self.follow_ups.start_due()

    async def settle(self) -> None:
        """Ask the site about each push with no known outcome. None is under way, since we hold the locks."""
        waits = (article.due_at - self.desk.clock() for article in self.queue.in_state("publishing"))
        if not any(wait <= HEAD_START or wait > LONGEST_RETRY for wait in waits):  # longer: the clock was set back
            return
        await self.rehearsal.stop()
        fault = await look_at_site(self.desk)
        self.rehearsal.doubt_until = self.desk.clock() + DOUBT_FOR
        with self.queue.transaction():
            for article in self.queue.in_state("publishing"):
                if fault:
                    self.set_back(article, SiteFault(str(fault), "unsure"))
                else:
                    self.queue.move(article, "retry", retry_at=None)

    async def dispatch(self, article: Article) -> bool:
        """Publish one due article, or record why not. False if it has to wait a moment."""
        if self.backlog.holds_up(article):
            return False
        if not await self.watcher.refresh(article.source):
            since = self.being_written.setdefault(article.id, self.desk.clock())
            if abs(self.desk.clock() - since) < ON_TIME:  # after that, its last whole text goes out
                return False
        self.being_written.pop(article.id, None)
        await self.rehearsal.stop()
        fault = await look_at_site(self.desk, unless_within=TRUST_SITE_FOR)
        # Meanwhile the machine may have slept, or its clock been set back.
        if self.backlog.holds_up(article) or article.due_at > self.desk.clock() + HEAD_START:
            return False
        site, now = self.desk.site, max(self.desk.clock(), article.due_at)
        if post := self.claim(article, now, fault):
            await self.sleep_until(now)
            await self.send(article.id, post, site, now)
        return True

    def claim(self, due: Article, now: datetime, fault: SiteFault | None) -> Change | None:
        """The post to send. None if the article has changed its time, or cannot go now and has been moved on."""
        with self.queue.transaction():
            article, zone = self.queue.get(due.id), self.desk.zone
            if article.state != "scheduled" or article.due_at != due.due_at:
                return None
            if self.hold_if_paused(article) or self.expire_if_late(article, now) or self.defer_if_full(article, now):
                return None
            if fault:
                self.set_back(self.queue.move(article, "claim"), fault)
                return None
            on_time = now - article.due_at < ON_TIME and day_of(now, zone) == day_of(article.due_at, zone)
            try:
                at = article.due_at if on_time else now  # on time: as rehearsed
                post = self.desk.preflight(article, at)
            except Refused as refusal:
                self.desk.hold_back(article, str(refusal), told="unfit")
                return None
            self.queue.move(article, "claim", claimed_at=now)
            return publishing(article, post, self.desk.site, at)

    def hold_if_paused(self, article: Article) -> bool:
        if self.desk.paused:
            self.desk.hold_back(article, "It came due while publishing was paused. Resume, then schedule it again.")
        return self.desk.paused

    def expire_if_late(self, article: Article, now: datetime) -> bool:
        planned = article.planned_publish_at or now
        grace_ends = planned + self.desk.settings.grace
        promised = article.told == "waiting" and now - article.due_at < ON_TIME  # its window may be as grace ends
        if now <= grace_ends or promised:
            return False
        cause = article.reason or "DVLAW was not running, or the machine was asleep."
        article = self.queue.move(article, "expire", reason=cause)
        self.queue.tell("expired", article, planned=say_time(planned, self.desk.zone, now), cause=cause)
        return True

    def defer_if_full(self, article: Article, now: datetime) -> bool:
        desk, planned, taken = self.desk, article.planned_publish_at or now, self.desk.published_times()
        if now - planned >= ON_TIME:  # a late article yields to those that still have their own time today
            tomorrow = start_of(day_of(now, desk.zone) + timedelta(days=1), desk.zone)
            taken += [at for at in self.queue.due_times(but=article.id) if now < at < tomorrow]
        if article.anyway or not (full := Cadence(desk.settings, taken).no_room(now)):
            return False
        window, grace_ends = desk.cadence(but=article.id).next_window(planned, now), planned + desk.settings.grace
        kind = "waiting" if window <= grace_ends else "stranded"
        retry_at = min(window, grace_ends + timedelta(seconds=1))
        article = self.queue.update(article, **NO_SETBACK | {"retry_at": retry_at, "reason": f"{full}.", "told": kind})
        times = {"window": say_time(window, desk.zone), "grace_ends": say_time(grace_ends, desk.zone)}
        self.queue.tell(kind, article, full=full, **times)
        return True

    async def sleep_until(self, at: datetime) -> None:
        """The event loop's timers are only good to a millisecond or two, so the last stretch blocks."""
        if (wait := min(at - self.desk.clock(), HEAD_START).total_seconds()) > 0.003:
            await asyncio.sleep(wait - 0.003)
        systime.sleep(max(min(at - self.desk.clock(), HEAD_START).total_seconds(), 0))

    async def send(self, article_id: int, post: Change, site: Site, now: datetime) -> None:
        try:
            revision = await ask(self.desk.publisher.send(post, site), sending=True)
        except SiteFault as fault:
            with self.queue.transaction():
                doubt_site(self.desk)
                if fault.kind != "moved":
                    self.queue.set_facts(site_fault=str(fault))
                if (article := self.queue.get(article_id)).state == "publishing":
                    self.set_back(article, fault)
            return
        with self.queue.transaction():
            record_landing(self.desk, self.queue.get(article_id), Landing(revision, post.path, now))
            self.queue.set_facts(site_fault="")
            if self.desk.site is site:
                self.desk.store_site(changed_by(site, post, revision))

    def set_back(self, article: Article, fault: SiteFault) -> None:
        """A claimed article did not go out, or may not have."""
        now, unsure = self.desk.clock(), fault.kind == "unsure"
        if fault.kind == "lasting":
            self.queue.tell("failed", self.queue.move(article, "fail", reason=str(fault)), cause=str(fault))
            return
        at_once = fault.kind == "moved" and article.attempts < 5
        wait = min(timedelta(seconds=0 if at_once else 2 ** min(article.attempts, 10)), LONGEST_RETRY)
        since = min(article.failing_since or now, now)
        tell = now - since >= TELL_RETRYING_AFTER and article.told != "retrying"
        changes = {
            "reason": str(fault),
            "retry_at": now + wait,
            "attempts": article.attempts + 1,
            "failing_since": since,
            "told": "retrying" if tell or article.told == "retrying" else "",
        }
        article = self.queue.update(article, **changes) if unsure else self.queue.move(article, "retry", **changes)
        if tell:
            grace_ends = say_time((article.planned_publish_at or now) + self.desk.settings.grace, self.desk.zone)
            self.queue.tell("unknown" if unsure else "retrying", article, cause=str(fault), grace_ends=grace_ends)


# == Views =============================================================================================================


class Screen(NamedTuple):
    """One message. It is plain text, never markup, so nothing in a title needs escaping."""

    text: str
    rows: Sequence[Sequence[Button]] = ()
    article_id: int = 0
    version: str = ""
    card: str = ""  # for a card, or a menu opened in one: the plain card, to tell when it needs drawing again
    silent: bool = False
    file: tuple[str, bytes] | None = None  # sent as a document, with the text as its caption


SCHEDULE, RESCHEDULE = Button("📅 schedule", "menu"), Button("📅 reschedule", "menu")
PREVIEW, DROP, BACK = Button("👁 preview", "preview"), Button("🗑 drop", "ask_drop"), Button("« back", "back")
NEXT_SLOT = Button("🪟 next slot", "schedule", "next slot")
MENU = (  # a button that schedules needs nothing but its phrase
    (Button("🚀 now", "schedule", "now"), Button("⏰ at…", "prompt"), NEXT_SLOT),
    (HOLD, Button("🛑 cancel schedule", "cancel")),
    (BACK,),
)

NOTICES: dict[str, tuple[str, Sequence[Button]]] = {  # kind: (text, buttons)
    "ready": ("📝 {title} is finished and ready to schedule.", [SCHEDULE]),
    "refused": ("⚠️ {file} was not taken in.\n{cause}", []),
    "drafts": ("📚 The site has {count}. Each counts as ready; /queue opens them.\n{titles}", []),
    "public": ("⚠️ {file} is marked as a draft, but {generator} ignores “{flag}”: it is public now.", []),
    "held": ("📥 {title} is on hold, and will not go out {planned}.\n{cause}", [RESCHEDULE]),
    "mended": ("📝 {title} is fit to publish again. It stays on hold until you give it a time.", [RESCHEDULE]),
    "at_risk": ("⚠️ {title} is due {planned}, and may be late.\n{cause}\nI will still try at its time.", [HOLD]),
    "published": ("✅ Published {title}{late}.\n{where}", []),
    "published_by_hand": ("✅ {title} was published in the site itself, so it has left the queue.", []),
    "vanished": ("🗑 {title} was deleted from the site, so it has left the queue.", []),
    "retrying": ("🔁 {title} is not out yet.\n{cause}\nI am retrying until {grace_ends}.", [HOLD]),
    "unknown": (
        "🔁 I cannot tell yet whether {title} went out.\n{cause}\nI am retrying, and will say when I know.",
        [],
    ),
    "failed": (
        "❌ {title} failed, and is not published.\n{cause}\nOnce that is mended, reschedule it.",
        [RESCHEDULE, HOLD],
    ),
    "expired": ("⌛ {title} has expired, and is not published. It was due {planned}.\n{cause}", [RESCHEDULE]),
    "waiting": (
        "🚦 {title} has to wait. {full}.\nThe next window is {window}. That is within its grace, so it goes out then.",
        [NEXT_SLOT, GO_ANYWAY, HOLD],
    ),
    "stranded": (
        "🚦 {title} has to wait. {full}.\nThe next window is {window}. That is past its grace, so unless you choose "
        "below it expires {grace_ends}.",
        [NEXT_SLOT, GO_ANYWAY, HOLD],
    ),
    "live": ("🌐 {title} is live.\n{url}", []),
    "not_live": (
        "⚠️ {title} was pushed {span} ago, but its page is not up: {cause}.\n{url}\n"
        "Check the site's build, and the url in dvlaw.toml.",
        [],
    ),
    "hook_failed": ("⚠️ {title} is published, but after_publish failed: {cause}. It will not be run again.", []),
    "site_changed": ("⚙️ The site has changed. Articles now go to {site}.", []),
    "bad_settings": ("⚠️ I am keeping the old settings.\n{cause}", []),
    "needs_restart": ("⚙️ A new token or api_url takes effect when DVLAW is restarted.", []),
    "deaf": ("⚠️ I cannot read your messages. {cause}\nScheduled articles still go out.", []),
}

COMMAND_MENU = {
    "queue": "the agenda, and every article's card",
    "fill": "put the ready articles into the next free slots",
    "pause": "hold whatever comes due",
    "resume": "publish again",
    "status": "whether anything would stop a publish",
    "help": "how this works",
}
HELP = (
    "I publish your articles on time.\n"
    "Send me a Markdown file, save one in the inbox, or push a draft to the site, and I show its card.\n\n"
    "Reply to a card with a time: “tomorrow at nine”, “+3h”, “friday 18:00”, “next slot”, “now”. "
    "Or reply “hold” or “cancel”. Reply with a file to replace its text.\n\n"
    + "\n".join(f"/{command}: {purpose}" for command, purpose in COMMAND_MENU.items())
)
PAUSED = "⏸ Publishing is paused: until you resume, whatever comes due is held."
RESUMED = "▶️ Publishing is on. What was held stays held until you schedule it."
TOKEN_REFUSED = "The token is refused. Get a new one from @BotFather, and restart DVLAW."
PAGE_LENGTH = 12


def about(article: Article, text: str, *rows: Sequence[Button]) -> Screen:
    return Screen(text, [row for row in rows if row], article.id, article.version)


def notice_view(event: Event) -> Screen:
    text, buttons = NOTICES.get(event.kind, (f"{event.kind}: {{title}}", []))
    details = defaultdict(str, event.details)  # so that a slip in NOTICES holds up no later notice
    return Screen(text.format_map(details), [buttons] if buttons else [], event.article_id, event.version)


def with_pause(desk: Desk, text: str) -> str:
    return f"{text}\n{PAUSED}" if desk.paused else text


def places_view(desk: Desk) -> str:
    return f"Queue: {desk.queue.tally(*QUEUED_STATES)} of {desk.settings.capacity} places taken"


def state_line(article: Article, zone: ZoneInfo, now: datetime) -> str:
    if article.stage != FINISHED and article.state in ("ready", "held"):
        return f"✍️ Being written: {article.stage} (stage {STAGES.index(article.stage) + 1} of {len(STAGES)})"
    planned = say_time(article.planned_publish_at or now, zone, now)
    if article.state == "scheduled" and article.retry_at:
        return f"🔁 Scheduled for {planned}; next try {say_time(article.retry_at, zone)}"
    return {
        "ready": "📝 Ready, with no time yet",
        "held": "📥 On hold",
        "scheduled": f"🗓 Scheduled for {planned}",
        "publishing": "🚀 Publishing now",
        "failed": f"❌ Failed; it was due {planned}",
        "expired": f"⌛ Expired; it was due {planned}",
        "published": f"✅ Published {say_time(article.published_at or now, zone)}",
        "dropped": "🗑 Dropped",
    }[article.state]


def outcome_view(desk: Desk, article: Article) -> str:
    """What is true of an article, said back after an action."""
    text = f"{state_line(article, desk.zone, desk.clock())}: {article.quoted}"
    return with_pause(desk, text) if article.state == "scheduled" else text


def warnings_view(desk: Desk, article: Article) -> list[str]:
    """What would stop a finished article, and what its author might not expect."""
    if article.stage != FINISHED or "schedule" not in MOVES[article.state]:
        return []
    warnings = [problem] if (problem := desk.problem(article)) and problem != article.reason else []
    with suppress(Refused):
        warnings += desk.preview(article).notes
    for other in desk.queue.having("title", article.title)[:2]:
        if other.id != article.id and other.state != "dropped":
            warnings.append(f"Article {other.id} ({other.state}) has the same title.")
    return [f"⚠️ {warning}" for warning in warnings]


def card_view(desk: Desk, article: Article) -> Screen:
    images = f" · {count(len(article.images), 'image')}" if article.images else ""
    lines = [
        shorten(article.title, 200),
        f"#{article.id} · {count(article.words, 'word')}{images} · {desk.path_for(article)}",
        state_line(article, desk.zone, desk.clock()),
        article.reason,
        *warnings_view(desk, article),
    ]
    if article.edited_at and article.state in OPEN_STATES and article.stage == FINISHED:
        lines.append(f"✏️ Text updated {say_time(article.edited_at, desk.zone)}")
    if article.state == "scheduled" and desk.paused:
        lines.append(PAUSED)
    if article.state == "expired":
        buttons = [RESCHEDULE]
    elif "schedule" in MOVES[article.state]:
        buttons = [SCHEDULE, PREVIEW, DROP] if article.stage == FINISHED else [PREVIEW, DROP]
    else:
        buttons = []
    choices = ask_folder(desk.site).choices if "different folders" in "".join(lines) else ()
    screen = about(article, "\n".join(filter(None, lines)), *([choice] for choice in choices), buttons)
    return screen._replace(card=article.version + screen.text, silent=article.stage != FINISHED)


def menu_view(desk: Desk, article: Article) -> Screen:
    card, slot = card_view(desk, article), next(desk.cadence(but=article.id).free_slots(desk.clock()), None)
    lines = [
        "It is already scheduled. A new time moves it." if article.state == "scheduled" else "When should it go out?",
        f"Next free slot: {say_time(slot, desk.zone) if slot else 'none'}",
        places_view(desk),
    ]
    return card._replace(text="\n".join([card.text, "", *lines]), rows=MENU)


def drop_view(desk: Desk, article: Article) -> Screen:
    next_state(article, "drop")
    card = card_view(desk, article)
    text = f"{card.text}\n\nDrop it? It will not be published. Your own file stays as it is."
    return card._replace(text=text, rows=[[Button("🗑 yes, drop it", "drop"), BACK]])


class AgendaLine(NamedTuple):
    heading: str
    text: str
    article: Article | None = None


def agenda_lines(desk: Desk, articles: Sequence[Article]) -> list[AgendaLine]:
    """What went wrong, then the days with a week's free slots, then what has no time."""

    def line(heading: str, article: Article, prefix: str = "") -> AgendaLine:
        why = f" ({shorten(article.reason, 100)})" if article.reason else ""
        return AgendaLine(heading, f"{prefix}#{article.id} {shorten(article.title, 60)}{why}", article)

    def group(heading: str, state: str) -> list[AgendaLine]:
        return [line(heading, it) for it in articles if it.state == state and it.stage == FINISHED]

    timed: list[tuple[datetime, Article | None]] = [(it.due_at, it) for it in articles if it.state in QUEUED_STATES]
    timed += [(at, None) for at in desk.cadence().free_slots(desk.clock(), desk.clock() + timedelta(days=7))]
    days = []
    for at, article in sorted(timed, key=lambda pair: pair[0]):
        local = at.astimezone(desk.zone)
        heading, clock = f"{say_day(local)} ({local:%Z})", f"{local:%H:%M} "
        days.append(line(heading, article, clock) if article else AgendaLine(heading, f"{clock}free"))
    unfinished = (it for it in articles if it.stage != FINISHED and it.state in OPEN_STATES)
    return [
        *group("Failed", "failed"),
        *group("Expired", "expired"),
        *days,
        *group("Ready", "ready"),
        *group("On hold", "held"),
        *(line("Being written", it, f"{it.stage}: ") for it in unfinished),
        *group("Published", "published"),
        *(line("Dropped", it) for it in articles if it.state == "dropped"),
    ]


def agenda_view(desk: Desk, lines: Iterable[AgendaLine]) -> str:
    parts, heading = [with_pause(desk, places_view(desk))], ""
    for line in lines:
        parts.append(f"\n{line.heading}\n  {line.text}" if line.heading != heading else f"  {line.text}")
        heading = line.heading
    return "\n".join(parts)


def page_view(desk: Desk, page: int) -> Screen:
    lines = agenda_lines(desk, desk.queue.in_state(*OPEN_STATES))
    pages = max(math.ceil(len(lines) / PAGE_LENGTH), 1)
    page = min(page, pages - 1)
    shown = lines[page * PAGE_LENGTH : (page + 1) * PAGE_LENGTH]
    articles = [line.article for line in shown if line.article]
    rows = [[Button(shorten(f"#{it.id} {it.title}", 40), "open", str(it.id))] for it in articles]
    if pages == 1:
        return Screen(agenda_view(desk, shown), rows)
    turns = {"‹ earlier": page - 1, "more ›": page + 1}
    rows.append([Button(label, "page", str(number)) for label, number in turns.items() if 0 <= number < pages])
    return Screen(f"{agenda_view(desk, shown)}\n\nPage {page + 1} of {pages}", rows)


def fill_view(desk: Desk, fill: Fill, heading: str, most: int = 30) -> str:
    planned = [f"{say_time(at, desk.zone)}: #{it.id} {shorten(it.title, 30)}" for it, at in fill.planned]
    passed = [f"Passed over #{it.id} {shorten(it.title, 30)}: {shorten(why, 120)}" for it, why in fill.passed_over]
    lines = [f"{heading} {count(len(planned), 'article')}:" if planned else "There is nothing to schedule."]
    lines += first_few(planned, most) + first_few(passed, most // 6)
    if fill.left:
        lines.append(f"{count(len(fill.left), 'article')} must wait: the queue is full, or no slot is free.")
    return with_pause(desk, "\n".join(lines))


def proposal_view(desk: Desk, fill: Fill) -> Screen:
    rows = [[Button("✅ schedule them", "fill", fill.digest)]] if fill.planned else []
    return Screen(fill_view(desk, fill, "I can schedule"), rows)


def status_view(desk: Desk, running: bool) -> list[tuple[bool, str]]:
    """Lines of (all is well, text)."""
    fact, now, settings, site = desk.queue.fact, desk.clock(), desk.settings, desk.site
    swept = stamp_of(settings.home / "sweep.lock").modified_ns / 1e9
    access = {None: "not checked yet", "": "fine when last checked"}.get(fact("site_fault"), fact("site_fault"))
    chat = fact("chat_fault") or (f"the token works, as @{fact('bot')}" if fact("bot") else "token not checked yet")
    settings_fault = running and fact("settings_fault")
    limits = f"{settings.max_per_day or 'any number'} a day, {settings.max_per_week or 'any number'} a week"
    lines = [
        (not settings_fault, f"Settings: {settings_fault or settings.home / 'dvlaw.toml'}"),
        (running, "Daemon: running" if running else "Daemon: not running. Start it with: dvlaw run"),
        (True, f"Last sweep: {say_time(datetime.fromtimestamp(swept, UTC), desk.zone, now) if swept else 'never'}"),
        (not settings.token or chat != TOKEN_REFUSED, f"Telegram: {chat if settings.token else 'no token is set'}"),
        (True, f"Site: {', '.join(filter(None, (settings.site_name, site.branch, site.setup.generator)))}"),
        (True, say_style(site, settings, now.date())),
        (not fact("site_fault"), f"Push access: {access}"),
        (True, f"Slots: {', '.join(settings.slots) or 'none'} ({desk.zone.key}); up to {limits}"),
        (True, places_view(desk)),
        *((True, f"Next: {say_time(at, desk.zone, now)}") for at in desk.queue.due_times(limit=1)),
    ]
    if stuck := desk.queue.tally("failed", "expired"):
        lines.append((True, f"Waiting for you: {count(stuck, 'article')} failed or expired"))
    if desk.paused:
        lines.append((False, PAUSED))
    return lines


# == Conversation ======================================================================================================


class Answer(NamedTuple):
    screen: Screen | None = None
    in_place: bool = False  # it replaces the tapped message
    toast: str = ""


class Conversation:
    """Turns the owner's words and taps into actions and screens. It sends nothing itself."""

    def __init__(self, desk: Desk) -> None:
        self.desk, self.queue = desk, desk.queue

    # Who the owner is

    @property
    def owner(self) -> int:
        return int(self.desk.settings.owner or self.queue.fact("owner") or 0)

    def invitation(self) -> str:
        with self.queue.transaction():
            if not self.queue.fact("pairing_code"):
                self.queue.set_facts(pairing_code=os.urandom(16).hex())
        link = f"https://t.me/{self.queue.fact('bot')}?start={self.queue.fact('pairing_code')}"
        return f"To pair, open this link. Whoever opens it first becomes the owner: {link}"

    def pair(self, user_id: int, text: str) -> bool:
        from hmac import compare_digest

        code = self.queue.fact("pairing_code")
        if self.owner or not code or not compare_digest(one_line(text).encode(), f"/start {code}".encode()):
            return False
        with self.queue.transaction():
            self.queue.set_facts(owner=user_id, pairing_code="")
            self.queue.redraw(*OPEN_STATES)
        return True

    # Messages

    def prompted(self, sent_at: datetime) -> int:
        """The article whose prompt is open, or 0."""
        article_id, opened_at = self.queue.fact("prompt") or (0, 0)
        return int(article_id) if sent_at.timestamp() - opened_at < PROMPT_LIFE.total_seconds() else 0

    def close_prompt(self, article_id: int) -> None:
        if (self.queue.fact("prompt") or [0])[0] == article_id:
            self.queue.set_facts(prompt=None)

    def refusal(self, refusal: Refused, article: Article) -> Screen:
        if refusal.by_site:
            doubt_site(self.desk)
        if article.state not in OPEN_STATES:
            self.close_prompt(article.id)
        return about(article, f"⚠️ {refusal}", *([choice] for choice in refusal.choices[:8]))

    def on_text(self, text: str, sent_at: datetime, replied_to: int) -> Screen:
        if command := re.match(r"\s*/(\w+)", text):
            return self.on_command(command[1].lower())
        # A reply to a message that is about no article is never taken for the prompt's answer.
        article_id = self.queue.message(replied_to)[0] if replied_to else self.prompted(sent_at)
        if not article_id:
            return Screen("Which article is that for? Reply to its card, or find it with /queue. /help has more.")
        article, word = self.queue.get(article_id), text.strip().strip(".!").lower()
        if word in ("back", "cancel"):
            self.close_prompt(article.id)
        if word == "back":
            return about(article, f"Nothing was changed.\n{outcome_view(self.desk, article)}")
        try:
            if word == "drop":
                return drop_view(self.desk, article)
            action = Action(word, article.id) if word in ("hold", "cancel") else Action("schedule", article.id, text)
            article = self.desk.act(action, sent_at)
        except Refused as refusal:
            return self.refusal(refusal, article)
        self.close_prompt(article.id)
        return about(article, outcome_view(self.desk, article))

    def on_command(self, command: str) -> Screen:
        if command == "queue":
            return page_view(self.desk, 0)
        if command == "fill":
            return proposal_view(self.desk, self.desk.plan_fill())
        if command in ("pause", "resume"):
            self.desk.set_paused(command == "pause")
            return Screen(PAUSED if command == "pause" else RESUMED)
        if command == "status":
            lines = status_view(self.desk, running=True)
            verdict = "✅ Nothing is in the way" if all(well for well, _ in lines) else "⚠️ Something needs you"
            return Screen("\n".join([verdict, *(text for _, text in lines)]))
        return Screen(f"👋 This chat is paired. {HELP}" if command == "start" else HELP)

    def on_upload(self, source: Source, replied_to: int) -> Screen | None:
        """A new article needs no answer but its card."""
        article_id, newest = self.queue.message(replied_to)[0], self.queue.newest_id()
        try:
            article = take_in(self.desk, source, by_hand=True, into=article_id)
            next_state(article, "schedule")
        except Refused as refusal:
            return Screen(NOTICES["refused"][0].format(file=source.label, cause=refusal))
        if article.id > newest:
            return None
        return about(article, f"✏️ The text is updated.\n{outcome_view(self.desk, article)}")

    # Taps. A button's verb is one of the desk's actions, or the X of a method tap_X here.

    def on_tap(self, action: Action, message_id: int) -> Answer:
        handler = getattr(self, f"tap_{action.verb}", self.tap_unknown)
        if not action.article_id:
            return handler(action) if action.verb in ("page", "open", "fill") else self.tap_unknown(action)
        on_card = self.queue.message(message_id) == (action.article_id, True)
        try:
            answer = self.apply(action, on_card) if action.verb in ACTIONS else handler(action)
        except Refused as refusal:
            article = self.queue.get(action.article_id)
            screen = self.refusal(refusal, article)
            if on_card:
                card = card_view(self.desk, article)
                text = card.text if str(refusal) in card.text else f"{card.text}\n\n{screen.text}"
                screen = card._replace(text=text, rows=[*screen.rows, [BACK]] if screen.rows else card.rows)
            answer = Answer(screen, toast=str(refusal))
        return answer._replace(in_place=on_card and bool(answer.screen and answer.screen.card))

    def apply(self, action: Action, on_card: bool) -> Answer:
        article = self.queue.get(action.article_id)
        if action.version == article.version:
            article = self.desk.act(action)
            self.close_prompt(article.id)
            said = outcome_view(self.desk, article)
        else:
            said = f"That button is out of date, so nothing was changed.\n{outcome_view(self.desk, article)}"
        return Answer(card_view(self.desk, article) if on_card else about(article, said), toast=said)

    def tap_unknown(self, action: Action) -> Answer:
        return Answer(toast="That button is out of date. /queue shows what is true now.")

    def tap_menu(self, action: Action) -> Answer:
        desk, article = self.desk, self.queue.get(action.article_id)
        desk.preflight(article)
        desk.check_capacity(article)
        return Answer(menu_view(desk, article))

    def tap_prompt(self, action: Action) -> Answer:
        article = self.queue.get(action.article_id)
        self.desk.preflight(article)
        self.queue.set_facts(prompt=(article.id, self.desk.clock().timestamp()))
        examples = f"Send a time like “tomorrow at nine”, “+3h” or “friday 18:00” ({self.desk.zone.key})."
        return Answer(about(article, f"⏰ When should {article.quoted} go out?\n{examples}", [BACK]))

    def tap_back(self, action: Action) -> Answer:
        self.close_prompt(action.article_id)
        return Answer(card_view(self.desk, self.queue.get(action.article_id)))

    def tap_preview(self, action: Action) -> Answer:
        article = self.queue.get(action.article_id)
        post = self.desk.preview(article)
        images = f", with {count(len(post.images), 'image')}" if post.images else ""
        caption = f"👁 {post.path}, as it would be committed{images}"
        return Answer(about(article, caption)._replace(file=(posixpath.basename(post.path), post.text)))

    def tap_ask_drop(self, action: Action) -> Answer:
        return Answer(drop_view(self.desk, self.queue.get(action.article_id)))

    def tap_page(self, action: Action) -> Answer:
        return Answer(page_view(self.desk, int(action.argument) if action.argument.isdecimal() else 0), in_place=True)

    def tap_open(self, action: Action) -> Answer:
        return Answer(card_view(self.desk, self.queue.get(action.argument)))

    def tap_fill(self, action: Action) -> Answer:
        fill = self.desk.plan_fill()
        if not fill.planned:
            return Answer(toast="There is nothing left to schedule. /queue shows the agenda.")
        if fill.digest != action.argument:  # only what was shown is ever committed
            toast = "The queue has changed, so here is a new proposal."
            return Answer(proposal_view(self.desk, fill), in_place=True, toast=toast)
        self.desk.commit_fill(fill)
        return Answer(Screen(fill_view(self.desk, fill, "🗓 Scheduled")), in_place=True)


# == Telegram ==========================================================================================================


def fit(text: str, units: int) -> str:
    """Without secrets, and within one of Telegram's limits, which count UTF-16 units."""
    data = redact(text).encode("utf-16-le", "replace")
    if len(data) <= 2 * units:
        return data.decode("utf-16-le")
    return data[: 2 * units - 2].decode("utf-16-le", "ignore") + "…"


def chat_fault(error: Exception) -> str:
    from aiogram import exceptions

    if isinstance(error, exceptions.TelegramUnauthorizedError | exceptions.TelegramNotFound):
        return TOKEN_REFUSED
    if isinstance(error, exceptions.TelegramConflictError):
        if "webhook" in error.message.lower():
            return "This bot has a webhook. Remove it with deleteWebhook, or give DVLAW a bot of its own."
        return "Another program is reading this bot's messages. Stop it, or give DVLAW a bot of its own."
    if isinstance(error, exceptions.TelegramForbiddenError) or "chat not found" in str(error):
        return "The bot may not write to you. Open its chat, and unblock or start it."
    return "Telegram cannot be reached."


class Telegram:
    """The bot: one loop reads updates, and another delivers notices and cards."""

    def __init__(self, desk: Desk, backlog: Backlog) -> None:
        from aiogram import Bot, Dispatcher
        from aiogram.client.session.aiohttp import AiohttpSession
        from aiogram.client.telegram import TelegramAPIServer

        self.desk, self.queue, self.backlog = desk, desk.queue, backlog
        self.conversation = Conversation(self.desk)
        api = TelegramAPIServer.from_base(self.desk.settings.api_url)
        self.bot = Bot(self.desk.settings.token, AiohttpSession(api=api, timeout=15))
        self.dispatcher = Dispatcher(disable_fsm=True)
        self.dispatcher.message.register(self.on_message)
        self.dispatcher.callback_query.register(self.on_tap)
        self.answering = asyncio.Lock()  # an answer goes before the notices that its action causes
        self.offset: int | None = None  # never stored: Telegram may start again from a lower id
        self.introduced = self.told_deaf = False
        self.polling: asyncio.Timeout | None = None
        self.unsent: list[tuple[Screen, int]] = []  # answers that Telegram did not take, and the disk alarm
        self.shown: dict[int, str] = {}  # message id: the Screen.card that it shows
        self.failures = {"poll": 0, "send": 0}
        self.quiet_until = 0.0  # Telegram asked for no messages until then (monotonic)
        self.paced_until = 0.0
        self.tapped_at = self.refreshed_at = systime.monotonic()

    def succeeded(self, loop: str) -> float:
        self.failures[loop] = 0
        if not any(self.failures.values()) and self.queue.fact("chat_fault") != "":
            self.queue.set_facts(chat_fault="")
            log.info("Telegram is connected.")
        return 0

    def failed(self, loop: str, error: Exception) -> float:
        """Record the cause. Returns the seconds to wait before the next call."""
        from aiogram.exceptions import TelegramConflictError

        fault, asked = chat_fault(error), getattr(error, "retry_after", 0)
        if not self.failures[loop]:
            log.warning("%s (%s: %s)", fault, type(error).__name__, shorten(one_line(redact(str(error))), 300))
        self.failures[loop] += 1
        if loop == "send":
            self.quiet_until = systime.monotonic() + asked
        with self.queue.transaction():
            self.queue.set_facts(chat_fault=fault)
            if isinstance(error, TelegramConflictError) and not self.told_deaf:  # sending still works
                self.told_deaf = True
                self.queue.tell("deaf", cause=fault)
        return float(asked or min(2 ** min(self.failures[loop], 10) / 4, 15))

    # Reading. aiogram's own start_polling confirms updates before they are handled, and dies when offline.

    async def poll(self) -> float:
        """One getUpdates. An update is confirmed only by the next one, after its effect is stored."""
        catching_up = self.backlog.until
        at_once = catching_up or not self.introduced or self.failures["poll"]
        try:
            async with asyncio.timeout(None) as self.polling:
                updates = await self.get_updates(wait=0 if at_once else 25)
        except Exception as error:
            self.backlog.caught_up(catching_up)
            return self.failed("poll", error)
        finally:
            self.polling = None
        for update_id, update in updates:
            if update:
                await self.dispatcher.feed_update(self.bot, update)
            self.offset = update_id + 1
        if len(updates) < 100:
            self.backlog.caught_up(catching_up)
        try:
            await self.introduce()
        except Exception as error:
            return self.failed("poll", error)
        return self.succeeded("poll")

    def abandon_poll(self) -> None:
        """After a suspend, the waiting request's connection is dead."""
        if self.polling and not self.polling.expired():
            self.polling.reschedule(0)

    async def get_updates(self, wait: int) -> list[tuple[int, Update | None]]:
        from aiogram.exceptions import ClientDecodeError
        from aiogram.types import Update

        kinds = ["message", "callback_query"]
        try:
            updates = await self.bot.get_updates(
                self.offset, timeout=wait, allowed_updates=kinds, request_timeout=wait + 15
            )
            return [(update.update_id, update) for update in updates]
        except ClientDecodeError as error:  # one update that aiogram cannot decode must not block the rest
            if not isinstance(error.data, dict):
                raise
            decoded: list[tuple[int, Update | None]] = []
            for raw in error.data["result"]:
                try:
                    decoded.append((raw["update_id"], Update.model_validate(raw, context={"bot": self.bot})))
                except ValueError:
                    log.warning("Skipped update %s, which could not be decoded", raw["update_id"])
                    decoded.append((raw["update_id"], None))
            return decoded

    async def introduce(self) -> None:
        from aiogram.types import BotCommand

        if self.introduced:
            return
        self.queue.set_facts(bot=(await self.bot.get_me()).username)
        self.introduced = True
        if not self.conversation.owner:
            print(self.conversation.invitation(), flush=True)
        with suppress(Exception):  # the chat works without its menu
            await self.bot.set_my_commands(
                [BotCommand(command=c, description=text) for c, text in COMMAND_MENU.items()]
            )

    def handle(self, update_id: int, respond: Callable[[], Answer]) -> Answer:
        """An update's effect and its id are one transaction, so that a replay changes nothing twice."""
        try:
            with self.queue.transaction():
                self.enter_chat()
                return respond() if self.queue.see_update(update_id) else Answer()
        except Refused as refusal:
            return Answer(toast=str(refusal))
        except Exception as error:
            log.exception("Could not handle an update")
            cause = f"I cannot save it ({error})" if disk_trouble(error) else "something went wrong here; see the log"
            return Answer(Screen(f"⚠️ Nothing was changed: {cause}. Please try again."))

    def enter_chat(self) -> None:
        chat = [self.bot.id, self.conversation.owner]
        if self.queue.fact("chat") != chat:
            with self.queue.transaction():
                self.queue.forget_chat()
                self.queue.set_facts(chat=chat, prompt=None)

    async def on_message(self, message: Message, event_update: Update) -> None:
        sender, talk = message.from_user.id if message.from_user else 0, self.conversation
        if message.chat.id != sender or (sender != talk.owner and not talk.pair(sender, message.text or "")):
            return
        replied = message.reply_to_message
        replied_to = replied.message_id if replied and not (replied.from_user and replied.from_user.id == sender) else 0
        respond: Callable[[], Screen | None]
        if message.document:
            respond = partial(talk.on_upload, await self.download(message), replied_to)
        elif message.text:
            respond = partial(talk.on_text, message.text, message.date, replied_to)
        else:
            respond = partial(Screen, "I read text and Markdown files. Send an article as a .md file; /help has more.")
        async with self.answering:
            await self.answer(self.handle(event_update.update_id, lambda: Answer(respond())).screen)

    async def download(self, message: Message) -> Source:
        assert message.document
        name = one_line(message.document.file_name or "index.md").rpartition("/")[2]
        source, data = Source(f"upload:{name}", *name_and_ending(name)), bytearray()
        try:
            check_markdown(name)
            check_size(message.document.file_size or 0)
            file = await self.bot.get_file(message.document.file_id)
            url = self.bot.session.api.file_url(self.bot.token, file.file_path or "")
            async for chunk in self.bot.session.stream_content(url):
                data += chunk
                check_size(len(data))  # the stated size is optional
            await asyncio.to_thread(read_document, text := bytes(data))  # remembered, so the event loop is spared
            await look_for_images(self.desk, source := source._replace(text=text))
            return source
        except Refused as refusal:
            return source._replace(fault=str(refusal))
        except Exception as error:
            log.warning("Could not download a document: %r", error)
            return source._replace(fault="I could not get it from Telegram. Please send it again.")

    async def on_tap(self, query: CallbackQuery, event_update: Update) -> None:
        answer, message = Answer(), query.message
        if message and query.from_user.id == message.chat.id == self.conversation.owner:
            data = re.fullmatch(r"(\w+):([0-9]{1,15}):(\w*):(.*)", query.data or "")
            action = Action(data[1], int(data[2]), data[4], data[3]) if data else Action("unknown")
            answer = self.handle(event_update.update_id, partial(self.conversation.on_tap, action, message.message_id))
            self.tapped_at = systime.monotonic()
        replaces = message.message_id if message and answer.in_place else 0
        if replaces and answer.screen:
            self.shown[replaces] = answer.screen.card  # at once, or `draw` would make the same edit
        toast = self.bot.answer_callback_query(query.id, fit(answer.toast, 200) or None, request_timeout=5)
        async with self.answering:  # a toast that comes too late is refused, which does no harm
            await asyncio.gather(self.answer(answer.screen, replaces), toast, return_exceptions=True)

    async def answer(self, screen: Screen | None, replaces: int = 0) -> None:
        """Answers skip the line of notices and cards. One that cannot be sent now joins it."""
        if screen is None:
            return
        if systime.monotonic() >= self.quiet_until:
            try:
                return await self.show(screen, replaces)
            except Exception as error:
                self.failed("send", error)
        self.send_later(screen, replaces)

    # Writing

    def send_later(self, screen: Screen, replaces: int = 0) -> None:
        self.unsent.append((screen, replaces))
        self.queue.on_change()

    def has_notices_to_send(self) -> bool:
        reachable = self.conversation.owner and not any(self.failures.values())
        return bool(reachable) and self.queue.last_event_id() > (self.queue.fact("sent_event") or 0)

    async def show(self, screen: Screen, replaces: int = 0) -> None:
        """Send a screen, or edit a message into it. Raises only where trying again later can help."""
        from aiogram.exceptions import TelegramBadRequest

        try:
            message_id = await self.call(screen, replaces)
        except TelegramBadRequest as error:
            if "chat not found" in error.message:
                raise
            if not replaces:
                return log.error("Telegram refused a message (%s): %s", error.message, screen.text)
            if "not modified" not in error.message:  # deleted, most likely
                self.queue.see_message(replaces, screen.article_id, is_card=False)
                return await self.show(screen)
            message_id = replaces
        self.shown[message_id] = screen.card
        if len(self.shown) > 1000:
            del self.shown[next(iter(self.shown))]
        if screen.article_id and not replaces:
            with suppress(sqlite3.OperationalError):  # it is sent: a full disk is no reason to send it again
                self.queue.see_message(message_id, screen.article_id, bool(screen.card))

    async def call(self, screen: Screen, replaces: int) -> int:
        from aiogram.types import BufferedInputFile, InlineKeyboardButton, InlineKeyboardMarkup

        def button(it: Button) -> InlineKeyboardButton:
            argument = it.argument if len(it.argument.encode()) <= 30 else digest_of(it.argument.encode())
            data = f"{it.verb}:{screen.article_id}:{screen.version}:{argument}"
            return InlineKeyboardButton(text=fit(it.label, 64), callback_data=data)

        chat, text = self.conversation.owner, fit(screen.text, 1024 if screen.file else 4096)
        keyboard = InlineKeyboardMarkup(inline_keyboard=[list(map(button, row)) for row in screen.rows])
        if screen.file:
            file = BufferedInputFile(screen.file[1], screen.file[0])
            return (await self.bot.send_document(chat, file, caption=text, request_timeout=60)).message_id
        if replaces:
            await self.bot.edit_message_text(text, chat_id=chat, message_id=replaces, reply_markup=keyboard)
            return replaces
        markup = keyboard if screen.rows else None
        sent = await self.bot.send_message(chat, text, reply_markup=markup, disable_notification=screen.silent)
        return sent.message_id

    async def deliver(self) -> float:
        """Send the next thing that waits: answers, then notices in order, then cards. Returns the seconds to sleep."""
        async with self.answering:
            if not self.conversation.owner:
                return 60
        now = systime.monotonic()
        if (wait := max(self.quiet_until, self.paced_until - MESSAGE_SECONDS * (MESSAGE_BURST - 1)) - now) > 0:
            return wait
        try:
            if self.unsent:
                await self.paced(*self.unsent[0])
                del self.unsent[0]
            elif events := self.queue.events_after(self.queue.fact("sent_event") or 0, limit=1):
                self.enter_chat()
                self.queue.check_disk()
                await self.paced(notice_view(events[0]))
                self.queue.set_facts(sent_event=events[0].id)
            elif article := self.queue.next_undrawn():
                self.enter_chat()
                await self.draw(article)
            else:
                if now - max(self.refreshed_at, self.tapped_at) > 120:  # "in 3 h" grows old; an open menu is left be
                    self.refreshed_at = now
                    with self.queue.transaction():
                        self.queue.redraw("scheduled")
                return 60
        except sqlite3.Error:
            raise
        except Exception as error:
            return self.failed("send", error)
        return 0

    async def paced(self, screen: Screen, replaces: int = 0) -> None:
        self.paced_until = max(self.paced_until, systime.monotonic()) + MESSAGE_SECONDS
        await self.show(screen, replaces)
        self.succeeded("send")

    async def draw(self, article: Article) -> None:
        card, message_ids = card_view(self.desk, article), self.queue.cards(article)
        if not message_ids and article.state in OPEN_STATES:
            self.queue.check_disk()
            await self.paced(card)
        for message_id in message_ids:
            if self.shown.get(message_id) != card.card:
                await self.paced(card, message_id)
        self.queue.mark_drawn(article)


# == Daemon ============================================================================================================


class RedactingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(super().format(record))  # tracebacks too: aiogram's and git's errors can hold secrets


def start_logging(level: int) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(RedactingFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler], force=True)
    log.setLevel(level)


def wake_daemon(home: Path) -> bool:
    """False if no daemon is running: the pipe opens only while one reads it."""
    try:
        pipe = os.open(home / "wake", os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return False
    with suppress(OSError):  # full, so it has been woken already
        os.write(pipe, b".")
    os.close(pipe)
    return True


def tell_systemd(message: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
            connection.setblocking(False)
            connection.sendto(message.encode(), re.sub("^@", "\0", address))


class Daemon:
    """A few loops around one sweep. If any of them dies, so does the process."""

    def __init__(self, desk: Desk) -> None:
        self.desk, self.queue, self.sweep = desk, desk.queue, Sweep(desk)
        self.telegram: Telegram | None = None
        self.bells = {name: asyncio.Event() for name in ("sweep", "log", "deliver", "poll")}
        self.alarmed_at = self.tidied_at = -math.inf

    def ring(self, *names: str) -> None:
        for name in names or ("sweep", "log", "deliver"):
            self.bells[name].set()

    async def repeat(self, step: Callable[[], Awaitable[float]], bell: str = "") -> None:
        """Run a step, sleep for as long as it says or until the bell rings, and so on."""
        ringing = self.bells.get(bell) or asyncio.Event()
        while not (bell == "sweep" and self.sweep.stopping):
            ringing.clear()
            try:
                seconds = await step()
            except (sqlite3.Error, OSError) as error:
                if not disk_trouble(error):
                    raise
                self.alarm(error)
                seconds = 2
            await (finishes(ringing.wait(), seconds) if seconds else asyncio.sleep(0))

    def alarm(self, error: Exception) -> None:
        """With the disk full no event can be stored, so this one notice goes straight out."""
        if systime.monotonic() - self.alarmed_at > 3600:
            self.alarmed_at = systime.monotonic()
            text = f"⚠️ I cannot write to the disk ({error}). Nothing goes out until I can. Is it full?"
            log.error(text)
            if self.telegram:
                self.telegram.send_later(Screen(text))

    async def pulse(self) -> float:
        tell_systemd("WATCHDOG=1")
        self.sweep.backlog.notice_sleep()
        if systime.monotonic() - self.tidied_at > 86400:
            self.tidied_at = systime.monotonic()
            tidy_images(self.desk.settings.home, self.queue.in_state(*OPEN_STATES))
        return min(int(os.environ.get("WATCHDOG_USEC", 10**9)) / 3e6, 3)

    async def log_notices(self) -> float:
        if events := self.queue.events_after(self.queue.fact("logged_event") or 0):
            self.queue.set_facts(logged_event=events[-1].id, **{} if self.telegram else {"sent_event": events[-1].id})
        for event in events:
            log.info(one_line(notice_view(event).text))
        return 60

    def listen(self, stop: asyncio.Event) -> None:
        """For signals, for the command line, and for changes made by this process."""
        loop, wake = asyncio.get_running_loop(), self.desk.settings.home / "wake"
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, stop.set)
        if not wake.is_fifo():
            wake.unlink(missing_ok=True)
            os.mkfifo(wake, 0o600)
        pipe = os.open(wake, os.O_RDWR | os.O_NONBLOCK)
        loop.add_reader(pipe, self.woken, pipe)
        self.queue.on_change = self.ring

    def woken(self, pipe: int) -> None:
        os.read(pipe, 65536)
        self.ring()

    def connect(self) -> Telegram:
        gc.disable()  # aiogram builds a great many objects that live for good: no collection need ever visit them
        telegram = Telegram(self.desk, self.sweep.backlog)
        gc.collect()
        gc.freeze()
        gc.enable()

        def poll_again() -> None:
            telegram.abandon_poll()
            self.ring("poll")

        self.sweep.backlog.poll_again = poll_again
        self.sweep.backlog.expect()
        return telegram

    async def run(self) -> None:
        stop, settings = asyncio.Event(), self.desk.settings
        self.listen(stop)
        sys.setswitchinterval(0.0005)  # or a thread that parses a long article costs a tap 5 ms at each of its waits
        self.telegram = self.connect() if settings.token else None
        self.queue.set_facts(settings_fault="")
        chat = "" if self.telegram else " No token is set, so notices go to this log."
        log.info("DVLAW %s is running, and publishes to %s.%s", __version__, settings.site_name, chat)
        try:
            async with asyncio.TaskGroup() as group:
                sweeping = group.create_task(self.repeat(self.sweep.step, "sweep"))
                loops = [
                    self.repeat(self.pulse),
                    self.repeat(self.sweep.watcher.scan),
                    self.repeat(self.log_notices, "log"),
                ]
                if self.telegram:
                    loops += [self.repeat(self.telegram.poll, "poll"), self.repeat(self.telegram.deliver, "deliver")]
                others = [group.create_task(loop) for loop in loops]
                tell_systemd("READY=1")
                await stop.wait()
                tell_systemd("STOPPING=1")
                self.sweep.stopping = True
                self.ring()
                await sweeping  # a push under way finishes
                await self.sweep.finish(seconds=10)
                await finishes(self.notices_sent(), 3)
                for task in others:
                    task.cancel()
        finally:
            if self.telegram:
                await self.telegram.bot.session.close()

    async def notices_sent(self) -> None:
        await self.log_notices()
        while self.telegram and self.telegram.has_notices_to_send():
            await asyncio.sleep(0.05)


# == First run =========================================================================================================

SETTINGS_FILE = """# DVLAW's settings. The daemon picks up an edit by itself, except to token and api_url.
# A line that starts with # shows an example or the default.

{token}  # from @BotFather; DVLAW_TOKEN wins over it
{site}  # a git URL, or the path of a checkout; "" is the built-in site
{url}  # a post's address, like "https://example.com/posts/{{slug}}/"; turns on the live check
{timezone}

# branch = "main"  # by default, the remote's
# path = "content/posts/{{slug}}.md"  # by default, where the site's posts are
# image_path = "static/images"  # by default, where the site's posts keep theirs
# after_publish = ["make", "deploy"]
# owner = 123456789  # your Telegram user id, in place of pairing

# slots = ["mon-fri 09:00"]
# max_per_day = 3  # 0 is no limit
# max_per_week = 10
# capacity = 30
# default_time = "09:00"
# day_first = true  # whether 3/4 is 3 April; unset, DVLAW asks
# grace_hours = 48
# sweep_seconds = 5
"""


def ask_setting(key: str, question: str, default: str = "") -> str:
    from getpass import getpass

    while True:
        answer = (getpass if key == "token" else input)(f"{question}: ").strip() or default
        if key == "site" and answer and not is_url(answer):
            answer = os.path.abspath(os.path.expanduser(answer))
        try:
            read_setting(key, answer)
            return answer
        except BadSettings as error:
            print(f"  {error}")


async def can_push(settings: Settings) -> bool:
    keep_secret(url=settings.site)
    publisher = make_publisher(settings)
    try:
        survey = await ask(publisher.look(Site()))
        await ask(publisher.rehearse(None, Site()))
    except SiteFault as fault:
        print(f"  {fault}")
        return False
    print(f"  Push access to {settings.site_name} works.")
    if survey:
        print(f"  {say_style(surveyed(Site(), '', survey), settings, date.today())}.")
    return True


def first_run(home: Path) -> None:
    print("Welcome to DVLAW. Press Enter to take what is in brackets.")
    answers = {"token": ""}
    if not os.environ.get("DVLAW_TOKEN"):
        answers["token"] = ask_setting("token", "The bot's token from @BotFather, hidden as you type [no chat]")
    while True:
        answers["site"] = ask_setting("site", "Your site's git URL or checkout [a built-in site, to try things]")
        works = asyncio.run(can_push(Settings(home, site=answers["site"])))
        if works or input("  Keep it all the same? [no]: ").strip().lower() in ("y", "yes"):
            break
    answers["url"] = ask_setting("url", "A post's address, like https://example.com/posts/{slug}/ [no live check]")
    answers["timezone"] = ask_setting("timezone", f"Your time zone [{machine_zone().key}]", machine_zone().key)
    lines = {key: f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in answers.items()}
    (file := home / "dvlaw.toml").touch(0o600)
    file.write_text(SETTINGS_FILE.format(**lines), "utf-8")
    print(f"Saved in {file}, which you can edit at any time.")


# == Command line ======================================================================================================

EXAMPLES = """examples:
  dvlaw run                                      start the daemon; the first run asks a few questions
  dvlaw add post.md --at "tomorrow at nine"      add an article and schedule it
  dvlaw add post.md --at now --wait              publish it, with or without a daemon
  dvlaw schedule 3 next slot                     give article 3 the next free slot
  dvlaw when "a week on friday"                  see how a phrase is read

Settings are in $DVLAW_HOME/dvlaw.toml (by default in ~/.local/share/dvlaw).
Exit codes: 0 done, 1 refused, 2 usage, 78 bad settings."""


def warn(text: str) -> None:
    print(redact(text), file=sys.stderr)


def say(article_id: int, text: str) -> None:
    for line in text.splitlines():
        print(article_id, line, flush=True)


def explain(refusal: Refused, article_id: int | str = "ID", phrase: str = "WHEN") -> str:
    """A refusal, with each of its choices as a command."""
    lines = [str(refusal)]
    for label, verb, argument in refusal.choices:
        command = f"dvlaw schedule {article_id} '{argument}'{' --anyway' * (verb == 'anyway')}"
        if verb == "folder":
            command = f"dvlaw schedule {article_id} '{phrase}' --in {shlex.quote(argument)}"
        lines.append(f"  {label}: {command if argument else f'dvlaw {verb} {article_id}'}")
    return "\n".join(lines)


def look_now(desk: Desk, unless_within: timedelta = timedelta(0)) -> None:
    """A site that is away stops no command: the daemon reports it when it matters."""
    if site_age(desk) < unless_within:  # asked here, so that a command with a fresh view never loads asyncio
        return
    try:
        fault = asyncio.run(asyncio.wait_for(look_at_site(desk), 15))
    except TimeoutError:
        fault = SiteFault("It is slow to answer.")
    if fault and fault.kind != "moved":
        warn(f"The site could not be checked. {fault}")


def against_site(desk: Desk, attempt: Callable[[], T]) -> T:
    """Try something against the stored view of the site, and if that is what refuses it, against a fresh one."""
    try:
        return attempt()
    except Refused as refusal:
        if not refusal.by_site or not desk.site.origin:
            raise
    look_now(desk)
    return attempt()


def source_to_add(desk: Desk, file: str) -> Source:
    folder, name = os.path.split(os.path.abspath(file))
    source = desk.read_file(os.path.join(os.path.realpath(folder), name))()
    inside = source.key.removeprefix(os.path.realpath(desk.settings.site_name) + "/")
    if inside == source.key or source.fault or not has_post_at(desk.site, inside, desk.settings.path):
        return source
    look_now(desk)  # the file is among the posts of the author's checkout, so it may have just been pushed
    for draft in desk.queue.having("source", f"site:{inside}")[:1]:
        if (text := desk.queue.text(draft)).split() != source.text.split():
            warn(f"{source.label} differs from the draft in the site. What goes out is the latest text pushed.")
        return Source(draft.source, draft.name, draft.ending, text)
    if inside in desk.site.files:
        raise Refused(f"{one_line(file)}: It is already published in the site, and never goes out again.")
    warn(
        f"{source.label} is in the site's checkout but not pushed. Once published, it will be in the way of "
        "your next pull. Push it as a draft, or move it out of the checkout."
    )
    return source


def add_file(desk: Desk, file: str, stage: str) -> Article:
    source = source_to_add(desk, file)

    def add() -> Article:
        with desk.queue.transaction():
            desk.queue.see_file(source.stamps, digest_of(source.text))
            return take_in(desk, source, stage=stage, by_hand=True)

    try:
        return against_site(desk, add)
    except Refused as refusal:
        if known := desk.queue.open_article(source.key):
            up_to_date(desk, known.id)  # as the watcher would in a moment
        raise Refused(f"{one_line(file)}: {refusal}") from None


def up_to_date(desk: Desk, article_id: int | str) -> Article:
    """The article, with any edit of its source that no daemon has taken in."""
    article = desk.queue.get(article_id)
    watched = article.state in OPEN_STATES and os.path.isabs(article.source)
    if watched and stamp_of(article.source).size and not is_as_stamped(desk.queue.file_seen(article.source)):
        follow(desk, desk.read_file(article.source)())
    return desk.queue.get(article.id)


def schedule(desk: Desk, article_id: int, phrase: str, anyway: bool) -> Article:
    try:
        return against_site(desk, partial(desk.act, Action("anyway" if anyway else "schedule", article_id, phrase)))
    except Refused as refusal:
        raise Refused(explain(refusal, article_id, phrase)) from None


def warn_if_no_daemon(desk: Desk) -> None:
    if not wake_daemon(desk.settings.home):
        warn("No daemon is running, so nothing goes out until you start one: dvlaw run")


async def wait_for(desk: Desk, ids: Sequence[int], told: int, started: datetime) -> bool:
    """Stay until these are out of the queue, sweeping while no daemon does. True if all were published."""
    sweep = Sweep(desk)
    if desk.settings.token:  # this process reads no chat, so what was overdue is left for the daemon
        sweep.backlog.until, sweep.backlog.exempt = started, ids
    while True:
        nap = 0.1 if wake_daemon(desk.settings.home) else await sweep.step()
        articles = [desk.queue.get(article_id) for article_id in ids]
        if over := all(article.state not in QUEUED_STATES for article in articles):
            await sweep.finish(seconds=HOOK_SECONDS + 5)
        for event in desk.queue.events_after(told):
            told, text = event.id, notice_view(event).text
            if event.article_id in ids:
                say(event.article_id, text) if event.kind in ("published", "live") else warn(text)
        if over:
            break
        await asyncio.sleep(min(nap, 0.5))
    for article in articles:
        if article.state != "published":
            warn(f"Not published. {outcome_view(desk, article)}")
    return all(article.state == "published" for article in articles)


def command_add(desk: Desk, args: argparse.Namespace) -> bool:
    started, told = desk.clock(), desk.queue.last_event_id()
    if args.at is not None:
        desk.read_phrase(args.at)  # a bad phrase adds nothing
    if args.at or not desk.site.origin:
        look_now(desk, unless_within=TRUST_SITE_FOR)
    done = []
    for file in args.files:
        article = None
        try:
            article = add_file(desk, file, args.stage or "")
            if args.folder:
                article = desk.act(Action("folder", article.id, args.folder))
            if args.at:
                article = schedule(desk, article.id, args.at, args.anyway)
            done.append(article.id)
        except Refused as refusal:
            warn(str(refusal))
        if article:
            say(article.id, f"{desk.path_for(article)} {outcome_view(desk, article)}")
            if article.state == "published":
                say(article.id, f"It {WHY_NOT['published']}")
            elif article.edited_at and article.edited_at >= started:
                say(article.id, "Its text is replaced.")
            for warning in warnings_view(desk, article):
                warn(warning)
    if args.wait:
        start_logging(logging.WARNING)
        return asyncio.run(wait_for(desk, done, told, started)) and len(done) == len(args.files)
    if args.at and done:
        warn_if_no_daemon(desk)
    return len(done) == len(args.files)


def command_schedule(desk: Desk, args: argparse.Namespace) -> bool:
    article_id = up_to_date(desk, args.id).id
    look_now(desk, unless_within=TRUST_SITE_FOR)
    if args.folder:
        desk.act(Action("folder", article_id, args.folder))
    say(article_id, outcome_view(desk, schedule(desk, article_id, " ".join(args.phrase), args.anyway)))
    warn_if_no_daemon(desk)
    return True


def command_move(desk: Desk, args: argparse.Namespace) -> bool:
    article = desk.act(Action(args.command, desk.queue.get(args.id).id))
    say(article.id, outcome_view(desk, article))
    return True


def command_fill(desk: Desk, args: argparse.Namespace) -> bool:
    look_now(desk, unless_within=TRUST_SITE_FOR)
    with desk.queue.transaction():
        desk.commit_fill(fill := desk.plan_fill())
    print(fill_view(desk, fill, "🗓 Scheduled", most=sys.maxsize))
    if fill.planned:
        warn_if_no_daemon(desk)
    return True


def command_pause(desk: Desk, args: argparse.Namespace) -> bool:
    desk.set_paused(args.command == "pause")
    print(PAUSED if desk.paused else RESUMED)
    return True


def command_list(desk: Desk, args: argparse.Namespace) -> bool:
    articles = desk.queue.everything() if args.all else desk.queue.in_state(*OPEN_STATES)
    if not args.json:
        print(agenda_view(desk, agenda_lines(desk, articles)))
        return True
    columns = ("id", "title", "stage", "state", "planned_publish_at", "published_at")
    rows = [
        {column: getattr(it, column) for column in columns}
        | {"path": desk.path_for(it), "commit": it.commit_id or None}
        for it in articles
    ]
    print(json.dumps(rows, default=datetime.isoformat))
    return True


def command_show(desk: Desk, args: argparse.Namespace) -> bool:
    sys.stdout.buffer.write(against_site(desk, lambda: desk.preview(up_to_date(desk, args.id))).text)
    return True


def command_when(desk: Desk, args: argparse.Namespace) -> bool:
    when = desk.read_phrase(" ".join(args.phrase))
    at = desk.choose_time(None, when) if isinstance(when, SlotWindow) else when
    print(f"{say_time(at, desk.zone, desk.clock())} = {at.isoformat(timespec='seconds')}")
    return True


def command_status(desk: Desk, args: argparse.Namespace) -> bool:
    talk = Conversation(desk)
    lines = status_view(desk, running=wake_daemon(desk.settings.home))
    print("\n".join(redact(text) for _, text in lines))
    if desk.settings.token and not talk.owner:
        print(talk.invitation() if desk.queue.fact("bot") else "Not paired yet: dvlaw run prints the link.")
    if troubles := [text for well, text in lines if not well]:
        warn("\n".join(["This would stop a publish:", *troubles]))
    return not troubles


def command_launchd(desk: Desk, args: argparse.Namespace) -> bool:
    import plistlib

    home = desk.settings.home
    agent = {
        "Label": "dvlaw",
        "ProgramArguments": [sys.executable, os.path.abspath(__file__), "run"],
        "EnvironmentVariables": {"DVLAW_HOME": str(home), "PATH": os.environ.get("PATH", os.defpath)},
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ThrottleInterval": 30,  # launchd cannot be told to leave bad settings be
        "ExitTimeOut": 90,
        "StandardOutPath": str(home / "dvlaw.log"),
        "StandardErrorPath": str(home / "dvlaw.log"),
    }
    sys.stdout.buffer.write(plistlib.dumps(agent))
    return True


def command_run(desk: Desk, args: argparse.Namespace) -> bool:
    with file_lock(desk.settings.home / "daemon.lock") as held:
        if not held:
            raise Refused(f"Another DVLAW daemon is already running in {desk.settings.home}.")
        start_logging(logging.INFO)
        try:
            asyncio.run(Daemon(desk).run())
        except Exception:
            log.exception("DVLAW has stopped, and nothing goes out until it is started again")
            return False
    return True


ARGUMENTS: dict[str, dict[str, Any]] = {
    "id": {"metavar": "ID", "help": "an article's number, as `dvlaw list` shows it"},
    "files": {"metavar": "FILE", "nargs": "+", "help": "a Markdown article"},
    "phrase": {"metavar": "WHEN", "nargs": "+", "help": 'like "tomorrow at nine", "+3h", "next slot" or "now"'},
    "--at": {"metavar": "WHEN", "help": "schedule it too"},
    "--stage": {"choices": STAGES, "help": f"where it is in the writing pipeline; only {FINISHED} can be scheduled"},
    "--in": {"dest": "folder", "help": "which of the site's folders it is for, where there are several"},
    "--anyway": {"action": "store_true", "help": "even in a full day or week"},
    "--wait": {"action": "store_true", "help": "stay until it is published, and publish it if no daemon runs"},
    "--all": {"action": "store_true", "help": "published and dropped articles too"},
    "--json": {"action": "store_true", "help": "as a JSON array"},
}
COMMANDS: dict[str, tuple[Callable[[Desk, argparse.Namespace], bool], str, str]] = {  # function, arguments, purpose
    "run": (command_run, "", "start the daemon"),
    "add": (command_add, "files --stage --at --in --anyway --wait", "add or update articles"),
    "schedule": (command_schedule, "id phrase --in --anyway", "give an article a time, or move it"),
    "hold": (command_move, "id", "park an article"),
    "cancel": (command_move, "id", "take an article's time or hold away"),
    "drop": (command_move, "id", "take an article out of the queue"),
    "fill": (command_fill, "", COMMAND_MENU["fill"]),
    "pause": (command_pause, "", COMMAND_MENU["pause"]),
    "resume": (command_pause, "", COMMAND_MENU["resume"]),
    "list": (command_list, "--all --json", "show the agenda"),
    "show": (command_show, "id", "print an article as it would be committed"),
    "when": (command_when, "phrase", "show how a phrase is read"),
    "status": (command_status, "", "show " + COMMAND_MENU["status"]),
    "launchd": (command_launchd, "", "print a launchd agent for this install"),
}
BRAKES = ("pause", "hold", "cancel")  # these work even when the settings are bad


def make_parser() -> argparse.ArgumentParser:
    description, layout = (__doc__ or "").partition("\n")[0], argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("dvlaw", description=description, epilog=EXAMPLES, formatter_class=layout)
    parser.add_argument("--version", action="version", version=f"dvlaw {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (_, arguments, purpose) in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose)
        for argument in arguments.split():
            command.add_argument(argument, **ARGUMENTS[argument])
    return parser


def open_desk(command: str) -> Desk:
    home = Path(os.environ.get("DVLAW_HOME") or "~/.local/share/dvlaw").expanduser().resolve()
    (home / "inbox").mkdir(parents=True, exist_ok=True)
    if home.stat().st_mode & 0o1777 not in (0o700, 0o1777):  # private, unless it is a shared folder like /tmp
        home.chmod(0o700)
    with file_lock(home / "open.lock", wait=True):  # two first starts must not both create the database
        queue = Queue(home / "queue.db")
    queue.on_change = partial(wake_daemon, home)
    if command == "run" and sys.stdin and sys.stdin.isatty() and not (home / "dvlaw.toml").exists():
        first_run(home)
    try:
        # Losing the file must not send the queue's articles to the built-in site.
        desk = Desk(load_settings(home, required=any(queue.fact("site_setting") or ())), queue)
    except BadSettings as error:
        if command not in BRAKES:
            raise
        warn(f"Bad settings: {error}")
        return Desk(Settings(home), queue)
    announce_site(desk)
    return desk


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal need not have emoji
    args = make_parser().parse_args(argv)
    start_logging(logging.CRITICAL)
    try:
        return 0 if COMMANDS[args.command][0](open_desk(args.command), args) else 1
    except BadSettings as error:
        warn(f"Bad settings: {error}")
        return 78
    except Refused as refusal:
        warn(explain(refusal))
    except BrokenPipeError:  # as with `dvlaw list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    except sqlite3.Error as error:
        warn(f"queue.db cannot be used: {error}.")
    except OSError as error:
        warn(f"{error.filename or 'A file'} cannot be used: {error.strerror}.")
    except (KeyboardInterrupt, EOFError):
        warn("\nStopped. What is scheduled stays scheduled.")
    return 1


if __name__ == "__main__":
    sys.exit(main())
