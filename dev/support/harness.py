"""Real repositories, homes and processes for the tests, the soak, the benchmark and the README's picture.

The tests know DVLAW only by its command line, its chat and its files. All that names something inside dvlaw.py is in
the last section, "Inside dvlaw.py".
"""

from __future__ import annotations

import argparse
import asyncio
import atexit
import copy
import dataclasses
import functools
import importlib.util
import io
import itertools
import json
import logging
import multiprocessing
import os
import re
import shutil
import signal
import sqlite3
import ssl
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
import tomllib
from collections.abc import Callable, Coroutine, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    redirect_stderr,
    redirect_stdout,
    suppress,
)
from datetime import datetime, timedelta
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from unittest.mock import Mock, patch
from zoneinfo import ZoneInfo

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

import dvlaw  # noqa: E402
from support.fake_telegram import OWNER, TOKEN, FakeTelegram, Sent  # noqa: E402

# No git identity, signing, hook or proxy of the machine's gets in.
CLEAN_ENV = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_TEMPLATE_DIR": "",
    "DVLAW_TOKEN": "",
    "no_proxy": "127.0.0.1",
}
FORMAT1, FORMAT2, FORMAT3, FORMAT4 = (ROOT / "dev/fixtures" / f"format{number}" for number in (1, 2, 3, 4))
MONDAY = datetime.fromisoformat("2026-06-15T08:00Z")
ONE_TLS_CONTEXT = functools.cache(ssl.create_default_context)  # each bot would spend 20 ms loading certificates


class Refusal(Exception):
    """A command exited with 1. The text is its stderr."""


class Row(NamedTuple):
    """An article, as `dvlaw list --json` gives it."""

    id: int
    title: str
    stage: str
    state: str
    planned_publish_at: str | None
    published_at: str | None
    path: str
    commit: str | None

    @property
    def slug(self) -> str:
        return Path(self.path.removesuffix("/index.md")).stem


def git(folder: Path, *arguments: object) -> str:
    return git_bytes(folder, *arguments).decode()


def git_bytes(folder: Path, *arguments: object) -> bytes:
    command = ["git", "-C", str(folder), "-c", "user.name=Author", "-c", "user.email=author@example.com"]
    command += ["-c", "core.quotePath=false", "-c", "maintenance.auto=false", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | CLEAN_ENV, check=True, capture_output=True).stdout


def write(file: Path, content: str | bytes) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def article_text(title: str, body: str = "", more: str = "") -> str:
    return f"---\ntitle: {json.dumps(title, ensure_ascii=False)}\n{more}---\n\n{body or f'All about {title}.'}\n"


