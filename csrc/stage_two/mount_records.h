/* The instructions that finish and check the view. records.h explains the form. */
#pragma once

/* The rules each have a path, rule_flags and a placeholder_kind. A mask also has the number
 * of the staged folder or text that covers it, or 0 for a blank. */
#define MOUNT_RECORDS(X)                                                                        \
    X(UNLINK, "unlink", "t")               /* the copy that we were started from */             \
    X(EXPECT_BIND, "expect-bind", "tnnnn") /* path, device, inode, read-only, watched */        \
    X(SEAL, "seal", "t")                   /* make read-only, if it exists */                   \
    X(SEAL_PROC, "seal-proc", "")          /* all of it but the processes' folders */           \
    X(OVERLAY, "overlay", "tn")            /* a target, then its options, which start here */   \
    X(MOVE, "move", "tnn")                 /* as reopen; its move_flags */                      \
    X(STAGE, "stage", "tn")                /* a path among the blanks, and its staged_kind */   \
    X(STAGE_LINK, "stage-link", "tn")      /* such a path, then the text, which starts here */  \
    X(STAGE_TEXT, "stage-text", "tn")      /* the same, for a file with that text in it */      \
    X(PIN, "pin", "tnn")                                                                        \
    X(MASK, "mask", "tnnn")                                                                     \
    X(PROTECT, "protect", "tnn")                                                                \
    X(STAND_IN, "stand-in", "tnnnn")       /* as protect; a device and inode that may cover it */\
    X(REOPEN, "reopen", "tn")              /* a target, then its source, which starts here */   \
    X(MOUNTING, "mounting", "n")           /* we make the rules; the host's mount table, or 0 */\
    X(MOUNT_WATCHER, "mount-watcher", "n")               /* the descriptor that leads to it */

enum rule_flags {
    OPTIONAL = 1,          /* its path may be missing from the start */
    NEEDS_PLACEHOLDER = 2, /* a command could create its path, if that went missing */
    ALIAS = 4,             /* its path has symlinks, and other rules cover where they lead now */
    UNFORESEEN = 8,        /* a private layer lies over it, so it may not be as planned */
    UNLESS_LAYERED = 16,   /* a mask for when the overlay on its path has been knocked off */
    READABLE = 32,         /* a mask that reads as empty */
    WITH_TEXT = 64,        /* a mask whose staged stand-in is a file */
};

enum move_flags {
    MAKES_TARGET = 1, /* the mount point is the sandbox's own, so it may be made */
    MAKES_SOURCE = 2, /* the source is a folder that a private layer may have removed */
};

enum staged_kind { STAGED_FILE, STAGED_WAY, STAGED_LISTING };

enum placeholder_kind { AS_SOCKET, AS_FOLDER, AS_LINK, AS_FILE };
