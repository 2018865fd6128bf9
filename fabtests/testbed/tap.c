#include "tap.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_TESTS = 128, DEADLINE_S = 60, SKIPPED = 77 };

static struct test {
	const char *name;
	void (*run)(void);
} tests[MAX_TESTS];

static int enrolled, started;
static const struct test *current;
static bool fault_expected;

void tap_enrol(const char *name, void (*run)(void))
{
	CHECK(enrolled < MAX_TESTS);
	tests[enrolled++] = (struct test){ name, run };
}

void tap_fail(const char *file, int line, const char *condition)
{
	printf("# %s:%d: %s\n", file, line, condition);
	_exit(EXIT_FAILURE);
}

void tap_skip(const char *reason)
{
	printf("ok %d - %s # SKIP %s\n", started, current->name, reason);
	_exit(SKIPPED);
}

static void on_fault(int number)
{
	_exit(EXIT_SUCCESS);
}

void tap_expect_fault(void)
{
	fault_expected = true;
	CHECK(signal(SIGSEGV, on_fault) != SIG_ERR);
}

static bool passes(const struct test *test)
{
	int status;

	started++;
	current = test;
	pid_t child = fork();
	if (!child) {
		alarm(DEADLINE_S);
		test->run();
		CHECK(!fault_expected);
		_exit(EXIT_SUCCESS);
	}
	CHECK(child > 0 && waitpid(child, &status, 0) == child);
	if (WIFEXITED(status) && WEXITSTATUS(status) == SKIPPED)
		return true;
	if (WIFSIGNALED(status))
		printf("# %s\n", strsignal(WTERMSIG(status)));
	printf("%sok %d - %s\n", status ? "not " : "", started, test->name);
	return !status;
}

/* An argument selects the tests whose names contain it. */
int main(int argc, char **argv)
{
	bool passed = true;

	setlinebuf(stdout);
	for (int i = 0; i < enrolled; i++)
		if (argc < 2 || strstr(tests[i].name, argv[1]))
			passed &= passes(&tests[i]);
	printf("1..%d\n", started);
	return passed && started ? EXIT_SUCCESS : EXIT_FAILURE;
}
