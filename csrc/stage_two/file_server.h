#pragma once

#include <stdnoreturn.h>

/* Answers the launcher's requests on stdin, which must be the only open descriptor. */
noreturn void serve_files(void);
