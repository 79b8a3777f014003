"""Run a peer that dev/bench.py compares DVLAW with: a plain scheduler or a bare bot, each in its own process.

bench_peers.py scheduler DATABASE CLONE   publishes a post at each Unix time that it reads
bench_peers.py bot API_URL TOKEN          answers and edits, and nothing else
"""

import asyncio
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path


def publish(clone: str) -> None:
    """Publish a post as a simple script would: pull, write, add, commit and push."""
    git = ["git", "-C", clone, "-c", "user.name=Author", "-c", "user.email=author@example.com"]
    subprocess.run([*git, "pull", "--quiet"], check=True)
    post = Path(clone, "content/posts", f"{time.time_ns()}.md")
    post.write_text("---\ntitle: A post\n---\n\nSome words.\n")
    for step in (["add", str(post)], ["commit", "--quiet", "--message", "Publish"], ["push", "--quiet"]):
        subprocess.run([*git, *step], check=True)


def scheduler(database: str, clone: str) -> None:
    from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
    from apscheduler.schedulers.background import BackgroundScheduler

    jobs = BackgroundScheduler(jobstores={"default": SQLAlchemyJobStore(f"sqlite:///{database}")}, timezone=UTC)
    jobs.start()
    print("ready", flush=True)
    for line in sys.stdin:
        jobs.add_job(publish, "date", [clone], run_date=datetime.fromtimestamp(float(line), UTC))


def bot(api_url: str, token: str) -> None:
    from aiogram import Bot, Dispatcher
    from aiogram.client.session.aiohttp import AiohttpSession
    from aiogram.client.telegram import TelegramAPIServer
    from aiogram.types import CallbackQuery, InlineKeyboardButton, InlineKeyboardMarkup, Message

    dispatcher = Dispatcher()
    keyboard = InlineKeyboardMarkup(inline_keyboard=[[InlineKeyboardButton(text="tap", callback_data="tap")]])

    @dispatcher.message()
    async def on_message(message: Message) -> None:
        await message.answer("Done", reply_markup=keyboard)

    @dispatcher.callback_query()
    async def on_tap(query: CallbackQuery) -> None:
        await query.answer()
        await query.message.edit_text(query.id, reply_markup=keyboard)

    asyncio.run(dispatcher.start_polling(Bot(token, AiohttpSession(api=TelegramAPIServer.from_base(api_url)))))


if __name__ == "__main__":
    {"scheduler": scheduler, "bot": bot}[sys.argv[1]](*sys.argv[2:])
