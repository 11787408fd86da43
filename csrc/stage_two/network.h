#pragma once

#include "stage_two/records.h"

void hand_over_listeners(const struct records *setup);

/* Answers one request for a socket in this namespace. False once the launcher has hung up. */
bool serve_dialer(int dialer);

/* On a shared loopback, these return where a planned listener is, and where the proxy takes
 * questions. Otherwise they return 0. */
uint16_t real_port(uint16_t planned);
uint16_t question_port(void);
