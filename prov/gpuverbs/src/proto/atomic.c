#include "proto/atomic.h"

#include <complex.h>
#include <errno.h>
#include <pthread.h>

/* Operations that every datatype has, those that need an order, and those that need bits. */
#define ARITHMETIC                             \
	case FI_SUM:                           \
		value = (wide)value + operand; \
		break;                         \
	case FI_PROD:                          \
		value = (wide)value * operand; \
		break;                         \
	case FI_LOR:                           \
		value = value || operand;      \
		break;                         \
	case FI_LAND:                          \
		value = value && operand;      \
		break;                         \
	case FI_LXOR:                          \
		value = !value != !operand;    \
		break;                         \
	case FI_ATOMIC_WRITE:                  \
		swaps = true;                  \
		break;                         \
	case FI_CSWAP:                         \
		swaps = comparand == value;    \
		break;                         \
	case FI_CSWAP_NE:                      \
		swaps = comparand != value;    \
		break;

#define ORDERED                             \
	ARITHMETIC                          \
	case FI_MIN:                        \
		swaps = operand < value;    \
		break;                      \
	case FI_MAX:                        \
		swaps = operand > value;    \
		break;                      \
	case FI_CSWAP_LE:                   \
		swaps = comparand <= value; \
		break;                      \
	case FI_CSWAP_LT:                   \
		swaps = comparand < value;  \
		break;                      \
	case FI_CSWAP_GE:                   \
		swaps = comparand >= value; \
		break;                      \
	case FI_CSWAP_GT:                   \
		swaps = comparand > value;  \
		break;

#define BITWISE                                                       \
	ORDERED                                                       \
	case FI_BOR:                                                  \
		value |= operand;                                     \
		break;                                                \
	case FI_BAND:                                                 \
		value &= operand;                                     \
		break;                                                \
	case FI_BXOR:                                                 \
		value ^= operand;                                     \
		break;                                                \
	case FI_MSWAP:                                                \
		value = (operand & comparand) | (value & ~comparand); \
		break;

/* `wide` is the type that sums and products are made in: for integers, one that wraps. */
#define DEFINE_UPDATE(name, type, wide_type, operations)                                    \
	static void name(unsigned op, void *element, const void *with, const void *against) \
	{                                                                                   \
		typedef wide_type wide;                                                     \
		type value, operand, comparand;                                             \
		bool swaps = false;                                                         \
                                                                                            \
		memcpy(&value, element, sizeof(value));                                     \
		memcpy(&operand, with, sizeof(operand));                                    \
		memcpy(&comparand, against, sizeof(comparand));                             \
		switch (op) {                                                               \
			operations                                                          \
		}                                                                           \
		memcpy(element, swaps ? with : &value, sizeof(value));                      \
	}

DEFINE_UPDATE(update_int8, int8_t, uint64_t, BITWISE)
DEFINE_UPDATE(update_uint8, uint8_t, uint64_t, BITWISE)
DEFINE_UPDATE(update_int16, int16_t, uint64_t, BITWISE)
DEFINE_UPDATE(update_uint16, uint16_t, uint64_t, BITWISE)
DEFINE_UPDATE(update_int32, int32_t, uint64_t, BITWISE)
DEFINE_UPDATE(update_uint32, uint32_t, uint64_t, BITWISE)
DEFINE_UPDATE(update_int64, int64_t, uint64_t, BITWISE)
DEFINE_UPDATE(update_uint64, uint64_t, uint64_t, BITWISE)
DEFINE_UPDATE(update_int128, __int128_t, __uint128_t, BITWISE)
DEFINE_UPDATE(update_uint128, __uint128_t, __uint128_t, BITWISE)
DEFINE_UPDATE(update_float, float, float, ORDERED)
DEFINE_UPDATE(update_double, double, double, ORDERED)
DEFINE_UPDATE(update_long_double, long double, long double, ORDERED)
DEFINE_UPDATE(update_float_complex, float complex, float complex, ARITHMETIC)
DEFINE_UPDATE(update_double_complex, double complex, double complex, ARITHMETIC)
DEFINE_UPDATE(update_long_double_complex, long double complex, long double complex, ARITHMETIC)

enum {
	COMPLEX_OPS = 1 << FI_SUM | 1 << FI_PROD | 1 << FI_LOR | 1 << FI_LAND | 1 << FI_LXOR |
		      1 << FI_ATOMIC_READ | 1 << FI_ATOMIC_WRITE | 1 << FI_CSWAP | 1 << FI_CSWAP_NE,
	REAL_OPS = COMPLEX_OPS | 1 << FI_MIN | 1 << FI_MAX | 1 << FI_CSWAP_LE | 1 << FI_CSWAP_LT |
		   1 << FI_CSWAP_GE | 1 << FI_CSWAP_GT,
	INTEGER_OPS = REAL_OPS | 1 << FI_BOR | 1 << FI_BAND | 1 << FI_BXOR | 1 << FI_MSWAP,
};

