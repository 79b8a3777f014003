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
import signal
import socket
import sqlite3
import sys
import time as systime
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import cached_property, lru_cache, partial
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
FIELD = r"\{(slug|year|month|day)\}"  # in `path` and `url`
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
    if text and ("{slug}" not in text or not re.fullmatch(pattern, re.sub(FIELD, "x", text))):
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
        partial(read_template, r"((?!\.\.?/|(?i:\.git)/)[^/{}\\\x00-\x1f]+/)*[^/{}\\\x00-\x1f]+\.(md|markdown)"),
        'a Markdown path inside the site with {slug}, like "posts/{year}/{slug}.md" ({month} and {day} work too)',
    ),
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
            import tomllib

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
ACTIONS = ("schedule", "anyway", "hold", "cancel", "drop")  # the moves that the author makes; `anyway` schedules
QUEUED_STATES = ("scheduled", "publishing")  # these take up a place


class Article(NamedTuple):
    """One row of article_queue."""

    id: int
    uid: str  # random; its commit carries it as a trailer
    source: str  # a file's path, "upload:NAME" or "site:PATH"; "" once another article has taken it over
    name: str  # what the slug is made from when the front matter has none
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


# == Documents =========================================================================================================

DATE_KEYS = ("date", "publishdate", "pubdate", "pubdatetime")
TEMPLATE_TAGS = "It has template tags ({{ or {%). Unknown ones can break the site's build, even in a code fence."
YES, NO = ("true", "yes", "on"), ("false", "no", "off")
YAML_KEY = r"""("[^"\n]*"|'[^'\n]*'|(?!-\s)[^\s#"'\[\]{}][^\n]*?) ?:(?=[ \t\r\n])[ \t]*"""
YAML_QUOTED = r""""[^"\\]*(?:\\[\s\S][^"\\]*)*"|'[^']*(?:''[^']*)*'"""
YAML_ESCAPES = {char: char for char in '"\\/'} | dict.fromkeys("0abtnvfreN_LP \t", " ")  # one line is all that is read
TOML_PIECE = r'''(?s)"""(?:\\.|[^\\])*?"{3,5}|\'\'\'.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|#[^\n]*|[\[\]{}\n]'''
CODE_BLOCK = r"(?ms)^[ \t>]*(`{3,}(?=[^`\n]*$)|~{3,}).*?(?:^[ \t>]*\1[`~]*[ \t\r]*$|\Z)|<!--.*?(?:-->|\Z)"
CODE_SPAN = r"``[^\n]{1,200}?``|`[^`\n]*`"
HEADING = r"(?m)^ {0,3}#{1,6}[^\S\n]+(\S.*)|^(\S.*)\n={2,}[ \t\r]*$"
LINKS = (
    r"\]\(\s*(?:<([^<>\n]+)>|((?:[^\s()]|\([^\s()]*\)){1,500}))",  # ![alt](target)
    r"\]:[ \t]*(?:<([^<>\n]+)>|([^\s<>]+))(?=[ \t]*(?:[\"'(\r\n]|\Z))",  # [label]: target
    r"""src=(?:["']([^"'\n]+)["']|([^\s"'>]+))""",  # <img src="target">, and shortcodes
)


class Entry(NamedTuple):
    """A top-level key of the front matter with all of its lines, or (with no key) the lines between two."""

    raw: str
    key: str = ""
    head: str = ""  # the key as spelled, with its ":" or "="
    value: str | None = ""  # on one line; None for a list or table
    line: int = 0


class Document(NamedTuple):
    opening: str  # any byte-order mark, and the first fence
    entries: tuple[Entry, ...]
    closing: str
    body: str
    title: str  # from the front matter, else the first heading, else ""
    words: int
    links: dict[str, int]  # each relative image and its line; 0 where it may be no link at all, and can be missing
    gist: str
    cautions: list[str]  # it can be published, but perhaps not as its author expects

    def entry(self, key: str) -> Entry:
        return next((entry for entry in self.entries if entry.key.lower() == key), Entry(""))

    def value(self, key: str) -> str:
        return self.entry(key).value or ""

    @property
    def is_toml(self) -> bool:
        return "+++" in self.opening

    @property
    def is_draft(self) -> bool:
        return self.value("draft").lower() in YES or self.value("published").lower() in NO


def bad_line(line: int, fault: str) -> Refused:
    return Refused(f"Line {line}: {fault}.")


def unescape_yaml(text: str, line: int) -> str:
    def unescape(escape: re.Match[str]) -> str:
        code = escape[1]
        if code[0] in "\r\n":
            return ""
        with suppress(KeyError, ValueError, OverflowError):
            return chr(int(code[1:], 16)) if len(code) > 1 else YAML_ESCAPES[code]
        raise bad_line(line, f"invalid YAML: \\{code} is not an escape. Write a backslash as \\\\")

    text = re.sub(r"\\(\r?\n\s*|x\w\w|u\w{4}|U\w{8}|.)", unescape, text)
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins an escaped pair


