#pragma once

/* Has a running session make the call, and exits with its status. Returns, with nothing done, if
 * the call names no such session or its owner declines. `words` ends with NULL. */
void call_session(char **words);
