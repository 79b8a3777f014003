"""Print how the reader takes a message: its mentions, its best drafts with the weight of each word, and its readings.

    python dev/readings.py [--queue FILE] [--reply N] MESSAGE...

The articles are those of a queue in dev/conversations/, and the card of the last one has just come. With --reply, each
message answers the card of that article. To mend a miss, find the words that weigh for the wrong verb or against the
right one, and add a sentence that has them to the right verb's `examples` in dvlaw.py, or to REMARKS in
schedule_grammar.py.
"""

from __future__ import annotations

import argparse
import json
import sys
from datetime import datetime
from functools import partial
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from dvlaw import wordings
from schedule_grammar import (
    Clause,
    Line,
    Mention,
    Message,
    Talk,
    Title,
    features_of,
    find_mentions,
    read_message,
    weigh,
)

QUEUE = Path(__file__).resolve().parent / "conversations" / "cases.queue.json"


def talk_of(file: Path, reply: int = 0) -> Talk:
    """Return the talk just after the card of a queue's last article has come, or that of a reply to a card."""
    queue = json.loads(file.read_text("utf-8"))
    zone = ZoneInfo(queue["zone"])
    now = datetime.fromisoformat(queue["now"]).replace(tzinfo=zone)
    titles = []
    for number, article in enumerate(queue["articles"], 1):
        state = article["state"]
        at = now.replace(hour=9) if state == "published" else None
        if state[0].isdigit():
            state, at = "scheduled", datetime.fromisoformat(state).replace(tzinfo=zone)
        about = " ".join([*article.get("tags", ()), article["text"]])
        titles.append(Title(number, article["title"], article["file"], state, at, about))
    return Talk(now, zone, wordings(), titles, reply or len(titles), "reply" if reply else "sure")


def show_mention(message: Message, mention: Mention) -> str:
    meaning = mention.words or " or ".join(" ".join(f"#{number}" for number in pick.ids) for pick in mention.picks)
    traits = [name for name, value in mention._asdict().items() if value is True]
    typed = message.typed(mention.start, mention.end)
    return f"{mention.worth:6.1f}  {mention.role:6} “{typed}” {meaning} {' '.join(traits)}".rstrip()


def show_clause(message: Message, clause: Clause) -> str:
    """Return a clause's verb and score, and what each of its words weighs for that verb."""
    weight = partial(message.lexicon.weight, clause.verb.name)
    features = features_of(clause.layout.keys)
    weights = (f"{word} {weight(before, word):+.1f}" for before, word in pairwise(features))
    exact = ", exact" * clause.is_exact
    return f"{clause.verb.name} {clause.score:.1f} (mentions {clause.layout.worth:.1f}{exact}): {', '.join(weights)}"


def show_line(line: Line) -> str:
    parts = [line.verb, line.article_id and f"#{line.article_id}", line.words, line.when and f"when {line.when}"]
    return " ".join(filter(None, parts)) + " (plain)" * line.is_plain


def explain(text: str, talk: Talk) -> str:
    """Return all three steps of reading a message, as text."""
    intent = read_message(text, talk)
    if intent.topic == "too long":
        return f"> {text}\ntoo long"
    message = Message(text, talk)
    mentions = find_mentions(message)
    lines = [f"> {text}", "mentions:", *(show_mention(message, mention) for mention in mentions), "drafts:"]
    for draft in weigh(message, mentions):
        lines.append(f"{draft.score:6.1f}  " + "\n        ".join(show_clause(message, each) for each in draft.clauses))
    lines.append(f"{intent.kind} {intent.topic}".strip() + ":")
    for reading in intent.readings:
        unused = f"; unused: {' | '.join(reading.unused)}" if reading.unused else ""
        lines.append(f"{reading.score:6.1f}  {'; '.join(map(show_line, reading.lines))}{unused}")
    lines.append(f"articles: {list(intent.articles)}, time: “{intent.when}”, may stop: {intent.may_stop}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("messages", nargs="+", metavar="MESSAGE")
    parser.add_argument(
        "--queue", type=Path, default=QUEUE, metavar="FILE", help="a queue, as dev/conversations/ has them"
    )
    parser.add_argument("--reply", type=int, default=0, metavar="N", help="the article whose card is replied to")
    options = parser.parse_args()
    talk = talk_of(options.queue, options.reply)
    print("\n\n".join(explain(text, talk) for text in options.messages))


if __name__ == "__main__":
    main()
