"""Whether one real run shows the bug that was learned from others."""

import pytest

from bisectbot.failures.bug import Bug
from bisectbot.search.outcome import Outcome
from tests.failures.libs import CALL, WRAPPED, lib_with
from tests.world.runs import ScriptRunner

pytestmark = pytest.mark.slow

RELAY = "def unimplemented(message):\n    raise NotImplementedError(message)\ndef go():\n    {}\n"


SAME = {
    "addresses, sizes and paths": (
        lib_with("raise ValueError(f'{object()} of size [3, 4] in {__file__}')"),
        lib_with("raise ValueError(f'{object()} of size [12, 1, 7] in {__file__}')"),
    ),
    "an assert with new wording": (
        lib_with("assert kernels, 'old words'"),
        lib_with("assert kernels, 'put quite differently'"),
    ),
    "a raise with new wording": (
        lib_with("if kernels is None:\n        raise ImportError('Requires fbgemm-gpu-genai >= 1.2.0')"),
        lib_with("if kernels is None:\n        raise ImportError('Requires mslk >= 1.0.0')"),
    ),
    "a bare assert that moved down the file": (lib_with("assert kernels"), "\n\n\n" + lib_with("assert kernels")),
    "a wrapper that came later": (
        lib_with("assert 0, 'outputs alias each other'"),
        WRAPPED.format("assert 0, 'outputs alias each other'"),
    ),
    "a signal": (lib_with("os.kill(os.getpid(), 11)"), lib_with("import ctypes; ctypes.string_at(0)")),
}
DIFFERENT = {
    "two bare asserts": (lib_with("assert kernels"), lib_with("assert len(sys.argv) == 7")),
    "two raises in one function": (
        lib_with("raise RuntimeError('engine is corrupt')"),
        lib_with("raise RuntimeError('bad dtype')"),
    ),
    "two missing names": (lib_with("from os import int8_weight_only"), lib_with("from os import do_bench")),
    "two causes in one wrapper": (WRAPPED.format("assert 0, 'outputs alias'"), WRAPPED.format("{}['weight']")),
    "two callers of one raising helper": (
        RELAY.format("unimplemented('call_method __mro__')"),
        RELAY.format("unimplemented('dynamic shape')"),
    ),
    "one raise about two operators": (
        lib_with(
            "for op in ['relu']:\n        raise NotImplementedError(f'Conversion of function {op} not currently supported')"
        ),
        lib_with(
            "for op in ['scatter']:\n        raise NotImplementedError(f'Conversion of function {op} not currently supported')"
        ),
    ),
    "two raised exits": (
        lib_with("raise SystemExit('cannot build the model')"),
        lib_with("raise SystemExit('outputs differ')"),
    ),
    "two aborts": (
        lib_with("print('free(): invalid pointer'); os.abort()"),
        lib_with("print('  what():  bad engine'); os.abort()"),
    ),
    "two signals": (lib_with("os.abort()"), lib_with("os.kill(os.getpid(), 11)")),
    "two exit messages": (lib_with("sys.exit('accuracy is off')"), lib_with("sys.exit('could not open dataset')")),
    "one short message in two places": (
        lib_with("[][0]"),
        "def other(rows):\n    return rows[5]\n" + lib_with("other([])"),
    ),
}


CHECKED = "import lib\ndef check(value):\n    assert value == 1\n"
# A script, and two versions of `lib` that make it fail at one check for two reasons.
ONE_CHECK = {
    "two callers of the script's helper": (CHECKED + "check(lib.a)\ncheck(lib.b)", "a, b = 0, 1", "a, b = 1, 0"),
    "two names in a loop's message": (
        "import lib\nfor op in ['relu', 'gelu']:\n    assert op != lib.wrong, f'{op} is off'",
        "wrong = 'relu'",
        "wrong = 'gelu'",
    ),
    "NaN and a number": (
        "import lib\nassert lib.diff < 0.1, f'max diff {lib.diff}'",
        "diff = 0.5",
        "diff = float('nan')",
    ),
    "two errors under one re-raise": (
        "import lib\ntry:\n    lib.go()\nexcept Exception:\n    raise RuntimeError('compilation failed')",
        lib_with("{}['weight']"),
        lib_with("1 / 0"),
    ),
    "two errors printed before one exit": (
        "import lib, sys\ntry:\n    lib.go()\nexcept Exception as error:\n    print(error)\n    print('FAIL')\nelse:\n    sys.exit()\nsys.exit(1)",
        lib_with("raise ValueError('scale must be positive')"),
        lib_with("raise OSError('no such engine')"),
    ),
    "two indented errors before one summary": (
        "import lib, sys, warnings\nwarnings.warn('old')\ntry:\n    lib.go()\nexcept Exception as error:\n    print('  caught:', repr(error))\nsys.exit('it is reproduced')",
        lib_with("{}['weight']"),
        lib_with("1 / 0"),
    ),
    "two errors printed before one assert": (
        "import lib\ntry:\n    lib.go()\nexcept Exception as error:\n    print(repr(error))\nassert False, 'compile failed'",
        lib_with("{}['weight']"),
        lib_with("1 / 0"),
    ),
    "two callers of the script's exit": (
        "import lib, sys\ndef need(value):\n    value or sys.exit(1)\nneed(lib.a)\nneed(lib.b)",
        "a, b = 0, 1",
        "a, b = 1, 0",
    ),
}
WAITS = "import threading\ndef build():\n    threading.Event().wait({})\ndef infer():\n    threading.Event().wait()\n"