def wait_until(found: Callable[[], Any], seconds: float = 30, every: float = 0.02) -> Any:
    deadline = time.monotonic() + seconds
    while not (result := found()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(every)
    return result


@functools.cache
def scratch_folder() -> Path:
    """A folder for what is made once and copied for each test. It goes when the process ends."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return Path(folder)


@functools.cache
def empty_repositories() -> Path:
    """A folder with an empty bare repository, and an empty clone that lacks only the URL of its origin."""
    folder = scratch_folder()
    git(folder, "init", "--template=", "--initial-branch=main", "--bare", "site.git")
    git(folder, "init", "--template=", "--initial-branch=main", "clone")
    git(folder / "clone", "config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")
    git(folder / "clone", "config", "branch.main.remote", "origin")
    git(folder / "clone", "config", "branch.main.merge", "refs/heads/main")
    return folder


class Remote:
    """A bare repository, and its author's clone. It starts with these files, or with the commits of this bundle."""

    def __init__(self, folder: Path, files: dict[str, str | bytes] | Path | None = None) -> None:
        self.path, self.clone = folder / "site.git", folder / "clone"
        shutil.copytree(empty_repositories() / "site.git", self.path)
        shutil.copytree(empty_repositories() / "clone", self.clone)
        with (self.clone / ".git/config").open("a") as config:
            config.write(f"[remote.origin]\nurl = {json.dumps(str(self.path), ensure_ascii=False)}\n")
        if isinstance(files, Path):
            git(self.path, "fetch", files, "main:main")
            return
        self.commit(files or {"README.md": "A site.\n"})
        # What a push would leave, without its five processes.
        shutil.copytree(self.clone / ".git/objects", self.path / "objects", dirs_exist_ok=True)
        tip = (self.clone / ".git/refs/heads/main").read_bytes()
        write(self.path / "refs/heads/main", tip)
        write(self.clone / ".git/refs/remotes/origin/main", tip)

    def copy_to(self, folder: Path) -> Remote:
        """The same commits in repositories of their own, with no git process."""
        other = copy.copy(self)
        other.path = shutil.copytree(self.path, folder / self.path.name)
        other.clone = shutil.copytree(self.clone, folder / self.clone.name)
        config = other.clone / ".git/config"
        config.write_text(config.read_text().replace(str(self.path), str(other.path)))
        return other

    def push(self, files: dict[str, str | bytes | None]) -> None:
        """Commit and push as the author would. None deletes a file."""
        if git(self.path, "for-each-ref"):
            git(self.clone, "pull", "--rebase", "--autostash", "origin", "main")
        self.commit(files)
        git(self.clone, "push", "origin", "main")

    def commit(self, files: dict[str, str | bytes | None]) -> None:
        for name, content in files.items():
            (self.clone / name).unlink() if content is None else write(self.clone / name, content)
        git(self.clone, "add", "--all")
        git(self.clone, "commit", "--allow-empty", "--message", "By the author")

    def hook(self, name: str, script: str) -> Path:
        file = write(self.path / "hooks" / name, f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)
        return file

    def files(self) -> list[str]:
        return git(self.path, "ls-tree", "-r", "--name-only", "main").splitlines()

    def names_in(self, folder: str) -> list[str]:
        return [Path(path).name for path in self.files() if path.startswith(f"{folder}/")]

    def read(self, name: str) -> str:
        return git(self.path, "show", f"main:{name}")

    def read_bytes(self, name: str) -> bytes:
        return git_bytes(self.path, "show", f"main:{name}")

    def published(self) -> list[str]:
        """The post's path from each of DVLAW's commits, oldest first."""
        return git(self.path, "log", "--reverse", "--format=%(trailers:key=DVLAW-Path,valueonly)", "main").split()


class Fork:
    """A process that runs this code, forked from one that has spent the seconds that aiogram takes to load.

    It has the methods of a Popen.
    """

    def __init__(self, code: str, env: dict[str, str], log: Path) -> None:
        processes = multiprocessing.get_context("forkserver")
        processes.set_forkserver_preload(["support.harness", "aiogram"])
        self.process = processes.Process(target=self.run, args=(code, env, log))
        with patch.dict(os.environ, PYTHONPATH=str(ROOT / "dev")):  # the server is not told our sys.path
            self.process.start()
        self.pid = self.process.pid

    @staticmethod
    def run(code: str, env: dict[str, str], log: Path) -> None:
        os.environ.clear()
        os.environ.update(env)
        os.chdir(ROOT)
        with log.open("ab") as file:
            for stream in (1, 2):
                os.dup2(file.fileno(), stream)
        exec(code, {})

    def poll(self) -> int | None:
        return self.process.exitcode

    def wait(self, timeout: float | None = None) -> int:
        self.process.join(timeout)
        assert self.poll() is not None, "timed out"
        return self.poll()

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


class Home:
    """A DVLAW_HOME, used through real processes."""

    def __init__(self, folder: Path, remote: Remote | None, chat: FakeTelegram | None = None, **settings: Any) -> None:
        self.folder, self.path, self.remote, self.chat = folder, folder.resolve() / "home", remote, chat
        self.env = os.environ | CLEAN_ENV | {"DVLAW_HOME": str(self.path)}
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)  # or each process would compile dvlaw.py again
        self.command = [sys.executable, "-c", "import sys, dvlaw; sys.exit(dvlaw.main())"]
        self.log = folder / "daemon.log"
        self.daemons: list[subprocess.Popen[bytes] | Fork] = []
        self.forks = False  # whether each daemon is a Fork, and not a fresh interpreter
        self.settings: dict[str, Any] = {"timezone": "UTC"} | ({"site": str(remote.path)} if remote else {})
        self.settings |= {"token": TOKEN, "api_url": chat.url, "owner": OWNER} if chat else {}
        self.configure(**settings)

    def configure(self, **settings: Any) -> None:
        """None removes a key."""
        self.settings = {key: value for key, value in (self.settings | settings).items() if value is not None}
        write(self.path / "dvlaw.toml", "".join(f"{key} = {json.dumps(it)}\n" for key, it in self.settings.items()))

    def source(self, name: str, content: str | bytes = "") -> Path:
        return write(self.folder / "writing" / f"{name}.md", content or article_text(name.capitalize()))

    def cli(self, *arguments: object, code: int | None = 0) -> subprocess.CompletedProcess[str]:
        command = [*self.command, *map(str, arguments)]
        done = subprocess.run(
            command, env=self.env, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
        )
        assert code in (None, done.returncode), done
        assert "Traceback" not in done.stderr, done
        return done

    def listed(self) -> list[dict[str, Any]]:
        return json.loads(self.cli("list", "--all", "--json").stdout)

    def start(self, prelude: str = "", wait: bool = True, **env: str) -> subprocess.Popen[bytes] | Fork:
        """Start `dvlaw run`. A `prelude` is Python that runs first, such as `prelude_for` gives."""
        code = f"import sys, dvlaw\n{prelude}\nsys.exit(dvlaw.main(['run']))"
        command = [sys.executable, "-c", code] if prelude else [*self.command, "run"]
        with self.log.open("ab") as log:
            before = log.tell()
            if self.forks:
                daemon = Fork(code, self.env | env, self.log)
            else:
                daemon = subprocess.Popen(
                    command, env=self.env | env, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=log, stderr=log
                )
        self.daemons.append(daemon)
        if wait:
            wait_until(lambda: b"is running" in self.log.read_bytes()[before:] or daemon.poll() is not None, 60, 0.005)
        return daemon

    def close(self) -> None:
        for daemon in self.daemons:
            daemon.kill()
            daemon.wait()


