"""One session's ledger, open for writing."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

from msgspec.structs import replace

from flywheel_core.ledger import store
from flywheel_core.ledger.audit import audit_ledger
from flywheel_core.ledger.chain import link, read_chain, relink, unexplained_erasures
from flywheel_core.ledger.said import read_said
from flywheel_core.ledger.seal import own_public_key, sign
from flywheel_core.ledger.subagents import audit_run, audit_subagents, subagent_runs
from flywheel_core.model import entries as e
from flywheel_core.model.delegated import Delegated
from flywheel_core.model.errors import SessionRefused, StorageError
from flywheel_core.storage.home import private_dir, remedy, sync, write_private
from flywheel_core.util.text import one_line
from flywheel_core.version import VERSION

_APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)


class Ledger:
    """Appends hash-chained entries for one session.

    Entries stay in memory until `save` is first awaited, so an unused session leaves nothing.

    With no home they never reach the disk.
    """

    def __init__(self, home: Path | None, root: str, session_id: str | None = None) -> None:
        self.id = session_id or os.urandom(6).hex()
        self.root = root
        self.entries: list[e.Entry] = []
        self.on_entry: Callable[[e.Entry], None] = lambda entry: None
        self.unsaved_subagents: dict[int, Ledger] = {}
        self._home = home
        self._unwritten: list[bytes] = []
        self._file: int | None = None
        self._lock: int | None = None
        self._size = 0
        self._digest = sha256()
        self._sealed = 0
        self._title = self._preview = ""
        self._turns = 0
        self._saving = asyncio.Lock()

    @classmethod
    def begin(
        cls,
        home: Path | None,
        root: str,
        forked_from: str | None = None,
        session_id: str | None = None,
    ) -> Ledger:
        """Start a new session's ledger."""
        ledger = cls(home, root, session_id)
        ledger.append(e.SessionStarted(ledger.id, VERSION, root, forked_from))
        return ledger

    def begin_subagent(self) -> tuple[int, Ledger]:
        """Start a subagent's ledger in this one's folder. Returns the run's number too."""
        number = len(subagent_runs(self.entries)) + 1
        child = Ledger(self._home, self.root, store.subagent_id(self.id, number))
        child.append(e.SessionStarted(child.id, VERSION, self.root))
        if self._home is None:
            self.unsaved_subagents[number] = child
        return number, child

    async def read_subagent(self, home: Path, run: Delegated) -> tuple[list[e.Entry], str]:
        """Read a subagent's entries, and describe the state of their chain."""
        if unsaved := self.unsaved_subagents.get(run.number):
            return list(unsaved.entries), await unsaved.verify()
        audit = await asyncio.to_thread(audit_run, home, self.id, run)
        return audit.entries, str(audit)

    @classmethod
    def fork(cls, home: Path | None, root: str, parent: str, entries: list[e.Entry]) -> Ledger:
        """Start a new session that starts with a copy of `entries`, under the same numbers."""
        ledger = cls.begin(home, root, parent)
        for entry in entries[1:]:
            if isinstance(fold := entry.payload, e.Compacted) and 1 < fold.keep_from <= entry.seq:
                # A receipt names an entry by its hash, which is another in this chain.
                receipt = ledger.entries[fold.keep_from - 2].hash
                entry = replace(entry, payload=replace(fold, folded_sha256=receipt))
            ledger._take(*relink(ledger.entries[-1], entry))
        if erased := unexplained_erasures(ledger.entries, len(ledger.entries)):
            ledger.append(e.Erased(tuple(erased), f"erased in session {parent}"))
        return ledger

    @classmethod
    def reopen(cls, home: Path, session_id: str) -> Ledger:
        """Lock and verify a saved session, moving an incomplete last entry aside. This blocks."""
        folder = store.session_folder(home, session_id)
        ledger = cls(home, store.read_meta(home, session_id).root, session_id)
        try:
            with _storing(folder):
                ledger._lock = store.lock_session(folder)
                ledger._load(home, folder)
        except BaseException:
            ledger.release()
            raise
        return ledger

    def _load(self, home: Path, folder: Path) -> None:
        seal, data = store.read_meta(home, self.id).seal, store.read_ledger(home, self.id)
        audit = audit_ledger(data, self.id, seal, own_public_key(home))
        if not audit.usable:
            raise SessionRefused(
                f"Session {self.id} does not verify: {audit.fault}. To go on from a copy of the "
                f"{len(audit.entries):,} entries that still verify: "
                f"flywheel --resume {self.id} --fork",
                can_fork=True,
            )
        for entry in audit.entries:
            self._note(entry)
        self._size, self._sealed = audit.size, audit.sealed
        self._digest = sha256(memoryview(data)[: audit.size])
        self._file = os.open(folder / store.LEDGER, _APPEND)
        if audit.torn:
            torn = data[audit.size :]
            write_private(folder / f"torn-{len(self.entries) + 1}", torn)
            os.ftruncate(self._file, audit.size)
            self.append(e.Recovered(len(torn)))

    @property
    def saved(self) -> bool:
        return self._file is not None

    @property
    def unsealed(self) -> int:
        """The number of entries since the last seal."""
        return len(self.entries) - self._sealed

    def append(self, payload: e.Payload) -> e.Entry:
        """Append an entry, then notify listeners. If the write fails, nothing is recorded."""
        entry = self._take(*link(self.entries[-1] if self.entries else None, payload))
        self.on_entry(entry)
        return entry

    def _take(self, entry: e.Entry, line: bytes) -> e.Entry:
        if self._file is None:
            self._unwritten.append(line)
        else:
            self._write(self._file, line)
        self._note(entry)
        return entry

    def _note(self, entry: e.Entry) -> None:
        self.entries.append(entry)
        match entry.payload:
            case e.UserSaid(text=text, queued=False):
                self._turns += 1
                self._title = self._title or one_line(text, 70)
            case e.CheckoutUsed(request=text):
                self._title = self._title or one_line(text, 70)
            case e.SessionRenamed(title=title):
                self._title = title
            case e.ModelReplied(text=text) if text:
                self._preview = text[:400]

    def _write(self, file: int, data: bytes) -> None:
        with _storing(self._home):
            try:
                rest = memoryview(data)
                while rest:
                    rest = rest[os.write(file, rest) :]
            except OSError:
                os.ftruncate(file, self._size)
                raise
        self._size += len(data)
        self._digest.update(data)

    async def save(self) -> None:
        """Make every entry so far durable."""
        await self._store(seal=False)

    async def seal(self) -> None:
        """Save the ledger, and sign its latest hash."""
        if self.unsealed:
            await self._store(seal=True)

    async def _store(self, seal: bool) -> None:
        async def store_all(home: Path) -> None:
            async with self._saving:
                with _storing(home):
                    if self._file is None:
                        await self._create(home)
                    await asyncio.to_thread(self._flush, home, self._meta_maker() if seal else None)

        if self._home:
            # Shielded, so that an interrupt cannot lose track of a half-created session.
            await asyncio.shield(store_all(self._home))

    def _flush(self, home: Path, make_meta: Callable[[Path], store.Meta] | None) -> None:
        assert self._file is not None
        sync(self._file)
        if make_meta:
            meta = make_meta(home)
            store.write_meta(store.session_folder(home, self.id), meta)
            self._sealed = meta.seal.entries

    def _meta_maker(self) -> Callable[[Path], store.Meta]:
        """Fix what is to be sealed now, for a thread to sign while entries keep arriving."""
        first, head, turns = self.entries[0], self.entries[-1], self._turns
        title, preview = self._title, self._preview
        return lambda home: store.Meta(
            version=1,
            id=self.id,
            root=self.root,
            created=first.time,
            updated=head.time,
            seal=sign(home, self.id, head),
            title=title,
            turns=turns,
            preview=preview,
        )

    async def _create(self, home: Path) -> None:
        data, make_meta, written = b"".join(self._unwritten), self._meta_maker(), len(self.entries)
        folder = store.session_folder(home, self.id)

        def create() -> int:
            # Built under another name: a session either has its first seal or does not exist.
            draft = private_dir(folder.with_suffix(".new"))
            write_private(draft / store.LEDGER, data)
            store.write_meta(draft, make_meta(home))
            draft.rename(folder)
            self._lock = store.lock_session(folder)
            return os.open(folder / store.LEDGER, _APPEND)

        self._file = await asyncio.to_thread(create)
        self._size, self._sealed, self._digest = len(data), written, sha256(data)
        self._write(self._file, b"".join(self._unwritten[written:]))
        self._unwritten.clear()

    async def intact(self) -> bool:
        """Whether the file still holds exactly what was written: `verify` without the parsing."""
        if not self._home or not self.saved:
            return True
        path = store.session_folder(self._home, self.id) / store.LEDGER
        size, expected = self._size, self._digest.digest()

        def matches() -> bool:
            try:
                return sha256(memoryview(path.read_bytes())[:size]).digest() == expected
            except OSError:
                return False

        return await asyncio.to_thread(matches)

    async def verify(self) -> str:
        """Read the whole ledger back, verify it, and describe the result."""
        if self._home and self._file is not None:
            try:
                audit = await asyncio.to_thread(store.audit_session, self._home, self.id)
                runs = await asyncio.to_thread(audit_subagents, self._home, self.id, audit.entries)
            except (SessionRefused, StorageError) as error:
                return f"NOT verified: {error}"
            bad = (f"NOT verified: subagent {r.run.number}: {r.fault}" for r in runs if r.fault)
            return next(bad, str(audit))
        chain = await asyncio.to_thread(read_chain, b"".join(self._unwritten))
        if chain.fault:
            return f"NOT verified: {chain.fault}."
        return f"chain ok: {len(chain.entries):,} entries, not saved"

    async def close(self) -> None:
        """Seal the ledger if it was saved, and release it."""
        try:
            if self.saved:
                await self.seal()
                if self._home and "/" not in self.id:  # So that the next search need not do it.
                    await asyncio.to_thread(
                        read_said, str(store.session_folder(self._home, self.id))
                    )
        finally:
            async with self._saving:
                self.release()

    def release(self) -> None:
        """Close the file and give up the lock, without sealing."""
        for descriptor in (self._file, self._lock):
            if descriptor is not None:
                os.close(descriptor)
        self._file = self._lock = self._home = None


@contextmanager
def _storing(place: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"The session cannot be recorded in {place}: {error.strerror or error}. Flywheel "
            f"runs nothing that it cannot record. {remedy(error)}, or start with --no-save."
        ) from None
