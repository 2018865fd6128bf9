#include "proto/atomic.h"

#include <complex.h>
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
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	char after[GV_ATOMIC_MAX];

	pthread_mutex_lock(&lock);

	int ret = gv_span_read(before, target, staged);

	if (!ret && atomic->op != FI_ATOMIC_READ) {
		memcpy(after, before, atomic->len);
		for (size_t at = 0; at < atomic->len; at += datatypes[atomic->datatype].size)
			update(atomic, at, after + at);
		if (memcmp(after, before, atomic->len))
			ret = gv_span_write(target, after, staged);
	}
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
		return apply_to_copy(atomic, target, before, staged);
	for (size_t at = 0; at < atomic->len; at += size)
		exchanges[size](atomic, at, target->addr + at, (char *)before + at);
	return 0;
}
