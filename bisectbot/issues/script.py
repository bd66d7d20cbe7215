"""Chooses the snippets that make up the repro script. When the choice is unclear, it asks the user instead."""

import re
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bisectbot.issues.captions import (
    is_background,
    mentions_background,
    said_to_be_variant,
    said_to_fail,
    said_to_work,
)
from bisectbot.issues.parse_snippets import BrokenSnippet, ParsedSnippet, TrimmedSnippet
from bisectbot.issues.snippet_graph import SnippetGraph
from bisectbot.text import listing, quote

IN_A_NEW_COMMENT = "in one code fence, in a new `/bisect` comment"

# A blank line, an import, or a line that prints a version.
_VERSION_CHECK_LINE = re.compile(r"|import .*|print\(.{0,80}version.*")


@dataclass(frozen=True)
class ScriptChoice:
    snippets: tuple[ParsedSnippet, ...] = ()
    """The script's parts in the order in which they run. With a question, they are the code that it is about."""
    question: str | None = None
    notes: tuple[str, ...] = ()
    is_fragment: bool = False
    """The code is a few lines with undefined names and no imports, so it was hardly meant as a script."""

    @property
    def text(self) -> str:
        return "\n".join(snippet.text for snippet in self.snippets)

    @property
    def is_side_remark(self) -> bool:
        """The code is a fragment, a workaround, the cause of the bug or a version check, and not a repro."""
        if not self.snippets:
            return False
        checks_version = "version" in self.text and all(map(_VERSION_CHECK_LINE.fullmatch, self.text.split("\n")))
        return self.is_fragment or checks_version or all(map(is_background, self.snippets))


def choose_script(
    snippets: Sequence[ParsedSnippet | BrokenSnippet],
    origin: str,
    stack_modules: Collection[str],
    allowed_undefined: Collection[str],
) -> ScriptChoice | None:
    """Return the script or a question about it, or None if there is no code to speak of.

    `origin` is "issue" or "comment", for messages. `stack_modules` are the modules of the packages that can be
    bisected, such as `torch`. `allowed_undefined` are the names whose NameError is the reported bug.
    """
    if any(snippet.imports and not snippet.follows_log for snippet in snippets):
        snippets = [snippet for snippet in snippets if not snippet.follows_log]
    return _ScriptChooser(_without_excerpts(snippets), origin, stack_modules, allowed_undefined).choose()


