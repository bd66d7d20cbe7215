"""Reads the indexes for a request, and chooses the requirements, the CUDA variant and the Python. Installs nothing."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from bisectbot.builds.build import Build
from bisectbot.builds.locate_build import BuildLocator
from bisectbot.builds.pairing import Pairer
from bisectbot.builds.point_resolver import PointResolver
from bisectbot.builds.points import Point, parse_point
from bisectbot.builds.repro_requirements import check_held, modules_of, resolve_requirements
from bisectbot.builds.timeline import ListedBuilds, Timeline
from bisectbot.commands.setup.request import Request, stack_modules
from bisectbot.commands.setup.session import Session
from bisectbot.errors import InputError, MachineError, UnsupportedCuda, Untestable
from bisectbot.index.wheel import fits
from bisectbot.progress import Listener, Progress
from bisectbot.stacks import stack_for
from bisectbot.system import cuda
from bisectbot.system.memo import in_parallel
from bisectbot.system.pythons import Python
from bisectbot.text import listing, quote


class Plan:
    def __init__(self, request: Request, listener: Listener, session: Session) -> None:
        if request.lead_is_held and not request.options.by_date:
            advice = "Name another with --package."
            raise InputError(f"{request.lead} is the package being searched, so it cannot be held. {advice}")
        self.request, self.options, self.listener, self.session = request, request.options, listener, session
        self.repro = request.repro
        self.stack = stack_for(request.stacks, request.lead)
        self.installed_modules = stack_modules(request.stacks)
        self.notes: list[str] = []
        self.indexes = session.indexes(self.options)
        listener(Progress("index", request.lead))
        self.timeline = Timeline(self._read_indexes(), self.stack, self.indexes.unlisted)
        self.builds = self.timeline.builds
        locator = BuildLocator(
            self.timeline, self.stack, self.options, self.indexes, self._find_unlisted, self._on_progress
        )
        self.points = PointResolver(locator, self.add_note, session)

    def add_note(self, text: str | None) -> None:
        if text and text not in self.notes:
            self.notes.append(text)
            self.listener(Progress("note", detail=text))

    def pairer(self, ends: Sequence[int], in_range: Sequence[int], points: Sequence[str | None]) -> Pairer:
        """A pairer that suits the builds `in_range`, and above all the `ends`. `points` may name a CUDA variant."""
        request, indexes, builds = self.request, self.indexes, [self.builds[index] for index in in_range]
        if not self.stack.imports:
            self._learn_import_names(self.builds[ends[-1]])
        imports = self.repro.imports if self.repro else {}
        needs = resolve_requirements(
            imports,
            request.requirements,
            self.stack,
            request.stacks,
            indexes.catalog,
            indexes.metadata,
            request.inherited,
        )
        if request.project:
            needs = replace(needs, constraints=tuple(request.project.constraints))
        check_held(needs, request.stacks, indexes.catalog, any(self.builds[end].candidate for end in ends))
        if needs.unknown_modules:
            modules = listing(map(quote, needs.unknown_modules))
            self.add_note(f"The script imports {modules}, for which no project was found. --with can name one.")
        variant, gpus = self._requested_variant(points), self.session.gpus
        if gpus and variant == "auto" and all(wheel.variant == "cpu" for build in builds for wheel in build.wheels):
            variant = "cpu"
            self.add_note(f"Only cpu builds of {self.stack.lead} are in range, so the GPU may not be used.")
        preference = cuda.prefer(variant, gpus, [build.variants for build in builds])
        sources = indexes.catalog, indexes.unlisted, indexes.metadata, indexes.companion_versions
        pairer = Pairer(self.stack, request.stacks, needs, *sources, preference, pythons=[])
        return replace(pairer, pythons=[request.python] if request.python else self._rank_pythons(pairer, ends, builds))

    def require_supported_cuda(self, pairer: Pairer, indexes: Sequence[int]) -> None:
        """If the driver can run none of the builds, say so once instead of skipping each."""
        builds, reasons = [self.builds[index] for index in indexes], []
        if any(build.commit for build in builds):  # It may yet run over another wheel.
            return
        for build in builds:
            try:
                next(pairer.pairings(build))
                return
            except UnsupportedCuda as error:
                reasons.append(f"{self.stack.lead} {build.version} is {error}")
            except Untestable:
                continue
        if reasons:
            raise MachineError(
                f"None of these builds can use this machine's GPU. {reasons[0]}. Use a runner that meets that, or "
                "choose other builds. If the repro needs no GPU, pass --cuda cpu."
            )

    def _on_progress(self, step: str, detail: str) -> None:
        self.listener(Progress(step, self.stack.lead, detail))

    def _read_indexes(self) -> ListedBuilds:
        # nvidia-smi and uv take about as long as the index pages, so they are asked meanwhile.
        tasks: list[Callable[[], object]]
        tasks = [partial(self.indexes.listed, self.stack), lambda: self.session.gpus, self._available_pythons]
        in_parallel(lambda task: task(), tasks)
        listed, catalog = self.indexes.listed(self.stack), self.indexes.catalog
        if not listed.builds:
            places = [*map(str, self.options.find_links), *(["the indexes"] if catalog.pypi_url else [])]
            raise InputError(
                f"There is no wheel of {self.stack.lead} for this platform in {listing(places)}. "
                "--package names the project to search."
            )
        if self.stack.index == "pytorch" and catalog.beyond_pypi and not listed.on_pytorch_index:
            self.add_note(f"PyTorch's index lists no {self.stack.lead} at all. Is a proxy refusing it?")
        return listed

    def _available_pythons(self) -> Sequence[Python]:
        return [self.request.python] if self.request.python else self.session.available_pythons(self.options.offline)

    def _find_unlisted(self, point: Point) -> None:
        if self.timeline.is_unlisted_day(point.nightly_day):
            variant = self._requested_variant([point.text if point.version else None])
            preference = cuda.prefer(variant, self.session.gpus, [])
            self.timeline.find_unlisted_point(point, self._available_pythons()[:2], preference)

    def _learn_import_names(self, build: Build) -> None:
        """A project without a stack file has them only in its wheels."""
        own, others = modules_of(build.wheels[0], self.indexes.metadata)
        self.installed_modules |= set(own)
        self.repro = self.request.reload_repro(self.installed_modules)
        imported = [module for module in (*own, *others) if self.repro and module in self.repro.imports]
        self.stack = replace(self.stack, imports=tuple(dict.fromkeys([*imported, *own])))

    def _requested_variant(self, points: Sequence[str | None]) -> str:
        """`--cuda`, or else the variant in the version of a held package or of a point."""
        held = [
            part.version for wanted in self.request.requirements for part in wanted.specifier if "+" in part.version
        ]
        named = (parse_point(text).variant for text in (*held, *points) if text)
        return next(filter(None, named), "auto") if self.options.cuda == "auto" else self.options.cuda

    def _rank_pythons(self, pairer: Pairer, ends: Sequence[int], builds: Sequence[Build]) -> list[Python]:
        """First comes the Python that suits both ends and the most builds. A build without it takes the next."""
        allowed = self.request.header.requires_python
        pythons = [python for python in self._available_pythons() if allowed.contains(python.full_version)]
        if not pythons:
            raise InputError(f"The repro requires Python {allowed}, and no such Python can be had here.")
        builds_by_kinds = Counter(build.kinds for build in builds)

        def supported_builds(python: Python) -> int:
            return sum(
                number for kinds, number in builds_by_kinds.items() if any(fits(*kind, python) for kind in kinds)
            )

        pythons.sort(key=supported_builds, reverse=True)
        for python in pythons:
            try:
                for end in ends:
                    next(replace(pairer, pythons=[python]).pairings(self.builds[end]))
            except Untestable:
                continue
            return [python, *(other for other in pythons if other != python)]
        return pythons
