from tests.support.policy import bash


async def expect(checker, verdict, commands, mode="default", **permissions):
    """One command a line, with ⏎ for a line break inside one."""
    texts = [line.strip().replace("⏎", "\n") for line in commands.strip().splitlines()]
    got = {text: await checker.verdict(bash(text), mode, **permissions) for text in texts}
    wrong = [f"{found}: {text}" for text, found in got.items() if found != verdict]
    assert not wrong, "\n".join(wrong)
