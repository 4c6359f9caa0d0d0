"""The user for whom a base is written. A gateway that is root has only that user's rights."""

import os
import pwd
import stat
from dataclasses import dataclass
from functools import cached_property

from gateway.host.system import posix_acl

# The tags of an ACL's entries, as in Linux's posix_acl.h.
_USER, _OWNING_GROUP, _GROUP, _MASK, _OTHER = 2, 4, 8, 16, 32


@dataclass(frozen=True)
class Owner:
    uid: int
    gid: int

    @cached_property
    def groups(self) -> frozenset[int]:
        try:
            user = pwd.getpwuid(self.uid)
        except KeyError:
            # Root's group on a folder is what `chown USER` leaves, and shows no membership.
            return frozenset({self.gid} - {0})
        return frozenset(os.getgrouplist(user.pw_name, user.pw_gid))

    def owns(self, status: os.stat_result) -> bool:
        return self.uid in (0, status.st_uid)

    def may(self, access: int, folder: int) -> bool:
        """`access` is as for `os.access`. A folder's owner may, since `chmod` is theirs."""
        status = os.fstat(folder)
        if self.owns(status):
            return True
        entries = posix_acl(folder) or [
            (_OWNING_GROUP, stat.S_IMODE(status.st_mode) >> 3, 0),
            (_OTHER, stat.S_IMODE(status.st_mode), 0),
        ]
        mask = next((bits for tag, bits, _ in entries if tag == _MASK), 0o7)
        as_user = [bits & mask for tag, bits, who in entries if (tag, who) == (_USER, self.uid)]
        as_member = [
            bits & mask
            for tag, bits, who in entries
            if (tag == _GROUP and who in self.groups)
            or (tag == _OWNING_GROUP and status.st_gid in self.groups)
        ]
        as_other = [bits for tag, bits, _ in entries if tag == _OTHER]
        return any(bits & access == access for bits in as_user or as_member or as_other)
