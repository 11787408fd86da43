#pragma once

/* Drops every capability but this one, which is below 32, or -1 for none. It goes too unless the
 * bounding set could be emptied. Returns whether it was kept, or -1. */
int drop_capabilities_but(int capability);
