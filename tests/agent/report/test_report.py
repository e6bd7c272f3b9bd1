import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from ratchet.agent.report import summary, write_reports
from ratchet.memory.errors import RatchetError
from ratchet.tools.evaluator.interface import Baseline
from ratchet.tools.execution.start_up import FRESH_NOTE, UNFROZEN_NOTE
from ratchet.tools.judge.command_target import RATES
from tests.agent.runs import attempt, command, start_run, timing
from tests.support import diff

HOSTILE = "</pre><script>alert(1)</script><img src=//x> [a](//x) ![b](//x) | `c` @me \x1b[2J\n# d"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.ids, self.links, self.text = set(), set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.ids |= {value for name, value in attributes if name == "id"}
        self.links |= {value for name, value in attributes if name == "href" and tag == "a"}

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def report(tmp_path):
    def write(experiments, **fields):
        folder, run = start_run(tmp_path, tmp_path / "runs")
        patches = [f"patches/{number:04}-x.patch" for number in range(1, len(experiments) + 1)]
        run = run.model_copy(update={"experiments": experiments} | fields)
        run.patches = patches[: run.accepted]
        (folder.path / "iteration-001").mkdir()
        notes = [{"reply": {"content": HOSTILE}}, {"tool": "bench", "arguments": {}, "result": HOSTILE}]
        folder.write("iteration-001/transcript.jsonl", "\n".join(map(json.dumps, notes)) + '\n{"cut')
        write_reports(folder, run)
        return *((folder.path / name).read_text() for name in ("report.html", "REPORT.md")), summary(run)

    return write


def test_text_from_models_and_kernels_stays_text(report):
    words = dict.fromkeys(("summary", "hypothesis", "lesson", "diagnosis", "diagnosis_after", "isa"), HOSTILE)
    win = attempt(1, diff="diff --git a/k.py b/k.py\nindex 1..2\n" + diff("8", HOSTILE), **words)
    win = win.model_copy(update={"verdict": win.verdict.model_copy(update={"warnings": [HOSTILE]})})
    for experiments in ([win], [attempt(1, "not_faster", 0.9, diff=HOSTILE, **words)]):
        forms = report(experiments, note=HOSTILE, proposer=HOSTILE, preflight=[HOSTILE])
        page, markdown = Page(forms[0]), Page(MarkdownIt("js-default", {"html": True}).render(forms[1]))
        assert page.text.count("<script>alert(1)</script>") > 8 and "<script>alert(1)" in markdown.text
        assert not (page.tags | markdown.tags) & {"script", "img"} and not markdown.links
        assert "\x1b" not in forms[0] + forms[1] and "@me" not in markdown.text


def test_a_win_is_set_beside_its_rivals_by_the_ratio_that_was_measured(report):
    drifted = Baseline(shape={"n": 1}, incumbent_us=100, eager_us=300, compiled_us=80, roofline_us=50)
    forms = report([attempt(1, speedup=2.0)], overall=timing(2.0), baselines=[drifted])
    assert "| 100.0 | 50.00 | 150.0 | 40.00 | 25.00 |" in forms[1]
    assert all("torch.compile is still 1.25" in form for form in forms)


def test_rivals_show_their_memory_and_whether_they_are_less_exact(report):
    baseline = Baseline(
        shape={"n": 1},
        incumbent_us=50,
        eager_us=300,
        tf32_us=40,
        vendor_us=60,
        vendor="cu|DNN",
        peak_bytes={"incumbent": 1 << 20, "eager": 3 << 30},
        errors={"incumbent": 1e-7, "eager": 1.5e-7, "tf32": 4e-4},
    )
    forms = report([attempt(1, speedup=2.0)], overall=timing(2.0), baselines=[baseline])
    assert "| PyTorch eager | Eager with TF32 | Vendor (cu\\|DNN) |" in forms[1]
    assert "| 100.0 | 50.00 (1.0 MiB) | 300.0 (3.0 GiB) | 40.00 | 60.00 | 2.00" in forms[1]
    assert all("as fast as the result, but is less exact" in form for form in forms)
    for form in forms[:2]:
        assert "3.0 GiB" in form
        assert "Eager with TF32 is less exact than the result: its error is 0.0004, against 1e-07" in form
        assert "PyTorch eager is less exact" not in form