def read_yaml_value(raw: str, line: int) -> str | None:
    """The text of a scalar, or None for a collection. Refuses the slips that stop a site's build."""
    value = re.sub(r"\A(?:\s+|#.*|[&!]\S*)*", "", raw)  # comments, anchors and tags come before it
    below = "\n" in raw[: len(raw) - len(value)]
    if below and re.match(rf"-\s|\?\s|{YAML_KEY}", re.sub(r"\s#.*", " ", value, count=1)):
        return None
    if block := re.match(r"[|>][-+\d]*\s*?(#.*)?\n", value):
        return value[block.end() :]
    if (quoted := re.match(YAML_QUOTED, value)) and not re.sub(r"#.*", "", value[quoted.end() :]).strip():
        inside = quoted[0][1:-1]
        return unescape_yaml(inside, line) if value[0] == '"' else inside.replace("''", "'")
    if re.fullmatch(r"(?s)\[.*\](\s+#.*)?|\{.*\}(\s+#.*)?|\*[\w-]+(\s+#.*)?", value.strip()):
        return None
    plain = re.sub(r"\s#.*", "", value).strip()
    if plain.startswith("[") and "]" not in plain:
        raise bad_line(line, "invalid YAML: this list is never closed. End it with ]")
    if re.match(r"""["'\[\]{}@`%*,|>]|[-?](\s|$)""", plain):
        raise bad_line(line, f"invalid YAML: this value starts with {plain[0]}, so put the whole of it in quotes")
    if stray := re.search(r"\n\S", plain):
        raise bad_line(line + plain.count("\n", 0, stray.end()), "invalid YAML: this line is not “key: value”")
    if re.search(r":(\s|$)", plain):
        raise bad_line(line, "invalid YAML: an unquoted value contains a colon and a space. Put it in quotes")
    return "" if plain in ("~", "null", "Null", "NULL") else plain


def read_yaml(block: str, line: int) -> Iterator[Entry]:
    if tab := re.search(r"(?m)^\t[ \t]*[^\s#]", block):
        raise bad_line(line + block.count("\n", 0, tab.start()), "invalid YAML: indented with a tab. Use spaces")
    if control := re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]", block):
        raise bad_line(line + block.count("\n", 0, control.start()), "invalid YAML: it has a control character")
    keys = list(re.finditer(rf"(?m)^({YAML_KEY})(?:{YAML_QUOTED})?", block))  # a quoted value may hide a false key
    starts = [key.start() for key in keys] + [len(block)]
    if stray := re.search(r"(?m)^[ \t]*[^\s#]", block[: starts[0]]):
        raise bad_line(line + block.count("\n", 0, stray.end()), "invalid YAML: this line is not “key: value”")
    yield Entry(block[: starts[0]])
    line += block.count("\n", 0, starts[0])
    for key, end in zip(keys, starts[1:], strict=True):
        lines = re.findall(r".*\n", block[key.start() : end])
        own = max(index for index, text in enumerate(lines) if text.strip() and text[0] != "#") + 1
        raw = "".join(lines[:own])
        value = read_yaml_value(raw[len(key[1]) :], line)
        yield Entry(raw, key[2].strip("\"' "), key[1], value and one_line(value), line)
        yield Entry("".join(lines[own:]))
        line += len(lines)


def read_toml(block: str, line: int) -> Iterator[Entry]:
    import tomllib

    try:
        values = tomllib.loads("\n" * (line - 1) + block)  # padded, so that an error names the file's own line
    except (ValueError, RecursionError) as error:
        raise Refused(f"The front matter is invalid TOML: {error}.") from None
    start = depth = 0
    for piece in re.finditer(TOML_PIECE, block):
        depth += (piece[0] in "[{") - (piece[0] in "]}")
        if piece[0] != "\n" or depth:
            continue
        raw = block[start : piece.end()]
        if raw.lstrip().startswith("["):  # the first table: nothing from here on is top-level
            break
        if key := re.match(r"""[ \t]*(["']?)([\w-]+)\1[ \t]*=[ \t]*""", raw):
            value = values[key[2]]
            yield Entry(raw, key[2], key[0], None if isinstance(value, list | dict) else one_line(str(value)), line)
        else:
            yield Entry(raw)
        start, line = piece.end(), line + raw.count("\n")
    yield Entry(block[start:])


def read_entries(block: str, line: int, toml: bool) -> tuple[Entry, ...]:
    entries, seen = tuple((read_toml if toml else read_yaml)(block, line)), set()
    for entry in entries:
        key = entry.key.lower()
        if key and key in seen:
            raise bad_line(entry.line, f"duplicate front-matter key: {shorten(entry.key, 40)}. Keep one of them")
        if key in ("title", "slug", "dvlaw_stage") and entry.value is None:
            raise bad_line(entry.line, f"the {key} is not plain text. Put it in quotes")
        if key == "dvlaw_stage" and entry.value and entry.value.lower() not in STAGES:
            raise bad_line(entry.line, f"dvlaw_stage must be one of {', '.join(STAGES)}")
        seen.add(key)
    return entries


def blank_out(pattern: str, text: str) -> str:
    return re.sub(pattern, lambda found: "\n" * found[0].count("\n"), text)  # line numbers stay


def relative_image(target: str) -> str:
    """The file that a link's target names, if it is an image relative to the article."""
    link = unquote(re.split(r"[?#]", target)[0]).replace("&amp;", "&")
    is_relative = not re.search(r"^[a-zA-Z][\w+.-]*:|^[/@~]|[{}\x00-\x1f]", link)
    return posixpath.normpath(link) if is_relative and link.lower().endswith(IMAGES) else ""


def find_images(entries: Iterable[Entry], prose: str, first_line: int) -> dict[str, int]:
    links = {}
    for entry in entries:
        for word in re.findall(r"""[^\s"'\[\],=]+""", entry.raw):
            if link := relative_image(word):  # a theme may look for it elsewhere, unless it starts with "./"
                links[link] = entry.line if word.startswith("./") else 0
    for pattern in LINKS:
        line, counted = first_line, 0
        for found in re.finditer(pattern, prose):
            if link := relative_image(found[1] or found[2]):
                line, counted = line + prose.count("\n", counted, found.start()), found.start()
                maybe_code = prose.startswith(("    ", "\t"), prose.rfind("\n", max(counted - 500, 0), counted) + 1)
                links[link] = links.get(link) or (0 if maybe_code else line)
    return links


