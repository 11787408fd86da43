#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "core/api.h"
