#pragma once

#include "stage_two/records.h"

void hand_over_listeners(const struct records *setup);

/* Answers one request for a socket in this namespace. False once the launcher has hung up. */
bool serve_dialer(int dialer);
