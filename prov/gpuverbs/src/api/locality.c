/* Ranks ports by the PCI tree in sysfs. hwloc is left to the MPI library, which brings its own. */
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/info.h"

/* Where a device or a processor is. */
struct place {
	char path[PATH_MAX]; /* its chain of bridges; empty for a processor */
	long numa_node;	     /* -1 if unknown */
};

static void find_device(struct place *place, const char *pci)
{
	char path[64], line[16];

	*place = (struct place){ .numa_node = -1 };
	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s", pci);
	if (!*pci || !realpath(path, place->path)) {
		*place->path = '\0';
		return;
	}
	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/numa_node", pci);

	FILE *file = fopen(path, "re");

	if (file && fgets(line, sizeof(line), file))
		place->numa_node = strtol(line, NULL, 10);
	if (file)
		fclose(file);
}

static void find_caller(struct place *place)
{
	char pci[16];
	unsigned numa_node;

	if (gv_gpu_load() && gv_gpu_current_pci(pci))
		find_device(place, pci);
	else
		*place = (struct place){ .numa_node =
						 getcpu(NULL, &numa_node) ? -1 : (long)numa_node };
}

/* Each bridge in common counts for more than the NUMA node. */
static int nearness(const struct place *caller, const struct gv_port_info *port)
{
	struct place place;
	int shared = 0;

	find_device(&place, port->pci);
	for (size_t i = 0; place.path[i] && place.path[i] == caller->path[i]; i++)
		shared += place.path[i] == '/';
	return 2 * shared + (place.numa_node >= 0 && place.numa_node == caller->numa_node);
}

static int nearer_first(const void *a, const void *b, void *caller)
{
	const struct gv_port_info *first = a, *second = b;

	return nearness(caller, second) - nearness(caller, first)
		       ?: strverscmp(first->name, second->name);
}

void gv_ports_sort_by_distance(struct gv_port_info *ports, size_t count)
{
	struct place caller;

	if (count < 2)
		return;
	find_caller(&caller);
	qsort_r(ports, count, sizeof(*ports), nearer_first, &caller);
}
