"""Hand DVLAW the posts of some blogs, and count its questions, refusals and changes by cause.

    python dev/nagging.py [-v] [--posts N] CLONE...

Each post is first taken out of a scratch copy of its site.
It is then scheduled for tomorrow from a new home, so no answer is remembered. Questions are answered as in replay.py,
which also says how to name another DVLAW. Nothing is published, and nothing of the site's is built or run.
A post is changed if markdown-it-py renders other words from it, a doubled title apart.
"""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from markdown_it import MarkdownIt

from replay import ESCAPES, TARGET, Author, Page, author_of, say_skipped

KINDS = {
    "doubt": "got a doubt",
    "folder": "got the folder question",
    "twin": "were taken for another post",
    "refused": "were refused",
    "changed": "were changed",
    "escaped": "had braces escaped",
}
NOT_SEEN = re.compile(f"(?s){ESCAPES}|<!--.*?-->")
PARTICULARS = r"“[^”]*”|\{[{%].*?[%}]\}|<[^<>]*>|[^\s,]*(?:/|\w\.\w)[^\s,]*[^\s,.]|\(\w{4}\)|\d+"


def words_seen(body: str) -> list[str]:
    return re.sub(r"<[^<>]*>", " ", MarkdownIt().render(re.sub(TARGET, "", NOT_SEEN.sub("", body)))).split()


def causes(said: str) -> set[str]:
    """Return each line of an answer, without the names and numbers that are the post's own."""
    lines = (re.sub(r"^Line \d+: | \(The clone lacks .*", "", line) for line in said.splitlines())
    return {
        re.sub(r"…([ ,]*…)+", "…", re.sub(PARTICULARS, "…", it))[:100] for it in lines if re.match(r"(?!…|and \d)", it)
    }


def outcome(author: Author, post: str) -> dict[str, str]:
    """Hand in a post, and return what DVLAW said for each outcome: a question, a refusal or a change."""
    blog = author.blog
    author.take_out([post])
    article, questions, refusal = author.hand_in(post, "--at", "tomorrow 12:00")
    if refusal:
        return questions | {"refused": refusal}
    shown = author.dvlaw("show", str(article["id"]))
    if shown.returncode:
        return questions | {"refused": shown.stderr}
    old, new = blog.pages[post].body, Page(shown.stdout, blog.generator).body
    if words_seen(new) not in (words_seen(old), words_seen(re.sub(r"\A\s*(#+ .*|.*\n==+)", "", old))):
        return questions | {"changed": ""}
    return questions | ({"escaped": ""} if any(new.count(it) > old.count(it) for it in ("{% raw", "/*")) else {})


def outcomes(clone: Path, cap: int) -> Iterator[tuple[str, dict[str, str]]]:
    with author_of(clone) as author:
        posts = [*author.blog.posts][::-1]
        count = min(cap or len(posts), len(posts))
        for post in (posts[number * len(posts) // count] for number in range(count)):
            yield post, outcome(author, post)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clones", nargs="+", type=Path, metavar="CLONE", help="a git clone or bare repository")
    parser.add_argument("-v", action="store_true", help="print a line for each question, refusal or change")
    parser.add_argument("--posts", type=int, default=0, metavar="N", help="at most N a blog, spread over its years")
    options, results, blogs = parser.parse_intermixed_args(), [], 0
    if options.posts < 0:
        parser.error("--posts cannot be negative")
    for clone in options.clones:
        try:
            for post, result in outcomes(clone, options.posts):
                results.append(result)
                for kind, said in result.items() if options.v else ():
                    print(kind, clone, post, " ".join(said.split()), sep="\t", flush=True)
            blogs += 1
        except Exception as error:  # one strange repository must not stop the others
            say_skipped(clone, error)

    def share(count: int, what: str) -> None:
        print(f"{count:6,} {count / len(results):6.1%}  {what}")

    print(f"{len(results):,} posts, from {blogs} of {len(options.clones)} blogs")
    if results:
        share(sum(bool(it.keys() & {"doubt", "folder", "twin"}) for it in results), "got a doubt or a question")
        for kind, what in KINDS.items():
            share(len(answers := [it[kind] for it in results if kind in it]), what)
            by_cause = Counter(cause for said in answers if kind in ("doubt", "refused") for cause in causes(said))
            for cause, count in by_cause.most_common():
                share(count, f"    {cause}")
    return int(blogs < len(options.clones))


if __name__ == "__main__":
    sys.exit(main())
