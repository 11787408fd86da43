"""--git-write: a private copy of the git folder, and the allow-list by which changes come back.

Stage two mounts a copy of the git folder's small files over the real one, and the copy borrows the
real objects from a read-only view. It also mounts csrc/git_front over each git on PATH. That tells
the launcher, through FIFOs, when a git command begins and ends, and is not trusted.

At a command's end the launcher compares the copy with what it handed in. The host's git checks the
difference in a sandbox that can write only a scratch folder, and moves the refs in another that can
write only the real folder. A worktree's HEAD, branch and index count as one: if the host has
changed any of them, a change to any is refused. The real index's lock is held throughout.

    lease, recovery                   lend each sandbox a copy, and see to what a killed run left
    line, transactions, repository    decide when to take changes, and when to hand in the host's
    mirror, listing, parts            keep the copy, and tell by stat whether a side has changed
    sides, change                     turn changed files into a change of refs, indexes and settings
    checks, objects, index, confined  have git check it, and look for hazards
    publish, real, keeping            make the change by compare-and-swap, or set it aside
    protected, worktrees, remotes     do what git inside cannot, because of a read-only path
    untracked, spares                 keep untracked files safe while the copy is a sparse checkout
"""
