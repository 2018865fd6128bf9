/* Atomics. The reference follows the formulas of fi_atomic(3), on values of the widest types. */
#include "harness/window.h"

#include <complex.h>
#include <stdlib.h>
#include <string.h>

enum family { BASE, FETCH, COMPARE };
enum class { SIGNED, UNSIGNED, REAL, COMPLEX };

/* Every pair of samples meets, and the third of each triple varies. */
enum { SAMPLES = 6, COUNT = SAMPLES * SAMPLES, MAX_BYTES = COUNT * sizeof(long double complex) };

/* An integer is in `bits`, extended by its sign; any other number is in `number`. */
struct value {
	__uint128_t bits;
	long double complex number;
};

struct type {
	enum fi_datatype datatype;
	enum class class;
	size_t size;
	struct value (*load)(const void *bytes);
	void (*store)(void *bytes, struct value value);
};

/* clang-format off */
#define EACH_TYPE(X) \
	X(FI_INT8, int8_t, SIGNED, bits) \
	X(FI_UINT8, uint8_t, UNSIGNED, bits) \
	X(FI_INT16, int16_t, SIGNED, bits) \
	X(FI_UINT16, uint16_t, UNSIGNED, bits) \
	X(FI_INT32, int32_t, SIGNED, bits) \
	X(FI_UINT32, uint32_t, UNSIGNED, bits) \
	X(FI_INT64, int64_t, SIGNED, bits) \
	X(FI_UINT64, uint64_t, UNSIGNED, bits) \
	X(FI_INT128, __int128_t, SIGNED, bits) \
	X(FI_UINT128, __uint128_t, UNSIGNED, bits) \
	X(FI_FLOAT, float, REAL, number) \
	X(FI_DOUBLE, double, REAL, number) \
	X(FI_LONG_DOUBLE, long double, REAL, number) \
	X(FI_FLOAT_COMPLEX, float complex, COMPLEX, number) \
	X(FI_DOUBLE_COMPLEX, double complex, COMPLEX, number) \
	X(FI_LONG_DOUBLE_COMPLEX, long double complex, COMPLEX, number)
/* clang-format on */

#define DEFINE_ACCESS(name, c_type, class, member)                \
	static struct value load_##name(const void *bytes)        \
	{                                                         \
		c_type element;                                   \
                                                                  \
		memcpy(&element, bytes, sizeof(element));         \
		return (struct value){ .member = element };       \
	}                                                         \
	static void store_##name(void *bytes, struct value value) \
	{                                                         \
		const c_type element = (c_type)value.member;      \
                                                                  \
		memcpy(bytes, &element, sizeof(element));         \
	}
