/*
 * Blocks draw tiles from a shared counter, so that once any block has started, the launch ends even
 * if no other block ever finds a free multiprocessor.
 */
#include "kernels.h"

enum { VECTOR = sizeof(uint4), ROUNDS = GV_TILE / VECTOR / GV_THREADS };

static __device__ __forceinline__ void report(const gv_pass &pass, unsigned handled)
{
	gv_gate_words *words = (gv_gate_words *)pass.words;

	/* After a barrier, a fence orders the whole block's stores. */
	__threadfence();
	if (handled < pass.tiles && atomicAdd(&words->handled, handled) + handled != pass.tiles)
		return;
	words->handled = 0;
	if (pass.leaves_gpu)
		__threadfence_system();
	((volatile gv_gate_board *)pass.board)->ended = pass.ticket;
}

template <class Work>
static __device__ __forceinline__ void run_tiles(const gv_pass &pass, Work work)
{
	unsigned long long *turnstile = (unsigned long long *)pass.words, next;
	const bool leads = threadIdx.x == 0;
	__shared__ unsigned long long drawn;
	unsigned handled = 0;

	if (leads)
		drawn = atomicAdd(turnstile, 1ULL << 32);
	for (;; handled++) {
		__syncthreads();

		const unsigned tile = (unsigned)(drawn >> 32) - pass.drawn_before;
		const bool shut = (unsigned)drawn;

		if (tile >= pass.tiles)
			break;
		if (leads)
			next = atomicAdd(turnstile, 1ULL << 32);
		if (!shut)
			work(tile);
		__syncthreads();
		if (leads)
			drawn = next;
	}
	if (leads && handled)
		report(pass, handled);
}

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
	for (unsigned round = 0, i = threadIdx.x; round < ROUNDS; round++, i += GV_THREADS)
		if (i < count)
			held[round] = aligned ? ((const uint4 *)from)[i]
					      : load_unaligned(from + i * VECTOR);
#pragma unroll
	for (unsigned round = 0, i = threadIdx.x; round < ROUNDS; round++, i += GV_THREADS)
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

static __device__ __forceinline__ void copy_from_batch(const gv_batch &batch, unsigned tile)
{
	unsigned index = 0;

	for (unsigned step = GV_BATCH_COPIES / 2; step; step /= 2)
		if (index + step < batch.count && batch.tiles_through[index + step - 1] <= tile)
			index += step;

	const gv_batch_copy copy = batch.copies[index];
	const unsigned first = index ? batch.tiles_through[index - 1] : 0;
	const uint64_t offset = (uint64_t)(tile - first) * GV_TILE;

	copy_tile((char *)copy.to + offset, (const char *)copy.from + offset,
		  min(copy.len - offset, (uint64_t)GV_TILE));
}

extern "C" __global__ void __launch_bounds__(GV_THREADS) gv_copy_batch(const gv_batch batch)
{
	run_tiles(batch.pass, [&](unsigned tile) { copy_from_batch(batch, tile); });
}

/* `Word` is the unsigned type of the same size. */
template <class Integer, class Word>
static __device__ Integer apply(unsigned op, Integer *element, Integer operand, Integer comparand)
{
	switch (op) {
	case GV_GPU_SUM:
		return atomicAdd((Word *)element, (Word)operand);
	case GV_GPU_MIN:
		return atomicMin(element, operand);
	case GV_GPU_MAX:
		return atomicMax(element, operand);
	case GV_GPU_AND:
		return atomicAnd((Word *)element, (Word)operand);
	case GV_GPU_OR:
		return atomicOr((Word *)element, (Word)operand);
	case GV_GPU_XOR:
		return atomicXor((Word *)element, (Word)operand);
	case GV_GPU_SWAP:
		return atomicExch((Word *)element, (Word)operand);
	default:
		return atomicCAS((Word *)element, (Word)comparand, (Word)operand);
	}
}

template <class Real> static __device__ Real add(unsigned, Real *element, Real operand, Real)
{
	return atomicAdd(element, operand);
}

template <class Type, Type change(unsigned, Type *, Type, Type)>
static __device__ __forceinline__ void update_as(const gv_update &update)
{
	Type *before = (Type *)((gv_gate_board *)update.pass.board)->before;

	for (unsigned i = threadIdx.x; i < update.len / sizeof(Type); i += GV_THREADS)
		before[i] = change(update.op, (Type *)update.target + i,
				   ((const Type *)update.operands)[i],
				   ((const Type *)update.comparands)[i]);
}

static __device__ __forceinline__ void update_all(const gv_update &update)
{
	typedef unsigned long long Wide;

	switch (update.type) {
	case GV_GPU_INT32:
		return update_as<int, apply<int, unsigned>>(update);
	case GV_GPU_UINT32:
		return update_as<unsigned, apply<unsigned, unsigned>>(update);
	case GV_GPU_INT64:
		return update_as<long long, apply<long long, Wide>>(update);
	case GV_GPU_UINT64:
		return update_as<Wide, apply<Wide, Wide>>(update);
	case GV_GPU_FLOAT:
		return update_as<float, add<float>>(update);
	case GV_GPU_DOUBLE:
		return update_as<double, add<double>>(update);
	}
}

extern "C" __global__ void __launch_bounds__(GV_THREADS) gv_update_words(const gv_update update)
{
	run_tiles(update.pass, [&](unsigned) {
		update_all(update);
		if (threadIdx.x == 0)
			((gv_gate_board *)update.pass.board)->applied = update.pass.ticket;
	});
}
