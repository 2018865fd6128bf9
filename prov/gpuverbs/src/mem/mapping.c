#include "mem/mapping.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

/* PROCMAP_QUERY of Linux 6.11, which older headers lack. */
struct query {
	uint64_t size, flags, addr;
	uint64_t start, end, rights, page_size, offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};

#define QUERY_MAPPING _IOWR('f', 17, struct query)

static int ask(FILE *maps, uintptr_t addr, struct gv_mapping *mapping)
{
	struct query query = { .size = sizeof(query), .addr = addr };

	if (ioctl(fileno(maps), QUERY_MAPPING, &query))
		return -errno;
	*mapping = (struct gv_mapping){ query.start, query.end,
					!query.inode && !query.major && !query.minor };
	return 0;
}

/* A line reads "start-end rights offset device inode name". */
static bool scan(FILE *maps, uintptr_t addr, struct gv_mapping *mapping)
{
	char *line = NULL, *rest;
	size_t capacity = 0;
	bool found = false;

	while (getline(&line, &capacity, maps) > 0) {
		mapping->start = strtoull(line, &rest, 16);
		mapping->end = strtoull(rest + 1, &rest, 16);
		if (addr < mapping->end) {
			found = addr >= mapping->start;
			/* The device has the first colon. */
			rest = strchr(rest, ':');
			mapping->anonymous = rest && !strncmp(rest - 3, " 00:00 0 ", 9);
			break;
		}
	}
	free(line);
	return found;
}

bool gv_mapping_find(uintptr_t addr, struct gv_mapping *mapping)
{
	FILE *maps = fopen("/proc/self/maps", "re");

	if (!maps)
		return false;

	int ret = ask(maps, addr, mapping);
	bool found = !ret || (ret != -ENOENT && scan(maps, addr, mapping));

	fclose(maps);
	return found;
}
