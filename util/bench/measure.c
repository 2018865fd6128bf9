#include "measure.h"

#include <stdlib.h>
#include <sys/param.h>

#include "clock.h"
#include "payload.h"

enum { WINDOW = 64, WINDOW_BYTES = 256 << 20, CACHE_LINE = 64 };
enum { MIN_ROUNDS = 3, MAX_ROUNDS = 1024, ROUNDS_WANTED = 25 };

/* A passive target sees no completion during a batch, and must not take that for a hang. */
#define LONGEST_BATCH_SECONDS 1.0

/* One provider's part in a figure. */
struct series {
	struct endpoint *endpoint;
	const struct pattern *pattern;
	struct batch batch;
	double seconds[MAX_ROUNDS];
};

static size_t stride_for(size_t size)
{
	return roundup(MAX(size, 1), CACHE_LINE);
}

static unsigned int window_for(size_t size)
{
	return MAX(2, MIN(WINDOW, WINDOW_BYTES / stride_for(size)));
}

size_t measure_footprint(size_t size)
{
	return window_for(size) * stride_for(size);
}

static bool is_source(const struct series *series, unsigned int slot)
{
	enum side side = series->endpoint->channel->side;

	if (series->pattern->flow == THERE_AND_BACK)
		return slot == side;
	return side == (series->pattern->flow == TO_RESPONDER ? INITIATOR : RESPONDER);
}

static struct payload payload_of(const struct series *series, uint64_t serial, unsigned int slot)
{
	const struct memory *memory = series->endpoint->memory;

	return (struct payload){
		.memory = memory,
		.at = memory->base + slot * series->batch.stride,
		.size = series->batch.size,
		.seed = serial * WINDOW + slot,
	};
}

static bool adds(const struct series *series)
{
	return series->pattern->flow == ADDS || series->pattern->flow == FETCHES_AND_ADDS;
}

static void prepare_slots(const struct series *series, uint64_t serial)
{
	for (unsigned int slot = 0; slot < series->batch.slots; slot++) {
		struct payload payload = payload_of(series, serial, slot);

		if (adds(series))
			payload_prepare_sum(&payload);
		else if (is_source(series, slot))
			payload_fill(&payload);
		else
			payload_poison(&payload);
	}
}

static void check_sums(const struct series *series, uint64_t serial)
{
	const bool fetched = series->endpoint->channel->side == INITIATOR;

	if (fetched && series->pattern->flow == ADDS)
		return;
	for (unsigned int slot = 0; slot < series->batch.slots; slot++) {
		struct payload payload = payload_of(series, serial, slot);

		if (!payload_holds_sum(&payload, fetched, series->batch.iterations - fetched))
			fail("%s %s a wrong sum, in buffer %u",
			     series->endpoint->info->fabric_attr->prov_name,
			     fetched ? "fetched" : "left", slot);
	}
}

static void check_slots(const struct series *series, uint64_t serial)
{
	for (unsigned int slot = 0; slot < series->batch.slots; slot++) {
		struct payload payload = payload_of(series, serial, slot);
		size_t wrong =
			is_source(series, slot) ? payload.size : payload_first_wrong(&payload);

		if (wrong < payload.size)
			fail("%s delivered a wrong byte at offset %zu of %zu, in buffer %u",
			     series->endpoint->info->fabric_attr->prov_name, wrong, payload.size,
			     slot);
	}
}

/* Both sides decide by the initiator's clock, so they decide alike. */
static double agree(const struct channel *channel, double seconds)
{
	double theirs;

	channel_exchange(channel, &seconds, &theirs, sizeof(seconds));
	return channel->side == INITIATOR ? seconds : theirs;
}

/* Returns how long the batch took. */
static double run_batch(const struct series *series)
{
	static uint64_t serial;
	struct endpoint *endpoint = series->endpoint;
	double start, seconds;

	prepare_slots(series, ++serial);
	endpoint_barrier(endpoint);
	start = clock_seconds();
	series->pattern->run[endpoint->channel->side](endpoint, &series->batch);
	seconds = clock_seconds() - start;
	endpoint_barrier(endpoint);
	(adds(series) ? check_sums : check_slots)(series, serial);
	return agree(endpoint->channel, seconds);
}

/* Warms up, and finds how many iterations last about as long as a batch should. */
static void calibrate(struct series *series, const struct options *options)
{
	double goal = MIN(options->seconds / ROUNDS_WANTED, LONGEST_BATCH_SECONDS);
	uint64_t *iterations = &series->batch.iterations;

	*iterations = 1;
	run_batch(series); /* may connect, register or fault pages in */
	while (!options->check_all) {
		double growth = goal / run_batch(series);

		if (growth < 2)
			break;
		*iterations *= (uint64_t)MIN(growth, 16);
	}
}

static int ascending(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

static double median(double *values, size_t count)
{
	qsort(values, count, sizeof(*values), ascending);
	return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static struct figure summarise(struct series *series, size_t providers, size_t rounds)
{
	struct figure figure = { 0 };
	double ratios[MAX_ROUNDS];

	for (size_t round = 0; round < rounds; round++)
		ratios[round] = series[providers - 1].seconds[round] / series[0].seconds[round];
	figure.speedup = median(ratios, rounds);
	for (size_t i = 0; i < providers; i++)
		figure.seconds[i] = median(series[i].seconds, rounds);
	return figure;
}

static struct figure measure(const struct options *options, struct endpoint *endpoints,
			     const struct pattern *pattern, size_t size, unsigned int slots)
{
	const size_t providers = options->provider_count;
	struct series series[MAX_PROVIDERS] = { 0 };
	size_t rounds = 0;
	double start;

	for (size_t i = 0; i < providers; i++) {
		series[i] = (struct series){
			.endpoint = &endpoints[i],
			.pattern = pattern,
			.batch = { .size = size, .stride = stride_for(size), .slots = slots },
		};
		calibrate(&series[i], options);
	}
	start = clock_seconds();
	do {
		/* Whoever went second goes first next time. */
		for (size_t turn = 0; turn < providers; turn++) {
			struct series *next = &series[(rounds + turn) % providers];

			next->seconds[rounds % MAX_ROUNDS] =
				run_batch(next) / (double)(next->batch.iterations * slots);
		}
	} while (++rounds < MIN_ROUNDS || agree(endpoints->channel, clock_seconds() - start) <
						  options->seconds * (double)providers);
	return summarise(series, providers, MIN(rounds, MAX_ROUNDS));
}

struct figure measure_latency(const struct options *options, struct endpoint *endpoints,
			      const struct operation *operation, size_t size)
{
	const struct pattern *pattern = &operation->latency;

	return measure(options, endpoints, pattern, size, pattern->flow == THERE_AND_BACK ? 2 : 1);
}

struct figure measure_window(const struct options *options, struct endpoint *endpoints,
			     const struct operation *operation, size_t size)
{
	return measure(options, endpoints, &operation->window, size, window_for(size));
}