def prelude_for(now: datetime | None = None, **numbers: float) -> str:
    """Has a daemon's process `tune` these numbers, and stop its clock at `now`."""
    lines = [
        "sys.path.append('dev')",
        "from support import harness",
        f"(tuned := harness.tune(**{numbers})).__enter__()",
    ]
    if now:
        lines.append(f"(clock := harness.use_clock(lambda: harness.datetime.fromisoformat('{now}'))).__enter__()")
    return "\n".join(lines)


def run_command(home: Path, *arguments: object) -> subprocess.CompletedProcess[str]:
    """`dvlaw ARGUMENTS` in this process, which is many times quicker than starting one."""
    argv = [str(argument) for argument in arguments]
    out, errors = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
    handlers = logging.root.handlers  # the command sets up logging of its own
    level = logging.getLogger("dvlaw").level
    logging.root.handlers = []
    try:
        with patch.dict(os.environ, DVLAW_HOME=str(home)), redirect_stdout(out), redirect_stderr(errors):
            code = call_main(argv)
    except SystemExit as stop:  # from argparse
        code = stop.code
    finally:
        logging.root.handlers = handlers
        logging.getLogger("dvlaw").setLevel(level)
    return subprocess.CompletedProcess(argv, code, out.buffer.getvalue().decode(), errors.getvalue())


@functools.cache
def answer_types() -> list[type]:
    """pydantic holds these weakly, and would spend 15 ms on building each again after every garbage collection."""
    from aiogram import methods

    usual = (methods.GetUpdates, methods.SendMessage, methods.EditMessageText, methods.AnswerCallbackQuery)
    return [methods.Response[method.__returning__] for method in (*usual, methods.GetMe, methods.GetFile)]


