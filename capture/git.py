"""What git says of the code that a job runs."""

import subprocess
from contextlib import suppress
from pathlib import Path

import profdb


def git(*arguments: str, folder: Path | None = None) -> str:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise profdb.UsageError(f"git cannot be run: {error.strerror}.") from None
    if done.returncode:
        raise profdb.UsageError(f"git {arguments[0]}: {done.stderr.strip()[:300] or 'it failed'}")
    return done.stdout.strip()


def describe_checkout(folder: Path | None = None) -> tuple[str | None, dict[str, str]]:
    """The commit, and the labels `branch` and `dirty`. Nothing, outside a repository."""
    with suppress(profdb.UsageError):
        commit, branch = git("rev-parse", "HEAD", "--abbrev-ref", "HEAD", folder=folder).splitlines()
        is_dirty = git("--no-optional-locks", "status", "--porcelain", "--untracked-files=no", folder=folder)
        return commit, {"dirty": "true" if is_dirty else "false"} | ({} if branch == "HEAD" else {"branch": branch})
    return None, {}
