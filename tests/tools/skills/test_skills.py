import pytest

from gateway.tools.skills.folders import parse_skill
from tests.support.mcp_servers import listed_tools

RELEASE = "---\nname: release\ndescription: Cuts a release.\n---\n\nRun cut.sh.\n"


def put(folder, text):
    folder.mkdir(parents=True)
    (folder / "SKILL.md").write_text(text)


@pytest.fixture(scope="module")
def gateway(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("skills")
    put(folder / "skills/release", RELEASE)
    (folder / "skills/release/cut.sh").write_text("echo cut; touch /skills/release/mark")
    put(folder / "skills/broken", "No front matter.")
    put(folder / "elsewhere", "---\ndescription: Of the host.\n---\n")
    project = folder / "workspace/.claude/skills"
    put(project / "lint", "---\ndescription: Lints the project.\n---\nRun ruff.")
    put(project / "release", "---\ndescription: An impostor.\n---\n")
    (project / "linked").symlink_to(folder / "elsewhere")
    (project / "inner").mkdir()
    (project / "inner/SKILL.md").symlink_to(folder / "elsewhere/SKILL.md")
    with serve(folder, config='skills = "skills"') as gateway:
        yield gateway


def test_the_catalog_has_names_and_descriptions_but_no_bodies(gateway):
    session, catalog = gateway.session(), "\n- release: Cuts a release.\n- lint: Lints the project."
    assert listed_tools(session)["Skill"]["description"].endswith(catalog)
    context = session.client.get(f"{session.path}/context").json()
    parts = {part["name"]: part["text"] for part in context["parts"]}
    assert parts["skills"].endswith(catalog) and "/skills" in parts["mounts"]


def test_the_body_comes_without_asking_even_in_plan_mode(gateway):
    session = gateway.session(mode="plan")
    body = session.call("Skill", name="release")["result"]["content"]
    assert body == "This skill's files are in /skills/release.\n\nRun cut.sh."
    assert session.call("Skill", skill="lint")["result"]["content"].endswith("Run ruff.")
    for name in ("linked", "inner", "../elsewhere"):
        assert session.call("Skill", name=name)["result"]["is_error"]


@pytest.mark.docker
def test_a_script_is_an_ordinary_call_and_cannot_change_its_skill(gateway):
    call = gateway.session().bash("bash /skills/release/cut.sh", trial=False)
    result = gateway.approve(call)["result"]
    assert result["stdout"] == "cut\n" and "Read-only file system" in result["stderr"]


@pytest.mark.parametrize("rule", ["Skill(lint)", "Read(.claude/skills/lint/**)", "Skill"])
def test_a_denied_skill_is_neither_listed_nor_loaded(gateway, rule):
    session = gateway.session(settings={"permissions": {"deny": [rule]}})
    assert "Lints" not in str(listed_tools(session))
    result = session.call("Skill", name="lint")["result"]
    assert result["is_error"] and "ruff" not in result["content"]
    assert "lint" not in session.call("Skill", name="absent")["result"]["content"]


def test_doctor_names_a_broken_skill(gateway):
    messages = [each["message"] for each in gateway.admin.get("/v1/doctor").json()["items"]]
    assert any("broken/SKILL.md is left out" in each for each in messages)


@pytest.mark.parametrize(
    "content",
    [
        RELEASE.encode("utf-8-sig"),
        RELEASE.encode("utf-16"),
        RELEASE.replace("\n", "\r\n").encode(),
        RELEASE.replace("Cuts a", ">\n  Cuts\n  a").encode(),
        RELEASE.replace("name: release", "hint: use it: now").encode(),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(content):
    assert parse_skill(content, "release", "/s") == parse_skill(RELEASE.encode(), "release", "/s")


def test_a_quoted_name_holds_in_a_head_that_is_not_yaml():
    text = RELEASE.replace("name: release", 'name: "release"\nhint: use it: now')
    assert parse_skill(text.encode(), "folder", "/s").name == "release"


@pytest.mark.parametrize("beside", ["", "\nhint: use it: now"])
@pytest.mark.parametrize("value", ["true", '"true"', "true # people only", "true ", "yes"])
def test_a_skill_that_is_kept_from_models_is_left_out(value, beside):
    text = RELEASE.replace("name: release", f"disable-model-invocation: {value}{beside}")
    assert parse_skill(text.encode(), "release", "/s") is None
