"""The commits between two others, and a copy of the repository in which to run them."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import profdb
from profdb.capture.git import git

_MOST_COMMITS = 5000


def resolve(name: str) -> str:
    git("rev-parse", "--git-dir")
    try:
        return git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    except profdb.UsageError:
        raise profdb.UsageError(f"This repository has no commit {name[:80]!r}.") from None


def parents_between(good: str, bad: str) -> dict[str, list[str]]:
    """The commits that only `bad` has, each after its parents."""
    if good == bad or git("rev-list", "-1", f"{bad}..{good}"):
        raise profdb.UsageError("GOOD must be an ancestor of BAD. `git merge-base GOOD BAD` gives one.")
    lines = git("rev-list", "--topo-order", "--reverse", "--parents", f"{good}..{bad}").splitlines()
    if len(lines) > _MOST_COMMITS:
        raise profdb.UsageError(
            f"There are {len(lines):,} commits between the two, and the limit is {_MOST_COMMITS:,}."
        )
    return {commit: parents for commit, *parents in map(str.split, lines)}


def subject(commit: str) -> str:
    return git("log", "-1", "--format=%s", commit)


class WorkTree:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._prefix = git("rev-parse", "--show-prefix")

    def check_out(self, commit: str) -> Path:
        """Returns the folder that corresponds to the user's present one."""
        git("checkout", "--quiet", "--force", "--detach", commit, folder=self.root)
        git("clean", "-dfxq", folder=self.root)
        (self.root / self._prefix).mkdir(parents=True, exist_ok=True)
        return self.root / self._prefix


@contextmanager
def work_tree() -> Iterator[WorkTree]:
    """A clone that borrows the repository's objects. Unlike `git worktree`, it writes nothing into that."""
    with tempfile.TemporaryDirectory(prefix="profdb-bisect-", ignore_cleanup_errors=True) as folder:
        git("clone", "--quiet", "--shared", "--no-checkout", git("rev-parse", "--show-toplevel"), folder)
        yield WorkTree(Path(folder))
