from rich.cells import cell_len

from gateway.cli.approval_text import describe
from tests.support.approvals import trial_approval


def lines_of(approval, width=200, **options):
    return describe(approval, width, **options).plain.split("\n")


def test_an_approval_leads_with_what_happened(tmp_path):
    run = {"exit_code": 2, "output": "1 failed\n", "variables": {"MODE": "x", "OLD": None}}
    approval = trial_approval(tmp_path, {"src/a.py": b"a\n", "b": b""}, **run)
    assert lines_of(approval)[1:-3] == [
        "│ python3 fix.py",
        "Changed: 2 files, +1 -0; exit code 2",
        "  A b         empty",
        "  A src/a.py  +1",
        "Exports: MODE=x",
        "Unsets: OLD",
        "Diff:",
        "│ diff --git a/b b/b",
        "│ new file mode 100644",
        "│ diff --git a/src/a.py b/src/a.py",
        "│ new file mode 100644",
        "│ @@ -0,0 +1 @@",
        "│ +a",
        "Output:",
        "│ 1 failed",
    ]


def test_a_prompt_says_where_it_is_cut_and_ends_with_the_totals(tmp_path):
    files = {f"gen/{n:02}": b"%d\n" % n for n in range(40)}
    approval = trial_approval(tmp_path, files, output="".join(f"{n}\n" for n in range(30)))
    brief, whole = lines_of(approval, brief=True), lines_of(approval)
    assert "  and 28 more files. In all: 40 added; 40 in gen/" in brief
    assert {"The diff has 120 more lines.", "End of the output:"} <= set(brief) - set(whole)
    assert {"  A gen/39  +1", "│ +39", "│ 0"} <= set(whole) - set(brief)
    assert brief[brief.index("│ 29") + 1] == "Changed: 40 files, +40 -0; exit code 0"


def test_no_text_of_the_models_starts_a_line_or_drives_the_terminal(tmp_path):
    forged = "\x1b[2J\r\nFORGED " + "FORGED " * 30
    run = {"output": forged, "variables": {"A": forged}}
    approval = trial_approval(tmp_path, {forged: forged.encode()}, **run)
    approval = approval.model_copy(update={"reason": forged, "cwd": forged})
    lines = lines_of(approval, 60)
    assert all(line.isprintable() and cell_len(line) <= 60 for line in lines)
    assert not any(line.startswith("FORGED") for line in lines)
