/* Most cases pass messages round a ring: each rank sends to the next and hears the previous. */
#include <stdlib.h>

#include "job.h"

static const int sizes[] = { 0, 1, 8, 63, 257, 4 * KIB, 16 * KIB + 1, 200 * KIB, 5 * MIB + 3 };
static int next, previous;

static unsigned char *outgoing(int size, int tag)
{
	unsigned char *buf = allocate(size);

	message_fill(buf, size, rank, tag);
	return buf;
}

/* Frees the buffer, whose byte past the message must be untouched. */
static void expect_message(unsigned char *buf, MPI_Status *status, int size, int sender, int tag)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	EXPECT(count == size);
	EXPECT(status->MPI_SOURCE == sender);
	EXPECT(status->MPI_TAG == tag);
	EXPECT(message_intact(buf, size, sender, tag));
	EXPECT(buf[size] == 0);
	free(buf);
}

static void receive(int size, int sender, int tag)
{
	unsigned char *in = allocate(size);
	MPI_Status status;

	MPI_Recv(in, size + 1, MPI_BYTE, sender, tag, MPI_COMM_WORLD, &status);
	expect_message(in, &status, size, sender, tag);
}

static void receive_posted_first(unsigned char *out, int size, int tag)
{
	unsigned char *in = allocate(size);
	MPI_Request request;
	MPI_Status status;

	MPI_Irecv(in, size, MPI_BYTE, previous, tag, MPI_COMM_WORLD, &request);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Send(out, size, MPI_BYTE, next, tag, MPI_COMM_WORLD);
	MPI_Wait(&request, &status);
	expect_message(in, &status, size, previous, tag);
}

static void probed_first(unsigned char *out, int size, int tag)
{
	MPI_Request request;
	MPI_Status status;
	int count;

	MPI_Isend(out, size, MPI_BYTE, next, tag, MPI_COMM_WORLD, &request);
	MPI_Probe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &status);
	MPI_Get_count(&status, MPI_BYTE, &count);
	EXPECT(count == size && status.MPI_SOURCE == previous);
	receive(size, previous, tag);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void claimed_by_probe(unsigned char *out, int size, int tag)
{
	unsigned char *in = allocate(size);
	MPI_Message message;
	MPI_Request request;
	MPI_Status status;
	int still_there;

	MPI_Isend(out, size, MPI_BYTE, next, tag, MPI_COMM_WORLD, &request);
	MPI_Mprobe(previous, tag, MPI_COMM_WORLD, &message, &status);
	MPI_Iprobe(previous, tag, MPI_COMM_WORLD, &still_there, MPI_STATUS_IGNORE);
	EXPECT(!still_there);
	MPI_Mrecv(in, size, MPI_BYTE, &message, &status);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect_message(in, &status, size, previous, tag);
}

static void synchronous(unsigned char *out, int size, int tag)
{
	MPI_Request request;
	int done_before_receive;

	MPI_Issend(out, size, MPI_BYTE, next, tag, MPI_COMM_WORLD, &request);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Request_get_status(request, &done_before_receive, MPI_STATUS_IGNORE);
	EXPECT(!done_before_receive);
	MPI_Barrier(MPI_COMM_WORLD);
	receive(size, previous, tag);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void to_self(unsigned char *out, int size, int tag)
{
	MPI_Request request;

	MPI_Isend(out, size, MPI_BYTE, rank, tag, MPI_COMM_WORLD, &request);
	receive(size, rank, tag);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Small messages must not overtake large ones, whichever protocols carry them. */
static void any_source_in_order(void)
{
	enum { MESSAGES = 24, LARGE = 300 * KIB, SMALL = 16 };
	int *heard = allocate(ranks * sizeof(*heard));
	MPI_Request requests[MESSAGES];
	unsigned char *out[MESSAGES];

	for (int tag = 0; tag < MESSAGES; tag++) {
		int size = tag % 3 ? SMALL : LARGE;

		out[tag] = outgoing(size, tag);
		MPI_Isend(out[tag], size, MPI_BYTE, 0, tag, MPI_COMM_WORLD, &requests[tag]);
	}
	for (int i = 0; rank == 0 && i < ranks * MESSAGES; i++) {
		unsigned char *in = allocate(LARGE);
		MPI_Status status;
		int tag;

		MPI_Recv(in, LARGE, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
		tag = heard[status.MPI_SOURCE]++;
		expect_message(in, &status, tag % 3 ? SMALL : LARGE, status.MPI_SOURCE, tag);
	}
	for (int tag = 0; tag < MESSAGES; tag++) {
		MPI_Wait(&requests[tag], MPI_STATUS_IGNORE);
		free(out[tag]);
	}
	free(heard);
	MPI_Barrier(MPI_COMM_WORLD);
}

/* Every second block of the sender's goes to every third block of the receiver's. */
static void strided(int blocks, int block, int tag)
{
	unsigned char *out = outgoing(2 * blocks * block, tag), *in = allocate(3 * blocks * block);
	MPI_Datatype gather, scatter;

	MPI_Type_vector(blocks, block, 2 * block, MPI_BYTE, &gather);
	MPI_Type_vector(blocks, block, 3 * block, MPI_BYTE, &scatter);
	MPI_Type_commit(&gather);
	MPI_Type_commit(&scatter);
	MPI_Sendrecv(out, 1, gather, next, tag, in, 1, scatter, previous, tag, MPI_COMM_WORLD,
		     MPI_STATUS_IGNORE);
	for (int i = 0; i < 3 * blocks * block; i++) {
		int row = i / (3 * block), column = i % (3 * block);
		size_t source = 2 * row * block + column;

		EXPECT(in[i] == (column < block ? message_byte(previous, tag, source) : 0));
	}
	MPI_Type_free(&gather);
	MPI_Type_free(&scatter);
	free(out);
	free(in);
}

static void cancelled_receive(int tag)
{
	MPI_Request request;
	MPI_Status status;
	int word, cancelled;

	MPI_Irecv(&word, 1, MPI_INT, previous, tag, MPI_COMM_WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &cancelled);
	EXPECT(cancelled);
}

void run_point_to_point(void)
{
	static void (*const cases[])(unsigned char *out, int size, int tag) = {
		receive_posted_first, probed_first, claimed_by_probe, synchronous, to_self,
	};
	int tag = 0;

	next = (rank + 1) % ranks;
	previous = (rank + ranks - 1) % ranks;
	any_source_in_order();
	for (size_t i = 0; i < COUNT(sizes); i++) {
		for (size_t j = 0; j < COUNT(cases); j++) {
			unsigned char *out = outgoing(sizes[i], ++tag);

			cases[j](out, sizes[i], tag);
			free(out);
		}
	}
	strided(3, 5, ++tag);
	strided(3, 100 * KIB, ++tag);
	strided(20000, 24, ++tag);
	cancelled_receive(++tag);
}
