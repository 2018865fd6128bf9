#include "cpu.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fail.h"

bool cpu_allowed(unsigned long cpu)
{
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed))
		fail("sched_getaffinity: %s", strerror(errno));
	return CPU_ISSET(cpu, &allowed);
}

/* A core is named by its first hardware thread. */
static long core_of(int cpu)
{
	char text[96];
	long core = cpu;
	FILE *file;

	snprintf(text, sizeof(text), "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
		 cpu);
	file = fopen(text, "r");
	if (!file)
		return core;
	if (fgets(text, sizeof(text), file))
		core = strtol(text, NULL, 10);
	fclose(file);
	return core;
}

void cpu_choose(int cpus[SIDES])
{
	int first = 0;

	while (!cpu_allowed(first))
		first++;
	cpus[INITIATOR] = cpus[RESPONDER] = first;
	for (int cpu = first + 1; cpu < CPU_SETSIZE; cpu++) {
		if (!cpu_allowed(cpu))
			continue;
		cpus[RESPONDER] = cpu;
		if (core_of(cpu) != core_of(first))
			return;
	}
}

void cpu_pin(int cpu)
{
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(cpu, &only);
	if (sched_setaffinity(0, sizeof(only), &only))
		fail("cannot run on processor %d: %s", cpu, strerror(errno));
}
