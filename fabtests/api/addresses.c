/* Endpoint names and address vectors. */
#include "harness/output.h"
#include "harness/transfer.h"

#include <stdlib.h>
#include <string.h>

#define ADDRESS_TEST(name, ...) TEST(name, 1, .applies = HOST_ONLY, __VA_ARGS__)

enum { NAMES = 3 };

ADDRESS_TEST(names_are_short_and_distinct)
{
	struct endpoint *a = endpoint_open(NULL), *b = endpoint_open(NULL);
	size_t len = 0;

	check_eq(fi_getname(&a->fid->fid, NULL, &len), -FI_ETOOSMALL);
	check_eq(len, a->name.len);
	check(len <= 56 && b->name.len == len);
	check(memcmp(a->name.bytes, b->name.bytes, len) != 0);
}

static void check_lookup(struct endpoint *ep, fi_addr_t address, const struct name *name)
{
	struct name found = { .len = sizeof(found.bytes) }, cut = { .len = 3 };

	must(fi_av_lookup(ep->av, address, found.bytes, &found.len));
	check_eq(found.len, name->len);
	must(memcmp(found.bytes, name->bytes, name->len));
	fi_av_lookup(ep->av, address, cut.bytes, &cut.len);
	check_eq(cut.len, name->len);
	must(memcmp(cut.bytes, name->bytes, 3));
	must(memcmp(cut.bytes + 3, (char[8]){ 0 }, 8));
}

static void check_absent(struct endpoint *ep, fi_addr_t address)
{
	struct name name = { .len = sizeof(name.bytes) };

	check_eq(fi_av_lookup(ep->av, address, name.bytes, &name.len), -FI_EINVAL);
	check_eq(fi_av_remove(ep->av, &address, 1, 0), -FI_EINVAL);
}

static void try_life_cycle(enum fi_av_type type)
{
	struct endpoint *ep = endpoint_open(&(struct config){ .av_type = type });
	unsigned char packed[NAMES * sizeof(ep->name.bytes)];
	fi_addr_t addresses[NAMES];
	struct name names[NAMES];

	for (int i = 0; i < NAMES; i++) {
		names[i] = endpoint_open(NULL)->name;
		memcpy(packed + i * names[i].len, names[i].bytes, names[i].len);
	}
	check_eq(fi_av_insert(ep->av, packed, NAMES, addresses, 0, NULL), NAMES);
	for (int i = 0; i < NAMES; i++) {
		check(type != FI_AV_TABLE || addresses[i] == (fi_addr_t)i);
		check_lookup(ep, addresses[i], &names[i]);
	}
	must(fi_av_remove(ep->av, &addresses[1], 1, 0));
	check_absent(ep, addresses[1]);
	addresses[1] = insert(ep, &names[1]);
	check(type != FI_AV_TABLE || addresses[1] == 1);
	for (int i = 0; i < NAMES; i++)
		check_lookup(ep, addresses[i], &names[i]);
	check_absent(ep, 1 << 20);
}

ADDRESS_TEST(table)
{
	try_life_cycle(FI_AV_TABLE);
}

ADDRESS_TEST(map)
{
	try_life_cycle(FI_AV_MAP);
}

/* Upstream's fi_rdm_multi_client, if told of a table, takes every client for the first entry. */
ADDRESS_TEST(either_kind_when_the_hints_name_none, .gpuverbs_only = true)
{
	struct fi_info *hints = hints_new(FI_MSG), *info = discover(hints);

	check_eq(info->domain_attr->av_type, FI_AV_UNSPEC);
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

ADDRESS_TEST(table_needs_no_result_array)
{
	struct endpoint *ep = endpoint_open(NULL);

	check_eq(fi_av_insert(ep->av, ep->name.bytes, 1, NULL, 0, NULL), 1);
	ep->peer[rank] = 0;
	check_traffic(ep, rank, rank);
}

/* NCCL inserts a peer again for each connection. */
ADDRESS_TEST(name_inserted_many_times)
{
	struct endpoint *ep = join(NULL);
	fi_addr_t first = ep->peer[rank];

	for (int i = 0; i < 3000; i++)
		ep->peer[rank] = insert(ep, &ep->name);
	check_traffic(ep, rank, rank);
	ep->peer[rank] = first;
	check_traffic(ep, rank, rank);
}

ADDRESS_TEST(names_as_text)
{
	struct endpoint *a = endpoint_open(NULL), *b = endpoint_open(NULL);
	char text[200], other[200], cut[8] = "-------";
	size_t len = sizeof(text), other_len = sizeof(other), cut_len = 4;

	check(fi_av_straddr(a->av, a->name.bytes, text, &len) == text);
	check_eq(len, strlen(text) + 1);
	fi_av_straddr(a->av, b->name.bytes, other, &other_len);
	check(strcmp(text, other) != 0);
	fi_av_straddr(a->av, a->name.bytes, cut, &cut_len);
	check_eq(cut_len, len);
	must(strcmp(cut + 4, "---"));
}

/* The first byte of a name is its wire version. */
ADDRESS_TEST(another_wire_version_is_refused, .gpuverbs_only = true)
{
	unsigned char packed[2 * sizeof(((struct name *)NULL)->bytes)];
	fi_addr_t addresses[2];
	struct endpoint *ep;
	int errors[2];

	setenv("FI_LOG_LEVEL", "warn", 1);
	ep = endpoint_open(NULL);
	memcpy(packed, ep->name.bytes, ep->name.len);
	memcpy(packed + ep->name.len, ep->name.bytes, ep->name.len);
	packed[0]++;
	check_eq(fi_av_insert(ep->av, packed, 2, addresses, FI_SYNC_ERR, errors), 1);
	check(addresses[0] == FI_ADDR_NOTAVAIL && errors[0]);
	check(provider_logged("version"));
	check_eq(errors[1], 0);
	ep->peer[rank] = addresses[1];
	check_traffic(ep, rank, rank);
}

/* Only the version is right, so the name may be refused, or sending to it may fail. */
ADDRESS_TEST(garbage_names_reach_nobody, .gpuverbs_only = true)
{
	struct endpoint *ep;
	struct buffer *sent[8] = { 0 };

	/* On a real fabric, garbage could be somebody's address. */
	need_bed("shm mlx5 verbs model rxe");
	give_up_soon();
	ep = join(NULL);
	for (size_t i = 0; i < ARRAY_SIZE(sent); i++) {
		struct name name = { 0 };

		if (i == 1)
			memset(name.bytes, 0xff, sizeof(name.bytes));
		if (i > 1)
			pattern_fill(name.bytes, sizeof(name.bytes), options.seed + 100 * i);
		name.bytes[0] = ep->name.bytes[0];
		if (fi_av_insert(ep->av, name.bytes, 1, &ep->peer[RECEIVER], 0, NULL) != 1)
			continue;
		sent[i] = payload_new(ep, SMALL, 0);
		if (tsendmsg(ep, sent[i], RECEIVER, TAG(0), FI_DELIVERY_COMPLETE))
			sent[i] = NULL;
	}
	for (size_t i = 0; i < ARRAY_SIZE(sent); i++)
		check(!sent[i] || await(ep, sent[i]).entry.err);
	check_traffic(ep, rank, rank);
}