def find_heading(prose: str) -> str:
    found = re.search(HEADING, prose)
    heading = one_line((found[1] or found[2])[:1000]) if found else ""
    heading = re.sub(r" #+$| \{#[\w-]+\}$", "", heading)
    heading = re.sub(r"\[([^\]]*)\]\([^)]*\)", r"\1", heading)
    return re.sub(r"(?<!\w)(\*{1,3}|_{1,3}|`)(?=\S)(.+?)\1(?!\w)", r"\2", heading)


def find_cautions(entries: Iterable[Entry], body: str, prose: str) -> Iterator[str]:
    if "{{" in body or "{%" in body:
        yield TEMPLATE_TAGS
    if any(re.match(r"""(?i)title: +[^"'\n]* #\S""", entry.raw[:500]) for entry in entries):
        yield "The title stops at its #, which starts a comment. Put it in quotes to keep the rest."
    if left := re.search(r"!\[\[[^\]\n]{1,100}\]\]|\]\((?![/#]|\w+:)[^\s()]{1,100}\.(pdf|zip|mp[34]|mov)\)", prose):
        yield f"{left[0].strip('!()[]')} will not go with it: only images in ordinary Markdown or HTML links do."


def check_size(size: int) -> None:
    if size > MAX_ARTICLE_BYTES:
        raise Refused(f"The file is over the limit of {MAX_ARTICLE_BYTES // MIB} MiB for an article.")


def decode_article(data: bytes) -> str:
    check_size(len(data))
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        raise bad_line(data.count(b"\n", 0, error.start) + 1, "not valid UTF-8. Save the file as UTF-8") from None
    if "\0" in text:
        raise Refused("The file is not UTF-8 text: it has NUL bytes. Save it as UTF-8.")
    if "\r" in text and "\n" not in text.rstrip():
        raise Refused("The file has old Mac (CR) line endings. Save it with LF or CRLF.")
    if not text.strip("\ufeff \t\r\n"):
        raise Refused("The file is empty.")
    return text


@lru_cache(maxsize=8)
@refusing_on_error()
def read_document(data: bytes) -> Document:
    """Split a file so that it can be put together again byte for byte. Refuses what would break a site's build."""
    whole = decode_article(data)
    mark, text = "\ufeff" if whole[0] == "\ufeff" else "", whole.lstrip("\ufeff")
    body = text.lstrip()  # blank lines above a fence go: with them, Jekyll and Eleventy print the front matter
    line = text.count("\n", 0, len(text) - len(body)) + 1
    if re.match(r'\{\s*"|---js', body):
        raise bad_line(line, "JSON front matter is not supported. Use YAML (---) or TOML (+++)")
    if fence := re.match(r"(---|\+\+\+)[ \t]*\r?\n", body):
        closing = re.compile(rf"(?m)^{re.escape(fence[1])}[ \t]*\r?$").search(body, fence.end())
        if not closing:
            raise bad_line(line, f"the front matter is never closed. End it with a line of {fence[1]}")
        entries = read_entries(body[fence.end() : closing.start()], line + 1, toml=fence[1] == "+++")
        line += body.count("\n", 0, closing.start())
        opening, ending, body = fence[0], closing[0], body[closing.end() :]
    elif re.match(r"(?i)(?!#)(.*\n){0,5}.{0,20}(---|\+\+\+|[—–]).{0,20}\n(title|date|draft) *[:=]", body[:2000]):
        raise bad_line(line, "the front matter must start the file, with a line of just --- or +++")
    else:
        opening = "---\r\n" if "\r\n" in text else "---\n"
        entries, ending, body, line = (), opening, text, 1
    prose = blank_out(CODE_BLOCK, body)
    unspaced = "" if body.isascii() else "".join(re.findall("[\u3040-\u30ff\u4e00-\u9fff]+", body))  # a word a sign
    title = next((it.value for it in entries if it.key.lower() == "title"), "") or find_heading(prose)
    prose, words = blank_out(CODE_SPAN, prose), body.split()
    return Document(
        opening=mark + opening,
        entries=entries,
        closing=ending,
        body=body,
        title=title,
        words=len(words) + len(unspaced),
        links=find_images(entries, prose, line),
        gist=digest_of(" ".join([title, *words]).encode()),
        cautions=list(find_cautions(entries, body, prose)),
    )


def slugify(text: str) -> str:
    """Letters of any script with their marks, digits and hyphens: nothing that a path or a command would obey."""
    letters = unicodedata.normalize("NFC", text[:500].lower()).replace("'", "").replace("’", "")
    spaced = "".join(char if unicodedata.category(char)[0] in "LNM" else " " for char in letters)
    slug = "-".join(word for word in spaced.split() if any(map(str.isalnum, word)))
    return slug.encode()[:180].decode(errors="ignore").rstrip("-")


def name_of(path: str) -> str:
    """A file's name, or its folder's for index.md, less the suffix and any date in front."""
    folder, name = posixpath.split(posixpath.splitext(path)[0])
    name = posixpath.basename(folder) if name.lower() in ("index", "_index") else name
    return unicodedata.normalize("NFC", one_line(re.sub(r"^\d{4}-\d\d-\d\d[-_ ]+(?=.)", "", name)))


def title_of(document: Document, name: str) -> str:
    return document.title or one_line(re.sub(r"[-_]+", " ", name)) or "Untitled"


def slug_of(document: Document, name: str) -> str:
    return slugify(document.value("slug")) or slugify(name) or slugify(title_of(document, name))


