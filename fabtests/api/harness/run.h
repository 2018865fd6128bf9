/* Runs one test in processes of its own. */
#pragma once

#include "test.h"

/* Prints the TAP line, and the ranks' output after a failure. Returns false if it failed. */
bool run_test(const struct test *test, int number, const char *title);
