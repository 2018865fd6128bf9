/* Choosing the processors that the two sides run on. */
#pragma once

#include <stdbool.h>

#include "channel.h"

bool cpu_allowed(unsigned long cpu);

/* The first two allowed processors, on different cores if there are two. */
void cpu_choose(int cpus[SIDES]);

void cpu_pin(int cpu);