def rewrite(document: Document, stamp: str, ensure: dict[str, str]) -> bytes:
    """The file as published: no draft flag, every date set to `stamp`, and `ensure` added. All else stays."""
    newline = "\r\n" if document.opening.endswith("\r\n") else "\n"
    lines = [f"{key}{' =' if document.is_toml else ':'} {value}{newline}" for key, value in ensure.items()]
    for entry in document.entries:
        key, old = entry.key.lower(), (entry.value or "").lower()
        if key == "dvlaw_stage" or (key in ensure and not old):
            continue
        if key == "published" and old in YES + NO:
            continue  # newer Hugo reads it as a date, and breaks on true and false alike
        if key == "draft" or key in DATE_KEYS or (key == "published" and re.search(r"\d{4}", old)):
            head = f"{entry.head} " if entry.head.endswith(":") else entry.head
            comment = re.match(r"[^#\n]*?([ \t]*#[^\r\n]*)", entry.raw)
            lines.append(f"{head}{'false' if key == 'draft' else stamp}{comment[1] if comment else ''}{newline}")
        else:
            lines.append(entry.raw)
    return (document.opening + "".join(lines) + document.closing + document.body).encode()


# == Layout ============================================================================================================


class Generator(NamedTuple):
    marker: str  # the name of its settings file
    content: str = ""  # the folder below which posts are looked for
    layout: str = "posts/{slug}.md"  # for a site with no posts yet
    marker_holds: bytes = b""  # what a settings file called "config" must contain
    bundles: bool = False  # it serves images that stand beside NAME/index.md
    toml: bool = True
    hidden_by: tuple[tuple[str, str], ...] = ()


GENERATORS = {
    "Hugo": Generator(
        r"(hugo|config|config/_default/\w+)\.(toml|ya?ml|json)",
        "content/",
        "content/posts/{slug}.md",
        marker_holds=b"baseurl",
        bundles=True,
        hidden_by=(("headless", "true"),),
    ),
    "Zola": Generator(
        r"(zola|config)\.toml",
        "content/",
        "content/blog/{slug}.md",
        marker_holds=b"base_url",
        bundles=True,
        hidden_by=(("render", "false"),),
    ),
    "Astro": Generator(r"astro\.config\.\w+", "src/", "src/content/blog/{slug}.md", bundles=True),
    "Eleventy": Generator(r"(\.eleventy|eleventy\.config)\.[cm]?js", toml=False, hidden_by=(("permalink", "false"),)),
    "Jekyll": Generator(r"_config\.(ya?ml|toml)", layout="_posts/{year}-{month}-{day}-{slug}.md", toml=False),
    "": Generator(r"(?!)"),  # none that is known: images go beside the post
}
SITE_CONFIG = r"(^|/)(config\.(toml|ya?ml|json)|src/content[./]config\.\w+)$"  # files whose text `recognise` needs
POSTS_FOLDER = r"(?i)(^|/)(_?posts?|blog|articles|news|writing|essays|notes|journal)/"
PAGE_ENDINGS = (*MARKDOWN, ".mdx", ".html", "/index.md", "/index.markdown", "/index.mdx", "/index.html", "/_index.md")


def fold(path: str) -> str:
    return unicodedata.normalize("NFC", path).lower()  # macOS takes two such twins for one file


@dataclass(frozen=True)
class Site:
    """What the site held when it was last looked at."""

    origin: str = ""  # a digest of the settings that led to it; "" until the first look
    name: str = ""
    revision: str = ""
    branch: str = ""
    generator: str = ""
    layout: str = GENERATORS[""].layout
    required: Sequence[str] = ()  # front-matter keys without which its build fails
    files: dict[str, str] = field(default_factory=dict)  # path: digest
    slugs: dict[str, str] = field(default_factory=dict)  # path: the slug in its front matter

    @cached_property
    def folded(self) -> dict[str, str]:
        return dict(zip(fold("\0".join(self.files)).split("\0"), self.files, strict=False))

    def has_post_at(self, path: str) -> bool:
        folder, slash, _ = self.layout.partition("{")[0].rpartition("/")
        return path.startswith(folder + slash) and "/_index." not in path


def find_generator(files: Iterable[str], texts: dict[str, bytes]) -> tuple[str, str]:
    """The site's generator and the folder that it works in. The settings file nearest the top decides."""
    near_top = [path for path in files if path.count("/") < 4 and re.search(r"config|hugo\.|zola\.|eleventy", path)]
    for folder in ("", r"(?!themes/|node_modules/|config/)[^/]+/"):
        for name, generator in GENERATORS.items():
            for path in near_top:
                if found := re.fullmatch(f"({folder})(?:{generator.marker})", path):
                    says_so = generator.marker_holds in texts.get(path, b"").lower()
                    if says_so or not path.startswith("config.", found.end(1)):
                        return name, found[1]
    return ("Jekyll" if any(path.startswith("_posts/") for path in files) else ""), ""


def layout_of(path: str) -> str:
    """ "blog/2024/2024-05-01-x/index.md" -> "blog/{year}/{year}-{month}-{day}-{slug}/index.md" """
    page, ending = (path.removesuffix("/index.md"), "/index.md") if path.endswith("/index.md") else (path, ".md")
    folder, _, name = page.rpartition("/")
    dated = ("/{year}", "/{year}/{month}", "/{year}/{month}/{day}")
    folder = re.sub(r"/\d{4}(/\d\d){0,2}$", lambda found: dated[found[0].count("/") - 1], folder)
    prefix = "{year}-{month}-{day}-" if re.match(r"\d{4}-\d\d-\d\d-", name) else ""
    return f"{folder}/{prefix}{{slug}}{ending}"


def find_layout(files: Iterable[str], name: str, root: str) -> str:
    """The way that most of the site's posts are named, in a folder that sounds like a blog if there is one."""
    generator, votes = GENERATORS[name], Counter[str]()
    content = root + generator.content
    for path in files:
        if not path.startswith(content) or not path.endswith((*MARKDOWN, ".mdx")):
            continue
        layout = layout_of(path)
        if name == "Jekyll":
            fits = re.search(r"(^|/)_posts/(.*/)?\{year\}-[^/]*$", layout) is not None
        else:
            in_section = "/" in layout.partition("{slug}")[0][len(content) :].lstrip("/")
            fits = in_section and not re.search(r"(^|/)([._]|node_modules/|themes/)", layout)
        if fits and (name or re.search(POSTS_FOLDER, layout)):
            votes[layout] += 0 if path.endswith("/_index.md") else 1
    best = max(votes, key=lambda layout: (bool(re.search(POSTS_FOLDER, layout)), votes[layout]), default="")
    return best or root + generator.layout


