#pragma once

#include "stage_two/channel.h"
#include "stage_two/records.h"

/* Makes a pty in the view's own devpts, so that its name means something to the command, and
 * sends its master side to the launcher. */
void hand_over_pty(void);

/* If the command is to have a terminal, makes it our controlling one, and sets `*terminal` to a
 * descriptor for it. Fails with errno. A session has one terminal, so this works once. */
bool take_terminal(const struct records *command, const struct request *request, int *terminal);
