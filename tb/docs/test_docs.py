"""Each page's snippets run in its order, in one folder. Those that cannot run must at least make sense."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from opendpu import Config
from opendpu.cli import make_parser
from tb.docs import exceptions, stand_ins
from tb.docs.pages import INDENT, PAGES, ROOT, Snippet, mentions, snippets

SNIPPETS = {name: snippets(path) for name, path in PAGES.items()}
EXAMPLES = sorted(path.name for path in (ROOT / "examples").iterdir() if path.suffix not in ("", ".c"))


def matches(patterns, snippet):
    return any(re.search(pattern, snippet.text) for pattern in patterns)


def runnable(page):
    return [
        each for each in SNIPPETS[page] if not matches([*exceptions.ELSEWHERE, *exceptions.NO_COMMANDS], each)
    ]


@pytest.fixture
def run(command, monkeypatch, request):
    """Python blocks share their names, as a reader's would."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr("serial.tools.list_ports.comports", list)  # a real board is left alone
    names = {"__name__": "__main__"}

    def run_snippet(snippet):
        text = snippet.text
        if re.search(r"\bDATA\b", text):
            request.getfixturevalue("data")
        assert snippet.language != INDENT, "fence this block and name its language, or list it as no command"
        stand_ins.provide(text)
        if snippet.language == "python":
            exec(compile(text, "the block", "exec"), names)
        elif snippet.language == "toml":
            # A block is a configuration, unless a comment on its first line names the file that it is.
            path = Path(named[1] if (named := re.match(r"# (\S+\.toml)\n", text)) else "block.toml")
            path.write_text(text)
            assert named or Config.load(path)
        elif re.fullmatch(r"[A-Z]+=\S+", text):
            monkeypatch.setenv(*text.split("="))
        elif text.startswith("opendpu ") and not re.search(r"[|<>$*&;]", text):
            command(text.removeprefix("opendpu "))
        else:
            printed = subprocess.check_output(["bash", "-eo", "pipefail", "-c", text], text=True)
            for pattern, wanted in exceptions.PRINTS.items():
                assert not re.search(pattern, text) or re.search(wanted, printed), printed
        for output in re.findall(r" -o (\S+)", text):
            assert Path(output).exists()

    def run_all(snippets):
        for snippet in snippets:
            try:
                run_snippet(snippet)
            except Exception as error:
                error.add_note(
                    f"In this snippet; tb/docs/__init__.py says what a new one needs:\n{snippet.text}"
                )
                raise

    return run_all


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)])
def test_a_page(page, run):
    run(each for each in runnable(page) if not matches(exceptions.SLOW, each))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(matches(exceptions.SLOW, each) for each in runnable(page))]
)
def test_a_page_with_its_slow_commands(page, run):
    run(runnable(page))


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in exceptions.SLOW_EXAMPLES))
        for name in EXAMPLES
        if name not in exceptions.EXAMPLES_ELSEWHERE
        and not any(
            each.text.startswith(f"python examples/{name}") for page in PAGES for each in runnable(page)
        )
    ],
)
def test_an_example_that_no_page_runs(name, run):
    lines = {
        ".py": f"python examples/{name} {exceptions.EXAMPLE_ARGUMENTS.get(name, '')}",
        ".toml": f"opendpu compile net.onnx --random-weights --config examples/{name} -o timing.dpu",
    }
    run([Snippet("sh", lines[Path(name).suffix])])


def assert_it_exists(line):
    """What a command, or a part of one, names: subcommands, options, targets, extras and files."""
    program, *words = shlex.split(line)
    if program == "opendpu" and words[0] != "COMMAND":
        parser = make_parser()
        if not words[0].startswith("-"):
            (commands,) = parser._subparsers._group_actions
            parser = commands.choices[words[0]]
        options = {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)}
        assert options <= parser._option_string_actions.keys(), line
    elif program == "make":
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
        assert {word for word in words if "=" not in word} <= set(targets), line
    elif program == "pip":
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
        assert {
            name for each in re.findall(r"\[(.*)\]", line) for name in each.split(",")
        } <= extras.keys(), line
    for word in words:
        if re.match(r"(tb|examples|firmware)/", word):
            assert any(ROOT.glob(word.partition("::")[0])), line


@pytest.mark.parametrize("page", PAGES)
def test_what_is_not_run_names_what_exists(page):
    for snippet in SNIPPETS[page]:
        if snippet.language == "python":
            compile(snippet.text, page, "exec")
        elif snippet.language == "sh":
            assert_it_exists(snippet.text)
            if snippet.text.startswith("opendpu ") and snippet not in runnable(page):
                make_parser().parse_args(shlex.split(snippet.text)[1:])
    for line in mentions(PAGES[page]):
        assert_it_exists(line)


def test_each_exception_is_needed_and_points_at_a_test():
    everything = [each for page in PAGES for each in SNIPPETS[page]]
    for pattern in (*exceptions.SLOW, *exceptions.ELSEWHERE, *exceptions.NO_COMMANDS, *exceptions.PRINTS):
        assert any(matches([pattern], each) for each in everything), pattern
    named = {*exceptions.EXAMPLE_ARGUMENTS, *exceptions.SLOW_EXAMPLES, *exceptions.EXAMPLES_ELSEWHERE}
    assert named <= set(EXAMPLES)
    for place in (*exceptions.ELSEWHERE.values(), *exceptions.EXAMPLES_ELSEWHERE.values()):
        path, _, test = place.partition("::")
        assert (f"def {test}(" if test else "") in (ROOT / path).read_text(), place


def test_each_way_to_write_a_command_is_found(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "Say `opendpu\nrun`, or:\n\n    make a \\\n        b  # c\n\n    y = f(x)\n\n"
        "```sh\n# d\nls 'e\n  f'\n\ncd g\n```\n\n```\n$ opendpu h\nits output\n```\n\n```python\ni\n```\n"
    )
    assert [each.text for each in snippets(page)] == [
        "make a b",
        "y = f(x)\n",
        "ls 'e f'",
        "cd g",
        "opendpu h",
        "i\n",
    ]
    assert mentions(page) == ["opendpu run"]
    for line in ("opendpu run --fast", "make haste", "pip install '.[more]'", "pytest tb/none.py"):
        with pytest.raises(AssertionError):
            assert_it_exists(line)
