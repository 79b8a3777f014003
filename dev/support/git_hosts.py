"""Real git hosts on loopback: OpenSSH's sshd, and git-http-backend behind a token.

Each serves one bare repository at its `url`, and knows three credentials: "good" may push, "read-only" may only fetch,
and "wrong" is refused. `environment(credential)` gives the variables with which git presents one, and nothing of the
machine's own keys, agent or config.
"""

from __future__ import annotations

import base64
import os
import pwd
import shlex
import shutil
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SSHD = shutil.which("sshd") or "/usr/sbin/sshd"  # it must be run by its full path, and sbin is not on a user's PATH
TOKENS = {"good": "token-that-may-push", "read-only": "token-that-may-fetch", "wrong": "token-that-was-revoked"}
NO_WRITE_ACCESS = "Write access to repository not granted"


def closed_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class SshHost:
    """An sshd with its own keys and config in `folder`. A key can run git on the repository, and nothing else."""

    def __init__(self, folder: Path, repository: Path) -> None:
        self.folder, self.port = folder, closed_port()
        user = pwd.getpwuid(os.getuid()).pw_name
        self.url = f"ssh://{user}@127.0.0.1:{self.port}{repository}"
        folder.mkdir()
        keys = {name: self.make_key(name) for name in ("host", "good", "read-only", "wrong")}
        self.known_hosts = folder / "known_hosts"
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {keys['host']}")
        (folder / "serve").write_text(f"""
            case "$1 $SSH_ORIGINAL_COMMAND" in
                *" git-upload-pack "*) exec git upload-pack {shlex.quote(str(repository))};;
                "good git-receive-pack "*) exec git receive-pack {shlex.quote(str(repository))};;
            esac
            echo "ERROR: {NO_WRITE_ACCESS}." >&2
            exit 1
        """)
        serve = f"sh {shlex.quote(str(folder / 'serve'))}"
        (folder / "authorized_keys").write_text(
            "".join(f'restrict,command="{serve} {name}" {keys[name]}' for name in ("good", "read-only"))
        )
        (folder / "sshd_config").write_text(f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey "{folder}/host"
            AuthorizedKeysFile "{folder}/authorized_keys"
            AllowUsers {user}
            PasswordAuthentication no
            KbdInteractiveAuthentication no
            PidFile none
            # A temporary folder has a parent that anyone may write to.
            StrictModes no
            # The default exchange takes a tenth of a second for each connection.
            KexAlgorithms curve25519-sha256
            # So that the shell finds no start-up file of the user's.
            SetEnv "HOME={folder}"
        """)
        if os.getuid() == 0:  # root's sshd needs this empty folder, which Debian makes only when its service starts
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
        self.log = folder / "sshd.log"
        self.log.touch()
        self.process = subprocess.Popen([SSHD, "-D", "-f", folder / "sshd_config", "-E", self.log])
        deadline = time.monotonic() + 30
        while "Server listening" not in self.log.read_text():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.close()
                raise RuntimeError(f"sshd did not start: {self.log.read_text()}")
            time.sleep(0.01)

    def make_key(self, name: str) -> str:
        """Make an SSH key pair, and return the public key's line."""
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", self.folder / name], check=True)
        return (self.folder / f"{name}.pub").read_text()

    def environment(self, credential: str) -> dict[str, str]:
        config = self.folder / f"{credential}.config"
        config.write_text(f"""
            IdentityFile "{self.folder}/{credential}"
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile "{self.known_hosts}"
            GlobalKnownHostsFile none
        """)
        return {"GIT_SSH_COMMAND": shlex.join(["ssh", "-F", str(config)])}

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()


class HttpHost:
    """git-http-backend. git finds its token in the file `credentials`, through the `store` helper."""

    def __init__(self, folder: Path, repository: Path) -> None:
        self.folder, self.repository, self.credentials = folder, repository, folder / "credentials"
        self.push_answer: tuple[int, str] | None = None  # a status and a line, given in place of taking a push's data
        self.stray_401s = 0  # this many of the next requests that have a token are refused all the same
        self.connections = 0  # each fetch, push or ls-remote that was let in
        folder.mkdir()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.host = self
        self.address = f"127.0.0.1:{self.server.server_port}"
        self.url = f"http://{self.address}/{repository.name}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def environment(self, credential: str) -> dict[str, str]:
        self.credentials.write_text(f"http://author:{TOKENS[credential]}@{self.address}\n")
        config = self.folder / "gitconfig"
        config.write_text(f"[credential]\nhelper = store --file {shlex.quote(str(self.credentials))}\n")
        return {"GIT_CONFIG_GLOBAL": str(config)}

    def refusal(self, token: str, method: str, target: str) -> tuple[int, str] | None:
        if token and self.stray_401s:
            self.stray_401s -= 1
            return 401, "Invalid username or token."
        if token not in (TOKENS["good"], TOKENS["read-only"]):
            return 401, "Invalid username or token."
        if not target.endswith("git-receive-pack"):
            return None
        if token == TOKENS["read-only"]:
            return 403, NO_WRITE_ACCESS
        return self.push_answer if method == "POST" else None

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_: object) -> None:
        pass

    def read_body(self) -> bytes:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            chunks.append(chunk)
        return b"".join(chunks)

    def run_backend(self, body: bytes) -> tuple[dict[str, str], bytes]:
        """Run git-http-backend, and return the headers and the content of its answer."""
        path, _, query = self.path.partition("?")
        repository = self.server.host.repository
        env = {
            "PATH": os.environ["PATH"],
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROJECT_ROOT": str(repository.parent),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "author",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "CONTENT_LENGTH": str(len(body)),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        answer = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        head, _, content = answer.partition(b"\r\n\r\n")
        return dict(line.split(": ", 1) for line in head.decode().splitlines()), content

    def serve(self) -> None:
        host, body = self.server.host, self.read_body()
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if refusal := host.refusal(login.partition(":")[2], self.command, self.path):
            status, content = refusal[0], f"{refusal[1]}\n".encode()
            headers = {"Content-Type": "text/plain", "WWW-Authenticate": 'Basic realm="site"'}
        else:
            if self.command == "GET":
                host.connections += 1
            headers, content = self.run_backend(body)
            status = int(headers.pop("Status", "200").split()[0])
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = serve
