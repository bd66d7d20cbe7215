"""From what the user gave to a timeline and a way of pairing its builds. Installs nothing."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from bisectbot.builds.build import Build
from bisectbot.builds.pairing import Pairer
from bisectbot.builds.points import NEWEST, Located, Point, parse_point
from bisectbot.builds.repositories import given_repository, published_repository
from bisectbot.builds.requirements import check_held, modules_of, resolve_requirements
from bisectbot.builds.resolve_point import Placer
from bisectbot.builds.timeline import Outline, Timeline
from bisectbot.commands.request import Request, stack_modules
from bisectbot.commands.session import Session
from bisectbot.errors import InputError, MachineError, UnsupportedCuda, Untestable
from bisectbot.index.wheel import fits
from bisectbot.job.grounds import Grounds
from bisectbot.progress import Listener, Progress
from bisectbot.stacks import Stack, stack_for
from bisectbot.system import cuda
from bisectbot.system.pythons import Python
from bisectbot.text import listing, plain, quote

if TYPE_CHECKING:
    from bisectbot.builds.commit_points import CommitPoints


class Plan:
    def __init__(self, request: Request, listener: Listener, commons: Session) -> None:
        self.commons = commons
        self.request = request
        self.options = request.options
        self.script = request.script
        self.notes: list[str] = []
        self.named_variants: dict[int, str] = {}
        """For each end whose point has a `+cuNNN`, that variant."""
        self.common_ancestor: str | None = None
        """Of two ends on different branches. They are ordered as for a regression, until it is seen to fail."""
        self._bad_end_first = False
        self._listener = listener
        grounds = self._grounds = Grounds(request, commons)
        self.catalog, self.delisted, self.metadata = grounds.catalog, grounds.delisted, grounds.metadata
        self.stack = stack_for(request.stacks, request.lead)
        self.installed_modules = stack_modules(request.stacks)
        listener(Progress("index", request.lead))
        self.timeline = Timeline(self._outline(), self.stack, self.delisted)
        self.gpus = grounds.gpus()
        self.builds, self.candidates = self.timeline.builds, self.timeline.candidates
        self._placer = Placer(self.timeline, self.stack, self.options, grounds, self._look_for, self._reading_history)

    def note(self, text: str | None) -> None:
        if text and text not in self.notes:
            self.notes.append(text)
            self._listener(Progress("note", detail=text))

    def ends(self) -> tuple[int | None, int]:
        """The good and the bad build."""
        bad = parse_point(self.options.bad) if self.options.bad else NEWEST
        if not self.options.good and bad.is_git_ref:
            return None, self.commits.insert(self._resolve(bad))
        if not self.options.good:
            self._placer.prepare(bad)
            return None, self._accept(bad, self._placer.one(bad, earlier=False))
        good = parse_point(self.options.good)
        if good.is_git_ref and bad.is_git_ref:
            return self._between_commits(good, bad)
        if good.is_git_ref:
            return self._commit_and_build(good, bad, commit_is_good=True)
        if bad.is_git_ref:
            return self._commit_and_build(bad, good, commit_is_good=False)[::-1]
        ends = self._placer.pair(good, bad)
        return self._accept(good, ends[0]), self._accept(bad, ends[1])

    def ends_of_a_fix(self) -> tuple[int | None, int]:
        """The same ends the other way round in time, because their common ancestor has the bug."""
        self._bad_end_first = True
        self.timeline.remove_commits()
        self.named_variants.clear()
        return self.ends()

    def at(self, point: Point, earlier: bool) -> int:
        """One point on its own. `earlier` says which way a date moves; source takes the nearest build."""
        if point.is_git_ref:
            return self.commits.add(self._resolve(point))
        return self._accept(point, self._placer.one(point, None if point.approximate else earlier))

    @cached_property
    def commits(self) -> "CommitPoints":
        """The lead's history, which stays open until the job ends."""
        from bisectbot.builds.commit_points import open_commit_points  # GitPython is slow to import.

        lead = self.stack.lead
        if not (where := given_repository(self.options, lead, self.request.stacks) or self._published_repository()):
            raise InputError(f"A commit needs {lead}'s repository, which is unknown. Add --repo {lead}=URL_OR_PATH.")
        self._reading_history(plain(where))
        return self.commons.enter_context(
            open_commit_points(where, self.options, self.stack, self.timeline, self._look_for)
        )

    def _published_repository(self) -> str | None:
        in_metadata = None
        with contextlib.suppress(Untestable):
            newest = next(build for build in reversed(self.builds) if build.wheels)
            in_metadata = None if self.stack.repository else self.metadata.repository(newest.wheels[0])
        return published_repository(self.options, self.stack, in_metadata)

    def _resolve(self, point: Point) -> str:
        sha = self.commits.resolve(point)
        if not sha.startswith(point.ref or point.text):
            self.note(f"{quote(point.text)} is the commit {sha[:10]}.")
        return sha

    def _good_is_earlier(self, good: str | None, bad: str | None) -> bool:
        self.common_ancestor = self.commits.common_ancestor(good, bad)
        return not self._bad_end_first if self.common_ancestor else self.commits.precedes(good, bad)

    def _between_commits(self, good: Point, bad: Point) -> tuple[int, int]:
        passing, failing = self._resolve(good), self._resolve(bad)
        if passing == failing:
            raise InputError(f"--good and --bad are the same commit, {passing[:10]}.")
        regression = self._good_is_earlier(passing, failing)
        earlier = self.commits.insert(passing if regression else failing)
        later = self.commits.insert(failing if regression else passing, after=earlier)
        return (earlier, later) if regression else (later, earlier)

    def _commit_and_build(self, commit: Point, other: Point, commit_is_good: bool) -> tuple[int, int]:
        """A point that has no build of its own moves away from the commit, so that the range only grows."""
        sha = self._resolve(commit)

        def is_earlier(located: Located) -> bool:
            own = self.commits.commit_of(self.builds[located.index])
            return not self._good_is_earlier(sha, own) if commit_is_good else self._good_is_earlier(own, sha)

        self._placer.prepare(other)
        earlier = other.day <= self.commits.day(sha) if other.day else is_earlier(self._placer.one(other, None))
        if is_earlier(located := self._placer.one(other, earlier)):
            return self.commits.insert(sha, after=located.index), self._accept(other, located)
        place = self.commits.insert(sha, before=located.index)
        return place, self._accept(other, replace(located, index=located.index + 1))

    def _accept(self, point: Point, located: Located) -> int:
        self.note(located.note)
        if point.variant:
            self.named_variants[located.index] = point.variant
        return located.index

    def pairer(self, ends: Sequence[int], in_range: Sequence[int], points: Sequence[str | None]) -> Pairer:
        """Settle the requirements, the CUDA variant and the Python for these builds."""
        request, builds = self.request, [self.builds[index] for index in in_range]
        if not self.stack.imports:
            self.stack = self._with_modules(self.builds[ends[-1]])
        imports = self.script.imports if self.script else {}
        needs = resolve_requirements(
            imports, self.request.stated, self.stack, request.stacks, self.catalog, self.metadata, request.inherited
        )
        check_held(needs, request.stacks, self.catalog, any(self.builds[end].candidate for end in ends))
        if needs.unknown_modules:
            modules = listing(map(quote, needs.unknown_modules))
            self.note(f"The script imports {modules}, for which no project was found. --with can name one.")
        variant = self._asked_variant(points)
        if (
            self.gpus
            and variant == "auto"
            and all(wheel.variant == "cpu" for build in builds for wheel in build.wheels)
        ):
            variant = "cpu"
            self.note(f"Only cpu builds of {self.stack.lead} are in range, so the GPU may not be used.")
        preference = cuda.prefer(variant, self.gpus, [build.variants for build in builds])
        sources = self.catalog, self.delisted, self.metadata, self._grounds.offers
        pairer = Pairer(self.stack, request.stacks, needs, *sources, preference, [])
        return replace(pairer, pythons=[request.python] if request.python else self._pythons(pairer, ends, builds))

    def require_supported_cuda(self, pairer: Pairer, builds: Sequence[int]) -> None:
        """A driver that can run none of the builds is the machine's fault, and one message says so."""
        reasons = []
        for build in builds:
            if self.builds[build].commit:  # It may yet run over another wheel.
                return
            try:
                next(pairer.pairings(self.builds[build]))
            except UnsupportedCuda as error:
                reasons.append(f"{self.stack.lead} {self.builds[build].version} is {error}")
            except Untestable:
                continue
            else:
                return
        if reasons:
            raise MachineError(
                f"None of these builds can use this machine's GPU. {reasons[0]}. Use a runner that meets that, or "
                "choose other builds. If the repro needs no GPU, pass --cuda cpu."
            )

    def _look_for(self, point: Point) -> None:
        """A point may name a nightly that is no longer listed."""
        if self.timeline.may_be_unlisted(point):
            pythons = [self.request.python] if self.request.python else self._grounds.pythons()[:2]
            preference = cuda.prefer(self._asked_variant([point.text if point.version else None]), self.gpus, [])
            self.timeline.look_for(point, pythons, preference)

    def _reading_history(self, where: str) -> None:
        self._listener(Progress("history", self.stack.lead, where))

    def _outline(self) -> Outline:
        outline = self._grounds.outline(self.stack)
        if not outline.builds:
            places = [*map(str, self.options.find_links), *(["the indexes"] if self.catalog.pypi_url else [])]
            raise InputError(
                f"There is no wheel of {self.stack.lead} for this platform in {listing(places)}. "
                "--package names the project to search."
            )
        if self.stack.index == "pytorch" and self.catalog.vendors and not outline.on_pytorch_index:
            self.note(f"PyTorch's index lists no {self.stack.lead} at all. Is a proxy refusing it?")
        return outline

    def _with_modules(self, build: Build) -> Stack:
        """For a project without a stack file, read its import names from a wheel."""
        own, strays = modules_of(build.wheels[0], self.metadata)
        self.installed_modules |= set(own)
        self.script = self.request.with_modules(self.installed_modules)
        imported = [module for module in (*own, *strays) if self.script and module in self.script.imports]
        return replace(self.stack, imports=tuple(dict.fromkeys([*imported, *own])))

    def _asked_variant(self, points: Sequence[str | None]) -> str:
        """`--cuda`, or else the variant in the name of a point or of a held package."""
        held = [part.version for wanted in self.request.stated for part in wanted.specifier if "+" in part.version]
        named = (parse_point(text).variant for text in (*held, *points) if text)
        return next(filter(None, named), "auto") if self.options.cuda == "auto" else self.options.cuda

    def _pythons(self, pairer: Pairer, ends: Sequence[int], builds: Sequence[Build]) -> list[Python]:
        """First the one that the most builds have wheels for; a build without it takes the next."""
        allowed = self.request.header.requires_python
        pythons = [one for one in self._grounds.pythons() if allowed.contains(one.full_version)]
        if not pythons:
            raise InputError(f"The script requires Python {allowed}, and no such Python can be had here.")
        alike = Counter(build.kinds for build in builds).items()
        pythons.sort(key=lambda one: -sum(count for kinds, count in alike if any(fits(*kind, one) for kind in kinds)))
        for python in pythons:
            try:
                for end in ends:
                    next(replace(pairer, pythons=[python]).pairings(self.builds[end]))
            except Untestable:
                continue
            return [python, *(other for other in pythons if other != python)]
        return pythons
