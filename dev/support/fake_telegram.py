"""A Bot API server on loopback, with one private chat per user, and channels. It refuses what Telegram's refuses.

`say`, `edit`, `upload`, `photo`, `album`, `animation`, `pin` and `tap` play a user; `messages` is the chat as that
user sees it; `add_channel` makes a channel; `fault` makes calls go wrong. Its `url` also serves as an HTTP proxy, which
answers each request itself and forwards none.
"""

from __future__ import annotations

import itertools
import json
import mimetypes
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from email import message_from_bytes
from email.policy import HTTP
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

TOKEN = "424242:fake-token-that-must-never-be-shown"
OWNER, STRANGER = 1001, 2002
BOT = {"id": 424242, "is_bot": True, "first_name": "DVLAW", "username": "dvlaw_test_bot"}
DAY, MIB = 24 * 3600, 1024 * 1024
UPDATE_LIFE = {"message": DAY, "edited_message": DAY, "callback_query": 150}
PHOTO_SIZES = [(90, 68), (320, 240), (800, 600), (1280, 960)]
PHOTO_SIGNATURES = (b"\xff\xd8", b"\x89PNG", b"GIF8", b"RIFF")
# Fields that aiogram requires of getChat and getChatMember. All are false here.
GIFT_TYPES = "unlimited_gifts limited_gifts unique_gifts premium_subscription gifts_from_channels"
OTHER_RIGHTS = """can_be_edited is_anonymous can_manage_chat can_delete_messages can_manage_video_chats
    can_restrict_members can_promote_members can_change_info can_invite_users can_post_stories can_edit_stories
    can_delete_stories can_send_welcome_messages"""

MEDIA_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")  # photo-1
MEDIA_LINK = re.compile(r"tg://(?:photo|video|audio|document)\?id=(.*)")  # tg://photo?id=photo-1
FENCE = re.compile(r" {0,3}(`{3,}(?!.*`)|~{3,})")  # ```python
ESCAPE_OR_CODE = re.compile(r"\\.|(?<!`)(`+)(?!`).+?(?<!`)\1(?!`)", re.DOTALL)  # \< or `code`
IMAGE = re.compile(r"!\[[^\]]*\]\(([^)\s]*)")  # ![A gate](gate.png
TYPED_SIGNS = {  # what a client makes an entity of, by the entity's type
    "pre": re.compile(r"```(?P<language>\w*)\n(?P<text>.+?)\n```", re.DOTALL),
    "code": re.compile(r"`(?P<text>[^`\n]+)`"),
    "text_link": re.compile(r"(?<!!)\[(?P<text>[^\]]+)\]\((?P<url>\S+)\)"),
    "bold": re.compile(r"\*\*(?P<text>.+?)\*\*", re.DOTALL),
    "italic": re.compile(r"__(?P<text>.+?)__"),
    "strikethrough": re.compile(r"~~(?P<text>.+?)~~"),
    "spoiler": re.compile(r"\|\|(?P<text>.+?)\|\|"),
}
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


def person(user: int) -> Json:
    return {"id": user, "is_bot": False, "first_name": "Author"}


def present(**fields: Any) -> Json:
    """Return the fields that are not empty, since Telegram leaves out those that are."""
    return {name: value for name, value in fields.items() if value}


def previews_links(fields: Json) -> bool:
    options = json.loads(fields.get("link_preview_options", "{}"))
    return not (options.get("is_disabled") or fields.get("disable_web_page_preview") == "true")


def as_formatted(typed: str, offset: int = 0) -> tuple[str, list[Json]]:
    """Return the bare text and the entities that a client makes of a typed one."""
    found = [(match, kind) for kind, sign in TYPED_SIGNS.items() if (match := sign.search(typed))]
    if not found:
        return typed, []
    match, kind = min(found, key=lambda pair: pair[0].start())
    before = typed[: match.start()]
    start = offset + units(before)
    inside, inner = (match["text"], []) if kind in ("code", "pre") else as_formatted(match["text"], start)
    after, later = as_formatted(typed[match.end() :], start + units(inside))
    details = present(**{name: value for name, value in match.groupdict().items() if name != "text"})
    return before + inside + after, [
        {"type": kind, "offset": start, "length": units(inside), **details},
        *inner,
        *later,
    ]


