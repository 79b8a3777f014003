"""A Bot API server on loopback, with one private chat per user. It refuses what Telegram's refuses.

`say`, `upload` and `tap` play a user; `messages` is the chat as that user sees it; `fault` makes calls go wrong.
"""

from __future__ import annotations

import itertools
import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from email import message_from_bytes
from email.policy import HTTP
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl

TOKEN = "424242:fake-token-that-must-never-be-shown"
OWNER, STRANGER = 1001, 2002
BOT = {"id": 424242, "is_bot": True, "first_name": "DVLAW", "username": "dvlaw_test_bot"}
UPDATE_LIFE = {"message": 24 * 3600, "callback_query": 150}
Json = dict[str, Any]


class ApiError(Exception):
    """Raise one from `FakeTelegram.fault` to have a call fail. With `html`, the body is that page and not JSON."""

    def __init__(self, code: int, description: str = "", html: str = "", **parameters: int) -> None:
        body = {"ok": False, "error_code": code, "description": description, "parameters": parameters}
        self.code, self.body = code, (html or json.dumps(body)).encode()


def bad_request(description: str) -> ApiError:
    return ApiError(400, f"Bad Request: {description}")


def units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


@dataclass
class Sent:
    """One of the bot's messages, as it stands now."""

    id: int
    chat: int
    text: str
    rows: list[list[Json]] = field(default_factory=list)
    silent: bool = False
    file: bytes | None = None
    editable: bool = True

    @property
    def buttons(self) -> dict[str, str]:
        return {button["text"]: button["callback_data"] for row in self.rows for button in row}


