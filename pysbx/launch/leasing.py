"""Take what a launch needs from the store before it is planned, and give it back after its end."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pysbx.policy.model import Profile

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Protocol

    from pysbx._records import Alert
    from pysbx.history.checkpoint import Checkpoint
    from pysbx.plan.files.policy import FilePolicy
    from pysbx.plan.spec import LaunchSpec
    from pysbx.policy.git_write import GitCopy, NoGitCopy
    from pysbx.store.leases import Leases

    class Watcher(Protocol):
        """What git's transactions need of the mount watcher, to remove and add worktrees."""

        removed_by_us: list[str]

        def forget(self, paths: list[str]) -> None: ...

    class GitLease(Protocol):
        """A copy of the git folder. pysbx.gitwrite lends it, and starts sandboxes of its own."""

        lock: int

        def start(self, spec: LaunchSpec, watcher: Watcher | None) -> None: ...
        def before_command(self) -> None: ...
        def new_alerts(self) -> list[Alert]: ...
        def release(self) -> None: ...

    LendGit = Callable[[Profile], tuple[GitCopy | NoGitCopy, GitLease | None]]


class Leased:
    """Holds a profile's layers and its copy of the git folder. `profile` has their paths.

    With `look_only`, it names the layers as they are now, and changes nothing.
    """

    def __init__(
        self, profile: Profile, look_only: bool = False, lend_git: LendGit | None = None
    ) -> None:
        self.profile = profile
        self.layers: Leases | None = None
        self.git: GitLease | None = None
        self.checkpoint: Checkpoint | None = None
        try:
            # A draft changes no real file, and its apply is recorded anyway.
            if profile.checkpoint and not (look_only or profile.view.has_draft):
                from pysbx.history.checkpoint import Checkpoint

                self.checkpoint = Checkpoint(profile.workspace)
            if profile.view.has_layers or profile.view.lasting_tmp or profile.view.private_homes:
                self._take_layers(look_only)
            if lend_git:
                found, self.git = lend_git(self.profile)
                self.profile = self.profile._replace(git=found)
        except BaseException:
            self.release()
            raise

    @property
    def locks(self) -> list[int]:
        locks = [fd for each in (self.layers, self.checkpoint) if each for fd in each.locks]
        return [*locks, *([self.git.lock] if self.git else ())]

    def record_rules(self, policy: FilePolicy) -> None:
        """Keep the run's rules, so that what is brought over later is held to them."""
        if self.layers:
            self.layers.record_rules(self.profile, policy)

    def release(self) -> None:
        """Give everything back, once the sandbox's processes have ended. It may be called again."""
        try:
            if self.git:
                self.git.release()
        except OSError:
            pass  # the store's next user finishes it
        finally:
            if self.layers:
                self.layers.release()
            if self.checkpoint:
                self.checkpoint.finish()

    def _take_layers(self, look_only: bool) -> None:
        from pysbx.store.leases import Leases

        view = self.profile.view
        # The container profile has links in its home where the others have mount points.
        names = [each.name for each in self.profile.programs]
        names += ["container"] * self.profile.is_container
        self.layers = Leases(
            self.profile.workspace,
            draft=view.draft,
            ephemeral=view.ephemeral,
            overlays=view.private_folders,
            rootfs=view.rootfs,
            look_only=look_only,
            lasting_tmp=view.lasting_tmp,
            private_homes=view.private_homes,
            home_name="+".join(sorted(names)),
        )
        stacks = tuple(self.layers.stacks.items())
        view = view._replace(stacks=stacks, kept_folders=tuple(self.layers.kept_folders.items()))
        self.profile = self.profile._replace(view=view)
