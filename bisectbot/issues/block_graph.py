"""Which piece of code supplies each name that another needs."""

from collections.abc import Collection, Sequence

from bisectbot.issues.pieces import Piece


class BlockGraph:
    def __init__(self, pieces: Sequence[Piece], excused: Collection[str]) -> None:
        self._excused = excused
        self._closures: dict[Piece, tuple[list[Piece], list[str]]] = {}
        self._suppliers: dict[str, list[Piece]] = {}
        for piece in pieces:
            for name in piece.names.defines:
                self._suppliers.setdefault(name, []).append(piece)
        self._place = {piece: place for place, piece in enumerate(pieces)}
        self._links = {piece: self._direct(piece) for piece in pieces}

    def closure(self, piece: Piece) -> list[Piece]:
        return self._close(piece)[0]

    def missing(self, piece: Piece) -> list[str]:
        return self._close(piece)[1]

    def in_order(self, chosen: Collection[Piece]) -> tuple[Piece, ...]:
        """As written, except that definitions which were given afterwards move up."""
        order: list[Piece] = []
        for piece in sorted(chosen, key=self._place.__getitem__):
            afterwards = [one for one in self.closure(piece) if self._place[one] > self._place[piece]]
            order += [*sorted(afterwards, key=self._place.__getitem__), piece]
        return tuple(dict.fromkeys(order))

    def _close(self, piece: Piece) -> tuple[list[Piece], list[str]]:
        if piece not in self._closures:
            parts, seen, missing = [piece], {piece}, []
            for part in parts:
                suppliers, lacking = self._links[part]
                parts += [one for one in suppliers if one not in seen]
                seen.update(suppliers)
                missing += lacking[:20]
            open_ended = any(part.names.open_ended for part in parts)
            self._closures[piece] = parts, [] if open_ended else list(dict.fromkeys(missing))
        return self._closures[piece]

    def _direct(self, piece: Piece) -> tuple[list[Piece], list[str]]:
        suppliers: dict[Piece, None] = {}
        lacking = []
        names = list(piece.names.needs)
        for name in names:
            if supplier := self._supplier(name, piece):
                suppliers[supplier] = None
                woken = supplier.names.dormant.get(name, ()) if len(names) < 1000 else ()
                names += [one for one in woken[:100] if one not in piece.names.defines and one not in names]
            elif name not in self._excused:
                lacking.append(name)
        return list(suppliers), lacking

    def _supplier(self, name: str, user: Piece) -> Piece | None:
        """The last to define it before `user`; failing that, a later piece that does nothing but define."""
        place, suppliers = self._place[user], self._suppliers.get(name, ())
        earlier = (one for one in reversed(suppliers) if self._place[one] < place)
        later = (one for one in suppliers if self._place[one] > place and not one.acts)
        return next(earlier, None) or next(later, None)
