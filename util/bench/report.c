#include "report.h"

#include <stdio.h>

static void print_side(const struct options *options, const char *name, enum side side)
{
	const struct memory *memory = &options->memory[side];

	printf("# %s: processor %d, %s", name, options->cpus[side], memory->kind->name);
	if (memory->kind->iface != FI_HMEM_SYSTEM)
		printf(":%d", memory->device);
	puts(" memory");
}

void report_heading(const struct options *options, const struct endpoint *endpoints,
		    const struct operation *operation)
{
	static const char *const alone[] = { "latency_us", "rate_M/s", "GB/s", NULL };
	static const char *const compared[] = { "A_us",	  "B_us",   "speedup", "A_M/s", "B_M/s",
						"A_GB/s", "B_GB/s", "speedup", NULL };
	const bool comparing = options->provider_count > 1;

	printf("# %s, libfabric %u.%u; latency is %s\n", operation->name, FI_MAJOR(fi_version()),
	       FI_MINOR(fi_version()), operation->latency_means);
	for (size_t i = 0; i < options->provider_count; i++) {
		const struct fi_info *info = endpoints[i].info;

		printf("# provider%s: %s, domain %s%s\n", comparing ? (i ? " B" : " A") : "",
		       info->fabric_attr->prov_name, info->domain_attr->name,
		       endpoints[i].order == operation->order ? ""
							      : ", each transfer acknowledged");
	}
	print_side(options, "initiator", INITIATOR);
	print_side(options, "responder", RESPONDER);
	printf("# %9s", "bytes");
	for (const char *const *column = comparing ? compared : alone; *column; column++)
		printf(" %10s", *column);
	putchar('\n');
	fflush(stdout);
}

void report_row(const struct options *options, size_t size, const struct figure *latency,
		const struct figure *window)
{
	const size_t providers = options->provider_count;

	printf("%11zu", size);
	for (size_t i = 0; i < providers; i++)
		printf(" %10.3f", latency->seconds[i] * 1e6);
	if (providers > 1)
		printf(" %10.2f", latency->speedup);
	for (size_t i = 0; i < providers; i++)
		printf(" %10.4f", 1e-6 / window->seconds[i]);
	for (size_t i = 0; i < providers; i++)
		printf(" %10.3f", (double)size * 1e-9 / window->seconds[i]);
	if (providers > 1)
		printf(" %10.2f", window->speedup);
	putchar('\n');
	fflush(stdout);
}
