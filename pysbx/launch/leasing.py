"""Take a launch's layers from the store before it is planned, and give them back after its end."""

from __future__ import annotations

from pysbx._typing import TYPE_CHECKING, Self
from pysbx.profile.model import Profile

if TYPE_CHECKING:
    from pysbx.launch.session import Session
    from pysbx.store.leases import Leases


class Leased:
    """A context that holds a profile's layers, until `hand_over` gives them to a session.

    With `look_only`, it names the layers as they are now, and changes nothing.
    """

    def __init__(self, profile: Profile, look_only: bool = False) -> None:
        self.profile = profile
        self.leases: Leases | None = None
        if (view := profile.view).has_layers or view.lasting_tmp or profile.git_write:
            from pysbx.store.leases import Leases

            self.leases = Leases(
                profile.workspace,
                draft=view.draft,
                ephemeral=view.ephemeral,
                overlays=view.private_folders,
                rootfs=view.rootfs,
                look_only=look_only,
                lasting_tmp=view.lasting_tmp,
            )
            stacks = tuple(self.leases.stacks.items())
            view = view._replace(stacks=stacks, tmp_folder=self.leases.tmp_folder)
            self.profile = profile._replace(view=view)
            if profile.git_write and not look_only:
                self.profile = self.profile._replace(git=self.leases.take_git(profile))

    def hand_over(self, session: Session) -> Session:
        session.owns_leases, self.leases = True, None
        return session

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.leases:
            self.leases.release()