@pytest.fixture
def run(tmp_path):
    return ScriptRunner(tmp_path).run


def outcome(run, at_bad_end, in_output=False):
    return Bug.learned(at_bad_end, loaded=True, in_output=in_output, any_failure=False).outcome(run, loaded=True)


@pytest.mark.parametrize("case", [*SAME, *DIFFERENT])
def test_whether_two_failures_count_as_the_same_bug(run, case):
    older, newer = (run(CALL, lib) for lib in (SAME | DIFFERENT)[case])
    assert outcome(older, [newer]) is outcome(newer, [older]) is (Outcome.FAIL if case in SAME else Outcome.OTHER)


@pytest.mark.parametrize("case", ONE_CHECK)
def test_two_bugs_behind_one_check_are_told_apart(run, case):
    script, *libs = ONE_CHECK[case]
    first, second = (run(script, lib) for lib in libs)
    assert [outcome(seen, [second]) for seen in (first, second)] == [Outcome.OTHER, Outcome.FAIL]
    bug = Bug.learned([second], loaded=True, in_output=False, any_failure=False)
    assert bug.describe(first) != bug.describe(second)


@pytest.mark.parametrize("steady", [True, False])
def test_a_message_that_quotes_random_text_is_one_bug_that_hides_no_other(workspace, steady):
    workspace.releases(*[""] * 5)
    garbage = "''.join(random.choices('ghijklmpqrs', k=12))"
    code = f"import lib, random\nassert lib.N < 2, 'no converter' if lib.N == 2 else 'it said ' + {garbage}"
    result = workspace.bisect(code, steady=steady)
    assert (result.status, result.suspects) == ("range", ("2.0", "3.0"))


def test_an_error_that_moves_in_its_later_digits_is_exactly_the_same(run):
    script = "import lib\nassert lib.diff < 0.1, f'max diff {lib.diff}'"
    bad, near, far = (run(script, f"diff = {diff}") for diff in (0.50002312, 0.50002498, 7.5))
    bug = Bug.learned([bad], loaded=True, in_output=False, any_failure=False)
    assert [bug.shows_exactly([seen], [bad]) for seen in (near, far)] == [True, False]


def test_a_message_that_drifts_is_the_same_bug_but_not_exactly(run):
    script = "import lib\nassert lib.codec == 'raw', f'codec became {lib.codec}'"
    older, newer = run(script, "codec = ['raw', 'raw']"), run(script, "codec = \"LinkedList(['raw', 'raw'])\"")
    bug = Bug.learned([newer], loaded=True, in_output=False, any_failure=False)
    assert bug.outcome(older, loaded=True) is Outcome.FAIL
    assert not bug.shows_exactly([older], [newer])


def test_two_hangs_are_told_apart_by_where_they_hang(run):
    script = "import lib\nfor step in (lib.build, lib.infer):\n    step()"
    libs = WAITS.format(""), WAITS.format(0), "\n\n" + WAITS.format(0)
    in_build, in_infer, in_infer_moved = (run(script, lib, timeout=1.5) for lib in libs)
    assert [outcome(seen, [in_infer]) for seen in (in_build, in_infer_moved)] == [Outcome.OTHER, Outcome.FAIL]


@pytest.mark.parametrize("fluke", ["raise ConnectionResetError", "raise RuntimeError('CUDA out of memory')"])
def test_a_failure_joins_the_bug_only_if_it_recurs(run, fluke):
    bug, fluke = run(CALL, lib_with("1 / 0")), run(CALL, lib_with(fluke))
    assert [outcome(seen, [fluke, bug, bug]) for seen in (fluke, bug)] == [Outcome.OTHER, Outcome.FAIL]
    assert outcome(fluke, [fluke, bug, bug, fluke]) is Outcome.FAIL


@pytest.mark.parametrize("prefix", ["", "[rank0]: ", "E1229 17:20:43.{} 4242 torch/_dynamo/convert_frame.py:1233] "])
def test_under_fail_on_a_run_that_printed_another_traceback_is_no_pass(run, prefix):
    script = f"""
        import lib, traceback
        for step in (lambda: int('optional'), lib.go):
            try:
                step()
            except Exception:
                for number, line in enumerate(traceback.format_exc().splitlines()):
                    print({prefix!r}.format(number) + line)
    """
    bodies = "pass", "1 / 0", "print('ScaleMode is illegal')"
    runs = [run(script, lib_with(body), fail_on="illegal") for body in bodies]
    assert [outcome(seen, runs[-1:], in_output=True) for seen in runs] == [Outcome.PASS, Outcome.OTHER, Outcome.FAIL]


def test_a_run_that_skipped_the_failing_subtest_is_no_pass(run):
    script = """
        import lib, unittest
        class Test(unittest.TestCase):
            def test_types(self):
                for dtype in ("int8", "fp8"):
                    with self.subTest(dtype=dtype):
                        if dtype in lib.missing:
                            self.skipTest("not supported")
                        self.assertNotIn(dtype, lib.wrong)
        unittest.main()
    """
    bad = run(script, "missing, wrong = [], ['fp8']")
    runs = [run(script, f"missing, wrong = [{dtype!r}], []") for dtype in ("fp8", "int8")]
    assert [outcome(seen, [bad]) for seen in runs] == [Outcome.SKIP, Outcome.PASS]