static const struct datatype {
	size_t size;
	unsigned ops;
	void (*update)(unsigned op, void *element, const void *with, const void *against);
} datatypes[] = {
	[FI_INT8] = { 1, INTEGER_OPS, update_int8 },
	[FI_UINT8] = { 1, INTEGER_OPS, update_uint8 },
	[FI_INT16] = { 2, INTEGER_OPS, update_int16 },
	[FI_UINT16] = { 2, INTEGER_OPS, update_uint16 },
	[FI_INT32] = { 4, INTEGER_OPS, update_int32 },
	[FI_UINT32] = { 4, INTEGER_OPS, update_uint32 },
	[FI_INT64] = { 8, INTEGER_OPS, update_int64 },
	[FI_UINT64] = { 8, INTEGER_OPS, update_uint64 },
	[FI_INT128] = { 16, INTEGER_OPS, update_int128 },
	[FI_UINT128] = { 16, INTEGER_OPS, update_uint128 },
	[FI_FLOAT] = { sizeof(float), REAL_OPS, update_float },
	[FI_DOUBLE] = { sizeof(double), REAL_OPS, update_double },
	[FI_LONG_DOUBLE] = { sizeof(long double), REAL_OPS, update_long_double },
	[FI_FLOAT_COMPLEX] = { sizeof(float complex), COMPLEX_OPS, update_float_complex },
	[FI_DOUBLE_COMPLEX] = { sizeof(double complex), COMPLEX_OPS, update_double_complex },
	[FI_LONG_DOUBLE_COMPLEX] = { sizeof(long double complex), COMPLEX_OPS,
				     update_long_double_complex },
};

size_t gv_atomic_size(unsigned datatype, unsigned op)
{
	if (datatype >= gv_count_of(datatypes) || op > FI_MSWAP)
		return 0;
	return datatypes[datatype].ops >> op & 1 ? datatypes[datatype].size : 0;
}

static void update(const struct gv_atomic *atomic, size_t offset, void *element)
{
	const char *operand = atomic->operands + offset;

	datatypes[atomic->datatype].update(atomic->op, element, operand,
					   atomic->comparands ? atomic->comparands + offset
							      : operand);
}

/* An element that stays the same is not stored: a read must work on read-only memory. */
#define DEFINE_EXCHANGE(name, word)                                                         \
	static void name(const struct gv_atomic *atomic, size_t offset, void *element,      \
			 void *before)                                                      \
	{                                                                                   \
		word seen = __atomic_load_n((word *)element, __ATOMIC_ACQUIRE), wanted;     \
                                                                                            \
		do {                                                                        \
			wanted = seen;                                                      \
			if (atomic->op != FI_ATOMIC_READ)                                   \
				update(atomic, offset, &wanted);                            \
		} while (wanted != seen &&                                                  \
			 !__atomic_compare_exchange_n((word *)element, &seen, wanted, true, \
						      __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)); \
		memcpy(before, &seen, sizeof(seen));                                        \
	}

/* NOLINTBEGIN(bugprone-macro-parentheses): `word` is a type */
DEFINE_EXCHANGE(exchange_1, uint8_t)
DEFINE_EXCHANGE(exchange_2, uint16_t)
DEFINE_EXCHANGE(exchange_4, uint32_t)
DEFINE_EXCHANGE(exchange_8, uint64_t)
/* NOLINTEND(bugprone-macro-parentheses) */

static int apply_to_copy(const struct gv_atomic *atomic, const struct gv_span *target, void *before,
			 uint64_t *staged)
{
	char after[GV_ATOMIC_MAX];
	int ret = gv_span_read(before, target, staged);

	if (ret || atomic->op == FI_ATOMIC_READ)
		return ret;
	memcpy(after, before, atomic->len);
	for (size_t at = 0; at < atomic->len; at += datatypes[atomic->datatype].size)
		update(atomic, at, after + at);
	return memcmp(after, before, atomic->len) ? gv_span_write(target, after, staged) : 0;
}

