#pragma once

int run_mount_watcher(void);