#define DESCRIBE(name, c_type, class, member) \
	{ name, class, sizeof(c_type), load_##name, store_##name },

/* NOLINTNEXTLINE(bugprone-signed-char-misuse,cert-str34-c): the sign is wanted */
EACH_TYPE(DEFINE_ACCESS)

static const struct type types[] = { EACH_TYPE(DESCRIBE) };

/* The numbers are exact in every type, and so are their sums and products. */
static struct value sample(const struct type *type, size_t index)
{
	const __uint128_t top = (__uint128_t)1 << (type->class < REAL ? 8 * type->size - 1 : 0);
	const struct value samples[SAMPLES] = {
		{ 0, 0 },	    { 1, 1 },	       { ~(__uint128_t)0, -2.5 + 2 * I },
		{ top, 1 - 3 * I }, { top - 1, 1024 }, { top / 3 + 6, 0.5 * I },
	};

	return samples[index % SAMPLES];
}

static bool equal(struct value a, struct value b)
{
	return a.bits == b.bits && a.number == b.number;
}

static bool less(const struct type *type, struct value a, struct value b)
{
	if (type->class == REAL)
		return creall(a.number) < creall(b.number);
	return type->class == SIGNED ? (__int128_t)a.bits < (__int128_t)b.bits : a.bits < b.bits;
}

static struct value truth(bool holds)
{
	return (struct value){ holds, holds };
}

static bool swaps(const struct type *type, enum fi_op op, struct value old, struct value operand,
		  struct value comparand)
{
	switch (op) {
	case FI_MIN:
		return less(type, operand, old);
	case FI_MAX:
		return less(type, old, operand);
	case FI_CSWAP:
		return equal(comparand, old);
	case FI_CSWAP_NE:
		return !equal(comparand, old);
	case FI_CSWAP_LE:
		return !less(type, old, comparand);
	case FI_CSWAP_LT:
		return less(type, comparand, old);
	case FI_CSWAP_GE:
		return !less(type, comparand, old);
	case FI_CSWAP_GT:
		return less(type, old, comparand);
	default:
		return op == FI_ATOMIC_WRITE;
	}
}

static struct value reference(const struct type *type, enum fi_op op, struct value old,
			      struct value operand, struct value comparand)
{
	const int true_ones = !equal(old, truth(false)) + !equal(operand, truth(false));

	switch (op) {
	case FI_SUM:
		return (struct value){ old.bits + operand.bits, old.number + operand.number };
	case FI_PROD:
		return (struct value){ old.bits * operand.bits, old.number * operand.number };
	case FI_LOR:
		return truth(true_ones > 0);
	case FI_LAND:
		return truth(true_ones == 2);
	case FI_LXOR:
		return truth(true_ones == 1);
	case FI_BOR:
		return (struct value){ old.bits | operand.bits };
	case FI_BAND:
		return (struct value){ old.bits & operand.bits };
	case FI_BXOR:
		return (struct value){ old.bits ^ operand.bits };
	case FI_MSWAP:
		return (struct value){ old.bits ^ ((old.bits ^ operand.bits) & comparand.bits) };
	default:
		return swaps(type, op, old, operand, comparand) ? operand : old;
	}
}

static bool is_defined(const struct type *type, enum fi_op op, enum family family)
{
	const bool needs_bits = op == FI_BOR || op == FI_BAND || op == FI_BXOR || op == FI_MSWAP;
	const bool needs_order = op <= FI_MAX || (op >= FI_CSWAP_LE && op <= FI_CSWAP_GT);

	if ((op >= FI_CSWAP) != (family == COMPARE) || (op == FI_ATOMIC_READ && family == BASE))
		return false;
	return !(needs_bits && type->class >= REAL) && !(needs_order && type->class == COMPLEX);
}

struct trial {
	struct endpoint *ep;
	const struct type *type;
	enum fi_op op;
	enum family family;
	enum form form;
	struct remote remote;
	struct buffer *operands, *comparands, *results;
};

static ssize_t call_plain(const struct trial *t, fi_addr_t to)
{
	const struct buffer *o = t->operands, *c = t->comparands, *r = t->results;
	const uint64_t address = t->remote.address, key = t->remote.key;
	const enum fi_datatype type = t->type->datatype;
	struct fid_ep *ep = t->ep->fid;

	if (t->form == INJECT)
		return fi_inject_atomic(ep, o->data, COUNT, to, address, key, type, t->op);
	if (t->family == BASE)
		return fi_atomic(ep, o->data, COUNT, o->desc, to, address, key, type, t->op, NULL);
	if (t->family == FETCH)
		return fi_fetch_atomic(ep, t->op == FI_ATOMIC_READ ? NULL : o->data, COUNT, o->desc,
				       r->data, r->desc, to, address, key, type, t->op, NULL);
	return fi_compare_atomic(ep, o->data, COUNT, o->desc, c->data, c->desc, r->data, r->desc,
				 to, address, key, type, t->op, NULL);
}

struct halves {
	struct fi_ioc ioc[2];
	void *desc[2];
};

static struct halves cut(const struct trial *t, const struct buffer *buffer, size_t first)
{
	return (struct halves){ { { buffer->data, first },
				  { buffer->data + first * t->type->size, COUNT - first } },
				{ buffer->desc, buffer->desc } };
}

static ssize_t call(const struct trial *t)
{
	struct halves o = cut(t, t->operands, 1), c = cut(t, t->comparands, 2),
		      r = cut(t, t->results, 3);
	const fi_addr_t to = t->ep->peer[RECEIVER];
	const uint64_t address = t->remote.address, key = t->remote.key;
	const uint64_t flags = t->form == INJECT_FLAG ? FI_INJECT : 0;
	const enum fi_datatype type = t->type->datatype;
	const struct fi_rma_ioc far = { address, COUNT, key };
	const struct fi_msg_atomic msg = { o.ioc, o.desc, 2, to, &far, 1, type, t->op };
	const bool vector = t->form == VECTOR;
	struct fid_ep *ep = t->ep->fid;

	if (t->form == PLAIN || t->form == INJECT)
		return call_plain(t, to);
	if (t->family == BASE)
		return vector ? fi_atomicv(ep, o.ioc, o.desc, 2, to, address, key, type, t->op,
					   NULL)
			      : fi_atomicmsg(ep, &msg, flags);
	if (t->family == FETCH)
		return vector ? fi_fetch_atomicv(ep, o.ioc, o.desc, 2, r.ioc, r.desc, 2, to,
						 address, key, type, t->op, NULL)
			      : fi_fetch_atomicmsg(ep, &msg, r.ioc, r.desc, 2, flags);
	return vector ? fi_compare_atomicv(ep, o.ioc, o.desc, 2, c.ioc, c.desc, 2, r.ioc, r.desc, 2,
					   to, address, key, type, t->op, NULL)
		      : fi_compare_atomicmsg(ep, &msg, c.ioc, c.desc, 2, r.ioc, r.desc, 2, flags);
}

/* The arrays of a trial, in host memory. */
enum array { OLD, OPERANDS, COMPARANDS, NEW, ARRAYS };

static void make_arrays(const struct trial *t, char arrays[ARRAYS][MAX_BYTES])
{
	const struct type *type = t->type;

	for (size_t i = 0; i < COUNT; i++) {
		const size_t choices[] = { i, i / SAMPLES, i / SAMPLES + 1 };
		struct value values[NEW];

		for (enum array array = OLD; array < NEW; array++) {
			type->store(arrays[array] + i * type->size, sample(type, choices[array]));
			values[array] = type->load(arrays[array] + i * type->size);
		}
		type->store(
			arrays[NEW] + i * type->size,
			reference(type, t->op, values[OLD], values[OPERANDS], values[COMPARANDS]));
	}
}

static void check_array(const struct type *type, const struct buffer *buffer, size_t offset,
			const char *wanted)
{
	char found[MAX_BYTES];

	buffer_load(buffer, offset, found, COUNT * type->size);
	for (size_t i = 0; i < COUNT; i++)
		if (!equal(type->load(found + i * type->size), type->load(wanted + i * type->size)))
			fail("element %zu is wrong", i);
	buffer_check_guards(buffer);
}

static void initiate(struct trial *t, char arrays[ARRAYS][MAX_BYTES])
{
	struct endpoint *ep = t->ep;
	struct fid_cntr *counter = t->family == BASE ? ep->writes : ep->reads;
	const uint64_t before = fi_cntr_read(counter);

	buffer_store(t->operands, 0, arrays[OPERANDS], MAX_BYTES);
	buffer_store(t->comparands, 0, arrays[COMPARANDS], MAX_BYTES);
	buffer_wipe(t->results);
	post(call(t));
	if (t->form >= INJECT_FLAG)
		buffer_wipe(t->operands);
	if (t->form != INJECT)
		check_eq(await_success(ep, NULL).entry.flags,
			 FI_ATOMIC | (t->family == BASE ? FI_WRITE : FI_READ));
	await_count(counter, before + 1);
	if (t->family != BASE)
		check_array(t->type, t->results, 0, arrays[OLD]);
}

static void check_validity(const struct trial *t, bool defined)
{
	static const uint64_t flags[] = { 0, FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC };
	__typeof__(fi_atomicvalid) *const valid[] = { fi_atomicvalid, fi_fetch_atomicvalid,
						      fi_compare_atomicvalid };
	const int wanted = defined ? 0 : -FI_EOPNOTSUPP;
	struct fi_atomic_attr attr;
	size_t count;

	check_eq(valid[t->family](t->ep->fid, t->type->datatype, t->op, &count), wanted);
	check_eq(fi_query_atomic(t->ep->domain, t->type->datatype, t->op, &attr, flags[t->family]),
		 wanted);
	check(!defined || (count >= COUNT && attr.count == count && attr.size == t->type->size));
}

/* Each family has a slot of the window for each operation, so that one barrier serves a type. */
enum { OPS = FI_MSWAP + 1, SLOTS = 3 * OPS, SLOT = MAX_BYTES + 32 };
enum step { PREPARE, INITIATE, VERIFY };

static void take_step(struct trial *t, struct window *window, enum step step, size_t skew)
{
	char arrays[ARRAYS][MAX_BYTES] = { 0 };

	for (size_t slot = 0; slot < SLOTS; slot++) {
		const size_t offset = slot * SLOT + skew;

		t->op = slot % OPS;
		t->family = slot / OPS;
		t->form = (slot + t->type->datatype) % (t->family == BASE ? FORMS : INJECT);
		t->remote = at(window, offset);
		note("datatype %d, operation %d, family %d, form %d, skew %zu", t->type->datatype,
		     t->op, t->family, t->form, skew);
		check_validity(t, is_defined(t->type, t->op, t->family));
		if (!is_defined(t->type, t->op, t->family))
			continue;
		make_arrays(t, arrays);
		if (step == PREPARE)
			buffer_store(window->buffer, offset, arrays[OLD], COUNT * t->type->size);
		else if (step == INITIATE)
			initiate(t, arrays);
		else
			check_array(t->type, window->buffer, offset, arrays[NEW]);
	}
}

TEST(every_datatype_and_operation, 2, .gpuverbs_only = true)
{
	struct endpoint *ep = join(
		&(struct config){ .more_caps = FI_ATOMIC, .counters = COUNTERS_BEFORE_ENABLE });
	struct trial trial = { ep, .operands = buffer_new(ep, MAX_BYTES),
			       .comparands = buffer_new(ep, MAX_BYTES),
			       .results = buffer_new(ep, MAX_BYTES) };

	align_buffers();

	struct window window = window_open(ep, (size_t)SLOTS * SLOT, REMOTE_ACCESS, 1);

	for (size_t i = 0; i < 2 * ARRAY_SIZE(types); i++) {
		trial.type = &types[i / 2];
		for (enum step step = PREPARE; step <= VERIFY; step++) {
			if (rank == (step == INITIATE ? SENDER : RECEIVER))
				take_step(&trial, &window, step, i % 2);
			if (step != VERIFY)
				barrier();
		}
	}
	window_close(&window);
}

TEST(cq_data, 2, .gpuverbs_only = true)
{
	struct endpoint *ep = join(&(struct config){ .more_caps = FI_ATOMIC });
	struct window window = window_open(ep, MEDIUM, REMOTE_ACCESS, 1);
	size_t most;

	must(fi_atomicvalid(ep->fid, FI_UINT8, FI_ATOMIC_WRITE, &most));
	if (rank == SENDER) {
		struct buffer *operands = payload_new(ep, most, 5);
		const struct fi_rma_ioc far = { window.remote.address, most, window.remote.key };
		const struct fi_ioc ioc = { operands->data, most };
		const struct fi_msg_atomic msg = { &ioc,     &operands->desc,
						   1,	     ep->peer[RECEIVER],
						   &far,     1,
						   FI_UINT8, FI_ATOMIC_WRITE,
						   operands, 99 };

		post(fi_atomicmsg(ep->fid, &msg, FI_REMOTE_CQ_DATA));
		await_success(ep, operands);
	} else {
		const struct completion done = await_success(ep, NULL);

		buffer_check(window.buffer, most, 5);
		check_eq(done.entry.flags, FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
		check_eq(done.entry.len, most);
		check_eq(done.entry.data, 99);
	}
	window_close(&window);
}

enum { TICKETS = 2000 };

/* Returns the sum of the values that it drew, which must rise. */
static uint64_t draw_tickets(struct endpoint *ep, struct remote word)
{
	struct buffer *one = word_new(ep, 1), *drawn = buffer_new(ep, TICKETS * SMALL);
	uint64_t tickets[TICKETS], sum = 0;

	for (size_t i = 0; i < TICKETS; i++) {
		struct buffer slot = { .data = drawn->data + i * SMALL, .desc = drawn->desc };

		post(atomic(ep, FI_SUM, one, &slot, word, 0));
	}
	must(fi_cntr_wait(ep->reads, TICKETS, -1));
	buffer_load(drawn, 0, tickets, sizeof(tickets));
	for (size_t i = 0; i < TICKETS; sum += tickets[i++])
		check(!i || tickets[i] > tickets[i - 1]);
	return sum;
}

/* The domain's own thread serves the peers, beside the target's additions. */
TEST(peers_and_the_target_add_to_one_word, 4, .gpuverbs_only = true)
{
	struct tally {
		uint64_t count, sum;
	} mine = { 0 }, all[MAX_RANKS], total = { 0 };

	if (rank == THIRD && on_bed("model"))
		setenv("FI_GPUVERBS_LINKS", "mlx5", 1);
	align_buffers();

	struct endpoint *ep = join(&(struct config){ .more_caps = FI_ATOMIC,
						     .auto_progress = rank == RECEIVER,
						     .selective = true,
						     .counters = COUNTERS_BEFORE_ENABLE });
	struct window window = window_open(ep, SMALL, REMOTE_ACCESS, 1);

	if (rank == RECEIVER)
		buffer_store(window.buffer, 0, &(uint64_t){ 0 }, SMALL);
	barrier();
	if (rank != RECEIVER || rank_on_gpu()) {
		mine = (struct tally){ TICKETS, draw_tickets(ep, window.remote) };
	} else {
		uint64_t *word = (uint64_t *)window.buffer->data, seen;

		do {
			seen = __atomic_fetch_add(word, 1, __ATOMIC_RELAXED);
			mine.sum += seen;
		} while (seen - mine.count++ < (uint64_t)TICKETS * (rank_count - 1));
	}
	allgather(&mine, all, sizeof(mine));
	for (int i = 0; i < rank_count; i++)
		total = (struct tally){ total.count + all[i].count, total.sum + all[i].sum };
	check_eq(total.sum, (__uint128_t)total.count * (total.count - 1) / 2);
	if (rank == RECEIVER)
		check_eq(word_in(window.buffer), total.count);
	window_close(&window);
}