class FakeTelegram:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self.fault: Callable[[str], object] = lambda method: None  # runs before each call; may sleep or raise
        self.messages: list[Sent] = []
        self.calls: list[tuple[float, str, Json]] = []  # each accepted call: time.monotonic(), method, fields
        self.refusals: list[str] = []  # each call that broke one of Telegram's limits
        self.toasts: list[str] = []
        self.updates: list[tuple[float, Json]] = []
        self.files: dict[str, bytes] = {}
        self.open_taps: set[str] = set()
        self.ids, self.update_ids = itertools.count(1), itertools.count(5000)
        self.newest_poll = object()
        self.changed = threading.Condition()
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.telegram = self
        self.server.handle_error = lambda *_: None  # a killed client is no news
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        self.server.shutdown()
        self.server.server_close()

    # The user's side

    def push(self, **content: Any) -> Json:
        """Queue an update. Pass one that was returned before to replay it."""
        with self.changed:
            update = {"update_id": next(self.update_ids)} | content
            self.updates.append((self.clock(), update))
            self.changed.notify_all()
            return update

    def envelope(self, message_id: int, chat: int, sender: Json) -> Json:
        chat_fields = {"id": chat, "type": "private"}
        return {"message_id": message_id, "date": int(self.clock()), "chat": chat_fields, "from": sender}

    def send(self, user: int, reply_to: Sent | None, **content: Any) -> Json:
        message = self.envelope(next(self.ids), user, {"id": user, "is_bot": False, "first_name": "Author"}) | content
        if reply_to:
            message["reply_to_message"] = self.envelope(reply_to.id, user, BOT) | {"text": reply_to.text}
        return self.push(message=message)

    def say(self, text: str, reply_to: Sent | None = None, user: int = OWNER) -> Json:
        return self.send(user, reply_to, text=text)

    def upload(
        self, name: str, data: bytes, reply_to: Sent | None = None, user: int = OWNER, sized: bool = True
    ) -> Json:
        file_id = f"file{next(self.ids)}"
        self.files[file_id] = data
        document = {"file_id": file_id, "file_unique_id": file_id, "file_name": name}
        return self.send(user, reply_to, document=document | ({"file_size": len(data)} if sized else {}))

    def tap(self, message: Sent, label: str = "", user: int = OWNER, data: str = "") -> Json:
        """Tap the button whose label contains `label`, or send any `data`, as a client can."""
        data = data or next(value for text, value in message.buttons.items() if label in text)
        shown = self.envelope(message.id, message.chat, BOT)
        shown |= {"text": message.text} if message in self.messages else {"date": 0}
        self.open_taps.add(query_id := str(next(self.ids)))
        sender = {"id": user, "is_bot": False, "first_name": "Author"}
        query = {"id": query_id, "from": sender, "chat_instance": "1", "message": shown, "data": data}
        return self.push(callback_query=query)

    def having(self, *parts: str) -> list[Sent]:
        return [message for message in self.messages if all(part in message.text for part in parts)]

    def wait_until(self, found: Callable[[], Any], seconds: float = 30) -> Any:
        with self.changed:
            result = self.changed.wait_for(found, seconds)
        assert result, f"timed out; the chat ends with {[message.text for message in self.messages[-5:]]}"
        return result

    def wait_for(self, *parts: str, seconds: float = 30) -> Sent:
        return self.wait_until(lambda: self.having(*parts), seconds)[-1]

    # The bot's side

    def call(self, token: str, method: str, fields: Json) -> Any:
        if token != TOKEN:
            raise ApiError(401, "Unauthorized")
        self.fault(method)
        if not hasattr(self, f"api_{method}"):
            raise ApiError(404, "Not Found: method not found")
        with self.changed:
            result = getattr(self, f"api_{method}")(fields)
            self.calls.append((time.monotonic(), method, fields))
            self.changed.notify_all()
        return result

    def check(self, holds: object, description: str) -> None:
        if not holds:
            self.refusals.append(description)
            raise bad_request(description)

    def read_rows(self, fields: Json) -> list[list[Json]]:
        rows = json.loads(fields.get("reply_markup", "{}")).get("inline_keyboard", [])
        self.check(sum(map(len, rows)) <= 100 and all(len(row) <= 8 for row in rows), "reply markup is too long")
        for button in itertools.chain(*rows):
            self.check(1 <= len(button["callback_data"].encode()) <= 64, "BUTTON_DATA_INVALID")
        return rows

    def read_text(self, fields: Json, too_long: str) -> str:
        text = fields.get("text", "")
        self.check("parse_mode" not in fields, "can't parse entities: this server takes plain text only")
        self.check(text.strip(), "message text is empty")
        self.check(units(text) <= 4096, too_long)
        return text.strip()

    def post(self, fields: Json, text: str, file: bytes | None = None) -> Json:
        editable = "force_reply" not in fields.get("reply_markup", "")
        silent = fields.get("disable_notification") == "true"
        sent = Sent(next(self.ids), int(fields["chat_id"]), text, self.read_rows(fields), silent, file, editable)
        self.messages.append(sent)
        return self.envelope(sent.id, sent.chat, BOT) | {"text": text}

    def api_getMe(self, fields: Json) -> Json:
        return BOT

    def api_setMyCommands(self, fields: Json) -> bool:
        for command in json.loads(fields["commands"]):
            self.check(command["command"].islower() and len(command["description"]) <= 256, "BOT_COMMAND_INVALID")
        return True

    def api_getUpdates(self, fields: Json) -> list[Json]:
        offset, kinds = int(fields.get("offset", 0)), json.loads(fields.get("allowed_updates", "[]")) or UPDATE_LIFE
        if self.updates and offset <= max(update["update_id"] for _, update in self.updates) + 11:
            self.updates = [(at, update) for at, update in self.updates if update["update_id"] >= offset]
        self.newest_poll = this_poll = object()
        self.changed.notify_all()

        def waiting() -> list[Json]:
            return [
                update
                for at, update in self.updates
                if any(kind in update and self.clock() - at <= UPDATE_LIFE[kind] for kind in kinds)
            ]

        self.changed.wait_for(lambda: waiting() or self.newest_poll is not this_poll, int(fields.get("timeout", 0)))
        if self.newest_poll is not this_poll:
            raise ApiError(409, "Conflict: terminated by other getUpdates request")
        return waiting()[:100]

    def api_sendMessage(self, fields: Json) -> Json:
        return self.post(fields, self.read_text(fields, "message is too long"))

    def api_sendDocument(self, fields: Json) -> Json:
        self.check(units(fields.get("caption", "")) <= 1024, "message caption is too long")
        return self.post(fields, fields.get("caption", ""), fields[fields["document"].removeprefix("attach://")])

    def api_editMessageText(self, fields: Json) -> Json:
        text, rows = self.read_text(fields, "MESSAGE_TOO_LONG"), self.read_rows(fields)
        place = (int(fields["message_id"]), int(fields["chat_id"]))
        message = next((it for it in reversed(self.messages) if (it.id, it.chat) == place), None)
        if message is None:
            raise bad_request("message to edit not found")
        self.check(message.editable, "message can't be edited")
        self.check(message.file is None, "there is no text in the message to edit")
        if (text, rows) == (message.text, message.rows):
            raise bad_request("message is not modified: specified new message content and reply markup are the same")
        message.text, message.rows = text, rows
        return self.envelope(message.id, message.chat, BOT) | {"text": text}

    def api_answerCallbackQuery(self, fields: Json) -> bool:
        if fields["callback_query_id"] not in self.open_taps:
            raise bad_request("query is too old and response timeout expired or query ID is invalid")
        self.check(units(fields.get("text", "")) <= 200, "MESSAGE_TOO_LONG")
        self.open_taps.remove(fields["callback_query_id"])
        self.toasts.append(fields.get("text", ""))
        return True

    def api_getFile(self, fields: Json) -> Json:
        file_id = fields["file_id"]
        if len(self.files[file_id]) > 20 * 1024 * 1024:
            raise bad_request("file is too big")
        return {"file_id": file_id, "file_unique_id": file_id, "file_path": file_id}

    def api_download(self, fields: Json) -> bytes:
        return self.files[fields["file_path"]]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def log_message(self, *_: object) -> None:
        pass

    def read_fields(self) -> Json:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers.get("Transfer-Encoding") == "chunked":
            chunk = self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]
            body += chunk
            if not chunk:
                break
        kind = self.headers.get("Content-Type", "")
        if not kind.startswith("multipart"):
            return dict(parse_qsl(body.decode()))
        fields = {}
        for part in message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + body, policy=HTTP).iter_parts():
            data = part.get_payload(decode=True)
            fields[part.get_param("name", header="content-disposition")] = (
                data if part.get_filename() else data.decode()
            )
        return fields

    def respond(self, token: str, method: str, fields: Json) -> None:
        try:
            result = self.server.telegram.call(token.removeprefix("bot"), method, fields)
            code, body = 200, result if method == "download" else json.dumps({"ok": True, "result": result}).encode()
        except ApiError as error:
            code, body = error.code, error.body.replace(b"{path}", self.path.encode())
        with suppress(OSError):
            self.send_response(code)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def do_POST(self) -> None:
        _, token, method = self.path.split("/")
        self.respond(token, method, self.read_fields())

    def do_GET(self) -> None:
        _, _, token, file_path = self.path.split("/")
        self.respond(token, "download", {"file_path": file_path})
