"""The report's files and refs: each change set's paths, counted under how that set ended."""

from gateway.audit.chain import RecordedEvent
from gateway.audit.report.model import STATES, FileEntry, Listed, RefEntry
from gateway.audit.report.reader import EventReader
from gateway.audit.report.tally import Tally
from gateway.core.bounded import MB, BoundedCache
from gateway.core.effects import EffectsState
from gateway.core.events import CHANGES_APPLIED, CHANGES_DISCARDED, CHANGES_JUDGED, CHANGES_STAGED

_LISTS = ("files", "refs", "git")
_SETS_BYTES = 16 * MB
_UNDOS_BYTES = 2 * MB


class Files:
    def __init__(self, reader: EventReader, limit: int) -> None:
        self._reader = reader
        self._files = Tally(FileEntry, limit)
        self._refs = Tally(RefEntry, limit)
        # Sets that are judged and not yet settled: the first event of each judgement.
        self._open: dict[str, list[RecordedEvent]] = {}
        self._listings = BoundedCache[str, RecordedEvent](_SETS_BYTES)
        # By undo: False if it only reverts undos, and so brings changes back.
        self._reverts = BoundedCache[str, bool](_UNDOS_BYTES)

    def judged(self, event: RecordedEvent) -> None:
        set_id = event.details["change_set"]
        if event.details["part"] == 1:
            self._open.setdefault(set_id, []).append(_unlisted(event))
        if event.details["parts"] == 1:
            self._listings.keep(set_id, event)

    def settled(self, event: RecordedEvent) -> list[RecordedEvent]:
        """Returns each judgement of the set, oldest first, unless the event lists its own paths."""
        seen, state = self._open.pop(event.details["change_set"], []), self._state(event)
        if "part" in event.details:
            self._count(event, event, state)
            return []
        return self._count_judged(event, state) or seen

    def finish(self) -> tuple[Listed[FileEntry], Listed[RefEntry]]:
        for judgements in self._open.values():
            self._count_judged(judgements[-1], "pending")
        return (
            self._files.listed(lambda each: (STATES.index(each.state), each.path)),
            self._refs.listed(),
        )

    def _count_judged(self, outcome: RecordedEvent, state: EffectsState) -> list[RecordedEvent]:
        """Counts the paths that the set's judgement lists. Returns any judgements that it read.

        A large set is read again from the log, so that its paths are never all in memory.
        """
        set_id = outcome.details["change_set"]
        if kept := self._listings.pop(set_id):
            self._count(kept, outcome, state)
            return []
        judgements, part, unlisted = [], 0, outcome.details["count"]
        for listing in self._reader.related(outcome, [CHANGES_JUDGED], f'"change_set":"{set_id}"'):
            if listing.details["part"] == 1:
                judgements.append(_unlisted(listing))
            # A set that waited for approval is listed a second time.
            if listing.details["part"] > part:
                part = listing.details["part"]
                unlisted -= len(listing.details.get("files", ()))
                self._count(listing, outcome, state)
        if unlisted:  # Their events have been pruned.
            self._files.skip(unlisted)
            self._files.sums[state] += unlisted
        return judgements

    def _state(self, event: RecordedEvent) -> EffectsState:
        if event.event == CHANGES_DISCARDED:
            return "discarded"
        set_id = event.details["change_set"]
        if "undoes" in event.details and set_id not in self._reverts:
            self._note_undo(event)
        if self._reverts.get(set_id):
            return "undone"
        return "staged" if event.event == CHANGES_STAGED else "applied"

    def _note_undo(self, undo: RecordedEvent) -> None:
        """The undos that it reverts may be from before the period, so the session's are read."""
        names = (CHANGES_APPLIED, CHANGES_STAGED)
        for each in self._reader.related(undo, names, '"undoes":', any_call=True):
            set_id = each.details["change_set"]
            undone = (target["change_set"] for target in each.details.get("undoes", ()))
            reverts = not all(self._reverts.get(target) for target in undone)
            self._reverts.keep(set_id, reverts or bool(self._reverts.get(set_id)))

    def _count(self, listing: RecordedEvent, outcome: RecordedEvent, state: EffectsState) -> None:
        place = {"workspace": listing.details["workspace"], "state": state}
        where = (listing.tenant, *place.values())
        for file in listing.details.get("files", ()):
            path, kind = file["path"], file["kind"]
            self._files.sums[state] += 1
            if entry := self._files.add((*where, path), outcome, path=path, kind=kind, **place):
                kept = (entry.kind, kind) == ("added", "modified")
                vars(entry).update(kind="added" if kept else kind, decided_by=outcome.decided_by)
        for ref in listing.details.get("refs", ()):
            named = {name: ref.get(name) for name in ("repository", "name", "old", "new")}
            self._refs.sums[state] += 1
            key = (*where, named["repository"], named["name"])
            if moved := self._refs.add(key, outcome, **named, **place):
                moved.new = named["new"]


def _unlisted(event: RecordedEvent) -> RecordedEvent:
    details = {name: value for name, value in event.details.items() if name not in _LISTS}
    return event.model_copy(update={"details": details})