class World(Home):
    """The daemon and the command line in this process, on a clock that the caller sets. It starts at MONDAY.

    It has looked at its site. With `twin`, whose site has the same commits, it takes what that one saw instead.
    """

    def __init__(
        self, folder: Path, remote: Remote | None, *, with_chat: bool = True, twin: World | None = None, **settings: Any
    ) -> None:
        self.now = MONDAY
        super().__init__(folder, remote, FakeTelegram(lambda: self.now.timestamp()) if with_chat else None, **settings)
        self.forks = True
        os.environ.update(CLEAN_ENV)
        self.runner = asyncio.Runner()
        if not (self.path / "queue.db").exists():
            shutil.copyfile(empty_queue(), self.path / "queue.db")
        self.boot()
        if twin:
            shutil.copytree(twin.path / "mirror", self.path / "mirror")
            self.parts.take_view_of(twin.parts)
        else:
            self.look()

    @classmethod
    def from_frozen(cls, folder: Path, frozen: Path, **settings: Any) -> World:
        """A copy of a frozen home, with its site and chat, minutes after its release stopped. Nothing has run yet.

        The caller has git lead the site's URL to `remote.path`.
        """
        world = cls(folder, None, owner=None)
        world.shut_down()
        shutil.rmtree(world.path)
        shutil.copytree(frozen / "home", world.path)
        world.remote = Remote(folder, frozen / "site.bundle")
        with closing(sqlite3.connect(world.path / "queue.db")) as db, db:  # as if it had always stood here
            move = ("/home/author/home", str(world.path))
            db.execute("UPDATE article_queue SET source = replace(source, ?, ?)", move)
            db.execute(
                "UPDATE files_seen SET path = CAST(replace(CAST(path AS TEXT), ?, ?) AS BLOB), "
                "stamps = replace(stamps, ?, ?)",
                move + move,
            )
        chat = json.loads((frozen / "chat.json").read_text("utf-8"))
        world.chat.messages = [Sent(**message) for message in chat["messages"]]
        world.chat.ids = itertools.count(chat["next_id"])
        world.chat.update_ids = itertools.count(chat["next_update_id"])
        world.settings = tomllib.loads((world.path / "dvlaw.toml").read_text("utf-8"))
        world.configure(api_url=world.chat.url, **settings)
        world.at("2026-06-17T10:15Z").boot()
        return world

    def boot(self) -> None:
        if self.chat:
            answer_types()
        with patch("ssl.create_default_context", ONE_TLS_CONTEXT):
            self.parts = Parts(self.path, lambda: self.now, self.log)

    def shut_down(self) -> None:
        self.runner.run(self.parts.close())

    def restart(self, **settings: Any) -> None:
        self.shut_down()
        self.configure(**settings)
        self.boot()

    def close(self) -> None:
        super().close()
        self.shut_down()
        self.runner.close()
        if self.chat:
            self.chat.close()

    def back_up(self) -> sqlite3.Connection:
        with closing(sqlite3.connect(self.path / "queue.db")) as db:
            db.backup(backup := sqlite3.connect(":memory:"))
        return backup

    def restore(self, backup: sqlite3.Connection) -> None:
        self.shut_down()
        with closing(sqlite3.connect(self.path / "queue.db")) as db:
            backup.backup(db)
        self.boot()

    # Time, and one pass of each of the daemon's loops

    def at(self, when: str) -> World:
        self.now = datetime.fromisoformat(when)
        return self

    def later(self, **span: float) -> World:
        self.now += timedelta(**span)
        return self

    def run(self, work: Coroutine[Any, Any, None]) -> None:
        self.runner.run(work)
        self.deliver()

    def deliver(self) -> None:
        self.runner.run(self.parts.deliver())

    def look(self) -> None:
        self.run(self.parts.look())

    def sweep(self) -> None:
        self.run(self.parts.sweep())

    def settle(self) -> None:
        self.run(self.parts.settle())

    def rehearse(self) -> None:
        self.run(self.parts.rehearse())

    def prove(self) -> None:
        self.run(self.parts.prove())

    def scan(self) -> None:
        self.run(self.parts.scan())

    @contextmanager
    def sweeping(self, until: Path) -> Iterator[None]:
        """Start a sweep, run the block once it has made this file, and then let the sweep end."""
        sweep = self.runner.get_loop().create_task(self.parts.sweep())
        wait_until(lambda: self.runner.run(asyncio.sleep(0.01)) or until.exists(), every=0)
        yield
        self.run(asyncio.wait_for(sweep, 30))

    # The command line

    def cli(self, *arguments: object, code: int | None = 0) -> subprocess.CompletedProcess[str]:
        with use_clock(lambda: self.now):
            done = run_command(self.path, *arguments)
        assert code in (None, done.returncode), done
        assert "Traceback" not in done.stderr, done
        return done

    def output(self, *arguments: object) -> str:
        """What a command prints. Raises Refusal if it exits with 1."""
        done = self.cli(*arguments, code=None)
        if done.returncode == 1:
            raise Refusal(done.stderr)
        assert done.returncode == 0, done
        return done.stdout

    def add(self, name: str | Path, content: str | bytes = "", at: str = "", stage: str = "") -> int:
        file = name if isinstance(name, Path) else self.source(name, content)
        article_id = int(self.output("add", file, *(["--stage", stage] if stage else [])).split()[0])
        if at:
            self.act("schedule", article_id, at)
        self.deliver()
        return article_id

    def act(self, verb: str, article_id: int, phrase: str = "") -> None:
        """`verb` is a command, or "anyway" for `schedule --anyway`."""
        command = ["schedule", "--anyway"] if verb == "anyway" else [verb]
        self.output(*command, article_id, *([phrase] if phrase else []))

    def show(self, article_id: int) -> str:
        return self.output("show", article_id)

    def rows(self) -> list[Row]:
        return [Row(*(row[field] for field in Row._fields)) for row in self.listed()]

    def row(self, article_id: int) -> Row:
        return next(row for row in self.rows() if row.id == article_id)

    def state(self, article_id: int) -> str:
        return self.row(article_id).state

    def planned(self, article_id: int) -> str:
        return f"{datetime.fromisoformat(self.row(article_id).planned_publish_at):%Y-%m-%d %H:%M}"

    def scheduled(self) -> list[int]:
        return [row.id for row in self.rows() if row.state == "scheduled"]

    def paused(self) -> bool:
        return "⏸" in self.output("list")

    # The chat

    def read_chat(self) -> Sent:
        """Have the bot read what waits, and answer. Returns the chat's last message."""
        self.run(self.parts.read_chat())
        if self.chat.updates and not self.parts.has_read(self.chat.updates[-1][1]["update_id"]):  # the page was cut
            self.run(self.parts.read_chat())
        return self.chat.messages[-1] if self.chat.messages else Sent(0, 0, "")

    def say(self, text: str, reply_to: Sent | None = None, **who: int) -> Sent:
        self.chat.say(text, reply_to, **who)
        return self.read_chat()

    def tap(self, message: Sent, *labels: str, **how: Any) -> Sent:
        for label in labels or ("",):
            self.chat.tap(message, label, **how)
            last = self.read_chat()
        return last

    def upload(self, name: str, content: str | bytes, reply_to: Sent | None = None, **how: Any) -> Sent:
        self.chat.upload(name, content.encode() if isinstance(content, str) else content, reply_to, **how)
        return self.read_chat()

    def card(self, article_id: int) -> Sent:
        return self.chat.having(f"\n#{article_id} · ")[-1]

    def notices(self, *parts: str) -> list[Sent]:
        """The messages with these words that are not cards."""
        return [message for message in self.chat.having(*parts) if " · " not in message.text]


