/* Runs each TEST in a process of its own, so that it may crash or fork, and prints TAP. */
#pragma once

#include <stdbool.h>

#define TEST(name)                                                  \
	static void name(void);                                     \
	__attribute__((constructor)) static void name##_enrol(void) \
	{                                                           \
		tap_enrol(#name, name);                             \
	}                                                           \
	static void name(void)

#define CHECK(condition) ((condition) ? (void)0 : tap_fail(__FILE__, __LINE__, #condition))

void tap_enrol(const char *name, void (*run)(void));
_Noreturn void tap_fail(const char *file, int line, const char *condition);
_Noreturn void tap_skip(const char *reason);

/* The test passes if it dies of SIGSEGV from here on, and fails if it returns. */
void tap_expect_fault(void);
