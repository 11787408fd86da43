/* The instructions that start one command. records.h explains the form. */
#pragma once

#define COMMAND_RECORDS(X)                                                                      \
    X(PROGRAM, "program", "t")             /* a path to try */                                  \
    X(ARGUMENT, "argument", "t")                                                                \
    X(VARIABLE, "variable", "t")                                                                \
    X(DIRECTORY, "directory", "t")                                                              \
    X(STREAM, "stream", "nn")              /* its number in the command, a stream_source */     \
    X(UMASK, "umask", "n")                                                                      \
    X(FEED, "feed", "")                    /* stdin is a pipe that others read too */           \
    X(TIMEOUT, "timeout", "n")             /* milliseconds */                                   \
    X(LINGER, "linger", "n")               /* milliseconds for leftovers to end unaided */      \
    X(TERMINAL, "terminal", "n")           /* its place among the request's descriptors */      \
    X(BACKGROUND, "background", "")        /* do not give it the terminal yet */                \
    X(ANNOUNCE, "announce", "")            /* report its pid and its start */             \
    X(SERVE_FILES, "serve-files", "")      /* be a file server, and execute nothing */
