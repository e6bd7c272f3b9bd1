import pytest

from ratchet.memory.errors import RatchetError
from ratchet.tools.patching import replace_text
from ratchet.tools.repository import Repository
from ratchet.tools.target import load_target
from tests.support import FILES, KERNEL, commit_all, fingerprint, git, write_files


def test_a_snapshot_holds_uncommitted_work_and_changes_nothing(make_target, tmp_path):
    folder = commit_all(make_target({".gitignore": "*.log\n", "gone.py": ""}))
    commit_all(write_files(folder / "third_party" / "lib", {"lib.h": "// header\n"}))
    write_files(folder, {"kernel.py": KERNEL + "# edited\n", "new.py": "", "run.log": "", ".env": "KEY=1"})
    write_files(folder, {"env/pyvenv.cfg": "", "env/lib/big.py": ""})
    (folder / "gone.py").unlink()
    before = fingerprint(folder)
    repository = Repository(load_target(folder), tmp_path / "repository")
    assert set(repository.modes(repository.original)) == {*FILES, ".gitignore", "new.py", "third_party/lib/lib.h"}
    assert repository.read(repository.original, "kernel.py").endswith("# edited\n")
    assert fingerprint(folder) == before


def test_bytes_survive_whatever_the_attributes_say(make_repository):
    repository = make_repository({".gitattributes": "* text=auto eol=lf\n", "kernel.py": b"# caf\xe9\r\nx = 1\r\n"})
    commit = replace_text(repository, repository.original, "kernel.py", "x = 1", "x = 2\ny = 3")
    assert repository.read(commit, "kernel.py").encode(errors="surrogateescape") == b"# caf\xe9\r\nx = 2\r\ny = 3\r\n"


@pytest.mark.parametrize("subfolder", [".", "ops/my kernel"])
def test_a_mail_applies_with_git_am_in_the_users_repository(tmp_path, subfolder):
    folder = write_files(tmp_path / "project" / subfolder, FILES)
    commit_all(tmp_path / "project")
    repository = Repository(load_target(folder), tmp_path / "repository")
    commit = replace_text(repository, repository.original, "kernel.py", "= 8", "= 1")
    (tmp_path / "1.patch").write_text(repository.mail(repository.original, commit, "One pass\n\nWhy.\n"))
    git(tmp_path / "project", "am", tmp_path / "1.patch")
    assert (folder / "kernel.py").read_text() == KERNEL.replace("= 8", "= 1")
    assert git(folder, "log", "-1", "--format=%s") == "One pass\n"


@pytest.mark.parametrize(
    ("files", "words"),
    [({"ratchet.toml": 'edit = ["*.cu"]'}, "matches no file"), ({".gitignore": "kernel.py"}, "git ignores")],
)
def test_edit_must_name_something_that_is_copied(make_repository, files, words):
    with pytest.raises(RatchetError, match=words):
        make_repository(files)