def find_required(texts: dict[str, bytes]) -> list[str]:
    """The keys that an Astro site's schema demands, where it has one collection and so no doubt which applies."""
    schema = "".join(text.decode(errors="replace") for path, text in texts.items() if "src/content" in path)
    keys = (
        re.findall(r"(?m)^([ \t]+)(?!schema)(\w+): (z\..*)", schema) if schema.count("defineCollection(") == 1 else []
    )
    optional = r"optional|default|nullish|catch|[({\[]\s*$"
    return [key for indent, key, rule in keys if indent == keys[0][0] and not re.search(optional, rule)]


def recognise(site: Site, texts: dict[str, bytes], path_setting: str) -> Site:
    """Fill in what follows from the site's files. `texts` holds its settings files and its changed Markdown."""
    configs = {path: text for path, text in texts.items() if not path.endswith(MARKDOWN)}
    name, root = find_generator(site.files, configs)
    slugs = {path: slug for path, slug in site.slugs.items() if path in site.files and path not in texts}
    for path, text in texts.items():
        if slug := re.search(rb"(?m)^slug *[:=]([^#\n]+)", re.split(rb"\n---|\n\+\+\+", text, maxsplit=1)[0]):
            slugs[path] = slugify(slug[1].decode(errors="replace"))
    layout = path_setting or find_layout(site.files, name, root)
    return replace(site, generator=name, layout=layout, required=find_required(configs), slugs=slugs)


# == Posts =============================================================================================================


class Post(NamedTuple):
    """Everything that one commit is made from."""

    uid: str
    title: str
    at: datetime
    path: str
    text: bytes
    images: tuple[tuple[str, str], ...]  # (path in the site, digest of the queue's copy)
    replaces: bool  # it is a draft in the site, published where it stands


def fill_in(template: str, slug: str, day: date) -> str:
    values = {"slug": slug, "year": f"{day:%Y}", "month": f"{day:%m}", "day": f"{day:%d}"}
    return re.sub(FIELD, lambda found: values[found[1]], template)


def page_of(path: str) -> str:
    """What two files have in common if a generator would give them one address."""
    return fold(posixpath.splitext(path)[0]).removesuffix("/index")


def post_path(article: Article, site: Site, day: date) -> str:
    if article.path or article.site_path:
        return article.path or article.site_path
    path = fill_in(site.layout, article.slug, day)
    stem = posixpath.splitext(path)[0]
    needs_bundle = article.images and GENERATORS[site.generator].bundles and not stem.endswith("/index")
    return f"{stem}/index.md" if needs_bundle else path


def check_document(article: Article, document: Document, site: Site, at: datetime) -> None:
    """Refuse a text that this site would hide or choke on, and that rewriting cannot mend."""
    generator = GENERATORS[site.generator]
    if document.is_toml and not generator.toml:
        raise bad_line(1, f"{site.generator} would print TOML front matter as text. Use YAML (---)")
    for entry in map(document.entry, ("expirydate", "unpublishdate")):
        with suppress(ValueError):
            expiry = datetime.fromisoformat(re.sub(r" (?=[-+Z])", "", entry.value or ""))
            if expiry.replace(tzinfo=expiry.tzinfo or UTC) <= at:
                raise bad_line(entry.line, f"the expiry date ({entry.key}) has passed, so Hugo would hide the post")
    for key, value in generator.hidden_by:
        if document.value(key).lower() == value:
            raise bad_line(document.entry(key).line, f"with {key} set to {value}, {site.generator} hides the post")
    if site.generator == "Astro" and re.match(r"title: *[\d.]+\s*$", document.entry("title").raw):
        raise bad_line(document.entry("title").line, "Astro needs a title that is a number to be in quotes")
    for key in site.required:
        if key.lower() not in (*DATE_KEYS, "title") and not document.entry(key.lower()).key:
            raise Refused(f"The site's build would fail without “{key}” in the front matter. Add it.", by_site=True)
    folder = posixpath.dirname(post_path(article, site, at.date()))
    for link, line in document.links.items():
        places = [posixpath.normpath(posixpath.join(folder, link))]
        if link.startswith("../") and site.generator != "Astro":  # relative to the page's address, not to its file
            places += [top + link.replace("../", "") for top in ("", "static/")]
        if line and link not in article.images and not any(place in site.files for place in places):
            message = f"Line {line}: the image is neither beside the article nor in the site: {shorten(link, 200)}"
            raise Refused(f"{message}. Put it in either place, or remove the link.", by_site=True)
    if article.images and site.generator and not generator.bundles:
        raise Refused(
            f"{site.generator} would not serve an image that stands beside a post ({min(article.images)}). "
            "Commit it to the site, and link it by its address there, like /assets/photo.png."
        )


def check_free(site: Site, path: str, *twins: str) -> None:
    parents = (str(parent) for parent in Path(path).parents)
    for other in (path, *twins, *parents):  # a parent among the files is a symlink or a submodule
        if taken := site.folded.get(fold(other)):
            way_on = (
                "Rename the image."
                if path.lower().endswith(IMAGES)
                else "If that is another article, change this one's slug."
            )
            if path.startswith(f"{taken}/"):
                way_on = "It is not a real folder, so set another path in dvlaw.toml."
            raise Refused(f"The path is taken: the site already has {taken}. {way_on}", by_site=True)