@dataclass
class Sent:
    """One of the bot's messages, as it stands now."""

    id: int
    chat: int
    text: str  # a file's caption; empty in a rich message
    rows: list[list[Json]] = field(default_factory=list)
    silent: bool = False
    file: bytes | None = None
    editable: bool = True
    entities: list[Json] = field(default_factory=list)
    preview: bool = True  # whether a link in the text would get one
    rich: str = ""  # a rich message's Markdown
    media: dict[str, bytes] = field(default_factory=dict)  # the files sent with that Markdown, by id
    rich_buttons: list[Json] = field(default_factory=list)  # the buttons that it made

    @property
    def buttons(self) -> dict[str, str]:
        return {button["text"]: button["callback_data"] for button in itertools.chain(self.rich_buttons, *self.rows)}


@dataclass
class Channel:
    """A channel. A test may change `status` or `can_post` at any time, as the channel's owner can."""

    name: str
    id: int
    can_post: bool
    status: str  # the bot's: administrator, left or kicked
    posts: list[Sent] = field(default_factory=list)

    @property
    def chat(self) -> Json:
        return {"id": self.id, "type": "channel", "title": self.name, "username": self.name}


def markdown_blocks(markdown: str) -> list[str]:
    """Return each top-level block without its code and escapes, which cannot be markup. The rule is near GitHub's."""
    blocks: list[str] = []
    fence, in_block = "", False
    for line in markdown.splitlines():
        in_html = in_block and blocks[-1].startswith("<")  # Markdown's marks mean nothing there
        opening = FENCE.match(line)
        if fence:
            if opening and opening[1] == line.strip() and opening[1].startswith(fence):
                fence = ""
        elif opening and not in_html:
            blocks.append("")
            fence, in_block = opening[1], False
        elif not line.strip():
            in_block = False
        elif in_block:
            blocks[-1] += f"\n{line}"
        else:
            blocks.append(line.lstrip())
            in_block = True
    return [block if block.startswith("<") else ESCAPE_OR_CODE.sub(" ", block) for block in blocks]


class RichText(HTMLParser):
    """The blocks, media links and buttons in a rich message's Markdown. A link button's data is its URL."""

    def __init__(self, markdown: str) -> None:
        super().__init__()
        self.blocks = markdown_blocks(markdown)
        self.links: list[str] = []
        self.buttons: list[Json] = []
        self.in_button = False
        for block in self.blocks:
            self.links += IMAGE.findall(block)
            self.feed(block.replace("<![", "&lt;!["))  # HTMLParser raises on an unknown marked section
            self.close()
            self.reset()  # an unclosed tag or comment must not hide the next block

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        attributes = dict(attrs)
        if tag == "tg-button":
            self.buttons.append({"text": "", "callback_data": attributes.get("data") or attributes.get("url") or ""})
            self.in_button = True
        elif tag in ("img", "video", "audio"):
            self.links.append(attributes.get("src") or "")

    def handle_data(self, data: str) -> None:
        if self.in_button:
            self.buttons[-1]["text"] += data

    def handle_endtag(self, tag: str) -> None:
        if tag == "tg-button":
            self.in_button = False