# == Inside dvlaw.py ===================================================================================================

NUMBERS = {  # what the tests call each number that they tune: its name at the top of dvlaw.py
    "message_seconds": "MESSAGE_SECONDS",
    "settle_seconds": "SETTLE_SECONDS",
    "split_seconds": "SPLIT_SECONDS",
    "git_silence_seconds": "GIT_SILENCE_SECONDS",
    "hook_seconds": "HOOK_SECONDS",
    "backlog_seconds": "BACKLOG_SECONDS",
    "heartbeat_seconds": "HEARTBEAT_SECONDS",
    "stall_seconds": "STALL_SECONDS",
    "build_seconds": "BUILD_SECONDS",
    "page_seconds": "PAGE_SECONDS",
    "look_every_seconds": "LOOK_EVERY",
    "longest_retry_seconds": "LONGEST_RETRY",
    "kept_questions": "KEPT_QUESTIONS",
}
# It asks its questions, and stops short of Telegram.
FIRST_RUN_ALONE = "import dvlaw; dvlaw.start_logging(50); dvlaw.first_run(dvlaw.open_home())"


@contextmanager
def tune(**numbers: float) -> Iterator[None]:
    with ExitStack() as patches:
        for name, number in numbers.items():
            is_span = isinstance(getattr(dvlaw, NUMBERS[name]), timedelta)
            patches.enter_context(patch.object(dvlaw, NUMBERS[name], timedelta(seconds=number) if is_span else number))
        yield


