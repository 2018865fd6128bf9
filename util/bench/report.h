/* The table on standard output. Every line but a row of figures begins with '#'. */
#pragma once

#include "measure.h"

void report_heading(const struct options *options, const struct endpoint *endpoints,
		    const struct operation *operation);
void report_row(const struct options *options, size_t size, const struct figure *latency,
		const struct figure *window);
