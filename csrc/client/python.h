#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdnoreturn.h>

struct program {
    char folder[PATH_MAX]; /* where it was installed, with links followed */
    bool is_launcher;      /* it takes the command line of Codex's launcher */
};

struct program find_program(void);

/* Executes the Python that pysbx was installed for. `words` ends with NULL. */
noreturn void become_python(const struct program *program, char **words);
