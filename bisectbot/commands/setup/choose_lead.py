"""Chooses the lead package where the imports alone do not: by the points that were given, or for --by-date."""

from collections.abc import Sequence

from bisectbot.builds.build import Build
from bisectbot.builds.points import Point, locate
from bisectbot.builds.repro_requirements import is_held, pins_one_version, project_for
from bisectbot.commands.setup.request import Request
from bisectbot.commands.setup.session import Session
from bisectbot.errors import InputError
from bisectbot.stacks import TORCH, stack_for
from bisectbot.system.memo import in_parallel
from bisectbot.text import listing


def lead_with(points: Sequence[Point], request: Request, session: Session) -> str | None:
    """The one imported package that has all these releases, unless the usual lead has them."""
    releases = [point for point in points if point.version and not point.approximate and not point.nightly_day]

    def has_releases(name: str) -> bool:
        try:
            for point in releases:
                locate(point, builds_of(name, request, session), name, earlier=True)
        except InputError:
            return False
        return True

    if not releases or (not request.lead_is_held and has_releases(request.lead)):
        return None
    held = {wanted.name for wanted in request.requirements if is_held(wanted)}
    names = [name for name in _imported_projects(request) if name not in held]
    fitting = [name for name, fits in zip(names, in_parallel(has_releases, names), strict=True) if fits]
    if len(fitting) > 1:
        versions = listing(point.text for point in releases)
        raise InputError(f"{listing(fitting)} each have {versions}. Name the one to search with --package.")
    return fitting[0] if fitting else None


def lead_by_date(request: Request, session: Session) -> str:
    """Every package moves, so the lead matters only if it needs pairing. Otherwise it is any that gets installed."""
    if request.options.offline:
        raise InputError("A search by date needs an index's upload times, which --offline rules out.")
    stated = [wanted for wanted in request.requirements if not wanted.marker and not wanted.url]
    supplied = {wanted.name for wanted in request.requirements if wanted.url}
    supplied |= set(request.inherited.packages if request.inherited else ()) - {wanted.name for wanted in stated}
    names = [*filter(None, [request.options.package and request.lead]), *(wanted.name for wanted in stated)]
    names += [request.lead] if set(stack_for(request.stacks, request.lead).imports) & set(_imports(request)) else []
    names = [name for name in (*names, *_imported_projects(request)) if name not in supplied]
    holds_torch = any(wanted.name == TORCH and pins_one_version(wanted) for wanted in stated)
    names.sort(key=lambda name: (not stack_for(request.stacks, name).tensorrt, not (holds_torch and name == TORCH)))
    if lead := next((name for name in names if builds_of(name, request, session)), None):
        return lead
    raise InputError("The repro needs no package from an index, so nothing moves with the date. --with names one.")


def with_package(request: Request) -> list[str]:
    """--package is just one more requirement, unless it becomes the lead."""
    options = request.options
    is_stated = any(wanted.name == request.lead for wanted in request.requirements if str(wanted) != options.package)
    return [*map(str, options.with_), *([options.package] if options.package and not is_stated else [])]


def _imports(request: Request) -> list[str]:
    return [module for module, is_required in request.repro.imports.items() if is_required] if request.repro else []


def _imported_projects(request: Request) -> list[str]:
    projects = (project_for(module, request.stacks) for module in _imports(request))
    return list(dict.fromkeys(filter(None, projects)))


def builds_of(name: str, request: Request, session: Session) -> Sequence[Build]:
    return session.indexes(request.options).listed(stack_for(request.stacks, name)).builds
