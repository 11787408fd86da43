/* The instructions that finish and check the view. records.h explains the form. */
#pragma once

#define MOUNT_RECORDS(X)                                                                        \
    X(UNLINK, "unlink", "t")               /* the copy that we were started from */             \
    X(EXPECT_BIND, "expect-bind", "tnnn")  /* path, device, inode, read-only */                 \
    X(EXPECT_MASK, "expect-mask", "t")                                                          \
    X(SEAL, "seal", "t")                   /* make read-only, if it exists */                   \
    X(SEAL_PROC, "seal-proc", "")          /* all of it but the processes' folders */           \
    X(PIN, "pin", "t")                     /* forbid renaming; deepest first */                 \
    X(MASK, "mask", "tn")                  /* path, whether it may have vanished */
