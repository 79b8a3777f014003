#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = ["aiogram>=3.30,<4"]
# ///
"""DVLAW commits each finished article to a static site's git repo on time, exactly once, and says so.

The file has two halves. The daemon comes first. The site library comes last, under the banner "THE SITE LIBRARY": it
knows Markdown, media and generators, and you need not read it to change the daemon.

The way that an article takes, by the names to search for:

    arrival         Intake.take stores a file from the chat, the inbox, the command line or the site.
    card            card_view draws it, and Outbox.send_next sends it.
    menu            open_menu offers times.
    reply           Listener.on_message gives the author's words to Conversation.answer. `understand` turns them into
                    lines, and carry_out_if_agreed runs the @verb of each, or proposes them first.
    preflight       Scheduler.give_time makes the post with make_post, and refuses one that could not go out.
    queue           Queue.move stores its new state and time in queue.db. MOVES has all states.
    sweep           Sweep.step finds it due, and Sweep.claim checks it again and marks it "publishing".
    publisher_lock  SiteWatch.send takes the lock, so that one change at a time goes to the site.
    commit          GitPublisher.send pushes one commit, which has the article's uid in a trailer. If the outcome is
                    not known, Sweep.settle looks for that uid before any retry. That makes it exactly once.
    notice          SiteFollower.land marks it "published", and stores a Notice for the Outbox and the follow-ups.

The daemon has five parts, and each uses only those above it. Search for "# PART" to jump between them, and for "# == "
to jump between their sections. docs/editing.md has recipes for the usual edits.

    1. Basics                   numbers to tune, settings, an article's fields and moves, the wording of notices
    2. The world outside        queue.db, git, and files on disk
    3. Deciding and publishing  times, plans, intake, builds, the sweep, and follow-ups
    4. The chat                 the table of verbs, cards and other views, and Telegram
    5. The process              the daemon's loops, backups, and the command line
"""

from __future__ import annotations

import argparse
import asyncio
import copy
import fcntl
import hashlib
import io
import json
import logging
import math
import operator
import os
import posixpath
import re
import shlex
import shutil
import signal
import socket
import sqlite3
import stat
import struct
import subprocess
import sys
import threading
import time as systime
import tomllib
import unicodedata
import zipfile
import zlib
from argparse import Namespace
from bisect import bisect
from collections import Counter, defaultdict, deque
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, closing, contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from enum import Enum
from functools import cache, lru_cache, partial
from html import unescape
from itertools import chain, dropwhile, filterfalse, islice, pairwise, takewhile
from pathlib import Path, PurePosixPath
from posixpath import basename, dirname, normpath, splitext
from tempfile import TemporaryDirectory, TemporaryFile
from time import monotonic
from typing import TYPE_CHECKING, Any, BinaryIO, Generic, Literal, NamedTuple, Protocol, TypeVar, cast
from urllib.parse import quote, unquote, urlencode, urlsplit
from zoneinfo import ZoneInfo, available_timezones

from schedule_grammar import (
    Choice,
    Intent,
    Line,
    ScheduleError,
    SlotWindow,
    Talk,
    Title,
    Wording,
    articles_named,
    parse,
    parse_rhythm,
    parse_shift,
    parse_span,
    read_clock,
    read_message,
    read_slot,
    slot_times,
)

if TYPE_CHECKING:  # aiogram takes seconds to import, so only the daemon does, once it has a token
    from aiogram import types

__version__ = "1.2.0"
log = logging.getLogger("dvlaw")
T = TypeVar("T")
Digests = Mapping[str, str]  # the `digest_of` each of some files, by its path or its link


########################################################################################################################
# PART 1. BASICS
#
# Owns: the numbers that you may tune, dvlaw.toml, what an article is and which moves it has, and the wording of all
#     that DVLAW says unasked.
# Offers: Settings, Article, Button, Refused and Question, Notice, the say_… functions, in_thread and Child.
# Uses: schedule_grammar, and no other part.
########################################################################################################################

# == Numbers ===========================================================================================================

MIB = 1024 * 1024
MAX_ARTICLE_BYTES = 2 * MIB
MAX_IMAGE_BYTES = 50 * MIB  # all of one article's images and other files together
LONG_TEXT = 30_000  # bytes. A longer one is worked on in a thread, so that it holds up no publish
BUSY_SECONDS = 0.05  # a request that has worked on short texts for this long lets the other loops run
STILL_NOW = timedelta(minutes=2)  # a typed time that has passed by less than this means now
STRAIGHT_AFTER = timedelta(hours=1)  # a photo that replies to nothing is for an upload as recent as this
TALK_LASTS = timedelta(minutes=15)  # for this long, “it” and “yes” are about the bot's last message...
PROMPT_LASTS = timedelta(days=1)  # ...or for this long, if that asks for an article's time
SOON = timedelta(minutes=10)  # only a plain order publishes sooner than this without a proposal
ON_TIME = timedelta(minutes=1)  # any later, and an article is dated afresh and yields to the day's schedules
WINDOW_LASTS = timedelta(minutes=30)  # an article that was promised a time may be this late for it, even past grace
REHEARSE_AHEAD = timedelta(minutes=5)
LOOK_EVERY = timedelta(minutes=2)  # how often the site is looked at...
LOOK_CLOSELY_EVERY = timedelta(seconds=15)  # ...and how often near a due time, or in doubt
TRUST_SITE_FOR = 2 * LOOK_EVERY  # with an older view of the site, nothing is scheduled or sent before a look
DOUBT_FOR = timedelta(minutes=10)  # how long a killed push is expected to be able to land
LONGEST_RETRY = timedelta(minutes=1)
TELL_RETRYING_AFTER = timedelta(minutes=2)
LIVE_WITHIN = timedelta(minutes=20)
CHAT_LOOK_SECONDS = 4.0  # the longest that an answer in the chat waits for a look at the site...
COMMAND_LOOK_SECONDS = 15.0  # ...and a command
HOOK_SECONDS = 300.0  # after_publish is stopped after this long
BUILD_SECONDS = 900.0  # and so is the site's build
PAGE_SECONDS = 15.0  # one fetch of a web page may take this long in all
GIT_SILENCE_SECONDS = 30.0  # after this long with no progress git is stopped, or if it is a push, no longer waited for
PUSH_SECONDS = 900.0  # such a push is left this long, since a hook may be at work
MORE_TRIES = 4  # after a rejection whose cause is not known
HEARTBEAT_SECONDS = 180.0
STALL_SECONDS = 20.0  # a sweep that has not turned for this long is a fault
KEEP_IMAGES_FOR = timedelta(days=30)  # the queue's copies, once their article is out
DISK_SECONDS = 0.5  # a folder that takes longer to answer is taken for a hung mount
LONGEST_NAP = 30.0  # seconds; a sleeping machine stops the timers, so the wall clock is read at least this often
BACKLOG_SECONDS = 30.0  # overdue articles wait this long for Telegram, while the site can be reached
SETTLE_SECONDS = 2.0  # a file changed more recently than this is still being written
MESSAGE_SECONDS = 1.0  # Telegram's pace for one chat...
MESSAGE_BURST = 5  # ...after this many at once
RING_GAP = timedelta(minutes=1)  # a card or a refusal rings only if none has come for this long
MOST_CHOICES = 20  # in one question
GREAT_MANY = 10  # more new cards than this, or more refusals, become one message

MARKDOWN = (".md", ".markdown", ".mdown", ".mkd")
ARTICLES = (*MARKDOWN, ".mdx", ".qmd")
ARCHIVES = (".zip", ".textpack", ".textbundle")
IMAGES = (
    *(".png", ".jpg", ".jpeg", ".gif", ".webp", ".avif", ".svg"),
    *(".jfif", ".apng", ".bmp", ".tif", ".tiff", ".ico", ".heic", ".jxl"),
)
FILMS = (".mp4", ".webm", ".mov", ".m4v", ".ogv")
MEDIA = (*IMAGES, *FILMS, ".mp3", ".m4a", ".ogg", ".opus", ".wav", ".flac", ".pdf")
UNCLEANED = ".uncleaned"  # an empty file with this suffix stands beside each copy in images/ that may hold a position


# == Words =============================================================================================================


SECRETS: set[str] = set()  # every token and URL password that this process has seen
LOGIN = re.compile(r"(\w+)://([^:/@]*)(?::(.*))?@")  # "https://me:password@"
ANY_LOGIN = re.compile(r"(?<=://)[^\s:/@]*:[^\s/]*@|(?:(?<=http://)|(?<=https://))[^\s/]+@")  # "me:password@"


def keep_secret(token: str = "", url: str = "") -> None:
    """Have `redact` hide this token, and the password in this URL."""
    secrets = [token.partition(":")[2]]
    if login := LOGIN.match(url):
        secrets.append(login[3] or "")
        if login[1].startswith("http") and len(login[2]) >= 16:  # an access token in place of a user's name
            secrets.append(login[2])
    SECRETS.update(form for secret in secrets for form in (secret, unquote(secret)) if len(form) > 3)


def redact(text: str) -> str:
    for secret in sorted(SECRETS, key=len, reverse=True):
        text = text.replace(secret, "***")
    return ANY_LOGIN.sub("***@", text)


def one_line(text: str) -> str:
    """Without line breaks, terminal controls or undecodable bytes."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text.encode(errors="replace").decode()).split())


def units_of(text: str) -> int:
    return len(text.encode("utf-16-le", "replace")) // 2


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def excerpt(text: str, length: int) -> str:
    """Return the start of a text on one line, to be quoted in a message."""
    return shorten(one_line(text), length)


def as_lines(*parts: str | None) -> str:
    """Join these parts with line breaks, leaving out the empty ones."""
    return "\n".join(filter(None, parts))


def first_few(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"…and {len(lines) - most} more"]


def fold(path: str) -> str:
    """Return a path in the form that is the same for all paths that macOS takes for one file."""
    return unicodedata.normalize("NFC", path).lower()


def in_number_order(paths: Sequence[str]) -> list[str]:
    """Return these paths with those of each numbered series in order: "day-2.md" before "day-10.md"."""
    shared = len(os.path.commonprefix(paths).rstrip("0123456789"))  # noqa: RUF071
    parts = {path: re.split("([0-9]{1,9})", path[shared:]) for path in paths}
    series = defaultdict(list)
    for path in sorted(paths, key=lambda path: list(map(int, parts[path][1::2]))):
        series[parts[path][0]].append(path)
    return [series[parts[path][0]].pop(0) for path in paths]


def count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def utc_now() -> datetime:
    return datetime.now(UTC)


def say_span(span: timedelta) -> str:
    seconds = abs(span.total_seconds())
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 59.5 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h" if seconds < 60 * 3600 else f"{seconds / 86400:.0f} days"


def say_day(day: date) -> str:
    return f"{day:%a} {day.day} {day:%b %Y}"


def say_distance(at: datetime, now: datetime) -> str:
    if abs(at - now) < timedelta(seconds=1):
        return "now"
    return f"in {say_span(at - now)}" if at > now else f"{say_span(at - now)} ago"


def say_time(at: datetime, zone: ZoneInfo, now: datetime | None = None) -> str:
    """Like "Tue 15 Jun 2027, 09:00 CEST"; given `now`, with how far off it is."""
    local = at.astimezone(zone)
    text = f"{say_day(local)}, {local:%H:%M %Z}"
    return f"{text} ({say_distance(at, now)})" if now else text


def say_briefly(at: datetime, zone: ZoneInfo) -> str:
    """Like "Tue 15 Jun 09:00", for a list of times. It has its year only if that is far off."""
    local, is_near = at.astimezone(zone), abs(at - utc_now()) < timedelta(days=180)
    return f"{local:%a} {local.day} {local:%b}{'' if is_near else f' {local.year}'} {local:%H:%M}"


def as_phrase(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


# == Settings ==========================================================================================================

SETTING_FIELD = r"\{(slug|year|month|day)\}"  # in `path`, `image_path` and `url`
FOLDERS = r"((?!\.\.?/|(?i:\.git)/)[^/{}\\\x00-\x1f]+/)*"  # "content/posts/", and nothing that leaves the site
POST_PATH = FOLDERS + r"[^/{}\\\x00-\x1f]+\.(md|markdown|mdx|qmd)"  # "content/posts/x.md"
WEB_ADDRESS = r"https?://[^\s{}]+"  # "http://localhost:8081"
PAGE_ADDRESS = r"https?://[^\s{}/@]+/[^\s{}]*"  # "https://example.com/x/"
SITE_ADDRESS = r"https?://[^\s{}/@]+(/[^\s{}?#]*)?"  # "https://example.com"
URL_WANTED = (
    'an address with {slug}, like "https://example.com/posts/{slug}/" ({year}, {month} and {day} work too), '
    "or with the build setting just the site's address"
)
BRANCH = r"(?![-./]|.*\.\.)[^\s~^:?*\[\\]*"  # "main"
REPOSITORY = r"(?!-)[^\x00-\x1f]*"  # anything that git would not take for an option


class BadSettings(Exception):
    """dvlaw.toml cannot be used. The message names the key and never repeats a secret."""


# A reader takes what the file has and returns the setting. It raises ValueError or TypeError if that will not do.


def read_text(value: Any, pattern: str = ".*") -> str:
    text = str.strip(value)
    if not re.fullmatch(pattern, text):
        raise ValueError
    return text


def read_number(value: Any, least: float = 0, whole: bool = True) -> Any:
    if type(value) not in ((int,) if whole else (int, float)) or not least <= value <= 10**6:
        raise ValueError
    return value


def read_boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise TypeError
    return value


def read_list(value: Any, read_item: Callable[[str], object] = str.strip) -> tuple[str, ...]:
    for item in list.copy(value):
        read_item(item)
    return tuple(value)


def read_template(value: Any, pattern: str) -> str:
    text = str.strip(value)
    if text and ("{slug}" not in text or not re.fullmatch(pattern, re.sub(SETTING_FIELD, "x", text))):
        raise ValueError
    return text


def read_url(value: Any) -> str:
    return read_template(value, PAGE_ADDRESS) if "{" in value else read_text(value, f"({SITE_ADDRESS})?")


def read_folder(value: Any) -> str:
    text = str.strip(value).rstrip("/")
    if value and not re.fullmatch(FOLDERS, re.sub(SETTING_FIELD, "x", text) + "/"):
        raise ValueError
    return text


def must_be(wanted: str, reader: Callable[..., Any], **options: Any) -> dict[str, Any]:
    return {"wanted": wanted, "reader": partial(reader, **options)}


def machine_zone() -> ZoneInfo:
    link = os.readlink("/etc/localtime") if os.path.islink("/etc/localtime") else ""
    named = Path("/etc/timezone").read_text() if os.path.isfile("/etc/timezone") else ""
    for name in (os.environ.get("TZ", ""), link, named):
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(name.strip(":\n").rpartition("zoneinfo/")[2])
    return ZoneInfo("UTC")


@dataclass(frozen=True)
class Settings:
    """Every field but `home` is a key of dvlaw.toml. With repr=False, an error never repeats its value."""

    home: Path
    token: str = field(  # DVLAW_TOKEN wins; with neither, notices go to the log
        default="",
        repr=False,
        metadata=must_be('the token from @BotFather, like "123456:ABC-def"', read_text, pattern=r"(\d+:[\w-]+)?"),
    )
    owner: int | None = field(  # None: whoever opens the pairing link
        default=None,
        metadata=must_be("your Telegram user id, a number", lambda value: int(read_text(str(value), r"[1-9]\d*"))),
    )
    api_url: str = field(
        default="https://api.telegram.org",
        repr=False,
        metadata=must_be('an address like "http://localhost:8081"', read_text, pattern=WEB_ADDRESS),
    )
    timezone: ZoneInfo = field(
        default_factory=machine_zone,
        metadata=must_be('an IANA name like "Europe/Berlin"', lambda value: ZoneInfo(read_text(value))),
    )
    default_time: time = field(
        default=time(9), metadata=must_be('a time on the 24-hour clock, like "09:00"', read_clock)
    )
    day_first: bool | None = field(  # None: ask what 3/4 means
        default=None, metadata=must_be("true or false, without quotes", read_boolean)
    )
    site: str = field(  # "": the built-in site
        default="",
        repr=False,
        metadata=must_be("a git URL, or the path of a checkout or bare repository", read_text, pattern=REPOSITORY),
    )
    branch: str = field(  # "": the remote's default
        default="", metadata=must_be('a branch name like "main"', read_text, pattern=BRANCH)
    )
    path: str = field(  # "": where the site's posts are
        default="",
        metadata=must_be(
            'a Markdown path inside the site with {slug}, like "posts/{year}/{slug}.md" ({month} and {day} work too)',
            read_template,
            pattern=POST_PATH,
        ),
    )
    image_path: str = field(  # "": where the site's posts keep theirs
        default="",
        metadata=must_be('a folder inside the site, like "static/images" or "static/images/{slug}"', read_folder),
    )
    url: str = field(  # "": no live check
        default="",
        repr=False,
        metadata=must_be(URL_WANTED, read_url),
    )
    build: tuple[str, ...] = field(  # it runs the site's own code, so it is never on by default
        default=(), metadata=must_be('a command as a list, like ["hugo"]', read_list)
    )
    after_publish: tuple[str, ...] = field(
        default=(), metadata=must_be('a command as a list, like ["make", "deploy"]', read_list)
    )
    channel: str = field(  # where each post is announced
        default="",
        metadata=must_be(
            'a name like "@mychannel", or its id', lambda value: read_text(str(value), r"(@\w{4,}|-?\d+)?")
        ),
    )
    heartbeat: str = field(  # fetched every few minutes, while nothing would stop a publish
        default="",
        repr=False,
        metadata=must_be('an address like "https://example.com/ping/abc"', read_text, pattern=f"({WEB_ADDRESS})?"),
    )
    slots: tuple[str, ...] = field(
        default=("mon-fri 09:00",),
        metadata=must_be(
            'a list like ["mon-fri 09:00", "sat,sun 18:00", "daily 07:30"]', read_list, read_item=read_slot
        ),
    )
    max_per_day: int = field(default=3, metadata=must_be("a whole number without quotes (0 is no limit)", read_number))
    max_per_week: int = field(
        default=10, metadata=must_be("a whole number without quotes (0 is no limit)", read_number)
    )
    capacity: int = field(default=30, metadata=must_be("a whole number from 1 up", read_number, least=1))
    grace_hours: float = field(default=48, metadata=must_be("a number of hours, like 48", read_number, whole=False))
    sweep_seconds: float = field(
        default=5, metadata=must_be("a number of seconds above 0, like 5", read_number, least=0.001, whole=False)
    )

    @property
    def site_name(self) -> str:
        return redact(self.site) or str(self.home / "site")

    @property
    def grace(self) -> timedelta:
        return max(timedelta(hours=self.grace_hours), timedelta(seconds=1))  # even "on time" is a moment late

    @property
    def slot_set(self) -> set[tuple[int, time]]:
        return set().union(*map(read_slot, self.slots))

    def slots_from(self, start: datetime) -> Iterator[datetime]:
        return slot_times(self.slot_set, self.timezone, start)

    def layout_of(self, site: Site) -> Layout:
        """Return a site together with the settings that the site library needs."""
        return Layout(site, self.timezone, self.path, self.image_path, self.url)

    @property
    def nap(self) -> float:
        return min(self.sweep_seconds, LONGEST_NAP)


def read_setting(key: str, value: Any) -> Any:
    known = {setting.name: setting for setting in fields(Settings) if setting.metadata}
    if key not in known:
        import difflib

        nearest = difflib.get_close_matches(key.lower(), known, 1, 0)[0]
        raise BadSettings(f"there is no setting called {key!r}. Did you mean {nearest}?")
    try:
        return known[key].metadata["reader"](value)
    except (ValueError, TypeError, KeyError, OSError):
        given = f", not {value!r}" if known[key].repr else ""
        raise BadSettings(f"{key} must be {known[key].metadata['wanted']}{given}.") from None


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
    if values.get("url") and "{slug}" not in values["url"] and not values.get("build"):
        raise BadSettings(f"{file}: url must be {URL_WANTED}.")
    if required and not values:
        raise BadSettings(f'{file} is empty or gone. Put it back, or write site = "" in it to use the defaults.')
    keep_secret(values.get("token", ""), values.get("api_url", ""))
    if token := os.environ.get("DVLAW_TOKEN"):
        values["token"] = read_setting("token", token)
    if (site := values.get("site")) and not is_url(site):
        values["site"] = os.path.normpath(home / os.path.expanduser(site))
    keep_secret(values.get("token", ""), site or "")
    if heartbeat := values.get("heartbeat"):
        SECRETS.update(part for part in (heartbeat, heartbeat.split("/", 3)[-1]) if len(part) > 8)
    return Settings(home, **values)


# == Model =============================================================================================================

STAGES = ("triage", "thesis", "draft", "voice_fixed")
FINISHED = STAGES[-1]
# How a text comes in. "chat" is an edit made by a reply, and "" an article whose source another has taken over.
WayIn = Literal["file", "upload", "site", "chat", ""]
HeldFor = Literal[
    "unfit", "question", "build", "pause", "away", ""
]  # why DVLAW holds an article; "" if its author does
GETS_TIME_BACK = ("question", "build")  # once that is settled, if the time is still ahead

MOVES: dict[str, dict[str, str]] = {  # state: {move: next state}
    "ready": {"schedule": "scheduled", "hold": "held", "drop": "dropped"},
    "held": {"schedule": "scheduled", "cancel": "ready", "drop": "dropped"},
    "scheduled": {
        "schedule": "scheduled",
        "defer": "scheduled",
        "cancel": "ready",
        "hold": "held",
        "claim": "publishing",
        "expire": "expired",
        "drop": "dropped",
    },
    "publishing": {"retry": "scheduled", "fail": "failed"},
    "failed": {"schedule": "scheduled", "hold": "held", "drop": "dropped"},
    "expired": {"schedule": "scheduled", "drop": "dropped"},
    "published": {"update": "updating", "unpublish": "unpublishing", "lose": "held"},
    "updating": {"claim": "updating", "correct": "published", "give_up": "published", "lose": "held"},
    "unpublishing": {"claim": "unpublishing", "lose": "held", "give_up": "published"},
    "dropped": {},
}
WHY_NOT = {  # state: what to say of a move that it does not have
    "ready": "has no time, so there is nothing to cancel.",
    "held": "is already on hold.",
    "publishing": "is being published, and cannot be changed until the site has answered.",
    "failed": "failed, so it has no time to cancel. Reschedule, hold or drop it.",
    "expired": "has expired, and will not go out by itself. Reschedule or drop it.",
    "published": "is already published, and never goes out again.",
    "updating": "is being corrected, and cannot be changed until the site has answered.",
    "unpublishing": "is being taken down, and cannot be changed until the site has answered.",
    "dropped": "was dropped. Add it again to bring it back.",
}
OPEN_STATES = ("ready", "held", "scheduled", "publishing", "failed", "expired")
QUEUED_STATES = ("scheduled", "publishing")  # these take up a place
REVISING_STATES = ("updating", "unpublishing")  # it is out, and a change to it is on its way
LIVE_STATES = ("published", *REVISING_STATES)


def next_state(article: Article, move: str) -> str:
    if move == "land":  # the remote has the last word, in any state
        return "published"
    if move == "hold" and article.held_for in GETS_TIME_BACK:  # its author's hold gives no time back
        return "held"
    if move in ("update", "unpublish") and article.is_open:
        raise Refused(f"{article.quoted} is not published.")
    if move not in MOVES[article.state]:
        raise Refused(f"{article.quoted} {WHY_NOT.get(article.state, f'is {article.state}.')}")
    return MOVES[article.state][move]


def effects_of(article: Article, move: str) -> dict[str, object]:
    """All that a move changes in an article, before the details that its maker gives."""
    effects: dict[str, object] = {"state": next_state(article, move)}
    if move not in ("claim", "retry"):  # every other move ends the schedule as it was
        effects |= {"version": new_version(), "reason": "", "held_for": "", "held_from": None, "window_at": None}
        effects |= {"retry_at": None, "attempts": 0, "failing_since": None}
    if move in ("update", "unpublish", "lose"):  # each change has an id that the site has not seen
        effects |= {"uid": new_uid(), "claimed_at": None, "retry_at": None if move == "lose" else utc_now()}
    if move == "lose":
        effects |= {"published_at": None, "path": "", "commit_id": "", "address": "", "has_builders_day": False}
        effects |= {"live": Live(), "revisions": [], "is_distinct": False}
    if move == "land":  # whatever text is out, no question about it is open
        effects |= {"dispute": Dispute(), "is_announced": article.is_announced or not article.claimed_at}
    if move == "schedule":
        effects["approved_id"] = article.text_id
    if effects["state"] in ("ready", "held", "dropped"):
        effects |= {"planned_publish_at": None, "anyway": False}
    return effects


def expires_at(article: Article, grace: timedelta) -> datetime:
    grace_ends = article.planned_at + grace
    return max(grace_ends, article.window_at + WINDOW_LASTS) if article.window_at else grace_ends


def new_uid() -> str:
    return os.urandom(16).hex()


def new_version() -> str:
    return os.urandom(3).hex()


class Dispute(NamedTuple):
    """An edit of a waiting article that its author may not mean. The article has the new text meanwhile."""

    cause: str = ""
    origin: str = ""  # of the edit, as in `Article.bases`
    new_id: int = 0  # the text that came
    before_id: int = 0  # the article's text before that
    old_id: int = 0  # the one that “keep old” gives it
    is_overlap: bool = False


class Revision(NamedTuple):
    """An edit of a live post: the change from one stored text to another."""

    origin: str
    base_id: int
    new_id: int
    digest: str = ""  # of the new one, since a text's id may be used again after a refusal
    keeps: str = ""  # "new" or "old", where it overlaps a change in the site
    earlier_ids: Sequence[int] = ()  # if its base is not certain, the other texts that the post has had


class Live(NamedTuple):
    """A post as the site had it when it was last read."""

    text_id: int = 0
    revision: str = ""  # of the site, when the other two were found
    own_files: Sequence[str] = ()  # those that it brought, and that nothing else names
    linked_by: str = ""  # a file that would not build without it


class Former(NamedTuple):
    """Where a post was, before it was moved or taken down."""

    path: str = ""
    address: str = ""


class Proof(NamedTuple):
    """What the site's own generator made of an article."""

    of: str = ""  # the `proof_key` of what was built
    revision: str = ""  # of the site that it was built in
    address: str = ""  # of its page, below the site's own
    fault: str = ""  # why the post is to blame
    obstacle: str = ""  # why nothing could be proved either way
    settles: Sequence[str] = ()  # the keys of the doubts that the post had when it was built


@dataclass(frozen=True)
class Origin:
    """Where an article comes from, and how its edits are followed."""

    came_by: WayIn
    source: str  # a file's path, an upload's name, or a path in the site
    source_fault: str  # why the source's latest text could not be taken in
    name: str  # what the slug is made from when the front matter has none
    ending: str  # of its file's path, like ".md", ".fr.mdx" or "/index.md"
    from_notes: bool  # it came from a vault, or as an export
    left_out: Sequence[str]  # the files of its bundle that only its prose names, and that do not go with it
    stage: str  # one of STAGES
    bases: dict[str, int]  # for each `origin_of` its edits, the id of the last text from there
    dispute: Dispute
    edited_at: datetime | None

    @property
    def site_path(self) -> str:
        """Return its path in the site if it is a draft there, and otherwise ""."""
        return self.source if self.came_by == "site" else ""

    @property
    def file_name(self) -> FileName:
        """Return the name and the ending of its file."""
        return FileName(self.name, self.ending)


@dataclass(frozen=True)
class Content:
    """An article's present text, and what has been read from it. `columns_of` makes all of these fields."""

    text_id: int
    digest: str  # of the text
    size: int  # of the text, in bytes
    images: Digests  # the queue's copies, by their links
    title: str
    slug: str
    words: int
    summary: str  # its description, or its opening words
    keys: dict[str, str]  # its first 30, in lower case: {"tags": "walks, rain"}. Zola's is "taxonomies.tags"
    links: Sequence[str]  # the slug of each page that it links
    gist: str  # a digest of its title and words alone, by which it is known under another name

    @property
    def quoted(self) -> str:
        """Return its title in quotation marks, for a message."""
        return f"“{shorten(self.title, 80)}”"


@dataclass(frozen=True)
class Preflight:
    """What an article's author has answered, and what its trial build has found."""

    approved_id: int  # the text that its author last scheduled or approved, or 0
    is_distinct: bool  # its author has said that it is no copy of another
    accepted: Sequence[str]  # the keys of the doubts to which its author has said “go anyway”
    folder: str  # the site's folder that its author has chosen
    planned_folder: str  # the one that it was to go to when it was scheduled, or that its author always uses
    proof: Proof


@dataclass(frozen=True)
class Schedule:
    """Whether and when an article goes out. The sweep works with these fields."""

    uid: str  # of its next or latest change, whose commit carries it as a trailer
    version: str  # changes with the schedule; a button made for another version is out of date
    state: str  # a key of MOVES
    reason: str  # why it is held, failed or waiting
    held_for: HeldFor
    held_from: datetime | None  # the time that it had when DVLAW held it
    planned_publish_at: datetime | None  # the author's time; grace counts from it
    anyway: bool  # the author chose to pass the cadence
    window_at: datetime | None  # the later time that it was promised when its day was full
    retry_at: datetime | None
    attempts: int  # how many have failed
    failing_since: datetime | None
    claimed_at: datetime | None  # when its latest push began

    @property
    def planned_at(self) -> datetime:
        """Return the time that its author gave it. Only a scheduled article has one."""
        assert self.planned_publish_at
        return self.planned_publish_at

    @property
    def due_at(self) -> datetime:
        """Return when the sweep next tries it: at its planned time, or at its next retry."""
        return self.retry_at or self.planned_at

    @property
    def turn_at(self) -> datetime:
        """Return the time that it has, or that it had when DVLAW held it."""
        return self.held_from or self.due_at

    @property
    def time_to_move(self) -> datetime | None:
        """Return the time from which “a day later” counts, or None if it is not scheduled."""
        return self.due_at if self.state == "scheduled" else None

    @property
    def is_open(self) -> bool:
        """Return whether it is neither out nor dropped."""
        return self.state in OPEN_STATES

    @property
    def is_live(self) -> bool:
        """Return whether it is out, whether or not a change to it is on its way."""
        return self.state in LIVE_STATES

    @property
    def has_time(self) -> bool:
        """Return whether it is scheduled, or will get its time back once what holds it is settled."""
        return self.state == "scheduled" or self.held_for in GETS_TIME_BACK


@dataclass(frozen=True)
class Publication:
    """What is known of an article that is out, or has been."""

    published_at: datetime | None
    path: str  # where it is in the site
    address: str  # that the site's build gave it there
    has_builders_day: bool  # its page was found under the day that it was for the site's builder, and not for us
    commit_id: str
    live: Live
    revisions: Sequence[Revision]  # the correction on offer, or on its way
    former: Former
    is_announced: bool  # or it may have been, by a later copy of this queue


@dataclass(frozen=True)
class Article(Origin, Content, Preflight, Schedule, Publication):
    """One row of article_queue. Its fields are those of the five classes above, and these two."""

    id: int
    revision: int  # grows with every change, so that its cards are drawn again

    @property
    def latest_id(self) -> int:
        """Return the id of the text to edit from: the site's if the post is live, and otherwise the queue's."""
        return self.live.text_id or self.text_id

    @property
    def label(self) -> str:
        """Return its number and its title, for a message that is about several articles."""
        return f"#{self.id} {self.quoted}"

    def as_draft(self, **more: Any) -> Draft:
        """Return what the site library needs to know of it."""
        known = vars(self) | self.live._asdict() | more
        return from_json(
            Draft,
            known,
            site_path=self.site_path,
            former_path=self.former.path,
            former_address=self.former.address,
            is_upload=self.came_by == "upload",
        )


class Text(NamedTuple):
    """One of the texts that an article has had. None is ever deleted."""

    id: int
    came_by: str  # how it came; "live" from the site, "offer" for an edit of that, "variant" for a side of a dispute
    images: Digests  # by their links
    data: bytes

    @property
    def is_in_sites_form(self) -> bool:
        """Whether it is a live post's text, or was made from one."""
        return self.came_by in ("live", "offer")


class Button(NamedTuple):
    """Its verb is one of VERBS, and its argument the words that go with that, like a time."""

    label: str
    verb: str
    argument: str = ""
    article_id: int = 0  # if it is for another article than its message is about
    role: Literal["", "choice", "yes"] = ""  # words can pick a choice too, and “yes” picks the last kind
    goes_on: bool = False  # it only removes an obstacle, so the request that met the obstacle is then carried out


class Refused(Exception):
    """Nothing was changed. The message says why, and `choices` are the ways on."""

    def __init__(self, message: str, *choices: Button, by_site: bool = False, article_id: int = 0) -> None:
        super().__init__(message)
        self.choices = choices
        self.by_site = by_site  # a fresh look at the site might give another answer
        self.article_id = article_id  # the article that it is about, where a message names several

    def reworded(self, message: str, choices: Iterable[Button], article_id: int = 0) -> Refused:
        """Return a refusal of the same kind with another message. A refusal may be cached, so none is ever changed."""
        kind = Refused if isinstance(self, Unfit) else type(self)
        return kind(message, *choices, by_site=self.by_site, article_id=self.article_id or article_id)


class Question(Refused):
    """There is no fault, but two readings are likely. The choices are its answers."""


class Doubted(Question):
    """It may break the site or its page, and its author has not yet said “go anyway”."""


class Proposal(Refused):
    """It can be done, and waits for its author's word. Its choice is that."""


class WhichFolder(Question):
    """The site has several folders of posts. This is asked only when the article is given a time."""


class Remark(Refused):
    """The message may have asked for nothing, so its answer is no warning."""


class BuildFails(Refused):
    """The site's own generator does not take it."""


class MissingImages(Refused):
    """The text links files that neither the article nor the site has."""

    def __init__(self, message: str, *choices: Button, links: Sequence[str] = (), **details: Any) -> None:
        super().__init__(message, *choices, **details)
        self.links = links


class NoPlace(Refused):
    """The text is sound, but it cannot go where it would."""


class NotYet(BaseException):  # so that no `except Exception` in a verb can swallow it
    """A request has to wait for slow work. Its arguments are a key and that work: see `SiteWatch.attempt`."""


class QueueTrouble(Exception):
    """queue.db is no longer the file that was opened, or is damaged. The message says which."""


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
    replaces: Digests  # of each file that it overwrites or removes


def refusal_for(unfit: Unfit) -> Refused:
    """Return one of the site library's refusals as the daemon's own kind, with the buttons that answer it."""
    cause = str(unfit)
    if unfit.kind == "images":
        return MissingImages(cause, links=unfit.names, by_site=True)
    if unfit.kind == "overlap":
        return Question(f"{cause}\nWhich do you want to keep?", KEEP_NEW, KEEP_OLD)
    if unfit.kind == "folder":
        choices = [Button(f"📁 {name}", "folder", name, goes_on=True) for name in unfit.names[: MOST_CHOICES - 2]]
        choices += [Button(f"📌 always {name}", "folder", f"always {name}", goes_on=True) for name in unfit.names[:2]]
        return WhichFolder(cause, *choices)
    kind = {"place": NoPlace, "question": Question}.get(unfit.kind, Refused)
    return kind(cause, by_site=unfit.by_site)


@contextmanager
def refusing_on_error() -> Iterator[None]:
    """Turn the library's refusals into the daemon's, and a bug into a refusal, so that it stops no other article."""
    try:
        yield
    except Unfit as unfit:
        raise refusal_for(unfit) from None
    except (Refused, QueueTrouble, sqlite3.Error):
        raise
    except Exception as error:
        log.exception("Could not work on an article")
        raise Refused(f"DVLAW stumbled over this article ({type(error).__name__}). The log has more.") from error


def refusal_of(check: Callable[[], object]) -> Refused | None:
    try:
        check()
    except Refused as refusal:
        return refusal
    return None


class Remembered(Generic[T]):
    """`functools.cached_property` without Python 3.11's lock, by which one long text would hold up all others."""

    def __init__(self, work: Callable[[Any], T]) -> None:
        self.work = work

    def __get__(self, instance: object, owner: type) -> T:
        vars(instance)[self.work.__name__] = value = self.work(instance)
        return value


def first_of(items: Iterable[T]) -> T | None:
    return next(iter(items), None)


def from_json(record: Callable[..., T], values: Mapping[str, Any], **given: Any) -> T:
    known = cast("Any", record)._fields
    return record(**{name: it for name, it in values.items() if name in known and it is not None} | given)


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


# == Notices ===========================================================================================================

SCHEDULE, RESCHEDULE = Button("📅 schedule", "menu"), Button("📅 reschedule", "menu")
HOLD, NEXT_SLOT = Button("📥 hold", "hold"), Button("🪟 next slot", "schedule", "next slot")
TAKE_DOWN = Button("🗑 take down", "unpublish")
OLD_DRAFTS = Button("📚 the drafts", "agenda", "drafts")
GO_ANYWAY = Button("⚡ go anyway", "anyway", "now")
KEEP_NEW, KEEP_OLD, KEEP_BOTH = (
    Button(f"keep {which}", "keep", which, goes_on=True) for which in ("new", "old", "both")
)


# What a message is to its reader. From this, the Outbox decides whether it rings.
Weight = Literal["news", "arrival", "plain"]


class Template(NamedTuple):
    text: str  # {title} is the article's; its other fields are given to `Queue.tell`
    buttons: tuple[Button, ...] = ()
    weight: Weight = "news"  # an arrival goes after all others
    to_channel: bool = False
    quotes_text: bool = False  # the log gets only its first line


class Notice(Enum):
    """All that DVLAW says unasked. The names are stored in queue.db."""

    READY = Template("📝 {title} is finished and ready to schedule.", (SCHEDULE,), weight="arrival")
    REFUSED = Template("⚠️ {file} was not taken in.\n{cause}", weight="arrival")
    DRAFTS = Template("📚 The site has {count}, on hold until you give each a time.\n{titles}", (OLD_DRAFTS,))
    PUBLIC = Template("⚠️ {file} is marked as a draft, but {generator} ignores “{flag}”: it is public now.")
    HELD = Template("📥 {title} is on hold, and will not go out {planned}.\n{cause}", (RESCHEDULE,))
    HELD_TOO = Template("📥 {title} is on hold too, since publishing is paused.", (RESCHEDULE,), "plain")
    RESUMED = Template("▶️ The pause is over.", weight="plain")
    MENDED = Template("📝 {title} is fit to publish again. Give it a time.", (RESCHEDULE,))
    IN_DOUBT = Template("❓ {title} {standing} until you say which text to keep.\n{cause}", quotes_text=True)
    UNPROVED = Template("⚠️ {cause}\nUntil that is mended, posts go out on time without a trial build.")
    CAPTION_UNUSED = Template("I did not use the photo's caption, “{caption}”. To give {title} a time, reply with one.")
    TIME_BACK = Template("🗓 {title} has its time back: {planned}.", (HOLD,), "plain")
    IN_THE_WAY = Template("⚠️ As the site is now, {title} cannot go out {planned}.\n{cause}", (RESCHEDULE, HOLD))
    AT_RISK = Template("⚠️ {title} is due {planned}, and may be late.\n{cause}\nI will still try.", (HOLD,))
    PUBLISHED = Template("✅ Published {title}{late}.{rest}")
    CORRECTED = Template("✏️ Corrected {title}.{rest}")
    TAKEN_DOWN = Template("🗑 Taken down: {title}. It is on hold.{rest}", (RESCHEDULE,))
    NOT_REVISED = Template("❌ {title} is still as it was: it could not be {verb}.\n{cause}", quotes_text=True)
    STILL_REVISING = Template("🔁 {title} is not {verb} yet, as far as I can tell.\n{cause}\nI am retrying.")
    ANNOUNCEMENT = Template("{text}", to_channel=True, quotes_text=True)
    NOT_ANNOUNCED = Template("⚠️ {title} {outcome} in {channel}: {cause}\nI will not try again.")
    PUBLISHED_BY_HAND = Template("✅ {title} was published in the site itself, so it has left the queue.")
    VANISHED = Template("🗑 {title} was deleted from the site, so it has left the queue.")
    RETRYING = Template("🔁 {title} is not out yet.\n{cause}\nI am retrying until {grace_ends}.", (HOLD,))
    UNKNOWN = Template("🔁 I cannot tell yet whether {title} went out.\n{cause}\nI will say when I know.")
    FAILED = Template("❌ {title} failed, and is not published.\n{cause}", (RESCHEDULE, HOLD))
    EXPIRED = Template("⌛ {title} has expired, and is not published. It was due {planned}.\n{cause}", (RESCHEDULE,))
    WAITING = Template(
        "🚦 {title} has to wait. {full}.\nThere is room {window}, and it goes out then.", (NEXT_SLOT, GO_ANYWAY, HOLD)
    )
    STRANDED = Template(
        "🚦 {title} has to wait. {full}.\nThere is room {window}, past its grace. Unless you choose below, it expires "
        "{grace_ends}.",
        (NEXT_SLOT, GO_ANYWAY, HOLD),
    )
    LIVE = Template("🌐 {title} is live.\n{url}")
    CORRECTION_LIVE = Template("🌐 The correction of {title} is live.\n{url}")
    NOT_CORRECTED = Template("⚠️ {title} was corrected {span} ago, but {cause}.\n{url}\nCheck the site's build.")
    NOT_LIVE = Template(
        "⚠️ {title} was pushed {span} ago, but its page is not up: {cause}.\n{url}\n"
        "Check the site's build, and the url in dvlaw.toml. No channel is told until it is up.",
        (Button("🔁 look again", "look_again"),),
    )
    HOOK_FAILED = Template("⚠️ {title} is published, but after_publish failed: {cause}. It will not be run again.")
    JOB_FAILED = Template("⚠️ {title} is published, but {job} failed: {cause}.")
    COPY_FAILED = Template("⚠️ {title} is on the site, but another of its push URLs did not get it: {cause}")
    LOST = Template("⚠️ {title} is no longer published: the site does not show it. It is on hold.", (RESCHEDULE,))
    QUEUE_LOST = Template(
        "⚠️ queue.db was empty or gone, so this is a new queue. Restore a backup, or add the articles."
    )
    QUEUE_SWAPPED = Template("⚠️ queue.db was replaced. Check /queue: what you did lately may be undone.")
    SITE_CHANGED = Template("⚙️ The site has changed, and articles now go to the new one. /status names it.")
    BAD_SETTINGS = Template("⚠️ I am keeping the old settings.\n{cause}")
    NEEDS_RESTART = Template("⚙️ A new token or api_url takes effect when DVLAW is restarted.")
    DEAF = Template("⚠️ I cannot read your messages. {cause}\nScheduled articles still go out.")


class Event(NamedTuple):
    """A notice, kept until the author has been told, and after that so that it is not given twice."""

    id: int
    notice: Notice
    article_id: int
    version: str
    details: dict[str, str]

    @property
    def text(self) -> str:
        return self.notice.value.text.format_map(defaultdict(str, self.details))  # an earlier release stored fewer

    @property
    def full_text(self) -> str:
        """For the log and the command line, which also get a change's path and commit."""
        return as_lines(self.text, self.details.get("where"))


# == Processes =========================================================================================================

NOT_INHERITED = (
    *("DVLAW_TOKEN", "NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"),
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"),  # set inside git hooks
)


def in_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    """Each call has a thread of its own, so one that never returns holds up nothing else, not even our exit."""
    loop = asyncio.get_running_loop()
    outcome: asyncio.Future[T] = loop.create_future()

    def work() -> None:
        try:
            report = partial(outcome.set_result, function())
        except Exception as error:
            report = partial(outcome.set_exception, error)
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(lambda: outcome.cancelled() or report())

    threading.Thread(target=work, daemon=True).start()
    return outcome


async def finishes_within(work: Awaitable[object], seconds: float) -> bool:
    """If it does not, it is cancelled."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await work
            return True
    return False


class Exit(NamedTuple):
    code: int | None  # None: it ran out of time, and was stopped
    out: bytes
    errors: str


def child_environment(token: str) -> dict[str, str]:
    return {
        key: value for key, value in os.environ.items() if key not in NOT_INHERITED and (token or "\0") not in value
    }


class Child:
    """A command that has been started, with no terminal to prompt on."""

    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        env: dict[str, str],
        feed: bytes = b"",
        keep_open: Sequence[int] = (),
    ) -> None:
        # Files and not pipes: a helper that the command leaves running would hold a pipe open.
        self.out, self.errors = TemporaryFile(), TemporaryFile()  # noqa: SIM115
        with TemporaryFile() as stdin:
            stdin.write(feed)
            stdin.seek(0)
            self.process = subprocess.Popen(
                command,
                cwd=folder,
                env=env,
                stdin=stdin,
                stdout=self.out,
                stderr=self.errors,
                start_new_session=True,
                pass_fds=keep_open,
            )
        self.is_git = command[0] == "git"
        self.started_at, self.ended = monotonic(), in_thread(self.process.wait)

    @property
    def said(self) -> int:
        """How many bytes it has written so far."""
        return self.out.tell() + self.errors.tell()

    def forget_flood(self) -> None:
        """Or it could fill the disk. Only git's output is data, and is wanted whole."""
        for stream in (self.errors,) if self.is_git else (self.errors, self.out):
            if os.lseek(stream.fileno(), 0, os.SEEK_CUR) > 16 * MIB:
                os.lseek(stream.fileno(), 0, os.SEEK_SET)
                os.ftruncate(stream.fileno(), 0)

    async def ends_within(self, seconds: float) -> bool:
        await asyncio.wait([self.ended], timeout=seconds)
        return self.ended.done()

    async def stop(self) -> Exit:
        """What it came to. If it is still running it is stopped, with all that it has started."""
        code = self.process.returncode
        if code is None:
            for ending in (signal.SIGTERM, signal.SIGKILL):  # on TERM git removes its locks
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.process.pid, ending)
                await self.ends_within(0.5)
        with self.out, self.errors:
            self.out.seek(0)
            self.errors.seek(max(self.errors.tell() - MIB, 0))
            return Exit(code, self.out.read(), self.errors.read().decode(errors="replace"))

    async def finish(self, seconds: float, patient: bool = False) -> Exit:
        """If `patient`, it gets more time for as long as it shows progress."""
        try:
            heard, deadline = 0, monotonic() + seconds
            while not await self.ends_within(min(seconds, 0.1)):
                self.forget_flood()
                if patient and self.said != heard:
                    heard, deadline = self.said, monotonic() + seconds
                if monotonic() > deadline:
                    break
        finally:
            result = await self.stop()
        return result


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


@asynccontextmanager
async def taking_turns(file: Path) -> AsyncIterator[None]:
    """Wait for a lock that other processes take too."""
    while True:
        with file_lock(file) as held:
            if held:
                yield
                return
        await asyncio.sleep(0.05)


########################################################################################################################
# PART 2. THE WORLD OUTSIDE
#
# Owns: queue.db and all SQL, git, the author's files on disk, and the settings and view of the site that are in force.
#     It decides nothing about an article.
# Offers: Queue, Publisher, read_file and Source, Config, SiteWatch.
# Uses: Basics, and the site library.
########################################################################################################################

# == Formats ===========================================================================================================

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
    DELETE FROM facts WHERE key IN ('site_seen', 'site_fault', 'looked_at', 'chat_fault', 'last_refusal');

    ALTER TABLE article_queue ADD COLUMN way TEXT NOT NULL DEFAULT '';
    UPDATE article_queue SET way = 'file' WHERE source != '';
    UPDATE article_queue SET way = 'upload', source = substr(source, 8) WHERE source GLOB 'upload:*';
    UPDATE article_queue SET way = 'site', source = substr(source, 6) WHERE way = 'file' AND source GLOB 'site:*';
    ALTER TABLE article_queue ADD COLUMN window_at UTC_TEXT;
    UPDATE article_queue SET window_at = retry_at WHERE told = 'waiting';
    UPDATE article_queue SET told = '' WHERE told != 'unfit';
    ALTER TABLE article_queue RENAME COLUMN told TO held_for;
    ALTER TABLE article_queue ADD COLUMN size INTEGER NOT NULL DEFAULT 0;
    UPDATE article_queue SET size = coalesce((SELECT length(text) FROM texts WHERE article_id = id), 0);
    CREATE INDEX by_slug ON article_queue (slug);

    ALTER TABLE texts RENAME TO old_texts;
    CREATE TABLE texts (id INTEGER PRIMARY KEY, article_id INTEGER, way TEXT, images JSON_TEXT, data BLOB NOT NULL);
    CREATE INDEX texts_of ON texts (article_id);
    INSERT INTO texts SELECT id, id, way, images, text FROM old_texts JOIN article_queue ON id = article_id;
    DROP TABLE old_texts;
    ALTER TABLE article_queue ADD COLUMN text_id INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE article_queue ADD COLUMN approved_id INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE article_queue ADD COLUMN other_id INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE article_queue ADD COLUMN doubt TEXT NOT NULL DEFAULT '';
    ALTER TABLE article_queue ADD COLUMN is_distinct INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE article_queue ADD COLUMN summary TEXT NOT NULL DEFAULT '';
    ALTER TABLE article_queue ADD COLUMN address TEXT NOT NULL DEFAULT '';
    ALTER TABLE article_queue ADD COLUMN has_builders_day INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE article_queue ADD COLUMN held_from UTC_TEXT;
    ALTER TABLE article_queue ADD COLUMN proof PROOF_TEXT NOT NULL DEFAULT '[]';
    UPDATE article_queue SET text_id = id, approved_id = id * (planned_publish_at IS NOT NULL);
    -- A text that is not the one last read from its file came from the chat.
    UPDATE texts SET way = 'upload' WHERE id IN (
        SELECT id FROM article_queue JOIN files_seen ON files_seen.path = CAST(source AS BLOB)
        WHERE way = 'file' AND files_seen.digest != article_queue.digest
    );
    UPDATE article_queue
        SET state = 'held', revision = revision + (id IN (SELECT article_id FROM messages WHERE is_card))
        WHERE way = 'site' AND state = 'ready';
    UPDATE facts SET value = json_insert(value, '$[#]', (SELECT max(id) FROM article_queue))
        WHERE key = 'prompt' AND json_type(value) = 'array';
    UPDATE facts SET value = json_array(json(value)) WHERE key = 'paused';
    UPDATE article_queue SET held_for = 'pause' WHERE state = 'held' AND reason LIKE 'It came due while %';
    CREATE TABLE said (
        id INTEGER PRIMARY KEY, text TEXT, sent_at UTC_TEXT, article_id INTEGER, version TEXT, moved_from UTC_TEXT
    );

    ALTER TABLE events ADD COLUMN unsent INTEGER NOT NULL DEFAULT 0;  -- 1, or 2 if it can wait; 0 once it is sent
    UPDATE events SET unsent = 1 + (kind IN ('refused', 'ready'))
        WHERE id > coalesce((SELECT value + 0 FROM facts WHERE key = 'sent_event'), 0);
    DELETE FROM facts WHERE key = 'sent_event';
    CREATE INDEX unsent ON events (unsent, id) WHERE unsent > 0;
    CREATE INDEX about ON events (article_id);
    ALTER TABLE files_seen ADD COLUMN refusal TEXT NOT NULL DEFAULT '';
    CREATE INDEX refused ON files_seen (path) WHERE refusal != '';
    ALTER TABLE messages ADD COLUMN shown TEXT NOT NULL DEFAULT '';
    ALTER TABLE follow_ups ADD COLUMN started_at UTC_TEXT;
    ALTER TABLE follow_ups ADD COLUMN change TEXT NOT NULL DEFAULT 'publish';
    ALTER TABLE follow_ups ADD COLUMN gone JSON_TEXT NOT NULL DEFAULT '{}';
    UPDATE follow_ups SET kind = 'hook', started_at = since WHERE kind = 'hook_started';
    """,
    """
    ALTER TABLE article_queue ADD COLUMN accepted JSON_TEXT NOT NULL DEFAULT '[]';
    ALTER TABLE article_queue ADD COLUMN from_notes INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE article_queue ADD COLUMN keys JSON_TEXT NOT NULL DEFAULT '{}';
    ALTER TABLE article_queue ADD COLUMN links JSON_TEXT NOT NULL DEFAULT '[]';
    UPDATE article_queue SET from_notes = source LIKE '%.zip' OR source LIKE '%.text%';
    UPDATE files_seen SET stamps = '[]' WHERE CAST(path AS TEXT) IN (SELECT source FROM article_queue WHERE path = '');
    ALTER TABLE article_queue ADD COLUMN bases JSON_TEXT NOT NULL DEFAULT '{}';
    ALTER TABLE article_queue ADD COLUMN dispute DISPUTE_TEXT NOT NULL DEFAULT '{}';
    ALTER TABLE article_queue ADD COLUMN live LIVE_TEXT NOT NULL DEFAULT '{}';
    ALTER TABLE article_queue ADD COLUMN revisions REVISIONS_TEXT NOT NULL DEFAULT '[]';
    ALTER TABLE article_queue ADD COLUMN former FORMER_TEXT NOT NULL DEFAULT '{}';
    -- A change from this empty text overlaps any other, and so is asked about.
    INSERT INTO texts SELECT NULL, 0, '', '{}', x'' FROM texts LIMIT 1;
    UPDATE article_queue SET bases = json_object(iif(way = 'upload', way, 'source'), coalesce((
        SELECT max(id) FROM texts WHERE article_id = article_queue.id AND way = article_queue.way
            AND id <= iif(doubt = '', text_id, other_id)
    ), (SELECT max(id) FROM texts))) WHERE way != '';
    UPDATE article_queue SET dispute = json_object(
        'cause', doubt, 'new_id', text_id, 'before_id', other_id, 'old_id', other_id,
        'origin', (SELECT iif(way = 'upload', way, 'source') FROM texts WHERE id = text_id)
    ) WHERE doubt != '';
    UPDATE article_queue SET revisions = json_array(
        json_object('origin', 'file', 'base_id', text_id, 'new_id', other_id)
    ) WHERE other_id AND path != '';
    UPDATE article_queue SET doubt = '', other_id = 0;  -- neither is used any more
    ALTER TABLE article_queue ADD COLUMN is_announced INTEGER NOT NULL DEFAULT 0;
    UPDATE article_queue SET is_announced = id IN (SELECT article_id FROM events WHERE kind = 'announcement');
    ALTER TABLE follow_ups RENAME TO old_follow_ups;
    CREATE TABLE follow_ups (
        id INTEGER PRIMARY KEY AUTOINCREMENT, article_id INTEGER, kind TEXT, since UTC_TEXT, started_at UTC_TEXT,
        change TEXT, details JSON_TEXT
    );
    INSERT INTO follow_ups SELECT NULL, article_id, kind, since, started_at, change, gone FROM old_follow_ups;
    DROP TABLE old_follow_ups;
    ALTER TABLE messages ADD COLUMN buttons JSON_TEXT NOT NULL DEFAULT '[]';
    REPLACE INTO facts VALUES ('was_upgraded', 'true');

    -- Each record was a list, and now has its fields by name. The next look reads the site's pages afresh.
    UPDATE article_queue SET proof = json_object('address', coalesce(json_extract(proof, '$[2]'), ''));
    DELETE FROM facts WHERE key IN ('site_health', 'reading', 'build_fault', 'last_plan');
    DELETE FROM facts WHERE key = 'paused' AND NOT json_extract(value, '$[0]');
    WITH shapes (fact, names) AS (VALUES
        ('site', '["origin", "name", "", "branch", "config"]'),
        ('paused', '["", "until", "has_rung"]'),
        ('prompt', '["article_id", "opened_at", "newest_id"]'),
        ('last_upload', '["article_id", "at"]'),
        ('album', '["id", "article_id", "text_id", "images", "missing", "pictures"]')
    ) UPDATE facts SET value = (
        SELECT json_group_object(name.value, json_extract(facts.value, '$[' || name.key || ']'))
        FROM shapes, json_each(names) AS name WHERE fact = facts.key AND name.value != ''
    ) WHERE key IN (SELECT fact FROM shapes) AND json_type(value) = 'array';
    UPDATE facts SET value = json_set(value, '$.config', json_object(
        'generator', json_extract(value, '$.config[0]'), 'root', json_extract(value, '$.config[1]')
    )) WHERE key = 'site';
    UPDATE facts SET value = json_set(value, '$.pictures', (
        SELECT json_group_array(json_object(
            'message_id', json_extract(it.value, '$[0]'), 'name', json_extract(it.value, '$[1]'),
            'suffix', json_extract(it.value, '$[2]'), 'digest', json_extract(it.value, '$[3]'),
            'fault', json_extract(it.value, '$[4]')
        )) FROM json_each(facts.value, '$.pictures') AS it
    )) WHERE key = 'album';
    UPDATE site_files SET page = json_object(
        'date', json_extract(page, '$[1]'), 'date_key', json_extract(page, '$[2]'), 'slug', json_extract(page, '$[4]'),
        'draft_flags', json_extract(page, '$[10]')
    ) WHERE page IS NOT NULL;
    UPDATE facts SET key = 'pauses', value = json_array(json(value)) WHERE key = 'paused';
    INSERT INTO facts VALUES ('queue_id', json_quote(lower(hex(randomblob(8)))));
    ALTER TABLE article_queue RENAME COLUMN way TO came_by;
    ALTER TABLE texts RENAME COLUMN way TO came_by;
    """,
    """
    ALTER TABLE said ADD COLUMN file_id TEXT NOT NULL DEFAULT '';
    ALTER TABLE messages ADD COLUMN version TEXT NOT NULL DEFAULT '';
    ALTER TABLE messages ADD COLUMN kind TEXT NOT NULL DEFAULT '';
    ALTER TABLE messages ADD COLUMN place REAL NOT NULL DEFAULT 0;
    ALTER TABLE messages ADD COLUMN shown_at UTC_TEXT;
    CREATE INDEX by_place ON messages (place);
    UPDATE messages SET place = id, version = coalesce((SELECT version FROM article_queue WHERE id = article_id), '');
    -- A plan checks for itself that it is still as it was shown, so words may accept it.
    UPDATE messages SET buttons = json_set(buttons, '$[0].role', 'yes')
        WHERE json_extract(buttons, '$[0].label') LIKE '✅ %';
    UPDATE messages SET kind = 'prompt', place = (SELECT max(id) + 0.5 FROM messages), shown_at = (
        SELECT strftime('%Y-%m-%dT%H:%M:%S+00:00', json_extract(value, '$.opened_at'), 'unixepoch')
        FROM facts WHERE key = 'prompt'
    ) WHERE id = (
        SELECT max(id) FROM messages, facts WHERE key = 'prompt' AND article_id = json_extract(value, '$.article_id')
            AND json_extract(value, '$.newest_id') = (SELECT max(id) FROM article_queue)
    );
    DELETE FROM facts WHERE key = 'prompt';
    UPDATE facts SET key = 'actions', value = json_array(json_object('timings', json(value), 'has_times', 1))
        WHERE key = 'last_moves';

    ALTER TABLE article_queue DROP COLUMN doubt;
    ALTER TABLE article_queue DROP COLUMN other_id;
    ALTER TABLE article_queue ADD COLUMN left_out JSON_TEXT NOT NULL DEFAULT '[]';
    -- The queued files are judged by this release's rules, and the next look reads the site's pages afresh.
    REPLACE INTO facts VALUES ('was_upgraded', 'true');
    UPDATE facts SET value = json_set(value, '$.revision', '') WHERE key = 'site';
    """,
]


# == Queue =============================================================================================================

ARTICLE_COLUMNS = ", ".join(Article.__dataclass_fields__)
DUE_AT = "coalesce(retry_at, planned_publish_at)"
HAS_CARD = "EXISTS (SELECT 1 FROM main.messages WHERE article_id = article_queue.id AND is_card)"


class Fact(NamedTuple, Generic[T]):
    """One value in queue.db, of the type of its default. Only one section sets each; others may read it."""

    key: str
    default: T


USUAL_FOLDER = Fact("usual_folder", "")  # the author's answer of “always” to the folder question

KEY_ANSWERS = Fact("key_answers", dict[str, bool]())  # whether to publish each key that no post of the site had


class Booking(NamedTuple):
    """A time that counts towards the cadence."""

    article_id: int
    state: str
    at: datetime


class Timing(NamedTuple):
    """The parts of a waiting article that a request may change, and that “undo” puts back."""

    id: int
    state: str
    at: datetime | None  # the time that it has, or had when DVLAW held it
    anyway: bool
    held_for: str
    text_id: int = 0


class PendingJob(NamedTuple):
    """A follow-up that is still to be done."""

    id: int
    article_id: int
    kind: str
    since: datetime
    started_at: datetime | None
    change: str  # that it follows: "publish", "update" or "unpublish"
    details: dict[str, str]  # that change's "path" and "commit"; a take-down's "url"; a correction's new "words"


# What one of the bot's messages is to the talk. "" came unasked. The others answer the author: "change" confirms an
# action, "time" one that gave an article a time, and "prompt" asks for a time.
Turn = Literal["", "answer", "change", "time", "prompt"]


class BotMessage(NamedTuple):
    """One of the bot's messages, with what is needed to understand a tap on it or an answer to it."""

    id: int = 0
    article_id: int = 0
    is_card: bool = False
    card: str = ""  # the Screen.card that it shows, or else its Screen.topic
    buttons: Sequence[Mapping[str, Any]] = ()
    version: str = ""  # of its article, when it was shown
    turn: Turn = ""
    place: float = 0  # in the talk. This is its id, unless it was edited into the answer to something later
    shown_at: datetime | None = None

    @property
    def choices(self) -> list[Button]:
        """The buttons that answer its question, if it asks one."""
        return [from_json(Button, button) for button in self.buttons if button.get("role")]


class StoredMessage(NamedTuple):
    """One of the owner's messages."""

    id: int
    text: str
    sent_at: datetime
    article_id: int = 0  # that it gave a time to...
    version: str = ""  # ...and that article's version after it
    moved_from: datetime | None = None  # the time that the article had, from which an edit of “a day later” counts
    file_id: str = ""  # Telegram's lasting id of the file that it brought


class Stamp(NamedTuple):
    """Changes whenever its file does. All zero for a file that is not there."""

    modified_ns: int = 0
    changed_ns: int = 0
    size: int = 0
    inode: int = 0


def stamp_of(path: str | Path) -> Stamp:
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return Stamp()
    return Stamp(found.st_mtime_ns, found.st_ctime_ns, found.st_size, found.st_ino)


class Seen(NamedTuple):
    """A watched file, as it was when it was last read."""

    stamps: Mapping[str, Stamp] = {}  # its own, and those of the files that it links
    digest: str = ""  # of the last text that was taken in from it
    refusal: str = ""


def by_name(value: Any) -> Any:
    """A record is stored by the names of its fields, so that those may be added to and put in any order."""
    if hasattr(value, "_asdict"):
        return {name: by_name(it) for name, it in value._asdict().items() if it != value._field_defaults.get(name)}
    return list(map(by_name, value)) if isinstance(value, list) else value


def to_json(value: object) -> str:
    return json.dumps(by_name(value))


@lru_cache(maxsize=256)
def record_in(record: Callable[..., T], text: bytes) -> T:
    return from_json(record, json.loads(text) or {})


def marks_for(values: Collection[object]) -> str:
    return ", ".join("?" * len(values))


def disk_trouble(error: BaseException) -> bool:
    """Whether this is the disk or a busy database, which may pass, rather than a fault in the program."""
    passing = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_CANTOPEN)
    return isinstance(error, OSError) or getattr(error, "sqlite_errorcode", 0) & 0xFF in passing


def is_damage(error: BaseException) -> bool:
    """Whether queue.db is no longer the sound file that was opened."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return isinstance(error, QueueTrouble) or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


Work = Callable[[], object]


class Queue:
    """queue.db. Never `await` inside a transaction: every task shares the one connection."""

    def __init__(self, file: Path, may_migrate: bool = True) -> None:
        sqlite3.register_adapter(datetime, lambda at: at.astimezone(UTC).isoformat(timespec="microseconds"))
        sqlite3.register_adapter(dict, json.dumps)
        sqlite3.register_converter("UTC_TEXT", lambda text: datetime.fromisoformat(text.decode()))
        sqlite3.register_converter("JSON_TEXT", json.loads)
        sqlite3.register_adapter(list, to_json)
        sqlite3.register_converter("REVISIONS_TEXT", lambda text: [from_json(Revision, it) for it in json.loads(text)])
        for record in (Proof, Dispute, Live, Former):
            sqlite3.register_adapter(record, to_json)
            sqlite3.register_converter(f"{record.__name__}_TEXT", partial(record_in, record))
        self.file = file
        self.db = sqlite3.connect(file, timeout=10, isolation_level=None, detect_types=sqlite3.PARSE_DECLTYPES)
        self.listener: Work = lambda: None
        self.changed = False
        self.side_effects: list[tuple[Work, Work]] = []  # see `on_commit`
        self.commits = 0  # the most that the file has been seen to have had
        self.migrate(may_migrate)
        self.bytes = file.open("rb", buffering=0)  # kept open: closing any handle on the file drops SQLite's locks

    def close(self) -> None:
        self.db.close()
        self.bytes.close()

    def migrate(self, may_migrate: bool) -> None:
        found = self.number("SELECT * FROM pragma_user_version")
        if found > len(MIGRATIONS):
            raise Refused(f"{self.file} is from a newer DVLAW (format {found}), and was left untouched. Upgrade DVLAW.")
        if 0 < found < len(MIGRATIONS) and not may_migrate:
            raise Refused("An older DVLAW is running on this queue. Stop it, or restart the service, and try again.")
        # With no WAL the one file is the whole queue, so a plain copy is a backup.
        # A power cut must not undo a commit: a lost "published" would be a second publish.
        self.db.executescript("PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")
        scripts = MIGRATIONS[found:]
        if scripts:
            self.db.executescript(
                f"BEGIN IMMEDIATE; {';'.join(scripts)}; PRAGMA user_version = {len(MIGRATIONS)}; COMMIT"
            )

    def check(self) -> int:
        """Raises QueueTrouble unless the file is still this queue. Returns how many commits it has had."""
        header = os.pread(self.bytes.fileno(), 28, 0)
        commits = int.from_bytes(header[24:])
        is_same_file = stamp_of(self.file).inode == os.fstat(self.bytes.fileno()).st_ino
        if not is_same_file or not header.startswith(b"SQLite format 3") or commits < self.commits:
            raise QueueTrouble("queue.db has been replaced or damaged.")
        self.commits = commits
        return commits

    def check_whole(self) -> None:
        """Read all of it afresh."""
        with closing(sqlite3.connect(self.file, timeout=10)) as db:
            if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                raise QueueTrouble("queue.db is damaged.")

    def on_change(self, listener: Work) -> None:
        """Have it called whenever a change to an article, an event or a follow-up has been stored."""
        self.listener = listener

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All or nothing. One inside another is part of it."""
        if self.db.in_transaction:
            yield
            return
        self.db.execute("BEGIN IMMEDIATE")
        try:
            self.check()
            yield
            for work, _ in self.side_effects:
                work()
            self.db.execute("COMMIT")
            self.side_effects.clear()
        except BaseException:
            self.roll_back_side_effects(0)
            if self.db.in_transaction:  # on a full disk SQLite has rolled back by itself
                self.db.execute("ROLLBACK")
            raise
        finally:
            changed, self.changed = self.changed, False
        self.check()
        if changed:
            self.listener()

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Run a part of a transaction that is undone if it is refused, while the rest goes on."""
        name = f"attempt_{new_version()}"
        earlier_effects = len(self.side_effects)
        self.db.execute(f"SAVEPOINT {name}")
        try:
            yield
        except Refused:
            self.db.execute(f"ROLLBACK TO {name}")
            self.roll_back_side_effects(earlier_effects)
            raise

    def on_commit(self, work: Work, roll_back: Work = lambda: None) -> None:
        """Have `work` called once, as the open transaction is committed, or else `roll_back`."""
        self.side_effects.append((work, roll_back))

    def roll_back_side_effects(self, kept: int) -> None:
        """Undo all but the first `kept` side effects, the latest first."""
        while len(self.side_effects) > kept:
            _, roll_back = self.side_effects.pop()
            roll_back()

    def write(self, sql: str, *values: object) -> sqlite3.Cursor:
        if not self.db.in_transaction:
            self.check()
        return self.db.execute(sql, values)

    def rows(self, record: Callable[..., T], sql: str, *values: object) -> list[T]:
        """Run a query, and return a record for each row."""
        return [record(*row) for row in self.db.execute(sql, values)]

    def number(self, sql: str, *values: object) -> int:
        """Run a query for one number, and return that, or 0 if there is none."""
        return self.db.execute(f"SELECT coalesce(({sql}), 0)", values).fetchone()[0]  # type: ignore[no-any-return]

    # Articles

    def select(self, where: str, *values: object) -> list[Article]:
        """Return the articles that an SQL condition selects."""
        return self.rows(Article, f"SELECT {ARTICLE_COLUMNS} FROM article_queue WHERE {where}", *values)

    def get(self, article_id: int | str) -> Article:
        found = self.select("id = ?", str(article_id).removeprefix("#"))
        if not found:
            raise Refused(f"There is no article {excerpt(str(article_id), 40)}.")
        return found[0]

    def everything(self) -> list[Article]:
        return self.select("1 ORDER BY id")

    def in_state(self, *states: str) -> list[Article]:
        """Return the articles in any of these states, in the order of their ids."""
        return self.select(f"state IN ({marks_for(states)}) ORDER BY +id", *states)

    def with_uid(self, uid: str) -> Article | None:
        return first_of(self.select("uid = ?", uid))

    def live_at(self, *paths: str) -> list[Article]:
        return self.select("path IN (SELECT value FROM json_each(?)) AND published_at IS NOT NULL", list(paths))

    def from_source(self, came_by: WayIn, source: str) -> Article | None:
        return first_of(self.select("source = ? AND came_by = ? ORDER BY id DESC LIMIT 1", source, came_by))

    def resembling(self, source: str, name: str, gist: str, title: str) -> list[Article]:
        """The articles that a source with these may be, the newest first."""
        where = "source = ?1 OR name = nullif(?2, '') OR gist = ?3 OR title = ?4"
        return self.select(
            f"{where} ORDER BY source = ?1 DESC, gist = ?3 DESC, id DESC LIMIT 20", source, name, gist, title
        )

    def namesakes(self, article: Article) -> list[Article]:
        """The other articles with its slug or its title, the newest first."""
        where = "(slug = ? OR title = ?) AND id != ? AND state != 'dropped' ORDER BY id DESC LIMIT 20"
        return self.select(where, article.slug, article.title, article.id)

    def linked_from(self, article: Article) -> list[Article]:
        """The others that it may link to, and that are not out."""
        named = "(slug IN (SELECT value FROM json_each(?1)) OR name IN (SELECT value FROM json_each(?1)))"
        where = f"{named} AND path = '' AND id != ?2 ORDER BY state = 'dropped', id"
        return self.select(where, list(article.links), article.id) if article.links else []

    def linking_ahead(self) -> list[Article]:
        """Those that have a time, or wait to get it back, and that link to an article which is not out."""
        linked = (
            "SELECT 1 FROM json_each(it.links), article_queue AS a WHERE (slug = value OR name = value) AND a.path = ''"
        )
        having = f"SELECT id FROM article_queue AS it WHERE state IN ('scheduled', 'held') AND EXISTS ({linked})"
        return self.select(f"id IN ({having}) AND (state = 'scheduled' OR held_for != '')")

    def due_around(self, article: Article) -> list[Article]:
        """The others that are scheduled within a minute of it."""
        minute, where = timedelta(seconds=59), f"state = 'scheduled' AND {DUE_AT} BETWEEN ? AND ? AND id != ? LIMIT 5"
        return self.select(where, article.due_at - minute, article.due_at + minute, article.id)

    def bookings(self, since: datetime) -> list[Booking]:
        """What is queued, and what has been published since then."""
        sql = f"""SELECT id, state, {DUE_AT} FROM article_queue WHERE state = 'scheduled'
                  UNION ALL SELECT id, state, coalesce(claimed_at, {DUE_AT}) FROM article_queue
                      WHERE state = 'publishing'
                  UNION ALL SELECT id, state, published_at FROM article_queue WHERE published_at >= ?"""
        return [Booking(id, state, datetime.fromisoformat(at)) for id, state, at in self.db.execute(sql, (since,))]

    def places_taken(self) -> int:
        """Return how many articles are scheduled or being published."""
        return self.number("SELECT count(*) FROM article_queue WHERE state IN (?, ?)", *QUEUED_STATES)

    def timings(self) -> dict[int, Timing]:
        sql = f"""SELECT id, state, planned_publish_at, held_from, anyway, held_for, text_id FROM article_queue
                  WHERE state IN ({marks_for(OPEN_STATES)})"""
        rows = self.db.execute(sql, OPEN_STATES)
        return {id: Timing(id, state, planned or held_from, *rest) for id, state, planned, held_from, *rest in rows}

    def times_of(self, ids: Iterable[int]) -> dict[int, datetime | None]:
        """When each of these went out, or is to."""
        articles = self.select("id IN (SELECT value FROM json_each(?))", list(ids))
        return {it.id: it.published_at or (it.due_at if it.state in QUEUED_STATES else None) for it in articles}

    def latest_published(self, skip: int, most: int) -> list[Article]:
        return self.select("published_at IS NOT NULL ORDER BY published_at DESC, id DESC LIMIT ? OFFSET ?", most, skip)

    def titles(self) -> list[Title]:
        """Return the names of all articles. A draft in the site that the chat has never spoken of is a "draft"."""
        sql = """SELECT id, title, slug, iif(
                     state = 'held' AND came_by = 'site' AND id NOT IN (SELECT article_id FROM messages), 'draft', state
                 ) FROM article_queue WHERE state != 'dropped'"""
        return self.rows(Title, sql)

    def live_paths(self) -> set[str]:
        """Return the paths in the site of all articles that are out."""
        return set(self.rows(str, "SELECT path FROM article_queue WHERE path != ''"))

    def newest_id(self) -> int:
        """Return the id of the article that was added last, or 0."""
        return self.number("SELECT max(id) FROM article_queue")

    def watched_files(self) -> list[str]:
        """Return the files of the open articles, and of the latest hundred, since a pipeline may use a path again."""
        sql = f"""SELECT source FROM article_queue WHERE came_by = 'file' AND state IN ({marks_for(OPEN_STATES)})
                  UNION ALL SELECT source FROM article_queue WHERE came_by = 'file' AND id > ? - 100"""
        return self.rows(str, sql, *OPEN_STATES, self.newest_id())

    def create(self) -> Article:
        """Add an empty article, and return it."""
        sql = "INSERT INTO article_queue (uid, planned_folder) VALUES (?, ?)"
        return self.get(self.write(sql, new_uid(), self.fact(USUAL_FOLDER)).lastrowid or 0)

    def update(self, article: Article, **changes: Any) -> Article:
        """Refuses if the row is no longer as it was read."""
        changes.setdefault("revision", article.revision + 1)
        sql = f"UPDATE article_queue SET {', '.join(f'{it} = ?' for it in changes)} WHERE id = ? AND revision = ?"
        with self.transaction():
            if self.write(sql, *changes.values(), article.id, article.revision).rowcount != 1:
                raise Refused(f"{article.quoted} has just changed. Look at it again.")
            self.changed = True
        return replace(article, **changes)

    def move(self, article: Article, move: str, **details: object) -> Article:
        """The one place where a state changes."""
        return self.update(article, **effects_of(article, move) | details)

    # Texts

    def add_text(self, article: Article, came_by: str, images: Digests, data: bytes, *known: Text) -> Text:
        """Unless one of `known` is the same."""
        sql = "INSERT INTO texts (article_id, came_by, images, data) VALUES (?, ?, ?, ?)"
        same = first_of(text for text in known if (text.images, text.data) == (images, data))
        return same or Text(self.write(sql, article.id, came_by, images, data).lastrowid or 0, came_by, images, data)

    def relabel(self, text: Text) -> None:
        """All but its bytes."""
        self.write("UPDATE texts SET came_by = ?, images = ? WHERE id = ?", text.came_by, text.images, text.id)

    def texts(self, where: str, *values: object) -> list[Text]:
        """Return the stored texts that an SQL condition selects."""
        return self.rows(Text, f"SELECT id, came_by, images, data FROM texts WHERE {where}", *values)

    def text(self, text_id: int) -> Text:
        return self.texts("id = ?", text_id)[0]

    def document(self, text_id: int) -> Document:
        """Return a stored text, parsed."""
        return readable(self.text(text_id).data)

    def texts_of(self, article: Article) -> list[Text]:
        """Return the last thirty texts that an article has had: in the site if it is out, and otherwise here."""
        kinds = "= 'live'" if article.is_live else "NOT IN ('offer', 'variant')"
        return self.texts(f"article_id = ? AND came_by {kinds} ORDER BY id DESC LIMIT 30", article.id)

    def earlier_text(self, article: Article, back: int) -> Text:
        sql = """SELECT max(id) FROM texts WHERE article_id = ? AND came_by NOT IN ('live', 'offer', 'variant')
                 AND data != (SELECT data FROM texts WHERE id = ?) GROUP BY data ORDER BY 1 DESC"""
        others = self.rows(int, sql, article.id, article.text_id)
        if not 0 < back <= len(others):
            raise Refused(f"{article.quoted} has had {count(len(others), 'other text')}.")
        return self.text(others[back - 1])

    def images_in_use(self, since: datetime) -> set[str]:
        """By any text of an open article, of one that is being corrected, or of one published since then."""
        sql = """SELECT texts.images FROM article_queue JOIN texts ON article_id = article_queue.id
                 WHERE state NOT IN ('published', 'dropped') OR published_at >= ? OR revisions != '[]'"""
        return {digest for (images,) in self.db.execute(sql, (since,)) for digest in images.values()}

    # Notices, and what is left to do after a change

    def tell(self, notice: Notice, article: Article | None = None, **details: str) -> None:
        details = {key: redact(text) for key, text in details.items()} | {"title": article.quoted if article else ""}
        notice.value.text.format_map(details)  # a missing detail is an error here, and not when it is sent
        about = (article.id, article.version) if article else (0, "")
        sql = "INSERT INTO events (kind, article_id, version, details, unsent) VALUES (?, ?, ?, ?, ?)"
        with self.transaction():
            self.write(sql, notice.name.lower(), *about, details, 2 if notice.value.weight == "arrival" else 1)
            self.changed = True

    def tell_once(self, notice: Notice, article: Article, **details: str) -> None:
        """Not again until the article's next move."""
        sql = "SELECT 1 FROM events WHERE article_id = ? AND version = ? AND kind = ?"
        if not self.number(sql, article.id, article.version, notice.name.lower()):
            self.tell(notice, article, **details)

    def events(self, where: str, *values: object) -> list[Event]:
        rows = self.db.execute(f"SELECT id, kind, article_id, version, details FROM events WHERE {where}", values)
        return [Event(event_id, Notice[kind.upper()], *rest) for event_id, kind, *rest in rows]

    def events_after(self, event_id: int) -> list[Event]:
        return self.events("id > ? ORDER BY id", event_id)

    def unsent_events(self) -> list[Event]:
        """In the order in which they are to be sent."""
        return self.events("unsent > 0 ORDER BY unsent, id")

    def mark_sent(self, *events: Event) -> None:
        with self.transaction():
            self.db.executemany("UPDATE events SET unsent = 0 WHERE id = ?", [(event.id,) for event in events])

    def mark_unsent(self, event: Event) -> None:
        self.write("UPDATE events SET unsent = 1 WHERE id = ?", event.id)

    def last_event_id(self) -> int:
        """Return the id of the latest notice, or 0."""
        return self.number("SELECT max(id) FROM events")

    def pending_jobs(self) -> list[PendingJob]:
        """Return the follow-ups that are still to be done, the oldest first."""
        return self.rows(PendingJob, f"SELECT {', '.join(PendingJob._fields)} FROM follow_ups ORDER BY id")

    def add_job(self, article: Article, kind: str, change: str, details: Mapping[str, str]) -> None:
        sql = "INSERT INTO follow_ups (article_id, kind, since, change, details) VALUES (?, ?, ?, ?, ?)"
        with self.transaction():
            self.write(sql, article.id, kind, utc_now(), change, dict(details))
            self.changed = True

    def start_job(self, pending: PendingJob) -> bool:
        """True for the one caller that started it."""
        sql = "UPDATE follow_ups SET started_at = ? WHERE id = ? AND started_at IS NULL"
        return self.write(sql, utc_now(), pending.id).rowcount == 1

    def end_job(self, pending: PendingJob) -> bool:
        """True for the one caller that ended it."""
        return self.write("DELETE FROM follow_ups WHERE id = ?", pending.id).rowcount == 1

    def forget_pending(self) -> None:
        """For a copy that is put back: whatever it was about to run, say or hear of may have been done since."""
        with self.transaction():
            self.write("DELETE FROM follow_ups")
            self.write("UPDATE events SET unsent = 0")
            self.write("UPDATE article_queue SET claimed_at = NULL, is_announced = is_announced OR path != ''")
            self.write("DELETE FROM facts WHERE key = 'site_health'")

    def copy_to(self, file: Path) -> None:
        """As of one moment, whatever else is reading or writing either."""
        with closing(sqlite3.connect(file, timeout=60)) as other:
            self.db.backup(other)

    # What has been seen on disk

    def files_seen(self, paths: Collection[str]) -> dict[str, Seen]:
        found, keys = dict.fromkeys(paths, Seen()), list(map(os.fsencode, paths))
        for some in (keys[start : start + 500] for start in range(0, len(keys), 500)):
            sql = f"SELECT path, stamps, digest, refusal FROM files_seen WHERE path IN ({marks_for(some)})"
            for path, stamps, digest, refusal in self.db.execute(sql, some):
                found[os.fsdecode(path)] = Seen({file: Stamp(*stamp) for file, stamp in stamps}, digest or "", refusal)
        return found

    def see_file(self, stamps: Mapping[str, Stamp], digest: str | None = None, refusal: str = "") -> None:
        """The first of the stamps is the file's own."""
        sql = """INSERT INTO files_seen VALUES (?1, ?2, ?3, ?4) ON CONFLICT (path)
                 DO UPDATE SET stamps = ?2, digest = coalesce(?3, digest), refusal = ?4"""
        if stamps:
            self.write(sql, os.fsencode(next(iter(stamps))), json.dumps(list(stamps.items())), digest, redact(refusal))

    def read_again(self, path: str) -> None:
        """Have a watched file count as changed."""
        self.write("UPDATE files_seen SET stamps = '[]' WHERE path = ?", os.fsencode(path))

    def refusals(self) -> dict[str, str]:
        """Why each watched file was not taken in, when it was last read."""
        rows = self.db.execute("SELECT path, refusal FROM files_seen WHERE refusal != '' ORDER BY path")
        return {os.fsdecode(path): refusal for path, refusal in rows}

    # What has been seen in the chat

    def see_update(self, update_id: int) -> bool:
        """False for a replay. A set of recent ids, since after a quiet week Telegram's next id may be lower."""
        added = self.write("INSERT OR IGNORE INTO updates_seen (id) VALUES (?)", update_id)
        if added.rowcount and (added.lastrowid or 0) % 100 == 0:
            self.write("DELETE FROM updates_seen WHERE arrival < ? - 1000", added.lastrowid)
            self.write("DELETE FROM said WHERE id < (SELECT max(id) FROM said) - 10000")
        return added.rowcount == 1

    def store_message(self, message: StoredMessage) -> None:
        self.write("REPLACE INTO said VALUES (?, ?, ?, ?, ?, ?, ?)", *message)

    def heard(self, message_id: int) -> StoredMessage | None:
        """Return one of the owner's messages, or None if it is not stored."""
        return first_of(self.rows(StoredMessage, "SELECT * FROM said WHERE id = ?", message_id))

    def see_message(self, message: BotMessage) -> None:
        """Store one of the bot's messages as it now stands."""
        values = message._replace(buttons=list(message.buttons))
        self.write(f"REPLACE INTO messages VALUES ({marks_for(values)})", *values)

    def message(self, message_id: int) -> BotMessage:
        """Return one of the bot's messages, or an empty one if it is not stored."""
        return first_of(self.rows(BotMessage, "SELECT * FROM messages WHERE id = ?", message_id)) or BotMessage()

    def latest_messages(self) -> list[BotMessage]:
        """Return the bot's last few messages, the latest first."""
        return self.rows(BotMessage, "SELECT * FROM messages ORDER BY place DESC LIMIT 20")

    def last_heard_before(self, message_id: float) -> int:
        """Return the id of the owner's last message before this one, or 0."""
        return self.number("SELECT max(id) FROM said WHERE id < ?", message_id)

    def begin_private_talk(self) -> None:
        """Give this connection empty tables of messages, which hide Telegram's and end with the process."""
        for (sql,) in self.db.execute("SELECT sql FROM sqlite_master WHERE name IN ('messages', 'said')").fetchall():
            self.db.execute(sql.replace("TABLE", "TEMP TABLE", 1))

    def message_showing(self, topic: str) -> int:
        """Return the id of a recent message with this `Screen.topic`, or 0."""
        sql = "SELECT max(id) FROM (SELECT id, shown FROM messages ORDER BY id DESC LIMIT 100) WHERE shown = ?"
        return self.number(sql, topic or None)

    def cards(self, article: Article) -> list[BotMessage]:
        """Return the last three messages that are an article's card."""
        sql = "SELECT * FROM messages WHERE article_id = ? AND is_card ORDER BY id DESC LIMIT 3"
        return self.rows(BotMessage, sql, article.id)

    def next_changed_card(self) -> Article | None:
        return first_of(self.select(f"drawn != revision AND {HAS_CARD} LIMIT 1"))

    def without_card(self) -> list[Article]:
        """Return the articles that need a card: new ones, and changed ones that only a list has shown."""
        return self.select(f"drawn != revision AND NOT {HAS_CARD} ORDER BY +id")

    def is_new(self, article: Article) -> bool:
        """Return whether the chat has yet to be shown an article."""
        return not self.number("SELECT drawn FROM article_queue WHERE id = ?", article.id)

    def mark_drawn(self, article: Article) -> None:
        self.write("UPDATE article_queue SET drawn = ? WHERE id = ?", article.revision, article.id)

    def redraw(self) -> None:
        """For a change that may show on the open articles' cards, though it is in no article's row."""
        with self.transaction():
            sql = f"UPDATE article_queue SET revision = revision + 1 WHERE state IN ({marks_for(OPEN_STATES)})"
            self.write(f"{sql} AND ({HAS_CARD} OR drawn != revision)", *OPEN_STATES)  # or its card is on its way
            self.changed = True

    def forget_chat(self) -> None:
        """Message ids mean nothing in another chat."""
        self.write("DELETE FROM messages")
        self.write("DELETE FROM said")
        self.write("UPDATE article_queue SET drawn = revision WHERE state IN ('published', 'dropped')")

    # The view of the site

    def site_files(self) -> tuple[Digests, dict[str, Any]]:
        """Return the stored digests of the site's files, and the JSON of its pages."""
        files = self.db.execute("SELECT path, digest FROM site_files")
        return dict(files), dict(self.db.execute("SELECT path, page FROM site_files WHERE page IS NOT NULL"))

    def store_site_files(self, site: Site, known: Site) -> None:
        """Only what differs from `known`, which is what is stored if it has an origin."""
        if not known.origin:
            self.db.execute("DELETE FROM site_files")
        self.db.executemany("DELETE FROM site_files WHERE path = ?", [(it,) for it in known.files.keys() - site.files])
        changed = site.files.items() - known.files.items()
        changed |= {(path, site.files[path]) for path, page in site.pages.items() if page is not known.pages.get(path)}
        rows = [(path, digest, to_json(site.pages[path]) if path in site.pages else None) for path, digest in changed]
        self.db.executemany("REPLACE INTO site_files VALUES (?, ?, ?)", rows)

    # Facts

    def fact(self, fact: Fact[T]) -> T:
        if not self.db.in_transaction:
            self.check()
        (value,) = self.db.execute("SELECT value FROM facts WHERE key = ?", (fact.key,)).fetchone() or [None]
        if value is None:
            return fact.default
        return from_json(type(fact.default), value) if isinstance(fact.default, tuple) else cast("T", value)

    def set_fact(self, fact: Fact[T], value: T) -> None:
        if self.fact(fact) != value:
            self.write("REPLACE INTO facts VALUES (?, ?)", fact.key, to_json(value))

    def check_disk(self) -> None:
        """Raises on a full disk. Call it before sending what must then be recorded, or it would be sent for ever."""
        self.write("REPLACE INTO facts VALUES ('disk_checked', ?)", json.dumps(systime.time()))


# == Publisher =========================================================================================================


FaultKind = Literal[
    "passing",  # try again in a while
    "lasting",  # trying again will not help
    "unknown",  # a rejection that may be either: try a few more times
    "unsure",  # the post may have landed all the same
    "moved",  # the site is no longer as it was last seen: look, and try again at once
]
KEEPS_CHANGING = "The site keeps changing."


class SiteFault(Exception):
    """The site could not be read or written. The message is the cause, in one sentence for the author."""

    def __init__(self, cause: str, kind: FaultKind = "passing") -> None:
        super().__init__(excerpt(redact(cause), 600))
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
    files: Digests
    texts: dict[str, bytes]  # of each path that `worth_reading` accepts
    landed: dict[str, Landing]  # the uid of each post of ours that has arrived since the last look
    deleted: Mapping[str, bytes] = {}  # the last text of each page that has gone since then


class Publisher(Protocol):
    """Where posts go. Each method raises SiteFault; an OSError counts as a passing one, any other as lasting."""

    async def look(self, known: Site) -> Survey | None:
        """None if the site is still as `known`."""

    async def rehearse(self, change: Change | None, site: Site) -> None:
        """Do all that can be done ahead of sending `change`. With None, only make sure that the site takes writes."""

    async def send(self, change: Change, site: Site) -> str:
        """Make the change, only if the site is still as `site`. Returns the new revision."""

    async def read(self, revision: str, paths: Sequence[str]) -> dict[str, bytes]:
        """Those of these files that the site had then. Only corrections and take-downs need it, and the next two."""

    async def mentioned(self, revision: str, names: Sequence[str], but: str) -> dict[str, set[str]]:
        """Each file other than `but` in which some of these names stand, with those names."""

    async def brought(self, revision: str, paths: Sequence[str]) -> set[str]:
        """Return the files that DVLAW added, and those that were added together with a change to one of these."""

    async def history(self, revision: str, path: str) -> list[bytes]:
        """Return the last few texts that a file has had, the oldest first. The last is the one at that revision."""

    async def check_out(self, site: Site, folder: Path, outputs: Sequence[str]) -> None:
        """Make the folder hold the site, for the `build` setting. What a build has cached stays, but not `outputs`."""

    async def committer(self, site: Site) -> str:
        """In whose name changes are made, for `status`."""

    async def wrap_up(self, site: Site) -> None:
        """Whatever can wait until a change has been recorded. It runs beside the other methods."""


def file_at(tree: Path, path: object) -> Path:
    """Return the file at a path of the site's in a work tree. git's paths are UTF-8, whatever the locale."""
    return tree / os.fsdecode(str(path).encode(errors="surrogateescape"))


def lay_out(files: Iterable[NewFile], tree: Path, home: Path) -> None:
    """Write a change's files into a folder."""
    tree.mkdir(exist_ok=True)
    for path, text, image, moved_from in files:
        file = file_at(tree, path)
        if image and not (home / "images" / image).exists():
            raise SiteFault("The queue has lost its copy of an image. Add the article again.", "lasting")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text or (home / "images" / image if image else tree / moved_from).read_bytes())


def surveyed(known: Site, origin: str, survey: Survey) -> Site:
    """Return the view of the site that follows from a look at it."""
    head = {"origin": origin, "name": survey.name, "revision": survey.revision, "branch": survey.branch}
    return known.surveyed(survey.files, survey.texts, **head)


def changed_by(site: Site, change: Change, revision: str) -> Site:
    """Return the site as it is once our own change has landed, without another look."""
    files = {path: digest for path, digest in site.files.items() if path not in change.replaces}
    for file in change.files:
        files[file.path] = file.image or site.files.get(file.moved_from) or digest_of(file.text)
    return site.updated(files, {file.path: file.text for file in change.files if file.text}, revision=revision)


async def call_publisher(work: Awaitable[T], *, sending: bool = False) -> T:
    """Await a publisher's method. Whatever goes wrong in it, only a SiteFault comes out."""
    try:
        async with asyncio.timeout(3600):
            return await work
    except (SiteFault, Refused, QueueTrouble, sqlite3.Error):
        raise
    except Exception as error:
        passing = isinstance(error, OSError)
        log.warning("The publisher raised %r", error, exc_info=not passing)
        cause = f"The publisher stopped with: {str(error) or type(error).__name__}."
        raise SiteFault(cause, ("unsure" if sending else "passing") if passing else "lasting") from error


# == What git says =====================================================================================================

NO_REPOSITORY = "There is no git repository at the site's address."
BAD_CREDENTIALS = (
    "The site's repository refused the credentials. Check that git can push to it without asking anything."
)
EXEMPT = "The host can exempt DVLAW's deploy key from the branch's protection."
ONLY_PULL_REQUESTS = f"The push was rejected: a branch that only takes pull requests is not supported. {EXEMPT}"
UNREACHABLE, REJECTED = "The site's repository cannot be reached.", "The site's repository rejected the push."
HOST_TROUBLE = "The site's host is having trouble."
THEIR_DAMAGE = "corruption on the remote side"
GIT_FAULTS: tuple[tuple[str, str, FaultKind], ...] = (  # (what git says, the cause, its kind); the first match wins
    (r"stale info|fetch first|non-fast-forward|but expected|incorrect old", KEEPS_CHANGING, "moved"),
    (r"'([^'\n]*\.lock)': File exists", "The lock file {0} is in the way. Delete it if no git is running.", "passing"),
    (r"reference already exists", "A lock on the site's branch is in the way.", "passing"),
    (r"No space left|Disk quota exceeded|File too large", "A disk is full, here or where the site is.", "passing"),
    (THEIR_DAMAGE, "The site's repository is damaged.", "passing"),
    (r"fatal error in commit_refs|Internal (Server )?Error|due to timeout", HOST_TROUBLE, "passing"),
    (
        r"(HTTP|error|status|code|returned|responded)\W{1,3}5\d\d\b|Bad Gateway|Gateway Time-?out",
        HOST_TROUBLE,
        "passing",
    ),
    (r"API.{0,20}(unreachable|not accessible|unavailable)|(Service|temporarily) unavailable", HOST_TROUBLE, "passing"),
    (r"LFS: Server error|batch response:.*(Server error|Fatal error)|rate limit|HTTP 429", HOST_TROUBLE, "passing"),
    (r"through a (pull|merge) request|push (code )?to protected branch", ONLY_PULL_REQUESTS, "lasting"),
    (r"protected branch|rule violations", f"{REJECTED} {EXEMPT}", "lasting"),
    (r"hook declined", REJECTED, "lasting"),
    (r"Host key verification", "ssh does not trust the site's host. Connect to it once by hand.", "lasting"),
    (r"HTTP 413|exceeds .{0,40}limit", "The site's host refuses a push of this size.", "lasting"),
    (r"\barchived\b", "The site's repository is archived.", "lasting"),
    (r"Authentication failed|could not read (User|Pass)|HTTP 401", BAD_CREDENTIALS, "unknown"),
    (r"(Permission|Access) denied|denied to|(?-i:DENIED)|HTTP 403|read.only", BAD_CREDENTIALS, "lasting"),
    (r"not granted|(write|push) access|not allowed to (push|upload)|not authorized", BAD_CREDENTIALS, "lasting"),
    (r"not appear to be a git|not a git repo|repository.* not found", NO_REPOSITORY, "passing"),
    (r"checked out branch", "The site's branch is checked out there. Set site to that folder's path.", "lasting"),
    (r"would be overwritten", "A file in the site's folder is in the way of the post. Move or commit it.", "lasting"),
    (r"failed to sign|signing failed|Couldn't load public key", "git could not sign the commit.", "lasting"),
    (r"unpacker error|failed to (update ref|lock)|unable to migrate", "The site could not store the push.", "passing"),
    (r"remote rejected\]", REJECTED, "unknown"),
    (r"HTTP 4(?!08)\d\d|(^|\n)(remote: )?(?-i:ERROR|FATAL)", "The site's host refused.", "unknown"),
    (r"unable to (access|connect|look up)|Could not resolve|\A\s*fatal: Could not read from", UNREACHABLE, "passing"),
    (r"Connection |hung up|disconnect|RPC failed|dial tcp|ssh: |kex_|time(d )?out|Broken pipe", UNREACHABLE, "passing"),
    (r"Could not read from", "The site's host refused.", "unknown"),  # after words that are none of those above
    (
        r"\A(?![\s\S]*objects)[\s\S]*failed to push some refs",
        "The checkout's pre-push hook stopped the push.",
        "lasting",
    ),
)
COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")  # "\x1b[31m"
CHATTER = re.compile(  # lines that name no cause, like "Writing objects: 100%"
    r"(Enumerating|Counting|Compressing|Writing|Receiving|Resolving|Unpacking|Checking|Uploading LFS)\b"
    r"|(Total|Delta|To|From) |Done$|hint:|Warning: Permanently added|Please make sure|and the repository exists"
    r"|[@=\s]*$|fatal: Could not read from remote|error: (failed to push some|hook declined)"
)
DAMAGE = re.compile(  # of the repository that git runs in, like "fatal: bad object 1a2b"
    r"(?im)^(?!remote:).*(corrupt|bad (tree )?object|bad (ref|config line)|unable to (read|unpack)|inflate"
    r"|not a (valid|tree) object|object file .* is empty|not a git repository \(or|necessary objects|packfile"
    r"|broken (ref|link from)|(reference|be) broken"
    r"|failed to unpack|index file .* small|Could not read [0-9a-f]{40}|hash algorithm)"
)


def words_of_git(result: Exit) -> str:
    """Without colours, or what a progress line has overwritten. A line of ssh's or a hook's may end in CRLF."""
    said = COLOUR.sub("", result.errors + result.out[-2000:].decode(errors="replace"))
    lines = (line.rstrip().removesuffix("\rremote:").rstrip().rpartition("\r")[2] for line in said.split("\n"))
    return "\n".join(lines).replace("The requested URL returned error:", "HTTP")


def without_names(said: str) -> str:
    """A site called "archived-walks" is not archived. Only a lock file's path tells a cause."""
    return re.sub(r"\S+", lambda word: "…" if "/" in word[0] and ".lock" not in word[0] else word[0], said)


def hosts_own_lines(said: str) -> str:
    lines = (re.sub(r"^remote: ?|^!\t\S+\t", "", line).strip() for line in said.split("\n"))  # "remote: Denied"
    return " ".join(first_few(list(dict.fromkeys(filterfalse(CHATTER.match, lines))), 5))


def git_fault(verb: str, result: Exit, *, ever_reached: bool) -> SiteFault:
    said = words_of_git(result)
    log.warning("git %s failed (%s): %s", verb, "no answer" if result.code is None else result.code, said.strip())
    doubt: FaultKind = "unsure" if verb in ("push", "merge") else "passing"
    if result.code is None:
        return SiteFault("The site's repository did not answer in time.", doubt)
    quote = f" It said: {hosts_own_lines(said)}" if hosts_own_lines(said) else ""
    nameless = without_names(said)
    for pattern, cause, kind in GIT_FAULTS:
        if found := re.search(pattern, nameless, re.IGNORECASE):
            if cause in (NO_REPOSITORY, BAD_CREDENTIALS) and not ever_reached:  # a slip in the settings, not an outage
                kind = "lasting"
            elif kind == "passing" and "objects" in result.errors and "rejected]" not in said:  # sent, with no verdict
                kind = doubt
            return SiteFault(cause.format(*found.groups()) + ("" if kind == "moved" else quote), kind)
    return SiteFault(f"git {verb} failed.{quote}", doubt)


# == Repository ========================================================================================================

NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "never"}
# Compressing images takes seconds, and they stay as big.
NO_SQUEEZING = "-c core.bigFileThreshold=1m -c pack.compression=0"
# On one stray 401 git would have the author's helper erase their credential. This passes on every request but that.
KEEP_CREDENTIAL = (
    *("-c", "credential.helper=", "-c"),
    "credential.helper=!f() { unset GIT_CONFIG_PARAMETERS; "
    "case $1 in get) git credential fill;; store) git credential approve;; esac; }; f",
)
FETCH = "fetch --progress --no-tags --no-write-fetch-head --no-auto-gc --no-recurse-submodules"
TIP = "refs/dvlaw/tip"  # the one ref that is ours; it keeps the next fetch small


class Repository:
    """Where git works: the author's checkout, for the sake of its own config, or else a mirror in the home folder."""

    def __init__(self, settings: Settings, folder: Path | None = None) -> None:
        self.home, self.site = settings.home, settings.site
        self.env = child_environment(settings.token) | NO_PROMPTS | {"LC_ALL": "C"}  # GIT_FAULTS is in English
        self.folder = folder or self.home
        self.urls: list[str] = []  # where a push goes; none for a checkout with no remote, which is itself the site
        self.promisor = ""  # the remote from which a partial clone gets what it lacks
        self.ever_reached = False

    @property
    def url(self) -> str:
        return self.urls[0] if self.urls else "."

    @property
    def is_mirror(self) -> bool:
        return self.folder == self.home / "mirror"

    def start(self, words: str, *values: str, feed: bytes = b"", env: Mapping[str, str] = {}) -> Child:
        """Start git. `words` are fixed ones, and are split at spaces; each of `values` is one argument as it is."""
        options = () if words.startswith("repack") else (*NO_SQUEEZING.split(), *KEEP_CREDENTIAL)
        ceiling = {"GIT_CEILING_DIRECTORIES": str(self.home)}  # a damaged mirror must not lead to a repository above it
        try:
            return Child(("git", *options, *words.split(), *values), self.folder, self.env | ceiling | dict(env), feed)
        except FileNotFoundError as error:
            raise SiteFault(
                f"{error.filename} was not found.", "lasting" if error.filename == "git" else "passing"
            ) from None

    async def run(self, *arguments: str, **options: Any) -> Exit:
        """Run git as `start` does, and return how it ended, even if it failed."""
        return await self.start(*arguments, **options).finish(GIT_SILENCE_SECONDS, patient=True)

    async def git(self, words: str, *values: str, **options: Any) -> str:
        """Run git as `start` does, and return its output. Raise SiteFault if it fails."""
        verb = next(word for word in (*words.split(), *values) if word[0] != "-" and "=" not in word)
        output = await self.output(verb, await self.run(words, *values, **options))
        return output.decode(errors="replace").strip()

    async def output(self, verb: str, result: Exit) -> bytes:
        """Raises SiteFault unless it went well."""
        if result.code == 0:
            return result.out
        said = words_of_git(result)
        if self.is_mirror and DAMAGE.search(without_names(said)) and not re.search(THEIR_DAMAGE, said):
            log.warning("The mirror is damaged, so it is made again. git said: %s", said.strip())
            await self.create("sha256" if "hash algorithm" in result.errors else "sha1")
            raise SiteFault(
                f"My copy of the site was damaged, and is made again. git said: {hosts_own_lines(said)}", "moved"
            )
        raise git_fault(verb, result, ever_reached=self.ever_reached)

    async def create(self, object_format: str) -> None:
        """An empty repository, made aside and moved into place so that a kill leaves no half of one."""
        self.folder.mkdir(exist_ok=True)
        with TemporaryDirectory(dir=self.home, prefix=".new-", ignore_cleanup_errors=True) as aside:
            result = await self.run(
                f"init --quiet --initial-branch=main --object-format={object_format}", f"{aside}/new"
            )
            if result.code != 0:
                raise git_fault("init", result, ever_reached=True)
            if self.is_mirror and (self.folder / ".git").exists():
                os.rename(self.folder / ".git", f"{aside}/old")
            with suppress(OSError):  # another process was quicker
                os.rename(f"{aside}/new/.git", self.folder / ".git")

    async def locate(self) -> None:
        is_checkout = not self.site or (os.path.isabs(self.site) and os.path.exists(f"{self.site}/.git"))
        self.folder = Path(self.site or self.home / "site") if is_checkout else self.home / "mirror"
        if not (self.folder / ".git").exists():
            await self.create("sha1")
        if not is_checkout:
            self.urls = [self.site]
            return
        listing = await self.git("remote --verbose")
        remotes = defaultdict(list)
        for name, url in re.findall(r"(?m)^(\S+)\t(.+) \(push\)$", listing):
            keep_secret(url=url)
            remotes[name].append(url)
        if len(remotes) > 1 and "origin" not in remotes:
            raise SiteFault("The checkout has several remotes and no origin. Set site to a URL.", "lasting")
        # By URL and not by name: moving origin/main would let the author's own --force-with-lease erase the post.
        name = "origin" if "origin" in remotes else "".join(remotes)
        self.urls = remotes[name]
        self.promisor = name if (await self.run("config --bool", f"remote.{name}.promisor")).out == b"true\n" else ""

    async def match_format(self, tip: str) -> None:
        """A mirror must name its objects as the site does. An empty site shows how only if it is on this machine."""
        theirs = {40: "sha1", 64: "sha256"}.get(len(tip)) or await self.ask_site("rev-parse", "--show-object-format")
        if self.is_mirror and theirs and theirs != await self.git("rev-parse --show-object-format"):
            await self.create(theirs)

    def note_reached(self, site: Site) -> None:
        """A site that has never been seen is more likely misspelled than away."""
        self.ever_reached = bool(site.origin)

    async def ask_site(self, *arguments: str) -> str:
        """What a command prints in the site's own folder; "" if that is not on this machine."""
        return (await self.run("-C", self.url.removeprefix("file://"), *arguments)).out.decode().strip()

    async def has(self, commit: str) -> bool:
        lazily = "--missing=allow-promisor" if self.promisor else ""
        return (await self.run(f"rev-list --quiet --objects {lazily}", commit, "--not", "--all")).code == 0

    async def fetch(self, branch: str) -> str:
        """Returns its tip. No other look is under way, so whatever an earlier fetch has left is rubbish."""
        (self.folder / await self.git("rev-parse --git-path", f"{TIP}.lock")).unlink(missing_ok=True)
        await self.git(f"{FETCH} --refmap= --", self.url, f"+refs/heads/{branch}:{TIP}")
        return await self.git("rev-parse", TIP)

    def clear_leftovers(self) -> None:
        for leftover in self.folder.glob(".git/objects/pack/tmp_*") if self.is_mirror else ():
            leftover.unlink(missing_ok=True)

    async def read(self, tip: str, blobs: Mapping[str, str]) -> dict[str, bytes]:
        """The bytes of each of these files of `tip`."""
        if not blobs:
            return {}
        if self.promisor:  # or each would be fetched over a connection of its own
            listing = await self.git("rev-list --objects --missing=print", f"{tip}^{{tree}}")
            if missing := set(re.findall(r"(?m)^\?(\w+)", listing)) & set(blobs.values()):
                fetch = f"-c fetch.negotiationAlgorithm=noop {FETCH} --filter=blob:none --stdin --"
                await self.git(fetch, self.promisor, feed="\n".join(missing).encode())
        result = await self.run("cat-file --batch", feed="".join(f"{blob}\n" for blob in blobs.values()).encode())
        batch, texts, position = await self.output("cat-file", result), {}, 0
        for path in blobs:  # each is "ID blob SIZE", a line break, the bytes, and another line break
            start = batch.index(b"\n", position) + 1
            size = batch[position:start].split()[-1]
            if not size.isdigit():
                await self.output("cat-file", Exit(1, b"", f"fatal: unable to read {path}"))
            texts[path], position = batch[start : start + int(size)], start + int(size) + 1
        return texts

    async def tidy(self) -> None:
        """Each commit has a whole copy of its folder's listing until it is packed. None of this may fail a publish."""
        counts = dict(re.findall(r"([\w-]+): (\d+)", (await self.run("count-objects -v")).out.decode()))
        if int(counts.get("size", 0)) < 4096:  # KiB
            return
        is_scattered = self.is_mirror and int(counts["packs"]) >= 10
        await self.start("repack -a -d -l -q" if is_scattered else "repack -d -l -q").finish(PUSH_SECONDS)
        if self.is_mirror:
            await self.run("prune --expire=1.hour.ago")


async def update_tree(tree: Repository, repo: Repository, revision: str, outputs: Sequence[str]) -> None:
    """Make `tree` hold that revision of `repo`, as a fresh clone would. What a build has cached stays."""
    if not (tree.folder / ".git").exists():
        await in_thread(partial(shutil.rmtree, tree.folder, ignore_errors=True))
        await tree.create("sha256" if len(revision) == 64 else "sha1")
    origin = repo.url if repo.urls else str(repo.folder)
    is_local = not is_url(origin.removeprefix("file://"))  # a site on this machine may have its submodules there too
    options = "-c protocol.file.allow=always" if is_local else ""
    as_a_clone = partial(tree.git, options, "-c", f"remote.origin.url={origin}")  # for submodules and LFS
    if revision and not await tree.has(revision):
        await tree.git(FETCH, "--", origin if repo.promisor else str(repo.folder), revision)
    if revision:
        await as_a_clone("checkout", "--quiet", "--force", "--detach", revision)
    await tree.git("clean -ffdq")
    await tree.git("clean -ffdxq --", *outputs)
    if (tree.folder / ".gitmodules").exists():
        await as_a_clone("submodule", "sync", "--recursive")
        await as_a_clone("submodule", "update", "--init", "--recursive", "--force", "--progress")


# == Git ===============================================================================================================

TRAILER = "DVLAW-Id"
OURS = f"--grep={TRAILER}: "
LOG = "--literal-pathspecs log --no-show-signature"
PUSH = "push --porcelain --progress --no-follow-tags --no-recurse-submodules"
# These settings are meant for the author's own work tree, and not for a scratch one.
IN_SCRATCH_TREE = " ".join(
    f"-c core.{key}=false" for key in ("sparseCheckout", "splitIndex", "fsmonitor", "safecrlf", "autocrlf")
)


class GitPublisher:
    """Builds each commit from git's plumbing, so no work tree, index or branch of the author's is touched."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.repo = settings, Repository(settings)
        self.prepared: tuple[Change, str, str] | None = None  # a change, the tip that it was built on, and its commit
        self.quiet_pushes: dict[tuple[str, str], Child] = {}  # those no longer waited for, by their change and parent
        self.author: tuple[str, str] | None = None  # of the site's posts, once that is known
        self.has_lost_race = False
        self.wrapping_up = asyncio.Lock()

    async def locate(self, site: Site) -> None:
        self.repo.note_reached(site)
        if not (self.repo.folder / ".git").exists() or self.repo.folder == self.settings.home:
            await self.repo.locate()

    # Looking

    async def look(self, known: Site) -> Survey | None:
        self.repo.note_reached(known)
        try:
            return await self.survey(known)
        except SiteFault as fault:
            if fault.kind != "moved":
                raise
        try:
            return await self.survey(known)
        except SiteFault as fault:  # a second time is no chance, so it is not tried again at once
            raise SiteFault(str(fault), "passing" if fault.kind == "moved" else fault.kind) from None

    async def survey(self, known: Site) -> Survey | None:
        repo, is_racing, self.has_lost_race = self.repo, self.has_lost_race and known.revision, False
        await repo.locate()
        repo.clear_leftovers()
        branch, tip = known.branch, ""
        if is_racing:  # on a busy site, every connection between the look and the push is a chance to lose again
            with suppress(SiteFault):
                tip = await repo.fetch(branch)
        if not tip:
            branch, tip = await self.find_tip()
            await repo.match_format(tip)
            if tip and not await repo.has(tip):
                tip = await repo.fetch(branch)
        if known.origin and (branch, tip) == (known.branch, known.revision) and (tip or not known.files):
            return None
        name = redact(repo.url) if repo.urls else str(repo.folder)
        if not tip:
            return Survey(name, "", branch, {}, {}, {})
        rows = re.findall(r"\w+ (\w+) (\w+)\t([^\0]*)\0", await repo.git("ls-tree -r -z", tip))
        files = {path: blob[:16] for _, blob, path in rows}
        wanted = {path: blob for kind, blob, path in rows if kind == "blob" and worth_reading(path, blob[:16], known)}
        texts, landed = await repo.read(tip, wanted), await self.find_landed(known.revision, tip)
        gone = {*known.pages, *(landing.path for landing in landed.values())} - files.keys() if known.revision else ()
        return Survey(name, tip, branch, files, texts, landed, await self.last_texts(gone, known.revision, tip))

    async def last_texts(self, paths: Collection[str], seen: str, tip: str) -> dict[str, bytes]:
        """Return the last text of each of these files that was deleted between two commits."""
        if not paths:
            return {}
        log_deletions = "log --ignore-missing --reverse --format= --raw -z --no-abbrev --no-renames --diff-filter=D"
        listing = await self.repo.git(log_deletions, tip, f"^{seen}", "--")
        blobs = {path: blob for blob, path in re.findall(r"(\w+) 0+ D\0([^\0]*)", listing) if path in paths}
        return await self.repo.read(tip, blobs)

    async def find_tip(self) -> tuple[str, str]:
        """The deploying branch and its commit, which is "" in an empty repository."""
        listing = await self.repo.git("ls-remote --symref --", self.repo.url, "HEAD", "refs/heads/*")
        heads = {name: commit for commit, name in re.findall(r"(?m)^(\w+)\trefs/heads/(.+)", listing)}
        default = re.findall(r"(?m)^ref: refs/heads/(.+)\tHEAD$", listing)
        if not heads:  # ls-remote does not show which branch an empty repository waits for
            return self.settings.branch or await self.repo.ask_site("symbolic-ref", "--short", "HEAD") or "main", ""
        usual = [name for name in ("main", "master") if name in heads]
        # A checkout's HEAD is only where its author happens to be working.
        guesses = (default + usual if self.repo.urls else usual + default) + (list(heads) if len(heads) == 1 else [])
        branch = self.settings.branch or next(iter(guesses), "by default")
        if branch not in heads:
            raise SiteFault(f"The site has no branch {branch}. Set branch in dvlaw.toml.", "lasting")
        return branch, heads[branch]

    async def find_landed(self, seen: str, tip: str) -> dict[str, Landing]:
        """Return our changes among the commits since `seen`, by the ids in their trailers, which survive a rebase."""
        span = f"{tip} ^{seen}" if seen else tip
        commits = await self.repo.git(f"{LOG} --ignore-missing {span}", "--format=%H %at%n%B%x00", OURS, "--")
        landed = {}
        for commit in filter(str.strip, commits.split("\0")):
            commit_id, seconds = commit.split()[:2]
            for uid, path in re.findall(rf"(?m)^ *{TRAILER}: (\w+)\n *DVLAW-Path: (.*)", commit):
                landed[uid] = Landing(commit_id, path, datetime.fromtimestamp(int(seconds), UTC))
        return landed

    async def read(self, revision: str, paths: Sequence[str]) -> dict[str, bytes]:
        await self.repo.locate()
        listing = await self.repo.run("--literal-pathspecs ls-tree -z", revision, "--", *paths)
        blobs = re.findall(r"\w+ blob (\w+)\t([^\0]*)\0", listing.out.decode(errors="replace"))
        return await self.repo.read(revision, {path: blob for blob, path in blobs})

    async def mentioned(self, revision: str, names: Sequence[str], but: str) -> dict[str, set[str]]:
        """Search all text files but one with git grep, and return the names that each has."""
        media = (f":(exclude,icase)*{suffix}" for suffix in MEDIA)
        grep = f"grep -I -F -z -o --no-color --no-line-number --no-column -f - {revision} --"
        result = await self.repo.run(grep, f":(exclude,literal){but}", *media, feed="\n".join(names).encode())
        listing = b"" if result.code == 1 else await self.repo.output("grep", result)
        files: dict[str, set[str]] = defaultdict(set)
        for path, found in set(re.findall(r"\w+:([^\0]*)\0(.*)\n", listing.decode(errors="replace"))):
            files[path] |= {name for name in names if name in found}
        return files

    async def brought(self, revision: str, paths: Sequence[str]) -> set[str]:
        """Return the files that were added by a commit of DVLAW's, or by one that changed any of these paths."""
        log_additions = f"{LOG} --format= -z --name-only --no-renames --diff-filter=A --root {revision}"
        with_post = await self.repo.git(log_additions, "--full-diff", "--", *paths)
        by_dvlaw = await self.repo.git(log_additions, OURS, "--")
        return set(f"{with_post}\0{by_dvlaw}".split("\0"))

    async def history(self, revision: str, path: str) -> list[bytes]:
        """Return the last twenty texts of a file up to this commit, the oldest first."""
        await self.repo.locate()
        commits = await self.repo.git(f"{LOG} -n20 --format=%H --diff-filter=AM {revision} --", path)
        versions = {commit: f"{commit}:{path}" for commit in reversed(commits.split())}
        return list((await self.repo.read(revision, versions)).values())

    # Preparing

    async def write_tree(self, change: Change, parent: str) -> str:
        """In a scratch work tree and index, so that the site's own .gitattributes and filters apply."""

        written = [file for file in change.files if not file.moved_from]
        with TemporaryDirectory(prefix="dvlaw-", ignore_cleanup_errors=True) as scratch:
            await in_thread(partial(lay_out, written, Path(scratch, "tree"), self.settings.home))
            env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_WORK_TREE": f"{scratch}/tree"}
            git = partial(self.repo.git, IN_SCRATCH_TREE, env=env)
            paths = {*change.replaces, *(file.path for file in written)}  # one that is not laid out is removed
            await git("read-tree", parent or "--empty")
            await git("update-index", "--add", "--remove", "-z", "--stdin", feed="\0".join(paths).encode())
            for file in (file for file in change.files if file.moved_from):
                blob = await git("rev-parse", f"{parent}:{file.moved_from}")
                await git("update-index", "--add", "--cacheinfo", "100644", blob, file.path)
            return await git("write-tree", "--missing-ok")

    async def identity(self, site: Site) -> tuple[str, str]:
        """Return the name and address to commit with: git's own, or else those of the author of the site's posts.

        Some hosts deploy no commit of a stranger's.
        """
        own = await self.repo.run("-c user.useConfigOnly=true var GIT_COMMITTER_IDENT")
        if found := re.match(r"(.*) <(.*)>", own.out.decode(errors="replace")):
            return found[1], found[2]
        for folder in (site.style().place.folder.partition("{")[0] or ".", "."):
            if site.revision and not self.author:
                log_others = f"{LOG} -n20 --invert-grep {site.revision}"
                listing = await self.repo.git(log_others, "--format=%an <%ae>", OURS, "--", folder)
                people = re.findall(r"(?m)^(?!.*\[bot\])(.+) <(.+)>$", listing)
                self.author = max(people, key=people.count, default=None)
        return self.author or ("DVLAW", "dvlaw@localhost")

    async def committer(self, site: Site) -> str:
        await self.locate(site)
        return "{} <{}>".format(*await self.identity(site))

    async def prepare(self, change: Change, site: Site) -> str:
        """The commit for this change on the site's tip. It is remembered by those two, so it cannot go stale."""
        parent = site.revision
        if self.prepared and self.prepared[:2] == (change, parent):
            return self.prepared[2]
        tree, (name, email), signing = await asyncio.gather(
            self.write_tree(change, parent),
            self.identity(site),
            self.repo.run("config --bool commit.gpgSign"),
        )
        who = {"DATE": f"@{math.ceil(change.at.timestamp())} +0000", "NAME": name, "EMAIL": email}
        env = {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in who.items()}
        subject = re.sub(r"(?i)\[([^\]]*(skip|no ci)[^\]]*)\]", r"(\1)", change.subject)  # would stop a deploy
        message = f"{subject}\n\n{TRAILER}: {change.id}\nDVLAW-Path: {change.path}\n"
        options = ["-p", parent] if parent else []
        if signing.out.strip() == b"true":  # commit-tree does not read that setting itself
            options.append("-S")
        commit = await self.repo.git("commit-tree", *options, tree, feed=message.encode(), env=env)

        changes = await self.repo.git("diff-tree -r -z --root --no-commit-id --name-status", commit)
        added = {file.path for file in change.files}
        for status, path in re.findall(r"(\w)\0([^\0]*)\0", changes):
            if path not in (added if status == "A" else change.replaces):  # the last guard against overwriting
                raise SiteFault("The commit would change other files than the post's own.", "lasting")
        self.prepared = (change, parent, commit)
        return commit

    async def rehearse(self, change: Change | None, site: Site) -> None:
        await self.locate(site)
        if change:
            await self.prepare(change, site)
        elif self.repo.urls:  # a dry run of deleting a ref that does not exist: it needs write access, and no commit
            await self.repo.git("push --dry-run --no-verify --no-follow-tags --", self.repo.url, ":refs/dvlaw/probe")

    # Sending

    async def send(self, change: Change, site: Site) -> str:
        await self.locate(site)
        try:
            await self.hear_from_quiet_push(change, site.revision)
            commit, ref = await self.prepare(change, site), f"refs/heads/{site.branch}"
            # The lease is the commit's own parent. With none, commits that the author removed would come back.
            push = (PUSH, f"--force-with-lease={ref}:{site.revision}", "--", self.repo.url, f"{commit}:{ref}")
            command = push if self.repo.urls else await self.fast_forward(commit, ref, site.revision)
            await self.push(command, commit, ref, about=(change.id, site.revision))
            return commit
        except SiteFault as fault:
            self.has_lost_race = fault.kind == "moved"
            raise
        finally:
            self.prepared = None

    async def push(self, command: Sequence[str], commit: str, ref: str, about: tuple[str, str]) -> None:
        """Returns once it has landed. It is never stopped here, since a hook of the site's may be at work."""
        child, heard = self.repo.start(*command), -1
        landed = asyncio.create_task(self.until_landed(commit, ref))
        either: list[asyncio.Future[Any]] = [child.ended, landed]
        try:
            while child.said > heard and not child.ended.done() and not landed.done():
                heard = child.said
                await asyncio.wait(either, timeout=GIT_SILENCE_SECONDS, return_when="FIRST_COMPLETED")
            if child.ended.done():
                await self.repo.output(command[0].split()[0], await child.stop())
            elif not landed.done():
                self.quiet_pushes[about] = child
                raise SiteFault("The site's repository has not answered the push yet.", "unsure")
        finally:
            landed.cancel()

    async def until_landed(self, commit: str, ref: str) -> None:
        """git says nothing until the hooks that run after a push have ended."""
        pause, listing = 0.7, b""
        while commit.encode() not in listing:
            await asyncio.sleep(pause)
            with suppress(SiteFault):
                listing = (await self.repo.run("ls-remote --", self.repo.url, ref)).out
            pause = min(2 * pause, 10)

    async def hear_from_quiet_push(self, change: Change, parent: str) -> None:
        """While an earlier push of this change can still land, there is no other, or its hooks would run twice."""
        child = self.quiet_pushes.get((change.id, parent))
        if not child:
            return
        if not child.ended.done() and monotonic() - child.started_at < PUSH_SECONDS:
            raise SiteFault("The site's repository has not answered the push yet.", "unsure")
        del self.quiet_pushes[change.id, parent]
        await self.repo.output("push", await child.stop())
        raise SiteFault(KEEPS_CHANGING, "moved")  # it has landed since the last look

    async def fast_forward(self, commit: str, ref: str, parent: str) -> tuple[str, ...]:
        """The command that stands for a push in a checkout that is itself the site."""
        if await self.repo.git("for-each-ref --format=%(objectname)", ref) != parent:
            raise SiteFault(KEEPS_CHANGING, "moved")
        if not self.settings.site:  # the built-in site is ours, and so is a lock that a killed git left in it
            for lock in (self.repo.folder / ".git" / f"{name}.lock" for name in ("index", "HEAD", "ORIG_HEAD", ref)):
                if lock.exists() and systime.time() - lock.stat().st_mtime > 10:
                    lock.unlink()
        if (await self.repo.run("symbolic-ref --quiet HEAD")).out.decode().strip() == ref:
            return "merge --ff-only --no-autostash --no-overwrite-ignore", commit
        return "fetch --no-write-fetch-head .", f"{commit}:{ref}"

    async def check_out(self, site: Site, folder: Path, outputs: Sequence[str]) -> None:
        await self.locate(site)
        try:
            await update_tree(Repository(self.settings, folder), self.repo, site.revision, outputs)
        except SiteFault:  # a kill may have left it in any state
            await in_thread(partial(shutil.rmtree, folder / ".git", ignore_errors=True))
            await update_tree(Repository(self.settings, folder), self.repo, site.revision, outputs)

    async def wrap_up(self, site: Site) -> None:
        async with self.wrapping_up:
            await self.locate(site)
            if self.repo.urls:
                await self.repo.run("update-ref", TIP, site.revision)
            await self.repo.tidy()
            faults = [await self.copy_to(url, site) for url in self.repo.urls[1:]]
            if fault := first_of(filter(None, faults)):
                raise fault

    async def copy_to(self, url: str, site: Site) -> SiteFault | None:
        """To another of the checkout's push URLs, as git's own push would, and never by force."""
        push = self.repo.start(PUSH, "--", url, f"{site.revision}:refs/heads/{site.branch}")
        result = await push.finish(HOOK_SECONDS)
        if result.code == 0:
            return None
        fault = git_fault("push", result, ever_reached=False)
        cause = "It has commits that the site does not." if fault.kind == "moved" else fault
        return SiteFault(f"{url}. {cause}", "passing" if fault.kind in ("passing", "unsure") else "lasting")


# == Sources ===========================================================================================================

MAX_MEMBERS = 2000


def unpack(data: bytes, folder: Path) -> Path:
    """Returns the article in it."""
    try:
        unpack_zip(data, folder, may_nest=True)
    except RuntimeError:
        raise Refused("The archive has a password, or a rare kind of compression. Export it again without.") from None
    except Exception as error:  # each kind of compression has errors of its own
        if isinstance(error, Refused) or getattr(error, "errno", None):
            raise
        raise Refused("It is not a zip archive, or it is damaged. Export it again.") from None
    articles = sorted((file for file in folder.rglob("*") if is_article_file(file)), key=lambda file: len(file.parts))
    if not articles:
        raise Refused("The archive holds no Markdown file.")
    if len(articles) > 1 and len(articles[1].parts) == len(articles[0].parts):  # Notion keeps sub-pages further down
        raise Refused(
            f"The archive holds several articles, such as {articles[0].name} and {articles[1].name}. Send one."
        )
    return articles[0]


def is_article_file(file: Path) -> bool:
    return file.is_file() and file.name.lower().endswith(ARTICLES)


def unpack_zip(data: bytes, folder: Path, may_nest: bool) -> None:
    """Hidden files and symlinks are left out."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(data), metadata_encoding="utf-8")  # macOS does not say that its names are
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(io.BytesIO(data))  # and Windows writes the format's own cp437
    members = {}
    for member in archive.infolist():
        name = unicodedata.normalize("NFC", member.filename).replace("\\", "/")
        if name.startswith("/") or ".." in name.split("/"):
            raise Refused(f"A name in the archive leads outside it: {excerpt(name, 100)}.")
        is_hidden = any(part == "__MACOSX" or (part.startswith(".") and part != ".") for part in name.split("/"))
        if not is_hidden and not member.is_dir() and not stat.S_ISLNK(member.external_attr >> 16):
            members[name] = member
    if len(members) > MAX_MEMBERS:
        raise Refused(f"The archive is over the limit of {MAX_MEMBERS:,} files.")
    check_image_size(sum(member.file_size for member in members.values()) - MAX_ARTICLE_BYTES)
    if may_nest and len(members) == 1 and next(iter(members)).lower().endswith(ARCHIVES):  # as Notion exports
        return unpack_zip(archive.read(next(iter(members.values()))), folder, may_nest=False)
    for name, member in members.items():
        is_bundles_text = basename(name) == "text.txt" and name.replace("text.txt", "info.json") in members
        name = name.removesuffix(".txt") + ".md" if is_bundles_text else name
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(archive.read(member))


CONFLICT_COPY = re.compile(  # "a (conflicted copy 2024).md", "a.sync-conflict-2024.md", git's "a_LOCAL_123.md"
    r"(?i)\([^()]*\bconflict(ed|ing)?( copy| \d|\))|[._ -](sync-)?conflict-\d{4}|_(?-i:BACKUP|BASE|LOCAL|REMOTE)_\d+\."
)


class Source(NamedTuple):
    """An article as it arrives, by any of the four ways in."""

    came_by: WayIn
    key: str  # becomes Article.source
    name: str
    ending: str
    text: bytes = b""
    images: Mapping[str, str] = {}  # of the queue's copies, by their links
    originals: Mapping[str, str] = {}  # of the same files as they came
    stage: str = ""  # that its pipeline gives it; "" leaves that to its dvlaw_stage key
    is_meant: bool = False  # it was handed in, and not merely saved
    base_id: int = 0  # the stored text that it was made from, if that is known
    fault: str = ""  # why it cannot be read
    from_notes: bool = False  # it is in a vault, or is an export
    left_out: list[str] | None = None  # see `Article.left_out`; None if it came without its folder
    stamps: Mapping[str, Stamp] = {}  # of a file and then of each file that it links, before they were read
    others: Mapping[str, Stamp] = {}  # of the files of the articles that it may be, if they are no longer as last seen

    @property
    def label(self) -> str:
        return excerpt(basename(self.key), 100)


def source_named(came_by: WayIn, key: str, text: bytes = b"") -> Source:
    """Return the source for an upload or a draft in the site, by its name or path."""
    file_name = FileName.of(key)
    return Source(came_by, key, *file_name, text, from_notes=file_name.is_export)


def stamps_of(paths: Iterable[str]) -> dict[str, Stamp]:
    return {path: stamp_of(path) for path in paths}


def is_still(stamp: Stamp) -> bool:
    return abs(systime.time() - stamp.changed_ns / 1e9) >= SETTLE_SECONDS


class Disk:
    """Looks at the author's files from threads, so that a hung mount holds up nothing but its own files."""

    def __init__(self) -> None:
        self.hung: dict[str, asyncio.Future[dict[str, Stamp]]] = {}  # a folder, and the look at it that has not ended

    async def stamps(self, paths: Iterable[str]) -> dict[str, Stamp]:
        """Of those that answer."""
        self.hung = {folder: look for folder, look in self.hung.items() if not look.done()}
        folders = defaultdict(list)
        for path in paths:
            folders[os.path.dirname(path)].append(path)
        looks = {it: in_thread(partial(stamps_of, files)) for it, files in folders.items() if it not in self.hung}
        if looks:
            await asyncio.wait(looks.values(), timeout=DISK_SECONDS)
        self.hung |= {folder: look for folder, look in looks.items() if not look.done()}
        return {path: stamp for look in looks.values() if look.done() for path, stamp in look.result().items()}


def list_articles(folder: str, *, deep: bool) -> Iterator[str]:
    """The Markdown files in a folder, less hidden ones and those that editors and sync tools make."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith((".", "#", "~")) or CONFLICT_COPY.search(entry.name):
                continue
            if deep and entry.is_dir(follow_symlinks=False):
                yield from list_articles(entry.path, deep=True)
            elif entry.name.lower().endswith(ARTICLES + ARCHIVES):
                yield entry.path


def check_markdown(name: str) -> None:
    if not name.lower().endswith(ARTICLES + ARCHIVES):
        raise Refused(
            "This is not a Markdown file or an archive of one: its name must end in .md, .mdx, .qmd, .zip or the like."
        )
    if CONFLICT_COPY.search(name):
        raise Refused("By its name, this is a sync tool's conflict copy. If it is the text that you want, rename it.")


@contextmanager
def writing_whole(file: Path) -> Iterator[BinaryIO]:
    """Whole or not at all, and for our eyes only."""
    unfinished = file.with_name(f".{new_uid()}")
    try:
        unfinished.touch(0o600)
        with unfinished.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        unfinished.replace(file)
    finally:
        unfinished.unlink(missing_ok=True)


def write_whole(file: Path, data: bytes) -> None:
    with writing_whole(file) as stream:
        stream.write(data)


def keep_copy(data: bytes, home: Path) -> str:
    """Clean a file, store it in images/ under its digest, and return that. No other way leads into images/."""
    data, is_clean = clean_media(data)
    copy = home / "images" / digest_of(data)
    copy.parent.mkdir(exist_ok=True)
    if not is_clean:
        copy.with_suffix(UNCLEANED).touch()
    if copy.exists():
        copy.touch()  # so that it is not tidied away before its article is stored
    else:
        write_whole(copy, data)
    return copy.name


class Surroundings:
    """Where an article's files may come from: its own folder, or its Obsidian vault."""

    def __init__(self, article: Path, is_bundle: bool, vault: Path | None = None) -> None:
        self.article, self.folder, self.is_bundle = article, article.parent, is_bundle  # if so, that folder is its own
        self.vault = vault or next((folder for folder in article.parents if (folder / ".obsidian").is_dir()), None)

    def places(self, link: str, is_embed: bool) -> list[Path]:
        """Return the places where the file of a link may be, the likeliest first."""
        inside = link.lstrip("/")
        places = [self.folder / link, self.folder / inside, self.folder / self.article.stem / inside]
        if self.vault:
            places.append(self.vault / inside)
        if is_embed or re.match(r"[/~$@]|\w:", link):  # a name alone, or a path on some disk
            places += [self.folder / folder / basename(link) for folder in ("", "attachments", "assets", "images")]
        return places

    def find(self, link: str, places: Iterable[Path]) -> Path | None:
        """Return the file of a link: in one of these places, or anywhere in the vault, as Obsidian finds it."""
        if found := first_of(filter(self.may_go, places)):
            return found
        namesakes = self.in_vault.get(fold(basename(link)), [])
        namesakes = [file for file in namesakes if fold(str(file)).endswith(fold(link)) and self.may_go(file)]
        if len(namesakes) > 1:
            both = " and ".join(sorted(str(file.relative_to(self.vault or "")) for file in namesakes[:2]))
            raise Refused(f"The vault has {both}. Link the one that you mean by its folder.")
        return first_of(namesakes)

    @Remembered
    def in_vault(self) -> dict[str, list[Path]]:
        files = defaultdict(list)
        for folder, folders, names in os.walk(self.vault) if self.vault else ():
            folders[:] = [name for name in folders if not name.startswith(".")]
            for name in (name for name in names if name.lower().endswith(MEDIA)):
                files[fold(name)].append(Path(folder, name))
        return files

    def may_go(self, file: Path) -> bool:
        """Whether it is media, or a bundle's own file that is not hidden; however a link or a symlink is spelled."""
        real = Path(os.path.realpath(file))
        is_media = real.name.lower().endswith(MEDIA)
        top = self.vault or self.folder if is_media else self.folder
        if not real.is_relative_to(top) or not os.path.isfile(real):
            return False
        parts = real.relative_to(top).parts
        if is_media:
            return ".git" not in map(str.lower, parts)
        return self.is_bundle and not real.name.lower().endswith(ARTICLES) and not any(it[0] == "." for it in parts)

    @Remembered
    def own_files(self) -> list[str]:
        """The paths inside a bundle of all its files that may go out."""
        files = islice(self.folder.rglob("*"), 10 * MAX_MEMBERS) if self.is_bundle else ()
        paths = (str(file.relative_to(self.folder)) for file in files if self.may_go(file))
        return sorted(path for path in paths if "/." not in f"/{path}" and path.isprintable())

    def companions(self, document: Document, site: Site) -> list[str]:
        """Return the files beside an article that need no link: those that it names, and media that all posts keep."""
        names = document.needs_files(self.own_files)
        beside = [file for file in self.folder.iterdir() if not file.name.startswith(".")]
        usual = [file.name for file in beside if document.has_companion(file.name, site) and self.may_go(file)]
        if usual and (self.is_bundle or len({own_folder(file.name) for file in beside if is_article_file(file)}) < 2):
            return names + usual
        return names


def check_size(size: int) -> None:
    if size > MAX_ARTICLE_BYTES:
        raise Refused(f"The file is over the limit of {MAX_ARTICLE_BYTES // MIB} MiB for an article.")


def check_image_size(size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        raise Refused(f"Its images and other files are over the limit of {MAX_IMAGE_BYTES // MIB} MiB for one article.")


def tidy_images(home: Path, linked: Collection[str]) -> None:
    """Delete the other copies. A young one may belong to an article on its way in."""
    for file in (home / "images").glob("*"):
        if file.stem not in linked and systime.time() - stamp_of(file).modified_ns / 1e9 > 86400:
            file.unlink(missing_ok=True)


def read_with_files(source: Source, around: Surroundings, home: Path, site: Site) -> Source:
    """Return a source with its text, and with a copy in the queue of each file that goes with it."""
    check_size(around.article.stat().st_size)
    text = around.article.read_bytes()
    document = read_article(text)
    files = {}
    awaited = []  # where a file that is missing may yet appear
    for link, is_embed in document.files.items():
        places = around.places(link, is_embed)
        if file := around.find(link, places):
            files[link] = file
        else:
            awaited += places
    for name in around.companions(document, site):
        if around.folder / name not in files.values():
            files[name] = around.folder / name
    stamps = stamps_of(map(str, [*files.values(), *awaited[:1000]]))
    check_image_size(sum(file.stat().st_size for file in set(files.values())))
    images = {}
    originals = {}
    for link, file in files.items():
        data = file.read_bytes()
        images[link] = keep_copy(data, home)
        originals[link] = digest_of(data)
    unused = (name for name in around.own_files if around.folder / name not in files.values())
    is_export = around.folder.suffix == ".textbundle" or FileName.of(around.article.name).is_export
    return source._replace(
        text=text,
        images=images,
        originals=originals,
        from_notes=is_export or bool(around.vault),
        left_out=[name for name in unused if name in document.public_body],
        stamps={**source.stamps, **stamps},
    )


def read_archive(source: Source, data: bytes, home: Path, site: Site) -> Source:
    """Unpack a zip archive into a scratch folder, and return the source for the article in it."""
    with TemporaryDirectory(prefix="dvlaw-") as scratch:
        folder = Path(scratch).resolve()
        article = unpack(data, folder)
        file_name = FileName.of(str(article.relative_to(folder)))
        name = file_name.name
        if file_name.is_placeholder and article.parent.suffix == ".textbundle":
            name = name if readable(article.read_bytes()).title else article.parent.stem
        read = read_with_files(source, Surroundings(article, True, folder), home, site)
        return read._replace(name=name, ending=file_name.ending, stamps=source.stamps)


def read_file(path: str, home: Path, site: Site) -> Source:
    """Safe in a thread. A file that cannot be used comes back with a `fault`."""
    key, real = path.encode(errors="replace").decode(), Path(os.path.realpath(path))
    source = Source("file", key, *FileName.of(key.removeprefix(f"{home}/inbox/")), stamps=stamps_of([path]))
    try:
        if not real.is_file():
            raise Refused("This is not a regular file." if real.exists() else "There is no such file.")
        if key != path:
            raise Refused("Its path is not valid UTF-8. Rename it.")
        check_markdown(real.name)
        if real.name.lower().endswith(ARCHIVES):
            check_image_size(real.stat().st_size - MAX_ARTICLE_BYTES)
            return read_archive(source, real.read_bytes(), home, site)
        return read_with_files(source, Surroundings(real, source.ending.startswith("/")), home, site)
    except Refused as refusal:
        return source._replace(fault=str(refusal))
    except (OSError, ValueError) as error:
        return source._replace(fault=f"It or an image cannot be copied: {getattr(error, 'strerror', error)}.")


def text_of_bundle(path: str) -> str:
    """A .textbundle that is a folder stands for the text in it."""
    is_bundle = path.lower().endswith(".textbundle") and os.path.isdir(path)
    return next(list_articles(path, deep=False), path) if is_bundle else path


# == Config ============================================================================================================

SITE_SETTING = Fact("site_setting", list[str]())  # `site` and `branch` as they last were
SETTINGS_FAULT = Fact("settings_fault", "")


class Config:
    """The settings in force. A bad edit of dvlaw.toml leaves them as they were."""

    def __init__(self, settings: Settings, queue: Queue) -> None:
        self.settings, self.queue, self.file = settings, queue, settings.home / "dvlaw.toml"
        self.stamp = stamp_of(self.file)

    def announce_site(self) -> None:
        before, now = self.queue.fact(SITE_SETTING), [redact(self.settings.site), self.settings.branch]
        if before != now:
            with self.queue.transaction():
                self.queue.set_fact(SITE_SETTING, now)
                if before:
                    branch = f", on {self.settings.branch}" if self.settings.branch else ""
                    self.queue.tell(Notice.SITE_CHANGED, where=self.settings.site_name + branch)

    def text(self) -> str:
        return self.file.read_bytes().decode() if self.file.exists() else ""

    def set(self, key: str, value: object) -> None:
        """Change one setting. Call it inside a transaction: dvlaw.toml is written only if that is committed."""
        before = self.settings
        try:
            setting = read_setting(key, value)
            load_settings(before.home, required=any(self.queue.fact(SITE_SETTING)))
        except BadSettings as error:
            raise Refused(str(error).replace(f"{before.home}/", "")) from None
        self.settings = replace(before, **{key: setting})
        self.queue.on_commit(partial(self.write, key, value), partial(setattr, self, "settings", before))

    def write(self, key: str, value: object) -> None:
        """Change one key in dvlaw.toml, and no other byte."""
        text = re.sub(r"\r(?!\n)", "\n", self.text())  # as it is read
        if text[-1:] not in ("", "\n"):
            text += "\n"
        write_whole(self.file.resolve(), set_toml_key(text, key, value))
        self.read()
        self.stamp = stamp_of(self.file)

    def forget_fault(self) -> None:
        self.queue.set_fact(SETTINGS_FAULT, "")

    async def reload(self) -> None:
        while stamp_of(self.file) != self.stamp:
            stamp = stamp_of(self.file)
            await asyncio.sleep(0.2)  # an editor may be half way through saving it
            if stamp == stamp_of(self.file) and stamp != self.stamp:  # else another task has read it meanwhile
                with self.queue.transaction():
                    self.read()
                self.stamp = stamp

    def read(self) -> None:
        old = self.settings
        try:
            new = load_settings(old.home, required=old != Settings(old.home, token=os.getenv("DVLAW_TOKEN", "")))
        except BadSettings as error:
            self.queue.tell(Notice.BAD_SETTINGS, cause=str(error).replace(f"{old.home}/", ""))
            self.queue.set_fact(SETTINGS_FAULT, redact(str(error)))
            return
        if (new.token, new.api_url) != (old.token, old.api_url):
            self.queue.tell(Notice.NEEDS_RESTART)
        self.settings = replace(new, token=old.token, api_url=old.api_url)
        self.announce_site()
        self.forget_fault()
        self.queue.redraw()


# == Site watch ========================================================================================================


def make_publisher(settings: Settings) -> Publisher:
    """Return another Publisher here to publish somewhere other than git."""
    return GitPublisher(settings)


class SiteHealth(NamedTuple):
    origin: str = ""  # of the site that this is about
    looked_at: float = 0  # when it was last seen; 0 if the view of it is in doubt
    look_fault: str = ""
    write_fault: str | None = None  # None: not checked yet

    @property
    def fault(self) -> str:
        return self.look_fault or self.write_fault or ""


SITE_HEAD = Fact("site", dict[str, Any]())  # a Site without its files and pages, which have a table
SITE_HEALTH = Fact("site_health", SiteHealth())


@dataclass
class Attempt:
    """One request, which is begun anew after each thing that it has had to wait for."""

    look_seconds: float  # how long it waits for a look at the site
    results: dict[object, Any] = field(default_factory=dict)  # of all that it has waited for or worked out, by key
    busy_seconds: float = 0  # spent on working things out since it was last begun


RUNNING = ContextVar[Attempt | None]("running", default=None)  # the attempt whose action is running


def forbid_side_effects(event: str, arguments: Sequence[Any]) -> None:
    """Audit hook: keep an action that may be rolled back or run again from writing a file or starting a process."""
    is_writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if (is_writing or event in ("os.remove", "os.rename", "socket.connect", "subprocess.Popen")) and RUNNING.get():
        raise PermissionError("a verb may be run again, so it must leave all outside the queue to app.queue.on_commit")


class SiteWatch:
    """The view of the site, its age and its health. All that talks to the publisher comes through here."""

    def __init__(self, config: Config, queue: Queue) -> None:
        self.config, self.queue = config, queue
        self.publisher_lock = asyncio.Lock()  # held for each look, rehearsal and send
        self.follower: Callable[[Survey, Site], None] = lambda found, known: None  # called as a change is stored
        self.looking: asyncio.Task[SiteFault | None] | None = None
        self.rehearsing: asyncio.Task[None] | None = None
        self.began_at = -math.inf  # of the latest look that has ended (monotonic)
        self.cached_site = self.unseen_site = Site()
        self.made_for, self.made = config.settings, make_publisher(config.settings)

    @property
    def publisher(self) -> Publisher:
        if self.made_for is not self.config.settings:
            self.made_for, self.made = self.config.settings, make_publisher(self.config.settings)
        return self.made

    @property
    def origin(self) -> str:
        settings = self.config.settings
        return digest_of(repr((settings.site_name, settings.branch, settings.path)).encode())

    @property
    def site(self) -> Site:
        """Return the site as it was last seen by any process, or an empty one if it has not been seen."""
        head = self.queue.fact(SITE_HEAD)
        if head.get("origin") != self.origin:
            return self.unseen_site
        if any(head.get(key, "") != getattr(self.cached_site, key) for key in ("origin", "revision", "branch")):
            self.cached_site = Site.restored(head, *self.queue.site_files())
        return self.cached_site

    @property
    def health(self) -> SiteHealth:
        health = self.queue.fact(SITE_HEALTH)
        return health if health.origin == self.origin else SiteHealth(self.origin)

    @property
    def age(self) -> timedelta:
        return timedelta(seconds=abs(utc_now().timestamp() - self.health.looked_at))

    def note(self, **changes: Any) -> None:
        with self.queue.transaction():
            before, after = self.health, self.health._replace(**changes)
            self.queue.set_fact(SITE_HEALTH, after)
            if bool(before.fault) != bool(after.fault):
                self.queue.redraw()

    def store(self, site: Site) -> None:
        """Store a new view of the site."""
        self.queue.store_site_files(site, self.site)
        head = {key: by_name(getattr(site, key)) for key in ("origin", "name", "revision", "branch", "config")}
        self.queue.set_fact(SITE_HEAD, head)
        self.queue.redraw()
        self.cached_site = site

    # Looking

    async def look(self) -> SiteFault | None:
        """Callers share one look. Returns what went wrong, if anything."""
        if not self.looking or self.looking.done():
            self.looking = asyncio.create_task(self.look_alone())
        looking = self.looking
        await asyncio.wait([looking])
        return SiteFault(KEEPS_CHANGING, "moved") if looking.cancelled() else looking.result()

    async def look_alone(self) -> SiteFault | None:
        async with self.publisher_lock, taking_turns(self.config.settings.home / "look.lock"):
            known, origin, began_at = self.site, self.origin, monotonic()
            try:
                survey = await call_publisher(self.publisher.look(known))
                site = await call_publisher(in_thread(partial(surveyed, known, origin, survey))) if survey else known
            except SiteFault as fault:
                self.began_at = began_at
                self.note(looked_at=0, look_fault=str(fault))
                return fault
            with self.queue.transaction():
                if self.origin != origin or self.site.revision != known.revision:  # another process came between
                    return SiteFault(KEEPS_CHANGING, "moved")
                self.note(looked_at=utc_now().timestamp(), look_fault="")
                if survey:
                    self.store(site)
                    self.follower(survey, known)
            self.began_at = began_at
            return None

    async def look_since(self, asked_at: float, seconds: float) -> None:
        """Wait, but only so long, for a look that began after `asked_at`. Many who ask at once need only one."""
        is_first = not self.site.origin and seconds >= COMMAND_LOOK_SECONDS  # a fetch that is cut off starts anew
        with suppress(TimeoutError):
            async with asyncio.timeout(None if is_first else seconds):
                for _ in range(2):  # the first may be one that was under way
                    if self.began_at < asked_at:
                        await self.look()

    async def attempt(self, action: Callable[[], T], look_seconds: float) -> T:
        """Run an action in one transaction, which is rolled back and begun anew each time the action has to wait.

        So the action may change nothing but the queue, which `forbid_side_effects` enforces.
        """
        attempt = Attempt(look_seconds)
        while True:
            began_at = monotonic()
            try:
                with self.queue.transaction():
                    return self.run_once(action, attempt)
            except NotYet as not_yet:
                key, work = not_yet.args
            if monotonic() - began_at > BUSY_SECONDS:  # it has held up all other loops, and a publish may be due
                await asyncio.sleep(3 * BUSY_SECONDS)
            try:
                attempt.results[key] = await call_publisher(work())
            except SiteFault as fault:
                attempt.results[key] = fault

    def run_once(self, action: Callable[[], T], attempt: Attempt) -> T:
        """Run an action as one try of an attempt. If the site is why it is refused, have a fresh look taken first."""
        attempt.busy_seconds = 0
        RUNNING.set(attempt)
        try:
            return action()
        except Refused as refusal:
            self.look_first(refusal)
            raise
        finally:
            RUNNING.set(None)

    def first(self, key: object, work: Callable[[], Awaitable[object]]) -> Any:
        """Return the result of slow work. Inside an `attempt`, the first call for a key has it done and begins anew."""
        attempt = RUNNING.get()
        if not attempt:
            return None
        if key not in attempt.results:
            raise NotYet(key, work)
        if isinstance(attempt.results[key], SiteFault):
            raise Refused(str(attempt.results[key]))
        return attempt.results[key]

    def computed(self, key: object, work: Callable[[], T], size: int) -> T:
        """Return the result of pure work on texts of this size. An `attempt` does it once, in a thread if need be."""
        attempt = RUNNING.get()
        if not attempt:
            return work()
        if key not in attempt.results and size < LONG_TEXT and attempt.busy_seconds < BUSY_SECONDS:
            began_at = monotonic()
            attempt.results[key] = work()
            attempt.busy_seconds += monotonic() - began_at
        return cast("T", self.first(key, partial(in_thread, work)))

    def look_first(self, refusal: Refused | None = None) -> None:
        """With a refusal, only if a fresh view of the site might lift that."""
        attempt = RUNNING.get()
        if attempt and (not refusal or refusal.by_site):
            self.first("look", partial(self.look_since, monotonic(), attempt.look_seconds))

    # Writing

    async def rehearse(self, change: Change | None) -> None:
        """With None, only check that the site takes writes. Raises SiteFault."""

        async def rehearse_alone() -> None:
            async with self.publisher_lock:
                await call_publisher(self.publisher.rehearse(change, self.site))
            if not change:
                self.note(write_fault="")

        self.rehearsing = rehearsing = asyncio.create_task(rehearse_alone())
        await asyncio.wait([rehearsing])
        if rehearsing.cancelled():
            raise SiteFault(KEEPS_CHANGING, "moved")
        try:
            rehearsing.result()
        except SiteFault as fault:
            self.note(write_fault=str(fault))
            raise

    async def send(self, change: Change, site: Site, on_landing: Callable[[Landing, Site], None]) -> None:
        """`on_landing` is called as part of storing the new view. Raises SiteFault."""
        for task in filter(None, (self.looking, self.rehearsing)):  # a slow look must not make a publish late
            task.cancel()
        async with self.publisher_lock:
            try:
                revision = await call_publisher(self.publisher.send(change, site), sending=True)
            except SiteFault as fault:
                self.note(looked_at=0, **{} if fault.kind == "moved" else {"write_fault": str(fault)})
                raise
            changed = await in_thread(partial(changed_by, site, change, revision))
            with self.queue.transaction():
                self.note(write_fault="")
                if self.site is site:
                    self.store(changed)
                on_landing(Landing(revision, change.path, change.at), changed)


########################################################################################################################
# PART 3. DECIDING AND PUBLISHING
#
# Owns: whether and when an article may go out, which article a file is, the trial builds, the one path to a publish
#     (Sweep), and what follows that. It sends no message: it stores a Notice.
# Offers: App, which holds its objects; Standing, which is all that is true of one article; Timetable; @follow_up.
# Uses: the two parts above, and the site library.
########################################################################################################################

# == Timetable =========================================================================================================


class Pause(NamedTuple):
    """A time in which nothing goes out. Its ends are timestamps."""

    start: float = 0  # 0: it began when it was asked for, and covers what was overdue then
    until: float = 0  # 0: until its author resumes
    has_rung: bool = False  # an article has been held for it
    is_days_away: bool = False  # it is for whole days, so what falls in it moves by whole weeks

    def covers(self, at: datetime) -> bool:
        return self.start <= at.timestamp() < (self.until or math.inf)

    def overlaps(self, other: Pause) -> bool:
        return max(self.start, other.start) < min(self.until or math.inf, other.until or math.inf)


PAUSES = Fact("pauses", list[Mapping[str, Any]]())


def pauses_of(queue: Queue) -> list[Pause]:
    return [from_json(Pause, it) for it in queue.fact(PAUSES)]


def replace_pauses(queue: Queue, old: Collection[Pause], *new: Pause) -> None:
    queue.set_fact(PAUSES, by_name(sorted([*new, *(it for it in pauses_of(queue) if it not in old)])))
    queue.redraw()


class Request(NamedTuple):
    """All that the author asks for in one message, tap or command, and how it was asked."""

    lines: Sequence[Line] = ()
    message: StoredMessage | None = None  # the one that it was typed in. Its phrases are read as of then
    is_in_chat: bool = False  # its author can be asked
    is_sure: bool = True  # if it is only likely, it is proposed
    is_from_button: bool = False
    follows_action: bool = False  # it comes straight after the confirmation of an action
    accepts_offers: bool = False  # it is a script's, which wants a plan that comes of it carried out
    shown: str = ""  # the digest of the proposal that its author has agreed to
    moving: Collection[int] = ()  # the articles whose times its remaining lines will change


class Cadence:
    """The limits and slots of the settings, against the times that are taken and the days away."""

    def __init__(self, settings: Settings, taken: Iterable[datetime], pauses: Sequence[Pause] = ()) -> None:
        self.settings, self.zone, self.pauses = settings, settings.timezone, pauses
        self.minutes: set[datetime] = set()
        self.days: Counter[date] = Counter()
        self.weeks: Counter[date] = Counter()
        for at in taken:
            self.take(at)

    def take(self, at: datetime) -> None:
        day = day_of(at, self.zone)
        self.minutes.add(at.replace(second=0, microsecond=0))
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

    def is_away(self, at: datetime) -> bool:
        """A pause with no end may be over by any time, so it takes no slot away."""
        return any(it.until and it.covers(at) for it in self.pauses)

    def is_free(self, at: datetime) -> bool:
        return at not in self.minutes and not self.no_room(at) and not self.is_away(at)

    def free_slots(self, start: datetime, end: datetime | None = None) -> Iterator[datetime]:
        return filter(self.is_free, takewhile(lambda at: not end or at < end, self.settings.slots_from(start)))

    def next_window(self, planned: datetime, now: datetime) -> datetime:
        """The first day after today with room, at the planned time of day."""
        daily = {(weekday, planned.astimezone(self.zone).time()) for weekday in range(7)}
        tomorrow = start_of(day_of(now, self.zone) + timedelta(days=1), self.zone)
        return next(filterfalse(self.no_room, slot_times(daily, self.zone, tomorrow)))


def yes_if_alone(choices: Sequence[Button]) -> Sequence[Button]:
    """Return these choices. If there is only one, “yes” picks it."""
    return [choices[0]._replace(role="yes")] if len(choices) == 1 else choices


def hold_if_allowed(article: Article | None) -> list[Button]:
    return [HOLD] if article and "hold" in MOVES[article.state] else []


def ways_on(article: Article | None, full: str, slot: datetime | None, anyway: str, zone: ZoneInfo) -> Refused:
    """`anyway` is the phrase for going in spite of the cadence, if that can be done."""
    choices, message = [], f"{full}."
    if slot:
        message += f" The next free slot is {say_time(slot, zone)}."
        choices.append(Button("🪟 next free slot", "schedule", as_phrase(slot)))
    if anyway:
        choices.append(GO_ANYWAY._replace(argument=anyway))
    return Refused(message, *choices, *hold_if_allowed(article))


@dataclass(frozen=True)
class Timetable:
    """The times and places that are taken at one moment, and what a phrase means then. It changes nothing."""

    settings: Settings
    now: datetime
    bookings: Sequence[Booking]  # from the start of this week
    pauses: Sequence[Pause]
    request: Request
    times_of: Callable[[Iterable[int]], Mapping[int, datetime | None]]  # for a phrase that counts from another article

    @property
    def zone(self) -> ZoneInfo:
        return self.settings.timezone

    @property
    def sent_at(self) -> datetime | None:
        """When the request was typed, or None for a button or a script."""
        return self.request.message.sent_at if self.request.message else None

    @property
    def places_taken(self) -> int:
        return sum(booking.state in QUEUED_STATES for booking in self.bookings)

    @property
    def out_times(self) -> list[datetime]:
        """Of what is published, or may be."""
        return [booking.at for booking in self.bookings if booking.state != "scheduled"]

    def due_times(self, *but: int) -> list[datetime]:
        return sorted(it.at for it in self.bookings if it.state == "scheduled" and it.article_id not in but)

    def cadence(self, *but: int) -> Cadence:
        due = [max(at, self.now) for at in self.due_times(*but, *self.request.moving)]
        return Cadence(self.settings, self.out_times + due, self.pauses)

    def check_capacity(self, article: Article) -> None:
        if article.state != "scheduled" and self.places_taken >= self.settings.capacity:
            frees = say_time(max([self.now, *self.due_times()[:1]]), self.zone, self.now)
            taken = f"{self.places_taken} of {self.settings.capacity} places are taken"
            raise Refused(f"The queue is full: {taken}. One frees {frees}.", *hold_if_allowed(article))

    def reading(self, parser: Callable[..., T], text: str, **options: Any) -> T:
        """What one of the grammar's readers makes of these words, as of when they were sent."""
        options |= {"default_time": self.settings.default_time, "day_first": self.settings.day_first}
        return parser(text, self.sent_at or self.now, self.zone, **options)

    def parse(self, phrase: str, planned: datetime | None, conversational: bool = False) -> datetime | SlotWindow:
        if later := first_of(it for it in self.request.moving if re.search(rf"#{it}\b", phrase)):
            raise Refused(f"#{later} gets its time in a later line. Put that line first.")
        others = self.times_of({int(it) for it in re.findall("[0-9]{1,9}", phrase[:500])} - set(self.request.moving))
        return self.reading(parse, phrase, planned=planned, conversational=conversational, others=others)

    def read_phrase(self, phrase: str, planned: datetime | None = None) -> datetime | SlotWindow:
        """What a phrase meant when it was sent, if that can still be done."""
        now, sent_at = self.now, self.sent_at
        try:
            when = self.parse(phrase, planned if planned and planned > (sent_at or now) else None, bool(sent_at))
        except ScheduleError as error:
            choices = [Button(say_time(at, self.zone), "schedule", as_phrase(at)) for at in error.choices]
            raise Refused(str(error), *yes_if_alone(choices)) from error
        if isinstance(when, SlotWindow):
            return SlotWindow(max(when.start, now), when.end)
        still_means_now = when == sent_at and self.request.is_from_button  # a question about “now” is being answered
        if now - when >= STILL_NOW and not still_means_now:
            raise Refused(f"That meant {say_time(when, self.zone, now)}, and reached me too late. Send a new time.")
        return max(when, now)

    def is_move(self, phrase: str, planned: datetime) -> bool:
        """Whether it counts from an article's time, as “an hour later” does."""
        readings: list[object] = []
        for start in (planned, None):
            try:
                readings.append(self.parse(phrase, start))
            except ScheduleError as error:
                readings.append(error.reason)
        return planned > self.now and readings[0] != readings[1]

    def check_phrase(self, phrase: str) -> None:
        """Refuse what could be no article's time, not even as a move from one far ahead."""
        with suppress(ScheduleError):
            self.parse(phrase, self.now + timedelta(days=365))
            return
        try:
            self.read_phrase(phrase)
        except Refused as refusal:
            if not refusal.choices:  # else it is a question, which needs an article to be asked of
                raise

    def choose_time(self, article: Article | None, when: datetime | SlotWindow, anyway: bool = False) -> datetime:
        """The time to commit to. A full day, week or window is refused, with the ways on."""
        cadence = self.cadence(article.id if article else 0)
        if isinstance(when, datetime):
            full = cadence.no_room(when)
            if full and not anyway:
                phrase = "now" if when <= self.now else as_phrase(when)
                raise ways_on(article, full, next(cadence.free_slots(when), None), phrase, self.zone)
            return when
        if free := next(cadence.free_slots(when.start, when.end), None):
            return free
        first = next(Cadence(self.settings, (), self.pauses).free_slots(when.start, when.end), None)
        if anyway and first:
            return first
        full = f"No slot is free before {say_time(when.end, self.zone)}" if when.end else "dvlaw.toml has no slots"
        slot = next(cadence.free_slots(when.start), None)
        raise ways_on(article, full, slot, as_phrase(first) if first else "", self.zone)


# == Standing ==========================================================================================================


def usual_build(site: Site) -> tuple[str, ...]:
    """Return the command that probably builds the site, or () if its generator is unknown or not installed."""
    return next((command for program, command in site.build_commands() if shutil.which(program)), ())


class Snapshot(NamedTuple):
    """What is true of all articles at one moment."""

    now: datetime
    settings: Settings
    site: Site
    site_fault: str
    pauses: Sequence[Pause]

    @property
    def zone(self) -> ZoneInfo:
        return self.settings.timezone

    def expected_path(self, article: Article, at: datetime | None = None) -> str:
        """Return where an article would go at this time, or at its own, without reading its text."""
        return self.settings.layout_of(self.site).path_for(article.as_draft(), at or time_for(article, self.now))


class Standing(NamedTuple):
    """An article, with all that follows from it and from the site. Views need nothing else."""

    article: Article
    snapshot: Snapshot
    path: str
    post: Post | None  # None if none can be made
    problem: Refused | None  # what keeps it from going out; a Question if its author has only to answer
    notes: Sequence[str]
    doubts: Sequence[Doubt] = ()  # those that are open

    @property
    def doubts_key(self) -> str:
        return digest_of(repr([it.key for it in self.doubts]).encode())[:6]

    def ask_doubts(self, phrase: str = "") -> Doubted:
        """With a phrase, an answer gives it that time."""
        lines = [f"Line {it.line}: {it.cause}" if it.line else it.cause for it in self.doubts]
        argument = f"{self.doubts_key} {phrase}".strip()
        choices = [Button(GO_ANYWAY.label, "accept", argument, role="yes", goes_on=not phrase)]
        if any(doubt.odd_key for doubt in self.doubts):  # a yes could mean either
            leave_out = Button("✂️ leave it out", "omit", phrase, goes_on=not phrase)
            choices = [leave_out, choices[0]._replace(label=f"{GO_ANYWAY.label}, and publish it", role="")]
        command = () if self.snapshot.settings.build else usual_build(self.snapshot.site)
        if command and any(it.is_provable for it in self.doubts):
            label = f"🔨 build each post first, with {self.snapshot.site.config.generator}"
            choices.append(Button(label, "prove", phrase, goes_on=not phrase))
        return Doubted("\n".join(first_few(lines, 8)), *choices, by_site=True)

    def preflight(self) -> Post:
        """The post, if nothing keeps it from being scheduled."""
        next_state(self.article, "schedule")
        if self.problem or not self.post:
            raise self.problem or Refused("It cannot be made into a post.")
        return self.post


def proof_key(article: Article, settings: Settings) -> str:
    """Return a digest of all that calls for a new build. Other people's pushes do not."""
    text = (article.digest, article.images, article.file_name, article.from_notes, article.revisions)
    placing = (article.site_path, article.path, article.folder, settings.path, settings.image_path)
    build = (settings.site_name, settings.branch, settings.build)
    return digest_of(repr((article.uid, article.accepted, text, placing, build)).encode(errors="replace"))


def verdict_on(article: Article, settings: Settings) -> Proof | None:
    """On its present text."""
    return article.proof if settings.build and article.proof.of == proof_key(article, settings) else None


def awaits_build(article: Article, settings: Settings) -> bool:
    is_wanted = article.state in ("scheduled", *REVISING_STATES) or article.held_for == "build"
    return is_wanted and bool(settings.build) and not verdict_on(article, settings)


def time_for(article: Article, now: datetime) -> datetime:
    """Return when an article went out or is expected to. If it has no time, return this minute."""
    if article.state not in QUEUED_STATES:
        minute = now.replace(second=0, microsecond=0)  # so that its post can be cached
        return article.published_at or max(article.held_from or minute, minute)
    return article.due_at if now - article.due_at < ON_TIME else now


def change_for(article: Article, post: Post, site: Site, at: datetime) -> Change:
    """Return the commit for a post. A file that the post stood in is replaced, or moved with its own folder."""
    files = [NewFile(post.path, post.text)] if post.text else []
    files += [NewFile(path, text) for path, text in post.sections.items()]
    files += [NewFile(path, image=digest) for path, digest in post.images.items()]
    before = article.path or article.site_path
    gone = {before, *post.removed, *post.images.keys() & article.live.own_files}
    if before not in ("", post.path):
        moving = site.files_moving(before, post.path)
        files += [
            NewFile(new, moved_from=old) for old, new in moving.items() if old not in gone and new not in post.images
        ]
        gone.update(moving)
    verb = {"updating": "Correct", "unpublishing": "Take down"}.get(article.state, "Publish")
    replaced = {path: site.files[path] for path in gone & site.files.keys()}
    return Change(article.uid, f"{verb} “{shorten(article.title, 200)}”", at, post.path, files, replaced)


class Twin(NamedTuple):
    """What an article is nearly a copy of: another article, or else a post in the site."""

    article: Article | None
    path: str = ""


def ask_twin(twin: Twin) -> Question:
    """Return the question of what to do with an article that is nearly a copy."""
    ways = "“keep both” publishes this one too, and “keep old” drops it"
    keep_new = KEEP_NEW._replace(goes_on=False)  # both of these drop the article, and so end any request for it
    keep_old = KEEP_OLD._replace(goes_on=False)
    if twin.path or not twin.article:
        return Question(f"It is nearly the text of {twin.path}, which is published. {ways}.", keep_old, KEEP_BOTH)
    cause = f"It is nearly the text of #{twin.article.id} ({twin.article.state}). {ways}"
    if twin.article.site_path:
        return Question(f"{cause}.", keep_old, KEEP_BOTH)
    return Question(f"{cause}; “keep new” gives #{twin.article.id} this text.", keep_new, keep_old, KEEP_BOTH)


def open_doubts(article: Article, post: Post, settings: Settings) -> list[Doubt]:
    """With `build`, one that a build would settle waits for that build."""
    verdict = verdict_on(article, settings)
    provable = (it.key for it in post.doubts if it.is_provable and settings.build)
    settled = {key for key in provable if not verdict or key in verdict.settles} | set(article.accepted)
    return [it for it in post.doubts if it.key not in settled]


def find_standing(
    article: Article,
    made: Post | Refused,
    twin: Twin | None,
    namesakes: Sequence[Article],
    snapshot: Snapshot,
    at: datetime,
) -> Standing:
    """`made` is what came of making its post for the time `at`."""
    post, problem = (made, None) if isinstance(made, Post) else (None, made)
    verdict = verdict_on(article, snapshot.settings)
    if verdict and verdict.fault and not problem:
        problem = BuildFails(verdict.fault)
    if twin and (not problem or isinstance(problem, NoPlace | Question)):
        problem = ask_twin(twin)
    if article.source_fault:
        post, problem = None, Refused(article.source_fault)
    if article.stage != FINISHED:
        problem = Refused(f"{article.quoted} is at the {article.stage} stage. It can be scheduled once it is finished.")
    if article.dispute.cause:
        choices = (KEEP_NEW, KEEP_OLD) if article.dispute.is_overlap else (KEEP_NEW, KEEP_OLD, KEEP_BOTH)
        problem = Question(f"{article.dispute.cause}\nWhich do you want to keep?", *choices)
    notes = list(post.notes) if post else []
    notes += [f"Article {it.id} ({it.state}) has the same title." for it in namesakes if it.title == article.title][:2]
    path = post.path if post and not article.is_live else snapshot.expected_path(article, at)
    doubts = open_doubts(article, post, snapshot.settings) if post else []
    standing = Standing(article, snapshot, path, post, problem, notes, doubts)
    return standing._replace(problem=standing.ask_doubts()) if doubts and article.has_time and not problem else standing


# == Scheduler =========================================================================================================


class Basis:
    """Short names for what the app and all its parts work with."""

    config: Config
    queue: Queue
    watch: SiteWatch

    @property
    def settings(self) -> Settings:
        """Return the settings that are in force."""
        return self.config.settings

    @property
    def zone(self) -> ZoneInfo:
        """Return the author's time zone."""
        return self.settings.timezone

    @property
    def site(self) -> Site:
        """Return the site as it was last seen."""
        return self.watch.site

    @property
    def layout(self) -> Layout:
        """Return the site together with the settings that say where things go in it."""
        return self.settings.layout_of(self.site)


class Part(Basis):
    """One of the objects that do the app's work. It reaches the others through `app`."""

    def __init__(self, app: App):
        self.app = app
        self.config = app.config
        self.queue = app.queue
        self.watch = app.watch

    @property
    def scheduler(self) -> Scheduler:
        """Return the app's scheduler."""
        return self.app.scheduler


def last_touches(document: Document, article: Article) -> bytes:
    """Return the text that an article's post is made from. To change every post's text or keys, edit this."""
    return document.text.encode()


class Recipe(NamedTuple):
    """The pure work of making a post, which may run in a thread."""

    key: object  # changes with all that the post is made from
    work: Callable[[], Post | Refused]
    size: int  # of its text


def post_or_refusal(work: Callable[[], Post]) -> Post | Refused:
    """Return the post that `work` makes, or the refusal that it raises."""
    try:
        with refusing_on_error():
            return work()
    except Refused as refusal:
        return refusal


class Scheduler(Part):
    """Where an article's standing is worked out, and what its author asks for is checked and done."""

    def __init__(self, app: App):
        super().__init__(app)
        self.made: dict[object, Post | Refused] = {}  # by the keys of their recipes
        self.making: dict[int, tuple[Recipe, asyncio.Future[Post | Refused]]] = {}  # in a thread, by article
        self.request = Request()  # see `App.serving`

    def snapshot(self) -> Snapshot:
        return Snapshot(utc_now(), self.settings, self.site, self.watch.health.fault, pauses_of(self.queue))

    def timetable(self) -> Timetable:
        now, zone = utc_now(), self.zone
        bookings = self.queue.bookings(start_of(monday_of(day_of(now, zone)), zone))
        return Timetable(self.settings, now, bookings, pauses_of(self.queue), self.request, self.queue.times_of)

    # Standing

    def upcoming(self, article: Article, snapshot: Snapshot, at: datetime) -> list[Upcoming]:
        """Return the waiting articles that this one links to, and whether each goes out before it does at `at`."""
        upcoming = []
        for other in self.queue.linked_from(article):
            is_earlier = False
            if other.state in QUEUED_STATES:
                is_earlier = (other.planned_at if other.attempts else other.due_at, other.id) < (at, article.id)
            upcoming.append(Upcoming(other.label, other.slug, other.name, snapshot.expected_path(other), is_earlier))
        return upcoming

    def draft(self, article: Article, digests: Iterable[str], **more: Any) -> Draft:
        """Return an article's Draft, with its author's answers about keys and which of these files are uncleaned."""
        uncleaned = [digest for digest in digests if os.path.exists(f"{self.settings.home}/images/{digest}{UNCLEANED}")]
        return article.as_draft(uncleaned=uncleaned, key_answers=self.queue.fact(KEY_ANSWERS), **more)

    def recipe(self, article: Article, snapshot: Snapshot, at: datetime) -> Recipe:
        """Return the work of making an article's post for the time `at`, or of correction it or taking it down."""
        layout = snapshot.settings.layout_of(snapshot.site)
        if article.is_live:
            correction = self.correction(article)
            work = correction.take_down if article.state == "unpublishing" else correction.make
            size = max([len(correction.live_text), *(len(amendment.new) for amendment in correction.amendments)])
            inputs: object = (correction.draft, article.live, article.revisions, article.state == "unpublishing")
        else:
            draft = self.draft(article, article.images.values(), upcoming=self.upcoming(article, snapshot, at))
            text = self.queue.text(article.text_id).data

            def work() -> Post:
                return make_post(last_touches(read_article(text), article), draft, layout, at)

            size = article.size
            is_for_now = RUNNING.get() and at <= utc_now()  # or each try of an `attempt` would have another key
            inputs = (draft, article.digest, "now" if is_for_now else at)
        return Recipe((repr(inputs), layout), partial(post_or_refusal, work), size)

    def make(self, article: Article, snapshot: Snapshot, at: datetime) -> Post | Refused:
        """Return an article's post for the time `at`, or why none can be made. The last few are cached."""
        try:
            recipe = self.recipe(article, snapshot, at)
        except Refused as refusal:
            return refusal
        if recipe.key not in self.made:
            self.cache(recipe, self.watch.computed(*recipe))
        return self.made[recipe.key]

    def cache(self, recipe: Recipe, made: Post | Refused) -> None:
        """Keep what came of a recipe, in place of the oldest."""
        self.made[recipe.key] = made
        if len(self.made) > 12:
            del self.made[next(iter(self.made))]

    def correction(self, article: Article) -> Correction:
        """Return a live post with the edits that are on offer. Refuse if its text has not been read from the site."""
        if not article.live.text_id or article.path not in self.site.pages:
            raise Refused(f"I have not been able to read {article.path} in the site.", by_site=True)
        amendments = []
        for revision in article.revisions:
            base = self.queue.text(revision.base_id)
            new = self.queue.text(revision.new_id)
            earlier = [self.queue.text(text_id).data for text_id in revision.earlier_ids]
            amendments.append(
                Amendment(base.data, base.images, new.data, new.images, base.is_in_sites_form, earlier, revision.keeps)
            )
        draft = self.draft(article, (digest for amendment in amendments for digest in amendment.new_images.values()))
        live_text = self.queue.text(article.live.text_id).data
        return Correction(draft, self.layout, article.published_at or utc_now(), live_text, amendments)

    async def make_ahead(self, article: Article, seconds: float = 60) -> bool:
        """Have a long article's post made in a thread, so that it holds up nothing. Return whether that is over."""
        if article.id not in self.making and (article.size >= LONG_TEXT or article.revisions):
            with suppress(Refused):
                recipe = self.recipe(article, self.snapshot(), time_for(article, utc_now()))
                if recipe.key not in self.made and recipe.size >= LONG_TEXT:
                    self.making[article.id] = recipe, in_thread(recipe.work)
        if article.id not in self.making:
            return True
        recipe, making = self.making[article.id]
        await asyncio.wait([making], timeout=seconds)
        if making.done():
            self.making.pop(article.id, None)
            self.cache(recipe, making.result())
        return making.done()

    def standing(self, article: Article, at: datetime | None = None, snapshot: Snapshot | None = None) -> Standing:
        """As it would be if it went out at `at`; by default, at its own time or else now."""
        snapshot = snapshot or self.snapshot()
        at = at or time_for(article, snapshot.now)
        if article.state in ("published", "dropped") and not article.revisions:
            return Standing(article, snapshot, snapshot.expected_path(article, at), None, None, ())
        namesakes = [] if article.is_live else self.queue.namesakes(article)
        twin = None if article.is_live else self.twin(article, namesakes, snapshot.site)
        return find_standing(article, self.make(article, snapshot, at), twin, namesakes, snapshot, at)

    def twin(self, article: Article, namesakes: Sequence[Article], site: Site) -> Twin | None:
        """Return the article or post that this one is nearly a copy of. Of two that wait, the later is the copy."""
        language = article.file_name.language
        paths = site.namesakes(article.slug, article.title, language)
        if article.is_distinct or not (namesakes or paths):
            return None
        document = self.queue.document(article.text_id)
        for other in namesakes:
            may_be_original = other.file_name.language == language and (other.id < article.id or not other.is_open)
            if may_be_original and document.resembles(self.queue.document(other.text_id)):
                return Twin(other, other.path)
        return first_of(Twin(None, path) for path in paths if document.resembles(site.pages[path]))

    def preview(self, article: Article, at: datetime | None = None) -> Post:
        """At any stage, and in any state."""
        if article.source_fault:
            raise Refused(article.source_fault)
        snapshot = self.snapshot()
        made = self.make(article, snapshot, at or time_for(article, snapshot.now))
        if isinstance(made, Refused):
            raise made
        return made

    def review(self, article: Article, quietly: bool = False) -> Article:
        """Hold a scheduled article that no longer passes preflight, and say when it passes again."""
        if article.state != "scheduled" and article.held_for not in ("unfit", *GETS_TIME_BACK):
            return article
        problem = self.standing(article).problem
        if article.state == "scheduled":
            return self.hold_for(article, problem) if problem else article
        if problem or awaits_build(article, self.settings):
            return article
        zone, time_back = self.zone, self.time_back(article)
        if time_back and not quietly:
            self.queue.tell(Notice.TIME_BACK, time_back, planned=say_time(time_back.planned_at, zone))
        if time_back:
            return time_back
        article = self.queue.update(article, reason="", held_for="")
        if not quietly:
            self.queue.tell(Notice.MENDED, article)
        return article

    def review_links(self) -> None:
        """After times have moved."""
        for article in self.queue.linking_ahead():
            self.review(article)

    def time_back(self, article: Article) -> Article | None:
        at = article.held_from
        if article.held_for not in GETS_TIME_BACK or not at or at <= utc_now():
            return None
        with suppress(Refused):
            self.timetable().choose_time(article, at, article.anyway)
            return self.give_time(article, at, article.anyway, approved_id=article.approved_id)
        return None

    def hold_for(self, article: Article, problem: Refused) -> Article:
        """Hold a scheduled article because of a problem. If it can be settled, the article then gets its time back."""
        awaits_photos = isinstance(problem, MissingImages) and self.queue.text(article.text_id).came_by == "upload"
        if awaits_photos or isinstance(problem, Question):
            return self.hold_back(article, "question", str(problem))
        return self.hold_back(article, "build" if isinstance(problem, BuildFails) else "unfit", str(problem))

    def hold_overdue(self, cause: str) -> None:
        """And put corrections that were under way back on offer."""
        for article in self.queue.in_state(*QUEUED_STATES, *REVISING_STATES):
            if article.is_live:
                self.queue.tell(Notice.NOT_REVISED, self.queue.move(article, "give_up"), verb="changed", cause=cause)
            elif article.planned_at <= utc_now():
                self.hold_back(
                    self.queue.move(article, "retry") if article.state == "publishing" else article, "pause", cause
                )

    def hold_back(self, article: Article, held_for: HeldFor, cause: str, notice: Notice = Notice.HELD) -> Article:
        """It remembers its time, and whether that was to pass the cadence."""
        at, planned = article.planned_at, say_time(article.planned_at, self.zone)
        reason = "" if held_for in GETS_TIME_BACK else cause  # its card shows such a cause for as long as it lasts
        article = self.queue.move(
            article, "hold", reason=reason, held_for=held_for, held_from=at, anyway=article.anyway
        )
        if article.dispute.cause:
            standing = f"is on hold, and will not go out {planned}"
            self.queue.tell(Notice.IN_DOUBT, article, standing=standing, cause=article.dispute.cause)
        else:
            self.queue.tell(notice, article, planned=planned, cause=cause)
        return article

    # What the author asks for. Each is called inside a transaction, and refuses before it changes anything.

    def check_time(self, article: Article, at: datetime) -> Post:
        """Preflight for that time, beside what is queued."""
        next_state(article, "schedule")
        standing = self.standing(article, at)
        if standing.doubts and isinstance(standing.problem, Doubted | None):
            raise standing.ask_doubts("now" if at <= standing.snapshot.now else as_phrase(at))
        post, snapshot = standing.preflight(), standing.snapshot
        for other in (
            it for it in self.queue.namesakes(article) if it.state in QUEUED_STATES and it.slug == article.slug
        ):
            if post.clashes_with(snapshot.expected_path(other)):
                raise NoPlace(f"The path is taken: {other.quoted} will go to {post.path}. Give this one another slug.")
        return post

    def give_time(self, article: Article, at: datetime, anyway: bool = False, **details: object) -> Article:
        """The one way to a time. `anyway` has it pass the cadence when it is due."""
        if self.queue.places_taken() >= self.settings.capacity:  # a timetable for each article would slow a plan down
            self.timetable().check_capacity(article)
        folder = self.check_time(article, at).folder
        return self.queue.move(
            article, "schedule", planned_publish_at=at, anyway=anyway, planned_folder=folder, **details
        )

    def time_asked(self, article: Article, phrase: str, anyway: bool = False) -> datetime:
        timetable = self.timetable()
        heard = self.request.message
        planned = heard.moved_from if heard and heard.article_id == article.id else article.time_to_move
        if article.held_from and timetable.is_move(phrase, article.held_from):  # its card shows the time that it had
            planned = article.held_from
        when = timetable.read_phrase(phrase, planned)
        timetable.check_capacity(article)
        return timetable.choose_time(article, when, anyway)

    def schedule(self, article: Article, phrase: str, anyway: bool = False) -> Article:
        """`phrase` is any that could be typed; with no time yet, “later” counts from now."""
        next_state(article, "schedule")
        return self.give_time(article, self.time_asked(article, phrase, anyway), anyway)


# == Plans =============================================================================================================


def move_in_plan(scheduler: Scheduler, article: Article, at: datetime, anyway: bool = False) -> None:
    """Give an article a time as part of a plan. A refusal names it, and keeps the choices that let the plan go on."""
    try:
        scheduler.give_time(scheduler.queue.get(article.id), at, anyway)
    except Refused as refusal:
        choices = (choice for choice in refusal.choices if choice.goes_on and scheduler.request.is_in_chat)
        raise refusal.reworded(f"{article.label} cannot move. {refusal}", choices, article.id) from None


def move_along(scheduler: Scheduler, article: Article, at: datetime, anyway: bool = False) -> None:
    """One that waits to get its time back goes on waiting, for the new one."""
    if article.held_from:
        scheduler.queue.update(scheduler.queue.get(article.id), held_from=at)
    else:
        move_in_plan(scheduler, article, at, anyway)


def in_turn(articles: Iterable[Article]) -> list[Article]:
    """In the order in which they go out, or were to."""
    return sorted(articles, key=lambda it: (it.turn_at, it.id))


def still_ahead(queue: Queue, overdue_too: bool = False) -> list[Article]:
    """In turn, those that have a time or wait to get it back."""
    articles = in_turn(it for it in queue.in_state("scheduled", "held") if it.has_time)
    return [it for it in articles if it.turn_at > utc_now() or (overdue_too and not it.held_from)]


def lay_out_in_slots(
    scheduler: Scheduler, articles: Sequence[Article], slots: Iterator[datetime], afresh: Collection[int] = ()
) -> str:
    """Give them times in their order. One that is not to be placed `afresh` keeps its own, or else goes later.

    Any other that cannot be given a first time is passed over. Returns what there is to say of those.
    """
    timetable, passed, left = scheduler.timetable(), list[str](), 0
    cadence, earliest = timetable.cadence(*(it.id for it in articles)), timetable.now
    places, slot = timetable.settings.capacity - timetable.places_taken, next(slots, None)
    for article in articles:
        own = article.turn_at if article.has_time and article.id not in afresh else None
        if own and own >= earliest and not cadence.is_away(own) and (article.anyway or not cadence.no_room(own)):
            cadence.take(earliest := own)
            continue
        while slot and (slot < max(earliest, own or earliest) or not cadence.is_free(slot)):
            slot = next(slots, None)
        if own or article.id in afresh:
            if not slot:
                raise Refused(f"No slot is left for {article.label}.")
            (move_along if own else move_in_plan)(scheduler, article, slot)
        elif not slot or places <= 0:
            left += 1
            continue
        elif refusal := refusal_of(partial(scheduler.give_time, scheduler.queue.get(article.id), slot)):
            if isinstance(refusal, WhichFolder) and scheduler.request.is_in_chat:
                raise refusal.reworded(f"{article.label}: {refusal}", refusal.choices, article.id)
            scheduler.watch.look_first(refusal)
            passed.append(f"Passed over #{article.id} {shorten(article.title, 30)}: {shorten(str(refusal), 120)}")
            continue
        cadence.take(slot)
        earliest, places = slot + timedelta(seconds=1), places - (not article.has_time)
    waiting = [f"{count(left, 'article')} must wait: the queue is full, or no slot is free."] if left else []
    return as_lines(*first_few(passed, 5), *waiting)


def shift_all(scheduler: Scheduler, moved: Callable[[datetime], datetime]) -> None:
    """All that has a time, or waits to get it back. Where a clock change would swap two, the second stays second."""
    queue, timetable = scheduler.queue, scheduler.timetable()
    articles = still_ahead(queue, overdue_too=True)
    cadence, last, last_was = timetable.cadence(*(it.id for it in articles)), timetable.now, None
    if not articles:
        raise Refused("Nothing is scheduled, so there is nothing to move.")
    for article in articles:
        was = article.turn_at
        at = max(moved(was), last + timedelta(minutes=was != last_was)) if last_was else moved(was)
        cause = "" if article.anyway or cadence.is_away(at) else cadence.no_room(at)
        if not timetable.now < at < timetable.now + timedelta(days=731):
            raise Refused(f"{article.label} would move into the past, or over two years ahead.")
        if cause:
            raise Refused(f"{article.label} cannot move to {say_time(at, timetable.zone)}. {cause}.")
        move_along(scheduler, article, at, article.anyway)
        last, last_was = at, was
        if not article.anyway:
            cadence.take(at)


def move_by_weeks(scheduler: Scheduler, articles: Sequence[Article]) -> None:
    """Move articles past the days away. Each moves at least as far as the one before, so weekdays and gaps are kept."""
    timetable = scheduler.timetable()
    cadence = timetable.cadence(*(article.id for article in articles))
    weeks = 0
    for article in articles:
        while True:
            at = (article.turn_at.astimezone(timetable.zone) + timedelta(weeks=weeks)).astimezone(UTC)
            if at > timetable.now and not cadence.is_away(at) and (article.anyway or not cadence.no_room(at)):
                break
            weeks += 1
        cadence.take(at)
        (move_along if article.has_time else move_in_plan)(scheduler, article, at, article.anyway)


def lay_out_after_pauses(scheduler: Scheduler, held: Sequence[Article] = ()) -> str:
    """Give new times to the `held` articles, to all that a pause would hold, and to all that must stay behind them."""
    timetable = scheduler.timetable()
    is_away = timetable.cadence().is_away
    articles = in_turn([*held, *still_ahead(scheduler.queue)])
    moving = list(dropwhile(lambda article: article.has_time and not is_away(article.turn_at), articles))
    days_away = [pause for pause in timetable.pauses if pause.is_days_away]
    for article in moving:
        if article.held_for == "away" or any(pause.covers(article.turn_at) for pause in days_away):
            move_by_weeks(scheduler, moving)
            return ""
    return lay_out_in_slots(scheduler, moving, timetable.settings.slots_from(timetable.now))


def put_times_back(scheduler: Scheduler, timings: Iterable[Timing]) -> None:
    """Give articles the states and times that they had. Refuse if one of those times has passed."""
    queue = scheduler.queue
    now = utc_now()
    for before in sorted(timings, key=lambda timing: (timing.state == "scheduled", timing.at or now)):
        article = queue.get(before.id)
        if article.state == "published":
            raise Refused(f"{article.quoted} is already published.", TAKE_DOWN, article_id=article.id)
        next_state(article, "schedule")
        if before.state == "scheduled" and before.at:
            if before.at <= now:
                raise Refused(f"The old time of {article.label} has passed, so nothing was undone.")
            move_in_plan(scheduler, article, before.at, before.anyway)
        elif before.state == "ready":
            queue.move(article, "cancel")
        else:
            if article.state != "held":
                article = queue.move(article, "hold")
            queue.update(article, held_for=before.held_for, held_from=before.at if before.held_for else None)


# == Match =============================================================================================================


class Known(NamedTuple):
    """An article that a source may be."""

    article: Article
    document: Document
    is_still_there: bool  # its own source is as it was. If so, the same text elsewhere is a copy; if not, a rename
    is_gone: bool


class Match(NamedTuple):
    verdict: Literal["new", "edit", "renamed", "copy", "out"]
    article: Article | None = None  # for a new one, the article that had its source before
    path: str = ""  # for one that is out already though it is no article's, where the site has it


def find_by_source(source: Source, known: Sequence[Known]) -> Known | None:
    """An upload has no path, so it goes by its name."""
    same_path = [it for it in known if (it.article.came_by, it.article.source) == (source.came_by, source.key)]
    same_name = [it for it in known if source.name and it.article.name == source.name and not it.article.site_path]
    candidates = same_path or (same_name if source.came_by == "upload" else [])
    return max(candidates, key=lambda it: it.article.id, default=None)


def is_another(article: Article, old: Document, new: Document) -> bool:
    """Whether the path of a finished article now holds another."""
    return (
        article.stage == FINISHED
        and old.title_or(article.name) != new.title_or(article.name)
        and new.is_mostly_other(old)
    )


def is_reused(source: Source, document: Document, before: Known) -> bool:
    """A file that is merely saved does not leave an article that has a time behind: its author is asked."""
    article = before.article
    is_watched = source.came_by == "site" or (article.has_time and not source.is_meant)
    return not (is_watched and article.is_open) and is_another(article, before.document, document)


def find_by_text(source: Source, document: Document, known: Sequence[Known]) -> Known | None:
    title, slug = document.title_or(source.name), document.slug_or(source.name)
    for it in (it for it in known if it.article.gist == document.gist):
        is_out = it.article.state == "published" and it.article.title == title
        is_same_post = it.article.slug == slug and not (source.came_by == "site" and it.article.site_path)
        if is_out or is_same_post or not it.is_still_there:
            return it
    for it in (it for it in known if it.is_gone and it.article.is_open):  # renamed and edited in one go
        if source.came_by == "file" and it.article.title == title and not document.is_mostly_other(it.document):
            return it
    return None


def match(source: Source, document: Document, known: Sequence[Known], site: Site) -> Match:
    """Which article a source is: by its path, else by its text. Whether an edit is in doubt is another question."""
    language = FileName(source.name, source.ending).language
    known = [it for it in known if it.article.file_name.language == language or it.article.source == source.key]
    before = find_by_source(source, known)
    found = before if before and not is_reused(source, document, before) else find_by_text(source, document, known)
    if not found and source.came_by != "site":
        namesakes = site.namesakes(document.slug_or(source.name), document.title_or(source.name), language)
        if path := first_of(path for path in namesakes if site.pages[path].gist == document.gist):
            return Match("out", None, path)
    if not found:
        return Match("new", before.article if before else None)
    article = found.article
    if (article.came_by, article.source) == (source.came_by, source.key):
        return Match("edit", article)
    if source.came_by == "site" or (
        not found.is_still_there and (source.came_by, article.came_by) != ("upload", "file")
    ):
        return Match("renamed", article)
    return Match("edit" if found is before else "copy", article)


# == Edits, and live posts =============================================================================================


def columns_of(text: Text, name: str) -> dict[str, Any]:
    """Return the fields of `Content` for an article with this text and this file name."""
    document = readable(text.data)
    content = Content(
        text_id=text.id,
        digest=digest_of(text.data),
        size=len(text.data),
        images=text.images,
        title=document.title_or(name),
        slug=document.slug_or(name, is_in_site=text.came_by in ("site", "live")),
        words=document.words,
        summary=document.summary,
        keys=document.first_keys,
        links=document.linked_pages,
        gist=document.gist,
    )
    return vars(content)


def origin_of(article: Article, source: Source) -> str:
    """Return the key of `Article.bases` for a source: the line of texts that it continues."""
    if source.came_by in ("chat", "upload"):
        return source.came_by
    return "source" if (source.came_by, source.key) == (article.came_by, article.source) else f"file {source.key}"


def bases_of(article: Article) -> dict[str, int]:
    return article.bases | {revision.origin: revision.new_id for revision in article.revisions}


def base_for(article: Article, source: Source, now: Text, queue: Queue) -> tuple[Text, list[Text]]:
    """Return the text that a source was made from and, if that is not certain, the others that it may have been.

    A source that comes a new way is taken for a copy of the article's own file. Edits that it shares with the present
    text are made only once, so a base that is too old does no harm. One that is too new would undo edits.
    """
    bases = bases_of(article)
    known_id = source.base_id or bases.get(origin_of(article, source))
    base = queue.text(known_id or bases.get("source") or bases.get("upload") or now.id)
    if article.is_live and readable(source.text).dates == readable(now.data).dates != readable(base.data).dates:
        # It is a copy from the site.
        return now, queue.texts_of(article)
    return base, [] if known_id else queue.texts_of(article)


def merged_images(document: Document, base: Text, now: Text, new: Source) -> dict[str, str]:
    """Each stays as it is, unless the edit has changed it. A file sent alone cannot bring those that have no link."""
    changed = {link: digest for link, digest in new.images.items() if base.images.get(link) != digest}
    by_name = {basename(link): digest for link, digest in changed.items() if link not in document.files}
    images = {
        **new.images,
        **now.images,
        **{it: by_name[name] for it in document.files if (name := basename(it)) in by_name},
        **changed,
    }
    unlinked = new.images.keys() - readable(new.text).files
    unlinked |= set() if new.came_by == "file" else now.images.keys() - readable(now.data).files
    return {link: digest for link, digest in images.items() if link in document.files or link in unlinked}


def find_dispute(article: Article, now: Text, base: Text, text: Text, source: Source) -> str:
    """Return what a save of a scheduled article's file does that its author may not mean, or ""."""
    if source.came_by != "file" or not article.has_time or source.is_meant:
        return ""
    if is_another(article, readable(now.data), readable(text.data)):
        return "Its file now has another title and another text."
    if readable(source.text).draft_flags and not readable(base.data).draft_flags:
        return "Its file is now marked as a draft. Either text would go out all the same, unless you hold it."
    return ""


def check_undisputed(article: Article) -> None:
    if article.dispute.cause:
        raise Refused(f"{article.quoted} has an open question: say first which text to keep.", KEEP_NEW, KEEP_OLD)


def names_of(file: str, post: str) -> set[str]:
    """By which another file would link this one. In the post's own folder, its name alone would lead elsewhere."""
    own = own_folder(post)
    name = file.removeprefix(dirname(own) + "/") if file.startswith(f"{own}/") else basename(file)
    return {name, quote(name)}


class LivePosts(Part):
    """The site is the truth for a post that is out. This keeps what it was last seen to be, and the edits to it."""

    # Following the site

    def follow(self, article: Article, data: bytes, site: Site) -> Article:
        """The site has this text now."""
        images = {link: site.files[file] for link, file in site.files_of(article.path, readable(data)).items()}
        if article.path not in site.files:
            images = dict(article.images)
        text = self.queue.add_text(
            article, "live", images, data, *map(self.queue.text, filter(None, [article.live.text_id]))
        )
        if text.id == article.live.text_id:
            return article
        shown = {
            key: it
            for key, it in columns_of(text, article.name).items()
            if key in ("title", "words", "summary", "keys", "images")
        }
        asked_again = [revision._replace(keeps="") for revision in article.revisions]
        return self.queue.update(article, live=Live(text.id), revisions=asked_again, **shown)

    def lose(self, article: Article, site: Site, reason: str) -> Article:
        """The site no longer shows it. It is held with the text that it last had there."""
        text = self.queue.text(article.latest_id)
        images = {link: it for link, it in text.images.items() if (self.settings.home / "images" / it).exists()}
        changes = columns_of(self.queue.add_text(article, "live", images, text.data, text), article.name)
        page = Page.read(article.path, text.data)
        address = unquote(article.address) or site.known_address(article.path, page)
        if article.path in site.files:  # it is a draft there now
            changes |= {"came_by": "site", "source": article.path}
        elif article.site_path:
            changes |= {"came_by": "", "source": ""}
        self.queue.read_again(article.source)  # an edit was not taken in while the post was out
        former, folder = Former(article.path, address), page.place.folder
        return self.queue.move(article, "lose", reason=reason, former=former, folder=folder, **changes)

    async def read(self, article_id: int) -> None:
        """Learn all that a correction or a take-down needs to know of the site. Run it through `call_publisher`."""
        article, site = self.queue.get(article_id), self.site
        if not article.is_live or (article.live.revision == site.revision and article.state != "unpublishing"):
            return
        path, publisher = article.path, self.watch.publisher
        data = (await publisher.read(site.revision, [path])).get(path) if site.origin else None
        if data is None and (path in site.files or not site.origin):
            raise SiteFault(self.watch.health.look_fault or f"I cannot read {path} in the site.")
        with suppress(Refused):
            await in_thread(partial(read_article, data or b""))
        own = await self.own_files(article, readable(data or b""), site)
        linked_by = await self.linked_by(path, site)
        copies = await self.copy_back(own, site) if article.state == "unpublishing" else {}
        with self.queue.transaction():
            article = self.queue.get(article_id)
            if not article.is_live or self.site is not site:
                return
            if data is None:
                self.queue.tell(Notice.LOST, self.lose(article, site, "It was deleted from the site."), where=path)
                return
            article = self.follow(article, data, site)
            text = self.queue.text(article.live.text_id)
            self.queue.relabel(text._replace(images={link: copies.get(it, it) for link, it in text.images.items()}))
            self.queue.update(article, live=Live(text.id, site.revision, own, linked_by))

    async def own_files(self, article: Article, document: Document, site: Site) -> list[str]:
        path, publisher = article.path, self.watch.publisher
        files = site.files_of(path, document)
        if not files:
            return []
        brought = await publisher.brought(site.revision, [path, article.former.path or path])
        is_beside = {
            file for link, file in files.items() if link in document.files and file.startswith(own_folder(path) + "/")
        }
        names = {file: names_of(file, path) for file in files.values() if file in brought or file in is_beside}
        users = await publisher.mentioned(site.revision, sorted(set().union(*names.values())), path) if names else {}
        pages = (
            await publisher.read(site.revision, list(users.keys() & site.pages)) if users.keys() & site.pages else {}
        )
        own = []
        for file in names:
            mentions = (user for user in users if names[file] & users[user])
            if not any(user not in pages or site.may_link(user, readable(pages[user]), file) for user in mentions):
                own.append(file)
        return own

    async def linked_by(self, path: str, site: Site) -> str:
        publisher = self.watch.publisher
        files = await publisher.mentioned(site.revision, [basename(own_folder(path))], path)
        built = [it for it in files if it.endswith(".html") or (it in site.pages and not site.is_hidden(it))]
        for file, data in (await publisher.read(site.revision, built) if built else {}).items():
            if readable(data).needs_post(path):
                return file
        return ""

    async def copy_back(self, paths: Sequence[str], site: Site) -> dict[str, str]:
        """So that it can go out again with its images. Returns the digest of each one's copy, by its own."""
        home = self.settings.home
        files = await self.watch.publisher.read(site.revision, paths) if paths else {}
        return {site.files[it]: await in_thread(partial(keep_copy, data, home)) for it, data in files.items()}

    async def adopt(self, path: str) -> None:
        """Make an article of a post that DVLAW did not publish."""
        site = self.site
        history = await self.watch.publisher.history(site.revision, path)
        with self.queue.transaction():
            if history and not self.queue.live_at(path):
                name, ending = FileName.of(path)
                article = self.queue.create()
                texts = [self.queue.add_text(article, "live", {}, data) for data in history]
                columns = columns_of(texts[-1], name) | {"slug": site.pages[path].slug}
                at = site.pages[path].dated(self.zone) or utc_now()
                self.queue.move(article, "land", path=path, name=name, ending=ending, published_at=at, **columns)

    # What the author asks for, inside an `attempt`

    def at_path(self, path: str) -> Article:
        self.watch.look_first()
        if path in self.site.shown and not self.queue.live_at(path):
            self.watch.first(path, partial(self.adopt, path))
        if not (found := self.queue.live_at(path)):
            raise Refused(f"There is no article {excerpt(path, 100)}, and the site shows no post at that path.")
        return found[0]

    def freshly_read(self, article: Article, move: str = "update") -> Article:
        next_state(article, move)
        self.watch.look_first()
        self.watch.first(article.id, partial(self.read, article.id))
        return article

    def working_text(self, article: Article) -> Text:
        """Return the text of a live post with the correction that is on offer, if there is one."""
        return self.offered_text(self.freshly_read(article))

    @refusing_on_error()
    def offered_text(self, article: Article) -> Text:
        """Return the same as `working_text`, but from the post as it was last read."""
        live = self.queue.text(article.live.text_id)
        correction = self.scheduler.correction(article)
        key = repr((article.live, article.revisions))
        text = self.watch.computed(key, correction.merged, len(live.data)).text
        return self.queue.add_text(article, "offer", live.images, text, live)

    def without_failed(self, article: Article) -> Article:
        """Forget a correction that could not be pushed, so that it does not ride along with the next edit."""
        if article.state == "published" and article.reason:
            return self.queue.update(article, reason="", revisions=[])
        return article

    def revise(self, article: Article, source: Source) -> Article:
        """Add an edit to the correction on offer, which waits for its author's word."""
        if source.came_by != "chat":
            read_article(source.text).check_merged()
        article = self.without_failed(self.freshly_read(article))
        live = self.queue.text(article.live.text_id)
        base, earlier = base_for(article, source, live, self.queue)
        in_site = set(self.site.files.values())
        is_new = (link for link in source.images if link in base.images or source.originals.get(link) not in in_site)
        images = dict(base.images) | {link: source.images[link] for link in is_new}
        images |= {link: base.images[link] for link, it in source.originals.items() if base.images.get(link) == it}
        new = self.queue.add_text(article, "offer" if base.is_in_sites_form else source.came_by, images, source.text)
        revision = Revision(origin_of(article, source), base.id, new.id, digest_of(new.data + repr(images).encode()))
        revision = revision._replace(earlier_ids=[text.id for text in earlier])
        return self.offering(article, [*article.revisions, revision], awaits_photos=source.came_by != "file")

    def offering(self, article: Article, revisions: Sequence[Revision], awaits_photos: bool = True) -> Article:
        """Whatever would refuse the correction is said now. One that changes nothing is no longer on offer."""
        had_offer = article.revisions
        article = self.queue.update(article, revisions=list(revisions), version=new_version())
        standing, live = self.scheduler.standing(article), self.queue.text(article.latest_id)
        post, problem = standing.post, standing.problem
        if problem and not isinstance(problem, Question) and not (isinstance(problem, MissingImages) and awaits_photos):
            raise problem
        if post and (post.text, post.images) == (live.data, {}):
            if not had_offer:
                raise Refused(
                    "The site has that text already, apart from any new date or address, which stay as they are."
                )
            return self.queue.update(article, revisions=[], bases=bases_of(article))
        return article


# == Intake ============================================================================================================


class Intake(Part):
    """Stores what arrives, by any of the four ways in."""

    def __init__(self, app: App):
        super().__init__(app)
        self.disk = Disk()

    # Getting ready, which may take time

    async def read(self, path: str, asked_at: float, seconds: float) -> Source:
        """`asked_at` and `seconds` are for `SiteWatch.look_since`."""
        if not self.site.origin and not self.watch.health.fault:
            await self.watch.look_since(asked_at, seconds)
        source = await in_thread(partial(read_file, path, self.settings.home, self.site))
        return await self.prepare(source, asked_at, seconds)

    async def prepare(self, source: Source, asked_at: float, seconds: float) -> Source:
        """With what `take` needs to know of the disk, and with the site looked at if a link may be to a new file."""
        if source.fault:
            return source
        try:
            document = await in_thread(partial(read_article, source.text, self.site.style().header))
        except Refused as refusal:
            return source._replace(fault=str(refusal))
        if source.came_by == "upload" and len(source.key) >= 60 and document.title:  # Telegram cuts a name at about 64
            source = source._replace(name=slugify(document.title))
        site = self.site
        is_unknown = not site.origin and not self.watch.health.fault
        if is_unknown or any(link not in source.images and not site.like(link) for link in document.files):
            await self.watch.look_since(asked_at, seconds)
        paths = {it.source for it in self.candidates(source, document) if it.came_by == "file"}
        stamps, seen = await self.disk.stamps(paths), self.queue.files_seen(paths)
        others = {
            path: stamp for path, stamp in stamps.items() if stamp == Stamp() or stamp != seen[path].stamps.get(path)
        }
        return source._replace(others=others)

    # Which article it is

    def candidates(self, source: Source, document: Document) -> list[Article]:
        name = source.name if source.came_by == "upload" else ""
        return self.queue.resembling(source.key, name, document.gist, document.title_or(source.name))

    def match(self, source: Source) -> Match:
        document, known = read_article(source.text), []
        for article in self.candidates(source, document):
            is_gone = source.others.get(article.source) == Stamp()
            is_there = article.came_by == "file" and article.source not in source.others
            if article.site_path:
                page = self.site.pages.get(article.site_path)
                is_there = page is not None and page.gist == article.gist
            known.append(Known(article, self.queue.document(article.text_id), is_there, is_gone))
        return match(source, document, known, self.site)

    # Storing

    @refusing_on_error()
    def take(self, source: Source, into: Article | None = None) -> Article:
        """Add an article, or edit the one that it is. Refuses a text that could never be published.

        With `into`, its author has said which article it is for, so only an overlap is asked about.
        """
        if source.fault:
            raise Refused(source.fault)
        if into and into.is_live:
            return self.app.live.revise(into, source)
        document, by_hand = read_article(source.text), source.is_meant
        source = source._replace(stage=source.stage or document.value("dvlaw_stage").lower())
        source = source._replace(is_meant=by_hand or bool(source.stage))
        verdict, old, path = Match("edit", into) if into else self.match(source)
        if verdict == "out":
            raise Refused(f"It is already published, as {path}, and never goes out again.")
        if old and old.state == "dropped" and not into and (by_hand or old.digest != digest_of(source.text)):
            verdict = "new"  # dropped is final, so it comes back as a new article
        if verdict == "new" or not old:
            return self.check(self.start(source, old), source)
        known = (self.queue.document(it).gist for it in (old.text_id, *old.bases.values()))
        if not old.is_open and not into and document.gist in known:
            return old
        if old.state == "published" and source.came_by == "upload":
            return self.app.live.revise(old, source)
        if old.state == "published":
            way_on = f"To correct it, reply to its card with the file, or run: dvlaw update {old.id} FILE"
            raise Refused(f"{old.quoted} {WHY_NOT['published']} A new article needs its own title. {way_on}")
        if not (old.site_path and old.state == "publishing"):  # a draft's retry needs its latest text
            next_state(old, "schedule")
        if old.site_path and source.came_by not in ("site", "chat"):
            if document.gist != old.gist:
                raise Refused(f"{old.quoted} is a draft in the site. Edit {old.site_path} there, and push.")
            return old
        article = self.edit(self.adopt(old, source, source.name) if verdict == "renamed" else old, source, bool(into))
        if by_hand and not article.dispute.cause:
            self.check(article, source)
        is_just_finished = old.stage != FINISHED and article.stage == FINISHED
        if is_just_finished and not article.held_for and not self.queue.is_new(article):  # else its card will say so
            self.queue.tell(Notice.READY, article)
        return self.scheduler.review(article, quietly=bool(into))

    def start(self, source: Source, before: Article | None) -> Article:
        name, document = source.name, read_article(source.text)
        document.check_merged()
        if before and before.source == source.key:
            if before.state == "dropped":
                name = before.name
            elif document.title and not before.site_path:
                name = ""  # a reused path's slug is taken, so the title makes one
        article = self.create(source, name)
        return self.queue.move(article, "hold") if article.site_path else article  # it may have been abandoned

    def create(self, source: Source, name: str) -> Article:
        article = self.adopt(self.queue.create(), source, name)
        text = self.queue.add_text(article, source.came_by, source.images, source.text)
        return self.give(article, text, source, bases={origin_of(article, source): text.id})

    def adopt(self, article: Article, source: Source, name: str) -> Article:
        """Make this its source from now on."""
        if source.came_by and (other := self.queue.from_source(source.came_by, source.key)):
            self.queue.update(other, came_by="", source="", source_fault="")  # it keeps its copy and its time
        return self.queue.update(article, came_by=source.came_by, source=source.key, name=name, ending=source.ending)

    def give(self, article: Article, text: Text, source: Source, **more: Any) -> Article:
        """Make this its text."""
        changes = columns_of(text, article.name) | more
        changes |= {"stage": source.stage or article.stage, "source_fault": ""}
        changes["from_notes"] = article.from_notes or source.from_notes
        if source.left_out is not None:
            changes["left_out"] = source.left_out
        if article.digest and (changes["digest"], text.images) != (article.digest, article.images):
            changes["edited_at"] = utc_now()
        if changes.get("dispute", article.dispute) != article.dispute:
            changes["version"] = new_version()
        return self.queue.update(article, **changes) if replace(article, **changes) != article else article

    def edit(self, article: Article, source: Source, is_sure: bool) -> Article:
        """Merge the change that a source brings. A disputed edit is replaced by the next one from the same origin."""
        origin = origin_of(article, source)
        was_disputed = article.dispute.cause
        if origin != article.dispute.origin and (not is_sure or origin == "chat"):
            check_undisputed(article)
        present = self.queue.text(article.text_id)
        now = self.queue.text(article.dispute.before_id) if was_disputed else present
        base, earlier = base_for(article, source, now, self.queue)
        new = self.queue.add_text(article, source.came_by, source.images, source.text, base, present)
        approved_id = article.approved_id or (now.id if article.file_name.is_placeholder else 0)
        approved = self.queue.text(approved_id).data if approved_id else b""
        texts = (base.data, now.data, new.data, approved, tuple(text.data for text in earlier))
        edited = self.watch.computed(texts, partial(judge_edit, *texts), len(now.data) + len(new.data))

        def store(data: bytes, came_by: str) -> Text:
            images = {} if article.site_path else merged_images(readable(data), base, now, source)
            return self.queue.add_text(article, came_by, images, data, present, now, new)

        text = store(edited.text, source.came_by)
        dispute = Dispute("", origin, new.id, now.id, now.id)
        if not is_sure and new.data != base.data and article.stage == FINISHED:
            dispute = dispute._replace(cause=edited.damage or find_dispute(article, now, base, text, source))
            if edited.is_gradual:  # the last of many small losses would be little use to go back to
                dispute = dispute._replace(old_id=approved_id)
        if edited.overlap and not dispute.cause:
            if origin == "chat" and is_sure and base.data != new.data:
                raise Refused(f"The text has been edited there since. {edited.overlap}")
            dispute = Dispute(edited.overlap, origin, new.id, now.id, store(edited.old_text, "variant").id, True)
        changes: dict[str, object] = {"dispute": dispute}
        if not dispute.cause:
            changes = {"dispute": Dispute(), "bases": article.bases | {origin: new.id}}
        article = self.give(article, text, source, approved_id=text.id if is_sure else article.approved_id, **changes)
        if dispute.cause and not was_disputed and article.state not in QUEUED_STATES:  # else it comes with the hold
            self.queue.tell(Notice.IN_DOUBT, article, standing="cannot be scheduled", cause=dispute.cause)
        return article

    def check(self, article: Article, source: Source) -> Article:
        """Refuse a finished text that has a fault of its own. An upload's images may come after it."""
        problem = (
            self.scheduler.standing(article).problem if article.stage == FINISHED and not article.site_path else None
        )
        will_follow = isinstance(problem, MissingImages) and source.came_by != "file"
        if problem and not will_follow and not isinstance(problem, Question | NoPlace | BuildFails):
            raise problem
        return article

    # Sources that are watched

    def follow(self, source: Source) -> None:
        """Take in a watched source. Nobody is waiting for an answer, so a refusal becomes a notice."""
        with self.queue.transaction():
            known, digest = self.queue.from_source(source.came_by, source.key), digest_of(source.text)
            known = known if known and known.is_open else None
            if known and known.state == "publishing" and not known.site_path:
                return  # left unseen, to be read again once the outcome is known
            seen = self.queue.files_seen([source.key])[source.key]
            if known and not source.fault and digest == seen.digest and not known.dispute.cause:
                # Only touched, or an image changed: a text that was kept, or a stage that came another way, stands.
                last = self.queue.text(known.bases.get("source", known.text_id))
                base = self.queue.add_text(known, source.came_by, last.images, source.text, last)
                source = source._replace(stage=known.stage, base_id=base.id)
            try:
                with self.queue.attempt():
                    is_taken_in = self.take(source).is_open
                self.queue.see_file(source.stamps, digest if is_taken_in else None)
            except Refused as refusal:
                self.report(source, known, str(refusal))

    def report(self, source: Source, known: Article | None, cause: str) -> None:
        if known and source.fault:  # its last good text is kept, but must not go out in place of the edit
            self.queue.see_file(source.stamps)
            self.scheduler.review(self.queue.update(known, source_fault=source.fault))
            return
        if self.queue.files_seen([source.key])[source.key].refusal != cause:  # not again at each save
            self.queue.tell(Notice.REFUSED, file=source.label, cause=cause)
        self.queue.see_file(source.stamps, refusal=cause)


def refused_in_inbox(queue: Queue, home: Path) -> dict[str, str]:
    """Each such file that is still there, by its path in the inbox, with the cause."""
    inbox, refusals = f"{home}/inbox/", queue.refusals().items()
    return {
        one_line(it.removeprefix(inbox)): why for it, why in refusals if it.startswith(inbox) and os.path.lexists(it)
    }


# == File watcher ======================================================================================================


class FileWatcher(Part):
    """Notices what changes on disk: articles' sources, and the inbox."""

    def __init__(self, app: App):
        super().__init__(app)
        self.reading: dict[str, asyncio.Task[bool]] = {}

    async def step(self) -> float:
        """One look at every watched file. Returns the seconds until the next."""
        await self.config.reload()
        asked_at, inbox = monotonic(), f"{self.settings.home}/inbox"
        changed = await self.changed({*self.queue.watched_files(), *list_articles(inbox, deep=True)})
        in_order = in_number_order(sorted(changed, key=changed.__getitem__))  # of their arrival, apart from that
        done = [await self.refresh(path, changed[path], asked_at, seconds=5) for path in in_order]
        return self.settings.nap if all(done) else min(self.settings.nap, SETTLE_SECONDS / 2 + 0.05)

    async def up_to_date(self, article: Article) -> Article:
        """For a command: with any edit of its source that no daemon has taken in. Its author says that it is whole."""
        if article.is_open and article.came_by == "file":
            stamp = (await self.changed([article.source])).get(article.source)
            if stamp and stamp.size:
                self.app.intake.follow(await self.app.intake.read(article.source, monotonic(), COMMAND_LOOK_SECONDS))
        return self.queue.get(article.id)

    async def changed(self, paths: Collection[str]) -> dict[str, Stamp]:
        """Those that are not as they were last read, or whose images are not. One that hangs has not changed."""
        seen = self.queue.files_seen(paths)
        now = await self.app.intake.disk.stamps({file for path in paths for file in (path, *seen[path].stamps)})
        changed = {}
        for path in now.keys() & paths:
            if not seen[path].stamps or any(now.get(it, stamp) != stamp for it, stamp in seen[path].stamps.items()):
                changed[path] = now[path]
        return changed

    async def is_current(self, article: Article) -> bool:
        """Whether the queue has the latest text of its file, once that has been given a moment to be read."""
        changed = await self.changed([article.source]) if article.came_by == "file" else {}
        return not changed or await self.refresh(article.source, changed[article.source], monotonic(), DISK_SECONDS)

    async def refresh(self, path: str, stamp: Stamp, asked_at: float, seconds: float) -> bool:
        """Take in a file that has changed. False while it is still being written, or read."""
        if not is_still(stamp):
            return False
        if path not in self.reading:
            self.reading[path] = asyncio.create_task(self.take_in(path, stamp, asked_at))
        reading = self.reading[path]
        await asyncio.wait([reading], timeout=seconds)
        if not reading.done():
            return False
        self.reading.pop(path, None)
        return reading.result() and not await self.changed([path])

    async def take_in(self, path: str, stamp: Stamp, asked_at: float) -> bool:
        if not stamp.size:
            return await self.lose(path, stamp, asked_at)
        source = await self.app.intake.read(path, asked_at, CHAT_LOOK_SECONDS)
        stamps = await self.app.intake.disk.stamps(source.stamps)
        is_whole = all(stamps.get(file, stamp) == stamp and is_still(stamp) for file, stamp in source.stamps.items())
        if is_whole:
            await self.scheduler.watch.attempt(partial(self.app.intake.follow, source), CHAT_LOOK_SECONDS)
        return is_whole

    async def lose(self, path: str, stamp: Stamp, asked_at: float) -> bool:
        """A file is gone, or emptied for what comes next. Unless it was renamed, the queue's copy stands."""
        known = self.queue.from_source("file", path.encode(errors="replace").decode())
        before = self.queue.files_seen([path])[path].stamps.get(path)
        if known and known.is_open and before and stamp == Stamp():
            beside = await in_thread(lambda: stamps_of(list_articles(os.path.dirname(path), deep=False)))
            for other in (other for other, it in beside.items() if it.inode == before.inode or it.size == before.size):
                source = await self.app.intake.read(other, asked_at, CHAT_LOOK_SECONDS)
                found = None if source.fault else self.app.intake.match(source)
                if found and found.verdict == "renamed" and found.article and found.article.id == known.id:
                    if not is_still(beside[other]):
                        return False
                    self.app.intake.follow(source)
        with self.queue.transaction():
            if known and self.queue.get(known.id).source_fault:
                self.scheduler.review(self.queue.update(self.queue.get(known.id), source_fault=""))
            self.queue.see_file({path: stamp})
        return True


# == Builds ============================================================================================================

COMPLAINT = re.compile(r"(?i)^(?!.*(warn|deprecat)).*(error|exception|fatal|failed|not found)")  # "Error: no layout"
STACK_LINE = re.compile(r"\s*(at |from /|File \")")  # "    at render (x.js:1)"


def own_error(result: Exit, tree: Path) -> str:
    """A few lines of what a generator said: from its first complaint on, or else its last."""
    said = COLOUR.sub("", f"{result.errors}\n{result.out[-MIB:].decode(errors='replace')}").replace(f"{tree}/", "")
    lines = [excerpt(it[:1000], 300) for it in said.split("\n") if it.strip() and not STACK_LINE.match(it)]
    first = next((number for number, line in enumerate(lines) if COMPLAINT.match(line)), None)
    last = [one_line(COLOUR.sub("", it)[:300]) for it in result.errors.split("\n") if it.strip()] or lines
    return redact("\n".join(last[-5:] if first is None else lines[first : first + 5])) or "It gave no reason."


class BuildFault(NamedTuple):
    """Why the site does not build by itself."""

    command: str = ""
    cause: str = ""
    can_run: bool = True


BUILD_FAULT = Fact("build_fault", BuildFault())


def build_in(tree: Path, site: Site, since_ns: int) -> Build:
    """Return a view of what a build has written into a work tree since this time."""
    pages = []
    for folder, folders, names in os.walk(tree):
        folders[:] = set(folders) - {".git", "node_modules"}
        for page in (Path(folder, name) for name in names if name.endswith(".html")):
            if stamp_of(page).modified_ns >= since_ns:
                pages.append(PurePosixPath(page.relative_to(tree)))
    return Build(site, pages, lambda path: os.path.exists(tree / path), lambda path: file_at(tree, path).read_bytes())


class Workshop:
    """The work tree in which the site is built, by one process at a time."""

    def __init__(self, settings: Settings, site: Site, publisher: Publisher) -> None:
        self.settings, self.site, self.publisher, self.tree = settings, site, publisher, settings.home / "build"
        self.began_ns, self.can_run = 0, True
        self.earlier: Sequence[Change] = ()  # these are in every build

    async def build(self, change: Change | None) -> str:
        """Build the site, with the change if there is one. Returns what went wrong, or "". Raises SiteFault."""
        self.stop_orphan()
        await call_publisher(self.publisher.check_out(self.site, self.tree, self.site.output_folders))
        for each in filter(None, (*self.earlier, change)):
            await in_thread(partial(self.apply, each))
        command = (os.path.expanduser(self.settings.build[0]), *self.settings.build[1:])
        with (self.settings.home / "build.pid").open("w") as pid_file:
            fcntl.flock(pid_file, fcntl.LOCK_EX)  # which the build inherits, and holds for as long as it lives
            self.began_ns = stamp_of(pid_file.name).modified_ns
            try:
                child = Child(command, self.tree, child_environment(self.settings.token), keep_open=[pid_file.fileno()])
            except (OSError, ValueError) as error:
                self.can_run, cause = False, getattr(error, "strerror", error)
                raise SiteFault(f"The build command cannot be run: {command[0]}: {cause}.") from None
            print(child.process.pid, file=pid_file, flush=True)
            result = await child.finish(BUILD_SECONDS)
        if result.code is None:
            return f"It was stopped after {say_span(timedelta(seconds=BUILD_SECONDS))}."
        return own_error(result, self.tree) if result.code else ""

    def stop_orphan(self) -> None:
        """A build outlives a DVLAW that is killed."""
        file = self.settings.home / "build.pid"
        with file_lock(file) as is_over, suppress(ValueError, ProcessLookupError, PermissionError):
            if not is_over:
                os.killpg(int(file.read_text()), signal.SIGKILL)
        file.unlink()

    def apply(self, change: Change) -> None:
        lay_out(change.files, self.tree, self.settings.home)
        for gone in change.replaces.keys() - {file.path for file in change.files}:
            file_at(self.tree, gone).unlink(missing_ok=True)

    async def prove(self, change: Change, title: str) -> Proof:
        try:
            error = await self.build(change)
            if error and (own := await self.build(None)):
                return Proof(obstacle=f"The site's build fails without the post too:\n{own}")
        except SiteFault as fault:
            return Proof(obstacle=str(fault))
        if error:
            return Proof(fault=f"The site's build fails with it:\n{error}")
        return await self.judge(change.path, title) if change.files else Proof()

    async def judge(self, path: str, title: str) -> Proof:
        """Return what the last build, which went well, has made of the post at this path."""
        build = await in_thread(partial(build_in, self.tree, self.site, self.began_ns))
        try:
            return Proof(address=await in_thread(partial(build.address_of, path, title, utc_now().date())))
        except Unfit as unfit:
            return Proof(obstacle=str(unfit)) if unfit.kind == "obstacle" else Proof(fault=str(unfit))


def lasting_address(article: Article) -> str:
    """That of its proof, unless the day of that build may be in it."""
    may_be_dated = re.search(r"\d\d", article.proof.address.replace(quote(article.slug), ""))  # "/2027/01/rain/"
    return "" if may_be_dated else article.proof.address


def lacks_address(article: Article, settings: Settings) -> bool:
    """Whether a build of the post as it was published has yet to tell its address."""
    needs_build = article.is_live and settings.url and "{slug}" not in settings.url
    is_tried = article.state == "published" and verdict_on(article, settings)  # any other verdict is on a change
    return bool(needs_build) and not article.address and not is_tried


def may_be_mended(article: Article, settings: Settings, revision: str) -> bool:
    """Whether its build went wrong in a site that has changed since."""
    verdict = verdict_on(article, settings)
    if not verdict or article.is_live or verdict.revision == revision:
        return False
    return bool(verdict.fault or (verdict.obstacle and article.planned_publish_at))


class Prover(Part):
    """Has each scheduled text built, the one that is due soonest first."""

    def wanted(self) -> list[Article]:
        """In order. What had no verdict at all comes before what a change in the site may have mended."""
        settings, revision, far = self.settings, self.site.revision, utc_now() + timedelta(days=10_000)
        if not settings.build:
            return []
        waiting = self.queue.in_state(*OPEN_STATES, *REVISING_STATES)
        published = map(self.queue.get, {pending.article_id for pending in self.queue.pending_jobs()})
        new = [it for it in waiting if awaits_build(it, settings)]
        new += [it for it in published if it.state == "published" and lacks_address(it, settings)]
        new.sort(key=lambda it: (not self.is_urgent(it), it.planned_publish_at or it.held_from or far))
        return new + [it for it in waiting if may_be_mended(it, settings, revision)]

    def is_urgent(self, article: Article) -> bool:
        """Whether it is nearly due, and cannot go without its build."""
        has_time = article.state in ("scheduled", *REVISING_STATES)
        return has_time and article.due_at < utc_now() + REHEARSE_AHEAD and awaits_build(article, self.settings)

    async def step(self) -> float:
        article = first_of(self.wanted())
        if not article:
            return self.settings.nap
        proving = asyncio.create_task(self.prove(article))
        try:
            while not proving.done() and not self.should_yield(article):
                await asyncio.wait([proving], timeout=0.25)
        finally:
            proving.cancel()
            await asyncio.wait([proving])
        if not proving.cancelled():
            proving.result()
        return 0

    def should_yield(self, building: Article) -> bool:
        """To a newer text of its own, or to an article that is urgent while it is not."""
        settings, wanted = self.settings, self.wanted()
        if proof_key(building, settings) not in (proof_key(article, settings) for article in wanted):
            return True
        return self.is_urgent(wanted[0]) and not self.is_urgent(self.queue.get(building.id))

    async def prove(self, article: Article) -> Proof:
        """Build it now, and store the verdict."""
        await self.scheduler.make_ahead(article)
        if self.watch.age >= TRUST_SITE_FOR or article.state in REVISING_STATES:
            await self.watch.look()
        if article.state in REVISING_STATES:
            with suppress(SiteFault):
                await call_publisher(self.app.live.read(article.id))
            article = self.queue.get(article.id)
        async with taking_turns(self.settings.home / "build.lock"):
            settings, site = self.settings, self.site
            workshop = Workshop(settings, site, self.watch.publisher)
            build = self.find_address if article.state == "published" else self.try_out
            try:
                with refusing_on_error():
                    proof = await build(article, workshop)
            except Refused as refusal:
                proof = Proof(obstacle=str(refusal))
        proof = proof._replace(of=proof_key(article, settings), revision=site.revision)
        with self.queue.transaction():
            self.record(
                self.queue.get(article.id),
                proof,
                BuildFault(shlex.join(settings.build), proof.obstacle, workshop.can_run),
            )
        return proof

    async def try_out(self, article: Article, workshop: Workshop) -> Proof:
        if not workshop.site.origin:
            return Proof(obstacle=f"The site cannot be built: {self.watch.health.fault}")
        now = utc_now()
        try:
            post = self.scheduler.preview(article, now)
            doubts = self.scheduler.preview(article, time_for(article, now)).doubts
        except Refused:  # preflight tells of this, if it also holds for the article's own day
            return Proof()
        address = article.address
        if article.is_live and post.text and not address and readable(post.text).title != article.title:
            address = (await self.find_address(article, workshop)).address  # which may be made from its title
        workshop.earlier = [] if article.is_live else list(self.earlier(article, now))
        proof = await workshop.prove(change_for(article, post, workshop.site, now), article.title)
        if proof.address and address not in ("", proof.address) and not post.is_moved:
            return Proof(fault=f"It would move the post from {address} to {proof.address}.")
        return proof if proof.obstacle else proof._replace(settles=[it.key for it in doubts])

    def earlier(self, article: Article, now: datetime) -> Iterator[Change]:
        """What will be in the site by its time. Each has the path of its own day, and a date that no build hides."""
        at = article.planned_publish_at or article.held_from or now
        for other in self.queue.in_state("scheduled"):
            verdict = verdict_on(other, self.settings)
            if (other.due_at, other.id) < (at, article.id) and verdict and verdict.address:
                with suppress(Refused):
                    post = self.scheduler.preview(other, now)._replace(path=self.scheduler.preview(other).path)
                    yield change_for(other, post, self.site, now)

    async def find_address(self, article: Article, workshop: Workshop) -> Proof:
        found = Proof()
        with suppress(SiteFault, Refused, OSError):
            if not await workshop.build(None):
                found = await workshop.judge(article.path, article.title)
        return Proof(address=found.address)

    def record(self, article: Article, proof: Proof, fault: BuildFault) -> None:
        if proof.of != proof_key(article, self.settings):  # it has changed meanwhile
            return
        address = proof.address if article.state == "published" else article.address
        before, article = article.proof, self.queue.update(article, proof=proof, address=address)
        known = self.queue.fact(BUILD_FAULT)
        if proof.obstacle and not (known.cause and known.command == fault.command):
            self.queue.tell(Notice.UNPROVED, article, cause=proof.obstacle)
        self.queue.set_fact(BUILD_FAULT, fault)
        if proof.fault and article.held_for == "build" and article.held_from and before.of != proof.of:
            planned = say_time(article.held_from, self.zone)
            self.queue.tell(Notice.HELD, article, planned=planned, cause=proof.fault)
        self.scheduler.review(article)


# == Follow-ups ========================================================================================================


class Failed(Exception):
    """A fetch or a follow-up did not work. The message is the cause, to stand inside a sentence."""

    def __init__(self, cause: str, for_good: bool = False) -> None:
        super().__init__(cause)
        self.for_good = for_good


async def fetch_page(url: str, form: bytes | None = None) -> tuple[str, str]:
    """The page, and the address at which it was found. Raises Failed."""
    from http.client import HTTPException
    from urllib.request import Request, urlopen

    def fetch() -> tuple[str, str]:
        headers, deadline = {"User-Agent": "DVLAW", "Cache-Control": "no-cache"}, monotonic() + PAGE_SECONDS
        with urlopen(Request(quote(url, safe="%/:?&=#@[]"), form, headers), timeout=PAGE_SECONDS) as response:
            page = bytearray()
            while len(page) < 8 * MIB and monotonic() < deadline and (more := response.read1(MIB)):
                page += more
            return page.decode(errors="replace"), response.url

    try:
        return await asyncio.wait_for(in_thread(fetch), PAGE_SECONDS)
    except (OSError, HTTPException, ValueError) as error:
        cause = error if hasattr(error, "code") else getattr(error, "reason", error)
        raise Failed(excerpt(str(cause), 200) or "no answer") from error


def url_of(article: Article, settings: Settings, site: Site) -> str:
    """ "" if that is not known."""
    if settings.url and "{slug}" not in settings.url:
        base = "" if urlsplit(settings.url).path.strip("/") else site.config.base
        address = article.address or lasting_address(article)
        return address and settings.url.rstrip("/") + base + address
    return settings.layout_of(site).url_for(article.slug, time_for(article, utc_now()), article.has_builders_day)


# "changed" is after corrections and take-downs too. An "asked" follow-up is begun only by `Queue.add_job`.
Moment = Literal["changed", "pushed", "live", "asked"]


class Job(NamedTuple):
    """What a follow-up is given."""

    app: App
    article: Article
    settings: Settings
    url: str  # the post's address; "" without the `url` setting
    change: str  # "publish", "update" or "unpublish"
    details: Mapping[str, str]  # as a PendingJob has them


class FollowUp(NamedTuple):
    after: Moment
    run: Callable[[Job], Awaitable[None]]
    needs: str  # the setting without which it is not wanted, or ""
    retry_for: timedelta | None  # None: it is run at most once, even if DVLAW is killed meanwhile
    failure: Notice


FOLLOW_UPS: dict[str, FollowUp] = {}  # by the name under which each is stored


def follow_up(
    kind: str, after: Moment, needs: str = "", retry_for: timedelta | None = None, failure: Notice = Notice.JOB_FAILED
) -> Callable[[Callable[[Job], Awaitable[None]]], None]:
    """Have a function run for each article once it is pushed, or live. With no `url`, pushed counts as live."""
    return lambda run: FOLLOW_UPS.update({kind: FollowUp(after, run, needs, retry_for, failure)})


def begin_follow_ups(job: Job, *moments: Moment) -> None:
    for kind, it in FOLLOW_UPS.items():
        if it.after in moments and (not it.needs or getattr(job.settings, it.needs)):
            job.app.queue.add_job(job.article, kind, job.change, job.details)


class FollowUps(Part):
    """Each is a row, so it survives a restart, and a task, so it delays nothing."""

    def __init__(self, app: App):
        super().__init__(app)
        self.tasks: dict[tuple[int, str], asyncio.Task[None]] = {}
        self.next_try: dict[int, datetime] = {}

    async def step(self) -> float:
        for key in [key for key, task in self.tasks.items() if task.done()]:
            self.tasks.pop(key).result()
        now, pending_jobs = utc_now(), self.queue.pending_jobs()
        for pending in pending_jobs:
            key = (pending.article_id, pending.kind)  # those of one article's changes take turns
            is_being_run = pending.started_at and (now - pending.started_at).total_seconds() < HOOK_SECONDS + 10
            if key in self.tasks or is_being_run or self.next_try.get(pending.id, now) > now:
                continue
            if not lacks_address(self.queue.get(pending.article_id), self.settings):
                self.tasks[key] = asyncio.create_task(self.run(pending))
        return 1 if pending_jobs else LONGEST_NAP

    async def finish(self, seconds: float) -> None:
        """Run what is due, and give it this long."""

        async def run_all() -> None:
            while await self.step() and self.tasks:
                await asyncio.gather(*self.tasks.values())

        await finishes_within(run_all(), seconds)

    async def run(self, pending: PendingJob) -> None:
        settings, article, kind = self.settings, self.queue.get(pending.article_id), FOLLOW_UPS.get(pending.kind)
        is_down = kind and kind.after != "changed" and not article.published_at
        if not kind or is_down or (kind.needs and not getattr(settings, kind.needs)):
            self.queue.end_job(pending)
            return
        if not kind.retry_for and not pending.started_at and not self.queue.start_job(pending):
            return  # another process was quicker
        url = pending.details.get("url") or url_of(article, settings, self.site)
        job = Job(self.app, article, settings, url, pending.change, pending.details)
        failure: Failed | None = Failed("DVLAW was stopped while it ran")
        try:
            if not pending.started_at:
                await kind.run(job)
                failure = None
        except Failed as error:
            failure = error
        except Exception as error:
            log.exception("The follow-up %s went wrong", pending.kind)
            failure = Failed(str(error) or type(error).__name__)
        finally:
            self.settle(pending, kind, job, failure)

    def settle(self, pending: PendingJob, kind: FollowUp, job: Job, failure: Failed | None) -> None:
        key, waited, cause = pending.id, utc_now() - pending.since, str(failure or "")
        if failure and not failure.for_good and kind.retry_for and waited < kind.retry_for:
            self.next_try[key] = utc_now() + min(max(waited / 4, timedelta(seconds=1)), timedelta(seconds=30))
            return
        self.next_try.pop(key, None)
        with self.queue.transaction():
            if not self.queue.end_job(pending):
                return
            if cause:
                details = {"job": pending.kind, "cause": cause, "url": job.url, "span": say_span(waited)}
                self.queue.tell(
                    Notice.NOT_CORRECTED if pending.kind == "live" and job.change == "update" else kind.failure,
                    job.article,
                    **details,
                )
            elif pending.kind == "live":
                url = url_of(self.queue.get(job.article.id), job.settings, self.site) or job.url
                self.queue.tell(
                    Notice.LIVE if job.change == "publish" else Notice.CORRECTION_LIVE, job.article, url=url
                )
                if job.change == "publish":
                    begin_follow_ups(job, "live")


# == Jobs ==============================================================================================================


@follow_up("hook", after="changed", needs="after_publish", failure=Notice.HOOK_FAILED)
async def run_after_publish(job: Job) -> None:
    article, settings = job.article, job.settings
    env = child_environment(settings.token) | {
        "DVLAW_CHANGE": job.change,
        "DVLAW_ID": str(article.id),
        "DVLAW_TITLE": shorten(article.title, 2000),
        "DVLAW_SLUG": article.slug,
        "DVLAW_PATH": job.details.get("path", article.path),
        "DVLAW_COMMIT": job.details.get("commit", article.commit_id),
        "DVLAW_URL": job.url,
        "DVLAW_PUBLISHED_AT": as_phrase(article.published_at or utc_now()),
    }
    command = (os.path.expanduser(settings.after_publish[0]), *settings.after_publish[1:])
    try:
        code, _, errors = await Child(command, settings.home, env).finish(HOOK_SECONDS)
    except (OSError, ValueError) as error:
        raise Failed(f"{command[0]} could not be started ({getattr(error, 'strerror', error)})") from None
    if code != 0:
        cause = f"it was stopped after {HOOK_SECONDS:g} s" if code is None else f"it exited with {code}"
        if errors.strip():
            log.warning("after_publish said: %s", errors[-4000:].strip())
            cause += f" ({excerpt(redact(errors).strip().splitlines()[-1], 200)})"
        raise Failed(cause)


@follow_up("wrap_up", after="changed", retry_for=LIVE_WITHIN, failure=Notice.COPY_FAILED)
async def wrap_up(job: Job) -> None:
    try:
        await call_publisher(job.app.watch.publisher.wrap_up(job.app.site))
    except SiteFault as fault:
        raise Failed(str(fault), for_good=fault.kind == "lasting") from None


@follow_up("read_back", after="asked", retry_for=LIVE_WITHIN)
async def read_back(job: Job) -> None:
    """Store a long post's text as the site has it. Doing that as it landed would have held up the next publish."""
    with suppress(SiteFault):
        await call_publisher(job.app.live.read(job.article.id))


async def check_page(url: str, job: Job) -> None:
    page, arrived = await fetch_page(url)
    if urlsplit(url).path.strip("/") and not urlsplit(arrived).path.strip("/"):
        raise Failed("it leads to the home page")  # which lists the title even when the address is wrong
    if not await in_thread(partial(page_has, page, job.article.title)):
        raise Failed("the page there does not have the title")
    text = job.app.queue.text(job.article.latest_id).data.decode(errors="replace")
    signs = [
        it for it in job.details.get("words", "").splitlines() if page_has(text, it) != it.startswith("-")
    ]  # still
    if signs and not any(page_has(page, it) != it.startswith("-") for it in signs):
        raise Failed("the page there still has the old text")


@follow_up("live", after="pushed", needs="url", retry_for=LIVE_WITHIN, failure=Notice.NOT_LIVE)
async def check_live(job: Job) -> None:
    """Some generators put the post's own day into its address, and some the day that it was in their own zone."""
    if not job.url:
        raise Failed("the site's build gave it no address", for_good=True)
    other_url = url_of(replace(job.article, has_builders_day=True), job.settings, job.app.site)
    try:
        await check_page(job.url, job)
    except Failed:
        if other_url == job.url:
            raise
        await check_page(other_url, job)
        job.app.queue.update(job.app.queue.get(job.article.id), has_builders_day=True)


@follow_up("channel", after="live", needs="channel", retry_for=LIVE_WITHIN)
async def announce(job: Job) -> None:
    """The outbox sends it, at most once."""
    queue = job.app.queue
    summary = queue.document(job.article.latest_id).summary
    with queue.transaction():
        if not (article := queue.get(job.article.id)).is_announced:
            queue.update(article, is_announced=True)
            text = "\n\n".join(filter(None, (shorten(article.title, 300), summary, job.url)))
            queue.tell(Notice.ANNOUNCEMENT, article, text=text, url=job.url)


# == Following the site ================================================================================================

FLAGGED = re.compile(rb"""(?mi)^["']?(draft\W+(true|yes|on)|published\W+(false|no|off))\b""")  # "draft: true"


def say_staying(paths: Iterable[str]) -> list[str]:
    """Return a line for each file that a post has stopped using, and that the site still serves."""
    return [f"🖼 {path} stays in the site: it is not this post's alone." for path in sorted(paths)[:8]]


class SiteFollower(Part):
    """Has the queue follow what a look has found: our own posts, drafts, and what the author has done by hand."""

    def land(self, uid: str, landing: Landing, site: Site, texts: Mapping[str, bytes]) -> None:
        """The change with this id is on the site. One that this queue never sent is a later copy's, and old news."""
        before, (commit_id, path, at) = self.queue.with_uid(uid), landing
        if not before or before.state == "published":
            if before and before.commit_id != commit_id and before.path == path:  # it has been rebased
                self.queue.update(before, commit_id=commit_id)
            return
        settings, details = self.settings, {"path": path, "commit": commit_id}
        address = lasting_address(before) if verdict_on(before, settings) else ""
        if before.state == "unpublishing":
            details["url"] = url_of(before, settings, site)
            change, notice, article = (
                "unpublish",
                Notice.TAKEN_DOWN,
                self.app.live.lose(before, site, "It was taken down."),
            )
        elif before.state == "updating":
            change, notice, article = "update", Notice.CORRECTED, self.corrected(before, landing, address, site)
        else:
            at = before.claimed_at if before.claimed_at and abs(before.claimed_at - at) < 2 * ON_TIME else at
            article = self.queue.move(before, "land", published_at=at, path=path, commit_id=commit_id, address=address)
            change, notice = "publish", Notice.PUBLISHED
        if article.is_live and path in texts and (before.is_live or article.size < LONG_TEXT):
            article = self.app.live.follow(article, texts[path], site)
        elif article.is_live:
            self.queue.add_job(article, "read_back", change, details)
        if not before.claimed_at:
            return
        if change == "update" and before.live.text_id:
            details["words"] = self.queue.document(before.latest_id).new_words(self.queue.document(article.latest_id))
        is_checked = settings.url and (change == "publish" or details.get("words") or article.slug != before.slug)
        late = at - (before.planned_publish_at or at)
        commit = f", commit {commit_id[:7]} on {site.branch}" if site.branch else ""
        late_by = f", {say_span(late)} late" if late.total_seconds() >= 5 else ""
        self.queue.tell(
            notice,
            article,
            late=late_by,
            where=f"{path}{commit} in {site.name}",
            is_checked="yes" if is_checked else "",
            rest=self.what_is_left() if change == "publish" else self.what_stays(before, article, site),
        )
        job = Job(self.app, article, settings, "", change, details)
        begin_follow_ups(job, "changed")
        if change == "publish":
            begin_follow_ups(job, "pushed", "pushed" if settings.url else "live")
        elif is_checked:
            self.queue.add_job(article, "live", change, details)

    def what_is_left(self) -> str:
        """For the notice of the last scheduled article."""
        waiting = self.queue.in_state(*OPEN_STATES)
        if any(it.has_time or it.state == "publishing" for it in waiting):
            return ""
        ready = [it.label for it in waiting if it.state == "ready" and it.stage == FINISHED]
        return "\nThe queue is now empty." + (f" Ready for /fill: {', '.join(first_few(ready, 3))}" if ready else "")

    def what_stays(self, before: Article, after: Article, site: Site) -> str:
        """Return lines that name the files which a correction or a take-down has stopped using, but not removed."""
        files = set(site.files_of(before.path, self.queue.document(before.latest_id)).values())
        if after.is_live:
            files -= set(site.files_of(after.path, self.queue.document(after.latest_id)).values())
        return "".join(f"\n{line}" for line in say_staying(files))

    def corrected(self, article: Article, landing: Landing, address: str, site: Site) -> Article:
        if article.source in self.queue.refusals():  # it may have been refused for this very text
            self.queue.read_again(article.source)
        changes: dict[str, object] = {"path": landing.path, "commit_id": landing.commit_id, "edited_at": landing.at}
        page = site.pages.get(landing.path)
        old = self.queue.document(article.latest_id)
        if page and (landing.path != article.path or page.placing.get("slug", "") != old.value("slug")):
            changes |= {"slug": page.slug, "address": address, "former": Former(article.path)}
        return self.queue.move(article, "correct", bases=bases_of(article), revisions=[], **changes)

    def follow(self, survey: Survey, known: Site) -> None:
        site, newest = self.site, self.queue.newest_id()
        for uid, landing in survey.landed.items():
            self.land(uid, landing, site, survey.texts)
        for path in survey.deleted.keys() - known.files:  # it has come and gone since, as a later copy's changes tell
            page, waiting = Page.read(path, survey.deleted[path]), self.queue.in_state(*OPEN_STATES)
            if was_out := first_of(it for it in waiting if self.is_that_post(it, path, page, known)):
                self.queue.move(was_out, "land", published_at=utc_now(), path=path, claimed_at=None)
        self.follow_posts(survey, site, known)
        waiting = self.queue.in_state(*OPEN_STATES)
        drafts = {it.site_path: it for it in waiting if it.site_path}
        ours = {it.path for it in self.queue.live_at(*survey.texts)}
        for path in in_number_order(
            [it for it in survey.texts if it not in ours and it.isprintable() and it in site.pages]
        ):
            page = site.pages[path]
            is_flagged = site.is_draft(path) or (not page.gist and FLAGGED.search(survey.texts[path]))
            waiter = drafts.get(path) or first_of(it for it in waiting if self.is_that_post(it, path, page, known))
            if path not in drafts and not ((is_flagged or waiter) and self.layout.has_post_at(path)):
                continue
            if is_flagged or not page.gist:
                self.follow_draft(source_named("site", path, survey.texts[path]), site, known)
            elif waiter and (article := self.queue.get(waiter.id)).is_open:
                article = self.queue.move(article, "land", published_at=utc_now(), path=path, commit_id=site.revision)
                self.queue.tell(Notice.PUBLISHED_BY_HAND, self.app.live.follow(article, survey.texts[path], site))
        self.drop_deleted(site, known)
        if not known.origin:
            self.list_drafts([it for it in self.queue.in_state(*OPEN_STATES) if it.site_path and it.id > newest])

    def follow_posts(self, survey: Survey, site: Site, known: Site) -> None:
        """An article is published exactly while the site shows it. With new settings, nothing was known to be there."""
        ours = {landing.path for landing in survey.landed.values()}
        arrived = [path for path in survey.texts if path in site.shown and path not in known.files]
        for article in self.queue.live_at(*survey.texts, *ours, *known.files.keys() - site.files):
            path, before = article.path, known.pages.get(article.path)
            if path not in site.files:
                moved = (
                    it
                    for it in arrived
                    if site.pages[it].title == article.title or (before and before.resembles(site.pages[it]))
                )
                path = first_of(it for it in moved if not self.queue.live_at(it)) or path
            if path in survey.deleted:
                article = self.app.live.follow(article, survey.deleted[path], known)
            if path in site.pages and not site.is_hidden(path):
                if path != article.path:
                    article = self.queue.update(
                        article, path=path, slug=site.pages[path].slug, address="", former=Former(article.path)
                    )
                if path in survey.texts:
                    self.app.live.follow(article, survey.texts[path], site)
            elif path in site.files or path not in ours or article.claimed_at:
                self.queue.tell(
                    Notice.LOST, self.app.live.lose(article, site, "The site no longer shows it."), where=path
                )
            else:  # by a later copy of this queue, which has said so
                self.app.live.lose(article, site, "It was taken down.")

    def is_that_post(self, article: Article, path: str, page: Page, known: Site) -> bool:
        """Whether a waiting article has been put there by hand: as it is, as it was, or with some last touches."""
        if article.former.path == path or article.slug != page.slug or article.gist == page.gist:
            return article.title == page.title and (article.former.path == path or article.slug == page.slug)
        is_fresh = article.title == page.title and bool(known.origin) and path not in known.files
        return is_fresh and self.queue.document(article.text_id).resembles(page)

    def follow_draft(self, source: Source, site: Site, known: Site) -> None:
        path, flags = source.key, site.pages[source.key].draft_flags
        try:
            read_article(source.text)
        except Refused as refusal:
            source = source._replace(fault=str(refusal))
            if known.files.get(path) == site.files[path]:  # it was refused when it was pushed
                return
        if flags and not site.is_hidden(path) and not (path in known.pages and known.is_draft(path)):
            self.queue.tell(Notice.PUBLIC, file=path, generator=site.config.generator, flag=flags[0])
        self.app.intake.follow(source)

    def drop_deleted(self, site: Site, known: Site) -> None:
        """Where it is the settings that changed, nothing was known and no draft counts as deleted."""
        for article in self.queue.in_state(*OPEN_STATES):
            is_deleted = article.site_path in known.files and article.site_path not in site.files
            if is_deleted and "drop" in MOVES[article.state]:
                self.queue.tell(Notice.VANISHED, self.queue.move(article, "drop", came_by="", source="", gist=""))

    def list_drafts(self, found: Sequence[Article]) -> None:
        """Those of the first look get one message, in place of a card each."""
        for article in found:
            self.queue.mark_drawn(article)
        if found:
            titles = first_few([f"• {shorten(article.title, 60)}" for article in found], 20)
            self.queue.tell(Notice.DRAFTS, count=count(len(found), "draft"), titles="\n".join(titles))


# == App ===============================================================================================================


WAS_UPGRADED, QUEUE_ID = Fact("was_upgraded", False), Fact("queue_id", "")  # set by a migration


def finish_upgrade(queue: Queue, home: Path) -> None:
    """What SQL cannot do: clean the images that are queued as this release does, and read the texts as it does."""

    @cache
    def cleaned(digest: str) -> str:
        copy = home / "images" / digest
        return keep_copy(copy.read_bytes(), home) if copy.exists() else digest

    with queue.transaction():
        for text in queue.texts("images != '{}'"):
            queue.relabel(text._replace(images={link: cleaned(it) for link, it in text.images.items()}))
        for article in queue.in_state(*OPEN_STATES):
            columns = columns_of(queue.text(article.text_id), article.name)
            queue.update(article, **{it: columns[it] for it in ("images", "links", "keys")}, revision=article.revision)
        queue.set_fact(WAS_UPGRADED, False)


class App(Basis):
    """What every verb and loop works with. Each of these uses only those before it."""

    def __init__(self, settings: Settings, queue: Queue) -> None:
        if queue.fact(WAS_UPGRADED):
            finish_upgrade(queue, settings.home)
        self.queue, self.config = queue, Config(settings, queue)
        self.watch = SiteWatch(self.config, queue)
        self.scheduler = Scheduler(self)
        self.live = LivePosts(self)
        self.intake = Intake(self)
        self.file_watcher = FileWatcher(self)
        self.prover = Prover(self)
        self.follower = SiteFollower(self)
        self.watch.follower = self.follower.follow
        self.has_daemon = True  # the process that runs the command line asks whether there is one

    def serving(self, request: Request) -> App:
        """Return a view of the app for one request, whose scheduler reads phrases as of that request."""
        app = copy.copy(self)
        app.scheduler = copy.copy(self.scheduler)
        app.scheduler.request = request
        return app


# == Rehearsal =========================================================================================================


MOMENT = 0.2  # seconds until a loop looks again at something that it has to wait for


def is_about_to_publish(articles: Iterable[Article], now: datetime) -> bool:
    """Return whether an article is due within a moment, so that any other work would only be in its way."""
    first_tries = (article.due_at for article in articles if article.state == "scheduled" and not article.attempts)
    return any(abs(at - now).total_seconds() < MOMENT for at in first_tries)


class Rehearsal(Part):
    """Keeps the view of the site fresh, and gets ready for what is nearly due. A publish never waits for it."""

    def __init__(self, app: App) -> None:
        super().__init__(app)
        self.checked: set[str] | None = None  # the version of each schedule that the last check of the site was for
        self.failed: tuple[str, datetime] | None = None  # which site that check failed on, and when

    async def step(self) -> float:
        """Look at the site if that is due, and prepare the next commit. Return the seconds to sleep."""
        now = utc_now()
        articles = self.queue.in_state(*OPEN_STATES)
        if is_about_to_publish(articles, now):
            return 2 * MOMENT
        scheduled = (article for article in articles if article.state == "scheduled" and not article.attempts)
        coming = in_turn(article for article in scheduled if now < article.due_at <= now + REHEARSE_AHEAD)
        in_doubt = any(article.claimed_at and abs(now - article.claimed_at) < DOUBT_FOR for article in articles)
        try:
            await self.check_site(coming, closely=bool(coming) or in_doubt)
            if coming and not self.watch.health.fault:
                await self.prepare_commit(coming[0])  # the others will be built on this one
        except SiteFault as fault:
            if fault.kind != "moved":
                self.checked = {article.version for article in coming}
                self.failed = (self.watch.origin, utc_now())
                self.warn(coming, fault)
        return self.settings.nap

    async def prepare_commit(self, article: Article) -> None:
        """Have the publisher make an article's commit ahead, so that only the push is left to do on time."""
        await self.scheduler.make_ahead(article)
        article, snapshot, _, post, problem, *_ = self.scheduler.standing(self.queue.get(article.id))
        if article.state == "scheduled" and post and not problem:
            await self.watch.rehearse(change_for(article, post, snapshot.site, article.due_at))

    async def check_site(self, coming: Sequence[Article], closely: bool) -> None:
        versions, health = {article.version for article in coming}, self.watch.health
        is_new = self.checked is None or bool(versions - self.checked)
        every = LOOK_CLOSELY_EVERY if closely else LOOK_EVERY
        if self.failed and self.failed[0] == self.watch.origin:
            is_due = abs(utc_now() - self.failed[1]) >= every
        else:
            is_due = self.watch.age >= every or health.write_fault is None
        if not is_new and not is_due:
            return
        if fault := await self.watch.look():
            raise fault
        if is_new or health.write_fault != "":
            await self.watch.rehearse(None)
        with self.queue.transaction():
            for article in coming:
                self.scheduler.review(self.queue.get(article.id))
        self.checked, self.failed = versions, None

    def warn(self, coming: Iterable[Article], fault: SiteFault) -> None:
        with self.queue.transaction():
            for article in (it for it in coming if self.queue.get(it.id).version == it.version):
                planned = say_time(article.due_at, self.zone)
                self.queue.tell_once(Notice.AT_RISK, article, planned=planned, cause=str(fault))


# == Reviews ===========================================================================================================


class Reviewer(Part):
    """Tells the author days ahead what has come to keep an article from going out, or no longer does."""

    reviewed: Site | None = None  # the view that all schedules were last checked against

    async def step(self) -> float:
        """Check what the passing of time and changes in the site may have upset. Return the seconds to sleep."""
        articles = [
            article for article in self.queue.in_state("scheduled", "held") if article.has_time or article.held_for
        ]
        if is_about_to_publish(articles, utc_now()):
            return 2 * MOMENT
        if self.queue.linking_ahead():
            with self.queue.transaction():
                self.scheduler.review_links()
        for article in articles:
            self.tell_if_missed(article)
        site = self.site
        if site is not self.reviewed and site.origin and not self.watch.health.fault:
            for article in articles:
                await self.scheduler.make_ahead(article)
                with self.queue.transaction():
                    self.review(self.queue.get(article.id))
            self.reviewed = site
        return self.settings.nap

    def tell_if_missed(self, article: Article) -> None:
        """Say when the time in an upload's caption has passed, since no notice told of the hold that kept it."""
        is_waiting = article.came_by == "upload" and article.has_time and not article.dispute.cause
        if is_waiting and article.held_from and article.held_from <= utc_now():
            planned = say_time(article.held_from, self.zone)
            self.queue.tell_once(Notice.HELD, article, planned=planned, cause="Its card says what it still needs.")

    def review(self, article: Article) -> None:
        if article.state != "scheduled":
            self.scheduler.review(article)
        elif article.due_at > utc_now() + REHEARSE_AHEAD and (problem := self.scheduler.standing(article).problem):
            planned = say_time(article.due_at, self.zone)
            self.queue.tell_once(Notice.IN_THE_WAY, article, planned=planned, cause=str(problem))


# == Sweep =============================================================================================================


class Reading(NamedTuple):
    """How far the chat has been read. It is forgotten when Telegram fails before the end."""

    woke_at: float = 0  # the waking since which Telegram has answered
    is_done: bool = False


READING = Fact("reading", Reading())  # set under Listener


class Waking:
    """Knows when this process last started, or came back from a suspend."""

    def __init__(self) -> None:
        self.woke_at = self.seen_at = utc_now()

    def since(self) -> datetime:
        """It is asked every few seconds, so a longer gap on the wall clock was a suspend."""
        before, self.seen_at = self.seen_at, utc_now()
        if abs(self.seen_at - before) > timedelta(seconds=10):
            self.woke_at = self.seen_at
        return self.woke_at


class Backlog(Part):
    """After a start or a suspend, overdue articles wait until the chat has been read: it may have a `hold` for one."""

    def __init__(self, app: App, waking: Waking):
        super().__init__(app)
        self.waking = waking
        self.looked_at: datetime | None = None
        self.reachable_since: datetime | None = None

    async def holds_up(self, article: Article) -> bool:
        woke_at, reading = self.waking.since(), self.queue.fact(READING)
        if article.due_at >= woke_at + timedelta(seconds=2):  # about as long as the asking takes
            return False
        if reading.woke_at == woke_at.timestamp():
            return not reading.is_done
        return await self.site_is_up_for(woke_at) < BACKLOG_SECONDS  # then it is Telegram that is away, not the network

    async def site_is_up_for(self, woke_at: datetime) -> float:
        if self.reachable_since and self.reachable_since < woke_at:
            self.reachable_since = None
        if not self.looked_at or abs(utc_now() - self.looked_at).total_seconds() >= min(BACKLOG_SECONDS / 10, 1):
            fault = await self.watch.look()
            self.looked_at = utc_now()
            self.reachable_since = None if fault else self.reachable_since or self.looked_at
        return (utc_now() - self.reachable_since).total_seconds() if self.reachable_since else -1


class Sweep(Part):
    """The one path by which anything is published."""

    def __init__(self, app: App, holds_up: Callable[[Article], Coroutine[None, None, bool]] | None = None) -> None:
        super().__init__(app)
        self.holds_up = holds_up
        self.stopping = self.is_sending = False
        self.lost_on = ""  # the revision on which the latest race was lost
        self.rejections: Counter[str] = Counter()  # of unknown cause, by the version of the schedule
        self.being_written: dict[int, datetime] = {}  # a due article whose source is not still, and since when

    async def stop(self) -> None:
        """Let a push that is under way finish, and begin no other."""
        self.stopping = True
        while self.is_sending:
            await asyncio.sleep(0.01)

    async def step(self) -> float:
        """Settle what is unknown, and send what is due. Returns the seconds to sleep."""
        with file_lock(self.settings.home / "sweep.lock") as held:
            if not held:
                return MOMENT
            self.mark_turn()
            await self.config.reload()
            queued = self.queue.in_state(*QUEUED_STATES, *REVISING_STATES)
            if await self.settle(queued):
                queued = self.queue.in_state(*QUEUED_STATES, *REVISING_STATES)
            waiting: set[int] = set()
            while not self.stopping and (article := first_due(queued, utc_now(), but=waiting)):
                if not await self.dispatch(article):
                    waiting.add(article.id)
                queued = self.queue.in_state(*QUEUED_STATES, *REVISING_STATES)
            self.end_pauses(queued)
        waits = [
            MOMENT if it.id in waiting or self.stopping else (it.due_at - utc_now()).total_seconds() for it in queued
        ]
        return min([self.settings.nap, *(max(wait * 0.99, 0.001) for wait in waits)])  # a long sleep runs over

    def mark_turn(self) -> None:
        os.utime(self.settings.home / "sweep.lock")  # which `is_turning` reads

    async def waiting_on_site(self, work: Coroutine[None, None, T]) -> T:
        """That has time limits of its own, so meanwhile the sweep counts as turning."""
        task = asyncio.create_task(work)
        try:
            while not task.done():
                await asyncio.wait([task], timeout=STALL_SECONDS / 4)
                self.mark_turn()
            return task.result()
        finally:
            task.cancel()

    async def settle(self, queued: Iterable[Article]) -> bool:
        """Ask the site about each push with no known outcome. None is under way, since we hold sweep.lock."""
        waits = (article.due_at - utc_now() for article in queued if article.state == "publishing")
        if not any(wait <= timedelta(0) or wait > LONGEST_RETRY for wait in waits):  # longer: the clock was set back
            return False
        fault = await self.waiting_on_site(self.watch.look())
        with self.queue.transaction():
            for article in self.queue.in_state("publishing"):
                if fault:
                    self.set_back(article, SiteFault(str(fault), "unsure"))
                else:
                    self.queue.move(article, "retry", retry_at=article.window_at)
        return True

    async def dispatch(self, article: Article) -> bool:
        """Send one change that is due, or record why not. False if it has to wait a moment."""
        is_unbuilt = article.is_live and awaits_build(article, self.settings)
        if is_unbuilt or not await self.may_go(article):
            return False
        fault = None
        if self.watch.age >= TRUST_SITE_FOR or article.is_live:
            fault = await self.waiting_on_site(self.look_for(article))
            if not await self.may_go(article):  # meanwhile the machine may have slept, or its clock been set back
                return False
        with self.queue.transaction():
            if awaits_build(self.queue.get(article.id), self.settings) and not fault:
                return False
            site, claimed = self.site, self.claim(article, fault)
        if claimed:
            await self.send(*claimed, site)
        return True

    async def look_for(self, article: Article) -> SiteFault | None:
        try:
            if not (fault := await self.watch.look()) and article.is_live:
                await call_publisher(self.app.live.read(article.id))
        except SiteFault as error:
            return error
        return fault

    async def may_go(self, article: Article) -> bool:
        if article.is_live:
            return await self.scheduler.make_ahead(self.queue.get(article.id), MOMENT) and not self.stopping
        is_held_up = await self.waiting_on_site(self.holds_up(article)) if self.holds_up else False
        if is_held_up or any(
            it.is_earlier for it in self.scheduler.upcoming(article, self.scheduler.snapshot(), article.planned_at)
        ):
            return False
        if self.site.date_for(article.due_at, self.zone) > utc_now():
            return False  # at midnight, the second of two waits a second for a date of its own
        if not await self.app.file_watcher.is_current(article):
            since = self.being_written.setdefault(article.id, utc_now())
            if abs(utc_now() - since) < ON_TIME:  # after that, its last whole text goes out
                return False
        self.being_written.pop(article.id, None)
        return (
            await self.scheduler.make_ahead(article, DISK_SECONDS) and article.due_at <= utc_now() and not self.stopping
        )

    def claim(self, due: Article, fault: SiteFault | None) -> tuple[Article, Change] | None:
        """None if the article has changed its time, or cannot go now and has been moved on."""
        article, snapshot = self.queue.get(due.id), self.scheduler.snapshot()
        now, zone = snapshot.now, snapshot.zone
        if article.state != due.state or article.due_at != due.due_at:
            return None
        if not article.is_live and (
            self.hold_if_paused(article) or self.expire_if_late(article, now) or self.defer_if_full(article)
        ):
            return None
        if fault:  # an earlier try at a correction may have landed, so that cannot be given up
            is_unsure = article.is_live and article.claimed_at
            self.set_back(self.queue.move(article, "claim"), SiteFault(str(fault), "unsure") if is_unsure else fault)
            return None
        is_same_day = day_of(now, zone) == day_of(article.due_at, zone) and not article.is_live
        at = time_for(article, now) if is_same_day else now  # if it is on time, that is the time that was rehearsed
        standing = self.scheduler.standing(article, at, snapshot)
        if standing.post and not standing.problem:
            return self.queue.move(article, "claim", claimed_at=now), change_for(
                article, standing.post, snapshot.site, at
            )
        if article.is_live:
            self.set_back(article, SiteFault(str(standing.problem), "lasting"))
        else:
            self.scheduler.hold_for(article, standing.problem or Refused("It cannot be made into a post."))
        return None

    def hold_if_paused(self, article: Article) -> bool:
        """A pause rings for the first article that it holds, and not for the others."""
        pause = first_of(it for it in pauses_of(self.queue) if it.covers(article.due_at) or it.covers(utc_now()))
        if pause is None:
            return False
        cause = "It came due while publishing was paused. Once that is over, /resume offers it a new time."
        notice = Notice.HELD_TOO if pause.has_rung else Notice.HELD
        self.scheduler.hold_back(article, "away" if pause.is_days_away and pause.start else "pause", cause, notice)
        replace_pauses(self.queue, [pause], pause._replace(has_rung=True))
        return True

    def end_pauses(self, queued: Sequence[Article]) -> None:
        """Each once it is over, but not before all that came due in it has been held."""
        for pause in (it for it in pauses_of(self.queue) if 0 < it.until <= utc_now().timestamp()):
            if not any(it.state == "scheduled" and pause.covers(it.due_at) for it in queued):
                with self.queue.transaction():
                    replace_pauses(self.queue, [pause])
                    if not any(it.covers(utc_now()) for it in pauses_of(self.queue)):
                        self.queue.tell(Notice.RESUMED)

    def expire_if_late(self, article: Article, now: datetime) -> bool:
        settings = self.settings
        if now <= expires_at(article, settings.grace):
            return False
        cause = article.reason or "DVLAW was not running, or the machine was asleep."
        article = self.queue.move(article, "expire", reason=cause)
        self.queue.tell(
            Notice.EXPIRED, article, planned=say_time(article.planned_at, settings.timezone, now), cause=cause
        )
        return True

    def defer_if_full(self, article: Article) -> bool:
        table, planned = self.scheduler.timetable(), article.planned_at
        now, zone, taken = table.now, table.zone, table.out_times
        if now - planned >= ON_TIME:  # a late article yields to those that still have their own time today
            tomorrow = start_of(day_of(now, zone) + timedelta(days=1), zone)
            taken += [at for at in table.due_times(article.id) if now < at < tomorrow]
        full = Cadence(table.settings, taken).no_room(now)
        if article.anyway or not full:
            return False
        window, grace_ends = table.cadence(article.id).next_window(planned, now), planned + table.settings.grace
        if window <= grace_ends:
            notice, times = Notice.WAITING, {"retry_at": window, "window_at": window}
        else:
            notice, times = Notice.STRANDED, {"retry_at": grace_ends + timedelta(seconds=1)}
        article = self.queue.move(article, "defer", reason=f"{full}.", **times)
        self.queue.tell(
            notice, article, full=full, window=say_time(window, zone), grace_ends=say_time(grace_ends, zone)
        )
        return True

    async def send(self, article: Article, change: Change, site: Site) -> None:
        def landed(landing: Landing, changed: Site) -> None:
            self.app.follower.land(change.id, landing, changed, {file.path: file.text for file in change.files})

        self.is_sending = True
        try:
            await self.waiting_on_site(self.watch.send(change, site, landed))
        except SiteFault as fault:
            if fault.kind == "moved":  # twice on one revision is no race, so it is not run again at once
                fault = SiteFault(str(fault), "passing" if self.lost_on == site.revision else "moved")
                self.lost_on = site.revision
            with self.queue.transaction():
                if self.queue.get(article.id).state == article.state:
                    self.set_back(self.queue.get(article.id), fault)
        finally:
            self.is_sending = False

    def set_back(self, article: Article, fault: SiteFault) -> None:
        """A change did not land, or may not have."""
        now, settings, cause = utc_now(), self.settings, str(fault)
        tries = article.attempts
        if fault.kind == "unknown":
            tries = self.rejections[article.version]
            self.rejections[article.version] += 1
        is_over = fault.kind == "lasting" or (fault.kind == "unknown" and tries >= MORE_TRIES)
        verb = "corrected" if article.state == "updating" else "taken down"
        is_past_grace = fault.kind != "unsure" and now - (article.failing_since or now) > settings.grace
        if article.is_live and (is_over or is_past_grace):
            self.queue.tell(
                Notice.NOT_REVISED, self.queue.move(article, "give_up", reason=cause), verb=verb, cause=cause
            )
            return
        if is_over:
            self.queue.tell(Notice.FAILED, self.queue.move(article, "fail", reason=cause), cause=cause)
            return
        wait = min(timedelta(seconds=2 ** min(tries, 10)), LONGEST_RETRY)
        if fault.kind == "moved":  # a lost race is no outage. Now and then others get a turn
            wait = timedelta(seconds=0 if (tries + 1) % 20 else 1)
        since = min(article.failing_since or now, now)
        setback = {"reason": cause, "retry_at": now + wait, "attempts": article.attempts + 1, "failing_since": since}
        if article.is_live or fault.kind == "unsure":
            article = self.queue.update(article, **setback)
            notice = Notice.STILL_REVISING if article.is_live else Notice.UNKNOWN
        else:
            article, notice = self.queue.move(article, "retry", **setback), Notice.RETRYING
        if now - since >= TELL_RETRYING_AFTER:
            grace_ends = "" if article.is_live else say_time(expires_at(article, settings.grace), settings.timezone)
            self.queue.tell_once(notice, article, cause=cause, grace_ends=grace_ends, verb=verb)


def first_due(queued: Iterable[Article], now: datetime, but: Collection[int]) -> Article | None:
    """Posts in the order of their times, and then corrections."""
    due = (it for it in queued if it.state != "publishing" and it.due_at <= now and it.id not in but)
    return min(due, key=lambda it: (it.is_live, it.planned_publish_at or now, it.id), default=None)


# == Health ============================================================================================================


class Check(NamedTuple):
    name: str = ""
    text: str = ""
    ok: bool = True  # False: this would stop a publish


WHO_AND_WHERE = Fact("who_and_where", dict[str, str]())  # what `ask_for_status` has found
BOT_NAME, HAS_NO_CHAT = Fact("bot", ""), Fact("has_no_chat", False)  # set by the Listener, and by the Daemon
POLL_FAULT, SEND_FAULT = Fact("poll_check", Check()), Fact("send_check", Check())  # set by their Setbacks


def seconds_since(mark: Path) -> float:
    """A file's time is a mark that can be set even on a full disk."""
    return abs(systime.time() - stamp_of(mark).modified_ns / 1e9)


def is_turning(settings: Settings) -> bool:
    """Whether the sweep is. `status`, the heartbeat and systemd's watchdog all go by this."""
    return seconds_since(settings.home / "sweep.lock") < max(STALL_SECONDS, 1.5 * settings.nap)


def is_disk_full(home: Path) -> bool:
    return seconds_since(home / "disk-trouble") < 5 or shutil.disk_usage(home).free < MIB


def say_days_of(pause: Pause, zone: ZoneInfo) -> str:
    """Return when a pause is, like "from Mon 8 Mar 2027 through Sun 14 Mar 2027"."""
    start = datetime.fromtimestamp(pause.start, zone)
    until = datetime.fromtimestamp(pause.until, zone)
    words = []
    if pause.start:
        words.append(f"from {say_day(start) if start.time() == time(0) else say_time(start, zone)}")
    if not pause.until:
        words.append("until you resume")
    elif until.time() == time(0):
        words.append(f"through {say_day(until - timedelta(days=1))}")
    else:
        words.append(f"until {say_time(until, zone)}")
    return " ".join(words)


def say_pause(pause: Pause, zone: ZoneInfo) -> str:
    """Return a sentence that tells of a pause."""
    return f"⏸ Publishing is paused {say_days_of(pause, zone)}."


async def ask_about_channel(settings: Settings) -> str:
    """Over plain HTTP, since a command must not wait for aiogram to load."""
    form = urlencode({"chat_id": settings.channel, "user_id": settings.token.partition(":")[0]}).encode()
    try:
        answer, _ = await fetch_page(f"{settings.api_url.rstrip('/')}/bot{settings.token}/getChatMember", form)
        may_post = bool(json.loads(answer)["result"].get("can_post_messages"))
    except (Failed, ValueError, LookupError, TypeError, AttributeError) as error:
        if getattr(error.__cause__, "code", 0) not in (400, 403):
            return "could not be checked"
        may_post = False
    return "the bot may post there" if may_post else "the bot may not post there. Make it an admin who may"


def say_places(timetable: Timetable) -> str:
    return f"{timetable.places_taken} of {timetable.settings.capacity} places taken"


async def ask_for_status(app: App) -> None:
    """What `run_checks` can learn only from git and Telegram."""
    settings, found = app.settings, {}
    with suppress(SiteFault, AttributeError):  # a publisher need not have it
        found["Commits by"] = await call_publisher(app.watch.publisher.committer(app.site))
    if settings.channel and settings.token:
        found["Channel"] = f"{settings.channel}, {await ask_about_channel(settings)}"
    app.queue.set_fact(WHO_AND_WHERE, found)


def check_build(app: App) -> Iterator[Check]:
    build = app.settings.build
    if not build and (usual := usual_build(app.site)):
        yield Check("Proof", f"off. To have each post built days ahead, set build = {json.dumps(usual)}")
    for program in map(os.path.expanduser, build[:1]):
        fault = app.queue.fact(BUILD_FAULT)
        fault = fault if fault.command == shlex.join(build) else BuildFault()
        if not shutil.which(program) and (os.path.isabs(program) or "/" not in program):  # else it is in the site
            fault = BuildFault("", f"The build command cannot be run: {program} was not found.", can_run=False)
        yield Check("Proof", one_line(fault.cause) or f"by {shlex.join(build)}", fault.can_run)


def check_chat(app: App, running: bool) -> Check:
    queue = app.queue
    if not app.settings.token:
        return Check("Telegram", "no token is set")
    if running and queue.fact(HAS_NO_CHAT):  # a service does not get the DVLAW_TOKEN of this shell
        return Check(
            "Telegram", "The daemon was started without the token. Put it in dvlaw.toml, and restart DVLAW.", False
        )
    works = f"the token works, as @{queue.fact(BOT_NAME)}" if queue.fact(BOT_NAME) else "token not checked yet"
    trouble = first_of(it for it in map(queue.fact, (POLL_FAULT, SEND_FAULT)) if it.text)
    return trouble or Check("Telegram", works)


def run_checks(app: App, running: bool) -> list[Check]:
    queue = app.queue
    snapshot = app.scheduler.snapshot()
    timetable = app.scheduler.timetable()
    health = app.watch.health
    now, settings, site, zone = snapshot.now, snapshot.settings, snapshot.site, snapshot.zone
    swept = stamp_of(settings.home / "sweep.lock").modified_ns / 1e9
    last_sweep = say_time(datetime.fromtimestamp(swept, UTC), zone, now) if swept else "never"
    is_stuck, settings_fault = running and not is_turning(settings), queue.fact(SETTINGS_FAULT) if running else ""
    access = "not checked yet" if health.write_fault is None else "fine when last checked"
    limits = f"{settings.max_per_day or 'any number'} a day, {settings.max_per_week or 'any number'} a week"
    checks = [
        Check("Settings", settings_fault or str(settings.home / "dvlaw.toml"), not settings_fault),
        Check("Daemon", "running" if running else "not running. Start it with: dvlaw run", running),
        Check("Last sweep", last_sweep + ("; it is stuck" if is_stuck else ""), not is_stuck),
        check_chat(app, running),
        Check("Site", ", ".join(filter(None, (settings.site_name, site.branch, site.config.generator)))),
        Check("Style", app.layout.describe(day_of(now, zone)) if site.origin else "not looked at yet"),
        Check("Push access", health.fault or access, not health.fault),
        *(Check(name, text) for name, text in queue.fact(WHO_AND_WHERE).items()),
        Check("Slots", f"{', '.join(settings.slots) or 'none'} ({zone.key}); up to {limits}"),
        Check("Queue", say_places(timetable)),
        *(Check("Next", say_time(at, zone, now)) for at in timetable.due_times()[:1]),
        *check_build(app),
    ]
    if refusal := refusal_of(app.layout.check_branch):
        checks.append(Check("Branch", str(refusal), ok=False))
    if is_disk_full(settings.home):
        checks.append(Check("Disk", f"I cannot write to {settings.home}. Is its disk full?", ok=False))
    refused = [f"{file}: {shorten(why, 200)}" for file, why in refused_in_inbox(queue, settings.home).items()]
    checks += [Check("Not taken in", line) for line in first_few(refused, 10)]
    if stuck := queue.in_state("failed", "expired"):
        checks.append(Check("Waiting for you", f"{count(len(stuck), 'article')} failed or expired"))
    return checks + [Check("Pause", say_pause(it, zone), ok=not it.covers(now)) for it in snapshot.pauses]


########################################################################################################################
# PART 4. THE CHAT
#
# Owns: all that the author can ask for, and all that they read. One @verb function is a button, a reply, a slash
#     command and a command of dvlaw's. card_view draws each card. Only the last three sections know of Telegram.
# Offers: VERBS and carry_out, the views, Outbox and Listener.
# Uses: Basics, and App: `app.scheduler` gives times and standings, and `app.queue` reads and moves articles. What it
#     needs of an article is in the fields of Article, so you need not read parts 2 and 3.
########################################################################################################################

# == The table of verbs ================================================================================================


class Screen(NamedTuple):
    """One message. It is plain text, never markup, so nothing in a title needs escaping."""

    text: str
    rows: Sequence[Sequence[Button]] = ()
    article_id: int = 0
    version: str = ""
    card: str = ""  # for a card, or a menu opened in one: a digest of the plain card, to tell when that has changed
    weight: Weight = "plain"
    link: str = ""  # the one address in it that gets a preview
    file: tuple[str, bytes] | None = None  # sent as a document, with the text as its caption
    markdown: str = ""  # sent in place of the file, if Telegram takes it...
    images: Sequence[Path] = ()  # ...with these as tg://photo?id=p0 and so on
    topic: str = ""  # it replaces the message with this topic, if there is one
    turn: Turn = ""


def is_waiting(article: Article) -> bool:
    return "schedule" in MOVES[article.state] and article.state != "expired"


class Verb(NamedTuple):
    """An action, declared once. It is then a reply, a slash command, a command of dvlaw's, and what a Button does."""

    run: Callable[..., Article | Screen]
    purpose: str = ""  # for the help. With none, it is only ever a button
    of_article: bool = True  # else it is about the whole queue
    takes: str = ""  # what follows it, like "WHEN"; in brackets if that may be left out
    says: str = ""  # everyday words for it, in the notation that `Wording` in schedule_grammar.py explains
    button: str = ""  # the label of a button for it on the card of each article...
    shown_if: Callable[[Article], bool] = is_waiting  # ...of which this is true. Words can ask for it in any state
    asks: str = ""  # what the chat asks before it is done
    is_plan: bool = False  # the chat shows its moves, and makes them on a tap
    only_shows: bool = False  # it changes nothing, so its old buttons still work
    stands_alone: bool = False  # it cannot be undone, so a message may have no other line
    is_brake: bool = False  # on the command line it needs no look at the site, nor sound settings
    options: str = ""  # on the command line: keys of ARGUMENTS
    in_shell: bool = True


VERBS: dict[str, Verb] = {}
Handler = TypeVar("Handler", bound=Callable[..., Article | Screen])


def wordings() -> tuple[Wording, ...]:
    """Return the verbs that can be typed, as the grammar needs to know them."""
    typed = {name: verb for name, verb in VERBS.items() if verb.purpose or verb.says or name == "start"}
    return tuple(Wording(name, verb.says, verb.takes, verb.of_article) for name, verb in typed.items())


def verb(name: str, purpose: str = "", **traits: Any) -> Callable[[Handler], Handler]:
    """Declare a verb about an article: `def run(app, article, words)`, returning the changed article or a Screen.

    It runs inside a transaction, and raises Refused for an article that it does not suit. Its button works once,
    however often it is tapped. If it takes no words, a reply that has more and reads as a time is taken for one.
    """

    def register(run: Handler) -> Handler:
        if name in VERBS:
            raise ValueError(f"There is a verb called {name} already. Change that one, or give yours another name.")
        VERBS[name] = Verb(run, purpose, **traits)
        return run

    return register


def on_tap(name: str, *, only_shows: bool = False) -> Callable[[Handler], Handler]:
    """Declare a verb that is only ever a button. Its words are the button's argument."""
    return verb(name, takes="[ARGUMENT]", only_shows=only_shows)


def slash(name: str, purpose: str, *, takes_words: bool = False, **traits: Any) -> Callable[[Handler], Handler]:
    """Declare a verb about the whole queue: `def run(app)`, or with `takes_words` `def run(app, words)`."""
    return verb(name, purpose, of_article=False, takes="[WORDS]" if takes_words else "", **traits)


# == Cards =============================================================================================================

BACK, DISCARD = Button("« back", "back"), Button("✖️ leave it as it is", "discard", role="choice")
MENU = (
    (Button("🚀 now", "schedule", "now"), Button("⏰ at…", "prompt"), NEXT_SLOT),
    (HOLD, Button("🛑 cancel schedule", "cancel")),
    (BACK,),
)
HOW_TO_CORRECT = "To correct it, reply with the mended file, or with “fix: teh -> the” or “title: …”."


def about(article: Article, text: str, *rows: Sequence[Button]) -> Screen:
    return Screen(text, [row for row in rows if row], article.id, article.version)


def in_rows(buttons: Sequence[Button], width: int) -> list[Sequence[Button]]:
    return [buttons[at : at + width] for at in range(0, len(buttons), width)]


def as_choices(buttons: Iterable[Button]) -> list[Button]:
    """Return these buttons as the choices of a question, which words can pick too."""
    return [button._replace(role=button.role or "choice") for button in buttons]


def refusal_view(refusal: Refused, article: Article | None = None) -> Screen:
    """Return the message for a refusal, a question or a proposal, with a row for each of its choices."""
    rows = in_rows(as_choices(refusal.choices[:MOST_CHOICES]), 1)
    screen = about(article, str(refusal), *rows) if article else Screen(str(refusal), rows)
    if isinstance(refusal, Proposal | Remark):
        return screen
    sign = "❓" if isinstance(refusal, Question) else "⚠️"
    return screen._replace(text=f"{sign} {refusal}", weight="news")


def time_in_file(article: Article, snapshot: Snapshot) -> datetime | None:
    """Of one that has no time: the date in its front matter, if that is still ahead."""
    at = snapshot.settings.layout_of(snapshot.site).time_in(article.keys, snapshot.settings.default_time)
    is_open = article.state in ("ready", "held") and article.stage == FINISHED and not article.has_time
    return at if is_open and at and snapshot.now < at < snapshot.now + timedelta(days=730) else None


def state_line(article: Article, snapshot: Snapshot, is_on_card: bool = False) -> str:
    now, zone = snapshot.now, snapshot.zone
    if article.stage != FINISHED and article.state in ("ready", "held"):
        return f"✍️ Being written: {article.stage} (stage {STAGES.index(article.stage) + 1} of {len(STAGES)})"
    planned = say_time(
        article.planned_publish_at or now, zone, None if is_on_card else now
    )  # a card is read days later
    if article.state == "scheduled" and article.retry_at:
        return f"🔁 Scheduled for {planned}; next try {say_time(article.retry_at, zone)}"
    if article.held_from and article.has_time and article.held_from > now:
        return f"📥 On hold until this is settled; then it goes out {say_time(article.held_from, zone)}"
    dated = time_in_file(article, snapshot)
    return {
        "ready": f"📝 Ready; its file is dated {say_time(dated, zone)}" if dated else "📝 Ready",
        "held": f"📥 On hold; it was due {say_time(article.held_from, zone)}" if article.held_from else "📥 On hold",
        "scheduled": f"🗓 Scheduled for {planned}",
        "publishing": "🚀 Publishing now",
        "failed": f"❌ Failed; it was due {planned}",
        "expired": f"⌛ Expired; it was due {planned}",
        "published": f"✅ Published {say_time(article.published_at or now, zone)}",
        "updating": "✏️ Being corrected",
        "unpublishing": "🗑 Being taken down",
        "dropped": "🗑 Dropped",
    }[article.state]


def schedule_caveats(snapshot: Snapshot, *articles: Article) -> list[str]:
    """What anyone who is told of these schedules should know."""
    times = [max(it.due_at, snapshot.now) for it in articles if it.state == "scheduled"]
    pauses = (pause for pause in snapshot.pauses if any(map(pause.covers, times)))
    caveats = [f"{say_pause(it, snapshot.zone)} Whatever comes due then is held." for it in pauses]
    if snapshot.site_fault:
        caveats.append(f"⚠️ When I last tried, the site was not in order. {shorten(snapshot.site_fault, 300)}")
    return caveats


def proof_line(article: Article, snapshot: Snapshot) -> str:
    verdict, base = verdict_on(article, snapshot.settings), snapshot.site.config.base
    if awaits_build(article, snapshot.settings):  # which its author would notice only if it is due
        is_due = article.state != "scheduled" or article.due_at < snapshot.now + ON_TIME
        return "🔨 After its build." if is_due else ""
    if verdict and verdict.address and article.is_open:
        return f"🔨 It builds, as {base}{unquote(verdict.address)}" if lasting_address(article) else "🔨 It builds."
    return "🔨 It could not be proved; /status says why." if verdict and verdict.obstacle else ""


def outcome_view(article: Article, snapshot: Snapshot, preamble: str = "") -> Screen:
    """What is true of an article, said back after an action."""
    lines = [preamble, f"{state_line(article, snapshot)}: {article.quoted}"]
    if article.state == "scheduled" or article.state in REVISING_STATES:
        lines += [proof_line(article, snapshot), *schedule_caveats(snapshot, article)]
    return about(article, as_lines(*lines))


def problem_on_card(standing: Standing) -> Refused | None:
    """Return the problem that an article's card shows. The folder question waits until the article is given a time."""
    is_early = isinstance(standing.problem, WhichFolder) and not standing.article.has_time
    return None if is_early or "schedule" not in MOVES[standing.article.state] else standing.problem


def warning_lines(standing: Standing) -> list[str]:
    """Return what would stop a finished article, and what its author might not expect."""
    article = standing.article
    if (article.stage != FINISHED and not article.dispute.cause) or "schedule" not in MOVES[article.state]:
        return []
    problem = problem_on_card(standing)
    lines = []
    if problem and article.held_for != "unfit":  # the card shows that problem as the reason for the hold
        lines.append(refusal_view(problem).text)
    if not isinstance(problem, Doubted):
        lines += [f"⚠️ {cause}" for cause in first_few([doubt.cause for doubt in standing.doubts], 5)]
    return [*lines, *standing.notes]


def card_buttons(standing: Standing) -> list[Sequence[Button]]:
    article = standing.article
    problem = problem_on_card(standing)
    answers = refusal_view(problem).rows if problem else ()
    own = [Button(it.button, name) for name, it in VERBS.items() if it.button and it.shown_if(article)]
    dated, zone = time_in_file(article, standing.snapshot), standing.snapshot.zone
    return [
        *answers,
        *([[Button(f"🗓 {say_time(dated, zone)}", "schedule", as_phrase(dated))]] if dated else []),
        *([[RESCHEDULE]] if article.state == "expired" else []),
        *in_rows(own, 3),
    ]


def card_view(standing: Standing) -> Screen:
    article, snapshot = standing.article, standing.snapshot
    kind = "image" if all(name.lower().endswith(IMAGES) for name in article.images) else "file"
    images = f" · {count(len(article.images), kind)}" if article.images else ""
    words = shorten(article.summary, 80).split()
    lines = [
        shorten(article.title, 200),
        f"#{article.id} · {count(article.words, 'word')}{images} · {standing.path}",
        " ".join(words[:6]) + "…" * bool(words[6:]),
        state_line(article, snapshot, is_on_card=True),
        article.reason,
        proof_line(article, snapshot),
        *warning_lines(standing),
    ]
    if article.edited_at and article.is_open and article.stage == FINISHED:
        lines.append(f"✏️ Text updated {say_time(article.edited_at, snapshot.zone)}")
    if article.state == "scheduled" and not article.attempts:
        lines += schedule_caveats(snapshot, article)
    text = as_lines(*lines)
    card = digest_of((article.version + text).encode(errors="replace"))
    return about(article, text, *card_buttons(standing))._replace(card=card)


def opened_card(standing: Standing, text: str, rows: Sequence[Sequence[Button]]) -> Screen:
    """The card, with more to say and other buttons."""
    card = card_view(standing)
    return card._replace(text=f"{card.text}\n\n{text}", rows=rows)


def refused_card(standing: Standing, refusal: Refused) -> Screen:
    answer = refusal_view(refusal, standing.article)
    card = card_view(standing)
    if answer.text in card.text:
        return card._replace(rows=[*answer.rows, [BACK]] if answer.rows else card.rows)
    return opened_card(standing, answer.text, [*answer.rows, [BACK]] if answer.rows else card_buttons(standing))


def offer_view(standing: Standing, live: Document) -> Screen:
    """Exactly what the correction would commit."""
    article, post, problem = standing.article, standing.post, standing.problem
    if problem or not post:
        answer = refusal_view(problem or Refused(HOW_TO_CORRECT), article)
        return answer._replace(rows=[*answer.rows, [DISCARD]])
    lines = [f"✏️ This would change {article.quoted}:", *first_few(differences(live, readable(post.text)), 10)]
    lines += first_few([f"🖼 {basename(it)}" for it in post.images] + [f"🗑 {it}" for it in post.removed], 8)
    lines += [*post.notes, *say_staying(post.staying), *(f"⚠️ {it.cause}" for it in standing.doubts[:5])]
    leave_out = [Button("✂️ leave the key out", "omit", role="choice")] * any(doubt.odd_key for doubt in standing.doubts)
    return about(
        article, "\n".join(lines), [Button("✏️ update the live post", "update", role="yes")], leave_out, [DISCARD]
    )


def edited_view(app: App, article: Article, preamble: str) -> Screen:
    """What is true of it after an edit; or for a post that is out, the correction on offer."""
    if article.state == "published" and not article.revisions:
        return about(article, f"{article.quoted} stays as the site has it, and no correction is on offer.")
    standing = app.scheduler.standing(article)
    if article.state == "published":
        return offer_view(standing, app.scheduler.correction(article).live)
    missing = [refusal_view(standing.problem).text] if isinstance(standing.problem, MissingImages) else []
    return outcome_view(article, standing.snapshot, as_lines(preamble, *missing))


def remarks_on(app: App, before: Timing | None, after: Article) -> str:
    """For the confirmation of a new time: the time that it had, and any other article that has the new one."""
    if after.state != "scheduled" or not before or (before.state, before.at) == (after.state, after.planned_publish_at):
        return ""
    was = before.at if before.state == "scheduled" else None
    others = app.queue.due_around(after)[:2] if after.due_at > utc_now() + ON_TIME else []
    remarks = [f"Moved from {say_time(was, app.zone)}."] if was else []
    return " ".join([*remarks, *(f"{it.label} has the same time." for it in others)])


def file_view(article: Article, post: Post) -> Screen:
    images = f", with {count(len(post.images), 'image')}" if post.images else ""
    caption = f"👁 {post.path}, as it would be committed{images}"
    return about(article, caption)._replace(file=(basename(post.path), post.text))


# == Agenda ============================================================================================================


ALL_OF_THEM = Button("📚 all of them", "queue")
PAGE_LENGTH = 12  # posts
SCREEN_LINES, SCREEN_UNITS = 60, 3400  # of the agenda. Telegram takes 100 buttons and 4,096 characters


class AgendaLine(NamedTuple):
    heading: str
    text: str
    article: Article | None = None


def agenda_lines(
    articles: Sequence[Article],
    refused: Mapping[str, str],
    timetable: Timetable,
    free: Iterable[datetime] | None = None,
) -> list[AgendaLine]:
    """Return what went wrong, then the days with their `free` slots (by default a week's), then what has no time."""

    def line(heading: str, article: Article, prefix: str = "") -> AgendaLine:
        why = f" ({shorten(article.reason, 100)})" if article.reason else ""
        return AgendaLine(heading, f"{prefix}#{article.id} {shorten(article.title, 40)}{why}", article)

    def group(heading: str, state: str) -> list[AgendaLine]:
        return [line(heading, it) for it in articles if it.state == state and it.stage == FINISHED]

    timed: list[tuple[datetime, Article | None]] = [(it.due_at, it) for it in articles if it.state in QUEUED_STATES]
    if free is None:
        free = timetable.cadence().free_slots(timetable.now, timetable.now + timedelta(days=7))
    timed += [(at, None) for at in free]
    days, heading = [], f"Scheduled ({timetable.zone.key})"
    for at, article in sorted(timed, key=lambda pair: pair[0]):
        when = f"{say_briefly(at, timetable.zone)} "
        days.append(line(heading, article, when) if article else AgendaLine(heading, f"{when}free"))
    unfinished = (it for it in articles if it.stage != FINISHED and it.is_open)
    return [
        *(AgendaLine("Not taken in", f"{shorten(file, 60)}: {shorten(why, 200)}") for file, why in refused.items()),
        *group("Failed", "failed"),
        *group("Expired", "expired"),
        *days,
        *group("Ready", "ready"),
        *group("On hold", "held"),
        *(line("Being written", it, f"{it.stage}: ") for it in unfinished),
        *group("Being corrected", "updating"),
        *group("Being taken down", "unpublishing"),
        *group("Published", "published"),
        *(line("Dropped", it) for it in articles if it.state == "dropped"),
    ]


def agenda_text(lines: Iterable[AgendaLine], timetable: Timetable, snapshot: Snapshot) -> str:
    is_nearly_full = timetable.places_taken >= 0.9 * timetable.settings.capacity
    parts, heading = [f"Queue: {say_places(timetable)}"] if is_nearly_full else [], ""
    parts += [*(say_pause(it, snapshot.zone) for it in snapshot.pauses), *schedule_caveats(snapshot)]
    for line in lines:
        parts.append(f"\n{line.heading}\n  {line.text}" if line.heading != heading else f"  {line.text}")
        heading = line.heading
    return "\n".join(parts).strip("\n") or "The queue is empty."


def opener(article: Article) -> list[Button]:
    return [Button(shorten(f"#{article.id} {article.title}", 40), "open", article_id=article.id)]


def agenda_view(lines: Sequence[AgendaLine], page: int, timetable: Timetable, snapshot: Snapshot) -> Screen:
    pages, size = [list[AgendaLine]()], 0
    for line in lines:
        if len(pages[-1]) == SCREEN_LINES or (size := size + units_of(line.text) + 3) > SCREEN_UNITS:
            pages, size = [*pages, []], units_of(line.text)
        pages[-1].append(line)
    page = min(page, len(pages) - 1)
    text = agenda_text(pages[page], timetable, snapshot)
    rows = in_rows(
        [Button(f"#{it.article.id}", "open", article_id=it.article.id) for it in pages[page] if it.article], 6
    )
    if len(pages) == 1:
        return Screen(text, rows)
    turns = {"‹ earlier": page, "more ›": page + 2}  # as /queue counts them, from 1
    rows.append([Button(label, "queue", str(number)) for label, number in turns.items() if 1 <= number <= len(pages)])
    return Screen(f"{text}\n\nPage {page + 1} of {len(pages)}", rows)


def arrivals_view(articles: Sequence[Article]) -> Screen:
    rows = [*map(opener, articles[:8]), [ALL_OF_THEM]]
    return Screen(f"📚 {count(len(articles), 'article')} arrived. Tap one for its card.", rows)


def crowd_view(events: Sequence[Event]) -> Screen:
    lines = first_few([excerpt(event.text, 200) for event in events], 8)
    kinds = {event.notice for event in events}
    what = "need you" if len(kinds) > 1 else "are ready" if Notice.READY in kinds else "were not taken in"
    return Screen(as_lines(f"📚 {count(len(events), 'file')} {what}:", *lines), [[ALL_OF_THEM]], weight="arrival")


def checks_text(checks: Iterable[Check]) -> str:
    return "\n".join(f"{check.name}: {check.text}" for check in checks)


def calendar_of(articles: Iterable[Article], queue_id: str) -> bytes:
    """As iCalendar (RFC 5545)."""

    def folded(line: str) -> bytes:
        pieces = re.findall(rb"(?s).{1,74}(?![\x80-\xbf])", line.encode())  # none ends inside a character
        return b"\r\n ".join(pieces) + b"\r\n"

    lines = ["BEGIN:VCALENDAR", "VERSION:2.0", f"PRODID:-//DVLAW//{__version__}//EN", "X-WR-CALNAME:DVLAW"]
    for article in (it for it in articles if it.state in QUEUED_STATES or it.is_live):
        title = re.sub(r"[\\;,]", r"\\\g<0>", one_line(shorten(article.title, 500)))
        lines += ["BEGIN:VEVENT", f"UID:{article.id}-{queue_id}@dvlaw", f"SEQUENCE:{article.revision}"]
        lines += [
            f"DTSTAMP:{utc_now():%Y%m%dT%H%M%SZ}",
            f"DTSTART:{article.published_at or article.due_at:%Y%m%dT%H%M%SZ}",
        ]
        lines += ["DURATION:PT15M", f"SUMMARY:{title}", "TRANSP:TRANSPARENT", "END:VEVENT"]
    return b"".join(map(folded, [*lines, "END:VCALENDAR"]))


def page_in(words: str) -> int:
    """Counted from 0."""
    if words and not re.fullmatch("[1-9][0-9]{0,5}", words):
        raise Refused(f"I cannot use “{shorten(words, 100)}”: only a page's number may follow. Nothing was done.")
    return int(words or 1) - 1


def old_drafts(queue: Queue) -> set[int]:
    """Return the ids of the drafts in the site that the chat has never spoken of."""
    return {title.id for title in queue.titles() if title.state == "draft"}


@slash("queue", "the agenda, and every article's card", takes_words=True, only_shows=True, in_shell=False, says="""
    the|my? queue|agenda|calendar, the|my schedule
""")  # fmt: skip
def show_queue(app: App, words: str) -> Screen:
    """Show a page of the agenda. The site's old drafts get one line together."""
    timetable = app.scheduler.timetable()
    drafts = old_drafts(app.queue)
    articles = [article for article in app.queue.in_state(*OPEN_STATES, *REVISING_STATES) if article.id not in drafts]
    lines = agenda_lines(articles, refused_in_inbox(app.queue, timetable.settings.home), timetable)
    if drafts:
        lines.append(AgendaLine("In the site", f"{count(len(drafts), 'old draft')}. Ask “any drafts?” to see them."))
    return agenda_view(lines, page_in(words), timetable, app.scheduler.snapshot())


def part_of_agenda(app: App, topic: str) -> tuple[list[Article], Iterable[datetime], str]:
    """Return the articles and the free slots that answer a question, and what to say if there is no such article."""
    timetable = app.scheduler.timetable()
    cadence = timetable.cadence()
    drafts = old_drafts(app.queue)
    waiting = [article for article in app.queue.in_state(*OPEN_STATES) if (article.id in drafts) == (topic == "drafts")]
    if topic == "next":
        return in_turn(app.queue.in_state(*QUEUED_STATES))[:3], (), "Nothing is scheduled."
    if topic == "free":
        return [], islice(cadence.free_slots(timetable.now), 7), "The next free slots:"
    if topic == "paused":
        return [], (), "" if timetable.pauses else "▶️ Publishing is not paused."
    if topic == "drafts":
        return waiting, (), "The site has no old drafts."
    if topic in ("ready", "held"):
        return [article for article in waiting if article.state == topic], (), f"Nothing is {topic}."
    start, end = map(datetime.fromisoformat, topic.split("/"))
    articles = [app.queue.get(booking.article_id) for booking in app.queue.bookings(start) if start <= booking.at < end]
    days = " to ".join(dict.fromkeys(say_day(day_of(at, timetable.zone)) for at in (start, end - ON_TIME)))
    return articles, islice(cadence.free_slots(max(start, timetable.now), end), 10), f"There is no article on {days}."


@slash("agenda", "", takes_words=True, only_shows=True)
def answer_about_queue(app: App, topic: str) -> Screen:
    """Answer a question with a part of the agenda. The topic is a word, or two ISO times with a slash between."""
    if topic in ("", "out"):
        return show_published(app, "") if topic else show_queue(app, "")
    articles, free, if_none = part_of_agenda(app, topic)
    timetable = app.scheduler.timetable()
    lines = agenda_lines(articles[:40], {}, timetable, free)
    screen = agenda_view(lines, 0, timetable, app.scheduler.snapshot())
    if len(articles) == 1:
        return about(articles[0], screen.text, *screen.rows)
    if articles:
        return screen._replace(text=screen.text + f"\n…and {len(articles) - 40} more" * (len(articles) > 40))
    return Screen(f"{if_none}\n{screen.text if lines or timetable.pauses else ''}".strip())


@on_tap("about", only_shows=True)
def answer_about_article(app: App, article: Article, _: str) -> Screen:
    """Answer a question about one article with its state, its time, and whatever is in its way."""
    standing = app.scheduler.standing(article)
    snapshot = standing.snapshot
    screen = outcome_view(article, snapshot)
    url = url_of(article, snapshot.settings, snapshot.site) if article.is_live else ""
    return screen._replace(text=as_lines(screen.text, article.reason, url, *warning_lines(standing)))


@slash("published", "what has gone out; with words of a title, any post of the site", takes_words=True, only_shows=True)
def show_published(app: App, words: str) -> Screen:
    if not re.fullmatch(r"\d{0,3}", words):
        return find_posts(app, words)
    page, settings = page_in(words), app.settings
    articles = app.queue.latest_published(page * PAGE_LENGTH, PAGE_LENGTH + 1)
    lines = [
        f"{say_day(day_of(it.published_at or utc_now(), settings.timezone))}: #{it.id} {shorten(it.title, 60)}\n"
        + shorten(url_of(it, settings, app.site) or it.path, 200)
        for it in articles[:PAGE_LENGTH]
    ]
    turns = [Button("‹ newer", "published", str(page))] if page else []  # as /published counts them, from 1
    turns += [Button("older ›", "published", str(page + 2))] if articles[PAGE_LENGTH:] else []
    rows = [row for row in (*map(opener, articles[:PAGE_LENGTH]), turns) if row]
    return Screen("\n\n".join(lines) or "Nothing has gone out yet. To find any post, add words of its title.", rows)


def post_opener(path: str, site: Site) -> Button:
    """Return a button that opens the card of one of the site's posts."""
    page = site.pages[path]
    label = f"{page.date[:10]} {page.title or page.slug}{page.place.language}"
    return Button(label.strip(), "published", path, role="choice")


def find_posts(app: App, words: str) -> Screen:
    """Any of the site's, by their titles or by a path. One alone is opened."""
    site = app.site
    paths = [words] if words in site.shown else app.layout.posts_titled(words)
    if not paths:
        raise Refused(f"No post of the site has “{shorten(words, 100)}” in its title.", by_site=True)
    if len(paths) == 1:
        return card_view(app.scheduler.standing(app.live.at_path(paths[0])))
    rows = in_rows([post_opener(path, site) for path in paths[:PAGE_LENGTH]], 1)
    more = f" These are the newest {PAGE_LENGTH}; more words find fewer." if paths[PAGE_LENGTH:] else ""
    return Screen(f"{count(len(paths), 'post')} have that in their titles.{more}", rows)


# == Effects ===========================================================================================================

# What a request does is found by comparing the queue before and after it. That one comparison is what a proposal
# shows, what a confirmation names, and what “undo” puts back.


class Move(NamedTuple):
    """A change of one article's time or state."""

    before: Timing
    after: Article


class TextChange(NamedTuple):
    """An edit of one article, from one stored text to another."""

    article_id: int
    old_id: int
    new_id: int


class Baseline(NamedTuple):
    """The queue as it was before a request."""

    timings: Mapping[int, Timing]
    pauses: Sequence[Pause]


class Effects(NamedTuple):
    """All that a request has changed."""

    moves: Sequence[Move] = ()  # in the order of their new times
    edits: Sequence[TextChange] = ()
    old_pauses: Sequence[Pause] = ()  # those that it has ended...
    new_pauses: Sequence[Pause] = ()  # ...and begun

    @property
    def article_ids(self) -> set[int]:
        """The articles that it has moved or edited."""
        return {move.before.id for move in self.moves} | {edit.article_id for edit in self.edits}


class Action(NamedTuple):
    """Something that the author did, as it is stored for “undo”."""

    verb: str = ""
    article_ids: Sequence[int] = ()
    timings: Sequence[Mapping[str, Any]] = ()  # as they were before
    has_times: bool = False  # it changed a time, and not only whether an article with none is held
    edits: Sequence[Sequence[int]] = ()
    old_pauses: Sequence[Sequence[Any]] = ()
    new_pauses: Sequence[Sequence[Any]] = ()


ACTIONS = Fact("actions", list[Mapping[str, Any]]())  # the last few, the latest first


def baseline_of(queue: Queue) -> Baseline:
    """Return the present state of the queue, to compare a later one with."""
    return Baseline(queue.timings(), pauses_of(queue))


def effects_since(app: App, baseline: Baseline, article_ids: Iterable[int] = ()) -> Effects:
    """Return what has changed since `baseline`, including any correction of these articles that has been approved."""
    app.scheduler.review_links()
    timings, pauses = baseline_of(app.queue)
    moves = []
    edits = []
    for after in sorted(timings.values(), key=lambda timing: (timing.at.timestamp() if timing.at else 0, timing.id)):
        before = baseline.timings.get(after.id, after)
        if (before.state, before.at) != (after.state, after.at):
            moves.append(Move(before, app.queue.get(after.id)))
        if before.text_id != after.text_id:
            edits.append(TextChange(after.id, before.text_id, after.text_id))
    for article in map(app.queue.get, article_ids):
        if article.state == "updating":
            edits.append(TextChange(article.id, article.live.text_id, app.live.offered_text(article).id))
    ended = [pause for pause in baseline.pauses if pause not in pauses]
    return Effects(moves, edits, ended, [pause for pause in pauses if pause not in baseline.pauses])


def remember(queue: Queue, verb: str, article_ids: Iterable[int], effects: Effects) -> None:
    """Store an action as the author's latest, for “undo”."""
    action = Action(
        verb=verb,
        article_ids=sorted({*article_ids, *effects.article_ids}),
        timings=[before._asdict() | {"at": before.at and before.at.isoformat()} for before, _ in effects.moves],
        has_times=any(before.at or after.planned_publish_at for before, after in effects.moves),
        edits=tuple(effects.edits),
        old_pauses=tuple(effects.old_pauses),
        new_pauses=tuple(effects.new_pauses),
    )
    queue.set_fact(ACTIONS, [by_name(action), *queue.fact(ACTIONS)[:9]])


def say_new_time(article: Article, zone: ZoneInfo) -> str:
    """Return in a few words when an article goes out after a move, like "Fri 5 Mar 09:00" or "on hold"."""
    at = article.planned_publish_at or article.held_from
    words = []
    if at:
        words.append("now" if article.state == "scheduled" and at <= utc_now() else say_briefly(at, zone))
    if article.state != "scheduled":
        words.append("on hold" if article.state == "held" else "no time")
    return ", ".join(words)


def effect_lines(app: App, effects: Effects) -> list[str]:
    """Return a line for each move, each difference in a text, and each pause that ends or begins."""
    zone = app.zone
    lines = []
    for before, article in effects.moves:
        was = f" (was {say_briefly(before.at, zone)})" if before.at else ""
        lines.append(f"{say_new_time(article, zone)} #{article.id} {shorten(article.title, 30)}{was}")
    if len(lines) > 36:
        lines = [*first_few(lines[:-1], 35), lines[-1]]
    for article_id, old_id, new_id in effects.edits:
        old, new = (app.queue.document(text_id) for text_id in (old_id, new_id))
        lines += [f"✏️ #{article_id} “{shorten(old.title or new.title, 60)}”:", *first_few(differences(old, new), 6)]
    lines += [f"▶️ No pause {say_days_of(pause, zone)}" for pause in effects.old_pauses]
    return lines + [f"⏸ A pause {say_days_of(pause, zone)}" for pause in effects.new_pauses]


# == Carrying out ======================================================================================================


class Outcome(NamedTuple):
    """What came of a request."""

    screen: Screen
    article: Article | None = None  # the one that the last line left changed, if that gave no screen of its own
    effects: Effects = Effects()
    remarks: Sequence[str] = ()  # what a plan has to say besides its effects


def articles_in(lines: Iterable[Line]) -> list[int]:
    """Return the ids of the articles that these lines are about, each once."""
    return list(dict.fromkeys(line.article_id for line in lines if line.article_id))


def only_shows(lines: Iterable[Line]) -> bool:
    """Return whether these lines change nothing."""
    return all(VERBS[line.verb].only_shows for line in lines)


def is_plan(lines: Sequence[Line]) -> bool:
    """Return whether these lines may change several articles."""
    return any(VERBS[line.verb].is_plan for line in lines) or len(articles_in(lines)) > 1


def button_for(label: str, request: Request, **traits: Any) -> Button:
    """Return a button that carries out a whole request. `request_of` reads it back."""
    stored = {
        "lines": by_name(list(request.lines)),
        "message": request.message.id if request.message else 0,
        "shown": request.shown,
        "is_sure": request.is_sure,
    }
    return Button(label, "lines", json.dumps(stored), **traits)


def request_of(queue: Queue, verb: str, article_id: int, argument: str) -> Request:
    """Return what a button asks for. Any but “next slot” shows what it does, and so is a plain order."""
    request = Request(is_in_chat=True, is_from_button=True)
    if verb != "lines":
        return request._replace(lines=[Line(verb, article_id, argument, is_plain=argument != NEXT_SLOT.argument)])
    stored = json.loads(argument)
    return request._replace(
        lines=[from_json(Line, line) for line in stored["lines"]],
        message=queue.heard(stored["message"]),
        shown=stored["shown"],
        is_sure=stored.get("is_sure", True),
    )


def run_line(app: App, line: Line) -> Article | Screen:
    """Call the verb of one line, and return the article that it changed or the screen that it shows."""
    verb = VERBS[line.verb]
    if line.words and not verb.takes:
        cause = f"“{line.verb}” takes no time or other words, so I cannot use “{shorten(line.words, 100)}”"
        raise Refused(f"{cause}. Nothing was done.")
    if verb.of_article and not line.article_id:
        raise Refused(f"Which article is that for? Reply to its card, or give its number, like “#3 {line.verb}”.")
    try:
        if verb.of_article:
            return verb.run(app, app.queue.get(line.article_id), line.words)
        return verb.run(app, line.words) if verb.takes else verb.run(app)
    except ScheduleError as error:
        choices = [Button(words, line.verb, words) for words in error.rewordings]
        raise Refused(str(error), *yes_if_alone(choices)) from error


def run_lines(app: App, request: Request) -> list[Article | Screen]:
    """Run a request's lines in order. A time that a later line will change is in the way of no earlier one."""
    lines = request.lines
    results = []
    for number, line in enumerate(lines):
        later = (other for other in lines[number + 1 :] if other.verb in ("schedule", "anyway", "hold", "cancel"))
        moving = set(articles_in(later)) - set(articles_in(lines[: number + 1]))
        try:
            if VERBS[line.verb].stands_alone and len(lines) > 1:
                raise Refused("Send that in a message of its own.")
            results.append(run_line(app.serving(request._replace(moving=moving)), line))
        except Refused as refusal:
            if not request.is_in_chat:
                raise
            raise with_request(refusal, request, number) from refusal.__cause__
    return results


def with_request(refusal: Refused, request: Request, number: int) -> Refused:
    """Return the refusal of one line, with choices that answer it and then carry out the rest of the request."""
    before = request.lines[:number]
    line, *after = request.lines[number:]
    article_id = refusal.article_id or line.article_id
    choices = []
    for choice in refusal.choices:
        names_time = choice.verb == "schedule"  # its label has the time, so a tap on it leaves nothing to propose
        answer = Line(choice.verb, article_id, choice.argument, is_plain=line.is_plain or names_time)
        is_repeated = choice.goes_on and line.verb not in (choice.verb, "update")  # a changed correction is shown anew
        lines = [*before, answer, *[line] * is_repeated, *after]
        is_sure = request.is_sure or (len(lines) == 1 and (names_time or choice.verb == line.verb))
        choices.append(button_for(choice.label, request._replace(lines=lines, is_sure=is_sure), role=choice.role))
    message = str(refusal)
    if sum(bool(other.typed) for other in request.lines) > 1:
        message = f"“{shorten(line.typed, 60)}”: {message}\nNothing was changed."
    return refusal.reworded(message, choices, article_id)


def carry_out(app: App, request: Request) -> Outcome:
    """Carry out all of a request's lines, or none. Call it inside a transaction."""
    lines = request.lines
    if only_shows(lines):
        screens = cast("list[Screen]", run_lines(app, request))
        return Outcome(Screen("\n".join(screen.text for screen in screens)) if screens[1:] else screens[0])
    baseline = baseline_of(app.queue)
    results = run_lines(app, request)
    result = results[-1]
    effects = effects_since(app, baseline, articles_in(lines))
    is_offer = isinstance(result, Article) and result.state == "published"
    if any(effects) or not (is_offer or VERBS[lines[-1].verb].is_plan):
        remember(app.queue, lines[-1].verb, articles_in(lines), effects)
    if is_plan(lines) and (any(effects) or not is_offer):
        remarks = [said.text for said in results if isinstance(said, Screen) and said.text]
        remarks += schedule_caveats(app.scheduler.snapshot(), *(move.after for move in effects.moves))
        return Outcome(Screen(as_lines(*effect_lines(app, effects), *remarks)), None, effects, remarks)
    if isinstance(result, Screen):
        return Outcome(result, None, effects)
    article = app.queue.get(result.id)
    edits = say_edits(lines)
    preamble = f"{edits} {remarks_on(app, baseline.timings.get(article.id), article)}".strip()
    if edits or is_offer:
        return Outcome(edited_view(app, article, preamble), None if article.is_live else article, effects)
    return Outcome(outcome_view(article, app.scheduler.snapshot(), preamble), article, effects)


def say_edits(lines: Iterable[Line]) -> str:
    """Return a sentence that names the keys and text that these lines edit, or ""."""
    names = {"fix": "text", "tag": "tags"}
    edited = (names.get(line.verb) or line.words.partition(":")[0] for line in lines if line.verb in ("key", *names))
    parts = list(dict.fromkeys(edited))
    are = "are" if len(parts) > 1 or "tags" in parts else "is"
    return f"✏️ The {' and '.join(parts)} {are} changed." if parts else ""


def say_done(moves: Sequence[Move], zone: ZoneInfo) -> str:
    """Return one line that sums up the moves of a plan."""
    if not moves:
        return "There is nothing to schedule."
    if any(move.after.state != "scheduled" for move in moves):
        return f"🗓 Changed the times of {count(len(moves), 'article')}."
    span = " to ".join(dict.fromkeys(say_briefly(move.after.planned_at, zone) for move in (moves[0], moves[-1])))
    return f"🗓 Scheduled {count(len(moves), 'article')}: {span} ({zone.key})."


# == Proposals =========================================================================================================

# A proposal is a request that has been carried out and rolled back. Its button holds the request and a digest of its
# effects, and the request is committed only if it has those same effects again.


def digest_shown(app: App, effects: Effects) -> str:
    """Return a digest of all that a proposal shows of these effects."""
    now = utc_now()
    seen: list[object] = []
    for before, after in effects.moves:
        is_at_once = after.planned_publish_at and after.planned_publish_at <= now
        seen.append((before.id, before.at, "now" if is_at_once else after.planned_publish_at, after.held_from))
    seen += effect_lines(app, effects._replace(moves=()))
    return digest_of(repr(seen).encode())[:8]


def needs_consent(request: Request, outcome: Outcome) -> bool:
    """Return whether what a request has done may stand only if its author has been shown it, and has agreed."""
    lines = request.lines
    effects = outcome.effects
    if any(VERBS[line.verb].asks for line in lines):
        return True
    plainly_ordered = articles_in(line for line in lines if line.is_plain)
    for _, article in effects.moves:
        if article.state == "scheduled" and article.due_at < utc_now() + SOON and article.id not in plainly_ordered:
            return True
    if not request.is_sure:
        is_offer = any(DISCARD in row for row in outcome.screen.rows)  # a correction on offer is a proposal already
        return any(effects) or not (is_offer or is_plan(lines) or only_shows(lines))
    is_quick_undo = lines[0].verb == "undo" and request.follows_action and len(effects.article_ids) < 2
    return is_plan(lines) and any(effects) and not is_quick_undo


def proposal_of(app: App, request: Request, outcome: Outcome) -> Refused:
    """Return the proposal that shows what a request does, and carries it out on a yes."""
    moves = outcome.effects.moves
    named = articles_in(request.lines)
    about_id = named[0] if len(named) == 1 else 0
    text = effect_lines(app, outcome.effects)
    if request.lines[0].verb == "schedule" and about_id and not text:
        return Remark(f"It has that time already. {outcome.screen.text}", article_id=about_id)
    label = "✅ yes"
    if moves:
        action = "move" if any(move.before.state == "scheduled" for move in moves) else "schedule"
        action = action if any(move.after.state == "scheduled" for move in moves) else "change"
        text.insert(0, f"I can {action} {count(len(moves), 'article')} ({app.zone.key}):")
        label = f"✅ {action} {'them' if is_plan(request.lines) else 'it'}"
    elif text:
        text.insert(0, "Shall I make this change?")
    for line in request.lines:
        verb = VERBS[line.verb]
        if verb.asks or not any(outcome.effects):
            name = f"#{line.article_id} {app.queue.get(line.article_id).quoted}: " if line.article_id else ""
            text.append(name + (verb.asks or f"Shall I do “{f'{line.verb} {line.words}'.strip()}”?"))
        if verb.asks and not is_plan(request.lines):
            label = f"🗑 yes, {verb.asks.partition('?')[0].lower()}"
    button = button_for(label, request._replace(shown=digest_shown(app, outcome.effects)), role="yes")
    return Proposal(as_lines(*text, *outcome.remarks), button, article_id=about_id)


def plan_done_view(app: App, request: Request, outcome: Outcome) -> Screen:
    """Return the confirmation of a plan. Its times have just been read, so it sums them up; “undo” names them."""
    effects = outcome.effects
    snapshot = app.scheduler.snapshot()
    if request.lines[0].verb == "undo":
        lines = ["↩️ Put back:", *effect_lines(app, effects)]
    else:
        others = (app.queue.get(other) for other in articles_in(request.lines) if other not in effects.article_ids)
        lines = [say_done(effects.moves, snapshot.zone)] if effects.moves else []
        lines += effect_lines(app, effects._replace(moves=()))
        lines += [outcome_view(article, snapshot).text for article in others]
    text = as_lines(*(lines or [say_done((), snapshot.zone)]), *outcome.remarks)
    return about(app.queue.get(*effects.article_ids), text) if len(effects.article_ids) == 1 else Screen(text)


def carry_out_if_agreed(app: App, request: Request) -> Outcome:
    """Carry out a request from the chat. If it needs its author's consent, roll it back and raise a Proposal."""
    with app.queue.attempt():
        outcome = carry_out(app, request)
        if needs_consent(request, outcome) and request.shown != digest_shown(app, outcome.effects):
            raise proposal_of(app, request, outcome)
    if is_plan(request.lines) and not only_shows(request.lines) and not outcome.screen.article_id:
        return outcome._replace(screen=plan_done_view(app, request, outcome))
    return outcome


def try_out(app: App, request: Request) -> tuple[Refused, Effects]:
    """Return the proposal for a request, or else its refusal, and the effects that it would have. Change nothing."""
    effects = Effects()
    try:
        with app.queue.attempt():
            outcome = carry_out(app, request)
            effects = outcome.effects
            raise proposal_of(app, request, outcome)
    except Refused as refusal:
        return refusal, effects


def ask_which(app: App, requests: Sequence[Request], favours_first: bool) -> Refused:
    """Return the question of which reading of a message is meant. Those that would be refused drop out."""
    first_lines = requests[0].lines
    refusals = []
    choices = []
    for request, other in zip(requests, [*requests[1:], requests[0]], strict=True):
        refusal, effects = try_out(app, request)
        refusals.append(refusal)
        if not refusal.choices:
            continue
        line = first_of(line for line in request.lines if line not in other.lines) or request.lines[0]
        change = f"{line.verb} {line.words}"
        for move in (move for move in effects.moves if move.after.id == line.article_id):
            change = say_new_time(move.after, app.zone)
        name = f"#{line.article_id} {shorten(app.queue.get(line.article_id).title, 28)}: " if line.article_id else ""
        choice = refusal.choices[0] if isinstance(refusal, Proposal) else button_for("", request)
        choices.append(choice._replace(label=f"{name}{change}".strip(), role="choice"))
    if len(choices) < 2:
        return max(refusals, key=lambda refusal: bool(refusal.choices))
    if favours_first and isinstance(refusals[0], Proposal):
        return Proposal(f"{refusals[0]}\nOr is it for another article?", *refusals[0].choices, *choices[1:])
    return Question(f"Which article is “{excerpt(first_lines[0].typed, 60)}” for?", *choices)


def offering_slots(app: App, opening: str) -> Screen:
    """Return a line, and below it the plan for what a pause has held or would hold, if there is any."""
    request = Request([Line("fill", words="paused")], is_in_chat=True)
    if app.scheduler.request.accepts_offers:
        with suppress(Refused), app.queue.attempt():
            screen, _, effects, _ = carry_out(app, request)
            return Screen(
                as_lines(opening, say_done(effects.moves, app.zone), screen.text) if effects.moves else opening
            )
    proposal = refusal_of(partial(carry_out_if_agreed, app, request))
    return Screen(f"{opening}\n{proposal}", refusal_view(proposal).rows) if proposal else Screen(opening)


# == Verbs that give times =============================================================================================


@verb("menu", button="📅 schedule", shown_if=lambda it: is_waiting(it) and it.stage == FINISHED, only_shows=True)
def open_menu(app: App, article: Article, _: str) -> Screen:
    standing, timetable = app.scheduler.standing(article), app.scheduler.timetable()
    with suppress(WhichFolder):  # that is asked once the time has been given
        standing.preflight()
    timetable.check_capacity(article)
    slot = next(timetable.cadence(article.id).free_slots(timetable.now), None)
    opening = "When should it go out?"
    if article.state == "scheduled":
        opening = (
            f"It is already scheduled for {say_time(article.due_at, app.zone, timetable.now)}. A new time moves it."
        )
    lines = [
        opening,
        f"Next free slot: {say_time(slot, timetable.zone) if slot else 'none'}",
        f"Queue: {say_places(timetable)}",
    ]
    return opened_card(standing, "\n".join(lines), list(map(as_choices, MENU)))


@on_tap("prompt", only_shows=True)
def open_prompt(app: App, article: Article, _: str) -> Screen:
    """Ask for an article's time, so that the next message is taken for it."""
    with suppress(WhichFolder):
        app.scheduler.standing(article).preflight()
    examples = f"Send a time like “tomorrow at nine”, “+3h” or “friday 18:00” ({app.zone.key})."
    question = f"⏰ When should {article.quoted} go out?\n{examples}"
    return about(article, question, as_choices([BACK]))._replace(turn="prompt")


@on_tap("open", only_shows=True)
@on_tap("back", only_shows=True)
def open_card(app: App, article: Article, _: str) -> Screen:
    return card_view(app.scheduler.standing(article))


@verb("schedule", "give it a time, or move it", takes="WHEN", options="--in --anyway")
def schedule(app: App, article: Article, phrase: str) -> Article:
    return app.scheduler.schedule(article, phrase)


@on_tap("anyway")
def pass_the_cadence(app: App, article: Article, phrase: str) -> Article:
    return app.scheduler.schedule(article, phrase, anyway=True)


def go_on(app: App, article: Article, phrase: str) -> Article:
    """Once a doubt is settled. Whether that time passes the cadence was asked before."""
    if not phrase:
        return app.scheduler.review(article, quietly=True)
    at = app.scheduler.time_asked(article, phrase, anyway=True)
    return app.scheduler.give_time(article, at, anyway=bool(app.scheduler.timetable().cadence(article.id).no_room(at)))


@on_tap("accept")
def accept_doubts(app: App, article: Article, asked: str) -> Article:
    """`asked` is their `doubts_key` when they were shown, or "-" for whichever it has; and then the time, if any."""
    next_state(article, "schedule")
    shown, _, phrase = asked.partition(" ")
    standing = app.scheduler.standing(
        article, app.scheduler.time_asked(article, phrase, anyway=True) if phrase else None
    )
    if standing.doubts and shown not in ("-", standing.doubts_key):
        raise standing.ask_doubts(phrase)
    answer_keys(app.queue, standing.doubts, publishes=True)
    accepted = [*article.accepted, *(doubt.key for doubt in standing.doubts)]
    return go_on(app, app.queue.update(app.queue.get(article.id), accepted=accepted), phrase)


def answer_keys(queue: Queue, doubts: Iterable[Doubt], publishes: bool) -> None:
    """Store whether to publish the keys that these doubts are about, for all articles from now on."""
    if answers := {doubt.odd_key: publishes for doubt in doubts if doubt.odd_key}:
        queue.set_fact(KEY_ANSWERS, queue.fact(KEY_ANSWERS) | answers)
        queue.redraw()


@verb("omit", "leave out the keys that no post has, from now on", takes="[WHEN]", says="leave it|them out")
def omit_keys(app: App, article: Article, phrase: str) -> Article:
    """Answer the doubt about keys that no post of the site has by leaving them out."""
    doubts = [doubt for doubt in app.scheduler.standing(article).doubts if doubt.odd_key]
    if not doubts:
        raise Refused(f"{article.quoted} has no key in doubt to leave out.")
    answer_keys(app.queue, doubts, publishes=False)
    return go_on(app, app.queue.get(article.id), phrase)


@verb("go", "say “go anyway” to a doubt, or to a full day", takes="[WHEN]", in_shell=False, says="""
    go|publish|post|schedule|do it? anyway WHEN?
""")  # fmt: skip
def go_anyway(app: App, article: Article, phrase: str) -> Article:
    """Accept whichever doubts an article has. With a time, schedule it then, even in a full day or week."""
    article = accept_doubts(app, article, f"- {phrase}".strip())
    return app.queue.update(article, anyway=True) if phrase else article


@verb("prove", "turn the site's usual build on, to settle a doubt", takes="[WHEN]", says="prove it? WHEN")
def turn_build_on(app: App, article: Article, phrase: str) -> Article:
    if not app.settings.build and not usual_build(app.site):
        raise Refused("The site's generator is not installed here. Once it is, set build in dvlaw.toml.")
    if not app.settings.build:
        app.config.set("build", list(usual_build(app.site)))
    return go_on(app, app.queue.get(article.id), phrase)


@verb(
    "folder",
    "say which folder it is for, as in “folder: blog” or “folder: always blog”",
    takes="FOLDER",
    in_shell=False,
)
@refusing_on_error()
def put_in_folder(app: App, article: Article, answer: str) -> Article:
    """Choose an article's folder. With “always”, also answer for all articles that have no time yet, or come later."""
    next_state(article, "schedule")
    folder = app.site.choose_folder(answer.removeprefix("always "))
    if answer.startswith("always "):
        app.queue.set_fact(USUAL_FOLDER, folder)
        for other in app.queue.in_state("ready", "held"):
            app.queue.update(other, planned_folder=folder)
    return app.scheduler.review(app.queue.update(app.queue.get(article.id), folder=folder), quietly=True)


@verb("hold", "park it", is_brake=True, says="""
    hold|park|shelve it? back? for_now?, put|keep|place|leave it? on hold|ice for_now?, hold off|fire on it,
    pause|freeze|stop it for_now?, put|set it aside for_now?,
    don't|do_not publish|post|send it? out? yet|for_now, ~don't|do_not publish|post|send it? out?, ~hold off,
    ~it isn't|is_not ready yet?, ~on hold, ~pull it, don't|do_not let it go out|live|up? yet|for_now?,
    sit on it for_now?, keep it back for_now?, ~it's|its not ready yet?, ~hang|hold on to it for_now?
""")  # fmt: skip
def hold(app: App, article: Article, _: str) -> Article:
    return app.queue.move(article, "hold")


@verb("cancel", "take its time or its hold away", is_brake=True, says="""
    unschedule|unhold|unpark it?, take it? off hold|the_schedule|the_calendar, leave it unscheduled,
    cancel|clear|remove the|its? time|date|schedule|slot|hold for|of|from|on? it?, ~put it? back to ready,
    take the|its? time|date|slot off it? for_now?, ~no date|time for it yet|for_now?,
    ~keep|leave|mark|make it as? ready|undated for_now?, ~move|set it back? to ready|unscheduled
""")  # fmt: skip
def cancel(app: App, article: Article, _: str) -> Article:
    return discard(app, article, "") if article.revisions else app.queue.move(article, "cancel")


@verb("preview", "read it as it would go out", button="👁 preview", only_shows=True, in_shell=False, says="""
    show me? the|a? preview of|for? it?, how does|will|would it look
""")  # fmt: skip
def preview(app: App, article: Article, _: str) -> Screen:
    """Show an article as it would go out, with each of its images that Telegram can show."""
    post = app.scheduler.preview(article)
    folder = app.settings.home / "images"
    shown = {}
    for path, digest in {**article.images, **post.images}.items():
        is_picture = path.lower().endswith((".jpg", ".jpeg", ".png", ".webp", ".gif"))
        if is_picture and 0 < stamp_of(folder / digest).size < 10 * MIB:
            shown[basename(path)] = digest
    markdown, digests = render(article.title, post, shown)
    images = [folder / digest for digest in digests]
    return file_view(article, post)._replace(markdown=markdown, images=images, rows=[[Button("📄 the file", "file")]])


@on_tap("file", only_shows=True)
def send_file(app: App, article: Article, _: str) -> Screen:
    return file_view(article, app.scheduler.preview(article))


@verb(
    "drop",
    "take it out of the queue",
    button="🗑 drop",
    asks="Drop it? Your own file stays as it is.",
    is_brake=True,
    says="""delete|remove|discard|bin|trash|scrap|ditch it? completely|altogether|entirely?, get rid of it,
        delete|remove completely it, throw it away|out, delete|remove|drop|take it out? from|of|off the queue|list""",
)
def drop(app: App, article: Article, _: str) -> Article:
    return app.queue.move(article, "drop")


# == Verbs that plan ===================================================================================================


@verb("first", "give it the earliest slot", is_plan=True, says="""
    put|move|do|publish|post it? first, it goes|should_go first, move|bump|put it to|at the front|top,
    ~make it the? next one|post? out?, move|bump|put it to|at the front|top of the queue
""")  # fmt: skip
def put_first(app: App, article: Article, _: str) -> Screen:
    """Those in slots move along, as far as needed."""
    settings, now = app.settings, utc_now()
    app.scheduler.timetable().check_capacity(article)
    standing = app.scheduler.standing(article)
    standing.preflight()
    if standing.doubts:
        raise standing.ask_doubts()
    others = (it for it in still_ahead(app.queue) if it.state == "scheduled" and it.id != article.id)
    in_slots = [it for it in others if next(settings.slots_from(it.due_at), None) == it.due_at]
    lay_out_in_slots(app.scheduler, [article, *in_slots], settings.slots_from(now), afresh=[article.id])
    if app.queue.get(article.id).planned_publish_at == article.planned_publish_at:
        raise Refused(f"{article.quoted} has the earliest slot already.")
    return Screen("")


@verb("swap", "exchange its time with another's, as in “swap #3”", takes="ID", is_plan=True, says="""
    swap|switch|exchange|flip it? with|and|for? it around|round|over|places|dates?,
    swap|switch the? dates|times|days|order|slots of|for it, it should? swap|trade|switch places|dates|slots,
    it should swap
""")  # fmt: skip
def swap(app: App, article: Article, name: str) -> Screen:
    other = find_article(app, name) if name else article
    if other.id == article.id:
        raise Refused("Say which other article to swap it with, like “swap #3”. /queue shows their numbers.")
    if timeless := first_of(it for it in (article, other) if it.state != "scheduled" or it.due_at <= utc_now()):
        raise Refused(f"{timeless.label} has no time still ahead, so there is none to exchange.")
    move_in_plan(app.scheduler, article, other.due_at, other.anyway)
    move_in_plan(app.scheduler, other, article.due_at, article.anyway)
    return Screen("")


@slash(
    "fill",
    "schedule what is ready, as in “/fill tuesdays”",
    takes_words=True,
    is_plan=True,
    options="--paused",
    says="""fill ..., fill it up, ~queue|line up? it ..., give everything|them ..., ~... DAY and|to|&|/|-? DAY ...,
        ~... per|consecutive|successive ..., ~it first? and|then? it ..., ~... apart ..., ~... slots|gaps,
        ~... one|two|three|once|twice|times|post|posts|article|1|2|3 a ...,
        schedule|publish|post|put|queue|spread|space|line|slot ... everything|all|them|rest|ready|drafts|ones ...,
        ~... every|each|daily|weekly|fortnightly|monthly|weekdays|weekends ...,
        ~... mondays|tuesdays|wednesdays|thursdays|fridays|saturdays|sundays ...""",
)
def fill(app: App, words: str) -> Screen:
    timetable, queue = app.scheduler.timetable(), app.queue
    if words == "paused":
        held = [it for it in queue.in_state("held") if it.held_for in ("pause", "away")]
        return Screen(lay_out_after_pauses(app.scheduler, held))
    rhythm = timetable.reading(parse_rhythm, words, slots=timetable.settings.slot_set)
    ready = {f"{it.name} #{it.id}": it for it in queue.in_state("ready") if it.stage == FINISHED}
    articles = list(map(queue.get, rhythm.articles)) or [ready[it] for it in in_number_order(list(ready))]
    return Screen(lay_out_in_slots(app.scheduler, articles, rhythm.times(), afresh=rhythm.articles))


@slash("shift", "move all that is scheduled, as in “/shift 2 days later”", takes_words=True, is_plan=True, says="""
    ... everything|all|them|em|posts|queue|lot|schedule|calendar|each|every ...
""")  # fmt: skip
def shift(app: App, words: str) -> Screen:
    shift_all(app.scheduler, partial(parse_shift(words).moved, zone=app.zone))
    return Screen(lay_out_after_pauses(app.scheduler))


def action_to_undo(app: App) -> Action:
    """Return the author's last action, or their last on the article that they name. A script undoes only times."""
    request = app.scheduler.request
    actions = [from_json(Action, stored) for stored in app.queue.fact(ACTIONS)]
    if not request.is_in_chat:
        actions = [Action(timings=action.timings) for action in actions if action.has_times]
    for article in map(app.queue.get, articles_in(request.lines)):
        own = [action for action in actions if article.id in action.article_ids]
        actions = own if own or article.is_live else actions
    if not actions:
        raise Refused("There is no change to undo." if request.is_in_chat else "There is no change of times to undo.")
    return actions[0]


@slash("undo", "put back what you last did", is_plan=True, says="""
    undo|revert|reverse|roll_back|rollback it? change|move?, scratch that, take that back, ctrl z, no undo it?,
    undo|revert|reverse|cancel the|my|that? last change|move|one|thing|action|step?, undo what i|you just? did,
    undo|revert the|that change|move|shift|plan|hold|fix|pause, put|change|switch|roll it|them|everything back,
    put|move|set|leave it|them|everything back? to? how|where|as|what|the_way it|they was|were before?,
    change it|them back to what|how it|they was|were, go back to how|what|where it|they|things was|were before?,
    put them_all|the_dates back
""")  # fmt: skip
def undo(app: App) -> Article | Screen:
    """Put back the times, texts and pauses of an action. For a live post, offer the old text as a correction."""
    action = action_to_undo(app)
    if not (action.timings or action.edits or action.old_pauses or action.new_pauses):
        names = "".join(f" of {app.queue.get(article_id).quoted}" for article_id in action.article_ids[:1])
        raise Refused(f"What you last did was “{action.verb}”{names}, which “undo” cannot put back.")
    for article_id, old_id, new_id in action.edits:
        old = app.queue.text(old_id)
        article = store_edit(app, app.queue.get(article_id), new_id, old.data, old.images)
        if article.is_live:
            return article
    timings = (
        from_json(Timing, timing, at=timing["at"] and datetime.fromisoformat(timing["at"])) for timing in action.timings
    )
    put_times_back(app.scheduler, timings)
    if action.old_pauses or action.new_pauses:
        begun = [pause for pause in pauses_of(app.queue) if any(pause[:2] == (*new[:2],) for new in action.new_pauses)]
        replace_pauses(app.queue, begun, *map(Pause._make, action.old_pauses))
    return Screen("")


@slash(
    "pause",
    "publish nothing, as in “/pause until monday”",
    takes_words=True,
    is_brake=True,
    options="--from --until",
    says="""pause|halt|freeze|suspend ..., make a pause ..., put|keep everything|the_queue on hold ...,
        stop|hold everything|all|publishing|posting|the_queue|the_posts ...,
        don't|do_not publish|post|send anything ..., ~... pause|break|quiet|ooo|offline ...,
        ~skip this|next|the_next ...,
        ~... away|holiday|hols|vacation|travelling|traveling|trip|on_leave|time_off|out_of_office|out_of_town ...,
        ~... i'm|i'll_be|we're|taking ... off|out|back ..., ~... no more|new|blog? posts|posting|articles ...,
        ~don't publish|post ..., ~resume on|from|in ..., ~off|gone ... from|for|DAY ..., ~... week|weeks off,
        ~block out ..., ~... hold everything|all ...,
        ~... nothing|don't|not_post ... DAY|week|weekend|month|until|till|on|before ...""",
)
def pause(app: App, words: str) -> Screen:
    """One that begins now replaces one that is on. Days ahead are joined with those that they overlap."""
    timetable = app.scheduler.timetable()
    span, now = timetable.reading(parse_span, words, conversational=bool(timetable.sent_at)), timetable.now
    if span.end and span.end <= now:
        raise Refused("A pause must end at a time that is still ahead, like “monday 08:00”.")
    new = Pause(span.start.timestamp() if span.start > now else 0, span.end.timestamp() if span.end else 0)
    old = [it for it in timetable.pauses if it.overlaps(new) and it.covers(now) == new.covers(now)]
    if new.start:
        new = Pause(min(it.start for it in (new, *old)), max((new, *old), key=lambda it: it.until or math.inf).until)
    is_days_away = new.until - max(new.start, now.timestamp()) >= timedelta(hours=23).total_seconds()
    replace_pauses(app.queue, old, new._replace(has_rung=any(it.has_rung for it in old), is_days_away=is_days_away))
    said = say_pause(new, timetable.zone)
    return offering_slots(app, said) if new.until else Screen(f"{said} Whatever comes due is held.")


@slash("resume", "end the pause, or call off the next one", says="""
    resume|unpause|unfreeze the? publishing|posting|posts|queue|everything? again|now?,
    continue|restart|start|carry_on publishing|posting|the_queue again?, end|lift|cancel|stop the pause,
    turn publishing|posting back on, ~i'm|i_am|we're back|home now|early|today?, ~cancel my holiday|vacation,
    ~carry on, ~start again, ~i'm|i_am? back from my|the? holiday|holidays|vacation|trip
""")  # fmt: skip
def resume(app: App) -> Screen:
    """End the pause that is on. If none is, only a plain order calls off the next: “I'm back” does not."""
    pauses = pauses_of(app.queue)
    zone = app.zone
    begun = [pause for pause in pauses if pause.start <= utc_now().timestamp()]
    if begun:
        replace_pauses(app.queue, begun)
        opening = Notice.RESUMED.value.text
    elif not app.scheduler.request.is_sure:
        raise Remark(" ".join(["▶️ Publishing is on.", *(say_pause(pause, zone) for pause in pauses)]))
    elif pauses:
        replace_pauses(app.queue, pauses[:1])
        opening = f"▶️ The next pause is called off. It was {say_days_of(pauses[0], zone)}."
    else:
        opening = "▶️ Publishing is on; it was not paused."
    return offering_slots(app, " ".join([opening, *(say_pause(pause, zone) for pause in pauses_of(app.queue))]))


def slots_in(words: str) -> list[str]:
    """As in "mon-fri 09:00, sat,sun 18:00", or as dvlaw.toml has them."""
    return [it.strip(" []\"'“”") for it in re.split(r"(?<=\d)[\"'”]?(?: ?[,;]| and )", words)]


def number_in(words: str) -> int | str:
    return int(words) if re.fullmatch("[0-9]{1,9}", words) else words


def zone_named(words: str) -> str:
    """In any case, or by its city alone."""
    ending = "/" + words.lower().replace(" ", "_")
    return min((it for it in available_timezones() if f"/{it.lower()}".endswith(ending)), key=len, default=words)


SETTABLE: dict[str, Callable[[str], object]] = {  # a key that runs nothing and leads nowhere: how its words are read
    "slots": lambda words: [] if words == "none" else slots_in(words),
    "timezone": zone_named,
    "default_time": str,
    "max_per_day": number_in,
    "max_per_week": number_in,
    "channel": lambda words: "" if words == "none" else words,
}


@slash("set", "change a setting, as in “/set max_per_day 2”", takes_words=True, stands_alone=True, says="~set X")
def change_setting(app: App, words: str) -> Screen:
    key, typed = [*re.split(r"\s*[=:]\s*|\s+", words.strip(), maxsplit=1), ""][:2]
    if (key := key.lower()) not in SETTABLE or not typed:
        raise Refused(f"Send /set with one of {', '.join(SETTABLE)}, and its value. All else is set in dvlaw.toml.")
    value = SETTABLE[key](typed.strip("\"'“”"))
    app.config.set(key, value)
    kept = " What is scheduled keeps its time." if app.queue.in_state("scheduled") and key != "channel" else ""
    return Screen(f"⚙️ {key} = {json.dumps(value, ensure_ascii=False)}.{kept}")


# == Verbs that change texts ===========================================================================================


def working_text(app: App, article: Article) -> Text:
    """The one that an edit from the chat starts from."""
    check_undisputed(article)
    return app.live.working_text(article) if article.is_live else app.queue.text(article.text_id)


def store_edit(app: App, article: Article, base_id: int, data: bytes, images: Mapping[str, str] = {}) -> Article:
    """The author's own file stays as it is."""
    images = {**app.queue.text(base_id).images, **images}
    check_image_size(sum(stamp_of(app.settings.home / "images" / it).size for it in set(images.values())))
    source = Source("chat", "", article.name, article.ending, data, images, stage=article.stage, base_id=base_id)
    return app.intake.take(source, into=article)


def store_if_fit(app: App, article: Article, base: Text, data: bytes) -> Article:
    """Refuses a change that would itself keep the article from going out."""
    before, changed = app.scheduler.standing(article).problem, store_edit(app, article, base.id, data)
    problem = app.scheduler.standing(changed, time_for(article, utc_now())).problem
    if problem and not before and not isinstance(problem, Doubted):
        raise problem
    if changed.state == "scheduled":
        app.scheduler.check_time(changed, changed.due_at)
    return changed


@verb("key", "set a key, as in “title: …” or “tags: a, b”", takes="KEY:VALUE", options="--anyway", says="""
    ~call|name it X = title:X, rename|retitle it? to|as X = title:X, ~rename|retitle|title it X = title:X,
    ~make the|its title X = title:X, ~the title of|for it should be X = title:X,
    change the|its name to X = title:X, change|set|update|make the|its? title|headline|heading to X = title:X,
    ~new title is? X = title:X, change|set|update the? title|headline of|for|on it to X = title:X,
    change|set it title to X = title:X, ~the|its? title|headline should be|read|say X = title:X,
    change|set the|its? slug to X = slug:X, change|set the|its? tags to X = tags:X,
    change|set the|its? description to X = description:X
""")  # fmt: skip
def change_key(app: App, article: Article, line: str) -> Article:
    """Set one key of the front matter, as the site's posts write it."""
    article = app.live.without_failed(article)
    name, _, value = (one_line(part) for part in line.partition(":"))
    if not (value := slugify(value) if name == "slug" else value):
        raise Refused("A slug needs letters or digits." if name == "slug" else f"Put the new {name} after the colon.")
    text = working_text(app, article)
    edited = app.layout.set_key(read_article(text.data), name.lower(), value, article.as_draft())
    return store_if_fit(app, article, text, edited)


@verb("tag", "add tags, as in “tag it hiking”", takes="WORDS", in_shell=False, says="""
    tag it as|with? X, ~tag as|with? X, add X as a? tag|tags, add the|a? tag|tags X to|on|for? it?,
    put the|a? tag|tags X on it, give it the|a? tag|tags X, add a|the? X tag|tags to|on|for? it?,
    add X to the|its? tags
""")  # fmt: skip
def add_tags(app: App, article: Article, words: str) -> Article:
    """Add tags to those that an article has."""
    article = app.live.without_failed(article)
    tags = readable(working_text(app, article).data).value_or_list(app.site.generator.tags_key)
    all_tags = dict.fromkeys(tag.strip() for tag in f"{tags},{words}".split(","))
    return change_key(app, article, f"tags:{','.join(filter(None, all_tags))}")


@verb("fix", "mend words, as in “fix: teh rain -> the rain”", takes="WORDS", options="--anyway", says="""
    change|replace|correct X to|with|into Y = X -> Y, change|replace|correct|fix X to|with Y in it = X -> Y,
    fix X -> Y = X -> Y, ~X -> Y = X -> Y, ~fix X to Y = X -> Y, ~X is|should_be spelled|spelt Y = X -> Y,
    ~X needs|ought to be|say Y = X -> Y, ~X should be|say|read Y = X -> Y,
    ~X should be|say|read Y in it = X -> Y, ~it? should be|say|read Y not|instead_of|rather_than X = X -> Y,
    ~it's|make_it Y not|instead_of X = X -> Y, ~swap X for Y = X -> Y,
    ~it has a? typo|mistake X should be|say|read Y = X -> Y, ~it has a? typo|mistake X -> Y = X -> Y
""")  # fmt: skip
def fix(app: App, article: Article, words: str) -> Article:
    """Replace words that the text has just once."""
    article = app.live.without_failed(article)
    text = working_text(app, article)
    return store_if_fit(app, article, text, fix_words(readable(text.data), one_line(words)))


@verb("keep", "say which text to keep: new, old or both", takes="WHICH", options="--anyway", says="""
    keep the? new one|text? = new, keep the? old one|text? = old, keep both = both
""")  # fmt: skip
def keep(app: App, article: Article, which: str) -> Article:
    """For a disputed edit, an overlap with the site, or a near copy. Returns the article that then matters."""
    which = which.lower()
    problem = app.scheduler.standing(app.live.freshly_read(article) if article.is_live else article).problem
    if not problem or not any((it.verb, it.argument) == ("keep", which) for it in problem.choices):
        raise Refused(f"{article.quoted} has no open question that “keep {shorten(which, 20)}” would answer.")
    if article.is_live:
        return keep_revision(app, article, which)
    next_state(article, "schedule")
    twin = None if article.dispute.cause else app.scheduler.twin(article, app.queue.namesakes(article), app.site)
    return app.scheduler.review(
        keep_article(app, article, twin, which) if twin else keep_text(app, article, which), quietly=True
    )


def keep_revision(app: App, article: Article, which: str) -> Article:
    """The answer is for the first of its edits that overlaps a change in the site."""
    revisions = list(article.revisions)
    so_far = (app.scheduler.correction(replace(article, revisions=revisions[: it + 1])) for it in range(len(revisions)))
    number = next(number for number, it in enumerate(so_far) if refusal_of(it.merged))
    revisions[number] = revisions[number]._replace(keeps=which)
    return app.live.offering(article, revisions)


def as_source(app: App, article: Article, text_id: int) -> Source:
    _, _, images, data = app.queue.text(text_id)
    return Source(
        article.came_by, article.source, article.name, article.ending, data, images, from_notes=article.from_notes
    )


def keep_text(app: App, article: Article, which: str) -> Article:
    queue, dispute, bases = app.queue, article.dispute, dict(article.bases)
    if which == "both":
        source = as_source(app, article, dispute.new_id)
        name = slugify(read_article(source.text).title)
        second = app.intake.create(source, name if name not in ("", article.slug) else f"{article.slug}-2")
        queue.update(second, is_distinct=True, folder=article.folder)
        article = queue.update(queue.get(article.id), is_distinct=True)
    if which == "new" or dispute.is_overlap:
        bases[dispute.origin] = dispute.new_id
    elif dispute.old_id != dispute.before_id:
        bases[dispute.origin] = dispute.old_id
    if article.source in queue.refusals():  # it was saved meanwhile
        queue.read_again(article.source)
    text = queue.text(article.text_id if which == "new" else dispute.old_id)
    return queue.update(
        article,
        **columns_of(text, article.name),
        dispute=Dispute(),
        bases=bases,
        approved_id=text.id,
        version=new_version(),
    )


def keep_article(app: App, article: Article, twin: Twin, which: str) -> Article:
    if which == "both":
        if twin.article:
            app.queue.update(twin.article, is_distinct=True)
        return app.queue.update(article, is_distinct=True)
    source, dropped = as_source(app, article, article.text_id), app.queue.move(article, "drop")
    if which == "old" or not twin.article:
        return dropped
    next_state(twin.article, "schedule")
    return app.intake.take(source, into=app.intake.adopt(twin.article, source, twin.article.name))


def is_published(article: Article) -> bool:
    return article.state == "published"


@verb("correct", button="✏️ correct", says="correct", shown_if=is_published, only_shows=True)
def send_text(app: App, article: Article, _: str) -> Screen:
    """Send a live post's text, which is then the base of the next upload."""
    text = app.live.working_text(article)
    app.queue.update(article, bases=article.bases | {"upload": text.id})
    file = (article.slug + splitext(article.path)[1], text.data)
    return about(article, f"✏️ This is the text of {article.quoted}. {HOW_TO_CORRECT}")._replace(file=file)


@on_tap("update")
def approve_correction(app: App, article: Article, _: str) -> Article:
    if not app.live.freshly_read(article).revisions:
        raise Refused(f"There is no correction on offer. {HOW_TO_CORRECT}")
    app.scheduler.preview(article)
    return app.queue.move(article, "update")


@on_tap("discard")
def discard(app: App, article: Article, _: str) -> Article:
    next_state(article, "update")
    return app.queue.update(article, revisions=[], reason="", version=new_version())


@on_tap("take_down")  # a second try, which its author has agreed to before
@verb(
    "unpublish",
    "take down a post that is out, and hold it",
    button="🗑 take down",
    shown_if=is_published,
    asks="Take it down? It is removed from the site and put on hold here, with its text and images.",
    says="""take|pull it? down|offline, take down it, retract it, ~take it off,
        take|pull|remove|delete it off|from|down_from the|my site|blog|website""",
)
def take_down(app: App, article: Article, _: str) -> Article:
    article = app.queue.move(app.live.freshly_read(article, "unpublish"), "unpublish")
    app.scheduler.preview(article)
    return article


@on_tap("look_again")
def look_again(app: App, article: Article, _: str) -> Screen:
    next_state(article, "update")
    app.queue.add_job(article, "live", "publish", {})
    return about(article, f"🔁 I will look for the page of {article.quoted} for another {say_span(LIVE_WITHIN)}.")


# == Status and help ===================================================================================================


@slash("status", "whether anything would stop a publish", only_shows=True, in_shell=False)
def show_status(app: App) -> Screen:
    app.watch.first("status", lambda: finishes_within(ask_for_status(app), CHAT_LOOK_SECONDS))
    checks = run_checks(app, running=app.has_daemon)
    verdict = "✅ Nothing is in the way" if all(check.ok for check in checks) else "⚠️ Something needs you"
    return Screen(f"{verdict}\n{checks_text(checks)}")


@slash("help", "how this works", only_shows=True, in_shell=False)
def show_help(app: App) -> Screen:
    verbs = {name: it for name, it in VERBS.items() if it.purpose}
    return Screen(
        "Send me a Markdown file or a zip, and then its photos. Ask what you like about the queue. Reply to a card, or "
        "name an article by its title or number (“#3”), and give a time (“tomorrow at nine”), a new file, or:\n"
        + "".join(f"• {name}: {it.purpose}\n" for name, it in verbs.items() if it.of_article and name != "schedule")
        + "".join(f"\n/{name}: {it.purpose}" for name, it in verbs.items() if not it.of_article)
    )


@slash("start", "", takes_words=True, only_shows=True)
def welcome(app: App, pairing_code: str) -> Screen:
    return Screen("👋 This chat is paired. Send me a Markdown file, and reply to its card with a time. /help has more.")


# == Albums ============================================================================================================


class Album(NamedTuple):
    """The files that were last sent together. They come one by one, so all are matched afresh with each."""

    id: str = ""
    article_id: int = 0
    text_id: int = 0  # that article's, before the first of them
    last_id: int = 0  # that text with the pictures so far
    missing: Sequence[str] = ()
    pictures: Sequence[Mapping[str, Any]] = ()
    caption: str = ""
    has_article: bool = False  # one of the files is the article

    def attachments(self, queue: Queue) -> Attachments:
        """Return its pictures, matched to the links of the text that was there before them."""
        pictures = [from_json(Picture, picture) for picture in self.pictures if not picture.get("fault")]
        return Attachments(queue.document(self.text_id), pictures, self.missing)


ALBUM = Fact("album", Album())
LAST_UPLOAD = Fact("last_upload", dict[str, float]())  # its "article_id", and the time that it came "at"


def missing_photos(app: App, article: Article) -> list[str]:
    """Those without which it cannot go out, and then those that a theme might want."""
    snapshot, files = app.scheduler.snapshot(), () if article.is_live else app.queue.document(article.text_id).files
    made = app.scheduler.make(article, snapshot, time_for(article, snapshot.now))
    absent = (link for link in files if link not in article.images and not snapshot.site.like(link))
    links = [*(made.links if isinstance(made, MissingImages) else ()), *absent]
    return [link for link in dict.fromkeys(links) if link.lower().endswith(IMAGES + FILMS)]


def album_for(app: App, article: Article, album: Album) -> Album:
    """With its pictures meant for this article. Any that have gone to another, before this one came, are taken back."""
    if album.last_id and album.article_id != article.id:
        other = app.queue.get(album.article_id)
        before = (
            {"revisions": other.revisions[:-1]}
            if other.is_live
            else columns_of(app.queue.text(album.text_id), other.name)
        )
        app.scheduler.review(app.queue.update(other, **before))
    app.queue.set_fact(LAST_UPLOAD, {"article_id": article.id, "at": utc_now().timestamp()})
    return album._replace(
        article_id=article.id, text_id=working_text(app, article).id, last_id=0, missing=missing_photos(app, article)
    )


def give_pictures(app: App, album: Album) -> Screen:
    article = app.queue.get(album.article_id)
    attachments = album.attachments(app.queue)
    chosen = attachments.chosen
    spare = attachments.spare
    if article.site_path and not article.is_live:
        raise Refused(f"{article.quoted} is a draft in the site. Push its images there.")
    if chosen:
        article = store_edit(app, article, album.last_id or album.text_id, *attachments.linked())
        album = album._replace(last_id=bases_of(article).get("chat", 0))
    app.queue.set_fact(ALBUM, album)
    if chosen and article.is_live:
        return edited_view(app, article, "")
    standing, missing, buttons = app.scheduler.standing(article), missing_photos(app, article), list[Button]()
    lines = [f"⚠️ {fault}" for fault in dict.fromkeys(it.get("fault") for it in album.pictures) if fault]
    weight: Weight = "news" if lines or (spare and not chosen) else "plain"
    if chosen:
        lines.append(f"🖼 {article.quoted} now has {shorten(', '.join(map(basename, chosen)), 600)}.")
    if spare:
        way_on = "Put ![](photo.jpg) in the text, or to replace one, send a file of its name."
        if spare[-1].was_gif:
            way_on = "Telegram has made a film of that GIF. To keep it a GIF, send the article and the GIF in one zip."
        lines.append(f"⚠️ {article.quoted} has no link left for {count(len(spare), 'file')}. {way_on}")
        buttons.append(Button("🖼 add at the end", "append", str(spare[-1].message_id), role="yes"))
    if missing:
        lines.append(f"Still missing: {shorten(', '.join(missing), 600)}.")
    elif chosen and (problem := problem_on_card(standing)):
        lines.append(refusal_view(problem).text)
        buttons += as_choices(problem.choices[:3])
    elif chosen and article.state == "scheduled":
        lines += [state_line(article, standing.snapshot), *schedule_caveats(standing.snapshot, article)]
    elif chosen and article.state in ("ready", "held"):
        lines += [f"{state_line(article, standing.snapshot)}. Give it a new time."] if article.held_from else []
        buttons += [SCHEDULE, Button("👁 preview", "preview")]
    return about(article, "\n".join(lines), buttons)._replace(weight=weight)


@on_tap("append")
def append_spare(app: App, article: Article, last_message_id: str) -> Screen:
    """Link the pictures that were last sent, and that no link was for, at the end of the text."""
    album, text = app.queue.fact(ALBUM), working_text(app, article)
    spare = album.attachments(app.queue).spare if album.article_id == article.id else []
    if not spare or str(spare[-1].message_id) != last_message_id:
        raise Refused("Other pictures have come since. Send these again.")
    article = store_edit(
        app, article, text.id, *album.attachments(app.queue).appended(readable(text.data), article.slug)
    )
    return edited_view(app, article, "✏️ The pictures are added at the end.")


# == The talk so far ===================================================================================================


class OwnerMessage(NamedTuple):
    """A message from the owner."""

    id: int
    text: str  # or its caption
    sent_at: datetime  # or when it was edited
    replied_to: int = 0  # the bot's message that it answers
    is_edit: bool = False
    is_formatted: bool = False  # Telegram has taken Markdown's signs out of it
    source: Source | None = None  # the article that it brings
    picture: Picture | None = None
    album_id: str = ""
    file_id: str = ""

    @property
    def heard(self) -> StoredMessage:
        """The message as it is stored, without any secret that it holds."""
        text = redact(self.text.encode(errors="replace").decode())
        return StoredMessage(self.id, text, self.sent_at, file_id=self.file_id)

    @property
    def topic(self) -> str:
        """The `Screen.topic` of its answer, so that all parts of an album share one."""
        return self.album_id and f"album {self.album_id}"


class Context(NamedTuple):
    """What a message may take for granted."""

    subjects: Sequence[int] = ()  # the articles that “it” may be, the likeliest first
    focus: Literal["reply", "sure", "likely"] = "likely"
    question: BotMessage = BotMessage()  # the one whose choices its words may pick
    last: BotMessage = BotMessage()  # the one that it comes straight after

    @property
    def subject(self) -> int:
        """The article that the talk is surely about, or 0."""
        return 0 if self.focus == "likely" else self.subjects[0]

    @property
    def follows_action(self) -> bool:
        """Whether the bot has just confirmed a change."""
        return self.last.turn in ("change", "time")


def note_shown(queue: Queue, screen: Screen, message_id: int) -> None:
    """Store a message that the bot has sent or edited, so that taps on it and answers to it can be understood."""
    buttons = [by_name(button) for row in screen.rows for button in row]
    before = queue.message(message_id)
    place, turn, shown_at = float(message_id), screen.turn, cast("datetime | None", utc_now())
    if before.id and screen.turn:  # it has been edited into an answer, and so is now the last thing said
        place = max(queue.latest_messages()[0].place, queue.last_heard_before(math.inf)) + 0.001
    elif before.id:  # its author may not have seen it change, so no new question in it is open
        place, turn, shown_at = before.place, before.turn, before.shown_at if before.buttons == buttons else None
    shown = screen.card or screen.topic
    message = (message_id, screen.article_id, bool(screen.card), shown, buttons, screen.version, turn, place, shown_at)
    queue.see_message(BotMessage(*message))


def is_recent(message: BotMessage, said: OwnerMessage) -> bool:
    """Return whether the author still had one of the bot's messages in mind when they wrote."""
    life = PROMPT_LASTS if message.turn == "prompt" else TALK_LASTS
    return message.shown_at is not None and abs(said.sent_at - message.shown_at) < life


def was_seen(message: BotMessage, said: OwnerMessage) -> bool:
    """Return whether one of the bot's messages stood in the chat, as it is now, before the author wrote."""
    if message.place == message.id or not message.shown_at:
        return message.place < said.id
    return message.shown_at < said.sent_at + timedelta(seconds=2)  # Telegram gives times in whole seconds


def has_come_alone(queue: Queue, card: BotMessage, earlier: Iterable[BotMessage]) -> bool:
    """Return whether a message that came unasked is a card that broke into no talk about something else."""
    is_upload = card.is_card and queue.get(card.article_id).came_by == "upload"
    for other in earlier:
        gap = TALK_LASTS if other.turn and not is_upload else RING_GAP
        is_close = other.shown_at and card.shown_at and card.shown_at - other.shown_at < gap
        is_rival = other.article_id not in (0, card.article_id) and (other.is_card or not is_upload)
        if is_close and (is_rival or (other.choices and not is_upload)):
            return False
    return card.is_card


def context_of(queue: Queue, said: OwnerMessage) -> Context:
    """Return what a message is about and what it may answer, from the bot's last messages."""
    messages = [message for message in queue.latest_messages() if message.turn or message.place < said.id]
    last = first_of(messages) or BotMessage()
    if not is_recent(last, said) or queue.last_heard_before(said.id) > last.place:
        last = BotMessage()
    breaks_in = not last.turn and any(
        other.turn and other.choices and is_recent(other, said) for other in messages[1:2]
    )
    question = last if was_seen(last, said) and not breaks_in else BotMessage()
    if said.replied_to:
        replied = queue.message(said.replied_to)
        is_same_talk = last.article_id == replied.article_id
        if not (is_same_talk and question.choices) or (replied.choices and not replied.is_card):
            question = replied
        focus: Literal["reply", "likely"] = "reply" if replied.article_id else "likely"
        return Context([replied.article_id], focus, question, last if is_same_talk else BotMessage())
    if last.article_id and (last.turn or has_come_alone(queue, last, messages[1:])):
        return Context([last.article_id], "reply" if last.turn == "prompt" else "sure", question, last)
    messages.sort(key=lambda message: not (message.turn and is_recent(message, said)))
    return Context([message.article_id for message in messages if message.article_id], "likely", question, last)


@lru_cache(maxsize=1)
def titles_in(site: Site) -> dict[str, Title]:
    """Return the names of the site's posts, by their paths. Their ids are negative, since they may be no articles."""
    posts = enumerate(site.posts.items(), 1)
    return {path: Title(-number, page.title, page.slug, "published") for number, (path, page) in posts}


def titles_of(app: App) -> list[Title]:
    """Return the names of all articles, and of the site's other posts."""
    known = app.queue.live_paths()
    return app.queue.titles() + [title for path, title in titles_in(app.site).items() if path not in known]


def path_of_title(app: App, title_id: int) -> str:
    """Return the path of the post that has this negative id among `titles_of`."""
    return list(titles_in(app.site))[-title_id - 1]


def find_article(app: App, name: str) -> Article:
    """Return the article with this number or path, or the only one that these words of a title fit."""
    if re.fullmatch("#?[0-9]+", name):
        return app.queue.get(name)
    if name.endswith(ARTICLES):
        return app.live.at_path(normpath(name))
    titles = articles_named(name, titles_of(app))
    ids = [str(title.id) if title.id > 0 else path_of_title(app, title.id) for title in titles[:MOST_CHOICES]]
    if len(titles) == 1:
        return find_article(app, ids[0])
    if not titles:
        raise Refused(f"There is no article {excerpt(name, 40)}.")
    choices = [f"  {title_id} {shorten(title.title, 60)}" for title_id, title in zip(ids, titles, strict=False)]
    raise Refused(as_lines(f"“{excerpt(name, 40)}” fits several articles. Give one of these:", *choices))


def understand(app: App, text: str, sent_at: datetime, context: Context) -> Intent:
    """Return what a message means. If it may be about any of several articles, there is a request for each."""
    settings = app.settings
    titles = titles_of(app)
    subjects = [subject for subject in context.subjects if subject]
    if context.focus == "likely":
        waiting = [
            title.id for state in ("ready", "held", "scheduled") for title in titles[::-1] if title.state == state
        ]
        known = {title.id for title in titles}
        subjects = [subject for subject in dict.fromkeys([*subjects[:2], *waiting]) if subject in known][:5]
    talk = Talk(
        now=sent_at,
        zone=settings.timezone,
        verbs=wordings(),
        titles=titles,
        subject=first_of(subjects) or 0,
        focus=context.focus,
        choices=[Choice(choice.label, choice.role == "yes") for choice in context.question.choices],
        has_just_acted=context.follows_action,
        has_just_timed=context.last.turn == "time",
        day_first=settings.day_first,
    )
    intent = read_message(text, talk)
    if intent.kind == "no" and not context.question.turn:  # to a notice or a card, “cancel” and “undo” are orders
        return read_message(text, talk._replace(choices=()))
    requests = list(intent.requests)
    for subject in subjects[1:] if intent.kind == "likely" else ():
        others = [
            lines for lines in read_message(text, talk._replace(subject=subject)).requests if lines not in requests
        ]
        if not others:  # the message names its article
            break
        requests += others
    return intent._replace(requests=requests[:5])


# == Conversation ======================================================================================================

OUT_OF_DATE = "That button is out of date"
SMALL_TALK = {  # by the topic that the grammar finds in a message that asks for nothing
    "thanks": "You are welcome.",
    "greeting": "Hello. Send me an article, or ask what is next.",
    "edit": "Nothing was changed. To mend words, say “change teh rain to the rain”, or send the file again.",
    "time": "Nothing was changed. If that was a time, try one like “tomorrow 9am”.",
    "command": "There is no such command. /help lists what there is.",
    "": "Nothing was changed: I see no order in “{}”. /help has more.",
}


class Tap(NamedTuple):
    """A tap on a button, as Telegram reports it."""

    message_id: int
    verb: str = ""
    article_id: int = 0
    version: str = ""  # of the article when the button was made
    argument: str = ""  # or the digest of a long one


class Answer(NamedTuple):
    """What the bot says to a message or a tap."""

    screen: Screen | None = None
    replaces: int = 0  # the message that it is edited into
    toast: str = ""


def short_argument(argument: str) -> str:
    """Return a button's argument, or its digest if it would not fit into Telegram's 64 bytes."""
    return argument if len(argument.encode()) <= 24 else digest_of(argument.encode())


def tap_on(message: BotMessage, button: Button) -> Tap:
    """Return the tap for a button that has been picked in words."""
    article_id = button.article_id or message.article_id
    return Tap(message.id, button.verb, article_id, message.version, short_argument(button.argument))


class Conversation(Part):
    """Turns the owner's words and taps into requests, and their outcomes into screens. It sends nothing itself."""

    def answer(self, incoming: OwnerMessage | Tap) -> Answer:
        """Act on a message or a tap, and return the answer. Call it through `SiteWatch.attempt`."""
        context = Context() if isinstance(incoming, Tap) else context_of(self.queue, incoming)
        try:
            with self.queue.attempt():
                answer = (
                    self.on_tap(incoming) if isinstance(incoming, Tap) else Answer(self.on_message(incoming, context))
                )
        except Refused as refusal:
            self.watch.look_first(refusal)
            if isinstance(incoming, Tap):
                answer = self.refuse_tap(incoming, refusal)
            else:
                answer = Answer(self.refuse_message(incoming, context, refusal))
        if not answer.screen or answer.screen.turn:
            return answer
        is_still_prompt = context.last.turn == "prompt" and context.last.article_id == answer.screen.article_id
        return answer._replace(screen=answer.screen._replace(turn="prompt" if is_still_prompt else "answer"))

    def carry_out(self, request: Request) -> Outcome:
        """Carry out a request. A message that gives a time is stored with it, so that editing it can move that time."""
        last = request.lines[-1]
        heard = request.message
        gives_time = last.verb == "schedule" and last.article_id and not is_plan(request.lines)
        if heard and gives_time:
            moved_from = heard.moved_from if heard.article_id == last.article_id else None
            moved_from = moved_from or self.queue.get(last.article_id).time_to_move
            heard = heard._replace(article_id=last.article_id, moved_from=moved_from)
        outcome = carry_out_if_agreed(self.app, request._replace(message=heard))
        if heard and gives_time and outcome.article:
            self.queue.store_message(heard._replace(version=outcome.article.version))
        if any(outcome.effects) or outcome.article:
            return outcome._replace(screen=outcome.screen._replace(turn="time" if gives_time else "change"))
        return outcome

    # Messages

    def on_message(self, said: OwnerMessage, context: Context) -> Screen | None:
        """Act on a message, and return its answer, or None if it needs none."""
        if said.is_edit and not (said.source or said.picture):
            return self.on_edit(said)
        self.queue.store_message(said.heard)
        if said.source or said.picture:
            return self.on_file(said)
        if not said.text:
            return Screen("I read text, photos, and articles as .md or .zip files. /help has more.")
        return self.on_words(said, said.heard, context).screen

    def on_edit(self, said: OwnerMessage) -> Screen | None:
        """Move an article if the message that last set its time has been edited. Refuse any other edit."""
        before = self.queue.heard(said.id)
        if before and before.text == said.heard.text:  # a reaction arrives as an edit too
            return None
        is_last = before and before.article_id and self.queue.get(before.article_id).version == before.version
        if not before or not is_last or said.text.startswith("/"):
            raise Refused(
                "That edit changes nothing: only the message that last set a time can be edited. Send a new one."
            )
        heard = before._replace(text=said.heard.text, sent_at=said.sent_at)
        self.queue.store_message(heard)
        return self.on_words(said, heard, Context([before.article_id], "reply")).screen

    def on_words(self, said: OwnerMessage, heard: StoredMessage, context: Context) -> Outcome:
        """Act on what the author has typed. Raise a Proposal for what is only likely, and a Remark for no request."""
        text = said.text
        intent = understand(self.app, text, heard.sent_at, context)
        if said.is_formatted and any(map(say_edits, intent.requests)):
            raise Refused("Telegram has made formatting of some signs in that. Type it without, or send the file.")
        question = context.question
        request = Request((), heard, True, intent.kind != "likely", follows_action=context.follows_action)
        if intent.kind == "answer":
            return self.press(tap_on(question, question.choices[intent.choice]))
        if intent.kind == "no":
            return self.on_no(request, context)
        if intent.kind == "yes":
            return Outcome(self.on_stray_yes(question))
        if intent.kind == "none" and context.last.turn == "prompt" and intent.topic in ("", "time"):
            intent = Intent("likely", [[Line("schedule", context.subject, text)]])  # the grammar says what is amiss
            request = request._replace(is_sure=False)
        if intent.kind == "none":
            raise Remark(SMALL_TALK[intent.topic].format(excerpt(text, 40)))
        requests = [request._replace(lines=lines) for lines in map(self.with_posts_adopted, intent.requests) if lines]
        if not requests:
            return Outcome(self.posts_view(intent))
        if requests[1:]:
            spoken_of = first_of(context.subjects) in articles_in(requests[0].lines)
            raise ask_which(self.app, requests, favours_first=intent.kind == "likely" and spoken_of)
        try:
            return self.carry_out(self.as_answer(requests[0], question))
        except Refused as refusal:
            if request.is_sure or refusal.choices:
                raise
            raise Remark(
                f"Nothing was changed. {refusal}", by_site=refusal.by_site, article_id=refusal.article_id
            ) from None

    def with_posts_adopted(self, lines: Sequence[Line]) -> list[Line]:
        """Return these lines with an article for each post of the site that they edit, or [] if they mention one."""
        adopted = []
        for line in lines:
            if line.article_id < 0 and line.verb not in ("key", "tag", "fix", "correct", "unpublish"):
                return []
            if line.article_id < 0:
                line = line._replace(article_id=self.app.live.at_path(path_of_title(self.app, line.article_id)).id)
            adopted.append(line)
        return adopted

    def posts_view(self, intent: Intent) -> Screen:
        """Return the answer to a message about posts of the site that are no articles."""
        title_ids = (title_id for lines in intent.requests for title_id in articles_in(lines) if title_id < 0)
        openers = [post_opener(path_of_title(self.app, title_id), self.site) for title_id in title_ids]
        return Screen("\n".join(f"✅ Published {opener.label}" for opener in openers), in_rows(openers, 1))

    def as_answer(self, request: Request, question: BotMessage) -> Request:
        """Return the request that raised a question, if this one answers it with a value that was not on offer."""
        typed, *more = request.lines
        for choice in question.choices if request.is_sure and not more else ():
            waiting = request_of(self.queue, choice.verb, question.article_id, choice.argument)
            lines = [typed if line[:2] == typed[:2] and not line.typed else line for line in waiting.lines]
            if typed in lines and lines[1:] and self.is_current(tap_on(question, choice)):
                return waiting._replace(lines=lines)
        return request

    def on_no(self, request: Request, context: Context) -> Outcome:
        """Decline the open question. Straight after an action, undo it, or offer to if it came with a question."""
        question = context.question
        if DISCARD in question.choices:
            return self.press(tap_on(question, DISCARD))
        if context.follows_action and (not question.choices or question.id == context.last.id):
            return self.carry_out(request._replace(lines=[Line("undo")], follows_action=not question.choices))
        if question.choices and not question.is_card:
            self.queue.see_message(question._replace(buttons=()))
        text = (
            "Nothing was changed." if question.choices else "Nothing was changed. “undo” puts back what you last did."
        )
        if not context.subject:
            return Outcome(Screen(text))
        return Outcome(
            outcome_view(self.queue.get(context.subject), self.scheduler.snapshot(), text)._replace(turn="answer")
        )

    def on_stray_yes(self, question: BotMessage) -> Screen:
        """Return the answer to a yes that picks nothing. A question with several choices is asked again."""
        if not question.turn or len(question.choices) < 2:
            raise Remark("👍 Nothing was changed. To accept an earlier question, reply to it or tap its button.")
        self.queue.see_message(question._replace(buttons=()) if not question.is_card else question)
        return Screen("❓ Which of these?", in_rows(question.choices, 1), question.article_id, question.version)

    def refuse_message(self, said: OwnerMessage, context: Context, refusal: Refused) -> Screen:
        """Return the answer to a message that has changed nothing. It names its article, unless the message did."""
        self.queue.store_message((self.queue.heard(said.id) or said.heard)._replace(text=said.heard.text))
        if said.source:
            return Screen(Notice.REFUSED.value.text.format(file=said.source.label, cause=refusal), weight="news")
        article_id = refusal.article_id or (0 if refusal.choices else context.subject)
        article = first_of(self.queue.select("id = ?", article_id))
        screen = refusal_view(refusal, article)._replace(topic=said.topic)
        if article and refusal.article_id and not said.replied_to and article.title[:20] not in screen.text:
            return screen._replace(text=f"{screen.text}\nThis is about {article.label}.")
        return screen

    # Files

    def on_file(self, said: OwnerMessage) -> Screen | None:
        """Take in an article or a picture. An album's parts are for its own article, whichever of them comes first."""
        baseline = baseline_of(self.queue)
        subject = self.queue.message(said.replied_to).article_id
        album = self.queue.fact(ALBUM)
        if not said.album_id or album.id != said.album_id or said.is_edit:
            album = Album(said.album_id)
        caption = said.text or album.caption
        screen = None
        if said.source:
            album, screen = self.take_article(said.source, subject, album)
        else:
            album = self.take_picture(said, subject, album)
        album = album._replace(caption=caption)
        self.queue.set_fact(ALBUM, album)
        if album.pictures and not album.text_id:
            text = "⚠️ Which article is that for? Send it as a reply to the article's card."
            return Screen(text, weight="news", topic=said.topic)
        if album.pictures:
            screen = give_pictures(self.app, album)._replace(topic=said.topic)
        article = self.queue.get(album.article_id)
        remember(self.queue, "upload", [article.id], effects_since(self.app, baseline))
        if album.has_article and caption and (said.source or said.text) and not article.is_live:
            return self.on_caption(said._replace(text=caption), article)._replace(topic=said.topic)
        if said.picture and not album.has_article and self.is_order(said) and not (said.album_id and said.picture.name):
            self.queue.tell(Notice.CAPTION_UNUSED, article, caption=excerpt(said.text, 100))
        return screen

    def is_order(self, said: OwnerMessage) -> bool:
        """Return whether a picture's caption is surely a time or a verb, and so no description of the picture."""
        talk = Talk(said.sent_at, self.zone, wordings(), subject=1, focus="reply")
        return read_message(said.text, talk).kind == "sure"

    def take_article(self, source: Source, subject: int, album: Album) -> tuple[Album, Screen | None]:
        newest, told, screen = self.queue.newest_id(), self.queue.last_event_id(), None
        article = self.app.intake.take(source._replace(is_meant=True), self.queue.get(subject) if subject else None)
        if not (article.state == "published" and (article.revisions or subject)):
            next_state(article, "schedule")
        if article.dispute.cause:
            screen = None if self.queue.events_after(told) else card_view(self.scheduler.standing(article))
        elif article.id <= newest:  # a new one needs no answer but its card
            screen = edited_view(self.app, article, "✏️ The text is updated.")
        if not article.dispute.cause and (album.id or not article.is_live):
            album = album_for(self.app, article, Album(album.id) if album.has_article else album)
        return album._replace(article_id=article.id, has_article=True), screen

    def take_picture(self, said: OwnerMessage, subject: int, album: Album) -> Album:
        """Add a picture to its album. One that replies to nothing is for the last upload, if that was recent."""
        picture = by_name(said.picture)
        if not self.is_order(said) and not album.has_article:
            picture["caption"] = said.text
        album = album._replace(pictures=[*album.pictures, picture])
        last = self.queue.fact(LAST_UPLOAD)
        is_straight_after = utc_now().timestamp() - last.get("at", 0) < STRAIGHT_AFTER.total_seconds()
        if is_straight_after and not said.replied_to:
            subject = int(last["article_id"])
        return album_for(self.app, self.queue.get(subject), album) if subject and not album.text_id else album

    def on_caption(self, said: OwnerMessage, article: Article) -> Screen:
        """Act on an article's caption. The file is kept in any case, and a new one's only answer is its card."""
        is_new = not self.queue.cards(article)
        context = Context([article.id], "reply")
        try:
            with self.queue.attempt():
                screen, changed, *_ = self.on_words(said, said.heard, context)
                if changed and is_new:
                    return card_view(self.scheduler.standing(changed))._replace(turn=screen.turn)
                return screen
        except Refused as refusal:
            self.watch.look_first(refusal)
            if isinstance(refusal, MissingImages | Question) and self.keep_time_for(article, said, context):
                standing = self.scheduler.standing(self.queue.get(article.id))
                screen = outcome_view(standing.article, standing.snapshot, str(refusal))
                screen = card_view(standing) if is_new else screen._replace(rows=refusal_view(refusal).rows)
            else:
                unused = refusal.reworded(f"Its caption gave it no time. {refusal}", refusal.choices)
                screen = (
                    refused_card(self.scheduler.standing(article), unused) if is_new else refusal_view(unused, article)
                )
            return screen._replace(weight="news")

    def keep_time_for(self, article: Article, said: OwnerMessage, context: Context) -> bool:
        """Hold an article so that it gets its caption's time once it has its photos or its answer, if that can be."""
        intent = understand(self.app, said.text, said.sent_at, context)
        if article.state not in ("ready", "held") or intent.kind != "sure" or intent.requests[0][-1].verb != "schedule":
            return False
        *edits, last = intent.requests[0]
        request = Request(edits, said.heard, is_in_chat=True)
        with suppress(Refused), self.queue.attempt():
            if edits:
                self.carry_out(request)
            article = self.queue.get(last.article_id)
            at = self.app.serving(request).scheduler.time_asked(article, last.words)
            if at < utc_now() + (ON_TIME if last.is_plain else SOON):
                raise Refused("It would go out before its author has seen it whole.")
            if article.state != "held":
                article = self.queue.move(article, "hold")
            approved_id = article.approved_id or article.text_id
            self.queue.update(article, reason="", held_for="question", held_from=at, approved_id=approved_id)
            return True
        return False

    # Taps

    def card_tapped(self, tap: Tap) -> int:
        """Return the id of the tapped message if it is the card of the tap's article, and otherwise 0."""
        message = self.queue.message(tap.message_id)
        return tap.message_id if message.is_card and message.article_id == tap.article_id else 0

    def button_tapped(self, tap: Tap) -> Button | None:
        """Return the tapped button as it was stored, or None if its message has been answered since."""
        buttons = (from_json(Button, stored) for stored in self.queue.message(tap.message_id).buttons)
        return first_of(
            button for button in buttons if (button.verb, short_argument(button.argument)) == (tap.verb, tap.argument)
        )

    def is_current(self, tap: Tap) -> bool:
        """Return whether a button still works: while its article is as it was, or else until it has been answered."""
        if tap.article_id and self.queue.message(tap.message_id).article_id:
            return self.queue.get(tap.article_id).version == tap.version
        return self.button_tapped(tap) is not None

    def press(self, tap: Tap) -> Outcome:
        """Carry out what a button asks for, whether it was tapped or picked in words. A button acts only once."""
        button = self.button_tapped(tap)
        request = None
        if button or tap.verb in VERBS:
            request = request_of(self.queue, tap.verb, tap.article_id, button.argument if button else tap.argument)
        if request and only_shows(request.lines):
            return self.carry_out(request)
        if not request or not self.is_current(tap):
            if not tap.article_id:
                raise Remark(f"{OUT_OF_DATE}. /queue shows what is true now.")
            article = self.queue.get(tap.article_id)
            preamble = f"{OUT_OF_DATE}, so nothing was changed."
            return Outcome(outcome_view(article, self.scheduler.snapshot(), preamble), article)
        outcome = self.carry_out(request)
        self.queue.see_message(self.queue.message(tap.message_id)._replace(id=tap.message_id, buttons=()))
        if not tap.article_id:
            return outcome
        article = self.queue.get(tap.article_id)
        if article.version == tap.version:
            article = self.queue.update(article, version=new_version())
        if article.id != outcome.screen.article_id:
            return outcome
        return outcome._replace(screen=outcome.screen._replace(version=article.version))

    def on_tap(self, tap: Tap) -> Answer:
        """Act on a tap. A card, a list or a plan is edited into the answer."""
        card_id = self.card_tapped(tap)
        screen, changed, *_ = self.press(tap)
        if not changed:
            return Answer(screen, self.message_to_replace(tap, screen))
        article = self.queue.get(changed.id)
        if article.id != tap.article_id:
            card_id = 0
        if card_id or article.dispute.cause:
            return Answer(card_view(self.scheduler.standing(article))._replace(turn=screen.turn), card_id, screen.text)
        return Answer(screen, toast=screen.text)

    def message_to_replace(self, tap: Tap, screen: Screen) -> int:
        """Return the id of the message that a tap's answer is edited into, or 0 if it is to be a new one."""
        if screen.card:
            return self.card_tapped(tap)
        is_plan_done = screen.turn == "change" and not self.queue.message(tap.message_id).is_card
        return tap.message_id if is_plan_done or not screen.article_id else 0

    def refuse_tap(self, tap: Tap, refusal: Refused) -> Answer:
        """Return the answer to a tap that has changed nothing."""
        article = first_of(self.queue.select("id = ?", refusal.article_id or tap.article_id))
        if article and article.id == tap.article_id and self.card_tapped(tap):
            return Answer(refused_card(self.scheduler.standing(article), refusal), tap.message_id, str(refusal))
        if not article and not refusal.choices:
            return Answer(toast=str(refusal))
        replaces = tap.message_id if isinstance(refusal, Proposal) else 0
        return Answer(refusal_view(refusal, article), replaces, str(refusal))


# == Telegram ==========================================================================================================


class ChatFault(Exception):
    """Telegram did not take a call, and may later. The message is the cause, in a sentence for the author."""

    def __init__(
        self, cause: str, kind: Literal["away", "unsure", "conflict", "token", "barred"], wait: float = 0
    ) -> None:
        super().__init__(cause)
        self.kind, self.wait = kind, wait  # the seconds that Telegram asked for


class Rejected(Exception):
    """Telegram will never take this call. The message is its own."""


@contextmanager
def telegram_errors() -> Iterator[None]:
    """Around a call to Telegram and nothing else, so that only ChatFault and Rejected come out."""
    from aiogram import exceptions

    try:
        yield
    except exceptions.TelegramConflictError as error:
        if "webhook" in error.message.lower():
            cause = "This bot has a webhook. Remove it with deleteWebhook, or give DVLAW a bot of its own."
        else:
            cause = "Another program is reading this bot's messages. Stop it, or give DVLAW a bot of its own."
        raise ChatFault(cause, "conflict") from error
    except (exceptions.TelegramUnauthorizedError, exceptions.TelegramNotFound) as error:
        raise ChatFault("The token is refused. Get a new one from @BotFather, and restart DVLAW.", "token") from error
    except (exceptions.TelegramForbiddenError, exceptions.TelegramBadRequest) as error:
        if isinstance(error, exceptions.TelegramBadRequest) and "chat not found" not in error.message:
            raise Rejected(error.message) from error
        raise ChatFault("The bot may not write to you. Open its chat, and unblock or start it.", "barred") from error
    except Refused:
        raise
    except Exception as error:
        wait, never_left = getattr(error, "retry_after", 0), "ClientConnector" in str(error)
        raise ChatFault("Telegram cannot be reached.", "away" if wait or never_left else "unsure", wait) from error


def fit(text: str, units: int) -> str:
    """Without secrets, and within one of Telegram's limits, which count UTF-16 units."""
    data = redact(text).encode("utf-16-le", "replace")
    if len(data) <= 2 * units:
        return data.decode("utf-16-le")
    return data[: 2 * units - 2].decode("utf-16-le", "ignore") + "…"


def callback_data(button: Button, screen: Screen) -> str:
    """Return the 64 bytes or fewer that Telegram sends back when a button is tapped."""
    return f"{button.verb}:{button.article_id or screen.article_id}:{screen.version}:{short_argument(button.argument)}"


def read_tap(message_id: int, data: str) -> Tap:
    found = re.fullmatch(r"(\w+):([0-9]{1,15}):(\w*):(.*)", data)  # as `callback_data` makes it; a client may send any
    return Tap(message_id, found[1], int(found[2]), found[3], found[4]) if found else Tap(message_id)


class Telegram:
    """Every call to the Bot API. Each raises ChatFault or Rejected."""

    def __init__(self, settings: Settings) -> None:
        from aiogram import Bot
        from aiogram.client.session.aiohttp import AiohttpSession
        from aiogram.client.telegram import TelegramAPIServer
        from aiohttp import ClientSession, TCPConnector

        class Session(AiohttpSession):
            """aiogram's own takes no notice of HTTPS_PROXY."""

            async def create_session(self) -> ClientSession:
                if not self._session or self._session.closed:
                    has_proxy = any(key.lower() in ("http_proxy", "https_proxy") for key in os.environ)
                    self._session = ClientSession(connector=TCPConnector(**self._connector_init), trust_env=has_proxy)
                return self._session

        self.bot = Bot(settings.token, Session(api=TelegramAPIServer.from_base(settings.api_url), timeout=15))

    async def close(self) -> None:
        await self.bot.session.close()

    async def introduce(self, menu: dict[str, str]) -> str:
        """Returns the bot's name."""
        from aiogram.types import BotCommand

        with telegram_errors():
            name = (await self.bot.get_me()).username
        with suppress(ChatFault, Rejected), telegram_errors():  # the chat works without its menu
            await self.bot.set_my_commands([BotCommand(command=it, description=text) for it, text in menu.items()])
        return name or ""

    async def get_updates(self, offset: int | None, wait: int) -> dict[int, types.Update | None]:
        """By their ids. One that aiogram cannot decode is None, so that it does not block the rest."""
        from aiogram.exceptions import ClientDecodeError
        from aiogram.types import Update

        kinds = ["message", "edited_message", "callback_query"]
        with telegram_errors():
            try:
                updates = await self.bot.get_updates(
                    offset, timeout=wait, allowed_updates=kinds, request_timeout=wait + 15
                )
                return {update.update_id: update for update in updates}
            except ClientDecodeError as error:
                if not isinstance(error.data, dict):
                    raise
                raw_updates = error.data["result"]
        decoded: dict[int, Update | None] = {}
        for raw in raw_updates:
            try:
                decoded[raw["update_id"]] = Update.model_validate(raw, context={"bot": self.bot})
            except ValueError:
                log.warning("Skipped update %s, which could not be decoded", raw["update_id"])
                decoded[raw["update_id"]] = None
        return decoded

    async def download(self, file_id: str, check: Callable[[int], None]) -> bytes:
        """`check` is given the size as it grows, since the stated size is optional."""
        data = bytearray()
        with telegram_errors():
            file = await self.bot.get_file(file_id)
            url = self.bot.session.api.file_url(self.bot.token, file.file_path or "")
            async for chunk in self.bot.session.stream_content(url, timeout=120):
                data += chunk
                check(len(data))
        return bytes(data)

    async def toast(self, query_id: str, text: str) -> None:
        with suppress(ChatFault, Rejected), telegram_errors():  # one that comes too late is refused, which does no harm
            await self.bot.answer_callback_query(query_id, fit(text, 200) or None, request_timeout=5)

    async def show(self, chat: int | str, screen: Screen, replaces: int = 0, rings: bool = True) -> int:
        """Send a screen, or edit a message into it. Returns the message's id."""
        from aiogram.types import BufferedInputFile, InlineKeyboardButton, InlineKeyboardMarkup, LinkPreviewOptions

        def button(it: Button) -> InlineKeyboardButton:
            return InlineKeyboardButton(text=fit(it.label, 64), callback_data=callback_data(it, screen))

        text = fit(screen.text, 1024 if screen.file else 4096)
        keyboard = InlineKeyboardMarkup(inline_keyboard=[list(map(button, row)) for row in screen.rows])
        options: dict[str, Any] = {"chat_id": chat, "text": text}
        options["link_preview_options"] = LinkPreviewOptions(url=screen.link or None, is_disabled=not screen.link)
        ringing: dict[str, Any] = {"disable_notification": not rings}
        with telegram_errors():
            if screen.markdown and (
                message_id := await self.send_rendered(chat, screen, reply_markup=keyboard, **ringing)
            ):
                return message_id
            if screen.file:
                file = BufferedInputFile(screen.file[1], screen.file[0])
                sent = await self.bot.send_document(chat, file, caption=text, request_timeout=60, **ringing)
                return sent.message_id
            if replaces:
                await self.bot.edit_message_text(message_id=replaces, reply_markup=keyboard, **options)
                return replaces
            markup = keyboard if screen.rows else None
            sent = await self.bot.send_message(reply_markup=markup, **ringing, **options)
            return sent.message_id

    async def send_rendered(self, chat: int | str, screen: Screen, **options: Any) -> int:
        """0 if Telegram refuses it, or an older server does not know how."""
        from aiogram.exceptions import TelegramBadRequest, TelegramEntityTooLarge, TelegramNotFound
        from aiogram.types import FSInputFile, InputMediaPhoto, InputRichMessage, InputRichMessageMedia

        photos = (InputMediaPhoto(media=FSInputFile(image)) for image in screen.images)
        media = [InputRichMessageMedia(id=f"p{number}", media=photo) for number, photo in enumerate(photos)]
        message = InputRichMessage(markdown=redact(screen.markdown), media=media or None)
        try:
            return (await self.bot.send_rich_message(chat, message, request_timeout=120, **options)).message_id
        except (TelegramBadRequest, TelegramEntityTooLarge, TelegramNotFound) as error:
            log.info("Telegram refused a preview: %s", error.message)
            return 0


class Setbacks:
    """One loop's run of failed calls, and the fact through which `status` knows of it."""

    def __init__(self, queue: Queue, fact: Fact[Check]) -> None:
        self.queue, self.fact, self.failures = queue, fact, 0

    def succeeded(self) -> None:
        if self.failures:
            log.info("Telegram is connected.")
        with suppress(sqlite3.OperationalError):  # the disk is full, which is told in its own way
            self.queue.set_fact(self.fact, Check())
        self.failures = 0

    def failed(self, fault: ChatFault) -> float:
        """Returns the seconds to wait before the next call."""
        if not self.failures:
            error = fault.__cause__ or fault
            log.warning("%s (%s: %s)", fault, type(error).__name__, excerpt(redact(str(error)), 300))
        self.failures += 1
        with suppress(sqlite3.OperationalError):
            self.queue.set_fact(self.fact, Check("Telegram", str(fault), ok=fault.kind != "token"))
        return float(fault.wait or min(2 ** min(self.failures, 10) / 4, 15))


# == Outbox ============================================================================================================

CHAT = Fact("chat", list[int]())  # the bot and the owner whose messages the queue knows

ANNOUNCING = Fact("announcing", 0)  # the article whose announcement is on its way, so that a kill meanwhile is told


def notice_view(app: App, event: Event) -> Screen:
    """Return the message for a notice, with the buttons that answer it as things now stand."""
    notice = event.notice
    rows = [as_choices(notice.value.buttons)] if notice.value.buttons else []
    weight = "plain" if event.details.get("is_checked") else notice.value.weight  # then the news is the live page
    if notice is Notice.RESUMED:
        with app.queue.transaction():
            offer = offering_slots(app, event.text)
        return offer._replace(weight=weight if offer.text == event.text else "news")
    if notice in (Notice.HELD, Notice.IN_THE_WAY, Notice.IN_DOUBT, Notice.NOT_REVISED):
        problem = app.scheduler.standing(app.queue.get(event.article_id)).problem
        if problem:
            rows[:0] = map(list, refusal_view(problem).rows)
        elif notice is Notice.NOT_REVISED and event.details["verb"] != "changed":
            verb = "update" if event.details["verb"] == "corrected" else "take_down"
            rows.append([Button("🔁 try again", verb, role="yes")])
    link = event.details["url"] if notice in (Notice.LIVE, Notice.ANNOUNCEMENT) else ""
    return Screen(event.text, rows, event.article_id, event.version, weight=weight, link=link)


class Outbox(Part):
    """All that goes to Telegram: what is next, its pace, and whether it rings."""

    def __init__(self, app: App, telegram: Telegram, wake: Callable[[], None]) -> None:
        super().__init__(app)
        self.telegram, self.wake = telegram, wake
        self.answers: deque[Answer] = deque()
        self.answering = asyncio.Lock()  # an answer goes before the notices that its action causes
        self.setbacks = Setbacks(app.queue, SEND_FAULT)
        self.quiet_until = 0.0  # Telegram asked for no messages until then (monotonic)
        self.paced_until = 0.0
        self.owner = self.calls = self.arriving = 0
        self.arrived_at: datetime | None = None

    def enter_chat(self) -> int:
        """The owner's chat, or 0. When it is another than before, the messages that were known are forgotten."""
        owner = owner_of(self.settings, self.queue)
        if owner != self.owner and self.queue.fact(CHAT) != [self.telegram.bot.id, owner]:
            with self.queue.transaction():
                self.queue.forget_chat()
                self.queue.set_fact(CHAT, [self.telegram.bot.id, owner])
        if owner != self.owner and owner == self.queue.fact(OWNER):
            (self.settings.home / "owner").write_text(str(owner))
        self.owner = owner
        return owner

    def is_busy(self) -> bool:
        """Whether a message is on its way, or a notice waits that could be sent."""
        return self.calls > 0 or bool(self.owner and not self.setbacks.failures and self.queue.unsent_events())

    async def until_sent(self, message_id: int) -> None:
        """A quick reply or tap can arrive before Telegram has told us of the message that it is for."""
        deadline = monotonic() + 2
        while message_id and self.calls and not self.queue.message(message_id).buttons and monotonic() < deadline:
            if self.queue.message(message_id).id and not self.answers:
                return
            await asyncio.sleep(0.02)

    async def answer(self, answer: Answer) -> None:
        """Answers skip the line of notices and cards. One that cannot be sent now waits at its head."""
        if answer.screen:
            self.answers.append(answer)
        if await self.guarded(self.send_answers):
            self.wake()

    async def step(self) -> float:
        """Send the next thing that waits. Returns the seconds to sleep."""
        if wait := await self.guarded(self.send_answers):
            return wait
        wait = self.paced_until - MESSAGE_SECONDS * (MESSAGE_BURST - 1) - monotonic()
        if wait > 0:
            return wait
        return await self.guarded(self.send_next) if self.enter_chat() else LONGEST_NAP

    async def guarded(self, send: Callable[[], Awaitable[float]]) -> float:
        if monotonic() < self.quiet_until:
            return self.quiet_until - monotonic()
        self.calls += 1
        try:
            return await send()
        except ChatFault as fault:
            self.quiet_until = monotonic() + fault.wait
            return self.setbacks.failed(fault)
        finally:
            self.calls -= 1

    async def send_answers(self) -> float:
        async with self.answering:
            while self.answers and self.owner:
                screen, replaces, _ = self.answers[0]
                if screen:
                    await self.show(screen, replaces or self.queue.message_showing(screen.topic))
                self.answers.popleft()
        return 0

    async def send_next(self) -> float:
        """Outcomes and questions, in order; then cards that have changed; then arrivals."""
        if self.queue.fact(ANNOUNCING):
            self.tell_unannounced("may not have been announced", "Telegram did not answer.")
        events = self.queue.unsent_events()
        if events and events[0].notice.value.to_channel:
            await self.announce(events[0])
        elif events and events[0].notice.value.weight != "arrival":
            await self.tell(notice_view(self.app, events[0]), events[:1])
        elif article := self.queue.next_changed_card():
            await self.redraw(article)
        else:
            return await self.send_arrival(events, self.queue.without_card())
        return 0

    async def send_arrival(self, events: Sequence[Event], articles: Sequence[Article]) -> float:
        waited_for, self.arriving = self.arriving, len(events) + len(articles)
        if not self.arriving:
            return LONGEST_NAP
        if waited_for < self.arriving <= 20 * GREAT_MANY and not any(it.came_by == "upload" for it in articles):
            await asyncio.sleep(MESSAGE_SECONDS / 4)  # more may be on their way
        elif len(events) > GREAT_MANY:
            await self.tell(crowd_view(events), events)
        elif events:
            await self.tell(notice_view(self.app, events[0]), events[:1])
        else:
            await self.send_cards(articles)
        return 0

    async def send_cards(self, articles: Sequence[Article]) -> None:
        self.queue.check_disk()
        articles = articles if len(articles) > GREAT_MANY else articles[:1]
        new = [it for it in articles if it.is_open and self.queue.is_new(it)]
        weight: Weight = "arrival" if any(it.stage == FINISHED for it in new) else "plain"
        if articles[1:] and new:
            await self.paced(arrivals_view(new)._replace(weight=weight))
        elif not articles[1:] and articles[0].is_open:
            await self.paced((await self.card_of(articles[0]))._replace(weight=weight))
        with self.queue.transaction():
            for article in articles:
                self.queue.mark_drawn(article)

    def rings(self, screen: Screen) -> bool:
        """News does, and an arrival that comes alone."""
        is_alone = not self.arrived_at or abs(utc_now() - self.arrived_at) >= RING_GAP
        return screen.weight == "news" or (screen.weight == "arrival" and is_alone)

    async def tell(self, screen: Screen, events: Sequence[Event]) -> None:
        self.queue.check_disk()
        await self.paced(screen)
        self.queue.mark_sent(*events)

    async def announce(self, event: Event) -> None:
        """Post in the channel. That is recorded first, and is tried again only if it certainly has not arrived."""
        channel = self.settings.channel
        article = self.queue.get(event.article_id)
        with self.queue.transaction():
            self.queue.mark_sent(event)
            self.queue.set_fact(ANNOUNCING, article.id)
        try:
            if channel and article.published_at:  # it may have been taken down meanwhile
                await self.telegram.show(channel, notice_view(self.app, event))
        except (ChatFault, Rejected) as error:
            kind = getattr(error, "kind", "barred")
            if kind == "unsure":  # `send_next` tells of that
                return
            if kind != "barred":
                self.queue.set_fact(ANNOUNCING, 0)
                self.queue.mark_unsent(event)
                raise
            cause = f"{getattr(error.__cause__, 'message', error)}. The bot must be an admin there, who may post."
            self.tell_unannounced("was not announced", cause)
        self.queue.set_fact(ANNOUNCING, 0)

    def tell_unannounced(self, outcome: str, cause: str) -> None:
        """Store the notice that the announcement which was on its way has failed, or may have."""
        article = self.queue.get(self.queue.fact(ANNOUNCING))
        channel = self.settings.channel
        with self.queue.transaction():
            self.queue.tell(Notice.NOT_ANNOUNCED, article, outcome=outcome, channel=channel, cause=cause)
            self.queue.set_fact(ANNOUNCING, 0)

    async def card_of(self, article: Article) -> Screen:
        await self.scheduler.make_ahead(article)
        try:
            return card_view(self.scheduler.standing(article))
        except (sqlite3.Error, QueueTrouble):
            raise
        except Exception:
            log.exception("Could not draw the card of article %s", article.id)
            text = f"⚠️ I stumbled over the card of #{article.id}, {article.quoted}. The log has more."
            return about(article, text)._replace(card="stumbled")

    async def redraw(self, article: Article) -> None:
        card = await self.card_of(article)
        for message in self.queue.cards(article):
            if message.card != card.card:
                await self.paced(card, message.id)
        self.queue.mark_drawn(article)

    async def paced(self, screen: Screen, replaces: int = 0) -> None:
        self.paced_until = max(self.paced_until, monotonic()) + MESSAGE_SECONDS
        await self.show(screen, replaces)

    async def show(self, screen: Screen, replaces: int = 0) -> None:
        """The one way out. Raises ChatFault, where trying again later can help."""
        try:
            message_id = await self.telegram.show(self.owner, screen, replaces, self.rings(screen))
        except Rejected as rejection:
            if not replaces and screen.link:  # the words matter more than its preview
                return await self.show(screen._replace(link=""))
            if not replaces:
                log.error("Telegram refused a message about article %s: %s", screen.article_id, rejection)
                return
            if "not modified" not in str(rejection):  # deleted, most likely
                self.queue.see_message(BotMessage(replaces, screen.article_id))
                return await self.show(screen._replace(weight="plain"))
            message_id = replaces
        self.setbacks.succeeded()
        self.arrived_at = utc_now() if screen.weight == "arrival" else self.arrived_at
        with suppress(sqlite3.OperationalError):  # it is sent: a full disk is no reason to send it again
            note_shown(self.queue, screen, message_id)


# == Listener ==========================================================================================================

OWNER, PAIRING_CODE = Fact("owner", 0), Fact("pairing_code", "")


def owner_of(settings: Settings, queue: Queue) -> int:
    return settings.owner or queue.fact(OWNER) or last_owner(settings.home)


def last_owner(home: Path) -> int:
    """From a file of its own, so that the loss of queue.db can be told."""
    with suppress(OSError, ValueError):
        return int((home / "owner").read_text())
    return 0


def invitation(queue: Queue) -> str:
    with queue.transaction():
        queue.set_fact(PAIRING_CODE, queue.fact(PAIRING_CODE) or os.urandom(16).hex())
    link = f"https://t.me/{queue.fact(BOT_NAME)}?start={queue.fact(PAIRING_CODE)}"
    return f"To pair, open this link. Whoever opens it first becomes the owner: {link}"


def pair(queue: Queue, user_id: int, text: str) -> bool:
    from hmac import compare_digest

    code = queue.fact(PAIRING_CODE)
    if not code or not compare_digest(one_line(text).encode(), f"/start {code}".encode()):
        return False
    with queue.transaction():
        queue.set_fact(OWNER, user_id)
        queue.set_fact(PAIRING_CODE, "")
        queue.redraw()
    return True


FORMATTING = ("bold", "italic", "code", "pre", "strikethrough", "text_link")  # Telegram makes these of typed Markdown
FROM_A_PERSON = (  # a message with none of these is a service message, like a pin
    *("text", "rich_message", "photo", "document", "video", "audio", "voice", "video_note", "animation", "sticker"),
    *("location", "contact", "poll", "dice", "story", "checklist"),
)


class Listener(Part):
    """Reads the chat. aiogram's own start_polling confirms updates before they are handled, and dies when offline."""

    def __init__(self, app: App, telegram: Telegram, outbox: Outbox, waking: Waking) -> None:
        from aiogram import Dispatcher

        super().__init__(app)
        self.telegram, self.outbox, self.waking = telegram, outbox, waking
        self.conversation, self.setbacks = Conversation(app), Setbacks(app.queue, POLL_FAULT)
        self.dispatcher = Dispatcher(disable_fsm=True)
        self.dispatcher.message.register(self.on_message)
        self.dispatcher.edited_message.register(self.on_message)
        self.dispatcher.callback_query.register(self.on_tap)
        self.offset: int | None = None  # never stored: Telegram may start again from a lower id
        self.read_since: datetime | None = None  # the waking after which the backlog has been read
        self.is_introduced = self.has_told_deaf = False

    async def step(self) -> float:
        """One getUpdates. An update is confirmed only by the next one, after its effect is stored."""
        woke_at = self.waking.since()
        is_behind = woke_at != self.read_since
        try:
            updates = await self.get_updates(woke_at, wait=0 if is_behind or self.setbacks.failures else 25)
            if is_behind and updates is not None:  # a page may be cut short, so only an empty one proves the end
                self.queue.set_fact(READING, Reading(woke_at.timestamp(), is_done=not updates))
                self.read_since = None if updates else woke_at
            for update_id, update in (updates or {}).items():
                if update:
                    await self.dispatcher.feed_update(self.telegram.bot, update)
                self.offset = update_id + 1
            await self.introduce()
        except (ChatFault, Rejected) as error:
            fault = (
                error
                if isinstance(error, ChatFault)
                else ChatFault(f"Telegram refuses me your messages: {error}.", "away")
            )
            if self.read_since != woke_at:
                self.queue.set_fact(READING, Reading())
            if fault.kind == "conflict" and not self.has_told_deaf:  # sending still works
                self.queue.tell(Notice.DEAF, cause=str(fault))
                self.has_told_deaf = True
            wait = self.setbacks.failed(fault)
            return wait if fault.wait or self.read_since == woke_at else min(wait, 2)  # articles may be waiting for it
        self.setbacks.succeeded()
        return 0

    async def get_updates(self, woke_at: datetime, wait: int) -> dict[int, types.Update | None] | None:
        """None after a suspend, when the waiting request's connection is dead."""
        request = asyncio.create_task(self.telegram.get_updates(self.offset, wait))
        try:
            while not request.done() and self.waking.since() == woke_at:
                await asyncio.wait([request], timeout=1)
            return request.result() if request.done() else None
        finally:
            request.cancel()

    async def introduce(self) -> None:
        if not self.is_introduced:
            menu = {name: it.purpose for name, it in VERBS.items() if it.purpose and not it.of_article}
            self.queue.set_fact(BOT_NAME, await self.telegram.introduce(menu))
            self.is_introduced = True
            if not self.outbox.enter_chat():
                print(invitation(self.queue), flush=True)

    async def on_message(self, message: types.Message, event_update: types.Update) -> None:
        sender, replied = message.from_user.id if message.from_user else 0, message.reply_to_message
        if message.chat.id != sender or not any(getattr(message, kind, None) for kind in FROM_A_PERSON):
            return
        if not self.outbox.enter_chat():
            pair(self.queue, sender, message.text or "")
        if sender != self.outbox.enter_chat():
            return
        replied_to = replied.message_id if replied and not (replied.from_user and replied.from_user.id == sender) else 0
        is_edit = event_update.edited_message is not None
        sent_at = datetime.fromtimestamp(message.edit_date, UTC) if is_edit and message.edit_date else message.date
        text = message.text or message.caption or ""
        is_formatted = any(entity.type in FORMATTING for entity in message.entities or message.caption_entities or ())
        said = OwnerMessage(message.message_id, text.strip(), sent_at, replied_to, is_edit, is_formatted)
        await self.outbox.answer(await self.guarded(self.handle_message(event_update.update_id, said, message)))

    async def handle_message(self, update_id: int, said: OwnerMessage, message: types.Message) -> Answer:
        """Download a message's file, if it has a new one, and then act on the message."""
        largest_photo = max(message.photo or (), key=lambda size: size.width * size.height, default=None)
        file = largest_photo or message.document or message.video or message.audio
        if not file:
            return await self.handle(update_id, said)
        said = said._replace(file_id=file.file_unique_id, album_id=message.media_group_id or "")
        before = self.queue.heard(said.id)
        if said.is_edit and (not before or before.file_id in ("", said.file_id)):  # only its caption may be new
            return await self.handle(update_id, said)
        name = one_line(getattr(file, "file_name", "") or "").rpartition("/")[2]
        is_media = name.lower().endswith((*MEDIA, ".heif", ".dng"))
        if is_media or re.match("image/|video/|audio/", getattr(file, "mime_type", "image/") or ""):
            said = said._replace(picture=await self.get_picture(Picture(said.id, name), file.file_id, file.file_size))
        else:
            source = source_named("upload", name or "index.md")
            said = said._replace(source=await self.get_article(source, file.file_id, file.file_size))
        return await self.handle(update_id, said)

    async def download(self, file_id: str, size: int | None, check: Callable[[int], None]) -> bytes:
        check(size or 0)
        try:
            return await self.telegram.download(file_id, check)
        except (ChatFault, Rejected) as error:
            log.warning("Could not download a file: %r", error.__cause__)
            if "too big" in str(error):
                raise Refused("Telegram gives a bot no file over 20 MiB. Make it smaller, or use the inbox.") from None
            raise Refused("I could not get it from Telegram. Please send it again.") from None

    async def get_picture(self, picture: Picture, file_id: str, size: int | None) -> Picture:
        try:
            data = await self.download(file_id, size, check_image_size)
            picture = picture.with_format(data)
        except Refused as refusal:
            return picture._replace(fault=str(refusal))
        return picture._replace(digest=await in_thread(partial(keep_copy, data, self.settings.home)))

    async def get_article(self, source: Source, file_id: str, size: int | None) -> Source:
        try:
            check_markdown(source.key)
            if source.key.lower().endswith(ARCHIVES):
                data = await self.download(file_id, size, check_image_size)
                source = await in_thread(partial(read_archive, source, data, self.settings.home, self.site))
            else:
                source = source._replace(text=await self.download(file_id, size, check_size))
        except (Refused, OSError) as error:
            return source._replace(
                fault=f"It cannot be unpacked: {error.strerror}." if isinstance(error, OSError) else str(error)
            )
        return await self.app.intake.prepare(source, monotonic(), CHAT_LOOK_SECONDS)

    async def on_tap(self, query: types.CallbackQuery, event_update: types.Update) -> None:
        answer, message = Answer(), query.message
        if message and query.from_user.id == message.chat.id == self.outbox.enter_chat():
            tap = read_tap(message.message_id, query.data or "")
            answer = await self.guarded(self.handle(event_update.update_id, tap))
        toast = asyncio.create_task(self.telegram.toast(query.id, answer.toast))
        await self.outbox.answer(answer)
        await toast

    async def handle(self, update_id: int, incoming: OwnerMessage | Tap) -> Answer:
        """An update's effect and its id are one transaction, so that a replay changes nothing twice."""

        def once() -> Answer:
            return self.conversation.answer(incoming) if self.queue.see_update(update_id) else Answer()

        await self.outbox.until_sent(incoming.replied_to if isinstance(incoming, OwnerMessage) else incoming.message_id)
        return await self.watch.attempt(once, CHAT_LOOK_SECONDS)

    async def guarded(self, handling: Awaitable[Answer]) -> Answer:
        """An update that stopped the daemon would come again at each start."""
        try:
            return await handling
        except Exception as error:
            self.queue.check()  # if the queue is gone, the update is left for the one that takes its place
            if is_damage(error):
                raise
            log.exception("Could not handle an update")
            cause = f"I cannot save it ({error})" if disk_trouble(error) else "something went wrong here; see the log"
            return Answer(Screen(f"⚠️ Nothing was changed: {cause}. Please try again.", weight="news"))


########################################################################################################################
# PART 5. THE PROCESS
#
# Owns: the daemon's loops and signals, the first run, backups, and the command line. A verb needs nothing here.
# Offers: main.
# Uses: all of the parts above.
########################################################################################################################

# == Daemon ============================================================================================================

LOGGED_EVENT = Fact("logged_event", 0)
Pass = Callable[[], Awaitable[float]]  # one pass of a loop; it returns the seconds to sleep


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


class Loops:
    """Repeats passes side by side. If one of them dies, they all do."""

    def __init__(self, group: asyncio.TaskGroup, on_disk_trouble: Callable[[Exception], Awaitable[None]]) -> None:
        self.group, self.on_disk_trouble = group, on_disk_trouble
        self.bells: list[asyncio.Event] = []
        self.tasks: list[asyncio.Task[None]] = []

    def start(self, step: Pass, on_change: bool = True) -> None:
        """With `on_change`, a change to the queue ends its sleep."""
        bell = asyncio.Event()
        self.bells += [bell] if on_change else []
        self.tasks.append(self.group.create_task(self.repeat(step, bell)))

    def ring(self) -> None:
        for bell in self.bells:
            bell.set()

    def stop(self) -> None:
        for task in self.tasks:
            task.cancel()

    async def repeat(self, step: Pass, bell: asyncio.Event) -> None:
        while True:
            bell.clear()
            try:
                seconds = await step()
            except Refused as refusal:  # another process has changed an article under this pass
                log.warning("Trying again: %s", refusal)
                seconds = 1
            except (sqlite3.Error, OSError) as error:
                if not disk_trouble(error):
                    raise
                await self.on_disk_trouble(error)
                seconds = 2
            await (finishes_within(bell.wait(), seconds) if seconds else asyncio.sleep(0))


class Daemon(Part):
    """A few loops around one sweep. They meet only through the queue."""

    def __init__(self, app: App) -> None:
        super().__init__(app)
        self.waking = Waking()
        self.loops: Loops | None = None
        self.sweep = Sweep(app)
        self.rehearsal = Rehearsal(app)
        self.reviewer = Reviewer(app)
        self.follow_ups = FollowUps(app)
        self.telegram = self.outbox = self.listener = None
        if app.settings.token:
            self.telegram = Telegram(app.settings)
            self.outbox = Outbox(app, self.telegram, self.ring)
            self.listener = Listener(app, self.telegram, self.outbox, self.waking)
            self.sweep.holds_up = Backlog(app, self.waking).holds_up
        self.alarmed_at = self.tidied_at = self.beat_at = -math.inf
        self.last_file = (0, Stamp())  # queue.db's count of commits and its stamp, at the last pulse

    async def run(self, stop: asyncio.Event) -> bool:
        """Until it is stopped, or queue.db is swapped. False if a loop has died of anything else."""
        settings = self.settings
        self.config.forget_fault()
        self.queue.set_fact(HAS_NO_CHAT, not self.telegram)
        (settings.home / "disk-trouble").touch()
        os.utime(settings.home / "disk-trouble", (0, 0))
        try:
            async with asyncio.TaskGroup() as group:
                with self.listening():
                    self.start(Loops(group, self.alarm))
                    chat = "" if self.telegram else " No token is set, so notices go to this log."
                    log.info("DVLAW %s is running, and publishes to %s.%s", __version__, settings.site_name, chat)
                    tell_systemd("READY=1")
                    await stop.wait()
                    tell_systemd("STOPPING=1")
                    await self.wind_down()
        except ExceptionGroup as errors:
            with suppress(QueueTrouble):
                if self.queue.check() and not errors.subgroup(is_damage):
                    log.exception("DVLAW has stopped, and nothing goes out until it is started again")
                    return False
        finally:
            if self.telegram:
                await self.telegram.close()
        return True

    def start(self, loops: Loops) -> None:
        self.loops = loops
        for step in (
            self.sweep.step,
            self.rehearsal.step,
            self.reviewer.step,
            self.app.prover.step,
            self.follow_ups.step,
            self.log_notices,
        ):
            loops.start(step)
        for step in (self.app.file_watcher.step, self.pulse, self.heartbeat):
            loops.start(step, on_change=False)
        if self.outbox and self.listener:
            loops.start(self.outbox.step)
            loops.start(self.listener.step, on_change=False)

    async def wind_down(self) -> None:
        await self.sweep.stop()
        await self.follow_ups.finish(seconds=10)
        await self.log_notices()
        deadline = monotonic() + 3
        while self.outbox and self.outbox.is_busy() and monotonic() < deadline:
            await asyncio.sleep(0.05)
        if self.loops:
            self.loops.stop()

    def ring(self) -> None:
        if self.loops:
            self.loops.ring()

    @contextmanager
    def listening(self) -> Iterator[None]:
        """For the command line, and for changes made by this process."""
        loop, wake = asyncio.get_running_loop(), self.settings.home / "wake"
        if not wake.is_fifo():
            wake.unlink(missing_ok=True)
            os.mkfifo(wake, 0o600)
        pipe = os.open(wake, os.O_RDWR | os.O_NONBLOCK)

        def woken() -> None:
            os.read(pipe, 65536)
            self.ring()

        loop.add_reader(pipe, woken)
        self.queue.on_change(self.ring)
        try:
            yield
        finally:
            loop.remove_reader(pipe)
            os.close(pipe)

    async def alarm(self, error: Exception) -> None:
        """With the disk full no event can be stored, so this one notice goes straight out."""
        with suppress(OSError):
            os.utime(self.settings.home / "disk-trouble")
        if monotonic() - self.alarmed_at > 3600:
            self.alarmed_at = monotonic()
            text = f"⚠️ I cannot write to the disk ({error}). Nothing goes out until I can. Is it full?"
            log.error(text)
            if self.outbox:
                await self.outbox.answer(Answer(Screen(text, weight="news")))

    async def pulse(self) -> float:
        if is_turning(self.settings):
            tell_systemd("WATCHDOG=1")
        self.waking.since()
        before, self.last_file = self.last_file, (self.queue.check(), stamp_of(self.queue.file))
        if before != self.last_file and before[0] == self.last_file[0]:  # it was written to, and not by SQLite
            self.queue.check_whole()
        if monotonic() - self.tidied_at > 86400:
            self.tidied_at = monotonic()
            tidy_images(self.settings.home, self.queue.images_in_use(utc_now() - KEEP_IMAGES_FOR))
        return min(int(os.environ.get("WATCHDOG_USEC", 10**9)) / 3e6, 3)

    async def heartbeat(self) -> float:
        url, app = self.settings.heartbeat, self.app
        if url and monotonic() - self.beat_at >= HEARTBEAT_SECONDS:
            self.queue.check_disk()
            if all(check.ok for check in run_checks(app, running=True)) and app.watch.health.write_fault == "":
                self.beat_at = monotonic()
                try:
                    await fetch_page(url)
                except Failed as error:
                    log.warning("The heartbeat could not be fetched: %s", error)
        return min(HEARTBEAT_SECONDS, 10 if self.beat_at > 0 else 2)

    async def log_notices(self) -> float:
        events = self.queue.events_after(self.queue.fact(LOGGED_EVENT))
        if events:
            with self.queue.transaction():
                self.queue.set_fact(LOGGED_EVENT, events[-1].id)
                if not self.telegram:
                    self.queue.mark_sent(*events)
        for event in events:
            log.info(one_line(event.text.partition("\n")[0] if event.notice.value.quotes_text else event.full_text))
        return LONGEST_NAP


# == First run =========================================================================================================

SETTINGS_FILE = """# DVLAW's settings. The daemon picks up an edit by itself, except to token and api_url.
# A line that starts with # shows an example or the default.

{token}  # from @BotFather; DVLAW_TOKEN wins over it
{site}  # a git URL, or the path of a checkout; "" is the built-in site
{url}  # a post's address, like "https://example.com/posts/{{slug}}/"; turns on the live check
{timezone}
{build}  # proves each post with the site's own generator; url may then be just the site's address

# branch = "main"  # by default, the remote's
# path = "content/posts/{{slug}}.md"  # by default, where the site's posts are
# image_path = "static/images"  # by default, where the site's posts keep theirs
# after_publish = ["make", "deploy"]
# channel = "@mychannel"  # where each post is announced; make the bot an admin there
# heartbeat = "https://example.com/ping/abc"  # fetched every few minutes while all is well
# owner = 123456789  # your Telegram user id, in place of pairing
# api_url = "http://localhost:8081"  # a Bot API server of your own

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


def says_yes(question: str, default: str) -> bool:
    return (input(f"  {question} [{default}]: ").strip().lower() or default) in ("y", "yes")


async def try_site(settings: Settings) -> Site | None:
    """None if it cannot be pushed to."""
    keep_secret(url=settings.site)
    publisher = make_publisher(settings)
    try:
        survey = await call_publisher(publisher.look(Site()))
        await call_publisher(publisher.rehearse(None, Site()))
    except SiteFault as fault:
        print(f"  {fault}")
        return None
    site = surveyed(Site(), "first run", survey) if survey else Site()
    print(f"  Push access to {settings.site_name} works.\n  {settings.layout_of(site).describe(date.today())}.")
    return site


async def try_build(settings: Settings, site: Site) -> str:
    try:
        return await Workshop(settings, site, make_publisher(settings)).build(None)
    except SiteFault as fault:
        return str(fault)


def ask_build(settings: Settings, site: Site) -> tuple[str, ...]:
    """It runs the site's code, so it is not even tried before a yes."""
    command = usual_build(site)
    question = f"May I run `{shlex.join(command)}` on a copy of the site, to prove each post days ahead?"
    if not command or not says_yes(question, "yes"):
        return ()
    if error := asyncio.run(try_build(replace(settings, build=command), site)):
        print(f"  The site does not build here. Set build in dvlaw.toml once it does.\n{error}")
        return ()
    print("  The site builds.")
    return command


def ask_url(has_build: bool) -> str:
    if has_build:
        return ask_setting("url", "The site's address, like https://example.com/ [no live check]")
    question = "A post's address, like https://example.com/posts/{slug}/ [no live check]"
    while (url := ask_setting("url", question)) and "{slug}" not in url:
        print("  It needs {slug} where a post's own name goes.")
    return url


def first_run(home: Path) -> None:
    print("Welcome to DVLAW. Press Enter to take what is in brackets.")
    answers: dict[str, Any] = {"token": ""}
    if not os.environ.get("DVLAW_TOKEN"):
        answers["token"] = ask_setting("token", "The bot's token from @BotFather, hidden as you type [no chat]")
    while True:
        answers["site"] = ask_setting("site", "Your site's git URL or checkout [a built-in site, to try things]")
        settings = Settings(home, token=answers["token"], site=answers["site"])
        site = asyncio.run(try_site(settings))
        if site or says_yes("Keep it all the same?", "no"):
            break
    answers["build"] = ask_build(settings, site) if site else ()
    answers["url"] = ask_url(bool(answers["build"]))
    answers["timezone"] = ask_setting("timezone", f"Your time zone [{machine_zone().key}]", machine_zone().key)
    lines = {key: f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in answers.items()}
    lines["build"] = lines["build"] if answers["build"] else '# build = ["hugo"]'
    (file := home / "dvlaw.toml").touch(0o600)
    file.write_text(SETTINGS_FILE.format(**lines), "utf-8")
    print(f"Saved in {file}, which you can edit at any time.")


# == Command line ======================================================================================================

EXAMPLES = """examples:
  dvlaw run                                      start the daemon; the first run asks a few questions
  dvlaw chat post.md                             add an article, and talk about it in this terminal
  dvlaw add post.md --at "tomorrow at nine"      add an article and schedule it
  dvlaw add post.md --at now --wait              publish it, with or without a daemon
  dvlaw schedule 3 next slot                     give article 3 the next free slot
  dvlaw when "a week on friday"                  see how a phrase is read

Settings are in $DVLAW_HOME/dvlaw.toml (by default in ~/.local/share/dvlaw).
Exit codes: 0 done, 1 refused, 2 usage, 78 bad settings."""


ARGUMENTS: dict[str, dict[str, Any]] = {
    "id": {"metavar": "ID", "help": "an article's number, words of its title, or a post's path in the site"},
    "optional_files": {"metavar": "FILE", "nargs": "*", "help": "a Markdown article to add first"},
    "files": {"metavar": "FILE", "nargs": "+", "help": "a Markdown article"},
    "file": {"metavar": "FILE"},
    "phrase": {"metavar": "WHEN", "nargs": "+", "help": 'like "tomorrow at nine", "+3h", "next slot" or "now"'},
    "--at": {"metavar": "WHEN", "help": "schedule it too"},
    "--stage": {"choices": STAGES, "help": f"where it is in the writing pipeline; only {FINISHED} can be scheduled"},
    "--in": {"dest": "folder", "help": "which of the site's folders it is for, where there are several"},
    "--anyway": {"action": "store_true", "help": "even in a full day or week, and in spite of any doubt"},
    "--wait": {"action": "store_true", "help": "stay until it is published, and publish it if no daemon runs"},
    "--back": {"metavar": "N", "type": int, "help": "print the text that it had N texts ago, as it arrived"},
    "--from": {"metavar": "WHEN", "help": "begin the pause then, and move what falls in it"},
    "--until": {"metavar": "WHEN", "help": "end the pause then"},
    "--paused": {"action": "store_true", "help": "those that a pause has held or would hold, in their old order"},
    "--ics": {"action": "store_true", "help": "print a calendar"},
    "--all": {"action": "store_true", "help": "published and dropped articles too"},
    "--json": {"action": "store_true", "help": "print JSON, for a program to read"},
}
GOOD_NEWS = (Notice.PUBLISHED, Notice.CORRECTED, Notice.TAKEN_DOWN, Notice.LIVE, Notice.CORRECTION_LIVE)  # for stdout
BAD_ENDINGS = (Notice.FAILED, Notice.EXPIRED, Notice.HELD, Notice.HELD_TOO, Notice.IN_DOUBT, Notice.NOT_REVISED)


class Report(NamedTuple):
    """What came of a command, for one article or file. With any refusal, the command exits with 1."""

    article_id: int = 0
    refusal: Refused | None = None
    file: str | None = None


Runner = Callable[[App, Namespace], Coroutine[None, None, list[Report]]]


class Command(NamedTuple):
    """One that only the command line has. Each of VERBS is a command too, which `run_verb` runs."""

    run: Runner
    arguments: str  # keys of ARGUMENTS
    purpose: str
    json_shape: Literal["object", "array", ""]  # of its reports, which --json prints in place of all else


COMMANDS: dict[str, Command] = {}


def command(
    name: str, arguments: str, purpose: str, json_shape: Literal["object", "array", ""] = ""
) -> Callable[[Runner], Runner]:
    def register(run: Runner) -> Runner:
        COMMANDS[name] = Command(run, f"{arguments} --json" if json_shape else arguments, purpose, json_shape)
        return run

    return register


def warn(text: str) -> None:
    print(redact(text), file=sys.stderr)


def say(article_id: int, text: str) -> None:
    for line in text.splitlines():
        print(article_id, line, flush=True)


def as_command(choice: Button, article_id: int, args: Namespace) -> str:
    article, phrase = article_id or "ID", getattr(args, "at", None) or " ".join(getattr(args, "words", ())) or "WHEN"
    if choice.verb == "lines":
        return "dvlaw fill --paused"
    if choice.verb == "folder":
        return f"dvlaw schedule {article} '{phrase.replace(chr(39), '’')}' --in {shlex.quote(choice.argument)}"
    if choice.verb in ("schedule", "anyway", "accept"):
        phrase = (choice.argument.partition(" ")[2] or "WHEN") if choice.verb == "accept" else choice.argument
        return f"dvlaw schedule {article} '{phrase}'{'' if choice.verb == 'schedule' else ' --anyway'}"
    about = [str(article)] if VERBS[choice.verb].of_article else []
    return shlex.join(["dvlaw", choice.verb, *about, *filter(None, [choice.argument])])


def explain(refusal: Refused, article_id: int, args: Namespace) -> str:
    """A refusal, with each of its choices as a command."""
    choices = (f"  {choice.label}: {as_command(choice, article_id, args)}" for choice in refusal.choices)
    return as_lines(str(refusal), *choices)


def json_of(standing: Standing) -> dict[str, object]:
    article, snapshot = standing.article, standing.snapshot
    columns = ("id", "title", "stage", "state", "planned_publish_at", "published_at")
    problem = standing.problem if article.stage == FINISHED else None
    has_day = (
        article.published_at or article.planned_publish_at or "{" not in snapshot.settings.url.replace("{slug}", "")
    )
    return {column: getattr(article, column) for column in columns} | {
        "path": standing.path,
        "commit": article.commit_id or None,
        "source": (article.source if article.came_by == "file" else f"{article.came_by}:{article.source}")
        if article.came_by
        else None,
        "reason": article.reason or (str(problem) if problem else None),
        "url": (url_of(article, snapshot.settings, snapshot.site) if has_day else "") or None,
    }


def json_of_report(report: Report, app: App, args: Namespace) -> dict[str, object]:
    article_id, refusal, file = report
    choices = (
        [{"label": it.label, "command": as_command(it, article_id, args)} for it in refusal.choices] if refusal else []
    )
    about_file = {} if file is None else {"file": file}
    fields = json_of(app.scheduler.standing(app.queue.get(article_id))) if article_id else {}
    return about_file | {"error": redact(str(refusal)) if refusal else None, "choices": choices} | fields


def print_json(value: object) -> None:
    print(json.dumps(value, default=datetime.isoformat))


async def run_and_report(command: Command, app: App, args: Namespace) -> bool:
    """False if anything was refused."""
    as_json, told = command.json_shape and args.json, app.queue.last_event_id()
    with redirect_stdout(io.StringIO() if as_json else sys.stdout):
        try:
            reports = await command.run(app, args)
        except Refused as refusal:
            named = app.queue.select("id = ?", str(getattr(args, "id", "")).removeprefix("#"))
            reports, as_json = [Report(named[0].id if named else 0, refusal)], getattr(args, "json", False)
    for event in app.queue.events_after(told):
        if event.notice is Notice.HELD and event.article_id not in (report.article_id for report in reports):
            warn(event.text)
    for article_id, error, file in reports:
        if error:
            warn(("" if article_id or not file else f"{one_line(file)}: ") + explain(error, article_id, args))
    if as_json:
        objects = [json_of_report(report, app, args) for report in reports]
        print_json(objects if command.json_shape == "array" else objects[0])
    return not any(report.refusal for report in reports)


async def freshen(watch: SiteWatch) -> None:
    """A site that is away stops no command: the daemon reports it when it matters."""
    if watch.age >= TRUST_SITE_FOR:
        await watch.look_since(monotonic(), COMMAND_LOOK_SECONDS)
    if watch.age >= TRUST_SITE_FOR:
        warn(f"The site could not be checked. {watch.health.look_fault or 'It is slow to answer.'}")


def warn_if_no_daemon(settings: Settings) -> None:
    if not wake_daemon(settings.home):
        warn("No daemon is running, so nothing goes out until you start one: dvlaw run")


async def attempt(app: App, action: Callable[[], T]) -> T:
    return await app.watch.attempt(action, COMMAND_LOOK_SECONDS)


async def article_named(app: App, args: Namespace) -> Article:
    """Return the article that a command's ID names, and put its number in the ID's place."""
    article = await attempt(app, partial(find_article, app, args.id))
    args.id = str(article.id)
    return article


def lines_in(args: Namespace, name: str, article_id: int, words: str) -> list[Line]:
    """An option is a line of its own, or words of the verb's."""
    given = defaultdict(str, vars(args))
    parts = [
        words,
        *(f"{key} {given[key]}" for key in ("from", "until") if given[key]),
        *["paused"] * bool(given["paused"]),
    ]
    lines = [Line("folder", article_id, given["folder"])] if given["folder"] else []
    return [*lines, Line("go" if given["anyway"] and name == "schedule" else name, article_id, " ".join(parts).strip())]


async def see_through(app: App, article_id: int, told: int, anyway: bool) -> Refused | None:
    """A script is not asked about a correction or a take-down, and stays until that is done."""
    article = app.queue.get(article_id)
    if article.state == "published" and article.revisions:
        if (doubts := app.scheduler.standing(article).doubts) and not anyway:
            await attempt(app, lambda: discard(app, app.queue.get(article_id), ""))
            return Refused(
                as_lines(*(doubt.cause for doubt in doubts[:8]), "To correct it all the same, add --anyway.")
            )
        await attempt(app, lambda: carry_out(app, Request([Line("update", article_id)])))
    await wait_for(app, [article_id], told, utc_now())
    cause = last_bad_ending(app, article_id, told)
    return Refused(cause) if cause else None


def names_days(args: Namespace) -> bool:
    """Return whether a command says from when it is to hold."""
    return bool(getattr(args, "from", None) or getattr(args, "words", None))


def is_brake(args: Namespace) -> bool:
    """Return whether a command only stops things. With words of its own, such as days, it may move articles too."""
    return args.command in VERBS and VERBS[args.command].is_brake and not names_days(args)


async def run_verb(app: App, args: Namespace) -> list[Report]:
    """Run one of VERBS as a command, and print what came of it."""
    verb = VERBS[args.command]
    newest_id = app.queue.newest_id()
    told = app.queue.last_event_id()
    article = await article_named(app, args) if verb.of_article else None
    if not is_brake(args):
        article = article and await app.file_watcher.up_to_date(article)
        await freshen(app.watch)
    lines = lines_in(args, args.command, article.id if article else 0, " ".join(getattr(args, "words", ())))
    request = Request(lines, accepts_offers=names_days(args))
    screen, changed, effects, _ = await attempt(app, partial(carry_out, app, request))
    moved = [move.after for move in effects.moves]
    if any(after.state == "scheduled" for after in moved):
        warn_if_no_daemon(app.settings)
    if article and article.is_live and app.queue.get(article.id).is_live:
        return [Report(article.id, await see_through(app, article.id, told, getattr(args, "anyway", False)))]
    if verb.is_plan or not article:
        buttons = (button for row in screen.rows for button in row if not button.article_id)
        offers = (f"{button.label}: {as_command(button, 0, args)}" for button in buttons)
        heading = say_done(effects.moves, app.zone) if verb.is_plan else ""
        show = warn if args.json and not moved else print
        show(as_lines(heading, screen.text, *offers))
        return [Report(after.id) for after in moved]
    article = changed or article
    say(article.id, screen.text)
    for new in app.queue.select("id > ?", newest_id):
        say(new.id, outcome_view(new, app.scheduler.snapshot()).text)
    return [Report(article.id)]


def is_left_for_daemon(article: Article, settings: Settings, started: datetime) -> bool:
    """Return whether an article was overdue when a command began, and so may have a `hold` waiting in Telegram."""
    return bool(settings.token) and article.due_at < started


@asynccontextmanager
async def standing_in(app: App, ids: Sequence[int], started: datetime, *more_steps: Pass) -> AsyncIterator[None]:
    """Do the daemon's work during a block, while no daemon runs. Articles with these `ids` are never left for it."""
    settings = app.settings

    async def holds_up(article: Article) -> bool:
        return article.id not in ids and is_left_for_daemon(article, settings, started)

    async def unless_a_daemon_runs(step: Pass) -> float:
        return 0.5 if wake_daemon(settings.home) else min(await step(), 0.5)

    async def give_up(error: Exception) -> None:
        raise error

    start_logging(logging.WARNING)
    sweep = Sweep(app, holds_up)
    follow_ups = FollowUps(app)
    async with asyncio.TaskGroup() as group:
        loops = Loops(group, give_up)
        for step in (sweep.step, app.prover.step, follow_ups.step, *more_steps):
            loops.start(partial(unless_a_daemon_runs, step))
        yield
        await sweep.stop()
        loops.stop()
    if not wake_daemon(settings.home):
        for article in map(app.queue.get, {pending.article_id for pending in app.queue.pending_jobs()}):
            if lacks_address(article, settings):
                await app.prover.prove(article)
        await follow_ups.finish(seconds=HOOK_SECONDS + 5)


async def wait_for(app: App, ids: Sequence[int], told: int, started: datetime) -> None:
    """Stay until these articles are out of the queue, and print the notices about them that follow event `told`."""

    def report() -> None:
        nonlocal told
        for event in app.queue.events_after(told):
            told = event.id
            if event.article_id in ids and event.notice in GOOD_NEWS:
                say(event.article_id, event.full_text)
            elif event.article_id in ids and event.notice not in (*BAD_ENDINGS, Notice.ANNOUNCEMENT):
                warn(event.text)
            elif event.article_id not in ids and event.notice in GOOD_NEWS and not wake_daemon(app.settings.home):
                warn(event.text)  # this process has published an overdue article too

    is_ahead = any(at > utc_now() for at in app.scheduler.timetable().due_times()[:1])
    async with standing_in(app, ids, started, *[Rehearsal(app).step] * is_ahead):
        while any(app.queue.get(article_id).state in QUEUED_STATES + REVISING_STATES for article_id in ids):
            report()
            await asyncio.sleep(0.02)
    report()


# == Backups ===========================================================================================================

BACKED_UP = re.compile(r"queue\.db|dvlaw\.toml|owner|images/[0-9a-f]{16}(\.uncleaned)?")  # in the home


def back_up(queue: Queue, file: Path) -> None:
    """The images come second: none that the queue names is ever changed."""
    home = queue.file.parent
    with TemporaryDirectory(dir=home, prefix=".backup-") as scratch, writing_whole(file) as stream:
        queue.copy_to(Path(scratch, "queue.db"))
        with closing(Queue(Path(scratch, "queue.db"))) as copy:
            copy.check_whole()
        with zipfile.ZipFile(stream, "w", strict_timestamps=False) as archive:
            archive.write(Path(scratch, "queue.db"), "queue.db")
            for name in (str(it.relative_to(home)) for it in (*home.glob("*"), *home.glob("images/*"))):
                if BACKED_UP.fullmatch(name) and name != "queue.db":
                    with suppress(FileNotFoundError):  # it was not in use, and has just been tidied away
                        archive.write(home / name, name)


def unpack_backup(file: Path, folder: Path) -> Queue:
    try:
        with zipfile.ZipFile(file) as archive:
            archive.extractall(folder, ["queue.db", *filter(BACKED_UP.fullmatch, archive.namelist())])
        load_settings(folder)
        queue = Queue(folder / "queue.db")
        queue.check_whole()
    except (
        zipfile.BadZipFile,
        KeyError,
        EOFError,
        RuntimeError,
        zlib.error,
        BadSettings,
        QueueTrouble,
        sqlite3.DatabaseError,
    ) as error:
        raise Refused(f"{file} is not a whole backup of DVLAW's, so nothing was changed: {error}") from None
    return queue


def set_aside(home: Path) -> Path:
    """Keep what a backup is about to replace."""
    kept = home / f"replaced-{utc_now():%Y%m%d-%H%M%S}-{new_version()}.zip"
    try:
        with closing(Queue(home / "queue.db", may_migrate=not wake_daemon(home))) as queue:
            back_up(queue, kept)
    except (QueueTrouble, sqlite3.DatabaseError) as error:
        if not is_damage(error):
            raise
        (kept := kept.with_suffix("")).mkdir()
        for file in (*home.glob("queue.db*"), *home.glob("dvlaw.toml")):
            shutil.copy(file, kept) if file.suffix == ".toml" else file.rename(kept / file.name)
    return kept


async def restore(home: Path, file: Path) -> bool:
    """The backup catches up with the site aside, and then becomes the queue in one commit, which a daemon sees."""
    for leftover in home.glob(".restore-*"):  # of one that was killed
        shutil.rmtree(leftover, ignore_errors=True)
    with (
        TemporaryDirectory(dir=home, prefix=".restore-") as scratch,
        closing(unpack_backup(file, Path(scratch))) as queue,
    ):
        async with taking_turns(home / "sweep.lock"):
            kept = set_aside(home)
            (home / "images").mkdir(exist_ok=True)
            for it in (it for it in Path(scratch).rglob("*") if it.is_file() and not it.name.startswith("queue.db")):
                write_whole((home / it.relative_to(scratch)).resolve(), it.read_bytes())
            queue.forget_pending()
            app = App(load_settings(home), queue)
            if fault := await app.watch.look():
                warn(f"The site could not be checked, so the queue will catch up with it later. {fault}")
            queue.forget_pending()
            told = queue.last_event_id()
            with queue.transaction():
                app.scheduler.hold_overdue("It was overdue when the backup was restored.")
            queue.copy_to(home / "queue.db")
        wake_daemon(home)
        print(f"Restored {count(queue.newest_id(), 'article')}. What was there before is in {kept}.")
        for event in queue.events_after(told):
            warn(event.text)
    return True


# == Commands ==========================================================================================================


async def read_named(app: App, file: str, asked_at: float) -> Source:
    folder, name = os.path.split(text_of_bundle(os.path.abspath(file)))
    return await app.intake.read(os.path.join(os.path.realpath(folder), name), asked_at, COMMAND_LOOK_SECONDS)


async def in_checkout(app: App, source: Source, asked_at: float) -> tuple[Source, str]:
    """A file among the posts of the author's checkout stands for the draft that was pushed, if one was."""
    settings = app.settings
    inside = source.key.removeprefix(os.path.realpath(settings.site_name) + "/")
    if inside == source.key or source.fault or not app.layout.has_post_at(inside):
        return source, ""
    await app.watch.look_since(asked_at, COMMAND_LOOK_SECONDS)
    if draft := app.queue.from_source("site", inside):
        pushed = source_named("site", inside, app.queue.text(draft.bases.get("source", draft.text_id)).data)
        differs = f"{source.label} differs from the draft in the site. What goes out is the latest text pushed."
        return pushed, differs if pushed.text.split() != source.text.split() else ""
    if inside in app.site.files:
        raise Refused("It is already published in the site, and never goes out again.")
    return source, (
        f"{source.label} is in the site's checkout but not pushed. Once published, it will be in the way of "
        "your next pull. Push it as a draft, or move it out of the checkout."
    )


async def take_named(app: App, file: str, stage: str, asked_at: float) -> tuple[Article, str]:
    """The article that the file is, and a warning or "". Its author says that it is whole, so it need not settle."""
    source, warning = await in_checkout(app, await read_named(app, file, asked_at), asked_at)

    def take() -> Article:
        app.queue.see_file(source.stamps, digest_of(source.text))
        return app.intake.take(source._replace(stage=stage, is_meant=True))

    try:
        return await attempt(app, take), warning
    except Refused:
        if known := app.queue.from_source(source.came_by, source.key):
            await app.file_watcher.up_to_date(known)  # as the daemon would in a moment
        raise


@command("add", "files --stage --at --in --anyway --wait", "add or update articles", "array")
async def command_add(app: App, args: Namespace) -> list[Report]:
    started, asked_at, told = utc_now(), monotonic(), app.queue.last_event_id()
    try:
        if args.at is not None:
            app.scheduler.timetable().check_phrase(args.at)
    except Refused as refusal:  # a bad phrase adds nothing
        return [Report(0, refusal, file) for file in args.files]
    if args.at or not app.site.revision:
        await freshen(app.watch)
    added = {file: await add_file(app, file, args, started, asked_at) for file in in_number_order(args.files)}
    reports = [added[file] for file in args.files]
    done = [report.article_id for report in reports if not report.refusal]
    if args.wait:
        await wait_for(app, done, told, started)
        return [it if it.refusal else it._replace(refusal=why_not_out(app, it.article_id, told)) for it in reports]
    if args.at and done:
        warn_if_no_daemon(app.settings)
    return reports


async def add_file(app: App, file: str, args: Namespace, started: datetime, asked_at: float) -> Report:
    try:
        article, warning = await take_named(app, file, args.stage or "", asked_at)
    except Refused as error:
        return Report(0, error, file)
    refusal, outcome = None, outcome_view(article, app.scheduler.snapshot())
    try:
        if article.dispute.cause:
            app.scheduler.standing(article).preflight()
        lines = lines_in(args, "schedule", article.id, args.at or "")
        for line in lines if args.at else lines[:-1]:  # the folder stays, whatever comes of the time
            outcome = (await attempt(app, partial(carry_out, app, Request([line])))).screen
    except Refused as error:
        refusal = error
    standing = app.scheduler.standing(app.queue.get(article.id))
    say(article.id, f"{standing.path} {outcome.text}")
    if article.state == "published":
        say(article.id, f"It {WHY_NOT['published']}")
    elif article.edited_at and article.edited_at >= started and not article.dispute.cause:
        say(article.id, "Its text is replaced.")
    warnings = [warning] if warning else []
    if article.stage == FINISHED:
        warnings += [*standing.notes, *(it.cause for it in standing.doubts if not refusal)]
        if standing.problem and str(standing.problem) != str(refusal):
            warnings.append(explain(standing.problem, article.id, args))
    for warning in warnings:
        warn(f"⚠️ {warning}")
    return Report(article.id, refusal, file)


def last_bad_ending(app: App, article_id: int, told: int) -> str:
    endings = [it for it in app.queue.events_after(told) if it.article_id == article_id and it.notice in BAD_ENDINGS]
    return endings[-1].text if endings else ""


def why_not_out(app: App, article_id: int, told: int) -> Refused | None:
    standing = app.scheduler.standing(app.queue.get(article_id))
    if standing.article.state == "published":
        return None
    cause = last_bad_ending(app, article_id, told) or outcome_view(standing.article, standing.snapshot).text
    return Refused(f"Not published. {cause}", *(standing.problem.choices if standing.problem else ()))


@command("update", "id file --anyway", "correct a post that is out", "object")
async def command_update(app: App, args: Namespace) -> list[Report]:
    article, told = await article_named(app, args), app.queue.last_event_id()
    next_state(article, "update")
    source = await read_named(app, args.file, monotonic())
    article = await attempt(
        app, lambda: app.intake.take(source, into=app.queue.update(app.queue.get(article.id), revisions=[]))
    )
    return [Report(article.id, await see_through(app, article.id, told, args.anyway))]


@command("check", "id", "build the site with an article in it, now", "object")
async def command_check(app: App, args: Namespace) -> list[Report]:
    if not app.settings.build:
        raise Refused('There is no build command. Set one in dvlaw.toml, like build = ["hugo"].')
    await app.file_watcher.up_to_date(await article_named(app, args))
    await app.watch.look_since(monotonic(), COMMAND_LOOK_SECONDS)
    article = app.queue.get(args.id)
    next_state(article, "schedule")
    app.scheduler.preview(article, utc_now())
    proof = await app.prover.prove(article)
    if not proof.address:
        raise Refused(proof.fault or proof.obstacle)
    say(article.id, f"🔨 {article.quoted} builds, as {app.site.config.base}{unquote(proof.address)}")
    return [Report(article.id)]


@command("list", "--all --json --ics", "show the agenda")
async def command_list(app: App, args: Namespace) -> list[Report]:
    articles = app.queue.everything() if args.all else app.queue.in_state(*OPEN_STATES, *REVISING_STATES)
    snapshot, timetable = app.scheduler.snapshot(), app.scheduler.timetable()
    if args.ics:
        sys.stdout.buffer.write(calendar_of(articles, app.queue.fact(QUEUE_ID)))
    elif args.json:
        print_json([json_of(app.scheduler.standing(article, snapshot=snapshot)) for article in articles])
    else:
        lines = agenda_lines(articles, refused_in_inbox(app.queue, snapshot.settings.home), timetable)
        print(agenda_text(lines, timetable, snapshot))
    return []


@command("show", "id --back --json", "print an article as it would be committed")
async def command_show(app: App, args: Namespace) -> list[Report]:
    article = await app.file_watcher.up_to_date(await article_named(app, args))
    if args.back:
        text = app.queue.earlier_text(article, args.back).data
    else:
        if article.is_live:
            await attempt(app, lambda: app.live.freshly_read(app.queue.get(article.id), "land"))
        text = (await attempt(app, lambda: app.scheduler.preview(app.queue.get(article.id)))).text
    if args.json:
        print_json(json_of_report(Report(article.id), app, args) | {"text": text.decode()})
    else:
        sys.stdout.buffer.write(text)
    return []


@command("when", "phrase", "show how a phrase is read")
async def command_when(app: App, args: Namespace) -> list[Report]:
    timetable = app.scheduler.timetable()
    when = timetable.read_phrase(" ".join(args.phrase))
    at = timetable.choose_time(None, when) if isinstance(when, SlotWindow) else when
    print(f"{say_time(at, timetable.zone, timetable.now)} = {at.isoformat(timespec='seconds')}")
    return []


@command("status", "--json", "show " + VERBS["status"].purpose)
async def command_status(app: App, args: Namespace) -> list[Report]:
    settings, queue = app.settings, app.queue
    queue.check_whole()
    if not app.site.revision and not app.watch.health.looked_at and not wake_daemon(settings.home):
        await app.watch.look_since(monotonic(), CHAT_LOOK_SECONDS)
    await ask_for_status(app)
    checks = run_checks(app, running=wake_daemon(settings.home))
    if settings.token and not owner_of(settings, queue):
        checks.append(
            Check("Pairing", invitation(queue) if queue.fact(BOT_NAME) else "not yet; dvlaw run prints the link")
        )
    troubles = [check for check in checks if not check.ok]
    if args.json:
        print_json({"ok": not troubles, "checks": [it._replace(text=redact(it.text))._asdict() for it in checks]})
    else:
        print(redact(checks_text(checks)))
    return (
        [Report(0, Refused(f"This would stop a publish, or its proof:\n{checks_text(troubles)}"))] if troubles else []
    )


@command("backup", "file", "write the queue, its images and the settings into one file")
async def command_backup(app: App, args: Namespace) -> list[Report]:
    file = Path(args.file)
    if file.exists() and not zipfile.is_zipfile(file):
        raise Refused(f"{file} is there already, and is no backup. Name another file.")
    back_up(app.queue, file)
    print(f"Saved {count(app.queue.newest_id(), 'article')} in {file}. It has the bot's token, so keep it private.")
    return []


@command("launchd", "", "print a launchd agent for this install")
async def command_launchd(app: App, args: Namespace) -> list[Report]:
    import plistlib

    home = app.settings.home
    if os.environ.get("DVLAW_TOKEN") and app.settings.token not in app.config.text():
        raise Refused(f"The agent would have no chat: it does not get DVLAW_TOKEN. Put the token in {home}/dvlaw.toml.")
    proxies = {key: it for key, it in os.environ.items() if key.lower().endswith("_proxy") and "@" not in it}
    agent = {
        "Label": "dvlaw",
        "ProgramArguments": [sys.executable, os.path.abspath(__file__), "run"],
        "EnvironmentVariables": {"DVLAW_HOME": str(home), "PATH": os.environ.get("PATH", os.defpath), **proxies},
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ThrottleInterval": 30,  # launchd cannot be told to leave bad settings be
        "ExitTimeOut": 90,
        "StandardOutPath": str(home / "dvlaw.log"),
        "StandardErrorPath": str(home / "dvlaw.log"),
    }
    sys.stdout.buffer.write(plistlib.dumps(agent))
    return []


# == The chat in a terminal ============================================================================================


class Terminal(Part):
    """Takes Telegram's place for `dvlaw chat`: it prints screens, and hands lines to the same Conversation."""

    def __init__(self, app: App) -> None:
        super().__init__(app)
        self.started = utc_now()
        self.message_ids = iter(range(1, sys.maxsize))
        self.told = app.queue.last_event_id()
        self.newest_id = app.queue.newest_id()
        self.numbered = BotMessage()  # the last message, whose buttons a number picks

    def show(self, screen: Screen) -> None:
        """Print a screen, with its file if it has one, and number its buttons."""
        message_id = next(self.message_ids)
        note_shown(self.queue, screen, message_id)
        self.numbered = self.queue.message(message_id)
        labels = (f"[{number}] {button['label']}" for number, button in enumerate(self.numbered.buttons, 1))
        parts = [screen.text, screen.file[1].decode(errors="replace") if screen.file else "", "  ".join(labels)]
        text = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", as_lines(*parts))  # a terminal obeys these
        print(redact(text), end="\n\n", flush=True)

    def show_news(self) -> None:
        """Print the notices and the cards of new articles that have come since the last call."""
        for article in self.queue.select("id > ? ORDER BY id", self.newest_id):
            self.newest_id = article.id
            if article.is_open and not article.site_path and not self.queue.cards(article):
                self.show(card_view(self.scheduler.standing(article)))
        for event in self.queue.events_after(self.told):
            self.told = event.id
            if not event.notice.value.to_channel:
                self.show(notice_view(self.app, event))

    async def add(self, file: str) -> None:
        """Add an article, or update the one that it is, and print its card or why it was refused."""
        try:
            article, warning = await take_named(self.app, file, "", monotonic())
        except Refused as refusal:
            self.show(Screen(Notice.REFUSED.value.text.format(file=one_line(file), cause=refusal)))
            return
        if warning:
            warn(f"⚠️ {warning}")
        self.show(card_view(self.scheduler.standing(article)))

    async def hear(self, line: str) -> None:
        """Act on a line, and print the answer. A number alone picks a button of the last message."""
        incoming: OwnerMessage | Tap = OwnerMessage(next(self.message_ids), line, utc_now())
        for number, button in enumerate(self.numbered.buttons, 1):
            if line == str(number):
                incoming = tap_on(self.numbered, from_json(Button, button))
        self.app.has_daemon = wake_daemon(self.settings.home)
        answer = await attempt(self.app, partial(Conversation(self.app).answer, incoming))
        self.show(answer.screen or Screen(answer.toast))

    async def wait_for_due(self, through_retries: bool) -> None:
        """Wait until all that is due now has gone out, or has failed once if `through_retries` is false."""
        while True:
            self.show_news()
            due = []
            for article in self.queue.in_state(*QUEUED_STATES, *REVISING_STATES):
                is_due = (through_retries and article.attempts) or (
                    article.due_at <= utc_now() and not article.attempts
                )
                if is_due and not is_left_for_daemon(article, self.settings, self.started):
                    due.append(article)
            if not due:
                return
            await asyncio.sleep(0.02)

    async def converse(self) -> None:
        """Answer each line of the standard input until its end, and print notices as they come."""
        while True:
            reading = in_thread(sys.stdin.readline)
            while not reading.done():
                self.show_news()
                await asyncio.wait([reading], timeout=0.2)
            line = reading.result()
            if line.strip():
                if not sys.stdin.isatty():
                    print(f"> {one_line(line)}")
                await self.hear(line.strip())
            if not (line and sys.stdin.isatty()):  # a script's next line may count on what this one has published
                await self.wait_for_due(through_retries=not line)
            if not line:
                return


@command("chat", "optional_files", "talk to DVLAW in this terminal, as in Telegram")
async def command_chat(app: App, args: Namespace) -> list[Report]:
    """Add the files, and then hold the conversation on the standard input and output."""
    app.queue.begin_private_talk()
    terminal = Terminal(app)
    await freshen(app.watch)
    for file in in_number_order(args.optional_files):
        await terminal.add(file)
    if sys.stdin.isatty():
        print("Say when it should go out, ask about the queue, or type “help”. Ctrl-D ends the chat.\n")
    async with standing_in(app, (), terminal.started, Rehearsal(app).step, Reviewer(app).step, app.file_watcher.step):
        await terminal.converse()
    terminal.show_news()
    if app.queue.in_state("scheduled"):
        warn_if_no_daemon(app.settings)
    return []


# == Main ==============================================================================================================


def all_commands() -> dict[str, Command]:
    verbs = {
        name: Command(
            run_verb,
            f"{'id' * it.of_article} {it.options} --json",
            it.purpose,
            "array" if it.is_plan or not it.of_article else "object",
        )
        for name, it in VERBS.items()
        if it.purpose and it.in_shell
    }
    if clashes := verbs.keys() & {*COMMANDS, "run", "restore"}:
        raise ValueError(f"There is a command called {min(clashes)} already. Give the verb another name.")
    return COMMANDS | verbs


def make_parser() -> argparse.ArgumentParser:
    description, layout = (__doc__ or "").partition("\n")[0], argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("dvlaw", description=description, epilog=EXAMPLES, formatter_class=layout)
    parser.add_argument("--version", action="version", version=f"dvlaw {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("run", help="start the daemon", description="start the daemon")
    commands.add_parser("restore", help="put a backup back").add_argument("file", **ARGUMENTS["file"])
    for name, (run, arguments, purpose, _) in all_commands().items():
        one = commands.add_parser(name, help=purpose, description=purpose)
        for argument in arguments.split():
            one.add_argument(argument, **ARGUMENTS[argument])
        if run is run_verb and (takes := VERBS[name].takes):
            one.add_argument("words", metavar=takes.strip("[]"), nargs="*" if takes[0] == "[" else "+")
    return parser


def open_home() -> Path:
    home = Path(os.environ.get("DVLAW_HOME") or "~/.local/share/dvlaw").expanduser().resolve()
    (home / "inbox").mkdir(parents=True, exist_ok=True)
    if home.stat().st_mode & 0o1777 not in (0o700, 0o1777):  # private, unless it is a shared folder like /tmp
        home.chmod(0o700)
    return home


def open_queue(home: Path) -> Queue:
    lock, file = home / "open.lock", home / "queue.db"
    with file_lock(lock, wait=True):  # two first starts must not both create the database
        was_used, is_new = lock.stat().st_size, not stamp_of(file).size
        queue = Queue(file, may_migrate=not wake_daemon(home))
        if was_used and is_new:
            queue.tell(Notice.QUEUE_LOST)
            warn(Notice.QUEUE_LOST.value.text)
        if not was_used:
            lock.write_text("This home has had a queue.\n")
    queue.on_change(partial(wake_daemon, home))
    return queue


def open_app(home: Path, queue: Queue, is_brake: bool = False) -> App:
    try:
        # Losing the file must not send the queue's articles to the built-in site.
        app = App(load_settings(home, required=any(queue.fact(SITE_SETTING))), queue)
    except BadSettings as error:
        if not is_brake:
            raise
        warn(f"Bad settings: {error}")
        return App(Settings(home), queue)
    app.config.announce_site()
    return app


DAMAGED = (
    "⚠️ queue.db is damaged, and nothing goes out until it is mended. Run dvlaw restore with a backup, or remove it."
)


async def serve(home: Path) -> bool:
    """Run the daemon. If queue.db is swapped it just starts again, and while that is damaged it says so each hour."""
    stop, was_swapped, said_at = asyncio.Event(), False, -math.inf
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    while not stop.is_set():
        try:
            with closing(open_queue(home)) as queue:
                queue.check_whole()
                if was_swapped and queue.newest_id():
                    queue.forget_pending()
                    queue.tell(Notice.QUEUE_SWAPPED)
                if not await Daemon(open_app(home, queue)).run(stop):
                    return False
                said_at = -math.inf
        except (QueueTrouble, sqlite3.DatabaseError) as error:
            if not is_damage(error):
                raise
            if monotonic() - said_at > 3600 and await say_directly(load_settings(home), DAMAGED):
                said_at = monotonic()
        was_swapped = True
        while not await finishes_within(stop.wait(), 1):
            tell_systemd("READY=1\nWATCHDOG=1")
            if is_still(stamp_of(home / "queue.db")):  # a copy may be under way
                break
    return True


async def say_directly(settings: Settings, text: str) -> bool:
    """With no queue to keep a notice in. False if it should be tried again."""
    log.error(text)
    owner = settings.owner or last_owner(settings.home)
    if not settings.token or not owner:
        return True
    telegram = Telegram(settings)
    try:
        await telegram.show(owner, Screen(text))
    except (ChatFault, Rejected):
        return False
    finally:
        await telegram.close()
    return True


def run_daemon(home: Path) -> bool:
    if sys.stdin and sys.stdin.isatty() and not (home / "dvlaw.toml").exists():
        first_run(home)
    with file_lock(home / "daemon.lock") as held:
        if not held:
            raise Refused(f"Another DVLAW daemon is already running in {home}.")
        start_logging(logging.INFO)
        sys.setswitchinterval(0.0002)  # or each system call of a publish waits 5 ms for a thread that reads a long text
        return asyncio.run(serve(home))


def run_command(args: Namespace) -> bool:
    home = open_home()
    if args.command == "run":
        return run_daemon(home)
    if args.command == "restore":
        return asyncio.run(restore(home, Path(args.file)))
    with closing(open_queue(home)) as queue:
        try:
            app = open_app(home, queue, is_brake=is_brake(args))
            return asyncio.run(run_and_report(all_commands()[args.command], app, args))
        except ExceptionGroup as errors:  # from the loops of a command that waits
            raise errors.exceptions[0] from None


@cache
def install_guard() -> None:
    """Enforce the rule of `SiteWatch.attempt` in this process."""
    sys.addaudithook(forbid_side_effects)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal need not have emoji
    args = make_parser().parse_args(argv)
    install_guard()
    start_logging(logging.CRITICAL)
    try:
        return 0 if run_command(args) else 1
    except BadSettings as error:
        warn(f"Bad settings: {error}")
        return 78
    except Refused as refusal:
        warn(str(refusal))
    except BrokenPipeError:  # as with `dvlaw list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    except QueueTrouble as trouble:
        warn(f"{trouble} Try again.")
    except sqlite3.Error as error:
        warn(f"queue.db cannot be used: {error}.")
    except OSError as error:
        warn(f"{error.filename or 'A file'} cannot be used: {error.strerror or error}.")
    except (KeyboardInterrupt, EOFError):
        warn("\nStopped. What is scheduled stays scheduled.")
    return 1


########################################################################################################################
# THE SITE LIBRARY
#
# All that knows Markdown, media or generators. It is pure: it has no disk, clock, PATH, queue, settings or buttons.
# Bytes and small records go in and come out, and whatever it refuses, it refuses with Unfit.
#
# Its door, which is all that the daemon may use:
#     A text          read_article, readable, Document, FileName, slugify, own_folder
#     A site          Site, Page, worth_reading, Layout
#     A new post      make_post, Draft, Upcoming, Post, Doubt, Unfit
#     Edits           judge_edit, differences, Correction, Amendment, fix_words, set_toml_key
#     Pictures        clean_media, Picture, Attachments
#     What is shown   render, Build, page_has
#
# All that it may use of the daemon's:
#     Limits          ARTICLES, FILMS, FOLDERS, IMAGES, MARKDOWN, MEDIA, STAGES, check_size
#     Helpers         Digests, Refused, Remembered, count, day_of, digest_of, first_few, first_of, fold, from_json,
#                     one_line, shorten
#
# To teach it a generator, add an entry to GENERATORS. To have it ask about something in each post, see `doubt`.
########################################################################################################################

# == Limits and refusals ===============================================================================================

MAX_HEADER_SIZE = 64 * 1024  # bytes of front matter
MAX_MARKS = 10_000  # links, images and the like in one article
FEW_WORDS = 12  # an edit that loses fewer is never in doubt

UnfitKind = Literal[
    "fault",  # the text has to change
    "images",  # it links files that neither it nor the site has. These are its `names`
    "place",  # the text is sound, but it cannot go where it would
    "folder",  # the site has several folders of posts. These are its `names`, the likeliest first
    "overlap",  # two edits change the same words, and its author has to keep one
    "question",  # the text has two likely readings
    "obstacle",  # a build proves nothing either way
]


class Unfit(Refused):
    """The library cannot do what was asked. With `by_site`, a newer view of the site might give another answer."""

    def __init__(self, cause: str, kind: UnfitKind = "fault", names: Sequence[str] = (), by_site: bool = False):
        super().__init__(cause, by_site=by_site)
        self.kind = kind
        self.names = names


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
YAML_LOOSE_TABS = re.compile(r"(?m)(?<=:)[ \t]++|(?<![ \t])[ \t]++(?=\r?$)")  # most readers take them there for spaces
YAML_DAY = re.compile(r"(\d{4}-\d\d-\d\d)(?:[Tt ](\d\d:\d\d:\d\d)\S*)?")  # what a builder takes for a date

YAML_SENTENCE = re.compile(r"(?=\w)[^\n#]*?: [^\n#]*?\S(?= *\r?\n(?![ \t]))")  # "Rain: a story", on one line
SENTENCE_KEYS = ("title", "subtitle", "description", "summary", "excerpt", "abstract")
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


def bad_line(text: str, offset: int, fault: str) -> Unfit:
    line = text.count("\n", 0, offset) + 1
    return Unfit(f"Line {line}: {fault}.")


def without_loose_tabs(text: str, start: int, end: int) -> str:
    return text[:start] + YAML_LOOSE_TABS.sub(lambda gap: " " * len(gap[0]), text[start:end]) + text[end:]


class YamlReader:
    """Reads the YAML that front matter is written in, and refuses whatever would stop a site's build."""

    def __init__(self, text: str, start: int, end: int) -> None:
        self.text, self.at = without_loose_tabs(text[:end], start, end), start
        self.depth, self.top_key = 0, ""
        self.anchors: dict[str, Value] = {}
        self.entries: list[Entry] = []
        self.texts: list[tuple[str, Value]] = []
        self.aliases: list[tuple[Value, Value]] = []

    def read(self) -> FrontMatter:
        if forbidden := YAML_FORBIDDEN.search(self.text, self.at):
            raise self.fault("it has a control character", forbidden.start())
        self.skip()
        if self.column() > 0 or self.text.startswith("{", self.at):
            raise bad_line(self.text, self.at, "start each key of the front matter on a line of its own, not indented")
        if self.column() == 0:
            self.mapping(0)
        return FrontMatter(self.entries, self.texts, self.aliases)

    # Moving through the text

    def fault(self, cause: str, at: int | None = None) -> Unfit:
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
        if "\t" not in self.text[start : self.at]:
            return
        for line in self.text[start : self.at].split("\n"):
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
            elif self.depth == 1 and self.top_key.lower() in SENTENCE_KEYS and (line := self.take(YAML_SENTENCE)):
                value = Value(line.start(), line.end(), one_line(line[0]))  # `quoting_edits` makes it valid
                self.texts.append((self.top_key, value))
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
        value = Value(start, end, one_line(lines[0] if lines else ""), '"')
        self.texts.append((self.top_key, value))
        return value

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

    def never_closed(self, opened_at: int) -> Unfit:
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


def duplicate_key(text: str, offset: int, key: str) -> Unfit:
    return bad_line(text, offset, f"duplicate front-matter key: {shorten(key, 40)}. Keep one of them")


# == Front matter ======================================================================================================

Header = Literal["yaml", "toml", "pelican", ""]  # "": the file has none

FENCE = re.compile(r"(---|\+\+\+)[ \t]*\r?\n")  # the line that opens front matter
JSON_HEADER = re.compile(r'\{\s*"|---js')  # {"title": …
# A line of dashes alone, as a phone or a chat bot leaves it, and then a key: "—\ntitle: …"
MISPLACED_FENCE = re.compile(r"(?im)^\W{0,20}(---|\+\+\+|[—–])\W{0,20}\n(title|date|draft) *[:=]")
PELICAN_ENTRY = re.compile(  # "Tags: a"
    r"([A-Za-z][\w-]*+):[ \t]*+([^\r\n]*+(?:\r?\n {4}[ \t]*+\S[^\r\n]*+)*+)\r?(?:\n|\Z)"
)
TOML_KEY = re.compile(r"""[ \t]*+(["']?)([\w.-]++)\1[ \t]*+=""")  # "title =", or "cover.image ="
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
        raise Unfit(f"The front matter is invalid TOML: {error}.") from None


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
            texts.append(
                (table or key[2].partition(".")[0], Value(piece.start(), piece.end(), piece[0][1:-1], piece[0][0]))
            )
        if depth or not (piece["comment"] or piece[0] == "\n"):
            continue
        value_end = value_end or start + len(text[start : piece.start()].rstrip())
        if piece["comment"]:
            continue
        name, content = f"{table}.{key[2]}".lstrip(".") if key else "", cast("object", values)
        for part in name.split("."):
            content = content.get(part) if isinstance(content, dict) else None
        if key and content is not None:
            value_start = value_end - len(text[key.end() : value_end].lstrip())
            entries.append(
                Entry(name, start, key.end(), toml_value(content, value_start, value_end, text[value_start]))
            )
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


# == Code ==============================================================================================================

# What is code is read as CommonMark reads it, since that decides which notes are private and which images are linked.

HIDDEN = "\0"  # stands in for each character of code. No article has one
QUOTE_MARKER = re.compile(r" {0,3}> ?")  # "> "
LIST_MARKER = re.compile(r" {0,3}(?:[-*+]|(\d{1,9})[.)])(?: {1,4}(?=\S)| (?= *\S)|(?= *$))")  # "1. "
INDENTS_ITS_TEXT = re.compile(r" {0,3}(?:\[\^[^\]]++\]: *+|: ++|(?:!!!|\?\?\?\+?|===) [\w\"].*)")  # "[^1]:", "!!! tip"
CODE_FENCE = re.compile(r" {0,3}(`{3,}+(?!.*`)|~{3,}+)")  # "```py"
ONE_LINE_BLOCK = re.compile(r" {0,3}(?:#{1,6}(?: |$)|([-*_])(?: *+\1){2,}+ *+$)")  # a heading, or a rule
UNDERLINE = re.compile(r" {0,3}(?:=++|-++) *+$")  # below a heading
HTML_TAG = r"""</?[a-zA-Z][\w-]*+(?:\s++[\w:@.-]++(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s"'=<>`]++))?)*+\s*+/?>"""
HTML_BLOCK = re.compile(
    rf""" \ {{0,3}} (?: <(?P<raw>pre|script|style|textarea)(?![^ >]) | (?P<comment><!--) | (?P<alone>{HTML_TAG}\ *+$)?
        (?(alone)|</?(?:div|p|details|summary|fig\w+|table|t[dhr]|tbody|[oud]l|li|h\d|center|blockquote|section|aside
                     |iframe|hr|article|nav|form|header|footer)(?![^ />])) )""",
    re.VERBOSE | re.IGNORECASE,
)
PRIVATE_SIGN = re.compile(r"%%(?=(?:%%){0,3}(?!%))")  # Obsidian's %%private note%%; in "5%%%a%%", the first is text
PERCENTAGE = re.compile(r"(?<=\d)%%(?!\w)|(?<=[^\d%]%)%%")  # "50%%" and "%%%" may open no note, so nothing is cut there
OPENER = re.compile(
    rf"""\\[`<\\] | (?P<ticks>`++) | (?P<comment><!--|\{{%-?\ *comment\b) | (?P<note>{PRIVATE_SIGN.pattern})
      | <(?P<element>pre|code|script|style)\b[^<>]*+> | {HTML_TAG} | <\w++:[^\s<>]*+>
      | \{{(?:%|\{{[<%])-?\ *(?P<tag>highlight|codeblock|mermaid)\b[^}}]*+\}}++  # {{% highlight %}}""",
    re.VERBOSE,
)


class Stretch(NamedTuple):
    start: int
    end: int
    # A block is "text", "html", "fenced" or "indented". A part of one is "code" in backticks, a "listing" in HTML or
    # a template tag, a "script", a "comment" or a "note".
    kind: str


MARKDOWN_CODE = ("code", "fenced", "indented")  # only in these is a pair of %% no private note


def enter_containers(line: str, containers: Sequence[int]) -> tuple[int, int]:
    """How many of them go on in this line, and where its own text starts. 0 is a quotation; any other an indent."""
    at = 0
    for number, indent in enumerate(containers):
        if not indent and (marker := QUOTE_MARKER.match(line, at)):
            at = marker.end()
        elif indent and not line[at : at + indent].strip(" "):
            at += indent
        else:
            return number, at
    return len(containers), at


def open_containers(line: str, at: int, interrupts: bool) -> tuple[list[int], int]:
    """Those that begin in this line. Few kinds of list item may interrupt a paragraph."""
    opened: list[int] = []
    while len(opened) < MAX_DEPTH and not ONE_LINE_BLOCK.match(line, at):
        if marker := QUOTE_MARKER.match(line, at):
            opened.append(0)
        elif marker := LIST_MARKER.match(line, at):
            is_empty = not line[marker.end() :].strip(" ")
            if interrupts and not opened and (is_empty or int(marker[1] or 1) != 1):
                break
            opened.append(marker.end() - at + is_empty)
        elif marker := INDENTS_ITS_TEXT.match(line, at):
            opened.append(4)
        else:
            break
        at = marker.end()
    return opened, at


def block_at(rest: str, is_in_text: bool) -> tuple[str, str]:
    """The kind of block that these words begin, and the pattern of the line that ends it. "" goes on with a text."""
    if not rest.strip(" "):
        return "blank", ""
    if rest.startswith("    "):
        return "" if is_in_text else "indented", ""
    if fence := CODE_FENCE.match(rest):
        return "fenced", rf"^ {{0,3}}{fence[1]}+ *$"
    if (html := HTML_BLOCK.match(rest)) and not (is_in_text and html["alone"] and not HTML_BLOCK.match(f"{rest}.")):
        return "html", f"(?i)</{html['raw']}>" if html["raw"] else "-->" if html["comment"] else "^ *$"
    if ONE_LINE_BLOCK.match(rest) or rest[0] == "|":  # no code goes on from one row of a table to the next
        return "line", ""
    return "" if is_in_text else "text", ""


def find_blocks(text: str, start: int) -> list[Stretch]:
    starts, containers, kind, closer, is_empty_item = [(start, "text")], list[int](), "blank", "", False
    for raw in text[start:].split("\n"):
        line_start, start = start, start + len(raw) + 1
        if kind == "text" and raw[:1].isalpha():  # as most lines are
            continue
        line = raw.rstrip("\r").expandtabs(4)
        going_on, at = enter_containers(line, containers)
        is_inside = going_on == len(containers)
        if closer and is_inside:
            closer = "" if re.search(closer, line[at:]) else closer
            continue
        if kind == "text" and is_inside and UNDERLINE.match(line, at):
            kind = "line"
            continue
        opened, at = open_containers(line, at, interrupts=kind == "text" and is_inside)
        new_kind, closer = block_at(line[at:], is_in_text=kind == "text" and not opened)
        if not new_kind:
            continue
        going_on -= is_empty_item and is_inside and new_kind == "blank" and not opened  # it takes one blank line only
        containers = [*containers[:going_on], *opened][:MAX_DEPTH]
        is_empty_item = new_kind == "blank" and bool(opened) and bool(LIST_MARKER.search(line)) and opened[-1] > 0
        closer = "" if new_kind == "html" and re.search(closer, line[at:]) else closer
        if new_kind != kind or kind not in ("blank", "indented"):
            starts.append((line_start, "text" if new_kind in ("line", "blank") else new_kind))
        kind = new_kind
    return [Stretch(at, end - 1, kind) for (at, kind), (end, _) in pairwise([*starts, (len(text) + 1, "")])]


def closer_of(opener: re.Match[str]) -> re.Pattern[str]:
    if opener["ticks"]:
        return re.compile(rf"(?<!`){opener[0]}(?!`)")
    if opener["element"]:
        return re.compile(f"</{opener['element']}>")
    return re.compile("-->" if opener[0] == "<!--" else rf"\{{[{{%<\- ]*+(?:end|/ ?){opener['tag'] or 'comment'}")


def find_notes(text: str, start: int, end: int) -> Iterator[Stretch]:
    """Each pair of signs, whatever stands around or between them."""
    signs = PRIVATE_SIGN.finditer(text, start, end)
    return (Stretch(first.start(), last.end(), "note") for first, last in zip(signs, signs, strict=False))


def find_stretches(text: str, blocks: Sequence[Stretch]) -> list[Stretch]:
    """The code, comments and private notes, in order. Only a note is ever inside another: in a comment."""
    code = [block for block in blocks if block.kind in ("fenced", "indented")]
    prose, starts, at = hidden(text, code), [block.start for block in blocks], blocks[0].start
    found, never_closed = list[Stretch](), set[tuple[object, int]]()
    while opener := OPENER.search(prose, at):
        at, block = opener.end(), blocks[bisect(starts, opener.start()) - 1]
        if opener["note"]:
            if not PERCENTAGE.match(prose, opener.start()) and (closer := PRIVATE_SIGN.search(prose, at)):
                found.append(Stretch(opener.start(), at := closer.end(), "note"))
            continue
        if not opener.lastgroup or (opener["ticks"] and (block.kind == "html" or len(opener[0]) > 9)):
            continue
        is_inline = opener["ticks"] or opener[0] == "<!--" or (opener["element"] and block.kind != "html")
        end = block.end if is_inline else len(text)
        if (pattern := closer_of(opener), end) in never_closed or not (closer := pattern.search(text, at, end)):
            never_closed.add((pattern, end))
            continue
        if opener["comment"]:
            found += [Stretch(opener.start(), closer.end(), "comment"), *find_notes(text, at, closer.start())]
        else:
            is_shown = opener["element"] not in ("script", "style") and opener["tag"] != "mermaid"
            found.append(
                Stretch(at, closer.start(), "code" if opener["ticks"] else "listing" if is_shown else "script")
            )
        at = closer.end()
    is_free = hidden(text, found, "\1")
    return sorted([*found, *(block for block in code if is_free[block.start : block.start + 1] != "\1")])


def hidden(text: str, stretches: Iterable[Stretch], sign: str = HIDDEN) -> str:
    """With that sign for each of their characters, so that all else stays where it was."""
    parts, done = [], 0
    for start, end, _ in stretches:
        parts += [text[done:start], sign * (end - max(start, done))]
        done = max(done, end)
    return "".join([*parts, text[done:]])


# == Marks =============================================================================================================

BRACKET = re.compile(r"\\[\\\[\]]|[\[\]]|\n[ \t>]*+\r?\n")  # or an escaped one, or the end of a paragraph
INLINE_TARGET = re.compile(  # after "![alt]": (target "title")
    r"""\([\s>]*+((?:\\[()]|\s++"[^"\n]*+"|[^\n()\0]|\([^\n()]*+\)|\n[ \t>]*+(?=["')]))++)\)"""
)
DEFINITION = re.compile(  # [label]: target
    r"(?m)^[ \t>]*+(?:(?:[-*+]|\d++[.)]) ++)?\[([^\]\n^][^\]\n]*+)\]:[ \t\r]*+(?:\n[ \t>]*+)?(\S[^\n]*+)"
)
TAG = re.compile(  # <img …>, {{< figure … >}}
    r"""(?m)<[a-zA-Z](?:=\s*+"[^"\0]*+"|=\s*+'[^'\0]*+'|[^<>])*+>|\{\{[^{}]*+\}\}|\{%[^{}]*+\}|^import [^\n]++"""
)

COMPONENT = re.compile(r"<[A-Z][a-z]")  # <Image …>, whose attributes mean what the site's own code makes of them
TAG_WORD = re.compile(
    r"""(?:(?P<name>[\w-]++)=)?
        (?: "(?P<double>(?:\{\{[^{}]*+\}\}|[^"])*+)" | '(?P<single>[^']*+)' | (?P<bare>[^\s"'<>=(){},]++) )""",
    re.VERBOSE,
)
TEMPLATE_TAG = re.compile(  # its opening, and its name if it is closed
    r"""(?s)(\{\{[<%]|\{[{%])(?:-?\s*+(?:/\s*|end(?=\w))?(include\w*+ ++[^\s%]++|[\w/-]++|["']).{0,3000}?[%}]\})?"""
)
CHECKED_LINK = re.compile(  # one that stops a build if it leads nowhere, like {{< ref "rain.md" >}}
    r"""(?:\{\{[<%]\s*(?:rel)?ref\s+(?:path=)?["`]?|\{%-?\s*(?:link|post_url|post_link)\s+|\]\(@/)"""
    r"""((?:[^\s"`#>%){]| (?=\w|- ))++)"""
)
HTML_MEDIA = re.compile(r"(?i)<(img|video|audio|iframe|table|a(?= href))\b(?![^<>]*zoom:)")
MEDIA_TARGET = re.compile(  # "a b.png" in 'a b.png?v=2 "title"', and all of '{{ "/a.png" | relative_url }}'
    rf"""(?i)(?:(?!\s"[^/]*"\s*$)[^\n<>?]){{1,500}}?(?:{"|".join(map(re.escape, MEDIA))})"""
    r"""(?:["']?[^{}\n]{0,80}[}%]\}|(?=$|[\s?#>]))"""
)
ANY_TARGET = re.compile(r"(?<=<)[^<>\n]++|(?:\{[{%][^{}]*+\}++|[^\s<>])++")  # "a.csv" in 'a.csv "title"'
TEMPLATE_BEFORE = re.compile(  # {{ x }}
    r"""[{|](?:attach|static|filename)[}|]|.*(?:\}\}|%\})(?=.)|\{.*?(?:["']|link )"""
)
TEMPLATE_AFTER = re.compile(r"""(?:["']| ?[|%])[^/]*\}$""")  # '" | relative_url }}'
ESCAPED = re.compile(r"\\([_()\[\]*&#!~+-])")  # "my\_a.jpg", but not "img\a.jpg"
REMOTE = re.compile(r"(?!file:)[a-zA-Z][\w+.-]+:|//")  # "https:", but not "C:"
FILE_SUFFIX = re.compile(r"(?i)\.(?!(md|markdown|mdx|qmd|html?|php|xml|rss|atom)$)\d?[a-z][a-z\d]{0,9}$")  # of no page
WIKI_LINK = re.compile(r"(!|(?<![\w\]\\]))\[\[(?![\d\s,.-]++\]|(?i:_?toc_?)\])([^\[\]\n\0]++)\]\](?![(\[])")  # [[Note]]
MATHS = re.compile(r"\$\$[^$!]*+\$\$|\$(?![\s\d])[^$\n!]{1,200}+(?<!\s)\$(?!\d)")  # "$[[a,b]]$", but not "$5 or $6"
NOTE_LINK = re.compile(r"(?<!!)\[([^\[\]\n]++)\]\(([^\s():{@#/][^\s():#]*\.md)(?:#[^\s()]*+)?\)")  # [words](Note.md)
CALLOUT = re.compile(r"(?m)^[ \t]*+>[ \t>]*+(\[!([\w-]++)\][-+]?[ \t]*+([^\r\n]*+))")  # > [!tip] Words
APP_LINK = re.compile(r"(?<!!)\[([^\[\]\n]++)\]\((?:bear|obsidian)://[^\s()]*+\)")  # [words](bear://x-callback-url/…)
IMAGE_SIZE = re.compile(r"!\[[^\[\]|\n]*+(\|\d++(?:x\d++)?)\]\(")  # Obsidian's ![gull|200](a.png)
BLOCK_ID = re.compile(r"(?m)(?<=\S) \^(?=[a-z]*\d)[a-z0-9]{6}(?=\r?$)")  # Obsidian's " ^a1b2c3" at the end of a line
ASIDE = re.compile(r"(?ms)^(<aside>\s++)[^\w\0-\x7f][^<]{0,5000}+(</aside>)")  # Notion's "<aside> 💡 Words </aside>"
PROPERTIES = re.compile(  # Notion's "Tags: a" and the like, just below the title
    r"\A[\0\s\ufeff]*+# [^\n]++\n\r?\n((?:[^\n:]{1,40}+: [^\n]++\n)++\r?\n)"
)
NOTION_STAMP = re.compile(  # "Created: May 3, 2026 9:00"
    r"(?m)^(?:Created|Last edited)(?: time)?: \w+ \d\d?, \d{4} \d\d?:\d\d"
)
ZOOMED_IMAGE = re.compile(r'(<img src=")[^"<>]++("(?: alt="([^"\[\]]*+)")? style="zoom: ?[\d.]++%;?" ?/?>)')  # Typora's
ONLY_IN_NOTES = ("embed", "app", "private", "size", "block", "properties")  # marks that only a notes app writes


class Mark(NamedTuple):
    """A stretch of a document that links to something, or that is written in a notes app's own way."""

    start: int
    end: int
    kind: str  # a link is a "link", "html", "tag", "key" or "embed". `find_note_syntax` has the others
    target: str = ""  # as it is written
    words: str = ""  # what a reader sees of it; for a "key" the key, and for a "tag" the attribute

    @property
    def is_templated(self) -> bool:
        return bool(split_target(self.target)[0])

    @property
    def is_plain_link(self) -> bool:
        """In Markdown or HTML, where no theme or template has a say in what it means."""
        return self.kind in ("link", "html") and not self.is_templated

    @property
    def file(self) -> str:
        """The file that it names, unless that is on another site. Only a link names one that is no media."""
        file = file_in(self.target)
        return file if self.kind in ("link", "html") or file.lower().endswith(MEDIA) else ""


@lru_cache(maxsize=2 * MAX_MARKS)
def file_in(target: str) -> str:
    link = re.sub(r"[?#].*", "", split_target(target)[1]) if not is_media(target) else split_target(target)[1]
    if REMOTE.match(link) or not FILE_SUFFIX.search(link) or re.search(r"[{}\x00-\x1f]", link):
        return ""
    return normpath(link.removeprefix("file://").replace("\\", "/"))


def is_media(target: str) -> bool:
    return split_target(target)[1].lower().endswith(MEDIA)


def split_target(target: str) -> tuple[str, str, str]:
    """The path in a link, between any template code: "{{ site.baseurl }}/a%20b.png" has "/a b.png"."""
    before = after = ""
    if found := TEMPLATE_BEFORE.match(target):
        before = found[0]
    if before and (found := TEMPLATE_AFTER.search(target, len(before))):
        after = found[0]
    link = ESCAPED.sub(r"\1", target[len(before) : len(target) - len(after)])
    return before, unquote(link).replace("&amp;", "&"), after


def matches(pattern: str, text: str) -> Iterator[Stretch]:
    return (Stretch(*found.span(), "") for found in islice(re.finditer(pattern, text), MAX_MARKS))


def find_tags(text: str) -> Iterator[re.Match[str]]:
    return islice(TEMPLATE_TAG.finditer(text), MAX_MARKS)


def tag_name(tag: re.Match[str]) -> str:
    """Like "{{< figure", "{% include a.html" or "{{ site", for a closing tag too. For one that is left open, "{{"."""
    words = (tag[2] or "").split()[: 2 if tag[1] == "{%" else 1]
    return " ".join([tag[1].replace("{{%", "{{<"), *words])


def find_markdown_links(prose: str) -> Iterator[tuple[int, int]]:
    """Where each target stands, with its title. A definition counts only if its label is used."""
    definitions = {found.start(1): found for found in DEFINITION.finditer(prose)} if "]:" in prose else {}
    opened, labels = list[int](), set[str]()
    for sign in BRACKET.finditer(prose) if definitions or "](" in prose else ():
        if sign[0] == "[":
            opened.append(sign.end())
        elif sign[0] == "]" and opened:
            start = opened.pop()
            if inline := INLINE_TARGET.match(prose, sign.end()):
                yield inline.span(1)
            elif definitions and start not in definitions and sign.start() - start < 1000:
                labels.add(one_line(prose[start : sign.start()]).lower())
        elif sign[0][0] == "\n":
            opened.clear()
    yield from (found.span(2) for found in definitions.values() if one_line(found[1]).lower() in labels)


def find_links(prose: str) -> Iterator[Mark]:
    """All that the text links, and each image or the like that a tag names."""
    for start, end in find_markdown_links(prose):
        start += prose[start] == "<"
        if target := MEDIA_TARGET.match(prose, start, end) or ANY_TARGET.match(prose, start, end):
            yield Mark(*target.span(), "link", target[0])
    for tag in TAG.finditer(prose):
        for word in TAG_WORD.finditer(prose, tag.start(), tag.end()):
            name, group = word["name"] or "", word.lastgroup or 0
            is_html = tag[0][0] == "<" and not COMPONENT.match(tag[0]) and name in ("src", "href", "poster")
            if name in ("alt", "title", "caption", "download") or not (is_html or "." in word[group]):
                continue
            for piece in re.compile(r"[^\s,]+" if name == "srcset" else r"(?s).+").finditer(prose, *word.span(group)):
                if target := MEDIA_TARGET.match(prose, *piece.span()) or (piece if is_html else None):
                    yield Mark(*target.span(), "html" if is_html else "tag", target[0], name)


def find_note_syntax(text: str, prose: str) -> Iterator[Mark]:
    no_maths = MATHS.sub(lambda found: " " * len(found[0]), prose) if "[[" in prose else ""
    for found in WIKI_LINK.finditer(no_maths):
        target, _, words = found[2].replace("\\|", "|").partition("|")
        name, _, heading = target.strip().partition("#")
        is_media = name.lower().endswith(MEDIA)
        shown = words or ("" if is_media and found[1] else basename(name) or heading)
        yield Mark(*found.span(), "embed" if found[1] else "wiki", name, shown)
    for found in NOTE_LINK.finditer(prose):
        yield Mark(*found.span(), "note", unquote(found[2]), text[found.start(1) : found.end(1)])
    for found in CALLOUT.finditer(prose):
        yield Mark(found.start(1), found.start(3), "callout", "", "" if found[3] else found[2].capitalize())
    for found in APP_LINK.finditer(prose):
        yield Mark(*found.span(), "app", found[1], text[found.start(1) : found.end(1)])
    yield from (Mark(*found.span(1), "size") for found in IMAGE_SIZE.finditer(prose))
    yield from (Mark(*found.span(), "block") for found in BLOCK_ID.finditer(prose))
    if (properties := PROPERTIES.match(prose)) and NOTION_STAMP.search(properties[1]):
        yield Mark(*properties.span(1), "properties")
    for found in ASIDE.finditer(prose):
        yield from (Mark(*found.span(1), "aside", words="> "), Mark(*found.span(2), "aside"))
    for found in ZOOMED_IMAGE.finditer(prose):
        yield Mark(*found.span(1), "zoom", words=f"![{found[3] or ''}](<")
        yield Mark(*found.span(2), "zoom", words=">)")


def find_key_links(front: FrontMatter) -> Iterator[Mark]:
    for key, value in front.texts:
        is_sentence = key.lower() in SENTENCE_KEYS
        if value.text.lower().removesuffix("]]").endswith(MEDIA) and not is_sentence:
            yield Mark(value.start, value.end, "key", value.text.removeprefix("!").strip("[]"), key)


def outermost(found: Iterable[Mark]) -> Iterator[Mark]:
    end = 0
    for mark in sorted(found, key=lambda mark: (mark.start, -mark.end)):
        if mark.start >= end:
            end = mark.end
            yield mark


# == Documents =========================================================================================================

YES, NO = ("true", "yes", "on"), ("false", "no", "off")
HEADING = re.compile(r"(?m)^ {0,3}(#{1,6})[^\S\n]++(\S.*+)|^(\S.*+)\n={2,}+[ \t\r]*+$")  # "# Title", or over "==="
HEADING_TAIL = re.compile(r" #+$| \{#[\w-]+\}$")  # "Title ##", "Title {#anchor}"
LINKED_WORDS = re.compile(r"\[([^\[\]]*+)\](?:\((?:[^()]|\([^()]*+\))*+\)|\[[^\[\]]*+\])")  # [words](target)
EMPHASIS = re.compile(r"(?<!\w)(\*{1,3}|_{1,3}|`)(?=\S)(.+?)\1(?!\w)")  # *words*, `words`
UNSPACED = re.compile("[\u3040-\u30ff\u4e00-\u9fff]")  # a Chinese or Japanese sign, which counts as a word
PLAIN_WORDS = re.compile(  # safe with no quotes
    r"(?!(?i:true|false|yes|no|on|off|null|y|n)$)(?:[^\W\d_]|\.*/)[\w ./-]*(?<! )"
)


WORD = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\u3040-\u30ff\u4e00-\u9fff]+")  # "rain", or "雨"
SKETCH_SIZE = 32

PLAIN_RUN = re.compile(r"[^\W\d_]+(?:[,'’]? ?[^\W\d_]+)*+")  # "It rained, and it's wet"
MARKUP = re.compile(  # "](x)"
    r"\]\([^()]*+\)|\]\[[^\[\]]*+\]|!\[[^\[\]]*+|<[^<>]*+>|\{[^{}]*+\}|&\w++;|\w+://\S+|:\w++:"
)


def shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    return sum(takewhile(bool, map(operator.eq, one, other)))


def words_of(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold()))


def words_in(text: str) -> list[str]:
    return WORD.findall(text.lower())


def threes(words: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Each run of three, with blanks beyond the ends. Single words and pairs are shared by any two texts."""
    return zip(["", "", *words], ["", *words, ""], [*words, "", ""], strict=True)


def without_notes(words: str) -> str:
    """For a title or a summary, which go into the log and the channel."""
    return one_line(re.sub(r"%%.*?%%", "", words)) if "%%" in words else words


def gist_of(title: str, body: str) -> str:
    """A digest of the title and words alone, by which a text is known under another name."""
    return digest_of(" ".join([title, *body.split()]).encode())


class Edit(NamedTuple):
    start: int
    end: int
    text: str = ""


class Heading(NamedTuple):
    start: int
    end: int
    words: str
    leads: bool  # nothing comes before it


@dataclass(frozen=True, eq=False)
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

    def line_of(self, offset: int) -> int:
        return max(self.text.count("\n", 0, offset) + 1 - self.lines_added, 1)

    def fault(self, at: Entry | Mark, cause: str) -> Unfit:
        return Unfit(f"Line {self.line_of(at.start)}: {cause}.")

    @Remembered
    def entries(self) -> dict[str, Entry]:
        return {entry.key.lower(): entry for entry in self.front.entries}

    @Remembered
    def body(self) -> str:
        return self.text[self.body_start :]

    @Remembered
    def newline(self) -> str:
        return "\r\n" if self.text[self.start :].partition("\n")[0].endswith("\r") else "\n"

    @Remembered
    def stretches(self) -> list[Stretch]:
        return find_stretches(self.text, find_blocks(self.text, self.body_start))

    @Remembered
    def code(self) -> list[Stretch]:
        """That which is shown."""
        return [it for it in self.stretches if it.kind in (*MARKDOWN_CODE, "listing")]

    @Remembered
    def notes(self) -> list[Stretch]:
        """The private ones."""
        return [it for it in self.stretches if it.kind == "note"]

    @Remembered
    def prose(self) -> str:
        """The text, with its header, code and comments hidden, and spaces in place of its private notes."""
        header = HIDDEN * (self.body_start - 1) + "\n" if self.body_start else ""
        return hidden(hidden(header + self.body, self.stretches), self.notes, " ")

    @Remembered
    def links(self) -> list[Mark]:
        return list(find_links(self.prose))

    @Remembered
    def marks(self) -> list[Mark]:
        """In order: the links to images and the like, and note syntax. Only a private note may be inside another."""
        files = (link for link in self.links if link.file or is_media(link.target))
        syntax = find_note_syntax(hidden(self.text, self.notes, " "), self.prose)
        private = (Mark(note.start, note.end, "private") for note in self.notes)
        return sorted([*outermost([*syntax, *files, *find_key_links(self.front)]), *private])

    @Remembered
    def page_links(self) -> list[Mark]:
        """The links that may be to a post. One of the kind "checked" stops a build if it leads nowhere."""
        checked = (Mark(*found.span(1), "checked", found[1]) for found in CHECKED_LINK.finditer(self.prose))
        plain = (it for it in self.links if not it.target.endswith("}") and not it.target.startswith("@/"))
        pages = (it for it in (*checked, *plain) if not file_in(it.target) and not is_media(it.target))
        return list(islice(outermost(pages), MAX_MARKS))

    @Remembered
    def files(self) -> dict[str, bool]:
        """Return the local files that it links, in order, each with whether the link is an ![[embed]]."""
        return {mark.file: mark.kind == "embed" for mark in self.marks if mark.file}

    @Remembered
    def heading(self) -> Heading | None:
        """The first, unless that is only a section's."""
        found = HEADING.search(self.prose)
        if not found:
            return None
        leads = not self.prose[self.body_start : found.start()].strip()
        if not leads and found[1] not in ("#", None):
            return None
        start, end = found.span(2 if found[2] else 3)
        words = re.sub(r"%%.*?(%%|$)", "", self.text[start:end][:1000])
        words = EMPHASIS.sub(r"\2", LINKED_WORDS.sub(r"\1", HEADING_TAIL.sub("", one_line(words))))
        return Heading(found.start(), found.end(), words, leads)

    @Remembered
    def title(self) -> str:
        """From the front matter, else the heading, else ""."""
        return without_notes(self.value("title")) or (self.heading.words if self.heading else "")

    @Remembered
    def words(self) -> int:
        body = self.public_body
        return len(body.split()) + (0 if body.isascii() else len(UNSPACED.findall(body)))

    @Remembered
    def gist(self) -> str:
        return gist_of(self.title, self.body)

    @Remembered
    def public_body(self) -> str:
        """Without private notes and comments."""
        cuts = [Edit(it.start, it.end) for it in self.stretches if it.kind in ("note", "comment")]
        return self.edited([Edit(self.start, self.body_start), *cuts]).decode() if cuts else self.body

    @Remembered
    def wording(self) -> list[str]:
        return words_in(self.public_body)

    @Remembered
    def phrases(self) -> set[int]:
        return set(map(hash, threes(self.wording)))

    @Remembered
    def sketch(self) -> list[int]:
        """A sample of its opening phrases, which two texts share as far as they are alike."""
        phrases = map(str.encode, map(" ".join, threes(words_in(self.body[:8000]))))
        return sorted(set(map(zlib.crc32, phrases)))[:SKETCH_SIZE]

    @Remembered
    def first_keys(self) -> dict[str, str]:
        """Return its first 30 keys in lower case, like {"tags": "walks, rain"}. Zola's is "taxonomies.tags"."""
        return {key: shorten(self.value_or_list(key), 200) for key in islice(self.entries, 30)}

    @Remembered
    def dates(self) -> list[str]:
        """Return the dates in its front matter, as they are written."""
        return [self.value(key) for key in self.entries if plain_key(key) in DATE_KEYS + OTHER_DATE_KEYS]

    @Remembered
    def linked_pages(self) -> list[str]:
        """Return the `page_named` of the pages that it links."""
        links = sorted(self.page_links, key=lambda link: bool(REMOTE.match(link.target)))[:200]
        return sorted({page_named(link.target) for link in links} - {""})

    @property
    def draft_flags(self) -> list[str]:
        flags = {"draft": YES, "published": NO, "status": ("draft",)}
        return [key for key, values in flags.items() if self.value(key).lower() in values]

    def needs_post(self, path: str) -> bool:
        """Return whether it has a link to the post at this path that would stop a build if that post were gone."""
        return any(leads_to(target, path) for target in CHECKED_LINK.findall(self.prose))

    def needs_files(self, names: Iterable[str]) -> list[str]:
        """Return those of these files beside it that a link, a tag, a key or code that is run names."""
        endings = {name[start.end() :] for name in named_in(self) for start in re.finditer("^|[/:]", name)}
        return [name for name in names if name in endings]

    def has_companion(self, file: str, site: Site) -> bool:
        """Return whether a file beside it is of a kind that the site's posts keep without linking it."""
        companions = site.style().companions
        return bool(companions) and companion_name(file, self.files) in companions

    def is_mostly_other(self, old: Document) -> bool:
        """Return whether at least half of its words are not in an older text."""
        return bool(self.wording) and share_kept(self, old) <= 0.5

    def resembles(self, other: Document | Page) -> bool:
        """Return whether it is nearly a copy of another text."""
        return are_alike(self.sketch, other.sketch)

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
        text = (
            line.get(self.header, f"{key}: {spelled}").replace(f": {self.newline}", f":{self.newline}") + self.newline
        )
        return Edit(self.entries_start, self.entries_start, text)

    def supply(self, key: str, spelled: str) -> Edit:
        """For a key that it lacks in this spelling: “Title” becomes “title”, and keeps its value."""
        entry = self.entry(key)
        if not entry:
            return self.add(key, spelled)
        return Edit(entry.start, entry.head_end, f"{key} =" if self.header == "toml" else f"{key}:")

    def put(self, key: str, spelled: str) -> Edit:
        entry = self.entry(key)
        return self.replace(entry, spelled) if entry else self.add(key, spelled)

    def replace(self, entry: Entry, spelled: str) -> Edit:
        if spelled.startswith(self.newline):  # a list with an item on each line
            return Edit(entry.head_end, entry.value.end, spelled)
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

    def with_key(self, key: str, value: str | Sequence[str]) -> Document:
        """Return the document with one key of its front matter set to a text or a list."""
        document = with_header(self, self.header or "yaml")
        return read_markdown(document.edited([document.put(key, document.spell(value))]).decode())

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

    def title_or(self, name: str) -> str:
        return self.title or one_line(re.sub(r"[-_]+", " ", NOTION_ID.sub("", name))) or "Untitled"

    def slug_or(self, name: str, is_in_site: bool = False) -> str:
        """Return a text's slug: its own, else its file's name, else its title. In the site, any name counts."""
        slug = self.value("slug")
        if as_path := SLUG_PATH.fullmatch(slug):
            slug = as_path[1]
        is_named = is_in_site or not (NOTION_ID.search(name) or NO_NAME.fullmatch(name))
        return slugify(slug) or slugify(name if is_named else "") or slugify(self.title_or(name))

    def value_or_list(self, key: str) -> str:
        entry = self.entry(key)
        content = entry.value.content if entry else ""
        return ", ".join(item.text for item in content) if isinstance(content, list) else self.value(key)

    def check_merged(self) -> None:
        if marker := CONFLICT_MARKER.search(self.prose):
            raise bad_line(self.text, marker.start(), "this is a conflict marker. Finish the merge first")

    @lru_cache(maxsize=2)  # noqa: B019
    def new_words(self, new: Document) -> str:
        """Return a few runs of words, a line each, that show a page to have the new text. "-" marks one gone."""

        def runs_in(document: Document) -> set[str]:
            plain = PLAIN_RUN.findall(f"{document.title}|{MARKUP.sub('|', document.prose)}".replace("\n", "|"))
            return {" ".join(run).strip() for words in plain for run in threes(words_of(words).split())}

        def only_in(one: Document, other: Document) -> Iterator[str]:
            words = f" {words_of(f'{other.title} {other.prose}')} "
            return (run for run in runs_in(one) - runs_in(other) if f" {run} " not in words)

        signs = list(islice(only_in(new, self), 5))
        return "\n".join(signs or islice((f"-{run}" for run in only_in(self, new) if run.count(" ") == 2), 5))

    @Remembered
    def summary(self) -> str:
        if description := first_of(filter(None, map(self.value, DESCRIPTION_KEYS))):
            return shorten(without_notes(description), 400)
        for paragraph in paragraphs_of(self):
            words = LINKED_WORDS.sub(r"\1", PICTURE.sub("", re.sub("`*\0+`*", "…", paragraph[:1000])))
            if words := EMPHASIS.sub(r"\2", one_line(re.sub(r"(?m)^[> ]+|\[\[|\]\]|^=+$|\\(?=\W)", "", words))):
                return shorten(unescape(without_notes(words)), 160)
        return ""


def is_empty(document: Document) -> bool:
    heading = document.heading
    return document.public_body.strip() in ("", document.text[heading.start : heading.end].strip() if heading else "")


def check_marks(document: Document) -> None:
    if len(document.marks) > MAX_MARKS:
        raise Unfit(f"It is over the limit of {MAX_MARKS:,} images, wiki links, callouts and private notes.")


def decode_article(data: bytes) -> str:
    check_size(len(data))
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Unfit(f"Line {line}: not valid UTF-8. Save the file as UTF-8.") from None
    if HIDDEN in text:
        raise Unfit("The file is not UTF-8 text: it has NUL bytes. Save it as UTF-8.")
    if "\r" in text and "\n" not in text.rstrip():
        raise Unfit("The file has old Mac (CR) line endings. Save it with LF or CRLF.")
    if not text.lstrip("\ufeff").strip():
        raise Unfit("The file is empty.")
    return text


@lru_cache(maxsize=16)
def read_document(data: bytes) -> Document:
    return read_markdown(decode_article(data))


def read_markdown(text: str) -> Document:
    """The one reader. Refuses what would break any site's build."""
    start = len(text) - len(text.lstrip("\ufeff").lstrip())
    header, front, entries_start, body_start = read_header(text, start)
    check_entries(text, front.entries)
    if not header:  # its first line may be indented code
        start = entries_start = body_start = max(text.rfind("\n", 0, start) + 1, int(text.startswith("\ufeff")))
    return Document(text, header, front, start, entries_start, body_start)


def readable(data: bytes) -> Document:
    """A text of the site's, or one that an earlier release has stored. If it would be refused, all of it is body."""
    with suppress(Unfit):
        return read_document(data)
    return Document(data.decode(errors="replace"), "", FrontMatter(), 0, 0, 0)


@lru_cache(maxsize=8)
def with_header(document: Document, header: Header) -> Document:
    """With a header that any reader takes: a new one if it had none, and Pelican's own where the site has that."""
    if document.header == "yaml" and "\t" in document.text[: document.body_start]:
        document = replace(document, text=without_loose_tabs(document.text, 0, document.body_start))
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
        key = entry.key
        if isinstance(entry.value.content, dict) or not PELICAN_ENTRY.fullmatch(f"{key}:"):
            raise document.fault(entry, f"Pelican's header cannot hold {shorten(key, 40)}. Remove it")
        if key.lower() != "draft":
            yield f"{key[0].upper()}{key[1:]}: {document.value_or_list(key)}"


def read_article(text: bytes, header: Header = "") -> Document:
    """Read all that will be asked of a text, which is then remembered. For a long one, call it in a thread."""
    document = read_document(text)
    check_marks(document)
    _ = document.files, document.page_links, document.gist, document.words, document.phrases
    with suppress(Unfit):
        _ = with_header(document, header).heading
    return document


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
NO_NAME = re.compile(  # "Untitled 2", or a pipeline's "041"
    r"(?i)(untitled|unbenannt|sans titre|sin título|未命名|無題|new note|text)([ _-]?\(?\d+\)?)?|\d+"
)
SLUG_PATH = re.compile(r"/?(?:[\w-]+/)+([^/]+)/?")  # "/posts/rain"


class Place(NamedTuple):
    """The parts of a post's path: blog/{year}  /  {year}-{month}-{day}-  rain  /index  .fr  .md"""

    folder: str
    prefix: str
    name: str
    bundle_file: str  # "" for a flat post; in a folder of its own, "/index" or the like, or "/{slug}" or "/{name}"
    language: str
    suffix: str

    @property
    def ending(self) -> str:
        return self.bundle_file + self.language + self.suffix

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
        form, rest = split_date(part.zfill(2), [*DATED_NAMES, "{year}", *follows])
        parts.append(part if rest else form)
    return "/".join(parts)


def place_of(path: str, inner_names: Sequence[str] = INNER_NAMES) -> Place:
    folder, file = posixpath.split(path)
    stem, suffix = splitext(file)
    language = "".join(LANGUAGE.findall(stem))
    stem, bundle_file = stem.removesuffix(language), ""
    parent, own = posixpath.split(folder)
    inner_prefix, inner_name = split_date(stem, DATED_NAMES[:1])
    if own and inner_name.lower() in (["index"] if inner_prefix else inner_names):
        folder, stem, bundle_file = parent, own, f"/{inner_prefix}{inner_name}"
    elif own and slugify(stem) in (slugify(own), slugify(split_date(own)[1]), slugify(own.lstrip("0123456789"))):
        folder, stem, bundle_file = parent, own, "/{name}" if stem == own and split_date(own)[0] else "/{slug}"
    prefix, name = split_date(stem)
    if not name or folder_template(f"{folder}/{stem}").endswith("/{day}"):
        prefix, name = folder_template(f"{folder}/{stem}").rpartition("/")[2], stem
    return Place(folder_template(folder), prefix, name, bundle_file, language, suffix.lower())


def own_folder(path: str) -> str:
    """The folder that the post stands in alone, or else the one that would be named after it."""
    place = place_of(path)
    return dirname(path) if place.bundle_file else path[: -len(place.ending)]


def moved_along(file: str, old_path: str, new_path: str) -> str:
    """Return where a file is once a post has moved. Only those in the post's own folder move with it."""
    inside = file.removeprefix(f"{own_folder(old_path)}/")
    return file if inside == file else f"{own_folder(new_path)}/{inside}"


class FileName(NamedTuple):
    """What the path of an article's own file says of it."""

    name: str  # without any date in front
    ending: str  # like ".md", ".fr.mdx" or "/index.md"

    @staticmethod
    def of(path: str) -> FileName:
        """Split a path: "trip/index.fr.md" has the name "trip" and the ending "/index.fr.md"."""
        is_routed = path.endswith(("/page.mdx", "/+page.md"))  # as Next.js and SvelteKit name every page
        place = place_of(path, INNER_NAMES if is_routed else ("index", "_index"))
        name = basename(dirname(path) if place.bundle_file else path[: -len(place.ending) or None])
        name = re.sub(r"(?i)^_?index$|^\d{4}-\d\d-\d\d[-_ ]+(?=.)", "", name)  # "index", or "2026-06-20-"
        return FileName(unicodedata.normalize("NFC", one_line(name)), place.ending.replace("/_index", "/index"))

    @property
    def language(self) -> str:
        """Return its language suffix, like ".fr", or ""."""
        return split_ending(self.ending).language

    @property
    def is_export(self) -> bool:
        """Return whether the name ends in the id that Notion gives to what it exports."""
        return bool(NOTION_ID.search(self.name))

    @property
    def is_placeholder(self) -> bool:
        """Return whether the name says nothing of the article, like "Untitled 2" or "041"."""
        return bool(NO_NAME.fullmatch(self.name))


def split_ending(ending: str) -> Place:
    """ "/index.fr.md" has the shape "/index", the language ".fr" and the suffix ".md"."""
    bundle_file, *language, suffix = ending.split(".")
    return Place("", "", "", bundle_file, "".join(f".{code}" for code in language), f".{suffix}")


def slugify(text: str) -> str:
    """Letters of any script with their marks, digits and hyphens: nothing that a path or a command would obey."""
    letters = fold(text[:500]).replace("'", "").replace("’", "")
    spaced = "".join(char if unicodedata.category(char)[0] in "LNM" else " " for char in letters)
    slug = "-".join(word for word in spaced.split() if any(map(str.isalnum, word)))
    return slug.encode()[:180].decode(errors="ignore").rstrip("-")


def page_named(target: str) -> str:
    """The last part of a link to a page: "two" for "/posts/two/#end", and for "2026-06-20-two.md"."""
    path = re.sub(r"(?i)(/_?index)?(\.(md|markdown|mdx|html))?/?([?#].*)?$", "", split_target(target)[1], count=1)
    return slugify(split_date(basename(path), DATED_NAMES[:1])[1])


# == Merge =============================================================================================================

CONFLICT_MARKER = re.compile(r"(?m)^(?:<{7}|>{7})(?: |\r?$)")  # "<<<<<<< HEAD"


def share_kept(old: Document, new: Document) -> float:
    """How much of the old text's words the new one has, in runs of three. A long text is sampled."""
    words = ["", "", *old.wording, "", ""]
    places = range(0, len(old.wording), len(old.wording) // 3000 + 1)
    kept = sum(any(hash(tuple(words[it : it + 3])) in new.phrases for it in range(at, at + 3)) for at in places)
    return kept / len(places) if places else 1


def are_alike(one: Sequence[int], other: Sequence[int]) -> bool:
    """By two sketches: whether about a third of all that either says is said by both."""
    sample, shared = sorted({*one, *other})[:SKETCH_SIZE], set(one) & set(other)
    return len(sample) > 2 and len(shared.intersection(sample)) >= 0.3 * len(sample)


def loss(approved: Document, new: Document) -> str:
    """What an edit has done, if it loses most of the text."""
    kept, words = share_kept(approved, new), len(approved.wording)
    if kept >= 0.5 or ((1 - kept) * words < FEW_WORDS and new.wording):
        return ""
    sizes = f"The old text had {count(approved.words, 'word')}, and the new one has {new.words:,}"
    return f"{sizes}. It keeps {kept:.0%} of the old."


# Texts are compared as lists of pieces: first lines, and then words where both sides have changed the same lines. A
# piece has the white space in front of it, so that the pieces of a text add up to the whole of it.
LINE_PIECE = re.compile(r"\s*+\S[^\n]*+|\s++")
WORD_PIECE = re.compile(rf"\s*+(?:{UNSPACED.pattern}|(?:(?!{UNSPACED.pattern})\S)++)|\s++")  # " 10:30,", or "北"
WRAPPED_LINE = re.compile(r"\n[ \t>]*+(?![-*+|#]|\d+[.)]|[\w.-]+ ?[:=])\S")  # it goes on with the sentence above
KEY_LINE = re.compile(r"\n[\w.-]+ ?[:=]")  # of front matter, whose order means nothing
WORDS_APART = 2  # two edits of a line merge only with this many untouched words between them


class Hunk(NamedTuple):
    """A run of a text's pieces, and the pieces that replace it."""

    start: int
    end: int
    new: tuple[str, ...]


class Merged(NamedTuple):
    """A merged text, and both wordings of each place where its edits overlap."""

    text: bytes
    overlaps: list[str]


def find_anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
    """Return the positions of the longest run of pieces that each list has just once, and in the same order."""
    old_counts = Counter(old)
    new_counts = Counter(new)
    positions = {piece: index for index, piece in enumerate(new) if old_counts[piece] == new_counts[piece] == 1}
    run_ends: list[int] = []  # for each length, the earliest position in `new` at which a run of that length ends
    candidates = []
    for index, piece in enumerate(old):
        if piece in positions:
            length = bisect(run_ends, positions[piece])
            run_ends[length : length + 1] = [positions[piece]]
            candidates.append((length, index, positions[piece]))
    anchors: list[tuple[int, int]] = []
    for length, index, position in reversed(candidates):
        if length == len(run_ends) - len(anchors) - 1:
            anchors.append((index, position))
    return anchors[::-1]


def hunks_between(old: Sequence[str], new: Sequence[str], offset: int = 0, depth: int = 4) -> Iterator[Hunk]:
    """Yield the hunks that turn `old` into `new`. This is patience diff, whose time is nearly linear on any input."""
    head = shared_start(old, new)
    tail = shared_start(old[head:][::-1], new[head:][::-1])
    old = old[head : len(old) - tail]
    new = new[head : len(new) - tail]
    offset += head
    anchors = find_anchors(old, new) if depth else []
    if not anchors:
        if old or new:
            yield Hunk(offset, offset + len(old), tuple(new))
        return
    for (old_start, new_start), (old_end, new_end) in pairwise([(-1, -1), *anchors, (len(old), len(new))]):
        if old_end - old_start > 1 or new_end - new_start > 1:
            gaps = old[old_start + 1 : old_end], new[new_start + 1 : new_end]
            yield from hunks_between(*gaps, offset + old_start + 1, depth - 1)


def patched(pieces: Sequence[str], hunks: Iterable[Hunk], start: int, end: int) -> str:
    """Return the text of `pieces[start:end]` with these hunks applied."""
    parts: list[str] = []
    for hunk in hunks:
        parts += [*pieces[start : hunk.start], *hunk.new]
        start = hunk.end
    return "".join([*parts, *pieces[start:end]])


def are_lines_near(lines: Sequence[str], first: Hunk, second: Hunk) -> bool:
    """Return whether two hunks of lines have to be compared by their words."""
    if first.end != second.start:
        return first.end > second.start
    both_add = all(
        len(hunk.new) > hunk.end - hunk.start and not KEY_LINE.match(hunk.new[0]) for hunk in (first, second)
    )
    return both_add or bool(WRAPPED_LINE.match("".join(lines[second.start : second.start + 1])))


def are_words_near(words: Sequence[str], first: Hunk, second: Hunk) -> bool:
    """Return whether two hunks of words are close, or are parted only by words that either of them could stand for."""
    between = words[first.end : second.start]
    if len(between) < WORDS_APART or len("".join(between)) < 5:  # a Chinese word has several signs
        return True
    edited = {*words[first.start : first.end], *words[second.start : second.end], *first.new, *second.new}
    return edited.issuperset(between)


def signs_of(pieces: Sequence[str], hunk: Hunk, by_words: bool) -> set[object]:
    """Return what a hunk touches. If the other side touches the same elsewhere, the place of neither is certain."""
    old = pieces[hunk.start : hunk.end]
    if not by_words:
        return {line.strip() for line in (*old, *hunk.new)}
    signs: set[object] = {hunk.new} if hunk.new and not old else set()
    for run in (old, hunk.new):
        window = words_in(
            "".join([*pieces[max(hunk.start - 2, 0) : hunk.start], *run, *pieces[hunk.end : hunk.end + 2]])
        )
        signs.update(zip(window, window[1:], window[2:], strict=False))
    return signs


def group_hunks(
    pieces: Sequence[str], sides: Sequence[set[Hunk]], by_words: bool, is_one_author: bool = False
) -> list[list[Hunk]]:
    """Return the hunks of both sides in order, in groups of those that cannot be applied apart from each other."""
    ours, theirs = sides
    own_signs = [{hunk: signs_of(pieces, hunk, by_words) for hunk in own} for own in (ours - theirs, theirs - ours)]
    shared_signs = set.intersection(*(set().union(*signs.values()) for signs in own_signs))
    unsure = sorted(hunk for signs in own_signs for hunk in signs if signs[hunk] & shared_signs)
    are_near = are_words_near if by_words else are_lines_near
    groups: list[list[Hunk]] = []
    furthest = Hunk(0, 0, ())
    for hunk in sorted(ours | theirs):
        is_near = (unsure and unsure[0] < hunk <= unsure[-1]) or are_near(pieces, furthest, hunk)
        if groups and (hunk.start < furthest.end or (is_near and not is_one_author)):
            groups[-1].append(hunk)
        else:
            groups.append([hunk])
        if hunk.end >= furthest.end:
            furthest = hunk
    return groups


def merge_texts(texts: Sequence[str], prefer: str, overlaps: list[str], by_words: bool = False) -> str:
    """Merge the edits that turn the first text into the second and into the third, and add to `overlaps`."""
    pieces, *edited = map((WORD_PIECE if by_words else LINE_PIECE).findall, texts)
    sides = [set(hunks_between(pieces, side)) for side in edited]
    merged = []
    for group in group_hunks(pieces, sides, by_words, is_one_author=prefer == "fit"):
        start = group[0].start
        end = max(hunk.end for hunk in group)
        ours, theirs = (patched(pieces, filter(side.__contains__, group), start, end) for side in sides)
        if ours == theirs or sides[0].issuperset(group):
            text = ours
        elif sides[1].issuperset(group):
            text = theirs
        elif by_words:
            overlaps.append(both_wordings(pieces, start, end, ours, theirs))
            text = ours if prefer == "old" else theirs
        else:
            text = merge_texts(["".join(pieces[start:end]), ours, theirs], prefer, overlaps, by_words=True)
        merged.append(Hunk(start, end, (text,)))
    return patched(pieces, merged, 0, len(pieces))


def merge(base: Document, now: Document, new: Document, prefer: str) -> Merged:
    """Make the change from `base` to `new` in the text that is there `now`.

    Where edits overlap, `prefer` says whether "new" or "old" wins. "fit" is like "new", for a `now` that is only
    another form of `base`: no two people have edited it, so edits may be as near as they like.
    """
    if now.text == base.text:
        return Merged(new.text.encode(), [])
    if new.text in (base.text, now.text):
        return Merged(now.text.encode(), [])
    added_twice = (new.entries.keys() & now.entries.keys()) - base.entries.keys()  # maybe in two places
    overlaps = []
    for key in sorted(added_twice):
        if keys_of(now)[key] != keys_of(new)[key]:
            overlaps.append(both_wordings([], 0, 0, f"{key}: {keys_of(now)[key]}", f"{key}: {keys_of(new)[key]}"))
    texts = []
    for document in (base, now, new):
        loses = document is (new if prefer == "old" else now)
        data = document.edited(document.remove(document.entries[key]) for key in added_twice if loses)
        texts.append("\n\n" + data.decode().removeprefix("\ufeff").replace("\r\n", "\n").rstrip("\n"))
    merged = merge_texts(texts, prefer, overlaps).lstrip("\n").replace("\n", now.newline)
    text = (now.text[: now.start] + merged + now.text[len(now.text.rstrip("\r\n")) :]).encode()
    if now.header and new.header and not readable(text).header:  # each header is sound, but not both
        return Merged((now if prefer == "old" else new).text.encode(), ["\n".join(differences(now, new))])
    return Merged(text, overlaps)


def restores(now: Document, new: Document, earlier: Sequence[bytes]) -> bool:
    """Return whether the edit from `now` to `new` brings back wording or a key's value that an earlier text had."""

    def runs_of(document: Document) -> set[object]:
        return {*threes(document.body.split()), *keys_of(document).items()}

    added = runs_of(new) - runs_of(now) if earlier else set()
    return any(added & runs_of(readable(text)) for text in earlier)


class Edited(NamedTuple):
    """What comes of an edit of a waiting article."""

    text: bytes  # merged, with the new wording wherever edits overlap...
    old_text: bytes  # ...and with the old
    overlap: str  # shows those places, or what an older copy would undo
    damage: str  # says how it loses most of the text, or brings conflict markers
    is_gradual: bool  # most of that loss came with earlier edits


def judge_edit(base: bytes, now: bytes, new: bytes, approved: bytes, earlier: Sequence[bytes]) -> Edited:
    """Merge an edit, and find what its author has to be asked. `approved` is the text that they scheduled, if any."""
    original, last, edit = map(readable, (base, now, new))
    text, overlaps = merge(original, last, edit, "new")
    with suppress(Unfit):
        read_article(text)
    merged = readable(text)
    old_text = merge(original, last, edit, "old").text if overlaps else now
    overlap = say_overlaps(overlaps) if overlaps else ""
    if not overlaps and restores(last, merged, earlier):
        overlap = say_undoing(differences(last, merged))
    lost = loss(readable(approved), merged) if approved else ""
    is_gradual = bool(lost) and share_kept(readable(approved), last) <= 0.9
    damage = lost or (loss(last, merged) if approved else "")
    if not damage and len(CONFLICT_MARKER.findall(merged.text)) > len(CONFLICT_MARKER.findall(last.text)):
        damage = "The new text has conflict markers (<<<<<<<), as a merge leaves them."
    return Edited(text, old_text, overlap, damage, is_gradual)


def both_wordings(words: Sequence[str], start: int, end: int, old: str, new: str) -> str:
    """Return two lines that show two wordings of `words[start:end]`, with three words of its line on each side."""
    lead = "".join(words[max(start - 3, 0) : start]).rpartition("\n")[2] * (not (old or new).startswith("\n"))
    rest = "".join(words[end : end + 3]).partition("\n")[0]
    lines = []
    for sign, wording in (("−", old), ("+", new)):
        excerpt = one_line(f"{lead}{wording[:1000]}{rest}")
        if len(excerpt) > 160:
            excerpt = f"{shorten(excerpt, 160)} ({count(len(wording.split()), 'word')})"
        if excerpt:
            lines.append(f"{sign} {excerpt}")
    return "\n".join(lines)


def say_overlaps(overlaps: list[str]) -> str:
    """Return the text that shows an author where two edits overlap."""
    return "\n".join(["Two edits change the same words. − is the old, and + the new:", *first_few(overlaps, 4)])


def say_undoing(differences: list[str]) -> str:
    """Return the text that shows an author what a file would change, when it may be an older copy."""
    return "\n".join(["This file may be an older copy, and would undo earlier edits:", *first_few(differences, 6)])


def keys_of(document: Document) -> dict[str, str]:
    """Return the title and the keys of the front matter, with their values as an author would read them."""
    keys = {}
    for key, entry in document.entries.items():
        keys[key] = entry.value.text or one_line(document.text[entry.value.start : entry.value.end])
    return keys | {"title": document.title}


@lru_cache(maxsize=4)
def differences(old: Document, new: Document) -> list[str]:
    """Return a line for each key that changes, and then the old and the new wording of each change in the text."""
    old_keys = keys_of(old)
    new_keys = keys_of(new)
    found = []
    for key in old_keys | new_keys:
        if old_keys.get(key) != new_keys.get(key):
            found.append(f"{key}: {' → '.join(shorten(keys.get(key, '(none)'), 160) for keys in (old_keys, new_keys))}")
    lines = LINE_PIECE.findall(old.body)
    for hunk in hunks_between(lines, LINE_PIECE.findall(new.body)):
        words = WORD_PIECE.findall("".join(lines[hunk.start : hunk.end]))
        hunks = set(hunks_between(words, WORD_PIECE.findall("".join(hunk.new))))
        for group in group_hunks(words, [hunks, hunks], by_words=True):
            start = group[0].start
            end = group[-1].end
            found.append(both_wordings(words, start, end, "".join(words[start:end]), patched(words, group, start, end)))
    return list(filter(None, found))


# == Cleaning media ====================================================================================================

# Each reader copies the parts of its format that are known to be safe. It raises ValueError if it loses its way.

EXIF_POINTER = 0x8769  # to the second directory
ORIENTATION = 0x0112  # in the first directory
COLOUR_SPACE = 0xA001  # in the second
JPEG_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")  # FF E1; what it leaves out is part of the picture itself
JPEG_KEPT = re.compile(rb"(?s)\xff(?:[\xc0-\xdf]|\xe2..ICC_PROFILE|\xee..Adobe|\xe0\0\x10JFIF)")  # picture and colours

JPEG_METADATA = re.compile(rb"\xff[\xe1-\xef\xfe]")  # the markers of all segments that can hold any
PNG_KEPT = b"IHDR PLTE IDAT IEND tRNS gAMA cHRM sRGB iCCP cICP mDCV cLLI sBIT bKGD pHYs acTL fcTL fdAT CgBI"
RIFF_KEPT = (b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"ANIM", b"ANMF", b"ICCP")  # of WebP
GIF_KEPT = re.compile(rb",|!\xf9|!\xff\x0b(?:NETSCAPE|ANIMEXTS|ICCRGBG1)")  # a frame, its timing, looping and colours
KEPT_BOXES = {  # of MP4, MOV, AVIF, HEIC and JPEG XL. A box: those that it may hold
    b"": b"ftyp styp moov mdat moof sidx mfra meta JXL  jxll jxlc jxlp jxli",
    b"moov": b"mvhd trak mvex",
    b"trak": b"tkhd edts tref tapt mdia",
    b"mdia": b"mdhd hdlr elng minf",
    b"meta": b"hdlr pitm iloc iinf iref iprp idat dinf grpl",
}
KEPT_HANDLERS = (b"vide", b"soun", b"pict", b"auxv")  # the kinds of track that are picture or sound
PICTURE_ITEMS = (b"av01", b"hvc1", b"grid", b"iden", b"iovl", b"tmap", b"jpeg")
DROPPED_HANDLERS = (b"meta", b"tmcd", b"camm", b"data", b"hint")  # tracks that nobody sees or hears, like a route
KNOWN_IN_MOVIE = b"mvhd trak mvex udta meta iods free uuid"  # any other box may point to data among the frames
SHOWN_METADATA = (b"covr", b"chpl")  # a cover and chapters, which a player shows
# What a file holds that its author cannot read in an editor: binary data, an embedded file, or a drawing's metadata.
NOT_PLAIN_TEXT = re.compile(
    rb"\0|%PDF-|data:(?!font/|application/(x-)?font)[^,]{0,99}base64,|<rdf:|(?s:\A\W*(<\?xml|<svg).*<metadata)"
)


def read_exif(tiff: bytes, order: str, pointer: bytes) -> dict[int, bytes]:
    """Return the 12-byte entries of the Exif directory at this offset, by their tags, as far as they can be read."""
    entries = {}
    with suppress(struct.error):
        (start,) = struct.unpack(f"{order}I", pointer)
        (size,) = struct.unpack_from(f"{order}H", tiff, start)
        for offset in range(start + 2, start + 12 * size, 12):
            tag, _ = struct.unpack_from(f"{order}H10s", tiff, offset)
            entries[tag] = tiff[offset : offset + 12]
    return entries


def bare_exif(exif: bytes) -> bytes:
    """Return new Exif data with only the orientation and the colour space, or b"" if there is neither."""
    tiff = exif.removeprefix(b"Exif\0\0")
    order = "<" if tiff.startswith(b"II") else ">"
    first = read_exif(tiff, order, tiff[4:8])
    second = read_exif(tiff, order, first.get(EXIF_POINTER, b"")[8:])
    entries = [first[ORIENTATION]] if ORIENTATION in first else []
    second_directory = b""
    if COLOUR_SPACE in second:
        entries.append(struct.pack(f"{order}HHII", EXIF_POINTER, 4, 1, 26 + 12 * len(entries)))
        second_directory = struct.pack(f"{order}H12sI", 1, second[COLOUR_SPACE], 0)
    if not entries:
        return b""
    return b"".join([tiff[:4], struct.pack(f"{order}IH", 8, len(entries)), *entries, bytes(4), second_directory])


def part_of(data: bytes, start: int, size: int) -> bytes:
    if start + size > len(data):
        raise ValueError
    return data[start : start + size]


def bare_jpeg(data: bytes) -> bytes:
    """Return a JPEG with only the segments that make up its picture. What follows its end, like a film, goes too."""
    parts = [data[:2]]
    offset = 2
    is_in_picture = False
    while marker := JPEG_MARKER.search(data, offset):
        if is_in_picture:
            parts.append(data[offset : marker.start()])
        if marker[0] == b"\xff\xd9":
            return b"".join([*parts, marker[0]])
        offset = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        segment = data[marker.start() : offset]
        is_in_picture = marker[0] == b"\xff\xda"
        if JPEG_KEPT.match(segment):
            parts.append(segment)
        elif segment.startswith(b"Exif\0\0", 4) and (exif := bare_exif(segment[4:])):
            parts.append(marker[0] + (len(exif) + 8).to_bytes(2) + b"Exif\0\0" + exif)
    if JPEG_METADATA.search(data):  # it is cut off, so its segments may have been misread
        raise ValueError
    return data


def exif_in_png(kind: bytes, content: bytes) -> bytes:
    """exiv2 and ImageMagick write it in a text chunk: a name, a count of bytes, and those in hex."""
    name, _, text = content.partition(b"\0")
    with suppress(ValueError, zlib.error):
        if kind in (b"tEXt", b"zTXt") and name.lower() in (b"raw profile type exif", b"raw profile type app1"):
            text = zlib.decompressobj().decompress(text[1:], MAX_HEADER_SIZE * 16) if kind == b"zTXt" else text
            return bytes.fromhex(b"".join(text.split()[2:]).decode())
    return content if kind == b"eXIf" else b""


def bare_png(data: bytes) -> bytes:
    """Return a PNG with only the chunks that make up its picture."""
    if data[12:16] not in (b"IHDR", b"CgBI"):  # no program reads it any further
        return data
    chunks, exif, at, kind = list[bytes](), b"", 8, b""
    while kind != b"IEND":  # each chunk is its size, its kind, its bytes and a checksum
        chunk = part_of(data, at, int.from_bytes(data[at : at + 4]) + 12)
        kind, at = chunk[4:8], at + len(chunk)
        if kind in PNG_KEPT:
            chunks.append(chunk)
        else:
            exif = exif or bare_exif(exif_in_png(kind, chunk[8:-4]))
    if exif:  # browsers read it only before the picture
        chunks.insert(1, len(exif).to_bytes(4) + b"eXIf" + exif + zlib.crc32(b"eXIf" + exif).to_bytes(4))
    return b"".join([data[:8], *chunks])


def bare_riff(data: bytes) -> bytes:
    chunks, at = list[tuple[bytes, bytes]](), 12
    while at + 8 <= min(len(data), 8 + int.from_bytes(data[4:8], "little")):
        kind, content = data[at : at + 4], part_of(data, at + 8, int.from_bytes(data[at + 4 : at + 8], "little"))
        at += 8 + len(content) + len(content) % 2
        if kind in RIFF_KEPT or (kind == b"EXIF" and (content := bare_exif(content))):
            chunks.append((kind, content))
    if chunks[0][0] == b"VP8X":  # its flags say whether there is Exif and XMP
        flags = chunks[0][1][0] & ~0b1100 | 0b1000 * (b"EXIF" in dict(chunks))
        chunks[0] = (b"VP8X", bytes([flags]) + chunks[0][1][1:])
    body = b"".join(kind + len(it).to_bytes(4, "little") + it + bytes(len(it) % 2) for kind, it in chunks)
    return b"RIFF" + (len(body) + 4).to_bytes(4, "little") + data[8:12] + body


def bare_gif(data: bytes) -> bytes:
    def palette_size(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    at = 13 + palette_size(data[10])
    parts = [data[:at]]
    while data[at] != ord(";"):
        start, at = at, at + (11 + palette_size(data[at + 9]) if data[at] == ord(",") else 2)
        while data[at]:  # pieces, each with its size in front, until an empty one
            at += data[at] + 1
        at += 1
        parts.append(data[start:at] if GIF_KEPT.match(data, start) else b"")
    return b"".join([*parts, b";"])


EMPTY_EXIF = b"MM\0*\0\0\0\x08\0\0\0\0\0\0"
Patch = tuple[int, bytes]  # an offset, and the bytes that overwrite what is there


class Box(NamedTuple):
    kind: bytes
    start: int
    body: int  # where what it holds starts
    end: int


def boxes_in(data: bytes, outer: Box, *path: bytes) -> Iterator[Box]:
    """Yield the boxes in `outer`. With a path like b"mdia", b"hdlr", yield only those at the end of that path."""
    start = outer.body
    if outer.kind == b"meta" and data.startswith(bytes(4), start):  # in MP4, but not in MOV, a version comes first
        start += 4
    while start + 8 <= outer.end:
        size, kind = struct.unpack_from(">I4s", data, start)
        body = start + 8
        if size == 1:  # the real size follows, in 64 bits
            size = int.from_bytes(data[body : body + 8])
            body += 8
        end = start + size if size else outer.end
        if not body <= end <= outer.end:
            raise ValueError
        box = Box(kind, start, body, end)
        if not path or path == (kind,):
            yield box
        elif kind == path[0]:
            yield from boxes_in(data, box, *path[1:])
        start = end


def handlers_of(data: bytes, outer: Box, *path: bytes) -> set[bytes]:
    """Return the kinds of data, like b"vide", that the handler boxes at the end of this path declare."""
    return {data[box.body + 8 : box.body + 12] for box in boxes_in(data, outer, *path, b"hdlr")}


def is_seen_or_heard(data: bytes, box: Box) -> bool:
    """Return False for a track, or a box of items, that holds neither picture nor sound."""
    if box.kind not in (b"trak", b"meta"):
        return True
    path = [b"mdia"] if box.kind == b"trak" else []
    return not handlers_of(data, box, *path).isdisjoint(KEPT_HANDLERS)


def unwanted_boxes(data: bytes, outer: Box) -> Iterator[Patch]:
    """Yield patches that blank every box which is not known to be safe, and the dates in those that are."""
    for box in boxes_in(data, outer):
        if box.kind not in KEPT_BOXES[outer.kind] or not is_seen_or_heard(data, box):
            yield box.start + 4, b"free" + data[box.start + 8 : box.body] + bytes(box.end - box.body)
        elif box.kind in KEPT_BOXES:
            yield from unwanted_boxes(data, box)
        elif box.kind in (b"mvhd", b"tkhd", b"mdhd"):
            has_long_dates = data[box.body]
            yield box.body + 4, bytes(16 if has_long_dates else 8)


def unwanted_samples(data: bytes, whole: Box) -> Iterator[Patch]:
    """Yield patches that blank the samples of dropped tracks. A run of samples lasts until the next of any track."""
    is_kept_from = {box.end: True for box in boxes_in(data, whole, b"mdat")}
    for track in boxes_in(data, whole, b"moov", b"trak"):
        is_kept = is_seen_or_heard(data, track)
        if not is_kept and any(boxes_in(data, whole, b"moof")):  # in fragments, its samples are in no table
            raise ValueError
        for kind, layout in ((b"stco", ">I"), (b"co64", ">Q")):
            for table in boxes_in(data, track, b"mdia", b"minf", b"stbl", kind):
                for (offset,) in struct.iter_unpack(layout, data[table.body + 8 : table.end]):
                    is_kept_from[offset] = is_kept
    for start, end in pairwise(sorted(is_kept_from)):
        if not is_kept_from[start]:
            yield start, bytes(len(data[start:end]))


def item_extents(data: bytes, whole: Box, table: Box) -> Iterator[tuple[int, int, int]]:
    """Yield the item's id, the offset and the size of each run of bytes that an "iloc" box lists."""
    stream = io.BytesIO(data[table.body : table.end])

    def take(size: int) -> int:
        return int.from_bytes(part_of(stream.read(size), 0, size))

    version = take(4) >> 24
    id_size = 4 if version > 1 else 2
    offset_size, length_size = divmod(take(1), 16)
    base_size, index_size = divmod(take(1), 16)
    for _ in range(take(id_size)):
        item_id = take(id_size)
        is_in_idat = version and take(2)
        take(2)  # which file it is in
        base = take(base_size)
        if is_in_idat:
            base += sum(box.body for box in boxes_in(data, whole, b"meta", b"idat"))
        for _ in range(take(2)):
            if version:
                take(index_size)
            yield item_id, base + take(offset_size), take(length_size)


def unwanted_items(data: bytes, whole: Box) -> Iterator[Patch]:
    """Yield patches that blank each item of a still picture that is no part of the picture, such as its XMP."""
    kinds = {}
    for table in boxes_in(data, whole, b"meta", b"iinf"):
        header_size = 8 if data[table.body] else 6
        for entry in boxes_in(data, table._replace(body=table.body + header_size)):
            layout = ">H2x4s" if data[entry.body] < 3 else ">I2x4s"
            item_id, kind = struct.unpack_from(layout, data, entry.body + 4)
            kinds[item_id] = kind
    for table in boxes_in(data, whole, b"meta", b"iloc"):
        for item_id, offset, size in item_extents(data, whole, table):
            content = part_of(data, offset, size or len(data) - offset)
            if kinds.get(item_id) == b"Exif":
                exif = bare_exif(content[4 + int.from_bytes(content[:4]) :]) or EMPTY_EXIF
                yield offset, (bytes(4) + exif).ljust(len(content), b"\0")[: len(content)]
            elif kinds.get(item_id) not in PICTURE_ITEMS:
                yield offset, b" " * len(content)


def check_film(data: bytes, movie: Box) -> None:
    """Raise ValueError unless a movie is a plain film, in which all that cleaning removes is unseen and unheard."""
    handlers = handlers_of(data, movie, b"trak", b"mdia")
    if handlers.isdisjoint([b"vide", b"pict"]) or handlers.difference(KEPT_HANDLERS, DROPPED_HANDLERS):
        raise ValueError
    for box in boxes_in(data, movie):
        is_shown = box.kind == b"udta" and any(kind in data[box.body : box.end] for kind in SHOWN_METADATA)
        if is_shown or box.kind not in KNOWN_IN_MOVIE:
            raise ValueError


def bare_boxes(data: bytes) -> bytes:
    """Return an MP4, MOV, AVIF, HEIC or JPEG XL with its metadata overwritten. Nothing moves, so all offsets hold."""
    whole = Box(b"", 0, 0, len(data))
    if not {box.kind for box in boxes_in(data, whole)} & {b"moov", b"meta", b"JXL "}:
        raise ValueError
    for movie in boxes_in(data, whole, b"moov"):
        check_film(data, movie)
    bare = bytearray(data)
    for offset, patch in chain(unwanted_items(data, whole), unwanted_samples(data, whole), unwanted_boxes(data, whole)):
        bare[offset : offset + len(patch)] = patch
    return bytes(bare)


MEDIA_FORMATS: dict[str, tuple[bytes, Callable[[bytes], bytes]]] = {  # how it begins, and its reader
    ".jpg": (rb"\xff\xd8\xff", bare_jpeg),
    ".png": (rb"\x89PNG", bare_png),
    ".gif": (rb"GIF8", bare_gif),
    ".webp": (rb"RIFF....WEBP", bare_riff),
    ".avif": (rb"....ftypavi[fs]", bare_boxes),
    ".mp4": (rb"....(?:ftyp|moov|wide|mdat|JXL )", bare_boxes),
}


def format_of(data: bytes) -> str:
    return next((suffix for suffix, (start, _) in MEDIA_FORMATS.items() if re.match(start, data, re.DOTALL)), "")


def clean_media(data: bytes) -> tuple[bytes, bool]:
    """Return a file without its metadata, and whether that could be done. If not, it is untouched."""
    try:
        return MEDIA_FORMATS[format_of(data)][1](data), True
    except (KeyError, ValueError, IndexError, OverflowError, struct.error):  # another format, or a damaged file
        return data, not NOT_PLAIN_TEXT.search(data)


# == Generators ========================================================================================================


class Templating(NamedTuple):
    """The tags that a generator runs in a post's text. Each field but the last two is a pattern."""

    tag: str = "(?!)"  # how one begins
    built_in: str = "(?!)"  # the `tag_name` of each that is safe in any site
    defined_by: str = "(?!)"  # a file of the site's that defines a tag, with that tag's name as its group
    escaped: str = "(?!)"  # what its author has kept it from running
    off_by: str = "(?!)"  # in the site's settings, or in a post's front matter
    in_code: str = "(?!)"  # what it would run even in code...
    escape: str = ""  # ...and what that becomes, so as to reach the page as typed
    risky: str = ""  # the `risky_signs` that may stop its build, and that cannot be escaped for certain


RAW = r"(?s:\{%-?\s*+raw\s*+-?%\}.*?(?:\{%-?\s*+endraw\s*+-?%\}|\Z))"  # {% raw %}…{% endraw %}
LIQUID = Templating(
    r"\{[{%]",
    built_in=r"""\{% (link|post_url|highlight|comment|else|elsif|when)|\{\{ (site|page|["'])""",
    defined_by=r"_includes/(.+)",
    escaped=RAW + r"""(?<=\})|\{\{ ?("[^"\n]*[{}][^"\n]*"|'[^'\n]*[{}][^'\n]*') ?\}\}""",  # or {{ "{{" }}
    off_by=r"""render_with_liquid: *false|templateEngineOverride: *["']?md|markdownTemplateEngine["']?: *false""",
    in_code=r"\{[{%](?!-?\s*endraw)(?:(?:(?!endraw)[^\n\0])*\})?",
    escape=r"{% raw %}\g<0>{% endraw %}",
)
SHORTCODES = Templating(
    r"\{\{[<%]",
    built_in=r"\{\{< (ref|relref|figure|highlight|youtube)",
    defined_by=r"layouts/_?shortcodes/([^.]+)\.",
    escaped=r"(?s)\{\{[<%]/\*.{0,5000}?\*/[>%]\}\}",
    in_code=r"(\{\{[<%])([^\0]{0,5000}?)([>%]\}\})",
    escape=r"\1/*\2*/\3",
)
TERA = Templating(
    r"\{[{%]\s*+(\w++\(\s*+(\w++\s*+=|\))|end\b)",
    defined_by=r"templates/shortcodes/([^.]+)\.",
    escaped=r"(?s)\{[{%]/\*.{0,5000}?\*/[%}]\}",
    in_code=r"(\{[{%])(\s*+(?:\w++\(\s*+(?:\w++\s*+=[^\0]{0,5000}?)?\)|end)\s*+)([%}]\})",
    escape=r"\1/*\2*/\3",
)


class Addressing(NamedTuple):
    """Where a generator shows a post. `address_of` has the fields of a template."""

    usual: str = "{folders}/{slug_or_name}/"
    setting: str = "(?!)"  # a pattern of its settings: the folder that it is for, if any, and the generator's template
    words: Mapping[str, str] = {}  # what stands in that: what it means
    unknown_if: str = ""  # a pattern of settings that DVLAW does not follow. With "", no address is ever known
    may_use_title: bool = True  # some setting may make addresses from titles
    redirects: bool = False  # an old address under `aliases` leads to the page


class Generator(NamedTuple):
    """All that depends on a site's generator, and that the site's posts cannot show."""

    # The pattern of a file that shows it: "", or words in lower case that it must hold, if CONFIG_FILE has it read.
    signs: Mapping[str, str] = {}
    builds: Mapping[str, str] = {  # a file that the site must have, or "": the command that builds it
        "package-lock.json": "npm ci && npm run build",
        "package.json": "npm install && npm run build",
    }

    layout: str = "posts/{slug}.md"  # for a site with no dated post
    content: str = ""  # the folder below which its pages are
    posts_in: str = ""  # no page is a post unless its path has this
    needs_sections: bool = False  # it lists no post in a folder without an _index.md
    suffixes: tuple[str, ...] = ()  # those that it shows even if no post has one. With MARKDOWN, it shows no others
    addressing: Addressing = Addressing()
    post_link: str = ""  # how one post links to another; "" for its address
    post_link_in_base: str = ""  # the same, in a site that does not stand at the top of its host

    served: tuple[str, ...] = ("static/", "public/", "")  # folders whose files are served from the site's root
    image_folder: str = "images"  # in the first of those, while no post shows where images go
    copies: str = ""  # if it serves only the folders that its settings name: a pattern of one that will do for images
    root_link: str = ""  # what a link to such a file starts with, if that is not the site's base
    bundles: bool = False  # it serves images that stand beside NAME/index.md
    follows_links: bool | None = None  # whether a link is a path from the post's file. None: if the file is there
    keeps_html_if: str = ""  # a pattern, without which in its settings it leaves out raw HTML

    headers: tuple[Header, ...] = ("yaml",)
    minds_case: bool = True  # of keys
    stamp: str = ""  # how it needs a date written, if it reads no offset
    dates: tuple[str, ...] = ()  # the keys besides DATE_KEYS that it reads as dates, whatever they hold
    draft_flags: tuple[str, ...] = ("draft", "published", "status")  # those that hide a post, or may
    tags_key: str = "tags"
    tags_gap: str = ", "  # between tags that are no list
    takes_empty_keys: bool = True
    refuses: Mapping[str, str] = {}  # the pattern of a "key: value" that hides a post or stops the build: the cause
    templating: Templating = Templating()
    with_defined_tags: Templating | None = None  # in place of that, in a site that defines a tag of its own

    @property
    def usual_images(self) -> str:
        return self.served[0] + self.image_folder


HIDES = "with {0} set to {1}, the site makes no page of it"
DAY_WORDS = {":year": "{year}", ":month": "{month}", ":day": "{day}"}
JEKYLL_DATED = "{categories}/{year}/{month}/{day}/{slug}"
GENERATORS = {  # the first whose sign is found is the site's
    "Hugo": Generator(
        signs={r"(hugo|config/_default/\w+)\.(toml|ya?ml|json)": "", r"config\.(toml|ya?ml|json)": "baseurl"},
        builds={"": "hugo"},
        layout="content/posts/{slug}.md",
        content="content/",
        suffixes=MARKDOWN,
        addressing=Addressing(
            setting=r"""(?m)^[^#\n]*?([\w-]+)["']?\s*[:=]\s*["']?(/?(?:[\w-]+/)*:[\w/:.-]+)""",  # posts = "/:title/"
            words={
                **DAY_WORDS,
                **dict.fromkeys([":filename", ":contentbasename"], "{name}"),
                **dict.fromkeys([":slugorfilename", ":slugorcontentbasename"], "{slug_or_name}"),
                **{":title": "{title}", ":slug": "{slug_or_title}", ":section": "{section}", ":sections": "{folders}"},
            },
            unknown_if=r"""(?imx) ^[^#\n]* ( permalinks(\]\]|\.(toml|ya?ml|json|section)|:\s+(-|page:|section:))
                | contentdir | languages | uglyurls | cascade | mounts | insubdir | pathtolower | pathaccents
                | date["']?\s*[:=][\s\["'-]*:filename )""",
            redirects=True,
        ),
        post_link='{{{{< relref "/{in_content}" >}}}}',
        served=("static/", "content/"),
        bundles=True,
        follows_links=False,
        keeps_html_if=r"(?i)unsafe\W+true",
        headers=("yaml", "toml"),
        minds_case=False,
        dates=("published", "lastmod", "modified", "expirydate", "unpublishdate"),
        draft_flags=("draft", "published"),
        refuses={
            r"(headless): \W?(true)\b": HIDES,
            r"_?build\b.*\b(render)\W+(never|link|false)\b": HIDES,
            r"url: .*://": "to Hugo, url is the post's own path, and this would stop its build. Rename it",
        },
        templating=SHORTCODES,
    ),
    "Zola": Generator(
        signs={r"zola\.toml": "", r"config\.toml": "base_url"},
        builds={"": "zola build"},
        layout="content/blog/{slug}.md",
        content="content/",
        needs_sections=True,
        suffixes=MARKDOWN,
        addressing=Addressing(
            "{folders}/{slug}/", unknown_if=r"\[(slugify|languages)", may_use_title=False, redirects=True
        ),
        post_link="@/{in_content}",
        served=("static/", "content/"),
        bundles=True,
        follows_links=False,
        headers=("yaml", "toml"),
        dates=("updated",),
        draft_flags=("draft", "published"),
        tags_key="taxonomies.tags",
        refuses={r"(render): (false)": HIDES},
        # From 0.23 it runs all braces, and escapes them in another way. Only an older site defines shortcodes.
        templating=TERA._replace(in_code="(?!)", escape="", risky="code {{ code {% code {# prose {{ prose {%"),
        with_defined_tags=TERA,
    ),
    "Astro": Generator(
        signs={r"astro\.config\.\w+": ""},
        layout="src/content/blog/{slug}.md",
        content="src/",
        suffixes=(".md",),
        served=("public/",),
        bundles=True,
        follows_links=True,
        headers=("yaml", "toml"),
        takes_empty_keys=False,
        refuses={r"title: [\d.]+$": "Astro needs a title that is a number to be in quotes"},
    ),
    "Eleventy": Generator(
        signs={r"(\.eleventy|eleventy\.config)\.[cm]?js": "", r"package\.json": '"@11ty/eleventy"'},
        addressing=Addressing("{folders}/{name}/"),
        served=("public/", "src/", "content/", ""),
        copies=r"""(?mx) ^[^/\n]* PassthroughCopy\( [{\s]* ["'] (?:\./)?
            ( (?:[\w-]+/)*? (?:img|images?|assets|static|media)(?=/?["']\)) | public(?=/?["']:\ ?["']\.?/["']) )""",
        refuses={r"(permalink): (false)": HIDES},
        templating=LIQUID._replace(  # it may run Nunjucks, whose comments begin with {#
            built_in=r"""\{% (else|elsif|elif|when)|\{\{ (page|["'])""",
            tag=r"\{[{%#]",
            in_code=LIQUID.in_code.replace("%]", "%#]"),
            risky="prose {#",
        ),
    ),
    "Docusaurus": Generator(
        signs={r"docusaurus\.config\.\w+": ""},
        layout="blog/{slug}.md",
        suffixes=(".md", ".mdx"),
        addressing=Addressing(may_use_title=False),
        templating=Templating(risky="prose < prose { prose {{ prose {%"),
        post_link="{relative}",
        served=("static/",),
        bundles=True,
        follows_links=True,
    ),
    "Gatsby": Generator(signs={r"gatsby-config\.\w+": ""}, served=("static/",), bundles=True, follows_links=True),
    "Pelican": Generator(
        signs={r"pelicanconf\.py": ""},
        builds={"": "pelican"},
        layout="content/{slug}.md",
        content="content/",
        suffixes=MARKDOWN,
        addressing=Addressing("{slug_or_title}.html"),
        post_link="{{filename}}{relative}",
        served=("content/",),
        root_link="{static}/",
        headers=("pelican", "yaml"),
        minds_case=False,
        dates=("modified",),
        draft_flags=("status",),
        refuses={r"(status): (hidden|skip)": HIDES},
    ),
    "MkDocs": Generator(
        signs={r"mkdocs\.ya?ml": ""},
        builds={"": "mkdocs build"},
        layout="docs/blog/posts/{slug}.md",
        post_link="{relative}",
        served=("docs/",),
        follows_links=True,
    ),
    "Quarto": Generator(
        signs={r"_quarto\.ya?ml": ""},
        builds={"": "quarto render"},
        layout="posts/{slug}/index.md",
        suffixes=(".md",),
        addressing=Addressing(may_use_title=False),
        post_link="{relative}",
        served=("",),
        bundles=True,
        follows_links=True,
    ),
    "Next.js": Generator(signs={r"next\.config\.\w+": "", r"package\.json": '"next"'}, served=("public/",)),
    "Hexo": Generator(
        signs={r"package\.json": '"hexo"', r"scaffolds/post\.md|source/_posts/[^/]+": ""},
        layout="source/_posts/{slug}.md",
        content="source/_posts/",
        suffixes=MARKDOWN,
        post_link="{{% post_path {stem} %}}",
        served=("source/",),
        stamp="%Y-%m-%d %H:%M:%S",
        dates=("updated",),
        draft_flags=("published",),
        templating=Templating(
            r"\{[{%]", r"\{% (asset_\w+|post_\w+|codeblock|blockquote)", escaped=RAW, risky="prose {#"
        ),
    ),
    "Jekyll": Generator(
        signs={"Gemfile": "jekyll", r"_config\.(ya?ml|toml)": "", r"(?<!/)_posts/2.*": ""},
        builds={"Gemfile": "bundle exec jekyll build", "": "jekyll build"},
        layout="_posts/{year}-{month}-{day}-{slug}.md",
        posts_in="_posts/",
        suffixes=MARKDOWN,
        addressing=Addressing(
            f"{JEKYLL_DATED}.html",
            setting=r"""(?m)^permalink:()[ \t]*["']?([^\s"']+)""",  # permalink: /:title/
            unknown_if=r"(?m)^[^#\n]+permalink",  # among its defaults or collections
            may_use_title=False,
            words={
                **DAY_WORDS,
                **{":title": "{slug}", ":slug": "{slug}", ":categories": "{categories}", ":output_ext": ".html"},
                **{"date": f"{JEKYLL_DATED}.html", "pretty": f"{JEKYLL_DATED}/", "none": "{categories}/{slug}.html"},
            },
        ),
        post_link="{{% link {path} %}}",  # which only Jekyll 4 puts the base into
        post_link_in_base='{{{{ site.posts | where: "path", "{path}" | map: "url" | first | relative_url }}}}',
        served=("",),
        image_folder="assets/images",
        root_link="{{ site.baseurl }}/",
        follows_links=False,
        draft_flags=("published",),
        tags_gap=" ",
        templating=LIQUID,
    ),
    "": Generator(
        builds={}, addressing=Addressing(may_use_title=False), headers=("yaml", "toml", "pelican"), minds_case=False
    ),  # none that is known
}

CONFIG_FILE = re.compile(  # the files whose text `read_site_config` needs, like "site/hugo.toml"
    r"([^/]+/)?((config/_default/\w+|_?config|hugo|markup|zola)\.(toml|ya?ml|json)|package\.json|Gemfile"
    r"|(\.eleventy|eleventy\.config)\.[cm]?js|src/content[./]config\.\w+)"
)
BASE_SETTING = re.compile(  # baseurl: /blog
    r"""(?im)^"?base_?url"?\s*[:=][ \t]*["']?(?:\w*:?//[^\s"'/]*)?([^\s"'#]*)"""
)
ZONE_SETTING = re.compile(r"""(?im)^"?timezone"?\s*[:=][ \t]*["']?([\w/+-]+)""")  # timezone: Asia/Tokyo

LANGUAGE_SETTING = re.compile(r"""(?im)^"?default_?(?:content)?language\W+([\w-]+)""")  # default_language = "fr"
HOST_SETTING = re.compile(r"""(?im)^"?(?:base_?)?url"?\s*[:=][ \t]*["']?https?://([^\s"'/]+)""")  # url: https://a.org
SCHEMA_KEY = re.compile(r"(?m)^([ \t]+)(?!schema)(\w+): (z\..*)")  # "  title: z.string(),"
SCHEMA_OPTIONAL = re.compile(r"optional|default|nullish|catch|[({\[]\s*$")  # "z.string().optional()"


class SiteConfig(NamedTuple):
    """What the site's settings files say."""

    generator: str = ""
    root: str = ""  # the folder that it works in
    host: str = ""  # like "example.com"
    base: str = ""  # where the site stands on its host, like "/blog"
    zone: str = "UTC"  # the builder's
    addresses: Mapping[str, str] = {}  # a folder's name, or "" for any: the template of its posts' addresses
    knows_addresses: bool = False  # nothing in its settings changes them in a way that DVLAW does not follow
    language: str = ".en"  # the suffix that its default language would have
    has_languages: bool = False
    suffixes: Sequence[str] = ()  # those that it shows even if no post has one
    image_folder: str = ""  # while no post shows where images go; "" if it is not known to serve any
    required: Sequence[str] = ()  # front-matter keys without which its build fails
    has_tags: bool = True
    runs_tags: bool = True  # template tags
    moves_images: bool = False  # a plugin serves images that stand beside a post
    hides_future: bool = True
    drops_html: bool = False


def find_generator(files: Iterable[str], configs: dict[str, str]) -> tuple[str, str]:
    """The site's generator and the folder that it works in. The settings file nearest the top decides."""
    near_top = "\n".join(path for path in files if path.count("/") < 4)
    signs = [(name, sign, holds) for name, it in GENERATORS.items() for sign, holds in it.signs.items()]
    for folder in ("", r"(?!themes/|node_modules/|config/)[^/\n]+/"):
        for name, sign, holds in signs:
            for found in re.finditer(f"(?m)^({folder})(?:{sign})$", near_top):
                if holds in configs.get(found[0], "").lower():
                    return name, found[1]
    return "", ""


def find_required(configs: dict[str, str]) -> list[str]:
    """The keys that an Astro site's schema demands, where it has one collection and so no doubt which applies."""
    schema = "".join(text for path, text in configs.items() if "src/content" in path)
    keys = SCHEMA_KEY.findall(schema) if schema.count("defineCollection(") == 1 else []
    return [key for indent, key, rule in keys if indent == keys[0][0] and not SCHEMA_OPTIONAL.search(rule)]


def read_site_config(files: Iterable[str], configs: dict[str, str]) -> SiteConfig:
    name, root = find_generator(files, configs)
    own = (
        f"{path}\n{it}" for path, it in configs.items() if dirname(path.removeprefix(root)) in ("", "config/_default")
    )
    generator, text = GENERATORS[name], "\n".join(own)
    translate = partial(re.sub, r":\w+|^\w+$", lambda word: generator.addressing.words.get(word[0], word[0]))
    suffixes = () if any("*.mdx" in it for it in configs.values()) else generator.suffixes
    return SiteConfig(
        generator=name,
        root=root,
        host=first_of(HOST_SETTING.findall(text)) or "",
        base=(first_of(BASE_SETTING.findall(text)) or "").rstrip("/"),
        zone=first_of(ZONE_SETTING.findall(text)) or "UTC",
        addresses={found[1]: translate(found[2]) for found in re.finditer(generator.addressing.setting, text)},
        knows_addresses=not re.search(generator.addressing.unknown_if, text),
        language=f".{first_of(LANGUAGE_SETTING.findall(text)) or 'en'}",
        has_languages="languages" in text,
        suffixes=[*suffixes, ".mdx"] if "/mdx" in text else list(suffixes),
        image_folder=first_of(re.findall(generator.copies, text)) or "" if generator.copies else generator.usual_images,
        required=find_required(configs),
        has_tags=generator.tags_key == "tags" or bool(re.search(r"""(?m)^[^#\n]*name\W+tags["']""", text)),
        runs_tags=not re.search(generator.templating.off_by, text),
        moves_images="eleventyImageTransformPlugin" in text,
        hides_future=not generator.stamp or "future: false" in text,
        drops_html=not re.search(generator.keeps_html_if, text),
    )


# == The site ==========================================================================================================

MODELS = 5  # this many of the newest posts set the style...
LATELY = 15  # ...this many show which folders are in use...
RECENT = 40  # ...and for what few posts have, like images, this many
POSTS_FOLDER = re.compile(r"(?i)(^|/)(_?posts?|blogs?|articles|news|writing|essays|notes|journal)(/|$)")  # "en/notes"
BLOG_FOLDER = re.compile(r"(?i)(^|/)(_?posts?|blogs?|articles|writing|essays)(?=/|$)")  # these leave no doubt
PAGES_FOLDER = re.compile(  # "content/docs"
    r"(?i)(^|/)_?(docs?|pages?|projects?|portfolio|talks|events|authors?|publications?)(/|$)"
)
TOP_FOLDER = re.compile(r"(^|/)(content|src|source)$")  # of pages like "about", unless it is where the posts are

DATE_KEYS = ("date", "publishdate", "pubdate", "pubdatetime")  # as `plain_key` gives them
OTHER_DATE_KEYS = (  # these date a post only on a site whose posts use them so
    *("published", "publishedat", "publishedon", "publisheddate", "datepublished", "publicationdate", "publishat"),
    *("posted", "postedat", "postedon", "postdate", "dateposted", "added", "dateadded", "datetime"),
    *("created", "createdat", "createddate", "datecreated"),
)
AGREED_KEYS = ("layout", "status")  # where the site's posts agree on one of these, a post without it gets it
ADDRESS_KEYS = ("slug", "url", "permalink", "path", "category", "categories")
WRITTEN_DATE = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[Tt ]+(\d\d?):(\d\d))?")  # "2024-05-01 9:30"
LEADING_WEEKDAY = re.compile(r"(?i)^[a-z]+day\b|^[a-z]{3},")  # "Monday", or "Mon,"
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
    words = " ".join(re.findall(r"[A-Za-z]{3,}|\d+", LEADING_WEEKDAY.sub("", text))[:3])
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


class Page(NamedTuple):
    """What is kept of one of the site's Markdown files."""

    place: Place
    date: str = ""  # from `read_date`
    date_key: str = ""
    stamp: str = ""  # that date as it is written
    title: str = ""
    slug: str = ""
    words: Sequence[str] = ()  # what it may be called: its slug, and those that its name and its title would give
    placing: Mapping[str, str] = {}  # the values of its ADDRESS_KEYS
    gist: str = ""
    sketch: Sequence[int] = ()
    header: Header = ""
    draft_flags: Sequence[str] = ()
    keys: Mapping[str, str] = {}  # each key as it is spelled: "list", "lines", "keys", or the mark around its value
    agreed: Mapping[str, str] = {}  # the values of its AGREED_KEYS
    links: Sequence[Sequence[str]] = ()  # (how it is linked, the target) for each image and the like
    syntax: Sequence[str] = ()  # the kinds of its marks, the names of its tags; "heading" if it opens with its title
    text: str = ""  # only of a dated folder's _index.md, which a new year's is made from

    def dated(self, zone: tzinfo) -> datetime | None:
        """Return its date as a time in this zone, or None if it has none."""
        return instant_in(self.date, zone)

    def resembles(self, other: Page) -> bool:
        """Return whether it is nearly a copy of another page."""
        return are_alike(self.sketch, other.sketch)

    @staticmethod
    def read(path: str, data: bytes) -> Page:
        place = place_of(path)
        try:
            text = decode_article(data)
            document = read_markdown(text[: 2 * MAX_HEADER_SIZE])  # enough to show its ways
        except Unfit:  # its own generator may not mind
            return Page(place, date_in_path(path), slug=slugify(place.name), words=[slugify(place.name)])
        entries = {plain_key(entry.key): entry for entry in document.front.entries}
        dates = (
            (entries[key], read_date(date_value(entries[key]).text))
            for key in DATE_KEYS + OTHER_DATE_KEYS
            if key in entries
        )
        placing = placing_of(document)
        in_path = date_in_path(path) or date_in_path("/".join(placing.values()))
        date_key, day = next(((entry.key, day) for entry, day in dates if day), ("", in_path))
        syntax = {mark.kind for mark in document.marks} | ({"html"} if HTML_MEDIA.search(document.prose) else set())
        if document.heading and document.heading.leads and document.heading.words == document.title:
            syntax.add("heading")
        syntax |= {"empty"} if is_empty(document) else set()
        syntax |= {tag_name(found) for found in find_tags(hidden(document.prose, matches(RAW, document.text)))}
        syntax |= risky_signs(document).keys()
        links = {(manner_of(mark), mark.target) for mark in document.marks if is_media(mark.target)}
        return Page(
            place=place,
            date=day,
            date_key=date_key,
            stamp=document.value(date_key),
            title=document.title,
            slug=document.slug_or(place.name, is_in_site=True),
            words=sorted(
                {document.slug_or(place.name, is_in_site=True), slugify(place.name), slugify(document.title)} - {""}
            ),
            placing=placing,
            gist=gist_of(document.title, text[document.body_start :]),
            sketch=document.sketch,
            header=document.header,
            draft_flags=document.draft_flags,
            keys={entry.key: form_of(entry, document) for entry in document.front.entries},
            agreed={key: document.value(key) for key in AGREED_KEYS if document.value(key)},
            links=sorted(links),
            syntax=sorted(syntax),
            text=text if place.name == "_index" and "{" in place.folder else "",
        )


def manner_of(mark: Mark) -> str:
    """Links of one manner are written alike: those in the text, those in template tags, and those of each key."""
    return {"key": f"{mark.words}:", "tag": "tag"}.get(mark.kind, "text")


def way_of(manner: str, target: str) -> tuple[str, str]:
    """Return a link's manner and how its target begins, like ("text", "/images")."""
    return manner, "/".join(target.split("/")[:-1][: 1 + target.startswith("/")])


def form_of(entry: Entry, document: Document) -> str:
    value = date_value(entry)
    if isinstance(value.content, list):
        return "lines" if document.text[value.start] == "-" else "list"
    if isinstance(value.content, dict):
        return "keys"
    is_date_in_words = plain_key(entry.key) in DATE_KEYS and value.text and not value.text[:4].isdigit()
    return value.quote or ('"' if is_date_in_words else "")  # either way, the site reads it as text


def placing_of(document: Document) -> dict[str, str]:
    return {key: document.value_or_list(key) for key in ADDRESS_KEYS if document.entry(key)}


RISKY_SIGN = re.compile(r"(?<!\\)(\{[{%#](?!/\*)|\{(?![{%#/])|<(?=[\d=-]))")  # "{{", "{#", "{", or the "<" of "<5 ms"


def risky_signs(document: Document) -> dict[str, int]:
    """Return each sign that a template engine or MDX may choke on, like "code {{" or "prose <", with its offset."""
    text = hidden(document.text, matches(RAW, document.text))
    signs: dict[str, int] = {}
    for sign in islice(RISKY_SIGN.finditer(text, document.body_start), MAX_MARKS):
        place = {HIDDEN: "code", " ": "note"}.get(document.prose[sign.start()], "prose")
        signs.setdefault(f"{place} {sign[0]}", sign.start())
    return signs


def is_page(path: str) -> bool:
    return path.lower().endswith(ARTICLES) and not NOT_PAGES.search(path)


def worth_reading(path: str, digest: str, known: Site) -> bool:
    """Return whether `Site.surveyed` needs the text of this file, given what is known of the site."""
    if is_page(path):
        return path not in known.pages or known.files[path] != digest or not known.revision
    return bool(CONFIG_FILE.fullmatch(path)) or path.endswith(".gitattributes")  # which a commit will need


Item = TypeVar("Item")


def commonest(items: Iterable[Item]) -> list[Item]:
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


def blog_of(folder: str) -> str:
    """ "content/posts" for "content/posts/go"; "" if no part of it is plainly a blog."""
    return folder[: found[-1].end()].rstrip("/") if (found := list(BLOG_FOLDER.finditer(folder))) else ""


def undated(folder: str) -> str:
    return folder.partition("{")[0].rstrip("/")


@dataclass(frozen=True, eq=False)
class Site:
    """What the site held when it was last looked at."""

    origin: str = ""  # a digest of the settings that led to it; "" until the first look
    name: str = ""
    revision: str = ""
    branch: str = ""
    config: SiteConfig = field(default_factory=SiteConfig)
    files: Digests = field(default_factory=dict)
    pages: dict[str, Page] = field(default_factory=dict)
    styles: dict[str, Style] = field(default_factory=dict, init=False)  # the cache of `style`

    @staticmethod
    def restored(head: Mapping[str, Any], files: Digests, stored_pages: Mapping[str, Any]) -> Site:
        """Return a site from the JSON in which its first five fields and its pages were stored."""
        pages = {}
        for path, page in stored_pages.items():
            place = from_json(Place, page["place"]) if "place" in page else place_of(path)
            pages[path] = from_json(Page, page, place=place)
        return Site(**{**head, "config": from_json(SiteConfig, head["config"])}, files=files, pages=pages)

    def updated(self, files: Digests, texts: Mapping[str, bytes], **head: Any) -> Site:
        """Return the site with these files. `texts` has the text of each page that has changed."""
        pages = {path: page for path, page in self.pages.items() if path in files}
        pages |= {path: Page.read(path, text) for path, text in texts.items() if is_page(path)}
        return replace(self, files=files, pages=pages, **head)

    def surveyed(self, files: Digests, texts: Mapping[str, bytes], **head: Any) -> Site:
        """Return the same as `updated`, with the site's settings read afresh from `texts`."""
        configs = {path: text.decode(errors="replace") for path, text in texts.items() if not is_page(path)}
        return self.updated(files, texts, config=read_site_config(files, configs), **head)

    @Remembered
    def generator(self) -> Generator:
        generator = GENERATORS[self.config.generator]
        if generator.with_defined_tags and self.defined_tags:
            generator = generator._replace(templating=generator.with_defined_tags)
        return generator._replace(bundles=generator.bundles or self.config.moves_images)

    @property
    def output_folders(self) -> list[str]:
        """Return the folders in which a build may leave its pages."""
        return [self.config.root + folder for folder in OUTPUT_FOLDERS]

    @Remembered
    def builders_zone(self) -> ZoneInfo:
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(self.config.zone)
        return ZoneInfo("UTC")

    @Remembered
    def folded(self) -> dict[str, str]:
        return dict(zip(fold("\0".join(self.files)).split("\0"), self.files, strict=False))

    @Remembered
    def by_name(self) -> dict[str, list[str]]:
        """The files, by the last part of their paths."""
        names = defaultdict(list)
        for path in self.files:
            names[path.rpartition("/")[2]].append(path)
        return dict(names)

    @Remembered
    def by_folder(self) -> dict[str, list[str]]:
        folders = defaultdict(list)
        for path in self.files:
            folders[path.rpartition("/")[0]].append(path)
        return dict(folders)

    @Remembered
    def shown(self) -> dict[str, Page]:
        """The pages that are no drafts, newest first."""
        pages = sorted(self.pages.items(), key=lambda item: (item[1].date, item[0]), reverse=True)
        return {path: page for path, page in pages if not self.is_hidden(path) and not page.place.name.startswith("_")}

    @Remembered
    def by_word(self) -> dict[str, list[str]]:
        """The shown pages, by each of their `words`."""
        words = defaultdict(list)
        for path, page in self.shown.items():
            for word in page.words:
                words[word].append(path)
        return dict(words)

    @Remembered
    def by_address(self) -> dict[tuple[str, str], str]:
        """The shown pages, by the `bare_address` and language of each."""
        return {(bare_address(address_of(it, page, self)), page.place.language): it for it, page in self.shown.items()}

    @Remembered
    def by_file_name(self) -> dict[str, list[str]]:
        """All that is built as a page, by what `page_named` makes of a link to it."""
        names = defaultdict(list)
        for path in self.files:
            if path.endswith((*ARTICLES, ".html")) and not (path in self.pages and self.is_hidden(path)):
                names[page_named(own_folder(path))].append(path)
        return dict(names)

    @Remembered
    def defined_tags(self) -> set[str]:
        return set(re.findall(GENERATORS[self.config.generator].templating.defined_by, "\n".join(self.files)))

    @Remembered
    def keys(self) -> set[str]:
        return {key for page in self.shown.values() for key in page.keys}

    @Remembered
    def syntax(self) -> set[str]:
        """All that any of its pages uses."""
        return {kind for page in self.shown.values() for kind in page.syntax}

    @Remembered
    def unfound_ways(self) -> set[tuple[str, str]]:
        """The `way_of` links in which at least two recent posts link images that the site does not hold."""
        ways = Counter[tuple[str, str]]()
        for page in newest(self.posts, RECENT).values():
            unfound = (link for link in page.links if file_in(link[1]) and not self.like(file_in(link[1])))
            ways.update({way_of(*link) for link in unfound})
        return {way for way, posts in ways.items() if posts > 1}

    @Remembered
    def posts(self) -> dict[str, Page]:
        """The dated pages, newest first, less those of folders like "docs" if there are others. Only these teach."""
        is_post = re.compile(rf"(?=.*/).*{self.generator.posts_in}").match
        dated = {path: page for path, page in self.shown.items() if page.date and is_post(path)}
        sizes = Counter(page.place.folder for page in dated.values())
        many = 2 * MODELS if any(map(BLOG_FOLDER.search, sizes)) else 2
        bundles = {folder_template(dirname(path)) for path, page in dated.items() if page.place.bundle_file}
        folders = {it for it in sizes if POSTS_FOLDER.search(it) or "{year}" in it or not PAGES_FOLDER.search(it)}
        folders = {
            it for it in folders if blog_of(it) or f"{it}/".startswith(self.config.root + self.generator.content)
        }
        folders -= {it for it in folders if TOP_FOLDER.search(it) and sizes[it] < many}
        folders -= {it for it in bundles if it != blog_of(it)}  # the parts of one post
        return {path: page for path, page in dated.items() if page.place.folder in folders} or dated

    @Remembered
    def folders(self) -> list[str]:
        """The folders where a new post may belong, the likeliest first. If there are several, its author is asked."""
        latest = [page.place.folder for page in newest(self.posts, MODELS).values()]
        folders = commonest(latest) + [page.place.folder for page in newest(self.posts, LATELY).values()]
        if len(latest) < MODELS:  # they may be one series inside a blog
            folders += (blog_of(folder) for folder in latest if blog_of(folder) not in ("", undated(folder)))
        return list(dict.fromkeys(folders))

    def namesakes(self, slug: str, title: str, language: str) -> list[str]:
        """The shown pages with this slug or title. Where all have a language suffix, none stands for any."""
        paths = dict.fromkeys([*self.by_word.get(slug, ()), *self.by_word.get(slugify(title), ())])
        return [path for path in paths if not language or self.pages[path].place.language == language]

    def is_hidden(self, path: str) -> bool:
        return bool(set(self.pages[path].draft_flags) & set(self.generator.draft_flags) or DRAFTS_FOLDER.search(path))

    def is_draft(self, path: str) -> bool:
        """Whether its author takes it for one, though the generator may not. A status is often only a notes app's."""
        return self.is_hidden(path) or bool(set(self.pages[path].draft_flags) - {"status"})

    def like(self, link: str) -> str:
        """The file whose path ends most like this link; "" if none has its name."""
        files = self.by_name.get(link.rpartition("/")[2], [])
        return max(files, key=lambda file: (len(shared_tail(link, file)), -len(file)), default="")

    def served_root(self, path: str) -> str | None:
        """The folder that the generator serves this path from."""
        theme = re.match(rf"{re.escape(self.config.root)}themes/[^/]+/", path)
        roots = ((theme[0] if theme else self.config.root) + folder for folder in self.generator.served)
        return next((root for root in roots if path.startswith(root) and not path.startswith("_", len(root))), None)

    def build_commands(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Yield each command that may build the site, the likeliest first, with the program that it needs."""
        root = self.config.root
        for needed, command in self.generator.builds.items():
            if not needed or root + needed in self.files:
                line = f"cd {shlex.quote(root)} && {command}" if root else command
                yield command.split()[0], ("sh", "-c", line) if "&&" in line else tuple(line.split())

    def files_of(self, path: str, document: Document) -> dict[str, str]:
        """Return the files that a post links, and those in a folder that it has to itself, by their links or names."""
        linked = {link: file for link in document.files if (file := linked_file(self, path, link))}
        own = own_folder(path) + "/"
        inside = [file for file in self.files if file.startswith(own) and file != path]
        if any(file in self.pages for file in inside):
            return {link: file for link, file in linked.items() if not file.startswith(own)}
        return {file.removeprefix(own): file for file in inside if file not in linked.values()} | linked

    def files_moving(self, old_path: str, new_path: str) -> dict[str, str]:
        """Return the new path of each file that moves along with a post."""
        own = own_folder(old_path) + "/"
        return {file: moved_along(file, old_path, new_path) for file in self.files if file.startswith(own)}

    def style(self, folder: str | None = None) -> Style:
        """Of that folder; with none, of the one that most of the newest posts are in."""
        if folder is None:
            folder = self.folders[0] if self.folders else default_place(self).folder
        if folder not in self.styles:
            self.styles[folder] = learn_style(self, folder)
        return self.styles[folder]

    def choose_folder(self, answer: str) -> str:
        """Return the folder that an answer names: one of the site's by a part of its path, or else a new one."""
        folder = folder_template(normpath(answer))
        known = {page.place.folder for page in self.posts.values()}
        named = [path for path in known if f"/{undated(path)}".endswith(f"/{folder}")]
        if len(named) == 1 and folder not in known:
            return named[0]
        if not can_hold_posts(self, folder):
            raise ask_folder(self, f"The site would show no post in {shorten(one_line(answer), 100)}. ")
        return folder

    def may_link(self, path: str, document: Document, file: str) -> bool:
        """Return whether the page at `path` names a file in a link, tag or key that leads to no other file."""
        name = basename(file)
        links = (link for link in named_in(document) if basename(link) == name)
        return any(linked_file(self, path, link) in (file, "") for link in links)

    def known_address(self, path: str, page: Page) -> str:
        """Return a page's address if DVLAW wholly understands how the site makes it, and otherwise ""."""
        has_odd_title = "title}" in address_template(path, self) and not re.fullmatch(r"(\w++[,:!?']? ?)++", page.title)
        is_known = self.config.knows_addresses and not page.place.language and not has_odd_title
        return address_of(path, page, self) if is_known or claimed_address(page) else ""

    def date_for(self, at: datetime, zone: ZoneInfo) -> datetime:
        """After that of each post that has gone out before it, since the site lists them by their dates."""
        dates = (instant_in(page.stamp or page.date, zone) for page in islice(self.posts.values(), 100))
        taken = {int(it.timestamp()) for it in dates if it}
        second = max([int(dated_at(at, zone).timestamp()), *(it for it in taken if it <= at.timestamp())])
        while second in taken:
            second += 1
        return datetime.fromtimestamp(second, zone)


def address_template(path: str, site: Site) -> str:
    templates = (it for folder, it in site.config.addresses.items() if f"/{folder}/" in f"//{path}")
    return next(templates, site.generator.addressing.usual) if site.generator.posts_in in path else "{folders}/{name}/"


def claimed_address(page: Page) -> str:
    claimed = page.placing.get("url") or page.placing.get("permalink") or page.placing.get("path") or ""
    return (
        "" if re.search(r"[:{]", claimed) or claimed.lower() in YES + NO else claimed
    )  # another site's, or a template


def address_of(path: str, page: Page, site: Site) -> str:
    """Return where the site's settings seem to put a page, like "/2026/06/rain/", or "". See `known_address`."""

    def as_part(words: str) -> str:
        return re.sub(r"[^\w./+~@-]", "", "-".join(fold(words).split()))

    folders, name = posixpath.split(own_folder(path).removeprefix(site.config.root))
    folders, slug = re.sub(r"^((content|src|source|docs)(/|$))+", "", folders), page.placing.get("slug")
    categories = page.placing.get("categories") or page.placing.get("category") or ""
    parts = {"year": page.date[:4], "month": page.date[5:7], "day": page.date[8:10], "slug": page.slug}
    parts |= {
        "name": as_part(name),
        "title": as_part(page.title),
        "categories": as_part(re.sub("[, ]+", "/", categories)),
    }
    parts |= {"slug_or_name": as_part(slug or name), "slug_or_title": as_part(slug or page.title)}
    parts |= {"folders": as_part(folders), "section": as_part(folders).partition("/")[0]}
    address = claimed_address(page) or re.sub(
        r"\{(\w+)\}", lambda it: parts.get(it[1], ":"), address_template(path, site)
    )
    return "" if ":" in address else re.sub("/+", "/", f"/{address}")


def bare_address(address: str) -> str:
    return re.sub(r"(/index)?\.html$", "", address.lower()).strip("/")


# == House style =======================================================================================================


class ImageRule(NamedTuple):
    """Where a post keeps an image and how it links it.

    {folder} is the folder that the post stands in, and {post} is its own, or the one that is named after it.
    """

    folder: str  # "static/images/{year}"
    root: str | None = None  # what the link leaves out of that: "static/". None for a path from the post's file
    before: str = ""  # what it has in its place: "/", or "{{ site.baseurl }}/"
    after: str = ""
    bundle_file: str = ""  # the shape that the post must have for this, like "/index"


class Style(NamedTuple):
    """What the site's newest posts in one folder have in common."""

    place: Place
    bundle_files: Sequence[str] = ("",)  # the shapes that they have, the commonest first
    has_bundles: bool = False  # some post has a folder of its own, if not one of those
    suffixes: Sequence[str] = ()
    header: Header = "yaml"
    date_key: str = "date"  # "": they have none
    has_title: bool = True
    keys: Sequence[str] = ()  # those that all of them have
    forms: Mapping[str, str] = {}  # a key in lower case: the form that they all give its value
    agreed: Mapping[str, str] = {}
    syntax: Collection[str] = ()
    rules: Mapping[str, Sequence[ImageRule]] = {}  # by `manner_of`, the commonest first
    companions: Collection[str] = ()  # by `companion_name`, the files that they keep without linking them


def default_place(site: Site) -> Place:
    """With no dated post: the way that most of the pages are named, in a folder that sounds like a blog if one does."""
    name, content, votes = site.config.generator, site.config.root + site.generator.content, Counter[Place]()
    for page in site.pages.values():
        place, is_listing = page.place._replace(name="", language="", suffix=".md"), page.place.name == "_index"
        in_section = f"{place.folder}/".startswith(content) and len(place.folder) > len(content)
        if in_section and "/_" not in f"/{place.folder}" and not site.generator.posts_in:
            votes[place] += not is_listing
    fitting = [place for place in votes if name or POSTS_FOLDER.search(place.folder)]
    usual = template_place(site.config.root + site.generator.layout)
    return max(fitting, key=lambda place: (bool(POSTS_FOLDER.search(place.folder)), votes[place]), default=usual)


def template_place(template: str) -> Place:
    """Of a template in GENERATORS."""
    return place_of(fill_in(template, date(2000, 1, 2), slug="x"))


def as_template(text: str, path: str, page: Page) -> str:
    """A folder that one post uses, as any post would."""
    own = own_folder(path)
    if f"{text}/".startswith(f"{own}/"):
        return "{post}" + text.removeprefix(own)
    names = {basename(own): "{name}", page.place.name: "{slug}", page.slug: "{slug}"}
    return folder_template("/".join(part and names.get(part, part) for part in text.split("/")))


ALIAS = re.compile(r"[$@~%#][\w$%-]*/")  # which the site's own code replaces, as in "$m$/a.png"
LINK_HEAD = re.compile(r"[^\s()\[\]<>;]*")  # all that may stand before a file's own path in a link


def rule_of(site: Site, path: str, manner: str, target: str) -> ImageRule | None:
    """None for a link that leads to no file of the site's."""
    page, own = site.pages[path], own_folder(path)
    before, link, after = split_target(target)
    near = normpath(posixpath.join(dirname(path), link))
    if near in site.files:
        before += "./" if link.startswith("./") else ""
        if page.place.bundle_file and near.startswith(f"{own}/"):
            return ImageRule("{post}", None, before, after, page.place.bundle_file)
        return ImageRule(as_template(dirname(near), path, page), None, before, after)
    file = normpath(f"{own}/{link}")  # as Hexo keeps them
    if file not in site.files:
        file = site.like(link)
    tail = shared_tail(link, file)
    parts = dirname(file), file.removesuffix(tail), link.removesuffix(tail)
    is_whole = parts[2] in ("", "/", f"{site.config.base}/") and (before or manner != "text" or "/" in link)
    is_proved = "/" in tail or is_whole or file.startswith(f"{own}/") or ALIAS.fullmatch(parts[2])  # no name alone
    if not file or not is_proved or not LINK_HEAD.fullmatch(parts[2]):
        return None
    folder, root, head = (as_template(part, path, page) for part in parts)
    return ImageRule(folder, root, before + head, after, page.place.bundle_file if folder == "{post}" else "")


def with_slug_folders(rules: list[ImageRule]) -> list[ImageRule]:
    """Where posts each have a folder for their images, however it is named, a new post gets one too."""
    users = Counter(rule.folder for rule in rules)
    parents = Counter(dirname(folder) for folder, number in users.items() if number == 1)
    generalised = []
    for rule in rules:
        parent = dirname(rule.folder)
        has_few_users = users[rule.folder] < min(parents[parent], 4)  # one post, or a series
        is_own = has_few_users and "{" not in rule.folder.removeprefix(parent)
        fits = len(parent) > len(rule.root or "")
        generalised.append(rule._replace(folder=f"{parent}/{{slug}}") if is_own and fits else rule)
    return generalised


def is_sure_to_work(rule: ImageRule, site: Site) -> bool:
    """Whether the generator itself would show an image that is kept and linked so, with no help from a theme."""
    if rule.root is None:
        return bool(rule.bundle_file) or site.generator.follows_links is not False
    head = re.sub(r"^\w*:?//[^/]+", "", split_target(f"{rule.before}x")[1])
    return rule.root == site.served_root(f"{rule.folder}/") and head in ("/x", f"{site.config.base}/x")


def learn_image_rules(site: Site, posts: Mapping[str, Page]) -> dict[str, list[ImageRule]]:
    """For each manner of link, from the newest posts that have one."""
    votes: dict[str, list[ImageRule]] = defaultdict(list)
    for path, page in posts.items():
        own = defaultdict(list)
        for manner, target in page.links[:50]:
            if rule := rule_of(site, path, manner, target):
                own[manner].append(rule)
        for manner, rules in own.items():
            votes[manner].append(commonest(rules)[0])
        if len(votes.get("text", ())) == RECENT:
            break
    if site.config.generator:  # a way that only a post or two have may be their mistake
        users = Counter((rule.root, rule.before) for rule in votes["text"])
        votes["text"] = [it for it in votes["text"] if users[it.root, it.before] > 2 or is_sure_to_work(it, site)]
    return {manner: commonest(with_slug_folders(rules)[:MODELS]) for manner, rules in votes.items() if rules}


def companion_name(file: str, links: Iterable[str]) -> str:
    """Return the kind of an unlinked file: "featured" for featured.png, or "*.webp" for a.webp if a.jpg is linked."""
    stem, suffix = splitext(file)
    if any(splitext(link)[0] == stem for link in links):
        return f"*{suffix}"
    return file.partition(".")[0].lower()


def learn_companions(site: Site, posts: Mapping[str, Page]) -> set[str]:
    """Like "featured". A file that one post alone has left unlinked is only a leftover."""
    kept, bundles = Counter[str](), {own_folder(path): page for path, page in posts.items() if page.place.bundle_file}
    for folder, page in bundles.items():
        linked = {basename(split_target(target)[1]) for _, target in page.links}
        names = {basename(file) for file in site.by_folder.get(folder, ()) if not is_page(file)}
        kept.update({companion_name(name, linked) for name in names - linked})
    is_usual = re.compile(r"feature|cover|thumbnail").match
    return {name for name, posts_with in kept.items() if name and (posts_with > 1 or is_usual(name))}


def learn_syntax(posts: Iterable[Page]) -> set[str]:
    """Never private notes: a %% in a post may be about printf, and a site that knows them would not show them."""
    uses = Counter(kind for page in posts for kind in page.syntax)
    return {kind for kind in uses if kind != "empty" or uses[kind] > 1} - {"heading", "private"}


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
    if site.posts and not posts:  # a new folder takes the style of the one above or beside it
        known = (page.place.folder for page in site.posts.values())
        style = site.style(max(known, key=lambda it: (shared_start(it.split("/"), folder.split("/")), it in folder)))
        return style._replace(place=style.place._replace(folder=folder))
    models, recent = list(newest(posts, MODELS).values()), newest(posts, RECENT)
    places = [page.place for page in models] if dated else [default_place(site)]
    others = (page.place for page in site.posts.values() if page.place.folder in site.folders)
    shapes = commonest(
        place.bundle_file for place in (places if len(places) >= MODELS else [*places, *islice(others, MODELS)])
    )
    languages = {place.language for place in places}
    place = Place(
        folder=folder,
        prefix=commonest(place.prefix for place in places)[0],
        name="",
        bundle_file=shapes[0],
        language=languages.pop() if len(languages) == 1 and len(places) >= MODELS else "",
        suffix=commonest(place.suffix for place in places)[0],
    )
    style = Style(
        place=place,
        bundle_files=shapes,
        has_bundles=any(page.place.bundle_file == "/index" for page in recent.values()),
        suffixes=commonest(page.place.suffix for page in recent.values()),
        header=site.generator.headers[0],
        syntax=learn_syntax(recent.values()),
        rules=learn_image_rules(site, posts) or learn_image_rules(site, site.posts),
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


def ask_folder(site: Site, preamble: str = "") -> Unfit:
    """Return the question of which folder an article is for."""
    folders = dict.fromkeys([*site.folders, *(page.place.folder for page in site.posts.values())])
    return Unfit(f"{preamble}Which folder is it for? For a new one, say “folder: …”.", "folder", list(folders))


def can_hold_posts(site: Site, folder: str) -> bool:
    """Whether the site would show a post there, though it may have none yet."""
    if any(page.place.folder == folder for page in site.pages.values()):
        return True
    inside, generator = FIELD.sub("x", folder) + "/", site.generator
    known = site.style().place.folder.split("/")
    is_skipped = any(it[:1] == "_" and it not in known for it in folder.split("/"))  # as several generators do
    if is_skipped or not re.fullmatch(FOLDERS, inside) or not is_page(f"{inside}x.md"):
        return False
    is_near = generator.posts_in or folder.partition("/")[0] == known[0]
    tops = (site.config.root + generator.content, *(f"{blog_of(it)}/" for it in site.folders))
    is_built = inside.startswith(tops) and generator.posts_in in inside
    is_in_post = any(f"{it}/index.md" in site.posts for it in PurePosixPath(inside, "x").parents)
    return bool(is_near) and is_built and not (is_in_post and generator.follows_links is False)


# == Placing a post ====================================================================================================

PAGE_ENDINGS = (*ARTICLES, ".html", *(f"/index{suffix}" for suffix in (*ARTICLES, ".html")), "/_index.md")


class Upcoming(NamedTuple):
    """An article that another links to, and that is not out."""

    label: str  # its number and title
    slug: str
    name: str
    path: str  # where it is expected to go
    is_earlier: bool  # it goes out before the one that links to it

    def is_named(self, name: str) -> bool:
        """Return whether a link that ends in this name is meant for it."""
        return name in (self.slug, slugify(self.name))


class Draft(NamedTuple):
    """All that the library needs to know of an article, besides its text."""

    title: str = ""
    slug: str = ""
    name: str = ""  # this and the next are its `FileName`
    ending: str = ".md"
    keys: Mapping[str, str] = {}  # see `Document.first_keys`
    images: Mapping[str, str] = {}  # by their links
    uncleaned: Collection[str] = ()  # the digests of those that may tell where they were made
    left_out: Sequence[str] = ()  # the files of its bundle that do not go with it
    from_notes: bool = False  # it came from a notes app
    is_upload: bool = False  # its images come by chat, and are not beside it

    folder: str = ""  # that its author has chosen
    planned_folder: str = ""  # that it takes if the site leaves a choice
    key_answers: Mapping[str, bool] = {}  # whether to publish each key that its author has been asked about
    upcoming: Sequence[Upcoming] = ()

    site_path: str = ""  # where it stands, if it is a draft in the site
    former_path: str = ""  # where it was before it was taken down...
    former_address: str = ""  # ...and its address there

    path: str = ""  # where it is, if it is out
    address: str = ""  # that a build has found for it there
    own_files: Sequence[str] = ()  # the site's files that only it uses
    linked_by: str = ""  # a file that would not build without it

    @property
    def fixed_path(self) -> str:
        """Return its path if it is in the site already and stays there, and otherwise ""."""
        return self.path or ("" if DRAFTS_FOLDER.search(self.site_path) else self.site_path)


class Layout(NamedTuple):
    """A site, with the few settings that say where and when things go in it."""

    site: Site
    zone: ZoneInfo
    path: str = ""
    image_path: str = ""
    url: str = ""

    def style_for(self, draft: Draft) -> Style:
        """Return the style of a draft's folder, or of the usual one while that is an open question."""
        with suppress(Unfit):
            return self.site.style(folder_for(draft, self))
        return self.site.style()

    def path_for(self, draft: Draft, at: datetime) -> str:
        """Return the path that a draft is expected to get at this time, without reading its text."""
        return post_path(draft, self.style_for(draft), self, day_of(at, self.zone))

    def url_for(self, slug: str, at: datetime, has_builders_day: bool) -> str:
        """Fill in the `url` template for a post that goes out at this time."""
        zone = self.site.builders_zone if has_builders_day else self.zone
        return fill_in(self.url, day_of(dated_at(at, self.zone), zone), slug=quote(slug))

    def time_in(self, keys: Mapping[str, str], default_time: time) -> datetime | None:
        """Return the time that these keys of a text give it, or None. A bare day gets the default time."""
        written = first_of(value for key, value in keys.items() if plain_key(key) in DATE_KEYS) or ""
        at = instant_in(written, self.zone) or instant_in(read_date(written), self.zone)
        if at and ":" not in written:
            return datetime.combine(at.date(), default_time, self.zone)
        return at

    def has_post_at(self, path: str) -> bool:
        """Return whether a page at this path would be one of the posts."""
        folders = self.site.folders or [self.site.style().place.folder]
        if self.path:
            folders = [self.path.partition("{")[0].rpartition("/")[0]]
        among_posts = any(path.startswith(f"{undated(folder)}/".lstrip("/")) for folder in folders)
        return (among_posts or bool(DRAFTS_FOLDER.search(path))) and "/_index." not in path

    def posts_titled(self, words: str) -> list[str]:
        """Return the paths of the shown posts that have all these words in their titles, the newest first."""
        wanted = words_of(words).split()
        paths = []
        for path, page in self.site.shown.items():
            title = words_of(page.title or page.slug)
            if wanted and all(word in title for word in wanted) and (page.date or self.has_post_at(path)):
                paths.append(path)
        return paths

    def check_branch(self) -> None:
        """Refuse a branch that holds only built pages, where a post would be committed and never shown."""
        site = self.site
        has_sources = site.config.generator or self.path or any(page.header for page in site.pages.values())
        if not has_sources and "index.html" in site.files and sum(path.endswith(".html") for path in site.files) > 1:
            way_on = "Set branch in dvlaw.toml to the one with its sources, or set path if posts do belong here."
            cause = f"The site's branch {site.branch} holds built pages, and no posts. {way_on}"
            raise Unfit(cause, "place", by_site=True)

    def describe(self, today: date) -> str:
        """Return one line that says where posts, their images and their dates go."""
        folders = self.site.folders
        style = self.site.style()
        example = fill_in(self.path or style.place.template, today, slug="my-post")
        source = "the site's newest posts" if folders else "default, since the site has no dated post"
        parts = [f"Posts go to {example}, by {'the path setting' if self.path else source}"]
        if len(folders) > 1 and not self.path:
            parts.append(f"they are in {len(folders)} folders, so I ask which")
        rule = first_of(style.rules.get("text", ()))
        image_folder = self.image_path or (rule and rule.folder)
        if image_folder == "{post}":
            parts.append("images go beside the post")
        elif image_folder:
            image_folder = fill_in(image_folder, today, slug="my-post", name="my-post", post=own_folder(example))
            parts.append(f"images go in {image_folder}")
        parts.append(f"the date goes in “{style.date_key}”" if style.date_key else "no date is added")
        return "; ".join(parts)

    def set_key(self, original: Document, name: str, text: str, draft: Draft) -> bytes:
        """The file with one key changed, and written as the site's posts write it."""
        site = self.site
        style = self.style_for(draft)
        document = with_header(original, style.header) if not original.header else original
        key, heading, edits = key_for(name, document, site, style), document.heading, []
        entry = document.entry(key)
        if not key:
            raise Unfit(f"No post of the site has a key “{shorten(name, 40)}”. To mend words: “fix: teh -> the”.")
        if plain_key(key) in (*DATE_KEYS, "draft", "published", "dvlawstage") or key == style.date_key:
            raise Unfit(f"I set {key} myself, when the article goes out. Give it a time, or say “hold”.")
        form = style.forms.get(key.lower(), form_of(entry, document) if entry else "list" if name == "tags" else "")
        if form == "keys":
            raise Unfit(f"The site's posts have keys of their own inside {key}. Set it in the file.")
        if name == "title" and heading and heading.leads and heading.words == document.title:
            edits.append(Edit(heading.start, heading.end, f"# {text}" + document.newline.removesuffix("\n")))
            if not document.value("title") and not style.has_title:
                return document.edited(edits)
        spelled = spell_value(text, key, '"' if name == "title" and is_title_cut(document) else form, document, site)
        return read_document(document.edited([*edits, put_key(document, key, spelled)])).text.encode()


def folder_for(draft: Draft, layout: Layout) -> str:
    """Return the template of the folder that a draft goes to. Raise Unfit if its author has to choose one."""
    site = layout.site
    if path := draft.fixed_path or fill_in(layout.path, date(2000, 1, 2), slug="x"):
        return place_of(path).folder
    if original := original_of(draft, site):
        return site.pages[original].place.folder
    if draft.folder and can_hold_posts(site, draft.folder):
        return draft.folder
    if len(site.folders) < 2:
        return site.style().place.folder
    if folder := folder_by_category(draft, site):
        return folder
    if draft.planned_folder and can_hold_posts(site, draft.planned_folder):
        return draft.planned_folder
    raise ask_folder(site)


def folder_by_category(draft: Draft, site: Site) -> str:
    """Where the site's posts with the article's categories are, if that is one folder, and by no mere chance."""

    def categories(keys: Mapping[str, str]) -> set[str]:
        return set(map(slugify, f"{keys.get('category', '')},{keys.get('categories', '')}".split(","))) - {""}

    own = categories(draft.keys)
    folders = [page.place.folder for page in site.posts.values() if own and categories(page.placing) == own]
    if len(set(folders)) != 1:
        return ""
    is_named_so = own & set(map(slugify, folders[0].split("/")))
    return folders[0] if is_named_so or (len(folders) >= 3 and folders[0] in site.folders) else ""


def original_of(draft: Draft, site: Site) -> str:
    """The path of the post of which this is a translation, if the site has it."""
    language = split_ending(draft.ending).language
    for path in site.by_word.get(slugify(draft.name) or draft.slug, ()):
        place = site.pages[path].place
        if place.language != language and slugify(place.name) in (slugify(draft.name), draft.slug):
            return path
    return ""


def must_stay_flat(draft: Draft, site: Site) -> bool:
    """In a folder of its own it would be parted from its translations, or from the links to it."""
    twin = draft.path or original_of(draft, site)
    return bool(twin) and not place_of(twin).bundle_file


def day_for(site: Site, style: Style, document: Document, at: datetime, zone: ZoneInfo) -> date:
    """The day in its path. Where that is its only date, the builder's own day must have reached it."""
    if style.date_key or any(plain_key(key) in DATE_KEYS for key in document.entries):
        return day_of(at, zone)
    return min(day_of(at, zone), day_of(at, site.builders_zone))


def suffix_for(own: str, site: Site, style: Style) -> str:
    """Plain Markdown takes the site's suffix, and any other kind keeps its own."""
    if own not in MARKDOWN or own in style.suffixes:
        return own
    fallback = ".md" if ".md" in site.config.suffixes else style.place.suffix
    return next((suffix for suffix in style.suffixes if suffix in MARKDOWN), fallback)


def shape_for(own: str, style: Style) -> str:
    """Where the site's posts have several shapes, the article's own decides."""
    if own in style.bundle_files or (own == "/index" and style.has_bundles):
        return own
    return next(filter(None, style.bundle_files), "")


def post_path(draft: Draft, style: Style, layout: Layout, day: date, bundle_file: str = "") -> str:
    """`bundle_file` is the shape that its images need, if they need one."""
    if draft.fixed_path:
        return draft.fixed_path
    site = layout.site
    own, slug = split_ending(draft.ending), draft.slug
    suffix = suffix_for(own.suffix, site, style)
    if layout.path:
        path = fill_in(layout.path, day, slug=slug)
        stem, usual = splitext(path)
        bundle_file = "/index" if bundle_file and not place_of(path).bundle_file else ""
        return stem + bundle_file + own.language + (usual if own.suffix in MARKDOWN else own.suffix)
    if original := original_of(draft, site):
        theirs = site.pages[original].place
        return original[: -len(theirs.language + theirs.suffix)] + own.language + suffix
    shape = shape_for(own.bundle_file, style) or bundle_file
    if style.place.prefix:  # its own date gives way to the site's
        forms = (*DATED_NAMES[:7], re.sub(r"[_.]", "-", style.place.prefix).rstrip("- "))
        slug = split_date(slug, forms)[1] or split_date(slugify(draft.title), forms)[1] or slug
    if shape == f"/{slug}":  # its file is named as every post's is, which says nothing
        slug = slugify(draft.title)
    place = style.place._replace(bundle_file=shape, language=own.language or style.place.language, suffix=suffix)
    if place.prefix.endswith("}") and fill_in(place.template, day) in site.files:  # named by its day, as another is
        place = place._replace(prefix=f"{place.prefix}-")
    return fill_in(place.template, day, slug=slug)


def page_of(path: str) -> str:
    """What two files have in common if a generator would give them one address."""
    return fold(own_folder(path) + place_of(path).language)


def leads_to(target: str, post: str) -> bool:
    """A target like "../posts/rain/" or "rain.md" gives only the end of a path."""
    target = re.sub(r"^[./]+|/$", "", target)
    theirs = page_of(target if target.endswith(ARTICLES) else f"{target}.md")
    return any(
        f"/{it}".endswith(f"/{theirs}") for it in (page_of(post), fold(own_folder(post)).removesuffix("/_index"))
    )


def check_free(site: Site, path: str, *twins: str) -> None:
    parents = (str(parent) for parent in PurePosixPath(path).parents)
    for other in (path, *twins, *parents):  # a parent among the files is a symlink or a submodule
        if taken := site.folded.get(fold(other)):
            way_on = "If that is another article, change this one's slug."
            if path.startswith(f"{taken}/"):
                way_on = "It is not a real folder, so set another path in dvlaw.toml."
            raise Unfit(f"The path is taken: the site already has {taken}. {way_on}", "place", by_site=True)


def check_address(path: str, page: Page, site: Site, but: str = "") -> None:
    """Refuse a post that claims another page's address, or that the site's settings would put at it."""
    address = address_of(path, page, site)
    is_certain = (
        claimed_address(page) or site.config.addresses or site.generator.posts_in
    )  # else `check_place` has told
    other = site.by_address.get((bare_address(address), page.place.language), path) if address and is_certain else path
    if other not in (path, but):
        template = address_template(path, site)
        way_on = f"If that is another article, change this one's {'title' if '{title}' in template else 'slug'}."
        if claimed_address(page):
            way_on = "Change or remove that line."
        elif not re.search("slug|name|title", template):
            way_on = "The site has one address for each day, so give it another day."
        raise Unfit(f"Its address is taken: the site's {other} is at {address}. {way_on}", "place", by_site=True)


def check_place(draft: Draft, path: str, site: Site, style: Style) -> None:
    """Refuse a post that would overwrite a file of the site's, or share a page's address."""
    if draft.site_path and site.origin and draft.site_path not in site.files:
        raise Unfit(f"The site no longer has the draft {draft.site_path}.", "place", by_site=True)
    if path == draft.site_path:
        return
    if draft.slug in ("", "index"):
        raise Unfit(
            "No address can be made from this name. Add a line like “slug: my-post” to the front matter.", "place"
        )
    place, own, twins = place_of(path), own_folder(path), []
    for ending in PAGE_ENDINGS:
        stem, suffix = splitext(ending) if "/" in ending else ("", ending)
        twins.append(own + stem + place.language + suffix)
    if "{" not in style.place.folder + style.place.prefix:  # with no date in an address, a slug can be had only once
        for other in site.by_word.get(draft.slug, ()):
            page = site.pages[other]
            if (page.slug, page.place.folder, page.place.language) == (draft.slug, place.folder, place.language):
                twins.append(other)
    check_free(site, path, *twins)


PLAIN_SECTION = b"+++\ntransparent = true\nrender = false\n+++\n"  # its posts are listed by the section above


def new_sections(path: str, site: Site) -> dict[str, bytes]:
    """Zola lists no post in a folder without an _index.md, so a new year's gets one like that of the year before."""
    sections: dict[str, bytes] = {}
    for folder in map(str, PurePosixPath(own_folder(path)).parents) if site.generator.needs_sections else ():
        section, template = f"{folder}/_index.md", folder_template(folder)
        models = [it for it, page in site.pages.items() if page.text and page.place.folder == template]
        if section in site.files or not models:
            is_new = not any(it.startswith(f"{folder}/") for it in site.pages) and folder != "."
            sections |= {section: PLAIN_SECTION} if is_new and site.posts else {}
            continue
        model = max(models)
        if site.pages[model].title and not template.endswith("{year}"):  # it may name its month in any way
            raise Unfit(
                f"Zola would not list it until the site has {section}. Add one like {model}.", "place", by_site=True
            )
        old_year, new_year = ("".join(re.findall(r"(?:19|20)\d\d", it)[:1]) for it in (model, section))
        sections[section] = site.pages[model].text.replace(old_year, new_year).encode()
    return sections


# == Placing images ====================================================================================================


KNOWN_TEMPLATE = re.compile(r"url\b|\blink |^[{|](attach|static|filename)")  # "{{ site.baseurl }}/a.png"
LEADING_TEMPLATE = re.compile(r"""^\{.*[}"']""")  # "{{ site.baseurl }}" in the same
OUTSIDE_FOLDER = re.compile(r"\.\./|/|~|\w:")  # "../a.png", "~/a.png", "C:/a.png"
FROM_ELSEWHERE = re.compile(r"[/@~]|\.\./")  # "/a.png", "@/a.png": not a path down from the post
TO_SITE_ROOT = re.compile(r"^(\.\./|[@~]/|@site/)*")  # "../../" in "../../static/a.png"


BESIDE_INDEX = ImageRule("{post}", bundle_file="/index")  # in NAME/, with the post as NAME/index.md


def from_root(site: Site, folder: str) -> ImageRule | None:
    """Links to a folder that the generator serves from the site's root."""
    root, link = site.served_root(f"{folder}/"), site.generator.root_link
    is_needless = "base" in link and not site.config.base
    return (
        None if root is None else ImageRule(folder, root, link if link and not is_needless else f"{site.config.base}/")
    )


def rule_in(site: Site, style: Style, folder: str) -> ImageRule:
    """For the `image_path` setting."""
    for rule in style.rules.get("text", ()):
        if rule.root is not None and f"{folder}/".startswith(rule.root or rule.folder.partition("/")[0] + "/"):
            return rule._replace(folder=folder)
    if served := from_root(site, folder):
        return served
    if site.generator.follows_links or not site.config.generator:
        return ImageRule(folder)
    raise Unfit(f"{site.config.generator} would not serve images from {folder}. Set another image_path in dvlaw.toml.")


def rule_without_bundle(site: Site) -> ImageRule | None:
    if site.generator.follows_links:
        return ImageRule("{folder}")
    return from_root(site, f"{site.config.root}{site.config.image_folder or site.generator.usual_images}/{{slug}}")


def image_rule(style: Style, layout: Layout, own: str, in_bundle: str) -> ImageRule | None:
    """Where a new post's images go, and how its text links them. None if there is nothing to go by.

    `own` is the `bundle_file` of the article's own file, and `in_bundle` that of its post if it had no images.
    """
    site = layout.site
    if layout.image_path:
        return rule_in(site, style, layout.image_path)
    rules = list(style.rules.get("text", ()))
    if own and site.generator.bundles and not rules:
        return BESIDE_INDEX
    for rule in (rule for manner, others in style.rules.items() if manner != "text" for rule in others):
        if rule.root is None or (rule.folder == "{post}" and site.generator.bundles):
            rules.append(rule)
        elif served := from_root(site, rule.folder):  # a theme may add to such a link what the text must spell out
            rules.append(served)
    beside = [rule for rule in rules if rule.folder == "{post}"]
    if beside and in_bundle:  # a link by the page's address would hold only while that is as we guess
        is_plain = beside[0].root is None or not site.generator.bundles
        return beside[0] if is_plain else ImageRule("{post}", bundle_file=beside[0].bundle_file)
    if rules:
        return rules[0]
    if site.generator.bundles or all(style.bundle_files) or in_bundle:
        return BESIDE_INDEX
    is_plain = all(splitext(path.lower())[1] in ("", *ARTICLES, *MEDIA) for path in site.files)  # no code
    if site.config.generator:
        return rule_without_bundle(site)
    return ImageRule("{folder}") if is_plain or not site.folders else None


def relative(path: str, folder: str) -> str:
    return posixpath.relpath(f"/{path}", f"/{folder}")


class Doubt(NamedTuple):
    """Something in a post that may end in a broken site or page. Its author is asked once."""

    cause: str  # a sentence. A doubt is known by this, so it names no line
    line: int = 0
    is_provable: bool = False  # a build would settle it
    odd_key: str = ""  # the key that it is about, if that could be left out

    @property
    def key(self) -> str:
        return digest_of(self.cause.encode())[:8]


class Fitting(NamedTuple):
    """An article's text on its way into a site, with all that decides what becomes of it."""

    draft: Draft
    document: Document  # with a header
    site: Site
    style: Style
    layout: Layout
    at: datetime
    day: date  # in its path
    path: str
    rule: ImageRule | None  # for its images
    unsure: Sequence[Mark] = ()  # links to files that were not found

    def doubt(self, offset: int, cause: str, is_provable: bool = False) -> Doubt:
        return Doubt(cause, self.document.line_of(offset), is_provable)


def other_files(draft: Draft, document: Document) -> list[str]:
    """Return the files that go with an article and have to stay beside it: all but the media that it links."""
    named = " ".join(named_in(document)) if draft.images.keys() - document.files else ""
    unlinked = {name for name in draft.images if name in named and name not in document.files}
    return [name for name in draft.images if name in unlinked or not name.lower().endswith(MEDIA)]


def fitting(draft: Draft, original: Document, layout: Layout, at: datetime) -> Fitting:
    """Decide a draft's style, path and rule for images. Its images may give it a folder of its own."""
    site = layout.site
    style = site.style(folder_for(draft, layout))
    day = day_for(site, style, original, at, layout.zone)
    path = post_path(draft, style, layout, day)
    place = place_of(path)
    rule = None
    if draft.images:
        rule = image_rule(style, layout, split_ending(draft.ending).bundle_file, place.bundle_file)
    travels_whole = other_files(draft, original)
    if travels_whole and site.generator.bundles and not (rule and rule.folder == "{post}"):
        rule = BESIDE_INDEX
    is_translation = place.language not in ("", site.config.language, style.place.language)
    is_lone_translation = is_translation and not original_of(draft, site)
    if rule and rule.folder == "{post}" and is_lone_translation and site.generator.follows_links is False:
        if not travels_whole:  # only the default language serves a bundle's files
            rule = rule_without_bundle(site)
    elif rule and rule.bundle_file and must_stay_flat(draft, site):
        rule = rule_without_bundle(site)
    elif rule and rule.bundle_file:
        path = post_path(draft, style, layout, day, rule.bundle_file)
    return Fitting(draft, with_header(original, style.header), site, style, layout, at, day, path, rule)


NAMED_FILE = re.compile(r"""(?<![^\s"'()<>=])[^\s"'()<>=.]*+\.[^\s"'()<>=]{1,200}+""")  # data.csv in read("data.csv")


@lru_cache(maxsize=4)
def named_in(document: Document) -> set[str]:
    """All that may be the name of a file, in its links, keys and tags, and in code that is run. Never in its prose."""
    is_run = re.compile(r" *```+ ?\{").match  # Quarto's ```{r}
    code = (it for it in document.stretches if it.kind == "script" or is_run(document.text, it.start))
    texts = [*TAG.findall(document.prose), *(document.text[it.start : it.end] for it in code)]
    names = [name for text in texts for name in (*NAMED_FILE.findall(text), *re.findall('"([^"]++)"', text))]
    names += [value.text for key, value in document.front.texts if key.lower() not in SENTENCE_KEYS]
    names += [re.split("[?#]", split_target(link.target)[1])[0] for link in document.links]
    return {normpath(name) for name in names[:MAX_MARKS] if 0 < len(name) < 250 and name.isprintable()}


def linked_file(site: Site, path: str, link: str) -> str:
    """The site's file that a link in the post at this path leads to, or ""."""
    near = (normpath(posixpath.join(folder, link)) for folder in (dirname(path), own_folder(path)))
    return first_of(it for it in near if it in site.files) or (site.like(link) if "/" in link else "")


class Links:
    """Works out what each of a post's links to a file becomes, and which files go with it."""

    def __init__(self, it: Fitting) -> None:
        self.draft, self.document, self.site, self.style = it.draft, it.document, it.site, it.style
        self.path = it.path
        self.folder, own = dirname(it.path), own_folder(it.path)
        names = {"folder": self.folder, "post": own, "name": basename(own), "slug": it.draft.slug}
        self.fill: Callable[[str], str] = lambda template: fill_in(template, it.day, **names)
        self.replaceable = it.draft.own_files
        self.images: dict[str, str] = {}  # path in the site: digest of the queue's copy
        self.folded: set[str] = set()
        self.lacking: dict[str, Mark] = {}
        self.edits: list[Edit] = []
        self.unsure: list[Mark] = []  # not found either, but the site may make or host these
        for mark in (mark for mark in it.document.marks if mark.file):
            self.place(mark, it)
        if place_of(it.path).bundle_file:
            self.carry_companions()
        else:
            self.unsure += (
                Mark(0, 0, "link", name) for name in other_files(it.draft, it.document) if name not in it.document.files
            )

    def place(self, mark: Mark, it: Fitting) -> None:
        digest = self.draft.images.get(mark.file)
        live = linked_file(self.site, self.path, mark.file) if self.draft.path and mark.kind != "embed" else ""
        if digest and live in self.replaceable and (self.is_served(mark) or live == self.near(mark.file)):
            self.images[live] = digest
            self.keep(mark)
        elif not digest or (
            self.site.files[live] == digest and self.is_served(mark) if live else self.is_in_site(mark, digest)
        ):
            self.find_in_site(mark)
        elif mark.file.lower().endswith(".heic") and mark.kind not in ("key", "tag"):  # a theme may convert those
            raise self.document.fault(mark, f"browsers do not show {shorten(mark.file, 100)}. Save it as a JPEG")
        elif it.rule:
            self.carry(mark, digest, self.rule_for(mark, it.rule, bool(it.layout.image_path)))
        else:
            raise Unfit(
                f"None of the site's posts has an image, so I cannot tell where {shorten(mark.file, 100)} would be "
                'served. Set image_path in dvlaw.toml to the site\'s image folder, like "assets/images".',
                by_site=True,
            )

    def carry_companions(self) -> None:
        for name, digest in self.draft.images.items():
            path = f"{self.folder}/{name}"
            if name not in self.document.files and (path not in self.site.files or path in self.replaceable):
                self.store(path, digest)

    def is_in_site(self, mark: Mark, digest: str) -> bool:
        if mark.file.startswith("/"):  # the site's own file comes before a namesake in the article's folder
            return mark.kind != "embed" and self.is_served(mark)
        return mark.file.startswith("../") and self.site.files.get(self.near(mark.file)) == digest

    def near(self, link: str, folder: str | None = None) -> str:
        return normpath(posixpath.join(self.folder if folder is None else folder, link))

    def mended(self, mark: Mark) -> str:
        """Its target, without a backslash or a space that would keep it from being followed."""
        if not mark.is_plain_link:
            return mark.target
        takes_spaces = mark.kind == "html" or self.document.text[mark.start - 1] == "<"
        slashed = re.sub(rf"(?!{ESCAPED.pattern})\\", "/", mark.target)
        return slashed.replace(" ", " " if takes_spaces else "%20")

    def rule_for(self, mark: Mark, usual: ImageRule, by_setting: bool) -> ImageRule:
        """Return the rule for one link: the `usual` one, unless the site's tags or keys of its kind have their own."""
        own = self.style.rules.get(manner_of(mark), ())
        if mark.kind == "tag" and own and own[0].folder == "{post}" and not (own[0].bundle_file or by_setting):
            return own[0]  # as Hexo's asset tags need
        if mark.kind != "key":
            return usual
        fitting = [rule for rule in own if rule.folder == usual.folder]
        elsewhere = [rule for rule in own if rule.folder != "{post}" and not by_setting]
        if fitting or elsewhere:
            return (fitting or elsewhere)[0]
        before = LEADING_TEMPLATE.sub("", usual.before)  # template code does not run in front matter
        return usual._replace(before=before, after="")

    # Files that go with the post

    def carry(self, mark: Mark, digest: str, rule: ImageRule) -> None:
        folder = self.fill(rule.folder)
        stays = mark.kind != "embed" and not OUTSIDE_FOLDER.match(mark.file) and rule.root is None
        if stays and folder == self.folder:  # beside the post, as it was beside the article
            file = self.store(posixpath.join(folder, mark.file), digest)
            is_sound = self.mended(mark) == mark.target and "[[" not in self.document.text[mark.start : mark.end]
            if file == self.near(mark.file) and is_sound and (rule.before in ("", "./") or mark.is_templated):
                return
        else:
            file = self.store(posixpath.join(folder, basename(mark.file).lstrip("._")), digest)
        self.relink(mark, file, rule)

    def store(self, path: str, digest: str) -> str:
        """Where the image goes. The same image there is shared; beside another, it gets a longer name."""
        stem, suffix = splitext(path)
        for name in (path, f"{stem}-{digest[:6]}{suffix}", f"{stem}-{digest}{suffix}"):
            if name in self.replaceable and self.images.setdefault(name, digest) == digest:
                return name
            if digest in (self.site.files.get(name), self.images.get(name)):
                return name
            if fold(name) not in self.site.folded and fold(name) not in self.folded:
                break
        check_free(self.site, name)
        self.images[name] = digest
        self.folded.add(fold(name))
        return name

    def relink(self, mark: Mark, file: str, rule: ImageRule) -> None:
        link = file.removeprefix(self.fill(rule.root)) if rule.root is not None else relative(file, self.folder)
        before = self.fill(rule.before).removesuffix("./" if link.startswith("../") else "")
        if mark.kind == "key":
            first = self.document.text[mark.start]
            target = self.document.spell(before + link, first if first in "\"'" else "")
        else:
            target = before + (link if mark.kind == "tag" else quote(link, safe="/@+,=")) + rule.after
        if mark.kind == "embed":
            if "embed" in self.style.syntax and basename(file) == mark.file:
                return
            words = "" if re.fullmatch(r"[\dx]+", mark.words) else re.sub(r"\|[\dx]+$", "", mark.words)  # less its size
            is_image = mark.file.lower().endswith(IMAGES)
            target = f"![{words}]({target})" if is_image else f"[{words or basename(file)}]({target})"
        self.edits.append(Edit(mark.start, mark.end, target))

    # Files that the site has

    def is_learned(self, mark: Mark) -> bool:
        """Whether it leads to a file just as the links of the site's posts do."""

        def fits(template: str, text: str) -> bool:
            template, text = (re.sub(r"^(\.\.?/)+", "", it) for it in (template, text))
            return bool(re.fullmatch(re.sub(r"\\\{\w+\\\}", ".+", re.escape(template)), text))

        for file in self.site.by_name.get(basename(mark.file), ()):
            tail = shared_tail(mark.file, file)
            for rule in (rule for rules in self.style.rules.values() for rule in rules):
                root = rule.root and rule.root.replace("{post}", own_folder(self.path))  # and no other post's
                is_same_root = root is not None and fits(root, file.removesuffix(tail))
                if is_same_root and fits(split_target(f"{rule.before}x")[1][:-1], mark.file.removesuffix(tail)):
                    return True
        return False

    def is_served(self, mark: Mark) -> bool:
        """For a link that is read as an address, and not as a path from the post's file."""
        link = TO_SITE_ROOT.sub("", mark.file.removeprefix(self.site.config.base + "/")).lstrip("/")
        is_anywhere = mark.kind in ("key", "tag") or mark.is_templated or not self.site.config.generator
        roots = {rule.root for rules in self.style.rules.values() for rule in rules}
        files = (it for it in self.site.by_name.get(basename(link), ()) if shared_tail(link, it) == link)
        is_usual = (is_anywhere or it.removesuffix(link) in (self.site.served_root(it), *roots) for it in files)
        return any(is_usual) or self.is_learned(mark)

    def find_in_site(self, mark: Mark) -> None:
        files, own = self.site.files, own_folder(self.path)
        if mark.kind == "embed":
            found = self.site.like(mark.file)
            rule = found and (from_root(self.site, dirname(found)) or ImageRule(""))
            return self.relink(mark, found, rule) if rule else self.missing(mark)
        from_file = self.near(mark.file)
        if from_file in files and self.near(mark.file, own) not in files and not self.is_followed(mark):
            served = from_root(self.site, dirname(from_file))
            return self.relink(mark, from_file, served) if served else self.missing(mark)
        homes = [self.folder, own, *([own_folder(self.draft.site_path)] if self.draft.site_path else [])]
        homes += [value.text.strip("/") for _, value in self.document.front.texts if value.text[:1] == "/"][:20]
        if any(self.near(mark.file, home) in files for home in homes):  # a theme may take their folder from a key
            return self.keep(mark)
        if any(str(parent) in files for parent in PurePosixPath(from_file.lstrip("/")).parents):
            return  # it leads through a symlink or into a submodule, where we cannot see
        for other_shape in (dirname(own), own):  # it was written for a flat post, or for a bundle
            if self.site.generator.follows_links and self.near(mark.file, other_shape) in files:
                return self.relink(mark, self.near(mark.file, other_shape), ImageRule(""))
        is_address = not mark.file.startswith(".") or not self.site.generator.follows_links
        is_bare = mark.is_plain_link and not FROM_ELSEWHERE.match(mark.file)
        if not is_address or not (self.is_learned(mark) if is_bare else self.is_served(mark)):
            return self.missing(mark)
        self.keep(mark)

    def is_followed(self, mark: Mark) -> bool:
        """Whether the site reads this link as a path from the post's file, and not from its page's address."""
        if not mark.is_plain_link:
            return True
        is_learned = any(it.root is None and it.folder != "{post}" for it in self.style.rules.get("text", ()))
        return is_learned or self.site.generator.follows_links is not False

    def keep(self, mark: Mark) -> None:
        if self.mended(mark) != mark.target:
            self.edits.append(Edit(mark.start, mark.end, self.mended(mark)))

    def missing(self, mark: Mark) -> None:
        """Note a link that leads to no file: as a fault if it surely has to, and otherwise as a doubt."""
        is_certain = mark.kind not in ("key", "tag") or mark.target.startswith((".", "/"))
        is_certain = is_certain and way_of(manner_of(mark), mark.target) not in self.site.unfound_ways
        is_computed = mark.is_templated and not KNOWN_TEMPLATE.search(mark.target)  # it may be on an image host
        is_beside = mark.file.lower().endswith(MEDIA[:-1]) and not FROM_ELSEWHERE.match(mark.file)  # and no PDF
        if is_certain and not is_computed and (is_beside or mark.file.lower().endswith(IMAGES)):
            self.lacking.setdefault(mark.file, mark)
        elif not is_computed:
            self.unsure.append(mark)

    def check_complete(self, but: Collection[str] = ()) -> None:
        """Raise Unfit if any link, apart from these, leads to a file that is surely missing."""
        lacking = [link for link in self.lacking if link not in but]
        if not lacking:
            return
        names = ", ".join(first_few([shorten(link, 100) for link in lacking], 8))
        is_image = lacking[0].lower().endswith(IMAGES)
        if self.draft.is_upload:
            cause = f"Send me its {'photos' if is_image else 'files'}: {names}."
        else:
            line = self.document.line_of(self.lacking[lacking[0]].start)
            cause = f"Line {line}: the {'image' if is_image else 'file'} is neither beside the article nor in the site"
            cause += f": {names}. Add it, or remove the link."
        raise Unfit(cause, "images", lacking, by_site=True)


# == Rewriting =========================================================================================================

MODIFIED_KEY = re.compile(r"(date|last)?(mod|modified|updated?)(date|datetime|at|on)?")  # "lastmod", "updatedDate"
NOT_TEXT = re.compile(r"(?i)true|false|yes|no|on|off|y|n|0\d+|[-+]?\d+[-.:,_][-.:,_\d]+")  # "No", "007", "3.10", "9:30"
FULL_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z| ?[-+]\d\d:?\d\d)?)?")  # as any builder reads one
ESCAPED_PAIR = re.compile(r"(?i)\\\\|(\\ud[89ab]\w\w\\ud[c-f]\w\w)")  # "\ud83c\udf27", as JSON writes an emoji


def dated_at(at: datetime, zone: ZoneInfo) -> datetime:
    """A minute early, since a builder whose clock is behind would hide the post; but never on the day before."""
    return max(at - timedelta(minutes=1), datetime.combine(day_of(at, zone), time(0), zone)).astimezone(zone)


def stamp_for(it: Fitting) -> str:
    local = it.site.date_for(it.at, it.layout.zone)
    return (
        local.isoformat(timespec="seconds") if it.site.config.hides_future else local.strftime(it.site.generator.stamp)
    )


def spell_date(it: Fitting, text: str, key: str, own_mark: str = "") -> str:
    mark = it.style.forms.get(key.lower(), own_mark if it.site.folders else "")
    return it.document.spell(text, mark) if mark in ("'", '"') else text


def has_key(it: Fitting, key: str) -> bool:
    entry, minds_case = it.document.entry(key), it.site.generator.minds_case and it.document.header != "pelican"
    return entry is not None and (entry.key == key or not minds_case)


def date_edits(it: Fitting) -> Iterator[Edit]:
    """Each date ends as one that the site can read, or goes. A post is not modified before it is published."""
    document, stamp = it.document, stamp_for(it)
    for entry in document.front.entries:
        key, value = plain_key(entry.key), date_value(entry)
        has_year, is_modified = re.search(r"\d{4}", value.text), MODIFIED_KEY.fullmatch(key)
        is_read, instant = is_modified or key in it.site.generator.dates, instant_in(value.text)
        is_own = key in DATE_KEYS or entry.key == it.style.date_key or (key == "published" and has_year)
        if is_own and value is not entry.value:
            yield Edit(value.start, value.end, spell_date(it, stamp, entry.key, value.quote))
        elif is_own or (is_modified and has_year and not (instant and read_date(value.text) >= read_date(stamp))):
            yield document.replace(entry, spell_date(it, stamp, entry.key, value.quote))
        elif is_read and instant and not FULL_DATE.fullmatch(value.text):
            yield document.replace(entry, spell_date(it, instant.isoformat(), entry.key, value.quote))
        elif is_read and not has_year and (not value.content or key in it.site.generator.dates):
            yield document.remove(entry)
    wanted = [it.style.date_key, *(key for key in it.site.config.required if plain_key(key) in DATE_KEYS)]
    if it.site.generator.posts_in and any(page.date.startswith(f"{it.day}") for page in it.site.posts.values()):
        wanted.append("date")  # the day in its name would not put it after that day's other post
    yield from (
        document.supply(key, spell_date(it, stamp, key))
        for key in dict.fromkeys(wanted)
        if key and not has_key(it, key)
    )


def flag_edits(it: Fitting) -> Iterator[Edit]:
    """No flag may be left that hides it."""
    document, style = it.document, it.style
    for key, entry in document.entries.items():
        is_flag = entry.value.text.lower() in ("", *YES, *NO) and entry.key != style.date_key
        if key == "dvlaw_stage" or not it.draft.key_answers.get(key, True):
            yield document.remove(entry)
        elif key == "published" and is_flag and key not in it.site.generator.dates:
            yield document.replace(entry, "true")
        elif key == "draft":
            yield document.replace(entry, "false")
        elif key == "status" and key in document.draft_flags and (style.header == "pelican" or key in style.forms):
            yield document.replace(entry, document.spell(style.agreed.get(key, "published")))


def key_edits(it: Fitting) -> Iterator[Edit]:
    """The keys that it lacks, and those that the site would stumble over as they are."""
    document, site, style = it.document, it.site, it.style
    wanted = {"title": it.draft.title} if style.has_title else {}
    wanted |= {"slug": it.draft.slug} if "slug" in site.config.required else {}
    for key, text in (wanted | dict(style.agreed)).items():
        spelled = document.spell(text, '"' if key == "title" else "")
        if not has_key(it, key):
            yield document.supply(key, spelled)
        if key in document.entries and document.entries[key].value.content == "":
            yield document.replace(document.entries[key], spelled)
    for key, entry in document.entries.items():
        value, is_needed = entry.value, entry.key in (*site.config.required, *style.keys)
        if style.forms.get(key) in ("list", "lines") and value.text and not value.text.lower().endswith(MEDIA):
            items = value.text.split("," if "," in value.text else site.generator.tags_gap)
            yield document.replace(entry, document.spell([item.strip(" #") for item in items if item.strip(" #")]))
        elif value.content == "" and not (site.generator.takes_empty_keys or (value.quote and is_needed)):
            if key in wanted or (key != "slug" and is_supplied(entry.key, style)):
                continue
            yield document.remove(entry)


def quoting_edits(it: Fitting) -> Iterator[Edit]:
    """Text stays text, where a reader of YAML would take it for something else, as Ruby's does ":a"."""
    document = it.document
    for key, value in document.front.texts if document.header == "yaml" else ():
        has_colon = value.text.startswith(":") or ": " in value.text
        if not value.quote and (has_colon or (key.lower() == "title" and NOT_TEXT.fullmatch(value.text))):
            yield Edit(value.start, value.end, document.spell(value.text, '"'))
        elif document.text.startswith('"', value.start):  # most readers refuse half of a character
            pairs = (pair for pair in ESCAPED_PAIR.finditer(document.text, value.start, value.end) if pair[1])
            yield from (Edit(*pair.span(), json.loads(f'"{pair[1]}"')) for pair in pairs)


EXPIRY_KEYS = ("expirydate", "unpublishdate")

HIDING_KEYS = (*EXPIRY_KEYS, "headless", "build", "_build", "render")  # each may hide a page
CLEANED = {  # a kind of mark that gives way to its words: what the card says of it
    "private": "Private notes (%%) left out",
    "size": "Images' sizes left out",
    "block": "Block ids (^) left out",
    "callout": "Callouts made quotations",
    "aside": "Callouts made quotations",
    "properties": "Notion's lists of properties left out",
    "zoom": "Resized images made plain ones",
}


def running_text(it: Fitting) -> str:
    """Its body as far as the generator would run tags in it, with all else hidden; "" if it runs none."""
    document, templating = it.document, it.site.generator.templating
    is_off = not it.site.config.runs_tags or re.search(templating.off_by, document.text[: document.body_start])
    if is_off or not re.search(templating.tag, document.body):
        return ""
    text = hidden(document.text, [Stretch(0, document.body_start, ""), *document.notes])
    return hidden(text, matches(templating.escaped, text))


def brace_edits(it: Fitting) -> Iterator[Edit]:
    """Code reaches the page as typed. A tag of the site's own that is merely indented is likelier meant to run."""
    templating, text = it.site.generator.templating, running_text(it)
    for start, end, kind in it.document.code if text else ():
        is_meant = kind == "indented" and all(tag_name(tag) in it.site.syntax for tag in find_tags(text[start:end]))
        for found in () if is_meant else re.compile(templating.in_code).finditer(text, start, end):
            yield Edit(*found.span(), found.expand(templating.escape))


def link_to_post(it: Fitting, other: str) -> str:
    site, page, url = it.site, it.site.pages[other], it.layout.url
    if template := (site.config.base and site.generator.post_link_in_base) or site.generator.post_link:
        path, near = other.removeprefix(site.config.root), quote(relative(other, dirname(it.path)))
        in_content = path.removeprefix(site.generator.content)
        return template.format(path=path, in_content=in_content, stem=splitext(in_content)[0], relative=near)
    if claimed_address(page):
        return site.config.base + quote(address_of(other, page, site))
    if "{slug}" in url and page.date:
        return urlsplit(fill_in(url, date.fromisoformat(page.date[:10]), slug=quote(page.slug))).path
    return f"../{quote(page.slug)}/"  # posts stand side by side


def link_for_note(it: Fitting, mark: Mark) -> str:
    """ "" if the site lacks it. A link to a page that is not built, or not in this language, would stop the build."""
    site, file = it.site, normpath(f"{dirname(it.path)}/{mark.target}")
    if file in site.files and not (file in site.shown and site.generator.post_link.startswith(("{{", "@"))):
        return mark.target  # the site follows such a link itself
    name = NOTION_ID.sub("", basename(mark.target).removesuffix(".md"))
    for other in [file] if file in site.shown else site.by_word.get(slugify(name), ()):
        page = site.pages[other]
        may_be_hidden = page.date > read_date(stamp_for(it._replace(at=it.at + timedelta(minutes=1))))
        may_be_hidden = may_be_hidden or any(key.lower() in HIDING_KEYS for key in page.keys)
        if page.header and page.place.language == place_of(it.path).language and not may_be_hidden:
            return link_to_post(it, other)
    return ""


def is_from_notes(it: Fitting) -> bool:
    return it.draft.from_notes or any(mark.kind in ONLY_IN_NOTES for mark in it.document.marks)


def note_edits(it: Fitting) -> Iterator[tuple[Edit | None, str]]:
    """Turn what only a notes app understands into Markdown. Each edit comes with what the card says of it."""
    from_notes = is_from_notes(it)
    for mark in (mark for mark in it.document.marks if mark.kind not in it.style.syntax and not mark.file):
        if mark.kind in ("wiki", "embed", "note", "app"):
            link = link_for_note(it, mark)
            if link and link != mark.target:
                yield Edit(mark.start, mark.end, f"[{mark.words}]({link})"), "Links to notes, now to their posts"
            elif from_notes and not link:
                yield Edit(mark.start, mark.end, mark.words), "Links to notes that the site lacks, now plain words"
            elif mark.kind == "wiki":
                yield None, "Pairs of [[brackets]], which go out as typed"
        elif mark.kind in CLEANED and (it.site.config.drops_html if mark.kind == "zoom" else from_notes):
            is_second_half = mark.words == ">)" or (mark.kind == "aside" and not mark.words)
            yield Edit(mark.start, mark.end, mark.words), "" if is_second_half else CLEANED[mark.kind]


def heading_edits(it: Fitting) -> Iterator[Edit]:
    """Or the title would show twice."""
    text, heading = it.document.text, it.document.heading
    if not heading or not heading.leads or "](" in text[heading.start : heading.end]:  # a link would be lost with it
        return
    if heading.words == it.draft.title and "heading" not in it.style.syntax:
        yield Edit(heading.start, len(text) - len(text[heading.end :].lstrip("\r\n")))


# == Faults and doubts =================================================================================================


def is_title_cut(document: Document) -> bool:
    """As in “title: Issue #5”. With a space after the #, it is plainly a comment."""
    title = document.entry("title")
    if not title or title.value.quote or document.header != "yaml":
        return False
    return re.match(r" #[^\s#]", document.text[title.value.end : title.value.end + 3]) is not None


def instant_in(text: str, zone: tzinfo = UTC) -> datetime | None:
    with suppress(ValueError):
        at = datetime.fromisoformat(re.sub(r" (?=[-+Z])", "", text))
        return at.replace(tzinfo=at.tzinfo or zone)
    return None


def check_public(text: bytes, original: Document, live: str = "") -> None:
    """The last check, on the very bytes of a commit. What the `live` post has already is public."""
    if b"%%" not in text:
        return
    document = readable(text)
    is_open = hidden(document.text, (it for it in document.stretches if it.kind in MARKDOWN_CODE))
    pairs = [document.text[it.start : it.end] for it in find_notes(is_open, 0, len(is_open))]
    if note := first_of(it for it in pairs if it not in live):
        cause = "this would publish a private note (%%…%%). Remove it, or if it is none, put it in `code`"
        raise bad_line(original.text, max(original.text.find(note.partition("\n")[0]), 0), cause)
    for sign in PRIVATE_SIGN.finditer(document.prose):
        words = document.text[sign.start() : sign.start() + 20].partition("\n")[0]
        if not PERCENTAGE.match(document.prose, sign.start()) and words not in live:
            cause = "this %% opens a private note that is never closed. Close it, or put it in `code`"
            raise bad_line(original.text, max(original.text.rfind(words), 0), cause)


def check_entry(document: Document, entry: Entry, it: Fitting) -> None:
    key, name = entry.key.lower(), it.site.config.generator
    line = f"{key}: {one_line(document.text[entry.value.start : entry.value.end])}"
    for pattern, cause in it.site.generator.refuses.items():
        if found := re.match(pattern, line, re.IGNORECASE):
            raise document.fault(entry, cause.format(*found.groups()))
    if key in EXPIRY_KEYS and entry.value.content:
        expiry = instant_in(entry.value.text)
        if expiry and expiry <= it.at:
            raise document.fault(entry, f"the expiry date ({entry.key}) has passed, so the site would hide the post")
        if not expiry and key in it.site.generator.dates:
            raise document.fault(entry, f"{name} needs a date like 2030-01-31 in {entry.key}. Write one, or remove it")
    if not it.site.config.has_tags and re.match(r"taxonomies(\.tags:|:.*\btags\b)", line):
        raise document.fault(entry, f"the site's settings have no taxonomy called tags, so {name} would not build it")


def check_document(document: Document, it: Fitting) -> None:
    """Refuse a text that this site would hide or choke on, and that rewriting cannot mend."""
    site, style, suffix = it.site, it.style, place_of(it.path).suffix
    name, headers = site.config.generator or "The site", site.generator.headers
    check_marks(document)
    if document.header not in (
        "",
        "yaml",
        style.header,
        *(headers if site.config.generator or not site.folders else ("toml",)),
    ):
        kind = "TOML front matter" if document.header == "toml" else "a header with no fence"
        raise Unfit(f"Line 1: {name} would print {kind} as text. Use YAML, between two lines of ---.")
    if site.generator.suffixes == MARKDOWN and suffix not in (*MARKDOWN, *style.suffixes):
        raise Unfit(f"{name} would not show a {suffix} file. Save it as Markdown, with .md.")
    for entry in document.front.entries:
        check_entry(document, entry, it)
    if is_title_cut(document):
        raise Unfit(
            "The title stops at its #, which starts a comment. Put it in quotes, or reply “title: …”.", "question"
        )
    for key in site.config.required:
        given = document.entry(key)
        if not (given and (given.value.content != "" or given.value.quote)) and not is_supplied(key, style):
            raise Unfit(f"The site's build would fail without “{key}” in the front matter. Add it.", by_site=True)


def is_supplied(key: str, style: Style) -> bool:
    """Whether a post gets a value for it without its author."""
    return plain_key(key) in (*DATE_KEYS, "title", "slug", "draft") or key in (style.date_key, *style.agreed)


EXPIRING = re.compile(r"(?i)[?&;](X-Amz-Expires|X-Goog-Expires|Expires|expirationTimestamp|jwt|se|ex)=")
ONLY_IN_VAULTS = re.compile(r"(?m)\^\[[^\[\]\n]++\](?![(\[])|^[ \t>]*+```(dataview|dataviewjs|query|tasks)\b")

DoubtFinder = Callable[[Fitting], Iterable[Doubt]]
DOUBTS: list[DoubtFinder] = []


def doubt(finder: DoubtFinder) -> DoubtFinder:
    """Have a function look at each post. What it yields is on the card, and is asked when the article is scheduled.

    `it.document.text` is the whole file, and `it.document.prose` the same with its header, code and comments hidden.
    Yield `it.doubt(offset, "A sentence.")`.
    """
    DOUBTS.append(finder)
    return finder


def find_doubts(it: Fitting) -> list[Doubt]:
    doubts = {found.key: found for finder in DOUBTS for found in reversed(list(islice(finder(it), 200)))}
    return sorted(doubts.values(), key=lambda found: found.line)


@doubt
def unknown_tags(it: Fitting) -> Iterator[Doubt]:
    templating, text = it.site.generator.templating, running_text(it)
    escaped = (Stretch(edit.start, edit.end, "") for edit in brace_edits(it))
    text = text and hidden(text, escaped if templating.escape else it.document.code)
    for tag in (tag for tag in find_tags(text) if re.compile(templating.tag).match(text, tag.start())):
        name = tag_name(tag)
        is_known = name in it.site.syntax or name.split()[-1] in it.site.defined_tags
        if not is_known and not re.fullmatch(templating.built_in, name):
            cause = f"No post of the site has a tag like “{shorten(name, 60)} …”. It may vanish, or stop the build."
            yield it.doubt(tag.start(), cause, is_provable=True)


@doubt
def risky_braces(it: Fitting) -> Iterator[Doubt]:
    """Yield a doubt for each sign that may stop this generator's build, unless the site's posts have it too."""
    risky = it.site.generator.templating.risky
    for sign, offset in risky_signs(it.document).items() if risky and it.site.config.runs_tags else ():
        if f"{sign} " in f"{risky} " and sign not in it.site.syntax:
            place, characters = sign.split()
            yield it.doubt(
                offset, f"No post of the site has “{characters}” in its {place}. It may stop the build.", True
            )


@doubt
def dropped_html(it: Fitting) -> Iterator[Doubt]:
    if it.site.config.drops_html and "html" not in it.site.syntax and (found := HTML_MEDIA.search(it.document.prose)):
        is_local = any(mark.kind == "html" and mark.file for mark in it.document.marks)  # a build looks for those
        cause = f"The site leaves out HTML like <{found[1]}> unless its settings say unsafe = true."
        yield it.doubt(found.start(), cause, is_provable=is_local)


def absent(it: Fitting, mark: Mark, name: str) -> Doubt:
    return it.doubt(mark.start, f"{shorten(name, 200)} will not be in the site, so its link may lead nowhere.")


@doubt
def absent_files(it: Fitting) -> Iterator[Doubt]:
    return (absent(it, mark, mark.file or mark.target) for mark in it.unsure)


@doubt
def absent_notes(it: Fitting) -> Iterator[Doubt]:
    """In an article from a notes app, such a link becomes plain words instead."""
    is_as_typed = "note" not in it.style.syntax and not is_from_notes(it)
    for mark in (mark for mark in it.document.marks if mark.kind == "note" and is_as_typed):
        is_coming = any(other.is_named(page_named(mark.target)) for other in it.draft.upcoming)
        if not is_coming and not link_for_note(it, mark):
            yield absent(it, mark, mark.target)


@doubt
def unnamed_files(it: Fitting) -> Iterator[Doubt]:
    """Yield a doubt for each file, other than media, that goes along only because the site's posts keep one like it."""
    for name in other_files(it.draft, it.document):
        if not name.lower().endswith(MEDIA) and not any(named.endswith(name) for named in named_in(it.document)):
            yield Doubt(
                f"{shorten(name, 100)} would go out too: nothing names it, but the site's posts keep such a file."
            )


@doubt
def unserved_images(it: Fitting) -> Iterator[Doubt]:
    generator, is_known = it.site.generator, it.site.config.image_folder or it.style.rules or it.layout.image_path
    if generator.copies and not is_known and it.rule and it.rule.folder != "{post}":
        cause = f"I cannot see that the site's settings serve {generator.usual_images}, where its images go."
        yield Doubt(cause, is_provable=True)


@doubt
def expiring_images(it: Fitting) -> Iterator[Doubt]:
    for mark in (mark for mark in it.document.links if "//" in mark.target):
        address = re.split(r"""[\s"')]""", it.document.text[mark.start : mark.start + 5000], maxsplit=1)[0]
        if EXPIRING.search(address) and (is_media(mark.target) or "expires" in address.lower()):
            yield it.doubt(mark.start, f"An address at {shorten(mark.target.split('/')[2], 80)} will expire.")


@doubt
def positions(it: Fitting) -> Iterator[Doubt]:
    """Yield a doubt for each new file whose metadata could not be removed."""
    for link, digest in it.draft.images.items():
        if digest in it.draft.uncleaned and digest not in it.site.files.values():
            yield Doubt(f"{shorten(link, 100)} ({digest[:4]}) may tell where it was made, and I cannot clean it.")


@doubt
def vault_features(it: Fitting) -> Iterator[Doubt]:
    document = it.document
    for mark in document.marks:
        if mark.kind == "embed" and not mark.file and mark.kind not in it.style.syntax:
            yield it.doubt(mark.start, f"The text of the embedded note “{shorten(mark.words, 60)}” would be lost.")
    fences = {part.start for part in document.code}
    for found in ONLY_IN_VAULTS.finditer(document.text, document.body_start) if is_from_notes(it) else ():
        if found.start() in fences if found[1] else document.prose.startswith("^", found.start()):
            yield it.doubt(found.start(), f"{f'A {found[1]} block' if found[1] else 'A ^[footnote]'} would show raw.")


@doubt
def links_to_posts(it: Fitting) -> Iterator[Doubt]:
    hosts = (it.site.config.host, urlsplit(it.layout.url).netloc)
    for mark in it.document.page_links:
        is_checked = (
            mark.kind == "checked" and it.site.generator.templating.defined_by != "(?!)" and it.site.config.runs_tags
        )
        is_ours = not REMOTE.match(mark.target) or any(host and f"//{host}/" in mark.target for host in hosts)
        if not is_ours or not (is_checked or it.draft.upcoming):
            continue
        name = page_named(mark.target)
        other = first_of(other for other in it.draft.upcoming if other.is_named(name))
        there = [*it.site.by_file_name.get(name, ()), it.path, *([other.path] if other and other.is_earlier else [])]
        if any(leads_to(mark.target, path) for path in there) if is_checked else name in it.site.by_word:
            continue
        if other and not other.is_earlier:
            yield it.doubt(mark.start, f"It links to {other.label}, which does not go out before it.")
        elif is_checked:
            yield it.doubt(mark.start, f"The site will have no {shorten(mark.target, 100)} to link to.", True)


READ_BY_GENERATORS = """title date lastmod modified updated draft published status slug url permalink path aliases
    layout template type tags tag categories category series keywords author authors description summary excerpt
    subtitle lang language linktitle translationkey redirectfrom redirectto taxonomies menu menus outputs markup
    resources build sitemap expirydate unpublishdate templateengineoverride pagination eleventynavigation format
    engine jupyter execute image bibliography id sidebarlabel saveas dvlawstage"""  # in the form that `plain_key` gives


@doubt
def unknown_keys(it: Fitting) -> Iterator[Doubt]:
    """Yield a doubt for each key with words that would be committed but not shown. It may be a private note."""
    known = {*map(plain_key, [*it.site.keys, *it.site.config.required]), *READ_BY_GENERATORS.split(), *DATE_KEYS}
    for key, entry in it.document.entries.items() if len(it.site.posts) >= MODELS else ():
        is_known = key in it.draft.key_answers or plain_key(key) in known or key.startswith("taxonomies.")
        if not is_known and has_words(entry.value):
            cause = f"No post of the site has a key “{shorten(entry.key, 40)}”. It would be committed, and never shown."
            yield Doubt(cause, it.document.line_of(entry.start), odd_key=key)


def has_words(value: Value) -> bool:
    """Return whether a value holds text, at any depth, that is no flag, number, date or name of a media file."""
    if not isinstance(value.content, str):
        return any(map(has_words, value.content.values() if isinstance(value.content, dict) else value.content))
    text = value.text.lower()
    return any(map(str.isalpha, text)) and text not in YES + NO and not read_date(text) and not text.endswith(MEDIA)


@doubt
def no_text(it: Fitting) -> Iterator[Doubt]:
    if is_empty(it.document) and "empty" not in it.style.syntax:
        yield Doubt("It has no text below its title.")


@doubt
def unusual_suffix(it: Fitting) -> Iterator[Doubt]:
    suffix = place_of(it.path).suffix
    if it.style.suffixes and suffix not in (*MARKDOWN, *it.style.suffixes, *it.site.config.suffixes):
        yield Doubt(f"No post of the site is a {suffix} file, so it may not be shown.", is_provable=True)


# == Posts =============================================================================================================


class Post(NamedTuple):
    """An article as the site would have it."""

    path: str
    text: bytes  # b"" once it is taken down
    images: Mapping[str, str] = {}  # of the queue's copies, by their paths in the site
    folder: str = ""  # whose style it is in
    notes: Sequence[str] = ()  # what was changed or left out, and what its author might not expect
    doubts: Sequence[Doubt] = ()
    sections: Mapping[str, bytes] = {}  # from `new_sections`
    removed: Sequence[str] = ()  # the site's files that go
    staying: Collection[str] = ()  # those that it stops using, but that are not its alone
    is_moved: bool = False  # its author has asked for another address

    def clashes_with(self, path: str) -> bool:
        """Return whether a generator would give a post at this path the same address."""
        return page_of(path) == page_of(self.path)


def rewritten(it: Fitting, links: Links) -> tuple[bytes, list[str]]:
    """The text in the site's own form, and what the card says of that."""
    cleaned = list(note_edits(it))
    header = [*key_edits(it), *date_edits(it), *flag_edits(it), *quoting_edits(it)]
    body = [*brace_edits(it), *links.edits, *(edit for edit, _ in cleaned if edit), *heading_edits(it)]
    notes = [f"{what}: {number}." for what, number in Counter(what for _, what in cleaned if what).items()]
    return it.document.edited([*header, *body]), notes


def redirected(text: bytes, old: str, new: str, site: Site) -> tuple[bytes, list[str]]:
    """For a post whose address changes: its text, and what to say of the old address."""
    if not old or bare_address(old) == bare_address(new):
        return text, []
    if not site.generator.addressing.redirects or site.config.has_languages:  # an alias may get a language's prefix
        return text, [f"Its old address, {old}, will lead nowhere."]
    document = read_markdown(text.decode())
    aliases = [
        it for it in document.value_or_list("aliases").split(", ") if it and bare_address(it) != bare_address(new)
    ]
    edit = document.put("aliases", document.spell(list(dict.fromkeys([*aliases, old])), '"'))
    return document.edited([edit]), [f"Its old address, {old}, will lead to the new one."]


def make_post(data: bytes, draft: Draft, layout: Layout, at: datetime) -> Post:
    """Return what publishing a draft with this text at this time would commit. Raise Unfit if it cannot go out."""
    site = layout.site
    original = read_document(data)
    it = fitting(draft, original, layout, at)
    path = it.path
    layout.check_branch()
    check_document(original, it)
    links = Links(it)
    links.check_complete()
    check_place(draft, path, site, it.style)
    text, notes = rewritten(it, links)
    page = Page(place_of(path), it.day.isoformat(), title=draft.title, slug=draft.slug, placing=placing_of(original))
    check_address(path, page, site)
    if path != draft.former_path or site.known_address(path, page):
        text, said = redirected(text, draft.former_address, address_of(path, page, site), site)
        notes += said
    check_public(text, original)
    sections = new_sections(path, site)
    if draft.left_out:
        notes.append(
            f"These stay behind, as no link, tag or key names them: {shorten(', '.join(draft.left_out), 300)}."
        )
    if others := other_files(draft, original):
        notes.append(f"These go out with it: {shorten(', '.join(others), 600)}.")
    doubts = find_doubts(it._replace(unsure=links.unsure))
    return Post(path, text, links.images, it.style.place.folder, notes, doubts, sections)


# == Corrections =======================================================================================================


def is_named_in(file: str, text: bytes) -> bool:
    name = basename(file)
    return name.encode() in text or quote(name).encode() in text


class Amendment(NamedTuple):
    """One edit of a live post: the change from a base text to a new one."""

    base: bytes
    base_images: Digests
    new: bytes
    new_images: Digests
    is_in_sites_form: bool  # the base was taken from the site, and not from its author's own file
    earlier: Sequence[bytes]  # if the base is not certain, the other texts that the post has had
    keeps: str  # "new" or "old", once its author has said which wins where it overlaps a change in the site


@dataclass
class Correction:
    """A post that is out, and the edits that are to be made to it."""

    draft: Draft
    layout: Layout
    published_at: datetime
    live_text: bytes
    amendments: Sequence[Amendment]

    @Remembered
    def live(self) -> Document:
        """Return the post's text as the site has it."""
        return readable(self.live_text)

    def take_down(self) -> Post:
        """Return what taking the post down would commit."""
        self.check_unlinked()
        return Post(self.draft.path, b"", removed=self.draft.own_files)

    def merged(self) -> Post:
        """Return the post with all edits made. Raise Unfit if one overlaps a change in the site."""
        post = Post(self.draft.path, self.live.text.encode())
        for amendment in self.amendments:
            post = self.amended(post, amendment)
        return post

    def make(self) -> Post:
        """Return what correction the post would commit. Only what is new in it can be a fault or a doubt."""
        live = self.live
        post = self.merged()
        if not self.amendments:
            return post
        notes = self.say_kept_keys()
        if post.text == live.text.encode() and not post.images:
            return post
        document = readable(post.text)
        check_public(post.text, readable(self.amendments[-1].new), live.text)
        if is_empty(document) and not is_empty(live):
            raise Unfit("It has no text below its title. To remove the post, take it down.")
        unlinked = self.files_linked(live, but=document.files) - self.files_linked(document)
        removed = {path for path in unlinked if path in self.draft.own_files and not is_named_in(path, post.text)}
        post = post._replace(
            notes=notes, doubts=self.new_doubts(post), removed=sorted(removed), staying=unlinked - removed
        )
        slug = document.slug_or("") if document.value("slug") not in ("", live.value("slug")) else ""
        if slug in ("", self.layout.site.pages[post.path].slug):
            post = self.at_same_address(post)
        else:
            post = self.moved(post, slug)
        with suppress(Unfit):  # these are cached for the daemon, since a long text is best read in this thread
            differences(live, read_article(post.text))
            live.new_words(readable(post.text))
        return post

    def check_unlinked(self) -> None:
        """Refuse to remove the post from its path while the site would not build without it."""
        if self.draft.linked_by:
            raise Unfit(f"The site would not build, as {self.draft.linked_by} links to it. Remove that link first.")

    def files_linked(self, document: Document, but: Collection[str] = ()) -> set[str]:
        """Return the site's files that a text of the post links, other than by these links."""
        site = self.layout.site
        return {linked_file(site, self.draft.path, link) for link in document.files if link not in but} - {""}

    def new_doubts(self, post: Post) -> list[Doubt]:
        """Return the doubts that a corrected post has and the live one has not. Raise Unfit for a new fault."""
        document = readable(post.text)
        before = self.fit(self.live, {})
        after = self.fit(document, {})
        carried = {basename(path): digest for path, digest in post.images.items()}
        settled = [*self.live.files, *(link for link in document.files if basename(link) in carried)]
        links = Links(after)
        links.check_complete(but=settled)
        try:
            check_document(self.live, before)
        except Unfit:
            pass  # the site shows it all the same
        else:
            if self.live.header:
                check_document(read_document(post.text), after)
        unsure = [mark for mark in links.unsure if mark.file not in settled]
        after = after._replace(draft=self.draft._replace(images=carried), unsure=unsure)
        known = {doubt.key for doubt in find_doubts(before)}
        return [doubt for doubt in find_doubts(after) if doubt.key not in known]

    # Merging

    def fit(self, document: Document, images: Digests) -> Fitting:
        """Return the fitting of a text in the live post's place."""
        draft = self.draft._replace(images=images, title=document.title_or(self.draft.name))
        it = fitting(draft, document, self.layout, self.published_at)
        if self.live.heading and self.live.heading.leads:
            return it._replace(style=it.style._replace(syntax={*it.style.syntax, "heading"}))
        return it

    def in_sites_form(self, text: bytes, images: Digests) -> tuple[Document, Digests]:
        """Return a text as if it had been published in the live post's place, and its images by their paths."""
        it = self.fit(readable(text), images)
        links = Links(it)
        document = readable(rewritten(it, links)[0])
        return readable(document.edited(self.keeping_edits(document))), links.images

    def amended(self, post: Post, amendment: Amendment) -> Post:
        """Return the post with one more edit. Both its texts are fitted alike, so only the author's change is left."""
        site_files = self.layout.site.files
        before = readable(post.text)
        base, old_images = self.in_sites_form(amendment.base, amendment.base_images)
        new, images = self.in_sites_form(amendment.new, amendment.new_images)
        if amendment.is_in_sites_form:  # what fitting would change in the site's own text is no change of theirs
            new = readable(merge(base, readable(amendment.base), new, "fit").text)
            base = readable(amendment.base)
        text, overlaps = merge(base, before, new, amendment.keeps or "new")
        changed = dict(post.images)
        for path, digest in images.items():
            if digest in (old_images.get(path), site_files.get(path)):
                continue
            is_replaced_twice = old_images.get(path) not in (None, site_files.get(path))
            if is_replaced_twice:
                overlaps.append(f"🖼 {basename(path)} has been replaced in the site too.")
            if amendment.keeps != "old" or not is_replaced_twice:
                changed[path] = digest
        if overlaps and not amendment.keeps:
            raise Unfit(say_overlaps(overlaps), "overlap")
        if amendment.keeps != "new" and not overlaps and restores(before, readable(text), amendment.earlier):
            if amendment.keeps:
                return post
            raise Unfit(say_undoing(differences(before, readable(text))), "overlap")
        return post._replace(text=text, images=changed)

    # Keeping the post's date and address

    def kept_keys(self, document: Document) -> list[str]:
        """Return the keys, of this text or the live one, that give the post its date or its address."""
        live = self.live
        kept = {"url", "permalink", "path"}
        if "{categories}" in address_template(self.draft.path, self.layout.site):
            kept.update(("category", "categories"))
        if not document.value("slug"):  # only a new slug moves the post
            kept.add("slug")
        kept.update(key for key in live.entries if plain_key(key) in OTHER_DATE_KEYS and read_date(live.value(key)))
        return [key for key in live.entries | document.entries if key in kept or plain_key(key) in DATE_KEYS]

    def keeping_edits(self, document: Document) -> Iterator[Edit]:
        """Yield the edits that give a text the live post's values of the `kept_keys`."""
        live = self.live
        for key in self.kept_keys(document):
            theirs = live.entry(key)
            ours = document.entry(key)
            if theirs and ours and live.header == document.header:
                yield Edit(ours.head_end, ours.value.end, live.text[theirs.head_end : theirs.value.end])
            elif theirs and not isinstance(theirs.value.content, dict):
                is_date = read_date(theirs.value.text) and not theirs.value.quote
                yield document.put(
                    theirs.key, theirs.value.text if is_date else document.spell(live.value_or_list(key))
                )
            elif ours:
                yield document.remove(ours)

    def say_kept_keys(self) -> list[str]:
        """Return a note for each date that the last edit changes in vain. Refuse one that would move the post."""
        base = readable(self.amendments[-1].base)
        latest = readable(self.amendments[-1].new)
        notes = []
        for key in self.kept_keys(latest):
            if latest.value_or_list(key) in ("", base.value_or_list(key), self.live.value_or_list(key)):
                continue
            if key in ADDRESS_KEYS:
                raise Unfit(
                    f"The post's address is made from “{key}”, so changing that would move it. Edit it in the site."
                )
            notes.append(f"{key} stays as the site has it")
        return notes

    def at_same_address(self, post: Post) -> Post:
        """Return a correction that keeps the post's address, or that has a doubt if a new title might change it."""
        site = self.layout.site
        page = Page.read(post.path, self.live_text)
        document = readable(post.text)
        if document.title == page.title or not site.generator.addressing.may_use_title:
            return post
        if old := site.known_address(post.path, page):
            for text in (post.text, document.with_key("slug", basename(bare_address(old))).text.encode()):
                if address_of(post.path, Page.read(post.path, text), site) == old:
                    return post._replace(text=text)
        elif "slug" in page.placing and "{title}" not in address_template(post.path, site):
            return post
        cause = "The site may make its addresses from titles, so a new title may move the post."
        return post._replace(doubts=[*post.doubts, Doubt(cause, is_provable=True)])

    def moved(self, post: Post, slug: str) -> Post:
        """Return the post under the name of its new slug. It keeps its path if a translation shares that name."""
        self.check_unlinked()
        site = self.layout.site
        page = site.pages[post.path]
        old_folder = own_folder(post.path)
        path = post.path
        if not any(other != path and own_folder(other) == old_folder for other in site.pages):
            head = dirname(old_folder)
            path = head + re.sub(rf"{re.escape(page.place.name)}(?=/|\.[\w.-]+$)", slug, path.removeprefix(head))
        doubts = list(post.doubts)
        if path != post.path:
            check_place(self.draft._replace(slug=slug, site_path=""), path, site, site.style(page.place.folder))
            for link in readable(post.text).files:
                is_inside = linked_file(site, post.path, link).startswith(f"{old_folder}/")
                if is_inside and f"/{basename(old_folder)}/" in link:
                    doubts.append(Doubt(f"{shorten(link, 100)} moves with the post, so that link would lead nowhere."))
        new_page = Page.read(path, post.text)
        check_address(path, new_page, site, but=post.path)
        old = site.known_address(post.path, page)
        new = site.known_address(path, new_page)
        if old and old == new:
            raise Unfit(f"Its address, {old}, is not made from its slug. Move it in the site.")
        text, said = redirected(post.text, unquote(self.draft.address) or old, new, site)
        if not said:
            doubts.append(Doubt("I cannot tell its old address, so that gets no alias and may lead nowhere."))
        images = {moved_along(file, post.path, path): digest for file, digest in post.images.items()}
        notes = [*post.notes, f"It moves to {new or path}.", *said]
        return post._replace(path=path, text=text, images=images, notes=notes, doubts=doubts, is_moved=True)


# == Keys ==============================================================================================================

DESCRIPTION_KEYS = ("description", "summary", "excerpt", "abstract", "subtitle")
PUNCTUATION = ("['‘’]", '["“”„«»]', "---?|[–—]", r"\.\.\.|…")  # each stands for any of its kind

LETTER = r"(?:[^\W_\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff]|[\u0300-\u036f])"  # of a script that has spaces
WORD_EDGE = rf"""(?x: (?! (?<={LETTER}) (?:{LETTER} | ['’](?!s\b){LETTER})  # not inside "über" or "can't"
                        | (?<={LETTER}['’]) {LETTER}
                        | (?<=\d) [.,:]\d | (?<=\d[.,:]) \d ))"""  # nor inside "10.5"
NO_PROSE = re.compile(r"\s*([#<{|\0]|:::|import |export |\[[^\]]*\]:|[-=*_ ]+$)")  # a paragraph like "<div>" or "---"
PARAGRAPH_BREAK = re.compile(r"\n\s*\n|(?<=[#\0])\n")  # a blank line, or the end of a block of code
PICTURE = re.compile(  # and all else that is no words, like "![](a.png)" or "[^1]"
    r"!\[\[[^\]]*+\]\]|!\[[^\[\]]*+\]\([^()]*+\)|<[^<>]*+>|\{[{%:][^{}]*+\}+|\^\[[^\[\]]*+\]|\[[!^][\w-]+\]|~~"
)


def paragraphs_of(document: Document) -> Iterator[str]:
    """Its first paragraphs of prose, with code hidden and without private notes."""
    prose = document.prose[document.body_start : document.body_start + 20_000]
    paragraphs = PARAGRAPH_BREAK.split(re.sub(r"(?m)^#.*", "", prose))
    return (it for it in paragraphs if it.strip() and not NO_PROSE.match(it) and "{:toc}" not in it)


def key_for(name: str, document: Document, site: Site, style: Style) -> str:
    """What this site calls a key, in its own spelling. "" for one that neither it nor the article has."""
    keys = {"description": DESCRIPTION_KEYS, "tags": (site.generator.tags_key,)}.get(name, (name,))
    known = {key.lower(): key for key in (*site.keys, *(entry.key for entry in document.front.entries))}
    used = (key for among in (document.entries, style.forms, known) for key in keys if key in among)
    key = first_of(used) or (keys[0] if name in ("title", "description", "tags", "slug") else "")
    return known.get(key, key)


def spell_value(text: str, key: str, form: str, document: Document, site: Site) -> str:
    """Typed words, in the form that the site's posts give this key."""
    if form not in ("list", "lines") and key != site.generator.tags_key:
        is_literal = re.fullmatch(r"true|false|-?[1-9]\d*(\.\d+)?|0", text) and key not in (
            "title",
            "slug",
            *DESCRIPTION_KEYS,
        )
        return text if is_literal and not form else document.spell(text, form)
    if text.startswith("[") and text.endswith("]"):  # as it stands in a file
        text = ",".join(item.strip(" \"'“”") for item in text[1:-1].split(","))
    items = [item.strip(" #") for item in re.split(r",| #", text) if item.strip(" #")]
    if form == "lines" and document.header == "yaml":
        return "".join(f"{document.newline}  - {document.spell(item)}" for item in items)
    return (
        document.spell(items)
        if form in ("list", "lines")
        else document.spell(site.generator.tags_gap.join(items), form)
    )


def put_key(document: Document, key: str, spelled: str) -> Edit:
    """One like "taxonomies.tags" joins the others of its table."""
    table, _, name = key.partition(".")
    holder = document.entry(table)
    if not name or document.entry(key):
        return document.put(key, spelled)
    if document.header == "toml" and not holder:
        other = first_of(entry for it, entry in document.entries.items() if it.startswith(f"{table}."))
        if other and not document.text.startswith(f"{table}.", other.start):
            return Edit(other.start, other.start, f"{name} = {spelled}{document.newline}")
        return document.add(key, spelled)
    pairs = holder.value.content if holder and isinstance(holder.value.content, dict) else {}
    lists = {
        it: document.spell([item.text for item in value.content])
        for it, value in pairs.items()
        if isinstance(value.content, list)
    }
    sign = " = " if document.header == "toml" else ": "
    return document.put(table, f"{{{', '.join(it + sign + text for it, text in (lists | {name: spelled}).items())}}}")


def fix_words(document: Document, request: str) -> bytes:
    """The file with "teh rain -> the rain" done, if it has those words just once. A phone has its own punctuation."""
    old, *new = (part.strip() for part in re.split("(?:--?|[–—])>|→", request))
    if not old or len(new) != 1:
        raise Unfit("Say which words are wrong and what they should be, like “fix: teh rain -> the rain”.")
    signs = re.compile("|".join(f"({it})" for it in PUNCTUATION))
    pieces = re.split(f"({'|'.join(PUNCTUATION)}|\\s+)", old)
    spelled = "".join(
        next((f"(?:{it})" for it in (*PUNCTUATION, r"\s+") if re.fullmatch(it, piece)), re.escape(piece))
        for piece in pieces
    )
    pattern = re.compile(WORD_EDGE + spelled + WORD_EDGE)
    found = list(islice(pattern.finditer(document.text, document.body_start), 2)) or list(
        pattern.finditer(document.text)
    )
    if not found:
        raise Unfit(f"The text does not have “{shorten(old, 100)}”, spelled just so.")
    if len(found) > 1:
        raise Unfit(f"The text has “{shorten(old, 100)}” more than once. Give a word or two beside it too.")
    as_written = {
        typed[0]: written[0] for typed, written in zip(signs.finditer(old), signs.finditer(found[0][0]), strict=False)
    }
    return document.edited([Edit(*found[0].span(), signs.sub(lambda sign: as_written.get(sign[0], sign[0]), new[0]))])


def set_toml_key(text: str, key: str, value: object) -> bytes:
    """Return a TOML file with one key set, and no other byte changed."""
    start = int(text.startswith("\ufeff"))
    document = Document(text, "toml", read_toml(text, start, len(text)), start, len(text), len(text))
    return document.edited([document.put(key, json.dumps(value, ensure_ascii=False))])


# == Pictures from the chat ============================================================================================


class Picture(NamedTuple):
    """An image, or another file that an article may link, sent to the bot."""

    message_id: int
    name: str = ""  # "" for a photo
    suffix: str = ""  # by its bytes
    digest: str = ""  # of the queue's copy
    fault: str = ""
    caption: str = ""  # its alt text, if its link has none

    @property
    def was_gif(self) -> bool:
        """Return whether it is the film that Telegram makes of a GIF."""
        return self.name.lower().endswith(".gif.mp4")

    @property
    def alt_text(self) -> str:
        """Its caption, escaped so that it can stand between the brackets of a Markdown image."""
        return re.sub(r"[\\\[\]<`]", r"\\\g<0>", one_line(self.caption))

    def with_format(self, data: bytes) -> Picture:
        """Return it with the suffix that its bytes call for. Raise Unfit if browsers do not show that format."""
        suffix = format_of(data)
        if self.name and suffix not in IMAGES:  # any other kind goes by its name
            suffix = splitext(self.name.lower())[1]
            if suffix != ".svg" and (suffix in IMAGES or suffix not in MEDIA):
                suffix = ""
        if not suffix:
            way_on = "Send it as a photo and not as a file, or save it as a JPEG"
            raise Unfit(f"Browsers do not show the format of {shorten(self.name, 60)}. {way_on}.")
        return self._replace(suffix=suffix)


class Attachments:
    """Matches pictures to the links of a text, and writes the text that results."""

    def __init__(self, document: Document, pictures: Sequence[Picture], missing: Sequence[str]):
        """Give each picture the link of its name, even if that has a file, or else the next link that is `missing`."""
        self.document = document
        self.chosen: dict[str, Picture] = {}  # by their links
        unnamed = []
        for picture in sorted(pictures):
            stem = fold(splitext(picture.name)[0])
            same_name = [link for link in document.files if fold(basename(link)) == fold(picture.name)]
            same_stem = [link for link in missing if fold(PurePosixPath(link).stem) == stem]
            named = [link for link in same_name or same_stem if link not in self.chosen]
            if named:
                self.chosen[max(named, key=missing.__contains__)] = picture
            elif not (picture.was_gif and any(link.lower().endswith(".gif") for link in missing)):
                unnamed.append(picture)
        for kind in (IMAGES, FILMS):
            links = [link for link in missing if link not in self.chosen and link.lower().endswith(kind)]
            self.chosen.update(zip(links, (picture for picture in unnamed if picture.suffix in kind), strict=False))
        self.spare = [picture for picture in pictures if picture not in self.chosen.values()]

    def linked(self) -> tuple[bytes, Digests]:
        """Return the text and its new images. A link gets its picture's suffix, or the site would mislabel the file."""
        document = self.document
        edits = []
        images: dict[str, str] = {}
        for link, picture in self.chosen.items():
            stem, suffix = splitext(link)
            ending = suffix if suffix.lower().replace("jpeg", "jpg") == picture.suffix else picture.suffix
            if ending != suffix and stem + ending in (*document.files, *images):
                ending = f"-{picture.digest[:6]}{ending}"
            images[stem + ending] = picture.digest
            for mark in (mark for mark in document.marks if mark.file == link):
                if picture.caption and document.text.endswith("![](", 0, mark.start):
                    edits.append(Edit(mark.start - 2, mark.start - 2, picture.alt_text))
                if ending != suffix:
                    *_, written = re.compile(rf"(?i)(\.|%2E){suffix[1:]}").finditer(document.text, mark.start, mark.end)
                    edits.append(Edit(*written.span(), ending))
        return document.edited(edits) if edits else document.text.encode(), images

    def appended(self, document: Document, slug: str) -> tuple[bytes, Digests]:
        """Return a text with a link to each spare picture at its end, and its new images."""
        images = {}
        links = {}
        for picture in self.spare:
            name = f"{slug}-{picture.digest[:6]}{picture.suffix}"
            images[name] = picture.digest
            links[name] = f"![{picture.alt_text}]" if name.endswith(IMAGES) else f"[{picture.alt_text or name}]"
        paragraphs = [document.text.rstrip(), *(f"{words}({name})" for name, words in links.items())]
        return ((2 * document.newline).join(paragraphs) + document.newline).encode(), images


# == Previews ==========================================================================================================

TELEGRAM_MARKUP = re.compile(r"(?<!\\)\$|(?<==)=(?![=\s]*$)|(?<=\|)\|")  # "$5", "==x==" and "||x||" mean more there
ESCAPES = re.compile(r"\{% (end)?raw %\}|(?<=\{[{%<])/\*|\*/(?=[>%}]\})")  # of `brace_edits`, which no reader sees
MAX_PREVIEW, MAX_PREVIEW_IMAGES = 30_000, 20


def defused(text: str) -> str:
    """With a zero-width space after each "<", even in code, nothing is a tag, and so nothing a <tg-button>."""
    return text.replace("<", "<\u200b").replace("tg:", "tg\u200b:")


def reading_edits(document: Document) -> Iterator[Edit]:
    """All that Telegram would show raw or refuse, such as a link that is no web address."""
    prose, start, end = document.prose, document.body_start, document.body_start + MAX_PREVIEW
    yield from (Edit(it.start(), it.start(), "\\") for it in TELEGRAM_MARKUP.finditer(prose, start, end))
    yield from (Edit(it.start, it.end) for it in document.stretches if it.kind == "comment")
    yield from (Edit(*it.span()) for it in ESCAPES.finditer(document.text, start, end))
    yield from (Edit(*it.span(), "  \n") for it in re.compile(r"(?i)<br ?/?>\n?").finditer(prose, start, end))
    local = {it[1].lower(): it for it in DEFINITION.finditer(prose, start) if not re.match("<?https?://", it[2])}
    yield from (Edit(*it.span()) for it in local.values())
    for link in LINKED_WORDS.finditer(prose, start, end):
        target = prose[link.end(1) + 1 : link.end()]
        is_local = (
            (target[1:-1] or link[1]).lower() in local if target[0] == "[" else not re.match(r"\(<?https?://", target)
        )
        if is_local and prose[link.start() - 1] != "!":
            yield from (Edit(link.start(), link.start(1)), Edit(link.end(1), link.end()))


def render(title: str, post: Post, copies: Digests) -> tuple[str, list[str]]:
    """As Telegram's Markdown, and its images. `copies` has, by its name, each image that Telegram can show."""
    document, images = readable(post.text), list[str]()
    text, end = document.text, document.body_start + MAX_PREVIEW
    edits = list(reading_edits(document))
    for mark in (mark for mark in document.marks if mark.file and mark.kind in ("link", "html") and mark.end < end):
        opening, closing = ("![", ")") if mark.kind == "link" else ("<img", ">")
        start, name = text.rfind(opening, document.body_start, mark.start), basename(mark.file)
        if start < 0 or closing in text[start : mark.start].rpartition("](")[2] or "\n\n" in text[start : mark.start]:
            continue
        shown = f"🖼 {name}"
        if name in copies and len(images) < MAX_PREVIEW_IMAGES:
            shown = f"\n\n{HIDDEN}{len(images)}{HIDDEN}\n\n"
            images.append(copies[name])
        edits.append(Edit(start, text.find(closing, mark.end) + 1, shown))
    body = document.edited([Edit(document.start, document.body_start), *edits]).decode().lstrip("\ufeff")
    parts = f"# {shorten(title, 200)}\n\n{shorten(body.strip(), MAX_PREVIEW)}".split(HIDDEN)
    markdown = "".join(f"![](tg://photo?id=p{it})" if number % 2 else defused(it) for number, it in enumerate(parts))
    return markdown, images[: len(parts) // 2]


# == Reading a build ===================================================================================================

OUTPUT_FOLDERS = ("public", "_site", "dist", "build", "out", "output", "site")
TOP_FILES = ("sitemap.xml", "robots.txt", "404.html")  # which stand at the top of a site
HEADLINE = re.compile(r"(?is)<(title|h1)\b[^>]*+>(.{0,2000}?)</\1>")  # "<title>Rain</title>"
PAGE_IMAGE = re.compile(r"""(?i)<img\b[^>]*?\ssrc=(?:"([^"]*)"|'([^']*)'|([^\s>]+))""")  # <img src="a.png">


def page_has(page: str, words: str) -> bool:
    """Whatever their case, punctuation and markup."""
    space = " " if words.isascii() else ""  # some scripts put no spaces around words
    texts = (page, re.sub(r"<[^<>]*>", " ", page))
    return any(f"{space}{words_of(words)}{space}" in f" {words_of(unescape(text))} " for text in texts)


def openings(document: Document) -> list[str]:
    """The first plain words of its first few paragraphs. A theme may drop any one of them."""
    found, short = [], []
    for paragraph in paragraphs_of(document):
        runs = [run[:60] if UNSPACED.search(run) else run for run in PLAIN_RUN.findall(MARKUP.sub("|", paragraph))]
        found += [" ".join(run.split()[:8]) for run in runs if len(words_in(run)) >= 3][:1]
        short += runs if re.fullmatch(r"[\w\s.,!?]+", paragraph) else []
    return (found or short)[:3]


class Build(NamedTuple):
    """What a build has left in its work tree. All paths are from the top of that tree."""

    site: Site
    pages: Sequence[PurePosixPath]  # the HTML files that it has written
    has: Callable[[PurePosixPath], bool]
    read: Callable[[PurePosixPath], bytes]

    def address_of(self, path: str, title: str, today: date) -> str:
        """Return the address of the page that was built from the post at this path. Raise Unfit if it is not whole."""
        page = self.find_page(path, title)
        if not page:
            others = [other for other, post in self.site.posts.items() if other != path and post.date < f"{today}"][:3]
            if not self.pages or (others and not any(map(self.find_page, others))):
                cause = "The build command makes no page for the site's own posts. Check it in dvlaw.toml."
                raise Unfit(cause, "obstacle")
            raise Unfit("The site builds, but makes no page with its title and opening words. Does a setting hide it?")
        document = readable(self.read(PurePosixPath(path)))
        html = self.read(page).decode(errors="replace")
        if missing := self.missing_images(page, html, document):
            raise Unfit(f"Its page is built, but without the image {shorten(', '.join(missing), 300)}.")
        in_html = (mark.file for mark in document.marks if mark.kind == "html" and mark.words == "src")
        omitted = ", ".join(file for file in in_html if basename(file) not in unquote(html))
        if omitted and "raw HTML omitted" in html:  # as Hugo puts it
            raise Unfit(f"Its page is built, but without {shorten(omitted, 300)}: the site leaves out HTML.")
        return self.split(page)[1]

    def split(self, page: PurePosixPath) -> tuple[PurePosixPath, str]:
        """Return the folder that would be served, and the address of a page in it."""
        parts = str(page).removeprefix(self.site.config.root).split("/")
        depth = first_of(depth for depth, part in enumerate(parts, 1) if part in OUTPUT_FOLDERS) or min(
            len(parts) - 1, 1
        )
        output = page.parents[len(parts) - depth - 1]
        inner = output / parts[depth]
        is_nested = not self.has(output / "index.html") and any(self.has(inner / name) for name in TOP_FILES)
        if is_nested or inner.name == "client":  # "build/site", or as Astro's adapters have it
            output = inner
        return output, quote(f"/{page.relative_to(output)}".removesuffix("index.html"))

    def find_page(self, path: str, title: str = "") -> PurePosixPath | None:
        """Return a post's own page. One that only lists it has neither its title as a headline nor its slug."""
        data = self.read(PurePosixPath(path))
        post = Page.read(path, data)
        title = post.title or title
        opening = openings(readable(data))
        taken = {address for (address, _), other in self.site.by_address.items() if other != path}

        def unlikeliness(page: PurePosixPath) -> tuple[object, ...]:
            address = bare_address(fold(unquote(self.split(page)[1])))
            return address in taken, basename(address) != post.slug, post.slug not in address, len(page.parts)

        by_slug_alone = None
        for page in sorted(self.pages, key=unlikeliness):
            html = self.read(page).decode(errors="replace")
            address = self.split(page)[1]
            headlines = HEADLINE.findall(html)
            headline = " ".join(words for tag, words in headlines if tag.lower() == "title" or len(headlines) < 3)
            is_headed = page_has(headline, title)
            if address == "/" or not (is_headed or (post.slug in fold(unquote(address)) and page_has(html, title))):
                continue
            if not opening or any(page_has(html, words) for words in opening):
                if is_headed:
                    return page
                by_slug_alone = by_slug_alone or page
        return by_slug_alone

    def missing_images(self, page: PurePosixPath, html: str, document: Document) -> list[str]:
        """Return the post's own images that its page shows and the build lacks. A theme's broken logo is not one."""
        config = self.site.config
        missing = []
        for link in map("".join, PAGE_IMAGE.findall(html)):
            path = unquote(re.split("[?#]", link)[0])
            if REMOTE.match(link) or not path.lower().endswith(IMAGES):
                continue
            places = [page.parent / path]
            if path.startswith("/"):
                in_output = self.split(page)[0] / path.removeprefix(f"{config.base}/").lstrip("/")
                places = [in_output, PurePosixPath(f"{config.root}public{path}")]
            if basename(path).partition(".")[0] in unquote(document.text) and not any(map(self.has, places)):
                missing.append(path)
        return missing


if __name__ == "__main__":
    sys.exit(main())