@functools.cache
def parser_of(module: ModuleType) -> argparse.ArgumentParser:
    return module.make_parser()


def call_main(argv: list[str]) -> int:
    """With one parser for all calls: making it is most of the work of a short command."""
    parser = parser_of(dvlaw)
    with patch.object(dvlaw, "make_parser", lambda: parser):
        return dvlaw.main(argv)


@functools.cache
def empty_queue() -> Path:
    """A new queue.db, so that its migrations are not run again for each home."""
    dvlaw.Queue(file := scratch_folder() / "queue.db", may_migrate=True).close()
    return file


def use_clock(clock: Callable[[], datetime]) -> AbstractContextManager[object]:
    """Have DVLAW tell the time by this clock."""
    return patch.object(dvlaw, "utc_now", clock)


class Parts:
    """What `dvlaw run` is made of. Each coroutine is one pass of one loop."""

    def __init__(self, home: Path, clock: Callable[[], datetime], log: Path) -> None:
        self.undo = ExitStack()
        self.undo.enter_context(use_clock(clock))
        handler = self.undo.enter_context(closing(logging.FileHandler(log, encoding="utf-8", errors="replace")))
        handler.setFormatter(dvlaw.RedactingFormatter())
        logging.root.addHandler(handler)
        self.undo.callback(logging.root.removeHandler, handler)
        self.app = dvlaw.App(dvlaw.load_settings(home), dvlaw.open_queue(home))
        self.app.config.announce_site()
        self.daemon = dvlaw.Daemon(self.app)
        self.sweeper = dvlaw.Sweep(self.app)  # to this one, a jump of the clock is no suspend
        if self.daemon.telegram:  # no poll waits for what a test has not sent yet
            get_updates = self.daemon.telegram.get_updates
            self.daemon.telegram.get_updates = lambda offset, wait: get_updates(offset, 0)

    async def close(self) -> None:
        if self.daemon.telegram:  # aiogram's own close() waits a quarter of a second for TLS, which loopback lacks
            await (await self.daemon.telegram.bot.session.create_session()).close()
        self.app.queue.close()
        self.undo.close()

    async def look(self) -> None:
        await self.app.watch.look()

    def take_view_of(self, other: Parts) -> None:
        """Store what another has seen of its site, as a first look at this one's would have."""
        watch, seen = self.app.watch, other.app.watch.cached_site
        with self.app.queue.transaction():
            watch.store(dataclasses.replace(seen, origin=watch.origin, name=self.app.config.settings.site))
            watch.note(looked_at=dvlaw.utc_now().timestamp())

    async def sweep(self) -> None:
        """With the follow-ups that it leads to."""
        await self.sweeper.step()
        for _ in range(3):
            await self.daemon.follow_ups.finish(30)

    async def sweep_alone(self) -> None:
        await self.sweeper.step()

    async def sweep_as_daemon(self) -> None:
        """The daemon's own sweep, which waits for the chat to be read after a start."""
        await self.daemon.sweep.step()

    async def settle(self) -> None:
        """Only the start of a sweep: ask the site about the pushes with no known outcome."""
        await self.sweeper.settle(self.app.queue.in_state("publishing"))

    async def rehearse(self) -> None:
        await self.daemon.rehearsal.step()
        await self.daemon.reviewer.step()

    async def nudge(self) -> None:
        await self.daemon.nudger.step()

    async def prove(self) -> None:
        """Every build that is waiting."""
        while await self.app.prover.step() == 0:
            pass

    async def scan(self) -> None:
        await self.app.file_watcher.step()

    async def read_chat(self) -> None:
        await self.daemon.listener.step()

    def has_read(self, update_id: int) -> bool:
        listener = self.daemon.listener
        return listener.offset is None or listener.offset > update_id or listener.setbacks.failures > 0

    async def read_backlog(self) -> None:
        """Poll until a page is empty."""
        for _ in range(10):
            if await self.daemon.listener.step() or self.daemon.listener.read_since == self.daemon.waking.since():
                break

    async def deliver(self) -> None:
        """Send all that can be sent now."""
        while self.daemon.outbox and await self.daemon.outbox.step() == 0:
            pass

    async def log_notices(self) -> None:
        dvlaw.log.setLevel(logging.INFO)
        await self.daemon.log_notices()
        dvlaw.log.setLevel(logging.NOTSET)

    def tidy_images(self) -> None:
        dvlaw.tidy_images(self.app.config.settings.home, self.app.queue.images_in_use(dvlaw.utc_now()))

    def notice_sleeps(self) -> None:
        """From now on a jump of the clock is a suspend, as it is to the daemon."""
        self.sweeper, self.read_chat = self.daemon.sweep, self.read_backlog

    def publisher_lock(self) -> asyncio.Lock:
        return self.app.watch.publisher_lock