def check_place(article: Article, path: str, images: Iterable[str], site: Site) -> None:
    """Refuse a post that would overwrite a file of the site's, or share a page's address."""
    if article.site_path:
        if site.origin and path not in site.files:
            raise Refused(f"The site no longer has the draft {path}.", by_site=True)
    elif article.slug in ("", "index"):
        raise Refused("No address can be made from this name. Add a line like “slug: my-post” to the front matter.")
    else:
        namesakes = (other for other, slug in site.slugs.items() if slug == article.slug and site.has_post_at(other))
        twins = [page_of(path) + ending for ending in PAGE_ENDINGS]
        check_free(site, path, *twins, *(() if "{year}" in site.layout else namesakes))
    for image in images:
        check_free(site, image)


@refusing_on_error()
def make_post(article: Article, text: bytes, site: Site, zone: ZoneInfo, at: datetime) -> Post:
    """The files that publishing at `at` would commit. Preview, preflight, rehearsal and dispatch all come here."""
    document, day = read_document(text), day_of(at, zone)
    path = post_path(article, site, day)
    beside = {posixpath.join(posixpath.dirname(path), link): digest for link, digest in article.images.items()}
    images = {place: digest for place, digest in beside.items() if site.files.get(place) != digest}
    if article.state != "published":  # else its own files would be in its way
        check_document(article, document, site, at)
        check_place(article, path, images, site)

    # A minute early, since a builder whose clock is behind would hide the post; but never on the day before.
    stamp = max(at - timedelta(minutes=1), start_of(day, zone)).astimezone(zone).isoformat(timespec="seconds")
    wanted = {"title": json.dumps(article.title, ensure_ascii=False), "date": stamp}
    wanted |= {key: stamp for key in site.required if key.lower() in DATE_KEYS}
    spell: Callable[[str], str] = str.lower if site.generator in ("Hugo", "") else str  # the others mind a key's case
    present = {spell(entry.key) for entry in document.entries if entry.value or entry.key.lower() in DATE_KEYS}
    ensure = {key: value for key, value in wanted.items() if spell(key) not in present}
    text = rewrite(document, stamp, ensure)
    return Post(article.uid, article.title, at, path, text, tuple(images.items()), bool(article.site_path))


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

    async def rehearse(self, post: Post | None, site: Site) -> None:
        """Do all that can be done ahead of sending `post`. With None, only make sure that the site takes writes."""

    async def send(self, post: Post, site: Site) -> str:
        """Publish it, only if the site is still as `site`. Returns the new revision."""


def worth_reading(path: str, digest: str, known: Site) -> bool:
    if path.endswith(MARKDOWN):
        return known.files.get(path) != digest
    return "config" in path and re.search(SITE_CONFIG, path) is not None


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
        self.prepared: tuple[Post, str, str] | None = None  # a post, the tip that it was built on, and its commit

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

    async def write_tree(self, post: Post, parent: str) -> str:
        """In a scratch work tree and index, so that the site's own .gitattributes and filters apply."""
        from tempfile import TemporaryDirectory

        def lay_out(tree: Path) -> None:
            for path, digest in ((post.path, ""), *post.images):
                file = tree / os.fsdecode(path.encode())  # git's paths are UTF-8, whatever the locale
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes((self.settings.home / "images" / digest).read_bytes() if digest else post.text)

        with TemporaryDirectory(prefix="dvlaw-", ignore_cleanup_errors=True) as scratch:
            await asyncio.to_thread(lay_out, Path(scratch, "tree"))
            env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_WORK_TREE": f"{scratch}/tree"}
            off = ("sparseCheckout", "splitIndex", "fsmonitor", "safecrlf", "autocrlf")  # meant for the author's tree
            plain = [word for key in off for word in ("-c", f"core.{key}=false")]
            paths = "\0".join((post.path, *dict(post.images))).encode()
            await self.git(*plain, "read-tree", parent or "--empty", env=env)
            await self.git(*plain, "update-index", "--add", "-z", "--stdin", feed=paths, env=env)
            return await self.git(*plain, "write-tree", env=env)

    async def prepare(self, post: Post, parent: str) -> str:
        """The commit for this post on this tip. It is remembered by those two, so it cannot go stale."""
        if self.prepared and self.prepared[:2] == (post, parent):
            return self.prepared[2]
        if not self.located:
            await self.locate()
        tree, identity, signing = await asyncio.gather(
            self.write_tree(post, parent),
            self.run("var", "GIT_COMMITTER_IDENT"),
            self.run("config", "--bool", "commit.gpgSign"),
        )
        who = {"DATE": f"@{math.ceil(post.at.timestamp())} +0000"}
        if identity.code != 0:
            who |= {"NAME": "DVLAW", "EMAIL": "dvlaw@localhost"}
        env = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in who.items()}
        title = re.sub(r"(?i)\[([^\]]*(skip|no ci)[^\]]*)\]", r"(\1)", shorten(post.title, 200))  # would stop a deploy
        message = f"Publish “{title}”\n\n{TRAILER}: {post.uid}\nDVLAW-Path: {post.path}\n"
        options = ["-p", parent] if parent else []
        if signing.out.strip() == b"true":  # commit-tree does not read that setting itself
            options.append("-S")
        commit = await self.git("commit-tree", *options, tree, feed=message.encode(), env=env)

        changes = await self.git("diff-tree", "-r", "-z", "--root", "--no-commit-id", "--name-status", commit)
        found = sorted(re.findall(r"(\w)\0[^\0]*\0", changes))
        if found != ["A"] * len(post.images) + ["M" if post.replaces else "A"]:  # the last guard against overwriting
            raise SiteFault("The commit would change other files than the post's own.", "lasting")
        self.prepared = (post, parent, commit)
        return commit

    async def rehearse(self, post: Post | None, site: Site) -> None:
        if post:
            await self.prepare(post, site.revision)
        elif self.url:  # a dry run of deleting a ref that does not exist: it needs write access, and no commit
            await self.git("push", "--dry-run", "--no-verify", "--no-follow-tags", "--", self.url, ":refs/dvlaw/probe")

    async def send(self, post: Post, site: Site) -> str:
        self.ever_reached = True
        try:
            commit, ref = await self.prepare(post, site.revision), f"refs/heads/{site.branch}"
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
            elif entry.name.lower().endswith(MARKDOWN):
                yield entry.path


