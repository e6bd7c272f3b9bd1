from types import SimpleNamespace

from ratchet.agent.search.sources import SOURCE_CHARACTERS, choose_source

KERNEL = "def neighbour():\n    pass\n\n\ndef _kernel(x):\n    return x\n"
WRAPPER = (
    "from ops.z_kernel import _kernel\n\n\ndef attend(x):\n    return _kernel(x)\n\n\ndef other():\n    _kernel(0)\n"
)
TASK = "from wrapper import attend\n\n\ndef run(x):\n    return attend(x)\n"


def shown(make_repository, edit, files, used=("run", "attend", "_kernel")):
    repository = make_repository({"ratchet.toml": f"edit = {edit}", "task.py": TASK} | files)
    evaluator = SimpleNamespace(functions_used=lambda _: set(used))
    return choose_source(repository, evaluator, repository.original)


def test_a_protected_wrapper_is_shown_and_pointed_to(make_repository):
    source = shown(make_repository, ["ops"], {"ops/z_kernel.py": KERNEL, "wrapper.py": WRAPPER})
    assert list(map(str, source.entries)) == ["`attend` in wrapper.py, lines 4-5"]
    assert [text for _, text in source.parts] == [KERNEL.rstrip(), "def attend(x):\n    return _kernel(x)"]


def test_files_that_never_run_do_not_crowd_out_the_wrapper(make_repository):
    padding = "#" * (SOURCE_CHARACTERS - 100)
    files = {"ops/a.py": f"{padding}\ndef unused():\n    pass\n", "ops/z_kernel.py": KERNEL}
    source = shown(make_repository, ["ops", "wrapper.py"], files | {"wrapper.py": WRAPPER + padding * 2})
    titles = [title for title, _ in source.parts]
    assert titles[:2] == ["`attend` in wrapper.py, lines 4-5", "ops/z_kernel.py"] and "ops/a.py" in titles[2]


def test_a_namesake_of_the_method_that_runs_takes_no_room(make_repository):
    body = "#" * SOURCE_CHARACTERS
    layers = (
        f"class Norm:\n    def forward(self): ...\n\n\nclass Block:\n    def forward(self):\n{body}\n        pass\n"
    )
    used = ["forward", "Norm.forward"]
    ((_, text),) = shown(make_repository, ["layers.py"], {"layers.py": layers}, used).parts
    assert text.endswith("...\n\n\n[lines 5-8: code that this task does not run]")


def test_an_excerpt_keeps_the_constructor_and_the_classes_that_running_code_needs(make_repository):
    needed = (
        "class Base:\n    eps = 1\n    def save(self): ...\n"
        "class Config:\n    width = 2\n    def save(self): ...\n"
        "class Norm(Base):\n    def __init__(self): self.weight = 3\n    def forward(self): return Config.width\n"
    )
    layers = f"{needed}class Block:\n    size = '{'4' * SOURCE_CHARACTERS}'\n    def __init__(self): ...\n"
    ((_, text),) = shown(make_repository, ["layers.py"], {"layers.py": layers}, ["forward", "Norm.forward"]).parts
    assert all(line in text for line in ["eps = 1", "width = 2", "self.weight = 3"])
    assert "Block" not in text and "save" not in text


def test_a_captured_method_is_told_from_its_namesakes(make_repository):
    layers = "class Norm:\n    def forward(self): ...\n\n\nclass Block:\n    def forward(self): ...\n"
    task = "import layers\n\n\ndef run(self):\n    return layers.Block.forward(self)\n"
    source = shown(make_repository, ["layers.py"], {"layers.py": layers, "task.py": task}, used=["forward"])
    assert list(map(str, source.entries)) == ["`Block.forward` in layers.py, lines 6-6"]


def test_an_excerpt_leaves_out_a_function_whose_namesake_ran_in_another_file(make_repository):
    kernel = f"{KERNEL}\n\ndef attend(x):\n    return '{'4' * SOURCE_CHARACTERS}'\n"
    files = {"ops/z_kernel.py": kernel, "wrapper.py": WRAPPER}
    source = shown(make_repository, ["ops"], files, used=["attend", "wrapper.py:attend", "_kernel"])
    assert "def _kernel(x):\n    return x" in dict(source.parts)["ops/z_kernel.py"]


def test_a_namesake_in_another_file_is_not_taken_for_a_caller(make_repository):
    files = {"ops/z_kernel.py": KERNEL, "wrapper.py": WRAPPER, "other_model.py": WRAPPER}
    source = shown(make_repository, ["ops"], files, used=["attend", "wrapper.py:attend", "_kernel"])
    assert list(map(str, source.entries)) == ["`attend` in wrapper.py, lines 4-5"]
    assert not any("other_model" in title for title, _ in source.parts)