class Published(NamedTuple):
    title: str
    text: bytes


def as_published(data: bytes) -> Published:
    """What a file called note.md becomes at MONDAY, on a site with no posts and no generator. Raises Refusal."""
    try:
        title = dvlaw.read_article(data).title_or("note")
        layout = dvlaw.Layout(dvlaw.Site(), ZoneInfo("UTC"))
        return Published(title, dvlaw.make_post(data, dvlaw.Draft(title, "note", "note"), layout, MONDAY).text)
    except dvlaw.Refused as refusal:
        raise Refusal(str(refusal)) from None


class Reading(NamedTuple):
    code: str
    files: set[str]


def as_read(text: str) -> Reading:
    """What DVLAW takes for code in a text, and which files it takes to be linked."""
    document = dvlaw.read_markdown(text)
    code = (
        text[it.start : it.end] for it in document.stretches if it.kind in ("code", "listing", "fenced", "indented")
    )
    return Reading(" ".join(code), set(document.files))


def as_merged(base: str, now: str, new: str) -> tuple[str, bool]:
    """The edit from `base` to `new` made in the text that is there `now`, and whether its author would be asked."""
    text, overlaps = dvlaw.merge(*(dvlaw.readable(text.encode()) for text in (base, now, new)), "new")
    return text.decode(), bool(overlaps)


def as_markdown(text: str, entities: list[tuple[str, int, int]]) -> str:
    """A message's text with its entities, each a type, an offset and a length, as DVLAW writes it."""
    from aiogram.types import MessageEntity

    return dvlaw.markdown_of(
        text, [MessageEntity(type=kind, offset=at, length=length) for kind, at, length in entities]
    )


