"""Run dvlaw.service under a real systemd, in an emulated Debian machine that has no network.

    sudo python3 dev/systemd_vm.py

It needs Debian 12 or later with mmdebstrap, e2fsprogs, and qemu-system-arm or qemu-system-x86. The image has the host's
release, from the host's apt sources, with DVLAW from HEAD and the unit from the work tree. This same file runs inside
it at each boot and makes the checks. Emulation is slow, which also tries the unit's time limits.
"""

from __future__ import annotations

import json
import os
import platform
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MACHINES = {  # Debian's name for it, the serial console, QEMU's options
    "aarch64": ("arm64", "ttyAMA0", "-machine virt -cpu cortex-a72"),
    "x86_64": ("amd64", "ttyS0", "-machine q35"),
}
PACKAGES = "systemd-sysv,udev,dbus,libpam-systemd,polkitd,git,pipx,tzdata"
CHECKS_UNIT = "[Unit]\nAfter=multi-user.target\n[Service]\nExecStart=python3 -u /checks.py\nStandardOutput=tty\n"
PATIENCE = 900  # seconds, for any one thing

HOME = Path("/home/writer")
SITE, SETTINGS = HOME / "site.git", HOME / ".local/share/dvlaw/dvlaw.toml"
CHECKS, REBOOTED = Path("/checks.py"), Path("/rebooted")