class _ScriptChooser:
    """Looks for entry points, which are snippets that run code and that no other snippet depends on.

    A script is an entry point with the snippets that it depends on. Several entry points make one script only if
    they read as consecutive steps.
    """

    def __init__(
        self,
        snippets: Sequence[ParsedSnippet | BrokenSnippet],
        origin: str,
        stack_modules: Collection[str],
        allowed_undefined: Collection[str],
    ) -> None:
        self._snippets = snippets
        self._parsed = [snippet for snippet in snippets if isinstance(snippet, ParsedSnippet)]
        self._origin = origin
        self._stack_modules = stack_modules
        self._graph = SnippetGraph(self._parsed, allowed_undefined)

    def choose(self) -> ScriptChoice | None:
        entry_points, left_out = self._entry_points([snippet for snippet in self._parsed if self._is_complete(snippet)])
        if not entry_points:
            return self._ask_why_nothing_runs()
        if len(entry_points) > 1 and not self._are_consecutive_steps(entry_points):
            return self._ask_which(entry_points)

        chosen = {part for entry_point in entry_points for part in self._graph.with_dependencies(entry_point)}
        first, last = min(chosen, key=lambda snippet: snippet.start), entry_points[-1]
        if said_to_be_variant(last) and any(snippet.runs_code for snippet in chosen - {last}):
            return self._ask_which([first, last])
        chosen |= {snippet for snippet in self._parsed if snippet.start < first.start and _is_preamble(snippet, chosen)}
        script = self._graph.in_run_order(chosen)

        unused = [snippet for snippet in self._snippets if snippet not in chosen]
        if question := self._question_about_unused(script, unused) or self._question_about_files(script, unused):
            return ScriptChoice(script, question)
        notes = [f"The script was joined from the code at {self._where(*script)}."] if len(script) > 1 else []
        for snippet in left_out[:3]:
            notes.append(f"The code at {self._where(snippet)} does not seem to be part of the repro, and was left out.")
        return ScriptChoice(script, notes=tuple(notes))

    def _is_complete(self, snippet: ParsedSnippet) -> bool:
        """Return whether the snippet and its dependencies import something, and define every name that they use."""
        imports_something = any(part.imports for part in self._graph.with_dependencies(snippet))
        return imports_something and not self._graph.undefined_names(snippet)

    def _entry_points(self, complete: list[ParsedSnippet]) -> tuple[list[ParsedSnippet], list[ParsedSnippet]]:
        """Return the entry points, and the snippets that were passed over because of their captions."""
        graph = self._graph
        background = [snippet for snippet in complete if graph.dependencies(snippet) and is_background(snippet)]
        candidates = [snippet for snippet in complete if snippet.runs_code and snippet not in background]
        if not candidates:
            background, candidates = [], [snippet for snippet in complete if snippet.runs_code]
        if not candidates:  # An import may itself be what fails.
            candidates = [snippet for snippet in complete if snippet.imports and not snippet.names.created]
        third_party = [snippet for snippet in candidates if _imports_third_party(graph.with_dependencies(snippet))]
        candidates = third_party or candidates
        depended_on = {needed for snippet in candidates for needed in graph.dependencies(snippet)}
        entry_points = [snippet for snippet in candidates if snippet not in depended_on]

        if len(entry_points) == 1:
            # "Eager mode works: model(x)" may follow the real script. Look again without it.
            (only,) = entry_points
            if said_to_work(only) and any(needed.runs_code for needed in graph.dependencies(only)):
                entry_points, left_out = self._entry_points([snippet for snippet in complete if snippet is not only])
                return entry_points, [*left_out, only]
        if entry_points and not entry_points[0].runs_code and any(snippet.names.created for snippet in complete):
            return [], []  # The imports are there for definitions that nothing calls, so they are not the repro.
        return entry_points, [snippet for snippet in background if snippet.runs_code and snippet not in depended_on]

    def _are_consecutive_steps(self, entry_points: list[ParsedSnippet]) -> bool:
        """Return whether they share some setup, define different names, and are not described as alternatives."""
        shared_setup = set.intersection(*(set(self._graph.with_dependencies(snippet)) for snippet in entry_points))
        new_names = [name for snippet in entry_points for name in snippet.names.created - set(snippet.names.needed)]
        contrasted = any(said_to_work(snippet) or said_to_be_variant(snippet) for snippet in entry_points)
        fails_early = any(map(said_to_fail, entry_points[:-1]))
        return bool(shared_setup) and len(new_names) == len(set(new_names)) and not contrasted and not fails_early

    def _question_about_unused(
        self, script: Sequence[ParsedSnippet], unused: Sequence[ParsedSnippet | BrokenSnippet]
    ) -> str | None:
        """Ask about a snippet that cannot run but may be the real repro, or may be the rest of `script`."""
        created = {name for part in script for name in part.names.created}
        script_runs_code = any(part.runs_code for part in script)
        script_start = min(part.start for part in script)
        for snippet in unused:
            if is_background(snippet):
                continue
            imports_stack = any(module in self._stack_modules for module in snippet.imports)
            comes_later = snippet.start > script_start
            if isinstance(snippet, BrokenSnippet):
                continues = snippet.lost_indentation and not created.isdisjoint(re.findall(r"\w+", snippet.text))
                if imports_stack or (comes_later and (continues or not script_runs_code)):
                    return self._syntax_question(snippet)
                continue
            undefined = self._graph.undefined_names(snippet)
            # Code that uses an undefined `self` is quoted from a library's method.
            if not snippet.runs_code or not undefined or "self" in undefined or said_to_work(snippet):
                continue
            may_be_repro = imports_stack and len(snippet.text) > len(script[-1].text) / 2
            uses_script = not created.isdisjoint(snippet.names.needed)
            continues = uses_script or (not script_runs_code and bool(self._graph.dependencies(snippet)))
            if may_be_repro or (comes_later and continues):
                return self._undefined_question(snippet)
        return None

    def _question_about_files(self, script: Sequence[ParsedSnippet], unused: Sequence[TrimmedSnippet]) -> str | None:
        """Ask for a single file if the script imports from another of the reporter's files."""
        defined_elsewhere: set[str] = set()
        named_files: set[str] = set()
        for snippet in unused:
            named_files.update(re.findall(r"(\w+)\.py\b", f"{snippet.source.caption} {snippet.text[:80]}"))
            if isinstance(snippet, ParsedSnippet):
                defined_elsewhere |= snippet.names.created
        for part in script:
            for module, names in part.imports.items():
                if module in self._stack_modules or module in sys.stdlib_module_names:
                    continue
                if not module or module in named_files or names & defined_elsewhere:
                    file = quote(module + ".py", 60) if module else "a file beside it"
                    return (
                        f"The script imports from {file}, and only one file can be run. "
                        f"Put all the code {IN_A_NEW_COMMENT}."
                    )
        return None

    def _ask_why_nothing_runs(self) -> ScriptChoice | None:
        """Ask about whichever code comes closest to being a script."""
        best = self._largest_incomplete_snippet()
        parts = self._graph.in_run_order(self._graph.with_dependencies(best)) if best else ()
        undefined = self._graph.undefined_names(best) if best else []
        has_imports = any(part.imports for part in parts)

        broken = [snippet for snippet in self._snippets if isinstance(snippet, BrokenSnippet)]
        suspects = [snippet for snippet in broken if snippet.imports or _seems_to_define(snippet, undefined)]
        if not best:
            suspects += [snippet for snippet in broken if snippet.lost_indentation]
        elif not best.runs_code:
            suspects += broken
        if suspects:
            return ScriptChoice(parts, self._syntax_question(suspects[0]))
        if best and undefined:
            is_fragment = not has_imports and all(part.text.count("\n") <= 2 for part in parts)
            return ScriptChoice(parts, self._undefined_question(best), is_fragment=is_fragment)
        if best and not best.runs_code and has_imports:
            problem = f"The code at {self._where(best)} defines things but runs nothing."
            return ScriptChoice(parts, f"{problem} Add the lines that fail, {IN_A_NEW_COMMENT}.")
        return None

    def _largest_incomplete_snippet(self) -> ParsedSnippet | None:
        def size(snippet: ParsedSnippet) -> int:
            return sum(len(part.text) for part in self._graph.with_dependencies(snippet))

        candidates = [
            snippet
            for snippet in self._parsed
            if snippet.imports or snippet.names.needed or snippet.names.needed_if_called
        ]
        return max([snippet for snippet in candidates if snippet.runs_code] or candidates, key=size, default=None)

    def _ask_which(self, candidates: Sequence[ParsedSnippet]) -> ScriptChoice:
        return ScriptChoice(
            tuple(self._graph.with_dependencies(candidates[0])),
            f"There is more than one candidate script, at {self._where(*candidates)}. "
            f"Put the one that shows the bug {IN_A_NEW_COMMENT}.",
        )

    def _syntax_question(self, snippet: BrokenSnippet) -> str:
        subject = f"The script at {self._where(snippet)}"
        at_line = f" at {quote(snippet.error_line, 80)}" if snippet.error_line.strip() else ""
        if snippet.lost_indentation:
            return f"{subject} has lost its indentation{at_line}. Put it, indented, {IN_A_NEW_COMMENT}."
        error = quote(snippet.error, 100)
        return f"{subject} has a syntax error{at_line}: {error}. Put one that runs {IN_A_NEW_COMMENT}."

    def _undefined_question(self, snippet: ParsedSnippet) -> str:
        names = _list_first(6, [quote(name, 40) for name in self._graph.undefined_names(snippet)])
        problem = f"The code at {self._where(snippet)} uses {names}, which it never defines."
        return f"{problem} Put a complete script {IN_A_NEW_COMMENT}."

    def _where(self, *snippets: TrimmedSnippet) -> str:
        """Return words such as "line 3 of the issue" or "lines 3 and 8 of the comment"."""
        numbers = _list_first(8, [str(snippet.start) for snippet in snippets])
        return f"{'line' if len(snippets) == 1 else 'lines'} {numbers} of the {self._origin}"


