/* Latency and bandwidth between ranks 0 and 1. Each buffer is checked once the clock has stopped.
 */
#include <stdio.h>
#include <stdlib.h>

#include "job.h"

enum { WINDOW = 64, TAG = 1 };

#define LEAST_SECONDS 0.1

typedef void pattern(unsigned char *slots, int size);

static void ping_pong(unsigned char *slots, int size)
{
	unsigned char *out = slots + (size_t)rank * size, *in = slots + (size_t)!rank * size;

	if (rank == 0)
		MPI_Send(out, size, MPI_BYTE, 1, TAG, MPI_COMM_WORLD);
	MPI_Recv(in, size, MPI_BYTE, !rank, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	if (rank == 1)
		MPI_Send(out, size, MPI_BYTE, 0, TAG, MPI_COMM_WORLD);
}

static void window(unsigned char *slots, int size)
{
	MPI_Request requests[WINDOW];
	MPI_Status statuses[WINDOW];

	for (int i = 0; i < WINDOW; i++, slots += size) {
		if (rank == 0)
			MPI_Isend(slots, size, MPI_BYTE, 1, TAG, MPI_COMM_WORLD, &requests[i]);
		else
			MPI_Irecv(slots, size, MPI_BYTE, 0, TAG, MPI_COMM_WORLD, &requests[i]);
	}
	MPI_Waitall(WINDOW, requests, statuses);
	if (rank == 0)
		MPI_Recv(NULL, 0, MPI_BYTE, 1, TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	else
		MPI_Send(NULL, 0, MPI_BYTE, 0, TAG, MPI_COMM_WORLD);
}

/* Doubles the repetitions until they last long enough by rank 0's clock. */
static double seconds_for(pattern *run, unsigned char *slots, int size)
{
	run(slots, size);
	for (long repeats = 1;; repeats *= 2) {
		double start = MPI_Wtime(), seconds;

		for (long i = 0; i < repeats; i++)
			run(slots, size);
		seconds = MPI_Wtime() - start;
		if (rank == 0)
			MPI_Send(&seconds, 1, MPI_DOUBLE, 1, TAG, MPI_COMM_WORLD);
		else
			MPI_Recv(&seconds, 1, MPI_DOUBLE, 0, TAG, MPI_COMM_WORLD,
				 MPI_STATUS_IGNORE);
		if (seconds >= LEAST_SECONDS)
			return seconds / (double)repeats;
	}
}

static double latency(int size)
{
	unsigned char *slots = allocate(2 * (size_t)size);
	double seconds;

	message_fill(slots + (size_t)rank * size, size, rank, TAG);
	seconds = seconds_for(ping_pong, slots, size);
	EXPECT(message_intact(slots + (size_t)!rank * size, size, !rank, TAG));
	free(slots);
	return seconds / 2;
}

static double messages_per_second(int size)
{
	const size_t len = (size_t)WINDOW * size;
	unsigned char *slots = allocate(len);
	double seconds;

	if (rank == 0)
		message_fill(slots, len, 0, TAG);
	seconds = seconds_for(window, slots, size);
	EXPECT(message_intact(slots, len, 0, TAG));
	free(slots);
	return WINDOW / seconds;
}

void run_speed(void)
{
	static const int sizes[] = { 8, 512, 4 * KIB, 64 * KIB, MIB };

	if (rank == 0)
		printf("%10s %12s %12s %12s\n", "bytes", "latency us", "rate M/s", "GB/s");
	for (size_t i = 0; rank < 2 && i < COUNT(sizes); i++) {
		double seconds = latency(sizes[i]), rate = messages_per_second(sizes[i]);

		if (rank == 0)
			printf("%10d %12.2f %12.3f %12.3f\n", sizes[i], seconds * 1e6, rate * 1e-6,
			       rate * sizes[i] * 1e-9);
	}
}
