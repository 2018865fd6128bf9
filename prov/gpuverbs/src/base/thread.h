#pragma once

#include <pthread.h>

/* Starts a thread that takes none of the application's signals. Returns 0 or -errno. */
int gv_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg);
