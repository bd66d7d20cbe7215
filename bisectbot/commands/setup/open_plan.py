"""Where most commands start: from their arguments to a plan, with the lead package chosen."""

import os
from collections.abc import Callable, Mapping, Sequence

from bisectbot.builds.by_date import is_date
from bisectbot.builds.points import parse_point
from bisectbot.commands.setup.choose_lead import builds_of, lead_by_date, lead_with, with_package
from bisectbot.commands.setup.plan import Plan
from bisectbot.commands.setup.request import Request, read_request
from bisectbot.commands.setup.session import Session
from bisectbot.progress import Listener
from bisectbot.text import listing


def open_plan(
    repro: str | os.PathLike[str] | None,
    given: Mapping[str, object],
    at: Sequence[str] | None,
    listener: Listener,
    session: Session,
    check: Callable[[Request], None],
) -> Plan:
    """`at` has the points, unless they are --good and --bad. `check` refuses bad input before any index is read."""

    def read(**chosen: object) -> Request:
        """The lead and --by-date decide how the repro and its requirements are read, so each choice reads again."""
        return read_request(repro, {**given, **chosen}, session)

    check(request := read())
    options, note = request.options, None
    points = list(filter(None, (options.good, options.bad) if at is None else at))
    if options.by_date and points and not any(map(is_date, points)) and not given.get("by_date"):
        given = {**given, "by_date": False}  # A header's `by-date` is about its own dates.
        options = (request := read()).options
    may_go_by_date = points and all(map(is_date, points)) and not options.package and options.by_date is None
    if options.by_date or (may_go_by_date and (request.lead_is_held or not builds_of(request.lead, request, session))):
        request = read(by_date=True)
        request = read(by_date=True, package=lead_by_date(request, session), with_=with_package(request))
    elif not options.package and (lead := lead_with(list(map(parse_point, points)), request, session)):
        note = f"{lead} is the package that was searched, since only it has {listing(points)}."
        request = read(package=lead)
    plan = Plan(request, listener, session)
    for text in (note, *(request.project.notes if request.project else ())):
        plan.add_note(text)
    return plan