def test_a_result_beyond_its_roofline_gets_no_share_of_it(report):
    def page(roofline_us):
        baseline = Baseline(shape={"n": 1}, incumbent_us=50, roofline_us=roofline_us)
        return report([attempt(1, speedup=2.0)], overall=timing(2.0), baselines=[baseline])[0]

    assert "Of the roofline" in page(40)
    beyond = page(183)
    assert "Of the roofline" not in beyond and "the roofline is wrong" in beyond


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"overall": timing(3.0)}, None),
        ({}, None),  # one step's own measurement is the total
        ({"overall": timing(1.0)}, "does not confirm a gain"),
        ({"overall": timing(2.0)}, "intervals do not meet"),
        ({"overall": timing(3.0).model_copy(update={"latency_interval": (0.9, 1.1)})}, "waits for each call"),
        ({"overall": timing(3.0).model_copy(update={"shapes": timing(0.9).shapes})}, "slower than the original"),
        ({"status": "failed", "note": "Trust nothing."}, "Trust nothing."),
        ({"status": "running"}, "had not ended"),
        ({"overall": timing(3.0).model_copy(update={"interval": (2, 4)})}, "interval is wide"),
        ({"overall": timing(3.0), "baselines": [Baseline(shape={}, incumbent_us=1, roofline_us=2)]}, "the roofline,"),
        ({"preflight": ["Not checked at n=1."]}, "Not checked at n=1."),
    ],
)
def test_what_to_be_wary_of_is_in_every_form(report, fields, words):
    for form in report([attempt(1)], **fields):
        assert (words in form.partition("Be wary")[2]) if words else ("Be wary" not in form)


def test_a_run_with_no_win_says_what_was_learned(report):
    attempts = [attempt(1, "not_faster", 0.98, lesson="Loads were not the limit."), attempt(2, "crashed", None)]
    for form in report(attempts)[:2]:
        assert "No patch was accepted." in form and "Loads were not the limit." in form and "1 crashed" in form
        assert "ratchet verify" not in form and "git am" not in form
    assert "accepted yet" in report([], status="running", setting=None)[0]


def test_a_long_runs_report_stops_growing_and_its_links_lead_somewhere(report):
    def long_run(length):
        large = {"diff": "+x = 1\n" * 50_000, "summary": "word " * 1000}
        return [attempt(n, *(("faster", 1.1) if n < 9 else ("not_faster", 0.9)), **large) for n in range(1, length)]

    (short, _, _), (long, markdown, _) = report(long_run(600)), report(long_run(2400))
    assert len(long) < 1.05 * len(short) < 3e6 and len(markdown) < 10_000
    page = Page(long)
    assert page.links and {link.removeprefix("#") for link in page.links} <= page.ids


def test_a_folder_that_is_no_run_is_named(tmp_path):
    with pytest.raises(RatchetError, match="is not a run"):
        command("report", tmp_path)


def test_a_warning_that_several_patches_share_is_given_once(report):
    warned = attempt(1).verdict.model_copy(update={"warnings": ["It assumes much.", "It has no sandbox."]})
    markdown = report([attempt(n, verdict=warned) for n in (1, 2)], preflight=["It has no sandbox."])[1]
    assert "Patches 1, 2: It assumes much." in markdown and markdown.count("It has no sandbox.") == 1


def test_a_run_of_the_first_release_is_reported_reviewed_and_exported(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree((Path(__file__).parents[2] / "releases" / "85bcfb2"), tmp_path / "old"))
    before = Path("run/run.json").read_bytes()
    assert "Speedup over the original" in command("report", "run").stdout
    assert "Make three passes" in Path("run/report.html").read_text()
    assert "approved" in command("review", "run", typed="a\n").stdout
    assert "+PASSES = 3" in command("export", "run", "--squash", "-o", "-").stdout
    assert Path("run/run.json").read_bytes() == before


def test_what_asks_nothing_of_a_reviewer_is_only_in_the_details(report):
    routine = [FRESH_NOTE.format(problem="hangs"), RATES, "Not checked at n=1: the original fails (too small)."]
    weakening = [UNFROZEN_NOTE.format(problem="hangs"), "Not checked at n=9: it runs out of memory."]
    page, _, closing = report([attempt(1)], preflight=routine + weakening)
    assert [line.removeprefix("Be wary: ") for line in closing.splitlines() if "Be wary" in line] == weakening
    assert all(line in Page(page).text for line in routine)
    assert "Be wary" not in report([attempt(1, "tampered", None)])[2]
    assert "for tampering" in report([attempt(1), attempt(2, "tampered", None)])[2]


def test_the_report_of_a_killed_run_says_that_it_was_interrupted(tmp_path):
    folder, run = start_run(tmp_path / "target", tmp_path)
    folder.save(run.model_copy(update={"status": "running", "seconds": 5.0}))
    printed = command("report", folder.path).output
    for form in (printed, (folder.path / "REPORT.md").read_text(), (folder.path / "report.html").read_text()):
        assert "It was interrupted" in form and "had not ended" not in form
    assert printed.startswith("Run stopped") and folder.load().status == "running"