def check_markdown(name: str) -> None:
    if not name.lower().endswith(MARKDOWN):
        raise Refused("This is not a Markdown file: its name must end in .md or .markdown.")


def keep_copy(data: bytes, home: Path) -> str:
    """Store an image under its digest, whole or not at all."""
    (copies := home / "images").mkdir(exist_ok=True)
    with open(unfinished := copies / f".{os.urandom(8).hex()}", "wb") as copy:
        copy.write(data)
        copy.flush()
        os.fsync(copy.fileno())
    return unfinished.replace(copies / digest_of(data)).name


def keep_images(folder: Path, links: Iterable[str], home: Path) -> tuple[tuple[str, str], ...]:
    """Copy the linked files that really are images inside `folder`, however a link or a symlink is spelled."""
    files = {}
    for link in links:
        real = Path(os.path.realpath(folder / link))
        inside = real.is_relative_to(folder) and not re.search(r"(?i)(^|/)(\.\.|\.git)/", link)
        if inside and real.name.lower().endswith(IMAGES) and os.path.isfile(real):
            files[link] = real
    if sum(file.stat().st_size for file in files.values()) > MAX_IMAGE_BYTES:
        raise Refused(f"Its images are over the limit of {MAX_IMAGE_BYTES // MIB} MiB for one article.")
    return tuple((link, keep_copy(file.read_bytes(), home)) for link, file in files.items())


def tidy_images(home: Path, articles: Iterable[Article]) -> None:
    """Delete the copies that none of these articles links. A young one may belong to an article on its way in."""
    linked = {digest for article in articles for digest in article.images.values()}
    for copy in (home / "images").glob("*"):
        if copy.name not in linked and systime.time() - stamp_of(copy).modified_ns / 1e9 > 86400:
            copy.unlink(missing_ok=True)


def read_file(path: str, home: Path) -> Source:
    """Safe in a thread. A file that cannot be used comes back with a `fault`."""
    key, real = path.encode(errors="replace").decode(), Path(os.path.realpath(path))
    source = Source(key, name_of(key.removeprefix(f"{home}/inbox/")), stamps=((path, stamp_of(path)),))
    try:
        if not real.is_file():
            raise Refused("This is not a regular file." if real.exists() else "There is no such file.")
        if key != path:
            raise Refused("Its path is not valid UTF-8. Rename it.")
        check_markdown(real.name)
        check_size(real.stat().st_size)
        text = real.read_bytes()
        links = read_document(text).links
        images = (f"{real.parent}/{link}" for link in links)
        source = source._replace(text=text, stamps=(*source.stamps, *((image, stamp_of(image)) for image in images)))
        return source._replace(images=keep_images(real.parent, links, home))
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
        origin, revision, branch = self.queue.fact("site_seen") or ("", "", "")
        if origin != self.origin:
            return Site(layout=self.settings.path or Site.layout)
        if (origin, revision, branch) != (self.cached_site.origin, self.cached_site.revision, self.cached_site.branch):
            self.cached_site = Site(**self.queue.fact("site"))
        return self.cached_site

    def store_site(self, site: Site) -> None:
        fields = {key: getattr(site, key) for key in site.__dataclass_fields__}
        self.queue.set_facts(site=fields, site_seen=(site.origin, site.revision, site.branch))
        self.cached_site = site

    # Preflight

    def time_for(self, article: Article) -> datetime:
        """When it went out or is expected to, or else now."""
        now = self.clock()
        return article.published_at or (max(article.due_at, now) if article.state in QUEUED_STATES else now)

    def path_for(self, article: Article) -> str:
        return article.path or post_path(article, self.site, day_of(self.time_for(article), self.zone))

    def preview(self, article: Article, at: datetime | None = None) -> Post:
        if article.source_fault:
            raise Refused(article.source_fault)
        return make_post(article, self.queue.text(article), self.site, self.zone, at or self.time_for(article))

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

    def check_path(self, article: Article, at: datetime, planned: Iterable[tuple[Article, datetime]] = ()) -> None:
        """Preflight, and that no other article is on its way to the same address."""
        path = self.preflight(article, at).path
        queued = [(other, self.time_for(other)) for other in self.queue.queued_as(article.slug)]
        for other, when in (*queued, *planned):
            rival = other.id != article.id and other.slug == article.slug
            if rival and page_of(post_path(other, self.site, day_of(when, self.zone))) == page_of(path):
                raise Refused(f"The path is taken: {other.quoted} will go to {path}. Give this one another slug.")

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
            if action.verb != "schedule" and not anyway:
                return self.queue.move(article, action.verb)
            next_state(article, "schedule")
            when = self.read_phrase(action.argument, sent_at)
            self.check_capacity(article)
            at = self.choose_time(article, when, anyway)
            self.check_path(article, at)
            return self.queue.move(article, "schedule", planned_publish_at=at, anyway=anyway)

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
    return move_source(desk, desk.queue.create(), source.key, name)


