"""What `ratchet run` does."""

from contextlib import closing
from pathlib import Path

from ratchet.agent.controller import Controller
from ratchet.agent.iteration import Proposer
from ratchet.agent.report import summary
from ratchet.agent.run_folder import Run, RunFolder
from ratchet.agent.view import View, harmless
from ratchet.memory.history import History, default_home
from ratchet.tools.judge.explain import describe_plan
from ratchet.tools.judge.judge import open_judge
from ratchet.tools.target import load_target

EXIT_CODES = {"completed": 0, "failed": 1, "stopped": 130}


def run(path: Path, proposer: Proposer, *, iterations: int, device: str | None, runs_dir: Path, as_json: bool) -> int:
    target = load_target(path)
    with (
        View(stderr=as_json) as view,
        closing(History(default_home(), view.say)) as history,
        open_judge(target, device, view.progress) as judge,
    ):
        folder = RunFolder.create(runs_dir, target.name)
        judge.repository.save(folder.path / "snapshot")
        folder.write("preflight.log", judge.take_log())
        state = view.run = Run(
            run_dir=folder.path,
            target=target.folder,
            proposer=proposer.name,
            planned_iterations=iterations,
            setting=judge.setting,
            preflight=describe_plan(judge.plan, judge.hardware),
        )
        Controller(judge, proposer, history, folder, state, view).run()
    print(state.model_dump_json(exclude={"experiments"}) if as_json else harmless(summary(state)))
    return EXIT_CODES[state.status]
