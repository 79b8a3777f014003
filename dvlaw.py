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
                    lines, and carry_out_if_agreed runs the @verb of each. A request that has to wait for its author
                    is stored as an OpenQuestion.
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
import base64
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
from fnmatch import fnmatchcase
from functools import cache, lru_cache, partial
from html import unescape
from itertools import chain, dropwhile, filterfalse, islice, pairwise, starmap, takewhile
from pathlib import Path, PurePosixPath
from posixpath import basename, dirname, normpath, splitext
from tempfile import TemporaryDirectory, TemporaryFile
from time import monotonic
from typing import TYPE_CHECKING, Any, BinaryIO, Generic, Literal, NamedTuple, Protocol, TypeVar, cast
from urllib.parse import quote, unquote, unquote_to_bytes, urlencode, urlsplit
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

__version__ = "1.3.0"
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
BUSY_SECONDS = 0.3  # a request that has worked on short texts for this long lets the other loops run
STILL_NOW = timedelta(minutes=2)  # a typed time that has passed by less than this means now
STRAIGHT_AFTER = timedelta(hours=1)  # a photo that replies to nothing is for an upload as recent as this
TALK_LASTS = timedelta(minutes=15)  # for this long, “it” and “yes” are about the bot's last message...
PROMPT_LASTS = timedelta(days=1)  # ...or for this long, if that asks for an article's time
SOON = timedelta(minutes=10)  # only a plain order publishes sooner than this without a proposal
LAST_MOMENT = timedelta(minutes=1)  # any unclear message about an article that is due as soon as this holds it back...
STOP_REACH = timedelta(hours=1)  # ...and a bare “stop” the next article, if that is due as soon as this
READING_TIME = timedelta(seconds=3)  # a card that is newer than this when the author writes may not have been seen
ON_TIME = timedelta(minutes=1)  # any later, and an article is dated afresh and yields to the day's schedules
OVERDUE = timedelta(seconds=2)  # an article that a sweep first finds this late came due while DVLAW was away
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
BACKLOG_SECONDS = 600.0  # overdue articles wait this long for Telegram, while the site can be reached
SETTLE_SECONDS = 2.0  # a file changed more recently than this is still being written
MESSAGE_SECONDS = 1.0  # Telegram's pace for one chat...
MESSAGE_BURST = 5  # ...after this many at once
MESSAGE_UNITS = 4096  # Telegram's limit for a text, in UTF-16 units. A client splits a longer one...
SPLIT_SECONDS = 1.0  # ...and its next part is waited for this long
RING_GAP = timedelta(minutes=1)  # a card or a refusal rings only if none has come for this long
MOST_CHOICES = 20  # in one question
GREAT_MANY = 10  # more new cards than this, or more refusals, become one message

MARKDOWN = (".md", ".markdown", ".mdown", ".mkd")
ARTICLES = (*MARKDOWN, ".mdx", ".qmd")
ARCHIVES = (".zip", ".textpack", ".textbundle")
IMAGES = tuple(".png .jpg .jpeg .gif .webp .avif .svg .jfif .apng .bmp .tif .tiff .ico .heic .jxl".split())
FILMS = (".mp4", ".webm", ".mov", ".m4v", ".ogv")
MEDIA = (*IMAGES, *FILMS, ".mp3", ".m4a", ".ogg", ".opus", ".wav", ".flac", ".pdf")
UNCLEANED = ".uncleaned"  # an empty file with this suffix stands beside each copy in images/ that may hold a position


# == Words =============================================================================================================


SECRETS: set[str] = set()  # every token and URL password that this process has seen
LOGIN = re.compile(r"(\w+)://([^:/@]*)(?::(.*))?@")  # "https://me:password@"
ANY_LOGIN = re.compile(r"(?<=://)[^\s:/@]*:[^\s/]*@|(?:(?<=http://)|(?<=https://))[^\s/]+@")  # "me:password@"


def keep_secret(token: str = "", url: str = "") -> None:
    """Remember this bot token and the password in this URL, so that `redact` hides them."""
    secrets = [token.partition(":")[2]]
    if login := LOGIN.match(url):
        secrets.append(login[3] or "")
        if login[1].startswith("http") and len(login[2]) >= 16:  # an access token in place of a user's name
            secrets.append(login[2])
    SECRETS.update(form for secret in secrets for form in (secret, unquote(secret)) if len(form) > 3)


def redact(text: str) -> str:
    """Return a text with "***" in place of each known secret, and of any login in a URL."""
    for secret in sorted(SECRETS, key=len, reverse=True):
        text = text.replace(secret, "***")
    return ANY_LOGIN.sub("***@", text)


def one_line(text: str) -> str:
    """Return a text on one line, without terminal controls or undecodable bytes."""
    return " ".join(re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text.encode(errors="replace").decode()).split())


def units_of(text: str) -> int:
    """Return the length of a text in UTF-16 code units, which is how Telegram counts."""
    return len(text.encode("utf-16-le", "replace")) // 2


def shorten(text: str, length: int) -> str:
    """Return a text cut to this length, ending in "…" if it was longer."""
    return text if len(text) <= length else text[: length - 1] + "…"


def excerpt(text: str, length: int) -> str:
    """Return the start of a text on one line, to be quoted in a message."""
    return shorten(one_line(text), length)


def as_lines(*parts: str | None) -> str:
    """Join these parts with line breaks, leaving out the empty ones."""
    return "\n".join(filter(None, parts))


def first_few(lines: list[str], most: int) -> list[str]:
    """Return the first `most` lines, and then a line that says how many more there are."""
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
    """Return a number with its noun, like "1 word" or "1,200 words"."""
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def utc_now() -> datetime:
    """Return the present time in UTC. This is the only place that reads the date and time."""
    return datetime.now(UTC)


def say_span(span: timedelta) -> str:
    """Return a length of time in one rounded unit, like "40 s", "5 min", "3 h" or "4 days"."""
    seconds = abs(span.total_seconds())
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 59.5 * 60:
        return f"{seconds / 60:.0f} min"
    if seconds < 60 * 3600:
        return f"{seconds / 3600:.0f} h"
    return f"{seconds / 86400:.0f} days"


def say_day(day: date) -> str:
    """Return a day like "Tue 15 Jun 2027"."""
    return f"{day:%a} {day.day} {day:%b %Y}"


def say_time(at: datetime, zone: ZoneInfo, now: datetime | None = None) -> str:
    """Return a time like "Tue 15 Jun 2027, 09:00 CEST". Given `now`, add how far off it is, like "(in 3 h)"."""
    local = at.astimezone(zone)
    text = f"{say_day(local)}, {local:%H:%M %Z}"
    if not now:
        return text
    if abs(at - now).total_seconds() < 1:
        return f"{text} (now)"
    span = say_span(at - now)
    return f"{text} (in {span})" if at > now else f"{text} ({span} ago)"


def say_briefly(at: datetime, zone: ZoneInfo) -> str:
    """Return a time like "Tue 15 Jun 09:00", for a list. It has its year only if it is half a year away or more."""
    local = at.astimezone(zone)
    year = "" if abs(at - utc_now()).days < 180 else f" {local.year}"
    return f"{local:%a} {local.day} {local:%b}{year} {local:%H:%M}"


def as_phrase(at: datetime) -> str:
    """Return an instant in ISO form and UTC, which the grammar reads back as exactly that instant."""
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
    """Return a setting's string, stripped. Raise ValueError unless all of it matches the pattern."""
    text = str.strip(value)
    if not re.fullmatch(pattern, text):
        raise ValueError
    return text


def read_number(value: Any, least: float = 0, whole: bool = True) -> Any:
    """Return a setting's number. Raise ValueError unless it is from `least` to a million, and whole if asked."""
    if type(value) not in ((int,) if whole else (int, float)) or not least <= value <= 10**6:
        raise ValueError
    return value


def read_boolean(value: Any) -> bool:
    """Return a setting's value. Raise TypeError unless it is true or false."""
    if not isinstance(value, bool):
        raise TypeError
    return value


def read_list(value: Any, read_item: Callable[[str], object] = str.strip) -> tuple[str, ...]:
    """Return a setting's list as a tuple. Raise an error if it is no list, or if `read_item` refuses an item."""
    for item in list.copy(value):
        read_item(item)
    return tuple(value)


def read_template(value: Any, pattern: str) -> str:
    """Return a setting that is empty or has {slug}. Raise ValueError unless it fits the pattern once filled in."""
    text = str.strip(value)
    if text and ("{slug}" not in text or not re.fullmatch(pattern, re.sub(SETTING_FIELD, "x", text))):
        raise ValueError
    return text


def read_url(value: Any) -> str:
    """Return the `url` setting, which is a template for a post's address or just the site's address."""
    return read_template(value, PAGE_ADDRESS) if "{" in value else read_text(value, f"({SITE_ADDRESS})?")


def read_folder(value: Any) -> str:
    """Return the `image_path` setting without its last slash. Raise ValueError unless it is a folder in the site."""
    text = str.strip(value).rstrip("/")
    if value:
        read_text(re.sub(SETTING_FIELD, "x", text) + "/", FOLDERS)
    return text


def must_be(wanted: str, reader: Callable[..., Any], **options: Any) -> dict[str, Any]:
    """Return a setting's metadata: the words for what it must be, and the function that reads and checks it."""
    return {"wanted": wanted, "reader": partial(reader, **options)}


def machine_zone() -> ZoneInfo:
    """Return this machine's time zone, from TZ or /etc, or else UTC."""
    link = os.readlink("/etc/localtime") if os.path.islink("/etc/localtime") else ""
    named = Path("/etc/timezone").read_text() if os.path.isfile("/etc/timezone") else ""
    for name in (os.environ.get("TZ", ""), link, named):
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(name.strip(":\n").rpartition("zoneinfo/")[2])
    return ZoneInfo("UTC")


@dataclass(frozen=True)
class Settings:
    """The settings. Every field but `home` is a key of dvlaw.toml. With repr=False, no error repeats its value.

    A new key needs only a field. You may also list it in SETTINGS_FILE, and in SETTABLE if /set may change it.
    """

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
        """Return the site's URL without secrets, or its path."""
        return redact(self.site) or str(self.home / "site")

    @property
    def grace(self) -> timedelta:
        """Return how late an article may still go out before it expires."""
        return max(timedelta(hours=self.grace_hours), timedelta(seconds=1))  # even "on time" is a moment late

    @property
    def slot_set(self) -> set[tuple[int, time]]:
        """Return the weekday and the time of day of each slot."""
        return set().union(*map(read_slot, self.slots))

    def slots_from(self, start: datetime) -> Iterator[datetime]:
        """Yield the times of the slots from `start` on, in order."""
        return slot_times(self.slot_set, self.timezone, start)

    def layout_of(self, site: Site) -> Layout:
        """Return a site together with the settings that the site library needs."""
        return Layout(site, self.timezone, self.path, self.image_path, self.url)

    @property
    def nap(self) -> float:
        """Return the most seconds that a loop sleeps between two passes."""
        return min(self.sweep_seconds, LONGEST_NAP)


def read_setting(key: str, value: Any) -> Any:
    """Return the setting for a key and its value in dvlaw.toml. Raise BadSettings, saying what the key needs."""
    known = {setting.name: setting for setting in fields(Settings) if setting.metadata}
    if key not in known:
        import difflib

        nearest = difflib.get_close_matches(key.lower(), known, 1, 0)[0]
        raise BadSettings(f"there is no setting called {key!r}. Did you mean {nearest}?")
    setting = known[key]
    try:
        return setting.metadata["reader"](value)
    except (ValueError, TypeError, KeyError, OSError):
        given = f", not {value!r}" if setting.repr else ""
        raise BadSettings(f"{key} must be {setting.metadata['wanted']}{given}.") from None


def is_url(site: str) -> bool:
    """Return whether git would take this for a URL, like "host:site.git", and not for a path."""
    return re.match(r"[^/]+:", site) is not None  # git's own test


def load_settings(home: Path, *, required: bool = False) -> Settings:
    """Read dvlaw.toml, or raise BadSettings. With `required`, a file that sets nothing is taken for an accident."""
    file = home / "dvlaw.toml"
    values = {}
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
    site = values.get("site", "")
    if site and not is_url(site):
        values["site"] = os.path.normpath(home / os.path.expanduser(site))
    keep_secret(values.get("token", ""), site)
    if heartbeat := values.get("heartbeat"):
        SECRETS.update(part for part in (heartbeat, heartbeat.split("/", 3)[-1]) if len(part) > 8)
    return Settings(home, **values)


# == Model =============================================================================================================

STAGES = ("triage", "thesis", "draft", "voice_fixed")
FINISHED = STAGES[-1]
# How a text comes in. "chat" is an edit made by a reply, and "" an article whose source another has taken over.
WayIn = Literal["file", "upload", "site", "chat", ""]
HeldFor = Literal[  # why DVLAW holds an article; "" if its author does
    "unfit",  # it no longer passes preflight
    "question",  # it waits for its author's answer, or for its photos
    "build",  # the site's build fails with it
    "pause",  # it came due in a pause, or before a restore
    "away",  # it came due in a pause of whole days
    "stop",  # it came due while its author may have wanted it stopped
    "",
]
GETS_TIME_BACK = ("question", "build")  # these end by themselves, and the article keeps a time that is still ahead

# Each state, with the moves that it has and the state that each leads to. Any state also has "land": see `next_state`.
# The author's: schedule, hold, cancel, drop, update and unpublish.
# The sweep's: claim (a push begins), retry, defer (its day is full), expire, fail and give_up.
# The site's: land, correct, and lose (it no longer shows the post).
MOVES: dict[str, dict[str, str]] = {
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
    """Return the state that a move would lead an article to. Raise Refused, saying why, if it has no such move."""
    if move == "land":  # the remote has the last word, in any state
        return "published"
    if move == "hold" and article.held_for in (*GETS_TIME_BACK, "stop"):  # its author's hold takes over from DVLAW's
        return "held"
    if move in ("update", "unpublish") and article.is_open:
        raise Refused(f"{article.quoted} is not published.")
    if move not in MOVES[article.state]:
        raise Refused(f"{article.quoted} {WHY_NOT.get(article.state, f'is {article.state}.')}")
    return MOVES[article.state][move]


def effects_of(article: Article, move: str) -> dict[str, object]:
    """Return the fields that a move changes in an article, with their new values. Refuse a move that it lacks."""
    state = next_state(article, move)
    effects: dict[str, object] = {"state": state}
    if move not in ("claim", "retry"):  # every other move ends the schedule as it was
        effects.update(version=new_version(), reason="", held_for="", held_from=None, window_at=None)
        effects.update(retry_at=None, attempts=0, failing_since=None)
    if move in ("update", "unpublish", "lose"):  # each change has an id that the site has not seen
        effects.update(uid=new_uid(), claimed_at=None, retry_at=utc_now())
    if move == "lose":
        effects.update(published_at=None, path="", commit_id="", address="", has_builders_day=False, retry_at=None)
        effects.update(live=Live(), revisions=[], is_distinct=False)
    if move == "land":  # whatever text is out, no question about it is open
        effects.update(dispute=Dispute(), is_announced=article.is_announced or not article.claimed_at)
    if move == "schedule":
        effects["approved_id"] = article.text_id
    if state in ("ready", "held", "dropped"):
        effects.update(planned_publish_at=None, anyway=False, later_posts=[])
    return effects


def expires_at(article: Article, grace: timedelta) -> datetime:
    """Return when a scheduled article expires: at the end of its grace, or of a later window that it was promised."""
    grace_ends = article.planned_at + grace
    return max(grace_ends, article.window_at + WINDOW_LASTS) if article.window_at else grace_ends


def new_uid() -> str:
    """Return a new random id for a change to the site."""
    return os.urandom(16).hex()


def new_version() -> str:
    """Return a short random string, such as the version of a schedule."""
    return os.urandom(3).hex()


class Dispute(NamedTuple):
    """An edit of a waiting article that its author may not mean. The article has the new text meanwhile."""

    cause: str = ""
    origin: str = ""  # where the edit came from: a key of `Origin.bases`
    new_id: int = 0  # the text that came
    before_id: int = 0  # the article's text before that
    old_id: int = 0  # the one that “keep old” gives it
    is_overlap: bool = False


class Revision(NamedTuple):
    """An edit of a live post: the change from one stored text to another."""

    origin: str
    base_id: int
    new_id: int
    digest: str = ""  # of the new text. A rollback frees its id for another, so the id alone is no cache key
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
    title: str  # or for want of one, its file's name or its first words
    is_untitled: bool  # its text has no title
    is_wordless: bool  # it has nothing but photos or links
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
    later_posts: Sequence[str]  # the paths of those that DVLAW has published since it was scheduled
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
    awaited_at: (
        datetime | None
    )  # the time that it gets once it is fit for that. It is no column: see `Queue.await_time`
    anyway: bool  # the author chose to pass the cadence
    window_at: datetime | None  # the later time that it was promised when its day was full
    retry_at: datetime | None
    attempts: int  # how many have failed
    failing_since: datetime | None
    claimed_at: datetime | None  # when its latest push began
    caveat: str  # what the notice of that push has to add

    @property
    def planned_at(self) -> datetime:
        """Return the time that its author gave it. Only a scheduled article has one."""
        assert self.planned_publish_at
        return self.planned_publish_at

    @property
    def due_at(self) -> datetime:
        """Return when it is expected to go out: at its planned time, or at its next retry."""
        return self.retry_at or self.planned_at

    @property
    def turn_at(self) -> datetime:
        """Return the time that it has, or is to get, or had when DVLAW held it."""
        return self.awaited_at or self.held_from or self.due_at

    @property
    def time_to_move(self) -> datetime | None:
        """Return the time from which “a day later” counts, or None if it has none to move."""
        if self.held_for == "stop":  # the question that held it back may have been about such a move
            return self.held_from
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
        """Return whether it is scheduled, or will be once all that is in its way is settled."""
        return self.state == "scheduled" or self.held_for in GETS_TIME_BACK or self.awaited_at is not None


@dataclass(frozen=True)
class Publication:
    """What is known of an article that is out, or has been."""

    published_at: datetime | None
    path: str  # where it is in the site
    address: str  # that the site's build gave it there
    has_builders_day: bool  # its page was found under the day that it was for the site's builder, and not for us
    commit_id: str
    live: Live
    revisions: Sequence[Revision]  # the correction that is being made or sent, or with a `reason` one that has failed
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
        """Return whether this is a live post's text or was made from one, and not from its author's own file."""
        return self.came_by in ("live", "offer")


class Button(NamedTuple):
    """A button under a message. Its verb is one of VERBS, and its argument the words that go with that, like a time."""

    label: str
    verb: str
    argument: str = ""
    article_id: int = 0  # if it is for another article than its message is about
    role: Literal["", "choice", "yes"] = ""  # words can pick a choice too, and “yes” picks the last kind


SETTLING_VERBS = ("accept", "folder", "go", "keep", "omit", "prove")  # each removes an obstacle, so a request can go on


class Refused(Exception):
    """What was asked for is not done, and nothing has changed. The message says why, and `choices` are the ways on."""

    def __init__(self, message: str, *choices: Button, by_site: bool = False, article_id: int = 0, step: int = 0):
        super().__init__(message)
        self.choices = choices
        self.by_site = by_site  # a fresh look at the site might give another answer
        self.article_id = article_id  # the article that it is about, where a message names several
        self.step = step  # which line of a request has met it

    def reworded(self, message: str, choices: Iterable[Button], article_id: int = 0, step: int = 0) -> Refused:
        """Return a refusal of the same kind with another message. A refusal may be cached, so none is ever changed."""
        kind = Refused if isinstance(self, Unfit) else type(self)
        return kind(message, *choices, by_site=self.by_site, article_id=self.article_id or article_id, step=step)


class Question(Refused):
    """A refusal that only needs the author's answer. Its choices are the answers."""


class Doubted(Question):
    """The article may break the site or its page, and its author has not yet said “go anyway”."""


class WhichFolder(Question):
    """The site has several folders of posts. This is asked only when the article is given a time."""


class BuildFails(Refused):
    """The site's own generator fails with the article, or makes no page of it."""


class MissingImages(Refused):
    """The text links files that neither the article nor the site has."""

    def __init__(self, message: str, *choices: Button, links: Sequence[str] = (), **details: Any):
        super().__init__(message, *choices, **details)
        self.links = links


class NoPlace(Refused):
    """The text is sound, but it cannot go where it would."""


class NotYet(BaseException):  # so that no `except Exception` in a verb can swallow it
    """A request has to wait for slow work. Its arguments are a key and that work: see `SiteWatch.attempt`."""


class QueueTrouble(Exception):
    """queue.db is no longer the file that was opened, or is damaged. The message says which."""


class NewFile(NamedTuple):
    """A file that a commit writes. Its bytes are `text`, or the queue's `image`, or the site's file `moved_from`."""

    path: str
    text: bytes = b""
    image: str = ""  # the digest of the queue's copy
    moved_from: str = ""  # a path in the site


class Change(NamedTuple):
    """One commit to the site: the files that it writes, and those that it overwrites or removes."""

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
        choices = [Button(f"📁 {name}", "folder", name) for name in unfit.names[: MOST_CHOICES - 2]]
        choices += [Button(f"📌 always {name}", "folder", f"always {name}") for name in unfit.names[:2]]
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
    """Call a function, and return the Refused that it raises, or None."""
    try:
        check()
    except Refused as refusal:
        return refusal
    return None


class Remembered(Generic[T]):
    """A cached property with no lock. With Python 3.11's own, one long text would hold up all others."""

    def __init__(self, work: Callable[[Any], T]):
        self.work = work

    def __get__(self, instance: object, owner: type) -> T:
        vars(instance)[self.work.__name__] = value = self.work(instance)
        return value


def first_of(items: Iterable[T]) -> T | None:
    """Return the first item, or None if there is none."""
    return next(iter(items), None)


def from_json(record: Callable[..., T], values: Mapping[str, Any], **given: Any) -> T:
    """Make a named tuple from the values that are named like its fields, and from `given`. Others are ignored."""
    known = cast("Any", record)._fields
    return record(**{name: value for name, value in values.items() if name in known and value is not None} | given)


def day_of(at: datetime, zone: ZoneInfo) -> date:
    """Return the date of an instant in this zone."""
    return at.astimezone(zone).date()


def monday_of(day: date) -> date:
    """Return the Monday of a day's week."""
    return day - timedelta(days=day.weekday())


def start_of(day: date, zone: ZoneInfo) -> datetime:
    """Return the instant, in UTC, at which a day begins in this zone."""
    return datetime.combine(day, time(0), zone).astimezone(UTC)


def digest_of(data: bytes) -> str:
    """Return the first 16 digits of git's own id for these bytes, so that it compares with the site's files."""
    digest = hashlib.sha1(b"blob %d\0" % len(data), usedforsecurity=False)
    digest.update(data)
    return digest.hexdigest()[:16]


# == Notices ===========================================================================================================

SCHEDULE = Button("📅 schedule", "menu")
RESCHEDULE = Button("📅 reschedule", "menu")
HOLD = Button("📥 hold", "hold")
NEXT_SLOT = Button("🪟 next slot", "schedule", "next slot")
TAKE_DOWN = Button("🗑 take down", "unpublish")
OLD_DRAFTS = Button("📚 the drafts", "agenda", "drafts")
GO_ANYWAY = Button("⚡ go anyway", "anyway", "now")
PUBLISH_NOW = Button("🚀 publish now", "anyway", "now")
KEEP_NEW = Button("keep new", "keep", "new")
KEEP_OLD = Button("keep old", "keep", "old")
KEEP_BOTH = Button("keep both", "keep", "both")


# What a message is to its reader. From this, the Outbox decides whether it rings.
Weight = Literal["news", "arrival", "plain"]


class Template(NamedTuple):
    """The wording of a notice, its buttons, and where and how it is sent."""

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
    STOPPED = Template("✋ {title} was due {planned}, and is on hold.\n{cause}", (PUBLISH_NOW, RESCHEDULE))
    NOT_SCHEDULED = Template("⚠️ {title} does not get the time that you asked for, {planned}.\n{cause}", (SCHEDULE,))
    RESUMED = Template("▶️ The pause is over.", weight="plain")
    MENDED = Template("📝 {title} is fit to publish again. Give it a time.", (RESCHEDULE,))
    IN_DOUBT = Template("❓ {title} {standing} until you say which text to keep.\n{cause}", quotes_text=True)
    UNPROVED = Template("⚠️ {cause}\nUntil that is mended, posts go out on time without a trial build.")
    CAPTION_UNUSED = Template("I did not use the photo's caption, “{caption}”. To give {title} a time, reply with one.")
    TIME_BACK = Template("🗓 {title} has its time back: {planned}.", (HOLD,), "plain")
    IN_THE_WAY = Template("⚠️ As the site is now, {title} cannot go out {planned}.\n{cause}", (RESCHEDULE, HOLD))
    AT_RISK = Template("⚠️ {title} is due {planned}, and may be late.\n{cause}\nI will still try.", (HOLD,))
    PUBLISHED = Template("✅ Published {title}{late}.{rest}")  # `SiteFollower.land` fills these three in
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
    UNFINISHED = Template("⚠️ The queue has your change, but work that goes with it failed: {cause}")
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
        """Return the notice's template, filled in with its details."""
        return self.notice.value.text.format_map(defaultdict(str, self.details))  # an earlier release stored fewer

    @property
    def full_text(self) -> str:
        """Return its text, and below it the path and the commit of any change, for the log and the command line."""
        return as_lines(self.text, self.details.get("where"))


# == Processes =========================================================================================================

NOT_INHERITED = re.compile(  # environment variables of our own, of systemd's, and those that git sets inside its hooks
    "DVLAW_TOKEN|NOTIFY_SOCKET|WATCHDOG_(PID|USEC)|GIT_(DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY|COMMON_DIR)"
)


def in_thread(function: Callable[[], T]) -> asyncio.Future[T]:
    """Call a function in a new thread, and return its future. One that hangs holds up nothing, not even our exit."""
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
    """Await some work for at most this long, and return whether it finished. If it did not, it is cancelled."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await work
            return True
    return False


class Exit(NamedTuple):
    """How a command ended, and what it wrote."""

    code: int | None  # None: it ran out of time, and was stopped
    out: bytes
    errors: str


def child_environment(token: str) -> dict[str, str]:
    """Return the environment for a command that DVLAW runs, without any variable that holds the bot's token."""
    inherited = (item for item in os.environ.items() if not NOT_INHERITED.fullmatch(item[0]))
    return {name: value for name, value in inherited if not token or token not in value}


class Child:
    """A command that has been started, with no terminal to prompt on."""

    def __init__(
        self,
        command: Sequence[str],
        folder: Path,
        env: dict[str, str],
        feed: bytes = b"",
        keep_open: Sequence[int] = (),
    ):
        # Files and not pipes: a helper that the command leaves running would hold a pipe open.
        self.out = TemporaryFile()  # noqa: SIM115
        self.errors = TemporaryFile()  # noqa: SIM115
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
        self.started_at = monotonic()
        self.ended = in_thread(self.process.wait)

    @property
    def said(self) -> int:
        """Return how many bytes it has written so far."""
        return self.out.tell() + self.errors.tell()

    def forget_flood(self) -> None:
        """Empty any output that has grown so large that it could fill the disk. git's own is data, and is kept."""
        streams = [self.errors] if self.is_git else [self.errors, self.out]
        for descriptor in (stream.fileno() for stream in streams):
            if os.lseek(descriptor, 0, os.SEEK_CUR) > 16 * MIB:
                os.lseek(descriptor, 0, os.SEEK_SET)
                os.ftruncate(descriptor, 0)

    async def ends_within(self, seconds: float) -> bool:
        """Wait for at most this long, and return whether it has ended."""
        await asyncio.wait([self.ended], timeout=seconds)
        return self.ended.done()

    async def stop(self) -> Exit:
        """Kill it and all that it has started, if it is still running, and return its exit code and output."""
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
        """Wait this long for it to end, and then stop it. If `patient`, the wait begins anew whenever it writes."""
        heard = 0
        deadline = monotonic() + seconds
        try:
            while not await self.ends_within(min(seconds, 0.1)):
                self.forget_flood()
                if patient and self.said != heard:
                    heard = self.said
                    deadline = monotonic() + seconds
                if monotonic() > deadline:
                    break
        finally:
            result = await self.stop()
        return result


@contextmanager
def file_lock(file: Path, *, wait: bool = False) -> Iterator[bool]:
    """Try to lock a file for a block, and yield whether that worked. The kernel frees it however the process ends."""
    with file.open("a") as handle:
        is_held = False
        with suppress(BlockingIOError):
            fcntl.flock(handle, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            is_held = True
        yield is_held


@asynccontextmanager
async def taking_turns(file: Path) -> AsyncIterator[None]:
    """Wait for a file lock that other processes take too, and hold it during a block."""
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
    """
    ALTER TABLE article_queue ADD COLUMN caveat TEXT NOT NULL DEFAULT '';
    ALTER TABLE said ADD COLUMN about_id INTEGER NOT NULL DEFAULT 0;
    UPDATE said SET about_id = article_id;
    CREATE TABLE answers (id INTEGER PRIMARY KEY AUTOINCREMENT, answer JSON_TEXT);
    CREATE TABLE questions (
        id INTEGER PRIMARY KEY AUTOINCREMENT, readings JSON_TEXT, choices JSON_TEXT, article_id INTEGER, step INTEGER,
        waits_until UTC_TEXT, asked_at UTC_TEXT, open_in TEXT
    );
    CREATE INDEX open_in ON questions (open_in);
    CREATE INDEX waiting ON questions (article_id) WHERE waits_until IS NOT NULL;
    CREATE TABLE stops (article_id INTEGER, at UTC_TEXT, question_id INTEGER);
    ALTER TABLE messages ADD COLUMN question_id INTEGER NOT NULL DEFAULT 0;
    -- Each button that carried a request is now a choice of a question, which holds that request.
    INSERT INTO questions SELECT
        messages.id, json_group_array(json(json_extract(button.value, '$.argument'))),
        json_group_array(json(button.value)), article_id, 0, NULL, shown_at,
        iif(place = (SELECT max(place) FROM messages), 'telegram', '')
    FROM messages, json_each(buttons) AS button
        WHERE json_extract(button.value, '$.verb') = 'lines' GROUP BY messages.id;
    UPDATE messages SET question_id = id WHERE id IN (SELECT id FROM questions);
    -- An answer to a doubt had the time behind the doubt's key. With the time alone, the doubt is asked again.
    UPDATE questions SET readings = json_set(
        readings, '$[0].lines[0].verb', 'schedule',
        '$[0].lines[0].words', substr(json_extract(readings, '$[0].lines[0].words'), 8)
    ) WHERE json_extract(readings, '$[0].lines[0].verb') = 'accept'
        AND json_extract(readings, '$[0].lines[0].words') LIKE '% %';
    CREATE INDEX revised ON article_queue (id) WHERE revisions != '[]';
    UPDATE article_queue SET reason = 'A correction was offered, and has had no answer.'
        WHERE state = 'published' AND revisions != '[]' AND reason = '';

    ALTER TABLE article_queue ADD COLUMN is_untitled INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE article_queue ADD COLUMN is_wordless INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE article_queue ADD COLUMN later_posts JSON_TEXT NOT NULL DEFAULT '[]';
    -- The queued files are judged by this release's rules, and the next look reads the site's pages and layouts afresh.
    REPLACE INTO facts VALUES ('was_upgraded', 'true');
    UPDATE facts SET value = json_set(value, '$.revision', '') WHERE key = 'site';
    """,
]


# == Queue =============================================================================================================

AWAITED_AT = "(SELECT waits_until FROM questions WHERE article_id = article_queue.id AND waits_until IS NOT NULL)"
ARTICLE_COLUMNS = ", ".join(Article.__dataclass_fields__).replace("awaited_at", f'{AWAITED_AT} AS "at [UTC_TEXT]"')
IS_OPEN = f"state IN {OPEN_STATES}"
DUE_AT = "coalesce(retry_at, planned_publish_at)"
TURN_AT = f"coalesce({AWAITED_AT}, planned_publish_at, held_from)"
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
    at: datetime | None  # the time that it has, or is to get, or had when DVLAW held it
    anyway: bool
    held_for: str
    text_id: int = 0
    is_awaited: bool = False  # it is to get `at`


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
    question_id: int = 0  # of the OpenQuestion that it asks

    @property
    def choices(self) -> list[Button]:
        """Return the buttons that answer its question, if it asks one."""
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
    about_id: int = 0  # the article that it turned out to be about, and so any reply to it is


class Request(NamedTuple):
    """All that the author asks for in one message, tap or command, and how it was asked."""

    lines: Sequence[Line] = ()
    message: StoredMessage | None = None  # the message that it was typed in; phrases are read as of its time
    is_in_chat: bool = False  # its author can be asked
    is_sure: bool = True  # if it is only likely, it is proposed
    is_from_button: bool = False
    is_picked_in_words: bool = False  # among rival readings, and by words that are no yes
    follows_action: bool = False  # it comes straight after the confirmation of an action
    accepts_offers: bool = False  # it comes from a script, so a plan is carried out without asking
    goes_anyway: bool = False  # it comes from a script that accepts the doubts about a correction
    shown: str = ""  # the digest of the proposal that its author has agreed to
    moving: Collection[int] = ()  # the articles whose times its remaining lines will change
    revisions: Sequence[Revision] = ()  # the edits of a live post that it brings as files


class OpenQuestion(NamedTuple):
    """A request that waits for its author: for a yes, a choice, or something that its article lacks.

    Nothing of the request is in the queue meanwhile. A choice that is a verb answers the line `step` of the first
    reading. Any other agrees to the reading in its own place, whose `shown` is a digest of what that would do.
    """

    readings: Sequence[Request] = ()  # several if the message had rivals, the likeliest first
    choices: Sequence[Button] = ()
    article_id: int = 0
    step: int = 0
    waits_until: datetime | None = None  # the time that its article gets, with no further word, once it is fit for that
    asked_at: datetime | None = None
    id: int = 0  # 0 until it is stored
    stops: Sequence[int] = ()  # the articles that it holds back when it is stored, until its author is heard from


class Stamp(NamedTuple):
    """A file's times, size and inode, which change whenever the file does. All are zero for a missing file."""

    modified_ns: int = 0
    changed_ns: int = 0
    size: int = 0
    inode: int = 0


def stamp_of(path: str | Path) -> Stamp:
    """Return a file's Stamp, or an empty one if it cannot be read."""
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
    """Return a named tuple, or a list of them, as dicts without the defaults, so that fields may be added later."""
    if hasattr(value, "_asdict"):
        defaults = value._field_defaults
        return {name: by_name(part) for name, part in value._asdict().items() if part != defaults.get(name)}
    return list(map(by_name, value)) if isinstance(value, list) else value


def to_json(value: object) -> str:
    """Return a value as JSON, with each named tuple as an object."""
    return json.dumps(by_name(value))


@lru_cache(maxsize=256)
def record_in(record: Callable[..., T], text: bytes) -> T:
    """Return the named tuple that a column's JSON holds. Most rows have the same, so this is cached."""
    return from_json(record, json.loads(text) or {})


def marks_for(values: Collection[object]) -> str:
    """Return an SQL placeholder for each of these values, like "?, ?, ?"."""
    return ", ".join("?" * len(values))


def disk_trouble(error: BaseException) -> bool:
    """Return whether an error is from the disk or a busy database, and so may pass, rather than from a bug."""
    name = getattr(error, "sqlite_errorname", "")
    return isinstance(error, OSError) or bool(re.match("SQLITE_(FULL|IOERR|BUSY|CANTOPEN)", name))


def is_damage(error: BaseException) -> bool:
    """Return whether an error means that queue.db is no longer the sound file that was opened."""
    name = getattr(error, "sqlite_errorname", "")
    return isinstance(error, QueueTrouble) or name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


Work = Callable[[], object]


class Queue:
    """The database, queue.db, and all SQL. Never `await` inside a transaction: every task shares the one connection."""

    def __init__(self, file: Path, may_migrate: bool = True):
        sqlite3.register_adapter(datetime, lambda at: at.astimezone(UTC).isoformat(timespec="microseconds"))
        sqlite3.register_adapter(dict, json.dumps)
        sqlite3.register_converter("UTC_TEXT", lambda text: datetime.fromisoformat(text.decode()))
        sqlite3.register_converter("JSON_TEXT", json.loads)
        sqlite3.register_adapter(list, to_json)
        sqlite3.register_converter(
            "REVISIONS_TEXT", lambda text: json.loads(text, object_hook=partial(from_json, Revision))
        )
        for record in (Proof, Dispute, Live, Former):
            sqlite3.register_adapter(record, to_json)
            sqlite3.register_converter(f"{record.__name__}_TEXT", partial(record_in, record))
        self.file = file
        converters = (
            sqlite3.PARSE_DECLTYPES | sqlite3.PARSE_COLNAMES
        )  # by a column's type, or by one like "at [UTC_TEXT]"
        self.db = sqlite3.connect(file, timeout=10, isolation_level=None, detect_types=converters)
        self.listener: Work = lambda: None
        self.changed = False
        self.side_effects: list[tuple[Work, Work]] = []  # see `on_commit`
        self.commits = 0  # the most that the file has been seen to have had
        self.talk = "telegram"  # the conversation that this connection holds
        self.migrate(may_migrate)
        self.bytes = file.open("rb", buffering=0)  # kept open: closing any handle on the file drops SQLite's locks

    def close(self) -> None:
        """Close the database."""
        self.db.close()
        self.bytes.close()

    def migrate(self, may_migrate: bool) -> None:
        """Bring the database to this release's format. Refuse a newer one, or an older one that a daemon is using."""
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
        """Return how many commits the file has had. Raise QueueTrouble if it has been replaced or damaged."""
        header = os.pread(self.bytes.fileno(), 28, 0)
        commits = int.from_bytes(header[24:])
        is_same_file = stamp_of(self.file).inode == os.fstat(self.bytes.fileno()).st_ino
        if not is_same_file or not header.startswith(b"SQLite format 3") or commits < self.commits:
            raise QueueTrouble("queue.db has been replaced or damaged.")
        self.commits = commits
        return commits

    def check_whole(self) -> None:
        """Read the whole file afresh, and raise QueueTrouble if SQLite finds it damaged."""
        with closing(sqlite3.connect(self.file, timeout=10)) as db:
            if db.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
                raise QueueTrouble("queue.db is damaged.")

    def on_change(self, listener: Work) -> None:
        """Set the one function that is called after each commit which changed an article, a notice or a follow-up."""
        self.listener = listener

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit all that a block does, or roll it back if it raises. One inside another is part of that."""
        if self.db.in_transaction:
            yield
            return
        self.db.execute("BEGIN IMMEDIATE")
        try:
            self.check()
            yield
            self.db.execute("COMMIT")
        except BaseException:
            self.roll_back_side_effects(0)
            if self.db.in_transaction:  # on a full disk SQLite has rolled back by itself
                self.db.execute("ROLLBACK")
            raise
        finally:
            changed = self.changed
            self.changed = False
        self.run_side_effects()
        self.check()
        if changed:
            self.listener()

    @contextmanager
    def attempt(self) -> Iterator[Work]:
        """Run a part of a transaction that is undone if it is refused, and yield a function that undoes it at will."""
        name = f"attempt_{new_version()}"
        earlier_effects = len(self.side_effects)

        def roll_back() -> None:
            self.db.execute(f"ROLLBACK TO {name}")
            self.roll_back_side_effects(earlier_effects)

        self.db.execute(f"SAVEPOINT {name}")
        try:
            yield roll_back
        except Refused:
            roll_back()
            raise

    def on_commit(self, work: Work, roll_back: Work = lambda: None) -> None:
        """Have `work` called once, after the open transaction's commit. If either fails, call `roll_back`."""
        self.side_effects.append((work, roll_back))

    def run_side_effects(self) -> None:
        """Do the work that has waited for a commit. One that fails stops no other, and the author is told of it."""
        side_effects = self.side_effects
        self.side_effects = []
        for work, roll_back in side_effects:
            try:
                work()
            except Exception as error:
                log.exception("Work that follows a change went wrong")
                roll_back()
                self.tell(Notice.UNFINISHED, cause=excerpt(str(error) or type(error).__name__, 300))

    def roll_back_side_effects(self, kept: int) -> None:
        """Undo all but the first `kept` side effects, the latest first."""
        while len(self.side_effects) > kept:
            _, roll_back = self.side_effects.pop()
            roll_back()

    def execute(self, sql: str, *values: object) -> sqlite3.Cursor:
        """Run one statement. Outside a transaction, first check that the file is still this queue."""
        if not self.db.in_transaction:
            self.check()
        return self.db.execute(sql, values)

    def write_and_wake(self, sql: str, *values: object) -> sqlite3.Cursor:
        """Run a statement whose change wakes the daemon's loops, once its transaction has been committed."""
        with self.transaction():
            self.changed = True
            return self.execute(sql, *values)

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
        """Return the article with this id, like 3 or "#3". Raise Refused if there is none."""
        found = self.select("id = ?", str(article_id).removeprefix("#"))
        if not found:
            raise Refused(f"There is no article {excerpt(str(article_id), 40)}.")
        return found[0]

    def everything(self) -> list[Article]:
        """Return all articles, in the order of their ids."""
        return self.select("1 ORDER BY id")

    def in_state(self, *states: str) -> list[Article]:
        """Return the articles in any of these states, in the order of their ids."""
        return self.select(f"state IN ({marks_for(states)}) ORDER BY +id", *states)

    def with_uid(self, uid: str) -> Article | None:
        """Return the article whose next or latest change has this id, or None."""
        return first_of(self.select("uid = ?", uid))

    def live_at(self, *paths: str) -> list[Article]:
        """Return the published articles that are at any of these paths in the site."""
        return self.select("path IN (SELECT value FROM json_each(?)) AND published_at IS NOT NULL", list(paths))

    def being_revised(self) -> list[Article]:
        """Return the published articles that the request in hand has edited."""
        return self.select("revisions != '[]' AND +state = 'published' AND reason = ''")

    def from_source(self, came_by: WayIn, source: str) -> Article | None:
        """Return the newest article that came this way from this source, or None."""
        return first_of(self.select("source = ? AND came_by = ? ORDER BY id DESC LIMIT 1", source, came_by))

    def resembling(self, source: str, name: str, gist: str, title: str) -> list[Article]:
        """Return the articles that have this source, name, gist or title, the likeliest to be the same first."""
        where = """source = ? OR name = nullif(?, '') OR gist = ? OR title = ?
                   ORDER BY source = ? DESC, gist = ? DESC, id DESC LIMIT 20"""
        return self.select(where, source, name, gist, title, source, gist)

    def namesakes(self, article: Article) -> list[Article]:
        """Return the newest twenty other articles with this one's slug or title, apart from dropped ones."""
        where = "(slug = ? OR title = ?) AND id != ? AND state != 'dropped' ORDER BY id DESC LIMIT 20"
        return self.select(where, article.slug, article.title, article.id)

    def linked_from(self, article: Article) -> list[Article]:
        """Return the articles that this one may link to, and that are not out."""
        where = """(slug IN (SELECT value FROM json_each(?)) OR name IN (SELECT value FROM json_each(?)))
                   AND path = '' AND id != ? ORDER BY state = 'dropped', id"""
        return self.select(where, article.links, article.links, article.id) if article.links else []

    def note_later_post(self, path: str) -> None:
        """Add the path of a post that DVLAW has just published to the `later_posts` of each queued article."""
        sql = (
            f"UPDATE article_queue SET later_posts = json_insert(later_posts, '$[#]', ?) WHERE state IN {QUEUED_STATES}"
        )
        self.execute(sql, path)

    def linking_ahead(self) -> list[Article]:
        """Return the articles that have a time, or wait to get it back, and that link to one which is not out."""
        return self.select("""id IN (
            SELECT id FROM article_queue AS linking WHERE state IN ('scheduled', 'held') AND EXISTS (
                SELECT 1 FROM json_each(linking.links), article_queue AS linked
                WHERE (slug = value OR name = value) AND linked.path = ''
            )
        ) AND (state = 'scheduled' OR held_for != '')""")

    def due_around(self, article: Article) -> list[Article]:
        """Return the other articles that are scheduled within a minute of this one."""
        margin = timedelta(seconds=59)
        where = f"state = 'scheduled' AND {DUE_AT} BETWEEN ? AND ? AND id != ? LIMIT 5"
        return self.select(where, article.due_at - margin, article.due_at + margin, article.id)

    def bookings(self, since: datetime) -> list[Booking]:
        """Return a booking for each article that is queued, or has been published since this time."""
        sql = f"""SELECT id, state, {DUE_AT} AS "at [UTC_TEXT]" FROM article_queue WHERE state = 'scheduled'
                  UNION ALL SELECT id, state, coalesce(claimed_at, {DUE_AT}) FROM article_queue
                      WHERE state = 'publishing'
                  UNION ALL SELECT id, state, published_at FROM article_queue WHERE published_at >= ?"""
        return self.rows(Booking, sql, since)

    def places_taken(self) -> int:
        """Return how many articles are scheduled or being published."""
        return self.number(f"SELECT count(*) FROM article_queue WHERE state IN {QUEUED_STATES}")

    def timings(self) -> dict[int, Timing]:
        """Return the `Timing` of each open article, by its id."""
        sql = f"""SELECT id, state, {TURN_AT} AS "at [UTC_TEXT]", anyway, held_for, text_id, {AWAITED_AT} IS NOT NULL
                  FROM article_queue WHERE {IS_OPEN}"""
        return {timing.id: timing for timing in self.rows(Timing, sql)}

    def times_of(self, ids: Iterable[int]) -> dict[int, datetime | None]:
        """Return when each of these articles went out or is due, or None for one that has no time."""
        sql = f"""SELECT id, iif(state IN {QUEUED_STATES}, {DUE_AT}, published_at) AS "at [UTC_TEXT]"
                  FROM article_queue WHERE id IN (SELECT value FROM json_each(?))"""
        return dict(self.db.execute(sql, [list(ids)]))

    def latest_published(self, skip: int, most: int) -> list[Article]:
        """Return a page of the published articles, the latest first."""
        return self.select("published_at IS NOT NULL ORDER BY published_at DESC, id DESC LIMIT ? OFFSET ?", most, skip)

    def titles(self) -> list[Title]:
        """Return the names of all articles. A draft in the site that the chat has never spoken of is a "draft"."""
        sql = """SELECT id, title, slug, iif(
                     state = 'held' AND came_by = 'site' AND id NOT IN (SELECT article_id FROM messages), 'draft', state
                 ), planned_publish_at FROM article_queue WHERE state != 'dropped'"""
        return self.rows(Title, sql)

    def time_left_by(self, article_id: int | None) -> datetime | None:
        """Return the time that a message has moved an article from, unless the article has changed since."""
        sql = """SELECT moved_from FROM said JOIN article_queue USING (version)
                 WHERE article_id = article_queue.id AND article_id = ?"""
        return first_of(self.rows(lambda at: at, sql, article_id))

    def live_paths(self) -> set[str]:
        """Return the paths in the site of all articles that are out."""
        return set(self.rows(str, "SELECT path FROM article_queue WHERE path != ''"))

    def newest_id(self) -> int:
        """Return the id of the article that was added last, or 0."""
        return self.number("SELECT max(id) FROM article_queue")

    def watched_files(self) -> list[str]:
        """Return the files of the open articles, and of the latest hundred, since a pipeline may use a path again."""
        sql = f"""SELECT source FROM article_queue WHERE came_by = 'file' AND {IS_OPEN}
                  UNION ALL SELECT source FROM article_queue WHERE came_by = 'file' AND id > ? - 100"""
        return self.rows(str, sql, self.newest_id())

    def create(self) -> Article:
        """Add an empty article, and return it."""
        sql = "INSERT INTO article_queue (uid, planned_folder) VALUES (?, ?)"
        return self.get(self.execute(sql, new_uid(), self.fact(USUAL_FOLDER)).lastrowid or 0)

    def update(self, article: Article, **changes: Any) -> Article:
        """Store new values of an article's fields, and return it. Refuse if its row has changed since it was read."""
        changes.setdefault("revision", article.revision + 1)
        assignments = ", ".join(f"{name} = ?" for name in changes)
        sql = f"UPDATE article_queue SET {assignments} WHERE id = ? AND revision = ?"
        if self.write_and_wake(sql, *changes.values(), article.id, article.revision).rowcount != 1:
            raise Refused(f"{article.quoted} has just changed. Look at it again.")
        return replace(article, **changes)

    def move(self, article: Article, move: str, **details: object) -> Article:
        """Make one of MOVES, with new values for any other fields, and return the article. Only this sets a state."""
        changes = effects_of(article, move) | details
        return self.update(self.await_time(article, None) if article.awaited_at else article, **changes)

    # Texts

    def add_text(self, article: Article, came_by: str, images: Digests, data: bytes, *known: Text) -> Text:
        """Store a text of an article, and return it. If one of `known` is the same, return that and store nothing."""
        for text in known:
            if text.images == images and text.data == data:
                return text
        sql = "INSERT INTO texts (article_id, came_by, images, data) VALUES (?, ?, ?, ?)"
        return Text(self.execute(sql, article.id, came_by, images, data).lastrowid or 0, came_by, images, data)

    def relabel(self, text: Text) -> None:
        """Store new values of a text's `came_by` and `images`. Its bytes never change."""
        self.execute("UPDATE texts SET came_by = ?, images = ? WHERE id = ?", text.came_by, text.images, text.id)

    def texts(self, where: str, *values: object) -> list[Text]:
        """Return the stored texts that an SQL condition selects."""
        return self.rows(Text, f"SELECT id, came_by, images, data FROM texts WHERE {where}", *values)

    def text(self, text_id: int) -> Text:
        """Return the stored text with this id."""
        return self.texts("id = ?", text_id)[0]

    def document(self, text_id: int) -> Document:
        """Return a stored text, parsed."""
        return readable(self.text(text_id).data)

    def texts_of(self, article: Article) -> list[Text]:
        """Return the last thirty texts that an article has had: in the site if it is out, and otherwise here."""
        kinds = "= 'live'" if article.is_live else "NOT IN ('offer', 'variant')"
        return self.texts(f"article_id = ? AND came_by {kinds} ORDER BY id DESC LIMIT 30", article.id)

    def earlier_text(self, article: Article, back: int) -> Text:
        """Return the text that an article had `back` different texts ago. Refuse if it has not had so many."""
        sql = """SELECT max(id) FROM texts WHERE article_id = ? AND came_by NOT IN ('live', 'offer', 'variant')
                 AND data != (SELECT data FROM texts WHERE id = ?) GROUP BY data ORDER BY 1 DESC"""
        others = self.rows(int, sql, article.id, article.text_id)
        if not 0 < back <= len(others):
            raise Refused(f"{article.quoted} has had {count(len(others), 'other text')}.")
        return self.text(others[back - 1])

    def images_in_use(self, since: datetime) -> set[str]:
        """Return the digests of the images of each article that is open, is being corrected, or went out since."""
        sql = """SELECT texts.images FROM article_queue JOIN texts ON article_id = article_queue.id
                 WHERE state NOT IN ('published', 'dropped') OR published_at >= ? OR revisions != '[]'
                     OR article_id IN (SELECT article_id FROM questions)"""
        return {digest for (images,) in self.db.execute(sql, (since,)) for digest in images.values()}

    # Notices, and what is left to do after a change

    def tell(self, notice: Notice, article: Article | None = None, **details: str) -> None:
        """Store a notice for the author, to be sent by the Outbox. `details` fill in its template."""
        details = {key: redact(text) for key, text in details.items()} | {"title": article.quoted if article else ""}
        notice.value.text.format_map(details)  # a missing detail is an error here, and not when it is sent
        about = (article.id, article.version) if article else (0, "")
        priority = 2 if notice.value.weight == "arrival" else 1
        sql = "INSERT INTO events (kind, article_id, version, details, unsent) VALUES (?, ?, ?, ?, ?)"
        self.write_and_wake(sql, notice.name.lower(), *about, details, priority)

    def tell_once(self, notice: Notice, article: Article, **details: str) -> None:
        """Store a notice, unless the same kind has been stored for this version of the article's schedule."""
        sql = "SELECT 1 FROM events WHERE article_id = ? AND version = ? AND kind = ?"
        if not self.number(sql, article.id, article.version, notice.name.lower()):
            self.tell(notice, article, **details)

    def events(self, where: str, *values: object) -> list[Event]:
        """Return the notices that an SQL condition selects."""
        rows = self.db.execute(f"SELECT id, kind, article_id, version, details FROM events WHERE {where}", values)
        return [Event(event_id, Notice[kind.upper()], *rest) for event_id, kind, *rest in rows]

    def events_after(self, event_id: int) -> list[Event]:
        """Return the notices that were stored after the one with this id, in order."""
        return self.events("id > ? ORDER BY id", event_id)

    def unsent_events(self) -> list[Event]:
        """Return the notices that are still to be sent, in the order in which they are to go."""
        return self.events("unsent > 0 ORDER BY unsent, id")

    def mark_sent(self, *events: Event) -> None:
        """Record that these notices have been sent."""
        ids = [event.id for event in events]
        self.execute("UPDATE events SET unsent = 0 WHERE id IN (SELECT value FROM json_each(?))", ids)

    def mark_unsent(self, event: Event) -> None:
        """Have a notice sent again."""
        self.execute("UPDATE events SET unsent = 1 WHERE id = ?", event.id)

    def last_event_id(self) -> int:
        """Return the id of the latest notice, or 0."""
        return self.number("SELECT max(id) FROM events")

    def pending_jobs(self) -> list[PendingJob]:
        """Return the follow-ups that are still to be done, the oldest first."""
        return self.rows(PendingJob, f"SELECT {', '.join(PendingJob._fields)} FROM follow_ups ORDER BY id")

    def add_job(self, article: Article, kind: str, change: str, details: Mapping[str, str]) -> None:
        """Store a follow-up that is to be run for one change of an article."""
        sql = "INSERT INTO follow_ups (article_id, kind, since, change, details) VALUES (?, ?, ?, ?, ?)"
        self.write_and_wake(sql, article.id, kind, utc_now(), change, details)

    def start_job(self, pending: PendingJob) -> bool:
        """Mark a follow-up as started. Return True to the one caller, in any process, that did so first."""
        sql = "UPDATE follow_ups SET started_at = ? WHERE id = ? AND started_at IS NULL"
        return self.execute(sql, utc_now(), pending.id).rowcount == 1

    def end_job(self, pending: PendingJob) -> bool:
        """Delete a follow-up. Return True to the one caller, in any process, that did so."""
        return self.execute("DELETE FROM follow_ups WHERE id = ?", pending.id).rowcount == 1

    def forget_pending(self) -> None:
        """Drop a restored queue's pending follow-ups, notices and claims, which may have been done since."""
        with self.transaction():
            self.execute("DELETE FROM follow_ups")
            self.execute("DELETE FROM answers")
            self.execute("UPDATE events SET unsent = 0")
            self.execute("UPDATE article_queue SET claimed_at = NULL, is_announced = is_announced OR path != ''")
            self.execute("DELETE FROM facts WHERE key = 'site_health'")

    def copy_to(self, file: Path) -> None:
        """Copy the database to a file as of one moment, whatever else is reading or writing either."""
        with closing(sqlite3.connect(file, timeout=60)) as other:
            self.db.backup(other)

    # What has been seen on disk

    def files_seen(self, paths: Collection[str]) -> dict[str, Seen]:
        """Return how each of these watched files was when it was last read."""
        found = dict.fromkeys(paths, Seen())
        keys = list(map(os.fsencode, paths))
        for start in range(0, len(keys), 500):
            batch = keys[start : start + 500]
            sql = f"SELECT path, stamps, digest, refusal FROM files_seen WHERE path IN ({marks_for(batch)})"
            for path, stamps, digest, refusal in self.db.execute(sql, batch):
                found[os.fsdecode(path)] = Seen({file: Stamp(*stamp) for file, stamp in stamps}, digest or "", refusal)
        return found

    def see_file(self, stamps: Mapping[str, Stamp], digest: str | None = None, refusal: str = "") -> None:
        """Record how a watched file was when it was read, and why if it was refused. Its own stamp comes first."""
        sql = """INSERT INTO files_seen VALUES (?, ?, ?, ?) ON CONFLICT (path) DO UPDATE
                 SET stamps = excluded.stamps, digest = coalesce(excluded.digest, digest), refusal = excluded.refusal"""
        if stamps:
            self.execute(
                sql, os.fsencode(next(iter(stamps))), json.dumps(list(stamps.items())), digest, redact(refusal)
            )

    def read_again(self, path: str) -> None:
        """Forget a watched file's stamps, so that it counts as changed."""
        self.execute("UPDATE files_seen SET stamps = '[]' WHERE path = ?", os.fsencode(path))

    def refusals(self) -> dict[str, str]:
        """Return why each watched file that was refused was not taken in, by its path."""
        rows = self.db.execute("SELECT path, refusal FROM files_seen WHERE refusal != '' ORDER BY path")
        return {os.fsdecode(path): refusal for path, refusal in rows}

    # What has been seen in the chat

    def see_update(self, update_id: int) -> bool:
        """Record an update's id, and return False if it is a replay. Ids may fall after a quiet week."""
        added = self.execute("INSERT OR IGNORE INTO updates_seen (id) VALUES (?)", update_id)
        if added.rowcount and (added.lastrowid or 0) % 100 == 0:
            self.execute("DELETE FROM updates_seen WHERE arrival < ? - 1000", added.lastrowid)
            self.execute("DELETE FROM said WHERE id < (SELECT max(id) FROM said) - 10000")
        return added.rowcount == 1

    def store_message(self, message: StoredMessage) -> None:
        """Store one of the owner's messages, in place of any with its id."""
        self.execute(f"REPLACE INTO said VALUES ({marks_for(message)})", *message)

    def heard(self, message_id: int) -> StoredMessage | None:
        """Return one of the owner's messages, or None if it is not stored."""
        return first_of(self.rows(StoredMessage, "SELECT * FROM said WHERE id = ?", message_id))

    def see_message(self, message: BotMessage) -> None:
        """Store one of the bot's messages as it now stands."""
        values = message._replace(buttons=list(message.buttons))
        self.execute(f"REPLACE INTO messages VALUES ({marks_for(values)})", *values)

    def message(self, message_id: int) -> BotMessage:
        """Return one of the bot's messages, or an empty one if it is not stored."""
        return first_of(self.rows(BotMessage, "SELECT * FROM messages WHERE id = ?", message_id)) or BotMessage()

    def latest_messages(self) -> list[BotMessage]:
        """Return the bot's last few messages, the latest first."""
        return self.rows(BotMessage, "SELECT * FROM messages ORDER BY place DESC LIMIT 20")

    def heard_before(self, message_id: float) -> StoredMessage | None:
        """Return the owner's last message before this one, or None."""
        sql = "SELECT * FROM said WHERE id < ? ORDER BY id DESC LIMIT 1"
        return first_of(self.rows(StoredMessage, sql, message_id))

    def begin_private_talk(self) -> None:
        """Give this connection empty tables of messages, which hide Telegram's and end with the process."""
        for (sql,) in self.db.execute("SELECT sql FROM sqlite_master WHERE name IN ('messages', 'said')").fetchall():
            self.db.execute(sql.replace("TABLE", "TEMP TABLE", 1))
        self.talk = "terminal"

    def message_showing(self, topic: str) -> int:
        """Return the id of a recent message with this `Screen.topic`, or 0."""
        sql = "SELECT max(id) FROM (SELECT id, shown FROM messages ORDER BY id DESC LIMIT 100) WHERE shown = ?"
        return self.number(sql, topic or None)

    def cards(self, article: Article) -> list[BotMessage]:
        """Return the last three messages that are an article's card."""
        sql = "SELECT * FROM messages WHERE article_id = ? AND is_card ORDER BY id DESC LIMIT 3"
        return self.rows(BotMessage, sql, article.id)

    def next_changed_card(self) -> Article | None:
        """Return an article that has changed since its card was drawn, or None."""
        return first_of(self.select(f"drawn != revision AND {HAS_CARD} LIMIT 1"))

    def without_card(self) -> list[Article]:
        """Return the articles that need a card: new ones, and changed ones that only a list has shown."""
        return self.select(f"drawn != revision AND NOT {HAS_CARD} ORDER BY +id")

    def is_new(self, article: Article) -> bool:
        """Return whether the chat has yet to be shown an article."""
        return not self.number("SELECT drawn FROM article_queue WHERE id = ?", article.id)

    def mark_drawn(self, article: Article) -> None:
        """Record that an article's cards show it as it is now."""
        self.execute("UPDATE article_queue SET drawn = ? WHERE id = ?", article.revision, article.id)

    def redraw(self) -> None:
        """Have the open articles' cards drawn again, after a change that may show there but is in no article's row."""
        self.write_and_wake(
            f"UPDATE article_queue SET revision = revision + 1 WHERE {IS_OPEN} AND ({HAS_CARD} OR drawn != revision)"
        )

    def forget_chat(self) -> None:
        """Forget all messages, since their ids mean nothing in another chat."""
        self.execute("DELETE FROM messages")
        self.execute("DELETE FROM said")
        self.execute("DELETE FROM answers")
        self.end_open_question()
        self.execute("UPDATE article_queue SET drawn = revision WHERE state IN ('published', 'dropped')")

    def store_answer(self, answer: Mapping[str, Any]) -> int:
        """Store an answer that has yet to be sent, and return its id."""
        return self.execute("INSERT INTO answers (answer) VALUES (?)", answer).lastrowid or 0

    def unsent_answers(self) -> dict[int, Any]:
        """Return the answers that have yet to be sent, by their ids, in order."""
        return dict(self.db.execute("SELECT id, answer FROM answers ORDER BY id"))

    def forget_answer(self, answer_id: int) -> None:
        """Delete an answer that has been sent."""
        self.execute("DELETE FROM answers WHERE id = ?", answer_id)

    # Questions, and the articles that they hold back

    def ask(self, question: OpenQuestion) -> OpenQuestion:
        """Store a question as the open one of this conversation, with its stops, and return it with its id."""
        self.end_open_question()
        readings = [
            by_name(reading._replace(message=None)) | {"message": reading.message.id if reading.message else 0}
            for reading in question.readings
        ]
        values = (readings, list(question.choices), question.article_id, question.step, question.waits_until)
        sql = "INSERT INTO questions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)"
        question_id = self.execute(sql, *values, utc_now(), self.talk).lastrowid or 0
        sql = f"""INSERT INTO stops SELECT id, {TURN_AT}, ? FROM article_queue
                  WHERE id IN (SELECT value FROM json_each(?))"""
        self.execute(sql, question_id, list(question.stops))
        self.execute("DELETE FROM questions WHERE id < ? - 200 AND waits_until IS NULL", question_id)
        return question._replace(id=question_id)

    def find_question(self, where: str, *values: object) -> OpenQuestion:
        """Return the question that an SQL condition selects, or an empty one."""
        sql = f"SELECT readings, choices, article_id, step, waits_until, asked_at, id FROM questions WHERE {where}"
        readings, choices, *rest = self.db.execute(sql, values).fetchone() or [[], []]
        requests = [
            from_json(
                Request,
                reading,
                lines=[from_json(Line, line) for line in reading["lines"]],
                revisions=[from_json(Revision, revision) for revision in reading.get("revisions", ())],
                message=self.heard(reading["message"]),
                is_in_chat=True,
            )
            for reading in readings
        ]
        return OpenQuestion(requests, [from_json(Button, choice) for choice in choices], *rest)

    def question(self, question_id: int) -> OpenQuestion:
        """Return the question with this id, or an empty one if it has been answered."""
        return self.find_question("id = ?", question_id)

    def open_question(self) -> OpenQuestion:
        """Return this conversation's last question, or an empty one if that is answered or the talk has moved on."""
        return self.find_question("open_in = ?", self.talk)

    def end_open_question(self) -> None:
        """Record that the talk has moved on from its last question. That one's buttons still work."""
        self.execute("UPDATE questions SET open_in = '' WHERE open_in = ?", self.talk)

    def forget_question(self, question: OpenQuestion) -> None:
        """Delete a question that has been answered or declined."""
        self.execute("DELETE FROM questions WHERE id = ?", question.id)
        if question.waits_until:
            self.update(self.get(question.article_id))  # its card names that time

    def await_time(self, article: Article, at: datetime | None) -> Article:
        """Have a request wait that gives an article this time once it is fit for it, or with None have none wait.

        Return the article. `Scheduler.review` carries the request out.
        """
        self.execute("DELETE FROM questions WHERE article_id = ? AND waits_until IS NOT NULL", article.id)
        if at:
            request = Request([Line("schedule", article.id, as_phrase(at))])
            self.ask(OpenQuestion([request], article_id=article.id, waits_until=at))
        return replace(self.update(article), awaited_at=at)

    def awaiting(self) -> list[Article]:
        """Return the articles that get a time once they are fit for it."""
        return self.select("id IN (SELECT article_id FROM questions WHERE waits_until IS NOT NULL)")

    def is_stopped(self, article: Article) -> bool:
        """Return whether a question holds an article back from the time that it has."""
        return bool(self.number("SELECT 1 FROM stops WHERE article_id = ? AND at = ?", article.id, article.planned_at))

    def stopping_messages(self) -> list[BotMessage]:
        """Return those of the bot's messages in this conversation whose questions hold articles back."""
        if not self.number("SELECT 1 FROM stops"):
            return []
        return self.rows(BotMessage, "SELECT * FROM messages WHERE question_id IN (SELECT question_id FROM stops)")

    def lift_stops(self, question_id: int) -> list[Article]:
        """End the stops of a question, and return the articles that it held back."""
        where = f"state IN {QUEUED_STATES} AND id IN (SELECT article_id FROM stops WHERE question_id = ?)"
        articles = self.select(where, question_id)
        self.execute("DELETE FROM stops WHERE question_id = ?", question_id)
        return articles

    # The view of the site

    def site_files(self) -> tuple[Digests, dict[str, Any]]:
        """Return the stored digests of the site's files, and the JSON of its pages and layouts."""
        files = self.db.execute("SELECT path, digest FROM site_files")
        return dict(files), dict(self.db.execute("SELECT path, page FROM site_files WHERE page IS NOT NULL"))

    def store_site_files(self, site: Site, known: Site) -> None:
        """Store the files and pages in which a view of the site differs from `known`, the one stored before."""
        if not known.origin:
            self.db.execute("DELETE FROM site_files")
        self.db.executemany("DELETE FROM site_files WHERE path = ?", zip(known.files.keys() - site.files))
        rows = []
        for path, digest in site.files.items():
            summary = site.summary_of(path)
            if digest != known.files.get(path) or summary is not known.summary_of(path):
                rows.append((path, digest, summary and to_json(summary)))
        self.db.executemany("REPLACE INTO site_files VALUES (?, ?, ?)", rows)

    # Facts

    def fact(self, fact: Fact[T]) -> T:
        """Return the stored value of a fact, or its default."""
        (value,) = self.execute("SELECT value FROM facts WHERE key = ?", fact.key).fetchone() or [None]
        if value is None:
            return fact.default
        return from_json(type(fact.default), value) if isinstance(fact.default, tuple) else cast("T", value)

    def set_fact(self, fact: Fact[T], value: T) -> None:
        """Store a fact's value, unless it has that value already."""
        if self.fact(fact) != value:
            self.execute("REPLACE INTO facts VALUES (?, ?)", fact.key, to_json(value))

    def check_disk(self) -> None:
        """Write something, so as to raise on a full disk. Call it before sending what must then be recorded."""
        self.execute("REPLACE INTO facts VALUES ('disk_checked', ?)", json.dumps(systime.time()))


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

    def __init__(self, cause: str, kind: FaultKind = "passing"):
        super().__init__(excerpt(redact(cause), 600))
        self.kind = kind


class Landing(NamedTuple):
    """A change of ours that has arrived in the site: its commit, its post's path, and its time."""

    commit_id: str
    path: str
    at: datetime


class Survey(NamedTuple):
    """What one look at the site found."""

    name: str  # where posts go, for the notice
    revision: str  # anything that changes whenever the site does
    branch: str
    files: Digests
    texts: dict[str, bytes]  # the text of each path that `worth_reading` accepts
    landed: dict[str, Landing]  # the uid of each post of ours that has arrived since the last look
    deleted: Mapping[str, bytes] = {}  # the last text of each page that has gone since then


class Publisher(Protocol):
    """The interface to wherever posts go.

    Each method raises SiteFault if it fails. An OSError counts as a passing fault, and any other error as lasting.
    """

    async def look(self, known: Site) -> Survey | None:
        """Return a survey of the site as it is now, or None if it is still as `known`."""

    async def rehearse(self, change: Change | None, site: Site) -> None:
        """Do all that can be done ahead of sending `change`. With None, only make sure that the site takes writes."""

    async def send(self, change: Change, site: Site) -> str:
        """Make the change and return the site's new revision. Raise a "moved" fault if it is no longer as `site`."""

    async def read(self, revision: str, paths: Sequence[str]) -> dict[str, bytes]:
        """Return the bytes of those of these files that the site had at a revision.

        Only corrections and take-downs need this method and the next two.
        """

    async def mentioned(self, revision: str, names: Sequence[str], but: str) -> dict[str, set[str]]:
        """Return each file other than `but` that contains some of these names, with the names that it contains."""

    async def brought(self, revision: str, paths: Sequence[str]) -> set[str]:
        """Return the files that DVLAW added, and those that were added together with a change to one of these."""

    async def history(self, revision: str, path: str) -> list[bytes]:
        """Return the last few texts that a file has had, the oldest first. The last is the one at that revision."""

    async def check_out(self, site: Site, folder: Path, outputs: Sequence[str]) -> None:
        """Make the folder hold the site, for the `build` setting. What a build has cached stays, but not `outputs`."""

    async def committer(self, site: Site) -> str:
        """Return the name and address with which changes are made, for `status`."""

    async def wrap_up(self, site: Site) -> None:
        """Do whatever can wait until a change has been recorded. This may run while the other methods do."""


def file_at(tree: Path, path: object) -> Path:
    """Return the file in the work tree `tree` for a path in the site. git's paths are UTF-8, whatever the locale."""
    return tree / os.fsdecode(str(path).encode(errors="surrogateescape"))


def lay_out(files: Iterable[NewFile], tree: Path, home: Path) -> None:
    """Write a change's files into the folder `tree`. Raise SiteFault if the queue's copy of an image is gone."""
    tree.mkdir(exist_ok=True)
    for path, text, image, moved_from in files:
        file = file_at(tree, path)
        original = home / "images" / image if image else tree / moved_from
        if image and not original.exists():
            raise SiteFault("The queue has lost its copy of an image. Add the article again.", "lasting")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(text or original.read_bytes())


def surveyed(known: Site, origin: str, survey: Survey) -> Site:
    """Return the view of the site `known`, brought up to date with a survey."""
    return known.surveyed(
        survey.files, survey.texts, origin=origin, name=survey.name, revision=survey.revision, branch=survey.branch
    )


def changed_by(site: Site, change: Change, revision: str) -> Site:
    """Return the site as it is once our own change has landed, without another look."""
    files = {path: digest for path, digest in site.files.items() if path not in change.replaces}
    for file in change.files:
        files[file.path] = file.image or site.files.get(file.moved_from) or digest_of(file.text)
    return site.updated(files, {file.path: file.text for file in change.files if file.text}, revision=revision)


async def call_publisher(work: Awaitable[T], os_error_kind: FaultKind = "passing") -> T:
    """Await a publisher's method for up to an hour, and return its result.

    Turn an OSError into a SiteFault of `os_error_kind`, and any other unexpected error into a lasting one. A refusal
    and the queue's own errors pass through.
    """
    try:
        async with asyncio.timeout(3600):
            return await work
    except (SiteFault, Refused, QueueTrouble, sqlite3.Error):
        raise
    except Exception as error:
        is_bug = not isinstance(error, OSError)
        log.warning("The publisher raised %r", error, exc_info=is_bug)
        cause = f"The publisher stopped with: {str(error) or type(error).__name__}."
        raise SiteFault(cause, "lasting" if is_bug else os_error_kind) from error


# == What git says =====================================================================================================

NO_REPOSITORY = "There is no git repository at the site's address."
BAD_CREDENTIALS = (
    "The site's repository refused the credentials. Check that git can push to it without asking anything."
)
EXEMPT = "The host can exempt DVLAW's deploy key from the branch's protection."
REJECTED = "The site's repository rejected the push."
THEIR_DAMAGE = "corruption on the remote side"
GIT_FAULTS: tuple[tuple[str, str, FaultKind], ...] = (  # (what git says, the cause, its kind); the first match wins
    (r"stale info|fetch first|non-fast-forward|but expected|incorrect old", KEEPS_CHANGING, "moved"),
    (r"'([^'\n]*\.lock)': File exists", "The lock file {0} is in the way. Delete it if no git is running.", "passing"),
    (r"reference already exists", "A lock on the site's branch is in the way.", "passing"),
    (r"No space left|Disk quota exceeded|File too large", "A disk is full, here or where the site is.", "passing"),
    (THEIR_DAMAGE, "The site's repository is damaged.", "passing"),
    (  # "HTTP 503", "GitLab: Internal API unreachable"
        r"fatal error in commit_refs|Internal (Server )?Error|due to timeout"
        r"|(HTTP|error|status|code|returned|responded)\W{1,3}5\d\d\b|Bad Gateway|Gateway Time-?out"
        r"|API.{0,20}(unreachable|not accessible|unavailable)|(Service|temporarily) unavailable"
        r"|LFS: Server error|batch response:.*(Server error|Fatal error)|rate limit|HTTP 429",
        "The site's host is having trouble.",
        "passing",
    ),
    (
        r"through a (pull|merge) request|push (code )?to protected branch",
        f"The push was rejected: a branch that only takes pull requests is not supported. {EXEMPT}",
        "lasting",
    ),
    (r"protected branch|rule violations", f"{REJECTED} {EXEMPT}", "lasting"),
    (r"hook declined", REJECTED, "lasting"),
    (r"Host key verification", "ssh does not trust the site's host. Connect to it once by hand.", "lasting"),
    (r"HTTP 413|exceeds .{0,40}limit", "The site's host refuses a push of this size.", "lasting"),
    (r"\barchived\b", "The site's repository is archived.", "lasting"),
    (r"Authentication failed|could not read (User|Pass)|HTTP 401", BAD_CREDENTIALS, "unknown"),
    (  # "Permission denied (publickey)", "Write access to repository not granted"
        r"(Permission|Access) denied|denied to|(?-i:DENIED)|HTTP 403|read.only"
        r"|not granted|(write|push) access|not allowed to (push|upload)|not authorized",
        BAD_CREDENTIALS,
        "lasting",
    ),
    (r"not appear to be a git|not a git repo|repository.* not found", NO_REPOSITORY, "passing"),
    (r"checked out branch", "The site's branch is checked out there. Set site to that folder's path.", "lasting"),
    (r"would be overwritten", "A file in the site's folder is in the way of the post. Move or commit it.", "lasting"),
    (r"failed to sign|signing failed|Couldn't load public key", "git could not sign the commit.", "lasting"),
    (r"unpacker error|failed to (update ref|lock)|unable to migrate", "The site could not store the push.", "passing"),
    (r"remote rejected\]", REJECTED, "unknown"),
    (r"HTTP 4(?!08)\d\d|(^|\n)(remote: )?(?-i:ERROR|FATAL)", "The site's host refused.", "unknown"),
    (  # "Could not resolve host", "Connection refused"
        r"unable to (access|connect|look up)|Could not resolve|\A\s*fatal: Could not read from"
        r"|Connection |hung up|disconnect|RPC failed|dial tcp|ssh: |kex_|time(d )?out|Broken pipe",
        "The site's repository cannot be reached.",
        "passing",
    ),
    (r"Could not read from", "The site's host refused.", "unknown"),  # it gave a reason that is none of the above
    (  # "failed to push some refs", when no objects were sent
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
DAMAGE = re.compile(  # signs that the repository in which git runs is damaged, like "fatal: bad object 1a2b"
    r"(?im)^(?!remote:).*(corrupt|bad (tree )?object|bad (ref|config line)|unable to (read|unpack)|inflate"
    r"|not a (valid|tree) object|object file .* is empty|not a git repository \(or|necessary objects|packfile"
    r"|broken (ref|link from)|(reference|be) broken"
    r"|failed to unpack|index file .* small|Could not read [0-9a-f]{40}|hash algorithm)"
)


def words_of_git(result: Exit) -> str:
    """Return what git printed, without colours or the text that a progress line has overwritten.

    A line from ssh or from a hook may end in CRLF.
    """
    said = COLOUR.sub("", result.errors + result.out[-2000:].decode(errors="replace"))
    lines = (line.rstrip().removesuffix("\rremote:").rstrip().rpartition("\r")[2] for line in said.split("\n"))
    return "\n".join(lines).replace("The requested URL returned error:", "HTTP")


def without_names(said: str) -> str:
    """Return git's output with each path and URL replaced by "…", except the path of a lock file.

    A name must not be taken for a cause: a site called "archived-walks" is not archived.
    """
    return re.sub(r"(?<!\S)(?!\S*\.lock)\S*/\S*", "…", said)  # a word with "/" and without ".lock"


def hosts_own_lines(said: str) -> str:
    """Return the first few lines of git's output that may name a cause, joined into one line for the author."""
    lines = (re.sub(r"^remote: ?|^!\t\S+\t", "", line).strip() for line in said.split("\n"))  # "remote: Denied"
    return " ".join(first_few(list(dict.fromkeys(filterfalse(CHATTER.match, lines))), 5))


def git_fault(verb: str, result: Exit, ever_reached: bool) -> SiteFault:
    """Log a failed git command, and return the SiteFault that explains it, by GIT_FAULTS.

    A push or merge that may have landed all the same is "unsure". Unless the site was `ever_reached`, a missing
    repository or refused credentials are "lasting".
    """
    said = words_of_git(result)
    log.warning("git %s failed (%s): %s", verb, "no answer" if result.code is None else result.code, said.strip())
    doubt: FaultKind = "unsure" if verb in ("push", "merge") else "passing"
    if result.code is None:
        return SiteFault("The site's repository did not answer in time.", doubt)
    quote = f" It said: {hosts_own_lines(said)}" if hosts_own_lines(said) else ""
    nameless = without_names(said)
    for pattern, cause, kind in GIT_FAULTS:
        if found := re.search(pattern, nameless, re.IGNORECASE):
            if kind == "moved":
                quote = ""
            if cause in (NO_REPOSITORY, BAD_CREDENTIALS) and not ever_reached:  # a slip in the settings, not an outage
                kind = "lasting"
            elif kind == "passing" and "objects" in result.errors and "rejected]" not in said:  # sent, with no verdict
                kind = doubt
            return SiteFault(cause.format(*found.groups()) + quote, kind)
    return SiteFault(f"git {verb} failed.{quote}", doubt)


# == Repository ========================================================================================================

# Compressing images takes seconds, and they stay as big. The empty helper makes way for KEEP_CREDENTIAL.
GIT_OPTIONS = "-c core.bigFileThreshold=1m -c pack.compression=0 -c credential.helper="
# On one stray 401 git would have the author's helper erase their credential. This passes on every request but that.
KEEP_CREDENTIAL = (
    "credential.helper=!f() { unset GIT_CONFIG_PARAMETERS; "
    "case $1 in get) git credential fill;; store) git credential approve;; esac; }; f"
)
FETCH = "fetch --progress --no-tags --no-write-fetch-head --no-auto-gc --no-recurse-submodules"
TIP = "refs/dvlaw/tip"  # the one ref that is ours; it keeps the next fetch small
TRAILER = "DVLAW-Id"
OURS = f"--grep={TRAILER}: "
LOG = "--literal-pathspecs log --no-show-signature"


class Repository:
    """The local repository in which git runs: the author's checkout, for the sake of its config, or else a mirror."""

    def __init__(self, settings: Settings, folder: Path | None = None):
        self.settings = settings
        self.home = settings.home
        self.folder = folder or self.home
        self.env = child_environment(settings.token) | {
            "GIT_TERMINAL_PROMPT": "0",  # nobody is there to answer a prompt
            "GIT_ASKPASS": "",
            "SSH_ASKPASS_REQUIRE": "never",
            "GCM_INTERACTIVE": "never",
            "LC_ALL": "C",  # GIT_FAULTS is in English
            "GIT_CEILING_DIRECTORIES": str(self.home),  # a damaged mirror must not lead to a repository above it
        }
        self.urls = list[str]()  # where a push goes; none for a checkout with no remote, which is itself the site
        self.promisor = ""  # the remote from which a partial clone gets what it lacks
        self.ever_reached = False  # a site that has never been seen is more likely misspelled than away

    @property
    def url(self) -> str:
        """Return the site's first push URL, or "." if this repository is itself the site."""
        return self.urls[0] if self.urls else "."

    def as_url(self, place: str) -> str:
        """Return a push URL with file:// in front if it is a folder on this machine, as Git LFS takes no plain path."""
        folder = self.folder / place
        return place if is_url(place) or not folder.is_dir() else f"file://{quote(os.fsencode(folder.resolve()))}"

    @property
    def is_mirror(self) -> bool:
        """Return whether this is DVLAW's own mirror in the home folder, which may be thrown away and made again."""
        return self.folder == self.home / "mirror"

    def start(self, words: str, *values: str, feed: bytes = b"", env: Mapping[str, str] = {}) -> Child:
        """Start git with `feed` as its input, and return the process. Raise SiteFault if git or the folder is missing.

        `words` are fixed ones, and are split at spaces. Each of `values` is one argument as it is.
        """
        options = () if words.startswith("repack") else (*GIT_OPTIONS.split(), "-c", KEEP_CREDENTIAL)
        try:
            return Child(("git", *options, *words.split(), *values), self.folder, {**self.env, **env}, feed)
        except FileNotFoundError as error:
            kind: FaultKind = "lasting" if error.filename == "git" else "passing"
            raise SiteFault(f"{error.filename} was not found.", kind) from None

    async def run(self, *arguments: str, **options: Any) -> Exit:
        """Run git as `start` does, and return how it ended, even if it failed."""
        return await self.start(*arguments, **options).finish(GIT_SILENCE_SECONDS, patient=True)

    async def ask(self, *arguments: str) -> str:
        """Run git as `start` does, and return whatever it printed, stripped, even if it failed."""
        return (await self.run(*arguments)).out.decode(errors="replace").strip()

    async def git(self, words: str, *values: str, **options: Any) -> str:
        """Run git as `start` does, and return its output. Raise SiteFault if it fails."""
        verb = next(word for word in (*words.split(), *values) if word[0] != "-" and "=" not in word)
        output = await self.output(verb, await self.run(words, *values, **options))
        return output.decode(errors="replace").strip()

    async def output(self, verb: str, result: Exit) -> bytes:
        """Return a git command's output, or raise SiteFault if it failed. A damaged mirror is made again first."""
        if result.code == 0:
            return result.out
        said = words_of_git(result)
        if self.is_mirror and DAMAGE.search(without_names(said)) and THEIR_DAMAGE not in said:
            log.warning("The mirror is damaged, so it is made again. git said: %s", said.strip())
            await self.create("sha256" if "hash algorithm" in result.errors else "sha1")
            cause = f"My copy of the site was damaged, and is made again. git said: {hosts_own_lines(said)}"
            raise SiteFault(cause, "moved")
        raise git_fault(verb, result, self.ever_reached)

    async def create(self, object_format: str) -> None:
        """Create an empty repository here. It is made aside and moved into place, so a kill leaves no half of one."""
        self.folder.mkdir(exist_ok=True)
        git_dir = self.folder / ".git"
        with TemporaryDirectory(dir=self.home, prefix=".new-", ignore_cleanup_errors=True) as aside:
            result = await self.run(
                f"init --quiet --initial-branch=main --object-format={object_format}", f"{aside}/new"
            )
            if result.code != 0:
                raise git_fault("init", result, ever_reached=True)
            if self.is_mirror and git_dir.exists():
                git_dir.rename(f"{aside}/old")
            with suppress(OSError):  # another process was quicker
                os.rename(f"{aside}/new/.git", git_dir)

    async def locate(self) -> None:
        """Find the repository's folder and push URLs from the settings, and create the repository if there is none.

        Raise SiteFault for a checkout that has several remotes and no origin.
        """
        site = self.settings.site
        is_checkout = not site or (os.path.isabs(site) and os.path.exists(f"{site}/.git"))
        self.folder = Path(site or self.home / "site") if is_checkout else self.home / "mirror"
        if not (self.folder / ".git").exists():
            await self.create("sha1")
        if not is_checkout:
            self.urls = [site]
            return
        remotes = defaultdict(list)
        for name, url in re.findall(r"(?m)^(\S+)\t(.+) \(push\)$", await self.git("remote --verbose")):
            keep_secret(url=url)
            remotes[name].append(url)
        if len(remotes) > 1 and "origin" not in remotes:
            raise SiteFault("The checkout has several remotes and no origin. Set site to a URL.", "lasting")
        # By URL and not by name: moving origin/main would let the author's own --force-with-lease erase the post.
        name = "origin" if "origin" in remotes else "".join(remotes)
        self.urls = remotes[name]
        self.promisor = name if await self.ask(f"config --bool remote.{name}.promisor") == "true" else ""

    async def match_format(self, tip: str) -> None:
        """Make the mirror again if its hash algorithm is not the site's, which the length of `tip` shows.

        An empty site has no tip, and shows its algorithm only if it is on this machine.
        """
        theirs = {40: "sha1", 64: "sha256"}.get(len(tip)) or await self.ask_site("rev-parse --show-object-format")
        if self.is_mirror and theirs and theirs != await self.git("rev-parse --show-object-format"):
            await self.create(theirs)

    async def ask_site(self, words: str) -> str:
        """Return what a git command prints in the site's own folder, or "" if that is not on this machine."""
        return await self.ask("-C", self.url.removeprefix("file://"), *words.split())

    async def has(self, commit: str) -> bool:
        """Return whether this repository has a commit and all the objects that it needs."""
        lazily = "--missing=allow-promisor" if self.promisor else ""
        return (await self.run(f"rev-list --quiet --objects {lazily} {commit} --not --all")).code == 0

    async def fetch(self, branch: str) -> str:
        """Fetch a branch of the site, and return the id of its latest commit.

        No other look is under way, so a lock that an earlier fetch has left is stale, and is deleted.
        """
        (self.folder / await self.git(f"rev-parse --git-path {TIP}.lock")).unlink(missing_ok=True)
        await self.git(f"{FETCH} --refmap= --", self.url, f"+refs/heads/{branch}:{TIP}")
        return await self.git(f"rev-parse {TIP}")

    async def read(self, tip: str, blobs: Mapping[str, str]) -> dict[str, bytes]:
        """Return the bytes of each blob in `blobs`, under the same key. Raise SiteFault if one is missing.

        `tip` is the commit that they belong to. A partial clone first fetches those of its blobs that it lacks.
        """
        if not blobs:
            return {}
        if self.promisor:  # or each would be fetched over a connection of its own
            listing = await self.git(f"rev-list --objects --missing=print {tip}^{{tree}}")
            if missing := set(re.findall(r"(?m)^\?(\w+)", listing)) & set(blobs.values()):
                fetch = f"-c fetch.negotiationAlgorithm=noop {FETCH} --filter=blob:none --stdin --"
                await self.git(fetch, self.promisor, feed="\n".join(missing).encode())
        result = await self.run("cat-file --batch", feed="".join(f"{blob}\n" for blob in blobs.values()).encode())
        batch = io.BytesIO(await self.output("cat-file", result))
        texts = {}
        for path in blobs:  # each is "ID blob SIZE", a line break, the bytes, and another line break
            size = batch.readline().split()[-1]
            if not size.isdigit():
                await self.output("cat-file", Exit(1, b"", f"fatal: unable to read {path}"))
            texts[path] = batch.read(int(size))
            batch.readline()
        return texts

    async def find_tip(self) -> tuple[str, str]:
        """Return the branch to publish to and its latest commit, which is "" in an empty repository.

        Raise SiteFault if the site has branches, but not that one.
        """
        listing = await self.git("ls-remote --symref --", self.url, "HEAD", "refs/heads/*")
        heads = {name: commit for commit, name in re.findall(r"(?m)^(\w+)\trefs/heads/(.+)", listing)}
        default = re.findall(r"(?m)^ref: refs/heads/(.+)\tHEAD$", listing)
        if not heads:  # ls-remote does not show which branch an empty repository waits for
            return self.settings.branch or await self.ask_site("symbolic-ref --short HEAD") or "main", ""
        usual = [name for name in ("main", "master") if name in heads]
        # A checkout's HEAD is only where its author happens to be working.
        guesses = default + usual if self.urls else usual + default
        if len(heads) == 1:
            guesses.extend(heads)
        branch = self.settings.branch or first_of(guesses) or "by default"
        if branch not in heads:
            raise SiteFault(f"The site has no branch {branch}. Set branch in dvlaw.toml.", "lasting")
        return branch, heads[branch]

    async def find_landed(self, seen: str, tip: str) -> dict[str, Landing]:
        """Return our changes among the commits since `seen`, by the ids in their trailers, which survive a rebase."""
        span = f"{tip} ^{seen}" if seen else tip
        commits = await self.git(f"{LOG} --ignore-missing {span}", "--format=%H %at%n%B%x00", OURS, "--")
        landed = {}
        for commit in filter(str.strip, commits.split("\0")):
            commit_id, seconds = commit.split()[:2]
            for uid, path in re.findall(rf"(?m)^ *{TRAILER}: (\w+)\n *DVLAW-Path: (.*)", commit):
                landed[uid] = Landing(commit_id, path, datetime.fromtimestamp(int(seconds), UTC))
        return landed

    async def last_texts(self, paths: Collection[str], seen: str, tip: str) -> dict[str, bytes]:
        """Return the last text of each of these files that was deleted between two commits."""
        log_deletions = "log --ignore-missing --reverse --format= --raw -z --no-abbrev --no-renames --diff-filter=D"
        listing = await self.git(f"{log_deletions} {tip} ^{seen} --")
        blobs = {path: blob for blob, path in re.findall(r"(\w+) 0+ D\0([^\0]*)", listing) if path in paths}
        return await self.read(tip, blobs)

    async def until_landed(self, commit: str, ref: str) -> None:
        """Poll the site until `ref` is at this commit. git itself says nothing until a push's last hooks have ended."""
        pause = 0.7
        listing = ""
        while commit not in listing:
            await asyncio.sleep(pause)
            with suppress(SiteFault):
                listing = await self.ask("ls-remote --", self.url, ref)
            pause = min(2 * pause, 10)

    async def fast_forward(self, commit: str, ref: str, parent: str) -> tuple[str, ...]:
        """Return the git command that takes the place of a push in a checkout that is itself the site.

        Raise a "moved" fault if `ref` is no longer at `parent`. Stale locks in the built-in site are deleted.
        """
        if await self.git("for-each-ref --format=%(objectname)", ref) != parent:
            raise SiteFault(KEEPS_CHANGING, "moved")
        if not self.settings.site:  # the built-in site is ours, and so is a lock that a killed git left in it
            for name in ("index", "HEAD", "ORIG_HEAD", ref):
                lock = self.folder / f".git/{name}.lock"
                if lock.exists() and systime.time() - lock.stat().st_mtime > 10:
                    lock.unlink()
        if await self.ask("symbolic-ref --quiet HEAD") == ref:
            return "merge --ff-only --no-autostash --no-overwrite-ignore", commit
        return "fetch --no-write-fetch-head .", f"{commit}:{ref}"

    async def tidy(self) -> None:
        """Repack the repository once its loose objects take 4 MiB. git's failures are ignored, so they fail no publish.

        Each commit has a whole copy of its folder's listing until it is packed.
        """
        counts = dict(re.findall(r"([\w-]+): (\d+)", await self.ask("count-objects -v")))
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
    # A site on this machine may have its submodules there too.
    options = "" if is_url(origin.removeprefix("file://")) else "-c protocol.file.allow=always"
    as_a_clone = partial(tree.git, options, "-c", f"remote.origin.url={origin}")  # for submodules and LFS
    if revision:
        if not await tree.has(revision):
            await tree.git(f"{FETCH} --", origin if repo.promisor else str(repo.folder), revision)
        await as_a_clone("checkout", "--quiet", "--force", "--detach", revision)
    await tree.git("clean -ffdq")
    await tree.git("clean -ffdxq --", *outputs)
    if (tree.folder / ".gitmodules").exists():
        await as_a_clone("submodule", "sync", "--recursive")
        await as_a_clone(*"submodule update --init --recursive --force --progress".split())


# == Git ===============================================================================================================

PUSH = "push --porcelain --progress --no-follow-tags --no-recurse-submodules"
# These settings are meant for the author's own work tree, and not for a scratch one.
IN_SCRATCH = (
    "-c core.sparseCheckout=false -c core.splitIndex=false -c core.fsmonitor=false "
    "-c core.safecrlf=false -c core.autocrlf=false"
)


class GitPublisher:
    """A Publisher that builds commits with git's plumbing, and so leaves the author's own work alone.

    It touches no work tree, index or branch of theirs, unless their checkout is itself the site.
    """

    def __init__(self, settings: Settings):
        self.repo = Repository(settings)
        self.git = self.repo.git
        self.prepared: tuple[Change, str, str] | None = None  # a change, the tip that it was built on, and its commit
        self.silent_pushes: dict[object, Child] = {}  # those no longer waited for, by their change's id and parent
        self.author = ""  # "Name <address>" of the posts' author, once that is known
        self.has_lost_race = False
        self.wrapping_up = asyncio.Lock()

    async def locate(self, site: Site) -> None:
        """Note whether the site has ever been reached, and find or create the local repository if need be."""
        self.repo.ever_reached = bool(site.origin)
        if not (self.repo.folder / ".git").exists() or self.repo.folder == self.repo.home:
            await self.repo.locate()

    # Looking

    async def look(self, known: Site) -> Survey | None:
        """Return a survey of the site, or None if it is still as `known`. Retry once after a "moved" fault."""
        self.repo.ever_reached = bool(known.origin)
        for _ in range(2):
            try:
                return await self.survey(known)
            except SiteFault as fault:
                if fault.kind != "moved":
                    raise
                cause = str(fault)
        raise SiteFault(cause)  # twice in a row is no accident, so it is "passing" and is not retried at once

    async def survey(self, known: Site) -> Survey | None:
        """Fetch the site's branch if need be, and return what it holds, or None if it is still as `known`."""
        repo = self.repo
        is_racing = self.has_lost_race and known.revision
        self.has_lost_race = False
        await repo.locate()
        if repo.is_mirror:
            for leftover in repo.folder.glob(".git/objects/pack/tmp_*"):  # of a fetch that was killed
                leftover.unlink(missing_ok=True)
        branch = known.branch
        tip = ""
        if is_racing:  # on a busy site, every connection between the look and the push is a chance to lose again
            with suppress(SiteFault):
                tip = await repo.fetch(branch)
        if not tip:
            branch, tip = await repo.find_tip()
            await repo.match_format(tip)
            if tip and not await repo.has(tip):
                tip = await repo.fetch(branch)
        if known.origin and (branch, tip) == (known.branch, known.revision) and (tip or not known.files):
            return None
        name = redact(repo.url) if repo.urls else str(repo.folder)
        if not tip:
            return Survey(name, "", branch, {}, {}, {})
        rows = re.findall(r"\w+ (\w+) (\w+)\t([^\0]*)\0", await repo.git(f"ls-tree -r -z {tip}"))
        files = {path: blob[:16] for _, blob, path in rows}
        wanted = {path: blob for kind, blob, path in rows if kind == "blob" and worth_reading(path, blob[:16], known)}
        texts = await repo.read(tip, wanted)
        landed = await repo.find_landed(known.revision, tip)
        gone = {*known.pages, *(landing.path for landing in landed.values())} - files.keys()
        deleted = await repo.last_texts(gone, known.revision, tip) if gone and known.revision else {}
        return Survey(name, tip, branch, files, texts, landed, deleted)

    async def read(self, revision: str, paths: Sequence[str]) -> dict[str, bytes]:
        """Return the bytes of those of these files that the site had at a commit, by their paths."""
        await self.repo.locate()
        listing = await self.repo.ask("--literal-pathspecs ls-tree -z", revision, "--", *paths)
        blobs = re.findall(r"\w+ blob (\w+)\t([^\0]*)\0", listing)
        return await self.repo.read(revision, {path: blob for blob, path in blobs})

    async def mentioned(self, revision: str, names: Sequence[str], but: str) -> dict[str, set[str]]:
        """Search all text files but one with git grep, and return the names that each has."""
        media = (f":(exclude,icase)*{suffix}" for suffix in MEDIA)
        grep = f"grep -I -F -z -o --no-color --no-line-number --no-column -f - {revision} --"
        result = await self.repo.run(grep, f":(exclude,literal){but}", *media, feed="\n".join(names).encode())
        listing = b"" if result.code == 1 else await self.repo.output("grep", result)
        files = defaultdict(set)
        for path, found in set(re.findall(r"\w+:([^\0]*)\0(.*)\n", listing.decode(errors="replace"))):
            files[path].update({name for name in names if name in found})
        return files

    async def brought(self, revision: str, paths: Sequence[str]) -> set[str]:
        """Return the files that were added by a commit of DVLAW's, or by one that changed any of these paths."""
        log_additions = f"{LOG} --format= -z --name-only --no-renames --diff-filter=A --root {revision}"
        with_post = await self.git(f"{log_additions} --full-diff --", *paths)
        by_dvlaw = await self.git(log_additions, OURS, "--")
        return set(f"{with_post}\0{by_dvlaw}".split("\0"))

    async def history(self, revision: str, path: str) -> list[bytes]:
        """Return the last twenty texts of a file up to this commit, the oldest first."""
        await self.repo.locate()
        commits = await self.git(f"{LOG} -n20 --format=%H --diff-filter=AM {revision} --", path)
        versions = {commit: f"{commit}:{path}" for commit in reversed(commits.split())}
        return list((await self.repo.read(revision, versions)).values())

    # Preparing

    async def write_tree(self, change: Change, parent: str) -> str:
        """Write the git tree of the commit `parent` with a change applied, and return the tree's id.

        It uses a scratch work tree and index, so that the site's own .gitattributes and filters apply.
        """
        written = [file for file in change.files if not file.moved_from]
        with TemporaryDirectory(prefix="dvlaw-", ignore_cleanup_errors=True) as scratch:
            await in_thread(partial(lay_out, written, Path(scratch, "tree"), self.repo.home))
            env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_WORK_TREE": f"{scratch}/tree"}
            git = partial(self.git, env=env)
            paths = {*change.replaces, *(file.path for file in written)}  # one that is not laid out is removed
            await git(f"{IN_SCRATCH} read-tree", parent or "--empty")
            await git(f"{IN_SCRATCH} update-index --add --remove -z --stdin", feed="\0".join(paths).encode())
            for file in change.files:
                if file.moved_from:
                    blob = await git(f"{IN_SCRATCH} rev-parse", f"{parent}:{file.moved_from}")
                    await git(f"{IN_SCRATCH} update-index --add --cacheinfo 100644", blob, file.path)
            return await git(f"{IN_SCRATCH} write-tree --missing-ok")

    async def identity(self, site: Site) -> str:
        """Return the "Name <address>" to commit with: git's own, or else that of the author of the site's posts.

        Some hosts deploy no commit of a stranger's.
        """
        own = await self.repo.ask("-c user.useConfigOnly=true var GIT_COMMITTER_IDENT")
        if found := re.match(r".* <.*>", own):
            return found[0]
        for folder in (site.style().place.folder.partition("{")[0] or ".", "."):
            if site.revision and not self.author:
                log_others = f"{LOG} -n20 --invert-grep {site.revision}"
                listing = await self.git(log_others, "--format=%an <%ae>", OURS, "--", folder)
                people = re.findall(r"(?m)^(?!.*\[bot\]).+ <.+>$", listing)  # "Ann <ann@example.com>"
                self.author = max(people, key=people.count, default="")
        return self.author or "DVLAW <dvlaw@localhost>"

    async def committer(self, site: Site) -> str:
        """Return who commits are made by, as "Name <address>"."""
        await self.locate(site)
        return await self.identity(site)

    async def prepare(self, change: Change, site: Site) -> str:
        """Build the commit for a change on the site's tip, and return its id. Nothing is pushed.

        The last one is cached by its change and its parent, so it cannot go stale. Raise SiteFault if the commit would
        touch a file that the change does not name.
        """
        parent = site.revision
        if self.prepared and self.prepared[:2] == (change, parent):
            return self.prepared[2]
        tree, identity, signing = await asyncio.gather(
            self.write_tree(change, parent), self.identity(site), self.repo.ask("config --bool commit.gpgSign")
        )
        name, email = identity.removesuffix(">").rsplit(" <", 1)
        stamp = f"@{math.ceil(change.at.timestamp())} +0000"
        env = {
            "GIT_AUTHOR_DATE": stamp,
            "GIT_AUTHOR_NAME": name,
            "GIT_AUTHOR_EMAIL": email,
            "GIT_COMMITTER_DATE": stamp,
            "GIT_COMMITTER_NAME": name,
            "GIT_COMMITTER_EMAIL": email,
        }
        # "[skip ci]" in a title would stop a deploy, so it becomes "(skip ci)".
        subject = re.sub(r"(?i)\[([^\]]*(skip|no ci)[^\]]*)\]", r"(\1)", change.subject)
        message = f"{subject}\n\n{TRAILER}: {change.id}\nDVLAW-Path: {change.path}\n"
        on_parent = f"-p {parent}" if parent else ""
        sign = "-S" if signing == "true" else ""  # commit-tree does not read that setting itself
        commit = await self.git(f"commit-tree {on_parent} {sign} {tree}", feed=message.encode(), env=env)

        changes = await self.git(f"diff-tree -r -z --root --no-commit-id --name-status {commit}")
        added = {file.path for file in change.files}
        for status, path in re.findall(r"(\w)\0([^\0]*)\0", changes):
            if path not in (added if status == "A" else change.replaces):  # the last guard against overwriting
                raise SiteFault("The commit would change other files than the post's own.", "lasting")
        self.prepared = change, parent, commit
        return commit

    async def rehearse(self, change: Change | None, site: Site) -> None:
        """Build a change's commit ahead of time. With None, only check that the site accepts pushes."""
        await self.locate(site)
        if change:
            await self.prepare(change, site)
        elif self.repo.urls:  # a dry run of deleting a ref that does not exist: it needs write access, and no commit
            await self.git("push --dry-run --no-verify --no-follow-tags --", self.repo.url, ":refs/dvlaw/probe")

    # Sending

    async def send(self, change: Change, site: Site) -> str:
        """Commit a change on the site's tip, push it, and return the commit's id.

        Raise SiteFault if that fails: "moved" if the tip has changed, and "unsure" if the push may have landed.
        """
        await self.locate(site)
        parent = site.revision
        push_key = change.id, parent
        ref = f"refs/heads/{site.branch}"
        try:
            await self.hear_from_silent_push(push_key)
            commit = await self.prepare(change, site)
            # The lease is the commit's own parent. Without it, a late push and its retry could both land, and commits
            # that the author removed would come back.
            push = PUSH, f"--force-with-lease={ref}:{parent}", "--", self.repo.as_url(self.repo.url), f"{commit}:{ref}"
            command = push if self.repo.urls else await self.repo.fast_forward(commit, ref, parent)
            await self.push(command, commit, ref, push_key)
            return commit
        except SiteFault as fault:
            self.has_lost_race = fault.kind == "moved"
            raise
        finally:
            self.prepared = None

    async def push(self, command: Sequence[str], commit: str, ref: str, push_key: object) -> None:
        """Run a push command, and return once the commit has landed on `ref`. Raise SiteFault if it fails.

        A push that goes silent is never stopped here, since a hook of the site's may be at work. It is kept in
        `silent_pushes` under `push_key`, and the fault is "unsure".
        """
        child = self.repo.start(*command)
        heard = -1  # how many bytes git had written when the last wait began
        landed = asyncio.create_task(self.repo.until_landed(commit, ref))
        either: list[asyncio.Future[Any]] = [child.ended, landed]
        try:
            while child.said > heard and not child.ended.done() and not landed.done():
                heard = child.said
                await asyncio.wait(either, timeout=GIT_SILENCE_SECONDS, return_when="FIRST_COMPLETED")
            if child.ended.done():
                await self.repo.output(command[0].split()[0], await child.stop())
            elif not landed.done():
                self.silent_pushes[push_key] = child
                raise SiteFault("The site's repository has not answered the push yet.", "unsure")
        finally:
            landed.cancel()

    async def hear_from_silent_push(self, push_key: object) -> None:
        """Raise SiteFault with the outcome so far of an earlier push that went silent. Do nothing if there is none.

        While that push can still land there must be no other of the same change, or its hooks would run twice.
        """
        if child := self.silent_pushes.get(push_key):
            if not child.ended.done() and monotonic() - child.started_at < PUSH_SECONDS:
                raise SiteFault("The site's repository has not answered the push yet.", "unsure")
            del self.silent_pushes[push_key]
            await self.repo.output("push", await child.stop())
            raise SiteFault(KEEPS_CHANGING, "moved")  # it has landed since the last look

    async def check_out(self, site: Site, folder: Path, outputs: Sequence[str]) -> None:
        """Make a folder hold the site's files for a build, without `outputs`. If that fails, retry from scratch."""
        await self.locate(site)
        update = partial(update_tree, Repository(self.repo.settings, folder), self.repo, site.revision, outputs)
        try:
            await update()
        except SiteFault:  # a kill may have left it in any state
            await in_thread(partial(shutil.rmtree, folder / ".git", ignore_errors=True))
            await update()

    async def wrap_up(self, site: Site) -> None:
        """Tidy the repository, and push the site's tip to its other push URLs. Raise the first fault of those."""
        async with self.wrapping_up:
            await self.locate(site)
            if self.repo.urls:
                await self.repo.run(f"update-ref {TIP}", site.revision)
            await self.repo.tidy()
            faults = []
            for url in self.repo.urls[1:]:  # as git's own push would, and never by force
                push = self.repo.start(f"{PUSH} --", self.repo.as_url(url), f"{site.revision}:refs/heads/{site.branch}")
                result = await push.finish(HOOK_SECONDS)
                if result.code != 0:
                    fault = git_fault("push", result, ever_reached=False)
                    cause = "It has commits that the site does not." if fault.kind == "moved" else fault
                    is_passing = fault.kind in ("passing", "unsure")
                    faults.append(SiteFault(f"{url}. {cause}", "passing" if is_passing else "lasting"))
            if faults:
                raise faults[0]


# == Sources ===========================================================================================================

MAX_MEMBERS = 2000


def unpack(data: bytes, folder: Path) -> Path:
    """Unpack a zip archive into a folder, and return its article's file. Refuse a bad archive, or no single article."""
    try:
        unpack_zip(data, folder, may_nest=True)
    except RuntimeError:
        raise Refused("The archive has a password, or a rare kind of compression. Export it again without.") from None
    except Exception as error:  # each kind of compression has errors of its own
        if isinstance(error, Refused) or getattr(error, "errno", None):
            raise
        raise Refused("It is not a zip archive, or it is damaged. Export it again.") from None
    articles = sorted(filter(is_article_file, folder.rglob("*")), key=lambda file: len(file.parts))
    if not articles:
        raise Refused("The archive holds no Markdown file.")
    first, *others = articles
    if others and len(others[0].parts) == len(first.parts):  # Notion keeps sub-pages further down
        raise Refused(f"The archive holds several articles, such as {first.name} and {others[0].name}. Send one.")
    return first


def is_article_file(file: Path) -> bool:
    """Return whether a path is a regular file with an article's suffix, such as .md."""
    return file.is_file() and file.name.lower().endswith(ARTICLES)


def unpack_zip(data: bytes, folder: Path, may_nest: bool) -> None:
    """Write a zip archive's files into a folder, leaving out hidden files and symlinks.

    Refuse one that is too big, or has a name that leads outside it. With `may_nest`, an archive that holds only another
    archive stands for that one.
    """
    try:
        archive = zipfile.ZipFile(io.BytesIO(data), metadata_encoding="utf-8")  # macOS writes UTF-8 with no flag
    except UnicodeDecodeError:
        archive = zipfile.ZipFile(io.BytesIO(data))  # Windows writes the format's own cp437
    members = {}
    for member in archive.infolist():
        name = unicodedata.normalize("NFC", member.filename).replace("\\", "/")
        parts = name.split("/")
        if name.startswith("/") or ".." in parts:
            raise Refused(f"A name in the archive leads outside it: {excerpt(name, 100)}.")
        is_hidden = "__MACOSX" in parts or any(part.startswith(".") and part != "." for part in parts)
        if not is_hidden and not member.is_dir() and not stat.S_ISLNK(member.external_attr >> 16):
            members[name] = member
    if len(members) > MAX_MEMBERS:
        raise Refused(f"The archive is over the limit of {MAX_MEMBERS:,} files.")
    check_image_size(sum(member.file_size for member in members.values()) - MAX_ARTICLE_BYTES)
    for name, member in members.items():
        if may_nest and len(members) == 1 and name.lower().endswith(ARCHIVES):  # as Notion exports
            return unpack_zip(archive.read(member), folder, may_nest=False)
        file = folder / name
        if basename(name) == "text.txt" and name.replace("text.txt", "info.json") in members:  # a TextBundle's text
            file = file.with_suffix(".md")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(archive.read(member))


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
    images: Mapping[str, str] = {}  # the digests of the queue's copies of its files, by their links
    originals: Mapping[str, str] = {}  # the digests of the same files before they were cleaned
    stage: str = ""  # the stage that its pipeline gives it; "" leaves that to its dvlaw_stage key
    is_meant: bool = False  # it was handed in, and not merely saved
    base_id: int = 0  # the stored text that it was made from, if that is known
    fault: str = ""  # why it cannot be read
    from_notes: bool = False  # it is in a vault, or is an export
    left_out: list[str] | None = None  # see `Article.left_out`; None if it came without its folder
    stamps: Mapping[str, Stamp] = {}  # its own file's first, then each linked file's, taken before they were read
    others: Mapping[str, Stamp] = {}  # the stamps of changed files that belong to articles which this one may be

    @property
    def label(self) -> str:
        """Return its file's name, shortened for a message."""
        return excerpt(basename(self.key), 100)


def source_named(came_by: WayIn, key: str, text: bytes = b"") -> Source:
    """Return the source for an upload or a draft in the site, by its name or path."""
    file_name = FileName.of(key)
    return Source(came_by, key, *file_name, text, from_notes=file_name.is_export)


def stamps_of(paths: Iterable[str]) -> dict[str, Stamp]:
    """Return the present stamp of each of these files, by its path."""
    return {path: stamp_of(path) for path in paths}


def is_still(stamp: Stamp) -> bool:
    """Return whether a file with this stamp has been unchanged long enough to count as fully written."""
    return abs(systime.time() - stamp.changed_ns / 1e9) >= SETTLE_SECONDS


class Disk:
    """Looks at the author's files from threads, so that a hung mount holds up nothing but its own files."""

    def __init__(self) -> None:
        self.hung: dict[str, asyncio.Future[dict[str, Stamp]]] = {}  # a folder, and the look at it that has not ended

    async def stamps(self, paths: Iterable[str]) -> dict[str, Stamp]:
        """Return the stamps of these files, leaving out those whose folder does not answer in time."""
        self.hung = {folder: look for folder, look in self.hung.items() if not look.done()}
        folders = defaultdict(list)
        for path in paths:
            folders[os.path.dirname(path)].append(path)
        looks = {
            folder: in_thread(partial(stamps_of, files)) for folder, files in folders.items() if folder not in self.hung
        }
        if looks:
            await asyncio.wait(looks.values(), timeout=DISK_SECONDS)
        stamps = {}
        for folder, look in looks.items():
            if look.done():
                stamps.update(look.result())
            else:
                self.hung[folder] = look
        return stamps


def list_articles(folder: str, *, deep: bool) -> Iterator[str]:
    """Yield the paths of the articles and archives in a folder, and with `deep` in its subfolders too.

    Hidden files, and those that editors and sync tools make, are left out.
    """
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith((".", "#", "~")) or CONFLICT_COPY.search(entry.name):
                continue
            if deep and entry.is_dir(follow_symlinks=False):
                yield from list_articles(entry.path, deep=True)
            elif entry.name.lower().endswith(ARTICLES + ARCHIVES):
                yield entry.path


def check_markdown(name: str) -> None:
    """Refuse a file name that is not an article's or an archive's, or that is a sync tool's conflict copy."""
    if not name.lower().endswith(ARTICLES + ARCHIVES):
        raise Refused(
            "This is not a Markdown file or an archive of one: its name must end in .md, .mdx, .qmd, .zip or the like."
        )
    if CONFLICT_COPY.search(name):
        raise Refused("By its name, this is a sync tool's conflict copy. If it is the text that you want, rename it.")


@contextmanager
def writing_whole(file: Path) -> Iterator[BinaryIO]:
    """Yield a stream that atomically replaces the file if the block succeeds. Only its owner can read the new file."""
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
    """Replace a file atomically with these bytes. Only its owner can read the new file."""
    with writing_whole(file) as stream:
        stream.write(data)


def keep_copy(data: bytes, home: Path) -> str:
    """Strip a file's metadata, store it in images/ under its digest, and return the digest.

    No other code adds a file to images/.
    """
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

    def __init__(self, article: Path, is_bundle: bool, vault: Path | None = None):
        self.article = article
        self.folder = article.parent
        self.is_bundle = is_bundle  # the folder belongs to this article alone
        self.vault = vault or first_of(folder for folder in article.parents if (folder / ".obsidian").is_dir())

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
        """Return the file of a link: in one of these places, or anywhere in the vault, as Obsidian finds it.

        Return None if there is none, and refuse a link that fits several files in the vault.
        """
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
        """Return the vault's media files outside hidden folders, by their folded names."""
        files = defaultdict(list)
        if self.vault:
            for folder, folders, names in os.walk(self.vault):
                folders[:] = [name for name in folders if not name.startswith(".")]
                for name in names:
                    if name.lower().endswith(MEDIA):
                        files[fold(name)].append(Path(folder, name))
        return files

    def may_go(self, file: Path) -> bool:
        """Return whether a file may be published with the article, judged by its real path.

        It must be media in the article's folder or vault, or a bundle's own file that is neither hidden nor an article.
        """
        real = Path(os.path.realpath(file))
        is_media = real.name.lower().endswith(MEDIA)
        top = self.vault if self.vault and is_media else self.folder
        if not real.is_relative_to(top) or not os.path.isfile(real):
            return False
        parts = real.relative_to(top).parts
        if is_media:
            return ".git" not in map(str.lower, parts)
        return self.is_bundle and not real.name.lower().endswith(ARTICLES) and all(part[0] != "." for part in parts)

    @Remembered
    def own_files(self) -> list[str]:
        """Return the relative paths of a bundle's files that may be published, or [] if this is no bundle."""
        if not self.is_bundle:
            return []
        files = islice(self.folder.rglob("*"), 10 * MAX_MEMBERS)
        paths = (str(file.relative_to(self.folder)) for file in files if self.may_go(file))
        return sorted(path for path in paths if "/." not in f"/{path}" and path.isprintable())

    def companions(self, document: Document, site: Site) -> list[str]:
        """Return the files beside an article that need no link: those that it names, and media that all posts keep."""
        names = document.needs_files(self.own_files)
        beside = [file for file in self.folder.iterdir() if not file.name.startswith(".")]
        usual = [file.name for file in beside if document.has_companion(file.name, site) and self.may_go(file)]
        if usual and (self.is_bundle or len({own_folder(file.name) for file in beside if is_article_file(file)}) < 2):
            names += usual  # only if no other article shares the folder
        return names


def check_size(size: int) -> None:
    """Refuse an article whose text, of this many bytes, is over the limit."""
    if size > MAX_ARTICLE_BYTES:
        raise Refused(f"The file is over the limit of {MAX_ARTICLE_BYTES // MIB} MiB for an article.")


def check_image_size(size: int) -> None:
    """Refuse an article whose images and other files, of this many bytes in all, are over the limit."""
    if size > MAX_IMAGE_BYTES:
        raise Refused(f"Its images and other files are over the limit of {MAX_IMAGE_BYTES // MIB} MiB for one article.")


def tidy_images(home: Path, linked: Collection[str]) -> None:
    """Delete the copies in images/ whose digests are not in `linked`, once they are a day old.

    A younger one may belong to an article on its way in.
    """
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
        is_unnamed_bundle = file_name.is_placeholder and article.parent.suffix == ".textbundle"
        if is_unnamed_bundle and not readable(article.read_bytes()).title:
            name = article.parent.stem
        read = read_with_files(source, Surroundings(article, True, folder), home, site)
        return read._replace(name=name, ending=file_name.ending, stamps=source.stamps)


def read_file(path: str, home: Path, site: Site) -> Source:
    """Read an article or archive from disk, copy its files into the queue, and return it as a source.

    A file that cannot be used comes back with a `fault`. This is safe to call in a thread.
    """
    key = path.encode(errors="replace").decode()
    real = Path(os.path.realpath(path))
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
    """Return the path of the article in a .textbundle folder. Return any other path as it is."""
    is_bundle = path.lower().endswith(".textbundle") and os.path.isdir(path)
    return next(list_articles(path, deep=False), path) if is_bundle else path


# == Config ============================================================================================================

SITE_SETTING = Fact("site_setting", list[str]())  # `site` and `branch` as they last were
SETTINGS_FAULT = Fact("settings_fault", "")


class Config:
    """The settings in force. A bad edit of dvlaw.toml leaves them as they were."""

    def __init__(self, settings: Settings, queue: Queue):
        self.settings = settings
        self.queue = queue
        self.file = settings.home / "dvlaw.toml"
        self.stamp = stamp_of(self.file)

    def announce_site(self) -> None:
        """Record the `site` and `branch` settings, and tell the author if they have changed since last time."""
        before = self.queue.fact(SITE_SETTING)
        now = [redact(self.settings.site), self.settings.branch]
        if before != now:
            with self.queue.transaction():
                self.queue.set_fact(SITE_SETTING, now)
                if before:
                    branch = f", on {self.settings.branch}" if self.settings.branch else ""
                    self.queue.tell(Notice.SITE_CHANGED, where=self.settings.site_name + branch)

    def text(self) -> str:
        """Return the text of dvlaw.toml, or "" if there is no such file."""
        return self.file.read_bytes().decode() if self.file.exists() else ""

    def set(self, key: str, value: object) -> None:
        """Change one setting. Refuse a bad value, or any value while dvlaw.toml cannot be loaded or written.

        Call it inside a transaction: dvlaw.toml is written only if that is committed.
        """
        before = self.settings
        try:
            setting = read_setting(key, value)
            load_settings(before.home, required=any(self.queue.fact(SITE_SETTING)))
        except BadSettings as error:
            raise Refused(str(error).replace(f"{before.home}/", "")) from None
        if not os.access(self.file.resolve().parent, os.W_OK):
            raise Refused("I may not write to the folder of dvlaw.toml, so nothing was changed.")
        self.settings = replace(before, **{key: setting})
        self.queue.on_commit(partial(self.write, key, value), partial(setattr, self, "settings", before))

    def write(self, key: str, value: object) -> None:
        """Change one key in dvlaw.toml, leaving the rest of the file as it is, and load the file again."""
        text = re.sub(r"\r(?!\n)", "\n", self.text())  # a lone CR is read as a line break
        if text and not text.endswith("\n"):
            text += "\n"
        write_whole(self.file.resolve(), set_toml_key(text, key, value))
        with self.queue.transaction():
            self.read()
        self.stamp = stamp_of(self.file)

    def forget_fault(self) -> None:
        """Clear the stored reason why dvlaw.toml could not be loaded."""
        self.queue.set_fact(SETTINGS_FAULT, "")

    async def reload(self) -> None:
        """Load dvlaw.toml again if it has changed, once it has stopped changing."""
        while (stamp := stamp_of(self.file)) != self.stamp:
            await asyncio.sleep(0.2)  # an editor may be half way through saving it
            if stamp == stamp_of(self.file) and stamp != self.stamp:  # else another task has read it meanwhile
                with self.queue.transaction():
                    self.read()
                self.stamp = stamp

    def read(self) -> None:
        """Load dvlaw.toml and put it in force. If it is bad, keep the old settings and tell the author.

        A new token or api_url waits for a restart.
        """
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
    """Return the publisher for these settings. To publish somewhere other than git, return another one here."""
    return GitPublisher(settings)


class SiteHealth(NamedTuple):
    """When the site was last seen, and what went wrong in the latest look at it and the latest write to it."""

    origin: str = ""  # the `SiteWatch.origin` of the site that this is about
    looked_at: float = 0  # when it was last seen; 0 if the view of it is in doubt
    look_fault: str = ""
    write_fault: str | None = None  # None: not checked yet

    @property
    def fault(self) -> str:
        """Return why the site cannot be read or written, or "" if no fault is known."""
        return self.look_fault or self.write_fault or ""


SITE_HEAD = Fact("site", dict[str, Any]())  # a Site without its files and pages, which have a table
SITE_HEALTH = Fact("site_health", SiteHealth())


@dataclass
class Attempt:
    """The state of one request that `SiteWatch.attempt` runs again after each thing that it has had to wait for."""

    look_seconds: float  # how long it waits for a look at the site
    results: dict[object, Any] = field(default_factory=dict)  # all that it has waited for or computed, by key
    busy_seconds: float = 0  # the time spent computing since it was last begun


RUNNING = ContextVar[Attempt | None]("running", default=None)  # the attempt whose action is running


# The audit events of these modules reach outside the process, except for those that are known only to read.
OUTSIDE_MODULES = ("ctypes", "fcntl", "os", "pty", "shutil", "signal", "socket", "sqlite3", "subprocess")
READING_EVENTS = ("os.fwalk", "os.getxattr", "os.listdir", "os.listxattr", "os.scandir", "os.walk")


def forbid_side_effects(event: str, arguments: Sequence[Any]) -> None:
    """Raise PermissionError if an action that may be run again changes a file, connects or starts a program.

    This is an audit hook, for `sys.addaudithook`.
    """
    if not RUNNING.get():
        return
    is_writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC)
    if is_writing or (event.partition(".")[0] in OUTSIDE_MODULES and event not in READING_EVENTS):
        raise PermissionError("a verb may be run again, so it must leave all outside the queue to app.queue.on_commit")


class SiteWatch:
    """The view of the site, its age and its health. All that talks to the publisher comes through here."""

    def __init__(self, config: Config, queue: Queue):
        self.config = config
        self.queue = queue
        self.publisher_lock = asyncio.Lock()  # held for each look, rehearsal and send
        self.follower: Callable[[Survey, Site], None] = lambda found, known: None  # called as a change is stored
        self.looking: asyncio.Task[SiteFault | None] | None = None
        self.rehearsing: asyncio.Task[None] | None = None
        self.began_at = -math.inf  # when the latest finished look began, by the monotonic clock
        self.cached_site = self.unseen_site = Site()
        self.made = make_publisher(config.settings)
        self.made_for = config.settings

    @property
    def publisher(self) -> Publisher:
        """Return the publisher, which is made anew whenever the settings have been replaced."""
        if self.made_for is not self.config.settings:
            self.made = make_publisher(self.config.settings)
            self.made_for = self.config.settings
        return self.made

    @property
    def origin(self) -> str:
        """Return a digest of the settings that say which site this is: its address, branch and path."""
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
        """Return the stored health of the site, or a blank one if that is another site's."""
        health = self.queue.fact(SITE_HEALTH)
        return health if health.origin == self.origin else SiteHealth(self.origin)

    @property
    def age(self) -> timedelta:
        """Return how long ago the site was last seen. It is very long if the view is in doubt."""
        return timedelta(seconds=abs(utc_now().timestamp() - self.health.looked_at))

    def note(self, **changes: Any) -> None:
        """Store changes to the fields of the site's health. Redraw the cards if a fault has come or gone."""
        with self.queue.transaction():
            before = self.health
            after = before._replace(**changes)
            self.queue.set_fact(SITE_HEALTH, after)
            if bool(before.fault) != bool(after.fault):
                self.queue.redraw()

    def store(self, site: Site) -> None:
        """Store a new view of the site."""
        self.queue.store_site_files(site, self.site)
        head = {key: by_name(getattr(site, key)) for key in "origin name revision branch config".split()}
        self.queue.set_fact(SITE_HEAD, head)
        self.queue.redraw()
        self.cached_site = site

    # Looking

    async def look(self) -> SiteFault | None:
        """Bring the view of the site up to date, and return the fault if that fails. Callers share one look."""
        if not self.looking or self.looking.done():
            self.looking = asyncio.create_task(self.look_alone())
        looking = self.looking
        await asyncio.wait([looking])
        return SiteFault(KEEPS_CHANGING, "moved") if looking.cancelled() else looking.result()

    async def look_alone(self) -> SiteFault | None:
        """Survey the site while holding the locks, store what is found, and return the fault if that fails."""
        async with self.publisher_lock, taking_turns(self.config.settings.home / "look.lock"):
            known = self.site
            origin = self.origin
            began_at = monotonic()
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
        """Wait up to `seconds` for a look at the site that began after the monotonic time `asked_at`.

        Many who ask at once need only one look. A command waits as long as it takes for the very first.
        """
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
                await asyncio.sleep(BUSY_SECONDS / 2)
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
        """Return the result of slow work inside an `attempt`, or None outside one. Refuse if it met a SiteFault.

        The first call for a key raises NotYet, so that the attempt awaits the work and runs its action again.
        """
        attempt = RUNNING.get()
        if not attempt:
            return None
        if key not in attempt.results:
            raise NotYet(key, work)
        result = attempt.results[key]
        if isinstance(result, SiteFault):
            raise Refused(str(result))
        return result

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
        """Inside an `attempt`, have it look at the site once and then run its action again.

        Given a refusal, do so only if a fresh view of the site might lift that.
        """
        attempt = RUNNING.get()
        if attempt and (not refusal or refusal.by_site):
            self.first("look", partial(self.look_since, monotonic(), attempt.look_seconds))

    # Writing

    async def rehearse(self, change: Change | None) -> None:
        """Have the publisher prepare a change, or with None only check that the site takes writes.

        Record and raise its SiteFault if it fails. Raise a "moved" fault if a send interrupts it.
        """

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
        """Send a change to the site under the publisher lock, and store the new view. Raise SiteFault if it fails.

        `on_landing` is called in the transaction that stores the view.
        """
        for task in filter(None, (self.looking, self.rehearsing)):  # a slow look must not make a publish late
            task.cancel()
        async with self.publisher_lock:
            try:
                revision = await call_publisher(self.publisher.send(change, site), "unsure")
            except SiteFault as fault:
                if fault.kind == "moved":
                    self.note(looked_at=0)
                else:
                    self.note(looked_at=0, write_fault=str(fault))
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
    has_rung: bool = False  # an article has been held for it, so later notices do not ring
    is_days_away: bool = False  # it is for whole days, so what falls in it moves by whole weeks

    def covers(self, at: datetime) -> bool:
        """Return whether a time falls in this pause."""
        return self.start <= at.timestamp() < (self.until or math.inf)

    def overlaps(self, other: Pause) -> bool:
        """Return whether this pause and another have any time in common."""
        return max(self.start, other.start) < min(self.until or math.inf, other.until or math.inf)


PAUSES = Fact("pauses", list[Mapping[str, Any]]())


def pauses_of(queue: Queue) -> list[Pause]:
    """Return the pauses that are stored in the queue, the earliest first."""
    return [from_json(Pause, stored) for stored in queue.fact(PAUSES)]


def replace_pauses(queue: Queue, old: Collection[Pause], *new: Pause) -> None:
    """Remove the `old` pauses from the queue, add the `new` ones, and have the cards redrawn."""
    kept = [pause for pause in pauses_of(queue) if pause not in old]
    queue.set_fact(PAUSES, by_name(sorted([*new, *kept])))
    queue.redraw()


class Cadence:
    """The limits and slots of the settings, against the times that are taken and the days away."""

    def __init__(self, settings: Settings, taken: Iterable[datetime], pauses: Sequence[Pause] = ()):
        self.settings = settings
        self.zone = settings.timezone
        self.pauses = pauses
        self.minutes = set[datetime]()
        self.days = Counter[date]()
        self.weeks = Counter[date]()  # by their Mondays
        for at in taken:
            self.take(at)

    def take(self, at: datetime) -> None:
        """Count a time as taken, towards the limits of its day and its week."""
        day = day_of(at, self.zone)
        self.minutes.add(at.replace(second=0, microsecond=0))
        self.days[day] += 1
        self.weeks[monday_of(day)] += 1

    def no_room(self, at: datetime) -> str:
        """Return a sentence that says which day or week is full at this time, or "" if there is room."""
        day = day_of(at, self.zone)
        monday = monday_of(day)
        if 0 < self.settings.max_per_day <= self.days[day]:
            return f"{say_day(day)} is full (the limit is {self.settings.max_per_day} a day)"
        if 0 < self.settings.max_per_week <= self.weeks[monday]:
            return f"The week of {say_day(monday)} is full (the limit is {self.settings.max_per_week} a week)"
        return ""

    def is_away(self, at: datetime) -> bool:
        """Return whether a time is in a pause that has an end.

        A pause with no end may be over by any time, so it takes no slot away.
        """
        return any(pause.until and pause.covers(at) for pause in self.pauses)

    def is_free(self, at: datetime) -> bool:
        """Return whether a time is not taken, has room in its day and week, and is in no pause that has an end."""
        return at not in self.minutes and not self.no_room(at) and not self.is_away(at)

    def free_slots(self, start: datetime, end: datetime | None = None) -> Iterator[datetime]:
        """Yield the free slots in order, from `start` until just before `end` if there is one."""
        return filter(self.is_free, takewhile(lambda at: not end or at < end, self.settings.slots_from(start)))

    def next_window(self, planned: datetime, now: datetime) -> datetime:
        """Return the planned time of day on the first day after today that has room."""
        daily = {(weekday, planned.astimezone(self.zone).time()) for weekday in range(7)}
        tomorrow = start_of(day_of(now, self.zone) + timedelta(days=1), self.zone)
        return next(filterfalse(self.no_room, slot_times(daily, self.zone, tomorrow)))


def yes_if_alone(choices: Sequence[Button]) -> Sequence[Button]:
    """Return these choices. If there is only one, “yes” picks it."""
    return [choices[0]._replace(role="yes")] if len(choices) == 1 else choices


def hold_if_allowed(article: Article | None) -> list[Button]:
    """Return a list of the hold button if there is an article and it can be held, and otherwise an empty list."""
    return [HOLD] if article and "hold" in MOVES[article.state] else []


class Timetable(NamedTuple):
    """The times and places that are taken at one moment, and what a phrase means then. It changes nothing."""

    settings: Settings
    now: datetime
    bookings: Sequence[Booking]  # all that is queued, and all that was published this week
    pauses: Sequence[Pause]
    request: Request
    times_of: Callable[[Iterable[int]], Mapping[int, datetime | None]]  # for a phrase that counts from another article

    @property
    def zone(self) -> ZoneInfo:
        """Return the author's time zone."""
        return self.settings.timezone

    @property
    def sent_at(self) -> datetime | None:
        """Return when the request was typed, even if a button now answers it. None for a plain button or a script."""
        return self.request.message.sent_at if self.request.message else None

    @property
    def places_taken(self) -> int:
        """Return how many articles are scheduled or being published."""
        return sum(booking.state in QUEUED_STATES for booking in self.bookings)

    @property
    def out_times(self) -> list[datetime]:
        """Return the times of the articles that were published this week, or are being published."""
        return [booking.at for booking in self.bookings if booking.state != "scheduled"]

    def due_times(self, *but: int) -> list[datetime]:
        """Return the due times of the scheduled articles in order, leaving out the articles with these ids."""
        return sorted(at for article_id, state, at in self.bookings if state == "scheduled" and article_id not in but)

    def cadence(self, *but: int) -> Cadence:
        """Return the cadence of all bookings, less the scheduled ones with these ids or that the request moves."""
        due = [max(at, self.now) for at in self.due_times(*but, *self.request.moving)]
        return Cadence(self.settings, self.out_times + due, self.pauses)

    def check_capacity(self, article: Article) -> None:
        """Refuse if the queue is full and this article is not already scheduled."""
        if article.state != "scheduled" and self.places_taken >= self.settings.capacity:
            frees = say_time(max([self.now, *self.due_times()[:1]]), self.zone, self.now)
            taken = f"{self.places_taken} of {self.settings.capacity} places are taken"
            raise Refused(f"The queue is full: {taken}. One frees {frees}.", *hold_if_allowed(article))

    def reading(self, parser: Callable[..., T], text: str, **options: Any) -> T:
        """Return what one of the grammar's parsers makes of a text, as of when it was sent and with the settings."""
        options.update(default_time=self.settings.default_time, day_first=self.settings.day_first)
        return parser(text, self.sent_at or self.now, self.zone, **options)

    def parse(self, phrase: str, planned: datetime | None, conversational: bool = False) -> datetime | SlotWindow:
        """Return the time or the window of slots that a phrase names. A relative phrase counts from `planned`.

        Raise ScheduleError if the grammar rejects it. Refuse if it names an article that a later line will move.
        """
        moving = self.request.moving
        if later := first_of(article_id for article_id in moving if re.search(rf"#{article_id}\b", phrase)):
            raise Refused(f"#{later} gets its time in a later line. Put that line first.")
        numbers = map(int, re.findall("[0-9]{1,9}", phrase[:500]))
        others = self.times_of(set(numbers) - set(moving))
        return self.reading(parse, phrase, planned=planned, conversational=conversational, others=others)

    def read_phrase(self, phrase: str, planned: datetime | None = None) -> datetime | SlotWindow:
        """Return the time or window that a phrase meant when it was sent, but nothing earlier than now.

        Refuse a phrase that is unclear, with any likely readings as choices, and one whose time has passed since.
        """
        now = self.now
        sent_at = self.sent_at
        if planned and planned <= (sent_at or now):
            planned = None
        try:
            when = self.parse(phrase, planned, bool(sent_at))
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
        """Return whether a phrase counts from the future time `planned`, as “an hour later” does."""
        readings = set[object]()
        for start in (planned, None):
            try:
                readings.add(self.parse(phrase, start))
            except ScheduleError as error:
                readings.add(error.reason)
        return planned > self.now and len(readings) > 1

    def check_phrase(self, phrase: str) -> None:
        """Refuse a phrase that could be no article's time, not even as a move from a time far ahead."""
        with suppress(ScheduleError):
            self.parse(phrase, self.now + timedelta(days=365))
            return
        try:
            self.read_phrase(phrase)
        except Refused as refusal:
            if not refusal.choices:  # else it is a question, which needs an article to be asked of
                raise

    def choose_time(self, article: Article | None, when: datetime | SlotWindow, anyway: bool = False) -> datetime:
        """Return the time to give an article: `when` itself, or the first free slot if that is a window.

        Unless `anyway`, refuse a full day, week or window, and offer the next free slot, going anyway, and holding.
        """
        cadence = self.cadence(article.id if article else 0)
        if isinstance(when, datetime):
            full = cadence.no_room(when)
            if anyway or not full:
                return when
            start = when
            anyway_phrase = "now" if when <= self.now else as_phrase(when)
        else:
            start = when.start
            if free := first_of(cadence.free_slots(start, when.end)):
                return free
            first = first_of(Cadence(self.settings, (), self.pauses).free_slots(start, when.end))
            if anyway and first:
                return first
            full = f"No slot is free before {say_time(when.end, self.zone)}" if when.end else "dvlaw.toml has no slots"
            anyway_phrase = as_phrase(first) if first else ""

        message = f"{full}."
        choices = []
        if slot := first_of(cadence.free_slots(start)):
            message += f" The next free slot is {say_time(slot, self.zone)}."
            choices.append(Button("🪟 next free slot", "schedule", as_phrase(slot)))
        if anyway_phrase:
            choices.append(GO_ANYWAY._replace(argument=anyway_phrase))
        raise Refused(message, *choices, *hold_if_allowed(article))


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
        """Return the author's time zone."""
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
    doubts: Sequence[Doubt] = ()  # those that neither its author nor a build has settled

    def ask_doubts(self) -> Doubted:
        """Return the question that lists the open doubts. Its answer accepts only those that it shows."""
        lines = [f"Line {doubt.line}: {doubt.cause}" if doubt.line else doubt.cause for doubt in self.doubts]
        keys = " ".join(doubt.key for doubt in self.doubts)
        if any(doubt.odd_key for doubt in self.doubts):  # a yes could mean either
            choices = [Button("✂️ leave it out", "omit"), Button(f"{GO_ANYWAY.label}, and publish it", "accept", keys)]
        else:
            choices = [Button(GO_ANYWAY.label, "accept", keys, role="yes")]
        site = self.snapshot.site
        if not self.snapshot.settings.build and usual_build(site) and any(doubt.is_provable for doubt in self.doubts):
            choices.append(Button(f"🔨 build each post first, with {site.config.generator}", "prove"))
        return Doubted("\n".join(first_few(lines, 8)), *choices, by_site=True)

    def preflight(self) -> Post:
        """Return the article's post. Refuse if its state or a problem keeps it from being scheduled."""
        next_state(self.article, "schedule")
        if self.problem or not self.post:
            raise self.problem or Refused("It cannot be made into a post.")
        return self.post


def proof_key(article: Article, settings: Settings) -> str:
    """Return a digest of all that calls for a new build. Other people's pushes do not."""
    text = article.digest, article.images, article.file_name, article.from_notes, article.revisions
    placing = article.site_path, article.path, article.folder, settings.path, settings.image_path
    build = settings.site_name, settings.branch, settings.build
    return digest_of(repr((article.uid, article.accepted, text, placing, build)).encode(errors="replace"))


def verdict_on(article: Article, settings: Settings) -> Proof | None:
    """Return the result of the trial build of an article as it is now, or None if there is none or `build` is off."""
    return article.proof if settings.build and article.proof.of == proof_key(article, settings) else None


def awaits_build(article: Article, settings: Settings) -> bool:
    """Return whether an article needs a trial build that it has not yet had."""
    is_wanted = article.state in ("scheduled", *REVISING_STATES) or article.held_for == "build"
    return is_wanted and bool(settings.build) and not verdict_on(article, settings)


def time_for(article: Article, now: datetime) -> datetime:
    """Return when an article went out or is expected to. If it has no time, return this minute."""
    if article.state not in QUEUED_STATES:
        minute = now.replace(second=0, microsecond=0)  # so that its post can be cached
        return article.published_at or max(article.awaited_at or article.held_from or minute, minute)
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
        for old, new in moving.items():
            if old not in gone and new not in post.images:
                files.append(NewFile(new, moved_from=old))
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
    if twin.path or not twin.article:
        return Question(f"It is nearly the text of {twin.path}, which is published. {ways}.", KEEP_OLD, KEEP_BOTH)
    cause = f"It is nearly the text of #{twin.article.id} ({twin.article.state}). {ways}"
    if twin.article.site_path:
        return Question(f"{cause}.", KEEP_OLD, KEEP_BOTH)
    return Question(f"{cause}; “keep new” gives #{twin.article.id} this text.", KEEP_NEW, KEEP_OLD, KEEP_BOTH)


def open_doubts(article: Article, post: Post, settings: Settings) -> list[Doubt]:
    """Return a post's doubts that its author has not accepted and that no build has settled.

    With `build` on, a doubt that a build could settle is left out until that build has run.
    """
    verdict = verdict_on(article, settings)
    settled = set(article.accepted)
    for doubt in post.doubts:
        if doubt.is_provable and settings.build and (not verdict or doubt.key in verdict.settles):
            settled.add(doubt.key)
    return [doubt for doubt in post.doubts if doubt.key not in settled]


def find_problem(article: Article, made: Post | Refused, twin: Twin | None, settings: Settings) -> Refused | None:
    """Return the most pressing reason why an article cannot go out, or None. `made` is its post, or why it has none."""
    if article.dispute.cause:
        both = [] if article.dispute.is_overlap else [KEEP_BOTH]
        return Question(f"{article.dispute.cause}\nWhich do you want to keep?", KEEP_NEW, KEEP_OLD, *both)
    if article.stage != FINISHED:
        return Refused(f"{article.quoted} is at the {article.stage} stage. It can be scheduled once it is finished.")
    if article.source_fault:
        return Refused(article.source_fault)
    if twin and isinstance(made, NoPlace | Question):
        return ask_twin(twin)
    if isinstance(made, Refused):
        return made
    verdict = verdict_on(article, settings)
    if verdict and verdict.fault:
        return BuildFails(verdict.fault)
    return ask_twin(twin) if twin else None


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
    work: Callable[[], Post]
    size: int  # of its text, in bytes

    def run(self) -> Post | Refused:
        """Return the post that `work` makes, or the refusal that it raises."""
        try:
            with refusing_on_error():
                return self.work()
        except Refused as refusal:
            return refusal


class Scheduler(Part):
    """Where an article's standing is worked out, and what its author asks for is checked and done."""

    def __init__(self, app: App):
        super().__init__(app)
        self.made: dict[object, Post | Refused] = {}  # the cache of posts, by the keys of their recipes
        self.making: dict[int, tuple[Recipe, asyncio.Future[Post | Refused]]] = {}  # running in threads, by article id
        self.request = Request()  # see `App.serving`

    def snapshot(self) -> Snapshot:
        """Return the present time, settings, view of the site and pauses."""
        return Snapshot(utc_now(), self.settings, self.site, self.watch.health.fault, pauses_of(self.queue))

    def timetable(self) -> Timetable:
        """Return the timetable as of now, for the request that is being served."""
        now = utc_now()
        bookings = self.queue.bookings(start_of(monday_of(day_of(now, self.zone)), self.zone))
        return Timetable(self.settings, now, bookings, pauses_of(self.queue), self.request, self.queue.times_of)

    # Standing

    def upcoming(self, article: Article, snapshot: Snapshot, at: datetime) -> list[Upcoming]:
        """Return the waiting articles that this one links to, and whether each goes out before it does at `at`."""
        upcoming = []
        for other in self.queue.linked_from(article):
            is_earlier = False
            if other.state in QUEUED_STATES:
                other_at = other.planned_at if other.attempts else other.due_at
                is_earlier = (other_at, other.id) < (at, article.id)
            upcoming.append(Upcoming(other.label, other.slug, other.name, snapshot.expected_path(other), is_earlier))
        return upcoming

    def draft(self, article: Article, digests: Iterable[str], **more: Any) -> Draft:
        """Return an article's Draft, with its author's answers about keys and which of these files are uncleaned."""
        uncleaned = [digest for digest in digests if os.path.exists(f"{self.settings.home}/images/{digest}{UNCLEANED}")]
        return article.as_draft(uncleaned=uncleaned, key_answers=self.queue.fact(KEY_ANSWERS), **more)

    def title_for(self, article: Article) -> str:
        """Return what to call an article. If it has no title, that depends on the folder that it goes to."""
        if not article.is_untitled:
            return article.title
        return self.layout.title_for(self.queue.document(article.text_id), article.as_draft())

    def recipe(self, article: Article, snapshot: Snapshot, at: datetime) -> Recipe:
        """Return the work of making an article's post for the time `at`, or of correcting it or taking it down."""
        layout = snapshot.settings.layout_of(snapshot.site)
        if article.is_live:
            correction = self.correction(article)
            is_take_down = article.state == "unpublishing"
            work = correction.take_down if is_take_down else correction.make
            size = max([len(correction.live_text), *(len(amendment.new) for amendment in correction.amendments)])
            inputs: object = correction.draft, article.live, article.revisions, is_take_down
        else:
            draft = self.draft(article, article.images.values(), upcoming=self.upcoming(article, snapshot, at))
            text = self.queue.text(article.text_id).data

            def work() -> Post:
                return make_post(last_touches(read_article(text), article), draft, layout, at)

            size = article.size
            is_for_now = RUNNING.get() and at <= utc_now()  # or each try of an `attempt` would have another key
            inputs = draft, article.digest, "now" if is_for_now else at
        return Recipe((repr(inputs), layout), work, size)

    def make(self, article: Article, snapshot: Snapshot, at: datetime) -> Post | Refused:
        """Return an article's post for the time `at`, or why none can be made. The last few are cached."""
        try:
            recipe = self.recipe(article, snapshot, at)
        except Refused as refusal:
            return refusal
        if recipe.key not in self.made:
            self.cache(recipe, self.watch.computed(recipe.key, recipe.run, recipe.size))
        return self.made[recipe.key]

    def cache(self, recipe: Recipe, made: Post | Refused) -> None:
        """Cache the outcome of a recipe, and evict the oldest if there are more than twelve."""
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
                    self.making[article.id] = recipe, in_thread(recipe.run)
        if article.id not in self.making:
            return True
        recipe, making = self.making[article.id]
        await asyncio.wait([making], timeout=seconds)
        if making.done():
            self.making.pop(article.id, None)
            self.cache(recipe, making.result())
        return making.done()

    def standing(self, article: Article, at: datetime | None = None, snapshot: Snapshot | None = None) -> Standing:
        """Return an article's post, path, problem and notes, as they would be if it went out at `at`.

        By default that is its own time, or else now.
        """
        snapshot = snapshot or self.snapshot()
        at = at or time_for(article, snapshot.now)
        if article.state in ("published", "dropped") and not article.revisions:
            return Standing(article, snapshot, snapshot.expected_path(article, at), None, None, ())
        namesakes = [] if article.is_live else self.queue.namesakes(article)
        twin = None if article.is_live else self.twin(article, namesakes, snapshot.site)
        made = self.make(article, snapshot, at)
        problem = find_problem(article, made, twin, snapshot.settings)
        notes = [
            f"Article {other.id} ({other.state}) has the same title."
            for other in namesakes
            if other.title == article.title
        ][:2]
        if isinstance(made, Refused) or article.source_fault:
            return Standing(article, snapshot, snapshot.expected_path(article, at), None, problem, notes)
        path = snapshot.expected_path(article, at) if article.is_live else made.path
        doubts = open_doubts(article, made, snapshot.settings)
        standing = Standing(article, snapshot, path, made, problem, [*made.notes, *notes], doubts)
        if doubts and article.has_time and not problem:
            return standing._replace(problem=standing.ask_doubts())
        return standing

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
        """Return the post that an article would become at `at`, in any stage or state. Refuse if there is none."""
        if article.source_fault:
            raise Refused(article.source_fault)
        snapshot = self.snapshot()
        made = self.make(article, snapshot, at or time_for(article, snapshot.now))
        if isinstance(made, Refused):
            raise made
        return made

    def review(self, article: Article, quietly: bool = False) -> Article:
        """Hold a scheduled article that no longer passes preflight, or release a held one that does again. Return it.

        A released article gets its time back if it can. Its author is told of that unless `quietly`.
        """
        if article.awaited_at:
            return self.give_awaited_time(article, article.awaited_at, quietly)
        if article.state != "scheduled" and article.held_for not in ("unfit", *GETS_TIME_BACK):
            return article
        problem = self.standing(article).problem
        if article.state == "scheduled":
            return self.hold_for(article, problem) if problem else article
        if problem or awaits_build(article, self.settings):
            return article
        at = article.held_from
        if article.held_for in GETS_TIME_BACK and at and at > utc_now():
            with suppress(Refused):  # its day or the queue may have filled meanwhile
                self.timetable().choose_time(article, at, article.anyway)
                article = self.give_time(article, at, article.anyway, approved_id=article.approved_id)
                if not quietly:
                    self.queue.tell(Notice.TIME_BACK, article, planned=say_time(at, self.zone))
                return article
        article = self.queue.update(article, reason="", held_for="")
        if not quietly:
            self.queue.tell(Notice.MENDED, article)
        return article

    def give_awaited_time(self, article: Article, at: datetime, quietly: bool) -> Article:
        """Schedule an article for the time that waits for it, unless it still lacks something. Return it.

        If that time has passed or been taken, the wait ends and its author is told.
        """
        planned = say_time(at, self.zone)
        problem = self.standing(article, at).problem
        if problem and at > utc_now():
            return article
        try:
            if at <= utc_now():
                raise problem or Refused("That time has passed.")
            article = self.give_time(article, self.timetable().choose_time(article, at))
        except Refused as refusal:
            article = self.queue.await_time(article, None)
            self.queue.tell(Notice.NOT_SCHEDULED, article, planned=planned, cause=str(refusal))
            return article
        if not quietly:
            self.queue.tell(Notice.TIME_BACK, article, planned=planned)
        return article

    def review_links(self) -> None:
        """Review the articles that link to an unpublished one. Call it after times have moved."""
        for article in self.queue.linking_ahead():
            self.review(article)

    def hold_for(self, article: Article, problem: Refused) -> Article:
        """Hold a scheduled article because of a problem. If it can be settled, the article then gets its time back."""
        awaits_photos = isinstance(problem, MissingImages) and self.queue.text(article.text_id).came_by == "upload"
        held_for: HeldFor = "build" if isinstance(problem, BuildFails) else "unfit"
        if awaits_photos or isinstance(problem, Question):
            held_for = "question"
        return self.hold_back(article, held_for, str(problem))

    def hold_overdue(self, cause: str) -> None:
        """Hold each queued article whose time has passed, and put corrections that were under way back on offer."""
        for article in self.queue.in_state(*QUEUED_STATES, *REVISING_STATES):
            if article.is_live:
                self.queue.tell(Notice.NOT_REVISED, self.queue.move(article, "give_up"), verb="changed", cause=cause)
            elif article.planned_at <= utc_now():
                if article.state == "publishing":
                    article = self.queue.move(article, "retry")
                self.hold_back(article, "pause", cause)

    def hold_back(self, article: Article, held_for: HeldFor, cause: str, notice: Notice = Notice.HELD) -> Article:
        """Put a scheduled article on hold, tell its author the cause, and return it.

        It remembers its time, and whether that was to pass the cadence.
        """
        at = article.planned_at
        planned = say_time(at, self.zone)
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

    def preflight_at(self, article: Article, at: datetime) -> Post:
        """Return an article's post for the time `at`. Refuse if it fails preflight or its path is spoken for."""
        next_state(article, "schedule")
        standing = self.standing(article, at)
        if standing.doubts and isinstance(standing.problem, Doubted | None):
            raise standing.ask_doubts()
        post = standing.preflight()
        for other in self.queue.namesakes(article):
            is_rival = other.state in QUEUED_STATES and other.slug == article.slug
            if is_rival and post.clashes_with(standing.snapshot.expected_path(other)):
                raise NoPlace(f"The path is taken: {other.quoted} will go to {post.path}. Give this one another slug.")
        return post

    def give_time(self, article: Article, at: datetime, anyway: bool = False, **details: object) -> Article:
        """Schedule an article for `at`, and return it. Refuse if the queue is full or it fails preflight.

        This is the only way that an article is scheduled, so a rule for every time, plans included, belongs here. A
        rule for the times that the author names belongs in `time_asked`. `anyway` has it pass the cadence when due.
        """
        if self.queue.places_taken() >= self.settings.capacity:  # a timetable for each article would slow a plan down
            self.timetable().check_capacity(article)
        folder = self.preflight_at(article, at).folder
        title = self.title_for(replace(article, planned_folder=folder))
        return self.queue.move(
            article, "schedule", planned_publish_at=at, anyway=anyway, planned_folder=folder, title=title, **details
        )

    def time_asked(self, article: Article, phrase: str, anyway: bool = False) -> datetime:
        """Return the time that a phrase asks for this article, without scheduling it.

        Refuse a bad phrase or a full queue, and unless `anyway` a full day, week or window.
        """
        timetable = self.timetable()
        heard = self.request.message
        planned = heard.moved_from if heard and heard.article_id == article.id else article.time_to_move
        on_card = article.awaited_at or article.held_from
        if on_card and timetable.is_move(phrase, on_card):
            planned = on_card
        when = timetable.read_phrase(phrase, planned)
        timetable.check_capacity(article)
        return timetable.choose_time(article, when, anyway)

    def schedule(self, article: Article, phrase: str, anyway: bool = False) -> Article:
        """Schedule an article for the time that a phrase names, and return it. Refuse if it cannot go out then.

        `phrase` is any that could be typed. If the article has no time yet, “later” counts from now.
        """
        next_state(article, "schedule")
        return self.give_time(article, self.time_asked(article, phrase, anyway), anyway)


# == Plans =============================================================================================================


def move_in_plan(scheduler: Scheduler, article: Article, at: datetime, anyway: bool = False) -> None:
    """Schedule an article as one step of a plan for several.

    A refusal is reworded to name the article, and keeps only the buttons that let the plan go on.
    """
    try:
        scheduler.give_time(scheduler.queue.get(article.id), at, anyway)
    except Refused as refusal:
        is_in_chat = scheduler.request.is_in_chat
        choices = (choice for choice in refusal.choices if is_in_chat and choice.verb in SETTLING_VERBS)
        raise refusal.reworded(f"{article.label} cannot move. {refusal}", choices, article.id) from None


def move_along(scheduler: Scheduler, article: Article, at: datetime, anyway: bool = False) -> None:
    """Schedule an article as part of a plan. If it only waits to get a time, change that time."""
    if article.awaited_at:
        scheduler.queue.await_time(scheduler.queue.get(article.id), at)
    elif article.has_time and article.held_from:
        scheduler.queue.update(scheduler.queue.get(article.id), held_from=at)
    else:
        move_in_plan(scheduler, article, at, anyway)


def in_turn(articles: Iterable[Article]) -> list[Article]:
    """Return articles sorted by the time at which they go out, or were to go out before they were held."""
    return sorted(articles, key=lambda article: (article.turn_at, article.id))


def with_time_or_held(queue: Queue) -> list[Article]:
    """Return the articles that are scheduled, wait to get a time, or are on hold."""
    return queue.in_state("scheduled", "held") + [article for article in queue.awaiting() if article.state == "ready"]


def still_ahead(queue: Queue, overdue_too: bool = False) -> list[Article]:
    """Return the articles that have a future time, or wait to get one back, the earliest first.

    With `overdue_too`, scheduled articles whose time has passed are included.
    """
    timed = in_turn(article for article in with_time_or_held(queue) if article.has_time)
    return [it for it in timed if it.turn_at > utc_now() or (overdue_too and it.state == "scheduled")]


def lay_out_in_slots(
    scheduler: Scheduler, articles: Sequence[Article], slots: Iterator[datetime], afresh: Collection[int] = ()
) -> str:
    """Schedule articles into free slots so that they go out in the given order. Return lines on any left without one.

    An article keeps the time that it has if that still fits, and otherwise moves later. Those whose ids are in `afresh`
    get the next free slot whatever time they had. If either kind cannot be placed, the plan is refused. Any other
    article that cannot be scheduled is passed over.
    """
    timetable = scheduler.timetable()
    cadence = timetable.cadence(*(article.id for article in articles))
    earliest = timetable.now
    free_places = scheduler.settings.capacity - timetable.places_taken
    passed_over = []
    left_waiting = 0
    slot = next(slots, None)
    for article in articles:
        own = article.turn_at if article.has_time and article.id not in afresh else None
        if own and own >= earliest and not cadence.is_away(own) and (article.anyway or not cadence.no_room(own)):
            cadence.take(own)
            earliest = own
            continue
        while slot and (slot < max(earliest, own or earliest) or not cadence.is_free(slot)):
            slot = next(slots, None)
        if own or article.id in afresh:
            if not slot:
                raise Refused(f"No slot is left for {article.label}.")
            move = move_along if own else move_in_plan
            move(scheduler, article, slot)
        elif not slot or free_places <= 0:
            left_waiting += 1
            continue
        elif refusal := refusal_of(partial(scheduler.give_time, scheduler.queue.get(article.id), slot)):
            if isinstance(refusal, WhichFolder) and scheduler.request.is_in_chat:
                raise refusal.reworded(f"{article.label}: {refusal}", refusal.choices, article.id)
            scheduler.watch.look_first(refusal)
            passed_over.append(f"Passed over #{article.id} {shorten(article.title, 30)}: {shorten(str(refusal), 120)}")
            continue
        cadence.take(slot)
        earliest = slot + timedelta(seconds=1)
        if not article.has_time:
            free_places -= 1
    waiting = f"{count(left_waiting, 'article')} must wait: the queue is full, or no slot is free."
    return as_lines(*first_few(passed_over, 5), waiting if left_waiting else "")


def shift_all(scheduler: Scheduler, moved: Callable[[datetime], datetime]) -> None:
    """Move each article that has a time, or waits to get it back, to `moved(that time)`, and keep their order.

    Refuse if there is none, or if one would land in the past, over two years ahead, or in a full day or week.
    """
    timetable = scheduler.timetable()
    articles = still_ahead(scheduler.queue, overdue_too=True)
    if not articles:
        raise Refused("Nothing is scheduled, so there is nothing to move.")
    cadence = timetable.cadence(*(article.id for article in articles))
    previous_turn = None
    previous_at = timetable.now
    for article in articles:
        at = moved(article.turn_at)
        if previous_turn:  # a clock change could swap two articles
            gap = 0 if article.turn_at == previous_turn else 1
            at = max(at, previous_at + timedelta(minutes=gap))
        if not timetable.now < at < timetable.now + timedelta(days=731):
            raise Refused(f"{article.label} would move into the past, or over two years ahead.")
        if not article.anyway:
            if not cadence.is_away(at) and (full := cadence.no_room(at)):
                raise Refused(f"{article.label} cannot move to {say_time(at, timetable.zone)}. {full}.")
            cadence.take(at)
        move_along(scheduler, article, at, article.anyway)
        previous_turn = article.turn_at
        previous_at = at


def move_by_weeks(scheduler: Scheduler, articles: Sequence[Article]) -> None:
    """Move articles past the days away by whole weeks.

    Each moves at least as far as the one before, so that their weekdays and gaps are kept.
    """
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
        move_along(scheduler, article, at, article.anyway)


def lay_out_after_pauses(scheduler: Scheduler, held: Sequence[Article] = ()) -> str:
    """Give new times to the `held` articles, to all that a pause would hold, and to all that must stay behind them.

    Return lines on any that could not be given a time.
    """
    timetable = scheduler.timetable()
    is_away = timetable.cadence().is_away
    articles = in_turn([*held, *still_ahead(scheduler.queue)])
    moving = list(dropwhile(lambda article: article.has_time and not is_away(article.turn_at), articles))
    for article in moving:
        is_in_days_away = any(pause.is_days_away and pause.covers(article.turn_at) for pause in timetable.pauses)
        if article.held_for == "away" or is_in_days_away:
            move_by_weeks(scheduler, moving)
            return ""
    return lay_out_in_slots(scheduler, moving, timetable.settings.slots_from(timetable.now))


def put_times_back(scheduler: Scheduler, timings: Iterable[Timing]) -> None:
    """Give articles the states and times that they had. Refuse if one is published, or its old time has passed."""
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
            continue
        if before.state == "ready" and article.state != "ready":
            article = queue.move(article, "cancel")
        elif before.state != "ready":
            if article.state != "held":
                article = queue.move(article, "hold")
            article = queue.update(article, held_for=before.held_for, held_from=before.at if before.held_for else None)
        queue.await_time(article, before.at if before.is_awaited else None)


# == Match =============================================================================================================


class Match(NamedTuple):
    """What an arriving source is: a new article, an edit, rename or copy of a known one, or a post that is out."""

    verdict: Literal["new", "edit", "renamed", "copy", "out"]
    article: Article | None = None  # for "new", the article that had this source before
    path: str = ""  # for "out", where the site has the post, which is no article in the queue


def comes_from(article: Article, source: Source) -> bool:
    """Return whether a source is the article's own: the same file, upload name or draft in the site."""
    return article.came_by == source.came_by and article.source == source.key


def find_by_source(source: Source, candidates: Sequence[Article]) -> Article | None:
    """Return the newest candidate that came from this source, or None. An upload has no path, so its name will do."""
    found = [article for article in candidates if comes_from(article, source)]
    if not found and source.came_by == "upload" and source.name:
        found = [article for article in candidates if article.name == source.name and not article.site_path]
    return max(found, key=lambda article: article.id, default=None)


def is_another(article: Article, old: Document, new: Document) -> bool:
    """Return whether a finished article's new text is a different article: another title, and mostly other words."""
    name = "" if article.is_untitled and article.title == old.first_words else article.name
    return article.stage == FINISHED and old.title_or(name) != new.title_or(name) and new.is_mostly_other(old)


class Matcher(Part):
    """Works out which article an arriving source is. It changes nothing."""

    def match(self, source: Source) -> Match:
        """Return which article a source from `Intake.prepare` is, going by its path or else by its text.

        An article in another language counts only if it has the same path. Whether an edit is meant is not judged here.
        """
        document = read_article(source.text)
        language = FileName(source.name, source.ending).language
        alike = self.resembling(source, document)
        candidates = [other for other in alike if other.file_name.language == language or other.source == source.key]
        article = before = find_by_source(source, candidates)
        if not before or self.is_reused(source, document, before):
            article = self.find_by_text(source, document, candidates)
        if not article:
            if source.came_by != "site":
                site = self.site
                for path in site.namesakes(document.slug_or(source.name), document.title_or(""), language):
                    if site.pages[path].gist == document.gist:
                        return Match("out", path=path)
            return Match("new", before)
        if comes_from(article, source):
            return Match("edit", article)
        is_upload_of_file = source.came_by == "upload" and article.came_by == "file"
        if source.came_by == "site" or not (self.is_still_there(article, source) or is_upload_of_file):
            return Match("renamed", article)
        return Match("edit" if article is before else "copy", article)

    def resembling(self, source: Source, document: Document) -> list[Article]:
        """Return the articles that have a source's path, text or title, or the name of an upload."""
        name = source.name if source.came_by == "upload" else ""
        return self.queue.resembling(source.key, name, document.gist, document.title_or(source.name))

    def is_reused(self, source: Source, document: Document, before: Article) -> bool:
        """Return whether a source now holds a different article from `before`, which it used to hold.

        That is never assumed of a draft in the site, or of a mere save of a scheduled file: its author is asked.
        """
        if before.is_open and (source.came_by == "site" or (before.has_time and not source.is_meant)):
            return False
        return is_another(before, self.queue.document(before.text_id), document)

    def find_by_text(self, source: Source, document: Document, candidates: Sequence[Article]) -> Article | None:
        """Return the candidate that has this text, or whose file was renamed and edited in one go, or None."""
        title = document.title_or(source.name)
        for article in candidates:
            is_out = article.state == "published" and article.title in (title, document.first_words)
            is_other_draft = source.came_by == "site" and article.site_path
            is_same_post = article.slug == document.slug_or(source.name) and not is_other_draft
            if article.gist == document.gist and (is_out or is_same_post or not self.is_still_there(article, source)):
                return article
        for article in candidates:
            is_gone = source.others.get(article.source) == Stamp()
            may_be_renamed = is_gone and source.came_by == "file" and article.is_open and article.title == title
            if may_be_renamed and not document.is_mostly_other(self.queue.document(article.text_id)):
                return article
        return None

    def is_still_there(self, article: Article, source: Source) -> bool:
        """Return whether an article's own file or draft is unchanged. If so, `source` is a copy; if not, a rename."""
        if page := self.site.pages.get(article.site_path):
            return page.gist == article.gist
        return article.came_by == "file" and article.source not in source.others


# == Edits, and live posts =============================================================================================


def columns_of(text: Text, name: str) -> dict[str, Any]:
    """Return the fields of `Content` for an article with this text and this file name."""
    document = readable(text.data)
    content = Content(
        text_id=text.id,
        digest=digest_of(text.data),
        size=len(text.data),
        images=text.images,
        title=document.title_or("" if text.came_by == "live" else name),
        is_untitled=not document.title,
        is_wordless=document.is_wordless,
        slug=document.slug_or(name, is_in_site=text.came_by in ("site", "live")),
        words=document.words,
        summary=document.summary,
        keys=document.first_keys,
        links=document.linked_pages,
        gist=document.gist,
    )
    return vars(content)


def origin_of(article: Article, source: Source) -> str:
    """Return the key of `Article.bases` for an edit from this source: "chat", "upload", "source" or "file PATH"."""
    if source.came_by in ("chat", "upload"):
        return source.came_by
    return "source" if comes_from(article, source) else f"file {source.key}"


def bases_of(article: Article) -> dict[str, int]:
    """Return the id of the last text from each origin of an article's edits, counting corrections still on offer."""
    return article.bases | {revision.origin: revision.new_id for revision in article.revisions}


def base_for(article: Article, source: Source, current: Text, queue: Queue) -> tuple[Text, list[Text]]:
    """Return the text that a source was made from and, if that is not certain, the others that it may have been.

    A source that comes a new way is taken for a copy of the article's own file. Edits that it shares with the current
    text are made only once, so a base that is too old does no harm. One that is too new would undo edits.
    """
    bases = bases_of(article)
    known_id = source.base_id or bases.get(origin_of(article, source))
    base = queue.text(known_id or bases.get("source") or bases.get("upload") or current.id)
    if article.is_live and readable(source.text).dates == readable(current.data).dates != readable(base.data).dates:
        return current, queue.texts_of(article)  # it has the site's dates, so it was copied from the site
    return base, [] if known_id else queue.texts_of(article)


def merged_images(document: Document, base: Text, current: Text, new: Source) -> dict[str, str]:
    """Return the images of a merged text, by their links. Each stays as it is in `current` unless the edit changed it.

    A file that is sent alone cannot bring the images that have no link, so it does not remove those.
    """
    changed = {link: digest for link, digest in new.images.items() if base.images.get(link) != digest}
    by_name = {basename(link): digest for link, digest in changed.items() if link not in document.files}
    relinked = {link: by_name[basename(link)] for link in document.files if basename(link) in by_name}
    images = {**new.images, **current.images, **relinked, **changed}
    unlinked = new.images.keys() - readable(new.text).files
    if new.came_by != "file":
        unlinked |= current.images.keys() - readable(current.data).files
    return {link: digest for link, digest in images.items() if link in document.files or link in unlinked}


def find_dispute(article: Article, current: Text, base: Text, merged: Text, source: Source) -> str:
    """Return a sentence on what a save of a scheduled article's file does that its author may not mean, or ""."""
    if source.came_by != "file" or not article.has_time or source.is_meant:
        return ""
    if is_another(article, readable(current.data), readable(merged.data)):
        return "Its file now has another title and another text."
    if readable(source.text).draft_flags and not readable(base.data).draft_flags:
        return "Its file is now marked as a draft. Either text would go out all the same, unless you hold it."
    return ""


def check_undisputed(article: Article) -> None:
    """Refuse if the author has yet to say which of an article's two texts to keep."""
    if article.dispute.cause:
        raise Refused(f"{article.quoted} has an open question: say first which text to keep.", KEEP_NEW, KEEP_OLD)


def names_of(file: str, post: str) -> set[str]:
    """Return the names, plain and URL-quoted, by which another page would link to one of a post's files.

    For a file in the post's own folder they include that folder, since the bare name would lead elsewhere.
    """
    own = own_folder(post)
    name = file.removeprefix(dirname(own) + "/") if file.startswith(f"{own}/") else basename(file)
    return {name, quote(name)}


class LivePosts(Part):
    """Keeps the text that each published post was last seen to have, and the edits to it. The site is the truth."""

    # Following the site

    def follow(self, article: Article, data: bytes, site: Site) -> Article:
        """Store `data` as the text that the site now has for a published article, and return the updated article."""
        images = article.images
        if article.path in site.files:
            images = {link: site.files[file] for link, file in site.files_of(article.path, readable(data)).items()}
        last_id = article.live.text_id
        known = [self.queue.text(last_id)] if last_id else []
        text = self.queue.add_text(article, "live", images, data, *known)
        if text.id == last_id:
            return article
        columns = columns_of(text, article.name)
        shown = {key: columns[key] for key in ("title", "is_untitled", "words", "summary", "keys", "images")}
        asked_again = [revision._replace(keeps="") for revision in article.revisions]
        return self.queue.update(article, live=Live(text.id), revisions=asked_again, **shown)

    def lose(self, article: Article, site: Site, reason: str) -> Article:
        """Put an article that the site no longer shows on hold, with the text that it last had there. Return it."""
        queue = self.queue
        text = queue.text(article.latest_id)
        copies = self.settings.home / "images"
        images = {link: digest for link, digest in text.images.items() if (copies / digest).exists()}
        changes = columns_of(queue.add_text(article, "live", images, text.data, text), article.name)
        path = article.path
        page = Page.read(path, text.data)
        former = Former(path, unquote(article.address) or site.known_address(path, page))
        if path in site.files:  # it is a draft there now
            changes.update(came_by="site", source=path)
        elif article.site_path:
            changes.update(came_by="", source="")
        queue.read_again(article.source)  # an edit was not taken in while the post was out
        return queue.move(article, "lose", reason=reason, former=former, folder=page.place.folder, **changes)

    async def read(self, article_id: int) -> None:
        """Read a published post from the site, and store its text, its own files and any page that depends on it.

        A correction or a take-down needs all three. If the post was deleted, its article is put on hold. Raise
        SiteFault if the site cannot be read. Run this through `call_publisher`.
        """
        queue = self.queue
        article = queue.get(article_id)
        site = self.site
        if not article.is_live or (article.live.revision == site.revision and article.state != "unpublishing"):
            return
        path = article.path
        files = await self.watch.publisher.read(site.revision, [path]) if site.origin else {}
        data = files.get(path)
        if data is None and (path in site.files or not site.origin):
            raise SiteFault(self.watch.health.look_fault or f"I cannot read {path} in the site.")
        with suppress(Refused):  # this caches the parsed text, so that a long one holds up no other loop
            await in_thread(partial(read_article, data or b""))
        own = await self.own_files(article, readable(data or b""), site)
        linked_by = await self.linked_by(path, site)
        copies = await self.copy_back(own, site) if own and article.state == "unpublishing" else {}
        with queue.transaction():
            article = queue.get(article_id)
            if not article.is_live or self.site is not site:
                return
            if data is None:
                queue.tell(Notice.LOST, self.lose(article, site, "It was deleted from the site."), where=path)
                return
            article = self.follow(article, data, site)
            text = queue.text(article.live.text_id)
            images = {link: copies.get(digest, digest) for link, digest in text.images.items()}
            queue.relabel(text._replace(images=images))
            queue.update(article, live=Live(text.id, site.revision, own, linked_by))

    async def own_files(self, article: Article, document: Document, site: Site) -> list[str]:
        """Return the paths of the files that came with a post or stand in its folder, and that nothing else uses."""
        path = article.path
        publisher = self.watch.publisher
        files = site.files_of(path, document)
        if not files:
            return []
        brought = await publisher.brought(site.revision, [path, article.former.path or path])
        names = {}
        for link, file in files.items():
            if file in brought or (link in document.files and file.startswith(own_folder(path) + "/")):
                names[file] = names_of(file, path)
        users = await publisher.mentioned(site.revision, sorted(set().union(*names.values())), path) if names else {}
        page_paths = list(users.keys() & site.pages)
        pages = await publisher.read(site.revision, page_paths) if page_paths else {}
        own = []
        for file in names:
            mentions = (user for user in users if names[file] & users[user])
            if not any(user not in pages or site.may_link(user, readable(pages[user]), file) for user in mentions):
                own.append(file)
        return own

    async def linked_by(self, path: str, site: Site) -> str:
        """Return the path of a page whose link to this post would break the build if the post were gone, or ""."""
        publisher = self.watch.publisher
        files = await publisher.mentioned(site.revision, [basename(own_folder(path))], path)
        built = [file for file in files if file.endswith(".html") or (file in site.pages and not site.is_hidden(file))]
        pages = await publisher.read(site.revision, built) if built else {}
        return first_of(file for file in pages if readable(pages[file]).needs_post(path)) or ""

    async def copy_back(self, paths: Sequence[str], site: Site) -> dict[str, str]:
        """Copy files from the site into images/, so that a post that is taken down can go out again with them.

        Return the digest of each copy, by the digest of the site's file.
        """
        files = await self.watch.publisher.read(site.revision, paths)
        return {
            site.files[path]: await in_thread(partial(keep_copy, files[path], self.settings.home)) for path in files
        }

    async def adopt(self, path: str) -> None:
        """Add a published article to the queue for a post that DVLAW did not publish."""
        queue = self.queue
        site = self.site
        history = await self.watch.publisher.history(site.revision, path)
        with queue.transaction():
            if history and not queue.live_at(path):
                name, ending = FileName.of(path)
                article = queue.create()
                for data in history:
                    text = queue.add_text(article, "live", {}, data)
                page = site.pages[path]
                columns = columns_of(text, name) | {"slug": page.slug}
                at = page.dated(self.zone) or utc_now()
                queue.move(article, "land", path=path, name=name, ending=ending, published_at=at, **columns)

    # What the author asks for, inside an `attempt`

    def at_path(self, path: str) -> Article:
        """Return the article for the post at a path in the site, adopting it if need be. Refuse if there is no post."""
        self.watch.look_first()
        if found := self.queue.live_at(path):
            return found[0]
        if path in self.site.shown:
            self.watch.first(path, partial(self.adopt, path))  # the attempt then begins anew, and finds it above
        raise Refused(f"There is no article {excerpt(path, 100)}, and the site shows no post at that path.")

    def freshly_read(self, article: Article, move: str = "update") -> Article:
        """Return an article once its post has been read from the site anew. Refuse if its state forbids `move`."""
        next_state(article, move)
        self.watch.look_first()
        self.watch.first(article.id, partial(self.read, article.id))
        return article

    def working_text(self, article: Article) -> Text:
        """Read a live post from the site anew, and return its text with any correction that is on offer merged in."""
        return self.offered_text(self.freshly_read(article))

    @refusing_on_error()
    def offered_text(self, article: Article) -> Text:
        """Return a live post's text as it was last read, with any correction that is on offer merged in."""
        live = self.queue.text(article.live.text_id)
        correction = self.scheduler.correction(article)
        key = repr((article.live, article.revisions))
        text = self.watch.computed(key, correction.merged, len(live.data)).text
        return self.queue.add_text(article, "offer", live.images, text, live)

    def without_failed(self, article: Article) -> Article:
        """Discard any correction that could not be pushed, so that no later edit carries it. Return the article."""
        if article.state == "published" and article.reason:
            return self.queue.update(article, reason="", revisions=[])
        return article

    def revise(self, article: Article, source: Source) -> Article:
        """Add an edit of a live post to the correction on offer, and return the article. Nothing is pushed yet."""
        queue = self.queue
        if source.came_by != "chat":
            read_article(source.text).check_merged()
        article = self.without_failed(self.freshly_read(article))
        base, earlier = base_for(article, source, queue.text(article.live.text_id), queue)
        in_site = set(self.site.files.values())
        images = dict(base.images)
        for link, digest in source.images.items():
            if link in base.images or source.originals.get(link) not in in_site:
                images[link] = digest
        images.update(source.originals.items() & base.images.items())  # the same file, though its cleaned copy differs
        new = queue.add_text(article, "offer" if base.is_in_sites_form else source.came_by, images, source.text)
        digest = digest_of(new.data + repr(images).encode())
        origin = origin_of(article, source)
        revision = Revision(origin, base.id, new.id, digest, earlier_ids=[text.id for text in earlier])
        return self.offering(article, [*article.revisions, revision], awaits_photos=source.came_by != "file")

    def offering(self, article: Article, revisions: Sequence[Revision], awaits_photos: bool = True) -> Article:
        """Store these edits as the correction on offer for a live post, and return the article.

        Refuse now whatever would refuse the correction later, except a question, or missing images if `awaits_photos`.
        A correction that changes nothing withdraws the earlier offer, or is refused if there was none.
        """
        had_offer = article.revisions
        article = self.queue.update(article, revisions=list(revisions), reason="")
        standing = self.scheduler.standing(article)
        problem = standing.problem
        if problem and not isinstance(problem, Question) and not (isinstance(problem, MissingImages) and awaits_photos):
            raise problem
        post = standing.post
        if not post or post.images or post.text != self.queue.text(article.latest_id).data:
            return article
        if not had_offer:
            raise Refused("The site has that text already, apart from any new date or address, which stay as they are.")
        return self.queue.update(article, revisions=[], bases=bases_of(article))


# == Intake ============================================================================================================


class Intake(Part):
    """Stores each text that arrives from the chat, the inbox, the command line or the site."""

    # Getting ready, which may take time

    async def read(self, path: str, asked_at: float, seconds: float) -> Source:
        """Read a file, and return it as a source that is ready for `take`.

        If the site has to be looked at, wait up to `seconds` for a look that began after `asked_at`.
        """
        if not self.site.origin and not self.watch.health.fault:
            await self.watch.look_since(asked_at, seconds)
        source = await in_thread(partial(read_file, path, self.settings.home, self.site))
        return await self.prepare(source, asked_at, seconds)

    async def prepare(self, source: Source, asked_at: float, seconds: float) -> Source:
        """Return a source with what `take` needs to know of the disk, or with a `fault` if its text cannot be parsed.

        If a link may be to a new file in the site, wait up to `seconds` for a look that began after `asked_at`.
        """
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
        alike = self.app.matcher.resembling(source, document)
        paths = {article.source for article in alike if article.came_by == "file"}
        stamps = await self.app.disk.stamps(paths)
        seen = self.queue.files_seen(paths)
        others = {path: now for path, now in stamps.items() if now == Stamp() or now != seen[path].stamps.get(path)}
        return source._replace(others=others)

    # Storing

    @refusing_on_error()
    def take(self, source: Source, into: Article | None = None) -> Article:
        """Add a source as a new article, or as an edit of the article that it is, and return that article.

        Refuse a text that could never be published. With `into`, the author has said which article the edit is for, so
        only an overlap with another edit is asked about.
        """
        queue = self.queue
        if source.fault:
            raise Refused(source.fault)
        if into and into.is_live:
            return self.app.live.revise(into, source)
        document = read_article(source.text)
        by_hand = source.is_meant
        stage = source.stage or document.value("dvlaw_stage").lower()
        source = source._replace(stage=stage, is_meant=by_hand or bool(stage))

        # It may be a new article.
        verdict, old, path = Match("edit", into) if into else self.app.matcher.match(source)
        if verdict == "out":
            raise Refused(f"It is already published, as {path}, and never goes out again.")
        if old and old.state == "dropped" and not into and (by_hand or old.digest != digest_of(source.text)):
            verdict = "new"  # dropped is final, so it comes back as a new article
        if verdict == "new" or not old:
            return self.check(self.start(source, old), source)

        # It may be an article that cannot be edited this way.
        known_gists = (queue.document(text_id).gist for text_id in (old.text_id, *old.bases.values()))
        if not old.is_open and not into and document.gist in known_gists:
            return old
        if old.state == "published":
            if source.came_by == "upload":
                return self.app.live.revise(old, source)
            way_on = f"To correct it, reply to its card with the file, or run: dvlaw update {old.id} FILE"
            raise Refused(f"{old.quoted} {WHY_NOT['published']} A new article needs its own title. {way_on}")
        if not (old.site_path and old.state == "publishing"):  # a draft's retry needs its latest text
            next_state(old, "schedule")
        if old.site_path and source.came_by not in ("site", "chat"):
            if document.gist != old.gist:
                raise Refused(f"{old.quoted} is a draft in the site. Edit {old.site_path} there, and push.")
            return old

        # It is an edit.
        if verdict == "renamed":
            old = self.adopt(old, source, source.name)
        article = self.edit(old, source, bool(into))
        if by_hand and not article.dispute.cause:
            self.check(article, source)
        is_just_finished = old.stage != FINISHED and article.stage == FINISHED
        if is_just_finished and not article.held_for and not queue.is_new(article):  # else its card will say so
            queue.tell(Notice.READY, article)
        return self.scheduler.review(article, quietly=bool(into))

    def start(self, source: Source, before: Article | None) -> Article:
        """Add a source as a new article, and return it. `before` is any article that the source used to hold."""
        name = source.name
        document = read_article(source.text)
        document.check_merged()
        if before and before.source == source.key:
            if before.state == "dropped":
                name = before.name
            elif (document.title or before.is_untitled) and not before.site_path:
                name = ""  # a reused path's slug is taken, so the title makes one
        article = self.create(source, name)
        if article.site_path:  # a draft in the site may have been abandoned
            return self.queue.move(article, "hold")
        return article

    def create(self, source: Source, name: str) -> Article:
        """Add an article with a source's text and this file name, without checking it, and return it."""
        article = self.adopt(self.queue.create(), source, name)
        text = self.queue.add_text(article, source.came_by, source.images, source.text)
        return self.give(article, text, source, bases={origin_of(article, source): text.id})

    def adopt(self, article: Article, source: Source, name: str) -> Article:
        """Make a source the article's own from now on, taking it from any other article. Return the article."""
        queue = self.queue
        if source.came_by and (other := queue.from_source(source.came_by, source.key)):
            queue.update(other, came_by="", source="", source_fault="")  # it keeps its copy and its time
        return queue.update(article, came_by=source.came_by, source=source.key, name=name, ending=source.ending)

    def give(self, article: Article, text: Text, source: Source, **more: Any) -> Article:
        """Make `text` an article's text, set the fields in `more` too, and return the article."""
        changes = columns_of(text, article.name) | more
        changes.update(stage=source.stage or article.stage, source_fault="")
        changes["from_notes"] = article.from_notes or source.from_notes
        if source.left_out is not None:
            changes["left_out"] = source.left_out
        changes["title"] = self.scheduler.title_for(replace(article, **changes))
        new = replace(article, **changes)
        if new == article:  # an update would have its card drawn again
            return article
        if article.digest and (new.digest != article.digest or new.images != article.images):
            changes["edited_at"] = utc_now()
        if new.dispute != article.dispute:
            changes["version"] = new_version()
        return self.queue.update(article, **changes)

    def edit(self, article: Article, source: Source, is_sure: bool) -> Article:
        """Merge the change that a source brings into a waiting article, and return the article.

        An edit that overlaps another opens a dispute, which the author must settle. Unless `is_sure`, so does one that
        looks like an accident. A disputed edit is replaced by the next one from the same origin.
        """
        queue = self.queue
        origin = origin_of(article, source)
        was_disputed = article.dispute.cause
        if origin != article.dispute.origin and (not is_sure or origin == "chat"):
            check_undisputed(article)
        stored = queue.text(article.text_id)
        current = queue.text(article.dispute.before_id) if was_disputed else stored
        base, earlier = base_for(article, source, current, queue)
        new = queue.add_text(article, source.came_by, source.images, source.text, base, stored)
        approved_id = article.approved_id
        if not approved_id and article.file_name.is_placeholder:
            approved_id = current.id
        approved = queue.text(approved_id).data if approved_id else b""
        texts = (base.data, current.data, new.data, approved, tuple(text.data for text in earlier))
        edited = self.watch.computed(texts, partial(judge_edit, *texts), len(current.data) + len(new.data))

        def store(data: bytes, came_by: str) -> Text:
            images = {} if article.site_path else merged_images(readable(data), base, current, source)
            return queue.add_text(article, came_by, images, data, stored, current, new)

        merged = store(edited.text, source.came_by)
        is_changed = new.data != base.data
        cause = ""
        if not is_sure and is_changed and article.stage == FINISHED:
            cause = edited.damage or find_dispute(article, current, base, merged, source)
        bases = article.bases
        if cause:
            old_id = approved_id if edited.is_gradual else current.id  # the last of many small losses is of little use
            dispute = Dispute(cause, origin, new.id, current.id, old_id)
        elif edited.overlap:
            if origin == "chat" and is_sure and is_changed:
                raise Refused(f"The text has been edited there since. {edited.overlap}")
            variant = store(edited.old_text, "variant")
            dispute = Dispute(edited.overlap, origin, new.id, current.id, variant.id, is_overlap=True)
        else:
            dispute = Dispute()
            bases = bases | {origin: new.id}
        approved_id = merged.id if is_sure else article.approved_id
        article = self.give(article, merged, source, approved_id=approved_id, dispute=dispute, bases=bases)
        if dispute.cause and not was_disputed and article.state not in QUEUED_STATES:  # else it comes with the hold
            queue.tell(Notice.IN_DOUBT, article, standing="cannot be scheduled", cause=dispute.cause)
        return article

    def check(self, article: Article, source: Source) -> Article:
        """Return an article, but refuse a finished text that has a fault of its own. An upload's images may follow."""
        if article.stage == FINISHED and not article.site_path:
            problem = self.scheduler.standing(article).problem
            will_follow = isinstance(problem, MissingImages) and source.came_by != "file"
            if problem and not will_follow and not isinstance(problem, Question | NoPlace | BuildFails):
                raise problem
        return article

    # Sources that are watched

    def follow(self, source: Source) -> None:
        """Take in a change to a watched file or draft. Nobody waits for an answer, so a refusal becomes a notice."""
        queue = self.queue
        with queue.transaction():
            known = queue.from_source(source.came_by, source.key)
            if known and not known.is_open:
                known = None
            if known and known.state == "publishing" and not known.site_path:
                return  # it is left unseen, to be read again once the outcome is known
            digest = digest_of(source.text)
            seen = queue.files_seen([source.key])[source.key]
            if known and not source.fault and digest == seen.digest and not known.dispute.cause:
                # It was only touched, or an image changed, which must undo no kept text and no stage set another way.
                last = queue.text(known.bases.get("source", known.text_id))
                base = queue.add_text(known, source.came_by, last.images, source.text, last)
                source = source._replace(stage=known.stage, base_id=base.id)
            try:
                with queue.attempt():
                    article = self.take(source)
                queue.see_file(source.stamps, digest if article.is_open else None)
            except Refused as refusal:
                if known and source.fault:  # its last good text is kept, but must not go out in place of the edit
                    queue.see_file(source.stamps)
                    self.scheduler.review(queue.update(known, source_fault=source.fault))
                    return
                cause = str(refusal)
                if cause != seen.refusal:  # or it would be told again at each save
                    queue.tell(Notice.REFUSED, file=source.label, cause=cause)
                queue.see_file(source.stamps, refusal=cause)


def refused_in_inbox(queue: Queue, home: Path) -> dict[str, str]:
    """Return why each file that is still in the inbox was not taken in, by its path inside the inbox."""
    inbox = f"{home}/inbox/"
    return {
        one_line(path.removeprefix(inbox)): cause
        for path, cause in queue.refusals().items()
        if path.startswith(inbox) and os.path.lexists(path)
    }


# == File watcher ======================================================================================================


class FileWatcher(Part):
    """Polls the articles' own files and the inbox, and hands what has changed to the intake."""

    def __init__(self, app: App):
        super().__init__(app)
        self.intake = app.intake
        self.reading: dict[str, asyncio.Task[bool]] = {}  # the task that is taking in a file, by its path

    async def step(self) -> float:
        """Take in every watched file that has changed, in the order of arrival. Return the seconds to sleep."""
        await self.config.reload()
        asked_at = monotonic()
        inbox = f"{self.settings.home}/inbox"
        changed = await self.changed({*self.queue.watched_files(), *list_articles(inbox, deep=True)})
        paths = in_number_order(sorted(changed, key=changed.__getitem__))
        done = [await self.refresh(path, changed[path], asked_at, seconds=5) for path in paths]
        nap = self.settings.nap
        return nap if all(done) else min(nap, SETTLE_SECONDS / 2 + 0.05)

    async def up_to_date(self, article: Article) -> Article:
        """Take in any edit of an article's file that no daemon has read yet, and return the article.

        This does not wait for the file to settle: by running a command, the author says that it is whole.
        """
        if article.is_open and article.came_by == "file":
            path = article.source
            stamp = (await self.changed([path])).get(path)
            if stamp and stamp.size:
                self.intake.follow(await self.intake.read(path, monotonic(), COMMAND_LOOK_SECONDS))
        return self.queue.get(article.id)

    async def changed(self, paths: Collection[str]) -> dict[str, Stamp]:
        """Return the stamp of each of these files that has changed since it was last read, or whose images have.

        A file on a mount that does not answer counts as unchanged.
        """
        seen = self.queue.files_seen(paths)
        now = await self.app.disk.stamps({file for path in paths for file in (path, *seen[path].stamps)})
        changed = {}
        for path in now.keys() & paths:
            before = seen[path].stamps
            if not before or any(now.get(file, stamp) != stamp for file, stamp in before.items()):
                changed[path] = now[path]
        return changed

    async def is_current(self, article: Article) -> bool:
        """Return whether the queue has the latest text of an article's file, after a brief try at taking in an edit."""
        path = article.source
        changed = await self.changed([path]) if article.came_by == "file" else {}
        return not changed or await self.refresh(path, changed[path], monotonic(), DISK_SECONDS)

    def caveat_on(self, article: Article) -> str:
        """Return a warning if an article's file may be newer than the queue's copy, and otherwise ""."""
        if article.came_by != "file":
            return ""
        seen = self.queue.files_seen([article.source])[article.source].stamps
        if not any(dirname(file) in self.app.disk.hung for file in (article.source, *seen)):
            return ""
        return "⚠️ The folder of its file did not answer, so this is the text that I last read from there."

    async def refresh(self, path: str, stamp: Stamp, asked_at: float, seconds: float) -> bool:
        """Take in a changed file, waiting up to `seconds`. Return False while it is still being written or read."""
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
        """Read a changed file and store its text. Return False if it or one of its images is still being written."""
        if not stamp.size:
            return await self.lose(path, stamp, asked_at)
        source = await self.intake.read(path, asked_at, CHAT_LOOK_SECONDS)
        now = await self.app.disk.stamps(source.stamps)
        is_whole = all(now.get(file, before) == before and is_still(before) for file, before in source.stamps.items())
        if is_whole:
            await self.watch.attempt(partial(self.intake.follow, source), CHAT_LOOK_SECONDS)
        return is_whole

    async def lose(self, path: str, stamp: Stamp, asked_at: float) -> bool:
        """Record that a watched file is gone or empty. If it was renamed, follow it; otherwise the queue's copy stands.

        Return False if the renamed file is still being written.
        """
        queue = self.queue
        known = queue.from_source("file", path.encode(errors="replace").decode())
        before = queue.files_seen([path])[path].stamps.get(path)
        if known and known.is_open and before and stamp == Stamp():
            beside = await in_thread(lambda: stamps_of(list_articles(dirname(path), deep=False)))
            for other, other_stamp in beside.items():
                if other_stamp.inode != before.inode and other_stamp.size != before.size:
                    continue
                source = await self.intake.read(other, asked_at, CHAT_LOOK_SECONDS)
                if source.fault:
                    continue
                verdict, article, _ = self.app.matcher.match(source)
                if verdict == "renamed" and article and article.id == known.id:
                    if not is_still(other_stamp):
                        return False
                    self.intake.follow(source)
        with queue.transaction():
            if known and (article := queue.get(known.id)).source_fault:
                self.scheduler.review(queue.update(article, source_fault=""))
            queue.see_file({path: stamp})
        return True


# == Builds ============================================================================================================

COMPLAINT = re.compile(r"(?i)^(?!.*(warn|deprecat)).*(error|exception|fatal|failed|not found)")  # "Error: no layout"
STACK_LINE = re.compile(r"\s*(at |from /|File \")")  # "    at render (x.js:1)"


def own_error(result: Exit, tree: Path) -> str:
    """Return up to five lines of a failed build's output: from its first error message on, or else its last lines."""
    said = COLOUR.sub("", f"{result.errors}\n{result.out[-MIB:].decode(errors='replace')}").replace(f"{tree}/", "")
    lines = [excerpt(line[:1000], 300) for line in said.split("\n") if line.strip() and not STACK_LINE.match(line)]
    from_complaint = list(dropwhile(lambda line: not COMPLAINT.match(line), lines))
    last = [one_line(COLOUR.sub("", line)[:300]) for line in result.errors.split("\n") if line.strip()] or lines
    return redact("\n".join(from_complaint[:5] or last[-5:])) or "It gave no reason."


class BuildFault(NamedTuple):
    """Why the site does not build, whatever the post. The cause is "" if it does."""

    command: str = ""
    cause: str = ""
    can_run: bool = True  # False if the command could not even be started


BUILD_FAULT = Fact("build_fault", BuildFault())


def build_in(tree: Path, site: Site, since_ns: int) -> Build:
    """Return a view of what a build has written into a work tree since this time."""
    pages = []
    for folder, folders, names in os.walk(tree):
        folders[:] = set(folders) - {".git", "node_modules"}
        for name in names:
            if name.endswith(".html") and stamp_of(f"{folder}/{name}").modified_ns >= since_ns:
                pages.append(PurePosixPath(folder, name).relative_to(tree))
    return Build(site, pages, lambda path: os.path.exists(tree / path), lambda path: file_at(tree, path).read_bytes())


@dataclass
class Workshop:
    """The work tree in which the site is built, by one process at a time."""

    settings: Settings
    site: Site
    publisher: Publisher
    began_ns = 0  # when the last build began, by the file system's clock
    can_run = True  # False once the build command could not be started
    earlier: Sequence[Change] = ()  # these are applied in every build

    @property
    def tree(self) -> Path:
        """Return the folder that the site is checked out into."""
        return self.settings.home / "build"

    async def build(self, change: Change | None) -> str:
        """Build the site, with the change if there is one. Return the build's error message, or "" if it succeeded.

        Raise SiteFault if the site cannot be checked out, or the build command cannot be started.
        """
        settings = self.settings
        pid_path = settings.home / "build.pid"
        with file_lock(pid_path) as is_over, suppress(ValueError, ProcessLookupError, PermissionError):
            if not is_over:  # a build has outlived a DVLAW that was killed
                os.killpg(int(pid_path.read_text()), signal.SIGKILL)
        pid_path.unlink()
        await call_publisher(self.publisher.check_out(self.site, self.tree, self.site.output_folders))
        for applied in filter(None, (*self.earlier, change)):
            await in_thread(partial(self.apply, applied))
        program, *arguments = settings.build
        program = os.path.expanduser(program)
        with pid_path.open("w") as pid_file:
            fcntl.flock(pid_file, fcntl.LOCK_EX)  # the build inherits this lock, and holds it for as long as it lives
            self.began_ns = stamp_of(pid_path).modified_ns
            env = child_environment(settings.token)
            try:
                child = Child([program, *arguments], self.tree, env, keep_open=[pid_file.fileno()])
            except (OSError, ValueError) as error:
                self.can_run = False
                cause = getattr(error, "strerror", error)
                raise SiteFault(f"The build command cannot be run: {program}: {cause}.") from None
            print(child.process.pid, file=pid_file, flush=True)
            result = await child.finish(BUILD_SECONDS)
        if result.code is None:
            return f"It was stopped after {say_span(timedelta(seconds=BUILD_SECONDS))}."
        return own_error(result, self.tree) if result.code else ""

    def apply(self, change: Change) -> None:
        """Write a change's files into the work tree, and delete the files that it removes."""
        lay_out(change.files, self.tree, self.settings.home)
        for gone in change.replaces.keys() - {file.path for file in change.files}:
            file_at(self.tree, gone).unlink(missing_ok=True)

    async def prove(self, change: Change) -> Proof:
        """Build the site with a change, and return the verdict. It is to blame only if the site builds without it."""
        try:
            error = await self.build(change)
            if error and (sites_error := await self.build(None)):
                return Proof(obstacle=f"The site's build fails without the post too:\n{sites_error}")
        except SiteFault as fault:
            return Proof(obstacle=str(fault))
        if error:
            return Proof(fault=f"The site's build fails with it:\n{error}")
        return await self.judge(change.path) if change.files else Proof()

    async def judge(self, path: str) -> Proof:
        """Return the address that the last successful build gave the post at this path, or why no page was found."""
        build = await in_thread(partial(build_in, self.tree, self.site, self.began_ns))
        try:
            return Proof(address=await in_thread(partial(build.address_of, path, utc_now().date())))
        except Unfit as unfit:
            return Proof(obstacle=str(unfit)) if unfit.kind == "obstacle" else Proof(fault=str(unfit))


def lasting_address(article: Article) -> str:
    """Return the address that an article's trial build gave it, or "" if that may contain the date of the build."""
    address = article.proof.address
    may_be_dated = re.search(r"\d\d", address.replace(quote(article.slug), ""))  # "/2027/01/rain/"
    return "" if may_be_dated else address


def lacks_address(article: Article, settings: Settings) -> bool:
    """Return whether a published post's address can only come from a build, and that build has yet to be tried."""
    if not article.is_live or article.address or not settings.url or "{slug}" in settings.url:
        return False
    return article.state != "published" or not verdict_on(article, settings)  # else any verdict is on a correction


class Prover(Part):
    """Runs a trial build of the site for each scheduled text, the one that is due soonest first."""

    def wanted(self) -> list[Article]:
        """Return the articles that need a build, in order: those with no verdict, then those worth another try."""
        settings = self.settings
        if not settings.build:
            return []
        waiting = self.queue.in_state(*OPEN_STATES, *REVISING_STATES)
        unbuilt = [article for article in waiting if awaits_build(article, settings)]
        for article in map(self.queue.get, {pending.article_id for pending in self.queue.pending_jobs()}):
            if article.state == "published" and lacks_address(article, settings):
                unbuilt.append(article)
        last = utc_now() + timedelta(days=10_000)
        unbuilt.sort(key=lambda new: (not self.is_urgent(new), new.planned_publish_at or new.held_from or last))
        return [*unbuilt, *filter(self.may_be_mended, waiting)]

    def may_be_mended(self, article: Article) -> bool:
        """Return whether a waiting article's trial build went wrong, and the site has changed since."""
        verdict = verdict_on(article, self.settings)
        if not verdict or article.is_live or not (verdict.fault or (verdict.obstacle and article.planned_publish_at)):
            return False
        return verdict.revision != self.site.revision

    def is_urgent(self, article: Article) -> bool:
        """Return whether an article is nearly due, and cannot go out until it has been built."""
        soon = utc_now() + REHEARSE_AHEAD
        return article.state != "held" and awaits_build(article, self.settings) and article.due_at < soon

    async def step(self) -> float:
        """Build the first article that needs it, but give way to a more pressing one. Return the seconds to sleep."""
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
            proving.result()  # this raises whatever the task raised
        return 0

    def should_yield(self, building: Article) -> bool:
        """Return whether to abandon a build: its text is out of date, or another article is urgent and this is not."""
        wanted = self.wanted()
        if proof_key(building, self.settings) not in (proof_key(article, self.settings) for article in wanted):
            return True
        return self.is_urgent(wanted[0]) and not self.is_urgent(self.queue.get(building.id))

    async def prove(self, article: Article) -> Proof:
        """Run an article's trial build now, then store the verdict and return it."""
        await self.scheduler.make_ahead(article)
        is_revising = article.state in REVISING_STATES
        if self.watch.age >= TRUST_SITE_FOR or is_revising:
            await self.watch.look()
        if is_revising:
            with suppress(SiteFault):
                await call_publisher(self.app.live.read(article.id))
            article = self.queue.get(article.id)
        async with taking_turns(self.settings.home / "build.lock"):
            settings = self.settings
            workshop = Workshop(settings, self.site, self.watch.publisher)
            try:
                with refusing_on_error():
                    if article.state == "published":
                        proof = Proof(address=await self.find_address(article, workshop))
                    else:
                        proof = await self.try_out(article, workshop)
            except Refused as refusal:
                proof = Proof(obstacle=str(refusal))
        proof = proof._replace(of=proof_key(article, settings), revision=workshop.site.revision)
        fault = BuildFault(shlex.join(settings.build), proof.obstacle, workshop.can_run)
        with self.queue.transaction():
            self.record(self.queue.get(article.id), proof, fault)
        return proof

    async def try_out(self, article: Article, workshop: Workshop) -> Proof:
        """Build the site with an article's post, correction or take-down applied, and return the verdict."""
        if not workshop.site.origin:
            return Proof(obstacle=f"The site cannot be built: {self.watch.health.fault}")
        now = utc_now()
        try:
            post = self.scheduler.preview(article, now)
            doubts = self.scheduler.preview(article, time_for(article, now)).doubts
        except Refused:  # preflight tells of this, if it also holds for the article's own day
            return Proof()
        address = article.address
        if not article.is_live:
            workshop.earlier = list(self.earlier(article, now))
        elif post.text and not address and readable(post.text).title not in ("", article.title):
            address = await self.find_address(article, workshop)  # the address may be made from the title
        proof = await workshop.prove(change_for(article, post, workshop.site, now))
        if proof.address and address not in ("", proof.address) and not post.is_moved:
            return Proof(fault=f"It would move the post from {address} to {proof.address}.")
        if proof.obstacle:
            return proof
        return proof._replace(settles=[doubt.key for doubt in doubts])

    def earlier(self, article: Article, now: datetime) -> Iterator[Change]:
        """Yield the change of each scheduled article that has built, and that will be in the site before this one.

        Each has the path of its own day, but is dated now, since a generator hides posts that are dated in the future.
        """
        at = article.planned_publish_at or article.held_from or now
        for other in self.queue.in_state("scheduled"):
            verdict = verdict_on(other, self.settings)
            if (other.due_at, other.id) < (at, article.id) and verdict and verdict.address:
                with suppress(Refused):
                    post = self.scheduler.preview(other, now)._replace(path=self.scheduler.preview(other).path)
                    yield change_for(other, post, self.site, now)

    async def find_address(self, article: Article, workshop: Workshop) -> str:
        """Build the site as it is, and return a published post's address in it, or "" if that cannot be found."""
        with suppress(SiteFault, Refused, OSError):
            if not await workshop.build(None):
                return (await workshop.judge(article.path)).address
        return ""

    def record(self, article: Article, proof: Proof, fault: BuildFault) -> None:
        """Store a build's verdict, unless the article has changed meanwhile. Then hold or release it, and say so."""
        if proof.of != proof_key(article, self.settings):
            return
        queue = self.queue
        is_new_text = article.proof.of != proof.of
        address = proof.address if article.state == "published" else article.address
        article = queue.update(article, proof=proof, address=address)
        known = queue.fact(BUILD_FAULT)
        if proof.obstacle and not (known.cause and known.command == fault.command):
            queue.tell(Notice.UNPROVED, article, cause=proof.obstacle)
        queue.set_fact(BUILD_FAULT, fault)
        if proof.fault and article.held_for == "build" and article.held_from and is_new_text:
            queue.tell(Notice.HELD, article, planned=say_time(article.held_from, self.zone), cause=proof.fault)
        self.scheduler.review(article)


# == Follow-ups ========================================================================================================


class Failed(Exception):
    """A fetch or a follow-up did not work. The message is the cause, worded to stand inside a sentence."""

    def __init__(self, cause: str, for_good: bool = False):
        super().__init__(cause)
        self.for_good = for_good  # a retry would not help


async def fetch_page(url: str, form: bytes | None = None) -> tuple[str, str]:
    """GET a URL, or POST a form to it. Return the page's text and its URL after any redirects, or raise Failed."""
    from http.client import HTTPException
    from urllib.request import Request, urlopen

    def fetch() -> tuple[str, str]:
        headers = {"User-Agent": "DVLAW", "Cache-Control": "no-cache"}
        deadline = monotonic() + PAGE_SECONDS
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
    """Return the full URL of an article's page, or "" if that is not known."""
    url = settings.url
    if not site.has_page(article.path):
        return ""
    if url and "{slug}" not in url:
        base = "" if urlsplit(url).path.strip("/") else site.config.base
        address = article.address or lasting_address(article)
        return url.rstrip("/") + base + address if address else ""
    return settings.layout_of(site).url_for(article.slug, time_for(article, utc_now()), article.has_builders_day)


# "changed" is after corrections and take-downs too. An "asked" follow-up is begun only by `Queue.add_job`.
Moment = Literal["changed", "pushed", "live", "asked"]


class Job(NamedTuple):
    """The argument of a follow-up's function: the article, and the change that has reached the site."""

    app: App
    article: Article
    settings: Settings
    url: str  # the post's address; "" without the `url` setting
    change: str  # "publish", "update" or "unpublish"
    details: Mapping[str, str]  # see `PendingJob.details`


JobFunction = Callable[[Job], Awaitable[None]]


class FollowUp(NamedTuple):
    """One kind of work that is done after a change has reached the site, as `@follow_up` registers it."""

    after: Moment
    run: JobFunction
    needs: str  # the name of a setting without which it does not run, or ""
    retry_for: timedelta | None  # None: it is run at most once, even if DVLAW is killed meanwhile
    failure: Notice

    def is_enabled(self, settings: Settings) -> bool:
        """Return whether the setting that this follow-up needs, if any, is set."""
        return not self.needs or bool(getattr(settings, self.needs))


FOLLOW_UPS: dict[str, FollowUp] = {}  # by the name under which each is stored


def follow_up(
    kind: str, after: Moment, needs: str = "", retry_for: timedelta | None = None, failure: Notice = Notice.JOB_FAILED
) -> Callable[[JobFunction], None]:
    """Return a decorator that registers a function to run for each article once it is pushed, or live.

    Without the `url` setting, pushed counts as live. `FollowUp` explains the other arguments.
    """
    return lambda run: FOLLOW_UPS.update({kind: FollowUp(after, run, needs, retry_for, failure)})


def begin_follow_ups(job: Job, *moments: Moment) -> None:
    """Store a pending job for each enabled follow-up that runs at one of these moments."""
    for name, kind in FOLLOW_UPS.items():
        if kind.after in moments and kind.is_enabled(job.settings):
            job.app.queue.add_job(job.article, name, job.change, job.details)


class FollowUps(Part):
    """Runs the pending follow-ups. Each is a row, so it survives a restart, and a task, so it delays nothing."""

    def __init__(self, app: App):
        super().__init__(app)
        self.tasks: dict[tuple[int, str], asyncio.Task[None]] = {}  # by the article's id and the kind of follow-up
        self.next_try: dict[int, datetime] = {}  # by the pending job's id

    async def step(self) -> float:
        """Start a task for each pending follow-up that is due. Return the seconds to sleep."""
        for key in list(self.tasks):
            if self.tasks[key].done():
                self.tasks.pop(key).result()  # this raises whatever the task raised
        now = utc_now()
        pending_jobs = self.queue.pending_jobs()
        for pending in pending_jobs:
            key = (pending.article_id, pending.kind)  # so the jobs for one article's changes take turns
            is_being_run = pending.started_at and (now - pending.started_at).total_seconds() < HOOK_SECONDS + 10
            if key in self.tasks or is_being_run or self.next_try.get(pending.id, now) > now:
                continue
            if not lacks_address(self.queue.get(pending.article_id), self.settings):
                self.tasks[key] = asyncio.create_task(self.run(pending))
        return 1 if pending_jobs else LONGEST_NAP

    async def finish(self, seconds: float) -> None:
        """Run the follow-ups that are due until none is left. Cancel them if that takes longer than `seconds`."""

        async def run_all() -> None:
            while await self.step() and self.tasks:
                await asyncio.gather(*self.tasks.values())

        await finishes_within(run_all(), seconds)

    async def run(self, pending: PendingJob) -> None:
        """Try a pending follow-up once, and record the outcome. Drop it if it is off, or its post is down."""
        settings = self.settings
        article = self.queue.get(pending.article_id)
        kind = FOLLOW_UPS.get(pending.kind)
        if not kind or not kind.is_enabled(settings) or (kind.after != "changed" and not article.published_at):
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
        """End a follow-up and tell of its failure or of the live page, or plan its retry if it failed and has time."""
        queue = self.queue
        waited = utc_now() - pending.since
        if failure and not failure.for_good and kind.retry_for and waited < kind.retry_for:
            seconds = min(max(waited.total_seconds() / 4, 1), 30)
            self.next_try[pending.id] = utc_now() + timedelta(seconds=seconds)
            return
        self.next_try.pop(pending.id, None)
        article = job.article
        is_live_check = pending.kind == "live"
        with queue.transaction():
            if not queue.end_job(pending):
                return  # another process was quicker
            if cause := str(failure or ""):
                notice = Notice.NOT_CORRECTED if is_live_check and job.change == "update" else kind.failure
                queue.tell(notice, article, job=pending.kind, cause=cause, url=job.url, span=say_span(waited))
            elif is_live_check:
                url = url_of(queue.get(article.id), job.settings, self.site) or job.url
                if job.change == "publish":
                    queue.tell(Notice.LIVE, article, url=url)
                    begin_follow_ups(job, "live")
                else:
                    queue.tell(Notice.CORRECTION_LIVE, article, url=url)


# == Jobs ==============================================================================================================


@follow_up("hook", after="changed", needs="after_publish", failure=Notice.HOOK_FAILED)
async def run_after_publish(job: Job) -> None:
    """Run the `after_publish` command, with the change in its environment. Raise Failed unless it exits with 0."""
    article = job.article
    env = child_environment(job.settings.token) | {
        "DVLAW_CHANGE": job.change,
        "DVLAW_ID": str(article.id),
        "DVLAW_TITLE": shorten(article.title, 2000),
        "DVLAW_SLUG": article.slug,
        "DVLAW_PATH": job.details.get("path", article.path),
        "DVLAW_COMMIT": job.details.get("commit", article.commit_id),
        "DVLAW_URL": job.url,
        "DVLAW_PUBLISHED_AT": as_phrase(article.published_at or utc_now()),
    }
    program, *arguments = job.settings.after_publish
    program = os.path.expanduser(program)
    try:
        code, _, errors = await Child([program, *arguments], job.settings.home, env).finish(HOOK_SECONDS)
    except (OSError, ValueError) as error:
        raise Failed(f"{program} could not be started ({getattr(error, 'strerror', error)})") from None
    if code != 0:
        cause = f"it was stopped after {HOOK_SECONDS:g} s" if code is None else f"it exited with {code}"
        if errors.strip():
            log.warning("after_publish said: %s", errors[-4000:].strip())
            cause += f" ({excerpt(redact(errors).strip().splitlines()[-1], 200)})"
        raise Failed(cause)


@follow_up("wrap_up", after="changed", retry_for=LIVE_WITHIN, failure=Notice.COPY_FAILED)
async def wrap_up(job: Job) -> None:
    """Have the publisher do what could wait until after a change, such as pushing to the site's other push URLs."""
    try:
        await call_publisher(job.app.watch.publisher.wrap_up(job.app.site))
    except SiteFault as fault:
        raise Failed(str(fault), for_good=fault.kind == "lasting") from None


@follow_up("read_back", after="asked", retry_for=LIVE_WITHIN)
async def read_back(job: Job) -> None:
    """Store a long post's text as the site has it. Doing that as it landed would have held up the next publish."""
    with suppress(SiteFault):
        await call_publisher(job.app.live.read(job.article.id))


def shows_sign(text: str, sign: str) -> bool:
    """Return whether a text has the words of a sign, or lacks them if the sign starts with "-"."""
    return page_has(text, sign) != sign.startswith("-")


async def check_page(url: str, job: Job) -> None:
    """Fetch a page, and raise Failed unless it shows the job's article, with the new text if that was corrected."""
    page, arrived = await fetch_page(url)
    if urlsplit(url).path.strip("/") and not urlsplit(arrived).path.strip("/"):
        raise Failed("it leads to the home page")  # which lists the title even when the address is wrong
    data = job.app.queue.text(job.article.latest_id).data
    if not await in_thread(lambda: readable(data).is_on_page(page)):
        raise Failed(f"the page there does not have the {'first words' if job.article.is_untitled else 'title'}")
    text = data.decode(errors="replace")
    # A later correction may have undone some of this one's signs.
    signs = [sign for sign in job.details.get("words", "").splitlines() if shows_sign(text, sign)]
    if signs and not any(shows_sign(page, sign) for sign in signs):
        raise Failed("the page there still has the old text")


@follow_up("live", after="pushed", needs="url", retry_for=LIVE_WITHIN, failure=Notice.NOT_LIVE)
async def check_live(job: Job) -> None:
    """Raise Failed unless the post's page is up on the web.

    Some generators put the post's own day into its address, and some the day in their own time zone, so both are tried.
    """
    if not job.url:
        raise Failed("the site's build gave it no address", for_good=True)
    app = job.app
    other_url = url_of(replace(job.article, has_builders_day=True), job.settings, app.site)
    try:
        await check_page(job.url, job)
    except Failed:
        if other_url == job.url:
            raise
        await check_page(other_url, job)
        app.queue.update(app.queue.get(job.article.id), has_builders_day=True)


@follow_up("channel", after="live", needs="channel", retry_for=LIVE_WITHIN)
async def announce(job: Job) -> None:
    """Store a post's announcement for the Telegram channel, unless it has had one. The outbox sends it at most once."""
    queue = job.app.queue
    summary = queue.document(job.article.latest_id).summary
    with queue.transaction():
        article = queue.get(job.article.id)
        if not article.is_announced:
            queue.update(article, is_announced=True)
            title = "" if article.is_untitled else shorten(article.title, 300)
            text = "\n\n".join(filter(None, (title, summary, job.url)))
            queue.tell(Notice.ANNOUNCEMENT, article, text=text, url=job.url)


# == Following the site ================================================================================================

FLAGGED = re.compile(rb"""(?mi)^["']?(draft\W+(true|yes|on)|published\W+(false|no|off))\b""")  # "draft: true"


def say_staying(paths: Iterable[str]) -> list[str]:
    """Return a line for each file that a post has stopped using, and that the site still serves."""
    return [f"🖼 {path} stays in the site: it is not this post's alone." for path in sorted(paths)[:8]]


class SiteFollower(Part):
    """Updates the queue from what is found in the site: DVLAW's own commits, drafts, and changes made by hand."""

    def land(self, uid: str, landing: Landing, site: Site, texts: Mapping[str, bytes]) -> None:
        """Record that the publish, correction or take-down with this uid is in the site. A second call adds nothing.

        Tell the author and begin the follow-ups, unless this queue never sent the change. Then it is a restored backup,
        and a later copy of it has done both.
        """
        queue = self.queue
        settings = self.settings
        commit_id, path, at = landing
        before = queue.with_uid(uid)
        if not before:
            return
        if before.state == "published":
            if before.commit_id != commit_id and before.path == path:  # it has been rebased
                queue.update(before, commit_id=commit_id)
            return

        # Give the article its new state and text.
        details = {"path": path, "commit": commit_id}
        address = lasting_address(before) if verdict_on(before, settings) else ""
        if before.state == "unpublishing":
            change = "unpublish"
            notice = Notice.TAKEN_DOWN
            details["url"] = url_of(before, settings, site)
            article = self.app.live.lose(before, site, "It was taken down.")
        elif before.state == "updating":
            change = "update"
            notice = Notice.CORRECTED
            article = self.corrected(before, landing, address, site)
        else:
            change = "publish"
            notice = Notice.PUBLISHED
            if before.claimed_at and abs(before.claimed_at - at) < 2 * ON_TIME:  # a commit made ahead has the due time
                at = before.claimed_at
            article = queue.move(before, "land", published_at=at, path=path, commit_id=commit_id, address=address)
            queue.note_later_post(path)
            if site.has_stamp_for_slug(path):
                article = queue.update(article, slug=site.pages[path].slug)
        if article.is_live:
            if path in texts and (before.is_live or article.size < LONG_TEXT):
                article = self.app.live.follow(article, texts[path], site)
            else:
                queue.add_job(article, "read_back", change, details)
        if not before.claimed_at:
            return

        # Tell the author.
        if change == "update" and before.live.text_id:
            details["words"] = queue.document(before.latest_id).new_words(queue.document(article.latest_id))
        is_publish = change == "publish"
        has_url = settings.url and site.has_page(path)
        is_checked = has_url and (is_publish or details.get("words") or article.slug != before.slug)
        late = at - (before.planned_publish_at or at)
        commit = f", commit {commit_id[:7]} on {site.branch}" if site.branch else ""
        queue.tell(
            notice,
            article,
            late=f", {say_span(late)} late" if late.total_seconds() >= 5 else "",
            where=f"{path}{commit} in {site.name}",
            is_checked="yes" if is_checked else "",
            rest=self.say_after_publish(before) if is_publish else self.what_stays(before, article, site),
        )

        # Begin the follow-ups.
        job = Job(self.app, article, settings, "", change, details)
        begin_follow_ups(job, "changed")
        if is_publish and has_url:
            begin_follow_ups(job, "pushed")
        elif is_publish:  # there is no page to check, so pushed counts as live
            begin_follow_ups(job._replace(settings=replace(settings, url="")), "pushed", "live")
        elif is_checked:
            queue.add_job(article, "live", change, details)

    def say_after_publish(self, article: Article) -> str:
        """Return the lines that follow “Published”: any caveat, and whether the queue is now empty."""
        caveat = f"\n{article.caveat}" if article.caveat else ""
        waiting = self.queue.in_state(*OPEN_STATES)
        if any(other.has_time or other.state == "publishing" for other in waiting):
            return caveat
        ready = [other.label for other in waiting if other.state == "ready" and other.stage == FINISHED]
        offer = f" Ready for /fill: {', '.join(first_few(ready, 3))}" if ready else ""
        return f"{caveat}\nThe queue is now empty.{offer}"

    def what_stays(self, before: Article, after: Article, site: Site) -> str:
        """Return lines that name the files which a correction or a take-down has stopped using, but not removed."""
        files = set(site.files_of(before.path, self.queue.document(before.latest_id)).values())
        if after.is_live:
            files -= set(site.files_of(after.path, self.queue.document(after.latest_id)).values())
        return "".join(f"\n{line}" for line in say_staying(files))

    def corrected(self, article: Article, landing: Landing, address: str, site: Site) -> Article:
        """Mark an article as published again now that its correction is in the site, and return it."""
        queue = self.queue
        commit_id, path, at = landing
        if article.source in queue.refusals():  # it may have been refused for this very text
            queue.read_again(article.source)
        changes = {"path": path, "commit_id": commit_id, "edited_at": at}
        page = site.pages.get(path)
        old_slug = queue.document(article.latest_id).value("slug")
        if page and (path != article.path or page.placing.get("slug", "") != old_slug):
            changes.update(slug=page.slug, address=address, former=Former(article.path))
        return queue.move(article, "correct", bases=bases_of(article), revisions=[], **changes)

    def follow(self, survey: Survey, known: Site) -> None:
        """Update the queue from all that a look at the site has found. `known` is the site as it was seen before."""
        queue = self.queue
        site = self.site
        newest_id = queue.newest_id()
        for uid, landing in survey.landed.items():
            self.land(uid, landing, site, survey.texts)
        for path in survey.deleted.keys() - known.files:  # it came and went unseen, as it does for a restored backup
            page = Page.read(path, survey.deleted[path])
            if was_out := self.find_waiting(queue.in_state(*OPEN_STATES), path, page, known):
                queue.move(was_out, "land", published_at=utc_now(), path=path, claimed_at=None)
        self.follow_posts(survey, site, known)
        self.follow_other_pages(survey.texts, site, known)
        for article in queue.in_state(*OPEN_STATES):  # after a change of settings nothing is known, so nothing is lost
            is_deleted = article.site_path in known.files and article.site_path not in site.files
            if is_deleted and "drop" in MOVES[article.state]:
                queue.tell(Notice.VANISHED, queue.move(article, "drop", came_by="", source="", gist=""))
        if not known.origin:
            self.list_drafts(newest_id)

    def follow_posts(self, survey: Survey, site: Site, known: Site) -> None:
        """Update each published article whose post was edited, moved, hidden or deleted in the site.

        An article is published exactly while the site shows it. After a change of settings nothing is known to have
        been there, so no post counts as deleted.
        """
        queue = self.queue
        live = self.app.live
        texts = survey.texts
        ours = {landing.path for landing in survey.landed.values()}
        arrived = {path: site.pages[path] for path in texts if path in site.shown and path not in known.files}
        for article in queue.live_at(*texts, *ours, *known.files.keys() - site.files):
            path = article.path
            if path not in site.files:  # it may have been moved
                before = known.pages.get(path)
                for new_path, page in arrived.items():
                    is_alike = page.title == article.title or (before and before.resembles(page))
                    if is_alike and not queue.live_at(new_path):
                        path = new_path
                        break
            if path in survey.deleted:
                article = live.follow(article, survey.deleted[path], known)
            if path in site.pages and not site.is_hidden(path):
                if path != article.path:
                    slug = site.pages[path].slug
                    article = queue.update(article, path=path, slug=slug, address="", former=Former(article.path))
                if path in texts:
                    live.follow(article, texts[path], site)
            elif path in site.files or path not in ours or article.claimed_at:
                queue.tell(Notice.LOST, live.lose(article, site, "The site no longer shows it."), where=path)
            else:  # a later copy of this queue took it down, and has told the author
                live.lose(article, site, "It was taken down.")

    def follow_other_pages(self, texts: Mapping[str, bytes], site: Site, known: Site) -> None:
        """Take in the drafts among these changed pages, and record each waiting article that was published by hand."""
        queue = self.queue
        waiting = queue.in_state(*OPEN_STATES)
        drafts = {article.site_path: article for article in waiting if article.site_path}
        ours = {article.path for article in queue.live_at(*texts)}
        others = [path for path in texts if path not in ours and path.isprintable() and path in site.pages]
        for path in in_number_order(others):
            page = site.pages[path]
            is_flagged = site.is_draft(path) or (not page.gist and FLAGGED.search(texts[path]))
            waiter = drafts.get(path) or self.find_waiting(waiting, path, page, known)
            if path not in drafts and not ((is_flagged or waiter) and self.layout.has_post_at(path)):
                continue
            if is_flagged or not page.gist:
                self.follow_draft(path, texts[path], site, known)
            elif waiter and (article := queue.get(waiter.id)).is_open:
                article = queue.move(article, "land", published_at=utc_now(), path=path, commit_id=site.revision)
                queue.tell(Notice.PUBLISHED_BY_HAND, self.app.live.follow(article, texts[path], site))

    def find_waiting(self, waiting: Iterable[Article], path: str, page: Page, known: Site) -> Article | None:
        """Return the waiting article that was put into the site by hand as this page, or None.

        It has the page's title, and either was at this path before, or has the page's slug and text. In a file that is
        new, the text may have had some last touches.
        """
        is_new_file = known.origin and path not in known.files
        for article in waiting:
            if page.is_untitled and not page.is_wordless and article.gist == page.gist:
                return article
            if article.title != page.label:
                continue
            if article.former.path == path:
                return article
            if article.slug != page.slug:
                continue
            if article.gist == page.gist or (is_new_file and self.queue.document(article.text_id).resembles(page)):
                return article
        return None

    def follow_draft(self, path: str, text: bytes, site: Site, known: Site) -> None:
        """Take in a draft in the site, and warn the author if the generator ignores its draft flag."""
        source = source_named("site", path, text)
        if refusal := refusal_of(partial(read_article, text)):
            if known.files.get(path) == site.files[path]:  # it was refused when it was pushed
                return
            source = source._replace(fault=str(refusal))
        flags = site.pages[path].draft_flags
        if flags and not site.is_hidden(path) and not (path in known.pages and known.is_draft(path)):
            self.queue.tell(Notice.PUBLIC, file=path, generator=site.config.generator, flag=flags[0])
        self.app.intake.follow(source)

    def list_drafts(self, after_id: int) -> None:
        """Tell the author in one message, in place of a card each, of the site's drafts with an id above `after_id`."""
        titles = []
        for article in self.queue.in_state(*OPEN_STATES):
            if article.site_path and article.id > after_id:
                self.queue.mark_drawn(article)
                titles.append(f"• {shorten(article.title, 60)}")
        if titles:
            self.queue.tell(Notice.DRAFTS, count=count(len(titles), "draft"), titles=as_lines(*first_few(titles, 20)))


# == App ===============================================================================================================


WAS_UPGRADED = Fact("was_upgraded", False)  # set by a migration, and cleared by `finish_upgrade`
QUEUE_ID = Fact("queue_id", "")  # set by a migration


def finish_upgrade(queue: Queue, home: Path) -> None:
    """Do the part of a migration that SQL cannot: clean the queued images and parse the texts as this release does."""

    @cache
    def cleaned(digest: str) -> str:
        copy = home / "images" / digest
        return keep_copy(copy.read_bytes(), home) if copy.exists() else digest

    with queue.transaction():
        for text in queue.texts("images != '{}'"):
            queue.relabel(text._replace(images={link: cleaned(digest) for link, digest in text.images.items()}))
        for article in queue.in_state(*OPEN_STATES):
            new = columns_of(queue.text(article.text_id), article.name)
            fresh = {key: new[key] for key in ("images", "links", "keys", "title", "is_untitled", "is_wordless")}
            queue.update(article, **fresh, revision=article.revision + (fresh["title"] != article.title))
        queue.set_fact(WAS_UPGRADED, False)


class App(Basis):
    """Holds the objects that every verb and loop works with. Each uses only those that are made before it."""

    def __init__(self, settings: Settings, queue: Queue):
        if queue.fact(WAS_UPGRADED):
            finish_upgrade(queue, settings.home)
        self.queue = queue
        self.config = Config(settings, queue)
        self.watch = SiteWatch(self.config, queue)
        self.disk = Disk()
        self.scheduler = Scheduler(self)
        self.live = LivePosts(self)
        self.matcher = Matcher(self)
        self.intake = Intake(self)
        self.file_watcher = FileWatcher(self)
        self.prover = Prover(self)
        self.follower = SiteFollower(self)
        self.watch.follower = self.follower.follow
        self.has_daemon = True  # a process that runs the command line sets this by asking whether there is one

    def serving(self, request: Request) -> App:
        """Return a view of the app for one request, whose scheduler reads phrases as of that request."""
        app = copy.copy(self)
        app.scheduler = copy.copy(self.scheduler)
        app.scheduler.request = request
        return app


# == Rehearsal =========================================================================================================


MOMENT = 0.2  # seconds until a loop looks again at something that it has to wait for


def first_tries(articles: Iterable[Article]) -> list[Article]:
    """Return those of these articles that are scheduled, and have had no failed try."""
    return [article for article in articles if article.state == "scheduled" and not article.attempts]


def is_about_to_publish(articles: Iterable[Article]) -> bool:
    """Return whether an article is due within a moment, so that any other work would only be in its way."""
    return any(abs(article.due_at - utc_now()).total_seconds() < MOMENT for article in first_tries(articles))


class Rehearsal(Part):
    """Keeps the view of the site fresh, and gets ready for what is nearly due. A publish never waits for it."""

    checked: set[str] | None = None  # the version of each schedule that the last check of the site was for
    failed_on = ""  # the origin of the site, if that check failed
    failed_at: datetime  # set together with `failed_on`

    async def step(self) -> float:
        """Look at the site if that is due, and prepare the next commit. Return the seconds to sleep."""
        now = utc_now()
        articles = self.queue.in_state(*OPEN_STATES)
        if is_about_to_publish(articles):
            return 2 * MOMENT
        coming = in_turn(article for article in first_tries(articles) if now < article.due_at <= now + REHEARSE_AHEAD)
        in_doubt = any(article.claimed_at and abs(now - article.claimed_at) < DOUBT_FOR for article in articles)
        try:
            await self.check_site(coming, LOOK_CLOSELY_EVERY if coming or in_doubt else LOOK_EVERY)
            if coming and not self.watch.health.fault:
                await self.prepare_commit(coming[0])  # the others will be built on this one
        except SiteFault as fault:
            if fault.kind != "moved":
                self.checked = {article.version for article in coming}
                self.failed_on = self.watch.origin
                self.failed_at = utc_now()
                self.warn(coming, fault)
        return self.settings.nap

    async def prepare_commit(self, article: Article) -> None:
        """Have the publisher make an article's commit ahead, so that only the push is left to do on time."""
        await self.scheduler.make_ahead(article)
        article, snapshot, _, post, problem, *_ = self.scheduler.standing(self.queue.get(article.id))
        if article.state == "scheduled" and post and not problem:
            await self.watch.rehearse(change_for(article, post, snapshot.site, article.due_at))

    async def check_site(self, coming: Sequence[Article], every: timedelta) -> None:
        """Check that the site can be read and pushed to, and that the coming articles still pass preflight.

        Do so only once in `every`, unless one of those articles has a new schedule. Raise SiteFault if the site fails.
        """
        watch = self.watch
        versions = {article.version for article in coming}
        write_fault = watch.health.write_fault
        is_new = self.checked is None or versions - self.checked
        if self.failed_on == watch.origin:
            is_due = abs(utc_now() - self.failed_at) >= every
        else:
            is_due = watch.age >= every or write_fault is None
        if not is_new and not is_due:
            return
        if fault := await watch.look():
            raise fault
        if is_new or write_fault != "":
            await watch.rehearse(None)
        with self.queue.transaction():
            for article in coming:
                self.scheduler.review(self.queue.get(article.id))
        self.checked = versions
        self.failed_on = ""

    def warn(self, coming: Iterable[Article], fault: SiteFault) -> None:
        """Tell the author, once for each schedule, that a fault of the site's may make these articles late."""
        with self.queue.transaction():
            for article in coming:
                if self.queue.get(article.id).version == article.version:
                    planned = say_time(article.due_at, self.zone)
                    self.queue.tell_once(Notice.AT_RISK, article, planned=planned, cause=str(fault))


# == Reviews ===========================================================================================================


class Reviewer(Part):
    """Tells the author days ahead when something comes to keep an article from going out, and when that is over."""

    reviewed: Site | None = None  # the view that all schedules were last checked against

    async def step(self) -> float:
        """Check what the passing of time and changes in the site may have upset. Return the seconds to sleep."""
        queue = self.queue
        articles = [article for article in with_time_or_held(queue) if article.has_time or article.held_for]
        if is_about_to_publish(articles):
            return 2 * MOMENT
        if queue.linking_ahead():
            with queue.transaction():
                self.scheduler.review_links()
        for article in articles:
            if article.awaited_at and article.awaited_at <= utc_now():
                with queue.transaction():
                    self.scheduler.review(queue.get(article.id))
        site = self.site
        if site is not self.reviewed and site.origin and not self.watch.health.fault:
            for article in articles:
                await self.scheduler.make_ahead(article)
                with queue.transaction():
                    self.review(queue.get(article.id))
            self.reviewed = site
        return self.settings.nap

    def review(self, article: Article) -> None:
        """Release a held article whose problem is gone, or warn of a problem with one that is scheduled further off."""
        if article.state != "scheduled":
            self.scheduler.review(article)
        elif article.due_at > utc_now() + REHEARSE_AHEAD and (problem := self.scheduler.standing(article).problem):
            planned = say_time(article.due_at, self.zone)
            self.queue.tell_once(Notice.IN_THE_WAY, article, planned=planned, cause=str(problem))


# == Sweep =============================================================================================================


class Sweep(Part):
    """Publishes each article when it is due, exactly once. Corrections and take-downs take the same path.

    `step` makes one pass. For each article that is due, `dispatch` goes through these stages:

        may_go      Wait while something has to come first, such as a file that is still being saved.
        claim       Check it again, and mark it "publishing" in queue.db.
        send        Push its commit. If that works, `SiteFollower.land` marks it "published".
        set_back    If it does not, plan a retry or give up.

    Four rules make that exactly once:

    1. A process sweeps only while it holds sweep.lock, so no two send at the same time.
    2. "publishing" is stored in queue.db before the push begins, and an article in that state cannot be claimed. After
       a crash, or a push with no clear answer, it stays in that state.
    3. Each commit carries its article's uid. `settle` looks in the site for the uid of an article that was left
       "publishing", and allows a retry only if it is not there. While the site cannot be reached, the article waits.
    4. A push may outlive its process. Each is leased on its parent commit, so of a late push and its retry only one
       can land.

    A correction or a take-down keeps its state while it is sent, so `dispatch` looks at the site before each try.
    """

    stopping = False  # no new push may begin
    is_sending = False  # a push is under way
    lost_on = ""  # the site's revision when another push last got in ahead of ours

    def __init__(self, app: App, leaves: Callable[[Article], bool] = lambda article: False):
        """Make a sweep. It passes over each due article for which `leaves` returns True."""
        super().__init__(app)
        self.leaves = leaves
        self.backlog: Backlog | None = None  # the daemon has one if it has a chat
        self.rejections: Counter[str] = Counter()  # pushes rejected for no known cause, by the version of the schedule
        self.being_written: dict[int, datetime] = {}  # since when a due article's file has been changing, by its id
        self.found_due: dict[tuple[int, datetime], datetime] = {}  # when this first saw each article and time as due

    async def step(self) -> float:
        """Settle each push with no known outcome, then send all that is due. Return the seconds to sleep."""
        with file_lock(self.settings.home / "sweep.lock") as has_lock:
            if not has_lock:
                return MOMENT
            self.mark_turn()
            await self.config.reload()
            queued = self.queued()
            if await self.settle(queued):
                queued = self.queued()
            waiting: set[int] = set()  # the ids of those that are due, but cannot go in this pass
            while not self.stopping and (article := self.next_due(queued, but=waiting)):
                would_overtake = waiting and self.was_overdue(article)
                if would_overtake or not await self.dispatch(article):
                    waiting.add(article.id)
                queued = self.queued()
            self.end_pauses()

        nap = self.settings.nap
        for article in queued:
            seconds = (article.due_at - utc_now()).total_seconds()
            if self.stopping or article.id in waiting:
                seconds = MOMENT
            nap = min(nap, seconds * 0.99)  # a long sleep runs over, so wake a little early
        return max(nap, 0.001)

    def queued(self) -> list[Article]:
        """Return the articles whose publish, correction or take-down is waiting or under way."""
        articles = self.queue.in_state(*QUEUED_STATES, *REVISING_STATES)
        return [article for article in articles if article.state != "scheduled" or not self.leaves(article)]

    def next_due(self, queued: Iterable[Article], but: Collection[int]) -> Article | None:
        """Return the next article to send, or None: due posts in the order of their times, and then corrections.

        Skip the ids in `but`, and any article that is "publishing", since its last push may have landed.
        """
        now = utc_now()
        due = [article for article in queued if article.state != "publishing" and article.due_at <= now]
        keys = [(article.id, article.due_at) for article in due]
        self.found_due = {key: self.found_due.get(key, now) for key in keys}
        due.sort(key=lambda article: (article.is_live, article.planned_publish_at or now, article.id))
        return first_of(article for article in due if article.id not in but)

    def was_overdue(self, article: Article) -> bool:
        """Return whether an article came due while no sweep was running. Those go out in their order.

        One that is on time is not made late by an earlier one that has to wait.
        """
        found_at = self.found_due[article.id, article.due_at]
        return article.state == "scheduled" and not article.attempts and found_at - article.due_at >= OVERDUE

    async def settle(self, queued: Iterable[Article]) -> bool:
        """Ask the site about each push with no known outcome, once one is due for that. Return whether it was asked.

        An article whose commit is there becomes "published", and any other "scheduled" again. If the site cannot be
        reached, they all stay "publishing". No sweep is waiting for a push: the caller has sweep.lock.
        """
        waits = [article.due_at - utc_now() for article in queued if article.state == "publishing"]
        if all(timedelta(0) < wait <= LONGEST_RETRY for wait in waits):  # a longer wait means the clock was set back
            return False
        fault = await self.waiting_on_site(self.watch.look())  # this marks as published each one whose uid it finds
        with self.queue.transaction():
            for article in self.queue.in_state("publishing"):
                if fault:
                    self.set_back(article, SiteFault(str(fault), "unsure"))
                else:
                    self.queue.move(article, "retry", retry_at=article.window_at)
        return True

    async def dispatch(self, article: Article) -> bool:
        """Send a due article's change to the site, or record why not. Return False if it has to wait a moment."""
        is_unbuilt_change = article.is_live and awaits_build(article, self.settings)
        if is_unbuilt_change or not await self.may_go(article):
            return False
        fault = None
        if article.is_live or self.watch.age >= TRUST_SITE_FOR:
            fault = await self.waiting_on_site(self.look_for(article))
            if not await self.may_go(article):  # meanwhile the machine may have slept, or its clock been set back
                return False
        with self.queue.transaction():
            if not fault and awaits_build(self.queue.get(article.id), self.settings):
                return False  # with the `build` setting, no text goes out before its trial build
            site = self.site
            claimed = self.claim(article, fault)
        if claimed:  # the claim is committed by now, so a crash during the push leaves a record of it
            await self.send(*claimed, site)
        return True

    async def may_go(self, article: Article) -> bool:
        """Return whether a due article may be claimed now, or False if it has to wait a moment for something."""
        scheduler = self.scheduler
        if article.is_live:
            return await scheduler.make_ahead(self.queue.get(article.id), MOMENT) and not self.stopping
        if self.backlog is not None and await self.waiting_on_site(self.backlog.holds_up(article)):
            return False
        linked = scheduler.upcoming(article, scheduler.snapshot(), article.planned_at)
        if any(other.is_earlier for other in linked):
            return False  # its link to that article would be dead
        if self.site.date_for(article.due_at, self.zone) > utc_now():
            return False  # at midnight, the second of two waits a second for a date of its own
        if not await self.app.file_watcher.is_current(article):
            since = self.being_written.setdefault(article.id, utc_now())
            if abs(utc_now() - since) < ON_TIME:  # after that, its last whole text goes out
                return False
        self.being_written.pop(article.id, None)
        is_made = await scheduler.make_ahead(article, DISK_SECONDS)
        return is_made and article.due_at <= utc_now() and not self.stopping

    async def look_for(self, article: Article) -> SiteFault | None:
        """Look at the site, and read the article's post if it is live. Return what went wrong, or None."""
        try:
            fault = await self.watch.look()
            if article.is_live and not fault:
                await call_publisher(self.app.live.read(article.id))
        except SiteFault as error:
            return error
        return fault

    def claim(self, due: Article, fault: SiteFault | None) -> tuple[Article, Change] | None:
        """Check a due article for the last time, mark it as being sent, and return it with the commit to push.

        Return None if its state or time has changed since `due` was read. Also return None if it cannot go now, after
        holding it, letting it expire, putting it off or setting it back. `fault` is why the site could not be looked
        at, if it could not. Call this in a transaction.
        """
        article = self.queue.get(due.id)
        snapshot = self.scheduler.snapshot()
        now = snapshot.now
        if article.state != due.state or article.due_at != due.due_at:
            return None
        is_stopped = not article.is_live and (
            self.hold_if_paused(article)
            or self.hold_if_stopped(article)
            or self.expire_if_late(article, now)
            or self.defer_if_full(article)
        )
        if is_stopped:
            return None
        if fault:
            if article.is_live and article.claimed_at:  # an earlier try may have landed, so this cannot be given up
                fault = SiteFault(str(fault), "unsure")
            self.set_back(self.queue.move(article, "claim"), fault)  # it counts as a try
            return None

        at = now
        if not article.is_live and day_of(now, self.zone) == day_of(article.due_at, self.zone):
            at = time_for(article, now)  # if it is on time, this is the time that was rehearsed
        standing = self.scheduler.standing(article, at, snapshot)
        if standing.post and not standing.problem:
            caveat = "" if article.is_live else self.app.file_watcher.caveat_on(article)
            claimed = self.queue.move(article, "claim", claimed_at=now, caveat=caveat)
            return claimed, change_for(article, standing.post, snapshot.site, at)
        if article.is_live:
            self.set_back(article, SiteFault(str(standing.problem), "lasting"))
        else:
            self.scheduler.hold_for(article, standing.problem or Refused("It cannot be made into a post."))
        return None

    async def send(self, claimed: Article, change: Change, site: Site) -> None:
        """Push a claimed article's commit on top of `site`, and record that it has landed or else set it back."""

        def record_landing(landing: Landing, changed: Site) -> None:
            texts = {file.path: file.text for file in change.files}
            self.app.follower.land(change.id, landing, changed, texts)

        self.is_sending = True
        try:
            await self.waiting_on_site(self.watch.send(change, site, record_landing))
        except SiteFault as fault:
            if fault.kind == "moved":
                if self.lost_on == site.revision:  # twice on one revision is no race, so it is not retried at once
                    fault = SiteFault(str(fault), "passing")
                self.lost_on = site.revision
            with self.queue.transaction():
                article = self.queue.get(claimed.id)
                if article.state == claimed.state:  # else a look has found meanwhile that it landed
                    self.set_back(article, fault)
        finally:
            self.is_sending = False

    async def stop(self) -> None:
        """Begin no more pushes, and wait until the one that is under way has finished."""
        self.stopping = True
        while self.is_sending:
            await asyncio.sleep(0.01)

    # When a change does not land

    def set_back(self, article: Article, fault: SiteFault) -> None:
        """Record that a change did not land, or may not have, and either plan its retry or give it up.

        It is given up after a lasting fault, or after too many rejections of unknown cause. A correction or a take-down
        is also given up once it has failed for longer than the grace, but never while it may have landed.
        """
        queue = self.queue
        now = utc_now()
        cause = str(fault)
        tries = article.attempts
        is_hopeless = fault.kind == "lasting"
        if fault.kind == "unknown":
            tries = self.rejections[article.version]
            self.rejections[article.version] += 1
            is_hopeless = tries >= MORE_TRIES
        may_have_landed = fault.kind == "unsure"
        since = min(article.failing_since or now, now)  # the clock may have been set back
        failing_for = now - since
        verb = "corrected" if article.state == "updating" else "taken down"

        # Give up, if there is no point in another try.
        is_past_grace = failing_for > self.settings.grace and not may_have_landed
        if article.is_live and (is_hopeless or is_past_grace):
            article = queue.move(article, "give_up", reason=cause)
            queue.tell(Notice.NOT_REVISED, article, verb=verb, cause=cause)
            return
        if is_hopeless:
            article = queue.move(article, "fail", reason=cause)
            queue.tell(Notice.FAILED, article, cause=cause)
            return

        # Plan the retry.
        retry_at = now + retry_delay(fault, tries)
        retry = {"reason": cause, "retry_at": retry_at, "attempts": article.attempts + 1, "failing_since": since}
        if article.is_live:
            article = queue.update(article, **retry)
            notice = Notice.STILL_REVISING
        elif may_have_landed:  # it stays "publishing", so that only `settle` can release it
            article = queue.update(article, **retry)
            notice = Notice.UNKNOWN
        else:
            article = queue.move(article, "retry", **retry)
            notice = Notice.RETRYING
        if failing_for >= TELL_RETRYING_AFTER:
            grace_ends = "" if article.is_live else say_time(expires_at(article, self.settings.grace), self.zone)
            queue.tell_once(notice, article, cause=cause, grace_ends=grace_ends, verb=verb)

    # When a due article may not go out

    def hold_if_paused(self, article: Article) -> bool:
        """Hold an article if publishing is paused now, or was when it came due. Return whether it was held.

        The notice rings only for the first article that a pause holds.
        """
        for pause in pauses_of(self.queue):
            if pause.covers(article.due_at) or pause.covers(utc_now()):
                held_for: HeldFor = "away" if pause.is_days_away and pause.start else "pause"
                cause = "It came due while publishing was paused. Once that is over, /resume offers it a new time."
                notice = Notice.HELD_TOO if pause.has_rung else Notice.HELD
                self.scheduler.hold_back(article, held_for, cause, notice)
                replace_pauses(self.queue, [pause], pause._replace(has_rung=True))
                return True
        return False

    def hold_if_stopped(self, article: Article) -> bool:
        """Hold an article if its author may have asked to stop it, and has not answered. Return whether it was held."""
        if not self.queue.is_stopped(article):
            return False
        cause = "You may have meant to stop it, and I had no answer from you in time."
        self.scheduler.hold_back(article, "stop", cause, Notice.STOPPED)
        return True

    def end_pauses(self) -> None:
        """Remove each pause that is over, but not before every article that came due in it has been held."""
        queue = self.queue
        for pause in pauses_of(queue):
            is_over = 0 < pause.until <= utc_now().timestamp()
            if is_over and not any(pause.covers(article.due_at) for article in queue.in_state("scheduled")):
                with queue.transaction():
                    replace_pauses(queue, [pause])
                    if not any(other.covers(utc_now()) for other in pauses_of(queue)):
                        queue.tell(Notice.RESUMED)

    def expire_if_late(self, article: Article, now: datetime) -> bool:
        """Mark an article as expired and tell the author, if its grace has run out. Return whether it has."""
        if now <= expires_at(article, self.settings.grace):
            return False
        cause = article.reason or "DVLAW was not running, or the machine was asleep."
        article = self.queue.move(article, "expire", reason=cause)
        self.queue.tell(Notice.EXPIRED, article, planned=say_time(article.planned_at, self.zone, now), cause=cause)
        return True

    def defer_if_full(self, article: Article) -> bool:
        """Put an article off to the next day with room, if today or this week is full. Return whether it was put off.

        If that day is past its grace, it is left to expire unless the author chooses a way on.
        """
        queue = self.queue
        timetable = self.scheduler.timetable()
        now = timetable.now
        zone = self.zone
        planned = article.planned_at
        taken = timetable.out_times
        if now - planned >= ON_TIME:  # a late article yields to those that still have their own time today
            tomorrow = start_of(day_of(now, zone) + timedelta(days=1), zone)
            taken += [at for at in timetable.due_times(article.id) if now < at < tomorrow]
        full = Cadence(self.settings, taken).no_room(now)
        if article.anyway or not full:
            return False
        window = timetable.cadence(article.id).next_window(planned, now)
        grace_ends = planned + self.settings.grace
        if window <= grace_ends:
            notice = Notice.WAITING
            times = {"retry_at": window, "window_at": window}
        else:
            notice = Notice.STRANDED
            times = {"retry_at": grace_ends + timedelta(seconds=1)}
        article = queue.move(article, "defer", reason=f"{full}.", **times)
        queue.tell(notice, article, full=full, window=say_time(window, zone), grace_ends=say_time(grace_ends, zone))
        return True

    # Showing that the sweep is alive

    def mark_turn(self) -> None:
        """Touch sweep.lock, from whose time `is_turning` tells that the sweep is not stuck."""
        os.utime(self.settings.home / "sweep.lock")

    async def waiting_on_site(self, work: Coroutine[None, None, T]) -> T:
        """Await work on the site, and return its result.

        That work has time limits of its own, so the sweep is marked as alive meanwhile.
        """
        task = asyncio.create_task(work)
        try:
            while not task.done():
                await asyncio.wait([task], timeout=STALL_SECONDS / 4)
                self.mark_turn()
            return task.result()
        finally:
            task.cancel()


def retry_delay(fault: SiteFault, tries: int) -> timedelta:
    """Return how long to wait before the next push, after `tries` earlier failures. It doubles up to LONGEST_RETRY.

    A push that only lost a race to another is retried at once, but every twentieth waits a second to let others in.
    """
    if fault.kind == "moved":
        return timedelta(seconds=1 if tries % 20 == 19 else 0)
    return min(timedelta(seconds=2 ** min(tries, 10)), LONGEST_RETRY)


class Reading(NamedTuple):
    """How far the chat has been read since the last start or suspend. It is reset if Telegram fails before the end."""

    woke_at: float = 0  # the timestamp of the start or resume since which Telegram has answered
    is_done: bool = False  # every message that was waiting has been handled


READING = Fact("reading", Reading())  # set by the Listener


class Waking:
    """Tracks when this process last started, or came back from a suspend."""

    def __init__(self) -> None:
        self.woke_at = self.seen_at = utc_now()

    def since(self) -> datetime:
        """Return when this process last started or came back from a suspend.

        Call this every few seconds: a longer gap on the wall clock is taken for a suspend.
        """
        now = utc_now()
        if abs(now - self.seen_at) > timedelta(seconds=10):
            self.woke_at = now
        self.seen_at = now
        return self.woke_at


class Backlog(Part):
    """After a start or a suspend, keeps overdue articles waiting until the chat is read, in case it says “hold”."""

    looked_at: datetime | None = None  # when this last looked at the site
    reachable_since: datetime | None = None  # since when each of those looks has worked

    def __init__(self, app: App, waking: Waking):
        super().__init__(app)
        self.waking = waking

    async def holds_up(self, article: Article) -> bool:
        """Return whether an article that came due while DVLAW was away must still wait for the chat to be read.

        If Telegram does not answer, the wait ends once the site has been reachable for BACKLOG_SECONDS. Then it is
        Telegram that is down, and not the network.
        """
        woke_at = self.waking.since()
        reading = self.queue.fact(READING)
        if article.due_at >= woke_at + timedelta(seconds=2):  # about as long as it takes to ask Telegram
            return False
        if reading.woke_at == woke_at.timestamp():
            return not reading.is_done
        if self.reachable_since and self.reachable_since < woke_at:
            self.reachable_since = None
        if not self.looked_at or abs(utc_now() - self.looked_at).total_seconds() >= BACKLOG_SECONDS / 60:
            fault = await self.watch.look()
            self.looked_at = utc_now()
            self.reachable_since = None if fault else self.reachable_since or self.looked_at
        return not self.reachable_since or (utc_now() - self.reachable_since).total_seconds() < BACKLOG_SECONDS


# == Health ============================================================================================================


class Check(NamedTuple):
    """One line of the status report."""

    name: str = ""
    text: str = ""
    ok: bool = True  # False: this would stop a publish


WHO_AND_WHERE = Fact("who_and_where", dict[str, str]())  # what `ask_for_status` has found
BOT_NAME = Fact("bot", "")  # set by the Listener
HAS_NO_CHAT = Fact("has_no_chat", False)  # set by the Daemon
POLL_FAULT = Fact("poll_check", Check())  # why the chat cannot be read; set by its Setbacks
SEND_FAULT = Fact("send_check", Check())  # why messages cannot be sent; set by their Setbacks


def seconds_since(mark: Path) -> float:
    """Return the seconds since a file was last touched. A file's time is a mark that can be set even on a full disk."""
    return abs(systime.time() - stamp_of(mark).modified_ns / 1e9)


def is_turning(settings: Settings) -> bool:
    """Return whether the sweep has run lately. `status`, the heartbeat and systemd's watchdog all go by this."""
    return seconds_since(settings.home / "sweep.lock") < max(STALL_SECONDS, 1.5 * settings.nap)


def say_days_of(pause: Pause, zone: ZoneInfo) -> str:
    """Return when a pause is, like "from Mon 8 Mar 2027 through Sun 14 Mar 2027"."""
    start = datetime.fromtimestamp(pause.start, zone)
    until = datetime.fromtimestamp(pause.until, zone)
    if not pause.until:
        end = "until you resume"
    elif until.time() == time(0):
        end = f"through {say_day(until - timedelta(days=1))}"
    else:
        end = f"until {say_time(until, zone)}"
    if not pause.start:
        return end
    return f"from {say_day(start) if start.time() == time(0) else say_time(start, zone)} {end}"


def say_pause(pause: Pause, zone: ZoneInfo) -> str:
    """Return a sentence that says when publishing is paused."""
    return f"⏸ Publishing is paused {say_days_of(pause, zone)}."


async def ask_about_channel(settings: Settings) -> str:
    """Ask Telegram whether the bot may post in the channel, and return the answer in words for the status report.

    This does not use aiogram, since a command must not wait for that to load.
    """
    form = urlencode({"chat_id": settings.channel, "user_id": settings.token.partition(":")[0]}).encode()
    try:
        answer, _ = await fetch_page(f"{settings.api_url.rstrip('/')}/bot{settings.token}/getChatMember", form)
        if json.loads(answer)["result"].get("can_post_messages"):
            return "the bot may post there"
    except (Failed, ValueError, LookupError, TypeError, AttributeError) as error:
        if getattr(error.__cause__, "code", 0) not in (400, 403):
            return "could not be checked"
    return "the bot may not post there. Make it an admin who may"


def say_places(timetable: Timetable) -> str:
    """Return how full the queue is, like "4 of 30 places taken"."""
    return f"{timetable.places_taken} of {timetable.settings.capacity} places taken"


async def ask_for_status(app: App) -> None:
    """Ask git who commits, and Telegram whether the bot may post in the channel. Store the answers for `run_checks`."""
    settings = app.settings
    found = {}
    with suppress(SiteFault, AttributeError):  # a publisher need not have this method
        found["Commits by"] = await call_publisher(app.watch.publisher.committer(app.site))
    if settings.channel and settings.token:
        found["Channel"] = f"{settings.channel}, {await ask_about_channel(settings)}"
    app.queue.set_fact(WHO_AND_WHERE, found)


def check_build(app: App) -> Iterator[Check]:
    """Yield the status line on trial builds: whether they work, or how to turn them on if that is possible."""
    build = app.settings.build
    if not build:
        if usual := usual_build(app.site):
            yield Check("Proof", f"off. To have each post built days ahead, set build = {json.dumps(usual)}")
        return
    program = os.path.expanduser(build[0])
    fault = app.queue.fact(BUILD_FAULT)
    if fault.command != shlex.join(build):
        fault = BuildFault()
    if not shutil.which(program) and (os.path.isabs(program) or "/" not in program):  # else it is in the site
        fault = BuildFault(cause=f"The build command cannot be run: {program} was not found.", can_run=False)
    yield Check("Proof", one_line(fault.cause) or f"by {shlex.join(build)}", fault.can_run)


def check_chat(app: App, running: bool) -> Check:
    """Return the status line on Telegram, from what the daemon has last stored. `running` says if one runs."""
    queue = app.queue
    if not app.settings.token:
        return Check("Telegram", "no token is set")
    if running and queue.fact(HAS_NO_CHAT):  # a service does not get the DVLAW_TOKEN of this shell
        advice = "The daemon was started without the token. Put it in dvlaw.toml, and restart DVLAW."
        return Check("Telegram", advice, ok=False)
    for trouble in map(queue.fact, (POLL_FAULT, SEND_FAULT)):
        if trouble.text:
            return trouble
    name = queue.fact(BOT_NAME)
    return Check("Telegram", f"the token works, as @{name}" if name else "token not checked yet")


def run_checks(app: App, running: bool) -> list[Check]:
    """Return the lines of the status report, without using the network. `running` says whether a daemon runs."""
    queue = app.queue
    now, settings, site, site_fault, pauses = app.scheduler.snapshot()
    timetable = app.scheduler.timetable()
    zone = app.zone
    home = settings.home
    swept = stamp_of(home / "sweep.lock").modified_ns / 1e9
    last_sweep = say_time(datetime.fromtimestamp(swept, UTC), zone, now) if swept else "never"
    is_stuck = running and not is_turning(settings)
    if is_stuck:
        last_sweep += "; it is stuck"
    settings_fault = queue.fact(SETTINGS_FAULT) if running else ""
    access = "not checked yet" if app.watch.health.write_fault is None else "fine when last checked"
    limits = f"{settings.max_per_day or 'any number'} a day, {settings.max_per_week or 'any number'} a week"
    checks = [
        Check("Settings", settings_fault or str(home / "dvlaw.toml"), not settings_fault),
        Check("Daemon", "running" if running else "not running. Start it with: dvlaw run", running),
        Check("Last sweep", last_sweep, not is_stuck),
        check_chat(app, running),
        Check("Site", ", ".join(filter(None, (settings.site_name, site.branch, site.config.generator)))),
        Check("Style", app.layout.describe(day_of(now, zone)) if site.origin else "not looked at yet"),
        Check("Push access", site_fault or access, not site_fault),
        *(Check(*line) for line in queue.fact(WHO_AND_WHERE).items()),
        Check("Slots", f"{', '.join(settings.slots) or 'none'} ({zone.key}); up to {limits}"),
        Check("Queue", say_places(timetable)),
        *(Check("Next", say_time(at, zone, now)) for at in timetable.due_times()[:1]),
        *check_build(app),
    ]
    if refusal := refusal_of(app.layout.check_branch):
        checks.append(Check("Branch", str(refusal), ok=False))
    if seconds_since(home / "disk-trouble") < 5 or shutil.disk_usage(home).free < MIB:
        checks.append(Check("Disk", f"I cannot write to {home}. Is its disk full?", ok=False))
    refused = [f"{file}: {shorten(cause, 200)}" for file, cause in refused_in_inbox(queue, home).items()]
    checks += [Check("Not taken in", line) for line in first_few(refused, 10)]
    if stuck := queue.in_state("failed", "expired"):
        checks.append(Check("Waiting for you", f"{count(len(stuck), 'article')} failed or expired"))
    return checks + [Check("Pause", say_pause(pause, zone), ok=not pause.covers(now)) for pause in pauses]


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
    """One message from the bot. It is plain text, never markup, so nothing in a title needs escaping."""

    text: str
    rows: Sequence[Sequence[Button]] = ()
    article_id: int = 0
    version: str = ""
    card: str = ""  # for a card, or a menu opened in one: a digest of the plain card, by which a change is noticed
    weight: Weight = "plain"
    link: str = ""  # the one URL in the text that gets a link preview
    file: tuple[str, bytes] | None = None  # sent as a document, with the text as its caption
    markdown: str = ""  # sent in place of the file, if Telegram takes it...
    images: Sequence[Path] = ()  # ...with these as tg://photo?id=p0 and so on
    topic: str = ""  # it replaces the message with this topic, if there is one
    turn: Turn = ""
    question: OpenQuestion = OpenQuestion()  # the request that waits for an answer to it


def is_waiting(article: Article) -> bool:
    """Return whether an article can be given a time, and has not expired."""
    return "schedule" in MOVES[article.state] and article.state != "expired"


def is_published(article: Article) -> bool:
    """Return whether an article is published, with no correction or takedown on its way."""
    return article.state == "published"


VerbResult = Article | Screen  # the article that a verb has changed, or the screen that it shows


class Verb(NamedTuple):
    """An action, declared once. It then works as a reply, a slash command, a command of dvlaw's, and a button."""

    run: Callable[..., VerbResult]
    purpose: str = ""  # its line in the help. With neither this nor `says`, it is only ever a button
    of_article: bool = True  # False if it is about the whole queue
    takes: str = ""  # what follows it, like "WHEN"; in brackets if that may be left out
    says: str = ""  # everyday words for it, in the notation that `Wording` in schedule_grammar.py explains
    button: str = ""  # the label of a button for it on the card of each article...
    shown_if: Callable[[Article], bool] = is_waiting  # ...of which this is true. Words can ask for it in any state
    asks: str = ""  # the question that the author must confirm in the chat before it is done
    is_plan: bool = False  # the chat shows its moves, and makes them on a tap
    only_shows: bool = False  # it changes nothing, so its old buttons still work
    stands_alone: bool = False  # it cannot be undone, so a message may have no other line
    is_brake: bool = False  # on the command line it needs no look at the site, nor sound settings
    edits: str = ""  # what it changes in an article's text, like "tags". For a live post that is a correction
    options: str = ""  # on the command line: keys of ARGUMENTS
    in_shell: bool = True


VERBS: dict[str, Verb] = {}
Handler = TypeVar("Handler", bound=Callable[..., VerbResult])


def wordings() -> tuple[Wording, ...]:
    """Return the verbs that can be typed, as the grammar needs to know them."""
    return tuple(
        Wording(name, verb.says, verb.takes, verb.of_article)
        for name, verb in VERBS.items()
        if verb.purpose or verb.says or name == "start"
    )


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


def on_tap(name: str, **traits: Any) -> Callable[[Handler], Handler]:
    """Return a decorator that declares a verb that is only ever a button. Its words are the button's argument."""
    return verb(name, takes="[ARGUMENT]", **traits)


def slash(name: str, purpose: str, *, takes_words: bool = False, **traits: Any) -> Callable[[Handler], Handler]:
    """Declare a verb about the whole queue: `def run(app)`, or with `takes_words` `def run(app, words)`."""
    return verb(name, purpose, of_article=False, takes="[WORDS]" if takes_words else "", **traits)


# == Cards =============================================================================================================

UNTIMED_STATES = ("ready", "held")
BACK = Button("« back", "back")
DISCARD = Button("✖️ leave it as it is", "discard", role="choice")
MENU = (
    (Button("🚀 now", "schedule", "now"), Button("⏰ at…", "prompt"), NEXT_SLOT),
    (HOLD, Button("🛑 cancel schedule", "cancel")),
    (BACK,),
)
HOW_TO_CORRECT = "To correct it, reply with the mended file, or with “fix: teh -> the” or “title: …”."


def about(article: Article, text: str, *rows: Sequence[Button], **details: Any) -> Screen:
    """Return a message about an article, with those rows of buttons that are not empty, and other fields of Screen."""
    return Screen(text, list(filter(None, rows)), article.id, article.version, **details)


def in_rows(buttons: Sequence[Button], width: int = 1) -> list[Sequence[Button]]:
    """Return these buttons split into rows of at most `width`."""
    return [buttons[at : at + width] for at in range(0, len(buttons), width)]


def as_choices(buttons: Iterable[Button]) -> list[Button]:
    """Return these buttons as the choices of a question, which words can pick too."""
    return [button._replace(role=button.role or "choice") for button in buttons]


def refusal_view(refusal: Refused, article: Article | None = None) -> Screen:
    """Return the message for a refusal or a question, with a row for each of its choices."""
    rows = in_rows(as_choices(refusal.choices[:MOST_CHOICES]))
    text = f"{'❓' if isinstance(refusal, Question) else '⚠️'} {refusal}"
    return about(article, text, *rows, weight="news") if article else Screen(text, rows, weight="news")


def time_in_file(article: Article, snapshot: Snapshot) -> datetime | None:
    """Return the date in an article's front matter, to be offered as its time.

    Return None unless the article is finished and has no time, and the date is within the next two years.
    """
    if article.state not in UNTIMED_STATES or article.stage != FINISHED or article.has_time:
        return None
    at = snapshot.settings.layout_of(snapshot.site).time_in(article.keys, snapshot.settings.default_time)
    return at if at and snapshot.now < at < snapshot.now + timedelta(days=730) else None


def state_line(article: Article, snapshot: Snapshot, is_on_card: bool = False) -> str:
    """Return a line that gives an article's state and its time.

    On a card it leaves out how far off that time is, since a card may be read days later.
    """
    now = snapshot.now
    if article.stage != FINISHED and article.state in UNTIMED_STATES:
        return f"✍️ Being written: {article.stage} (stage {STAGES.index(article.stage) + 1} of {len(STAGES)})"
    planned = say_time(article.planned_publish_at or now, snapshot.zone, None if is_on_card else now)
    if article.state == "scheduled" and article.retry_at:
        return f"🔁 Scheduled for {planned}; next try {say_time(article.retry_at, snapshot.zone)}"
    if article.awaited_at:
        return f"⏳ Waiting until this is settled; then it goes out {say_time(article.awaited_at, snapshot.zone)}"
    if article.held_from and article.has_time and article.held_from > now:
        return f"📥 On hold until this is settled; then it goes out {say_time(article.held_from, snapshot.zone)}"
    dated = time_in_file(article, snapshot)
    return {
        "ready": f"📝 Ready; its file is dated {say_time(dated, snapshot.zone)}" if dated else "📝 Ready",
        "held": f"📥 On hold; it was due {say_time(article.held_from, snapshot.zone)}"
        if article.held_from
        else "📥 On hold",
        "scheduled": f"🗓 Scheduled for {planned}",
        "publishing": "🚀 Publishing now",
        "failed": f"❌ Failed; it was due {planned}",
        "expired": f"⌛ Expired; it was due {planned}",
        "published": f"✅ Published {say_time(article.published_at or now, snapshot.zone)}",
        "updating": "✏️ Being corrected",
        "unpublishing": "🗑 Being taken down",
        "dropped": "🗑 Dropped",
    }[article.state]


def schedule_caveats(snapshot: Snapshot, *articles: Article) -> list[str]:
    """Return a warning for each pause that would hold one of these articles, and one if the site has a fault."""
    times = [max(article.due_at, snapshot.now) for article in articles if article.state == "scheduled"]
    caveats = [
        f"{say_pause(pause, snapshot.zone)} Whatever comes due then is held."
        for pause in snapshot.pauses
        if any(map(pause.covers, times))
    ]
    if snapshot.site_fault:
        caveats.append(f"⚠️ When I last tried, the site was not in order. {shorten(snapshot.site_fault, 300)}")
    return caveats


def proof_line(article: Article, snapshot: Snapshot) -> str:
    """Return a line about an article's trial build, or "" if there is nothing to say."""
    if awaits_build(article, snapshot.settings):  # its author would notice the wait only if it is due
        is_due = article.state != "scheduled" or article.due_at < snapshot.now + ON_TIME
        return "🔨 After its build." if is_due else ""
    verdict = verdict_on(article, snapshot.settings)
    if verdict and verdict.address and article.is_open:
        if lasting_address(article):
            return f"🔨 It builds, as {snapshot.site.config.base}{unquote(verdict.address)}"
        return "🔨 It builds."
    return "🔨 It could not be proved; /status says why." if verdict and verdict.obstacle else ""


def outcome_view(article: Article, snapshot: Snapshot, preamble: str = "") -> Screen:
    """Return the confirmation of an action: the preamble, then the article's state and any warnings about it."""
    lines = [preamble, f"{state_line(article, snapshot)}: {article.quoted}"]
    if article.state in ("scheduled", *REVISING_STATES):
        lines += [proof_line(article, snapshot), *schedule_caveats(snapshot, article)]
    return about(article, as_lines(*lines))


def problem_on_card(standing: Standing) -> Refused | None:
    """Return the problem that an article's card shows. The folder question waits until the article is given a time."""
    is_early = isinstance(standing.problem, WhichFolder) and not standing.article.has_time
    return None if is_early or "schedule" not in MOVES[standing.article.state] else standing.problem


def warning_lines(standing: Standing) -> list[str]:
    """Return a line for each thing that would stop a finished article, or that its author might not expect."""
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
    """Return a card's rows of buttons: the answers to its problem, any offer of a time, and the verbs that suit it."""
    article = standing.article
    problem = problem_on_card(standing)
    rows = list(refusal_view(problem).rows) if problem else []
    if dated := time_in_file(article, standing.snapshot):
        rows.append([Button(f"🗓 {say_time(dated, standing.snapshot.zone)}", "schedule", as_phrase(dated))])
    if article.state == "expired":
        rows.append([RESCHEDULE])
    buttons = [Button(verb.button, name) for name, verb in VERBS.items() if verb.button and verb.shown_if(article)]
    return rows + in_rows(buttons, 3)


def card_view(standing: Standing) -> Screen:
    """Return an article's card: its title, size, path, state and warnings, with its buttons."""
    article = standing.article
    snapshot = standing.snapshot
    kind = "image" if all(name.lower().endswith(IMAGES) for name in article.images) else "file"
    images = f" · {count(len(article.images), kind)}" if article.images else ""
    words = shorten(article.summary, 80).split()
    opening = " ".join(words[:6]) + ("…" if words[6:] else "")
    lines = [
        shorten(article.title, 200),
        f"#{article.id} · {count(article.words, 'word')}{images} · {standing.path}",
        "" if article.summary.startswith(article.title.rstrip("…")) and article.is_untitled else opening,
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
    return about(article, text, *card_buttons(standing), card=card)


def below_card(standing: Standing, answer: Screen) -> Screen:
    """Return an article's card with an answer added below. If the answer has buttons, they replace the card's."""
    card = card_view(standing)._replace(question=answer.question, weight=answer.weight)
    if answer.rows:
        card = card._replace(rows=[*answer.rows, [BACK]])
    if answer.text in card.text:
        return card
    return card._replace(text=f"{card.text}\n\n{answer.text}")


def correction_text(standing: Standing, post: Post, live: Document) -> str:
    """Return exactly what a correction would change in the post's text `live`, and any doubts about that."""
    files = [f"🖼 {basename(path)}" for path in post.images] + [f"🗑 {path}" for path in post.removed]
    return as_lines(
        f"✏️ This would change {standing.article.quoted}:",
        *first_few(differences(live, readable(post.text)), 10),
        *first_few(files, 8),
        *post.notes,
        *say_staying(post.staying),
        *(f"⚠️ {doubt.cause}" for doubt in standing.doubts[:5]),
    )


def edited_view(app: App, article: Article, preamble: str) -> Screen:
    """Return the confirmation of an edit. For a post that has no correction on its way, say that it is unchanged."""
    if is_published(article):
        return about(article, f"{article.quoted} stays as the site has it, and no correction is on offer.")
    standing = app.scheduler.standing(article)
    if isinstance(standing.problem, MissingImages):
        preamble = as_lines(preamble, refusal_view(standing.problem).text)
    return outcome_view(article, standing.snapshot, preamble)


def remarks_on(app: App, before: Timing | None, after: Article) -> str:
    """Return remarks on an article's new time: the time that it had, and other articles that are due then.

    Return "" if it has not been given a new time.
    """
    if after.state != "scheduled" or not before:
        return ""
    old_at = before.at if before.state == "scheduled" else None
    if old_at == after.planned_at:
        return ""
    remarks = f"Moved from {say_time(old_at, app.zone)}." if old_at else ""
    if after.due_at > utc_now() + ON_TIME:
        for other in app.queue.due_around(after)[:2]:
            remarks += f" {other.label} has the same time."
    return remarks.lstrip()


def file_view(article: Article, post: Post) -> Screen:
    """Return a message that sends a post's file as it would be committed."""
    images = f", with {count(len(post.images), 'image')}" if post.images else ""
    return about(article, f"👁 {post.path}, as it would be committed{images}", file=(basename(post.path), post.text))


# == Agenda ============================================================================================================


ALL_OF_THEM = Button("📚 all of them", "queue")
PAGE_LENGTH = 12  # posts on a page of /published
SCREEN_LINES = 60  # on a page of the agenda, since Telegram takes 100 buttons...
SCREEN_UNITS = 3400  # ...and 4,096 UTF-16 units of text


class AgendaLine(NamedTuple):
    """One line of the agenda, with the heading that it goes under."""

    heading: str
    text: str
    article: Article | None = None


def agenda_lines(
    articles: Sequence[Article],
    refused: Mapping[str, str],
    timetable: Timetable,
    free: Iterable[datetime] | None = None,
) -> list[AgendaLine]:
    """Return the agenda's lines: what went wrong, then what is scheduled, then what has no time.

    `refused` has the reason for each file that was not taken in. The `free` slots, by default those of the next
    seven days, are listed among the scheduled articles.
    """

    def line(heading: str, article: Article, prefix: str = "") -> AgendaLine:
        why = f" ({shorten(article.reason, 100)})" if article.reason else ""
        return AgendaLine(heading, f"{prefix}#{article.id} {shorten(article.title, 40)}{why}", article)

    def group(heading: str, state: str) -> list[AgendaLine]:
        return [line(heading, article) for article in articles if article.state == state and article.stage == FINISHED]

    if free is None:
        free = timetable.cadence().free_slots(timetable.now, timetable.now + timedelta(days=7))
    heading = f"Scheduled ({timetable.zone.key})"
    timed = [
        (article.due_at, line(heading, article, f"{say_briefly(article.due_at, timetable.zone)} "))
        for article in articles
        if article.state in QUEUED_STATES
    ]
    timed += [(at, AgendaLine(heading, f"{say_briefly(at, timetable.zone)} free")) for at in free]
    timed.sort(key=operator.itemgetter(0))  # by time alone
    return [
        *(AgendaLine("Not taken in", f"{shorten(file, 60)}: {shorten(why, 200)}") for file, why in refused.items()),
        *group("Failed", "failed"),
        *group("Expired", "expired"),
        *(timed_line for _, timed_line in timed),
        *group("Ready", "ready"),
        *group("On hold", "held"),
        *(
            line("Being written", article, f"{article.stage}: ")
            for article in articles
            if article.stage != FINISHED and article.is_open
        ),
        *group("Being corrected", "updating"),
        *group("Being taken down", "unpublishing"),
        *group("Published", "published"),
        *(line("Dropped", article) for article in articles if article.state == "dropped"),
    ]


def agenda_text(lines: Iterable[AgendaLine], timetable: Timetable, snapshot: Snapshot) -> str:
    """Return these lines under their headings, after any warning of a nearly full queue, a pause or a site fault."""
    is_nearly_full = timetable.places_taken >= 0.9 * timetable.settings.capacity
    parts = [f"Queue: {say_places(timetable)}"] if is_nearly_full else []
    parts += [say_pause(pause, snapshot.zone) for pause in snapshot.pauses]
    parts += schedule_caveats(snapshot)
    heading = ""
    for line in lines:
        if line.heading != heading:
            heading = line.heading
            parts.append(f"\n{heading}")
        parts.append(f"  {line.text}")
    return as_lines(*parts).strip("\n") or "The queue is empty."


def opener(article: Article) -> list[Button]:
    """Return a row with one button, which opens an article's card."""
    return [Button(shorten(f"#{article.id} {article.title}", 40), "open", article_id=article.id)]


def agenda_view(app: App, lines: Sequence[AgendaLine], timetable: Timetable, page: int = 0) -> Screen:
    """Return one page of these lines, with a button for each article. Pages count from 0, and stop at the last."""
    pages = [list[AgendaLine]()]
    size = 0
    for line in lines:
        size += units_of(line.text) + 3  # with its indent and its line break
        if len(pages[-1]) == SCREEN_LINES or size > SCREEN_UNITS:
            pages.append([])
            size = units_of(line.text)
        pages[-1].append(line)
    page_count = len(pages)
    page = min(page, page_count - 1)
    text = agenda_text(pages[page], timetable, app.scheduler.snapshot())
    buttons = [Button(f"#{article.id}", "open", article_id=article.id) for *_, article in pages[page] if article]
    rows = in_rows(buttons, 6)
    if page_count > 1:
        turns = {"‹ earlier": page, "more ›": page + 2}  # /queue counts pages from 1
        rows.append(
            [Button(label, "queue", str(number)) for label, number in turns.items() if 1 <= number <= page_count]
        )
        text += f"\n\nPage {page + 1} of {page_count}"
    return Screen(text, rows)


def arrivals_view(articles: Sequence[Article]) -> Screen:
    """Return one message that announces many new articles, in place of a card for each."""
    rows = [*map(opener, articles[:8]), [ALL_OF_THEM]]
    return Screen(f"📚 {count(len(articles), 'article')} arrived. Tap one for its card.", rows)


def crowd_view(events: Sequence[Event]) -> Screen:
    """Return one message that sums up many notices of files that are ready or were refused."""
    lines = first_few([excerpt(event.text, 200) for event in events], 8)
    kinds = {event.notice for event in events}
    what = "are ready" if Notice.READY in kinds else "were not taken in"
    if len(kinds) > 1:
        what = "need you"
    return Screen(as_lines(f"📚 {count(len(events), 'file')} {what}:", *lines), [[ALL_OF_THEM]], weight="arrival")


def checks_text(checks: Iterable[Check]) -> str:
    """Return the results of these checks, one to a line."""
    return "\n".join(f"{check.name}: {check.text}" for check in checks)


def calendar_of(articles: Iterable[Article], queue_id: str) -> bytes:
    """Return an iCalendar file (RFC 5545) with an event for each of these articles that is scheduled or live."""
    text = f"""BEGIN:VCALENDAR
        VERSION:2.0
        PRODID:-//DVLAW//{__version__}//EN
        X-WR-CALNAME:DVLAW
    """
    for article in articles:
        if article.state in QUEUED_STATES or article.is_live:
            title = re.sub(r"[\\;,]", r"\\\g<0>", one_line(shorten(article.title, 500)))  # "a, b" becomes "a\, b"
            text += f"""BEGIN:VEVENT
                UID:{article.id}-{queue_id}@dvlaw
                SEQUENCE:{article.revision}
                DTSTAMP:{utc_now():%Y%m%dT%H%M%SZ}
                DTSTART:{article.published_at or article.due_at:%Y%m%dT%H%M%SZ}
                DURATION:PT15M
                SUMMARY:{title}
                TRANSP:TRANSPARENT
                END:VEVENT
            """
    text += "END:VCALENDAR"
    # The format folds a line into pieces of up to 74 bytes, and none may end inside a UTF-8 character.
    lines = [re.findall(rb"(?s).{1,74}(?![\x80-\xbf])", line.lstrip()) for line in text.encode().splitlines()]
    return b"".join(b"\r\n ".join(pieces) + b"\r\n" for pieces in lines)


def page_in(words: str) -> int:
    """Return the index, from 0, of the page whose number was typed, or 0 for no words. Refuse any other words."""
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
    """Return the page of the agenda whose number is `words`. The site's old drafts get one line together."""
    timetable = app.scheduler.timetable()
    drafts = old_drafts(app.queue)
    articles = [article for article in app.queue.in_state(*OPEN_STATES, *REVISING_STATES) if article.id not in drafts]
    lines = agenda_lines(articles, refused_in_inbox(app.queue, app.settings.home), timetable)
    if drafts:
        lines.append(AgendaLine("In the site", f"{count(len(drafts), 'old draft')}. Ask “any drafts?” to see them."))
    return agenda_view(app, lines, timetable, page_in(words))


def part_of_agenda(app: App, topic: str, timetable: Timetable) -> tuple[list[Article], Iterable[datetime], str]:
    """Return the articles and the free slots that answer a question, and what to say if there is no such article."""
    queue = app.queue
    if topic == "next":
        return in_turn(queue.in_state(*QUEUED_STATES))[:3], (), "Nothing is scheduled."
    if topic == "free":
        return [], islice(timetable.cadence().free_slots(timetable.now), 7), "The next free slots:"
    if topic == "paused":
        return [], (), "" if timetable.pauses else "▶️ Publishing is not paused."
    drafts = old_drafts(queue)
    if topic == "drafts":
        return (
            [article for article in queue.in_state("held") if article.id in drafts],
            (),
            "The site has no old drafts.",
        )
    if topic in UNTIMED_STATES:
        articles = [article for article in queue.in_state(topic) if article.id not in drafts]
        return articles, (), f"Nothing is {topic}."
    start, end = map(datetime.fromisoformat, topic.split("/"))
    articles = [queue.get(booking.article_id) for booking in queue.bookings(start) if start <= booking.at < end]
    free = timetable.cadence().free_slots(max(start, timetable.now), end)
    days = " to ".join(dict.fromkeys(say_day(day_of(at, app.zone)) for at in (start, end - ON_TIME)))
    return articles, islice(free, 10), f"There is no article on {days}."


@slash("agenda", "", takes_words=True, only_shows=True)
def answer_about_queue(app: App, topic: str) -> Screen:
    """Return the part of the agenda that answers a question. The topic is a word, or two ISO times as "start/end"."""
    if not topic:
        return show_queue(app, "")
    if topic == "out":
        return show_published(app, "")
    timetable = app.scheduler.timetable()
    articles, free, if_none = part_of_agenda(app, topic, timetable)
    lines = agenda_lines(articles[:40], {}, timetable, free)
    text, rows, *_ = agenda_view(app, lines, timetable)
    if len(articles) == 1:
        return about(articles[0], text, *rows)
    if len(articles) > 40:
        text += f"\n…and {len(articles) - 40} more"
    if not articles:
        text = f"{if_none}\n{text}".strip() if lines or timetable.pauses else if_none
    return Screen(text, rows)


@on_tap("about", only_shows=True)
def answer_about_article(app: App, article: Article, _: str) -> Screen:
    """Answer a question about one article with its state, its time, and whatever is in its way."""
    standing = app.scheduler.standing(article)
    url = url_of(article, app.settings, app.site) if article.is_live else ""
    return about(
        article, as_lines(outcome_view(article, standing.snapshot).text, article.reason, url, *warning_lines(standing))
    )


@slash("published", "what has gone out; with words of a title, any post of the site", takes_words=True, only_shows=True)
def show_published(app: App, words: str) -> Screen:
    """Return a page of the published articles, the newest first. Words that are no page number search by title."""
    if not re.fullmatch(r"\d{0,3}", words):
        return find_posts(app, words)
    page = page_in(words)
    articles = app.queue.latest_published(page * PAGE_LENGTH, PAGE_LENGTH + 1)
    entries = []
    rows = []
    for article in articles[:PAGE_LENGTH]:
        at = article.published_at or utc_now()
        where = url_of(article, app.settings, app.site) or article.path
        entries.append(
            f"{say_day(day_of(at, app.zone))}: #{article.id} {shorten(article.title, 60)}\n{shorten(where, 200)}"
        )
        rows.append(opener(article))
    turns = [Button("‹ newer", "published", str(page))] if page else []  # /published counts pages from 1
    if articles[PAGE_LENGTH:]:
        turns.append(Button("older ›", "published", str(page + 2)))
    if turns:
        rows.append(turns)
    return Screen("\n\n".join(entries) or "Nothing has gone out yet. To find any post, add words of its title.", rows)


def post_opener(path: str, site: Site) -> Button:
    """Return a button that opens the card of one of the site's posts."""
    page = site.pages[path]
    return Button(f"{page.date[:10]} {page.label}{page.place.language}".strip(), "published", path, role="choice")


def find_posts(app: App, words: str) -> Screen:
    """Return a list of the site's posts with this path or these words in their titles, or the card of the only one.

    Refuse if there is none.
    """
    paths = [words] if words in app.site.shown else app.layout.posts_titled(words)
    if not paths:
        raise Refused(f"No post of the site has “{shorten(words, 100)}” in its title.", by_site=True)
    if len(paths) == 1:
        return open_card(app, app.live.at_path(paths[0]))
    more = f" These are the newest {PAGE_LENGTH}; more words find fewer." if paths[PAGE_LENGTH:] else ""
    rows = [[post_opener(path, app.site)] for path in paths[:PAGE_LENGTH]]
    return Screen(f"{count(len(paths), 'post')} have that in their titles.{more}", rows)


# == Effects ===========================================================================================================

# What a request does is found by comparing the queue before and after it. That one comparison is what a proposal
# shows, what a confirmation names, and what “undo” puts back.

JsonRecord = Mapping[str, Any]  # a NamedTuple as `by_name` stores it


class Move(NamedTuple):
    """A change of one article's time or state."""

    before: Timing
    after: Article


class TextChange(NamedTuple):
    """An edit of one article, from one stored text to another."""

    article_id: int
    old_id: int
    new_id: int


class Baseline:
    """The queue's timings and pauses at one moment, to compare later ones with."""

    def __init__(self, queue: Queue):
        self.timings = queue.timings()
        self.pauses = pauses_of(queue)


class Effects(NamedTuple):
    """All that a request has changed."""

    moves: Sequence[Move] = ()  # in the order of their new times
    edits: Sequence[TextChange] = ()
    old_pauses: Sequence[Pause] = ()  # the pauses that it has ended...
    new_pauses: Sequence[Pause] = ()  # ...and begun

    @property
    def article_ids(self) -> set[int]:
        """Return the ids of the articles that were moved or edited."""
        return {move.before.id for move in self.moves} | {edit.article_id for edit in self.edits}


class Action(NamedTuple):
    """Something that the author did, as it is stored for “undo”."""

    verb: str = ""
    article_ids: Sequence[int] = ()
    timings: Sequence[JsonRecord] = ()  # as they were before
    has_times: bool = False  # it changed a time, and not only whether an article with none is held
    edits: Sequence[Sequence[int]] = ()
    old_pauses: Sequence[Sequence[Any]] = ()
    new_pauses: Sequence[Sequence[Any]] = ()
    talk: str = "telegram"  # the conversation that it was done in, or "shell"
    typed: str = ""  # the words that asked for it, if any
    at: float = 0  # a timestamp


ACTIONS = Fact("actions", list[JsonRecord]())  # the last few, the latest first


def articles_in(lines: Iterable[Line]) -> list[int]:
    """Return the ids of the articles that these lines are about, each once."""
    return list(dict.fromkeys(line.article_id for line in lines if line.article_id))


def effects_since(app: App, baseline: Baseline, article_ids: Iterable[int] = ()) -> Effects:
    """Return what has changed since `baseline`, including any correction of these articles that is on its way."""
    queue = app.queue
    app.scheduler.review_links()
    pauses = pauses_of(queue)
    moves = []
    edits = []
    for after in sorted(
        queue.timings().values(), key=lambda timing: (timing.at.timestamp() if timing.at else 0, timing.id)
    ):
        before = baseline.timings.get(after.id, after)
        if before.state != after.state or before.at != after.at:
            moves.append(Move(before, queue.get(after.id)))
        if before.text_id != after.text_id:
            edits.append(TextChange(after.id, before.text_id, after.text_id))
    for article in map(queue.get, article_ids):
        if article.state == "updating":
            edits.append(TextChange(article.id, article.live.text_id, app.live.offered_text(article).id))
    ended = [pause for pause in baseline.pauses if pause not in pauses]
    return Effects(moves, edits, ended, [pause for pause in pauses if pause not in baseline.pauses])


def put_off_since(queue: Queue, baseline: Baseline) -> list[int]:
    """Return the ids of the articles that had a time at `baseline`, and now have none, a later one or a paused one."""
    timings = queue.timings()
    new_pauses = [pause for pause in pauses_of(queue) if pause not in baseline.pauses]
    put_off = []
    for before in baseline.timings.values():
        if not before.at or before.state in ("failed", "expired") or before.held_for not in ("", *GETS_TIME_BACK):
            continue
        after = timings.get(before.id)
        is_paused = any(pause.covers(max(before.at, utc_now())) for pause in new_pauses)
        if is_paused or not after or not after.at or after.at > max(before.at, utc_now()):
            put_off.append(before.id)
    return put_off


def remember(queue: Queue, request: Request, effects: Effects) -> None:
    """Store what a request has done as the author's latest action, for “undo”. Its talk has then moved on."""
    action = Action(
        verb=request.lines[-1].verb,
        article_ids=sorted({*articles_in(request.lines), *effects.article_ids}),
        timings=[before._asdict() | {"at": before.at and before.at.isoformat()} for before, _ in effects.moves],
        has_times=any(before.at or after.planned_publish_at for before, after in effects.moves),
        edits=tuple(effects.edits),  # `by_name` leaves what is in a tuple as it is
        old_pauses=tuple(effects.old_pauses),
        new_pauses=tuple(effects.new_pauses),
        talk=queue.talk if request.is_in_chat else "shell",
        typed=excerpt(request.message.text, 60) if request.message else "",
        at=utc_now().timestamp(),
    )
    stored = queue.fact(ACTIONS)
    own = [other for other in stored if from_json(Action, other).talk == action.talk]
    oldest = own[9:]  # each conversation keeps ten, whatever a script does meanwhile
    queue.set_fact(ACTIONS, [by_name(action), *(other for other in stored if other not in oldest)])
    if request.is_in_chat:
        queue.end_open_question()


def say_new_time(article: Article, zone: ZoneInfo) -> str:
    """Return in a few words when an article goes out after a move, like "Fri 5 Mar 09:00" or "on hold"."""
    if article.state == "scheduled":
        return "now" if article.planned_at <= utc_now() else say_briefly(article.planned_at, zone)
    if article.awaited_at:
        return f"{say_briefly(article.awaited_at, zone)}, once it is ready"
    state = "on hold" if article.state == "held" else "no time"
    at = article.planned_publish_at or article.held_from
    return f"{say_briefly(at, zone)}, {state}" if at else state


def effect_lines(app: App, effects: Effects) -> list[str]:
    """Return a line for each move, each difference in a text, and each pause that ends or begins."""
    lines = []
    for before, article in effects.moves:
        was = f" (was {say_briefly(before.at, app.zone)})" if before.at else ""
        lines.append(f"{say_new_time(article, app.zone)} #{article.id} {shorten(article.title, 30)}{was}")
    lines[:-1] = first_few(lines[:-1], 35)  # the last move stays, to show where a long plan ends
    for article_id, old_id, new_id in effects.edits:
        old = app.queue.document(old_id)
        new = app.queue.document(new_id)
        lines.append(f"✏️ #{article_id} “{shorten(old.title or new.title, 60)}”:")
        lines += first_few(differences(old, new), 6)
    lines += [f"▶️ No pause {say_days_of(pause, app.zone)}" for pause in effects.old_pauses]
    lines += [f"⏸ A pause {say_days_of(pause, app.zone)}" for pause in effects.new_pauses]
    return lines


# == Carrying out ======================================================================================================

TIMING_VERBS = ("schedule", "anyway", "hold", "cancel")  # each gives an article a time, or takes that away


class Offer(NamedTuple):
    """A correction of a live post, as its author is shown it."""

    article_id: int
    text: str
    digest: str  # of all that it would commit
    doubts: Sequence[Doubt]


class Outcome(NamedTuple):
    """What came of a request or a message. Nothing has changed unless it is "done"."""

    screen: Screen
    kind: Literal["done", "proposal", "remark", "refusal"] = "done"
    article: Article | None = None  # the one that the last line changed, if its verb returned no screen
    effects: Effects = Effects()
    remarks: Sequence[str] = ()  # what a plan has to say besides its effects
    offers: Sequence[Offer] = ()
    refusal: Refused | None = None


def only_shows(request: Request) -> bool:
    """Return whether all of a request's verbs only show something, and change nothing."""
    return all(VERBS[line.verb].only_shows for line in request.lines)


def is_plan(request: Request) -> bool:
    """Return whether a request may change several articles."""
    return any(VERBS[line.verb].is_plan for line in request.lines) or len(articles_in(request.lines)) > 1


def run_line(app: App, line: Line) -> VerbResult:
    """Call the verb of one line, and return the article that it changed or the screen that it shows."""
    verb = VERBS[line.verb]
    if line.words and not verb.takes:
        raise Refused(
            f"“{line.verb}” takes no time or other words, so I cannot use “{shorten(line.words, 100)}”. "
            "Nothing was done."
        )
    if verb.of_article and not line.article_id:
        raise Refused(f"Which article is that for? Reply to its card, or give its number, like “#3 {line.verb}”.")
    try:
        if verb.of_article:
            return verb.run(app, app.queue.get(line.article_id), line.words)
        return verb.run(app, line.words) if verb.takes else verb.run(app)
    except ScheduleError as error:
        choices = [Button(words, line.verb, words) for words in error.rewordings]
        raise Refused(str(error), *yes_if_alone(choices)) from error


def run_lines(app: App, request: Request) -> list[VerbResult]:
    """Run a request's lines in order. A time that a later line will change is in the way of no earlier one."""
    lines = request.lines
    results = []
    for step, line in enumerate(lines):
        later = (other for other in lines[step + 1 :] if other.verb in TIMING_VERBS)
        moving = set(articles_in(later)) - set(articles_in(lines[: step + 1]))
        try:
            if VERBS[line.verb].stands_alone and len(lines) > 1:
                raise Refused("Send that in a message of its own.")
            results.append(run_line(app.serving(request._replace(moving=moving)), line))
        except Refused as refusal:
            if not request.is_in_chat:
                raise
            message = str(refusal)
            if sum(bool(other.typed) for other in lines) > 1:
                message = f"“{shorten(line.typed, 60)}”: {message}\nNothing was changed."
            raise refusal.reworded(message, refusal.choices, line.article_id, step) from refusal.__cause__
        if line.verb == "keep" and app.queue.get(line.article_id).state == "dropped":
            break  # it was a copy of another, so the rest is for an article that is gone
    return results


def send_corrections(app: App, request: Request) -> list[Offer]:
    """Queue a correction for each live post that a request's lines have edited, and return what each would do.

    Refuse one that cannot be made. A script cannot be shown its doubts, so it must say that it goes anyway.
    """
    offers = []
    for article in app.queue.being_revised():
        standing = app.scheduler.standing(article)
        problem = standing.problem
        if problem or not standing.post:
            problem = problem or Refused(HOW_TO_CORRECT)
            choices = [*problem.choices, DISCARD] if request.is_in_chat else problem.choices
            raise problem.reworded(str(problem), choices, article.id, step=len(request.lines))
        if standing.doubts and not (request.is_in_chat or request.goes_anyway):
            causes = (doubt.cause for doubt in standing.doubts[:8])
            raise Refused(as_lines(*causes, "To correct it all the same, add --anyway."))
        text = correction_text(standing, standing.post, app.scheduler.correction(article).live)
        digest = digest_of(standing.post.text + repr(standing.post.images).encode())
        offers.append(Offer(article.id, text, digest, standing.doubts))
        app.queue.move(article, "update")
    return offers


def carry_out(app: App, request: Request) -> Outcome:
    """Carry out all of a request's lines, or none. Call it inside a transaction."""
    lines = request.lines
    if only_shows(request):
        screens = cast("list[Screen]", run_lines(app, request))
        if len(screens) == 1:
            return Outcome(screens[0])
        return Outcome(Screen("\n".join(screen.text for screen in screens)))
    baseline = Baseline(app.queue)
    results = run_lines(app, request)
    offers = send_corrections(app, request)
    effects = effects_since(app, baseline, {*articles_in(lines), *(offer.article_id for offer in offers)})
    result = results[-1]
    article = app.queue.get(result.id) if isinstance(result, Article) else None
    is_unchanged_post = article and is_published(article)
    if any(effects) or not (is_unchanged_post or VERBS[lines[-1].verb].is_plan):
        remember(app.queue, request, effects)
    if is_plan(request) and (any(effects) or not is_unchanged_post):
        remarks = [said.text for said in results if isinstance(said, Screen)]
        remarks += schedule_caveats(app.scheduler.snapshot(), *(move.after for move in effects.moves))
        screen = Screen(as_lines(*effect_lines(app, effects), *remarks))
        return Outcome(screen, effects=effects, remarks=remarks, offers=offers)
    if not article:
        return Outcome(cast("Screen", result), effects=effects, offers=offers)
    edits = "" if article.is_live else say_edits(lines)
    preamble = f"{edits} {remarks_on(app, baseline.timings.get(article.id), article)}".strip()
    if is_unchanged_post:
        return Outcome(edited_view(app, article, preamble))
    screen = edited_view(app, article, preamble) if edits else outcome_view(article, app.scheduler.snapshot(), preamble)
    return Outcome(screen, article=article, effects=effects, offers=offers)


def say_edits(lines: Iterable[Line]) -> str:
    """Return a sentence that names the keys and text that these lines edit, or ""."""
    edited = (line.words.partition(":")[0] if line.verb == "key" else VERBS[line.verb].edits for line in lines)
    parts = dict.fromkeys(filter(None, edited))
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

# A proposal is a request that has been carried out and rolled back. It waits as an open question, with a digest of its
# effects, and is committed only if it has those same effects again.

AGREE = "agree"  # the verb of a button that agrees to one of a question's readings


def digest_shown(app: App, request: Request, outcome: Outcome, baseline: Baseline) -> str:
    """Return a digest of all that a proposal shows, and of any hold or time that it would sweep aside unsaid."""
    seen: list[object] = []
    for before, after in outcome.effects.moves:
        at = after.planned_publish_at
        seen.append(
            (before.id, before.at, "now" if at and at <= utc_now() else at, after.awaited_at or after.held_from)
        )
        if before.state == "held" and not before.held_for:
            seen.append("its author's hold")
    seen += effect_lines(app, outcome.effects._replace(moves=()))
    seen += [(offer.text, offer.digest) for offer in outcome.offers]
    for article_id in articles_in(line for line in request.lines if VERBS[line.verb].asks):
        if (timing := baseline.timings.get(article_id)) and timing.at:
            seen.append(timing.at)
    return digest_of(repr(seen).encode())[:8]


def is_due_in(article: Article, span: timedelta) -> bool:
    """Return whether an article is queued, and goes out within this long."""
    return article.state in QUEUED_STATES and article.due_at < utc_now() + span


def going_out_soon(effects: Effects) -> set[int]:
    """Return the ids of the articles that these effects publish too soon for their author to take that back."""
    return {article.id for _, article in effects.moves if is_due_in(article, SOON)}


def needs_consent(request: Request, outcome: Outcome) -> bool:
    """Return whether what a request has done may stand only if its author has been shown it, and has agreed."""
    lines = request.lines
    effects = outcome.effects
    if outcome.offers or any(VERBS[line.verb].asks for line in lines):
        return True
    if going_out_soon(effects).difference(articles_in(line for line in lines if line.is_plain)):
        return True
    if not request.is_sure:
        return any(effects) or not (is_plan(request) or only_shows(request))
    is_quick_undo = lines[0].verb == "undo" and request.follows_action and len(effects.article_ids) < 2
    return is_plan(request) and any(effects) and not is_quick_undo


def name_of_moves(moves: Sequence[Move]) -> str:
    """Return the verb that says what these moves do, like "schedule" or "hold"."""
    states = {after.state for _, after in moves}
    if states == {"held"}:
        return "hold"
    if "scheduled" not in states:
        return "change"
    return "move" if any(before.state == "scheduled" for before, _ in moves) else "schedule"


def word_proposal(app: App, request: Request, outcome: Outcome) -> tuple[str, str]:
    """Return the text that shows what a request does, and the label of the button that agrees to it."""
    effects = outcome.effects
    corrected = {offer.article_id for offer in outcome.offers}
    text = effect_lines(app, effects._replace(edits=[edit for edit in effects.edits if edit[0] not in corrected]))
    label = "✏️ update the live post" if corrected and not text else "✅ yes"
    if effects.moves:
        action = name_of_moves(effects.moves)
        text.insert(0, f"I can {action} {count(len(effects.moves), 'article')} ({app.zone.key}):")
        label = f"✅ {action} {'them' if effects.moves[1:] else 'it'}"
    elif text:
        text.insert(0, "Shall I make this change?")
    text += [offer.text for offer in outcome.offers]
    for line in request.lines:
        asks = VERBS[line.verb].asks
        if asks or not any(effects):
            name = f"{app.queue.get(line.article_id).label}: " if line.article_id else ""
            question = asks or f"Shall I do “{f'{line.verb} {line.words}'.strip()}”?"
            text.append(name + question)
        if asks and not is_plan(request):
            label = f"🗑 yes, {asks.partition('?')[0].lower()}"
    return as_lines(*text, *outcome.remarks), label


def asking(app: App, text: str, question: OpenQuestion) -> Screen:
    """Return a message that asks a question, with a row for each of its choices."""
    rows = in_rows(question.choices)
    if question.article_id:
        return about(app.queue.get(question.article_id), text, *rows, question=question)
    return Screen(text, rows, question=question)


def propose(app: App, request: Request, outcome: Outcome, baseline: Baseline, roll_back: Work) -> Outcome:
    """Roll back what a request has done, and return the proposal to do it. That keeps the `effects` it would have."""
    named = articles_in(request.lines) or [offer.article_id for offer in outcome.offers]
    about_id = named[0] if len(named) == 1 else 0
    if request.lines[0].verb == "schedule" and about_id and not any(outcome.effects):
        roll_back()
        return Outcome(about(app.queue.get(about_id), f"It has that time already. {outcome.screen.text}"), "remark")
    text, label = word_proposal(app, request, outcome)
    shown = digest_shown(app, request, outcome, baseline)
    stops = put_off_since(app.queue, baseline)
    roll_back()
    choices = [Button(label, AGREE, shown, role="yes")]
    if any(doubt.odd_key for offer in outcome.offers for doubt in offer.doubts):
        choices.append(Button("✂️ leave that out", "omit", role="choice"))
    if outcome.offers and about_id:
        choices.append(DISCARD)
    reading = request._replace(shown=shown, is_picked_in_words=False)
    question = OpenQuestion([reading], choices, about_id, len(request.lines), stops=stops)
    return Outcome(asking(app, text, question), "proposal", effects=outcome.effects, offers=outcome.offers)


def turn_down(app: App, refusal: Refused, request: Request | None = None) -> Outcome:
    """Return the outcome of a refusal. If it offers ways on, the request waits for its author to choose one."""
    app.watch.look_first(refusal)
    screen = refusal_view(refusal, first_of(app.queue.select("id = ?", refusal.article_id)))
    if request and refusal.choices:
        question = OpenQuestion([request], list(chain(*screen.rows)), screen.article_id, refusal.step)
        screen = screen._replace(question=question)
    return Outcome(screen, "refusal", refusal=refusal)


def refused_if_need_be(app: App, act: Callable[[], Outcome]) -> Outcome:
    """Return the outcome of an action. If it is refused, undo whatever it has done, and return the refusal's."""
    try:
        with app.queue.attempt():
            return act()
    except Refused as refusal:
        return turn_down(app, refusal)


def with_question_stored(queue: Queue, screen: Screen) -> Screen:
    """Store the question that a message is about to ask, if any, and return the message with that question's id."""
    question = screen.question
    return screen._replace(question=queue.ask(question)) if question.readings or question.stops else screen


def plan_done_view(app: App, request: Request, outcome: Outcome) -> Screen:
    """Return the confirmation of a plan. Its times have just been read, so it sums them up; “undo” names them."""
    effects = outcome.effects
    changed_ids = effects.article_ids
    remarks = outcome.remarks
    if request.lines[0].verb == "undo":
        lines = ["↩️ Put back:", *effect_lines(app, effects)]
        remarks = remarks[1:]  # the first said what would be undone
    else:
        lines = effect_lines(app, effects._replace(moves=()))
        for article_id in articles_in(request.lines):
            if article_id not in changed_ids:
                lines.append(outcome_view(app.queue.get(article_id), app.scheduler.snapshot()).text)
        if effects.moves or not lines:
            lines.insert(0, say_done(effects.moves, app.zone))
    text = as_lines(*lines, *remarks)
    if len(changed_ids) == 1:
        return about(app.queue.get(*changed_ids), text)
    return Screen(text)


def carry_out_if_agreed(app: App, request: Request, only_propose: bool = False) -> Outcome:
    """Carry out a request from the chat. If it is refused, or needs a consent that it lacks, change nothing."""
    baseline = Baseline(app.queue) if only_propose or not only_shows(request) else None
    try:
        with app.queue.attempt() as roll_back:
            outcome = carry_out(app, request)
            if baseline and (only_propose or needs_consent(request, outcome)):
                is_agreed = request.shown and request.shown == digest_shown(app, request, outcome, baseline)
                is_too_loose = request.is_picked_in_words and going_out_soon(outcome.effects)
                if only_propose or is_too_loose or not is_agreed:
                    return propose(app, request, outcome, baseline, roll_back)
    except Refused as refusal:
        return turn_down(app, refusal, request)
    if is_plan(request) and not only_shows(request) and not outcome.screen.article_id:
        return outcome._replace(screen=plan_done_view(app, request, outcome))
    return outcome


def label_of_rival(app: App, request: Request, other: Request, effects: Effects) -> str:
    """Return the label of a button for one reading of a message, which says how it differs from another."""
    line = first_of(line for line in request.lines if line not in other.lines) or request.lines[0]
    change = f"{line.verb} {line.words}"
    for _, article in effects.moves:
        if article.id == line.article_id:
            change = say_new_time(article, app.zone)
    name = f"#{line.article_id} {shorten(app.queue.get(line.article_id).title, 28)}: " if line.article_id else ""
    return f"{name}{change}".strip()


def choose_reading(app: App, requests: Sequence[Request], favours_first: bool) -> Outcome:
    """Return the proposal for a message that has several readings, or the question of which is meant.

    Readings that would be refused drop out. With `favours_first`, the first is proposed and the others are listed.
    """
    outcomes = [carry_out_if_agreed(app, request._replace(is_sure=False), only_propose=True) for request in requests]
    possible = [outcome for outcome in outcomes if outcome.screen.question.readings]
    readings = [outcome.screen.question.readings[0] for outcome in possible]
    if len(readings) < 2:
        return carry_out_if_agreed(app, readings[0]._replace(shown="")) if readings else outcomes[0]
    choices = []
    for number, (reading, other) in enumerate(pairwise([*readings, readings[0]])):
        label = label_of_rival(app, reading, other, possible[number].effects)
        choices.append(Button(label, AGREE, f"{reading.shown} {number}", role="choice"))
    # A label shows too little of a correction for a tap on it to be consent.
    readings = [
        reading._replace(shown="") if outcome.offers else reading
        for reading, outcome in zip(readings, possible, strict=True)
    ]
    first = outcomes[0].screen
    if favours_first and outcomes[0].kind == "proposal":
        question = first.question._replace(
            readings=[*first.question.readings, *readings[1:]], choices=[first.question.choices[0], *choices[1:]]
        )
        return Outcome(asking(app, f"{first.text}\nOr is it for another article?", question), "proposal")
    stops = {article_id for outcome in possible for article_id in outcome.screen.question.stops}
    text = f"❓ Which article is “{excerpt(requests[0].lines[0].typed, 60)}” for?"
    screen = asking(app, text, OpenQuestion(readings, choices, stops=sorted(stops)))
    return Outcome(screen._replace(weight="news"), "proposal")


def offering_slots(app: App, opening: str) -> Screen:
    """Return a line, and below it the plan for what a pause has held or would hold, if there is any."""
    request = Request([Line("fill", words="paused")], is_in_chat=True)
    if app.scheduler.request.accepts_offers:
        with suppress(Refused), app.queue.attempt():
            outcome = carry_out(app, request._replace(is_in_chat=False))
            if moves := outcome.effects.moves:
                opening = as_lines(opening, say_done(moves, app.zone), outcome.screen.text)
            return Screen(opening)
    outcome = carry_out_if_agreed(app, request)
    if outcome.kind == "done":
        return Screen(opening)
    question = outcome.screen.question._replace(stops=())  # the author has not asked for these moves
    return asking(app, f"{opening}\n{outcome.refusal or outcome.screen.text}", question)


# == Verbs that give times =============================================================================================


@verb(
    "menu",
    button="📅 schedule",
    shown_if=lambda article: is_waiting(article) and article.stage == FINISHED,
    only_shows=True,
)
def open_menu(app: App, article: Article, _: str) -> Screen:
    """Return an article's card with the menu of times. Refuse if it is unfit to schedule, or the queue is full."""
    standing = app.scheduler.standing(article)
    timetable = app.scheduler.timetable()
    with suppress(WhichFolder):  # that is asked once the time has been given
        standing.preflight()
    timetable.check_capacity(article)
    slot = first_of(timetable.cadence(article.id).free_slots(timetable.now))
    opening = "When should it go out?"
    if article.state == "scheduled":
        opening = (
            f"It is already scheduled for {say_time(article.due_at, app.zone, timetable.now)}. A new time moves it."
        )
    room = f"Next free slot: {say_time(slot, app.zone) if slot else 'none'}\nQueue: {say_places(timetable)}"
    card = card_view(standing)
    return card._replace(text=f"{card.text}\n\n{opening}\n{room}", rows=list(map(as_choices, MENU)))


@on_tap("prompt", only_shows=True)
def open_prompt(app: App, article: Article, _: str) -> Screen:
    """Ask for an article's time, so that the next message is taken for it."""
    with suppress(WhichFolder):
        app.scheduler.standing(article).preflight()
    examples = f"Send a time like “tomorrow at nine”, “+3h” or “friday 18:00” ({app.zone.key})."
    return about(article, f"⏰ When should {article.quoted} go out?\n{examples}", as_choices([BACK]), turn="prompt")


@on_tap("open", only_shows=True)
@on_tap("back", only_shows=True)
def open_card(app: App, article: Article, _: str = "") -> Screen:
    """Return an article's card as it is now."""
    return card_view(app.scheduler.standing(article))


@verb("schedule", "give it a time, or move it", takes="WHEN", options="--in --anyway")
def schedule(app: App, article: Article, phrase: str) -> Article:
    """Schedule an article for the time that a phrase gives, and return it. Refuse if it cannot go out then."""
    return app.scheduler.schedule(article, phrase)


@on_tap("anyway")
def pass_the_cadence(app: App, article: Article, phrase: str) -> Article:
    """Schedule an article for the time that a phrase gives, even if that day or week is full, and return it."""
    return app.scheduler.schedule(article, phrase, anyway=True)


def go_on(app: App, article: Article, phrase: str) -> Article:
    """Schedule an article for `phrase` now that its doubt is settled, or with no phrase review it. Return it.

    A full day or week is no obstacle, since the author was asked about that before the doubt.
    """
    scheduler = app.scheduler
    article = app.queue.get(article.id)
    if not phrase:
        return scheduler.review(article, quietly=True)
    at = scheduler.time_asked(article, phrase, anyway=True)
    return scheduler.give_time(article, at, anyway=bool(scheduler.timetable().cadence(article.id).no_room(at)))


@on_tap("accept")
def accept_doubts(app: App, article: Article, keys: str) -> Article:
    """Accept those of an article's doubts that have these keys, and return it."""
    next_state(article, "schedule")
    accepted = keys.split()
    doubts = app.scheduler.standing(article).doubts
    answer_keys(app.queue, (doubt for doubt in doubts if doubt.key in accepted), publishes=True)
    article = app.queue.update(app.queue.get(article.id), accepted=[*article.accepted, *accepted])
    return app.scheduler.review(article, quietly=True)


def answer_keys(queue: Queue, doubts: Iterable[Doubt], publishes: bool) -> bool:
    """Store for all articles whether to publish the keys that these doubts are about. Return whether there are any."""
    answers = {doubt.odd_key: publishes for doubt in doubts if doubt.odd_key}
    if answers:
        queue.set_fact(KEY_ANSWERS, queue.fact(KEY_ANSWERS) | answers)
        queue.redraw()
    return bool(answers)


@verb("omit", "leave out keys or comments that are in doubt, from now on", takes="[WHEN]", says="leave it|them out")
def omit_keys(app: App, article: Article, phrase: str) -> Article:
    """Leave out the keys or comments that an article has in doubt, now and in future. Refuse if it has none."""
    if answer_keys(app.queue, app.scheduler.standing(article).doubts, publishes=False):
        return go_on(app, article, phrase)
    raise Refused(f"{article.quoted} has no key or comment in doubt to leave out.")


@verb("go", "say “go anyway” to a doubt, or to a full day", takes="[WHEN]", in_shell=False, says="""
    go|publish|post|schedule|do it? anyway WHEN?
""")  # fmt: skip
def go_anyway(app: App, article: Article, phrase: str) -> Article:
    """Accept whichever doubts an article has. With a time, schedule it then, even in a full day or week."""
    next_state(article, "schedule")
    at = app.scheduler.time_asked(article, phrase, anyway=True) if phrase else None
    keys = " ".join(doubt.key for doubt in app.scheduler.standing(article, at).doubts)
    article = accept_doubts(app, article, keys)
    return app.scheduler.give_time(article, at, anyway=True) if at else article


@verb("prove", "turn the site's usual build on, to settle a doubt", takes="[WHEN]", says="prove it? WHEN")
def turn_build_on(app: App, article: Article, phrase: str) -> Article:
    """Set `build` to the site's usual command if it is not set, and then schedule or review the article.

    Refuse if the site's generator is not installed.
    """
    if not app.settings.build:
        command = usual_build(app.site)
        if not command:
            raise Refused("The site's generator is not installed here. Once it is, set build in dvlaw.toml.")
        app.config.set("build", list(command))
    return go_on(app, article, phrase)


@verb(
    "folder",
    "say which folder it is for, as in “folder: blog” or “folder: always blog”",
    takes="FOLDER",
    in_shell=False,
)
@refusing_on_error()
def put_in_folder(app: App, article: Article, answer: str) -> Article:
    """Choose an article's folder. With “always”, also answer for all articles that have no time yet, or come later."""
    queue = app.queue
    next_state(article, "schedule")
    folder = app.site.choose_folder(answer.removeprefix("always "))
    if answer.startswith("always "):
        queue.set_fact(USUAL_FOLDER, folder)
        for other in queue.in_state("ready", "held"):
            queue.update(other, planned_folder=folder)
    article = queue.update(queue.get(article.id), folder=folder)
    return app.scheduler.review(article, quietly=True)


@verb("hold", "park it", is_brake=True, says="""
    hold|park|shelve it? back? for_now?, put|keep|place|leave it? on hold|ice for_now?, hold off|fire on it,
    pause|freeze|stop it for_now?, put|set it aside for_now?,
    don't|do_not publish|post|send it? out? yet|for_now, ~don't|do_not publish|post|send it? out?, ~hold off,
    ~it isn't|is_not ready yet?, ~on hold, ~pull it, don't|do_not let it go out|live|up? yet|for_now?,
    sit on it for_now?, keep it back for_now?, ~it's|its not ready yet?, ~hang|hold on to it for_now?
""")  # fmt: skip
def hold(app: App, article: Article, _: str) -> Article:
    """Put an article on hold, and return it."""
    if article.state == "held" and article.awaited_at:
        return app.queue.await_time(article, None)
    return app.queue.move(article, "hold")


@verb("cancel", "take its time or its hold away", is_brake=True, says="""
    unschedule|unhold|unpark it?, take it? off hold|the_schedule|the_calendar, leave it unscheduled,
    cancel|clear|remove the|its? time|date|schedule|slot|hold for|of|from|on? it?, ~put it? back to ready,
    take the|its? time|date|slot off it? for_now?, ~no date|time for it yet|for_now?,
    ~keep|leave|mark|make it as? ready|undated for_now?, ~move|set it back? to ready|unscheduled
""")  # fmt: skip
def cancel(app: App, article: Article, _: str) -> Article:
    """Take away an article's time or its hold, and return it. For a post whose correction failed, discard that."""
    if article.revisions:
        return discard(app, article, "")
    if article.state == "ready" and article.awaited_at:
        return app.queue.await_time(article, None)
    return app.queue.move(article, "cancel")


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
    """Return a message that sends an article's file as it would be committed."""
    return file_view(article, app.scheduler.preview(article))


@verb(
    "drop",
    "take it out of the queue",
    button="🗑 drop",
    asks="Drop it? Your own file stays as it is, and only adding that again brings it back.",
    is_brake=True,
    says="""delete|remove|discard|bin|trash|scrap|ditch it? completely|altogether|entirely?, get rid of it,
        delete|remove completely it, throw it away|out, delete|remove|drop|take it out? from|of|off the queue|list""",
)
def drop(app: App, article: Article, _: str) -> Article:
    """Drop an article from the queue, and return it."""
    return app.queue.move(article, "drop")


# == Verbs that plan ===================================================================================================


@verb("first", "give it the earliest slot", is_plan=True, says="""
    put|move|do|publish|post it? first, it goes|should_go first, move|bump|put it to|at the front|top,
    ~make it the? next one|post? out?, move|bump|put it to|at the front|top of the queue
""")  # fmt: skip
def put_first(app: App, article: Article, _: str) -> Screen:
    """Give an article the earliest slot, and move those in slots along as far as needed.

    Refuse if it has that slot already, or cannot be scheduled.
    """
    app.scheduler.timetable().check_capacity(article)
    standing = app.scheduler.standing(article)
    standing.preflight()
    if standing.doubts:
        raise standing.ask_doubts()
    in_slots = [
        other
        for other in still_ahead(app.queue)
        if other.state == "scheduled"
        and other.id != article.id
        and first_of(app.settings.slots_from(other.due_at)) == other.due_at
    ]
    lay_out_in_slots(app.scheduler, [article, *in_slots], app.settings.slots_from(utc_now()), afresh=[article.id])
    if app.queue.get(article.id).planned_publish_at == article.planned_publish_at:
        raise Refused(f"{article.quoted} has the earliest slot already.")
    return Screen("")


@verb("swap", "exchange its time with another's, as in “swap #3”", takes="ID", is_plan=True, says="""
    swap|switch|exchange|flip it? with|and|for? it around|round|over|places|dates?,
    swap|switch the? dates|times|days|order|slots of|for it, it should? swap|trade|switch places|dates|slots,
    it should swap
""")  # fmt: skip
def swap(app: App, article: Article, name: str) -> Screen:
    """Exchange an article's time with that of the article called `name`. Refuse unless both times are still ahead."""
    other = find_article(app, name) if name else article
    if other.id == article.id:
        raise Refused("Say which other article to swap it with, like “swap #3”. /queue shows their numbers.")
    for partner in article, other:
        if partner.state != "scheduled" or partner.due_at <= utc_now():
            raise Refused(f"{partner.label} has no time still ahead, so there is none to exchange.")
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
    """Schedule the articles that `words` name, or else all that are ready, in the rhythm that the words give.

    With "paused", give new times to those that a pause has held or would hold.
    """
    if words == "paused":
        held = [article for article in app.queue.in_state("held") if article.held_for in ("pause", "away")]
        return Screen(lay_out_after_pauses(app.scheduler, held))
    rhythm = app.scheduler.timetable().reading(parse_rhythm, words, slots=app.settings.slot_set)
    ready = {
        f"{article.name} #{article.id}": article
        for article in app.queue.in_state("ready")
        if article.stage == FINISHED and not article.awaited_at
    }
    articles = list(map(app.queue.get, rhythm.articles)) or [ready[name] for name in in_number_order(list(ready))]
    return Screen(lay_out_in_slots(app.scheduler, articles, rhythm.times(), afresh=rhythm.articles))


@slash("shift", "move all that is scheduled, as in “/shift 2 days later”", takes_words=True, is_plan=True, says="""
    ... everything|all|them|em|posts|queue|lot|schedule|calendar|each|every ...
""")  # fmt: skip
def shift(app: App, words: str) -> Screen:
    """Move all scheduled articles as `words` say, like "2 days later", and then move any that a pause would hold."""
    shift_all(app.scheduler, partial(parse_shift(words).moved, zone=app.zone))
    return Screen(lay_out_after_pauses(app.scheduler))


def action_to_undo(app: App) -> Action:
    """Return the last action of this conversation, or its last on the article that the author names.

    A script undoes only times, wherever they were changed.
    """
    request = app.scheduler.request
    actions = [from_json(Action, stored) for stored in app.queue.fact(ACTIONS)]
    if request.is_in_chat:
        actions = [action for action in actions if action.talk == app.queue.talk]
    else:
        actions = [Action(timings=action.timings) for action in actions if action.has_times]
    for article in map(app.queue.get, articles_in(request.lines)):
        own = [action for action in actions if article.id in action.article_ids]
        if own or article.is_live:
            actions = own
    if not actions:
        raise Refused("There is no change to undo." if request.is_in_chat else "There is no change of times to undo.")
    return actions[0]


def is_overtaken(queue: Queue) -> bool:
    """Return whether something else, like a script, has changed an article since this talk's last action did."""
    touched: set[int] = set()
    for action in (from_json(Action, stored) for stored in queue.fact(ACTIONS)):
        if action.talk == queue.talk:
            return not touched.isdisjoint(action.article_ids)
        touched.update(action.article_ids)
    return False


def say_action(action: Action, zone: ZoneInfo) -> str:
    """Return a sentence that says which action “undo” would take back, and when that was done."""
    when = f", from {say_time(datetime.fromtimestamp(action.at, UTC), zone, utc_now())}" if action.at else ""
    return f"That takes back “{action.typed or action.verb}”{when}." if action.verb else ""


@slash("undo", "put back what you last did", is_plan=True, says="""
    undo|revert|reverse|roll_back|rollback it? change|move?, scratch that, take that back, ctrl z, no undo it?,
    undo|revert|reverse|cancel the|my|that? last change|move|one|thing|action|step?, undo what i|you just? did,
    undo|revert the|that change|move|shift|plan|hold|fix|pause, put|change|switch|roll it|them|everything back,
    put|move|set|leave it|them|everything back? to? how|where|as|what|the_way it|they was|were before?,
    change it|them back to what|how it|they was|were, go back to how|what|where it|they|things was|were before?,
    put them_all|the_dates back
""")  # fmt: skip
def undo(app: App) -> Screen:
    """Put back the times, texts and pauses of an action. For a live post, offer the old text as a correction."""
    queue = app.queue
    action = action_to_undo(app)
    has_pauses = action.old_pauses or action.new_pauses
    if not (action.timings or action.edits or has_pauses):
        name = f" of {queue.get(action.article_ids[0]).quoted}" if action.article_ids else ""
        raise Refused(f"What you last did was “{action.verb}”{name}, which “undo” cannot put back.")
    for article_id, old_id, new_id in action.edits:
        old = queue.text(old_id)
        store_edit(app, queue.get(article_id), new_id, old.data, old.images)
    timings = (
        from_json(Timing, timing, at=timing["at"] and datetime.fromisoformat(timing["at"])) for timing in action.timings
    )
    put_times_back(app.scheduler, timings)
    if has_pauses:
        spans = [tuple(stored[:2]) for stored in action.new_pauses]  # the start and the end of each
        begun = [pause for pause in pauses_of(queue) if pause[:2] in spans]
        replace_pauses(queue, begun, *map(Pause._make, action.old_pauses))
    return Screen(say_action(action, app.zone))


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
    """Pause publishing for the span that `words` give, and offer new times for what that would hold.

    A pause that begins now replaces one that is on. A later one is merged with those that it overlaps.
    Refuse one that has already ended.
    """
    timetable = app.scheduler.timetable()
    now = timetable.now
    span = timetable.reading(parse_span, words, conversational=bool(timetable.sent_at))
    end = span.end
    if end and end <= now:
        raise Refused("A pause must end at a time that is still ahead, like “monday 08:00”.")
    new = Pause(span.start.timestamp() if span.start > now else 0, end.timestamp() if end else 0)
    old = [other for other in timetable.pauses if other.overlaps(new) and other.covers(now) == new.covers(now)]
    if new.start:
        joined = [new, *old]
        last = max(joined, key=lambda other: other.until or math.inf)
        new = Pause(min(joined).start, last.until)
    is_days_away = new.until - max(new.start, now.timestamp()) >= 23 * 3600
    has_rung = any(other.has_rung for other in old)
    replace_pauses(app.queue, old, Pause(new.start, new.until, has_rung, is_days_away))
    said = say_pause(new, app.zone)
    if new.until:
        return offering_slots(app, said)
    return Screen(f"{said} Whatever comes due is held.")


@slash("resume", "end the pause, or call off the next one", says="""
    resume|unpause|unfreeze the? publishing|posting|posts|queue|everything? again|now?,
    continue|restart|start|carry_on publishing|posting|the_queue again?, end|lift|cancel|stop the pause,
    turn publishing|posting back on, ~i'm|i_am|we're back|home now|early|today?, ~cancel my holiday|vacation,
    ~carry on, ~start it? again, ~i'm|i_am? back from my|the? holiday|holidays|vacation|trip
""")  # fmt: skip
def resume(app: App) -> Screen:
    """End the pause that is on. If none is, only a plain order calls off the next: “I'm back” does not."""
    queue = app.queue
    pauses = pauses_of(queue)
    begun = [pause for pause in pauses if pause.start <= utc_now().timestamp()]
    is_remark = not (begun or app.scheduler.request.is_sure)
    if is_remark:
        text = "▶️ Publishing is on."
    elif begun:
        replace_pauses(queue, begun)
        text = Notice.RESUMED.value.text
    elif pauses:
        replace_pauses(queue, pauses[:1])
        text = f"▶️ The next pause is called off. It was {say_days_of(pauses[0], app.zone)}."
    else:
        text = "▶️ Publishing is on; it was not paused."
    for pause in pauses_of(queue):
        text += f" {say_pause(pause, app.zone)}"
    if is_remark:
        raise Refused(text)
    return offering_slots(app, text)


def slots_in(words: str) -> list[str]:
    """Return the slots in words like "mon-fri 09:00, sat,sun 18:00", in a list as dvlaw.toml has it, or in "none"."""
    if words == "none":
        return []
    # Split only after a time, as in "09:00, ", "09:00; " or "09:00 and ", so that "sat,sun" stays whole.
    return [slot.strip(" []\"'“”") for slot in re.split(r"(?<=\d)[\"'”]?(?: ?[,;]| and )", words)]


def number_in(words: str) -> int | str:
    """Return these words as an integer if they are digits, and otherwise as they are."""
    return int(words) if re.fullmatch("[0-9]{1,9}", words) else words


def zone_named(words: str) -> str:
    """Return the IANA name of a zone that is given in any case, or by its city alone. Return other words unchanged."""
    ending = "/" + words.lower().replace(" ", "_")
    return min((name for name in available_timezones() if f"/{name.lower()}".endswith(ending)), key=len, default=words)


# The settings that the chat may change, each with the parser of its value. None runs a command or names a path or URL.
SETTABLE: dict[str, Callable[[str], object]] = {
    "slots": slots_in,
    "timezone": zone_named,
    "default_time": str,
    "max_per_day": number_in,
    "max_per_week": number_in,
    "channel": lambda words: "" if words == "none" else words,
}


@slash("set", "change a setting, as in “/set max_per_day 2”", takes_words=True, stands_alone=True, says="~set X")
def change_setting(app: App, words: str) -> Screen:
    """Write a key and its value, like "max_per_day 2", to dvlaw.toml. Refuse a key that is not in SETTABLE."""
    key, *rest = re.split(r"\s*[=:]\s*|\s+", words.strip(), maxsplit=1)  # "key = value", "key: value" or "key value"
    key = key.lower()
    typed = first_of(rest)
    if key not in SETTABLE or not typed:
        raise Refused(f"Send /set with one of {', '.join(SETTABLE)}, and its value. All else is set in dvlaw.toml.")
    value = SETTABLE[key](typed.strip("\"'“”"))
    app.config.set(key, value)
    kept = " What is scheduled keeps its time." if app.queue.in_state("scheduled") and key != "channel" else ""
    return Screen(f"⚙️ {key} = {json.dumps(value, ensure_ascii=False)}.{kept}")


# == Verbs that change texts ===========================================================================================


def working_text(app: App, article: Article) -> Text:
    """Return the text that an edit from the chat starts from. Refuse while it is in question which text to keep."""
    check_undisputed(article)
    if article.is_live:
        return app.live.working_text(article)
    return app.queue.text(article.text_id)


def store_edit(app: App, article: Article, base_id: int, data: bytes, images: Mapping[str, str] = {}) -> Article:
    """Store `data` as an edit of the text `base_id`, with these added images, and return the changed article.

    The author's own file stays as it is. Refuse if the images together are too large.
    """
    images = {**app.queue.text(base_id).images, **images}
    check_image_size(sum(stamp_of(app.settings.home / "images" / digest).size for digest in set(images.values())))
    source = Source("chat", "", article.name, article.ending, data, images, stage=article.stage, base_id=base_id)
    return app.intake.take(source, into=article)


def edit_text(app: App, article: Article, edit: Callable[[bytes], bytes]) -> Article:
    """Apply `edit` to an article's text, and return the article. Refuse an edit that would keep it from going out."""
    article = app.live.without_failed(article)
    base = working_text(app, article)
    data = edit(base.data)
    old_problem = app.scheduler.standing(article).problem
    changed = store_edit(app, article, base.id, data)
    problem = app.scheduler.standing(changed, time_for(article, utc_now())).problem
    if problem and not old_problem and not isinstance(problem, Doubted):
        raise problem
    if changed.state == "scheduled":
        app.scheduler.preflight_at(changed, changed.due_at)
    return changed


@verb("key", "set a key, as in “title: …” or “tags: a, b”", takes="KEY:VALUE", edits="keys", options="--anyway",
      says="""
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
    name, _, value = map(one_line, line.partition(":"))
    if name == "slug":
        value = slugify(value)
    if not value:
        raise Refused("A slug needs letters or digits." if name == "slug" else f"Put the new {name} after the colon.")
    return edit_text(
        app, article, lambda data: app.layout.set_key(read_article(data), name.lower(), value, article.as_draft())
    )


@verb("tag", "add tags, as in “tag it hiking”", takes="WORDS", edits="tags", in_shell=False, says="""
    tag it as|with? X, ~tag as|with? X, add X as a? tag|tags, add the|a? tag|tags X to|on|for? it?,
    put the|a? tag|tags X on it, give it the|a? tag|tags X, add a|the? X tag|tags to|on|for? it?,
    add X to the|its? tags
""")  # fmt: skip
def add_tags(app: App, article: Article, words: str) -> Article:
    """Add tags to those that an article has."""
    article = app.live.without_failed(article)
    document = readable(working_text(app, article).data)
    tags = app.layout.value_of(document, "tags", article.as_draft())
    return change_key(app, article, f"tags:{tags},{words}")


@verb("fix", "mend words, as in “fix: teh rain -> the rain”", takes="WORDS", edits="text", options="--anyway", says="""
    change|replace|correct X to|with|into Y = X -> Y, change|replace|correct|fix X to|with Y in it = X -> Y,
    fix X -> Y = X -> Y, ~X -> Y = X -> Y, ~fix X to Y = X -> Y, ~X is|should_be spelled|spelt Y = X -> Y,
    ~X needs|ought to be|say Y = X -> Y, ~X should be|say|read Y = X -> Y,
    ~X should be|say|read Y in it = X -> Y, ~it? should be|say|read Y not|instead_of|rather_than X = X -> Y,
    ~it's|make_it Y not|instead_of X = X -> Y, ~swap X for Y = X -> Y,
    ~it has a? typo|mistake X should be|say|read Y = X -> Y, ~it has a? typo|mistake X -> Y = X -> Y
""")  # fmt: skip
def fix(app: App, article: Article, words: str) -> Article:
    """Replace words that the text has just once."""
    return edit_text(app, article, lambda data: fix_words(readable(data), one_line(words)))


@verb("keep", "say which text to keep: new, old or both", takes="WHICH", options="--anyway", says="""
    keep the? new one|text? = new, keep the? old one|text? = old, keep both = both
""")  # fmt: skip
def keep(app: App, article: Article, which: str) -> Article:
    """Answer "new", "old" or "both" to the question about a disputed edit, an overlap with the site, or a near copy.

    Return the article that then matters. Refuse if no open question has that answer.
    """
    which = which.lower()
    if article.is_live:
        app.live.freshly_read(article)
    problem = app.scheduler.standing(article).problem
    if not problem or not any(choice.verb == "keep" and choice.argument == which for choice in problem.choices):
        raise Refused(f"{article.quoted} has no open question that “keep {shorten(which, 20)}” would answer.")
    if article.is_live:
        return keep_revision(app, article, which)
    next_state(article, "schedule")
    twin = None if article.dispute.cause else app.scheduler.twin(article, app.queue.namesakes(article), app.site)
    kept = keep_article(app, article, twin.article, which) if twin else keep_text(app, article, which)
    return app.scheduler.review(kept, quietly=True)


def keep_revision(app: App, article: Article, which: str) -> Article:
    """Keep the "new" or "old" side of a live post's first edit that overlaps a change in the site. Return the post."""
    revisions = list(article.revisions)
    for number, revision in enumerate(revisions):
        so_far = app.scheduler.correction(replace(article, revisions=revisions[: number + 1]))
        if refusal_of(so_far.merged):
            revisions[number] = revision._replace(keeps=which)
            return app.live.offering(article, revisions)
    raise AssertionError("No edit overlaps a change in the site.")


def as_source(app: App, article: Article, text_id: int) -> Source:
    """Return one of an article's stored texts as a Source, so that it can be taken in again."""
    _, _, images, data = app.queue.text(text_id)
    return Source(
        article.came_by, article.source, article.name, article.ending, data, images, from_notes=article.from_notes
    )


def keep_text(app: App, article: Article, which: str) -> Article:
    """Settle a disputed edit with the "new" or the "old" text, and return the article.

    With "both", it keeps the old text, and the new one becomes a second article.
    """
    queue = app.queue
    dispute = article.dispute
    bases = dict(article.bases)
    if which == "both":
        source = as_source(app, article, dispute.new_id)
        name = slugify(read_article(source.text).title)
        if name in ("", article.slug):
            name = f"{article.slug}-2"
        second = app.intake.create(source, name)
        queue.update(second, is_distinct=True, folder=article.folder)
        article = queue.update(queue.get(article.id), is_distinct=True)
    if which == "new" or dispute.is_overlap:
        bases[dispute.origin] = dispute.new_id
    elif dispute.old_id != dispute.before_id:
        bases[dispute.origin] = dispute.old_id
    if article.source in queue.refusals():  # its file was saved again while the question was open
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


def keep_article(app: App, article: Article, twin: Article | None, which: str) -> Article:
    """Settle whether an article is a copy of `twin`, which is None for a post that is only in the site.

    With "both", mark them as distinct. Otherwise drop the article, and with "new" give its text to the twin.
    Return the twin if it has got that text, and otherwise the article.
    """
    if which == "both":
        if twin:
            app.queue.update(twin, is_distinct=True)
        return app.queue.update(article, is_distinct=True)
    source = as_source(app, article, article.text_id)
    dropped = app.queue.move(article, "drop")
    if which == "old" or not twin:
        return dropped
    next_state(twin, "schedule")
    return app.intake.take(source, into=app.intake.adopt(twin, source, twin.name))


@verb("correct", button="✏️ correct", says="correct", shown_if=is_published, only_shows=True)
def send_text(app: App, article: Article, _: str) -> Screen:
    """Send a live post's text, which is then the base of the next upload."""
    text = app.live.working_text(article)
    app.queue.update(article, bases=article.bases | {"upload": text.id})
    file = (article.slug + splitext(article.path)[1], text.data)
    return about(article, f"✏️ This is the text of {article.quoted}. {HOW_TO_CORRECT}", file=file)


@on_tap("revise", edits="text")
def revise_with_files(app: App, article: Article, _: str) -> Article:
    """Make the edits of a live post that the request has brought as files, and return the post."""
    return app.live.offering(app.live.freshly_read(article), app.scheduler.request.revisions)


@on_tap("update")
def retry_correction(app: App, article: Article, _: str) -> Article:
    """Queue a correction that has failed for another push, and return the article. Refuse if there is none."""
    if not app.live.freshly_read(article).revisions:
        raise Refused(f"There is no correction on offer. {HOW_TO_CORRECT}")
    app.scheduler.preview(article)  # raises Refused if the change cannot be made
    return app.queue.move(article, "update")


@on_tap("discard")
def discard(app: App, article: Article, _: str) -> Article:
    """Leave a published post as it is, discard any correction of it that has failed, and return the article."""
    next_state(article, "update")
    return app.queue.update(article, revisions=[], reason="", version=new_version())


@on_tap("take_down")  # for a retry, which asks nothing since its author has agreed before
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
    """Queue a published post for removal from the site, and return the article. Refuse if it cannot be removed."""
    article = app.queue.move(app.live.freshly_read(article, "unpublish"), "unpublish")
    app.scheduler.preview(article)  # raises Refused if the change cannot be made
    return article


@on_tap("look_again")
def look_again(app: App, article: Article, _: str) -> Screen:
    """Start another check that a published post's page is up, and return a message that says so."""
    next_state(article, "update")
    app.queue.add_job(article, "live", "publish", {})
    return about(article, f"🔁 I will look for the page of {article.quoted} for another {say_span(LIVE_WITHIN)}.")


# == Status and help ===================================================================================================


@slash("status", "whether anything would stop a publish", only_shows=True, in_shell=False)
def show_status(app: App) -> Screen:
    """Run the health checks, and return a message with their results."""
    app.watch.first("status", lambda: finishes_within(ask_for_status(app), CHAT_LOOK_SECONDS))
    checks = run_checks(app, running=app.has_daemon)
    verdict = "✅ Nothing is in the way" if all(check.ok for check in checks) else "⚠️ Something needs you"
    return Screen(f"{verdict}\n{checks_text(checks)}")


@slash("help", "how this works", only_shows=True, in_shell=False)
def show_help(app: App) -> Screen:
    """Return the help, which lists the verbs that have a purpose."""
    replies = ""
    commands = ""
    for name, verb in VERBS.items():
        if verb.purpose and not verb.of_article:
            commands += f"\n/{name}: {verb.purpose}"
        elif verb.purpose and name != "schedule":
            replies += f"• {name}: {verb.purpose}\n"
    return Screen(
        "Send me a Markdown file or a zip, and then its photos. Ask what you like about the queue. Reply to a card, or "
        "name an article by its title or number (“#3”), and give a time (“tomorrow at nine”), a new file, or:\n"
        f"{replies}{commands}"
    )


@slash("start", "", takes_words=True, only_shows=True)
def welcome(app: App, pairing_code: str) -> Screen:
    """Return the greeting for a chat that has been paired."""
    return Screen("👋 This chat is paired. Send me a Markdown file, and reply to its card with a time. /help has more.")


# == Albums ============================================================================================================


class Album(NamedTuple):
    """The files that were last sent together. They come one by one, so all are matched afresh with each."""

    id: str = ""
    article_id: int = 0
    text_id: int = 0  # the text that the article had before the first file came
    last_id: int = 0  # that text with the pictures that have come so far
    missing: Sequence[str] = ()  # the links that had no file before the first one came
    pictures: Sequence[JsonRecord] = ()
    caption: str = ""
    has_article: bool = False  # one of the files is the article

    def attachments(self, queue: Queue) -> Attachments:
        """Return its pictures, matched to the links of the text that was there before them."""
        pictures = [from_json(Picture, picture) for picture in self.pictures if not picture.get("fault")]
        return Attachments(queue.document(self.text_id), pictures, self.missing)


ALBUM = Fact("album", Album())
LAST_UPLOAD = Fact("last_upload", dict[str, float]())  # its "article_id", and the time that it came "at"


def missing_photos(app: App, article: Article) -> list[str]:
    """Return the links to pictures and films that an article lacks: first those it needs, then any a theme may use."""
    files = () if article.is_live else app.queue.document(article.text_id).files
    snapshot = app.scheduler.snapshot()
    made = app.scheduler.make(article, snapshot, time_for(article, snapshot.now))
    links = list(made.links) if isinstance(made, MissingImages) else []
    links += [link for link in files if link not in article.images and not app.site.like(link)]
    return [link for link in dict.fromkeys(links) if link.lower().endswith(IMAGES + FILMS)]


def album_for(app: App, article: Article, album: Album) -> Album:
    """Return an album with its pictures meant for this article, and store the article as the last upload.

    Any pictures that went to another article, before this one came, are taken back from it.
    """
    queue = app.queue
    if album.last_id and album.article_id != article.id:
        other = queue.get(album.article_id)
        if not other.is_live:  # else they were only on offer
            app.scheduler.review(queue.update(other, **columns_of(queue.text(album.text_id), other.name)))
    queue.set_fact(LAST_UPLOAD, {"article_id": article.id, "at": utc_now().timestamp()})
    return album._replace(
        article_id=article.id, text_id=working_text(app, article).id, last_id=0, missing=missing_photos(app, article)
    )


def give_pictures(app: App, album: Album) -> Screen:
    """Attach an album's pictures to its article, and return a message that says which are used, spare or missing.

    Refuse for a draft in the site.
    """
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
        return edited_view(app, article, "")  # unless they change nothing, the offer of a correction replaces this
    standing = app.scheduler.standing(article)
    problem = problem_on_card(standing)
    missing = missing_photos(app, article)
    buttons = []
    lines = [f"⚠️ {fault}" for fault in dict.fromkeys(picture.get("fault") for picture in album.pictures) if fault]
    weight = "news" if lines or (spare and not chosen) else "plain"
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
    elif chosen and problem:
        lines.append(refusal_view(problem).text)
        buttons += as_choices(problem.choices[:3])
    elif chosen and article.state == "scheduled":
        lines += [state_line(article, standing.snapshot), *schedule_caveats(standing.snapshot, article)]
    elif chosen and article.state in UNTIMED_STATES:
        if article.held_from and not article.awaited_at:
            lines.append(f"{state_line(article, standing.snapshot)}. Give it a new time.")
        buttons += [SCHEDULE, Button("👁 preview", "preview")]
    return about(article, as_lines(*lines), buttons, weight=weight)


@on_tap("append")
def append_spare(app: App, article: Article, last_message_id: str) -> VerbResult:
    """Link the last album's spare pictures at the end of an article. Refuse if other pictures have come since."""
    album = app.queue.fact(ALBUM)
    text = working_text(app, article)
    attachments = album.attachments(app.queue) if album.article_id == article.id else None
    if not attachments or not attachments.spare or str(attachments.spare[-1].message_id) != last_message_id:
        raise Refused("Other pictures have come since. Send these again.")
    appended = attachments.appended(readable(text.data), article.slug)
    article = store_edit(app, article, text.id, *appended)
    return article if article.is_live else edited_view(app, article, "✏️ The pictures are added at the end.")


# == The talk so far ===================================================================================================


class OwnerMessage(NamedTuple):
    """A message from the owner."""

    id: int
    text: str  # or its caption
    sent_at: datetime  # or when it was edited
    replied_to: int = 0  # the message that it answers, which is the bot's or the owner's own
    replied_text: str = ""  # the text of that message, if it is the bot's
    is_edit: bool = False
    is_formatted: bool = False  # Telegram has taken Markdown's signs out of it
    is_forwarded: bool = False  # its words may be anybody's, and so are no order
    source: Source | None = None  # the article that it brings
    picture: Picture | None = None
    album_id: str = ""
    file_id: str = ""

    @property
    def heard(self) -> StoredMessage:
        """Return the message as it is stored, without any secret that it holds."""
        text = redact(self.text.encode(errors="replace").decode())
        return StoredMessage(self.id, text, self.sent_at, file_id=self.file_id)

    @property
    def topic(self) -> str:
        """Return the `Screen.topic` that the answers to all parts of its album share, or "" if it is in no album."""
        return self.album_id and f"album {self.album_id}"


class Context(NamedTuple):
    """What the talk so far tells about a message: which article it is about, and which question it may answer."""

    subjects: Sequence[int] = ()  # the articles that “it” may be, the likeliest first
    focus: Literal["reply", "sure", "likely"] = "likely"
    in_view: BotMessage = BotMessage()  # the bot's message whose choices the words may pick
    last: BotMessage = BotMessage()  # the bot's message that came just before, if it is recent
    question: OpenQuestion = OpenQuestion()  # the one that is open, however much has come since
    has_just_timed: bool = False  # the message that this follows gave the subject its time
    may_be_unseen: bool = False  # the subject's card is too new for the author surely to have seen it

    @property
    def subject(self) -> int:
        """Return the id of the article that the talk is surely about, or 0."""
        return 0 if self.focus == "likely" else self.subjects[0]

    @property
    def follows_action(self) -> bool:
        """Return whether the bot has just confirmed a change."""
        return self.last.turn in ("change", "time")


def note_shown(queue: Queue, screen: Screen, message_id: int) -> None:
    """Store a message that the bot has sent or edited, so that taps on it and answers to it can be understood."""
    buttons = [by_name(button) for row in screen.rows for button in row]
    before = queue.message(message_id)
    place: float = message_id
    turn = screen.turn
    shown_at: datetime | None = utc_now()
    if before.id:
        if turn:  # it has been edited into an answer, and so is now the last thing said
            heard = queue.heard_before(math.inf)
            place = max(queue.latest_messages()[0].place, heard.id if heard else 0) + 0.001
        else:  # its author may not have seen it change, so no new question in it is open
            place = before.place
            turn = before.turn
            shown_at = before.shown_at if before.buttons == buttons else None
    message = BotMessage(
        id=message_id,
        article_id=screen.article_id,
        is_card=bool(screen.card),
        card=screen.card or screen.topic,
        buttons=buttons,
        version=screen.version,
        turn=turn,
        place=place,
        shown_at=shown_at,
        question_id=screen.question.id,
    )
    queue.see_message(message)


def is_recent(message: BotMessage, said: OwnerMessage) -> bool:
    """Return whether one of the bot's messages was shown so lately that the author had it in mind when they wrote."""
    life = PROMPT_LASTS if message.turn == "prompt" else TALK_LASTS
    return message.shown_at is not None and abs(said.sent_at - message.shown_at) < life


def was_seen(message: BotMessage, said: OwnerMessage) -> bool:
    """Return whether one of the bot's messages stood in the chat, as it is now, before the author wrote."""
    if message.place == message.id or not message.shown_at:
        return message.place < said.id
    return message.shown_at < said.sent_at + timedelta(seconds=2)  # Telegram gives times in whole seconds


def has_come_alone(card: BotMessage, earlier: Iterable[BotMessage]) -> bool:
    """Return whether a message that came unasked is a card that broke into no talk about something else."""
    for other in earlier:
        gap = TALK_LASTS if other.turn else RING_GAP
        is_close = other.shown_at and card.shown_at and card.shown_at - other.shown_at < gap
        if is_close and (other.choices or other.article_id not in (0, card.article_id)):
            return False
    return card.is_card


def has_no_rival(queue: Queue, upload: StoredMessage, messages: Iterable[BotMessage]) -> bool:
    """Return whether no other article was uploaded just before this one, or has been spoken of by the bot since."""
    before = queue.heard_before(upload.id)
    is_one_of_several = before and before.file_id and upload.sent_at - before.sent_at < RING_GAP
    others = [before.about_id] if before and is_one_of_several else []
    others += [message.article_id for message in messages if message.place > upload.id]
    return set(others) <= {0, upload.about_id}


def context_of(queue: Queue, said: OwnerMessage) -> Context:
    """Return what a message is about and what it may answer, from the last messages of the talk."""
    messages = [message for message in queue.latest_messages() if message.turn or message.place < said.id]
    heard = queue.heard_before(said.id)
    last = first_of(messages) or BotMessage()
    if not is_recent(last, said) or (heard and heard.id > last.place):
        last = BotMessage()
    breaks_in = not last.turn and any(
        other.turn and other.choices and is_recent(other, said) for other in messages[1:2]
    )
    by_likelihood = sorted(messages, key=lambda message: not (message.turn and is_recent(message, said)))
    context = Context(
        subjects=[message.article_id for message in by_likelihood if message.article_id],
        in_view=last if was_seen(last, said) and not breaks_in else BotMessage(),
        last=last,
        question=queue.open_question(),
        has_just_timed=last.turn == "time",
    )
    if said.replied_to:
        return as_reply(queue, said, context)
    if last.article_id and last.turn:
        return context._replace(subjects=[last.article_id], focus="reply" if last.turn == "prompt" else "sure")
    is_upload = heard and heard.file_id and heard.about_id and abs(said.sent_at - heard.sent_at) < TALK_LASTS
    if heard and is_upload and not any(message.turn and message.place > heard.id for message in messages):
        if has_no_rival(queue, heard, messages):
            return context._replace(subjects=[heard.about_id], focus="sure")
        return context._replace(subjects=[heard.about_id, *context.subjects])
    if last.shown_at and has_come_alone(last, messages[1:]):
        may_be_unseen = min(said.sent_at, utc_now()) - last.shown_at < READING_TIME
        return context._replace(subjects=[last.article_id], focus="sure", may_be_unseen=may_be_unseen)
    return context


def article_titled_in(queue: Queue, text: str) -> int:
    """Return the id of the article whose card or notice a text of the bot's is, or 0 if that is not certain."""
    first_line = text.partition("\n")[0]
    titles = [first_line, *re.findall("“(.*)”", first_line)]
    found = queue.select("title IN (SELECT value FROM json_each(?)) AND state != 'dropped' LIMIT 2", titles)
    return found[0].id if len(found) == 1 else 0


def as_reply(queue: Queue, said: OwnerMessage, context: Context) -> Context:
    """Return the context of a reply, given the one that it would have as a plain message.

    It is about the article of the message that it answers. If that has none, the article is only a guess.
    """
    replied = queue.message(said.replied_to)
    own = queue.heard(said.replied_to)
    article_id = own.about_id if own else replied.article_id
    if not own and not replied.id:  # a kill came between sending that message and storing it
        article_id = article_titled_in(queue, said.replied_text)
    is_same_talk = context.last.article_id == article_id
    if not (is_same_talk and context.in_view.choices) or (replied.choices and not replied.is_card):
        context = context._replace(in_view=replied)
    if not is_same_talk:
        context = context._replace(last=BotMessage(), has_just_timed=False)
    if replied.question_id:
        context = context._replace(question=queue.question(replied.question_id))
    elif context.question.article_id != article_id:
        context = context._replace(question=OpenQuestion())
    if own and own.article_id and own.version == queue.get(own.article_id).version:
        context = context._replace(has_just_timed=True)
    return context._replace(subjects=[article_id], focus="reply") if article_id else context


@lru_cache(maxsize=1)
def titles_in(site: Site) -> dict[str, Title]:
    """Return a Title for each of the site's posts, by its path. The ids are negative, since they are no article's."""
    return {
        path: Title(-number, page.title or page.first_words, page.slug, "published")
        for number, (path, page) in enumerate(site.posts.items(), 1)
    }


def titles_of(app: App) -> list[Title]:
    """Return a Title for each article, and for each of the site's other posts."""
    known = app.queue.live_paths()
    return app.queue.titles() + [title for path, title in titles_in(app.site).items() if path not in known]


def path_of_title(app: App, title_id: int) -> str:
    """Return the path of the post that has this negative id among `titles_of`."""
    return list(app.site.posts)[-title_id - 1]


def find_article(app: App, name: str) -> Article:
    """Return the article with this number or path, or whose title these words fit. Refuse if none or several do."""
    if re.fullmatch("#?[0-9]+", name):
        return app.queue.get(name)
    if name.endswith(ARTICLES):
        return app.live.at_path(normpath(name))
    found = {
        str(title.id) if title.id > 0 else path_of_title(app, title.id): title.title
        for title in articles_named(name, titles_of(app))[:MOST_CHOICES]
    }
    if len(found) == 1:
        return find_article(app, *found)
    if not found:
        raise Refused(f"There is no article {excerpt(name, 40)}.")
    choices = [f"  {number_or_path} {shorten(title, 60)}" for number_or_path, title in found.items()]
    raise Refused(as_lines(f"“{excerpt(name, 40)}” fits several articles. Give one of these:", *choices))


def understand(app: App, text: str, sent_at: datetime, context: Context) -> Intent:
    """Return what a message means. If it may be about any of several articles, there is a request for each."""
    titles = titles_of(app)
    subjects = list(filter(None, context.subjects))
    if context.focus == "likely":
        subjects = subjects[:2]
        for state in "ready", "held", "scheduled":
            subjects += [title.id for title in reversed(titles) if title.state == state]
        known = {title.id for title in titles}
        subjects = [subject for subject in dict.fromkeys(subjects) if subject in known][:5]
    talk = Talk(
        sent_at,
        app.zone,
        wordings(),
        titles,
        subject=first_of(subjects) or 0,
        focus=context.focus,
        choices=[Choice(choice.label, choice.role == "yes") for choice in context.in_view.choices],
        has_just_acted=context.follows_action,
        has_just_timed=context.has_just_timed,
        day_first=app.settings.day_first,
        moved_from=app.queue.time_left_by(first_of(subjects)),
    )
    intent = read_message(text, talk)
    if intent.kind == "no" and not context.in_view.turn:  # to a notice or a card, “cancel” and “undo” are orders
        return read_message(text, talk._replace(choices=()))
    requests = list(intent.requests)
    if intent.kind == "likely":
        for subject in subjects[1:]:
            others = [
                lines for lines in read_message(text, talk._replace(subject=subject)).requests if lines not in requests
            ]
            if not others:  # the message names its article
                break
            requests += others
    checked = [[without_rival(line, text, context, titles) for line in lines] for lines in requests[:5]]
    return intent._replace(requests=checked)


def without_rival(line: Line, text: str, context: Context, titles: Sequence[Title]) -> Line:
    """Return a line that is a plain order to publish only if no other article, and no mere remark, could be meant."""
    if not line.is_plain:
        return line
    words = text.lower()
    title = next((title.title.lower() for title in titles if title.id == line.article_id), "")
    is_named = (title and title in words) or re.search(rf"(?<![+\w]){line.article_id}\b(?! ?[ms])", words)
    is_it = line.article_id == context.subject and not context.may_be_unseen
    return line._replace(is_plain=bool(is_named or is_it) and "should be" not in words)


def articles_mentioned(app: App, text: str) -> list[int]:
    """Return the ids of the waiting articles whose number, or a longer word of whose title, a text has."""
    titles = [title for title in app.queue.titles() if title.state in OPEN_STATES]
    numbers = [int(number) for number in re.findall(r"#([0-9]{1,9})", text)]
    words = re.findall(r"\w{4,}", text[:500])
    return [*numbers, *(title.id for word in words for title in articles_named(word, titles))]


def may_stop(text: str) -> bool:
    """Return whether a text has a word with which people stop things."""
    return bool(re.search(r"(?i)\b(stop|wait|hold|abort|cancel|dont|\w+n.t|not|pull|hang|postpone)\b", text))


# == Answers to questions ==============================================================================================

OUT_OF_DATE = "That button is out of date"


class Tap(NamedTuple):
    """A tap on a button, as Telegram reports it."""

    message_id: int
    verb: str = ""
    article_id: int = 0
    version: str = ""  # of the article when the button was made
    argument: str = ""  # or the digest of a long one


def short_argument(argument: str) -> str:
    """Return a button's argument, or its digest if it would not fit into Telegram's 64 bytes."""
    return argument if len(argument.encode()) <= 24 else digest_of(argument.encode())


def tap_on(message: BotMessage, button: Button) -> Tap:
    """Return the tap for a button that has been picked in words."""
    article_id = button.article_id or message.article_id
    return Tap(message.id, button.verb, article_id, message.version, short_argument(button.argument))


def serve_request(app: App, request: Request) -> Outcome:
    """Carry out a request if it may be. A message that gives a time is stored with it, so that an edit can move it."""
    verb, article_id, *_ = request.lines[-1]
    heard = request.message
    gives_time = verb == "schedule" and article_id and not is_plan(request)
    # An edited message keeps the time that it first moved its article from.
    if heard and gives_time and not (heard.moved_from and heard.article_id == article_id):
        heard = heard._replace(article_id=article_id, moved_from=app.queue.get(article_id).time_to_move)
    outcome = carry_out_if_agreed(app, request._replace(message=heard))
    if outcome.kind != "done":
        return outcome
    if heard and gives_time and outcome.article:
        app.queue.store_message(heard._replace(version=outcome.article.version, about_id=article_id))
    if any(outcome.effects) or outcome.article:
        return outcome._replace(screen=outcome.screen._replace(turn="time" if gives_time else "change"))
    return outcome


def resumed(question: OpenQuestion, answer: Line) -> Request:
    """Return the request that waits in a question, with its author's answer in it.

    An answer that only removes an obstacle goes before the line that met it. Any other takes that line's place.
    """
    request = question.readings[0]
    lines = list(request.lines)
    met = first_of(lines[question.step :])  # None if all lines ran, and the correction that they make met it
    names_time = answer.verb == "schedule"  # its label has the time, so a tap on it leaves nothing to propose
    if met and not answer.typed:
        answer = answer._replace(is_plain=met.is_plain or names_time)
    if answer.verb in SETTLING_VERBS and not (met and met.verb in (answer.verb, "update")):
        lines.insert(question.step, answer)
    elif met:
        lines[question.step] = answer
    else:
        lines = [answer]
    is_sure = request.is_sure or (len(lines) == 1 and (names_time or not met or met.verb == answer.verb))
    return request._replace(lines=lines, is_sure=is_sure, shown="", is_from_button=True)


def settle(app: App, question: OpenQuestion, outcome: Outcome) -> Outcome:
    """Forget a question and its stops if the outcome of an answer to it leaves no use for it. Return the outcome."""
    if outcome.kind == "done" or outcome.screen.question.readings:
        app.queue.forget_question(question)
        app.queue.lift_stops(question.id)
    return outcome


def is_current(queue: Queue, tap: Tap, button: Button | None) -> bool:
    """Return whether a verb's button still works: while its article is as it was, or else until it is answered."""
    if tap.article_id and queue.message(tap.message_id).article_id:
        return queue.get(tap.article_id).version == tap.version
    return button is not None


def request_tapped(queue: Queue, tap: Tap, question: OpenQuestion) -> Request | None:
    """Return what a button asks for, or None if it is out of date. Its label makes it a plain order."""
    drawn = (from_json(Button, stored) for stored in queue.message(tap.message_id).buttons)
    button = first_of(it for it in drawn if it.verb == tap.verb and short_argument(it.argument) == tap.argument)
    if tap.verb not in VERBS:  # it agrees to a reading, whose digest tells whether that is still as it was shown
        if button not in question.choices:
            return None
        return question.readings[question.choices.index(button)]._replace(is_from_button=True)
    argument = button.argument if button else tap.argument
    line = Line(tap.verb, tap.article_id, argument, is_plain=argument != NEXT_SLOT.argument)
    if not VERBS[tap.verb].only_shows and not is_current(queue, tap, button):
        return None
    if button in question.choices:
        return resumed(question, line)
    return Request([line], is_in_chat=True, is_from_button=True)


def press(app: App, tap: Tap, is_picked_in_words: bool = False) -> Outcome:
    """Carry out what a button asks for, whether it was tapped or picked in words. A button acts only once."""
    queue = app.queue
    article_id = tap.article_id
    message = queue.message(tap.message_id)
    question = queue.question(message.question_id)
    request = request_tapped(queue, tap, question)
    if not request and not article_id:
        return Outcome(Screen(f"{OUT_OF_DATE}. /queue shows what is true now."), "remark")
    if not request:
        article = queue.get(article_id)
        screen = outcome_view(article, app.scheduler.snapshot(), f"{OUT_OF_DATE}, so nothing was changed.")
        return Outcome(screen, "remark", article)
    outcome = serve_request(app, request._replace(is_picked_in_words=is_picked_in_words))
    if only_shows(request):
        return outcome
    settle(app, question, outcome)
    if outcome.kind != "done":
        return outcome
    queue.see_message(message._replace(id=tap.message_id, buttons=()))
    if article_id:
        article = queue.get(article_id)
        if article.version == tap.version:  # a new version puts the button out of date
            article = queue.update(article, version=new_version())
        if article.id == outcome.screen.article_id:
            return outcome._replace(screen=outcome.screen._replace(version=article.version))
    return outcome


def is_answer_to(question: OpenQuestion, request: Request) -> bool:
    """Return whether a typed request answers a question with a value of its own, like a folder not on offer."""
    line, *more = request.lines
    if more or not request.is_sure or line.article_id != question.article_id:
        return False
    offered = {choice.verb for choice in question.choices}
    if line.verb in SETTLING_VERBS:
        return not offered.isdisjoint(SETTLING_VERBS)
    return line.verb in offered and len(question.readings[0].lines) > 1


def correction_in_hand(context: Context, said: OwnerMessage) -> OpenQuestion:
    """Return the open question if it is about a correction that a further edit would add to, or else an empty one."""
    question = context.question
    lines = question.readings[0].lines if question.readings and question.article_id else ()
    is_correction = question.step == len(lines) and DISCARD in question.choices
    lacks_files = not any(choice.verb == AGREE for choice in question.choices) and bool(said.picture)
    is_replied_to = said.replied_to == context.in_view.id and context.in_view.question_id == question.id
    is_fresh = question.asked_at and abs(said.sent_at - question.asked_at) < TALK_LASTS
    return question if is_correction and (is_fresh or is_replied_to or lacks_files) else OpenQuestion()


def ask_again(app: App, question: OpenQuestion) -> Outcome:
    """Return a question as it now stands. Whatever has become of its obstacle, nothing is done without a new yes."""
    readings = [reading._replace(shown="", is_sure=False) for reading in question.readings]
    if readings[1:]:
        outcome = choose_reading(app, readings, favours_first=question.choices[0].role == "yes")
    else:
        outcome = carry_out_if_agreed(app, question.readings[0], only_propose=True)
    screen = outcome.screen
    choices = screen.question.choices
    if choices and choices[0].role != "yes":
        return outcome._replace(screen=screen._replace(text=f"{screen.text}\nWhich of these?"))
    if choices:
        return outcome._replace(screen=screen._replace(text=f"{screen.text}\nSay yes again if you mean this."))
    return outcome


# == Stops =============================================================================================================

# A publish cannot be taken back, so a doubt about stopping stops. A question that might end in a hold or a later time
# holds its articles back from when it is stored until its author has seen it and said something.
# `Sweep.hold_if_stopped` does the rest.


def lift_seen_stops(queue: Queue, said: OwnerMessage) -> list[Article]:
    """End the stops of each question that the author had seen when they wrote. Return the articles that these held."""
    if not said.text or said.is_edit or said.is_forwarded or said.file_id:  # none of these says anything to a question
        return []
    seen = [message for message in queue.stopping_messages() if was_seen(message, said)]
    return [article for message in seen for article in queue.lift_stops(message.question_id)]


def articles_in_doubt(app: App, said: OwnerMessage, context: Context) -> list[int]:
    """Return the ids of the articles that an unclear message may be about, if it may be a stop or they are due."""
    is_stop = may_stop(said.text)
    queued = in_turn(app.queue.in_state(*QUEUED_STATES))
    meant = set(articles_mentioned(app, said.text))
    if context.focus == "reply" or is_stop:
        meant.add(context.subject)
    if is_stop:
        meant.update(article.id for article in queued[:1] if is_due_in(article, STOP_REACH))
    return [article.id for article in queued if article.id in meant and (is_stop or is_due_in(article, LAST_MOMENT))]


def stopping(app: App, outcome: Outcome, article_ids: Sequence[int], said: OwnerMessage) -> Outcome:
    """Return an outcome that holds these articles back too. If it asks nothing better, it proposes to hold them."""
    screen = outcome.screen
    unstopped = [article_id for article_id in article_ids if article_id not in screen.question.stops]
    if not unstopped:
        return outcome
    is_misread = outcome.kind == "proposal" and may_stop(said.text) and not screen.question.stops
    if is_misread or (outcome.kind != "done" and not screen.rows):
        lines = [Line("hold", article_id) for article_id in dict.fromkeys(article_ids)]
        proposal = carry_out_if_agreed(app, Request(lines, said.heard, is_in_chat=True), only_propose=True)
        if proposal.kind == "proposal":
            opening = "" if screen.rows else screen.text
            screen = proposal.screen._replace(text=as_lines(opening, proposal.screen.text))
    stops = sorted({*screen.question.stops, *article_ids})
    return outcome._replace(screen=screen._replace(question=screen.question._replace(stops=stops), weight="news"))


def stops_of_obstacle(app: App, outcome: Outcome) -> list[int]:
    """Return the ids of the scheduled articles whose new times wait for their author to choose a way past a refusal."""
    if outcome.kind != "refusal" or not outcome.screen.question.readings:
        return []
    lines = [line for line in outcome.screen.question.readings[0].lines if line.verb in TIMING_VERBS]
    return [article_id for article_id in articles_in(lines) if app.queue.get(article_id).state == "scheduled"]


def say_stops(queue: Queue, article_ids: Sequence[int]) -> str:
    """Return the sentence that says what a question holds back, or "" if it holds nothing back."""
    if not article_ids:
        return ""
    names = queue.get(article_ids[0]).label
    if article_ids[3:]:
        names = f"any of {count(len(article_ids), 'article')}"
    elif article_ids[1:]:
        names = " or ".join(f"#{article_id}" for article_id in article_ids)
    return f"✋ If {names} comes due before you answer, I will hold it back."


def say_still_due(app: App, lifted: Iterable[Article], outcome: Outcome) -> list[str]:
    """Return a line for each article that a question no longer holds back, where the answer does not give its time."""
    lines = []
    for before in lifted:
        article = app.queue.get(before.id)
        if article.state == "scheduled" and article.version == before.version:
            due = say_time(article.due_at, app.zone)
            if article.id not in outcome.screen.question.stops and due not in outcome.screen.text:
                lines.append(f"🗓 {article.label} still goes out {due}.")
    return first_few(list(dict.fromkeys(lines)), 3)


# == Words =============================================================================================================

SMALL_TALK = {  # by the topic that the grammar finds in a message that asks for nothing
    "thanks": "You are welcome.",
    "greeting": "Hello. Send me an article, or ask what is next.",
    "edit": "Nothing was changed. To mend words, say “change teh rain to the rain”, or send the file again.",
    "time": "Nothing was changed. If that was a time, try one like “tomorrow 9am”.",
    "command": "There is no such command. /help lists what there is.",
    "": "Nothing was changed: I see no order in “{}”. /help has more.",
}


class Words(Part):
    """Acts on what the author has typed in one message or caption."""

    def __init__(self, app: App, said: OwnerMessage, heard: StoredMessage, context: Context):
        super().__init__(app)
        self.said = said
        self.heard = heard  # the same message, with what is stored of it
        self.context = context
        self.intent = understand(app, said.text, heard.sent_at, context)

    def act(self) -> Outcome:
        """Do what the words surely ask for, or else return a proposal, a refusal or a remark."""
        intent = self.intent
        context = self.context
        if self.said.is_formatted and any(map(say_edits, intent.requests)):
            raise Refused("Telegram has made formatting of some signs in that. Type it without, or send the file.")
        if intent.kind == "answer":
            choice = context.in_view.choices[intent.choice]
            return press(self.app, tap_on(context.in_view, choice), is_picked_in_words=choice.role != "yes")
        if intent.kind == "yes":
            return self.on_stray_yes()
        is_undo = [[line.verb for line in lines] for lines in intent.requests] == [["undo"]]
        if intent.kind == "no" or (is_undo and context.question.id):
            return self.on_no()
        if intent.kind == "none":
            if context.last.turn != "prompt" or intent.topic not in ("", "time"):
                return self.remark(SMALL_TALK[intent.topic].format(excerpt(self.said.text, 40)), intent.named)
            # A time was asked for, so try it as one, and the grammar will say what is wrong with it.
            intent = Intent("likely", [[Line("schedule", context.subject, self.said.text)]])
        outcome = self.on_requests(intent)
        if intent.kind == "likely" and outcome.refusal and not outcome.refusal.choices:
            return self.remark(f"Nothing was changed. {outcome.refusal}", outcome.refusal.article_id)
        return outcome

    def is_clear(self, outcome: Outcome) -> bool:
        """Return whether the words surely meant what has come of them, and so are no unclear wish to stop a publish."""
        intent = self.intent
        if intent.kind in ("sure", "answer"):
            is_bare_name = any(line.verb == "open" for lines in intent.requests for line in lines)
            return outcome.kind in ("done", "proposal") and not is_bare_name
        if intent.kind == "no":
            return bool(self.context.in_view.turn and self.context.in_view.choices)
        is_harmless = intent.kind == "question" or intent.topic in ("thanks", "greeting")
        return is_harmless and not may_stop(self.said.text)

    def request(self, lines: Sequence[Line], is_sure: bool = True) -> Request:
        """Return the request for these lines, as this message makes it."""
        follows_action = self.context.follows_action and not is_overtaken(self.queue)
        return Request(lines, self.heard, is_in_chat=True, is_sure=is_sure, follows_action=follows_action)

    def remark(self, text: str, article_id: int = 0) -> Outcome:
        """Return an answer that is no warning, about this article or else the one that the talk is about."""
        article = first_of(self.queue.select("id = ?", article_id or self.context.subject))
        return Outcome(about(article, text) if article else Screen(text), "remark")

    def on_requests(self, intent: Intent) -> Outcome:
        """Serve a message's one reading, or propose the best of several."""
        context = self.context
        readings = filter(None, map(self.with_posts_adopted, intent.requests))
        requests = [self.request(lines, is_sure=intent.kind != "likely") for lines in readings]
        if not requests:
            return Outcome(self.posts_view(intent))
        request = requests[0]
        if requests[1:]:
            is_spoken_of = first_of(context.subjects) in articles_in(request.lines)
            return choose_reading(self.app, requests, favours_first=is_spoken_of and not request.is_sure)
        question = context.question
        if question.id == context.in_view.question_id and is_answer_to(question, request):
            return settle(self.app, question, serve_request(self.app, resumed(question, request.lines[0])))
        in_hand = correction_in_hand(context, self.said)
        if in_hand.id and all(
            VERBS[line.verb].edits and line.article_id == in_hand.article_id for line in request.lines
        ):
            earlier = in_hand.readings[0]
            joined = request._replace(lines=[*earlier.lines, *request.lines], revisions=earlier.revisions)
            outcome = serve_request(self.app, joined)
            if outcome.kind != "refusal" or outcome.screen.rows:  # else it is meant in place of the earlier edit
                return settle(self.app, in_hand, outcome)
        return serve_request(self.app, request)

    def with_posts_adopted(self, lines: Sequence[Line]) -> list[Line]:
        """Return these lines with each post of the site that they edit or take down adopted as an article.

        Return [] if a line asks anything else of such a post.
        """
        adopted = []
        for line in lines:
            if line.article_id < 0:
                if not VERBS[line.verb].edits and line.verb not in ("correct", "unpublish"):
                    return []
                line = line._replace(article_id=self.app.live.at_path(path_of_title(self.app, line.article_id)).id)
            adopted.append(line)
        return adopted

    def posts_view(self, intent: Intent) -> Screen:
        """Return the answer to a message about posts of the site that are no articles."""
        openers = [
            post_opener(path_of_title(self.app, title_id), self.site)
            for lines in intent.requests
            for title_id in articles_in(lines)
            if title_id < 0
        ]
        return Screen("\n".join(f"✅ Published {opener.label}" for opener in openers), in_rows(openers))

    def on_no(self) -> Outcome:
        """Drop the open question. Straight after an action, undo that, or offer to if the question came with it."""
        context = self.context
        question = context.question
        in_view = context.in_view
        has_choices = bool(question.id or in_view.choices)
        self.queue.forget_question(question)
        if context.follows_action and not question.waits_until and (not in_view.choices or in_view == context.last):
            request = self.request([Line("undo")])
            return serve_request(self.app, request._replace(follows_action=request.follows_action and not has_choices))
        text = "Nothing was changed."
        if question.id and question.id != in_view.question_id:
            text = "Nothing was changed, and my last question is dropped."
        elif not has_choices:
            text += " “undo” puts back what you last did."
        if in_view.choices and not in_view.is_card:
            self.queue.see_message(in_view._replace(buttons=()))
        article_id = question.article_id or context.subject
        if not article_id:
            return Outcome(Screen(text), "remark")
        article = self.queue.get(article_id)
        screen = outcome_view(article, self.scheduler.snapshot(), text)
        if DISCARD in question.choices:
            screen = edited_view(self.app, article, text)
        return Outcome(screen._replace(turn="answer"), "remark")

    def on_stray_yes(self) -> Outcome:
        """Return the answer to a yes that picks nothing, since it is late or there are several choices: ask again."""
        in_view = self.context.in_view
        if self.context.question.choices:
            return ask_again(self.app, self.context.question)
        if not in_view.turn or len(in_view.choices) < 2:
            return self.remark("👍 Nothing was changed.")
        if not in_view.is_card:
            self.queue.see_message(in_view._replace(buttons=()))
        return Outcome(Screen("❓ Which of these?", in_rows(in_view.choices), in_view.article_id, in_view.version))

    def keep_time(self, refusal: Refused) -> Outcome | None:
        """Have the time that was asked for wait until its article has its photos or its answer, and say so.

        Return None, and change nothing, if the words give no time that can be kept.
        """
        *edits, last = self.intent.requests[0] if self.intent.kind == "sure" else [Line("")]
        if last.verb != "schedule" or not isinstance(refusal, MissingImages | Question):
            return None
        with suppress(Refused), self.queue.attempt():
            if edits and (outcome := serve_request(self.app, self.request(edits))).kind != "done":
                raise outcome.refusal or refusal
            article = self.queue.get(last.article_id)
            at = self.app.serving(self.request([last])).scheduler.time_asked(article, last.words)
            if article.state not in UNTIMED_STATES or at < utc_now() + (ON_TIME if last.is_plain else SOON):
                raise Refused("It would go out before its author has seen it whole.")
            article = self.queue.await_time(article, at)
            article = self.queue.update(article, approved_id=article.approved_id or article.text_id)
            screen = outcome_view(article, self.scheduler.snapshot(), str(refusal))
            return Outcome(screen._replace(rows=refusal_view(refusal).rows, weight="news"), article=article)
        return None


# == Uploads ===========================================================================================================


class Upload(Part):
    """Takes in the article or the picture that one message brings."""

    def __init__(self, app: App, said: OwnerMessage, context: Context):
        super().__init__(app)
        self.said = said
        self.subject = context.subject if said.replied_to else 0  # the article that it is sent as a reply to
        self.in_hand = correction_in_hand(context, said)

    def act(self) -> Outcome:
        """Take in the file. An album's parts are for its own article, whichever of them comes first.

        The outcome's screen has no text if a card or a notice will follow.
        """
        queue = self.queue
        said = self.said
        baseline = Baseline(queue)
        if self.in_hand.id:
            with suppress(Refused), queue.attempt():
                run_lines(self.app, self.in_hand.readings[0])
        album = queue.fact(ALBUM)
        if not said.album_id or album.id != said.album_id or said.is_edit:
            album = Album(said.album_id)
        caption = "" if said.is_forwarded else said.text or album.caption
        screen = Screen("")
        if said.source:
            album, screen = self.take_article(said.source, album)
        else:
            album = self.take_picture(album)
        album = album._replace(caption=caption)
        queue.set_fact(ALBUM, album)
        if album.pictures and album.text_id:
            screen = give_pictures(self.app, album)
        revisions = self.set_revisions_aside()
        if album.pictures and not album.text_id:
            text = "⚠️ Which article is that for? Send it as a reply to the article's card."
            return Outcome(Screen(text, weight="news"), "refusal")
        article = queue.get(album.article_id)
        queue.store_message(said.heard._replace(about_id=article.id))
        if article.id == self.in_hand.article_id:
            queue.forget_question(self.in_hand)
        if said.picture and not album.has_article and self.is_order() and not (said.album_id and said.picture.name):
            queue.tell(Notice.CAPTION_UNUSED, article, caption=excerpt(said.text, 100))
        if article.id in revisions:
            request = Request(
                [Line("revise", article.id)], said.heard, is_in_chat=True, revisions=revisions[article.id]
            )
            return serve_request(self.app, request)
        request = Request([Line("upload", article.id)], is_in_chat=True)
        remember(queue, request, effects_since(self.app, baseline))
        if album.has_article and caption and (said.source or said.text) and not article.is_live:
            return self.on_caption(said._replace(text=caption), article)
        return Outcome(screen)

    def set_revisions_aside(self) -> dict[int, Sequence[Revision]]:
        """Take the edits of live posts back out of the queue, since they need a yes. Return them by article."""
        revised = self.queue.being_revised()
        for article in revised:
            self.queue.update(article, revisions=[])
        return {article.id: article.revisions for article in revised}

    def is_order(self) -> bool:
        """Return whether a picture's caption is surely a time or a verb, and so no description of the picture."""
        talk = Talk(self.said.sent_at, self.zone, wordings(), subject=1, focus="reply")
        return read_message(self.said.text, talk).kind == "sure"

    def take_article(self, source: Source, album: Album) -> tuple[Album, Screen]:
        """Take in an uploaded article, as a new text for the one that it replies to, if any.

        Return the updated album, and the answer.
        """
        app = self.app
        queue = self.queue
        newest = queue.newest_id()
        last_event = queue.last_event_id()
        screen = Screen("")
        article = app.intake.take(source._replace(is_meant=True), queue.get(self.subject) if self.subject else None)
        if not (is_published(article) and (article.revisions or self.subject)):
            next_state(article, "schedule")
        if article.dispute.cause:
            if not queue.events_after(last_event):  # otherwise a notice asks the question
                screen = open_card(app, article)
        else:
            if article.id <= newest:  # a new one needs no answer but its card
                screen = edited_view(app, article, "✏️ The text is updated.")
            if album.id or not article.is_live:
                album = album_for(app, article, Album(album.id) if album.has_article else album)
        return album._replace(article_id=article.id, has_article=True), screen

    def take_picture(self, album: Album) -> Album:
        """Add a picture to its album. One that replies to nothing is for the last upload, if that was recent."""
        picture = by_name(self.said.picture)
        if not self.is_order() and not album.has_article:
            picture["caption"] = self.said.text
        album = album._replace(pictures=[*album.pictures, picture])
        last = self.queue.fact(LAST_UPLOAD)
        is_straight_after = utc_now().timestamp() - last.get("at", 0) < STRAIGHT_AFTER.total_seconds()
        subject = int(last["article_id"]) if is_straight_after and not self.said.replied_to else self.subject
        if subject and not album.text_id:
            return album_for(self.app, self.queue.get(subject), album)
        return album

    def on_caption(self, said: OwnerMessage, article: Article) -> Outcome:
        """Act on an article's caption. The file is kept in any case, and a new one's only answer is its card."""
        is_new = not self.queue.cards(article)
        words = Words(self.app, said, said.heard._replace(about_id=article.id), Context([article.id], "reply"))
        outcome = refused_if_need_be(self.app, words.act)
        if outcome.refusal:
            outcome = words.keep_time(outcome.refusal) or outcome
        screen = outcome.screen
        if outcome.kind != "done":
            screen = screen._replace(text=f"Its caption gave it no time. {screen.text}", weight="news")
            if is_new:
                screen = below_card(self.scheduler.standing(self.queue.get(article.id)), screen)
        elif outcome.article and is_new:
            screen = open_card(self.app, outcome.article)._replace(turn=screen.turn, weight=screen.weight)
        return outcome._replace(screen=screen)


# == Conversation ======================================================================================================


class Answer(NamedTuple):
    """What the bot says to a message or a tap."""

    screen: Screen | None = None
    replaces: int = 0  # the message that it is edited into
    toast: str = ""
    id: int = 0  # under which it is stored until it has been sent


class Conversation(Part):
    """Turns the owner's messages and taps into requests, and their outcomes into screens. It sends nothing itself."""

    def answer(self, incoming: OwnerMessage | Tap) -> Answer:
        """Act on a message or a tap, store any question, and return the answer. Call it through `SiteWatch.attempt`."""
        answer = self.on_tap(incoming) if isinstance(incoming, Tap) else self.on_message(incoming)
        screen = answer.screen
        if not screen:
            return answer
        text = as_lines(screen.text, say_stops(self.queue, screen.question.stops))
        screen = screen._replace(text=text, turn=screen.turn or "answer")
        return answer._replace(screen=with_question_stored(self.queue, screen))

    # Messages

    def on_message(self, said: OwnerMessage) -> Answer:
        """Act on a message, and return its answer. If it may mean to stop an article that is nearly due, stop that."""
        queue = self.queue
        before = queue.heard(said.id)
        has_file = said.source or said.picture
        if said.is_edit and not has_file and before and before.text == said.heard.text:
            return Answer()  # a reaction arrives as an edit too
        heard = before._replace(text=said.heard.text, sent_at=said.sent_at) if before and not has_file else said.heard
        context = context_of(queue, said)
        lifted = lift_seen_stops(queue, said)
        queue.store_message(heard)
        outcome, is_clear = self.act_on(said, heard, context)
        in_doubt = [] if is_clear else articles_in_doubt(self.app, said, context)
        if may_stop(said.text):  # “no, stop!” is no leave to publish
            in_doubt += [article.id for article in lifted if queue.get(article.id).version == article.version]
        outcome = stopping(self.app, outcome, [*in_doubt, *stops_of_obstacle(self.app, outcome)], said)
        screen = outcome.screen
        if not screen.text:
            return Answer()
        if outcome.kind != "done":
            screen = self.naming_article(screen, said, context)
        if screen.article_id:
            queue.store_message((queue.heard(said.id) or heard)._replace(about_id=screen.article_id))
        if not screen.turn and context.last.turn == "prompt" and context.last.article_id == screen.article_id:
            screen = screen._replace(turn="prompt")
        text = as_lines(screen.text, *say_still_due(self.app, lifted, outcome))
        return Answer(screen._replace(text=text, topic=said.topic))

    def act_on(self, said: OwnerMessage, heard: StoredMessage, context: Context) -> tuple[Outcome, bool]:
        """Return what comes of a message, and whether that is surely what it meant."""
        app = self.app
        if said.source or said.picture:
            outcome = refused_if_need_be(app, Upload(app, said, context).act)
            if said.source and outcome.refusal and not outcome.screen.article_id:
                text = Notice.REFUSED.value.text.format(file=said.source.label, cause=outcome.refusal)
                outcome = outcome._replace(screen=Screen(text, weight="news"))
            return outcome, outcome.kind == "done"
        if said.is_edit:
            is_last_time = heard.article_id and self.queue.get(heard.article_id).version == heard.version
            if not is_last_time or said.text.startswith("/"):
                text = "That edit changes nothing: only the message that last set a time can be edited. Send a new one."
                return turn_down(app, Refused(text)), False
            context = Context([heard.article_id], "reply")
        if said.is_forwarded:
            return Outcome(Screen("Nothing was changed: I take no orders from a forwarded message."), "remark"), False
        if not said.text:
            text = "I read text, photos, and articles as .md or .zip files. /help has more."
            return Outcome(Screen(text), "remark"), False
        words = Words(app, said, heard, context)
        outcome = refused_if_need_be(app, words.act)
        about_id = outcome.screen.article_id
        if outcome.refusal and about_id and self.queue.get(about_id).awaited_at:  # a new time waits in its place
            outcome = words.keep_time(outcome.refusal) or outcome
        return outcome, words.is_clear(outcome)

    def naming_article(self, screen: Screen, said: OwnerMessage, context: Context) -> Screen:
        """Return an answer that has changed nothing, made to be about an article. It names one that is in any doubt."""
        if not screen.article_id and not screen.rows and context.subject and not said.source:
            article = self.queue.get(context.subject)
            return screen._replace(article_id=article.id, version=article.version)
        if (
            screen.article_id
            and not said.replied_to
            and (screen.weight == "news" or screen.article_id != context.subject)
        ):
            article = self.queue.get(screen.article_id)
            if article.title[:20] not in screen.text and article.id not in screen.question.stops:
                return screen._replace(text=f"{screen.text}\nThis is about {article.label}.")
        return screen

    # Taps

    def on_tap(self, tap: Tap) -> Answer:
        """Act on a tap. A card, a list or a plan is edited into the answer."""
        outcome = refused_if_need_be(self.app, partial(press, self.app, tap))
        screen = outcome.screen
        stops = [*screen.question.stops, *stops_of_obstacle(self.app, outcome)]
        screen = screen._replace(question=screen.question._replace(stops=stops))
        message = self.queue.message(tap.message_id)
        card_id = message.id if message.is_card and message.article_id == tap.article_id else 0
        if outcome.article:
            article = self.queue.get(outcome.article.id)
            card_id = card_id if article.id == tap.article_id else 0
            if card_id or article.dispute.cause:
                return Answer(open_card(self.app, article)._replace(turn=screen.turn), card_id, screen.text)
            return Answer(screen, toast=screen.text)
        if outcome.kind == "done":
            if screen.card:
                return Answer(screen, card_id)
            is_plan_done = screen.turn == "change" and not message.is_card
            return Answer(screen, tap.message_id if is_plan_done or not screen.article_id else 0)
        toast = str(outcome.refusal or screen.text)
        if card_id and screen.article_id in (0, tap.article_id):
            return Answer(below_card(self.scheduler.standing(self.queue.get(tap.article_id)), screen), card_id, toast)
        if not screen.article_id and not screen.rows:
            return Answer(toast=toast)
        return Answer(screen, tap.message_id if outcome.kind == "proposal" else 0, toast)


# == Telegram ==========================================================================================================


Updates = dict[int, "types.Update | None"]  # by their ids


class ChatFault(Exception):
    """A call to Telegram failed, and may succeed later. The message is the cause, in a sentence for the author."""

    def __init__(self, cause: str, kind: Literal["away", "unsure", "conflict", "token", "barred"], wait: float = 0):
        super().__init__(cause)
        self.kind = kind  # "away" if the call certainly had no effect, and "unsure" if it may have had
        self.wait = wait  # the seconds that Telegram asked us to wait


class Rejected(Exception):
    """Telegram has refused a call, and a retry cannot help. The message is Telegram's own."""


@contextmanager
def telegram_errors() -> Iterator[None]:
    """Turn any error but Refused into ChatFault or Rejected. So the block should hold only calls to Telegram."""
    from aiogram import exceptions

    try:
        yield
    except exceptions.TelegramConflictError as error:
        cause = "Another program is reading this bot's messages. Stop it, or give DVLAW a bot of its own."
        if "webhook" in error.message.lower():
            cause = "This bot has a webhook. Remove it with deleteWebhook, or give DVLAW a bot of its own."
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
        wait = getattr(error, "retry_after", 0)
        had_no_effect = wait or "ClientConnector" in str(error)
        raise ChatFault("Telegram cannot be reached.", "away" if had_no_effect else "unsure", wait) from error


def fit(text: str, units: int) -> str:
    """Return a text with its secrets redacted, cut to this many UTF-16 units, which is what Telegram's limits count."""
    data = redact(text).encode("utf-16-le", "replace")
    if len(data) <= 2 * units:
        return data.decode("utf-16-le")
    return data[: 2 * units - 2].decode("utf-16-le", "ignore") + "…"


def callback_data(button: Button, screen: Screen) -> str:
    """Return the 64 bytes or fewer that Telegram sends back when a button is tapped."""
    return f"{button.verb}:{button.article_id or screen.article_id}:{screen.version}:{short_argument(button.argument)}"


def read_tap(message_id: int, data: str) -> Tap:
    """Parse a button's `callback_data`. A client may send anything, so malformed data gives a tap with no verb."""
    if found := re.fullmatch(r"(\w+):([0-9]{1,15}):(\w*):(.*)", data):  # "schedule:3:a1b2c3:tomorrow"
        return Tap(message_id, found[1], int(found[2]), found[3], found[4])
    return Tap(message_id)


class ChatFile(Protocol):
    """A photo, document, video or audio file in a Telegram message."""

    file_id: str
    file_size: int | None


class Telegram:
    """Makes every call to the Bot API. A call that fails raises ChatFault or Rejected, unless it says otherwise."""

    def __init__(self, settings: Settings):
        from aiogram import Bot
        from aiogram.client.session.aiohttp import AiohttpSession
        from aiogram.client.telegram import TelegramAPIServer
        from aiohttp import ClientSession, TCPConnector

        class Session(AiohttpSession):
            """An HTTP session that obeys HTTPS_PROXY, which aiogram's own ignores."""

            async def create_session(self) -> ClientSession:
                """Return the aiohttp session, and open one if none is open."""
                if not self._session or self._session.closed:
                    has_proxy = any(key.lower() in ("http_proxy", "https_proxy") for key in os.environ)
                    self._session = ClientSession(connector=TCPConnector(**self._connector_init), trust_env=has_proxy)
                return self._session

        self.bot = Bot(settings.token, Session(api=TelegramAPIServer.from_base(settings.api_url), timeout=15))

    async def close(self) -> None:
        """Close the HTTP session."""
        await self.bot.session.close()

    async def introduce(self) -> str:
        """Set the bot's menu of slash commands, and return its username."""
        from aiogram.types import BotCommand

        with telegram_errors():
            user = await self.bot.get_me()
        menu = [
            BotCommand(command=name, description=verb.purpose)
            for name, verb in VERBS.items()
            if verb.purpose and not verb.of_article
        ]
        with suppress(ChatFault, Rejected), telegram_errors():  # the chat works without its menu
            await self.bot.set_my_commands(menu)
        return user.username or ""

    async def get_updates(self, offset: int | None, wait: int) -> Updates:
        """Long-poll for up to `wait` seconds, and return the updates by their ids.

        An update that aiogram cannot decode is None, so that it does not block the rest.
        """
        from aiogram.exceptions import ClientDecodeError
        from aiogram.types import Update

        kinds = ["message", "edited_message", "callback_query"]
        with telegram_errors():
            try:
                batch = await self.bot.get_updates(
                    offset, timeout=wait, allowed_updates=kinds, request_timeout=wait + 15
                )
                return {update.update_id: update for update in batch}
            except ClientDecodeError as error:
                if not isinstance(error.data, dict):
                    raise
                raw_updates = error.data["result"]
        decoded: Updates = {}
        for raw in raw_updates:
            update_id = raw["update_id"]
            try:
                decoded[update_id] = Update.model_validate(raw, context={"bot": self.bot})
            except ValueError:
                log.warning("Skipped update %s, which could not be decoded", update_id)
                decoded[update_id] = None
        return decoded

    async def download(self, file: ChatFile, check: Callable[[int], None]) -> bytes:
        """Return a file's content. Raise Refused if it cannot be downloaded, or if `check` refuses its size.

        The size is checked as it grows too, since Telegram need not state it.
        """
        check(file.file_size or 0)
        data = bytearray()
        bot = self.bot
        try:
            with telegram_errors():
                stored = await bot.get_file(file.file_id)
                url = bot.session.api.file_url(bot.token, stored.file_path or "")
                async for chunk in bot.session.stream_content(url, timeout=120):
                    data += chunk
                    check(len(data))
        except (ChatFault, Rejected) as error:
            log.warning("Could not download a file: %r", error.__cause__)
            if "too big" in str(error):
                raise Refused("Telegram gives a bot no file over 20 MiB. Make it smaller, or use the inbox.") from None
            raise Refused("I could not get it from Telegram. Please send it again.") from None
        return bytes(data)

    async def toast(self, query_id: str, text: str) -> None:
        """Acknowledge a tap, with a brief pop-up if there is a text. A failure is ignored."""
        with suppress(ChatFault, Rejected), telegram_errors():  # a late one is refused, which does no harm
            await self.bot.answer_callback_query(query_id, fit(text, 200) or None, request_timeout=5)

    async def show(self, chat: int | str, screen: Screen, replaces: int = 0, rings: bool = True) -> int:
        """Send a screen, or edit the message `replaces` into it, and return the message's id."""
        from aiogram.types import BufferedInputFile, InlineKeyboardButton, InlineKeyboardMarkup, LinkPreviewOptions

        def cache_key(button: Button) -> InlineKeyboardButton:
            return InlineKeyboardButton(text=fit(button.label, 64), callback_data=callback_data(button, screen))

        text = fit(screen.text, 1024 if screen.file else MESSAGE_UNITS)
        keyboard = InlineKeyboardMarkup(inline_keyboard=[list(map(cache_key, row)) for row in screen.rows])
        preview = LinkPreviewOptions(url=screen.link or None, is_disabled=not screen.link)
        with telegram_errors():
            if screen.markdown and (message_id := await self.send_rendered(chat, screen, keyboard, rings)):
                return message_id
            if screen.file:
                name, data = screen.file
                file = BufferedInputFile(data, name)
                sent = await self.bot.send_document(
                    chat, file, caption=text, request_timeout=60, disable_notification=not rings
                )
            elif replaces:
                await self.bot.edit_message_text(
                    text, chat_id=chat, message_id=replaces, reply_markup=keyboard, link_preview_options=preview
                )
                return replaces
            else:
                markup = keyboard if screen.rows else None
                sent = await self.bot.send_message(
                    chat, text, reply_markup=markup, link_preview_options=preview, disable_notification=not rings
                )
            return sent.message_id

    async def send_rendered(
        self, chat: int | str, screen: Screen, keyboard: types.InlineKeyboardMarkup, rings: bool
    ) -> int:
        """Send a screen's Markdown and images as a rich message, and return the message's id.

        Return 0 if Telegram refuses it, or if the server is too old for rich messages.
        """
        from aiogram.exceptions import TelegramBadRequest, TelegramEntityTooLarge, TelegramNotFound
        from aiogram.types import FSInputFile, InputMediaPhoto, InputRichMessage, InputRichMessageMedia

        media = [
            InputRichMessageMedia(id=f"p{number}", media=InputMediaPhoto(media=FSInputFile(image)))
            for number, image in enumerate(screen.images)
        ]
        message = InputRichMessage(markdown=redact(screen.markdown), media=media or None)
        try:
            sent = await self.bot.send_rich_message(
                chat, message, request_timeout=120, reply_markup=keyboard, disable_notification=not rings
            )
        except (TelegramBadRequest, TelegramEntityTooLarge, TelegramNotFound) as error:
            log.info("Telegram refused a preview: %s", error.message)
            return 0
        return sent.message_id


class Setbacks:
    """Counts one loop's failed calls to Telegram in a row, and stores the last fault in a fact for `status`."""

    def __init__(self, queue: Queue, fact: Fact[Check]):
        self.queue = queue
        self.fact = fact
        self.failures = 0

    def succeeded(self) -> None:
        """Record that a call has succeeded, which clears the count and the stored fault."""
        if self.failures:
            log.info("Telegram is connected.")
        with suppress(sqlite3.OperationalError):  # a full disk is reported by `Daemon.alarm`
            self.queue.set_fact(self.fact, Check())
        self.failures = 0

    def failed(self, fault: ChatFault) -> float:
        """Record that a call has failed, and return the seconds to back off. Only the first in a row is logged."""
        if not self.failures:
            error = fault.__cause__ or fault
            log.warning("%s (%s: %s)", fault, type(error).__name__, excerpt(redact(str(error)), 300))
        self.failures += 1
        with suppress(sqlite3.OperationalError):
            self.queue.set_fact(self.fact, Check("Telegram", str(fault), fault.kind != "token"))
        return fault.wait or min(2.0 ** min(self.failures, 10) / 4, 15)


# == Outbox ============================================================================================================

Pass = Callable[[], Awaitable[float]]  # one pass of a loop; it returns the seconds to sleep

CHAT = Fact("chat", list[int]())  # the bot and the owner whose messages the queue knows

ANNOUNCING = Fact("announcing", 0)  # the article being announced, so that a crash meanwhile can be reported


def notice_view(app: App, event: Event) -> Screen:
    """Return the message for a notice, with the buttons that answer it as things now stand."""
    _, notice, article_id, version, details = event
    buttons = notice.value.buttons
    rows = [as_choices(buttons)] if buttons else []
    weight = notice.value.weight
    if details.get("is_checked"):  # the notice that the page is live will ring instead
        weight = "plain"
    if notice is Notice.RESUMED:
        with app.queue.transaction():
            offer = with_question_stored(app.queue, offering_slots(app, event.text))
        return offer._replace(weight=weight if offer.text == event.text else "news")
    if notice in (Notice.HELD, Notice.IN_THE_WAY, Notice.IN_DOUBT, Notice.NOT_REVISED):
        if problem := app.scheduler.standing(app.queue.get(article_id)).problem:
            rows[:0] = map(list, refusal_view(problem).rows)
        elif notice is Notice.NOT_REVISED and details["verb"] != "changed":
            verb = "update" if details["verb"] == "corrected" else "take_down"
            rows.append([Button("🔁 try again", verb, role="yes")])
    link = details["url"] if notice in (Notice.LIVE, Notice.ANNOUNCEMENT) else ""
    return Screen(event.text, rows, article_id, version, weight=weight, link=link)


def stored(queue: Queue, answer: Answer) -> Answer:
    """Store an answer until it is sent, and return it with its id. A file can just be asked for again."""
    screen = answer.screen
    if not screen or screen.file:
        return answer
    values = by_name(screen._replace(rows=list(map(list, screen.rows)), question=OpenQuestion()))
    return answer._replace(
        id=queue.store_answer(values | {"question": screen.question.id, "replaces": answer.replaces})
    )


def unsent_answers(queue: Queue) -> Iterator[Answer]:
    """Yield the answers that were stored but not sent before DVLAW last stopped."""
    for answer_id, values in queue.unsent_answers().items():
        rows = [[from_json(Button, button) for button in row] for row in values.get("rows", ())]
        screen = from_json(Screen, values, rows=rows, question=OpenQuestion(id=values["question"]))
        yield Answer(screen, values["replaces"], id=answer_id)


class Outbox(Part):
    """Sends answers, notices and cards to Telegram, and decides their order, their pace and whether they ring."""

    def __init__(self, app: App, telegram: Telegram, wake: Work):
        super().__init__(app)
        self.telegram = telegram
        self.wake = wake  # ends the sleep between two calls of `step`
        self.answers = deque(unsent_answers(app.queue))
        self.answering = asyncio.Lock()  # an answer goes before the notices that its action causes
        self.setbacks = Setbacks(app.queue, SEND_FAULT)
        self.quiet_until = 0.0  # Telegram asked for no messages until then (monotonic)
        self.paced_until = 0.0  # when all that was sent would have gone, at Telegram's pace (monotonic)
        self.owner = 0  # the id of the owner's chat
        self.calls = 0  # how many sends are in progress
        self.arriving = 0  # how many arrivals were waiting at the last pass
        self.arrived_at: datetime | None = None  # when the last arrival was sent

    def enter_chat(self) -> int:
        """Look up the owner, and return the id of their chat, or 0 if there is no owner yet.

        If the bot or the owner has changed, the stored messages are forgotten.
        """
        owner = owner_of(self)
        if owner != self.owner:
            chat = [self.telegram.bot.id, owner]
            if self.queue.fact(CHAT) != chat:
                with self.queue.transaction():
                    self.queue.forget_chat()
                    self.answers.clear()
                    self.queue.set_fact(CHAT, chat)
            if owner == self.queue.fact(OWNER):
                (self.settings.home / "owner").write_text(str(owner))
            self.owner = owner
        return owner

    def is_busy(self) -> bool:
        """Return whether a message is being sent, or a notice waits that could be sent."""
        return self.calls > 0 or bool(self.owner and not self.setbacks.failures and self.queue.unsent_events())

    async def until_sent(self, message_id: int) -> None:
        """Wait up to 2 s for one of the bot's messages to be stored, while a send is in progress.

        A quick reply or tap can arrive before Telegram has told us of the message that it is for.
        """
        deadline = monotonic() + 2
        while message_id and self.calls and monotonic() < deadline:
            message = self.queue.message(message_id)
            if message.buttons or (message.id and not self.answers) or self.queue.heard(message_id):
                return
            await asyncio.sleep(0.02)

    async def answer(self, answer: Answer) -> None:
        """Send an answer now, ahead of all notices and cards. If that fails, it is the first thing to be retried."""
        if answer.screen:
            self.answers.append(answer)
        if await self.guarded(self.send_answers):
            self.wake()

    async def step(self) -> float:
        """Send the next thing that waits, if Telegram's pace allows, and return the seconds to sleep."""
        if not self.enter_chat():
            return LONGEST_NAP
        if wait := await self.guarded(self.send_answers):
            return wait
        wait = self.paced_until - MESSAGE_SECONDS * (MESSAGE_BURST - 1) - monotonic()
        if wait > 0:
            return wait
        return await self.guarded(self.send_next)

    async def guarded(self, send: Pass) -> float:
        """Call `send`, unless Telegram has asked for quiet, and return the seconds to wait. A ChatFault backs off."""
        wait = self.quiet_until - monotonic()
        if wait > 0:
            return wait
        self.calls += 1
        try:
            return await send()
        except ChatFault as fault:
            self.quiet_until = monotonic() + fault.wait
            return self.setbacks.failed(fault)
        finally:
            self.calls -= 1

    async def send_answers(self) -> float:
        """Send all waiting answers in order, and return 0 as the seconds to wait."""
        async with self.answering:
            while self.answers and self.owner:
                screen, replaces, _, answer_id = self.answers[0]
                if screen:
                    await self.show(screen, replaces or self.queue.message_showing(screen.topic), answer_id)
                self.answers.popleft()
        return 0

    async def send_next(self) -> float:
        """Send one thing, and return the seconds to sleep.

        Outcomes and questions go first, in order. Then come cards that have changed, and then arrivals.
        """
        if self.queue.fact(ANNOUNCING):
            self.tell_unannounced("may not have been announced", "Telegram did not answer.")
        events = self.queue.unsent_events()
        first = first_of(events)
        if first and first.notice.value.to_channel:
            await self.announce(first)
        elif first and first.notice.value.weight != "arrival":
            await self.tell(first)
        elif article := self.queue.next_changed_card():
            await self.redraw(article)
        else:
            return await self.send_arrival(events)
        return 0

    async def send_arrival(self, events: Sequence[Event]) -> float:
        """Send the next of these notices, or else the next new card, and return the seconds to sleep.

        Nothing is sent while more keep arriving, so that a great many can become one message.
        """
        articles = self.queue.without_card()
        before = self.arriving
        self.arriving = len(events) + len(articles)
        if not self.arriving:
            return LONGEST_NAP
        has_upload = any(article.came_by == "upload" for article in articles)
        if before < self.arriving <= 20 * GREAT_MANY and not has_upload:
            await asyncio.sleep(MESSAGE_SECONDS / 4)
        elif len(events) > GREAT_MANY:
            await self.tell(*events)
        elif events:
            await self.tell(events[0])
        else:
            await self.send_cards(articles)
        return 0

    async def send_cards(self, articles: Sequence[Article]) -> None:
        """Send the card of the first of these articles, or one summary if there are a great many."""
        self.queue.check_disk()
        is_crowd = len(articles) > GREAT_MANY
        if not is_crowd:
            articles = articles[:1]
        new = [article for article in articles if article.is_open and self.queue.is_new(article)]
        weight: Weight = "arrival" if any(article.stage == FINISHED for article in new) else "plain"
        if is_crowd and new:
            await self.paced(arrivals_view(new)._replace(weight=weight))
        elif not is_crowd and articles[0].is_open:
            card = await self.card_of(articles[0])
            await self.paced(card._replace(weight=weight))
        with self.queue.transaction():
            for article in articles:
                self.queue.mark_drawn(article)

    async def tell(self, *events: Event) -> None:
        """Send the notice of one event, or one summary of several, and mark them as sent."""
        screen = crowd_view(events) if len(events) > 1 else notice_view(self.app, *events)
        self.queue.check_disk()
        await self.paced(screen)
        self.queue.mark_sent(*events)

    async def announce(self, event: Event) -> None:
        """Announce a post in the channel, at most once. If the channel refuses it, store a notice of that.

        The event is marked as sent first, and is retried only if it certainly has not arrived.
        """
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
            if kind == "unsure":  # ANNOUNCING stays set, so `send_next` reports it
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
        with self.queue.transaction():
            self.queue.tell(Notice.NOT_ANNOUNCED, article, outcome=outcome, channel=self.settings.channel, cause=cause)
            self.queue.set_fact(ANNOUNCING, 0)

    async def card_of(self, article: Article) -> Screen:
        """Return an article's card. If a bug keeps it from being drawn, log that and return an apology."""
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
        """Edit each of an article's cards in the chat that is out of date."""
        card = await self.card_of(article)
        for message in self.queue.cards(article):
            if message.card != card.card:
                await self.paced(card, message.id)
        self.queue.mark_drawn(article)

    async def paced(self, screen: Screen, replaces: int = 0) -> None:
        """Show a screen, and count it against Telegram's rate limit."""
        self.paced_until = max(self.paced_until, monotonic()) + MESSAGE_SECONDS
        await self.show(screen, replaces)

    async def show(self, screen: Screen, replaces: int = 0, answer_id: int = 0) -> None:
        """Send a screen to the owner, or edit a message into it, and store the message in place of any stored answer.

        News rings, and so does an arrival that comes alone. Raise ChatFault if a retry can help.
        """
        is_arrival = screen.weight == "arrival"
        is_alone = not self.arrived_at or abs(utc_now() - self.arrived_at) >= RING_GAP
        rings = screen.weight == "news" or (is_arrival and is_alone)
        try:
            message_id = await self.telegram.show(self.owner, screen, replaces, rings)
        except Rejected as rejection:
            if not replaces:
                if screen.link:  # the words matter more than the link's preview
                    return await self.show(screen._replace(link=""), 0, answer_id)
                log.error("Telegram refused a message about article %s: %s", screen.article_id, rejection)
                return self.queue.forget_answer(answer_id)
            if "not modified" not in str(rejection):  # the message has most likely been deleted
                self.queue.see_message(BotMessage(replaces, screen.article_id))
                return await self.show(screen._replace(weight="plain"), 0, answer_id)
            message_id = replaces
        self.setbacks.succeeded()
        if is_arrival:
            self.arrived_at = utc_now()
        with suppress(sqlite3.OperationalError), self.queue.transaction():  # a full disk is no reason to send it again
            note_shown(self.queue, screen, message_id)
            self.queue.forget_answer(answer_id)


# == Listener ==========================================================================================================

OWNER = Fact("owner", 0)  # the Telegram user who has paired
PAIRING_CODE = Fact("pairing_code", "")


def owner_of(app: Basis) -> int:
    """Return the owner's Telegram user id, from the settings or else from pairing. Return 0 if there is none."""
    return app.settings.owner or app.queue.fact(OWNER) or last_owner(app.settings.home)


def last_owner(home: Path) -> int:
    """Return the paired owner's id, or 0. It has a file of its own, so that they can be told if queue.db is lost."""
    with suppress(OSError, ValueError):
        return int((home / "owner").read_text())
    return 0


def invitation(queue: Queue) -> str:
    """Return the message with the pairing link, and store a new pairing code if there is none."""
    with queue.transaction():
        code = queue.fact(PAIRING_CODE) or new_uid()
        queue.set_fact(PAIRING_CODE, code)
    link = f"https://t.me/{queue.fact(BOT_NAME)}?start={code}"
    return f"To pair, open this link. Whoever opens it first becomes the owner: {link}"


def pair(queue: Queue, user_id: int, text: str) -> None:
    """Make a user the owner if their message is /start with the pairing code, which is then used up."""
    from hmac import compare_digest

    code = queue.fact(PAIRING_CODE)
    if code and compare_digest(one_line(text).encode(), f"/start {code}".encode()):
        with queue.transaction():
            queue.set_fact(OWNER, user_id)
            queue.set_fact(PAIRING_CODE, "")
            queue.redraw()


# The kinds of entity that Telegram finds in a text without changing it. For any other it has taken signs out.
MERE_MARKS = ("bot_command", "cashtag", "custom_emoji", "email", "hashtag", "mention", "phone_number", "url")
# A message with none of these fields is a service message, like a pin.
FROM_A_PERSON = (
    "text rich_message photo document video audio voice video_note animation sticker "
    "location contact poll dice story checklist"
).split()


def sender_of(message: types.Message) -> int:
    """Return the id of the user who sent a message, or 0."""
    return message.from_user.id if message.from_user else 0


def may_be_cut(message: types.Message | None) -> bool:
    """Return whether a message is so long that it may be a part of a text which the client has split."""
    return message is not None and units_of(message.text or "") >= MESSAGE_UNITS // 2


def goes_on_in(part: types.Message, following: types.Message) -> bool:
    """Return whether a text goes on in the next message, which came with it and would not have fitted into it."""
    is_same_sending = following.chat.id == part.chat.id and following.date - part.date <= timedelta(seconds=2)
    would_not_fit = units_of(part.text or "") + units_of(following.text or "") >= MESSAGE_UNITS - 1
    return may_be_cut(part) and bool(following.text) and is_same_sending and would_not_fit


def gap_after(part: str) -> str:
    """Return the white space that a client has most likely dropped where it split a text after this part."""
    if units_of(part) == MESSAGE_UNITS:  # it found no better place than the limit
        return ""
    if "\n\n" in part[len(part) // 2 :]:  # clients split between paragraphs where they can
        return "\n\n"
    return "\n" if "\n" in part[len(part) // 2 :] else " "


def with_parts_joined(updates: Updates) -> Updates:
    """Return these updates with each split text whole in its first part, and None for its other parts."""
    joined = dict(updates)
    first_id = 0
    for (part_id, part), (next_id, following) in pairwise(updates.items()):
        if not (part and part.message and following and following.message):
            continue
        if goes_on_in(part.message, following.message):
            first_id = part_id if joined[part_id] else first_id
            first = cast("types.Update", joined[first_id])
            so_far = cast("types.Message", first.message)
            text = f"{so_far.text}{gap_after(part.message.text or '')}"
            entities = [
                entity.model_copy(update={"offset": entity.offset + units_of(text)})
                for entity in following.message.entities or ()
            ]
            whole = {"text": f"{text}{following.message.text}", "entities": [*(so_far.entities or ()), *entities]}
            joined[first_id] = first.model_copy(update={"message": so_far.model_copy(update=whole)})
            joined[next_id] = None
    return joined


class Listener(Part):
    """Polls Telegram, and hands the owner's messages and taps to the Conversation.

    aiogram's own start_polling is not used: it confirms updates before they are handled, and dies when offline.
    """

    def __init__(self, outbox: Outbox, waking: Waking):
        from aiogram import Dispatcher

        super().__init__(outbox.app)
        self.telegram = outbox.telegram
        self.outbox = outbox
        self.waking = waking
        self.setbacks = Setbacks(self.queue, POLL_FAULT)
        self.dispatcher = Dispatcher(disable_fsm=True)
        self.dispatcher.message.register(self.on_message)
        self.dispatcher.edited_message.register(self.on_message)
        self.dispatcher.callback_query.register(self.on_tap)
        self.offset: int | None = None  # never stored: Telegram may start again from a lower id
        self.read_since: datetime | None = None  # the waking after which the backlog has been read
        self.is_introduced = False
        self.has_told_deaf = False

    async def step(self) -> float:
        """Poll once, handle the updates, and return the seconds to sleep.

        An update is confirmed only by the next poll, after its effect is stored.
        """
        woke_at = self.waking.since()
        is_behind = woke_at != self.read_since
        try:
            updates = await self.get_updates(woke_at, 0 if is_behind or self.setbacks.failures else 25)
            if is_behind and updates is not None:  # a page may be cut short, so only an empty one proves the end
                self.queue.set_fact(READING, Reading(woke_at.timestamp(), is_done=not updates))
                self.read_since = None if updates else woke_at
            for update_id, update in (await self.with_whole_texts(updates or {})).items():
                if update:
                    await self.dispatcher.feed_update(self.telegram.bot, update)
                self.offset = update_id + 1
            await self.introduce()
        except ChatFault as error:
            fault = error
        except Rejected as error:
            fault = ChatFault(f"Telegram refuses me your messages: {error}.", "away")
        else:
            self.setbacks.succeeded()
            return 0
        is_behind = woke_at != self.read_since  # this pass may have caught up before it failed
        if is_behind:
            self.queue.set_fact(READING, Reading())
        if fault.kind == "conflict" and not self.has_told_deaf:  # sending still works
            self.queue.tell(Notice.DEAF, cause=str(fault))
            self.has_told_deaf = True
        wait = self.setbacks.failed(fault)
        if is_behind and not fault.wait:  # overdue articles may be waiting for the backlog
            return min(wait, 2)
        return wait

    async def get_updates(self, woke_at: datetime, wait: int) -> Updates | None:
        """Return the next updates, or None if the machine was suspended meanwhile, which kills the connection."""
        request = asyncio.create_task(self.telegram.get_updates(self.offset, wait))
        try:
            while not request.done() and self.waking.since() == woke_at:
                await asyncio.wait([request], timeout=1)
            return request.result() if request.done() else None
        finally:
            request.cancel()

    async def with_whole_texts(self, updates: Updates) -> Updates:
        """Return these updates with split texts joined. If the last may have a part to come, wait a moment for that."""
        known = 0
        while len(updates) > known and (last := updates[next(reversed(updates))]) and may_be_cut(last.message):
            known = len(updates)
            await asyncio.sleep(SPLIT_SECONDS)
            updates |= await self.telegram.get_updates(self.offset, 0)  # the same offset confirms none of them
        return with_parts_joined(updates)

    async def introduce(self) -> None:
        """Set the bot's menu, store its name, and print the pairing link if it has no owner. This is done once."""
        if not self.is_introduced:
            self.queue.set_fact(BOT_NAME, await self.telegram.introduce())
            self.is_introduced = True
            if not self.outbox.enter_chat():
                print(invitation(self.queue), flush=True)

    async def on_message(self, message: types.Message, event_update: types.Update) -> None:
        """Answer a new or edited message in the owner's private chat. Others are ignored, except one that pairs."""
        sender = sender_of(message)
        if message.chat.id != sender or not any(getattr(message, kind, None) for kind in FROM_A_PERSON):
            return
        if not self.outbox.enter_chat():
            pair(self.queue, sender, message.text or "")
        if sender != self.outbox.enter_chat():
            return
        replied = message.reply_to_message
        is_edit = bool(event_update.edited_message)
        sent_at = message.date
        if is_edit and message.edit_date:
            sent_at = datetime.fromtimestamp(message.edit_date, UTC)
        text = message.text or message.caption or ""
        entities = message.entities or message.caption_entities or ()
        said = OwnerMessage(
            id=message.message_id,
            text=text.strip(),
            sent_at=sent_at,
            replied_to=replied.message_id if replied else 0,
            replied_text=(replied.text or "") if replied and sender_of(replied) != sender else "",
            is_edit=is_edit,
            is_formatted=any(entity.type not in MERE_MARKS for entity in entities),
            is_forwarded=bool(message.forward_origin),
        )
        await self.outbox.answer(await self.handle(event_update, said))

    async def with_file(self, said: OwnerMessage, message: types.Message) -> OwnerMessage:
        """Download a message's file, if it has a new one, and return `said` with it as a picture or an article."""
        largest_photo = max(message.photo or (), key=lambda size: size.width * size.height, default=None)
        file = largest_photo or message.document or message.video or message.audio
        if not file:
            return said
        said = said._replace(file_id=file.file_unique_id, album_id=message.media_group_id or "")
        before = self.queue.heard(said.id)
        if said.is_edit and (not before or before.file_id in ("", said.file_id)):  # only its caption may be new
            return said
        name = basename(one_line(getattr(file, "file_name", "") or ""))
        mime_type = getattr(file, "mime_type", "image/") or ""  # a photo has no such field
        if name.lower().endswith((*MEDIA, ".heif", ".dng")) or re.match("image/|video/|audio/", mime_type):
            return said._replace(picture=await self.get_picture(Picture(said.id, name), file))
        return said._replace(source=await self.get_article(source_named("upload", name or "index.md"), file))

    async def get_picture(self, picture: Picture, file: ChatFile) -> Picture:
        """Download a picture and keep a copy. Return it with the copy's digest, or with the reason it was refused."""
        try:
            data = await self.telegram.download(file, check_image_size)
            picture = picture.with_format(data)
        except Refused as refusal:
            return picture._replace(fault=str(refusal))
        return picture._replace(digest=await in_thread(partial(keep_copy, data, self.settings.home)))

    async def get_article(self, source: Source, file: ChatFile) -> Source:
        """Download a Markdown file or an archive. Return it ready for the intake, or with the reason it was refused."""
        try:
            check_markdown(source.key)
            if source.key.lower().endswith(ARCHIVES):
                data = await self.telegram.download(file, check_image_size)
                source = await in_thread(partial(read_archive, source, data, self.settings.home, self.site))
            else:
                source = source._replace(text=await self.telegram.download(file, check_size))
        except Refused as refusal:
            return source._replace(fault=str(refusal))
        except OSError as error:
            return source._replace(fault=f"It cannot be unpacked: {error.strerror}.")
        return await self.app.intake.prepare(source, monotonic(), CHAT_LOOK_SECONDS)

    async def on_tap(self, query: types.CallbackQuery, event_update: types.Update) -> None:
        """Answer the owner's tap on a button. Anyone else's is acknowledged, and does nothing."""
        answer = Answer()
        message = query.message
        if message and query.from_user.id == message.chat.id == self.outbox.enter_chat():
            answer = await self.handle(event_update, read_tap(message.message_id, query.data or ""))
        toast = asyncio.create_task(self.telegram.toast(query.id, answer.toast))
        await self.outbox.answer(answer)
        await toast

    async def handle(self, update: types.Update, incoming: OwnerMessage | Tap) -> Answer:
        """Act on a message or a tap, and return the answer. Only damage to the queue is raised.

        The effect, the answer and the update's id are stored in one transaction, so that a kill loses no answer and a
        replay changes nothing twice. Any other error becomes an apology, since an update that stopped the daemon would
        come again at each start.
        """

        def once() -> Answer:
            if not self.queue.see_update(update.update_id):
                return Answer()
            return stored(self.queue, Conversation(self.app).answer(incoming))

        try:
            if isinstance(incoming, Tap):
                await self.outbox.until_sent(incoming.message_id)
            else:
                incoming = await self.with_file(incoming, cast("types.Message", update.event))
                await self.outbox.until_sent(incoming.replied_to)
            return await self.watch.attempt(once, CHAT_LOOK_SECONDS)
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


class RedactingFormatter(logging.Formatter):
    """A log formatter that hides tokens and passwords."""

    def format(self, record: logging.LogRecord) -> str:
        """Return a formatted log record with its secrets redacted."""
        return redact(super().format(record))  # tracebacks too: aiogram's and git's errors can hold secrets


def start_logging(level: int) -> None:
    """Send the log to stderr from this level up, with secrets redacted."""
    handler = logging.StreamHandler()
    handler.setFormatter(RedactingFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler], force=True)
    log.setLevel(level)


def wake_daemon(home: Path) -> bool:
    """Wake the daemon through its pipe. Return False if none is running: the pipe opens only while one reads it."""
    try:
        pipe = os.open(home / "wake", os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return False
    with suppress(OSError):  # full, so it has been woken already
        os.write(pipe, b".")
    os.close(pipe)
    return True


def tell_systemd(message: str) -> None:
    """Send a status such as READY=1 to systemd, if it started this process. A failure is ignored."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection:
            connection.setblocking(False)
            connection.sendto(message.encode(), re.sub("^@", "\0", address))


class Loops(asyncio.TaskGroup):
    """A task group whose tasks each repeat one pass for ever. If one of them dies, they all do."""

    def __init__(self, on_disk_trouble: Callable[[Exception], Awaitable[None]]):
        super().__init__()
        self.on_disk_trouble = on_disk_trouble
        self.bells: list[asyncio.Event] = []
        self.tasks: list[asyncio.Task[None]] = []

    def start(self, *steps: Pass, on_change: bool = True) -> None:
        """Start a loop for each step. With `on_change`, `ring` ends its sleep."""
        for step in steps:
            bell = asyncio.Event()
            if on_change:
                self.bells.append(bell)
            self.tasks.append(self.create_task(self.repeat(step, bell)))

    def ring(self) -> None:
        """Wake the loops that wait for a change to the queue."""
        for bell in self.bells:
            bell.set()

    def stop(self) -> None:
        """Cancel all the loops."""
        for task in self.tasks:
            task.cancel()

    async def repeat(self, step: Pass, bell: asyncio.Event) -> None:
        """Call `step` for ever, and sleep for the seconds it returns or until `bell` is set.

        It is retried after a refusal or disk trouble. Any other error is raised.
        """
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
            if seconds:
                await finishes_within(bell.wait(), seconds)
            else:
                await asyncio.sleep(0)


class Daemon(Part):
    """The long-running process: the sweep and the loops around it, which meet only through the queue."""

    def __init__(self, app: App):
        super().__init__(app)
        self.waking = Waking()
        self.loops = Loops(self.alarm)
        self.sweep = Sweep(app)
        self.rehearsal = Rehearsal(app)
        self.reviewer = Reviewer(app)
        self.follow_ups = FollowUps(app)
        self.telegram = self.outbox = self.listener = None
        if app.settings.token:
            self.telegram = Telegram(app.settings)
            self.outbox = Outbox(app, self.telegram, self.loops.ring)
            self.listener = Listener(self.outbox, self.waking)
            self.sweep.backlog = Backlog(app, self.waking)
        self.alarmed_at = self.tidied_at = self.beat_at = -math.inf
        self.trouble_mark = app.settings.home / "disk-trouble"  # a file's time can be set even on a full disk
        self.commits = 0  # queue.db's count of commits at the last pulse...
        self.stamp = Stamp()  # ...and its stamp

    async def run(self, stop: asyncio.Event) -> bool:
        """Run the loops until `stop` is set or queue.db is swapped or damaged. Return False if a loop has crashed."""
        self.config.forget_fault()
        self.queue.set_fact(HAS_NO_CHAT, not self.telegram)
        self.trouble_mark.touch()
        os.utime(self.trouble_mark, (0, 0))
        chat = "" if self.telegram else " No token is set, so notices go to this log."
        try:
            async with self.loops:
                with self.listening():
                    self.start()
                    log.info("DVLAW %s is running, and publishes to %s.%s", __version__, self.settings.site_name, chat)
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

    def start(self) -> None:
        """Start all of the daemon's loops."""
        start = self.loops.start
        for part in (self.sweep, self.rehearsal, self.reviewer, self.app.prover, self.follow_ups):
            start(part.step)
        start(self.log_notices)
        start(self.app.file_watcher.step, self.pulse, self.heartbeat, on_change=False)
        if self.outbox and self.listener:
            start(self.outbox.step)
            start(self.listener.step, on_change=False)

    async def wind_down(self) -> None:
        """Give the publish, follow-ups and messages that are in progress a moment to finish, then stop the loops."""
        await self.sweep.stop()
        await self.follow_ups.finish(seconds=10)
        await self.log_notices()
        deadline = monotonic() + 3
        while self.outbox and self.outbox.is_busy() and monotonic() < deadline:
            await asyncio.sleep(0.05)
        self.loops.stop()

    @contextmanager
    def listening(self) -> Iterator[None]:
        """During a block, wake the loops when this process changes the queue or another writes to the wake pipe."""
        loop = asyncio.get_running_loop()
        wake = self.settings.home / "wake"
        if not wake.is_fifo():
            wake.unlink(missing_ok=True)
            os.mkfifo(wake, 0o600)
        pipe = os.open(wake, os.O_RDWR | os.O_NONBLOCK)

        def woken() -> None:
            os.read(pipe, 65536)
            self.loops.ring()

        loop.add_reader(pipe, woken)
        self.queue.on_change(self.loops.ring)
        try:
            yield
        finally:
            loop.remove_reader(pipe)
            os.close(pipe)

    async def alarm(self, error: Exception) -> None:
        """Mark that the disk cannot be written, and tell the log and the owner at most once an hour.

        With the disk full no event can be stored, so this one notice goes straight out.
        """
        with suppress(OSError):
            os.utime(self.trouble_mark)
        if monotonic() - self.alarmed_at > 3600:
            self.alarmed_at = monotonic()
            text = f"⚠️ I cannot write to the disk ({error}). Nothing goes out until I can. Is it full?"
            log.error(text)
            if self.outbox:
                await self.outbox.answer(Answer(Screen(text, weight="news")))

    async def pulse(self) -> float:
        """Feed systemd's watchdog, check queue.db, and tidy the images once a day. Return the seconds to sleep."""
        if is_turning(self.settings):
            tell_systemd("WATCHDOG=1")
        self.waking.since()  # it takes a long gap between two calls for a suspend
        commits = self.queue.check()
        stamp = stamp_of(self.queue.file)
        was_overwritten = stamp != self.stamp and commits == self.commits  # SQLite would have counted a commit
        self.commits = commits
        self.stamp = stamp
        if was_overwritten:
            self.queue.check_whole()
        if monotonic() - self.tidied_at > 86400:
            self.tidied_at = monotonic()
            tidy_images(self.settings.home, self.queue.images_in_use(utc_now() - KEEP_IMAGES_FOR))
        return min(int(os.environ.get("WATCHDOG_USEC", 10**9)) / 3e6, 3)

    async def heartbeat(self) -> float:
        """Fetch the heartbeat URL if that is due and all checks pass. Return the seconds to sleep."""
        url = self.settings.heartbeat
        if url and monotonic() - self.beat_at >= HEARTBEAT_SECONDS:
            self.queue.check_disk()
            if all(check.ok for check in run_checks(self.app, running=True)) and self.watch.health.write_fault == "":
                self.beat_at = monotonic()
                try:
                    await fetch_page(url)
                except Failed as error:
                    log.warning("The heartbeat could not be fetched: %s", error)
        return min(HEARTBEAT_SECONDS, 10 if self.beat_at > 0 else 2)

    async def log_notices(self) -> float:
        """Log the new notices, and mark them as sent if there is no chat. Return the seconds to sleep."""
        if events := self.queue.events_after(self.queue.fact(LOGGED_EVENT)):
            with self.queue.transaction():
                self.queue.set_fact(LOGGED_EVENT, events[-1].id)
                if not self.telegram:
                    self.queue.mark_sent(*events)
        for event in events:
            text = event.full_text
            if event.notice.value.quotes_text:  # an article's words stay out of the log
                text = event.text.partition("\n")[0]
            log.info(one_line(text))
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
    """Ask in the terminal until the answer is valid for a setting, and return it. A token is not echoed."""
    from getpass import getpass

    ask = getpass if key == "token" else input
    while True:
        answer = ask(f"{question}: ").strip() or default
        if key == "site" and answer and not is_url(answer):
            answer = os.path.abspath(os.path.expanduser(answer))
        try:
            read_setting(key, answer)
            return answer
        except BadSettings as error:
            print(f"  {error}")


def says_yes(question: str, default: str) -> bool:
    """Ask a question in the terminal, and return whether the answer is yes. An empty answer is `default`."""
    return (input(f"  {question} [{default}]: ").strip().lower() or default) in ("y", "yes")


async def try_site(settings: Settings) -> Site | None:
    """Check that the site can be read and pushed to, and print the outcome. Return the site, or None if not."""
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


def ask_build(settings: Settings, site: Site) -> tuple[str, ...]:
    """Offer the site's usual build command. Return it if the author agrees and it works, or else ().

    It runs the site's code, so it is not even tried before a yes.
    """
    command = usual_build(site)
    question = f"May I run `{shlex.join(command)}` on a copy of the site, to prove each post days ahead?"
    if not command or not says_yes(question, "yes"):
        return ()
    settings = replace(settings, build=command)
    try:
        error = asyncio.run(Workshop(settings, site, make_publisher(settings)).build(None))
    except SiteFault as fault:
        error = str(fault)
    if error:
        print(f"  The site does not build here. Set build in dvlaw.toml once it does.\n{error}")
        return ()
    print("  The site builds.")
    return command


def ask_url(has_build: bool) -> str:
    """Ask for the `url` setting, and return it or "". Without a build command it must have {slug}."""
    if has_build:
        return ask_setting("url", "The site's address, like https://example.com/ [no live check]")
    question = "A post's address, like https://example.com/posts/{slug}/ [no live check]"
    while (url := ask_setting("url", question)) and "{slug}" not in url:
        print("  It needs {slug} where a post's own name goes.")
    return url


def first_run(home: Path) -> None:
    """Ask for the main settings in the terminal, try them, and write dvlaw.toml."""
    print("Welcome to DVLAW. Press Enter to take what is in brackets.")
    token = ""
    if not os.environ.get("DVLAW_TOKEN"):
        token = ask_setting("token", "The bot's token from @BotFather, hidden as you type [no chat]")
    while True:
        remote = ask_setting("site", "Your site's git URL or checkout [a built-in site, to try things]")
        settings = Settings(home, token, site=remote)
        site = asyncio.run(try_site(settings))
        if site or says_yes("Keep it all the same?", "no"):
            break
    build = ask_build(settings, site) if site else ()
    url = ask_url(bool(build))
    zone = machine_zone().key
    zone = ask_setting("timezone", f"Your time zone [{zone}]", zone)
    answers = {"token": token, "site": remote, "build": build, "url": url, "timezone": zone}
    lines = {key: f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in answers.items()}
    if not build:
        lines["build"] = '# build = ["hugo"]'
    file = home / "dvlaw.toml"
    file.touch(0o600)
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
    "--back": {"metavar": "N", "type": int, "help": "print the text that it had N texts ago, as it arrived"},
    "--from": {"dest": "since", "metavar": "WHEN", "help": "begin the pause then, and move what falls in it"},
    "--until": {"metavar": "WHEN", "help": "end the pause then"},
}
SWITCHES = {  # the options that take no value, with their help
    "--anyway": "even in a full day or week, and in spite of any doubt",
    "--wait": "stay until it is published, and publish it if no daemon runs",
    "--paused": "those that a pause has held or would hold, in their old order",
    "--ics": "print a calendar",
    "--all": "published and dropped articles too",
    "--json": "print JSON, for a program to read",
}
ARGUMENTS |= {name: {"action": "store_true", "help": text} for name, text in SWITCHES.items()}
GOOD_NEWS = (Notice.PUBLISHED, Notice.CORRECTED, Notice.TAKEN_DOWN, Notice.LIVE, Notice.CORRECTION_LIVE)  # for stdout
BAD_ENDINGS = (Notice.FAILED, Notice.EXPIRED, Notice.HELD, Notice.HELD_TOO, Notice.IN_DOUBT, Notice.NOT_REVISED)


class Report(NamedTuple):
    """What came of a command, for one article or file. With any refusal, the command exits with 1."""

    article_id: int = 0
    refusal: Refused | None = None
    file: str | None = None


class Command(NamedTuple):
    """A subcommand of dvlaw's: one of COMMANDS, or one of VERBS, which `run_verb` runs."""

    run: Callable[[App, Namespace], Awaitable[list[Report] | None]]
    arguments: str  # keys of ARGUMENTS
    purpose: str
    json_shape: Literal["object", "array", ""] = ""  # how --json prints its reports; "" if it prints its own JSON


def warn(text: str) -> None:
    """Print a text to stderr, with its secrets redacted."""
    print(redact(text), file=sys.stderr)


def say(article_id: int, text: str) -> None:
    """Print a text to stdout, with an article's id at the start of each line."""
    for line in text.splitlines():
        print(article_id, line, flush=True)


def as_command(choice: Button, article_id: int, args: Namespace) -> str:
    """Return the shell command that does what a button does, with ID or WHEN in place of what is not known."""
    verb = choice.verb
    article = str(article_id or "ID")
    is_about_a_time = args.command in VERBS and "WHEN" in VERBS[args.command].takes
    phrase = args.at or " ".join(args.words if is_about_a_time else ())
    if verb == AGREE:
        return "dvlaw fill --paused"
    if verb in ("schedule", "anyway"):
        phrase = choice.argument
    schedule = f"dvlaw schedule {article} '{phrase.replace(chr(39), '’') or 'WHEN'}'"
    if verb == "schedule":
        return schedule
    if verb == "folder":
        return f"{schedule} --in {shlex.quote(choice.argument)}"
    if verb in ("anyway", "accept"):
        return f"{schedule} --anyway"
    argument = phrase if verb in ("omit", "prove") else choice.argument
    return shlex.join(filter(None, ["dvlaw", verb, article if VERBS[verb].of_article else "", argument]))


def explain(refusal: Refused, article_id: int, args: Namespace) -> str:
    """Return a refusal's message, followed by a shell command for each of its choices."""
    choices = (f"  {choice.label}: {as_command(choice, article_id, args)}" for choice in refusal.choices)
    return as_lines(str(refusal), *choices)


def json_of(standing: Standing) -> dict[str, object]:
    """Return the fields that --json prints for an article."""
    article = standing.article
    settings = standing.snapshot.settings
    source = article.source if article.came_by == "file" else f"{article.came_by}:{article.source}"
    reason = article.reason
    if not reason and standing.problem and article.stage == FINISHED:
        reason = str(standing.problem)
    url = ""
    needs_day = "{" in settings.url.replace("{slug}", "")
    if article.published_at or article.planned_publish_at or not needs_day:
        url = url_of(article, settings, standing.snapshot.site)
    columns = "id title stage state planned_publish_at published_at"
    return {column: getattr(article, column) for column in columns.split()} | {
        "path": standing.path,
        "commit": article.commit_id or None,
        "source": source if article.came_by else None,
        "reason": reason or None,
        "url": url or None,
    }


def json_of_report(report: Report, app: App, args: Namespace) -> dict[str, object]:
    """Return what --json prints for a report: its file, its error and choices, and its article's fields."""
    article_id, refusal, file = report
    result: dict[str, object] = {} if file is None else {"file": file}
    choices = refusal.choices if refusal else ()
    result["error"] = redact(str(refusal)) if refusal else None
    result["choices"] = [{"label": choice.label, "command": as_command(choice, article_id, args)} for choice in choices]
    if article_id:
        result |= json_of(app.scheduler.standing(app.queue.get(article_id)))
    return result


def print_json(value: object) -> None:
    """Print a value as one line of JSON, with times in ISO format."""
    print(json.dumps(value, default=datetime.isoformat))


async def run_and_report(app: App, args: Namespace) -> bool:
    """Run the command that `args` names, and print its refusals and any JSON. Return False if anything was refused."""
    command = all_commands()[args.command]
    as_json = command.json_shape and args.json
    told = app.queue.last_event_id()
    with redirect_stdout(io.StringIO() if as_json else sys.stdout):
        try:
            reports = await command.run(app, args) or []
        except Refused as refusal:
            named = app.queue.select("id = ?", args.id.removeprefix("#"))
            reports = [Report(named[0].id if named else 0, refusal)]
            as_json = args.json
    for event in app.queue.events_after(told):
        if event.notice is Notice.HELD and event.article_id not in (report.article_id for report in reports):
            warn(event.text)
        elif event.notice is Notice.UNFINISHED:
            reports.append(Report(0, Refused(event.text)))
    for article_id, error, file in reports:
        if error:
            prefix = f"{one_line(file)}: " if file and not article_id else ""
            warn(prefix + explain(error, article_id, args))
    if as_json:
        objects = [json_of_report(report, app, args) for report in reports]
        print_json(objects if command.json_shape == "array" else objects[0])
    return not any(report.refusal for report in reports)


async def freshen(watch: SiteWatch) -> None:
    """Look at the site if the cached view of it is too old, and warn if that fails.

    A site that is away stops no command: the daemon reports it when it matters.
    """
    if watch.age >= TRUST_SITE_FOR:
        await watch.look_since(monotonic(), COMMAND_LOOK_SECONDS)
    if watch.age >= TRUST_SITE_FOR:
        warn(f"The site could not be checked. {watch.health.look_fault or 'It is slow to answer.'}")


def warn_if_no_daemon(app: App) -> None:
    """Wake the daemon, or warn that none is running."""
    if not wake_daemon(app.settings.home):
        warn("No daemon is running, so nothing goes out until you start one: dvlaw run")


async def attempt(app: App, action: Callable[[], T]) -> T:
    """Run an action in one transaction with `SiteWatch.attempt`, waiting for the site as long as a command may."""
    return await app.watch.attempt(action, COMMAND_LOOK_SECONDS)


async def article_named(app: App, args: Namespace) -> Article:
    """Return the article that a command's ID names, and put its number in the ID's place."""
    article = await attempt(app, partial(find_article, app, args.id))
    args.id = str(article.id)
    return article


def lines_in(args: Namespace, verb: str, article_id: int, words: str) -> list[Line]:
    """Return the lines of the request that a command stands for. The last is the verb's, and --in adds one first."""
    if args.since:
        words += f" from {args.since}"
    if args.until:
        words += f" until {args.until}"
    if args.paused:
        words += " paused"
    if args.anyway and verb == "schedule":
        verb = "go"
    line = Line(verb, article_id, words.strip())
    if args.folder:
        return [Line("folder", article_id, args.folder), line]
    return [line]


async def see_through(app: App, article_id: int, told: int) -> Refused | None:
    """Wait for a post's correction or take-down, and return any refusal. Notices after event `told` are printed."""
    await wait_for(app, [article_id], told, utc_now())
    cause = last_bad_ending(app, article_id, told)
    return Refused(cause) if cause else None


def names_days(args: Namespace) -> bool:
    """Return whether a command says from when it is to hold, with --from or with words of its own."""
    return bool(args.since or args.words)


def is_brake(args: Namespace) -> bool:
    """Return whether a command only stops things. With words of its own, such as days, it may move articles too."""
    return args.command in VERBS and VERBS[args.command].is_brake and not names_days(args)


async def run_verb(app: App, args: Namespace) -> list[Report]:
    """Run one of VERBS as a command, print what came of it, and return a report for each article concerned."""
    verb = VERBS[args.command]
    newest_id = app.queue.newest_id()
    told = app.queue.last_event_id()
    article = await article_named(app, args) if verb.of_article else None
    if not is_brake(args):
        if article:
            article = await app.file_watcher.up_to_date(article)
        await freshen(app.watch)
    lines = lines_in(args, args.command, article.id if article else 0, " ".join(args.words))
    request = Request(lines, accepts_offers=names_days(args), goes_anyway=args.anyway)
    screen, _, changed, effects, *_ = await attempt(app, partial(carry_out, app, request))
    moved = [move.after for move in effects.moves]
    if any(after.state == "scheduled" for after in moved):
        warn_if_no_daemon(app)
    if article and article.is_live and app.queue.get(article.id).is_live:
        return [Report(article.id, await see_through(app, article.id, told))]
    if verb.is_plan or not article:
        buttons = chain(*screen.rows)
        offers = (f"{button.label}: {as_command(button, 0, args)}" for button in buttons if not button.article_id)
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

    def leaves(article: Article) -> bool:
        return article.id not in ids and is_left_for_daemon(article, settings, started)

    async def unless_a_daemon_runs(step: Pass) -> float:
        return 0.5 if wake_daemon(settings.home) else min(await step(), 0.5)

    async def give_up(error: Exception) -> None:
        raise error

    start_logging(logging.WARNING)
    sweep = Sweep(app, leaves)
    follow_ups = FollowUps(app)
    async with Loops(give_up) as loops:
        for step in (sweep.step, app.prover.step, follow_ups.step, *more_steps):
            loops.start(partial(unless_a_daemon_runs, step))
        yield
        await sweep.stop()
        loops.stop()
    if not wake_daemon(settings.home):
        for article in map(app.queue.get, {pending.article_id for pending in app.queue.pending_jobs()}):
            if lacks_address(article, settings):
                await app.prover.prove(article)
        await follow_ups.finish(HOOK_SECONDS + 5)


async def wait_for(app: App, ids: Sequence[int], told: int, started: datetime) -> None:
    """Wait until these articles are out of the queue, and print the notices about them that follow event `told`."""

    def report() -> None:
        nonlocal told
        for event in app.queue.events_after(told):
            told = event.id
            is_good = event.notice in GOOD_NEWS
            if event.article_id not in ids:
                if is_good and not wake_daemon(app.settings.home):
                    warn(event.text)  # this process has published an overdue article too
            elif is_good:
                say(event.article_id, event.full_text)
            elif event.notice not in (*BAD_ENDINGS, Notice.ANNOUNCEMENT):
                warn(event.text)

    next_due = first_of(app.scheduler.timetable().due_times())
    more_steps = [Rehearsal(app).step] if next_due and next_due > utc_now() else []
    async with standing_in(app, ids, started, *more_steps):
        while any(app.queue.get(article_id).state in QUEUED_STATES + REVISING_STATES for article_id in ids):
            report()
            await asyncio.sleep(0.02)
    report()


# == Backups ===========================================================================================================

BACKED_UP = re.compile(r"queue\.db|dvlaw\.toml|owner|images/[0-9a-f]{16}(\.uncleaned)?")  # in the home


def back_up(queue: Queue, file: Path) -> None:
    """Write a zip file with a checked copy of the queue, the settings, the owner's id and the images.

    It is safe to copy the images after the queue, since none that the queue names is ever changed.
    """
    home = queue.file.parent
    with TemporaryDirectory(dir=home, prefix=".backup-") as scratch, writing_whole(file) as stream:
        database = Path(scratch, "queue.db")
        queue.copy_to(database)
        with closing(Queue(database)) as copy:
            copy.check_whole()
        with zipfile.ZipFile(stream, "w", strict_timestamps=False) as archive:
            archive.write(database, "queue.db")
            for path in (*home.glob("*"), *home.glob("images/*")):
                name = str(path.relative_to(home))
                if BACKED_UP.fullmatch(name) and name != "queue.db":
                    with suppress(FileNotFoundError):  # it was not in use, and has just been tidied away
                        archive.write(path, name)


def unpack_backup(file: Path, folder: Path) -> Queue:
    """Extract a backup into a folder, and return its queue, open. Raise Refused if any of it is unusable."""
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
    """Back up the home before a restore, and return the backup's path. A damaged queue is moved into a folder."""
    kept = home / f"replaced-{utc_now():%Y%m%d-%H%M%S}-{new_version()}.zip"
    try:
        with closing(Queue(home / "queue.db", may_migrate=not wake_daemon(home))) as queue:
            back_up(queue, kept)
    except (QueueTrouble, sqlite3.DatabaseError) as error:
        if not is_damage(error):
            raise
        kept = kept.with_suffix("")
        kept.mkdir()
        for file in (*home.glob("queue.db*"), *home.glob("dvlaw.toml")):
            if file.suffix == ".toml":
                shutil.copy(file, kept)
            else:
                file.rename(kept / file.name)
    return kept


async def restore(home: Path, file: Path) -> None:
    """Replace the home's queue, settings and images with a backup's, and hold the articles that are overdue in it.

    The backup catches up with the site in a scratch folder, and then becomes the queue in one commit, which a running
    daemon sees. Raise Refused if the file is not a whole backup.
    """
    for leftover in home.glob(".restore-*"):  # of a restore that was killed
        shutil.rmtree(leftover, ignore_errors=True)
    with (
        TemporaryDirectory(dir=home, prefix=".restore-") as scratch,
        closing(unpack_backup(file, Path(scratch))) as queue,
    ):
        async with taking_turns(home / "sweep.lock"):
            kept = set_aside(home)
            (home / "images").mkdir(exist_ok=True)
            for path in Path(scratch).rglob("*"):
                if path.is_file() and not path.name.startswith("queue.db"):
                    write_whole((home / path.relative_to(scratch)).resolve(), path.read_bytes())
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


# == Commands ==========================================================================================================


async def read_named(app: App, file: str, asked_at: float) -> Source:
    """Read the article in a file or text bundle that is named on the command line, and return it as a source."""
    folder, name = os.path.split(text_of_bundle(os.path.abspath(file)))
    return await app.intake.read(os.path.join(os.path.realpath(folder), name), asked_at, COMMAND_LOOK_SECONDS)


async def in_checkout(app: App, source: Source, asked_at: float) -> tuple[Source, str]:
    """Return the source to take for a file, and a warning or "".

    A file among the posts of the author's checkout stands for the draft that was pushed, if one was. Raise Refused if
    it is a published post.
    """
    inside = source.key.removeprefix(os.path.realpath(app.settings.site_name) + "/")
    if inside == source.key or source.fault or not app.layout.has_post_at(inside):
        return source, ""
    await app.watch.look_since(asked_at, COMMAND_LOOK_SECONDS)
    if draft := app.queue.from_source("site", inside):
        pushed = app.queue.text(draft.bases.get("source", draft.text_id)).data
        warning = ""
        if pushed.split() != source.text.split():
            warning = f"{source.label} differs from the draft in the site. What goes out is the latest text pushed."
        return source_named("site", inside, pushed), warning
    if inside in app.site.files:
        raise Refused("It is already published in the site, and never goes out again.")
    return source, (
        f"{source.label} is in the site's checkout but not pushed. Once published, it will be in the way of "
        "your next pull. Push it as a draft, or move it out of the checkout."
    )


async def take_named(app: App, file: str, stage: str, asked_at: float) -> tuple[Article, str]:
    """Add or update the article in a file, and return it with a warning or "". Raise Refused if it is not taken.

    Its author says that it is whole by naming it, so there is no wait for the file to settle.
    """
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


async def command_add(app: App, args: Namespace) -> list[Report]:
    """Add or update the files, schedule them with --at, and wait with --wait. Return a report for each file."""
    started = utc_now()
    asked_at = monotonic()
    told = app.queue.last_event_id()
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
        return [Report(number, error or why_not_out(app, number, told), file) for number, error, file in reports]
    if args.at and done:
        warn_if_no_daemon(app)
    return reports


async def add_file(app: App, file: str, args: Namespace, started: datetime, asked_at: float) -> Report:
    """Add one file with the options of `dvlaw add`, and print the outcome and any warnings. A refusal is reported."""
    try:
        article, warning = await take_named(app, file, args.stage or "", asked_at)
    except Refused as error:
        return Report(0, error, file)
    refusal = None
    outcome = outcome_view(article, app.scheduler.snapshot())
    lines = lines_in(args, "schedule", article.id, args.at or "")
    if not args.at:
        lines.pop()
    try:
        if article.dispute.cause:
            app.scheduler.standing(article).preflight()
        for line in lines:  # one at a time, so that the folder stays even if the time is refused
            outcome, *_ = await attempt(app, partial(carry_out, app, Request([line])))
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
        warnings += standing.notes
        if not refusal:
            warnings += [doubt.cause for doubt in standing.doubts]
        if standing.problem and str(standing.problem) != str(refusal):
            warnings.append(explain(standing.problem, article.id, args))
    for warning in warnings:
        warn(f"⚠️ {warning}")
    return Report(article.id, refusal, file)


def last_bad_ending(app: App, article_id: int, told: int) -> str:
    """Return the last notice after event `told` that says why an article or a change to it did not go out, or ""."""
    for event in reversed(app.queue.events_after(told)):
        if event.article_id == article_id and event.notice in BAD_ENDINGS:
            return event.text
    return ""


def why_not_out(app: App, article_id: int, told: int) -> Refused | None:
    """Return a refusal that says why an article is not published, or None if it is."""
    standing = app.scheduler.standing(app.queue.get(article_id))
    if standing.article.state == "published":
        return None
    cause = last_bad_ending(app, article_id, told) or outcome_view(standing.article, standing.snapshot).text
    choices = standing.problem.choices if standing.problem else ()
    return Refused(f"Not published. {cause}", *choices)


async def command_update(app: App, args: Namespace) -> list[Report]:
    """Correct a published post with a file's text, and wait for that. Raise Refused if it is not published."""
    article = await article_named(app, args)
    told = app.queue.last_event_id()
    next_state(article, "update")
    source = await read_named(app, args.file, monotonic())

    def correct() -> Refused | None:
        revised = app.intake.take(source, into=app.queue.update(app.queue.get(args.id), revisions=[]))
        try:
            send_corrections(app, Request(goes_anyway=args.anyway))
        except Question as question:  # the edit stays, set aside, until `dvlaw keep` answers
            app.queue.update(revised, reason="A correction waits for you to say which text to keep.")
            return question
        return None

    return [Report(article.id, await attempt(app, correct) or await see_through(app, article.id, told))]


async def command_check(app: App, args: Namespace) -> list[Report]:
    """Build the site with an article in it, and print its address. Raise Refused if it does not build."""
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


async def command_list(app: App, args: Namespace) -> None:
    """Print the agenda as text, as JSON or as a calendar."""
    articles = app.queue.everything() if args.all else app.queue.in_state(*OPEN_STATES, *REVISING_STATES)
    snapshot = app.scheduler.snapshot()
    timetable = app.scheduler.timetable()
    if args.ics:
        sys.stdout.buffer.write(calendar_of(articles, app.queue.fact(QUEUE_ID)))
    elif args.json:
        print_json([json_of(app.scheduler.standing(article, snapshot=snapshot)) for article in articles])
    else:
        lines = agenda_lines(articles, refused_in_inbox(app.queue, app.settings.home), timetable)
        print(agenda_text(lines, timetable, snapshot))


async def command_show(app: App, args: Namespace) -> None:
    """Print an article as it would be committed, or with --back one of its earlier texts."""
    article = await app.file_watcher.up_to_date(await article_named(app, args))
    if args.back:
        text = app.queue.earlier_text(article, args.back).data
    else:
        if article.is_live:
            await attempt(app, lambda: app.live.freshly_read(app.queue.get(article.id), "land"))
        post = await attempt(app, lambda: app.scheduler.preview(app.queue.get(article.id)))
        text = post.text
    if args.json:
        print_json(json_of_report(Report(article.id), app, args) | {"text": text.decode()})
    else:
        sys.stdout.buffer.write(text)


async def command_when(app: App, args: Namespace) -> None:
    """Print the time that a phrase stands for. Raise Refused if it cannot be read."""
    timetable = app.scheduler.timetable()
    at = timetable.read_phrase(" ".join(args.phrase))
    if isinstance(at, SlotWindow):
        at = timetable.choose_time(None, at)
    print(f"{say_time(at, timetable.zone, timetable.now)} = {at.isoformat(timespec='seconds')}")


async def command_status(app: App, args: Namespace) -> list[Report]:
    """Print the health checks. Return a report with a refusal if any has failed."""
    settings = app.settings
    app.queue.check_whole()
    if not app.site.revision and not app.watch.health.looked_at and not wake_daemon(settings.home):
        await app.watch.look_since(monotonic(), CHAT_LOOK_SECONDS)
    await ask_for_status(app)
    checks = run_checks(app, running=wake_daemon(settings.home))
    if settings.token and not owner_of(app):
        pairing = invitation(app.queue) if app.queue.fact(BOT_NAME) else "not yet; dvlaw run prints the link"
        checks.append(Check("Pairing", pairing))
    troubles = [check for check in checks if not check.ok]
    if args.json:
        objects = [check._asdict() | {"text": redact(check.text)} for check in checks]
        print_json({"ok": not troubles, "checks": objects})
    else:
        print(redact(checks_text(checks)))
    if troubles:
        return [Report(0, Refused(f"This would stop a publish, or its proof:\n{checks_text(troubles)}"))]
    return []


async def command_backup(app: App, args: Namespace) -> None:
    """Write a backup. Raise Refused if that would overwrite a file which is not a zip archive."""
    file = Path(args.file)
    if file.exists() and not zipfile.is_zipfile(file):
        raise Refused(f"{file} is there already, and is no backup. Name another file.")
    back_up(app.queue, file)
    print(f"Saved {count(app.queue.newest_id(), 'article')} in {file}. It has the bot's token, so keep it private.")


async def command_launchd(app: App, args: Namespace) -> None:
    """Print a launchd plist that runs the daemon. Raise Refused if the token is only in the environment."""
    import plistlib

    home = app.settings.home
    if os.environ.get("DVLAW_TOKEN") and app.settings.token not in app.config.text():
        raise Refused(f"The agent would have no chat: it does not get DVLAW_TOKEN. Put the token in {home}/dvlaw.toml.")
    proxies = {key: url for key, url in os.environ.items() if key.lower().endswith("_proxy") and "@" not in url}
    log_file = str(home / "dvlaw.log")
    agent = {
        "Label": "dvlaw",
        "ProgramArguments": [sys.executable, os.path.abspath(__file__), "run"],
        "EnvironmentVariables": {"DVLAW_HOME": str(home), "PATH": os.environ.get("PATH", os.defpath), **proxies},
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ThrottleInterval": 30,  # launchd cannot be told to leave bad settings be
        "ExitTimeOut": 90,
        "StandardOutPath": log_file,
        "StandardErrorPath": log_file,
    }
    sys.stdout.buffer.write(plistlib.dumps(agent))


# == The chat in a terminal ============================================================================================

UNTYPEABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\udc80-\udcff]")  # an arrow key's escape, or an undecoded byte


class Terminal(Part):
    """Takes Telegram's place for `dvlaw chat`: it prints screens, and hands lines to the same Conversation."""

    def __init__(self, app: App):
        super().__init__(app)
        self.started = utc_now()
        self.message_ids = iter(range(1, sys.maxsize))
        self.told = app.queue.last_event_id()
        self.newest_id = app.queue.newest_id()
        self.numbered = BotMessage()  # the last message, whose buttons a number picks
        self.prompt = ""  # these two are set by `line_editing`
        self.typed_so_far: Callable[[], str] = str

    def show(self, screen: Screen) -> None:
        """Print a screen, with its file if it has one, and number its buttons."""
        message_id = next(self.message_ids)
        note_shown(self.queue, screen, message_id)
        self.numbered = self.queue.message(message_id)
        labels = (f"[{number}] {button['label']}" for number, button in enumerate(self.numbered.buttons, 1))
        attached = screen.file[1].decode(errors="replace") if screen.file else ""
        text = as_lines(screen.text, attached, "  ".join(labels))
        text = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)  # a terminal would obey control characters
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
        upload = StoredMessage(next(self.message_ids), "", utc_now(), file_id="a file", about_id=article.id)
        self.queue.store_message(upload)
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

        def is_awaited(article: Article) -> bool:
            is_due = through_retries if article.attempts else article.due_at <= utc_now()
            return is_due and not is_left_for_daemon(article, self.settings, self.started)

        self.show_news()
        while any(map(is_awaited, self.queue.in_state(*QUEUED_STATES, *REVISING_STATES))):
            await asyncio.sleep(0.02)
            self.show_news()

    async def converse(self) -> None:
        """Answer each line of the standard input until its end, and print notices as they come."""
        is_script = not sys.stdin.isatty()
        while (line := await self.read_line()) is not None:
            if is_script and line:
                print(f"> {one_line(line)}")
            if UNTYPEABLE.search(line):
                self.show(Screen("⚠️ Nothing was changed: that line has control keys, or bytes that are not UTF-8."))
            elif line:
                await self.hear(line)
            if is_script:  # a script's next line may count on what this one has published
                await self.wait_for_due(through_retries=False)
        await self.wait_for_due(through_retries=True)

    async def read_line(self) -> str | None:
        """Return the next line of the standard input, or None at its end. Print any notices meanwhile."""
        self.show_news()
        reading = in_thread(partial(input, self.prompt))
        while not reading.done():
            await asyncio.wait([reading], timeout=0.2)
            if not reading.done() and self.has_news():
                print("\r\x1b[K" if self.prompt else "", end="")  # take the line that is being typed off the screen
                self.show_news()
                print(self.prompt and self.prompt + self.typed_so_far(), end="", flush=True)
        try:
            return reading.result().strip()
        except EOFError:
            return None

    def has_news(self) -> bool:
        """Return whether a notice or an article has come since the last were printed."""
        return self.queue.last_event_id() > self.told or self.queue.newest_id() > self.newest_id

    @contextmanager
    def line_editing(self) -> Iterator[None]:
        """During a block, let a person edit each line with the arrow keys, and call up earlier ones."""
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            yield
            return
        import readline  # from now on, `input` uses it
        import termios

        self.prompt = "> "
        self.typed_so_far = readline.get_line_buffer
        modes = termios.tcgetattr(sys.stdin)
        try:
            yield
        finally:  # Ctrl-C leaves readline waiting in its thread, with the terminal in its own modes
            termios.tcsetattr(sys.stdin, termios.TCSANOW, modes)


async def command_chat(app: App, args: Namespace) -> None:
    """Add the files, and then hold the conversation on the standard input and output."""
    if not sys.stdin:
        raise Refused("The standard input is closed, so there is nobody to talk to.")
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(errors="surrogateescape")
    app.queue.begin_private_talk()
    terminal = Terminal(app)
    await freshen(app.watch)
    for file in in_number_order(args.optional_files):
        await terminal.add(file)
    if sys.stdin.isatty():
        print("Say when it should go out, ask about the queue, or type “help”. Ctrl-D ends the chat.\n")
    async with standing_in(app, (), terminal.started, Rehearsal(app).step, Reviewer(app).step, app.file_watcher.step):
        with terminal.line_editing():
            await terminal.converse()
    terminal.show_news()
    if app.queue.in_state("scheduled"):
        warn_if_no_daemon(app)


# == Main ==============================================================================================================


COMMANDS = {  # those that only the command line has
    "add": Command(command_add, "files --stage --at --in --anyway --wait --json", "add or update articles", "array"),
    "update": Command(command_update, "id file --anyway --json", "correct a post that is out", "object"),
    "check": Command(command_check, "id --json", "build the site with an article in it, now", "object"),
    "list": Command(command_list, "--all --json --ics", "show the agenda"),
    "show": Command(command_show, "id --back --json", "print an article as it would be committed"),
    "when": Command(command_when, "phrase", "show how a phrase is read"),
    "status": Command(command_status, "--json", "show " + VERBS["status"].purpose),
    "backup": Command(command_backup, "file", "write the queue, its images and the settings into one file"),
    "launchd": Command(command_launchd, "", "print a launchd agent for this install"),
    "chat": Command(command_chat, "optional_files", "talk to DVLAW in this terminal, as in Telegram"),
}


def all_commands() -> dict[str, Command]:
    """Return COMMANDS, and a command for each verb that works in a shell. Raise ValueError if two share a name."""
    verbs = {}
    for name, verb in VERBS.items():
        if verb.purpose and verb.in_shell:
            subject = "id" if verb.of_article else ""
            is_of_many = verb.is_plan or not verb.of_article
            arguments = f"{subject} {verb.options} --json"
            verbs[name] = Command(run_verb, arguments, verb.purpose, "array" if is_of_many else "object")
    if clashes := verbs.keys() & {*COMMANDS, "run", "restore"}:
        raise ValueError(f"There is a command called {min(clashes)} already. Give the verb another name.")
    return COMMANDS | verbs


def make_parser() -> argparse.ArgumentParser:
    """Return the parser for the command line, with a subparser for each command."""
    description = (__doc__ or "").partition("\n")[0]
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("dvlaw", description=description, epilog=EXAMPLES, formatter_class=layout)
    shared = "id words at since until paused folder anyway json"  # these are read even if the command lacks them
    parser.set_defaults(**dict.fromkeys(shared.split(), ""))
    parser.add_argument("--version", action="version", version=f"dvlaw {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("run", help="start the daemon", description="start the daemon")
    commands.add_parser("restore", help="put a backup back").add_argument("file", metavar="FILE")
    for name, (run, arguments, purpose, _) in all_commands().items():
        subparser = commands.add_parser(name, help=purpose, description=purpose)
        for argument in arguments.split():
            subparser.add_argument(argument, **ARGUMENTS[argument])
        if run is run_verb and (takes := VERBS[name].takes):
            subparser.add_argument("words", metavar=takes.strip("[]"), nargs="*" if takes[0] == "[" else "+")
    return parser


def open_home() -> Path:
    """Return the path of DVLAW's home, after creating it and its inbox if need be, and making it private."""
    home = Path(os.environ.get("DVLAW_HOME") or "~/.local/share/dvlaw").expanduser().resolve()
    (home / "inbox").mkdir(parents=True, exist_ok=True)
    if home.stat().st_mode & 0o1777 not in (0o700, 0o1777):  # private, unless it is a shared folder like /tmp
        home.chmod(0o700)
    return home


def open_queue(home: Path) -> Queue:
    """Open or create queue.db, and have each change wake the daemon. Tell the author if an earlier one was lost."""
    lock = home / "open.lock"
    file = home / "queue.db"
    with file_lock(lock, wait=True):  # two first starts must not both create the database
        was_used = lock.stat().st_size
        is_new = not stamp_of(file).size
        queue = Queue(file, may_migrate=not wake_daemon(home))
        if not was_used:
            lock.write_text("This home has had a queue.\n")
        elif is_new:
            queue.tell(Notice.QUEUE_LOST)
            warn(Notice.QUEUE_LOST.value.text)
    queue.on_change(partial(wake_daemon, home))
    return queue


def open_app(home: Path, queue: Queue, is_brake: bool = False) -> App:
    """Load the settings, and return the app. Raise BadSettings, unless `is_brake`: then warn and use the defaults."""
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


async def serve(home: Path) -> bool:
    """Run the daemon until SIGTERM or SIGINT. Return False if it has crashed.

    If queue.db is swapped the daemon starts again, and while that is damaged the owner is told each hour.
    """
    stop = asyncio.Event()
    was_swapped = False
    said_at = -math.inf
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
            if monotonic() - said_at > 3600 and await tell_damage(load_settings(home)):
                said_at = monotonic()
        was_swapped = True
        while not await finishes_within(stop.wait(), 1):
            tell_systemd("READY=1\nWATCHDOG=1")
            if is_still(stamp_of(home / "queue.db")):  # a copy may be under way
                break
    return True


async def tell_damage(settings: Settings) -> bool:
    """Log that queue.db is damaged, and tell the owner without using it. Return False if that should be retried."""
    text = (
        "⚠️ queue.db is damaged, and nothing goes out until it is mended. Run dvlaw restore with a backup, or remove it."
    )
    log.error(text)
    owner = settings.owner or last_owner(settings.home)
    if settings.token and owner:
        telegram = Telegram(settings)
        try:
            await telegram.show(owner, Screen(text))
        except (ChatFault, Rejected):
            return False
        finally:
            await telegram.close()
    return True


def run_daemon(home: Path) -> bool:
    """Run the daemon, after the first run's questions if they are due. Return False if it has crashed.

    Raise Refused if another daemon is running in this home.
    """
    if sys.stdin and sys.stdin.isatty() and not (home / "dvlaw.toml").exists():
        first_run(home)
    with file_lock(home / "daemon.lock") as held:
        if not held:
            raise Refused(f"Another DVLAW daemon is already running in {home}.")
        start_logging(logging.INFO)
        sys.setswitchinterval(0.0002)  # or each system call of a publish waits 5 ms for a thread that reads a long text
        return asyncio.run(serve(home))


def run_command(args: Namespace) -> bool:
    """Open the home and run the command that `args` names. Return whether it succeeded."""
    home = open_home()
    if args.command == "run":
        return run_daemon(home)
    if args.command == "restore":
        asyncio.run(restore(home, Path(args.file)))
        return True
    with closing(open_queue(home)) as queue:
        try:
            return asyncio.run(run_and_report(open_app(home, queue, is_brake(args)), args))
        except ExceptionGroup as errors:  # from the loops of a command that waits
            raise errors.exceptions[0] from None


@cache
def install_guard() -> None:
    """Install, once, the audit hook that keeps an action in `SiteWatch.attempt` from having side effects."""
    sys.addaudithook(forbid_side_effects)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return the exit code: 0 if done, 1 if refused or failed, 78 for bad settings."""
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
FEW_WORDS = 12  # an edit that loses fewer words than this is not questioned, unless it leaves none

TextMatch = re.Match[str]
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
    """A refusal by the site library. With `by_site`, a newer view of the site might give another answer."""

    def __init__(self, cause: str, kind: UnfitKind = "fault", names: Sequence[str] = (), by_site: bool = False):
        super().__init__(cause, by_site=by_site)
        self.kind = kind
        self.names = names


# == YAML ==============================================================================================================

# `*+` and `++` never give back what they have matched, which keeps the time linear on any input.
YAML_GAP = r"(?:[ \t\r\n]++|#[^\n]*+)*+"  # spaces, line breaks and comments
YAML_LINE_END = r" *+(?:#[^\n]*+)?\r?\n"  # "  # a comment"
HEADER_COMMENT = re.compile(r"#[^\r\n]*+")  # "# a comment", in YAML or TOML
YAML_FOLD = r"[ \t\r]*+\n[ \t\r\n]*+(?!#)"  # between two lines of one value
YAML_DASH = r"-(?=[ \t\r\n])"  # "- item"
YAML_COLON = r"[ \t]*+:(?=[ \t\r\n])"  # "key: "
YAML_ANCHOR = r"(?a)&([\w-]++)(?=\s)"  # "&name"
YAML_ALIAS = r"(?a)\*([\w-]++)(?=[\s,\]}])"  # "*name"
YAML_TAG = r"!(?:!str)?[ ]++(?=[^\s\[{*#])"  # "!!str", and the "!" that blog exporters write
YAML_QUOTED = r"""(?s)"(?:[^"\\]++|\\.)*+"|'(?:[^']++|'')*+'"""  # "a \"b\"" or 'it''s'
YAML_SIGN = r"""(?a)["'\[\]{}@`%*&!,|>#]|[-?:]\s"""  # what no unquoted value may start with
YAML_WORDS = r"(?a)(?:[ \t]++(?!#)(?=[^\s:]|:\S)|[^\s:]++|:(?=\S))++"  # up to ": " or " #"
YAML_ITEM = r"(?a)(?:[ \t]++(?=[^\s:#,?\[\]{}])|[^\s:,?\[\]{}]++|:(?=[^\s,\[\]{}]))++"  # in [a, b]
YAML_BLOCK = rf"[|>](?![-+]\d?[-+])[-+]?([1-9])?[-+]?(?=\s){YAML_LINE_END}"  # "|", ">-" or "|2", which ends its line
YAML_SENTENCE = r"(?=\w)[^\n#]*?: [^\n#]*?\S(?= *\r?\n(?![ \t]))"  # "Rain: a story", on one line

YAML_ESCAPE = r"\\(\r?\n\s*|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.)"  # \n, \u00e9
YAML_FORBIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]|\r(?!\n)")  # an ESC
YAML_LOOSE_TABS = r"(?m)(?<=:)[ \t]++|(?<![ \t])[ \t]++(?=\r?$)"  # after a colon, or at a line's end
YAML_DAY = r"(\d{4}-\d\d-\d\d)(?:[Tt ](\d\d:\d\d:\d\d)\S*)?"  # "2026-06-20T09:00:00Z"

# The keys whose values are prose.
SENTENCE_KEYS = "title subtitle description summary excerpt abstract".split()
MAX_DEPTH = 32  # of values inside values
NEVER_CLOSED = "this list is never closed. End it with its bracket, and put any item with # ? : [ or { in quotes"


class Value(NamedTuple):
    """A value in the front matter, and where it stands in the file."""

    start: int
    end: int
    content: str | list[Value] | dict[str, Value] = ""  # text has its line breaks turned into spaces
    quote: str = ""  # the quotation mark around text

    @property
    def text(self) -> str:
        """Return the content if it is text, or "" for a list or a mapping."""
        return self.content if isinstance(self.content, str) else ""

    @property
    def plain(self) -> Any:
        """Return the content as texts, lists and dicts, with all keys in lower case."""
        if isinstance(self.content, dict):
            return {key.lower(): inner.plain for key, inner in self.content.items()}
        return [item.plain for item in self.content] if isinstance(self.content, list) else self.content

    def leaves(self, key: str) -> Iterator[tuple[str, str]]:
        """Yield each text in it with its dotted key in lower case, like ("build.list", "always"). Items share a key."""
        if isinstance(self.content, str):
            yield key.lower(), self.content
        elif isinstance(self.content, list):
            for item in self.content:
                yield from item.leaves(key)
        else:
            for name, inner in self.content.items():
                yield from inner.leaves(f"{key}.{name}")


class Entry(NamedTuple):
    """A top-level key of the front matter."""

    key: str
    start: int
    head_end: int  # just after its ":" or "="
    value: Value


class FrontMatter(NamedTuple):
    """The parsed front matter of a file."""

    entries: list[Entry]
    texts: list[tuple[str, Value]]  # every text value at any depth, each with its top-level key
    aliases: list[tuple[Value, Value]]  # each *alias, and the value that it stands for
    comments: list[Value]  # each from its "#" to the end of its line
    values: dict[str, Value]  # by their top-level keys. In TOML that includes tables, which are no entries

    @staticmethod
    def empty() -> FrontMatter:
        """Return front matter with nothing in it, for a reader to fill."""
        return FrontMatter([], [], [], [], {})


NO_FRONT_MATTER = FrontMatter.empty()


def bad_line(text: str, offset: int, fault: str) -> Unfit:
    """Return an Unfit that names the line of `text` in which `offset` lies, and the fault there."""
    line = text.count("\n", 0, offset) + 1
    return Unfit(f"Line {line}: {fault}.")


def without_loose_tabs(text: str, start: int, end: int) -> str:
    """Return `text` with spaces for the tabs that follow a colon or end a line, between `start` and `end`.

    Most YAML readers take such tabs for spaces. All offsets stay as they were.
    """
    return text[:start] + re.sub(YAML_LOOSE_TABS, lambda gap: " " * len(gap[0]), text[start:end]) + text[end:]


class YamlReader:
    """A parser for the YAML in `text[start:end]`. Its methods raise Unfit for whatever would stop a site's build."""

    def __init__(self, text: str, start: int, end: int):
        self.text = without_loose_tabs(text[:end], start, end)
        self.at = start  # the cursor
        self.depth = 0
        self.top_key = ""
        self.anchors: dict[str, Value] = {}
        self.front = FrontMatter.empty()

    def read(self) -> FrontMatter:
        """Parse the whole front matter and return it."""
        if forbidden := YAML_FORBIDDEN.search(self.text, self.at):
            raise self.fault("it has a control character", forbidden.start())
        self.skip()
        if self.column > 0 or self.sees("{"):
            raise bad_line(self.text, self.at, "start each key of the front matter on a line of its own, not indented")
        if self.column == 0:
            self.mapping(0)
        return self.front

    # Moving through the text

    def fault(self, cause: str, at: int = 0) -> Unfit:
        """Return an "invalid YAML" error that names the line of offset `at`, or by default that of the cursor."""
        return bad_line(self.text, at or self.at, f"invalid YAML: {cause}")

    def sees(self, pattern: str) -> TextMatch | None:
        """Match a pattern at the cursor, without moving the cursor."""
        return re.compile(pattern).match(self.text, self.at)

    def take(self, pattern: str) -> TextMatch | None:
        """Match a pattern at the cursor, and move the cursor past the match if there is one."""
        if found := self.sees(pattern):
            self.at = found.end()
        return found

    def since(self, start: int) -> str:
        """Return the text from `start` up to the cursor."""
        return self.text[start : self.at]

    def skip(self) -> bool:
        """Move past white space and comments, and return whether the cursor is now on a later line."""
        start = self.at
        self.take(YAML_GAP)
        self.check_tabs(start)
        self.record_comments(start)
        return "\n" in self.since(start)

    def record_comments(self, start: int) -> None:
        """Add the comments between `start` and the cursor, where no value has a "#", to the front matter's."""
        for comment in HEADER_COMMENT.finditer(self.text, start, self.at):
            self.front.comments.append(Value(*comment.span(), comment[0]))

    def check_tabs(self, start: int) -> None:
        """Raise Unfit if there is a tab between `start` and the cursor, except in a line that is only a comment."""
        for line in self.since(start).split("\n"):
            if "\t" in line and line.lstrip(" ")[0] != "#":
                raise self.fault("indented with a tab, or it has one outside quotes. Use spaces", start)
            start += len(line) + 1

    @property
    def column(self) -> int:
        """Return the cursor's column, counted from 0, or -1 at the end of the text."""
        if self.at >= len(self.text):
            return -1
        return self.at - self.text.rfind("\n", 0, self.at) - 1

    @contextmanager
    def deeper(self) -> Iterator[None]:
        """Count one more level of nesting during a `with` block. Raise Unfit beyond MAX_DEPTH."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise self.fault(f"values are nested over {MAX_DEPTH} deep")
        yield
        self.depth -= 1

    # Values on lines of their own

    def sees_key(self) -> bool:
        """Return whether a key and its colon stand at the cursor."""
        key = self.sees(YAML_QUOTED if self.sees(YAML_SIGN) else YAML_WORDS)
        if not key or len(key[0]) >= 1000 or "\n" in key[0] or key[0].startswith(("... ", "--- ")):
            return False
        return bool(re.compile(YAML_COLON).match(self.text, key.end()))

    def mapping(self, column: int) -> Value:
        """Parse the "key: value" lines that start in this column. At the top level, record each as an entry."""
        start = self.at
        pairs: dict[str, Value] = {}
        while self.column >= column:
            if self.column > column or not self.sees_key():
                raise self.fault("this line is not “key: value”, or is not in line with the others")
            key = self.scalar(YAML_WORDS, indent=len(self.text))
            self.take(YAML_COLON)
            self.check_tabs(key.end)
            head_end = self.at
            if not self.depth:
                self.top_key = key.text
            value = self.nested(column, after_key=True)
            self.add_pair(pairs, key, value)
            if not self.depth:
                self.front.entries.append(Entry(key.text, key.start, head_end, value))
                self.front.values[key.text] = value
            self.skip()
        return Value(start, value.end, pairs)

    def add_pair(self, pairs: dict[str, Value], key: Value, value: Value) -> None:
        """Add a key and its value to `pairs`. Raise Unfit for a duplicate key, or a << that merges no mapping."""
        if key.text in pairs:
            raise duplicate_key(self.text, key.start, key.text)
        if key.text == "<<" and not isinstance(value.content, dict):
            raise self.fault("<< must be followed by the *name of a set of keys", key.start)
        pairs[key.text] = value

    def sequence(self, column: int) -> Value:
        """Parse the "- item" lines that start in this column, and return them as a list value."""
        start = self.at
        items = []
        while self.column == column and self.take(YAML_DASH):
            items.append(self.nested(column, after_key=False))
            self.skip()
        return Value(start, items[-1].end, items)

    def nested(self, indent: int, after_key: bool) -> Value:
        """Parse the value, which may be empty, after a "key:" or a "-" that stands in column `indent`."""
        start = end = self.at
        is_below = self.skip()
        anchor = None
        if (not is_below or self.column > indent) and (anchor := self.take(YAML_ANCHOR)):
            end = self.at
            is_below = self.skip()
        may_nest = is_below or not (after_key or anchor)
        is_list = may_nest and self.sees(YAML_DASH)
        least_column = indent if after_key and is_list else indent + 1  # a key's list need not be indented
        with self.deeper():
            if is_below and self.column < least_column:
                value = Value(start, end)
            elif is_list:
                value = self.sequence(self.column)
            elif may_nest and self.sees_key():
                value = self.mapping(self.column)
            elif self.depth == 1 and self.top_key.lower() in SENTENCE_KEYS and (line := self.take(YAML_SENTENCE)):
                value = self.record_text(Value(*line.span(), one_line(line[0])))  # `quoting_edits` makes it valid
            elif header := self.take(YAML_BLOCK):
                value = self.block_text(header, indent)
            else:
                value = self.inline(YAML_WORDS, indent, anchor)
                self.check_line_end(value)
        return self.record_anchor(anchor, value)

    def record_text(self, value: Value) -> Value:
        """Add a value to the front matter's `texts`, under the current top-level key, and return it."""
        self.front.texts.append((self.top_key, value))
        return value

    def record_anchor(self, anchor: TextMatch | None, value: Value) -> Value:
        """Store a value under its &anchor, if it has one, and return it. Raise Unfit if that name is taken."""
        if anchor:
            if anchor[1] in self.anchors:
                raise self.fault(f"&{anchor[1]} is defined twice", anchor.start())
            self.anchors[anchor[1]] = value
        return value

    def check_line_end(self, value: Value) -> None:
        """Raise Unfit if anything but a comment follows this value on its line."""
        if self.sees(YAML_LINE_END):
            return
        self.skip()  # if a tab is the cause, this says so
        cause = "an unquoted value contains a colon and a space. Put it in quotes"
        if value.quote or not isinstance(value.content, str):
            cause = f"this value starts with {self.text[value.start]}, so put the whole of it in quotes"
        raise self.fault(cause, value.end)

    def block_text(self, header: TextMatch, indent: int) -> Value:
        """Parse the indented lines below a "|" or ">" header, and return them as one line of text."""
        self.record_comments(header.start())
        width = indent + int(header[1] or 1)
        if not header[1] and (margins := self.sees(r"[ \r\n]+")):
            width = max(width, *map(len, margins[0].splitlines()))
        self.take(rf"(?: {{{width}}}[^\n]*+\n| *+\r?\n)*+")
        self.at -= 1  # on its last line break, so that what follows is seen to be on a later line
        start = header.start()
        end = start + len(self.since(start).rstrip())
        return self.record_text(Value(start, end, one_line(self.since(header.end())), '"'))

    # Values within a line

    def inline(self, words: str, indent: int, anchor: TextMatch | None) -> Value:
        """Parse an *alias, a [list], a {mapping} or a text. `words` and `indent` are as for `scalar`."""
        if not anchor and (alias := self.take(YAML_ALIAS)):
            meant = self.anchors.get(alias[1])
            if not meant:
                raise self.fault(f"there is no &{alias[1]} above. If this is text, put it in quotes")
            value = Value(*alias.span(), meant.content, meant.quote)
            self.front.aliases.append((value, meant))
            return value
        if opener := self.take(r"[\[{]"):
            with self.deeper():
                return self.bracketed(opener.start(), opener[0] == "[")
        self.take(YAML_TAG)
        value = self.scalar(words, indent)
        if not value.quote and value.text in ("=", "<<"):
            raise self.fault(f"put {value.text} in quotes")
        return self.record_text(value)

    def bracketed(self, start: int, is_list: bool) -> Value:
        """Parse the rest of the [list] or {mapping} whose opening bracket is at `start`."""
        closer = "]" if is_list else "}"
        items = []
        pairs: dict[str, Value] = {}
        self.skip()
        while not self.take(closer):
            item = self.bracketed_item(start)
            value = None
            if "\n" not in self.since(item.start) and self.take(":"):
                self.skip()
                value = Value(self.at, self.at) if self.sees(f",|{closer}") else self.bracketed_item(start)
            if is_list and not value:
                items.append(item)
            elif not isinstance(item.content, str):
                raise self.fault(f"this value starts with {self.text[start]}, so put the whole of it in quotes", start)
            elif is_list and value:
                items.append(Value(item.start, value.end, {item.text: value}))
            else:
                self.add_pair(pairs, item, value or Value(self.at, self.at))
            if not self.take(",") and not self.sees(closer):
                raise self.fault(NEVER_CLOSED, start)
            self.skip()
        return Value(start, self.at, items if is_list else pairs)

    def bracketed_item(self, opened_at: int) -> Value:
        """Parse one item, key or value inside the brackets that open at `opened_at`."""
        if anchor := self.take(YAML_ANCHOR):
            self.skip()
        if self.sees(r"[?:]|\Z"):
            raise self.fault(NEVER_CLOSED, opened_at)
        value = self.record_anchor(anchor, self.inline(YAML_ITEM, -1, anchor))
        self.skip()
        return value

    def scalar(self, words: str, indent: int) -> Value:
        """Parse quoted text, or else text that matches `words` and goes on over lines indented more than `indent`."""
        start = self.at
        if quoted := self.take(YAML_QUOTED):
            mark = quoted[0][0]
            inside = quoted[0][1:-1]
            inside = self.unescape(inside, start) if mark == '"' else inside.replace("''", "'")
            return Value(start, self.at, one_line(inside), mark)
        if self.sees(YAML_SIGN) or not self.take(words):
            raise self.fault(f"this value starts with {self.text[start]}, so put the whole of it in quotes")
        while line_break := self.take(YAML_FOLD):
            margin = line_break[0].rpartition("\n")[2]
            if len(margin) <= indent or "\t" in margin or not self.take(words):
                self.at = line_break.start()
                break
        self.check_tabs(start)
        text = one_line(self.since(start))
        if day := re.fullmatch(YAML_DAY, text):
            try:
                datetime.fromisoformat(f"{day[1]}T{day[2] or '00:00'}")
            except ValueError:
                raise self.fault(f"there is no such date as {text}", start) from None
        return Value(start, self.at, "" if text in ("~", "null", "Null", "NULL") else text)

    def unescape(self, text: str, at: int) -> str:
        """Return double-quoted text with its escapes resolved. For a bad one, raise Unfit about the line of `at`."""

        def character(escape: TextMatch) -> str:
            code = escape[1]
            if code[0] in "\r\n":
                return ""
            if code in '"\\/':
                return code
            if code in "0abtnvfreN_LP \t":  # white space and controls, since a value is kept on one line
                return " "
            with suppress(ValueError, OverflowError):
                return chr(int(code[1:], 16))
            raise self.fault(f"\\{code} is not an escape. Write a backslash as \\\\", at)

        text = re.sub(YAML_ESCAPE, character, text)
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # joins an escaped pair


def duplicate_key(text: str, offset: int, key: str) -> Unfit:
    """Return the error for a front-matter key that appears a second time at `offset`."""
    return bad_line(text, offset, f"duplicate front-matter key: {shorten(key, 40)}. Keep one of them")


# == Front matter ======================================================================================================

Header = Literal["yaml", "toml", "pelican", ""]  # "": the file has none

FENCE = re.compile(r"(---|\+\+\+)[ \t]*\r?\n")  # the line that opens front matter
JSON_HEADER = re.compile(r'\{\s*"|---js')  # {"title": …
# A line of dashes alone, as a phone or a chat bot leaves it, and then a key: "—\ntitle: …"
MISPLACED_FENCE = r"(?im)^\W{0,20}(---|\+\+\+|[—–])\W{0,20}\n(title|date|draft) *[:=]"
PELICAN_VALUE = r"[^\r\n]*+(?:\r?\n {4}[ \t]*+\S[^\r\n]*+)*+"  # the rest of a line, and any indented lines below
PELICAN_ENTRY = re.compile(rf"([A-Za-z][\w-]*+):(?!:)[ \t]*+({PELICAN_VALUE})\r?(?:\n|\Z)")  # "Tags: a", not "id:: 1"
TOML_KEY = re.compile(r"""[ \t]*+(["']?)([\w.-]++)\1[ \t]*+=""")  # "title =", or "cover.image ="
TOML_PIECE = re.compile(
    r'''(?sx)
        (?P<string> """(?:[^"\\]++|\\.|"(?!""))*+"{3,5}
                  | \'\'\'(?:[^']++|'(?!''))*+'{3,5}
                  | "(?:[^"\\\n]++|\\.)*+"
                  | '[^'\n]*+' )
      | (?P<line_end> (?:\#[^\n]*+)?\n )  # with any comment
      | \#[^\n]*+
      | (?P<unclosed> ["'] )
      | [\[\]{}.=,]'''
)


def check_toml(text: str, start: int, end: int) -> dict[str, Any]:
    """Return the values of the TOML in `text[start:end]`. Raise Unfit if it is invalid or nested too deeply."""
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


def toml_value(value: object, start: int, end: int, mark: str = "") -> Value:
    """Convert what tomllib has parsed to a Value at `start:end`. `mark` becomes its quote if it is a string."""
    if isinstance(value, list):
        return Value(start, end, [toml_value(item, start, end) for item in value])
    if isinstance(value, dict):
        return Value(start, end, {key: toml_value(item, start, end) for key, item in value.items()})
    return Value(start, end, one_line(str(value)), mark if isinstance(value, str) else "")


def toml_lines(text: str, start: int, end: int) -> Iterator[tuple[int, int, list[Value]]]:
    """Yield the start, the end and the strings of each line of TOML, without its comment.

    A value that runs over several lines counts as one line.
    """
    depth = 0
    strings = []
    for piece in TOML_PIECE.finditer(text, start, end):
        token = piece[0]
        if piece["string"]:
            strings.append(Value(*piece.span(), token[1:-1], token[0]))
        elif token in "[{":
            depth += 1
        elif token in "]}":
            depth -= 1
        elif piece["line_end"] and not depth:
            yield start, start + len(text[start : piece.start()].rstrip()), strings
            start = piece.end()
            strings = []


def read_toml(text: str, start: int, end: int) -> FrontMatter:
    """Parse the TOML in `text[start:end]`, or raise Unfit. A key of a [table] is an entry like "taxonomies.tags"."""
    values = check_toml(text, start, end)
    front = FrontMatter.empty()
    front.values.update({key: toml_value(value, start, end) for key, value in values.items()})
    table = ""
    for line_start, line_end, strings in toml_lines(text, start, end):
        line = text[line_start:line_end]
        if line.lstrip().startswith("["):
            table = line.strip("[] \t")
        elif key := TOML_KEY.match(text, line_start):
            for string in strings:
                front.texts.append((table or key[2].partition(".")[0], string))
            name = f"{table}.{key[2]}".lstrip(".")
            content: object = values
            for part in name.split("."):
                content = content.get(part) if isinstance(content, dict) else None
            if content is not None:
                written = text[key.end() : line_end].lstrip()
                value = toml_value(content, line_end - len(written), line_end, written[0])
                front.entries.append(Entry(name, line_start, key.end(), value))
    for piece in TOML_PIECE.finditer(text, start, end):
        if comment := HEADER_COMMENT.match(text, piece.start()):
            front.comments.append(Value(*comment.span(), comment[0]))
    return front


def read_unfenced(text: str, start: int) -> Document:
    """Parse a file that has no fence at `start`: it has Pelican's "Key: value" lines, or no front matter at all.

    Such lines are only prose unless one is a title. Raise Unfit for JSON front matter, or a misplaced fence.
    """
    if JSON_HEADER.match(text, start):
        raise bad_line(text, start, "JSON front matter is not supported. Use YAML (---) or TOML (+++)")
    front = FrontMatter.empty()
    end = start
    while end - start <= MAX_HEADER_SIZE and (line := PELICAN_ENTRY.match(text, end)):
        value = Value(*line.span(2), one_line(line[2]))
        front.entries.append(Entry(line[1], end, line.end(1) + 1, value))
        front.texts.append((line[1], value))
        front.values[line[1]] = value
        end = line.end()
    if any(entry.key.lower() == "title" for entry in front.entries):
        check_header_size(text, start, end)
        return Document(text, "pelican", front, start, start, end)
    opening_lines = "\n".join(text[start : start + 2000].split("\n")[:7])
    if text[start] != "#" and re.search(MISPLACED_FENCE, opening_lines):
        raise bad_line(text, start, "the front matter must start the file, with a line of just --- or +++")
    start = max(text.rfind("\n", 0, start) + 1, len(bom_of(text)))  # its first line may be indented code
    return Document(text, "", NO_FRONT_MATTER, start, start, start)


def read_fenced(text: str, fence: TextMatch) -> Document:
    """Parse a file whose front matter opens with this line of --- or +++. Raise Unfit if that is invalid."""
    start = fence.end()
    closer = re.compile(rf"(?m)^{re.escape(fence[1])}[ \t]*\r?$").search(text, start)
    if not closer:
        raise bad_line(text, fence.start(), f"the front matter is never closed. End it with a line of {fence[1]}")
    end = closer.start()
    check_header_size(text, start, end)
    header: Header = "toml" if fence[1] == "+++" else "yaml"
    front = read_toml(text, start, end) if header == "toml" else YamlReader(text, start, end).read()
    return Document(text, header, front, fence.start(), start, closer.end())


def bom_of(text: str) -> str:
    """Return the byte-order mark that a text starts with, or ""."""
    return "\ufeff" if text.startswith("\ufeff") else ""


def check_header_size(text: str, start: int, end: int) -> None:
    """Raise Unfit if the front matter in `text[start:end]` is over MAX_HEADER_SIZE bytes."""
    if len(text[start:end].encode()) > MAX_HEADER_SIZE:
        raise bad_line(text, start, f"the front matter is over the limit of {MAX_HEADER_SIZE // 1024} KiB")


def check_entries(text: str, entries: Iterable[Entry]) -> None:
    """Raise Unfit for a repeated key, a bad title, slug or stage, or a draft flag or date that << merges in."""
    seen = set()
    for entry in entries:
        key = entry.key.lower()
        content = entry.value.content
        spelling = key if plain_key(key) in COMMON_KEYS + DATE_KEYS else entry.key  # a site may use both "id" and "ID"
        if spelling in seen:
            raise duplicate_key(text, entry.start, entry.key)
        if key in ("title", "slug", "dvlaw_stage") and not isinstance(content, str):
            raise bad_line(text, entry.start, f"the {key} is not plain text. Put it in quotes")
        if key == "dvlaw_stage" and content and entry.value.text.lower() not in STAGES:
            raise bad_line(text, entry.start, f"dvlaw_stage must be one of {', '.join(STAGES)}")
        if key == "<<" and isinstance(content, dict) and content.keys() & {"draft", "published", "date"}:
            raise bad_line(text, entry.start, "a draft flag or date that comes through << cannot be set. Write it out")
        seen.add(spelling)


# == Code ==============================================================================================================

# What is code is read as CommonMark reads it, since that decides which notes are private and which images are linked.

HIDDEN = "\0"  # stands in for each character of code. No article has one
QUOTE_MARKER = re.compile(r" {0,3}> ?")  # "> "
LIST_MARKER = re.compile(r" {0,3}(?:[-*+]|(\d{1,9})[.)])(?: {1,4}(?=\S)| (?= *\S)|(?= *$))")  # "1. "
INDENTS_ITS_TEXT = re.compile(r" {0,3}(?:\[\^[^\]]++\]: *+|: ++|(?:!!!|\?\?\?\+?|===) [\w\"].*)")  # "[^1]:", "!!! tip"
CODE_FENCE = re.compile(r" {0,3}(`{3,}+(?!.*`)|~{3,}+)")  # "```py"
ONE_LINE_BLOCK = re.compile(r" {0,3}(?:#{1,6}(?: |$)|([-*_])(?: *+\1){2,}+ *+$)")  # a heading, or a rule
UNDERLINE = re.compile(r" {0,3}(?:=++|-++) *+$")  # below a heading
# <a href="x">, or </a>
HTML_TAG = r"""</?[a-zA-Z][\w-]*+(?:\s++[\w:@.-]++(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s"'=<>`]++))?)*+\s*+/?>"""
HTML_BLOCK = re.compile(  # "<pre>", "<!--", "<div …", or any tag alone on its line
    rf"""(?ix)
        \ {{0,3}} (?: <(?P<raw>pre|script|style|textarea)(?![^ >]) | (?P<comment><!--)
        | (?P<alone>{HTML_TAG}\ *+$)?
        (?(alone)|</?(?:div|p|details|summary|fig\w+|table|t[dhr]|tbody|[oud]l|li|h\d|center|blockquote|section|aside
                     |iframe|hr|article|nav|form|header|footer)(?![^ />])) )"""
)
PRIVATE_SIGN = re.compile(r"%%(?=(?:%%){0,3}(?!%))")  # Obsidian's %%private note%%; in "5%%%a%%", the first is text
PERCENTAGE = re.compile(r"(?<=\d)%%(?!\w)|(?<=[^\d%]%)%%")  # "50%%" and "%%%" may open no note, so nothing is cut there
OPENER = re.compile(  # what opens code, a comment or a note. A match with no named group is only stepped over
    rf"""(?x) \\[`<\\] | (?P<ticks>`++) | (?P<comment><!--|\{{%-?\ *comment\b) | (?P<note>{PRIVATE_SIGN.pattern})
      | <(?P<element>pre|code|script|style)\b[^<>]*+> | {HTML_TAG} | <\w++:[^\s<>]*+>
      | \{{(?:%|\{{[<%])-?\ *(?P<tag>highlight|codeblock|mermaid)\b[^}}]*+\}}++  # {{% highlight %}}"""
)


class Stretch(NamedTuple):
    """A range of a text, and the kind of thing that stands there."""

    start: int
    end: int
    # A block is "text", "html", "fenced" or "indented". A part of one is "code" in backticks, a "listing" in HTML or
    # a template tag, a "script", a "comment" or a "note".
    kind: str


MARKDOWN_CODE = ("code", "fenced", "indented")
LETTER = r"(?:[^\W_\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff]|[\u0300-\u036f])"  # or a digit, of a script with spaces
NOTE_IN_LINE = re.compile(r"%%.*?%%")  # "%%ask Sam%%"
ONLY_WORDS = re.compile(r"[\w\s,.!?'’-]*+")  # "tis wet, the dogs"


# A container is a block that holds others. It is kept as a number: 0 for a quotation, and for a list item, a footnote
# or an admonition, the indent of its text.


def enter_containers(line: str, containers: Sequence[int]) -> tuple[int, int]:
    """Return how many of the open containers a line continues, and the offset after their markers and indents."""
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
    """Return the containers that a line opens from offset `at`, and the offset after their markers.

    With `interrupts` the line follows a paragraph, where no list may start with an empty item or a number other than 1.
    """
    opened: list[int] = []
    while len(opened) < MAX_DEPTH and not ONE_LINE_BLOCK.match(line, at):
        if marker := QUOTE_MARKER.match(line, at):
            opened.append(0)
        elif marker := LIST_MARKER.match(line, at):
            is_empty = not line[marker.end() :].strip(" ")
            if interrupts and not opened and (is_empty or int(marker[1] or 1) != 1):
                break
            opened.append(len(marker[0]) + is_empty)  # an empty item's text would start one column further
        elif marker := INDENTS_ITS_TEXT.match(line, at):
            opened.append(4)
        else:
            break
        at = marker.end()
    return opened, at


def block_at(rest: str, is_in_text: bool) -> tuple[str, str]:
    """Return the kind of block that the rest of a line begins, and the pattern of the line that closes it, if any.

    The kind is "" if the line only continues a paragraph, and "line" for a heading, a rule or a row of a table.
    """
    if not rest.strip(" "):
        return "blank", ""
    if rest.startswith("    "):
        return "" if is_in_text else "indented", ""
    if fence := CODE_FENCE.match(rest):
        return "fenced", rf"^ {{0,3}}{fence[1]}+ *$"
    # A tag that counts only because it is alone on its line, and so not with a "." after it, interrupts no paragraph.
    html = HTML_BLOCK.match(rest)
    if html and not (is_in_text and html["alone"] and not HTML_BLOCK.match(f"{rest}.")):
        if html["raw"]:
            return "html", f"(?i)</{html['raw']}>"
        return "html", "-->" if html["comment"] else "^ *$"
    if ONE_LINE_BLOCK.match(rest) or rest[0] == "|":  # no code goes on from one row of a table to the next
        return "line", ""
    return "" if is_in_text else "text", ""


class BlockReader:
    """Follows the block structure of a Markdown text, one line at a time."""

    kind = "blank"  # of the current block, as `block_at` gives it
    closer = ""  # the pattern of the line that will close it, while fenced code or HTML is open
    containers: Sequence[int] = ()  # those that it is in, the outermost first
    is_empty_item = False  # the last line was a list marker with nothing after it

    def starts_block(self, line: str) -> bool:
        """Read the next line, and return whether it starts a new block."""
        is_in_text = self.kind == "text"
        if is_in_text and line[:1].isalpha():  # a short cut, since most lines are like this
            return False
        line = line.rstrip("\r").expandtabs(4)
        continued, at = enter_containers(line, self.containers)
        is_inside = continued == len(self.containers)
        if is_inside and self.closer:
            self.close_on(line[at:])
            return False
        if is_inside and is_in_text and UNDERLINE.match(line, at):
            self.kind = "line"
            return False
        opened, at = open_containers(line, at, interrupts=is_inside and is_in_text)
        kind, self.closer = block_at(line[at:], is_in_text and not opened)
        if not kind:
            return False
        if kind == "html":  # unlike fenced code, it may close on its first line
            self.close_on(line[at:])
        is_blank = kind == "blank"
        if is_blank and is_inside and self.is_empty_item and not opened:  # a blank line ends an empty list item
            continued -= 1
        self.containers = [*self.containers[:continued], *opened][:MAX_DEPTH]
        self.is_empty_item = bool(is_blank and opened and opened[-1] and LIST_MARKER.search(line))
        goes_on = kind == self.kind and kind in ("blank", "indented")
        self.kind = kind
        return not goes_on

    def close_on(self, rest: str) -> None:
        """Close the open fenced code or HTML, if this rest of a line is what ends it."""
        if re.search(self.closer, rest):
            self.closer = ""


def find_blocks(text: str, start: int) -> list[Stretch]:
    """Split `text[start:]` into its Markdown blocks, each of the kind "text", "html", "fenced" or "indented"."""
    reader = BlockReader()
    blocks = []
    block_start = start
    kind = "text"
    for line in text[start:].split("\n"):
        if reader.starts_block(line):
            blocks.append(Stretch(block_start, start - 1, kind))
            block_start = start
            kind = "text" if reader.kind in ("line", "blank") else reader.kind
        start += len(line) + 1
    return [*blocks, Stretch(block_start, len(text), kind)]


def closer_of(opener: TextMatch) -> str:
    """Return the pattern that closes the code, element, comment or template tag that a match of OPENER opens."""
    if opener["ticks"]:
        return rf"(?<!`){opener[0]}(?!`)"
    if opener["element"]:
        return f"</{opener['element']}>"
    if opener[0] == "<!--":
        return "-->"
    return rf"\{{[{{%<\- ]*+(?:end|/ ?){opener['tag'] or 'comment'}"  # {% endhighlight %}, {{< /highlight >}}


def stretches_between(text: str, opener: TextMatch, closer: TextMatch) -> Iterator[Stretch]:
    """Yield the code or script between an opener and its closer, or else the comment and each private note in it."""
    inside = opener.end(), closer.start()
    if opener["comment"]:
        yield Stretch(opener.start(), closer.end(), "comment")
        yield from find_notes(text, *inside)
    elif opener["ticks"]:
        yield Stretch(*inside, "code")
    elif opener["element"] in ("script", "style") or opener["tag"] == "mermaid":
        yield Stretch(*inside, "script")
    else:
        yield Stretch(*inside, "listing")


def find_notes(text: str, start: int, end: int) -> Iterator[Stretch]:
    """Yield a private note for each pair of %% in `text[start:end]`, whatever stands around or between them."""
    signs = PRIVATE_SIGN.finditer(text, start, end)
    for opener, closer in zip(signs, signs, strict=False):
        yield Stretch(opener.start(), closer.end(), "note")


def find_inline(text: str, prose: str, blocks: Sequence[Stretch]) -> Iterator[Stretch]:
    """Yield the inline code, listings, scripts, comments and notes. `prose` is `text` with its code blocks hidden."""
    starts = [block.start for block in blocks]
    never_closed = set()  # so that many openers with no closer do not take quadratic time
    at = starts[0]
    while opener := OPENER.search(prose, at):
        start, at = opener.span()
        if opener["note"]:
            if not PERCENTAGE.match(prose, start) and (closer := PRIVATE_SIGN.search(prose, at)):
                at = closer.end()
                yield Stretch(start, at, "note")
            continue
        block = blocks[bisect(starts, start) - 1]
        is_in_html = block.kind == "html"
        if not opener.lastgroup or (opener["ticks"] and (is_in_html or len(opener[0]) > 9)):
            continue
        ends_in_block = opener["ticks"] or opener[0] == "<!--" or (opener["element"] and not is_in_html)
        end = block.end if ends_in_block else len(text)
        pattern = re.compile(closer_of(opener))
        if (pattern, end) not in never_closed and (closer := pattern.search(text, at, end)):
            is_apostrophe = opener[0] == "`" and re.match(LETTER, text[start - 1 : start])  # as in "don`t"
            if not (is_apostrophe and "%%" in text[at : closer.start()]):
                yield from stretches_between(text, opener, closer)
                at = closer.end()
        else:
            never_closed.add((pattern, end))


def find_stretches(text: str, start: int) -> list[Stretch]:
    """Return the code, comments and private notes in `text[start:]`, in order.

    None is inside another, except that a comment may hold notes.
    """
    blocks = find_blocks(text, start)
    code = [block for block in blocks if block.kind in MARKDOWN_CODE]
    found = list(find_inline(text, hidden(text, code), blocks))
    covered = hidden(text, found, "\1")  # a code block inside a note or the like is only a part of that
    found += [block for block in code if not covered.startswith("\1", block.start)]
    return sorted(found)


def is_plainly_code(text: str, part: Stretch) -> bool:
    """Return whether its author surely meant a stretch as code, so that nothing in it can be a private note.

    That is a fence that is closed, or a span on one line whose backticks cannot be apostrophes. An indent may be a
    stray tab, and what an editor hides inside HTML differs from one to the next.
    """
    inside = text[part.start : part.end]
    if part.kind == "fenced":
        return "\n" in inside.strip() and inside.rstrip().endswith(("```", "~~~"))
    if part.kind != "code" or "\n" in inside:
        return False
    before = text[max(part.start - 10, 0) : part.start].rstrip("`")[-1:]
    after = text[part.end : part.end + 10].lstrip("`")[:1]
    around_notes = re.sub(rf"{NOTE_IN_LINE.pattern}(?!\w)", "", inside)
    reads_as_prose = ONLY_WORDS.fullmatch(around_notes) and len(around_notes.split()) > 1
    return not reads_as_prose and not re.search(LETTER, before + after)


def hidden(text: str, stretches: Iterable[Stretch], sign: str = HIDDEN) -> str:
    """Return `text` with `sign` for each character of these sorted stretches, so that all offsets stay the same."""
    parts = []
    done = 0
    for start, end, _ in stretches:
        parts += [text[done:start], sign * (end - max(start, done))]
        done = max(done, end)
    return "".join(parts) + text[done:]


# == Marks =============================================================================================================

BRACKET = r"\\[\\\[\]]|[\[\]]|\n[ \t>]*+\r?\n"  # a square bracket, escaped or not, or a blank line
INLINE_TARGET = re.compile(  # after "![alt]": (target "title")
    r"""\([\s>]*+((?:\\[()]|\s++"[^"\n]*+"|[^\n()\0]|\([^\n()]*+\)|\n[ \t>]*+(?=["')]))++)\)"""
)
DEFINITION = re.compile(  # [label]: target
    r"(?m)^[ \t>]*+(?:(?:[-*+]|\d++[.)]) ++)?\[([^\]\n^][^\]\n]*+)\]:[ \t\r]*+(?:\n[ \t>]*+)?(\S[^\n]*+)"
)
TAG = re.compile(  # <img …>, {{< figure … >}}
    r"""(?m)<[a-zA-Z](?:=\s*+"[^"\0]*+"|=\s*+'[^'\0]*+'|[^<>])*+>|\{\{[^{}]*+\}\}|\{%[^{}]*+\}|^import [^\n]++"""
)

PLAIN_HTML = r"<(?![A-Z][a-z])"  # <img …>, but not <Image …>, whose attributes mean what the site's code makes of them
TAG_WORD = re.compile(  # src="a.png", or a value with no name
    r"""(?x) (?:(?P<name>[\w-]++)=)?
        (?: "(?P<double>(?:\{\{[^{}]*+\}\}|[^"])*+)" | '(?P<single>[^']*+)' | (?P<bare>[^\s"'<>=(){},]++) )"""
)
TEMPLATE_TAG = (  # {{< figure … >}}. The groups are its opening, and its name if it is closed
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
TEMPLATE_BEFORE = r"""[{|](?:attach|static|filename)[}|]|.*(?:\}\}|%\})(?=.)|\{.*?(?:["']|link )"""  # {{ x }}
TEMPLATE_AFTER = re.compile(r"""(?:["']| ?[|%])[^/]*\}$""")  # '" | relative_url }}'
ESCAPED = re.compile(r"\\([_()\[\]*&#!~+-])")  # "my\_a.jpg", but not "img\a.jpg"
REMOTE = re.compile(r"(?!file:)[a-zA-Z][\w+.-]+:|//")  # "https:", but not "C:"
# ".csv" or ".7z", but not the suffix of a page
FILE_SUFFIX = r"(?i)\.(?!(md|markdown|mdx|qmd|html?|php|xml|rss|atom)$)\d?[a-z][a-z\d]{0,9}$"


class Mark(NamedTuple):
    """A stretch of a document that links to something, or that is written in a notes app's own way."""

    start: int
    end: int
    kind: str  # for a link, "link", "html", "tag", "key" or "embed". The next section has the others
    target: str = ""  # as it is written
    words: str = ""  # what a reader sees of it; for a "key" the key, and for a "tag" the attribute
    is_later_part: bool = False  # of something that an earlier mark begins, like a closing tag

    @property
    def is_templated(self) -> bool:
        """Return whether the target starts with template code, like {{ site.baseurl }}."""
        return bool(split_target(self.target)[0])

    @property
    def is_plain_link(self) -> bool:
        """Return whether this is a Markdown or HTML link whose meaning no theme or template can change."""
        return self.kind in ("link", "html") and not self.is_templated

    @property
    def file(self) -> str:
        """Return the path of the local file that this names, or "". Only a link may name one that is not media."""
        file = file_in(self.target)
        return file if self.kind in ("link", "html") or file.lower().endswith(MEDIA) else ""


@lru_cache(maxsize=2 * MAX_MARKS)
def file_in(target: str) -> str:
    """Return the normalised path of the local file in a link's target, or "" for a page or a remote address."""
    link = split_target(target)[1]
    if not is_media(target):
        link = re.sub(r"[?#].*", "", link)
    if REMOTE.match(link) or not re.search(FILE_SUFFIX, link) or re.search(r"[{}\x00-\x1f]", link):
        return ""
    return normpath(link.removeprefix("file://").replace("\\", "/"))


def is_media(target: str) -> bool:
    """Return whether a link's target ends in the suffix of an image, a film, a sound or a PDF."""
    return split_target(target)[1].lower().endswith(MEDIA)


def split_target(target: str) -> tuple[str, str, str]:
    """Split a link's target into leading template code, the decoded path, and trailing template code.

    "{{ site.baseurl }}/a%20b.png" gives ("{{ site.baseurl }}", "/a b.png", "").
    """
    before = after = ""
    if found := re.match(TEMPLATE_BEFORE, target):
        before = found[0]
        if found := TEMPLATE_AFTER.search(target, len(before)):
            after = found[0]
    link = ESCAPED.sub(r"\1", target[len(before) : len(target) - len(after)])
    return before, unquote(link).replace("&amp;", "&"), after


def matches(pattern: str, text: str) -> Iterator[Stretch]:
    """Return the ranges of the first MAX_MARKS matches of a pattern in `text`."""
    return (Stretch(*found.span(), "") for found in islice(re.finditer(pattern, text), MAX_MARKS))


def find_tags(text: str) -> Iterator[TextMatch]:
    """Return the first MAX_MARKS template tags in `text`, as matches of TEMPLATE_TAG."""
    return islice(re.finditer(TEMPLATE_TAG, text), MAX_MARKS)


def tag_name(tag: TextMatch) -> str:
    """Return a template tag's opening and name, like "{{< figure", "{% include a.html" or "{{ site".

    A closing tag has the same name as its opening one. A tag that is left open gives only its opening, like "{{".
    """
    words = (tag[2] or "").split()[: 2 if tag[1] == "{%" else 1]
    return " ".join([tag[1].replace("{{%", "{{<"), *words])


def find_markdown_links(prose: str) -> Iterator[tuple[int, int]]:
    """Yield the range of each Markdown link's target, with its title. A definition counts only if its label is used."""
    definitions = {found.start(1): found for found in DEFINITION.finditer(prose)} if "]:" in prose else {}
    if not definitions and "](" not in prose:
        return
    opened = []
    labels = set()
    for sign in re.finditer(BRACKET, prose):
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
    for definition in definitions.values():
        if one_line(definition[1]).lower() in labels:
            yield definition.span(2)


def find_links(prose: str) -> Iterator[Mark]:
    """Yield a mark for the target of each Markdown or HTML link, and for each media file that a tag names."""
    for start, end in find_markdown_links(prose):
        if prose[start] == "<":
            start += 1
        if target := MEDIA_TARGET.match(prose, start, end) or ANY_TARGET.match(prose, start, end):
            yield Mark(*target.span(), "link", target[0])
    for tag in TAG.finditer(prose):
        is_html = re.match(PLAIN_HTML, tag[0])
        for word in TAG_WORD.finditer(prose, *tag.span()):
            name = word["name"] or ""
            value = word.lastgroup or 0
            is_link = is_html and name in ("src", "href", "poster")
            if name in ("alt", "title", "caption", "download") or not (is_link or "." in word[value]):
                continue
            pieces = re.compile(r"[^\s,]+" if name == "srcset" else r"(?s).+")  # only a srcset lists several files
            for piece in pieces.finditer(prose, *word.span(value)):
                media = MEDIA_TARGET.match(prose, *piece.span())
                if media or is_link:
                    target = media or piece
                    yield Mark(*target.span(), "html" if is_link else "tag", target[0], name)


def find_key_links(front: FrontMatter) -> Iterator[Mark]:
    """Yield a mark for each front-matter value that names a media file, except under keys that hold prose."""
    for key, value in front.texts:
        if value.text.lower().removesuffix("]]").endswith(MEDIA) and key.lower() not in SENTENCE_KEYS:
            yield Mark(value.start, value.end, "key", value.text.removeprefix("!").strip("[]"), key)


def outermost(found: Iterable[Mark]) -> Iterator[Mark]:
    """Yield these marks in order, leaving out each one that starts inside an earlier one."""
    end = 0
    for mark in sorted(found, key=lambda mark: (mark.start, -mark.end)):
        if mark.start >= end:
            end = mark.end
            yield mark


# == What apps leave in an export ======================================================================================

WIKI_LINK = r"(!|(?<![\w\]\\]))\[\[(?![\d\s,.-]++\]|(?i:_?toc_?)\])([^\[\]\n\0]++)\]\](?![(\[])"  # [[Note]]
MATHS = r"\$\$[^$!]*+\$\$|\$(?![\s\d])[^$\n!]{1,200}+(?<!\s)\$(?!\d)"  # "$[[a,b]]$", but not "$5 or $6"
NOTE_LINK = r"(?<!!)\[([^\[\]\n]++)\]\(([^\s():{@#/][^\s():#]*\.md)(?:#[^\s()]*+)?\)"  # [words](Note.md)
APP_LINK = r"(?<!!)\[([^\[\]\n]++)\]\((?:bear|obsidian)://[^\s()]*+\)"  # [words](bear://x-callback-url/…)

UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"  # "6650a1b2-0c3d-4e5f-8a9b-0c1d2e3f4a5b"
LOGSEQ_OWN_KEY = r"collapsed|heading|public|background-color|ls-type|(?:logseq\.|card-|query-|hl-)[\w.-]++"
PROPERTY_LINES = r"(?:[^\n:]{1,40}+: [^\n]++\n)"  # "Tags: a"
NOTION_STAMP = r"(?:Created|Last edited)(?: time)?: \w+ \d\d?, \d{4} \d\d?:\d\d"  # "Created: May 3, 2026 9:00"


class Leftover(NamedTuple):
    """One thing that an app writes into its Markdown, and what becomes of that in a post."""

    sign: str  # every match has this, so most texts need no search
    pattern: str  # a regex, in which ^ and $ are the ends of a line
    said: str  # on the card if it is mended, and otherwise as a doubt
    # What replaces each of the pattern's first groups: a text, or a function of the match. With none, it is a doubt.
    becomes: Sequence[str | Callable[[TextMatch], str]] = ()
    # Where it is looked for: in "prose", in the line that opens a "fence", or, since the app keeps it "hidden" from
    # its author, in all that is not plainly code. Only the last kind is removed even if the site's posts have it.
    place: Literal["prose", "fence", "hidden"] = "prose"
    # When it counts. A "telltale" always does, and shows that the article is from a notes app.
    when: Literal["always", "telltale", "from notes", "without html"] = "always"
    may_be_private: bool = False  # so its author is asked about each one, and not only about the first


def callout_title(callout: TextMatch) -> str:
    """Return what stands in place of a callout's marker: its kind as a word, unless it has a title of its own."""
    return "" if callout["title"] else callout["kind"].capitalize()


def image_opening(tag: TextMatch) -> str:
    """Return the start of a Markdown image that has the alt text of an <img> tag."""
    return f"![{tag['alt'] or ''}](<"


def plain_anchor(link: TextMatch) -> str:
    """Return a heading's anchor without its punctuation, which is how generators make their own."""
    return re.sub(r"[^\w-]", "", link[1])


GOES = ("",)
LEFTOVERS = {  # by kind. To teach DVLAW an app, add its rows
    # Obsidian. Its %%notes%% are found by `find_stretches`, and its [[links]] by `find_note_links`.
    "callout": Leftover(  # > [!tip] Words
        "[!",
        r"^[ \t]*+>[ \t>]*+(\[!(?P<kind>[\w-]++)\][-+]?[ \t]*+)(?P<title>[^\r\n]*+)",
        "Callouts made quotations",
        (callout_title,),
        when="from notes",
    ),
    "size": Leftover(  # ![gull|200](a.png)
        "|", r"!\[[^\[\]|\n]*+(\|\d++(?:x\d++)?)\]\(", "Images' sizes left out", GOES, when="telltale"
    ),
    "block": Leftover(  # " ^a1b2c3" at the end of a line
        " ^", r"(?<=\S)( \^(?=[a-z]*\d)[a-z0-9]{6})\r?$", "Block ids (^) left out", GOES, when="telltale"
    ),
    "footnote": Leftover("^[", r"\^\[[^\[\]\n]++\](?![(\[])", "A ^[footnote] would show raw.", when="from notes"),
    "query": Leftover(  # ```dataview
        "```",
        r"```(dataview|dataviewjs|query|tasks)\b",
        "A dataview, query or tasks block would show raw.",
        place="fence",
        when="from notes",
    ),
    "highlight": Leftover(  # ==words==, or Logseq's ^^words^^
        "", r"(?<![\w=^])(==|\^\^)[^\s=^][^\n=^]*+(?<!\s)\1", "A ==highlight== may show raw.", when="from notes"
    ),
    # Notion
    "properties": Leftover(  # "Tags: a" and the like, just below the title
        "# ",
        rf"\A[\0\s\ufeff]*+# [^\n]++\n\r?\n(?={PROPERTY_LINES}*?{NOTION_STAMP})({PROPERTY_LINES}++\r?\n)",
        "Notion's lists of properties left out",
        GOES,
        when="telltale",
    ),
    "aside": Leftover(  # <aside> 💡 Words </aside>
        "<aside>",
        r"^(<aside>\s++)[^\w\0-\x7f][^<]{0,5000}+(</aside>)",
        "Callouts made quotations",
        ("> ", ""),
        when="from notes",
    ),
    # Typora
    "zoom": Leftover(  # <img src="a.png" alt="gull" style="zoom:50%;" />
        "zoom:",
        r'(<img src=")[^"<>]++("(?: alt="(?P<alt>[^"\[\]]*+)")? style="zoom: ?[\d.]++%;?" ?/?>)',
        "Resized images made plain ones",
        (image_opening, ">)"),
        when="without html",
    ),
    # iA Writer
    "authorship": Leftover(  # "---", "Annotations: 0,47 SHA-256 …", a line for each author, and "..."
        " SHA-256 ",
        r"^(---[ \t]*+\r?\n[^\n:]++: *+[\d,]++ ++SHA-256 .*+(?:\n(?!\.\.\.)[ \t]*+\S.*+)*+(?:\n\.\.\..*+)?\n?)",
        "iA Writer's notes of authorship left out",
        GOES,
        place="hidden",
    ),
    "slashes": Leftover(  # // a comment
        "// ", r"^// .++", "A line that starts with // is hidden in iA Writer, and would show.", may_be_private=True
    ),
    "content block": Leftover(  # /photo.jpg "Caption"
        "\n/",
        r"""(?<=\n\n)/[\w /-]++\.(?:md|txt|csv|png|jpe?g|gif)(?: ["(].*+)?$""",
        "A line that names a file, as iA Writer's content blocks do, would show as text.",
    ),
    # Logseq and Roam
    "block property": Leftover(  # "id:: 6650a1b2-…", "collapsed:: true"
        ":: ",
        rf"^([ \t]*+(?:id:: {UUID}|(?:{LOGSEQ_OWN_KEY}):: ).*+\n?)",
        "Logseq's hidden properties left out",
        GOES,
        place="hidden",
        when="telltale",
    ),
    "logbook": Leftover(  # ":LOGBOOK:", the times at which a task was worked on, and ":END:"
        ":LOGBOOK:",
        r"^([ \t]*+:LOGBOOK:\s++(?:(?:CLOCK:|\* State) .*+\s++)*+:END:.*+\n?)",
        "Logseq's logbooks left out",
        GOES,
        place="hidden",
        when="telltale",
    ),
    "height": Leftover(  # ![gull](a.png){:height 200, :width 300}
        "{:height ", r"\)(\{:height \d++, :width \d++\})", "Images' sizes left out", GOES, when="telltale"
    ),
    "property": Leftover(  # "client:: Sam"
        ":: ", r"^[ \t]*+(?:- )?[^\W\d][\w.-]*+:: .++", "A line like “key:: value” would show.", may_be_private=True
    ),
    "block reference": Leftover(  # ((6650a1b2-…)), or Roam's ((QooEn-D6i))
        "((",
        rf"\(\((?:{UUID}|(?=[\w-]*[A-Z\d])(?=[\w-]*[a-z])[\w-]{{9}})\)\)",
        "A ((reference)) would show as an id, and not as the words that it stands for.",
    ),
    "macro": Leftover(  # {{query …}}, {{[[TODO]]}}
        "{{",
        r"\{\{(?:\[\[|(?:embed|query|renderer|cloze|video|tweet)[ :])",
        "A {{macro}} of Logseq or Roam would not run.",
    ),
    "org block": Leftover(  # "#+BEGIN_COMMENT", or ":LOGBOOK:" with lines that are not known
        "", r"^[ \t-]*+(?:#\+BEGIN_|:LOGBOOK:).*+", "A block like #+BEGIN_… would show raw.", may_be_private=True
    ),
    # HackMD
    "dimensions": Leftover(  # ![lock](lock.png =300x)
        " =", r"!\[[^\[\]\n]*+\]\([^()\n]{1,500}?( ++=[\d%*]*+x[\d%*]*+)\)", "Images' sizes left out", GOES
    ),
    "line numbers": Leftover(  # ```python=, or ```js=101
        "```", r"```[\w+#-]*+(=[\d+]*+!?|!)[ \r]*+$", "Options of code blocks left out", GOES, place="fence"
    ),
    "container": Leftover(":::", r"^:::+ ?(?:info|success|warning|danger|spoiler)\b", "A ::: block would show raw."),
    "contents": Leftover("", r"(?i)^(?:\[toc\]|\{\{toc\}\})[ \r]*+$", "[TOC] would show as text."),
    "tag line": Leftover("###### tags:", r"^###### tags: ?`", "HackMD's line of tags would show as a heading."),
    "signature": Leftover("[name=", r"\[name=[^\[\]\n]++\](?!\()", "A [name=…] would show raw.", may_be_private=True),
    "player": Leftover(  # {%youtube 1G4isv_Fylg %}
        "{%",
        r"\{%(?:youtube|vimeo|gist|slideshare|speakerdeck|pdf|figma|hackmd) ",
        "A {%tag%} of HackMD would not run.",
    ),
    # Google Docs. Its images are embedded, and are cleaned by `embedded_edits`.
    "anchor": Leftover(  # "## Locks! {#locks!}", which no generator takes for an anchor
        " {#",
        r"^#.*?( \{#(?![\w-]++(?:[.:]\w[\w-]*+)*+\})[^\s{}]++\})\r?$",
        "Headings' anchors left out",
        GOES,
        when="telltale",
    ),
    "anchor link": Leftover(  # [Locks!](#locks!)
        "](#",
        r"\]\(#([\w-]*+[!?,’'\"][^\s()]*+|[\w-]++[.:]-[^\s()]*+)\)",
        "Links to headings mended",
        (plain_anchor,),
        when="from notes",
    ),
    # Joplin. Its keys are asked about by `unknown_keys`, and its links by `private_links`.
    "raw export": Leftover(  # "id: …", "parent_id: …", and some thirty more lines that have its position
        "parent_id: ",
        r"^(id: [0-9a-f]{32}\r?\nparent_id: .*+(?:\n\w++:.*+)*+\n?)",
        "Joplin's record of the note left out",
        GOES,
        place="hidden",
    ),
    # Apple Notes. Its links are asked about by `private_links`.
    "lost attachment": Leftover("\ufffc", "\ufffc", "An attachment was not exported, and would show as an empty box."),
    # Bear, StackEdit and SiYuan
    "record": Leftover(  # <!-- {BearID:…} -->, <!-- {"width":300} -->, and StackEdit's discussions in base64
        "<!--",
        r"""(<!-- ?(?:\{BearID:|\{"(?:width|preview|embed)"|stackedit_data:)[^<>]*+>)""",
        "Editors' own comments left out",
        GOES,
        place="hidden",
    ),
    "attributes": Leftover(  # {: id="20220626001517-kyelqdv"}
        "{: ", r'(\{: (?:\w++="[^"\n]*+" )*?id="\d{14}-\w{7}"[^{}\n]*+\})', "Block ids left out", GOES, place="hidden"
    ),
    # CriticMarkup, which Ulysses, Drafts and other editors write
    "remark": Leftover("{>>", r"(\{>>(?s:.){0,5000}?<<\})", "Reviewers' remarks left out", GOES, place="hidden"),
    "tracked change": Leftover(  # {--gone--}, {++new++}, {~~old~>new~~}, {==marked==}
        "{",
        r"\{(--|\+\+|~~|==)[^{}]++(?<=\1)\}",
        "A tracked change, like {--this--}, would show raw.",
        may_be_private=True,
    ),
}


def find_leftovers(document: Document, place: str) -> Iterator[Mark]:
    """Yield a mark for each of the LEFTOVERS that is looked for in this place, or for each part of it that changes."""
    body = document.body
    rows = {kind: row for kind, row in LEFTOVERS.items() if row.place == place and row.sign in body}
    if not rows:
        return
    text = searched_text(document, place)
    for kind, row in rows.items():
        for found in islice(re.finditer(row.pattern, text, re.MULTILINE), MAX_MARKS + 1):
            if not row.becomes:
                yield Mark(*found.span(), kind)
            for group, new in enumerate(row.becomes, 1):
                words = new if isinstance(new, str) else new(found)
                yield Mark(*found.span(group), kind, words=words, is_later_part=group > 1)


def searched_text(document: Document, place: str) -> str:
    """Return a document's text with all hidden that is not this `Leftover.place`."""
    if place == "prose":
        return document.prose
    if place == "hidden":
        return hidden(document.outside_code, [Stretch(0, max(document.body_start - 1, 0), "header")])
    text = document.text
    starts = [part.start for part in document.stretches if part.kind == "fenced"]
    ends = [text.find("\n", start) + 1 or len(text) for start in starts]
    return hidden(text, (Stretch(*gap, "") for gap in zip([0, *ends], [*starts, len(text)], strict=True)))


def find_note_links(text: str, prose: str) -> Iterator[Mark]:
    """Yield a mark for each wiki link, each embed, and each link to a note by its file or by its app.

    They are looked for in `prose`, which is `text` with its code hidden.
    """
    no_maths = re.sub(MATHS, lambda found: " " * len(found[0]), prose) if "[[" in prose else ""
    for found in re.finditer(WIKI_LINK, no_maths):
        target, _, words = found[2].replace("\\|", "|").partition("|")
        name, _, heading = target.strip().partition("#")
        embeds_media = found[1] and name.lower().endswith(MEDIA)
        if not words and not embeds_media:
            words = basename(name) or heading
        yield Mark(*found.span(), "embed" if found[1] else "wiki", name, words)
    for found in re.finditer(NOTE_LINK, prose):
        yield Mark(*found.span(), "note", unquote(found[2]), text[found.start(1) : found.end(1)])
    for found in re.finditer(APP_LINK, prose):
        yield Mark(*found.span(), "app", found[1], text[found.start(1) : found.end(1)])


# == Documents =========================================================================================================

YES = ("true", "yes", "on")
NO = ("false", "no", "off")
KEY_HOLDERS = ("params", "extra")  # under which Hugo and Zola keep a site's own keys
HEADING = r"(?m)^ {0,3}(#{1,6})[^\S\n]++(\S.*+)|^(\S.*+)\n={2,}+[ \t\r]*+$"  # "# Title", or over "==="
HEADING_TAIL = r" #+$| ?\{:? ?[#.][^{}]*+\}$"  # "Title ##", "Title {#anchor}"
LINKED_WORDS = re.compile(r"\[([^\[\]]*+)\](?:\((?:[^()]|\([^()]*+\))*+\)|\[[^\[\]]*+\])")  # [words](target)
INLINE_MARKUP = re.compile(
    r"""(?x) \\(?P<escaped>[^\w\s]|_)                                          # \!
      | (?P<entity>&\#?\w++;)                                                # &amp;
      | `(?P<code>[^`]++)`                                                   # `words`
      | (?<!\w)(?P<mark>\*{1,3}|_{1,3})(?=\S)(?P<stressed>.+?)(?P=mark)(?!\w)  # *words*"""
)
OTHER_COMMENT = re.compile(
    r"(?m)^\[[^\[\]\n]++\]: (?:#|<>) [^\r\n]++|\{/\*(?s:.){0,5000}?\*/\}"
)  # [//]: # (a), {/* a */}
UNSPACED = re.compile("[\u3040-\u30ff\u4e00-\u9fff]")  # a Chinese or Japanese sign, which counts as a word
# text that YAML needs no quotes for: "A walk", but not "no" or "2 walks"
PLAIN_WORDS = r"(?!(?i:true|false|yes|no|on|off|null|y|n)$)(?:[^\W\d_]|\.*/)[\w ./-]*(?<! )"


WORD = r"[\u3040-\u30ff\u4e00-\u9fff]|[^\W\u3040-\u30ff\u4e00-\u9fff]+"  # "rain", or "雨"
SKETCH_SIZE = 32  # checksums in a `Document.sketch`
FIRST_WORDS = 8  # how many stand for a title that is not there

PLAIN_RUN = re.compile(r"[^\W\d_]+(?:[,'’]? ?[^\W\d_]+)*+")  # "It rained, and it's wet"
MARKUP = re.compile(  # "](x)"
    r"\]\([^()]*+\)|\]\[[^\[\]]*+\]|!\[[^\[\]]*+|<[^<>]*+>|\{[^{}]*+\}|&\w++;|\w+://\S+|:\w++:"
)


def shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    """Return how many items two sequences have in common at their start."""
    return sum(takewhile(bool, map(operator.eq, one, other)))


def words_of(text: str) -> str:
    """Return a text's letters and digits as case-folded words with single spaces between them, for comparing."""
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text).casefold()))


def words_in(text: str) -> list[str]:
    """Return a text's words in lower case. Each Chinese or Japanese character is a word."""
    return re.findall(WORD, text.lower())


def threes(words: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """Return each run of three words, padded with "" at both ends. Shorter runs would be shared by any two texts."""
    return zip(["", "", *words], ["", *words, ""], [*words, "", ""], strict=True)


def without_notes(words: str) -> str:
    """Return a title or a summary without %%private notes%%, since these go into the log and the channel."""
    return one_line(NOTE_IN_LINE.sub("", words)) if "%%" in words else words


def without_markup(markdown: str) -> str:
    """Return a line of Markdown as a reader sees it: without emphasis, backticks, escapes and the targets of links."""

    def as_seen(found: TextMatch) -> str:
        if found["stressed"]:
            return without_markup(found["stressed"])
        return found["escaped"] or found["code"] or unescape(found["entity"])

    return INLINE_MARKUP.sub(as_seen, LINKED_WORDS.sub(r"\1", markdown))


def gist_of(title: str, body: str) -> str:
    """Return a digest of a title and a body that ignores spacing, by which a text is known under another name."""
    return digest_of(" ".join([title, *body.split()]).encode())


class Edit(NamedTuple):
    """A replacement of the range `start:end` of a document by `text`."""

    start: int
    end: int
    text: str = ""


class Heading(NamedTuple):
    """The heading that may serve as a document's title: its range, and its words without markup."""

    start: int
    end: int
    words: str
    leads: bool  # nothing in the body comes before it


@dataclass(frozen=True, eq=False)
class Document:
    """A Markdown file, be it an article or one of the site's own. Every offset is into `text`, which is all of it."""

    text: str
    header: Header = ""
    front: FrontMatter = NO_FRONT_MATTER
    start: int = 0  # after any byte-order mark and blank lines
    entries_start: int = 0  # after the opening fence, if there is one
    body_start: int = 0
    lines_added: int = 0  # how many `with_header` has added, so that an error can name the line in the author's file

    def entry(self, key: str) -> Entry | None:
        """Return the front-matter entry with this key, in any case, or None."""
        return self.entries.get(key.lower())

    def value(self, key: str) -> str:
        """Return the text of a front-matter key, or "" if it is missing or holds a list or a mapping."""
        entry = self.entry(key)
        return entry.value.text if entry else ""

    def line_of(self, offset: int) -> int:
        """Return the number of the line in the author's own file that this offset corresponds to."""
        return max(self.text.count("\n", 0, offset) + 1 - self.lines_added, 1)

    def fault(self, at: Entry | Mark, cause: str) -> Unfit:
        """Return an Unfit that gives the line of an entry or a mark, and this cause."""
        return Unfit(f"Line {self.line_of(at.start)}: {cause}.")

    @Remembered
    def entries(self) -> dict[str, Entry]:
        """Return the entries of the front matter, by their keys in lower case."""
        return {entry.key.lower(): entry for entry in self.front.entries}

    @Remembered
    def body(self) -> str:
        """Return the text after the front matter."""
        return self.text[self.body_start :]

    @Remembered
    def newline(self) -> str:
        """Return the line ending, LF or CRLF, that the file's first line has."""
        return "\r\n" if self.text[self.start :].partition("\n")[0].endswith("\r") else "\n"

    @Remembered
    def stretches(self) -> list[Stretch]:
        """Return the ranges of the body's code, scripts, comments and private notes, in order."""
        return find_stretches(self.text, self.body_start)

    @Remembered
    def code(self) -> list[Stretch]:
        """Return the ranges of the code that is shown to a reader, which leaves out scripts."""
        return [stretch for stretch in self.stretches if stretch.kind in (*MARKDOWN_CODE, "listing")]

    @Remembered
    def outside_code(self) -> str:
        """Return the text with only what is plainly code hidden. Something private may stand anywhere else."""
        return hidden(self.text, (part for part in self.stretches if is_plainly_code(self.text, part)))

    @Remembered
    def private(self) -> list[Mark]:
        """Return the %%private notes%%, and all else that its author's editor hides, in order."""
        notes = (Mark(part.start, part.end, "private") for part in self.stretches if part.kind == "note")
        return sorted([*notes, *find_leftovers(self, "hidden")])

    @Remembered
    def notes(self) -> list[Stretch]:
        """Return the ranges of what is private, each without any line break at its end."""
        lengths = ((mark.start, len(self.text[mark.start : mark.end].rstrip("\r\n"))) for mark in self.private)
        return [Stretch(start, start + length, "note") for start, length in lengths]

    @Remembered
    def comments(self) -> list[Stretch]:
        """Return the ranges of the comments in the front matter and in the body, in order."""
        in_header = (Stretch(comment.start, comment.end, "header") for comment in self.front.comments)
        in_html = (part for part in self.stretches if part.kind == "comment")
        others = (Stretch(*found.span(), "comment") for found in OTHER_COMMENT.finditer(self.prose))
        return sorted([*in_header, *in_html, *others])

    @Remembered
    def leftovers(self) -> list[Mark]:
        """Return a mark for each of the LEFTOVERS that a reader would see."""
        return [*find_leftovers(self, "prose"), *find_leftovers(self, "fence")]

    @Remembered
    def prose(self) -> str:
        """Return the text with its front matter, code and comments hidden, and spaces for its private notes."""
        header = HIDDEN * (self.body_start - 1) + "\n" if self.body_start else ""
        return hidden(hidden(header + self.body, self.stretches), self.notes, " ")

    @Remembered
    def links(self) -> list[Mark]:
        """Return the targets of all links in the body, and the media files that its tags name."""
        return list(find_links(self.prose))

    @Remembered
    def marks(self) -> list[Mark]:
        """Return the links to files and media, the notes-app syntax and the private notes, in order.

        Only a private note may be inside another mark.
        """
        files = (link for link in self.links if link.file or is_media(link.target))
        to_notes = find_note_links(hidden(self.text, self.notes, " "), self.prose)
        mendable = (mark for mark in self.leftovers if LEFTOVERS[mark.kind].becomes)
        return sorted([*outermost([*to_notes, *mendable, *files, *find_key_links(self.front)]), *self.private])

    @Remembered
    def page_links(self) -> list[Mark]:
        """Return the links that may lead to a post. One of the kind "checked" stops a build if it leads nowhere."""
        checked = (Mark(*found.span(1), "checked", found[1]) for found in CHECKED_LINK.finditer(self.prose))
        plain = (link for link in self.links if not link.target.endswith("}") and not link.target.startswith("@/"))
        pages = (link for link in (*checked, *plain) if not file_in(link.target) and not is_media(link.target))
        return list(islice(outermost(pages), MAX_MARKS))

    @Remembered
    def files(self) -> dict[str, bool]:
        """Return the local files that it links, in order, each with whether the link is an ![[embed]]."""
        return {mark.file: mark.kind == "embed" for mark in self.marks if mark.file}

    @Remembered
    def heading(self) -> Heading | None:
        """Return the first heading if it opens the body or is of level 1. Otherwise return None."""
        found = re.search(HEADING, self.prose)
        if not found:
            return None
        leads = not self.prose[self.body_start : found.start()].strip()
        if not leads and found[1] not in ("#", None):
            return None
        start, end = found.span(2 if found[2] else 3)
        public = hidden(self.text[:end], takewhile(lambda note: note.start < end, self.notes))
        words = re.sub(r"%%.*?(%%|$)", "", public[start:end][:1000].replace(HIDDEN, ""))
        return Heading(*found.span(), without_markup(re.sub(HEADING_TAIL, "", one_line(words))), leads)

    @Remembered
    def title(self) -> str:
        """Return the title from the front matter, else from the heading, else ""."""
        return without_notes(self.value("title")) or (self.heading.words if self.heading else "")

    @Remembered
    def words(self) -> int:
        """Return the number of words in the body, without private notes and comments."""
        body = self.public_body
        return len(body.split()) + (0 if body.isascii() else len(UNSPACED.findall(body)))

    @Remembered
    def gist(self) -> str:
        """Return a digest of the title and the body that ignores spacing and all other front matter."""
        return gist_of(self.title, self.body)

    @Remembered
    def public_body(self) -> str:
        """Return the body without its private notes and comments."""
        cuts = [edit_of(part) for part in (*self.notes, *self.stretches) if part.kind in ("note", "comment")]
        return self.edited([Edit(self.start, self.body_start), *cuts]).decode() if cuts else self.body

    @Remembered
    def wording(self) -> list[str]:
        """Return the words of the public body, in lower case."""
        return words_in(self.public_body)

    @Remembered
    def phrases(self) -> set[int]:
        """Return the hash of each run of three words in the public body."""
        return set(map(hash, threes(self.wording)))

    @Remembered
    def sketch(self) -> list[int]:
        """Return a MinHash sample of the body's opening phrases. The more alike two texts are, the more they share."""
        phrases = map(str.encode, map(" ".join, threes(words_in(self.body[:8000]))))
        return sorted(set(map(zlib.crc32, phrases)))[:SKETCH_SIZE]

    @Remembered
    def first_keys(self) -> dict[str, str]:
        """Return its first 30 keys in lower case, like {"tags": "walks, rain"}. Zola's is "taxonomies.tags"."""
        return {key: shorten(self.value_or_list(key), 200) for key in islice(self.entries, 30)}

    @Remembered
    def key_names(self) -> dict[str, str]:
        """Return each of its keys by its dotted path in lower case. Those inside "params" or "extra" count singly."""
        names = {}
        for key, value in self.front.values.items():
            if key.lower() in KEY_HOLDERS and isinstance(value.content, dict):
                names.update({f"{key}.{inner}".lower(): inner for inner in value.content})
            else:
                names[key.lower()] = key
        return names

    def entries_under(self, path: str) -> list[Entry]:
        """Return the entry with this dotted key in lower case, or in TOML those of the table that has it."""
        return [entry for key, entry in self.entries.items() if f"{key}.".startswith(f"{path}.")]

    @Remembered
    def dates(self) -> list[str]:
        """Return the dates in its front matter, as they are written."""
        return [self.value(key) for key in self.entries if plain_key(key) in DATE_KEYS + OTHER_DATE_KEYS]

    @Remembered
    def linked_pages(self) -> list[str]:
        """Return the sorted slugs of the pages that it links, from at most 200 links, the local ones first."""
        links = sorted(self.page_links, key=lambda link: bool(REMOTE.match(link.target)))[:200]
        return sorted({page_named(link.target) for link in links} - {""})

    @property
    def draft_flags(self) -> list[str]:
        """Return which of the keys "draft", "published" and "status" mark the document as a draft."""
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
        """Return a text or a list as this kind of front matter writes it, quoted if need be or if `mark` is a quote."""
        if self.header == "pelican":
            return value if isinstance(value, str) else ", ".join(value)
        if not isinstance(value, str):
            return f"[{', '.join(self.spell(item, mark) for item in value)}]"
        if self.header == "yaml" and not mark and re.fullmatch(PLAIN_WORDS, value):
            return value
        return f"'{value}'" if mark == "'" and "'" not in value else json.dumps(value, ensure_ascii=False)

    def add(self, key: str, spelled: str) -> Edit:
        """Return the edit that puts a new key first in the front matter. `spelled` is a value from `spell`."""
        if self.header == "pelican":
            key = key.capitalize()
        line = f"{key} = {spelled}" if self.header == "toml" else f"{key}: {spelled}"
        line = line.replace(f": {self.newline}", f":{self.newline}")  # before a list with an item on each line
        return Edit(self.entries_start, self.entries_start, line + self.newline)

    def supply(self, key: str, spelled: str) -> Edit:
        """Return the edit that adds a key, or that only respells it if it is there: “Title” becomes “title”."""
        entry = self.entry(key)
        if not entry:
            return self.add(key, spelled)
        return Edit(entry.start, entry.head_end, f"{key} =" if self.header == "toml" else f"{key}:")

    def put(self, key: str, spelled: str) -> Edit:
        """Return the edit that sets a key to a value from `spell`, adding the key if it is missing."""
        entry = self.entry(key)
        return self.replace(entry, spelled) if entry else self.add(key, spelled)

    def replace(self, entry: Entry, spelled: str) -> Edit:
        """Return the edit that replaces an entry's value by one from `spell`."""
        gap = self.text[entry.head_end : entry.value.start]
        if spelled.startswith(self.newline):  # a list with an item on each line
            gap = ""
        elif self.header != "toml" and (not gap or gap.strip(" \t")):
            gap = " "
        return Edit(entry.head_end, entry.value.end, gap + spelled)

    def remove(self, entry: Entry) -> Edit:
        """Return the edit that deletes an entry's lines from the front matter."""
        return Edit(entry.start, self.text.find("\n", entry.value.end) + 1 or len(self.text))

    def edited(self, edits: Iterable[Edit]) -> bytes:
        """Return the file with these edits made, and no blank lines at its top. Every other byte stays.

        An edit that starts inside an earlier one is left out. A YAML alias of an edited value keeps its old value.
        """
        edits = list(edits)
        edits += self.spelled_out_aliases(edits)
        parts = [bom_of(self.text)]
        done = self.start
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
        """Yield edits that write out each YAML *alias whose value these edits change, so that it keeps its meaning.

        Raise Unfit if that value is a list or a mapping.
        """
        in_header = [edit for edit in edits if edit.start < self.body_start]
        for alias, meant in self.front.aliases:
            if any(edit.start <= meant.start and meant.end <= edit.end for edit in in_header):
                if not isinstance(meant.content, str):
                    raise bad_line(self.text, alias.start, "this *alias is of a list that has to change. Write it out")
                spelled = meant.text
                is_simple = re.fullmatch(r"[\w .:+-]+", self.text[meant.start : meant.end])
                if meant.quote or (spelled and not is_simple):
                    spelled = self.spell(spelled, '"')
                if not any(edit.start <= alias.start < edit.end for edit in in_header):
                    yield Edit(alias.start, alias.end, spelled or "null")

    def title_or(self, name: str) -> str:
        """Return the title, else this file name as words if it says something, else the first words, or "Untitled"."""
        return self.title or words_of_name(name) or self.first_words or "Untitled"

    def slug_or(self, name: str, is_in_site: bool = False) -> str:
        """Return a text's slug: its own, else its name, else its title or first words. In the site, any name counts."""
        slug = self.value("slug")
        if as_path := re.fullmatch(SLUG_PATH, slug):
            slug = as_path[1]
        is_named = is_in_site or not (NOTION_ID.search(name) or NO_NAME.fullmatch(name))
        words = self.title or words_of_name(name) or self.first_words or name or "Untitled"
        return slugify(slug) or slugify(name if is_named else "") or slugify(words)

    def value_or_list(self, key: str) -> str:
        """Return the text of a front-matter key, or its items joined by commas if it is a list, or ""."""
        entry = self.entry(key)
        if entry and isinstance(entry.value.content, list):
            return ", ".join(item.text for item in entry.value.content)
        return self.value(key)

    def check_merged(self) -> None:
        """Raise Unfit if the prose has one of git's conflict markers."""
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

        if added := "\n".join(islice(only_in(new, self), 5)):
            return added
        removed = (f"-{run}" for run in only_in(self, new) if run.count(" ") == 2)
        return "\n".join(islice(removed, 5))

    @Remembered
    def opening(self) -> str:
        """Return the start of the first paragraph as plain text, or "" if there is none."""
        for paragraph in paragraphs_of(self):
            words = PICTURE.sub("", re.sub("`*\0+`*", "…", paragraph[:1000]))
            words = re.sub(r"(?m)^[> ]+|\[\[|\]\]|^=+$", "", words)  # "> ", [[ ]] and underlines
            if words := without_markup(one_line(words)):
                return shorten(without_notes(words), 160)
        return ""

    @Remembered
    def summary(self) -> str:
        """Return the description from the front matter, else the start of the first paragraph as plain text, or ""."""
        description = first_of(filter(None, map(self.value, DESCRIPTION_KEYS)))
        return shorten(without_notes(description), 400) if description else self.opening

    @Remembered
    def first_words(self) -> str:
        """Return the few words by which a text with no title is called, like "Saw a heron on the lock at…", or ""."""
        words = [word for word in self.opening.lstrip("-*+ ").split() if "://" not in word]
        start = " ".join(words[:FIRST_WORDS])
        if words[FIRST_WORDS:]:
            start = start.rstrip(".,;:…") + "…"
        return shorten(start, 20 if UNSPACED.search(start) else 60) if words_of(start) else ""

    @Remembered
    def is_wordless(self) -> bool:
        """Return whether the body has no words or code besides its title, as a photo's or a bare link's has none."""
        start = self.heading.end if self.heading and self.heading.leads else self.body_start
        return not self.code and not words_of(MARKUP.sub("", self.prose[start:][:20_000]))

    def is_on_page(self, html: str) -> bool:
        """Return whether a web page has this text's title or, if it has none, the first words of a paragraph."""
        signs = [self.title] if self.title else openings(self)
        return not signs or any(page_has(html, sign) for sign in signs)


def is_empty(document: Document) -> bool:
    """Return whether the body has nothing but its title heading, private notes and comments."""
    heading = document.heading
    title = document.text[heading.start : heading.end] if heading else ""
    return document.public_body.strip() in ("", title.strip())


def check_marks(document: Document) -> None:
    """Raise Unfit if a document has more than MAX_MARKS images, wiki links and other marks."""
    if len(document.marks) > MAX_MARKS:
        raise Unfit(f"It is over the limit of {MAX_MARKS:,} images, wiki links, callouts and private notes.")


def decode_article(data: bytes) -> str:
    """Return a file as text. Raise Refused if it is too large, empty, not UTF-8, or has only CR line endings."""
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
    """Decode and parse a Markdown file, with a cache. Raise Refused if its bytes or its front matter are invalid."""
    return read_markdown(decode_article(data))


def read_markdown(text: str) -> Document:
    """Parse a Markdown file's text. Raise Unfit for front matter that would break any site's build."""
    start = len(text) - len(text.lstrip("\ufeff").lstrip())
    fence = FENCE.match(text, start)
    document = read_fenced(text, fence) if fence else read_unfenced(text, start)
    check_entries(text, document.front.entries)
    return document


def readable(data: bytes) -> Document:
    """Parse a file of the site's, or one that is already stored. If it is invalid, all of it is taken as the body."""
    with suppress(Unfit):
        return read_document(data)
    return Document(data.decode(errors="replace"))


@lru_cache(maxsize=8)
def with_header(document: Document, header: Header) -> Document:
    """Return the document with front matter that any reader takes, adding an empty `header` if it has none.

    If `header` is "pelican", other front matter is converted to that, and Unfit is raised if it cannot be.
    """
    if document.header == "yaml" and "\t" in document.text[: document.body_start]:
        document = replace(document, text=without_loose_tabs(document.text, 0, document.body_start))
    if document.header and (header != "pelican" or document.header == header):
        return document
    fence = "+++" if header == "toml" else "---"
    lines = [fence, fence, document.body]
    if header == "pelican":
        lines = [*pelican_lines(document), "", document.body.lstrip("\r\n")]
    text = bom_of(document.text) + document.newline.join(lines)
    return replace(read_markdown(text), lines_added=text.count("\n") - document.text.count("\n"))


def pelican_lines(document: Document) -> Iterator[str]:
    """Yield the front matter as Pelican's "Key: value" lines, without `draft`. Raise Unfit for a key that cannot be."""
    if not document.entry("title"):
        yield "Title:"
    for entry in document.front.entries:
        key = entry.key
        if isinstance(entry.value.content, dict) or not PELICAN_ENTRY.fullmatch(f"{key}:"):
            raise document.fault(entry, f"Pelican's header cannot hold {shorten(key, 40)}. Remove it")
        if key.lower() != "draft":
            yield f"{key[0].upper()}{key[1:]}: {document.value_or_list(key)}"


def read_article(text: bytes, header: Header = "") -> Document:
    """Parse an article, or raise Refused, and cache all that is slow to work out. Use a thread for a long text.

    `header` is the kind of front matter that the site uses.
    """
    document = read_document(text)
    check_marks(document)
    _ = document.files, document.page_links, document.gist, document.words, document.phrases
    with suppress(Unfit):
        _ = with_header(document, header).heading
    return document


# == Names =============================================================================================================

# The ways in which a name may start with a date.
DAY_FORMS = (
    *("{year}-{month}-{day}", "{year}_{month}_{day}", "{year}.{month}.{day}", "{year}{month}{day}"),
    *("{day}-{month}-{year}", "{yy}-{month}-{day}", "{yy}{month}{day}"),
)
DATED_NAMES = (*DAY_FORMS, "{year}-{month}", "{year}{month}", "{month}-{day}")
# The ways in which a time may follow that, or stand alone. The last counts the seconds since midnight.
UNIX_FORMS = ("{unix}", "{unix}{ms}")
CLOCK_FORMS = (
    *UNIX_FORMS,
    *(gap.join(["{hour}", "{minute}", "{second}"][:parts]) for parts in (3, 2) for gap in ("", "-", "_", ".", ":")),
    "{daytime}",
)
FIELD_PATTERNS = {
    "year": r"19\d\d|20\d\d",
    "yy": r"[0-4]\d",
    "month": r"1[0-2]|0[1-9]|(?<=\d{4}-)[1-9](?=-)",
    "day": r"3[01]|[12]\d|0[1-9]|(?<=-)[1-9](?=-)",
    "hour": r"[01]\d|2[0-3]",
    "minute": r"[0-5]\d",
    "second": r"[0-5]\d",
    "unix": r"1[2-9]\d{8}",
    "ms": r"\d{3}",
    "daytime": r"[0-8]\d{4}",
}
FIELD = re.compile(rf"\{{({'|'.join(FIELD_PATTERNS)}|slug|folder|post|name)\}}")  # in a template of a path: "{year}"
CLOCK_FIELD = re.compile(r"\{(minute|unix|daytime)\}")  # one of these is in each of the CLOCK_FORMS
NAME_GAPS = ("-", "_", ".", " ")  # what parts a date from the rest of a name
# What the file of a post with a folder of its own may be called, as in NAME/index.md.
INNER_NAMES = ("index", "page", "+page", "readme", "post", "item", "article", "content", "main")
LANGUAGE = (  # "rain.fr", "rain.pt-BR"; but not "node.js"
    r"(?<=.)\.(?:af|ar|az|be|bg|bn|bs|ca|cs|cy|da|de|el|en|eo|es|et|eu|fa|fi|fr|ga|gl|gu|he|hi|hr|hu|hy|id|is|it|ja|ka|kk"
    r"|km|kn|ko|ku|lt|lv|mk|mn|mr|ms|my|nb|ne|nl|nn|no|pa|pl|pt|ro|ru|si|sk|sl|sq|sr|sv|sw|ta|te|th|tl|tr|uk|ur|uz|vi|zh)"
    r"(?:[-_][A-Za-z]{2,4})?$"
)
NOTION_ID = re.compile(r" ?[0-9a-f]{32}$")  # "Rain Walk 0123456789abcdef0123456789abcdef"
PLACEHOLDER = r"untitled|unbenannt|sans titre|sin título|未命名|無題|new note|text"  # what editors call a new file
NO_NAME = re.compile(rf"(?i)({PLACEHOLDER})([ _-]?\(?\d+\)?)?|\d[\d_ .:TZ-]*")  # "Untitled 2", "041", or a time stamp
SLUG_PATH = r"/?(?:[\w-]+/)+([^/]+)/?"  # "/posts/rain"


class Place(NamedTuple):
    """The parts of a post's path, like "blog/{year}", "{year}-{month}-{day}-", "rain", "/index", ".fr" and ".md"."""

    folder: str
    prefix: str
    name: str
    bundle_file: str  # "" for a flat post; in a folder of its own, "/index" or the like, or "/{slug}" or "/{name}"
    language: str
    suffix: str

    @property
    def ending(self) -> str:
        """Return all that follows the post's name in its path, like "/index.fr.md"."""
        return self.bundle_file + self.language + self.suffix

    @property
    def has_slug(self) -> bool:
        """Return whether a post that is named so has its slug in its name, and not a date or a time stamp alone."""
        return not self.prefix or self.prefix.endswith(NAME_GAPS)

    @property
    def template(self) -> str:
        """Return the path with fields for the slug and the date, like "blog/{year}/{slug}/index.md"."""
        name = self.prefix + "{slug}" if self.has_slug else self.prefix
        return posixpath.join(self.folder, name) + self.ending.replace("{name}", name)


def fill_in(template: str, day: date, **names: str) -> str:
    """Return a template with its date fields filled from `day` and its others from `names`. Unknown fields stay.

    If `day` is a datetime, it fills the fields of a time stamp too.
    """
    at = day if isinstance(day, datetime) else datetime.combine(day, time(0), UTC)
    if "}Z" in template:  # such a stamp says that it is in UTC
        at = at.astimezone(UTC)
    values = {"year": f"{at:%Y}", "yy": f"{at:%y}", "month": f"{at:%m}", "day": f"{at:%d}"}
    values |= {"hour": f"{at:%H}", "minute": f"{at:%M}", "second": f"{at:%S}", "ms": "000"}
    values |= {"unix": f"{at.timestamp():.0f}", "daytime": f"{3600 * at.hour + 60 * at.minute + at.second:05}"}
    return FIELD.sub(lambda found: (values | names).get(found[1], found[0]), template)


@cache
def date_pattern(form: str, ending: str = r"(?P<gap>[-_. ]+|$)") -> re.Pattern[str]:
    """Return the regex for a date in a form like "{year}-{month}", with the separator after it as the group "gap"."""
    groups = {name: f"(?P<{name}>{pattern})" for name, pattern in FIELD_PATTERNS.items()}
    return re.compile(form.replace(".", r"\.").format(**groups) + ending)


def split_date(name: str, forms: Iterable[str] = DATED_NAMES) -> tuple[str, str]:
    """Split a name into the form of its leading date, or "", and the rest.

    "2024-05-01_rain" gives ("{year}-{month}-{day}_", "rain").
    """
    if name[:2].isdigit():
        for form in forms:
            if found := date_pattern(form).match(name):
                return form + found["gap"], name[found.end() :]
    return "", name


def split_stamp(name: str, folder: str = "{month}/{day}") -> tuple[str, str]:
    """Split a name into the form of its leading time stamp, or "", and the rest.

    "2026-07-30-1534" gives ("{year}-{month}-{day}-{hour}{minute}", ""). A stamp may leave out as much of its date as
    the template of its `folder` has.
    """
    if not name[:2].isdigit():
        return "", name
    if split_date(name, DAY_FORMS[:4])[0]:  # so "2021-08-13" is not read as the 20th at 21:08:13
        folder = ""
    forms = list(UNIX_FORMS)
    for day in [*DAY_FORMS, "{day}"] if "{month}" in folder else DAY_FORMS:
        if found := date_pattern(day, r"(?P<gap>[-_.T ]?)\d").match(name):
            forms += (day + found["gap"] + clock for clock in CLOCK_FORMS)
    if "{day}" in folder:
        forms += CLOCK_FORMS
    zones = ("", "Z") if "Z" in name else ("",)
    return split_date(name, (form + zone for form in forms for zone in zones))


def folder_template(folder: str) -> str:
    """Return a folder's path with its dates turned into fields: "blog/2024/05" gives "blog/{year}/{month}"."""
    parts = [""]
    for part in folder.split("/"):
        next_field = {"{year}": ["{month}"], "{month}": ["{day}"]}.get(parts[-1], [])
        form, rest = split_date(part.zfill(2), [*DATED_NAMES, "{year}", *next_field])
        parts.append(part if rest else form)
    return "/".join(parts[1:])


def place_of(path: str, inner_names: Sequence[str] = INNER_NAMES) -> Place:
    """Split a post's path into its parts. A file with one of `inner_names`, or named like its folder, is a bundle's."""
    folder, file = posixpath.split(path)
    stem, suffix = splitext(file)
    language = "".join(re.findall(LANGUAGE, stem))
    stem = stem.removesuffix(language)
    parent, own = posixpath.split(folder)
    inner_prefix, inner_name = split_date(stem, DAY_FORMS[:1])
    own_prefix, own_name = split_date(own)
    bundle_file = ""
    if own and inner_name.lower() in (["index"] if inner_prefix else inner_names):
        bundle_file = f"/{inner_prefix}{inner_name}"
    elif own and slugify(stem) in map(slugify, (own, own_name, own.lstrip("0123456789"))):
        bundle_file = "/{name}" if stem == own and own_prefix else "/{slug}"
    if bundle_file:
        folder = parent
        stem = own
    prefix, name = split_date(stem)
    template = folder_template(f"{folder}/{stem}")
    if not name or template.endswith("/{day}"):  # its name is only a date
        prefix = basename(template)
        name = stem
    return Place(folder_template(folder), prefix, name, bundle_file, language, suffix.lower())


def own_folder(path: str) -> str:
    """Return the folder of a post's bundle, or for a flat post, its path without the language and the suffix."""
    place = place_of(path)
    return dirname(path) if place.bundle_file else path[: -len(place.ending)]


def moved_along(file: str, old_path: str, new_path: str) -> str:
    """Return where a file is once a post has moved. Only those in the post's own folder move with it."""
    inside = file.removeprefix(f"{own_folder(old_path)}/")
    return file if inside == file else f"{own_folder(new_path)}/{inside}"


def words_of_name(name: str) -> str:
    """Return a file's name as words, like "rain walk", or "" if it says nothing of the article."""
    name = NOTION_ID.sub("", name)
    return "" if NO_NAME.fullmatch(name) else one_line(re.sub(r"[-_]+", " ", name))


class FileName(NamedTuple):
    """The name and the ending that an article takes from the path of its own file."""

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
    """Split an ending like "/index.fr.md" into a Place that has only `bundle_file`, `language` and `suffix`."""
    bundle_file, *language, suffix = ending.split(".")
    return Place("", "", "", bundle_file, "".join(f".{code}" for code in language), f".{suffix}")


def slugify(text: str) -> str:
    """Return a lower-case slug of at most 180 bytes, which is safe in a path or a command.

    It has only hyphens, digits, and letters of any script with their marks.
    """
    letters = fold(text[:500]).replace("'", "").replace("’", "")
    spaced = "".join(char if unicodedata.category(char)[0] in "LNM" else " " for char in letters)
    slug = "-".join(word for word in spaced.split() if any(map(str.isalnum, word)))
    return slug.encode()[:180].decode(errors="ignore").rstrip("-")


def page_named(target: str) -> str:
    """Return the slug that a link to a page ends in: "two" for "/posts/two/#end", and for "2026-06-20-two.md"."""
    path = re.sub(r"(?i)(/_?index)?(\.(md|markdown|mdx|html))?/?([?#].*)?$", "", split_target(target)[1], count=1)
    return slugify(split_date(basename(path), DAY_FORMS[:1])[1])


# == Merge =============================================================================================================

CONFLICT_MARKER = re.compile(r"(?m)^(?:<{7}|>{7})(?: |\r?$)")  # "<<<<<<< HEAD"


def share_kept(old: Document, new: Document) -> float:
    """Return the fraction of the old text's words that the new one keeps, in runs of three. A long text is sampled."""
    words = ["", "", *old.wording, "", ""]
    size = len(old.wording)
    places = range(0, size, size // 3000 + 1)
    kept = sum(any(hash(tuple(words[run : run + 3])) in new.phrases for run in range(at, at + 3)) for at in places)
    return kept / len(places) if places else 1


def are_alike(one: Sequence[int], other: Sequence[int]) -> bool:
    """Return whether two `Document.sketch` samples show their texts to share about a third of their phrases or more."""
    sample = sorted({*one, *other})[:SKETCH_SIZE]
    shared = set(sample).intersection(one, other)
    return len(sample) > 2 and len(shared) >= 0.3 * len(sample)


def loss(approved: Document, new: Document) -> str:
    """Return a message that says how much is left, if an edit loses most of the approved text. Otherwise return ""."""
    kept = share_kept(approved, new)
    words_lost = (1 - kept) * len(approved.wording)
    if kept >= 0.5 or (words_lost < FEW_WORDS and new.wording):
        return ""
    sizes = f"The old text had {count(approved.words, 'word')}, and the new one has {new.words:,}"
    return f"{sizes}. It keeps {kept:.0%} of the old."


# Texts are compared as lists of pieces: paragraphs, then the lines of a paragraph that both sides have changed,
# and then the words of such a line. A piece has the white space in front of it, so that the pieces add up to the text.
PARAGRAPH_PIECE = re.compile(r"\s*+\S[^\n]*+(?:\n(?![ \t]*+\n)[^\n]*+)*+|\s++")
# A line goes on over the wrapped lines below it: those that begin no item, row, heading or key.
LINE_PIECE = re.compile(r"\s*+\S[^\n]*+(?:\n[ \t>]*+(?![-*+|#]|\d+[.)]|[\w.-]+ ?[:=])\S[^\n]*+)*+|\s++")
WORD_PIECE = re.compile(rf"\s*+(?:{UNSPACED.pattern}|(?:(?!{UNSPACED.pattern})\S)++)|\s++")  # " 10:30,", or "北"
# The first line of front matter, and then a key. The order of keys means nothing.
KEY_LINE = re.compile(r"\n\n(?:---|\+\+\+|[\w.-]++:.*+)\n[\w.-]++ ?[:=].*+(?:\n.++)*+")
WORDS = 2  # the last level of a merge: 0 compares paragraphs, and 1 lines
WORDS_APART = 2  # two edits of a line merge only with this many untouched words between them


class Hunk(NamedTuple):
    """A run of a text's pieces, and the pieces that replace it."""

    start: int
    end: int
    new: tuple[str, ...]


Groups = list[list[Hunk]]
Sides = Sequence[set[Hunk]]  # the hunks of each of two edits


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
            position = positions[piece]
            length = bisect(run_ends, position)
            run_ends[length : length + 1] = [position]
            candidates.append((length, (index, position)))
    anchors: list[tuple[int, int]] = []
    for length, anchor in reversed(candidates):
        if length == len(run_ends) - len(anchors) - 1:
            anchors.append(anchor)
    return anchors[::-1]


def hunks_between(old: Sequence[str], new: Sequence[str], offset: int = 0, depth: int = 4) -> Iterator[Hunk]:
    """Yield the hunks that turn `old` into `new`. This is patience diff, whose time is nearly linear on any input.

    A hunk that could stand at several places covers them all: it turns "not not" into "not".
    """
    if old == new:
        return
    head = shared_start(old, new)
    tail = shared_start(old[::-1], new[::-1])
    slack = max(head + tail - min(len(old), len(new)), 0)
    head -= slack
    tail -= slack
    old = old[head : len(old) - tail]
    new = new[head : len(new) - tail]
    offset += head
    anchors = find_anchors(old, new) if depth else []
    if not anchors:
        yield Hunk(offset, offset + len(old), tuple(new))
        return
    for (old_start, new_start), (old_end, new_end) in pairwise([(-1, -1), *anchors, (len(old), len(new))]):
        gaps = old[old_start + 1 : old_end], new[new_start + 1 : new_end]
        yield from hunks_between(*gaps, offset + old_start + 1, depth - 1)


def patched(pieces: Sequence[str], hunks: Iterable[Hunk], start: int, end: int) -> str:
    """Return the text of `pieces[start:end]` with these hunks applied."""
    parts: list[str] = []
    for hunk in hunks:
        parts += [*pieces[start : hunk.start], *hunk.new]
        start = hunk.end
    return "".join([*parts, *pieces[start:end]])


def phrases_in(text: str) -> set[object]:
    """Return each run of three words in a text, and the shorter runs at its ends."""
    return {phrase for phrase in threes(words_in(text) or text.split()) if any(phrase)}


def is_edit_of(old: str, new: str) -> bool:
    """Return whether the new text keeps at least a quarter of the phrases of the old."""
    phrases = phrases_in(old)
    return 4 * len(phrases & phrases_in(new)) >= len(phrases)


def paired_hunks(old: Sequence[str], new: Sequence[str]) -> Iterator[Hunk]:
    """Yield the hunks that turn `old` into `new`, with each edited paragraph at either end of one set apart."""
    for start, end, pieces in hunks_between(old, new):
        added = deque(pieces)
        while start < end and added and is_edit_of(old[start], added[0]):
            yield Hunk(start, start + 1, (added.popleft(),))
            start += 1
        while start < end and added and is_edit_of(old[end - 1], added[-1]):
            yield Hunk(end - 1, end, (added.pop(),))
            end -= 1
        if start < end or added:
            yield Hunk(start, end, tuple(added))


def is_rewording(old: str, new: str) -> bool:
    """Return whether either of two texts is an edit of the other. Short ones are judged by their words alone."""
    old_words, new_words = set(words_in(old)), set(words_in(new))
    fewer = min(len(old_words), len(new_words))
    if fewer >= FEW_WORDS:
        return is_edit_of(new, old) or is_edit_of(old, new)
    return 2 * len(old_words & new_words) >= fewer


def adds_pieces(pieces: Sequence[str], hunk: Hunk) -> bool:
    """Return whether a hunk brings a piece of its own: more than it takes away, or one that rewords none of those."""
    old = "".join(pieces[hunk.start : hunk.end])
    return len(hunk.new) > hunk.end - hunk.start or not all(is_rewording(old, piece) for piece in hunk.new[:5])


def with_swaps_turned(pieces: Sequence[str], side: set[Hunk], other_side: set[Hunk]) -> set[Hunk]:
    """Return a side's hunks, with a swap of two paragraphs as a move of the one that the other left alone."""
    edited = {hunk.start for hunk in other_side - side if hunk.end - hunk.start == len(hunk.new) == 1}
    turned = set(side)
    for at in edited:
        for past, gap in ((at - 1, at - 1), (at + 1, at + 2)):
            swap = {Hunk(at, at + 1, ()), Hunk(gap, gap, (pieces[at],))}
            if swap <= turned:
                new_gap = at + 1 if past < at else at
                turned = turned - swap | {Hunk(past, past + 1, ()), Hunk(new_gap, new_gap, (pieces[past],))}
    return turned


def are_near(pieces: Sequence[str], first: Hunk, second: Hunk, level: int) -> bool:
    """Return whether two hunks are too close to apply apart from each other.

    Words need others between them, and so do lines, unless they are keys. Paragraphs are near if both hunks add some
    at one place, since their order is not known.
    """
    between = pieces[first.end : second.start]
    if level == WORDS:
        return len(between) < WORDS_APART or len("".join(between)) < 5  # a Chinese word has several signs
    if not level and second.start == len(pieces) and len(first.new) <= first.end - first.start:  # an ending is added
        return False
    return not between and all(
        (level or adds_pieces(pieces, hunk)) and not KEY_LINE.fullmatch(pieces[0] + "".join(hunk.new))
        for hunk in (first, second)
    )


def group_hunks(pieces: Sequence[str], hunks: Iterable[Hunk], level: int, is_one_author: bool = False) -> Groups:
    """Return these hunks in order, in groups of those that are too near to be applied apart from each other."""
    groups: Groups = []
    furthest = Hunk(0, 0, ())
    for hunk in sorted(hunks):
        if groups and (hunk.start < furthest.end or (not is_one_author and are_near(pieces, furthest, hunk, level))):
            groups[-1].append(hunk)
        else:
            groups.append([hunk])
        if hunk.end >= furthest.end:
            furthest = hunk
    return groups


def has_twin_lines(paragraph: str) -> bool:
    """Return whether two lines of a paragraph are alike but for a list's numbers, so that no edit has a sure place."""
    lines = Counter(line.strip().lstrip("0123456789") for line in paragraph.strip().split("\n"))
    return any(number > 1 and line not in ("---", "+++", "```", ">") for line, number in lines.items())


def echoing(pieces: Sequence[str], groups: Groups) -> set[int]:
    """Return the indexes of the groups that take away or bring the same phrases as another."""
    phrases = [
        {it for start, end, new in group for it in phrases_in("".join(pieces[start:end])) ^ phrases_in("".join(new))}
        for group in groups
    ]
    counts = Counter(chain(*phrases))
    shared = [{phrase for phrase in own if counts[phrase] > 1} for own in phrases]
    # Two texts share a few phrases by chance, so they count only if they are a good part of one group's.
    telling = set().union(*(own for own, whole in zip(shared, phrases, strict=True) if 4 * len(own) >= len(whole)))
    return {index for index, own in enumerate(shared) if len(own & telling) > 1}


def entangled(pieces: Sequence[str], groups: Groups, sides: Sides, level: int, revived: Collection[str]) -> list[int]:
    """Return the indexes of the groups whose places are not certain, so that none can be applied without the others.

    Groups with the same phrases, or with `revived` words, may be the two ends of a move, or one edit seen twice.
    """
    tangle = echoing(pieces, groups)
    hunks = [(index, hunk) for index, group in enumerate(groups) for hunk in group]
    for index, (start, end, new) in hunks if revived else ():
        if any(word in revived for word in words_in(" ".join([*pieces[start:end], *new]))):
            tangle.add(index)

    # A diff cannot tell what was moved from what it was moved past, so what comes or goes beside it has no sure place.
    additions = [(index, hunk) for index, hunk in hunks if adds_pieces(pieces, hunk)]
    removals = [(index, hunk) for index, hunk in hunks if len(hunk.new) < hunk.end - hunk.start]
    edges = {
        at for index, (start, end, _) in additions + removals if index in tangle and start < end for at in (start, end)
    }
    tangle.update(index for index, hunk in additions + removals if {hunk.start, hunk.end} & edges)

    # A short paragraph or line that both sides took away has too few phrases to be known again elsewhere.
    for index, (start, end, new) in hunks:
        is_short = level < WORDS and not new and len(words_in("".join(pieces[start:end]))) < FEW_WORDS
        if is_short and additions and all(Hunk(start, end, new) in side for side in sides):
            tangle.update([index, *(other for other, _ in additions)])
    return sorted(tangle)


def revived_words(texts: Sequence[str], merged: str) -> set[str]:
    """Return the words that one side deleted and the other did not add, but that a merge has as often as ever.

    That is what a passage looks like which one side moved and the other deleted. One word alone is taken for chance.
    """
    before, *sides, after = (Counter(words_in(text)) for text in (*texts, merged))
    deleted = (before - sides[0]) | (before - sides[1])
    words = {word for word in deleted if max(side[word] for side in sides) <= before[word] <= after[word]}
    return words if len(words) > 1 else set()


def merge_texts(
    texts: Sequence[str], prefer: str, overlaps: list[str], level: int = 0, revived: Collection[str] = ()
) -> str:
    """Merge the edits that turn the first text into the second and into the third, and add to `overlaps`.

    Only a piece that both sides have plainly kept is merged by its smaller pieces. A line must also be the only one
    that changed in its paragraph, since an item that moves or is renumbered looks like an edit of its neighbour.
    `revived` has the `revived_words` of a first try.
    """
    pieces, *edited = map((PARAGRAPH_PIECE, LINE_PIECE, WORD_PIECE)[level].findall, texts)
    sides = [set((hunks_between if level else paired_hunks)(pieces, side)) for side in edited]
    if not level:
        sides = [with_swaps_turned(pieces, *sides), with_swaps_turned(pieces, *reversed(sides))]
    groups = group_hunks(pieces, sides[0] | sides[1], level, prefer == "fit")
    tangle = [] if prefer == "fit" else entangled(pieces, groups, sides, level, revived)
    makers = {(hunk in sides[0], hunk in sides[1]) for index in tangle for hunk in groups[index]}
    if len(makers) > 1:  # unless the same sides made them all, they are one group with everything between them
        span = slice(tangle[0], tangle[-1] + 1)
        groups[span] = [list(chain(*groups[span]))]
    merged = []
    for group in groups:
        start = group[0].start
        end = max(hunk.end for hunk in group)
        base = "".join(pieces[start:end])
        ours, theirs = (patched(pieces, filter(side.__contains__, group), start, end) for side in sides)
        is_only_line = len(groups) == 1 and all(len(hunk.new) == 1 for hunk in group)
        is_single = end == start + 1 and (is_only_line if level else not any(map(has_twin_lines, (base, ours, theirs))))
        if theirs in (base, ours):
            text = ours
        elif ours == base:
            text = theirs
        elif level < WORDS and (prefer == "fit" or (is_single and is_edit_of(base, ours) and is_edit_of(base, theirs))):
            text = merge_texts([base, ours, theirs], prefer, overlaps, level + 1, revived)
        else:
            overlaps.append(both_wordings(pieces, start, end, ours, theirs))
            text = ours if prefer == "old" else theirs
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
    overlaps = [
        both_wordings([], 0, 0, f"{key}: {keys_of(now)[key]}", f"{key}: {keys_of(new)[key]}")
        for key in sorted(added_twice)
        if keys_of(now)[key] != keys_of(new)[key]
    ]
    texts = []
    for document in (base, now, new):
        loses = document is (new if prefer == "old" else now)
        data = document.edited(document.remove(document.entries[key]) for key in added_twice if loses)
        texts.append("\n\n" + data.decode().removeprefix("\ufeff").replace("\r\n", "\n").rstrip("\n"))
    merged = merge_texts(texts, prefer, overlaps)
    if not overlaps and (revived := revived_words(texts, merged)):
        merged = merge_texts(texts, prefer, overlaps, revived=revived)
    merged = merged.lstrip("\n").replace("\n", now.newline)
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
    """The result of merging an edit into a waiting article, with what its author has to be asked."""

    text: bytes  # merged, with the new wording wherever edits overlap...
    old_text: bytes  # ...and with the old
    overlap: str  # a message that shows those places, or what an older copy would undo, or ""
    damage: str  # a message if the edit loses most of the text or brings conflict markers, or ""
    is_gradual: bool  # most of that loss came with earlier edits


def judge_edit(base: bytes, now: bytes, new: bytes, approved: bytes, earlier: Sequence[bytes]) -> Edited:
    """Merge an edit, and find what its author has to be asked. `approved` is the text that they scheduled, if any."""
    original, last, edit = map(readable, (base, now, new))
    text, overlaps = merge(original, last, edit, "new")
    with suppress(Unfit):
        read_article(text)
    merged = readable(text)
    old_text = now
    overlap = damage = ""
    if overlaps:
        old_text = merge(original, last, edit, "old").text
        overlap = say_overlaps(overlaps)
    elif restores(last, merged, earlier):
        overlap = say_undoing(differences(last, merged))
    is_gradual = False
    if approved:
        lost = loss(readable(approved), merged)
        is_gradual = bool(lost) and share_kept(readable(approved), last) <= 0.9
        damage = lost or loss(last, merged)
    if not damage and len(CONFLICT_MARKER.findall(merged.text)) > len(CONFLICT_MARKER.findall(last.text)):
        damage = "The new text has conflict markers (<<<<<<<), as a merge leaves them."
    return Edited(text, old_text, overlap, damage, is_gradual)


def both_wordings(words: Sequence[str], start: int, end: int, old: str, new: str) -> str:
    """Return two lines that show two wordings of `words[start:end]`, with three words of its line on each side."""
    lead = "".join(words[max(start - 3, 0) : start]).rpartition("\n")[2]
    if (old or new).startswith("\n"):
        lead = ""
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
        for group in group_hunks(words, hunks_between(words, WORD_PIECE.findall("".join(hunk.new))), WORDS):
            start = group[0].start
            end = group[-1].end
            found.append(both_wordings(words, start, end, "".join(words[start:end]), patched(words, group, start, end)))
    return list(filter(None, found))


# == Cleaning media ====================================================================================================

# Each reader copies the parts of its format that are known to be safe. It raises an error for a damaged file.

EXIF_POINTER = 0x8769  # to the second directory
ORIENTATION = 0x0112  # in the first directory
COLOUR_SPACE = 0xA001  # in the second
JPEG_MARKER = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")  # FF E1; what it leaves out is part of the picture itself
JPEG_KEPT = rb"(?s)\xff(?:[\xc0-\xdf]|\xe2..ICC_PROFILE|\xee..Adobe|\xe0\0\x10JFIF)"  # picture and colours

JPEG_METADATA = rb"\xff[\xe1-\xef\xfe]"  # the markers of all segments that can hold any
PNG_KEPT = b"IHDR PLTE IDAT IEND tRNS gAMA cHRM sRGB iCCP cICP mDCV cLLI sBIT bKGD pHYs acTL fcTL fdAT CgBI"
RIFF_KEPT = b"VP8X,VP8 ,VP8L,ALPH,ANIM,ANMF,ICCP".split(b",")  # of WebP
GIF_KEPT = re.compile(rb",|!\xf9|!\xff\x0b(?:NETSCAPE|ANIMEXTS|ICCRGBG1)")  # a frame, its timing, looping and colours
KEPT_BOXES = {  # of MP4, MOV, AVIF, HEIC and JPEG XL. For each kind of box, the kinds that are kept in it
    b"": b"ftyp styp moov mdat moof sidx mfra meta JXL  jxll jxlc jxlp jxli",
    b"moov": b"mvhd trak mvex",
    b"trak": b"tkhd edts tref tapt mdia",
    b"mdia": b"mdhd hdlr elng minf",
    b"meta": b"hdlr pitm iloc iinf iref iprp idat dinf grpl",
}
KEPT_HANDLERS = b"vide soun pict auxv".split()  # the kinds of track that are picture or sound
PICTURE_ITEMS = (b"av01", b"hvc1", b"grid", b"iden", b"iovl", b"tmap")
METADATA_ITEMS = (b"mime", b"uri ")  # like XMP. Any other kind, like a JPEG, may be seen and may hold tags of its own
# The codecs that hold no tags. Each frame of Motion JPEG ("jpeg", or in an MP4 "mp4v") is a photo, with its own.
PICTURE_CODECS = (b"avc1", b"avc3", b"hvc1", b"hev1", b"dvh1", b"dvhe", b"av01", b"vp08", b"vp09")
PRORES_CODECS = (b"apco", b"apcs", b"apcn", b"apch", b"ap4h", b"ap4x")
SOUND_CODECS = (b"mp4a", b"Opus", b"ac-3", b"ec-3", b"alac", b"apac", b"lpcm", b"ipcm", b"sowt", b"twos", b"in24")
DROPPED_HANDLERS = b"meta tmcd camm data hint".split()  # tracks that nobody sees or hears, like a route
KNOWN_IN_MOVIE = b"mvhd trak mvex udta meta iods free uuid"  # any other box may point to data among the frames
SHOWN_METADATA = (b"covr", b"chpl")  # a cover and chapters, which a player shows
# What a file holds that its author cannot read in an editor: binary data, an embedded file, or a drawing's metadata.
NOT_PLAIN_TEXT = (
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
    """Return `size` bytes from offset `start`. Raise ValueError if the data ends before that."""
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
            return b"".join(parts) + marker[0]
        offset = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
        segment = data[marker.start() : offset]
        is_in_picture = marker[0] == b"\xff\xda"
        if re.match(JPEG_KEPT, segment):
            parts.append(segment)
        elif segment.startswith(b"Exif\0\0", 4) and (exif := bare_exif(segment[4:])):
            parts.append(marker[0] + (len(exif) + 8).to_bytes(2) + b"Exif\0\0" + exif)
    if re.search(JPEG_METADATA, data):  # it is cut off, so its segments may have been misread
        raise ValueError
    return data


def exif_in_png(kind: bytes, content: bytes) -> bytes:
    """Return the Exif data in a PNG chunk of this kind, or b"".

    exiv2 and ImageMagick write it in a text chunk: a name, a count of bytes, and those bytes in hex.
    """
    name, _, text = content.partition(b"\0")
    with suppress(ValueError, zlib.error):
        if kind in (b"tEXt", b"zTXt") and name.lower() in (b"raw profile type exif", b"raw profile type app1"):
            if kind == b"zTXt":
                text = zlib.decompressobj().decompress(text[1:], MAX_HEADER_SIZE * 16)
            return bytes.fromhex(b"".join(text.split()[2:]).decode())
    return content if kind == b"eXIf" else b""


def bare_png(data: bytes) -> bytes:
    """Return a PNG with only the chunks that make up its picture."""
    if data[12:16] not in (b"IHDR", b"CgBI"):  # no program reads it any further
        return data
    chunks = []
    exif = kind = b""
    at = 8
    while kind != b"IEND":  # each chunk is its size, its kind, its bytes and a checksum
        chunk = part_of(data, at, int.from_bytes(data[at : at + 4]) + 12)
        kind = chunk[4:8]
        at += len(chunk)
        if kind in PNG_KEPT:
            chunks.append(chunk)
        else:
            exif = exif or bare_exif(exif_in_png(kind, chunk[8:-4]))
    if exif:  # browsers read it only before the picture
        chunks.insert(1, len(exif).to_bytes(4) + b"eXIf" + exif + zlib.crc32(b"eXIf" + exif).to_bytes(4))
    return data[:8] + b"".join(chunks)


def bare_riff(data: bytes) -> bytes:
    """Return a WebP with only the chunks that make up its picture, and with its Exif cut down by `bare_exif`."""
    chunks = []
    at = 12
    while at + 8 <= min(len(data), 8 + int.from_bytes(data[4:8], "little")):
        kind, size = struct.unpack_from("<4sI", data, at)
        content = part_of(data, at + 8, size)
        at += 8 + size + size % 2
        if kind in RIFF_KEPT or (kind == b"EXIF" and (content := bare_exif(content))):
            chunks.append((kind, content))
    kind, header = chunks[0]
    if kind == b"VP8X":  # its flags say whether there is Exif (8) and XMP (4)
        flags = header[0] & ~0b1100
        if b"EXIF" in dict(chunks):
            flags |= 0b1000
        chunks[0] = kind, bytes([flags]) + header[1:]
    return riff_chunk(b"RIFF", data[8:12] + b"".join(riff_chunk(*chunk) for chunk in chunks))


def riff_chunk(kind: bytes, content: bytes) -> bytes:
    """Return a RIFF chunk: its kind, its size, and its content padded to an even length."""
    size = len(content)
    return struct.pack("<4sI", kind, size) + content + bytes(size % 2)


def bare_gif(data: bytes) -> bytes:
    """Return a GIF with only its frames, timing, looping and colours."""

    def palette_size(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    at = 13 + palette_size(data[10])
    parts = [data[:at]]
    while data[at] != ord(";"):
        start = at
        is_frame = data[at] == ord(",")
        at += 11 + palette_size(data[at + 9]) if is_frame else 2
        while data[at]:  # pieces, each with its size in front, until an empty one
            at += data[at] + 1
        at += 1
        if GIF_KEPT.match(data, start):
            parts.append(data[start:at])
    return b"".join(parts) + b";"


EMPTY_EXIF = b"MM\0*\0\0\0\x08\0\0\0\0\0\0"
Patch = tuple[int, bytes]  # an offset, and the bytes that overwrite what is there


class Box(NamedTuple):
    """The kind and the offsets of one box, the unit that MP4, MOV, AVIF, HEIC and JPEG XL files are made of."""

    data: bytes  # the whole file, which the offsets are into
    kind: bytes
    start: int
    body: int  # where what it holds starts
    end: int


def boxes_in(outer: Box, *path: bytes) -> Iterator[Box]:
    """Yield the boxes in `outer`. With a path like b"mdia", b"hdlr", yield only those at the end of that path."""
    data = outer.data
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
        box = Box(data, kind, start, body, end)
        if not path or path == (kind,):
            yield box
        elif kind == path[0]:
            yield from boxes_in(box, *path[1:])
        start = end


def handlers_of(outer: Box, *path: bytes) -> set[bytes]:
    """Return the kinds of data, like b"vide", that the handler boxes at the end of this path declare."""
    return {box.data[box.body + 8 : box.body + 12] for box in boxes_in(outer, *path, b"hdlr")}


def is_seen_or_heard(box: Box) -> bool:
    """Return False for a track, or a box of items, that holds neither picture nor sound."""
    if box.kind not in (b"trak", b"meta"):
        return True
    path = [b"mdia"] if box.kind == b"trak" else []
    return not handlers_of(box, *path).isdisjoint(KEPT_HANDLERS)


def unwanted_boxes(outer: Box) -> Iterator[Patch]:
    """Yield patches that blank every box which is not known to be safe, and the dates in those that are."""
    for box in boxes_in(outer):
        if box.kind not in KEPT_BOXES[outer.kind] or not is_seen_or_heard(box):
            yield box.start + 4, b"free" + box.data[box.start + 8 : box.body] + bytes(box.end - box.body)
        elif box.kind in KEPT_BOXES:
            yield from unwanted_boxes(box)
        elif box.kind in (b"mvhd", b"tkhd", b"mdhd"):
            has_long_dates = box.data[box.body]
            yield box.body + 4, bytes(16 if has_long_dates else 8)


def unwanted_samples(whole: Box) -> Iterator[Patch]:
    """Yield patches that blank the samples of dropped tracks. A run of samples lasts until the next of any track."""
    is_kept_from = {box.end: True for box in boxes_in(whole, b"mdat")}
    for track in boxes_in(whole, b"moov", b"trak"):
        is_kept = is_seen_or_heard(track)
        if not is_kept and any(boxes_in(whole, b"moof")):  # in fragments, its samples are in no table
            raise ValueError
        for kind, layout in ((b"stco", ">I"), (b"co64", ">Q")):
            for table in boxes_in(track, b"mdia", b"minf", b"stbl", kind):
                for (offset,) in struct.iter_unpack(layout, table.data[table.body + 8 : table.end]):
                    is_kept_from[offset] = is_kept
    for start, end in pairwise(sorted(is_kept_from)):
        if not is_kept_from[start]:
            yield start, bytes(len(whole.data[start:end]))


def item_extents(whole: Box, table: Box) -> Iterator[tuple[int, int, int]]:
    """Yield the item's id, the offset and the size of each run of bytes that an "iloc" box lists."""
    stream = io.BytesIO(table.data[table.body : table.end])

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
            base += sum(box.body for box in boxes_in(whole, b"meta", b"idat"))
        for _ in range(take(2)):
            if version:
                take(index_size)
            yield item_id, base + take(offset_size), take(length_size)


def unwanted_items(whole: Box) -> Iterator[Patch]:
    """Yield patches that blank each item of a still picture that is no part of the picture, such as its XMP."""
    data = whole.data
    kinds = {}
    for table in boxes_in(whole, b"meta", b"iinf"):
        header_size = 8 if data[table.body] else 6
        for entry in boxes_in(table._replace(body=table.body + header_size)):
            layout = ">H2x4s" if data[entry.body] < 3 else ">I2x4s"
            item_id, kind = struct.unpack_from(layout, data, entry.body + 4)
            kinds[item_id] = kind
    for table in boxes_in(whole, b"meta", b"iloc"):
        for item_id, offset, size in item_extents(whole, table):
            content = part_of(data, offset, size or len(data) - offset)
            if kinds.get(item_id) == b"Exif":
                exif = bare_exif(content[4 + int.from_bytes(content[:4]) :]) or EMPTY_EXIF
                yield offset, (bytes(4) + exif).ljust(len(content), b"\0")[: len(content)]
            elif kinds.get(item_id) in METADATA_ITEMS:
                yield offset, b" " * len(content)
            elif kinds.get(item_id) not in PICTURE_ITEMS:
                raise ValueError


def codecs_of(track: Box) -> set[bytes]:
    """Return the codecs, like b"avc1", that a track's samples are in."""
    tables = boxes_in(track, b"mdia", b"minf", b"stbl", b"stsd")
    return {entry.kind for table in tables for entry in boxes_in(table._replace(body=table.body + 8))}


def check_film(movie: Box) -> None:
    """Raise ValueError unless a movie is a plain film: its codecs hold no tags, and cleaning removes nothing seen."""
    handlers = handlers_of(movie, b"trak", b"mdia")
    if handlers.isdisjoint([b"vide", b"pict"]) or handlers.difference(KEPT_HANDLERS, DROPPED_HANDLERS):
        raise ValueError
    for track in filter(is_seen_or_heard, boxes_in(movie, b"trak")):
        if codecs_of(track).difference(PICTURE_CODECS, PRORES_CODECS, SOUND_CODECS):
            raise ValueError
    for box in boxes_in(movie):
        is_shown = box.kind == b"udta" and any(kind in box.data[box.body : box.end] for kind in SHOWN_METADATA)
        if is_shown or box.kind not in KNOWN_IN_MOVIE:
            raise ValueError


def bare_boxes(data: bytes) -> bytes:
    """Return an MP4, MOV, AVIF, HEIC or JPEG XL with its metadata overwritten. Nothing moves, so all offsets hold."""
    whole = Box(data, b"", 0, 0, len(data))
    if not {box.kind for box in boxes_in(whole)} & {b"moov", b"meta", b"JXL "}:
        raise ValueError
    for movie in boxes_in(whole, b"moov"):
        check_film(movie)
    bare = bytearray(data)
    for offset, patch in chain(unwanted_items(whole), unwanted_samples(whole), unwanted_boxes(whole)):
        bare[offset : offset + len(patch)] = patch
    return bytes(bare)


MEDIA_FORMATS: dict[str, tuple[bytes, Callable[[bytes], bytes]]] = {  # how it begins, and its reader
    ".jpg": (rb"\xff\xd8\xff", bare_jpeg),
    ".png": (rb"\x89PNG", bare_png),
    ".gif": (rb"GIF8", bare_gif),
    ".webp": (rb"(?s)RIFF....WEBP", bare_riff),
    ".avif": (rb"(?s)....ftypavi[fs]", bare_boxes),
    ".mp4": (rb"(?s)....(?:ftyp|moov|wide|mdat|JXL )", bare_boxes),
}


def format_of(data: bytes) -> str:
    """Return the key of MEDIA_FORMATS, like ".jpg", that a file's first bytes show, or ""."""
    for suffix, (start, _) in MEDIA_FORMATS.items():
        if re.match(start, data):
            return suffix
    return ""


def clean_media(data: bytes) -> tuple[bytes, bool]:
    """Return a file without its metadata, and whether it is now known to have none.

    A file that is damaged or of another format comes back untouched, and counts as clean only if it is plain text.
    """
    try:
        return MEDIA_FORMATS[format_of(data)][1](data), True
    except (KeyError, ValueError, IndexError, OverflowError, struct.error):  # another format, or a damaged file
        return data, not re.search(NOT_PLAIN_TEXT, data)


# == Generators ========================================================================================================


class Templating(NamedTuple):
    """The template tags that a generator runs in a post's text.

    Each field but the last two is a regex. The default, "(?!)", matches nothing.
    """

    # How a tag begins, like "{{" or "{%". The author is asked about a tag that is not built in, defined by the site,
    # or used by one of its posts.
    tag: str = "(?!)"
    built_in: str = "(?!)"  # the whole `tag_name` of each tag that works in any site, like "{{< figure"
    defined_by: str = "(?!)"  # the path of a file that defines a tag. Its one group is that tag's name
    escaped: str = "(?!)"  # text that the author has already escaped, like {% raw %}…{% endraw %}
    off_by: str = "(?!)"  # a line of the site's settings, or of a post's front matter, that turns tags off
    in_code: str = "(?!)"  # what the generator would run even inside code
    escape: str = ""  # what replaces each match of `in_code`, as in `re.sub`, so that the code is shown as typed
    # The signs that may stop the build and have no sure escape, so that the author is asked. They are named as
    # `risky_signs` names them, like "code {{" or "prose <".
    risky: tuple[str, ...] = ()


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


SettingsTree = Mapping[str, Any]  # a site's settings as `Value.plain` gives them. One that cannot be read is None


class Addressing(NamedTuple):
    """The rules by which a generator gives a post its address.

    A template has the fields that `address_parts` lists. One with any other field gives no address.
    """

    usual: str = "{folders}/{slug_or_name}/"  # the template for a site whose settings give none
    keys: tuple[str, ...] = ()  # those by which a post sets its own address. With none, the site's own code decides
    # Finds the permalink settings: a template in the generator's own notation for each section, or for "*", which is
    # any. It returns None if it cannot read them whole.
    find_rules: Callable[[SettingsTree], Mapping[str, str] | None] = lambda settings: {}
    words: Mapping[str, str] = {}  # translates that notation, like {":title": "{slug}"}
    # A regex for settings that change addresses in ways that DVLAW does not follow. The default matches any settings,
    # so that no address counts as known: set it, if only to "(?!)", or `usual` is never trusted.
    unknown_if: str = ""
    may_use_title: bool = True  # some setting may make addresses from titles, so a new title could move a post
    redirects: bool = False  # an old address under the key `aliases` leads to the page


class Generator(NamedTuple):
    """All that depends on a site's generator, and that cannot be learned from the site's posts.

    To add a generator, add an entry to GENERATORS above Jekyll's, whose signs are the loosest. Only `signs` is needed:

        "Lume": Generator(signs={r"_config[.]ts": ""}, builds={"": "deno task build"}, served=("",)),

    Paths are relative to the folder that the generator works in, which is the one that its sign was found in. "The
    settings" are the files there that CONFIG_FILE matches, so add its settings file to that. The base path, time zone,
    host and language are read from them by BASE_SETTING and the regexes beside it, for all generators: check that those
    match its keys. The folder that it builds into must be among OUTPUT_FOLDERS.
    """

    # How it is recognised: a regex for a file's whole path, and lower-case text that the file must contain, or "". One
    # sign is enough. Text is found only in files that CONFIG_FILE matches.
    signs: Mapping[str, str] = {}
    # How it is built, the likeliest way first: a file that the site must have, or "", and the shell command.
    builds: Mapping[str, str] = {
        "package-lock.json": "npm ci && npm run build",
        "package.json": "npm install && npm run build",
    }

    # Posts
    layout: str = "posts/{slug}.md"  # the path of a new post, in a site that has no dated post to learn from
    content: str = ""  # the folder that holds all its pages, like "content/"
    posts_in: str = ""  # a page is a post only if its path contains this, like "_posts/"
    needs_sections: bool = False  # it lists no post in a folder without an _index.md
    # The suffixes that it shows even if no post has one yet. If this is MARKDOWN, any other that the site's posts do
    # not use is refused. Otherwise the author is asked.
    suffixes: tuple[str, ...] = ()
    addressing: Addressing = Addressing()
    # The target of a link to another post. It goes through `str.format`, so literal braces are doubled. The fields are
    # {path}, {in_content} (the path below `content`), {stem} (that without its suffix) and {relative} (the path from
    # the post that has the link). If it starts with "{{" or "@", a plain link to a post's .md file is rewritten too.
    # With "", the link is the post's `known_address`, else by the `url` setting, else "../SLUG/".
    post_link: str = ""
    post_link_in_base: str = ""  # replaces `post_link` in a site that is below a base path, like example.com/blog

    # Images
    served: tuple[str, ...] = ("static/", "public/", "")  # folders whose files are served from the site's root
    image_folder: str = "images"  # where images go inside the first of those, until a post shows a better place
    # Only for a generator that serves just the folders that its settings name: a regex that finds one for images in
    # the settings. Its one group is that folder.
    copies: str = ""
    # What a link to a served file starts with, like "{static}/". With "", that is the site's base path. One that has
    # the word "base" is used only in a site that has a base path.
    root_link: str = ""
    bundles: bool = False  # it serves images that stand beside NAME/index.md
    # Whether it resolves a relative link from the post's file (True) or leaves it to the browser (False). With None
    # that is not known, and a link is taken to work if the file is there.
    follows_links: bool | None = None
    # Finds the folders that the settings have it serve too, each with the start of its paths that addresses leave out.
    find_served: Callable[[SettingsTree], Mapping[str, str]] = lambda settings: {}
    keeps_html_if: str = ""  # a regex. Unless the settings match it, the generator drops raw HTML from posts

    # Front matter
    headers: tuple[Header, ...] = ("yaml",)  # the kinds that it reads. The first is for a site with no post
    minds_case: bool = True  # "Title" is another key than "title"
    # Only for a generator that reads no UTC offset: the `strftime` format of its dates. Such a generator is taken to
    # show posts that are dated in the future, unless the settings have "future: false".
    stamp: str = ""
    dates: tuple[str, ...] = ()  # the keys besides DATE_KEYS that it reads as dates, whatever they hold
    # Which of "draft: true", "published: false" and "status: draft" hide a post, or may.
    draft_flags: tuple[str, ...] = ("draft", "published", "status")
    tags_key: str = "tags"  # with a dot for a nested key, like "taxonomies.tags"
    tags_gap: str = ", "  # what parts tags that are written as one text, and not as a list
    takes_empty_keys: bool = True  # a key with no value does not stop its build
    keys: tuple[str, ...] = ()  # those besides COMMON_KEYS that it reads, as `plain_key` gives them
    has_bare_keys: bool = False  # a template names a key alone, as in {{ credit }}, and not as in {{ page.credit }}
    # For each key whose value may stop its build, a regex for the lines that are known not to. Those are the
    # `Value.leaves`, like "build.list: always".
    safe_values: Mapping[str, str] = {}
    pageless: str = "(?!)"  # a regex for such a line that leaves a post without a page of its own
    # Entries that would hide a post or stop the build: a regex for the start of "key: value", in any case, and the
    # cause to tell the author. In that, {0} and {1} are the regex's groups.
    refuses: Mapping[str, str] = {}

    # Template tags
    templating: Templating = Templating()
    shows: tuple[str, ...] = ()  # the kinds of LEFTOVERS that are its own syntax too
    with_defined_tags: Templating | None = None  # replaces `templating` in a site that defines a tag of its own

    @property
    def usual_images(self) -> str:
        """Return the folder that images go to by default, like "static/images"."""
        return self.served[0] + self.image_folder


def table_in(settings: object, *keys: str) -> SettingsTree:
    """Return the table at the end of these keys, or an empty one if there is none."""
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings if isinstance(settings, dict) else {}


def list_in(settings: SettingsTree, key: str) -> list[Any]:
    """Return the items under a key. A single value is one item."""
    value = settings.get(key) or []
    return value if isinstance(value, list) else [value]


def hugo_permalinks(settings: SettingsTree) -> Mapping[str, str] | None:
    """Return Hugo's template for the pages of each section, or None if they are not plain texts in a table."""
    given = settings.get("permalinks", "")
    if not isinstance(given, dict):
        return {} if given == "" else None
    rules = {key: rule for key, rule in given.items() if not isinstance(rule, dict)} | {**table_in(given, "page")}
    if not all(isinstance(rule, str) for rule in rules.values()):
        return None
    return {section.strip("/"): rule for section, rule in rules.items()}


def jekyll_permalinks(settings: SettingsTree) -> Mapping[str, str] | None:
    """Return Jekyll's template for all posts, or None if a default gives some of them another."""
    if any(settings.get(key, "") is None for key in ("permalink", "collections", "defaults")):
        return None
    rule = table_in(settings, "collections", "posts").get("permalink") or settings.get("permalink")
    for default in list_in(settings, "defaults"):
        scope, values = table_in(default, "scope"), table_in(default, "values")
        if scope.get("type", "posts") == "posts" and values.keys() & {"permalink", "category", "categories"}:
            if scope.get("path") or "permalink" not in values:
                return None
            rule = values["permalink"]
    return {"*": str(rule)} if rule else {}


def hugo_served(settings: SettingsTree) -> Mapping[str, str]:
    """Return the folders that Hugo's settings add to static/."""
    mounts = map(table_in, list_in(table_in(settings, "module"), "mounts"))
    mounted = [mount.get("source") for mount in mounts if mount.get("target") == "static"]
    folders = [f"{normpath(str(folder))}/" for folder in list_in(settings, "staticdir") + mounted]
    return {folder: folder for folder in folders}


def jekyll_served(settings: SettingsTree) -> Mapping[str, str]:
    """Return the folders of Jekyll's collections that are written out, and those that its settings include."""
    top = normpath(posixpath.join(str(settings.get("collections_dir") or ""), "_"))
    served = {f"{name}/": "" for name in list_in(settings, "include")}
    for name in table_in(settings, "collections").keys() - {"posts"}:
        collection = table_in(settings, "collections", name)
        permalink = str(collection.get("permalink", "/:collection/:path")).replace(":collection", name)
        if collection.get("output") in YES and permalink.startswith((f"/{name}/:path", f"/{name}/:name")):
            served[f"{top}{name}/"] = top  # "_uploads/a.png" is at "/uploads/a.png"
    return served


# The keys that DVLAW sets, or that nearly every generator or stock theme reads, as `plain_key` gives them.
COMMON_KEYS = (
    *("title", "subtitle", "slug", "draft", "published", "layout", "dvlawstage", "lastmod", "modified", "updated"),
    *("tags", "tag", "categories", "category", "series", "keywords", "author", "authors"),
    *("description", "summary", "excerpt", "image", "cover", "lang", "language"),
)
HIDES = "with {0} set to {1}, the site makes no page of it"
DAY_WORDS = {":year": "{year}", ":month": "{month}", ":day": "{day}"}
JEKYLL_DATED = "{categories}/{year}/{month}/{day}/{slug_as_typed}"
GENERATORS = {  # the first whose sign is found is the site's
    "Hugo": Generator(
        signs={r"(hugo|config/_default/\w+)\.(toml|ya?ml|json)": "", r"config\.(toml|ya?ml|json)": "baseurl"},
        builds={"": "hugo"},
        layout="content/posts/{slug}.md",
        content="content/",
        suffixes=MARKDOWN,
        addressing=Addressing(
            keys=("url",),
            find_rules=hugo_permalinks,
            words={
                **DAY_WORDS,
                ":filename": "{name}",
                ":contentbasename": "{name}",
                ":slugorfilename": "{slug_or_name}",
                ":slugorcontentbasename": "{slug_or_name}",
                ":title": "{title}",
                ":slug": "{slug_or_title}",
                ":section": "{section}",
                ":sections": "{sections}",
            },
            unknown_if=r"""(?imx) ^[^#\n]* ( contentdir | languages | uglyurls | cascade | insubdir | pathtolower
                | pathaccents | target\W+content | date\W+:filename )""",
            redirects=True,
        ),
        post_link='{{{{< relref "/{in_content}" >}}}}',
        served=("static/", "content/"),
        bundles=True,
        follows_links=False,
        find_served=hugo_served,
        keeps_html_if=r"(?i)unsafe\W+true",
        headers=("yaml", "toml"),
        minds_case=False,
        dates=("published", "lastmod", "modified", "expirydate", "unpublishdate"),
        draft_flags=("draft", "published"),
        keys=(
            *("url", "aliases", "type", "weight", "linktitle", "translationkey", "iscjklanguage", "menu", "menus"),
            *("resources", "headless", "expirydate", "unpublishdate", "images", "audio", "videos", "params"),
        ),
        safe_values={
            "build": r"build\.(list|render): \w+|build\.publishresources: (true|false)",
            "_build": "",  # which a current Hugo refuses outright
            "aliases": r"aliases: /*[^/:][^:]*",
            "cascade": r"cascade\..+",
            "markup": r"markup: (md|markdown|goldmark|html)",
            "outputs": r"outputs: (html|amp|json|rss)",
            "params": r"params\..+",
            "sitemap": r"sitemap\.(changefreq: \w+|priority: [\d.]+|disable: (true|false))",
            "sites": r"sites\..+",
        },
        pageless=r"headless: true|_?build\.render: (never|link|false)",
        refuses={
            r"url: .*://": "to Hugo, url is the post's own path, and this would stop its build. Rename it",
            r"aliases: .*://": "to Hugo, an alias is a path in the site, and this would stop its build. Remove it",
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
            "{folders}/{slug}/",
            keys=("path",),
            unknown_if=r"\[(slugify|languages)",
            may_use_title=False,
            redirects=True,
        ),
        post_link="@/{in_content}",
        served=("static/", "content/"),
        bundles=True,
        follows_links=False,
        headers=("yaml", "toml"),
        dates=("updated",),
        draft_flags=("draft", "published"),
        tags_key="taxonomies.tags",
        keys=(
            "path",
            "aliases",
            "template",
            "weight",
            "taxonomies",
            "render",
            "insearchindex",
            "includeinfeeds",
            "extra",
        ),
        pageless="render: false",
        # From 0.23 it runs all braces, and escapes them in another way. Only an older site defines shortcodes.
        templating=TERA._replace(
            in_code="(?!)", escape="", risky=("code {{", "code {%", "code {#", "prose {{", "prose {%", "prose {#")
        ),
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
        addressing=Addressing("{folders}/{name}/", keys=("permalink",)),
        served=("public/", "src/", "content/", ""),
        copies=r"""(?mx) ^[^/\n]* PassthroughCopy\( [{\s]* ["'] (?:\./)?
            ( (?:[\w-]+/)*? (?:img|images?|assets|static|media)(?=/?["']\)) | public(?=/?["']:\ ?["']\.?/["']) )""",
        keys=("permalink", "pagination", "templateengineoverride", "eleventynavigation", "eleventycomputed"),
        has_bare_keys=True,
        pageless="permalink: false",
        templating=LIQUID._replace(  # it may run Nunjucks, whose comments begin with {#
            built_in=r"""\{% (else|elsif|elif|when)|\{\{ (page|["'])""",
            tag=r"\{[{%#]",
            in_code=LIQUID.in_code.replace("%]", "%#]"),
            risky=("prose {#",),
        ),
    ),
    "Docusaurus": Generator(
        signs={r"docusaurus\.config\.\w+": ""},
        layout="blog/{slug}.md",
        suffixes=(".md", ".mdx"),
        addressing=Addressing(may_use_title=False),
        templating=Templating(risky=("prose <", "prose {", "prose {{", "prose {%")),
        keys=("sidebarlabel", "hidetableofcontents", "unlisted", "lastupdate"),
        shows=("container",),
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
        addressing=Addressing("{slug_or_title}.html", keys=("url",)),
        keys=("status", "url", "saveas", "template", "translation"),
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
        keys=("template", "hide", "pin", "links", "readtime", "comments"),
        shows=("contents",),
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
        keys=("format", "engine", "jupyter", "execute", "bibliography", "aliases", "toc", "abstract", "imagealt"),
        shows=("container", "footnote"),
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
        addressing=Addressing(keys=("permalink",)),
        keys=("permalink", "comments", "photos", "link", "disablenunjucks"),
        post_link="{{% post_path {stem} %}}",
        served=("source/",),
        stamp="%Y-%m-%d %H:%M:%S",
        dates=("updated",),
        draft_flags=("published",),
        templating=Templating(
            r"\{[{%]", r"\{% (asset_\w+|post_\w+|codeblock|blockquote)", escaped=RAW, risky=("prose {#",)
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
            keys=("permalink",),
            find_rules=jekyll_permalinks,
            unknown_if="(?!)",
            may_use_title=False,
            words={
                **DAY_WORDS,
                ":title": "{slug_as_typed}",
                ":slug": "{slug}",
                ":categories": "{categories}",
                ":output_ext": ".html",
                "date": f"{JEKYLL_DATED}.html",
                "pretty": f"{JEKYLL_DATED}/",
                "none": "{categories}/{slug_as_typed}.html",
            },
        ),
        post_link="{{% link {path} %}}",  # which only Jekyll 4 puts the base into
        post_link_in_base='{{{{ site.posts | where: "path", "{path}" | map: "url" | first | relative_url }}}}',
        served=("",),
        image_folder="assets/images",
        root_link="{{ site.baseurl }}/",
        follows_links=False,
        draft_flags=("published",),
        find_served=jekyll_served,
        keys=(
            "permalink",
            "excerptseparator",
            "renderwithliquid",
            "redirectfrom",
            "redirectto",
            "sitemap",
            "lastmodifiedat",
        ),
        tags_gap=" ",
        templating=LIQUID,
    ),
    "": Generator(  # for a site whose generator is not known
        builds={}, addressing=Addressing(may_use_title=False), headers=("yaml", "toml", "pelican"), minds_case=False
    ),
}


# == The site's settings and layouts ===================================================================================

GENERATOR_SETTINGS = r"(config/(_default|production)/\w+|_?config|hugo|markup|zola)\.(toml|ya?ml|json)"  # "hugo.toml"
PROJECT_FILE = r"package\.json|Gemfile|(\.eleventy|eleventy\.config)\.[cm]?js|src/content[./]config\.\w+"
CONFIG_FILE = re.compile(rf"([^/]+/)?({GENERATOR_SETTINGS}|{PROJECT_FILE})")  # all whose text `read_site_config` needs
TOP_LEVEL_KEY = re.compile(r"(?m)^(?=[^\s#-]|---)")  # where a key of a YAML file starts, which ends the one above
BASE_SETTING = r"""(?im)^"?base_?url"?\s*[:=][ \t]*["']?(?:\w*:?//[^\s"'/]*)?([^\s"'#]*)"""  # baseurl: /blog
ZONE_SETTING = r"""(?im)^"?timezone"?\s*[:=][ \t]*["']?([\w/+-]+)"""  # timezone: Asia/Tokyo
LANGUAGE_SETTING = r"""(?im)^"?default_?(?:content)?language\W+([\w-]+)"""  # default_language = "fr"
HOST_SETTING = r"""(?im)^"?(?:base_?)?url"?\s*[:=][ \t]*["']?https?://([^\s"'/]+)"""  # url: https://a.org
SCHEMA_KEY = r"(?m)^([ \t]+)(?!schema)(\w+): (z\..*)"  # "  title: z.string(),"
SCHEMA_OPTIONAL = r"optional|default|nullish|catch|[({\[]\s*$"  # "z.string().optional()"
PERMALINK_WORD = re.compile(
    r":\w*+(?:\[[^\]]*+\])?|^\w+$"
)  # ":year", ":sections[1:]", or a style's name, like "pretty"
UNREAD = "{unread}"  # stands in an address's template for whatever DVLAW cannot read


class SiteConfig(NamedTuple):
    """What the site's settings files say."""

    generator: str = ""
    root: str = ""  # the folder that the generator works in, like "site/", or ""
    host: str = ""  # like "example.com"
    base: str = ""  # where the site stands on its host, like "/blog"
    zone: str = "UTC"  # the time zone in which the generator reads dates
    addresses: Mapping[str, str] = {}  # a section's name, or "*" for any: the template of its posts' addresses
    knows_addresses: bool = False  # nothing in its settings changes them in a way that DVLAW does not follow
    language: str = ".en"  # the suffix that its default language would have
    has_languages: bool = False
    suffixes: Sequence[str] = ()  # the file suffixes that the site shows even if no post has one
    image_folder: str = ""  # where images go until a post shows a place; "" if no folder is known to be served
    served: Mapping[str, str] = {}  # see `Generator.find_served`
    keys: Sequence[str] = ()  # the front-matter keys that they name, as `plain_key` gives them
    required: Sequence[str] = ()  # those without which its build fails
    untemplated: Sequence[str] = ()  # the globs of the pages in which Zola runs no template tags
    has_tags: bool = True  # posts may have tags. Zola has to be told so
    runs_tags: bool = True  # no setting turns template tags off
    moves_images: bool = False  # a plugin serves images that stand beside a post
    hides_future: bool = True  # a post that is dated in the future may be left out
    drops_html: bool = False  # raw HTML in a post is left out of its page


def find_generator(files: Iterable[str], configs: dict[str, str]) -> tuple[str, str]:
    """Return the name of the site's generator and the folder that it works in, or two empty strings.

    `configs` has the text of each settings file, by its path. A sign at the top of the site wins over one in a folder.
    """
    near_top = "\n".join(path for path in files if path.count("/") < 4)
    for folder in ("", r"(?!themes/|node_modules/|config/)[^/\n]+/"):
        for name, generator in GENERATORS.items():
            for sign, words in generator.signs.items():
                for found in re.finditer(f"(?m)^({folder})(?:{sign})$", near_top):
                    if words in configs.get(found[0], "").lower():
                        return name, found[1]
    return "", ""


def find_required(configs: dict[str, str]) -> list[str]:
    """Return the front-matter keys that an Astro site's schema requires, if it has just one collection."""
    schema = "".join(text for path, text in configs.items() if "src/content" in path)
    keys = re.findall(SCHEMA_KEY, schema) if schema.count("defineCollection(") == 1 else []
    return [key for indent, key, rule in keys if indent == keys[0][0] and not re.search(SCHEMA_OPTIONAL, rule)]


def parse_settings(path: str, text: str) -> dict[str, Any]:
    """Return what a settings file says. Raise ValueError if it is TOML or JSON, and invalid.

    Each top-level key of YAML is read by itself, so that an odd one elsewhere leaves only itself unknown.
    """
    text = text.removeprefix("\ufeff")
    if path.endswith((".toml", ".json")):
        values = json.loads(text) if path.endswith(".json") else tomllib.loads(text)
        return {**table_in(toml_value(values, 0, 0).plain)}
    settings: dict[str, Any] = {}
    for block in TOP_LEVEL_KEY.split(text):
        try:
            front = YamlReader(f"{block}\n", 0, len(block) + 1).read()
            settings.update({key.lower(): value.plain for key, value in front.values.items()})
        except Unfit:
            settings[block.partition(":")[0].strip("\"' ").lower()] = None
    return settings


def settings_of(configs: Mapping[str, str]) -> SettingsTree:
    """Return all that the site's own settings files say. A file like permalinks.toml has the table of that name."""
    settings: dict[str, Any] = {}
    for path, text in configs.items():
        name = PurePosixPath(path).stem.lower()
        if CONFIG_FILE.fullmatch(path) and re.search(f"{GENERATOR_SETTINGS}$", path):
            try:
                values = parse_settings(path, text)
            except (ValueError, RecursionError):
                values = {"permalinks": None, "permalink": None}
            is_whole = name in ("config", "_config", "hugo", "zola") or name in values
            settings.update(values if is_whole else {name: values})
    return settings


def keys_in_settings(settings: SettingsTree) -> list[str]:
    """Return the front-matter keys that settings name: as Hugo's taxonomies and dates, or among Jekyll's defaults."""
    keys = list(table_in(settings, "taxonomies").values())
    for kind in table_in(settings, "frontmatter"):
        keys += list_in(table_in(settings, "frontmatter"), kind)
    for default in list_in(settings, "defaults"):
        keys += table_in(default, "values")
    return sorted({plain_key(str(key)) for key in keys})


def address_templates(settings: SettingsTree, addressing: Addressing) -> dict[str, str]:
    """Return the template for each section that the settings give one. What cannot be read becomes UNREAD."""
    rules = addressing.find_rules(settings)
    if rules is None:
        return {"*": UNREAD}
    return {
        section: PERMALINK_WORD.sub(lambda word: addressing.words.get(word[0], UNREAD), rule)
        for section, rule in rules.items()
    }


def read_site_config(files: Iterable[str], configs: dict[str, str]) -> SiteConfig:
    """Return a site's generator and settings, given all its paths and the text of each settings file by path."""
    name, root = find_generator(files, configs)
    generator = GENERATORS[name]
    addressing = generator.addressing
    own = [path for path in configs if dirname(path.removeprefix(root)) in ("", "config/_default", "config/production")]
    text = "\n".join(f"{path}\n{configs[path]}" for path in own)
    settings = settings_of({path: configs[path] for path in own})

    def setting(pattern: str) -> str:
        return first_of(re.findall(pattern, text)) or ""

    suffixes = [] if "*.mdx" in "\n".join(configs.values()) else list(generator.suffixes)
    if "/mdx" in text:
        suffixes.append(".mdx")
    return SiteConfig(
        generator=name,
        root=root,
        host=setting(HOST_SETTING),
        base=setting(BASE_SETTING).rstrip("/"),
        zone=setting(ZONE_SETTING) or "UTC",
        addresses=address_templates(settings, addressing),
        knows_addresses=not re.search(addressing.unknown_if, text),
        language="." + (setting(LANGUAGE_SETTING) or "en"),
        has_languages="languages" in text,
        suffixes=suffixes,
        image_folder=setting(generator.copies) if generator.copies else generator.usual_images,
        served={root + folder: root + start for folder, start in generator.find_served(settings).items()},
        keys=keys_in_settings(settings),
        required=find_required(configs),
        untemplated=list(map(str, list_in(settings, "skip_content_templating"))),
        has_tags=generator.tags_key == "tags" or bool(re.search(r"""(?m)^[^#\n]*name\W+tags["']""", text)),
        runs_tags=not re.search(generator.templating.off_by, text),
        moves_images="eleventyImageTransformPlugin" in text,
        hides_future=not generator.stamp or "future: false" in text,
        drops_html=not re.search(generator.keeps_html_if, text),
    )


LAYOUT_SUFFIXES = (
    *(".html", ".xml", ".njk", ".liquid", ".webc", ".ejs", ".pug", ".hbs", ".swig", ".j2", ".jinja", ".erb", ".rb"),
    *(".astro", ".vue", ".svelte", ".jsx", ".tsx", ".js", ".ts", ".mjs", ".cjs"),
)
LAYOUT_FOLDERS = (
    *("layouts", "layout", "templates", "includes", "partials", "overrides", "plugins", "config", "11ty", "scripts"),
    *("components", "pages", "routes", "app", "lib"),
)
BUILT_FOLDERS = ("node_modules", "vendor", "static", "public", "assets", "dist", "_site", "exampleSite")
PAGE_VARIABLE = r"Params?|page|post|article|entry|item|note|data|extra|meta|metadata|front[mM]atter"
KEY_USES = (  # how a template or a post names a key. In each, the group has its name or names
    # page.credit, .Params.credit, page["credit"], .Param "credit"; but not .Site.Params.credit
    re.compile(rf"""(?<![sS]ite\.)(?<!config\.)\b(?:{PAGE_VARIABLE})(?=(?:\??\.|\[["']| ")(\w[\w-]*+))"""),
    re.compile(r"""\{\{[<%] *+(?:param|meta) ++["']?([\w-]++)"""),  # {{< param credit >}}
    re.compile(r"\{([\w\s,]++)\} = [\w.]*?(?:props|data|front[mM]atter|post)\b"),  # const { credit } = post.data
    re.compile(r"\b(\w++): (?:z\.|image\(|reference\()"),  # credit: z.string()
)
VARIABLE_USE = re.compile(r"\{(?:\{|%-?\s*+(?:if|elif|elsif|unless|for \w++ in)\b)-?\s*+(\w++)")  # {{ credit }}
TAG_DEFINITIONS = (  # how a plugin defines a template tag. In each, the group has its name
    re.compile(r"""(?:register_tag|\.tag\.register)[( ]\s*+["':]([\w-]++)"""),  # Jekyll's and Hexo's
    re.compile(r"""\.add\w*?(?:Shortcode|Tag)\(\s*+["'`]([\w-]++)"""),  # Eleventy's
)


class LayoutFile(NamedTuple):
    """A summary of one of the site's layouts, components or plugins, which is cached in place of its text."""

    keys: Sequence[str] = ()  # the front-matter keys that it names, as `plain_key` gives them
    variables: Sequence[str] = ()  # those that it may name, if the generator `has_bare_keys`
    tags: Sequence[str] = ()  # the template tags that it defines

    @staticmethod
    def read(text: str) -> LayoutFile:
        """Return the summary of a file's text."""
        keys = (name for use in KEY_USES for names in use.findall(text) for name in re.findall(r"[\w-]+", names))
        return LayoutFile(
            keys=sorted(set(map(plain_key, keys))),
            variables=sorted(set(map(plain_key, VARIABLE_USE.findall(text)))),
            tags=sorted({name for definition in TAG_DEFINITIONS for name in definition.findall(text)}),
        )

    def keys_for(self, generator: Generator) -> Sequence[str]:
        """Return the front-matter keys that it uses in a site of this generator."""
        return [*self.keys, *self.variables] if generator.has_bare_keys else self.keys


def is_layout(path: str) -> bool:
    """Return whether a path is of the site's own code, or its theme's, that may use a post's keys or define a tag."""
    if not path.endswith(LAYOUT_SUFFIXES) or path.endswith(".min.js"):
        return False
    folders = path.split("/")[:-1]
    if any(folder in BUILT_FOLDERS for folder in folders):
        return False
    is_in_layouts = any(folder.lstrip("_") in LAYOUT_FOLDERS for folder in folders)
    return is_in_layouts or not folders or path.endswith((".njk", ".liquid")) or bool(CONFIG_FILE.fullmatch(path))


# == Pages =============================================================================================================

MODELS = 5  # how many of the newest posts set the house style
LATELY = 15  # how many show which folders are in use
RECENT = 40  # how many are searched for what few posts have, like images
POSTS_FOLDER = re.compile(r"(?i)(^|/)(_?posts?|blogs?|articles|news|writing|essays|notes|journal)(/|$)")  # "en/notes"
BLOG_FOLDER = re.compile(r"(?i)(^|/)(_?posts?|blogs?|articles|writing|essays)(?=/|$)")  # "_posts": surely a blog
PAGES_FOLDER = re.compile(  # "content/docs"
    r"(?i)(^|/)_?(docs?|pages?|projects?|portfolio|talks|events|authors?|publications?)(/|$)"
)
GALLERY_FOLDER = re.compile(r"(?i)(^|/)_?(galler(y|ies)|albums?)(/|$)")  # "content/gallery"
NOTES_COLLECTION = re.compile(r"(^|/)_(notes|links|micro\w*|tils?)/")  # Jekyll's "_notes/"
TOP_FOLDER = re.compile(r"(^|/)(content|src|source)$")  # holds pages like "about", though some sites keep posts there

DATE_KEYS = ("date", "publishdate", "pubdate", "pubdatetime")  # as `plain_key` gives them
OTHER_DATE_KEYS = tuple(  # these date a post only on a site whose posts use them so
    """published publishedat publishedon publisheddate datepublished publicationdate publishat
    posted postedat postedon postdate dateposted added dateadded datetime
    created createdat createddate datecreated""".split()
)
AGREED_KEYS = ("layout", "status")  # where the site's posts agree on one of these, a post without it gets it
OWN_ADDRESS_KEYS = ("url", "permalink", "path")  # by one of these, a post may set its whole address
ADDRESS_KEYS = (*OWN_ADDRESS_KEYS, "slug", "category", "categories")
PAGING_KEYS = ("headless", "build", "_build", "render", "permalink", "cascade")  # these may take a post's page away
WRITTEN_DATE = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[Tt ]+(\d\d?):(\d\d))?")  # "2024-05-01 9:30"
LEADING_WEEKDAY = re.compile(r"(?i)^[a-z]+day\b|^[a-z]{3},")  # "Monday", or "Mon,"
NOT_PAGES = re.compile(  # "themes/x/README.md"
    r"(?i)(^|/)(\.|(node_modules|themes?|vendor|_site|archetypes|scaffolds|_?templates|_?layouts|_includes)/)"
)
DRAFTS_FOLDER = re.compile(r"(^|/)_drafts/")  # Jekyll's and Hexo's


def plain_key(key: str) -> str:
    """Return a front matter key in lower case and without "_" or "-", so that its spellings compare equal."""
    return key.lower().replace("_", "").replace("-", "")


def read_date(text: str) -> str:
    """Return the date that a text starts with in the sortable form "2024-05-01 09:30", or "" if there is none."""
    if found := WRITTEN_DATE.match(text):
        return "{:04}-{:02}-{:02} {:02}:{:02}".format(*map(int, found.groups("0")))
    words = " ".join(re.findall(r"[A-Za-z]{3,}|\d+", LEADING_WEEKDAY.sub("", text))[:3])
    if words[-4:].isdigit():
        for form in ("%b %d %Y", "%B %d %Y", "%d %b %Y", "%d %B %Y"):
            with suppress(ValueError):
                return f"{datetime.strptime(words, form):%Y-%m-%d} 00:00"
    return ""


def date_value(entry: Entry) -> Value:
    """Return an entry's value, or the "created" value inside it, which is where MkDocs nests a date."""
    value = entry.value
    return value.content.get("created", value) if isinstance(value.content, dict) else value


def date_in_keys(document: Document) -> tuple[str, str]:
    """Return the front matter key that dates a page and its date as `read_date` gives it, or two empty strings."""
    entries = {plain_key(entry.key): entry for entry in document.front.entries}
    for key in DATE_KEYS + OTHER_DATE_KEYS:
        if key in entries and (day := read_date(date_value(entries[key]).text)):
            return entries[key].key, day
    return "", ""


def date_in_path(path: str) -> str:
    """Return the date that a path's folders or file name spell, as `read_date` gives it, or "" if there is none."""
    for form in DAY_FORMS:
        for start in re.finditer(r"(?:^|/)(?=\d\d)", path):  # each part of the path that starts with a number
            name = path[start.end() :].replace("/", "-")
            if found := date_pattern(form).match(name):
                year = found.groupdict().get("year") or f"20{found['yy']}"
                return read_date(f"{year}-{found['month']}-{found['day']}")
    return ""


def has_suffix(name: str, suffixes: str | tuple[str, ...]) -> bool:
    """Return whether a file name ends in this suffix or one of these, ignoring the name's case."""
    return name.lower().endswith(suffixes)


class Page(NamedTuple):
    """A summary of one of the site's Markdown files, which is cached in place of its text."""

    place: Place
    date: str = ""  # from `read_date`
    date_key: str = ""
    stamp: str = ""  # that date as it is written
    title: str = ""
    first_words: str = ""  # only if it has no title
    is_wordless: bool = False
    slug: str = ""
    words: Sequence[str] = ()  # what it may be called: its slug, and those that its name and its title would give
    placing: Mapping[str, str] = {}  # the values of its ADDRESS_KEYS
    gist: str = ""  # from `gist_of`
    sketch: Sequence[int] = ()  # see `Document.sketch`
    header: Header = ""
    draft_flags: Sequence[str] = ()
    keys: Mapping[str, str] = {}  # the `form_of` each front matter key, by the key as it is spelled
    key_names: Sequence[str] = ()  # the `plain_key` of each of its `Document.key_names`
    agreed: Mapping[str, str] = {}  # the values of its AGREED_KEYS
    paging: Mapping[str, str] = {}  # from `paging_of`
    links: Sequence[Sequence[str]] = ()  # the `manner_of` each link to a media file, and its target
    syntax: Sequence[str] = ()  # from `syntax_of`
    comments: Sequence[str] = ()  # the `comment_id` of each
    text: str = ""  # kept only for the _index.md of a dated folder, since a new year's is copied from it

    @property
    def folder(self) -> str:
        """Return the template of the folder that the page is in, like "blog/{year}"."""
        return self.place.folder

    @property
    def is_untitled(self) -> bool:
        """Return whether the page could be read, and has no title."""
        return bool(self.gist) and not self.title

    @property
    def label(self) -> str:
        """Return what to call the page: its title, else its first words, else its slug."""
        return self.title or self.first_words or self.slug

    def dated(self, zone: tzinfo) -> datetime | None:
        """Return its date as a time in this zone, or None if it has none."""
        return instant_in(self.date, zone)

    def resembles(self, other: Page) -> bool:
        """Return whether it is nearly a copy of another page."""
        return are_alike(self.sketch, other.sketch)

    @staticmethod
    def read(path: str, data: bytes) -> Page:
        """Return the summary of a Markdown file. If it cannot be parsed, that has only what its path shows."""
        place = place_of(path)
        name = slugify(place.name)
        try:
            text = decode_article(data)
            document = read_markdown(text[: 2 * MAX_HEADER_SIZE])  # enough to show its style
        except Unfit:  # the site's generator may accept it all the same
            return Page(place, date_in_path(path), slug=name, words=[name])
        placing = placing_of(document)
        date_key, day = date_in_keys(document)
        slug = document.slug_or(place.name, is_in_site=True)
        first_words = "" if document.title else document.first_words
        return Page(
            place,
            date=day or date_in_path(path) or date_in_path("/".join(placing.values())),
            date_key=date_key,
            stamp=document.value(date_key),
            title=document.title,
            first_words=first_words,
            is_wordless=document.is_wordless,
            slug=slug,
            words=sorted({slug, name, slugify(document.title or first_words)} - {""}),
            placing=placing,
            gist=gist_of(document.title, text[document.body_start :]),
            sketch=document.sketch,
            header=document.header,
            draft_flags=document.draft_flags,
            keys={entry.key: form_of(entry, document) for entry in document.front.entries},
            key_names=sorted(set(map(plain_key, document.key_names.values()))),
            paging=paging_of(document),
            agreed={key: document.value(key) for key in AGREED_KEYS if document.value(key)},
            links=sorted({(manner_of(mark), mark.target) for mark in document.marks if is_media(mark.target)}),
            syntax=syntax_of(document),
            comments=sorted({comment_id(document, comment) for comment in document.comments[:100]}),
            text=text if place.name == "_index" and "{" in place.folder else "",
        )


def syntax_of(document: Document) -> list[str]:
    """Return the syntax that a text uses: the kinds of its marks, the names of its template tags, and its risky signs.

    "html" stands for media in raw HTML, "heading" for a title that opens the body, and "empty" for no text at all.
    """
    tags = find_tags(hidden(document.prose, matches(RAW, document.text)))
    syntax = {mark.kind for mark in (*document.marks, *document.leftovers)}
    syntax.update(map(tag_name, tags), risky_signs(document))
    if HTML_MEDIA.search(document.prose):
        syntax.add("html")
    if title_heading(document, document.title):
        syntax.add("heading")
    if is_empty(document):
        syntax.add("empty")
    return sorted(syntax)


def title_heading(document: Document, title: str) -> Heading | None:
    """Return the heading that opens a document's body if its words are this title, and otherwise None."""
    heading = document.heading
    return heading if heading and heading.leads and heading.words == title else None


def manner_of(mark: Mark) -> str:
    """Return where a link is written: "text", "tag", or a key like "cover:". A site writes those of each alike."""
    return {"key": f"{mark.words}:", "tag": "tag"}.get(mark.kind, "text")


def way_of(manner: str, target: str) -> tuple[str, str]:
    """Return a link's manner and the first folder of its target, like ("text", "/images")."""
    depth = 2 if target.startswith("/") else 1
    return manner, folder_template("/".join(target.split("/")[:-1][:depth]))


def form_of(entry: Entry, document: Document) -> str:
    """Return how a front matter value is written.

    That is "list" for [a, b], "lines" for an item on each line, "keys" for a mapping, or else its quotation mark or "".
    """
    value = date_value(entry)
    if isinstance(value.content, list):
        return "lines" if document.text[value.start] == "-" else "list"
    if isinstance(value.content, dict):
        return "keys"
    if plain_key(entry.key) in DATE_KEYS and value.text and not value.text[:4].isdigit():
        return value.quote or '"'  # the site reads a date in words as text, quoted or not
    return value.quote


def placing_of(document: Document) -> dict[str, str]:
    """Return the values of the front matter keys that may decide a page's address."""
    return {key: document.value_or_list(key) for key in ADDRESS_KEYS if document.entry(key)}


def paging_of(document: Document) -> dict[str, str]:
    """Return what a text's PAGING_KEYS say, by dotted keys: {"build.render": "never"}. An address is left out."""
    values = ((key, value) for key, value in document.front.values.items() if key.lower() in PAGING_KEYS)
    leaves = islice((leaf for key, value in values for leaf in value.leaves(key)), 50)
    return {key: shorten(text.lower(), 40) for key, text in leaves if key != "permalink" or text.lower() in NO}


def lacks_page(paging: Mapping[str, str], generator: Generator) -> str:
    """Return the dotted key by which a post with this `paging_of` gets no page of its own, or "" if it gets one."""
    return first_of(key for key, text in paging.items() if re.fullmatch(generator.pageless, f"{key}: {text}")) or ""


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
    """Return whether a path is of a Markdown file that is content, and not hidden or part of a theme or the like."""
    return has_suffix(path, ARTICLES) and not NOT_PAGES.search(path)


def worth_reading(path: str, digest: str, known: Site) -> bool:
    """Return whether `Site.surveyed` needs the text of this file, given what is known of the site."""
    if is_page(path):
        return path not in known.pages or known.files[path] != digest or not known.revision
    if CONFIG_FILE.fullmatch(path) or path.endswith(".gitattributes"):  # a commit needs the latter
        return True
    return is_layout(path) and (path not in known.layouts or known.files[path] != digest or not known.revision)


# == The site ==========================================================================================================

Item = TypeVar("Item")
Pages = dict[str, Page]  # by their paths
PathGroups = dict[str, list[str]]  # the paths of the site's files that share each key


def commonest(items: Iterable[Item]) -> list[Item]:
    """Return the distinct items, the most frequent first. Ties keep the order in which they came."""
    return [item for item, _ in Counter(items).most_common()]


def grouped(pairs: Iterable[tuple[str, Item]]) -> dict[str, list[Item]]:
    """Return the items of (key, item) pairs in a list for each key."""
    groups = defaultdict(list)
    for key, item in pairs:
        groups[key].append(item)
    return dict(groups)


def newest(pages: Pages, number: int) -> Pages:
    """Return the first `number` posts of pages that are sorted newest first. Translations count as one post."""
    chosen = {}
    posts = set()
    for path, page in pages.items():
        posts.add(own_folder(path))
        if len(posts) > number:
            break
        chosen[path] = page
    return chosen


def shared_tail(link: str, file: str) -> str:
    """Return the trailing parts that two paths share: "img/a.png" for "/img/a.png" and "static/img/a.png"."""
    parts = link.split("/")
    shared = shared_start(parts[::-1], file.split("/")[::-1])
    return "/".join(parts[len(parts) - shared :])


def blog_of(folder: str) -> str:
    """Return a folder up to its last part that is named like a blog, or "": "content/posts" for "content/posts/go"."""
    found = list(BLOG_FOLDER.finditer(folder))
    return folder[: found[-1].end()] if found else ""


def undated(folder: str) -> str:
    """Return a folder's template up to its first field: "blog" for "blog/{year}/{month}"."""
    return folder.partition("{")[0].rstrip("/")


@dataclass(frozen=True, eq=False)
class Site:
    """A snapshot of the site's files, pages and settings, as they were when it was last looked at."""

    origin: str = ""  # a digest of the settings that led to it; "" until the first look
    name: str = ""
    revision: str = ""
    branch: str = ""
    config: SiteConfig = field(default_factory=SiteConfig)
    files: Digests = field(default_factory=dict)
    pages: Pages = field(default_factory=dict)
    layouts: dict[str, LayoutFile] = field(default_factory=dict)  # by their paths
    styles: dict[tuple[str, bool], Style] = field(default_factory=dict, init=False)  # the cache of `style`

    # Making a snapshot

    @staticmethod
    def restored(head: Mapping[str, Any], files: Digests, summaries: Mapping[str, Any]) -> Site:
        """Return a site from the JSON in which its first five fields and the `summary_of` its files were stored."""
        pages = {}
        layouts = {}
        for path, summary in summaries.items():
            if has_suffix(path, ARTICLES):
                place = from_json(Place, summary["place"]) if "place" in summary else place_of(path)
                pages[path] = from_json(Page, summary, place=place)
            else:
                layouts[path] = from_json(LayoutFile, summary)
        config = from_json(SiteConfig, head["config"])
        return Site(**{**head, "config": config}, files=files, pages=pages, layouts=layouts)

    def summary_of(self, path: str) -> Page | LayoutFile | None:
        """Return what is kept of a file in place of its text, or None."""
        return self.pages.get(path) or self.layouts.get(path)

    def updated(self, files: Digests, texts: Mapping[str, bytes], **head: Any) -> Site:
        """Return the site with these files. `texts` has the text of each page and layout that has changed."""
        pages = {path: page for path, page in self.pages.items() if path in files}
        layouts = {path: layout for path, layout in self.layouts.items() if path in files}
        for path, text in texts.items():
            if is_page(path):
                pages[path] = Page.read(path, text)
            elif is_layout(path):
                layouts[path] = LayoutFile.read(text[: 4 * MAX_HEADER_SIZE].decode(errors="replace"))
        return replace(self, files=files, pages=pages, layouts=layouts, **head)

    def surveyed(self, files: Digests, texts: Mapping[str, bytes], **head: Any) -> Site:
        """Return the site with these files, and with its settings and changed pages read afresh from `texts`."""
        configs = {path: text.decode(errors="replace") for path, text in texts.items() if CONFIG_FILE.fullmatch(path)}
        return self.updated(files, texts, config=read_site_config(files, configs), **head)

    # The generator and its build

    @Remembered
    def generator(self) -> Generator:
        """Return the site's entry in GENERATORS, adjusted for its plugins and for the tags that it defines."""
        generator = GENERATORS[self.config.generator]
        if generator.with_defined_tags and self.defined_tags and not self.config.untemplated:
            generator = generator._replace(templating=generator.with_defined_tags)
        return generator._replace(bundles=generator.bundles or self.config.moves_images)

    @Remembered
    def defined_tags(self) -> set[str]:
        """Return the names of the template tags that the site's own files define: shortcodes, includes and plugins."""
        by_path = re.findall(GENERATORS[self.config.generator].templating.defined_by, "\n".join(self.files))
        return {*by_path, *(tag for layout in self.layouts.values() for tag in layout.tags)}

    def runs_tags(self, path: str) -> bool:
        """Return whether the settings let the generator run template tags in the page at this path."""
        inside = path.removeprefix(self.content_folder)
        globs = (form for glob in self.config.untemplated for form in (glob, glob.replace("**/", "")))
        return self.config.runs_tags and not any(fnmatchcase(inside, glob) for glob in globs)

    @Remembered
    def builders_zone(self) -> ZoneInfo:
        """Return the time zone in which the site is built, or UTC if its settings name no valid one."""
        with suppress(KeyError, ValueError, OSError):
            return ZoneInfo(self.config.zone)
        return ZoneInfo("UTC")

    @property
    def content_folder(self) -> str:
        """Return the folder below which the generator looks for pages, like "content/"."""
        return self.config.root + self.generator.content

    def served_root(self, path: str) -> str | None:
        """Return the folder, like "static/", from which the generator serves this path, or None if it is not served."""
        for folder, root in self.config.served.items():
            if path.startswith(folder):
                return root
        theme = re.match(rf"{re.escape(self.config.root)}themes/[^/]+/", path)
        top = theme[0] if theme else self.config.root
        for folder in self.generator.served:
            root = top + folder
            if path.startswith(root) and not path.startswith(f"{root}_"):
                return root
        return None

    @property
    def output_folders(self) -> list[str]:
        """Return the folders in which a build may leave its pages."""
        return [self.config.root + folder for folder in OUTPUT_FOLDERS]

    def build_commands(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Yield (program needed, arguments) for each command that may build the site, the likeliest first."""
        root = self.config.root
        for needed, command in self.generator.builds.items():
            if not needed or root + needed in self.files:
                line = f"cd {shlex.quote(root)} && {command}" if root else command
                arguments = ("sh", "-c", line) if "&&" in line else tuple(line.split())
                yield command.split()[0], arguments

    # Files

    @Remembered
    def folded(self) -> dict[str, str]:
        """Return the path of each file by its `fold`, to find those that differ only in case or Unicode form."""
        return dict(zip(fold("\0".join(self.files)).split("\0"), self.files, strict=False))

    @Remembered
    def by_name(self) -> PathGroups:
        """Return the paths of the site's files, grouped by file name."""
        return grouped((basename(path), path) for path in self.files)

    @Remembered
    def by_folder(self) -> PathGroups:
        """Return the paths of the site's files, grouped by the folder that each is directly in."""
        return grouped((dirname(path), path) for path in self.files)

    def served_at(self, address: str) -> str:
        """Return the file that one of the folders in the settings serves at an address like "/uploads/a.png", or ""."""
        paths = (root + address.removeprefix(self.config.base).lstrip("/") for root in self.config.served.values())
        return first_of(path for path in paths if path in self.files and self.served_root(path) is not None) or ""

    def like(self, link: str) -> str:
        """Return the site's file whose path ends most like this link, or "" if no file has its name."""
        files = self.by_name.get(basename(link), ())
        return max(files, key=lambda file: (len(shared_tail(link, file)), -len(file)), default="")

    def file_from(self, link: str, *folders: str) -> str | None:
        """Return the first of the site's files that a relative link leads to from one of these folders, or None."""
        paths = (normpath(posixpath.join(folder, link)) for folder in folders)
        return first_of(path for path in paths if path in self.files)

    def linked_file(self, path: str, link: str) -> str:
        """Return the site's file that a link in the post at this path leads to, or "" if there is none."""
        if file := self.file_from(link, dirname(path), own_folder(path)):
            return file
        return self.like(link) if "/" in link else ""

    def files_of(self, path: str, document: Document) -> dict[str, str]:
        """Return the files that a post links, and those in a folder that it has to itself, by their links or names."""
        linked = {link: file for link in document.files if (file := self.linked_file(path, link))}
        own = own_folder(path) + "/"
        inside = [file for file in self.files if file.startswith(own) and file != path]
        if self.pages.keys() & inside:  # other pages share the folder
            return {link: file for link, file in linked.items() if not file.startswith(own)}
        return {file.removeprefix(own): file for file in inside if file not in linked.values()} | linked

    def files_moving(self, old_path: str, new_path: str) -> dict[str, str]:
        """Return the new path of each file that moves along with a post."""
        own = own_folder(old_path) + "/"
        return {file: moved_along(file, old_path, new_path) for file in self.files if file.startswith(own)}

    def may_link(self, path: str, document: Document, file: str) -> bool:
        """Return whether the page at `path` names a file in a link, tag or key that leads to no other file."""
        links = (link for link in named_in(document) if basename(link) == basename(file))
        return any(self.linked_file(path, link) in (file, "") for link in links)

    # Pages

    def is_hidden(self, path: str) -> bool:
        """Return whether the generator leaves out the page at this path, for a draft flag or a drafts folder."""
        return bool(set(self.pages[path].draft_flags) & set(self.generator.draft_flags) or DRAFTS_FOLDER.search(path))

    def is_draft(self, path: str) -> bool:
        """Return whether the page at this path is hidden, or has a draft flag that the generator may ignore.

        A "status" that the generator ignores does not count, since it is often only a notes app's.
        """
        return self.is_hidden(path) or bool(set(self.pages[path].draft_flags) - {"status"})

    @Remembered
    def shown(self) -> Pages:
        """Return the pages by path, newest first, without hidden drafts and without files like _index.md."""
        pages = sorted(self.pages.items(), key=lambda item: (item[1].date, item[0]), reverse=True)
        return {path: page for path, page in pages if not self.is_hidden(path) and not page.place.name.startswith("_")}

    @Remembered
    def by_word(self) -> PathGroups:
        """Return the paths of the shown pages, grouped by each slug that a page may be called by."""
        return grouped((word, path) for path, page in self.shown.items() for word in page.words)

    @Remembered
    def by_file_name(self) -> PathGroups:
        """Return the paths of all files that are built as pages, grouped by the `page_named` of a link to each."""
        return grouped(
            (page_named(own_folder(path)), path)
            for path in self.files
            if path.endswith(PAGE_SUFFIXES) and not (path in self.pages and self.is_hidden(path))
        )

    @Remembered
    def by_address(self) -> dict[tuple[str, str], str]:
        """Return the path of each shown page whose address is known, by its `bare_address` and its language."""
        addresses = ((self.known_address(path, page), path, page) for path, page in self.shown.items())
        return {(bare_address(address), page.place.language): path for address, path, page in addresses if address}

    def namesakes(self, slug: str, title: str, language: str) -> list[str]:
        """Return the paths of the shown pages with this slug or title, and in this language if one is given."""
        paths = dict.fromkeys(self.by_word.get(slug, []) + self.by_word.get(slugify(title), []))
        return [path for path in paths if not language or self.pages[path].place.language == language]

    def known_address(self, path: str, page: Page) -> str:
        """Return a page's address if DVLAW wholly understands how the site makes it, and otherwise ""."""
        if lacks_page(page.paging, self.generator):
            return ""
        for key in self.generator.addressing.keys:
            if own := page.placing.get(key):
                return "" if re.search(r"[:{]", own) or own.lower() in YES + NO else re.sub("/+", "/", f"/{own}")
        if not self.knows_addresses or page.place.language:
            return ""
        return filled_address(address_template(path, self), address_parts(path, page, self))

    @Remembered
    def knows_addresses(self) -> bool:
        """Return whether neither its settings nor its sections change addresses in a way that DVLAW does not follow."""
        sections = (page for page in self.pages.values() if page.place.name == "_index")
        is_cascaded = any(key in ("cascade.url", "cascade.slug") for page in sections for key in page.paging)
        return self.config.knows_addresses and not is_cascaded

    def has_stamp_for_slug(self, path: str) -> bool:
        """Return whether the post at this path has only a date or a time stamp for a name, and so for a slug."""
        page = self.pages.get(path)
        return page is not None and not page.place._replace(prefix=prefix_of(path, page)).has_slug

    def has_page(self, path: str) -> bool:
        """Return whether the post at this path has a page of its own, and is not only shown in the site's lists."""
        return path not in self.pages or not lacks_page(self.pages[path].paging, self.generator)

    # Posts, and where and when a new one goes

    @Remembered
    def posts(self) -> Pages:
        """Return the dated pages by path, newest first, less those in folders like "docs" if there are others.

        The house style is learned from these.
        """
        dated = {path: page for path, page in self.shown.items() if page.date and self.may_be_post(path)}
        sizes = Counter(page.folder for page in dated.values())
        many = 2 * MODELS if any(map(BLOG_FOLDER.search, sizes)) else 2
        bundles = {folder_template(dirname(path)) for path, page in dated.items() if page.place.bundle_file}
        with_headers = {page.folder for page in dated.values() if page.header or not page.gist}

        def holds_posts(folder: str) -> bool:
            if PAGES_FOLDER.search(folder) and not POSTS_FOLDER.search(folder) and "{year}" not in folder:
                return False
            if (
                PAGES_FOLDER.search(folder) and with_headers and folder not in with_headers
            ):  # the repository's own notes
                return False
            if GALLERY_FOLDER.search(folder) and not blog_of(folder):
                return False
            if TOP_FOLDER.search(folder) and sizes[folder] < many:
                return False
            if folder in bundles and folder != blog_of(folder):  # its pages are the parts of one post
                return False
            return bool(blog_of(folder)) or f"{folder}/".startswith(self.content_folder)

        folders = set(filter(holds_posts, sizes))
        return {path: page for path, page in dated.items() if page.folder in folders} or dated

    def may_be_post(self, path: str) -> bool:
        """Return whether a page is where the generator keeps posts, or in a collection of notes beside those."""
        return "/" in path and (self.generator.posts_in in path or bool(NOTES_COLLECTION.search(path)))

    @property
    def post_folders(self) -> list[str]:
        """Return the folder of each post, newest first, with repeats."""
        return [page.folder for page in self.posts.values()]

    @Remembered
    def posts_by_folder(self) -> dict[str, list[Page]]:
        """Return the posts of each folder, newest first."""
        return grouped((page.folder, page) for page in self.posts.values())

    @Remembered
    def posted_to(self) -> list[str]:
        """Return the folders that its author posts to, or has: each has several posts, or is one of a blog's topics.

        A blog's folder with one post counts too while no other has three. Where none counts, all do.
        """
        sizes = Counter(map(undated, self.post_folders))
        topics = grouped((blog_of(top), top) for top in sizes if blog_of(top) not in ("", top))
        has_habit = max(sizes.values(), default=0) > 2
        tops = {top for top, size in sizes.items() if size > 1 or (blog_of(top) and not has_habit)}
        tops.update(top for alike in topics.values() if len(alike) > 1 for top in alike)
        return [folder for folder in self.posts_by_folder if undated(folder) in tops] or list(self.posts_by_folder)

    @Remembered
    def folders(self) -> list[str]:
        """Return the folders where a new post may belong, the likeliest first."""
        return self.in_use(self.posted_to)

    def in_use(self, folders: Collection[str]) -> list[str]:
        """Return those of these folders that the newest of their posts are in, the likeliest first.

        One that has had no post since two years before the newest few is no longer in use.
        """
        posts = dict(islice(((path, page) for path, page in self.posts.items() if page.folder in folders), 5 * RECENT))
        latest = list(newest(posts, MODELS).values())
        if not latest:
            return []
        since = f"{int(latest[-1].date[:4]) - 2:04}{latest[-1].date[4:]}"
        used = commonest(page.folder for page in latest)
        used += [page.folder for page in newest(posts, LATELY).values() if page.date >= since]
        if len(latest) < MODELS:  # they may be one series inside a blog
            used += [blog_of(folder) for folder in used if blog_of(folder)]
        by_top = grouped((undated(folder), folder) for folder in used)  # "blog" and "blog/{year}" are one choice
        return [alike[0] for alike in by_top.values()]

    def choose_folder(self, answer: str) -> str:
        """Return the folder that an author's answer names: one of the site's by its ending, or a new one.

        Raise Unfit, which asks again, if the site would show no post there.
        """
        folder = folder_template(normpath(answer))
        known = set(self.post_folders)
        named = [path for path in known if f"/{undated(path)}".endswith(f"/{folder}")]
        if len(named) == 1 and folder not in known:
            return named[0]
        if not can_hold_posts(self, folder):
            raise ask_folder(self.folders, f"The site would show no post in {shorten(one_line(answer), 100)}. ")
        return folder

    def date_for(self, at: datetime, zone: ZoneInfo) -> datetime:
        """Return the date to write in a post that goes out at this time.

        It is later than that of each post that has gone out before, since the site lists posts by their dates.
        """
        dates = (instant_in(page.stamp or page.date, zone) for page in islice(self.posts.values(), 100))
        taken = {int(dated.timestamp()) for dated in dates if dated}
        earlier = (second for second in taken if second <= at.timestamp())
        second = max([int(dated_at(at, zone).timestamp()), *earlier])
        while second in taken:
            second += 1
        return datetime.fromtimestamp(second, zone)

    # What the pages have in common

    def style(self, folder: str | None = None, is_untitled: bool = False) -> Style:
        """Return the cached house style for a post with a title or with none, by default in the likeliest folder."""
        if folder is None:
            folder = self.folders[0] if self.folders else default_place(self).folder
        if (folder, is_untitled) not in self.styles:
            self.styles[folder, is_untitled] = learn_style(self, folder, is_untitled)
        return self.styles[folder, is_untitled]

    @Remembered
    def keys(self) -> set[str]:
        """Return each front matter key that a shown page has, as it is spelled."""
        return {key for page in self.shown.values() for key in page.keys}

    @Remembered
    def syntax(self) -> set[str]:
        """Return all the syntax that the shown pages use, as `syntax_of` names it."""
        return {kind for page in self.shown.values() for kind in page.syntax}

    @Remembered
    def comments(self) -> set[str]:
        """Return the `comment_id` of each comment that a shown page has, and each kind that its author freely commits.

        That is a kind of which three recent posts each have one that no other page has.
        """
        users = Counter(comment for page in self.shown.values() for comment in page.comments)
        own = (
            {it.split()[0] for it in page.comments if users[it] == 1} for page in newest(self.posts, RECENT).values()
        )
        return {*users, *(kind for kind, number in Counter(chain(*own)).items() if number > 2)}

    @Remembered
    def known_keys(self) -> set[str]:
        """Return the `plain_key` of each key that a post has, the generator reads, or the settings or layouts use."""
        generators = [self.generator] if self.config.generator else GENERATORS.values()
        keys = {*COMMON_KEYS, *DATE_KEYS, *self.config.keys, *map(plain_key, self.config.required)}
        for generator in generators:
            keys.update(generator.keys, map(plain_key, generator.safe_values))
        for layout in self.layouts.values():
            keys.update(layout.keys_for(self.generator))
        return keys.union(*(page.key_names for page in self.shown.values()))

    @Remembered
    def unfound_ways(self) -> dict[tuple[str, str], list[bool]]:
        """Return for each `way_of` linking media whether each post that links so, newest first, lacks such a file."""
        ways: dict[tuple[str, str], dict[str, bool]] = defaultdict(dict)
        for path, page in newest(self.posts, 5 * RECENT).items():
            for manner, target in page.links:
                if file := file_in(target):
                    posts = ways[way_of(manner, target)]
                    posts[path] = posts.get(path, False) or not self.like(file)
        return {way: list(posts.values()) for way, posts in ways.items()}


# == Addresses =========================================================================================================

PLAIN_SLUG = re.compile(r"[A-Za-z0-9]++(?:-[A-Za-z0-9]++)*+")  # "Rain-walk", of which all generators make the same
UNSURE_IN_PATH = re.compile(r"[\\#%]| -|- |\.$")  # what versions of Hugo treat in different ways


def section_of(path: str, site: Site) -> str:
    """Return the top folder of a page below the generator's content folder, or "" if it is directly in that."""
    return dirname(own_folder(path).removeprefix(site.content_folder)).partition("/")[0]


def address_template(path: str, site: Site) -> str:
    """Return the template from which the site makes the address of the page at this path, like "{year}/{slug}/"."""
    if site.generator.posts_in not in path:  # it is a page, or in a collection with rules of its own
        return UNREAD if "/_" in f"/{path}" else "{folders}/{name}/"
    templates = site.config.addresses
    return templates.get(section_of(path, site).lower()) or templates.get("*") or site.generator.addressing.usual


def as_path(words: str) -> str | None:
    """Return words as Hugo puts them into an address, like "rain-again", or None if that is not certain."""
    kept = "".join(char for char in words.lower() if unicodedata.category(char)[0] in "LMN" or char in " ./_+~@-")
    return None if UNSURE_IN_PATH.search(words) else "-".join(kept.split())


def address_parts(path: str, page: Page, site: Site) -> dict[str, str | None]:
    """Return what each field of an address's template is for a page, or None where that is not certain."""
    stem = own_folder(path) if page.place.bundle_file in ("", "/index") else splitext(path)[0]
    folder, name = posixpath.split(stem.removeprefix(site.content_folder))
    slug = page.placing.get("slug", "")
    typed_slug = slug or split_date(name, DAY_FORMS[:1])[1]
    title = None if "/" in page.title else as_path(page.title) or None
    parents = map(str, PurePosixPath(folder, name).parents)
    section = section_of(path, site)
    sections = first_of(parent for parent in parents if f"{site.content_folder}{parent}/_index.md" in site.files)
    categories = page.placing.get("categories") or page.placing.get("category", "")
    return {
        "year": page.date[:4] or None,
        "month": page.date[5:7] or None,
        "day": page.date[8:10] or None,
        "name": as_path(name),  # of its file or bundle
        "title": title,
        "slug": typed_slug.lower() if PLAIN_SLUG.fullmatch(typed_slug) else None,  # its `slug` key, or its undated name
        "slug_as_typed": typed_slug if re.fullmatch(r"[\w-]+", typed_slug) else None,
        "slug_or_name": as_path(slug or name),
        "slug_or_title": as_path(slug) if slug else title,
        "folders": as_path(folder),  # all below the content folder
        "section": as_path(section),  # the first of those
        "sections": as_path(section if sections in (None, ".") else sections),  # those down to the nearest _index.md
        "categories": as_path(folder.partition("_posts")[0] + re.sub("[, ]+", "/", categories)),
    }


def filled_address(template: str, parts: Mapping[str, str | None]) -> str:
    """Return the address that a template gives, like "/2026/06/rain/", or "" if one of its fields is not known."""
    pieces = re.split(r"\{(\w+)\}", f"/{template}")  # every second one is a field
    filled = [parts.get(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
    return "" if None in filled else re.sub("/+", "/", "".join(filter(None, filled)))


def bare_address(address: str) -> str:
    """Return an address in a form for comparing: in lower case, without outer slashes, index.html or .html."""
    return re.sub(r"(/index)?\.html$", "", address.lower()).strip("/")


# == House style =======================================================================================================


class ImageRule(NamedTuple):
    """Where a post keeps an image and how it links it.

    {folder} is the folder that the post stands in, and {post} is its own, or the one that is named after it.
    """

    folder: str  # "static/images/{year}"
    root: str | None = None  # the start of the folder that links leave out, like "static/"; None for relative links
    before: str = ""  # what a link starts with instead: "/", or "{{ site.baseurl }}/"
    after: str = ""  # template code that closes the link
    bundle_file: str = ""  # the shape that the post must have for this, like "/index"


class Style(NamedTuple):
    """What the site's newest posts in one folder have in common."""

    place: Place
    bundle_files: Sequence[str] = ("",)  # each `Place.bundle_file` that they have, the commonest first
    has_bundles: bool = False  # some recent post is a NAME/index.md, though the newest may not be
    suffixes: Sequence[str] = ()
    header: Header = "yaml"
    date_key: str = "date"  # "" if they have no date in their front matter
    has_title: bool = True  # in their front matter
    is_untitled: bool = False  # they have none at all, not even as a heading
    keys: Sequence[str] = ()  # those that all of them have
    forms: Mapping[str, str] = {}  # the `form_of` value that they give each key, by the key in lower case
    agreed: Mapping[str, str] = {}  # the AGREED_KEYS to which they all give one value
    paging: Mapping[str, str] = {}  # the `paging_of` the newest that has no page of its own, if one has none
    is_pageless: bool = False  # none of them has
    syntax: Collection[str] = ()
    rules: Mapping[str, Sequence[ImageRule]] = {}  # by `manner_of`, the commonest first
    companions: Collection[str] = ()  # by `companion_name`, the files that they keep without linking them

    @property
    def text_rules(self) -> Sequence[ImageRule]:
        """Return the rules for images that are linked in a post's text, the commonest first."""
        return self.rules.get("text", ())

    def shape_for(self, own: str) -> str:
        """Return a new post's `bundle_file`: `own` if these posts have that too, else their commonest one, or ""."""
        if own in self.bundle_files or (own == "/index" and self.has_bundles):
            return own
        return next(filter(None, self.bundle_files), "")


def default_place(site: Site) -> Place:
    """Return how to name a post in a site with no dated post.

    That is as most of its pages are named, in a folder that sounds like a blog if one does, or else as is usual for
    its generator.
    """
    content = site.content_folder
    votes = Counter[Place]()
    for page in site.pages.values():
        folder = page.folder
        is_section = f"{folder}/".startswith(content) and len(folder) > len(content) and "/_" not in f"/{folder}"
        if is_section and not site.generator.posts_in and (site.config.generator or POSTS_FOLDER.search(folder)):
            place = page.place._replace(name="", language="", suffix=".md")
            votes[place] += page.place.name != "_index"  # a listing makes its folder a candidate, with no vote
    usual = place_of(example_path(site.config.root + site.generator.layout))
    return max(votes, key=lambda place: (bool(POSTS_FOLDER.search(place.folder)), votes[place]), default=usual)


def example_path(template: str) -> str:
    """Return a path template filled in with an arbitrary date and slug."""
    return fill_in(template, date(2000, 1, 2), slug="x")


def as_template(text: str, path: str, page: Page) -> str:
    """Return a folder that the post at `path` uses as a template, with fields for its name, slug and date."""
    own = own_folder(path)
    if f"{text}/".startswith(f"{own}/"):
        return "{post}" + text.removeprefix(own)
    names = {basename(own): "{name}", page.place.name: "{slug}", page.slug: "{slug}"}
    return folder_template("/".join(part and names.get(part, part) for part in text.split("/")))


ALIAS = re.compile(r"[$@~%#][\w$%-]*/")  # which the site's own code replaces, as in "$m$/a.png"
LINK_HEAD = re.compile(r"[^\s()\[\]<>;]*")  # all that may stand before a file's own path in a link


def rule_of(site: Site, path: str, manner: str, target: str) -> ImageRule | None:
    """Return the image rule that one link in the post at `path` follows, or None if it leads to no file of the site."""
    page = site.pages[path]
    bundle_file = page.place.bundle_file
    own = own_folder(path)
    before, link, after = split_target(target)
    if near := site.file_from(link, dirname(path)):
        if link.startswith("./"):
            before += "./"
        if bundle_file and near.startswith(f"{own}/"):
            return ImageRule("{post}", None, before, after, bundle_file)
        return ImageRule(as_template(dirname(near), path, page), None, before, after)
    file = normpath(f"{own}/{link}")  # where Hexo keeps a post's images
    if file not in site.files:
        file = site.served_at(link) or site.like(link)
    tail = shared_tail(link, file)
    head = link.removesuffix(tail)
    is_whole = head in ("", "/", f"{site.config.base}/") and (before or manner != "text" or "/" in link)
    is_proved = "/" in tail or is_whole or file.startswith(f"{own}/") or ALIAS.fullmatch(head)  # a name may be chance
    if not (file and (is_proved or site.served_at(link)) and LINK_HEAD.fullmatch(head)):
        return None
    folder, root, head = (as_template(part, path, page) for part in (dirname(file), file.removesuffix(tail), head))
    return ImageRule(folder, root, before + head, after, bundle_file if folder == "{post}" else "")


def with_slug_folders(rules: list[ImageRule]) -> list[ImageRule]:
    """Return these rules with {slug} for each image folder that is one post's own, so that a new post gets one too."""
    users = Counter(rule.folder for rule in rules)
    parents = Counter(dirname(folder) for folder in users if users[folder] == 1)
    generalised = []
    for rule in rules:
        folder = rule.folder
        parent = dirname(folder)
        has_few_users = users[folder] < min(parents[parent], 4)  # one post, or a series
        if has_few_users and "{" not in basename(folder) and len(parent) > len(rule.root or ""):
            rule = rule._replace(folder=f"{parent}/{{slug}}")
        generalised.append(rule)
    return generalised


def is_sure_to_work(rule: ImageRule, site: Site) -> bool:
    """Return whether the generator would show an image that follows this rule, with no help from a theme."""
    if rule.root is None:
        return bool(rule.bundle_file) or site.generator.follows_links is not False
    head = re.sub(r"^\w*:?//[^/]+", "", split_target(f"{rule.before}x")[1])
    return rule.root == site.served_root(f"{rule.folder}/") and head in ("/x", f"{site.config.base}/x")


def learn_image_rules(site: Site, posts: Pages) -> dict[str, list[ImageRule]]:
    """Return the image rules for each manner of link, the commonest first, from the newest posts that have one."""
    votes = defaultdict(list)
    for path, page in posts.items():
        own = grouped((manner, rule) for manner, link in page.links[:50] if (rule := rule_of(site, path, manner, link)))
        for manner, rules in own.items():
            votes[manner].append(commonest(rules)[0])
        if len(votes.get("text", ())) == RECENT:
            break
    if site.config.generator:  # a way that only a post or two have may be their mistake
        in_text = votes["text"]
        users = Counter((rule.root, rule.before) for rule in in_text)
        votes["text"] = [rule for rule in in_text if users[rule.root, rule.before] > 2 or is_sure_to_work(rule, site)]
    return {manner: commonest(with_slug_folders(rules)[:MODELS]) for manner, rules in votes.items() if rules}


def companion_name(file: str, links: Iterable[str]) -> str:
    """Return the kind of an unlinked file: "featured" for featured.png, or "*.webp" for a.webp if a.jpg is linked."""
    stem, suffix = splitext(file)
    if any(splitext(link)[0] == stem for link in links):
        return f"*{suffix}"
    return file.partition(".")[0].lower()


def learn_companions(site: Site, posts: Pages) -> set[str]:
    """Return the kinds of file, like "featured", that recent posts keep in their own folders without linking them.

    A file that only one post has is taken for a leftover, unless it is named like a cover image.
    """
    kept = Counter[str]()
    bundles = {own_folder(path): page for path, page in newest(posts, RECENT).items() if page.place.bundle_file}
    for folder, page in bundles.items():
        linked = {basename(split_target(target)[1]) for _, target in page.links}
        names = {basename(file) for file in site.by_folder.get(folder, ()) if not is_page(file)}
        kept.update({companion_name(name, linked) for name in names - linked})
    return {name for name in kept if name and (kept[name] > 1 or re.match("feature|cover|thumbnail", name))}


def learn_syntax(posts: Iterable[Page]) -> set[str]:
    """Return the syntax that these posts use, which a new post may therefore keep."""
    uses = Counter(kind for page in posts for kind in page.syntax)
    slips = {kind for kind in ("empty", "wiki", "note") if uses[kind] == 1}  # one post alone may have these by mistake
    return uses.keys() - slips - {"heading"}


def learn_forms(posts: Iterable[Page]) -> dict[str, str]:
    """Return the commonest `form_of` each key in the newest posts that have it, unless only some leave it bare."""
    forms = grouped((key.lower(), form) for page in posts for key, form in page.keys.items())
    return {key: commonest(seen[:MODELS])[0] for key, seen in forms.items() if len(set(map(bool, seen[:MODELS]))) == 1}


def prefix_of(path: str, page: Page) -> str:
    """Return the form of the date or the time stamp that a post's name starts with, as its `Place.prefix` would be.

    Digits count as a time or a month only if they are all of the name, or if the post's date agrees with them.
    """
    name = basename(own_folder(path))
    if page.folder.endswith("{year}") and name == page.date[5:7]:
        return "{month}"
    form, rest = split_stamp(name, page.folder)
    stamp = date_pattern(form.rstrip("".join(NAME_GAPS))).match(name) if form else None
    is_borne_out = stamp and (
        "{unix}" in form or "{second}" in form or stamp.groupdict().get("minute") == page.date[14:]
    )
    return form if form and (not rest or is_borne_out) else page.place.prefix


def posts_like(posts: Pages, is_untitled: bool) -> Pages:
    """Return those of a folder's posts that have no title, or those that have one, if it lately has several such.

    Short notes often stand among the articles, with their own names and keys. Otherwise return all the posts.
    """
    alike = {path: page for path, page in posts.items() if page.is_untitled == is_untitled}
    return alike if len(alike.keys() & newest(posts, LATELY)) > 1 else posts


def learn_style(site: Site, folder: str, is_untitled: bool) -> Style:
    """Return what the newest `posts_like` a new one in a folder have in common. A new folder takes the nearest's."""
    pages = {path: page for path, page in site.shown.items() if page.folder == folder}
    dated = {path: page for path, page in pages.items() if page.date}
    posts = posts_like(dated or {path: page for path, page in pages.items() if page.header}, is_untitled)
    if site.posts and not posts:
        parts = folder.split("/")
        nearest = max(site.post_folders, key=lambda known: (shared_start(known.split("/"), parts), known in folder))
        style = site.style(nearest, is_untitled)
        return style._replace(place=style.place._replace(folder=folder))
    models = newest(posts, MODELS).values()
    recent = newest(posts, RECENT).values()
    places = [page.place for page in models] if dated else [default_place(site)]
    shapes = [place.bundle_file for place in places]
    languages = {place.language for place in places}
    language = ""
    if len(places) < MODELS:  # too few to go by, so the site's other posts have a say
        shapes += [page.place.bundle_file for page in site.posts.values() if page.folder in site.folders][:MODELS]
    elif len(languages) == 1:
        language = languages.pop()
    shapes = commonest(shapes)
    prefix = commonest(starmap(prefix_of, newest(posts, MODELS).items()))[0] if dated else places[0].prefix
    suffix = commonest(place.suffix for place in places)[0]
    style = Style(
        Place(folder, prefix, "", shapes[0], language, suffix),
        shapes,
        has_bundles=any(page.place.bundle_file == "/index" for page in recent),
        suffixes=commonest(page.place.suffix for page in recent),
        header=site.generator.headers[0],
        syntax=learn_syntax(recent),
        rules=learn_image_rules(site, posts) or learn_image_rules(site, site.posts),
        companions=learn_companions(site, posts),
    )
    parsed = [page for page in models if page.gist]  # the others could not be read
    if not parsed:
        return style
    latest = parsed[0]
    is_untitled = bool(dated) and all(page.is_untitled for page in parsed)
    pageless = [page for page in parsed if lacks_page(page.paging, site.generator)]
    opens_with_title = commonest("heading" in page.syntax for page in parsed)[0]
    return style._replace(
        header=commonest(page.header or style.header for page in parsed)[0],
        date_key=commonest([page.date_key for page in parsed if page.date_key] or [""])[0],
        has_title=not is_untitled and (any("title" in page.key_names for page in parsed) or not opens_with_title),
        is_untitled=is_untitled,
        keys=[key for key in latest.keys if len(parsed) >= MODELS and all(key in page.keys for page in parsed)],
        forms=learn_forms(recent),
        agreed=dict(pair for pair in latest.agreed.items() if all(pair in page.agreed.items() for page in parsed)),
        paging=pageless[0].paging if pageless else {},
        is_pageless=pageless == parsed,
        syntax={*style.syntax, "heading"} if opens_with_title else style.syntax,
    )


def ask_folder(folders: Sequence[str], preamble: str = "") -> Unfit:
    """Return an Unfit that asks which folder an article is for, with these as its choices."""
    return Unfit(f"{preamble}Which folder is it for? For a new one, say “folder: …”.", "folder", folders)


def can_hold_posts(site: Site, folder: str) -> bool:
    """Return whether the site would show a post in this folder, which need not exist yet."""
    if any(page.folder == folder for page in site.pages.values()):
        return True
    generator = site.generator
    inside = FIELD.sub("x", folder) + "/"
    usual = site.style().place.folder.split("/")
    parts = folder.split("/")
    is_skipped = any(part.startswith("_") for part in parts if part not in usual)  # by several generators
    if is_skipped or not re.fullmatch(FOLDERS, inside) or not is_page(f"{inside}x.md"):
        return False
    if not generator.posts_in and parts[0] != usual[0]:
        return False
    is_in_post = any(f"{parent}/index.md" in site.posts for parent in PurePosixPath(inside, "x").parents)
    if is_in_post and generator.follows_links is False:
        return False
    tops = (site.content_folder, *(f"{blog_of(known)}/" for known in site.folders))
    return inside.startswith(tops) and generator.posts_in in inside


# == Placing a post ====================================================================================================

PAGE_SUFFIXES = (*ARTICLES, ".html")  # of the files that a generator makes pages from


class Upcoming(NamedTuple):
    """An article that another links to, and that is not out."""

    label: str  # its number and title
    slug: str
    name: str
    path: str  # where it is expected to go
    is_earlier: bool  # it goes out before the one that links to it


class Draft(NamedTuple):
    """All that the library needs to know of an article, besides its text."""

    title: str = ""  # or what it is called for want of one
    slug: str = ""
    name: str = ""  # this and the next are its `FileName`
    ending: str = ".md"
    is_untitled: bool = False  # its text has no title
    is_wordless: bool = False  # see `Document.is_wordless`
    keys: Mapping[str, str] = {}  # see `Document.first_keys`
    images: Mapping[str, str] = {}  # digests of the files that go with it, by their links
    uncleaned: Collection[str] = ()  # the digests of those whose metadata may still hold a location
    left_out: Sequence[str] = ()  # the files of its bundle that do not go with it
    from_notes: bool = False  # it came from a notes app
    is_upload: bool = False  # its images come by chat, and are not beside it

    folder: str = ""  # the folder that its author has chosen
    planned_folder: str = ""  # the folder to use if the site has several and its author has chosen none
    key_answers: Mapping[str, bool] = {}  # whether to publish each key that its author has been asked about
    upcoming: Sequence[Upcoming] = ()
    accepted: Collection[str] = ()  # the keys of the doubts that its author has accepted
    later_posts: Collection[str] = ()  # the paths of those that DVLAW has published since it was scheduled

    site_path: str = ""  # where it stands, if it is a draft in the site
    former_path: str = ""  # where it was before it was taken down...
    former_address: str = ""  # ...and its address there

    path: str = ""  # where it is, if it is out
    address: str = ""  # the address that a build has found for it
    own_files: Sequence[str] = ()  # the site's files that only it uses
    linked_by: str = ""  # a file that would not build without it

    @property
    def fixed_path(self) -> str:
        """Return its path if it is in the site already and stays there, and otherwise ""."""
        if self.path or DRAFTS_FOLDER.search(self.site_path):
            return self.path
        return self.site_path


class Layout(NamedTuple):
    """A site, with the few settings that say where and when things go in it."""

    site: Site
    zone: ZoneInfo
    path: str = ""  # this and the next two are the templates in dvlaw.toml, or ""
    image_path: str = ""
    url: str = ""

    # The site as it is

    def describe(self, today: date) -> str:
        """Return one line that says where posts, their images and their dates go."""
        folders = self.site.folders
        style = self.site.style()
        example = fill_in(self.path or style.place.template, today, slug="my-post")
        source = "the site's newest posts" if folders else "default, since the site has no dated post"
        parts = [f"Posts go to {example}, by {'the path setting' if self.path else source}"]
        if len(folders) > 1 and not self.path:
            parts.append(f"they are in {len(folders)} folders, so I ask which")
        rule = first_of(style.text_rules)
        image_folder = self.image_path or (rule and rule.folder)
        if image_folder == "{post}":
            parts.append("images go beside the post")
        elif image_folder:
            image_folder = fill_in(image_folder, today, slug="my-post", name="my-post", post=own_folder(example))
            parts.append(f"images go in {image_folder}")
        parts.append(f"the date goes in “{style.date_key}”" if style.date_key else "no date is added")
        return "; ".join(parts)

    def check_branch(self) -> None:
        """Raise Unfit if the branch holds only built pages, where a post would be committed and never shown."""
        site = self.site
        has_sources = site.config.generator or self.path or any(page.header for page in site.pages.values())
        if not has_sources and "index.html" in site.files and sum(path.endswith(".html") for path in site.files) > 1:
            way_on = "Set branch in dvlaw.toml to the one with its sources, or set path if posts do belong here."
            raise misplaced(f"The site's branch {site.branch} holds built pages, and no posts. {way_on}")

    def has_post_at(self, path: str) -> bool:
        """Return whether a page at this path would be one of the posts."""
        folders = self.site.folders or [self.site.style().place.folder]
        if self.path:
            folders = [dirname(self.path.partition("{")[0])]  # as far as it is the same for all posts
        among_posts = any(path.startswith(f"{undated(folder)}/".lstrip("/")) for folder in folders)
        return (among_posts or bool(DRAFTS_FOLDER.search(path))) and "/_index." not in path

    def posts_titled(self, words: str) -> list[str]:
        """Return the paths of the shown posts that have all these words in their titles, the newest first."""
        wanted = words_of(words).split()
        paths = []
        for path, page in self.site.shown.items():
            title = words_of(page.label)
            if wanted and all(word in title for word in wanted) and (page.date or self.has_post_at(path)):
                paths.append(path)
        return paths

    # Where an article will go

    def style_for(self, draft: Draft) -> Style:
        """Return the style of a draft's folder, or of the usual one while that is an open question."""
        with suppress(Unfit):
            return self.site.style(folder_for(draft, self), draft.is_untitled)
        return self.site.style(first_of(folders_for(draft, self.site)), draft.is_untitled)

    def has_titles(self, folder: str = "") -> bool:
        """Return whether a folder's newest posts have titles, so that a new one needs one too.

        With no folder given, return False if any folder that a new post may go to takes one with no title.
        """
        if self.path and not folder:
            folder = place_of(example_path(self.path)).folder
        folders = [folder] if folder else self.site.folders
        return not any(self.site.style(each, is_untitled=True).is_untitled for each in folders)

    def title_for(self, document: Document, draft: Draft) -> str:
        """Return what to call a draft. Its file's name stands for a missing title only where posts have titles."""
        return document.title_or("" if self.style_for(draft).is_untitled else draft.name)

    def path_for(self, draft: Draft, at: datetime) -> str:
        """Return the path that a draft is expected to get at this time, without reading its text."""
        return post_path(draft, self.style_for(draft), self, dated_at(at, self.zone))

    def url_for(self, slug: str, at: datetime, has_builders_day: bool) -> str:
        """Return the `url` template filled in for a post that goes out at this time.

        With `has_builders_day`, its date is the one in the time zone of the site's builder.
        """
        zone = self.site.builders_zone if has_builders_day else self.zone
        return fill_in(self.url, day_of(dated_at(at, self.zone), zone), slug=quote(slug))

    # An article's front matter

    def time_in(self, keys: Mapping[str, str], default_time: time) -> datetime | None:
        """Return the time that these keys of a text give it, or None. A bare day gets the default time."""
        written = first_of(value for key, value in keys.items() if plain_key(key) in DATE_KEYS) or ""
        at = instant_in(written, self.zone) or instant_in(read_date(written), self.zone)
        if at and ":" not in written:
            return datetime.combine(at.date(), default_time, self.zone)
        return at

    def value_of(self, document: Document, name: str, draft: Draft) -> str:
        """Return what a text has under the key that this site uses for `name`, with a list's items joined by commas."""
        return document.value_or_list(key_for(name, document, self.site, self.style_for(draft)))

    def set_key(self, document: Document, name: str, text: str, draft: Draft) -> bytes:
        """Return the file with one front matter key set to `text`, written as the site's posts write it.

        Raise Unfit for a key that is unknown, that holds a mapping, or that DVLAW sets itself.
        """
        style = self.style_for(draft)
        if not document.header:
            document = with_header(document, style.header)
        key = key_for(name, document, self.site, style)
        if not key:
            raise Unfit(f"No post of the site has a key “{shorten(name, 40)}”. To mend words: “fix: teh -> the”.")
        if plain_key(key) in (*DATE_KEYS, "draft", "published", "dvlawstage") or key == style.date_key:
            raise Unfit(f"I set {key} myself, when the article goes out. Give it a time, or say “hold”.")
        form = "list" if name == "tags" else ""
        if entry := document.entry(key):
            form = form_of(entry, document)
        form = style.forms.get(key.lower(), form)
        if form == "keys":
            raise Unfit(f"The site's posts have keys of their own inside {key}. Set it in the file.")
        edits = []
        if name == "title":
            if heading := title_heading(document, document.title):
                edits.append(edit_of(heading, f"# {text}" + document.newline.removesuffix("\n")))
                if not document.value("title") and not style.has_title:
                    return document.edited(edits)
            if cut_off := title_tail(document):
                edits.append(edit_of(cut_off))
        gap = self.site.generator.tags_gap if key == key_for("tags", document, self.site, style) else ""
        edits.append(put_key(document, key, spell_value(text, key, form, document, gap)))
        return read_document(document.edited(edits)).text.encode()


def misplaced(cause: str) -> Unfit:
    """Return the refusal for a post that cannot have its place in the site as that now stands."""
    return Unfit(cause, "place", by_site=True)


def folder_for(draft: Draft, layout: Layout) -> str:
    """Return the template of the folder that a draft goes to. Raise Unfit if its author has to choose one."""
    site = layout.site
    if path := draft.fixed_path or example_path(layout.path):
        return place_of(path).folder
    if original := original_of(draft, site):
        return site.pages[original].folder
    if draft.folder and can_hold_posts(site, draft.folder):
        return draft.folder
    if folder := folder_by_category(draft, site):
        return folder
    folders = folders_for(draft, site)
    if len(folders) < 2:
        return site.style(first_of(folders)).place.folder
    if draft.planned_folder and can_hold_posts(site, draft.planned_folder):
        return draft.planned_folder
    raise ask_folder(folders)


def folders_for(draft: Draft, site: Site) -> list[str]:
    """Return the folders in use that have posts like a draft. If none has, add any other that has one such post.

    An article with a title is no note, one with neither a title nor a name is nothing else, and one with words does
    not belong among bare photos or links.
    """

    def has_such_posts(folder: str) -> bool:
        pages = site.posts_by_folder[folder][:RECENT]
        could_be_titled = draft.is_untitled and words_of_name(draft.name)
        has_title_alike = could_be_titled or any(page.is_untitled == draft.is_untitled for page in pages)
        has_words_alike = draft.is_wordless or not all(page.is_wordless for page in pages)
        return bool(has_title_alike and has_words_alike)

    if folders := site.in_use(set(filter(has_such_posts, site.posted_to))):
        return folders
    return list(dict.fromkeys(site.in_use(set(filter(has_such_posts, site.posts_by_folder))) + site.folders))


def folder_by_category(draft: Draft, site: Site) -> str:
    """Return the one folder that holds the posts with a draft's categories, or "" if there is none.

    So that it is no mere chance, the folder must be named after a category, or be in use and hold three such posts.
    """

    def categories(keys: Mapping[str, str]) -> set[str]:
        return set(map(slugify, f"{keys.get('category', '')},{keys.get('categories', '')}".split(","))) - {""}

    own = categories(draft.keys)
    folders = [page.folder for page in site.posts.values() if categories(page.placing) == own] if own else []
    if len(set(folders)) != 1:
        return ""
    folder = folders[0]
    is_named_so = own & set(map(slugify, folder.split("/")))
    is_usual = len(folders) >= 3 and folder in site.folders
    return folder if is_named_so or is_usual else ""


def original_of(draft: Draft, site: Site) -> str:
    """Return the path of the site's post of which a draft is a translation, or "" if there is none."""
    language = split_ending(draft.ending).language
    name = slugify(draft.name)
    for path in site.by_word.get(name or draft.slug, ()):
        place = site.pages[path].place
        if place.language != language and slugify(place.name) in (name, draft.slug):
            return path
    return ""


def suffix_for(own: str, site: Site, style: Style) -> str:
    """Return the suffix for a post whose file has `own`: the site's for plain Markdown, and otherwise its own."""
    if own not in MARKDOWN or own in style.suffixes:
        return own
    fallback = ".md" if ".md" in site.config.suffixes else style.place.suffix
    return next((suffix for suffix in style.suffixes if suffix in MARKDOWN), fallback)


def post_path(draft: Draft, style: Style, layout: Layout, day: datetime, bundle_file: str = "") -> str:
    """Return the path in the site for a draft that is dated at this time.

    `bundle_file`, like "/index", is given if its images need it to have a folder of its own.
    """
    if draft.fixed_path:
        return draft.fixed_path
    site = layout.site
    slug = draft.slug
    own = split_ending(draft.ending)
    if layout.path:
        path = fill_in(layout.path, day, slug=slug)
        stem, suffix = splitext(path)
        if bundle_file and not place_of(path).bundle_file:
            stem += "/index"
        if own.suffix not in MARKDOWN:
            suffix = own.suffix
        return stem + own.language + suffix
    suffix = suffix_for(own.suffix, site, style)
    if original := original_of(draft, site):
        theirs = site.pages[original].place
        return original[: -len(theirs.language + theirs.suffix)] + own.language + suffix
    place = style.place
    shape = style.shape_for(own.bundle_file) or bundle_file
    if CLOCK_FIELD.search(place.prefix):  # the site's time stamp or date replaces one in the article's own name
        slug = split_stamp(slug)[1] or slug
    elif place.prefix:
        forms = (*DAY_FORMS, re.sub(r"[_.]", "-", place.prefix).rstrip("- "))
        slug = split_date(slug, forms)[1] or split_date(slugify(draft.title), forms)[1] or slug
    if shape == f"/{slug}":  # every post's file has this name, so it is no use as a slug
        slug = slugify(draft.title)
    place = place._replace(bundle_file=shape, language=own.language or place.language, suffix=suffix)
    return free_path(place, day, slug, site)


def free_path(place: Place, at: datetime, slug: str, site: Site) -> str:
    """Return the path of a post in this place. If a date or a time stamp is all its name, make that one of its own.

    A second post of the same day gets its slug too, and one of the same minute gets the next time that is free.
    """

    def is_taken(at: datetime) -> bool:
        stem = fill_in(posixpath.join(place.folder, place.prefix), at)
        paths = (fill_in(place.template, at), stem + place.suffix, f"{stem}/index{place.suffix}")
        return not place.has_slug and any(path in site.files for path in paths)

    if CLOCK_FIELD.search(place.prefix):
        while is_taken(at):
            at += timedelta(seconds=1)
    elif is_taken(at):
        place = place._replace(prefix=f"{place.prefix}-")
    return fill_in(place.template, at, slug=slug)


def page_of(path: str) -> str:
    """Return a key that is equal for two paths if a generator would give them one address, like a.md and a/index.md."""
    return fold(own_folder(path) + place_of(path).language)


def leads_to(target: str, post: str) -> bool:
    """Return whether a link may lead to the post at this path. One like "../rain/" gives only the end of a path."""
    target = re.sub(r"^[./]+|/$", "", target)
    if not target.endswith(ARTICLES):
        target += ".md"
    names = (page_of(post), fold(own_folder(post)).removesuffix("/_index"))
    ending = page_of(target)
    return any(f"/{name}".endswith(f"/{ending}") for name in names)


def check_free(site: Site, path: str, *twins: str) -> None:
    """Raise Unfit if the site has a file at this path, at one of its `twins`, or in place of a folder above it."""
    parents = map(str, PurePosixPath(path).parents)
    for other in (path, *twins, *parents):  # a parent among the files is a symlink or a submodule
        if taken := site.folded.get(fold(other)):
            way_on = "If that is another article, change this one's slug."
            if path.startswith(f"{taken}/"):
                way_on = "It is not a real folder, so set another path in dvlaw.toml."
            raise misplaced(f"The path is taken: the site already has {taken}. {way_on}")


def check_address(path: str, page: Page, site: Site, but: str = "") -> None:
    """Raise Unfit if a post would surely have the address of another page, apart from the page at the path `but`."""
    address = site.known_address(path, page)
    claimed = any(map(page.placing.get, site.generator.addressing.keys))
    if not address:
        return
    other = site.by_address.get((bare_address(address), page.place.language), path)
    if other not in (path, but):
        template = address_template(path, site)
        way_on = f"If that is another article, change this one's {'title' if '{title}' in template else 'slug'}."
        if claimed:
            way_on = "Change or remove that line."
        elif not re.search("slug|name|title", template):
            way_on = "The site has one address for each day, so give it another day."
        raise misplaced(f"Its address is taken: the site's {other} is at {address}. {way_on}")


def check_place(draft: Draft, path: str, site: Site, style: Style) -> None:
    """Raise Unfit if a post at this path would overwrite a file of the site's, or share a page's name.

    Also refuse one with no usable slug, and a draft from the site that is no longer there.
    """
    if draft.site_path and site.origin and draft.site_path not in site.files:
        raise misplaced(f"The site no longer has the draft {draft.site_path}.")
    if path == draft.site_path:
        return
    if draft.slug in ("", "index"):
        raise Unfit(
            "No address can be made from this name. Add a line like “slug: my-post” to the front matter.", "place"
        )
    place = place_of(path)
    own = own_folder(path)
    twins = [own + shape + place.language + suffix for shape in ("", "/index") for suffix in PAGE_SUFFIXES]
    twins.append(f"{own}/_index{place.language}.md")
    if "{" not in style.place.folder + style.place.prefix:  # with no date in an address, a slug can be had only once
        for other in site.by_word.get(draft.slug, ()):
            page = site.pages[other]
            if page.slug == draft.slug and page.folder == place.folder and page.place.language == place.language:
                twins.append(other)
    check_free(site, path, *twins)


PLAIN_SECTION = b"+++\ntransparent = true\nrender = false\n+++\n"  # its posts are listed by the section above


def new_sections(path: str, site: Site) -> dict[str, bytes]:
    """Return the _index.md files, by path, that must be added for Zola to list a post at this path.

    A new year's is copied from the latest year's. Raise Unfit if the one to copy may name its month.
    """
    if not site.generator.needs_sections:
        return {}
    sections = {}
    for folder in map(str, PurePosixPath(own_folder(path)).parents):
        section = f"{folder}/_index.md"
        template = folder_template(folder)
        models = [other for other, page in site.pages.items() if page.text and page.folder == template]
        if models and section not in site.files:
            model = max(models)
            page = site.pages[model]
            if page.title and not template.endswith("{year}"):  # its title may name the month in any way
                raise misplaced(f"Zola would not list it until the site has {section}. Add one like {model}.")
            old_year, new_year = ("".join(re.findall(r"(?:19|20)\d\d", name)[:1]) for name in (model, section))
            sections[section] = page.text.replace(old_year, new_year).encode()
        elif site.posts and folder != "." and not any(other.startswith(f"{folder}/") for other in site.pages):
            sections[section] = PLAIN_SECTION
    return sections


# == Placing images ====================================================================================================


KNOWN_TEMPLATE = re.compile(r"url\b|\blink |^[{|](attach|static|filename)")  # "{{ site.baseurl }}/a.png"
LEADING_TEMPLATE = re.compile(r"""^\{.*[}"']""")  # "{{ site.baseurl }}" in the same
OUTSIDE_FOLDER = re.compile(r"\.\./|/|~|\w:")  # "../a.png", "~/a.png", "C:/a.png"
FROM_ELSEWHERE = re.compile(r"[/@~]|\.\./")  # "/a.png", "@/a.png": not a path down from the post
TO_SITE_ROOT = re.compile(r"^(\.\./|[@~]/|@site/)*")  # "../../" in "../../static/a.png"
LEADING_DOTS = re.compile(r"^(\.\.?/)+")  # "./" or "../../"
RELATIVE_LINK = ImageRule("")  # for a file that stays where it is, and is linked by a path from the post's file
BESIDE_INDEX = ImageRule("{post}", bundle_file="/index")  # in NAME/, with the post as NAME/index.md


def from_root(site: Site, folder: str) -> ImageRule | None:
    """Return the rule that links images in a folder from the site's root, or None if the folder is not served."""
    root = site.served_root(f"{folder}/")
    if root is None:
        return None
    before = site.generator.root_link
    if not before or ("base" in before and not site.config.base):  # template code for an empty base is needless
        before = f"{site.config.base}/"
    return ImageRule(folder, root, before)


def rule_in(site: Site, style: Style, folder: str) -> ImageRule:
    """Return the rule for images in the folder that `image_path` sets. Raise Unfit if it would not be served."""
    for rule in style.text_rules:
        if rule.root is not None and f"{folder}/".startswith(rule.root or rule.folder.partition("/")[0] + "/"):
            return rule._replace(folder=folder)
    if served := from_root(site, folder):
        return served
    if site.generator.follows_links or not site.config.generator:
        return ImageRule(folder)
    raise Unfit(f"{site.config.generator} would not serve images from {folder}. Set another image_path in dvlaw.toml.")


def rule_without_bundle(site: Site) -> ImageRule | None:
    """Return the generator's usual image rule for a post with no folder of its own, or None."""
    if site.generator.follows_links:
        return ImageRule("{folder}")
    return from_root(site, f"{site.config.root}{site.config.image_folder or site.generator.usual_images}/{{slug}}")


def image_rule(style: Style, layout: Layout, own: str, in_bundle: str) -> ImageRule | None:
    """Return where a new post's images go and how its text links them, or None if no folder is served.

    `own` is the `bundle_file` of the article's own file, and `in_bundle` that of its post if it had no images.
    """
    site = layout.site
    bundles = site.generator.bundles
    if layout.image_path:
        return rule_in(site, style, layout.image_path)
    rules = list(style.text_rules)
    if own and bundles and not rules:
        return BESIDE_INDEX
    for manner, others in style.rules.items():
        if manner == "text":
            continue
        for rule in others:
            if rule.root is None or (rule.folder == "{post}" and bundles):
                rules.append(rule)
            elif served := from_root(site, rule.folder):  # a theme may add to such a link what the text must spell out
                rules.append(served)
    beside = first_of(rule for rule in rules if rule.folder == "{post}")
    if beside and in_bundle:
        if beside.root is None or not bundles:
            return beside
        return ImageRule("{post}", bundle_file=beside.bundle_file)  # a link by address relies on our guess of that
    if rules:
        return rules[0]
    if bundles or all(style.bundle_files) or in_bundle:
        return BESIDE_INDEX
    if site.config.generator:
        return rule_without_bundle(site)
    return ImageRule("{folder}")


def relative(path: str, folder: str) -> str:
    """Return a path in the site as a relative link from this folder."""
    return posixpath.relpath(f"/{path}", f"/{folder}")


class Doubt(NamedTuple):
    """Something in a post that may end in a broken site or page. Its author is asked once."""

    cause: str  # a sentence. It identifies the doubt across edits, so it names no line
    line: int = 0
    is_provable: bool = False  # a build would settle it
    odd_key: str = ""  # the key that it is about, or COMMENTS, if that could be left out
    words: str = ""  # those that it is about, if they may be private. They identify it too, but are never said

    @property
    def key(self) -> str:
        """Return a short digest of the cause, which identifies the doubt when its author accepts it."""
        return digest_of((self.cause + self.words).encode())[:8]


class Fitting(NamedTuple):
    """An article's text on its way into a site, with all that decides what becomes of it."""

    draft: Draft
    document: Document  # with a header
    outgoing: Document  # that text as it would be committed, once it has been rewritten
    site: Site
    generator: Generator  # this and the next are the site's
    config: SiteConfig
    style: Style
    layout: Layout
    at: datetime  # when it goes out
    day: date  # the day in its path
    path: str
    rule: ImageRule | None  # for its images
    unsure: Sequence[Mark] = ()  # links to files that were not found

    @property
    def withheld(self) -> list[Entry]:
        """Return the entries of the front matter that its author has said to leave out."""
        paths = (path for path in self.document.key_names if self.draft.key_answers.get(path) is False)
        return [entry for path in paths for entry in self.document.entries_under(path)]

    def doubt(self, offset: int, cause: str, is_provable: bool = False) -> Doubt:
        """Return a doubt about the line that holds this offset of the text."""
        return Doubt(cause, self.document.line_of(offset), is_provable)

    def doubt_outgoing(self, part: Mark | Stretch, cause: str) -> Doubt:
        """Return a doubt about a part of the `outgoing` text. Accepting it accepts no other words for that cause."""
        words = self.outgoing.text[part.start : part.end]
        offset = self.document.text.find(words.strip().partition("\n")[0][:200])
        return Doubt(cause, self.document.line_of(offset) if offset >= 0 else 0, words=words)


def other_files(draft: Draft, document: Document) -> list[str]:
    """Return the files that must stay beside an article: all that are not media, and media that it only names."""
    unlinked = draft.images.keys() - document.files
    named = " ".join(named_in(document)) if unlinked else ""
    return [name for name in draft.images if (name in unlinked and name in named) or not has_suffix(name, MEDIA)]


def fit_to_site(draft: Draft, original: Document, layout: Layout, at: datetime) -> Fitting:
    """Return a draft's text with the style, path and image rule that it gets in the site at this time.

    Its images may give it a folder of its own. Raise Unfit if its author has to choose a folder.
    """
    site = layout.site
    generator = site.generator
    style = site.style(folder_for(draft, layout), not original.title)
    day = day_of(at, layout.zone)
    if not style.date_key and not any(plain_key(key) in DATE_KEYS for key in original.entries):
        day = min(day, day_of(at, site.builders_zone))  # its path is its only date, which the builder must have reached
    dated = datetime.combine(day, dated_at(at, layout.zone).timetz())
    path = post_path(draft, style, layout, dated)
    place = place_of(path)
    rule = None
    if draft.images:
        rule = image_rule(style, layout, split_ending(draft.ending).bundle_file, place.bundle_file)
    travels_whole = other_files(draft, original)
    if travels_whole and generator.bundles and not (rule and rule.folder == "{post}"):
        rule = BESIDE_INDEX
    is_translation = place.language not in ("", site.config.language, style.place.language)
    is_lone_translation = is_translation and not original_of(draft, site)
    if rule and rule.folder == "{post}" and is_lone_translation and generator.follows_links is False:
        if not travels_whole:  # only the default language serves a bundle's files
            rule = rule_without_bundle(site)
    elif rule and rule.bundle_file:
        twin = draft.path or original_of(draft, site)
        if twin and not place_of(twin).bundle_file:  # a folder would part it from its translations, or from links to it
            rule = rule_without_bundle(site)
        else:
            path = post_path(draft, style, layout, dated, rule.bundle_file)
    document = with_header(original, style.header)
    return Fitting(draft, document, document, site, generator, site.config, style, layout, at, day, path, rule)


NAMED_FILE = re.compile(r"""(?<![^\s"'()<>=])[^\s"'()<>=.]*+\.[^\s"'()<>=]{1,200}+""")  # data.csv in read("data.csv")
RUN_FENCE = re.compile(r" *```+ ?\{")  # Quarto's ```{r}, which opens code that is run


@lru_cache(maxsize=4)
def named_in(document: Document) -> set[str]:
    """Return all that may be a file's name in a text's links, keys and tags, and in code that is run, but not prose."""
    texts = TAG.findall(document.prose)
    for start, end, kind in document.stretches:
        if kind == "script" or RUN_FENCE.match(document.text, start):
            texts.append(document.text[start:end])
    names = [name for text in texts for name in NAMED_FILE.findall(text) + re.findall('"([^"]++)"', text)]
    names += [value.text for key, value in document.front.texts if key.lower() not in SENTENCE_KEYS]
    names += [re.split("[?#]", split_target(link.target)[1])[0] for link in document.links]
    return {normpath(name) for name in names[:MAX_MARKS] if 0 < len(name) < 250 and name.isprintable()}


def edit_of(part: Mark | Value | Heading | Stretch, text: str = "") -> Edit:
    """Return the edit that replaces a part of a document with this text."""
    return Edit(part.start, part.end, text)


class Links:
    """Works out what each of a post's links to a file becomes, and which files go with the post.

    All the work is done on construction. The results are `edits`, `images`, `lacking` and `unsure`.
    """

    def __init__(self, fitting: Fitting):
        self.fitting = fitting
        self.draft = draft = fitting.draft
        self.document = document = fitting.document
        self.site = fitting.site
        self.style = fitting.style
        self.folder = dirname(fitting.path)
        self.own = own = own_folder(fitting.path)
        self.fill = partial(fill_in, day=fitting.day, folder=self.folder, post=own, name=basename(own), slug=draft.slug)
        self.rules = list(chain(*self.style.rules.values()))  # for every manner of link
        in_keys = [value.text.strip("/") for _, value in document.front.texts if value.text.startswith("/")]
        # The folders from which a relative link may work as it is. A theme may take such a folder from a key.
        self.homes = [self.folder, own, *in_keys[:20]]
        if draft.site_path:
            self.homes.append(own_folder(draft.site_path))

        self.edits: list[Edit] = []
        self.images: dict[str, str] = {}  # the digest of the queue's copy, by its path in the site
        self.folded: set[str] = set()  # the `fold` of each new path among those
        self.lacking: dict[str, Mark] = {}  # the first link to each file that is surely missing
        self.unsure: list[Mark] = []  # links to files that were not found, but that the site may make or host

        withheld = fitting.withheld
        for mark in document.marks:
            if mark.file and not any(entry.start <= mark.start < entry.value.end for entry in withheld):
                self.place(mark)
        if place_of(fitting.path).bundle_file:
            self.carry_companions()
        else:
            for name in other_files(draft, document):
                if name not in document.files:
                    self.unsure.append(Mark(0, 0, "link", name))

    def place(self, mark: Mark) -> None:
        """Settle one link: replace the live post's file, use a file of the site's, or add the article's own.

        Raise Unfit for a HEIC image, or if nothing shows where images go.
        """
        fitting = self.fitting
        digest = self.draft.images.get(mark.file)
        live = ""
        if self.draft.path and mark.kind != "embed":
            live = self.site.linked_file(fitting.path, mark.file)
        if digest and live in self.draft.own_files and (self.is_served(mark) or live == self.near(mark)):
            self.images[live] = digest
            self.keep(mark)
        elif not digest or self.is_in_site(mark, digest, live):
            self.find_in_site(mark)
        elif has_suffix(mark.file, ".heic") and mark.kind not in ("key", "tag"):  # a theme may convert those
            raise self.document.fault(mark, f"browsers do not show {shorten(mark.file, 100)}. Save it as a JPEG")
        elif fitting.rule:
            self.carry(mark, digest, self.rule_for(mark, fitting.rule))
        else:
            raise Unfit(
                f"I cannot tell where {shorten(mark.file, 100)} would be served. "
                'Set image_path in dvlaw.toml to the site\'s image folder, like "assets/images".',
                by_site=True,
            )

    def near(self, mark: Mark) -> str:
        """Return the path that a link leads to if it is read as relative to the post's file."""
        return normpath(posixpath.join(self.folder, mark.file))

    def mended(self, mark: Mark) -> str:
        """Return a link's target, without any backslash or space that would keep it from being followed."""
        if not mark.is_plain_link:
            return mark.target
        takes_spaces = mark.kind == "html" or self.document.text[mark.start - 1] == "<"
        slashed = re.sub(rf"(?!{ESCAPED.pattern})\\", "/", mark.target)
        return slashed if takes_spaces else slashed.replace(" ", "%20")

    # Files that go with the post

    def rule_for(self, mark: Mark, usual: ImageRule) -> ImageRule:
        """Return the rule for one link: the `usual` one, unless the site's tags or keys of its kind have their own."""
        by_setting = self.fitting.layout.image_path
        own = self.style.rules.get(manner_of(mark), ())
        first = first_of(own)
        if mark.kind == "tag" and first and first.folder == "{post}" and not (first.bundle_file or by_setting):
            return first  # as Hexo's asset tags need
        if mark.kind != "key":
            return usual
        for rule in own:
            if rule.folder == usual.folder:
                return rule
        for rule in own:
            if rule.folder != "{post}" and not by_setting:
                return rule
        before = LEADING_TEMPLATE.sub("", usual.before)  # template code does not run in front matter
        return usual._replace(before=before, after="")

    def carry(self, mark: Mark, digest: str, rule: ImageRule) -> None:
        """Add a linked file to the post in the folder that the rule gives, and rewrite the link if it has to change."""
        folder = self.fill(rule.folder)
        stays = mark.kind != "embed" and not OUTSIDE_FOLDER.match(mark.file) and rule.root is None
        if stays and folder == self.folder:  # beside the post, as it was beside the article
            file = self.store(posixpath.join(folder, mark.file), digest)
            is_sound = self.mended(mark) == mark.target and "[[" not in self.document.text[mark.start : mark.end]
            if file == self.near(mark) and is_sound and (rule.before in ("", "./") or mark.is_templated):
                return
        else:
            file = self.store(posixpath.join(folder, basename(mark.file).lstrip("._")), digest)
        self.relink(mark, file, rule)

    def carry_companions(self) -> None:
        """Add the article's unlinked files to the post's folder, except where they would overwrite another's file."""
        for name, digest in self.draft.images.items():
            path = f"{self.folder}/{name}"
            if name not in self.document.files and (path not in self.site.files or path in self.draft.own_files):
                self.store(path, digest)

    def store(self, path: str, digest: str) -> str:
        """Reserve a path in the site for a file, and return it.

        An identical file at `path` is shared. If a different one is there, the new file gets a longer name.
        """
        stem, suffix = splitext(path)
        for name in (path, f"{stem}-{digest[:6]}{suffix}", f"{stem}-{digest}{suffix}"):
            if name in self.draft.own_files:
                self.images.setdefault(name, digest)
            if digest in (self.site.files.get(name), self.images.get(name)):
                return name
            folded = fold(name)
            if folded not in self.site.folded and folded not in self.folded:
                break
        check_free(self.site, name)
        self.images[name] = digest
        self.folded.add(folded)
        return name

    def relink(self, mark: Mark, file: str, rule: ImageRule) -> None:
        """Record the edit that points a link at this file of the site, written as the rule says."""
        link = relative(file, self.folder) if rule.root is None else file.removeprefix(self.fill(rule.root))
        before = self.fill(rule.before)
        if link.startswith("../"):
            before = before.removesuffix("./")
        if mark.kind == "key":
            first = self.document.text[mark.start]
            target = self.document.spell(before + link, first if first in "\"'" else "")
        elif mark.kind == "tag":
            target = before + link + rule.after
        else:
            target = before + quote(link, safe="/@+,=") + rule.after
        if mark.kind == "embed":
            if "embed" in self.style.syntax and basename(file) == mark.file:
                return
            words = re.sub(r"^[\dx]+\Z|\|[\dx]+$", "", mark.words)  # without a size, as in "Rain|300x200"
            is_image = has_suffix(mark.file, IMAGES)
            target = f"![{words}]({target})" if is_image else f"[{words or basename(file)}]({target})"
        self.edits.append(edit_of(mark, target))

    # Files that the site has

    def is_in_site(self, mark: Mark, digest: str, live: str) -> bool:
        """Return whether a link should use a file of the site's, though the article brings one with this digest.

        `live` is the file that the link leads to from the published post, or "".
        """
        if live:
            return self.site.files[live] == digest and self.is_served(mark)
        if mark.file.startswith("/"):  # the site's own file comes before a namesake in the article's folder
            return mark.kind != "embed" and self.is_served(mark)
        return mark.file.startswith("../") and self.site.files.get(self.near(mark)) == digest

    def find_in_site(self, mark: Mark) -> None:
        """Look for a link's file in the site. Keep the link if it works, rewrite it if it can, or note it missing."""
        site = self.site
        link = mark.file
        near = self.near(mark)
        if mark.kind == "embed":  # it gives only a file's name
            if file := site.like(link):
                self.relink(mark, file, from_root(site, dirname(file)) or RELATIVE_LINK)
            else:
                self.note_missing(mark)
        elif near in site.files and not site.file_from(link, self.own) and not self.is_followed(mark):
            if rule := from_root(site, dirname(near)):  # the file is there, but a relative link would not reach it
                self.relink(mark, near, rule)
            else:
                self.note_missing(mark)
        elif site.file_from(link, *self.homes):
            self.keep(mark)
        elif any(str(parent) in site.files for parent in PurePosixPath(near.lstrip("/")).parents):
            pass  # it leads through a symlink or into a submodule, where we cannot see
        elif site.generator.follows_links and (meant := site.file_from(link, dirname(self.own), self.own)):
            self.relink(mark, meant, RELATIVE_LINK)  # it was written for a flat post and is in a bundle, or the reverse
        elif self.works_as_address(mark):
            self.keep(mark)
        else:
            self.note_missing(mark)

    def is_followed(self, mark: Mark) -> bool:
        """Return whether the site reads this link as a path from the post's file, and not from its page's address."""
        is_usual = any(rule.root is None and rule.folder != "{post}" for rule in self.style.text_rules)
        return not mark.is_plain_link or is_usual or self.site.generator.follows_links is not False

    def works_as_address(self, mark: Mark) -> bool:
        """Return whether a link that is no path to a file from the post would still reach one on the built site."""
        if mark.file.startswith(".") and self.site.generator.follows_links:
            return False
        if mark.is_plain_link and not FROM_ELSEWHERE.match(mark.file):
            return self.is_learned(mark)
        return self.is_served(mark)

    def is_served(self, mark: Mark) -> bool:
        """Return whether the site serves a file for this link, if it is read as an address from the site's root."""
        site = self.site
        link = TO_SITE_ROOT.sub("", mark.file.removeprefix(site.config.base + "/")).lstrip("/")
        is_anywhere = mark.kind in ("key", "tag") or mark.is_templated or not site.config.generator
        roots = {rule.root for rule in self.rules}
        for file in site.by_name.get(basename(link), ()):
            is_in_root = file.removesuffix(link) in (site.served_root(file), *roots)
            if shared_tail(link, file) == link and (is_anywhere or is_in_root):
                return True
        return bool(site.served_at(link)) or self.is_learned(mark)

    def is_learned(self, mark: Mark) -> bool:
        """Return whether a link leads to a file of the site's by one of the rules that the site's posts follow."""

        def fits(template: str, text: str) -> bool:
            """Return whether a text fills in a template's fields, ignoring any leading "./" or "../" of both."""
            pattern = re.sub(r"\\\{\w+\\\}", ".+", re.escape(LEADING_DOTS.sub("", template)))
            return bool(re.fullmatch(pattern, LEADING_DOTS.sub("", text)))

        for file in self.site.by_name.get(basename(mark.file), ()):
            tail = shared_tail(mark.file, file)
            for rule in self.rules:
                if rule.root is not None:
                    root = rule.root.replace("{post}", self.own)  # so that no other post's folder fits
                    head = split_target(f"{rule.before}x")[1][:-1]  # without its template code
                    if fits(root, file.removesuffix(tail)) and fits(head, mark.file.removesuffix(tail)):
                        return True
        return False

    def keep(self, mark: Mark) -> None:
        """Leave a link pointing where it does, and only mend its backslashes and spaces."""
        target = self.mended(mark)
        if target != mark.target:
            self.edits.append(edit_of(mark, target))

    # Files that are missing

    def note_missing(self, mark: Mark) -> None:
        """Record a link that leads to no file: in `lacking` if it is surely broken, or in `unsure` if it may be."""
        if mark.is_templated and not KNOWN_TEMPLATE.search(mark.target):
            return  # its address is computed, and may be on an image host
        is_path = mark.kind not in ("key", "tag") or mark.target.startswith((".", "/"))
        manner, folder = way_of(manner_of(mark), mark.target)
        lacking = self.site.unfound_ways.get((manner, folder), [])
        if folder.strip(".") and len(lacking) > 2 and all(lacking[:MODELS]):
            return  # the site keeps all such files outside its repository
        is_usual = sum(lacking[:RECENT]) > 1
        needed = IMAGES if FROM_ELSEWHERE.match(mark.file) else MEDIA[:-1]  # never a PDF
        if is_path and not is_usual and has_suffix(mark.file, needed):
            self.lacking.setdefault(mark.file, mark)
        else:
            self.unsure.append(mark)

    def check_complete(self, but: Collection[str] = ()) -> None:
        """Raise Unfit if any link, apart from these, leads to a file that is surely missing."""
        lacking = [link for link in self.lacking if link not in but]
        if not lacking:
            return
        names = ", ".join(first_few([shorten(link, 100) for link in lacking], 8))
        is_image = has_suffix(lacking[0], IMAGES)
        if self.draft.is_upload:
            cause = f"Send me its {'photos' if is_image else 'files'}: {names}."
        else:
            line = self.document.line_of(self.lacking[lacking[0]].start)
            cause = f"Line {line}: the {'image' if is_image else 'file'} is neither beside the article nor in the site"
            cause += f": {names}. Add it, or remove the link."
        raise Unfit(cause, "images", lacking, by_site=True)


# == Rewriting =========================================================================================================

Edits = Iterator[Edit]
SaidEdits = Iterator[tuple[Edit | None, str]]  # each with what the card says of it, or "". None only reports

WIDE_COMMA = re.compile("[，、；،]")  # as Chinese, Japanese and Arabic keyboards part a list
MODIFIED_KEY = re.compile(r"(date|last)?(mod|modified|updated?)(date|datetime|at|on)?")  # "lastmod", "updatedDate"
NOT_TEXT = re.compile(r"(?i)true|false|yes|no|on|off|y|n|0\d+|[-+]?\d+[-.:,_][-.:,_\d]+")  # "No", "007", "3.10", "9:30"
FULL_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z| ?[-+]\d\d:?\d\d)?)?")  # "2024-05-01T09:30:00Z"
ESCAPED_PAIR = re.compile(r"(?i)\\\\|(\\ud[89ab]\w\w\\ud[c-f]\w\w)")  # "\ud83c\udf27", as JSON writes an emoji


def dated_at(at: datetime, zone: ZoneInfo) -> datetime:
    """Return the time to date a post that goes out at `at`: a minute earlier, but never on the day before.

    A builder whose clock is behind would otherwise hide the post.
    """
    return max(at - timedelta(minutes=1), datetime.combine(day_of(at, zone), time(0), zone)).astimezone(zone)


def stamp_for(fitting: Fitting) -> str:
    """Return a post's date and time as text for its front matter, in a format that the generator reads."""
    local = fitting.site.date_for(fitting.at, fitting.layout.zone)
    if fitting.config.hides_future:
        return local.isoformat(timespec="seconds")
    return local.strftime(fitting.generator.stamp)


def spell_date(fitting: Fitting, text: str, key: str, own_mark: str = "") -> str:
    """Return a date's text, in quotes if the site's posts quote this key.

    Where the site has posts and they do not settle that, `own_mark`, the article's own quotation mark, does.
    """
    mark = fitting.style.forms.get(key.lower(), own_mark if fitting.site.folders else "")
    return fitting.document.spell(text, mark) if mark in ("'", '"') else text


def has_key(fitting: Fitting, key: str) -> bool:
    """Return whether the front matter has this key, in the same case if the generator is case-sensitive."""
    entry = fitting.document.entry(key)
    minds_case = fitting.generator.minds_case and fitting.document.header != "pelican"
    return entry is not None and (entry.key == key or not minds_case)


def date_edits(fitting: Fitting) -> Edits:
    """Yield the edits that date a post, and that rewrite or remove any other date that the site could not read.

    A date of modification is never left earlier than the date of publication.
    """
    document = fitting.document
    stamp = stamp_for(fitting)
    for entry in document.front.entries:
        key = plain_key(entry.key)
        value = date_value(entry)
        text = value.text
        instant = instant_in(text)
        has_year = re.search(r"\d{4}", text)
        is_modified = MODIFIED_KEY.fullmatch(key)
        must_be_date = key in fitting.generator.dates
        is_read = is_modified or must_be_date
        is_own = key in DATE_KEYS or entry.key == fitting.style.date_key or (key == "published" and has_year)
        is_later = instant and read_date(text) >= read_date(stamp)
        spelled = spell_date(fitting, stamp, entry.key, value.quote)
        if is_own and value is not entry.value:  # it is nested
            yield edit_of(value, spelled)
        elif is_own or (is_modified and has_year and not is_later):
            yield document.replace(entry, spelled)
        elif is_read and instant and not FULL_DATE.fullmatch(text):
            yield document.replace(entry, spell_date(fitting, instant.isoformat(), entry.key, value.quote))
        elif is_read and not has_year and (must_be_date or not value.content):
            yield document.remove(entry)
    wanted = [fitting.style.date_key, *(key for key in fitting.config.required if plain_key(key) in DATE_KEYS)]
    day = f"{fitting.day}"
    if fitting.generator.posts_in and any(page.date.startswith(day) for page in fitting.site.posts.values()):
        wanted.append("date")  # the day in its name would not put it after that day's other post
    for key in dict.fromkeys(wanted):
        if key and not has_key(fitting, key):
            yield document.supply(key, spell_date(fitting, stamp, key))


def flag_edits(fitting: Fitting) -> Edits:
    """Yield the edits that clear each draft flag, and that remove dvlaw_stage and the keys its author withholds."""
    document = fitting.document
    style = fitting.style
    withheld = fitting.withheld
    for key, entry in document.entries.items():
        is_flag = entry.value.text.lower() in ("", *YES, *NO) and entry.key != style.date_key
        if key == "dvlaw_stage" or entry in withheld:
            yield document.remove(entry)
        elif key == "published" and is_flag and key not in fitting.generator.dates:
            yield document.replace(entry, "true")
        elif key == "draft":
            yield document.replace(entry, "false")
        elif key == "status" and key in document.draft_flags and (style.header == "pelican" or key in style.forms):
            yield document.replace(entry, document.spell(style.agreed.get(key, "published")))


def key_edits(fitting: Fitting) -> Edits:
    """Yield the edits that add the keys a post lacks, make lists where the site has lists, and drop empty keys."""
    document = fitting.document
    style = fitting.style
    required = fitting.config.required
    wanted = {}
    title = document.entry("title")
    is_left_blank = title and title.value.quote and not document.title and not words_of_name(fitting.draft.name)
    if style.has_title and not is_left_blank:
        wanted["title"] = document.title_or(fitting.draft.name)
    elif style.is_untitled and "title" in style.forms and not title:
        yield document.add("title", document.spell("", '"'))  # or Jekyll would make one from its name
    if "slug" in required:
        wanted["slug"] = fitting.draft.slug
    for key, text in {**wanted, **style.agreed}.items():
        spelled = document.spell(text, '"' if key == "title" else "")
        if not has_key(fitting, key):
            yield document.supply(key, spelled)
        entry = document.entry(key)
        if entry and entry.value.content == "":
            yield document.replace(entry, spelled)
    for key, entry in document.entries.items():
        value = entry.value
        if (items := items_of(entry, fitting)) is not None:
            is_text = style.forms.get(key, "list") not in ("list", "lines")
            yield document.replace(entry, document.spell(fitting.generator.tags_gap.join(items) if is_text else items))
        elif value.content == "" and not fitting.generator.takes_empty_keys:
            is_needed = value.quote and entry.key in (*required, *style.keys)
            is_filled_in = key in wanted or (key != "slug" and is_supplied(entry.key, style))
            if not is_needed and not is_filled_in:
                yield document.remove(entry)


def paging_edits(fitting: Fitting) -> Edits:
    """Yield the edits that leave a post without a page of its own, if the site's posts are so and it does not say."""
    document = fitting.document
    if not fitting.style.is_pageless or paging_of(document):
        return
    sign = " = " if document.header == "toml" else ": "
    lines = (
        (*key.partition("."), text if text in YES + NO else document.spell(text))
        for key, text in fitting.style.paging.items()
    )
    for key, inner in grouped((key, (name, spelled)) for key, _, name, spelled in lines).items():
        name, spelled = inner[0]
        if not document.entry(key):
            yield document.add(key, f"{{{', '.join(map(sign.join, inner))}}}" if name else spelled)


def items_of(entry: Entry, fitting: Fitting) -> list[str] | None:
    """Return the items of a value that has to be written anew for the site to see each, or None if it need not be.

    That is a text where the site's posts have a list, or tags and categories that the generator would not part.
    """
    value = entry.value
    key = entry.key.lower()
    form = fitting.style.forms.get(key)
    is_tags = key in ("categories", key_for("tags", fitting.document, fitting.site, fitting.style).lower())
    if isinstance(value.content, list):
        has_wide_commas = any(WIDE_COMMA.search(item.text) and not item.quote for item in value.content)
        return split_items(fitting.document.value_or_list(key)) if is_tags and has_wide_commas else None
    text = value.text
    has_commas = "," in text or bool(WIDE_COMMA.search(text))
    if form in ("list", "lines") and text and not has_suffix(text, MEDIA):
        return split_items(text if has_commas else text.replace(fitting.generator.tags_gap, ","))
    is_first_use = fitting.config.generator and key not in map(str.lower, fitting.site.keys)  # so it gets a list
    return split_items(text) if is_tags and (WIDE_COMMA.search(text) or (has_commas and is_first_use)) else None


def split_items(text: str) -> list[str]:
    """Return the items of a typed list, like "walks, #rain", without the spaces and "#" around them."""
    items = (item.strip(" #") for item in re.split(f",| #|{WIDE_COMMA.pattern}", text))
    return list(filter(None, items))


def quoting_edits(fitting: Fitting) -> Edits:
    """Yield the edits that quote text which a YAML parser would take for something else, as Ruby's does ":a".

    An escaped surrogate pair becomes its character, since most parsers refuse half of one.
    """
    document = fitting.document
    if document.header != "yaml":
        return
    for key, value in document.front.texts:
        text = value.text
        has_colon = text.startswith(":") or ": " in text
        if not value.quote and (has_colon or (key.lower() == "title" and NOT_TEXT.fullmatch(text))):
            yield edit_of(value, document.spell(text, '"'))
        elif document.text.startswith('"', value.start):
            for pair in ESCAPED_PAIR.finditer(document.text, value.start, value.end):
                if pair[1]:
                    yield Edit(*pair.span(), json.loads(f'"{pair[1]}"'))


EXPIRY_KEYS = ("expirydate", "unpublishdate")

HIDING_KEYS = (*EXPIRY_KEYS, "headless", "build", "_build", "render")  # each may hide a page


def running_text(fitting: Fitting) -> str:
    """Return a post's text with all hidden but where the generator would run template tags, or "" if none run."""
    document = fitting.document
    templating = fitting.generator.templating
    is_off = not fitting.site.runs_tags(fitting.path) or re.search(
        templating.off_by, document.text[: document.body_start]
    )
    if is_off or not re.search(templating.tag, document.body):
        return ""
    text = hidden(document.text, [Stretch(0, document.body_start, ""), *document.notes])
    return hidden(text, matches(templating.escaped, text))


def brace_edits(fitting: Fitting) -> Edits:
    """Yield the edits that escape template tags in code, so that the code reaches the page as typed.

    A tag that the site's posts use is left alone if it is merely indented, since it is likelier meant to run.
    """
    templating = fitting.generator.templating
    text = running_text(fitting)
    for start, end, kind in fitting.document.code:
        if kind == "indented" and fitting.site.syntax.issuperset(map(tag_name, find_tags(text[start:end]))):
            continue
        for found in re.compile(templating.in_code).finditer(text, start, end):
            yield Edit(*found.span(), found.expand(templating.escape))


def link_to_post(fitting: Fitting, other: str) -> str:
    """Return the target with which this post should link to the site's post at the path `other`."""
    config = fitting.config
    generator = fitting.generator
    page = fitting.site.pages[other]
    url = fitting.layout.url
    if template := (config.base and generator.post_link_in_base) or generator.post_link:
        path = other.removeprefix(config.root)
        near = quote(relative(other, dirname(fitting.path)))
        in_content = path.removeprefix(generator.content)
        return template.format(path=path, in_content=in_content, stem=splitext(in_content)[0], relative=near)
    if address := fitting.site.known_address(other, page):
        return config.base + quote(address)
    if "{slug}" in url and page.date:
        return urlsplit(fill_in(url, date.fromisoformat(page.date[:10]), slug=quote(page.slug))).path
    return f"../{quote(page.slug)}/"  # posts stand side by side


def link_for_note(fitting: Fitting, mark: Mark) -> str:
    """Return the target that a link to a note should have in the site, or "" if the site has no post for it.

    A page that may not be built, or is in another language, does not count: a link to it would stop the build.
    """
    site = fitting.site
    file = normpath(f"{dirname(fitting.path)}/{mark.target}")
    if file in site.files and not (file in site.shown and site.generator.post_link.startswith(("{{", "@"))):
        return mark.target  # the site follows such a link itself
    name = NOTION_ID.sub("", basename(mark.target).removesuffix(".md"))
    candidates = [file] if file in site.shown else site.by_word.get(slugify(name), [])
    for other in candidates:
        page = site.pages[other]
        a_minute_on = fitting._replace(at=fitting.at + timedelta(minutes=1))
        is_future = page.date > read_date(stamp_for(a_minute_on))
        may_be_hidden = is_future or any(key.lower() in HIDING_KEYS for key in page.keys)
        if page.header and page.place.language == place_of(fitting.path).language and not may_be_hidden:
            return link_to_post(fitting, other)
    return ""


def is_from_notes(fitting: Fitting) -> bool:
    """Return whether an article came from a notes app, or has syntax that only such an app uses."""
    kinds = {mark.kind for mark in fitting.document.marks}
    telltales = {kind for kind, leftover in LEFTOVERS.items() if leftover.when == "telltale"}
    return fitting.draft.from_notes or not kinds.isdisjoint({"embed", "app", "private", *telltales})


def foreign_kinds(fitting: Fitting) -> set[str]:
    """Return the kinds of LEFTOVERS that this post should not keep. What its editor hides is always among them."""
    applies = {
        "telltale": True,
        "always": True,
        "from notes": is_from_notes(fitting),
        "without html": fitting.config.drops_html,
    }
    native = {*fitting.site.syntax, *fitting.generator.shows}
    return {
        kind for kind, row in LEFTOVERS.items() if row.place == "hidden" or (applies[row.when] and kind not in native)
    }


def leftover_edits(fitting: Fitting) -> SaidEdits:
    """Yield the edits that leave out what is private, and that turn the other LEFTOVERS into plain Markdown."""
    foreign = foreign_kinds(fitting)
    for mark in fitting.document.marks:
        if mark.kind == "private":
            yield edit_of(mark), "Private notes (%%) left out"
        elif mark.kind in foreign:
            yield edit_of(mark, mark.words), "" if mark.is_later_part else LEFTOVERS[mark.kind].said


def note_link_edits(fitting: Fitting) -> SaidEdits:
    """Yield the edits that turn each link to another note into one to its post, or else into plain words."""
    from_notes = is_from_notes(fitting)
    for mark in fitting.document.marks:
        if mark.kind not in ("wiki", "embed", "note", "app") or mark.kind in fitting.style.syntax or mark.file:
            continue
        link = link_for_note(fitting, mark)
        if link and link != mark.target:
            yield edit_of(mark, f"[{mark.words}]({link})"), "Links to notes, now to their posts"
        elif from_notes and not link:
            yield edit_of(mark, mark.words), "Links to notes that the site lacks, now plain words"
        elif mark.kind == "wiki":
            yield None, "Pairs of [[brackets]], which go out as typed"


def heading_edits(fitting: Fitting) -> Edits:
    """Yield the edit that removes an opening heading which would show the title twice.

    It stays if the site's posts open with theirs or have none, or if a link in it would be lost.
    """
    document = fitting.document
    text = document.text
    heading = title_heading(document, document.title) if fitting.style.has_title or document.value("title") else None
    if heading and "heading" not in fitting.style.syntax and "](" not in text[heading.start : heading.end]:
        rest = text[heading.end :].lstrip("\r\n")
        yield Edit(heading.start, len(text) - len(rest))


# == Faults and doubts =================================================================================================


def title_tail(document: Document) -> Stretch | None:
    """Return the end of the title if YAML would take it for a comment, like the “ #5” of “title: Issue #5”.

    With a space after the #, it is plainly meant as a comment, and does not count.
    """
    title = document.entry("title")
    if not title or title.value.quote or document.header != "yaml":
        return None
    tail = re.compile(r" #[^\s#][^\r\n]*+").match(document.text, title.value.end)
    return Stretch(*tail.span(), "comment") if tail else None


def instant_in(text: str, zone: tzinfo = UTC) -> datetime | None:
    """Return the time that an ISO 8601 text gives, in `zone` if it has no offset, or None if it is not valid."""
    with suppress(ValueError):
        at = datetime.fromisoformat(re.sub(r" (?=[-+Z])", "", text))
        return at.replace(tzinfo=at.tzinfo or zone)
    return None


def check_entry(document: Document, entry: Entry, fitting: Fitting) -> None:
    """Raise Unfit if one front matter entry would hide the post or stop the site's build."""
    key = entry.key.lower()
    value = entry.value
    config = fitting.config
    line = f"{key}: {one_line(document.text[value.start : value.end])}"
    for pattern, cause in fitting.generator.refuses.items():
        if found := re.match(pattern, line, re.IGNORECASE):
            raise document.fault(entry, cause.format(*found.groups()))
    if key in EXPIRY_KEYS and value.content:
        expiry = instant_in(value.text)
        if expiry and expiry <= fitting.at:
            raise document.fault(entry, f"the expiry date ({entry.key}) has passed, so the site would hide the post")
        if not expiry and key in fitting.generator.dates:
            raise document.fault(
                entry, f"{config.generator} needs a date like 2030-01-31 in {entry.key}. Write one, or remove it"
            )
    if not config.has_tags and re.match(r"taxonomies(\.tags:|:.*\btags\b)", line):
        raise document.fault(
            entry, f"the site's settings have no taxonomy called tags, so {config.generator} would not build it"
        )


def check_document(document: Document, fitting: Fitting) -> None:
    """Raise Unfit for a text that this site would hide or fail to build, and that rewriting cannot mend."""
    config = fitting.config
    style = fitting.style
    name = config.generator or "The site"
    check_marks(document)
    headers = fitting.generator.headers
    if fitting.site.folders and not config.generator:
        headers = ("toml",)
    if document.header not in ("", "yaml", style.header, *headers):
        kind = "TOML front matter" if document.header == "toml" else "a header with no fence"
        raise Unfit(f"Line 1: {name} would print {kind} as text. Use YAML, between two lines of ---.")
    suffix = place_of(fitting.path).suffix
    if fitting.generator.suffixes == MARKDOWN and suffix not in (*MARKDOWN, *style.suffixes):
        raise Unfit(f"{name} would not show a {suffix} file. Save it as Markdown, with .md.")
    for entry in document.front.entries:
        check_entry(document, entry, fitting)
    if (key := lacks_page(paging_of(document), fitting.generator)) and not style.paging:
        cause = HIDES.format(key, paging_of(document)[key])
        raise document.fault(document.entries_under(key.partition(".")[0])[0], cause)
    if title_tail(document):
        raise Unfit(
            "The title stops at its #, which starts a comment. Put it in quotes, or reply “title: …”.", "question"
        )
    for key in config.required:
        given = document.entry(key)
        has_value = given and (given.value.content != "" or given.value.quote)
        if not has_value and not is_supplied(key, style):
            raise Unfit(f"The site's build would fail without “{key}” in the front matter. Add it.", by_site=True)


def is_supplied(key: str, style: Style) -> bool:
    """Return whether DVLAW fills in this front matter key itself, so that an author need not."""
    return plain_key(key) in (*DATE_KEYS, "title", "slug", "draft") or key in (style.date_key, *style.agreed)


# The query of a signed address, like "?X-Amz-Expires=3600"
EXPIRING = re.compile(r"(?i)[?&;](X-Amz-Expires|X-Goog-Expires|Expires|expirationTimestamp|jwt|se|ex)=")

Doubts = Iterable[Doubt]
DoubtFinder = Callable[[Fitting], Doubts]
DOUBTS: list[DoubtFinder] = []


def doubt(finder: DoubtFinder) -> DoubtFinder:
    """Register a function that looks for doubts in each post, and return it. This is a decorator.

    Each doubt that it yields is shown on the card, and asked when the article is scheduled. It is given a Fitting:
    `fitting.document.text` is the whole file, and `fitting.document.prose` the same with its front matter, code and
    comments hidden. Yield `fitting.doubt(offset, "A sentence.")`. `fitting.outgoing` is what would be committed.
    """
    DOUBTS.append(finder)
    return finder


def find_doubts(fitting: Fitting) -> list[Doubt]:
    """Return the doubts that the registered functions find in a post, each cause once, in the order of their lines."""
    doubts = {}
    for finder in DOUBTS:
        for found in reversed(list(islice(finder(fitting), 200))):  # so that the first with each cause is kept
            doubts[found.key] = found
    return sorted(doubts.values(), key=lambda found: found.line)


@doubt
def unknown_tags(fitting: Fitting) -> Doubts:
    """Yield a doubt for each template tag that is not built in, and that the site neither defines nor uses."""
    templating = fitting.generator.templating
    escaped = (Stretch(edit.start, edit.end, "") for edit in brace_edits(fitting))
    text = hidden(running_text(fitting), escaped if templating.escape else fitting.document.code)
    for tag in find_tags(text):
        if re.compile(templating.tag).match(text, tag.start()):
            name = tag_name(tag)
            word = name.split()[-1]
            is_own_key = fitting.generator.has_bare_keys and name.startswith("{{ ") and fitting.document.entry(word)
            is_known = name in fitting.site.syntax or word in fitting.site.defined_tags or is_own_key
            if not is_known and not re.fullmatch(templating.built_in, name):
                cause = f"No post of the site has a tag like “{shorten(name, 60)} …”. It may vanish, or stop the build."
                yield fitting.doubt(tag.start(), cause, is_provable=True)


@doubt
def risky_braces(fitting: Fitting) -> Doubts:
    """Yield a doubt for each sign that may stop this generator's build, unless the site's posts have it too."""
    site = fitting.site
    risky = fitting.generator.templating.risky
    if risky and site.runs_tags(fitting.path):
        for sign, offset in risky_signs(fitting.document).items():
            users = (path for path, page in site.shown.items() if sign in page.syntax)
            if sign in risky and not any(map(site.runs_tags, users)):
                place, characters = sign.split()
                cause = f"No post of the site has “{characters}” in its {place}. It may stop the build."
                yield fitting.doubt(offset, cause, is_provable=True)


@doubt
def dropped_html(fitting: Fitting) -> Doubts:
    """Yield a doubt if a post has media in raw HTML, which this site leaves out and none of its posts has."""
    document = fitting.document
    if fitting.config.drops_html and "html" not in fitting.site.syntax and (found := HTML_MEDIA.search(document.prose)):
        is_local = any(mark.kind == "html" and mark.file for mark in document.marks)  # a build looks for those
        cause = f"The site leaves out HTML like <{found[1]}> unless its settings say unsafe = true."
        yield fitting.doubt(found.start(), cause, is_provable=is_local)


def absent(fitting: Fitting, mark: Mark, name: str) -> Doubt:
    """Return the doubt that a link may lead nowhere, since the file `name` will not be in the site."""
    return fitting.doubt(mark.start, f"{shorten(name, 200)} will not be in the site, so its link may lead nowhere.")


@doubt
def absent_files(fitting: Fitting) -> Doubts:
    """Yield a doubt for each link to a file that was not found, but that the site may make or host."""
    for mark in fitting.unsure:
        yield absent(fitting, mark, mark.file or mark.target)


@doubt
def absent_notes(fitting: Fitting) -> Doubts:
    """Yield a doubt for each link to a Markdown file that is neither in the site nor among the upcoming articles.

    An article from a notes app has none, since there such a link becomes plain words.
    """
    if "note" in fitting.style.syntax or is_from_notes(fitting):
        return
    for mark in fitting.document.marks:
        if mark.kind == "note" and not upcoming_at(fitting, mark) and not link_for_note(fitting, mark):
            yield absent(fitting, mark, mark.target)


def upcoming_at(fitting: Fitting, mark: Mark) -> Upcoming | None:
    """Return the article, not yet out, that a link is meant for, or None."""
    name = page_named(mark.target)
    return first_of(other for other in fitting.draft.upcoming if name in (other.slug, slugify(other.name)))


@doubt
def unnamed_files(fitting: Fitting) -> Doubts:
    """Yield a doubt for each file, other than media, that goes along only because the site's posts keep one like it."""
    for name in other_files(fitting.draft, fitting.document):
        if not has_suffix(name, MEDIA) and not any(named.endswith(name) for named in named_in(fitting.document)):
            yield Doubt(
                f"{shorten(name, 100)} would go out too: nothing names it, but the site's posts keep such a file."
            )


@doubt
def unserved_images(fitting: Fitting) -> Doubts:
    """Yield a doubt if neither the site's posts, its settings nor its generator show where images would be served."""
    site = fitting.site
    if not fitting.rule or fitting.rule.folder == "{post}" or fitting.style.rules or fitting.layout.image_path:
        return
    if fitting.generator.copies and not fitting.config.image_folder:
        cause = f"I cannot see that the site's settings serve {fitting.generator.usual_images}, where its images go."
        yield Doubt(cause, is_provable=True)
    has_code = any(splitext(path.lower())[1] not in ("", *ARTICLES, *MEDIA) for path in site.files)
    if not fitting.config.generator and site.posts and has_code:
        way_on = "Set image_path in dvlaw.toml to the site's image folder, or they go beside the post."
        yield Doubt(
            f"None of the site's posts has an image, so I cannot tell where they are served. {way_on}", is_provable=True
        )


@doubt
def expiring_images(fitting: Fitting) -> Doubts:
    """Yield a doubt for each link to a signed web address that will expire, such as that of an image in Notion."""
    for mark in fitting.document.links:
        if "//" in mark.target:
            address = re.split(r"""[\s"')]""", fitting.document.text[mark.start : mark.start + 5000], maxsplit=1)[0]
            if EXPIRING.search(address) and (is_media(mark.target) or "expires" in address.lower()):
                yield fitting.doubt(mark.start, f"An address at {shorten(mark.target.split('/')[2], 80)} will expire.")


@doubt
def embedded_notes(fitting: Fitting) -> Doubts:
    """Yield a doubt for each note that is embedded in this one, since only a notes app would show its text."""
    for mark in fitting.document.marks:
        if mark.kind == "embed" and not mark.file and "embed" not in fitting.style.syntax:
            yield fitting.doubt(mark.start, f"The text of the embedded note “{shorten(mark.words, 60)}” would be lost.")


@doubt
def raw_leftovers(fitting: Fitting) -> Doubts:
    """Yield a doubt for each kind of the LEFTOVERS that the post would have, and that no plain Markdown stands for."""
    foreign = foreign_kinds(fitting)
    for mark in fitting.outgoing.leftovers:
        leftover = LEFTOVERS[mark.kind]
        if mark.kind in foreign and not leftover.becomes:
            found = fitting.doubt_outgoing(mark, leftover.said)
            yield found if leftover.may_be_private else found._replace(words="")


@doubt
def links_to_posts(fitting: Fitting) -> Doubts:
    """Yield a doubt for each link to an article that goes out later, and each dead link that would stop the build."""
    site = fitting.site
    hosts = (site.config.host, urlsplit(fitting.layout.url).netloc)
    checks_links = site.generator.templating.defined_by != "(?!)" and site.config.runs_tags
    for mark in fitting.document.page_links:
        target = mark.target
        is_checked = mark.kind == "checked" and checks_links
        is_ours = not REMOTE.match(target) or any(host and f"//{host}/" in target for host in hosts)
        if not is_ours or not (is_checked or fitting.draft.upcoming):
            continue
        name = page_named(target)
        other = upcoming_at(fitting, mark)
        if is_checked:
            paths = [*site.by_file_name.get(name, ()), fitting.path]
            if other and other.is_earlier:
                paths.append(other.path)
            if any(leads_to(target, path) for path in paths):
                continue
        elif name in site.by_word:
            continue
        if other and not other.is_earlier:
            yield fitting.doubt(mark.start, f"It links to {other.label}, which does not go out before it.")
        elif is_checked:
            yield fitting.doubt(mark.start, f"The site will have no {shorten(target, 100)} to link to.", True)


@doubt
def unsafe_values(fitting: Fitting) -> Doubts:
    """Yield a doubt for each key that the generator reads, whose value is not of a kind that is known to build."""
    document = fitting.document
    for key, entry in document.entries.items():
        safe = fitting.generator.safe_values.get(key.partition(".")[0])
        if safe is None or fitting.draft.key_answers.get(key) is False:
            continue
        leaves = entry.value.leaves(key)
        is_safe = safe and all(not text or re.fullmatch(safe, f"{name}: {text.lower()}") for name, text in leaves)
        form = form_of(entry, document)
        if not is_safe and not any(page.keys.get(entry.key) == form for page in fitting.site.shown.values()):
            cause = f"No post of the site has such a value for “{entry.key}”. It may stop the build."
            yield fitting.doubt(entry.start, cause, is_provable=True)


@doubt
def shared_address(fitting: Fitting) -> Doubts:
    """Yield a doubt if the site's own code decides addresses, and a key that may set one is as another post has it."""
    if fitting.generator.addressing.keys:  # `check_address` knows for certain
        return
    for key in ("permalink", "path"):
        value = fitting.document.value(key)
        others = (path for path, page in fitting.site.shown.items() if page.placing.get(key) == value)
        if value and not re.search("[:{]", value) and first_of(path for path in others if path != fitting.path):
            cause = f"Another post has the same “{key}”. If that is its address, one of the two would be lost."
            yield fitting.doubt(fitting.document.entries[key].start, cause)


@doubt
def no_title(fitting: Fitting) -> Doubts:
    """Yield a doubt if the site's posts have titles, and neither a post's text nor its file's name gives it one."""
    is_named = fitting.document.title or words_of_name(fitting.draft.name)
    if fitting.style.has_title and fitting.site.posts and not is_named:
        yield Doubt("It has no title, and the site's posts do. To give it one, say “title: …”.")


@doubt
def no_text(fitting: Fitting) -> Doubts:
    """Yield a doubt if a post has no text below its title, unless the site has such posts."""
    if is_empty(fitting.document) and "empty" not in fitting.style.syntax:
        yield Doubt("It has no text below its title.")


@doubt
def unusual_suffix(fitting: Fitting) -> Doubts:
    """Yield a doubt if a post's suffix, like .mdx, is one that the site is not known to show."""
    suffix = place_of(fitting.path).suffix
    if fitting.style.suffixes and suffix not in (*MARKDOWN, *fitting.style.suffixes, *fitting.config.suffixes):
        yield Doubt(f"No post of the site is a {suffix} file, so it may not be shown.", is_provable=True)


# == What would get out ================================================================================================

# A commit may hold what no page shows, and what its author has never seen. Each doubt here is about the `outgoing`
# text, so it does not matter how that came about, and each asks about all that is not known to be safe.

COMMENTS = "(comments)"  # stands for all comments among the `Draft.key_answers`
# A comment that is meant for a program: "<!--more-->", "# draft: true", "<!-- markdownlint-disable MD033 -->"
DIRECTIVE = re.compile(
    r"(?a)\W*+(?:[\w-]*+(?:: ?(?:true|false|start|end))?|(?:markdownlint|prettier|textlint)-[\w -]++)\W*+"
)
AUTOLINK = re.compile(r"<([a-zA-Z][\w+.-]++:[^\s<>/]*+/[^\s<>]*+)>")  # <https://a.org/>
SCHEME = re.compile(r"([a-zA-Z][a-zA-Z\d+.-]*+)?:")  # "https:", the "C:" of a path, or the ":" of Joplin's ":/0a1b"
# The schemes of links that work for any reader: in the browser itself, or in a program that it hands them to.
BROWSER_SCHEMES = ("http", "https", "data", "javascript", "ftp", "magnet", "webcal", "geo", "gemini", "gopher")
CONTACT_SCHEMES = ("mailto", "tel", "sms", "xmpp", "irc", "ircs", "matrix")
BASE64 = r"[\w+/=%&#;-]++"  # with any signs that are escaped for a URL or for HTML
EMBEDDED = re.compile(
    rf"""(?x) \bdata:(?!font/|application/(?:x-)?font) (?:[\w.+-]++/[\w.+-]++)?+ (?:;[\w-]++=[\w.-]++)*+
      (?: ;base64,(?P<base64> {BASE64}(?:\s++{BASE64})*+(?=["')>]) | {BASE64} )  # wrapped, if something closes it
        | ,(?P<escaped>%[^\s"')>]++) )"""
)


def stray_signs(document: Document) -> Iterator[Stretch]:
    """Yield the rest of the line from each %% in the prose that would open a private note, and is never closed."""
    for sign in PRIVATE_SIGN.finditer(document.prose):
        if not PERCENTAGE.match(document.prose, sign.start()):
            line = document.text[sign.start() : sign.start() + 200].partition("\n")[0]
            yield Stretch(sign.start(), sign.start() + len(line), "note")


def check_notes_closed(document: Document) -> None:
    """Raise Unfit if a text has private notes and a %% to spare, since it is then not known which words are private."""
    if any(part.kind == "note" for part in document.stretches) and (stray := first_of(stray_signs(document))):
        cause = "this %% opens a private note that is never closed. Close it, or put it in `code`"
        raise bad_line(document.text, stray.start, cause)


@doubt
def private_notes(fitting: Fitting) -> Doubts:
    """Yield a doubt for each pair of %% that is not plainly code, and for all else that an editor would hide."""
    outgoing = fitting.outgoing
    if "%%" in outgoing.text:
        way_on = "Remove it, or if it is none, put it in `code` or in a fence."
        for note in find_notes(outgoing.outside_code, 0, len(outgoing.text)):
            yield fitting.doubt_outgoing(note, f"This would publish a private note (%%…%%). {way_on}")
        for stray in stray_signs(outgoing):
            yield fitting.doubt_outgoing(stray, f"This %% opens a private note that is never closed. {way_on}")
    for mark in outgoing.private:
        if mark.kind != "private":
            yield fitting.doubt_outgoing(mark, "This would publish something that an editor keeps hidden.")


@doubt
def unknown_keys(fitting: Fitting) -> Doubts:
    """Yield a doubt for each key that nothing is known to use, whatever its value. An app may have put it there."""
    document = fitting.document
    used_by_itself = LayoutFile.read(document.prose).keys_for(fitting.generator) if "{" in document.prose else ()
    for path, name in document.key_names.items():
        entries = document.entries_under(path)
        answer = fitting.draft.key_answers.get(path)
        is_known = plain_key(name) in fitting.site.known_keys or plain_key(name) in used_by_itself or answer
        is_left_out = path not in fitting.outgoing.key_names or (answer is False and entries)
        if not is_known and not is_left_out:
            cause = f"No post of the site has a key “{shorten(name, 40)}”, and I find nothing that uses it."
            line = document.line_of(entries[0].start) if entries else 0
            yield Doubt(f"{cause} It would be committed.", line, odd_key=path if entries else "")


def comment_id(document: Document, comment: Stretch) -> str:
    """Return a comment's kind and a digest of its words. A key that is commented out is the same with any value."""
    text = document.text[comment.start : comment.end]
    if comment.kind == "header":
        text = re.split("[:=]", text)[0]
    return f"{comment.kind} {digest_of(words_of(text).encode())[:8]}"


def unknown_comments(document: Document, site: Site) -> Iterator[Stretch]:
    """Yield each comment that may be its author's own note: it is no directive, and is none of the `Site.comments`."""
    for comment in document.comments[:MAX_MARKS]:
        words = document.text[comment.start : comment.end]
        is_directive = words.isascii() and DIRECTIVE.fullmatch(words)
        if (
            not is_directive
            and words_of(words)
            and site.comments.isdisjoint([comment.kind, comment_id(document, comment)])
        ):
            yield comment


def comment_edits(fitting: Fitting) -> SaidEdits:
    """Yield the edits that leave out the `unknown_comments`, if the author has said to."""
    if fitting.draft.key_answers.get(COMMENTS) is False:
        for comment in unknown_comments(fitting.document, fitting.site):
            yield edit_of(comment), "Comments left out"


@doubt
def private_comments(fitting: Fitting) -> Doubts:
    """Yield a doubt for each of the `unknown_comments`. Going anyway publishes only that one."""
    for comment in unknown_comments(fitting.outgoing, fitting.site):
        found = fitting.doubt_outgoing(comment, "This comment would be committed, though no page shows it.")
        yield found._replace(odd_key=COMMENTS)


@doubt
def private_links(fitting: Fitting) -> Doubts:
    """Yield a doubt for each link that is neither relative nor of a scheme that a reader's browser can follow."""
    outgoing = fitting.outgoing
    carried = set(map(basename, other_files(fitting.draft, fitting.document)))
    autolinks = (Mark(*found.span(1), "link", found[1]) for found in AUTOLINK.finditer(outgoing.prose))
    for link in outermost(chain(outgoing.links, autolinks)):
        scheme = SCHEME.match(link.target)
        is_carried = basename(link.target) in carried  # as by "asset:./a.png", which the site's own code resolves
        if scheme and not is_carried and (scheme[1] or "").lower() not in (*BROWSER_SCHEMES, *CONTACT_SCHEMES):
            start = shorten(scheme[0] if scheme[1] else link.target[:2], 40)
            yield fitting.doubt_outgoing(link, f"A reader's browser cannot follow a link that starts with “{start}”.")


@doubt
def positions(fitting: Fitting) -> Doubts:
    """Yield a doubt for each new file whose metadata could not be removed."""
    for link, digest in fitting.draft.images.items():
        if digest in fitting.draft.uncleaned and digest not in fitting.site.files.values():
            yield Doubt(f"{shorten(link, 100)} ({digest[:4]}) may tell where it was made, and I cannot clean it.")


@lru_cache(maxsize=4)
def embedded_files(document: Document) -> list[tuple[Stretch, str | None]]:
    """Return the data of each "data:" address that has to change, with what it becomes, or None if it is not clean."""
    found: list[tuple[Stretch, str | None]] = []
    for address in EMBEDDED.finditer(document.outside_code) if "data:" in document.text else ():
        part = Stretch(address.start(), address.end(), "data")
        data = unquote_to_bytes(unescape(address["base64"] or address["escaped"]))
        try:
            if address["base64"]:
                data = base64.urlsafe_b64decode(data + b"==")
        except ValueError:
            found.append((part, None))
            continue
        bare, is_clean = clean_media(data)
        if not is_clean:
            found.append((part, None))
        elif bare != data:
            head = address[0].partition(",")[0].removesuffix(";base64")
            found.append((part, f"{head};base64,{base64.b64encode(bare).decode()}"))
    return found


def embedded_edits(fitting: Fitting) -> SaidEdits:
    """Yield the edits that take the metadata out of each image that is embedded in the text."""
    for part, cleaned in embedded_files(fitting.document):
        if cleaned:
            yield edit_of(part, cleaned), ""


@doubt
def embedded_positions(fitting: Fitting) -> Doubts:
    """Yield a doubt for each file that is embedded in the text, and is not known to be without metadata."""
    for part, _ in embedded_files(fitting.outgoing):
        yield fitting.doubt_outgoing(part, "An embedded file may tell where it was made, and I cannot clean it.")


# == Posts =============================================================================================================


class Post(NamedTuple):
    """An article as the site would have it."""

    path: str
    text: bytes  # b"" once it is taken down
    images: Mapping[str, str] = {}  # digests of the queue's copies, by their paths in the site
    folder: str = ""  # the folder whose house style it follows
    notes: Sequence[str] = ()  # what was changed or left out, and what its author might not expect
    doubts: Sequence[Doubt] = ()
    sections: Mapping[str, bytes] = {}  # from `new_sections`
    removed: Sequence[str] = ()  # the site's files that the commit deletes
    staying: Collection[str] = ()  # files that it stops linking, but that are kept since others may use them
    is_moved: bool = False  # its author has asked for another address

    def clashes_with(self, path: str) -> bool:
        """Return whether a generator would give a post at this path the same address."""
        return page_of(path) == page_of(self.path)


def rewritten(fitting: Fitting, links: Links) -> tuple[bytes, list[str]]:
    """Return a post's text in the site's own form, and the notes for its card on what was changed."""
    cleaned = [*leftover_edits(fitting), *note_link_edits(fitting), *comment_edits(fitting), *embedded_edits(fitting)]
    header = [
        edit for edits in (key_edits, date_edits, flag_edits, paging_edits, quoting_edits) for edit in edits(fitting)
    ]
    body = [*brace_edits(fitting), *links.edits, *(edit for edit, _ in cleaned if edit), *heading_edits(fitting)]
    notes = [f"{what}: {number}." for what, number in Counter(what for _, what in cleaned if what).items()]
    return fitting.document.edited(header + body), notes


def redirected(text: bytes, old: str, new: str, site: Site) -> tuple[bytes, list[str]]:
    """Return a post's text with its `old` address as an alias if the site can redirect, and a note on that address.

    If the address has not changed or the old one is unknown, return the text as it is and no note.
    """
    new = bare_address(new)
    if not old or bare_address(old) == new:
        return text, []
    if not site.generator.addressing.redirects or site.config.has_languages:  # an alias may get a language's prefix
        return text, [f"Its old address, {old}, will lead nowhere."]
    document = read_markdown(text.decode())
    aliases = [alias for alias in document.value_or_list("aliases").split(", ") if alias and bare_address(alias) != new]
    edit = document.put("aliases", document.spell(list(dict.fromkeys([*aliases, old])), '"'))
    return document.edited([edit]), [f"Its old address, {old}, will lead to the new one."]


def not_from_later_posts(doubts: list[Doubt], data: bytes, draft: Draft, layout: Layout, at: datetime) -> list[Doubt]:
    """Return those of a draft's doubts that it would also have without the posts that DVLAW has published meanwhile.

    Those posts teach it the site's ways, but they are no news to an author who has scheduled both.
    """
    pages = {path: page for path, page in layout.site.pages.items() if path not in draft.later_posts}
    earlier = layout._replace(site=replace(layout.site, pages=pages))
    try:
        causes = {found.cause for found in make_post(data, draft._replace(later_posts=()), earlier, at).doubts}
    except Unfit:
        return doubts
    return [found for found in doubts if found.cause in causes]


def make_post(data: bytes, draft: Draft, layout: Layout, at: datetime) -> Post:
    """Return what publishing a draft with this text at this time would commit. Raise Unfit if it cannot go out."""
    site = layout.site
    original = read_document(data)
    fitting = fit_to_site(draft, original, layout, at)
    path = fitting.path
    layout.check_branch()
    check_document(original, fitting)
    links = Links(fitting)
    links.check_complete()
    check_place(draft, path, site, fitting.style)
    text, notes = rewritten(fitting, links)
    outgoing = read_markdown(text.decode())
    page = Page(place_of(path), str(fitting.day), title=outgoing.title, slug=draft.slug, placing=placing_of(original))
    page = page._replace(paging=paging_of(outgoing))
    check_address(path, page, site)
    address = site.known_address(path, page)
    if path != draft.former_path or address:
        text, said = redirected(text, draft.former_address, address, site)
        notes += said
    check_notes_closed(original)
    sections = new_sections(path, site)
    if draft.left_out:
        notes.append(
            f"These stay behind, as no link, tag or key names them: {shorten(', '.join(draft.left_out), 300)}."
        )
    if others := other_files(draft, original):
        notes.append(f"These go out with it: {shorten(', '.join(others), 600)}.")
    doubts = find_doubts(fitting._replace(outgoing=outgoing, unsure=links.unsure))
    if draft.later_posts and any(found.key not in draft.accepted for found in doubts):
        doubts = not_from_later_posts(doubts, data, draft, layout, at)
    return Post(path, text, links.images, fitting.style.place.folder, notes, doubts, sections)


# == Corrections =======================================================================================================


def is_named_in(file: str, text: bytes) -> bool:
    """Return whether a text holds a file's name, as it is or percent-encoded."""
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
        """Return what correcting the post would commit. Only what is new in it can raise Unfit or be a doubt."""
        live = self.live
        post = self.merged()
        if not self.amendments:
            return post
        notes = self.say_kept_keys()
        if post.text == live.text.encode() and not post.images:
            return post
        document = readable(post.text)
        if is_empty(document) and not is_empty(live):
            raise Unfit("It has no text below its title. To remove the post, take it down.")
        unlinked = self.files_linked(live.files.keys() - document.files) - self.files_linked(document.files)
        removed = {path for path in unlinked if path in self.draft.own_files and not is_named_in(path, post.text)}
        doubts = self.new_doubts(post)
        post = post._replace(notes=notes, doubts=doubts, removed=sorted(removed), staying=unlinked - removed)
        slug = document.slug_or("")
        if slug in ("", self.layout.site.pages[post.path].slug) or document.value("slug") in ("", live.value("slug")):
            post = self.at_same_address(post)
        else:
            post = self.moved(post, slug)
        with suppress(Unfit):  # these are cached for the daemon, since a long text is best read in this thread
            differences(live, read_article(post.text))
            live.new_words(readable(post.text))
        return post

    def check_unlinked(self) -> None:
        """Raise Unfit if another file links to the post, so that the build would fail without it."""
        if self.draft.linked_by:
            raise Unfit(f"The site would not build, as {self.draft.linked_by} links to it. Remove that link first.")

    def files_linked(self, links: Iterable[str]) -> set[str]:
        """Return the site's files that these links lead to from the post."""
        return {self.layout.site.linked_file(self.draft.path, link) for link in links} - {""}

    def new_doubts(self, post: Post) -> list[Doubt]:
        """Return the doubts that a corrected post has and the live one has not. Raise Unfit for a new fault."""
        live = self.live
        document = readable(post.text)
        before = self.fit(live, {})
        after = self.fit(document, {})
        carried = {basename(path): digest for path, digest in post.images.items()}
        settled = [*live.files, *(link for link in document.files if basename(link) in carried)]
        links = Links(after)
        links.check_complete(but=settled)
        try:
            check_document(live, before)
        except Unfit:
            pass  # the site shows it all the same
        else:
            if live.header:
                check_document(read_document(post.text), after)
        unsure = [mark for mark in links.unsure if mark.file not in settled]
        after = after._replace(draft=self.draft._replace(images=carried), unsure=unsure)
        known = {doubt.key for doubt in find_doubts(before)}
        return [doubt for doubt in find_doubts(after) if doubt.key not in known]

    # Merging

    def fit(self, document: Document, images: Digests) -> Fitting:
        """Return the fitting of a text in the live post's place."""
        draft = self.draft._replace(images=images, title=document.title_or(self.draft.name))
        fitting = fit_to_site(draft, document, self.layout, self.published_at)
        style = fitting.style
        if self.live.heading and self.live.heading.leads:
            style = style._replace(syntax={*style.syntax, "heading"})
        if not self.live.title:  # whatever the site's posts have come to have since
            style = style._replace(has_title=False, is_untitled=False)
        return fitting._replace(style=style._replace(is_pageless=False))

    def in_sites_form(self, text: bytes, images: Digests) -> tuple[Document, Digests]:
        """Return a text as if it had been published in the live post's place, and its images by their paths."""
        fitting = self.fit(readable(text), images)
        links = Links(fitting)
        document = readable(rewritten(fitting, links)[0])
        return readable(document.edited(self.keeping_edits(document))), links.images

    def amended(self, post: Post, amendment: Amendment) -> Post:
        """Return the post with one more edit merged in.

        Both texts of the edit are put in the site's form, so that only the author's change is left. Raise Unfit if it
        overlaps or undoes another change, and its author has not said which to keep.
        """
        keeps = amendment.keeps
        before = readable(post.text)
        base, old_images = self.in_sites_form(amendment.base, amendment.base_images)
        new, images = self.in_sites_form(amendment.new, amendment.new_images)
        if amendment.is_in_sites_form:  # what fitting would change in the site's own text is not the author's change
            unfitted = readable(amendment.base)
            new = readable(merge(base, unfitted, new, "fit").text)
            base = unfitted
        text, overlaps = merge(base, before, new, keeps or "new")
        changed = dict(post.images)
        for path, digest in images.items():
            in_base = old_images.get(path)
            in_site = self.layout.site.files.get(path)
            if digest in (in_base, in_site):
                continue
            if in_base not in (None, in_site):
                overlaps.append(f"🖼 {basename(path)} has been replaced in the site too.")
                if keeps == "old":
                    continue
            changed[path] = digest
        if overlaps and not keeps:
            raise Unfit(say_overlaps(overlaps), "overlap")
        if keeps != "new" and not overlaps and restores(before, readable(text), amendment.earlier):
            if keeps:
                return post
            raise Unfit(say_undoing(differences(before, readable(text))), "overlap")
        return post._replace(text=text, images=changed)

    # Keeping the post's date and address

    def kept_keys(self, document: Document) -> list[str]:
        """Return the keys, of this text or the live one, that give the post its date or its address."""
        live = self.live
        kept = set(self.layout.site.generator.addressing.keys or OWN_ADDRESS_KEYS)
        if "{categories}" in address_template(self.draft.path, self.layout.site):
            kept |= {"category", "categories"}
        if not document.value("slug"):  # only a new slug moves the post
            kept.add("slug")
        kept.update(key for key in live.entries if plain_key(key) in OTHER_DATE_KEYS and read_date(live.value(key)))
        return [key for key in live.entries | document.entries if key in kept or plain_key(key) in DATE_KEYS]

    def keeping_edits(self, document: Document) -> Edits:
        """Yield the edits that give a text the live post's values of the `kept_keys`."""
        live = self.live
        for key in self.kept_keys(document):
            theirs = live.entry(key)
            ours = document.entry(key)
            if theirs and ours and live.header == document.header:
                yield Edit(ours.head_end, ours.value.end, live.text[theirs.head_end : theirs.value.end])
            elif theirs and not isinstance(theirs.value.content, dict):
                text = live.value_or_list(key)
                is_bare_date = read_date(theirs.value.text) and not theirs.value.quote
                yield document.put(theirs.key, text if is_bare_date else document.spell(text))
            elif ours:
                yield document.remove(ours)

    def say_kept_keys(self) -> list[str]:
        """Return a note for each date that the last edit changes in vain, since the post keeps its own.

        Raise Unfit if the edit changes a key from which the post's address is made.
        """
        amendment = self.amendments[-1]
        base = readable(amendment.base)
        latest = readable(amendment.new)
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
        path = post.path
        page = Page.read(path, self.live_text)
        document = readable(post.text)
        if document.title == page.title or not site.has_page(path) or not site.generator.addressing.may_use_title:
            return post
        rules = site.config.addresses.values()
        if old := site.known_address(path, page):
            for text in (post.text, document.with_key("slug", basename(bare_address(old))).text.encode()):
                if site.known_address(path, Page.read(path, text)) == old:
                    return post._replace(text=text)
        elif "slug" in page.placing and not any("{title}" in rule or rule == UNREAD for rule in rules):
            return post
        cause = "The site may make its addresses from titles, so a new title may move the post."
        return post._replace(doubts=[*post.doubts, Doubt(cause, is_provable=True)])

    def moved(self, post: Post, slug: str) -> Post:
        """Return the post renamed for its new slug, with an alias for its old address where that can be had.

        It keeps its path if a translation shares its name. Raise Unfit if it cannot have the new address.
        """
        self.check_unlinked()
        site = self.layout.site
        path = old_path = post.path
        page = site.pages[path]
        old_folder = own_folder(path)
        if not any(other != path and own_folder(other) == old_folder for other in site.pages):
            head = dirname(old_folder)
            # Its name is replaced in its folder and its file alike, as in "rain/rain.fr.md".
            path = head + re.sub(rf"{re.escape(page.place.name)}(?=/|\.[\w.-]+$)", slug, path.removeprefix(head))
        doubts = list(post.doubts)
        if path != old_path:
            check_place(self.draft._replace(slug=slug, site_path=""), path, site, site.style(page.folder))
            for link in readable(post.text).files:
                is_inside = site.linked_file(old_path, link).startswith(f"{old_folder}/")
                if is_inside and f"/{basename(old_folder)}/" in link:
                    doubts.append(Doubt(f"{shorten(link, 100)} moves with the post, so that link would lead nowhere."))
        new_page = Page.read(path, post.text)
        check_address(path, new_page, site, but=old_path)
        old = site.known_address(old_path, page)
        new = site.known_address(path, new_page)
        if old and old == new:
            raise Unfit(f"Its address, {old}, is not made from its slug. Move it in the site.")
        text, said = redirected(post.text, unquote(self.draft.address) or old, new, site)
        if not said:
            doubts.append(Doubt("I cannot tell its old address, so that gets no alias and may lead nowhere."))
        images = {moved_along(file, old_path, path): digest for file, digest in post.images.items()}
        notes = [*post.notes, f"It moves to {new or path}.", *said]
        return post._replace(path=path, text=text, images=images, notes=notes, doubts=doubts, is_moved=True)


# == Keys ==============================================================================================================

DESCRIPTION_KEYS = ("description", "summary", "excerpt", "abstract", "subtitle")
PUNCTUATION = ("['‘’]", '["“”„«»]', "---?|[–—]", r"\.\.\.|…")  # in a fix, the signs of one pattern are all alike
ANY_PUNCTUATION = "|".join(PUNCTUATION)

WORD_EDGE = rf"""(?x: (?! (?<={LETTER}) (?:{LETTER} | ['’](?!s\b){LETTER})  # not inside "über" or "can't"
                        | (?<={LETTER}['’]) {LETTER}
                        | (?<=\d) [.,:]\d | (?<=\d[.,:]) \d ))"""  # nor inside "10.5"
NO_PROSE = re.compile(r"\s*([#<{|\0]|:::|import |export |\[[^\]]*\]:|[-=*_ ]+$)")  # a paragraph like "<div>" or "---"
PARAGRAPH_BREAK = re.compile(r"\n\s*\n|(?<=[#\0])\n")  # a blank line, or the end of a block of code
PICTURE = re.compile(  # a picture, or other markup that has no words to show, like "![](a.png)" or "[^1]"
    r"!\[\[[^\]]*+\]\]|!\[[^\[\]]*+\]\([^()]*+\)|<[^<>]*+>|\{[{%:][^{}]*+\}+|\^\[[^\[\]]*+\]|\[[!^][\w-]+\]|~~"
)


def paragraphs_of(document: Document) -> Iterator[str]:
    """Yield a text's first paragraphs of prose, with code hidden and without private notes."""
    prose = document.prose[document.body_start :][:20_000]
    for paragraph in PARAGRAPH_BREAK.split(re.sub(r"(?m)^#.*", "", prose)):
        if paragraph.strip() and not NO_PROSE.match(paragraph) and "{:toc}" not in paragraph:
            yield paragraph


def key_for(name: str, document: Document, site: Site, style: Style) -> str:
    """Return the front matter key that this site uses for `name`, in its own spelling, like "summary" for description.

    Return "" for a key that neither the site nor the article has, unless it is title, description, tags or slug.
    """
    keys = {"description": DESCRIPTION_KEYS, "tags": (site.generator.tags_key, "tag")}.get(name, (name,))
    known = {key.lower(): key for key in (*site.keys, *(entry.key for entry in document.front.entries))}
    for among in (document.entries, style.forms, known):
        for key in keys:
            if key in among:
                return known.get(key, key)
    return keys[0] if name in ("title", "description", "tags", "slug") else ""


def spell_value(text: str, key: str, form: str, document: Document, gap: str = "") -> str:
    """Return typed words as the front matter value of a key, in this `form_of` value: a list, quoted, or bare.

    With a `gap`, they are a list even if the site writes them as one text, in which that parts them.
    """
    is_list = form in ("list", "lines")
    if not is_list and not gap:
        is_literal = re.fullmatch(r"true|false|-?[1-9]\d*(\.\d+)?|0", text)  # a flag, or a number like "-1.5"
        if is_literal and not form and key not in ("title", "slug", *DESCRIPTION_KEYS):
            return text
        return document.spell(text, form)
    if text.startswith("[") and text.endswith("]"):  # typed as it would stand in a file
        text = ",".join(item.strip(" \"'“”") for item in text[1:-1].split(","))
    items = list(dict.fromkeys(split_items(text)))
    if form == "lines" and document.header == "yaml":
        return "".join(f"{document.newline}  - {document.spell(item)}" for item in items)
    if is_list:
        return document.spell(items)
    return document.spell(gap.join(items), form)


def put_key(document: Document, key: str, spelled: str) -> Edit:
    """Return the edit that sets a front matter key. A dotted one like "taxonomies.tags" goes into its table."""
    table, _, name = key.partition(".")
    holder = document.entry(table)
    if not name or document.entry(key):
        return document.put(key, spelled)
    if document.header == "toml" and not holder:
        other = first_of(entry for known, entry in document.entries.items() if known.startswith(f"{table}."))
        if other and not document.text.startswith(f"{table}.", other.start):  # it stands under a [table] line
            return Edit(other.start, other.start, f"{name} = {spelled}{document.newline}")
        return document.add(key, spelled)
    lists = {}
    if holder and isinstance(holder.value.content, dict):
        for inner, value in holder.value.content.items():
            if isinstance(value.content, list):
                lists[inner] = document.spell([item.text for item in value.content])
    lists[name] = spelled
    sign = " = " if document.header == "toml" else ": "
    pairs = ", ".join(map(sign.join, lists.items()))
    return document.put(table, f"{{{pairs}}}")


def loose_pattern(words: str) -> str:
    """Return a regex for these whole words that takes any kind of space, quote, dash or ellipsis for another."""
    pattern = ""
    for piece in re.split(rf"({ANY_PUNCTUATION}|\s+)", words):
        kind = first_of(kind for kind in (*PUNCTUATION, r"\s+") if re.fullmatch(kind, piece))
        pattern += f"(?:{kind})" if kind else re.escape(piece)
    return WORD_EDGE + pattern + WORD_EDGE


def fix_words(document: Document, request: str) -> bytes:
    """Return the file with a replacement like "teh rain -> the rain" made. Raise Unfit unless it matches just once.

    The body is searched before the front matter. A phone has its own quotes and dashes, so the file's are kept.
    """
    old, *new = map(str.strip, re.split("(?:--?|[–—])>|→", request))
    if not old or len(new) != 1:
        raise Unfit("Say which words are wrong and what they should be, like “fix: teh rain -> the rain”.")
    pattern = re.compile(loose_pattern(old))
    in_body = list(islice(pattern.finditer(document.text, document.body_start), 2))
    found = in_body or list(pattern.finditer(document.text))
    if not found:
        raise Unfit(f"The text does not have “{shorten(old, 100)}”, spelled just so.")
    if len(found) > 1:
        raise Unfit(f"The text has “{shorten(old, 100)}” more than once. Give a word or two beside it too.")
    signs = re.compile(ANY_PUNCTUATION)
    as_written = dict(zip(signs.findall(old), signs.findall(found[0][0]), strict=False))
    fixed = signs.sub(lambda sign: as_written.get(sign[0], sign[0]), new[0])
    return document.edited([Edit(*found[0].span(), fixed)])


def set_toml_key(text: str, key: str, value: object) -> bytes:
    """Return a TOML file with one key set, and no other byte changed."""
    start = int(text.startswith("\ufeff"))
    end = len(text)
    document = Document(text, "toml", read_toml(text, start, end), start, end, end)
    return document.edited([document.put(key, json.dumps(value, ensure_ascii=False))])


# == Pictures from the chat ============================================================================================


class Picture(NamedTuple):
    """An image, or another file that an article may link, sent to the bot."""

    message_id: int
    name: str = ""  # "" for a photo
    suffix: str = ""  # the one that its bytes call for
    digest: str = ""  # of the queue's copy
    fault: str = ""
    caption: str = ""  # its alt text, if its link has none

    @property
    def was_gif(self) -> bool:
        """Return whether it is the film that Telegram makes of a GIF."""
        return has_suffix(self.name, ".gif.mp4")

    @property
    def alt_text(self) -> str:
        """Return the caption, escaped so that it can stand between the brackets of a Markdown image."""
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
        chosen: dict[str, Picture] = {}
        unnamed = []
        for picture in sorted(pictures):
            stem = fold(splitext(picture.name)[0])
            same_name = [link for link in document.files if fold(basename(link)) == fold(picture.name)]
            same_stem = [link for link in missing if fold(PurePosixPath(link).stem) == stem]
            named = [link for link in same_name or same_stem if link not in chosen]
            if named:
                chosen[max(named, key=missing.__contains__)] = picture
            elif not (picture.was_gif and any(has_suffix(link, ".gif") for link in missing)):
                unnamed.append(picture)
        for kind in (IMAGES, FILMS):
            links = [link for link in missing if link not in chosen and has_suffix(link, kind)]
            chosen.update(zip(links, (picture for picture in unnamed if picture.suffix in kind), strict=False))
        self.chosen = chosen  # the picture for each link that gets one
        self.spare = [picture for picture in pictures if picture not in chosen.values()]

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
            for mark in document.marks:
                if mark.file != link:
                    continue
                if picture.caption and document.text.endswith("![](", 0, mark.start):
                    in_brackets = mark.start - 2
                    edits.append(Edit(in_brackets, in_brackets, picture.alt_text))
                if ending != suffix:
                    *_, written = re.compile(rf"(?i)(\.|%2E){suffix[1:]}").finditer(document.text, mark.start, mark.end)
                    edits.append(Edit(*written.span(), ending))
        if not edits:  # `edited` would drop blank lines above the front matter
            return document.text.encode(), images
        return document.edited(edits), images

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
ESCAPES = re.compile(r"\{% (end)?raw %\}|(?<=\{[{%<])/\*|\*/(?=[>%}]\})")  # "{% raw %}", which no reader sees
MAX_PREVIEW = 30_000  # characters
MAX_PREVIEW_IMAGES = 20


def defused(text: str) -> str:
    """Return a text in which Telegram finds no tag or tg: link, and so no <tg-button>, even in code.

    That is done with zero-width spaces.
    """
    return text.replace("<", "<\u200b").replace("tg:", "tg\u200b:")


def reading_edits(document: Document) -> Edits:
    """Yield the edits that remove or escape all that Telegram would show raw or refuse, such as a relative link."""
    prose = document.prose
    start = document.body_start
    end = start + MAX_PREVIEW
    for found in TELEGRAM_MARKUP.finditer(prose, start, end):
        yield Edit(found.start(), found.start(), "\\")
    for part in document.stretches:
        if part.kind == "comment":
            yield edit_of(part)
    for found in re.compile(r"(?i)<br ?/?>\n?").finditer(prose, start, end):
        yield Edit(*found.span(), "  \n")
    definitions = DEFINITION.finditer(prose, start)
    local = {found[1].lower(): found for found in definitions if not re.match("<?https?://", found[2])}
    for found in chain(ESCAPES.finditer(document.text, start, end), local.values()):
        yield Edit(*found.span())
    for link in LINKED_WORDS.finditer(prose, start, end):
        target = prose[link.end(1) + 1 : link.end()]
        if target[0] == "[":
            label = target[1:-1] or link[1]
            is_local = label.lower() in local
        else:
            is_local = not re.match(r"\(<?https?://", target)
        if is_local and prose[link.start() - 1] != "!":  # only its words stay
            yield Edit(link.start(), link.start(1))
            yield Edit(link.end(1), link.end())


def render(title: str, post: Post, copies: Digests) -> tuple[str, list[str]]:
    """Return a preview of a post in Telegram's Markdown, and the digests of the images in it, in order.

    `copies` has the digest of each image that Telegram can show, by its file name. Any other is only named.
    """
    document = readable(post.text)
    text = document.text
    images: list[str] = []
    edits = [Edit(document.start, document.body_start), *reading_edits(document)]
    for mark in document.marks:
        if not mark.file or mark.kind not in ("link", "html") or mark.end >= document.body_start + MAX_PREVIEW:
            continue
        opening, closing = ("![", ")") if mark.kind == "link" else ("<img", ">")
        start = text.rfind(opening, document.body_start, mark.start)
        lead = text[start : mark.start]
        if start < 0 or closing in lead.rpartition("](")[2] or "\n\n" in lead:  # the link is not an image's
            continue
        name = basename(mark.file)
        shown = f"🖼 {name}"
        if name in copies and len(images) < MAX_PREVIEW_IMAGES:
            shown = f"\n\n{HIDDEN}{len(images)}{HIDDEN}\n\n"
            images.append(copies[name])
        edits.append(Edit(start, text.find(closing, mark.end) + 1, shown))
    body = document.edited(edits).decode().lstrip("\ufeff")
    parts = f"# {shorten(title, 200)}\n\n{shorten(body.strip(), MAX_PREVIEW)}".split(HIDDEN)
    markdown = ""
    for index, part in enumerate(parts):  # every second part is the number of an image
        markdown += f"![](tg://photo?id=p{part})" if index % 2 else defused(part)
    return markdown, images[: len(parts) // 2]


# == Reading a build ===================================================================================================

OUTPUT_FOLDERS = "public _site dist build out output site".split()
TOP_FILES = ("sitemap.xml", "robots.txt", "404.html")  # which stand at the top of a site
HEADLINE = re.compile(r"(?is)<(title|h1)\b[^>]*+>(.{0,2000}?)</\1>")  # "<title>Rain</title>"
PAGE_IMAGE = re.compile(r"""(?i)<img\b[^>]*?\ssrc=(?:"([^"]*)"|'([^']*)'|([^\s>]+))""")  # <img src="a.png">


def page_has(page: str, words: str) -> bool:
    """Return whether a page's HTML has these words, whatever their case, punctuation and markup."""
    space = " " if words.isascii() else ""  # some scripts put no spaces around words
    texts = (page, re.sub(r"<[^<>]*>", " ", page))
    return any(f"{space}{words_of(words)}{space}" in f" {words_of(unescape(text))} " for text in texts)


def openings(document: Document) -> list[str]:
    """Return the first plain words of up to three paragraphs, to know a post's page by. A theme may drop any one."""
    found = []
    short = []
    for paragraph in paragraphs_of(document):
        runs = [run[:60] if UNSPACED.search(run) else run for run in PLAIN_RUN.findall(MARKUP.sub("|", paragraph))]
        if first := first_of(run for run in runs if len(words_in(run)) >= 3):
            found.append(" ".join(first.split()[:8]))
        if re.fullmatch(r"[\w\s.,!?]+", paragraph):
            short += runs
    return (found or short)[:3]


class Build(NamedTuple):
    """What a build has left in its work tree. All paths are from the top of that tree."""

    site: Site
    pages: Sequence[PurePosixPath]  # the HTML files that it has written
    has: Callable[[PurePosixPath], bool]
    read: Callable[[PurePosixPath], bytes]

    def address_of(self, path: str, today: date) -> str:
        """Return the address of the page that was built from the post at this path, or "" if it asks for none.

        Raise Unfit if there is no such page, or if it lacks one of the post's images.
        """
        if lacks_page(paging_of(readable(self.read(PurePosixPath(path)))), self.site.generator):
            return ""
        page = self.find_page(path)
        if not page:
            others = [other for other, post in self.site.posts.items() if other != path and post.date < f"{today}"][:3]
            if not self.pages or (others and not any(map(self.find_page, others))):
                raise Unfit(
                    "The build command makes no page for the site's own posts. Check it in dvlaw.toml.", "obstacle"
                )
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
        last = len(parts) - 1
        depth = first_of(depth for depth, part in enumerate(parts, 1) if part in OUTPUT_FOLDERS) or min(last, 1)
        output = page.parents[last - depth]
        inner = output / parts[depth]
        is_nested = not self.has(output / "index.html") and any(self.has(inner / name) for name in TOP_FILES)
        if is_nested or inner.name == "client":  # "build/site", or as Astro's adapters have it
            output = inner
        return output, quote(f"/{page.relative_to(output)}".removesuffix("index.html"))

    def find_page(self, path: str) -> PurePosixPath | None:
        """Return the HTML file that was built from the post at this path, or None.

        A page that only lists the post is told apart by having neither its title as a headline nor its slug. If the
        post has no title, it is told apart by listing another post too.
        """
        data = self.read(PurePosixPath(path))
        post = Page.read(path, data)
        opening = openings(readable(data))
        neighbours = [page for other, page in islice(self.site.posts.items(), MODELS) if other != path]
        taken = {address for (address, _), other in self.site.by_address.items() if other != path}

        def unlikeliness(page: PurePosixPath) -> tuple[object, ...]:
            """Return a sort key that puts first the pages whose addresses look most like this post's."""
            address = bare_address(fold(unquote(self.split(page)[1])))
            return address in taken, basename(address) != post.slug, post.slug not in address, len(page.parts)

        likeliest = None
        for page in sorted(self.pages, key=unlikeliness):
            html = self.read(page).decode(errors="replace")
            address = self.split(page)[1]
            headlines = HEADLINE.findall(html)
            headline = " ".join(words for tag, words in headlines if tag.lower() == "title" or len(headlines) < 3)
            is_named = post.slug in fold(unquote(address))
            if post.title:
                is_sure = page_has(headline, post.title)
                is_likely = is_named and page_has(html, post.title)
            else:
                is_sure = is_named
                is_likely = bool(opening) and not any(page_has(html, other.label) for other in neighbours)
            if address != "/" and (is_sure or is_likely) and (not opening or any(page_has(html, it) for it in opening)):
                if is_sure:
                    return page
                likeliest = likeliest or page
        return likeliest

    def missing_images(self, page: PurePosixPath, html: str, document: Document) -> list[str]:
        """Return the post's own images that its page shows and the build lacks. A theme's broken logo is not one."""
        missing = []
        for link in map("".join, PAGE_IMAGE.findall(html)):
            path = unquote(re.split("[?#]", link)[0])
            if REMOTE.match(link) or not has_suffix(path, IMAGES):
                continue
            places = [page.parent / path]
            if path.startswith("/"):
                in_output = self.split(page)[0] / path.removeprefix(f"{self.site.config.base}/").lstrip("/")
                places = [in_output, PurePosixPath(f"{self.site.config.root}public{path}")]
            if basename(path).partition(".")[0] in unquote(document.text) and not any(map(self.has, places)):
                missing.append(path)
        return missing


if __name__ == "__main__":
    sys.exit(main())
