/*
 * Runs a batch of copies. Blocks take tiles from a shared counter, so that once any block has
 * started, the batch ends even if no other block ever finds a free multiprocessor.
 */
#include "batch.h"

enum { UNDECIDED, COPY, REFUSE };
enum { VECTOR = sizeof(uint4), ROUNDS = GV_BATCH_TILE / VECTOR / GV_BATCH_THREADS };

/* Reads whole words only, each of which holds at least one of the bytes. */
static __device__ uint4 load_unaligned(const char *from)
{
	const unsigned shift = (uintptr_t)from % 4 * 8;
	const unsigned *words = (const unsigned *)(from - shift / 8);
	const unsigned last = shift ? words[4] : 0;

	return make_uint4(__funnelshift_r(words[0], words[1], shift),
			  __funnelshift_r(words[1], words[2], shift),
			  __funnelshift_r(words[2], words[3], shift),
			  __funnelshift_r(words[3], last, shift));
}

/* All the loads come before the stores, to have them in flight together. */
template <bool aligned>
static __device__ void copy_vectors(uint4 *to, const char *from, unsigned count)
{
	uint4 held[ROUNDS];

#pragma unroll
	for (unsigned round = 0, i = threadIdx.x; round < ROUNDS; round++, i += GV_BATCH_THREADS)
		if (i < count)
			held[round] = aligned ? ((const uint4 *)from)[i]
					      : load_unaligned(from + i * VECTOR);
#pragma unroll
	for (unsigned round = 0, i = threadIdx.x; round < ROUNDS; round++, i += GV_BATCH_THREADS)
		if (i < count)
			to[i] = held[round];
}

static __device__ void copy_tile(char *to, const char *from, unsigned len)
{
	const unsigned head = min(len, (unsigned)(-(uintptr_t)to % VECTOR));
	const unsigned vectors = (len - head) / VECTOR;
	const unsigned in_tail = head + vectors * VECTOR + threadIdx.x;

	if ((uintptr_t)(from + head) % VECTOR)
		copy_vectors<false>((uint4 *)(to + head), from + head, vectors);
	else
		copy_vectors<true>((uint4 *)(to + head), from + head, vectors);
	if (threadIdx.x < head)
		to[threadIdx.x] = from[threadIdx.x];
	if (in_tail < len)
		to[in_tail] = from[in_tail];
}

static __device__ __forceinline__ void run_tile(const gv_batch &batch, unsigned tile)
{
	unsigned index = 0;

	for (unsigned step = GV_BATCH_COPIES / 2; step; step /= 2)
		if (index + step < batch.count && batch.tiles_through[index + step - 1] <= tile)
			index += step;

	const gv_batch_copy copy = batch.copies[index];
	const unsigned first = index ? batch.tiles_through[index - 1] : 0;
	const uint64_t offset = (uint64_t)(tile - first) * GV_BATCH_TILE;

	copy_tile((char *)copy.to + offset, (const char *)copy.from + offset,
		  min(copy.len - offset, (uint64_t)GV_BATCH_TILE));
}

/* The first block to arrive asks the host, and the others follow it. */
static __device__ bool may_copy(volatile gv_batch_board *board, gv_batch_tally *tally,
				uint64_t ticket)
{
	volatile unsigned *verdict = &tally->verdict;

	if (atomicAdd(&tally->arrived, 1) == 0) {
		board->started = ticket;
		__threadfence_system();

		const bool armed = board->disarmed < ticket;

		*verdict = armed ? COPY : REFUSE;
		if (!armed)
			board->ended[ticket % GV_BATCHES] = 2 * ticket;
	}
	while (*verdict == UNDECIDED)
		;
	return *verdict == COPY;
}

extern "C" __global__ void __launch_bounds__(GV_BATCH_THREADS) gv_copy_batch(const gv_batch batch)
{
	volatile gv_batch_board *board = (gv_batch_board *)batch.board;
	gv_batch_tally *tally = (gv_batch_tally *)batch.tally;
	const unsigned tiles = batch.tiles_through[batch.count - 1];
	const bool leads = threadIdx.x == 0;
	__shared__ unsigned next;
	unsigned mine = 0;

	if (leads)
		next = may_copy(board, tally, batch.ticket) ? atomicAdd(&tally->taken, 1) : tiles;
	for (;; mine++) {
		__syncthreads();

		const unsigned tile = next;

		if (tile >= tiles)
			break;
		__syncthreads();
		if (leads)
			next = atomicAdd(&tally->taken, 1);
		run_tile(batch, tile);
	}
	if (!leads)
		return;
	/* After the barrier, this orders the whole block's stores. */
	__threadfence();
	if (mine && atomicAdd(&tally->copied, mine) + mine == tiles) {
		__threadfence_system();
		board->ended[batch.ticket % GV_BATCHES] = 2 * batch.ticket + 1;
	}
	__threadfence();
	if (atomicAdd(&tally->left, 1) == gridDim.x - 1)
		*tally = gv_batch_tally();
}
