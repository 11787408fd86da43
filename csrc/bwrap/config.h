/*
 * What bubblewrap's meson build would generate, with SELinux off and no assumption about the
 * kernel's version. The build defines BUBBLEWRAP_VERSION from the pin.
 */
#pragma once

#define PACKAGE_STRING "bubblewrap " BUBBLEWRAP_VERSION
