/* gpuverbs-bench: both processes run all of this, in step. */
#include <stdlib.h>
#include <sys/param.h>

#include "cpu.h"
#include "report.h"

static size_t largest_size(const struct options *options)
{
	size_t largest = 0;

	for (size_t i = 0; i < options->size_count; i++)
		largest = MAX(largest, options->sizes[i]);
	return largest;
}

static struct memory allocate(const struct options *options, const struct channel *channel)
{
	struct memory memory = options->memory[channel->side];

	for (size_t i = 0; i < options->size_count; i++)
		memory.size = MAX(memory.size, measure_footprint(options->sizes[i]));
	channel_begin_turn(channel);
	memory.base = memory.kind->allocate(memory.device, memory.size);
	channel_end_turn(channel);
	return memory;
}

/* Each operation has endpoints of its own, so none pays for what another asks of the provider. */
static void run_operation(const struct options *options, const struct operation *operation,
			  const struct channel *channel, const struct memory *memory)
{
	struct endpoint endpoints[MAX_PROVIDERS];

	for (size_t i = 0; i < options->provider_count; i++) {
		const struct endpoint_request request = {
			.provider = options->providers[i],
			.domain = i == 0 ? options->domain : NULL,
			.caps = operation->caps,
			.order = operation->order,
			.largest =
				operation->only_size ? operation->only_size : largest_size(options),
		};

		endpoint_open(&endpoints[i], &request, channel, memory);
	}
	if (channel->side == INITIATOR)
		report_heading(options, endpoints, operation);
	for (size_t i = 0; i < (operation->only_size ? 1 : options->size_count); i++) {
		size_t size = operation->only_size ? operation->only_size : options->sizes[i];
		struct figure latency = measure_latency(options, endpoints, operation, size);
		struct figure window = measure_window(options, endpoints, operation, size);

		if (channel->side == INITIATOR)
			report_row(options, size, &latency, &window);
	}
	for (size_t i = 0; i < options->provider_count; i++)
		endpoint_close(&endpoints[i]);
}

int main(int argc, char **argv)
{
	static struct options options;
	struct channel channel;
	struct memory memory;

	options_parse(&options, argc, argv);
	unsetenv("FI_PROVIDER"); /* it would hide every other provider */
	channel_fork(&channel);
	cpu_pin(options.cpus[channel.side]);
	memory = allocate(&options, &channel);
	for (size_t i = 0; i < options.operation_count; i++)
		run_operation(&options, options.operations[i], &channel, &memory);
	memory.kind->release(memory.base);
	channel_close(&channel);
	return EXIT_SUCCESS;
}
