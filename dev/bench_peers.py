"""What dev/bench.py measures DVLAW against. Each runs as a process of its own.

bench_peers.py scheduler DATABASE STORED_JOBS   reads lines of "JOB UNIX_TIME PATH", and schedules each
bench_peers.py bot API_URL TOKEN                answers and edits, and nothing else
"""

import asyncio
import pickle
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path


def publish(clone: str) -> None:
    """The usual way."""
    git = ["git", "-C", clone, "-c", "user.name=Author", "-c", "user.email=author@example.com"]
    subprocess.run([*git, "pull", "--quiet"], check=True)
    post = Path(clone, "posts", f"{time.time_ns()}.md")
    post.write_text("---\ntitle: A post\n---\n\nSome words.\n")
    for step in (["add", str(post)], ["commit", "--quiet", "--message", "Publish"], ["push", "--quiet"]):
        subprocess.run([*git, *step], check=True)


def note_time(file: str) -> None:
    now = time.time()
    with open(file, "a") as times:
        print(now, file=times)


def scheduler(database: str, stored_jobs: str) -> None:
    from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
    from apscheduler.schedulers.background import BackgroundScheduler

    store = SQLAlchemyJobStore(f"sqlite:///{database}")
    jobs = BackgroundScheduler(jobstores={"default": store}, timezone=UTC)
    jobs.start()
    far = datetime.now(UTC) + timedelta(days=300)
    state = pickle.dumps(jobs.add_job(note_time, "date", ["unused"], run_date=far).__getstate__())
    with store.engine.begin() as connection:
        for number in range(int(stored_jobs)):
            row = {"id": str(number), "next_run_time": far.timestamp() + number, "job_state": state}
            connection.execute(store.jobs_t.insert(), row)
    print("ready", flush=True)
    for line in sys.stdin:
        job, at, path = line.split()
        jobs.add_job(globals()[job], "date", [path], run_date=datetime.fromtimestamp(float(at), UTC))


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