def sh(script: str, *runner: str | Path) -> str:
    done = subprocess.run([*runner, "sh", "-ec", script], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"`{script}` exited {done.returncode}: {done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout.strip()


# == On the host =======================================================================================================


def make_image(work: Path, architecture: str) -> None:
    tree, release = work / "tree", platform.freedesktop_os_release()["VERSION_CODENAME"]
    apt = Path("/etc/apt")
    sources = [*apt.glob("sources.list"), *apt.glob("sources.list.d/*.list"), *apt.glob("sources.list.d/*.sources")]
    options = ["--quiet", "--variant=apt", f"--include={PACKAGES},linux-image-cloud-{architecture}"]
    options += [f"--aptopt={line}" for line in sh("apt-config dump Acquire").splitlines() if "::Check-" in line]
    subprocess.run(["mmdebstrap", *options, release, tree, *sources], check=True)

    chroot = ("env", "-i", "PATH=/usr/sbin:/usr/bin", "chroot", tree)
    (tree / "checks.py").write_text(Path(__file__).read_text())
    (tree / "etc/systemd/system/checks.service").write_text(CHECKS_UNIT)
    sh("useradd -m writer; systemctl add-wants graphical.target checks; systemctl mask serial-getty@", *chroot)
    python = sh("python3 -V", *chroot).split()[1]
    clone = tree / "home/writer/dvlaw"
    clone.mkdir()
    sh(f"git -C '{ROOT}' archive HEAD | tar -xC '{clone}'")
    shutil.copy(ROOT / "dvlaw.service", clone)
    download = f"'{sys.executable}' -m pip download --only-binary :all: --python-version {python}"
    sh(f"{download} -d '{tree}/wheels' '{clone}' pip setuptools wheel")
    install = "cd dvlaw && PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels pipx install ."  # here, since emulated it takes long
    sh(f"chown -R writer: {HOME}; su -l writer -c '{install}'", *chroot)
    sh(f"mke2fs -q -t ext4 -d '{tree}' '{work}/disk' 3G")


def main() -> int:
    architecture, console, machine = MACHINES[platform.machine()]
    results, log = [], []
    with tempfile.TemporaryDirectory() as folder:
        make_image(work := Path(folder), architecture)
        qemu = f"timeout --foreground 3600 nice -n 10 qemu-system-{platform.machine()} {machine} -accel tcg -smp 1"
        qemu += " -m 1G -nodefaults -nic none -display none -serial stdio -drive file=disk,format=raw,if=virtio"
        qemu += f" -kernel {next(work.glob('tree/boot/vmlinuz-*'))} -initrd {next(work.glob('tree/boot/initrd.img-*'))}"
        command = [*qemu.split(), "-append", f"root=/dev/vda rw console={console} quiet systemd.show_status=no"]
        with subprocess.Popen(command, cwd=work, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as vm:
            for raw in vm.stdout:
                log.append(line := raw.decode(errors="replace").rstrip())
                if found := re.search(r"@@ ((\w+).*)", line):
                    print(found[1], flush=True)
                    results.append(found[2])
    passed = results.count("ok") == len(BEFORE_REBOOT + AFTER_REBOOT) and "FAILED" not in results
    if not passed:
        print("Not every check passed. The console said:", *log, sep="\n", file=sys.stderr)
    return 0 if passed else 1


# == In the machine ====================================================================================================


def as_writer(script: str) -> str:
    """Run a script as the user `writer` without logging in, so that it cannot be what starts the user's systemd."""
    setup = f"cd; export PATH=~/.local/bin:$PATH XDG_RUNTIME_DIR=/run/user/{HOME.stat().st_uid}"
    return sh(f"{setup}; {script}", "runuser", "-u", "writer", "--")


def unit(key: str) -> str:
    return as_writer(f"systemctl --user show dvlaw --value -p {key}")


def journal() -> str:
    return as_writer("journalctl --user -u dvlaw")


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise RuntimeError(f"{what}: {found!r}, not {wanted!r}")


def wait_for(what: str, is_so: Callable[[], object]) -> float:
    began = time.monotonic()
    while not is_so():
        if time.monotonic() - began > PATIENCE:
            raise RuntimeError(f"waited {PATIENCE} s for {what}")
        time.sleep(3)
    return time.monotonic() - began


def wait_until_ready(restarts: int) -> str:
    wait_for("a start", lambda: int(unit("NRestarts")) > restarts or unit("SubState") == "running")
    expect("restarts", int(unit("NRestarts")), restarts)
    micros = int(unit("ActiveEnterTimestampMonotonic")) - int(unit("ExecMainStartTimestampMonotonic"))
    return f"the start took {micros / 1e6:.0f} s"


def schedule(name: str, when: str) -> None:
    as_writer(rf"printf '# {name}\n\nAll about the {name}.\n' > {name}.md; dvlaw add {name}.md --at {when}")


def commits_of(name: str) -> list[str]:
    return as_writer(f"git -C {SITE} log --format=%H main -- '*{name}*'").split()


def pushed_at() -> float:
    return (SITE / "refs/heads/main").stat().st_mtime


def published_once(name: str) -> float:
    """Check that the site and the queue agree on one commit for the article, and return the time it was due."""

    def article() -> dict[str, str]:
        return next(it for it in json.loads(as_writer("dvlaw list --all --json")) if it["title"] == name)

    wait_for(f"{name} in the site", lambda: commits_of(name))
    wait_for(f"the queue to know of {name}", lambda: article()["state"] == "published")
    known = article()
    expect(f"commits of {name}", commits_of(name), [known["commit"]])
    return datetime.fromisoformat(known["planned_publish_at"]).timestamp()


def install() -> str:
    with socket.socket() as closed:  # a token makes aiogram load, and this leaves it nothing to talk to
        closed.bind(("127.0.0.1", 0))
        api_url = f"http://127.0.0.1:{closed.getsockname()[1]}"
    as_writer(f"""git init -qb main seed; cd seed; mkdir posts; touch posts/.keep; git add .
        git -c user.name=Writer -c user.email=writer@example.com commit -qm Start; git clone -q --bare . {SITE}
        mkdir -p {SETTINGS.parent}; umask 077; touch {SETTINGS}""")
    SETTINGS.write_text(f'token = "123456:ABC"\napi_url = "{api_url}"\nsite = "{SITE}"\nmax_per_day = 0\n')
    manual = (HOME / "dvlaw/docs/commands.md").read_text()
    steps = next(block for block in re.findall(r"```sh\n(.*?)```", manual, re.S) if "systemctl" in block)
    sh(f"su -l writer -c {shlex.quote('set -e; cd dvlaw; ' + steps)}")  # a real login, which then ends
    return f"the steps in docs/commands.md ran; {wait_until_ready(0)}"


def publish() -> str:
    schedule("walk", "+45s")
    due = published_once("walk")
    expect("pushed early", pushed_at() < due, False)
    return f"one commit, {pushed_at() - due:.1f} s after its time"


def kill() -> str:
    """Kill the daemon when the site has the commit but the push has not returned, and check that it recovers."""
    hook, pushed = SITE / "hooks/post-receive", HOME / "pushed"
    hook.write_text(f"#!/bin/sh\nrm {hook}; touch {pushed}; sleep {PATIENCE}\n")
    hook.chmod(0o755)
    pid = int(unit("MainPID"))
    schedule("rain", "+30s")
    wait_for("the push", pushed.exists)
    os.kill(pid, signal.SIGKILL)
    wait_for("a restart", lambda: unit("NRestarts") != "0")
    start = wait_until_ready(1)
    published_once("rain")
    return f"killed during the push, restarted, one commit; {start}"


def freeze() -> str:
    os.kill(int(unit("MainPID")), signal.SIGSTOP)
    frozen_at = time.monotonic()
    schedule("frost", "+30s")
    wait_for("a restart", lambda: unit("NRestarts") != "1")
    restarted_at = int(unit("ExecMainStartTimestampMonotonic")) / 1e6
    expect("the watchdog in the journal", "Failed with result 'watchdog'" in journal(), True)
    start = wait_until_ready(2)
    published_once("frost")
    return f"the watchdog restarted it after {restarted_at - frozen_at:.0f} s, one commit; {start}"


def bad_settings() -> str:
    expect("restarts so far", unit("NRestarts"), "2")
    good = SETTINGS.read_text()
    SETTINGS.write_text(good + 'timezone = "Nowhere/Land"\n')
    as_writer("systemctl --user restart dvlaw || true")
    started = unit("ExecMainStartTimestampMonotonic")
    time.sleep(30)  # six times RestartSec
    expect("the unit", (unit("ActiveState"), unit("ExecMainStatus")), ("failed", "78"))
    expect("its last start", unit("ExecMainStartTimestampMonotonic"), started)
    expect("the reason in the journal", "Bad settings: " in journal(), True)
    SETTINGS.write_text(good)
    schedule("dawn", "+60s")  # for the next boot, since no daemon runs until then
    return "exit 78 with the reason in the journal, and no restart in 30 s"


def reboot() -> str:
    wait_for("the user's systemd", lambda: sh("systemctl is-active user@$(id -u writer) || true") == "active")
    start = wait_until_ready(0)
    published_once("dawn")
    after_boot = pushed_at() - (time.time() - time.monotonic())
    expect("pushed in this boot", after_boot > 0, True)
    expect("logins", "New session" in sh("journalctl -b -u systemd-logind"), False)
    expect("commits, with the site's first", as_writer(f"git -C {SITE} rev-list --count main"), "5")
    return f"nobody logged in, one commit {after_boot:.0f} s after the boot; {start}"


BEFORE_REBOOT, AFTER_REBOOT = (install, publish, kill, freeze, bad_settings), (reboot,)


def inside() -> None:
    """Run the checks inside the machine. Each starts from where the last one ended, so a failure ends the run."""
    is_first_boot = not REBOOTED.exists()
    REBOOTED.touch()
    if is_first_boot:
        print("@@ Debian", sh("cat /etc/debian_version") + ",", sh("systemctl --version").splitlines()[0])
    for check in BEFORE_REBOOT if is_first_boot else AFTER_REBOOT:
        try:
            print(f"@@ ok {check.__name__}: {check()}")
        except Exception as error:
            print(f"@@ FAILED {check.__name__}: {error!r}", sh("journalctl -b -n 150"), sep="\n")
            sh("systemctl poweroff")
            return
    sh("systemctl reboot" if is_first_boot else "systemctl poweroff")


if __name__ == "__main__":
    sys.exit(inside() if Path(__file__) == CHECKS else main())
