"""Ratchet's own git repository: a snapshot of the target, and a commit for every draft.

The user's folder is only ever read. Drafts are made and read through git alone, so no path can lead out of the tree.
"""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from ratchet.memory.errors import RatchetError

from .git import git
from .rejection import Rejection
from .target import Target

Changes = Mapping[str, str | None]
"""New contents by path; None deletes the file."""

REGULAR_MODES = ("100644", "100755")
VERBATIM = "* -text -eol -filter -ident -working-tree-encoding\n"
NEVER_COPIED = ("__pycache__/", ".venv/", ".env", ".env.*")
LANGUAGES = {".hip": "hip", ".cu": "cuda", ".cuh": "cuda", ".cpp": "c++", ".cc": "c++", ".hpp": "c++", ".c": "c"}


class Repository:
    def __init__(self, target: Target, folder: Path) -> None:
        self.target, self.folder = target, folder
        self.modes = lru_cache(maxsize=8)(self._modes)
        self.prefix = git(target.repo, "rev-parse", "--show-prefix").rstrip("\n") if _is_tracked(target.repo) else ""
        """Where `repo` lies within the user's own repository."""
        folder.mkdir()
        git(folder, "init", "--bare", "--template=")
        (folder / "info").mkdir()
        (folder / "info" / "attributes").write_text(VERBATIM)
        self.original = self._snapshot()
        self._check_globs()

    def read(self, commit: str, path: str) -> str | None:
        return git(self.folder, "cat-file", "blob", f"{commit}:{path}") if path in self.modes(commit) else None

    def editable(self, commit: str) -> dict[str, str]:
        """The text files that a patch may touch, with their contents."""
        paths = [path for path, mode in self.modes(commit).items() if mode in REGULAR_MODES]
        texts = {path: self.read(commit, path) or "" for path in paths if self.target.may_edit(path)}
        return {path: text for path, text in texts.items() if "\0" not in text}

    def languages(self) -> list[str]:
        return sorted(
            {
                ("triton" if "triton" in text else "pytorch") if path.endswith(".py") else LANGUAGES[Path(path).suffix]
                for path, text in self.editable(self.original).items()
                if path.endswith((".py", *LANGUAGES))
            }
        )

    def grep(self, commit: str, pattern: str, under: str) -> list[str]:
        found = git(self.folder, "grep", "-nIE", "-e", pattern, commit, "--", *filter(None, [under]), check=False)
        return [line.removeprefix(f"{commit}:") for line in found.splitlines()]

    def commit(self, parent: str, changes: Changes) -> str:
        """Refuses the commit if what really changed, whatever a patch's headers said, is protected."""
        modes, entries = self.modes(parent), []
        for path, text in changes.items():
            self.check_editable(parent, path)
            if text is None:
                entries.append(f"0 {'0' * len(parent)}\t{path}\0")
            else:
                blob = git(self.folder, "hash-object", "-w", "--stdin", stdin=text).strip()
                entries.append(f"{modes.get(path, REGULAR_MODES[0])} {blob}\t{path}\0")
        index = str(self.folder / "draft-index")
        git(self.folder, "read-tree", parent, GIT_INDEX_FILE=index)
        git(self.folder, "update-index", "-z", "--index-info", stdin="".join(entries), GIT_INDEX_FILE=index)
        tree = git(self.folder, "write-tree", GIT_INDEX_FILE=index).strip()
        commit = git(self.folder, "commit-tree", tree, "-p", parent, "-m", "Draft").strip()
        for path in self.changed(parent, commit):
            self.check_editable(parent, path)
        return commit

    def check_editable(self, commit: str, path: str) -> None:
        parts = path.split("/")
        if {"", "..", ".git"} & {part.lower() for part in parts} or not self.target.may_edit(path):
            allowed = ", ".join(self.target.config.edit)
            raise Rejection("protected", f"{path} is protected. A patch may change {allowed}, but no test or task.")
        if self.modes(commit).get(path, REGULAR_MODES[0]) not in REGULAR_MODES:
            raise Rejection("protected", f"{path} is a symbolic link, which a patch may not change or write through.")

    def changed(self, base: str, commit: str) -> list[str]:
        return git(self.folder, "diff-tree", "-r", "-z", "--name-only", base, commit).split("\0")[:-1]

    def content_id(self, commit: str) -> str:
        """Equal for commits with the same files."""
        return git(self.folder, "rev-parse", f"{commit}^{{tree}}").strip()

    def diff(self, base: str, commit: str) -> str:
        return git(self.folder, "diff-tree", "-p", base, commit)

    def mail(self, base: str, commit: str, message: str) -> str:
        """The change as one patch for `git am`, with paths as the user's own repository sees them."""
        squashed = git(self.folder, "commit-tree", self.content_id(commit), "-p", base, stdin=message).strip()
        prefixes = (f"--src-prefix=a/{self.prefix}", f"--dst-prefix=b/{self.prefix}")
        return git(self.folder, "format-patch", "-1", "--stdout", "--no-signature", "--no-renames", *prefixes, squashed)

    def _modes(self, commit: str) -> dict[str, str]:
        entries = git(self.folder, "ls-tree", "-r", "-z", commit).split("\0")[:-1]
        return {entry.partition("\t")[2]: entry[:6] for entry in entries}

    def _snapshot(self) -> str:
        source = self.target.repo
        paths = "".join(f"{path.relative_to(source)}\0" for path in self._files(source))
        where = ("--git-dir", self.folder, "--work-tree", source)
        git(source, *where, "update-index", "--add", "-z", "--stdin", stdin=paths)
        tree = git(self.folder, "write-tree").strip()
        (self.folder / "index").unlink(missing_ok=True)
        # With fixed dates, the same files give the same commit in every run.
        dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")
        return git(self.folder, "commit-tree", tree, "-m", "Original", stdin="", check=True, **dates).strip()

    def _files(self, folder: Path) -> list[Path]:
        """What git tracks there or would offer to, uncommitted edits and submodules included."""
        listing = ["ls-files", "-z", "--others", "--exclude-standard", *(f"--exclude={name}" for name in NEVER_COPIED)]
        if _is_tracked(folder):
            names = git(folder, *listing, "--cached")
        else:
            names = git(folder, "--git-dir", self.folder, "--work-tree", folder, *listing)
        paths = [folder / name for name in dict.fromkeys(names.split("\0")[:-1])]
        environments = tuple(f"{path.parent}/" for path in paths if path.name == "pyvenv.cfg")
        files = []
        for path in paths:
            if path.is_dir() and not path.is_symlink():
                files += self._files(path)
            elif (path.is_symlink() or path.is_file()) and not str(path).startswith(environments):
                files.append(path)
        return files

    def _check_globs(self) -> None:
        target = self.target
        for glob in target.config.edit:
            if (target.repo / glob).is_file() and glob not in self.modes(self.original):
                raise RatchetError(
                    f"{target.config_path}: `edit` names {glob}, which git ignores; track it, or drop it"
                )
        if not self.editable(self.original):
            mend = (
                f"name the kernel's source, relative to {target.repo}; the task, the config and the test do not count"
            )
            raise RatchetError(f"{target.config_path}: `edit` matches no file that may be patched; {mend}")


def _is_tracked(folder: Path) -> bool:
    """Whether the folder is part of a git checkout, and not merely lying inside one."""
    return bool(git(folder, "ls-files", "-z", check=False))