def move_source(desk: Desk, article: Article, key: str, name: str) -> Article:
    for other in desk.queue.having("source", key):
        desk.queue.update(other, source="", source_fault="")  # it keeps its copy and its time
    return desk.queue.update(article, source=key, name=name)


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
        "images": {link: image for link, image in images.items() if link in document.links},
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
            article = move_source(desk, article, source.key, source.name)
        article = revise(desk, article, source, stage)
        if article.stage == FINISHED and not article.site_path and (by_hand or not old):
            check_document(article, document, desk.site, desk.clock())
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
        site = replace(known, origin=origin, revision=survey.revision, branch=survey.branch, files=survey.files)
        site = await asyncio.to_thread(recognise, replace(site, name=survey.name), survey.texts, desk.settings.path)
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
    missing = not source.fault and read_document(source.text).links.keys() - dict(source.images).keys()
    if missing or not (desk.site.origin or desk.queue.fact("site_fault")):
        await finishes(look_at_site(desk), 10)


def follow_site(desk: Desk, survey: Survey, known: Site) -> None:
    queue, newest = desk.queue, desk.queue.newest_id()
    for uid, landing in survey.landed.items():
        for article in queue.having("uid", uid):
            record_landing(desk, article, landing)
    slugs = {article.slug for article in queue.in_state(*OPEN_STATES)}
    for path, text in survey.texts.items():
        follow_post(desk, Source(f"site:{path}", name_of(path), text), slugs)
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
    if desk.site.layout != known.layout:
        queue.redraw(*OPEN_STATES)


def follow_post(desk: Desk, source: Source, open_slugs: set[str]) -> None:
    """A Markdown file in the site is new or changed. It may be a draft, or an article that its author has published."""
    path, draft = source.key.removeprefix("site:"), desk.queue.open_article(source.key)
    flagged = re.search(rb"""(?mi)^["']?(draft\W+(true|yes|on)|published\W+(false|no|off))\b""", source.text)
    namesake = open_slugs and (desk.site.slugs.get(path) or slugify(source.name)) in open_slugs
    if not draft and not ((flagged or namesake) and desk.site.has_post_at(path) and path.isprintable()):
        return
    try:
        document = read_document(source.text)
    except Refused as refusal:
        if draft or flagged:
            follow(desk, source._replace(fault=str(refusal)))
        return
    if document.is_draft:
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
        source = await asyncio.to_thread(read_file, path, self.home)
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
                    source = await asyncio.to_thread(read_file, other, self.home)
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
        return fill_in(self.desk.settings.url, quote(article.slug), day)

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
                        await ask(self.desk.publisher.rehearse(self.desk.preflight(article), self.desk.site))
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

    def claim(self, due: Article, now: datetime, fault: SiteFault | None) -> Post | None:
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
                post = self.desk.preflight(article, article.due_at if on_time else now)  # on time: as rehearsed
            except Refused as refusal:
                self.desk.hold_back(article, str(refusal), told="unfit")
                return None
            self.queue.move(article, "claim", claimed_at=now)
            return post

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

    async def send(self, article_id: int, post: Post, site: Site, now: datetime) -> None:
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
                files = site.files | dict(post.images) | {post.path: digest_of(post.text)}
                self.desk.store_site(replace(site, revision=revision, files=files))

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
        cautions = read_document(desk.queue.text(article)).cautions
        warnings += [it for it in cautions if it != TEMPLATE_TAGS or desk.site.generator != "Astro"]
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
    screen = about(article, "\n".join(filter(None, lines)), buttons)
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
        (True, f"Site: {', '.join(filter(None, (settings.site_name, site.branch, site.generator, site.layout)))}"),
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
        source, data = Source(f"upload:{name}", name_of(name)), bytearray()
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
            data = f"{it.verb}:{screen.article_id}:{screen.version}:{it.argument}"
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
        await ask(publisher.look(Site()))
        await ask(publisher.rehearse(None, Site()))
    except SiteFault as fault:
        print(f"  {fault}")
        return False
    print(f"  Push access to {settings.site_name} works.")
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


def explain(refusal: Refused, article_id: int | str = "ID") -> str:
    """A refusal, with each of its choices as a command."""
    lines = [str(refusal)]
    for label, verb, argument in refusal.choices:
        command = f"dvlaw schedule {article_id} '{argument}'{' --anyway' * (verb == 'anyway')}"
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
    source = read_file(os.path.join(os.path.realpath(folder), name), desk.settings.home)
    inside = source.key.removeprefix(os.path.realpath(desk.settings.site_name) + "/")
    if inside == source.key or source.fault or not desk.site.has_post_at(inside):
        return source
    look_now(desk)  # the file is among the posts of the author's checkout, so it may have just been pushed
    for draft in desk.queue.having("source", f"site:{inside}")[:1]:
        if (text := desk.queue.text(draft)).split() != source.text.split():
            warn(f"{source.label} differs from the draft in the site. What goes out is the latest text pushed.")
        return Source(draft.source, draft.name, text)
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
        follow(desk, read_file(article.source, desk.settings.home))
    return desk.queue.get(article.id)


def schedule(desk: Desk, article_id: int, phrase: str, anyway: bool) -> Article:
    try:
        return against_site(desk, partial(desk.act, Action("anyway" if anyway else "schedule", article_id, phrase)))
    except Refused as refusal:
        raise Refused(explain(refusal, article_id)) from None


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
    "--anyway": {"action": "store_true", "help": "even in a full day or week"},
    "--wait": {"action": "store_true", "help": "stay until it is published, and publish it if no daemon runs"},
    "--all": {"action": "store_true", "help": "published and dropped articles too"},
    "--json": {"action": "store_true", "help": "as a JSON array"},
}
COMMANDS: dict[str, tuple[Callable[[Desk, argparse.Namespace], bool], str, str]] = {  # function, arguments, purpose
    "run": (command_run, "", "start the daemon"),
    "add": (command_add, "files --stage --at --anyway --wait", "add or update articles"),
    "schedule": (command_schedule, "id phrase --anyway", "give an article a time, or move it"),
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
