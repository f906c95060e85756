"""The service's key, and who signed the records in its folder."""

import time
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from vlaprof.common.errors import InputError
from vlaprof.profiler.jobs.device_slots import DeviceSlot
from vlaprof.profiler.jobs.scheduler import LocalScheduler, Task
from vlaprof.profiler.measure.order import Order
from vlaprof.profiler.record.files import read_signature
from vlaprof.profiler.record.signatures import SignatureCheck, Signers, check_signature
from vlaprof.profiler.record.signing import SigningKey

_MOST_REMEMBERED = 50_000
_RECHECK_INTERVAL_S = 300


def open_service_key(path: Path, served_folders: Sequence[Path | None]) -> SigningKey:
    key = SigningKey.open(path)
    for folder in served_folders:
        if folder and key.path.resolve().is_relative_to(folder.resolve()):
            raise InputError(f"The key {path} is in {folder}, whose files jobs can reach. Keep it in another folder.")
    return key


class SigningScheduler(LocalScheduler):
    """Gives the key to each measurement, which signs the bytes that it writes. So no other file can ever be signed."""

    def __init__(self, slots: Sequence[DeviceSlot], key: SigningKey) -> None:
        super().__init__(slots)
        self._key = key

    def submit(self, task: Task) -> None:
        task.order = self._with_the_key(task.order)
        super().submit(task)

    def _with_the_key(self, order: Order) -> Order:
        baseline = self._with_the_key(order.baseline) if order.baseline else None
        return order.changed(spec=order.spec.changed(sign_key=str(self._key.path)), baseline=baseline)


class SignatureChecker:
    """Each check starts ssh-keygen, so its result is kept until the record, its signature or the signers change."""

    def __init__(self, signers_file: Path | None) -> None:
        self.has_signers = signers_file is not None
        self._signers_file = signers_file
        self._read_signers = lru_cache(maxsize=1)(_read_signers)
        self._check_file = lru_cache(maxsize=_MOST_REMEMBERED)(_check_file)

    def of_file(self, path: Path) -> SignatureCheck:
        signature = read_signature(path)
        if signature is None:
            return SignatureCheck(status="unsigned")
        try:
            signers = self._signers()
            period = int(time.time() // _RECHECK_INTERVAL_S) if signers and signers.depend_on_the_time else 0
            return self._check_file(path, signature, signers, (_stamp(path), period))
        except (InputError, OSError) as error:
            return SignatureCheck(status="not_checked", detail=str(error))

    def of_upload(self, content: bytes, signature: bytes) -> SignatureCheck:
        try:
            signers = self._signers()
        except (InputError, OSError):
            signers = None
        return check_signature(content, signature, signers)

    def _signers(self) -> Signers | None:
        if self._signers_file is None:
            return None
        return self._read_signers(self._signers_file, _stamp(self._signers_file))


def worth(check: SignatureCheck) -> int:
    """A trusted signature is worth more than any other that fits the record, and that more than none."""
    if check.is_trusted:
        return 2
    return 1 if check.key else 0


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_ctime_ns


def _read_signers(path: Path, _version: object) -> Signers:
    return Signers.read(path)


def _check_file(path: Path, signature: bytes, signers: Signers | None, _version: object) -> SignatureCheck:
    return check_signature(path.read_bytes(), signature, signers)
