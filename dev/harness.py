"""Real repositories, homes and processes for the tests, the soak, the benchmark and the README's picture."""

from __future__ import annotations

import asyncio
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import dvlaw  # noqa: E402
from fake_telegram import OWNER, TOKEN, FakeTelegram, Sent  # noqa: E402

# No git identity, signing or proxy of the machine's gets in.
CLEAN_ENV = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "DVLAW_TOKEN": "", "no_proxy": "127.0.0.1"}


def git(folder: Path, *arguments: object) -> str:
    command = ["git", "-C", str(folder), "-c", "user.name=Author", "-c", "user.email=author@example.com"]
    command += ["-c", "core.quotePath=false", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | CLEAN_ENV, check=True, capture_output=True).stdout.decode()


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


class Remote:
    """A bare repository, and its author's clone."""

    def __init__(self, folder: Path, files: dict[str, str | bytes] | None = None) -> None:
        self.path, self.clone = folder / "site.git", folder / "clone"
        git(folder, "init", "--bare", "--initial-branch=main", self.path)
        git(folder, "init", "--initial-branch=main", self.clone)
        git(self.clone, "remote", "add", "origin", self.path)
        self.push(files or {"README.md": "A site.\n"})

    def push(self, files: dict[str, str | bytes | None]) -> None:
        """Commit as the author would. None deletes a file."""
        if git(self.path, "for-each-ref"):
            git(self.clone, "pull", "--rebase", "--autostash", "origin", "main")
        for name, content in files.items():
            (self.clone / name).unlink() if content is None else write(self.clone / name, content)
        git(self.clone, "add", "--all")
        git(self.clone, "commit", "--allow-empty", "--message", "By the author")
        git(self.clone, "push", "--set-upstream", "origin", "main")

    def hook(self, name: str, script: str) -> Path:
        file = write(self.path / "hooks" / name, f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)
        return file

    def files(self) -> list[str]:
        return git(self.path, "ls-tree", "-r", "--name-only", "main").splitlines()

    def read(self, name: str) -> str:
        return git(self.path, "show", f"main:{name}")

    def published(self) -> list[str]:
        """The post's path from each of DVLAW's commits, oldest first."""
        return git(self.path, "log", "--reverse", "--format=%(trailers:key=DVLAW-Path,valueonly)", "main").split()


class Home:
    """A DVLAW_HOME, used through real processes."""

    def __init__(self, folder: Path, remote: Remote | None, chat: FakeTelegram | None = None, **settings: Any) -> None:
        self.folder, self.path, self.remote, self.chat = folder, folder.resolve() / "home", remote, chat
        self.env = os.environ | CLEAN_ENV | {"DVLAW_HOME": str(self.path)}
        self.command = [sys.executable, "-c", "import sys, dvlaw; sys.exit(dvlaw.main())"]
        self.log = folder / "daemon.log"
        self.daemons: list[subprocess.Popen[bytes]] = []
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
        assert code in (None, done.returncode) and "Traceback" not in done.stderr, done
        return done

    def listed(self) -> list[dict[str, Any]]:
        return json.loads(self.cli("list", "--all", "--json").stdout)

    def start(self, prelude: str = "", wait: bool = True, **env: str) -> subprocess.Popen[bytes]:
        """Start `dvlaw run`. A `prelude` is Python that runs first, to tune a number at the top of dvlaw.py."""
        code = f"import sys, dvlaw\n{prelude}\nsys.exit(dvlaw.main(['run']))"
        command = [sys.executable, "-c", code] if prelude else [*self.command, "run"]
        with self.log.open("ab") as log:
            before = log.tell()
            daemon = subprocess.Popen(
                command, env=self.env | env, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.daemons.append(daemon)
        if wait:
            wait_until(lambda: b"is running" in self.log.read_bytes()[before:] or daemon.poll() is not None, 60)
        return daemon

    def close(self) -> None:
        for daemon in self.daemons:
            daemon.kill()
            daemon.wait()


class World(Home):
    """The daemon's parts in this process, on a clock that the caller sets. It is Monday 15 June 2026, 08:00 UTC."""

    def __init__(self, folder: Path, remote: Remote | None, *, with_chat: bool = True, **settings: Any) -> None:
        self.now = datetime.fromisoformat("2026-06-15T08:00Z")
        super().__init__(folder, remote, FakeTelegram(lambda: self.now.timestamp()) if with_chat else None, **settings)
        os.environ.update(CLEAN_ENV)
        self.runner = asyncio.Runner()
        self.boot()
        self.look()

    def boot(self) -> None:
        self.queue = dvlaw.Queue(self.path / "queue.db")
        self.desk = dvlaw.Desk(dvlaw.load_settings(self.path), self.queue, lambda: self.now)
        dvlaw.announce_site(self.desk)
        self.sweeper = dvlaw.Sweep(self.desk)
        self.telegram = dvlaw.Telegram(self.desk, self.sweeper.backlog) if self.desk.settings.token else None

    def close(self) -> None:
        super().close()
        self.shut_down()
        self.runner.close()
        if self.chat:
            self.chat.close()

    def shut_down(self) -> None:
        if self.telegram:
            self.runner.run(self.telegram.bot.session.close())
        self.queue.db.close()

    def restart(self, **settings: Any) -> None:
        self.shut_down()
        self.configure(**settings)
        self.boot()

    # Time and the sweep

    def at(self, when: str) -> World:
        self.now = datetime.fromisoformat(when)
        return self

    def later(self, **span: float) -> World:
        self.now += timedelta(**span)
        return self

    def look(self) -> None:
        self.runner.run(dvlaw.look_at_site(self.desk))
        self.deliver()

    def sweep(self) -> None:
        self.runner.run(self.sweeper.once())
        self.runner.run(self.sweeper.finish(30))
        self.deliver()

    def rehearse(self) -> None:
        self.runner.run(self.sweeper.rehearsal.run())
        self.deliver()

    def scan(self) -> None:
        self.runner.run(self.sweeper.watcher.scan())
        self.deliver()

    # Articles

    def add(self, name: str | Path, content: str | bytes = "", at: str = "", stage: str = "") -> int:
        file = name if isinstance(name, Path) else self.source(name, content)
        article_id = dvlaw.add_file(self.desk, str(file), stage).id
        if at:
            self.act("schedule", article_id, at)
        self.deliver()
        return article_id

    def act(self, verb: str, article_id: int, phrase: str = "") -> None:
        self.desk.act(dvlaw.Action(verb, article_id, phrase))

    def state(self, article_id: int) -> str:
        return self.queue.get(article_id).state

    def planned(self, article_id: int) -> str:
        return f"{self.queue.get(article_id).planned_publish_at:%Y-%m-%d %H:%M}"

    def rows(self) -> list[dvlaw.Article]:
        return self.queue.everything()

    # The chat

    def deliver(self) -> None:
        while self.telegram and self.runner.run(self.telegram.deliver()) == 0:
            pass

    def read_chat(self) -> Sent:
        """Have the bot read what waits, and answer. Returns the chat's last message."""
        self.runner.run(self.telegram.poll())
        self.deliver()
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