/* False unless one of a GPU's instructions does it. */
static bool find_instruction(const struct gv_atomic *atomic, struct gv_gpu_atomic *instruction)
{
	static const unsigned datatypes_by_type[] = {
		[GV_GPU_INT32] = FI_INT32, [GV_GPU_UINT32] = FI_UINT32,
		[GV_GPU_INT64] = FI_INT64, [GV_GPU_UINT64] = FI_UINT64,
		[GV_GPU_FLOAT] = FI_FLOAT, [GV_GPU_DOUBLE] = FI_DOUBLE,
	};
	static const unsigned ops[] = {
		[GV_GPU_SUM] = FI_SUM,
		[GV_GPU_MIN] = FI_MIN,
		[GV_GPU_MAX] = FI_MAX,
		[GV_GPU_AND] = FI_BAND,
		[GV_GPU_OR] = FI_BOR,
		[GV_GPU_XOR] = FI_BXOR,
		[GV_GPU_SWAP] = FI_ATOMIC_WRITE,
		[GV_GPU_COMPARE_SWAP] = FI_CSWAP,
	};
	unsigned type = 0, op = 0;

	while (type < gv_count_of(datatypes_by_type) && datatypes_by_type[type] != atomic->datatype)
		type++;
	while (op < gv_count_of(ops) && ops[op] != atomic->op)
		op++;
	*instruction = (struct gv_gpu_atomic){ op, type, atomic->operands, atomic->comparands };
	return type < gv_count_of(datatypes_by_type) &&
	       op < (type < GV_GPU_FLOAT ? gv_count_of(ops) : GV_GPU_SUM + 1);
}

/* An application's kernel that never stops changing an element must not hold us for ever. */
enum { SWAP_TRIES = 1000 };

/* Computes an element here, and stores it by compare-and-swap. */
static int swap_on_gpu(const struct gv_atomic *atomic, const struct gv_span *element, void *before,
		       uint64_t *staged)
{
	uint64_t expected, wanted;
	const struct gv_gpu_atomic swap = { GV_GPU_COMPARE_SWAP,
					    element->len == 4 ? GV_GPU_UINT32 : GV_GPU_UINT64,
					    &wanted, &expected };
	int ret = gv_span_read(before, element, staged);

	for (int tries = 0; !ret && tries < SWAP_TRIES; tries++) {
		memcpy(&expected, before, element->len);
		memcpy(&wanted, before, element->len);
		update(atomic, 0, &wanted);
		if (!memcmp(&wanted, &expected, element->len))
			return 0;
		ret = gv_gpu_apply(&swap, element, before);
		if (!ret && !memcmp(before, &expected, element->len))
			return 0;
	}
	return ret && ret != -EAGAIN ? ret : apply_to_copy(atomic, element, before, staged);
}

static int apply_on_gpu(const struct gv_atomic *atomic, const struct gv_span *target, void *before,
			uint64_t *staged)
{
	const size_t size = datatypes[atomic->datatype].size;
	struct gv_gpu_atomic instruction;
	int ret = 0;

	if (find_instruction(atomic, &instruction)) {
		ret = gv_gpu_apply(&instruction, target, before);
		return ret == -EAGAIN ? apply_to_copy(atomic, target, before, staged) : ret;
	}
	for (size_t at = 0; at < atomic->len && !ret; at += size) {
		const struct gv_span element = gv_span_slice(target, at, size);
		const struct gv_atomic one = { atomic->op, atomic->datatype, size,
					       atomic->operands + at,
					       atomic->comparands ? atomic->comparands + at
								  : NULL };

		ret = swap_on_gpu(&one, &element, (char *)before + at, staged);
	}
	return ret;
}

static int apply_locked(const struct gv_atomic *atomic, const struct gv_span *target, void *before,
			uint64_t *staged)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	const size_t size = datatypes[atomic->datatype].size;
	const bool suits_gpu = target->gpu && target->len && atomic->op != FI_ATOMIC_READ &&
			       (size == 4 || size == 8) && (uintptr_t)target->addr % size == 0 &&
			       !gv_span_is_nic_only(target);

	pthread_mutex_lock(&lock);

	int ret = (suits_gpu ? apply_on_gpu : apply_to_copy)(atomic, target, before, staged);

	pthread_mutex_unlock(&lock);
	return ret;
}

int gv_atomic_apply(const struct gv_atomic *atomic, const struct gv_span *target, void *before,
		    uint64_t *staged)
{
	static void (*const exchanges[])(const struct gv_atomic *, size_t, void *, void *) = {
		[1] = exchange_1, [2] = exchange_2, [4] = exchange_4, [8] = exchange_8
	};
	size_t size = datatypes[atomic->datatype].size;

	if (target->gpu || size > sizeof(uint64_t) || (uintptr_t)target->addr % size)
		return apply_locked(atomic, target, before, staged);
	for (size_t at = 0; at < atomic->len; at += size)
		exchanges[size](atomic, at, target->addr + at, (char *)before + at);
	return 0;
}
