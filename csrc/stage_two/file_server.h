#pragma once

#include "stage_two/records.h"

#include <stdnoreturn.h>

/* Answers the launcher's requests on stdin, which must be the only open descriptor. */
noreturn void serve_files(const struct records *setup);