class FakeTelegram:
    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self.fault: Callable[[str], object] = lambda method: None  # runs before each call; may sleep or raise
        self.messages: list[Sent] = []
        self.calls: list[tuple[float, str, Json]] = []  # each accepted call: time.monotonic(), method, fields
        self.refusals: list[str] = []  # each call that broke a limit which a bot can know beforehand
        self.channels: list[Channel] = []
        self.proxied: list[str] = []  # the host named by each request that came as to a proxy
        self.toasts: list[str] = []
        self.updates: list[tuple[float, Json]] = []
        self.allowed_updates = list(UPDATE_LIFE)
        self.said: dict[int, Json] = {}  # the users' messages as they stand now, by id
        self.files: dict[str, bytes] = {}
        self.open_taps: set[str] = set()
        self.ids, self.update_ids = itertools.count(1), itertools.count(5000)
        self.newest_poll = object()
        self.last_offset, self.last_poll_at = -1, 0.0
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
        """Queue an update, unless the bot has excluded its kind. Pass one that was returned before to replay it."""
        with self.changed:
            update = {"update_id": next(self.update_ids)} | content
            if any(kind in update for kind in self.allowed_updates):
                self.updates.append((self.clock(), update))
                self.changed.notify_all()
            return update

    def envelope(self, message_id: int, chat: int, sender: Json) -> Json:
        chat_fields = {"id": chat, "type": "private"}
        return {"message_id": message_id, "date": int(self.clock()), "chat": chat_fields, "from": sender}

    def shown(self, message: Sent) -> Json:
        """Return one of the bot's messages, as the API gives it."""
        rich = {"blocks": [{"type": "paragraph", "text": message.rich}]} if message.rich else None
        content = present(text=message.text, entities=message.entities, rich_message=rich)
        return self.envelope(message.id, message.chat, BOT) | content

    def store(self, data: bytes, sized: bool = True) -> Json:
        file_id = f"file{next(self.ids)}"
        self.files[file_id] = data
        return {"file_id": file_id, "file_unique_id": file_id} | ({"file_size": len(data)} if sized else {})

    def send(self, user: int, reply_to: Sent | Json | None, **content: Any) -> Json:
        """Send a message. It may answer one of the bot's, or the update that brought one of the user's own."""
        message = self.envelope(next(self.ids), user, person(user)) | content
        if reply_to:
            message["reply_to_message"] = self.shown(reply_to) if isinstance(reply_to, Sent) else reply_to["message"]
        self.said[message["message_id"]] = message
        return self.push(message=message)

    def say(self, text: str, reply_to: Sent | Json | None = None, user: int = OWNER) -> Json:
        """Send a text. A client splits one that is too long, at its last break. Return the first part's update."""
        parts = []
        while units(text) > 4096:
            cut = next((at for gap in ("\n\n", "\n", " ") if (at := text.rfind(gap, 2048, 4096)) > 0), 4096)
            parts.append(text[:cut])
            text = text[cut:].lstrip()
        with self.changed:
            first, *_ = [self.send(user, reply_to, text=part) for part in (*parts, text)]
        return first

    def type(self, typed: str, reply_to: Sent | None = None) -> Json:
        """Send a text as a client does that turns Markdown's signs into entities."""
        text, entities = as_formatted(typed)
        return self.send(OWNER, reply_to, text=text, **present(entities=entities))

    def forward(self, **content: Any) -> Json:
        """Forward somebody else's message."""
        origin = {"type": "user", "date": int(self.clock()), "sender_user": person(STRANGER)}
        return self.send(OWNER, None, forward_origin=origin, **content)

    def sticker(self, emoji: str) -> Json:
        shape = {"type": "regular", "width": 512, "height": 512, "is_animated": False, "is_video": False}
        return self.send(OWNER, None, sticker=self.store(b"RIFF") | shape | {"emoji": emoji})

    def edit(self, update: Json, text: str | None = None) -> Json:
        """Change the text or caption that `update` brought. With no `text`, nothing visible changes: a reaction."""
        message_id = (update.get("message") or update["edited_message"])["message_id"]
        message = self.said[message_id] | {"edit_date": int(self.clock())}
        if text is not None:
            message["text" if "text" in message else "caption"] = text
        self.said[message_id] = message
        return self.push(edited_message=message)

    def upload(
        self,
        name: str,
        data: bytes,
        reply_to: Sent | None = None,
        user: int = OWNER,
        sized: bool = True,
        caption: str = "",
        album: str = "",
    ) -> Json:
        """Send a document: an article, or an image that keeps its name and its bytes."""
        document = self.store(data, sized) | present(file_name=name, mime_type=mimetypes.guess_type(name)[0])
        return self.send(user, reply_to, document=document, **present(caption=caption, media_group_id=album))

    def photo(
        self, data: bytes, reply_to: Sent | None = None, user: int = OWNER, caption: str = "", album: str = ""
    ) -> Json:
        """Send a photo, which has no name. Its widest size is `data`; the sizes come in order of bytes, not pixels.

        Photos and uploads with the same `album` are its parts, however far apart they are sent.
        """
        sizes = []
        for width, height in PHOTO_SIZES:
            content = data if (width, height) == PHOTO_SIZES[-1] else b"\xff\xd8 a smaller copy".ljust(width)
            sizes.append(self.store(content) | {"width": width, "height": height})
        sizes.sort(key=lambda size: size["file_size"])
        return self.send(user, reply_to, photo=sizes, **present(caption=caption, media_group_id=album))

    def album(
        self, photos: list[bytes], reply_to: Sent | None = None, user: int = OWNER, caption: str = ""
    ) -> list[Json]:
        """Send a whole album at once. Only its first part has the caption."""
        assert 2 <= len(photos) <= 10
        album = str(next(self.ids))
        with self.changed:
            first = self.photo(photos[0], reply_to, user, caption, album)
            return [first] + [self.photo(data, reply_to, user, album=album) for data in photos[1:]]

    def animation(self, name: str, data: bytes, reply_to: Sent | None = None, user: int = OWNER) -> Json:
        """Send a GIF, which arrives as a video, in both `animation` and `document`."""
        document = self.store(data) | {"file_name": name, "mime_type": "video/mp4"}
        animation = document | {"width": 320, "height": 240, "duration": 2}
        return self.send(user, reply_to, animation=animation, document=document)

    def service(self, user: int = OWNER, **content: Any) -> Json:
        """Send a service message, like `write_access_allowed={}`."""
        return self.send(user, None, **content)

    def pin(self, message: Sent, user: int = OWNER) -> Json:
        return self.service(user, pinned_message=self.shown(message))

    def tap(self, message: Sent, label: str = "", user: int = OWNER, data: str = "") -> Json:
        """Tap the button whose label contains `label`, or send any `data`, as a client can."""
        data = data or next(value for text, value in message.buttons.items() if label in text)
        shown = self.shown(message)
        if message not in self.messages:
            shown = self.envelope(message.id, message.chat, BOT) | {"date": 0}
        self.open_taps.add(query_id := str(next(self.ids)))
        query = {"id": query_id, "from": person(user), "chat_instance": "1", "message": shown, "data": data}
        return self.push(callback_query=query)

    def add_channel(self, name: str, id: int, can_post: bool = True, status: str = "administrator") -> Channel:
        """Add a channel, whose id is negative, like -1001234567890. What the bot sends there is in its `posts`."""
        assert id < 0
        channel = Channel(name.removeprefix("@"), id, can_post, status)
        self.channels.append(channel)
        return channel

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

    def read_entities(self, fields: Json) -> list[Json]:
        """Return the entities, with offsets into the text as it is shown, without its leading space."""
        text, entities = fields["text"], json.loads(fields.get("entities", "[]"))
        if not entities:
            return []
        boundaries = set(itertools.accumulate(map(units, text), initial=0))  # none is inside a surrogate pair
        for entity in entities:
            start, length = entity["offset"], entity["length"]
            self.check(length > 0 and {start, start + length} <= boundaries, "ENTITY_BOUNDS_INVALID")
            entity["offset"] = max(0, start - (units(text) - units(text.lstrip())))
        return entities

    def read_media(self, rich: Json, fields: Json) -> dict[str, bytes]:
        """Return the files of a rich message, each uploaded with the call or named by a file id."""
        media = {}
        for item in rich.get("media", []):
            source = item["media"]["media"]
            data = fields.get(source.removeprefix("attach://"), self.files.get(source))
            self.check(MEDIA_ID.fullmatch(item["id"]) and item["id"] not in media, "invalid media identifier")
            self.check(data is not None, "wrong file identifier/HTTP URL specified")
            if item["media"]["type"] == "photo" and len(data) > 10 * MIB:
                raise bad_request(f"file of size {len(data)} bytes is too big for a photo")
            if item["media"]["type"] == "photo" and not data.startswith(PHOTO_SIGNATURES):
                raise bad_request("IMAGE_PROCESS_FAILED")
            media[item["id"]] = data
        return media

    def find_channel(self, fields: Json) -> Channel | None:
        """Return the channel that `chat_id` names, or None for a user's chat."""
        chat_id = fields["chat_id"].lower()
        if chat_id.isdigit():
            return None
        for channel in self.channels:
            if chat_id in (f"@{channel.name.lower()}", str(channel.id)):
                if channel.status == "kicked":
                    raise ApiError(403, "Forbidden: bot was kicked from the channel chat")
                return channel
        raise bad_request("chat not found")

    def post(self, fields: Json, text: str, **content: Any) -> Json:
        channel = self.find_channel(fields)
        chat = channel.id if channel else int(fields["chat_id"])
        sent = Sent(next(self.ids), chat, text, self.read_rows(fields), **content)
        sent.editable = "force_reply" not in fields.get("reply_markup", "")
        sent.silent = fields.get("disable_notification") == "true"
        if channel is None:
            self.messages.append(sent)
            return self.shown(sent)
        if channel.status == "left":
            raise ApiError(403, "Forbidden: bot is not a member of the channel chat")
        if not channel.can_post:
            raise bad_request("need administrator rights in the channel chat")
        self.check(sent.editable, "inline keyboard expected")
        channel.posts.append(sent)
        return self.shown(sent) | {"chat": channel.chat, "sender_chat": channel.chat, "from": None}

    def api_getMe(self, fields: Json) -> Json:
        return BOT

    def api_setMyCommands(self, fields: Json) -> bool:
        for command in json.loads(fields["commands"]):
            self.check(command["command"].islower() and len(command["description"]) <= 256, "BOT_COMMAND_INVALID")
        return True

    def api_getUpdates(self, fields: Json) -> list[Json]:
        offset, limit = int(fields.get("offset", 0)), min(max(int(fields.get("limit", 100)), 1), 100)
        if offset == self.last_offset and self.clock() < self.last_poll_at + 0.5:
            limit = 1
        self.last_offset, self.last_poll_at = offset, self.clock()
        if "allowed_updates" in fields:  # it lasts until the next list, and spares the updates that already wait
            self.allowed_updates = json.loads(fields["allowed_updates"]) or list(UPDATE_LIFE)
        if self.updates and offset <= max(update["update_id"] for _, update in self.updates) + 11:
            self.updates = [(at, update) for at, update in self.updates if update["update_id"] >= offset]
        self.newest_poll = this_poll = object()
        self.changed.notify_all()

        def waiting() -> list[Json]:
            return [
                update
                for at, update in self.updates
                if any(kind in update and self.clock() - at <= life for kind, life in UPDATE_LIFE.items())
            ]

        self.changed.wait_for(lambda: waiting() or self.newest_poll is not this_poll, int(fields.get("timeout", 0)))
        if self.newest_poll is not this_poll:
            raise ApiError(409, "Conflict: terminated by other getUpdates request")
        return waiting()[:limit]

    def api_sendMessage(self, fields: Json) -> Json:
        text = self.read_text(fields, "message is too long")
        return self.post(fields, text, entities=self.read_entities(fields), preview=previews_links(fields))

    def api_sendRichMessage(self, fields: Json) -> Json:
        """A bot cannot tell what Telegram will make of a text, so a refusal of the content is not among `refusals`."""
        rich = json.loads(fields["rich_message"])
        self.check(rich.keys() & {"markdown", "html", "blocks"} == {"markdown"}, "this server takes Markdown only")
        markdown, media = rich["markdown"], self.read_media(rich, fields)
        if not markdown.strip():
            raise bad_request("RICH_MESSAGE_EMPTY")
        if len(markdown) > 32768:
            raise bad_request("RICH_MESSAGE_TEXT_TOO_LONG")
        parsed = RichText(markdown)
        if len(parsed.blocks) > 500:
            raise bad_request("RICH_MESSAGE_BLOCKS_TOO_MANY")
        if max(len(parsed.links), len(media)) > 50:
            raise bad_request("RICH_MESSAGE_MEDIA_TOO_MANY")
        for link in parsed.links:
            uploaded = MEDIA_LINK.fullmatch(link)
            if uploaded and uploaded[1] not in media:
                raise bad_request("RICH_MESSAGE_PHOTO_NO_MEDIA_FOUND")
            if not uploaded and not link.startswith(("http://", "https://")):  # a URL is taken on trust, not fetched
                raise bad_request("RICH_MESSAGE_PHOTO_URL_INVALID")
        if re.search(
            r"(?<!\\)\]\((?!<?(https?|tg)://)|(?m:^\[[^^\]][^\]]*\]: *+(?!<?https?://))", "\n".join(parsed.blocks)
        ):
            raise bad_request("RICH_MESSAGE_URL_INVALID")
        return self.post(fields, "", rich=markdown, media=media, rich_buttons=parsed.buttons)

    def api_sendDocument(self, fields: Json) -> Json:
        self.check(units(fields.get("caption", "")) <= 1024, "message caption is too long")
        file = fields[fields["document"].removeprefix("attach://")]
        return self.post(fields, fields.get("caption", ""), file=file)

    def api_editMessageText(self, fields: Json) -> Json:
        text, rows = self.read_text(fields, "MESSAGE_TOO_LONG"), self.read_rows(fields)
        entities, preview = self.read_entities(fields), previews_links(fields)
        place = (int(fields["message_id"]), int(fields["chat_id"]))
        message = next((it for it in reversed(self.messages) if (it.id, it.chat) == place), None)
        if message is None:
            raise bad_request("message to edit not found")
        self.check(message.editable, "message can't be edited")
        self.check(message.file is None, "there is no text in the message to edit")
        if (text, rows, entities, preview) == (message.text, message.rows, message.entities, message.preview):
            raise bad_request("message is not modified: specified new message content and reply markup are the same")
        message.text, message.rows, message.entities, message.preview = text, rows, entities, preview
        message.rich, message.media, message.rich_buttons = "", {}, []
        return self.shown(message)

    def api_answerCallbackQuery(self, fields: Json) -> bool:
        if fields["callback_query_id"] not in self.open_taps:
            raise bad_request("query is too old and response timeout expired or query ID is invalid")
        self.check(units(fields.get("text", "")) <= 200, "MESSAGE_TOO_LONG")
        self.open_taps.remove(fields["callback_query_id"])
        self.toasts.append(fields.get("text", ""))
        return True

    def api_getChat(self, fields: Json) -> Json:
        channel = self.find_channel(fields)
        chat = channel.chat if channel else {"id": int(fields["chat_id"]), "type": "private"}
        gifts = dict.fromkeys(GIFT_TYPES.split(), False)
        return chat | {"accent_color_id": 0, "max_reaction_count": 11, "accepted_gift_types": gifts}

    def api_getChatMember(self, fields: Json) -> Json:
        channel, user_id = self.find_channel(fields), int(fields["user_id"])
        if channel and channel.status == "left":
            raise bad_request("member list is inaccessible")
        if channel and user_id == BOT["id"]:
            rights = dict.fromkeys(OTHER_RIGHTS.split(), False) | {"can_post_messages": channel.can_post}
            return {"status": "administrator", "user": BOT} | rights
        return {"status": "member", "user": BOT if user_id == BOT["id"] else person(user_id)}

    def api_getFile(self, fields: Json) -> Json:
        file_id = fields["file_id"]
        if len(self.files[file_id]) > 20 * MIB:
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

    def read_path(self) -> list[str]:
        """A client that takes this server for its proxy sends the whole URL, and not just the path."""
        target = urlsplit(self.path)
        if target.netloc:
            self.server.telegram.proxied.append(target.netloc)
        return target.path.split("/")

    def do_POST(self) -> None:
        _, token, method = self.read_path()
        self.respond(token, method, self.read_fields())

    def do_GET(self) -> None:
        _, _, token, file_path = self.read_path()
        self.respond(token, "download", {"file_path": file_path})
