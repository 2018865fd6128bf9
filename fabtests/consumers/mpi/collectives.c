#include <stdlib.h>

#include "job.h"

static void broadcast(MPI_Comm comm, int size)
{
	unsigned char *buf = allocate(size);
	int me, members;

	MPI_Comm_rank(comm, &me);
	MPI_Comm_size(comm, &members);
	if (me == members - 1)
		message_fill(buf, size, me, size);
	MPI_Bcast(buf, size, MPI_BYTE, members - 1, comm);
	EXPECT(message_intact(buf, size, members - 1, size));
	free(buf);
}

static void reductions(int count)
{
	long *terms = allocate(count * sizeof(long)), *sums = allocate(count * sizeof(long));

	for (int i = 0; i < count; i++)
		terms[i] = (rank + 1L) * (i + 1);
	MPI_Allreduce(terms, sums, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++)
		EXPECT(sums[i] == ranks * (ranks + 1L) / 2 * (i + 1));
	MPI_Scan(terms, sums, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++)
		EXPECT(sums[i] == (rank + 1) * (rank + 2L) / 2 * (i + 1));
	MPI_Reduce(terms, sums, count, MPI_LONG, MPI_MAX, 0, MPI_COMM_WORLD);
	for (int i = 0; rank == 0 && i < count; i++)
		EXPECT(sums[i] == ranks * (i + 1L));
	free(terms);
	free(sums);
}

static void gather_then_scatter(int size)
{
	unsigned char *mine = allocate(size), *back = allocate(size);
	unsigned char *all = allocate((size_t)ranks * size);

	message_fill(mine, size, rank, size);
	MPI_Allgather(mine, size, MPI_BYTE, all, size, MPI_BYTE, MPI_COMM_WORLD);
	for (int peer = 0; peer < ranks; peer++)
		EXPECT(message_intact(all + (size_t)peer * size, size, peer, size));
	MPI_Scatter(all, size, MPI_BYTE, back, size, MPI_BYTE, 0, MPI_COMM_WORLD);
	EXPECT(message_intact(back, size, rank, size));
	free(mine);
	free(back);
	free(all);
}

void run_collectives(void)
{
	static const int sizes[] = { 8, 5000, MIB + 8 };
	MPI_Comm half;

	MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
	for (size_t i = 0; i < COUNT(sizes); i++) {
		broadcast(MPI_COMM_WORLD, sizes[i]);
		broadcast(half, sizes[i]);
		reductions(sizes[i] / (int)sizeof(long));
		gather_then_scatter(sizes[i]);
	}
	MPI_Comm_free(&half);
}

static void all_to_all(int size, int round)
{
	unsigned char *out = allocate((size_t)ranks * size), *in = allocate((size_t)ranks * size);

	for (int peer = 0; peer < ranks; peer++)
		message_fill(out + (size_t)peer * size, size, rank, round * ranks + peer);
	MPI_Alltoall(out, size, MPI_BYTE, in, size, MPI_BYTE, MPI_COMM_WORLD);
	for (int peer = 0; peer < ranks; peer++)
		EXPECT(message_intact(in + (size_t)peer * size, size, peer, round * ranks + rank));
	free(out);
	free(in);
}

void run_all_to_all(void)
{
	/* The first round has every pair connect at once. */
	static const int sizes[] = { 1000, 1, 8, 9000, 256 * KIB + 1, 1000 };

	for (size_t round = 0; round < COUNT(sizes); round++)
		all_to_all(sizes[round], (int)round);
}
