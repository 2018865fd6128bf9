#include "base/thread.h"

#include <signal.h>

int gv_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg)
{
	sigset_t all, callers;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &callers);

	int err = pthread_create(thread, NULL, run, arg);

	pthread_sigmask(SIG_SETMASK, &callers, NULL);
	if (!err)
		pthread_setname_np(*thread, name);
	return -err;
}
