/* The command line. */
#pragma once

#include "operation.h"

enum { MAX_PROVIDERS = 2, MAX_ITEMS = 64 };

struct options {
	const char *providers[MAX_PROVIDERS]; /* the second is the one compared against */
	size_t provider_count;
	const char *domain;
	const struct operation *operations[MAX_ITEMS];
	size_t operation_count;
	size_t sizes[MAX_ITEMS];
	size_t size_count;
	struct memory memory[SIDES]; /* not yet allocated */
	int cpus[SIDES];
	double seconds;
	bool check_all;
};

/* Ends the process on --help or a mistake. */
void options_parse(struct options *options, int argc, char **argv);