def _without_excerpts(snippets: Sequence[ParsedSnippet | BrokenSnippet]) -> list[ParsedSnippet | BrokenSnippet]:
    """Drop each snippet that only repeats some lines of a longer one, as after "It fails at this line:"."""
    lines_of = {
        snippet: {line.strip() for line in snippet.text.split("\n")}
        for snippet in snippets
        if isinstance(snippet, ParsedSnippet)
    }
    originals = [lines for snippet, lines in lines_of.items() if snippet.imports]

    def is_excerpt(snippet: ParsedSnippet) -> bool:
        stands_alone = snippet.imports and snippet.runs_code
        return not stands_alone and any(lines_of[snippet] < original for original in originals)

    return [snippet for snippet in snippets if isinstance(snippet, BrokenSnippet) or not is_excerpt(snippet)]


def _is_preamble(snippet: ParsedSnippet, script: Collection[ParsedSnippet]) -> bool:
    """Return whether `snippet` is a header, imports or settings that belong to `script`, which uses no name of it."""
    if snippet.has_header and not snippet.tree.body:
        return not any(part.has_header for part in script)
    if snippet.names.needed or not snippet.imports:
        return False
    if said_to_work(snippet) or said_to_be_variant(snippet) or mentions_background(snippet):
        return False
    if snippet.runs_code:
        return not _imports_third_party([snippet])  # It may set `os.environ`, for example.
    new_modules = snippet.imports.keys() - {module for part in script for module in part.imports}
    return bool(new_modules) and not snippet.names.created


def _seems_to_define(snippet: BrokenSnippet, names: Sequence[str]) -> bool:
    """Return whether a line starts like "def name(", "class name:" or "name =", for one of `names`."""
    return bool(names and re.search(rf"^(?:def |class )?(?:{'|'.join(names[:20])}) ?[(:=]", snippet.text, re.MULTILINE))


def _imports_third_party(snippets: Collection[ParsedSnippet]) -> bool:
    return any(module not in sys.stdlib_module_names for snippet in snippets for module in snippet.imports)


def _list_first(limit: int, items: Sequence[str]) -> str:
    return listing(items if len(items) <= limit else [*items[:limit], "more"])