def publisher_raising(error: Exception) -> AbstractContextManager[object]:
    async def send(*_: object) -> None:
        raise error

    return patch.object(dvlaw.GitPublisher, "send", send)


@contextmanager
def killed_while_announcing() -> Iterator[None]:
    """The daemon stops dead at its first message to a channel."""

    class Killed(Exception):
        pass

    show = dvlaw.Telegram.show

    async def show_or_stop(telegram: dvlaw.Telegram, chat: int | str, *rest: Any) -> int:
        if chat != OWNER:
            raise Killed
        return await show(telegram, chat, *rest)

    with patch.object(dvlaw.Telegram, "show", show_or_stop), suppress(Killed):
        yield


def bug_in_rewriting(title: str) -> AbstractContextManager[object]:
    """Making the post of the article with this title raises what DVLAW does not expect."""
    rewrite = dvlaw.Document.edited

    def fragile(document: dvlaw.Document, *rest: Any) -> bytes:
        if document.title == title:
            raise ZeroDivisionError
        return rewrite(document, *rest)

    return patch.object(dvlaw.Document, "edited", fragile)


def bug_in_card(title: str) -> AbstractContextManager[object]:
    """Drawing the card of the article with this title raises what DVLAW does not expect."""
    card_view = dvlaw.card_view

    def fragile(standing: dvlaw.Standing) -> dvlaw.Screen:
        if standing.article.title == title:
            raise ZeroDivisionError
        return card_view(standing)

    return patch.object(dvlaw, "card_view", fragile)


@contextmanager
def hung_folder(folder: Path | str) -> Iterator[None]:
    """Every look at a file below this folder blocks until the end of the block, as on a mount whose server is gone."""
    back, real = threading.Event(), os.stat

    def stat(path: Any, *arguments: Any, **options: Any) -> os.stat_result:
        if str(path).startswith(f"{folder}/"):
            back.wait()
        return real(path, *arguments, **options)

    with patch("os.stat", stat):
        try:
            yield
        finally:
            back.set()


def watching_the_sweep() -> AbstractContextManager[Mock]:
    """Give a mock that counts how often all that is queued is read."""
    return patch.object(dvlaw, "queued_changes", wraps=dvlaw.queued_changes)


def one_more_migration(script: str) -> AbstractContextManager[object]:
    return patch.object(dvlaw, "MIGRATIONS", [*dvlaw.MIGRATIONS, script])


def setting_names() -> set[str]:
    return set(dvlaw.Settings.__dataclass_fields__) - {"home"}


def edited_copy(folder: Path, *edits: tuple[str, str]) -> ModuleType:
    """dvlaw.py with each (line, new code) put in: the code goes above the line."""
    text = (ROOT / "dvlaw.py").read_text("utf-8")
    for line, code in edits:
        assert text.count(f"\n{line}") == 1, line
        text = text.replace(f"\n{line}", f"\n{code}{line}")
    spec = importlib.util.spec_from_file_location("dvlaw_edited", write(folder / "dvlaw_edited.py", text))
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.MESSAGE_SECONDS = module.SETTLE_SECONDS = 0
    return module


def editing(folder: Path, *edits: tuple[str, str]) -> AbstractContextManager[object]:
    """Run such a copy in place of dvlaw.py."""
    return patch.dict(globals(), dvlaw=edited_copy(folder, *edits))


@contextmanager
def edited_as_in_the_docs(folder: Path) -> Iterator[None]:
    """Run a dvlaw.py that has every piece of code from docs/editing.md, each above the line that the page names."""
    page = (ROOT / "docs/editing.md").read_text("utf-8")
    edits = []
    for line, code in re.findall(r"(?s)above\s+`([^`]+)`[^`]*?```python\n(.*?)```", page):
        indent = re.search(rf"(?m)^( *){re.escape(line)}", (ROOT / "dvlaw.py").read_text("utf-8"))[1]
        edits.append((indent + line, textwrap.indent(code, indent)))
    assert len(edits) == page.count("```python")
    with editing(folder, *edits):
        yield
